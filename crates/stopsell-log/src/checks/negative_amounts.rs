//! Finds refunds, which can hide lost revenue: blocking both a sale and a refund would seem to cost nothing.

use stopsell_core::declare_codes;

use super::{CheckContext, CheckResult};
use crate::store::{Finding, Reading};

declare_codes! {
    /// Some amounts are negative, and offset the revenue that a rule loses. It is an error only if the results depend
    /// on that. Set `log.revenue.refunds` to `ignore` to count them as 0, or to `subtract` if a block also avoids them.
    NEGATIVE_AMOUNTS = "negative_amounts";
}

pub(super) fn check(context: &CheckContext<'_>) -> CheckResult {
    if context.source.revenue_config.refunds.is_some() || !context.chunks.summarize_rows()?.has_refunds {
        return Ok(None);
    }
    let message = format!(
        "{}: negative amounts offset lost revenue; set `log.revenue.refunds` to `ignore` to count them as 0, or to \
         `subtract` if a block also avoids them",
        context.log.title
    );
    Ok(Some(Finding::with_reading(NEGATIVE_AMOUNTS, message, Reading::IgnoreRefunds)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::RefundPolicy;
    use crate::test_support::TestLog;

    #[test]
    fn refund_has_two_readings_unless_a_policy_is_set() {
        let mut log = TestLog::new("provider,status,revenue", ["a,ok,100", "a,ok,-9"]);
        assert_eq!(log.list_finding_codes(), [NEGATIVE_AMOUNTS]);
        log.source.revenue_config.refunds = Some(RefundPolicy::Subtract);
        assert_eq!(log.list_finding_codes(), []);
    }
}

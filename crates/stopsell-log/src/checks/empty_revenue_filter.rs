//! Rejects a `log.revenue.only` filter that matches no row.

use std::collections::BTreeSet;

use stopsell_core::declare_codes;
use stopsell_core::error::Error;
use stopsell_core::format::{format_truncated_list, quote_text};

use super::{CheckContext, CheckResult};

declare_codes! {
    /// `log.revenue.only` matches no row, so the log has no revenue and every rule would seem free. Correct the filter.
    /// The message lists the values of its first column.
    EMPTY_REVENUE_FILTER = "empty_revenue_filter";
}

pub(super) fn check(context: &CheckContext<'_>) -> CheckResult {
    let CheckContext { log, source, .. } = context;
    let filter = &source.revenue_config.only;
    let Some(column) = filter.iter_columns().next() else { return Ok(None) };
    let earns_revenue = |profile: u32| log.is_revenue_eligible(profile) && log.get_class(profile).is_replayed();
    if log.rows.is_empty() || log.iter_profile_ids().any(earns_revenue) {
        return Ok(None);
    }
    let values = BTreeSet::from_iter(log.list_replayed_values(log.find_label_index(column)?));
    let message = format!(
        "{}: `log.revenue.only` matches no row: there is none where {}; column {} has {}",
        log.title,
        filter.describe("and"),
        quote_text(column),
        format_truncated_list(values)
    );
    Err(Error::from_code(EMPTY_REVENUE_FILTER, message).with_column(column))
}

#[cfg(test)]
mod tests {
    use stopsell_core::filter::Filter;

    use super::*;
    use crate::test_support::TestLog;

    #[test]
    fn filter_must_match_a_row() {
        let mut log = TestLog::new("provider,status,stage,revenue", ["a,ok,quote,5", "a,ok,book,5"]);
        let create_filter = |stage: &str| Filter(vec![("stage".to_owned(), vec![stage.to_owned()])]);
        log.source.revenue_config.only = create_filter("booking");
        assert_eq!(log.get_error_code(), Some(EMPTY_REVENUE_FILTER));
        log.source.revenue_config.only = create_filter("book");
        assert_eq!(log.get_error_code(), None);
    }
}

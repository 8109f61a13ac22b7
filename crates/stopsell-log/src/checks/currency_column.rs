//! Rejects exchange rates by currency unless exactly one column holds the currency.

use stopsell_core::declare_codes;
use stopsell_core::error::bail;
use stopsell_core::format::format_truncated_list;

use super::{CheckContext, CheckResult};
use crate::source::ExchangeRates;

declare_codes! {
    /// `log.revenue.rates` lists rates by currency, but no column, or more than one, has a name such as `currency` or
    /// `ccy`. Name the column in `log.revenue.rates.column`.
    UNKNOWN_CURRENCY_COLUMN = "unknown_currency_column";
}

pub(super) fn check(context: &CheckContext<'_>) -> CheckResult {
    let CheckContext { log, source, scan, .. } = context;
    if !matches!(source.revenue_config.exchange_rates, Some(ExchangeRates::ByCurrency { .. })) {
        return Ok(None);
    }
    match &scan.currency_label_indices[..] {
        [_] => Ok(None),
        [] => bail!(UNKNOWN_CURRENCY_COLUMN, "{}: found no currency column; set `log.revenue.rates.column`", log.title),
        label_indices => bail!(
            UNKNOWN_CURRENCY_COLUMN,
            "{}: {} could each be the currency column; set `log.revenue.rates.column`",
            log.title,
            format_truncated_list(label_indices.iter().map(|label_index| &log.labels[*label_index].name))
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_support::TestLog;

    #[test]
    fn rates_require_exactly_one_currency_column() {
        let get_error_code = |columns: &str| {
            let mut log = TestLog::new(&format!("provider,status,revenue,{columns}"), ["a,ok,5,EUR,EUR"]);
            let rates = vec![("EUR".to_owned(), 1.1)];
            log.source.revenue_config.exchange_rates = Some(ExchangeRates::ByCurrency { column: None, rates });
            log.get_error_code()
        };
        assert_eq!(get_error_code("unit,note"), Some(UNKNOWN_CURRENCY_COLUMN));
        assert_eq!(get_error_code("sale_ccy,cost_ccy"), Some(UNKNOWN_CURRENCY_COLUMN));
        assert_eq!(get_error_code("currency,note"), None);
    }
}

//! Rejects revenue in several currencies that no exchange rate converts.

use stopsell_core::declare_codes;
use stopsell_core::error::bail;
use stopsell_core::format::{format_truncated_list, quote_text};

use super::{CheckContext, CheckResult};
use crate::currency::collect_revenue_currencies;

declare_codes! {
    /// The amounts are in more than one currency, according to their symbols or to a currency column, so they cannot
    /// be summed. Convert them with `log.revenue.rates`, or keep one currency with `log.only`. If the revenue column is
    /// already converted, set `log.revenue.currency`.
    pub MIXED_CURRENCIES = "mixed_currencies";
}

pub(super) fn check(context: &CheckContext<'_>) -> CheckResult {
    let CheckContext { log, source, scan, .. } = context;
    if source.revenue_config.exchange_rates.is_some() {
        return Ok(None);
    }
    if let [first, second] = &scan.currency_examples[..] {
        bail!(
            MIXED_CURRENCIES,
            "{} and {} are in different currencies, which cannot be summed; export one currency",
            first.cell_description,
            second.cell_description
        );
    }
    for label_index in &scan.currency_label_indices {
        let currencies = collect_revenue_currencies(log, *label_index);
        if currencies.len() > 1 {
            bail!(
                MIXED_CURRENCIES,
                "{}: column {} shows amounts in {}, which cannot be summed; convert them with `log.revenue.rates`, \
                 keep one with `log.only`, or, if the revenue column is already converted, set \
                 `log.revenue: {{ column: …, currency: CODE }}`",
                log.title,
                quote_text(&log.labels[*label_index].name),
                format_truncated_list(&currencies)
            );
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_support::TestLog;

    #[test]
    fn currencies_are_detected_in_symbols_and_columns() {
        let log = TestLog::new("provider,status,revenue", ["a,ok,$5", "a,ok,€5"]);
        assert_eq!(log.get_error_code(), Some(MIXED_CURRENCIES));
        let mut log = TestLog::new("provider,status,revenue,currency", ["a,ok,5,USD", "a,ok,5,EUR"]);
        assert_eq!(log.get_error_code(), Some(MIXED_CURRENCIES));
        log.source.currency = Some("USD".to_owned());
        assert_eq!(log.get_error_code(), None);
    }
}

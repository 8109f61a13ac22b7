//! Rejects a row that has revenue but no exchange rate.

use rayon::prelude::*;
use stopsell_core::declare_codes;
use stopsell_core::error::bail;
use stopsell_core::format::{format_rfc3339, quote_cell, quote_text};

use super::{CheckContext, CheckResult};
use crate::currency::ExchangeRateTable;

declare_codes! {
    /// A row has revenue, but its currency is not listed under `log.revenue.rates`, or its cell in the rate column is
    /// not above 0. Add the rate, or exclude such rows with `log.except`.
    MISSING_EXCHANGE_RATE = "missing_exchange_rate";
}

pub(super) fn check(context: &CheckContext<'_>) -> CheckResult {
    let CheckContext { log, source, scan, .. } = context;
    let Some(table) = ExchangeRateTable::new(log, source, scan) else { return Ok(None) };
    let rows_without_rate = log.rows.par_iter().filter(|row| row.revenue() != 0 && table.find_rate(row).is_none());
    let Some(row) = rows_without_rate.min_by_key(|row| row.position) else { return Ok(None) };
    match table {
        ExchangeRateTable::ByProfile { label_index, .. } => bail!(
            MISSING_EXCHANGE_RATE,
            "{}: column {}: the currency {} has no exchange rate; add it to `log.revenue.rates`",
            log.title,
            quote_text(&log.labels[label_index].name),
            quote_cell(log.get_label_value(row.profile(), label_index))
        ),
        ExchangeRateTable::ByPosition { column, .. } => bail!(
            MISSING_EXCHANGE_RATE,
            "{}: column {}: the row at {} has no exchange rate above 0",
            log.title,
            quote_text(column),
            format_rfc3339(row.time)
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::ExchangeRates;
    use crate::test_support::TestLog;

    #[test]
    fn only_rows_with_revenue_require_a_rate() {
        let get_error_code = |row| {
            let mut log = TestLog::new("provider,status,revenue,rate", ["a,ok,5,1.5", row]);
            log.source.revenue_config.exchange_rates = Some(ExchangeRates::ByRow("rate".to_owned()));
            log.get_error_code()
        };
        assert_eq!(get_error_code("a,ok,5,0"), Some(MISSING_EXCHANGE_RATE));
        assert_eq!(get_error_code("a,error,5,0"), None);
    }
}

//! Applies the settings under `log.revenue` to the amounts.

use rayon::prelude::*;
use stopsell_core::error::Result;
use stopsell_core::filter::Filter;

use crate::currency::ExchangeRateTable;
use crate::source::{LogSource, RefundPolicy};
use crate::store::{Log, MAX_AMOUNT, Row, ScanMetadata};

/// Marks the profiles and rows that `filter` (`log.revenue.only`) does not match as earning no revenue.
pub fn apply_revenue_filter(log: &mut Log, filter: &Filter) -> Result<()> {
    log.is_revenue_eligible_by_profile = log.select_profiles(filter, &Filter::default())?;
    if !filter.is_empty() {
        let is_eligible_by_profile = &log.is_revenue_eligible_by_profile;
        let rows = log.rows.par_iter_mut();
        rows.filter(|row| !is_eligible_by_profile[row.profile() as usize]).for_each(Row::mark_revenue_ineligible);
    }
    Ok(())
}

/// Applies `rates`, `max` and `refunds`, in that order. An amount without an exchange rate becomes empty.
pub fn normalize_amounts(log: &mut Log, source: &LogSource, scan: &ScanMetadata) {
    if let Some(table) = ExchangeRateTable::new(log, source, scan) {
        log.rows.par_iter_mut().for_each(|row| match table.find_rate(row) {
            Some(rate) => row.amount = ((row.amount as f64 * rate).round() as i64).clamp(-MAX_AMOUNT, MAX_AMOUNT),
            None => row.clear_amount(),
        });
    }
    if let Some(max_amount) = source.revenue_config.max_amount {
        log.rows.par_iter_mut().filter(|row| row.amount.abs() > max_amount).for_each(Row::clear_amount);
    }
    if source.revenue_config.refunds == Some(RefundPolicy::Ignore) {
        log.rows.par_iter_mut().for_each(|row| row.amount = row.amount.max(0));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::ExchangeRates;
    use crate::test_support::TestLog;

    #[test]
    fn maximum_applies_to_converted_amounts() {
        let rows = ["a,ok,4,eur", "a,ok,8,EUR", "a,ok,8,USD", "a,ok,-1,USD"];
        let mut log = TestLog::new("provider,status,revenue,currency", rows);
        log.source.currency = Some("USD".to_owned());
        let config = &mut log.source.revenue_config;
        config.exchange_rates = Some(ExchangeRates::ByCurrency { column: None, rates: vec![("EUR".to_owned(), 1.5)] });
        config.max_amount = Some(10_000_000);
        config.refunds = Some(RefundPolicy::Ignore);
        assert_eq!(log.read_amounts(), [6_000_000, 0, 8_000_000, 0]);
    }
}

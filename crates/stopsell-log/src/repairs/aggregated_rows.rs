//! Expands rows that each count several transactions, as metrics stores export them, to one row for each transaction.

use stopsell_core::error::Result;

use crate::memory;
use crate::store::{Log, Row, RowMultiplicities};

/// Divides each amount among the copies of its row, exactly to the millionth. In a log without revenue, each copy keeps
/// the amount 1. The time index is stale afterwards.
pub fn expand_aggregated_rows(log: &mut Log, multiplicities: &RowMultiplicities) -> Result<()> {
    let transaction_count = multiplicities.count_transactions(&log.rows);
    let mut expanded_rows = Vec::new();
    memory::try_reserve(&mut expanded_rows, transaction_count)?;
    for row in &log.rows {
        // The successes earned the whole amount, and each error is priced like one success.
        let [success_count, _] = multiplicities.get_outcome_counts(row);
        let divisor = if log.has_revenue { i64::from(success_count.max(1)) } else { 1 };
        let quotient = row.amount.div_euclid(divisor);
        let remainder = row.amount.rem_euclid(divisor);
        let create_copy = |index: u32| Row { amount: quotient + i64::from(i64::from(index) < remainder), ..*row };
        expanded_rows.extend((0..multiplicities.get_transaction_count(row)).map(create_copy));
    }
    log.rows = expanded_rows;
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::source::CountColumns;
    use crate::test_support::TestLog;

    #[test]
    fn amount_is_divided_without_rounding_loss() {
        let mut log = TestLog::new("provider,status,revenue,calls", ["a,ok,1,3"]);
        log.source.count =
            Some(CountColumns { total: "calls".into(), partial: None, is_declared_non_cumulative: false });
        assert_eq!(log.read_amounts(), [333_334, 333_333, 333_333]);
    }
}

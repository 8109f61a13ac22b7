//! Builds the log that production would have recorded behind a rule set, from a complete one.

use foldhash::HashMap;
use stopsell_core::error::Result;
use stopsell_core::filter::Filter;

use super::row_statistics::RowStatistics;
use super::{Log, LogCompleter, Row, RowClass};

/// A value of `log.decision`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum RecordedDecision {
    Allowed,
    Sampled,
    Blocked,
}

#[doc(hidden)]
impl Log {
    /// A copy with a decision for each index of `rows`. A blocked row keeps its amount and loses its outcome.
    /// `revenue_filter` is `log.revenue.only`.
    pub fn record_decisions(
        &self,
        revenue_filter: &Filter,
        get_decision: impl Fn(usize) -> RecordedDecision,
    ) -> Result<Self> {
        let mut log = LogCompleter::new(self, revenue_filter).into_log();
        let mut is_sampled_by_profile = vec![false; self.profile_classes.len()];
        let mut profiles = HashMap::default();
        for (row_index, row) in self.rows.iter().enumerate() {
            // If this log is a completed one, its imputed rows are input rows of the copy.
            log.input_row_count = log.input_row_count.max(row.position as usize + 1);
            let decision = get_decision(row_index);
            if decision == RecordedDecision::Allowed {
                log.rows.push(*row);
                continue;
            }
            let is_blocked = decision == RecordedDecision::Blocked;
            let profile = *profiles.entry((row.profile(), decision)).or_insert_with(|| {
                log.label_codes.extend((0..self.labels.len()).map(|label| self.get_label_code(row.profile(), label)));
                log.profile_classes.push(if is_blocked { RowClass::Blocked } else { self.get_class(row.profile()) });
                is_sampled_by_profile.push(!is_blocked);
                log.profile_classes.len() as u32 - 1
            });
            let amount = row.has_amount().then_some(row.amount);
            let mut copy = Row::new(row.time, profile, row.is_error() && !is_blocked, amount, row.position as usize);
            if !self.is_revenue_eligible(row.profile()) {
                copy.mark_revenue_ineligible();
            }
            if is_blocked { log.blocked_rows.push(copy) } else { log.rows.push(copy) }
        }
        log.is_sampled_by_profile = Some(is_sampled_by_profile);
        log.dropped_row_counts.resize(log.profile_classes.len(), 0);
        log.is_revenue_eligible_by_profile = log.select_profiles(revenue_filter, &Filter::default())?;
        log.sort_by_time();
        log.row_statistics = RowStatistics::from_log(&log);
        Ok(log)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_support::TestLog;

    #[test]
    fn blocked_row_loses_its_outcome_and_sampled_row_is_marked() {
        use RecordedDecision::{Allowed, Blocked, Sampled};
        let log = TestLog::new("provider,status", ["a,error", "a,error", "a,error", "a,ok"]).read().unwrap();
        let censored =
            log.record_decisions(&Filter::default(), |index| [Allowed, Blocked, Sampled, Allowed][index]).unwrap();
        let describe_row = |row: &Row| (row.is_error(), censored.is_sampled(row));
        let recorded = Vec::from_iter(censored.rows.iter().map(describe_row));
        assert_eq!(recorded, [(true, false), (true, true), (false, false)]);
        assert_eq!(Vec::from_iter(censored.blocked_rows.iter().map(describe_row)), [(false, false)]);
    }
}

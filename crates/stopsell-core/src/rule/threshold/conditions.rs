//! The conditions of `when` that need more than a window's counts: `distinct` and `times_usual`.

use serde::{Deserialize, Serialize};

use super::trigger::ConditionResult;
use super::{ThresholdRule, Trigger, WindowCounts};
use crate::config::codes::{CONFLICTING_SETTINGS, INVALID_SETTING};
use crate::error::{Result, bail};
use crate::format::{format_count, format_count_with_noun, format_duration, format_percent, quote_text};
use crate::parse::is_same_column_name;
use crate::rule::wiring::check_positive_duration;
use crate::rule::{Fingerprints, MAX_FINGERPRINTED_COLUMNS};
use crate::units::{Fraction, Span, format_span};

/// Bounds the linear search that each error makes in [`RecentDistinctValues`].
const MAX_DISTINCT_VALUES: u32 = 1000;

/// The window's errors have several distinct values in a column, so that one failing hotel cannot block its provider.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Distinct {
    /// The column. An empty cell does not count as a value.
    pub column: String,
    /// The minimum number of distinct values.
    pub values: u32,
}

/// The window's error rate is a multiple of the key's baseline, so that a key with a constant high rate is not blocked.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TimesUsual {
    /// The minimum multiple of the baseline rate.
    pub factor: Fraction,
    /// The baseline rate is that of the key's outcomes within this duration, excluding the window.
    pub over: Span,
}

impl Distinct {
    /// Checks that this condition can be added to `rule`.
    pub(super) fn validate(&self, rule: &ThresholdRule) -> Result<()> {
        let Self { ref column, values } = *self;
        if values > 1 && rule.wiring.scope.iter().any(|scope_column| is_same_column_name(scope_column, column)) {
            let column = quote_text(column);
            bail!(CONFLICTING_SETTINGS, "the rule can never trip: `distinct` names {column}, which is in its `scope`");
        }
        if rule.distinct.len() >= MAX_FINGERPRINTED_COLUMNS {
            bail!(INVALID_SETTING, "`when.distinct` takes at most {MAX_FINGERPRINTED_COLUMNS} columns");
        }
        if !(1..=MAX_DISTINCT_VALUES).contains(&values) {
            bail!(
                INVALID_SETTING,
                "`when.distinct` must be from 1 to {}, got {values}",
                format_count(MAX_DISTINCT_VALUES)
            );
        }
        if let Some(last) = rule.trigger.last.filter(|last| values > *last) {
            bail!(CONFLICTING_SETTINGS, "the rule can never trip: {values} distinct values exceed `last: {last}`");
        }
        Ok(())
    }
}

impl TimesUsual {
    pub(super) fn validate(&self, trigger: &Trigger) -> Result<()> {
        if self.factor < Fraction::ONE {
            bail!(INVALID_SETTING, "`times_usual.factor` must be at least 1, got {}", self.factor.to_f64());
        }
        check_positive_duration("times_usual.over", self.over)?;
        match (trigger.within, trigger.last) {
            (Some(within), _) if self.over <= within => bail!(
                CONFLICTING_SETTINGS,
                "`times_usual.over` must be longer than `within: {}`, since the baseline excludes the window; got {}",
                format_span(within),
                format_span(self.over)
            ),
            (None, None) => bail!(
                CONFLICTING_SETTINGS,
                "`times_usual` needs `within` or `last`, since the baseline excludes the window"
            ),
            _ => Ok(()),
        }
    }

    /// The part of `history` before `window`, unless it is empty. Both are suffixes of the same sequence of outcomes.
    #[inline]
    fn compute_baseline_counts(window: WindowCounts, history: WindowCounts) -> Option<WindowCounts> {
        let outcome_count =
            history.outcome_count.checked_sub(window.outcome_count).filter(|outcome_count| *outcome_count > 0)?;
        Some(WindowCounts {
            outcome_count,
            error_count: history.error_count.saturating_sub(window.error_count),
            consecutive_error_count: 0,
        })
    }

    /// `history` has all of the key's outcomes within `over`, including those of `window`.
    #[inline]
    pub fn is_satisfied(&self, window: WindowCounts, history: WindowCounts) -> bool {
        Self::compute_baseline_counts(window, history).is_some_and(|baseline| {
            self.factor
                .is_reached_by(window.error_count * baseline.outcome_count, baseline.error_count * window.outcome_count)
        })
    }

    pub(super) fn evaluate_condition(&self, window: WindowCounts, history: WindowCounts) -> ConditionResult {
        let format_rate =
            |counts: WindowCounts| format_percent(counts.error_count as f64 / counts.outcome_count.max(1) as f64);
        let description = match Self::compute_baseline_counts(window, history) {
            Some(baseline) => format!(
                "{} errors against its baseline of {} (needs {}× that)",
                format_rate(window),
                format_rate(baseline),
                self.factor.to_f64()
            ),
            None => format!("no baseline rate from the last {} (needs one)", format_duration(self.over)),
        };
        ConditionResult { is_satisfied: self.is_satisfied(window, history), description }
    }
}

/// The most recent distinct values among a key's errors. Every window is a suffix of the errors, so these determine
/// whether any window has the required number of values.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct RecentDistinctValues {
    error_count: u64,
    /// For each column, least recent first: a fingerprint, and the index of the latest error that had it.
    by_column: [Vec<(u32, u64)>; MAX_FINGERPRINTED_COLUMNS],
}

impl RecentDistinctValues {
    #[inline]
    pub fn add_error(&mut self, fingerprints: Fingerprints, conditions: &[Distinct]) {
        for ((recent, fingerprint), condition) in self.by_column.iter_mut().zip(fingerprints.0).zip(conditions) {
            if fingerprint != Fingerprints::EMPTY_CELL {
                recent.retain(|(value, _)| *value != fingerprint);
                recent.push((fingerprint, self.error_count));
                recent.drain(..recent.len().saturating_sub(condition.values as usize));
            }
        }
        self.error_count += 1;
    }

    /// The number of distinct values among the errors of `window`, capped at the required number.
    #[inline]
    fn count_distinct_values(&self, column_index: usize, window: WindowCounts) -> usize {
        let recent = self.by_column[column_index].iter();
        recent.filter(|(_, error_index)| self.error_count - error_index <= window.error_count).count()
    }

    #[inline]
    pub fn is_satisfied(&self, conditions: &[Distinct], window: WindowCounts) -> bool {
        let mut conditions = conditions.iter().enumerate();
        conditions.all(|(index, condition)| self.count_distinct_values(index, window) >= condition.values as usize)
    }

    pub(super) fn evaluate_conditions(&self, conditions: &[Distinct], window: WindowCounts) -> Vec<ConditionResult> {
        let evaluate = |(index, condition): (usize, &Distinct)| {
            let value_count = self.count_distinct_values(index, window);
            let is_satisfied = value_count >= condition.values as usize;
            let description = format!(
                "errors at {}{} (needs {})",
                format_count_with_noun(value_count, &condition.column),
                if is_satisfied { " or more" } else { "" },
                format_count(condition.values)
            );
            ConditionResult { is_satisfied, description }
        };
        conditions.iter().enumerate().map(evaluate).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_counts(error_count: u64, outcome_count: u64) -> WindowCounts {
        WindowCounts { error_count, outcome_count, consecutive_error_count: 0 }
    }

    #[test]
    fn baseline_rate_excludes_the_window() {
        let condition = TimesUsual { factor: Fraction::percent(300), over: 1 };
        assert!(condition.is_satisfied(build_counts(3, 10), build_counts(13, 110)));
        assert!(!condition.is_satisfied(build_counts(3, 10), build_counts(14, 110)));
        assert!(!condition.is_satisfied(build_counts(3, 10), build_counts(3, 10)));
    }

    #[test]
    fn distinct_values_are_counted_within_the_window() {
        let conditions = [Distinct { column: "hotel".to_owned(), values: 2 }];
        let mut recent = RecentDistinctValues::default();
        for hotel in ["H1", "H2", "H2", ""] {
            recent.add_error(Fingerprints::from_values([hotel].into_iter()), &conditions);
        }
        assert!(recent.is_satisfied(&conditions, build_counts(4, 4)));
        assert!(!recent.is_satisfied(&conditions, build_counts(3, 3)));
    }
}

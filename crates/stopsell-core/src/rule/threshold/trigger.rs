//! The conditions of a threshold rule's `when` that depend only on a window's counts.

use crate::config::codes::{CONFLICTING_SETTINGS, INVALID_SETTING, MISSING_SETTING};
use crate::error::{Result, bail};
use crate::format::{format_count, format_count_with_noun, format_duration, format_list, format_percent};
use crate::rule::wiring::check_positive_duration;
use crate::units::{Fraction, Span};

/// Conditions that must all hold. A count or a rate of 0 disables its condition.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Trigger {
    /// The window holds the outcomes that became known within this duration.
    pub within: Option<Span>,
    /// The window holds this many of the latest outcomes.
    pub last: Option<u32>,
    /// The minimum number of errors in the window.
    pub errors: u32,
    /// The minimum error rate of the window.
    pub error_rate: Fraction,
    /// The minimum number of outcomes in the window.
    pub transactions: u32,
    /// This many of the window's latest outcomes are all errors.
    pub consecutive_errors: u32,
}

/// The totals of a window of evidence.
#[derive(Debug, Clone, Copy, Default, serde::Serialize, serde::Deserialize)]
pub struct WindowCounts {
    pub error_count: u64,
    pub outcome_count: u64,
    /// The consecutive errors at the end of the evidence. They may extend beyond the start of the window.
    pub consecutive_error_count: u64,
}

/// One condition, evaluated on a window for an explanation.
pub(super) struct ConditionResult {
    pub is_satisfied: bool,
    /// The actual and the required value.
    pub description: String,
}

impl Trigger {
    /// The minimum number of errors in a window that satisfies the conditions.
    #[inline]
    pub fn get_min_error_count(&self) -> u64 {
        self.errors.max(self.consecutive_errors).max(1).into()
    }

    /// Whether `window` satisfies every condition.
    #[inline]
    pub fn is_satisfied(&self, window: WindowCounts) -> bool {
        (window.error_count >= self.get_min_error_count())
            & (window.outcome_count >= self.transactions.into())
            & (window.consecutive_error_count >= self.consecutive_errors.into())
            & self.error_rate.is_reached_by(window.error_count, window.outcome_count)
    }

    /// The maximum number of latest outcomes that the result depends on, if that number is bounded.
    #[inline]
    pub fn get_max_lookback(&self) -> Option<u32> {
        let requires_only_a_streak = self.errors.max(self.transactions).max(1) <= self.consecutive_errors
            && self.error_rate == Fraction::default();
        requires_only_a_streak.then_some(self.consecutive_errors).or(self.last)
    }

    pub(super) fn validate(&self) -> Result<()> {
        if self.errors == 0 && self.consecutive_errors == 0 && self.error_rate == Fraction::default() {
            bail!(MISSING_SETTING, "`when` needs `errors`, `error_rate` or `consecutive_errors`, above zero");
        }
        self.within.map_or(Ok(()), |within| check_positive_duration("when.within", within))?;
        if self.last == Some(0) {
            bail!(INVALID_SETTING, "`when.last` must be at least 1, got 0");
        }
        if self.error_rate > Fraction::ONE {
            bail!(INVALID_SETTING, "`when.error_rate` must be at most 100%, got {}", self.error_rate.format_percent());
        }
        let min_counts = [
            ("errors", self.errors),
            ("transactions", self.transactions),
            ("consecutive_errors", self.consecutive_errors),
        ];
        for (setting, count) in min_counts {
            if let Some(last) = self.last.filter(|last| count > *last) {
                bail!(CONFLICTING_SETTINGS, "the rule can never trip: `{setting}: {count}` exceeds `last: {last}`");
            }
        }
        Ok(())
    }

    /// Evaluates each condition that is set, separately.
    pub(super) fn evaluate_conditions(&self, window: WindowCounts) -> Vec<ConditionResult> {
        let WindowCounts { error_count, outcome_count, consecutive_error_count } = window;
        let Self { errors, error_rate, transactions, consecutive_errors, .. } = *self;
        let format_outcomes = || format_count_with_noun(outcome_count, "outcome");
        let mut results = Vec::new();
        let mut add_result = |is_satisfied: bool, actual: String, required: String| {
            results.push(ConditionResult { is_satisfied, description: format!("{actual} (needs {required})") });
        };
        if errors > 0 {
            let is_satisfied = Self { errors, ..Self::default() }.is_satisfied(window);
            add_result(is_satisfied, format_count_with_noun(error_count, "error"), format_count(errors));
        }
        if transactions > 1 {
            add_result(outcome_count >= transactions.into(), format_outcomes(), format_count(transactions));
        }
        if error_rate > Fraction::default() {
            let rate = format_percent(error_count as f64 / outcome_count.max(1) as f64);
            let actual = format!("an error rate of {rate} over {}", format_outcomes());
            add_result(
                Self { error_rate, ..Self::default() }.is_satisfied(window),
                actual,
                error_rate.format_percent(),
            );
        }
        if consecutive_errors > 0 {
            let is_satisfied = Self { consecutive_errors, ..Self::default() }.is_satisfied(window);
            let actual = format_count_with_noun(consecutive_error_count.min(error_count), "error") + " in a row";
            add_result(is_satisfied, actual, format_count(consecutive_errors));
        }
        results
    }

    /// ` within 6 hours`, ` in the last 20 outcomes`, both, or the empty string.
    pub(super) fn describe_window(&self) -> String {
        let last = self.last.map(|last| format!(" in the last {}", format_count_with_noun(last, "outcome")));
        last.unwrap_or_default()
            + &self.within.map(|within| format!(" within {}", format_duration(within))).unwrap_or_default()
    }

    pub(super) fn describe(&self) -> String {
        let conditions = [
            (self.errors > 0).then(|| format_count_with_noun(self.errors, "error")),
            (self.consecutive_errors > 0)
                .then(|| format_count_with_noun(self.consecutive_errors, "error") + " in a row"),
            (self.error_rate > Fraction::default())
                .then(|| format!("an error rate of {}", self.error_rate.format_percent())),
        ];
        let min_outcomes_clause = if self.transactions > 1 {
            format!(" over at least {}", format_count_with_noun(self.transactions, "outcome"))
        } else {
            String::new()
        };
        format_list(conditions.into_iter().flatten(), "and") + &min_outcomes_clause + &self.describe_window()
    }
}

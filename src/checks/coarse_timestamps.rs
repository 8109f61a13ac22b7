//! Finds rule sets whose decisions may depend on an order of outcomes that tied timestamps do not record.

use stopsell_core::declare_codes;
use stopsell_core::diagnostic::Diagnostic;
use stopsell_log::store::{Finding, Reading};

use super::ValidityIssue;
use crate::score::totals::RuleSetTotals;

declare_codes! {
    /// Many outcomes of a key share a timestamp, a rule counts consecutive errors or has blocks that end before the next
    /// timestamp, and its results change if each timestamp's errors come first. A gate that holds in both orders still
    /// passes. Export finer timestamps, or use `errors` or `error_rate` with a `block_for` that is longer than the
    /// clock's step.
    pub COARSE_TIMESTAMPS = "coarse_timestamps";
}

pub fn is_sensitive_to_ties(totals: &RuleSetTotals) -> bool {
    totals.tie_statistics.iter().any(|statistics| statistics.is_material())
}

pub fn check<'a>(mut rule_sets: impl Iterator<Item = &'a RuleSetTotals>) -> Option<Finding> {
    let message = "The order of outcomes with equal timestamps is unknown; export finer timestamps".to_owned();
    rule_sets.any(is_sensitive_to_ties).then(|| Finding::with_reading(COARSE_TIMESTAMPS, message, Reading::ErrorsFirst))
}

/// The issue of a rule set whose results differ between the two orders.
pub fn build_tie_issue(diagnostic: Diagnostic, name: &str) -> ValidityIssue {
    let summary = format!("the result of {name} depends on the order of tied timestamps");
    ValidityIssue { diagnostic, summary, key: "coarse_clock", is_censored: false }
}

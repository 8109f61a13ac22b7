//! Warns about a rule set that is scored on the period on which it was fitted.

use stopsell_core::declare_codes;
use stopsell_core::diagnostic::Diagnostic;
use stopsell_core::format::{format_period, format_rfc3339};
use stopsell_core::rule_set::RuleSet;

use super::ResultContext;

declare_codes! {
    /// The period on which a rule was fitted overlaps the scored period, so its metrics are in-sample and optimistic.
    /// Set `period.from` to the end of the fitted period.
    TRAINING_OVERLAP = "training_overlap";
}

pub fn check(context: &ResultContext<'_>) -> Vec<Diagnostic> {
    let Some((first_time, last_time)) = context.totals.log_summary.time_range else { return Vec::new() };
    let check_rule_set = |rule_set: &RuleSet| {
        let mut training_periods = rule_set.rules.iter().filter_map(|rule| rule.fitted_on());
        let training = training_periods.find(|period| period.from <= last_time && first_time < period.to)?;
        let overlap_end = training.to.min(last_time);
        let message = format!(
            "{} was fitted on {}, which is also scored here, so its metrics are optimistic. For an out-of-sample test, \
             set `period: {{ from: {} }}`.",
            rule_set.name,
            format_period(training.from.max(first_time), overlap_end),
            format_rfc3339(overlap_end)
        );
        Some(Diagnostic::warning(TRAINING_OVERLAP, message))
    };
    context.view.rule_sets.iter().filter_map(check_rule_set).collect()
}

//! The data checks on a scenario, its log and its results, listed by stage in the order in which they run.
//!
//! A check is one file with its code, its user documentation and one function, `check`. The statistics
//! that checks read are gathered during aggregation, in [`crate::score`], so that they merge across shards.

// Types and helpers that several checks share.
mod context;
mod validity;

// The checks.
mod all_rows_excluded;
mod assumed_latency;
mod censored_log;
pub mod coarse_timestamps;
mod empty_log;
mod empty_period;
mod empty_split_period;
mod few_incidents;
mod filter_typo;
mod gross_budget;
mod late_blocks;
mod missing_latency;
mod no_errors;
mod post_outcome_column;
mod reconstructed_log;
mod redundant_rule;
mod sample_mismatch;
mod split_provider;
mod target_leakage;
mod timestamp_outliers;
mod training_overlap;
mod unexplained_gaps;
mod unknown_accept_rate;
mod unmatched_outcome_list;
mod unmatched_value;
mod unrecoverable_calls;

#[cfg(test)]
mod tests;

use stopsell_core::diagnostic::Diagnostic;
use stopsell_core::error::{ErrorKind, Result, ResultExt};
use stopsell_core::format::format_list;
use stopsell_core::rule_set::RuleSet;
use stopsell_log::checks::CheckLevel;
use stopsell_log::store::Finding;

pub use self::censored_log::{compute_gap_statistics, find_censoring_issue};
use self::context::ValidityContext;
pub use self::context::{LogContext, ResultContext, SettingsContext, TotalsContext};
pub(crate) use self::few_incidents::FEW_INCIDENTS;
pub use self::missing_latency::MISSING_LATENCY;
pub use self::no_errors::NO_ERRORS;
pub(crate) use self::reconstructed_log::RECONSTRUCTED_LOG;
pub(crate) use self::sample_mismatch::SAMPLE_MISMATCH;
pub use self::unexplained_gaps::check as check_production;
pub use self::unknown_accept_rate::UNKNOWN_ACCEPT_RATE;
pub use self::validity::{Validity, ValidityIssue};
use crate::scenario::{Scenario, ScenarioView};
use crate::score::log_summary::LogSummary;
use crate::score::totals::{RuleSetTotals, ScenarioTotals};

/// Run before the log is read. The first error ends the command.
#[rustfmt::skip]
const SETTINGS_CHECKS: &[fn(&SettingsContext<'_>) -> Result<()>] = &[
    post_outcome_column::check,
    missing_latency::check,
];

/// Run on the summary of the log. After any of these errors there is nothing to evaluate, so `checks:` does not apply.
#[rustfmt::skip]
const ROW_CHECKS: &[fn(&LogContext<'_>) -> Result<()>] = &[
    empty_log::check,
    all_rows_excluded::check,
    unmatched_outcome_list::check,
    empty_period::check,
];

/// Run on the aggregated replays.
#[rustfmt::skip]
const TOTALS_CHECKS: &[fn(&TotalsContext<'_>) -> Result<()>] = &[
    filter_typo::check,
    empty_split_period::check,
];

/// Run on each rule set. The first issue is the rule set's `doubt`, and makes its gates unknown.
#[rustfmt::skip]
const VALIDITY_CHECKS: &[fn(&ValidityContext<'_>) -> Option<ValidityIssue>] = &[
    unrecoverable_calls::check,
    censored_log::check,
];

/// Run on the results. Every diagnostic is reported.
const RESULT_CHECKS: &[fn(&ResultContext<'_>) -> Vec<Diagnostic>] = &[
    no_errors::check,
    sample_mismatch::check,
    late_blocks::check,
    unrecoverable_calls::check_omissions,
    reconstructed_log::check,
    assumed_latency::check,
    unknown_accept_rate::check,
    training_overlap::check,
    few_incidents::check,
    redundant_rule::check,
    gross_budget::check,
    split_provider::check,
    unmatched_value::check,
];

/// Runs [`SETTINGS_CHECKS`].
pub fn check_settings(context: &SettingsContext<'_>) -> Result<()> {
    SETTINGS_CHECKS.iter().try_for_each(|check| check(context))
}

/// Runs [`SETTINGS_CHECKS`] on rule sets that are not the scenario's, such as the candidates of a grid.
pub fn check_rule_sets(scenario: &Scenario, rule_sets: &[RuleSet]) -> Result<()> {
    check_settings(&SettingsContext { view: ScenarioView { rule_sets, ..scenario.as_view() }, decision_columns: &[] })
}

/// Runs [`ROW_CHECKS`].
pub fn check_rows(view: ScenarioView<'_>, log_summary: &LogSummary) -> Result<()> {
    let context = LogContext { view, log_summary, decision_columns: &[], has_key_search: false };
    ROW_CHECKS.iter().try_for_each(|check| check(&context)).with_default_kind(ErrorKind::Log)
}

/// Runs every check on the summary of the log. Returns their warnings, after those of the reader.
pub fn check_log(context: &LogContext<'_>) -> Result<Vec<Diagnostic>> {
    let run_checks = || {
        check_rows(context.view, context.log_summary)?;
        // Repeated, because a caller can add rules after the log is read.
        post_outcome_column::check(&context.to_settings_context())?;
        let settled_findings = context.log_summary.findings.iter().filter(|finding| finding.reading.is_none());
        let mut diagnostics = Vec::from_iter(settled_findings.map(|finding| finding.diagnostic.clone()));
        diagnostics.extend(resolve_result(context.view, timestamp_outliers::check(context))?);
        diagnostics.extend(target_leakage::check(context)?);
        Ok(diagnostics)
    };
    run_checks().with_default_kind(ErrorKind::Log)
}

/// Runs [`TOTALS_CHECKS`], and returns the errors that `checks:` makes warnings.
pub fn check_totals(context: &TotalsContext<'_>) -> Result<Vec<Diagnostic>> {
    TOTALS_CHECKS.iter().filter_map(|check| resolve_result(context.view, check(context)).transpose()).collect()
}

fn resolve_result(view: ScenarioView<'_>, result: Result<()>) -> Result<Option<Diagnostic>> {
    result.map_or_else(|error| view.scenario.source.check_policy.resolve_error(error), |()| Ok(None))
}

/// Runs [`VALIDITY_CHECKS`]. Also returns their distinct warnings. With `allow` or `warn`, a rule set stays valid.
pub fn check_validity(view: ScenarioView<'_>, totals: &ScenarioTotals) -> Result<(Validity, Vec<Diagnostic>)> {
    let policy = &view.scenario.source.check_policy;
    let (mut issues, mut diagnostics) = (Vec::new(), Vec::new());
    for rule_set in view.rule_sets {
        let context = ValidityContext { view, totals, rule_set };
        let found_issues = VALIDITY_CHECKS.iter().filter_map(|check| check(&context));
        issues.push(found_issues.inspect(|issue| diagnostics.push(issue.diagnostic.clone())).find(|issue| {
            !matches!(policy.get_level(issue.diagnostic.code), Some(CheckLevel::Allow | CheckLevel::Warn))
        }));
    }
    diagnostics.dedup();
    Ok((Validity { issues }, policy.resolve_diagnostics(diagnostics).with_default_kind(ErrorKind::Log)?))
}

/// Runs [`RESULT_CHECKS`].
pub fn check_results(context: &ResultContext<'_>) -> Result<Vec<Diagnostic>> {
    let diagnostics = RESULT_CHECKS.iter().flat_map(|check| check(context));
    context.view.scenario.source.check_policy.resolve_diagnostics(diagnostics).with_default_kind(ErrorKind::Log)
}

/// The findings that have a second reading, on a log with this summary and these totals for the view's rule sets.
pub fn list_ambiguous_findings<'a>(
    view: ScenarioView<'_>,
    log_summary: &LogSummary,
    rule_set_totals: impl Iterator<Item = &'a RuleSetTotals>,
) -> Vec<Finding> {
    let policy = &view.scenario.source.check_policy;
    let findings = log_summary.findings.iter().cloned().chain(coarse_timestamps::check(rule_set_totals));
    let is_allowed = |finding: &Finding| policy.get_level(finding.diagnostic.code) == Some(CheckLevel::Allow);
    findings.filter(|finding| finding.reading.is_some() && !is_allowed(finding)).collect()
}

/// Joins the first few `items` for a message, and counts the rest.
fn format_shortened_list(mut items: Vec<String>) -> String {
    const MAX_LISTED_ITEMS: usize = 5;
    if items.len() > MAX_LISTED_ITEMS {
        let omitted_count = items.split_off(MAX_LISTED_ITEMS).len();
        items.push(format!("{omitted_count} more"));
    }
    format_list(items, "and")
}

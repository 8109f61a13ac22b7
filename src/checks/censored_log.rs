//! Detects a log that was recorded behind a live rule that the scenario does not declare.

use stopsell_core::declare_codes;
use stopsell_core::diagnostic::Diagnostic;
use stopsell_log::store::Log;

use super::{ValidityContext, ValidityIssue};
use crate::scenario::ScenarioView;
use crate::score::censoring::GapStatistics;

declare_codes! {
    /// The traffic of providers or provider-hotel pairs stops after their errors and later resumes, too often to be a
    /// coincidence. The log was probably recorded behind a live rule and omits the calls that it blocked, so no rule
    /// set can be evaluated. Add that rule set to the scenario and name it in `log.recorded_behind`, or score a
    /// `period` from before it went live. If no rule was live, set `log.recorded_behind: none`.
    CENSORED_LOG = "censored_log";
}

/// Runs the detector over the view's period, unless the scenario states whether a rule was live.
pub fn compute_gap_statistics(view: ScenarioView<'_>, log: &Log) -> GapStatistics {
    let scenario = view.scenario;
    if scenario.declares_censoring() || scenario.declares_no_live_rule {
        return GapStatistics::default();
    }
    GapStatistics::from_log(log, view.period, None)
}

/// The issue is the same for every rule set.
pub fn check(context: &ValidityContext<'_>) -> Option<ValidityIssue> {
    find_censoring_issue(&context.totals.gap_statistics)
}

pub fn find_censoring_issue(statistics: &GapStatistics) -> Option<ValidityIssue> {
    let message = format!(
        "The log seems to have been recorded behind a live rule, and to omit the calls that it blocked. {} Add that \
         rule set to the scenario and name it in `log.recorded_behind`. If no rule was live, set \
         `log.recorded_behind: none`.",
        statistics.find_evidence()?.describe_gaps()
    );
    Some(ValidityIssue {
        diagnostic: Diagnostic::warning(CENSORED_LOG, message),
        summary: "the log seems to have been recorded behind an undeclared live rule".to_owned(),
        key: "recorded_behind",
        is_censored: true,
    })
}

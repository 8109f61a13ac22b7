//! Measures what the live rule set did in production.

use std::path::Path;

use stopsell_core::declare_codes;
use stopsell_core::error::{ErrorKind, Result, ResultExt, bail};
use stopsell_core::format::quote_text;
use stopsell_core::units::Period;
use stopsell_log::progress::Progress;

use super::reconstructed::LiveDecisions;
use super::run::run_with_decisions;
use super::{Backtest, ExpectedMetrics, RunOptions};
use crate::checks;
use crate::input::{self, ReadMode, ReferencedColumns};
use crate::scenario::{Scenario, ScenarioView};

declare_codes! {
    /// An audit needs `log.recorded_behind` to name a rule set that was live during `period`.
    UNAUDITABLE_LOG = "unauditable_log";
}

/// What an audit adds to its backtest.
#[derive(Debug)]
pub struct AuditFindings {
    pub expected_metrics: Option<ExpectedMetrics>,
    /// One message for each way in which production differs from the rule file.
    pub differences: Vec<String>,
}

/// Backtests the live rule set over the time in which it was live, and compares it with the result file at
/// `expected_result_path`.
pub fn audit(
    scenario: &Scenario,
    expected_result_path: Option<&Path>,
    options: RunOptions,
    progress: &dyn Progress,
) -> Result<Backtest> {
    let Some(live) = &scenario.recorded_behind else {
        let path = scenario.path().display();
        bail!(UNAUDITABLE_LOG, "{path}: an audit needs the name of the live rule set in `log.recorded_behind`");
    };
    let expected_metrics = expected_result_path
        .map(|path| ExpectedMetrics::load(path, &live.rule_set))
        .transpose()
        .with_default_kind(ErrorKind::Request)?;
    let period =
        Period { from: scenario.period.from.max(live.period.from), to: scenario.period.to.min(live.period.to) };
    if period.from >= period.to {
        let (path, name) = (scenario.path().display(), quote_text(&live.rule_set.name));
        bail!(UNAUDITABLE_LOG, "{path}: {name} was not live at any time of `period`");
    }
    // The live rule set is its own baseline, so gates on the change from the baseline do not apply.
    let gates: Vec<_> = scenario.gates.iter().filter(|gate| !gate.bound.is_relative()).cloned().collect();
    let rule_sets = std::slice::from_ref(&live.rule_set);
    let view = ScenarioView { rule_sets, period, gates: &gates, ..scenario.as_view() };
    let options = RunOptions { gates: !gates.is_empty(), ..options };

    let log = input::read_log(view, &ReferencedColumns::from_view(view), ReadMode::Strict, progress)?;
    let mut backtest = run_with_decisions(view, &log, options, LiveDecisions::Production, progress)?;
    progress.stage("Checking for traffic gaps", 0);
    let diagnostics = checks::check_production(view, &log, live)?;
    let mismatches = backtest.diagnostics.iter().filter(|diagnostic| diagnostic.code == checks::SAMPLE_MISMATCH);
    let differences = mismatches.chain(&diagnostics).map(|diagnostic| diagnostic.message.clone()).collect::<Vec<_>>();
    backtest.notes.retain(|note| !differences.contains(note));
    backtest.diagnostics.extend(diagnostics);
    backtest.audit = Some(AuditFindings { expected_metrics, differences });
    Ok(backtest)
}

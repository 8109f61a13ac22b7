//! Reads a scenario's log, and runs the data checks that can reject it.

mod columns;

use stopsell_core::diagnostic::Diagnostic;
use stopsell_core::error::{Error, ErrorKind, Result};
use stopsell_log::memory::MemoryBudget;
use stopsell_log::progress::Progress;
use stopsell_log::reader::{self, ReadOutcome};
pub use stopsell_log::source::ReadMode;
use stopsell_log::store::{Log, Reading};

pub use self::columns::ReferencedColumns;
use crate::checks::{self, LogContext, SettingsContext};
use crate::scenario::{Scenario, ScenarioView};
use crate::score::log_summary::LogSummary;

/// Runs the checks that need no log, then reads `columns` and the columns of the view's scoring settings.
pub fn read_log(
    view: ScenarioView<'_>,
    columns: &ReferencedColumns,
    mode: ReadMode,
    progress: &dyn Progress,
) -> Result<Log> {
    match read_log_within(view, columns, mode, MemoryBudget::MACHINE, progress)? {
        ReadOutcome::Complete(log) => Ok(*log),
        ReadOutcome::Oversized(oversized) => Err(locate_log_error(view.scenario, oversized.error)),
    }
}

/// [`read_log`], which stops as soon as the log exceeds `budget`.
pub fn read_log_within<'a>(
    view: ScenarioView<'a>,
    columns: &ReferencedColumns,
    mode: ReadMode,
    budget: MemoryBudget<'a>,
    progress: &dyn Progress,
) -> Result<ReadOutcome<'a>> {
    let _span = tracing::debug_span!("read").entered();
    let scenario = view.scenario;
    scenario.require_log()?;
    check_settings(view, columns)?;
    let outcome = reader::read_log_within(&scenario.source, &columns.to_required_columns(view), mode, budget, progress);
    finish_read(view, outcome)
}

/// Runs the checks that need no log.
pub fn check_settings(view: ScenarioView<'_>, columns: &ReferencedColumns) -> Result<()> {
    checks::check_settings(&SettingsContext { view, decision_columns: &columns.list_decision_columns() })
}

/// Locates the reader's error, or orders the ties of a complete log.
pub fn finish_read<'a>(view: ScenarioView<'_>, outcome: Result<ReadOutcome<'a>>) -> Result<ReadOutcome<'a>> {
    let scenario = view.scenario;
    let mut outcome = outcome.map_err(|error| locate_log_error(scenario, error))?;
    if let ReadOutcome::Complete(log) = &mut outcome {
        order_ties(scenario, log);
    }
    Ok(outcome)
}

/// Makes the reconstruction of a censored log independent of the input order.
pub fn order_ties(scenario: &Scenario, log: &mut Log) {
    if scenario.declares_censoring() {
        log.sort_ties_by_content();
    }
}

/// A copy of `log` in its second `reading`.
pub fn apply_reading(scenario: &Scenario, log: &Log, reading: &Reading) -> Result<Log> {
    let mut log = log.apply_reading(reading)?;
    order_ties(scenario, &mut log);
    Ok(log)
}

/// Adds the location of the setting that an error of the reader refers to.
pub fn locate_log_error(scenario: &Scenario, error: Error) -> Error {
    scenario.locate_error(error).with_default_kind(ErrorKind::Log)
}

/// Reads the columns of the view's rule sets, summarizes the log, and runs [`check_log`].
pub fn read_checked_log(view: ScenarioView<'_>, progress: &dyn Progress) -> Result<(Log, LogSummary)> {
    let columns = ReferencedColumns::from_view(view);
    let log = read_log(view, &columns, ReadMode::Strict, progress)?;
    let log_summary = LogSummary::from_log(&log, &view.build_evaluation_filter(&log)?);
    check_log(view, &columns, &log_summary)?;
    Ok((log, log_summary))
}

/// Rejects a log on which rules that reference `columns` can have no valid result, and returns the warnings.
pub fn check_log(
    view: ScenarioView<'_>,
    columns: &ReferencedColumns,
    log_summary: &LogSummary,
) -> Result<Vec<Diagnostic>> {
    let decision_columns = &columns.list_decision_columns();
    checks::check_log(&LogContext { view, log_summary, decision_columns, has_key_search: columns.has_key_search })
}

//! The scheduled job: computes the keys that a rule set blocks now, from the latest export and the saved state.
//!
//! The state is saved as of the latest row, with its pending outcomes, before the engine advances to the time of the
//! blocklist. The next run therefore decides its rows exactly as one replay of all the exports would.

mod activity;
mod cells;
mod changes;
mod dedup_window;
mod diagnostics;
mod fallback_state;
mod freshness;
mod history;
mod job_state;
mod runner;
mod sampling;
mod segment_shares;
mod state_file;
mod traffic;

use std::path::PathBuf;

use stopsell_core::diagnostic::Diagnostic;
use stopsell_core::engine::{KeyStatus, Sellers};
use stopsell_core::error::{Error, ErrorKind, Result, ResultExt, bail};
use stopsell_core::filter::Filter;
use stopsell_core::format::format_truncated_list;
use stopsell_core::normalization::Normalization;
use stopsell_core::rule_set::RuleSet;
use stopsell_core::units::{Period, Span, Time};
use stopsell_log::progress::Progress;
use stopsell_log::store::Log;

pub use self::changes::EndedBlock;
use self::fallback_state::StateSelection;
use self::freshness::LogFreshness;
use self::job_state::DriverState;
use self::runner::{BlocklistJob, JobRun, get_blocked_rows};
use self::state_file::StateFile;
use crate::checks;
use crate::input::{self, ReadMode, ReferencedColumns};
use crate::scenario::{Scenario, ScenarioView};
use crate::score::log_summary::LogSummary;

stopsell_core::declare_codes! {
    /// A blocklist, a plan or `Live` is for one rule set, and the scenario has several. Select one by name.
    pub AMBIGUOUS_RULE_SET = "ambiguous_rule_set";
}

/// The options of `stopsell blocklist`.
#[derive(Debug, Clone, Default)]
pub struct BlocklistOptions {
    /// The name of the rule set, if the scenario has several.
    pub rule_set: Option<String>,
    /// The time of the blocklist. Later rows are ignored. The default is the current time.
    pub at: Option<Time>,
    /// A file that keeps the rules' state between runs. Exports may then be short, and may overlap.
    pub state: Option<PathBuf>,
    /// No service enforces the blocklists, so the exports have the calls that the rule set would block.
    pub shadow: bool,
    /// A file to replace with the job's metrics, in Prometheus' text format.
    pub metrics: Option<PathBuf>,
}

/// The keys that a rule set blocks just after one instant. It serializes to the JSON that `stopsell blocklist` prints.
#[derive(Debug)]
#[non_exhaustive]
pub struct Blocklist {
    pub(crate) set: RuleSet,
    /// The time of the blocklist.
    pub at: Time,
    /// The time of the latest row, in this export or an earlier one.
    pub log_ends: Time,
    /// The duration from the latest row at or before [`Self::at`] to that time.
    pub log_lag: Span,
    /// The columns that a service must pass with each call.
    pub columns: Vec<String>,
    /// How a service must normalize those cells.
    pub normalization: Normalization,
    /// The blocked keys, sorted by rule and key.
    pub blocked: Vec<KeyStatus>,
    /// The part of [`Self::blocked`] that is new since the previous run with the same state file. With none, all of it.
    pub started: Vec<KeyStatus>,
    /// The blocks of the previous run that have ended.
    pub ended: Vec<EndedBlock>,
    /// The number of invalid rows in this export.
    pub skipped_row_count: u64,
    /// With `keep_open`: the known providers of each hotel that a blocked key could affect.
    pub sellers: Vec<Sellers>,
    /// With a budget guard: the estimated share of the budget that is spent.
    pub budget_spent: Option<f64>,
    /// Skipped rows, a late log, changed rules, and blocks that a list of keys cannot express.
    pub diagnostics: Vec<Diagnostic>,
    /// The message of each of [`Self::diagnostics`].
    pub warnings: Vec<String>,
}

/// Reads the log, updates the state file if there is one, and lists the blocked keys.
pub fn build_blocklist(scenario: &Scenario, options: &BlocklistOptions, progress: &dyn Progress) -> Result<Blocklist> {
    // The scoring settings do not apply: a current export is seldom within the period that was backtested.
    let view =
        ScenarioView { period: Period::ALWAYS, score_only: &Filter::default(), gates: &[], ..scenario.as_view() };
    let view = view.select_rule_set(options.rule_set.as_deref())?;
    let rule_set = get_only_rule_set(view)?;
    // The clock is read after the lock is taken, so that a run that waited has a later time than the previous run.
    let state_file = options.state.as_deref().map(StateFile::open).transpose()?;
    let list_time = options.at.unwrap_or_else(|| chrono::Utc::now().timestamp_micros());
    let (log, saved_state) = rayon::join(
        || input::read_log(view, &ReferencedColumns::from_view(view), ReadMode::Lenient, progress),
        || state_file.as_ref().map(StateFile::read).transpose(),
    );
    let (mut log, saved_state) = (log?, saved_state?.flatten());
    let policy = &scenario.source.check_policy;
    cells::skip_provider_lists(&mut log, policy)?;
    check_outcomes(view, &log)?;
    let locate_error = |error: Error| error.with_location(options.state.clone().unwrap_or_default().display());
    let selection = saved_state.as_deref().map(|bytes| StateSelection::from_file(bytes, list_time));
    let selection = selection.transpose().map_err(locate_error)?;
    let driver_state = selection.as_ref().map(|selection| DriverState::decode(&selection.state, list_time));
    let mut state = driver_state.transpose().map_err(locate_error)?.unwrap_or_default();
    let normalization = cells::build_normalization(&scenario.source, &log, rule_set, state.literals);
    state.literals = normalization.literals.clone();

    progress.stage("Replaying", 0);
    let dedup_result = state_file.is_some().then(|| state.dedup_window.deduplicate_rows(&log, list_time));
    let times = match dedup_result {
        Some(_) => state.dedup_window.iter_times().collect(),
        None => list_row_times(&log, list_time),
    };
    let freshness = LogFreshness::from_log(&log, &times, &mut state.activity, list_time, options.at.is_none())
        .with_default_kind(ErrorKind::Log)?;
    let (mut extra_delays, mut stale_log_warning) = (Vec::new(), None);
    for rule in &rule_set.rules {
        // If `checks` accepts a stale log, its silence is taken as real, and no row is late.
        let accept_stale_log =
            |error| policy.resolve_error(error).map(|warning| stale_log_warning = warning).map(|()| 0);
        let extra_delay = freshness.compute_extra_delay(rule.as_ref()).or_else(accept_stale_log);
        extra_delays.push(extra_delay.with_default_kind(ErrorKind::Log)?);
    }
    let LogFreshness { last_row_time, warning: future_rows_warning, .. } = freshness;
    let (job, budget_warning) = create_job(scenario, options, &log, rule_set, list_time, &extra_delays)?;
    let run = match &dedup_result {
        Some(rows) => {
            job.run_with_state(selection, state, &normalization, rows, last_row_time).map_err(locate_error)?
        }
        None => JobRun::from_contents(job.run_stateless()?),
    };

    let columns = cells::list_client_columns(rule_set);
    let mut diagnostics =
        Vec::from_iter(diagnostics::check_lateness(&extra_delays).into_iter().chain(stale_log_warning));
    diagnostics.extend(run.diagnostics);
    diagnostics.extend(diagnostics::check_unlistable_rules(rule_set));
    diagnostics.extend(budget_warning.into_iter().chain(future_rows_warning));
    diagnostics.extend(cells::check_decoding(&log, &columns));
    diagnostics.extend(log.findings.iter().map(|finding| finding.diagnostic.clone()));
    diagnostics.extend(log.skipped_rows.to_diagnostics());
    diagnostics.extend(dedup_result.zip(options.state.as_deref()).and_then(|(result, path)| result.to_warning(path)));
    let diagnostics = policy.resolve_diagnostics(diagnostics).with_default_kind(ErrorKind::Log)?;
    if let Some(state_file) = &state_file {
        state_file.replace(&run.encoded_state)?;
    }
    Ok(Blocklist {
        set: rule_set.clone(),
        at: list_time,
        log_ends: log.rows.last().map_or(last_row_time, |row| row.time.max(last_row_time)),
        log_lag: list_time - last_row_time,
        columns,
        normalization,
        blocked: run.contents.blocked_keys,
        started: run.started,
        ended: run.ended,
        skipped_row_count: log.skipped_rows.count_rows(),
        sellers: run.contents.guard_summary.sellers,
        budget_spent: run.contents.guard_summary.budget_utilization,
        warnings: diagnostics.iter().map(|diagnostic| diagnostic.message.clone()).collect(),
        diagnostics,
    })
}

pub fn get_only_rule_set(view: ScenarioView<'_>) -> Result<&RuleSet> {
    let [rule_set] = view.rule_sets else {
        let names = format_truncated_list(view.rule_sets.iter().map(|rule_set| &rule_set.name));
        bail!(AMBIGUOUS_RULE_SET, "select exactly one rule set; the choices are {names}");
    };
    Ok(rule_set)
}

/// Determines what the export omits. Also returns a warning if the job cannot keep a budget on such an export.
fn create_job<'a>(
    scenario: &Scenario,
    options: &BlocklistOptions,
    log: &'a Log,
    rule_set: &'a RuleSet,
    list_time: Time,
    extra_delays: &'a [Span],
) -> Result<(BlocklistJob<'a>, Option<Diagnostic>)> {
    let live = scenario.recorded_behind.as_ref();
    let declared_period = live.filter(|live| live.rule_set.name == rule_set.name).map(|live| live.period);
    let is_stateless = options.state.is_none();
    // A list for a given time, with no state, is a query on the log as the scenario describes it.
    let is_enforced = !options.shadow && !(is_stateless && options.at.is_some());
    let has_decisions =
        log.has_decisions() && (is_enforced || declared_period.is_some() || live.is_none() && !options.shadow);
    let censored_period = declared_period.or((is_enforced && is_stateless).then_some(Period::ALWAYS));
    let budget_warning =
        if is_stateless && !has_decisions && censored_period.is_some_and(|period| period.contains(list_time)) {
            diagnostics::check_stateless_budget(rule_set, declared_period.is_some())?
        } else {
            None
        };
    let is_shadow = options.shadow;
    Ok((
        BlocklistJob { log, rule_set, list_time, extra_delays, censored_period, has_decisions, is_shadow },
        budget_warning,
    ))
}

/// The times of the rows at or before `list_time`, including blocked rows, in ascending order.
fn list_row_times(log: &Log, list_time: Time) -> Vec<Time> {
    let rows = log.rows[..log.count_rows_through(list_time)].iter().chain(get_blocked_rows(log, list_time));
    let mut times = Vec::from_iter(rows.map(|row| row.time));
    times.sort();
    times
}

/// If `log.outcome` lists only successes or only errors, a typo in the list would put every row in the other class.
/// With both lists the checks are skipped, because a short export during an outage may have no success.
fn check_outcomes(view: ScenarioView<'_>, log: &Log) -> Result<()> {
    let outcome = &view.scenario.source.outcome;
    if log.rows.is_empty() || outcome.success.is_some() && outcome.error.is_some() {
        return Ok(());
    }
    checks::check_rows(view, &LogSummary::from_log(log, &view.build_evaluation_filter(log)?))
        .with_default_kind(ErrorKind::Log)
}

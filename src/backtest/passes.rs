//! Reads a scenario's log and backtests it, in passes if it does not fit in memory.

use stopsell_core::error::Result;
use stopsell_log::progress::Progress;

use super::sharded::{BACKTEST_COMMAND, ShardedBacktestState};
use super::{Backtest, RunOptions, run, select_detail_level};
use crate::input::ReferencedColumns;
use crate::scenario::Scenario;
use crate::score::totals::DetailLevel;
use crate::shard::{LogAccess, Mergeable, ShardedJob, Workload, open_log};

/// The job of the first round, or the reason that the backtest cannot be split.
pub fn create_sharded_job(scenario: &Scenario) -> Result<ShardedJob> {
    let job = ShardedJob::new(scenario, &[], BACKTEST_COMMAND)?;
    ShardedBacktestState::default().build_next_job(scenario, &job)?;
    Ok(job)
}

/// `create_job` is called only if the log does not fit, and the result then has no decisions.
pub fn read_and_run(
    scenario: &Scenario,
    options: RunOptions,
    create_job: impl FnOnce() -> Result<ShardedJob>,
    progress: &dyn Progress,
) -> Result<Backtest> {
    let view = scenario.as_view();
    view.require_rule_sets()?;
    let workload =
        if select_detail_level(view, options) >= DetailLevel::Incidents { Workload::Report } else { Workload::Metrics };
    let limit = scenario.create_memory_limit();
    let (job, runner) =
        match open_log(scenario, &ReferencedColumns::from_view(view), &limit, workload, create_job, progress)? {
            LogAccess::InMemory(log) => return run(view, &log, options, progress),
            LogAccess::InPasses(job, runner) => (job, runner),
        };
    let mut state = ShardedBacktestState::default();
    while !state.is_finished(scenario)? {
        let round_job = state.build_next_job(scenario, &job)?;
        let merged =
            runner.run_round(&round_job, &state, |log, progress| state.run_shard_round(scenario, log, progress))?;
        state.merge(merged)?;
    }
    drop(runner);
    state.into_backtest(scenario, options)
}

//! The `run` command, and the backtest that `compare` shares with it.

use std::path::Path;

use stopsell_core::error::{Error, INVALID_ARGUMENT, Result, bail};

use super::ExitStatus;
use super::args::{OutputFormat, ReplayArgs, RunArgs};
use super::console::Console;
use super::outputs::check_output_paths;
use crate::backtest::sharded::{BACKTEST_COMMAND, ShardedBacktestState};
use crate::backtest::{Backtest, RunOptions, passes, select_detail_level};
use crate::checks::NO_ERRORS;
use crate::input::ReferencedColumns;
use crate::report::decisions;
use crate::scenario::Scenario;
use crate::score::totals::DetailLevel;
use crate::shard::{Mergeable, ShardedJob, UNSHARDABLE};

pub fn run_backtest(RunArgs { scenario: path, replay_args }: &RunArgs, console: &Console) -> Result<ExitStatus> {
    let report_directory = replay_args.common.resolve_report_directory(path, false);
    let mut scenario = replay_args.common.load_scenario(path)?;
    scenario.source.check_policy.deny_by_default(NO_ERRORS);
    let Some(backtest) =
        replay_args.execute_backtest(scenario, RunOptions::METRICS_ONLY, report_directory.as_deref(), console)?
    else {
        return Ok(replay_args.sharding.get_incomplete_exit_status());
    };
    console.print_result(&backtest, replay_args.common.format)?;
    replay_args.common.save_report(&backtest, report_directory.as_deref(), console)?;
    Ok(ExitStatus::Success)
}

impl ReplayArgs {
    /// Returns `None` after writing a shard's partial result or plan, or if another round of shards is needed.
    pub fn execute_backtest(
        &self,
        mut scenario: Scenario,
        base_options: RunOptions,
        report_directory: Option<&Path>,
        console: &Console,
    ) -> Result<Option<Backtest>> {
        scenario.as_view().require_rule_sets()?;
        scenario.break_down_by(&self.by);
        if let Some(text) = &self.split_at {
            scenario.split_at(scenario.parse_time(text).map_err(|error| error.with_location("--split-at"))?);
        }
        scenario.max_memory = self.sharding.max_memory;
        let report_file = report_directory.map(|directory| directory.join("blocks.csv"));
        check_output_paths(
            &scenario,
            [&self.decisions, &self.sharding.partial, &self.sharding.state, &report_file].into_iter().flatten(),
        )?;
        self.decisions.as_deref().map(decisions::DecisionFileFormat::from_path).transpose()?;
        self.common.check_replaceable(self.decisions.as_ref(), decisions::DECISION_COLUMN_PREFIX)?;
        self.common.check_replaceable(self.sharding.partial.as_ref(), ShardedJob::FILE_SIGNATURE)?;
        // Hotel availability takes another pass over the log, so it is skipped for plain JSON output.
        let coverage = scenario.forecasts() || self.common.format != Some(OutputFormat::Json);
        let options = RunOptions {
            report: report_directory.is_some(),
            coverage,
            decisions: self.decisions.is_some(),
            ..base_options
        };
        if self.sharding.is_enabled() {
            return self.execute_shard_round(&scenario, options, console);
        }
        let create_job = || match self.decisions {
            Some(_) => Err(Error::from_code(UNSHARDABLE, "--decisions cannot be written in passes or on a cluster")),
            None => passes::create_sharded_job(&scenario),
        };
        let backtest = passes::read_and_run(&scenario, options, create_job, console)?;
        if let Some((decisions, path)) = backtest.decisions().zip(self.decisions.as_ref())
            && let Some(warning) = decisions.save_rows(&decisions.input, path, console)?
        {
            console.print_diagnostic(&warning);
        }
        Ok(Some(backtest))
    }

    fn execute_shard_round(
        &self,
        scenario: &Scenario,
        options: RunOptions,
        console: &Console,
    ) -> Result<Option<Backtest>> {
        let mut job = ShardedJob::new(scenario, &[], BACKTEST_COMMAND)?;
        if self.sharding.plan && select_detail_level(scenario.as_view(), options) >= DetailLevel::Incidents {
            job.narrow_to_provider(scenario);
        }
        let mut state: ShardedBacktestState = match &self.sharding.state {
            Some(path) => job.load_state(path)?,
            None if !scenario.forecasts() || self.sharding.plan => ShardedBacktestState::default(),
            None => {
                bail!(INVALID_ARGUMENT, "`log.session` and `fallback` need several rounds of shards; pass --state FILE")
            }
        };
        let run_shard = |log: &_| state.run_shard_round(scenario, log, console);
        let merged = self.sharding.run_shard_action(
            &state.build_next_job(scenario, &job)?,
            scenario,
            &ReferencedColumns::from_view(scenario.as_view()),
            console,
            run_shard,
        )?;
        let Some(merged) = merged else { return Ok(None) };
        state.merge(merged)?;
        if state.is_finished(scenario)? {
            return state.into_backtest(scenario, options).map(Some);
        }
        self.sharding.save_round_state(&job, &state, console).map(|()| None)
    }
}

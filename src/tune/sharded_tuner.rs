//! Runs `tune` in [rounds](super::round) over the shards of a log.

use std::ops::ControlFlow;

use serde_json::json;
use stopsell_core::error::{INVALID_ARGUMENT, Result, bail};
use stopsell_core::units::Period;
use stopsell_log::progress::Progress;
use stopsell_log::store::Log;

use super::round::{Partitioning, Round, ShardRows, TuneState};
use super::sharded_log::{ShardedLog, query_retry_sample};
use super::stages::{detect_incidents, list_scored_times};
use super::tuning_log::TuningLog;
use super::{TuneOptions, Tuner, Tuning};
use crate::backtest::sharded::{ShardedBacktestState, check_forecast_is_shardable};
use crate::backtest::{self, Backtest};
use crate::counterfactual::customers::RetrySample;
use crate::input::{self, ReferencedColumns};
use crate::scenario::{Scenario, ScenarioView};
use crate::score::log_summary::LogSummary;
use crate::score::totals::DetailLevel;
use crate::shard::{Mergeable, RoundRunner, ShardedJob, UNSHARDABLE};

pub struct ShardedTuner<'a> {
    tuner: Tuner<'a>,
    /// The job that each round's job derives from.
    pub job: ShardedJob,
}

impl<'a> ShardedTuner<'a> {
    pub fn new(scenario: &'a Scenario, options: &TuneOptions) -> Result<Self> {
        let tuner = Tuner::from_options(scenario, options)?;
        if options.folds > 0 {
            bail!(UNSHARDABLE, "walk-forward validation cannot be split into shards");
        }
        if !options.candidates.is_empty() && scenario.distributed_log.is_some() {
            bail!(UNSHARDABLE, "a cluster receives only settings; write `candidates` as a grid under `tune.rules`");
        }
        if let Some(kind) = tuner.list_searched_kinds().iter().find(|kind| kind.tuning().needs_whole_log) {
            let name = kind.name();
            bail!(UNSHARDABLE, "cannot split the log into shards: the kind `{name}` pools evidence from all keys");
        }
        check_forecast_is_shardable(scenario)?;
        let command = json!(options);
        let scopes = tuner.list_partitioning_scopes();
        let job = ShardedJob::with_scopes(scenario, tuner.list_grid_candidates(), &scopes, &command.to_string())?;
        Ok(Self { tuner, job })
    }

    pub fn collect_referenced_columns(&self) -> ReferencedColumns {
        self.tuner.collect_referenced_columns()
    }

    pub fn build_next_job(&self, state: &TuneState) -> ShardedJob {
        self.apply_partitioning(self.job.to_next_round(state), state.partitioning)
    }

    /// Runs every round, for a log that does not fit in memory or is on a cluster.
    pub fn run_in_passes(&self, runner: &RoundRunner<'_>, progress: &dyn Progress) -> Result<Tuning> {
        let mut state = TuneState::default();
        loop {
            let job = self.apply_partitioning(self.job.clone().with_provider_sharding(), state.partitioning);
            let round_result =
                runner.run_round(&job, &state, |log, progress| self.run_shard_round(&state, log, progress))?;
            if let Some(tuning) = self.finish_round(&mut state, round_result, progress)? {
                return Ok(tuning);
            }
        }
    }

    fn apply_partitioning(&self, job: ShardedJob, partitioning: Partitioning) -> ShardedJob {
        match partitioning {
            Partitioning::Keys => job,
            Partitioning::Sessions { has_hotel } => job.with_session_sharding(self.tuner.scenario, has_hotel),
            Partitioning::WholeLog => job.with_whole_log_sharding(),
        }
    }

    /// Runs the next round on `recorded_log`, which is one shard.
    pub fn run_shard_round(&self, state: &TuneState, recorded_log: &Log, progress: &dyn Progress) -> Result<TuneState> {
        let scenario = self.tuner.scenario;
        let completed_log = backtest::complete_log(scenario, recorded_log, progress)?;
        let log = completed_log.as_ref().unwrap_or(recorded_log);
        let filter = scenario.as_view().build_evaluation_filter(log)?;
        let round = Round::new(state, Some(ShardRows { recorded_log, log, filter: &filter }));
        match round.resolve_result(self.run_search(&round, progress))? {
            ControlFlow::Continue(answers) => Ok(answers),
            ControlFlow::Break(_) => bail!(INVALID_ARGUMENT, "the state file has every round; remove it to restart"),
        }
    }

    /// Adds `round_result`, the merge of all shards, to `state`. Returns `None` if the search needs another round.
    pub fn finish_round(
        &self,
        state: &mut TuneState,
        round_result: TuneState,
        progress: &dyn Progress,
    ) -> Result<Option<Tuning>> {
        state.add_round(round_result)?;
        let round = Round::new(state, None);
        match round.resolve_result(self.run_search(&round, progress))? {
            ControlFlow::Break(tuning) => return Ok(Some(tuning)),
            ControlFlow::Continue(pending) => state.partitioning = pending.partitioning,
        }
        Ok(None)
    }

    fn run_search(&self, round: &Round<'_>, progress: &dyn Progress) -> Result<Tuning> {
        let tuning = self.run_stages(&self.tuner, round, progress)?;
        let restricted_tuner = self.tuner.without_disputed_streaks(&tuning);
        restricted_tuner.map_or(Ok(tuning), |tuner| self.run_stages(&tuner, round, progress))
    }

    /// The stages of [`super::tune`], with each pass over the log as a query.
    fn run_stages(&self, tuner: &Tuner<'_>, round: &Round<'_>, progress: &dyn Progress) -> Result<Tuning> {
        let view = tuner.scenario.as_view();
        let log_summary = round.query("log summary", Partitioning::Keys, |ShardRows { recorded_log, .. }| {
            Ok(LogSummary::from_log(recorded_log, &view.build_evaluation_filter(recorded_log)?))
        });
        let row_count = round.query("row count", Partitioning::Keys, |shard| Ok(shard.recorded_log.rows.len() as u64));
        let time_sketch =
            round.query("time sketch", Partitioning::Keys, |shard| Ok(RetrySample::sketch_times(shard.log)));
        let (log_summary, row_count, time_sketch) = (log_summary?, *row_count?, time_sketch?);
        input::check_log(view, &tuner.collect_referenced_columns(), log_summary)?;
        let tuner = &tuner.with_traffic_end(log_summary);

        let training_period = tuner.find_training_period(log_summary, |bucket: Period| {
            let list_times = |ShardRows { recorded_log, .. }: ShardRows<'_>| {
                Ok(list_scored_times(recorded_log, &view.build_evaluation_filter(recorded_log)?, bucket))
            };
            round.query("split times", Partitioning::Keys, list_times).cloned()
        });
        let retry_sample = (!log_summary.has_sessions).then(|| query_retry_sample(round, time_sketch));
        let (training_period, retry_sample) = (training_period?, retry_sample.transpose()?);

        let mut log = ShardedLog::new(tuner, &self.job, round, log_summary, row_count, training_period, progress);
        log.has_repeat_errors = retry_sample.is_some_and(|sample| sample.identifies_customers(training_period.to));
        let incidents = round.query("incidents", Partitioning::Keys, |shard| {
            Ok(vec![detect_incidents(shard.log, &shard.filter.with_period(training_period))])
        });
        let forecast_settings = log.load_forecast_inputs()?;
        let sweep_result = tuner.run_sweep(TuningLog::Sharded(&log), forecast_settings.as_ref(), training_period)?;

        let holdout_sets = tuner.list_holdout_rule_sets(&sweep_result.selection);
        let (partitioning, replayed_sets) = log.plan_replay(&Vec::from_iter(&holdout_sets))?;
        let replayed_sets = Vec::from_iter(replayed_sets.into_iter().map(std::borrow::Cow::into_owned));
        if let Some(view) = tuner.build_training_view(&replayed_sets, log_summary, training_period.to) {
            run_backtest(&log, view, partitioning)?;
        }
        let holdout_view = tuner.build_holdout_view(&replayed_sets, training_period.to);
        let holdout_backtest =
            (!replayed_sets.is_empty()).then(|| run_backtest(&log, holdout_view, partitioning)).transpose()?;
        let mut tuning = tuner.build_result(log_summary.clone(), sweep_result, incidents?.clone(), holdout_backtest);
        // Only the recommended set, which is the last, can have guards that the job's partition does not allow.
        if let Some((recommended, replayed)) = holdout_sets.last().zip(replayed_sets.last()) {
            let (guards, replayed) = (&recommended.guards, &replayed.guards);
            tuning.omitted_guards.extend((guards.keep_open != replayed.keep_open).then_some("keep_open"));
            tuning.omitted_guards.extend((guards.budget != replayed.budget).then_some("budget"));
        }
        Ok(tuning)
    }
}

/// The rounds of a sharded backtest, of which the first has `partitioning`.
fn run_backtest(log: &ShardedLog<'_>, view: ScenarioView<'_>, mut partitioning: Partitioning) -> Result<Backtest> {
    let mut state = ShardedBacktestState::default();
    while !state.is_finished_for_view(view)? {
        let run_round = |shard: ShardRows<'_>| state.run_round_for_view(view, shard.recorded_log, log.progress);
        let round_result = log.query(&log.round.allocate_key("holdout"), partitioning, run_round)?.clone();
        state.merge(round_result)?;
        partitioning = log.get_session_partitioning();
    }
    state.evaluate_view(view, DetailLevel::Metrics)
}

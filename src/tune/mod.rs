//! Selects the best rule set on the earlier part of a log, and evaluates it on the holdout.
//!
//! Each rule kind generates its own candidates, through the
//! [`SearchContext`](stopsell_core::rule::search::SearchContext) that [`runner::TrialRunner`] implements. The search reads
//! the log only through a [`tuning_log::TuningLog`], so the same code runs on one machine or in [rounds](round) over
//! shards.

mod analysis;
mod answers;
mod confirmation;
pub(crate) mod feature_gains;
mod finalists;
pub(crate) mod folds;
mod guard;
pub(crate) mod key_statistics;
mod logistic_regression;
mod model_fit;
mod native;
mod options;
pub(crate) mod precision_recall;
mod ranking_model;
mod round;
mod row_sample;
mod runner;
mod selection;
pub(crate) mod selector;
pub(crate) mod sensitivity;
mod sharded_forecast;
mod sharded_log;
mod sharded_tuner;
mod stages;
mod sweep_stage;
pub(crate) mod top_candidates;
mod totals_cache;
mod training_data;
pub(crate) mod trial;
mod tuner;
mod tuning_log;

use stopsell_core::error::Result;
use stopsell_log::progress::Progress;
use stopsell_log::store::Log;

use self::analysis::ResultUsage;
use self::folds::Fold;
pub use self::options::TuneOptions;
use self::precision_recall::PrecisionRecallCurve;
pub(crate) use self::round::TuneState;
pub(crate) use self::selection::CandidateSelection;
pub(crate) use self::sharded_tuner::ShardedTuner;
use self::stages::{detect_incidents, list_scored_times};
use self::tuner::Tuner;
use crate::backtest::{self, Backtest, PriorResults, RunOptions, SetResult};
use crate::scenario::Scenario;
use crate::score::log_summary::LogSummary;
use crate::score::totals::DetailLevel;
use crate::shard::{LogAccess, Workload, open_log};
use crate::{checks, input};

/// Reads the log and searches for the best rule set. `has_report` adds the analyses that only a report shows.
pub(crate) fn tune(
    scenario: &Scenario,
    options: &TuneOptions,
    has_report: bool,
    progress: &dyn Progress,
) -> Result<Tuning> {
    let _span = tracing::debug_span!("tune").entered();
    let result_usage = if has_report { ResultUsage::Report } else { ResultUsage::Metrics };
    let tuner = Tuner { result_usage, ..Tuner::from_options(scenario, options)? };
    let (view, columns) = (scenario.as_view(), tuner.collect_referenced_columns());
    let limit = scenario.create_memory_limit();
    let create_sharded_tuner = || ShardedTuner::new(scenario, options);
    let log =
        match open_log(scenario, &columns, &limit, Workload::Search { has_report }, create_sharded_tuner, progress)? {
            LogAccess::InMemory(log) => log,
            LogAccess::InPasses(sharded_tuner, runner) => return sharded_tuner.run_in_passes(&runner, progress),
        };
    let filter = view.build_evaluation_filter(&log)?;
    let log_summary = LogSummary::from_log(&log, &filter);
    input::check_log(view, &columns, &log_summary)?;
    let mut tuner = tuner.with_traffic_end(&log_summary);
    let search = |tuner: &Tuner<'_>| search_whole_log(tuner, &log, &log_summary, progress);
    let mut tuning = search(&tuner)?;
    if let Some(restricted_tuner) = tuner.without_disputed_streaks(&tuning) {
        tuner = restricted_tuner;
        tuning = search(&tuner)?;
    }
    Ok(Tuning { folds: tuner.run_walk_forward(&log, options.folds, progress)?, ..tuning })
}

fn search_whole_log(tuner: &Tuner<'_>, log: &Log, log_summary: &LogSummary, progress: &dyn Progress) -> Result<Tuning> {
    let (scenario, view) = (tuner.scenario, tuner.scenario.as_view());
    let filter = view.build_evaluation_filter(log)?;
    let training_period =
        tuner.find_training_period(log_summary, |bucket| Ok(list_scored_times(log, &filter, bucket)))?;
    let search = || {
        let completed_log = backtest::complete_log(scenario, log, progress)?;
        let log = completed_log.as_ref().unwrap_or(log);
        let filter = view.build_evaluation_filter(log)?;
        let has_report = tuner.result_usage == ResultUsage::Report;
        let incidents = has_report.then(|| detect_incidents(log, &filter.with_period(training_period)));
        Result::<_>::Ok((incidents, tuner.sweep_whole_log(log, &filter, training_period, progress)?))
    };
    // This check of the holdout depends on no rule set, so it runs while parts of the search leave a core idle.
    let detect_gaps = || checks::compute_gap_statistics(tuner.build_holdout_view(&[], training_period.to), log);
    let (search_result, gap_statistics) = rayon::join(search, detect_gaps);
    let (incidents, mut sweep_result) = search_result?;
    let holdout_sets = tuner.list_holdout_rule_sets(&sweep_result.selection);
    if let Some(view) = tuner.build_training_view(&holdout_sets, log_summary, training_period.to) {
        backtest::run(view, log, RunOptions::METRICS_ONLY, progress)?;
    }
    let evaluate_holdout = || {
        let _span = tracing::debug_span!("holdout").entered();
        let view = tuner.build_holdout_view(&holdout_sets, training_period.to);
        let replay_cache = std::mem::take(&mut sweep_result.replay_cache);
        let prior_results = PriorResults { replay_cache, gap_statistics: Some(gap_statistics) };
        let totals = backtest::aggregate_totals(view, log, DetailLevel::Metrics, Some(prior_results), progress)?;
        backtest::evaluate_log(view, log, totals, progress)
    };
    let holdout_backtest = (!holdout_sets.is_empty()).then(evaluate_holdout).transpose()?;
    Ok(tuner.build_result(log_summary.clone(), sweep_result, Vec::from_iter(incidents), holdout_backtest))
}

/// The results of a search.
///
/// `Display` gives what the command line prints, and `Serialize` the JSON of `--format json`.
#[derive(derive_more::Debug)]
pub struct Tuning {
    pub(crate) name: String,
    #[debug(skip)]
    pub(crate) log_summary: LogSummary,
    #[debug(skip)]
    pub(crate) selection: CandidateSelection,
    /// Whether the user set neither a budget nor `economics`.
    pub(crate) is_default_budget: bool,
    /// The number of combinations of the grid that are not valid rule sets.
    pub(crate) skipped_count: usize,
    /// The scenario's rule sets, followed by the recommended one, on the holdout.
    #[debug(skip)]
    pub(crate) holdout_backtest: Option<Backtest>,
    /// The benefit of blocking every incident of the training period.
    pub(crate) benefit_upper_bound: Option<f64>,
    pub(crate) precision_recall_curve: Option<PrecisionRecallCurve>,
    #[debug(skip)]
    pub(crate) folds: Vec<Fold>,
    /// The names of the recommended rule set's guards that shards could not replay, so that its metrics are without them.
    pub(crate) omitted_guards: Vec<&'static str>,
}

impl Tuning {
    /// The backtest of the holdout, and the result of the recommended rule set in it.
    pub(crate) fn get_recommended_holdout_result(&self) -> Option<(&Backtest, &SetResult)> {
        let holdout = self.selection.recommended_index.and(self.holdout_backtest.as_ref())?;
        Some((holdout, holdout.set_results.last()?))
    }
}

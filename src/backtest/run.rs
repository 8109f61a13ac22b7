//! Replays a scenario's rule sets over a log, and aggregates the replays into mergeable totals.

use std::collections::BTreeSet;

use stopsell_core::column_role::ColumnRole;
use stopsell_core::error::{ErrorKind, Result};
use stopsell_core::rule_set::RuleSet;
use stopsell_log::progress::Progress;
use stopsell_log::store::{Log, Row};

use super::evaluator::evaluate_totals;
use super::intervals::IntervalTarget;
use super::readings::compare_readings;
use super::reconstructed::{LiveDecisions, ReconstructedRun};
use super::{Backtest, Decisions};
use crate::counterfactual::reconstruction::Censoring;
use crate::incident::IncidentConfig;
use crate::metrics::grouped_sums::BreakdownColumn;
use crate::replay::{EvaluationFilter, Replay, ReplayCache};
use crate::scenario::{Scenario, ScenarioView};
use crate::score::aggregator::AggregationRequest;
use crate::score::censoring::GapStatistics;
use crate::score::scorer::Scorer;
use crate::score::totals::{DetailLevel, ScenarioTotals};
use crate::{checks, input};

/// What a backtest keeps and shows besides its metrics. The default keeps everything, and shows what `run` does.
#[derive(Debug, Clone, Copy)]
pub struct RunOptions {
    /// Whether the text, JSON and report show the gates and the changes from the baseline, as `compare` does.
    pub gates: bool,
    /// Whether to keep what a report needs: the blocks, the incidents, the metrics by provider, and the ablation of
    /// each rule.
    pub report: bool,
    /// Whether to find the hotels that are left with no provider. A report, or a gate on such a metric, implies it.
    pub coverage: bool,
    /// Whether to keep the [`Decisions`].
    pub decisions: bool,
}

impl RunOptions {
    /// Only the metrics, which is the fastest.
    pub const METRICS_ONLY: Self = Self { gates: false, report: false, coverage: false, decisions: false };
}

impl Default for RunOptions {
    fn default() -> Self {
        Self { gates: false, report: true, coverage: true, decisions: true }
    }
}

/// Receives the log, which may be a completed one, and the index and the replay of each rule set.
pub type ReplayCallback<'a> = &'a mut (dyn FnMut(&Log, usize, &Replay) + Send);

/// Results for the same log and period that the caller already has.
#[derive(Default)]
pub struct PriorResults {
    pub replay_cache: ReplayCache,
    pub gap_statistics: Option<GapStatistics>,
}

/// Aggregates and evaluates the view's rule sets over `log`.
pub fn run(view: ScenarioView<'_>, log: &Log, options: RunOptions, progress: &dyn Progress) -> Result<Backtest> {
    run_with_decisions(view, log, options, LiveDecisions::Replayed, progress)
}

/// [`run`], in which the live rule set may be scored by what production did.
pub(super) fn run_with_decisions(
    view: ScenarioView<'_>,
    log: &Log,
    options: RunOptions,
    live_decisions: LiveDecisions,
    progress: &dyn Progress,
) -> Result<Backtest> {
    view.require_rule_sets()?;
    let mut decisions = None;
    let mut record_replay = |log: &Log, rule_set_index: usize, replay: &Replay| {
        let names = view.rule_sets.iter().map(|rule_set| rule_set.name.clone());
        decisions.get_or_insert_with(|| Decisions::new(log, names)).record_replay(log, rule_set_index, replay);
    };
    let on_replay = options.decisions.then_some(&mut record_replay as ReplayCallback<'_>);
    let run =
        ReconstructedRun { view, log, detail_level: select_detail_level(view, options), live_decisions, progress };
    let totals = aggregate_replays(&run, None, on_replay)?;
    Ok(Backtest { options, decisions, ..evaluate_both_readings(&run, totals)? })
}

/// Evaluates `totals`, which [`aggregate_totals`] computed from the whole `log`.
pub fn evaluate_log(
    view: ScenarioView<'_>,
    log: &Log,
    totals: ScenarioTotals,
    progress: &dyn Progress,
) -> Result<Backtest> {
    let (detail_level, live_decisions) = (DetailLevel::Metrics, LiveDecisions::Replayed);
    evaluate_both_readings(&ReconstructedRun { view, log, detail_level, live_decisions, progress }, totals)
}

/// Evaluates the `totals` of `run`, and repeats it for each second reading of its log.
fn evaluate_both_readings(run: &ReconstructedRun<'_>, totals: ScenarioTotals) -> Result<Backtest> {
    let view = run.view;
    let interval_target = match run.live_decisions {
        LiveDecisions::Replayed => IntervalTarget::LongRun,
        LiveDecisions::Production => IntervalTarget::ObservedPeriod,
    };
    let mut backtest = evaluate_totals(view, totals, interval_target)?;
    let detail_level = select_detail_level(view, RunOptions::METRICS_ONLY);
    compare_readings(view, &mut backtest, |_, reading| {
        let log = &input::apply_reading(view.scenario, run.log, reading)?;
        aggregate_replays(&ReconstructedRun { log, detail_level, ..*run }, None, None).map(Some)
    })?;
    Ok(backtest)
}

/// The lowest level that provides what `options` and the view's gates need.
pub fn select_detail_level(view: ScenarioView<'_>, options: RunOptions) -> DetailLevel {
    if options.report {
        DetailLevel::Report
    } else if view.gates.iter().any(|gate| gate.metric.is_incident_metric()) {
        DetailLevel::Incidents
    } else if options.coverage || view.gates.iter().any(|gate| gate.metric.needs_availability()) {
        DetailLevel::Coverage
    } else {
        DetailLevel::Metrics
    }
}

/// A scorer that infers which providers offer each hotel from `availability_rows` only.
pub fn build_scorer<'a>(
    scenario: &'a Scenario,
    log: &'a Log,
    availability_rows: &[Row],
    evaluation_filter: &'a EvaluationFilter,
) -> Result<Scorer<'a>> {
    Scorer::from_availability_rows(log, availability_rows, evaluation_filter, scenario.build_scoring_config())
        .map_err(|error| scenario.locate_error(error).with_default_kind(ErrorKind::Log))
}

/// Replays the view's rule sets over `log`, which may be one shard.
pub fn aggregate_totals(
    view: ScenarioView<'_>,
    log: &Log,
    detail_level: DetailLevel,
    prior_results: Option<PriorResults>,
    progress: &dyn Progress,
) -> Result<ScenarioTotals> {
    let run = ReconstructedRun { view, log, detail_level, live_decisions: LiveDecisions::Replayed, progress };
    aggregate_replays(&run, prior_results, None)
}

fn aggregate_replays(
    run: &ReconstructedRun<'_>,
    prior_results: Option<PriorResults>,
    on_replay: Option<ReplayCallback<'_>>,
) -> Result<ScenarioTotals> {
    let ReconstructedRun { view, log, detail_level, progress, .. } = *run;
    view.rule_sets.iter().try_for_each(RuleSet::validate)?;
    let locate_error = |error| view.scenario.locate_error(error).with_default_kind(ErrorKind::Log);
    match Censoring::from_log(log, view.scenario.recorded_behind.as_ref()).map_err(locate_error)? {
        Some(censoring) => run.aggregate(&censoring, on_replay),
        None => aggregate_log(view, log, detail_level, prior_results, progress, on_replay),
    }
}

/// Aggregates the rows of `log` as they are, with no reconstruction.
pub fn aggregate_log(
    view: ScenarioView<'_>,
    log: &Log,
    detail_level: DetailLevel,
    prior_results: Option<PriorResults>,
    progress: &dyn Progress,
    mut on_replay: Option<ReplayCallback<'_>>,
) -> Result<ScenarioTotals> {
    let _span = tracing::debug_span!("aggregate", rule_sets = view.rule_sets.len(), rows = log.rows.len()).entered();
    let PriorResults { replay_cache, gap_statistics } = prior_results.unwrap_or_default();
    let scenario = view.scenario;
    let evaluation_filter = view.build_evaluation_filter(log)?;
    let mut breakdown_columns: BTreeSet<String> = view.iter_breakdown_columns().cloned().collect();
    if detail_level >= DetailLevel::Report || scenario.split_time.is_some() {
        breakdown_columns.insert(ColumnRole::Provider.name().to_owned());
    }
    let request = AggregationRequest {
        rule_sets: view.rule_sets,
        baseline_index: view.find_baseline_index(),
        breakdown_columns: &Vec::from_iter(breakdown_columns),
        detail_level,
        incident_config: IncidentConfig {
            group_columns: &BreakdownColumn::resolve_columns(log, &scenario.breakdown_columns)?,
            zone: scenario.source.zone,
        },
        revenue_filter: &scenario.source.revenue_config.only,
    };
    let create_scorer = if detail_level == DetailLevel::Shard { Scorer::without_sessions } else { Scorer::new };
    let scorer = create_scorer(log, &evaluation_filter, scenario.build_scoring_config())
        .map_err(|error| scenario.locate_error(error).with_default_kind(ErrorKind::Log))?;
    let on_replay =
        |index: usize, replay: &Replay| on_replay.iter_mut().for_each(|callback| callback(log, index, replay));
    let (totals, gap_statistics) = rayon::join(
        || ScenarioTotals::compute_totals(&scorer, &request, replay_cache, progress, on_replay),
        || gap_statistics.unwrap_or_else(|| checks::compute_gap_statistics(view, log)),
    );
    let mut totals = ScenarioTotals { gap_statistics, ..totals? };

    let priced_values = scenario.pricing.build_priced_values_filter();
    let source = &scenario.source;
    for filter in [view.score_only, &source.only, &source.except, &source.revenue_config.only, &priced_values] {
        totals.unmatched_values.record_filter(log, filter)?;
    }
    Ok(totals)
}

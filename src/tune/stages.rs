//! The stages before and after the sweep, which are the same for a whole log and for shards.

use stopsell_core::error::{Result, bail};
use stopsell_core::format::{format_period, format_rfc3339};
use stopsell_core::rule_set::RuleSet;
use stopsell_core::units::{Fraction, Period, Time};
use stopsell_log::store::Log;

use super::sweep_stage::SweepResult;
use super::{CandidateSelection, Tuner, Tuning};
use crate::backtest::Backtest;
use crate::incident::{IncidentConfig, IncidentIndex, Incidents};
use crate::metrics::Metric;
use crate::replay::{Counts, EvaluationFilter};
use crate::scenario::ScenarioView;
use crate::scenario::tuning::Holdout;
use crate::score::log_summary::LogSummary;

stopsell_core::declare_codes! {
    /// The holdout starts at or before the first scored row, or after the last one, so the training period or the
    /// holdout is empty. Change `tune.holdout`.
    EMPTY_SPLIT = "empty_split";
}

const DEFAULT_HOLDOUT: Holdout = Holdout::Share(Fraction::percent(30));
/// The name of the selected rule set in the backtest of the holdout, which is that of its file.
const RECOMMENDED_SET_NAME: &str = "best.yaml";

/// The times of the scored rows in `period`, ascending.
pub fn list_scored_times(log: &Log, filter: &EvaluationFilter, period: Period) -> Vec<Time> {
    log.rows[log.find_row_range(period)].iter().filter(|row| filter.includes(row)).map(|row| row.time).collect()
}

/// The filters of the rows before `split_time`, and of the holdout.
pub fn split_filter(filter: &EvaluationFilter, split_time: Time) -> [EvaluationFilter; 2] {
    [Period { to: split_time, ..filter.period }, Period { from: split_time, ..filter.period }]
        .map(|period| filter.with_period(period))
}

/// The incidents and the traffic of the rows that pass `filter`.
pub fn detect_incidents(log: &Log, filter: &EvaluationFilter) -> (Incidents, Counts) {
    (
        IncidentIndex::build(log, filter, IncidentConfig::default()).into_incidents(),
        filter.iter_rows(log).map(Counts::from_row).sum(),
    )
}

/// `None` if there are no incidents, or if two shards share a provider.
fn compute_benefit_upper_bound(shards: Vec<(Incidents, Counts)>, benefit_metric: Metric) -> Option<f64> {
    let traffic: Counts = shards.iter().map(|(_, traffic)| *traffic).sum();
    let incidents =
        shards.into_iter().try_fold(Incidents::default(), |merged, (incidents, _)| merged.try_merge(incidents))?;
    incidents.compute_upper_bound(benefit_metric, traffic)
}

fn depends_on_streaks(rule_set: &RuleSet) -> bool {
    rule_set.rules.iter().any(|rule| rule.capabilities().depends_on_streaks)
}

impl Tuner<'_> {
    pub(super) fn with_traffic_end(&self, log_summary: &LogSummary) -> Self {
        let traffic_end = log_summary.active_days.find_traffic_range().map_or(Time::MAX, |(_, last_time)| last_time);
        Self { traffic_end, ..self.clone() }
    }

    /// The tuner for a second search, if `tuning` recommends a streak rule whose results depend on the order of ties.
    pub(super) fn without_disputed_streaks(&self, tuning: &Tuning) -> Option<Self> {
        let (_, result) = tuning.get_recommended_holdout_result()?;
        let is_disputed = result.validity_issue.as_ref().is_some_and(|issue| !issue.is_censored());
        (is_disputed && depends_on_streaks(&result.rule_set)).then(|| Self { excludes_streaks: true, ..self.clone() })
    }

    pub(super) fn has_excluded_streak(&self, rule_set: &RuleSet) -> bool {
        self.excludes_streaks && depends_on_streaks(rule_set)
    }

    /// If the log has a second reading, the view in which both must agree on the rows that selected `rule_sets`. The
    /// backtest of the holdout compares them on the rest.
    pub(super) fn build_training_view<'a>(
        &'a self,
        rule_sets: &'a [RuleSet],
        log_summary: &LogSummary,
        split_time: Time,
    ) -> Option<ScenarioView<'a>> {
        let is_ambiguous = log_summary.findings.iter().any(|finding| finding.reading.is_some());
        let period = Period { to: split_time, ..self.scenario.period };
        (is_ambiguous && !rule_sets.is_empty())
            .then(|| ScenarioView { period, ..self.build_holdout_view(rule_sets, split_time) })
    }

    /// `list_times` returns [`list_scored_times`] for the timeline bucket that contains the split.
    pub(super) fn find_training_period(
        &self,
        log_summary: &LogSummary,
        list_times: impl FnOnce(Period) -> Result<Vec<Time>>,
    ) -> Result<Period> {
        let (first_time, last_time) = log_summary.time_range.unwrap_or_default();
        let split_time = match self.config.holdout.unwrap_or(DEFAULT_HOLDOUT) {
            Holdout::From(split_time) => split_time,
            Holdout::Share(share) => {
                let timeline = &log_summary.timeline;
                let training_row_count = share.to_complement().times(timeline.compute_total().row_count as i64);
                let (bucket, index_in_bucket) = timeline.find_row(training_row_count as u64);
                list_times(bucket)?.get(index_in_bucket as usize).copied().unwrap_or(last_time)
            }
        };
        if split_time <= first_time || split_time > last_time {
            bail!(
                EMPTY_SPLIT,
                "a holdout from {} leaves no rows to {} on, in a log of {}; change `tune.holdout`",
                format_rfc3339(split_time),
                if split_time > last_time { "evaluate" } else { "train" },
                format_period(first_time, last_time)
            );
        }
        // A few distant rows are still scored, but do not stretch the segments and the durations of the search.
        let traffic_start = log_summary.active_days.find_traffic_range().map(|(start, _)| start.max(first_time));
        Ok(Period { from: traffic_start.filter(|start| *start < split_time).unwrap_or(first_time), to: split_time })
    }

    /// The scenario's rule sets, followed by the recommended one.
    pub(super) fn list_holdout_rule_sets(&self, selection: &CandidateSelection) -> Vec<RuleSet> {
        let rename = |rule_set: &RuleSet| RuleSet { name: RECOMMENDED_SET_NAME.to_owned(), ..rule_set.clone() };
        let recommended = selection.get_recommended().map(|trial| rename(&trial.rule_set));
        self.scenario.rule_sets.iter().cloned().chain(recommended).collect()
    }

    pub(super) fn build_holdout_view<'a>(&'a self, rule_sets: &'a [RuleSet], split_time: Time) -> ScenarioView<'a> {
        let period = Period { from: split_time, ..self.scenario.period };
        ScenarioView { rule_sets, period, gates: &[], has_recommendation: false, ..self.scenario.as_view() }
    }

    /// `training_incidents` has [`detect_incidents`] for each shard. The result has no folds.
    pub(super) fn build_result(
        &self,
        log_summary: LogSummary,
        SweepResult { selection, precision_recall_curve, .. }: SweepResult,
        training_incidents: Vec<(Incidents, Counts)>,
        holdout_backtest: Option<Backtest>,
    ) -> Tuning {
        Tuning {
            name: self.scenario.name.clone(),
            log_summary,
            is_default_budget: self.config.budget.is_none() && self.scenario.economics.is_none(),
            skipped_count: self.grid.as_ref().map_or(0, |grid| grid.skipped_count),
            holdout_backtest,
            benefit_upper_bound: compute_benefit_upper_bound(training_incidents, selection.get_benefit_metric()),
            precision_recall_curve,
            folds: Vec::new(),
            omitted_guards: Vec::new(),
            selection,
        }
    }
}

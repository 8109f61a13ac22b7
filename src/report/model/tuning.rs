//! `tune.json`: the result of `tune`.

use serde::Serialize;
use serde_json::Value;
use stopsell_core::diagnostic::Diagnostic;
use stopsell_core::rule::search::Objective;
use stopsell_core::rule::spec::NativeConfig;

use super::forecast::AcceptModel;
use super::header::ResultHeader;
use super::recommendation::RecommendationModel;
use super::values::{MetricIntervals, MetricValues, OrderedMap, Timestamp, collect_messages};
use crate::backtest::Backtest;
use crate::metrics::Metric;
use crate::report::tuning::diagnostics::collect_diagnostics;
use crate::tune::folds::Fold;
use crate::tune::sensitivity::SensitivityStep;
use crate::tune::trial::Trial;
use crate::tune::{CandidateSelection, Tuning};

#[derive(Serialize)]
pub struct TuningModel<'a> {
    #[serde(flatten)]
    pub header: ResultHeader<'a>,
    pub recommendation: RecommendationModel,
    /// The key of the maximized metric.
    objective: &'static str,
    /// The limit on the lost revenue share. `None` if the objective is net value.
    pub budget: Option<f64>,
    pub holdout_from: Timestamp,
    /// The assumption of the forecast on the holdout. Omitted without a forecast.
    #[serde(skip_serializing_if = "Option::is_none")]
    forecast: Option<AcceptModel>,
    #[serde(rename = "candidates")]
    pub candidate_count: usize,
    /// The grid combinations that are not valid rules.
    #[serde(rename = "skipped")]
    pub skipped_count: usize,
    #[serde(rename = "best")]
    pub recommended: Option<RecommendedModel<'a>>,
    /// Present if the recommended rule set has a budget guard.
    #[serde(rename = "best_plain")]
    pub best_unguarded: Option<UnguardedModel<'a>>,
    pub best_of_kind: BestByGroup<'a>,
    pub best_of_family: BestByGroup<'a>,
    pub budgets: Vec<BudgetModel<'a>>,
    pub folds: Vec<FoldModel<'a>>,
    score_curve: Option<ScoreCurveModel<'a>>,
    notes: Vec<String>,
    pub diagnostics: Vec<Diagnostic>,
    /// The data that `tune.json` omits: every trial, and the backtest of the holdout.
    #[serde(skip)]
    pub source: &'a Tuning,
}

/// The best trial of each group. `None` if no trial of the group can be recommended.
pub type BestByGroup<'a> = OrderedMap<String, Option<TrialModel<'a>>>;

impl<'a> TuningModel<'a> {
    pub fn new(tuning: &'a Tuning) -> Self {
        let selection = &tuning.selection;
        let find_best_by_group = |get_group: fn(&Trial) -> String| {
            let groups = selection.find_best_per_group(get_group).into_iter();
            groups.map(|(group, index)| (group, TrialModel::from_index(selection, index))).collect()
        };
        let (objective, budget) = match selection.objective {
            Objective::Budget(budget) => (selection.get_benefit_metric(), Some(budget)),
            Objective::NetValue => (Metric::NetValue, None),
        };
        let budgets = selection.find_best_per_budget().into_iter();
        let diagnostics = collect_diagnostics(tuning);
        let mut model = Self {
            header: ResultHeader::new(&tuning.name, &tuning.log_summary),
            recommendation: RecommendationModel::EMPTY,
            objective: objective.key(),
            budget,
            holdout_from: Timestamp(selection.split_time),
            forecast: tuning.holdout_backtest.as_ref().and_then(AcceptModel::new),
            candidate_count: selection.iter_searched_trials().count(),
            skipped_count: tuning.skipped_count,
            recommended: RecommendedModel::new(tuning),
            best_unguarded: TrialModel::from_index(selection, selection.find_best_unguarded()).map(|trial| {
                let (segments_over_budget, segment_count) = selection.count_budget_overruns(trial.source, trial.budget);
                UnguardedModel { trial, segments_over_budget, segment_count }
            }),
            best_of_kind: find_best_by_group(Trial::get_kind_name),
            best_of_family: find_best_by_group(Trial::get_frontier_label),
            budgets: budgets.map(|(budget, index)| BudgetModel::new(selection, budget, index)).collect(),
            folds: tuning.folds.iter().map(FoldModel::new).collect(),
            score_curve: tuning.precision_recall_curve.as_ref().map(|curve| ScoreCurveModel {
                column: &curve.column,
                average_precision: curve.average_precision,
                recall_and_precision: &curve.points,
            }),
            notes: collect_messages(&diagnostics),
            diagnostics,
            source: tuning,
        };
        model.recommendation = RecommendationModel::from_tuning(&model);
        model
    }

    pub fn get_recommended_trial(&self) -> Option<&TrialModel<'a>> {
        self.recommended.as_ref().map(|recommended| &recommended.trial)
    }

    /// Whether the candidates were scored on a completed log.
    pub fn is_estimated(&self) -> bool {
        self.source.holdout_backtest.as_ref().is_some_and(Backtest::is_estimated)
    }

    pub fn get_benefit_metric(&self) -> Metric {
        self.source.selection.get_benefit_metric()
    }
}

/// A candidate rule set, with its metrics before and after the split.
#[derive(Serialize)]
pub struct TrialModel<'a> {
    pub rules: Vec<Value>,
    pub guards: Value,
    pub summary: String,
    /// `None`, as is `holdout`, if the metrics need a forecast that was not run for this trial.
    #[serde(rename = "train")]
    pub training: Option<MetricValues>,
    pub holdout: Option<MetricValues>,
    /// The budget that it was selected for.
    #[serde(skip)]
    pub budget: f64,
    #[serde(skip)]
    pub source: &'a Trial,
}

impl<'a> TrialModel<'a> {
    pub fn new(selection: &CandidateSelection, trial: &'a Trial) -> Self {
        let compute_metrics = |split_index| {
            let inputs = selection.compute_metric_inputs(trial, split_index)?;
            let economics = selection.economics.as_ref();
            Some(MetricValues::from_fn(Metric::iter_sum_based(), |metric| inputs.compute_metric(metric, economics)))
        };
        Self {
            rules: trial.serialize_rules(),
            guards: trial.rule_set.serialize_guards(),
            summary: trial.rule_set.describe(),
            training: compute_metrics(CandidateSelection::TRAINING_INDEX),
            holdout: compute_metrics(CandidateSelection::HOLDOUT_INDEX),
            budget: selection.objective.get_budget(),
            source: trial,
        }
    }

    fn from_index(selection: &'a CandidateSelection, trial_index: Option<usize>) -> Option<Self> {
        Some(Self::new(selection, &selection.trials[trial_index?]))
    }
}

#[derive(Serialize)]
pub struct RecommendedModel<'a> {
    #[serde(flatten)]
    pub trial: TrialModel<'a>,
    holdout_intervals: MetricIntervals,
    /// `None` if the log hides no call.
    holdout_bounds: Option<MetricIntervals>,
    /// The name of the scenario's rule set that this one equals, apart from added guards.
    #[serde(rename = "yours")]
    pub user_defined_name: Option<&'a str>,
    /// Its index among the grid's valid combinations or the caller's candidates, if it is one of them.
    #[serde(rename = "candidate")]
    pub grid_index: Option<usize>,
    pub gains: Vec<FeatureGainModel>,
    pub sensitivity: Vec<SensitivityStepModel<'a>>,
    /// False if the steps of `sensitivity` were replayed without the recommended guards.
    pub sensitivity_has_guards: bool,
    /// The rules in the syntax of the program that runs them. `None` for rules that stopsell runs.
    #[serde(rename = "config")]
    native_config: Option<&'a NativeConfig>,
}

impl<'a> RecommendedModel<'a> {
    fn new(tuning: &'a Tuning) -> Option<Self> {
        let selection = &tuning.selection;
        let holdout_result = tuning.get_recommended_holdout_result().map(|(_, result)| result);
        let steps = &selection.analysis.sensitivity;
        let gains = selection.analysis.feature_gains.iter().map(|gain| {
            let (feature, label) = (gain.feature.key, gain.feature.label);
            FeatureGainModel {
                feature,
                label,
                reduction_with: gain.reduction_with,
                reduction_without: gain.reduction_without,
            }
        });
        Some(Self {
            trial: TrialModel::from_index(selection, selection.recommended_index)?,
            holdout_intervals: MetricIntervals::from_fn(|metric| holdout_result?.interval(metric)),
            holdout_bounds: (holdout_result.filter(|result| result.has_bounds()))
                .map(|result| MetricIntervals::from_metrics(Metric::ALL, |metric| result.bounds(metric))),
            user_defined_name: selection.get_recommended_user_defined_trial().map(|trial| trial.rule_set.name.as_str()),
            grid_index: selection.find_recommended_grid_index(),
            gains: gains.collect(),
            sensitivity: steps.iter().map(|step| SensitivityStepModel::new(selection, step)).collect(),
            sensitivity_has_guards: tuning.omitted_guards.is_empty()
                && steps.iter().all(|step| {
                    Some(&step.trial.rule_set.guards) == selection.get_recommended().map(|trial| &trial.rule_set.guards)
                }),
            native_config: selection.native_config.as_ref(),
        })
    }
}

/// The metrics of the recommended rule set with one setting a step lower or higher.
#[derive(Serialize)]
pub struct SensitivityStepModel<'a> {
    #[serde(rename = "rule")]
    pub rule_index: usize,
    pub setting: &'a str,
    pub value: &'a Value,
    pub recommended_value: &'a Value,
    #[serde(rename = "train")]
    pub training: Option<MetricValues>,
    pub holdout: Option<MetricValues>,
}

impl<'a> SensitivityStepModel<'a> {
    fn new(selection: &CandidateSelection, step: &'a SensitivityStep) -> Self {
        let SensitivityStep { rule_index, setting, value, recommended_value, trial } = step;
        let TrialModel { training, holdout, .. } = TrialModel::new(selection, trial);
        Self { rule_index: *rule_index, setting, value, recommended_value, training, holdout }
    }
}

/// The best training error reduction among the candidates with a rule feature, and among those without it.
#[derive(Serialize)]
pub struct FeatureGainModel {
    #[serde(rename = "lever")]
    feature: &'static str,
    #[serde(skip)]
    pub label: &'static str,
    #[serde(rename = "with")]
    pub reduction_with: f64,
    #[serde(rename = "without")]
    pub reduction_without: f64,
}

#[derive(Serialize)]
pub struct UnguardedModel<'a> {
    #[serde(flatten)]
    pub trial: TrialModel<'a>,
    #[serde(rename = "stretches_over_budget")]
    pub segments_over_budget: usize,
    #[serde(rename = "stretches")]
    pub segment_count: usize,
}

#[derive(Serialize)]
pub struct BudgetModel<'a> {
    pub budget: f64,
    pub best: Option<TrialModel<'a>>,
    /// What `tune` recommends with this budget. `None` if that was not computed.
    #[serde(skip)]
    pub recommended: Option<Option<TrialModel<'a>>>,
}

impl<'a> BudgetModel<'a> {
    fn new(selection: &'a CandidateSelection, budget: f64, best_index: Option<usize>) -> Self {
        let to_model = |trial: Option<&'a Trial>| Some(TrialModel { budget, ..TrialModel::new(selection, trial?) });
        let recommended = match selection.objective {
            Objective::Budget(user_budget) if user_budget == budget => Some(selection.get_recommended()),
            _ => selection.analysis.alternatives.iter().find(|entry| entry.0 == budget).map(|entry| entry.1.as_ref()),
        };
        Self {
            budget,
            best: to_model(best_index.map(|index| &selection.trials[index])),
            recommended: recommended.map(to_model),
        }
    }
}

/// One fold of walk-forward validation. `from` and `to` bound its holdout.
#[derive(Serialize)]
pub struct FoldModel<'a> {
    pub from: Timestamp,
    pub to: Timestamp,
    pub best: Option<TrialModel<'a>>,
    best_of_kind: OrderedMap<String, TrialModel<'a>>,
}

impl<'a> FoldModel<'a> {
    fn new(Fold { time_range, selection }: &'a Fold) -> Self {
        let best_of_kind =
            selection.trials.iter().map(|trial| (trial.get_kind_name(), TrialModel::new(selection, trial)));
        Self {
            from: Timestamp(time_range.0),
            to: Timestamp(time_range.1),
            best: TrialModel::from_index(selection, selection.recommended_index),
            best_of_kind: best_of_kind.collect(),
        }
    }
}

/// The precision-recall curve of a score column, on the holdout.
#[derive(Serialize)]
struct ScoreCurveModel<'a> {
    column: &'a str,
    #[serde(rename = "area")]
    average_precision: f64,
    recall_and_precision: &'a [(f64, f64)],
}

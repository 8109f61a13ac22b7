//! The trials of one split into training period and holdout, and the trial that is recommended.

use stopsell_core::rule::search::Objective;
use stopsell_core::rule::spec::NativeConfig;
use stopsell_core::units::Time;

use super::analysis::RecommendationAnalysis;
use super::ranking_model::RankingModel;
use super::selector::{ForecastBasis, Selector};
use super::trial::{Trial, TrialOrigin};
use crate::metrics::{Economics, Impact, Metric, MetricInputs, TrafficTotals};
use crate::replay::{BlockingTotals, Counts, HOLDOUT_SEGMENTS, SegmentTotals, TRAINING_SEGMENTS};
use crate::score::ablation::ReplayTotals;

/// The budgets that are reported, as multiples of the user's.
pub(super) const REPORTED_BUDGET_MULTIPLIERS: [f64; 4] = [0.25, 0.5, 1.0, 2.5];

/// A `side` parameter of its methods is [`Self::TRAINING_INDEX`] or [`Self::HOLDOUT_INDEX`].
pub struct CandidateSelection {
    pub split_time: Time,
    /// The totals of blocking every scored row.
    pub totals: SegmentTotals,
    /// The user-defined trials come first.
    pub trials: Vec<Trial>,
    pub objective: Objective,
    pub economics: Option<Economics>,
    pub ranking_model: RankingModel,
    /// Set if the metrics are forecasts of customer behaviour, and not row-level counts.
    pub forecast_basis: Option<ForecastBasis>,
    pub recommended_index: Option<usize>,
    /// The recommended trial in the syntax of the program that runs it, if another program does.
    pub native_config: Option<NativeConfig>,
    /// Whether the candidates are a grid, to which no guard is added.
    pub is_grid: bool,
    pub analysis: RecommendationAnalysis,
}

pub(super) fn list_reported_budgets(objective: Objective) -> impl Iterator<Item = f64> {
    let budgets = REPORTED_BUDGET_MULTIPLIERS.map(|multiplier| multiplier * objective.get_budget());
    budgets.into_iter().filter(|budget| *budget <= 1.0)
}

fn sum_side(totals: &SegmentTotals, side: usize) -> BlockingTotals {
    totals.sum_segments([TRAINING_SEGMENTS, HOLDOUT_SEGMENTS][side].clone())
}

impl CandidateSelection {
    pub const TRAINING_INDEX: usize = 0;
    pub const HOLDOUT_INDEX: usize = 1;

    pub fn build_selector(&self) -> Selector<'_> {
        Selector::new(&self.totals, self.economics.as_ref(), self.ranking_model)
            .with_forecast_basis(self.forecast_basis)
            .with_budget_margin(self.is_grid || self.native_config.is_some())
    }

    /// The metric that [`Objective::Budget`] maximizes.
    pub fn get_benefit_metric(&self) -> Metric {
        self.ranking_model.get_benefit_metric()
    }

    pub fn get_recommended(&self) -> Option<&Trial> {
        self.recommended_index.map(|index| &self.trials[index])
    }

    /// The trials from the search or the grid.
    pub fn iter_searched_trials(&self) -> impl Iterator<Item = &Trial> {
        self.trials.iter().filter(|trial| trial.origin == TrialOrigin::Searched)
    }

    pub fn iter_user_defined_trials(&self) -> impl Iterator<Item = &Trial> {
        self.trials.iter().filter(|trial| trial.is_user_defined())
    }

    /// The index of the recommended rule set in the grid, if it is from one.
    pub fn find_recommended_grid_index(&self) -> Option<usize> {
        let index = self.recommended_index.filter(|_| self.is_grid)?;
        let index =
            if let TrialOrigin::Guarded(unguarded_index) = self.trials[index].origin { unguarded_index } else { index };
        index.checked_sub(self.iter_user_defined_trials().count())
    }

    /// The user-defined trial that equals the recommended one, apart from any added guards.
    pub fn get_recommended_user_defined_trial(&self) -> Option<&Trial> {
        let mut trial = self.get_recommended()?;
        if let TrialOrigin::Guarded(unguarded_index) = trial.origin {
            trial = &self.trials[unguarded_index];
        }
        trial.is_user_defined().then_some(trial)
    }

    /// The best trial without guards, if the recommended trial has a budget guard.
    pub fn find_best_unguarded(&self) -> Option<usize> {
        self.get_recommended()?.rule_set.guards.budget?;
        self.find_best(|trial| trial.rule_set.guards.is_empty())
    }

    /// The number of segments in which `trial` exceeded `budget`, and the number that have revenue. A forecast has
    /// only two segments: the training period and the holdout.
    pub fn count_budget_overruns(&self, trial: &Trial, budget: f64) -> (usize, usize) {
        let is_overrun: Vec<bool> = if self.forecast_basis.is_some() {
            [Self::TRAINING_INDEX, Self::HOLDOUT_INDEX]
                .into_iter()
                .filter_map(|side| Some(self.compute_metric(trial, side, Metric::LostRevenueShare)? > budget))
                .collect()
        } else {
            std::iter::zip(&trial.segment_totals.0, &self.totals.0)
                .filter(|(_, total)| total.blocked.revenue > 0)
                .map(|(segment, total)| segment.blocked.revenue as f64 > budget * total.blocked.revenue as f64)
                .collect()
        };
        (is_overrun.iter().filter(|is_overrun| **is_overrun).count(), is_overrun.len())
    }

    /// See [`Selector::select_best`].
    pub fn find_best(&self, predicate: impl Fn(&Trial) -> bool) -> Option<usize> {
        self.build_selector().select_best(&self.trials, self.objective, predicate)
    }

    pub fn get_total_counts(&self, side: usize) -> Counts {
        sum_side(&self.totals, side).blocked
    }

    /// Every trial has these, even if the selection compares forecasts.
    pub fn compute_row_level_inputs(&self, trial: &Trial, side: usize) -> MetricInputs {
        MetricInputs::from_blocking_totals(self.get_total_counts(side), sum_side(&trial.segment_totals, side))
    }

    pub fn compute_overall_row_level_inputs(&self, trial: &Trial) -> MetricInputs {
        MetricInputs::from_blocking_totals(
            self.totals.sum_all_segments().blocked,
            trial.segment_totals.sum_all_segments(),
        )
    }

    /// The inputs that `run` would report. `None` if they need a forecast, and `trial` has none.
    pub fn compute_metric_inputs(&self, trial: &Trial, side: usize) -> Option<MetricInputs> {
        Some(self.compute_trial_totals(trial, side)?.to_metric_inputs(self.get_traffic(side)))
    }

    pub fn get_traffic(&self, side: usize) -> TrafficTotals {
        match self.forecast_basis {
            Some(basis) => basis.traffic[side],
            None => TrafficTotals::from_row_counts(self.get_total_counts(side)),
        }
    }

    pub fn compute_trial_totals(&self, trial: &Trial, side: usize) -> Option<ReplayTotals> {
        if self.forecast_basis.is_some() {
            return Some(trial.forecast_totals.as_ref()?[side]);
        }
        let totals = sum_side(&trial.segment_totals, side);
        Some(ReplayTotals { block_count: totals.blocks, impact: Impact::from_blocked_counts(totals.blocked) })
    }

    pub fn compute_metric(&self, trial: &Trial, side: usize, metric: Metric) -> Option<f64> {
        self.compute_metric_inputs(trial, side)?.compute_metric(metric, self.economics.as_ref())
    }

    /// The index of the best searched trial of each group, in the order in which the groups were first tried.
    pub fn find_best_per_group<Group: PartialEq>(
        &self,
        get_group: impl Fn(&Trial) -> Group,
    ) -> Vec<(Group, Option<usize>)> {
        let mut groups = Vec::new();
        for group in self.iter_searched_trials().map(&get_group) {
            if !groups.contains(&group) {
                groups.push(group);
            }
        }
        let find_best_of_group = |group: Group| {
            let best_index = self.find_best(|trial| trial.origin == TrialOrigin::Searched && get_group(trial) == group);
            (group, best_index)
        };
        groups.into_iter().map(find_best_of_group).collect()
    }

    /// Each reported budget, with the index of its best trial without added guards.
    pub fn find_best_per_budget(&self) -> Vec<(f64, Option<usize>)> {
        let selector = self.build_selector();
        list_reported_budgets(self.objective)
            .map(|budget| (budget, selector.select_best(&self.trials, Objective::Budget(budget), |_| true)))
            .collect()
    }
}

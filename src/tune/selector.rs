//! Compares trials, using only the training period.

use std::cmp::Reverse;

use stopsell_core::rule::search::{Objective, OutcomeCounts};
use stopsell_core::units::to_currency_units;

use super::CandidateSelection;
use super::ranking_model::RankingModel;
use super::trial::Trial;
use crate::metrics::{Economics, Metric, TrafficTotals};
use crate::replay::{Counts, HOLDOUT_SEGMENTS, SegmentTotals, TRAINING_SEGMENTS};

/// An objective value within this share of the best is a tie.
pub(super) const RELATIVE_TIE_TOLERANCE: f64 = 0.01;
/// So is a value within this many Poisson standard errors of the best trial's blocked errors. It is below 1 because
/// similar trials block mostly the same errors.
const TIE_STANDARD_ERRORS: f64 = 0.5;
/// The maximum probability that a search recommends a rule set for a log whose errors are independent.
const FAMILYWISE_ERROR_RATE: f64 = 0.02;

/// The 97.5% quantile of Student's t distribution for the training segments, which have 4 degrees of freedom.
const BUDGET_MARGIN_QUANTILE: f64 = 2.776;

/// The denominators of forecast metrics.
#[derive(Clone, Copy)]
pub struct ForecastBasis {
    /// The traffic of the training period and of the holdout.
    pub traffic: [TrafficTotals; 2],
}

/// Its row-level metrics follow `ranking_model`, and exclude repeat errors.
#[derive(Clone, Copy)]
pub struct Selector<'a> {
    /// The rows of `segment_range`.
    pub training_counts: OutcomeCounts,
    pub ranking_model: RankingModel,
    pub economics: Option<&'a Economics>,
    totals: &'a SegmentTotals,
    /// The start and the exclusive end of the segments that are compared.
    segment_range: (usize, usize),
    /// If set, forecasts are compared, and a trial without a forecast is never selected.
    forecast_basis: Option<ForecastBasis>,
    /// See [`Self::with_budget_margin`].
    has_budget_margin: bool,
}

impl<'a> Selector<'a> {
    /// `totals` are those of blocking every scored row.
    pub fn new(totals: &'a SegmentTotals, economics: Option<&'a Economics>, ranking_model: RankingModel) -> Self {
        Self {
            training_counts: totals.sum_segments(TRAINING_SEGMENTS).exclude_repeat_errors(),
            ranking_model,
            economics,
            totals,
            segment_range: (TRAINING_SEGMENTS.start, TRAINING_SEGMENTS.end),
            forecast_basis: None,
            has_budget_margin: false,
        }
    }

    pub fn with_forecast_basis(self, forecast_basis: Option<ForecastBasis>) -> Self {
        Self { forecast_basis, ..self }
    }

    /// With a margin, a trial that has no budget guard meets a budget only if it is likely to on the holdout too. That is
    /// for a selection to which no guard can be added.
    pub fn with_budget_margin(self, has_budget_margin: bool) -> Self {
        Self { has_budget_margin, ..self }
    }

    /// Compares row-level metrics on `segments` only.
    pub fn with_segments(self, segments: std::ops::Range<usize>) -> Self {
        let segment_range = (segments.start, segments.end);
        let training_counts = self.totals.sum_segments(segments).exclude_repeat_errors();
        Self { training_counts, segment_range, forecast_basis: None, ..self }
    }

    #[inline]
    fn sum_blocked_counts(&self, trial: &Trial) -> OutcomeCounts {
        trial.segment_totals.sum_segments(self.segment_range.0..self.segment_range.1).exclude_repeat_errors()
    }

    fn count_customer_outcomes(&self, trial: &Trial) -> Counts {
        self.ranking_model.count_customer_outcomes(self.sum_blocked_counts(trial))
    }

    #[inline(always)]
    fn compute_metric(&self, trial: &Trial, metric: Metric) -> Option<f64> {
        const SIDE: usize = CandidateSelection::TRAINING_INDEX;
        let inputs = match self.forecast_basis {
            Some(basis) => trial.forecast_totals.as_ref()?[SIDE].to_metric_inputs(basis.traffic[SIDE]),
            None => self.ranking_model.build_metric_inputs(self.training_counts, self.sum_blocked_counts(trial)),
        };
        inputs.compute_metric(metric, self.economics)
    }

    /// Infinite if the share is undefined.
    pub fn compute_lost_revenue_share(&self, trial: &Trial) -> f64 {
        self.compute_metric(trial, Metric::LostRevenueShare).unwrap_or(f64::INFINITY)
    }

    /// The row-level share in one segment. `None` if the segment has no revenue.
    pub fn compute_segment_lost_share(&self, trial: &Trial, segment_index: usize) -> Option<f64> {
        self.with_segments(segment_index..segment_index + 1).compute_metric(trial, Metric::LostRevenueShare)
    }

    /// The distance from a trial's lost revenue share in training to the upper prediction bound of that on the holdout,
    /// estimated from its variation between the training segments.
    fn compute_budget_margin(&self, trial: &Trial) -> f64 {
        if !self.has_budget_margin || trial.rule_set.guards.budget.is_some() {
            return 0.0;
        }
        // With a fallback a share can be negative, and variation in the size of a gain is no risk to the budget.
        let compute_loss = |index| Some(self.compute_segment_lost_share(trial, index)?.max(0.0));
        let shares = Vec::from_iter(TRAINING_SEGMENTS.filter_map(compute_loss));
        let segment_count = shares.len() as f64;
        let mean = shares.iter().sum::<f64>() / segment_count;
        let variance = shares.iter().map(|share| (share - mean).powi(2)).sum::<f64>() / (segment_count - 1.0).max(1.0);
        let [training_rows, holdout_rows] = [TRAINING_SEGMENTS, HOLDOUT_SEGMENTS]
            .map(|segments| self.totals.sum_segments(segments).blocked.row_count as f64);
        // The variance of the training mean, plus that of the holdout's mean.
        BUDGET_MARGIN_QUANTILE
            * (variance / segment_count.max(1.0) * (1.0 + training_rows / holdout_rows.max(1.0))).sqrt()
    }

    /// Whether the blocked rows have at most `max_share` of the revenue, before any of it is recovered.
    pub fn is_blocked_revenue_within(&self, trial: &Trial, max_share: f64) -> bool {
        self.sum_blocked_counts(trial).revenue as f64 <= max_share * self.training_counts.revenue as f64
    }

    /// Whether `trial` has a negative net value. Without `economics` it has none.
    fn is_unprofitable(&self, trial: &Trial) -> bool {
        self.economics.is_some()
            && self.compute_metric(trial, Metric::NetValue).is_some_and(|net_value| net_value < 0.0)
    }

    /// The benefit metric, regardless of the cost.
    pub fn compute_error_reduction(&self, trial: &Trial) -> Option<f64> {
        self.compute_metric(trial, self.ranking_model.get_benefit_metric())
    }

    /// `None` for a trial that exceeds the budget, is disqualified, is unprofitable or has no benefit.
    pub fn compute_objective_value(&self, trial: &Trial, objective: Objective) -> Option<f64> {
        let value = match objective {
            Objective::Budget(budget)
                if self.compute_lost_revenue_share(trial) + self.compute_budget_margin(trial) > budget =>
            {
                return None;
            }
            Objective::Budget(_) if self.is_unprofitable(trial) => return None,
            Objective::Budget(_) => self.compute_error_reduction(trial)? * trial.retained_benefit_share,
            Objective::NetValue => {
                let blocked = self.sum_blocked_counts(trial);
                let avoided_cost = blocked.error_count as f64 * self.economics?.error_cost
                    + to_currency_units(blocked.marginal_effect.extra_error_cost);
                self.compute_metric(trial, Metric::NetValue)? - avoided_cost * (1.0 - trial.retained_benefit_share)
            }
        };
        (value > 0.0 && trial.disqualification.is_none()).then_some(value)
    }

    /// The one of `indices` with the highest objective value, ignoring significance and simplicity. The lowest index
    /// wins a tie.
    pub fn find_best_trial_index(
        &self,
        trials: &[Trial],
        indices: impl IntoIterator<Item = usize>,
        objective: Objective,
    ) -> Option<usize> {
        indices
            .into_iter()
            .filter_map(|index| Some((self.compute_objective_value(&trials[index], objective)?, index)))
            .max_by(|left, right| left.0.total_cmp(&right.0).then(right.1.cmp(&left.1)))
            .map(|(_, index)| index)
    }

    /// The share of the objective value of `trial` that another trial must reach to tie with it.
    pub fn compute_tie_ratio(&self, trial: &Trial) -> f64 {
        let blocked_error_count = self.count_customer_outcomes(trial).error_count.max(1) as f64;
        1.0 - RELATIVE_TIE_TOLERANCE.max(TIE_STANDARD_ERRORS / blocked_error_count.sqrt())
    }

    /// The lowest objective value that ties with that of `trial`.
    pub fn compute_min_tied_value(&self, trial: &Trial, objective: Objective) -> Option<f64> {
        Some(self.compute_objective_value(trial, objective)? * self.compute_tie_ratio(trial))
    }

    /// The best of the trials that satisfy `predicate`, have no added guards, and are significant after a Bonferroni
    /// correction. Ties go to a user-defined trial, then to the fewest settings, then to the least lost revenue.
    pub fn select_best(
        &self,
        trials: &[Trial],
        objective: Objective,
        predicate: impl Fn(&Trial) -> bool,
    ) -> Option<usize> {
        let min_neg_log_p_value = (trials.len() as f64 / FAMILYWISE_ERROR_RATE).ln();
        let is_eligible = |trial: &Trial| {
            !trial.has_added_guards()
                && self.compute_objective_value(trial, objective).is_some()
                && self.ranking_model.compute_neg_log_p_value(self.training_counts, self.sum_blocked_counts(trial))
                    > min_neg_log_p_value + trial.fitted_parameter_count as f64
                && predicate(trial)
        };
        let eligible_indices: Vec<usize> = (0..trials.len()).filter(|index| is_eligible(&trials[*index])).collect();
        let top_index = self.find_best_trial_index(trials, eligible_indices.iter().copied(), objective)?;
        let min_value = self.compute_min_tied_value(&trials[top_index], objective)?;
        let is_tied = |index: &usize| self.compute_objective_value(&trials[*index], objective) >= Some(min_value);
        eligible_indices.into_iter().filter(is_tied).min_by_key(|index| {
            let trial = &trials[*index];
            let blocked = self.count_customer_outcomes(trial);
            (!trial.is_user_defined(), trial.list_settings().len(), blocked.revenue, Reverse(blocked.error_count))
        })
    }
}

#[cfg(test)]
mod tests {
    use stopsell_core::rule_set::RuleSet;

    use super::*;
    use crate::tune::trial::TrialOrigin;

    const BUDGET: Objective = Objective::Budget(0.02);

    fn build_totals(row_count: u64, error_count: u64) -> SegmentTotals {
        let mut totals = SegmentTotals::default();
        totals.0[0].blocked = Counts { row_count, error_count, revenue: (row_count - error_count).into() };
        totals
    }

    fn build_trial(row_count: u64, error_count: u64) -> Trial {
        Trial {
            segment_totals: build_totals(row_count, error_count),
            ..Trial::new(RuleSet::from_rules("", Vec::new()))
        }
    }

    fn select_best(trials: &[Trial]) -> Option<usize> {
        Selector::new(&build_totals(10_000, 1_000), None, RankingModel::Rows).select_best(trials, BUDGET, |_| true)
    }

    #[test]
    fn selection_requires_significance_and_the_budget() {
        // One blocked error has p = 0.1. The second trial loses 200 of 9,000 successes, which is 2.2%.
        assert_eq!(select_best(&[build_trial(1, 1), build_trial(700, 500)]), None);
        assert_eq!(select_best(&[build_trial(1, 1), build_trial(600, 500)]), Some(1));
    }

    #[test]
    fn user_defined_trial_wins_only_within_the_tie_tolerance() {
        // With 400 blocked errors the tolerance is 0.5 / 20 = 2.5%.
        let build_user_trial =
            |error_count| Trial { origin: TrialOrigin::UserDefined, ..build_trial(500, error_count) };
        assert_eq!(select_best(&[build_trial(500, 400), build_user_trial(395)]), Some(1));
        assert_eq!(select_best(&[build_trial(500, 400), build_user_trial(385)]), Some(0));
    }
}

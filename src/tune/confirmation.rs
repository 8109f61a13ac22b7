//! Compares the selected trial, as it would be deployed, with the user's rule sets as they are.

use stopsell_core::rule::search::Objective;

use super::Tuner;
use super::selector::Selector;
use super::trial::{Trial, TrialOrigin};
use crate::replay::TRAINING_SEGMENTS;

/// Guards trade some benefit for a bounded cost. A set does without them only if it is better by this factor.
const MIN_UNGUARDED_IMPROVEMENT_FACTOR: f64 = 1.1;

impl Tuner<'_> {
    /// The trial to recommend. Added guards may have removed the benefit of the one at `selected_index`, so a
    /// user-defined set replaces it if that has at least its benefit at no more cost, or has a higher objective value
    /// and met the budget in every training segment.
    pub(super) fn confirm_recommendation(
        &self,
        trials: &[Trial],
        selector: Selector<'_>,
        selected_index: Option<usize>,
    ) -> Option<usize> {
        let selected = &trials[selected_index?];
        let selector = selector.with_budget_margin(false);
        let compute_value = |trial: &Trial| selector.compute_objective_value(trial, self.objective);
        let has_pinned_guards = |trial: &Trial| {
            let (pinned, guards) = (&self.config.guards, &trial.rule_set.guards);
            (pinned.keep_open.is_none() || guards.keep_open.is_some())
                && (pinned.budget.is_none() || guards.budget.is_some())
                && (pinned.let_through.is_none() || guards.let_through.is_some())
        };
        let dominates_selected = |trial: &Trial| {
            selector.compute_error_reduction(trial) >= selector.compute_error_reduction(selected)
                && selector.compute_lost_revenue_share(trial) <= selector.compute_lost_revenue_share(selected)
        };
        let always_meets_budget = |trial: &Trial| {
            let Objective::Budget(budget) = self.objective else { return true };
            TRAINING_SEGMENTS.into_iter().all(|segment_index| {
                selector.compute_segment_lost_share(trial, segment_index).is_none_or(|share| share <= budget)
            })
        };
        let is_better = |index: &usize| {
            let trial = &trials[*index];
            let is_selected_without_guards = selected.origin == TrialOrigin::Guarded(*index);
            let factor = if is_selected_without_guards { MIN_UNGUARDED_IMPROVEMENT_FACTOR } else { 1.0 };
            trial.is_user_defined()
                && has_pinned_guards(trial)
                && (dominates_selected(trial)
                    || always_meets_budget(trial)
                        && compute_value(trial) > compute_value(selected).map(|value| factor * value))
        };
        let better_index = selector.find_best_trial_index(trials, (0..trials.len()).filter(is_better), self.objective);
        better_index.or(selected_index.filter(|_| compute_value(selected).is_some()))
    }
}

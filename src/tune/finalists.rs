//! Replaces the trials whose totals are [estimates](super::row_sample) by the best of them, replayed on the whole log.

use std::collections::{BTreeMap, BTreeSet};

use stopsell_core::error::Result;
use stopsell_core::rule::search::SearchContext;

use super::guard::list_guard_objectives;
use super::runner::TrialRunner;
use crate::replay::has_lazy_path;

/// The estimated cost of a trial is uncertain, so the best at each of these multiples of the budget is a finalist.
const BUDGET_MULTIPLIERS: [f64; 5] = [0.05, 0.12, 0.35, 0.7, 1.2];
/// So is its benefit, so this many of the best for the user's objective are finalists.
const RUNNER_UP_COUNT: usize = 6;

/// Afterwards every trial has exact totals, and the runner uses no sample. It changes the indices of searched trials.
pub fn confirm_finalists(runner: &mut TrialRunner<'_>) -> Result<()> {
    if runner.row_sampler.take().is_none() {
        return Ok(());
    }
    let finalist_indices = select_finalists(runner);
    let finalists = Vec::from_iter(finalist_indices.into_iter().map(|index| runner.trials[index].clone()));
    runner.discard_estimates();
    runner.run_trials("Replaying the finalists on the whole log", finalists).map(drop)
}

fn select_finalists(runner: &TrialRunner<'_>) -> BTreeSet<usize> {
    let TrialRunner { settings, trials, .. } = runner;
    let mut indices = Vec::from_iter((0..trials.len()).filter(|index| trials[*index].is_estimate));
    let mut indices_by_frontier = BTreeMap::<_, Vec<usize>>::new();
    for &index in &indices {
        indices_by_frontier.entry(trials[index].get_frontier_label()).or_default().push(index);
    }
    // A breaker that is turned off has no objective value, and is the recommendation if nothing else has.
    let mut finalists =
        BTreeSet::from_iter(indices.iter().copied().find(|index| trials[*index].rule_set.is_disabled()));
    for objective in settings.objectives.iter().copied().chain(list_guard_objectives(runner)) {
        finalists
            .extend(indices_by_frontier.values().filter_map(|group| runner.find_best_trial_index(group, objective)));
    }

    // The other finalists are worth their replays only where candidates share most of the work.
    indices.retain(|index| has_lazy_path(&trials[*index].rule_set));
    indices_by_frontier.retain(|_, group| has_lazy_path(&trials[group[0]].rule_set));
    for objective in BUDGET_MULTIPLIERS.map(|multiplier| settings.objective.scale_budget(multiplier)) {
        finalists
            .extend(indices_by_frontier.values().filter_map(|group| runner.find_best_trial_index(group, objective)));
    }
    let mut ranking = Vec::from_iter(
        indices
            .into_iter()
            .filter_map(|index| Some((runner.compute_objective_value(index, settings.objective)?, index))),
    );
    ranking.sort_by(|left, right| right.0.total_cmp(&left.0));
    finalists.extend(ranking.iter().map(|(_, index)| *index).take(RUNNER_UP_COUNT));
    finalists
}

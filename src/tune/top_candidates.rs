//! Expensive evaluations (latency sensitivity, session forecast), run only on the top candidates.

use std::collections::BTreeSet;

use stopsell_core::config::DurationOrZero;
use stopsell_core::error::Result;
use stopsell_core::rule::search::SearchContext;
use stopsell_core::rule_set::RuleSet;
use stopsell_core::units::{MINUTE, Span};

use super::guard::list_guard_objectives;
use super::runner::TrialRunner;
use super::selector::Selector;
use super::trial::{Disqualification, Trial};

/// If the log has no latency column, a recommendation must tolerate this delay of outcomes, which is a typical timeout.
pub const ASSUMED_LATENCY: Span = MINUTE;
/// The share of its error reduction that a trial must retain under [`ASSUMED_LATENCY`].
const MIN_RETAINED_REDUCTION_SHARE: f64 = 0.5;
/// Each round of the latency test takes this many times as many trials as the previous round.
const BATCH_GROWTH_FACTOR: usize = 8;
/// With per-row prices, a row-level cost can be far from the scored one, so the best trial at each of
/// these multiples of the budget is scored.
const FORECAST_BUDGET_MULTIPLIERS: [f64; 9] = [0.25, 0.5, 0.7, 1.0, 1.5, 2.5, 4.0, 6.0, 15.0];
/// Marginal effects understate the loss of a heavy rule set, at any budget if they predict a gain, whereas its blocked
/// revenue overstates it. So the best trial whose blocked revenue is within each of these multiples of the budget is
/// forecast too, which brackets the real budget.
const BLOCKED_REVENUE_MULTIPLIERS: [f64; 4] = [0.5, 2.0, 5.0, 12.0];
/// Every trial is forecast if the number of trials times the number of rows is at most this.
const MAX_EXHAUSTIVE_FORECAST_ROWS: usize = 30_000_000;

/// An approximation of [`disqualify_latency_sensitive`] that needs no replay, for the scenario's sets and the grid.
pub(super) fn has_block_shorter_than_latency(rule_set: &RuleSet) -> bool {
    rule_set.rules.iter().any(|rule| {
        rule.wiring().delay < ASSUMED_LATENCY
            && rule.capabilities().base_block_duration.is_some_and(|duration| duration <= ASSUMED_LATENCY)
    })
}

/// Replays the top trials with delayed outcomes, and disqualifies those that lose most of their error reduction. It
/// repeats until every trial that `selector` selects has passed.
pub(super) fn disqualify_latency_sensitive(runner: &mut TrialRunner<'_>, selector: Selector<'_>) -> Result<()> {
    let _span = tracing::debug_span!("test_latency_sensitivity").entered();
    let mut batch_size = 1;
    loop {
        let batch = select_latency_test_batch(runner, selector, batch_size);
        if batch.is_empty() {
            return Ok(());
        }
        batch.iter().for_each(|index| runner.trials[*index].is_latency_tested = true);
        let delayed_sets: Vec<(usize, RuleSet)> =
            batch.into_iter().filter_map(|index| Some((index, build_delayed_rule_set(runner, index)?))).collect();
        let rule_sets = Vec::from_iter(delayed_sets.iter().map(|(_, rule_set)| rule_set));
        let totals = runner.compute_totals("Trying the best with late outcomes", &rule_sets)?;
        for ((index, rule_set), segment_totals) in delayed_sets.into_iter().zip(totals) {
            let delayed_trial = Trial { segment_totals, ..Trial::new(rule_set) };
            let min_reduction =
                runner.compute_error_reduction(index).map(|reduction| MIN_RETAINED_REDUCTION_SHARE * reduction);
            if runner.selector.compute_error_reduction(&delayed_trial) < min_reduction {
                runner.trials[index].disqualification = Some(Disqualification::LatencySensitive);
            }
        }
        batch_size *= BATCH_GROWTH_FACTOR;
    }
}

/// The selected trial of each objective, and the best user-defined trial, if they are untested. Each comes with the
/// `batch_size - 1` best untested trials for its objective.
fn select_latency_test_batch(runner: &TrialRunner<'_>, selector: Selector<'_>, batch_size: usize) -> BTreeSet<usize> {
    let TrialRunner { settings, trials, .. } = runner;
    let is_untested = |index: &usize| !trials[*index].is_latency_tested;
    let objectives = settings.objectives.iter().copied().chain(list_guard_objectives(runner));
    let selections = objectives
        .map(|objective| (objective, selector.select_best(trials, objective, |_| true)))
        .chain([(settings.objective, selector.select_best(trials, settings.objective, Trial::is_user_defined))]);
    let mut batch = BTreeSet::new();
    for (objective, selected_index) in selections {
        let Some(selected_index) = selected_index.filter(is_untested) else { continue };
        let mut ranking: Vec<(f64, usize)> = (0..trials.len())
            .filter(is_untested)
            .filter_map(|index| Some((selector.compute_objective_value(&trials[index], objective)?, index)))
            .collect();
        ranking.sort_by(|left, right| right.0.total_cmp(&left.0));
        batch.extend(ranking.into_iter().map(|(_, index)| index).take(batch_size - 1).chain([selected_index]));
    }
    batch
}

/// `None` if no rule learns from outcomes, or if a rule was built in code and so has no spec.
fn build_delayed_rule_set(runner: &TrialRunner<'_>, trial_index: usize) -> Option<RuleSet> {
    let rule_set = &runner.trials[trial_index].rule_set;
    let mut specs = runner.get_trial_rules(trial_index);
    let learns_from_outcomes = rule_set.rules.iter().any(|rule| rule.capabilities().learns_from_outcomes);
    if !learns_from_outcomes || specs.len() != rule_set.rules.len() {
        return None;
    }
    for spec in &mut specs {
        spec.wiring.delay = Some(DurationOrZero(spec.wiring.delay.map_or(0, |delay| delay.0) + ASSUMED_LATENCY));
    }
    let mut delayed_set = runner.tuner.config.build_candidate(specs)?;
    delayed_set.guards = rule_set.guards.clone();
    Some(delayed_set)
}

/// All trials if that is cheap. Otherwise the user-defined trials, and the best trials at a range of budgets.
pub(super) fn select_trials_to_forecast(runner: &TrialRunner<'_>) -> BTreeSet<usize> {
    let TrialRunner { settings, trials, selector, summary, .. } = runner;
    if trials.len() * summary.row_count <= MAX_EXHAUSTIVE_FORECAST_ROWS {
        return (0..trials.len()).collect();
    }
    let mut indices: BTreeSet<usize> = (0..trials.len()).filter(|index| trials[*index].is_user_defined()).collect();
    let frontier_labels: BTreeSet<String> = trials.iter().map(Trial::get_frontier_label).collect();
    // Each objective, with the maximum share of revenue in the blocked rows.
    let mut criteria = Vec::new();
    if selector.ranking_model.has_marginal_effects() {
        let objectives = settings.objectives.iter().copied().chain(list_guard_objectives(runner));
        criteria.extend(objectives.map(|objective| (objective, None)));
        let max_shares = BLOCKED_REVENUE_MULTIPLIERS.map(|multiplier| multiplier * settings.objective.get_budget());
        criteria.extend(max_shares.map(|max_share| (settings.objective, Some(max_share))));
    } else {
        let budgets = FORECAST_BUDGET_MULTIPLIERS.map(|multiplier| settings.objective.scale_budget(multiplier));
        criteria.extend(budgets.into_iter().chain([settings.objective]).map(|objective| (objective, None)));
    }
    for (objective, max_share) in criteria {
        let is_within_share =
            |trial: &Trial| max_share.is_none_or(|max_share| selector.is_blocked_revenue_within(trial, max_share));
        indices.extend(selector.select_best(trials, objective, is_within_share));
        for frontier_label in &frontier_labels {
            let is_eligible = |trial: &Trial| is_within_share(trial) && trial.get_frontier_label() == *frontier_label;
            indices.extend(selector.select_best(trials, objective, is_eligible));
        }
    }
    indices
}

/// Sets [`Trial::forecast_totals`] of each of `trial_indices` that lacks it.
pub(super) fn forecast_trials(runner: &mut TrialRunner<'_>, mut trial_indices: BTreeSet<usize>) -> Result<()> {
    trial_indices.retain(|index| runner.trials[*index].forecast_totals.is_none());
    let _span = tracing::debug_span!("forecast", trial_count = trial_indices.len()).entered();
    let rule_sets = Vec::from_iter(trial_indices.iter().map(|index| &runner.trials[*index].rule_set));
    let totals = runner.forecast_rule_sets(&rule_sets)?;
    for (index, totals) in trial_indices.into_iter().zip(totals) {
        runner.trials[index].forecast_totals = Some(Box::new(totals));
    }
    Ok(())
}

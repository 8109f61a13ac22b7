//! Adds guards to the recommended rule set, and selects how aggressive a rule set to put under the budget guard.
//!
//! The cost of a rule set depends on future incidents, so only a guard can guarantee a budget. Under the guard, a rule
//! set that would exceed the budget may do best, since the guard keeps its most efficient blocks. The multiple of the
//! budget is chosen by a validation run, which selects on the earlier training segments and evaluates on the later
//! ones.

use std::collections::BTreeSet;

use stopsell_core::error::Result;
use stopsell_core::guard::{Budget, BudgetFallback, Guards};
use stopsell_core::rule::search::Objective;
use stopsell_core::units::{DAY, Fraction, HOUR, MINUTE, Span};

use super::Tuner;
use super::native::find_native_kind;
use super::runner::TrialRunner;
use super::selector::Selector;
use super::top_candidates::forecast_trials;
use super::trial::{Trial, TrialOrigin};
use super::tuning_log::ForecastSettings;
use crate::replay::TRAINING_SEGMENTS;
use crate::scenario::Scenario;

/// The unguarded costs to compare, as multiples of the budget. The first is the default.
const BUDGET_MULTIPLIERS: [f64; 3] = [1.5, 1.0, 2.5];
/// These are compared if every one of [`BUDGET_MULTIPLIERS`] exceeds the budget even under the guard.
const CONSERVATIVE_BUDGET_MULTIPLIERS: [f64; 2] = [1.0, 0.5];
/// A few incidents decide which multiplier does best on one log, so another must beat the first by this factor.
const MIN_IMPROVEMENT_FACTOR: f64 = 1.1;
/// The validation run selects on the segments before this index, and evaluates on the rest.
const FIRST_VALIDATION_SEGMENT: usize = 3;
/// The default `let_through`. The budget guard and an audit both need the outcomes of some blocked transactions.
const DEFAULT_SAMPLE_RATE: Fraction = Fraction::percent(2);
/// See [`GuardSearch::has_headroom`].
const MAX_UNGUARDED_BUDGET_SHARE: f64 = 0.25;

/// The budgets for which a trial may be selected here, in addition to the objectives of the search.
pub fn list_guard_objectives(runner: &TrialRunner<'_>) -> Vec<Objective> {
    let multipliers = BUDGET_MULTIPLIERS.into_iter().filter(|_| runner.summary.fits_one_shard());
    multipliers.map(|multiplier| runner.settings.objective.scale_budget(multiplier)).collect()
}

/// The default `budget.over`: the duration of the holdout, rounded down. With a shorter window the guard would stop
/// blocking in every large incident, even if the budget allowed the cost.
fn compute_default_budget_window(holdout_duration: Span) -> Span {
    let unit = [DAY, HOUR].into_iter().find(|unit| holdout_duration >= 7 * unit).unwrap_or(MINUTE);
    (holdout_duration - holdout_duration % unit).clamp(MINUTE, 365 * DAY)
}

/// `accept_rate` is the stated `fallback.accept`, or else its estimate on the training period.
pub fn build_budget_fallback(scenario: &Scenario, accept_rate: Option<Fraction>) -> Option<BudgetFallback> {
    let same = scenario.fallback.as_ref().and_then(|fallback| fallback.match_columns.clone());
    Some(BudgetFallback { accept: accept_rate?, same })
}

/// Sets the fallback of a budget guard that states none, so that the guard charges the cost that the forecast does.
fn set_default_fallback(guards: &mut Guards, forecast_settings: Option<&ForecastSettings>) {
    if guards.budget.is_some() && guards.budget_fallback.is_none() {
        guards.budget_fallback = forecast_settings.and_then(|settings| settings.budget_fallback.clone());
    }
}

impl Tuner<'_> {
    /// A copy with [`set_default_fallback`] applied to each candidate of the grid.
    pub(super) fn with_budget_fallback(&self, forecast_settings: Option<&ForecastSettings>) -> Self {
        let mut tuner = self.clone();
        for candidate in tuner.grid.iter_mut().flat_map(|grid| &mut grid.candidates) {
            set_default_fallback(&mut candidate.guards, forecast_settings);
        }
        tuner
    }
}

pub struct GuardSearch<'search, 'a> {
    pub runner: &'search mut TrialRunner<'a>,
    /// Makes the selection. Unlike `runner.selector`, it compares forecasts if there are any.
    pub selector: Selector<'a>,
    /// Set if the selection compares forecasts.
    pub forecast_settings: Option<&'search ForecastSettings>,
}

/// The indices of one rule set's trials, without and with the guards.
#[derive(Clone, Copy)]
struct GuardedTrialPair {
    unguarded_index: usize,
    guarded_index: usize,
}

impl GuardSearch<'_, '_> {
    /// The index of the trial to recommend, which has the pinned guards and any others that it needs.
    pub fn recommend_trial(&mut self) -> Result<Option<usize>> {
        let _span = tracing::debug_span!("add_guards").entered();
        let pinned_guards = &self.runner.tuner.config.guards;
        let objective = self.runner.settings.objective;
        let best_index = self.selector.select_best(&self.runner.trials, objective, |_| true);
        let Objective::Budget(budget) = objective else {
            return Ok(self.run_guarded_trials(best_index.as_slice(), pinned_guards)?.pop());
        };
        let guards = self.build_default_guards();
        let properties = best_index.map(|index| self.runner.trials[index].get_kind().tuning());
        let multipliers = match properties {
            Some(properties) if let Some(multiplier) = properties.guarded_budget_multiplier => vec![multiplier],
            // Without the guard, a higher multiplier would exceed the budget.
            _ if !self.runner.log.can_replay_budget_guard()? => vec![1.0],
            // Shards cannot replay the guard on this log, and one machine must recommend the same rules.
            _ if !self.runner.summary.fits_one_shard() => vec![1.0],
            _ => BUDGET_MULTIPLIERS.to_vec(),
        };
        for multipliers in [&multipliers[..], &CONSERVATIVE_BUDGET_MULTIPLIERS] {
            let Some(best) = self.find_best_guarded(multipliers, &guards)? else { continue };
            let best = self.find_equivalent_user_defined(best, &guards)?.unwrap_or(best);
            if self.has_headroom(&self.runner.trials[best.unguarded_index], budget) {
                return Ok(self.run_guarded_trials(&[best.unguarded_index], pinned_guards)?.pop());
            }
            return Ok(Some(best.guarded_index));
        }
        Ok(None)
    }

    /// The index of the trial to recommend from a grid, which lists everything that production can run, so no guard is
    /// added. The budget guard of a user-defined set gets the default fallback, unless it then misses the objective.
    pub fn recommend_listed_trial(&mut self) -> Result<Option<usize>> {
        let objective = self.runner.settings.objective;
        let best_index = self.selector.select_best(&self.runner.trials, objective, |_| true);
        let guarded_index = self.run_guarded_trials(best_index.as_slice(), &Guards::default())?.pop();
        let meets_objective =
            |index: &usize| self.selector.compute_objective_value(&self.runner.trials[*index], objective).is_some();
        Ok(guarded_index.filter(meets_objective).or(best_index))
    }

    /// The pinned guards, with defaults for `budget` and `let_through`.
    fn build_default_guards(&self) -> Guards {
        let TrialRunner { tuner, summary, settings, .. } = &*self.runner;
        let split_time = settings.training_period.to;
        let last_time = summary.last_scored_time.unwrap_or(split_time).min(tuner.traffic_end);
        let mut guards = tuner.config.guards.clone();
        guards.budget.get_or_insert(Budget {
            max: tuner.config.budget.unwrap_or(Objective::DEFAULT_BUDGET),
            over: compute_default_budget_window(last_time - split_time),
        });
        guards.let_through =
            guards.let_through.or((!tuner.config.is_let_through_disabled).then_some(DEFAULT_SAMPLE_RATE));
        guards
    }

    /// Replays the best trial for each multiple of the budget under `guards`. `None` if all of them exceed the budget.
    fn find_best_guarded(&mut self, multipliers: &[f64], guards: &Guards) -> Result<Option<GuardedTrialPair>> {
        let TrialRunner { selector: row_level_selector, settings, trials, .. } = &*self.runner;
        let objective = settings.objective;
        let early_selector = row_level_selector.with_segments(0..FIRST_VALIDATION_SEGMENT);
        let late_selector = row_level_selector.with_segments(FIRST_VALIDATION_SEGMENT..TRAINING_SEGMENTS.end);
        let has_validation_run = self.forecast_settings.is_none() && multipliers.len() > 1;
        // Two indices for each multiplier: the best trial on all segments, and the best on the early segments.
        let mut unguarded_indices = Vec::new();
        for budget in multipliers.iter().map(|multiplier| objective.scale_budget(*multiplier)) {
            if let Some(best_index) = self.selector.select_best(trials, budget, |_| true) {
                let early_index = early_selector.select_best(trials, budget, |_| true).filter(|_| has_validation_run);
                unguarded_indices.extend([best_index, early_index.unwrap_or(best_index)]);
            }
        }
        let guarded_indices = self.run_guarded_trials(&unguarded_indices, guards)?;
        let trials = &self.runner.trials;
        let mut best = None;
        let mut value_to_beat = 0.0;
        for (&[unguarded_index, _], &[guarded_index, early_index]) in
            unguarded_indices.as_chunks().0.iter().zip(guarded_indices.as_chunks().0)
        {
            let Some(training_value) = self.selector.compute_objective_value(&trials[guarded_index], objective) else {
                continue;
            };
            let validation_value =
                late_selector.compute_error_reduction(&trials[early_index]).filter(|_| has_validation_run);
            let value = training_value + validation_value.map_or(training_value, |value| value.max(0.0));
            if value > value_to_beat {
                value_to_beat = if best.is_none() { MIN_IMPROVEMENT_FACTOR * value } else { value };
                best = Some(GuardedTrialPair { unguarded_index, guarded_index });
            }
        }
        Ok(best)
    }

    /// The best user-defined rule set, if it ties with `best` under `guards`. It is compared again here because the
    /// guard costs an aggressive rule set more benefit than one that fits the budget.
    fn find_equivalent_user_defined(
        &mut self,
        best: GuardedTrialPair,
        guards: &Guards,
    ) -> Result<Option<GuardedTrialPair>> {
        let selector = self.selector;
        let objective = self.runner.settings.objective;
        let trials = &self.runner.trials;
        let min_value = selector.compute_min_tied_value(&trials[best.guarded_index], objective);
        let is_tied = |trial: &Trial| selector.compute_objective_value(trial, objective) >= min_value;
        let Some(unguarded_index) = selector
            .select_best(trials, objective, Trial::is_user_defined)
            .filter(|index| *index != best.unguarded_index && is_tied(&trials[*index]))
        else {
            return Ok(None);
        };
        let guarded_index = self.run_guarded_trials(&[unguarded_index], guards)?[0];
        Ok(is_tied(&self.runner.trials[guarded_index]).then_some(GuardedTrialPair { unguarded_index, guarded_index }))
    }

    /// Whether `trial` needs no budget guard: overall and in every segment it loses at most
    /// [`MAX_UNGUARDED_BUDGET_SHARE`] of `budget`, and in no segment is its share of blocked rows above `budget`.
    fn has_headroom(&self, trial: &Trial, budget: f64) -> bool {
        let max_lost_share = MAX_UNGUARDED_BUDGET_SHARE * budget;
        let has_headroom_in_segment = |segment_index: usize| {
            let selector = self.runner.selector.with_segments(segment_index..segment_index + 1);
            let blocked_row_count = trial.segment_totals.0[segment_index].blocked.row_count;
            blocked_row_count == 0
                || selector.compute_lost_revenue_share(trial) <= max_lost_share
                    && blocked_row_count as f64 <= budget * selector.training_counts.row_count as f64
        };
        self.selector.compute_lost_revenue_share(trial) <= max_lost_share
            && TRAINING_SEGMENTS.into_iter().all(has_headroom_in_segment)
    }

    /// For each of `unguarded_indices`, the index of that trial with `guards` added. A trial that already has them
    /// keeps its index.
    fn run_guarded_trials(&mut self, unguarded_indices: &[usize], guards: &Guards) -> Result<Vec<usize>> {
        const STAGE: &str = "Trying the best under the budget guard";
        let (changed_indices, mut new_trials): (Vec<usize>, Vec<Trial>) = unguarded_indices
            .iter()
            .filter_map(|&index| Some((index, self.build_guarded_trial(index, guards)?)))
            .unzip();
        let is_single_trial = changed_indices.iter().all(|index| *index == changed_indices[0]);
        let covers_whole_log = self.runner.summary.row_count_after_scored_period == 0;
        let new_indices = match new_trials.pop_if(|_| is_single_trial && covers_whole_log) {
            Some(trial) => vec![self.runner.run_and_cache_trial(STAGE, trial)?; changed_indices.len()],
            None => self.runner.run_trials(STAGE, new_trials)?,
        };
        let find_guarded_index = |index: &usize| {
            let position = changed_indices.iter().position(|changed_index| changed_index == index);
            position.map_or(*index, |position| new_indices[position])
        };
        let guarded_indices: Vec<usize> = unguarded_indices.iter().map(find_guarded_index).collect();
        if self.forecast_settings.is_some() {
            forecast_trials(self.runner, BTreeSet::from_iter(guarded_indices.iter().copied()))?;
        }
        Ok(guarded_indices)
    }

    /// `None` if `guards` add nothing to the trial's own, or if the trial's program cannot run guards.
    fn build_guarded_trial(&self, trial_index: usize, guards: &Guards) -> Option<Trial> {
        let tuner = self.runner.tuner;
        let trial = &self.runner.trials[trial_index];
        let kind_sample_rate = trial.get_kind().tuning().sample_rate;
        let sample_rate_override = kind_sample_rate.filter(|_| tuner.config.guards.let_through.is_none());
        let existing = &trial.rule_set.guards;
        let is_stricter = |existing: &Budget| guards.budget.is_none_or(|budget| existing.max <= budget.max);
        let mut rule_set = trial.rule_set.clone();
        rule_set.guards = Guards {
            keep_open: existing.keep_open.clone().or_else(|| guards.keep_open.clone()),
            budget: existing.budget.filter(is_stricter).or(guards.budget),
            budget_fallback: existing.budget_fallback.clone().or_else(|| guards.budget_fallback.clone()),
            let_through: existing.let_through.or(guards.let_through.map(|rate| sample_rate_override.unwrap_or(rate))),
        };
        set_default_fallback(&mut rule_set.guards, self.forecast_settings);
        (rule_set.guards != *existing && find_native_kind(&trial.rule_set).is_none()).then(|| Trial {
            rule_set,
            origin: TrialOrigin::Guarded(trial_index),
            forecast_totals: None,
            ..*trial
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn budget_window_rounds_down_to_a_unit_that_fits_seven_times() {
        let windows = [7 * DAY + HOUR, 6 * DAY + 90 * MINUTE, 90 * MINUTE + 1, 1, 400 * DAY];
        let expected = [7 * DAY, 6 * DAY + HOUR, 90 * MINUTE, MINUTE, 365 * DAY];
        assert_eq!(windows.map(compute_default_budget_window), expected);
    }
}

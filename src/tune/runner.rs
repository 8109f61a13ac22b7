//! Replays candidates and records them as trials. This is the [`SearchContext`] of every rule kind's search.

use std::rc::Rc;

use foldhash::HashMap;
use stopsell_core::error::Result;
use stopsell_core::rule::Kind;
use stopsell_core::rule::search::{Candidate, CandidateRules, Objective, SearchContext, SearchSettings};
use stopsell_core::rule::spec::Scope;
use stopsell_core::rule_set::RuleSet;
use stopsell_core::units::Period;

use super::Tuner;
use super::feature_gains::list_features;
use super::row_sample::RowSampler;
use super::selection::REPORTED_BUDGET_MULTIPLIERS;
use super::selector::Selector;
use super::top_candidates::ASSUMED_LATENCY;
use super::totals_cache::{RuleSetKey, TotalsCache};
use super::trial::{Disqualification, Trial};
use super::tuning_log::{SweepSummary, TuningLog};
use crate::replay::SegmentTotals;
use crate::score::ablation::ReplayTotals;

pub struct TrialRunner<'a> {
    pub tuner: &'a Tuner<'a>,
    pub log: TuningLog<'a>,
    pub summary: &'a SweepSummary,
    /// Compares trials by their row-level metrics on the whole training period.
    pub selector: Selector<'a>,
    pub settings: SearchSettings,
    pub trials: Vec<Trial>,
    trial_index_by_key: HashMap<RuleSetKey, usize>,
    /// Set while the searches of a large log rank their candidates on samples.
    pub row_sampler: Option<Rc<RowSampler>>,
    caches: Rc<TrialCaches>,
}

/// Shared by the runners of one log and training period.
#[derive(Default)]
struct TrialCaches {
    /// `None` if the log is too small to sample.
    row_sampler: Option<Rc<RowSampler>>,
    exact_totals: TotalsCache<SegmentTotals>,
    estimated_totals: TotalsCache<SegmentTotals>,
    forecasts: TotalsCache<[ReplayTotals; 2]>,
}

impl<'a> TrialRunner<'a> {
    /// `trials` has the scenario's rule sets and the grid, already replayed.
    pub fn new(
        tuner: &'a Tuner<'a>,
        log: TuningLog<'a>,
        summary: &'a SweepSummary,
        selector: Selector<'a>,
        training_period: Period,
        trials: Vec<Trial>,
    ) -> Self {
        let scenario = tuner.scenario;
        let default_scopes = list_default_scopes(tuner, summary);
        let mut scopes = default_scopes.clone();
        for scope in &tuner.config.scopes {
            if scopes.iter().all(|listed_scope| listed_scope.to_columns() != scope.to_columns()) {
                scopes.push(scope.clone());
            }
        }
        let revenue_filters = [&scenario.source.revenue_config.only, &scenario.score_only];
        let settings = SearchSettings {
            objective: tuner.objective,
            objectives: list_objectives(tuner.objective),
            training_period,
            training_counts: selector.training_counts,
            clock_step: summary.clock_step,
            min_relative_gain: 0.0,
            default_scopes,
            scopes,
            pinned_wiring_spec: tuner.config.pinned_wiring_spec.clone(),
            pinned_wiring: tuner.config.pinned_wiring.clone(),
            assumed_latency: scenario.is_latency_missing().then_some(ASSUMED_LATENCY),
            revenue_filter: revenue_filters.into_iter().find(|filter| !filter.is_empty()).cloned(),
            has_hotel_column: summary.has_hotel_column,
            score_column: tuner.score_column.clone(),
        };
        Self {
            tuner,
            log,
            summary,
            selector,
            settings,
            trials,
            trial_index_by_key: HashMap::default(),
            row_sampler: None,
            caches: Rc::new(TrialCaches {
                row_sampler: RowSampler::from_totals(&summary.totals, training_period).map(Rc::new),
                ..TrialCaches::default()
            }),
        }
    }

    /// A runner for another search of the same log, which has only the scenario's rule sets and the grid as trials.
    pub fn restart<'b>(&self, tuner: &'b Tuner<'b>) -> TrialRunner<'b>
    where
        'a: 'b,
    {
        let listed_count = tuner.scenario.rule_sets.len() + tuner.list_grid_candidates().len();
        let trials = self.trials[..listed_count].to_vec();
        let runner =
            TrialRunner::new(tuner, self.log, self.summary, self.selector, self.settings.training_period, trials);
        TrialRunner { caches: self.caches.clone(), ..runner }
    }

    /// From now on, ranks candidates on samples if the log is large.
    pub fn start_sampling(&mut self) {
        self.row_sampler = self.caches.row_sampler.clone();
    }

    /// Replays and records those of `trials` that are new. Returns the index of each of `trials`.
    pub fn run_trials(&mut self, stage: &str, trials: Vec<Trial>) -> Result<Vec<usize>> {
        let first_new_index = self.trials.len();
        let mut indices = Vec::new();
        for trial in trials {
            let index = *self.trial_index_by_key.entry(RuleSetKey::new(&trial.rule_set)).or_insert(self.trials.len());
            if index == self.trials.len() {
                self.trials.push(trial);
            }
            indices.push(index);
        }
        let new_trials = &self.trials[first_new_index..];
        let _span =
            (!new_trials.is_empty()).then(|| tracing::debug_span!("trials", stage, count = new_trials.len()).entered());
        let rule_sets = Vec::from_iter(new_trials.iter().map(|trial| &trial.rule_set));
        let is_estimate = self.find_row_sampler(&rule_sets).is_some();
        let totals = self.compute_totals(stage, &rule_sets)?;
        for (trial, totals) in self.trials[first_new_index..].iter_mut().zip(totals) {
            (trial.segment_totals, trial.is_estimate) = (totals, is_estimate);
        }
        Ok(indices)
    }

    /// The totals of each of `rule_sets`, which are estimates if they can be.
    pub fn compute_totals(&self, stage: &str, rule_sets: &[&RuleSet]) -> Result<Vec<SegmentTotals>> {
        match self.find_row_sampler(rule_sets) {
            Some(row_sampler) => (self.caches.estimated_totals)
                .get_or_compute(rule_sets, |rule_sets| row_sampler.estimate_totals(self.log, stage, rule_sets)),
            None => (self.caches.exact_totals)
                .get_or_compute(rule_sets, |rule_sets| self.log.replay_candidates(stage, rule_sets)),
        }
    }

    /// See [`TuningLog::forecast_rule_sets`].
    pub fn forecast_rule_sets(&self, rule_sets: &[&RuleSet]) -> Result<Vec<[ReplayTotals; 2]>> {
        self.caches.forecasts.get_or_compute(rule_sets, |rule_sets| self.log.forecast_rule_sets(rule_sets))
    }

    /// A sample cannot stand for the log under a guard, which couples keys, or under a list of particular keys.
    fn find_row_sampler(&self, rule_sets: &[&RuleSet]) -> Option<&RowSampler> {
        let can_estimate = |rule_set: &&RuleSet| {
            rule_set.guards.is_empty() && rule_set.rules.iter().all(|rule| rule.capabilities().learns_from_outcomes)
        };
        self.row_sampler.as_deref().filter(|_| rule_sets.iter().all(can_estimate))
    }

    /// Removes the trials whose totals are estimates, which changes the indices of the later trials.
    pub fn discard_estimates(&mut self) {
        self.trials.retain(|trial| !trial.is_estimate);
        self.trial_index_by_key.clear();
    }

    /// [`Self::run_trials`] for one trial that is likely to be recommended. See [`TuningLog::replay_and_cache`].
    pub fn run_and_cache_trial(&mut self, stage: &str, trial: Trial) -> Result<usize> {
        let _span = tracing::debug_span!("trials", stage, count = 1).entered();
        let segment_totals = self.log.replay_and_cache(stage, &trial.rule_set)?;
        self.trials.push(Trial { segment_totals, ..trial });
        Ok(self.trials.len() - 1)
    }
}

/// See [`SearchSettings::default_scopes`].
fn list_default_scopes(tuner: &Tuner<'_>, summary: &SweepSummary) -> Vec<Scope> {
    if let Some(scope) = &tuner.config.pinned_wiring_spec.scope {
        return vec![scope.clone()];
    }
    let pair_scope = summary.has_hotel_column.then_some(Scope::PROVIDER_HOTEL);
    [Scope::PROVIDER].into_iter().chain(pair_scope).filter(|_| summary.has_provider_column).collect()
}

/// See [`SearchSettings::objectives`].
fn list_objectives(objective: Objective) -> Vec<Objective> {
    let is_budget = matches!(objective, Objective::Budget(_));
    let multipliers = REPORTED_BUDGET_MULTIPLIERS.into_iter().filter(|multiplier| !is_budget || *multiplier != 1.0);
    [objective].into_iter().chain(multipliers.map(|multiplier| objective.scale_budget(multiplier))).collect()
}

impl SearchContext for TrialRunner<'_> {
    fn settings(&self) -> &SearchSettings {
        &self.settings
    }

    fn report_stage(&self, stage: &str) {
        self.log.get_progress().stage(stage, 0);
    }

    fn evaluate_candidates(&mut self, stage: &str, candidates: Vec<Candidate>) -> Result<Vec<usize>> {
        let build_trial = |Candidate { rules, fitted_parameter_count, retained_benefit_share }| {
            let rule_set = self.tuner.config.build_candidate(rules)?;
            if self.tuner.excluded_feature.is_some_and(|feature| list_features(&rule_set).contains(&feature)) {
                return None;
            }
            let disqualification =
                self.tuner.has_excluded_streak(&rule_set).then_some(Disqualification::AmbiguousStreaks);
            Some(Trial { fitted_parameter_count, retained_benefit_share, disqualification, ..Trial::new(rule_set) })
        };
        let trials = candidates.into_iter().filter_map(build_trial).collect();
        self.run_trials(stage, trials)
    }

    fn list_user_defined_trials(&self, kind: Kind, max_rule_count: usize) -> Vec<usize> {
        let is_match = |trial: &Trial| {
            trial.is_user_defined() && trial.get_kind() == kind && trial.rule_set.rules.len() <= max_rule_count
        };
        (0..self.trials.len()).filter(|index| is_match(&self.trials[*index])).collect()
    }

    fn get_trial_rules(&self, trial_index: usize) -> CandidateRules {
        self.trials[trial_index].rule_set.iter_specs().cloned().collect()
    }

    fn get_frontier_label(&self, trial_index: usize) -> String {
        self.trials[trial_index].get_frontier_label()
    }

    fn compute_error_reduction(&self, trial_index: usize) -> Option<f64> {
        self.selector.compute_error_reduction(&self.trials[trial_index])
    }

    fn compute_lost_revenue_share(&self, trial_index: usize) -> f64 {
        self.selector.compute_lost_revenue_share(&self.trials[trial_index])
    }

    fn compute_objective_value(&self, trial_index: usize, objective: Objective) -> Option<f64> {
        self.selector.compute_objective_value(&self.trials[trial_index], objective)
    }

    fn find_best_trial_index(&self, trial_indices: &[usize], objective: Objective) -> Option<usize> {
        self.selector.find_best_trial_index(&self.trials, trial_indices.iter().copied(), objective)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn objectives_start_with_the_users_and_do_not_repeat_it() {
        let budgets = Vec::from_iter(list_objectives(Objective::Budget(0.5)).into_iter().map(Objective::get_budget));
        assert_eq!(budgets, [0.5, 0.125, 0.25, 1.25]);
    }
}

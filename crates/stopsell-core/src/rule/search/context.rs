//! The [`SearchContext`] trait, through which a search evaluates candidates, and hill climbing on top of it.

use super::{OutcomeCounts, TrainingData};
use crate::error::Result;
use crate::rule::spec::{RuleSpec, Scope, WiringSpec};
use crate::rule::{Filter, Kind, Wiring};
use crate::units::{Fraction, Period, Span};

/// The approximate number of numeric settings of a rule. Hill climbing fits each of them to the training rows.
const PARAMETERS_PER_RULE: usize = 6;

/// The quantity that a search maximizes.
#[derive(Debug, Clone, Copy)]
pub enum Objective {
    /// The error reduction, subject to losing at most this share of revenue.
    Budget(f64),
    NetValue,
}

impl Objective {
    pub const DEFAULT_BUDGET: Fraction = Fraction::percent(2);

    /// The budget that other budgets of the search are multiples of.
    pub fn get_budget(self) -> f64 {
        match self {
            Self::Budget(budget) => budget,
            Self::NetValue => Self::DEFAULT_BUDGET.to_f64(),
        }
    }

    /// A budget of `multiplier` times [`Self::get_budget`].
    pub fn scale_budget(self, multiplier: f64) -> Self {
        Self::Budget(multiplier * self.get_budget())
    }
}

/// The inputs of a search that come from the scenario and the log.
#[derive(Debug)]
pub struct SearchSettings {
    /// The user's objective.
    pub objective: Objective,
    /// The user's objective, followed by the other budgets that are reported.
    pub objectives: Vec<Objective>,
    /// From the first scored transaction to the split.
    pub training_period: Period,
    pub training_counts: OutcomeCounts,
    /// The log cannot tell shorter windows or blocks apart, so a search offers none. 0 if the log has one timestamp.
    pub clock_step: Span,
    /// A climb ends when a round raises the objective by no more than this share. It is 0 unless the totals of trials
    /// are estimates, which cannot resolve a small gain.
    pub min_relative_gain: f64,
    /// The pinned scope, or else the preset scopes whose columns the log has, widest first.
    pub default_scopes: Vec<Scope>,
    /// `default_scopes`, followed by `tune.scopes`.
    pub scopes: Vec<Scope>,
    /// The settings of `tune.pin`, which fill the unset wiring keys of every candidate.
    pub pinned_wiring_spec: WiringSpec,
    /// `pinned_wiring_spec`, built.
    pub pinned_wiring: Wiring,
    /// The latency that a recommendation must tolerate, if the log has no latency column.
    pub assumed_latency: Option<Span>,
    /// The rows that have revenue, such as bookings among quotes, if the scenario distinguishes them.
    pub revenue_filter: Option<Filter>,
    pub has_hotel_column: bool,
    /// Set if a searched kind [requires it](super::TuningProperties::requires_score_column).
    pub score_column: Option<String>,
}

impl SearchSettings {
    pub(in crate::rule) fn get_training_duration(&self) -> Span {
        self.training_period.to - self.training_period.from
    }

    /// The wiring of a candidate with this `scope`.
    pub fn build_wiring(&self, scope: &Scope) -> Wiring {
        Wiring { scope: scope.to_columns(), ..self.pinned_wiring.clone() }
    }
}

/// The rules of one candidate.
pub type CandidateRules = Vec<RuleSpec>;

/// A rule set to evaluate, with the corrections for overfitting that apply to it.
#[derive(Debug)]
pub struct Candidate {
    pub rules: CandidateRules,
    /// The number of parameters that were fitted to the training rows. Each raises the significance threshold.
    pub fitted_parameter_count: usize,
    /// The share of the training benefit that is expected to hold out of sample.
    pub retained_benefit_share: f64,
}

impl Candidate {
    /// A candidate whose settings do not depend on the training rows.
    pub(in crate::rule) fn new(rules: CandidateRules) -> Self {
        Self { rules, fitted_parameter_count: 0, retained_benefit_share: 1.0 }
    }
}

/// The tuner's services to a search. An evaluated candidate is a *trial*, and is identified by its index.
pub trait SearchContext: TrainingData {
    fn settings(&self) -> &SearchSettings;

    /// Shows `stage` as the current progress message.
    fn report_stage(&self, stage: &str);

    /// Replays the candidates that are new, and returns the trial index of each valid candidate. A candidate that
    /// conflicts with itself or with the pins is dropped.
    fn evaluate_candidates(&mut self, stage: &str, candidates: Vec<Candidate>) -> Result<Vec<usize>>;

    /// The trials of the scenario's rule sets of this `kind` that have at most `max_rule_count` rules.
    fn list_user_defined_trials(&self, kind: Kind, max_rule_count: usize) -> Vec<usize>;

    fn get_trial_rules(&self, trial_index: usize) -> CandidateRules;

    /// The label of the trial's Pareto frontier.
    fn get_frontier_label(&self, trial_index: usize) -> String;

    fn compute_error_reduction(&self, trial_index: usize) -> Option<f64>;

    /// Infinite if the share is undefined.
    fn compute_lost_revenue_share(&self, trial_index: usize) -> f64;

    /// `None` for a trial that exceeds the budget, is disqualified or has no benefit.
    fn compute_objective_value(&self, trial_index: usize, objective: Objective) -> Option<f64>;

    /// The trial with the highest objective value. The lowest index wins a tie.
    fn find_best_trial_index(&self, trial_indices: &[usize], objective: Objective) -> Option<usize>;
}

#[derive(Clone, Copy)]
pub(in crate::rule) struct HillClimbOptions<'a> {
    /// The name of the candidates in progress messages.
    pub name: &'a str,
    pub round_count: usize,
    /// Each round expands the best trial for each of these.
    pub objectives: &'a [Objective],
    pub generate_neighbors: &'a dyn Fn(&[RuleSpec]) -> Vec<CandidateRules>,
}

impl dyn SearchContext + '_ {
    /// Evaluates candidates that were generated without reference to any trial.
    pub(in crate::rule) fn evaluate_seeds(&mut self, stage: &str, seeds: Vec<CandidateRules>) -> Result<Vec<usize>> {
        self.evaluate_candidates(stage, seeds.into_iter().map(Candidate::new).collect())
    }

    /// Evaluates candidates that were derived from the results of earlier trials.
    pub(in crate::rule) fn evaluate_refinements(
        &mut self,
        stage: &str,
        refinements: Vec<CandidateRules>,
    ) -> Result<Vec<usize>> {
        let build_candidate = |rules: CandidateRules| Candidate {
            fitted_parameter_count: PARAMETERS_PER_RULE * rules.len(),
            ..Candidate::new(rules)
        };
        self.evaluate_candidates(stage, refinements.into_iter().map(build_candidate).collect())
    }

    /// Steepest-ascent hill climbing from `trial_indices`. Returns them, followed by every neighbor that was evaluated.
    pub(in crate::rule) fn run_hill_climb(
        &mut self,
        mut trial_indices: Vec<usize>,
        options: HillClimbOptions<'_>,
    ) -> Result<Vec<usize>> {
        let mut expanded_indices = Vec::new();
        let mut values_to_beat = vec![0.0; options.objectives.len()];
        for _ in 0..options.round_count {
            let mut neighbors = Vec::new();
            for (objective, value_to_beat) in options.objectives.iter().zip(&mut values_to_beat) {
                if let Some(best_index) = self.find_best_trial_index(&trial_indices, *objective)
                    && let Some(value) = self.compute_objective_value(best_index, *objective)
                    && value > std::mem::replace(value_to_beat, value * (1.0 + self.settings().min_relative_gain))
                    && !expanded_indices.contains(&best_index)
                {
                    expanded_indices.push(best_index);
                    neighbors.extend((options.generate_neighbors)(&self.get_trial_rules(best_index)));
                }
            }
            trial_indices.extend(self.evaluate_refinements(&format!("Refining {}", options.name), neighbors)?);
        }
        Ok(trial_indices)
    }
}

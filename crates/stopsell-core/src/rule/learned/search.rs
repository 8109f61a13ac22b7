//! Fits a learned rule on the training rows, and selects its cut-off by replay.

use std::array::from_fn;
use std::sync::Arc;

use super::rule::{FEATURES_PER_HALF_LIFE, HALF_LIFE_COUNT, LogisticModel, MAX_ERROR_WEIGHT, list_level_names};
use super::{LearnedRule, LearnedSpec};
use crate::error::Result;
use crate::rule::Wiring;
use crate::rule::search::{
    Candidate, DURATION_GRID, LogisticFit, Objective, OutcomeCounts, SearchContext, select_log_spaced,
};
use crate::rule::spec::{RuleSpec, Scope};

/// The first fit uses features from a replay with no blocking. The second adds features from a replay under the first
/// model, whose blocks censor the evidence.
const FIT_COUNT: usize = 2;
const CUT_OFF_ROUND_COUNT: usize = 4;
/// The relative change in the error reduction is about a tenth of that in the cut-off.
const CUT_OFF_STEP_PER_GAIN: f64 = 10.0;
const FEATURES_PER_LEVEL: usize = FEATURES_PER_HALF_LIFE * HALF_LIFE_COUNT;
/// With few errors the ridge penalty keeps most weights near zero, so this many errors count as one fitted parameter.
const ERRORS_PER_FITTED_PARAMETER: usize = 4;
/// The weight of an error class is shrunk toward 1 by this many pseudo-observations.
const CLASS_PRIOR_ERROR_COUNT: f64 = 50.0;

pub(super) fn search_learned_rules(context: &mut dyn SearchContext) -> Result<()> {
    let Some((scope, mut model)) = build_initial_model(context)? else { return Ok(()) };
    let wiring = context.settings().build_wiring(&scope);
    let user_objective = context.settings().objective;
    let objectives = context.settings().objectives.clone();
    let mut samples = Vec::new();
    let mut best: Option<(f64, LogisticModel)> = None;
    for _ in 0..FIT_COUNT {
        context.report_stage("Fitting the learned rule");
        samples.extend(context.collect_samples(Arc::new(LearnedRule::new(wiring.clone(), model.clone())?))?);
        let Some(fit) = context.fit_logistic_regression(&mut samples) else { break };
        let fitted_model = apply_fit(&model, &fit);
        let trials = search_cut_offs(context, &scope, &fitted_model, &[user_objective])?;
        let Some((objective_value, cut_off)) = find_best_cut_off(context, &trials) else { break };
        model = LogisticModel { cut_off, ..fitted_model };
        if best.as_ref().is_none_or(|(best_value, _)| objective_value > *best_value) {
            best = Some((objective_value, model.clone()));
        }
    }
    if let Some((_, model)) = best {
        search_cut_offs(context, &scope, &model, &objectives)?;
    }
    Ok(())
}

/// The narrowest default scope, and a model for it that blocks nothing. `None` if the training rows have only errors or
/// only successes.
fn build_initial_model(context: &dyn SearchContext) -> Result<Option<(Scope, LogisticModel)>> {
    let settings = context.settings();
    let scopes = &settings.default_scopes;
    let base_rate = settings.training_counts.error_rate().filter(|rate| *rate > 0.0 && *rate < 1.0);
    let (Some(widest_scope), Some(scope), Some(base_rate)) = (scopes.first(), scopes.last(), base_rate) else {
        return Ok(None);
    };
    let wiring = settings.build_wiring(scope);
    let duration = settings.get_training_duration();
    let interarrival_time = context.estimate_interarrival_time(&settings.build_wiring(widest_scope))?;
    let min_half_life = (2 * interarrival_time)
        .clamp(duration / 16_384, duration / 1024)
        .max(wiring.get_update_step())
        .max(settings.clock_step);
    let half_lives = select_log_spaced(&DURATION_GRID, min_half_life, duration / 4, HALF_LIFE_COUNT);
    let model = LogisticModel {
        half_lives: from_fn(|index| half_lives[index]),
        base_rate: round_to_significant_digits(base_rate).clamp(1e-9, 0.9999),
        intercept: 0.0,
        weights: vec![Default::default(); list_level_names(&wiring.scope).len()],
        cut_off: f64::INFINITY,
        // A scheduled job can list only keys that it has seen.
        judges_new_keys: wiring.update_every.is_none(),
        class_weights: estimate_class_weights(context, &wiring, base_rate)?,
        fitted_on: Some(settings.training_period),
    };
    Ok(Some((scope.clone(), model)))
}

/// For each common error class: the excess error rate of the key's next call, relative to that after any error. The
/// weights are rounded to quarters, and those equal to 1 are omitted.
fn estimate_class_weights(context: &dyn SearchContext, wiring: &Wiring, base_rate: f64) -> Result<Vec<(String, f64)>> {
    let classes = context.find_common_error_classes()?;
    if classes.is_empty() {
        return Ok(Vec::new());
    }
    let counts_by_class = context.count_outcomes_after_errors(wiring)?;
    let total: OutcomeCounts = counts_by_class.iter().map(|(_, counts)| *counts).sum();
    if total.compute_excess_errors(base_rate) <= 0.0 {
        return Ok(Vec::new());
    }
    let mean_excess_rate = total.compute_excess_errors(base_rate) / total.row_count as f64;
    let estimate_weight = |class: String| {
        let counts: OutcomeCounts =
            counts_by_class.iter().filter(|(value, _)| *value == class).map(|(_, counts)| *counts).sum();
        let weight = (counts.compute_excess_errors(base_rate) / mean_excess_rate + CLASS_PRIOR_ERROR_COUNT)
            / (counts.row_count as f64 + CLASS_PRIOR_ERROR_COUNT);
        (class, (weight.clamp(0.0, MAX_ERROR_WEIGHT) * 4.0).round() / 4.0)
    };
    Ok(classes.into_iter().map(estimate_weight).filter(|(_, weight)| *weight != 1.0).collect())
}

/// `model` with the coefficients of `fit`, rounded to three decimal places.
fn apply_fit(model: &LogisticModel, fit: &LogisticFit) -> LogisticModel {
    // Adding 0.0 turns -0.0 into 0.0.
    let round = |coefficient: f64| (coefficient * 1000.0).round() / 1000.0 + 0.0;
    let to_level_weights =
        |weights: &[f64]| from_fn(|feature| from_fn(|half_life| round(weights[feature * HALF_LIFE_COUNT + half_life])));
    let weights = fit.weights.chunks(FEATURES_PER_LEVEL).map(to_level_weights).collect();
    LogisticModel { intercept: round(fit.intercept), weights, ..model.clone() }
}

/// Rounds to four significant digits, which keeps the rule file readable.
fn round_to_significant_digits(value: f64) -> f64 {
    format!("{value:.3e}").parse().unwrap_or(value)
}

#[derive(Clone, Copy)]
struct CutOffTrial {
    cut_off: f64,
    trial_index: usize,
}

/// Evaluates `model` at cut-offs that converge on each of `objectives`. Returns the trials by ascending cut-off.
fn search_cut_offs(
    context: &mut dyn SearchContext,
    scope: &Scope,
    model: &LogisticModel,
    objectives: &[Objective],
) -> Result<Vec<CutOffTrial>> {
    let columns = scope.to_columns();
    let error_count = context.settings().training_counts.error_count as usize;
    let fitted_parameter_count =
        (model.weights.len() * FEATURES_PER_LEVEL).min(error_count / ERRORS_PER_FITTED_PARAMETER);
    let build_candidate = |cut_off: f64| {
        let spec = LearnedSpec::from_model(&LogisticModel { cut_off, ..model.clone() }, &columns);
        Candidate { fitted_parameter_count, ..Candidate::new(vec![RuleSpec::new(Some(scope), spec)]) }
    };
    let initial_cut_off = if model.cut_off.is_finite() {
        model.cut_off
    } else {
        (8.0 * model.base_rate).min(0.5) / (1.0 - model.base_rate)
    };
    let mut trials: Vec<CutOffTrial> = Vec::new();
    let mut proposals = vec![initial_cut_off / 1.5, initial_cut_off * 1.5];
    for _ in 0..CUT_OFF_ROUND_COUNT {
        let mut cut_offs: Vec<f64> = proposals.into_iter().map(round_to_significant_digits).collect();
        cut_offs.sort_by(f64::total_cmp);
        cut_offs.dedup();
        let min_relative_step = CUT_OFF_STEP_PER_GAIN * context.settings().min_relative_gain;
        cut_offs.retain(|cut_off| trials.iter().all(|trial| (trial.cut_off / cut_off - 1.0).abs() > min_relative_step));
        let candidates = cut_offs.into_iter().map(build_candidate).collect();
        for trial_index in context.evaluate_candidates("Trying cut-offs of the learned rule", candidates)? {
            let rules = context.get_trial_rules(trial_index);
            let specs = rules.iter().filter_map(RuleSpec::get_config::<LearnedSpec>);
            trials.extend(specs.map(|spec| CutOffTrial { cut_off: spec.cut_off, trial_index }));
        }
        trials.sort_by(|left, right| left.cut_off.total_cmp(&right.cut_off));
        proposals = objectives.iter().flat_map(|objective| propose_cut_offs(context, &trials, *objective)).collect();
        if let [proposal] = proposals[..] {
            proposals.push(proposal * 1.04);
        }
    }
    Ok(trials)
}

/// The next cut-offs to evaluate. For a budget, this is a secant step toward 99.5% of it: `ln(lost revenue)` falls
/// nearly linearly in `ln(cut_off)`. For net value, it is a shrinking bracket around the best cut-off.
fn propose_cut_offs(context: &dyn SearchContext, trials: &[CutOffTrial], objective: Objective) -> Vec<f64> {
    let (Some(last_index), Objective::Budget(budget)) = (trials.len().checked_sub(1), objective) else {
        let fallback = trials.last().map_or(1.0, |trial| trial.cut_off * 4.0);
        let center = find_best_cut_off(context, trials).map_or(fallback, |(_, cut_off)| cut_off);
        let step_factor = 1.0 + 4.0 / trials.len().max(1) as f64;
        return vec![center / step_factor, center * step_factor];
    };
    let log_cost = |index: usize| context.compute_lost_revenue_share(trials[index].trial_index).max(1e-9).ln();
    let log_target = (0.995 * budget).max(1e-9).ln();
    let first_within_budget = (0..=last_index).find(|index| log_cost(*index) <= log_target);
    let upper_index = first_within_budget.unwrap_or(last_index).max(1).min(last_index);
    let lower_index = upper_index.saturating_sub(1);
    let [log_lower, log_upper] = [lower_index, upper_index].map(|index| trials[index].cut_off.ln());
    let slope = ((log_cost(upper_index) - log_cost(lower_index)) / (log_upper - log_lower)).min(-0.3);
    let log_cut_off = log_lower + (log_target - log_cost(lower_index)) / slope;
    vec![log_cut_off.clamp(log_lower - 2.0, log_upper + 2.0).exp()]
}

/// The highest value of the user's objective, and the cut-off that reaches it.
fn find_best_cut_off(context: &dyn SearchContext, trials: &[CutOffTrial]) -> Option<(f64, f64)> {
    let objective = context.settings().objective;
    let trial_indices = Vec::from_iter(trials.iter().map(|trial| trial.trial_index));
    let best_index = context.find_best_trial_index(&trial_indices, objective)?;
    let best_trial = trials.iter().find(|trial| trial.trial_index == best_index)?;
    Some((context.compute_objective_value(best_index, objective)?, best_trial.cut_off))
}

//! Turns aggregated totals into a [`Backtest`]: data checks, gates, confidence intervals and the verdict.

use rayon::prelude::*;
use stopsell_core::diagnostic::Diagnostic;
use stopsell_core::error::Result;

use super::incidents::map_scope_roles;
use super::intervals::{IntervalEstimator, IntervalTarget, MetricRanges};
use super::verdict::{ComparisonVerdict, LimitStatus};
use super::{Backtest, RunOptions, SetResult};
use crate::checks::{self, ResultContext, TotalsContext, Validity};
use crate::counterfactual::customers::AcceptEstimate;
use crate::counterfactual::live_rule_set::get_sample_rate;
use crate::input::{self, ReferencedColumns};
use crate::scenario::ScenarioView;
use crate::score::gate::{Gate, GateOutcome, GateResult};
use crate::score::totals::{RuleSetTotals, ScenarioTotals};

/// Runs the data checks on `totals`, which may be the sum of several shards, and evaluates the literal reading.
pub fn evaluate_totals(
    view: ScenarioView<'_>,
    totals: ScenarioTotals,
    interval_target: IntervalTarget,
) -> Result<Backtest> {
    let _span = tracing::debug_span!("evaluate").entered();
    view.require_rule_sets()?;
    let mut diagnostics = input::check_log(view, &ReferencedColumns::from_view(view), &totals.log_summary)?;
    diagnostics.extend(checks::check_totals(&TotalsContext { view, totals: &totals })?);
    let (validity, validity_diagnostics) = checks::check_validity(view, &totals)?;
    diagnostics.extend(validity_diagnostics);
    diagnostics.extend(checks::check_results(&ResultContext { view, totals: &totals, validity: &validity })?);
    Ok(build_backtest(view, totals, &validity, diagnostics, interval_target))
}

/// Evaluates `totals` with the given results of the data checks.
pub fn build_backtest(
    view: ScenarioView<'_>,
    mut totals: ScenarioTotals,
    validity: &Validity,
    diagnostics: Vec<Diagnostic>,
    interval_target: IntervalTarget,
) -> Backtest {
    totals.join_incident_groups();
    let baseline_index = view.find_baseline_index();
    let gate_evaluator = GateEvaluator { view, totals: &totals, validity, baseline_index };
    let mut gate_results = gate_evaluator.evaluate_gates();
    let mut gate_statuses = vec![LimitStatus::Met; view.rule_sets.len()];
    for result in &gate_results {
        let status = &mut gate_statuses[result.rule_set_index];
        *status = LimitStatus::from_gate_outcome(&result.outcome).max(*status);
    }
    // The baseline's gates affect the verdict, but are reported only if it is the only rule set.
    gate_results.retain(|result| result.rule_set_index != baseline_index || view.rule_sets.len() == 1);

    let set_results = build_set_results(view, &mut totals, validity, interval_target);
    let scenario = view.scenario;
    let sampled_live = scenario.recorded_behind.as_ref().filter(|live| live.is_sampled());
    Backtest {
        name: scenario.name.clone(),
        options: RunOptions::METRICS_ONLY,
        verdict: ComparisonVerdict::from_results(view, &set_results, &gate_statuses, &totals),
        notes: diagnostics.iter().map(|diagnostic| diagnostic.message.clone()).collect(),
        diagnostics,
        live_rule_set_name: scenario.recorded_behind.as_ref().map(|live| live.rule_set.name.clone()),
        live_sample_rate: sampled_live.map(|live| get_sample_rate(&live.rule_set)),
        reconstruction: totals.reconstruction,
        imputation_count: totals.imputations.len(),
        has_forecast: scenario.forecasts(),
        fallback_accept_rate: (scenario.fallback.as_ref().and_then(|fallback| fallback.accept_rate))
            .or(totals.accept_estimate.map(AcceptEstimate::to_fraction)),
        accept_estimate: totals.accept_estimate,
        audit: None,
        latency: scenario.source.latency.clone(),
        key_columns: map_key_column_headers(view),
        scope_roles: map_scope_roles(view),
        incidents: totals.incidents,
        scored_counts: totals.traffic.compute_total().counts,
        time_range: totals.log_summary.time_range.unwrap_or_default(),
        log_summary: totals.log_summary,
        traffic: totals.traffic,
        split: scenario.split_time.map(|split_time| (split_time, totals.split_counts)),
        set_results,
        baseline_index,
        economics: scenario.economics.clone(),
        pricing: scenario.pricing.clone(),
        gate_results,
        decisions: None,
    }
}

/// Evaluates gates, taking into account which rule sets the log cannot evaluate.
struct GateEvaluator<'a> {
    view: ScenarioView<'a>,
    totals: &'a ScenarioTotals,
    validity: &'a Validity,
    baseline_index: usize,
}

impl GateEvaluator<'_> {
    /// Every gate for every rule set, ordered by rule set.
    fn evaluate_gates(&self) -> Vec<GateResult> {
        let mut results = Vec::new();
        for rule_set_index in 0..self.view.rule_sets.len() {
            for gate in self.view.gates {
                let outcome = self.evaluate_gate(gate, rule_set_index);
                results.push(GateResult { gate: gate.clone(), rule_set_index, outcome });
            }
        }
        results
    }

    fn evaluate_gate(&self, gate: &Gate, rule_set_index: usize) -> GateOutcome {
        let Self { view, totals, validity, baseline_index } = *self;
        let is_baseline = rule_set_index == baseline_index;
        if gate.bound.is_relative() && is_baseline {
            return GateOutcome::Skipped;
        }
        if totals.traffic.compute_total().counts.error_count == 0 {
            return GateOutcome::Unknown("the log has no errors to evaluate a rule on".to_owned());
        }
        let baseline_issue = validity.issues[baseline_index].as_ref();
        match validity.issues[rule_set_index].as_ref().or(baseline_issue.filter(|_| gate.bound.is_relative())) {
            Some(issue) => GateOutcome::Unknown(issue.summary.clone()),
            None => gate.evaluate_totals(totals, rule_set_index, baseline_index, view.scenario.economics.as_ref()),
        }
    }
}

/// Moves each rule set's totals out of `totals` and into its result.
fn build_set_results(
    view: ScenarioView<'_>,
    totals: &mut ScenarioTotals,
    validity: &Validity,
    interval_target: IntervalTarget,
) -> Vec<SetResult> {
    let rule_set_totals = std::mem::take(&mut totals.rule_sets);
    let economics = view.scenario.economics.as_ref();
    let traffic = totals.traffic.compute_total();
    let baseline_index = view.find_baseline_index();
    let is_baseline_valid = validity.issues[baseline_index].is_none();
    let estimator =
        IntervalEstimator::new(totals, economics, &rule_set_totals[baseline_index], is_baseline_valid, interval_target);
    let imputations = &totals.imputations;
    let build_result = |(index, totals): (usize, RuleSetTotals)| {
        let rule_set = &view.rule_sets[index];
        let validity_issue = validity.issues[index].clone();
        let bounds = MetricRanges::from_imputations(imputations, index, baseline_index, economics);
        let estimate = validity_issue
            .is_none()
            .then(|| estimator.estimate_intervals(&totals, bounds.as_ref(), index != baseline_index));
        let estimate = estimate.flatten().unwrap_or_default();
        SetResult {
            rule_set: rule_set.clone(),
            validity_issue,
            insufficient_data: estimator.find_insufficient_data(&totals),
            bounds,
            traffic,
            economics: economics.cloned(),
            intervals: estimate.values,
            change_intervals: estimate.changes,
            totals,
        }
    };
    rule_set_totals.into_par_iter().enumerate().map(build_result).collect()
}

/// Pairs each column name in a scope with its header: the first name that any scope uses for the same column.
fn map_key_column_headers(view: ScenarioView<'_>) -> Vec<(String, String)> {
    let normalize_name = |name: &str| view.scenario.source.resolve_column_name(name).to_lowercase();
    let mut headers: Vec<(String, String)> = Vec::new();
    for name in view.iter_scope_columns() {
        if headers.iter().all(|(seen_name, _)| seen_name != name) {
            let alias = headers.iter().find(|(seen_name, _)| normalize_name(seen_name) == normalize_name(name));
            headers.push((name.clone(), alias.map_or(name, |(_, header)| header).clone()));
        }
    }
    headers
}

//! Evaluates the second reading of each ambiguous finding, and stops only if it disagrees with the literal one.
//!
//! Two readings agree if they give the same verdict and recommendation, and each rule set's headline metrics are within
//! [`TOLERANCE`](stopsell_log::checks::evidence::TOLERANCE). A log with no such finding is replayed once.

use stopsell_core::diagnostic::{Diagnostic, Severity};
use stopsell_core::error::{ErrorKind, Result, ResultExt};
use stopsell_core::format::quote_text;
use stopsell_core::rule::search::Objective;
use stopsell_log::checks::CheckLevel;
use stopsell_log::checks::evidence::is_negligible;
use stopsell_log::store::{Finding, Reading};

use super::Backtest;
use super::evaluator::build_backtest;
use super::intervals::IntervalTarget;
use super::recommendation::Recommendation;
use crate::checks::{self, Validity, coarse_timestamps};
use crate::metrics::Metric;
use crate::scenario::ScenarioView;
use crate::score::gate::{GateOutcome, GateResult};
use crate::score::totals::ScenarioTotals;

/// A smaller benefit is compared as if it were this large, since a tenth of almost nothing is noise.
const MIN_BENEFIT_SCALE: f64 = 0.1;

/// Adds to `literal` what each second reading shows. `aggregate` gives the totals of a reading, if it has any.
pub fn compare_readings(
    view: ScenarioView<'_>,
    literal: &mut Backtest,
    mut aggregate: impl FnMut(&Finding, &Reading) -> Result<Option<ScenarioTotals>>,
) -> Result<()> {
    let rule_set_totals = literal.set_results.iter().map(|result| &result.totals);
    for finding in checks::list_ambiguous_findings(view, &literal.log_summary, rule_set_totals) {
        let Some(reading) = &finding.reading else { continue };
        let Some(totals) = aggregate(&finding, reading)? else { continue };
        let issues = literal.set_results.iter().map(|result| result.validity_issue.clone()).collect();
        let alternative = build_backtest(view, totals, &Validity { issues }, Vec::new(), IntervalTarget::LongRun);
        let comparison = ReadingComparison { view, diagnostic: &finding.diagnostic, reading, alternative };
        let diagnostics = match reading {
            Reading::ErrorsFirst => comparison.invalidate_disputed_results(literal),
            _ => comparison.resolve_finding(literal),
        };
        let diagnostics = diagnostics.with_default_kind(ErrorKind::Log)?;
        literal.notes.extend(diagnostics.iter().map(|diagnostic| diagnostic.message.clone()));
        literal.diagnostics.extend(diagnostics);
    }
    Ok(())
}

struct ReadingComparison<'a> {
    view: ScenarioView<'a>,
    diagnostic: &'a Diagnostic,
    reading: &'a Reading,
    alternative: Backtest,
}

impl ReadingComparison<'_> {
    /// An error with both results if the readings disagree, and otherwise a note.
    fn resolve_finding(&self, literal: &Backtest) -> Result<Vec<Diagnostic>> {
        let is_verdict_disputed = literal.passed() != self.alternative.passed();
        let disputed_index = (0..literal.set_results.len()).find(|index| {
            self.is_result_disputed(literal, *index) || is_verdict_disputed && self.has_disputed_gate(literal, *index)
        });
        let Diagnostic { code, message, .. } = self.diagnostic;
        let diagnostic = match disputed_index {
            Some(index) => Diagnostic::new(*code, Severity::Error, self.describe_dispute(literal, index)),
            None => {
                let reading = self.reading.describe();
                Diagnostic::note(*code, format!("{message}. The results are as written, and agree with {reading}."))
            }
        };
        self.view.scenario.source.check_policy.resolve_diagnostics([diagnostic])
    }

    /// No setting decides the order of ties, so a dispute invalidates only the rule set and the gates that it affects.
    fn invalidate_disputed_results(&self, literal: &mut Backtest) -> Result<Vec<Diagnostic>> {
        let policy = &self.view.scenario.source.check_policy;
        let is_sensitive = |index: usize| coarse_timestamps::is_sensitive_to_ties(&literal.set_results[index].totals);
        let is_disputed = |index: &usize| {
            let has_relative_gate = self.view.gates.iter().any(|gate| gate.bound.is_relative());
            is_sensitive(*index) && self.is_result_disputed(literal, *index)
                || (is_sensitive(*index) || has_relative_gate && is_sensitive(literal.baseline_index))
                    && self.has_disputed_gate(literal, *index)
        };
        let disputed_indices = Vec::from_iter((0..literal.set_results.len()).filter(is_disputed));
        let to_warning =
            |index: &usize| Diagnostic::warning(self.diagnostic.code, self.describe_dispute(literal, *index));
        let diagnostics = policy.resolve_diagnostics(disputed_indices.iter().map(to_warning))?;
        if policy.get_level(self.diagnostic.code) == Some(CheckLevel::Warn) {
            return Ok(diagnostics);
        }
        for (index, diagnostic) in disputed_indices.into_iter().zip(&diagnostics) {
            let issue = coarse_timestamps::build_tie_issue(diagnostic.clone(), literal.set_results[index].name());
            for (result, alternative) in literal.gate_results.iter_mut().zip(&self.alternative.gate_results) {
                if result.rule_set_index == index && get_verdict(result) != get_verdict(alternative) {
                    result.outcome = GateOutcome::Unknown(issue.summary.clone());
                }
            }
            literal.verdict.invalidate_entry(index, literal.baseline_index);
            literal.set_results[index].validity_issue = Some(issue);
        }
        Ok(diagnostics)
    }

    fn is_result_disputed(&self, literal: &Backtest, index: usize) -> bool {
        let (result, alternative) = (&literal.set_results[index], &self.alternative.set_results[index]);
        let is_metric_disputed =
            |(metric, min_scale): (Metric, f64)| match (result.get(metric), alternative.get(metric)) {
                (Some(left), Some(right)) => {
                    !is_negligible((left - right).abs(), left.abs().max(right.abs()).max(min_scale))
                        && !result.bounds(metric).is_some_and(|bounds| bounds.contains(right))
                }
                (left, right) => left != right,
            };
        let metrics = [
            (literal.log_summary.get_benefit_metric(), MIN_BENEFIT_SCALE),
            (Metric::LostRevenueShare, Objective::DEFAULT_BUDGET.to_f64()),
        ];
        result.is_measured()
            && (metrics.into_iter().any(is_metric_disputed) || self.is_recommendation_disputed(literal, index))
    }

    fn is_recommendation_disputed(&self, literal: &Backtest, index: usize) -> bool {
        self.view.has_recommendation && is_recommended(literal, index) != is_recommended(&self.alternative, index)
    }

    fn has_disputed_gate(&self, literal: &Backtest, index: usize) -> bool {
        let mut pairs = literal.gate_results.iter().zip(&self.alternative.gate_results);
        pairs.any(|(left, right)| left.rule_set_index == index && get_verdict(left) != get_verdict(right))
    }

    fn describe_dispute(&self, literal: &Backtest, index: usize) -> String {
        format!(
            "{}. As written, {} has {}; with {}, it has {}.",
            self.diagnostic.message,
            quote_text(literal.set_results[index].name()),
            describe_result(literal, index, self.view.has_recommendation),
            self.reading.describe(),
            describe_result(&self.alternative, index, self.view.has_recommendation)
        )
    }
}

fn is_recommended(backtest: &Backtest, index: usize) -> bool {
    Recommendation::from_backtest(backtest).recommended_index == Some(index)
}

fn get_verdict(result: &GateResult) -> Option<bool> {
    GateOutcome::combine_outcomes(std::iter::once(&result.outcome))
}

/// For example, `error_rate_reduction 31% and lost_revenue_share 2.4%, and fails a gate`.
fn describe_result(backtest: &Backtest, index: usize, has_recommendation: bool) -> String {
    let [benefit, cost] = [backtest.log_summary.get_benefit_metric(), Metric::LostRevenueShare]
        .map(|metric| format!("{} {}", metric.key(), metric.format_value(backtest.set_results[index].get(metric))));
    let gate_results = backtest.gate_results.iter().filter(|result| result.rule_set_index == index);
    let verdict = match GateOutcome::combine_outcomes(gate_results.map(|result| &result.outcome)) {
        Some(false) => ", and fails a gate",
        _ if has_recommendation && is_recommended(backtest, index) => ", and is recommended",
        Some(true) => ", and passes",
        None => "",
    };
    format!("{benefit} and {cost}{verdict}")
}

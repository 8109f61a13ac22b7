//! Ranks the rule sets by the scenario's criterion.

use std::cmp::Ordering;

use stopsell_core::rule::search::Objective;

use super::SetResult;
use crate::metrics::{Metric, MetricInputs};
use crate::scenario::ScenarioView;
use crate::score::gate::GateOutcome;
use crate::score::log_summary::LogSummary;
use crate::score::totals::ScenarioTotals;
use crate::score::unobserved_cost::UnobservedCost;

/// The metric to maximize, and the limits on a rule set's cost.
#[derive(Debug, Clone, Copy)]
pub struct Criterion {
    pub objective: Metric,
    /// The limit on the lost revenue share.
    pub budget: Option<f64>,
    pub has_gates: bool,
    /// Whether the user set no limit and no economics, so that `budget` is a default.
    pub is_default: bool,
}

impl Criterion {
    /// Without a limit, blocking everything would have the largest benefit. The default budget is raised to the loss of
    /// `current_set`, which its users evidently accept.
    pub fn from_default_budget(objective: Metric, current_set: Option<&SetResult>) -> Self {
        let current_loss = current_set.and_then(|result| result.get(Metric::LostRevenueShare)).unwrap_or(0.0);
        let budget = Objective::DEFAULT_BUDGET.to_f64().max(current_loss);
        Self { objective, budget: Some(budget), has_gates: false, is_default: true }
    }
}

/// Whether a rule set is within the gates and the budget, in increasing order of severity.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum LimitStatus {
    Met,
    Inconclusive,
    Violated,
}

impl LimitStatus {
    pub fn from_gate_outcome(outcome: &GateOutcome) -> Self {
        match outcome {
            _ if outcome.is_acceptable() => Self::Met,
            GateOutcome::Inconclusive { has_passed: None, .. } | GateOutcome::Unknown(_) => Self::Inconclusive,
            _ => Self::Violated,
        }
    }
}

/// What the ranking and the recommendation use of one rule set's result. The values include any unobserved cost.
#[derive(Debug, Clone, Copy)]
pub struct RankingEntry {
    pub is_valid: bool,
    pub limit_status: LimitStatus,
    pub objective_value: f64,
    /// Whether the objective, and the net value if there is one, are above 0.
    pub has_benefit: bool,
    pub error_reduction: f64,
    pub lost_share: f64,
}

impl RankingEntry {
    pub const NO_RULE: Self = Self {
        is_valid: true,
        limit_status: LimitStatus::Met,
        objective_value: 0.0,
        has_benefit: false,
        error_reduction: 0.0,
        lost_share: 0.0,
    };

    /// Ignores the gates. A default budget does not apply if `is_current`.
    pub fn new(result: &SetResult, criterion: Criterion, is_current: bool, log_summary: &LogSummary) -> Self {
        let compute_worst_case = |metric| compute_worst_case(result, metric, log_summary);
        let objective_value = compute_worst_case(criterion.objective).unwrap_or(f64::MIN);
        let lost_share = compute_worst_case(Metric::LostRevenueShare).unwrap_or(f64::MAX);
        let bounds = result.bounds(Metric::LostRevenueShare);
        let limit_status = match criterion.budget.filter(|_| !(criterion.is_default && is_current)) {
            Some(budget) if bounds.is_some_and(|bounds| bounds.low <= budget && budget < bounds.high) => {
                LimitStatus::Inconclusive
            }
            Some(budget) if lost_share > budget => LimitStatus::Violated,
            _ => LimitStatus::Met,
        };
        Self {
            is_valid: result.validity_issue.is_none(),
            limit_status,
            objective_value,
            has_benefit: objective_value > 0.0 && compute_worst_case(Metric::NetValue).is_none_or(|value| value > 0.0),
            error_reduction: result.get(log_summary.get_benefit_metric()).unwrap_or(f64::MIN),
            lost_share,
        }
    }

    pub fn is_qualified(&self) -> bool {
        self.is_valid && self.limit_status == LimitStatus::Met && self.has_benefit
    }
}

fn compute_worst_case(result: &SetResult, metric: Metric, log_summary: &LogSummary) -> Option<f64> {
    let traffic = result.traffic;
    match UnobservedCost::from_impact(result.get_impact(), traffic, log_summary).filter(|_| metric.is_cost()) {
        Some(cost) => {
            MetricInputs::from_impact(traffic, cost.worst_case_impact).compute_metric(metric, result.economics.as_ref())
        }
        None => result.get(metric),
    }
}

#[derive(Debug, Clone)]
pub struct ComparisonVerdict {
    /// The index of the rule set that the headline describes.
    pub top_ranked_index: usize,
    /// The index of every rule set, best first.
    pub ranking: Vec<usize>,
    pub criterion: Criterion,
    /// In the scenario's order.
    pub entries: Vec<RankingEntry>,
    /// The rule set that is taken to run today: the baseline, unless it is the only rule set and is not live.
    pub current_index: Option<usize>,
}

impl ComparisonVerdict {
    /// `results` and `gate_statuses` have one item for each rule set of `view`.
    pub fn from_results(
        view: ScenarioView<'_>,
        results: &[SetResult],
        gate_statuses: &[LimitStatus],
        totals: &ScenarioTotals,
    ) -> Self {
        let scenario = view.scenario;
        let baseline_index = view.find_baseline_index();
        let is_live = (scenario.recorded_behind.as_ref())
            .is_some_and(|live| live.rule_set.name == results[baseline_index].name());
        let current_index = (results.len() > 1 || is_live).then_some(baseline_index);
        let benefit_metric = totals.log_summary.get_benefit_metric();
        let criterion = match (&scenario.economics, scenario.tune.budget, view.gates) {
            (None, None, []) => {
                Criterion::from_default_budget(benefit_metric, current_index.map(|index| &results[index]))
            }
            (economics, budget, gates) => Criterion {
                objective: if economics.is_some() { Metric::NetValue } else { benefit_metric },
                budget: budget.map(|budget| budget.to_f64()),
                has_gates: !gates.is_empty(),
                is_default: false,
            },
        };
        let build_entry = |index: usize| {
            let entry =
                RankingEntry::new(&results[index], criterion, Some(index) == current_index, &totals.log_summary);
            RankingEntry { limit_status: entry.limit_status.max(gate_statuses[index]), ..entry }
        };
        let entries: Vec<_> = (0..results.len()).map(build_entry).collect();
        Self::from_entries(entries, criterion, baseline_index, current_index)
    }

    fn from_entries(
        entries: Vec<RankingEntry>,
        criterion: Criterion,
        baseline_index: usize,
        current_index: Option<usize>,
    ) -> Self {
        let ranking = rank_entries(&entries, baseline_index);
        let top_ranked_index = Some(ranking[0]).filter(|index| entries[*index].is_valid).unwrap_or(baseline_index);
        Self { top_ranked_index, ranking, criterion, entries, current_index }
    }

    /// Ranks again, with the rule set at `index` as one that the log cannot evaluate.
    pub fn invalidate_entry(&mut self, index: usize, baseline_index: usize) {
        self.entries[index].is_valid = false;
        *self =
            Self::from_entries(std::mem::take(&mut self.entries), self.criterion, baseline_index, self.current_index);
    }
}

/// A tie goes to the baseline, and then, since the sort is stable, to the earlier rule set.
fn rank_entries(entries: &[RankingEntry], baseline_index: usize) -> Vec<usize> {
    let get_sort_key = |index: usize| {
        let entry = &entries[index];
        (entry.is_qualified(), entry.is_valid, entry.objective_value, index == baseline_index)
    };
    let mut ranking: Vec<usize> = (0..entries.len()).collect();
    ranking.sort_by(|left, right| get_sort_key(*right).partial_cmp(&get_sort_key(*left)).unwrap_or(Ordering::Equal));
    ranking
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tie_goes_to_the_baseline_and_invalid_rule_sets_rank_last() {
        let valid = RankingEntry { objective_value: 0.2, has_benefit: true, ..RankingEntry::NO_RULE };
        let invalid = RankingEntry { is_valid: false, objective_value: 0.9, ..valid };
        assert_eq!(rank_entries(&[invalid, valid, valid], 2), [2, 1, 0]);
    }
}

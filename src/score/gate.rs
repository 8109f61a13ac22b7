//! Gates: limits on a rule set's metrics, and their evaluation.

use stopsell_log::checks::evidence::TOLERANCE;

use super::totals::ScenarioTotals;
use super::unobserved_cost::UnobservedCost;
use crate::counterfactual::reconstruction::ReconstructionSummary;
use crate::metrics::bounds::{NO_LIMITS, compute_bounds};
use crate::metrics::{Economics, Interval, Metric, MetricInputs};

/// The relative tolerance for rounding error, so that a value that equals the limit passes.
const FLOAT_TOLERANCE: f64 = 1e-12;

/// One limit on one metric.
#[derive(Debug, Clone)]
pub struct Gate {
    pub metric: Metric,
    pub bound: GateBound,
    pub limit: f64,
    /// The gate's `each`: the limit must hold for every value of this column.
    pub group_column: Option<String>,
    pub if_inconclusive: Option<InconclusivePolicy>,
}

/// How a gate counts if its limit is within the bounds of its metric. With no policy, it counts as not evaluated.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum InconclusivePolicy {
    Pass,
    Fail,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum GateBound {
    Min,
    Max,
    MinChange,
    MaxChange,
}

impl GateBound {
    pub const ALL: [Self; 4] = [Self::Min, Self::Max, Self::MinChange, Self::MaxChange];

    pub fn as_key(self) -> &'static str {
        self.into()
    }

    /// Whether the limit applies to the difference from the baseline.
    pub fn is_relative(self) -> bool {
        matches!(self, Self::MinChange | Self::MaxChange)
    }

    fn is_lower_bound(self) -> bool {
        matches!(self, Self::Min | Self::MinChange)
    }
}

/// The outcome of one gate for one rule set.
#[derive(Debug, Clone)]
pub struct GateResult {
    pub gate: Gate,
    pub rule_set_index: usize,
    pub outcome: GateOutcome,
}

#[derive(Debug, Clone)]
pub enum GateOutcome {
    /// With `each`, `actual` is that of `worst_group`, the group with the smallest margin.
    Measured {
        actual: f64,
        worst_group: Option<String>,
        has_passed: bool,
        /// The number of groups for which the metric is undefined, such as a share of revenue with no success.
        undefined_group_count: usize,
        /// The range of `actual`, if the log hides some calls. It is all on one side of the limit.
        bounds: Option<Interval>,
    },
    /// The limit is within `bounds`.
    Inconclusive {
        actual: f64,
        bounds: Interval,
        /// By the gate's `if_inconclusive`.
        has_passed: Option<bool>,
        /// What would settle the gate.
        remedy: String,
    },
    /// The gate cannot be evaluated, for this reason.
    Unknown(String),
    /// The gate limits the difference from the baseline, and the rule set is the baseline.
    Skipped,
}

impl GateOutcome {
    /// Whether all `outcomes` pass. `None` if any is unknown, if none was evaluated, or if one is inconclusive and none
    /// fails.
    pub fn combine_outcomes<'a>(outcomes: impl Iterator<Item = &'a Self>) -> Option<bool> {
        let mut overall = None;
        let mut is_inconclusive = false;
        for outcome in outcomes {
            match outcome {
                Self::Measured { has_passed, .. } | Self::Inconclusive { has_passed: Some(has_passed), .. } => {
                    overall = Some(overall.unwrap_or(true) && *has_passed);
                }
                Self::Inconclusive { has_passed: None, .. } => is_inconclusive = true,
                Self::Unknown(_) => return None,
                Self::Skipped => {}
            }
        }
        overall.filter(|has_passed| !(*has_passed && is_inconclusive))
    }

    pub fn is_acceptable(&self) -> bool {
        matches!(
            self,
            Self::Measured { has_passed: true, .. } | Self::Inconclusive { has_passed: Some(true), .. } | Self::Skipped
        )
    }

    pub fn get_actual(&self) -> Option<f64> {
        match self {
            Self::Measured { actual, .. } | Self::Inconclusive { actual, .. } => Some(*actual),
            Self::Unknown(_) | Self::Skipped => None,
        }
    }
}

/// Whether to add a rule set's [`UnobservedCost`].
#[derive(Clone, Copy, PartialEq, Eq)]
enum CostBasis {
    Observed,
    WithUnobserved,
}

impl Gate {
    /// If the log hides some calls, the gate passes if all of its metric's bounds meet the limit, and fails if none do.
    pub fn evaluate_totals(
        &self,
        totals: &ScenarioTotals,
        rule_set_index: usize,
        baseline_index: usize,
        economics: Option<&Economics>,
    ) -> GateOutcome {
        let mut outcome = self.evaluate_one_log(totals, rule_set_index, baseline_index, economics);
        let (Some(summary), GateOutcome::Measured { actual, bounds: outcome_bounds, .. }) =
            (totals.reconstruction.as_ref().filter(|_| !totals.imputations.is_empty()), &mut outcome)
        else {
            return outcome;
        };
        let compute_actual = |totals| {
            self.evaluate_with_cost_basis(totals, rule_set_index, baseline_index, economics, CostBasis::Observed)
                .get_actual()
        };
        let limits = if self.bound.is_relative() { NO_LIMITS } else { self.metric.get_limits() };
        let Some(bounds) = compute_bounds(totals.imputations.iter().map(compute_actual), limits) else {
            return GateOutcome::Unknown(format!("{} may be undefined, given the hidden calls", self.metric.key()));
        };
        if self.is_satisfied_by(bounds.low) == self.is_satisfied_by(bounds.high) {
            *outcome_bounds = Some(bounds);
            return outcome;
        }
        GateOutcome::Inconclusive {
            actual: *actual,
            bounds,
            has_passed: self.if_inconclusive.map(|policy| policy == InconclusivePolicy::Pass),
            remedy: self.describe_remedy(summary, *actual, bounds),
        }
    }

    /// The width of the bounds falls with the square root of the number of sampled calls.
    fn describe_remedy(&self, summary: &ReconstructionSummary, actual: f64, bounds: Interval) -> String {
        /// Beyond this, the estimate is too near the limit for the factor to mean anything.
        const MAX_SAMPLE_FACTOR: f64 = 100.0;
        let far_bound = if actual < self.limit { bounds.high } else { bounds.low };
        let sample_factor = ((far_bound - actual) / (self.limit - actual)).powi(2).ceil().max(2.0);
        let decision_advice = if summary.has_blocked_rows { "" } else { ", and record `log.decision`" };
        match summary.sampled_count {
            0 => format!(
                "to settle it, give the live rule set `let_through`{decision_advice}; `stopsell plan` gives the share and the days"
            ),
            _ if sample_factor <= MAX_SAMPLE_FACTOR => format!(
                "to settle it, sample about {sample_factor} times as many calls, by a longer log or a larger `let_through`{decision_advice}"
            ),
            _ => "the estimate is too near the limit for any practical sample to settle it; set `if_inconclusive`"
                .to_owned(),
        }
    }

    /// A gate on a cost is unknown if it passes on the observed cost and fails with the [`UnobservedCost`].
    fn evaluate_one_log(
        &self,
        totals: &ScenarioTotals,
        rule_set_index: usize,
        baseline_index: usize,
        economics: Option<&Economics>,
    ) -> GateOutcome {
        let evaluate = |basis| self.evaluate_with_cost_basis(totals, rule_set_index, baseline_index, economics, basis);
        let observed = evaluate(CostBasis::Observed);
        // With sessions, the metric is a forecast that an `Impact` only approximates.
        let is_cost_observed = totals.log_summary.compute_unlinked_share() <= TOLERANCE;
        if !observed.is_acceptable() || !self.metric.is_cost() || is_cost_observed {
            return observed;
        }
        match evaluate(CostBasis::WithUnobserved) {
            GateOutcome::Measured { has_passed: false, actual, .. } => GateOutcome::Unknown(format!(
                "it blocks a larger share of the calls that are unscored or have no revenue, whose cost is unobserved; \
                 the worst case is {}",
                self.format_value(actual)
            )),
            _ => observed,
        }
    }

    fn evaluate_with_cost_basis(
        &self,
        totals: &ScenarioTotals,
        rule_set_index: usize,
        baseline_index: usize,
        economics: Option<&Economics>,
        cost_basis: CostBasis,
    ) -> GateOutcome {
        // A group is a value of `group_column`, and `None` is the whole log.
        let compute_value = |index: usize, group: Option<&String>| {
            let rule_set = &totals.rule_sets[index];
            let (traffic, mut impact) = match self.group_column.as_ref().zip(group) {
                Some((column, value)) => {
                    (totals.traffic.get_group(column, value), rule_set.breakdowns.impact.get_group(column, value))
                }
                None if cost_basis == CostBasis::Observed => {
                    return rule_set.compute_metric(self.metric, totals.traffic.compute_total(), economics);
                }
                None => (totals.traffic.compute_total(), rule_set.compute_impact()),
            };
            if cost_basis == CostBasis::WithUnobserved {
                impact = UnobservedCost::from_impact(impact, traffic, &totals.log_summary)
                    .map_or(impact, |cost| cost.worst_case_impact);
            }
            MetricInputs::from_impact(traffic, impact)
                .with_block_count(rule_set.block_count)
                .compute_metric(self.metric, economics)
        };
        let list_scored_groups = |column: &String| {
            let groups = totals.traffic.by_column[column].iter();
            groups.filter(|(_, traffic)| traffic.counts.row_count > 0).map(|(value, _)| Some(value)).collect()
        };
        let groups = self.group_column.as_ref().map_or(vec![None], list_scored_groups);
        let measure_group = |group| {
            let baseline_value = if self.bound.is_relative() { compute_value(baseline_index, group)? } else { 0.0 };
            Some((compute_value(rule_set_index, group)? - baseline_value, group))
        };
        let measurements: Vec<(f64, Option<&String>)> = groups.iter().copied().filter_map(measure_group).collect();
        let Some(&(actual, worst_group)) = measurements
            .iter()
            .min_by(|left, right| self.compute_margin(left.0).total_cmp(&self.compute_margin(right.0)))
        else {
            let is_defined_for_rule_set = groups.iter().any(|group| compute_value(rule_set_index, *group).is_some());
            let qualifier = if is_defined_for_rule_set { " for the baseline" } else { "" };
            return GateOutcome::Unknown(format!("{} is undefined{qualifier}", self.metric.key()));
        };
        GateOutcome::Measured {
            actual,
            worst_group: worst_group.cloned(),
            has_passed: self.is_satisfied_by(actual),
            undefined_group_count: groups.len() - measurements.len(),
            bounds: None,
        }
    }

    fn is_satisfied_by(&self, actual: f64) -> bool {
        self.compute_margin(actual) >= -FLOAT_TOLERANCE * self.limit.abs().max(1.0)
    }

    /// The distance from `actual` to the limit, negative on the failing side.
    fn compute_margin(&self, actual: f64) -> f64 {
        if self.bound.is_lower_bound() { actual - self.limit } else { self.limit - actual }
    }

    /// `recall`, `change in recall`, or `recall for each provider`.
    pub fn format_subject(&self) -> String {
        let grouping = self.group_column.as_ref().map(|column| format!(" for each {column}")).unwrap_or_default();
        format!("{}{}{grouping}", if self.bound.is_relative() { "change in " } else { "" }, self.metric.key())
    }

    pub fn format_value(&self, value: f64) -> String {
        if self.bound.is_relative() { self.metric.format_change(value) } else { self.metric.format_value(Some(value)) }
    }

    pub fn format_limit(&self) -> String {
        format!(
            "{} {}",
            if self.bound.is_lower_bound() { "at least" } else { "at most" },
            self.format_value(self.limit)
        )
    }
}

impl GateResult {
    /// The actual value, or why there is none.
    pub fn format_actual(&self) -> String {
        let format_bounds = |bounds: &Interval| {
            format!("{} to {}", self.gate.format_value(bounds.low), self.gate.format_value(bounds.high))
        };
        let (actual, details) = match &self.outcome {
            GateOutcome::Measured { actual, worst_group, undefined_group_count, bounds, .. } => {
                let undefined =
                    (*undefined_group_count > 0).then(|| format!("undefined for {undefined_group_count} more"));
                (actual, [bounds.as_ref().map(format_bounds), worst_group.clone(), undefined])
            }
            GateOutcome::Inconclusive { actual, bounds, .. } => (actual, [Some(format_bounds(bounds)), None, None]),
            GateOutcome::Unknown(reason) => return reason.clone(),
            GateOutcome::Skipped => return "there is no other rule set".to_owned(),
        };
        match Vec::from_iter(details.into_iter().flatten()).join("; ") {
            details if details.is_empty() => self.gate.format_value(*actual),
            details => format!("{} ({details})", self.gate.format_value(*actual)),
        }
    }

    /// What would settle an inconclusive gate.
    pub fn get_remedy(&self) -> Option<&str> {
        if let GateOutcome::Inconclusive { remedy, .. } = &self.outcome { Some(remedy) } else { None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limit_tolerates_rounding_error_only() {
        let gate = Gate {
            metric: Metric::Recall,
            bound: GateBound::MaxChange,
            limit: 0.3,
            group_column: None,
            if_inconclusive: None,
        };
        assert!(gate.is_satisfied_by(0.1 + 0.2));
        assert!(!gate.is_satisfied_by(0.300_001));
        assert!(Gate { bound: GateBound::Min, ..gate }.is_satisfied_by(0.300_001));
    }

    #[test]
    fn failure_overrides_an_inconclusive_outcome_but_not_an_unknown_one() {
        let failed = GateOutcome::Measured {
            actual: 0.0,
            worst_group: None,
            has_passed: false,
            undefined_group_count: 0,
            bounds: None,
        };
        let bounds = Interval { low: 0.0, high: 1.0 };
        let inconclusive =
            |has_passed| GateOutcome::Inconclusive { actual: 0.0, bounds, has_passed, remedy: String::new() };
        let combine = |outcomes: &[GateOutcome]| GateOutcome::combine_outcomes(outcomes.iter());
        assert_eq!(combine(&[inconclusive(Some(true)), GateOutcome::Skipped]), Some(true));
        assert_eq!(combine(&[inconclusive(None), inconclusive(Some(true))]), None);
        assert_eq!(combine(&[inconclusive(None), failed.clone()]), Some(false));
        assert_eq!(combine(&[failed, GateOutcome::Unknown(String::new())]), None);
        assert_eq!(combine(&[GateOutcome::Skipped]), None);
    }
}

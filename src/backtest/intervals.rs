//! Computes each rule set's confidence intervals, and its bounds on a log that hides some calls.

use std::collections::BTreeMap;

use super::METRICS_WITH_INTERVALS;
use crate::metrics::bootstrap::{BayesianBootstrap, BootstrapReplicates, InsufficientData};
use crate::metrics::bounds::{NO_LIMITS, compute_bounds};
use crate::metrics::{Economics, Interval, Metric, MetricInputs};
use crate::score::ablation::ReplayTotals;
use crate::score::totals::{RuleSetTotals, ScenarioTotals};

/// The quantity that confidence intervals estimate.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum IntervalTarget {
    /// The metric over a long period like the scored one.
    LongRun,
    /// The metric in the scored period itself, as in an audit. The intervals are then the bounds.
    ObservedPeriod,
}

/// A range for some metrics of one rule set.
#[derive(Debug, Clone, Default)]
pub struct MetricRanges {
    pub values: BTreeMap<Metric, Interval>,
    /// For the paired differences from the baseline.
    pub changes: BTreeMap<Metric, Interval>,
}

impl MetricRanges {
    /// The bounds of every metric of the rule set at `index`. `None` if there are no `imputations`.
    pub fn from_imputations(
        imputations: &[ScenarioTotals],
        index: usize,
        baseline_index: usize,
        economics: Option<&Economics>,
    ) -> Option<Self> {
        let mut ranges = (!imputations.is_empty()).then(Self::default)?;
        let traffic = Vec::from_iter(imputations.iter().map(|totals| totals.traffic.compute_total()));
        for metric in Metric::ALL.iter().copied() {
            let iter_values = |index: usize| {
                (imputations.iter().zip(&traffic))
                    .map(move |(totals, traffic)| totals.rule_sets[index].compute_metric(metric, *traffic, economics))
            };
            ranges
                .values
                .extend(compute_bounds(iter_values(index), metric.get_limits()).map(|bounds| (metric, bounds)));
            if index != baseline_index {
                let changes = iter_values(index)
                    .zip(iter_values(baseline_index))
                    .map(|(value, baseline)| Some(value? - baseline?));
                ranges.changes.extend(compute_bounds(changes, NO_LIMITS).map(|bounds| (metric, bounds)));
            }
        }
        Some(ranges)
    }
}

/// Holds the bootstrap weights and the baseline's replicates, which all rule sets share.
pub struct IntervalEstimator<'a> {
    totals: &'a ScenarioTotals,
    economics: Option<&'a Economics>,
    target: IntervalTarget,
    bootstrap: BayesianBootstrap,
    baseline_replicates: Option<BootstrapReplicates>,
    /// Whether the baseline has enough data for intervals of its own.
    is_baseline_sufficient: bool,
    baseline_totals: ReplayTotals,
}

impl<'a> IntervalEstimator<'a> {
    pub fn new(
        totals: &'a ScenarioTotals,
        economics: Option<&'a Economics>,
        baseline: &RuleSetTotals,
        is_baseline_valid: bool,
        target: IntervalTarget,
    ) -> Self {
        let bootstrap =
            BayesianBootstrap::new(&totals.traffic.timeline, totals.log_summary.time_range.unwrap_or_default());
        let impact = &baseline.breakdowns.impact;
        let is_baseline_sufficient = bootstrap.find_insufficient_data(&impact.timeline).is_none();
        let baseline_replicates = is_baseline_valid.then(|| bootstrap.resample(&impact.timeline));
        let baseline_totals = baseline.to_replay_totals();
        Self { totals, economics, target, bootstrap, baseline_replicates, is_baseline_sufficient, baseline_totals }
    }

    /// Why the bootstrap does not apply to `rule_set`, if it does not.
    pub fn find_insufficient_data(&self, rule_set: &RuleSetTotals) -> Option<InsufficientData> {
        self.bootstrap.find_insufficient_data(&rule_set.breakdowns.impact.timeline)
    }

    /// `None` if there is too little data. `changes` is filled only if `is_candidate`, that is, not for the baseline.
    ///
    /// The bootstrap resamples one log, so the uncertainties of `bounds` and of an estimated `fallback.accept` are
    /// added to it.
    pub fn estimate_intervals(
        &self,
        rule_set: &RuleSetTotals,
        bounds: Option<&MetricRanges>,
        is_candidate: bool,
    ) -> Option<MetricRanges> {
        if self.target == IntervalTarget::ObservedPeriod {
            let select_bounds = |bounds: &MetricRanges| collect_intervals(|metric| bounds.values.get(&metric).copied());
            return Some(MetricRanges { values: select_bounds(bounds?), ..MetricRanges::default() });
        }
        self.find_insufficient_data(rule_set).is_none().then_some(())?;
        let replicates = self.bootstrap.resample(&rule_set.breakdowns.impact.timeline);
        let totals = rule_set.to_replay_totals();
        let compute_intervals = |baseline_replicates: Option<&BootstrapReplicates>| {
            let baseline = baseline_replicates.map(|_| self.baseline_totals);
            let bounds = bounds.map(|bounds| if baseline.is_some() { &bounds.changes } else { &bounds.values });
            collect_intervals(|metric| {
                let interval =
                    self.bootstrap.compute_interval(metric, self.economics, &replicates, baseline_replicates)?;
                let Some(value) = self.compute_value(metric, totals, baseline, 0.0) else { return Some(interval) };
                let other_ranges = [
                    self.compute_accept_range(metric, totals, baseline),
                    bounds.and_then(|bounds| bounds.get(&metric).copied()),
                ];
                let limits = if baseline.is_some() { NO_LIMITS } else { metric.get_limits() };
                let add_range = |interval, range| add_in_quadrature(value, interval, range, limits);
                Some(other_ranges.into_iter().flatten().fold(interval, add_range))
            })
        };
        // Otherwise the few segments that hold the baseline's blocked errors would dominate the difference.
        let is_paired = self.is_baseline_sufficient
            || self.baseline_totals.impact.blocked.error_count <= totals.impact.blocked.error_count;
        let baseline_replicates = self.baseline_replicates.as_ref().filter(|_| is_candidate && is_paired);
        let changes = baseline_replicates.map_or_default(|replicates| compute_intervals(Some(replicates)));
        Some(MetricRanges { values: compute_intervals(None), changes })
    }

    /// The metric, minus that of any `baseline`, if `fallback.accept` were higher by `accept_change`.
    fn compute_value(
        &self,
        metric: Metric,
        totals: ReplayTotals,
        baseline: Option<ReplayTotals>,
        accept_change: f64,
    ) -> Option<f64> {
        let traffic = self.totals.traffic.compute_total();
        let to_inputs =
            |totals: ReplayTotals| MetricInputs::from_impact(traffic, totals.impact.shift_accept_rate(accept_change));
        to_inputs(totals).compute_difference(baseline.map(to_inputs), metric, self.economics)
    }

    /// The metric's range over the interval of `fallback.accept`. `None` if that was not estimated.
    fn compute_accept_range(
        &self,
        metric: Metric,
        totals: ReplayTotals,
        baseline: Option<ReplayTotals>,
    ) -> Option<Interval> {
        let accept = self.totals.accept_estimate?;
        let [at_low, at_high] = accept
            .interval
            .map(|bound| self.compute_value(metric, totals, baseline, bound - accept.to_fraction().to_f64()));
        Some(Interval { low: at_low?.min(at_high?), high: at_low?.max(at_high?) })
    }
}

/// Widens `interval` by the independent error that `range` describes, on each side of `value`, but not past `limits`.
fn add_in_quadrature(value: f64, interval: Interval, range: Interval, limits: (f64, f64)) -> Interval {
    let widen = |bound: f64, other_bound: f64| (bound - value).hypot(other_bound - value) - (bound - value).abs();
    Interval {
        low: (interval.low - widen(interval.low, range.low)).max(limits.0.min(interval.low)),
        high: (interval.high + widen(interval.high, range.high)).min(limits.1.max(interval.high)),
    }
}

fn collect_intervals(compute_interval: impl Fn(Metric) -> Option<Interval>) -> BTreeMap<Metric, Interval> {
    METRICS_WITH_INTERVALS.into_iter().filter_map(|metric| Some((metric, compute_interval(metric)?))).collect()
}

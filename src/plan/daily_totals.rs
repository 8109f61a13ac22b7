//! The totals of each day, from which a metric is recomputed with one day left out.

use std::collections::BTreeMap;

use stopsell_core::units::{DAY, Time};

use super::variance::compute_sample_variance;
use crate::metrics::{Metric, MetricInputs};
use crate::score::totals::ScenarioTotals;

/// A share or ratio of one rule set.
#[derive(Clone, Copy)]
pub struct Estimand {
    pub metric: Metric,
    pub rule_set_index: usize,
    /// Whether the value of the first rule set, the baseline, is subtracted.
    pub is_relative: bool,
}

/// For each rule set, the totals of each day that has traffic, by the day's start.
pub struct DailyTotals {
    days_by_rule_set: Vec<BTreeMap<Time, MetricInputs>>,
    total_by_rule_set: Vec<MetricInputs>,
}

impl DailyTotals {
    pub fn from_totals(totals: &ScenarioTotals) -> Self {
        let traffic = totals.traffic.timeline.to_bucket_width(DAY);
        let days_by_rule_set = Vec::from_iter(totals.rule_sets.iter().map(|rule_set| {
            let impacts = BTreeMap::from_iter(rule_set.breakdowns.impact.timeline.to_bucket_width(DAY).iter());
            let get_impact = |start| impacts.get(&start).copied().unwrap_or_default();
            let days = traffic.iter().filter(|(_, traffic)| traffic.counts.row_count > 0);
            BTreeMap::from_iter(
                days.map(|(start, traffic)| (start, MetricInputs::from_impact(traffic, get_impact(start)))),
            )
        }));
        let sum_days = |days: &BTreeMap<_, _>| days.values().fold(MetricInputs::default(), |sum, day| sum + *day);
        Self { total_by_rule_set: days_by_rule_set.iter().map(sum_days).collect(), days_by_rule_set }
    }

    fn compute_without_day(&self, estimand: Estimand, start: Time) -> Option<f64> {
        let compute_inputs = |index: usize| self.total_by_rule_set[index] + self.days_by_rule_set[index][&start] * -1.0;
        let baseline = estimand.is_relative.then(|| compute_inputs(0));
        compute_inputs(estimand.rule_set_index).compute_difference(baseline, estimand.metric, None)
    }

    /// The variance of `estimand` among periods as long as this one. Whole days are left out, since errors cluster.
    pub fn compute_jackknife_variance(&self, estimand: Estimand) -> f64 {
        let values = Vec::from_iter(
            self.days_by_rule_set[0].keys().filter_map(|start| self.compute_without_day(estimand, *start)),
        );
        let count = values.len().max(1) as f64;
        compute_sample_variance(&values) * (count - 1.0).powi(2) / count
    }
}

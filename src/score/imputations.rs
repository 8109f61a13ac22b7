//! Selects the completed log whose totals are reported.

use super::totals::ScenarioTotals;
use crate::metrics::Metric;

impl ScenarioTotals {
    /// Replaces the totals of the replays with those of `completed`, which is a completed log.
    pub fn with_completed_totals(self, completed: Self) -> Self {
        let Self { mut log_summary, reconstruction, imputations, .. } = self;
        // The timelines also cover the hidden calls before the first recorded one and after the last.
        log_summary.time_range = log_summary.time_range.and(completed.log_summary.time_range);
        Self { log_summary, reconstruction, imputations, ..completed }
    }
}

/// The imputation that is nearest to the mean, in the benefit and the lost revenue of every rule set. Each distance is
/// relative to the mean, so a metric that hardly varies has no influence.
pub fn find_central_imputation(imputations: &[ScenarioTotals]) -> usize {
    let mut distances = vec![0.0; imputations.len()];
    for rule_set_index in 0..imputations[0].rule_sets.len() {
        for metric in [imputations[0].log_summary.get_benefit_metric(), Metric::LostRevenueShare] {
            let compute_value =
                |totals: &ScenarioTotals| totals.compute_metric(rule_set_index, metric, None).unwrap_or(0.0);
            let values = Vec::from_iter(imputations.iter().map(compute_value));
            let mean = values.iter().sum::<f64>() / values.len() as f64;
            let scale = values.iter().map(|value| value.abs()).fold(f64::MIN_POSITIVE, f64::max);
            distances
                .iter_mut()
                .zip(values)
                .for_each(|(distance, value)| *distance += ((value - mean) / scale).powi(2));
        }
    }
    (0..distances.len()).min_by(|left, right| distances[*left].total_cmp(&distances[*right])).unwrap_or(0)
}

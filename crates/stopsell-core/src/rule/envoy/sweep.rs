//! The detectors that compare a cluster's hosts at each sweep. The arithmetic follows Envoy's, in 64-bit floats.

use super::host::{Detection, Detector};
use super::rule::{EnvoyRule, RateDetector};
use crate::rule::breaker::CallCounts;

/// A host that is not ejected, and has had an outcome since the previous sweep.
#[derive(Clone, Copy)]
pub(super) struct HostSample {
    pub cluster: usize,
    pub key: usize,
    pub counts: CallCounts,
}

impl HostSample {
    pub fn compute_success_percent(&self) -> f64 {
        (self.counts.call_count - self.counts.failure_count) as f64 * 100.0 / self.counts.call_count as f64
    }
}

/// The samples that have the detector's volume. `None` if they are too few, or if the detector is off.
fn select_samples(detector: RateDetector, samples: &[HostSample]) -> Option<impl Iterator<Item = &HostSample> + Clone> {
    let selected = samples.iter().filter(move |sample| sample.counts.call_count >= detector.min_call_count.into());
    (detector.enforcing_percent > 0 && selected.clone().count() >= detector.min_host_count as usize).then_some(selected)
}

/// Calls `on_detection` with the key of each outlier among `samples`, which are those of one cluster.
pub(super) fn detect_outliers(
    rule: &EnvoyRule,
    samples: &[HostSample],
    mut on_detection: impl FnMut(usize, Detection),
) {
    let mut report_sample =
        |sample: &HostSample, detector| on_detection(sample.key, Detection { detector, counts: sample.counts });
    if let Some(selected) = select_samples(rule.success_rate, samples) {
        let percents = selected.clone().map(HostSample::compute_success_percent);
        let host_count = percents.clone().count() as f64;
        let mean = percents.clone().sum::<f64>() / host_count;
        let variance = percents.map(|percent| (percent - mean) * (percent - mean)).sum::<f64>() / host_count;
        let min_percent = mean - f64::from(rule.success_rate.threshold) / 1000.0 * variance.sqrt();
        selected
            .filter(|sample| sample.compute_success_percent() < min_percent)
            .for_each(|sample| report_sample(sample, Detector::SuccessRate));
    }
    if let Some(selected) = select_samples(rule.failure_percentage, samples) {
        selected
            .filter(|sample| 100.0 - sample.compute_success_percent() >= rule.failure_percentage.threshold.into())
            .for_each(|sample| report_sample(sample, Detector::FailurePercentage));
    }
}

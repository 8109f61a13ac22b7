//! The probability that a blocked call would have succeeded.
//!
//! An online logistic regression corrects a heuristic prior. It learns from the calls that a rule blocked and a guard
//! allowed. Those are few, so it is fitted by an extended Kalman filter, whose steps are large while its covariance is.

use std::array::from_fn;
use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

use super::key_statistics::PairHealth;

const FEATURE_COUNT: usize = 6;
/// The variance of each weight before any sample.
const PRIOR_VARIANCE: f64 = 0.3;
/// Process noise, added to the covariance's diagonal after each sample so that the weights track drift.
const PROCESS_NOISE: f64 = 0.0003;
/// A floor on the outcome variance `p × (1 - p)`, which limits the step after a confident but wrong prediction.
const MIN_OUTCOME_VARIANCE: f64 = 0.02;
/// The cap on each unbounded feature, in log-odds.
const MAX_LOG_ODDS: f64 = 5.0;

/// The model's input for one blocked call.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd, Serialize, Deserialize)]
pub(super) struct Features {
    /// The log-odds of failure with all weights at zero.
    prior_log_odds: f32,
    values: [f32; FEATURE_COUNT],
}

impl Features {
    /// `risk` is the failure probability from the blocking rules' model, if they have one.
    pub fn new(risk: Option<f64>, health: PairHealth) -> Self {
        let rule_log_odds = risk.map(|risk| libm::log(risk / (1.0 - risk)).clamp(-2.0 * MAX_LOG_ODDS, MAX_LOG_ODDS));
        // The error rates are rescaled to the range -1 to 1.
        let pair_rate = 2.0 * health.pair_error_rate - 1.0;
        let provider_rate = 2.0 * health.provider_error_rate - 1.0;
        let log_outage_ratio = health.outage_ratio.map_or(0.0, |ratio| libm::log1p(ratio).min(MAX_LOG_ODDS));
        let failure_indicator = if health.outage_ratio.is_some() { 0.5 } else { -0.5 };
        // A key is blocked when its error rate peaks, so the rates are shrunk to allow for regression to the mean.
        let rate_log_odds = 0.7 * (pair_rate + provider_rate) - 0.5;
        let values = [1.0, rule_log_odds.unwrap_or(0.0), pair_rate, provider_rate, log_outage_ratio, failure_indicator];
        Self {
            prior_log_odds: (rule_log_odds.unwrap_or(rate_log_odds) + 0.5 * log_outage_ratio) as f32,
            values: values.map(|value| value as f32),
        }
    }

    fn compute_dot_product(&self, weights: &[f64; FEATURE_COUNT]) -> f64 {
        weights.iter().zip(self.values).map(|(weight, value)| weight * f64::from(value)).sum()
    }
}

/// The outcome of a call that a rule blocked and a guard allowed.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd, Serialize, Deserialize)]
pub(super) struct SuccessModelSample {
    pub features: Features,
    pub is_error: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct SuccessModel {
    weights: [f64; FEATURE_COUNT],
    covariance: [[f64; FEATURE_COUNT]; FEATURE_COUNT],
}

impl Default for SuccessModel {
    fn default() -> Self {
        let covariance = from_fn(|row| from_fn(|column| if row == column { PRIOR_VARIANCE } else { 0.0 }));
        Self { weights: [0.0; FEATURE_COUNT], covariance }
    }
}

impl SuccessModel {
    pub fn predict_success(&self, features: &Features) -> f64 {
        1.0 / (1.0 + libm::exp(f64::from(features.prior_log_odds) + features.compute_dot_product(&self.weights)))
    }

    /// Learns from all the `samples` of one timestamp. They are sorted first, so that row order has no effect.
    pub fn update_batch(&mut self, samples: &mut [SuccessModelSample]) {
        samples.sort_unstable_by(|left, right| left.partial_cmp(right).unwrap_or(Ordering::Equal));
        // The filter weights recent samples more, so it alternates between the two ends of the sorted order.
        let (lower_half, upper_half) = samples.split_at(samples.len() / 2);
        for (index, upper_sample) in upper_half.iter().rev().enumerate() {
            self.update_weights(upper_sample);
            if let Some(lower_sample) = lower_half.get(index) {
                self.update_weights(lower_sample);
            }
        }
    }

    /// With covariance `P`, features `x` and outcome variance `v`: `gain = Px`, `damping = 1 / (1 + v·xᵀPx)`,
    /// `weights += gain·residual·damping`, and `P -= gain·gainᵀ·v·damping`.
    fn update_weights(&mut self, SuccessModelSample { features, is_error }: &SuccessModelSample) {
        let risk = 1.0 - self.predict_success(features);
        let variance = (risk * (1.0 - risk)).max(MIN_OUTCOME_VARIANCE);
        let gain = self.covariance.map(|row| features.compute_dot_product(&row));
        let damping = 1.0 / (1.0 + variance * features.compute_dot_product(&gain));
        let residual = f64::from(u8::from(*is_error)) - risk;
        for (row, covariances) in self.covariance.iter_mut().enumerate() {
            self.weights[row] += gain[row] * residual * damping;
            for (covariance, column_gain) in covariances.iter_mut().zip(gain) {
                *covariance -= gain[row] * column_gain * variance * damping;
            }
            if covariances[row] < PRIOR_VARIANCE {
                covariances[row] += PROCESS_NOISE;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prediction_converges_from_the_prior_to_the_observed_rate() {
        let health = PairHealth { pair_error_rate: 0.5, provider_error_rate: 0.2, outage_ratio: None };
        let features = Features::new(Some(0.2), health);
        let mut model = SuccessModel::default();
        assert!((model.predict_success(&features) - 0.8).abs() < 0.001);
        for index in 0..300 {
            model.update_batch(&mut [SuccessModelSample { features, is_error: index % 10 < 7 }]);
        }
        std::assert_matches!(model.predict_success(&features), 0.25..0.35);
    }
}

//! Calibrates the outcome model's error rate for the hidden calls against the sample, and allows for its error.
//!
//! No model of failures fits a real log exactly. Its error is taken to be a shift of every hidden call's log-odds, with
//! a normal prior. The sample is a random part of the same calls, so it corrects that shift whatever the model's
//! faults. Without a sample, the prior widens the bounds.

/// The prior standard deviation of the shift. It is calibrated on public logs of flights and requests.
const PRIOR_SHIFT_DEVIATION: f64 = 0.5;
const NEWTON_ITERATION_COUNT: usize = 8;

/// The outcomes of the sampled calls.
#[derive(Debug, Clone, Copy, Default)]
pub struct SampleOutcomes {
    pub call_count: f64,
    pub error_count: f64,
}

/// `probability`, with its odds multiplied by `odds_ratio`.
#[inline]
pub fn scale_odds(probability: f64, odds_ratio: f64) -> f64 {
    probability * odds_ratio / (1.0 + probability * (odds_ratio - 1.0))
}

/// The odds ratio at the standard score `score` of its posterior, by Laplace's approximation. `probabilities` are the
/// model's for a random part of the hidden calls.
pub fn compute_odds_ratio(probabilities: &[f64], sample: SampleOutcomes, score: f64) -> f64 {
    let (mut shift, mut precision) = (0.0, 0.0);
    for _ in 0..NEWTON_ITERATION_COUNT {
        let odds_ratio = libm::exp(shift);
        let scaled = probabilities.iter().map(|probability| scale_odds(*probability, odds_ratio));
        let (sum, slope_sum) =
            scaled.fold((0.0, 0.0), |(sum, slope), value| (sum + value, slope + value * (1.0 - value)));
        let count = probabilities.len().max(1) as f64;
        let (rate, slope) = (sum / count, slope_sum / count);
        // The score and the Fisher information of the binomial likelihood of the sample, by the chain rule.
        let weight = slope / (rate * (1.0 - rate)).max(f64::EPSILON);
        precision = PRIOR_SHIFT_DEVIATION.powi(-2) + sample.call_count * slope * weight;
        let gradient =
            (sample.error_count - sample.call_count * rate) * weight - shift * PRIOR_SHIFT_DEVIATION.powi(-2);
        shift += (gradient / precision).clamp(-1.0, 1.0);
    }
    libm::exp(shift + score / precision.sqrt())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_sample_overrides_the_model_and_no_sample_leaves_the_prior() {
        let probabilities = [0.02, 0.02, 0.6, 0.6];
        let odds_ratio = compute_odds_ratio(&probabilities, SampleOutcomes { call_count: 1e5, error_count: 4e4 }, 0.0);
        let rate: f64 = probabilities.map(|probability| scale_odds(probability, odds_ratio) / 4.0).iter().sum();
        assert!((rate - 0.4).abs() < 0.001);
        assert!((compute_odds_ratio(&probabilities, SampleOutcomes::default(), 2.0).ln() - 1.0).abs() < 1e-9);
    }
}

//! The range that holds a metric's true value in the scored period, given what a censored log hides.
//!
//! The true log is one more draw from the posterior of which the imputations are draws. So the range is a 95% prediction
//! interval: the mean of the imputations' values, plus or minus `t × s × √(1 + 1/m)`, widened by [`MODEL_ERROR_FACTOR`].

use super::{Interval, Metric, MetricUnit};

/// The imputations share one fitted model, so their spread omits that model's own error. This factor is calibrated on
/// simulated and real logs.
const MODEL_ERROR_FACTOR: f64 = 1.4;

/// `None` if the metric is undefined in any imputation, or there are fewer than two. `limits` are the least and the
/// greatest value that is possible.
pub fn compute_bounds(values: impl IntoIterator<Item = Option<f64>>, limits: (f64, f64)) -> Option<Interval> {
    let values: Vec<f64> = values.into_iter().collect::<Option<_>>().filter(|values: &Vec<f64>| values.len() > 1)?;
    let count = values.len() as f64;
    let mean = values.iter().sum::<f64>() / count;
    let variance = values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (count - 1.0);
    let half_width = compute_half_width(variance, values.len());
    // The range includes every value, so it includes the one that is reported.
    let (min, max) = (values.iter().copied().fold(f64::MAX, f64::min), values.iter().copied().fold(f64::MIN, f64::max));
    if min == max {
        return Some(Interval { low: min, high: max });
    }
    Some(Interval { low: (mean - half_width).max(limits.0).min(min), high: (mean + half_width).min(limits.1).max(max) })
}

/// Half the width of the bounds, for this `variance` over the imputations.
pub fn compute_half_width(variance: f64, imputation_count: usize) -> f64 {
    let count = imputation_count as f64;
    MODEL_ERROR_FACTOR * compute_t_quantile(count - 1.0) * (variance * (1.0 + 1.0 / count)).sqrt()
}

/// The 97.5% quantile of Student's t, by its Cornish–Fisher expansion. The error is under 0.01 from 4 degrees up.
fn compute_t_quantile(degrees_of_freedom: f64) -> f64 {
    [1.59, 2.555, 2.8225, 2.3723, 1.96].into_iter().fold(0.0, |sum, term| sum / degrees_of_freedom + term)
}

/// The limits of a difference between two rule sets.
pub const NO_LIMITS: (f64, f64) = (f64::NEG_INFINITY, f64::INFINITY);

impl Metric {
    /// The least and the greatest value that the metric can have. Lost revenue is negative if a rule set diverts
    /// customers to a provider that works.
    pub(crate) fn get_limits(self) -> (f64, f64) {
        match self {
            Self::LostRevenue | Self::LostRevenueShare | Self::NetValue | Self::BreakEvenErrorCost => NO_LIMITS,
            Self::ErrorRateReduction | Self::FailedSessionReduction => (f64::NEG_INFINITY, 1.0),
            _ if self.unit() == MetricUnit::Share => (0.0, 1.0),
            _ => (0.0, f64::INFINITY),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn t_quantile_matches_the_table() {
        for (degrees_of_freedom, expected) in [(4.0, 2.776), (8.0, 2.306), (20.0, 2.086)] {
            assert!((compute_t_quantile(degrees_of_freedom) - expected).abs() < 0.01);
        }
    }

    #[test]
    fn bounds_are_a_prediction_interval_within_the_limits() {
        let values = [0.1, 0.2, 0.3, 0.4, 0.5].map(Some);
        let bounds = compute_bounds(values, (0.0, 1.0)).unwrap();
        assert_eq!(bounds.low, 0.0);
        assert!((bounds.high - 0.973).abs() < 0.002);
        assert_eq!(compute_bounds([Some(0.1); 5], NO_LIMITS), Some(Interval { low: 0.1, high: 0.1 }));
        assert_eq!(compute_bounds([Some(0.1), None, Some(0.2)], NO_LIMITS), None);
    }
}

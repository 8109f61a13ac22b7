//! The variance of a metric over the imputations, and its projection to logs of other lengths.

use super::{PLANNED_DAYS, POWER_QUANTILE};
use crate::backtest::select_imputation_count;
use crate::metrics::bounds::compute_half_width;

/// 0 for fewer than two values.
pub fn compute_sample_variance(values: &[f64]) -> f64 {
    let mean = values.iter().sum::<f64>() / values.len() as f64;
    values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (values.len().max(2) - 1) as f64
}

/// The variance over the imputations of one log, in two parts.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct ImputationVariance {
    /// From the outcomes and the fitted parameters. It is inversely proportional to the length of the log.
    independent: f64,
    /// From the assumed time of recovery, which all blocks share. Only a larger sample reduces it.
    shared: f64,
}

impl ImputationVariance {
    /// `values` has a metric's value in each imputation, in order. The time of recovery is stratified over the
    /// imputations in that order, so it is the linear trend, and the residual variance is the independent part.
    pub fn from_values(values: &[f64]) -> Self {
        let (count, variance) = (values.len() as f64, compute_sample_variance(values));
        if values.len() < 3 {
            return Self { independent: variance, shared: 0.0 };
        }
        let iter_offsets = || (0..values.len()).map(|index| index as f64 - (count - 1.0) / 2.0);
        let cross_product: f64 = iter_offsets().zip(values).map(|(offset, value)| offset * value).sum();
        let trend_squares = cross_product.powi(2) / iter_offsets().map(|offset| offset * offset).sum::<f64>();
        let independent = ((variance * (count - 1.0) - trend_squares) / (count - 2.0)).max(0.0).min(variance);
        Self { independent, shared: variance - independent }
    }

    /// Smooths the variances of increasing sample rates, each of which is estimated from a few imputations.
    pub fn fit_decreasing(variances: &[Self]) -> Vec<Self> {
        let fit_part = |get_part: fn(&Self) -> f64| fit_isotonic(&Vec::from_iter(variances.iter().map(get_part)));
        let parts = fit_part(|variance| variance.independent).into_iter().zip(fit_part(|variance| variance.shared));
        parts.map(|(independent, shared)| Self { independent, shared }).collect()
    }
}

/// The non-increasing sequence that is nearest to `values` in least squares, by the min-max formula.
fn fit_isotonic(values: &[f64]) -> Vec<f64> {
    let compute_mean = |first: usize, last: usize| values[first..=last].iter().sum::<f64>() / (last - first + 1) as f64;
    let fit_value = |index: usize| {
        let compute_max = |first| (index..values.len()).map(|last| compute_mean(first, last)).fold(0.0, f64::max);
        (0..=index).map(compute_max).fold(f64::INFINITY, f64::min)
    };
    (0..values.len()).map(fit_value).collect()
}

/// Projects a variance from the scored period to a future one with the same traffic.
///
/// A `period_variance` is that of a metric's true value among periods as long as the scored one.
pub struct Projection {
    pub log_days: f64,
    pub rows_per_day: f64,
}

impl Projection {
    fn project_variance(&self, variance: ImputationVariance, days: u32) -> f64 {
        variance.shared + variance.independent * self.log_days / f64::from(days)
    }

    fn project_half_width(&self, variance: ImputationVariance, days: u32) -> f64 {
        let imputation_count = select_imputation_count((self.rows_per_day * f64::from(days)) as usize);
        compute_half_width(self.project_variance(variance, days), imputation_count)
    }

    /// The standard deviation of the true value among periods of `days`.
    fn project_period_deviation(&self, period_variance: f64, days: u32) -> f64 {
        (period_variance * self.log_days / f64::from(days)).sqrt()
    }

    /// The days until the bounds are no wider than `width` of the period's value. A short period often has none of the
    /// large incidents, so that value is taken at its 20% quantile.
    pub fn find_days_for_width(
        &self,
        variance: ImputationVariance,
        period_variance: f64,
        value: f64,
        width: f64,
    ) -> Option<u32> {
        PLANNED_DAYS.into_iter().find(|&days| {
            let period_value = value.abs() - POWER_QUANTILE * self.project_period_deviation(period_variance, days);
            2.0 * self.project_half_width(variance, days) <= width * period_value
        })
    }

    /// The days until the bounds exclude a limit that is `margin` from the long-run value, with a probability of 80%.
    pub fn find_days_for_gate(&self, variance: ImputationVariance, period_variance: f64, margin: f64) -> Option<u32> {
        PLANNED_DAYS.into_iter().find(|&days| {
            let deviation = self
                .project_variance(variance, days)
                .sqrt()
                .hypot(self.project_period_deviation(period_variance, days));
            self.project_half_width(variance, days) + POWER_QUANTILE * deviation <= margin
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn isotonic_fit_pools_adjacent_violators() {
        assert_eq!(fit_isotonic(&[5.0, 2.0, 4.0, 1.0]), [5.0, 3.0, 3.0, 1.0]);
    }

    #[test]
    fn trend_over_the_imputations_is_shared_and_the_residual_is_independent() {
        assert_eq!(
            ImputationVariance::from_values(&[1.0, 2.0, 3.0]),
            ImputationVariance { independent: 0.0, shared: 1.0 }
        );
        assert_eq!(
            ImputationVariance::from_values(&[0.0, 3.0, 0.0]),
            ImputationVariance { independent: 3.0, shared: 0.0 }
        );
    }

    #[test]
    fn half_the_width_needs_four_times_the_days_unless_the_variance_is_shared() {
        let projection = Projection { log_days: 10.0, rows_per_day: 1.0 };
        let variance = ImputationVariance { independent: 1.0, shared: 0.0 };
        let half_width = projection.project_half_width(variance, 10);
        let find_days = |variance| projection.find_days_for_width(variance, 0.0, 1.0, half_width);
        assert_eq!(find_days(variance), Some(40));
        assert_eq!(find_days(ImputationVariance { independent: 0.0, shared: 1.0 }), None);
    }
}

//! Ridge logistic regression, by Newton's method.
//!
//! A rule's features are few and strongly correlated. Newton's method then converges in about eight passes over the
//! samples, where a first-order method takes hundreds.

use nalgebra::{DMatrix, DVector};
use rayon::prelude::*;
use stopsell_core::rule::search::{LogisticFit, TrainingSample};

const MAX_ITERATIONS: usize = 50;
/// The fit ends when a step is expected to lower the loss by less than this.
const LOSS_TOLERANCE: f64 = 1e-6;
/// Chunks fit in a core's cache. Their sums are added in order, so the result does not depend on the thread count.
const SAMPLES_PER_CHUNK: usize = 1024;

/// The penalized negative log-likelihood at some coefficients, with its derivatives.
struct LossExpansion {
    loss: f64,
    gradient: DVector<f64>,
    hessian: DMatrix<f64>,
}

/// Minimizes the negative log-likelihood plus `penalty × ‖weights‖² / 2`. `None` unless both outcomes occur.
pub fn fit_ridge_regression(samples: &[TrainingSample], penalty: f64) -> Option<LogisticFit> {
    let first_sample = samples.first()?;
    samples.iter().find(|sample| sample.is_error != first_sample.is_error)?;
    // The last coefficient is the intercept.
    let feature_count = first_sample.features.len();
    let mut coefficients = DVector::zeros(feature_count + 1);
    let mut expansion = expand_loss(samples, &coefficients, penalty);
    // A full step can overshoot far from the optimum, so it is halved until it lowers the loss.
    let mut step_size = 1.0;
    for _ in 0..MAX_ITERATIONS {
        let step = expansion.hessian.clone().cholesky()?.solve(&expansion.gradient) * step_size;
        let next_coefficients = &coefficients - &step;
        if step.dot(&expansion.gradient) < LOSS_TOLERANCE {
            coefficients = next_coefficients;
            break;
        }
        let next_expansion = expand_loss(samples, &next_coefficients, penalty);
        if next_expansion.loss < expansion.loss {
            (coefficients, expansion, step_size) = (next_coefficients, next_expansion, 1.0);
        } else {
            step_size /= 2.0;
        }
    }
    let (intercept, weights) = coefficients.as_slice().split_last()?;
    Some(LogisticFit { intercept: *intercept, weights: weights.to_vec() })
}

fn expand_loss(samples: &[TrainingSample], coefficients: &DVector<f64>, penalty: f64) -> LossExpansion {
    let mut penalties = DVector::repeat(coefficients.len(), penalty);
    penalties[coefficients.len() - 1] = 0.0;
    let gradient = penalties.component_mul(coefficients);
    let mut total =
        LossExpansion { loss: gradient.dot(coefficients) / 2.0, gradient, hessian: DMatrix::from_diagonal(&penalties) };
    let chunks = samples.par_chunks(SAMPLES_PER_CHUNK);
    for addend in chunks.map(|chunk| expand_likelihood(chunk, coefficients)).collect::<Vec<_>>() {
        total.loss += addend.loss;
        total.gradient += addend.gradient;
        total.hessian += addend.hessian;
    }
    total
}

/// The terms of `samples`, without the penalty.
fn expand_likelihood(samples: &[TrainingSample], coefficients: &DVector<f64>) -> LossExpansion {
    // A column for each sample. The last row, which multiplies the intercept, stays 1.
    let mut features = DMatrix::repeat(coefficients.len(), samples.len(), 1.0);
    let mut loss = 0.0;
    let mut gradient = DVector::zeros(coefficients.len());
    for (sample, mut column) in samples.iter().zip(features.column_iter_mut()) {
        column.iter_mut().zip(&sample.features).for_each(|(cell, feature)| *cell = f64::from(*feature));
        let log_odds = column.dot(coefficients);
        let outcome = f64::from(sample.is_error);
        let probability = 1.0 / (1.0 + libm::exp(-log_odds));
        // `ln(1 + e^x)`, in a form that cannot overflow.
        loss += log_odds.max(0.0) + libm::log1p(libm::exp(-log_odds.abs())) - outcome * log_odds;
        gradient.axpy(probability - outcome, &column, 1.0);
        column *= (probability * (1.0 - probability)).sqrt();
    }
    LossExpansion { loss, gradient, hessian: &features * features.transpose() }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each of `groups` has a feature value, an error count and a success count.
    fn build_samples(groups: &[(f32, usize, usize)]) -> Vec<TrainingSample> {
        let build_group = |&(feature, error_count, success_count): &(f32, usize, usize)| {
            let build_sample = move |index| TrainingSample { is_error: index < error_count, features: vec![feature] };
            (0..error_count + success_count).map(build_sample)
        };
        groups.iter().flat_map(build_group).collect()
    }

    #[test]
    fn unpenalized_fit_gives_each_group_its_odds() {
        let fit = fit_ridge_regression(&build_samples(&[(0.0, 100, 900), (1.0, 1500, 500)]), 0.0).unwrap();
        assert!((fit.intercept - (1.0_f64 / 9.0).ln()).abs() < 1e-6, "{fit:?}");
        assert!((fit.weights[0] - 27.0_f64.ln()).abs() < 1e-6, "{fit:?}");
    }

    #[test]
    fn penalty_bounds_the_weight_of_separable_samples() {
        let fit = fit_ridge_regression(&build_samples(&[(-5.0, 0, 100), (5.0, 100, 0)]), 10.0).unwrap();
        // At the optimum, the slope of the penalty equals that of the likelihood.
        let likelihood_slope = 200.0 * 5.0 / (1.0 + (5.0 * fit.weights[0]).exp());
        assert!((10.0 * fit.weights[0] - likelihood_slope).abs() < 1e-4, "{fit:?}");
    }

    #[test]
    fn samples_with_one_outcome_have_no_fit() {
        assert!(fit_ridge_regression(&build_samples(&[(1.0, 0, 10)]), 10.0).is_none());
    }
}

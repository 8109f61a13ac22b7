//! The standards of evidence that all checks share. No check has a threshold of its own that depends on the data.

/// Evidence cannot be a coincidence if chance gives it with at most this probability.
pub const SIGNIFICANCE_LEVEL: f64 = 1e-6;
/// The number of observations, each with a probability of at most 1/2, that reaches [`SIGNIFICANCE_LEVEL`].
pub const MIN_OBSERVATION_COUNT: usize = 20;
/// A difference of at most this share is immaterial.
pub const TOLERANCE: f64 = 0.1;

/// Whether `part` is at most [`TOLERANCE`] of `whole`.
pub fn is_negligible(part: f64, whole: f64) -> bool {
    part <= TOLERANCE * whole
}

/// Whether a Poisson variable with the mean `expected_count` reaches `count` too seldom for a coincidence.
pub(super) fn is_significant_count(count: usize, expected_count: f64) -> bool {
    // The tail probability is at most `expected_count ^ count / count!`.
    count as f64 * expected_count.ln() - libm::lgamma(count as f64 + 1.0) <= SIGNIFICANCE_LEVEL.ln()
}

//! A bound on the probability that an observed rate is due to chance.

/// The Kullback–Leibler divergence of Bernoulli(`p` = `observed_rate`) from Bernoulli(`q` = `expected_rate`), in nats:
/// `p ln(p / q) + (1 − p) ln((1 − p) / (1 − q))`.
///
/// By the Chernoff bound, `n` trials at rate `q` give a rate as extreme as `p` with probability at most `exp(−n × KL)`.
pub fn compute_kl_divergence(observed_rate: f64, expected_rate: f64) -> f64 {
    let compute_term =
        |observed: f64, expected: f64| if observed == 0.0 { 0.0 } else { observed * (observed / expected).ln() };
    compute_term(observed_rate, expected_rate) + compute_term(1.0 - observed_rate, 1.0 - expected_rate)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn divergence_is_zero_for_equal_rates_and_finite_for_zero_rate() {
        assert_eq!(compute_kl_divergence(0.3, 0.3), 0.0);
        assert!((compute_kl_divergence(0.0, 0.5) - std::f64::consts::LN_2).abs() < 1e-12);
    }
}

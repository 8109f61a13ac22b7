//! Log-likelihood ratios of Bernoulli outcomes. `libm` is bit-identical on every platform, so the incidents are too.

use derive_more::{Add, Sub, Sum};

/// The minimum ratio of the odds of an error in an incident to the baseline odds.
pub const MIN_INCIDENT_ODDS_RATIO: f64 = 20.0;
/// A baseline rate is clamped to these bounds, which limits the log-likelihood ratio of a single outcome.
const BASELINE_RATE_BOUNDS: (f64, f64) = (0.002, 0.95);

#[derive(Debug, Clone, Copy, Default, Add, Sub, Sum)]
pub struct OutcomeTally {
    pub row_count: u64,
    pub error_count: u64,
}

impl OutcomeTally {
    /// 0 if there are no rows.
    pub fn error_rate(self) -> f64 {
        self.error_count as f64 / self.row_count.max(1) as f64
    }
}

/// The rate whose odds are `odds_ratio` times those of `rate`.
pub fn scale_odds(rate: f64, odds_ratio: f64) -> f64 {
    odds_ratio * rate / (1.0 - rate + odds_ratio * rate)
}

/// A test of an elevated error rate `p₁` against a baseline rate `p₀`.
#[derive(Clone, Copy)]
pub struct RateTest {
    /// `ln(p₁ / p₀)`
    pub error_log_ratio: f64,
    /// `ln((1 − p₁) / (1 − p₀))`
    pub success_log_ratio: f64,
}

impl RateTest {
    /// `get_elevated_rate` receives the clamped `baseline_rate`.
    pub fn new(baseline_rate: f64, get_elevated_rate: impl FnOnce(f64) -> f64) -> Self {
        let baseline_rate = baseline_rate.clamp(BASELINE_RATE_BOUNDS.0, BASELINE_RATE_BOUNDS.1);
        Self::from_rates(baseline_rate, get_elevated_rate(baseline_rate))
    }

    /// `baseline_rate` must be above 0 and below 1.
    pub fn from_rates(baseline_rate: f64, elevated_rate: f64) -> Self {
        // Both logarithms stay finite for an observed rate of 0 or 1.
        let elevated_rate = elevated_rate.clamp(f64::EPSILON, 1.0 - f64::EPSILON);
        Self {
            error_log_ratio: libm::log(elevated_rate / baseline_rate),
            success_log_ratio: libm::log((1.0 - elevated_rate) / (1.0 - baseline_rate)),
        }
    }

    /// The test for an incident, whose rate is at least `min_incident_rate`.
    pub fn for_incident(baseline_rate: f64, min_incident_rate: f64) -> Self {
        Self::new(baseline_rate, |rate| scale_odds(rate, MIN_INCIDENT_ODDS_RATIO).max(min_incident_rate))
    }

    /// Positive if `tally` is more likely at the elevated rate.
    pub fn compute_log_ratio(self, tally: OutcomeTally) -> f64 {
        tally.error_count as f64 * self.error_log_ratio
            + (tally.row_count - tally.error_count) as f64 * self.success_log_ratio
    }
}

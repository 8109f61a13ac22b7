//! The exponentially decayed evidence of one level, and the features computed from it.
//!
//! Each half-life has two features. `rate` comes from the decayed error rate, and detects lasting differences. `outage`
//! comes from the posterior probability of a two-state hidden Markov model, which a few successes reset.

use serde::{Deserialize, Serialize};
use wide::f32x4;

use super::rule::{FEATURES_PER_HALF_LIFE, HALF_LIFE_COUNT, LogisticModel};
use crate::units::{Span, Time};

/// The number of pseudo-observations at the base rate with which `rate` is smoothed.
const PRIOR_OUTCOME_COUNT: f32 = 4.0;
/// The probability of an outage when all evidence has decayed.
const PRIOR_OUTAGE_PROBABILITY: f32 = 0.01;
/// The share of otherwise successful calls that fail during an outage.
const OUTAGE_FAILURE_RATE: f32 = 0.6;
/// Evidence decays once per tick, so that a busy level does not decay on every outcome. This is the number of ticks in
/// the shortest half-life.
const TICKS_PER_HALF_LIFE: Span = 16;

const MAX_LOG_LIKELIHOOD_RATIO: f32 = 40.0;
/// This many successes reach [`MAX_LOG_LIKELIHOOD_RATIO`], so more have the same ratio.
const MAX_TABULATED_SUCCESSES: usize = 44;
const TABULATED_TICK_COUNT: i64 = 2048;

/// The fixed-point representation of an error weight of 1.
pub const ERROR_WEIGHT_SCALE: u32 = 16;

/// The log odds ratio of failing against the base rate, according to `rate` and to `outage`. Each lane is a half-life.
pub type LevelFeatures = [f32x4; FEATURES_PER_HALF_LIFE];

/// Fills exactly one cache line, since each attempt reads up to four of these at unrelated addresses.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[repr(align(64))]
pub struct LevelEvidence {
    decayed: DecayedEvidence,
    pub tick: i64,
    /// The outcomes of `tick`, as integers, so that their order cannot change a sum. The weight is scaled by
    /// [`ERROR_WEIGHT_SCALE`].
    pending_error_weight: u32,
    pending_success_count: u32,
}

/// Each lane is a half-life.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(from = "[[f32; HALF_LIFE_COUNT]; 3]", into = "[[f32; HALF_LIFE_COUNT]; 3]")]
struct DecayedEvidence {
    errors: f32x4,
    successes: f32x4,
    outage_probability: f32x4,
}

impl From<[[f32; HALF_LIFE_COUNT]; 3]> for DecayedEvidence {
    fn from([errors, successes, outage_probability]: [[f32; HALF_LIFE_COUNT]; 3]) -> Self {
        Self { errors: errors.into(), successes: successes.into(), outage_probability: outage_probability.into() }
    }
}

impl From<DecayedEvidence> for [[f32; HALF_LIFE_COUNT]; 3] {
    fn from(decayed: DecayedEvidence) -> Self {
        [decayed.errors, decayed.successes, decayed.outage_probability].map(f32x4::to_array)
    }
}

/// The precomputed constants of a model's decay.
pub struct Decay {
    pub tick_duration: Span,
    /// For each half-life, the logarithm of the share of evidence that remains after one tick.
    log_decay_per_tick: f32x4,
    /// The share of evidence that remains after each number of ticks. `exp` is most of the cost of a decision.
    retained_shares: Vec<f32x4>,
    base_rate: f32,
    /// The terms that an error and a success add to the log-odds of an outage.
    error_log_likelihood_ratio: f32,
    success_log_likelihood_ratio: f32,
    /// The likelihood ratio of each number of successes with no error, which is what most ticks have.
    success_likelihood_ratios: [f32; MAX_TABULATED_SUCCESSES + 1],
}

#[inline]
fn compute_likelihood_ratio(log_likelihood_ratio: f32) -> f32x4 {
    f32x4::splat(log_likelihood_ratio.clamp(-MAX_LOG_LIKELIHOOD_RATIO, MAX_LOG_LIKELIHOOD_RATIO)).exp()
}

#[inline]
fn compute_retained_share(log_decay_per_tick: f32x4, tick_count: i64) -> f32x4 {
    (log_decay_per_tick * tick_count as f32).fast_max((-60.0).into()).exp()
}

impl Decay {
    pub fn new(model: &LogisticModel) -> Self {
        let tick_duration = (model.half_lives.into_iter().min().unwrap_or(0) / TICKS_PER_HALF_LIFE).max(1);
        let log_decay_per_tick: [f32; HALF_LIFE_COUNT] =
            model.half_lives.map(|half_life| -std::f32::consts::LN_2 * tick_duration as f32 / half_life as f32);
        let base_rate = model.base_rate as f32;
        let error_log_likelihood_ratio = libm::logf((base_rate + OUTAGE_FAILURE_RATE * (1.0 - base_rate)) / base_rate);
        let success_log_likelihood_ratio = libm::logf(1.0 - OUTAGE_FAILURE_RATE);
        Self {
            tick_duration,
            log_decay_per_tick: log_decay_per_tick.into(),
            retained_shares: (0..TABULATED_TICK_COUNT)
                .map(|tick_count| compute_retained_share(log_decay_per_tick.into(), tick_count))
                .collect(),
            base_rate,
            error_log_likelihood_ratio,
            success_log_likelihood_ratio,
            success_likelihood_ratios: std::array::from_fn(|success_count| {
                compute_likelihood_ratio(success_count as f32 * success_log_likelihood_ratio).to_array()[0]
            }),
        }
    }

    pub fn create_empty_evidence(&self) -> LevelEvidence {
        let decayed = DecayedEvidence {
            errors: f32x4::ZERO,
            successes: f32x4::ZERO,
            outage_probability: PRIOR_OUTAGE_PROBABILITY.into(),
        };
        LevelEvidence { decayed, tick: 0, pending_error_weight: 0, pending_success_count: 0 }
    }

    pub fn compute_tick(&self, time: Time) -> i64 {
        time / self.tick_duration
    }

    /// Applies the pending outcomes by Bayes' rule, and then decays the evidence toward the prior until `tick`.
    #[inline(always)]
    fn apply_decay(&self, evidence: &LevelEvidence, tick: i64) -> DecayedEvidence {
        let DecayedEvidence { errors, successes, outage_probability } = evidence.decayed;
        let new_errors = evidence.pending_error_weight as f32 / ERROR_WEIGHT_SCALE as f32;
        let new_successes = evidence.pending_success_count as f32;
        let likelihood_ratio = match evidence.pending_error_weight {
            0 => self.success_likelihood_ratios[(evidence.pending_success_count as usize).min(MAX_TABULATED_SUCCESSES)]
                .into(),
            _ => compute_likelihood_ratio(
                new_errors * self.error_log_likelihood_ratio + new_successes * self.success_log_likelihood_ratio,
            ),
        };
        let outage_weight = outage_probability * likelihood_ratio;
        let outage_probability = outage_weight / (outage_weight + (1.0 - outage_probability).fast_max(1e-6.into()));
        let elapsed_ticks = (tick - evidence.tick).max(0);
        let retained_share = match self.retained_shares.get(elapsed_ticks as usize) {
            Some(retained_share) => *retained_share,
            None => compute_retained_share(self.log_decay_per_tick, elapsed_ticks),
        };
        DecayedEvidence {
            errors: (errors + new_errors) * retained_share,
            successes: (successes + new_successes) * retained_share,
            outage_probability: outage_probability * retained_share + PRIOR_OUTAGE_PROBABILITY * (1.0 - retained_share),
        }
    }

    #[inline]
    pub fn add_outcomes(&self, evidence: &mut LevelEvidence, tick: i64, error_weight: u32, success_count: u32) {
        if tick != evidence.tick {
            *evidence = LevelEvidence {
                decayed: self.apply_decay(evidence, tick),
                tick,
                pending_error_weight: 0,
                pending_success_count: 0,
            };
        }
        evidence.pending_error_weight = evidence.pending_error_weight.saturating_add(error_weight);
        evidence.pending_success_count += success_count;
    }

    #[inline]
    pub fn compute_features(&self, evidence: &LevelEvidence, tick: i64) -> LevelFeatures {
        let DecayedEvidence { errors, successes, outage_probability } = self.apply_decay(evidence, tick);
        let inverse_error_rate = 1.0 / self.base_rate;
        let inverse_success_rate = 1.0 / (1.0 - self.base_rate);
        let rate_odds_ratio = (PRIOR_OUTCOME_COUNT + errors * inverse_error_rate)
            / (PRIOR_OUTCOME_COUNT + successes * inverse_success_rate);
        let outage_error_rate = outage_probability * OUTAGE_FAILURE_RATE;
        [
            approximate_ln(rate_odds_ratio),
            approximate_ln((1.0 + outage_error_rate * (inverse_error_rate - 1.0)) / (1.0 - outage_error_rate)),
        ]
    }
}

/// The natural logarithm of positive `values`, to within 0.002, from the exponent and a cubic in the mantissa. It is
/// several times faster than `ln`.
#[inline]
fn approximate_ln(values: f32x4) -> f32x4 {
    let bits = values.to_array().map(f32::to_bits);
    let exponent = f32x4::from(bits.map(|bits| ((bits >> 23) as i32 - 127) as f32));
    let mantissa = f32x4::from(bits.map(|bits| f32::from_bits(bits & 0x007f_ffff | 0x3f80_0000))) - 1.0;
    exponent * std::f32::consts::LN_2 + mantissa * (0.986_19 + mantissa * (-0.407_72 + mantissa * 0.114_68))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn evidence_does_not_decay_within_a_tick() {
        assert_eq!(compute_retained_share((-0.04).into(), 0), f32x4::ONE);
    }
}

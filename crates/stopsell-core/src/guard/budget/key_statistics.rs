//! The mean revenue and recent error rate of each provider and provider-hotel pair, for the budget guard.

use serde::{Deserialize, Serialize};

use super::call_sequences::SequencePosition;
use crate::prefetch::prefetch_values;
use crate::units::Time;

/// The decay per outcome of the exponentially weighted error rates. A pair has few outcomes, so its rate decays faster.
const PAIR_EWMA_DECAY: f32 = 0.6;
const PROVIDER_EWMA_DECAY: f32 = 0.85;
/// Lower error rates are flushed to zero, because arithmetic on subnormal floats is slow.
const MIN_ERROR_RATE: f32 = 1e-9;
/// The weight of a pair's next outcome in correcting the cost of the blocked calls before it.
const CORRECTION_WEIGHT: f64 = 0.4;

/// The outcome of a call, as the budget guard receives it.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct BudgetOutcome {
    pub pair_index: u32,
    pub is_error: bool,
    pub revenue: i64,
    /// When the call started.
    pub call_time: Time,
    /// The predicted probability of success, times `u8::MAX`, if a rule blocked the call and a guard allowed it.
    pub success_probability: Option<u8>,
    /// Stored separately, so that the format of the other fields stays readable.
    #[serde(skip)]
    pub position: SequencePosition,
}

impl BudgetOutcome {
    /// Whether this is the successful first call of a sequence.
    #[inline]
    fn starts_sequence(&self) -> bool {
        !self.is_error && self.position.call_index == 0
    }

    /// The revenue that counts toward the mean of a sequence.
    #[inline]
    fn get_sequence_revenue(&self) -> i64 {
        if self.position.is_after_block() { 0 } else { self.revenue }
    }
}

/// The recent error rates of a pair and its provider.
#[derive(Clone, Copy)]
pub(super) struct PairHealth {
    pub pair_error_rate: f64,
    pub provider_error_rate: f64,
    /// If the pair's latest outcome is an error: the duration of its failure streak, divided by the time since that
    /// error. The longer an outage has lasted, the longer it is likely to continue.
    pub outage_ratio: Option<f64>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct BudgetKeyStatistics {
    pairs: Vec<PairState>,
    /// Parallel to `pairs`. It is separate for cache locality: every outcome reads `pairs`, and few read this.
    failure_streaks: Vec<FailureStreak>,
    providers: Vec<OutcomeAverages>,
    overall: OutcomeAverages,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct OutcomeAverages {
    /// The number of sequences whose first call succeeded.
    sequence_count: u32,
    /// An exponentially weighted moving average over outcomes.
    recent_error_rate: f32,
    /// The revenue of all calls per such sequence, in millionths.
    mean_revenue: f64,
}

/// Aligned so that it never spans two cache lines.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[repr(align(32))]
struct PairState {
    averages: OutcomeAverages,
    provider_index: u32,
    /// Whether the latest outcome is an error.
    is_failing: bool,
    /// Whether a call has been blocked since the latest correction.
    has_pending_correction: bool,
}

/// A pair's latest run of consecutive errors, and the blocked calls whose cost awaits correction.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct FailureStreak {
    failing_since: Time,
    last_failure_time: Time,
    /// The time of the first blocked call.
    blocked_since: Time,
    /// The revenue of the blocked calls if all had succeeded.
    blocked_revenue: i128,
    /// The expected revenue of the blocked calls.
    charged_cost: i128,
}

/// The totals of outcomes with one timestamp. They are applied together, because they have no order.
#[derive(Clone, Copy)]
struct SimultaneousOutcomes {
    error_count: u32,
    success_count: u32,
    /// The number of successes that are the first call of their sequence.
    sequence_count: u32,
    revenue: f64,
}

impl SimultaneousOutcomes {
    #[inline]
    fn from_outcomes(outcomes: &[BudgetOutcome]) -> Self {
        if let [outcome] = outcomes {
            return Self {
                error_count: outcome.is_error.into(),
                success_count: (!outcome.is_error).into(),
                sequence_count: outcome.starts_sequence().into(),
                revenue: outcome.get_sequence_revenue() as f64,
            };
        }
        let error_count = outcomes.iter().filter(|outcome| outcome.is_error).count() as u32;
        let revenue: i128 = outcomes.iter().map(|outcome| i128::from(outcome.get_sequence_revenue())).sum();
        let sequence_count = outcomes.iter().filter(|outcome| outcome.starts_sequence()).count() as u32;
        Self {
            error_count,
            success_count: outcomes.len() as u32 - error_count,
            sequence_count,
            revenue: revenue as f64,
        }
    }
}

impl OutcomeAverages {
    #[inline]
    fn add_outcomes(&mut self, totals: SimultaneousOutcomes, decay: f32) {
        self.sequence_count = self.sequence_count.saturating_add(totals.sequence_count);
        self.mean_revenue += (totals.revenue - self.mean_revenue * f64::from(totals.sequence_count))
            / f64::from(self.sequence_count.max(1));
        let outcome_count = totals.error_count + totals.success_count;
        let old_weight = if outcome_count == 1 { decay } else { libm::powf(decay, outcome_count as f32) };
        let error_rate =
            self.recent_error_rate * old_weight + (1.0 - old_weight) * totals.error_count as f32 / outcome_count as f32;
        self.recent_error_rate = if error_rate < MIN_ERROR_RATE { 0.0 } else { error_rate };
    }

    /// The mean revenue of a sequence, shrunk toward `prior_mean` with the weight of one observation.
    fn estimate_revenue(&self, prior_mean: f64) -> f64 {
        let sequence_count = f64::from(self.sequence_count);
        (self.mean_revenue * sequence_count + prior_mean) / (sequence_count + 1.0)
    }
}

impl BudgetKeyStatistics {
    pub fn add_pair(&mut self, provider_index: u32) {
        self.pairs.push(PairState { provider_index, ..PairState::default() });
        self.failure_streaks.push(FailureStreak::default());
        self.providers.resize(self.providers.len().max(provider_index as usize + 1), OutcomeAverages::default());
    }

    /// Applies all the `outcomes` that are due at `now`. Returns the correction to the cost of earlier blocked calls.
    #[inline(always)]
    pub fn record_outcomes(&mut self, now: Time, outcomes: &mut [BudgetOutcome]) -> i128 {
        let get_provider = |outcome: &BudgetOutcome| self.pairs[outcome.pair_index as usize].provider_index;
        outcomes.sort_unstable_by_key(|outcome| (get_provider(outcome), outcome.pair_index));
        for provider_outcomes in outcomes.chunk_by(|left, right| get_provider(left) == get_provider(right)) {
            self.providers[get_provider(&provider_outcomes[0]) as usize]
                .add_outcomes(SimultaneousOutcomes::from_outcomes(provider_outcomes), PROVIDER_EWMA_DECAY);
        }
        self.overall.add_outcomes(SimultaneousOutcomes::from_outcomes(outcomes), PROVIDER_EWMA_DECAY);
        let mut correction = 0;
        for pair_outcomes in outcomes.chunk_by(|left, right| left.pair_index == right.pair_index) {
            correction += self.record_pair_outcomes(now, pair_outcomes);
        }
        correction
    }

    #[inline(always)]
    fn record_pair_outcomes(&mut self, now: Time, outcomes: &[BudgetOutcome]) -> i128 {
        let totals = SimultaneousOutcomes::from_outcomes(outcomes);
        let pair = &mut self.pairs[outcomes[0].pair_index as usize];
        let streak = &mut self.failure_streaks[outcomes[0].pair_index as usize];
        pair.averages.add_outcomes(totals, PAIR_EWMA_DECAY);
        if totals.success_count == 0 {
            streak.failing_since = if pair.is_failing { streak.failing_since } else { now };
            streak.last_failure_time = now;
        }
        pair.is_failing = totals.success_count == 0;
        let correction = if pair.has_pending_correction { streak.compute_correction(outcomes) } else { None };
        pair.has_pending_correction &= correction.is_none();
        correction.unwrap_or(0)
    }

    pub fn prefetch_pairs(&self, pairs: &[u32]) {
        prefetch_values(pairs.iter().map(|pair| self.pairs[*pair as usize].averages.sequence_count));
    }

    /// Records a blocked call, whose `charged_cost` the pair's next outcome corrects.
    pub fn record_blocked_call(&mut self, pair: usize, time: Time, revenue_at_risk: i64, charged_cost: i64) {
        let streak = &mut self.failure_streaks[pair];
        if !std::mem::replace(&mut self.pairs[pair].has_pending_correction, true) {
            *streak = FailureStreak { blocked_since: time, blocked_revenue: 0, charged_cost: 0, ..*streak };
        }
        streak.blocked_revenue += i128::from(revenue_at_risk);
        streak.charged_cost += i128::from(charged_cost);
    }

    /// The revenue of a sequence whose first call succeeds: the pair's mean, shrunk toward its provider's, which is
    /// shrunk toward the overall mean.
    pub fn estimate_revenue(&self, pair: usize) -> f64 {
        let PairState { averages, provider_index, .. } = self.pairs[pair];
        let provider_mean = self.providers[provider_index as usize].estimate_revenue(self.overall.mean_revenue);
        averages.estimate_revenue(provider_mean).max(0.0)
    }

    /// The health of a typical pair with the same provider as `pair`.
    pub fn get_provider_health(&self, pair: usize) -> PairHealth {
        let error_rate = self.providers[self.pairs[pair].provider_index as usize].recent_error_rate.into();
        PairHealth {
            pair_error_rate: error_rate,
            provider_error_rate: error_rate,
            outage_ratio: (error_rate > 0.5).then_some(0.0),
        }
    }

    pub fn has_outcomes(&self, pair: usize) -> bool {
        self.pairs[pair].averages.sequence_count > 0 || self.pairs[pair].is_failing
    }

    pub fn get_pair_health(&self, pair: usize, now: Time) -> PairHealth {
        let PairState { averages, provider_index, is_failing, .. } = self.pairs[pair];
        let compute_outage_ratio = || {
            let FailureStreak { failing_since, last_failure_time, .. } = self.failure_streaks[pair];
            (last_failure_time - failing_since) as f64 / (now - last_failure_time).max(1) as f64
        };
        PairHealth {
            pair_error_rate: averages.recent_error_rate.into(),
            provider_error_rate: self.providers[provider_index as usize].recent_error_rate.into(),
            outage_ratio: is_failing.then(compute_outage_ratio),
        }
    }
}

impl FailureStreak {
    /// Returns `CORRECTION_WEIGHT × blocked_revenue × (observed - predicted success rate)`, clamped so that the cost
    /// stays in `0..=blocked_revenue`: a pair that succeeds more than predicted after a block probably would have
    /// during the block too. Returns `None` if all the calls started before the block.
    #[cold]
    fn compute_correction(&self, outcomes: &[BudgetOutcome]) -> Option<i128> {
        let later_outcomes = outcomes.iter().filter(|outcome| outcome.call_time >= self.blocked_since);
        later_outcomes.clone().next()?;
        let outcome_count = later_outcomes.clone().count() as f64;
        let success_count = later_outcomes.clone().filter(|outcome| !outcome.is_error).count() as f64;
        let predictions = later_outcomes.map(|outcome| outcome.success_probability);
        let prediction_sum: u64 = predictions.clone().flatten().map(u64::from).sum();
        let unpredicted_count = predictions.filter(Option::is_none).count() as f64;
        let default_probability = self.charged_cost as f64 / self.blocked_revenue.max(1) as f64;
        let expected_successes = prediction_sum as f64 / f64::from(u8::MAX) + unpredicted_count * default_probability;
        let correction =
            CORRECTION_WEIGHT * self.blocked_revenue as f64 * (success_count - expected_successes) / outcome_count;
        Some((correction as i128).clamp(-self.charged_cost, self.blocked_revenue - self.charged_cost))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn first_call_after_a_block_corrects_its_cost_once() {
        let mut statistics = BudgetKeyStatistics::default();
        statistics.add_pair(0);
        statistics.record_blocked_call(0, 10, 1_000, 250);
        let corrections = [9, 11, 12].map(|call_time| {
            let success = BudgetOutcome {
                pair_index: 0,
                is_error: false,
                revenue: 1_000,
                call_time,
                success_probability: None,
                position: SequencePosition::default(),
            };
            statistics.record_outcomes(call_time + 5, &mut [success])
        });
        // 0.4 × 1,000 × (1 - 0.25) = 300.
        assert_eq!(corrections, [0, 300, 0]);
    }
}

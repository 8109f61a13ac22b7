//! The earned and lost revenue in the budget's sliding window, and the minimum efficiency that they require of a block.

use std::collections::VecDeque;

use derive_more::{Add, Sum};
use serde::{Deserialize, Serialize};

use super::{BlockCostEstimate, Budget};
use crate::units::{Fraction, Span, Time};

/// The window has this many buckets, and slides by one bucket at a time.
const BUCKET_COUNT: Span = 32;
/// Every block is kept until this share of the budget is spent.
const FREE_SHARE: f64 = 0.4;
/// The minimum efficiency halfway from `FREE_SHARE` to the whole budget, relative to the window's mean efficiency.
const MIDPOINT_EFFICIENCY_RATIO: f64 = 0.25;
/// The guard acts on an upper confidence bound of the cost: the estimate plus this many standard deviations. The
/// relative margin is wide after few blocked calls and narrow after many.
const MARGIN_STANDARD_DEVIATIONS: f64 = 2.0;
/// Probabilities are summed as integer multiples of `1 / FIXED_POINT_SCALE`.
const FIXED_POINT_SCALE: f64 = 1e6;

pub(super) struct BudgetTracker {
    budget: Budget,
    pub window: BudgetWindow,
}

/// All totals are integers, so that the order of additions cannot change them.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct BudgetWindow {
    /// The completed buckets with their end times, oldest first.
    buckets: VecDeque<(Time, BudgetTotals)>,
    /// The sum of `buckets`.
    earlier_totals: BudgetTotals,
    current_bucket: BudgetTotals,
    current_bucket_end: Option<Time>,
    /// Computed once for each timestamp, before its blocked calls are recorded, so that row order has no effect.
    usage: BudgetUsage,
}

#[derive(Clone, Copy, Default, Add, Sum, Serialize, Deserialize)]
struct BudgetTotals {
    /// In millionths.
    earned_revenue: i128,
    blocked: BlockedCallTotals,
}

#[derive(Clone, Copy, Default, Sum, Serialize, Deserialize)]
struct BlockedCallTotals {
    /// The expected number of errors among the blocked calls, times [`FIXED_POINT_SCALE`].
    expected_errors: i64,
    /// The expected revenue of the blocked calls, in millionths.
    charged_cost: i128,
    /// The variance of that revenue, divided by [`FIXED_POINT_SCALE`] to avoid overflow.
    variance: i128,
}

impl std::ops::Add for BlockedCallTotals {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            expected_errors: self.expected_errors + other.expected_errors,
            charged_cost: self.charged_cost + other.charged_cost,
            variance: self.variance.saturating_add(other.variance),
        }
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct BudgetUsage {
    computed_at: Option<Time>,
    /// The estimated share of the budget that is spent.
    utilization: f64,
    /// The minimum number of errors that a block must avoid per millionth of cost.
    min_efficiency: f64,
}

impl BudgetTracker {
    pub fn new(budget: Budget) -> Self {
        Self { budget, window: BudgetWindow::default() }
    }

    /// The bucket that contains `time`.
    #[inline]
    fn get_bucket_mut(&mut self, time: Time) -> &mut BudgetTotals {
        if self.window.current_bucket_end.is_none_or(|end| time >= end) {
            self.start_bucket(time);
        }
        &mut self.window.current_bucket
    }

    /// Also evicts the buckets that have left the window.
    #[cold]
    fn start_bucket(&mut self, time: Time) {
        let duration = (self.budget.over / BUCKET_COUNT).max(1);
        let window = &mut self.window;
        if let Some(end) = window.current_bucket_end.replace(time - time.rem_euclid(duration) + duration) {
            window.buckets.push_back((end, std::mem::take(&mut window.current_bucket)));
        }
        window.buckets.retain(|(end, _)| *end > time - self.budget.over);
        window.earlier_totals = window.buckets.iter().map(|(_, totals)| *totals).sum();
    }

    /// Adds earned revenue, and a correction to the cost of earlier blocked calls.
    #[inline]
    pub fn record_revenue(&mut self, now: Time, earned_revenue: i128, cost_correction: i128) {
        let bucket = self.get_bucket_mut(now);
        bucket.earned_revenue += earned_revenue;
        bucket.blocked.charged_cost += cost_correction;
    }

    /// Adds `call_count` blocked calls that each have this `estimate`. `count_variance` is 0 if the count is exact.
    pub fn record_blocked_calls(
        &mut self,
        time: Time,
        estimate: &BlockCostEstimate,
        call_count: f64,
        count_variance: f64,
    ) {
        self.update_usage(time);
        let risk = 1.0 - estimate.success_probability;
        let cost = call_count * estimate.compute_expected_cost() as f64;
        // Each call's revenue is a scaled Bernoulli variable, with variance revenue² × p × (1 - p).
        let outcome_variance = cost * estimate.revenue_at_risk as f64 * risk;
        let volume_variance = count_variance * (estimate.compute_expected_cost() as f64).powi(2);
        let totals = BlockedCallTotals {
            expected_errors: (call_count * risk * FIXED_POINT_SCALE) as i64,
            charged_cost: cost as i128,
            variance: ((outcome_variance + volume_variance) / FIXED_POINT_SCALE) as i128,
        };
        let bucket = self.get_bucket_mut(time);
        bucket.blocked = bucket.blocked + totals;
    }

    /// Whether blocking a call with this `estimate` avoids enough errors for its cost.
    pub fn is_within_budget(&mut self, time: Time, estimate: &BlockCostEstimate) -> bool {
        self.update_usage(time);
        let min_efficiency = self.window.usage.min_efficiency;
        min_efficiency.is_finite()
            && 1.0 - estimate.success_probability >= min_efficiency * estimate.compute_expected_cost() as f64
    }

    /// The estimated share of the budget that is spent.
    pub fn compute_utilization(&mut self, time: Time) -> f64 {
        self.update_usage(time);
        self.window.usage.utilization
    }

    fn update_usage(&mut self, time: Time) {
        if self.window.usage.computed_at == Some(time) {
            return;
        }
        let BudgetTotals { earned_revenue, blocked } = *self.get_bucket_mut(time) + self.window.earlier_totals;
        let cost = blocked.charged_cost.max(0) as f64;
        let avoided_errors = blocked.expected_errors as f64 / FIXED_POINT_SCALE;
        let max_cost = self.budget.max.to_f64() * (earned_revenue.max(0) as f64 + cost);
        let margin = MARGIN_STANDARD_DEVIATIONS * (blocked.variance as f64 * FIXED_POINT_SCALE).sqrt();
        let (utilization, upper_bound) =
            if cost > 0.0 { (cost / max_cost, (cost + margin) / max_cost) } else { (0.0, 0.0) };
        // The minimum efficiency is 0 while `upper_bound <= FREE_SHARE`, and tends to infinity as `upper_bound` nears
        // 1.
        let min_efficiency = if upper_bound >= 1.0 || self.budget.max == Fraction::default() {
            f64::INFINITY
        } else if upper_bound > FREE_SHARE {
            MIDPOINT_EFFICIENCY_RATIO * avoided_errors / cost * (upper_bound - FREE_SHARE) / (1.0 - upper_bound)
        } else {
            0.0
        };
        self.window.usage = BudgetUsage { computed_at: Some(time), utilization, min_efficiency };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::guard::budget::key_statistics::PairHealth;
    use crate::guard::budget::success_model::Features;
    use crate::units::{DAY, HOUR, MONEY_SCALE};

    /// A call whose success earns 2.
    fn build_estimate(success_probability: f64) -> BlockCostEstimate {
        let health = PairHealth { pair_error_rate: 0.0, provider_error_rate: 0.0, outage_ratio: None };
        BlockCostEstimate {
            features: Features::new(None, health),
            success_probability,
            revenue_at_risk: 2 * MONEY_SCALE,
        }
    }

    /// Has a budget of 1,000 out of 10,000 a day, of which calls at time 0 have spent `cost`.
    fn build_tracker(cost: i64) -> BudgetTracker {
        let mut tracker = BudgetTracker::new(Budget { max: Fraction::percent(10), over: DAY });
        tracker.record_revenue(0, ((10_000 - cost) * MONEY_SCALE).into(), 0);
        tracker.record_blocked_calls(0, &build_estimate(0.5), cost as f64, 0.0);
        tracker
    }

    #[test]
    fn minimum_efficiency_rises_with_utilization() {
        assert!(build_tracker(300).is_within_budget(1, &build_estimate(1.0)));
        // The upper bound is (625 + 2 × √625) / 1,000, so the minimum is 0.25 × 0.5 × 0.275 / 0.325 = 0.106.
        let mut tracker = build_tracker(625);
        assert_eq!(tracker.compute_utilization(1), 0.625);
        assert!(tracker.is_within_budget(1, &build_estimate(0.82)), "0.18 errors for 1.64 is 0.110");
        assert!(!tracker.is_within_budget(1, &build_estimate(0.83)), "0.17 errors for 1.66 is 0.102");
        assert!(!build_tracker(1_000).is_within_budget(1, &build_estimate(0.0)));
    }

    #[test]
    fn cost_applies_from_the_next_timestamp_until_it_leaves_the_window() {
        let mut tracker = build_tracker(1_000);
        assert_eq!([0, 1, DAY, DAY + HOUR].map(|time| tracker.compute_utilization(time)), [0.0, 1.0, 1.0, 0.0]);
    }
}

//! Additive totals of a log's traffic and of a rule set's impact on it.
//!
//! Every field is an integer, so a total is the same for any order of addition, thread count or split into shards.

use std::ops::AddAssign;

use derive_more::AddAssign;
use serde::{Deserialize, Serialize};

use crate::replay::Counts;

/// The fixed-point scale of forecast session counts, which are fractional: one session is this many units.
pub const SESSION_SCALE: i64 = 1_000_000;

/// A total that can be kept for each time bucket, or for each value of a column. `Default` is its zero.
pub trait Additive: Copy + Default + AddAssign + Send {}

impl<T: Copy + Default + AddAssign + Send> Additive for T {}

/// Counts of the transactions in the scored period that `score_only` excludes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, AddAssign, Serialize, Deserialize)]
pub struct UnscoredCounts {
    pub row_count: u64,
    pub error_count: u64,
}

/// A quantity at three values of `fallback.accept`, the share of displaced customers who accept another provider.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, AddAssign, Serialize, Deserialize)]
pub struct FallbackEstimate<T> {
    /// At the stated or estimated `fallback.accept`, or at 0 if there is none.
    pub assumed: T,
    pub if_none_accept: T,
    pub if_all_accept: T,
}

/// Totals of scored transactions as logged, before any rule set is applied.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, AddAssign, Serialize, Deserialize)]
pub struct TrafficTotals {
    pub counts: Counts,
    pub unscored: UnscoredCounts,
    /// 0 without a session forecast.
    pub session_count: u64,
    /// Sessions with at least one visible error.
    pub failed_session_count: u64,
}

/// The effect of a rule set on some [`TrafficTotals`]. Amounts are in millionths of the currency unit.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, AddAssign, Serialize, Deserialize)]
pub struct Impact {
    pub blocked: Counts,
    /// Blocked successes whose revenue cell is empty. A sweep leaves this at 0.
    pub missing_revenue_count: u64,
    /// Blocked transactions that `score_only` excludes.
    pub unscored: UnscoredCounts,
    /// The revenue without the rule set minus the revenue with it.
    pub lost_revenue: FallbackEstimate<i128>,
    /// The reduction in the number of failed sessions, times [`SESSION_SCALE`].
    pub avoided_failed_sessions: FallbackEstimate<i64>,
    /// Displaced sessions with no unblocked provider. 0 without a session forecast.
    pub stranded_session_count: u64,
    /// The logged revenue of the displaced sessions that have an unblocked provider. 0 without a session forecast.
    pub lost_revenue_with_alternative: i128,
    /// The cost of the blocked errors at [per-row prices](super::pricing), minus that at the nominal price.
    pub extra_error_cost: i128,
    /// The lost profit at per-row margins, minus that at the nominal margin.
    pub extra_lost_profit: i128,
}

/// One term of a rule set's total [`Impact`].
pub struct ImpactContribution {
    /// The row whose time and column values the impact is attributed to.
    pub row_index: usize,
    /// The blocked row that caused the impact.
    pub blocked_row_index: usize,
    pub impact: Impact,
}

/// Adds `addends[i]` to `sums[i]`, up to the length of the shorter one.
pub fn add_elementwise<T: AddAssign>(sums: &mut [T], addends: impl IntoIterator<Item = T>) {
    sums.iter_mut().zip(addends).for_each(|(sum, addend)| *sum += addend);
}

/// [`add_elementwise`] by value, for a parallel reduction.
pub fn sum_vectors<T: AddAssign>(mut sums: Vec<T>, addends: Vec<T>) -> Vec<T> {
    add_elementwise(&mut sums, addends);
    sums
}

/// The number of rows per task, for tasks that each allocate an accumulator for every key.
///
/// The tasks are equal, and each has at least 4 rows per key, so that the accumulators cost less than the scan.
pub fn compute_chunk_size(row_count: usize, key_count: usize) -> usize {
    let chunk_count = (row_count / (4 * key_count).max(1)).clamp(1, rayon::current_num_threads());
    row_count.div_ceil(chunk_count).max(1)
}

impl UnscoredCounts {
    pub fn from_counts(counts: Counts) -> Self {
        Self { row_count: counts.row_count, error_count: counts.error_count }
    }

    /// The successes in `self` divided by those in `total`. `None` if `total` has no success.
    pub fn compute_success_share(self, total: Self) -> Option<f64> {
        (total.row_count > total.error_count)
            .then(|| (self.row_count - self.error_count) as f64 / (total.row_count - total.error_count) as f64)
    }
}

impl<T: Copy> FallbackEstimate<T> {
    /// A quantity that does not depend on `fallback.accept`.
    pub fn from_constant(value: T) -> Self {
        Self { assumed: value, if_none_accept: value, if_all_accept: value }
    }

    /// Combines the two quantities at each value of `fallback.accept`.
    pub fn zip_with(self, other: Self, combine: impl Fn(T, T) -> T) -> Self {
        Self {
            assumed: combine(self.assumed, other.assumed),
            if_none_accept: combine(self.if_none_accept, other.if_none_accept),
            if_all_accept: combine(self.if_all_accept, other.if_all_accept),
        }
    }

    pub fn map<U>(self, convert: impl Fn(T) -> U) -> FallbackEstimate<U> {
        FallbackEstimate {
            assumed: convert(self.assumed),
            if_none_accept: convert(self.if_none_accept),
            if_all_accept: convert(self.if_all_accept),
        }
    }
}

impl TrafficTotals {
    /// Totals for row-by-row scoring, where each error counts as one failed session.
    pub fn from_row_counts(counts: Counts) -> Self {
        Self { counts, failed_session_count: counts.error_count, ..Self::default() }
    }
}

impl Impact {
    /// The impact for row-by-row scoring, where each blocked row is a customer who leaves.
    #[inline]
    pub fn from_blocked_counts(blocked: Counts) -> Self {
        Self {
            blocked,
            lost_revenue: FallbackEstimate::from_constant(blocked.revenue),
            avoided_failed_sessions: FallbackEstimate::from_constant(blocked.error_count as i64 * SESSION_SCALE),
            ..Self::default()
        }
    }

    /// The impact if `fallback.accept` were higher by `accept_change`, by linear interpolation between 0% and 100%.
    pub fn shift_accept_rate(mut self, accept_change: f64) -> Self {
        let Self { lost_revenue: lost, avoided_failed_sessions: avoided, .. } = &mut self;
        lost.assumed += (accept_change * (lost.if_all_accept - lost.if_none_accept) as f64) as i128;
        avoided.assumed += (accept_change * (avoided.if_all_accept - avoided.if_none_accept) as f64) as i64;
        self
    }

    /// The impact at a `fallback.accept` of 0%, and at 100%.
    pub fn to_fallback_bounds(self) -> [Self; 2] {
        let with_estimates = |lost_revenue: i128, avoided_failed_sessions: i64| Self {
            lost_revenue: FallbackEstimate::from_constant(lost_revenue),
            avoided_failed_sessions: FallbackEstimate::from_constant(avoided_failed_sessions),
            ..self
        };
        [
            with_estimates(self.lost_revenue.if_none_accept, self.avoided_failed_sessions.if_none_accept),
            with_estimates(self.lost_revenue.if_all_accept, self.avoided_failed_sessions.if_all_accept),
        ]
    }
}

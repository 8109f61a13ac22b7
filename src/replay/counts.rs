//! The integer sums from which every metric is computed. They merge exactly, in any order.

use std::ops::{AddAssign, Range};

use derive_more::{Add, AddAssign, Sub, Sum};
use serde::{Deserialize, Serialize};
use stopsell_core::rule::search::{MarginalEffect, OutcomeCounts};
use stopsell_log::store::Row;

/// The totals of a set of rows. The derived order compares `error_count` first.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Add, AddAssign, Sub, Sum, Serialize, Deserialize,
)]
#[serde(from = "(u64, u64, i128)", into = "(u64, u64, i128)")]
pub struct Counts {
    pub error_count: u64,
    pub row_count: u64,
    /// The revenue of the successes, in millionths of a currency unit.
    pub revenue: i128,
}

impl Counts {
    #[inline]
    pub(crate) fn from_row(row: &Row) -> Self {
        Self { row_count: 1, error_count: row.is_error().into(), revenue: row.revenue().into() }
    }

    pub fn error_rate(self) -> Option<f64> {
        (self.row_count > 0).then(|| self.error_count as f64 / self.row_count as f64)
    }
}

impl From<(u64, u64, i128)> for Counts {
    fn from((row_count, error_count, revenue): (u64, u64, i128)) -> Self {
        Self { error_count, row_count, revenue }
    }
}

impl From<Counts> for (u64, u64, i128) {
    fn from(counts: Counts) -> Self {
        (counts.row_count, counts.error_count, counts.revenue)
    }
}

/// The totals of a rule set's blocks. The serialized names are keys of tuning shard files.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Add, AddAssign, Sum, Serialize, Deserialize)]
pub struct BlockingTotals {
    /// The number of blocks that started.
    pub blocks: u64,
    pub blocked: Counts,
    /// The number of blocked errors that are retries, in a log with no sessions.
    #[serde(rename = "repeats")]
    pub repeat_error_count: u64,
    #[serde(default, skip_serializing_if = "MarginalEffect::is_zero")]
    pub marginal_effect: MarginalEffect,
}

impl BlockingTotals {
    /// The blocked counts without the repeat errors.
    pub fn exclude_repeat_errors(self) -> OutcomeCounts {
        OutcomeCounts {
            row_count: self.blocked.row_count - self.repeat_error_count,
            error_count: self.blocked.error_count - self.repeat_error_count,
            revenue: self.blocked.revenue,
            marginal_effect: self.marginal_effect,
        }
    }
}

/// The indices of the segments of the training period, which have equal durations.
pub const TRAINING_SEGMENTS: Range<usize> = 0..5;
/// The index of the single segment of the holdout period.
pub const HOLDOUT_SEGMENTS: Range<usize> = TRAINING_SEGMENTS.end..TRAINING_SEGMENTS.end + 1;

/// A rule set's totals in each time segment.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SegmentTotals(pub [BlockingTotals; HOLDOUT_SEGMENTS.end]);

impl SegmentTotals {
    #[inline]
    pub fn sum_segments(&self, segments: Range<usize>) -> BlockingTotals {
        self.0[segments].iter().copied().sum()
    }

    pub fn sum_all_segments(&self) -> BlockingTotals {
        self.sum_segments(TRAINING_SEGMENTS.start..HOLDOUT_SEGMENTS.end)
    }
}

impl AddAssign for SegmentTotals {
    fn add_assign(&mut self, other: Self) {
        self.0.iter_mut().zip(other.0).for_each(|(totals, addend)| *totals += addend);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn serialized_totals_keep_their_keys_and_tuple_order() {
        let blocked = Counts { row_count: 10, error_count: 4, revenue: 7 };
        let totals = BlockingTotals { blocks: 2, blocked, repeat_error_count: 3, ..BlockingTotals::default() };
        assert_eq!(serde_json::to_string(&totals).unwrap(), r#"{"blocks":2,"blocked":[10,4,7],"repeats":3}"#);
        assert_eq!(Counts::from(totals.exclude_repeat_errors()), Counts { row_count: 7, error_count: 1, revenue: 7 });
    }
}

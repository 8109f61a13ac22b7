//! A rolling window of call counts, in time buckets.

use std::collections::VecDeque;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::format::{format_count, format_count_with_noun};
use crate::rule::Block;
use crate::units::Time;

#[derive(Debug, Clone, Copy, Default, derive_more::SubAssign, Serialize, Deserialize)]
pub(in crate::rule) struct CallCounts {
    pub call_count: u64,
    pub failure_count: u64,
}

impl CallCounts {
    /// `failure_count` calls that all failed.
    pub fn from_failures(failure_count: u64) -> Self {
        Self { call_count: failure_count, failure_count }
    }

    /// Infinite if there are failures but no calls, as in the libraries that count a call at its start.
    pub fn compute_failure_ratio(self) -> f64 {
        self.failure_count as f64 / self.call_count as f64
    }

    /// A block that has these counts as its evidence.
    pub fn to_block(self, key: usize, start: Time, end: Time, cause: &'static str) -> Block {
        let outcomes = self.call_count.max(self.failure_count);
        Block { key, start, end: Some(end), cause, errors: self.failure_count, outcomes }
    }
}

impl fmt::Display for CallCounts {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let calls = format_count_with_noun(self.call_count, "call");
        write!(formatter, "{} of {calls} failed", format_count(self.failure_count))
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(in crate::rule) struct Bucket {
    start: Time,
    counts: CallCounts,
    /// The failures since the bucket's latest success.
    pub failure_streak: u64,
}

/// The caller chooses each bucket's start time. Only the buckets that have an event are stored.
#[derive(Default, Serialize, Deserialize)]
pub(in crate::rule) struct BucketWindow {
    /// Sorted by start time.
    buckets: VecDeque<Bucket>,
    totals: CallCounts,
}

impl BucketWindow {
    #[inline]
    pub fn totals(&self) -> CallCounts {
        self.totals
    }

    #[inline]
    pub fn get_latest_start(&self) -> Option<Time> {
        self.buckets.back().map(|bucket| bucket.start)
    }

    #[inline]
    pub fn add_call(&mut self, bucket_start: Time) {
        self.totals.call_count += 1;
        self.get_or_insert_bucket(bucket_start).counts.call_count += 1;
    }

    /// Records the outcome of a call that [`Self::add_call`] counts separately.
    #[inline]
    pub fn add_outcome(&mut self, bucket_start: Time, is_failure: bool) {
        self.totals.failure_count += u64::from(is_failure);
        let bucket = self.get_or_insert_bucket(bucket_start);
        bucket.counts.failure_count += u64::from(is_failure);
        bucket.failure_streak = if is_failure { bucket.failure_streak + 1 } else { 0 };
    }

    /// Removes the oldest bucket, if it starts at or before `cutoff`.
    #[inline]
    pub fn pop_expired_bucket(&mut self, cutoff: Time) -> Option<Bucket> {
        let bucket = self.buckets.pop_front_if(|bucket| bucket.start <= cutoff)?;
        self.totals -= bucket.counts;
        Some(bucket)
    }

    #[inline]
    pub fn drop_expired_buckets(&mut self, cutoff: Time) {
        while self.pop_expired_bucket(cutoff).is_some() {}
    }

    pub fn clear(&mut self) {
        self.buckets.clear();
        self.totals = CallCounts::default();
    }

    /// The search starts at the latest bucket, which nearly every event belongs to.
    #[inline]
    fn get_or_insert_bucket(&mut self, start: Time) -> &mut Bucket {
        match self.buckets.iter().rposition(|bucket| bucket.start <= start) {
            Some(index) if self.buckets[index].start == start => &mut self.buckets[index],
            previous_index => self
                .buckets
                .insert_mut(previous_index.map_or(0, |index| index + 1), Bucket { start, ..Bucket::default() }),
        }
    }
}

//! Totals in time buckets that are aligned to the Unix epoch, so that any two timelines can be merged.

use serde::{Deserialize, Serialize};
use stopsell_core::units::{DAY, HOUR, MINUTE, Period, SECOND, Span, Time};

use super::Additive;
use crate::replay::Counts;

/// Each width divides the next, so a bucket always lies within one bucket of any greater width.
pub const BUCKET_WIDTHS: [Span; 10] =
    [SECOND, 5 * SECOND, 15 * SECOND, MINUTE, 5 * MINUTE, 15 * MINUTE, HOUR, 3 * HOUR, 6 * HOUR, DAY];

/// Consecutive buckets of equal width.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Timeline<T = Counts> {
    pub bucket_width: Span,
    /// The start of `buckets[0]`, divided by `bucket_width`.
    first_bucket_index: i64,
    pub buckets: Vec<T>,
}

impl<T> Default for Timeline<T> {
    fn default() -> Self {
        Self { bucket_width: BUCKET_WIDTHS[0], first_bucket_index: 0, buckets: Vec::new() }
    }
}

/// The smallest of [`BUCKET_WIDTHS`] that fits into the range fewer than `max_buckets` times, or else a day.
pub fn select_bucket_width(first_time: Time, last_time: Time, max_buckets: i64) -> Span {
    BUCKET_WIDTHS.into_iter().find(|width| (last_time - first_time) / width < max_buckets).unwrap_or(DAY)
}

impl<T: Additive> Timeline<T> {
    /// Zeroed buckets that cover the inclusive `time_range`.
    pub fn from_time_range(time_range: Option<(Time, Time)>, max_buckets: i64) -> Self {
        time_range.map_or_else(Self::default, |(first_time, last_time)| {
            Self::with_width(select_bucket_width(first_time, last_time, max_buckets), first_time, last_time)
        })
    }

    fn with_width(bucket_width: Span, first_time: Time, last_time: Time) -> Self {
        let first_bucket_index = first_time / bucket_width;
        let buckets = vec![T::default(); (last_time / bucket_width - first_bucket_index + 1) as usize];
        Self { bucket_width, first_bucket_index, buckets }
    }

    #[inline]
    pub fn get_bucket_mut(&mut self, time: Time) -> &mut T {
        &mut self.buckets[(time / self.bucket_width - self.first_bucket_index) as usize]
    }

    /// The start time and total of each bucket.
    pub fn iter(&self) -> impl Iterator<Item = (Time, T)> {
        (self.first_bucket_index..).zip(&self.buckets).map(|(index, sum)| (index * self.bucket_width, *sum))
    }

    /// `other` must lie within the range of `self`, and its buckets must be no wider.
    pub fn add_timeline(&mut self, other: &Self) {
        for (start, addend) in other.iter() {
            *self.get_bucket_mut(start) += addend;
        }
    }

    /// Adds the timeline of another shard. `time_range` must cover both shards.
    pub fn merge(&mut self, other: &Self, time_range: Option<(Time, Time)>, max_buckets: i64) {
        let previous = std::mem::replace(self, Self::from_time_range(time_range, max_buckets));
        self.add_timeline(&previous);
        self.add_timeline(other);
    }

    /// Downsamples to `bucket_width`, which must be a multiple of the current width. A smaller width has no effect.
    pub fn to_bucket_width(&self, bucket_width: Span) -> Self {
        let first_start = self.first_bucket_index * self.bucket_width;
        let last_start = first_start + (self.buckets.len().max(1) as i64 - 1) * self.bucket_width;
        let mut downsampled = Self::with_width(bucket_width.max(self.bucket_width), first_start, last_start);
        downsampled.add_timeline(self);
        downsampled
    }

    pub fn compute_total(&self) -> T {
        let mut total = T::default();
        self.buckets.iter().for_each(|sum| total += *sum);
        total
    }
}

impl Timeline<Counts> {
    /// The period of the bucket that contains the row with the 0-based `rank` in time order, and the row's rank within
    /// that bucket.
    pub fn find_row(&self, mut rank: u64) -> (Period, u64) {
        let mut from = 0;
        for (start, counts) in self.iter() {
            if rank < counts.row_count {
                from = start;
                break;
            }
            rank -= counts.row_count;
        }
        (Period { from, to: from + self.bucket_width }, rank)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merge_widens_buckets_to_cover_both_shards() {
        let build_timeline = |time: Time, count: u64| {
            let mut timeline = Timeline::<u64>::from_time_range(Some((time, time)), 3);
            *timeline.get_bucket_mut(time) += count;
            timeline
        };
        let mut merged = build_timeline(61 * SECOND, 2);
        merged.merge(&build_timeline(190 * SECOND, 5), Some((61 * SECOND, 190 * SECOND)), 3);
        assert_eq!(Vec::from_iter(merged.iter()), [(MINUTE, 2), (2 * MINUTE, 0), (3 * MINUTE, 5)]);
    }
}

//! Searches in a sequence of rows that is sorted by key and then by time.
//!
//! A *position* is an index in that sequence. Invariant: key `k` has the positions
//! `key_offsets[k]..key_offsets[k + 1]`, and within that range the times do not decrease.

use std::borrow::Cow;
use std::ops::Range;

use stopsell_core::prefetch::prefetch_values;
use stopsell_core::units::Time;
use stopsell_log::store::Log;

use crate::replay::exponential_search::gallop_partition_point;
use crate::replay::key_groups::RowRef;

/// All keys share one sequence, so a key costs only its offset.
#[derive(Clone)]
pub struct KeyTimeOrder<'a> {
    pub timestamps: TimestampStorage<'a>,
    /// The position of each key's first row, and then the number of rows.
    pub key_offsets: Vec<u32>,
}

#[derive(Clone)]
pub enum TimestampStorage<'a> {
    Materialized(Cow<'a, [Time]>),
    /// Read from the log on demand. Copying all times is faster only if many candidates search them.
    InLog(&'a Log, Cow<'a, [RowRef]>),
    /// Like `InLog`, for the times at which the calls end.
    EndTimesInLog(&'a Log, Vec<RowRef>),
}

impl KeyTimeOrder<'_> {
    pub fn len(&self) -> usize {
        self.key_offsets.last().map_or(0, |end| *end as usize)
    }

    #[inline]
    pub fn get_key_range(&self, key: u32) -> Range<u32> {
        self.key_offsets[key as usize]..self.key_offsets[key as usize + 1]
    }

    /// The key of `position`, which must be at least `min_key`.
    #[inline]
    pub fn find_key(&self, position: u32, min_key: u32) -> u32 {
        min_key + gallop_partition_point(&self.key_offsets[min_key as usize + 1..], |start| *start <= position)
    }

    #[inline]
    pub fn get_time(&self, position: u32) -> Time {
        match &self.timestamps {
            TimestampStorage::Materialized(times) => times[position as usize],
            TimestampStorage::InLog(log, row_refs) => log.rows[row_refs[position as usize].index()].time,
            TimestampStorage::EndTimesInLog(log, row_refs) => get_end_time(log, &row_refs[position as usize]),
        }
    }

    /// The rows at `positions`. The times must not be materialized.
    #[inline]
    pub fn get_row_refs(&self, positions: Range<u32>) -> &[RowRef] {
        let row_refs = match &self.timestamps {
            TimestampStorage::Materialized(_) => unreachable!("materialized times have no row references"),
            TimestampStorage::InLog(_, row_refs) => &row_refs[..],
            TimestampStorage::EndTimesInLog(_, row_refs) => row_refs,
        };
        &row_refs[positions.start as usize..positions.end as usize]
    }

    /// A conservative test for another row of the same key and time. It reads only the two adjacent rows in memory,
    /// which may belong to other keys, so `true` can be a false positive.
    #[inline]
    pub fn may_have_tied_timestamp(&self, position: u32) -> bool {
        fn has_tied_neighbour<T>(rows: &[T], index: usize, get_time: impl Fn(&T) -> Time) -> bool {
            let is_tied = |neighbour_index: usize| {
                rows.get(neighbour_index).is_some_and(|row| get_time(row) == get_time(&rows[index]))
            };
            is_tied(index.wrapping_sub(1)) | is_tied(index + 1)
        }
        match &self.timestamps {
            TimestampStorage::Materialized(times) => has_tied_neighbour(times, position as usize, |time| *time),
            TimestampStorage::InLog(log, row_refs) => {
                has_tied_neighbour(&log.rows, row_refs[position as usize].index(), |row| row.time)
            }
            TimestampStorage::EndTimesInLog(log, row_refs) => {
                has_tied_neighbour(row_refs, position as usize, |row_ref| get_end_time(log, row_ref))
            }
        }
    }

    /// Loads what [`Self::get_time`] and [`Self::may_have_tied_timestamp`] read from the log for `positions`.
    pub fn prefetch_neighborhoods(&self, positions: &[u32]) {
        if let TimestampStorage::InLog(log, row_refs) = &self.timestamps {
            let get_time = |row_index: usize| log.rows.get(row_index).map_or(0, |row| row.time);
            let row_indices = positions.iter().map(|position| row_refs[*position as usize].index());
            prefetch_values(row_indices.map(|row_index| get_time(row_index.wrapping_sub(1)) ^ get_time(row_index + 1)));
        }
    }

    /// Loads the entries of the log's time index that searches for `times` read.
    pub fn prefetch_searches(&self, times: impl Iterator<Item = Time>) {
        if let TimestampStorage::InLog(log, _) = &self.timestamps {
            prefetch_values(times.map(|time| log.time_index.find_bucket_rows(time).start));
        }
    }

    /// The first of `positions` that is later than `time`, or `positions.end`. All must be of one key.
    /// Exponential search: O(log distance from `positions.start`).
    #[inline]
    pub fn gallop_first_after(&self, time: Time, positions: Range<u32>) -> u32 {
        let range = positions.start as usize..positions.end as usize;
        positions.start
            + match &self.timestamps {
                TimestampStorage::Materialized(times) => {
                    gallop_partition_point(&times[range], |row_time| *row_time <= time)
                }
                TimestampStorage::InLog(log, row_refs) => {
                    gallop_partition_point(&row_refs[range], is_at_or_before(log, time))
                }
                TimestampStorage::EndTimesInLog(log, row_refs) => {
                    gallop_partition_point(&row_refs[range], |row_ref| get_end_time(log, row_ref) <= time)
                }
            }
    }

    /// Like [`Self::gallop_first_after`], by binary search.
    #[inline]
    pub fn bisect_first_after(&self, time: Time, positions: Range<u32>) -> u32 {
        let range = positions.start as usize..positions.end as usize;
        positions.start
            + match &self.timestamps {
                TimestampStorage::Materialized(times) => times[range].partition_point(|row_time| *row_time <= time),
                TimestampStorage::InLog(log, row_refs) => row_refs[range].partition_point(is_at_or_before(log, time)),
                TimestampStorage::EndTimesInLog(log, row_refs) => {
                    row_refs[range].partition_point(|row_ref| get_end_time(log, row_ref) <= time)
                }
            } as u32
    }

    /// The subrange of `positions`, all of one key, that has the same time as `position`.
    #[inline]
    pub fn find_tied_range(&self, position: u32, positions: Range<u32>) -> Range<u32> {
        if !self.may_have_tied_timestamp(position) {
            return position..position + 1;
        }
        let time = self.get_time(position);
        self.bisect_first_after(time - 1, positions.start..position)
            ..self.gallop_first_after(time, position + 1..positions.end)
    }
}

#[inline]
fn get_end_time(log: &Log, row_ref: &RowRef) -> Time {
    let row = &log.rows[row_ref.index()];
    row.time + log.latency.get_for_row(row)
}

/// A predicate for `row.time <= time`. The log is sorted by time, so only a row in the time index's bucket for
/// `time` is read; for any other row, its index decides.
#[inline]
fn is_at_or_before(log: &Log, time: Time) -> impl Fn(&RowRef) -> bool {
    let bucket_rows = log.time_index.find_bucket_rows(time);
    move |row_ref| {
        row_ref.index() < bucket_rows.start
            || row_ref.index() < bucket_rows.end && log.rows[row_ref.index()].time <= time
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tied_range_excludes_other_keys() {
        // Key 1 has no rows.
        let timestamps = TimestampStorage::Materialized(vec![1, 5, 5, 5, 9].into());
        let order = KeyTimeOrder { timestamps, key_offsets: vec![0, 3, 3, 5] };
        assert_eq!(order.find_key(3, 0), 2);
        assert_eq!(order.find_tied_range(2, order.get_key_range(0)), 1..3);
        assert_eq!(order.find_tied_range(3, order.get_key_range(2)), 3..4);
    }
}

//! An index of a log's rows, sorted by key and then by time.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};

use rayon::prelude::*;
use stopsell_core::units::Time;
use stopsell_log::store::{Log, Row};

use super::keys::{NO_KEY, ProfileKeyMap, allocate_positions};

/// Small groups are combined into partitions of about this many rows, which fit in a core's cache.
pub const TARGET_PARTITION_ROWS: usize = 1 << 15;
/// A group's rows are fetched this many at a time, so that their cache misses overlap.
pub const FETCH_BATCH_ROWS: usize = 256;

/// `row_index << 1 | is_error`, so that finding the errors needs no access to the log.
#[derive(Clone, Copy, Default)]
pub struct RowRef(u32);

impl RowRef {
    #[inline]
    fn new(row_index: usize, row: &Row) -> Self {
        Self((row_index as u32) << 1 | u32::from(row.is_error()))
    }

    #[inline]
    pub fn index(self) -> usize {
        (self.0 >> 1) as usize
    }

    #[inline]
    pub fn is_error(self) -> bool {
        self.0 & 1 == 1
    }
}

pub struct KeyGroups {
    pub keys: ProfileKeyMap,
    /// The rows of key `k` are `row_refs[group_offsets[k]..group_offsets[k + 1]]`.
    row_refs: Vec<RowRef>,
    group_offsets: Vec<u32>,
    /// The length of the log's prefix that is indexed.
    row_count: usize,
}

impl KeyGroups {
    /// Groups the first `row_count` rows of the log with a stable counting sort, parallel over slices of the log.
    pub fn new(log: &Log, row_count: usize, keys: ProfileKeyMap) -> Self {
        let rows = &log.rows[..row_count];
        let rows_per_slice = log.row_statistics.rows_per_slice;
        let count_rows_by_key = |(slice_index, slice): (usize, &[Row])| {
            let mut counts = vec![0_u32; keys.len()];
            let mut add_rows =
                |profile: u32, added_count: u32| _ = keys.get_key(profile).map(|key| counts[key] += added_count);
            // The log already has the profile counts of every slice that `row_count` does not truncate.
            if slice.len() == rows_per_slice || rows.len() == log.rows.len() {
                (0..)
                    .zip(&log.row_statistics.profile_counts_by_slice[slice_index])
                    .for_each(|(profile, added_count)| add_rows(profile, *added_count));
            } else {
                slice.iter().for_each(|row| add_rows(row.profile(), 1));
            }
            counts
        };
        let mut cursors: Vec<Vec<u32>> = rows.par_chunks(rows_per_slice).enumerate().map(count_rows_by_key).collect();
        // An exclusive prefix sum in (key, slice) order turns each count into the slice's write position for the key.
        let mut group_offsets = Vec::with_capacity(keys.len() + 1);
        let mut offset = 0;
        for key in 0..keys.len() {
            group_offsets.push(offset);
            for cursor in &mut cursors {
                offset += std::mem::replace(&mut cursor[key], offset);
            }
        }
        group_offsets.push(offset);
        // Threads write disjoint positions. The atomics only avoid unsafe code.
        let row_refs: Vec<AtomicU32> = vec![0; offset as usize].into_iter().map(AtomicU32::new).collect();
        rows.par_chunks(rows_per_slice).zip(cursors).enumerate().for_each(|(slice_index, (slice, mut cursors))| {
            let mut positions = [NO_KEY; FETCH_BATCH_ROWS];
            let first_indices = (slice_index * rows_per_slice..).step_by(FETCH_BATCH_ROWS);
            for (first_index, batch) in first_indices.zip(slice.chunks(FETCH_BATCH_ROWS)) {
                let positions = &mut positions[..batch.len()];
                positions
                    .iter_mut()
                    .zip(batch)
                    .for_each(|(key, row)| *key = keys.key_by_profile[row.profile() as usize]);
                allocate_positions(positions, &mut cursors);
                for ((row_index, row), position) in (first_index..).zip(batch).zip(positions) {
                    if let Some(row_ref) = row_refs.get(*position as usize) {
                        row_ref.store(RowRef::new(row_index, row).0, Ordering::Relaxed);
                    }
                }
            }
        });
        Self {
            keys,
            row_refs: row_refs.into_iter().map(|packed| RowRef(packed.into_inner())).collect(),
            group_offsets,
            row_count,
        }
    }

    /// The rows of a range of keys.
    #[inline]
    pub fn get_rows(&self, key_range: Range<usize>) -> &[RowRef] {
        &self.row_refs[self.group_offsets[key_range.start] as usize..self.group_offsets[key_range.end] as usize]
    }

    #[inline]
    pub fn get_key_rows(&self, key: usize) -> &[RowRef] {
        self.get_rows(key..key + 1)
    }

    /// The rows of `key` with `from < time <= to`.
    pub fn get_rows_between(&self, log: &Log, key: usize, (from, to): (Time, Time)) -> &[RowRef] {
        let rows = self.get_key_rows(key);
        let [start, end] = [from, to].map(|time| {
            let row_count = log.count_rows_through(time);
            rows.partition_point(|row| row.index() < row_count)
        });
        &rows[start..end.max(start)]
    }

    /// The offset of each key's first row in [`Self::get_rows`], and then the number of rows.
    pub fn list_key_offsets(&self, key_range: Range<usize>) -> Vec<u32> {
        let offsets = &self.group_offsets[key_range.start..=key_range.end];
        offsets.iter().map(|offset| offset - offsets[0]).collect()
    }

    pub fn max_row_count(&self) -> usize {
        (0..self.keys.len()).map(|key| self.get_key_rows(key).len()).max().unwrap_or(0)
    }

    /// Divides the keys into ranges of at least `TARGET_PARTITION_ROWS` rows. The last range may have fewer.
    pub fn list_key_ranges(&self) -> Vec<Range<usize>> {
        let mut key_ranges = Vec::new();
        let mut start = 0;
        for end in 1..=self.keys.len() {
            if end == self.keys.len() || self.get_rows(start..end).len() >= TARGET_PARTITION_ROWS {
                key_ranges.push(start..end);
                start = end;
            }
        }
        key_ranges
    }

    pub fn par_iter_key_ranges(&self) -> impl ParallelIterator<Item = Range<usize>> {
        par_iter_largest_first(self.list_key_ranges(), |key_range| self.get_rows(key_range.clone()).len())
    }
}

/// Indexes of one log that an earlier stage built, for reuse by a stage that groups by the same keys.
#[derive(Default)]
pub struct KeyGroupsPool(pub Vec<KeyGroups>);

impl KeyGroupsPool {
    /// Removes the index for `keys` from the pool. If there is none, it frees the others before it builds one.
    pub fn take_or_build(&mut self, log: &Log, row_count: usize, keys: ProfileKeyMap) -> KeyGroups {
        let is_match =
            |groups: &KeyGroups| groups.row_count == row_count && groups.keys.key_by_profile == keys.key_by_profile;
        if let Some(index) = self.0.iter().position(is_match) {
            return self.0.swap_remove(index);
        }
        self.0.clear();
        KeyGroups::new(log, row_count, keys)
    }
}

/// Longest-processing-time-first scheduling, so that the largest task does not run alone at the end.
pub fn par_iter_largest_first<Task: Send>(
    mut tasks: Vec<Task>,
    get_size: impl Fn(&Task) -> usize,
) -> impl ParallelIterator<Item = Task> {
    tasks.sort_by_key(|task| std::cmp::Reverse(get_size(task)));
    tasks.into_iter().par_bridge()
}

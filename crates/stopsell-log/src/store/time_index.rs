//! An index of equal-width time buckets, which narrows a search by time to a few rows of a sorted log.

use std::ops::Range;

use rayon::prelude::*;
use stopsell_core::units::Time;

use super::Row;
use crate::nearly_sorted::try_insertion_sort;

const ROWS_PER_BUCKET: usize = 16;
const MIN_SLICE_ROWS: usize = 1 << 16;

#[derive(Clone, Default)]
pub struct TimeIndex {
    start_time: Time,
    /// A bucket spans `1 << bucket_shift` microseconds.
    bucket_shift: u32,
    /// The index of each bucket's first row, followed by the row count.
    bucket_offsets: Vec<u32>,
}

impl TimeIndex {
    /// Sorts `rows` by time if necessary.
    pub(crate) fn sort_and_build(rows: &mut [Row]) -> Self {
        let mut is_first_attempt = true;
        loop {
            match Self::from_sorted_rows(rows) {
                Some(time_index) => return time_index,
                None if is_first_attempt && sort_if_nearly_sorted(rows) => {}
                None => rows.par_sort_unstable_by_key(|row| row.time),
            }
            is_first_attempt = false;
        }
    }

    /// `None` if `rows` are not sorted by time.
    fn from_sorted_rows(rows: &[Row]) -> Option<Self> {
        let (first_time, last_time) =
            rows.first().zip(rows.last()).map_or((0, 0), |(first, last)| (first.time, last.time));
        let bucket_shift =
            (u64::try_from(last_time - first_time).ok()? / (rows.len() / ROWS_PER_BUCKET + 1) as u64).max(1).ilog2();
        let get_bucket = |row: &Row| ((row.time - first_time) >> bucket_shift) as usize;
        let rows_per_slice = rows.len().div_ceil(rayon::current_num_threads()).max(MIN_SLICE_ROWS);
        // For each bucket that ends in the slice at `start`, the index after its last row, or 0 if it is empty. A slice
        // includes the first row of the next, so that the order of every adjacent pair is verified.
        let find_bucket_ends = |start: usize| {
            let slice = &rows[start..rows.len().min(start + rows_per_slice + 1)];
            let first_row = &slice[0];
            let last_row = &slice[slice.len() - 1];
            [first_time, first_row.time, last_row.time, last_time].is_sorted().then_some(())?;
            let first_bucket = get_bucket(first_row);
            let mut bucket_ends = vec![0; get_bucket(last_row) - first_bucket + 1];
            let mut previous_time = first_row.time;
            for (end_index, row) in (start as u32 + 1..).zip(slice) {
                (std::mem::replace(&mut previous_time, row.time) <= row.time).then_some(())?;
                *bucket_ends.get_mut(get_bucket(row) - first_bucket)? = end_index;
            }
            // The last bucket may continue in the next slice.
            bucket_ends.pop();
            Some(bucket_ends)
        };
        let bucket_ends: Vec<Vec<u32>> =
            (0..rows.len()).into_par_iter().step_by(rows_per_slice).map(find_bucket_ends).collect::<Option<_>>()?;
        let mut bucket_offsets = [vec![0], bucket_ends.concat(), vec![rows.len() as u32]].concat();
        // An empty bucket ends where the previous one does.
        (1..bucket_offsets.len())
            .for_each(|bucket| bucket_offsets[bucket] = bucket_offsets[bucket].max(bucket_offsets[bucket - 1]));
        Some(Self { start_time: first_time, bucket_shift, bucket_offsets })
    }

    /// The rows of the bucket that contains `time`. All rows before them are earlier, and all rows after them are
    /// later.
    #[inline]
    pub fn find_bucket_rows(&self, time: Time) -> Range<usize> {
        let bucket = ((time.saturating_sub(self.start_time).max(0) >> self.bucket_shift) as usize)
            .min(self.bucket_offsets.len() - 2);
        self.bucket_offsets[bucket] as usize..self.bucket_offsets[bucket + 1] as usize
    }
}

/// A log that is written as calls complete is nearly sorted by start time, so insertion sort is fastest. Returns
/// `false`, with the rows in an unspecified order, if they are too far from sorted.
fn sort_if_nearly_sorted(rows: &mut [Row]) -> bool {
    let sort = |rows: &mut [Row]| try_insertion_sort(rows, |row| row.time);
    let rows_per_slice = rows.len().div_ceil(rayon::current_num_threads()).max(1);
    rows.par_chunks_mut(rows_per_slice).all(sort) && sort(rows)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bucket_brackets_every_time_after_sorting() {
        let mut rows: Vec<Row> = (0..200).rev().map(|index| Row::new(index * index, 0, false, None, 0)).collect();
        let time_index = TimeIndex::sort_and_build(&mut rows);
        for time in (-100..41_000).step_by(97) {
            let bucket = time_index.find_bucket_rows(time);
            assert!(rows[..bucket.start].iter().all(|row| row.time < time));
            assert!(rows[bucket.end..].iter().all(|row| row.time > time));
        }
    }
}

//! Decides which rows are identical: those with the same tick of a [`Clock`] and the same content.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use rayon::prelude::*;
use stopsell_core::error::Result;
use stopsell_core::units::{Span, Time};

use crate::checks::unused_columns::reduce_cells;
use crate::store::{Log, Row, ScanMetadata};

const ROWS_PER_TASK: usize = 1 << 14;

/// The resolution at which times are compared. Above one microsecond, only a *coarse* row, whose time is a multiple of
/// `step`, can be a copy, and only of a row that is not coarse.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Clock {
    pub step: Span,
    /// 0 truncates a time, and half of `step` rounds it.
    pub offset: Span,
}

impl Clock {
    pub const EXACT: Self = Self { step: 1, offset: 0 };

    #[inline]
    fn get_tick(self, row: &Row) -> Time {
        if self == Self::EXACT { row.time } else { (row.time + self.offset) / self.step * self.step }
    }

    pub fn is_tied(self) -> impl Fn(&Row, &Row) -> bool + Send + Sync {
        move |left, right| self.get_tick(left) == self.get_tick(right)
    }
}

pub(super) struct RowEntry<'a> {
    pub is_error: bool,
    pub tick: Time,
    pub content_hash: u64,
    pub is_coarse: bool,
    pub row: &'a Row,
}

impl RowEntry<'_> {
    pub fn is_identical(&self, other: &Self) -> bool {
        (self.tick, self.content_hash) == (other.tick, other.content_hash)
    }
}

/// The number of `entries` that are not coarse, and the number that are.
pub(super) fn count_by_precision(entries: &[RowEntry<'_>]) -> [usize; 2] {
    let coarse_count = entries.iter().filter(|entry| entry.is_coarse).count();
    [entries.len() - coarse_count, coarse_count]
}

/// The most rows of a non-empty group of identical ones that can be copies.
pub(super) fn count_copies(clock: Clock, group: &[RowEntry<'_>]) -> usize {
    let [fine_count, coarse_count] = count_by_precision(group);
    if clock == Clock::EXACT { group.len() - 1 } else { fine_count.min(coarse_count) }
}

/// Compares the rows of one chunk, which is sorted by time.
pub(super) struct RowComparer<'a> {
    pub log: &'a Log,
    pub scan: &'a ScanMetadata,
    pub clock: Clock,
    /// For each position, a hash of its cells in the unused columns. Empty if they are not compared.
    unused_cell_hashes: Vec<u64>,
}

impl<'a> RowComparer<'a> {
    pub fn new(log: &'a Log, scan: &'a ScanMetadata, clock: Clock, unused_columns: &[String]) -> Result<Self> {
        let mut unused_cell_hashes = Vec::new();
        if !unused_columns.is_empty() {
            let positions = (0..log.input_row_count as u32).map(|position| scan.get_input_position(position));
            let hash_cells = |cells: &[_]| FixedState::default().hash_one(cells);
            unused_cell_hashes = reduce_cells(log, &mut unused_columns.to_vec(), positions, hash_cells)?;
        }
        Ok(Self { log, scan, clock, unused_cell_hashes })
    }

    /// Sorts `rows` by class and then by tick. Identical rows are adjacent, with the original first.
    pub fn sort_rows<'r>(&self, rows: &'r [Row]) -> Vec<RowEntry<'r>> {
        let Self { log, scan, clock, .. } = *self;
        let create_entry = |row: &'r Row| RowEntry {
            is_error: row.is_error(),
            tick: clock.get_tick(row),
            content_hash: FixedState::default().hash_one((
                (row.tag, row.amount(), log.latency.get_for_row(row), scan.multiplicities.get_outcome_counts(row)),
                (log.get_session_hash(row), log.get_search_hash(row)),
                self.unused_cell_hashes.get(row.position as usize),
            )),
            is_coarse: clock != Clock::EXACT && row.time % clock.step == 0,
            row,
        };
        let mut entries = Vec::from_iter(rows.iter().map(create_entry));
        entries.sort_unstable_by_key(|entry| {
            (entry.is_error, entry.tick, entry.content_hash, entry.is_coarse, entry.row.position)
        });
        entries
    }

    pub fn count_all_copies(&self) -> usize {
        let count_in_tick = |tied_rows: &[Row]| {
            let entries = self.sort_rows(tied_rows);
            entries.chunk_by(RowEntry::is_identical).map(|group| count_copies(self.clock, group)).sum::<usize>()
        };
        let (rows, is_tied) = (&self.log.rows, self.clock.is_tied());
        // Most rows have no tie, so the scan looks only for ties. A task counts each tick that starts in its range.
        let count_in_range = |mut index: usize| {
            let end_index = (index + ROWS_PER_TASK).min(rows.len() - 1);
            let count_tied = |index: usize| rows[index..].iter().take_while(|row| is_tied(&rows[index], row)).count();
            let mut copy_count = 0;
            if index > 0 && is_tied(&rows[index - 1], &rows[index]) {
                index += rows[index..=end_index].partition_point(|row| is_tied(&rows[index], row));
            }
            while let Some(later_rows) = rows.get(index..=end_index)
                && let Some(offset) = later_rows.array_windows().position(|[left, right]| is_tied(left, right))
            {
                let tied_rows = &rows[index + offset..][..count_tied(index + offset)];
                copy_count += count_in_tick(tied_rows);
                index += offset + tied_rows.len();
            }
            copy_count
        };
        (0..rows.len()).into_par_iter().step_by(ROWS_PER_TASK).map(count_in_range).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_support::TestLog;

    #[test]
    fn tick_that_spans_tasks_is_counted_once() {
        let mut log = TestLog::new("provider,status", vec!["a,ok"; 4 * ROWS_PER_TASK]).read().unwrap();
        let ticks = [0..2, ROWS_PER_TASK - 1..ROWS_PER_TASK + 1, ROWS_PER_TASK + 5..3 * ROWS_PER_TASK + 1];
        for tick in ticks.clone() {
            let first_row = log.rows[tick.start];
            log.rows[tick].fill(first_row);
        }
        let scan = ScanMetadata::default();
        let copy_count = RowComparer::new(&log, &scan, Clock::EXACT, &[]).unwrap().count_all_copies();
        assert_eq!(copy_count, ticks.iter().map(|tick| tick.len() - 1).sum::<usize>());
    }
}

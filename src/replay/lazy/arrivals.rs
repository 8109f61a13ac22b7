//! The outcomes of a rule's traffic, sorted by key and end time. Every evidence of that traffic is a subsequence.

use stopsell_core::units::Time;
use stopsell_log::nearly_sorted::sort_nearly_sorted;
use stopsell_log::store::{Log, Row};

use crate::replay::key_groups::{FETCH_BATCH_ROWS, RowRef};

#[derive(Clone, Copy, Default)]
pub struct ArrivingOutcome {
    pub end_time: Time,
    /// The index in the partition.
    pub row_index: u32,
    /// `profile << 1 | is_error`.
    tag: u32,
}

impl ArrivingOutcome {
    #[inline]
    pub fn new(log: &Log, row: &Row, row_index: usize) -> Self {
        let tag = row.profile() << 1 | u32::from(row.is_error());
        Self { end_time: row.time + log.latency.get_for_row(row), row_index: row_index as u32, tag }
    }

    #[inline]
    pub fn profile(&self) -> u32 {
        self.tag >> 1
    }

    #[inline]
    pub fn is_error(&self) -> bool {
        self.tag & 1 == 1
    }
}

/// The outcome of each row of a partition, in the partition's order.
pub fn fetch_outcomes(log: &Log, row_refs: &[RowRef]) -> Vec<ArrivingOutcome> {
    let mut outcomes = Vec::with_capacity(row_refs.len());
    let mut rows = [Row::default(); FETCH_BATCH_ROWS];
    for batch in row_refs.chunks(FETCH_BATCH_ROWS) {
        // A latency is found from its row, so two loops let the cache misses of each overlap.
        batch.iter().zip(&mut rows).for_each(|(row_ref, row)| *row = log.rows[row_ref.index()]);
        let first_index = outcomes.len();
        outcomes.extend(
            (first_index..).zip(&rows[..batch.len()]).map(|(index, row)| ArrivingOutcome::new(log, row, index)),
        );
    }
    outcomes
}

pub struct SortedArrivals {
    pub outcomes: Vec<ArrivingOutcome>,
    /// The index of each key's first outcome, and then the number of outcomes.
    pub key_offsets: Vec<u32>,
}

impl SortedArrivals {
    /// `outcomes` must be sorted by key, then by start time.
    pub fn new(mut outcomes: Vec<ArrivingOutcome>, key_offsets: Vec<u32>) -> Self {
        for &[start, end] in key_offsets.array_windows() {
            sort_nearly_sorted(&mut outcomes[start as usize..end as usize], |outcome| outcome.end_time);
        }
        Self { outcomes, key_offsets }
    }
}

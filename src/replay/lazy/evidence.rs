//! A rule's evidence before anything is hidden: its outcomes sorted by key and end time, with checkpoints and windows.
//!
//! An outcome with time `t` is delivered at `round_up(t + lag, step)`. The window of a checkpoint at time `now` is the
//! key's outcomes with `now - lag - within < t <= now - lag`.
//!
//! Invariant: the cursors at a window's start and end never divide outcomes of one key with equal times. The counts
//! between two cursors are their differences: `position` for outcomes, and `error_count` for errors.

use std::sync::Arc;

use fixedbitset::FixedBitSet;
use stopsell_core::units::{Span, Time, round_up_to_step};
use stopsell_log::store::Log;

use super::arrivals::{ArrivingOutcome, SortedArrivals};
use super::order::{KeyTimeOrder, TimestampStorage};
use crate::replay::exponential_search::gallop_partition_point;
use crate::replay::key_groups::{FETCH_BATCH_ROWS, RowRef};

/// The position of a row that is not evidence.
pub const NOT_EVIDENCE: u32 = u32::MAX;

pub struct SortedEvidence<'a> {
    /// The order of outcomes with equal times is unspecified.
    pub order: Arc<KeyTimeOrder<'a>>,
    /// The positions of `order` that are not evidence, which a scan must treat as hidden. See [`Self::derive_evidence`].
    pub excluded_positions: FixedBitSet,
    /// The position of each error, in ascending order.
    pub error_positions: Vec<u32>,
    /// `error_positions` as a set.
    pub error_bits: FixedBitSet,
    /// The partition row of each error.
    pub error_rows: Vec<u32>,
    error_times: Vec<Time>,
    /// [`KeyTimeOrder::may_have_tied_timestamp`] for each error. It reads the same memory as the error's time.
    may_be_tied_by_error: Vec<bool>,
    /// The position of each partition row, or [`NOT_EVIDENCE`]. `None` if every row is evidence and the latency is
    /// fixed: then the evidence has the traffic's positions and start times. Empty once `order` is compact.
    pub position_by_row: Option<Arc<Vec<u32>>>,
}

/// A boundary in the evidence, as the number of outcomes and the number of errors before it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cursor {
    pub position: u32,
    pub error_count: u32,
}

/// One key's outcomes that are delivered together, if one is an error. A threshold rule can trip only then.
#[derive(Debug, Clone, Copy)]
pub struct Checkpoint {
    /// The delivery time.
    pub time: Time,
    pub key: u32,
    /// Just before the batch's first error.
    pub first_error: Cursor,
    /// Just past the batch.
    pub end: Cursor,
}

pub struct Checkpoints {
    /// Sorted by key, then by time.
    pub entries: Vec<Checkpoint>,
    /// The index of the checkpoint that delivers each error, followed by `entries.len()`.
    pub index_by_error: Vec<u32>,
    /// The rule's `delay`, plus the fixed latency if the evidence has start times.
    pub lag: Span,
}

impl<'a> SortedEvidence<'a> {
    /// Evidence that has the same positions as the traffic.
    pub fn from_traffic(order: KeyTimeOrder<'a>, error_positions: Vec<u32>) -> Self {
        Self::new(order.into(), error_positions.clone(), error_positions, None)
    }

    /// The outcomes among `arrivals` that pass `is_evidence`. `row_count` is the size of the partition.
    #[inline]
    pub fn from_arrivals(
        arrivals: &SortedArrivals,
        row_count: usize,
        is_evidence: impl Fn(&ArrivingOutcome) -> bool,
        is_error: impl Fn(&ArrivingOutcome) -> bool,
    ) -> Self {
        let mut position_by_row = vec![NOT_EVIDENCE; row_count];
        let mut end_times = Vec::with_capacity(arrivals.outcomes.len());
        let mut key_offsets = Vec::with_capacity(arrivals.key_offsets.len());
        let (mut error_positions, mut error_rows) = (Vec::new(), Vec::new());
        key_offsets.push(0);
        for &[start, end] in arrivals.key_offsets.array_windows() {
            for outcome in arrivals.outcomes[start as usize..end as usize].iter().filter(|outcome| is_evidence(outcome))
            {
                let position = end_times.len() as u32;
                position_by_row[outcome.row_index as usize] = position;
                end_times.push(outcome.end_time);
                if is_error(outcome) {
                    error_positions.push(position);
                    error_rows.push(outcome.row_index);
                }
            }
            key_offsets.push(end_times.len() as u32);
        }
        let order = KeyTimeOrder { timestamps: TimestampStorage::Materialized(end_times.into()), key_offsets };
        Self::new(order.into(), error_positions, error_rows, Some(position_by_row.into()))
    }

    /// Other evidence in the same order, which must have all of `arrivals`. Only the outcomes at `positions` are
    /// tested: the others must be successes and evidence. Sharing the order makes that take time and memory for each
    /// error, and not for each row.
    pub fn derive_evidence(
        &self,
        arrivals: &SortedArrivals,
        positions: impl Iterator<Item = u32>,
        is_evidence: impl Fn(&ArrivingOutcome) -> bool,
        is_error: impl Fn(&ArrivingOutcome) -> bool,
    ) -> Self {
        let mut excluded_positions = FixedBitSet::with_capacity(self.order.len());
        let (mut error_positions, mut error_rows) = (Vec::new(), Vec::new());
        for position in positions {
            let outcome = &arrivals.outcomes[position as usize];
            if !is_evidence(outcome) {
                excluded_positions.insert(position as usize);
            } else if is_error(outcome) {
                error_positions.push(position);
                error_rows.push(outcome.row_index);
            }
        }
        Self {
            excluded_positions,
            ..Self::new(self.order.clone(), error_positions, error_rows, self.position_by_row.clone())
        }
    }

    fn new(
        order: Arc<KeyTimeOrder<'a>>,
        error_positions: Vec<u32>,
        error_rows: Vec<u32>,
        position_by_row: Option<Arc<Vec<u32>>>,
    ) -> Self {
        let mut error_bits = FixedBitSet::with_capacity(order.len());
        error_positions.iter().for_each(|position| error_bits.insert(*position as usize));
        let mut error_times = Vec::with_capacity(error_positions.len());
        let mut may_be_tied_by_error = Vec::with_capacity(error_positions.len());
        for positions in error_positions.chunks(FETCH_BATCH_ROWS) {
            order.prefetch_neighborhoods(positions);
            error_times.extend(positions.iter().map(|position| order.get_time(*position)));
            may_be_tied_by_error.extend(positions.iter().map(|position| order.may_have_tied_timestamp(*position)));
        }
        let excluded_positions = FixedBitSet::new();
        Self {
            order,
            excluded_positions,
            error_positions,
            error_bits,
            error_rows,
            error_times,
            may_be_tied_by_error,
            position_by_row,
        }
    }

    /// The position of each partition row. Empty if `position_by_row` is `None`.
    pub fn get_row_positions(&self) -> &[u32] {
        self.position_by_row.as_ref().map_or(&[], |positions| positions)
    }

    /// An equivalent of `order` that has a reference to each outcome's row: 4 bytes, where its time and its entry of
    /// `position_by_row` take 12.
    pub fn build_compact_order(&self, log: &'a Log, row_refs: &[RowRef]) -> KeyTimeOrder<'a> {
        let mut sorted_refs = vec![RowRef::default(); self.order.len()];
        for (position, row_ref) in self.get_row_positions().iter().zip(row_refs) {
            if *position != NOT_EVIDENCE {
                sorted_refs[*position as usize] = *row_ref;
            }
        }
        let key_offsets = self.order.key_offsets.clone();
        KeyTimeOrder { timestamps: TimestampStorage::EndTimesInLog(log, sorted_refs), key_offsets }
    }

    /// Frees what is needed only to prepare a scan, or to find a row's position.
    pub fn set_compact_order(&mut self, order: Arc<KeyTimeOrder<'a>>) {
        (self.order, self.position_by_row) = (order, Some(Arc::default()));
        (self.error_times, self.may_be_tied_by_error) = (Vec::new(), Vec::new());
    }

    /// The cursor at `position`, which must be at least `lower_bound.position`.
    #[inline]
    pub fn seek_cursor(&self, position: u32, lower_bound: Cursor) -> Cursor {
        Cursor {
            position,
            error_count: lower_bound.error_count
                + gallop_partition_point(&self.error_positions[lower_bound.error_count as usize..], |error_position| {
                    *error_position < position
                }),
        }
    }

    /// The cursor at `position`, which must be between the two bounds.
    #[inline]
    pub fn seek_cursor_between(&self, position: u32, lower_bound: Cursor, upper_bound: Cursor) -> Cursor {
        // At most `upper_bound.position - position` errors are between `position` and `upper_bound`.
        let min_error_count =
            lower_bound.error_count.max(upper_bound.error_count.saturating_sub(upper_bound.position - position));
        let candidate_positions = &self.error_positions[min_error_count as usize..upper_bound.error_count as usize];
        Cursor {
            position,
            error_count: min_error_count
                + candidate_positions.partition_point(|error_position| *error_position < position) as u32,
        }
    }

    /// An outcome is delivered at the first multiple of `step` that is at least `lag` after its time.
    pub fn build_checkpoints(&self, lag: Span, step: Span) -> Checkpoints {
        let mut entries = Vec::with_capacity(self.error_positions.len());
        let mut index_by_error = Vec::with_capacity(self.error_positions.len() + 1);
        let mut end = Cursor::default();
        let mut key = 0;
        while let Some(&position) = self.error_positions.get(end.error_count as usize) {
            let first_error = Cursor { position, error_count: end.error_count };
            key = self.order.find_key(position, key);
            let delivery_time = round_up_to_step(self.error_times[end.error_count as usize] + lag, step);
            let is_alone_in_batch = step == 1 && !self.may_be_tied_by_error[end.error_count as usize];
            let later_positions = position + 1..self.order.get_key_range(key).end;
            end = self.seek_cursor(
                if is_alone_in_batch {
                    later_positions.start
                } else {
                    self.order.gallop_first_after(delivery_time - lag, later_positions)
                },
                end,
            );
            index_by_error.resize(end.error_count as usize, entries.len() as u32);
            entries.push(Checkpoint { time: delivery_time, key, first_error, end });
        }
        index_by_error.push(entries.len() as u32);
        Checkpoints { entries, index_by_error, lag }
    }

    /// The start of each checkpoint's *widest window*: the one that only `within` limits, and not `last` or a block.
    pub fn compute_window_starts(&self, checkpoints: &Checkpoints, within: Option<Span>) -> Vec<Cursor> {
        let mut key_start = Cursor::default();
        // The index of the first error in the window, which never decreases.
        let mut oldest_error_index = 0;
        let mut find_window_start = |checkpoint: &Checkpoint| {
            key_start = self.seek_cursor(self.order.get_key_range(checkpoint.key).start, key_start);
            let Some(within) = within else { return key_start };
            let expiry_time = checkpoint.time - checkpoints.lag - within;
            oldest_error_index = oldest_error_index.max(key_start.error_count as usize);
            let candidate_times = &self.error_times[oldest_error_index..checkpoint.end.error_count as usize];
            oldest_error_index += candidate_times.iter().take_while(|time| **time <= expiry_time).count();
            // The window starts among the successes just before that error. `within >= step`, so the errors
            // of the checkpoint's own batch are always in the window.
            let is_first_of_key = oldest_error_index == key_start.error_count as usize;
            let search_start =
                if is_first_of_key { key_start.position } else { self.error_positions[oldest_error_index - 1] + 1 };
            Cursor {
                position: self
                    .order
                    .bisect_first_after(expiry_time, search_start..self.error_positions[oldest_error_index]),
                error_count: oldest_error_index as u32,
            }
        };
        let mut window_starts = Vec::with_capacity(checkpoints.entries.len());
        for batch in checkpoints.entries.chunks(FETCH_BATCH_ROWS) {
            let lookback = checkpoints.lag + within.unwrap_or(0);
            self.order.prefetch_searches(batch.iter().map(|checkpoint| checkpoint.time - lookback));
            window_starts.extend(batch.iter().map(&mut find_window_start));
        }
        window_starts
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One key, with errors at times 12, 18 and 35, and successes at 5, 20 and 25.
    fn build_evidence() -> SortedEvidence<'static> {
        let timestamps = TimestampStorage::Materialized(vec![5, 12, 18, 20, 25, 35].into());
        SortedEvidence::from_traffic(KeyTimeOrder { timestamps, key_offsets: vec![0, 6] }, vec![1, 2, 5])
    }

    #[test]
    fn errors_in_one_step_share_a_checkpoint() {
        let checkpoints = build_evidence().build_checkpoints(0, 10);
        let batch_ends: Vec<_> = checkpoints.entries.iter().map(|entry| (entry.time, entry.end.position)).collect();
        assert_eq!(batch_ends, [(20, 4), (40, 6)]);
        assert_eq!(checkpoints.index_by_error, [0, 0, 1, 2]);
    }

    #[test]
    fn window_excludes_outcome_that_is_exactly_within_old() {
        let evidence = build_evidence();
        let window_starts = evidence.compute_window_starts(&evidence.build_checkpoints(0, 1), Some(15));
        let window_starts: Vec<_> = window_starts.iter().map(|start| (start.position, start.error_count)).collect();
        assert_eq!(window_starts, [(0, 0), (0, 0), (4, 2)]);
    }

    #[test]
    fn arrivals_are_sorted_by_end_time_within_each_key() {
        let outcomes = [(30, 0), (25, 1), (20, 2), (10, 3)].map(|(end_time, row_index)| {
            let mut outcome = ArrivingOutcome::default();
            (outcome.end_time, outcome.row_index) = (end_time, row_index);
            outcome
        });
        let arrivals = SortedArrivals::new(outcomes.into(), vec![0, 3, 4]);
        let evidence = SortedEvidence::from_arrivals(
            &arrivals,
            4,
            |outcome| outcome.row_index != 1,
            |outcome| outcome.row_index != 2,
        );
        assert_eq!(evidence.position_by_row, Some(Arc::new(vec![1, NOT_EVIDENCE, 0, 2])));
        assert_eq!((evidence.error_positions, evidence.error_rows), (vec![1, 2], vec![0, 3]));
    }
}

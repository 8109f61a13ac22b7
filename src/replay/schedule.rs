//! Fetches the rows of an engine replay in batches, and orders their results by end time.
//!
//! With a latency for each row, calls end in another order than they start. Each rule and guard would restore that
//! order in a priority queue of its own, for each engine. The order does not depend on any decision, so it is computed
//! once here, and the engines' queues only ever receive results in order.

use stopsell_core::engine::CallResult;
use stopsell_core::units::{Span, Time};
use stopsell_log::nearly_sorted::sort_nearly_sorted;
use stopsell_log::store::{Latency, Log, Row};

/// Large enough to amortize the handover between threads, and small enough to stay in a core's cache.
const MIN_BATCH_ROWS: usize = 4096;

/// A copy of a log row, with the values that need further lookups.
#[derive(Clone, Copy)]
pub struct FetchedRow {
    pub row_index: usize,
    pub row: Row,
    pub latency: Span,
    /// The index of the row's profile in its [`EngineDriver`](super::driver::EngineDriver).
    pub local_profile: usize,
}

impl FetchedRow {
    #[inline]
    pub fn to_result(self) -> CallResult {
        let Self { row, latency, .. } = self;
        CallResult { end_time: row.time + latency, latency, is_error: row.is_error(), revenue: row.revenue() }
    }
}

/// The end of a call.
#[derive(Clone, Copy)]
pub struct Completion {
    pub end_time: Time,
    /// An index into [`ScheduledBatch::calls`].
    pub call_index: usize,
}

#[derive(Default)]
pub struct ScheduledBatch {
    /// The calls that are still in flight from the previous batch, followed by the new rows.
    pub calls: Vec<FetchedRow>,
    /// For each call in flight, its index in the previous batch.
    pub previous_indices: Vec<usize>,
    /// One for each call, sorted by end time. Empty if the latency is fixed: calls then end in order.
    pub completions: Vec<Completion>,
}

impl ScheduledBatch {
    pub fn get_new_rows(&self) -> &[FetchedRow] {
        &self.calls[self.previous_indices.len()..]
    }

    /// The completions that are not before the start of the last row.
    fn get_remaining_completions(&self) -> &[Completion] {
        let last_time = self.calls.last().map_or(Time::MIN, |call| call.row.time);
        &self.completions[self.completions.partition_point(|completion| completion.end_time < last_time)..]
    }
}

pub struct Scheduler<'a, RowIndices, GetLocalProfile> {
    pub log: &'a Log,
    /// In ascending order.
    pub row_indices: RowIndices,
    pub get_local_profile: GetLocalProfile,
}

impl<RowIndices: Iterator<Item = usize>, GetLocalProfile: Fn(u32) -> usize> Scheduler<'_, RowIndices, GetLocalProfile> {
    /// Replaces the contents of `batch` with what follows `previous`. It has no new rows after the last.
    pub fn fill_batch(&mut self, previous: &ScheduledBatch, batch: &mut ScheduledBatch) {
        let log = self.log;
        let ScheduledBatch { calls, previous_indices, completions } = batch;
        previous_indices.clear();
        previous_indices.extend(previous.get_remaining_completions().iter().map(|completion| completion.call_index));
        calls.clear();
        calls.extend(previous_indices.iter().map(|call_index| previous.calls[*call_index]));
        // At least as many new rows as calls in flight, so that copying those takes linear time in all.
        let row_indices = self.row_indices.by_ref().take(MIN_BATCH_ROWS.max(previous_indices.len()));
        // Each loop does one kind of lookup and nothing else, so that many of its cache misses overlap.
        let fetch_row =
            |row_index: usize| FetchedRow { row_index, row: log.rows[row_index], latency: 0, local_profile: 0 };
        calls.extend(row_indices.map(fetch_row));
        for call in &mut calls[previous_indices.len()..] {
            call.latency = log.latency.get_for_row(&call.row);
            call.local_profile = (self.get_local_profile)(call.row.profile());
        }
        completions.clear();
        if let Latency::ByPosition(_) = log.latency {
            let to_completion = |(call_index, call): (usize, &FetchedRow)| Completion {
                end_time: call.row.time + call.latency,
                call_index,
            };
            completions.extend(calls.iter().enumerate().map(to_completion));
            sort_nearly_sorted(completions, |completion| completion.end_time);
        }
    }
}

//! Finds repeat errors in a log with no sessions: retries, whose blocking avoids no failed customer.

use std::collections::BTreeMap;

use derive_more::AddAssign;
use fixedbitset::FixedBitSet;
use foldhash::HashMap;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use stopsell_core::column_role::ColumnRole;
use stopsell_core::units::{SECOND, Span, Time};
use stopsell_log::store::{Log, Row};

/// Without a session column, a row is a retry if it starts within this time of the outcome of a row with the same
/// provider, hotel and amount.
const RETRY_WINDOW: Span = 45 * SECOND;
/// If at least this share of the successes also look like retries, then provider, hotel and amount do not identify a
/// customer, and no error counts as a retry.
const MAX_SUCCESS_REPEAT_SHARE: f64 = 0.5;
/// That share is measured on this many rows from the start of the log.
const SAMPLE_ROW_COUNT: usize = 100_000;
const MIN_CHAIN_CAPACITY: usize = 256;
/// A sketch has the time of every row at this stride, and enough of them to cover more than the sample.
const SKETCH_STRIDE: usize = 100;
const SKETCH_LENGTH: usize = SAMPLE_ROW_COUNT / SKETCH_STRIDE + 1;

/// The row indices of the repeat errors: retries. With `log.session` it has length 0, since the session model
/// determines which errors count.
///
/// Errors with equal timestamps do not repeat each other. The result for a row before `split_time` does not depend on
/// any row from `split_time` on, so the hold-out does not leak into training.
pub fn find_repeat_errors(log: &Log, split_time: Time) -> FixedBitSet {
    if log.has_sessions() {
        return FixedBitSet::new();
    }
    let sample_end = log.rows.get(SAMPLE_ROW_COUNT).map_or(split_time - 1, |row| row.time.min(split_time - 1));
    let successes = (0..).zip(&log.rows[..log.count_rows_through(sample_end)]).filter(|(_, row)| !row.is_error());
    if are_retries_rare(iter_retries(log, successes.clone()).count(), successes.count()) {
        list_repeat_errors(log)
    } else {
        FixedBitSet::with_capacity(log.rows.len())
    }
}

/// [`find_repeat_errors`], for a log in which provider, hotel and amount are known to identify a customer.
pub fn list_repeat_errors(log: &Log) -> FixedBitSet {
    let mut repeat_errors = FixedBitSet::with_capacity(log.rows.len());
    let errors: Vec<(usize, &Row)> = log.rows.par_iter().enumerate().filter(|(_, row)| row.is_error()).collect();
    repeat_errors.extend(iter_retries(log, errors.into_iter()));
    repeat_errors
}

fn are_retries_rare(retry_count: usize, success_count: usize) -> bool {
    (retry_count as f64) < MAX_SUCCESS_REPEAT_SHARE * success_count as f64
}

/// The sample of [`find_repeat_errors`] in a form that shards can merge: the counts at each of the earliest timestamps.
#[derive(Clone, Serialize, Deserialize)]
pub struct RetrySample(BTreeMap<Time, SampleCounts>);

/// The rows, the successes, and the successes that look like retries.
#[derive(Clone, Copy, Default, AddAssign, Serialize, Deserialize)]
struct SampleCounts(usize, usize, usize);

impl RetrySample {
    /// Each time stands for [`SKETCH_STRIDE`] rows at or before it, so the merged sketch bounds the end of the sample.
    pub fn sketch_times(log: &Log) -> Vec<Time> {
        log.rows.iter().skip(SKETCH_STRIDE - 1).step_by(SKETCH_STRIDE).take(SKETCH_LENGTH).map(|row| row.time).collect()
    }

    /// `time_sketch` has the [`Self::sketch_times`] of all shards, sorted.
    pub fn from_shard(log: &Log, time_sketch: &[Time]) -> Self {
        let last_time = time_sketch.get(SKETCH_LENGTH - 1).copied().unwrap_or(Time::MAX);
        let rows = &log.rows[..log.rows.partition_point(|row| row.time <= last_time)];
        let mut counts_by_time = BTreeMap::<Time, SampleCounts>::new();
        for row in rows {
            *counts_by_time.entry(row.time).or_default() += SampleCounts(1, usize::from(!row.is_error()), 0);
        }
        for index in iter_retries(log, (0..).zip(rows).filter(|(_, row)| !row.is_error())) {
            *counts_by_time.entry(rows[index].time).or_default() += SampleCounts(0, 0, 1);
        }
        Self(counts_by_time)
    }

    pub fn merge(&mut self, other: Self) {
        other.0.into_iter().for_each(|(time, counts)| *self.0.entry(time).or_default() += counts);
    }

    /// Whether [`find_repeat_errors`] would count any error of the whole log as a retry.
    pub fn identifies_customers(&self, split_time: Time) -> bool {
        let mut total = SampleCounts::default();
        for (_, counts) in self.0.range(..split_time) {
            if total.0 > SAMPLE_ROW_COUNT {
                break;
            }
            total += *counts;
        }
        are_retries_rare(total.2, total.1)
    }
}

/// The indices of the `rows` that are retries of earlier `rows`. See [`RETRY_WINDOW`].
fn iter_retries<'a>(log: &'a Log, rows: impl Iterator<Item = (usize, &'a Row)>) -> impl Iterator<Item = usize> {
    let provider_label_index = log.find_label_index(ColumnRole::Provider.name()).unwrap_or_default();
    let hotel_label_index = log.find_label_index(ColumnRole::Hotel.name()).unwrap_or(provider_label_index);
    // For each provider, hotel and amount: the start of its current chain of attempts, and the deadline for a retry.
    let mut chains = HashMap::<(u32, u32, i64), (Time, Time)>::default();
    rows.filter_map(move |(index, row)| {
        // An expired chain acts like none. Dropping those before the table grows keeps it in the CPU cache.
        if chains.len() == chains.capacity() {
            chains.retain(|_, (_, deadline)| row.time <= *deadline);
            chains.reserve(chains.len().max(MIN_CHAIN_CAPACITY));
        }
        let get_code = |label: usize| log.get_label_code(row.profile(), label);
        let key = (get_code(provider_label_index), get_code(hotel_label_index), row.amount());
        let (chain_start, deadline) = chains.entry(key).or_insert((row.time, Time::MIN));
        if row.time > *deadline {
            *chain_start = row.time;
        }
        *deadline = (*deadline).max(row.time + log.latency.get_for_row(row) + RETRY_WINDOW);
        (row.time > *chain_start).then_some(index)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merged_sample_ends_at_the_split_or_at_the_timestamp_after_its_row_count() {
        let mut sample = RetrySample([(1, SampleCounts(SAMPLE_ROW_COUNT, 10, 5)), (3, SampleCounts(9, 9, 9))].into());
        sample.merge(RetrySample([(2, SampleCounts(1, 1, 0))].into()));
        assert!(!sample.identifies_customers(2));
        assert!(sample.identifies_customers(Time::MAX));
    }
}

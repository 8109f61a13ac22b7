//! Counts the rows of a log by profile, time and key without storing them, so that shards can be planned by size.

use std::ops::Range;

use foldhash::HashMap;
use stopsell_core::error::{Result, bail};
use stopsell_core::format::{format_count, format_rfc3339};
use stopsell_core::units::{Period, Time};

use super::accumulator::RowAccumulator;
use super::cells::ParseEvidence;
use super::convert::{ConvertedBatch, INVALID_ROW_TAG};
use super::scan::BatchSink;
use super::selection::{RowKey, RowPredicate, RowSelection};
use crate::memory::{LOG_TOO_LARGE, ShardCapacity};
use crate::store::RowClass;

/// Time buckets double in width when there are more than this many non-empty ones.
const MAX_TIME_BUCKETS: usize = 1 << 13;

/// Each count of stored rows is an upper bound both before and after aggregated rows are expanded.
#[derive(Default)]
pub struct BucketCounts {
    pub input_row_count: u64,
    /// Trailing zeros are omitted, here and in `dropped_counts_by_profile`.
    pub stored_counts_by_profile: Vec<u64>,
    /// The ignored and excluded transactions.
    pub dropped_counts_by_profile: Vec<u64>,
    /// By `time >> time_shift`.
    counts_by_time: HashMap<Time, u64>,
    time_shift: u32,
    /// Indexed by [`RowKey`], then by hash bucket.
    counts_by_key: [Vec<u64>; RowKey::ALL.len()],
}

/// The sink of the counting pass.
#[derive(Default)]
pub struct BucketCounter {
    pub counts: BucketCounts,
    /// Receives every batch without its rows.
    pub accumulator: RowAccumulator<'static>,
}

impl BatchSink for BucketCounter {
    fn append_batch(&mut self, mut batch: ConvertedBatch) -> Result<()> {
        self.counts.add_batch(&batch);
        batch.retain_rows(&[]);
        self.accumulator.append(batch)
    }

    fn get_evidence(&self) -> &ParseEvidence {
        &self.accumulator.evidence
    }
}

fn add_count(counts: &mut Vec<u64>, index: usize, count: u64) {
    if counts.len() <= index {
        counts.resize(index + 1, 0);
    }
    counts[index] += count;
}

impl BucketCounts {
    fn add_batch(&mut self, batch: &ConvertedBatch) {
        self.input_row_count += batch.tags.len() as u64;
        for (count_index, tags) in [&batch.tags, &batch.error_tags].into_iter().enumerate() {
            for (row_index, tag) in tags.iter().enumerate().filter(|(_, tag)| **tag != INVALID_ROW_TAG) {
                let profile = (tag >> RowClass::BITS) as usize;
                let count = batch.get_transaction_count(row_index, count_index);
                if !RowClass::from_tag(*tag).is_stored() {
                    add_count(&mut self.dropped_counts_by_profile, profile, count);
                    continue;
                }
                let (time, count) = (batch.times[row_index], count.max(1));
                add_count(&mut self.stored_counts_by_profile, profile, count);
                for key in RowKey::ALL {
                    if let Some(bucket) = key.find_bucket(batch, row_index) {
                        add_count(&mut self.counts_by_key[key as usize], bucket, count);
                    }
                }
                *self.counts_by_time.entry(time >> self.time_shift).or_default() += count;
                while self.counts_by_time.len() > MAX_TIME_BUCKETS {
                    self.widen_time_buckets();
                }
            }
        }
    }

    fn widen_time_buckets(&mut self) {
        self.time_shift += 1;
        for (bucket, count) in std::mem::take(&mut self.counts_by_time) {
            *self.counts_by_time.entry(bucket >> 1).or_default() += count;
        }
    }

    /// Consecutive periods that cover every row, in time order.
    pub fn split_by_period(&self, capacity: ShardCapacity) -> Result<Vec<RowSelection>> {
        let mut buckets = Vec::from_iter(self.counts_by_time.iter().map(|(bucket, count)| (*bucket, *count)));
        buckets.sort_unstable();
        let counts = Vec::from_iter(buckets.iter().map(|(_, count)| *count));
        let get_start_time =
            |index: usize| buckets.get(index).map_or(Time::MAX, |(bucket, _)| bucket << self.time_shift);
        let create_selection = |(range, row_count): (Range<usize>, u64)| {
            let period = Period { from: get_start_time(range.start), to: get_start_time(range.end) };
            if row_count > capacity.max_row_count {
                bail!(
                    LOG_TOO_LARGE,
                    "the {} rows at about {} must be checked together, and the memory limit allows {}",
                    format_count(row_count),
                    format_rfc3339(period.from),
                    format_count(capacity.max_row_count)
                );
            }
            Ok(RowSelection { predicate: RowPredicate::Period(period), row_count })
        };
        group_consecutive_counts(&counts, capacity.target_row_count).into_iter().map(create_selection).collect()
    }

    /// Disjoint selections that cover every row with a `key`, and keep the rows with equal keys together.
    pub fn split_by_key(&self, key: RowKey, capacity: ShardCapacity) -> Result<Vec<RowSelection>> {
        let create_selection = |(buckets, row_count): (Range<usize>, u64)| {
            if row_count > capacity.max_row_count {
                bail!(
                    LOG_TOO_LARGE,
                    "about {} rows share one {} and must be read together, and the memory limit allows {}",
                    format_count(row_count),
                    key.get_noun(),
                    format_count(capacity.max_row_count)
                );
            }
            Ok(RowSelection { predicate: RowPredicate::HashBuckets(key, buckets), row_count })
        };
        let groups = group_consecutive_counts(&self.counts_by_key[key as usize], capacity.target_row_count);
        groups.into_iter().map(create_selection).collect()
    }
}

/// Splits the indices of `counts` into at least one range, each with its sum. A sum exceeds `max_sum` only if the range
/// has a single non-zero count.
fn group_consecutive_counts(counts: &[u64], max_sum: u64) -> Vec<(Range<usize>, u64)> {
    let mut groups = Vec::new();
    let (mut start, mut sum) = (0, 0);
    for (index, count) in counts.iter().enumerate() {
        if sum > 0 && *count > 0 && sum + count > max_sum {
            groups.push((start..index, sum));
            (start, sum) = (index, 0);
        }
        sum += count;
    }
    groups.push((start..counts.len(), sum));
    groups
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_single_count_exceeds_the_maximum_sum() {
        assert_eq!(group_consecutive_counts(&[2, 3, 1, 0, 9, 0, 4], 5), [(0..2, 5), (2..4, 1), (4..6, 9), (6..7, 4)]);
        assert_eq!(group_consecutive_counts(&[], 5), [(0..0, 0)]);
    }
}

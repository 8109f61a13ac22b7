//! Infers from a log's traffic which providers sell each hotel, and during which intervals.
//!
//! "Hotel" stands for the key that makes two providers' offers interchangeable: the hotel, or `fallback.same`.

use std::ops::Range;

use foldhash::HashMap;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use stopsell_core::prefetch::prefetch_values;
use stopsell_core::units::{DAY, Span, Time};
use stopsell_log::store::{NULL_LABEL_CODE, Row, RowClass};

use super::interval_set::LeftOpenInterval;
use crate::metrics::stable_hash::{LabelHashes, StableHash};
use crate::metrics::sums::compute_chunk_size;
use crate::replay::key_groups::FETCH_BATCH_ROWS;
use crate::replay::keys::sort_by_key;

/// A longer gap between the rows of a provider and hotel ends an [`ActivityRun`].
const MAX_INACTIVITY: Span = 7 * DAY;
/// A window extends beyond each end of a run by this multiple of the pair's mean inter-arrival time, clamped to
/// `MIN_PADDING..=MAX_PADDING`.
const PADDING_GAP_MULTIPLIER: i64 = 3;
const MIN_PADDING: Span = DAY;
const MAX_PADDING: Span = 14 * DAY;

/// The activity runs of a log, in no particular order. The runs of several shards are concatenated.
///
/// They are the largest temporary of a report. A vector for each bucket would save a sort, but its spare capacity and
/// the fragments that it leaves add a quarter to the peak memory of a long log.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ProviderActivity(Vec<ActivityRun>);

/// Rows of one profile with no gap over [`MAX_INACTIVITY`]. A tuple, so that a partial result does not repeat field
/// names. The field order is the sort order.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct ActivityRun(
    /// The hotel.
    StableHash,
    /// The provider.
    StableHash,
    /// The time of the first row.
    Time,
    /// The time of the last row.
    Time,
    /// Whether the rows are successes.
    bool,
    /// The number of rows.
    u32,
);

/// The current run of a profile during the scan. It has all that closing it needs, within one cache line.
#[derive(Clone, Copy)]
#[repr(align(32))]
struct OpenActivityRun {
    hotel: StableHash,
    first_time: Time,
    last_time: Time,
    /// `provider code << 1 | is_success`. The code is [`NULL_LABEL_CODE`] if the profile has no provider or no hotel.
    tag: u32,
    row_count: u32,
}

/// An interval during which a provider sells a hotel.
#[derive(Debug, Clone, Copy)]
pub struct AvailabilityWindow {
    pub provider: StableHash,
    pub interval: LeftOpenInterval,
    /// The rows of the provider and hotel in the whole log: the provider's weight in a customer's choice.
    pub row_count: u64,
}

/// The availability windows of each hotel.
pub struct ProviderAvailability {
    /// By [`get_bucket_index`]. Each is built by one thread, within its cache.
    buckets: Vec<AvailabilityBucket>,
}

const BUCKET_BITS: u32 = 8;

/// The high bits, so that a visit of the hotels in the order of their hashes stays in one bucket at a time.
fn get_bucket_index(hotel: StableHash) -> usize {
    (hotel >> (StableHash::BITS - BUCKET_BITS)) as usize
}

struct AvailabilityBucket {
    windows: Vec<AvailabilityWindow>,
    /// Index ranges into `windows`.
    ranges_by_hotel: HashMap<StableHash, Range<usize>>,
}

impl ProviderActivity {
    pub fn from_log(label_hashes: &LabelHashes<'_>, hotel_labels: &[usize]) -> Self {
        Self::from_rows(&label_hashes.log.rows, label_hashes, hotel_labels)
    }

    /// `rows` must be in time order.
    pub fn from_rows(rows: &[Row], label_hashes: &LabelHashes<'_>, hotel_labels: &[usize]) -> Self {
        let _span = tracing::debug_span!("availability", rows = rows.len()).entered();
        let log = label_hashes.log;
        let provider_hashes = label_hashes.get_label_hashes(label_hashes.provider_label_index);
        let create_empty_run = |profile: u32| {
            let hotel = label_hashes.hash_key(profile, hotel_labels);
            let provider_code =
                hotel.map_or(NULL_LABEL_CODE, |_| log.get_label_code(profile, label_hashes.provider_label_index));
            let tag = provider_code << 1 | u32::from(log.get_class(profile) == RowClass::Success);
            // `last_time` is low enough that any row starts a new run, and high enough that the gap does not overflow.
            OpenActivityRun { hotel: hotel.unwrap_or(0), first_time: 0, last_time: Time::MIN / 2, tag, row_count: 0 }
        };
        let find_runs = |chunk: &[Row]| {
            let mut activity = Self::default();
            let mut close_run = |OpenActivityRun { hotel, first_time, last_time, tag, row_count }| {
                if row_count > 0 && tag >> 1 != NULL_LABEL_CODE {
                    let provider = provider_hashes[tag as usize >> 1];
                    activity.0.push(ActivityRun(hotel, provider, first_time, last_time, tag & 1 == 1, row_count));
                }
            };
            let mut run_by_profile = Vec::from_iter(log.iter_profile_ids().map(create_empty_run));
            for batch in chunk.chunks(FETCH_BATCH_ROWS) {
                prefetch_values(batch.iter().map(|row| run_by_profile[row.profile() as usize].last_time));
                for row in batch {
                    let run = &mut run_by_profile[row.profile() as usize];
                    if row.time - run.last_time > MAX_INACTIVITY {
                        close_run(*run);
                        (run.first_time, run.row_count) = (row.time, 0);
                    }
                    run.last_time = row.time;
                    run.row_count += 1;
                }
            }
            run_by_profile.into_iter().for_each(close_run);
            activity
        };
        let profile_count = log.iter_profile_ids().len();
        (rows.par_chunks(compute_chunk_size(rows.len(), profile_count)).map(find_runs))
            .reduce_with(|mut activity, other| {
                activity.merge(other);
                activity
            })
            .unwrap_or_default()
    }

    pub fn merge(&mut self, other: Self) {
        self.0.extend(other.0);
    }
}

impl ProviderAvailability {
    pub fn new(ProviderActivity(mut runs): ProviderActivity) -> Self {
        runs.par_sort_unstable_by_key(|run| get_bucket_index(run.0));
        let mut remaining_runs = &runs[..];
        let runs_by_bucket = Vec::from_iter((0..1 << BUCKET_BITS).map(|bucket_index| {
            let run_count = remaining_runs.partition_point(|run| get_bucket_index(run.0) == bucket_index);
            remaining_runs.split_off(..run_count).unwrap_or_default()
        }));
        Self { buckets: runs_by_bucket.into_par_iter().map(AvailabilityBucket::from_runs).collect() }
    }

    /// Sorted by provider, then by time.
    pub fn get_windows(&self, hotel: StableHash) -> &[AvailabilityWindow] {
        let bucket = &self.buckets[get_bucket_index(hotel)];
        bucket.ranges_by_hotel.get(&hotel).map_or(&[], |range| &bucket.windows[range.clone()])
    }
}

impl AvailabilityBucket {
    fn from_runs(runs: &[ActivityRun]) -> Self {
        // Hashes are uniform, so a counting sort by their next bits leaves about one hotel to sort in each slot.
        let slot_bits = runs.len().max(2).ilog2();
        let get_slot = |run: &ActivityRun| (run.0 << BUCKET_BITS >> (StableHash::BITS - slot_bits)) as u32;
        let slots = runs.iter().map(get_slot).collect();
        let (mut runs, slot_offsets) = sort_by_key(runs.into(), slots, 1 << slot_bits);
        for &[start, end] in slot_offsets.array_windows() {
            runs[start as usize..end as usize].sort_unstable();
        }
        let mut availability = Self { windows: Vec::new(), ranges_by_hotel: HashMap::default() };
        for hotel_runs in runs.chunk_by(|left, right| left.0 == right.0) {
            let ActivityRun(hotel, ..) = hotel_runs[0];
            let first_index = availability.windows.len();
            for pair_runs in hotel_runs.chunk_by(|left, right| left.1 == right.1) {
                availability.add_pair_runs(pair_runs);
            }
            availability.ranges_by_hotel.insert(hotel, first_index..availability.windows.len());
        }
        // `shrink_to_fit` may leave the spare capacity allocated.
        Self { windows: availability.windows.to_vec(), ..availability }
    }

    /// Adds the windows of one provider and hotel, whose `runs` are in time order. A pair with no success has none.
    fn add_pair_runs(&mut self, runs: &[ActivityRun]) {
        if !runs.iter().any(|ActivityRun(.., is_success, _)| *is_success) {
            return;
        }
        let row_count: u64 = runs.iter().map(|ActivityRun(.., row_count)| u64::from(*row_count)).sum();
        let ActivityRun(_, provider, earliest_time, ..) = runs[0];
        let latest_time = runs.iter().map(|ActivityRun(.., last_time, _, _)| *last_time).fold(earliest_time, Time::max);
        let padding = if row_count == 1 {
            MAX_INACTIVITY
        } else {
            let mean_gap = (latest_time - earliest_time) / (row_count as i64 - 1);
            (PADDING_GAP_MULTIPLIER * mean_gap).clamp(MIN_PADDING, MAX_PADDING)
        };
        // Chunk and shard boundaries split runs arbitrarily, so runs within `MAX_INACTIVITY` of each other are joined.
        let max_window_gap = (MAX_INACTIVITY - 2 * padding).max(0);
        let first_index = self.windows.len();
        for ActivityRun(_, _, first_time, last_time, ..) in runs {
            let interval = LeftOpenInterval { start: first_time - padding, end: last_time + padding };
            match self.windows[first_index..].last_mut() {
                Some(previous) if interval.start - previous.interval.end <= max_window_gap => {
                    previous.interval.end = previous.interval.end.max(interval.end);
                }
                _ => self.windows.push(AvailabilityWindow { provider, interval, row_count }),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn windows_are_padded_split_at_long_gaps_and_require_a_success() {
        let build_run = |provider, first_day: i64, last_day: i64, is_success| {
            ActivityRun(7, provider, first_day * DAY, last_day * DAY, is_success, 1000)
        };
        let availability = ProviderAvailability::new(ProviderActivity(vec![
            build_run(1, 30, 40, true),
            build_run(1, 10, 12, true),
            build_run(1, 19, 20, false),
            build_run(2, 10, 40, false),
        ]));
        let to_days =
            |window: &AvailabilityWindow| (window.provider, window.interval.start / DAY, window.interval.end / DAY);
        assert_eq!(Vec::from_iter(availability.get_windows(7).iter().map(to_days)), [(1, 9, 21), (1, 29, 41)]);
    }
}

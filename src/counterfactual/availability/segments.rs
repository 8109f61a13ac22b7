//! Traffic segments: the classes of requests that rules tell apart by columns other than the provider and the hotel.
//!
//! A rule with `only: { hour: [2] }` blocks one segment for ever, but that segment has requests for one hour a day. One
//! with `only: { country: [DE] }` leaves other segments unblocked at every time. So a hotel is unavailable only while
//! every segment that has requests is blocked. A booking needs every stage, so it is enough that this holds for one.

use std::collections::BTreeMap;

use foldhash::HashMap;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use stopsell_core::error::Result;
use stopsell_core::filter::Filter;
use stopsell_core::rule_set::RuleSet;
use stopsell_core::units::{HOUR, Time};
use stopsell_log::store::Row;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::interval_set::{IntervalSet, LeftOpenInterval};
use crate::metrics::stable_hash::{LabelHashes, StableHash};

/// The probability of finding any pause in a segment whose requests arrive at random among the others.
const SIGNIFICANCE_LEVEL: f64 = 0.001;

/// The mergeable row counts of the segments. It is empty if the rules tell no segments apart.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct SegmentTraffic {
    /// `(segment, hours since the epoch, row count)`, in no particular order. Each shard has its own entries.
    hourly_counts: Vec<(StableHash, i64, u64)>,
    stage_by_segment: BTreeMap<StableHash, StableHash>,
}

/// When a segment has requests.
pub(super) struct SegmentProfile {
    /// A hash of its values in the columns of `log.revenue.only` that a rule reads.
    pub stage: StableHash,
    /// The times at which it has none.
    pub pauses: IntervalSet,
}

impl SegmentTraffic {
    /// Also returns the segment of each profile, which is empty if there is only one segment.
    pub fn from_log(
        label_hashes: &LabelHashes<'_>,
        rule_set: &RuleSet,
        hotel_labels: &[usize],
        revenue_filter: &Filter,
    ) -> Result<(Self, Vec<StableHash>)> {
        let log = label_hashes.log;
        let find_label = |column: &String| {
            let label = log.find_label_index(column).ok();
            label.filter(|label| *label != label_hashes.provider_label_index && !hotel_labels.contains(label))
        };
        let wirings = || rule_set.rules.iter().map(|rule| rule.wiring());
        let decision_labels =
            Vec::from_iter(wirings().flat_map(|wiring| wiring.iter_decision_columns()).filter_map(find_label));
        if decision_labels.is_empty() {
            return Ok(Default::default());
        }
        let hash_values = |profile: u32, labels: &[usize]| {
            labels.iter().map(|label| label_hashes.get_value_hash(profile, *label)).fold(0, StableHash::wrapping_add)
        };
        let stage_labels = revenue_filter.iter_columns().filter_map(find_label);
        let stage_labels = Vec::from_iter(stage_labels.filter(|label| decision_labels.contains(label)));
        let mut segments = Vec::from_iter(log.iter_profile_ids().map(|profile| hash_values(profile, &stage_labels)));
        let stages = segments.clone();
        for wiring in wirings() {
            let [only, except] = [&wiring.only, &wiring.except].map(|filter| {
                Filter(filter.0.iter().filter(|(column, _)| find_label(column).is_some()).cloned().collect())
            });
            let labels = Vec::from_iter(wiring.scope.iter().filter_map(find_label));
            for ((profile, segment), is_selected) in (0..).zip(&mut segments).zip(log.select_profiles(&only, &except)?)
            {
                let key = if is_selected { hash_values(profile, &labels) } else { StableHash::MAX };
                *segment = xxh3_64_with_seed(&key.to_le_bytes(), *segment);
            }
        }
        let get_hour = |row: &Row| row.time.div_euclid(HOUR);
        let count_hour = |rows: &[Row]| {
            let mut counts = HashMap::<StableHash, u64>::default();
            rows.iter().for_each(|row| *counts.entry(segments[row.profile() as usize]).or_default() += 1);
            let hour = get_hour(&rows[0]);
            counts.into_iter().map(move |(segment, row_count)| (segment, hour, row_count))
        };
        let hours = log.rows.par_chunk_by(|left, right| get_hour(left) == get_hour(right));
        let hourly_counts = hours.flat_map_iter(count_hour).collect();
        Ok((Self { hourly_counts, stage_by_segment: segments.iter().copied().zip(stages).collect() }, segments))
    }

    pub fn merge(&mut self, other: Self) {
        self.hourly_counts.extend(other.hourly_counts);
        self.stage_by_segment.extend(other.stage_by_segment);
    }

    pub fn build_profiles(&self) -> HashMap<StableHash, SegmentProfile> {
        let mut counts = self.hourly_counts.clone();
        counts.par_sort_unstable();
        counts.dedup_by(|next, merged| {
            let is_same_hour = (next.0, next.1) == (merged.0, merged.1);
            merged.2 += if is_same_hour { next.2 } else { 0 };
            is_same_hour
        });
        // For each hour, the range of its rows in the whole log.
        let mut row_ranges = BTreeMap::<i64, (u64, u64)>::new();
        counts.iter().for_each(|(_, hour, row_count)| row_ranges.entry(*hour).or_default().1 += row_count);
        let mut total_count = 0;
        for range in row_ranges.values_mut() {
            *range = (total_count, total_count + range.1);
            total_count = range.1;
        }
        let build_profile = |hours: &[(StableHash, i64, u64)]| {
            let pauses =
                find_pauses(hours.iter().map(|(_, hour, count)| (*hour, *count, row_ranges[hour])), total_count);
            (hours[0].0, SegmentProfile { stage: self.stage_by_segment[&hours[0].0], pauses })
        };
        counts.chunk_by(|left, right| left.0 == right.0).map(build_profile).collect()
    }
}

/// The runs of hours in which the log has too many rows for the absence of a segment to be chance.
///
/// `hours` has each hour with rows of the segment: its number, their count, and the range of all its rows in the log.
fn find_pauses(hours: impl ExactSizeIterator<Item = (i64, u64, (u64, u64))> + Clone, total_count: u64) -> IntervalSet {
    // The probability that a row is in another segment, given that some other row of its hour is in this one.
    let (mut miss_count, mut trial_count) = (1.0, 1.0);
    for (_, row_count, (start, end)) in hours.clone() {
        miss_count += row_count as f64 * (end - start - row_count) as f64;
        trial_count += row_count as f64 * (end - start - 1) as f64;
    }
    let max_log_probability = libm::log(SIGNIFICANCE_LEVEL / hours.len() as f64);
    let log_miss_probability = libm::log(miss_count / trial_count);
    // Each edge of a gap is a time and an offset in the rows.
    let gap_starts = hours.clone().map(|(hour, _, (_, end))| ((hour + 1) * HOUR, end));
    let gap_ends = hours.map(|(hour, _, (start, _))| (hour * HOUR, start));
    ([(Time::MIN, 0)].into_iter().chain(gap_starts).zip(gap_ends.chain([(Time::MAX, total_count)])))
        .filter(|(start, end)| (end.1 - start.1) as f64 * log_miss_probability <= max_log_probability)
        .map(|(start, end)| LeftOpenInterval { start: start.0, end: end.0 })
        .collect()
}

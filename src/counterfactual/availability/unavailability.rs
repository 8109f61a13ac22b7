//! Measures the intervals in which each hotel has no unblocked provider.
//!
//! One block of a provider can make every hotel unavailable, so the intervals of all hotels number hotels × blocks.
//! To avoid listing them, a hotel's timeline is split into segments in which its providers do not change and no rule
//! that is scoped by hotel blocks it. Segments with equal providers and partial keys form a class. The intervals of a
//! class are computed once, and each of its segments is a range query on them.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use rayon::prelude::*;
use stopsell_core::units::Time;

use super::coverage::HotelUnavailability;
use super::interval_set::{IntervalSet, LeftOpenInterval};
use super::interval_summary::{IntervalSummary, IntervalSummaryIndex};
use super::segments::SegmentProfile;
use super::{AvailabilityWindow, BlockIndex, ProviderAvailability};
use crate::metrics::stable_hash::StableHash;

/// The number of segments and class key elements at which a [`SegmentBatch`] is evaluated. It bounds memory use.
const MAX_BATCH_SIZE: usize = 1 << 16;
const TASKS_PER_THREAD: usize = 4;

/// A hotel, and its keys: a partial key for each rule, and then a [traffic segment](super::segments).
pub(super) type RequestType<'a> = (StableHash, &'a [StableHash]);

pub(super) struct UnavailabilityCalculator<'a> {
    pub block_index: &'a BlockIndex,
    pub availability: &'a ProviderAvailability,
    /// Empty if each hotel has one request type.
    pub segment_profiles: &'a HashMap<StableHash, SegmentProfile>,
    pub has_keep_open_guard: bool,
    pub bounds: LeftOpenInterval,
}

struct Segment {
    hotel: StableHash,
    interval: LeftOpenInterval,
    /// An index into [`SegmentBatch::classes`]. `None` if the hotel is unavailable throughout `interval`.
    class_index: Option<usize>,
}

/// A synthetic hotel, which is unavailable at the same times as any segment of the class.
struct SegmentClass {
    windows: Vec<AvailabilityWindow>,
    /// The keys of each request type, concatenated.
    shared_keys: Vec<StableHash>,
}

/// The segments of whole hotels.
#[derive(Default)]
struct SegmentBatch {
    /// The segments of one hotel are adjacent, disjoint and in time order.
    segments: Vec<Segment>,
    classes: Vec<SegmentClass>,
    class_indices: HashMap<Vec<u64>, usize>,
    key_element_count: usize,
    buffers: SegmentBuffers,
}

/// Scratch space for one hotel.
#[derive(Default)]
struct SegmentBuffers {
    /// As in [`SegmentClass::shared_keys`].
    type_keys: Vec<StableHash>,
    boundaries: Vec<Time>,
    class_windows: Vec<AvailabilityWindow>,
    class_key: Vec<u64>,
}

impl UnavailabilityCalculator<'_> {
    /// `request_types` must be sorted.
    pub fn measure_hotels(&self, request_types: &[RequestType<'_>]) -> HotelUnavailability {
        let hotels: Vec<_> = request_types.chunk_by(|left, right| left.0 == right.0).collect();
        let measure_chunk = |hotels: &[&[RequestType<'_>]]| {
            let mut totals = HotelUnavailability::default();
            let mut batch = SegmentBatch::default();
            for hotel_types in hotels {
                self.add_hotel(hotel_types, &mut batch);
                if batch.segments.len() + batch.key_element_count >= MAX_BATCH_SIZE {
                    totals = totals.merge(self.measure_batch(std::mem::take(&mut batch)));
                }
            }
            totals.merge(self.measure_batch(batch))
        };
        let chunk_size = hotels.len() / (TASKS_PER_THREAD * rayon::current_num_threads()) + 1;
        let chunk_totals = hotels.par_chunks(chunk_size).map(measure_chunk);
        chunk_totals.reduce(HotelUnavailability::default, HotelUnavailability::merge)
    }

    fn add_hotel(&self, hotel_types: &[RequestType<'_>], batch: &mut SegmentBatch) {
        let (hotel, first_keys) = hotel_types[0];
        let windows = self.availability.get_windows(hotel);
        let iter_keys = || hotel_types.iter().map(|(_, partial_keys)| *partial_keys);
        let first_index = batch.segments.len();
        // Splitting costs a pass over the windows for each segment. Listing the intervals instead costs about the mean
        // block count of a provider, because it stops once no interval remains.
        let block_count: usize =
            windows.iter().map(|window| self.block_index.count_blocks(first_keys, window.provider)).sum();
        let has_blocks = |keys| windows.iter().any(|window| self.block_index.has_blocks(keys, window.provider));
        if block_count == 0 && !iter_keys().any(has_blocks) {
            return;
        }
        let unshared_times: IntervalSet = if windows.len().saturating_pow(3) < block_count {
            let mut hotel_blocks = Vec::new();
            for provider_windows in windows.chunk_by(|left, right| left.provider == right.provider) {
                let provider = provider_windows[0].provider;
                hotel_blocks.extend(iter_keys().flat_map(|keys| self.block_index.iter_hotel_blocks(keys, provider)));
            }
            let unshared_times = hotel_blocks.into_iter().map(|block| block.clip_to_bounds(self.bounds)).collect();
            self.add_shared_segments(hotel_types, windows, &unshared_times, batch);
            unshared_times
        } else {
            [self.bounds].into_iter().collect()
        };
        if !unshared_times.is_empty() {
            let intervals = self.find_unavailable_intervals(windows, iter_keys(), &unshared_times).into_iter();
            batch.segments.extend(intervals.map(|interval| Segment { hotel, interval, class_index: None }));
            batch.segments[first_index..].sort_by_key(|segment| segment.interval.start);
        }
    }

    /// Adds the times outside `unshared_times` at which any of `windows` offers the hotel.
    fn add_shared_segments(
        &self,
        hotel_types: &[RequestType<'_>],
        windows: &[AvailabilityWindow],
        unshared_times: &IntervalSet,
        batch: &mut SegmentBatch,
    ) {
        let hotel = hotel_types[0].0;
        let SegmentBuffers { type_keys, boundaries, class_windows, class_key } = &mut batch.buffers;
        type_keys.clear();
        for (_, keys) in hotel_types {
            type_keys.extend(self.block_index.iter_shared_keys(keys).chain(keys.last().copied()));
        }
        if hotel_types.len() > 1 {
            let distinct_keys = BTreeSet::from_iter(type_keys.chunks(self.block_index.rule_count() + 1));
            *type_keys = distinct_keys.into_iter().flatten().copied().collect();
        }
        boundaries.clear();
        let window_ends = windows.iter().flat_map(|window| [window.interval.start, window.interval.end]);
        boundaries.extend(window_ends.map(|time| time.clamp(self.bounds.start, self.bounds.end)));
        boundaries.sort_unstable();
        boundaries.dedup();

        for &[start, end] in boundaries.array_windows() {
            class_windows.clear();
            for provider_windows in windows.chunk_by(|left, right| left.provider == right.provider) {
                let Some(window) = provider_windows.iter().rfind(|window| window.interval.start < end) else {
                    continue;
                };
                // An expired window offers nothing, but `keep_open` still counts its provider.
                let is_offered = window.interval.contains(end);
                if is_offered || self.has_keep_open_guard {
                    let interval =
                        LeftOpenInterval { start: Time::MIN, end: if is_offered { Time::MAX } else { Time::MIN } };
                    class_windows.push(AvailabilityWindow { interval, ..*window });
                }
            }
            if class_windows.is_empty() {
                continue;
            }
            class_key.clear();
            class_key.push(class_windows.len() as u64);
            class_key.extend(class_windows.iter().flat_map(|window| [window.provider, window.interval.end as u64]));
            class_key.extend(&*type_keys);
            let class_index = Some(batch.class_indices.get(&*class_key).copied().unwrap_or_else(|| {
                batch.key_element_count += class_key.len();
                batch.class_indices.insert(class_key.clone(), batch.classes.len());
                batch.classes.push(SegmentClass { windows: class_windows.clone(), shared_keys: type_keys.clone() });
                batch.classes.len() - 1
            }));
            unshared_times.for_each_gap(LeftOpenInterval { start, end }, |interval| {
                batch.segments.push(Segment { hotel, interval, class_index });
            });
        }
    }

    fn measure_batch(&self, SegmentBatch { segments, classes, .. }: SegmentBatch) -> HotelUnavailability {
        let mut summaries = vec![None; segments.len()];
        let mut segment_indices_by_class = vec![Vec::new(); classes.len()];
        for (index, segment) in segments.iter().enumerate() {
            match segment.class_index {
                Some(class_index) => segment_indices_by_class[class_index].push(index),
                None => summaries[index] = Some(IntervalSummary::from_interval(segment.interval)),
            }
        }
        for (class, segment_indices) in classes.iter().zip(segment_indices_by_class) {
            let intervals = segment_indices.iter().map(|index| segments[*index].interval);
            let Some(longest) = intervals.clone().max_by_key(|interval| interval.get_duration()) else { continue };
            // The longest segment usually contains the others, which then need no sorting.
            let domain =
                intervals.filter(|interval| interval.clip_to_bounds(longest) != *interval).chain([longest]).collect();
            let keys = class.shared_keys.chunks(self.block_index.rule_count() + 1);
            let summary_index =
                IntervalSummaryIndex::new(self.find_unavailable_intervals(&class.windows, keys, &domain));
            for index in segment_indices {
                summaries[index] = summary_index.summarize_range(segments[index].interval);
            }
        }
        let mut summaries = summaries.into_iter();
        let summarize_hotel = |hotel_segments: &[Segment]| {
            summaries.by_ref().take(hotel_segments.len()).flatten().reduce(IntervalSummary::concat_summary)
        };
        (segments.chunk_by(|left, right| left.hotel == right.hotel).filter_map(summarize_hotel))
            .map(|summary| HotelUnavailability {
                hotel_count: 1,
                total_duration: summary.total_duration.into(),
                max_duration: summary.max_duration,
                ..HotelUnavailability::default()
            })
            .fold(HotelUnavailability::default(), HotelUnavailability::merge)
    }

    /// The times in `domain` at which, for some stage, all of `keys_by_type` that have requests are unavailable.
    fn find_unavailable_intervals<'keys>(
        &self,
        windows: &[AvailabilityWindow],
        keys_by_type: impl Iterator<Item = &'keys [StableHash]>,
        domain: &IntervalSet,
    ) -> IntervalSet {
        let find_type_intervals = |partial_keys| {
            let unavailable = self.find_fully_blocked(windows, partial_keys, domain, |window| window.interval);
            if !self.has_keep_open_guard {
                return unavailable;
            }
            // `keep_open` cannot detect that a provider has stopped selling a hotel, so it acts only if every provider
            // seen so far is blocked.
            let get_seen = |window: &AvailabilityWindow| LeftOpenInterval { end: Time::MAX, ..window.interval };
            unavailable.subtract_intervals(&self.find_fully_blocked(windows, partial_keys, &unavailable, get_seen))
        };
        if self.segment_profiles.is_empty() {
            return keys_by_type.flat_map(find_type_intervals).collect();
        }
        // For each type, the times at which it has requests and is unavailable, and those at which it has none.
        let mut types_by_stage = BTreeMap::<StableHash, Vec<(IntervalSet, &IntervalSet)>>::new();
        for keys in keys_by_type {
            let SegmentProfile { stage, pauses } = &self.segment_profiles[&keys[keys.len() - 1]];
            types_by_stage
                .entry(*stage)
                .or_default()
                .push((find_type_intervals(keys).subtract_intervals(pauses), pauses));
        }
        let find_stage_intervals = |types: &Vec<(IntervalSet, &IntervalSet)>| {
            let candidates: IntervalSet =
                types.iter().flat_map(|(unavailable, _)| unavailable.as_slice()).copied().collect();
            types.iter().fold(candidates, |remaining, (unavailable, pauses)| {
                remaining.subtract_intervals(&remaining.subtract_intervals(unavailable).subtract_intervals(pauses))
            })
        };
        types_by_stage.values().flat_map(find_stage_intervals).collect()
    }

    /// The times in `domain` at which at least one provider offers the hotel, and all that do are blocked:
    /// `⋃ₚ offeredₚ − ⋃ₚ (offeredₚ − blockedₚ)`.
    fn find_fully_blocked(
        &self,
        windows: &[AvailabilityWindow],
        partial_keys: &[StableHash],
        domain: &IntervalSet,
        get_offered: impl Fn(&AvailabilityWindow) -> LeftOpenInterval,
    ) -> IntervalSet {
        let offered: IntervalSet = windows.iter().map(&get_offered).collect();
        let mut remaining = domain.subtract_intervals(&domain.subtract_intervals(&offered));
        // The provider with the fewest blocks leaves the fewest intervals.
        let mut providers: Vec<_> = windows.chunk_by(|left, right| left.provider == right.provider).collect();
        providers.sort_by_cached_key(|windows| self.block_index.count_blocks(partial_keys, windows[0].provider));
        let mut unblocked = Vec::new();
        for provider_windows in providers {
            if remaining.is_empty() {
                break;
            }
            let blocked =
                self.block_index.find_overlapping_blocks(partial_keys, provider_windows[0].provider, &remaining);
            for window in provider_windows {
                blocked.for_each_gap(get_offered(window), |gap| unblocked.push(gap));
            }
            // A subtraction copies `remaining`, so it is deferred until `unblocked` is large enough to amortize that.
            if unblocked.len() >= remaining.as_slice().len() {
                remaining = remaining.subtract_intervals(&unblocked.drain(..).collect());
            }
        }
        remaining.subtract_intervals(&unblocked.into_iter().collect())
    }
}

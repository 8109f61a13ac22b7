//! For each live block, the calls that were recorded inside it, and the usual calls of its key at that time of day.
//!
//! A *donor* is a recorded call of the same key in an unblocked interval, a whole number of days earlier or later. The
//! donors give the expected number of hidden calls, and are the templates for their hotels, amounts and sessions.

use rayon::prelude::*;
use stopsell_core::error::Result;
use stopsell_core::units::{DAY, MINUTE, SECOND, Span, Time, round_up_to_step};
use stopsell_log::store::Log;

use super::activity_clock::ActivityClock;
use super::live_blocks::{BlockedInterval, RuleBlocks};
use super::sample_marks::SampleMarks;
use super::sessions::SessionLinks;
use crate::replay::keys::ProfileKeyMap;

/// The search for donors stops at this many times the block's duration.
const TARGET_EXPOSURE: f64 = 6.0;
/// It also stops after this many shifts in each direction.
const MAX_SHIFT_COUNT: i64 = 14;
/// A shift is a whole number of the longest of these units that fits in the log [`MIN_UNITS_IN_LOG`] times.
const SHIFT_UNITS: [Span; 3] = [DAY, MINUTE, SECOND];
const MIN_UNITS_IN_LOG: Span = 4;
const MAX_PRECEDING_CALLS: usize = 8;

/// A recorded row, and the time in the block to which it is shifted.
#[derive(Debug, Clone, Copy)]
pub struct Donor {
    pub row_index: u32,
    pub time: Time,
}

/// Counts of calls and the time in which they were recorded, as a multiple of a block's duration.
#[derive(Debug, Clone, Copy, Default, derive_more::Add, derive_more::AddAssign)]
pub struct Exposure {
    pub call_count: f64,
    pub duration: f64,
}

impl Exposure {
    /// The calls in one block's duration.
    pub fn compute_rate(self) -> f64 {
        if self.duration > 0.0 { self.call_count / self.duration } else { 0.0 }
    }
}

pub struct BlockWindow {
    /// The indices of the block in [`WindowSurvey::rules`], and in that rule's intervals.
    pub block_id: (usize, usize),
    pub start: Time,
    pub end: Time,
    pub donors: Vec<Donor>,
    pub usual: Exposure,
    /// The calls of each donor interval that was unblocked throughout.
    pub full_interval_counts: Vec<u32>,
    /// The intervals of the same duration before and after the block, without the errors that started it.
    pub adjacent: Exposure,
    /// The intervals before and after each donor interval.
    pub usual_adjacent: Exposure,
    /// The latest calls before the block. They are the donors of a key that has too few others.
    pub preceding_row_indices: Vec<u32>,
    /// The calls that were recorded inside the block, in time order.
    pub recorded_calls: Vec<RecordedCall>,
}

impl BlockWindow {
    /// Divides the window into `slice_count` windows of equal duration.
    pub fn split(self, slice_count: Span) -> Vec<Self> {
        let get_boundary = |index: Span| self.start + (self.end - self.start) * index / slice_count;
        let build_slice = |index: Span| {
            let times = get_boundary(index) + 1..=get_boundary(index + 1);
            let donors = Vec::from_iter(self.donors.iter().copied().filter(|donor| times.contains(&donor.time)));
            let divide =
                |exposure: Exposure| Exposure { call_count: exposure.call_count / slice_count as f64, ..exposure };
            Self {
                start: times.start() - 1,
                end: *times.end(),
                usual: Exposure { call_count: donors.len() as f64, ..self.usual },
                donors,
                full_interval_counts: if index == 0 { self.full_interval_counts.clone() } else { Vec::new() },
                adjacent: divide(self.adjacent),
                usual_adjacent: divide(self.usual_adjacent),
                preceding_row_indices: self.preceding_row_indices.clone(),
                recorded_calls: self.recorded_calls.iter().copied().filter(|call| times.contains(&call.time)).collect(),
                ..self
            }
        };
        (0..slice_count).map(build_slice).filter(|slice| slice.start < slice.end).collect()
    }
}

#[derive(Debug, Clone, Copy)]
pub struct RecordedCall {
    pub row_index: u32,
    pub time: Time,
    /// See [`SampleMarks::is_marked`].
    pub is_marked: bool,
}

pub struct WindowSurvey<'a> {
    pub log: &'a Log,
    pub rules: &'a [RuleBlocks],
    pub marks: &'a SampleMarks<'a>,
    pub clock: &'a ActivityClock,
    pub sessions: Option<&'a SessionLinks<'a>>,
    /// False for the calls that `keep_open` always allows. See [`find_blockable_profiles`].
    pub is_blockable_by_profile: &'a [bool],
    pub time_range: (Time, Time),
}

impl WindowSurvey<'_> {
    /// The windows are ordered by rule, key hash and time.
    pub fn list_windows(&self) -> Vec<BlockWindow> {
        let mut block_ids = Vec::new();
        for (rule_index, rule) in self.rules.iter().enumerate() {
            let start = block_ids.len();
            block_ids.extend((0..rule.intervals.len()).map(|interval_index| (rule_index, interval_index)));
            block_ids[start..].par_sort_by_key(|(_, index)| rule.key_hashes[rule.intervals[*index].key]);
        }
        block_ids.into_par_iter().map(|block_id| self.build_window(block_id)).collect()
    }

    fn build_window(&self, block_id: (usize, usize)) -> BlockWindow {
        let rule = &self.rules[block_id.0];
        let BlockedInterval { key, start, end, trigger_count } = rule.intervals[block_id.1];
        let (duration, (first_time, last_time)) = (end - start, self.time_range);
        let block_size = self.clock.measure_interval((start, end));
        let iter_calls = |interval: (Time, Time), shift: Span| {
            let rows = rule.groups.get_rows_between(self.log, key, interval).iter();
            rows.map(move |row| Donor { row_index: row.index() as u32, time: self.log.rows[row.index()].time - shift })
                .filter(move |call| self.is_hidden_by_block(block_id.0, key, *call))
        };
        // Visits the calls in the unblocked parts of the block's interval plus `shift`, up to and including `max_time`.
        let measure_traffic = |shift: Span, max_time: Time, visit: &mut dyn FnMut(Donor)| {
            let mut exposure = Exposure::default();
            let interval = ((start + shift).max(first_time), (end + shift).min(last_time).min(max_time));
            for part in rule.iter_unblocked_parts(key, interval).filter(|_| block_size > 0.0) {
                let call_count = iter_calls(part, shift).map(&mut *visit).count() as f64;
                exposure += Exposure { call_count, duration: self.clock.measure_interval(part) / block_size };
            }
            exposure
        };
        // The errors that started the block are certain to exist, so they would overstate the traffic.
        let trigger_time = start - duration - rule.reaction_time;
        let get_max_time = |shift: Span| if shift < 0 { trigger_time } else { Time::MAX };
        let mut preceding_row_indices = Vec::new();
        let mut preceding =
            measure_traffic(-duration, Time::MAX, &mut |call| preceding_row_indices.push(call.row_index));
        preceding.call_count = (preceding.call_count - trigger_count as f64).max(0.0);
        let mark_call = |Donor { row_index, time }| RecordedCall {
            row_index,
            time,
            is_marked: self.marks.is_marked(&self.log.rows[row_index as usize]),
        };
        let mut window = BlockWindow {
            block_id,
            start,
            end,
            donors: Vec::new(),
            usual: Exposure::default(),
            full_interval_counts: Vec::new(),
            adjacent: preceding + measure_traffic(duration, Time::MAX, &mut |_| {}),
            usual_adjacent: Exposure::default(),
            preceding_row_indices: preceding_row_indices
                .rchunks(MAX_PRECEDING_CALLS)
                .next()
                .unwrap_or_default()
                .to_vec(),
            recorded_calls: iter_calls((start, end), 0).map(mark_call).collect(),
        };
        let unit = SHIFT_UNITS.into_iter().find(|unit| MIN_UNITS_IN_LOG * unit <= last_time - first_time).unwrap_or(1);
        let step = round_up_to_step(duration, unit);
        for shift in (1..=MAX_SHIFT_COUNT).flat_map(|count| [count * step, -count * step]) {
            if window.usual.duration >= TARGET_EXPOSURE {
                break;
            }
            let exposure = measure_traffic(shift, get_max_time(shift), &mut |donor| window.donors.push(donor));
            window.usual += exposure;
            window.full_interval_counts.extend((exposure.duration == 1.0).then_some(exposure.call_count as u32));
            for shift in [shift - duration, shift + duration] {
                window.usual_adjacent += measure_traffic(shift, get_max_time(shift), &mut |_| {});
            }
        }
        window
    }

    /// Whether a block of `key` is the one that accounts for `call`, at its shifted time. A call that several blocks
    /// cover belongs to the first in the order of the windows. With sessions, a block accounts for whole journeys, each
    /// by its first call to the key.
    fn is_hidden_by_block(&self, rule_index: usize, key: usize, call: Donor) -> bool {
        let rule = &self.rules[rule_index];
        let is_in_earlier_block = |row_index: usize| {
            let profile = self.log.rows[row_index].profile();
            let has_earlier_key =
                rule.groups.keys.get_key(profile).is_some_and(|other| rule.key_hashes[other] < rule.key_hashes[key]);
            self.rules[..rule_index + usize::from(has_earlier_key)].iter().any(|rule| rule.covers(profile, call.time))
        };
        let row_index = call.row_index as usize;
        self.is_blockable_by_profile[self.log.rows[row_index].profile() as usize]
            && match self.sessions {
                Some(sessions) => {
                    sessions.is_first_call(row_index, |row| rule.groups.keys.get_key(row.profile()) == Some(key))
                        && !sessions.iter_search_rows(row_index).any(is_in_earlier_block)
                }
                None => !is_in_earlier_block(row_index),
            }
    }
}

/// Whether each profile has another provider for its values in the columns of `keep_open`. True without that guard.
pub fn find_blockable_profiles(log: &Log, provider_label: usize, keep_open: Option<&[String]>) -> Result<Vec<bool>> {
    let Some(columns) = keep_open else { return Ok(vec![true; log.iter_profile_ids().len()]) };
    let hotels = ProfileKeyMap::from_labels(log, &log.find_label_indices(columns)?);
    let mut has_several_providers = vec![false; hotels.len()];
    for profile in log.iter_profile_ids() {
        if let Some(hotel) = hotels.get_key(profile) {
            let first_provider = log.get_label_code(hotels.representative_profiles[hotel], provider_label);
            has_several_providers[hotel] |= log.get_label_code(profile, provider_label) != first_provider;
        }
    }
    let is_blockable = |profile: u32| hotels.get_key(profile).is_some_and(|hotel| has_several_providers[hotel]);
    Ok(log.iter_profile_ids().map(is_blockable).collect())
}

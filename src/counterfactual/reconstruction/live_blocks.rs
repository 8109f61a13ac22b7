//! The intervals in which the live rules blocked each key, from a replay of the recorded log.
//!
//! A live rule received exactly the recorded outcomes, so the replay starts the same blocks as production did.

use stopsell_core::error::Result;
use stopsell_core::rule_set::RuleSet;
use stopsell_core::units::{Period, Span, Time};
use stopsell_log::store::Log;

use crate::replay::key_groups::KeyGroups;
use crate::replay::keys::ProfileKeyMap;
use crate::replay::{BlockRecord, Replay};

/// The calls of `key` with `start < time <= end` were blocked.
#[derive(Debug, Clone, Copy)]
pub struct BlockedInterval {
    pub key: usize,
    pub start: Time,
    pub end: Time,
    /// The errors that started the block.
    pub trigger_count: u64,
}

/// The blocks of one live rule that have a scheduled end.
pub struct RuleBlocks {
    pub rule_index: usize,
    pub groups: KeyGroups,
    /// The time from an outcome to the latest start of the block that it causes.
    pub reaction_time: Span,
    /// A hash of each key's text.
    pub key_hashes: Vec<u64>,
    /// Sorted by key and time. The intervals of one key neither overlap nor touch.
    pub intervals: Vec<BlockedInterval>,
    /// The intervals of key `k` are at `interval_offsets[k]..interval_offsets[k + 1]`.
    interval_offsets: Vec<u32>,
}

impl RuleBlocks {
    /// One for each rule that has such a block in `time_range`, with the widest scopes first.
    pub fn from_replay(log: &Log, rule_set: &RuleSet, replay: &Replay, time_range: (Time, Time)) -> Result<Vec<Self>> {
        let mut rule_indices = Vec::from_iter(0..rule_set.rules.len());
        rule_indices.sort_by_key(|index| rule_set.rules[*index].wiring().scope.len());
        let mut rules = Vec::new();
        for rule_index in rule_indices {
            let wiring = rule_set.rules[rule_index].wiring();
            let keys = ProfileKeyMap::from_wiring(log, wiring)?;
            let records = replay.blocks.iter().filter(|record| record.rule_index == rule_index);
            let iter_intervals = |record: &BlockRecord| {
                let (start, end) = (record.block.start.max(time_range.0), record.block.end?.min(time_range.1));
                let (key, trigger_count) = (keys.get_key(record.profile)?, record.block.errors);
                let windows = wiring.schedule.unwrap_or_default().iter_windows(Period { from: start + 1, to: end + 1 });
                Some(windows.map(move |Period { from, to }| BlockedInterval {
                    key,
                    start: from - 1,
                    end: to - 1,
                    trigger_count,
                }))
            };
            let mut intervals = Vec::from_iter(records.filter_map(iter_intervals).flatten());
            if intervals.is_empty() {
                continue;
            }
            intervals.sort_unstable_by_key(|interval| (interval.key, interval.start));
            intervals.dedup_by(|later, earlier| {
                let is_joined = later.key == earlier.key && later.start <= earlier.end;
                earlier.end = if is_joined { earlier.end.max(later.end) } else { earlier.end };
                is_joined
            });
            let profile_hashes = log.hash_labels(&log.find_label_indices(&wiring.scope)?);
            let count_intervals_before = |key: usize| intervals.partition_point(|interval| interval.key < key) as u32;
            rules.push(Self {
                rule_index,
                reaction_time: wiring.delay + wiring.get_update_step(),
                key_hashes: keys
                    .representative_profiles
                    .iter()
                    .map(|profile| profile_hashes[*profile as usize])
                    .collect(),
                interval_offsets: (0..=keys.len()).map(count_intervals_before).collect(),
                intervals,
                groups: KeyGroups::new(log, log.rows.len(), keys),
            });
        }
        Ok(rules)
    }

    /// The index in `intervals` of the block that covers a call.
    #[inline]
    pub fn find_interval_index(&self, key: usize, time: Time) -> Option<usize> {
        let intervals = self.get_key_intervals(key);
        let index = intervals.partition_point(|interval| interval.end < time);
        (intervals.get(index)?.start < time).then(|| self.interval_offsets[key] as usize + index)
    }

    #[inline]
    pub fn covers(&self, profile: u32, time: Time) -> bool {
        self.groups.keys.get_key(profile).is_some_and(|key| self.find_interval_index(key, time).is_some())
    }

    #[inline]
    pub fn get_key_intervals(&self, key: usize) -> &[BlockedInterval] {
        &self.intervals[self.interval_offsets[key] as usize..self.interval_offsets[key + 1] as usize]
    }

    /// The non-empty parts of `(from, to]` in which `key` was not blocked.
    pub fn iter_unblocked_parts(&self, key: usize, (from, to): (Time, Time)) -> impl Iterator<Item = (Time, Time)> {
        let to = to.max(from);
        let intervals = self.get_key_intervals(key);
        let intervals = &intervals[intervals.partition_point(|interval| interval.end <= from)..];
        let intervals = &intervals[..intervals.partition_point(|interval| interval.start < to)];
        let starts = [from].into_iter().chain(intervals.iter().map(|interval| interval.end));
        starts.zip(intervals.iter().map(|interval| interval.start).chain([to])).filter(|(start, end)| start < end)
    }
}

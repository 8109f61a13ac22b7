//! The keys that a job's enforced blocklists have listed recently.
//!
//! An export omits the calls that those lists blocked. The budget guard needs to know which keys they were, and when.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use stopsell_core::engine::{KeyStatus, Predecessor};
use stopsell_core::units::{Span, Time};
use xxhash_rust::xxh3::xxh3_64_with_seed;

#[derive(Default, Serialize, Deserialize)]
pub struct BlocklistHistory {
    first_list_time: Option<Time>,
    /// By [`Self::hash_key`], oldest first.
    intervals_by_key: BTreeMap<u64, Vec<ListedInterval>>,
    /// The seed of each rule's key hashes, which stays the same if the rule moves in its set. A rule with no entry has
    /// its index. They are stored apart, since earlier versions of the stored format lack them.
    #[serde(skip)]
    pub rule_seeds: Vec<u64>,
}

/// A maximal interval, `start < time <= end`, in which a key was on the blocklist.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct ListedInterval {
    start: Time,
    end: Time,
}

/// The stored format of the history in earlier releases.
#[derive(Default, Serialize, Deserialize)]
pub struct LegacyHistory {
    list_time_range: Option<(Time, Time)>,
    intervals_by_key: BTreeMap<u64, Vec<(ListedInterval, Span, u32, u32)>>,
    unused: f64,
}

impl BlocklistHistory {
    pub fn from_legacy(legacy: LegacyHistory) -> Self {
        Self {
            first_list_time: legacy.list_time_range.map(|(first_time, _)| first_time),
            intervals_by_key: (legacy.intervals_by_key.into_iter())
                .map(|(key_hash, entries)| (key_hash, entries.into_iter().map(|entry| entry.0).collect()))
                .collect(),
            rule_seeds: Vec::new(),
        }
    }

    fn get_rule_seed(&self, rule_index: usize) -> u64 {
        self.rule_seeds.get(rule_index).copied().unwrap_or(rule_index as u64)
    }

    /// Gives each rule the history of its predecessor. `list_time` makes the seed of a new rule unique.
    pub fn set_rules(&mut self, predecessors: &[Option<Predecessor>], list_time: Time) {
        let get_seed = |(index, predecessor): (u64, &Option<Predecessor>)| match predecessor {
            Some(predecessor) => self.get_rule_seed(predecessor.index),
            None => xxh3_64_with_seed(&list_time.to_le_bytes(), index),
        };
        self.rule_seeds = (0..).zip(predecessors).map(get_seed).collect();
    }

    /// Identifies one key of one rule.
    pub fn hash_key<'a>(&self, rule_index: usize, values: impl IntoIterator<Item = &'a str>) -> u64 {
        values.into_iter().fold(self.get_rule_seed(rule_index), |hash, value| xxh3_64_with_seed(value.as_bytes(), hash))
    }

    /// Whether any blocklist was published before `time`.
    pub fn was_published_before(&self, time: Time) -> bool {
        self.first_list_time.is_some_and(|first_time| first_time < time)
    }

    fn iter_intervals(&self, key_hashes: impl IntoIterator<Item = u64>) -> impl Iterator<Item = &ListedInterval> {
        key_hashes.into_iter().filter_map(|key_hash| self.intervals_by_key.get(&key_hash)).flatten()
    }

    /// Whether any of the keys was listed at `time`.
    pub fn was_listed(&self, key_hashes: impl IntoIterator<Item = u64>, time: Time) -> bool {
        self.iter_intervals(key_hashes).any(|interval| interval.start < time && time <= interval.end)
    }

    /// How long at least one of the keys was listed between `start` and `end`.
    pub fn measure_listed_duration(&self, key_hashes: impl IntoIterator<Item = u64>, start: Time, end: Time) -> Span {
        let mut intervals = Vec::from_iter(self.iter_intervals(key_hashes));
        intervals.sort_unstable_by_key(|interval| interval.start);
        let (mut duration, mut counted_through) = (0, start);
        for interval in intervals {
            let interval_end = interval.end.min(end);
            duration += (interval_end - interval.start.max(counted_through)).max(0);
            counted_through = counted_through.max(interval_end);
        }
        duration
    }

    /// Removes the intervals that ended before `time`.
    pub fn evict_before(&mut self, time: Time) {
        self.intervals_by_key.retain(|_, intervals| {
            intervals.retain(|interval| interval.end >= time);
            !intervals.is_empty()
        });
    }

    /// Records a blocklist, which replaces the previous one at `list_time`.
    pub fn record_blocklist(&mut self, list_time: Time, blocked_keys: &[KeyStatus]) {
        self.first_list_time.get_or_insert(list_time);
        for interval in self.intervals_by_key.values_mut().filter_map(|intervals| intervals.last_mut()) {
            interval.end = interval.end.min(list_time);
        }
        for KeyStatus { rule, key, status, .. } in blocked_keys {
            let end = status.until.unwrap_or(Time::MAX);
            let key_hash = self.hash_key(*rule, key.iter().map(String::as_str));
            let intervals = self.intervals_by_key.entry(key_hash).or_default();
            match intervals.last_mut() {
                Some(interval) if interval.end == list_time => interval.end = end,
                _ => intervals.push(ListedInterval { start: list_time, end }),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use stopsell_core::rule::{deserialize_state, serialize_state};

    use super::*;

    type LegacyFields = (Time, Time, Span, u32, u32);

    #[test]
    fn overlapping_intervals_of_a_legacy_history_are_measured_once() {
        let intervals: BTreeMap<u64, Vec<LegacyFields>> =
            BTreeMap::from([(1, vec![(0, 10, 7, 1, 2), (40, Time::MAX, 7, 0, 0)]), (2, vec![(8, 20, 7, 3, 4)])]);
        let saved = serialize_state(&(Some::<(Time, Time)>((0, 40)), intervals, 9.0_f64));
        let history = BlocklistHistory::from_legacy(deserialize_state(&saved).unwrap());
        assert_eq!(history.measure_listed_duration([1, 2], 5, 50), 15 + 10);
        assert_eq!(history.measure_listed_duration([2, 3], 25, 50), 0);
        assert_eq!([0, 10, 11].map(|time| history.was_listed([1], time)), [false, true, false]);
    }
}

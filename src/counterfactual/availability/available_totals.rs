//! Sums a value over the providers that sell a hotel and are unblocked at a given time.
//!
//! A log with no hotel column is one hotel, which thousands of providers may sell. Visiting each for every blocked row
//! takes rows × providers steps. So once the visits of a hotel have cost more than listing every change of its sum,
//! that timeline is built and searched instead. The values are integers, so both ways give the same result.

use std::iter::Sum;
use std::ops::{Add, Sub};

use foldhash::HashMap;
use stopsell_core::units::Time;

use super::{AvailabilityWindow, BlockIndex};
use crate::metrics::stable_hash::StableHash;

/// Fewer windows are visited sooner than their timeline is found.
const MIN_TIMELINE_WINDOWS: usize = 16;
/// The visits that must precede a timeline, for each of its windows and blocks. This also bounds its memory.
const VISITS_PER_INTERVAL: usize = 8;

/// A hotel's windows, and the keys under which its providers may be blocked.
#[derive(Clone, Copy)]
pub struct AvailabilityQuery<'a> {
    pub hotel: StableHash,
    /// Sorted by provider, then by time.
    pub windows: &'a [AvailabilityWindow],
    pub partial_keys: &'a [StableHash],
    pub time: Time,
}

/// Every call must have the same `get_value`.
pub struct AvailableTotals<'a, T> {
    /// With `None`, no provider is blocked.
    block_index: Option<&'a BlockIndex>,
    /// By the hotel, followed by the partial keys.
    strategies: HashMap<Vec<StableHash>, SumStrategy<T>>,
    key_buffer: Vec<StableHash>,
}

enum SumStrategy<T> {
    Visit {
        remaining_visit_count: usize,
    },
    /// Each time at which the sum changes, ascending, with the sum just after it.
    Timeline(Vec<(Time, T)>),
}

impl<'a, T: Copy + Default + Sum + Add<Output = T> + Sub<Output = T>> AvailableTotals<'a, T> {
    pub fn new(block_index: Option<&'a BlockIndex>) -> Self {
        Self { block_index, strategies: HashMap::default(), key_buffer: Vec::new() }
    }

    /// The sum of `get_value` over the windows that contain the query's time, and whose provider is then unblocked and
    /// is none of the distinct `excluded_providers`.
    pub fn compute_sum(
        &mut self,
        query: AvailabilityQuery<'_>,
        excluded_providers: &[StableHash],
        get_value: impl Fn(&AvailabilityWindow) -> T,
    ) -> T {
        let AvailabilityQuery { windows, partial_keys, time, .. } = query;
        let block_index = self.block_index;
        let is_available = |window: &&AvailabilityWindow| {
            window.interval.contains(time)
                && !block_index.is_some_and(|index| index.is_blocked(partial_keys, window.provider, time))
        };
        let Some(timeline) = self.find_timeline(query, &get_value) else {
            let included_windows = windows.iter().filter(|window| !excluded_providers.contains(&window.provider));
            return included_windows.filter(is_available).map(get_value).sum();
        };
        let iter_provider_windows = |&provider: &StableHash| {
            let first_index = windows.partition_point(|window| window.provider < provider);
            windows[first_index..].iter().take_while(move |window| window.provider == provider)
        };
        let earlier_changes = &timeline[..timeline.partition_point(|(change_time, _)| *change_time < time)];
        earlier_changes.last().map_or_default(|(_, sum)| *sum)
            - excluded_providers.iter().flat_map(iter_provider_windows).filter(is_available).map(get_value).sum()
    }

    /// `None` if the windows are to be visited.
    fn find_timeline(
        &mut self,
        query: AvailabilityQuery<'_>,
        get_value: impl Fn(&AvailabilityWindow) -> T,
    ) -> Option<&[(Time, T)]> {
        let AvailabilityQuery { hotel, windows, partial_keys, .. } = query;
        let Self { block_index, ref mut strategies, ref mut key_buffer } = *self;
        if windows.len() < MIN_TIMELINE_WINDOWS {
            return None;
        }
        key_buffer.clear();
        key_buffer.extend([hotel].iter().chain(partial_keys));
        if !strategies.contains_key(key_buffer) {
            let count_blocks = |window: &AvailabilityWindow| {
                block_index.map_or(0, |index| index.count_blocks(partial_keys, window.provider))
            };
            let remaining_visit_count =
                VISITS_PER_INTERVAL * (windows.len() + windows.iter().map(count_blocks).sum::<usize>());
            strategies.insert(key_buffer.clone(), SumStrategy::Visit { remaining_visit_count });
        }
        let strategy = strategies.get_mut(key_buffer)?;
        if let SumStrategy::Visit { remaining_visit_count } = strategy {
            match remaining_visit_count.checked_sub(windows.len()) {
                Some(visit_count) => *remaining_visit_count = visit_count,
                None => *strategy = SumStrategy::Timeline(Self::build_timeline(block_index, query, get_value)),
            }
        }
        if let SumStrategy::Timeline(timeline) = strategy { Some(timeline) } else { None }
    }

    fn build_timeline(
        block_index: Option<&BlockIndex>,
        AvailabilityQuery { windows, partial_keys, .. }: AvailabilityQuery<'_>,
        get_value: impl Fn(&AvailabilityWindow) -> T,
    ) -> Vec<(Time, T)> {
        let mut changes = Vec::new();
        for window in windows {
            let (value, domain) = (get_value(window), [window.interval].into_iter().collect());
            let blocked = block_index
                .map_or_default(|index| index.find_overlapping_blocks(partial_keys, window.provider, &domain));
            blocked.for_each_gap(window.interval, |gap| {
                changes.extend([(gap.start, value), (gap.end, T::default() - value)])
            });
        }
        changes.sort_unstable_by_key(|(time, _)| *time);
        for index in 1..changes.len() {
            changes[index].1 = changes[index - 1].1 + changes[index].1;
        }
        changes
    }
}

#[cfg(test)]
mod tests {
    use super::super::block_index::tests::build_index;
    use super::super::interval_set::LeftOpenInterval;
    use super::*;

    #[test]
    fn timeline_gives_the_same_sums_as_visiting_each_window() {
        let build_windows = |provider: StableHash| {
            let offset = provider as Time;
            [(0, 40), (60, 90)].map(|(start, end)| AvailabilityWindow {
                provider,
                interval: LeftOpenInterval { start: start + offset, end: end + offset },
                row_count: provider * provider + 1,
            })
        };
        let windows = Vec::from_iter((0..20).flat_map(build_windows));
        let block_index = build_index(&[&[(1, 10, 20), (1, 30, 70), (3, 0, 200)], &[(1, 15, 25), (7, 47, 67)]]);
        let mut cached_totals = AvailableTotals::new(Some(&block_index));
        let get_value = |window: &AvailabilityWindow| window.row_count as i64;
        for time in (-5..120).chain(-5..120) {
            let query = AvailabilityQuery { hotel: 0, windows: &windows, partial_keys: &[0, 0], time };
            let excluded_providers = [time.rem_euclid(7) as StableHash, 19, 99];
            let expected = AvailableTotals::new(Some(&block_index)).compute_sum(query, &excluded_providers, get_value);
            assert_eq!(cached_totals.compute_sum(query, &excluded_providers, get_value), expected, "at {time}");
        }
        assert!(matches!(Vec::from_iter(cached_totals.strategies.values())[..], [SumStrategy::Timeline(_)]));
    }
}

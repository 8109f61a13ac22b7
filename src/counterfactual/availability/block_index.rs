//! An index of a rule set's blocks, which answers whether a transaction would be blocked at a given provider.
//!
//! The `partial_keys` of a query come from a [`PartialKeyResolver`](super::PartialKeyResolver), one for each rule.

use std::ops::Range;
use std::sync::OnceLock;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use stopsell_core::column_role::ColumnRole;
use stopsell_core::error::Result;
use stopsell_core::rule::{BlockingRule, Schedule};
use stopsell_core::rule_set::RuleSet;
use stopsell_core::units::{Period, Time};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::interval_set::{IntervalSet, LeftOpenInterval};
use super::partial_key::{FILTERED_OUT_KEY, split_filter, split_scope};
use crate::metrics::stable_hash::{LabelHashes, StableHash};
use crate::replay::{BlockRecord, Replay};

/// A hash of a block's rule index, key and start time, which is equal in every shard.
pub type BlockId = u64;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct BlockIndex {
    rules: Vec<RuleBlockIndex>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct RuleBlockIndex {
    scope_kind: RuleScopeKind,
    is_scoped_by_hotel: bool,
    /// The providers that the rule's `only` or `except` excludes, sorted.
    exempt_providers: Vec<StableHash>,
    /// Sorted by key, then by time. The intervals of one key are disjoint, so they are sorted by end time too.
    blocks: Vec<(StableHash, LeftOpenInterval)>,
    /// Index ranges into `blocks`, computed on first use.
    #[serde(skip)]
    ranges_by_key: OnceLock<HashMap<StableHash, Range<usize>>>,
    /// The keys of a static list, sorted. They are blocked during `listed_interval`, even if they have no rows.
    listed_keys: Vec<StableHash>,
    listed_interval: LeftOpenInterval,
    /// `blocks` and `listed_interval` apply only in its windows.
    schedule: Schedule,
}

/// What one key of a rule identifies.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum RuleScopeKind {
    Provider,
    ProviderHotelPair,
    /// Any other combination of columns.
    Custom {
        has_provider: bool,
    },
    /// The rule decides each transaction by its score, so a block at one provider implies nothing about another.
    Transaction {
        has_provider: bool,
    },
}

impl RuleScopeKind {
    fn from_rule(label_hashes: &LabelHashes<'_>, rule: &dyn BlockingRule) -> Result<Self> {
        let (has_provider, remaining_labels) = split_scope(label_hashes, rule.wiring())?;
        let hotel_label_index = label_hashes.log.find_label_index(ColumnRole::Hotel.name()).ok();
        Ok(match remaining_labels[..] {
            _ if rule.score_column().is_some() => Self::Transaction { has_provider },
            [] if has_provider => Self::Provider,
            [label] if has_provider && Some(label) == hotel_label_index => Self::ProviderHotelPair,
            _ => Self::Custom { has_provider },
        })
    }
}

/// The blocks of `replay`, for each rule of `rule_set`.
pub fn group_blocks_by_rule<'a>(rule_set: &RuleSet, replay: &'a Replay) -> Vec<Vec<&'a BlockRecord>> {
    let mut blocks_by_rule = vec![Vec::new(); rule_set.rules.len()];
    replay.blocks.iter().for_each(|record| blocks_by_rule[record.rule_index].push(record));
    blocks_by_rule
}

/// A block with no scheduled end starts by blocking a transaction, so its interval includes its start time.
fn get_block_interval(record: &BlockRecord) -> LeftOpenInterval {
    let start = record.block.start - i64::from(record.block.end.is_none());
    LeftOpenInterval { start, end: record.end.max(record.block.end.unwrap_or(start)) }
}

fn compute_block_id(rule_index: usize, key: StableHash, interval: LeftOpenInterval) -> BlockId {
    xxh3_64_with_seed(&interval.start.to_le_bytes(), key.wrapping_add(rule_index as u64))
}

impl RuleBlockIndex {
    fn from_blocks(label_hashes: &LabelHashes<'_>, rule: &dyn BlockingRule, records: &[&BlockRecord]) -> Result<Self> {
        let wiring = rule.wiring();
        let scope = label_hashes.log.find_label_indices(&wiring.scope)?;
        let active = wiring.active.unwrap_or(Period::ALWAYS);
        let mut exempt_providers = Vec::new();
        for (filter, is_match_exempt) in [(&wiring.only, false), (&wiring.except, true)] {
            let (provider_filter, _) = split_filter(label_hashes, filter);
            for (column, values) in &provider_filter.0 {
                let (_, matches) = label_hashes.log.match_label_codes(column, values)?;
                let providers = label_hashes.get_label_hashes(label_hashes.provider_label_index).iter().zip(matches);
                exempt_providers
                    .extend(providers.filter(|(_, is_match)| *is_match == is_match_exempt).map(|(hash, _)| *hash));
            }
        }
        let to_keyed_interval =
            |record: &&BlockRecord| Some((label_hashes.hash_key(record.profile, &scope)?, get_block_interval(record)));
        let hash_listed_key = |values: &Vec<String>| {
            let hashes = scope.iter().zip(values).map(|(label, value)| label_hashes.hash_text(*label, value.trim()));
            hashes.fold(0, StableHash::wrapping_add)
        };
        let mut index = Self {
            scope_kind: RuleScopeKind::from_rule(label_hashes, rule)?,
            is_scoped_by_hotel: (label_hashes.log.find_label_index(ColumnRole::Hotel.name()))
                .is_ok_and(|label| scope.contains(&label)),
            exempt_providers,
            ranges_by_key: OnceLock::new(),
            blocks: records.iter().filter_map(to_keyed_interval).collect(),
            listed_keys: rule.listed_keys().iter().map(hash_listed_key).collect(),
            listed_interval: LeftOpenInterval { start: active.from.saturating_sub(1), end: active.to - 1 },
            schedule: wiring.schedule.unwrap_or_default(),
        };
        index.sort();
        Ok(index)
    }

    fn sort(&mut self) {
        self.exempt_providers.sort_unstable();
        self.blocks.sort_unstable();
        // Blocks of one key overlap if they are from several instances, or one continues the other in a later window.
        for index in 1..self.blocks.len() {
            if let [(previous_key, previous), (key, block)] = &mut self.blocks[index - 1..=index]
                && previous_key == key
            {
                block.end = block.end.max(previous.end);
                previous.end = previous.end.min(block.start);
            }
        }
        self.ranges_by_key.take();
        self.listed_keys.sort_unstable();
        self.listed_keys.dedup();
    }

    /// The key of a transaction at `provider`. `None` if the rule's filters exclude it there.
    #[inline]
    fn resolve_key(&self, partial_key: StableHash, provider: StableHash) -> Option<StableHash> {
        let key = match self.scope_kind {
            RuleScopeKind::Custom { has_provider: false } | RuleScopeKind::Transaction { has_provider: false } => {
                partial_key
            }
            _ => partial_key.wrapping_add(provider),
        };
        (partial_key != FILTERED_OUT_KEY && self.exempt_providers.binary_search(&provider).is_err()).then_some(key)
    }

    /// The blocks of `key`, in time order.
    #[inline]
    fn get_key_blocks(&self, key: StableHash) -> &[(StableHash, LeftOpenInterval)] {
        let ranges_by_key = self.ranges_by_key.get_or_init(|| {
            let mut ranges_by_key = HashMap::default();
            for (index, (key, _)) in self.blocks.iter().enumerate() {
                ranges_by_key.entry(*key).or_insert(index..index).end += 1;
            }
            ranges_by_key
        });
        ranges_by_key.get(&key).map_or(&[], |range| &self.blocks[range.clone()])
    }

    /// The interval in which a static list blocks `key`.
    #[inline]
    fn find_listed_interval(&self, key: StableHash) -> Option<LeftOpenInterval> {
        self.listed_keys.binary_search(&key).is_ok().then_some(self.listed_interval)
    }

    #[inline]
    fn find_block_at(&self, key: StableHash, time: Time) -> Option<LeftOpenInterval> {
        let blocks = self.get_key_blocks(key);
        let (_, block) = blocks[blocks.partition_point(|(_, block)| block.start < time).checked_sub(1)?];
        (block.contains(time) && self.schedule.contains(time)).then_some(block)
    }

    /// The parts of `interval` that are in the windows of the rule's schedule.
    #[inline]
    fn iter_active_parts(&self, interval: LeftOpenInterval) -> impl Iterator<Item = LeftOpenInterval> + use<> {
        let period = Period { from: interval.start.saturating_add(1), to: interval.end.saturating_add(1) };
        self.schedule.iter_windows(period).map(|window| LeftOpenInterval { start: window.from - 1, end: window.to - 1 })
    }

    /// The intervals in which `key` is blocked and that overlap any of `windows`, which are sorted and disjoint. They
    /// are clipped to the range from the first of `windows` to the last.
    ///
    /// Each list skips ahead to the other by binary search, so the cost depends on the shorter one and on the output.
    fn iter_blocked_intervals(
        &self,
        key: StableHash,
        mut windows: &[LeftOpenInterval],
    ) -> impl Iterator<Item = LeftOpenInterval> {
        let listed_interval =
            self.find_listed_interval(key).filter(|listed| windows.iter().any(|window| listed.overlaps(*window)));
        let bounds = LeftOpenInterval {
            start: windows.first().map_or(0, |window| window.start),
            end: windows.last().map_or(0, |window| window.end),
        };
        let mut blocks = self.get_key_blocks(key);
        let find_next_block = move || {
            loop {
                let (&(_, block), window) = blocks.first().zip(windows.first())?;
                if block.end <= window.start {
                    blocks = &blocks[blocks.partition_point(|(_, block)| block.end <= window.start)..];
                } else if window.end <= block.start {
                    windows = &windows[windows.partition_point(|window| window.end <= block.start)..];
                } else {
                    blocks = &blocks[1..];
                    return Some(block);
                }
            }
        };
        (std::iter::from_fn(find_next_block).chain(listed_interval))
            .flat_map(move |interval| self.iter_active_parts(interval.clip_to_bounds(bounds)))
    }
}

impl BlockIndex {
    pub fn from_replay(label_hashes: &LabelHashes<'_>, rule_set: &RuleSet, replay: &Replay) -> Result<Self> {
        let rules = (rule_set.rules.iter().zip(group_blocks_by_rule(rule_set, replay)))
            .map(|(rule, records)| RuleBlockIndex::from_blocks(label_hashes, rule.as_ref(), &records));
        Ok(Self { rules: rules.collect::<Result<_>>()? })
    }

    pub(super) fn rule_count(&self) -> usize {
        self.rules.len()
    }

    /// Adds the blocks of another shard.
    pub fn merge(&mut self, other: Self) {
        for (rule, addend) in self.rules.iter_mut().zip(other.rules) {
            rule.exempt_providers.extend(addend.exempt_providers);
            rule.blocks.extend(addend.blocks);
            rule.listed_keys.extend(addend.listed_keys);
            rule.sort();
        }
    }

    /// The id that [`Self::iter_blocks_at`] gives `record`. `scope` has the labels of its rule's scope.
    pub fn compute_record_id(label_hashes: &LabelHashes<'_>, scope: &[usize], record: &BlockRecord) -> BlockId {
        let key = label_hashes.hash_key(record.profile, scope).unwrap_or_default();
        compute_block_id(record.rule_index, key, get_block_interval(record))
    }

    /// Each rule that blocks whole keys and applies to the transaction at `provider`, with the transaction's key.
    fn iter_rule_keys(
        &self,
        partial_keys: &[StableHash],
        provider: StableHash,
    ) -> impl Iterator<Item = (&RuleBlockIndex, StableHash)> {
        (self.rules.iter().zip(partial_keys))
            .filter(|(rule, _)| !matches!(rule.scope_kind, RuleScopeKind::Transaction { .. }))
            .filter_map(move |(rule, partial_key)| Some((rule, rule.resolve_key(*partial_key, provider)?)))
    }

    pub fn is_blocked(&self, partial_keys: &[StableHash], provider: StableHash, time: Time) -> bool {
        self.find_block_end(partial_keys, provider, time).is_some()
    }

    /// The end of any one interval that contains `time` and in which the transaction would be blocked.
    #[inline]
    pub(super) fn find_block_end(&self, partial_keys: &[StableHash], provider: StableHash, time: Time) -> Option<Time> {
        self.iter_rule_keys(partial_keys, provider).find_map(|(rule, key)| {
            let find_listed = || rule.find_listed_interval(key).filter(|listed| listed.contains(time));
            let block = rule.find_block_at(key, time).or_else(find_listed)?;
            let window = rule.schedule.find_window(time);
            window.contains(time).then_some(block.end.min(window.to - 1))
        })
    }

    /// Whether the transaction would be blocked at any time in `(start, end]`.
    pub fn is_blocked_within(&self, partial_keys: &[StableHash], provider: StableHash, start: Time, end: Time) -> bool {
        let windows = [LeftOpenInterval { start, end }];
        (self.iter_rule_keys(partial_keys, provider))
            .any(|(rule, key)| rule.iter_blocked_intervals(key, &windows).next().is_some())
    }

    /// The union of the intervals that overlap `domain` and in which the transaction would be blocked.
    pub(super) fn find_overlapping_blocks(
        &self,
        partial_keys: &[StableHash],
        provider: StableHash,
        domain: &IntervalSet,
    ) -> IntervalSet {
        (self.iter_rule_keys(partial_keys, provider))
            .flat_map(|(rule, key)| rule.iter_blocked_intervals(key, domain.as_slice()))
            .collect()
    }

    /// Whether the transaction would be blocked at some time, by a block or a static list.
    pub(super) fn has_blocks(&self, partial_keys: &[StableHash], provider: StableHash) -> bool {
        (self.iter_rule_keys(partial_keys, provider))
            .any(|(rule, key)| !rule.get_key_blocks(key).is_empty() || rule.find_listed_interval(key).is_some())
    }

    /// The number of the transaction's blocks at any time, excluding static lists.
    pub(super) fn count_blocks(&self, partial_keys: &[StableHash], provider: StableHash) -> usize {
        self.iter_rule_keys(partial_keys, provider).map(|(rule, key)| rule.get_key_blocks(key).len()).sum()
    }

    /// The intervals in which a rule that is scoped by hotel would block the transaction, in no particular order.
    pub(super) fn iter_hotel_blocks(
        &self,
        partial_keys: &[StableHash],
        provider: StableHash,
    ) -> impl Iterator<Item = LeftOpenInterval> {
        self.iter_rule_keys(partial_keys, provider).filter(|(rule, _)| rule.is_scoped_by_hotel).flat_map(
            |(rule, key)| {
                rule.get_key_blocks(key).iter().map(|(_, block)| *block).chain(rule.find_listed_interval(key))
            },
        )
    }

    /// `partial_keys`, with each rule that is scoped by hotel filtered out.
    pub(super) fn iter_shared_keys(&self, partial_keys: &[StableHash]) -> impl Iterator<Item = StableHash> {
        (self.rules.iter().zip(partial_keys))
            .map(|(rule, partial_key)| if rule.is_scoped_by_hotel { FILTERED_OUT_KEY } else { *partial_key })
    }

    /// The blocks that cover a transaction, at most one for each rule.
    pub fn iter_blocks_at(
        &self,
        partial_keys: &[StableHash],
        provider: StableHash,
        time: Time,
    ) -> impl Iterator<Item = BlockId> {
        self.rules.iter().zip(partial_keys).enumerate().filter_map(move |(rule_index, (rule, partial_key))| {
            let key = rule.resolve_key(*partial_key, provider)?;
            Some(compute_block_id(rule_index, key, rule.find_block_at(key, time)?))
        })
    }

    /// The maximum number of distinct keys of `scope_kind` that are blocked at one time in `window`, by a sweep line.
    pub(super) fn count_max_concurrent(&self, scope_kind: RuleScopeKind, window: LeftOpenInterval) -> u64 {
        let mut blocks: Vec<(StableHash, LeftOpenInterval)> = Vec::new();
        for rule in self.rules.iter().filter(|rule| rule.scope_kind == scope_kind) {
            let listed_blocks = rule.listed_keys.iter().map(|key| (*key, rule.listed_interval));
            for (key, block) in rule.blocks.iter().copied().chain(listed_blocks) {
                blocks.extend(rule.iter_active_parts(block.clip_to_bounds(window)).map(|part| (key, part)));
            }
        }
        blocks.sort();
        blocks.dedup_by(|(next_key, next), (key, merged)| next_key == key && merged.try_extend(*next));
        let mut starts: Vec<Time> = blocks.iter().map(|(_, block)| block.start).collect();
        let mut ends: Vec<Time> = blocks.iter().map(|(_, block)| block.end).collect();
        starts.sort_unstable();
        ends.sort_unstable();
        let mut ended_count = 0;
        let mut max_concurrent = 0;
        for (started_count, start) in (1_usize..).zip(starts) {
            ended_count += ends[ended_count..].iter().take_while(|end| **end <= start).count();
            max_concurrent = max_concurrent.max(started_count.saturating_sub(ended_count));
        }
        max_concurrent as u64
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    /// One provider rule for each list of `(provider, start, end)`.
    pub fn build_index(blocks_by_rule: &[&[(StableHash, Time, Time)]]) -> BlockIndex {
        let rules = blocks_by_rule.iter().map(|blocks| RuleBlockIndex {
            scope_kind: RuleScopeKind::Provider,
            is_scoped_by_hotel: false,
            exempt_providers: Vec::new(),
            ranges_by_key: OnceLock::new(),
            blocks: blocks.iter().map(|&(key, start, end)| (key, LeftOpenInterval { start, end })).collect(),
            listed_keys: Vec::new(),
            listed_interval: LeftOpenInterval { start: 0, end: 0 },
            schedule: Schedule::default(),
        });
        BlockIndex { rules: rules.collect() }
    }

    #[test]
    fn block_excludes_its_start_and_includes_its_end() {
        let index = build_index(&[&[(1, 10, 20)]]);
        assert_eq!([10, 11, 20, 21].map(|time| index.is_blocked(&[0], 1, time)), [false, true, true, false]);
        assert!(!index.is_blocked(&[0], 2, 15));
        assert!(!index.is_blocked(&[FILTERED_OUT_KEY], 1, 15));
    }

    #[test]
    fn key_blocked_by_two_rules_counts_once() {
        let index = build_index(&[&[(1, 0, 10), (2, 5, 15), (3, 15, 30)], &[(1, 2, 20)]]);
        assert_eq!(index.count_max_concurrent(RuleScopeKind::Provider, LeftOpenInterval { start: 0, end: 100 }), 2);
    }
}

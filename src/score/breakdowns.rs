//! Groups the impact of one rule set by time, column value, provider-hotel pair and block.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use derive_more::AddAssign;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use stopsell_core::column_role::ColumnRole;
use stopsell_core::prefetch::prefetch_values;
use stopsell_core::units::Time;
use stopsell_log::store::Log;

use super::blocks::{KeyValues, KeyValuesCache};
use super::scorer::Scorer;
use crate::counterfactual::availability::{BlockId, BlockIndex, PartialKeyResolver};
use crate::metrics::grouped_sums::{BreakdownColumn, GroupedSums, GroupedSumsBuilder};
use crate::metrics::{Impact, ImpactContribution};
use crate::replay::Counts;
use crate::replay::key_groups::FETCH_BATCH_ROWS;

/// The most pairs that a report lists for one rule set. A browser sorts this many rows without a visible delay.
pub const MAX_LISTED_PAIRS: usize = 2000;

/// The benefit and the cost of blocking, for one group of rows.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, AddAssign, Serialize, Deserialize)]
pub struct Tradeoff {
    pub blocked: Counts,
    /// In millionths.
    pub lost_revenue: i128,
}

impl Tradeoff {
    pub fn from_impact(impact: &Impact) -> Self {
        Self { blocked: impact.blocked, lost_revenue: impact.lost_revenue.assumed }
    }
}

/// Additive over shards, and over the rounds of a sharded backtest.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Breakdowns {
    pub impact: GroupedSums<Impact>,
    /// Sorted by provider, then by hotel. Empty below `DetailLevel::Report`.
    pub by_pair: Vec<(KeyValues, Tradeoff)>,
    /// The affected pairs that [`PairSelection::Top`] leaves out of `by_pair`.
    pub omitted_pair_count: usize,
    /// `None` below `DetailLevel::Report`, and if a block's trade-off is just the counts of the rows that it covers.
    pub by_block: Option<BTreeMap<BlockId, Tradeoff>>,
}

/// The pairs that [`Breakdowns::by_pair`] keeps.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PairSelection {
    /// Required for [`Breakdowns::merge`].
    All,
    /// The first [`MAX_LISTED_PAIRS`] by blocked errors, and those by lost revenue. Ties are ranked by key.
    Top,
}

impl Breakdowns {
    /// The number of pairs that the rule set affects.
    pub fn count_pairs(&self) -> usize {
        self.by_pair.len() + self.omitted_pair_count
    }

    /// `time_range` must cover both operands.
    pub fn merge(&mut self, other: Self, time_range: Option<(Time, Time)>) {
        self.impact.merge(other.impact, time_range);
        self.by_pair = sum_by_key(std::mem::take(&mut self.by_pair).into_iter().chain(other.by_pair));
        for (block_id, tradeoff) in other.by_block.into_iter().flatten() {
            *self.by_block.get_or_insert_default().entry(block_id).or_default() += tradeoff;
        }
    }
}

/// The result is sorted by key.
fn sum_by_key(tradeoffs: impl Iterator<Item = (KeyValues, Tradeoff)>) -> Vec<(KeyValues, Tradeoff)> {
    let mut sums = BTreeMap::<KeyValues, Tradeoff>::new();
    tradeoffs.for_each(|(key, tradeoff)| *sums.entry(key).or_default() += tradeoff);
    sums.into_iter().collect()
}

/// Accumulates a [`Tradeoff`] for each affected pair. Keys stay dictionary codes until the pairs are selected.
struct PairTradeoffs<'a> {
    log: &'a Log,
    /// The label indices of the provider and the hotel.
    scope: [usize; 2],
    /// A cache of `index_by_codes`.
    index_by_profile: Vec<Option<u32>>,
    index_by_codes: HashMap<[u32; 2], u32>,
    /// A profile of each pair.
    profiles: Vec<u32>,
    tradeoffs: Vec<Tradeoff>,
    /// With their profiles. They are added a batch at a time, so that their cache misses overlap.
    pending_tradeoffs: Vec<(u32, Tradeoff)>,
}

impl<'a> PairTradeoffs<'a> {
    /// `None` if the log has no hotel column.
    fn from_scorer(scorer: &Scorer<'a>) -> Option<Self> {
        let log = scorer.log;
        Some(Self {
            log,
            scope: [scorer.label_hashes.provider_label_index, log.find_label_index(ColumnRole::Hotel.name()).ok()?],
            index_by_profile: vec![None; log.iter_profile_ids().len()],
            index_by_codes: HashMap::default(),
            profiles: Vec::new(),
            tradeoffs: Vec::new(),
            pending_tradeoffs: Vec::new(),
        })
    }

    #[inline]
    fn add_tradeoff(&mut self, profile: u32, tradeoff: Tradeoff) {
        self.pending_tradeoffs.push((profile, tradeoff));
        if self.pending_tradeoffs.len() == FETCH_BATCH_ROWS {
            self.add_pending_tradeoffs();
        }
    }

    fn add_pending_tradeoffs(&mut self) {
        let cached_indices = self.pending_tradeoffs.iter().map(|(profile, _)| self.index_by_profile[*profile as usize]);
        prefetch_values(cached_indices.clone());
        prefetch_values(cached_indices.map(|index| self.tradeoffs.get(index.unwrap_or(0) as usize).copied()));
        for (profile, tradeoff) in self.pending_tradeoffs.drain(..) {
            let index = *self.index_by_profile[profile as usize].get_or_insert_with(|| {
                let codes = self.scope.map(|label| self.log.get_label_code(profile, label));
                *self.index_by_codes.entry(codes).or_insert_with(|| {
                    self.profiles.push(profile);
                    self.tradeoffs.push(Tradeoff::default());
                    self.profiles.len() as u32 - 1
                })
            });
            self.tradeoffs[index as usize] += tradeoff;
        }
    }

    /// The indices of the [`MAX_LISTED_PAIRS`] pairs with the highest values. There must be more pairs than that.
    fn select_top(&self, get_value: fn(&Tradeoff) -> i128) -> Vec<usize> {
        let mut values = Vec::from_iter(self.tradeoffs.iter().map(get_value).map(Reverse));
        let Reverse(min_value) = *values.select_nth_unstable(MAX_LISTED_PAIRS).1;
        // Keys are slow to compare, and most pairs tie at a low value, so those are removed first.
        let mut indices =
            Vec::from_iter((0..self.tradeoffs.len()).filter(|index| get_value(&self.tradeoffs[*index]) >= min_value));
        let get_rank = |index: usize| Reverse(get_value(&self.tradeoffs[index]));
        let iter_key_values = |index: usize| self.log.iter_label_values(self.profiles[index], &self.scope);
        indices.select_nth_unstable_by(MAX_LISTED_PAIRS, |&left, &right| {
            get_rank(left).cmp(&get_rank(right)).then_with(|| iter_key_values(left).cmp(iter_key_values(right)))
        });
        indices.truncate(MAX_LISTED_PAIRS);
        indices
    }

    /// The selected pairs, sorted by key.
    fn select_pairs(&mut self, key_cache: &mut KeyValuesCache, selection: PairSelection) -> Vec<(KeyValues, Tradeoff)> {
        self.add_pending_tradeoffs();
        let mut indices: Vec<usize> = (0..self.profiles.len()).collect();
        if selection == PairSelection::Top && indices.len() > MAX_LISTED_PAIRS {
            indices = [
                self.select_top(|tradeoff| tradeoff.blocked.error_count.into()),
                self.select_top(|tradeoff| tradeoff.lost_revenue),
            ]
            .concat();
            indices.sort_unstable();
            indices.dedup();
        }
        let to_entry = |index: usize| {
            (key_cache.get_or_insert(self.log, &self.scope, self.profiles[index]), self.tradeoffs[index])
        };
        sum_by_key(indices.into_iter().map(to_entry))
    }
}

/// Accumulates [`Breakdowns`] from [`ImpactContribution`]s.
pub struct BreakdownsBuilder<'a> {
    scorer: &'a Scorer<'a>,
    impact_builder: GroupedSumsBuilder<'a, Impact>,
    /// If `None`, there are no breakdowns by pair or by block.
    block_lookup: Option<(&'a BlockIndex, &'a PartialKeyResolver<'a>)>,
    by_pair: Option<PairTradeoffs<'a>>,
    by_block: Option<BTreeMap<BlockId, Tradeoff>>,
}

impl<'a> BreakdownsBuilder<'a> {
    pub fn new(
        scorer: &'a Scorer<'a>,
        breakdown_columns: &'a [BreakdownColumn],
        time_range: Option<(Time, Time)>,
        block_lookup: Option<(&'a BlockIndex, &'a PartialKeyResolver<'a>)>,
    ) -> Self {
        Self {
            scorer,
            impact_builder: GroupedSumsBuilder::new(scorer.log, breakdown_columns, time_range),
            block_lookup,
            by_pair: block_lookup.and_then(|_| PairTradeoffs::from_scorer(scorer)),
            by_block: (block_lookup.is_some() && scorer.uses_forecast()).then(BTreeMap::new),
        }
    }

    /// If several blocks cover the blocked row, each is credited with the whole contribution.
    #[inline]
    pub fn add_contribution(&mut self, contribution: &ImpactContribution) {
        let rows = &self.scorer.log.rows;
        let row = &rows[contribution.row_index];
        self.impact_builder.add_row(row, contribution.impact);
        if let Some(split_time) = self.scorer.config.split_time {
            self.impact_builder.by_split_period[usize::from(row.time >= split_time)] += contribution.impact;
        }
        let tradeoff = Tradeoff::from_impact(&contribution.impact);
        let Some((block_index, key_resolver)) = self.block_lookup.filter(|_| tradeoff != Tradeoff::default()) else {
            return;
        };
        if let Some(by_pair) = &mut self.by_pair {
            by_pair.add_tradeoff(row.profile(), tradeoff);
        }
        if let Some(by_block) = &mut self.by_block {
            let blocked_row = &rows[contribution.blocked_row_index];
            let partial_keys: Vec<_> = key_resolver.iter_partial_keys(blocked_row.profile()).collect();
            let provider = self.scorer.label_hashes.get_provider_hash(blocked_row.profile());
            for block_id in block_index.iter_blocks_at(&partial_keys, provider, blocked_row.time) {
                *by_block.entry(block_id).or_default() += tradeoff;
            }
        }
    }

    pub fn build(mut self, key_cache: &mut KeyValuesCache, pair_selection: PairSelection) -> Breakdowns {
        let by_pair = self.by_pair.as_mut().map_or_default(|pairs| pairs.select_pairs(key_cache, pair_selection));
        Breakdowns {
            omitted_pair_count: self.by_pair.map_or(0, |pairs| pairs.profiles.len() - by_pair.len()),
            by_pair,
            impact: self.impact_builder.build(),
            by_block: self.by_block,
        }
    }
}

//! Builds the structures of a [`LazyPlan`] for one partition.
//!
//! Three indices refer to a call. Its *row* is an index in the partition's `row_refs`. Its traffic position and its
//! evidence position are indices in those two orders:
//!
//! ```text
//! row               = traffic.get_row_index(traffic position)
//! evidence position = evidence.position_by_row[row]
//! ```
//!
//! Invariant: after [`PreparedPartition::from_key_groups`], rows equal traffic positions. After
//! [`PreparedPartition::from_partition`], every evidence has a `position_by_row`, and those of one traffic share it.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use rayon::prelude::*;
use stopsell_core::units::{Period, Span, Time};
use stopsell_log::store::{Latency, Log};

use super::arrivals::{ArrivingOutcome, SortedArrivals, fetch_outcomes};
use super::blocked_range::BlockedRangeCache;
use super::evaluate::RuleView;
use super::evidence::{Checkpoints, Cursor, SortedEvidence};
use super::order::{KeyTimeOrder, TimestampStorage};
use super::plan::{EvidencePlan, LazyPlan, PlannedRule};
use crate::replay::key_groups::{KeyGroups, RowRef};
use crate::replay::keys::{NO_KEY, sort_by_key};
use crate::replay::partitions::{PartitionKeyMap, Partitions};

/// A [`BlockedRangeCache`] takes 16 bytes for each checkpoint, so only the first block durations get one.
const MAX_CACHED_BLOCK_DURATIONS: usize = 16;

/// The rows in a rule's scope, sorted by key and start time. A block covers one range of positions.
pub struct SortedTraffic<'a> {
    pub order: KeyTimeOrder<'a>,
    /// The partition row at each position. `None` if the partition is already in this order.
    row_by_position: Option<Vec<u32>>,
}

impl<'a> SortedTraffic<'a> {
    /// `outcomes` are sorted by key and start time.
    fn from_outcomes(
        log: &'a Log,
        row_refs: &'a [RowRef],
        outcomes: &[ArrivingOutcome],
        key_offsets: Vec<u32>,
    ) -> Self {
        let rows = outcomes.iter().map(|outcome| outcome.row_index);
        let is_partition_order = outcomes.len() == row_refs.len() && rows.clone().is_sorted();
        let row_by_position = (!is_partition_order).then(|| Vec::from_iter(rows));
        let sorted_refs = match &row_by_position {
            Some(rows) => rows.iter().map(|row| row_refs[*row as usize]).collect(),
            None => Cow::Borrowed(row_refs),
        };
        Self {
            order: KeyTimeOrder { timestamps: TimestampStorage::InLog(log, sorted_refs), key_offsets },
            row_by_position,
        }
    }

    #[inline]
    pub fn get_row_index(&self, position: u32) -> u32 {
        self.row_by_position.as_ref().map_or(position, |rows| rows[position as usize])
    }
}

/// The structures of a plan for one partition. Each list is parallel to the plan's list.
pub struct PreparedPartition<'a> {
    plan: &'a LazyPlan<'a>,
    pub row_refs: &'a [RowRef],
    pub sorted_traffic: Vec<SortedTraffic<'a>>,
    pub sorted_evidence: Vec<SortedEvidence<'a>>,
    checkpoints: Vec<Checkpoints>,
    window_starts: Vec<Vec<Cursor>>,
    blocked_range_caches: Vec<Option<BlockedRangeCache>>,
}

impl<'a> PreparedPartition<'a> {
    /// For single rules whose key definition is that of `groups`. `times` has each row's time, if already fetched.
    /// `arrivals` is filled on demand, so that several plans can share it.
    pub fn from_key_groups(
        plan: &'a LazyPlan<'a>,
        groups: &'a KeyGroups,
        key_range: Range<usize>,
        times: Option<&'a [Time]>,
        arrivals: &mut Option<SortedArrivals>,
    ) -> Self {
        let row_refs = groups.get_rows(key_range.clone());
        let order = KeyTimeOrder {
            timestamps: times.map_or(TimestampStorage::InLog(plan.log, row_refs.into()), |times| {
                TimestampStorage::Materialized(times.into())
            }),
            key_offsets: groups.list_key_offsets(key_range),
        };
        let build_evidence = |evidence_plan: &EvidencePlan| {
            if matches!(plan.log.latency, Latency::Fixed(_)) && evidence_plan.evidence_filter.is_none() {
                let error_positions =
                    (0..).zip(row_refs).filter(|(_, row_ref)| row_ref.is_error()).map(|(position, _)| position);
                return SortedEvidence::from_traffic(order.clone(), error_positions.collect());
            }
            let sort_arrivals = || SortedArrivals::new(fetch_outcomes(plan.log, row_refs), order.key_offsets.clone());
            evidence_plan.build_evidence(plan.log, row_refs, arrivals.get_or_insert_with(sort_arrivals))
        };
        let sorted_evidence = plan.evidence_plans.values.iter().map(build_evidence).collect();
        Self::from_traffic_and_evidence(
            plan,
            row_refs,
            vec![SortedTraffic { order, row_by_position: None }],
            sorted_evidence,
        )
    }

    /// For any rules, on a partition in time order. `key_maps` is the result of [`LazyPlan::build_partition_keys`].
    pub fn from_partition(
        plan: &'a LazyPlan<'a>,
        partitions: &'a Partitions,
        key_maps: &[PartitionKeyMap],
        partition_index: usize,
    ) -> Self {
        let row_refs = partitions.get_rows(partition_index);
        let mut outcomes = fetch_outcomes(plan.log, row_refs);
        let count_keys = |traffic_index: usize| key_maps[traffic_index].representative_profiles[partition_index].len();
        // The traffic with the fewest keys is last, since it may need no sorting and can then take over `outcomes`.
        let mut traffic_indices = Vec::from_iter(0..key_maps.len());
        traffic_indices.sort_by_key(|traffic_index| count_keys(*traffic_index));
        let mut traffic_by_index = BTreeMap::new();
        let mut evidence_by_index = BTreeMap::new();
        while let Some(traffic_index) = traffic_indices.pop() {
            let key_by_profile = &key_maps[traffic_index].key_by_profile;
            let mut keys = Vec::from_iter(outcomes.iter().map(|outcome| key_by_profile[outcome.profile() as usize]));
            let active_period = plan.traffic_wirings.values[traffic_index].active.unwrap_or(Period::ALWAYS);
            let active_rows = plan.log.find_row_range(active_period);
            keys[..row_refs.partition_point(|row_ref| row_ref.index() < active_rows.start)].fill(NO_KEY);
            keys[row_refs.partition_point(|row_ref| row_ref.index() < active_rows.end)..].fill(NO_KEY);
            let items =
                if traffic_indices.is_empty() { std::mem::take(&mut outcomes).into() } else { outcomes[..].into() };
            let (key_outcomes, key_offsets) = sort_by_key(items, keys, count_keys(traffic_index));
            let traffic = SortedTraffic::from_outcomes(plan.log, row_refs, &key_outcomes, key_offsets.clone());
            traffic_by_index.insert(traffic_index, traffic);
            let arrivals = SortedArrivals::new(key_outcomes, key_offsets);
            let all_outcomes =
                SortedEvidence::from_arrivals(&arrivals, row_refs.len(), |_| true, ArrivingOutcome::is_error);
            for (index, evidence_plan) in plan.evidence_plans.values.iter().enumerate() {
                if evidence_plan.traffic_index == traffic_index {
                    let evidence = evidence_plan.derive_evidence(plan.log, row_refs, &arrivals, &all_outcomes);
                    evidence_by_index.insert(index, evidence);
                }
            }
        }
        let (traffic, evidence) = (traffic_by_index.into_values().collect(), evidence_by_index.into_values().collect());
        Self::from_traffic_and_evidence(plan, row_refs, traffic, evidence)
    }

    fn from_traffic_and_evidence(
        plan: &'a LazyPlan<'a>,
        row_refs: &'a [RowRef],
        sorted_traffic: Vec<SortedTraffic<'a>>,
        sorted_evidence: Vec<SortedEvidence<'a>>,
    ) -> Self {
        let build_checkpoints = |&(evidence_index, delay, step): &(usize, Span, Span)| {
            let evidence = &sorted_evidence[evidence_index];
            // Evidence with the traffic's positions has start times, so the lag includes the latency.
            let latency = match plan.log.latency {
                Latency::Fixed(latency) if evidence.position_by_row.is_none() => latency,
                _ => 0,
            };
            evidence.build_checkpoints(latency + delay, step)
        };
        let checkpoints: Vec<Checkpoints> = plan.timings.values.iter().map(build_checkpoints).collect();
        let compute_window_starts = |&(timing_index, within): &(usize, Option<Span>)| {
            sorted_evidence[plan.timings.values[timing_index].0]
                .compute_window_starts(&checkpoints[timing_index], within)
        };
        let create_cache = |(index, &(timing_index, rule_count)): (usize, &(usize, usize))| {
            (rule_count > 1 && index < MAX_CACHED_BLOCK_DURATIONS)
                .then(|| BlockedRangeCache::new(&checkpoints[timing_index]))
        };
        Self {
            window_starts: plan.windows.values.par_iter().map(compute_window_starts).collect(),
            blocked_range_caches: plan.block_durations.values.iter().enumerate().map(create_cache).collect(),
            plan,
            row_refs,
            sorted_traffic,
            sorted_evidence,
            checkpoints,
        }
    }

    /// Frees the maps between rows and positions. Afterwards each order has only [`KeyTimeOrder::get_row_refs`].
    pub fn compact(mut self) -> Self {
        self.sorted_traffic.iter_mut().for_each(|traffic| traffic.row_by_position = None);
        let mut order_by_traffic = vec![None; self.sorted_traffic.len()];
        for (evidence, evidence_plan) in self.sorted_evidence.iter_mut().zip(&self.plan.evidence_plans.values) {
            let build_order = || Arc::new(evidence.build_compact_order(self.plan.log, self.row_refs));
            let order = order_by_traffic[evidence_plan.traffic_index].get_or_insert_with(build_order);
            evidence.set_compact_order(order.clone());
        }
        self
    }

    pub fn get_rule_view(&self, planned_rule: &PlannedRule<'a>) -> RuleView<'_> {
        RuleView {
            rule: planned_rule.rule,
            log: self.plan.log,
            row_refs: self.row_refs,
            traffic: &self.sorted_traffic[planned_rule.traffic_index],
            evidence: &self.sorted_evidence[planned_rule.evidence_index],
            checkpoints: &self.checkpoints[planned_rule.timing_index],
            window_starts: &self.window_starts[planned_rule.window_index],
            blocked_range_cache: self.blocked_range_caches[planned_rule.block_duration_index].as_ref(),
            fingerprints: planned_rule.fingerprints_index.map_or(&[], |index| &self.plan.fingerprints.values[index]),
        }
    }
}

impl EvidencePlan {
    #[inline]
    fn is_evidence(&self, outcome: &ArrivingOutcome) -> bool {
        self.evidence_filter.as_ref().is_none_or(|filter| {
            !outcome.is_error() && filter.includes_all_successes || filter.is_evidence[outcome.profile() as usize]
        })
    }

    #[inline]
    fn is_error(&self, log: &Log, row_refs: &[RowRef], outcome: &ArrivingOutcome) -> bool {
        let get_latency = || log.latency.get_for_row(&log.rows[row_refs[outcome.row_index as usize].index()]);
        outcome.is_error() || self.slower_than.is_some_and(|max_latency| get_latency() > max_latency)
    }

    /// Evidence with an order of its own, as the single-rule scan needs.
    fn build_evidence<'a>(&self, log: &Log, row_refs: &[RowRef], arrivals: &SortedArrivals) -> SortedEvidence<'a> {
        let is_error = |outcome: &_| self.is_error(log, row_refs, outcome);
        SortedEvidence::from_arrivals(arrivals, row_refs.len(), |outcome| self.is_evidence(outcome), is_error)
    }

    /// Evidence that shares the order of `all_outcomes`.
    fn derive_evidence<'a>(
        &self,
        log: &Log,
        row_refs: &[RowRef],
        arrivals: &SortedArrivals,
        all_outcomes: &SortedEvidence<'a>,
    ) -> SortedEvidence<'a> {
        let is_evidence = |outcome: &_| self.is_evidence(outcome);
        let is_error = |outcome: &_| self.is_error(log, row_refs, outcome);
        let keeps_successes = self.evidence_filter.as_ref().is_none_or(|filter| filter.includes_all_successes);
        if keeps_successes && self.slower_than.is_none() {
            all_outcomes.derive_evidence(arrivals, all_outcomes.error_positions.iter().copied(), is_evidence, is_error)
        } else {
            all_outcomes.derive_evidence(arrivals, 0..arrivals.outcomes.len() as u32, is_evidence, is_error)
        }
    }
}

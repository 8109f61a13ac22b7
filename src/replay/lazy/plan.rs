//! Deduplicates the structures that rules need, so that each is built once for a partition.
//!
//! Each structure is identified by the index of the one it is derived from, and by the settings that affect it:
//!
//! ```text
//! traffic      = (scope, only, except, active)
//! evidence     = (traffic, learn_from, ignore, slower_than)
//! timing       = (evidence, delay, update step)      -> checkpoints
//! window       = (timing, within)                    -> window starts
//! block length = (timing, block_for)                 -> blocked ranges
//! ```
//!
//! Invariant: none of them depends on any rule's blocks, so rules with equal identities can share them.

use std::collections::BTreeMap;

use rayon::prelude::*;
use stopsell_core::error::Result;
use stopsell_core::rule::{BlockingRule, Filter, Fingerprints, ThresholdRule, Wiring};
use stopsell_core::units::{Period, Span, Time};
use stopsell_log::store::{Log, RowClass};

use crate::replay::keys::ProfileKeyMap;
use crate::replay::partitions::{PartitionKeyMap, Partitions};

/// Stores one value for each distinct key, and indexes the values in insertion order.
pub(super) struct PlanInterner<Key, Value> {
    index_by_key: BTreeMap<Key, usize>,
    pub values: Vec<Value>,
}

impl<Key, Value> Default for PlanInterner<Key, Value> {
    fn default() -> Self {
        Self { index_by_key: BTreeMap::new(), values: Vec::new() }
    }
}

impl<Key: Ord, Value> PlanInterner<Key, Value> {
    fn intern_with(&mut self, key: Key, build_value: impl FnOnce() -> Result<Value>) -> Result<usize> {
        if let Some(index) = self.index_by_key.get(&key) {
            return Ok(*index);
        }
        self.values.push(build_value()?);
        self.index_by_key.insert(key, self.values.len() - 1);
        Ok(self.values.len() - 1)
    }
}

impl<Key: Ord + Copy> PlanInterner<Key, Key> {
    fn intern_key(&mut self, key: Key) -> Result<usize> {
        self.intern_with(key, || Ok(key))
    }
}

type PlanScopeKey<'a> = (&'a [String], &'a Filter, &'a Filter);
type EvidencePlanKey<'a> = (usize, &'a Filter, &'a [String], Option<Span>);

/// The distinct structures that a set of rules needs.
pub struct LazyPlan<'a> {
    pub(super) log: &'a Log,
    pub(super) traffic_wirings: PlanInterner<(PlanScopeKey<'a>, Time, Time), &'a Wiring>,
    pub(super) evidence_plans: PlanInterner<EvidencePlanKey<'a>, EvidencePlan>,
    /// `(evidence index, delay, update step)`.
    pub(super) timings: PlanInterner<(usize, Span, Span), (usize, Span, Span)>,
    /// `(timing index, within)`.
    pub(super) windows: PlanInterner<(usize, Option<Span>), (usize, Option<Span>)>,
    /// Maps `(timing index, block_for)` to `(timing index, rule count)`.
    pub(super) block_durations: PlanInterner<(usize, Span), (usize, usize)>,
    /// Maps the columns of a `distinct` condition to each profile's fingerprints.
    pub(super) fingerprints: PlanInterner<Vec<&'a str>, Vec<Fingerprints>>,
}

pub(super) struct EvidencePlan {
    pub traffic_index: usize,
    /// `None` if all profiles are evidence.
    pub evidence_filter: Option<EvidenceFilter>,
    pub slower_than: Option<Span>,
}

pub(super) struct EvidenceFilter {
    /// For each profile.
    pub is_evidence: Vec<bool>,
    /// True for a rule that only ignores some errors. A success then needs no lookup.
    pub includes_all_successes: bool,
}

impl EvidenceFilter {
    fn new(log: &Log, wiring: &Wiring) -> Result<Self> {
        let is_evidence = log.select_profiles(&wiring.learn_from, &wiring.build_ignore_filter())?;
        let mut successes = log.iter_profile_ids().filter(|profile| log.get_class(*profile) == RowClass::Success);
        Ok(Self { includes_all_successes: successes.all(|profile| is_evidence[profile as usize]), is_evidence })
    }
}

/// A rule, with the plan's index of each structure that it needs.
#[derive(Clone, Copy)]
pub struct PlannedRule<'a> {
    pub rule: &'a ThresholdRule,
    pub traffic_index: usize,
    pub evidence_index: usize,
    pub(super) timing_index: usize,
    pub window_index: usize,
    pub(super) block_duration_index: usize,
    pub(super) fingerprints_index: Option<usize>,
}

impl<'a> LazyPlan<'a> {
    pub fn new(log: &'a Log) -> Self {
        Self {
            log,
            traffic_wirings: PlanInterner::default(),
            evidence_plans: PlanInterner::default(),
            timings: PlanInterner::default(),
            windows: PlanInterner::default(),
            block_durations: PlanInterner::default(),
            fingerprints: PlanInterner::default(),
        }
    }

    pub fn add_rule(&mut self, rule: &'a ThresholdRule) -> Result<PlannedRule<'a>> {
        let log = self.log;
        let wiring = &rule.wiring;
        let active = wiring.active.unwrap_or(Period::ALWAYS);
        let traffic_index =
            self.traffic_wirings.intern_with((wiring.get_key_definition(), active.from, active.to), || Ok(wiring))?;
        let evidence_index = self.evidence_plans.intern_with(
            (traffic_index, &wiring.learn_from, &wiring.ignore, wiring.slower_than),
            || {
                let filter = (!wiring.has_unfiltered_evidence()).then(|| EvidenceFilter::new(log, wiring));
                Ok(EvidencePlan {
                    traffic_index,
                    evidence_filter: filter.transpose()?,
                    slower_than: wiring.slower_than,
                })
            },
        )?;
        let timing_index = self.timings.intern_key((evidence_index, wiring.delay, wiring.get_update_step()))?;
        let window_index = self.windows.intern_key((timing_index, rule.trigger.within))?;
        let block_duration_index =
            self.block_durations.intern_with((timing_index, rule.recovery.block_for), || Ok((timing_index, 0)))?;
        self.block_durations.values[block_duration_index].1 += 1;
        let columns = rule.fingerprinted_columns();
        let compute_fingerprints = || {
            let label_indices =
                columns.iter().map(|column| log.find_label_index(column)).collect::<Result<Vec<_>>>()?;
            Ok(log
                .iter_profile_ids()
                .map(|profile| Fingerprints::from_values(log.iter_label_values(profile, &label_indices)))
                .collect())
        };
        let fingerprints_index =
            (!columns.is_empty()).then(|| self.fingerprints.intern_with(columns.clone(), compute_fingerprints));
        Ok(PlannedRule {
            rule,
            traffic_index,
            evidence_index,
            timing_index,
            window_index,
            block_duration_index,
            fingerprints_index: fingerprints_index.transpose()?,
        })
    }

    /// The partition-local keys of each traffic in the plan.
    pub fn build_partition_keys(&self, partitions: &Partitions) -> Result<Vec<PartitionKeyMap>> {
        self.traffic_wirings
            .values
            .par_iter()
            .map(|wiring| Ok(partitions.localize_keys(&ProfileKeyMap::from_wiring(self.log, wiring)?)))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_keys_share_an_index() {
        let mut interner = PlanInterner::default();
        assert_eq!([7, 3, 7].map(|key| interner.intern_key(key).unwrap()), [0, 1, 0]);
        assert_eq!(interner.values, [7, 3]);
    }
}

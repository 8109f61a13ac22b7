//! Chooses the replay path for a rule set, and caches the row index that the path needs.

use stopsell_core::engine::KeyStatus;
use stopsell_core::error::Result;
use stopsell_core::guard::Guards;
use stopsell_core::rule::{ThresholdRule, Wiring};
use stopsell_core::rule_set::RuleSet;
use stopsell_core::units::Time;
use stopsell_log::store::{Latency, Log};
use tracing::{debug, debug_span};

use super::EvaluationFilter;
use super::context::{ReplayContext, ReplayOptions};
use super::key_groups::{KeyGroups, KeyGroupsPool, TARGET_PARTITION_ROWS};
use super::keys::ProfileKeyMap;
use super::lazy::{EngineReason, LazyStrategy};
use super::partitions::{Partitions, get_partition_columns};
use super::records::{CachedReplay, ExplainPredicate, Replay};

/// The lazy path needs about 50 bytes for each row of a partition, and the engine none. For a single replay of a
/// larger partition, the time saved is not worth that memory.
const MAX_LAZY_PARTITION_ROWS: usize = 5_000_000;

/// Replays rule sets in sequence. Consecutive rule sets with the same keys or partition columns share a row index.
pub struct Replayer<'a> {
    log: &'a Log,
    evaluation_filter: &'a EvaluationFilter,
    /// At most one of the two indexes is cached, because each takes a sixth of the log's memory.
    cached_key_groups: Option<(Wiring, KeyGroups)>,
    cached_partitions: Option<(Vec<String>, Partitions)>,
    pub key_groups_pool: KeyGroupsPool,
    /// An earlier replay with the same log and evaluation filter.
    pub cached_replay: Option<CachedReplay>,
    /// Whether to request [`Replay::ablation_totals`].
    pub computes_ablations: bool,
}

impl<'a> Replayer<'a> {
    pub fn new(log: &'a Log, evaluation_filter: &'a EvaluationFilter) -> Self {
        Self {
            log,
            evaluation_filter,
            cached_key_groups: None,
            cached_partitions: None,
            key_groups_pool: KeyGroupsPool::default(),
            cached_replay: None,
            computes_ablations: false,
        }
    }

    pub fn replay_rule_set(&mut self, rule_set: &RuleSet) -> Result<Replay> {
        let _span = debug_span!("replay", rule_set = %rule_set.name).entered();
        if let Some(cached) = self.cached_replay.take_if(|cached| cached.rule_set.has_same_rules(rule_set)) {
            debug!("reusing a cached replay");
            return Ok(cached.replay);
        }
        let context = ReplayContext::new(self.log, self.evaluation_filter, rule_set);
        let unguarded_set = RuleSet { guards: Guards::default(), ..rule_set.clone() };
        let reason = match LazyStrategy::from_rule_set(rule_set) {
            _ if rule_set.rules.is_empty() => return Ok(context.into_replay(Vec::new(), Vec::new())),
            Ok(LazyStrategy::SingleRule(rule))
                if self.get_or_build_key_groups(rule)?.max_row_count() <= MAX_LAZY_PARTITION_ROWS
                    || self.is_evidence_same_as_traffic(rule) =>
            {
                return context.replay_single_rule(rule, self.get_or_build_key_groups(rule)?);
            }
            Ok(LazyStrategy::MultiRule(rules))
                if self.get_or_build_partitions(rule_set)?.max_row_count() <= MAX_LAZY_PARTITION_ROWS =>
            {
                let computes_ablations = self.computes_ablations;
                return context.replay_multi_rule(&rules, self.get_or_build_partitions(rule_set)?, computes_ablations);
            }
            Ok(LazyStrategy::Guarded(rules))
                if self.get_or_build_partitions(&unguarded_set)?.max_row_count() <= MAX_LAZY_PARTITION_ROWS =>
            {
                return context.replay_guarded(rule_set, &rules, self.get_or_build_partitions(&unguarded_set)?);
            }
            Ok(_) => EngineReason::PartitionTooLarge,
            Err(reason) => reason,
        };
        let partitions = self.get_or_build_partitions(rule_set)?;
        Ok(context.replay_with_engine(rule_set, partitions, &ReplayOptions::default(), reason)?.0)
    }

    /// Replays the rule set that the log was recorded behind. With `let_through`, a logged row that the rule set would
    /// block was sampled, and so was not evidence for any rule. The replay records those rows as blocked.
    pub fn replay_live_rule_set(&mut self, rule_set: &RuleSet) -> Result<Replay> {
        // Only a budget tells a sampled call from a blocked one.
        if rule_set.guards.budget.is_none() {
            let guards = Guards { let_through: None, ..rule_set.guards.clone() };
            return self.replay_rule_set(&RuleSet { guards, ..rule_set.clone() });
        }
        let _span = debug_span!("replay", rule_set = %rule_set.name).entered();
        let context = ReplayContext::new(self.log, self.evaluation_filter, rule_set);
        let options =
            ReplayOptions { is_sampled_live_set: rule_set.guards.let_through.is_some(), ..ReplayOptions::default() };
        let partitions = self.get_or_build_partitions(rule_set)?;
        Ok(context.replay_with_engine(rule_set, partitions, &options, EngineReason::LiveRuleSet)?.0)
    }

    /// Replays only the rows that can affect the keys that `is_explained` selects, up to and including `until`.
    /// The blocks of those keys have reasons. Also returns the status of those keys at `until`, if that is given.
    pub fn replay_with_explanations(
        &self,
        rule_set: &RuleSet,
        is_explained: ExplainPredicate<'_>,
        until: Option<Time>,
    ) -> Result<(Replay, Vec<KeyStatus>)> {
        let _span = debug_span!("replay", rule_set = %rule_set.name).entered();
        let partitions = Partitions::with_profile_filter(
            self.log,
            &get_partition_columns(self.log, rule_set),
            until.map_or(self.log.rows.len(), |until| self.log.count_rows_through(until)),
            TARGET_PARTITION_ROWS,
            |profile| (0..rule_set.rules.len()).any(|rule_index| is_explained(rule_index, profile)),
        )?;
        let context = ReplayContext::new(self.log, self.evaluation_filter, rule_set);
        let options = ReplayOptions { explain_predicate: Some(is_explained), until, is_sampled_live_set: false };
        let (replay, mut key_statuses) =
            context.replay_with_engine(rule_set, &partitions, &options, EngineReason::Explanation)?;
        KeyStatus::sort_and_dedup(&mut key_statuses);
        Ok((replay, key_statuses))
    }

    /// If so, the single-rule path builds no separate evidence, and needs little memory for each row.
    fn is_evidence_same_as_traffic(&self, rule: &ThresholdRule) -> bool {
        rule.wiring.has_unfiltered_evidence() && matches!(self.log.latency, Latency::Fixed(_))
    }

    fn get_or_build_key_groups(&mut self, rule: &ThresholdRule) -> Result<&KeyGroups> {
        self.cached_partitions = None;
        let key_definition = rule.wiring.get_key_definition();
        let entry =
            match self.cached_key_groups.take().filter(|(wiring, _)| wiring.get_key_definition() == key_definition) {
                Some(entry) => entry,
                None => {
                    let keys = ProfileKeyMap::from_wiring(self.log, &rule.wiring)?;
                    (rule.wiring.clone(), self.key_groups_pool.take_or_build(self.log, self.log.rows.len(), keys))
                }
            };
        Ok(&self.cached_key_groups.insert(entry).1)
    }

    fn get_or_build_partitions(&mut self, rule_set: &RuleSet) -> Result<&Partitions> {
        self.cached_key_groups = None;
        let columns = get_partition_columns(self.log, rule_set);
        let partitions = match self.cached_partitions.take().filter(|(cached_columns, _)| *cached_columns == columns) {
            Some((_, partitions)) => partitions,
            None => Partitions::from_pool(
                self.log,
                &columns,
                self.log.rows.len(),
                std::mem::take(&mut self.key_groups_pool),
            )?,
        };
        Ok(&self.cached_partitions.insert((columns, partitions)).1)
    }
}

//! Runs one rule set on one of the replay paths, and records its blocks and blocked rows.

use std::sync::Mutex;

use rayon::prelude::*;
use stopsell_core::engine::{Decision, KeyStatus};
use stopsell_core::error::Result;
use stopsell_core::lock::lock_ignoring_poison;
use stopsell_core::rule::threshold::Trip;
use stopsell_core::rule::{Block, ThresholdRule};
use stopsell_core::rule_set::RuleSet;
use stopsell_core::units::Time;
use stopsell_log::store::{Log, Row};
use tracing::debug;

use super::bit_set::AtomicBitSet;
use super::driver::{EngineDriver, replay_partition, replay_rows};
use super::key_groups::{KeyGroups, RowRef};
use super::lazy::EngineReason;
use super::lazy::guarded::{CoveringBlock, GuardedScan};
use super::lazy::multi_rule::{CheckpointQueues, scan_multi_rule};
use super::lazy::plan::{LazyPlan, PlannedRule};
use super::lazy::prepare::PreparedPartition;
use super::partitions::Partitions;
use super::recorder::ReplayRecorder;
use super::records::{BlockRecord, BlockedRowBitmap, ExplainPredicate, GuardOverride, Replay};
use super::sampler::CallSampler;
use super::{BlockingTotals, Counts, EvaluationFilter};
use crate::metrics::sums::add_elementwise;

/// The state that the threads of one replay share.
pub struct ReplayContext<'a> {
    log: &'a Log,
    evaluation_filter: &'a EvaluationFilter,
    blocked_rows: AtomicBitSet,
    /// The `let_through` of the lazy path.
    sampler: CallSampler<'a>,
    /// The rows that `sampler` lets through a block. It has no capacity without `let_through`.
    sampled_rows: AtomicBitSet,
}

/// The options of the engine path.
#[derive(Default)]
pub struct ReplayOptions<'a> {
    pub explain_predicate: Option<ExplainPredicate<'a>>,
    /// Advance the clock to just after this time, and report the status of the explained keys.
    pub until: Option<Time>,
    /// Whether the log was recorded behind the rule set, with `let_through`.
    pub is_sampled_live_set: bool,
}

#[derive(Default)]
struct PartitionOutput {
    blocks: Vec<BlockRecord>,
    guard_overrides: Vec<GuardOverride>,
    key_statuses: Vec<KeyStatus>,
}

impl<'a> ReplayContext<'a> {
    pub fn new(log: &'a Log, evaluation_filter: &'a EvaluationFilter, rule_set: &RuleSet) -> Self {
        let sample_rate = rule_set.guards.let_through;
        Self {
            log,
            evaluation_filter,
            blocked_rows: AtomicBitSet::with_capacity(log.rows.len()),
            sampler: CallSampler::new(log, sample_rate.unwrap_or_default()),
            sampled_rows: AtomicBitSet::with_capacity(sample_rate.map_or(0, |_| log.rows.len())),
        }
    }

    /// `guard_overrides` are those of the engine path. Those of the lazy path are the rows in `sampled_rows`.
    pub fn into_replay(self, blocks: Vec<BlockRecord>, mut guard_overrides: Vec<GuardOverride>) -> Replay {
        let sampled_indices = self.sampled_rows.into_bit_set().into_ones();
        guard_overrides
            .extend(sampled_indices.map(|row_index| GuardOverride { row_index, decision: Decision::LetThrough }));
        Replay {
            blocked_rows: BlockedRowBitmap(self.blocked_rows.into_bit_set()),
            blocks,
            guard_overrides,
            ablation_totals: Vec::new(),
        }
    }

    pub fn replay_single_rule(self, rule: &ThresholdRule, groups: &KeyGroups) -> Result<Replay> {
        debug!(partitions = groups.list_key_ranges().len(), "replay path: lazy single-rule");
        let mut plan = LazyPlan::new(self.log);
        let planned_rule = plan.add_rule(rule)?;
        let blocks = groups.par_iter_key_ranges().flat_map_iter(|key_range| {
            let partition = PreparedPartition::from_key_groups(&plan, groups, key_range.clone(), None, &mut None);
            let view = partition.get_rule_view(&planned_rule);
            let mut blocks = Vec::new();
            view.scan_single_rule(
                &view.filter_by_trigger(&view.list_checkpoint_indices()),
                &view.compute_evidence_prefix_max(),
                |local_key, trip, positions| {
                    let key = key_range.start + local_key as usize;
                    let record = BlockRecord::new(0, groups.keys.representative_profiles[key], trip.to_block(key));
                    let covered_rows = positions.map(|position| partition.row_refs[position as usize]);
                    blocks.push(self.record_blocked_rows(record, covered_rows));
                },
            );
            blocks
        });
        let blocks = blocks.collect();
        Ok(self.into_replay(blocks, Vec::new()))
    }

    /// With `computes_ablations`, it also fills [`Replay::ablation_totals`], which costs far less than preparing the
    /// partitions again.
    pub fn replay_multi_rule(
        self,
        rules: &[&ThresholdRule],
        partitions: &Partitions,
        computes_ablations: bool,
    ) -> Result<Replay> {
        debug!(partitions = partitions.len(), "replay path: lazy multi-rule");
        let mut plan = LazyPlan::new(self.log);
        let planned_rules = rules.iter().map(|rule| plan.add_rule(rule)).collect::<Result<Vec<_>>>()?;
        let key_maps = plan.build_partition_keys(partitions)?;
        let ablation_count = if computes_ablations && rules.len() > 1 { rules.len() } else { 0 };
        let ablation_totals = Mutex::new(vec![BlockingTotals::default(); ablation_count]);
        let blocks = partitions.par_iter_indices().flat_map_iter(|partition_index| {
            let partition = PreparedPartition::from_partition(&plan, partitions, &key_maps, partition_index);
            let queues = CheckpointQueues::new(&partition, &planned_rules);
            let mut blocks = Vec::new();
            scan_multi_rule(&partition, &queues, &planned_rules, |rule_index, key, trip, positions| {
                let traffic_index = planned_rules[rule_index].traffic_index;
                let profile = key_maps[traffic_index].representative_profiles[partition_index][key as usize];
                let record = create_block_record(rules[rule_index], rule_index, profile, key, trip);
                let traffic = &partition.sorted_traffic[traffic_index];
                let covered_rows =
                    positions.map(|position| partition.row_refs[traffic.get_row_index(position) as usize]);
                blocks.push(self.record_blocked_rows(record, covered_rows));
            });
            // A rule with no block in this partition has no effect on it, so all such rules share one scan.
            let mut unchanged_totals = None;
            let totals = Vec::from_iter((0..ablation_count).map(|rule_index| {
                let other_rules = [&planned_rules[..rule_index], &planned_rules[rule_index + 1..]].concat();
                let scan_totals = || self.scan_totals(&partition, &queues, &other_rules);
                let has_block = blocks.iter().any(|record| record.rule_index == rule_index);
                if has_block { scan_totals() } else { *unchanged_totals.get_or_insert_with(scan_totals) }
            }));
            add_elementwise(&mut lock_ignoring_poison(&ablation_totals), totals);
            blocks
        });
        let blocks = blocks.collect();
        let ablation_totals = std::mem::take(&mut *lock_ignoring_poison(&ablation_totals));
        Ok(Replay { ablation_totals, ..self.into_replay(blocks, Vec::new()) })
    }

    /// `rules` are the lazy equivalents of those of `rule_set`, and `partitions` those of the rules without the guards.
    pub fn replay_guarded(
        self,
        rule_set: &RuleSet,
        rules: &[&ThresholdRule],
        partitions: &Partitions,
    ) -> Result<Replay> {
        debug!(partitions = partitions.len(), "replay path: lazy guarded");
        let log = self.log;
        let mut plan = LazyPlan::new(log);
        let planned_rules = rules.iter().map(|rule| plan.add_rule(rule)).collect::<Result<Vec<_>>>()?;
        let key_maps = plan.build_partition_keys(partitions)?;
        let prepare_partition =
            |index| (index, PreparedPartition::from_partition(&plan, partitions, &key_maps, index).compact());
        let (driver, prepared_partitions): (_, Vec<_>) = rayon::join(
            || EngineDriver::for_guards(rule_set, log),
            || partitions.par_iter_indices().map(prepare_partition).collect(),
        );
        let mut drivers = [(driver?, GuardedScan::new(&prepared_partitions, &planned_rules, log.rows.len()))];
        replay_rows(log, 0..log.rows.len(), |profile| profile as usize, &mut drivers);
        let [(_, mut scan)] = drivers;
        scan.advance_clock(Time::MAX);

        let build_record = |block: &CoveringBlock<'_>| {
            let CoveringBlock { partition_index, rule_index, key, trip, row_refs } = *block;
            let key_map = &key_maps[planned_rules[rule_index].traffic_index];
            let profile = key_map.representative_profiles[partition_index][key as usize];
            let mut record = create_block_record(rules[rule_index], rule_index, profile, key, &trip);
            for row_ref in row_refs.iter().filter(|row_ref| scan.blocked_rows.contains(row_ref.index())) {
                record.add_blocked_row(&log.rows[row_ref.index()], self.evaluation_filter);
            }
            record
        };
        Ok(Replay {
            blocks: scan.blocks.par_iter().map(build_record).collect(),
            blocked_rows: BlockedRowBitmap(scan.blocked_rows),
            guard_overrides: scan.guard_overrides,
            ablation_totals: Vec::new(),
        })
    }

    /// The scored blocks and blocked rows of `rules` in one partition.
    fn scan_totals<'p>(
        &self,
        partition: &PreparedPartition<'p>,
        queues: &CheckpointQueues,
        rules: &[PlannedRule<'p>],
    ) -> BlockingTotals {
        let mut totals = BlockingTotals::default();
        let blocked_rows = scan_multi_rule(partition, queues, rules, |_, _, trip, _| {
            totals.blocks += u64::from(self.evaluation_filter.period.contains(trip.get_start_time()));
        });
        let rows = blocked_rows.ones().map(|row| &self.log.rows[partition.row_refs[row].index()]);
        let is_counted = |row: &&Row| self.evaluation_filter.includes(row) && !self.sampler.is_row_sampled(row);
        BlockingTotals { blocked: rows.filter(is_counted).map(Counts::from_row).sum(), ..totals }
    }

    /// Also returns the statuses of the explained keys: at `options.until`, or else of those with suppressed blocks.
    pub fn replay_with_engine(
        self,
        rule_set: &RuleSet,
        partitions: &Partitions,
        options: &ReplayOptions<'_>,
        reason: EngineReason,
    ) -> Result<(Replay, Vec<KeyStatus>)> {
        debug!(?reason, partitions = partitions.len(), "replay path: engine");
        let profiles = partitions.localize_profiles(self.log);
        let blocking_decision = if options.is_sampled_live_set { Decision::LetThrough } else { Decision::Blocked };
        let run_partition = |partition_index: usize| {
            let driver = EngineDriver::for_partition(rule_set, self.log, &profiles, partition_index)?;
            let recorder = ReplayRecorder::new(
                rule_set.rules.len(),
                self.evaluation_filter,
                &self.blocked_rows,
                options.explain_predicate,
                blocking_decision,
            );
            let mut drivers = [(driver, recorder)];
            replay_partition(self.log, partitions, &profiles, partition_index, &mut drivers);
            let [(mut driver, mut recorder)] = drivers;
            driver.engine.advance_clock(options.until.map_or(Time::MAX, |until| until + 1), &mut recorder);
            let mut key_statuses = Vec::new();
            if let Some(is_explained) = options.explain_predicate {
                for rule in driver.engine.rules() {
                    let explained_keys = (0..rule.keys.len()).filter(|key| {
                        recorder
                            .get_key_profile(rule.index, *key)
                            .is_some_and(|profile| is_explained(rule.index, profile))
                    });
                    key_statuses.extend(explained_keys.filter_map(|key| match options.until {
                        Some(until) => Some(KeyStatus::from_rule(rule, key, until)),
                        None => KeyStatus::from_suppressed_blocks(rule, key),
                    }));
                }
            }
            Ok(PartitionOutput { blocks: recorder.blocks, guard_overrides: recorder.guard_overrides, key_statuses })
        };
        let mut merged = PartitionOutput::default();
        for output in partitions.par_iter_indices().map(run_partition).collect::<Result<Vec<_>>>()? {
            merged.blocks.extend(output.blocks);
            merged.guard_overrides.extend(output.guard_overrides);
            merged.key_statuses.extend(output.key_statuses);
        }
        merged.guard_overrides.par_sort_unstable_by_key(|guard_override| guard_override.row_index);
        Ok((self.into_replay(merged.blocks, merged.guard_overrides), merged.key_statuses))
    }

    fn record_blocked_rows(
        &self,
        mut record: BlockRecord,
        covered_rows: impl Iterator<Item = RowRef> + Clone,
    ) -> BlockRecord {
        // Two loops, because an atomic write for each row would serialise the cache misses of the row loads.
        for row_index in covered_rows.clone().map(|row_ref| row_ref.index()) {
            let row = &self.log.rows[row_index];
            if self.sampler.is_row_sampled(row) {
                self.sampled_rows.insert(row_index);
            } else {
                record.add_blocked_row(row, self.evaluation_filter);
            }
        }
        let row_indices = covered_rows.map(|row_ref| row_ref.index());
        row_indices
            .filter(|index| !self.sampled_rows.contains(*index))
            .for_each(|index| self.blocked_rows.insert(index));
        record
    }
}

fn create_block_record(rule: &ThresholdRule, rule_index: usize, profile: u32, key: u32, trip: &Trip) -> BlockRecord {
    let end = rule.wiring.clamp_block_end(Some(trip.block.end));
    BlockRecord::new(rule_index, profile, Block { end, ..trip.to_block(key as usize) })
}

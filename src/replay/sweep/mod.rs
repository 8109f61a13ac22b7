//! Replays many candidates together, and computes only their totals in each time segment.
//!
//! Candidates are grouped by replay path and by the row index that they need, so each index is built once.

mod marginal_effects;
mod prefix_sums;
mod segments;
mod static_lists;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use fixedbitset::FixedBitSet;
use rayon::prelude::*;
use stopsell_core::error::Result;
use stopsell_core::lock::lock_ignoring_poison;
use stopsell_core::rule::search::MarginalEffect;
use stopsell_core::rule::{ThresholdRule, Trigger};
use stopsell_core::rule_set::RuleSet;
use stopsell_core::units::Time;
use stopsell_log::progress::Progress;
use stopsell_log::store::{Log, Row};
use tracing::{debug, debug_span};

pub use self::marginal_effects::MarginalEffects;
use self::prefix_sums::RowPrefixSums;
use self::segments::SegmentAccumulator;
pub use self::segments::SegmentBoundaries;
use self::static_lists::find_listed_profiles;
use super::bit_set::iter_runs;
use super::driver::{EngineDriver, replay_partition};
use super::key_groups::{KeyGroupsPool, TARGET_PARTITION_ROWS};
use super::keys::ProfileKeyMap;
use super::lazy::LazyStrategy;
use super::lazy::multi_rule::{CheckpointQueues, scan_multi_rule};
use super::lazy::plan::{LazyPlan, PlannedRule};
use super::lazy::prepare::PreparedPartition;
use super::partitions::{Partitions, get_partition_columns};
use super::{Counts, EvaluationFilter, Replay, Replayer, SegmentTotals};

/// The maximum number of engines that share each row fetch. Their states are in memory together.
const MAX_ENGINES_PER_BATCH: usize = 8;
/// With partitions of this size, the states of a batch of engines fit in a core's cache.
const ENGINE_BATCH_PARTITION_ROWS: usize = 1 << 11;
/// Sets with guards are replayed in parallel while their replays have at most this many rows in total.
const MAX_CONCURRENT_GUARDED_ROWS: usize = 8_000_000;
/// A set blocks a few percent of the rows, so fewer sets read those from the log sooner than prefix sums are built.
const MIN_CANDIDATES_FOR_PREFIX_SUMS: usize = 32;
/// The most single rules of one scope that take the slower scan of several rules, to share its preparation.
const MAX_JOINING_SINGLE_RULES: usize = 24;
/// The minimum number of rows in a parallel task.
const MIN_PARALLEL_ROWS: usize = 1 << 16;

#[derive(Clone, Copy)]
pub struct Sweep<'a> {
    pub log: &'a Log,
    pub evaluation_filter: &'a EvaluationFilter,
    pub boundaries: SegmentBoundaries,
    /// The log indices of the errors that are retries. A set of length 0 skips their prefix sums.
    pub repeat_errors: &'a FixedBitSet,
    /// Set if candidates are ranked by a session model.
    pub marginal_effects: Option<&'a MarginalEffects>,
    /// The row index that was used last. The next stage of a search usually has the same keys.
    pub index_pool: &'a Mutex<KeyGroupsPool>,
    pub progress: &'a dyn Progress,
}

/// A candidate's rules, in the form that its path needs, and the totals to which each partition adds.
struct SweepCandidate<'a, Rules> {
    rules: Rules,
    totals: &'a Mutex<SegmentTotals>,
}

impl Sweep<'_> {
    /// Returns the totals of each candidate, in order. `stage` names the progress stage.
    pub fn replay_candidates(&self, stage: &str, rule_sets: &[&RuleSet]) -> Result<Vec<SegmentTotals>> {
        // Rows after the scored period cannot affect its totals.
        let row_count = self.log.find_row_range(self.evaluation_filter.period).end;
        let _span = debug_span!("sweep", stage, candidates = rule_sets.len()).entered();
        self.progress.stage(stage, (rule_sets.len() * row_count) as u64);
        let shared_totals: Vec<_> = rule_sets.iter().map(|_| Mutex::default()).collect();
        let mut single_rule_groups = BTreeMap::<_, Vec<_>>::new();
        let mut multi_rule_groups = BTreeMap::<Vec<String>, Vec<_>>::new();
        let mut guarded_candidates = Vec::new();
        let mut engine_groups = BTreeMap::<_, Vec<_>>::new();
        let mut engine_reasons = BTreeSet::new();
        for (&rule_set, totals) in
            rule_sets.iter().zip(&shared_totals).filter(|(rule_set, _)| !rule_set.rules.is_empty())
        {
            match LazyStrategy::from_rule_set(rule_set) {
                Ok(LazyStrategy::SingleRule(rule)) if rule_set.guards.is_empty() => {
                    let group = single_rule_groups.entry(rule.wiring.get_key_definition()).or_default();
                    group.push(SweepCandidate { rules: rule, totals });
                }
                Ok(LazyStrategy::MultiRule(rules)) if rule_set.guards.is_empty() => {
                    let group = multi_rule_groups.entry(get_partition_columns(self.log, rule_set)).or_default();
                    group.push(SweepCandidate { rules, totals });
                }
                Ok(_) => guarded_candidates.push(SweepCandidate { rules: rule_set, totals }),
                Err(reason) => {
                    engine_reasons.insert(reason);
                    let group = engine_groups.entry(get_partition_columns(self.log, rule_set)).or_default();
                    group.push(SweepCandidate { rules: rule_set, totals });
                }
            }
        }
        // A few single rules do not pay for an index and evidence of their own, if some sets already have one that fits.
        single_rule_groups.retain(|(scope, ..), candidates| {
            let mut groups = multi_rule_groups.iter_mut().filter(|_| candidates.len() <= MAX_JOINING_SINGLE_RULES);
            let Some((_, group)) = groups.find(|(columns, _)| columns.iter().all(|column| scope.contains(column)))
            else {
                return true;
            };
            group.extend(
                candidates
                    .iter()
                    .map(|&SweepCandidate { rules, totals }| SweepCandidate { rules: vec![rules], totals }),
            );
            false
        });
        let mut partition_count = 0;
        for candidates in single_rule_groups.values() {
            partition_count += self.replay_single_rules(candidates, row_count)?;
        }
        for (columns, candidates) in &multi_rule_groups {
            partition_count += self.replay_multi_rule_sets(columns, candidates, row_count)?;
        }
        for (columns, candidates) in &engine_groups {
            partition_count += self.replay_with_engine(columns, candidates, row_count)?;
        }
        self.replay_guarded_sets(&guarded_candidates, row_count)?;
        debug!(
            lazy_single_rule = single_rule_groups.values().flatten().count(),
            lazy_multi_rule = multi_rule_groups.values().flatten().count(),
            lazy_guarded = guarded_candidates.len(),
            engine = engine_groups.values().flatten().count(),
            ?engine_reasons,
            partitions = partition_count,
            "candidates by replay path"
        );
        Ok(shared_totals.iter().map(|totals| *lock_ignoring_poison(totals)).collect())
    }

    /// The totals of all scored rows, in the `blocked` field of each segment.
    pub fn compute_log_totals(&self) -> SegmentTotals {
        let mut totals = SegmentTotals::default();
        let mut remaining_rows = self.log.find_row_range(self.evaluation_filter.period);
        for (segment, boundary) in totals.0.iter_mut().zip(self.boundaries.0.into_iter().chain([Time::MAX])) {
            let rows = &self.log.rows[remaining_rows.clone()];
            let rows = &rows[..rows.partition_point(|row| row.time < boundary)];
            let sum_scored_rows = |rows: &[Row]| {
                rows.iter().filter(|row| self.evaluation_filter.includes(row)).map(Counts::from_row).sum::<Counts>()
            };
            segment.blocked = rows.par_chunks(MIN_PARALLEL_ROWS).map(sum_scored_rows).sum();
            if let Some(effects) = self.marginal_effects {
                let row_indices = remaining_rows.start..remaining_rows.start + rows.len();
                segment.marginal_effect = row_indices.filter_map(|row_index| effects.get(row_index)).sum();
            }
            remaining_rows.start += rows.len();
        }
        for row in self
            .repeat_errors
            .ones()
            .map(|row_index| &self.log.rows[row_index])
            .filter(|row| self.evaluation_filter.includes(row))
        {
            totals.0[self.boundaries.find_segment_index(row.time)].repeat_error_count += 1;
        }
        totals
    }

    /// The totals that [`Self::replay_candidates`] would return for the rule set of `replay`.
    pub fn compute_replay_totals(&self, replay: &Replay) -> SegmentTotals {
        let mut accumulator = self.create_accumulator();
        replay.blocks.iter().for_each(|record| accumulator.count_block(record.block.start));
        accumulator.add_rows(replay.blocked_rows.iter_indices());
        accumulator.segment_totals
    }

    #[inline]
    pub fn is_repeat_error(&self, row_index: usize) -> bool {
        self.repeat_errors.contains(row_index)
    }

    #[inline]
    pub fn get_marginal_effect(&self, row_index: usize) -> Option<MarginalEffect> {
        self.marginal_effects?.get(row_index)
    }

    pub fn take_index_pool(&self) -> KeyGroupsPool {
        std::mem::take(&mut lock_ignoring_poison(self.index_pool))
    }

    fn create_accumulator(&self) -> SegmentAccumulator<'_> {
        SegmentAccumulator { sweep: self, segment_totals: SegmentTotals::default() }
    }

    /// Replays single rules that have the same key definition. Returns the partition count.
    fn replay_single_rules(
        &self,
        candidates: &[SweepCandidate<'_, &ThresholdRule>],
        row_count: usize,
    ) -> Result<usize> {
        // One plan for each evidence definition, so that a thread has only one evidence in memory at a time.
        let mut plans = BTreeMap::new();
        for SweepCandidate { rules: rule, totals } in candidates {
            let evidence_key = (&rule.wiring.learn_from, &rule.wiring.ignore, rule.wiring.slower_than);
            let (plan, planned_candidates) =
                plans.entry(evidence_key).or_insert_with(|| (LazyPlan::new(self.log), Vec::new()));
            planned_candidates.push(SweepCandidate { rules: plan.add_rule(rule)?, totals });
        }
        // Adjacent candidates then share a window, a minimum error count and a trigger, and the work for each.
        for (_, planned_candidates) in plans.values_mut() {
            planned_candidates.sort_by_key(|candidate| {
                (
                    candidate.rules.window_index,
                    candidate.rules.rule.trigger.get_min_error_count(),
                    candidate.rules.rule.trigger,
                )
            });
        }
        let groups = self.take_index_pool().take_or_build(
            self.log,
            row_count,
            ProfileKeyMap::from_wiring(self.log, &candidates[0].rules.wiring)?,
        );
        groups.par_iter_key_ranges().for_each_init(RowPrefixSums::default, |prefix_sums, key_range| {
            prefix_sums.rebuild_from_rows(self, groups.get_rows(key_range.clone()));
            let mut arrivals = None;
            for (plan, planned_candidates) in plans.values() {
                let partition = PreparedPartition::from_key_groups(
                    plan,
                    &groups,
                    key_range.clone(),
                    Some(&prefix_sums.times),
                    &mut arrivals,
                );
                let evidence_prefix_max =
                    partition.get_rule_view(&planned_candidates[0].rules).compute_evidence_prefix_max();
                let window_groups =
                    planned_candidates.par_chunk_by(|left, right| left.rules.window_index == right.rules.window_index);
                window_groups.for_each(|same_window| {
                    self.replay_single_rules_with_same_window(
                        &partition,
                        prefix_sums,
                        &evidence_prefix_max,
                        same_window,
                    )
                });
                self.progress.advance((planned_candidates.len() * prefix_sums.times.len()) as u64);
            }
        });
        let partition_count = groups.list_key_ranges().len();
        *lock_ignoring_poison(self.index_pool) = KeyGroupsPool(vec![groups]);
        Ok(partition_count)
    }

    /// `candidates` must be sorted by minimum error count, then by trigger.
    fn replay_single_rules_with_same_window<'p>(
        &self,
        partition: &PreparedPartition<'p>,
        prefix_sums: &RowPrefixSums,
        evidence_prefix_max: &[u32],
        candidates: &[SweepCandidate<'_, PlannedRule<'p>>],
    ) {
        let get_trigger = |candidate: &SweepCandidate<'_, PlannedRule<'_>>| candidate.rules.rule.trigger;
        let first_view = partition.get_rule_view(&candidates[0].rules);
        // The checkpoints whose widest window has the minimum error count. Each iteration filters the previous list.
        let mut eligible_checkpoints = first_view.list_checkpoint_indices();
        for same_min_errors in candidates
            .chunk_by(|left, right| get_trigger(left).get_min_error_count() == get_trigger(right).get_min_error_count())
        {
            let errors = get_trigger(&same_min_errors[0]).get_min_error_count() as u32;
            eligible_checkpoints =
                first_view.filter_by_widest_window(&Trigger { errors, ..Trigger::default() }, &eligible_checkpoints);
            same_min_errors.par_chunk_by(|left, right| get_trigger(left) == get_trigger(right)).for_each(
                |same_trigger| {
                    let triggered_checkpoints =
                        partition.get_rule_view(&same_trigger[0].rules).filter_by_trigger(&eligible_checkpoints);
                    for candidate in same_trigger {
                        let mut accumulator = self.create_accumulator();
                        partition.get_rule_view(&candidate.rules).scan_single_rule(
                            &triggered_checkpoints,
                            evidence_prefix_max,
                            |_, trip, rows| accumulator.add_block(prefix_sums, trip, rows),
                        );
                        accumulator.merge_into(candidate.totals);
                    }
                },
            );
        }
    }

    /// Replays sets of threshold rules that have the same partition columns. Returns the partition count.
    fn replay_multi_rule_sets(
        &self,
        columns: &[String],
        candidates: &[SweepCandidate<'_, Vec<&ThresholdRule>>],
        row_count: usize,
    ) -> Result<usize> {
        let mut plan = LazyPlan::new(self.log);
        let mut planned_candidates: Vec<Vec<PlannedRule<'_>>> = Vec::new();
        for candidate in candidates {
            planned_candidates.push(candidate.rules.iter().map(|rule| plan.add_rule(rule)).collect::<Result<_>>()?);
        }
        let partitions = Partitions::from_pool(self.log, columns, row_count, self.take_index_pool())?;
        let key_maps = plan.build_partition_keys(&partitions)?;
        partitions.par_iter_indices().for_each(|partition_index| {
            let partition = PreparedPartition::from_partition(&plan, &partitions, &key_maps, partition_index);
            let queues = CheckpointQueues::new(&partition, planned_candidates.iter().flatten());
            let prefix_sums = (candidates.len() >= MIN_CANDIDATES_FOR_PREFIX_SUMS).then(|| {
                let mut prefix_sums = RowPrefixSums::default();
                prefix_sums.rebuild_from_rows(self, partition.row_refs);
                prefix_sums
            });
            planned_candidates.par_iter().zip(candidates).for_each(|(rules, candidate)| {
                let mut accumulator = self.create_accumulator();
                let blocked_rows = scan_multi_rule(&partition, &queues, rules, |_, _, trip, _| {
                    accumulator.count_block(trip.get_start_time())
                });
                match &prefix_sums {
                    Some(prefix_sums) => accumulator.add_row_runs(prefix_sums, iter_runs(&blocked_rows)),
                    None => accumulator.add_rows(blocked_rows.ones().map(|row| partition.row_refs[row].index())),
                }
                accumulator.merge_into(candidate.totals);
                self.progress.advance(partition.row_refs.len() as u64);
            });
        });
        let partition_count = partitions.len();
        *lock_ignoring_poison(self.index_pool) = partitions.into_pool();
        Ok(partition_count)
    }

    /// Replays sets of threshold rules that have guards. They share nothing, and each needs memory for every row.
    fn replay_guarded_sets(&self, candidates: &[SweepCandidate<'_, &RuleSet>], row_count: usize) -> Result<()> {
        for batch in candidates.chunks((MAX_CONCURRENT_GUARDED_ROWS / row_count.max(1)).max(1)) {
            batch.par_iter().with_max_len(1).try_for_each(|candidate| {
                let mut replayer = Replayer::new(self.log, self.evaluation_filter);
                replayer.key_groups_pool = self.take_index_pool();
                let replay = replayer.replay_rule_set(candidate.rules)?;
                *lock_ignoring_poison(candidate.totals) = self.compute_replay_totals(&replay);
                self.progress.advance(row_count as u64);
                Result::<()>::Ok(())
            })?;
        }
        Ok(())
    }

    /// Replays rule sets that have the same partition columns with the engine. Returns the partition count.
    fn replay_with_engine(
        &self,
        columns: &[String],
        candidates: &[SweepCandidate<'_, &RuleSet>],
        row_count: usize,
    ) -> Result<usize> {
        // At most one index is in memory.
        drop(self.take_index_pool());
        let is_profile_listed = find_listed_profiles(self.log, candidates.iter().map(|candidate| candidate.rules))?;
        let is_required = |profile: u32| {
            is_profile_listed.as_ref().is_none_or(|is_profile_listed| is_profile_listed[profile as usize])
        };
        // Each partition creates an engine for each candidate, which is expensive only if it has filters to compile.
        let mut wirings = candidates.iter().flat_map(|candidate| &candidate.rules.rules).map(|rule| rule.wiring());
        let has_filters = wirings.any(|wiring| !wiring.only.0.is_empty() || !wiring.except.0.is_empty());
        let target_row_count = if has_filters { TARGET_PARTITION_ROWS } else { ENGINE_BATCH_PARTITION_ROWS };
        let partitions = Partitions::with_profile_filter(self.log, columns, row_count, target_row_count, is_required)?;
        let profiles = partitions.localize_profiles(self.log);
        let batch_size = candidates.len().div_ceil(rayon::current_num_threads()).min(MAX_ENGINES_PER_BATCH);
        partitions.par_iter_indices().try_for_each(|partition_index| {
            candidates.par_chunks(batch_size).with_max_len(1).try_for_each(|candidates| {
                let mut drivers = Vec::new();
                for candidate in candidates {
                    drivers.push((
                        EngineDriver::for_partition(candidate.rules, self.log, &profiles, partition_index)?,
                        self.create_accumulator(),
                    ));
                }
                replay_partition(self.log, &partitions, &profiles, partition_index, &mut drivers);
                for ((mut driver, mut accumulator), candidate) in drivers.into_iter().zip(candidates) {
                    driver.engine.advance_clock(Time::MAX, &mut accumulator);
                    accumulator.merge_into(candidate.totals);
                }
                self.progress.advance((candidates.len() * partitions.get_rows(partition_index).len()) as u64);
                Result::<()>::Ok(())
            })
        })?;
        Ok(partitions.len())
    }
}

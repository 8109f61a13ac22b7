//! Leave-one-out ablation: the totals of a rule set without each of its rules.

use derive_more::AddAssign;
use fixedbitset::FixedBitSet;
use serde::{Deserialize, Serialize};
use stopsell_core::error::Result;
use stopsell_core::rule_set::RuleSet;
use stopsell_log::progress::Progress;

use super::aggregator::AggregationRequest;
use super::scorer::Scorer;
use super::session_rounds::ReplayTrace;
use super::totals::{DetailLevel, RuleSetTotals};
use crate::metrics::{Impact, MetricInputs, TrafficTotals};
use crate::replay::sweep::{SegmentBoundaries, Sweep};
use crate::replay::{BlockingTotals, Replayer};

const PROGRESS_STAGE: &str = "Replaying without each rule";
/// A sweep's prefix sums can take as much memory as the log. A larger log replays its ablated sets one at a time.
const MAX_SWEPT_ROWS: usize = 20_000_000;

/// The totals of one replay.
#[derive(Debug, Clone, Copy, Default, AddAssign, Serialize, Deserialize)]
pub struct ReplayTotals {
    pub block_count: u64,
    pub impact: Impact,
}

impl ReplayTotals {
    /// For row-by-row scoring.
    pub fn from_blocking_totals(totals: BlockingTotals) -> Self {
        Self { block_count: totals.blocks, impact: Impact::from_blocked_counts(totals.blocked) }
    }

    pub fn to_metric_inputs(self, traffic: TrafficTotals) -> MetricInputs {
        MetricInputs::from_impact(traffic, self.impact).with_block_count(self.block_count)
    }
}

/// Sets each `ablation_totals` that the replay did not compute. It requires [`Scorer::is_row_by_row`].
pub fn compute_remaining_ablations(
    scorer: &Scorer<'_>,
    mut replayer: Replayer<'_>,
    rule_sets: &[RuleSet],
    totals_by_set: &mut [RuleSetTotals],
    progress: &dyn Progress,
) -> Result<()> {
    let mut unresolved_indices = Vec::new();
    let mut ablated_sets = Vec::new();
    for (set_index, rule_set) in rule_sets.iter().enumerate() {
        if rule_set.rules.len() < 2 || !totals_by_set[set_index].ablation_totals.is_empty() {
            continue;
        }
        for rule_index in 0..rule_set.rules.len() {
            let ablated_set = clone_without_rule(rule_set, rule_index);
            let totals =
                find_equal_rule_set(rule_sets, &ablated_set).map(|index| totals_by_set[index].to_replay_totals());
            totals_by_set[set_index].ablation_totals.push(totals.unwrap_or_default());
            if totals.is_none() {
                ablated_sets.push(ablated_set);
                unresolved_indices.push((set_index, rule_index));
            }
        }
    }
    let ablated_totals = if scorer.log.rows.len() <= MAX_SWEPT_ROWS {
        // Frees the replayer's partitions before the sweep allocates its own.
        drop(replayer);
        let sweep = Sweep {
            log: scorer.log,
            evaluation_filter: scorer.evaluation_filter,
            boundaries: SegmentBoundaries::SINGLE_SEGMENT,
            repeat_errors: &FixedBitSet::new(),
            marginal_effects: None,
            index_pool: &Default::default(),
            progress,
        };
        let sweep_results = sweep.replay_candidates(PROGRESS_STAGE, &Vec::from_iter(&ablated_sets))?;
        Vec::from_iter(sweep_results.iter().map(|totals| ReplayTotals::from_blocking_totals(totals.sum_all_segments())))
    } else {
        progress.stage(PROGRESS_STAGE, ablated_sets.len() as u64);
        replayer.computes_ablations = false;
        let replay_ablated_set = |ablated_set: &RuleSet| {
            let totals = scorer.compute_replay_totals(ablated_set, &replayer.replay_rule_set(ablated_set)?);
            progress.advance(1);
            totals
        };
        ablated_sets.iter().map(replay_ablated_set).collect::<Result<_>>()?
    };
    for ((set_index, rule_index), totals) in unresolved_indices.into_iter().zip(ablated_totals) {
        totals_by_set[set_index].ablation_totals[rule_index] = totals;
    }
    Ok(())
}

/// Sets each `ablation_totals` by replaying and scoring every ablated set. In a session forecast even a redundant rule
/// has an effect, because it blocks providers that a displaced customer could have used.
pub fn replay_ablations(
    scorer: &Scorer<'_>,
    replayer: &mut Replayer<'_>,
    request: &AggregationRequest<'_>,
    totals_by_set: &mut [RuleSetTotals],
    progress: &dyn Progress,
) -> Result<()> {
    let multi_rule_sets = request.rule_sets.iter().enumerate().filter(|(_, rule_set)| rule_set.rules.len() > 1);
    progress.stage(PROGRESS_STAGE, multi_rule_sets.clone().map(|(_, rule_set)| rule_set.rules.len() as u64).sum());
    let needs_trace = request.detail_level == DetailLevel::Shard && scorer.uses_forecast();
    for (set_index, rule_set) in multi_rule_sets {
        for ablated_set in (0..rule_set.rules.len()).map(|rule_index| clone_without_rule(rule_set, rule_index)) {
            let totals = match find_equal_rule_set(request.rule_sets, &ablated_set) {
                Some(equal_index) if !needs_trace => totals_by_set[equal_index].to_replay_totals(),
                _ => {
                    let replay = replayer.replay_rule_set(&ablated_set)?;
                    if needs_trace {
                        totals_by_set[set_index].traces.push(ReplayTrace::from_replay(scorer, &ablated_set, &replay)?);
                    }
                    scorer.compute_replay_totals(&ablated_set, &replay)?
                }
            };
            totals_by_set[set_index].ablation_totals.push(totals);
            progress.advance(1);
        }
    }
    Ok(())
}

fn clone_without_rule(rule_set: &RuleSet, rule_index: usize) -> RuleSet {
    let mut ablated_set = rule_set.clone();
    ablated_set.rules.remove(rule_index);
    ablated_set
}

/// An ablated set often equals another rule set of the scenario, whose totals are then reused.
fn find_equal_rule_set(rule_sets: &[RuleSet], ablated_set: &RuleSet) -> Option<usize> {
    rule_sets.iter().position(|rule_set| rule_set.has_same_rules(ablated_set))
}

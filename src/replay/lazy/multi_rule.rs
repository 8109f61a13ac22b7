//! The scan for several rules, which hide outcomes from each other: a k-way merge of their checkpoints by time.
//!
//! Invariant: a block hides only outcomes that are delivered after it starts. So when a checkpoint is evaluated, every
//! hidden outcome in its window is already marked, and checkpoints with equal times can be evaluated in any order.

use std::cmp::Reverse;
use std::collections::binary_heap::PeekMut;
use std::collections::{BTreeMap, BinaryHeap};
use std::ops::Range;

use fixedbitset::FixedBitSet;
use stopsell_core::rule::threshold::Trip;
use stopsell_core::units::Time;

use super::evaluate::{KeyScanState, RuleView};
use super::evidence::NOT_EVIDENCE;
use super::plan::PlannedRule;
use super::prepare::PreparedPartition;

/// For each `(window index, minimum error count)`, the `(time, index)` of the checkpoints whose widest window has that
/// many errors, sorted by time. Hiding only removes errors, so no other checkpoint can trip.
pub struct CheckpointQueues(BTreeMap<(usize, u64), Vec<(Time, u32)>>);

impl CheckpointQueues {
    pub fn new<'a>(partition: &PreparedPartition<'a>, rules: impl IntoIterator<Item = &'a PlannedRule<'a>>) -> Self {
        let mut queues = BTreeMap::new();
        for planned_rule in rules {
            queues.entry(Self::get_queue_key(planned_rule)).or_insert_with_key(|(_, min_error_count)| {
                let view = partition.get_rule_view(planned_rule);
                let active_until = planned_rule.rule.wiring.active.map_or(Time::MAX, |active| active.to);
                let entries = view.checkpoints.entries.iter().zip(0..).map(|(entry, index)| (entry.time, index));
                let can_trip = |(time, checkpoint_index): &(Time, u32)| {
                    *time < active_until
                        && view.count_widest_window(*checkpoint_index as usize).error_count >= *min_error_count
                };
                let mut queue: Vec<(Time, u32)> = entries.filter(can_trip).collect();
                queue.sort_unstable_by_key(|(time, _)| *time);
                queue
            });
        }
        Self(queues)
    }

    pub(super) fn get_queue(&self, planned_rule: &PlannedRule<'_>) -> &[(Time, u32)] {
        &self.0[&Self::get_queue_key(planned_rule)]
    }

    fn get_queue_key(planned_rule: &PlannedRule<'_>) -> (usize, u64) {
        // On probation, one error is enough.
        let rule = planned_rule.rule;
        (planned_rule.window_index, if rule.recovery.probation > 0 { 1 } else { rule.trigger.get_min_error_count() })
    }
}

/// One rule's state during a scan.
pub(super) struct RuleScanner<'a> {
    pub view: RuleView<'a>,
    /// For each key, 1 + its index in `key_states`, or 0 if it has no state yet. Most keys never need one.
    state_slot_by_key: Vec<u32>,
    key_states: Vec<KeyScanState>,
}

/// A rule's position in the merge.
struct MergeInput<'a> {
    scanner: RuleScanner<'a>,
    /// The unvisited suffix of the rule's queue.
    remaining_checkpoints: &'a [(Time, u32)],
    /// The index of the [`HiddenOutcomes`] of the rule's evidence.
    hidden_set_index: usize,
}

/// The outcomes of one evidence that blocks have hidden. Rules with the same evidence share it.
struct HiddenOutcomes<'a> {
    evidence_index: usize,
    position_by_row: &'a [u32],
    positions: FixedBitSet,
}

impl<'a> RuleScanner<'a> {
    pub fn new(view: RuleView<'a>) -> Self {
        Self { view, state_slot_by_key: vec![0; view.traffic.order.key_offsets.len()], key_states: Vec::new() }
    }

    /// Returns the key, the trip and the blocked traffic positions, if the checkpoint starts a block.
    #[inline]
    pub fn visit_checkpoint(
        &mut self,
        checkpoint_index: usize,
        hidden: &FixedBitSet,
    ) -> Option<(u32, Trip, Range<u32>)> {
        let key = self.view.checkpoints.entries[checkpoint_index].key;
        let slot = &mut self.state_slot_by_key[key as usize];
        if *slot == 0 {
            // A key that was never blocked is not on probation.
            if self.view.count_widest_window(checkpoint_index).error_count
                < self.view.rule.trigger.get_min_error_count()
            {
                return None;
            }
            self.key_states.push(KeyScanState::default());
            *slot = self.key_states.len() as u32;
        }
        let key_state = &mut self.key_states[*slot as usize - 1];
        let trip = self.view.evaluate_checkpoint(checkpoint_index, key_state, hidden)?;
        Some((key, trip, self.view.start_block(checkpoint_index, &trip, key_state).positions))
    }
}

/// Returns the blocked rows of the partition. Calls `on_block` with each block's rule index, key and trip, and the
/// positions that the block covers in that rule's traffic.
pub fn scan_multi_rule<'a>(
    partition: &PreparedPartition<'a>,
    queues: &CheckpointQueues,
    rules: &[PlannedRule<'a>],
    mut on_block: impl FnMut(usize, u32, &Trip, Range<u32>),
) -> FixedBitSet {
    let mut hidden_sets: Vec<HiddenOutcomes<'_>> = Vec::new();
    let mut inputs = Vec::new();
    for planned_rule in rules {
        let view = partition.get_rule_view(planned_rule);
        let hidden_set_index = hidden_sets
            .iter()
            .position(|hidden| hidden.evidence_index == planned_rule.evidence_index)
            .unwrap_or_else(|| {
                let position_by_row = view.evidence.get_row_positions();
                hidden_sets.push(HiddenOutcomes {
                    evidence_index: planned_rule.evidence_index,
                    position_by_row,
                    positions: view.evidence.excluded_positions.clone(),
                });
                hidden_sets.len() - 1
            });
        let remaining_checkpoints = queues.get_queue(planned_rule);
        inputs.push(MergeInput { scanner: RuleScanner::new(view), remaining_checkpoints, hidden_set_index });
    }
    let mut blocked_rows = FixedBitSet::with_capacity(partition.row_refs.len());
    // A min-heap of `(time of the next checkpoint, rule index)`.
    let get_heap_entry = |rule_index: usize, input: &MergeInput<'_>| {
        input.remaining_checkpoints.first().map(|(time, _)| Reverse((*time, rule_index)))
    };
    let mut heap: BinaryHeap<_> =
        inputs.iter().enumerate().filter_map(|(rule_index, input)| get_heap_entry(rule_index, input)).collect();
    while let Some(mut heap_top) = heap.peek_mut() {
        let Reverse((_, rule_index)) = *heap_top;
        let input = &mut inputs[rule_index];
        let (_, checkpoint_index) = input.remaining_checkpoints[0];
        input.remaining_checkpoints = &input.remaining_checkpoints[1..];
        if let Some((key, trip, blocked_positions)) =
            input.scanner.visit_checkpoint(checkpoint_index as usize, &hidden_sets[input.hidden_set_index].positions)
        {
            for row_index in
                blocked_positions.clone().map(|position| input.scanner.view.traffic.get_row_index(position))
            {
                if !blocked_rows.put(row_index as usize) {
                    hidden_sets.iter_mut().for_each(|hidden| hidden.hide_row(row_index));
                }
            }
            on_block(rule_index, key, &trip, blocked_positions);
        }
        match get_heap_entry(rule_index, input) {
            Some(heap_entry) => *heap_top = heap_entry,
            None => _ = PeekMut::pop(heap_top),
        }
    }
    blocked_rows
}

impl HiddenOutcomes<'_> {
    #[inline]
    fn hide_row(&mut self, row_index: u32) {
        let position = self.position_by_row[row_index as usize];
        if position != NOT_EVIDENCE {
            self.positions.insert(position as usize);
        }
    }
}

//! The scan for a single rule: one key at a time, skipping from each block to the next checkpoint that trips.
//!
//! A block clears the key's evidence, so the outcomes that it hides need no marks, and its cost is independent of the
//! number of rows that it covers. The exception is a *late outcome*: that of a blocked call that ends after the block.
//!
//! Invariant: no block has cleared or hidden any position from `unaffected_start` on. A checkpoint whose lookback
//! starts there, for a key that is not on probation, can trip only if its trigger is satisfied without any blocks.
//! Those checkpoints are listed in advance, so the scan skips the others.

use std::ops::Range;

use fixedbitset::FixedBitSet;
use stopsell_core::rule::Trigger;
use stopsell_core::rule::threshold::Trip;

use super::blocked_range::BlockedRange;
use super::evaluate::{KeyScanState, RuleView};
use super::evidence::NOT_EVIDENCE;

impl RuleView<'_> {
    pub fn list_checkpoint_indices(&self) -> Vec<u32> {
        (0..self.window_starts.len() as u32).collect()
    }

    /// The checkpoints whose widest window satisfies `trigger`, which must have no `last` or `consecutive_errors`.
    pub fn filter_by_widest_window(&self, trigger: &Trigger, checkpoint_indices: &[u32]) -> Vec<u32> {
        let mut triggered_indices = vec![0; checkpoint_indices.len()];
        let mut triggered_count = 0;
        // Branchless, because the condition is unpredictable.
        for &index in checkpoint_indices {
            triggered_indices[triggered_count] = index;
            triggered_count += usize::from(trigger.is_satisfied(self.count_widest_window(index as usize)));
        }
        triggered_indices.truncate(triggered_count);
        triggered_indices
    }

    /// The checkpoints that satisfy the rule's trigger if no block affects their window. Rules that differ only in
    /// their recovery settings share the result.
    pub fn filter_by_trigger(&self, checkpoint_indices: &[u32]) -> Vec<u32> {
        let trigger = &self.rule.trigger;
        if trigger.last.is_none() && trigger.consecutive_errors == 0 {
            return self.filter_by_widest_window(trigger, checkpoint_indices);
        }
        let nothing_hidden = FixedBitSet::default();
        let is_triggered = |index: usize| {
            let end = self.checkpoints.entries[index].end;
            trigger.is_satisfied(self.apply_last_and_streak(
                self.count_widest_window(index),
                self.window_starts[index],
                end,
                &nothing_hidden,
            ))
        };
        checkpoint_indices.iter().copied().filter(|index| is_triggered(*index as usize)).collect()
    }

    /// `result[i] = 1 + max(evidence position of traffic row j, for j <= i)`. A backward search for late outcomes can
    /// stop where this is at most the block's `evidence_start`. Empty if the evidence has the traffic's positions.
    pub fn compute_evidence_prefix_max(&self) -> Vec<u32> {
        let positions = self.evidence.get_row_positions();
        let update_max = |running_max: &mut u32, position: &u32| {
            // `NOT_EVIDENCE + 1` wraps to 0, which leaves the maximum unchanged.
            *running_max = (*running_max).max(position.wrapping_add(1));
            Some(*running_max)
        };
        positions.iter().scan(0, update_max).collect()
    }

    /// Calls `on_block` with each block's key, trip and traffic positions. `triggered_indices` is the result of
    /// [`Self::filter_by_trigger`], and `evidence_prefix_max` that of [`Self::compute_evidence_prefix_max`].
    #[inline]
    pub fn scan_single_rule(
        &self,
        triggered_indices: &[u32],
        evidence_prefix_max: &[u32],
        mut on_block: impl FnMut(u32, &Trip, Range<u32>),
    ) {
        let checkpoints = &self.checkpoints.entries;
        let max_lookback = self.rule.trigger.get_max_lookback().unwrap_or(u32::MAX);
        let mut triggered_indices = triggered_indices.iter().map(|index| *index as usize);
        let mut hidden = FixedBitSet::default();
        let mut key = 0;
        let mut key_state = KeyScanState::default();
        let mut unaffected_start = 0;
        let mut checkpoint_index = 0;
        while checkpoint_index < checkpoints.len() {
            let lookback_start = self.window_starts[checkpoint_index]
                .position
                .max(checkpoints[checkpoint_index].end.position.saturating_sub(max_lookback));
            if lookback_start >= unaffected_start && !key_state.is_on_probation {
                let Some(index) = triggered_indices.find(|index| *index >= checkpoint_index) else { return };
                checkpoint_index = index;
            }
            if checkpoints[checkpoint_index].key != key {
                key = checkpoints[checkpoint_index].key;
                key_state = KeyScanState::default();
            }
            let Some(trip) = self.evaluate_checkpoint(checkpoint_index, &mut key_state, &hidden) else {
                checkpoint_index += 1;
                continue;
            };
            let blocked_range = self.start_block(checkpoint_index, &trip, &mut key_state);
            unaffected_start = unaffected_start.max(self.hide_late_outcomes(
                key,
                &blocked_range,
                evidence_prefix_max,
                &mut key_state,
                &mut hidden,
            ));
            on_block(key, &trip, blocked_range.positions);
            checkpoint_index = self.checkpoints.index_by_error[key_state.evidence_start.error_count as usize] as usize;
        }
    }

    /// Returns the first position after all that the block cleared or hid. It never divides outcomes with equal times.
    #[inline]
    fn hide_late_outcomes(
        &self,
        key: u32,
        blocked_range: &BlockedRange,
        evidence_prefix_max: &[u32],
        key_state: &mut KeyScanState,
        hidden: &mut FixedBitSet,
    ) -> u32 {
        let BlockedRange { positions: blocked, evidence_start } = blocked_range;
        let Some(position_by_row) = &self.evidence.position_by_row else {
            // With a fixed latency, the late outcomes are the last blocked rows. Unless an earlier call also ends after
            // the block, they start at `evidence_start`, which can move past them without any marks.
            if evidence_start.position < blocked.start {
                hidden.grow(blocked.end as usize);
                hidden.insert_range(blocked.start as usize..blocked.end as usize);
            } else if evidence_start.position < blocked.end {
                key_state.evidence_start = self.evidence.seek_cursor(blocked.end, *evidence_start);
            }
            return blocked.end;
        };
        let mut last_hidden = None;
        for row_index in blocked
            .clone()
            .rev()
            .take_while(|row_index| evidence_prefix_max[*row_index as usize] > evidence_start.position)
        {
            let position = position_by_row[row_index as usize];
            if position != NOT_EVIDENCE && position >= evidence_start.position {
                hidden.grow_and_insert(position as usize);
                last_hidden = last_hidden.max(Some(position));
            }
        }
        let order = &self.evidence.order;
        last_hidden.map_or(evidence_start.position, |last_hidden| {
            order.gallop_first_after(order.get_time(last_hidden), last_hidden..order.get_key_range(key).end)
        })
    }
}

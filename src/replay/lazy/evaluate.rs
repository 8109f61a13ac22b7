//! Evaluates one rule at one checkpoint: whether it trips, given the hidden outcomes, and which traffic it then blocks.
//!
//! A block clears its key's evidence, so the window at a checkpoint is the *visible* (not hidden) outcomes in
//! `max(widest window start, evidence_start)..checkpoint.end`, limited to the latest `last` of them.
//!
//! Invariant: a block hides only outcomes that are delivered after it starts. So when a checkpoint is evaluated, the
//! hidden set is final for every position before `checkpoint.end`.

use std::ops::Range;

use fixedbitset::FixedBitSet;
use stopsell_core::engine::count_errors_in_prefix;
use stopsell_core::rule::threshold::{PreviousBlock, RecentDistinctValues, Trip, WindowCounts};
use stopsell_core::rule::{Fingerprints, ThresholdRule, TimesUsual};
use stopsell_core::units::Time;
use stopsell_log::store::Log;

use super::blocked_range::{BlockedRange, BlockedRangeCache};
use super::evidence::{Checkpoint, Checkpoints, Cursor, SortedEvidence};
use super::prepare::SortedTraffic;
use crate::replay::bit_set::count_ones_and_intersection;
use crate::replay::key_groups::RowRef;

/// A rule, with its shared structures for one partition.
#[derive(Clone, Copy)]
pub struct RuleView<'a> {
    pub rule: &'a ThresholdRule,
    pub log: &'a Log,
    pub row_refs: &'a [RowRef],
    pub traffic: &'a SortedTraffic<'a>,
    pub evidence: &'a SortedEvidence<'a>,
    pub checkpoints: &'a Checkpoints,
    pub window_starts: &'a [Cursor],
    pub blocked_range_cache: Option<&'a BlockedRangeCache>,
    /// For each profile. Empty unless the rule has `distinct`.
    pub fingerprints: &'a [Fingerprints],
}

/// The state of one rule for one key during a scan.
#[derive(Default)]
pub struct KeyScanState {
    /// The key's latest block cleared the evidence before this cursor.
    pub evidence_start: Cursor,
    previous_block: Option<PreviousBlock>,
    /// True from a block until the first visible error after it.
    pub is_on_probation: bool,
    hidden_in_window: HiddenOutcomeCounter,
    /// Boxed, because only rules with `distinct` or `times_usual` need it.
    conditions: Option<Box<ConditionState>>,
}

#[derive(Default)]
struct ConditionState {
    recent_values: RecentDistinctValues,
    /// The index of the next error to add to `recent_values`.
    processed_error_count: u32,
    history_start: Cursor,
    hidden_in_history: HiddenOutcomeCounter,
}

/// Counts the hidden outcomes in a sliding range, incrementally: `count += entering - leaving`. Recounting a long
/// window would take quadratic time. Both ends must never decrease, and the hidden set must not change within `range`.
#[derive(Default)]
struct HiddenOutcomeCounter {
    range: Range<u32>,
    outcome_count: u32,
    error_count: u32,
}

impl HiddenOutcomeCounter {
    /// The outcomes from `start` to `end` that are not hidden.
    #[inline]
    fn count_visible(
        &mut self,
        start: Cursor,
        end: Cursor,
        hidden: &FixedBitSet,
        error_bits: &FixedBitSet,
    ) -> WindowCounts {
        if start.position >= self.range.end {
            *self = Self { range: start.position..start.position, outcome_count: 0, error_count: 0 };
        }
        if (self.range.start as usize) < hidden.len() {
            let (entering_outcomes, entering_errors) =
                count_ones_and_intersection(hidden, self.range.end..end.position, error_bits);
            let (leaving_outcomes, leaving_errors) =
                count_ones_and_intersection(hidden, self.range.start..start.position, error_bits);
            self.outcome_count = self.outcome_count + entering_outcomes - leaving_outcomes;
            self.error_count = self.error_count + entering_errors - leaving_errors;
        }
        self.range = start.position..end.position;
        WindowCounts {
            outcome_count: (end.position - start.position - self.outcome_count).into(),
            error_count: (end.error_count - start.error_count - self.error_count).into(),
            consecutive_error_count: 0,
        }
    }
}

impl RuleView<'_> {
    /// The counts of a checkpoint's window with only `within` applied: an upper bound on the actual window's counts.
    #[inline]
    pub fn count_widest_window(&self, checkpoint_index: usize) -> WindowCounts {
        let start = self.window_starts[checkpoint_index];
        let end = self.checkpoints.entries[checkpoint_index].end;
        WindowCounts {
            outcome_count: (end.position - start.position).into(),
            error_count: (end.error_count - start.error_count).into(),
            consecutive_error_count: 0,
        }
    }

    /// The block that a checkpoint starts, if any. A key's checkpoints must be evaluated in time order.
    #[inline]
    pub fn evaluate_checkpoint(
        &self,
        checkpoint_index: usize,
        key_state: &mut KeyScanState,
        hidden: &FixedBitSet,
    ) -> Option<Trip> {
        let rule = self.rule;
        let checkpoint = &self.checkpoints.entries[checkpoint_index];
        let end = checkpoint.end;
        let batch_start = checkpoint.first_error.max(key_state.evidence_start);
        if batch_start.error_count >= end.error_count || self.count_visible(batch_start, end, hidden).error_count == 0 {
            return None;
        }
        let failed_probation = std::mem::take(&mut key_state.is_on_probation)
            && self.fails_probation(key_state.evidence_start, end, hidden);
        let start = self.window_starts[checkpoint_index].max(key_state.evidence_start);
        let recent = key_state.hidden_in_window.count_visible(start, end, hidden, &self.evidence.error_bits);
        if recent.error_count < rule.trigger.get_min_error_count() && !failed_probation {
            return None;
        }
        let window = self.apply_last_and_streak(recent, start, end, hidden);
        let is_triggered =
            rule.trigger.is_satisfied(window) && self.meets_conditions(checkpoint, start, window, key_state, hidden);
        (is_triggered || failed_probation)
            .then(|| rule.build_trip(window, is_triggered, key_state.previous_block, checkpoint.time))
    }

    /// Applies `trip` to the key's state, and returns the block's range.
    #[inline]
    pub fn start_block(&self, checkpoint_index: usize, trip: &Trip, key_state: &mut KeyScanState) -> BlockedRange {
        let compute_range = || self.compute_blocked_range(&self.checkpoints.entries[checkpoint_index], trip.block.end);
        let blocked_range = match self.blocked_range_cache {
            Some(cache) if trip.block.duration == self.rule.recovery.block_for => {
                cache.get_or_compute(checkpoint_index, compute_range)
            }
            _ => compute_range(),
        };
        key_state.evidence_start = blocked_range.evidence_start;
        key_state.previous_block = Some(trip.block);
        key_state.is_on_probation = self.rule.recovery.probation > 0;
        blocked_range
    }

    fn compute_blocked_range(&self, checkpoint: &Checkpoint, block_end: Time) -> BlockedRange {
        let evidence_range = self.evidence.order.get_key_range(checkpoint.key);
        let traffic_range = self.traffic.order.get_key_range(checkpoint.key);
        let later_positions = checkpoint.end.position..evidence_range.end;
        let resume_position =
            self.evidence.order.gallop_first_after(block_end - self.checkpoints.lag, later_positions.clone());
        let positions = if self.evidence.position_by_row.is_none() && self.checkpoints.lag == 0 {
            later_positions.start..resume_position
        } else {
            // Every delivered outcome is of a call that started before the block, so the search can skip that many.
            let delivered_count = checkpoint.end.position - evidence_range.start;
            let first_blocked = self
                .traffic
                .order
                .gallop_first_after(checkpoint.time, traffic_range.start + delivered_count..traffic_range.end);
            first_blocked..self.traffic.order.gallop_first_after(block_end, first_blocked..traffic_range.end)
        };
        BlockedRange { positions, evidence_start: self.evidence.seek_cursor(resume_position, checkpoint.end) }
    }

    #[inline]
    fn count_visible(&self, start: Cursor, end: Cursor, hidden: &FixedBitSet) -> WindowCounts {
        HiddenOutcomeCounter::default().count_visible(start, end, hidden, &self.evidence.error_bits)
    }

    /// Limits `recent`, the visible counts of `start..end`, to the latest `last` outcomes. `consecutive_error_count`
    /// is the trigger's `consecutive_errors` if the window ends with that many errors, and otherwise 0.
    #[inline]
    pub fn apply_last_and_streak(
        &self,
        recent: WindowCounts,
        start: Cursor,
        end: Cursor,
        hidden: &FixedBitSet,
    ) -> WindowCounts {
        let trigger = &self.rule.trigger;
        let mut window = recent;
        if let Some(last) = trigger.last.filter(|last| u64::from(*last) < recent.outcome_count) {
            window = WindowCounts {
                outcome_count: last.into(),
                error_count: self.count_errors_in_last(last, start, end, hidden),
                consecutive_error_count: 0,
            };
        }
        let required_streak = trigger.consecutive_errors;
        if required_streak > 0
            && window.error_count >= required_streak.into()
            && self.count_errors_in_last(required_streak, start, end, hidden) == u64::from(required_streak)
        {
            window.consecutive_error_count = required_streak.into();
        }
        window
    }

    /// The errors among the latest `outcome_count` visible outcomes of `start..end`, which must have that many.
    fn count_errors_in_last(&self, outcome_count: u32, start: Cursor, end: Cursor, hidden: &FixedBitSet) -> u64 {
        // Each step back passes `missing_count` positions. Those that are hidden remain missing.
        let mut boundary = end.position;
        let mut missing_count = outcome_count;
        while missing_count > 0 {
            boundary -= missing_count;
            missing_count =
                count_ones_and_intersection(hidden, boundary..boundary + missing_count, &self.evidence.error_bits).0;
        }
        let (tied_start, errors_before_boundary) = self.split_tied_outcomes(boundary, start, end, hidden);
        self.count_visible(tied_start, end, hidden).error_count - errors_before_boundary
    }

    /// Whether the first `probation` visible outcomes of `start..end` contain an error. The range must contain one.
    fn fails_probation(&self, start: Cursor, end: Cursor, hidden: &FixedBitSet) -> bool {
        let mut boundary = start.position;
        let mut missing_count = self.rule.recovery.probation;
        while missing_count > 0 && boundary < end.position {
            let next_boundary = boundary.saturating_add(missing_count).min(end.position);
            missing_count = count_ones_and_intersection(hidden, boundary..next_boundary, &self.evidence.error_bits).0;
            boundary = next_boundary;
        }
        if boundary == end.position {
            return true;
        }
        let (tied_start, errors_before_boundary) = self.split_tied_outcomes(boundary, start, end, hidden);
        self.count_visible(start, tied_start, hidden).error_count + errors_before_boundary > 0
    }

    /// `boundary` may divide outcomes with equal times, among which the engine spreads the visible errors evenly
    /// ([`count_errors_in_prefix`]). Returns the start of those outcomes, and their error count before `boundary`.
    fn split_tied_outcomes(&self, boundary: u32, start: Cursor, end: Cursor, hidden: &FixedBitSet) -> (Cursor, u64) {
        let tied_range = self.evidence.order.find_tied_range(boundary, start.position..end.position);
        let tied_start = self.evidence.seek_cursor_between(tied_range.start, start, end);
        if tied_range.start == boundary {
            return (tied_start, 0);
        }
        let tied_counts = self.count_visible(tied_start, self.evidence.seek_cursor(tied_range.end, tied_start), hidden);
        let visible_before_boundary = boundary
            - tied_range.start
            - count_ones_and_intersection(hidden, tied_range.start..boundary, &self.evidence.error_bits).0;
        (
            tied_start,
            count_errors_in_prefix(visible_before_boundary.into(), tied_counts.error_count, tied_counts.outcome_count),
        )
    }

    #[inline]
    fn meets_conditions(
        &self,
        checkpoint: &Checkpoint,
        start: Cursor,
        window: WindowCounts,
        key_state: &mut KeyScanState,
        hidden: &FixedBitSet,
    ) -> bool {
        let rule = self.rule;
        if rule.distinct.is_empty() && rule.times_usual.is_none() {
            return true;
        }
        let conditions = key_state.conditions.get_or_insert_default();
        (rule.distinct.is_empty() || self.meets_distinct_condition(start..checkpoint.end, window, conditions, hidden))
            && rule.times_usual.is_none_or(|times_usual| {
                times_usual.is_satisfied(window, self.count_history(times_usual, checkpoint, conditions, hidden))
            })
    }

    fn meets_distinct_condition(
        &self,
        window_range: Range<Cursor>,
        window: WindowCounts,
        conditions: &mut ConditionState,
        hidden: &FixedBitSet,
    ) -> bool {
        for error_index in conditions.processed_error_count.max(window_range.start.error_count) as usize
            ..window_range.end.error_count as usize
        {
            if !hidden.contains(self.evidence.error_positions[error_index] as usize) {
                let row = &self.log.rows[self.row_refs[self.evidence.error_rows[error_index] as usize].index()];
                conditions.recent_values.add_error(self.fingerprints[row.profile() as usize], &self.rule.distinct);
            }
        }
        conditions.processed_error_count = window_range.end.error_count;
        conditions.recent_values.is_satisfied(&self.rule.distinct, window)
    }

    /// The key's visible outcomes within `times_usual.over`, including those before its blocks.
    fn count_history(
        &self,
        times_usual: TimesUsual,
        checkpoint: &Checkpoint,
        conditions: &mut ConditionState,
        hidden: &FixedBitSet,
    ) -> WindowCounts {
        let search_start =
            self.evidence.order.get_key_range(checkpoint.key).start.max(conditions.history_start.position);
        let expiry_time = checkpoint.time - self.checkpoints.lag - times_usual.over;
        let start = self.evidence.order.gallop_first_after(expiry_time, search_start..checkpoint.end.position);
        conditions.history_start = self.evidence.seek_cursor_between(start, conditions.history_start, checkpoint.end);
        conditions.hidden_in_history.count_visible(
            conditions.history_start,
            checkpoint.end,
            hidden,
            &self.evidence.error_bits,
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sliding_counter_subtracts_only_hidden_outcomes_in_window() {
        let error_bits = FixedBitSet::from_iter([1, 4, 6]);
        let hidden = FixedBitSet::from_iter([1, 2, 6]);
        let to_cursor = |position: u32| Cursor {
            position,
            error_count: error_bits.ones().filter(|error| *error < position as usize).count() as u32,
        };
        let mut counter = HiddenOutcomeCounter::default();
        let counts = [0..5, 2..7, 3..9, 9..12].map(|window| {
            let counts = counter.count_visible(to_cursor(window.start), to_cursor(window.end), &hidden, &error_bits);
            (counts.outcome_count, counts.error_count)
        });
        assert_eq!(counts, [(3, 1), (3, 1), (5, 1), (3, 0)]);
    }
}

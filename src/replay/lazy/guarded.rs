//! The scan for rules whose blocks a guard can override: all partitions at once, in step with the guards' decisions.
//!
//! A call that a guard allows inside a block is evidence, so the outcomes that a block hides are not known when it
//! starts. A block only marks the rows that it *covers*. The guards decide those, and a checkpoint reads the decisions.
//!
//! Invariant: a checkpoint is evaluated after every call that starts at or before its time, and before any later call.
//! So each outcome in its window has been decided, and each row that its block covers has not.

use fixedbitset::FixedBitSet;
use stopsell_core::engine::{BlockObserver, Decision, Engine, ResolvedKey};
use stopsell_core::rule::threshold::Trip;
use stopsell_core::units::Time;
use stopsell_log::store::Row;

use super::multi_rule::{CheckpointQueues, RuleScanner};
use super::plan::PlannedRule;
use super::prepare::PreparedPartition;
use crate::replay::driver::RowObserver;
use crate::replay::key_groups::RowRef;
use crate::replay::records::GuardOverride;

/// One rule on one partition.
struct GuardedScanner<'a> {
    scanner: RuleScanner<'a>,
    partition_index: usize,
    rule_index: usize,
    hidden_positions: FixedBitSet,
    /// For each key, the evidence position up to which `hidden_positions` is complete.
    marked_ends: Vec<u32>,
}

impl GuardedScanner<'_> {
    /// Marks the outcomes of `hidden_rows` that the checkpoint's key has received since its previous checkpoint.
    fn mark_hidden_outcomes(&mut self, checkpoint_index: usize, hidden_rows: &FixedBitSet) {
        let view = &self.scanner.view;
        let checkpoint = &view.checkpoints.entries[checkpoint_index];
        let start = std::mem::replace(&mut self.marked_ends[checkpoint.key as usize], checkpoint.end.position) as usize;
        for (position, row_ref) in
            (start..).zip(view.evidence.order.get_row_refs(start as u32..checkpoint.end.position))
        {
            if hidden_rows.contains(row_ref.index()) {
                self.hidden_positions.insert(position);
            }
        }
    }
}

/// A block, and the rows that it covers.
pub struct CoveringBlock<'a> {
    pub partition_index: usize,
    pub rule_index: usize,
    pub key: u32,
    pub trip: Trip,
    pub row_refs: &'a [RowRef],
}

/// The observer of an engine that has only the guards.
pub struct GuardedScan<'a> {
    scanners: Vec<GuardedScanner<'a>>,
    /// `(time, scanner index, checkpoint index)` of the checkpoints that remain, latest first.
    pending_checkpoints: Vec<(Time, u32, u32)>,
    /// By row index in the log, as are the other sets.
    covered_rows: FixedBitSet,
    /// The rows whose outcomes the rules do not receive.
    hidden_rows: FixedBitSet,
    pub blocked_rows: FixedBitSet,
    pub blocks: Vec<CoveringBlock<'a>>,
    pub guard_overrides: Vec<GuardOverride>,
}

impl<'a> GuardedScan<'a> {
    /// Each of `partitions` has its index, and must be [compacted](PreparedPartition::compact).
    pub fn new(
        partitions: &'a [(usize, PreparedPartition<'a>)],
        rules: &'a [PlannedRule<'a>],
        row_count: usize,
    ) -> Self {
        let mut scanners = Vec::new();
        let mut pending_checkpoints = Vec::new();
        for (partition_index, partition) in partitions {
            let queues = CheckpointQueues::new(partition, rules);
            for (rule_index, planned_rule) in rules.iter().enumerate() {
                let scanner_index = scanners.len() as u32;
                let queue = queues.get_queue(planned_rule).iter();
                pending_checkpoints
                    .extend(queue.map(|(time, checkpoint_index)| (*time, scanner_index, *checkpoint_index)));
                let view = partition.get_rule_view(planned_rule);
                scanners.push(GuardedScanner {
                    scanner: RuleScanner::new(view),
                    partition_index: *partition_index,
                    rule_index,
                    hidden_positions: view.evidence.excluded_positions.clone(),
                    marked_ends: view.evidence.order.key_offsets.clone(),
                });
            }
        }
        // The stable sort merges the queues, each of which is sorted.
        pending_checkpoints.sort_by_key(|(time, ..)| *time);
        pending_checkpoints.reverse();
        let [covered_rows, hidden_rows, blocked_rows] = [row_count; 3].map(FixedBitSet::with_capacity);
        Self {
            scanners,
            pending_checkpoints,
            covered_rows,
            hidden_rows,
            blocked_rows,
            blocks: Vec::new(),
            guard_overrides: Vec::new(),
        }
    }

    /// Evaluates the checkpoints before `time`.
    #[inline]
    pub fn advance_clock(&mut self, time: Time) {
        while let Some((_, scanner_index, checkpoint_index)) = self.pending_checkpoints.pop_if(|entry| entry.0 < time) {
            self.visit_checkpoint(scanner_index as usize, checkpoint_index as usize);
        }
    }

    #[inline(never)]
    fn visit_checkpoint(&mut self, scanner_index: usize, checkpoint_index: usize) {
        let guarded_scanner = &mut self.scanners[scanner_index];
        guarded_scanner.mark_hidden_outcomes(checkpoint_index, &self.hidden_rows);
        let GuardedScanner { ref mut scanner, partition_index, rule_index, ref hidden_positions, .. } =
            *guarded_scanner;
        if let Some((key, trip, positions)) = scanner.visit_checkpoint(checkpoint_index, hidden_positions) {
            let row_refs = scanner.view.traffic.order.get_row_refs(positions);
            row_refs.iter().for_each(|row_ref| self.covered_rows.insert(row_ref.index()));
            self.blocks.push(CoveringBlock { partition_index, rule_index, key, trip, row_refs });
        }
    }
}

impl BlockObserver for GuardedScan<'_> {}

impl RowObserver for GuardedScan<'_> {
    const EVALUATES_RULES: bool = true;

    #[inline]
    fn is_row_covered(&mut self, row_index: usize, row: &Row) -> bool {
        self.advance_clock(row.time);
        self.covered_rows.contains(row_index)
    }

    #[inline]
    fn on_decision(&mut self, row_index: usize, _: &Row, decision: Decision, _: &[ResolvedKey], _: &Engine) {
        match decision {
            Decision::Allowed => return,
            Decision::Blocked => self.blocked_rows.insert(row_index),
            _ => self.guard_overrides.push(GuardOverride { row_index, decision }),
        }
        self.hidden_rows.set(row_index, decision == Decision::Blocked || !decision.is_reported_to_rules());
    }
}

//! The result of replaying one rule set: its blocked rows, blocks and guard overrides.

use fixedbitset::FixedBitSet;
use stopsell_core::engine::Decision;
use stopsell_core::rule::Block;
use stopsell_core::rule_set::RuleSet;
use stopsell_core::units::Time;
use stopsell_log::store::Row;

use super::key_groups::KeyGroupsPool;
use super::{BlockingTotals, Counts, EvaluationFilter};

pub struct Replay {
    pub blocked_rows: BlockedRowBitmap,
    /// In no particular order.
    pub blocks: Vec<BlockRecord>,
    /// Sorted by row index.
    pub guard_overrides: Vec<GuardOverride>,
    /// The totals without each rule. Empty unless they were requested, and the replay path computes them cheaply.
    pub ablation_totals: Vec<BlockingTotals>,
}

/// A replay that is kept for reuse, with its rule set.
pub struct CachedReplay {
    pub rule_set: RuleSet,
    pub replay: Replay,
}

/// What an earlier stage computed on the same log, and a [`Replayer`](super::Replayer) can reuse.
#[derive(Default)]
pub struct ReplayCache {
    pub replay: Option<CachedReplay>,
    pub key_groups_pool: KeyGroupsPool,
}

/// A row that a rule blocked and a guard allowed.
#[derive(Clone, Copy)]
pub struct GuardOverride {
    /// The index in the log.
    pub row_index: usize,
    pub decision: Decision,
}

/// A bit for each row of the log, set if it was blocked.
pub struct BlockedRowBitmap(pub FixedBitSet);

impl BlockedRowBitmap {
    /// The indices of the blocked rows, in time order.
    pub fn iter_indices(&self) -> impl Iterator<Item = usize> {
        self.0.ones()
    }

    #[inline]
    pub fn contains(&self, row_index: usize) -> bool {
        self.0.contains(row_index)
    }
}

/// A block, and the totals of the rows that it covers.
pub struct BlockRecord {
    pub rule_index: usize,
    /// A profile that has the block's key.
    pub profile: u32,
    pub block: Block,
    /// The later of the block's scheduled end and its last blocked row. Unlike `block.end`, it is limited to one
    /// window of the rule's [schedule](stopsell_core::rule::Schedule).
    pub end: Time,
    /// The scored rows that the block covers. Blocks of different rules can cover the same row.
    pub blocked_counts: Counts,
    /// Includes the rows that are not scored.
    pub covered_row_count: u64,
    /// Only for a block that an [`ExplainPredicate`] selects.
    pub reason: Option<Box<str>>,
}

impl BlockRecord {
    pub(super) fn new(rule_index: usize, profile: u32, block: Block) -> Self {
        Self {
            rule_index,
            profile,
            block,
            end: block.end.unwrap_or(block.start),
            blocked_counts: Counts::default(),
            covered_row_count: 0,
            reason: None,
        }
    }

    #[inline]
    pub(super) fn add_blocked_row(&mut self, row: &Row, evaluation_filter: &EvaluationFilter) {
        self.end = self.end.max(row.time);
        self.covered_row_count += 1;
        if evaluation_filter.includes(row) {
            self.blocked_counts += Counts::from_row(row);
        }
    }
}

/// Selects, by rule index and profile, the blocks whose reasons are recorded.
pub type ExplainPredicate<'a> = &'a (dyn Fn(usize, u32) -> bool + Sync);

//! Records the engine's decisions and blocks on one partition, and the rows that each block covers.

use stopsell_core::engine::{BlockObserver, Decision, Engine, ResolvedKey, RunningRule, SampleStatus};
use stopsell_core::rule::Block;
use stopsell_core::units::Time;
use stopsell_log::store::Row;

use super::EvaluationFilter;
use super::bit_set::AtomicBitSet;
use super::driver::RowObserver;
use super::records::{BlockRecord, ExplainPredicate, GuardOverride};

pub struct ReplayRecorder<'a> {
    evaluation_filter: &'a EvaluationFilter,
    blocked_rows: &'a AtomicBitSet,
    explain_predicate: Option<ExplainPredicate<'a>>,
    /// The decision that is recorded as blocked: `LetThrough` for a log that was recorded behind the rule set.
    blocking_decision: Decision,
    /// The profile of each key's first row, by rule and then by key. `None` for a key that only a guard has queried.
    first_profiles: Vec<Vec<Option<u32>>>,
    /// Indexed by rule, then by [state key](RunningRule::get_state_key).
    latest_block_indices: Vec<Vec<Option<u32>>>,
    /// For each of `blocks`, the end of the window of its rule's schedule that it is in.
    window_ends: Vec<Time>,
    /// `(rule index, block, reason)` of the blocks that the current row started. `on_decision` supplies its profile.
    pending_blocks: Vec<(usize, Block, Option<Box<str>>)>,
    pub blocks: Vec<BlockRecord>,
    pub guard_overrides: Vec<GuardOverride>,
}

/// The entry at `index`, after extending `entries` to have it.
fn get_or_extend(entries: &mut Vec<Option<u32>>, index: usize) -> &mut Option<u32> {
    entries.resize(entries.len().max(index + 1), None);
    &mut entries[index]
}

impl<'a> ReplayRecorder<'a> {
    pub fn new(
        rule_count: usize,
        evaluation_filter: &'a EvaluationFilter,
        blocked_rows: &'a AtomicBitSet,
        explain_predicate: Option<ExplainPredicate<'a>>,
        blocking_decision: Decision,
    ) -> Self {
        Self {
            evaluation_filter,
            blocked_rows,
            explain_predicate,
            blocking_decision,
            first_profiles: vec![Vec::new(); rule_count],
            latest_block_indices: vec![Vec::new(); rule_count],
            window_ends: Vec::new(),
            pending_blocks: Vec::new(),
            blocks: Vec::new(),
            guard_overrides: Vec::new(),
        }
    }

    /// `None` if no row has had the key.
    pub fn get_key_profile(&self, rule_index: usize, key: usize) -> Option<u32> {
        *self.first_profiles[rule_index].get(key)?
    }

    fn record_block(&mut self, rule: &RunningRule, profile: u32, block: Block, reason: Option<Box<str>>) {
        let Some((clipped_block, window_end)) = rule.clip_block_to_window(block) else { return };
        let (rule_index, state_key) = (rule.index, rule.get_state_key(block.key));
        *get_or_extend(&mut self.latest_block_indices[rule_index], state_key) = Some(self.blocks.len() as u32);
        let reason =
            reason.filter(|_| self.explain_predicate.is_some_and(|is_explained| is_explained(rule_index, profile)));
        let mut record = BlockRecord { reason, ..BlockRecord::new(rule_index, profile, clipped_block) };
        record.block.end = block.end;
        self.blocks.push(record);
        self.window_ends.push(window_end);
    }

    /// Adds `row` to the block at `block_index`. A block that outlasts a window has a new record in each later window,
    /// from the first row that it blocks there.
    #[inline]
    fn add_blocked_row(&mut self, rule: &RunningRule, mut block_index: usize, row: &Row) {
        if row.time >= self.window_ends[block_index] {
            let BlockRecord { profile, block, ref reason, .. } = self.blocks[block_index];
            self.record_block(rule, profile, Block { start: row.time, end: None, ..block }, reason.clone());
            block_index = self.blocks.len() - 1;
        }
        self.blocks[block_index].add_blocked_row(row, self.evaluation_filter);
    }
}

impl BlockObserver for ReplayRecorder<'_> {
    fn on_block_started(&mut self, rule: &RunningRule, block: Block) {
        let reason = self.explain_predicate.map(|_| rule.get_block_reason(&block).into());
        // A rule with an empty scope has a single key, so a block without an end takes the profile of its row.
        match self
            .get_key_profile(rule.index, block.key)
            .filter(|_| block.end.is_some() || !rule.wiring().scope.is_empty())
        {
            Some(profile) => self.record_block(rule, profile, block, reason),
            None => self.pending_blocks.push((rule.index, block, reason)),
        }
    }
}

impl RowObserver for ReplayRecorder<'_> {
    fn on_keys_resolved(&mut self, profile: u32, resolved_keys: &[ResolvedKey]) {
        for (first_profiles, resolved_key) in self.first_profiles.iter_mut().zip(resolved_keys) {
            if let Some(key) = resolved_key.key() {
                get_or_extend(first_profiles, key).get_or_insert(profile);
            }
        }
    }

    #[inline]
    fn get_sampling(&self, _row: &Row, _resolved_keys: &[ResolvedKey], _engine: &Engine) -> SampleStatus {
        if self.blocking_decision == Decision::LetThrough {
            SampleStatus::SampledIfBlocked
        } else {
            SampleStatus::NotSampled
        }
    }

    #[inline]
    fn on_decision(
        &mut self,
        row_index: usize,
        row: &Row,
        decision: Decision,
        resolved_keys: &[ResolvedKey],
        engine: &Engine,
    ) {
        while let Some((rule_index, block, reason)) = self.pending_blocks.pop() {
            self.record_block(&engine.rules()[rule_index], row.profile(), block, reason);
        }
        if decision == self.blocking_decision {
            self.blocked_rows.insert(row_index);
            for rule_index in engine.blocking_rules() {
                let state_key =
                    resolved_keys[*rule_index].key().map(|key| engine.rules()[*rule_index].get_state_key(key));
                if let Some(block_index) = state_key.and_then(|key| *self.latest_block_indices[*rule_index].get(key)?) {
                    self.add_blocked_row(&engine.rules()[*rule_index], block_index as usize, row);
                }
            }
        } else if decision != Decision::Allowed {
            self.guard_overrides.push(GuardOverride { row_index, decision });
        }
    }
}

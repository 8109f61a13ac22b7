//! The blocks that a rule took over from its predecessor. They run to their end, whatever the rule's own state says.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::running_rule::RunningRule;
use crate::units::Time;

/// A block with a scheduled end, in a form that does not depend on its rule's kind. It is a stored format.
#[derive(Serialize, Deserialize)]
pub(super) struct TimedBlock {
    pub key: Vec<String>,
    /// The block covers `start < time <= end`.
    pub start: Time,
    pub end: Time,
    /// Otherwise the rule's own state has the block.
    pub is_inherited: bool,
}

pub(super) struct InheritedBlocks {
    /// The latest end, which spares almost every call the lookup.
    last_end_time: Time,
    /// The start and the end, by key.
    intervals: BTreeMap<usize, (Time, Time)>,
}

impl InheritedBlocks {
    pub fn new() -> Self {
        Self { last_end_time: Time::MIN, intervals: BTreeMap::new() }
    }

    /// Whether any block could cover `time`.
    #[inline]
    pub fn may_cover(&self, time: Time) -> bool {
        time <= self.last_end_time
    }

    /// The end of the block of `key` that covers `time`.
    pub fn find_end(&self, key: usize, time: Time) -> Option<Time> {
        self.intervals.get(&key).filter(|(start, end)| *start < time && time <= *end).map(|(_, end)| *end)
    }
}

impl RunningRule {
    pub(super) fn inherit_block(&mut self, block: &TimedBlock) {
        // A static list says exactly what is blocked.
        if self.rule().capabilities().learns_from_outcomes {
            let key = self.intern_key(&Vec::from_iter(block.key.iter().map(String::as_str))) as usize;
            let InheritedBlocks { last_end_time, intervals } = &mut self.inherited_blocks;
            let (start, end) = intervals.entry(key).or_insert((block.start, block.end));
            (*start, *end, *last_end_time) =
                (block.start.min(*start), block.end.max(*end), block.end.max(*last_end_time));
        }
    }

    /// The blocks that end after `now`.
    pub(super) fn list_timed_blocks(&self, now: Time) -> Vec<TimedBlock> {
        let build_block = |key: usize, start: Time, end: Time, is_inherited: bool| TimedBlock {
            key: self.keys.get_values(key).map(str::to_owned).collect(),
            start,
            end,
            is_inherited,
        };
        let inherited_blocks = self.inherited_blocks.intervals.iter().filter(|(_, (_, end))| *end > now);
        let mut blocks =
            Vec::from_iter(inherited_blocks.map(|(key, (start, end))| build_block(*key, *start, *end, true)));
        if self.rule().capabilities().has_timed_blocks {
            for key in (0..self.keys.len()).filter(|key| self.is_key_blocked(*key, now)) {
                blocks.extend(self.get_status(key, now).until.map(|end| build_block(key, now, end, false)));
            }
        }
        blocks
    }
}

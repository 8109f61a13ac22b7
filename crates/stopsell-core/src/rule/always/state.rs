//! The [`RuleState`] of a fixed list.

use crate::rule::{Attempt, Block, RuleState, Status};
use crate::units::Time;

pub(super) struct AlwaysState<'a> {
    /// Sorted.
    listed_keys: &'a [Vec<String>],
    key_states: Vec<AlwaysKeyState>,
}

#[derive(Clone, Copy, PartialEq)]
enum AlwaysKeyState {
    Unlisted,
    Listed,
    /// The key's only block has started, at its first attempt.
    BlockStarted,
}

impl<'a> AlwaysState<'a> {
    pub(super) fn new(listed_keys: &'a [Vec<String>]) -> Self {
        Self { listed_keys, key_states: Vec::new() }
    }
}

impl RuleState for AlwaysState<'_> {
    fn add_key(&mut self, values: &[&str]) {
        let is_listed =
            self.listed_keys.binary_search_by(|key| key.iter().map(String::as_str).cmp(values.iter().copied())).is_ok();
        self.key_states.push(if is_listed { AlwaysKeyState::Listed } else { AlwaysKeyState::Unlisted });
    }

    fn allows(&mut self, attempt: &Attempt, started: &mut Vec<Block>) -> bool {
        let key_state = &mut self.key_states[attempt.key];
        if *key_state == AlwaysKeyState::Listed {
            *key_state = AlwaysKeyState::BlockStarted;
            started.push(Block::from_attempt(attempt, "listed"));
        }
        *key_state == AlwaysKeyState::Unlisted
    }

    fn would_allow(&self, attempt: &Attempt) -> bool {
        self.key_states[attempt.key] == AlwaysKeyState::Unlisted
    }

    // Decisions depend only on the list, so no key has state to save.
    fn is_idle(&self, _key: usize, _now: Time) -> bool {
        true
    }

    fn save(&self, _keys: &[usize]) -> Option<Vec<u8>> {
        Some(Vec::new())
    }

    fn status(&self, key: usize, _now: Time) -> Status {
        match self.key_states[key] {
            AlwaysKeyState::Unlisted => Status::allowed("The key is not on the list."),
            AlwaysKeyState::Listed | AlwaysKeyState::BlockStarted => Status::blocked(None, "The key is on the list."),
        }
    }
}

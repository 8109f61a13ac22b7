//! The [`RuleState`] of a score cut-off.

use super::ScoreRule;
use crate::rule::{Attempt, Block, RuleState, Status};
use crate::units::Time;

pub(super) struct ScoreState<'a> {
    rule: &'a ScoreRule,
    /// The time and score of the latest blocked attempt. Only `status` reads it.
    last_blocked_attempt: (Time, f64),
}

impl<'a> ScoreState<'a> {
    pub(super) fn new(rule: &'a ScoreRule) -> Self {
        Self { rule, last_blocked_attempt: (Time::MIN, f64::NAN) }
    }
}

impl RuleState for ScoreState<'_> {
    fn add_key(&mut self, _values: &[&str]) {}

    fn allows(&mut self, attempt: &Attempt, started: &mut Vec<Block>) -> bool {
        let is_blocked = !self.would_allow(attempt);
        if is_blocked {
            self.last_blocked_attempt = (attempt.time, attempt.score);
            started.push(Block::from_attempt(attempt, "score"));
        }
        !is_blocked
    }

    fn would_allow(&self, attempt: &Attempt) -> bool {
        attempt.score.is_nan() || attempt.score <= self.rule.above
    }

    fn save(&self, _keys: &[usize]) -> Option<Vec<u8>> {
        Some(Vec::new())
    }

    fn status(&self, _key: usize, now: Time) -> Status {
        let ScoreRule { column, above, .. } = self.rule;
        Status::allowed(match self.last_blocked_attempt {
            (time, score) if time == now + 1 => format!("A transaction's {column} was {score}, above {above}."),
            _ => format!("The rule blocks no key, only single transactions whose {column} is above {above}."),
        })
    }
}

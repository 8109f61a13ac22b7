//! The [`RuleState`] of a rule that has an independent breaker for each key.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::Result;
use crate::prefetch::prefetch_values;
use crate::rule::{Attempt, Batch, Block, RuleState, Status, deserialize_state, serialize_state};
use crate::units::Time;

/// The state machine of one key. Its fields are a stored format.
pub(in crate::rule) trait KeyBreaker: Default + Send + Serialize + DeserializeOwned {
    type Rule: Sync;

    fn allows_call(&self, rule: &Self::Rule, time: Time) -> bool;

    /// Called when this breaker blocks a call.
    fn record_blocked_call(&mut self, _rule: &Self::Rule, _time: Time) {}

    /// See [`RuleState::went`].
    fn start_call(&mut self, rule: &Self::Rule, time: Time);

    /// See [`RuleState::learn`].
    fn record_outcomes(&mut self, rule: &Self::Rule, batch: &Batch<'_>, started: &mut Vec<Block>);

    /// See [`RuleState::is_idle`].
    fn is_idle(&self, rule: &Self::Rule, now: Time) -> bool;

    /// See [`RuleState::get_evidence_start`].
    fn get_evidence_start(&self) -> Option<Time> {
        None
    }

    /// See [`RuleState::migrate`].
    fn migrate(&mut self, _rule: &Self::Rule) {}

    /// See [`RuleState::status`].
    fn get_status(&self, rule: &Self::Rule, now: Time) -> Status;

    /// Any value whose computation loads the breaker's memory, including its heap buffer.
    fn read_for_prefetch(&self) -> impl Sized;
}

pub(in crate::rule) struct PerKeyState<'a, Breaker: KeyBreaker> {
    rule: &'a Breaker::Rule,
    breakers: Vec<Breaker>,
}

impl<'a, Breaker: KeyBreaker> PerKeyState<'a, Breaker> {
    pub fn new(rule: &'a Breaker::Rule) -> Self {
        Self { rule, breakers: Vec::new() }
    }
}

impl<Breaker: KeyBreaker> RuleState for PerKeyState<'_, Breaker> {
    fn add_key(&mut self, _values: &[&str]) {
        self.breakers.push(Breaker::default());
    }

    fn allows(&mut self, attempt: &Attempt, _started: &mut Vec<Block>) -> bool {
        let is_allowed = self.would_allow(attempt);
        if !is_allowed {
            self.breakers[attempt.key].record_blocked_call(self.rule, attempt.time);
        }
        is_allowed
    }

    fn would_allow(&self, attempt: &Attempt) -> bool {
        self.breakers[attempt.key].allows_call(self.rule, attempt.time)
    }

    fn went(&mut self, attempt: &Attempt) {
        self.breakers[attempt.key].start_call(self.rule, attempt.time);
    }

    fn learn(&mut self, batch: &Batch<'_>, started: &mut Vec<Block>) {
        self.breakers[batch.key].record_outcomes(self.rule, batch, started);
    }

    fn status(&self, key: usize, now: Time) -> Status {
        self.breakers[key].get_status(self.rule, now)
    }

    fn prefetch(&self, keys: &[u32]) {
        prefetch_values(keys.iter().map(|key| self.breakers[*key as usize].read_for_prefetch()));
    }

    fn is_idle(&self, key: usize, now: Time) -> bool {
        self.breakers[key].is_idle(self.rule, now)
    }

    fn get_evidence_start(&self, key: usize, _now: Time) -> Option<Time> {
        self.breakers[key].get_evidence_start()
    }

    fn migrate(&mut self) {
        self.breakers.iter_mut().for_each(|breaker| breaker.migrate(self.rule));
    }

    fn save(&self, keys: &[usize]) -> Option<Vec<u8>> {
        Some(serialize_state(&Vec::from_iter(keys.iter().map(|key| &self.breakers[*key]))))
    }

    fn restore(&mut self, saved: &[u8]) -> Result<()> {
        for (breaker, saved_breaker) in self.breakers.iter_mut().zip(deserialize_state::<Vec<Breaker>>(saved)?) {
            *breaker = saved_breaker;
        }
        Ok(())
    }
}

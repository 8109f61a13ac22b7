//! Gives the rules and guards that are new or changed the evidence in calls that the engine has already decided.
//!
//! The calls are replayed on a second engine, as if the edited set had run from the first of them. States of one key
//! cannot be merged, so a key whose restored state has older evidence keeps that state, and ignores the replay.

use super::Engine;
use super::restore::{ChangedRule, RestoredEngine};
use super::running_rule::RunningRule;
use crate::columns::MatcherFactory;
use crate::error::Result;
use crate::rule_set::RuleSet;
use crate::units::Time;

impl RunningRule {
    /// Whether any subset of the keys can be saved, and can learn without the others.
    pub(super) fn has_separable_keys(&self) -> bool {
        self.rule().capabilities().has_separable_keys
            || self.rule().partition().is_some_and(|columns| columns.len() == self.wiring().scope.len())
    }

    /// The keys whose state at `now` may depend on an outcome that became known before `time`, in ascending order.
    fn list_keys_with_older_evidence(&self, time: Time, now: Time) -> Vec<usize> {
        let is_older = |state_key| {
            !self.state().is_idle(state_key, now)
                && self.state().get_evidence_start(state_key, now).unwrap_or(Time::MIN) < time
        };
        let mut has_older = Vec::from_iter((0..self.keys.len()).map(|key| self.iter_state_keys(key).any(is_older)));
        for (_, pending) in self.pending_outcomes.iter().filter(|(_, pending)| pending.outcome.known < time) {
            has_older[self.split_state_key(pending.key as usize).0] = true;
        }
        (0..self.keys.len()).filter(|key| has_older[*key]).collect()
    }
}

impl RestoredEngine {
    /// `replay` must pass the calls to its engine. They include every call that ended at or after `complete_from`, which
    /// is `Time::MIN` if they are all that the engine has decided. It is not called if nothing changed.
    pub fn relearn(
        &mut self,
        rule_set: &RuleSet,
        matcher_factory: &dyn MatcherFactory,
        complete_from: Time,
        replay: impl FnOnce(Engine) -> Result<Engine>,
    ) -> Result<()> {
        let Self { engine, changed_rules, .. } = self;
        let (mut replayed, mut relearned_rules) = (Engine::new(rule_set, matcher_factory), Vec::new());
        for &ChangedRule { index, previous_lag, ref blocks } in changed_rules.iter() {
            let rule = &engine.rules[index];
            let time = if complete_from == Time::MIN { Time::MIN } else { complete_from.saturating_add(previous_lag) };
            let mut keys = rule.list_keys_with_older_evidence(time, engine.clock);
            if !keys.is_empty() {
                if !rule.has_separable_keys() {
                    continue;
                }
                // An excluded key would keep its share of `max_blocked`.
                keys.retain(|key| !rule.is_key_excluded(*key));
                replayed.rules[index].copy_keys_from(rule, &keys)?;
                replayed.rules[index].frozen_key_count = keys.len() as u32;
            }
            relearned_rules.push((index, blocks));
        }
        if relearned_rules.is_empty() && engine.guards.is_fully_restored() {
            return Ok(());
        }
        let mut replayed = replay(replayed)?;
        for (index, blocks) in relearned_rules {
            let rule = &mut engine.rules[index];
            std::mem::swap(rule, &mut replayed.rules[index]);
            rule.frozen_key_count = 0;
            blocks.iter().for_each(|block| rule.inherit_block(block));
        }
        engine.guards.replace_unrestored(replayed.guards);
        Ok(())
    }
}

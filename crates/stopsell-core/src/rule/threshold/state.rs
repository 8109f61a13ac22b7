//! The state machine of a threshold rule, one outcome at a time.

use serde::{Deserialize, Serialize};

use super::quota::BlockQuota;
use super::sliding_counter::{SlidingCounter, WindowBounds};
use super::trigger::ConditionResult;
use super::{MaxBlocked, RecentDistinctValues, Recovery, ThresholdRule, Trip, WindowCounts};
use crate::error::Result;
use crate::format::{format_count_with_noun, format_list, format_rfc3339};
use crate::prefetch::prefetch_values;
use crate::rule::{Attempt, Batch, Block, Outcome, RuleState, Status, deserialize_state, serialize_state};
use crate::units::Time;

pub struct ThresholdState<'a> {
    rule: &'a ThresholdRule,
    /// The end of each key's latest block. Every attempt reads it, so it is stored apart from `key_states`.
    blocked_until: Vec<Time>,
    key_states: Vec<ThresholdKeyState>,
    quota: Option<BlockQuota>,
}

#[derive(Default, Serialize, Deserialize)]
struct ThresholdKeyState {
    /// The key's outcomes since its latest block ended.
    evidence: SlidingCounter,
    /// The consecutive errors at the end of `evidence`.
    consecutive_error_count: u32,
    /// The number of outcomes in `evidence` before its first error, for `probation`.
    outcomes_before_first_error: u32,
    /// This field and the next two are boxed, since they are `None` for most keys.
    latest_trip: Option<Box<Trip>>,
    /// For `times_usual`. A block does not clear it.
    history: Option<Box<SlidingCounter>>,
    /// For `distinct`.
    distinct_values: Option<Box<RecentDistinctValues>>,
}

impl ThresholdRule {
    fn get_window_bounds(&self) -> WindowBounds {
        WindowBounds { within: self.trigger.within, last: self.trigger.last, step: self.wiring.get_update_step() }
    }

    fn get_history_bounds(&self) -> Option<WindowBounds> {
        self.times_usual.map(|condition| WindowBounds {
            within: Some(condition.over),
            last: None,
            step: self.wiring.get_update_step(),
        })
    }
}

impl ThresholdKeyState {
    #[inline]
    fn add_evidence(&mut self, outcome: &Outcome, rule: &ThresholdRule) {
        if self.evidence.error_count == 0 {
            self.outcomes_before_first_error = u32::try_from(self.evidence.outcome_count).unwrap_or(u32::MAX);
        }
        self.evidence.add_outcome(outcome, rule.get_window_bounds());
        self.consecutive_error_count = if outcome.error { self.consecutive_error_count.saturating_add(1) } else { 0 };
        if outcome.error && !rule.distinct.is_empty() {
            self.distinct_values.get_or_insert_default().add_error(outcome.fingerprints, &rule.distinct);
        }
    }

    fn compute_window_counts(&self, rule: &ThresholdRule, now: Time) -> WindowCounts {
        WindowCounts {
            consecutive_error_count: self.consecutive_error_count.into(),
            ..self.evidence.compute_window_counts(rule.get_window_bounds(), now)
        }
    }

    fn compute_history_counts(&self, rule: &ThresholdRule, now: Time) -> WindowCounts {
        let history = self.history.as_ref().zip(rule.get_history_bounds());
        history.map(|(history, bounds)| history.compute_window_counts(bounds, now)).unwrap_or_default()
    }

    /// Whether no earlier block affects the key after `now`.
    fn has_recovered(&self, rule: &ThresholdRule, now: Time) -> bool {
        let Recovery { probation, backoff, .. } = rule.recovery;
        let is_on_probation = probation > 0
            && (self.evidence.outcome_count < probation.into()
                || self.evidence.error_count > 0 && self.outcomes_before_first_error < probation);
        let reset_after = backoff.map_or(0, |backoff| backoff.reset_after);
        self.latest_trip.as_ref().is_none_or(|trip| !is_on_probation && now > trip.block.end + reset_after)
    }

    /// The trip at `now`, if any. Call it only after a batch that added an error.
    fn evaluate_trip(&self, rule: &ThresholdRule, now: Time) -> Option<Trip> {
        let window = self.compute_window_counts(rule, now);
        let is_triggered = rule.trigger.is_satisfied(window)
            && self.distinct_values.as_ref().is_none_or(|values| values.is_satisfied(&rule.distinct, window))
            && rule
                .times_usual
                .is_none_or(|condition| condition.is_satisfied(window, self.compute_history_counts(rule, now)));
        let previous_block = self.latest_trip.as_ref().map(|trip| trip.block);
        let failed_probation = previous_block.is_some() && self.outcomes_before_first_error < rule.recovery.probation;
        (is_triggered || failed_probation).then(|| rule.build_trip(window, is_triggered, previous_block, now))
    }

    fn evaluate_conditions(&self, rule: &ThresholdRule, window: WindowCounts, now: Time) -> Vec<ConditionResult> {
        let history = self.compute_history_counts(rule, now);
        let distinct_values = self.distinct_values.clone().unwrap_or_default();
        let mut results = rule.trigger.evaluate_conditions(window);
        results.extend(distinct_values.evaluate_conditions(&rule.distinct, window));
        results.extend(rule.times_usual.map(|condition| condition.evaluate_condition(window, history)));
        results
    }
}

impl<'a> ThresholdState<'a> {
    pub fn new(rule: &'a ThresholdRule) -> Self {
        Self { rule, blocked_until: Vec::new(), key_states: Vec::new(), quota: rule.max_blocked.map(BlockQuota::new) }
    }

    fn start_block(&mut self, key: usize, trip: Trip, started: &mut Vec<Block>) {
        let key_state = &mut self.key_states[key];
        key_state.evidence.clear();
        key_state.consecutive_error_count = 0;
        key_state.latest_trip = Some(Box::new(trip));
        self.blocked_until[key] = trip.block.end;
        started.push(trip.to_block(key));
    }

    fn explain_blocked(&self, key_state: &ThresholdKeyState, trip: &Trip) -> String {
        let rule = self.rule;
        let cause = if trip.is_triggered {
            let results = key_state.evaluate_conditions(rule, trip.window, trip.get_start_time());
            let satisfied = results.into_iter().filter(|result| result.is_satisfied).map(|result| result.description);
            format!("It had {}{}.", format_list(satisfied, "and"), rule.trigger.describe_window())
        } else {
            let outcomes = format_count_with_noun(rule.recovery.probation, "outcome");
            format!("It failed on probation, within the first {outcomes} after a block.")
        };
        format!("{cause} {}", rule.recovery.explain_block_duration(trip.block.duration))
    }

    fn explain_allowed(&self, key_state: &ThresholdKeyState, now: Time) -> String {
        let results = key_state.evaluate_conditions(self.rule, key_state.compute_window_counts(self.rule, now), now);
        let unsatisfied = results.into_iter().filter(|result| !result.is_satisfied).map(|result| result.description);
        let unsatisfied = format_list(unsatisfied, "and");
        if !unsatisfied.is_empty() {
            let describe_reset = |trip: &Trip| {
                format!(" Its previous block cleared the evidence from before {}.", format_rfc3339(trip.block.end))
            };
            let reset_sentence = key_state.latest_trip.as_deref().map(describe_reset).unwrap_or_default();
            format!("It has {unsatisfied}{}.{reset_sentence}", self.rule.trigger.describe_window())
        } else if self.quota.as_ref().is_some_and(|quota| quota.is_full(now)) {
            "Every condition holds, but the rule already blocks as many keys as `max_blocked` allows.".to_owned()
        } else {
            "Every condition holds, but only a new error can start a block.".to_owned()
        }
    }
}

impl RuleState for ThresholdState<'_> {
    fn add_key(&mut self, values: &[&str]) {
        self.blocked_until.push(Time::MIN);
        self.key_states.push(ThresholdKeyState::default());
        if let Some(quota) = &mut self.quota {
            quota.add_key(values);
        }
    }

    fn allows(&mut self, attempt: &Attempt, _started: &mut Vec<Block>) -> bool {
        if let Some(quota) = &mut self.quota {
            quota.mark_seen(attempt.key);
        }
        self.would_allow(attempt)
    }

    #[inline]
    fn would_allow(&self, attempt: &Attempt) -> bool {
        // An attempt precedes the latest block only if its row reached a scheduled job late.
        let is_before_block = || {
            self.key_states[attempt.key].latest_trip.as_ref().is_some_and(|trip| attempt.time <= trip.get_start_time())
        };
        attempt.time > self.blocked_until[attempt.key] || is_before_block()
    }

    fn learn(&mut self, batch: &Batch<'_>, started: &mut Vec<Block>) {
        let key_state = &mut self.key_states[batch.key];
        let previous_error_count = key_state.evidence.error_count;
        for outcome in batch.outcomes {
            if let Some(bounds) = self.rule.get_history_bounds() {
                key_state.history.get_or_insert_default().add_outcome(outcome, bounds);
            }
            if outcome.known > self.blocked_until[batch.key] {
                key_state.add_evidence(outcome, self.rule);
            }
        }
        if key_state.evidence.error_count > previous_error_count
            && let Some(trip) = key_state.evaluate_trip(self.rule, batch.now)
        {
            match &mut self.quota {
                Some(quota) => quota.enqueue_trip(batch.key, trip),
                None => self.start_block(batch.key, trip, started),
            }
        }
    }

    fn settle(&mut self, now: Time, started: &mut Vec<Block>) {
        let Some(quota) = &mut self.quota else { return };
        for (key, trip) in quota.admit_pending_trips(now) {
            self.start_block(key, trip, started);
        }
    }

    fn status(&self, key: usize, now: Time) -> Status {
        let key_state = &self.key_states[key];
        match key_state.latest_trip.as_deref().filter(|trip| now < trip.block.end) {
            Some(trip) => Status::blocked(Some(trip.block.end), self.explain_blocked(key_state, trip)),
            None => Status::allowed(self.explain_allowed(key_state, now)),
        }
    }

    fn prefetch(&self, keys: &[u32]) {
        let keys = || keys.iter().map(|key| *key as usize);
        prefetch_values(keys().map(|key| self.blocked_until[key]));
        prefetch_values(keys().map(|key| {
            self.key_states[key].evidence.error_count ^ u64::from(self.key_states[key].consecutive_error_count)
        }));
        prefetch_values(keys().map(|key| self.key_states[key].evidence.get_latest_time()));
    }

    fn is_idle(&self, key: usize, now: Time) -> bool {
        let key_state = &self.key_states[key];
        let window = key_state.compute_window_counts(self.rule, now);
        // A limit that is a share of the keys seen depends on every key.
        !matches!(self.rule.max_blocked, Some(MaxBlocked::Share(_)))
            && key_state.has_recovered(self.rule, now)
            && key_state.compute_history_counts(self.rule, now).outcome_count == 0
            && (window.outcome_count == 0 || self.rule.can_ignore_successes() && window.error_count == 0)
    }

    fn get_evidence_start(&self, key: usize, now: Time) -> Option<Time> {
        let key_state = Some(&self.key_states[key]).filter(|key_state| key_state.has_recovered(self.rule, now))?;
        let history = key_state.history.as_ref().zip(self.rule.get_history_bounds());
        let history_start = history.and_then(|(history, bounds)| history.get_window_start(bounds, now));
        let window_start = key_state.evidence.get_window_start(self.rule.get_window_bounds(), now)?;
        Some(window_start.min(history_start.unwrap_or(Time::MAX)))
    }

    fn save(&self, keys: &[usize]) -> Option<Vec<u8>> {
        let is_seen = |key: usize| self.quota.as_ref().is_none_or(|quota| quota.is_seen[key]);
        Some(serialize_state(&keys.iter().map(|key| (&self.key_states[*key], is_seen(*key))).collect::<Vec<_>>()))
    }

    fn restore(&mut self, saved: &[u8]) -> Result<()> {
        let saved_keys: Vec<(ThresholdKeyState, bool)> = deserialize_state(saved)?;
        for (key, (key_state, is_seen)) in (0..self.key_states.len()).zip(saved_keys) {
            self.blocked_until[key] = key_state.latest_trip.as_ref().map_or(Time::MIN, |trip| trip.block.end);
            self.key_states[key] = key_state;
            if let Some(quota) = self.quota.as_mut().filter(|_| is_seen) {
                quota.mark_seen(key);
                quota.reserve_slot_until(self.blocked_until[key]);
            }
        }
        Ok(())
    }
}

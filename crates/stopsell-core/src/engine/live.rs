//! Runs a rule set inside a service, one call at a time.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};

use foldhash::HashMap;

use super::{
    BlockObserver, CallResult, ClockJump, Decision, DecisionRecord, Engine, KeyRetention, KeyStatus, MAX_CLOCK_SKEW,
    ResolvedKey, RestoreOutcome, RestoredEngine, RunningRule, SampleStatus,
};
use crate::columns::ColumnUsage;
use crate::error::Result;
use crate::named_cells::{NamedCells, find_cell};
use crate::normalization::Normalization;
use crate::rule::Block;
use crate::rule_set::RuleSet;
use crate::units::{DAY, MONEY_SCALE, Span, Time};

/// The number of consecutive jumps of the clock that can be reverted.
const MAX_CHECKPOINTS: usize = 8;
/// A call with a longer latency has a wrong timestamp, so its result is discarded.
const MAX_CALL_DURATION: Span = 7 * DAY;
/// The capacity of the queue that [`Live::take_started`] drains. When it is full, the oldest block is dropped.
const MAX_UNCOLLECTED_BLOCKS: usize = 10_000;

/// Shared by every [`Live`], so that a permit of one, as from before a restore, identifies no call of another.
static NEXT_PERMIT_ID: AtomicU64 = AtomicU64::new(0);

/// Decides calls with the same engine as a backtest. It reads no clock: the caller passes every time.
#[derive(derive_more::Debug)]
pub struct Live {
    rule_set: RuleSet,
    normalization: Normalization,
    #[debug(skip)]
    engine: Engine,
    /// The engine's clock before its latest advance.
    #[debug(skip)]
    previous_clock: Time,
    /// The earliest of the latest consecutive times that were far behind the clock.
    #[debug(skip)]
    behind_since: Option<Time>,
    /// One for each unconfirmed jump of the clock, oldest first.
    #[debug(skip)]
    checkpoints: VecDeque<Checkpoint>,
    /// By permit ID.
    #[debug(skip)]
    in_flight_calls: HashMap<u64, InFlightCall>,
    /// Carries the ID of each permit that is dropped without being reported.
    #[debug(skip)]
    dropped_permits: (Sender<u64>, Receiver<u64>),
    #[debug(skip)]
    started_blocks: StartedBlockQueue,
}

/// The state just before a jump of the clock.
struct Checkpoint {
    jump: ClockJump,
    saved_engine: Vec<u8>,
    in_flight_calls: HashMap<u64, InFlightCall>,
}

#[derive(Clone)]
struct InFlightCall {
    record: DecisionRecord,
    keys: Vec<ResolvedKey>,
    /// The `learn_from` cells that came with the attempt, so that the report need not repeat them.
    attempt_cells: Vec<(String, String)>,
}

/// Permission to make one call. Pass it to [`Live::report`] when the call ends. If it is dropped instead, the rules
/// receive no outcome, and a half-open circuit breaker can issue another permit.
#[derive(Debug)]
#[must_use = "the rules receive no outcome for a call that is never reported"]
pub struct Permit {
    id: u64,
    decision: Decision,
    /// `None` once the call is reported.
    drop_sender: Option<Sender<u64>>,
}

impl Permit {
    /// Whether the rules allowed the call, or which guard overrode them. Log its [`Decision::as_log_value`], and that
    /// of [`Decision::Blocked`] for a call that gets no permit.
    pub fn decision(&self) -> Decision {
        self.decision
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if let Some(sender) = &self.drop_sender {
            // Sending fails only if the `Live` was dropped, and then there is nothing to release.
            _ = sender.send(self.id);
        }
    }
}

/// A block that has started.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct StartedBlock {
    /// The index of the rule in its set.
    pub rule: usize,
    /// The key's value in each column of the rule's scope.
    pub key: Vec<String>,
    /// When the block started.
    pub start: Time,
    /// When the block ends, if that is known at its start.
    pub end: Option<Time>,
    /// The reason, as a sentence.
    pub why: String,
}

#[derive(Default)]
struct StartedBlockQueue(VecDeque<StartedBlock>);

impl BlockObserver for StartedBlockQueue {
    fn on_block_started(&mut self, rule: &RunningRule, block: Block) {
        let Some((Block { start, end, .. }, _)) = rule.clip_block_to_window(block) else { return };
        if self.0.len() == MAX_UNCOLLECTED_BLOCKS {
            self.0.pop_front();
        }
        self.0.push_back(StartedBlock {
            rule: rule.index,
            key: rule.keys.get_values(block.key).map(str::to_owned).collect(),
            start,
            end,
            why: rule.get_block_reason(&block),
        });
    }
}

impl Live {
    /// Starts with no evidence.
    ///
    /// # Panics
    ///
    /// If `rule_set` fails [`RuleSet::validate`]. A set that was loaded from a file never does.
    pub fn new(rule_set: &RuleSet) -> Self {
        rule_set.validate().unwrap_or_else(|error| panic!("{error}"));
        Self::from_engine(Engine::new(rule_set, &()), rule_set)
    }

    fn from_engine(engine: Engine, rule_set: &RuleSet) -> Self {
        Self {
            rule_set: rule_set.clone(),
            normalization: Normalization::default(),
            previous_clock: engine.clock,
            behind_since: None,
            checkpoints: VecDeque::new(),
            engine,
            in_flight_calls: HashMap::default(),
            dropped_permits: channel(),
            started_blocks: StartedBlockQueue::default(),
        }
    }

    /// Normalizes cells as the backtest's log does. `Scenario::normalization` has a scenario's settings.
    pub fn with_normalization(mut self, normalization: Normalization) -> Self {
        self.normalization = normalization;
        self.set_rules(&self.rule_set.clone()).expect("an engine restores the state it saved");
        self
    }

    /// The current rules.
    pub fn rule_set(&self) -> &RuleSet {
        &self.rule_set
    }

    /// How cells are normalized.
    pub fn normalization(&self) -> &Normalization {
        &self.normalization
    }

    /// Starts from the state that [`Self::save`] or `stopsell blocklist --state` wrote. Also returns what happened to
    /// the state of each rule. A report with a permit from before the restore is ignored.
    pub fn restore(rule_set: &RuleSet, saved: &[u8]) -> Result<(Self, Vec<RestoreOutcome>)> {
        rule_set.validate()?;
        let RestoredEngine { engine, outcomes, .. } = Engine::restore(rule_set, &(), saved)?;
        Ok((Self::from_engine(engine, rule_set), outcomes))
    }

    /// Serializes the state, omitting idle keys. Calls in flight are saved as if their permits had been dropped.
    pub fn save(&self) -> Vec<u8> {
        if self.in_flight_calls.is_empty() {
            return self.engine.save(&self.rule_set, KeyRetention::Active);
        }
        let full_state = self.engine.save(&self.rule_set, KeyRetention::All);
        let mut engine_copy =
            Engine::restore(&self.rule_set, &(), &full_state).expect("an engine restores the state it saved").engine;
        for call in self.in_flight_calls.values() {
            // A rule that does not support saving has no keys in the copy.
            let keys: Vec<_> = (call.keys.iter().zip(&engine_copy.rules))
                .map(|(key, rule)| if rule.keys.is_empty() { ResolvedKey::OUT_OF_SCOPE } else { *key })
                .collect();
            engine_copy.abandon_call(&call.record, &keys);
        }
        engine_copy.save(&self.rule_set, KeyRetention::Active)
    }

    /// Replaces the rules, and returns what happened to the state of each. Outstanding permits stay valid.
    pub fn set_rules(&mut self, rule_set: &RuleSet) -> Result<Vec<RestoreOutcome>> {
        rule_set.validate()?;
        let saved = self.engine.save(&self.rule_set, KeyRetention::All);
        let restored = Engine::restore(rule_set, &self.normalization, &saved)?;
        let (previous_indices, RestoredEngine { engine, outcomes, .. }) = (restored.list_state_sources(), restored);
        let guard_slots = engine.guards.match_key_slots(&self.engine.guards);
        let previous_slots: Vec<_> =
            previous_indices.into_iter().chain(guard_slots.map(|slot| Some(self.engine.rules.len() + slot?))).collect();
        for InFlightCall { keys, .. } in self.in_flight_calls.values_mut() {
            *keys =
                previous_slots.iter().map(|slot| slot.map_or(ResolvedKey::OUT_OF_SCOPE, |slot| keys[slot])).collect();
        }
        self.engine = engine;
        self.checkpoints.clear();
        self.rule_set = rule_set.clone();
        Ok(outcomes)
    }

    /// Returns a permit, unless the call is blocked. `cells` has the call's value in each column that the rules name,
    /// as in `[("provider", "acme"), ("hotel", "H1")]`, and its `session` for `let_through` and `budget`.
    ///
    /// A `time` up to a minute before the latest one is treated as the latest. An earlier `time` shows that the clock
    /// ran ahead, and sets it back. If the clock had jumped by 30 minutes or more, the calls since then are forgotten.
    ///
    /// # Panics
    ///
    /// If a cell is misnamed. [`Self::try_attempt`] returns an error instead.
    pub fn attempt(&mut self, time: Time, cells: &[(&str, &str)]) -> Option<Permit> {
        self.try_attempt(time, cells).unwrap_or_else(|error| panic!("{error}"))
    }

    /// Like [`Self::attempt`], but returns an error if `cells` omits a column that the rules name and has an unknown
    /// one.
    pub fn try_attempt(&mut self, time: Time, cells: &[(&str, &str)]) -> Result<Option<Permit>> {
        let (logged_time, time) = (time, self.synchronize_clock(time));
        let required_usages = [ColumnUsage::Decision, ColumnUsage::Score];
        let mut named_cells = NamedCells::new(cells, self.engine.columns(), &required_usages, &self.normalization)?;
        named_cells.logged_time = Some(logged_time);
        let mut keys = vec![ResolvedKey::OUT_OF_SCOPE; self.engine.resolved_key_count()];
        self.engine.resolve_keys(time, &named_cells, &mut keys);
        let mut record = DecisionRecord::new(time);
        self.engine.decide_call(&mut record, &keys, &named_cells, SampleStatus::NotSampled, &mut self.started_blocks);
        if record.decision == Decision::Blocked {
            return Ok(None);
        }
        let id = NEXT_PERMIT_ID.fetch_add(1, Ordering::Relaxed);
        let attempt_cells = (self.engine.columns().iter())
            .filter(|(_, usage)| *usage == ColumnUsage::Evidence)
            .filter_map(|(column, _)| Some((column.clone(), find_cell(cells, column, &self.normalization)?.to_owned())))
            .collect();
        self.in_flight_calls.insert(id, InFlightCall { record, keys, attempt_cells });
        Ok(Some(Permit { id, decision: record.decision, drop_sender: Some(self.dropped_permits.0.clone()) }))
    }

    /// Reverts a wrong advance of the clock, and releases dropped permits. Returns the effective value of `time`.
    fn synchronize_clock(&mut self, time: Time) -> Time {
        // Sums of times and durations must not overflow, however wrong `time` is.
        let time = time.clamp(Time::MIN / 4, Time::MAX / 4);
        if time + MAX_CLOCK_SKEW < self.engine.clock {
            self.revert_clock(time);
        } else {
            self.behind_since = None;
        }
        for permit_id in self.dropped_permits.1.try_iter() {
            if let Some(call) = self.in_flight_calls.remove(&permit_id) {
                self.engine.abandon_call(&call.record, &call.keys);
            }
        }
        if time > self.engine.clock {
            self.behind_since = None;
            self.previous_clock = self.engine.clock;
            self.update_checkpoints(time);
        }
        time.max(self.engine.clock)
    }

    /// Sets the clock back, given a `time` that is far behind it. That may itself be the outlier, so with no checkpoint
    /// only the latest advance is reverted, until such times have run on for [`MAX_CLOCK_SKEW`].
    fn revert_clock(&mut self, time: Time) {
        let behind_since = *self.behind_since.insert(self.behind_since.unwrap_or(time).min(time));
        let is_reverted = |checkpoint: &Checkpoint| checkpoint.jump.get_reverting_period().contains(time);
        let index = self.checkpoints.iter().rposition(is_reverted);
        match index.and_then(|index| self.checkpoints.split_off(index).pop_front()) {
            Some(checkpoint) => self.restore_checkpoint(checkpoint),
            None if time > behind_since + MAX_CLOCK_SKEW => self.engine.clock = time,
            None => self.engine.clock = self.previous_clock,
        }
        self.previous_clock = self.engine.clock;
    }

    /// Saves the state if the advance to `time` is a jump. Otherwise discards the checkpoints that `time` confirms.
    fn update_checkpoints(&mut self, time: Time) {
        let Some(jump) = ClockJump::new(self.engine.clock, time) else {
            self.checkpoints.retain(|checkpoint| !checkpoint.jump.is_confirmed_at(time));
            return;
        };
        if self.checkpoints.len() == MAX_CHECKPOINTS {
            self.checkpoints.pop_front();
        }
        let saved_engine = self.engine.save(&self.rule_set, KeyRetention::All);
        self.checkpoints.push_back(Checkpoint { jump, saved_engine, in_flight_calls: self.in_flight_calls.clone() });
    }

    /// Forgets every call and outcome since `checkpoint`. Outcomes at a wrong time would corrupt the rules' windows.
    fn restore_checkpoint(&mut self, checkpoint: Checkpoint) {
        let restored = Engine::restore(&self.rule_set, &self.normalization, &checkpoint.saved_engine)
            .expect("an engine restores the state it saved");
        let (previous_indices, mut engine) = (restored.list_state_sources(), restored.engine);
        // A rule that does not support saving continues with its current state.
        for index in (0..engine.rules.len()).filter(|index| previous_indices[*index].is_none()) {
            std::mem::swap(&mut engine.rules[index], &mut self.engine.rules[index]);
        }
        self.in_flight_calls.retain(|id, _| checkpoint.in_flight_calls.contains_key(id));
        for (_, call) in checkpoint.in_flight_calls.iter().filter(|(id, _)| !self.in_flight_calls.contains_key(id)) {
            engine.abandon_call(&call.record, &call.keys);
        }
        self.started_blocks.0.retain(|block| block.start < engine.clock);
        self.engine = engine;
    }

    /// Reports the result of a call: its `revenue`, or `None` for an error. `cells` has the columns of `learn_from`
    /// that the attempt did not have, and `outcome` for `ignore`.
    ///
    /// # Panics
    ///
    /// If a cell is misnamed. [`Self::try_report`] returns an error instead.
    pub fn report(&mut self, permit: Permit, end_time: Time, revenue: Option<f64>, cells: &[(&str, &str)]) {
        self.try_report(permit, end_time, revenue, cells).unwrap_or_else(|error| panic!("{error}"));
    }

    /// Like [`Self::report`], but returns an error if a cell is misnamed. The permit is then treated as dropped.
    pub fn try_report(
        &mut self,
        mut permit: Permit,
        end_time: Time,
        revenue: Option<f64>,
        cells: &[(&str, &str)],
    ) -> Result<()> {
        let Some(InFlightCall { record, mut keys, attempt_cells }) = self.in_flight_calls.remove(&permit.id) else {
            return Ok(());
        };
        permit.drop_sender = None;
        let attempt_cells = attempt_cells.iter().map(|(column, value)| (column.as_str(), value.as_str()));
        let all_cells: Vec<(&str, &str)> = cells.iter().copied().chain(attempt_cells).collect();
        let named_cells =
            NamedCells::new(&all_cells, self.engine.columns(), &[ColumnUsage::Evidence], &self.normalization)
                .inspect_err(|_| self.engine.abandon_call(&record, &keys))?;
        let latency = end_time.saturating_sub(record.time).max(0);
        // A start time after the clock is an outlier that `synchronize_clock` reverted.
        if latency > MAX_CALL_DURATION || record.time > self.engine.clock {
            self.engine.abandon_call(&record, &keys);
            return Ok(());
        }
        let result = CallResult {
            end_time: end_time.max(self.engine.clock),
            latency,
            is_error: revenue.is_none(),
            revenue: (revenue.unwrap_or(0.0) * MONEY_SCALE as f64).round() as i64,
        };
        self.engine.mark_evidence(&named_cells, &mut keys);
        self.engine.report_result(&record, &keys, &result);
        Ok(())
    }

    /// Returns the blocks that started by `now` and that no earlier call of this method returned.
    pub fn take_started(&mut self, now: Time) -> Vec<StartedBlock> {
        let now = self.synchronize_clock(now);
        self.engine.advance_clock(now, &mut self.started_blocks);
        self.started_blocks.0.drain(..).collect()
    }

    /// The keys that are blocked at `now`.
    pub fn blocked_keys(&mut self, now: Time) -> Vec<KeyStatus> {
        let now = self.synchronize_clock(now);
        self.engine.list_blocked_keys(now - 1, &mut self.started_blocks)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::named_cells::MISSING_CELL;
    use crate::normalization::LetterCase;
    use crate::units::{HOUR, MINUTE, SECOND};

    /// Blocks a provider for 10 minutes after each error.
    fn build_rule_set(guards: &str) -> RuleSet {
        let rule = "{ scope: provider, when: { consecutive_errors: 1 }, block_for: 10m }";
        RuleSet::parse(&format!("{{ rules: [{rule}], guards: {{ {guards} }} }}"), "test").unwrap()
    }

    /// Attempts a call, and reports `revenue` at once unless the call is blocked.
    fn make_call(live: &mut Live, time: Time, provider: &str, revenue: Option<f64>) -> Decision {
        let Some(permit) = live.attempt(time, &[("provider", provider), ("hotel", "H1")]) else {
            return Decision::Blocked;
        };
        let decision = permit.decision();
        live.report(permit, time, revenue, &[]);
        decision
    }

    #[test]
    fn error_blocks_its_provider_from_the_next_timestamp_until_the_block_ends() {
        let mut live = Live::new(&build_rule_set(""));
        make_call(&mut live, 0, "acme", None);
        assert!(live.attempt(0, &[("provider", "acme")]).is_some());
        assert_eq!(make_call(&mut live, 1, "acme", Some(1.0)), Decision::Blocked);
        assert_eq!(make_call(&mut live, 1, "zeta", Some(1.0)), Decision::Allowed);
        assert_eq!(live.take_started(1)[0].end, Some(10 * MINUTE));
        assert_eq!(make_call(&mut live, 10 * MINUTE + 1, "acme", Some(1.0)), Decision::Allowed);
    }

    #[test]
    fn misnamed_cell_is_an_error_and_omitted_cell_is_empty() {
        let mut live = Live::new(&build_rule_set(""));
        assert_eq!(live.try_attempt(0, &[("supplier", "acme")]).unwrap_err().code(), MISSING_CELL);
        assert!(live.try_attempt(0, &[("hotel", "H1")]).unwrap().is_some());
    }

    #[test]
    fn outlier_timestamp_does_not_advance_the_clock() {
        let mut live = Live::new(&build_rule_set(""));
        make_call(&mut live, 0, "zeta", Some(1.0));
        make_call(&mut live, 365 * DAY, "zeta", Some(1.0));
        make_call(&mut live, SECOND, "acme", None);
        assert_eq!(live.blocked_keys(2 * SECOND)[0].status.until, Some(SECOND + 10 * MINUTE));
    }

    #[test]
    fn consecutive_future_times_leave_no_trace() {
        for future_times in
            [&[DAY, DAY + SECOND, DAY + HOUR / 4][..], &[365 * DAY, 800 * DAY, Time::MAX], &[HOUR, HOUR]]
        {
            let mut live = Live::new(&build_rule_set(""));
            make_call(&mut live, 0, "zeta", None);
            let permit = live.attempt(SECOND, &[("provider", "beta")]).unwrap();
            for time in future_times {
                make_call(&mut live, *time, "acme", None);
                make_call(&mut live, *time, "zeta", None);
            }
            assert_eq!(make_call(&mut live, 2 * SECOND, "acme", None), Decision::Allowed);
            live.report(permit, 3 * SECOND, None, &[]);
            let starts = live.take_started(4 * SECOND).into_iter().map(|block| block.start);
            assert_eq!(Vec::from_iter(starts), [0, 2 * SECOND, 3 * SECOND]);
            assert_eq!(live.blocked_keys(5 * SECOND).len(), 3);
            assert_eq!(live.blocked_keys(11 * MINUTE), []);
        }
    }

    #[test]
    fn clock_recovers_from_future_first_times_and_from_restored_future_state() {
        let rule_set = build_rule_set("");
        let mut live = Live::new(&rule_set);
        make_call(&mut live, DAY, "zeta", Some(1.0));
        make_call(&mut live, DAY + SECOND, "zeta", Some(1.0));
        let (mut restored, _) = Live::restore(&rule_set, &live.save()).unwrap();
        make_call(&mut restored, -2 * MINUTE, "zeta", Some(1.0));
        for live in [&mut live, &mut restored] {
            make_call(live, SECOND, "acme", None);
            assert_eq!(live.blocked_keys(2 * SECOND)[0].status.until, Some(SECOND + 10 * MINUTE));
        }
    }

    #[test]
    fn permit_from_before_a_restore_reports_no_new_call() {
        let rule_set = build_rule_set("");
        let mut live = Live::new(&rule_set);
        let old_permit = live.attempt(0, &[("provider", "acme")]).unwrap();
        let (mut live, _) = Live::restore(&rule_set, &live.save()).unwrap();
        let new_permit = live.attempt(1, &[("provider", "zeta")]).unwrap();
        live.report(old_permit, 2, None, &[]);
        assert_eq!(live.blocked_keys(3), []);
        live.report(new_permit, 3, None, &[]);
        assert_eq!(live.blocked_keys(4)[0].key, ["zeta"]);
    }

    #[test]
    fn cells_are_normalized_as_in_the_log() {
        let mut normalization = Normalization { letter_case: LetterCase::Lower, ..Normalization::default() };
        normalization.roles.provider = "supplier".to_owned();
        let mut live = Live::new(&build_rule_set("")).with_normalization(normalization);
        make_call(&mut live, 0, "Acme", None);
        assert!(live.attempt(1, &[("supplier", " ACME ")]).is_none());
    }

    #[test]
    fn keep_open_takes_precedence_until_a_restored_alternative_is_available() {
        let rule_set = build_rule_set("keep_open: [hotel], let_through: 100%");
        let mut live = Live::new(&rule_set);
        make_call(&mut live, 0, "acme", None);
        assert_eq!(make_call(&mut live, 1, "acme", None), Decision::KeptOpen);
        make_call(&mut live, 2, "zeta", Some(1.0));
        let (mut live, _) = Live::restore(&rule_set, &live.save()).unwrap();
        assert_eq!(make_call(&mut live, 3, "acme", None), Decision::LetThrough);
    }

    #[test]
    fn sample_depends_on_the_time_passed_and_not_on_the_clock() {
        let list_log_values = |times: &[Time]| {
            let mut live = Live::new(&build_rule_set("let_through: 50%"));
            make_call(&mut live, 0, "acme", None);
            Vec::from_iter(times.iter().map(|time| make_call(&mut live, *time, "acme", None).as_log_value()))
        };
        let ascending_values = list_log_values(&Vec::from_iter(1..40));
        assert!(ascending_values.contains(&"sampled") && ascending_values.contains(&"blocked"));
        assert!(list_log_values(&Vec::from_iter((1..40).rev())).iter().rev().eq(&ascending_values));
    }

    #[test]
    fn spent_budget_overrides_the_rules_and_is_restored() {
        let rule_set = build_rule_set("budget: { max: 1%, over: 1d }");
        let mut live = Live::new(&rule_set);
        make_call(&mut live, 0, "acme", Some(100.0));
        make_call(&mut live, 1, "acme", None);
        assert_eq!(make_call(&mut live, 2, "acme", None), Decision::Blocked);
        let (mut live, _) = Live::restore(&rule_set, &live.save()).unwrap();
        assert_eq!(live.blocked_keys(3), []);
        assert_eq!(make_call(&mut live, 3, "acme", None), Decision::OverBudget);
    }

    #[test]
    fn permit_stays_valid_when_a_guard_is_added_or_removed() {
        let budget = "budget: { max: 100%, over: 1d }";
        for (old_guards, new_guards) in [("", budget), (budget, ""), (budget, budget)] {
            let mut live = Live::new(&build_rule_set(old_guards));
            let permit = live.attempt(0, &[("provider", "acme")]).unwrap();
            live.set_rules(&build_rule_set(new_guards)).unwrap();
            live.report(permit, 1, None, &[]);
            assert_eq!(make_call(&mut live, 2, "acme", None), Decision::Blocked);
        }
    }
}

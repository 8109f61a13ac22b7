//! The runtime state of one rule: its keys, its [`RuleState`], and the outcomes that it has yet to receive.

use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::inherited_blocks::InheritedBlocks;
use super::instances::{count_instances, start_instances};
use super::timeouts::TimeoutTracker;
use super::{BlockObserver, DecisionRecord};
use crate::call::{CallResult, ResolvedKey};
use crate::column_role::ColumnRole;
use crate::columns::{CellAccessor, ColumnRegistry, ColumnUsage, KeyTable, MatcherFactory, RowPredicate};
use crate::delay_queue::DelayQueue;
use crate::filter::Filter;
use crate::format::format_rfc3339;
use crate::rule::{Attempt, Batch, Block, BlockingRule, Fingerprints, Outcome, RuleState, Schedule, Status, Wiring};
use crate::units::{Period, Span, Time, round_up_to_step};

type BoxedState<'a> = Box<dyn RuleState + 'a>;

self_cell::self_cell!(
    /// A rule, and a state that borrows its settings.
    struct RuleAndState {
        owner: Arc<dyn BlockingRule>,
        #[covariant]
        dependent: BoxedState,
    }
);

/// Its state and its pending outcomes are indexed by *state key*: `key × instance_count + instance`.
pub struct RunningRule {
    /// The index of the rule in its set.
    pub index: usize,
    rule_and_state: RuleAndState,
    pub keys: KeyTable,
    pub(super) instance_count: usize,
    /// The instance of the call that is being decided or reported, or of the block that the observer is receiving.
    selected_instance: usize,
    pub(super) inherited_blocks: InheritedBlocks,
    /// While the rule [relearns](super::RestoredEngine::relearn), the keys below this index are out of scope.
    pub(super) frozen_key_count: u32,
    /// From `only` and `except`.
    scope_filter: RowPredicate,
    /// From `learn_from` and `ignore`.
    evidence_filter: RowPredicate,
    error_class_filters: Vec<RowPredicate>,
    fingerprint_columns: Vec<usize>,
    score_column: Option<usize>,
    timing: RuleTiming,
    /// The latest argument and result of [`Schedule::find_window`], which is too slow to run for each call.
    cached_window: Cell<(Time, Period)>,
    timeout_tracker: Option<TimeoutTracker>,
    pub(super) pending_outcomes: DelayQueue<PendingOutcome>,
    due_buffer: Vec<PendingOutcome>,
    outcome_buffer: Vec<Outcome>,
    /// The blocks that the observer has yet to receive.
    started_blocks: Vec<Block>,
}

/// A copy of the part of the [`Wiring`] that every call reads, which saves a virtual call.
#[derive(Clone, Copy)]
struct RuleTiming {
    active_period: Period,
    schedule: Option<Schedule>,
    delay: Span,
    update_step: Span,
    slower_than: Span,
    /// Whether the rule has timers or a call timeout.
    has_timers: bool,
}

/// An outcome that a rule has yet to receive. The field order is both the sort order and a stored format.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct PendingOutcome {
    pub key: u32,
    is_evidence: bool,
    pub outcome: Outcome,
}

impl RuleAndState {
    /// The fast path for the only outcome due at `now`: the common case with fine timestamps and no `update_every`.
    #[inline]
    fn deliver_single(&mut self, pending: &PendingOutcome, now: Time, started_blocks: &mut Vec<Block>) {
        let outcomes = if pending.is_evidence { std::slice::from_ref(&pending.outcome) } else { &[] };
        let batch = Batch { key: pending.key as usize, now, outcomes, skipped: (!pending.is_evidence).into() };
        self.with_dependent_mut(|_, state| {
            state.learn(&batch, started_blocks);
            state.settle(now, started_blocks);
        });
    }

    fn add_key(&mut self, values: &[&str]) {
        self.with_dependent_mut(|_, state| state.add_key(values));
    }
}

impl RunningRule {
    pub(super) fn new(
        index: usize,
        rule: Arc<dyn BlockingRule>,
        columns: &mut ColumnRegistry,
        matcher_factory: &dyn MatcherFactory,
    ) -> Self {
        let wiring = rule.wiring();
        let build_class_filter = |class: &str| {
            let filter = Filter(vec![(ColumnRole::Outcome.name().to_owned(), vec![class.to_owned()])]);
            RowPredicate::new(&filter, &Filter::default(), ColumnUsage::Evidence, columns, matcher_factory)
        };
        Self {
            index,
            instance_count: count_instances(&*rule),
            selected_instance: 0,
            inherited_blocks: InheritedBlocks::new(),
            frozen_key_count: 0,
            error_class_filters: rule.error_classes().into_iter().map(build_class_filter).collect(),
            keys: KeyTable::new(&wiring.scope, ColumnUsage::Decision, columns),
            scope_filter: RowPredicate::new(
                &wiring.only,
                &wiring.except,
                ColumnUsage::Decision,
                columns,
                matcher_factory,
            ),
            evidence_filter: RowPredicate::new(
                &wiring.learn_from,
                &wiring.build_ignore_filter(),
                ColumnUsage::Evidence,
                columns,
                matcher_factory,
            ),
            fingerprint_columns: rule
                .fingerprinted_columns()
                .iter()
                .map(|name| columns.register_column(name, ColumnUsage::Decision))
                .collect(),
            score_column: rule.score_column().map(|name| columns.register_column(name, ColumnUsage::Score)),
            timing: RuleTiming {
                active_period: wiring.active.unwrap_or(Period::ALWAYS),
                schedule: wiring.schedule,
                delay: wiring.delay,
                update_step: wiring.get_update_step(),
                slower_than: wiring.slower_than.unwrap_or(Span::MAX),
                has_timers: rule.capabilities().has_timers || rule.call_timeout().is_some(),
            },
            cached_window: Cell::new((Time::MAX, Period::ALWAYS)),
            timeout_tracker: rule.call_timeout().map(TimeoutTracker::new),
            pending_outcomes: DelayQueue::default(),
            due_buffer: Vec::new(),
            outcome_buffer: Vec::new(),
            started_blocks: Vec::new(),
            rule_and_state: RuleAndState::new(rule, |rule| start_instances(&**rule)),
        }
    }

    #[inline]
    pub fn rule(&self) -> &dyn BlockingRule {
        self.rule_and_state.borrow_owner().as_ref()
    }

    #[inline]
    pub fn wiring(&self) -> &Wiring {
        self.rule().wiring()
    }

    #[inline]
    pub fn state(&self) -> &dyn RuleState {
        self.rule_and_state.borrow_dependent().as_ref()
    }

    #[inline]
    pub(super) fn with_state<T>(&mut self, update: impl FnOnce(&mut dyn RuleState) -> T) -> T {
        self.rule_and_state.with_dependent_mut(|_, state| update(state.as_mut()))
    }

    pub(super) fn add_delay(&mut self, extra_delay: Span) {
        self.timing.delay = self.wiring().delay + extra_delay;
    }

    /// The longest time from the end of a call to the delivery of its outcome.
    pub(super) fn get_max_lag(&self) -> Span {
        self.timing.delay + self.timing.update_step
    }

    pub(super) fn select_instance(&mut self, routing_hash: u32) {
        self.selected_instance = ((u64::from(routing_hash) * self.instance_count as u64) >> u32::BITS) as usize;
    }

    /// The state key of `key` in the selected instance.
    #[inline]
    pub fn get_state_key(&self, key: usize) -> usize {
        key * self.instance_count + self.selected_instance
    }

    pub(super) fn iter_state_keys(&self, key: usize) -> Range<usize> {
        key * self.instance_count..(key + 1) * self.instance_count
    }

    /// The key and the instance.
    pub(super) fn split_state_key(&self, state_key: usize) -> (usize, usize) {
        (state_key / self.instance_count, state_key % self.instance_count)
    }

    /// Returns the index of a key, adding the key if it is new.
    pub(super) fn intern_key(&mut self, values: &[&str]) -> u32 {
        self.keys.intern_values(values, |values| self.rule_and_state.add_key(values))
    }

    /// Leaves `is_evidence` and `error_class` unset, because they can depend on the outcome.
    pub(super) fn resolve_key(&mut self, cells: &impl CellAccessor) -> ResolvedKey {
        if self.scope_filter.matches(cells)
            && let Some(key) = self.keys.intern_cells(cells, |values| self.rule_and_state.add_key(values))
            && key >= self.frozen_key_count
        {
            let values = self.fingerprint_columns.iter().map(|column| cells.get_text(*column));
            ResolvedKey { key, is_evidence: false, error_class: None, fingerprints: Fingerprints::from_values(values) }
        } else {
            ResolvedKey::OUT_OF_SCOPE
        }
    }

    /// The values of a call's key, or `None` if `only` or `except` excludes the call. It adds no key.
    pub fn get_key_values<'a>(&'a self, cells: &'a impl CellAccessor) -> Option<impl Iterator<Item = &'a str>> {
        self.scope_filter.matches(cells).then(|| self.keys.iter_cells(cells))
    }

    /// Whether `only` or `except` excludes every call of `key`, which the rule had before they changed.
    pub(super) fn is_key_excluded(&self, key: usize) -> bool {
        self.keys.is_excluded_by(key, &self.scope_filter)
    }

    #[inline]
    fn has_inherited_block(&self, attempt: &Attempt) -> bool {
        self.inherited_blocks.may_cover(attempt.time)
            && self.inherited_blocks.find_end(self.split_state_key(attempt.key).0, attempt.time).is_some()
    }

    fn would_allow(&self, attempt: &Attempt) -> bool {
        self.state().would_allow(attempt) && !self.has_inherited_block(attempt)
    }

    pub(super) fn is_evidence(&self, cells: &impl CellAccessor) -> bool {
        self.evidence_filter.matches(cells)
    }

    pub(super) fn find_error_class(&self, cells: &impl CellAccessor) -> Option<u8> {
        self.error_class_filters.iter().position(|filter| filter.matches(cells))?.try_into().ok()
    }

    /// The window of the rule's schedule that has `time`, from `time` or earlier, or else the next window.
    #[inline]
    fn find_window(&self, time: Time) -> Period {
        let Some(schedule) = &self.timing.schedule else { return Period::ALWAYS };
        let (cached_time, window) = self.cached_window.get();
        if !(cached_time..window.to).contains(&time) {
            self.cached_window.set((time, schedule.find_window(time)));
        }
        self.cached_window.get().1
    }

    #[inline]
    fn is_active(&self, time: Time) -> bool {
        self.timing.active_period.contains(time) && self.find_window(time).contains(time)
    }

    /// The part of `block` in the first window that it covers, and that window's end. `None` if it covers no window.
    pub fn clip_block_to_window(&self, block: Block) -> Option<(Block, Time)> {
        // A block with a scheduled end covers only the calls after its start.
        let start_offset = Span::from(block.end.is_some());
        let window = self.find_window(block.start + start_offset);
        let start = block.start.max(window.from.saturating_sub(start_offset));
        let clipped_block = Block { start, end: block.end.map(|end| end.min(window.to - 1)), ..block };
        block.end.is_none_or(|end| window.from <= end).then_some((clipped_block, window.to))
    }

    /// The state key, if the call is in scope and the rule is active at `time`.
    #[inline]
    fn get_active_key(&self, resolved_key: ResolvedKey, time: Time) -> Option<usize> {
        resolved_key.key().filter(|_| self.is_active(time)).map(|key| self.get_state_key(key))
    }

    #[inline]
    pub(super) fn build_attempt(
        &self,
        resolved_key: ResolvedKey,
        time: Time,
        cells: &impl CellAccessor,
    ) -> Option<Attempt> {
        let key = self.get_active_key(resolved_key, time)?;
        Some(Attempt { key, time, score: self.score_column.map_or(f64::NAN, |column| cells.get_score(column)) })
    }

    /// Returns whether the rule allows `attempt`, and reports any block that it starts.
    #[inline]
    pub(super) fn check_attempt(&mut self, attempt: &Attempt, observer: &mut impl BlockObserver) -> bool {
        let is_allowed =
            self.rule_and_state.with_dependent_mut(|_, state| state.allows(attempt, &mut self.started_blocks));
        self.notify_observer(observer);
        is_allowed && !self.has_inherited_block(attempt)
    }

    /// Called when every rule has allowed `attempt`.
    #[inline]
    pub(super) fn start_call(&mut self, attempt: &Attempt, record: &DecisionRecord) {
        self.with_state(|state| state.went(attempt));
        if let Some(tracker) = &mut self.timeout_tracker {
            tracker.start_call(record, attempt.key);
        }
    }

    /// Whether the rule would allow a hypothetical call. The only side effect is to add the call's key.
    pub(super) fn would_allow_call(&mut self, time: Time, cells: &impl CellAccessor) -> bool {
        let resolved_key = self.resolve_key(cells);
        self.build_attempt(resolved_key, time, cells).is_none_or(|attempt| self.would_allow(&attempt))
    }

    /// Whether any instance blocks `key` just after `now`.
    pub(super) fn is_key_blocked(&self, key: usize, now: Time) -> bool {
        let is_blocked = |key| !self.would_allow(&Attempt { key, time: now + 1, score: f64::NAN });
        self.is_active(now + 1) && self.iter_state_keys(key).any(is_blocked)
    }

    /// The highest [risk](RuleState::risk) that an instance estimates for `key`.
    pub(super) fn estimate_key_risk(&self, key: usize, time: Time) -> Option<f64> {
        let estimate_risk = |key| self.state().risk(&Attempt { key, time, score: f64::NAN });
        self.iter_state_keys(key).filter_map(estimate_risk).reduce(f64::max)
    }

    /// [`RuleState::describe_suppressed_blocks`] of the first instance that has any.
    pub fn describe_suppressed_blocks(&self, key: usize) -> Option<String> {
        self.iter_state_keys(key).find_map(|state_key| self.state().describe_suppressed_blocks(state_key))
    }

    /// The status of `key` just after `now`, in the instance that blocks it longest, or else in the first.
    pub fn get_status(&self, key: usize, now: Time) -> Status {
        if !self.timing.active_period.contains(now + 1) {
            return Status::allowed("The rule is not active at that time.");
        }
        let window = self.find_window(now + 1);
        if !window.contains(now + 1) {
            let start = format_rfc3339(window.from);
            return Status::allowed(format!("The rule is not active at that time. Its next window starts at {start}."));
        }
        let statuses = self.iter_state_keys(key).rev().map(|state_key| self.state().status(state_key, now));
        let inherited_status = (self.inherited_blocks.find_end(key, now + 1))
            .map(|end| Status::blocked(Some(end), "The block started before the rule was changed."));
        let status = (inherited_status.into_iter().chain(statuses))
            .max_by_key(|status| (status.blocked, status.until.unwrap_or(Time::MAX)))
            .expect("a rule has at least one instance");
        let window_end = (window.to < Time::MAX).then_some(window.to - 1);
        let until = self.wiring().clamp_block_end(status.until.into_iter().chain(window_end).min());
        Status { until: until.filter(|_| status.blocked), ..status }
    }

    /// The reason for a block that has just started.
    pub fn get_block_reason(&self, block: &Block) -> String {
        // An open-ended block starts with an attempt, which is decided on the state just before `block.start`.
        self.state().status(self.get_state_key(block.key), block.start - Span::from(block.end.is_none())).why
    }

    /// Queues the outcome of a call. If it was due before `clock`, it is known at `clock`.
    #[inline]
    pub(super) fn enqueue_outcome(
        &mut self,
        resolved_key: ResolvedKey,
        record: &DecisionRecord,
        result: &CallResult,
        clock: Time,
    ) {
        let Some(key) = self.get_active_key(resolved_key, record.time) else { return };
        if let Some(tracker) = &mut self.timeout_tracker {
            let timeout = tracker.timeout;
            if tracker.finish_call(record) {
                return;
            } else if result.latency >= timeout {
                return self.enqueue_timeout(key, record.time, timeout, clock);
            }
        }
        let is_error = result.is_error || result.latency > self.timing.slower_than;
        let mut known_time = result.end_time + self.timing.delay;
        let mut due = round_up_to_step(known_time, self.timing.update_step);
        if due < clock {
            known_time = clock;
            due = round_up_to_step(clock, self.timing.update_step);
        }
        if due < self.timing.active_period.to {
            self.pending_outcomes.push(due, || PendingOutcome {
                key: key as u32,
                is_evidence: resolved_key.is_evidence,
                outcome: Outcome {
                    known: known_time,
                    error: is_error,
                    latency: result.latency,
                    revenue: if is_error { 0 } else { result.revenue },
                    fingerprints: resolved_key.fingerprints,
                    class: resolved_key.error_class,
                },
            });
        }
    }

    /// Queues the failure of a call that reaches `timeout`, to be delivered no earlier than `clock`.
    fn enqueue_timeout(&mut self, state_key: usize, start_time: Time, timeout: Span, clock: Time) {
        let known = start_time + timeout + self.timing.delay;
        // A timer fires before the calls of its instant, so the failure is due one microsecond earlier.
        let due = round_up_to_step((known - 1).max(clock), self.timing.update_step);
        let fingerprints = Fingerprints::NONE;
        let outcome = Outcome { known, error: true, latency: timeout, revenue: 0, fingerprints, class: None };
        if due < self.timing.active_period.to {
            self.pending_outcomes.push(due, || PendingOutcome { key: state_key as u32, is_evidence: true, outcome });
        }
    }

    /// Fires every timer that is due at or before `time`, and delivers every batch that is due before it.
    #[inline]
    pub(super) fn advance_clock(&mut self, time: Time, observer: &mut impl BlockObserver) {
        if self.timing.has_timers {
            self.advance_with_timers(time, observer)
        } else {
            self.deliver_before(time, observer)
        }
    }

    #[inline(never)]
    fn advance_with_timers(&mut self, time: Time, observer: &mut impl BlockObserver) {
        while let Some(tracker) = &mut self.timeout_tracker
            && let Some(call) = tracker.pop_expired_call(time)
        {
            let timeout = tracker.timeout;
            self.enqueue_timeout(call.state_key, call.start_time, timeout, Time::MIN);
        }
        // A batch can set a timer, so batches are delivered one instant at a time.
        loop {
            let (timer, next_due) = (self.state().next_timer(), self.pending_outcomes.next_due());
            if next_due < timer.min(time) {
                self.deliver_before(next_due + 1, observer);
            } else if timer <= time && timer < self.timing.active_period.to {
                self.rule_and_state.with_dependent_mut(|_, state| state.fire_timer(timer, &mut self.started_blocks));
                self.notify_observer(observer);
            } else {
                return;
            }
        }
    }

    /// Delivers every batch that is due strictly before `time`, so that no call at `time` depends on another's outcome.
    #[inline]
    fn deliver_before(&mut self, time: Time, observer: &mut impl BlockObserver) {
        while self.pending_outcomes.next_due() < time {
            let deliver_single =
                |now, pending: &mut _| self.rule_and_state.deliver_single(pending, now, &mut self.started_blocks);
            if !self.pending_outcomes.consume_single(deliver_single) {
                let now = self.pending_outcomes.next_due();
                let Some(first_outcome) = self.pending_outcomes.pop_due(now) else { return };
                if self.pending_outcomes.next_due() > now {
                    self.rule_and_state.deliver_single(&first_outcome, now, &mut self.started_blocks);
                } else {
                    self.deliver_batches(first_outcome, now);
                }
            }
            self.notify_observer(observer);
        }
    }

    /// Delivers `first_outcome` and all the others that are due at `now`, as one batch for each key.
    fn deliver_batches(&mut self, first_outcome: PendingOutcome, now: Time) {
        self.due_buffer.clear();
        self.due_buffer.push(first_outcome);
        self.due_buffer.extend(std::iter::from_fn(|| self.pending_outcomes.pop_due(now)));
        self.due_buffer.sort_unstable();
        for key_outcomes in self.due_buffer.chunk_by(|left, right| left.key == right.key) {
            let skipped_count = key_outcomes.partition_point(|pending| !pending.is_evidence);
            let evidence = &key_outcomes[skipped_count..];
            self.outcome_buffer.clear();
            for simultaneous in evidence.chunk_by(|left, right| left.outcome.known == right.outcome.known) {
                interleave_errors(simultaneous, &mut self.outcome_buffer);
            }
            let key = key_outcomes[0].key as usize;
            let batch = Batch { key, now, outcomes: &self.outcome_buffer, skipped: skipped_count as u32 };
            self.rule_and_state.with_dependent_mut(|_, state| state.learn(&batch, &mut self.started_blocks));
        }
        self.rule_and_state.with_dependent_mut(|_, state| state.settle(now, &mut self.started_blocks));
    }

    #[inline]
    fn notify_observer(&mut self, observer: &mut impl BlockObserver) {
        if !self.started_blocks.is_empty() {
            for block in std::mem::take(&mut self.started_blocks) {
                let end = block.end.and_then(|end| self.wiring().clamp_block_end(Some(end)));
                let (key, instance) = self.split_state_key(block.key);
                self.selected_instance = instance;
                observer.on_block_started(self, Block { key, end, ..block });
            }
        }
    }
}

/// Outcomes with equal timestamps have no order, so their errors are spread evenly among their successes. Returns the
/// number of errors among the first `prefix_length` outcomes in that order.
#[inline]
pub fn count_errors_in_prefix(prefix_length: u64, error_count: u64, outcome_count: u64) -> u64 {
    // Error n follows ⌊n × success_count ÷ error_count⌋ successes, so it is outcome ⌊n × outcome_count ÷ error_count⌋.
    if error_count == 0 { 0 } else { (((prefix_length + 1) * error_count - 1) / outcome_count).min(error_count) }
}

/// Appends `outcomes`, which has its successes first, to `output` in the order of [`count_errors_in_prefix`].
fn interleave_errors(outcomes: &[PendingOutcome], output: &mut Vec<Outcome>) {
    let (successes, errors) = outcomes.split_at(outcomes.partition_point(|pending| !pending.outcome.error));
    let mut error_index = 0;
    for index in 0..outcomes.len() {
        if count_errors_in_prefix(index as u64 + 1, errors.len() as u64, outcomes.len() as u64) > error_index as u64 {
            output.push(errors[error_index].outcome);
            error_index += 1;
        } else {
            output.push(successes[index - error_index].outcome);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn simultaneous_errors_are_spread_evenly() {
        // Two errors among five outcomes are the second and the fifth.
        assert_eq!([0, 1, 2, 3, 4, 5].map(|length| count_errors_in_prefix(length, 2, 5)), [0, 0, 1, 1, 1, 2]);
        assert_eq!(count_errors_in_prefix(3, 0, 5), 0);
        assert_eq!(count_errors_in_prefix(3, 5, 5), 3);
    }
}

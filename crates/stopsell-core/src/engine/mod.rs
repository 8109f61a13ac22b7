//! The decision loop that a replay, a scheduled job and a [`Live`] service all drive.
//!
//! For each call, a driver calls [`Engine::resolve_keys`], then [`Engine::decide_call`], and then
//! [`Engine::report_result`] unless the call was blocked. Rules block calls, and guards may override them. The engine
//! adds a key when a call first has it, so no decision can depend on a later call. It uses no file, thread or clock.

mod clock_jump;
mod fingerprint;
mod inherited_blocks;
mod instances;
mod live;
mod predecessor;
mod relearn;
mod restore;
mod running_rule;
mod snapshot;
mod snapshot_v2;
mod timeouts;

pub use self::clock_jump::{ClockJump, MAX_CLOCK_SKEW};
use self::instances::InstanceRouter;
pub use self::live::{Live, Permit, StartedBlock};
pub use self::predecessor::Predecessor;
pub use self::restore::{RestoreOutcome, RestoredEngine};
pub use self::running_rule::{RunningRule, count_errors_in_prefix};
pub use self::snapshot::{KeyRetention, Snapshot, StoredState};
pub use crate::call::{CallResult, ResolvedKey, SampleStatus};
use crate::columns::{CellAccessor, ColumnRegistry, ColumnUsage, MatcherFactory};
use crate::guard::{BlockedCall, BlockedKey, CallAnnotations, GuardChain, GuardContext, ScopedKey};
pub use crate::guard::{Decision, GuardSummary, Sellers};
use crate::rule::{Block, Status};
use crate::rule_set::RuleSet;
use crate::units::{Span, Time};

/// The state of fewer keys stays in the CPU cache without prefetching.
const MIN_KEYS_TO_PREFETCH: usize = 2_000;

/// The runtime state of one rule set.
pub struct Engine {
    columns: ColumnRegistry,
    rules: Vec<RunningRule>,
    guards: GuardChain,
    /// Set if a rule has several instances.
    instance_router: Option<InstanceRouter>,
    decided_call_count: u64,
    /// Every batch that was due before this time has been delivered.
    clock: Time,
    /// The indices of the rules that blocked the latest call.
    blocking_rules: Vec<usize>,
    /// Whether the latest call continues a sequence of calls that the budget guard charges as one.
    is_follow_up_call: bool,
}

/// The decision about a call, which the driver passes back with the call's result.
#[derive(Debug, Clone, Copy)]
pub struct DecisionRecord {
    pub decision: Decision,
    time: Time,
    annotations: CallAnnotations,
    sequence_number: u64,
    /// See [`InstanceRouter::hash_call`].
    routing_hash: u32,
}

impl DecisionRecord {
    /// The record of a call at `time` that is yet to be decided. The engine fills it in place, because copying it just
    /// after writing its fields would cause a store-forwarding stall.
    #[inline]
    pub fn new(time: Time) -> Self {
        let annotations = CallAnnotations::default();
        Self { decision: Decision::Allowed, time, annotations, sequence_number: 0, routing_hash: 0 }
    }
}

/// Receives each block when it starts.
pub trait BlockObserver {
    fn on_block_started(&mut self, _rule: &RunningRule, _block: Block) {}
}

impl BlockObserver for () {}

/// The status of one key of one rule.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct KeyStatus {
    /// The index of the rule in its set.
    pub rule: usize,
    /// The key's value in each column of the rule's scope.
    pub key: Vec<String>,
    /// Whether the key is blocked, until when, and why.
    pub status: Status,
}

impl KeyStatus {
    /// The status of the key with index `key`, just after `now`.
    #[doc(hidden)]
    pub fn from_rule(rule: &RunningRule, key: usize, now: Time) -> Self {
        Self::new(rule, key, rule.get_status(key, now))
    }

    /// A status that describes the blocks of `key` that the rule has suppressed, if there are any.
    #[doc(hidden)]
    pub fn from_suppressed_blocks(rule: &RunningRule, key: usize) -> Option<Self> {
        Some(Self::new(rule, key, Status::allowed(rule.describe_suppressed_blocks(key)?)))
    }

    fn new(rule: &RunningRule, key: usize, status: Status) -> Self {
        Self { rule: rule.index, key: rule.keys.get_values(key).map(str::to_owned).collect(), status }
    }

    /// Sorts by rule and key, and keeps the first status of each.
    #[doc(hidden)]
    pub fn sort_and_dedup(statuses: &mut Vec<Self>) {
        statuses.sort_by(|left, right| (left.rule, &left.key).cmp(&(right.rule, &right.key)));
        statuses.dedup_by(|left, right| (left.rule, &left.key) == (right.rule, &right.key));
    }
}

impl Engine {
    /// Starts with no evidence.
    pub fn new(rule_set: &RuleSet, matcher_factory: &dyn MatcherFactory) -> Self {
        let mut columns = ColumnRegistry::default();
        let rules: Vec<_> = (rule_set.rules.iter().enumerate())
            .map(|(index, rule)| RunningRule::new(index, rule.clone(), &mut columns, matcher_factory))
            .collect();
        let context = GuardContext { rules: &rule_set.rules };
        let guards = GuardChain::new(&rule_set.guards, &context, &mut columns);
        let has_instances = rules.iter().any(|rule| rule.instance_count > 1);
        Self {
            instance_router: has_instances.then(|| InstanceRouter::new(&mut columns)),
            columns,
            rules,
            guards,
            decided_call_count: 0,
            clock: Time::MIN,
            blocking_rules: Vec::new(),
            is_follow_up_call: false,
        }
    }

    /// An engine with only the guards of `rule_set`, for a driver that evaluates the rules itself and passes the calls
    /// that they block to [`Self::decide_covered_call`].
    pub fn without_rules(rule_set: &RuleSet, matcher_factory: &dyn MatcherFactory) -> Self {
        Self { rules: Vec::new(), ..Self::new(rule_set, matcher_factory) }
    }

    /// Adds one of `extra_delays` to each rule's `delay`, for the results that are reported from now on.
    pub fn add_delays(&mut self, extra_delays: &[Span]) {
        self.rules.iter_mut().zip(extra_delays).for_each(|(rule, extra_delay)| rule.add_delay(*extra_delay));
    }

    /// The columns that the engine reads from a [`CellAccessor`], by index.
    pub fn columns(&self) -> &[(String, ColumnUsage)] {
        &self.columns.entries
    }

    #[inline]
    pub fn rules(&self) -> &[RunningRule] {
        &self.rules
    }

    pub fn clock(&self) -> Time {
        self.clock
    }

    /// The length of a call's `keys`: one for each rule, followed by one for each guard that keeps state by key.
    #[inline]
    pub fn resolved_key_count(&self) -> usize {
        self.rules.len() + self.guards.key_slot_count()
    }

    /// Fills in a call's `keys`, adding those that are new.
    pub fn resolve_keys(&mut self, time: Time, cells: &impl CellAccessor, keys: &mut [ResolvedKey]) {
        let (rule_keys, guard_keys) = keys.split_at_mut(self.rules.len());
        for (rule, key) in self.rules.iter_mut().zip(rule_keys) {
            *key = rule.resolve_key(cells);
        }
        self.guards.resolve_keys(time, cells, guard_keys);
    }

    /// Records in `keys` whether the outcome is evidence for each rule. `cells` must include the outcome.
    pub fn mark_evidence(&self, cells: &impl CellAccessor, keys: &mut [ResolvedKey]) {
        for (rule, key) in self.rules.iter().zip(keys) {
            key.is_evidence = rule.is_evidence(cells);
            key.error_class = rule.find_error_class(cells);
        }
    }

    /// Loads the state for upcoming calls into the CPU cache. `iter_keys(slot)` yields `keys[slot]` of each call.
    pub fn prefetch<Keys: Iterator<Item = ResolvedKey>>(
        &self,
        key_buffer: &mut Vec<u32>,
        iter_keys: impl Fn(usize) -> Keys,
    ) {
        let mut prefetch_slot = |slot: usize, key_count: usize, prefetch_keys: &dyn Fn(&[u32])| {
            if key_count >= MIN_KEYS_TO_PREFETCH {
                key_buffer.clear();
                key_buffer.extend(iter_keys(slot).map(|resolved_key| resolved_key.key));
                key_buffer.retain(|key| *key != ResolvedKey::OUT_OF_SCOPE.key);
                prefetch_keys(key_buffer);
            }
        };
        for rule in &self.rules {
            prefetch_slot(rule.index, rule.keys.len(), &|keys| rule.state().prefetch(keys));
        }
        for (slot, (key_count, prefetch_keys)) in (self.rules.len()..).zip(self.guards.iter_prefetchers()) {
            prefetch_slot(slot, key_count, &prefetch_keys);
        }
    }

    /// Delivers every batch that is due before `time`.
    #[inline(always)]
    pub fn advance_clock(&mut self, time: Time, observer: &mut impl BlockObserver) {
        self.clock = self.clock.max(time);
        for rule in &mut self.rules {
            rule.advance_clock(time, observer);
        }
        self.guards.advance_clock(time);
    }

    /// Decides whether the call of a new `record` is made.
    #[inline(always)]
    pub fn decide_call(
        &mut self,
        record: &mut DecisionRecord,
        keys: &[ResolvedKey],
        cells: &impl CellAccessor,
        sample_status: SampleStatus,
        observer: &mut impl BlockObserver,
    ) {
        let time = record.time;
        self.advance_clock(time, observer);
        self.register_call(record, keys, cells);
        // Every rule is evaluated, even after one blocks the call, so that the order of the rules has no effect.
        self.blocking_rules.clear();
        for (rule, key) in self.rules.iter_mut().zip(keys) {
            if rule.build_attempt(*key, time, cells).is_some_and(|attempt| !rule.check_attempt(&attempt, observer)) {
                self.blocking_rules.push(rule.index);
            }
        }
        if !self.blocking_rules.is_empty() || sample_status.is_inside_block() {
            return self.apply_guards(record, keys, cells, sample_status);
        }
        for (rule, key) in self.rules.iter_mut().zip(keys) {
            if let Some(attempt) = rule.build_attempt(*key, time, cells) {
                rule.start_call(&attempt, record);
            }
        }
    }

    /// Numbers a call, selects its instances, and lets the guards annotate it. None of that depends on a result.
    ///
    /// [Without rules](Self::without_rules), this is the whole decision on a call that is not covered. The clock does
    /// not advance, so the driver may report earlier results afterwards. It may skip such a call if that has no
    /// session.
    #[inline(always)]
    pub fn register_call(&mut self, record: &mut DecisionRecord, keys: &[ResolvedKey], cells: &impl CellAccessor) {
        self.decided_call_count += 1;
        record.sequence_number = self.decided_call_count;
        record.routing_hash = self.instance_router.as_ref().map_or(0, |router| router.hash_call(record.time, cells));
        self.select_instances(record);
        self.guards.observe_call(record.time, cells, &keys[self.rules.len()..], &mut record.annotations);
        self.is_follow_up_call = record.annotations.is_follow_up_call();
    }

    #[inline]
    fn select_instances(&mut self, record: &DecisionRecord) {
        if self.instance_router.is_some() {
            self.rules.iter_mut().for_each(|rule| rule.select_instance(record.routing_hash));
        }
    }

    /// Like [`Self::decide_call`], for a call that a rule outside the engine blocks.
    pub fn decide_covered_call(
        &mut self,
        record: &mut DecisionRecord,
        keys: &[ResolvedKey],
        cells: &impl CellAccessor,
    ) {
        self.advance_clock(record.time, &mut ());
        self.register_call(record, keys, cells);
        self.apply_guards(record, keys, cells, SampleStatus::NotSampled);
    }

    fn apply_guards(
        &mut self,
        record: &mut DecisionRecord,
        keys: &[ResolvedKey],
        cells: &impl CellAccessor,
        sample_status: SampleStatus,
    ) {
        let time = record.time;
        let has_alternative_provider = self.guards.has_alternative_provider(time, cells, |alternative_cells| {
            self.rules.iter_mut().all(|rule| rule.would_allow_call(time, alternative_cells))
        });
        let estimate_risk = || {
            let blocking_rules = self.blocking_rules.iter().map(|index| &self.rules[*index]);
            blocking_rules
                .filter_map(|rule| rule.state().risk(&rule.build_attempt(keys[rule.index], time, cells)?))
                .reduce(f64::max)
        };
        let call = BlockedCall { time, cells, sample_status, has_alternative_provider, estimate_risk: &estimate_risk };
        record.decision = self.guards.decide_call(&call, &keys[self.rules.len()..], &mut record.annotations);
    }

    /// The indices of the rules that blocked the latest call, even if a guard overrode them.
    #[inline]
    pub fn blocking_rules(&self) -> &[usize] {
        &self.blocking_rules
    }

    /// Whether the latest call continues a session's sequence of calls, which the budget guard charges as one.
    pub fn is_follow_up_call(&self) -> bool {
        self.is_follow_up_call
    }

    /// Queues the result of a call, which each rule and guard receives after its delay.
    #[inline(always)]
    pub fn report_result(&mut self, record: &DecisionRecord, keys: &[ResolvedKey], result: &CallResult) {
        let (rule_keys, guard_keys) = keys.split_at(self.rules.len());
        if record.decision.is_reported_to_rules() {
            self.select_instances(record);
            for (rule, key) in self.rules.iter_mut().zip(rule_keys) {
                rule.enqueue_outcome(*key, record, result, self.clock);
            }
        }
        self.guards.observe_result(record.time, &record.annotations, result, guard_keys, self.clock);
    }

    /// Ends a call whose result will never be reported, so that a half-open circuit breaker regains its permit.
    fn abandon_call(&mut self, record: &DecisionRecord, keys: &[ResolvedKey]) {
        if record.decision == Decision::Allowed {
            let result = CallResult { end_time: self.clock, latency: 0, is_error: false, revenue: 0 };
            self.select_instances(record);
            for (rule, key) in self.rules.iter_mut().zip(keys) {
                rule.enqueue_outcome(ResolvedKey { is_evidence: false, ..*key }, record, &result, self.clock);
            }
        }
    }

    /// The keys that are blocked just after `now`, including the keys of a static list that no call has had.
    pub fn list_blocked_keys(&mut self, now: Time, observer: &mut impl BlockObserver) -> Vec<KeyStatus> {
        let time = now + 1;
        self.advance_clock(time, observer);
        let mut statuses = Vec::new();
        for rule in &mut self.rules {
            for values in rule.rule().listed_keys().to_vec() {
                rule.intern_key(&values.iter().map(String::as_str).collect::<Vec<_>>());
            }
            for key in (0..rule.keys.len()).filter(|key| rule.is_key_blocked(*key, now) && !rule.is_key_excluded(*key))
            {
                let status = KeyStatus::from_rule(rule, key, now);
                if self.guards.is_kept_on_blocklist(&BlockedKey {
                    time,
                    key: ScopedKey { scope: &rule.wiring().scope, values: &status.key },
                    estimate_risk: &|| rule.estimate_key_risk(key, time),
                }) {
                    statuses.push(status);
                }
            }
        }
        KeyStatus::sort_and_dedup(&mut statuses);
        statuses
    }

    /// What the guards publish with the result of [`Self::list_blocked_keys`] for the same `now`.
    pub fn summarize_guards(&mut self, now: Time, blocked_keys: &[KeyStatus]) -> GuardSummary {
        let keys: Vec<_> = (blocked_keys.iter())
            .map(|status| ScopedKey { scope: &self.rules[status.rule].wiring().scope, values: &status.key })
            .collect();
        self.guards.summarize_blocklist(now + 1, &keys)
    }
}

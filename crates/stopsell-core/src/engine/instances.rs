//! `instances: N`: an independent state of a rule for each of N processes, and the hash that assigns calls to them.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::columns::{CellAccessor, ColumnRegistry};
use crate::error::Result;
use crate::guard::CallHasher;
use crate::rule::{Attempt, Batch, Block, BlockingRule, RuleState, Status, deserialize_state, serialize_state};
use crate::units::Time;

/// Makes a call's instance independent of whether `let_through` samples it.
const ROUTING_SEED: u64 = 1;

pub(super) struct InstanceRouter(CallHasher);

impl InstanceRouter {
    pub fn new(columns: &mut ColumnRegistry) -> Self {
        Self(CallHasher::new(columns))
    }

    /// A uniform hash. It is equal for all calls of a session, so that a request's retries stay in one process.
    pub fn hash_call(&self, time: Time, cells: &dyn CellAccessor) -> u32 {
        xxh3_64_with_seed(&self.0.hash_call(time, cells).to_le_bytes(), ROUTING_SEED) as u32
    }
}

/// The number of states that the engine keeps for `rule`. One is enough for a rule that ignores outcomes.
pub(super) fn count_instances(rule: &dyn BlockingRule) -> usize {
    rule.wiring().instances.filter(|_| rule.capabilities().learns_from_outcomes).map_or(1, |count| count as usize)
}

pub(super) fn start_instances(rule: &dyn BlockingRule) -> Box<dyn RuleState + '_> {
    match count_instances(rule) {
        1 => rule.start(),
        count => Box::new(InstanceStates {
            states: (0..count).map(|_| rule.start()).collect(),
            unsettled_instances: Vec::new(),
            next_timer: Time::MAX,
        }),
    }
}

/// The states of all instances, as one state. Its keys are *state keys*: `key × instance count + instance`.
struct InstanceStates<'a> {
    states: Vec<Box<dyn RuleState + 'a>>,
    /// The instances that have received a batch at the current instant.
    unsettled_instances: Vec<usize>,
    /// A lower bound on every instance's next timer.
    next_timer: Time,
}

impl InstanceStates<'_> {
    /// The instance, and the key in its state.
    fn split_key(&self, state_key: usize) -> (usize, usize) {
        (state_key % self.states.len(), state_key / self.states.len())
    }

    fn route_attempt(&self, attempt: &Attempt) -> (usize, Attempt) {
        let (instance, key) = self.split_key(attempt.key);
        (instance, Attempt { key, ..*attempt })
    }

    /// Applies `update` to one instance, and converts the keys of the blocks that it starts to state keys.
    fn update_instance<T>(
        &mut self,
        instance: usize,
        started: &mut Vec<Block>,
        update: impl FnOnce(&mut dyn RuleState, &mut Vec<Block>) -> T,
    ) -> T {
        let first_index = started.len();
        let result = update(self.states[instance].as_mut(), started);
        started[first_index..].iter_mut().for_each(|block| block.key = block.key * self.states.len() + instance);
        self.next_timer = self.next_timer.min(self.states[instance].next_timer());
        result
    }
}

impl RuleState for InstanceStates<'_> {
    fn add_key(&mut self, values: &[&str]) {
        self.states.iter_mut().for_each(|state| state.add_key(values));
    }

    fn allows(&mut self, attempt: &Attempt, started: &mut Vec<Block>) -> bool {
        let (instance, attempt) = self.route_attempt(attempt);
        self.update_instance(instance, started, |state, started| state.allows(&attempt, started))
    }

    fn would_allow(&self, attempt: &Attempt) -> bool {
        let (instance, attempt) = self.route_attempt(attempt);
        self.states[instance].would_allow(&attempt)
    }

    fn went(&mut self, attempt: &Attempt) {
        let (instance, attempt) = self.route_attempt(attempt);
        self.states[instance].went(&attempt);
    }

    fn learn(&mut self, batch: &Batch<'_>, started: &mut Vec<Block>) {
        let (instance, key) = self.split_key(batch.key);
        self.update_instance(instance, started, |state, started| state.learn(&Batch { key, ..*batch }, started));
        self.unsettled_instances.push(instance);
    }

    fn settle(&mut self, now: Time, started: &mut Vec<Block>) {
        self.unsettled_instances.sort_unstable();
        self.unsettled_instances.dedup();
        while let Some(instance) = self.unsettled_instances.pop() {
            self.update_instance(instance, started, |state, started| state.settle(now, started));
        }
    }

    fn next_timer(&self) -> Time {
        self.next_timer
    }

    fn fire_timer(&mut self, now: Time, started: &mut Vec<Block>) {
        self.next_timer = Time::MAX;
        for instance in 0..self.states.len() {
            self.update_instance(instance, started, |state, started| {
                if state.next_timer() == now {
                    state.fire_timer(now, started);
                }
            });
        }
    }

    fn status(&self, state_key: usize, now: Time) -> Status {
        let (instance, key) = self.split_key(state_key);
        let status = self.states[instance].status(key, now);
        Status { why: format!("Instance {} of {}: {}", instance + 1, self.states.len(), status.why), ..status }
    }

    fn describe_suppressed_blocks(&self, state_key: usize) -> Option<String> {
        let (instance, key) = self.split_key(state_key);
        let description = self.states[instance].describe_suppressed_blocks(key)?;
        Some(format!("Instance {} of {}: {description}", instance + 1, self.states.len()))
    }

    fn risk(&self, attempt: &Attempt) -> Option<f64> {
        let (instance, attempt) = self.route_attempt(attempt);
        self.states[instance].risk(&attempt)
    }

    fn features(&self, attempt: &Attempt) -> Option<Vec<f32>> {
        let (instance, attempt) = self.route_attempt(attempt);
        self.states[instance].features(&attempt)
    }

    fn is_idle(&self, state_key: usize, now: Time) -> bool {
        let (instance, key) = self.split_key(state_key);
        self.states[instance].is_idle(key, now)
    }

    fn get_evidence_start(&self, state_key: usize, now: Time) -> Option<Time> {
        let (instance, key) = self.split_key(state_key);
        self.states[instance].get_evidence_start(key, now)
    }

    fn migrate(&mut self) {
        for instance in 0..self.states.len() {
            self.update_instance(instance, &mut Vec::new(), |state, _| state.migrate());
        }
    }

    /// `state_keys` must have every instance of each key, in order.
    fn save(&self, state_keys: &[usize]) -> Option<Vec<u8>> {
        let keys = Vec::from_iter(state_keys.iter().step_by(self.states.len()).map(|key| self.split_key(*key).1));
        Some(serialize_state(&self.states.iter().map(|state| state.save(&keys)).collect::<Option<Vec<_>>>()?))
    }

    fn restore(&mut self, saved: &[u8]) -> Result<()> {
        for (state, saved_state) in self.states.iter_mut().zip(deserialize_state::<Vec<Vec<u8>>>(saved)?) {
            state.restore(&saved_state)?;
            self.next_timer = self.next_timer.min(state.next_timer());
        }
        Ok(())
    }
}

//! Tracks the calls in flight of a rule with a [call timeout](crate::rule::BlockingRule::call_timeout).
//!
//! Such a rule must receive a failure at the deadline, which is before a driver reports the call's result.

use std::collections::VecDeque;

use foldhash::HashSet;

use super::DecisionRecord;
use crate::units::{Span, Time};

pub(super) struct TimeoutTracker {
    pub timeout: Span,
    /// In order of start, which is also the order of the deadlines. The first is never finished.
    calls: VecDeque<TrackedCall>,
    /// The sequence number and start time of each call that has timed out, until its result is reported.
    expired_calls: HashSet<(u64, Time)>,
}

pub(super) struct TrackedCall {
    sequence_number: u64,
    pub start_time: Time,
    pub state_key: usize,
    is_finished: bool,
}

impl TimeoutTracker {
    pub fn new(timeout: Span) -> Self {
        Self { timeout, calls: VecDeque::new(), expired_calls: HashSet::default() }
    }

    pub fn start_call(&mut self, record: &DecisionRecord, state_key: usize) {
        let DecisionRecord { sequence_number, time: start_time, .. } = *record;
        self.calls.push_back(TrackedCall { sequence_number, start_time, state_key, is_finished: false });
    }

    /// Returns whether the call has already timed out. An untracked call, such as one that a guard allowed, has not.
    pub fn finish_call(&mut self, record: &DecisionRecord) -> bool {
        match self.calls.binary_search_by_key(&record.sequence_number, |call| call.sequence_number) {
            // A permit can outlive its engine, and the next engine reuses the sequence numbers.
            Ok(index) if self.calls[index].start_time == record.time => {
                self.calls[index].is_finished = true;
                self.drop_finished_calls();
                false
            }
            _ => self.expired_calls.remove(&(record.sequence_number, record.time)),
        }
    }

    /// Removes a call whose deadline is at or before `time`.
    pub fn pop_expired_call(&mut self, time: Time) -> Option<TrackedCall> {
        let call = self.calls.pop_front_if(|call| call.start_time + self.timeout <= time)?;
        self.expired_calls.insert((call.sequence_number, call.start_time));
        self.drop_finished_calls();
        Some(call)
    }

    fn drop_finished_calls(&mut self) {
        while self.calls.pop_front_if(|call| call.is_finished).is_some() {}
    }
}

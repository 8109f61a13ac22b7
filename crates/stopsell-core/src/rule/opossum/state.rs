//! The state machine of an opossum circuit breaker.

use serde::{Deserialize, Serialize};

use super::rule::OpossumRule;
use crate::rule::breaker::{BucketWindow, Circuit, HalfOpenPermits, KeyBreaker};
use crate::rule::{Batch, Block, Status};
use crate::units::{Span, Time};

#[derive(Default, Serialize, Deserialize)]
pub(super) struct OpossumBreaker {
    circuit: Circuit,
    /// No change of state clears it.
    window: BucketWindow,
}

impl OpossumBreaker {
    /// Applies the rotations up to `now`, and returns the start of the current bucket. The rotation timer is taken to
    /// be aligned to the epoch.
    fn rotate_buckets(&mut self, rule: &OpossumRule, now: Time) -> Time {
        let bucket_duration = rule.get_bucket_duration();
        if let Some(start) = self.window.get_latest_start().filter(|start| now < start + bucket_duration) {
            return start;
        }
        let start = now - now.rem_euclid(bucket_duration);
        self.window.drop_expired_buckets(start - bucket_duration * Span::from(rule.bucket_count));
        start
    }

    /// The library's `fires`, which includes the blocked calls.
    fn count_call(&mut self, rule: &OpossumRule, time: Time) {
        let bucket_start = self.rotate_buckets(rule, time);
        self.window.add_call(bucket_start);
    }
}

impl KeyBreaker for OpossumBreaker {
    type Rule = OpossumRule;

    fn allows_call(&self, rule: &OpossumRule, time: Time) -> bool {
        self.circuit.allows_call(time) || !rule.is_enabled
    }

    fn record_blocked_call(&mut self, rule: &OpossumRule, time: Time) {
        self.count_call(rule, time);
    }

    fn start_call(&mut self, rule: &OpossumRule, time: Time) {
        self.count_call(rule, time);
        self.circuit.start_call(time, 1);
    }

    fn record_outcomes(&mut self, rule: &OpossumRule, batch: &Batch<'_>, started: &mut Vec<Block>) {
        self.circuit.release_permits(batch.skipped);
        for outcome in batch.outcomes.iter().filter(|_| rule.is_enabled) {
            // A timeout is delivered just before the time at which it is known.
            let now = batch.now.max(outcome.known);
            // A timer makes the circuit half-open, so an older call can decide before any probe starts. A timeout at
            // the same instant was set earlier, and fires first.
            if matches!(self.circuit, Circuit::Open { until, .. } if batch.now > until) {
                self.circuit = Circuit::HalfOpen(HalfOpenPermits::new(1));
            }
            if !outcome.error {
                if let Circuit::HalfOpen(_) = self.circuit {
                    self.circuit = Circuit::Closed;
                }
                continue;
            }
            let bucket_start = self.rotate_buckets(rule, now);
            self.window.add_outcome(bucket_start, true);
            let counts = self.window.totals();
            // The timer fires before a call at exactly `resetTimeout`.
            let until = now + rule.reset_timeout - 1;
            match self.circuit {
                Circuit::Closed
                    if counts.call_count >= rule.volume_threshold.into()
                        && counts.compute_failure_ratio() * 100.0 > rule.error_threshold_percentage =>
                {
                    started.push(self.circuit.trip(batch.key, batch.now, until, "failure rate", counts));
                }
                Circuit::HalfOpen(_) => started.push(self.circuit.reopen(batch.key, batch.now, until)),
                Circuit::Closed | Circuit::Open { .. } => {}
            }
        }
    }

    fn is_idle(&self, rule: &OpossumRule, now: Time) -> bool {
        self.circuit.is_closed()
            && self.window.get_latest_start().is_none_or(|start| start + rule.window_duration <= now)
    }

    fn get_status(&self, rule: &OpossumRule, now: Time) -> Status {
        if !rule.is_enabled {
            return Status::allowed("The breaker is turned off.");
        }
        self.circuit.get_status(now, self.window.totals(), &rule.describe_trip_condition())
    }

    fn read_for_prefetch(&self) -> impl Sized {
        (self.circuit.is_closed(), self.window.get_latest_start())
    }
}

//! The state machine of a gobreaker circuit breaker.

use serde::{Deserialize, Serialize};

use super::rule::{GobreakerRule, TripCondition, WindowKind};
use crate::rule::breaker::{BucketWindow, CallCounts, Circuit, KeyBreaker};
use crate::rule::{Batch, Block, Status};
use crate::units::Time;

/// Each change of state, and each restart of a tumbling window, starts a *generation* with no counts.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Gobreaker {
    circuit: Circuit,
    /// The origin of the window and its buckets. `None` before the first call.
    generation_start: Option<Time>,
    /// The outcome of a call that started earlier belongs to an older generation, and is dropped.
    min_call_time: Option<Time>,
    window: BucketWindow,
    failure_streak: u64,
    probe_success_count: u32,
}

impl Gobreaker {
    /// The calls of an instant precede its outcomes, so `min_call_time` is `now + 1` if an outcome starts the generation.
    fn start_generation(&mut self, now: Time, min_call_time: Time) {
        self.generation_start = Some(now);
        self.min_call_time = Some(min_call_time);
        self.window.clear();
        self.failure_streak = 0;
        self.probe_success_count = 0;
    }

    /// The start of the bucket that contains `time`.
    fn find_bucket_start(&self, rule: &GobreakerRule, time: Time) -> Time {
        let origin = self.generation_start.unwrap_or(time);
        match rule.window {
            WindowKind::Rolling { bucket_period, .. } => time - (time - origin).rem_euclid(bucket_period),
            WindowKind::Unbounded | WindowKind::Tumbling { .. } => origin,
        }
    }

    /// Expires the counts of a closed breaker. Returns the latest bucket start that has expired.
    fn advance_window(&mut self, rule: &GobreakerRule, now: Time, min_call_time: Time) -> Time {
        // A log does not record when the breaker was created, so the first window is aligned to the epoch.
        let align_to_interval = || now - rule.window.get_interval().map_or(0, |interval| now.rem_euclid(interval));
        let origin = *self.generation_start.get_or_insert_with(align_to_interval);
        match rule.window {
            WindowKind::Tumbling { interval } if now > origin + interval => self.start_generation(now, min_call_time),
            WindowKind::Rolling { interval, .. } => {
                let cutoff = self.find_bucket_start(rule, now) - interval;
                while let Some(bucket) = self.window.pop_expired_bucket(cutoff) {
                    // The library shortens the streak only if it spans every later failure.
                    let remaining_count = self.window.totals().failure_count;
                    if self.failure_streak == bucket.failure_streak + remaining_count
                        || self.window.get_latest_start().is_none()
                    {
                        self.failure_streak = remaining_count;
                    }
                }
                return cutoff;
            }
            _ => {}
        }
        Time::MIN
    }

    /// The evidence that the rule's trip condition tests.
    fn get_counts(&self, rule: &GobreakerRule) -> CallCounts {
        match rule.trip_condition {
            TripCondition::ConsecutiveFailures(_) => CallCounts::from_failures(self.failure_streak),
            TripCondition::FailureRatio { .. } => self.window.totals(),
        }
    }
}

impl TripCondition {
    fn find_trip_cause(self, counts: CallCounts) -> Option<&'static str> {
        match self {
            Self::ConsecutiveFailures(count) => (counts.failure_count >= count.into()).then_some("consecutive errors"),
            Self::FailureRatio { request_count, ratio } => (counts.call_count >= request_count.into()
                && counts.compute_failure_ratio() >= ratio)
                .then_some("failure rate"),
        }
    }
}

impl KeyBreaker for Gobreaker {
    type Rule = GobreakerRule;

    fn allows_call(&self, _rule: &GobreakerRule, time: Time) -> bool {
        self.circuit.allows_call(time)
    }

    fn start_call(&mut self, rule: &GobreakerRule, time: Time) {
        match self.circuit {
            Circuit::Closed => {
                self.advance_window(rule, time, time);
                self.window.add_call(self.find_bucket_start(rule, time));
            }
            Circuit::Open { .. } => self.start_generation(time, time),
            Circuit::HalfOpen(_) => {}
        }
        self.circuit.start_call(time, rule.max_requests);
    }

    fn record_outcomes(
        &mut self,
        rule: &GobreakerRule,
        &Batch { key, now, outcomes, skipped }: &Batch<'_>,
        started: &mut Vec<Block>,
    ) {
        self.circuit.release_permits(skipped);
        let cutoff = if self.circuit.is_closed() { self.advance_window(rule, now, now + 1) } else { Time::MIN };
        let until = now + rule.timeout;
        for outcome in outcomes {
            let call_time = outcome.known - rule.wiring.delay - outcome.latency;
            if Some(call_time) < self.min_call_time {
                continue;
            }
            match self.circuit {
                Circuit::Closed => {
                    let bucket_start = self.find_bucket_start(rule, call_time);
                    if bucket_start > cutoff {
                        self.window.add_outcome(bucket_start, outcome.error);
                        self.failure_streak = if outcome.error { self.failure_streak + 1 } else { 0 };
                    }
                    let counts = self.get_counts(rule);
                    if outcome.error
                        && let Some(cause) = rule.trip_condition.find_trip_cause(counts)
                    {
                        started.push(self.circuit.trip(key, now, until, cause, counts));
                    }
                }
                Circuit::Open { .. } => {}
                Circuit::HalfOpen(_) if outcome.error => started.push(self.circuit.reopen(key, now, until)),
                Circuit::HalfOpen(_) => {
                    self.probe_success_count += 1;
                    if self.probe_success_count >= rule.max_requests {
                        self.circuit = Circuit::Closed;
                        self.start_generation(now, now + 1);
                    }
                }
            }
        }
    }

    /// A window keeps its origin, and a ratio its successes, however old they are.
    fn is_idle(&self, rule: &GobreakerRule, _now: Time) -> bool {
        self.circuit.is_closed() && rule.window.get_interval().is_none() && self.get_counts(rule).call_count == 0
    }

    fn migrate(&mut self, rule: &GobreakerRule) {
        if let Circuit::HalfOpen(permits) = &mut self.circuit {
            permits.reset_count(rule.max_requests, self.probe_success_count);
        }
    }

    fn get_status(&self, rule: &GobreakerRule, now: Time) -> Status {
        self.circuit.get_status(now, self.get_counts(rule), &rule.describe_trip_condition())
    }

    fn read_for_prefetch(&self) -> impl Sized {
        (self.circuit.is_closed(), self.failure_streak, self.window.get_latest_start())
    }
}

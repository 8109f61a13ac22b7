//! The state machine of a Polly circuit breaker.

use serde::{Deserialize, Serialize};

use super::rule::PollyRule;
use crate::rule::breaker::{BucketWindow, Circuit, KeyBreaker};
use crate::rule::{Batch, Block, Status};
use crate::units::{Span, Time};

const BUCKET_COUNT: Span = 10;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct PollyBreaker {
    circuit: Circuit,
    window: BucketWindow,
}

impl PollyBreaker {
    /// A bucket starts at the first outcome after the previous bucket's end, so buckets are not aligned.
    fn count_outcome(&mut self, rule: &PollyRule, now: Time, is_failure: bool) {
        self.window.drop_expired_buckets(now - rule.sampling_duration);
        let is_current = |start: &Time| now - start < rule.sampling_duration / BUCKET_COUNT;
        let bucket_start = self.window.get_latest_start().filter(is_current).unwrap_or(now);
        self.window.add_call(bucket_start);
        self.window.add_outcome(bucket_start, is_failure);
    }
}

impl KeyBreaker for PollyBreaker {
    type Rule = PollyRule;

    fn allows_call(&self, _rule: &PollyRule, time: Time) -> bool {
        self.circuit.allows_call(time)
    }

    fn start_call(&mut self, _rule: &PollyRule, time: Time) {
        self.circuit.start_call(time, 1);
    }

    fn record_outcomes(
        &mut self,
        rule: &PollyRule,
        &Batch { key, now, outcomes, skipped }: &Batch<'_>,
        started: &mut Vec<Block>,
    ) {
        self.circuit.release_permits(skipped);
        // A call at exactly the end of the break is the probe.
        let until = now + rule.break_duration - 1;
        for outcome in outcomes {
            match self.circuit {
                Circuit::Closed => {
                    self.count_outcome(rule, now, outcome.error);
                    let counts = self.window.totals();
                    if outcome.error
                        && counts.call_count >= rule.minimum_throughput.into()
                        && counts.compute_failure_ratio() >= rule.failure_ratio
                    {
                        started.push(self.circuit.trip(key, now, until, "failure rate", counts));
                    }
                }
                Circuit::Open { .. } => {}
                Circuit::HalfOpen(_) if outcome.error => started.push(self.circuit.reopen(key, now, until)),
                Circuit::HalfOpen(_) => {
                    self.circuit = Circuit::Closed;
                    self.window.clear();
                }
            }
        }
    }

    fn is_idle(&self, rule: &PollyRule, now: Time) -> bool {
        self.circuit.is_closed()
            && self.window.get_latest_start().is_none_or(|start| start + rule.sampling_duration <= now)
    }

    fn get_status(&self, rule: &PollyRule, now: Time) -> Status {
        self.circuit.get_status(now, self.window.totals(), &rule.describe_trip_condition())
    }

    fn read_for_prefetch(&self) -> impl Sized {
        (self.circuit.is_closed(), self.window.get_latest_start())
    }
}

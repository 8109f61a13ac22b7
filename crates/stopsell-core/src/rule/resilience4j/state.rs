//! The state machine of a resilience4j circuit breaker.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::{Resilience4jRule, SlidingWindow};
use crate::format::{format_count, format_count_with_noun, format_duration, format_percent};
use crate::rule::breaker::{HalfOpenPermits, KeyBreaker};
use crate::rule::{Batch, Block, Status};
use crate::units::{MAX_SPAN, MILLISECOND, SECOND, Span, Time};

impl Resilience4jRule {
    /// The number of calls that `window` must hold before its rates are evaluated.
    fn get_min_call_count(&self, window: SlidingWindow) -> u64 {
        match window {
            SlidingWindow::Calls(size) => self.minimum_calls.min(size).into(),
            SlidingWindow::Seconds(_) => self.minimum_calls.into(),
        }
    }

    /// The threshold that `counts` reach, if any. The library compares the rates as 32-bit floats.
    fn find_trip_cause(&self, counts: BreakerCallCounts) -> Option<&'static str> {
        let reaches =
            |count: u64, threshold: f32| count > 0 && count as f32 * 100.0 / counts.call_count as f32 >= threshold;
        if reaches(counts.failure_count, self.failure_rate) {
            Some("failure rate")
        } else {
            reaches(counts.slow_count, self.slow_rate).then_some("slow calls")
        }
    }

    fn describe_rates(&self, counts: BreakerCallCounts) -> String {
        let format_share = |count: u64| format_percent(count as f64 / counts.call_count.max(1) as f64);
        format!(
            "{} of {} failed (opens at {}%) and {} were slow (opens at {}%)",
            format_share(counts.failure_count),
            format_count_with_noun(counts.call_count, "call"),
            self.failure_rate,
            format_share(counts.slow_count),
            self.slow_rate
        )
    }
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
struct BreakerCallCounts {
    call_count: u64,
    failure_count: u64,
    slow_count: u64,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
enum CircuitState {
    #[default]
    Closed,
    Open {
        until: Time,
        wait: Span,
        counts_at_trip: BreakerCallCounts,
    },
    HalfOpen(HalfOpenPermits),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct BreakerCall {
    /// The epoch second in which the call ended.
    epoch_second: i64,
    is_failure: bool,
    is_slow: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct CircuitBreaker {
    state: CircuitState,
    window: VecDeque<BreakerCall>,
    /// The totals of the window.
    window_counts: BreakerCallCounts,
    /// The latest wait duration before [`WaitGrowth::max`](super::WaitGrowth::max) is applied. It is 0 when closed.
    uncapped_wait: Span,
}

impl CircuitBreaker {
    #[inline]
    fn record_call(&mut self, call: BreakerCall, window: SlidingWindow) {
        self.window.push_back(call);
        self.window_counts.call_count += 1;
        self.window_counts.failure_count += u64::from(call.is_failure);
        self.window_counts.slow_count += u64::from(call.is_slow);
        while let Some(&oldest) = self.window.front() {
            let is_expired = match window {
                SlidingWindow::Calls(size) => self.window_counts.call_count > size.into(),
                SlidingWindow::Seconds(size) => oldest.epoch_second <= call.epoch_second - i64::from(size),
            };
            if !is_expired {
                break;
            }
            self.window.pop_front();
            self.window_counts.call_count -= 1;
            self.window_counts.failure_count -= u64::from(oldest.is_failure);
            self.window_counts.slow_count -= u64::from(oldest.is_slow);
        }
    }

    fn transition_to(&mut self, state: CircuitState) {
        self.state = state;
        self.window.clear();
        self.window_counts = BreakerCallCounts::default();
    }

    /// Returns the end time of the wait.
    fn open_circuit(&mut self, rule: &Resilience4jRule, now: Time) -> Time {
        self.uncapped_wait = match rule.growth {
            Some(growth) if self.uncapped_wait > 0 => {
                let milliseconds = ((self.uncapped_wait / MILLISECOND) as f64 * growth.multiplier) as Span;
                milliseconds.saturating_mul(MILLISECOND).min(MAX_SPAN)
            }
            _ => rule.wait,
        };
        let wait = self.uncapped_wait.min(rule.growth.and_then(|growth| growth.max).unwrap_or(MAX_SPAN));
        self.transition_to(CircuitState::Open { until: now + wait, wait, counts_at_trip: self.window_counts });
        now + wait
    }
}

impl KeyBreaker for CircuitBreaker {
    type Rule = Resilience4jRule;

    fn allows_call(&self, _rule: &Resilience4jRule, time: Time) -> bool {
        match self.state {
            CircuitState::Closed => true,
            CircuitState::Open { until, .. } => time > until,
            CircuitState::HalfOpen(permits) => permits.is_available(time),
        }
    }

    fn start_call(&mut self, rule: &Resilience4jRule, time: Time) {
        match self.state {
            CircuitState::Closed => {}
            CircuitState::Open { .. } => {
                self.transition_to(CircuitState::HalfOpen(HalfOpenPermits::new(rule.probes).acquire_permit(time)));
            }
            CircuitState::HalfOpen(permits) => self.state = CircuitState::HalfOpen(permits.acquire_permit(time)),
        }
    }

    fn record_outcomes(&mut self, rule: &Resilience4jRule, batch: &Batch<'_>, started: &mut Vec<Block>) {
        if rule.has_automatic_half_open && matches!(self.state, CircuitState::Open { until, .. } if batch.now > until) {
            self.transition_to(CircuitState::HalfOpen(HalfOpenPermits::new(rule.probes)));
        }
        if let CircuitState::HalfOpen(permits) = &mut self.state {
            permits.release_permits(batch.skipped);
        }
        for outcome in batch.outcomes {
            let window = match self.state {
                CircuitState::Closed => rule.window,
                CircuitState::HalfOpen(_) => SlidingWindow::Calls(rule.probes),
                CircuitState::Open { .. } => return,
            };
            let is_slow = outcome.latency > rule.slow_after;
            self.record_call(
                BreakerCall { epoch_second: batch.now / SECOND, is_failure: outcome.error, is_slow },
                window,
            );
            let counts = self.window_counts;
            if counts.call_count < rule.get_min_call_count(window) {
                continue;
            }
            if let Some(cause) = rule.find_trip_cause(counts) {
                let end = Some(self.open_circuit(rule, batch.now));
                started.push(Block {
                    key: batch.key,
                    start: batch.now,
                    end,
                    cause,
                    errors: counts.failure_count,
                    outcomes: counts.call_count,
                });
            } else if let CircuitState::HalfOpen(_) = self.state {
                self.uncapped_wait = 0;
                self.transition_to(CircuitState::Closed);
            }
        }
    }

    fn read_for_prefetch(&self) -> impl Sized {
        (self.window_counts.call_count, self.window.front().map(|call| call.is_failure))
    }

    fn is_idle(&self, rule: &Resilience4jRule, now: Time) -> bool {
        let has_expired = |call: &BreakerCall| match rule.window {
            SlidingWindow::Seconds(size) => call.epoch_second <= now / SECOND - i64::from(size),
            SlidingWindow::Calls(_) => false,
        };
        matches!(self.state, CircuitState::Closed) && self.window.back().is_none_or(has_expired)
    }

    fn get_evidence_start(&self) -> Option<Time> {
        let window_start = self.window.front().map_or(Time::MAX, |call| call.epoch_second * SECOND);
        matches!(self.state, CircuitState::Closed).then_some(window_start)
    }

    fn migrate(&mut self, rule: &Resilience4jRule) {
        if let CircuitState::HalfOpen(permits) = &mut self.state {
            permits.reset_count(rule.probes, self.window.len() as u32);
        }
    }

    fn get_status(&self, rule: &Resilience4jRule, now: Time) -> Status {
        match self.state {
            CircuitState::Closed => {
                let min_call_count = format_count(rule.get_min_call_count(rule.window));
                Status::allowed(format!(
                    "The breaker is closed: at its latest call, {}; it needs {min_call_count} calls.",
                    rule.describe_rates(self.window_counts)
                ))
            }
            CircuitState::Open { until, wait, counts_at_trip } if now < until => {
                let backoff_clause = if wait > rule.wait { ", increased by backoff after failed probes" } else { "" };
                Status::blocked(
                    Some(until),
                    format!(
                        "The breaker opened: {}. It stays open for {}{backoff_clause}.",
                        rule.describe_rates(counts_at_trip),
                        format_duration(wait)
                    ),
                )
            }
            CircuitState::Open { .. } => Status::allowed("The breaker's wait is over, and the next call is a probe."),
            CircuitState::HalfOpen(permits) => permits.get_status(),
        }
    }
}

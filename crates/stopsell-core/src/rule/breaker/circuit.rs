//! The closed, open and half-open states of a circuit breaker.

use serde::{Deserialize, Serialize};

use super::CallCounts;
use crate::format::format_count_with_noun;
use crate::rule::{Block, Status};
use crate::units::Time;

/// The probes that a half-open breaker may still allow.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(in crate::rule) struct HalfOpenPermits {
    count: u32,
    /// All calls at this time are allowed, so that decisions do not depend on the order of tied rows.
    last_acquired_time: Time,
}

impl HalfOpenPermits {
    pub fn new(count: u32) -> Self {
        Self { count, last_acquired_time: Time::MIN }
    }

    #[inline]
    pub fn is_available(self, time: Time) -> bool {
        self.count > 0 || self.last_acquired_time == time
    }

    /// The permits that remain after a call at `time` takes one.
    pub fn acquire_permit(self, time: Time) -> Self {
        Self { count: self.count.saturating_sub(1), last_acquired_time: time }
    }

    pub fn release_permits(&mut self, count: u32) {
        self.count = self.count.saturating_add(count);
    }

    /// Gives a permit to each of `probe_count` probes that has no outcome yet. There is always one, since a breaker
    /// leaves the half-open state only at an outcome.
    pub fn reset_count(&mut self, probe_count: u32, outcome_count: u32) {
        self.count = probe_count.saturating_sub(outcome_count).max(1);
    }

    pub fn get_status(self) -> Status {
        match self.count {
            0 => Status::blocked(
                None,
                "The breaker is half-open with no permit left, and stays so until its probes end.",
            ),
            count => Status::allowed(format!(
                "The breaker is half-open, with {} left.",
                format_count_with_noun(count, "probe")
            )),
        }
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(in crate::rule) enum Circuit {
    #[default]
    Closed,
    Open {
        /// The last instant at which a call is blocked.
        until: Time,
        /// The evidence that opened the circuit. `None` if a probe failed.
        counts_at_trip: Option<CallCounts>,
    },
    HalfOpen(HalfOpenPermits),
}

impl Circuit {
    #[inline]
    pub fn is_closed(&self) -> bool {
        matches!(self, Self::Closed)
    }

    #[inline]
    pub fn allows_call(&self, time: Time) -> bool {
        match self {
            Self::Closed => true,
            Self::Open { until, .. } => time > *until,
            Self::HalfOpen(permits) => permits.is_available(time),
        }
    }

    /// Records an allowed call. The first after the open state makes the circuit half-open, with `probe_count` permits.
    #[inline]
    pub fn start_call(&mut self, time: Time, probe_count: u32) {
        match *self {
            Self::Closed => {}
            Self::Open { .. } => *self = Self::HalfOpen(HalfOpenPermits::new(probe_count).acquire_permit(time)),
            Self::HalfOpen(permits) => *self = Self::HalfOpen(permits.acquire_permit(time)),
        }
    }

    /// Returns the permits of `count` calls whose outcomes are not evidence.
    #[inline]
    pub fn release_permits(&mut self, count: u32) {
        if let Self::HalfOpen(permits) = self {
            permits.release_permits(count);
        }
    }

    /// Opens a closed circuit because of `counts`, and returns the block of `key`.
    pub fn trip(&mut self, key: usize, now: Time, until: Time, cause: &'static str, counts: CallCounts) -> Block {
        *self = Self::Open { until, counts_at_trip: Some(counts) };
        counts.to_block(key, now, until, cause)
    }

    /// Opens a half-open circuit after a failure, and returns the block of `key`.
    pub fn reopen(&mut self, key: usize, now: Time, until: Time) -> Block {
        *self = Self::Open { until, counts_at_trip: None };
        CallCounts::from_failures(1).to_block(key, now, until, "failed probe")
    }

    /// `closed_counts` is the evidence of a closed circuit, and `trip_condition` a phrase such as `at 5 failures`.
    pub fn get_status(&self, now: Time, closed_counts: CallCounts, trip_condition: &str) -> Status {
        match *self {
            Self::Closed => Status::allowed(format!(
                "The breaker is closed: at its latest call, {closed_counts}. It opens {trip_condition}."
            )),
            Self::Open { until, .. } if now >= until => {
                Status::allowed("The breaker's wait is over, and the next call is a probe.")
            }
            Self::Open { until, counts_at_trip: Some(counts) } => {
                Status::blocked(Some(until), format!("The breaker opened: {counts}. It opens {trip_condition}."))
            }
            Self::Open { until, counts_at_trip: None } => {
                Status::blocked(Some(until), "The breaker opened again: a call failed while it was half-open.")
            }
            Self::HalfOpen(permits) => permits.get_status(),
        }
    }
}

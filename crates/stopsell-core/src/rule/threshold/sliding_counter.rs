//! A sliding window of a key's outcomes, kept as prefix sums.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::WindowCounts;
use crate::rule::Outcome;
use crate::units::{Span, Time, round_up_to_step};

/// The limits of a window. With neither `within` nor `last`, the window holds every outcome.
#[derive(Clone, Copy)]
pub struct WindowBounds {
    pub within: Option<Span>,
    pub last: Option<u32>,
    /// The counts are queried only at multiples of this duration.
    pub step: Span,
}

/// Running totals, and their values before each outcome that may still be in the window. The window's counts are the
/// difference between the totals and the oldest unexpired prefix sum.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SlidingCounter {
    pub outcome_count: u64,
    pub error_count: u64,
    prefix_sums: VecDeque<PrefixSum>,
}

/// The totals are truncated to 32 bits, which is enough for a wrapping subtraction.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct PrefixSum {
    known_at: Time,
    outcomes_before: u32,
    errors_before: u32,
}

impl WindowBounds {
    fn is_bounded(self) -> bool {
        self.within.is_some() || self.last.is_some()
    }

    /// Whether two outcomes expire at the same scheduled update, so that they can share a prefix sum.
    #[inline]
    fn has_same_expiry(self, earlier_time: Time, later_time: Time) -> bool {
        match self.within {
            Some(within) if self.last.is_none() => {
                round_up_to_step(earlier_time + within, self.step) >= round_up_to_step(later_time + within, self.step)
            }
            _ => false,
        }
    }
}

impl SlidingCounter {
    #[inline]
    pub fn get_latest_time(&self) -> Option<Time> {
        self.prefix_sums.back().map(|prefix_sum| prefix_sum.known_at)
    }

    #[inline]
    pub fn add_outcome(&mut self, outcome: &Outcome, bounds: WindowBounds) {
        if bounds.is_bounded()
            && !self
                .prefix_sums
                .back()
                .is_some_and(|prefix_sum| bounds.has_same_expiry(prefix_sum.known_at, outcome.known))
        {
            // Expired entries are removed only when the buffer is full, since a success needs no window counts.
            if self.prefix_sums.len() == self.prefix_sums.capacity() {
                self.prefix_sums.drain(..self.count_expired(bounds, outcome.known));
                self.prefix_sums.reserve(self.prefix_sums.len() / 2);
            }
            let prefix_sum = PrefixSum {
                known_at: outcome.known,
                outcomes_before: self.outcome_count as u32,
                errors_before: self.error_count as u32,
            };
            self.prefix_sums.push_back(prefix_sum);
        }
        self.outcome_count += 1;
        self.error_count += u64::from(outcome.error);
    }

    /// The number of prefix sums that are outside the window at `now`.
    fn count_expired(&self, bounds: WindowBounds, now: Time) -> usize {
        let expired_by_age = bounds
            .within
            .map_or(0, |within| self.prefix_sums.partition_point(|prefix_sum| prefix_sum.known_at <= now - within));
        let expired_by_count = bounds.last.map_or(0, |last| self.prefix_sums.len().saturating_sub(last as usize));
        expired_by_age.max(expired_by_count)
    }

    /// The counts at `now`. `consecutive_error_count` is always 0.
    pub fn compute_window_counts(&self, bounds: WindowBounds, now: Time) -> WindowCounts {
        if !bounds.is_bounded() {
            return WindowCounts {
                outcome_count: self.outcome_count,
                error_count: self.error_count,
                consecutive_error_count: 0,
            };
        }
        let Some(oldest) = self.prefix_sums.get(self.count_expired(bounds, now)) else {
            return WindowCounts::default();
        };
        WindowCounts {
            outcome_count: (self.outcome_count as u32).wrapping_sub(oldest.outcomes_before).into(),
            error_count: (self.error_count as u32).wrapping_sub(oldest.errors_before).into(),
            consecutive_error_count: 0,
        }
    }

    /// See [`RuleState::get_evidence_start`](crate::rule::RuleState::get_evidence_start).
    pub fn get_window_start(&self, bounds: WindowBounds, now: Time) -> Option<Time> {
        let oldest = self.prefix_sums.get(self.count_expired(bounds, now));
        bounds.is_bounded().then(|| oldest.map_or(Time::MAX, |prefix_sum| prefix_sum.known_at))
    }

    pub fn clear(&mut self) {
        self.outcome_count = 0;
        self.error_count = 0;
        self.prefix_sums.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rule::Fingerprints;

    #[test]
    fn window_applies_the_tighter_of_its_bounds() {
        let bounds = WindowBounds { within: Some(10), last: Some(3), step: 1 };
        let mut counter = SlidingCounter::default();
        for (known, error) in [(1, true), (2, true), (3, false), (4, true)] {
            let outcome =
                Outcome { known, error, latency: 0, revenue: 0, fingerprints: Fingerprints::NONE, class: None };
            counter.add_outcome(&outcome, bounds);
        }
        let counts = [4, 12, 14].map(|now| counter.compute_window_counts(bounds, now));
        assert_eq!(counts.map(|counts| (counts.error_count, counts.outcome_count)), [(2, 3), (1, 2), (0, 0)]);
    }
}

//! `max_blocked`: a limit on how many of its keys a rule blocks at once.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::Trip;
use crate::config::codes::INVALID_SETTING;
use crate::error::{Result, bail};
use crate::format::format_count_with_noun;
use crate::units::{Fraction, Time};

/// The maximum number of keys that a rule may block at once.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum MaxBlocked {
    /// A fixed number.
    Keys(u32),
    /// A share of the keys that the rule has seen, rounded down, and at least 1.
    Share(Fraction),
}

impl MaxBlocked {
    pub(super) fn validate(self) -> Result<()> {
        match self {
            Self::Keys(0) => bail!(INVALID_SETTING, "`max_blocked` must be at least 1, got 0"),
            Self::Share(share) if share == Fraction::default() || share > Fraction::ONE => {
                bail!(
                    INVALID_SETTING,
                    "`max_blocked` must be above 0% and at most 100%, got {}",
                    share.format_percent()
                )
            }
            Self::Keys(_) | Self::Share(_) => Ok(()),
        }
    }

    fn compute_limit(self, seen_key_count: usize) -> usize {
        match self {
            Self::Keys(key_count) => key_count as usize,
            Self::Share(share) => (share.times(seen_key_count as i64) as usize).max(1),
        }
    }

    pub(super) fn describe(self) -> String {
        match self {
            Self::Keys(key_count) => format!(", but no more than {} at once", format_count_with_noun(key_count, "key")),
            Self::Share(share) => format!(", but no more than {} of them at once", share.format_percent()),
        }
    }
}

/// Enforces [`MaxBlocked`]. Keys that trip at the same instant compete for the free slots, so their trips are queued
/// until [`RuleState::settle`](crate::rule::RuleState::settle).
pub struct BlockQuota {
    limit: MaxBlocked,
    /// Each key's values, which break ties.
    key_values: Vec<Vec<String>>,
    pub is_seen: Vec<bool>,
    seen_key_count: usize,
    /// The end time of each block that may still be in force.
    block_end_times: BinaryHeap<Reverse<Time>>,
    pending_trips: Vec<(usize, Trip)>,
}

impl BlockQuota {
    pub fn new(limit: MaxBlocked) -> Self {
        Self {
            limit,
            key_values: Vec::new(),
            is_seen: Vec::new(),
            seen_key_count: 0,
            block_end_times: BinaryHeap::new(),
            pending_trips: Vec::new(),
        }
    }

    pub fn add_key(&mut self, values: &[&str]) {
        self.key_values.push(values.iter().map(|value| (*value).to_owned()).collect());
        self.is_seen.push(false);
    }

    /// A key counts as seen from its first attempt.
    pub fn mark_seen(&mut self, key: usize) {
        if !self.is_seen[key] {
            self.is_seen[key] = true;
            self.seen_key_count += 1;
        }
    }

    pub fn enqueue_trip(&mut self, key: usize, trip: Trip) {
        self.pending_trips.push((key, trip));
    }

    pub fn reserve_slot_until(&mut self, end: Time) {
        self.block_end_times.push(Reverse(end));
    }

    pub fn is_full(&self, now: Time) -> bool {
        self.block_end_times.iter().filter(|Reverse(end)| *end > now).count()
            >= self.limit.compute_limit(self.seen_key_count)
    }

    /// The queued trips that get a slot, by descending error rate and then by ascending key values.
    pub fn admit_pending_trips(&mut self, now: Time) -> Vec<(usize, Trip)> {
        let mut admitted = std::mem::take(&mut self.pending_trips);
        if admitted.is_empty() {
            return admitted;
        }
        while self.block_end_times.peek().is_some_and(|Reverse(end)| *end <= now) {
            self.block_end_times.pop();
        }
        admitted.sort_by(|(left_key, left), (right_key, right)| {
            let by_rate = (right.window.error_count * left.window.outcome_count)
                .cmp(&(left.window.error_count * right.window.outcome_count));
            by_rate.then_with(|| self.key_values[*left_key].cmp(&self.key_values[*right_key]))
        });
        admitted.truncate(self.limit.compute_limit(self.seen_key_count).saturating_sub(self.block_end_times.len()));
        self.block_end_times.extend(admitted.iter().map(|(_, trip)| Reverse(trip.block.end)));
        admitted
    }
}

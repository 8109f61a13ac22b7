//! Groups the calls that lead to one sale, so that the budget guard charges that sale once.
//!
//! A *sequence* is one session's calls to one provider-hotel pair, such as a search, a prebook and a book call.
//! Blocking any of them loses the revenue of the rest. A service then never attempts the later calls, while a replay
//! still has their rows. Both must be charged the same, so the first blocked call is charged the expected revenue of
//! the rest of its sequence, and later calls are charged nothing. A call with no session is a sequence of one call.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::delay_queue::DelayQueue;
use crate::guard::Decision;
use crate::guard::traits::Verdict;
use crate::units::{MINUTE, Span, Time};

/// Measured from a sequence's first call, so that one charge cannot cover all the calls of a long-lived session id.
const MAX_SEQUENCE_DURATION: Span = 30 * MINUTE;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct SequenceKey {
    pub session_hash: u64,
    pub pair_index: u32,
}

/// Whether the budget has been charged for a sequence.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum ChargeStatus {
    #[default]
    Uncharged,
    /// A call was made, and was charged for the blocked calls that it represents in a `let_through` sample.
    Sampled,
    Blocked,
}

/// What precedes a call in its sequence. Only earlier timestamps count, so that row order has no effect.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct SequencePosition {
    /// The number of earlier timestamps, saturating.
    pub call_index: u8,
    charge_status: ChargeStatus,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Sequence {
    last_call_time: Time,
    /// The position of the calls at `last_call_time`.
    position: SequencePosition,
    /// Unlike the status in `position`, this includes the calls at `last_call_time`.
    charge_status: ChargeStatus,
}

/// The totals over all pairs for one `call_index`. They are integers, so that the order of additions has no effect.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct CallIndexTotals {
    success_count: u64,
    /// The revenue of the calls at this index and at later ones, in millionths.
    remaining_revenue: i128,
}

#[derive(Default)]
pub(super) struct SequenceTracker {
    sequences: HashMap<SequenceKey, Sequence>,
    /// Has each key of `sequences` exactly once.
    expirations: DelayQueue<SequenceKey>,
    /// By `call_index - 1`. The revenue of a first call is in the statistics of its pair.
    follow_up_totals: Vec<CallIndexTotals>,
}

/// The stored format of a [`SequenceTracker`].
#[derive(Serialize, Deserialize)]
pub(super) struct SavedSequenceTracker {
    /// With the time at which each expires.
    sequences: Vec<(Time, SequenceKey, Sequence)>,
    follow_up_totals: Vec<CallIndexTotals>,
}

impl SequenceTracker {
    /// Adds a call to its sequence, and returns its position.
    pub fn record_call(&mut self, key: SequenceKey, time: Time) -> SequencePosition {
        while self.expirations.next_due() < time {
            let expired_key = self.expirations.pop_due(self.expirations.next_due());
            self.sequences.remove(&expired_key.expect("a key is due at `next_due`"));
        }
        let sequence = self.sequences.entry(key).or_insert_with(|| {
            self.expirations.push(time + MAX_SEQUENCE_DURATION, || key);
            Sequence {
                last_call_time: time,
                position: SequencePosition::default(),
                charge_status: ChargeStatus::Uncharged,
            }
        });
        if sequence.last_call_time < time {
            sequence.last_call_time = time;
            let call_index = sequence.position.call_index.saturating_add(1);
            sequence.position = SequencePosition { call_index, charge_status: sequence.charge_status };
        }
        sequence.position
    }

    /// Records the verdict on the latest call of a sequence.
    pub fn record_verdict(&mut self, key: SequenceKey, verdict: Verdict) {
        let charge_status = match verdict.decision {
            Decision::Blocked => ChargeStatus::Blocked,
            _ if verdict.blocked_call_weight > 0.0 => ChargeStatus::Sampled,
            _ => return,
        };
        if let Some(sequence) = self.sequences.get_mut(&key) {
            sequence.charge_status = sequence.charge_status.max(charge_status);
        }
    }

    /// Records a successful call, and credits its `revenue` to every call that led to it.
    #[inline]
    pub fn record_success(&mut self, position: SequencePosition, revenue: i64) {
        let follow_up_count = usize::from(position.call_index);
        if follow_up_count == 0 || position.is_after_block() {
            return;
        }
        self.follow_up_totals.resize(self.follow_up_totals.len().max(follow_up_count), CallIndexTotals::default());
        self.follow_up_totals[follow_up_count - 1].success_count += 1;
        for totals in &mut self.follow_up_totals[..follow_up_count] {
            totals.remaining_revenue += i128::from(revenue);
        }
    }

    /// The uncharged revenue that a successful call at `position` leads to. `sequence_revenue` is that of a first call
    /// to the same pair. The mean for a later call is shrunk toward it with the weight of one observation.
    pub fn estimate_revenue(&self, position: SequencePosition, sequence_revenue: f64) -> f64 {
        if position.charge_status != ChargeStatus::Uncharged {
            return 0.0;
        }
        let totals = usize::from(position.call_index).checked_sub(1).and_then(|index| self.follow_up_totals.get(index));
        totals.map_or(sequence_revenue, |totals| {
            (totals.remaining_revenue.max(0) as f64 + sequence_revenue) / (totals.success_count + 1) as f64
        })
    }

    pub fn save(&self) -> SavedSequenceTracker {
        let mut sequences = Vec::from_iter(self.expirations.iter().map(|(due, key)| (due, *key, self.sequences[key])));
        sequences.sort_unstable_by_key(|(due, key, _)| (*due, *key));
        SavedSequenceTracker { sequences, follow_up_totals: self.follow_up_totals.clone() }
    }

    pub fn from_saved(saved: SavedSequenceTracker) -> Self {
        let mut tracker = Self { follow_up_totals: saved.follow_up_totals, ..Self::default() };
        for (due, key, sequence) in saved.sequences {
            tracker.expirations.push(due, || key);
            tracker.sequences.insert(key, sequence);
        }
        tracker
    }
}

impl SequencePosition {
    /// Whether an earlier call was blocked. A service rarely makes such a call, so its revenue is in no mean.
    pub fn is_after_block(self) -> bool {
        self.charge_status == ChargeStatus::Blocked
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: SequenceKey = SequenceKey { session_hash: 1, pair_index: 0 };

    #[test]
    fn sequence_is_charged_once_until_it_expires() {
        let mut tracker = SequenceTracker::default();
        let revenues = [0, 0, 1, MAX_SEQUENCE_DURATION, MAX_SEQUENCE_DURATION + 1].map(|time| {
            tracker = SequenceTracker::from_saved(tracker.save());
            let position = tracker.record_call(KEY, time);
            tracker.record_verdict(KEY, Verdict::BLOCKED);
            tracker.estimate_revenue(position, 10.0)
        });
        assert_eq!(revenues, [10.0, 10.0, 0.0, 0.0, 10.0]);
    }

    #[test]
    fn follow_up_call_is_charged_the_revenue_that_remains() {
        let mut tracker = SequenceTracker::default();
        let [search, prebook, book] = [0, 1, 2].map(|time| tracker.record_call(KEY, time));
        for (position, revenue) in [(prebook, 0), (prebook, 0), (prebook, 0), (book, 100)] {
            tracker.record_success(position, revenue);
        }
        // (100 + 20) / (3 + 1) and (100 + 20) / (1 + 1).
        assert_eq!(
            [search, prebook, book].map(|position| tracker.estimate_revenue(position, 20.0)),
            [20.0, 30.0, 60.0]
        );
    }
}

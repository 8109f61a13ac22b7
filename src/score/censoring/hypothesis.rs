//! The grid of hypotheses about a live rule.

use stopsell_core::units::{DAY, HOUR, MINUTE, SECOND, Span, Time};

use super::triggers::Trigger;

/// A block of any duration from 5 seconds up contains a window of one of these durations.
const DURATIONS: [Span; 12] = [
    5 * SECOND,
    15 * SECOND,
    MINUTE,
    5 * MINUTE,
    15 * MINUTE,
    30 * MINUTE,
    HOUR,
    2 * HOUR,
    6 * HOUR,
    12 * HOUR,
    DAY,
    3 * DAY,
];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum KeyScope {
    Provider,
    Pair,
}

/// After `trigger`, a key of `scope` is blocked from `delay` until `duration`.
#[derive(Debug, Clone, Copy)]
pub struct Hypothesis {
    pub scope: KeyScope,
    pub trigger: Trigger,
    pub duration: Span,
    /// 0, or a third of `duration`, which allows for latency, a rule's `delay` and a scheduled job.
    pub delay: Span,
}

impl Hypothesis {
    /// [`Self::iter_all`] yields runs of this many hypotheses that differ only in `delay`.
    pub const DELAY_COUNT: usize = 2;

    pub fn iter_all() -> impl Iterator<Item = Self> {
        let iter_windows = |scope, trigger| {
            DURATIONS.into_iter().flat_map(move |duration| {
                let delays: [Span; Self::DELAY_COUNT] = [0, duration / 3];
                delays.map(|delay| Self { scope, trigger, duration, delay })
            })
        };
        [KeyScope::Provider, KeyScope::Pair]
            .into_iter()
            .flat_map(move |scope| Trigger::iter_all().flat_map(move |trigger| iter_windows(scope, trigger)))
    }

    /// The interval `(start, end]` that is blocked after a trigger at `time`.
    pub fn get_window_after(self, time: Time) -> (Time, Time) {
        (time + self.delay, time + self.duration)
    }

    /// The reflection of [`Self::get_window_after`] about `time`. That is `[start, end)`, so subtracting 1 from both
    /// bounds restores the form `(start, end]`.
    pub fn get_window_before(self, time: Time) -> (Time, Time) {
        (time - self.duration - 1, time - self.delay - 1)
    }
}

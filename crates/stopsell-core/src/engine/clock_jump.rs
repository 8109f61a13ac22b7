//! A long advance of the caller's clock. Only a later time can show whether it was a pause in traffic or a wrong clock.

use crate::units::{MINUTE, Period, Span, Time};

/// The maximum expected difference between the clocks of two machines.
pub const MAX_CLOCK_SKEW: Span = MINUTE;
/// The smallest difference between time zones. A shorter advance is not worth a copy of the state.
const MIN_JUMP: Span = 30 * MINUTE;

/// An advance of at least [`MIN_JUMP`]. A driver keeps its state from before one, so that it can revert it.
#[derive(Debug, Clone, Copy)]
pub struct ClockJump {
    /// `Time::MIN` for the first time of all, which no earlier time confirms.
    from: Time,
    to: Time,
}

impl ClockJump {
    /// `None` if the advance is too short.
    pub fn new(from: Time, to: Time) -> Option<Self> {
        (to.saturating_sub(from) >= MIN_JUMP).then_some(Self { from, to })
    }

    /// The times that show that the jump was wrong: those that are nearer to its origin than to its target.
    pub fn get_reverting_period(self) -> Period {
        let to = if self.from == Time::MIN { self.to - MIN_JUMP } else { self.from.midpoint(self.to) };
        Period { from: self.from.saturating_sub(MAX_CLOCK_SKEW), to }
    }

    /// Whether a clock that has run on to `time` in short steps confirms the jump. This bounds what one time from the
    /// past can discard.
    pub fn is_confirmed_at(self, time: Time) -> bool {
        time - self.to > if self.from == Time::MIN { MAX_CLOCK_SKEW } else { MIN_JUMP }
    }
}

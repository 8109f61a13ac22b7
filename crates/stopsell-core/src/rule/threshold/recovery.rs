//! The duration of a block, and the treatment of a key after it.

use crate::config::codes::{CONFLICTING_SETTINGS, INVALID_SETTING};
use crate::error::{Result, bail};
use crate::format::{format_count_with_noun, format_duration};
use crate::rule::wiring::check_positive_duration;
use crate::units::{Fraction, Span, Time, format_span};

/// The `block_for`, `backoff` and `probation` of a threshold rule.
#[derive(Debug, Clone, Copy)]
pub struct Recovery {
    /// The duration of a block.
    pub block_for: Span,
    /// Longer blocks for a key that keeps failing.
    pub backoff: Option<Backoff>,
    /// After a block, an error among this many first outcomes blocks the key again.
    pub probation: u32,
}

/// Longer blocks for a key that keeps failing.
#[derive(Debug, Clone, Copy)]
pub struct Backoff {
    /// Each block lasts this many times as long as the previous one.
    pub factor: Fraction,
    /// The maximum duration of a block.
    pub max: Span,
    /// The duration resets to `block_for` once a key has been unblocked for longer than this.
    pub reset_after: Span,
}

/// A key's latest block.
#[derive(Debug, Clone, Copy, serde::Serialize, serde::Deserialize)]
pub struct PreviousBlock {
    pub end: Time,
    pub duration: Span,
}

impl Recovery {
    /// Blocks of a fixed duration, with no probation.
    pub fn after(block_for: Span) -> Self {
        Self { block_for, backoff: None, probation: 0 }
    }

    #[inline]
    pub(super) fn compute_block_duration(&self, previous_block: Option<PreviousBlock>, now: Time) -> Span {
        match (self.backoff, previous_block) {
            (Some(backoff), Some(previous_block)) if now - previous_block.end <= backoff.reset_after => {
                backoff.factor.times(previous_block.duration).min(backoff.max)
            }
            _ => self.block_for,
        }
    }

    pub(super) fn validate(&self) -> Result<()> {
        check_positive_duration("block_for", self.block_for)?;
        let Some(Backoff { factor, max, reset_after }) = self.backoff else { return Ok(()) };
        if factor < Fraction::ONE {
            bail!(INVALID_SETTING, "`backoff.factor` must be at least 1, got {}", factor.to_f64());
        }
        check_positive_duration("backoff.max", max)?;
        if max < self.block_for {
            let (max, block_for) = (format_span(max), format_span(self.block_for));
            bail!(CONFLICTING_SETTINGS, "`backoff.max` must be at least `block_for: {block_for}`, got {max}");
        }
        check_positive_duration("backoff.reset_after", reset_after)
    }

    pub(super) fn describe(&self) -> String {
        let probation = match self.probation {
            0 => String::new(),
            1 => ", and again if the first outcome after a block fails".to_owned(),
            outcome_count => format!(
                ", and again on any error in the first {} after a block",
                format_count_with_noun(outcome_count, "outcome")
            ),
        };
        let describe_backoff = |Backoff { factor, max, .. }| {
            format!(", {}× longer on each repeat up to {}", Fraction::to_f64(factor), format_duration(max))
        };
        probation + &self.backoff.map(describe_backoff).unwrap_or_default()
    }

    /// A sentence that explains the `duration` of a block.
    pub(super) fn explain_block_duration(&self, duration: Span) -> String {
        let duration_clause = format!("The block lasts {}", format_duration(duration));
        match self.backoff {
            Some(Backoff { factor, max, reset_after }) if duration != self.block_for => format!(
                "{duration_clause}: the previous block ended within {}, so backoff makes this one {}× as long{}.",
                format_duration(reset_after),
                factor.to_f64(),
                if duration == max { ", up to its `max`" } else { "" }
            ),
            _ => format!("{duration_clause}, as `block_for` sets."),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn backoff_grows_to_its_maximum_and_resets() {
        let backoff = Some(Backoff { factor: Fraction::percent(200), max: 30, reset_after: 5 });
        let recovery = Recovery { backoff, ..Recovery::after(10) };
        let compute = |duration, now| recovery.compute_block_duration(Some(PreviousBlock { end: 100, duration }), now);
        assert_eq!([compute(10, 105), compute(20, 105), compute(20, 106)], [20, 30, 10]);
    }
}

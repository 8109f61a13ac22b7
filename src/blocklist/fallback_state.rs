//! A second state that follows the current one in the state file, so that one run with a wrong clock does no harm.
//!
//! A run whose rows jump far ahead keeps the state from before the jump. If a later run is back near that state's time,
//! it continues from there, and keeps the state that it abandons in case it has the wrong clock itself.

use serde::{Deserialize, Serialize};
use stopsell_core::diagnostic::Diagnostic;
use stopsell_core::engine::{ClockJump, StoredState};
use stopsell_core::error::Result;
use stopsell_core::format::format_rfc3339;
use stopsell_core::rule::{deserialize_state, serialize_state};
use stopsell_core::units::{Period, Time};

stopsell_core::declare_codes! {
    /// The time of the blocklist shows that an earlier run had a wrong clock. The job discarded what it did since then,
    /// and continued from the state before that run. Check the clock, and the rows that were logged with it.
    STATE_REVERTED = "state_reverted";
}

#[derive(Serialize, Deserialize)]
struct FallbackState<'a> {
    /// The times of the blocklists that continue from this state.
    list_times: Period,
    /// A run at or after this time discards it.
    expiry_time: Time,
    state: &'a [u8],
}

/// The contents of a state file, as one run sees them.
pub struct StateSelection<'a> {
    /// The state to continue from.
    pub state: StoredState<'a>,
    fallback: Option<FallbackState<'a>>,
    pub warning: Option<Diagnostic>,
}

impl<'a> StateSelection<'a> {
    pub fn from_file(bytes: &'a [u8], list_time: Time) -> Result<Self> {
        let (state, remaining_bytes) = StoredState::decode(bytes)?;
        let clock = state.clock();
        let fallback: Option<FallbackState<'_>> =
            if remaining_bytes.is_empty() { None } else { Some(deserialize_state(remaining_bytes)?) };
        let Some(selected) = fallback.as_ref().filter(|fallback| fallback.list_times.contains(list_time)) else {
            let fallback = fallback.filter(|fallback| list_time < fallback.expiry_time);
            return Ok(Self { state, fallback, warning: None });
        };
        let (selected_state, _) = StoredState::decode(selected.state)?;
        let message = format!(
            "an earlier run had a wrong clock: continuing from the state with rows up to {}, and not up to {}",
            format_rfc3339(selected_state.clock()),
            format_rfc3339(clock)
        );
        let abandoned = (clock > list_time).then(|| FallbackState {
            list_times: Period { from: clock, to: Time::MAX },
            expiry_time: list_time.midpoint(clock),
            state: state.bytes,
        });
        let warning = Some(Diagnostic::warning(STATE_REVERTED, message));
        Ok(Self { state: selected_state, fallback: abandoned, warning })
    }

    /// The bytes that follow the new state, whose latest row is at `new_clock`.
    pub fn encode_fallback(&self, new_clock: Time) -> Vec<u8> {
        let clock = self.state.clock();
        let jump = ClockJump::new(clock, new_clock).filter(|_| clock > Time::MIN && self.warning.is_none());
        let before_jump = jump.map(|jump| FallbackState {
            list_times: Period { from: clock, ..jump.get_reverting_period() },
            expiry_time: new_clock + (new_clock - clock),
            state: self.state.bytes,
        });
        before_jump.as_ref().or(self.fallback.as_ref()).map(serialize_state).unwrap_or_default()
    }
}

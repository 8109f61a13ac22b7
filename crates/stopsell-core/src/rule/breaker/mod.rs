//! The parts that circuit breaker kinds share: states, permits, windows, and the checks of their settings.

mod circuit;
mod per_key;
mod settings;
mod window;

pub(super) use self::circuit::{Circuit, HalfOpenPermits};
pub(super) use self::per_key::{KeyBreaker, PerKeyState};
pub(super) use self::settings::{
    DISABLED_DESCRIPTION, UNSUPPORTED_BREAKER_PROPERTY, check_range, reject_unsupported_settings,
};
pub(super) use self::window::{BucketWindow, CallCounts};

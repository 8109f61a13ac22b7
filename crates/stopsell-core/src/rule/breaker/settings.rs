//! The checks of a breaker's settings.

use std::fmt::Display;

use crate::config::codes::INVALID_SETTING;
use crate::error::{Error, Result};

crate::declare_codes! {
    /// A setting of a circuit breaker changes its decisions, and cannot be replayed from a log. The message names it.
    /// Replace a setting that selects errors with the rule's `ignore`, and remove any other or restore its default.
    pub(in crate::rule) UNSUPPORTED_BREAKER_PROPERTY = "unsupported_breaker_property";
}

/// The [description](crate::rule::BlockingRule::describe) of a breaker whose settings turn it off.
pub(in crate::rule) const DISABLED_DESCRIPTION: &str = "blocks nothing, because the breaker is turned off";

/// `range` describes the accepted values of `key`.
pub(in crate::rule) fn check_range(key: &str, is_in_range: bool, range: &str, value: impl Display) -> Result<()> {
    if is_in_range {
        return Ok(());
    }
    Err(Error::from_code(INVALID_SETTING, format!("`{key}` must be {range}, got {value}")).with_path(key))
}

/// Each of `settings` is a key, whether it is in effect, and the reason that it cannot be replayed.
pub(in crate::rule) fn reject_unsupported_settings(settings: &[(&str, bool, &str)]) -> Result<()> {
    let Some((key, _, reason)) = settings.iter().find(|(_, is_in_effect, _)| *is_in_effect) else { return Ok(()) };
    Err(Error::from_code(UNSUPPORTED_BREAKER_PROPERTY, format!("`{key}` cannot be replayed: {reason}")).with_path(key))
}

//! Rejects a `period` and `score_only` that select no row.

use stopsell_core::declare_codes;
use stopsell_core::error::{Result, bail};
use stopsell_core::format::format_rfc3339;

use super::LogContext;

declare_codes! {
    /// No transaction is both within `period` and matched by `score_only`, so there is nothing to score. Widen or
    /// remove those settings.
    EMPTY_PERIOD = "empty_period";
}

/// An open end of a period is stored as a time at least this far from the epoch, in microseconds.
const OPEN_END_MAGNITUDE: u64 = 1 << 62;

pub fn check(context: &LogContext<'_>) -> Result<()> {
    if context.log_summary.time_range.is_some() {
        return Ok(());
    }
    let view = context.view;
    let mut selection = String::new();
    for (key, time) in [("from", view.period.from), ("to", view.period.to)] {
        if time.unsigned_abs() < OPEN_END_MAGNITUDE {
            selection += &format!(" {key} {}", format_rfc3339(time));
        }
    }
    if !view.score_only.is_empty() {
        selection += &format!(" where {}", view.score_only.describe("and"));
    }
    let title = &context.log_summary.title;
    bail!(EMPTY_PERIOD, "{title}: there is no transaction to score{selection}; check `period` and `score_only`")
}

//! Rejects a log that has no rows. The reader declares the code, since it also reports it for an empty file.

use stopsell_core::error::{Result, bail};
use stopsell_log::input::EMPTY_LOG;

use super::LogContext;

pub fn check(context: &LogContext<'_>) -> Result<()> {
    if context.log_summary.outcome_counts.is_empty() {
        bail!(EMPTY_LOG, "{}: the log has no rows", context.log_summary.title);
    }
    Ok(())
}

//! Rejects a log whose filters exclude every row.

use stopsell_core::declare_codes;
use stopsell_core::error::{Result, bail};
use stopsell_log::store::RowClass;

use super::LogContext;

declare_codes! {
    /// No success and no error remains after `log.only`, `log.except` and `log.outcome.ignore` are applied. Compare the
    /// values in those settings with the values in the log.
    ALL_ROWS_EXCLUDED = "all_rows_excluded";
}

pub fn check(context: &LogContext<'_>) -> Result<()> {
    let summary = context.log_summary;
    if summary.count_rows(RowClass::Success) + summary.count_rows(RowClass::Error) == 0 {
        let title = &summary.title;
        bail!(ALL_ROWS_EXCLUDED, "{title}: every row is excluded by `log.only`, `log.except` or `log.outcome.ignore`");
    }
    Ok(())
}

//! Reports that production enforces the live rule set's blocks late.

use stopsell_core::declare_codes;
use stopsell_core::diagnostic::Diagnostic;
use stopsell_core::format::format_approximate_duration;

use super::ResultContext;

declare_codes! {
    /// The live rule set's keys keep their usual traffic for a time after each block starts, as when a list is slow to
    /// reach the service. An audit measures the blocks as they were enforced. A replay assumes that they take effect at
    /// once, so add the lag to each rule's `delay` to forecast production.
    LATE_BLOCKS = "late_blocks";
}

pub fn check(context: &ResultContext<'_>) -> Vec<Diagnostic> {
    let lags = context.totals.reconstruction.iter().map(|summary| summary.lag).filter(|lag| *lag > 0);
    let to_warning = |lag| {
        let lag = format_approximate_duration(lag);
        Diagnostic::warning(
            LATE_BLOCKS,
            format!("Production enforces the live blocks {lag} late. To forecast that, add it to each rule's `delay`."),
        )
    };
    lags.map(to_warning).collect()
}

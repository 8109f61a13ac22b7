//! Rejects a split time that leaves nothing to compare.

use stopsell_core::declare_codes;
use stopsell_core::error::{Result, bail};
use stopsell_core::format::format_rfc3339;

use super::TotalsContext;

declare_codes! {
    /// The time of `--split-at` has no scored transaction before it, or none from it on. Choose a time within the
    /// scored period.
    EMPTY_SPLIT_PERIOD = "empty_split_period";
}

pub fn check(context: &TotalsContext<'_>) -> Result<()> {
    let TotalsContext { view, totals, .. } = context;
    if let Some((split_time, (first_time, last_time))) = view.scenario.split_time.zip(totals.log_summary.time_range)
        && totals.traffic.by_split_period.iter().any(|traffic| traffic.counts.row_count == 0)
    {
        let [split_time, first_time, last_time] = [split_time, first_time, last_time].map(format_rfc3339);
        bail!(
            EMPTY_SPLIT_PERIOD,
            "the split time must be within the scored transactions, from {first_time} to {last_time}, got {split_time}"
        );
    }
    Ok(())
}

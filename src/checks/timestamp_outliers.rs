//! Rejects rows that are dated a decade from the rest, as by a reset clock or a default date.

use stopsell_core::declare_codes;
use stopsell_core::error::{Result, bail};
use stopsell_core::format::{format_count_with_noun, format_rfc3339};
use stopsell_core::units::{DAY, Period, Span};

use super::LogContext;

declare_codes! {
    /// The log has no row for over 10 years, so the rows on one side of that gap have a default date such as
    /// `1970-01-01`. Set `period` to the interval to evaluate.
    TIMESTAMP_OUTLIERS = "timestamp_outliers";
}

/// No seasonal pause is longer.
const MAX_GAP: Span = 3_653 * DAY;

pub fn check(context: &LogContext<'_>) -> Result<()> {
    let summary = context.log_summary;
    let gap = summary.active_days.list_gaps().into_iter().find(|gap| gap.next_time - gap.previous_time > MAX_GAP);
    let Some(gap) = gap.filter(|_| context.view.scenario.period == Period::ALWAYS) else { return Ok(()) };
    let (row_count, time, direction, key, bound) = match gap.row_counts {
        [earlier, later] if earlier < later => (earlier, gap.previous_time, "earlier", "from", gap.next_time),
        [_, later] => (later, gap.next_time, "later", "to", gap.previous_time + DAY),
    };
    bail!(
        TIMESTAMP_OUTLIERS,
        "{}: the time is {} or {direction} in {}, over 10 years from the rest; set the interval to evaluate, as in \
         `period: {{ {key}: {} }}`",
        summary.title,
        format_rfc3339(time),
        format_count_with_noun(row_count, "row"),
        format_rfc3339(bound - bound % DAY)
    )
}

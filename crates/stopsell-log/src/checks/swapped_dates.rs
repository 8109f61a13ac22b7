//! Rejects dates in which a spreadsheet has swapped the day and the month.
//!
//! A spreadsheet whose locale has the opposite order converts the dates of days 1 to 12, which moves each of those days
//! to a different month, and leaves the other dates as text.

use std::collections::BTreeSet;

use chrono::Datelike;
use stopsell_core::declare_codes;
use stopsell_core::error::bail;
use stopsell_core::format::to_datetime;

use super::{CheckContext, CheckResult};

declare_codes! {
    /// Dates after the 12th of a month are text, and the others are in a different format and cover fewer months with
    /// their day and month exchanged. A spreadsheet has swapped the two wherever it could. Use the original export.
    SWAPPED_DATES = "swapped_dates";
}

const MAX_SWAPPABLE_DAY: u32 = 12;

pub(super) fn check(context: &CheckContext<'_>) -> CheckResult {
    let evidence = &context.scan.date_order_evidence;
    // An ambiguous text date has a day up to 12, so no spreadsheet has converted the column.
    let text_date = evidence.confirming.as_ref().or(evidence.contradicting.as_ref());
    let Some(cell_description) = text_date.filter(|_| evidence.ambiguous.is_none()) else { return Ok(None) };
    let (mut months, mut swapped_months) = (BTreeSet::new(), BTreeSet::new());
    for date in context.chunks.summarize_rows()?.sample.iter().map(|sampled| to_datetime(sampled.row.time)) {
        months.insert((date.year(), date.month()));
        swapped_months.insert((date.year(), if date.day() <= MAX_SWAPPABLE_DAY { date.day() } else { date.month() }));
    }
    // A time zone can move a date into one more month.
    if swapped_months.len() + 1 < months.len() {
        bail!(
            SWAPPED_DATES,
            "{cell_description} is text, but the dates up to the 12th are in a different format and a month apart, as \
             when a spreadsheet swaps day and month; use the original export"
        );
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_support::TestLog;

    #[test]
    fn scattered_months_beside_text_dates_are_rejected() {
        // The first days of January, read month first, and 13 January as text.
        let get_error_code = |day_count| {
            let converted_rows: String = (1..=day_count).map(|day| format!("2026-0{day}-01 10:00:00,a,ok\n")).collect();
            TestLog::from_csv(&format!("time,provider,status\n{converted_rows}13/01/2026 10:00:00,a,ok\n"))
                .get_error_code()
        };
        assert_eq!(get_error_code(5), Some(SWAPPED_DATES));
        assert_eq!(get_error_code(2), None);
    }
}

//! Parses Excel's serial dates, which count days: 46082.5 is noon on 2026-03-01.

use std::ops::Range;

use super::free_form::TimeScanner;
use crate::units::{DAY, MILLISECOND, Span, Time};

/// The years 1990 to 2049. A number outside them is more likely a count of seconds.
const LIKELY_TIMES: Range<Time> = 7_305 * DAY..29_220 * DAY;

/// A workbook's date system.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ExcelEpoch {
    Year1900,
    Year1904,
}

/// Returns a local time. A whole number may be followed by a time of day, as text or as a fraction of a day.
pub fn parse_serial_date(text: &str, epoch: ExcelEpoch) -> Option<Time> {
    let unix_epoch_serial = match epoch {
        ExcelEpoch::Year1900 => 25_569,
        ExcelEpoch::Year1904 => 24_107,
    };
    let since_epoch = match text.split_once(' ') {
        None => parse_days(text)?,
        Some((date, time_of_day)) => {
            let mut scanner = TimeScanner(time_of_day.as_bytes());
            let clock_time = scanner.parse_time_of_day().filter(|_| scanner.0.is_empty());
            parse_days(date).filter(|span| span % DAY == 0)?
                + clock_time.or(parse_days(time_of_day).filter(|span| *span < DAY))?
        }
    };
    Some(since_epoch - unix_epoch_serial * DAY).filter(|time| LIKELY_TIMES.contains(time))
}

/// Rounds to a millisecond, which is Excel's precision.
fn parse_days(text: &str) -> Option<Span> {
    let days: f64 = text.replacen(',', ".", 1).parse().ok().filter(|days| (0.0..1e6).contains(days))?;
    Some((days * (DAY / MILLISECOND) as f64).round() as Span * MILLISECOND)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::parse::time::parse_time;

    #[test]
    fn serial_date_counts_days_from_the_workbook_epoch() {
        let expected = parse_time("2026-03-01 10:00", None).ok();
        for text in ["46082.4166666667", "46082,41666666666", "46082 10:00", "46082 0.4166666667"] {
            assert_eq!(parse_serial_date(text, ExcelEpoch::Year1900), expected, "{text}");
        }
        assert_eq!(parse_serial_date("44620.4166666667", ExcelEpoch::Year1904), expected);
        for text in ["200", "86400", "NaN", "46082.5 10:00"] {
            assert_eq!(parse_serial_date(text, ExcelEpoch::Year1900), None, "{text}");
        }
    }
}

//! Parses timestamps in the formats that exports use.

mod excel;
mod free_form;
mod parser;
mod parts;
mod short_dates;

use std::ops::Range;

use chrono::format::{Item, StrftimeItems};

pub use self::excel::ExcelEpoch;
pub use self::parser::TimeParser;
pub use self::short_dates::ShortDateEvidence;
use super::FormatEvidence;
pub use super::zone::{Zone, parse_zone};
use crate::error::{INVALID_VALUE, Result, bail};
use crate::format::{format_suggestion, quote_text};
use crate::units::{DAY, Time};

/// The years 1970 to 2199.
pub const VALID_TIMES: Range<Time> = 0..84_006 * DAY;
/// Each unit's name, and `n` such that the unit is 10^n microseconds.
const UNIX_UNITS: [(&str, i32); 4] = [("unix_s", 6), ("unix_ms", 3), ("unix_us", 0), ("unix_ns", -3)];

/// The format of a time column.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum TimeFormat {
    /// ISO 8601, Unix time with the unit inferred from its magnitude, and dates with dots, slashes or month names.
    #[default]
    Auto,
    /// Unix time, in units of 10^n microseconds.
    Unix(i32),
    /// A strftime pattern.
    Pattern(Vec<Item<'static>>),
}

impl TimeFormat {
    /// Parses `unix_s`, `unix_ms`, `unix_us`, `unix_ns` or a strftime pattern.
    pub fn parse(text: &str) -> Result<Self> {
        if let Some((_, power)) = UNIX_UNITS.iter().find(|(name, _)| *name == text) {
            return Ok(Self::Unix(*power));
        }
        if text.contains("%Z") {
            bail!(
                INVALID_VALUE,
                "`%Z` would ignore the time zone name; omit `format`, or write the name literally and set `zone`"
            );
        }
        // Python's `.%f` is a fraction of a second, where chrono's would count nanoseconds.
        match StrftimeItems::new(&text.replace(".%f", "%.f")).parse_to_owned() {
            Ok(items) if text.contains('%') => Ok(Self::Pattern(items)),
            _ => bail!(
                INVALID_VALUE,
                "{} is not a strftime pattern such as `%d/%m/%Y %H:%M`, nor a Unix unit; {}",
                quote_text(text),
                format_suggestion(text, UNIX_UNITS.map(|(name, _)| name))
            ),
        }
    }
}

/// Parses a time in a setting or argument. A date whose day and month could be swapped is rejected.
pub fn parse_time(text: &str, zone: Option<Zone>) -> Result<Time> {
    match TimeParser::new(&TimeFormat::Auto, zone, true).parse_time(text.trim()) {
        Some((time, evidence)) if evidence != FormatEvidence::Ambiguous && VALID_TIMES.contains(&time) => Ok(time),
        _ => bail!(INVALID_VALUE, "{} is not a time such as 2026-03-01 or 2026-03-01T14:30:00Z", quote_text(text)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::units::HOUR;

    /// 2026-03-25T00:00:00Z.
    const MIDNIGHT: Time = 20_537 * DAY;

    #[test]
    fn iso_unix_and_free_form_times_agree() {
        for text in ["2026-03-25T14:00:00Z", "2026-03-25 15:00:00+01", "1774447200000", "Wed, 25 Mar 2026 2:00 pm GMT"]
        {
            assert_eq!(parse_time(text, None).unwrap(), MIDNIGHT + 14 * HOUR, "{text}");
        }
    }

    #[test]
    fn zone_applies_only_to_a_time_with_no_offset() {
        let madrid = parse_zone("europe/madrid").ok();
        assert_eq!(parse_time("2026-03-25 14:00", madrid).unwrap(), MIDNIGHT + 13 * HOUR);
        assert_eq!(parse_time("2026-03-25 14:00Z", madrid).unwrap(), MIDNIGHT + 14 * HOUR);
    }

    #[test]
    fn ambiguous_day_and_month_are_rejected() {
        assert_eq!(parse_time("01/02/2026", None).unwrap_err().code(), INVALID_VALUE);
    }

    #[test]
    fn time_may_have_only_an_hour() {
        for text in ["2026-03-25 14", "2026-03-25T14Z", "2026-03-25T15+01:00", "25 Mar 2026 2 pm", "25.03.2026 14h"] {
            assert_eq!(parse_time(text, None).unwrap(), MIDNIGHT + 14 * HOUR, "{text}");
        }
        let format = TimeFormat::parse("%Y%m%d%H").unwrap();
        assert_eq!(TimeParser::new(&format, None, true).parse_time("2026032514").unwrap().0, MIDNIGHT + 14 * HOUR);
    }

    #[test]
    fn text_that_only_resembles_an_hour_is_rejected() {
        for text in
            ["2026-03-25 14.30", "2026-03-25 10-11", "2026-03-25 24", "25 Mar 10:00", "Mar 25 10:00:00", "2026032514"]
        {
            assert!(parse_time(text, None).is_err(), "{text}");
        }
    }
}

//! Parses the values of a time column, trying the most common formats first.

use std::ops::Range;

use chrono::format::{Item, Parsed};

use super::excel::{ExcelEpoch, parse_serial_date};
use super::free_form::TimeScanner;
use super::parts::{ParsedTime, compute_midnight, compute_time_of_day, parse_digit_pair, to_unix_micros};
use super::{ShortDateEvidence, TimeFormat, UNIX_UNITS, VALID_TIMES, Zone, free_form};
use crate::parse::{FormatEvidence, number};
use crate::units::{DAY, MILLISECOND, MINUTE, SECOND, Span, Time};

/// A bare number is Unix time only if it falls in 1990 or later, which excludes `20260305` and most ids.
const LIKELY_UNIX_TIMES: Range<Time> = 7_305 * DAY..VALID_TIMES.end;

/// Parses the values of one column. It caches the date and UTC offset, which consecutive rows usually share.
pub struct TimeParser<'a> {
    format: &'a TimeFormat,
    zone: Option<Zone>,
    is_day_first: bool,
    excel_epoch: Option<ExcelEpoch>,
    /// The text and midnight of the last ISO date that was parsed.
    last_date: Option<([u8; 10], Time)>,
    /// The last local minute that was converted, and the zone's offset in it.
    last_offset: (Time, Span),
    pub short_dates: ShortDateEvidence,
}

impl<'a> TimeParser<'a> {
    pub fn new(format: &'a TimeFormat, zone: Option<Zone>, is_day_first: bool) -> Self {
        Self {
            format,
            zone,
            is_day_first,
            excel_epoch: None,
            last_date: None,
            last_offset: (Time::MIN, 0),
            short_dates: ShortDateEvidence::default(),
        }
    }

    /// Also accepts Excel's serial dates. They look like ids or amounts, so the column must be known to hold times.
    pub fn with_excel_dates(self, epoch: ExcelEpoch) -> Self {
        Self { excel_epoch: Some(epoch), ..self }
    }

    /// Parses an ISO time in UTC with 0, 3 or 6 decimals whose date equals the cached one, using SWAR (SIMD within a
    /// register) for `hh:mm:ss`. For anything else it returns `None`, and the caller uses [`Self::parse_time`].
    #[inline]
    pub fn parse_fast_path(&self, text: &str) -> Option<Time> {
        const ZERO_TIME_BYTES: u64 = u64::from_le_bytes(*b"00:00:00");
        /// Adding this sets a byte's top bit if its digit is above that position's maximum, or a colon is not a colon.
        const DIGIT_OVERFLOW_BIAS: u64 = u64::from_le_bytes([0x7d, 0x76, 0x7f, 0x7a, 0x76, 0x7f, 0x7a, 0x76]);
        let (last_date, midnight) = self.last_date?;
        let (date, [b'T' | b' ', rest @ ..]) = text.as_bytes().split_first_chunk::<10>()? else { return None };
        let (time_of_day, rest) = rest.split_first_chunk::<8>()?;
        let digits = u64::from_le_bytes(*time_of_day) ^ ZERO_TIME_BYTES;
        if *date != last_date || (digits.wrapping_add(DIGIT_OVERFLOW_BIAS) | digits) & 0x8080_8080_8080_8080 != 0 {
            return None;
        }
        // Each byte becomes ten times itself plus the next, so the first byte of each pair holds the pair's value.
        let [hour, _, _, minute, _, _, second, _] = (digits * 10 + (digits >> 8)).to_le_bytes().map(Span::from);
        let fraction = match rest.strip_suffix(b"Z").or(self.zone.is_none().then_some(rest))? {
            [] => 0,
            [b'.', first, second, third] => {
                (parse_digit_pair(*first, *second)? * 10 + parse_digit_pair(b'0', *third)?) * MILLISECOND
            }
            [b'.', a, b, c, d, e, f] => {
                parse_digit_pair(*a, *b)? * 10_000 + parse_digit_pair(*c, *d)? * 100 + parse_digit_pair(*e, *f)?
            }
            _ => return None,
        };
        Some(midnight + compute_time_of_day(hour, minute, second)? + fraction)
    }

    #[inline]
    pub fn parse_time(&mut self, text: &str) -> Option<(Time, FormatEvidence)> {
        let format = self.format;
        let ((local_time, offset), evidence) = match format {
            TimeFormat::Pattern(items) => (parse_with_pattern(text, items)?, FormatEvidence::None),
            TimeFormat::Auto if let Some(parsed) = self.parse_iso(text.as_bytes()) => (parsed, FormatEvidence::None),
            _ if let Some(time) = self.parse_unix_time(text) => {
                return Some((time, self.compare_with_compact_hour(text)));
            }
            TimeFormat::Auto if let Some(parsed) = free_form::parse_date_time(text.as_bytes(), self.is_day_first) => {
                self.short_dates.record_date(text.as_bytes());
                parsed
            }
            TimeFormat::Auto if let Some(time) = self.excel_epoch.and_then(|epoch| parse_serial_date(text, epoch)) => {
                ((time, None), FormatEvidence::None)
            }
            // As Athena and Trino write it: `2026-03-01 10:00:00.000 Europe/Madrid`.
            TimeFormat::Auto => {
                let (local_time, zone) = text
                    .rsplit_once(' ')
                    .filter(|(local_time, zone)| zone.contains('/') && !local_time.ends_with(char::is_alphabetic))?;
                return TimeParser::new(format, Some(Zone::from_name(zone)?), self.is_day_first).parse_time(local_time);
            }
            TimeFormat::Unix(_) => return None,
        };
        Some((offset.map_or_else(|| self.convert_local_to_utc(local_time), |offset| local_time - offset), evidence))
    }

    fn parse_unix_time(&self, text: &str) -> Option<Time> {
        let (integer_part, fraction) = text.split_once('.').unwrap_or((text, ""));
        if text.len() > 36 || !integer_part.bytes().chain(fraction.bytes()).all(|digit| digit.is_ascii_digit()) {
            return None;
        }
        let digits =
            integer_part.bytes().chain(fraction.bytes()).fold(0, |sum, digit| sum * 10 + i128::from(digit - b'0'));
        self.convert_unix_time(digits, -(fraction.len() as i32))
    }

    /// The hour `2026030114` is also a Unix time in 2034. Such a column is Unix time only if a value is not an hour.
    #[inline]
    fn compare_with_compact_hour(&self, digits: &str) -> FormatEvidence {
        let Some(number) = (digits.len() == 10 && digits.starts_with("20") && *self.format == TimeFormat::Auto)
            .then(|| digits.parse::<i64>().ok())
            .flatten()
        else {
            return FormatEvidence::None;
        };
        let is_hour = number % 100 < 24
            && compute_midnight(number / 1_000_000, number / 10_000 % 100, number / 100 % 100).is_some();
        if is_hour { FormatEvidence::Ambiguous } else { FormatEvidence::Confirms }
    }

    /// Converts the Unix time `digits × 10^exponent`, in the column's unit, to microseconds.
    fn convert_unix_time(&self, digits: i128, exponent: i32) -> Option<Time> {
        let convert_from_unit = |power: i32| match exponent + power {
            // Truncated, as the fraction of an ISO time is.
            shift @ ..0 => (digits / 10_i128.checked_pow(shift.unsigned_abs())?).try_into().ok(),
            shift => number::scale_decimal(digits, shift, 1),
        };
        match self.format {
            TimeFormat::Unix(power) => convert_from_unit(*power),
            _ => UNIX_UNITS
                .iter()
                .filter_map(|(_, power)| convert_from_unit(*power))
                .find(|time| LIKELY_UNIX_TIMES.contains(time)),
        }
    }

    /// Converts a local time in the column's zone to UTC. A repeated or skipped hour uses the offset before the
    /// transition.
    #[inline]
    pub fn convert_local_to_utc(&mut self, local_time: Time) -> Time {
        let Some(zone) = self.zone else { return local_time };
        let minute = local_time.div_euclid(MINUTE);
        if self.last_offset.0 != minute {
            self.last_offset = (minute, zone.get_offset_at_local_time(local_time));
        }
        local_time.saturating_sub(self.last_offset.1)
    }

    /// Parses `2026-03-01T14:07:00…` by byte position.
    #[inline]
    fn parse_iso(&mut self, text: &[u8]) -> Option<ParsedTime> {
        let (date, rest) = text.split_first_chunk::<10>()?;
        let (&[b'T' | b' ', h1, h2, b':', m1, m2, b':', s1, s2], rest) = rest.split_first_chunk::<9>()? else {
            return None;
        };
        let midnight = match self.last_date {
            Some((last, midnight)) if last == *date => midnight,
            _ => {
                let &[y1, y2, y3, y4, b'-', m1, m2, b'-', d1, d2] = date else { return None };
                let midnight = compute_midnight(
                    parse_digit_pair(y1, y2)? * 100 + parse_digit_pair(y3, y4)?,
                    parse_digit_pair(m1, m2)?,
                    parse_digit_pair(d1, d2)?,
                )?;
                self.last_date.insert((*date, midnight)).1
            }
        };
        let mut rest = TimeScanner(rest);
        let local_time = midnight
            + compute_time_of_day(parse_digit_pair(h1, h2)?, parse_digit_pair(m1, m2)?, parse_digit_pair(s1, s2)?)?
            + rest.parse_fraction();
        Some((local_time, if rest.0 == b"Z" { Some(0) } else { rest.parse_offset()? }))
    }
}

fn parse_with_pattern(text: &str, items: &[Item<'static>]) -> Option<ParsedTime> {
    let mut parsed = Parsed::new();
    chrono::format::parse(&mut parsed, text, items.iter()).ok()?;
    if parsed.hour_mod_12().is_none() && parsed.timestamp().is_none() {
        return Some((to_unix_micros(parsed.to_naive_date().ok()?.into()), None));
    }
    if parsed.minute().is_none() && parsed.timestamp().is_none() {
        parsed.set_minute(0).ok()?;
    }
    let offset = parsed.offset().or(parsed.timestamp().map(|_| 0));
    let local_time = parsed.to_naive_datetime_with_offset(offset.unwrap_or(0)).ok()?;
    Some((to_unix_micros(local_time), offset.map(|seconds| Span::from(seconds) * SECOND)))
}

//! Validates and combines the components of a date and a time of day.

use chrono::{NaiveDate, NaiveDateTime};

use crate::units::{HOUR, MINUTE, SECOND, Span, Time};

/// A local time, and its UTC offset if the text had one.
pub type ParsedTime = (Time, Option<Span>);

/// Parses two ASCII digits.
#[inline]
pub fn parse_digit_pair(tens: u8, ones: u8) -> Option<i64> {
    (tens.is_ascii_digit() && ones.is_ascii_digit()).then(|| i64::from((tens - b'0') * 10 + (ones - b'0')))
}

pub fn to_unix_micros(time: NaiveDateTime) -> Time {
    time.and_utc().timestamp_micros()
}

pub fn compute_midnight(year: i64, month: i64, day: i64) -> Option<Time> {
    Some(to_unix_micros(NaiveDate::from_ymd_opt(year as i32, month as u32, day as u32)?.into()))
}

/// A leap second is allowed, and equals the start of the next minute.
#[inline]
pub fn compute_time_of_day(hour: i64, minute: i64, second: i64) -> Option<Span> {
    (hour < 24 && minute < 60 && second <= 60).then_some(hour * HOUR + minute * MINUTE + second * SECOND)
}

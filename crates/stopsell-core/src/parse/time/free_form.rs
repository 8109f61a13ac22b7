//! Parses free-form dates and times, such as `Wed, 25 Mar 2026 2:07 pm GMT`.

use chrono::Month;

use super::parts::{ParsedTime, compute_midnight, compute_time_of_day};
use crate::parse::FormatEvidence;
use crate::units::{MILLISECOND, Span, Time};

/// Parses a date in any common order, followed by an optional time of day and an optional UTC offset.
pub fn parse_date_time(text: &[u8], is_day_first: bool) -> Option<(ParsedTime, FormatEvidence)> {
    let mut scanner = TimeScanner(text);
    let mut after_weekday = scanner;
    if after_weekday.read_word().parse::<chrono::Weekday>().is_ok() {
        scanner = after_weekday;
    }
    let (date, evidence) = scanner.parse_date(is_day_first)?;
    // In `Mar 25 10:00`, which has no year, the hour was taken for one.
    if let ([.., b' ', _, _], [b':', ..]) = text.split_at(text.len() - scanner.0.len()) {
        return None;
    }
    scanner.skip_any(b" ,Tt:@");
    scanner.consume_word("at");
    scanner.skip_any(b" ");
    if scanner.0.is_empty() {
        return Some(((date, None), evidence));
    }
    Some(((date + scanner.parse_time_of_day()?, scanner.parse_offset()?), evidence))
}

/// A cursor over the unparsed remainder of the text.
#[derive(Clone, Copy)]
pub struct TimeScanner<'a>(pub &'a [u8]);

impl<'a> TimeScanner<'a> {
    #[inline]
    fn take_while(&mut self, predicate: impl Fn(&u8) -> bool) -> &'a [u8] {
        let (taken, rest) = self.0.split_at(self.0.iter().take_while(|byte| predicate(byte)).count());
        self.0 = rest;
        taken
    }

    fn skip_any(&mut self, bytes_to_skip: &[u8]) {
        self.take_while(|byte| bytes_to_skip.contains(byte));
    }

    #[inline]
    fn consume_prefix(&mut self, prefix: &[u8]) -> bool {
        self.0.strip_prefix(prefix).map(|rest| self.0 = rest).is_some()
    }

    fn read_word(&mut self) -> &'a str {
        str::from_utf8(self.take_while(u8::is_ascii_alphabetic)).unwrap_or_default()
    }

    #[inline]
    fn consume_word(&mut self, word: &str) -> bool {
        let mut lookahead = *self;
        let letters = lookahead.take_while(u8::is_ascii_alphabetic);
        letters.eq_ignore_ascii_case(word.as_bytes()).then(|| *self = lookahead).is_some()
    }

    /// Returns an integer and its digit count.
    fn parse_number(&mut self) -> Option<(i64, usize)> {
        let digits = self.take_while(u8::is_ascii_digit);
        (1..=8)
            .contains(&digits.len())
            .then(|| (digits.iter().fold(0, |sum, digit| sum * 10 + i64::from(digit - b'0')), digits.len()))
    }

    /// Returns a number and its digit count, which is 0 for a month name.
    fn parse_date_part(&mut self) -> Option<(i64, usize)> {
        self.skip_any(b" ,./-");
        if self.0.first()?.is_ascii_digit() {
            let number = self.parse_number();
            let _ = ["st", "nd", "rd", "th"].iter().any(|suffix| self.consume_prefix(suffix.as_bytes()));
            return number;
        }
        let month = if self.consume_word("sept") { Month::September } else { self.read_word().parse().ok()? };
        Some((month.number_from_month().into(), 0))
    }

    fn parse_date(&mut self, is_day_first: bool) -> Option<(Time, FormatEvidence)> {
        let first = self.parse_date_part()?;
        if let (compact, 8) = first {
            return Some((
                compute_midnight(compact / 10_000, compact / 100 % 100, compact % 100)?,
                FormatEvidence::None,
            ));
        }
        let second = self.parse_date_part()?;
        let third = self.parse_date_part()?;
        let year = match third {
            (year, 2) => year + if year < 70 { 2000 } else { 1900 },
            (year, _) => year,
        };
        let ((year, month, day), evidence) = match (first, second, third) {
            ((year, 4), (month, _), (day, 1..=2)) => ((year, month, day), FormatEvidence::None),
            ((month, 0), (day, 1..=2), (_, 2 | 4)) | ((day, 1..=2), (month, 0), (_, 2 | 4)) => {
                ((year, month, day), FormatEvidence::None)
            }
            ((first_number, 1..=2), (second_number, 1..=2), (_, 2 | 4)) => {
                let (day, month) =
                    if is_day_first { (first_number, second_number) } else { (second_number, first_number) };
                match () {
                    () if month > 12 => ((year, day, month), FormatEvidence::Contradicts),
                    () if day > 12 => ((year, month, day), FormatEvidence::Confirms),
                    () => (
                        (year, month, day),
                        if day == month { FormatEvidence::None } else { FormatEvidence::Ambiguous },
                    ),
                }
            }
            _ => return None,
        };
        Some((compute_midnight(year, month, day)?, evidence))
    }

    pub fn parse_time_of_day(&mut self) -> Option<Span> {
        let (hour, minute, second) = match self.parse_number()? {
            (compact, 6) => (compact / 10_000, compact / 100 % 100, compact % 100),
            (hour, 1..=2) if self.consume_prefix(b":") => {
                (hour, self.parse_two_digits()?, if self.consume_prefix(b":") { self.parse_two_digits()? } else { 0 })
            }
            // Only an hour. `14.30` has minutes, and `10-11` may be a range, so neither is a fraction or an offset.
            (hour, 1..=2) if !matches!(self.0, [b'.' | b',', ..] | [b'-', _] | [b'-', _, _]) => {
                self.consume_word("h");
                (hour, 0, 0)
            }
            _ => return None,
        };
        let fraction = self.parse_fraction();
        self.skip_any(" \u{a0}\u{202f}".as_bytes());
        let is_pm = self.consume_word("pm") || self.consume_prefix(b"p.m.");
        let is_twelve_hour = is_pm || self.consume_word("am") || self.consume_prefix(b"a.m.");
        let hour = match (is_twelve_hour, hour) {
            (false, _) => hour,
            (true, 1..=12) => hour % 12 + if is_pm { 12 } else { 0 },
            (true, _) => return None,
        };
        Some(compute_time_of_day(hour, minute, second)? + fraction)
    }

    fn parse_two_digits(&mut self) -> Option<i64> {
        self.parse_number().filter(|(_, digits)| *digits == 2).map(|(number, _)| number)
    }

    /// Parses a fraction of a second of any length, truncated to microseconds.
    #[inline]
    pub fn parse_fraction(&mut self) -> Span {
        const DIGIT_WEIGHTS: [Span; 6] = [100 * MILLISECOND, 10 * MILLISECOND, MILLISECOND, 100, 10, 1];
        if !self.consume_prefix(b".") && !self.consume_prefix(b",") {
            return 0;
        }
        self.take_while(u8::is_ascii_digit)
            .iter()
            .zip(DIGIT_WEIGHTS)
            .map(|(digit, weight)| Span::from(digit - b'0') * weight)
            .sum()
    }

    /// Parses the remainder as an optional UTC offset. The outer `None` means that it is something else.
    #[inline]
    pub fn parse_offset(mut self) -> Option<Option<Span>> {
        self.skip_any(b" ");
        let is_utc = ["z", "utc", "gmt"].iter().any(|name| self.consume_word(name));
        if self.0.is_empty() {
            return Some(is_utc.then_some(0));
        }
        let sign = if self.consume_prefix(b"+") { 1 } else { self.consume_prefix(b"-").then_some(-1)? };
        let (hours, minutes) = match self.parse_number()? {
            (compact, 4) => (compact / 100, compact % 100),
            (hours, 1..=2) => (hours, if self.consume_prefix(b":") { self.parse_two_digits()? } else { 0 }),
            _ => return None,
        };
        self.skip_any(b" ");
        self.consume_word("utc");
        self.0.is_empty().then_some(Some(sign * compute_time_of_day(hours, minutes, 0)?))
    }
}

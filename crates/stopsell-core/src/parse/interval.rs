//! Parses latencies that include their unit.

use jiff::SpanRelativeTo;

use super::number::{self, DecimalSeparator};
use crate::units::{DAY, HOUR, MILLISECOND, MINUTE, SECOND, Span};

/// Parses SQL's `00:00:01.5` and `1 day 02:00:00`, ISO 8601's `PT1.5S`, and Go's `1m1.5s` or `250ms`.
pub fn parse_interval(text: &str) -> Option<Span> {
    let text = text.trim().to_lowercase();
    if text.starts_with('p') {
        return parse_iso_8601(&text);
    }
    let mut rest = text.as_str();
    let mut total: Option<Span> = None;
    while !rest.is_empty() {
        rest = rest.trim_start_matches([' ', ',']);
        let amount_length =
            rest.find(|character: char| !character.is_ascii_digit() && character != '.').unwrap_or(rest.len());
        let (amount, suffix) = rest.split_at(amount_length);
        if suffix.starts_with(':') {
            return total.unwrap_or(0).checked_add(parse_clock_notation(rest)?);
        }
        let suffix = suffix.trim_start();
        let unit_length = suffix.find(|character: char| !character.is_alphabetic()).unwrap_or(suffix.len());
        let (unit, suffix) = suffix.split_at(unit_length);
        let part = match unit {
            "ns" => parse_in_unit(amount, 1)? / 1_000,
            "us" | "µs" | "μs" => parse_in_unit(amount, 1)?,
            "ms" => parse_in_unit(amount, MILLISECOND)?,
            "s" | "sec" | "secs" | "second" | "seconds" => parse_in_unit(amount, SECOND)?,
            "m" | "min" | "mins" | "minute" | "minutes" => parse_in_unit(amount, MINUTE)?,
            "h" | "hour" | "hours" => parse_in_unit(amount, HOUR)?,
            "d" | "day" | "days" => parse_in_unit(amount, DAY)?,
            _ => return None,
        };
        total = Some(total.unwrap_or(0).checked_add(part)?);
        rest = suffix;
    }
    total
}

/// Returns `None` for a non-zero number of months or years, which have no fixed length. Rounds to the nearest
/// microsecond.
fn parse_iso_8601(text: &str) -> Option<Span> {
    let duration = text.parse::<jiff::Span>().ok()?.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?;
    ((duration.as_nanos() + 500) / 1_000).try_into().ok()
}

/// Parses `hours:minutes:seconds`. Two parts are rejected, since they could be `hh:mm` or `mm:ss`.
fn parse_clock_notation(text: &str) -> Option<Span> {
    let (hours, rest) = text.split_once(':')?;
    let (minutes, seconds) = rest.split_once(':')?;
    // .NET writes days before a point: `1.02:00:00`.
    let (days, hours) = hours.split_once('.').unwrap_or(("0", hours));
    let mut parts = [(days, DAY), (hours, HOUR), (minutes, MINUTE), (seconds, SECOND)].into_iter();
    parts.try_fold(0, |total: Span, (amount, unit)| total.checked_add(parse_in_unit(amount, unit)?))
}

fn parse_in_unit(amount: &str, unit: Span) -> Option<Span> {
    amount.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.').then_some(())?;
    number::parse_decimal(amount, DecimalSeparator::Point)?.to_scaled_integer(unit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sql_iso_and_go_notations_agree() {
        for text in ["1 day 00:01:01.5", "1.00:01:01.5", "P1DT1M1.5S", "24h1m1.5s"] {
            assert_eq!(parse_interval(text), Some(DAY + MINUTE + 1_500 * MILLISECOND), "{text}");
        }
    }

    #[test]
    fn iso_month_is_not_a_minute() {
        assert_eq!(parse_interval("P1M"), None);
        assert_eq!(parse_interval("PT1M"), Some(MINUTE));
    }
}

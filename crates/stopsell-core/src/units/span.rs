//! Parses and formats the durations of settings.

use super::{DAY, HOUR, MAX_SPAN, MILLISECOND, MINUTE, SECOND, Span};
use crate::error::{INVALID_VALUE, Result, bail};
use crate::quote::quote_text;

/// Parses `500ms`, `90s`, `1h30m` or `7d`.
pub fn parse_span(text: &str) -> Result<Span> {
    // humantime parses `5M` as five months, but it is as often meant as minutes.
    if text.split(|character: char| !character.is_alphabetic()).any(|unit| unit == "M") {
        bail!(
            INVALID_VALUE,
            "{} could be minutes or months; write `m` for minutes, or days as in `30d`",
            quote_text(text)
        );
    }
    let Ok(duration) = humantime::parse_duration(&text.to_lowercase()) else {
        bail!(INVALID_VALUE, "{} is not a duration; write one such as 500ms, 90s, 15m, 1h30m or 7d", quote_text(text));
    };
    match Span::try_from(duration.as_micros()) {
        Ok(span) if span <= MAX_SPAN => Ok(span),
        _ => bail!(INVALID_VALUE, "{} is longer than the limit of 100 years", quote_text(text)),
    }
}

/// Formats a duration exactly, in the syntax of [`parse_span`].
pub fn format_span(span: Span) -> String {
    let mut remainder = span;
    let mut text = String::new();
    for (unit_span, unit) in [(DAY, "d"), (HOUR, "h"), (MINUTE, "m"), (SECOND, "s"), (MILLISECOND, "ms"), (1, "us")] {
        if remainder >= unit_span {
            text += &format!("{}{unit}", remainder / unit_span);
            remainder %= unit_span;
        }
    }
    if text.is_empty() { "0s".to_owned() } else { text }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formatting_round_trips() {
        assert_eq!(format_span(90 * MINUTE + 1), "1h30m1us");
        assert_eq!(parse_span("1h30m1us").unwrap(), 90 * MINUTE + 1);
    }

    #[test]
    fn ambiguous_unit_and_excessive_length_are_rejected() {
        for text in ["5M", "101y"] {
            assert_eq!(parse_span(text).unwrap_err().code(), INVALID_VALUE, "{text}");
        }
    }
}

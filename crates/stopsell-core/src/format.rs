//! Formats numbers, times and lists for messages and reports.

use chrono::{DateTime, SecondsFormat, Utc};

pub use crate::quote::{escape_unprintable, is_unprintable, quote_text};
use crate::units::{DAY, HOUR, MILLISECOND, MINUTE, SECOND, Span, Time, format_span};

/// Shown for a ratio whose denominator is zero.
pub const UNDEFINED_TEXT: &str = "n/a";

/// `1,234,567`
pub fn format_count(number: impl TryInto<u64>) -> String {
    format_decimal(number.try_into().unwrap_or(0) as f64, 0)
}

/// `1 error`, `2 errors`
pub fn format_count_with_noun(number: impl TryInto<u64>, noun: &str) -> String {
    let number = number.try_into().unwrap_or(0);
    format!("{} {}", format_count(number), if number == 1 { noun.to_owned() } else { pluralize_noun(noun) })
}

pub fn pluralize_noun(noun: &str) -> String {
    match noun.strip_suffix('y') {
        Some(stem) if !stem.ends_with(['a', 'e', 'o', 'u']) => format!("{stem}ies"),
        _ => format!("{noun}{}", if noun.ends_with('s') { "es" } else { "s" }),
    }
}

/// `-1,234.50`
pub fn format_decimal(number: f64, decimal_places: usize) -> String {
    let mut text = format!("{:.decimal_places$}", number.abs());
    let integer_length = text.find('.').unwrap_or(text.len());
    for index in (1..integer_length).rev().skip(2).step_by(3) {
        text.insert(index, ',');
    }
    let is_nonzero = text.bytes().any(|digit| (b'1'..=b'9').contains(&digit));
    if number < 0.0 && is_nonzero { format!("-{text}") } else { text }
}

/// Formats money, with two decimals only for a fractional amount below 100.
pub fn format_amount(number: f64) -> String {
    format_decimal(number, if number.abs() < 100.0 && number.fract() != 0.0 { 2 } else { 0 })
}

/// `41.2%`, `1.72%`, or `<0.01%` for a positive share that would round to zero.
pub fn format_percent(share: f64) -> String {
    match (share * 100.0).abs() {
        0.0 | 100.0 => format!("{}%", share * 100.0 + 0.0),
        ..0.005 if share > 0.0 => "<0.01%".to_owned(),
        size => format!("{}%", format_decimal(share * 100.0, if size < 10.0 { 2 } else { 1 })),
    }
}

/// Formats a configured share without rounding: `2%`, `0.25%`.
pub fn format_exact_percent(share: f64) -> String {
    format!("{}%", format!("{:.10}", share * 100.0).trim_end_matches('0').trim_end_matches('.'))
}

pub fn format_optional_percent(share: Option<f64>) -> String {
    share.map_or_else(|| UNDEFINED_TEXT.to_owned(), format_percent)
}

/// Formats a difference between two shares in signed percentage points.
pub fn format_percentage_points(change: f64) -> String {
    add_sign_prefix(format_decimal(change * 100.0, if change.abs() < 0.1 { 2 } else { 1 }))
}

pub fn add_sign_prefix(number: String) -> String {
    if number.starts_with('-') { number } else { format!("+{number}") }
}

/// `2 hours`, or `1h30m` where no single unit fits.
pub fn format_duration(span: Span) -> String {
    [(DAY, "day"), (HOUR, "hour"), (MINUTE, "minute"), (SECOND, "second")]
        .into_iter()
        .find(|(size, _)| span % size == 0 && span / size <= 180)
        .map_or_else(|| format_span(span), |(size, unit)| format_count_with_noun(span / size, unit))
}

/// Formats a duration in one unit, rounded: `3.2 hours`.
pub fn format_approximate_duration(span: Span) -> String {
    if [DAY, HOUR, MINUTE].contains(&span) {
        return format_duration(span);
    }
    [(DAY, "days"), (HOUR, "hours"), (MINUTE, "minutes"), (SECOND, "seconds")]
        .into_iter()
        .find(|(size, _)| span >= 2 * size)
        .map_or_else(
            || format_duration(if span > MILLISECOND { span - span % MILLISECOND } else { span }),
            |(size, unit)| {
                let number = span as f64 / size as f64;
                format!("{} {unit}", format_decimal(number, usize::from(number < 60.0)).trim_end_matches(".0"))
            },
        )
}

pub fn to_datetime(time: Time) -> DateTime<Utc> {
    DateTime::from_timestamp_micros(time).unwrap_or_default()
}

/// `2026-03-01T14:07:00Z`, with a fraction only where there is one.
pub fn format_rfc3339(time: Time) -> String {
    to_datetime(time).to_rfc3339_opts(SecondsFormat::AutoSi, true)
}

/// `2026-03-01 14:07:00`, in UTC. Its lexicographic order is chronological.
pub fn format_datetime(time: Time) -> String {
    to_datetime(time).format("%Y-%m-%d %H:%M:%S").to_string()
}

/// `1 Mar 2026 to 31 May 2026`, with times of day when the two are close.
pub fn format_period(first: Time, last: Time) -> String {
    let from = to_datetime(first);
    let to = to_datetime(last);
    if last - first >= 3 * DAY {
        format!("{} to {}", from.format("%-d %b %Y"), to.format("%-d %b %Y"))
    } else if from.date_naive() == to.date_naive() {
        format!("{} to {} UTC", from.format("%-d %b %Y, %H:%M"), to.format("%H:%M"))
    } else {
        format!("{} to {} UTC", from.format("%-d %b %Y %H:%M"), to.format("%-d %b %Y %H:%M"))
    }
}

/// `a, b and c`
pub fn format_list(items: impl IntoIterator<Item = impl AsRef<str>>, conjunction: &str) -> String {
    let mut items: Vec<String> = items.into_iter().map(|item| item.as_ref().to_owned()).collect();
    let last = items.pop().unwrap_or_default();
    if items.is_empty() { last } else { format!("{} {conjunction} {last}", items.join(", ")) }
}

/// Lists the first items, quoted, and the count of the rest.
pub fn format_truncated_list(items: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    const MAX_SHOWN_ITEMS: usize = 12;
    let mut items = items.into_iter();
    let mut shown: Vec<String> = items.by_ref().take(MAX_SHOWN_ITEMS).map(|item| quote_text(item.as_ref())).collect();
    shown.extend(
        Some(items.count())
            .filter(|omitted_count| *omitted_count > 0)
            .map(|omitted_count| format!("{} more", format_count(omitted_count))),
    );
    format_list(shown, "and")
}

/// Like [`quote_text`], with `(empty)` for an empty field.
pub fn quote_cell(cell: &str) -> String {
    if cell.is_empty() { "(empty)".to_owned() } else { quote_text(cell) }
}

pub fn capitalize_text(text: &str) -> String {
    let mut characters = text.chars();
    characters.next().into_iter().flat_map(char::to_uppercase).chain(characters).collect()
}

/// `createdAt` and `CREATED_AT` both give `created` and `at`.
pub fn split_identifier(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    for (previous, character) in [' '].into_iter().chain(name.chars()).zip(name.chars()) {
        spaced.extend((previous.is_lowercase() && character.is_uppercase()).then_some(' '));
        spaced.push(if character.is_alphanumeric() { character } else { ' ' });
    }
    spaced.split_whitespace().map(str::to_lowercase).collect()
}

/// The end of a message about an unknown name in a log: the closest valid name, or else a list of them.
pub fn format_suggestion(unknown_name: &str, valid_names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    /// Enough for the columns of a typical export. A longer list, such as its hotels, is truncated.
    const MAX_LISTED_CHOICES: usize = 60;
    let valid_names: Vec<String> = valid_names.into_iter().map(|name| name.as_ref().to_owned()).collect();
    match find_closest_match(unknown_name, &valid_names) {
        Some(name) => format!("did you mean {}?", quote_text(name)),
        None if valid_names.is_empty() => "there are none".to_owned(),
        None if valid_names.len() > MAX_LISTED_CHOICES => {
            format!("the choices are {}", format_truncated_list(&valid_names))
        }
        None => format!("the choices are {}", format_quoted_list(&valid_names)),
    }
}

/// The end of a message about an unknown key or keyword: the closest valid one, if any, and all of them.
pub fn format_choices(unknown_name: &str, valid_names: &[&str]) -> String {
    match find_closest_match(unknown_name, valid_names) {
        Some(name) => format!("did you mean {}? The choices are {}", quote_text(name), format_quoted_list(valid_names)),
        None => format!("the choices are {}", format_quoted_list(valid_names)),
    }
}

fn format_quoted_list(names: &[impl AsRef<str>]) -> String {
    format_list(names.iter().map(|name| quote_text(name.as_ref())), "and")
}

/// The valid name with the highest Jaro–Winkler similarity, if that is above 0.8.
fn find_closest_match<'a>(unknown_name: &str, valid_names: &'a [impl AsRef<str>]) -> Option<&'a str> {
    let unknown_name: String = unknown_name.to_lowercase().chars().take(80).collect();
    let similarities = valid_names
        .iter()
        .map(AsRef::as_ref)
        .map(|name| (strsim::jaro_winkler(&unknown_name, &name.to_lowercase()), name));
    let (similarity, name) = similarities.max_by(|left, right| left.0.total_cmp(&right.0).then(right.1.cmp(left.1)))?;
    (similarity > 0.8).then_some(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn approximate_durations_have_one_unit() {
        let spans = [365 * DAY, 3 * DAY + 1, 115_945_855, 200 * MINUTE, HOUR, 250_123];
        let expected = ["365 days", "3 days", "116 seconds", "3.3 hours", "1 hour", "250ms"];
        assert_eq!(spans.map(format_approximate_duration), expected);
    }

    #[test]
    fn percentages_never_round_a_positive_share_to_zero() {
        assert_eq!(
            [0.0, 0.000_01, 0.017_2, 0.412, 1.0].map(format_percent),
            ["0%", "<0.01%", "1.72%", "41.2%", "100%"]
        );
    }

    #[test]
    fn decimals_are_grouped_and_have_no_negative_zero() {
        assert_eq!(format_decimal(-1_234_567.891, 2), "-1,234,567.89");
        assert_eq!(format_decimal(-0.001, 2), "0.00");
    }
}

//! Distinguishes HTTP status codes from other numbers between 100 and 599, such as token counts.

use stopsell_core::format::split_identifier;

use super::column_names::{has_any_word, is_word_in_list};

/// Whether IANA or a common proxy assigns `text` as a status code.
pub fn is_http_status(text: &str) -> bool {
    matches!(
        text.parse::<u16>(),
        Ok(100..=103 | 200..=208 | 226 | 300..=308 | 400..=431 | 444 | 451 | 460..=464 | 494..=511 | 520..=530 | 561)
    )
}

/// Whether the name of `column` denotes a status, and most of its distinct positive numbers are assigned status codes.
pub fn is_http_status_column<'a>(column: &str, values: impl Iterator<Item = &'a str>) -> bool {
    let words = split_identifier(column);
    // The last word is the noun: `response_tokens` is a number of tokens.
    let has_status_name = has_any_word(&words, "http status statuscode response")
        && words.last().is_some_and(|word| is_word_in_list(word, "http status statuscode response code"));
    let numbers = values.filter(|value| value.parse::<f64>().is_ok_and(|number| number > 0.0));
    let (assigned, unassigned): (Vec<&str>, Vec<&str>) = numbers.partition(|value| is_http_status(value));
    has_status_name && assigned.len() >= unassigned.len()
}

//! Recognizes a cell that lists several attempts, as nginx logs a retried request: `502, 200`.

use stopsell_core::declare_codes;
use stopsell_core::parse::number::{DecimalSeparator, parse_decimal};

declare_codes! {
    /// An outcome or a numeric cell lists several values, such as `502, 200`, as a proxy logs a retried request. A row
    /// must be one attempt. For an nginx log, set `log.preset: nginx`. Otherwise export a row for each attempt.
    pub MULTIPLE_ATTEMPTS = "multiple_attempts";
}

/// Follows the description of a cell in a message.
pub const MULTIPLE_ATTEMPTS_REASON: &str =
    "lists several attempts, but a row must be one attempt; set `log.preset`, or export a row for each attempt";

/// The items of a list, without brackets and quotes. A cell that is not a list gives one item.
pub fn split_attempts(cell: &str) -> Vec<&str> {
    let list = cell.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(cell);
    let items = list.split([',', ';', '|', '>']).flat_map(|item| item.split(" : "));
    items.map(|item| item.trim().trim_end_matches(" -").trim_matches(['"', '\''])).collect()
}

/// Whether `text` is a Unix socket or `host:port`.
pub fn is_socket_address(text: &str) -> bool {
    text.starts_with("unix:")
        || text.rsplit_once(':').is_some_and(|(host, port)| !host.contains(' ') && port.parse::<u16>().is_ok())
}

/// Whether `cell` lists several status codes or durations.
pub fn is_number_list(cell: &str) -> bool {
    let is_number = |item: &&str| *item == "-" || parse_decimal(item, DecimalSeparator::Point).is_some();
    (cell.contains(", ") || cell.contains(" : ") || cell.starts_with('['))
        && matches!(&split_attempts(cell)[..], items @ [_, _, ..] if items.iter().all(is_number))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn number_list_requires_a_list_separator_and_numeric_items() {
        assert!(["502, 200", "0.5 : -", "[502,200]"].into_iter().all(is_number_list));
        assert!(!["1,234", "[200]", "502, retried"].into_iter().any(is_number_list));
    }
}

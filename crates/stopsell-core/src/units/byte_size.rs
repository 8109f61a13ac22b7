//! Sizes of memory, such as `4GB`.

use crate::error::{INVALID_VALUE, Result, bail};
use crate::format::{format_decimal, quote_text};

const DECIMAL_UNITS: [(&str, u64); 5] =
    [("B", 1), ("KB", 1_000), ("MB", 1_000_000), ("GB", 1_000_000_000), ("TB", 1_000_000_000_000)];
const BINARY_UNITS: [(&str, u64); 4] = [("KiB", 1 << 10), ("MiB", 1 << 20), ("GiB", 1 << 30), ("TiB", 1 << 40)];

/// Parses a positive size with a unit, such as `500MB`, `1.5 GB` or `4GiB`, into bytes.
pub fn parse_byte_size(text: &str) -> Result<u64> {
    let text = text.trim();
    let (number, unit) = text.split_at(text.trim_end_matches(char::is_alphabetic).len());
    let unit = DECIMAL_UNITS.iter().chain(&BINARY_UNITS).find(|(name, _)| name.eq_ignore_ascii_case(unit));
    match number.trim().parse::<f64>().ok().zip(unit).map(|(number, (_, unit_bytes))| number * *unit_bytes as f64) {
        Some(bytes) if bytes >= 1.0 => Ok(bytes as u64),
        _ => bail!(
            INVALID_VALUE,
            "expected a positive size with a unit, such as `4GB` or `512MiB`, got {}",
            quote_text(text)
        ),
    }
}

/// Formats a size in the largest decimal unit that it reaches, such as `1.5 GB`.
pub fn format_byte_size(bytes: u64) -> String {
    let (name, unit_bytes) =
        DECIMAL_UNITS.iter().rfind(|(_, unit_bytes)| bytes >= *unit_bytes).unwrap_or(&DECIMAL_UNITS[0]);
    format!("{} {name}", format_decimal(bytes as f64 / *unit_bytes as f64, 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn size_must_be_positive_and_have_a_unit() {
        assert_eq!(parse_byte_size("1.5 gb").unwrap(), 1_500_000_000);
        assert_eq!(parse_byte_size("4GiB").unwrap(), 4 << 30);
        for text in ["4", "0GB", "-1GB", "GB", "4 gallons", ""] {
            assert_eq!(parse_byte_size(text).unwrap_err().code(), INVALID_VALUE, "{text}");
        }
    }
}

//! Recognizes the row of sums that ends a spreadsheet or a report.

use stopsell_core::parse::interval::parse_interval;
use stopsell_core::parse::is_missing;
use stopsell_core::parse::number::{DecimalSeparator, parse_decimal};
use stopsell_core::parse::time::parse_time;

const LABEL_WORDS: [&str; 16] = [
    "total",
    "totals",
    "subtotal",
    "sum",
    "summe",
    "gesamt",
    "gesamtergebnis",
    "gesamtsumme",
    "totale",
    "totaal",
    "suma",
    "somme",
    "итого",
    "合計",
    "合计",
    "总计",
];

/// Whether the last row of a table, with these `cells`, is a total and cannot be a transaction.
pub fn is_total_row(cells: &[impl AsRef<str>]) -> bool {
    let values = Vec::from_iter(cells.iter().map(|cell| cell.as_ref().trim()).filter(|cell| !is_missing(cell)));
    let has_time = || values.iter().any(|value| parse_time(value, None).is_ok());
    match &values[..] {
        // A provider may be named Total. Its row has a time, as a large sum may seem to, but it has no empty cell.
        [label, sums @ ..] if is_label(label) => are_numbers(sums) && (values.len() < cells.len() || !has_time()),
        sums => are_numbers(sums) && 2 * sums.len() < cells.len() && !has_time(),
    }
}

fn is_label(value: &str) -> bool {
    value.to_lowercase().split(|character: char| !character.is_alphabetic()).any(|word| LABEL_WORDS.contains(&word))
}

fn are_numbers(values: &[&str]) -> bool {
    let is_number = |value: &str| parse_decimal(value.trim_end_matches('%'), DecimalSeparator::Point).is_some();
    values.iter().all(|value| is_number(value) || parse_interval(value).is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn row_that_could_be_a_transaction_is_not_a_total() {
        let is_total = |line: &str| is_total_row(&Vec::from_iter(line.split(';')));
        for line in ["Total;;;1.234,50", ";;Grand total:;$9", ";;;12.5", "TOTAL;3;1500000000;", "Summe;7", "Total;-;;"]
        {
            assert!(is_total(line), "{line}");
        }
        for line in
            ["Total;2026-03-01;ok;", "Total;1772374025;200;5", ";7;200;5", "1772374025;;;", "soon;;;5", ";acme;;"]
        {
            assert!(!is_total(line), "{line}");
        }
    }
}

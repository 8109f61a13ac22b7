//! Finds the header among the first rows of a worksheet or a CSV file.

use stopsell_core::parse::is_same_column_name;
use stopsell_core::parse::time::parse_time;

/// The number of leading rows that are searched for the header.
pub const MAX_HEADER_SEARCH_ROWS: usize = 50;

/// The evidence that a row is the header. Scores compare lexicographically, and higher is better.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct HeaderScore {
    /// The number of expected columns that the row names.
    pub expected_column_count: usize,
    /// Whether the row has several cells, and as many as the next non-empty row.
    pub has_consistent_width: bool,
    /// The number of cells that start with a letter or `_`.
    pub identifier_count: usize,
}

/// The index and score of the most likely header. A tie goes to the earliest row.
pub fn find_header_row(rows: &[Vec<String>], expected_columns: &[String]) -> Option<(usize, HeaderScore)> {
    let count_non_empty = |row: &[String]| row.iter().filter(|cell| !cell.trim().is_empty()).count();
    let max_width = rows.iter().map(|row| count_non_empty(row)).max()?;
    let is_data_row = |row: &[String]| {
        let width = count_non_empty(row);
        width >= 3 && width * 2 > max_width && row.iter().any(|cell| parse_time(cell, None).is_ok())
    };
    // Rows above the header are discarded, so the search must not pass a row that looks like a transaction.
    let search_end = rows.iter().position(|row| is_data_row(row)).map_or(rows.len(), |index| index + 1);
    let compute_score = |index: usize| {
        let row = &rows[index];
        let next_row = rows[index + 1..].iter().find(|row| count_non_empty(row) > 0);
        let is_in_row = |name: &&String| row.iter().any(|cell| is_same_column_name(cell, name));
        let is_identifier =
            |cell: &&String| cell.trim().starts_with(|first: char| first.is_alphabetic() || first == '_');
        HeaderScore {
            expected_column_count: expected_columns.iter().filter(is_in_row).count(),
            has_consistent_width: row.len() > 1 && next_row.is_none_or(|next_row| next_row.len() == row.len()),
            identifier_count: row.iter().filter(is_identifier).count(),
        }
    };
    (0..search_end)
        .rev()
        .filter(|index| count_non_empty(&rows[*index]) > 0)
        .map(|index| (index, compute_score(index)))
        .max_by_key(|(_, score)| *score)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn header_is_below_titles_and_above_the_first_transaction() {
        let lines = ["Daily export", "", "time,provider,status", "2026-03-01 10:00:00,acme,ok", "a,b,c,d"];
        let rows = lines.map(|line| line.split(',').map(str::to_owned).collect());
        let expected = HeaderScore { expected_column_count: 1, has_consistent_width: true, identifier_count: 3 };
        assert_eq!(find_header_row(&rows, &["Provider".to_owned()]), Some((2, expected)));
    }
}

//! Heuristics that distinguish a multi-line quoted cell from a stray quote that has absorbed the rows after it.

use memchr::{memchr, memrchr_iter};
use stopsell_core::parse::time::parse_time;

use super::dialect::{CsvCell, Dialect, ParsedCsvRow};
use crate::source::QuoteStyle;

const ESCAPE_STYLES: [QuoteStyle; 2] = [QuoteStyle::Doubled, QuoteStyle::Backslash];
/// The limit on lines that are parsed again with quotes. Each parse can reach the end of the row, so trying every line
/// would take quadratic time.
const MAX_TRAILING_LINES_REPARSED: usize = 8;

impl Dialect {
    /// Whether a multi-line parse appears to have absorbed another row: a later line has the header's column count and
    /// a possible timestamp. The first line may have any width, so that a corrupt line cannot hide a valid row after
    /// it.
    pub fn contains_multiple_rows(self, text: &[u8], start: usize, parsed_row: &ParsedCsvRow) -> bool {
        let row = &text[start..parsed_row.end];
        if memchr(b'\n', row.trim_ascii_end()).is_none() {
            return false;
        }
        let first_line_time_columns =
            self.find_time_columns_in_line(row.split(|byte| *byte == b'\n').next().unwrap_or_default());
        let line_starts = || memrchr_iter(b'\n', row.trim_ascii_end()).map(|end| end + 1);
        let mut later_time_columns: Vec<usize> = line_starts()
            .flat_map(|line_start| self.find_time_columns_in_row(&row[line_start..], QuoteStyle::None))
            .collect();
        // The absorbed row may itself have quoted cells.
        for line_start in line_starts().take(MAX_TRAILING_LINES_REPARSED) {
            later_time_columns.extend(
                ESCAPE_STYLES.into_iter().flat_map(|quotes| self.find_time_columns_in_row(&row[line_start..], quotes)),
            );
        }
        // Such a cell may contain a line break, so that the absorbed row extends past the end of this one.
        let splits_last_row = |quotes: QuoteStyle| {
            let last_line = start + line_starts().next().unwrap_or(0);
            let extends_past_end = self.parse_row_with_quotes(text, last_line, quotes).end > parsed_row.end;
            extends_past_end && !self.find_time_columns_in_row(&text[last_line..], quotes).is_empty()
        };
        // A timestamp inside the quotes may belong to the first line, while the parsed row took its timestamp from a
        // later line.
        let has_quoted_timestamp = |(column_index, cell): (usize, &CsvCell)| {
            let cell_bytes = &text[cell.range.clone()];
            let mut parts = cell_bytes.split(|byte| [self.separator, b'\n'].contains(byte));
            cell_bytes.contains(&b'\n')
                && parts.any(|part| is_possible_timestamp(part) && part.contains(&b':'))
                && (later_time_columns.iter().any(|time_column| *time_column > column_index)
                    || ESCAPE_STYLES.into_iter().any(splits_last_row))
        };
        later_time_columns.iter().any(|time_column| first_line_time_columns.contains(time_column))
            || parsed_row.cells.iter().any(|cell| self.cell_contains_rows(&text[cell.range.clone()]))
            || parsed_row.cells.iter().enumerate().any(has_quoted_timestamp)
    }

    /// Whether the inner lines of `cell` look like rows. The first and last lines are excluded, because they share a
    /// line with other cells.
    fn cell_contains_rows(self, cell: &[u8]) -> bool {
        let mut lines = cell.split(|byte| *byte == b'\n');
        lines.next();
        lines.next_back();
        let mut lines = lines.filter(|line| !self.is_blank(line));
        let could_be_row = |line: &[u8]| !self.find_time_columns_in_row(line, QuoteStyle::None).is_empty();
        let has_parsable_timestamp = |line: &[u8]| {
            let mut cells = line.split(|byte| *byte == self.separator).map(String::from_utf8_lossy);
            could_be_row(line) && cells.any(|cell| cell.contains(':') && parse_time(&cell, None).is_ok())
        };
        is_majority_true(lines.clone().map(could_be_row)) || lines.any(has_parsable_timestamp)
    }

    /// The indices of the cells of `line` that may be timestamps, treating quotes as literal.
    fn find_time_columns_in_line(self, line: &[u8]) -> Vec<usize> {
        let cells = line.split(|byte| *byte == self.separator).enumerate();
        cells.filter(|(_, cell)| is_possible_timestamp(cell)).map(|(column_index, _)| column_index).collect()
    }

    /// The indices of the cells that may be timestamps in the row at the start of `text`. Empty unless the row has the
    /// header's column count.
    fn find_time_columns_in_row(self, text: &[u8], quotes: QuoteStyle) -> Vec<usize> {
        let parsed_row = self.parse_row_with_quotes(text, 0, quotes);
        let cells = if self.has_expected_column_count(text, &parsed_row) { &parsed_row.cells[..] } else { &[] };
        (0..cells.len())
            .filter(|column_index| is_possible_timestamp(&text[cells[*column_index].range.clone()]))
            .collect()
    }
}

fn is_possible_timestamp(cell: &[u8]) -> bool {
    cell.iter().filter(|byte| byte.is_ascii_digit()).count() >= 6
}

fn is_majority_true(results: impl Iterator<Item = bool>) -> bool {
    results.map(|is_true| if is_true { 1 } else { -1 }).sum::<i64>() > 0
}

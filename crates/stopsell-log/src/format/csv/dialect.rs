//! The slow path of the CSV reader: parses rows that deviate from RFC 4180, and selects among quote styles.
//!
//! Exports write a quote inside a cell doubled, after a backslash, or unescaped. A cell is quoted only if its closing
//! quote is followed by a delimiter, so a stray quote is literal text and cannot absorb the following rows. A parse is
//! accepted if it has the header's column count. Text that could be either one row or several is rejected.

use std::ops::Range;

use memchr::{memchr, memchr2, memrchr, memrchr_iter};

use crate::format::line_reader::{MAX_ROW_BYTES, find_last_line_end};
use crate::source::QuoteStyle;

#[derive(Clone, Copy)]
pub struct Dialect {
    pub separator: u8,
    /// The value of `log.csv.quotes`. If `None`, the style is selected for each row.
    pub quotes: Option<QuoteStyle>,
    /// The style detected in the file's first chunk, which is tried first.
    pub detected_quotes: Option<QuoteStyle>,
    /// The number of cells in the header.
    pub column_count: usize,
}

/// A row as parsed with one quote style.
pub struct ParsedCsvRow {
    quotes: QuoteStyle,
    pub cells: Vec<CsvCell>,
    /// The offset at which the next row starts.
    pub end: usize,
    /// Whether a cell starts with a quote that does not enclose it, and that was parsed as literal text.
    has_stray_quote: bool,
    /// Whether an opening quote has no closing quote before the end of the text.
    pub has_unclosed_quote: bool,
    /// Whether the parse reached the end of the text, so that more input could change it.
    reaches_end_of_input: bool,
}

pub struct CsvCell {
    /// The byte range, excluding any enclosing quotes.
    pub range: Range<usize>,
    pub has_escapes: bool,
}

pub enum RowParseResult {
    Valid(ParsedCsvRow),
    /// No quote style gives the header's column count.
    WrongColumnCount(ParsedCsvRow),
    /// The lines form one row if quotes enclose cells, and several rows if quotes are literal.
    AmbiguousQuoting(ParsedCsvRow),
    /// The end of the row depends on whether a backslash is an escape.
    AmbiguousEscaping(ParsedCsvRow),
}

enum QuotedCellResult {
    Closed { cell: CsvCell, delimiter_offset: usize },
    StrayQuote,
    Unclosed,
}

impl Dialect {
    /// The configured quote style, or else the detected one, or else that of RFC 4180.
    pub fn effective_quotes(self) -> QuoteStyle {
        self.quotes.or(self.detected_quotes).unwrap_or(QuoteStyle::Doubled)
    }

    /// The quote style of the first row that contains an escape.
    pub fn detect_quotes(self, text: &[u8]) -> Option<QuoteStyle> {
        let lines = &text[..find_last_line_end(text)?];
        memchr2(b'"', b'\\', lines)?;
        let mut start = 0;
        while start < lines.len() {
            match self.parse_row(lines, start) {
                RowParseResult::Valid(row) if row.cells.iter().any(|cell| cell.has_escapes) => return Some(row.quotes),
                RowParseResult::Valid(row) => start = row.end,
                _ => break,
            }
        }
        None
    }

    /// Parses the row at `start` with the effective quote style. If no style is configured and the row has a stray
    /// quote or a backslash, also tries the other escape style, and selects the parse that is consistent.
    pub fn parse_row(self, text: &[u8], start: usize) -> RowParseResult {
        let mut primary = self.parse_row_with_quotes(text, start, self.effective_quotes());
        if self.quotes.is_some() {
            return self.check_column_count(text, primary);
        }
        let contains_multiple_rows = |parsed_row: &ParsedCsvRow| self.contains_multiple_rows(text, start, parsed_row);
        let is_consistent = |parsed_row: &ParsedCsvRow| {
            parsed_row.cells.len() == self.column_count
                && !parsed_row.has_stray_quote
                && !contains_multiple_rows(parsed_row)
        };
        if primary.has_stray_quote || memchr(b'\\', &text[start..primary.end]).is_some() {
            let quotes =
                if primary.quotes == QuoteStyle::Doubled { QuoteStyle::Backslash } else { QuoteStyle::Doubled };
            let mut alternate = self.parse_row_with_quotes(text, start, quotes);
            primary.reaches_end_of_input |= alternate.reaches_end_of_input;
            alternate.reaches_end_of_input = primary.reaches_end_of_input;
            match (is_consistent(&primary), is_consistent(&alternate)) {
                (false, true) => return RowParseResult::Valid(alternate),
                (true, true) if primary.end != alternate.end && self.is_row_start(text, alternate.end) => {
                    match self.is_row_start(text, primary.end) {
                        false => return RowParseResult::Valid(alternate),
                        true if self.detected_quotes.is_none() => return RowParseResult::AmbiguousEscaping(primary),
                        true => {}
                    }
                }
                _ => {}
            }
        }
        match (contains_multiple_rows(&primary), self.has_expected_column_count(text, &primary)) {
            (true, true) => RowParseResult::AmbiguousQuoting(primary),
            (true, false) => self.check_column_count(text, self.parse_row_with_quotes(text, start, QuoteStyle::None)),
            (false, _) => self.check_column_count(text, primary),
        }
    }

    /// Whether `start`, after any line endings, is the start of a row of the expected width or the end of `text`.
    fn is_row_start(self, text: &[u8], start: usize) -> bool {
        let start = skip_bytes(text, start, b"\r\n");
        let has_expected_width =
            |quotes| self.has_expected_column_count(text, &self.parse_row_with_quotes(text, start, quotes));
        start == text.len() || has_expected_width(QuoteStyle::Doubled) || has_expected_width(QuoteStyle::Backslash)
    }

    fn check_column_count(self, text: &[u8], parsed_row: ParsedCsvRow) -> RowParseResult {
        if self.has_expected_column_count(text, &parsed_row) {
            RowParseResult::Valid(parsed_row)
        } else {
            RowParseResult::WrongColumnCount(parsed_row)
        }
    }

    /// Extra trailing cells are allowed if they are empty, as spreadsheets write them.
    pub fn has_expected_column_count(self, text: &[u8], parsed_row: &ParsedCsvRow) -> bool {
        let is_empty = |cell: &CsvCell| text[cell.range.clone()].trim_ascii().is_empty();
        parsed_row.cells.get(self.column_count..).is_some_and(|extra| extra.iter().all(is_empty))
    }

    /// Whether `row` has only separators, whitespace, quotes and the DOS end-of-file byte 0x1A.
    #[inline]
    pub fn is_blank(self, row: &[u8]) -> bool {
        row.iter().all(|byte| *byte == self.separator || matches!(byte, b' ' | b'\t' | b'\r' | b'\n' | b'"' | 0x1a))
    }

    /// The offset of the last line that is not blank.
    pub fn find_last_line_start(self, text: &[u8]) -> usize {
        let content_end = text.iter().rposition(|byte| !self.is_blank(&[*byte])).unwrap_or(0);
        find_last_line_end(&text[..content_end]).unwrap_or(0)
    }

    /// Parses the row at `start` with the given quote style.
    pub fn parse_row_with_quotes(self, text: &[u8], start: usize, quotes: QuoteStyle) -> ParsedCsvRow {
        let mut parsed_row = ParsedCsvRow {
            quotes,
            cells: Vec::new(),
            end: start,
            has_stray_quote: false,
            has_unclosed_quote: false,
            reaches_end_of_input: false,
        };
        loop {
            let cell_start = skip_bytes(text, parsed_row.end, b" ");
            let is_quoted = quotes != QuoteStyle::None && text.get(cell_start) == Some(&b'"');
            let (cell, delimiter_offset) = match is_quoted.then(|| self.parse_quoted_cell(text, cell_start + 1, quotes))
            {
                Some(QuotedCellResult::Closed { cell, delimiter_offset }) => (cell, delimiter_offset),
                quoted_result => {
                    parsed_row.has_stray_quote |= quoted_result.is_some();
                    parsed_row.has_unclosed_quote |= matches!(quoted_result, Some(QuotedCellResult::Unclosed));
                    self.parse_unquoted_cell(text, parsed_row.end, quotes)
                }
            };
            parsed_row.cells.push(cell);
            parsed_row.end = text.len().min(delimiter_offset + 1);
            if text.get(delimiter_offset) != Some(&self.separator) {
                parsed_row.reaches_end_of_input = parsed_row.has_unclosed_quote || parsed_row.end == text.len();
                return parsed_row;
            }
        }
    }

    /// Parses the cell whose opening quote is at `start - 1`.
    fn parse_quoted_cell(self, text: &[u8], start: usize, quotes: QuoteStyle) -> QuotedCellResult {
        let escape = if quotes == QuoteStyle::Backslash { b'\\' } else { b'"' };
        let mut offset = start;
        let mut has_escapes = false;
        while let Some(distance) = text.get(offset..).and_then(|rest| memchr2(b'"', escape, rest)) {
            offset += distance;
            if text[offset] == b'"' && text.get(offset + 1) != Some(&b'"') {
                let delimiter_offset = skip_bytes(text, offset + 1, b" \r");
                return match text.get(delimiter_offset) {
                    Some(byte) if ![self.separator, b'\n'].contains(byte) => QuotedCellResult::StrayQuote,
                    _ => QuotedCellResult::Closed {
                        cell: CsvCell { range: start..offset, has_escapes },
                        delimiter_offset,
                    },
                };
            }
            has_escapes = true;
            offset += 2;
        }
        QuotedCellResult::Unclosed
    }

    /// Parses the cell at `start`, treating quotes as literal. Also returns the offset of the delimiter that ends it.
    fn parse_unquoted_cell(self, text: &[u8], start: usize, quotes: QuoteStyle) -> (CsvCell, usize) {
        let find_delimiter = |search_start: usize| {
            memchr2(self.separator, b'\n', &text[search_start..]).map_or(text.len(), |distance| search_start + distance)
        };
        let mut delimiter_offset = find_delimiter(start);
        while quotes == QuoteStyle::Backslash
            && delimiter_offset < text.len()
            && count_trailing_bytes(&text[start..delimiter_offset], b'\\') % 2 == 1
        {
            delimiter_offset = find_delimiter(delimiter_offset + 1);
        }
        let range = start..delimiter_offset - count_trailing_bytes(&text[start..delimiter_offset], b'\r');
        let has_escapes = quotes == QuoteStyle::Backslash && text[range.clone()].contains(&b'\\');
        (CsvCell { range, has_escapes }, delimiter_offset)
    }

    /// The offset after the last complete row. `text` must start at a row boundary, and may end anywhere.
    pub fn find_last_row_end(self, text: &[u8]) -> Option<usize> {
        let lines = &text[..find_last_line_end(text)?];
        if self.quotes == Some(QuoteStyle::None) {
            return Some(lines.len());
        }
        self.find_unambiguous_row_end(lines).or_else(|| {
            // A quote that is not closed within `MAX_ROW_BYTES` is literal.
            let may_close_later = text.len() <= MAX_ROW_BYTES;
            let mut end = 0;
            while end < lines.len() {
                let (RowParseResult::Valid(row)
                | RowParseResult::WrongColumnCount(row)
                | RowParseResult::AmbiguousQuoting(row)
                | RowParseResult::AmbiguousEscaping(row)) = self.parse_row(lines, end);
                if may_close_later && row.reaches_end_of_input {
                    break;
                }
                end = row.end;
            }
            (end > 0).then_some(end)
        })
    }

    /// Finds a line end that is outside quotes under every quote style. The search runs backwards and nearly always
    /// stops at the last quote, so splitting a file into chunks needs no separate pass over it.
    fn find_unambiguous_row_end(self, text: &[u8]) -> Option<usize> {
        let find_line_end_before = |limit: usize| {
            memrchr_iter(b'\n', &text[..limit])
                .find(|offset| !text[..*offset].ends_with(b"\\"))
                .map(|offset| offset + 1)
        };
        let mut end = find_line_end_before(text.len())?;
        let mut search_end = end;
        while let Some(last_quote) = memrchr(b'"', &text[..search_end]) {
            let quote_run_length = count_trailing_bytes(&text[..=last_quote], b'"');
            search_end = last_quote + 1 - quote_run_length;
            let before = &text[..search_end];
            let may_open_cell =
                before.iter().rfind(|byte| **byte != b' ').is_none_or(|byte| self.is_cell_delimiter(*byte));
            // A run of even length does not change the quote state. An odd run that cannot open a cell either closes
            // one or is literal, so the text after it is outside quotes. Any other run may enclose `end`, so move `end`
            // before it.
            if before.ends_with(b"\\") || quote_run_length % 2 == 1 && may_open_cell {
                end = find_line_end_before(search_end)?;
                search_end = end;
            } else if quote_run_length % 2 == 1 {
                break;
            }
        }
        Some(end)
    }

    fn is_cell_delimiter(self, byte: u8) -> bool {
        [self.separator, b'\n', b'\r'].contains(&byte)
    }
}

impl ParsedCsvRow {
    /// Appends `cell` to `output` with its escapes resolved.
    pub fn unescape_cell(&self, cell: &str, output: &mut String) {
        let mut characters = cell.chars().peekable();
        while let Some(character) = characters.next() {
            let escaped = match character {
                '"' => characters.next_if_eq(&'"'),
                '\\' if self.quotes == QuoteStyle::Backslash => characters.next_if(|next| !next.is_alphanumeric()),
                _ => None,
            };
            output.push(escaped.unwrap_or(character));
        }
    }
}

/// The first offset at or after `start` whose byte is not in `bytes`.
#[inline]
pub fn skip_bytes(text: &[u8], start: usize, bytes: &[u8]) -> usize {
    start + text[start..].iter().take_while(|byte| bytes.contains(byte)).count()
}

fn count_trailing_bytes(text: &[u8], byte: u8) -> usize {
    text.iter().rev().take_while(|trailing_byte| **trailing_byte == byte).count()
}

#[cfg(test)]
mod tests {

    use super::*;

    const DIALECT: Dialect = Dialect { separator: b',', quotes: None, detected_quotes: None, column_count: 2 };

    fn parse_cells(text: &str) -> Vec<String> {
        let RowParseResult::Valid(row) = DIALECT.parse_row(text.as_bytes(), 0) else { panic!("invalid row: {text}") };
        let unescape = |cell: &CsvCell| {
            let mut output = String::new();
            row.unescape_cell(&text[cell.range.clone()], &mut output);
            output
        };
        row.cells.iter().map(unescape).collect()
    }

    #[test]
    fn quote_style_is_selected_for_each_row() {
        assert_eq!(parse_cells(r#""a ""b"", c",d"#), [r#"a "b", c"#, "d"]);
        assert_eq!(parse_cells(r#""a \"b\", c",d"#), [r#"a "b", c"#, "d"]);
        assert_eq!(parse_cells(r#""Twin" room,d"#), [r#""Twin" room"#, "d"]);
    }

    #[test]
    fn chunk_boundary_is_never_inside_a_quoted_cell() {
        assert_eq!(DIALECT.find_last_row_end(b"a,b\nc,\"d\ne"), Some(4));
        assert_eq!(DIALECT.find_last_row_end(b"a,b\nc,\"d\ne\"\nf"), Some(12));
        assert_eq!(DIALECT.find_last_row_end(b"c,\"d\ne"), None);
    }
}

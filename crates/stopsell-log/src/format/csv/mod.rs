//! Reads CSV and other delimiter-separated text.
//!
//! The fast path splits rows with simd-csv, and accepts a row only if it has the header's column count and parses the
//! same under every quote style. Every other row goes to [`dialect`], which alone interprets stray quotes and
//! backslashes.

mod absorbed_rows;
mod dialect;

use std::ops::Range;
use std::sync::Arc;

use memchr::{memchr, memchr_iter, memchr2};
use simd_csv::{ZeroCopyByteRecord, ZeroCopyReaderBuilder};
use stopsell_core::error::{Result, bail};
use stopsell_core::format::format_count_with_noun;
use stopsell_core::parse::is_same_column_name;

use self::dialect::{Dialect, ParsedCsvRow, RowParseResult, skip_bytes};
use super::codes::{AMBIGUOUS_QUOTING, INVALID_ENCODING, MALFORMED_ROW, MISSING_PATTERN};
use super::header::HeaderScore;
use super::line_reader::{LineReader, NOT_UTF8_MESSAGE, TextChunk};
use super::total_row::is_total_row;
use super::{
    Chunk, ChunkIterator, DecodedChunk, DecodedColumn, FormatReader, TextColumn, check_column_limit, header, pattern,
};
use crate::skipped_rows::SkippedRows;
use crate::source::{FormatOptions, QuoteStyle};

const SEPARATORS: [u8; 4] = *b",;\t|";
const BYTE_ORDER_MARK: &str = "\u{feff}";

pub struct CsvReader {
    line_reader: LineReader,
    column_names: Vec<String>,
    /// The header line as written, or empty if there is none. Concatenated files repeat it.
    raw_header: Arc<[u8]>,
    dialect: Dialect,
}

/// One of the first rows of a file, which may be its header.
struct HeaderCandidate {
    cells: Vec<String>,
    range: Range<usize>,
}

impl CsvReader {
    /// Detects the separator, the header row and the quote style from the buffered start of the file.
    pub fn open(mut line_reader: LineReader, options: &FormatOptions, expected_columns: &[String]) -> Result<Self> {
        let head = line_reader.peek_buffer();
        let build_dialect =
            |separator| Dialect { separator, quotes: options.quotes, detected_quotes: None, column_count: 0 };
        // Check the limit first, because scoring the header candidates of a very wide file is slow.
        let first_line = &head[..memchr(b'\n', head).unwrap_or(head.len())];
        for separator in SEPARATORS {
            check_column_limit(memchr_iter(separator, first_line).count() + 1)?;
        }
        let separators = options.separator.map_or(SEPARATORS.to_vec(), |separator| vec![separator]);
        let candidates = separators.into_iter().rev().filter_map(|separator| {
            let mut rows = parse_header_candidates(head, build_dialect(separator));
            let cells: Vec<_> = rows.iter().map(|row| row.cells.clone()).collect();
            let (index, score) = match &options.header {
                Some(column_names) => {
                    let first_index = cells.iter().position(|row| row.iter().any(|cell| !cell.is_empty()))?;
                    let width = cells[first_index].len();
                    let has_consistent_width = width == column_names.len();
                    (
                        first_index,
                        HeaderScore { expected_column_count: 0, has_consistent_width, identifier_count: width },
                    )
                }
                None => header::find_header_row(&cells, expected_columns)?,
            };
            Some((score, separator, rows.swap_remove(index)))
        });
        let Some((_, separator, row)) = candidates.max_by_key(|(score, ..)| *score) else {
            return Ok(Self {
                dialect: build_dialect(b','),
                line_reader,
                column_names: Vec::new(),
                raw_header: Arc::default(),
            });
        };
        if str::from_utf8(&head[row.range.clone()]).is_err() {
            bail!(INVALID_ENCODING, "{NOT_UTF8_MESSAGE}");
        }
        if options.header.is_none()
            && pattern::is_text_log(&String::from_utf8_lossy(&head[row.range.clone()]), &row.cells)
        {
            bail!(
                MISSING_PATTERN,
                "the file is a text log with no header; set `log.preset` or `log.pattern`, as docs/gateways.md shows"
            );
        }
        let column_names = options.header.clone().unwrap_or_else(|| row.cells.clone());
        let mut raw_header = Arc::default();
        if column_names.iter().zip(&row.cells).all(|(name, cell)| is_same_column_name(name, cell)) {
            raw_header = head[row.range.clone()].trim_ascii().into();
            line_reader.consume_bytes(row.range.end);
        }
        let mut dialect = Dialect { column_count: column_names.len(), ..build_dialect(separator) };
        dialect.detected_quotes = dialect.detect_quotes(line_reader.peek_buffer());
        Ok(Self { line_reader, column_names, raw_header, dialect })
    }
}

fn parse_header_candidates(text: &[u8], dialect: Dialect) -> Vec<HeaderCandidate> {
    let mut rows = Vec::new();
    let mut start = 0;
    while start < text.len() && rows.len() < header::MAX_HEADER_SEARCH_ROWS {
        let parsed_row = dialect.parse_row_with_quotes(text, start, dialect.effective_quotes());
        let cells = parsed_row.cells.iter().map(|cell| {
            let mut name = String::new();
            parsed_row.unescape_cell(String::from_utf8_lossy(&text[cell.range.clone()]).trim(), &mut name);
            name
        });
        rows.push(HeaderCandidate { cells: cells.collect(), range: start..parsed_row.end });
        start = parsed_row.end;
    }
    rows
}

impl FormatReader for CsvReader {
    fn column_names(&self) -> &[String] {
        &self.column_names
    }

    fn separator(&self) -> Option<u8> {
        Some(self.dialect.separator)
    }

    fn into_chunks(self: Box<Self>, column_indices: Vec<usize>) -> ChunkIterator {
        let Self { line_reader, raw_header, dialect, .. } = *self;
        let column_indices: Arc<[usize]> = column_indices.into();
        line_reader.into_chunks(
            // The last row is held back if possible, so that the file's last chunk has it, and can drop a total.
            move |text| {
                let before_last_line = &text[..dialect.find_last_line_start(text)];
                dialect.find_last_row_end(before_last_line).or_else(|| dialect.find_last_row_end(text))
            },
            move |text_chunk| CsvChunk {
                text_chunk,
                dialect,
                raw_header: raw_header.clone(),
                column_indices: column_indices.clone(),
            },
        )
    }
}

struct CsvChunk {
    text_chunk: TextChunk,
    dialect: Dialect,
    raw_header: Arc<[u8]>,
    column_indices: Arc<[usize]>,
}

impl CsvChunk {
    /// The chunk's `text` without its last row, if that is the total that ends the file.
    fn strip_total_row<'a>(&self, text: &'a str) -> &'a str {
        if !self.text_chunk.is_last {
            return text;
        }
        let start = self.dialect.find_last_line_start(text.as_bytes());
        // After an odd number of quotes, the line ends a multi-line cell.
        let is_whole_row = text[start..].matches('"').count().is_multiple_of(2);
        let row = self.dialect.parse_row_with_quotes(text.as_bytes(), start, self.dialect.effective_quotes());
        let cells = Vec::from_iter(row.cells.iter().map(|cell| &text[cell.range.clone()]));
        if is_whole_row && is_total_row(&cells) { &text[..start] } else { text }
    }

    /// Whether `line` is blank, a horizontal rule of dashes, or a repeat of the header.
    #[inline]
    fn is_non_data_line(&self, line: &[u8]) -> bool {
        let line = line.strip_prefix(BYTE_ORDER_MARK.as_bytes()).unwrap_or(line).trim_ascii();
        let is_horizontal_rule = || line.iter().all(|byte| *byte == self.dialect.separator || b"-+ ".contains(byte));
        self.dialect.is_blank(line) || line.starts_with(b"--") && is_horizontal_rule() || *line == *self.raw_header
    }
}

/// Whether `line` is a footer such as `(250 rows)` or `(250 rows affected)`, which database clients print.
fn is_row_count_footer(line: &[u8]) -> bool {
    let count_and_suffix = str::from_utf8(line).ok().and_then(|line| line.trim().strip_prefix('(')?.split_once(" row"));
    count_and_suffix.is_some_and(|(count, suffix)| {
        count.parse::<u64>().is_ok() && [")", "s)", " affected)", "s affected)"].contains(&suffix)
    })
}

impl Chunk for CsvChunk {
    fn decode(&self) -> Result<DecodedChunk<'_>> {
        let parser = CsvChunkParser::parse_chunk(self)?;
        let row_count = self.text_chunk.set_row_offsets(parser.row_offsets);
        Ok(DecodedChunk {
            bad_rows: parser.bad_rows,
            ..DecodedChunk::new(row_count, parser.text_columns.into_iter().map(DecodedColumn::Text))
        })
    }

    fn format_row_location(&self, row_index: usize) -> String {
        self.text_chunk.format_row_location(row_index)
    }

    fn progress_size(&self) -> u64 {
        self.text_chunk.file_byte_count
    }
}

/// Parses one chunk. Invariant: every byte before `offset` belongs to a parsed row, a non-data line or a reported
/// error, so no row is dropped silently.
struct CsvChunkParser<'a> {
    csv_chunk: &'a CsvChunk,
    text: &'a str,
    /// The byte offset of the next row.
    offset: usize,
    /// The byte offset of each parsed row.
    row_offsets: Vec<usize>,
    text_columns: Vec<TextColumn<'a>>,
    bad_rows: SkippedRows,
}

impl<'a> CsvChunkParser<'a> {
    fn parse_chunk(csv_chunk: &'a CsvChunk) -> Result<Self> {
        let text = csv_chunk.strip_total_row(csv_chunk.text_chunk.to_str()?);
        let estimated_row_count = text.len() / 40;
        let text_columns =
            csv_chunk.column_indices.iter().map(|_| TextColumn::new(text, estimated_row_count)).collect();
        let mut parser = Self {
            csv_chunk,
            text,
            offset: 0,
            row_offsets: Vec::with_capacity(estimated_row_count),
            text_columns,
            bad_rows: SkippedRows::default(),
        };
        let has_special_bytes = memchr2(b'"', b'\\', text.as_bytes()).is_some();
        while parser.offset < text.len() {
            if has_special_bytes { parser.parse_rows::<true>()? } else { parser.parse_rows::<false>()? }
        }
        Ok(parser)
    }

    /// Parses rows until the end of the chunk, or until the slow path ends a row at a different offset than simd-csv
    /// did. The caller then restarts simd-csv at `self.offset`.
    ///
    /// `HAS_SPECIAL_BYTES` is whether the chunk contains a quote or a backslash. Without either, all quote styles
    /// agree, so the check of each row is compiled out.
    fn parse_rows<const HAS_SPECIAL_BYTES: bool>(&mut self) -> Result<()> {
        let dialect = self.csv_chunk.dialect;
        let bytes = self.text.as_bytes();
        // simd-csv skips a leading byte order mark silently, which would desynchronize `self.offset`.
        let rest = self.text[self.offset..].trim_start_matches(BYTE_ORDER_MARK);
        self.offset = self.text.len() - rest.len();
        let mut reader = ZeroCopyReaderBuilder::new()
            .delimiter(dialect.separator)
            // 0xFF never occurs in UTF-8, so it disables quoting.
            .quote(if dialect.quotes == Some(QuoteStyle::None) { 0xff } else { b'"' })
            .has_headers(false)
            .flexible(true)
            .from_reader(rest.as_bytes());
        while let Ok(Some(record)) = reader.read_byte_record() {
            self.offset = skip_bytes(bytes, self.offset, b"\r\n");
            let row = record.as_slice();
            let end = self.offset + row.len();
            if record.len() == dialect.column_count && (!HAS_SPECIAL_BYTES || self.is_dialect_independent(&record)) {
                if !self.csv_chunk.is_non_data_line(row) {
                    self.push_record::<HAS_SPECIAL_BYTES>(&record);
                }
                self.offset = end;
                continue;
            }
            self.push_irregular_row()?;
            if skip_bytes(bytes, self.offset, b"\r\n") != skip_bytes(bytes, end, b"\r\n") {
                return Ok(());
            }
        }
        // Any text that simd-csv did not return is parsed by the slow path.
        self.offset = skip_bytes(bytes, self.offset, b"\r\n");
        if self.offset < bytes.len() { self.push_irregular_row() } else { Ok(()) }
    }

    /// Whether `record` parses the same under every quote style: it is a single line, its only quotes enclose whole
    /// cells, and no backslash can act as an escape.
    #[inline]
    fn is_dialect_independent(&self, record: &ZeroCopyByteRecord<'_>) -> bool {
        let row = record.as_slice();
        let quoted_cell_count = record.iter().filter(|cell| matches!(cell, [b'"', .., b'"'])).count();
        let may_escape = || {
            self.csv_chunk.dialect.effective_quotes() == QuoteStyle::Backslash
                || record.iter().any(|cell| cell.ends_with(b"\\") || cell.ends_with(b"\\\""))
        };
        memchr_iter(b'"', row).count() == 2 * quoted_cell_count
            && (memchr2(b'\n', b'\\', row).is_none() || memchr(b'\n', row).is_none() && !may_escape())
    }

    #[inline]
    fn push_record<const HAS_SPECIAL_BYTES: bool>(&mut self, record: &ZeroCopyByteRecord<'_>) {
        let strips_quotes = HAS_SPECIAL_BYTES && self.csv_chunk.dialect.quotes != Some(QuoteStyle::None);
        self.row_offsets.push(self.offset);
        for (column_index, cells) in self.csv_chunk.column_indices.iter().zip(&mut self.text_columns) {
            let cell = record.get(*column_index).unwrap_or_default();
            // The record is a verbatim copy of the row, so a cell has the same offset in both.
            let start = self.offset + (cell.as_ptr().addr() - record.as_slice().as_ptr().addr());
            let quote_length = usize::from(strips_quotes && cell.starts_with(b"\""));
            cells.push_range(start + quote_length..start + cell.len() - quote_length);
        }
    }

    /// The slow path: parses the row at `self.offset` with [`Dialect::parse_row`], then appends, skips or rejects it.
    #[cold]
    fn push_irregular_row(&mut self) -> Result<()> {
        let CsvChunk { text_chunk, dialect, column_indices, .. } = self.csv_chunk;
        let bytes = self.text.as_bytes();
        let start = self.offset;
        let parsed_row = match dialect.parse_row(bytes, start) {
            RowParseResult::Valid(row) | RowParseResult::WrongColumnCount(row)
                if self.csv_chunk.is_non_data_line(&bytes[start..row.end])
                    || is_row_count_footer(&bytes[start..row.end]) =>
            {
                self.offset = row.end;
                return Ok(());
            }
            RowParseResult::Valid(row) if !self.is_truncated(&row) => row,
            parse_result => {
                let code = match parse_result {
                    RowParseResult::AmbiguousQuoting(_) | RowParseResult::AmbiguousEscaping(_) => AMBIGUOUS_QUOTING,
                    RowParseResult::Valid(_) | RowParseResult::WrongColumnCount(_) => MALFORMED_ROW,
                };
                text_chunk.reject_row(start, code, &self.format_row_error(&parse_result), &mut self.bad_rows)?;
                self.offset = memchr(b'\n', &bytes[start..]).map_or(bytes.len(), |end| start + end + 1);
                return Ok(());
            }
        };
        self.row_offsets.push(start);
        for (column_index, cells) in column_indices.iter().zip(&mut self.text_columns) {
            let cell = &parsed_row.cells[*column_index];
            if cell.has_escapes {
                cells.push_with(|output| parsed_row.unescape_cell(&self.text[cell.range.clone()], output));
            } else {
                cells.push_range(cell.range.clone());
            }
        }
        self.offset = parsed_row.end;
        Ok(())
    }

    /// Whether an unclosed quote indicates truncation. It does in the file's last row, or if `log.csv.quotes` is set.
    /// Otherwise the quote is literal.
    fn is_truncated(&self, row: &ParsedCsvRow) -> bool {
        let is_last =
            self.csv_chunk.text_chunk.is_last && self.csv_chunk.dialect.is_blank(&self.text.as_bytes()[row.end..]);
        row.has_unclosed_quote && (is_last || self.csv_chunk.dialect.quotes.is_some())
    }

    fn format_row_error(&self, parse_result: &RowParseResult) -> String {
        const UNQUOTED_HINT: &str = "If quotes are literal text, set `log.csv.quotes: none`";
        let column_count = self.csv_chunk.dialect.column_count;
        let row = match parse_result {
            RowParseResult::AmbiguousQuoting(row) => {
                return format!(
                    "a quote opens here and closes on {}, but the lines between look like rows. {UNQUOTED_HINT}; \
                     if they enclose cells, set `log.csv.quotes: doubled`",
                    self.csv_chunk.text_chunk.format_line_location(row.end - 1)
                );
            }
            RowParseResult::AmbiguousEscaping(_) => {
                return "the end of the row depends on whether a backslash is an escape character; \
                        set `log.csv.quotes` to `backslash` or `doubled`"
                    .to_owned();
            }
            RowParseResult::Valid(_) => {
                return format!("a quote is never closed; the file may be truncated. {UNQUOTED_HINT}");
            }
            RowParseResult::WrongColumnCount(row) => row,
        };
        let cell_count = format_count_with_noun(row.cells.len(), "cell");
        let has_quote = memchr(b'"', &self.text.as_bytes()[self.offset..row.end]).is_some();
        let advice = match (row.cells.len() < column_count, has_quote) {
            (true, true) => format!("the file may be truncated. {UNQUOTED_HINT}"),
            (true, false) => "the file may be truncated".to_owned(),
            (false, true) => "check its quotes, or set the quote style with `log.csv.quotes`".to_owned(),
            (false, false) => "a cell that contains the separator must be quoted".to_owned(),
        };
        format!("the row has {cell_count} where the header has {column_count}; {advice}")
    }
}

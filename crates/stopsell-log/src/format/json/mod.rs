//! Reads JSON with one object for each row: line-delimited, concatenated, or in an array that may be inside an object.
//! A missing key is an empty cell.

mod envelope;
mod keys;
mod object_template;
mod projection;

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use jiter::{Jiter, JiterError, JiterErrorType, JsonErrorType};
use memchr::memchr;
use stopsell_core::diagnostic::Code;
use stopsell_core::error::{Error, Result, bail};
use stopsell_core::parse::is_same_column_name;

use self::envelope::RecordsReader;
use self::keys::{JsonKeyTree, JsonReadError};
use self::projection::JsonProjection;
use super::codes::{CORRUPT_FILE, MALFORMED_ROW, TOO_MANY_COLUMNS, UNMATCHED_LINE};
use super::line_reader::{LineReader, TextChunk, find_last_line_end};
use super::{Chunk, ChunkIterator, DecodedChunk, DecodedColumn, FormatReader, MAX_COLUMNS, SparseColumn, TextColumn};
use crate::source::{FormatOptions, UnmatchedLinePolicy};

/// The limit on discovered nested keys, since nested objects may be keyed by id. Expected columns are exempt.
const MAX_NESTED_COLUMNS: usize = 500;
/// A larger projection is decoded to sparse columns, because each row may have few of its keys.
const MAX_DENSE_COLUMNS: usize = 64;

/// How the objects are delimited in the file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JsonFraming {
    /// One object on each line. `has_prefix` allows text before it, such as a container runtime's timestamp.
    LineDelimited { has_prefix: bool, unmatched: UnmatchedLinePolicy },
    /// Consecutive objects, each of which may span lines.
    Concatenated { is_array: bool },
}

impl JsonFraming {
    /// Detects the framing from `head`, the start of a file. `None` if the file is not JSON.
    pub fn detect(head: &[u8], options: &FormatOptions) -> Option<Self> {
        let head = head.trim_ascii_start();
        let mut lines = head.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii);
        let first_line = lines.next()?;
        let line_delimited = |has_prefix| Some(Self::LineDelimited { has_prefix, unmatched: options.unmatched });
        let after_bracket = head.strip_prefix(b"[").map(<[u8]>::trim_ascii_start);
        if after_bracket.is_some_and(|rest| rest.starts_with(b"{") || rest.trim_ascii() == b"]") {
            Some(Self::Concatenated { is_array: true })
        } else if first_line == b"{" {
            Some(Self::Concatenated { is_array: false })
        } else if first_line.starts_with(b"{") {
            line_delimited(options.unmatched == UnmatchedLinePolicy::Skip)
        } else if options.header.is_some() || options.separator.is_some() {
            None
        } else if ends_in_object(first_line)
            || options.unmatched == UnmatchedLinePolicy::Skip && lines.clone().any(ends_in_object)
        {
            line_delimited(true)
        } else {
            // JSON below a preamble: the preamble's lines are then reported with their line numbers, or skipped.
            let object_lines = lines.take(50).filter(|line| line.starts_with(b"{\"") && is_single_json_value(line));
            if object_lines.count() >= 3 && !first_line.contains(&b',') { line_delimited(false) } else { None }
        }
    }

    /// The offset after the last complete object of `text`.
    pub fn find_last_row_end(self, text: &[u8]) -> Option<usize> {
        if let Self::LineDelimited { .. } = self {
            return find_last_line_end(text);
        }
        let mut end = 0;
        loop {
            let start = end + count_delimiter_bytes(&text[end..]);
            let mut parser = Jiter::new(&text[start..]).with_allow_inf_nan();
            match parser.next_skip() {
                Ok(()) => end = start + parser.current_index(),
                Err(error) if end == 0 && is_unexpected_eof(&error) => return None,
                // The first object is malformed. End the chunk on a character boundary, so that `decode` reports the
                // error.
                Err(_) if end == 0 => return text.iter().rposition(u8::is_ascii).map(|last| last + 1),
                Err(_) => return Some(end),
            }
        }
    }
}

fn find_object_start(line: &[u8]) -> Option<usize> {
    memchr::memchr_iter(b'{', line).find(|offset| line[offset + 1..].trim_ascii_start().starts_with(b"\""))
}

/// Rejects a multi-line JSON document below a line of text, which would otherwise be reported as invalid CSV.
pub fn reject_preamble(head: &[u8]) -> Result<()> {
    let mut lines = head.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii).filter(|line| !line.is_empty());
    let has_separator = lines.next().is_some_and(|line| line.iter().any(|byte| b",;\t|".contains(byte)));
    if !has_separator && lines.next().is_some_and(|line| matches!(line, b"{" | b"[" | [b'[', b'{', ..])) {
        bail!(MALFORMED_ROW, "line 1: the JSON document is preceded by text; remove that line");
    }
    Ok(())
}

fn ends_in_object(line: &[u8]) -> bool {
    find_object_start(line).is_some_and(|start| is_single_json_value(&line[start..]))
}

fn is_single_json_value(text: &[u8]) -> bool {
    let mut parser = Jiter::new(text).with_allow_inf_nan();
    parser.next_skip().and_then(|()| parser.finish()).is_ok()
}

/// The length of the leading whitespace, commas and brackets, which may separate the objects of an array.
fn count_delimiter_bytes(text: &[u8]) -> usize {
    text.iter().take_while(|byte| byte.is_ascii_whitespace() || b",[]".contains(byte)).count()
}

fn is_unexpected_eof(error: &JiterError) -> bool {
    use JsonErrorType::{EofWhileParsingList, EofWhileParsingObject, EofWhileParsingString, EofWhileParsingValue};
    matches!(
        error.error_type,
        JiterErrorType::JsonError(
            EofWhileParsingList | EofWhileParsingObject | EofWhileParsingString | EofWhileParsingValue
        )
    )
}

pub struct JsonReader {
    line_reader: LineReader,
    framing: JsonFraming,
    column_names: Vec<String>,
}

impl JsonReader {
    /// `preview` is at the start of the file, and so is each reader that `reopen` returns.
    pub fn open(
        preview: LineReader,
        reopen: impl Fn() -> Result<LineReader>,
        framing: JsonFraming,
        options: &FormatOptions,
        expected_columns: &[String],
        required_columns: &[String],
    ) -> Result<Self> {
        let starts_with_object = preview.peek_buffer().trim_ascii_start().starts_with(b"{");
        let records_path = match &options.records {
            None if starts_with_object => envelope::find_records_path(preview.into_text(), required_columns)?,
            path => path.clone(),
        };
        let Some(path) = records_path else { return Self::discover_columns(reopen, framing, expected_columns) };
        let open_records = || Ok(reopen()?.filter_text(|text| RecordsReader::new(text, path.clone())));
        Self::discover_columns(open_records, JsonFraming::Concatenated { is_array: false }, expected_columns)
    }

    /// Reads until every expected column has occurred, then calls `reopen` again to read the rows from the start.
    fn discover_columns(
        reopen: impl Fn() -> Result<LineReader>,
        framing: JsonFraming,
        expected_columns: &[String],
    ) -> Result<Self> {
        let mut preview = reopen()?;
        let mut column_names: Vec<String> = Vec::new();
        let mut seen_names = foldhash::HashSet::default();
        let mut nested_count = 0;
        while let Some(chunk) = preview.read_text_chunk(|text| framing.find_last_row_end(text))? {
            let mut key_tree = JsonKeyTree::for_schema_discovery();
            for_each_object(&chunk, framing, &mut key_tree, &mut [], |_, _, _| {})?;
            for (name, is_nested) in key_tree.iter_leaf_keys() {
                let is_expected = || expected_columns.iter().any(|column| is_same_column_name(column, name));
                if (!is_nested || nested_count < MAX_NESTED_COLUMNS || is_expected())
                    && seen_names.insert(name.trim().to_lowercase())
                {
                    nested_count += usize::from(is_nested);
                    column_names.push(name.to_owned());
                }
            }
            if column_names.len() > MAX_COLUMNS {
                bail!(TOO_MANY_COLUMNS, "{}: {}", chunk.format_line_location(0), keys::TOO_MANY_KEYS_MESSAGE);
            }
            if !column_names.is_empty()
                && expected_columns.iter().all(|column| seen_names.contains(&column.trim().to_lowercase()))
            {
                break;
            }
        }
        Ok(Self { line_reader: reopen()?, framing, column_names })
    }
}

impl FormatReader for JsonReader {
    fn column_names(&self) -> &[String] {
        &self.column_names
    }

    fn omits_empty_cells(&self) -> bool {
        true
    }

    fn into_chunks(self: Box<Self>, column_indices: Vec<usize>) -> ChunkIterator {
        let projection = Arc::new(JsonProjection::new(column_indices.iter().map(|index| &*self.column_names[*index])));
        let framing = self.framing;
        let build_chunk = move |text_chunk| JsonChunk {
            text_chunk,
            framing,
            projection: projection.clone(),
            repaired_text: OnceLock::new(),
        };
        self.line_reader.into_chunks(move |text| framing.find_last_row_end(text), build_chunk)
    }
}

struct JsonChunk {
    text_chunk: TextChunk,
    framing: JsonFraming,
    projection: Arc<JsonProjection>,
    repaired_text: OnceLock<Option<String>>,
}

impl JsonChunk {
    /// The chunk as UTF-8. A line that will be skipped may be torn inside a character, so its bytes are replaced.
    fn get_text(&self) -> Result<&str> {
        let replace_skipped_lines = || {
            let JsonFraming::LineDelimited { unmatched: UnmatchedLinePolicy::Skip, .. } = self.framing else {
                return None;
            };
            let mut bytes = self.text_chunk.bytes.clone();
            for line in bytes.split_mut(|byte| *byte == b'\n').filter(|line| !ends_in_object(line)) {
                line.iter_mut().filter(|byte| !byte.is_ascii()).for_each(|byte| *byte = b'?');
            }
            String::from_utf8(bytes).ok()
        };
        self.text_chunk
            .to_str()
            .or_else(|error| self.repaired_text.get_or_init(replace_skipped_lines).as_deref().ok_or(error))
    }
}

impl Chunk for JsonChunk {
    fn decode(&self) -> Result<DecodedChunk<'_>> {
        let text = self.get_text()?;
        let column_count = self.projection.column_count;
        let (mut dense_columns, mut sparse_columns) = (Vec::new(), Vec::new());
        let is_dense = column_count <= MAX_DENSE_COLUMNS;
        if is_dense {
            dense_columns.resize_with(column_count, || TextColumn::new(text, text.len() / 100));
        } else {
            sparse_columns.resize_with(column_count, || SparseColumn::new(text));
        }
        let mut values = vec![0..0; column_count];
        let mut key_tree = JsonKeyTree::with_projection(&self.projection);
        let mut row_offsets = Vec::new();
        let add_row = |start: usize, values: &[Range<usize>], present_columns: &[usize]| {
            if is_dense {
                let columns = dense_columns.iter_mut().zip(values);
                columns.for_each(|(cells, value)| push_json_value(cells, text, value.clone()));
            } else {
                for &index in present_columns {
                    let value = values[index].clone();
                    sparse_columns[index].push_at(row_offsets.len(), |cells| push_json_value(cells, text, value));
                }
            }
            row_offsets.push(start);
        };
        let skipped = for_each_object(&self.text_chunk, self.framing, &mut key_tree, &mut values, add_row)?;
        let row_count = self.text_chunk.set_row_offsets(row_offsets);
        sparse_columns.iter_mut().for_each(|column| column.pad_to_length(row_count));
        let dense_columns = dense_columns.into_iter().map(DecodedColumn::Text);
        let observed_keys =
            key_tree.iter_leaf_keys().filter(|(_, is_nested)| !is_nested).map(|(name, _)| name.to_owned()).collect();
        Ok(DecodedChunk {
            row_count,
            columns: dense_columns.chain(sparse_columns.into_iter().map(DecodedColumn::Sparse)).collect(),
            observed_keys,
            ..skipped
        })
    }

    fn format_row_location(&self, row_index: usize) -> String {
        self.text_chunk.format_row_location(row_index)
    }

    fn progress_size(&self) -> u64 {
        self.text_chunk.file_byte_count
    }
}

/// Appends the JSON value `text[value]` as a cell. A number keeps its source text, so that a long id stays exact.
#[inline]
fn push_json_value(cells: &mut TextColumn<'_>, text: &str, value: Range<usize>) {
    match &text.as_bytes()[value.clone()] {
        quoted @ [b'"', inner @ .., b'"'] => {
            // For a short string, a branchless scan is faster than a call to `memchr`.
            let has_escapes = if inner.len() < 32 {
                inner.iter().fold(false, |has_backslash, byte| has_backslash | (*byte == b'\\'))
            } else {
                memchr(b'\\', inner).is_some()
            };
            if has_escapes && let Ok(unescaped) = Jiter::new(quoted).next_str() {
                cells.push(unescaped);
            } else {
                cells.push_range(value.start + 1..value.end - 1);
            }
        }
        b"null" | b"NaN" => cells.push_range(0..0),
        _ => cells.push_range(value),
    }
}

/// Calls `visit_object` with the offset of each object, the ranges of its projected values and the indices of the
/// columns that it has. The returned chunk has no rows: it holds only the counts of skipped lines and malformed rows.
#[inline]
fn for_each_object(
    chunk: &TextChunk,
    framing: JsonFraming,
    key_tree: &mut JsonKeyTree<'_>,
    values: &mut [Range<usize>],
    mut visit_object: impl FnMut(usize, &[Range<usize>], &[usize]),
) -> Result<DecodedChunk<'static>> {
    const NOT_AN_OBJECT_MESSAGE: &str =
        "the line is not a JSON object; to skip and count such lines, set `log.unmatched: skip`";
    let bytes = &chunk.bytes[..];
    let mut skipped = DecodedChunk::default();
    let (has_prefix, unmatched) = match framing {
        JsonFraming::LineDelimited { has_prefix, unmatched } => (has_prefix, unmatched),
        JsonFraming::Concatenated { is_array } => {
            let mut start = count_delimiter_bytes(bytes);
            while start < bytes.len() {
                let end = key_tree.read_object(bytes, start..bytes.len(), values);
                let end = end.map_err(|error| {
                    Error::from_code(get_error_code(&error), format_json_error(&error))
                        .with_location(chunk.format_line_location(start))
                })?;
                visit_object(start, values, key_tree.get_present_columns());
                start = end + count_delimiter_bytes(&bytes[end..]);
            }
            if is_array && chunk.is_last && !bytes.trim_ascii_end().ends_with(b"]") {
                bail!(
                    CORRUPT_FILE,
                    "{}: the array is not closed; the file is truncated",
                    chunk.format_line_location(bytes.len())
                );
            }
            return Ok(skipped);
        }
    };
    for line in chunk.iter_non_blank_lines() {
        let text = &bytes[line.clone()];
        let is_object = text.trim_ascii_start().starts_with(b"{");
        let start = if is_object { Some(0) } else { find_object_start(text).filter(|_| has_prefix) };
        let bad_rows = &mut skipped.bad_rows;
        match start.map(|start| key_tree.read_object(bytes, line.start + start..line.end, values)) {
            Some(Ok(end)) if bytes[end..line.end].trim_ascii().is_empty() => {
                visit_object(line.start, values, key_tree.get_present_columns())
            }
            Some(Ok(_) | Err(JsonReadError::Syntax(_))) | None if unmatched == UnmatchedLinePolicy::Skip => {
                skipped.skipped_line_count += 1
            }
            Some(Ok(_)) => {
                chunk.reject_row(line.start, MALFORMED_ROW, "the line has text after its JSON object", bad_rows)?
            }
            Some(Err(error)) => {
                chunk.reject_row(line.start, get_error_code(&error), &format_json_error(&error), bad_rows)?
            }
            None => chunk.reject_row(line.start, UNMATCHED_LINE, NOT_AN_OBJECT_MESSAGE, bad_rows)?,
        }
    }
    Ok(skipped)
}

fn get_error_code(error: &JsonReadError) -> Code {
    match error {
        JsonReadError::TooManyKeys => TOO_MANY_COLUMNS,
        JsonReadError::Syntax(_) => MALFORMED_ROW,
    }
}

fn format_json_error(error: &JsonReadError) -> String {
    match error {
        JsonReadError::TooManyKeys => keys::TOO_MANY_KEYS_MESSAGE.to_owned(),
        JsonReadError::Syntax(error) if is_unexpected_eof(error) => {
            "the object is not closed; the file may be truncated".to_owned()
        }
        JsonReadError::Syntax(error) => format!("the row is not a JSON object: {}", error.error_type),
    }
}

#[cfg(test)]
mod tests {

    use super::*;

    #[test]
    fn framing_is_detected_from_the_first_line() {
        let detect = |head: &str| JsonFraming::detect(head.as_bytes(), &FormatOptions::default());
        let line_delimited =
            |has_prefix| Some(JsonFraming::LineDelimited { has_prefix, unmatched: UnmatchedLinePolicy::Reject });
        assert_eq!(detect(r#"{"a":1}"#), line_delimited(false));
        assert_eq!(detect(r#"10:00:00 stdout {"a":1}"#), line_delimited(true));
        assert_eq!(detect(r#" [ {"a":1}]"#), Some(JsonFraming::Concatenated { is_array: true }));
        assert_eq!(detect("time,provider"), None);
    }
}

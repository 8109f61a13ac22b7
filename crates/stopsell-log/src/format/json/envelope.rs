//! Reads records from an array inside a JSON object, as APIs return them: `{"total": 2, "items": [{…}, {…}]}`.
//!
//! The array may be far longer than a row, so the enclosing object, the envelope, is not parsed. A scanner tracks only
//! its strings and brackets.

use std::io::{self, BufRead, BufReader, Read};

use serde_json::Value;
use stopsell_core::error::{Error, Result, bail};
use stopsell_core::format::{format_truncated_list, quote_text};
use stopsell_core::parse::is_same_column_name;
use stopsell_core::parse::time::parse_time;

use super::keys::MAX_DEPTH;
use crate::format::codes::{AMBIGUOUS_RECORDS, CORRUPT_FILE, MISSING_RECORDS};
use crate::format::line_reader::{MAX_ROW_BYTES, to_read_error};

#[derive(Default)]
struct EnvelopeScanner {
    /// The current key of each open object that is outside all arrays.
    keys: Vec<Vec<u8>>,
    /// The number of open brackets, counted from the outermost open array.
    array_depth: usize,
    /// The last string outside all arrays, with its escapes.
    last_string: Vec<u8>,
    is_in_string: bool,
    is_escaped: bool,
}

/// Where a byte is. An array here is one that is in no other array.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Position {
    Outside,
    ArrayStart,
    InArray,
    ArrayEnd,
    EnvelopeEnd,
}

impl EnvelopeScanner {
    #[inline]
    fn advance(&mut self, byte: u8) -> Position {
        let is_outside = self.array_depth == 0;
        if self.is_in_string {
            self.is_in_string = self.is_escaped || byte != b'"';
            self.is_escaped = !self.is_escaped && byte == b'\\';
            if is_outside && self.is_in_string {
                self.last_string.push(byte);
            }
        } else {
            match byte {
                b'"' => {
                    self.is_in_string = true;
                    self.last_string.clear();
                }
                b'[' if is_outside => {
                    self.array_depth = 1;
                    return Position::ArrayStart;
                }
                b'{' if is_outside && self.keys.len() < MAX_DEPTH => self.keys.push(Vec::new()),
                b'}' if is_outside && self.keys.pop().is_some() && self.keys.is_empty() => {
                    return Position::EnvelopeEnd;
                }
                b':' if is_outside && let Some(key) = self.keys.last_mut() => {
                    *key = std::mem::take(&mut self.last_string)
                }
                b'[' | b'{' => self.array_depth += 1,
                b']' | b'}' if !is_outside => {
                    self.array_depth -= 1;
                    if self.array_depth == 0 {
                        return Position::ArrayEnd;
                    }
                }
                _ => {}
            }
        }
        if is_outside { Position::Outside } else { Position::InArray }
    }

    fn format_path(&self) -> String {
        String::from_utf8_lossy(&self.keys.join(&b'.')).into_owned()
    }
}

/// The first object of a file, with at most one element of each array.
struct FirstObject {
    value: Value,
    is_whole_file: bool,
}

/// `None` if the object is invalid, which the row parser then reports.
fn read_first_object(text: impl Read) -> Result<Option<FirstObject>> {
    let mut bytes = BufReader::new(text).bytes();
    let mut scanner = EnvelopeScanner::default();
    let mut abridged = Vec::new();
    let mut is_in_first_element = false;
    while let Some(byte) = bytes.next().transpose().map_err(to_read_error)?
        && abridged.len() <= MAX_ROW_BYTES
    {
        let position = scanner.advance(byte);
        let ends_element = byte == b',' && scanner.array_depth == 1 && !scanner.is_in_string;
        is_in_first_element = position == Position::ArrayStart || is_in_first_element && !ends_element;
        if position != Position::InArray || is_in_first_element {
            abridged.push(byte);
        }
        if position == Position::EnvelopeEnd {
            let is_whole_file = bytes.all(|byte| byte.is_ok_and(|byte| byte.is_ascii_whitespace()));
            // Python writes these two numbers, which are not JSON.
            let json = String::from_utf8_lossy(&abridged).replace("NaN", "0").replace("Infinity", "0");
            return Ok(serde_json::from_str(&json).ok().map(|value| FirstObject { value, is_whole_file }));
        }
    }
    Ok(None)
}

/// The values of `object` that are not objects, with their dotted paths.
fn collect_leaves(object: &Value) -> Vec<(String, &Value)> {
    let mut leaves = Vec::new();
    for (key, value) in object.as_object().into_iter().flatten() {
        if value.is_object() {
            leaves.extend(collect_leaves(value).into_iter().map(|(path, leaf)| (format!("{key}.{path}"), leaf)));
        } else {
            leaves.push((key.clone(), value));
        }
    }
    leaves
}

/// Whether `object` has most of the `required_columns` or, if there are none, a time.
fn is_record(object: &Value, required_columns: &[String]) -> bool {
    let leaves = collect_leaves(object);
    if required_columns.is_empty() {
        return leaves.iter().any(|(_, value)| parse_time(value.to_string().trim_matches('"'), None).is_ok());
    }
    let is_present = |column: &&String| leaves.iter().any(|(path, _)| is_same_column_name(path, column));
    2 * required_columns.iter().filter(is_present).count() > required_columns.len()
}

/// The path of the array that holds the records, if the first object of `text` is an envelope and not itself a record.
pub fn find_records_path(text: impl Read, required_columns: &[String]) -> Result<Option<String>> {
    let Some(FirstObject { value, is_whole_file }) = read_first_object(text)? else { return Ok(None) };
    // With no required columns, the only evidence is a time, and an envelope often has the time of its export.
    if is_record(&value, required_columns) && !(is_whole_file && required_columns.is_empty()) {
        return Ok(None);
    }
    let leaves = collect_leaves(&value);
    let arrays = leaves.iter().filter_map(|(path, value)| Some((path, value.as_array()?.first())));
    let record_arrays =
        arrays.clone().filter(|(_, first)| first.is_some_and(|first| is_record(first, required_columns)));
    match Vec::from_iter(record_arrays.map(|(path, _)| path))[..] {
        [] if is_record(&value, required_columns) => Ok(None),
        // A page with no results.
        [] => Ok(arrays.filter(|(_, first)| is_whole_file && first.is_none()).map(|(path, _)| path.clone()).next()),
        [path] => Ok(Some(path.clone())),
        ref paths => bail!(
            AMBIGUOUS_RECORDS,
            "the arrays {} could each hold the records; select one with `log.records`",
            format_truncated_list(paths)
        ),
    }
}

/// Reads only the elements of the array at `path` in each envelope. Line feeds are kept, so line numbers are unchanged.
pub struct RecordsReader<Text> {
    text: BufReader<Text>,
    path: String,
    scanner: EnvelopeScanner,
    is_in_records: bool,
    /// Whether the current envelope has had the array.
    has_records: bool,
}

impl<Text: Read> RecordsReader<Text> {
    pub fn new(text: Text, path: String) -> Self {
        let text = BufReader::with_capacity(1 << 16, text);
        Self { text, path, scanner: EnvelopeScanner::default(), is_in_records: false, has_records: false }
    }

    /// Removes the other bytes from `buffer`, and returns its new length.
    fn retain_records(&mut self, buffer: &mut [u8]) -> Result<usize> {
        let mut length = 0;
        for index in 0..buffer.len() {
            let byte = buffer[index];
            let position = self.scanner.advance(byte);
            let lacks_records = match position {
                Position::InArray | Position::ArrayEnd => false,
                Position::ArrayStart => {
                    self.is_in_records = is_same_column_name(&self.scanner.format_path(), &self.path);
                    self.has_records |= self.is_in_records;
                    false
                }
                Position::EnvelopeEnd => !std::mem::take(&mut self.has_records),
                Position::Outside => self.scanner.keys.is_empty() && !byte.is_ascii_whitespace(),
            };
            if lacks_records {
                bail!(MISSING_RECORDS, "a top-level JSON value has no array of records at {}", quote_text(&self.path));
            }
            if position == Position::InArray && self.is_in_records || byte == b'\n' {
                buffer[length] = byte;
                length += 1;
            }
        }
        Ok(length)
    }
}

impl<Text: Read> Read for RecordsReader<Text> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while !buffer.is_empty() && !self.text.fill_buf()?.is_empty() {
            let read_length = self.text.read(buffer)?;
            let length = self.retain_records(&mut buffer[..read_length]).map_err(io::Error::other)?;
            if length > 0 {
                return Ok(length);
            }
        }
        if !buffer.is_empty() && (!self.scanner.keys.is_empty() || self.scanner.array_depth > 0) {
            return Err(io::Error::other(Error::from_code(
                CORRUPT_FILE,
                "the JSON object is not closed; the file is truncated",
            )));
        }
        Ok(0)
    }
}

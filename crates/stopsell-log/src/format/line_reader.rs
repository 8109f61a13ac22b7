//! Reads a text file as chunks of complete rows, after decompressing it and transcoding it to UTF-8.

use std::fs::File;
use std::io::{Cursor, Read, Seek};
use std::sync::OnceLock;

use memchr::{memchr, memchr_iter, memrchr};
use stopsell_core::diagnostic::Code;
use stopsell_core::error::{Context, Error, IO_ERROR, Result, bail};
use stopsell_core::format::format_count;

use super::codes::{CORRUPT_FILE, INVALID_ENCODING, ROW_TOO_LARGE, UNSUPPORTED_FORMAT};
use super::decompression::{CORRUPT_STREAM_MESSAGE, open_stream};
use super::{Chunk, ChunkIterator};
use crate::skipped_rows::SkippedRows;
use crate::source::FormatOptions;

/// Small enough that a chunk and its columns fit in one core's cache. Unit tests use 1 KB, to exercise chunk
/// boundaries.
const CHUNK_BYTES: usize = if cfg!(test) { 1 << 10 } else { 192 << 10 };
pub const MAX_ROW_BYTES: usize = 16 << 20;
pub const NOT_UTF8_MESSAGE: &str = "the text is not UTF-8; set its encoding, as in `log.csv.encoding: windows-1252`";

pub struct LineReader {
    reader: Box<dyn Read + Send>,
    /// A second handle to the file. It shares its position with `reader`, and so measures progress in compressed bytes.
    file: File,
    /// The file position at which the previous chunk was emitted.
    consumed_file_bytes: u64,
    /// Text that has been read but not emitted. It always starts at the start of a row.
    buffer: Vec<u8>,
    is_eof: bool,
    has_emitted_last_chunk: bool,
    next_line_number: usize,
    /// Whether lines end in a lone carriage return, as Excel for Mac can write. Each is replaced with a line feed.
    has_cr_line_endings: bool,
    skips_bad_rows: bool,
}

/// Complete rows of a text file, not yet validated as UTF-8.
pub struct TextChunk {
    pub bytes: Vec<u8>,
    first_line_number: usize,
    skips_bad_rows: bool,
    pub is_last: bool,
    /// The chunk's approximate size in the file, before decompression.
    pub file_byte_count: u64,
    /// The byte offset of each row, once the chunk is decoded.
    row_offsets: OnceLock<Vec<usize>>,
}

impl LineReader {
    pub fn open(file: File, options: &FormatOptions) -> Result<Self> {
        let position_handle = file.try_clone().context(IO_ERROR, "cannot open the file")?;
        // An explicit UTF-8 encoding replaces invalid bytes with U+FFFD, which only a lenient read may do.
        let encoding = options.encoding.filter(|encoding| *encoding != encoding_rs::UTF_8);
        let decoded = encoding_rs_io::DecodeReaderBytesBuilder::new()
            .encoding(encoding.or(options.skips_bad_rows.then_some(encoding_rs::UTF_8)))
            .utf8_passthru(true)
            .strip_bom(true)
            .bom_override(true)
            .build(open_stream(file)?);
        let mut line_reader = Self {
            reader: Box::new(decoded),
            file: position_handle,
            consumed_file_bytes: 0,
            buffer: Vec::new(),
            is_eof: false,
            has_emitted_last_chunk: false,
            next_line_number: 1,
            has_cr_line_endings: false,
            skips_bad_rows: options.skips_bad_rows,
        };
        line_reader.fill_buffer()?;
        // A zero byte in a later line is part of a value.
        if line_reader.buffer.iter().take(100).take_while(|byte| **byte != b'\n').any(|byte| *byte == 0) {
            bail!(
                UNSUPPORTED_FORMAT,
                "the file is not CSV, JSON, Parquet, Arrow or XLSX; if it is UTF-16, set `log.csv.encoding: utf-16le`"
            );
        }
        line_reader.has_cr_line_endings =
            memchr(b'\n', &line_reader.buffer).is_none() && line_reader.buffer.trim_ascii_end().contains(&b'\r');
        line_reader.normalize_line_endings(0);
        Ok(line_reader)
    }

    /// Reads until the buffer holds a complete line, and detects the line ending from that line.
    pub fn buffer_first_line(&mut self) -> Result<()> {
        while !self.is_eof && memchr::memchr2(b'\n', b'\r', &self.buffer[..self.buffer.len() - 1]).is_none() {
            self.fill_buffer()?;
        }
        self.has_cr_line_endings |= memchr(b'\n', &self.buffer).is_none() && self.buffer.contains(&b'\r');
        self.normalize_line_endings(0);
        Ok(())
    }

    /// The text that has been read but not emitted.
    pub fn peek_buffer(&self) -> &[u8] {
        &self.buffer
    }

    /// The text that has not been emitted.
    pub fn into_text(self) -> impl Read + Send {
        Cursor::new(self.buffer).chain(self.reader)
    }

    /// Passes the text that has not been emitted through the reader that `create_filter` returns.
    pub fn filter_text<Filter: Read + Send + 'static>(
        self,
        create_filter: impl FnOnce(Box<dyn Read + Send>) -> Filter,
    ) -> Self {
        let reader = Box::new(create_filter(Box::new(Cursor::new(self.buffer).chain(self.reader))));
        Self { reader, buffer: Vec::new(), is_eof: false, ..self }
    }

    pub fn consume_bytes(&mut self, byte_count: usize) {
        self.next_line_number += memchr_iter(b'\n', &self.buffer[..byte_count]).count();
        self.buffer.drain(..byte_count);
    }

    fn fill_buffer(&mut self) -> Result<()> {
        let buffered_length = self.buffer.len();
        if buffered_length > MAX_ROW_BYTES {
            bail!(ROW_TOO_LARGE, "line {}: the row exceeds the limit of 16 MB", format_count(self.next_line_number));
        }
        // Doubling the buffer keeps the repeated search for the end of a long row linear overall.
        let read_length = CHUNK_BYTES.max(buffered_length);
        self.buffer.reserve(read_length + 1);
        let read_result = self.reader.by_ref().take(read_length as u64).read_to_end(&mut self.buffer);
        self.is_eof = read_result.map_err(to_read_error)? < read_length;
        self.normalize_line_endings(buffered_length);
        Ok(())
    }

    fn normalize_line_endings(&mut self, start: usize) {
        if self.has_cr_line_endings {
            self.buffer[start..].iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
        }
    }

    /// Reads the next chunk. `find_last_row_end` returns the offset after the last complete row of its argument.
    pub fn read_text_chunk(&mut self, find_last_row_end: impl Fn(&[u8]) -> Option<usize>) -> Result<Option<TextChunk>> {
        if !self.is_eof && self.buffer.len() < CHUNK_BYTES / 2 {
            self.fill_buffer()?;
        }
        let end = loop {
            if self.is_eof {
                break self.buffer.len();
            }
            match find_last_row_end(&self.buffer) {
                Some(end) => break end,
                None => self.fill_buffer()?,
            }
        };
        let rest = self.buffer.split_off(end);
        let bytes = std::mem::replace(&mut self.buffer, rest);
        // The final chunk is emitted even if it is empty, so that a format can validate the end of the file.
        let is_final_chunk = self.is_eof && !std::mem::replace(&mut self.has_emitted_last_chunk, true);
        let position = self.file.stream_position().context(IO_ERROR, "cannot read the file")?;
        let file_byte_count = position.saturating_sub(std::mem::replace(&mut self.consumed_file_bytes, position));
        let chunk = TextChunk {
            row_offsets: OnceLock::new(),
            first_line_number: self.next_line_number,
            skips_bad_rows: self.skips_bad_rows,
            is_last: self.is_eof,
            file_byte_count,
            bytes,
        };
        self.next_line_number += memchr_iter(b'\n', &chunk.bytes).count();
        Ok((end > 0 || is_final_chunk).then_some(chunk))
    }

    /// Splits the rest of the file into text chunks, and wraps each with `build_chunk`.
    pub fn into_chunks<FormatChunk: Chunk + 'static>(
        mut self,
        find_last_row_end: impl Fn(&[u8]) -> Option<usize> + Send + 'static,
        build_chunk: impl Fn(TextChunk) -> FormatChunk + Send + 'static,
    ) -> ChunkIterator {
        Box::new(std::iter::from_fn(move || {
            let chunk = self.read_text_chunk(&find_last_row_end).transpose()?;
            Some(chunk.map(|chunk| Box::new(build_chunk(chunk)) as _))
        }))
    }
}

/// Unwraps the error of a filter. Any other error is from a decompressor.
pub fn to_read_error(error: std::io::Error) -> Error {
    error.downcast().unwrap_or_else(|error| {
        Error::from_code(CORRUPT_FILE, format!("{CORRUPT_STREAM_MESSAGE}: {error}")).with_source(error)
    })
}

/// The offset after the last line feed.
pub fn find_last_line_end(text: &[u8]) -> Option<usize> {
    memrchr(b'\n', text).map(|offset| offset + 1)
}

impl TextChunk {
    /// Stores the byte offset of each decoded row. Returns the number of rows.
    pub fn set_row_offsets(&self, row_offsets: Vec<usize>) -> usize {
        self.row_offsets.get_or_init(|| row_offsets).len()
    }

    /// The location of a decoded row.
    pub fn format_row_location(&self, row_index: usize) -> String {
        self.format_line_location(self.row_offsets.get().map_or(0, |row_offsets| row_offsets[row_index]))
    }

    /// `line N`, for the line that contains the byte at `offset`.
    pub fn format_line_location(&self, offset: usize) -> String {
        format!("line {}", format_count(self.first_line_number + memchr_iter(b'\n', &self.bytes[..offset]).count()))
    }

    /// Returns an error for the malformed row at `offset`. A lenient read records it in `bad_rows` instead.
    pub fn reject_row(&self, offset: usize, code: Code, reason: &str, bad_rows: &mut SkippedRows) -> Result<()> {
        let message = || format!("{}: {reason}", self.format_line_location(offset));
        if !self.skips_bad_rows {
            bail!(code, "{}", message());
        }
        bad_rows.add("shape", 1, message);
        Ok(())
    }

    /// The byte range of each non-blank line, without its line ending.
    pub fn iter_non_blank_lines(&self) -> impl Iterator<Item = std::ops::Range<usize>> {
        let ends = memchr_iter(b'\n', &self.bytes).chain([self.bytes.len()]);
        let lines = ends.scan(0, |start, end| Some(std::mem::replace(start, end + 1)..end));
        let trimmed = lines.map(|line| line.start..line.end - usize::from(self.bytes[line].ends_with(b"\r")));
        trimmed.filter(|line| !self.bytes[line.clone()].trim_ascii_start().is_empty())
    }

    pub fn to_str(&self) -> Result<&str> {
        simdutf8::compat::from_utf8(&self.bytes).map_err(|error| {
            let location = self.format_line_location(error.valid_up_to());
            Error::from_code(INVALID_ENCODING, NOT_UTF8_MESSAGE).with_location(location).with_source(error)
        })
    }
}

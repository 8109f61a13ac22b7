//! Decoders of the supported file formats.
//!
//! A [`FormatReader`] splits a file into [`Chunk`]s sequentially. Chunks are independent, so they are decoded to
//! columns in parallel. To add a format, implement both traits and detect the format in `open_reader`.

mod arrow;
mod cast_to_text;
pub mod codes;
pub(crate) mod column;
mod csv;
mod decompression;
mod footer;
mod header;
mod json;
mod line_reader;
mod logical_type;
mod parquet;
mod pattern;
pub mod proxy;
mod simulated;
mod sparse_column;
#[cfg(test)]
mod tests;
mod text_column;
mod total_row;
mod unsupported;
mod xlsx;

use std::io::Read;
use std::panic::{AssertUnwindSafe, catch_unwind};

use stopsell_core::error::{Context, Error, Result, bail};

pub(crate) use self::arrow::ArrowReader;
use self::codes::{CORRUPT_FILE, TOO_MANY_COLUMNS};
pub use self::column::DecodedColumn;
pub use self::simulated::SIMULATED_COLUMN;
pub(crate) use self::simulated::SimulationReader;
pub use self::sparse_column::SparseColumn;
pub use self::text_column::TextColumn;
use crate::files::InputFile;
use crate::skipped_rows::SkippedRows;
use crate::source::FormatOptions;

/// The limit on the columns of a file, and on the distinct keys of a JSON file.
pub(crate) const MAX_COLUMNS: usize = 10_000;
/// Enough for the signature of any format.
const SIGNATURE_BYTES: u64 = 512;

/// An open file whose header has been read.
pub trait FormatReader: Send {
    /// The names of the columns. Empty if the file is empty.
    fn column_names(&self) -> &[String];

    /// Splits the file into chunks that decode only `column_indices`, which must be in ascending order.
    fn into_chunks(self: Box<Self>, column_indices: Vec<usize>) -> ChunkIterator;

    /// The field separator, if the format has one.
    fn separator(&self) -> Option<u8> {
        None
    }

    /// Whether rows omit empty cells, as in JSON. A column that is empty throughout a file is then absent from it.
    fn omits_empty_cells(&self) -> bool {
        false
    }
}

pub type ChunkIterator = Box<dyn Iterator<Item = Result<Box<dyn Chunk>>> + Send>;

/// Consecutive rows of a file, not yet decoded.
pub trait Chunk: Send {
    fn decode(&self) -> Result<DecodedChunk<'_>>;

    /// The location of a row in the file, such as `line 12`. Call it only after [`Self::decode`].
    fn format_row_location(&self, row_index: usize) -> String;

    /// The chunk's contribution to the progress total: bytes of the file, or rows if there is no file.
    fn progress_size(&self) -> u64;
}

/// The columns of a [`Chunk`], which may borrow its bytes.
#[derive(Default)]
pub struct DecodedChunk<'a> {
    pub row_count: usize,
    pub columns: Vec<DecodedColumn<'a>>,
    /// The top-level keys that occurred in the chunk, for formats in which each row names its columns.
    pub observed_keys: Vec<String>,
    /// The number of lines skipped by `log.unmatched: skip`.
    pub skipped_line_count: u64,
    /// Whether the chunk is from a workbook whose serial dates count from 1904, not 1900.
    pub has_1904_dates: bool,
    /// The malformed rows that a lenient read skipped.
    pub(super) bad_rows: SkippedRows,
}

impl<'a> DecodedChunk<'a> {
    pub fn new(row_count: usize, columns: impl IntoIterator<Item = DecodedColumn<'a>>) -> Self {
        Self { row_count, columns: columns.into_iter().collect(), ..Self::default() }
    }
}

/// Opens a file, and detects its format from its content, since partition files often have no extension.
/// `expected_columns` helps to distinguish the header from title rows above it. `required_columns` identifies the
/// records of a JSON file, and must be the same for every scan.
pub(crate) fn open_reader(
    input_file: &InputFile,
    options: &FormatOptions,
    expected_columns: &[String],
    required_columns: &[String],
) -> Result<Box<dyn FormatReader>> {
    let reader = match &options.preset {
        Some(config) => proxy::open_reader(input_file, options, config, expected_columns)?,
        None => open_by_magic_bytes(input_file, options, expected_columns, required_columns)?,
    };
    check_column_limit(reader.column_names().len())?;
    Ok(reader)
}

fn check_column_limit(column_count: usize) -> Result<()> {
    if column_count > MAX_COLUMNS {
        bail!(TOO_MANY_COLUMNS, "the file exceeds the limit of 10,000 columns");
    }
    Ok(())
}

fn open_by_magic_bytes(
    input_file: &InputFile,
    options: &FormatOptions,
    expected_columns: &[String],
    required_columns: &[String],
) -> Result<Box<dyn FormatReader>> {
    let mut head = Vec::new();
    let mut stream = decompression::open_stream(input_file.open()?)?.take(SIGNATURE_BYTES);
    stream.read_to_end(&mut head).context(CORRUPT_FILE, decompression::CORRUPT_STREAM_MESSAGE)?;
    drop(stream);
    let open_file = || decompression::open_seekable(input_file.open()?);
    match &head[..] {
        [b'P', b'A', b'R', b'1', ..] => Ok(Box::new(parquet::ParquetReader::open(open_file()?)?)),
        [b'A', b'R', b'R', b'O', b'W', b'1', ..] => Ok(Box::new(ArrowReader::from_ipc_file(open_file()?)?)),
        [0xff, 0xff, 0xff, 0xff, ..] => Ok(Box::new(ArrowReader::from_ipc_stream(open_file()?)?)),
        [b'P', b'K', 3, 4, ..] => Ok(Box::new(xlsx::XlsxReader::open(open_file()?, options, expected_columns)?)),
        _ => {
            // A pattern can read any text, such as XML.
            if options.pattern.is_none() {
                unsupported::check_signature(&head)?;
            }
            let reopen = || line_reader::LineReader::open(input_file.open()?, options);
            let mut line_reader = reopen()?;
            if let Some(pattern) = &options.pattern {
                Ok(Box::new(pattern::PatternReader::new(line_reader, pattern, options.unmatched)))
            } else if let Some(framing) = json::JsonFraming::detect(line_reader.peek_buffer(), options) {
                Ok(Box::new(json::JsonReader::open(
                    line_reader,
                    reopen,
                    framing,
                    options,
                    expected_columns,
                    required_columns,
                )?))
            } else {
                json::reject_preamble(line_reader.peek_buffer())?;
                line_reader.buffer_first_line()?;
                Ok(Box::new(csv::CsvReader::open(line_reader, options, expected_columns)?))
            }
        }
    }
}

/// Runs `decode`, and converts a panic to a `corrupt_file` error: the Arrow and Parquet decoders panic on some corrupt
/// files.
fn catch_decoder_panic<T>(message: &str, decode: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(decode)).unwrap_or_else(|_| Err(Error::from_code(CORRUPT_FILE, message)))
}

//! Reads Arrow record batches from an in-memory frame, an IPC file or an IPC stream.

mod ipc_column;
mod ipc_reader;
pub(super) mod ipc_schema;

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use polars_arrow::array::ArrayRef;
use stopsell_core::error::Result;
use stopsell_core::format::format_count;

use self::ipc_reader::IpcReader;
use super::column::{collect_leaf_fields, get_nested_field};
use super::logical_type::LogicalType;
use super::{Chunk, ChunkIterator, DecodedChunk, DecodedColumn, FormatReader, catch_decoder_panic};
use crate::frame::Frame;

/// Small enough to spread a large batch over the threads, and large enough to amortize decoding its dictionaries.
const MAX_ROWS_PER_CHUNK: usize = 1 << 17;
const CORRUPT_FILE_MESSAGE: &str = "the Arrow file is truncated or corrupt";

type ProjectedBatchIterator = Box<dyn Iterator<Item = Result<ProjectedBatch>> + Send>;

/// The projected columns of one record batch.
struct ProjectedBatch {
    arrays: Vec<Result<ArrayRef>>,
    row_count: usize,
    /// Rows for a frame, or bytes for a file.
    progress_size: u64,
}

pub struct ArrowReader {
    column_names: Vec<String>,
    /// Starts reading the columns with the given indices.
    read_batches: Box<dyn FnOnce(Vec<usize>) -> ProjectedBatchIterator + Send>,
}

impl ArrowReader {
    pub fn from_frame(frame: &Frame) -> Self {
        let batches = frame.batches.clone();
        let leaf_fields = collect_leaf_fields(frame.schema.iter_values());
        let column_names = leaf_fields.iter().map(|leaf| leaf.name.clone()).collect();
        let read_batches = move |column_indices: Vec<usize>| {
            Box::new((0..batches.len()).map(move |batch_index| {
                let batch = &batches[batch_index];
                let arrays = column_indices.iter().map(|index| &leaf_fields[*index]).map(|leaf| {
                    let array = get_nested_field(batch.arrays()[leaf.path[0]].clone(), &leaf.path[1..]);
                    Ok(LogicalType::from_metadata(&leaf.field).convert_array(array))
                });
                let row_count = batch.len();
                Ok(ProjectedBatch { arrays: arrays.collect(), row_count, progress_size: row_count as u64 })
            })) as _
        };
        Self { column_names, read_batches: Box::new(read_batches) }
    }

    pub fn from_ipc_file(file: File) -> Result<Self> {
        IpcReader::open_file(file).map(Self::from_ipc_reader)
    }

    pub fn from_ipc_stream(file: File) -> Result<Self> {
        IpcReader::open_stream(file).map(Self::from_ipc_reader)
    }

    fn from_ipc_reader(mut reader: IpcReader) -> Self {
        let column_names = reader.list_column_names();
        let read_batches = move |column_indices: Vec<usize>| {
            reader.select_columns(&column_indices);
            let read_next_batch = move || catch_decoder_panic(CORRUPT_FILE_MESSAGE, || reader.read_batch()).transpose();
            Box::new(std::iter::from_fn(read_next_batch)) as _
        };
        Self { column_names, read_batches: Box::new(read_batches) }
    }
}

impl FormatReader for ArrowReader {
    fn column_names(&self) -> &[String] {
        &self.column_names
    }

    fn into_chunks(self: Box<Self>, column_indices: Vec<usize>) -> ChunkIterator {
        let mut next_batch_offset = 0;
        Box::new((self.read_batches)(column_indices).flat_map(move |batch| {
            let batch = batch.map(Arc::new);
            let row_count = batch.as_ref().map_or(1, |batch| batch.row_count);
            let batch_offset = next_batch_offset;
            next_batch_offset += row_count;
            (0..row_count).step_by(MAX_ROWS_PER_CHUNK).map(move |start| {
                let row_range = start..row_count.min(start + MAX_ROWS_PER_CHUNK);
                Ok(Box::new(ArrowChunk { batch: batch.clone()?, batch_offset, row_range }) as _)
            })
        }))
    }
}

struct ArrowChunk {
    batch: Arc<ProjectedBatch>,
    batch_offset: usize,
    row_range: Range<usize>,
}

impl Chunk for ArrowChunk {
    fn decode(&self) -> Result<DecodedChunk<'_>> {
        let slice_column = |array: &Result<ArrayRef>| match array {
            Ok(array) => DecodedColumn::Arrow(array.sliced(self.row_range.start, self.row_range.len())),
            Err(error) => DecodedColumn::Unreadable(error.clone()),
        };
        Ok(DecodedChunk::new(self.row_range.len(), self.batch.arrays.iter().map(slice_column)))
    }

    fn format_row_location(&self, row_index: usize) -> String {
        format!("row {}", format_count(self.batch_offset + self.row_range.start + row_index + 1))
    }

    fn progress_size(&self) -> u64 {
        (self.batch.progress_size as f64 * self.row_range.len() as f64 / self.batch.row_count as f64).round() as u64
    }
}

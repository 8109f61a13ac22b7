//! A log that is already in memory.

use std::sync::Arc;

use polars_arrow::datatypes::ArrowSchema;
use polars_arrow::record_batch::RecordBatch;
use stopsell_core::error::{INVALID_ARGUMENT, Result, bail};
use stopsell_core::format::format_count;

/// A table in memory, to read instead of a scenario's files.
///
/// It shares the buffers of its batches, so creating or cloning one copies no data. Its columns are read like those of
/// a Parquet file, and each field of a struct is a column with a dotted name.
///
/// With the cargo feature `polars`, `Frame::try_from` also takes a polars `DataFrame`.
#[derive(Clone)]
pub struct Frame {
    pub(crate) schema: ArrowSchema,
    pub(crate) batches: Arc<[RecordBatch]>,
}

impl Frame {
    /// Creates a frame from Arrow record batches, which must all have the same column names and types.
    pub fn from_batches(batches: impl IntoIterator<Item = RecordBatch>) -> Result<Self> {
        let batches: Arc<[RecordBatch]> = batches.into_iter().collect();
        let schema = batches.first().map(|first| first.schema().clone()).unwrap_or_default();
        let matches_first_batch = |batch: &RecordBatch| {
            let types = batch.arrays().iter().map(|array| array.dtype());
            batch.schema().iter_names().eq(schema.iter_names())
                && types.eq(batches[0].arrays().iter().map(|array| array.dtype()))
        };
        if let Some(batch_index) = batches.iter().position(|batch| !matches_first_batch(batch)) {
            bail!(
                INVALID_ARGUMENT,
                "batch {} of the frame differs from the first in its column names or types",
                format_count(batch_index + 1)
            );
        }
        Ok(Self { schema, batches })
    }

    /// The names and types of the columns.
    pub fn schema(&self) -> &ArrowSchema {
        &self.schema
    }

    /// The record batches, in row order.
    pub fn batches(&self) -> &[RecordBatch] {
        &self.batches
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.batches.iter().map(RecordBatch::len).sum()
    }
}

impl std::fmt::Debug for Frame {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let columns: Vec<_> = self.schema.iter_names().collect();
        formatter.debug_struct("Frame").field("columns", &columns).field("rows", &self.rows()).finish()
    }
}

#[cfg(feature = "polars")]
impl TryFrom<polars_core::frame::DataFrame> for Frame {
    type Error = stopsell_core::error::Error;

    fn try_from(mut frame: polars_core::frame::DataFrame) -> Result<Self> {
        Self::from_batches(frame.align_chunks().iter_chunks(polars_core::prelude::CompatLevel::newest(), false))
    }
}

#[cfg(test)]
mod tests {
    use polars_arrow::array::Int64Array;
    use polars_arrow::datatypes::{ArrowDataType, Field};

    use super::*;

    fn create_batch(column: &str) -> RecordBatch {
        let schema = ArrowSchema::from_iter([Field::new(column.into(), ArrowDataType::Int64, false)]);
        RecordBatch::new(2, Arc::new(schema), vec![Int64Array::from_slice([1, 2]).boxed()])
    }

    #[test]
    fn batches_must_have_the_same_columns() {
        assert_eq!(Frame::from_batches(["time", "time"].map(create_batch)).unwrap().rows(), 4);
        assert_eq!(Frame::from_batches(["time", "id"].map(create_batch)).unwrap_err().code(), INVALID_ARGUMENT);
    }

    #[cfg(feature = "polars")]
    #[test]
    fn data_frame_with_unaligned_chunks_keeps_its_columns_and_rows() {
        use polars_core::prelude::{Column, DataFrame};

        let mut times = Column::new("time".into(), vec![1_i64, 2]);
        times.append(&Column::new("time".into(), vec![3_i64])).unwrap();
        let providers = Column::new("provider".into(), vec!["a", "b", "a"]);
        let frame = Frame::try_from(DataFrame::new(3, vec![times, providers]).unwrap()).unwrap();
        assert_eq!(frame.rows(), 3);
        assert!(frame.schema().iter_names().map(|name| name.as_str()).eq(["time", "provider"]));
    }
}

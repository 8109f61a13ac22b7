//! Zero-copy import and export of tables through Arrow's C stream interface.

use std::ffi::CStr;
use std::fmt::Display;
use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use stopsell::arrow::array::{Array, StructArray, new_empty_array};
use stopsell::arrow::datatypes::{ArrowDataType, ArrowSchema, Field};
use stopsell::arrow::ffi::{ArrowArrayStream, ArrowArrayStreamReader, export_iterator};
use stopsell::arrow::record_batch::RecordBatch;

use crate::errors::{LogError, OrRaise};

const STREAM_CAPSULE_NAME: &CStr = c"arrow_array_stream";

#[pyclass(frozen, module = "stopsell._native")]
pub struct Frame(pub stopsell::Frame);

#[pymethods]
impl Frame {
    /// Buffers the whole stream, because it may be single-use and a log is often read twice.
    #[new]
    fn new(py: Python<'_>, capsule: &Bound<'_, PyCapsule>) -> PyResult<Self> {
        let pointer = capsule.pointer_checked(Some(STREAM_CAPSULE_NAME))?.cast::<ArrowArrayStream>();
        // SAFETY: a capsule with this name holds a stream. A consumer moves it out by writing a released stream there.
        let stream = Box::new(unsafe { pointer.replace(ArrowArrayStream::empty()) });
        py.detach(|| stopsell::Frame::from_batches(read_batches(stream)?).or_raise()).map(Self)
    }

    /// The protocol lets a producer ignore `requested_schema`.
    ///
    /// Export only frames that the library built. polars-arrow exports a sliced `Utf8Array` with its offset applied
    /// twice, and a frame imported from Python may contain one.
    #[pyo3(signature = (requested_schema = None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        _ = requested_schema;
        let row_type = ArrowDataType::Struct(self.0.schema().iter_values().cloned().collect());
        let to_struct_array = |batch: &RecordBatch| {
            Ok(StructArray::new(row_type.clone(), batch.len(), batch.arrays().to_vec(), None).boxed())
        };
        let arrays: Vec<_> = self.0.batches().iter().map(to_struct_array).collect();
        let stream = export_iterator(Box::new(arrays.into_iter()), Field::new("".into(), row_type, false));
        PyCapsule::new_with_value(py, stream, STREAM_CAPSULE_NAME)
    }
}

/// `code` is the name of a diagnostic code that the library declares.
fn build_frame_error(code: &'static str, cause: impl Display) -> PyErr {
    LogError::new_err((format!("cannot read the frame: {cause}"), code))
}

fn to_stream_error(cause: impl Display) -> PyErr {
    build_frame_error("io_error", cause)
}

fn read_batches(stream: Box<ArrowArrayStream>) -> PyResult<Vec<RecordBatch>> {
    // SAFETY, here and for each batch: the producer conforms to the C stream interface.
    let mut reader = unsafe { ArrowArrayStreamReader::try_new(stream) }.map_err(to_stream_error)?;
    let row_type = reader.field().dtype().clone();
    let ArrowDataType::Struct(fields) = &row_type else {
        return Err(build_frame_error("unsupported_format", "expected a table, got a single column"));
    };
    let schema: Arc<ArrowSchema> = Arc::new(fields.iter().cloned().collect());
    // The schema keeps one field per name, so the first mismatch with `fields` is at a duplicate.
    if let Some((_, field)) =
        fields.iter().enumerate().find(|(index, field)| schema.index_of(&field.name) != Some(*index))
    {
        let cause = format!("two columns are named `{}`; rename or drop one", field.name);
        return Err(build_frame_error("duplicate_column", cause));
    }
    let to_record_batch = |array: Box<dyn Array>| {
        let rows: &StructArray = array.as_any().downcast_ref().expect("the stream's type is a struct");
        RecordBatch::try_new(rows.len(), schema.clone(), rows.values().to_vec()).map_err(to_stream_error)
    };
    let mut batches = Vec::new();
    while let Some(array) = unsafe { reader.next() } {
        batches.push(to_record_batch(array.map_err(to_stream_error)?)?);
        Python::attach(|py| py.check_signals())?;
    }
    if batches.is_empty() {
        // A frame takes its schema from its batches, so it needs at least one.
        batches.push(to_record_batch(new_empty_array(row_type.clone()))?);
    }
    Ok(batches)
}

//! Decodes one column of an Arrow IPC record batch, with polars' decoder.

use std::fs::File;
use std::ops::Range;

use polars_arrow::array::{Array, ArrayRef, DictionaryArray, PrimitiveArray, new_empty_array};
use polars_arrow::compute::concatenate::concatenate;
use polars_arrow::datatypes::{ArrowDataType as Type, ArrowSchema, Field, IntegerType};
use polars_arrow::io::ipc::read::Dictionaries;
use polars_arrow::io::ipc::read::common::read_record_batch;
use polars_arrow::io::ipc::{IpcField, IpcSchema as PolarsIpcSchema};
use polars_arrow::types::NativeType;
use polars_arrow_format::ipc;
use polars_arrow_format::ipc::planus::{Builder, ReadAsRoot};
use stopsell_core::error::{Context, Result, bail};

use super::CORRUPT_FILE_MESSAGE;
use super::ipc_schema::{IpcColumn, NodeLayout, to_polars_field};
use crate::format::codes::CORRUPT_FILE;
use crate::format::column::{apply_parent_validity, downcast_array};
use crate::format::logical_type::LogicalType;

/// The nodes of a record batch or a dictionary batch.
pub struct BatchNodes<'a> {
    batch: &'a ipc::RecordBatch,
    /// For each node, its indices in the batch's buffers.
    buffer_ranges: Vec<Range<usize>>,
    file: &'a File,
    body_offset: u64,
    is_little_endian: bool,
}

impl<'a> BatchNodes<'a> {
    pub fn new(
        batch: &'a ipc::RecordBatch,
        layouts: &[NodeLayout],
        file: &'a File,
        body_offset: u64,
        is_little_endian: bool,
    ) -> Self {
        let mut variadic_counts = batch.variadic_buffer_counts.iter().flatten();
        let buffer_ranges = layouts.iter().scan(0_usize, |start, layout| {
            let variadic_count = if layout.is_variadic { *variadic_counts.next()? as usize } else { 0 };
            let end = start.checked_add(layout.buffer_count)?.checked_add(variadic_count)?;
            Some(std::mem::replace(start, end)..end)
        });
        Self { batch, buffer_ranges: buffer_ranges.collect(), file, body_offset, is_little_endian }
    }

    /// Reads one node, without its children. `dictionary` holds the values if `dtype` is a dictionary type.
    fn read_node(&self, node_index: usize, dtype: Type, dictionary: Option<&ArrayRef>) -> Result<ArrayRef> {
        let node = self.batch.nodes.as_ref().and_then(|nodes| nodes.get(node_index));
        let buffers =
            self.buffer_ranges.get(node_index).and_then(|range| self.batch.buffers.as_ref()?.get(range.clone()));
        let (Some(node), Some(buffers)) = (node, buffers) else { bail!(CORRUPT_FILE, "{CORRUPT_FILE_MESSAGE}") };
        let batch = ipc::RecordBatch {
            length: node.length,
            nodes: Some(vec![*node]),
            buffers: Some(buffers.to_vec()),
            compression: self.batch.compression.clone(),
            variadic_buffer_counts: Some(vec![buffers.len().saturating_sub(2) as i64]),
        };
        let mut builder = Builder::new();
        let ipc_field = IpcField { fields: Vec::new(), dictionary_id: Some(0) };
        let batch = read_record_batch(
            ipc::RecordBatchRef::read_as_root(builder.finish(&batch, None))
                .context(CORRUPT_FILE, CORRUPT_FILE_MESSAGE)?,
            &ArrowSchema::from_iter([Field::new("".into(), dtype, true)]),
            &PolarsIpcSchema { fields: vec![ipc_field], is_little_endian: self.is_little_endian },
            None,
            None,
            &Dictionaries::from_iter(dictionary.map(|values| (0, values.clone()))),
            ipc::MetadataVersion::V5,
            &mut { self.file },
            self.body_offset,
            &mut Vec::new(),
            Default::default(),
        );
        Ok(batch.context(CORRUPT_FILE, CORRUPT_FILE_MESSAGE)?.into_arrays().remove(0))
    }

    fn read_values(&self, node_index: usize, field: &Field) -> Result<ArrayRef> {
        let (stored_type, logical_type) = LogicalType::from_ipc_field(field, self.is_little_endian)?;
        Ok(logical_type.convert_array(self.read_node(node_index, stored_type, None)?))
    }
}

pub struct ColumnDecoder {
    node_index: usize,
    parent_node_indices: Vec<usize>,
    value_field: Field,
    encoding: Encoding,
}

enum Encoding {
    Plain,
    Dictionary { id: i64, key_type: IntegerType, values: ArrayRef },
    RunEnd { run_end_type: Type },
}

impl ColumnDecoder {
    pub fn new(column: &IpcColumn) -> Result<Self> {
        let field = &column.field;
        let (value_field, encoding) = match (&field.dictionary, &field.type_, field.children.as_deref()) {
            (Some(dictionary), ..)
                if let Type::Dictionary(key_type, ..) = to_polars_field(field)?.dtype.to_storage() =>
            {
                // A column of nulls may precede its dictionary.
                let values = new_empty_array(Type::Utf8View);
                let value_field = to_polars_field(&ipc::Field { dictionary: None, ..field.clone() })?;
                (value_field, Encoding::Dictionary { id: dictionary.id, key_type: *key_type, values })
            }
            (_, Some(ipc::Type::RunEndEncoded(_)), Some([run_ends, values])) if values.dictionary.is_none() => {
                (to_polars_field(values)?, Encoding::RunEnd { run_end_type: to_polars_field(run_ends)?.dtype })
            }
            _ => (to_polars_field(field)?, Encoding::Plain),
        };
        Ok(Self {
            node_index: column.node_index,
            parent_node_indices: column.parent_node_indices.clone(),
            value_field,
            encoding,
        })
    }

    /// Replaces or extends the column's dictionary, if that is the one in `batch`. `nodes` are those of `batch`.
    pub fn update_dictionary(&mut self, batch: &ipc::DictionaryBatch, nodes: &BatchNodes<'_>) -> Result<()> {
        if let Encoding::Dictionary { id, values, .. } = &mut self.encoding
            && *id == batch.id
        {
            let new_values = nodes.read_values(0, &self.value_field)?;
            *values = if batch.is_delta && !values.is_empty() {
                concatenate(&[values.as_ref(), new_values.as_ref()]).context(CORRUPT_FILE, CORRUPT_FILE_MESSAGE)?
            } else {
                new_values
            };
        }
        Ok(())
    }

    pub fn decode_column(&self, nodes: &BatchNodes<'_>, row_count: usize) -> Result<ArrayRef> {
        let mut array = match &self.encoding {
            Encoding::Plain => nodes.read_values(self.node_index, &self.value_field)?,
            Encoding::Dictionary { key_type, values, .. } => {
                let dtype = Type::Dictionary(*key_type, Box::new(values.dtype().clone()), false);
                nodes.read_node(self.node_index, dtype, Some(values))?
            }
            Encoding::RunEnd { run_end_type } => {
                let run_ends = nodes.read_node(self.node_index + 1, run_end_type.clone(), None)?;
                let values = nodes.read_values(self.node_index + 2, &self.value_field)?;
                let keys = PrimitiveArray::from_vec(expand_run_ends(run_ends.as_ref(), row_count));
                DictionaryArray::try_from_keys(keys, values, false).context(CORRUPT_FILE, CORRUPT_FILE_MESSAGE)?.boxed()
            }
        };
        if array.len() != row_count {
            bail!(CORRUPT_FILE, "{CORRUPT_FILE_MESSAGE}");
        }
        for node_index in &self.parent_node_indices {
            array =
                apply_parent_validity(array, nodes.read_node(*node_index, Type::Struct(Vec::new()), None)?.as_ref());
        }
        Ok(array)
    }
}

/// The index of each row's run, for up to `row_count` rows.
fn expand_run_ends(run_ends: &dyn Array, row_count: usize) -> Vec<u32> {
    /// Empty unless the array has the type `T`.
    fn iter_ends<T: NativeType + Into<i64>>(array: &dyn Array) -> impl Iterator<Item = usize> {
        let ends = downcast_array::<PrimitiveArray<T>>(array).into_iter().flat_map(PrimitiveArray::values_iter);
        ends.map(|end| Into::<i64>::into(*end) as usize)
    }
    let ends = iter_ends::<i16>(run_ends).chain(iter_ends::<i32>(run_ends)).chain(iter_ends::<i64>(run_ends));
    let mut run_indices = Vec::new();
    for (run_index, end) in (0..).zip(ends) {
        run_indices.resize(end.clamp(run_indices.len(), row_count), run_index);
    }
    run_indices
}

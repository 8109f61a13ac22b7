//! Writes the decisions export as Parquet, with a row group for each batch of the input.

use std::io::Write;

use polars_arrow::array::{ArrayRef, BooleanArray, MutablePlString};
use polars_arrow::datatypes::{ArrowDataType as Type, ArrowSchema, Field, PhysicalType};
use polars_parquet::write::{
    CompressedPage, CompressionOptions, DynIter, DynStreamingIterator, Encoding, FileWriter, ParquetType,
    StatisticsOptions, Version, WriteOptions, array_to_columns, compress, fallible_streaming_iterator,
};
use stopsell_core::error::{Context, IO_ERROR, Result};
use stopsell_log::input::InputBatch;

use super::{DecisionExport, WRITE_ERROR_MESSAGE};

const WRITE_OPTIONS: WriteOptions = WriteOptions {
    statistics: StatisticsOptions {
        min_value: false,
        max_value: false,
        distinct_count: false,
        null_count: true,
        binary_statistics_truncate_length: None,
    },
    version: Version::V1,
    compression: CompressionOptions::Snappy,
    data_page_size: None,
};

/// The type of each exported column. A primitive or Boolean column keeps its type if that is the same in every batch.
/// Any other column becomes text.
pub fn infer_common_types(export: &DecisionExport<'_>) -> Result<Vec<Type>> {
    let column_count = export.input_columns.len();
    let is_preserved = |data_type: &Type| match data_type {
        // polars cannot write these, nor extension types.
        Type::Interval(_) | Type::Decimal32(..) | Type::Decimal64(..) | Type::Decimal256(..) => false,
        Type::Extension(_) => false,
        _ => matches!(data_type.to_physical_type(), PhysicalType::Primitive(_) | PhysicalType::Boolean),
    };
    let read_types = |(): &mut (), batch: &InputBatch<'_>| {
        let types =
            (0..column_count).map(|index| batch.get_column(index).as_arrow().map(|array| array.dtype().clone()));
        Ok(types.map(|data_type| data_type.filter(is_preserved).unwrap_or(Type::Utf8View)).collect())
    };
    let mut common_types: Option<Vec<Type>> = None;
    let merge_types = |batch_types: Vec<Type>| {
        let common_types = common_types.get_or_insert_with(|| batch_types.clone());
        for (common_type, batch_type) in common_types.iter_mut().zip(batch_types) {
            if *common_type != batch_type {
                *common_type = Type::Utf8View;
            }
        }
        Ok(())
    };
    export.input.scan(&export.input_columns, export.progress, || (), read_types, merge_types)?;
    Ok(common_types.unwrap_or_else(|| vec![Type::Utf8View; column_count]))
}

pub fn write_decisions(export: &DecisionExport<'_>, types: &[Type], output: &mut (dyn Write + Send)) -> Result<()> {
    let input_fields = export.input_columns.iter().zip(types.iter().cloned());
    let fields = input_fields.chain(export.decision_columns.iter().map(|name| (name, Type::Boolean)));
    let schema: ArrowSchema = fields.map(|(name, data_type)| Field::new(name.into(), data_type, true)).collect();
    let mut writer = FileWriter::try_new(output, schema, WRITE_OPTIONS).context(IO_ERROR, WRITE_ERROR_MESSAGE)?;
    let parquet_types = writer.parquet_schema().fields().to_vec();

    let encode_batch = |(): &mut (), batch: &InputBatch<'_>| {
        let encode_column = |(index, data_type)| {
            encode_pages(read_column_array(export, batch, index, data_type)?, &parquet_types[index])
        };
        Ok((batch.row_count(), types.iter().enumerate().map(encode_column).collect::<Result<Vec<_>>>()?))
    };
    let mut written_row_count = 0;
    let write_row_group = |(row_count, mut columns): (usize, Vec<Vec<CompressedPage>>)| {
        if row_count == 0 {
            return Ok(());
        }
        let row_range = export.advance_row_range(&mut written_row_count, row_count)?;
        for (rule_set_index, parquet_type) in parquet_types[types.len()..].iter().enumerate() {
            let flags: BooleanArray =
                row_range.clone().map(|row_index| export.decisions.is_blocked(rule_set_index, row_index)).collect();
            columns.push(encode_pages(flags.boxed(), parquet_type)?);
        }
        let column_chunks = columns
            .iter()
            .map(|pages| Ok(DynStreamingIterator::new(fallible_streaming_iterator::convert(pages.iter().map(Ok)))));
        writer.write(row_count as u64, DynIter::new(column_chunks)).context(IO_ERROR, WRITE_ERROR_MESSAGE)
    };
    export.input.scan(&export.input_columns, export.progress, || (), encode_batch, write_row_group)?;
    writer.end(None).context(IO_ERROR, WRITE_ERROR_MESSAGE).map(drop)
}

/// The column as an array of `data_type`, which is either its own type or text.
pub fn read_column_array(
    export: &DecisionExport<'_>,
    batch: &InputBatch<'_>,
    column_index: usize,
    data_type: &Type,
) -> Result<ArrayRef> {
    if batch.get_column(column_index).as_arrow().is_some_and(|array| array.dtype() == data_type) {
        return batch.get_array(column_index);
    }
    let text = export.read_text(batch, column_index)?;
    let cells = text.iter().map(|cell| Some(cell).filter(|cell| !cell.is_empty()));
    Ok(MutablePlString::from_iterator(cells).freeze().boxed())
}

fn encode_pages(array: ArrayRef, parquet_type: &ParquetType) -> Result<Vec<CompressedPage>> {
    let pages = array_to_columns(array, parquet_type.clone(), WRITE_OPTIONS, &[Encoding::Plain])
        .context(IO_ERROR, WRITE_ERROR_MESSAGE)?;
    let compressed_pages = pages.into_iter().flatten().map(|page| {
        compress(page.context(IO_ERROR, WRITE_ERROR_MESSAGE)?, Vec::new(), WRITE_OPTIONS.compression)
            .context(IO_ERROR, WRITE_ERROR_MESSAGE)
    });
    compressed_pages.collect()
}

//! Outputs a simulated log as Arrow arrays, or as a CSV or Parquet file.

use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use polars_arrow::array::ArrayRef;
use polars_arrow::datatypes::{ArrowDataType, ArrowSchema, Field};
use polars_arrow::record_batch::RecordBatchT;
use polars_parquet::write::{
    CompressionOptions, Encoding, FileWriter, StatisticsOptions, Version, WriteOptions, row_group_iter,
};
use stopsell_core::error::{Context, INVALID_ARGUMENT, IO_ERROR, Result, bail};

use crate::input::{InputBatch, LogInput};
use crate::progress::{Progress, Silent};
use crate::simulate::Simulation;
use crate::source::{FormatOptions, LogOrigin};

const WRITE_ERROR_CONTEXT: &str = "cannot write the log";

pub fn open_input(simulation: &Simulation) -> Result<LogInput> {
    simulation.validate()?;
    LogInput::open(&LogOrigin::Simulated(simulation.clone()), &FormatOptions::default(), &[])
}

/// Calls `collect` with all columns of each batch, in row order.
pub fn scan_arrays(
    input: &LogInput,
    progress: &dyn Progress,
    collect: impl FnMut(Vec<ArrayRef>) -> Result<()> + Send,
) -> Result<()> {
    let get_arrays = |(): &mut (), batch: &InputBatch<'_>| {
        (0..input.header.len()).map(|column_index| batch.get_array(column_index)).collect()
    };
    input.scan(&input.header, progress, || (), get_arrays, collect)
}

/// Writes a simulated log to `writer`, in the format that the extension of `path` names.
pub fn write_log(
    simulation: &Simulation,
    path: &Path,
    writer: &mut (dyn Write + Send),
    progress: &dyn Progress,
) -> Result<()> {
    let input = open_input(simulation)?;
    match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        Some("parquet") => write_parquet(&input, infer_schema(simulation)?, writer, progress),
        Some("csv") => write_csv(&input, writer, progress),
        Some("gz") => {
            let mut encoder = flate2::write::GzEncoder::new(writer, flate2::Compression::fast());
            write_csv(&input, &mut encoder, progress)?;
            encoder.try_finish().file_context(path)
        }
        _ => bail!(INVALID_ARGUMENT, "{}: the file name must end in .csv, .csv.gz or .parquet", path.display()),
    }
}

fn write_csv(input: &LogInput, writer: &mut (dyn Write + Send), progress: &dyn Progress) -> Result<()> {
    writeln!(writer, "{}", input.header.join(",")).context(IO_ERROR, WRITE_ERROR_CONTEXT)?;
    let format_lines = |(): &mut (), batch: &InputBatch<'_>| {
        let columns =
            (0..input.header.len()).map(|column_index| batch.get_text(column_index)).collect::<Result<Vec<_>>>()?;
        let mut csv_writer = csv::Writer::from_writer(Vec::new());
        for row_index in 0..batch.row_count() {
            csv_writer
                .write_record(columns.iter().map(|cells| cells.value(row_index)))
                .context(IO_ERROR, WRITE_ERROR_CONTEXT)?;
        }
        csv_writer.into_inner().context(IO_ERROR, WRITE_ERROR_CONTEXT)
    };
    input.scan(
        &input.header,
        progress,
        || (),
        format_lines,
        |lines| writer.write_all(&lines).context(IO_ERROR, WRITE_ERROR_CONTEXT),
    )
}

/// The Parquet writer needs the schema before the first batch, so this simulates a one-row log with the same columns.
fn infer_schema(simulation: &Simulation) -> Result<Arc<ArrowSchema>> {
    let sample_input =
        open_input(&Simulation { rows: 1, hotels: 1, sessions: simulation.sessions, ..Simulation::default() })?;
    let mut schema = ArrowSchema::default();
    scan_arrays(&sample_input, &Silent, |arrays| {
        let create_field = |(name, array): (&String, ArrayRef)| Field::new(name.into(), array.dtype().clone(), false);
        schema = sample_input.header.iter().zip(arrays).map(create_field).collect();
        Ok(())
    })?;
    Ok(Arc::new(schema))
}

fn write_parquet(
    input: &LogInput,
    schema: Arc<ArrowSchema>,
    writer: &mut (dyn Write + Send),
    progress: &dyn Progress,
) -> Result<()> {
    let select_encoding = |field: &Field| match field.dtype {
        ArrowDataType::Utf8View => vec![Encoding::RleDictionary],
        _ => vec![Encoding::Plain],
    };
    let encodings: Vec<_> = schema.iter_values().map(select_encoding).collect();
    let options = WriteOptions {
        statistics: StatisticsOptions::default(),
        version: Version::V1,
        compression: CompressionOptions::Snappy,
        data_page_size: None,
    };
    let mut file_writer =
        FileWriter::try_new(writer, (*schema).clone(), options).context(IO_ERROR, WRITE_ERROR_CONTEXT)?;
    let parquet_types = file_writer.parquet_schema().fields().to_vec();
    scan_arrays(input, progress, |arrays| {
        let row_count = arrays[0].len();
        let batch = RecordBatchT::new(row_count, schema.clone(), arrays);
        let row_group = row_group_iter(batch, encodings.clone().into(), parquet_types.clone(), options);
        file_writer.write(row_count as u64, row_group).context(IO_ERROR, WRITE_ERROR_CONTEXT)
    })?;
    file_writer.end(None).context(IO_ERROR, WRITE_ERROR_CONTEXT).map(drop)
}

//! Writes the decisions export as CSV.

use std::io::Write;

use stopsell_core::error::{Context, IO_ERROR, Result};
use stopsell_log::input::InputBatch;

use super::{DecisionExport, WRITE_ERROR_MESSAGE};
use crate::report::csv_buffer::{CsvBuffer, push_cell};

/// A batch's rows, each without its decision cells and line terminator.
struct EncodedCsvRows {
    bytes: Vec<u8>,
    row_end_offsets: Vec<usize>,
}

pub fn write_decisions(export: &DecisionExport<'_>, output: &mut (dyn Write + Send)) -> Result<()> {
    let header = CsvBuffer::new(export.input_columns.iter().chain(&export.decision_columns));
    output.write_all(&header.into_bytes()).context(IO_ERROR, WRITE_ERROR_MESSAGE)?;
    let mut written_row_count = 0;
    let mut buffer = Vec::new();
    let write_batch = |rows: EncodedCsvRows| {
        buffer.clear();
        let mut start_offset = 0;
        for (row_index, end_offset) in
            export.advance_row_range(&mut written_row_count, rows.row_end_offsets.len())?.zip(rows.row_end_offsets)
        {
            buffer.extend_from_slice(&rows.bytes[start_offset..end_offset]);
            start_offset = end_offset;
            for rule_set_index in 0..export.decision_columns.len() {
                match export.decisions.is_blocked(rule_set_index, row_index) {
                    None => buffer.push(b','),
                    Some(true) => buffer.extend_from_slice(b",true"),
                    Some(false) => buffer.extend_from_slice(b",false"),
                }
            }
            buffer.push(b'\n');
        }
        output.write_all(&buffer).context(IO_ERROR, WRITE_ERROR_MESSAGE)
    };
    let encode_batch = |(): &mut (), batch: &InputBatch<'_>| encode_rows(export, batch);
    export.input.scan(&export.input_columns, export.progress, || (), encode_batch, write_batch)
}

fn encode_rows(export: &DecisionExport<'_>, batch: &InputBatch<'_>) -> Result<EncodedCsvRows> {
    let columns =
        (0..export.input_columns.len()).map(|index| export.read_text(batch, index)).collect::<Result<Vec<_>>>()?;
    let mut rows = EncodedCsvRows { bytes: Vec::new(), row_end_offsets: Vec::with_capacity(batch.row_count()) };
    for row_index in 0..batch.row_count() {
        for cells in &columns {
            push_cell(cells.value(row_index), &mut rows.bytes);
            rows.bytes.push(b',');
        }
        rows.bytes.pop();
        rows.row_end_offsets.push(rows.bytes.len());
    }
    Ok(rows)
}

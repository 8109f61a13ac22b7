//! A decoded chunk of a file, with the location of each cell for messages.

use std::borrow::Cow;

use polars_arrow::array::ArrayRef;
use stopsell_core::error::{Error, Result};
use stopsell_core::format::quote_text;
use stopsell_core::parse::time::ExcelEpoch;

use crate::format::{Chunk, DecodedChunk, DecodedColumn, TextColumn};
use crate::skipped_rows::SkippedRows;

/// Consecutive rows of the scanned columns.
pub struct InputBatch<'a> {
    /// The batch's fraction of the whole input.
    pub(crate) input_fraction: f64,
    pub(super) decoded: DecodedChunk<'a>,
    column_names: &'a [String],
    chunk: &'a dyn Chunk,
    file: &'a FileContext,
}

/// The data that all batches of one file share.
pub(super) struct FileContext {
    pub name: String,
    /// For each scanned column, its index among the decoded columns followed by the constant columns.
    pub column_indices: Vec<usize>,
    pub constant_values: Vec<String>,
}

impl<'a> InputBatch<'a> {
    pub(super) fn decode(
        chunk: &'a dyn Chunk,
        file: &'a FileContext,
        column_names: &'a [String],
        input_size: u64,
    ) -> Result<Self> {
        let mut decoded = chunk.decode().map_err(|error| error.with_location(&file.name))?;
        let row_count = decoded.row_count;
        decoded.columns.extend(
            file.constant_values.iter().map(|value| DecodedColumn::Text(TextColumn::repeated(value, row_count))),
        );
        Ok(Self {
            input_fraction: chunk.progress_size() as f64 / input_size.max(1) as f64,
            decoded,
            column_names,
            chunk,
            file,
        })
    }

    #[inline]
    pub fn row_count(&self) -> usize {
        self.decoded.row_count
    }

    pub fn file_name(&self) -> &str {
        &self.file.name
    }

    /// The malformed rows that a lenient read skipped.
    pub(crate) fn get_malformed_rows(&self) -> SkippedRows {
        self.decoded.bad_rows.clone().with_location(&self.file.name)
    }

    pub(crate) fn skipped_line_count(&self) -> u64 {
        self.decoded.skipped_line_count
    }

    pub fn get_excel_epoch(&self) -> ExcelEpoch {
        if self.decoded.has_1904_dates { ExcelEpoch::Year1904 } else { ExcelEpoch::Year1900 }
    }

    pub fn get_column(&self, column_index: usize) -> &DecodedColumn<'a> {
        &self.decoded.columns[self.file.column_indices[column_index]]
    }

    /// The column with each cell cast to text.
    pub fn get_text(&self, column_index: usize) -> Result<Cow<'_, TextColumn<'_>>> {
        self.get_column(column_index).to_text().map_err(|error| self.add_column_context(column_index, error))
    }

    /// The column in its stored type, or as strings if the format is untyped.
    pub fn get_array(&self, column_index: usize) -> Result<ArrayRef> {
        self.get_column(column_index).to_arrow().map_err(|error| self.add_column_context(column_index, error))
    }

    /// Prepends the file and column to the message of `error`.
    pub fn add_column_context(&self, column_index: usize, error: Error) -> Error {
        error.with_location(format_args!("{}: column {}", self.file.name, quote_text(&self.column_names[column_index])))
    }

    /// The file, row, column and value of a cell, as the start of a message.
    pub(crate) fn describe_cell(&self, column_index: usize, row_index: usize) -> String {
        let cell = match self.get_column(column_index).as_arrow() {
            Some(array) => {
                DecodedColumn::Arrow(array.sliced(row_index, 1)).to_text().map(|cells| cells.value(0).to_owned())
            }
            None => self.get_text(column_index).map(|cells| cells.value(row_index).to_owned()),
        };
        let value = match cell.as_deref() {
            Ok("") | Err(_) => "an empty cell".to_owned(),
            Ok(text) => quote_text(text),
        };
        format!(
            "{}, {}, column {}: {value}",
            self.file.name,
            self.chunk.format_row_location(row_index),
            quote_text(&self.column_names[column_index])
        )
    }
}

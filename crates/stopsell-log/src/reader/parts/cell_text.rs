//! The text of every column of some rows, for the data checks that scan columns which the log does not store.

use std::sync::Arc;

use polars_arrow::array::{Array, Utf8ViewArray};
use polars_arrow::datatypes::{ArrowDataType, ArrowSchema, Field};
use polars_arrow::record_batch::RecordBatch;
use serde::{Deserialize, Serialize};
use stopsell_core::error::Result;

use crate::frame::Frame;
use crate::input::{InputBatch, LogInput};
use crate::progress::Silent;

/// A column for each addressable column of the log. `None` if a file lacks it, or its type has no text form.
pub(super) type CellText = Vec<Option<CellColumn>>;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct CellColumn {
    text: String,
    end_offsets: Vec<usize>,
}

impl CellColumn {
    fn get_cell(&self, row_index: usize) -> &str {
        let start = row_index.checked_sub(1).map_or(0, |previous_index| self.end_offsets[previous_index]);
        &self.text[start..self.end_offsets[row_index]]
    }

    fn iter_cells(&self) -> impl Iterator<Item = &str> {
        (0..self.end_offsets.len()).map(|row_index| self.get_cell(row_index))
    }

    fn extend<'a>(&mut self, cells: impl Iterator<Item = &'a str>) {
        for cell in cells {
            self.text.push_str(cell);
            self.end_offsets.push(self.text.len());
        }
    }

    fn from_cells<'a>(cells: impl Iterator<Item = &'a str>) -> Self {
        let mut column = Self::default();
        column.extend(cells);
        column
    }
}

pub(super) fn select_rows(cells: &CellText, row_indices: impl Iterator<Item = usize> + Clone) -> CellText {
    let select = |column: &CellColumn| CellColumn::from_cells(row_indices.clone().map(|index| column.get_cell(index)));
    cells.iter().map(|column| column.as_ref().map(select)).collect()
}

pub(super) fn read_cells(input: &LogInput) -> CellText {
    let names = input.list_addressable_columns();
    match read_columns(input, &names) {
        Ok(columns) => columns.into_iter().map(Some).collect(),
        Err(_) => names.chunks(1).map(|name| read_columns(input, name).ok()?.pop()).collect(),
    }
}

fn read_columns(input: &LogInput, names: &[String]) -> Result<Vec<CellColumn>> {
    let read_batch = |(): &mut (), batch: &InputBatch<'_>| -> Result<Vec<CellColumn>> {
        (0..names.len()).map(|index| Ok(CellColumn::from_cells(batch.get_text(index)?.iter()))).collect()
    };
    let mut columns = Vec::from_iter(names.iter().map(|_| CellColumn::default()));
    let append_batch = |batch_columns: Vec<CellColumn>| {
        columns.iter_mut().zip(&batch_columns).for_each(|(column, cells)| column.extend(cells.iter_cells()));
        Ok(())
    };
    input.scan(names, &Silent, || (), read_batch, append_batch)?;
    Ok(columns)
}

/// A frame of the columns that all `batches` have. `names` has the name of each column of a [`CellText`].
pub(super) fn build_frame(names: Vec<String>, batches: Vec<CellText>) -> Result<Frame> {
    let is_complete = Vec::from_iter((0..names.len()).map(|index| batches.iter().all(|cells| cells[index].is_some())));
    let names = names.into_iter().zip(&is_complete).filter_map(|(name, is_complete)| is_complete.then_some(name));
    let schema =
        Arc::new(ArrowSchema::from_iter(names.map(|name| Field::new(name.into(), ArrowDataType::Utf8View, true))));
    let to_record_batch = |cells: CellText| {
        let columns =
            cells.into_iter().zip(&is_complete).filter_map(|(column, is_complete)| column.filter(|_| *is_complete));
        let to_array =
            |column: CellColumn| Utf8ViewArray::from_slice_values(Vec::from_iter(column.iter_cells())).to_boxed();
        let arrays = Vec::from_iter(columns.map(to_array));
        RecordBatch::new(arrays.first().map_or(0, |array| array.len()), schema.clone(), arrays)
    };
    Frame::from_batches(batches.into_iter().map(to_record_batch))
}

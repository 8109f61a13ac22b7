//! Results as typed columns, for a dataframe or a CSV file.

use super::csv_buffer::{CsvBuffer, format_number_cell};

/// Columns of equal length.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Table {
    /// In the order of the CSV header.
    pub columns: Vec<Column>,
}

/// One column of a [`Table`].
#[derive(Debug, Clone, PartialEq)]
pub struct Column {
    /// The column's heading.
    pub name: String,
    /// A cell for each row.
    pub cells: Cells,
}

/// The cells of a [`Column`]. `None` is an undefined number, or text that does not apply.
#[derive(Debug, Clone, PartialEq)]
pub enum Cells {
    /// Names and enumerated values.
    Text(Vec<Option<String>>),
    /// Counts, amounts, and ratios as fractions.
    Numbers(Vec<Option<f64>>),
    /// Booleans.
    Flags(Vec<bool>),
}

impl Table {
    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.columns.first().map_or(0, |column| match &column.cells {
            Cells::Text(cells) => cells.len(),
            Cells::Numbers(cells) => cells.len(),
            Cells::Flags(cells) => cells.len(),
        })
    }

    /// The cells of the column called `name`.
    pub fn column(&self, name: &str) -> Option<&Cells> {
        self.columns.iter().find(|column| column.name == name).map(|column| &column.cells)
    }

    /// The table as CSV. A cell that a spreadsheet could evaluate as a formula gets a leading `'`.
    pub fn to_csv(&self) -> Vec<u8> {
        self.to_csv_buffer().into_bytes()
    }

    pub(crate) fn to_csv_buffer(&self) -> CsvBuffer {
        let mut csv = CsvBuffer::new(self.columns.iter().map(|column| &column.name));
        for row_index in 0..self.rows() {
            csv.push_row(self.columns.iter().map(|column| match &column.cells {
                Cells::Text(cells) => cells.get(row_index).cloned().flatten().unwrap_or_default(),
                Cells::Numbers(cells) => format_number_cell(cells.get(row_index).copied().flatten()),
                Cells::Flags(cells) => cells.get(row_index).map(bool::to_string).unwrap_or_default(),
            }));
        }
        csv
    }

    pub(crate) fn add_text_column(&mut self, name: &str, cells: impl Iterator<Item = Option<impl Into<String>>>) {
        self.add_column(name, Cells::Text(cells.map(|cell| cell.map(Into::into)).collect()));
    }

    pub(crate) fn add_number_column(&mut self, name: &str, cells: impl Iterator<Item = Option<f64>>) {
        self.add_column(name, Cells::Numbers(cells.collect()));
    }

    pub(crate) fn add_column(&mut self, name: &str, cells: Cells) {
        self.columns.push(Column { name: name.to_owned(), cells });
    }
}

//! Reads one worksheet of an XLSX workbook, as a single chunk.

mod workbook;

use std::fs::File;
use std::ops::ControlFlow;
use std::sync::{Mutex, OnceLock};

use stopsell_core::error::{Error, Result, bail};
use stopsell_core::format::{format_count, format_suggestion, format_truncated_list, quote_text};
use stopsell_core::lock::lock_ignoring_poison;

use self::workbook::{SheetCell, Workbook, write_cell_value};
use super::codes::{AMBIGUOUS_SHEET, UNCALCULATED_FORMULA, UNKNOWN_SHEET};
use super::total_row::is_total_row;
use super::{Chunk, ChunkIterator, DecodedChunk, DecodedColumn, FormatReader, TextColumn, header};
use crate::source::FormatOptions;

pub struct XlsxReader {
    workbook: Mutex<Workbook>,
    header: SheetHeader,
    column_indices: Vec<usize>,
    /// The zero-based worksheet row of each decoded row, set by `decode`.
    sheet_row_indices: OnceLock<Vec<u32>>,
    file_size: u64,
}

#[derive(Default)]
struct SheetHeader {
    sheet_name: String,
    row_index: u32,
    column_names: Vec<String>,
    /// The number of expected columns in the header or, if none are expected, the number of identifiers.
    match_score: usize,
}

impl XlsxReader {
    /// Opens the sheet that `options` names, or else the sheet whose header matches best.
    pub fn open(file: File, options: &FormatOptions, expected_columns: &[String]) -> Result<Self> {
        let mut workbook = Workbook::open(file)?;
        let mut sheet_names = workbook.list_sheet_names();
        if let Some(sheet_name) = &options.sheet {
            if !sheet_names.contains(sheet_name) {
                bail!(
                    UNKNOWN_SHEET,
                    "`log.sheet`: the workbook has no sheet {}; {}",
                    quote_text(sheet_name),
                    format_suggestion(sheet_name, &sheet_names)
                );
            }
            sheet_names = vec![sheet_name.clone()];
        }
        let mut headers = Vec::new();
        for sheet_name in sheet_names {
            headers.extend(find_header(&mut workbook, sheet_name, expected_columns)?);
        }
        let best_score = headers.iter().map(|header| header.match_score).max();
        headers.retain(|header| Some(header.match_score) == best_score);
        if headers.len() > 1 && best_score > Some(0) {
            let sheet_names = format_truncated_list(headers.iter().map(|header| &header.sheet_name));
            bail!(AMBIGUOUS_SHEET, "the sheets {sheet_names} match equally well; select one with `log.sheet`");
        }
        let header = headers.into_iter().next().unwrap_or_default();
        Ok(Self {
            file_size: workbook.file_size,
            workbook: Mutex::new(workbook),
            header,
            column_indices: Vec::new(),
            sheet_row_indices: OnceLock::new(),
        })
    }
}

fn find_header(
    workbook: &mut Workbook,
    sheet_name: String,
    expected_columns: &[String],
) -> Result<Option<SheetHeader>> {
    let mut row_indices: Vec<u32> = Vec::new();
    let mut rows: Vec<Vec<String>> = Vec::new();
    workbook.for_each_cell(&sheet_name, |cell| {
        if row_indices.last() != Some(&cell.row_index) {
            if rows.len() == header::MAX_HEADER_SEARCH_ROWS {
                return ControlFlow::Break(());
            }
            row_indices.push(cell.row_index);
            rows.push(Vec::new());
        }
        if let Some(row) = rows.last_mut() {
            row.resize(row.len().max(cell.column_index + 1), String::new());
            write_cell_value(&cell.value, &mut row[cell.column_index]);
        }
        ControlFlow::Continue(())
    })?;
    let width = rows.iter().map(Vec::len).max().unwrap_or(0);
    rows.iter_mut().for_each(|row| row.resize(width, String::new()));
    Ok(header::find_header_row(&rows, expected_columns).map(|(index, score)| SheetHeader {
        sheet_name,
        row_index: row_indices[index],
        column_names: rows[index].iter().map(|name| name.trim().to_owned()).collect(),
        match_score: if expected_columns.is_empty() { score.identifier_count } else { score.expected_column_count },
    }))
}

impl FormatReader for XlsxReader {
    fn column_names(&self) -> &[String] {
        &self.header.column_names
    }

    fn into_chunks(mut self: Box<Self>, column_indices: Vec<usize>) -> ChunkIterator {
        self.column_indices = column_indices;
        Box::new(std::iter::once(Ok(self as _)))
    }
}

/// Accumulates one column, and detects formulas that were never calculated.
#[derive(Default)]
struct SheetColumnBuilder {
    cells: TextColumn<'static>,
    /// The index in `cells` of each formula.
    formula_indices: Vec<u32>,
}

impl SheetColumnBuilder {
    fn push_cell(&mut self, index: usize, cell: &SheetCell<'_>) {
        (self.cells.len()..index).for_each(|_| self.cells.push_range(0..0));
        if self.cells.len() == index {
            self.formula_indices.extend(cell.is_formula.then_some(index as u32));
            self.cells.push_with(|output| write_cell_value(&cell.value, output));
        }
    }

    /// The index of a formula that has no result, or the 0 that some libraries store instead of one.
    ///
    /// A calculated result may be 0 too. So zeros are placeholders only if no formula has another result, and either
    /// the workbook `requests_calculation` or they are most of the column's values.
    fn find_uncalculated_formula(&self, requests_calculation: bool) -> Option<usize> {
        let mut indices =
            self.formula_indices.iter().map(|index| *index as usize).filter(|index| *index < self.cells.len());
        let value_count = self.cells.iter().filter(|cell| !cell.is_empty()).count();
        let has_placeholders = indices.clone().all(|index| self.cells.value(index) == "0")
            && (requests_calculation || 2 * indices.clone().count() > value_count);
        indices.find(|index| has_placeholders || self.cells.value(*index).is_empty())
    }

    /// `row_indices` has the worksheet row of each row of the column.
    fn into_column(mut self, row_indices: &[u32], requests_calculation: bool) -> DecodedColumn<'static> {
        self.cells = self.cells.take((0..row_indices.len()).map(Some));
        match self.find_uncalculated_formula(requests_calculation) {
            Some(index) => DecodedColumn::Unreadable(Error::from_code(
                UNCALCULATED_FORMULA,
                format!(
                    "the formula in row {} was never calculated; open the workbook in a spreadsheet and save it",
                    format_count(u64::from(row_indices[index]) + 1)
                ),
            )),
            None => DecodedColumn::Text(self.cells),
        }
    }
}

impl Chunk for XlsxReader {
    fn decode(&self) -> Result<DecodedChunk<'_>> {
        let mut columns: Vec<SheetColumnBuilder> =
            self.column_indices.iter().map(|_| SheetColumnBuilder::default()).collect();
        let mut row_indices: Vec<u32> = Vec::new();
        let mut workbook = lock_ignoring_poison(&self.workbook);
        let mut last_row = Vec::new();
        workbook.for_each_cell(&self.header.sheet_name, |cell| {
            if cell.row_index > self.header.row_index {
                if row_indices.last() != Some(&cell.row_index) {
                    row_indices.push(cell.row_index);
                    last_row.clear();
                }
                if let Ok(position) = self.column_indices.binary_search(&cell.column_index) {
                    columns[position].push_cell(row_indices.len() - 1, &cell);
                }
                last_row.push(cell);
            }
            ControlFlow::Continue(())
        })?;
        let mut last_cells = vec![String::new(); self.header.column_names.len()];
        for cell in last_row {
            if let Some(text) = last_cells.get_mut(cell.column_index) {
                write_cell_value(&cell.value, text);
            }
        }
        row_indices.pop_if(|_| is_total_row(&last_cells));
        let row_indices = self.sheet_row_indices.get_or_init(|| row_indices);
        let columns = columns.into_iter().map(|column| column.into_column(row_indices, workbook.requests_calculation));
        Ok(DecodedChunk { has_1904_dates: workbook.has_1904_dates(), ..DecodedChunk::new(row_indices.len(), columns) })
    }

    fn format_row_location(&self, row_index: usize) -> String {
        format!(
            "row {}",
            format_count(self.sheet_row_indices.get().map_or(0, |row_indices| u64::from(row_indices[row_index]) + 1))
        )
    }

    fn progress_size(&self) -> u64 {
        self.file_size
    }
}

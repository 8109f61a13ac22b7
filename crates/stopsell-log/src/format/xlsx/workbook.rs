//! Opens an XLSX workbook, and reads its cells within a limit on their expanded size.

use std::fs::File;
use std::io::{BufReader, Read};
use std::ops::ControlFlow;

use calamine::{DataRef, ExcelDateTime, Reader, Xlsx};
use stopsell_core::error::{Context, Error, IO_ERROR, Result, bail};
use stopsell_core::format::{format_count, format_truncated_list};
use zip::ZipArchive;

use crate::format::codes::{CORRUPT_FILE, UNSUPPORTED_FORMAT, WORKBOOK_TOO_LARGE};
use crate::format::column::write_display;

const CORRUPT_FILE_MESSAGE: &str = "the XLSX workbook is truncated or corrupt";
/// Excel's own limit. Cells beyond it are ignored, so that an invalid cell reference cannot force a huge allocation.
const MAX_SHEET_COLUMNS: u32 = 1 << 14;
/// A workbook may expand to this multiple of its size, within [`EXPANDED_SIZE_LIMITS`]. A ratio of 10 is typical.
const MAX_EXPANSION_RATIO: u64 = 100;
/// The upper one keeps the offsets of a text column within 32 bits.
const EXPANDED_SIZE_LIMITS: (u64, u64) = (128 << 20, 3 << 30);

pub struct Workbook {
    xlsx: Xlsx<BufReader<File>>,
    pub file_size: u64,
    /// Whether the writer asks a spreadsheet to calculate all formulas on opening, as libraries that cannot do so do.
    pub requests_calculation: bool,
    /// The bytes of text in the cells read so far. A shared string counts once for each cell.
    text_size: u64,
}

/// A cell that holds a value or a formula.
pub struct SheetCell<'a> {
    pub row_index: u32,
    pub column_index: usize,
    pub value: DataRef<'a>,
    pub is_formula: bool,
}

impl Workbook {
    pub fn open(file: File) -> Result<Self> {
        let file_size = file.metadata().context(IO_ERROR, "cannot read the file")?.len();
        let mut archive =
            ZipArchive::new(BufReader::new(file)).context(CORRUPT_FILE, "the ZIP file is truncated or corrupt")?;
        let part_names = Vec::from_iter(archive.file_names().flatten().map(String::from));
        let Some(workbook_part) = part_names.iter().find(|name| name.to_lowercase().ends_with("workbook.xml")) else {
            return Err(describe_other_archive(&part_names));
        };
        let part_sizes = (0..archive.len()).filter_map(|index| Some(archive.by_index_data(index).ok()?.size()));
        check_expanded_size(part_sizes.fold(0, u64::saturating_add), file_size)?;
        let mut workbook_xml = Vec::new();
        let part = archive.by_name(workbook_part).context(CORRUPT_FILE, CORRUPT_FILE_MESSAGE)?;
        part.take(EXPANDED_SIZE_LIMITS.0).read_to_end(&mut workbook_xml).context(CORRUPT_FILE, CORRUPT_FILE_MESSAGE)?;
        let is_in_xml = |text: &&str| memchr::memmem::find(&workbook_xml, text.as_bytes()).is_some();
        Ok(Self {
            xlsx: Xlsx::new(archive.into_inner()).context(CORRUPT_FILE, CORRUPT_FILE_MESSAGE)?,
            file_size,
            requests_calculation: [r#"fullCalcOnLoad="1""#, r#"fullCalcOnLoad="true""#].iter().any(is_in_xml),
            text_size: 0,
        })
    }

    pub fn list_sheet_names(&self) -> Vec<String> {
        let worksheets = self.xlsx.sheets_metadata().iter().filter(|sheet| sheet.typ == calamine::SheetType::WorkSheet);
        worksheets.map(|sheet| sheet.name.clone()).collect()
    }

    pub fn has_1904_dates(&self) -> bool {
        self.xlsx.has_1904_epoch()
    }

    /// Visits the cells that are not blank, row by row.
    pub fn for_each_cell<'a>(
        &'a mut self,
        sheet_name: &str,
        mut visit: impl FnMut(SheetCell<'a>) -> ControlFlow<()>,
    ) -> Result<()> {
        let mut reader = self.xlsx.worksheet_cells_reader(sheet_name).context(CORRUPT_FILE, CORRUPT_FILE_MESSAGE)?;
        while let Some(cell) = reader.next_cell_with_formula_metadata().context(CORRUPT_FILE, CORRUPT_FILE_MESSAGE)? {
            let text = match &cell.value {
                DataRef::SharedString(text) => Some(*text),
                DataRef::String(text) => Some(text.as_str()),
                DataRef::Empty if cell.formula.is_none() => Some(""),
                _ => None,
            };
            self.text_size += text.map_or(0, str::len) as u64;
            check_expanded_size(self.text_size, self.file_size)?;
            let (row_index, column_index) = cell.pos;
            if text.is_some_and(|text| text.trim().is_empty()) || column_index >= MAX_SHEET_COLUMNS {
                continue;
            }
            let is_formula = cell.formula.is_some();
            if visit(SheetCell { row_index, column_index: column_index as usize, is_formula, value: cell.value })
                .is_break()
            {
                break;
            }
        }
        Ok(())
    }
}

fn check_expanded_size(expanded_size: u64, file_size: u64) -> Result<()> {
    let limit = file_size.saturating_mul(MAX_EXPANSION_RATIO).clamp(EXPANDED_SIZE_LIMITS.0, EXPANDED_SIZE_LIMITS.1);
    if expanded_size > limit {
        bail!(
            WORKBOOK_TOO_LARGE,
            "the workbook expands to more than {} MB, the limit for a file of its size; save the sheet as CSV",
            format_count(limit >> 20)
        );
    }
    Ok(())
}

/// The error for a ZIP archive that is not an XLSX workbook.
fn describe_other_archive(part_names: &[String]) -> Error {
    let has_part = |name: &str| part_names.iter().any(|part_name| part_name == name);
    let message = if has_part("xl/workbook.bin") {
        "the file is an XLSB workbook, which is not supported; save it as .xlsx or CSV".to_owned()
    } else if has_part("content.xml") {
        "the file is an OpenDocument (ODS) file, which is not supported; save it as .xlsx or CSV".to_owned()
    } else {
        format!(
            "the file is a ZIP archive of {}, which is not supported; extract it",
            format_truncated_list(part_names)
        )
    };
    Error::from_code(UNSUPPORTED_FORMAT, message)
}

pub fn write_cell_value(value: &DataRef<'_>, output: &mut String) {
    match value {
        DataRef::Empty => {}
        DataRef::SharedString(text) => output.push_str(text),
        DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => output.push_str(text),
        DataRef::Int(number) => write_display(number, output),
        DataRef::Float(number) => write_display(number, output),
        DataRef::Bool(flag) => write_display(flag, output),
        DataRef::Error(error) => write_display(error, output),
        DataRef::DateTime(time) => write_time(time, output),
    }
}

/// Writes a time of day or a duration as `HH:MM:SS.mmm`, independent of the workbook's epoch, and any other value as an
/// ISO 8601 timestamp.
fn write_time(time: &ExcelDateTime, output: &mut String) {
    let days = time.as_f64();
    match time.as_datetime() {
        _ if days >= 0.0 && (days < 1.0 || time.is_duration()) => {
            let milliseconds = (days * 86_400_000.0).round() as u64;
            let seconds = milliseconds / 1_000;
            write_display(
                format_args!(
                    "{:02}:{:02}:{:02}.{:03}",
                    seconds / 3_600,
                    seconds / 60 % 60,
                    seconds % 60,
                    milliseconds % 1_000
                ),
                output,
            );
        }
        Some(time) if days >= 0.0 => write_display(format_args!("{time:?}"), output),
        _ => write_display(days, output),
    }
}

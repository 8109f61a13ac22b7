//! Parses the times and numbers of a batch, one column at a time.

mod evidence;
mod numbers;
mod times;

use std::collections::BTreeSet;

use polars_arrow::array::{Array, PrimitiveArray};
use polars_arrow::types::NativeType;
use stopsell_core::diagnostic::Code;
use stopsell_core::error::{Result, bail};
use stopsell_core::parse::FormatEvidenceExamples;

pub use self::evidence::ParseEvidence;
use super::assumptions::ParseAssumptions;
use crate::input::InputBatch;
use crate::source::{LogSource, ReadMode};
use crate::store::RowClass;

/// The parsed value of an empty cell.
pub const NULL_VALUE: i64 = i64::MIN;

/// Why a cell is invalid.
struct CellError {
    code: Code,
    /// Follows the description of the cell in the message.
    reason: &'static str,
}

/// The error is a reference, so that the result stays small on the per-cell path.
type CellResult<T> = Result<T, &'static CellError>;

/// Parses the columns of one batch, and collects their [`ParseEvidence`].
pub struct BatchParser<'a> {
    source: &'a LogSource,
    mode: ReadMode,
    assumptions: &'a ParseAssumptions,
    batch: &'a InputBatch<'a>,
    /// Each row's tag, which contains its class.
    tags: &'a [u32],
    /// Whether the current column is parsed for the rows of blocked calls.
    parses_blocked_rows: bool,
    evidence: ParseEvidence,
    /// The indices of the rows with an invalid cell.
    invalid_rows: BTreeSet<usize>,
}

impl<'a> BatchParser<'a> {
    pub fn new(
        source: &'a LogSource,
        mode: ReadMode,
        assumptions: &'a ParseAssumptions,
        batch: &'a InputBatch<'a>,
        tags: &'a [u32],
    ) -> Self {
        let evidence = ParseEvidence {
            format_evidence: vec![FormatEvidenceExamples::default(); assumptions.decimal_marks.len()],
            ..ParseEvidence::default()
        };
        Self {
            source,
            mode,
            assumptions,
            batch,
            tags,
            parses_blocked_rows: true,
            evidence,
            invalid_rows: BTreeSet::new(),
        }
    }

    /// Runs `parse` on a column that is empty for a blocked call, such as the latency.
    pub fn without_blocked_rows<T>(&mut self, parse: impl FnOnce(&mut Self) -> T) -> T {
        self.parses_blocked_rows = false;
        let values = parse(self);
        self.parses_blocked_rows = true;
        values
    }

    /// The evidence, and the indices of the rows to skip.
    pub fn finish(self) -> (ParseEvidence, BTreeSet<usize>) {
        (self.evidence, self.invalid_rows)
    }

    /// Returns the error in strict mode, and marks the row as skipped in lenient mode.
    #[cold]
    fn reject_cell(&mut self, column_index: usize, row_index: usize, error: &CellError) -> Result<()> {
        let format_message = || format!("{} {}", self.batch.describe_cell(column_index, row_index), error.reason);
        if self.mode == ReadMode::Strict {
            bail!(error.code, "{}", format_message());
        } else if self.invalid_rows.insert(row_index) {
            self.evidence.skipped_rows.add(&format!("{column_index} {}", error.reason), 1, format_message);
        }
        Ok(())
    }

    /// Parses each cell. An ignored or excluded row is not parsed, and gets the default value.
    #[inline]
    fn parse_column<Cell, T: Default>(
        &mut self,
        column_index: usize,
        cells: impl Iterator<Item = Cell>,
        mut parse_cell: impl FnMut(Cell, usize, &mut ParseEvidence) -> CellResult<T>,
    ) -> Result<Vec<T>> {
        let mut values = Vec::with_capacity(self.tags.len());
        for (row_index, (cell, tag)) in cells.zip(self.tags).enumerate() {
            let class = RowClass::from_tag(*tag);
            let has_value = class.is_replayed() || class == RowClass::Blocked && self.parses_blocked_rows;
            let result = if has_value { parse_cell(cell, row_index, &mut self.evidence) } else { Ok(T::default()) };
            match result {
                Ok(value) => values.push(value),
                Err(error) => self.reject_cell(column_index, row_index, error).map(|()| values.push(T::default()))?,
            }
        }
        Ok(values)
    }

    /// [`Self::parse_column`] for an Arrow array, with a fast path for the common case of no nulls and no errors.
    #[inline]
    fn parse_typed_column<Cell: NativeType>(
        &mut self,
        column_index: usize,
        cells: &PrimitiveArray<Cell>,
        mut parse_cell: impl FnMut(Option<Cell>) -> CellResult<i64>,
    ) -> Result<Vec<i64>> {
        let mut are_all_valid = cells.null_count() == 0;
        let values = cells
            .values()
            .iter()
            .map(|cell| parse_cell(Some(*cell)).inspect_err(|_| are_all_valid = false).unwrap_or_default())
            .collect();
        if are_all_valid {
            Ok(values)
        } else {
            self.parse_column(column_index, cells.iter(), |cell, _, _| parse_cell(cell.copied()))
        }
    }
}

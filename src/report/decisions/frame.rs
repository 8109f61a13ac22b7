//! Builds the decisions export as Arrow record batches.

use polars_arrow::array::{ArrayRef, BooleanArray};
use stopsell_core::diagnostic::Diagnostic;
use stopsell_core::error::Result;
use stopsell_log::frame::Frame;
use stopsell_log::input::InputBatch;
use stopsell_log::progress::Progress;

use super::{DecisionExport, parquet};
use crate::backtest::Decisions;
use crate::report::frames;

impl Decisions {
    /// Each row of the input, with a `blocked_by_` column for each rule set: the columns and types that
    /// [`Self::save`] writes to Parquet. The input is read again. Also returns the warning of [`Self::save`].
    pub fn to_frame(&self, progress: &dyn Progress) -> Result<(Frame, Option<Diagnostic>)> {
        let export = DecisionExport::new(self, &self.input, progress);
        let types = parquet::infer_common_types(&export)?;
        let read_batch = |(): &mut (), batch: &InputBatch<'_>| {
            let read_column = |(index, data_type)| parquet::read_column_array(&export, batch, index, data_type);
            Ok((batch.row_count(), types.iter().enumerate().map(read_column).collect::<Result<Vec<_>>>()?))
        };
        let mut batches = Vec::new();
        let mut written_row_count = 0;
        let append_batch = |(row_count, mut arrays): (usize, Vec<ArrayRef>)| {
            let row_range = export.advance_row_range(&mut written_row_count, row_count)?;
            for rule_set_index in 0..export.decision_columns.len() {
                let flags = row_range.clone().map(|row_index| self.is_blocked(rule_set_index, row_index));
                arrays.push(flags.collect::<BooleanArray>().boxed());
            }
            batches.push(frames::build_record_batch(
                export.input_columns.iter().chain(&export.decision_columns).cloned().zip(arrays),
            ));
            Ok(())
        };
        self.input.scan(&export.input_columns, progress, || (), read_batch, append_batch)?;
        Ok((Frame::from_batches(batches)?, export.into_warning()))
    }
}

//! Converts result tables to Arrow, for a dataframe library.

use std::sync::Arc;

use polars_arrow::array::{ArrayRef, BooleanArray, Float64Array, Int64Array, Utf8Array};
use polars_arrow::datatypes::{ArrowDataType, ArrowSchema, Field, TimeUnit};
use polars_arrow::record_batch::RecordBatch;
use stopsell_core::units::Time;
use stopsell_log::frame::Frame;

use super::csv_files::{BLOCK_HEADINGS, ESTIMATED_HEADING, VALIDITY_HEADING};
use super::table::{Cells, Table};
use crate::backtest::{Backtest, BlockResult, SetResult};

/// `columns` must have equal lengths and distinct names.
pub(crate) fn build_record_batch(columns: impl IntoIterator<Item = (String, ArrayRef)>) -> RecordBatch {
    let (names, arrays): (Vec<String>, Vec<ArrayRef>) = columns.into_iter().unzip();
    let to_field = |(name, array): (String, &ArrayRef)| Field::new(name.into(), array.dtype().clone(), true);
    let schema: ArrowSchema = names.into_iter().zip(&arrays).map(to_field).collect();
    RecordBatch::new(arrays.first().map_or(0, |array| array.len()), Arc::new(schema), arrays)
}

fn build_frame(columns: impl IntoIterator<Item = (String, ArrayRef)>) -> Frame {
    Frame::from_batches([build_record_batch(columns)]).expect("a single batch has no schema mismatch")
}

fn build_string_array(cells: impl Iterator<Item = Option<impl AsRef<str>>>) -> ArrayRef {
    Utf8Array::<i64>::from_iter(cells).boxed()
}

impl Table {
    /// The table as Arrow arrays.
    pub fn to_frame(&self) -> Frame {
        let to_array = |cells: &Cells| match cells {
            Cells::Text(cells) => build_string_array(cells.iter().map(Option::as_ref)),
            Cells::Numbers(cells) => Float64Array::from(cells).boxed(),
            Cells::Flags(cells) => BooleanArray::from_slice(cells).boxed(),
        };
        build_frame(self.columns.iter().map(|column| (column.name.clone(), to_array(&column.cells))))
    }
}

impl Backtest {
    /// A row for each block, with the columns of `blocks.csv`. It has no rows without
    /// [`RunOptions::report`](crate::RunOptions::report).
    pub fn blocks_frame(&self) -> Frame {
        let rows: Vec<(&SetResult, BlockResult<'_>)> =
            self.set_results.iter().flat_map(|result| result.blocks().map(move |block| (result, block))).collect();
        let blocks = || rows.iter().map(|(_, block)| block);
        // A block's impact is unknown if the log omits the calls that it blocked.
        let measured_blocks = || rows.iter().map(|(result, block)| result.is_measured().then_some(block));
        let build_time_array = |get_time: fn(&BlockResult<'_>) -> Time| {
            let utc_timestamp = ArrowDataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()));
            Int64Array::from_values(blocks().map(get_time)).to(utc_timestamp).boxed()
        };
        let block_arrays = [
            build_string_array(blocks().map(|block| Some(block.rule_set))),
            build_string_array(blocks().map(|block| Some(&block.rule))),
            build_string_array(blocks().map(|block| Some(block.key.join(" / ")))),
            build_time_array(|block| block.start),
            build_time_array(|block| block.end),
            build_string_array(blocks().map(|block| Some(block.cause))),
            Int64Array::from_values(blocks().map(|block| block.window_errors as i64)).boxed(),
            Int64Array::from_values(blocks().map(|block| block.window_outcomes as i64)).boxed(),
            Int64Array::from_iter(measured_blocks().map(|block| Some(block?.blocked as i64))).boxed(),
            Int64Array::from_iter(measured_blocks().map(|block| Some(block?.blocked_errors as i64))).boxed(),
            Float64Array::from_iter(measured_blocks().map(|block| Some(block?.lost_revenue))).boxed(),
        ];
        let mut columns: Vec<(String, ArrayRef)> =
            BLOCK_HEADINGS.map(str::to_owned).into_iter().zip(block_arrays).collect();
        for (column, heading) in self.get_key_headings() {
            columns.push((heading, build_string_array(blocks().map(|block| self.get_key_value(block, column)))));
        }
        let issue_keys = rows.iter().map(|(result, _)| result.validity_issue.as_ref().map(|issue| issue.as_key()));
        columns.push((VALIDITY_HEADING.to_owned(), build_string_array(issue_keys)));
        if self.is_estimated() {
            columns.push((ESTIMATED_HEADING.to_owned(), BooleanArray::from_slice(vec![true; rows.len()]).boxed()));
        }
        build_frame(columns)
    }
}

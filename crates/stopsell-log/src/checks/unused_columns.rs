//! Scans the input again, for columns that the log does not store. Only a check that has a suspicion pays for it.

use std::num::NonZeroU64;

use stopsell_core::error::Result;
use stopsell_core::parse::{is_same_column_name, parse_label};
use xxhash_rust::xxh3::xxh3_64;

use crate::input::InputBatch;
use crate::progress::Silent;
use crate::source::{DEFAULT_REVENUE_COLUMN, LogSource};
use crate::store::Log;

/// `None` for an empty cell.
pub(super) type CellHash = Option<NonZeroU64>;

pub(super) fn hash_cell(cell: &str) -> CellHash {
    parse_label(cell).and_then(|text| NonZeroU64::new(xxh3_64(text.as_bytes())))
}

/// The columns other than the labels, the time, the revenue, the latency and the session.
pub(super) fn list_unused_columns(log: &Log, source: &LogSource) -> Vec<String> {
    let settings = [source.time_of_day.as_ref(), source.latency.get_column_name(), source.session.as_ref()];
    let used_columns = (log.labels.iter().map(|label| &label.name).chain(settings.into_iter().flatten()))
        .map(String::as_str)
        .chain([&source.time, source.revenue.as_deref().unwrap_or(DEFAULT_REVENUE_COLUMN)]);
    // The header includes a column with no name, such as the index that pandas writes.
    let mut columns = log.input.header.clone();
    columns.retain(|column| !used_columns.clone().any(|used_column| is_same_column_name(used_column, column)));
    columns
}

/// Applies `reduce` to the cells of each row at the ascending `input_positions`. An unused column may have any type, or
/// be absent from a file, so this removes from `columns` those that cannot be read.
pub(super) fn reduce_cells<T: Send>(
    log: &Log,
    columns: &mut Vec<String>,
    input_positions: impl Iterator<Item = u64> + Clone + Send,
    reduce: impl Fn(&[CellHash]) -> T + Sync,
) -> Result<Vec<T>> {
    let scan_columns = |columns: &[String]| {
        let hash_batch = |(): &mut (), batch: &InputBatch<'_>| {
            let mut hashes = vec![None; batch.row_count() * columns.len()];
            for column_index in 0..columns.len() {
                let targets = hashes.iter_mut().skip(column_index).step_by(columns.len());
                for (hash, cell) in targets.zip(batch.get_column(column_index).to_lossless_text()?.iter()) {
                    *hash = hash_cell(cell);
                }
            }
            Ok((batch.row_count() as u64, hashes))
        };
        let (mut positions, mut batch_start, mut values) = (input_positions.clone().peekable(), 0, Vec::new());
        let collect_batch = |(row_count, hashes): (u64, Vec<CellHash>)| {
            while let Some(position) = positions.next_if(|position| *position < batch_start + row_count) {
                values.push(reduce(&hashes[(position - batch_start) as usize * columns.len()..][..columns.len()]));
            }
            batch_start += row_count;
            Ok(())
        };
        log.input.scan(columns, &Silent, || (), hash_batch, collect_batch).map(|()| values)
    };
    scan_columns(columns).or_else(|_| {
        columns.retain(|column| scan_columns(std::slice::from_ref(column)).is_ok());
        scan_columns(columns)
    })
}

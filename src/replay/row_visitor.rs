//! Visits scattered rows of a log without waiting for each cache miss in turn.

use stopsell_core::prefetch::prefetch_values;
use stopsell_log::store::Log;

use super::key_groups::FETCH_BATCH_ROWS;

/// Calls `visit` with each of `row_indices`, a batch at a time. First it loads the batch's rows into the CPU cache, and
/// with `reads_labels` their label codes.
#[inline]
pub fn visit_rows(
    log: &Log,
    mut row_indices: impl Iterator<Item = usize>,
    reads_labels: bool,
    mut visit: impl FnMut(usize),
) {
    let mut batch = Vec::with_capacity(FETCH_BATCH_ROWS);
    loop {
        batch.extend(row_indices.by_ref().take(FETCH_BATCH_ROWS));
        if batch.is_empty() {
            return;
        }
        let rows = batch.iter().map(|row_index| &log.rows[*row_index]);
        // A row can span two cache lines.
        prefetch_values(rows.clone().map(|row| row.time ^ i64::from(row.position)));
        if reads_labels {
            prefetch_values(rows.map(|row| log.get_label_code(row.profile(), 0)));
        }
        batch.drain(..).for_each(&mut visit);
    }
}

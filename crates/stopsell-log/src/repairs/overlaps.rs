//! Drops the duplicates that the check `duplicate_rows` would reject.

use stopsell_core::error::Result;

use crate::checks::duplicate_rows::{DUPLICATE_ROWS, Duplicates, find_duplicates};
use crate::checks::{CheckLevel, LogChunks, WholeLog};
use crate::source::{LogSource, OverlapPolicy, ReadMode};
use crate::store::{Log, ScanMetadata};

/// The next duplicates to drop, if the settings ask for that. An unattended job does so by default.
pub fn find_droppable_duplicates(
    chunks: &dyn LogChunks,
    log: &Log,
    source: &LogSource,
    mode: ReadMode,
) -> Result<Option<Duplicates>> {
    let is_allowed = source.check_policy.get_level(DUPLICATE_ROWS) == Some(CheckLevel::Allow);
    match source.overlap {
        Some(OverlapPolicy::Drop) => find_duplicates(chunks, log, source),
        None if mode == ReadMode::Lenient && !is_allowed => {
            Ok(find_duplicates(chunks, log, source)?.filter(|duplicates| duplicates.is_conclusive))
        }
        _ => Ok(None),
    }
}

/// `log` must be sorted by time, and stays so.
pub fn drop_overlaps(log: &mut Log, scan: &ScanMetadata, source: &LogSource, mode: ReadMode) -> Result<()> {
    while let Some(duplicates) = { find_droppable_duplicates(&WholeLog::new(log, scan), log, source, mode)? } {
        let row_count = log.rows.len();
        drop_copies(log, scan, &duplicates)?;
        // The input can change between two scans of its unused columns.
        if log.rows.len() == row_count {
            break;
        }
    }
    Ok(())
}

/// `log` may be one chunk of the log in which `duplicates` were found.
pub fn drop_copies(log: &mut Log, scan: &ScanMetadata, duplicates: &Duplicates) -> Result<()> {
    let mut is_duplicate_by_position = vec![false; log.input_row_count];
    for [_, copy] in duplicates.list_copies(log, scan)? {
        is_duplicate_by_position[copy.position as usize] = true;
    }
    log.rows.retain(|row| {
        let is_duplicate = is_duplicate_by_position[row.position as usize];
        if is_duplicate {
            log.dropped_row_counts[row.profile() as usize] += u64::from(scan.multiplicities.get_transaction_count(row));
        }
        !is_duplicate
    });
    log.sort_by_time();
    Ok(())
}

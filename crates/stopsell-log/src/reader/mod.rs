//! Reads a whole log: scans the input, runs the checks and repairs, and sorts the rows by time.
//!
//! `convert` parses each batch on a worker thread, and `accumulator` joins the results in input order. A log that
//! exceeds its memory budget is read by a [`ShardReader`] instead.

mod accumulator;
mod assumptions;
mod bucket_counts;
mod cells;
mod code_table;
mod columns;
mod combination_table;
mod convert;
mod labels;
pub mod parts;
mod profile_cache;
mod profiles;
mod scan;
mod selection;
mod shard_reader;

use stopsell_core::error::{Error, Result};
use tracing::{debug_span, field};

use self::accumulator::{CapacityPolicy, RowAccumulator};
pub use self::columns::list_projected_columns;
use self::scan::{LogScanner, ScannedLog};
pub use self::selection::{RowKey, RowSelection};
pub use self::shard_reader::ShardReader;
use crate::checks::{CheckContext, Stage, WholeLog, run_checks};
use crate::currency::detect_currency;
use crate::input::LogInput;
use crate::memory::{LOG_TOO_LARGE, MemoryBudget, MemoryLimit};
use crate::progress::Progress;
use crate::repairs::aggregated_rows::expand_aggregated_rows;
use crate::repairs::decisions::apply_decisions;
use crate::repairs::duplicate_ids::{drop_duplicate_ids, sort_by_id};
use crate::repairs::missing_hotels::clear_missing_hotels;
use crate::repairs::overlaps::drop_overlaps;
use crate::repairs::revenue::{apply_revenue_filter, normalize_amounts};
use crate::source::{LogSource, ReadMode, RequiredColumns};
use crate::store::row_statistics::RowStatistics;
use crate::store::{Log, Row, ScanMetadata};

pub enum ReadOutcome<'a> {
    Complete(Box<Log>),
    Oversized(Box<OversizedLog<'a>>),
}

/// An open log that exceeds the memory budget. It keeps the spooled copy of a pipe, which cannot be opened again.
pub struct OversizedLog<'a> {
    /// Says by how much the log exceeds the budget.
    pub error: Error,
    scanner: LogScanner<'a>,
    input: LogInput,
    limit: &'a MemoryLimit,
}

/// Reads the columns of `source`, and `required_columns`.
pub fn read_log(
    source: &LogSource,
    required_columns: &RequiredColumns,
    mode: ReadMode,
    progress: &dyn Progress,
) -> Result<Log> {
    match read_log_within(source, required_columns, mode, MemoryBudget::MACHINE, progress)? {
        ReadOutcome::Complete(log) => Ok(*log),
        ReadOutcome::Oversized(oversized) => Err(oversized.error),
    }
}

/// [`read_log`], which stops as soon as the log exceeds `budget`.
pub fn read_log_within<'a>(
    source: &'a LogSource,
    required_columns: &RequiredColumns,
    mode: ReadMode,
    budget: MemoryBudget<'a>,
    progress: &dyn Progress,
) -> Result<ReadOutcome<'a>> {
    let (scanner, input) = LogScanner::open(source, required_columns, mode)?;
    read_open_log(scanner, input, budget, progress)
}

impl<'a> OversizedLog<'a> {
    /// Reads the log again, with a larger `budget`.
    pub fn read_within(self, budget: MemoryBudget<'a>, progress: &dyn Progress) -> Result<ReadOutcome<'a>> {
        read_open_log(self.scanner, self.input, budget, progress)
    }
}

fn read_open_log<'a>(
    mut scanner: LogScanner<'a>,
    mut input: LogInput,
    budget: MemoryBudget<'a>,
    progress: &dyn Progress,
) -> Result<ReadOutcome<'a>> {
    let LogScanner { source, mode, .. } = scanner;
    let span = debug_span!("read_log", ?mode, row_count = field::Empty).entered();
    let create_accumulator = || RowAccumulator::new(CapacityPolicy::Extrapolated(budget));
    let scan_result = scanner.scan_until_consistent(&mut input, progress, create_accumulator).and_then(|scanned| {
        if source.count.is_some() {
            let transaction_count = scanned.0.multiplicities.count_transactions(&scanned.0.rows);
            budget.check_rows_fit(transaction_count, size_of::<Row>() + budget.working_bytes_per_row)?;
        }
        Ok(scanned)
    });
    let (accumulator, encoder) = match scan_result {
        Err(error) if error.code() == LOG_TOO_LARGE => {
            return Ok(ReadOutcome::Oversized(Box::new(OversizedLog { error, scanner, input, limit: budget.limit })));
        }
        scan_result => scan_result?,
    };
    progress.stage("Sorting the log", 0);
    let scanned = scanner.build_log(input.into(), accumulator, encoder.into_tables());
    let log = repair_and_check(scanned, source, mode)?;
    span.record("row_count", log.rows.len());
    Ok(ReadOutcome::Complete(Box::new(log)))
}

/// Runs every repair and check on a log that is in memory.
fn repair_and_check(scanned: ScannedLog, source: &LogSource, mode: ReadMode) -> Result<Log> {
    let (mut log, mut scan) = normalize_rows(scanned, source, mode)?;

    let deduplicate_span =
        debug_span!("deduplicate", row_count = log.rows.len(), kept_row_count = field::Empty).entered();
    if source.id.is_some() {
        sort_by_id(&mut log, &scan);
        check_rows(Stage::SortedById, &mut log, &scan, source, mode)?;
        drop_duplicate_ids(&mut log, &scan);
        // A strict read frees 16 bytes for each row.
        let id_hashes = std::mem::take(&mut scan.id_hashes);
        if mode == ReadMode::Lenient {
            log.id_hashes = id_hashes;
        }
        log.sort_by_time();
    } else {
        log.sort_by_time();
        drop_overlaps(&mut log, &scan, source, mode)?;
    }
    deduplicate_span.exit().record("kept_row_count", log.rows.len());
    check_rows(Stage::Deduplicated, &mut log, &scan, source, mode)?;

    finalize_rows(&mut log, &mut scan, source)?;
    let accounted_count = (log.rows.len() + log.blocked_rows.len()) as u64 + log.dropped_row_counts.iter().sum::<u64>();
    assert_eq!(
        accounted_count, scan.transaction_count,
        "every transaction must be either stored or counted as dropped"
    );
    check_rows(Stage::Complete, &mut log, &scan, source, mode)?;
    Ok(log)
}

/// Runs the checks of `stage` on the rows of `log` alone.
fn check_rows(stage: Stage, log: &mut Log, scan: &ScanMetadata, source: &LogSource, mode: ReadMode) -> Result<()> {
    let findings = run_checks(&CheckContext { stage, log, source, scan, chunks: &WholeLog::new(log, scan) }, mode)?;
    log.findings.extend(findings);
    log.clear_placeholder_sessions();
    Ok(())
}

/// Applies the repairs and checks that treat each row independently.
fn normalize_rows(scanned: ScannedLog, source: &LogSource, mode: ReadMode) -> Result<(Log, ScanMetadata)> {
    normalize_rows_with(scanned, source, |log, scan| check_rows(Stage::Scanned, log, scan, source, mode))
}

fn normalize_rows_with(
    scanned: ScannedLog,
    source: &LogSource,
    check: impl FnOnce(&mut Log, &ScanMetadata) -> Result<()>,
) -> Result<(Log, ScanMetadata)> {
    let ScannedLog { mut log, metadata: scan, revenue_column } = scanned;
    clear_missing_hotels(&mut log, &source.missing_values);
    apply_revenue_filter(&mut log, &source.revenue_config.only)?;
    check(&mut log, &scan)?;
    normalize_amounts(&mut log, source, &scan);
    log.currency = detect_currency(&log, source, &scan, revenue_column.as_deref());
    Ok((log, scan))
}

/// Takes `log` from [`Stage::Deduplicated`] to [`Stage::Complete`].
fn finalize_rows(log: &mut Log, scan: &mut ScanMetadata, source: &LogSource) -> Result<()> {
    if source.count.is_some() {
        expand_aggregated_rows(log, &std::mem::take(&mut scan.multiplicities))?;
        log.sort_by_time();
    }
    if let Some(decision) = &source.decision {
        apply_decisions(log, decision)?;
    }
    log.row_statistics = RowStatistics::from_log(log);
    Ok(())
}

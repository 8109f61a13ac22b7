//! Builds a [`Log`] from a fragment, with the same repairs and checks as a read in one process.

use std::sync::Arc;

use stopsell_core::error::Result;

use super::fragment::FragmentBatch;
use super::{LogFormat, LogFragment, PartReader, ProfileSet, cell_text};
use crate::input::LogInput;
use crate::reader::accumulator::{CapacityPolicy, RowAccumulator};
use crate::reader::convert::ConvertedBatch;
use crate::reader::scan::{LogScanner, ScannedLog};
use crate::reader::{finalize_rows, normalize_rows_with, repair_and_check};
use crate::source::{LogSource, RequiredColumns};
use crate::store::Log;

pub struct FragmentReader<'a> {
    scanner: LogScanner<'a>,
    format: &'a LogFormat,
    /// The input with no cells.
    input: Arc<LogInput>,
}

impl<'a> FragmentReader<'a> {
    /// `format` is the settled format of the whole log.
    pub fn new(source: &'a LogSource, required_columns: &'a RequiredColumns, format: &'a LogFormat) -> Result<Self> {
        let (scanner, input) = PartReader { source, required_columns, format: Some(format) }
            .open(|options, _| Ok(LogInput::from_header(&format.header, options, None)))?;
        Ok(Self { scanner, format, input: Arc::new(input) })
    }

    /// Runs the repairs and checks on `fragment`, and removes the rows that they drop from it.
    ///
    /// The error is [`DISTRIBUTED_LOG`](crate::input::DISTRIBUTED_LOG) if a check needs cells that it lacks.
    pub fn check_fragment(&self, fragment: &mut LogFragment) -> Result<Log> {
        let cells = Vec::from_iter(fragment.batches.iter_mut().map(|batch| std::mem::take(&mut batch.cells)));
        let has_cells = cells.iter().any(|columns| !columns.is_empty());
        let frame =
            has_cells.then(|| cell_text::build_frame(self.input.list_addressable_columns(), cells)).transpose()?;
        let input = Arc::new(LogInput::from_header(&self.format.header, &self.scanner.source.format_options, frame));
        let row_count = count_rows(&fragment.batches);
        let rows = fragment.batches.iter().map(|batch| batch.rows.clone());
        let mut scanned = self.build_scanned_log(&fragment.profiles, rows, row_count, input.clone())?;
        for (total, count) in scanned.log.dropped_row_counts.iter_mut().zip(&fragment.profiles.dropped_row_counts) {
            *total += count;
            scanned.metadata.transaction_count += count;
        }
        let log = repair_and_check(scanned, self.scanner.source, self.scanner.mode);
        // A check may have done without the columns that it could not scan.
        let log = input.remote_scan_error.get().cloned().map_or(log, Err)?;

        let mut is_kept_by_position = vec![false; row_count];
        log.rows.iter().chain(&log.blocked_rows).for_each(|row| is_kept_by_position[row.position as usize] = true);
        let mut is_kept = is_kept_by_position.into_iter();
        let mut session_hashes = log.session_hashes.iter().flatten().copied();
        for FragmentBatch { rows, .. } in &mut fragment.batches {
            // A check may have cleared a placeholder id.
            rows.session_hashes = session_hashes.by_ref().take(rows.tags.len()).collect();
            rows.retain_rows(&Vec::from_iter((0..rows.tags.len()).filter(|_| is_kept.next() == Some(true))));
        }
        fragment.profiles.dropped_row_counts.clone_from(&log.dropped_row_counts);
        Ok(log)
    }

    /// What the checks of labels need to know of `fragment`.
    pub fn summarize_profiles(&self, fragment: &LogFragment) -> ProfileSet {
        fragment.profiles.select_representatives(&self.scanner)
    }

    /// A log with the profiles of `fragment`, and no rows.
    pub fn build_empty_log(&self, fragment: &LogFragment) -> Result<Log> {
        let scanned = self.build_scanned_log(&fragment.profiles, [], 0, self.input.clone())?;
        Ok(normalize_rows_with(scanned, self.scanner.source, |_, _| Ok(()))?.0)
    }

    /// The log of rows that have passed [`Self::check_fragment`].
    pub fn build_shard(&self, fragment: LogFragment) -> Result<Log> {
        let LogFragment { profiles, batches, skipped_line_count } = fragment;
        let row_count = count_rows(&batches);
        let rows = batches.into_iter().map(|batch| batch.rows);
        let scanned = self.build_scanned_log(&profiles, rows, row_count, self.input.clone())?;
        let (mut log, mut scan) = normalize_rows_with(scanned, self.scanner.source, |_, _| Ok(()))?;
        log.sort_by_time();
        finalize_rows(&mut log, &mut scan, self.scanner.source)?;
        log.dropped_row_counts = profiles.dropped_row_counts;
        log.skipped_line_count = skipped_line_count;
        Ok(log)
    }

    fn build_scanned_log(
        &self,
        profiles: &ProfileSet,
        batches: impl IntoIterator<Item = ConvertedBatch>,
        row_count: usize,
        input: Arc<LogInput>,
    ) -> Result<ScannedLog> {
        let mut accumulator = RowAccumulator::new(CapacityPolicy::Fixed(row_count));
        batches.into_iter().try_for_each(|batch| accumulator.append(batch))?;
        accumulator.evidence = self.format.evidence.clone();
        Ok(self.scanner.build_log(input, accumulator, profiles.to_tables(self.scanner.columns.label_count)))
    }
}

fn count_rows(batches: &[FragmentBatch]) -> usize {
    batches.iter().map(|batch| batch.rows.tags.len()).sum()
}

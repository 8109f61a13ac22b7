//! Reads a log that does not fit in memory, one shard in each pass.
//!
//! A first pass counts the rows, and fixes the parsing assumptions and the profiles. Further passes find the duplicates
//! and run the data checks, in chunks. Every shard therefore has the profiles of the whole log, and exactly the rows
//! that [`read_log`](super::read_log) would keep.

use std::cell::OnceCell;
use std::sync::Arc;

use stopsell_core::declare_codes;
use stopsell_core::error::{Result, bail};

use super::accumulator::{CapacityPolicy, RowAccumulator};
use super::bucket_counts::{BucketCounter, BucketCounts};
use super::convert::ConvertedBatch;
use super::profiles::ProfileEncoder;
use super::scan::LogScanner;
use super::selection::{RowKey, RowSelection};
use super::{OversizedLog, finalize_rows, normalize_rows};
use crate::checks::{CheckContext, ChunkVisitor, LogChunks, RowSummary, Stage, run_checks};
use crate::memory::{MemoryBudget, MemoryLimit, ShardCapacity};
use crate::progress::Progress;
use crate::repairs::duplicate_ids::{drop_duplicate_ids, sort_by_id};
use crate::repairs::overlaps::{drop_copies, find_droppable_duplicates};
use crate::store::{Log, ScanMetadata};

declare_codes! {
    /// A log that does not fit in memory is read several times, and its rows changed between two passes. Use a copy
    /// that nothing writes to.
    LOG_CHANGED = "log_changed";
}

/// What the data checks allocate for each row of a chunk: its input position, and the lists of duplicates.
const CHECK_BYTES_PER_ROW: usize = 28;

/// A log that has passed the data checks, and whose rows are read on demand.
pub struct ShardReader<'a> {
    scanner: LogScanner<'a>,
    encoder: ProfileEncoder<'a>,
    limit: &'a MemoryLimit,
    progress: &'a dyn Progress,
    counts: BucketCounts,
    /// The labels, profiles and dropped-row counts of the whole log, with no rows.
    empty_log: Log,
    scan: ScanMetadata,
    /// A bit for each input position, set if the row is a dropped duplicate. Trailing zeros are omitted.
    duplicate_bits: Vec<u64>,
    /// Set by the first traversal in time order since `duplicate_bits` last changed.
    row_summary: OnceCell<RowSummary>,
}

impl<'a> OversizedLog<'a> {
    /// Counts, deduplicates and checks the rows.
    pub fn into_shard_reader(self, progress: &'a dyn Progress) -> Result<ShardReader<'a>> {
        let Self { mut scanner, mut input, limit, .. } = self;
        let (BucketCounter { mut counts, mut accumulator }, encoder) =
            scanner.scan_until_consistent(&mut input, progress, BucketCounter::default)?;
        accumulator.dropped_row_counts = std::mem::take(&mut counts.dropped_counts_by_profile);
        let scanned = scanner.build_log(Arc::new(input), accumulator, encoder.copy_tables());
        let (empty_log, mut scan) = normalize_rows(scanned, scanner.source, scanner.mode)?;
        // The scan stored no row, but the stride of the checks' sample depends on the size of the whole log.
        scan.transaction_count = counts.stored_counts_by_profile.iter().chain(&empty_log.dropped_row_counts).sum();
        counts.stored_counts_by_profile.resize(empty_log.profile_classes.len(), 0);
        let (duplicate_bits, row_summary) = Default::default();
        let mut reader =
            ShardReader { scanner, encoder, limit, progress, counts, empty_log, scan, duplicate_bits, row_summary };
        reader.drop_duplicates()?;
        reader.run_checks(Stage::Deduplicated)?;
        reader.run_checks(Stage::Complete)?;
        // Only the checks read the summary, and the shards need the memory of its sample.
        reader.row_summary.take();
        Ok(reader)
    }
}

impl ShardReader<'_> {
    /// A log with the labels and profiles that every shard has, and no rows.
    pub fn get_empty_log(&self) -> &Log {
        &self.empty_log
    }

    /// For each profile, an upper bound of the number of its rows.
    pub fn get_profile_row_counts(&self) -> &[u64] {
        &self.counts.stored_counts_by_profile
    }

    /// The shard sizes for a command that allocates `working_bytes_per_row` in addition to the log.
    pub fn compute_capacity(&self, working_bytes_per_row: usize) -> Result<ShardCapacity> {
        let budget = MemoryBudget { limit: self.limit, working_bytes_per_row };
        budget
            .compute_shard_capacity(self.empty_log.profile_classes.len(), self.scanner.columns.compute_bytes_per_row())
    }

    /// At least one shard. The rows with equal values of `key` are in the same one.
    pub fn split_by_key(&self, key: RowKey, capacity: ShardCapacity) -> Result<Vec<RowSelection>> {
        self.counts.split_by_key(key, capacity)
    }

    /// Reads each of `shards`, which must be disjoint, and passes it to `visit`. The first shard has the whole log's
    /// counts of dropped rows and skipped lines, so that the sums over the shards are correct.
    pub fn visit_shards(
        &self,
        shards: impl ExactSizeIterator<Item = RowSelection>,
        mut visit: impl FnMut(Log, &dyn Progress) -> Result<()>,
    ) -> Result<()> {
        let pass_count = shards.len();
        for (pass_index, selection) in shards.enumerate() {
            let progress = PassProgress { inner: self.progress, noun: "shard", pass_index, pass_count };
            let (mut log, mut scan) = self.read_rows(&selection, &progress)?;
            log.sort_by_time();
            finalize_rows(&mut log, &mut scan, self.scanner.source)?;
            drop(scan);
            log.findings.splice(..0, self.empty_log.findings.iter().cloned());
            log.clear_placeholder_sessions();
            if pass_index == 0 {
                log.dropped_row_counts.clone_from(&self.empty_log.dropped_row_counts);
                log.skipped_line_count = self.empty_log.skipped_line_count;
            }
            visit(log, &progress)?;
        }
        Ok(())
    }

    fn run_checks(&mut self, stage: Stage) -> Result<()> {
        let LogScanner { source, mode, .. } = self.scanner;
        let context = CheckContext { stage, log: &self.empty_log, source, scan: &self.scan, chunks: self };
        let findings = run_checks(&context, mode)?;
        self.empty_log.findings.extend(findings);
        Ok(())
    }

    fn drop_duplicates(&mut self) -> Result<()> {
        let LogScanner { source, mode, .. } = self.scanner;
        if source.id.is_some() {
            self.run_checks(Stage::SortedById)?;
            let repair = |log: &mut Log, scan: &ScanMetadata| {
                drop_duplicate_ids(log, scan);
                Ok(())
            };
            return self.record_dropped_rows(Stage::SortedById, repair).map(drop);
        }
        while let Some(duplicates) = find_droppable_duplicates(self, &self.empty_log, source, mode)?
            && self.record_dropped_rows(Stage::Deduplicated, |log, scan| drop_copies(log, scan, &duplicates))?
        {}
        Ok(())
    }

    /// Applies `repair` to each chunk of `stage`, and excludes the rows that it drops from all later passes.
    /// Returns whether it dropped any.
    fn record_dropped_rows(
        &mut self,
        stage: Stage,
        repair: impl Fn(&mut Log, &ScanMetadata) -> Result<()>,
    ) -> Result<bool> {
        let mut duplicate_bits = self.duplicate_bits.clone();
        duplicate_bits.resize(self.counts.input_row_count.div_ceil(u64::BITS.into()) as usize, 0);
        let mut dropped_row_counts = self.empty_log.dropped_row_counts.clone();
        self.read_chunks(stage, |mut log, scan| {
            repair(&mut log, &scan)?;
            let mut is_kept_by_position = vec![false; log.input_row_count];
            log.rows.iter().for_each(|row| is_kept_by_position[row.position as usize] = true);
            for (input_position, _) in
                scan.input_positions.iter().zip(is_kept_by_position).filter(|(_, is_kept)| !is_kept)
            {
                let (word_index, mask) = locate_bit(*input_position);
                duplicate_bits[word_index] |= mask;
            }
            dropped_row_counts.iter_mut().zip(&log.dropped_row_counts).for_each(|(total, count)| *total += count);
            Ok(())
        })?;
        let has_dropped_rows = dropped_row_counts != self.empty_log.dropped_row_counts;
        self.duplicate_bits = duplicate_bits;
        self.empty_log.dropped_row_counts = dropped_row_counts;
        self.row_summary.take();
        Ok(has_dropped_rows)
    }

    /// Reads the chunks of `stage`: sorted by id for [`Stage::SortedById`], and otherwise in time order and not finalized.
    fn read_chunks(&self, stage: Stage, mut visit: impl FnMut(Log, ScanMetadata) -> Result<()>) -> Result<()> {
        let capacity = self.compute_capacity(CHECK_BYTES_PER_ROW)?;
        let selections = match stage {
            Stage::SortedById => self.counts.split_by_key(RowKey::Id, capacity)?,
            _ => self.counts.split_by_period(capacity)?,
        };
        let pass_count = selections.len();
        for (pass_index, selection) in selections.iter().enumerate() {
            let progress = PassProgress { inner: self.progress, noun: "data check", pass_index, pass_count };
            let (mut log, scan) = self.read_rows(selection, &progress)?;
            if stage == Stage::SortedById {
                sort_by_id(&mut log, &scan);
            } else {
                log.sort_by_time();
            }
            visit(log, scan)?;
        }
        Ok(())
    }

    /// Scans the input, and keeps the rows of `selection` that are not dropped duplicates, in input order. The result
    /// counts no dropped row and no skipped line.
    fn read_rows(&self, selection: &RowSelection, progress: &dyn Progress) -> Result<(Log, ScanMetadata)> {
        let Self { scanner, encoder, empty_log, duplicate_bits, .. } = self;
        let mut accumulator = RowAccumulator::new(CapacityPolicy::Fixed(selection.row_count as usize));
        let mut input_positions = Vec::with_capacity(selection.row_count as usize);
        let mut input_row_count = 0;
        // Rows are dropped on the worker threads, because batches may queue behind a slow one.
        let select_rows = |mut batch: ConvertedBatch| {
            let (row_indices, row_count) = (selection.select_rows(&batch), batch.tags.len());
            batch.retain_rows(&row_indices);
            (batch, row_indices, row_count)
        };
        scanner.scan_once(
            &empty_log.input,
            encoder,
            progress,
            select_rows,
            |(mut batch, row_indices, row_count)| {
                let mut kept_indices = Vec::with_capacity(row_indices.len());
                for (index, row_index) in row_indices.into_iter().enumerate() {
                    let input_position = input_row_count + row_index as u64;
                    let (word_index, mask) = locate_bit(input_position);
                    if duplicate_bits.get(word_index).is_none_or(|word| word & mask == 0) {
                        kept_indices.push(index);
                        input_positions.push(input_position);
                    }
                }
                input_row_count += row_count as u64;
                batch.retain_rows(&kept_indices);
                accumulator.append(batch)
            },
        )?;
        let tables = encoder.copy_tables();
        if input_row_count != self.counts.input_row_count || tables.classes.len() != empty_log.profile_classes.len() {
            bail!(
                LOG_CHANGED,
                "{}: the log changed between two passes; use a copy that nothing writes to",
                empty_log.title
            );
        }
        accumulator.dropped_row_counts.clear();
        accumulator.skipped_line_count = 0;
        let mut scanned = scanner.build_log(empty_log.input.clone(), accumulator, tables);
        scanned.metadata.input_positions = input_positions;
        normalize_rows(scanned, scanner.source, scanner.mode)
    }
}

impl LogChunks for ShardReader<'_> {
    fn visit_chunks(&self, stage: Stage, visit: ChunkVisitor<'_>) -> Result<()> {
        if stage == Stage::SortedById {
            return self.read_chunks(stage, |log, scan| visit(&log, &scan));
        }
        // Every traversal in time order also summarizes the rows, which saves a traversal for the summary alone.
        let mut summary = RowSummary::new(&self.scan);
        self.read_chunks(stage, |mut log, mut scan| {
            if stage == Stage::Deduplicated {
                visit(&log, &scan)?;
            }
            finalize_rows(&mut log, &mut scan, self.scanner.source)?;
            summary.add_chunk(&log, &scan);
            if stage == Stage::Deduplicated { Ok(()) } else { visit(&log, &scan) }
        })?;
        self.row_summary.get_or_init(|| summary);
        Ok(())
    }

    fn summarize_rows(&self) -> Result<&RowSummary> {
        if self.row_summary.get().is_none() {
            self.visit_chunks(Stage::Complete, &mut |_, _| Ok(()))?;
        }
        Ok(self.row_summary.get().expect("a traversal in time order sets the summary"))
    }
}

/// The index of the word that holds the bit of `position`, and the bit's mask.
fn locate_bit(position: u64) -> (usize, u64) {
    ((position / u64::from(u64::BITS)) as usize, 1 << (position % u64::from(u64::BITS)))
}

/// Adds the number of the pass to the name of each stage.
struct PassProgress<'a> {
    inner: &'a dyn Progress,
    noun: &'static str,
    pass_index: usize,
    pass_count: usize,
}

impl Progress for PassProgress<'_> {
    fn stage(&self, name: &str, total: u64) {
        self.inner.stage(&format!("{name} ({} {} of {})", self.noun, self.pass_index + 1, self.pass_count), total);
    }

    fn advance(&self, units: u64) {
        self.inner.advance(units);
    }
}

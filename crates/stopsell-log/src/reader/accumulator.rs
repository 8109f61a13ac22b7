//! Joins converted batches into the rows of a log, in input order.

use stopsell_core::error::Result;

use super::cells::{NULL_VALUE, ParseEvidence};
use super::convert::{ConvertedBatch, INVALID_ROW_TAG};
use crate::memory::{self, MemoryBudget};
use crate::store::{FileStart, LatencyColumn, Row, RowClass, RowMultiplicities};

/// The ratio of reserved capacity to the estimated row count. Unused capacity is free, because its pages are never
/// touched, whereas growing copies every row.
const CAPACITY_FACTOR: f64 = 1.25;
/// A smaller fraction of the input is too little to extrapolate the row count from.
const MIN_FRACTION_FOR_ESTIMATE: f64 = 0.002;
/// The fraction that is assumed until then.
const DEFAULT_INPUT_FRACTION: f64 = 0.25;

/// How much capacity a [`RowAccumulator`] reserves.
pub enum CapacityPolicy<'a> {
    /// For the row count that is extrapolated from the input so far. It is an error if that exceeds the budget.
    Extrapolated(MemoryBudget<'a>),
    /// For this many input rows.
    Fixed(usize),
}

impl Default for CapacityPolicy<'_> {
    fn default() -> Self {
        Self::Fixed(0)
    }
}

/// `latencies`, `id_hashes`, `session_hashes`, `search_hashes`, `multiplicities` and each of `scores` are indexed by
/// position, or empty if the column is not read.
#[derive(Default)]
pub struct RowAccumulator<'a> {
    capacity_policy: CapacityPolicy<'a>,
    pub input_row_count: usize,
    /// The transactions in the valid input rows.
    pub transaction_count: u64,
    /// The lines of text that `log.unmatched: skip` skipped.
    pub skipped_line_count: u64,
    pub rows: Vec<Row>,
    /// The ignored or excluded transactions of each profile. Trailing zeros are omitted.
    pub dropped_row_counts: Vec<u64>,
    pub file_starts: Vec<FileStart>,
    pub latencies: LatencyColumn,
    pub id_hashes: Vec<u128>,
    pub session_hashes: Vec<u64>,
    pub search_hashes: Vec<u64>,
    pub multiplicities: RowMultiplicities,
    pub scores: Vec<Vec<f64>>,
    pub evidence: ParseEvidence,
    /// The number of input rows for which capacity is reserved.
    row_capacity: usize,
    /// The fraction of the input that has been appended.
    input_fraction: f64,
}

impl<'a> RowAccumulator<'a> {
    pub fn new(capacity_policy: CapacityPolicy<'a>) -> Self {
        Self { capacity_policy, ..Self::default() }
    }

    pub fn append(&mut self, batch: ConvertedBatch) -> Result<()> {
        let first_position = self.input_row_count;
        self.input_row_count += batch.tags.len();
        self.skipped_line_count += batch.skipped_line_count;
        self.input_fraction += batch.input_fraction;
        self.scores.resize_with(batch.scores.len(), Vec::new);
        if self.input_row_count > self.row_capacity {
            self.reserve_capacity(&batch, first_position)?;
        }
        if self.file_starts.last().is_none_or(|file| file.name != batch.file_name) {
            self.file_starts.push(FileStart { name: batch.file_name.clone(), position: first_position });
        }
        self.add_rows(&batch, &batch.tags, first_position, 0);
        if !batch.error_tags.is_empty() {
            self.add_rows(&batch, &batch.error_tags, first_position, 1);
        }
        self.latencies.extend(&batch.latencies);
        self.id_hashes.extend(batch.id_hashes);
        self.session_hashes.extend(batch.session_hashes);
        self.search_hashes.extend(batch.search_hashes);
        self.multiplicities.0.extend(batch.outcome_counts);
        self.scores.iter_mut().zip(batch.scores).for_each(|(scores, batch_scores)| scores.extend(batch_scores));
        self.evidence.append(batch.evidence);
        Ok(())
    }

    /// `count_index` selects the element of each row's `outcome_counts` that belongs to `tags`.
    fn add_rows(&mut self, batch: &ConvertedBatch, tags: &[u32], first_position: usize, count_index: usize) {
        let cells = tags.iter().zip(&batch.times).zip(&batch.amounts).zip(first_position..);
        let rows = cells.map(|(((tag, time), amount), position)| {
            let is_error = RowClass::from_tag(*tag) == RowClass::Error;
            Row::new(*time, tag >> RowClass::BITS, is_error, (*amount != NULL_VALUE).then_some(*amount), position)
        });
        let get_count = |row_index: usize| batch.get_transaction_count(row_index, count_index);
        self.transaction_count +=
            if batch.outcome_counts.is_empty() { tags.len() as u64 } else { (0..tags.len()).map(get_count).sum() };
        // Unlike `all`, a fold without short-circuiting is vectorized.
        if tags.iter().fold(true, |are_stored, tag| are_stored & RowClass::from_tag(*tag).is_stored()) {
            return self.rows.extend(rows);
        }
        for (row_index, (row, tag)) in rows.zip(tags).enumerate() {
            if RowClass::from_tag(*tag).is_stored() {
                self.rows.push(row);
            } else if *tag == INVALID_ROW_TAG {
                self.transaction_count -= get_count(row_index);
            } else {
                let profile = row.profile() as usize;
                self.dropped_row_counts.resize(self.dropped_row_counts.len().max(profile + 1), 0);
                self.dropped_row_counts[profile] += get_count(row_index);
            }
        }
    }

    /// The number of input rows to reserve capacity for, from the input up to and including `batch`.
    fn extrapolate_row_capacity(&self, batch: &ConvertedBatch, budget: MemoryBudget<'_>) -> Result<usize> {
        // Ignored and excluded rows are not stored, so a filter can make a log fit.
        let batch_stored_count = batch.tags.iter().filter(|tag| RowClass::from_tag(**tag).is_stored()).count();
        let stored_fraction = ((self.rows.len() + batch_stored_count) as f64 / self.input_row_count as f64).min(1.0);
        let bytes_per_stored_row = size_of::<Row>() + budget.working_bytes_per_row;
        let bytes_per_row = (bytes_per_stored_row as f64 * stored_fraction).ceil() as usize
            + zero_if_empty(&batch.latencies, size_of::<u32>())
            + zero_if_empty(&batch.id_hashes, size_of::<u128>())
            + zero_if_empty(&batch.session_hashes, size_of::<u64>())
            + zero_if_empty(&batch.search_hashes, size_of::<u64>())
            + size_of::<f64>() * batch.scores.len();
        let bytes_per_row = bytes_per_row.max(1);
        let input_fraction = if self.input_fraction < MIN_FRACTION_FOR_ESTIMATE {
            DEFAULT_INPUT_FRACTION
        } else {
            self.input_fraction.min(1.0)
        };
        let estimated_count = (self.input_row_count as f64 / input_fraction) as usize;
        // The estimate is rough, so fail early only if half of it does not fit. The error reports the whole estimate.
        if budget.check_rows_fit(self.input_row_count.max(estimated_count / 2), bytes_per_row).is_err() {
            budget.check_rows_fit(self.input_row_count.max(estimated_count), bytes_per_row)?;
        }
        Ok(budget.clamp_row_count((estimated_count as f64 * CAPACITY_FACTOR) as usize, bytes_per_row))
    }

    /// `batch` starts at `first_position`.
    fn reserve_capacity(&mut self, batch: &ConvertedBatch, first_position: usize) -> Result<()> {
        let (row_capacity, budget) = match self.capacity_policy {
            CapacityPolicy::Extrapolated(budget) => (self.extrapolate_row_capacity(batch, budget)?, budget),
            CapacityPolicy::Fixed(row_count) => (row_count, MemoryBudget::MACHINE),
        };
        self.row_capacity = row_capacity.max(self.input_row_count);
        let additional_count = self.row_capacity - first_position;
        let bytes_per_stored_row = size_of::<Row>() + budget.working_bytes_per_row;
        memory::try_reserve(&mut self.rows, budget.clamp_row_count(additional_count, bytes_per_stored_row))?;
        self.latencies.reserve(zero_if_empty(&batch.latencies, additional_count))?;
        memory::try_reserve(&mut self.id_hashes, zero_if_empty(&batch.id_hashes, additional_count))?;
        memory::try_reserve(&mut self.session_hashes, zero_if_empty(&batch.session_hashes, additional_count))?;
        memory::try_reserve(&mut self.search_hashes, zero_if_empty(&batch.search_hashes, additional_count))?;
        self.scores.iter_mut().try_for_each(|scores| memory::try_reserve(scores, additional_count))
    }
}

/// `size`, or 0 for a `column` that is not read.
fn zero_if_empty<T>(column: &[T], size: usize) -> usize {
    if column.is_empty() { 0 } else { size }
}

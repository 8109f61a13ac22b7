//! What a scan records besides the rows. The checks and repairs need it, and the finished log does not.

use stopsell_core::parse::FormatEvidenceExamples;

use super::Row;
use crate::skipped_rows::SkippedRows;

/// The id hash of a row that has no id.
pub const MISSING_ID: u128 = 0;

#[derive(Default)]
pub struct ScanMetadata {
    /// In input order.
    pub file_starts: Vec<FileStart>,
    /// For each position of a chunk, the position in the whole input. Empty if the log has every input row.
    pub input_positions: Vec<u64>,
    /// Indexed by position. Empty without `log.id`, and after deduplication.
    pub id_hashes: Vec<u128>,
    pub multiplicities: RowMultiplicities,
    /// Indexed by position. Empty unless a column holds the exchange rates.
    pub exchange_rates: Vec<f64>,
    /// The labels that may hold the currency of the revenue.
    pub currency_label_indices: Vec<usize>,
    /// The first two distinct currencies among the symbols in numeric cells.
    pub currency_examples: Vec<CurrencyExample>,
    /// What the text dates show about the order of day and month.
    pub date_order_evidence: FormatEvidenceExamples,
    /// Cell values that equal the text of a listed pattern, which is therefore matched literally.
    pub literal_values: Vec<String>,
    /// The malformed rows and the rows with an invalid cell, which a lenient read skips.
    pub invalid_rows: SkippedRows,
    /// The transactions in all other rows, including the ignored and excluded ones.
    pub transaction_count: u64,
}

impl ScanMetadata {
    #[inline]
    pub fn get_id_hash(&self, row: &Row) -> u128 {
        self.id_hashes[row.position as usize]
    }

    /// The position in the whole input of the row at `position`.
    pub fn get_input_position(&self, position: u32) -> u64 {
        self.input_positions.get(position as usize).copied().unwrap_or(position.into())
    }

    /// The index in `file_starts` of the file that contains `row`.
    pub fn find_file_index(&self, row: &Row) -> usize {
        self.file_starts.partition_point(|file| file.position <= row.position as usize) - 1
    }
}

pub struct FileStart {
    pub name: String,
    /// The position of the file's first row.
    pub position: usize,
}

#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct CurrencyExample {
    pub currency: String,
    /// The location and value of the first cell in that currency.
    pub cell_description: String,
}

/// `[success_count, error_count]` for each position. Empty without `log.count`, when each row is one transaction.
#[derive(Default)]
pub struct RowMultiplicities(pub Vec<[u32; 2]>);

impl RowMultiplicities {
    pub fn get_outcome_counts(&self, row: &Row) -> [u32; 2] {
        self.0.get(row.position as usize).copied().unwrap_or([1, 1])
    }

    pub fn count_transactions(&self, rows: &[Row]) -> usize {
        rows.iter().map(|row| self.get_transaction_count(row) as usize).sum()
    }

    /// The count for the row's outcome.
    pub fn get_transaction_count(&self, row: &Row) -> u32 {
        self.get_outcome_counts(row)[usize::from(row.is_error())]
    }
}

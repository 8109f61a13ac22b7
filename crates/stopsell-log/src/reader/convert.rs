//! Converts a batch of columns, from any format, to the numeric columns from which rows are built.

use stopsell_core::error::Result;
use stopsell_core::parse::{hash_session, parse_id};
use stopsell_core::units::{MONEY_SCALE, Span, Time};
use xxhash_rust::xxh3::xxh3_128;

use super::assumptions::ParseAssumptions;
use super::cells::{BatchParser, ParseEvidence};
use super::columns::ColumnProjection;
use super::profiles::{EncoderCache, ProfileEncoder};
use crate::input::InputBatch;
use crate::source::{LatencySource, LogSource, ReadMode, VIRTUAL_OUTCOME_ERROR};

/// The tag of a row that a lenient read skips. Its class bits are those of a class that is not replayed.
pub const INVALID_ROW_TAG: u32 = u32::MAX;

pub struct BatchConverter<'a> {
    pub source: &'a LogSource,
    pub mode: ReadMode,
    pub profile_encoder: &'a ProfileEncoder<'a>,
    pub columns: &'a ColumnProjection,
    pub assumptions: &'a ParseAssumptions,
}

/// Each vector has an element for every row, or none if its column is not read.
#[derive(Default, Clone, serde::Serialize, serde::Deserialize)]
pub struct ConvertedBatch {
    pub file_name: String,
    /// The batch's fraction of the whole input.
    pub input_fraction: f64,
    pub skipped_line_count: u64,
    /// `profile << RowClass::BITS | class`. If a row counts both successes and errors, this is for the successes.
    pub tags: Vec<u32>,
    /// The tags for the errors of such rows.
    pub error_tags: Vec<u32>,
    /// `[success_count, error_count]`. For a row with an outcome column, both are the row's count.
    pub outcome_counts: Vec<[u32; 2]>,
    pub times: Vec<Time>,
    pub amounts: Vec<i64>,
    pub latencies: Vec<Span>,
    pub id_hashes: Vec<u128>,
    pub session_hashes: Vec<u64>,
    pub search_hashes: Vec<u64>,
    pub scores: Vec<Vec<f64>>,
    #[serde(skip)]
    pub evidence: ParseEvidence,
}

impl ConvertedBatch {
    /// `count_index` is 0 for the row's tag in `tags`, and 1 for that in `error_tags`.
    #[inline]
    pub fn get_transaction_count(&self, row_index: usize, count_index: usize) -> u64 {
        self.outcome_counts.get(row_index).map_or(1, |counts| u64::from(counts[count_index]))
    }

    /// Keeps the rows at `row_indices`, which must be ascending. What describes the whole batch is unchanged.
    pub fn retain_rows(&mut self, row_indices: &[usize]) {
        if row_indices.len() < self.tags.len() {
            let (input_fraction, skipped_line_count) = (self.input_fraction, self.skipped_line_count);
            let evidence = std::mem::take(&mut self.evidence);
            *self = Self { input_fraction, skipped_line_count, evidence, ..self.select_rows(row_indices) };
        }
    }

    /// A copy of the rows at `row_indices`, without what describes the whole batch.
    pub fn select_rows(&self, row_indices: &[usize]) -> Self {
        Self {
            file_name: self.file_name.clone(),
            input_fraction: 0.0,
            skipped_line_count: 0,
            tags: select_cells(&self.tags, row_indices),
            error_tags: select_cells(&self.error_tags, row_indices),
            outcome_counts: select_cells(&self.outcome_counts, row_indices),
            times: select_cells(&self.times, row_indices),
            amounts: select_cells(&self.amounts, row_indices),
            latencies: select_cells(&self.latencies, row_indices),
            id_hashes: select_cells(&self.id_hashes, row_indices),
            session_hashes: select_cells(&self.session_hashes, row_indices),
            search_hashes: select_cells(&self.search_hashes, row_indices),
            scores: self.scores.iter().map(|scores| select_cells(scores, row_indices)).collect(),
            evidence: ParseEvidence::default(),
        }
    }
}

/// A column that is not read stays empty.
fn select_cells<T: Copy>(column: &[T], row_indices: &[usize]) -> Vec<T> {
    if column.is_empty() { Vec::new() } else { row_indices.iter().map(|row_index| column[*row_index]).collect() }
}

impl BatchConverter<'_> {
    pub fn convert_batch(&self, cache: &mut EncoderCache, batch: &InputBatch<'_>) -> Result<ConvertedBatch> {
        let Self { source, columns, .. } = self;
        let tags = self.profile_encoder.encode_tags(cache, batch, None)?;
        let mut parser = BatchParser::new(source, self.mode, self.assumptions, batch, &tags);
        let mut converted = ConvertedBatch {
            file_name: batch.file_name().to_owned(),
            input_fraction: batch.input_fraction,
            skipped_line_count: batch.skipped_line_count(),
            times: parser.parse_start_times(columns.timestamp_index, columns.time_of_day_index)?,
            ..ConvertedBatch::default()
        };
        converted.amounts = match columns.revenue_index {
            Some(column_index) => parser.parse_amounts(column_index)?,
            None => vec![MONEY_SCALE; tags.len()],
        };
        if let Some(column_index) = columns.latency_index
            && let LatencySource::Column { format, default, .. } = source.latency
        {
            converted.latencies = parser.without_blocked_rows(|parser| {
                parser.parse_latencies(column_index, format, default, &converted.times, columns.timestamp_index)
            })?;
        }
        if let Some(column_index) = columns.count_index {
            converted.outcome_counts = parser.parse_counts(column_index, columns.partial_count_index)?;
        }
        if columns.partial_count_index.is_some() {
            converted.error_tags = self.profile_encoder.encode_tags(cache, batch, Some(VIRTUAL_OUTCOME_ERROR))?;
        }
        converted.scores = columns
            .score_indices
            .iter()
            .map(|column_index| parser.parse_scores(*column_index))
            .collect::<Result<_>>()?;
        if let Some(column_index) = columns.id_index {
            let hash_id = |cell: &str| parse_id(cell).map(|id| xxh3_128(id.as_bytes()));
            converted.id_hashes = self.hash_column(batch, column_index, hash_id)?;
        }
        if let Some(column_index) = columns.search_index {
            converted.search_hashes = self.hash_column(batch, column_index, hash_session)?;
        }
        if let Some(column_index) = columns.session_index {
            converted.session_hashes = self.hash_column(batch, column_index, hash_session)?;
        }
        let (evidence, invalid_row_indices) = parser.finish();
        converted.evidence = evidence;
        converted.evidence.skipped_rows.append(batch.get_malformed_rows());
        converted.tags = tags;
        for row_index in invalid_row_indices {
            converted.tags[row_index] = INVALID_ROW_TAG;
            if let Some(error_tag) = converted.error_tags.get_mut(row_index) {
                *error_tag = INVALID_ROW_TAG;
            }
        }
        Ok(converted)
    }

    /// The hash of each cell, or 0 for a cell that is empty or listed under `log.missing`.
    fn hash_column<Hash: Default + PartialEq>(
        &self,
        batch: &InputBatch<'_>,
        column_index: usize,
        hash_value: impl Fn(&str) -> Option<Hash>,
    ) -> Result<Vec<Hash>> {
        let missing_hashes: Vec<Hash> =
            self.source.missing_values.iter().filter_map(|value| hash_value(value)).collect();
        let hash_cell = |cell: &str| hash_value(cell).filter(|hash| !missing_hashes.contains(hash)).unwrap_or_default();
        Ok(batch.get_text(column_index)?.iter().map(hash_cell).collect())
    }
}

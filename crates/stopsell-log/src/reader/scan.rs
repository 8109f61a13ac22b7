//! Scans the input into an unsorted [`Log`], repeating the pass until its assumptions hold.

use std::collections::BTreeMap;
use std::sync::Arc;

use stopsell_core::column_role::ColumnRole;
use stopsell_core::error::Result;
use stopsell_core::format::quote_cell;
use stopsell_core::parse::is_same_column_name;
use tracing::{debug, debug_span};

use super::accumulator::RowAccumulator;
use super::assumptions::ParseAssumptions;
use super::cells::ParseEvidence;
use super::columns::ColumnProjection;
use super::convert::{BatchConverter, ConvertedBatch};
use super::profiles::{ProfileEncoder, ProfileTables};
use crate::format::SIMULATED_COLUMN;
use crate::input::LogInput;
use crate::progress::Progress;
use crate::skipped_rows::SkippedRows;
use crate::source::{FormatOptions, LatencySource, LogSource, ReadMode, RequiredColumns};
use crate::store::row_statistics::RowStatistics;
use crate::store::time_index::TimeIndex;
use crate::store::{LabelColumn, Latency, Log, ScanMetadata};

/// Further unlisted outcomes share one warning.
const MAX_REPORTED_OUTCOMES: usize = 20;

pub struct ScannedLog {
    /// The rows are in input order. The time index, row statistics, revenue eligibility and currency are not set.
    pub log: Log,
    pub metadata: ScanMetadata,
    pub revenue_column: Option<String>,
}

/// Receives the batches of one pass, in input order.
pub trait BatchSink: Send {
    fn append_batch(&mut self, batch: ConvertedBatch) -> Result<()>;

    fn get_evidence(&self) -> &ParseEvidence;
}

impl BatchSink for RowAccumulator<'_> {
    fn append_batch(&mut self, batch: ConvertedBatch) -> Result<()> {
        self.append(batch)
    }

    fn get_evidence(&self) -> &ParseEvidence {
        &self.evidence
    }
}

/// The columns to scan, and how to parse them.
pub struct LogScanner<'a> {
    pub source: &'a LogSource,
    required_columns: RequiredColumns,
    pub mode: ReadMode,
    pub columns: ColumnProjection,
    pub assumptions: ParseAssumptions,
    /// Whether the input is one part of a log. Ambiguous or inconsistent formats are then left to the merge of all parts.
    pub is_part: bool,
}

impl<'a> LogScanner<'a> {
    pub fn open(source: &'a LogSource, required_columns: &RequiredColumns, mode: ReadMode) -> Result<(Self, LogInput)> {
        Self::open_with(source, required_columns, mode, |options, columns| {
            LogInput::open(&source.origin, options, columns)
        })
    }

    /// `open_input` receives the format options and the columns that the log must have.
    pub fn open_with(
        source: &'a LogSource,
        required_columns: &RequiredColumns,
        mode: ReadMode,
        open_input: impl FnOnce(&FormatOptions, &[String]) -> Result<LogInput>,
    ) -> Result<(Self, LogInput)> {
        let format_options =
            FormatOptions { skips_bad_rows: mode == ReadMode::Lenient, ..source.format_options.clone() };
        let mandatory_columns = ColumnProjection::new(source, required_columns, &[]).names;
        let input = open_input(&format_options, &mandatory_columns)?;
        let columns = ColumnProjection::new(source, required_columns, &input.header);
        let assumptions = ParseAssumptions::new(source, &columns);
        Ok((
            Self { source, required_columns: required_columns.clone(), mode, columns, assumptions, is_part: false },
            input,
        ))
    }

    /// Scans `input` until the columns and assumptions hold for all of it. Returns the sink and the encoder of the last
    /// pass.
    pub fn scan_until_consistent<Sink: BatchSink>(
        &mut self,
        input: &mut LogInput,
        progress: &dyn Progress,
        create_sink: impl Fn() -> Sink,
    ) -> Result<(Sink, ProfileEncoder<'a>)> {
        let _span = debug_span!("scan").entered();
        let Self { source, mode, .. } = *self;
        // Nearly every log takes one pass.
        loop {
            let encoder = ProfileEncoder::new(source, &self.columns, &self.assumptions.literal_values, mode);
            let mut sink = create_sink();
            let scan_result =
                self.scan_once(input, &encoder, progress, |batch| batch, |batch| sink.append_batch(batch));
            let mut literal_values = encoder.take_literal_values();
            // This precedes `scan_result`, because a literal value that was matched as a pattern may have caused the
            // error.
            if !literal_values.is_empty() {
                debug!("repeating the pass: a listed pattern occurs as a literal value");
                self.assumptions.literal_values.append(&mut literal_values);
                continue;
            }
            scan_result?;
            input.add_late_columns();
            let columns = ColumnProjection::new(source, &self.required_columns, &input.header);
            if columns != self.columns {
                debug!("repeating the pass: an optional column first occurs in a later file or line");
                let literal_values = std::mem::take(&mut self.assumptions.literal_values);
                self.assumptions = ParseAssumptions { literal_values, ..ParseAssumptions::new(source, &columns) };
                self.columns = columns;
            } else if self.update_assumptions(sink.get_evidence(), input.separator)? {
                debug!("repeating the pass: the date order or a decimal mark differs from the assumed one");
            } else {
                return Ok((sink, encoder));
            }
        }
    }

    /// Returns whether any assumption changed.
    fn update_assumptions(&mut self, evidence: &ParseEvidence, separator: Option<u8>) -> Result<bool> {
        let mut assumptions = self.assumptions.clone();
        match assumptions.update_from_evidence(evidence, self.source, self.mode, &self.columns, separator) {
            Err(_) if self.is_part => Ok(false),
            result => result.inspect(|_| self.assumptions = assumptions),
        }
    }

    /// Applies `map` to each batch on a worker thread, and `collect` to the results in input order.
    pub fn scan_once<T: Send>(
        &self,
        input: &LogInput,
        profile_encoder: &ProfileEncoder<'_>,
        progress: &dyn Progress,
        map: impl Fn(ConvertedBatch) -> T + Sync,
        collect: impl FnMut(T) -> Result<()> + Send,
    ) -> Result<()> {
        let _span = debug_span!("pass").entered();
        let Self { source, mode, ref columns, ref assumptions, .. } = *self;
        let converter = BatchConverter { source, mode, profile_encoder, columns, assumptions };
        input.scan(
            &columns.names,
            progress,
            || profile_encoder.create_cache(),
            |cache, batch| converter.convert_batch(cache, batch).map(&map),
            collect,
        )
    }

    pub fn build_log(
        &self,
        input: Arc<LogInput>,
        accumulator: RowAccumulator<'_>,
        tables: ProfileTables,
    ) -> ScannedLog {
        let Self { source, required_columns, columns, assumptions, .. } = self;
        let RowAccumulator { mut dropped_row_counts, mut scores, evidence, .. } = accumulator;
        dropped_row_counts.resize(tables.classes.len(), 0);
        scores.resize_with(columns.score_indices.len(), Vec::new);
        let exchange_rates = scores.split_off(required_columns.scores.len()).pop().unwrap_or_default();
        let create_label = |(name, values): (&String, _)| {
            let has_role = |role: &ColumnRole| is_same_column_name(source.resolve_column_name(role.name()), name);
            let roles = [ColumnRole::Provider, ColumnRole::Hotel, ColumnRole::Outcome].into_iter().filter(has_role);
            LabelColumn { name: name.clone(), roles: roles.collect(), values }
        };
        let mut log = Log {
            rows: accumulator.rows,
            blocked_rows: Vec::new(),
            is_sampled_by_profile: None,
            time_index: TimeIndex::default(),
            row_statistics: RowStatistics::default(),
            labels: columns.names.iter().zip(tables.label_dictionaries).map(create_label).collect(),
            label_codes: tables.label_codes,
            profile_classes: tables.classes,
            is_revenue_eligible_by_profile: Vec::new(),
            dropped_row_counts,
            latency: match source.latency {
                LatencySource::Fixed(latency) => Latency::Fixed(latency),
                LatencySource::Column { .. } => Latency::ByPosition(accumulator.latencies),
            },
            session_hashes: columns.session_index.map(|_| accumulator.session_hashes),
            search_hashes: columns.search_index.map(|_| accumulator.search_hashes),
            id_hashes: Vec::new(),
            scores: required_columns.scores.iter().cloned().zip(scores).collect(),
            input_row_count: accumulator.input_row_count,
            skipped_line_count: accumulator.skipped_line_count,
            skipped_rows: SkippedRows::default(),
            findings: Vec::new(),
            title: source.format_title(),
            is_simulated: input.find_column(SIMULATED_COLUMN).is_some(),
            has_revenue: columns.revenue_index.is_some(),
            currency: None,
            input,
        };
        let outcome_index = columns.find_label_index(source, ColumnRole::Outcome.name());
        log.skipped_rows =
            add_unlisted_outcomes(evidence.skipped_rows.clone(), &log, outcome_index, &tables.unlisted_profiles);
        let metadata = ScanMetadata {
            file_starts: accumulator.file_starts,
            input_positions: Vec::new(),
            id_hashes: accumulator.id_hashes,
            multiplicities: accumulator.multiplicities,
            exchange_rates,
            currency_label_indices: columns.currency_indices.clone(),
            currency_examples: evidence.currency_examples,
            date_order_evidence: evidence.format_evidence.get(columns.timestamp_index).cloned().unwrap_or_default(),
            literal_values: assumptions.literal_values.clone(),
            invalid_rows: evidence.skipped_rows,
            transaction_count: accumulator.transaction_count,
        };
        ScannedLog { log, metadata, revenue_column: columns.revenue_index.map(|index| columns.names[index].clone()) }
    }
}

/// Adds a group to `skipped_rows` for each outcome of `unlisted_profiles`.
fn add_unlisted_outcomes(
    mut skipped_rows: SkippedRows,
    log: &Log,
    outcome_index: usize,
    unlisted_profiles: &[u32],
) -> SkippedRows {
    let mut row_counts_by_outcome = BTreeMap::<&str, u64>::new();
    for profile in unlisted_profiles {
        *row_counts_by_outcome.entry(log.get_label_value(*profile, outcome_index)).or_default() +=
            log.dropped_row_counts[*profile as usize];
    }
    for (index, (outcome, row_count)) in row_counts_by_outcome.into_iter().enumerate() {
        let cause = if index < MAX_REPORTED_OUTCOMES { outcome } else { "other outcomes" };
        skipped_rows.add(cause, row_count, || {
            format!("a row with the outcome {}, which is not listed under `log.outcome`", quote_cell(outcome))
        });
    }
    skipped_rows
}

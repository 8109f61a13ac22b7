//! Converts the records of a proxy's log to one row for each attempt. Each row also has the columns of its record.

use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use polars_arrow::array::Int64Array;
use polars_arrow::datatypes::{ArrowDataType, TimeUnit};
use stopsell_core::error::{Result, bail};
use stopsell_core::format::quote_cell;
use stopsell_core::parse::is_same_column_name;
use stopsell_core::parse::time::TimeParser;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::dialect::Dialect;
use super::record::{Attempt, Field, FieldError, Record};
use super::{find_required_columns, get_dialect};
use crate::format::codes::MALFORMED_ROW;
use crate::format::{Chunk, ChunkIterator, DecodedChunk, DecodedColumn, FormatReader, TextColumn};
use crate::preset::{
    DECISION_COLUMN, LATENCY_COLUMN, PROVIDER_COLUMN, PresetConfig, SESSION_COLUMN, STATUS_COLUMN, TIME_COLUMN,
    UPSTREAM_COLUMN,
};
use crate::source::FormatOptions;

/// They precede the record's columns, and hide those with the same name.
const ATTEMPT_COLUMNS: [&str; 7] =
    [TIME_COLUMN, PROVIDER_COLUMN, STATUS_COLUMN, LATENCY_COLUMN, SESSION_COLUMN, UPSTREAM_COLUMN, DECISION_COLUMN];
/// The `upstream` of a record that names none.
const DEFAULT_GROUP: &str = "default";

pub fn is_attempt_column(name: &str) -> bool {
    ATTEMPT_COLUMNS.iter().any(|column| is_same_column_name(column, name))
}

pub struct AttemptReader {
    records: Box<dyn FormatReader>,
    column_names: Vec<String>,
    plan: AttemptPlan,
}

/// Its indices refer to the record's columns: to all of them at first, and to the decoded ones in a chunk.
struct AttemptPlan {
    dialect: &'static Dialect,
    config: PresetConfig,
    skips_bad_rows: bool,
    field_indices: Vec<(Field, usize)>,
    /// The indices into [`ATTEMPT_COLUMNS`] of the columns to output.
    attempt_indices: Vec<usize>,
    /// The record's columns to output.
    record_indices: Vec<usize>,
}

impl AttemptReader {
    pub fn wrap(
        records: Box<dyn FormatReader>,
        options: &FormatOptions,
        config: &PresetConfig,
    ) -> Result<Box<dyn FormatReader>> {
        let record_names = records.column_names();
        if record_names.is_empty() {
            return Ok(records);
        }
        let record_indices =
            Vec::from_iter((0..record_names.len()).filter(|index| !is_attempt_column(&record_names[*index])));
        let mut column_names = Vec::from(ATTEMPT_COLUMNS.map(str::to_owned));
        column_names.extend(record_indices.iter().map(|index| record_names[*index].clone()));
        let plan = AttemptPlan {
            dialect: get_dialect(config.preset),
            config: config.clone(),
            skips_bad_rows: options.skips_bad_rows,
            field_indices: find_required_columns(config, record_names)?,
            attempt_indices: Vec::new(),
            record_indices,
        };
        Ok(Box::new(Self { records, column_names, plan }))
    }
}

impl FormatReader for AttemptReader {
    fn column_names(&self) -> &[String] {
        &self.column_names
    }

    fn omits_empty_cells(&self) -> bool {
        self.records.omits_empty_cells()
    }

    fn into_chunks(self: Box<Self>, mut column_indices: Vec<usize>) -> ChunkIterator {
        let Self { records, mut plan, .. } = *self;
        let copied_indices = column_indices.extract_if(.., |index| *index >= ATTEMPT_COLUMNS.len());
        plan.record_indices = copied_indices.map(|index| plan.record_indices[index - ATTEMPT_COLUMNS.len()]).collect();
        plan.attempt_indices = column_indices;
        let mut decoded_indices = Vec::from_iter(plan.field_indices.iter().map(|(_, index)| *index));
        decoded_indices.extend(&plan.record_indices);
        decoded_indices.sort_unstable();
        decoded_indices.dedup();
        for index in plan.field_indices.iter_mut().map(|(_, index)| index).chain(&mut plan.record_indices) {
            *index = decoded_indices.partition_point(|decoded_index| decoded_index < index);
        }
        let plan = Arc::new(plan);
        Box::new(records.into_chunks(decoded_indices).map(move |records| {
            Ok(Box::new(AttemptChunk { records: records?, plan: plan.clone(), record_by_row: OnceLock::new() }) as _)
        }))
    }
}

struct AttemptChunk {
    records: Box<dyn Chunk>,
    plan: Arc<AttemptPlan>,
    /// The index of each row's record, set by `decode`.
    record_by_row: OnceLock<Vec<usize>>,
}

impl Chunk for AttemptChunk {
    fn decode(&self) -> Result<DecodedChunk<'_>> {
        let AttemptPlan { dialect, config, field_indices, attempt_indices, record_indices, .. } = &*self.plan;
        let mut chunk = self.records.decode()?;
        let record_columns = std::mem::take(&mut chunk.columns);
        let field_columns: Vec<_> = (field_indices.iter())
            .map(|(field, index)| Ok((*field, record_columns[*index].to_text()?)))
            .collect::<Result<_>>()?;
        let mut record = Record::new(TimeParser::new(&config.time_format, config.zone, true));
        let mut occurrence_counts = HashMap::default();
        let mut builder = AttemptColumnsBuilder::default();
        let mut record_by_row = Vec::with_capacity(chunk.row_count);
        for record_index in 0..chunk.row_count {
            field_columns.iter().for_each(|(field, cells)| record.cells[*field as usize] = cells.get(record_index));
            record.attempts.clear();
            if let Err(error) = (dialect.parse_record)(&mut record) {
                let describe_error = || self.describe_error(&record, record_index, &error);
                if !self.plan.skips_bad_rows {
                    bail!(MALFORMED_ROW, "{}", describe_error());
                }
                chunk.bad_rows.add(error.reason, 1, describe_error);
            } else if record.attempts.is_empty() {
                chunk.skipped_line_count += 1;
            } else {
                let request_hash = hash_request(dialect, &record, &mut occurrence_counts);
                let group = record.get_value(Field::Group).unwrap_or(DEFAULT_GROUP);
                record.attempts.iter().for_each(|attempt| builder.push_attempt(attempt, request_hash, group));
                record_by_row.extend(std::iter::repeat_n(record_index, record.attempts.len()));
            }
        }
        let record_by_row = self.record_by_row.get_or_init(|| record_by_row);
        let copy_column = |index: &usize| match record_columns[*index].to_text() {
            Ok(cells) => DecodedColumn::Text(record_by_row.iter().map(|index| cells.value(*index)).collect()),
            Err(error) => DecodedColumn::Unreadable(error),
        };
        let attempt_columns = builder.into_columns().into_iter().enumerate();
        let selected_columns = attempt_columns.filter(|(index, _)| attempt_indices.contains(index));
        chunk.columns =
            selected_columns.map(|(_, column)| column).chain(record_indices.iter().map(copy_column)).collect();
        chunk.row_count = record_by_row.len();
        Ok(chunk)
    }

    fn format_row_location(&self, row_index: usize) -> String {
        self.records.format_row_location(self.record_by_row.get().map_or(0, |indices| indices[row_index]))
    }

    fn progress_size(&self) -> u64 {
        self.records.progress_size()
    }
}

impl AttemptChunk {
    fn describe_error(&self, record: &Record<'_>, record_index: usize, error: &FieldError) -> String {
        format!(
            "{}, field `{}`: {} {}",
            self.records.format_row_location(record_index),
            self.plan.dialect.get_field_name(error.field),
            quote_cell(record.get_value(error.field).unwrap_or_default()),
            error.reason
        )
    }
}

/// Identifies the request by its content and not by its position, so that it has the same hash in overlapping files.
fn hash_request(dialect: &Dialect, record: &Record<'_>, occurrence_counts: &mut HashMap<u64, u64>) -> u64 {
    let hash_cell = |hash: u64, cell: &str| xxh3_64_with_seed(cell.as_bytes(), hash);
    let has_id = record.get_value(Field::RequestId).is_some();
    if has_id && dialect.has_record_per_attempt {
        // A service passes the id on to each of its calls, and only those with one destination are retries.
        let key_fields = [Field::RequestId, Field::Group, Field::Request];
        return key_fields.into_iter().filter_map(|field| record.get_value(field)).fold(0, hash_cell);
    }
    let hash = record.cells.into_iter().flatten().fold(0, hash_cell);
    if has_id {
        return hash;
    }
    // With no id, two requests in one second can have the same content.
    let occurrence_count = occurrence_counts.entry(hash).and_modify(|count| *count += 1).or_default();
    hash ^ occurrence_count.reverse_bits()
}

#[derive(Default)]
struct AttemptColumnsBuilder {
    times: Vec<i64>,
    providers: TextColumn<'static>,
    statuses: TextColumn<'static>,
    latencies: Vec<Option<i64>>,
    sessions: TextColumn<'static>,
    groups: TextColumn<'static>,
    decisions: TextColumn<'static>,
}

impl AttemptColumnsBuilder {
    fn push_attempt(&mut self, attempt: &Attempt<'_>, request_hash: u64, group: &str) {
        let mut buffer = itoa::Buffer::new();
        self.times.push(attempt.start);
        self.providers.push(&attempt.provider);
        self.statuses.push(attempt.status.map_or("", |status| buffer.format(status)));
        self.latencies.push(attempt.latency);
        self.sessions.push(buffer.format(request_hash.wrapping_add(attempt.call_index)));
        self.groups.push(group);
        self.decisions.push(attempt.decision);
    }

    /// In the order of [`ATTEMPT_COLUMNS`].
    fn into_columns(self) -> [DecodedColumn<'static>; 7] {
        let time_type = ArrowDataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()));
        let latency_type = ArrowDataType::Duration(TimeUnit::Microsecond);
        [
            DecodedColumn::Arrow(Int64Array::from_vec(self.times).to(time_type).boxed()),
            DecodedColumn::Text(self.providers),
            DecodedColumn::Text(self.statuses),
            DecodedColumn::Arrow(Int64Array::from(self.latencies).to(latency_type).boxed()),
            DecodedColumn::Text(self.sessions),
            DecodedColumn::Text(self.groups),
            DecodedColumn::Text(self.decisions),
        ]
    }
}

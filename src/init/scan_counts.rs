//! The counts that need a scan of the whole log: rows for each outcome, decision values and duplicate rows.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use rayon::prelude::*;
use stopsell_core::error::{Result, bail};
use stopsell_core::format::quote_text;
use stopsell_core::parse::value::canonicalize_outcome;
use stopsell_core::parse::{is_missing, trim_non_empty};
use stopsell_log::input::{InputBatch, LogInput};
use stopsell_log::progress::Progress;
use stopsell_log::source::FILE_NAME_COLUMN;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::codes::TOO_MANY_OUTCOME_VALUES;
use super::decisions::DecisionColumn;
use super::message_templates::extract_template;
use super::options::InitOption;
use super::roles::InitRole;

const MAX_DISTINCT_OUTCOMES: usize = 100_000;

/// Blocked rows have no outcome or latency, so they are in none of the counts. Without an outcome column, every row has
/// the empty outcome.
#[derive(Default)]
pub struct OutcomeCounts {
    /// Row counts by canonical outcome value. Updates stop once there are more than [`MAX_DISTINCT_OUTCOMES`] values.
    pub rows_by_outcome: BTreeMap<String, u64>,
    /// Row counts by message template, in which ids are masked with `*`.
    pub rows_by_template: BTreeMap<String, u64>,
    /// The rows whose latency cell is empty, by outcome value, or by template once `rows_by_outcome` is full.
    pub missing_latencies_by_outcome: BTreeMap<String, u64>,
    pub decision_values: BTreeSet<String>,
}

/// The rows of one batch that have one outcome value.
struct BatchOutcome {
    value: String,
    template: String,
    row_count: u64,
    missing_latency_count: u64,
}

impl OutcomeCounts {
    pub fn from_input(
        input: &LogInput,
        outcome_column: Option<&str>,
        decision_column: Option<&DecisionColumn<'_>>,
        latency_column: Option<&str>,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let columns = [outcome_column, decision_column.map(|column| column.name), latency_column];
        let column_names: Vec<String> = columns.into_iter().flatten().map(str::to_owned).collect();
        let mut totals = Self::default();
        if column_names.is_empty() {
            return Ok(totals);
        }
        let count_batch = |(): &mut (), batch: &InputBatch<'_>| {
            let [outcomes, decisions, latencies] = columns.map(|column| {
                let index = column_names.iter().position(|name| Some(name.as_str()) == column);
                index.map(|index| batch.get_text(index)).transpose().map(Option::unwrap_or_default)
            });
            let (outcomes, decisions, latencies) = (outcomes?, decisions?, latencies?);
            let (mut outcomes, mut decisions, mut latencies) = (outcomes.iter(), decisions.iter(), latencies.iter());
            let mut counts = HashMap::<&str, (u64, u64)>::default();
            let mut is_blocked_by_value = HashMap::<&str, bool>::default();
            for _ in 0..batch.row_count() {
                let (outcome, latency) = (outcomes.next().and_then(trim_non_empty), latencies.next());
                let is_blocked = decisions.next().map(str::trim).zip(decision_column).is_some_and(|(value, column)| {
                    *is_blocked_by_value.entry(value).or_insert_with(|| column.is_blocked(value))
                });
                if !is_blocked {
                    let (row_count, missing_latency_count) = counts.entry(outcome.unwrap_or_default()).or_default();
                    *row_count += 1;
                    *missing_latency_count += u64::from(latency.is_some_and(is_missing));
                }
            }
            let build_outcome = |(cell, (row_count, missing_latency_count))| {
                let value = canonicalize_outcome(cell);
                BatchOutcome { template: extract_template(&value), value, row_count, missing_latency_count }
            };
            let decision_values: Vec<String> = is_blocked_by_value.into_keys().map(str::to_owned).collect();
            Ok((decision_values, counts.into_iter().map(build_outcome).collect::<Vec<_>>()))
        };
        let merge_batch = |(decision_values, outcomes): (Vec<String>, Vec<BatchOutcome>)| {
            totals.decision_values.extend(decision_values);
            outcomes.into_iter().for_each(|outcome| totals.add_outcome(outcome));
            if totals.rows_by_template.len() > MAX_DISTINCT_OUTCOMES {
                let (column, option) = (quote_text(&column_names[0]), InitOption::Column(InitRole::Outcome));
                bail!(
                    TOO_MANY_OUTCOME_VALUES,
                    "{column} has more than 100,000 distinct values; select another column with {option}"
                );
            }
            Ok(())
        };
        input.scan(&column_names, progress, || (), count_batch, merge_batch)?;
        Ok(totals)
    }

    fn add_outcome(&mut self, BatchOutcome { value, template, row_count, missing_latency_count }: BatchOutcome) {
        let keeps_value = self.rows_by_outcome.len() <= MAX_DISTINCT_OUTCOMES;
        if missing_latency_count > 0 {
            let key = if keeps_value { &value } else { &template };
            *self.missing_latencies_by_outcome.entry(key.clone()).or_default() += missing_latency_count;
        }
        if keeps_value {
            *self.rows_by_outcome.entry(value).or_default() += row_count;
        }
        *self.rows_by_template.entry(template).or_default() += row_count;
    }
}

/// Counts the rows that equal an earlier one in every column. With `includes_file_name`, rows of different files are
/// never equal.
pub fn count_identical_rows(input: &LogInput, includes_file_name: bool, progress: &dyn Progress) -> Result<usize> {
    let mut column_names = input.list_addressable_columns();
    column_names.extend(includes_file_name.then(|| FILE_NAME_COLUMN.to_owned()));
    let hash_batch = |(): &mut (), batch: &InputBatch<'_>| {
        // A row's hash is chained through its non-empty cells: each is seeded with the previous hash and its column.
        let mut hashes = vec![0_u64; batch.row_count()];
        for column in 0..column_names.len() {
            let column_hash = xxh3_64(&column.to_le_bytes());
            // An unreadable column is left out of the hash.
            _ = batch.get_column(column).for_each_non_empty_cell(|row_index, cell| {
                let seed = hashes[row_index].wrapping_add(column_hash);
                hashes[row_index] = xxh3_64_with_seed(cell.as_bytes(), seed);
            });
        }
        Ok(hashes)
    };
    let mut hashes = Vec::new();
    let append_hashes = |batch_hashes: Vec<u64>| {
        hashes.extend(batch_hashes);
        Ok(())
    };
    input.scan(&column_names, progress, || (), hash_batch, append_hashes)?;
    hashes.par_sort_unstable();
    Ok(hashes.array_windows().filter(|[left, right]| left == right).count())
}

//! Scans the batches of all of a log's files on worker threads, and collects the results in input order.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use stopsell_core::column_role::ColumnRole;
use stopsell_core::error::{Error, Result, bail};
use stopsell_core::format::{format_suggestion, quote_text};
use stopsell_core::lock::lock_ignoring_poison;
use stopsell_core::parse::is_same_column_name;

use super::batch::{FileContext, InputBatch};
use super::{LogInput, MISSING_HEADER, UNKNOWN_COLUMN, is_data_row};
use crate::format::codes::DUPLICATE_COLUMN;
use crate::format::{Chunk, FormatReader};
use crate::progress::Progress;
use crate::source::{DEFAULT_REVENUE_COLUMN, VIRTUAL_OUTCOME_COLUMN, VIRTUAL_OUTCOME_SUCCESS};

/// Each thread has its own label cache, and with more threads the scan is bound by the disk.
const MAX_READER_THREADS: usize = 12;

/// Where a file has a scanned column.
enum ColumnLocation {
    InChunk(usize),
    Constant(String),
}

type ScanTask = Result<(Box<dyn Chunk>, Arc<FileContext>)>;

impl LogInput {
    /// Whether `column` is absent from a file and is read as empty cells, as JSON omits them. In other formats, that is
    /// allowed only for a late column, and would hide a file that was exported without its revenue or hotels.
    fn is_optional_column(&self, column: &str, reader: &dyn FormatReader) -> bool {
        let is_absent = !reader.column_names().iter().any(|name| is_same_column_name(name, column));
        let is_essential = is_same_column_name(DEFAULT_REVENUE_COLUMN, column) || ColumnRole::Hotel.matches(column);
        let is_late = self.late_columns.iter().any(|name| name == column);
        is_absent && (reader.omits_empty_cells() && self.find_column(column).is_some() || is_late && !is_essential)
    }

    fn create_scan_tasks(
        &self,
        file_index: usize,
        columns: &[String],
    ) -> Result<Box<dyn Iterator<Item = ScanTask> + Send>> {
        let reader = self.open_reader(file_index, columns)?;
        let file_name = self.get_file_name(file_index).to_owned();
        if reader.column_names().is_empty() {
            return Ok(Box::new(std::iter::empty()));
        }
        let constant_columns = self.get_constant_columns(file_index);
        self.record_seen_columns(reader.column_names().iter().chain(constant_columns.iter().map(|(name, _)| name)))?;
        // `locate_column` is linear in the file's columns, so a name that occurs exactly once is looked up instead.
        let mut unique_indices = foldhash::HashMap::<&String, Option<usize>>::default();
        for (column_index, name) in reader.column_names().iter().enumerate() {
            unique_indices.entry(name).and_modify(|index| *index = None).or_insert(Some(column_index));
        }
        let find_location = |column: &String| match unique_indices.get(column) {
            Some(Some(column_index)) => Ok(ColumnLocation::InChunk(*column_index)),
            _ => locate_column(column, reader.column_names(), constant_columns),
        };
        let locate = |column: &String| match find_location(column) {
            Err(_) if column == VIRTUAL_OUTCOME_COLUMN => {
                Ok(ColumnLocation::Constant(VIRTUAL_OUTCOME_SUCCESS.to_owned()))
            }
            Err(_) if self.fills_missing_columns || self.is_optional_column(column, reader.as_ref()) => {
                Ok(ColumnLocation::Constant(String::new()))
            }
            location => location.map_err(|error| error.with_location(&file_name)),
        };
        let locations: Vec<ColumnLocation> = columns.iter().map(locate).collect::<Result<_>>()?;
        let mut decoded_indices: Vec<usize> = locations
            .iter()
            .filter_map(|location| match location {
                ColumnLocation::InChunk(column_index) => Some(*column_index),
                ColumnLocation::Constant(_) => None,
            })
            .collect();
        decoded_indices.sort_unstable();
        decoded_indices.dedup();
        // A chunk needs at least one decoded column to count its rows.
        if decoded_indices.is_empty() {
            decoded_indices.push(0);
        }
        let mut constant_values = Vec::new();
        let assign_index = |location: ColumnLocation| match location {
            ColumnLocation::InChunk(column_index) => {
                decoded_indices.partition_point(|decoded_index| *decoded_index < column_index)
            }
            ColumnLocation::Constant(value) => {
                constant_values.push(value);
                decoded_indices.len() + constant_values.len() - 1
            }
        };
        let column_indices = locations.into_iter().map(assign_index).collect();
        let file = Arc::new(FileContext { name: file_name, column_indices, constant_values });
        Ok(Box::new(
            reader
                .into_chunks(decoded_indices)
                .map(move |chunk| Ok((chunk.map_err(|error| error.with_location(&file.name))?, file.clone()))),
        ))
    }

    /// Runs `convert` on each batch in parallel, with one `State` for each thread, and `collect` on the results in
    /// input order. The error returned is therefore always the first in the log.
    pub fn scan<State, T: Send>(
        &self,
        columns: &[String],
        progress: &dyn Progress,
        create_state: impl Fn() -> State + Sync,
        convert: impl Fn(&mut State, &InputBatch<'_>) -> Result<T> + Sync,
        collect: impl FnMut(T) -> Result<()> + Send,
    ) -> Result<()> {
        let input_size = self.compute_total_size();
        progress.stage("Reading the log", input_size);
        let tasks = (0..self.files.len().max(1)).flat_map(|file_index| {
            self.create_scan_tasks(file_index, columns).unwrap_or_else(|error| Box::new(std::iter::once(Err(error))))
        });
        let tasks = Mutex::new(Some(tasks.enumerate()));
        let results = Mutex::new(ReorderBuffer { pending: BTreeMap::new(), next_index: 0, collect, status: Ok(()) });
        let run_worker = || {
            let mut state = create_state();
            while let Some((task_index, task)) = { lock_ignoring_poison(&tasks).as_mut().and_then(Iterator::next) } {
                let converted = task.and_then(|(chunk, file)| {
                    progress.advance(chunk.progress_size());
                    let batch = InputBatch::decode(chunk.as_ref(), &file, columns, input_size)?;
                    self.record_seen_columns(&batch.decoded.observed_keys)
                        .map_err(|error| error.with_location(&file.name))?;
                    convert(&mut state, &batch)
                });
                // An error stops new tasks immediately, even while it is buffered behind earlier batches.
                let has_failed = converted.is_err();
                let is_collecting = lock_ignoring_poison(&results).push_result(task_index, converted);
                if has_failed || !is_collecting {
                    *lock_ignoring_poison(&tasks) = None;
                }
            }
        };
        rayon::scope(|scope| {
            (0..rayon::current_num_threads().min(MAX_READER_THREADS)).for_each(|_| scope.spawn(|_| run_worker()))
        });
        results.into_inner().unwrap_or_else(PoisonError::into_inner).status
    }
}

fn locate_column(column: &str, names: &[String], constant_columns: &[(String, String)]) -> Result<ColumnLocation> {
    let find_indices = |is_match: fn(&str, &str) -> bool| {
        (0..names.len()).filter(|column_index| is_match(&names[*column_index], column)).collect::<Vec<_>>()
    };
    let exact_indices = find_indices(|left, right| left == right);
    match (if exact_indices.is_empty() { find_indices(is_same_column_name) } else { exact_indices }).as_slice() {
        [column_index] => Ok(ColumnLocation::InChunk(*column_index)),
        [] if let Some((_, value)) = constant_columns.iter().find(|(name, _)| is_same_column_name(name, column)) => {
            Ok(ColumnLocation::Constant(value.clone()))
        }
        [] if is_data_row(names) => {
            bail!(MISSING_HEADER, "the first row contains data, not column names; list the columns in `log.csv.header`")
        }
        [] => Err(Error::from_code(
            UNKNOWN_COLUMN,
            format!("there is no column {}; {}", quote_text(column), format_suggestion(column, names)),
        )
        .with_column(column)),
        _ => bail!(DUPLICATE_COLUMN, "more than one column is named {}", quote_text(column)),
    }
}

/// Buffers out-of-order results until all earlier ones are collected.
struct ReorderBuffer<T, Collect> {
    pending: BTreeMap<usize, Result<T>>,
    next_index: usize,
    collect: Collect,
    status: Result<()>,
}

impl<T, Collect: FnMut(T) -> Result<()>> ReorderBuffer<T, Collect> {
    /// Returns `false` once an error has been collected.
    fn push_result(&mut self, task_index: usize, result: Result<T>) -> bool {
        self.pending.insert(task_index, result);
        while self.status.is_ok()
            && let Some(result) = self.pending.remove(&self.next_index)
        {
            self.status = result.and_then(&mut self.collect);
            self.next_index += 1;
        }
        self.status.is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exact_column_name_takes_precedence_over_case_variants() {
        let names = ["Status", "status"].map(str::to_owned);
        let locate = |column| locate_column(column, &names, &[]).map_err(|error| error.code());
        assert!(matches!(locate("status"), Ok(ColumnLocation::InChunk(1))));
        assert_eq!(locate("STATUS").err(), Some(DUPLICATE_COLUMN));
        assert_eq!(locate("state").err(), Some(UNKNOWN_COLUMN));
    }

    #[test]
    fn reorder_buffer_collects_in_task_order() {
        let mut collected = Vec::new();
        let collect = |value| {
            collected.push(value);
            Ok(())
        };
        let mut buffer = ReorderBuffer { pending: BTreeMap::new(), next_index: 0, collect, status: Ok(()) };
        for task_index in [2, 0, 1] {
            assert!(buffer.push_result(task_index, Ok(task_index)));
        }
        assert_eq!(collected, [0, 1, 2]);
    }
}

//! A log's files, frame or simulation, opened as one table with one header.

mod batch;
mod part;
mod scan;

use std::collections::BTreeSet;
use std::sync::{Mutex, OnceLock};

use stopsell_core::declare_codes;
use stopsell_core::error::{Error, Result, bail};
use stopsell_core::lock::lock_ignoring_poison;
use stopsell_core::parse::is_same_column_name;
use stopsell_core::parse::time::parse_time;

pub use self::batch::InputBatch;
pub use self::part::{DISTRIBUTED_LOG, InputHeader};
use crate::files::{self, InputFile};
use crate::format;
use crate::format::codes::TOO_MANY_COLUMNS;
use crate::format::proxy::AttemptReader;
use crate::format::{ArrowReader, FormatReader, MAX_COLUMNS, SimulationReader};
use crate::frame::Frame;
use crate::preset::PresetConfig;
use crate::source::{FILE_NAME_COLUMN, FormatOptions, LogOrigin, VIRTUAL_OUTCOME_COLUMN};

declare_codes! {
    /// The log has no rows. Check `log.path`, and the query that exported the log.
    pub EMPTY_LOG = "empty_log";
    /// A setting names a column that the log, or one of its files, does not have. The message suggests the closest
    /// name, or lists the columns.
    pub UNKNOWN_COLUMN = "unknown_column";
    /// The first row of a file contains data instead of column names. List the columns in `log.csv.header`.
    pub MISSING_HEADER = "missing_header";
}

/// The files of a log, its frame or its simulation.
pub struct LogInput {
    files: Vec<InputFile>,
    origin: LogOrigin,
    format_options: FormatOptions,
    /// The columns that were expected on opening. A scan may expect more.
    required_columns: Vec<String>,
    /// The columns of the first non-empty file, its partition columns, and then `late_columns`.
    pub header: Vec<String>,
    /// The columns that scans have found since the last [`Self::add_late_columns`].
    seen_columns: Mutex<BTreeSet<String>>,
    /// The columns that were found after the first header. A file may lack them.
    late_columns: Vec<String>,
    /// Whether any column that a file lacks is read as empty cells. For inspecting an unknown log.
    pub fills_missing_columns: bool,
    pub separator: Option<u8>,
    /// The index and reader of the file that gave the header. It stays open, because opening a workbook is slow.
    cached_reader: Mutex<Option<(usize, Box<dyn FormatReader>)>>,
    /// If the files are on a cluster, a copy of their decoded cells.
    remote_cells: Option<Frame>,
    /// Set once a scan has failed for lack of `remote_cells`.
    pub(crate) remote_scan_error: OnceLock<Error>,
}

impl LogInput {
    pub fn open(origin: &LogOrigin, format_options: &FormatOptions, expected_columns: &[String]) -> Result<Self> {
        let files = if let LogOrigin::Paths(paths) = origin { files::find_input_files(paths)? } else { Vec::new() };
        Self::read_header(Self::new(files, origin, format_options), expected_columns)
    }

    fn new(files: Vec<InputFile>, origin: &LogOrigin, format_options: &FormatOptions) -> Self {
        Self {
            files,
            origin: origin.clone(),
            format_options: format_options.clone(),
            required_columns: Vec::new(),
            header: Vec::new(),
            seen_columns: Mutex::default(),
            late_columns: Vec::new(),
            fills_missing_columns: false,
            separator: None,
            cached_reader: Mutex::default(),
            remote_cells: None,
            remote_scan_error: OnceLock::new(),
        }
    }

    fn read_header(mut input: Self, expected_columns: &[String]) -> Result<Self> {
        input.required_columns = expected_columns.to_vec();
        for file_index in 0..input.files.len().max(1) {
            let reader = input.open_reader(file_index, expected_columns)?;
            if !reader.column_names().is_empty() {
                let is_omitted = |name: &&String| {
                    *name == FILE_NAME_COLUMN
                        || reader.column_names().iter().any(|column| is_same_column_name(column, name))
                };
                let constant_columns = input
                    .get_constant_columns(file_index)
                    .iter()
                    .map(|(name, _)| name)
                    .filter(|name| !is_omitted(name));
                input.header = reader.column_names().iter().chain(constant_columns).cloned().collect();
                input.separator = reader.separator();
                let omits_empty_cells = reader.omits_empty_cells();
                input.cached_reader = Mutex::new(Some((file_index, reader)));
                if omits_empty_cells {
                    input.search_remaining_headers(file_index + 1, expected_columns)?;
                }
                return Ok(input);
            }
        }
        if input.format_options.skips_bad_rows {
            input.header = expected_columns.to_vec();
            return Ok(input);
        }
        bail!(EMPTY_LOG, "{}: the log is empty", input.get_file_name(0))
    }

    /// Searches the files from `first_index` on for the `expected_columns` that the header lacks.
    fn search_remaining_headers(&mut self, first_index: usize, expected_columns: &[String]) -> Result<()> {
        for file_index in first_index..self.files.len() {
            let is_known = |name: &String| {
                [FILE_NAME_COLUMN, VIRTUAL_OUTCOME_COLUMN].contains(&&**name) || self.find_column(name).is_some()
            };
            if expected_columns.iter().all(is_known) {
                break;
            }
            self.record_seen_columns(self.open_reader(file_index, expected_columns)?.column_names())?;
            self.add_late_columns();
        }
        Ok(())
    }

    /// The header without the columns that a scenario cannot name: those whose name is empty or repeated.
    pub fn list_addressable_columns(&self) -> Vec<String> {
        let mut counts_by_name = foldhash::HashMap::<&String, usize>::default();
        self.header.iter().for_each(|name| *counts_by_name.entry(name).or_default() += 1);
        self.header.iter().filter(|name| !name.is_empty() && counts_by_name[name] == 1).cloned().collect()
    }

    /// Adds to the header the columns that scans have found only in later files, or on later lines of JSON.
    pub fn add_late_columns(&mut self) {
        let mut known_names: foldhash::HashSet<String> =
            self.header.iter().map(|name| name.trim().to_lowercase()).collect();
        let seen_columns = std::mem::take(&mut *lock_ignoring_poison(&self.seen_columns));
        let late_columns: Vec<String> =
            seen_columns.into_iter().filter(|name| known_names.insert(name.trim().to_lowercase())).collect();
        self.header.extend(late_columns.iter().cloned());
        self.late_columns.extend(late_columns);
    }

    fn record_seen_columns<'a>(&self, names: impl IntoIterator<Item = &'a String>) -> Result<()> {
        let mut seen_columns = lock_ignoring_poison(&self.seen_columns);
        for name in names {
            if !seen_columns.contains(name) && name != FILE_NAME_COLUMN {
                seen_columns.insert(name.clone());
            }
        }
        if seen_columns.len() > MAX_COLUMNS {
            bail!(TOO_MANY_COLUMNS, "the log exceeds the limit of 10,000 distinct columns or keys");
        }
        Ok(())
    }

    /// Set if the log is a proxy's.
    pub fn get_preset(&self) -> Option<&PresetConfig> {
        self.format_options.preset.as_ref()
    }

    /// See [`find_column`].
    pub fn find_column(&self, name: &str) -> Option<&String> {
        find_column(&self.header, name)
    }

    /// Whether the row that was taken as the header contains data.
    pub fn is_header_missing(&self) -> bool {
        is_data_row(&self.header)
    }

    fn get_file_name(&self, file_index: usize) -> &str {
        match self.origin {
            LogOrigin::Paths(_) => self.files.get(file_index).map_or("the log", |file| &file.name),
            LogOrigin::Simulated(_) => "the simulated log",
            LogOrigin::Frame(_) => "the frame",
        }
    }

    /// The sum of [`Chunk::progress_size`](format::Chunk::progress_size) over all chunks.
    fn compute_total_size(&self) -> u64 {
        match &self.origin {
            LogOrigin::Paths(_) => self.files.iter().map(InputFile::get_size_bytes).sum(),
            LogOrigin::Simulated(simulation) => simulation.rows,
            LogOrigin::Frame(frame) => frame.rows() as u64,
        }
    }

    fn get_constant_columns(&self, file_index: usize) -> &[(String, String)] {
        self.files.get(file_index).map_or(&[], |file| &file.constant_columns)
    }

    fn open_reader(&self, file_index: usize, expected_columns: &[String]) -> Result<Box<dyn FormatReader>> {
        if let Some((_, reader)) =
            lock_ignoring_poison(&self.cached_reader).take_if(|(cached_index, _)| *cached_index == file_index)
        {
            return Ok(reader);
        }
        match &self.origin {
            LogOrigin::Simulated(simulation) => return Ok(Box::new(SimulationReader::new(simulation))),
            LogOrigin::Frame(frame) => {
                let reader = Box::new(ArrowReader::from_frame(frame));
                return match self.get_preset() {
                    Some(config) => AttemptReader::wrap(reader, &self.format_options, config),
                    None => Ok(reader),
                };
            }
            LogOrigin::Paths(_) if self.files.is_empty() => {
                let create_error = || Error::from_code(DISTRIBUTED_LOG, "the log's files are on a cluster");
                let cells = self.remote_cells.as_ref();
                let cells = cells.ok_or_else(|| self.remote_scan_error.get_or_init(create_error).clone())?;
                return Ok(Box::new(ArrowReader::from_frame(cells)));
            }
            LogOrigin::Paths(_) => {}
        }
        let is_stored = |name: &&String| {
            *name != VIRTUAL_OUTCOME_COLUMN
                && !self
                    .get_constant_columns(file_index)
                    .iter()
                    .any(|(constant_name, _)| is_same_column_name(constant_name, name))
        };
        let [expected_columns, required_columns] = [expected_columns, &self.required_columns]
            .map(|names| Vec::from_iter(names.iter().filter(is_stored).cloned()));
        format::open_reader(&self.files[file_index], &self.format_options, &expected_columns, &required_columns)
            .map_err(|error| error.with_location(self.get_file_name(file_index)))
    }
}

/// The name in `header` that matches `name`. An exact match takes precedence over a case-insensitive one.
pub(crate) fn find_column<'a>(header: &'a [String], name: &str) -> Option<&'a String> {
    header
        .iter()
        .find(|column| *column == name)
        .or_else(|| header.iter().find(|column| is_same_column_name(column, name)))
}

/// Whether a cell is a time, which no column name is.
fn is_data_row(first_row: &[String]) -> bool {
    first_row.iter().any(|cell| parse_time(cell, None).is_ok())
}

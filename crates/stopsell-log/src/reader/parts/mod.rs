//! Reads a log whose parts are in different processes.
//!
//! Each process parses its own part, and reports the [`LogFormat`] that it assumed. Merging those settles the format
//! of the whole log, and a part that assumed another is read again. A presplit shard replays its part directly. On a
//! cluster, the parsed rows become a [`LogFragment`], which is split and merged until each task has the rows that it
//! needs.

mod cell_text;
mod format;
mod fragment;
mod fragment_reader;
mod profile_set;

use std::path::PathBuf;

use stopsell_core::error::Result;

pub use self::format::{FormatMismatch, LogFormat};
pub use self::fragment::{LogFragment, RowPartitioner};
pub use self::fragment_reader::FragmentReader;
pub use self::profile_set::ProfileSet;
use super::accumulator::{CapacityPolicy, RowAccumulator};
use super::cells::ParseEvidence;
use super::columns::ColumnProjection;
use super::convert::ConvertedBatch;
use super::repair_and_check;
use super::scan::{BatchSink, LogScanner};
use crate::format::SIMULATED_COLUMN;
use crate::frame::Frame;
use crate::input::{LogInput, find_column};
use crate::memory::MemoryBudget;
use crate::progress::{Progress, Silent};
use crate::source::{FormatOptions, LogOrigin, LogSource, ReadMode, RequiredColumns, VIRTUAL_OUTCOME_COLUMN};
use crate::store::Log;

/// Consecutive rows of a log, which one task reads.
#[derive(Debug)]
pub enum LogPart {
    /// A file in any supported format.
    File {
        /// The file's path or URI in the log, for messages and partition columns.
        name: PathBuf,
        /// Where this process can open it.
        path: PathBuf,
    },
    /// Rows of a table.
    Frame(Frame),
}

/// The settings that all parts of a log are read with.
#[derive(Clone, Copy)]
pub struct PartReader<'a> {
    pub source: &'a LogSource,
    pub required_columns: &'a RequiredColumns,
    /// The format of the whole log, as far as it is settled.
    pub format: Option<&'a LogFormat>,
}

#[derive(Default)]
struct BatchList {
    batches: Vec<ConvertedBatch>,
    evidence: ParseEvidence,
}

impl BatchSink for BatchList {
    fn append_batch(&mut self, mut batch: ConvertedBatch) -> Result<()> {
        self.evidence.append(std::mem::take(&mut batch.evidence));
        self.batches.push(batch);
        Ok(())
    }

    fn get_evidence(&self) -> &ParseEvidence {
        &self.evidence
    }
}

impl<'a> PartReader<'a> {
    /// The columns of `header` that are read. `None` if one is missing, so that the error can list all the others.
    pub fn select_columns(&self, header: &[String]) -> Option<Vec<String>> {
        if self.source.format_options.preset.is_some() {
            // A preset derives the log's columns from others.
            return None;
        }
        let names = ColumnProjection::new(self.source, self.required_columns, header).names;
        let names = names.iter().filter(|name| *name != VIRTUAL_OUTCOME_COLUMN).map(|name| find_column(header, name));
        names.chain(find_column(header, SIMULATED_COLUMN).map(Some)).map(Option::<&String>::cloned).collect()
    }

    /// Reads the origin of the source as a part, and checks its rows. Also returns what the merge of all parts needs.
    pub fn read_presplit_log(&self, progress: &dyn Progress) -> Result<(Log, LogFormat, ProfileSet)> {
        let (mut scanner, mut input) =
            self.open(|options, columns| LogInput::open(&self.source.origin, options, columns))?;
        let create_accumulator = || RowAccumulator::new(CapacityPolicy::Extrapolated(MemoryBudget::MACHINE));
        let (accumulator, encoder) = scanner.scan_until_consistent(&mut input, progress, create_accumulator)?;
        let format = LogFormat::new(&scanner, &input, accumulator.evidence.clone());
        let tables = encoder.into_tables();
        let profiles = ProfileSet::from_tables(&tables).select_representatives(&scanner);
        let scanned = scanner.build_log(input.into(), accumulator, tables);
        Ok((repair_and_check(scanned, self.source, ReadMode::Strict)?, format, profiles))
    }

    /// Parses `part`, without the data checks. `keeps_cells` adds the text of every column to the fragment.
    pub fn read_fragment(&self, part: LogPart, part_index: u64, keeps_cells: bool) -> Result<(LogFragment, LogFormat)> {
        let (mut scanner, mut input) = self.open(|options, columns| match part {
            LogPart::File { name, path } => LogInput::open_file(&name, &path, options, columns),
            LogPart::Frame(frame) => LogInput::open(&LogOrigin::Frame(frame), options, columns),
        })?;
        let (BatchList { batches, evidence }, encoder) =
            scanner.scan_until_consistent(&mut input, &Silent, BatchList::default)?;
        let format = LogFormat::new(&scanner, &input, evidence);
        let cells = if keeps_cells { cell_text::read_cells(&input) } else { Vec::new() };
        Ok((LogFragment::new(ProfileSet::from_tables(&encoder.into_tables()), part_index, batches, cells), format))
    }

    fn open(
        &self,
        open_input: impl FnOnce(&FormatOptions, &[String]) -> Result<LogInput>,
    ) -> Result<(LogScanner<'a>, LogInput)> {
        let (mut scanner, input) =
            LogScanner::open_with(self.source, self.required_columns, ReadMode::Strict, |options, columns| {
                let mut input = open_input(options, columns)?;
                self.format.inspect(|format| input.set_header(&format.header));
                Ok(input)
            })?;
        scanner.is_part = true;
        self.format.inspect(|format| scanner.assumptions = format.assumptions.clone());
        Ok((scanner, input))
    }
}

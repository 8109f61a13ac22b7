//! Opens one part of a log as if it came after the others, which other processes read.

use std::path::Path;

use serde::{Deserialize, Serialize};
use stopsell_core::declare_codes;
use stopsell_core::error::Result;

use super::LogInput;
use crate::files::InputFile;
use crate::frame::Frame;
use crate::source::{FormatOptions, LogOrigin};

declare_codes! {
    /// The log is on a cluster, and the command needs it in one process. Only `run`, `compare` and `tune` run on Spark.
    pub DISTRIBUTED_LOG = "distributed_log";
}

/// What a [`LogInput`] knows of the columns of all its files.
#[derive(Clone, Serialize, Deserialize)]
pub struct InputHeader {
    pub names: Vec<String>,
    late_columns: Vec<String>,
    pub separator: Option<u8>,
}

impl InputHeader {
    /// This header, with the columns that only `later_headers` have.
    pub fn merge<'a>(&self, later_headers: impl Iterator<Item = &'a Self>) -> Result<Self> {
        let mut input = LogInput::from_header(self, &FormatOptions::default(), None);
        input.record_seen_columns(later_headers.flat_map(|header| &header.names))?;
        input.add_late_columns();
        Ok(input.copy_header())
    }
}

impl LogInput {
    /// Opens the file at `path`. `name` is its path in the log, which gives its partition columns.
    pub fn open_file(name: &Path, path: &Path, options: &FormatOptions, expected_columns: &[String]) -> Result<Self> {
        let mut file = InputFile::from_path(name.to_owned());
        file.path = path.to_owned();
        Self::read_header(Self::new(vec![file], &LogOrigin::Paths(Vec::new()), options), expected_columns)
    }

    /// An input that other processes have read. Without `cells`, a scan fails with [`DISTRIBUTED_LOG`].
    pub fn from_header(header: &InputHeader, options: &FormatOptions, cells: Option<Frame>) -> Self {
        let mut input = Self { remote_cells: cells, ..Self::new(Vec::new(), &LogOrigin::Paths(Vec::new()), options) };
        input.set_header(header);
        input
    }

    pub fn copy_header(&self) -> InputHeader {
        InputHeader { names: self.header.clone(), late_columns: self.late_columns.clone(), separator: self.separator }
    }

    pub fn set_header(&mut self, header: &InputHeader) {
        InputHeader { names: self.header, late_columns: self.late_columns, separator: self.separator } = header.clone();
    }
}

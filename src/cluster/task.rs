//! What the driver sends to the executors, and what they reply.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use stopsell_core::diagnostic::Code;
use stopsell_core::error::{Error, ErrorKind, ErrorSubject, INTERNAL_ERROR};
use stopsell_core::units::Time;
use stopsell_log::reader::RowKey;
use stopsell_log::reader::parts::{LogFormat, ProfileSet};
use stopsell_log::source::RequiredColumns;
use stopsell_log::store::Finding;

use crate::scenario::PortableScenario;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// What every task of a job has.
#[derive(Serialize, Deserialize)]
pub struct TaskContext {
    pub scenario: PortableScenario,
    pub required_columns: RequiredColumns,
    /// `None` until the parts have been read once.
    pub format: Option<LogFormat>,
}

#[derive(Serialize, Deserialize)]
pub enum Stage {
    /// Parses a part into one fragment, and replies with a [`PartSummary`].
    Read { keeps_cells: bool },
    /// Splits the fragments of a partition.
    Split(SplitKey),
    /// Replies with the profiles of one chunk of the log.
    SummarizeProfiles,
    /// Checks and repairs one chunk, and replies with its findings. It gets the profiles of all chunks, so that the
    /// checks of labels see the whole log.
    Check(ProfileSet),
    /// Runs one round of `command` on a shard, and replies with the partial result.
    Replay { command: String, state: Box<RawValue>, findings: Vec<Finding> },
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum SplitKey {
    /// A hash of these label columns, modulo the count.
    Labels(Vec<String>, u32),
    /// A hash of this field, modulo the count.
    Field(RowKey, u32),
    /// The start of each period but the first.
    Periods(Vec<Time>),
}

#[derive(Serialize, Deserialize)]
pub struct PartSummary {
    pub format: LogFormat,
    /// Times, each with the number of rows that it stands for.
    pub time_sample: Vec<(Time, u64)>,
}

#[derive(Serialize, Deserialize)]
pub struct Reply<Payload> {
    /// The index of the part, or the key of the messages.
    pub input_index: u64,
    pub output_keys: Vec<u32>,
    pub result: Result<Payload, TaskError>,
}

#[derive(Serialize, Deserialize)]
pub struct TaskError {
    code: String,
    message: String,
    kind: ErrorKind,
    subject: Option<ErrorSubject>,
}

impl From<Error> for TaskError {
    fn from(error: Error) -> Self {
        let (code, message) = (error.code().name().to_owned(), error.to_string());
        Self { code, message, kind: error.kind(), subject: error.subject().cloned() }
    }
}

impl From<TaskError> for Error {
    fn from(TaskError { code, message, kind, subject }: TaskError) -> Self {
        let code = Code::list_all().into_iter().find(|known| known.name() == code).unwrap_or(INTERNAL_ERROR);
        let error = Self::from_code(code, message).with_default_kind(kind);
        match subject {
            Some(ErrorSubject::Column(column)) => error.with_column(&column),
            Some(ErrorSubject::ListedValue(value)) => error.with_listed_value(&value),
            Some(ErrorSubject::Setting(_)) | None => error,
        }
    }
}

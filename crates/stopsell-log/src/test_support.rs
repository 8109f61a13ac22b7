//! Small CSV logs for unit tests.

use std::fmt::Display;

use stopsell_core::diagnostic::Code;
use stopsell_core::error::Result;
use stopsell_core::format::format_rfc3339;
use stopsell_core::units::{DAY, SECOND, Time};
use tempfile::NamedTempFile;

use crate::progress::Silent;
use crate::reader::read_log;
use crate::source::{LogOrigin, LogSource, OutcomeConfig, ReadMode, RequiredColumns};
use crate::store::Log;

/// 2026-01-01T00:00:00Z
const START_TIME: Time = 20_454 * DAY;

/// A temporary CSV file, with a `source` in which the value `error` in the column `status` is an error.
pub struct TestLog {
    pub source: LogSource,
    _file: NamedTempFile,
}

impl TestLog {
    /// Prepends a `time` column, with the rows one hour apart.
    pub fn new(header: &str, rows: impl IntoIterator<Item = impl Display>) -> Self {
        Self::with_seconds(header, (0..).step_by(3_600).zip(rows))
    }

    /// Prepends a `time` column, given each row's offset from [`START_TIME`] in seconds.
    pub fn with_seconds(header: &str, rows: impl Iterator<Item = (i64, impl Display)>) -> Self {
        let lines = rows.map(|(seconds, row)| format!("{},{row}\n", format_rfc3339(START_TIME + seconds * SECOND)));
        Self::from_csv(&format!("time,{header}\n{}", lines.collect::<String>()))
    }

    pub fn from_csv(text: &str) -> Self {
        let file = NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        let outcome =
            OutcomeConfig { column: "status".into(), error: Some(vec!["error".into()]), ..OutcomeConfig::default() };
        Self { source: LogSource::new(LogOrigin::Paths(vec![file.path().to_owned()]), outcome), _file: file }
    }

    pub fn read(&self) -> Result<Log> {
        read_log(&self.source, &RequiredColumns::default(), ReadMode::Strict, &Silent)
    }

    pub fn read_leniently(&self) -> Result<Log> {
        read_log(&self.source, &RequiredColumns::default(), ReadMode::Lenient, &Silent)
    }

    /// The code with which a strict read fails, or `None` if it succeeds.
    pub fn get_error_code(&self) -> Option<Code> {
        self.read().err().map(|error| error.code())
    }

    /// The codes of the findings of a strict read, which must succeed.
    pub fn list_finding_codes(&self) -> Vec<Code> {
        self.read().unwrap().findings.iter().map(|finding| finding.diagnostic.code).collect()
    }

    /// Each transaction's amount in millionths, after a strict read.
    pub fn read_amounts(&self) -> Vec<i64> {
        self.read().unwrap().rows.iter().map(|row| row.amount()).collect()
    }
}

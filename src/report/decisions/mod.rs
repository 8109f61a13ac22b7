//! Exports each input row with each rule set's decision.
//!
//! The input is read again, because a `Log` keeps only the columns that rules need. Batches are encoded in parallel and
//! written in order. A batch's row offset is known only in the write step, so that step appends the decisions.

mod csv;
mod frame;
mod parquet;

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;
use std::sync::Mutex;

use stopsell_core::declare_codes;
use stopsell_core::diagnostic::Diagnostic;
use stopsell_core::error::{Context, IO_ERROR, Result, bail};
use stopsell_core::format::format_truncated_list;
use stopsell_core::lock::lock_ignoring_poison;
use stopsell_log::format::TextColumn;
use stopsell_log::format::codes::UNSUPPORTED_COLUMN_TYPE;
use stopsell_log::input::{InputBatch, LogInput};
use stopsell_log::progress::Progress;
use stopsell_log::store::Log;

use super::atomic_output;
use crate::backtest::Decisions;

declare_codes! {
    /// The name of the decisions file has the extension of a format that stopsell does not write. Use `.csv`, `.csv.gz`
    /// or `.parquet`.
    UNSUPPORTED_DECISIONS_FORMAT = "unsupported_decisions_format";
    /// The decisions export reads the log a second time, and found more rows than the backtest did. Run it on a copy of
    /// the log that is not being appended to.
    LOG_GREW_DURING_EXPORT = "log_grew_during_export";
    /// The log has columns of lists, maps or unions, whose cells are empty in the decisions export. Join the export to
    /// the log by row order to get them.
    UNEXPORTED_COLUMNS = "unexported_columns";
}

/// The prefix of the name of each rule set's column.
pub const DECISION_COLUMN_PREFIX: &str = "blocked_by_";
const WRITE_ERROR_MESSAGE: &str = "cannot write the decisions";

impl Decisions {
    /// Writes each row of `log`, the log of this backtest, with a `blocked_by_` column for each rule set, as
    /// `--decisions` does. The format is Parquet if `path` ends in `.parquet`, gzipped CSV for `.gz`, and otherwise
    /// CSV. Returns a warning if the type of some column cannot be exported.
    pub fn save(&self, log: &Log, path: impl AsRef<Path>, progress: &dyn Progress) -> Result<Option<Diagnostic>> {
        self.save_rows(&log.input, path.as_ref(), progress)
    }

    /// [`Self::save`], given only the input of the log.
    pub(crate) fn save_rows(
        &self,
        input: &LogInput,
        path: &Path,
        progress: &dyn Progress,
    ) -> Result<Option<Diagnostic>> {
        let export = DecisionExport::new(self, input, progress);
        match DecisionFileFormat::from_path(path)? {
            DecisionFileFormat::Csv => {
                atomic_output::write_file_atomically(path, |output| csv::write_decisions(&export, output))
            }
            DecisionFileFormat::Gzip => atomic_output::write_file_atomically(path, |output| {
                let mut encoder = flate2::write::GzEncoder::new(output, flate2::Compression::fast());
                csv::write_decisions(&export, &mut encoder)?;
                encoder.try_finish().context(IO_ERROR, WRITE_ERROR_MESSAGE)
            }),
            DecisionFileFormat::Parquet => {
                let types = parquet::infer_common_types(&export)?;
                atomic_output::write_file_atomically(path, |output| parquet::write_decisions(&export, &types, output))
            }
        }?;
        Ok(export.into_warning())
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum DecisionFileFormat {
    Csv,
    Gzip,
    Parquet,
}

impl DecisionFileFormat {
    /// Rejects the extension of any other well-known format.
    pub fn from_path(path: &Path) -> Result<Self> {
        Ok(match path.extension().unwrap_or_default().to_ascii_lowercase().to_str().unwrap_or_default() {
            "parquet" | "pq" => Self::Parquet,
            "gz" => Self::Gzip,
            "xlsx" | "xls" | "json" | "jsonl" | "ndjson" | "tsv" | "arrow" | "feather" | "zst" | "bz2" | "xz"
            | "zip" => {
                bail!(UNSUPPORTED_DECISIONS_FORMAT, "{}: expected a .csv, .csv.gz or .parquet file", path.display())
            }
            _ => Self::Csv,
        })
    }
}

struct DecisionExport<'a> {
    decisions: &'a Decisions,
    input: &'a LogInput,
    progress: &'a dyn Progress,
    /// Excludes the names in `decision_columns`, which an input that is an earlier export already has.
    input_columns: Vec<String>,
    decision_columns: Vec<String>,
    /// The indices in `input_columns` of those with a nested type.
    unexported_indices: Mutex<BTreeSet<usize>>,
}

impl<'a> DecisionExport<'a> {
    fn new(decisions: &'a Decisions, input: &'a LogInput, progress: &'a dyn Progress) -> Self {
        let decision_columns: Vec<String> =
            decisions.rule_sets().map(|name| format!("{DECISION_COLUMN_PREFIX}{name}")).collect();
        let mut input_columns = input.list_addressable_columns();
        input_columns.retain(|column| !decision_columns.contains(column));
        Self { decisions, input, progress, input_columns, decision_columns, unexported_indices: Mutex::default() }
    }

    /// A column as text. One of a nested type gets empty cells and a warning, and any other failure is an error.
    fn read_text<'b>(&self, batch: &'b InputBatch<'_>, column_index: usize) -> Result<Cow<'b, TextColumn<'b>>> {
        match batch.get_column(column_index).to_lossless_text() {
            Err(error) if error.code() == UNSUPPORTED_COLUMN_TYPE => {
                lock_ignoring_poison(&self.unexported_indices).insert(column_index);
                Ok(Cow::Owned(TextColumn::repeated("", batch.row_count())))
            }
            text => text.map_err(|error| batch.add_column_context(column_index, error)),
        }
    }

    fn into_warning(self) -> Option<Diagnostic> {
        let indices = lock_ignoring_poison(&self.unexported_indices);
        let names = format_truncated_list(indices.iter().map(|index| &self.input_columns[*index]));
        let message =
            format!("lists, maps and unions cannot be exported, so the decisions have empty cells in {names}");
        (!indices.is_empty()).then(|| Diagnostic::warning(UNEXPORTED_COLUMNS, message))
    }

    /// Adds `batch_row_count` to `written_row_count`, and returns the input row indices of that batch.
    fn advance_row_range(&self, written_row_count: &mut usize, batch_row_count: usize) -> Result<Range<usize>> {
        let row_range = *written_row_count..*written_row_count + batch_row_count;
        let expected = self.decisions.rows();
        if row_range.end > expected {
            bail!(LOG_GREW_DURING_EXPORT, "the log changed while it was being read: it has more than {expected} rows");
        }
        *written_row_count = row_range.end;
        Ok(row_range)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_follows_extension_and_rejects_other_formats() {
        let detect_format = |name: &str| DecisionFileFormat::from_path(Path::new(name)).map_err(|error| error.code());
        assert_eq!(detect_format("d.PARQUET"), Ok(DecisionFileFormat::Parquet));
        assert_eq!(detect_format("d.csv.gz"), Ok(DecisionFileFormat::Gzip));
        assert_eq!(detect_format("decisions"), Ok(DecisionFileFormat::Csv));
        assert_eq!(detect_format("d.xlsx"), Err(UNSUPPORTED_DECISIONS_FORMAT));
    }
}

//! Counts the rows that a lenient read skips, by cause.

use stopsell_core::declare_codes;
use stopsell_core::diagnostic::Diagnostic;
use stopsell_core::format::format_count_with_noun;

declare_codes! {
    /// The blocklist job skipped rows that are malformed, have an invalid value, or have an outcome that is not listed
    /// under `log.outcome`. There is one warning for each cause, with the row count and the first such row. A backtest
    /// stops with an error on the same rows.
    pub SKIPPED_ROWS = "skipped_rows";
}

/// One group for each cause, in order of first occurrence.
#[derive(Debug, Clone, Default)]
pub struct SkippedRows(Vec<SkippedRowGroup>);

#[derive(Debug, Clone)]
pub(crate) struct SkippedRowGroup {
    /// The grouping key, which is never shown.
    cause: String,
    /// The error message of the group's first row.
    pub example: String,
    pub row_count: u64,
}

impl SkippedRows {
    /// `format_example` is called only if `cause` is new.
    pub fn add(&mut self, cause: &str, row_count: u64, format_example: impl FnOnce() -> String) {
        match self.0.iter_mut().find(|group| group.cause == cause) {
            Some(group) => group.row_count += row_count,
            None => self.0.push(SkippedRowGroup { cause: cause.to_owned(), example: format_example(), row_count }),
        }
    }

    pub(crate) fn append(&mut self, later: Self) {
        later.0.into_iter().for_each(|group| self.add(&group.cause, group.row_count, || group.example));
    }

    /// Prepends `file_name` to each example.
    pub(crate) fn with_location(mut self, file_name: &str) -> Self {
        self.0.iter_mut().for_each(|group| group.example = format!("{file_name}: {}", group.example));
        self
    }

    pub(crate) fn find_largest_group(&self) -> Option<&SkippedRowGroup> {
        self.0.iter().max_by_key(|group| group.row_count)
    }

    /// The number of rows of all causes.
    pub fn count_rows(&self) -> u64 {
        self.0.iter().map(|group| group.row_count).sum()
    }

    /// One `skipped_rows` warning for each cause.
    pub fn to_diagnostics(&self) -> Vec<Diagnostic> {
        let format_message = |group: &SkippedRowGroup| {
            format!("skipped {}, such as {}", format_count_with_noun(group.row_count, "row"), group.example)
        };
        self.0.iter().map(|group| Diagnostic::warning(SKIPPED_ROWS, format_message(group))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_support::TestLog;

    #[test]
    fn lenient_read_gives_one_warning_for_each_cause() {
        let mut log = TestLog::new("provider,status,revenue", ["a,ok,1", "a,ok,x", "a,ok,y", "a,pending,1"]);
        log.source.outcome.success = Some(vec!["ok".to_owned()]);
        let skipped_rows = log.read_leniently().unwrap().skipped_rows;
        assert_eq!(Vec::from_iter(skipped_rows.0.iter().map(|group| group.row_count)), [2, 1]);
        assert_eq!(Vec::from_iter(skipped_rows.to_diagnostics().iter().map(|warning| warning.code)), [SKIPPED_ROWS; 2]);
    }
}

//! The in-memory log: compact rows in time order, and queries on them.
//!
//! A *label* is a dictionary-encoded text column, such as the provider. A *profile* is one distinct combination of the
//! codes of all labels, so a row stores a single profile id. A *position* is the index of a row in the input.

mod censoring;
mod completion;
mod latency;
mod reading;
mod row;
pub(crate) mod row_statistics;
mod scan_metadata;
mod selection;
pub(crate) mod time_index;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use rayon::prelude::*;
use stopsell_core::column_role::ColumnRole;
use stopsell_core::columns::MatcherFactory;
use stopsell_core::dictionary::Dictionary;
use stopsell_core::error::{Error, Result};
use stopsell_core::filter::Filter;
use stopsell_core::format::quote_text;
use stopsell_core::parse::is_same_column_name;
use stopsell_core::parse::value::{ValueMatcher, canonicalize_outcome};
use stopsell_core::units::{MINUTE, Period, Span, Time};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

pub use self::censoring::RecordedDecision;
pub use self::completion::{ImputedIdentity, ImputedRow, LogCompleter};
pub use self::latency::Latency;
pub(crate) use self::latency::LatencyColumn;
pub(crate) use self::reading::fold_case;
pub use self::reading::{Finding, Reading, compute_gcd};
pub use self::row::{Row, RowClass};
use self::row_statistics::RowStatistics;
pub(crate) use self::scan_metadata::{CurrencyExample, FileStart, MISSING_ID, RowMultiplicities, ScanMetadata};
use self::time_index::TimeIndex;
use crate::input::{LogInput, UNKNOWN_COLUMN};
use crate::skipped_rows::SkippedRows;

/// The code of an empty cell, in every label.
pub const NULL_LABEL_CODE: u32 = 0;
/// A session ends after this long with no row, so an id that lives for days, such as an agency's, is many sessions.
pub const SESSION_TIMEOUT: Span = 30 * MINUTE;
/// 10^12 currency units, in millionths.
pub(crate) const MAX_AMOUNT: i64 = 10_i64.pow(18);

/// A log in memory, read once for any number of replays.
// `stopsell` re-exports this type. The hidden members are for that crate, and are not a stable API.
#[derive(Clone)]
pub struct Log {
    /// The replayed transactions, sorted by time.
    #[doc(hidden)]
    pub rows: Vec<Row>,
    /// The calls that `log.decision` records as blocked, sorted by time. They have no outcome or latency.
    #[doc(hidden)]
    pub blocked_rows: Vec<Row>,
    /// Whether each profile has a `log.decision` that is listed under `sampled`. `None` without that setting.
    pub(crate) is_sampled_by_profile: Option<Vec<bool>>,
    #[doc(hidden)]
    pub time_index: TimeIndex,
    #[doc(hidden)]
    pub row_statistics: RowStatistics,
    #[doc(hidden)]
    pub labels: Vec<LabelColumn>,
    /// A row-major matrix of codes, with a row for each profile and a column for each label.
    pub(crate) label_codes: Vec<u32>,
    pub(crate) profile_classes: Vec<RowClass>,
    /// Whether each profile matches `log.revenue.only`.
    pub(crate) is_revenue_eligible_by_profile: Vec<bool>,
    /// For each profile, the number of ignored, excluded and duplicate transactions.
    #[doc(hidden)]
    pub dropped_row_counts: Vec<u64>,
    #[doc(hidden)]
    pub latency: Latency,
    /// Indexed by position. A row without a session has 0.
    pub(crate) session_hashes: Option<Vec<u64>>,
    /// By input position, the hash of the search id, or 0 for none.
    pub(crate) search_hashes: Option<Vec<u64>>,
    /// By input position, the hash of `log.id`. Only a lenient read keeps them, to deduplicate across reads.
    pub(crate) id_hashes: Vec<u128>,
    /// The name of each score column, with its values indexed by position.
    pub(crate) scores: Vec<(String, Vec<f64>)>,
    /// For scanning columns that are not stored.
    #[doc(hidden)]
    pub input: Arc<LogInput>,
    #[doc(hidden)]
    pub input_row_count: usize,
    /// The lines of text that `log.unmatched: skip` skipped.
    #[doc(hidden)]
    pub skipped_line_count: u64,
    /// The rows that a lenient read skipped.
    #[doc(hidden)]
    pub skipped_rows: SkippedRows,
    /// What the data checks found, other than errors that end the read.
    #[doc(hidden)]
    pub findings: Vec<Finding>,
    #[doc(hidden)]
    pub title: String,
    #[doc(hidden)]
    pub is_simulated: bool,
    #[doc(hidden)]
    pub has_revenue: bool,
    #[doc(hidden)]
    pub currency: Option<String>,
}

/// A dictionary-encoded text column, such as the provider.
#[derive(Clone)]
pub struct LabelColumn {
    pub name: String,
    /// The roles by whose names settings may also refer to the column.
    pub(crate) roles: Vec<ColumnRole>,
    pub values: Dictionary<u8>,
}

impl Log {
    /// The number of transactions that a replay processes.
    pub fn transactions(&self) -> usize {
        self.rows.len()
    }
}

#[doc(hidden)]
impl Log {
    /// `name` is the name of a role or, failing that, of a column.
    pub fn find_label_index(&self, name: &str) -> Result<usize> {
        self.labels
            .iter()
            .position(|label| label.roles.iter().any(|role| role.matches(name)))
            .or_else(|| self.labels.iter().position(|label| is_same_column_name(&label.name, name)))
            .ok_or_else(|| build_unread_column_error(name))
    }

    pub fn find_label_indices(&self, names: &[String]) -> Result<Vec<usize>> {
        names.iter().map(|name| self.find_label_index(name)).collect()
    }

    /// The values of a score column, indexed by position.
    pub fn get_scores(&self, name: &str) -> Result<&[f64]> {
        self.scores
            .iter()
            .find(|(column, _)| is_same_column_name(column, name))
            .map(|(_, scores)| &scores[..])
            .ok_or_else(|| build_unread_column_error(name))
    }

    #[inline]
    pub fn get_score_columns(&self) -> &[(String, Vec<f64>)] {
        &self.scores
    }

    #[inline]
    pub fn has_sessions(&self) -> bool {
        self.session_hashes.is_some()
    }

    #[inline]
    pub fn has_decisions(&self) -> bool {
        self.is_sampled_by_profile.is_some()
    }

    /// Whether `log.decision` says that the call was made only because of `let_through`.
    #[inline]
    pub fn is_sampled(&self, row: &Row) -> bool {
        self.is_sampled_by_profile.as_ref().is_some_and(|is_sampled| is_sampled[row.profile() as usize])
    }

    /// The [hash](stopsell_core::parse::hash_session) of the row's session, if it has one.
    #[inline]
    pub fn get_session_hash(&self, row: &Row) -> Option<u64> {
        Some(self.session_hashes.as_ref()?[row.position as usize]).filter(|hash| *hash != 0)
    }

    /// The hash of a row's `log.search` value, if it has one.
    #[inline]
    pub fn get_search_hash(&self, row: &Row) -> Option<u64> {
        Some(self.search_hashes.as_ref()?[row.position as usize]).filter(|hash| *hash != 0)
    }

    /// The hash of a row's `log.id`, if it has one and the read was lenient.
    pub fn get_id_hash(&self, row: &Row) -> Option<u128> {
        self.id_hashes.get(row.position as usize).copied().filter(|hash| *hash != MISSING_ID)
    }

    /// Whether the profile matches `log.revenue.only`, whatever its outcome.
    #[inline]
    pub fn is_revenue_eligible(&self, profile: u32) -> bool {
        self.is_revenue_eligible_by_profile[profile as usize]
    }

    #[inline]
    pub fn iter_profile_ids(&self) -> Range<u32> {
        0..self.profile_classes.len() as u32
    }

    #[inline]
    pub fn get_class(&self, profile: u32) -> RowClass {
        self.profile_classes[profile as usize]
    }

    #[inline]
    pub fn get_label_code(&self, profile: u32, label_index: usize) -> u32 {
        self.label_codes[profile as usize * self.labels.len() + label_index]
    }

    #[inline]
    pub fn get_label_value(&self, profile: u32, label_index: usize) -> &str {
        self.labels[label_index].values.get_str(self.get_label_code(profile, label_index))
    }

    pub fn iter_label_values<'a>(&'a self, profile: u32, label_indices: &'a [usize]) -> impl Iterator<Item = &'a str> {
        label_indices.iter().map(move |label_index| self.get_label_value(profile, *label_index))
    }

    /// The distinct values of a label among the profiles whose class passes `includes_class`.
    pub(crate) fn iter_values_by_class(
        &self,
        label_index: usize,
        includes_class: impl Fn(RowClass) -> bool,
    ) -> impl Iterator<Item = &str> {
        let values = &self.labels[label_index].values;
        let mut is_used_by_code = vec![false; values.len()];
        for profile in self.iter_profile_ids().filter(|profile| includes_class(self.get_class(*profile))) {
            is_used_by_code[self.get_label_code(profile, label_index) as usize] = true;
        }
        (0..).zip(is_used_by_code).filter(|(_, is_used)| *is_used).map(|(code, _)| values.get_str(code))
    }

    /// The distinct non-empty values of a label among the successes and errors.
    pub(crate) fn list_replayed_values(&self, label_index: usize) -> Vec<&str> {
        self.iter_values_by_class(label_index, RowClass::is_replayed).filter(|value| !value.is_empty()).collect()
    }

    /// The times of the first and the last call, whether it was made or blocked. Both are 0 in an empty log.
    pub fn compute_time_range(&self) -> (Time, Time) {
        let row_lists = [&self.rows, &self.blocked_rows];
        let first_time = row_lists.iter().filter_map(|rows| rows.first()).map(|row| row.time).min();
        let last_time = row_lists.iter().filter_map(|rows| rows.last()).map(|row| row.time).max();
        first_time.zip(last_time).unwrap_or_default()
    }

    /// The indices of the rows in `period`.
    #[inline]
    pub fn find_row_range(&self, period: Period) -> Range<usize> {
        let count_rows_before = |time: Time| self.count_rows_through(time.saturating_sub(1));
        count_rows_before(period.from)..count_rows_before(period.to)
    }

    /// The number of rows at or before `time`.
    #[inline]
    pub fn count_rows_through(&self, time: Time) -> usize {
        let bucket = self.time_index.find_bucket_rows(time);
        bucket.start + self.rows[bucket].partition_point(|row| row.time <= time)
    }

    /// A matcher for `values` in `column`. A value that occurs in the column is matched literally, not as a pattern.
    pub fn build_value_matcher(&self, column: &str, values: &[String]) -> Result<ValueMatcher> {
        let label = &self.labels[self.find_label_index(column)?];
        let matcher = ValueMatcher::new(values, label.roles.contains(&ColumnRole::Outcome));
        Ok(matcher.with_literal_values(label.iter_values()))
    }

    /// The label index of `column`, and for each of its codes whether it matches `values`.
    pub fn match_label_codes(&self, column: &str, values: &[String]) -> Result<(usize, Vec<bool>)> {
        let label_index = self.find_label_index(column)?;
        let matcher = self.build_value_matcher(column, values)?;
        Ok((label_index, self.labels[label_index].iter_values().map(|value| matcher.matches(value)).collect()))
    }

    /// For each profile, whether it matches every column of `only` and no column of `except`.
    pub fn select_profiles(&self, only: &Filter, except: &Filter) -> Result<Vec<bool>> {
        let mut is_selected_by_profile = vec![true; self.profile_classes.len()];
        for (filter, must_match) in [(only, true), (except, false)] {
            for (column, values) in &filter.0 {
                let (label_index, is_match_by_code) = self.match_label_codes(column, values)?;
                for (profile, is_selected) in self.iter_profile_ids().zip(&mut is_selected_by_profile) {
                    *is_selected &= is_match_by_code[self.get_label_code(profile, label_index) as usize] == must_match;
                }
            }
        }
        Ok(is_selected_by_profile)
    }

    /// For each profile, a hash of its text in these labels. It depends on neither the machine nor the row order.
    pub fn hash_labels(&self, label_indices: &[usize]) -> Vec<u64> {
        let hash_profile = |profile| {
            let get_bytes = |label: &usize| self.labels[*label].values.get(self.get_label_code(profile, *label));
            label_indices.iter().map(get_bytes).fold(xxh3_64(b""), |hash, value| xxh3_64_with_seed(value, hash))
        };
        self.iter_profile_ids().into_par_iter().map(hash_profile).collect()
    }

    /// [`Self::hash_labels`] of the provider and, if the log has one, the hotel.
    pub fn hash_provider_hotel_pairs(&self) -> Vec<u64> {
        let roles = [ColumnRole::Provider, ColumnRole::Hotel];
        self.hash_labels(&Vec::from_iter(roles.iter().filter_map(|role| self.find_label_index(role.name()).ok())))
    }

    /// For each profile, a hash of its provider, hotel and canonical outcome.
    pub(crate) fn hash_profiles(&self) -> Vec<u64> {
        let mut hashes = self.hash_provider_hotel_pairs();
        let outcome_index = self.find_label_index(ColumnRole::Outcome.name()).unwrap_or_default();
        let outcomes = self.labels[outcome_index].iter_values();
        let outcome_hashes: Vec<u64> =
            outcomes.map(|outcome| xxh3_64(canonicalize_outcome(outcome).as_bytes())).collect();
        for (profile, hash) in self.iter_profile_ids().zip(&mut hashes) {
            *hash ^= outcome_hashes[self.get_label_code(profile, outcome_index) as usize].rotate_left(1);
        }
        hashes
    }

    /// Sorts the rows and rebuilds the time index.
    pub(crate) fn sort_by_time(&mut self) {
        let _span = tracing::debug_span!("sort", row_count = self.rows.len()).entered();
        self.time_index = TimeIndex::sort_and_build(&mut self.rows);
    }

    /// Removes the rows and the dropped-row counts of the profiles that fail `is_retained`.
    pub fn retain_profiles(&mut self, is_retained: impl Fn(u32) -> bool) {
        self.rows.retain(|row| is_retained(row.profile()));
        self.blocked_rows.retain(|row| is_retained(row.profile()));
        self.sort_by_time();
        self.row_statistics = RowStatistics::from_log(self);
        for profile in self.iter_profile_ids().filter(|profile| !is_retained(*profile)) {
            self.dropped_row_counts[profile as usize] = 0;
        }
    }
}

impl fmt::Debug for Log {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Log")
            .field("title", &self.title)
            .field("transactions", &self.transactions())
            .finish_non_exhaustive()
    }
}

impl MatcherFactory for Log {
    /// An unknown `column` gives an empty matcher. The replay reports the column when it resolves the rule's labels.
    fn create_matcher(&self, column: &str, values: &[String]) -> ValueMatcher {
        self.build_value_matcher(column, values).unwrap_or_default()
    }
}

impl LabelColumn {
    /// The values in the order of their codes.
    pub fn iter_values(&self) -> impl Iterator<Item = &str> {
        (0..self.values.len() as u32).map(|code| self.values.get_str(code))
    }
}

fn build_unread_column_error(column: &str) -> Error {
    let message = format!("the log has no column {}, or was read before any rule named it", quote_text(column));
    Error::from_code(UNKNOWN_COLUMN, message).with_column(column)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_support::TestLog;

    #[test]
    fn row_range_includes_the_start_and_excludes_the_end() {
        let log = TestLog::new("provider,status", ["a,ok"; 100]).read().unwrap();
        assert_eq!(log.find_row_range(Period { from: log.rows[17].time, to: log.rows[60].time }), 17..60);
        assert_eq!(log.find_row_range(Period::ALWAYS), 0..100);
    }
}

//! What the data checks found in a log, and the second readings of the rows that those findings suggest.

use foldhash::HashMap;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use stopsell_core::column_role::ColumnRole;
use stopsell_core::diagnostic::{Code, Diagnostic};
use stopsell_core::error::Result;
use stopsell_core::parse::normalize_nfc;
use stopsell_core::units::{SECOND, Span};

use super::row_statistics::RowStatistics;
use super::{Log, Row};

/// A result of a data check that does not end the read.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Finding {
    pub diagnostic: Diagnostic,
    /// If set, the rows may also mean this, and the finding is an error only if that changes the results.
    pub reading: Option<Reading>,
}

impl Finding {
    /// `message` must name the setting that decides between the literal reading and `reading`.
    pub fn with_reading(code: Code, message: String, reading: Reading) -> Self {
        Self { diagnostic: Diagnostic::warning(code, message), reading: Some(reading) }
    }
}

/// An alternative to the literal meaning of the rows. It needs no row of another provider, so it applies to a shard.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Reading {
    /// Rows that are equal in the stored columns count once. The flags are for the successes and for the errors.
    DropIdenticalRows([bool; 2]),
    IgnoreRefunds,
    /// Amounts of a greater magnitude, in millionths, are empty.
    MaxAmount(u64),
    /// The values of the labels with these names are equal if they differ only in letter case.
    FoldCase(Vec<String>),
    /// The session ids with these ascending hashes stand for no session. See [`Log::clear_placeholder_sessions`].
    MissingSessions(Vec<u64>),
    /// Within a timestamp, a provider's errors are known before its successes start. That order has the longest
    /// streaks, and blocks the most successes. The literal reading interleaves the outcomes, and blocks none.
    ErrorsFirst,
}

impl Reading {
    /// A phrase that follows "with".
    pub fn describe(&self) -> &'static str {
        match self {
            Self::DropIdenticalRows(_) => "those rows dropped",
            Self::IgnoreRefunds => "negative amounts as 0",
            Self::MaxAmount(_) => "those amounts empty",
            Self::FoldCase(_) => "letter case ignored",
            Self::MissingSessions(_) => "those rows in no session",
            Self::ErrorsFirst => "each timestamp's errors first",
        }
    }
}

pub(crate) fn fold_case(value: &str) -> String {
    normalize_nfc(value).to_lowercase()
}

pub fn compute_gcd(left: Span, right: Span) -> Span {
    if right == 0 { left.abs() } else { compute_gcd(right, left % right) }
}

#[doc(hidden)]
impl Log {
    /// A copy of the log in another `reading`.
    pub fn apply_reading(&self, reading: &Reading) -> Result<Self> {
        let mut log = Self { findings: Vec::new(), ..self.clone() };
        let rows = log.rows.par_iter_mut().chain(&mut log.blocked_rows);
        match reading {
            Reading::DropIdenticalRows(is_dropped) => {
                let get_content = |row: &Row| {
                    (row.time, row.tag, row.amount, self.latency.get_for_row(row), self.get_session_hash(row))
                };
                log.rows.par_sort_unstable_by_key(get_content);
                log.rows.dedup_by(|row, kept| {
                    is_dropped[usize::from(row.is_error())] && get_content(row) == get_content(kept)
                });
            }
            Reading::IgnoreRefunds => rows.for_each(|row| row.amount = row.amount.max(0)),
            Reading::MaxAmount(max_amount) => {
                rows.filter(|row| row.amount.unsigned_abs() > *max_amount).for_each(Row::clear_amount);
            }
            Reading::FoldCase(names) => {
                self.find_label_indices(names)?.into_iter().for_each(|label_index| log.fold_label_case(label_index));
            }
            Reading::MissingSessions(hashes) => log.clear_sessions(hashes),
            Reading::ErrorsFirst => self.delay_tied_successes(&mut log.rows)?,
        }
        log.sort_by_time();
        log.row_statistics = RowStatistics::from_log(&log);
        Ok(log)
    }

    /// Adopts [`Reading::MissingSessions`], which needs no comparison: such an id is never one customer's visit.
    pub fn clear_placeholder_sessions(&mut self) {
        for index in 0..self.findings.len() {
            let is_placeholder = |reading: &mut Reading| matches!(reading, Reading::MissingSessions(_));
            if let Some(Reading::MissingSessions(hashes)) = self.findings[index].reading.take_if(is_placeholder) {
                self.clear_sessions(&hashes);
            }
        }
    }

    fn clear_sessions(&mut self, hashes: &[u64]) {
        let session_hashes = self.session_hashes.iter_mut().flatten();
        session_hashes.filter(|hash| hashes.binary_search(hash).is_ok()).for_each(|hash| *hash = 0);
    }

    /// The greatest common divisor of the intervals between rows, which is 0 if there are none. Up to a second it is
    /// only an upper bound, so that a fine clock costs no pass over the rows.
    pub fn compute_clock_step(&self) -> Span {
        let mut step = 0;
        for [row, next_row] in self.rows.array_windows() {
            step = compute_gcd(next_row.time - row.time, step);
            if (1..=SECOND).contains(&step) {
                break;
            }
        }
        step
    }

    /// Replaces each value by the greatest of its case variants, which does not depend on the order of the input.
    fn fold_label_case(&mut self, label_index: usize) {
        let label = &self.labels[label_index];
        let mut canonical_values = HashMap::<String, (&str, u32)>::default();
        for variant in label.iter_values().zip(0..) {
            let canonical_value = canonical_values.entry(fold_case(variant.0)).or_insert(variant);
            *canonical_value = variant.max(*canonical_value);
        }
        let new_codes = Vec::from_iter(label.iter_values().map(|value| canonical_values[&fold_case(value)].1));
        let codes = self.label_codes.iter_mut().skip(label_index).step_by(self.labels.len());
        codes.for_each(|code| *code = new_codes[*code as usize]);
    }

    /// See [`Reading::ErrorsFirst`]. `rows` is a copy of [`Self::rows`]. No row passes the next timestamp.
    fn delay_tied_successes(&self, rows: &mut [Row]) -> Result<()> {
        let provider_index = self.find_label_index(ColumnRole::Provider.name())?;
        let get_provider = |row: &Row| self.get_label_code(row.profile(), provider_index);
        let max_delay = Some(self.compute_clock_step()).filter(|step| *step > 0).unwrap_or(SECOND) - 1;
        rows.par_chunk_by_mut(|left, right| left.time == right.time).for_each(|tied_rows| {
            let mut delays_by_provider = HashMap::<u32, Span>::default();
            for row in tied_rows.iter().filter(|row| row.is_error()) {
                let delay = delays_by_provider.entry(get_provider(row)).or_default();
                *delay = (self.latency.get_for_row(row) + 1).clamp(*delay, max_delay);
            }
            for row in tied_rows.iter_mut().filter(|row| !row.is_error()) {
                row.time += delays_by_provider.get(&get_provider(row)).unwrap_or(&0);
            }
        });
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_support::TestLog;

    #[test]
    fn errors_first_delays_only_the_tied_successes_of_the_same_provider() {
        let rows = [(0, "a,ok"), (0, "a,error"), (0, "b,ok"), (60, "a,ok"), (180, "a,error")];
        let log = TestLog::with_seconds("provider,status", rows.into_iter()).read().unwrap();
        assert_eq!(log.compute_clock_step(), 60 * SECOND);
        let reordered_log = log.apply_reading(&Reading::ErrorsFirst).unwrap();
        let offsets = Vec::from_iter(reordered_log.rows.iter().map(|row| row.time - log.rows[0].time));
        assert_eq!(offsets, [0, 0, 1, 60 * SECOND, 180 * SECOND]);
        assert_eq!(reordered_log.rows[2].position, 0);
    }
}

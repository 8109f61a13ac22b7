//! Builds completed logs: the recorded rows, together with imputed rows for the calls that a live rule set blocked.

use foldhash::HashMap;
use rayon::prelude::*;
use stopsell_core::column_role::ColumnRole;
use stopsell_core::error::Result;
use stopsell_core::filter::Filter;
use stopsell_core::units::Time;

use super::row_statistics::RowStatistics;
use super::time_index::TimeIndex;
use super::{Latency, Log, Row, RowClass};

/// One call that the log does not have, assembled from recorded rows.
#[derive(Debug, Clone, Copy)]
pub struct ImputedRow {
    pub time: Time,
    /// The source of the scores, and of the labels that are known before the call.
    pub call: Row,
    /// The source of the outcome, of the labels that follow from it, and of the latency.
    pub outcome: Row,
    /// The source of the amount.
    pub price: Row,
    pub identity: ImputedIdentity,
    /// False for a call that is imputed only as part of a blocked call's session.
    pub was_blocked: bool,
}

#[derive(Debug, Clone, Copy)]
pub enum ImputedIdentity {
    /// `call` is one of [`Log::blocked_rows`], and the imputed row takes its position.
    Recorded,
    /// The row is in no input file. A hash of 0 means no session or no search.
    New { session_hash: u64, search_hash: u64 },
}

/// Owns one completed log at a time, and reuses its memory for the next.
pub struct LogCompleter<'a> {
    recorded: &'a Log,
    revenue_filter: &'a Filter,
    outcome_labels: Vec<usize>,
    completed: Log,
}

impl<'a> LogCompleter<'a> {
    /// `revenue_filter` is `log.revenue.only`.
    pub fn new(recorded: &'a Log, revenue_filter: &'a Filter) -> Self {
        let completed = Log {
            rows: Vec::new(),
            blocked_rows: Vec::new(),
            is_sampled_by_profile: None,
            time_index: TimeIndex::default(),
            row_statistics: RowStatistics::default(),
            labels: recorded.labels.clone(),
            label_codes: recorded.label_codes.clone(),
            profile_classes: recorded.profile_classes.clone(),
            is_revenue_eligible_by_profile: Vec::new(),
            dropped_row_counts: recorded.dropped_row_counts.clone(),
            latency: recorded.latency.clone(),
            session_hashes: recorded.session_hashes.clone(),
            search_hashes: recorded.search_hashes.clone(),
            id_hashes: Vec::new(),
            scores: recorded.scores.clone(),
            input: recorded.input.clone(),
            skipped_rows: recorded.skipped_rows.clone(),
            findings: recorded.findings.clone(),
            title: recorded.title.clone(),
            currency: recorded.currency.clone(),
            ..*recorded
        };
        Self { recorded, revenue_filter, outcome_labels: list_outcome_labels(recorded), completed }
    }

    pub fn into_log(self) -> Log {
        self.completed
    }

    /// Merges `imputed_rows`, which are sorted by time, into the recorded rows, and omits the recorded rows at the
    /// sorted `removed_indices`. Also returns the indices in the result of the rows that were blocked.
    pub fn complete_log(&mut self, imputed_rows: &[ImputedRow], removed_indices: &[u32]) -> Result<(&Log, Vec<u32>)> {
        let _span = tracing::debug_span!("complete_log", imputed_count = imputed_rows.len()).entered();
        self.truncate_to_recorded();
        let mut profiles = HashMap::default();
        let mut next_position = self.recorded.input_row_count;
        let mut new_rows = Vec::with_capacity(imputed_rows.len());
        for imputed in imputed_rows {
            let position = match imputed.identity {
                ImputedIdentity::Recorded => imputed.call.position as usize,
                ImputedIdentity::New { session_hash, search_hash } => {
                    self.push_position(imputed, session_hash, search_hash);
                    next_position += 1;
                    next_position - 1
                }
            };
            if let Latency::ByPosition(latencies) = &mut self.completed.latency {
                latencies.copy_latency(imputed.outcome.position as usize, position);
            }
            let profile = self.get_or_insert_profile(&mut profiles, imputed.call.profile(), imputed.outcome.profile());
            let amount = imputed.price.has_amount().then_some(imputed.price.amount);
            new_rows.push(Row::new(imputed.time, profile, imputed.outcome.is_error(), amount, position));
        }
        let log = &mut self.completed;
        log.dropped_row_counts.resize(log.profile_classes.len(), 0);
        log.is_revenue_eligible_by_profile = log.select_profiles(self.revenue_filter, &Filter::default())?;
        let ineligible_rows = new_rows.iter_mut().filter(|row| !log.is_revenue_eligible(row.profile()));
        ineligible_rows.for_each(Row::mark_revenue_ineligible);

        let new_row_indices = merge_rows(self.recorded, &new_rows, removed_indices, &mut log.rows);
        log.sort_by_time();
        log.row_statistics = RowStatistics::from_log(log);
        let indices = new_row_indices.into_iter().zip(imputed_rows);
        Ok((log, indices.filter_map(|(index, imputed)| imputed.was_blocked.then_some(index)).collect()))
    }

    fn truncate_to_recorded(&mut self) {
        let (log, position_count) = (&mut self.completed, self.recorded.input_row_count);
        log.label_codes.truncate(self.recorded.label_codes.len());
        log.profile_classes.truncate(self.recorded.profile_classes.len());
        log.session_hashes.iter_mut().chain(&mut log.search_hashes).for_each(|hashes| hashes.truncate(position_count));
        log.scores.iter_mut().for_each(|(_, scores)| scores.truncate(position_count));
    }

    fn push_position(&mut self, imputed: &ImputedRow, session_hash: u64, search_hash: u64) {
        let log = &mut self.completed;
        log.session_hashes.iter_mut().for_each(|hashes| hashes.push(session_hash));
        log.search_hashes.iter_mut().for_each(|hashes| hashes.push(search_hash));
        log.scores.iter_mut().for_each(|(_, scores)| scores.push(scores[imputed.call.position as usize]));
    }

    /// A profile with the outcome labels of `outcome_profile`, and the other labels of `call_profile`. It may have the
    /// same labels as a recorded profile, which is harmless, because keys and filters depend only on labels.
    fn get_or_insert_profile(
        &mut self,
        profiles: &mut HashMap<(u32, u64), u32>,
        call_profile: u32,
        outcome_profile: u32,
    ) -> u32 {
        let (recorded, outcome_labels, completed) = (self.recorded, &self.outcome_labels, &mut self.completed);
        let iter_codes =
            |profile: u32| outcome_labels.iter().map(move |label| recorded.get_label_code(profile, *label));
        if recorded.get_class(call_profile) != RowClass::Blocked
            && iter_codes(call_profile).eq(iter_codes(outcome_profile))
        {
            return call_profile;
        }
        let outcome_hash = iter_codes(outcome_profile)
            .fold(0, |hash, code| xxhash_rust::xxh3::xxh3_64_with_seed(&code.to_le_bytes(), hash));
        *profiles.entry((call_profile, outcome_hash)).or_insert_with(|| {
            completed.label_codes.extend((0..recorded.labels.len()).map(|label| {
                recorded
                    .get_label_code(if outcome_labels.contains(&label) { outcome_profile } else { call_profile }, label)
            }));
            completed.profile_classes.push(recorded.get_class(outcome_profile));
            completed.profile_classes.len() as u32 - 1
        })
    }
}

/// Writes the rows of the completed log to `rows`, and returns the index there of each of `new_rows`.
fn merge_rows(recorded: &Log, new_rows: &[Row], removed_indices: &[u32], rows: &mut Vec<Row>) -> Vec<u32> {
    rows.clear();
    rows.reserve(recorded.rows.len() + new_rows.len());
    let mut removed_indices = removed_indices.iter().map(|index| *index as usize).peekable();
    let mut next_index = 0;
    let mut copy_until = |rows: &mut Vec<Row>, end_index: usize| {
        while let Some(removed_index) = removed_indices.next_if(|index| *index < end_index) {
            rows.extend_from_slice(&recorded.rows[next_index..removed_index]);
            next_index = removed_index + 1;
        }
        rows.extend_from_slice(&recorded.rows[next_index..end_index]);
        next_index = end_index;
    };
    let end_indices: Vec<usize> = new_rows.par_iter().map(|row| recorded.count_rows_through(row.time)).collect();
    let mut new_row_indices = Vec::with_capacity(new_rows.len());
    for (row, end_index) in new_rows.iter().zip(end_indices) {
        copy_until(rows, end_index);
        new_row_indices.push(rows.len() as u32);
        rows.push(*row);
    }
    copy_until(rows, recorded.rows.len());
    new_row_indices
}

/// The outcome, and each other label that only the outcome can set, such as an HTTP status: a label with no value that
/// occurs in both a success and an error.
fn list_outcome_labels(log: &Log) -> Vec<usize> {
    let is_outcome_label = |label_index: &usize| {
        let label = &log.labels[*label_index];
        if !label.roles.is_empty() {
            return label.roles.contains(&ColumnRole::Outcome);
        }
        let mut class_by_code = vec![None; label.values.len()];
        log.iter_profile_ids().filter(|profile| log.get_class(*profile).is_replayed()).all(|profile| {
            let class = log.get_class(profile);
            *class_by_code[log.get_label_code(profile, *label_index) as usize].get_or_insert(class) == class
        })
    };
    (0..log.labels.len()).filter(is_outcome_label).collect()
}

#[doc(hidden)]
impl Log {
    /// Whether a row of a completed log is in no input file.
    #[inline]
    pub fn is_imputed(&self, row: &Row) -> bool {
        row.position as usize >= self.input_row_count
    }

    /// Orders the rows that share a timestamp by their content, so that a random choice among the rows does not depend
    /// on the order of the input.
    pub fn sort_ties_by_content(&mut self) {
        let profile_hashes = self.hash_labels(&Vec::from_iter(0..self.labels.len()));
        let mut row_lists = [std::mem::take(&mut self.rows), std::mem::take(&mut self.blocked_rows)];
        let get_content = |row: &Row| {
            let profile_hash = profile_hashes[row.profile() as usize];
            (profile_hash, row.amount, self.latency.get_for_row(row), self.get_session_hash(row))
        };
        for rows in &mut row_lists {
            let ties = rows.par_chunk_by_mut(|left, right| left.time == right.time);
            ties.for_each(|tied_rows| tied_rows.sort_unstable_by_key(get_content));
        }
        [self.rows, self.blocked_rows] = row_lists;
        self.row_statistics = RowStatistics::from_log(self);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_support::TestLog;

    #[test]
    fn imputed_row_combines_the_call_with_another_outcome() {
        let log = TestLog::new("provider,status", ["a,ok", "b,error", "a,ok", "a,ok"]).read().unwrap();
        let imputed = ImputedRow {
            time: log.rows[2].time + 1,
            call: log.rows[0],
            outcome: log.rows[1],
            price: log.rows[0],
            identity: ImputedIdentity::New { session_hash: 0, search_hash: 0 },
            was_blocked: true,
        };
        let filter = Filter::default();
        let mut completer = LogCompleter::new(&log, &filter);
        // The second completion starts from the recorded rows again.
        for _ in 0..2 {
            let (completed, blocked_indices) = completer.complete_log(&[imputed], &[0]).unwrap();
            let describe_row =
                |row: &Row| Vec::from_iter(completed.iter_label_values(row.profile(), &[0, 1])).join(",");
            assert_eq!(Vec::from_iter(completed.rows.iter().map(describe_row)), ["b,error", "a,ok", "a,error", "a,ok"]);
            assert_eq!(blocked_indices, [2]);
            assert!(completed.rows[2].is_error() && completed.is_imputed(&completed.rows[2]));
        }
    }
}

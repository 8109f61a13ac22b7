//! Statistics of a log's rows, grouped by a rule's key or by score.

use std::collections::BTreeMap;

use rayon::slice::ParallelSliceMut;
use stopsell_core::error::Result;
use stopsell_core::rule::Wiring;
use stopsell_core::rule::search::OutcomeCounts;
use stopsell_core::units::{Period, Span};
use stopsell_log::store::{Log, Row};

use crate::replay::Counts;
use crate::replay::keys::ProfileKeyMap;

impl From<Counts> for OutcomeCounts {
    fn from(Counts { row_count, error_count, revenue }: Counts) -> Self {
        Self { row_count, error_count, revenue, ..Self::default() }
    }
}

impl From<OutcomeCounts> for Counts {
    fn from(OutcomeCounts { row_count, error_count, revenue, .. }: OutcomeCounts) -> Self {
        Self { row_count, error_count, revenue }
    }
}

pub(super) fn count_row(row: &Row) -> OutcomeCounts {
    Counts::from_row(row).into()
}

/// Each distinct score, descending, with the sum of `count_row` over the rows whose score is at least that. `rows` has
/// the score of each row, or NaN.
pub(super) fn accumulate_by_score<RowId: Send>(
    rows: impl Iterator<Item = (f64, RowId)>,
    count_row: impl Fn(RowId) -> OutcomeCounts,
) -> impl Iterator<Item = (f64, OutcomeCounts)> {
    let mut scored_rows = Vec::from_iter(rows.filter(|(score, _)| !score.is_nan()));
    scored_rows.par_sort_unstable_by(|left, right| right.0.total_cmp(&left.0));
    let mut scored_rows = scored_rows.into_iter().peekable();
    let mut cumulative_counts = OutcomeCounts::default();
    std::iter::from_fn(move || {
        let score = scored_rows.peek()?.0;
        while let Some((_, row)) = scored_rows.next_if(|(next_score, _)| *next_score == score) {
            cumulative_counts += count_row(row);
        }
        Some((score, cumulative_counts))
    })
}

/// The inverse of [`accumulate_by_score`]: the bits of each distinct score, with the counts of its own rows.
pub(super) fn list_score_counts(
    cumulative_counts: impl Iterator<Item = (f64, OutcomeCounts)>,
) -> Vec<(u64, OutcomeCounts)> {
    let mut previous = OutcomeCounts::default();
    cumulative_counts
        .map(|(score, counts)| (score.to_bits(), counts - std::mem::replace(&mut previous, counts)))
        .collect()
}

/// [`accumulate_by_score`] for the concatenated [`list_score_counts`] of several shards.
pub(super) fn accumulate_score_counts(
    score_counts: Vec<(u64, OutcomeCounts)>,
) -> impl Iterator<Item = (f64, OutcomeCounts)> {
    accumulate_by_score(score_counts.into_iter().map(|(bits, counts)| (f64::from_bits(bits), counts)), |counts| counts)
}

/// The mean time between transactions of the key that has the median error, with keys sorted by traffic.
pub fn estimate_interarrival_time(log: &Log, wiring: &Wiring, period: Period) -> Result<Span> {
    Ok(compute_interarrival_time(&count_errors_by_row_count(log, wiring, period)?, period))
}

/// For each row count that a key has in `period`, the errors of all such keys.
pub(super) fn count_errors_by_row_count(log: &Log, wiring: &Wiring, period: Period) -> Result<BTreeMap<u64, u64>> {
    let rows = &log.rows[log.find_row_range(period)];
    let mut errors_by_row_count = BTreeMap::new();
    for counts in ProfileKeyMap::from_wiring(log, wiring)?.sum_rows(rows, |_| true) {
        *errors_by_row_count.entry(counts.row_count).or_default() += counts.error_count;
    }
    Ok(errors_by_row_count)
}

/// [`estimate_interarrival_time`], from the result of [`count_errors_by_row_count`].
pub(super) fn compute_interarrival_time(errors_by_row_count: &BTreeMap<u64, u64>, period: Period) -> Span {
    let mut remaining_errors = errors_by_row_count.values().sum::<u64>() as i64 / 2;
    let median = errors_by_row_count.iter().find(|(_, error_count)| {
        remaining_errors -= **error_count as i64;
        remaining_errors < 0
    });
    (period.to - period.from) / median.map_or(1, |(row_count, _)| *row_count as Span)
}

//! Finds rows that the input has more than once, whatever the cause. `log.overlap: drop` drops the same copies.
//!
//! Identical rows also occur by chance, on a coarse clock or with few distinct values, so they are duplicates only on
//! the evidence of [`statistics`]. Rows that any column tells apart are never identical.

mod comparer;
mod statistics;

use stopsell_core::declare_codes;
use stopsell_core::error::{Error, Result};
use stopsell_core::format::{format_count_with_noun, format_rfc3339};
use stopsell_core::units::{MILLISECOND, MINUTE, Period, SECOND};

use self::comparer::{Clock, RowComparer, count_copies};
use self::statistics::ClassStatistics;
use super::evidence::MIN_OBSERVATION_COUNT;
use super::unused_columns::list_unused_columns;
use super::{CheckContext, CheckResult, LogChunks, Stage};
use crate::source::{LogSource, OverlapPolicy};
use crate::store::{Finding, Log, Reading, Row, ScanMetadata};

declare_codes! {
    /// Rows are equal in every column too often to be a coincidence, as after overlapping exports, a join, a retried
    /// write or a copy with a coarser clock. If they are few, and the clock is too coarse to rule out repeated calls, it
    /// is an error only if the results depend on them. Set `log.overlap` to `drop` to count them once, or to `keep` if
    /// they are different transactions. With `log.id`, rows are deduplicated by id instead.
    pub(crate) DUPLICATE_ROWS = "duplicate_rows";
}

pub(super) fn check(context: &CheckContext<'_>) -> CheckResult {
    let CheckContext { log, source, scan, chunks, .. } = *context;
    if source.id.is_some() || source.overlap.is_some() {
        return Ok(None);
    }
    let Some(duplicates) = find_duplicates(chunks, log, source)? else { return Ok(None) };
    let (mut copy_count, mut first_copy, mut last_time) = (0, None, 0);
    chunks.visit_chunks(Stage::Deduplicated, &mut |log, scan| {
        for [original, copy] in duplicates.list_copies(log, scan)? {
            first_copy.get_or_insert((copy.time, [original, copy].map(|row| scan.find_file_index(&row))));
            (copy_count, last_time) = (copy_count + 1, copy.time);
        }
        Ok(())
    })?;
    let Some((first_time, [original_file, copy_file])) = first_copy else { return Ok(None) };
    let get_file_name = |file_index: usize| &scan.file_starts[file_index].name;
    let origin = if original_file == copy_file { "the same file" } else { get_file_name(original_file) };
    let message = format!(
        "{}: {} from {} to {} are duplicates (the first is in {}, and repeats a row of {origin}); set `log.overlap` to \
         `drop` to count them once, or to `keep` if they are different transactions",
        log.title,
        format_count_with_noun(copy_count, "row"),
        format_rfc3339(first_time),
        format_rfc3339(last_time),
        get_file_name(copy_file)
    );
    if duplicates.is_conclusive {
        return Err(Error::from_code(DUPLICATE_ROWS, message));
    }
    Ok(Some(Finding::with_reading(
        DUPLICATE_ROWS,
        message,
        Reading::DropIdenticalRows(duplicates.has_improbable_copies),
    )))
}

/// Which identical rows of a log are duplicates.
pub(crate) struct Duplicates {
    pub is_conclusive: bool,
    clock: Clock,
    unused_columns: Vec<String>,
    /// For the successes and then the errors, whether all identical rows are duplicates.
    has_improbable_copies: [bool; 2],
    /// For each of those classes, the ascending periods in which the input has every row twice.
    doubled_periods: [Vec<Period>; 2],
}

/// The duplicates on the first clock that shows any. Dropping them may reveal more. `log` need not have the rows.
pub(crate) fn find_duplicates(chunks: &dyn LogChunks, log: &Log, source: &LogSource) -> Result<Option<Duplicates>> {
    let min_count = if source.overlap == Some(OverlapPolicy::Drop) { 1 } else { MIN_OBSERVATION_COUNT };
    let find_on_clock = |clock: Clock| {
        // Most logs have almost no identical rows, and cost only this pass.
        let mut copy_count = 0;
        chunks.visit_chunks(Stage::Deduplicated, &mut |log, scan| {
            copy_count += RowComparer::new(log, scan, clock, &[])?.count_all_copies();
            Ok(())
        })?;
        if copy_count < min_count {
            return Ok(None);
        }
        let mut statistics = ClassStatistics::from_chunks(chunks, clock, &[])?;
        let unused_columns = list_unused_columns(log, source);
        if !unused_columns.is_empty() && statistics.iter().any(ClassStatistics::exceeds_chance) {
            statistics = ClassStatistics::from_chunks(chunks, clock, &unused_columns)?;
        }
        // The classes are tested apart, since a fault may repeat only the errors, but their evidence adds up.
        let improbable_count: usize = statistics.iter().map(ClassStatistics::count_improbable_rows).sum();
        let has_improbable_copies =
            statistics.each_ref().map(|class| improbable_count >= min_count && class.may_have_copies());
        // A row of counts is unique in its series, so no client can repeat it.
        let may_be_repeated_calls =
            source.count.is_none() && statistics.iter().all(ClassStatistics::may_be_repeated_calls);
        let doubled_periods = statistics.map(ClassStatistics::into_doubled_periods);
        let has_doubled_period = doubled_periods.iter().any(|periods| !periods.is_empty());
        let is_conclusive = has_doubled_period || !may_be_repeated_calls;
        let duplicates = Duplicates { is_conclusive, clock, unused_columns, has_improbable_copies, doubled_periods };
        Ok((has_doubled_period || has_improbable_copies.contains(&true)).then_some(duplicates))
    };
    match find_on_clock(Clock::EXACT)? {
        None => list_coarse_clocks(chunks)?.into_iter().find_map(|clock| find_on_clock(clock).transpose()).transpose(),
        duplicates => Ok(duplicates),
    }
}

/// If only some rows have lost digits of their time, the clocks that truncate and that round the others to match.
fn list_coarse_clocks(chunks: &dyn LogChunks) -> Result<Vec<Clock>> {
    let sample = &chunks.summarize_rows()?.sample;
    let count_multiples = |step| sample.iter().filter(|sampled| sampled.row.time % step == 0).count();
    let is_mixed = |[step, finer_step]: &[i64; 2]| {
        let chance_count = count_multiples(*finer_step) / (step / finer_step) as usize;
        (2 * chance_count + MIN_OBSERVATION_COUNT..sample.len()).contains(&count_multiples(*step))
    };
    let steps = [[MINUTE, SECOND], [SECOND, MILLISECOND], [MILLISECOND, 1]].into_iter().filter(is_mixed);
    Ok(steps.flat_map(|[step, _]| [0, step / 2].map(|offset| Clock { step, offset })).collect())
}

impl Duplicates {
    /// Each duplicate in one chunk, after the row that it repeats, in time order.
    pub fn list_copies(&self, log: &Log, scan: &ScanMetadata) -> Result<Vec<[Row; 2]>> {
        let comparer = RowComparer::new(log, scan, self.clock, &self.unused_columns)?;
        let mut copies = Vec::new();
        for tied_rows in log.rows.chunk_by(self.clock.is_tied()).filter(|tied_rows| tied_rows.len() > 1) {
            for group in comparer.sort_rows(tied_rows).chunk_by(|left, right| left.is_identical(right)) {
                let (class, tick) = (usize::from(group[0].is_error), group[0].tick);
                let periods = &self.doubled_periods[class];
                let period = periods.get(periods.partition_point(|period| period.to <= tick));
                let copy_count = match period {
                    _ if self.has_improbable_copies[class] => count_copies(self.clock, group),
                    Some(period) if period.contains(tick) => group.len() / 2,
                    _ => 0,
                };
                copies.extend(group[group.len() - copy_count..].iter().map(|entry| [*group[0].row, *entry.row]));
            }
        }
        // The success row and the error row of one aggregated row are one input row.
        copies.sort_by_key(|[_, copy]| (copy.time, copy.position));
        copies.dedup_by_key(|[_, copy]| copy.position);
        Ok(copies)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_support::TestLog;

    /// A row for each index, with a timestamp and an amount that depend on it.
    fn create_log(indices: impl Iterator<Item = i64>) -> TestLog {
        let rows = indices.map(|index| (index * 60, format!("a,ok,{}", 100 + index)));
        TestLog::with_seconds("provider,status,revenue", rows)
    }

    #[test]
    fn distinctive_copies_are_rejected_dropped_or_kept() {
        let mut log = create_log((0..50).chain(30..80));
        assert_eq!(log.get_error_code(), Some(DUPLICATE_ROWS));
        assert_eq!(log.read_leniently().unwrap().transactions(), 80);
        log.source.overlap = Some(OverlapPolicy::Drop);
        assert_eq!(log.read().unwrap().transactions(), 80);
        log.source.overlap = Some(OverlapPolicy::Keep);
        assert_eq!(log.read().unwrap().transactions(), 100);
    }

    #[test]
    fn few_copies_are_dropped_only_on_request() {
        let mut log = create_log((0..50).chain(47..80));
        assert_eq!(log.read().unwrap().transactions(), 83);
        log.source.overlap = Some(OverlapPolicy::Drop);
        assert_eq!(log.read().unwrap().transactions(), 80);
    }

    #[test]
    fn few_copies_on_a_coarse_clock_have_two_readings() {
        let log = create_log((0..400).chain((0..400).step_by(20))).read().unwrap();
        let reading = log.findings[0].reading.as_ref().unwrap();
        assert_eq!([log.transactions(), log.apply_reading(reading).unwrap().transactions()], [420, 400]);
    }

    #[test]
    fn unnamed_column_tells_rows_apart() {
        let rows = (0..200).map(|index| (index / 2, format!("a,ok,{},{index}", index / 2)));
        assert_eq!(TestLog::with_seconds("provider,status,revenue,", rows).list_finding_codes(), []);
    }

    #[test]
    fn constant_rate_of_identical_calls_is_not_duplication() {
        let rows = (0..2_000).map(|index| (index / 2, if index / 100 == 7 { "a,error" } else { "a,ok" }));
        assert_eq!(TestLog::with_seconds("provider,status", rows).get_error_code(), None);
    }
}

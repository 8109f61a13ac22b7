//! Detects the times of day at which a provider or pair fails on most days.
//!
//! The key's rows are folded by local time of day, which finds a window even if no single day has enough rows to be an
//! incident. One long outage also raises the folded rate, so each candidate window is then tested day by day.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use stopsell_core::parse::time::Zone;
use stopsell_core::rule::{DailyWindow, Schedule, Weekday};
use stopsell_core::units::{DAY, MINUTE, Period, Span};
use stopsell_log::store::Log;

use super::IncidentKey;
use super::likelihood::{OutcomeTally, RateTest, scale_odds};
use super::search::{count_outcomes, slice_by_period};
use crate::replay::key_groups::RowRef;
use crate::replay::row_visitor::visit_rows;
use crate::replay::{Counts, EvaluationFilter};

/// The resolution of a window's start and end.
const SLOT_DURATION: Span = 5 * MINUTE;
const SLOT_COUNT: usize = (DAY / SLOT_DURATION) as usize;
/// The successes in each slot are estimated from a systematic sample of at most this many rows.
const MAX_SAMPLE_SIZE: usize = 8192;
/// The odds ratio of the test for a candidate. It is low, because the days with no failure dilute the folded rate.
const CANDIDATE_ODDS_RATIO: f64 = 4.0;
const MAX_CANDIDATE_COUNT: usize = 6;
/// One day's evidence is capped, so that a window is significant only if more than this many days fail.
pub const MAX_COINCIDENT_DAYS: usize = 3;

/// A window of local times in which a provider or pair fails on most days.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RecurringWindow {
    pub key: IncidentKey,
    pub schedule: Schedule,
    /// The occurrences of the window that have rows, and those of them that have an incident's error rate.
    pub day_count: usize,
    pub failing_day_count: usize,
    /// The scored transactions in the window.
    pub counts: Counts,
}

/// Reads the rows of one provider or pair.
pub(super) struct RecurrenceDetector<'a> {
    pub log: &'a Log,
    pub evaluation_filter: &'a EvaluationFilter,
    pub zone: Zone,
    /// In time order, as are `errors`, which are the errors among them.
    pub rows: &'a [RowRef],
    pub errors: &'a [RowRef],
    /// As in the key's CUSUM.
    pub min_incident_rate: f64,
    pub threshold: f64,
}

/// The range of `scores` with the highest sum, and that sum, by Kadane's algorithm.
fn find_max_range(scores: impl Iterator<Item = f64>) -> (Range<usize>, f64) {
    let (mut best, mut start, mut sum) = ((0..0, 0.0), 0, 0.0);
    for (index, score) in scores.enumerate() {
        sum += score;
        if sum <= 0.0 {
            (start, sum) = (index + 1, 0.0);
        } else if sum > best.1 {
            best = (start..index + 1, sum);
        }
    }
    best
}

impl RecurrenceDetector<'_> {
    pub fn detect_windows(&self, key: &IncidentKey) -> Vec<RecurringWindow> {
        if self.errors.len() <= MAX_COINCIDENT_DAYS {
            return Vec::new();
        }
        let overall_rate = self.errors.len() as f64 / self.rows.len() as f64;
        let candidate_test = RateTest::new(overall_rate, |rate| scale_odds(rate, CANDIDATE_ODDS_RATIO));
        let mut slots = self.fold_rows();
        // A window may cross midnight, so the slots are rotated to start at the one that is least likely to be in one.
        let get_score = |index: &usize| candidate_test.compute_log_ratio(slots[*index]);
        let first_slot =
            (0..SLOT_COUNT).min_by(|left, right| get_score(left).total_cmp(&get_score(right))).unwrap_or(0);
        slots.rotate_left(first_slot);
        // The slots between the candidates so far.
        let mut segments = Vec::from_iter(std::iter::once(0..SLOT_COUNT));
        let mut windows = Vec::new();
        for _ in 0..MAX_CANDIDATE_COUNT {
            let find_best = |segment: &Range<usize>, test: RateTest| {
                let (range, sum) =
                    find_max_range(slots[segment.clone()].iter().map(|slot| test.compute_log_ratio(*slot)));
                (segment.start + range.start..segment.start + range.end, sum)
            };
            let candidates = segments.iter().map(|segment| find_best(segment, candidate_test)).enumerate();
            let best = candidates.max_by(|(_, left), (_, right)| left.1.total_cmp(&right.1));
            let Some((segment_index, (candidate, _))) = best.filter(|(_, (_, sum))| *sum >= self.threshold) else {
                break;
            };
            // A test for the candidate's own rate locates its edges.
            let candidate_rate = slots[candidate.clone()].iter().copied().sum::<OutcomeTally>().error_rate();
            let (range, _) = find_best(&candidate, RateTest::new(overall_rate, |_| candidate_rate));
            let segment = segments.swap_remove(segment_index);
            segments.extend([segment.start..range.start, range.end..segment.end]);
            let start = ((first_slot + range.start) % SLOT_COUNT) as Span * SLOT_DURATION;
            windows
                .extend(self.verify_window(key, DailyWindow { start, duration: range.len() as Span * SLOT_DURATION }));
        }
        windows
    }

    /// The outcomes in each slot of the local day.
    fn fold_rows(&self) -> [OutcomeTally; SLOT_COUNT] {
        let mut slots = [OutcomeTally::default(); SLOT_COUNT];
        let mut add_row = |row_index: usize, weight: usize| {
            let row = &self.log.rows[row_index];
            let time_of_day = self.zone.to_local_time(row.time).rem_euclid(DAY);
            let slot = &mut slots[(time_of_day / SLOT_DURATION) as usize];
            slot.row_count += weight as u64;
            slot.error_count += u64::from(row.is_error());
        };
        let stride = self.rows.len().div_ceil(MAX_SAMPLE_SIZE);
        let sampled_successes = self.rows.iter().step_by(stride).filter(|row| !row.is_error());
        visit_rows(self.log, sampled_successes.map(|row| row.index()), false, |index| add_row(index, stride));
        visit_rows(self.log, self.errors.iter().map(|row| row.index()), false, |index| add_row(index, 1));
        slots
    }

    fn count_outcomes(&self, period: Period) -> OutcomeTally {
        count_outcomes(self.log, self.rows, self.errors, period)
    }

    /// The occurrences of `schedule` that have rows. It skips from row to row, because a key may have few.
    fn iter_occurrences(&self, schedule: Schedule) -> impl Iterator<Item = Period> {
        let mut remaining = Period::ALWAYS;
        std::iter::from_fn(move || {
            let next_row = slice_by_period(self.log, self.rows, remaining).first()?;
            let window = schedule.find_window(self.log.rows[next_row.index()].time);
            remaining.from = window.to;
            Some(window)
        })
        .filter(|window| self.count_outcomes(*window).row_count > 0)
    }

    /// `None` unless `daily` fails on a run of days, or on a run of some weekdays.
    fn verify_window(&self, key: &IncidentKey, daily: DailyWindow) -> Option<RecurringWindow> {
        let mut schedule = Schedule::new(daily, &[], self.zone);
        let occurrences = Vec::from_iter(self.iter_occurrences(schedule));
        let inside: OutcomeTally = occurrences.iter().map(|period| self.count_outcomes(*period)).sum();
        let outside_rate = (self.count_outcomes(Period::ALWAYS) - inside).error_rate();
        let max_score = self.threshold / (MAX_COINCIDENT_DAYS as f64 + 0.5);
        let score_day = |period: &Period| {
            // The rest of the day is the baseline if it is worse than usual, so a failure of several days is no window.
            let padding = (DAY - daily.duration) / 2;
            let tally = self.count_outcomes(*period);
            let adjacent = self.count_outcomes(Period { from: period.from - padding, to: period.to + padding }) - tally;
            let test = RateTest::for_incident(outside_rate.max(adjacent.error_rate()), self.min_incident_rate);
            let score = test.compute_log_ratio(tally).clamp(-max_score, max_score);
            let is_worse = tally.error_rate() > adjacent.error_rate();
            (schedule.locate_time(period.from).0, if is_worse { score } else { score.min(0.0) })
        };
        let mut days = Vec::from_iter(occurrences.iter().map(score_day));
        let compute_evidence = |weekdays: &[Weekday]| {
            find_max_range(days.iter().filter(|(weekday, _)| weekdays.contains(weekday)).map(|(_, score)| *score)).1
        };
        let is_failing =
            |weekday: &Weekday| days.iter().filter(|day| day.0 == *weekday).map(|day| day.1).sum::<f64>() > 0.0;
        let weekdays = Vec::from_iter(Weekday::ALL.into_iter().filter(is_failing));
        let (daily_evidence, weekly_evidence) = (compute_evidence(&Weekday::ALL), compute_evidence(&weekdays));
        // Every day is the simpler explanation, so the weekdays must be significantly better.
        if daily_evidence < self.threshold || weekly_evidence - daily_evidence >= self.threshold {
            (weekly_evidence >= self.threshold).then_some(())?;
            schedule = Schedule::new(daily, &weekdays, self.zone);
            days.retain(|(weekday, _)| weekdays.contains(weekday));
        }
        // The run must be typical of the window: most of its days fail, and it has most of the days that do.
        let count_failing = |days: &[(Weekday, f64)]| days.iter().filter(|(_, score)| *score > 0.0).count();
        let run = &days[find_max_range(days.iter().map(|(_, score)| *score)).0];
        let failing_day_count = count_failing(&days);
        (2 * count_failing(run) > run.len().max(failing_day_count)).then_some(())?;
        let row_refs = self.iter_occurrences(schedule).flat_map(|period| slice_by_period(self.log, self.rows, period));
        let rows = row_refs.map(|row| &self.log.rows[row.index()]);
        let counts: Counts = rows.filter(|row| self.evaluation_filter.includes(row)).map(Counts::from_row).sum();
        (counts.error_count > 0).then(|| RecurringWindow {
            key: key.clone(),
            schedule,
            day_count: days.len(),
            failing_day_count,
            counts,
        })
    }
}

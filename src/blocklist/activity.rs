//! The minutes in which a log has had rows, which tell its usual quiet hours from an export that has stopped.

use serde::{Deserialize, Serialize};
use stopsell_core::units::{DAY, HOUR, MINUTE, Span, Time};

/// Two earlier occurrences of each weekday.
const HISTORY_DAYS: i64 = 14;
/// The usual interval between active minutes is estimated from this many of the latest.
const SPACING_SAMPLE_SIZE: usize = 60;

/// The start of each minute that had a row, in ascending order.
#[derive(Default, Serialize, Deserialize)]
pub struct ActivityHistory(Vec<Time>);

impl ActivityHistory {
    /// Adds the minutes of `times`, which may repeat earlier ones.
    pub fn add_times(&mut self, times: impl Iterator<Item = Time>) {
        for minute in times.map(|time| time - time.rem_euclid(MINUTE)) {
            if self.0.last() != Some(&minute) {
                self.0.push(minute);
            }
        }
        self.0.sort();
        self.0.dedup();
        let start_time = self.0.last().map_or(Time::MIN, |minute| minute - (HISTORY_DAYS + 1) * DAY);
        // The minute before `start_time` shows that a gap across it is quiet, and not unknown.
        self.0.drain(..self.count_minutes_through(start_time).saturating_sub(1));
    }

    fn count_minutes_through(&self, time: Time) -> usize {
        self.0.partition_point(|minute| *minute <= time)
    }

    /// How much of the interval from `start` to `end` usually has traffic: the least on the same weekday of earlier
    /// weeks or, with under a week of history, on any earlier day. `None` if the history has no such interval.
    pub fn estimate_active_duration(&self, start: Time, end: Time) -> Option<Span> {
        let (first_minute, last_minute) = (*self.0.first()?, *self.0.last()?);
        let count_active_minutes = |days: i64| {
            let is_known = |shift: &Span| first_minute <= start - shift && end - shift <= last_minute;
            // A change to or from daylight saving time moves the quiet hours.
            let shifts = [-HOUR, 0, HOUR].map(|offset| days * DAY + offset);
            let counts = shifts.into_iter().filter(is_known).map(|shift| {
                self.count_minutes_through(end - shift).saturating_sub(self.count_minutes_through(start - shift))
            });
            counts.min().filter(|_| is_known(&(days * DAY)))
        };
        let find_min_count = |step| (step..=HISTORY_DAYS).step_by(step as usize).filter_map(count_active_minutes).min();
        let active_minute_count = find_min_count(7).or_else(|| find_min_count(1))?;
        let mut spacings = Vec::from_iter(
            self.0.array_windows().rev().take(SPACING_SAMPLE_SIZE).map(|[earlier, later]| later - earlier),
        );
        spacings.sort_unstable();
        Some(active_minute_count as Span * spacings.get(spacings.len() / 2)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Has rows from 09:00 to 18:00 on five days of each week, from day 0 to `end`.
    fn build_office_history(end: Time) -> ActivityHistory {
        let mut history = ActivityHistory::default();
        let is_open = |time: &Time| time / DAY % 7 < 5 && (9 * HOUR..18 * HOUR).contains(&(time % DAY));
        history.add_times((0..end).step_by(20_000_000).filter(is_open));
        history
    }

    #[test]
    fn nights_and_weekends_are_quiet_and_working_hours_are_not() {
        let estimate_minutes = |start: Time, duration: Span| {
            build_office_history(start).estimate_active_duration(start, start + duration).map(|active| active / MINUTE)
        };
        assert_eq!(estimate_minutes(18 * HOUR, 4 * HOUR), None);
        assert_eq!(estimate_minutes(DAY + 18 * HOUR, 14 * HOUR), Some(0));
        assert_eq!(estimate_minutes(25 * DAY + 18 * HOUR, 62 * HOUR), Some(0));
        // The quiet weekend does not excuse a weekday.
        assert_eq!(estimate_minutes(21 * DAY + 12 * HOUR, 2 * HOUR), Some(120));
        assert_eq!(estimate_minutes(21 * DAY + 18 * HOUR, 18 * HOUR), Some(180));
        assert_eq!(estimate_minutes(21 * DAY + 18 * HOUR, 36 * DAY), None);
    }
}

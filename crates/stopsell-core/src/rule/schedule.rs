//! A weekly schedule of local times: the `daily`, `weekdays` and `zone` of a rule's `active` setting.

use std::{fmt, iter};

use serde::{Deserialize, Serialize};

use crate::config::codes::INVALID_SETTING;
use crate::error::{Result, bail};
use crate::format::{format_choices, format_list, quote_text};
use crate::parse::time::{VALID_TIMES, Zone, parse_zone};
use crate::units::{DAY, HOUR, MINUTE, Period, Span, Time};

/// The times whose local time of day is in a daily window, if that window starts on one of some weekdays.
///
/// It follows the wall clock: a window loses the times that daylight saving skips, and has those that it repeats twice.
// A rule's fingerprint includes the serialized fields, so their names and units are a stored format.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Schedule {
    /// The fields of its [`DailyWindow`].
    start: Span,
    duration: Span,
    /// A bit for each [`Weekday`]. It is not 0.
    weekdays: u8,
    zone: Zone,
}

/// A range of times of day, which may cross midnight.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DailyWindow {
    /// Whole minutes since midnight, in `0..DAY`.
    pub start: Span,
    /// Whole minutes, in `1..=DAY`.
    pub duration: Span,
}

/// The number of days since Monday.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Weekday(u8);

impl DailyWindow {
    pub const WHOLE_DAY: Self = Self { start: 0, duration: DAY };

    /// Parses `02:00-03:00`. The end is exclusive, and is on the next day if it is before the start.
    pub fn parse(text: &str) -> Result<Self> {
        let parse_time_of_day = |text: &str| {
            let (hours, minutes) = text.trim().split_once(':').filter(|(_, minutes)| minutes.len() == 2)?;
            let [hours, minutes] = [hours, minutes].map(|digits| digits.parse::<u8>().ok().map(Span::from));
            Some(hours? * HOUR + minutes.filter(|minutes| *minutes < 60)? * MINUTE).filter(|time| *time <= DAY)
        };
        match text.split_once(['-', '–']).map(|(start, end)| (parse_time_of_day(start), parse_time_of_day(end))) {
            Some((Some(start), Some(end))) if start == end => {
                bail!(INVALID_SETTING, "{} starts when it ends; the whole day is `00:00-24:00`", quote_text(text))
            }
            Some((Some(start), Some(end))) if start < DAY => {
                Ok(Self { start, duration: if start < end { end - start } else { end + DAY - start } })
            }
            _ => bail!(INVALID_SETTING, "{} is not a range of times of day such as `02:00-03:00`", quote_text(text)),
        }
    }
}

impl fmt::Display for DailyWindow {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let format_time = |time: Span| format!("{:02}:{:02}", time / HOUR, time % HOUR / MINUTE);
        write!(formatter, "{}-{}", format_time(self.start), format_time((self.start + self.duration - 1) % DAY + 1))
    }
}

impl Weekday {
    pub const ALL: [Self; 7] = [Self(0), Self(1), Self(2), Self(3), Self(4), Self(5), Self(6)];
    const NAMES: [&str; 7] = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"];

    /// Parses `sat` or `Saturday`.
    pub fn parse(text: &str) -> Result<Self> {
        match text.trim().parse::<chrono::Weekday>() {
            Ok(weekday) => Ok(Self(weekday.num_days_from_monday() as u8)),
            Err(_) => {
                bail!(INVALID_SETTING, "{} is not a weekday; {}", quote_text(text), format_choices(text, &Self::NAMES))
            }
        }
    }

    pub fn name(self) -> &'static str {
        Self::NAMES[usize::from(self.0)]
    }
}

impl Default for Schedule {
    /// All times.
    #[inline]
    fn default() -> Self {
        Self { start: 0, duration: DAY, weekdays: Self::ALL_WEEKDAYS, zone: Zone::UTC }
    }
}

impl Schedule {
    const ALL_WEEKDAYS: u8 = 0b111_1111;

    /// Takes the values of the YAML keys, as in `Schedule::parse("22:00-02:00", &["fri", "sat"], "Europe/Madrid")`.
    /// With no `weekdays`, the window is on every day.
    pub fn parse(daily: &str, weekdays: &[&str], zone: &str) -> Result<Self> {
        let weekdays = weekdays.iter().map(|text| Weekday::parse(text)).collect::<Result<Vec<_>>>()?;
        Ok(Self::new(DailyWindow::parse(daily)?, &weekdays, parse_zone(zone)?))
    }

    /// With no `weekdays`, the window is on every day.
    #[doc(hidden)]
    pub fn new(DailyWindow { start, duration }: DailyWindow, weekdays: &[Weekday], zone: Zone) -> Self {
        let weekdays = weekdays.iter().map(|weekday| 1 << weekday.0).reduce(|left, right| left | right);
        Self { start, duration, weekdays: weekdays.unwrap_or(Self::ALL_WEEKDAYS), zone }
    }

    #[doc(hidden)]
    pub fn daily(self) -> DailyWindow {
        DailyWindow { start: self.start, duration: self.duration }
    }

    #[doc(hidden)]
    pub fn zone(self) -> Zone {
        self.zone
    }

    /// `None` if the window is on every day.
    #[doc(hidden)]
    pub fn list_weekdays(self) -> Option<Vec<Weekday>> {
        let weekdays = Weekday::ALL.into_iter().filter(|weekday| self.has_weekday(*weekday));
        (self.weekdays != Self::ALL_WEEKDAYS).then(|| weekdays.collect())
    }

    fn has_weekday(self, weekday: Weekday) -> bool {
        self.weekdays >> weekday.0 & 1 == 1
    }

    /// The latest start of the daily window by the local clock: its weekday, and the clock's advance since.
    #[doc(hidden)]
    pub fn locate_time(self, time: Time) -> (Weekday, Span) {
        let shifted_time = self.zone.to_local_time(time) - self.start;
        // The Unix epoch is a Thursday.
        (Weekday((shifted_time.div_euclid(DAY) + 3).rem_euclid(7) as u8), shifted_time.rem_euclid(DAY))
    }

    /// Whether `time` is in a window.
    pub fn contains(self, time: Time) -> bool {
        self.find_window(time).contains(time)
    }

    /// The first maximal run of active times at or after `time`. It is empty, and at the end of time, if there is none.
    #[inline]
    pub fn find_window(self, time: Time) -> Period {
        if self.duration == DAY && self.weekdays == Self::ALL_WEEKDAYS {
            return Period { from: time, to: Time::MAX };
        }
        let from = self.find_next_time(time, true);
        Period { from, to: self.find_next_time(from, false) }
    }

    /// The first time at or after `time` that is in a window if `is_active`, and otherwise the first that is in none.
    fn find_next_time(self, time: Time, is_active: bool) -> Time {
        let mut time = time.max(VALID_TIMES.start);
        while VALID_TIMES.contains(&time) {
            let (weekday, elapsed) = self.locate_time(time);
            let is_in_daily_window = elapsed < self.duration;
            if is_active == (is_in_daily_window && self.has_weekday(weekday)) {
                return time;
            }
            // The answer can change only at an edge of the daily window, or where the clock is set.
            let edge_time = time + if is_in_daily_window { self.duration } else { DAY } - elapsed;
            time = edge_time.min(self.zone.find_next_transition(time));
        }
        Time::MAX
    }

    /// The parts of `period` that are in a window, in time order.
    #[inline]
    pub fn iter_windows(self, mut period: Period) -> impl Iterator<Item = Period> {
        iter::from_fn(move || {
            let window = self.find_window(period.from);
            period.from = window.to.min(period.to);
            (window.from < period.from).then_some(Period { to: period.from, ..window })
        })
    }
}

/// `daily 02:00-03:00 UTC`, or `on sat and sun 02:00-03:00 Europe/Madrid`.
impl fmt::Display for Schedule {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let days = self.list_weekdays().map_or("daily".to_owned(), |weekdays| {
            format!("on {}", format_list(weekdays.into_iter().map(Weekday::name), "and"))
        });
        write!(formatter, "{days} {} {}", self.daily(), self.zone.name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::parse::time::parse_time;

    /// The windows in Madrid during the three days from `date`, in hours from its UTC midnight.
    fn list_window_hours(daily: &str, weekdays: &[&str], date: &str) -> Vec<(f64, f64)> {
        let from = parse_time(date, None).unwrap();
        let to_hours = |time: Time| (time - from) as f64 / HOUR as f64;
        let schedule = Schedule::parse(daily, weekdays, "Europe/Madrid").unwrap();
        let windows = schedule.iter_windows(Period { from, to: from + 3 * DAY });
        windows.map(|window| (to_hours(window.from), to_hours(window.to))).collect()
    }

    #[test]
    fn window_across_midnight_belongs_to_its_start_day() {
        // 2 January 2026 is a Friday.
        assert_eq!(list_window_hours("22:00-02:00", &["fri"], "2026-01-02"), [(21.0, 25.0)]);
        assert_eq!(list_window_hours("22:00-02:00", &["thu", "Sunday"], "2026-01-02"), [(0.0, 1.0), (69.0, 72.0)]);
        assert_eq!(list_window_hours("00:00-24:00", &["sat", "sun"], "2026-01-02"), [(23.0, 71.0)]);
    }

    #[test]
    fn window_follows_wall_clock_across_daylight_saving_changes() {
        // The clock skips 02:00-03:00 on 29 March 2026, and repeats it on 25 October.
        assert_eq!(list_window_hours("02:00-03:00", &[], "2026-03-28"), [(1.0, 2.0), (48.0, 49.0)]);
        assert_eq!(list_window_hours("02:30-04:00", &["sun"], "2026-03-28"), [(25.0, 26.0)]);
        assert_eq!(list_window_hours("02:00-03:00", &[], "2026-10-24"), [(0.0, 1.0), (24.0, 26.0), (49.0, 50.0)]);
        assert_eq!(list_window_hours("01:00-02:30", &["sun"], "2026-10-24"), [(23.0, 24.5), (25.0, 25.5)]);
    }

    #[test]
    fn extreme_times_are_in_no_window() {
        let schedule = Schedule::parse("00:00-23:59", &[], "Pacific/Auckland").unwrap();
        assert!(!schedule.contains(Time::MIN) && !schedule.contains(Time::MAX - 1));
    }

    #[test]
    fn daily_window_round_trips_and_rejects_invalid_times() {
        for text in ["02:00-03:00", "23:30-00:15", "00:00-24:00", "22:00-24:00"] {
            assert_eq!(DailyWindow::parse(text).unwrap().to_string(), text);
        }
        for text in ["02:00", "2-3", "02:00-02:00", "24:00-01:00", "02:60-04:00", "02:00-24:01", "2:0-3:0", ""] {
            assert_eq!(DailyWindow::parse(text).unwrap_err().code(), INVALID_SETTING, "{text}");
        }
    }
}

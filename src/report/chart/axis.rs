//! The ranges, ticks and tick labels of plotters' axes.

use std::ops::Range;

use chrono::{Datelike, Months};
use plotters::coord::combinators::WithKeyPoints;
use plotters::coord::types::{RangedCoordi32, RangedCoordi64};
use plotters::prelude::*;
use stopsell_core::format::{format_exact_percent, to_datetime};
use stopsell_core::units::{DAY, HOUR, MINUTE, SECOND, Span, Time, round_up_to_step};

pub type TimeAxis = WithKeyPoints<RangedCoordi64>;
/// Counts rows from the top, with a tick at the centre of each.
pub type RowAxis = WithKeyPoints<RangedCoordi32>;
pub type LogAxis = WithKeyPoints<LogCoord<f64>>;

/// The height of one row on a [`RowAxis`].
const ROW_UNITS: i32 = 100;

/// A range that includes 0 and all `values`, with 8% padding.
pub fn fit_range(values: impl IntoIterator<Item = f64>) -> Range<f64> {
    let (min, max) = values.into_iter().fold((0.0, 0.0), |(min, max), value| (value.min(min), value.max(max)));
    let max = if max == min { 0.01 } else { max };
    let padding = (max - min) * 0.08;
    (if min < 0.0 { min - padding } else { 0.0 })..max + padding
}

/// [`fit_range`], whose padding does not extend past 100%.
pub fn fit_share_range(shares: impl IntoIterator<Item = f64>) -> Range<f64> {
    let range = fit_range(shares);
    range.start..range.end.min(1.0)
}

pub fn format_share_tick(share: &f64) -> String {
    // Rounding in plotters' key points can leave the zero tick slightly negative, which would print as "-0%".
    format_exact_percent(if share.abs() < 1e-12 { 0.0 } else { *share })
}

/// plotters' default ticks are the powers of 10, of which a range of shares can contain just one.
pub fn build_log_axis(range: Range<f64>) -> LogAxis {
    let ticks = (-6..=0).flat_map(|exponent| [1.0, 3.0].map(|mantissa| mantissa * 10_f64.powi(exponent)));
    range.clone().log_scale().with_key_points(ticks.filter(|tick| range.contains(tick)).collect())
}

pub fn build_row_axis(row_count: usize) -> RowAxis {
    (row_count as i32 * ROW_UNITS..0).with_key_points((0..row_count).map(get_row_centre).collect())
}

pub fn get_row_centre(row_index: usize) -> i32 {
    row_index as i32 * ROW_UNITS + ROW_UNITS / 2
}

pub fn get_row_index(y: i32) -> usize {
    (y / ROW_UNITS) as usize
}

/// The corners of a bar on a [`RowAxis`]. `thickness` is a share of the row's height.
pub fn get_bar_corners<X>(row_index: usize, extent: Range<X>, thickness: f64) -> [(X, i32); 2] {
    let (centre, radius) = (get_row_centre(row_index), (thickness * f64::from(ROW_UNITS / 2)) as i32);
    [(extent.start, centre - radius), (extent.end, centre + radius)]
}

/// Has at most about `max_tick_count` ticks, at round UTC times. plotters' date axis has none at the start of a month.
pub fn build_time_axis(range: Range<Time>, max_tick_count: i64) -> TimeAxis {
    let fits = |step: Span| (range.end - range.start) / step < max_tick_count;
    // A step under one day divides a day, so every midnight is a tick.
    let steps = [(SECOND, [1, 5, 15, 30]), (MINUTE, [1, 5, 15, 30]), (HOUR, [1, 3, 6, 12]), (DAY, [1, 2, 7, 14])];
    let mut steps = steps.into_iter().flat_map(|(unit, multiples)| multiples.map(|multiple| multiple * unit));
    let ticks = match steps.find(|step| fits(*step)) {
        Some(step) => (round_up_to_step(range.start, step)..=range.end).step_by(step as usize).collect(),
        None => {
            let month_count = [1, 2, 3, 6, 12, 60].into_iter().find(|count| fits(Span::from(*count) * 30 * DAY));
            let year_start = to_datetime(range.start / DAY * DAY).with_ordinal(1);
            std::iter::successors(year_start, |tick| tick.checked_add_months(Months::new(month_count.unwrap_or(240))))
                .map(|tick| tick.timestamp_micros())
                .skip_while(|tick| *tick < range.start)
                .take_while(|tick| *tick <= range.end)
                .collect()
        }
    };
    range.with_key_points(ticks)
}

/// A midnight is labelled with its date, and New Year with its year too.
pub fn format_time_tick(time: &Time) -> String {
    let pattern = match (time % DAY, time % MINUTE) {
        (0, _) if to_datetime(*time).ordinal() == 1 => "%-d %b %Y",
        (0, _) => "%-d %b",
        (_, 0) => "%H:%M",
        _ => "%H:%M:%S",
    };
    to_datetime(*time).format(pattern).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_ticks_are_at_midnights_and_month_starts() {
        let format_ticks = |range| Vec::from_iter(build_time_axis(range, 8).bold_points().iter().map(format_time_tick));
        assert_eq!(format_ticks(17 * HOUR..27 * HOUR), ["18:00", "21:00", "2 Jan", "03:00"]);
        assert_eq!(format_ticks(300 * DAY..420 * DAY), ["1 Nov", "1 Dec", "1 Jan 1971", "1 Feb"]);
    }

    #[test]
    fn share_range_is_padded_between_zero_and_one() {
        assert_eq!([[0.0, 0.5], [0.0, 0.99], [-0.5, 0.5]].map(fit_share_range), [0.0..0.54, 0.0..1.0, -0.58..0.58]);
        assert_eq!(format_share_tick(&-5e-17), "0%");
    }

    #[test]
    fn logarithmic_axis_has_two_ticks_per_decade() {
        let labels = Vec::from_iter(build_log_axis(0.002..0.2).bold_points().iter().map(format_share_tick));
        assert_eq!(labels, ["0.3%", "1%", "3%", "10%"]);
    }
}

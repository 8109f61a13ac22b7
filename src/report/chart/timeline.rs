//! The error rate over time with and without one rule set, above a heat map of each rule set's blocked share.

use std::collections::BTreeSet;
use std::ops::Range;

use plotters::prelude::*;
use stopsell_core::error::Result;
use stopsell_core::format::format_duration;
use stopsell_core::units::{DAY, Span, Time};

use super::axis::{
    RowAxis, TimeAxis, build_time_axis, fit_share_range, format_share_tick, get_bar_corners, get_row_centre,
};
use super::canvas::{Annotate, Area, DrawResult, Rect, TITLE_HEIGHT, TOP_LEFT};
use super::figure::Figure;
use super::font::Font;
use super::legend::{Shape, draw_legend};
use super::plot::{Chart, X_LABEL_HEIGHT, draw_row_chart, draw_time_chart, measure_label_width};
use super::style::{CARD_COLOUR, GREY, blend_with_white, build_line_style, get_palette_colour, to_backend_units};
use super::tooltip::format_bucket_tooltip;
use super::{PAGE_WIDTH, format_omission_note, select_best_set_indices};
use crate::backtest::Backtest;
use crate::metrics::grouped_sums::MAX_BUCKETS;
use crate::metrics::timeline::BUCKET_WIDTHS;
use crate::replay::Counts;
use crate::report::labels;

/// The error rate of a smaller bucket is mostly sampling noise.
const MIN_ROWS_PER_BUCKET: i64 = 200;
const PLOT_HEIGHT: f64 = 190.0;
const STRIP_HEIGHT: f64 = 28.0;
const STRIP_CAPTION_HEIGHT: f64 = 20.0;
const BOTTOM_PADDING: f64 = 24.0;

/// The log's counts in consecutive time buckets of equal width.
struct LoggedBuckets {
    start: Time,
    width: Span,
    counts: Vec<Counts>,
}

/// The blocked counts of one rule set in each bucket. `None` if the rule set is not measured.
type BlockedBuckets = Option<Vec<Counts>>;

impl LoggedBuckets {
    fn new(backtest: &Backtest) -> Self {
        let (first_time, last_time) = backtest.time_range;
        let max_bucket_count = (backtest.scored_counts.row_count as i64 / MIN_ROWS_PER_BUCKET).clamp(64, MAX_BUCKETS);
        let width = BUCKET_WIDTHS
            .into_iter()
            .chain([2, 7, 28, 364].map(|days| days * DAY))
            .find(|width| (last_time - first_time) / width < max_bucket_count)
            .unwrap_or(364 * DAY);
        let traffic = backtest.traffic.timeline.to_bucket_width(width);
        let start = traffic.iter().next().map_or(first_time, |(start, _)| start);
        Self { start, width, counts: traffic.buckets.iter().map(|bucket| bucket.counts).collect() }
    }

    fn get_time_range(&self, bucket_index: usize) -> Range<Time> {
        let start = self.start + bucket_index as Span * self.width;
        start..start + self.width
    }

    fn build_axis(&self) -> TimeAxis {
        build_time_axis(self.start..self.get_time_range(self.counts.len()).start, 14)
    }

    fn collect_blocked_counts(&self, backtest: &Backtest, rule_set_index: usize) -> BlockedBuckets {
        let set = &backtest.set_results[rule_set_index];
        let impact = set.is_measured().then(|| set.totals.breakdowns.impact.timeline.to_bucket_width(self.width))?;
        Some(impact.buckets.iter().map(|bucket| bucket.blocked).collect())
    }
}

/// The heat map has a strip for `rule_set_index`, and for each of the `best_set_count` best rule sets.
pub fn draw_chart(backtest: &Backtest, rule_set_index: usize, best_set_count: usize) -> Result<Figure> {
    let buckets = LoggedBuckets::new(backtest);
    let blocked = buckets.collect_blocked_counts(backtest, rule_set_index);
    let strip_set_indices: BTreeSet<_> =
        select_best_set_indices(backtest, best_set_count).into_iter().chain([rule_set_index]).collect();
    let strips: Vec<_> =
        strip_set_indices.into_iter().map(|index| (index, buckets.collect_blocked_counts(backtest, index))).collect();
    let subtitle = format!(
        "Buckets of {}. Times are UTC.{}",
        format_duration(buckets.width),
        format_omission_note(backtest, strips.len())
    );
    let chart_height = PLOT_HEIGHT + X_LABEL_HEIGHT;
    let strips_height = STRIP_CAPTION_HEIGHT + STRIP_HEIGHT * strips.len() as f64 + BOTTOM_PADDING;
    Figure::draw(PAGE_WIDTH, TITLE_HEIGHT + chart_height + strips_height, |canvas| {
        let title = labels::mark_estimated("Error rate over time", backtest.is_estimated());
        let (set, colour) = (&backtest.set_results[rule_set_index], get_palette_colour(rule_set_index));
        let entries = [
            ("with no rule".to_owned(), Shape::Square, GREY),
            (format!("with {}", labels::format_quoted_name(set)), Shape::Square, colour),
        ];
        let legend_area = canvas.draw_title(&title, &subtitle, 300.0)?;
        draw_legend(&legend_area, entries.into_iter().take(1 + usize::from(blocked.is_some())))?;
        let names = Vec::from_iter(strips.iter().map(|(index, _)| backtest.set_results[*index].name().to_owned()));
        let label_width = measure_label_width(&names, 220.0).max(66.0);
        let (chart_area, strip_area) = canvas.get_body().split_vertically(to_backend_units(chart_height));
        let chart = draw_error_rates(&chart_area, label_width, &buckets, &blocked, colour)?;
        let caption = "Blocked share of traffic: darker is higher";
        strip_area.draw_label(caption, TOP_LEFT, (label_width, 8.0), Font::MUTED)?;
        let [top, bottom] = [STRIP_CAPTION_HEIGHT, BOTTOM_PADDING].map(to_backend_units);
        let strip_area = strip_area.margin(top, bottom, 0, 0);
        draw_block_strips(&draw_row_chart(&strip_area, &names, label_width, buckets.build_axis())?, &buckets, &strips)?;
        for (bucket_index, logged) in buckets.counts.iter().enumerate() {
            let Range { start, end } = buckets.get_time_range(bucket_index);
            let column = chart.plotting_area().project_rect([(start, 0.0), (end, chart.y_range().end)]);
            canvas.add_tooltip(
                Rect { bottom: strip_area.get_bounds().bottom, ..column },
                format_bucket_tooltip(start, *logged, blocked.as_ref().map(|blocked| blocked[bucket_index])),
            );
        }
        Ok(())
    })
}

fn draw_error_rates<'a>(
    area: &Area<'a>,
    label_width: f64,
    buckets: &LoggedBuckets,
    blocked: &BlockedBuckets,
    colour: RGBColor,
) -> DrawResult<Chart<'a, TimeAxis>> {
    let compute_rate = |counts: Counts| counts.error_rate().unwrap_or(0.0);
    let logged_rates: Vec<_> = buckets.counts.iter().copied().map(compute_rate).collect();
    let allowed_counts =
        buckets.counts.iter().zip(blocked.iter().flatten()).map(|(logged, blocked)| *logged - *blocked);
    let allowed_rates: Vec<_> = allowed_counts.map(compute_rate).collect();
    let get_step_points = |bucket_index: usize, rate: f64| {
        let Range { start, end } = buckets.get_time_range(bucket_index);
        [(start, rate), (end, rate)]
    };

    let y_range = fit_share_range(logged_rates.iter().chain(&allowed_rates).copied());
    let mut chart = draw_time_chart(area, label_width, buckets.build_axis(), y_range, format_share_tick)?;
    for (rates, colour) in [(&logged_rates, GREY), (&allowed_rates, colour)] {
        let points = rates.iter().enumerate().flat_map(|(bucket_index, rate)| get_step_points(bucket_index, *rate));
        chart.draw_series(AreaSeries::new(points, 0.0, colour.filled()))?;
    }
    // Where blocking raises the error rate, the second area covers the first, so a line marks the logged rate.
    for (bucket_index, (logged_rate, allowed_rate)) in logged_rates.iter().zip(&allowed_rates).enumerate() {
        if allowed_rate > logged_rate {
            let style = build_line_style(blend_with_white(GREY, 0.5), 2.0);
            chart.draw_series(LineSeries::new(get_step_points(bucket_index, *logged_rate), style))?;
        }
    }
    Ok(chart)
}

/// A cell's opacity is `0.15 + 0.85 * sqrt(blocked_share / max_blocked_share)`, with the maximum over all strips.
fn draw_block_strips(
    chart: &Chart<'_, TimeAxis, RowAxis>,
    buckets: &LoggedBuckets,
    strips: &[(usize, BlockedBuckets)],
) -> DrawResult {
    let compute_blocked_shares = |blocked: &BlockedBuckets| -> Vec<f64> {
        let pairs = buckets.counts.iter().zip(blocked.iter().flatten());
        pairs.map(|(logged, blocked)| blocked.row_count as f64 / logged.row_count.max(1) as f64).collect()
    };
    let max_share = strips.iter().flat_map(|(_, blocked)| compute_blocked_shares(blocked)).fold(0.0, f64::max);
    let plot = chart.plotting_area();
    for (row_index, (rule_set_index, blocked)) in strips.iter().enumerate() {
        let fill_cell = |time_range: Range<Time>, colour: RGBColor| {
            // Whole pixels, because antialiasing would leave a seam between adjacent cells.
            let cell = plot.project_rect(get_bar_corners(row_index, time_range, 1.0 - 8.0 / STRIP_HEIGHT));
            let corners = [(cell.left, cell.top), (cell.right, cell.bottom)];
            let corners = corners.map(|(x, y)| (to_backend_units(x.round()), to_backend_units(y.round())));
            plot.use_screen_coord().draw(&Rectangle::new(corners, colour.filled()))
        };
        fill_cell(chart.x_range(), CARD_COLOUR)?;
        if blocked.is_none() {
            let label = "The log omits the calls that the live rule set blocked.";
            plot.draw_label(label, (buckets.start, get_row_centre(row_index)), (8.0, 0.0), Font::MUTED)?;
        }
        for (bucket_index, share) in compute_blocked_shares(blocked).into_iter().enumerate() {
            if share > 0.0 {
                let opacity = 0.15 + 0.85 * (share / max_share).sqrt();
                fill_cell(
                    buckets.get_time_range(bucket_index),
                    blend_with_white(get_palette_colour(*rule_set_index), opacity),
                )?;
            }
        }
    }
    Ok(())
}

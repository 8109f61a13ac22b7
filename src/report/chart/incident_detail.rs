//! One incident: its key's traffic before, during and after it, and one rule set's blocks.

use std::ops::Range;

use plotters::prelude::*;
use stopsell_core::error::Result;
use stopsell_core::format::{
    format_count, format_count_with_noun, format_duration, format_optional_percent, format_percent, to_datetime,
};
use stopsell_core::units::Time;

use super::HALF_PAGE_WIDTH;
use super::axis::{RowAxis, TimeAxis, build_time_axis, get_bar_corners, get_row_centre};
use super::canvas::{Align, Annotate, Canvas, DrawResult, MARGIN, TOP_LEFT};
use super::figure::Figure;
use super::font::Font;
use super::legend::{Shape, draw_legend_row};
use super::plot::{Chart, draw_row_chart, draw_time_chart};
use super::style::{
    LIGHT_GREY, MUTED_TEXT_COLOUR, TEXT_COLOUR, blend_with_white, build_reference_line, get_palette_colour,
    to_backend_units,
};
use super::tooltip::format_bucket_tooltip;
use crate::backtest::{Backtest, SetResult};
use crate::incident::{Incident, IncidentTimeline};
use crate::replay::Counts;
use crate::report::incidents::format_rounded_duration;
use crate::report::labels::format_quoted_name;

pub const HEIGHT: f64 = 300.0;
/// The strip of blocks, with its padding.
const STRIP_AREA_HEIGHT: f64 = 46.0;
const LABEL_WIDTH: f64 = 70.0;
/// Reserved right of the title, for a label such as "Transactions per 30 minutes".
const UNIT_LABEL_WIDTH: f64 = 230.0;
const MAX_TICK_COUNT: i64 = 8;
/// For a block whose scope is narrower than the incident's key.
const PARTIAL_BLOCK_OPACITY: f64 = 0.35;
const MIN_BLOCK_WIDTH: f64 = 1.5;

pub fn draw_chart(backtest: &Backtest, rule_set_index: usize, incident: &Incident) -> Result<Figure> {
    let set = &backtest.set_results[rule_set_index];
    let text_width = HALF_PAGE_WIDTH - 2.0 * MARGIN;
    Figure::draw(HALF_PAGE_WIDTH, HEIGHT, |canvas| {
        let title = Font::TITLE.truncate_to_width(&incident.format_name(), text_width - UNIT_LABEL_WIDTH);
        canvas.draw_title(&title, &describe_incident(backtest, incident), 0.0)?;
        let response = Font::SMALL.truncate_to_width(&describe_response(set, incident), text_width);
        canvas.root.draw_label(&response, TOP_LEFT, (MARGIN, 80.0), Font::SMALL)?;
        let Some(timeline) = &incident.timeline else { return Ok(()) };
        let unit = format!("Transactions per {}", format_duration(timeline.step).trim_start_matches("1 "));
        canvas.root.draw_label(&unit, TOP_LEFT, (MARGIN + text_width, 30.0), Font::MUTED.with_align(Align::Right))?;

        let build_x_axis = || build_time_axis(timeline.from..timeline.end_time(), MAX_TICK_COUNT);
        let (strip_area, bar_area) = canvas.get_body().split_vertically(to_backend_units(STRIP_AREA_HEIGHT));
        let max_count = timeline.rows.iter().copied().max().unwrap_or(0).max(4) as f64;
        let format_tick = |count: &f64| format_count(*count as u64);
        let mut chart = draw_time_chart(&bar_area, LABEL_WIDTH, build_x_axis(), 0.0..max_count, format_tick)?;
        let avoided_counts = set.get_incident_response(incident).map_or(&[][..], |response| &response.avoided_by_step);
        draw_bars(canvas, &chart, timeline, avoided_counts, get_palette_colour(rule_set_index))?;
        for time in [incident.start, incident.end] {
            chart.draw_series(build_reference_line([(time, 0.0), (time, max_count)], TEXT_COLOUR))?;
        }
        if set.is_measured() {
            let mut strip = draw_row_chart(&strip_area, &["blocks".to_owned()], LABEL_WIDTH, build_x_axis())?;
            draw_block_strip(&mut strip, backtest, rule_set_index, incident)?;
        }
        Ok(())
    })
}

/// The legend that all incident charts of a rule set share.
pub fn draw_legend(width: f64, rule_set_index: usize) -> Result<Figure> {
    // Avoided errors and blocks have the same colour, so their swatches differ in shape.
    let colour = get_palette_colour(rule_set_index);
    let entries = [
        ("successes", Shape::Square, LIGHT_GREY),
        ("errors not blocked", Shape::Square, MUTED_TEXT_COLOUR),
        ("errors avoided", Shape::Square, colour),
        ("blocked", Shape::Strip, colour),
        ("partly blocked", Shape::Strip, blend_with_white(colour, PARTIAL_BLOCK_OPACITY)),
        ("time to block", Shape::Triangle, TEXT_COLOUR),
    ];
    Figure::draw(width, 36.0, |canvas| {
        let area = canvas.root.margin(0, 0, to_backend_units(MARGIN), to_backend_units(width / 4.0));
        draw_legend_row(&area, entries.map(|(label, shape, colour)| (label.to_owned(), shape, colour)).into())
    })
}

pub fn describe_incident(backtest: &Backtest, incident: &Incident) -> String {
    let noun = if backtest.has_unscored_rows() { "scored error" } else { "error" };
    format!(
        "From {} UTC, for {}: {}, an error rate of {} (usually {}).",
        to_datetime(incident.start).format("%-d %b %Y %H:%M"),
        format_rounded_duration(incident.end - incident.start),
        format_count_with_noun(incident.counts.error_count, noun),
        format_optional_percent(incident.counts.error_rate()),
        format_percent(incident.baseline_rate())
    )
}

pub fn describe_response(set: &SetResult, incident: &Incident) -> String {
    let name = Font::SMALL.truncate_to_width(&format_quoted_name(set), 160.0);
    if !set.is_measured() {
        return format!("{name} cannot be evaluated on this log.");
    }
    let Some((response, time_to_block)) =
        set.get_incident_response(incident).and_then(|response| Some((response, response.time_to_block?)))
    else {
        return format!("{name} missed it: none of its errors is blocked.");
    };
    let delay = match time_to_block {
        0 => "from the start".to_owned(),
        // An incident starts at its first error, which `score_only` may exclude from the count.
        _ if response.errors_before_block == 0 => format!("after {}", format_rounded_duration(time_to_block)),
        _ => format!(
            "after {} and {}",
            format_rounded_duration(time_to_block),
            format_count_with_noun(response.errors_before_block, "error")
        ),
    };
    let over_block = response
        .over_block_time
        .filter(|duration| *duration > 0)
        .map(|duration| format!(", until {} past its end", format_rounded_duration(duration)));
    let avoided_share = format_percent(response.avoided_error_count as f64 / incident.counts.error_count as f64);
    format!("{name} blocked {delay}{}, and avoided {avoided_share}.", over_block.unwrap_or_default())
}

fn draw_bars(
    canvas: &Canvas<'_>,
    chart: &Chart<'_, TimeAxis>,
    timeline: &IncidentTimeline,
    avoided_counts: &[u64],
    avoided_colour: RGBColor,
) -> DrawResult {
    let plot = chart.plotting_area();
    let bar_padding = to_backend_units(1.0) as u32;
    for (step_index, (&row_count, &error_count)) in timeline.rows.iter().zip(&timeline.errors).enumerate() {
        let start = timeline.from + timeline.step * step_index as Time;
        let end = start + timeline.step;
        let avoided_count = avoided_counts.get(step_index).copied().unwrap_or(0);
        // Each bar is a subset of the previous one, and is drawn over it.
        for (count, colour) in [
            (row_count, LIGHT_GREY),
            (error_count, avoided_colour),
            (error_count.saturating_sub(avoided_count), MUTED_TEXT_COLOUR),
        ] {
            let mut bar = Rectangle::new([(start, 0.0), (end, count as f64)], colour.filled());
            bar.set_margin(0, 0, bar_padding, bar_padding);
            plot.draw(&bar)?;
        }
        let tooltip = format_bucket_tooltip(start, Counts { row_count, error_count, revenue: 0 }, None);
        canvas.add_tooltip(
            plot.project_rect([(start, 0.0), (end, chart.y_range().end)]),
            format!("{tooltip}\n{} avoided", format_count_with_noun(avoided_count, "error")),
        );
    }
    Ok(())
}

/// Also marks the time to block.
fn draw_block_strip(
    chart: &mut Chart<'_, TimeAxis, RowAxis>,
    backtest: &Backtest,
    rule_set_index: usize,
    incident: &Incident,
) -> DrawResult {
    let Range { start, end } = chart.x_range();
    let min_duration = ((end - start) as f64 * MIN_BLOCK_WIDTH / chart.plotting_area().get_bounds().width()) as Time;
    let set = &backtest.set_results[rule_set_index];
    let blocks = backtest.find_overlapping_blocks(set, incident);
    let key_column_count = 1 + usize::from(incident.get_keys().iter().all(|key| key.hotel.is_some()));
    let set_colour = get_palette_colour(rule_set_index);
    for (covers_whole_key, colour) in [(false, blend_with_white(set_colour, PARTIAL_BLOCK_OPACITY)), (true, set_colour)]
    {
        let intervals =
            blocks.iter().filter(|block| (block.scope.len() <= key_column_count) == covers_whole_key).map(|block| {
                let visible_start = block.start.clamp(start, end - min_duration);
                visible_start..block.end.clamp(visible_start + min_duration, end)
            });
        // A provider outage can overlap thousands of pair blocks, so merging keeps the SVG small.
        let bars = merge_intervals(intervals).into_iter().map(|interval| get_bar_corners(0, interval, 0.3));
        chart.draw_series(bars.map(|corners| Rectangle::new(corners, colour.filled())))?;
    }
    let time_to_block = set.get_incident_response(incident).and_then(|response| response.time_to_block);
    let marker = time_to_block.map(|duration| (incident.start + duration, get_row_centre(0) + 38));
    chart.draw_series(marker.map(|point| EmptyElement::at(point) + Shape::Triangle.to_polygon(TEXT_COLOUR))).map(drop)
}

/// Merges the intervals that overlap or touch. They must be sorted by start.
fn merge_intervals(intervals: impl IntoIterator<Item = Range<Time>>) -> Vec<Range<Time>> {
    let mut merged: Vec<Range<Time>> = Vec::new();
    for interval in intervals {
        match merged.last_mut() {
            Some(last) if interval.start <= last.end => last.end = last.end.max(interval.end),
            _ => merged.push(interval),
        }
    }
    merged
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nested_and_touching_intervals_are_merged() {
        assert_eq!(merge_intervals([0..10, 2..4, 10..12, 13..15]), [0..12, 13..15]);
    }
}

//! The chart of the slide: the running total of each rule set's benefit. A gain from one incident shows as one step.

use plotters::prelude::*;
use stopsell_core::format::{format_amount, format_datetime};
use stopsell_core::units::Time;

use super::axis::{build_time_axis, fit_range};
use super::canvas::{Annotate, Area, Canvas, DrawResult, TOP_LEFT};
use super::font::Font;
use super::legend::{Shape, draw_legend_row};
use super::plot::{draw_time_chart, measure_label_width};
use super::style::{GREY, build_line_style, get_palette_colour, to_backend_units};
use crate::backtest::recommendation::Recommendation;
use crate::backtest::{Backtest, SetResult};
use crate::metrics::{Impact, Metric, MetricInputs, TrafficTotals};
use crate::report::{labels, summary};
use crate::score::log_summary::LogSummary;

pub struct CumulativeChart {
    title: String,
    subtitle: &'static str,
    time_range: (Time, Time),
    series: Vec<Series>,
}

/// The name and the colour of a line, and its value at the end of each time bucket.
type Series = (String, RGBColor, Vec<(Time, f64)>);

impl CumulativeChart {
    /// `None` if the log can evaluate neither the candidate nor the baseline.
    pub fn from_recommendation(backtest: &Backtest, recommendation: Recommendation) -> Option<Self> {
        let (metric, subject) = match (&backtest.economics, backtest.log_summary.get_benefit_metric()) {
            (Some(economics), _) => {
                let currency = summary::get_currency(&backtest.log_summary, Some(economics));
                (Metric::NetValue, "Net value".to_owned() + &currency.map_or_default(|name| format!(" in {name}")))
            }
            (None, metric @ Metric::FailedSessionReduction) => (metric, "Failed sessions avoided".to_owned()),
            _ => (Metric::BlockedErrors, "Errors avoided".to_owned()),
        };
        let sets =
            [(recommendation.baseline_index, GREY), (Some(recommendation.candidate_index), get_palette_colour(0))];
        let build_series = |(index, colour): (Option<usize>, RGBColor)| {
            let set = Some(&backtest.set_results[index?]).filter(|set| set.validity_issue.is_none())?;
            Some((labels::format_list_label(backtest, set), colour, accumulate_metric(backtest, set, metric)))
        };
        let series = Vec::from_iter(sets.into_iter().filter_map(build_series));
        let title = labels::mark_estimated(&format!("{subject}, running total"), backtest.is_estimated());
        let subtitle = match metric {
            Metric::NetValue => "The cost of the errors avoided, less the profit lost, against no rule",
            _ => "Against no rule",
        };
        (!series.is_empty()).then_some(Self { title, subtitle, time_range: backtest.time_range, series })
    }

    /// The log's errors, for a slide that has no rule set to show.
    pub fn from_log(log_summary: &LogSummary) -> Self {
        let points = log_summary.timeline.iter().scan(0.0, |total, (start, counts)| {
            *total += counts.error_count as f64;
            Some((start + log_summary.timeline.bucket_width, *total))
        });
        let series = vec![("errors".to_owned(), get_palette_colour(0), points.collect())];
        let title = "Errors in the log, running total".to_owned();
        Self { title, subtitle: "", time_range: log_summary.time_range.unwrap_or_default(), series }
    }

    pub fn draw(&self, canvas: &Canvas<'_>, area: &Area<'_>) -> DrawResult {
        let font = Font::bold(20.0);
        area.draw_label(&font.truncate_to_width(&self.title, area.get_bounds().width()), TOP_LEFT, (0.0, 14.0), font)?;
        area.draw_label(self.subtitle, TOP_LEFT, (0.0, 40.0), Font::MUTED)?;
        let areas = area.split_by_breakpoints([0; 0], [60.0, 96.0].map(to_backend_units));
        let entries = self.series.iter().rev().map(|(name, colour, _)| (name.clone(), Shape::Line, *colour));
        draw_legend_row(&areas[1], entries.collect())?;

        let (start, end) = (self.time_range.0, self.time_range.1.max(self.time_range.0 + 1));
        let y_range = fit_range(self.series.iter().flat_map(|(.., points)| points).map(|(_, value)| *value));
        let label_width = measure_label_width(&[y_range.start, y_range.end].map(format_amount), f64::MAX);
        let x_axis = build_time_axis(start..end, 7);
        let mut chart = draw_time_chart(&areas[2], label_width, x_axis, y_range, |value| format_amount(*value))?;
        for (name, colour, points) in &self.series {
            let line = [(start, 0.0)].into_iter().chain(points.iter().copied());
            chart.draw_series(LineSeries::new(line, build_line_style(*colour, 3.5)))?;
            for &(time, value) in points.iter().rev().step_by(points.len() / 40 + 1) {
                let tooltip = format!("{name}\nUntil {}: {}", format_datetime(time.min(end)), format_amount(value));
                canvas.add_tooltip(chart.plotting_area().project_square((time.min(end), value), 16.0), tooltip);
            }
        }
        Ok(())
    }
}

/// For `Metric::FailedSessionReduction`, the values are counts of sessions.
fn accumulate_metric(backtest: &Backtest, set: &SetResult, metric: Metric) -> Vec<(Time, f64)> {
    let timeline = &backtest.traffic.timeline;
    let impacts = set.totals.breakdowns.impact.timeline.to_bucket_width(timeline.bucket_width).buckets;
    let (mut traffic, mut impact) = (TrafficTotals::default(), Impact::default());
    let add_bucket = |((start, bucket_traffic), bucket_impact)| {
        traffic += bucket_traffic;
        impact += bucket_impact;
        let value = MetricInputs::from_impact(traffic, impact).compute_metric(metric, backtest.economics.as_ref());
        let scale = if metric == Metric::FailedSessionReduction { traffic.failed_session_count as f64 } else { 1.0 };
        (start + timeline.bucket_width, value.unwrap_or(0.0) * scale)
    };
    timeline.iter().zip(impacts).map(add_bucket).collect()
}

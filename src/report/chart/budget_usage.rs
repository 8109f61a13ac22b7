//! The rolling lost revenue share of a rule set with a budget guard, against that budget.

use plotters::prelude::*;
use stopsell_core::error::Result;
use stopsell_core::format::{format_datetime, format_duration, format_exact_percent, format_percent};
use stopsell_core::units::Span;

use super::PAGE_WIDTH;
use super::axis::{build_time_axis, fit_share_range, format_share_tick};
use super::canvas::{Annotate, TITLE_HEIGHT};
use super::figure::Figure;
use super::plot::{X_LABEL_HEIGHT, draw_level, draw_time_chart};
use super::style::{blend_with_white, build_line_style, get_palette_colour};
use crate::backtest::{Backtest, SetResult};
use crate::report::labels;

const PLOT_HEIGHT: f64 = 190.0;
/// Until the first window is full, a share extends the y axis to at most this multiple of the budget.
const MAX_WARMUP_BUDGET_MULTIPLE: f64 = 3.0;

/// The chart of `preferred_set_index`, or else of the first rule set that has one.
pub fn draw_first_with_budget(backtest: &Backtest, preferred_set_index: usize) -> Result<Option<Figure>> {
    let mut set_indices = [preferred_set_index].into_iter().chain(0..backtest.set_results.len());
    set_indices.find_map(|rule_set_index| draw_chart(backtest, rule_set_index).transpose()).transpose()
}

/// `None` if the rule set has no budget guard or is not measured.
pub fn draw_chart(backtest: &Backtest, rule_set_index: usize) -> Result<Option<Figure>> {
    let set = &backtest.set_results[rule_set_index];
    let Some(budget) = set.rule_set.guards.budget.filter(|_| set.is_measured()) else { return Ok(None) };
    let traffic = &backtest.traffic.timeline;
    let start = traffic.iter().next().map_or(backtest.time_range.0, |(start, _)| start);
    let get_bucket_start = |bucket_index: usize| start + bucket_index as Span * traffic.bucket_width;
    let window_bucket_count = (budget.over / traffic.bucket_width).max(1) as usize;
    let lost_shares = compute_rolling_lost_share(backtest, set, window_bucket_count);
    let max_share = budget.max.to_f64();
    // The share of a partial window has high variance, and is not an overrun of the budget.
    let warmup_count = if window_bucket_count <= lost_shares.len() { window_bucket_count - 1 } else { 0 };
    let (warmup_shares, full_window_shares) = lost_shares.split_at(warmup_count);
    let capped_warmup_shares = warmup_shares.iter().map(|share| share.min(MAX_WARMUP_BUDGET_MULTIPLE * max_share));
    let y_range =
        fit_share_range(capped_warmup_shares.chain(full_window_shares.iter().copied()).chain([1.2 * max_share]));
    let end = get_bucket_start(lost_shares.len());

    let window = format_duration(window_bucket_count as Span * traffic.bucket_width);
    let window_description = match warmup_count {
        _ if window_bucket_count > lost_shares.len() => {
            format!("since the start of the log, which is shorter than the budget window of {window}.")
        }
        0 => format!("over a rolling window of {window}."),
        _ => format!("over a rolling window of {window}. The line is pale until the first window is full."),
    };
    let subtitle = format!(
        "The share of {} that {} lost, {window_description}",
        backtest.log_summary.get_revenue_label(),
        labels::format_quoted_name(set)
    );
    let figure = Figure::draw(PAGE_WIDTH, TITLE_HEIGHT + PLOT_HEIGHT + X_LABEL_HEIGHT, |canvas| {
        canvas.draw_title(&labels::mark_estimated("Budget usage", backtest.is_estimated()), &subtitle, 0.0)?;
        let x_axis = build_time_axis(start..end, 13);
        let mut chart = draw_time_chart(&canvas.get_body(), 66.0, x_axis, y_range.clone(), format_share_tick)?;
        let points = (1..).map(get_bucket_start).zip(lost_shares.iter().copied());
        let colour = get_palette_colour(rule_set_index);
        let warmup_style = build_line_style(blend_with_white(colour, 0.35), 3.0);
        chart.draw_series(LineSeries::new(points.clone().take(warmup_count + 1), warmup_style))?;
        chart.draw_series(LineSeries::new(points.clone().skip(warmup_count), build_line_style(colour, 3.0)))?;
        draw_level(&mut chart, max_share, &format!("budget: {}", format_exact_percent(max_share)))?;
        let plot = chart.plotting_area();
        for (bucket_end, share) in points {
            canvas.add_tooltip(
                plot.project_rect([(bucket_end - traffic.bucket_width, y_range.start), (bucket_end, y_range.end)]),
                format!("Until {}\nSpent: {}", format_datetime(bucket_end), format_percent(share)),
            );
        }
        Ok(())
    });
    figure.map(Some)
}

/// For each bucket, lost revenue / logged revenue over the `window_bucket_count` buckets that end with that bucket.
fn compute_rolling_lost_share(backtest: &Backtest, set: &SetResult, window_bucket_count: usize) -> Vec<f64> {
    let traffic = &backtest.traffic.timeline;
    let impact = set.totals.breakdowns.impact.timeline.to_bucket_width(traffic.bucket_width);
    let compute_share = |last_index: usize| {
        let window = (last_index + 1).saturating_sub(window_bucket_count)..=last_index;
        let revenue: i128 = traffic.buckets[window.clone()].iter().map(|bucket| bucket.counts.revenue).sum();
        let lost_revenue: i128 = impact.buckets[window].iter().map(|bucket| bucket.lost_revenue.assumed).sum();
        lost_revenue as f64 / revenue.max(1) as f64
    };
    (0..traffic.buckets.len()).map(compute_share).collect()
}

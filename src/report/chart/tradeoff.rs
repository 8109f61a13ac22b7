//! A scatter chart of error reduction against lost revenue share, with one marker for each rule set.

use std::ops::Range;

use plotters::coord::ranged1d::ValueFormatter;
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;
use stopsell_core::error::Result;
use stopsell_core::format::format_count_with_noun;

use super::axis::{build_log_axis, fit_share_range};
use super::canvas::{Annotate, Canvas, DrawResult};
use super::figure::Figure;
use super::legend::{Shape, draw_legend};
use super::plot::{
    SCATTER_LABEL_SIZES, build_chart, describe_upper_bound, draw_bounds_box, draw_level, draw_scatter_mesh,
    measure_label_width,
};
use super::style::{blend_with_white, build_line_style, get_palette_colour, to_backend_units};
use super::tooltip::format_rule_set_tooltip;
use super::{HALF_PAGE_WIDTH, MAX_SHOWN_ITEMS, format_omission_note, format_range_note, select_shown_sets};
use crate::backtest::{Backtest, SetResult};
use crate::metrics::Metric::{self, LostRevenueShare};
use crate::report::customers::format_accept_interval;
use crate::report::labels::get_benefit_label;

/// A rule set that can be evaluated on the log: its index, its result, and its lost share and error reduction.
type Marker<'a> = (usize, &'a SetResult, (f64, f64));

pub fn draw_chart(backtest: &Backtest, height: f64) -> Result<Figure> {
    let benefit_metric = backtest.log_summary.get_benefit_metric();
    let markers: Vec<Marker<'_>> = (select_shown_sets(backtest).into_iter())
        .filter(|(_, set)| set.validity_issue.is_none())
        .filter_map(|(index, set)| Some((index, set, set.get(LostRevenueShare).zip(set.get(benefit_metric))?)))
        .collect();
    let x_label = format!("Share of {} lost", backtest.log_summary.get_revenue_label());
    Figure::draw(HALF_PAGE_WIDTH, height, |canvas| {
        draw_title(canvas, backtest, markers.len())?;
        match choose_logarithmic_range(markers.iter().map(|(.., (lost_share, _))| *lost_share).collect()) {
            Some(range) => draw_markers(canvas, backtest, &markers, build_log_axis(range), &(x_label + " (log scale)")),
            None => {
                let x_axis = RangedCoordf64::from(fit_share_range(iter_axis_values(&markers, LostRevenueShare)));
                draw_markers(canvas, backtest, &markers, x_axis, &x_label)
            }
        }
    })
}

fn draw_markers<X: Ranged<ValueType = f64> + ValueFormatter<f64>>(
    canvas: &Canvas<'_>,
    backtest: &Backtest,
    markers: &[Marker<'_>],
    x_axis: X,
    x_label: &str,
) -> DrawResult {
    let benefit_metric = backtest.log_summary.get_benefit_metric();
    let upper_bound = backtest.compute_benefit_upper_bound().filter(|bound| *bound > 0.0);
    // A bound above 3 times the best reduction is left off the axis, because it would compress the markers.
    let visible_bound =
        upper_bound.filter(|bound| markers.iter().any(|(.., (_, reduction))| 3.0 * reduction >= *bound));
    let y_range = fit_share_range(iter_axis_values(markers, benefit_metric).chain(visible_bound));
    let min_x = x_axis.range().start;

    let names = Vec::from_iter(markers.iter().map(|(_, set, _)| set.name().to_owned()));
    let (area, legend_area) = canvas.split_off_legend(measure_label_width(&names, 200.0) + 24.0);
    let mut chart = build_chart(&area, SCATTER_LABEL_SIZES, x_axis, y_range)?;
    draw_scatter_mesh(&mut chart, x_label, get_benefit_label(benefit_metric))?;
    if let Some(bound) = upper_bound {
        draw_level(&mut chart, bound, &describe_upper_bound(bound, benefit_metric))?;
    }
    for &(index, set, (x, y)) in markers {
        let (colour, x) = (get_palette_colour(index), x.max(min_x));
        if let Some((xs, ys)) = set.bounds(LostRevenueShare).zip(set.bounds(benefit_metric)) {
            draw_bounds_box(&mut chart, [(xs.low.max(min_x), ys.low), (xs.high.max(min_x), ys.high)], colour)?;
        }
        let (style, cap_width) = (build_line_style(blend_with_white(colour, 0.6), 2.0), to_backend_units(8.0) as u32);
        let [xs, ys] = [LostRevenueShare, benefit_metric].map(|metric| backtest.get_long_run_interval(set, metric));
        chart.draw_series(xs.map(|xs| ErrorBar::new_horizontal(y, xs.low.max(min_x), x, xs.high, style, cap_width)))?;
        chart.draw_series(ys.map(|ys| ErrorBar::new_vertical(x, ys.low, y, ys.high, style, cap_width)))?;
    }
    let tooltip_metrics = [(get_benefit_label(benefit_metric), benefit_metric), ("Share lost", LostRevenueShare)];
    let mut entries = Vec::new();
    for (&(index, set, (x, y)), name) in markers.iter().zip(names) {
        let (point, shape, colour) = ((x.max(min_x), y), Shape::from_index(index), get_palette_colour(index));
        chart.draw_series([EmptyElement::at(point) + shape.to_polygon(colour)])?;
        let tooltip = format_rule_set_tooltip(backtest, set, &tooltip_metrics);
        canvas.add_tooltip(chart.plotting_area().project_square(point, 24.0), tooltip);
        entries.push((name, shape, colour));
    }
    draw_legend(&legend_area, entries)
}

/// Each rule set's value of `metric`, and the ends of its confidence interval and its bounds.
fn iter_axis_values(markers: &[Marker<'_>], metric: Metric) -> impl Iterator<Item = f64> {
    markers.iter().flat_map(move |(_, set, _)| {
        let ranges = set.interval(metric).into_iter().chain(set.bounds(metric));
        ranges.flat_map(|range| [range.low, range.high]).chain(set.get(metric))
    })
}

/// `Some` if no share is negative, at least 5 are positive, and their median is under 1/6 of their maximum.
/// A linear axis would compress most of such shares into one corner.
fn choose_logarithmic_range(mut shares: Vec<f64>) -> Option<Range<f64>> {
    if shares.iter().any(|share| *share < 0.0) {
        return None;
    }
    shares.retain(|share| *share > 0.0);
    shares.sort_by(f64::total_cmp);
    let [min, _, _, _, .., max] = shares[..] else { return None };
    (shares[shares.len() / 2] < max / 6.0).then(|| min.max(max / 2000.0) / 2.0..(2.0 * max).min(1.0))
}

fn draw_title(canvas: &Canvas<'_>, backtest: &Backtest, marker_count: usize) -> DrawResult {
    let benefit_metric = backtest.log_summary.get_benefit_metric();
    let mut subtitle = format!(
        "Upper left is better.{}{}",
        format_range_note(backtest, benefit_metric),
        format_omission_note(backtest, MAX_SHOWN_ITEMS)
    );
    if let invalid_count @ 1.. = select_shown_sets(backtest).len() - marker_count {
        subtitle += &format!(" {} cannot be evaluated.", format_count_with_noun(invalid_count, "set"));
    }
    let title = match (backtest.accept_estimate, backtest.fallback_accept_rate) {
        (Some(estimate), _) => {
            format!(
                "Trade-off, if {}% switch provider (estimated, {})",
                estimate.percent,
                format_accept_interval(estimate)
            )
        }
        (None, Some(rate)) => format!("Trade-off, if {} switch provider", rate.format_percent()),
        (None, None) => "Trade-off".to_owned(),
    };
    canvas.draw_title(&title, &subtitle, 0.0).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn logarithmic_axis_requires_five_skewed_shares_and_no_gain() {
        let choose_range = |shares: &[f64]| choose_logarithmic_range(shares.to_vec());
        assert_eq!(choose_range(&[0.01, 0.02, 0.03, 0.04, 0.25]), Some(0.005..0.5));
        assert_eq!(choose_range(&[0.01, 0.02, 0.03, 0.04, 0.05]), None);
        assert_eq!(choose_range(&[0.0, 0.02, 0.03, 0.04, 0.25]), None);
        assert_eq!(choose_range(&[-0.01, 0.01, 0.02, 0.03, 0.04, 0.25]), None);
    }
}

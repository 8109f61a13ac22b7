//! Builds plotters charts with the common layouts and mesh style.

use std::ops::Range;

use plotters::chart::MeshStyle;
use plotters::coord::ranged1d::{AsRangedCoord, ValueFormatter};
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;
use stopsell_core::format::format_percent;

use super::axis::{RowAxis, TimeAxis, build_row_axis, format_share_tick, format_time_tick, get_row_index};
use super::canvas::{Align, Annotate, Area, DrawResult};
use super::font::Font;
use super::style::{GREY, LIGHT_GREY, MUTED_TEXT_COLOUR, build_line_style, build_reference_line, to_backend_units};
use crate::metrics::Metric;

/// Right of a plotting area, so that the last tick label fits.
const RIGHT_PADDING: f64 = 14.0;
/// Below a plotting area that has tick labels and no axis description.
pub const X_LABEL_HEIGHT: f64 = 44.0;
/// Between a tick label and its plotting area.
pub const LABEL_GAP: f64 = 12.0;
/// The legend of [`draw_bounds_box`], to append to a subtitle.
pub const BOUNDS_NOTE: &str = " Boxes are this period's bounds.";

pub type Chart<'a, X, Y = RangedCoordf64> = ChartContext<'a, SVGBackend<'a>, Cartesian2d<X, Y>>;

/// Draws nothing. The label areas are given as the width at the left and the height below.
pub fn build_chart<'a, X: AsRangedCoord, Y: AsRangedCoord>(
    area: &Area<'a>,
    (label_width, label_height): (f64, f64),
    x_axis: X,
    y_axis: Y,
) -> DrawResult<Chart<'a, X::CoordDescType, Y::CoordDescType>> {
    ChartBuilder::on(area)
        .margin_right(to_backend_units(RIGHT_PADDING))
        .x_label_area_size(to_backend_units(label_height))
        .y_label_area_size(to_backend_units(label_width))
        .build_cartesian_2d(x_axis, y_axis)
}

/// The chart's mesh with the common styles and no minor grid lines.
pub fn configure_mesh<'a, 'b, X, Y>(chart: &'b mut Chart<'a, X, Y>) -> MeshStyle<'a, 'b, X, Y, SVGBackend<'a>>
where
    X: Ranged + ValueFormatter<<X as Ranged>::ValueType>,
    Y: Ranged + ValueFormatter<<Y as Ranged>::ValueType>,
{
    let mut mesh = chart.configure_mesh();
    // Not `max_light_lines(0)`: plotters' integer axes loop forever when asked for 0 key points.
    mesh.max_light_lines(1)
        .light_line_style(TRANSPARENT)
        .x_labels(7)
        .y_labels(7)
        .bold_line_style(build_line_style(LIGHT_GREY, 1.25))
        .axis_style(build_line_style(GREY, 1.25))
        .set_all_tick_mark_size(to_backend_units(LABEL_GAP / 2.0))
        .y_label_offset(to_backend_units(Font::SMALL.get_centring_offset()))
        .label_style(Font::MUTED.to_text_style())
        .axis_desc_style(Font::SMALL.to_text_style());
    mesh
}

/// The label areas of [`draw_scatter_mesh`].
pub const SCATTER_LABEL_SIZES: (f64, f64) = (102.0, 56.0);

/// The axes of one share against another.
pub fn draw_scatter_mesh<X>(chart: &mut Chart<'_, X>, x_label: &str, y_label: &str) -> DrawResult
where
    X: Ranged<ValueType = f64> + ValueFormatter<f64>,
{
    let mut mesh = configure_mesh(chart);
    mesh.x_label_formatter(&format_share_tick).y_label_formatter(&format_share_tick);
    mesh.x_desc(x_label).y_desc(y_label).draw()
}

pub fn draw_time_chart<'a>(
    area: &Area<'a>,
    label_width: f64,
    x_axis: TimeAxis,
    y_range: Range<f64>,
    format_y_tick: fn(&f64) -> String,
) -> DrawResult<Chart<'a, TimeAxis>> {
    let max_y_tick_count = (area.get_bounds().height() / 45.0) as usize + 1;
    let mut chart = build_chart(area, (label_width, X_LABEL_HEIGHT), x_axis, y_range)?;
    (configure_mesh(&mut chart).disable_x_mesh().y_labels(max_y_tick_count))
        .x_label_formatter(&format_time_tick)
        .y_label_formatter(&format_y_tick)
        .draw()?;
    Ok(chart)
}

/// A chart with no x labels, whose y axis has a row for each of `labels`.
pub fn draw_row_chart<'a, X>(
    area: &Area<'a>,
    labels: &[String],
    label_width: f64,
    x_axis: X,
) -> DrawResult<Chart<'a, X, RowAxis>>
where
    X: Ranged + ValueFormatter<<X as Ranged>::ValueType>,
{
    let mut chart = build_chart(area, (label_width, 0.0), x_axis, build_row_axis(labels.len()))?;
    (configure_mesh(&mut chart).disable_mesh().axis_style(TRANSPARENT).y_label_style(Font::SMALL.to_text_style()))
        .y_label_formatter(&|y| Font::SMALL.truncate_to_width(&labels[get_row_index(*y)], label_width - LABEL_GAP))
        .draw()?;
    Ok(chart)
}

/// The width of a label area for `labels`.
pub fn measure_label_width(labels: &[String], max_width: f64) -> f64 {
    labels.iter().map(|label| Font::SMALL.measure_width(label)).fold(0.0, f64::max).min(max_width) + LABEL_GAP + 1.0
}

/// Draws the bounds of an estimate as a translucent box. Lines are reserved for long-run confidence intervals.
pub fn draw_bounds_box<X: Ranged<ValueType = f64>, Y: Ranged<ValueType: Copy + 'static>>(
    chart: &mut Chart<'_, X, Y>,
    corners @ [(x0, y0), (x1, y1)]: [(f64, Y::ValueType); 2],
    colour: RGBColor,
) -> DrawResult {
    chart.draw_series([Rectangle::new(corners, colour.mix(0.14).filled())])?;
    // plotters ignores the stroke width of a `Rectangle`.
    let outline = [(x0, y0), (x1, y0), (x1, y1), (x0, y1), (x0, y0)];
    chart.draw_series(LineSeries::new(outline, build_line_style(colour, 1.25))).map(drop)
}

/// A dashed horizontal line, with `label` above its left end. A line above the axis range has only its label.
pub fn draw_level<X: Ranged<ValueType: Copy + 'static>>(chart: &mut Chart<'_, X>, y: f64, label: &str) -> DrawResult {
    let (Range { start, end }, top) = (chart.x_range(), chart.y_range().end);
    let suffix = if y > top { " (above the axis)" } else { "" };
    if y <= top {
        chart.draw_series(build_reference_line([(start, y), (end, y)], MUTED_TEXT_COLOUR))?;
    }
    let font = Font::MUTED.with_align(Align::Left);
    chart.plotting_area().draw_label(&format!("{label}{suffix}"), (start, y.min(top)), (8.0, -12.0), font)
}

/// The label of the benefit of blocking exactly the incidents.
pub fn describe_upper_bound(upper_bound: f64, benefit_metric: Metric) -> String {
    match benefit_metric {
        // Incidents count every error, visible or not, so their share only approximates the share of failed sessions.
        Metric::FailedSessionReduction => format!("Errors in incidents: {}", format_percent(upper_bound)),
        _ => format!("Blocking exactly the incidents: {}", format_percent(upper_bound)),
    }
}

#[cfg(test)]
mod tests {
    use super::super::axis::get_bar_corners;
    use super::super::canvas::render_svg;
    use super::*;

    #[test]
    fn row_chart_labels_its_rows_from_the_top() {
        let labels = ["first", "second", "third"].map(str::to_owned);
        let (svg, _) = render_svg(214, 90, |canvas| {
            let chart = draw_row_chart(&canvas.root, &labels, 100.0, RangedCoordf64::from(0.0..1.0))?;
            let bar = chart.plotting_area().project_rect(get_bar_corners(0, 0.0..0.5, 1.0));
            assert_eq!([bar.left, bar.top, bar.right, bar.bottom].map(f64::round), [100.0, 0.0, 150.0, 30.0]);
            Ok(())
        })
        .unwrap();
        assert_eq!(Vec::from_iter(svg.lines().filter(|line| !line.starts_with('<'))), labels);
    }
}

//! The precision-recall curve of a score column.

use plotters::prelude::*;
use stopsell_core::error::Result;
use stopsell_core::format::{format_decimal, format_percent};

use super::HALF_PAGE_WIDTH;
use super::figure::Figure;
use super::plot::{SCATTER_LABEL_SIZES, build_chart, draw_level, draw_scatter_mesh};
use super::style::{build_line_style, get_palette_colour};
use crate::tune::precision_recall::PrecisionRecallCurve;

pub fn draw_chart(curve: &PrecisionRecallCurve) -> Result<Figure> {
    let subtitle = format!("On the holdout. Average precision: {}.", format_decimal(curve.average_precision, 3));
    Figure::draw(HALF_PAGE_WIDTH, 620.0, |canvas| {
        canvas.draw_title(&format!("Precision and recall of {}", curve.column), &subtitle, 0.0)?;
        let mut chart = build_chart(&canvas.get_scatter_area(), SCATTER_LABEL_SIZES, 0.0..1.0, 0.0..1.0)?;
        draw_scatter_mesh(&mut chart, "Recall", "Precision")?;
        draw_level(&mut chart, curve.base_rate, &format!("Random blocking: {}", format_percent(curve.base_rate)))?;
        let style = build_line_style(get_palette_colour(0), 3.0);
        chart.draw_series(LineSeries::new(curve.points.iter().copied(), style)).map(drop)
    })
}

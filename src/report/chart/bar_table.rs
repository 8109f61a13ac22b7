//! Columns of horizontal bars that share their rows.

use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;
use stopsell_core::error::Result;

use super::axis::{fit_range, get_bar_corners, get_row_centre};
use super::canvas::{Annotate, Area, DrawResult, TITLE_HEIGHT, TOP_LEFT};
use super::figure::Figure;
use super::font::Font;
use super::plot::{draw_bounds_box, draw_row_chart, measure_label_width};
use super::style::{TEXT_COLOUR, build_line_style, build_reference_line, to_backend_units};
use crate::metrics::Interval;

const HEADING_HEIGHT: f64 = 44.0;
const BOTTOM_PADDING: f64 = 22.0;
const MAX_BAR_HEIGHT: f64 = 26.0;

pub struct Bar {
    /// `None` draws only the label.
    pub value: Option<f64>,
    pub label: String,
    pub colour: RGBColor,
    /// Drawn as an error bar.
    pub interval: Option<Interval>,
    /// Drawn as a box.
    pub bounds: Option<Interval>,
}

impl Bar {
    pub fn new(value: Option<f64>, label: String, colour: RGBColor) -> Self {
        Self { value, label, colour, interval: None, bounds: None }
    }
}

/// Each column has its own scale, which includes 0.
#[derive(Default)]
pub struct BarColumn {
    pub heading: String,
    pub caption: String,
    pub bars: Vec<Bar>,
    /// Drawn as a dashed line.
    pub reference: Option<f64>,
}

pub struct BarTable {
    pub title: String,
    pub subtitle: String,
    /// The name and the tooltip of each row.
    pub rows: Vec<(String, String)>,
    pub columns: Vec<BarColumn>,
}

impl BarTable {
    pub fn compute_height(row_count: usize, row_height: f64) -> f64 {
        TITLE_HEIGHT
            + if row_count == 0 { 0.0 } else { HEADING_HEIGHT + row_height * row_count as f64 + BOTTOM_PADDING }
    }

    pub fn draw(self, width: f64, height: f64, row_height: f64) -> Result<Figure> {
        let (names, tooltips): (Vec<_>, Vec<_>) = self.rows.into_iter().unzip();
        Figure::draw(width, height, |canvas| {
            canvas.draw_title(&self.title, &self.subtitle, 0.0)?;
            if names.is_empty() {
                return Ok(());
            }
            let (_, body) = canvas.get_body().split_vertically(to_backend_units(HEADING_HEIGHT));
            let (rows, _) = body.split_vertically(to_backend_units(row_height * names.len() as f64));
            for (row, tooltip) in rows.split_evenly((names.len(), 1)).iter().zip(tooltips) {
                canvas.add_tooltip(row.get_bounds(), tooltip);
            }
            let name_width = measure_label_width(&names, 0.28 * width);
            draw_row_chart(&rows, &names, name_width, RangedCoordf64::from(0.0..1.0))?;
            let areas = rows.margin(0, 0, to_backend_units(name_width + 8.0), 0).split_evenly((1, self.columns.len()));
            let thickness = (MAX_BAR_HEIGHT / row_height).min(0.66);
            areas.iter().zip(&self.columns).try_for_each(|(area, column)| column.draw(area, thickness))
        })
    }
}

impl BarColumn {
    fn draw(&self, area: &Area<'_>, thickness: f64) -> DrawResult {
        let width = area.get_bounds().width();
        for (text, y, font) in [(&self.heading, -40.0, Font::bold(16.0)), (&self.caption, -18.0, Font::MUTED)] {
            area.draw_label(&font.truncate_to_width(text, width - 12.0), TOP_LEFT, (0.0, y), font)?;
        }
        let ranges = self.bars.iter().flat_map(|bar| bar.interval.into_iter().chain(bar.bounds));
        let values = self.bars.iter().filter_map(|bar| bar.value).chain(self.reference);
        let x_range = fit_range(ranges.flat_map(|range| [range.low, range.high]).chain(values));
        let labels = Vec::from_iter(self.bars.iter().map(|bar| bar.label.clone()));
        let label_width = measure_label_width(&labels, 0.6 * width);
        let mut chart = draw_row_chart(area, &labels, label_width, RangedCoordf64::from(x_range))?;
        for (row_index, bar) in self.bars.iter().enumerate() {
            let Some(value) = bar.value else { continue };
            let corners = get_bar_corners(row_index, 0.0..value, thickness);
            chart.draw_series([Rectangle::new(corners, bar.colour.filled())])?;
            if let Some(Interval { low, high }) = bar.bounds {
                draw_bounds_box(&mut chart, get_bar_corners(row_index, low..high, 1.3 * thickness), TEXT_COLOUR)?;
            }
            let (y, style) = (get_row_centre(row_index), build_line_style(TEXT_COLOUR, 1.5).filled());
            let cap_width = to_backend_units(7.0) as u32;
            chart.draw_series(
                bar.interval.map(|range| ErrorBar::new_horizontal(y, range.low, value, range.high, style, cap_width)),
            )?;
        }
        if let Some(x) = self.reference {
            let y_range = chart.y_range();
            chart.draw_series(build_reference_line([(x, y_range.start), (x, y_range.end)], TEXT_COLOUR))?;
        }
        Ok(())
    }
}

//! Marker shapes, and plotters' series labels as a legend outside the plotting area.

use std::f64::consts::TAU;

use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::canvas::{Annotate, Area, DrawResult};
use super::font::Font;
use super::style::{to_backend_point, to_backend_units};

const SWATCH_WIDTH: f64 = 32.0;

#[derive(Clone, Copy)]
pub enum Shape {
    Disc,
    Diamond,
    Triangle,
    Square,
    Line,
    Strip,
}

impl Shape {
    /// Shapes differ between rule sets, so that colour is never the only cue.
    pub fn from_index(index: usize) -> Self {
        [Self::Disc, Self::Diamond, Self::Triangle, Self::Square][index % 4]
    }

    /// The offsets of the vertices from the centre.
    pub fn to_polygon(self, colour: RGBColor) -> Polygon<(i32, i32)> {
        let build_regular = |vertex_count: u32, radius: f64| {
            let angles = (0..vertex_count).map(move |index| TAU * f64::from(index) / f64::from(vertex_count));
            angles.map(move |angle| (radius * angle.sin(), -radius * angle.cos())).collect()
        };
        let build_box = |x: f64, y: f64| vec![(-x, -y), (x, -y), (x, y), (-x, y)];
        let vertices: Vec<_> = match self {
            Self::Disc => build_regular(20, 8.5),
            Self::Diamond => build_regular(4, 10.0),
            Self::Triangle => build_regular(3, 10.5),
            Self::Square => build_box(7.5, 7.5),
            Self::Line => build_box(12.0, 2.0),
            Self::Strip => build_box(13.0, 5.0),
        };
        Polygon::new(Vec::from_iter(vertices.into_iter().map(to_backend_point)), colour.filled())
    }
}

/// A label, with the shape and the colour of its swatch.
pub type LegendEntry = (String, Shape, RGBColor);

/// Lists `entries` from the top left of `area`. plotters keeps a legend inside its chart, so `area` gets an empty one.
pub fn draw_legend(area: &Area<'_>, entries: impl IntoIterator<Item = LegendEntry>) -> DrawResult {
    let mut chart = ChartBuilder::on(area).build_cartesian_2d(0..1, 0..1)?;
    for (label, shape, colour) in entries {
        chart
            .draw_series(std::iter::empty::<Pixel<_>>())?
            .label(Font::SMALL.truncate_to_width(&label, area.get_bounds().width() - SWATCH_WIDTH))
            .legend(move |(x, y)| EmptyElement::at((x + to_backend_units(13.0), y)) + shape.to_polygon(colour));
    }
    (chart.configure_series_labels().position(SeriesLabelPosition::UpperLeft).margin(0))
        .legend_area_size(to_backend_units(SWATCH_WIDTH))
        .label_font(Font::SMALL.to_text_style().pos(Pos::new(HPos::Left, VPos::Top)))
        .draw()
}

/// Lists `entries` side by side.
pub fn draw_legend_row(area: &Area<'_>, entries: Vec<LegendEntry>) -> DrawResult {
    area.split_evenly((1, entries.len())).iter().zip(entries).try_for_each(|(cell, entry)| draw_legend(cell, [entry]))
}

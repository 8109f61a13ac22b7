//! The plotters drawing area of one panel, with its annotations and HTML tooltips.
//!
//! Lengths are in pixels (`f64`) unless they are passed to plotters, which takes integer *backend units*.

use std::cell::RefCell;

use plotters::coord::{CoordTranslate, Shift};
use plotters::prelude::*;
pub use plotters::style::text_anchor::HPos as Align;
use stopsell_core::error::{Context, INTERNAL_ERROR, Result};
use stopsell_core::format::escape_unprintable;

use super::font::Font;
use super::style::{to_backend_point, to_backend_units, to_pixels};

/// The left and right margins of a panel.
pub const MARGIN: f64 = 40.0;
/// The height of a chart's title and subtitle.
pub const TITLE_HEIGHT: f64 = 92.0;
/// The anchor from which an offset is a position within an [`Area`].
pub const TOP_LEFT: (i32, i32) = (0, 0);
pub const RENDER_ERROR_MESSAGE: &str = "cannot render a chart";

pub type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
pub type DrawResult<T = ()> = Result<T, DrawingAreaErrorKind<std::io::Error>>;
/// `(x, y)` in pixels.
pub type Point = (f64, f64);

/// A rectangle in pixels from the top left of its panel.
#[derive(Debug, Clone, Copy)]
pub struct Rect {
    pub left: f64,
    pub top: f64,
    pub right: f64,
    pub bottom: f64,
}

impl Rect {
    pub fn width(self) -> f64 {
        self.right - self.left
    }

    pub fn height(self) -> f64 {
        self.bottom - self.top
    }
}

/// A hover target of the HTML report.
pub struct Tooltip {
    pub area: Rect,
    pub text: String,
}

pub struct Canvas<'a> {
    /// The whole panel.
    pub root: Area<'a>,
    tooltips: RefCell<Vec<Tooltip>>,
}

/// Returns the `<svg>` element with what `draw` draws, and its tooltips.
pub fn render_svg(
    width: usize,
    height: usize,
    draw: impl FnOnce(&Canvas<'_>) -> DrawResult,
) -> Result<(String, Vec<Tooltip>)> {
    let (width, height) = to_backend_point((width as f64, height as f64));
    let mut svg = String::new();
    let tooltips = {
        let root = SVGBackend::with_string(&mut svg, (width as u32, height as u32)).into_drawing_area();
        let canvas = Canvas { root, tooltips: RefCell::default() };
        draw(&canvas).and_then(|()| canvas.root.present()).context(INTERNAL_ERROR, RENDER_ERROR_MESSAGE)?;
        canvas.tooltips.take()
    };
    Ok((svg, tooltips))
}

impl<'a> Canvas<'a> {
    /// Returns an area of `legend_width` at the right of both lines, which are truncated to leave it free.
    pub fn draw_title(&self, title: &str, subtitle: &str, legend_width: f64) -> DrawResult<Area<'a>> {
        let max_width = self.get_body().get_bounds().width() - legend_width;
        for (text, y, font) in [(title, 30.0, Font::TITLE), (subtitle, 58.0, Font::MUTED)] {
            self.root.draw_label(&font.truncate_to_width(text, max_width), TOP_LEFT, (MARGIN, y), font)?;
        }
        let [top, left, right] = [24.0, MARGIN + max_width, MARGIN].map(to_backend_units);
        Ok(self.root.margin(top, 0, left, right))
    }

    /// The area below the title and between the margins.
    pub fn get_body(&self) -> Area<'a> {
        self.root.margin(to_backend_units(TITLE_HEIGHT), 0, to_backend_units(MARGIN), to_backend_units(MARGIN))
    }

    /// The body, with space for a label above the plotting area and for the axis description below it.
    pub fn get_scatter_area(&self) -> Area<'a> {
        self.get_body().margin(to_backend_units(16.0), to_backend_units(16.0), 0, 0)
    }

    /// Splits [`Self::get_scatter_area`] into a chart's area and, at its right, a legend's.
    pub fn split_off_legend(&self, legend_width: f64) -> (Area<'a>, Area<'a>) {
        let area = self.get_scatter_area();
        area.split_horizontally(to_backend_units(area.get_bounds().width() - legend_width))
    }

    /// Where two tooltips overlap, the one that is added later is shown.
    pub fn add_tooltip(&self, area: Rect, text: String) {
        self.tooltips.borrow_mut().push(Tooltip { area, text });
    }

    pub fn fill_rect(&self, rect: Rect, colour: RGBColor) -> DrawResult {
        let corners = [(rect.left, rect.top), (rect.right, rect.bottom)].map(to_backend_point);
        self.root.draw(&Rectangle::new(corners, colour.filled()))
    }
}

/// Annotations on any drawing area, at a pixel `offset` from an `anchor` in the area's own coordinates.
/// plotters clamps the anchor to the area, but not the offset.
pub trait Annotate {
    type Coordinate;

    /// The position of `coordinate` in the panel.
    fn project_point(&self, coordinate: Self::Coordinate) -> Point;

    /// The extent of the area in the panel.
    fn get_bounds(&self) -> Rect;

    /// One line of text, centred vertically on the position.
    fn draw_label(&self, text: &str, anchor: Self::Coordinate, offset: Point, font: Font) -> DrawResult;

    /// The square in the panel that has this centre.
    fn project_square(&self, centre: Self::Coordinate, size: f64) -> Rect {
        let (x, y) = self.project_point(centre);
        Rect { left: x - size / 2.0, top: y - size / 2.0, right: x + size / 2.0, bottom: y + size / 2.0 }
    }

    /// The rectangle in the panel that has these opposite corners.
    fn project_rect(&self, corners: [Self::Coordinate; 2]) -> Rect {
        let [(x0, y0), (x1, y1)] = corners.map(|corner| self.project_point(corner));
        Rect { left: x0.min(x1), top: y0.min(y1), right: x0.max(x1), bottom: y0.max(y1) }
    }
}

impl<Coordinates: CoordTranslate<From: Clone>> Annotate for DrawingArea<SVGBackend<'_>, Coordinates> {
    type Coordinate = Coordinates::From;

    fn project_point(&self, coordinate: Self::Coordinate) -> Point {
        let (x, y) = self.map_coordinate(&coordinate);
        (to_pixels(x), to_pixels(y))
    }

    fn get_bounds(&self) -> Rect {
        let (x, y) = self.get_pixel_range();
        Rect { left: to_pixels(x.start), top: to_pixels(y.start), right: to_pixels(x.end), bottom: to_pixels(y.end) }
    }

    fn draw_label(&self, text: &str, anchor: Self::Coordinate, (x, y): Point, font: Font) -> DrawResult {
        let offset = to_backend_point((x, y + font.get_centring_offset()));
        self.draw(&(EmptyElement::at(anchor) + Text::new(escape_unprintable(text), offset, font.to_text_style())))
    }
}

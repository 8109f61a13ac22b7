//! Colours, and the conversion of pixel sizes to plotters' styles and units.

use plotters::prelude::*;

/// plotters has integer coordinates, so it draws at this scale to get subpixel positions.
pub const BACKEND_UNITS_PER_PIXEL: f64 = 8.0;

pub const TEXT_COLOUR: RGBColor = RGBColor(0x1c, 0x24, 0x2e);
pub const MUTED_TEXT_COLOUR: RGBColor = RGBColor(0x5b, 0x66, 0x72);
pub const GREY: RGBColor = RGBColor(0xa3, 0xab, 0xb4);
pub const LIGHT_GREY: RGBColor = RGBColor(0xe7, 0xea, 0xee);
pub const CARD_COLOUR: RGBColor = RGBColor(0xf3, 0xf4, 0xf6);
pub const ALERT_COLOUR: RGBColor = RGBColor(0xb3, 0x26, 0x1e);
pub const BACKGROUND_COLOUR: RGBColor = WHITE;

/// The Okabe-Ito palette, then colours from Paul Tol's.
const PALETTE: [u32; 12] = [
    0x0072b2, 0xe69f00, 0x009e73, 0xcc79a7, 0xd55e00, 0x56b4e9, 0x332288, 0x999933, 0x882255, 0x44aa99, 0x555555,
    0xaa4499,
];

pub fn get_palette_colour(index: usize) -> RGBColor {
    let [_, red, green, blue] = PALETTE[index % PALETTE.len()].to_be_bytes();
    RGBColor(red, green, blue)
}

/// The opaque colour that results from drawing a colour with `opacity` on white.
pub fn blend_with_white(RGBColor(red, green, blue): RGBColor, opacity: f64) -> RGBColor {
    let [red, green, blue] = [red, green, blue].map(|channel| (255.0 - f64::from(255 - channel) * opacity) as u8);
    RGBColor(red, green, blue)
}

pub fn to_backend_units(pixels: f64) -> i32 {
    (pixels * BACKEND_UNITS_PER_PIXEL).round() as i32
}

pub fn to_backend_point((x, y): (f64, f64)) -> (i32, i32) {
    (to_backend_units(x), to_backend_units(y))
}

pub fn to_pixels(backend_units: i32) -> f64 {
    f64::from(backend_units) / BACKEND_UNITS_PER_PIXEL
}

/// `width` is in pixels.
pub fn build_line_style(colour: RGBColor, width: f64) -> ShapeStyle {
    colour.stroke_width(to_backend_units(width) as u32)
}

/// The dashed line that marks a reference value, such as a budget.
pub fn build_reference_line<Coordinate: Clone>(
    endpoints: [Coordinate; 2],
    colour: RGBColor,
) -> DashedLineSeries<std::array::IntoIter<Coordinate, 2>, i32> {
    DashedLineSeries::new(endpoints, to_backend_units(7.0), to_backend_units(5.0), build_line_style(colour, 1.75))
}

//! Composes SVG panels into a figure. The HTML report embeds each panel's SVG, and resvg rasterises it for a PNG.

use std::io::Write;
use std::sync::{Arc, OnceLock};

use rayon::prelude::*;
use resvg::tiny_skia::{IntSize, Pixmap, Transform};
use resvg::usvg;
use stopsell_core::error::{Context, Error, INTERNAL_ERROR, Result};

use super::canvas::{self, Canvas, DrawResult, RENDER_ERROR_MESSAGE, Tooltip};
use super::font;
use super::style::BACKEND_UNITS_PER_PIXEL;

/// One chart, or one block of text.
pub struct Panel {
    pub width: usize,
    pub height: usize,
    /// A whole `<svg>` element, with its text escaped.
    pub svg: String,
    pub tooltips: Vec<Tooltip>,
    /// Computed for the first PNG that contains this panel. `None` if rasterisation failed.
    rgb_cache: OnceLock<Option<Vec<u8>>>,
}

impl Panel {
    /// Whether the panel is wider than half a page.
    pub fn is_wide(&self) -> bool {
        self.width as f64 > super::HALF_PAGE_WIDTH
    }

    /// 8-bit RGB pixels in row-major order.
    fn get_rgb_pixels(&self) -> Result<&[u8]> {
        self.rgb_cache
            .get_or_init(|| self.rasterize_svg())
            .as_deref()
            .ok_or_else(|| Error::from_code(INTERNAL_ERROR, RENDER_ERROR_MESSAGE))
    }

    fn rasterize_svg(&self) -> Option<Vec<u8>> {
        let fonts = usvg::Resolvers { font: &font::EmbeddedFontResolver, ..usvg::Resolvers::default() };
        let tree = usvg::Tree::from_str(&self.svg, &usvg::Options::default(), &fonts).ok()?;
        let size = IntSize::from_wh(self.width as u32, self.height as u32)?;
        let mut pixels = Pixmap::from_vec(vec![255; 4 * self.width * self.height], size)?;
        let scale = 1.0 / BACKEND_UNITS_PER_PIXEL as f32;
        resvg::render(&tree, Transform::from_scale(scale, scale), &mut pixels.as_mut());
        let rgb: Vec<[u8; 3]> =
            pixels.data().as_chunks().0.iter().map(|&[red, green, blue, _]| [red, green, blue]).collect();
        Some(rgb.into_flattened())
    }
}

#[derive(Clone)]
struct PositionedPanel {
    left: usize,
    top: usize,
    panel: Arc<Panel>,
}

/// Panels with their positions in pixels.
#[derive(Clone)]
pub struct Figure {
    width: usize,
    height: usize,
    panels: Vec<PositionedPanel>,
}

impl Figure {
    pub fn draw(width: f64, height: f64, draw: impl FnOnce(&Canvas<'_>) -> DrawResult) -> Result<Self> {
        let width = width as usize;
        let height = height.ceil() as usize;
        let (svg, tooltips) = canvas::render_svg(width, height, draw)?;
        let panel = Arc::new(Panel { width, height, svg, tooltips, rgb_cache: OnceLock::new() });
        Ok(Self { width, height, panels: vec![PositionedPanel { left: 0, top: 0, panel }] })
    }

    /// In reading order.
    pub fn panels(&self) -> impl Iterator<Item = &Panel> {
        self.panels.iter().map(|positioned| &*positioned.panel)
    }

    fn add_figure_at(&mut self, figure: &Self, left: usize, top: usize) {
        self.width = self.width.max(left + figure.width);
        self.height = self.height.max(top + figure.height);
        let translate_panel = |positioned: &PositionedPanel| PositionedPanel {
            left: left + positioned.left,
            top: top + positioned.top,
            ..positioned.clone()
        };
        self.panels.extend(figure.panels.iter().map(translate_panel));
    }

    pub fn concat_horizontally(&self, right: &Self) -> Self {
        let mut combined = self.clone();
        combined.add_figure_at(right, self.width, 0);
        combined
    }

    pub fn concat_vertically(figures: &[&Self]) -> Self {
        let mut combined = Self { width: 0, height: 0, panels: Vec::new() };
        for figure in figures {
            combined.add_figure_at(figure, 0, combined.height);
        }
        combined
    }

    pub fn encode_png(&self) -> Result<Vec<u8>> {
        self.panels
            .par_iter()
            .with_max_len(1)
            .try_for_each(|positioned| positioned.panel.get_rgb_pixels().map(drop))?;
        let mut bytes = Vec::new();
        let mut encoder = png::Encoder::new(&mut bytes, self.width as u32, self.height as u32);
        encoder.set_color(png::ColorType::Rgb);
        encoder.set_deflate_compression(png::DeflateCompression::Level(2));
        encoder.set_filter(png::Filter::Up);
        let mut writer = encoder.write_header().context(INTERNAL_ERROR, RENDER_ERROR_MESSAGE)?;
        // Row by row: the page faults of a buffer for the whole image would cost more than its compression.
        let mut stream = writer.stream_writer_with_size(1 << 16).context(INTERNAL_ERROR, RENDER_ERROR_MESSAGE)?;
        let mut row = vec![0; 3 * self.width];
        for y in 0..self.height {
            row.fill(255);
            for PositionedPanel { left, top, panel } in self.panels.iter().filter(|positioned| positioned.top <= y) {
                if let Some(pixels) = panel.get_rgb_pixels()?.chunks(3 * panel.width).nth(y - top) {
                    row[3 * left..][..pixels.len()].copy_from_slice(pixels);
                }
            }
            stream.write_all(&row).context(INTERNAL_ERROR, RENDER_ERROR_MESSAGE)?;
        }
        stream.finish().and_then(|()| writer.finish()).context(INTERNAL_ERROR, RENDER_ERROR_MESSAGE)?;
        Ok(bytes)
    }
}

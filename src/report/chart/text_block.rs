//! Lays out wrapped paragraphs and table rows from top to bottom.

use std::ops::Range;

use plotters::style::RGBColor;
use stopsell_core::error::Result;
use stopsell_core::format::format_count;
use stopsell_core::rule_set::RuleSet;

use super::canvas::{Align, Annotate, Canvas, DrawResult, MARGIN, Point, Rect, TOP_LEFT};
use super::figure::Figure;
use super::font::Font;
use crate::report::page::convert_backticks_to_quotes;
use crate::report::rules::list_rule_rows;

const CARD_PADDING: f64 = 18.0;
const RULE_NAME_WIDTH: f64 = 140.0;

pub struct TextBlock {
    /// The left and right edges.
    pub extent: Range<f64>,
    /// Where the next row starts.
    pub bottom: f64,
    lines: Vec<(String, Point, Font)>,
}

impl TextBlock {
    pub fn new(extent: Range<f64>, top: f64) -> Self {
        Self { extent, bottom: top, lines: Vec::new() }
    }

    /// A block between the margins of a figure.
    pub fn from_width(width: f64, top: f64) -> Self {
        Self::new(MARGIN..width - MARGIN, top)
    }

    /// A block inside the padding of a card that spans `extent`.
    pub fn from_card(extent: Range<f64>, top: f64) -> Self {
        Self::new(extent.start + CARD_PADDING..extent.end - CARD_PADDING, top + 12.0)
    }

    pub fn add_paragraph(&mut self, text: &str, font: Font, max_lines: usize) -> &mut Self {
        self.add_row([(text, self.extent.clone(), font)], max_lines)
    }

    /// Each cell has its text, its extent and its font.
    pub fn add_row<'a>(
        &mut self,
        cells: impl IntoIterator<Item = (&'a str, Range<f64>, Font)>,
        max_lines: usize,
    ) -> &mut Self {
        let top = self.bottom;
        for (text, Range { start, end }, font) in cells {
            let x = if matches!(font.align, Align::Right) { end } else { start };
            let mut y = top;
            for line in font.wrap_text(&convert_backticks_to_quotes(text), end - start, max_lines) {
                self.lines.push((line, (x, y + font.line_height() / 2.0), font));
                y += font.line_height();
            }
            self.bottom = self.bottom.max(y);
        }
        self
    }

    pub fn add_space(&mut self, height: f64) -> &mut Self {
        self.bottom += height;
        self
    }

    /// A row of at most 3 lines for each rule, and then a count of those that do not fit in `max_height`.
    pub fn add_rule_rows(&mut self, rule_set: &RuleSet, font: Font, max_height: f64) -> &mut Self {
        let (rows, max_bottom) = (list_rule_rows(rule_set), self.bottom + max_height);
        let Range { start, end } = self.extent;
        let name_end = start + RULE_NAME_WIDTH;
        for (index, [name, sentence]) in rows.iter().enumerate() {
            let line_count = font.wrap_text(sentence, end - name_end, 3).len() + usize::from(index + 1 < rows.len());
            if self.bottom + line_count as f64 * font.line_height() > max_bottom {
                let text = format!("and {} more, which the report lists", format_count(rows.len() - index));
                return self.add_paragraph(&text, Font::MUTED, 1);
            }
            let cells = [(name.as_str(), start..name_end - 10.0, font.to_muted()), (sentence, name_end..end, font)];
            self.add_row(cells, 3).add_space(4.0);
        }
        self
    }

    pub fn draw(&self, canvas: &Canvas<'_>) -> DrawResult {
        self.lines
            .iter()
            .try_for_each(|(line, position, font)| canvas.root.draw_label(line, TOP_LEFT, *position, *font))
    }

    /// Draws a block that [`Self::from_card`] made, on a background that spans `rows`.
    pub fn draw_card(&self, canvas: &Canvas<'_>, rows: Range<f64>, colour: RGBColor) -> DrawResult {
        let (left, right) = (self.extent.start - CARD_PADDING, self.extent.end + CARD_PADDING);
        canvas.fill_rect(Rect { left, top: rows.start, right, bottom: rows.end }, colour)?;
        self.draw(canvas)
    }

    /// Draws a block that [`Self::from_width`] made.
    pub fn to_figure(&self) -> Result<Figure> {
        Figure::draw(self.extent.end + MARGIN, self.bottom + 20.0, |canvas| self.draw(canvas))
    }
}

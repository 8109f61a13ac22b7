//! The embedded typeface, which makes charts identical on every machine, and text measurement and wrapping.

use std::sync::LazyLock;

use plotters::style::text_anchor::{HPos, Pos, VPos};
use plotters::style::{FontStyle, IntoFont, RGBColor, TextStyle};
use resvg::usvg::{self, FontData, FontKey, FontResolver};
use stopsell_core::format::escape_unprintable;
use ttf_parser::Face;

use super::style::{BACKEND_UNITS_PER_PIXEL, MUTED_TEXT_COLOUR, TEXT_COLOUR};
use super::system_font;

/// plotters' SVG backend divides a font size by this factor.
const SVG_FONT_SIZE_DIVISOR: f64 = 1.24;

fn get_embedded_font_files() -> [&'static [u8]; 2] {
    [dejavu::sans::regular(), dejavu::sans::bold()]
}

/// Font keys 0 and 1 are the embedded regular and bold faces.
const FIRST_SYSTEM_FONT_KEY: usize = 2;

fn get_embedded_face(is_bold: bool) -> &'static Face<'static> {
    static FACES: LazyLock<[Face<'static>; 2]> = LazyLock::new(|| {
        get_embedded_font_files().map(|file| Face::parse(file, 0).expect("the embedded font file is valid"))
    });
    &FACES[usize::from(is_bold)]
}

/// `None` if the embedded font has the character, or no system font does.
fn find_fallback_glyph(character: char) -> Option<system_font::Glyph> {
    get_embedded_face(false).glyph_index(character).is_none().then(|| system_font::find_glyph(character)).flatten()
}

/// Resolves resvg's fonts to the embedded faces, and to system fonts only for characters that those lack.
pub struct EmbeddedFontResolver;

impl FontResolver for EmbeddedFontResolver {
    fn select_font(&self, font: &usvg::Font) -> Option<FontKey> {
        Some(FontKey(u64::from(font.weight() > 400)))
    }

    fn select_fallback(&self, character: char, _font: &usvg::Font, _tried_keys: &[FontKey]) -> Option<FontKey> {
        Some(FontKey(find_fallback_glyph(character).map_or(0, |glyph| FIRST_SYSTEM_FONT_KEY + glyph.font_index) as u64))
    }

    fn load(&self, key: FontKey) -> Option<FontData> {
        match (key.0 as usize).checked_sub(FIRST_SYSTEM_FONT_KEY) {
            Some(font_index) => system_font::get_font_data(font_index),
            None => Some(FontData::new(get_embedded_font_files()[key.0 as usize], 0)),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Font {
    /// In pixels.
    size: f64,
    is_bold: bool,
    colour: RGBColor,
    pub align: HPos,
}

impl Font {
    pub const TITLE: Self = Self::bold(22.0);
    pub const BODY: Self = Self::regular(17.0);
    pub const SMALL: Self = Self::regular(15.0);
    pub const MUTED: Self = Self::SMALL.to_muted();

    pub const fn regular(size: f64) -> Self {
        Self { size, is_bold: false, colour: TEXT_COLOUR, align: HPos::Left }
    }

    pub const fn bold(size: f64) -> Self {
        Self { is_bold: true, ..Self::regular(size) }
    }

    pub const fn with_colour(self, colour: RGBColor) -> Self {
        Self { colour, ..self }
    }

    pub const fn to_muted(self) -> Self {
        self.with_colour(MUTED_TEXT_COLOUR)
    }

    pub const fn with_align(self, align: HPos) -> Self {
        Self { align, ..self }
    }

    pub fn to_text_style(self) -> TextStyle<'static> {
        let size = self.size * BACKEND_UNITS_PER_PIXEL * SVG_FONT_SIZE_DIVISOR;
        let weight = if self.is_bold { FontStyle::Bold } else { FontStyle::Normal };
        ("DejaVu Sans", size, weight).into_font().color(&self.colour).pos(Pos::new(self.align, VPos::Center))
    }

    pub fn line_height(self) -> f64 {
        (self.size * 1.4).round()
    }

    /// plotters centres text on its x-height. Moving the text down by this distance centres its capitals and digits.
    pub fn get_centring_offset(self) -> f64 {
        0.1 * self.size
    }

    fn measure_advance(self, character: char) -> f64 {
        if let Some(glyph) = find_fallback_glyph(character) {
            return glyph.advance * self.size;
        }
        let face = get_embedded_face(self.is_bold);
        let advance = face.glyph_hor_advance(face.glyph_index(character).unwrap_or_default()).unwrap_or_default();
        f64::from(advance) * self.size / f64::from(face.units_per_em())
    }

    pub fn measure_width(self, text: &str) -> f64 {
        escape_unprintable(text).chars().map(|character| self.measure_advance(character)).sum()
    }

    /// The length of the longest prefix of `characters` that fits in `remaining_width`.
    fn count_fitting_chars(self, characters: impl Iterator<Item = char>, mut remaining_width: f64) -> usize {
        let fits = |character: &char| {
            remaining_width -= self.measure_advance(*character);
            remaining_width >= 0.0
        };
        characters.take_while(fits).count()
    }

    /// Replaces the middle of an overlong `text` by an ellipsis, because long names often differ only at the end.
    pub fn truncate_to_width(self, text: &str, width: f64) -> String {
        let characters: Vec<char> = escape_unprintable(text).chars().collect();
        if self.count_fitting_chars(characters.iter().copied(), width + 0.01) == characters.len() {
            return String::from_iter(characters);
        }
        let half_width = (width - self.measure_advance('…')) / 2.0;
        let prefix_length = self.count_fitting_chars(characters.iter().copied(), half_width);
        let suffix_length = self.count_fitting_chars(characters.iter().rev().copied(), half_width);
        characters[..prefix_length]
            .iter()
            .chain(&['…'])
            .chain(&characters[characters.len() - suffix_length..])
            .collect()
    }

    /// Greedy word wrap. An ellipsis, which may extend past `width`, replaces the lines after `max_lines`.
    pub fn wrap_text(self, text: &str, width: f64, max_lines: usize) -> Vec<String> {
        let mut lines: Vec<String> = Vec::new();
        let mut remaining_width = 0.0;
        for word in text.split_whitespace().map(|word| self.truncate_to_width(word, width)) {
            let (word_width, is_full) =
                (self.measure_width(&word) + self.measure_advance(' '), lines.len() == max_lines);
            match lines.last_mut() {
                Some(line) if word_width <= remaining_width => line.extend([" ", &word]),
                Some(line) if is_full => {
                    line.push('…');
                    break;
                }
                _ => {
                    lines.push(word);
                    remaining_width = width + self.measure_advance(' ');
                }
            }
            remaining_width -= word_width;
        }
        lines
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn truncation_keeps_both_ends() {
        // All digits have the same advance.
        let width = Font::BODY.measure_width("12…89") + 1.0;
        assert_eq!(Font::BODY.truncate_to_width("123456789", width), "12…89");
        assert_eq!(Font::BODY.truncate_to_width("1234", width), "1234");
    }

    #[test]
    fn wrapping_breaks_before_first_word_that_overflows() {
        let width = Font::BODY.measure_width("11 22") + 1.0;
        assert_eq!(Font::BODY.wrap_text("11 22 33 4444", width, 8), ["11 22", "33", "4444"]);
        assert_eq!(Font::BODY.wrap_text("11 22 33 4444", width, 2), ["11 22", "33…"]);
    }
}

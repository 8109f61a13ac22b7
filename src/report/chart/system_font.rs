//! Fallback to system fonts for characters that the embedded font lacks, such as CJK.
//!
//! System fonts are loaded only for such a character, so all other charts are identical on every machine.

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex};

use fontdb::{Database, Style, Weight};
use resvg::usvg::FontData;
use stopsell_core::lock::lock_ignoring_poison;
use ttf_parser::Face;

/// A character's glyph in a system font.
#[derive(Clone, Copy)]
pub struct Glyph {
    /// The argument for [`get_font_data`].
    pub font_index: usize,
    /// The horizontal advance, in em.
    pub advance: f64,
}

struct SystemFontCache {
    installed: Database,
    /// The fonts that have supplied a glyph.
    loaded: Vec<FontData>,
    glyphs: HashMap<char, Option<Glyph>>,
}

static SYSTEM_FONT_CACHE: LazyLock<Mutex<SystemFontCache>> = LazyLock::new(|| {
    let mut installed = Database::new();
    installed.load_system_fonts();
    Mutex::new(SystemFontCache { installed, loaded: Vec::new(), glyphs: HashMap::new() })
});

/// `None` if no system font has the character.
pub fn find_glyph(character: char) -> Option<Glyph> {
    let mut cache = lock_ignoring_poison(&SYSTEM_FONT_CACHE);
    if let Some(cached_glyph) = cache.glyphs.get(&character) {
        return *cached_glyph;
    }
    let glyph = cache.find_loaded_glyph(character).or_else(|| {
        cache.load_font_for_char(character);
        cache.find_loaded_glyph(character)
    });
    cache.glyphs.insert(character, glyph);
    glyph
}

pub fn get_font_data(font_index: usize) -> Option<FontData> {
    lock_ignoring_poison(&SYSTEM_FONT_CACHE).loaded.get(font_index).cloned()
}

impl SystemFontCache {
    fn find_loaded_glyph(&self, character: char) -> Option<Glyph> {
        let mut fonts = self.loaded.iter().enumerate();
        fonts.find_map(|(font_index, data)| {
            Some(Glyph { font_index, advance: measure_advance(data.as_bytes(), data.index, character)? })
        })
    }

    /// Loads one font that has the character, preferring an upright, regular-weight, proportional face.
    fn load_font_for_char(&mut self, character: char) {
        let mut faces: Vec<_> = self.installed.faces().collect();
        faces.sort_by_key(|face| {
            (face.style != Style::Normal, face.weight != Weight::NORMAL, face.monospaced, &face.post_script_name)
        });
        let copy_if_has_glyph = |file: &[u8], face_index: u32| {
            measure_advance(file, face_index, character).map(|_| FontData::new(file.to_vec(), face_index))
        };
        self.loaded.extend(
            faces.into_iter().find_map(|face| self.installed.with_face_data(face.id, copy_if_has_glyph).flatten()),
        );
    }
}

fn measure_advance(file: &[u8], face_index: u32, character: char) -> Option<f64> {
    let face = Face::parse(file, face_index).ok()?;
    Some(f64::from(face.glyph_hor_advance(face.glyph_index(character)?)?) / f64::from(face.units_per_em()))
}

//! Parses the text of one field of a log: names, ids, numbers, times and durations.

pub mod interval;
pub mod number;
pub mod time;
pub mod typo;
pub mod value;
mod zone;

use std::borrow::Cow;

use unicode_normalization::UnicodeNormalization;

/// Returns the text without surrounding whitespace and NUL padding, or `None` if it is empty or SQL's null, `\N`.
#[inline]
pub fn trim_non_empty(cell: &str) -> Option<&str> {
    let bytes = cell.as_bytes();
    let is_trimmed = bytes.first().is_some_and(u8::is_ascii_graphic) && bytes.last().is_some_and(u8::is_ascii_graphic);
    let is_padding = |character: char| character.is_whitespace() || character == '\0';
    let text = if is_trimmed { cell } else { cell.trim_matches(is_padding) };
    (!text.is_empty() && text != "\\N").then_some(text)
}

/// Whether `text` is a null placeholder of a common tool. `NA` (Namibia) and `NAN` (an airport) are real names.
fn is_placeholder(text: &str) -> bool {
    const CASE_INSENSITIVE_PLACEHOLDERS: [&str; 13] = [
        "null",
        "none",
        "n/a",
        "#n/a",
        "<na>",
        "(null)",
        "<null>",
        "[null]",
        "<nil>",
        "(blank)",
        "#value!",
        "#ref!",
        "undefined",
    ];
    matches!(text, "-" | "NaN" | "nan" | "NaT")
        || CASE_INSENSITIVE_PLACEHOLDERS.iter().any(|placeholder| placeholder.eq_ignore_ascii_case(text))
}

/// Parses a label such as a provider or hotel name. Returns `None` for a null placeholder, and strips the `.0` that
/// pandas and spreadsheets append to an integer.
#[inline]
pub fn parse_label(cell: &str) -> Option<&str> {
    let text = trim_non_empty(cell).filter(|text| text.len() > 9 || !is_placeholder(text))?;
    let integer_part = text.ends_with('0').then(|| text.trim_end_matches('0').strip_suffix('.')).flatten();
    Some(
        integer_part
            .filter(|integer_part| !integer_part.is_empty() && integer_part.bytes().all(|digit| digit.is_ascii_digit()))
            .unwrap_or(text),
    )
}

/// Applies Unicode normalization form C, so that composed and decomposed accents compare equal.
#[inline]
pub fn normalize_nfc(text: &str) -> Cow<'_, str> {
    if text.is_ascii() { text.into() } else { text.nfc().collect() }
}

/// Like [`parse_label`], for a row or session id, where `NA` is also null.
#[inline]
pub fn parse_id(cell: &str) -> Option<&str> {
    parse_label(cell).filter(|id| *id != "NA")
}

/// Whether a numeric or time field is null. A spreadsheet error such as `#REF!` is a corrupt value, not a null.
pub fn is_missing(cell: &str) -> bool {
    let is_empty =
        parse_label(cell).is_none_or(|text| text.eq_ignore_ascii_case("na") || text.eq_ignore_ascii_case("nan"));
    is_empty && !cell.trim_end().ends_with('!')
}

/// Hashes a session id. The hash is platform-independent and never 0, which denotes no session.
#[inline]
pub fn hash_session(cell: &str) -> Option<u64> {
    parse_id(cell).map(|id| xxhash_rust::xxh3::xxh3_64(id.as_bytes()).max(1))
}

/// Compares column names, ignoring letter case and surrounding whitespace.
pub fn is_same_column_name(left: &str, right: &str) -> bool {
    if left.is_ascii() && right.is_ascii() {
        return left.trim().eq_ignore_ascii_case(right.trim());
    }
    let fold_case = |name| str::trim(name).chars().flat_map(char::to_lowercase);
    fold_case(left).eq(fold_case(right))
}

/// What one value implies about its column's format, where two are possible, such as day first and month first.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FormatEvidence {
    /// The value is the same in both formats.
    None,
    /// The value is valid only in the assumed format.
    Confirms,
    /// The value is valid only in the other format.
    Contradicts,
    /// The value is valid in both formats, with different meanings.
    Ambiguous,
}

/// For each kind of [`FormatEvidence`], the first value in a column that gave it, with its location.
#[derive(Debug, Clone, Default, serde::Serialize, serde::Deserialize)]
pub struct FormatEvidenceExamples {
    pub confirming: Option<String>,
    pub contradicting: Option<String>,
    pub ambiguous: Option<String>,
}

impl FormatEvidenceExamples {
    #[inline]
    pub fn record_evidence(&mut self, evidence: FormatEvidence, example: impl FnOnce() -> String) {
        let first_example = match evidence {
            FormatEvidence::None => return,
            FormatEvidence::Confirms => &mut self.confirming,
            FormatEvidence::Contradicts => &mut self.contradicting,
            FormatEvidence::Ambiguous => &mut self.ambiguous,
        };
        first_example.get_or_insert_with(example);
    }

    pub fn append(&mut self, later_examples: Self) {
        self.confirming = self.confirming.take().or(later_examples.confirming);
        self.contradicting = self.contradicting.take().or(later_examples.contradicting);
        self.ambiguous = self.ambiguous.take().or(later_examples.ambiguous);
    }
}

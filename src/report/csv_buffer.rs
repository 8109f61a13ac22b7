//! A CSV writer whose cells a spreadsheet never evaluates as formulas.

use std::borrow::Cow;

use stopsell_core::format::{escape_unprintable, is_unprintable};

#[derive(Default)]
pub struct CsvBuffer(Vec<u8>);

impl CsvBuffer {
    pub fn new(headings: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let mut csv = Self::default();
        csv.push_row(headings);
        csv
    }

    /// Appends `cells` to the current row.
    pub fn push_cells(&mut self, cells: impl IntoIterator<Item = impl AsRef<str>>) {
        for cell in cells {
            push_cell(cell.as_ref(), &mut self.0);
            self.0.push(b',');
        }
    }

    /// Appends `cells` to the current row, and ends the row.
    pub fn push_row(&mut self, cells: impl IntoIterator<Item = impl AsRef<str>>) {
        self.push_cells(cells);
        self.0.pop_if(|last_byte| *last_byte == b',');
        self.0.push(b'\n');
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.0
    }
}

/// An undefined value is an empty cell.
pub fn format_number_cell(value: Option<f64>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// Appends `cell` to `output`, sanitized and quoted if necessary.
///
/// A decisions export calls this for every cell of the log. The fast path for printable ASCII does not short-circuit,
/// so that it vectorizes.
#[inline]
pub fn push_cell(cell: &str, output: &mut Vec<u8>) {
    let is_safe = |byte: u8| (b' '..=b'~').contains(&byte) & (byte != b',') & (byte != b'"');
    let has_safe_start = cell.bytes().next().is_none_or(|first_byte| first_byte.is_ascii_alphanumeric());
    if has_safe_start && cell.bytes().fold(true, |all_safe, byte| all_safe & is_safe(byte)) {
        output.extend_from_slice(cell.as_bytes());
        return;
    }
    let cell = sanitize_cell(cell);
    if cell.contains([',', '"', '\n', '\r']) {
        output.extend_from_slice(format!("\"{}\"", cell.replace('"', "\"\"")).as_bytes());
    } else {
        output.extend_from_slice(cell.as_bytes());
    }
}

/// Escapes control characters, and prefixes a possible formula with `'`, which marks text in a spreadsheet.
fn sanitize_cell(cell: &str) -> Cow<'_, str> {
    let is_control = |character: char| is_unprintable(character) && !"\n\r\t".contains(character);
    let cell = if cell.contains(is_control) { escape_unprintable(cell).into() } else { Cow::Borrowed(cell) };
    let is_number = || cell.parse::<f64>().is_ok_and(f64::is_finite);
    if cell.trim_start().starts_with(['=', '+', '-', '@']) && !is_number() { format!("'{cell}").into() } else { cell }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn format_row(cells: &[&str]) -> String {
        String::from_utf8(CsvBuffer::new(cells).into_bytes()).unwrap()
    }

    #[test]
    fn formulas_are_prefixed_and_negative_numbers_are_not() {
        assert_eq!(format_row(&["=1+1", " @a", "-1.5", "-inf"]), "'=1+1,' @a,-1.5,'-inf\n");
    }

    #[test]
    fn delimiters_are_quoted_and_control_characters_escaped() {
        assert_eq!(format_row(&["a,b", "c\"d", "e\u{1b}", ""]), "\"a,b\",\"c\"\"d\",e\\u{1b},\n");
    }
}

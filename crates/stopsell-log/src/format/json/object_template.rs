//! The fast path of the JSON reader: matches an object against the keys and punctuation of the last parsed one.
//!
//! One program writes a log, so nearly every object differs from its predecessor only in its values. Comparing the
//! bytes between the values is much faster than parsing them. Invariant: a template is recorded from a valid object and
//! each value is validated, so a match is a valid object with the same keys in the same order.

use std::ops::Range;

use jiter::Jiter;

#[derive(Default)]
pub struct ObjectTemplate {
    /// The concatenated literals: all bytes of the object that are not part of a value.
    literal_bytes: Vec<u8>,
    slots: Vec<TemplateSlot>,
    /// The column index of each slot that has a target. Only these columns can have been assigned a value.
    target_indices: Vec<usize>,
    /// While recording, the offset in the source text at which the last value ended.
    last_value_end: usize,
    /// Whether recording finished. If so, `literal_bytes` ends with the text after the last value.
    is_complete: bool,
}

/// One value of the template.
struct TemplateSlot {
    /// The range in `literal_bytes` of the text before the value.
    prefix_range: Range<usize>,
    target: Option<TargetColumn>,
}

/// The projected column that receives a key's value.
#[derive(Clone, Copy)]
pub struct TargetColumn {
    pub column_index: usize,
    /// Whether the key equals the column name exactly. An exact match takes precedence over a case-insensitive one.
    pub is_exact_match: bool,
}

impl TargetColumn {
    #[inline]
    pub fn assign_value(self, values: &mut [Range<usize>], value: Range<usize>) {
        if self.is_exact_match || values[self.column_index].is_empty() {
            values[self.column_index] = value;
        }
    }
}

impl ObjectTemplate {
    /// Discards the template, and starts recording the object at offset `start`.
    pub fn start_object(&mut self, start: usize) {
        self.literal_bytes.clear();
        self.slots.clear();
        self.target_indices.clear();
        self.last_value_end = start;
        self.is_complete = false;
    }

    pub fn record_value(&mut self, text: &[u8], value: Range<usize>, target: Option<TargetColumn>) {
        let start = self.literal_bytes.len();
        self.literal_bytes.extend_from_slice(&text[self.last_value_end..value.start]);
        self.slots.push(TemplateSlot { prefix_range: start..self.literal_bytes.len(), target });
        self.target_indices.extend(target.map(|target| target.column_index));
        self.last_value_end = value.end;
    }

    pub fn finish_object(&mut self, text: &[u8], end: usize) {
        self.literal_bytes.extend_from_slice(&text[self.last_value_end..end]);
        self.is_complete = true;
    }

    #[inline]
    pub fn get_target_indices(&self) -> &[usize] {
        &self.target_indices
    }

    /// Resets each of `values` that matching or recording this template may have assigned.
    #[inline]
    pub fn clear_values(&self, values: &mut [Range<usize>]) {
        self.target_indices.iter().for_each(|column_index| values[*column_index] = 0..0);
    }

    /// If the object at `start` matches the template, fills `values` and returns its end offset. On `None`, `values`
    /// may be partly written.
    #[inline]
    pub fn match_object(&self, text: &[u8], start: usize, values: &mut [Range<usize>]) -> Option<usize> {
        let last_slot = self.slots.last().filter(|_| self.is_complete)?;
        let match_literal =
            |offset: usize, expected: &[u8]| text[offset..].starts_with(expected).then_some(offset + expected.len());
        let mut offset = start;
        for slot in &self.slots {
            let start = match_literal(offset, &self.literal_bytes[slot.prefix_range.clone()])?;
            offset = start + scan_value_length(&text[start..])?;
            if let Some(target) = slot.target {
                target.assign_value(values, start..offset);
            }
        }
        match_literal(offset, &self.literal_bytes[last_slot.prefix_range.end..])
    }
}

/// The length of the JSON value at the start of `text`. `None` for invalid JSON, for leading whitespace, and for an
/// object, which may contain projected keys.
#[inline]
fn scan_value_length(text: &[u8]) -> Option<usize> {
    let mut parser = Jiter::new(text).with_allow_inf_nan();
    match text.first()? {
        b'"' if let Some(length) = scan_unescaped_string_length(text) => return Some(length),
        b'{' | ..=b' ' => return None,
        first_byte @ b'0'..=b'9' => _ = parser.known_number_bytes(jiter::Peek::new(*first_byte)).ok()?,
        _ => parser.next_skip().ok()?,
    }
    Some(parser.current_index())
}

/// The length, including its quotes, of the string at the start of `text`. Scans 8 bytes at a time (SWAR). `None` if
/// the string has an escape or a control character, or if fewer than 8 bytes are left to load.
#[inline]
fn scan_unescaped_string_length(text: &[u8]) -> Option<usize> {
    const BYTE_BROADCAST: u64 = 0x0101_0101_0101_0101;
    // Sets the high bit of each byte of `word` that is less than `limit`.
    let mask_bytes_below =
        |word: u64, limit: u8| word.wrapping_sub(BYTE_BROADCAST * u64::from(limit)) & !word & (BYTE_BROADCAST * 0x80);
    let mut offset = 1;
    loop {
        let word = u64::from_le_bytes(*text.get(offset..)?.first_chunk()?);
        let mask_bytes_equal = |byte: u8| mask_bytes_below(word ^ (BYTE_BROADCAST * u64::from(byte)), 1);
        // Only the lowest set bit is reliable, because a borrow in the subtraction can set bits in later bytes.
        let special_byte_mask = mask_bytes_equal(b'"') | mask_bytes_equal(b'\\') | mask_bytes_below(word, b' ');
        if special_byte_mask != 0 {
            let special_offset = offset + special_byte_mask.trailing_zeros() as usize / 8;
            return (text[special_offset] == b'"').then_some(special_offset + 1);
        }
        offset += 8;
    }
}

#[cfg(test)]
mod tests {

    use super::*;

    #[test]
    fn template_matches_only_objects_with_the_same_literals() {
        let recorded = br#"{"a":1}"#;
        let mut template = ObjectTemplate::default();
        template.start_object(0);
        template.record_value(recorded, 5..6, Some(TargetColumn { column_index: 0, is_exact_match: true }));
        template.finish_object(recorded, 7);
        let mut values = [0..0, 0..0];
        assert_eq!(template.match_object(br#"{"a":"xy"}"#, 0, &mut values), Some(10));
        assert_eq!(values[0], 5..9);
        for text in [r#"{"b":1}"#, r#"{"a":1,"b":2}"#, r#"{"a":{"b":1}}"#, r#"{"a":tru}"#] {
            assert_eq!(template.match_object(text.as_bytes(), 0, &mut values), None, "{text}");
        }
    }

    #[test]
    fn string_scan_stops_at_a_quote_and_rejects_escapes() {
        assert_eq!(scan_unescaped_string_length(br#""0123456789", "next": 1}"#), Some(12));
        assert_eq!(scan_unescaped_string_length(br#""01\"3456789", "next": 1}"#), None);
    }
}

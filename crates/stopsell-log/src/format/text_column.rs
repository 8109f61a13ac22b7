//! A text column, stored as byte ranges of the chunk that it was parsed from.

use std::ops::Range;

/// A column of strings that borrows from `source` where it can, so that parsing copies no cell.
#[derive(Clone, Default)]
pub struct TextColumn<'a> {
    source: &'a str,
    /// The cells that do not appear verbatim in `source`, such as those with escapes.
    owned_buffer: String,
    /// The start and end offset of each cell. An offset above `source.len()` refers to `owned_buffer`, which starts at
    /// `source.len() + 1`. The gap of 1 ensures that no span, even an empty one, is valid in both.
    spans: Vec<[u32; 2]>,
}

impl<'a> TextColumn<'a> {
    pub fn new(source: &'a str, row_count: usize) -> Self {
        Self { source, owned_buffer: String::new(), spans: Vec::with_capacity(row_count) }
    }

    pub fn repeated(cell: &'a str, row_count: usize) -> Self {
        Self { source: cell, owned_buffer: String::new(), spans: vec![[0, cell.len() as u32]; row_count] }
    }

    /// Appends the cell `source[range]`.
    #[inline]
    pub fn push_range(&mut self, range: Range<usize>) {
        self.spans.push([range.start as u32, range.end as u32]);
    }

    /// Appends a cell whose text `write` appends to the given buffer.
    #[inline]
    pub fn push_with(&mut self, write: impl FnOnce(&mut String)) {
        let start = self.end_offset();
        write(&mut self.owned_buffer);
        self.push_range(start..self.end_offset());
    }

    #[inline]
    pub fn push(&mut self, cell: &str) {
        self.push_with(|buffer| buffer.push_str(cell));
    }

    fn end_offset(&self) -> usize {
        self.source.len() + 1 + self.owned_buffer.len()
    }

    /// Whether an offset has overflowed `u32`, in which case the spans are invalid.
    pub fn has_offset_overflow(&self) -> bool {
        u32::try_from(self.end_offset()).is_err()
    }

    /// Gathers the cells at `row_indices`. `None` or an index out of range gives an empty cell.
    pub fn take(mut self, row_indices: impl Iterator<Item = Option<usize>>) -> Self {
        self.spans = row_indices
            .map(|row_index| row_index.and_then(|row_index| self.spans.get(row_index)).copied().unwrap_or_default())
            .collect();
        self
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.spans.len()
    }

    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    #[inline]
    pub fn value(&self, row_index: usize) -> &str {
        self.resolve_span(self.spans[row_index])
    }

    #[inline]
    pub fn get(&self, row_index: usize) -> Option<&str> {
        self.spans.get(row_index).map(|span| self.resolve_span(*span))
    }

    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &str> {
        self.spans.iter().map(|span| self.resolve_span(*span))
    }

    #[inline]
    fn resolve_span(&self, [start, end]: [u32; 2]) -> &str {
        let owned_buffer_start = self.source.len() + 1;
        match self.source.get(start as usize..end as usize) {
            Some(cell) => cell,
            None => &self.owned_buffer[start as usize - owned_buffer_start..end as usize - owned_buffer_start],
        }
    }

    /// A cell shorter than 16 bytes as a zero-padded little-endian integer, with its length. `None` for a longer cell.
    ///
    /// The fast path loads 16 bytes of `source` and masks those after the cell, which avoids an unpredictable branch on
    /// the length. A cell in the last 15 bytes of `source`, or in `owned_buffer`, is copied instead.
    #[inline]
    pub fn get_packed_value(&self, row_index: usize) -> Option<(u128, usize)> {
        let [start, end] = self.spans[row_index];
        let length = (end - start) as usize;
        let mask = *LENGTH_MASKS.get(length)?;
        let bytes = match self.source.as_bytes().get(start as usize..).and_then(<[u8]>::first_chunk) {
            Some(bytes) => *bytes,
            None => pad_to_16_bytes(self.value(row_index)),
        };
        Some((u128::from_le_bytes(bytes) & mask, length))
    }
}

/// `LENGTH_MASKS[length]` has its lowest `length` bytes set.
static LENGTH_MASKS: [u128; 16] = {
    let mut masks = [0; 16];
    let mut length = 0;
    while length < masks.len() {
        masks[length] = (1 << (8 * length)) - 1;
        length += 1;
    }
    masks
};

fn pad_to_16_bytes(cell: &str) -> [u8; 16] {
    let mut bytes = [0; 16];
    bytes[..cell.len()].copy_from_slice(cell.as_bytes());
    bytes
}

impl<Text: AsRef<str>> FromIterator<Text> for TextColumn<'_> {
    fn from_iter<Iter: IntoIterator<Item = Text>>(cells: Iter) -> Self {
        let mut text = Self::default();
        cells.into_iter().for_each(|cell| text.push(cell.as_ref()));
        text
    }
}

#[cfg(test)]
mod tests {

    use super::*;

    #[test]
    fn borrowed_and_owned_cells_are_resolved() {
        let mut column = TextColumn::new("ab,cd", 0);
        column.push_range(3..5);
        column.push("");
        column.push("x\"y");
        assert_eq!(Vec::from_iter(column.iter()), ["cd", "", "x\"y"]);
        assert_eq!(Vec::from_iter(column.take([Some(2), None, Some(0)].into_iter()).iter()), ["x\"y", "", "cd"]);
    }

    #[test]
    fn packed_value_masks_the_bytes_after_the_cell() {
        let mut column = TextColumn::new("ab,0123456789abcdef,ab", 0);
        [0..2, 3..19, 20..22].into_iter().for_each(|range| column.push_range(range));
        assert_eq!([0, 1, 2].map(|index| column.get_packed_value(index)), [Some((0x6261, 2)), None, Some((0x6261, 2))]);
    }
}

//! Dictionary-encodes a label column, without normalizing a value that this thread has already seen.

use std::sync::Mutex;

use polars_arrow::array::{Array, Int32Array, Int64Array, Utf8ViewArray};
use polars_arrow::datatypes::ArrowDataType;
use stopsell_core::dictionary::Dictionary;
use stopsell_core::error::Result;
use stopsell_core::lock::lock_ignoring_poison;

use super::code_table::{CodeKey, CodeTable, LOOKUP_BATCH_SIZE, hash_to_key};
use crate::format::column::{DictionaryView, as_dictionary_view, cast_array_to_text, downcast_array};
use crate::format::{DecodedColumn, TextColumn};
use crate::store::NULL_LABEL_CODE;

/// Text shorter than this is stored inline in its key, with its length in the last byte.
const INLINE_KEY_BYTES: usize = 12;
/// The last word of an integer's key. No inline text has such a length.
const INTEGER_KEY_MARKER: u32 = u32::MAX;

pub struct LabelEncoder<'a> {
    pub code_table: &'a mut CodeTable,
    /// The column's values, which all threads share.
    pub dictionary: &'a Mutex<Dictionary<u8>>,
    /// Appends the normalized value of a cell to a buffer.
    pub normalize: &'a dyn Fn(&str, &mut String),
}

impl LabelEncoder<'_> {
    pub fn encode_column(&mut self, column: &DecodedColumn<'_>) -> Result<Vec<u32>> {
        match column.as_arrow() {
            Some(array) => self.encode_array(array),
            None => Ok(self.encode_text(&*column.to_text()?)),
        }
    }

    fn encode_array(&mut self, array: &dyn Array) -> Result<Vec<u32>> {
        let mut codes = match array.dtype() {
            // Encoding a dictionary with far more values than rows would cost more than encoding the rows.
            ArrowDataType::Dictionary(..)
                if let Some(DictionaryView { values, keys }) =
                    as_dictionary_view(array).filter(|view| view.values.len() <= 4 * array.len()) =>
            {
                let value_codes = self.encode_array(values)?;
                keys.iter().map(|key| value_codes.get(*key as usize).copied().unwrap_or(NULL_LABEL_CODE)).collect()
            }
            ArrowDataType::Utf8View if let Some(cells) = downcast_array::<Utf8ViewArray>(array) => {
                self.encode_views(cells)
            }
            ArrowDataType::Int64 if let Some(cells) = downcast_array::<Int64Array>(array) => {
                self.encode_integers(cells.values())
            }
            ArrowDataType::Int32 if let Some(cells) = downcast_array::<Int32Array>(array) => {
                self.encode_integers(cells.values())
            }
            _ => return Ok(self.encode_text(&cast_array_to_text(array)?)),
        };
        if let Some(validity) = array.validity().filter(|validity| validity.unset_bits() > 0) {
            (!validity).true_idx_iter().for_each(|row_index| codes[row_index] = NULL_LABEL_CODE);
        }
        Ok(codes)
    }

    fn encode_text(&mut self, cells: &TextColumn<'_>) -> Vec<u32> {
        let get_key = |row_index: usize| match cells.get_packed_value(row_index) {
            Some((bytes, length @ ..INLINE_KEY_BYTES)) => {
                [bytes as u32, (bytes >> 32) as u32, (bytes >> 64) as u32 | (length as u32) << 24]
            }
            _ => hash_to_key(cells.value(row_index).as_bytes()),
        };
        self.encode_rows(cells.len(), get_key, |row_index, buffer| buffer.push_str(cells.value(row_index)))
    }

    fn encode_views(&mut self, cells: &Utf8ViewArray) -> Vec<u32> {
        let views = cells.views();
        // An Arrow view stores up to 12 bytes inline, padded with zeros.
        let get_key = |row_index: usize| match views[row_index] {
            view if (view.length as usize) < INLINE_KEY_BYTES => {
                [view.prefix, view.buffer_idx, view.offset ^ view.length.to_be()]
            }
            _ => hash_to_key(cells.value(row_index).as_bytes()),
        };
        self.encode_rows(cells.len(), get_key, |row_index, buffer| buffer.push_str(cells.value(row_index)))
    }

    fn encode_integers<T: Copy + Into<i64> + itoa::Integer>(&mut self, cells: &[T]) -> Vec<u32> {
        let get_key = |row_index: usize| {
            let integer: i64 = cells[row_index].into();
            [integer as u32, (integer >> 32) as u32, INTEGER_KEY_MARKER]
        };
        self.encode_rows(cells.len(), get_key, |row_index, buffer| {
            buffer.push_str(itoa::Buffer::new().format(cells[row_index]))
        })
    }

    #[inline]
    fn encode_rows(
        &mut self,
        row_count: usize,
        get_key: impl Fn(usize) -> CodeKey,
        write_cell: impl Fn(usize, &mut String),
    ) -> Vec<u32> {
        let mut codes = vec![NULL_LABEL_CODE; row_count];
        let mut text = String::new();
        let mut keys = [CodeKey::default(); LOOKUP_BATCH_SIZE];
        for (start, codes) in (0..).step_by(LOOKUP_BATCH_SIZE).zip(codes.chunks_mut(LOOKUP_BATCH_SIZE)) {
            let keys = &mut keys[..codes.len()];
            keys.iter_mut().zip(start..).for_each(|(key, row_index)| *key = get_key(row_index));
            let missed_indices = self.code_table.get_batch(keys, codes);
            if missed_indices.is_empty() {
                continue;
            }
            let mut normalized_values = TextColumn::default();
            for index in &missed_indices {
                text.clear();
                write_cell(start + index, &mut text);
                normalized_values.push_with(|buffer| (self.normalize)(&text, buffer));
            }
            let mut dictionary = lock_ignoring_poison(self.dictionary);
            missed_indices
                .iter()
                .zip(normalized_values.iter())
                .for_each(|(index, value)| codes[*index] = dictionary.intern_value(value.as_bytes()));
            drop(dictionary);
            missed_indices.iter().for_each(|index| self.code_table.insert(keys[*index], codes[*index]));
        }
        codes
    }
}

//! Dictionary encoding: dense integer codes for repeated values.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

/// Interns slices. Codes count from 0 in order of insertion, and the slices are stored contiguously.
#[derive(Debug, Clone, Default)]
pub struct Dictionary<T> {
    items: Vec<T>,
    end_offsets: Vec<usize>,
    /// `(code, hash)` pairs. Storing the hash lets the table grow without reading `items`.
    codes: HashTable<(u32, u32)>,
    hasher: RandomState,
}

impl<T: Copy + Eq + std::hash::Hash> Dictionary<T> {
    pub fn len(&self) -> usize {
        self.end_offsets.len()
    }

    pub fn is_empty(&self) -> bool {
        self.end_offsets.is_empty()
    }

    #[inline]
    pub fn get(&self, code: u32) -> &[T] {
        get_slice(&self.items, &self.end_offsets, code)
    }

    pub fn find_code(&self, value: &[T]) -> Option<u32> {
        let hash = self.hasher.hash_one(value) as u32;
        self.codes.find(widen_hash(hash), |(code, _)| self.get(*code) == value).map(|(code, _)| *code)
    }

    pub fn intern_value(&mut self, value: &[T]) -> u32 {
        let Self { items, end_offsets, codes, hasher } = self;
        let next_code = end_offsets.len() as u32;
        let hash = hasher.hash_one(value) as u32;
        let is_same = |(code, stored_hash): &(u32, u32)| {
            *stored_hash == hash && get_slice(items, end_offsets, *code).iter().eq(value)
        };
        let (code, _) =
            *codes.entry(widen_hash(hash), is_same, |(_, hash)| widen_hash(*hash)).or_insert((next_code, hash)).get();
        if code == next_code {
            items.extend_from_slice(value);
            end_offsets.push(items.len());
        }
        code
    }
}

/// hashbrown takes the bucket from a hash's low bits and the tag from its top bits, so both must vary.
#[inline]
fn widen_hash(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

#[inline]
fn get_slice<'a, T>(items: &'a [T], end_offsets: &[usize], code: u32) -> &'a [T] {
    let code = code as usize;
    &items[code.checked_sub(1).map_or(0, |previous| end_offsets[previous])..end_offsets[code]]
}

impl Dictionary<u8> {
    /// The value as a string. Only valid UTF-8 may have been interned.
    #[inline]
    pub fn get_str(&self, code: u32) -> &str {
        str::from_utf8(self.get(code)).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn codes_follow_insertion_order_and_repeat_for_equal_values() {
        let mut dictionary = Dictionary::<u8>::default();
        let codes = ["", "acme", "zeta", "acme"].map(|value| dictionary.intern_value(value.as_bytes()));
        assert_eq!(codes, [0, 1, 2, 1]);
        assert_eq!(dictionary.get_str(2), "zeta");
        assert_eq!(dictionary.find_code(b"ac"), None);
    }
}

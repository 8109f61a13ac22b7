//! The operations that [`FixedBitSet`] lacks: concurrent insertion, runs, and an intersection count within a range.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use fixedbitset::{Block, FixedBitSet};

const WORD_BITS: usize = Block::BITS as usize;

/// Builds a [`FixedBitSet`] from several threads.
pub(super) struct AtomicBitSet(Vec<AtomicUsize>);

impl AtomicBitSet {
    pub fn with_capacity(bit_count: usize) -> Self {
        Self((0..bit_count.div_ceil(WORD_BITS)).map(|_| AtomicUsize::new(0)).collect())
    }

    #[inline]
    pub fn insert(&self, index: usize) {
        self.0[index / WORD_BITS].fetch_or(1 << (index % WORD_BITS), Ordering::Relaxed);
    }

    /// `index` may exceed the capacity.
    #[inline]
    pub fn contains(&self, index: usize) -> bool {
        self.0.get(index / WORD_BITS).is_some_and(|word| word.load(Ordering::Relaxed) >> (index % WORD_BITS) & 1 == 1)
    }

    pub fn into_bit_set(self) -> FixedBitSet {
        FixedBitSet::with_capacity_and_blocks(self.0.len() * WORD_BITS, self.0.into_iter().map(AtomicUsize::into_inner))
    }
}

/// The maximal ranges of ones within each word, in ascending order.
pub(super) fn iter_runs(bits: &FixedBitSet) -> impl Iterator<Item = Range<u32>> {
    (0..).step_by(WORD_BITS).zip(bits.as_slice()).flat_map(|(offset, word): (u32, &Block)| {
        let mut remaining_bits = *word;
        std::iter::from_fn(move || {
            let start = (remaining_bits != 0).then(|| remaining_bits.trailing_zeros())?;
            let end = start + (remaining_bits >> start).trailing_ones();
            remaining_bits &= Block::MAX.unbounded_shl(end);
            Some(offset + start..offset + end)
        })
    })
}

/// Returns `(|bits ∩ range|, |bits ∩ mask ∩ range|)`, in one pass over the words. `range` may extend past either set.
#[inline]
pub(super) fn count_ones_and_intersection(bits: &FixedBitSet, range: Range<u32>, mask: &FixedBitSet) -> (u32, u32) {
    if range.is_empty() {
        return (0, 0);
    }
    let (words, mask_words) = (bits.as_slice(), mask.as_slice());
    let (first_bit, last_bit) = (range.start as usize, range.end as usize - 1);
    let (first_word_index, last_word_index) = (first_bit / WORD_BITS, last_bit / WORD_BITS);
    let mut one_count = 0;
    let mut intersection_count = 0;
    #[expect(clippy::needless_range_loop, reason = "the index also selects the boundary masks and the word of `mask`")]
    for word_index in first_word_index..words.len().min(last_word_index + 1) {
        let mut word = words[word_index];
        if word == 0 {
            continue;
        }
        if word_index == first_word_index {
            word &= Block::MAX << (first_bit % WORD_BITS);
        }
        if word_index == last_word_index {
            word &= Block::MAX >> (WORD_BITS - 1 - last_bit % WORD_BITS);
        }
        one_count += word.count_ones();
        intersection_count += (word & mask_words.get(word_index).copied().unwrap_or(0)).count_ones();
    }
    (one_count, intersection_count)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn range_count_masks_both_boundary_words() {
        let bits = FixedBitSet::from_iter([3, 63, 64, 130, 131]);
        let mask = FixedBitSet::from_iter([3, 64]);
        assert_eq!(count_ones_and_intersection(&bits, 4..131, &mask), (3, 1));
        assert_eq!(count_ones_and_intersection(&bits, 3..64, &mask), (2, 1));
        assert_eq!(count_ones_and_intersection(&bits, 64..64, &mask), (0, 0));
    }

    #[test]
    fn range_count_accepts_range_past_capacity() {
        let bits = FixedBitSet::from_iter([3, 70]);
        assert_eq!(count_ones_and_intersection(&bits, 0..1000, &FixedBitSet::new()), (2, 0));
        assert_eq!(count_ones_and_intersection(&bits, 500..1000, &bits), (0, 0));
    }

    #[test]
    fn atomic_bit_set_converts_to_same_indices() {
        let bits = AtomicBitSet::with_capacity(130);
        [129, 0, 64, 64].into_iter().for_each(|index| bits.insert(index));
        assert_eq!(Vec::from_iter(bits.into_bit_set().ones()), [0, 64, 129]);
    }
}

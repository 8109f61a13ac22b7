//! A per-thread, 8-way set-associative cache of profile tags, with one set for each hotel.
//!
//! There are many hotels, and each occurs with few providers and outcomes. A set is half a cache line, so this takes
//! less memory, and causes fewer cache misses, than a hash table. The caller keeps the overflow in a `CodeTable`.

use super::code_table::{LOOKUP_BATCH_SIZE, VACANT};
use super::combination_table::CombinationTable;

/// An entry is `combination_id << TAG_BITS | tag`. A combination is the codes of all labels but the hotel.
const TAG_BITS: u32 = 22;
const TAG_MASK: u32 = (1 << TAG_BITS) - 1;
/// Combination ids start at 1, because 0 is a free entry. No entry has this id.
const UNCACHED_COMBINATION_ID: u32 = u32::MAX >> TAG_BITS;

#[derive(Clone, Copy, Default)]
#[repr(align(32))]
struct ProfileCacheSet([u32; 8]);

pub struct ProfileCache {
    combinations: CombinationTable,
    /// The combination id of each row of the latest [`Self::get_batch`].
    combination_ids: [u32; LOOKUP_BATCH_SIZE],
    sets_by_hotel: Vec<ProfileCacheSet>,
}

impl ProfileCache {
    pub fn new() -> Self {
        Self {
            combinations: CombinationTable::new(UNCACHED_COMBINATION_ID),
            combination_ids: [0; LOOKUP_BATCH_SIZE],
            sets_by_hotel: Vec::new(),
        }
    }

    /// Writes each row's tag, or [`VACANT`] on a miss. `other_codes` has a column for each label but the hotel.
    #[inline]
    pub fn get_batch(&mut self, hotel_codes: &[u32], other_codes: &[&[u32]], tags: &mut [u32]) {
        let combination_ids = &mut self.combination_ids[..tags.len()];
        self.combinations.get_batch(other_codes, combination_ids);
        // The bitwise OR is an upper bound of the maximum, and cheaper to compute.
        let hotel_code_bound = hotel_codes.iter().fold(0, |bits, hotel_code| bits | hotel_code) as usize;
        if self.sets_by_hotel.len() <= hotel_code_bound {
            self.sets_by_hotel.resize(hotel_code_bound + 1, ProfileCacheSet::default());
        }
        // Prefetches the sets. More loads of this short loop fit in the CPU's reorder window than of the loop below.
        std::hint::black_box(
            hotel_codes.iter().fold(0, |checksum, hotel_code| checksum ^ self.sets_by_hotel[*hotel_code as usize].0[0]),
        );
        for ((hotel_code, combination_id), tag) in hotel_codes.iter().zip(&*combination_ids).zip(tags) {
            let entries = wide::u32x8::from_array(self.sets_by_hotel[*hotel_code as usize].0);
            let match_mask = (entries >> TAG_BITS).simd_eq(wide::u32x8::splat(*combination_id)).to_bitmask();
            let entry = self.sets_by_hotel[*hotel_code as usize].0[match_mask.trailing_zeros() as usize % 8];
            *tag = std::hint::select_unpredictable(match_mask != 0, entry & TAG_MASK, VACANT);
        }
    }

    /// Caches the tag of the row at `index` in the latest [`Self::get_batch`]. Returns `false` if it does not fit.
    pub fn insert(&mut self, index: usize, hotel_code: u32, tag: u32) -> bool {
        let combination_id = self.combination_ids[index];
        let entry = combination_id << TAG_BITS | tag;
        let free_slot =
            self.sets_by_hotel[hotel_code as usize].0.iter_mut().find(|slot| **slot == 0 || **slot == entry);
        free_slot
            .filter(|_| combination_id != UNCACHED_COMBINATION_ID && tag <= TAG_MASK)
            .map(|slot| *slot = entry)
            .is_some()
    }
}

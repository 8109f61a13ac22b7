//! A hash table from 96-bit keys to codes, with batched lookups.
//!
//! Reading a large log is bound by cache misses in these tables. Entries are therefore small and stored in insertion
//! order, which keeps the frequent keys adjacent, and a batch overlaps the memory latency of many lookups.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use stopsell_core::prefetch::prefetch_values;

/// With its code, a key takes 16 bytes, a quarter of a cache line.
pub type CodeKey = [u32; 3];

/// The number of keys in one lookup, small enough for the L1 cache.
pub const LOOKUP_BATCH_SIZE: usize = 512;
/// The result of a lookup that misses. No key has this code.
pub const VACANT: u32 = u32::MAX;
/// The total for all threads' bounded tables. A larger cache does not save enough time to justify its memory.
const MAX_ENTRIES: usize = 1 << 23;

pub struct CodeTable {
    /// Indices into `entries`, with linear probing. 0 is a vacant slot. The length is a power of two.
    slots: Vec<u32>,
    /// In insertion order, after a sentinel whose code is [`VACANT`].
    entries: Vec<CodeTableEntry>,
    max_entries: usize,
    hasher: RandomState,
}

#[derive(Clone, Copy)]
#[repr(align(16))]
struct CodeTableEntry {
    key: CodeKey,
    code: u32,
}

#[inline]
fn pack_key(key: CodeKey) -> u128 {
    u128::from(key[0]) | u128::from(key[1]) << 32 | u128::from(key[2]) << 64
}

/// The key of a value that is too long to be stored inline. Collisions of 96-bit hashes are negligible.
#[inline]
pub fn hash_to_key(bytes: &[u8]) -> CodeKey {
    let hash = xxhash_rust::xxh3::xxh3_128(bytes);
    [0, 32, 64].map(|shift| (hash >> shift) as u32)
}

impl CodeTable {
    /// A per-thread cache of a shared table. Once it is full, it ignores insertions.
    pub fn new_bounded() -> Self {
        Self { max_entries: MAX_ENTRIES / rayon::current_num_threads().min(8), ..Self::new_unbounded() }
    }

    /// A table that keeps every key.
    pub fn new_unbounded() -> Self {
        let sentinel = CodeTableEntry { key: CodeKey::default(), code: VACANT };
        Self { slots: vec![0; 256], entries: vec![sentinel], max_entries: usize::MAX, hasher: RandomState::default() }
    }

    pub fn len(&self) -> usize {
        self.entries.len() - 1
    }

    #[inline]
    fn compute_initial_slot(&self, key: CodeKey) -> usize {
        self.hasher.hash_one(pack_key(key)) as usize & (self.slots.len() - 1)
    }

    /// The slot that refers to `key`, or the vacant slot where `key` belongs.
    #[inline]
    fn find_slot(&self, key: CodeKey) -> usize {
        let mut slot = self.compute_initial_slot(key);
        while self.slots[slot] != 0 && self.entries[self.slots[slot] as usize].key != key {
            slot = (slot + 1) & (self.slots.len() - 1);
        }
        slot
    }

    /// The key's code, or [`VACANT`].
    #[inline]
    pub fn get(&self, key: CodeKey) -> u32 {
        self.entries[self.slots[self.find_slot(key)] as usize].code
    }

    /// Writes the code of each of up to [`LOOKUP_BATCH_SIZE`] keys, and returns the indices of those that are
    /// [`VACANT`].
    #[inline]
    pub fn get_batch(&self, keys: &[CodeKey], codes: &mut [u32]) -> Vec<usize> {
        // The two loops probe only the initial slot. Neither branches on loaded data, so the loads overlap.
        for (key, code) in keys.iter().zip(&mut *codes) {
            *code = self.slots[self.compute_initial_slot(*key)];
        }
        for (key, code) in keys.iter().zip(&mut *codes) {
            let entry = self.entries[*code as usize];
            *code = std::hint::select_unpredictable(pack_key(entry.key) == pack_key(*key), entry.code, VACANT);
        }
        let mut missed_indices = find_vacant_indices(codes);
        // Most keys that are in the table, and not in their initial slot, are in the next one.
        let next_slots =
            missed_indices.iter().map(|index| (self.compute_initial_slot(keys[*index]) + 1) & (self.slots.len() - 1));
        prefetch_values(next_slots.map(|slot| self.entries[self.slots[slot] as usize].code));
        missed_indices.retain(|index| {
            codes[*index] = self.get(keys[*index]);
            codes[*index] == VACANT
        });
        missed_indices
    }

    pub fn insert(&mut self, key: CodeKey, code: u32) {
        let slot = self.find_slot(key);
        if self.slots[slot] != 0 || self.len() >= self.max_entries {
            return;
        }
        self.slots[slot] = self.entries.len() as u32;
        self.entries.push(CodeTableEntry { key, code });
        // A small table has a low load factor, so that almost every key is in its initial slot.
        let min_slots_per_entry = match self.slots.len() {
            ..0x1_0000 => 16,
            0x1_0000..0x10_0000 => 4,
            _ => 2,
        };
        if self.len() * min_slots_per_entry >= self.slots.len() {
            self.grow();
        }
    }

    fn grow(&mut self) {
        self.slots = vec![0; 2 * self.slots.len()];
        for (index, entry) in (0..).zip(&self.entries).skip(1) {
            let mut slot = self.compute_initial_slot(entry.key);
            while self.slots[slot] != 0 {
                slot = (slot + 1) & (self.slots.len() - 1);
            }
            self.slots[slot] = index;
        }
    }
}

/// The indices of the [`VACANT`] codes, among at most [`LOOKUP_BATCH_SIZE`].
#[inline]
pub fn find_vacant_indices(codes: &[u32]) -> Vec<usize> {
    if !codes.iter().fold(false, |has_vacant, code| has_vacant | (*code == VACANT)) {
        return Vec::new();
    }
    let mut indices = [0_u16; LOOKUP_BATCH_SIZE];
    let mut vacant_count = 0;
    for (index, code) in (0..).zip(codes) {
        indices[vacant_count % LOOKUP_BATCH_SIZE] = index;
        vacant_count += usize::from(*code == VACANT);
    }
    indices[..vacant_count].iter().map(|index| usize::from(*index)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn batch_lookup_finds_keys_after_growth_and_reports_misses() {
        let mut table = CodeTable::new_unbounded();
        (0..1_000).for_each(|code| table.insert([code, 0, 1], code));
        let mut codes = [0; 4];
        assert_eq!(table.get_batch(&[[7, 0, 1], [7, 0, 2], [999, 0, 1], [0, 0, 0]], &mut codes), [1, 3]);
        assert_eq!(codes, [7, VACANT, 999, VACANT]);
    }
}

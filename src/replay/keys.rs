//! Maps each profile to a dense index of its key, and sorts items by such indices.

use std::borrow::Cow;

use foldhash::HashMap;
use rayon::prelude::*;
use stopsell_core::error::Result;
use stopsell_core::rule::Wiring;
use stopsell_log::store::{Log, NULL_LABEL_CODE, Row};

use super::Counts;
use crate::metrics::sums::{compute_chunk_size, sum_vectors};

/// The key of a profile that is out of scope.
pub const NO_KEY: u32 = u32::MAX;
/// The maximum size of the direct-mapped table of [`ProfileKeyMap::split_keys`].
const MAX_SLOTS_PER_PROFILE: usize = 4;

pub struct ProfileKeyMap {
    /// A key index or [`NO_KEY`].
    pub key_by_profile: Vec<u32>,
    /// The first profile of each key, from which the key's label values can be read.
    pub representative_profiles: Vec<u32>,
}

impl ProfileKeyMap {
    /// A key for each combination of these labels, empty cells included.
    pub fn from_labels(log: &Log, label_indices: &[usize]) -> Self {
        Self::new(log, label_indices, |_| true)
    }

    /// A key for each value of a rule's scope, among the rows that pass its filters and have no empty scope cell.
    pub fn from_wiring(log: &Log, wiring: &Wiring) -> Result<Self> {
        let scope = log.find_label_indices(&wiring.scope)?;
        let is_selected = log.select_profiles(&wiring.only, &wiring.except)?;
        let is_in_scope = |profile: u32| {
            is_selected[profile as usize]
                && scope.iter().all(|label_index| log.get_label_code(profile, *label_index) != NULL_LABEL_CODE)
        };
        Ok(Self::new(log, &scope, is_in_scope))
    }

    /// A key for each combination of these labels, among the profiles that are in scope.
    pub fn new(log: &Log, label_indices: &[usize], is_in_scope: impl Fn(u32) -> bool) -> Self {
        let has_key = |profile: u32| log.get_class(profile).is_stored() && is_in_scope(profile);
        let key_by_profile =
            Vec::from_iter(log.iter_profile_ids().map(|profile| if has_key(profile) { 0 } else { NO_KEY }));
        let first_profile = log.iter_profile_ids().find(|profile| key_by_profile[*profile as usize] == 0);
        let mut keys = Self { key_by_profile, representative_profiles: Vec::from_iter(first_profile) };
        label_indices.iter().for_each(|label_index| keys.split_keys(log, *label_index));
        keys
    }

    /// Partition refinement: maps each `(parent key, value code)` to a new key, in the order of first occurrence.
    fn split_keys(&mut self, log: &Log, label_index: usize) {
        let code_count = log.labels[label_index].values.len();
        let parent_count = self.len();
        // A slot holds the new key of the first parent that maps to it. The others need the slower hash table.
        let slots_per_code = (MAX_SLOTS_PER_PROFILE * self.key_by_profile.len() / code_count).min(parent_count).max(1);
        let mut slots = vec![NO_KEY; code_count * slots_per_code];
        let mut overflow_keys = HashMap::<(u32, u32), u32>::default();
        let mut parent_keys = Vec::new();
        self.representative_profiles.clear();
        for (profile, key) in (0..).zip(&mut self.key_by_profile).filter(|(_, key)| **key != NO_KEY) {
            let (parent_key, code) = (*key, log.get_label_code(profile, label_index));
            let next_key = parent_keys.len() as u32;
            let slot = &mut slots[code as usize * slots_per_code + (parent_key % slots_per_code as u32) as usize];
            *slot = next_key.min(*slot);
            let is_own_slot = slots_per_code == parent_count
                || parent_keys.get(*slot as usize).is_none_or(|owner| *owner == parent_key);
            *key = if is_own_slot { *slot } else { *overflow_keys.entry((parent_key, code)).or_insert(next_key) };
            if *key == next_key {
                parent_keys.push(parent_key);
                self.representative_profiles.push(profile);
            }
        }
    }

    pub fn len(&self) -> usize {
        self.representative_profiles.len()
    }

    #[inline]
    pub fn get_key(&self, profile: u32) -> Option<usize> {
        let key = self.key_by_profile[profile as usize];
        (key != NO_KEY).then_some(key as usize)
    }

    /// The number of rows of each key in the whole log, which is known without reading them.
    pub fn count_rows(&self, log: &Log) -> Vec<usize> {
        let mut row_counts = vec![0; self.len()];
        for (profile, key) in log.iter_profile_ids().filter_map(|profile| Some((profile, self.get_key(profile)?))) {
            row_counts[key] += log.row_statistics.count_profile_rows(profile) as usize;
        }
        row_counts
    }

    /// For each key, the totals of those of `rows` that pass `is_counted`.
    pub fn sum_rows(&self, rows: &[Row], is_counted: impl Fn(&Row) -> bool + Sync) -> Vec<Counts> {
        let create_counts = || vec![Counts::default(); self.len()];
        let sum_chunk = |chunk: &[Row]| {
            let mut counts = create_counts();
            for row in chunk.iter().filter(|row| is_counted(row)) {
                if let Some(key) = self.get_key(row.profile()) {
                    counts[key] += Counts::from_row(row);
                }
            }
            counts
        };
        let chunks = rows.par_chunks(compute_chunk_size(rows.len(), self.len()));
        chunks.map(sum_chunk).reduce_with(sum_vectors).unwrap_or_else(create_counts)
    }
}

/// A stable counting sort of `items` by `keys`, without those that have [`NO_KEY`]. Also returns the index of each
/// key's first item, followed by the number of items.
pub fn sort_by_key<T: Copy + Default>(items: Cow<'_, [T]>, mut keys: Vec<u32>, key_count: usize) -> (Vec<T>, Vec<u32>) {
    // A provider's own partition is already sorted, and counting one key would serialize the loop.
    if key_count == 1 && !keys.contains(&NO_KEY) {
        return (items.into_owned(), vec![0, keys.len() as u32]);
    }
    let mut key_offsets = vec![0; key_count + 1];
    for key in keys.iter().filter(|key| **key != NO_KEY) {
        key_offsets[*key as usize + 1] += 1;
    }
    for key in 0..key_count {
        key_offsets[key + 1] += key_offsets[key];
    }
    allocate_positions(&mut keys, &mut key_offsets.clone());
    let mut sorted_items = vec![T::default(); key_offsets[key_count] as usize];
    for (item, position) in items.iter().zip(keys).filter(|(_, position)| *position != NO_KEY) {
        sorted_items[position as usize] = *item;
    }
    (sorted_items, key_offsets)
}

/// The middle step of a counting sort: replaces each of `keys`, other than [`NO_KEY`], by its cursor, and advances that.
/// In one loop with the reads of the keys and the writes of the items, each cache miss would wait for the previous one.
#[inline]
pub fn allocate_positions(keys: &mut [u32], cursors: &mut [u32]) {
    for key in keys {
        if let Some(cursor) = cursors.get_mut(*key as usize) {
            *key = *cursor;
            *cursor += 1;
        }
    }
}

//! Parsed rows in transit between the tasks of a cluster.

use std::collections::BTreeMap;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use stopsell_core::units::Time;

use super::cell_text::{self, CellText};
use super::profile_set::{ProfileSet, ProfileSetBuilder};
use crate::reader::RowKey;
use crate::reader::convert::ConvertedBatch;
use crate::store::RowClass;

/// A batch of any size may span the whole log, as the file of one provider does.
const TIME_SAMPLES_PER_BATCH: usize = 16;

/// Any subset of the stored rows of a log, with their profiles. Each count is in exactly one fragment of a log.
#[derive(Default, Serialize, Deserialize)]
pub struct LogFragment {
    pub(super) profiles: ProfileSet,
    pub(super) batches: Vec<FragmentBatch>,
    pub(super) skipped_line_count: u64,
}

#[derive(Serialize, Deserialize)]
pub(super) struct FragmentBatch {
    /// The index of the part, and of the batch in it, which give the input order.
    pub position: (u64, usize),
    pub rows: ConvertedBatch,
    /// The text of every column, if a data check needs it.
    pub cells: CellText,
}

impl FragmentBatch {
    fn select_rows(&self, row_indices: &[usize]) -> Self {
        let cells = cell_text::select_rows(&self.cells, row_indices.iter().copied());
        Self { position: self.position, rows: self.rows.select_rows(row_indices), cells }
    }

    fn map_profiles(&mut self, mut get_id: impl FnMut(u32) -> u32) {
        for tag in self.rows.tags.iter_mut().chain(&mut self.rows.error_tags) {
            *tag = get_id(*tag >> RowClass::BITS) << RowClass::BITS | RowClass::from_tag(*tag) as u32;
        }
    }
}

/// Gives each row the key of the fragment that it goes to.
pub enum RowPartitioner<'a> {
    /// The key of each profile.
    Profiles(&'a [u32]),
    /// A hash of this field, modulo the count.
    Hash(RowKey, u32),
    /// The start of each period but the first, in ascending order.
    Periods(&'a [Time]),
}

impl RowPartitioner<'_> {
    fn get_row_key(&self, rows: &ConvertedBatch, row_index: usize) -> u32 {
        match *self {
            Self::Profiles(keys) => keys[(rows.tags[row_index] >> RowClass::BITS) as usize],
            Self::Hash(row_key, count) => {
                let bucket = [row_key, RowKey::Timestamp].iter().find_map(|key| key.find_bucket(rows, row_index));
                bucket.unwrap_or_default() as u32 % count
            }
            Self::Periods(start_times) => start_times.partition_point(|time| *time <= rows.times[row_index]) as u32,
        }
    }
}

#[derive(Default)]
struct FragmentBuilder {
    profiles: ProfileSetBuilder,
    batches: Vec<FragmentBatch>,
    skipped_line_count: u64,
}

impl FragmentBuilder {
    fn finish(self) -> LogFragment {
        LogFragment {
            profiles: self.profiles.finish(),
            batches: self.batches,
            skipped_line_count: self.skipped_line_count,
        }
    }
}

impl LogFragment {
    /// Reduces the rows that are not stored to counts. `cells` has no column, or a cell for each row of `batches`.
    pub(super) fn new(profiles: ProfileSet, part_index: u64, batches: Vec<ConvertedBatch>, cells: CellText) -> Self {
        let mut fragment = Self { profiles, ..Self::default() };
        let mut first_row_index = 0;
        for (batch_index, rows) in batches.into_iter().enumerate() {
            let mut stored_indices = Vec::new();
            for row_index in 0..rows.tags.len() {
                let tags = [rows.tags.get(row_index), rows.error_tags.get(row_index)].into_iter().flatten();
                if tags.clone().any(|tag| RowClass::from_tag(*tag).is_stored()) {
                    stored_indices.push(row_index);
                    continue;
                }
                for (count_index, tag) in tags.enumerate() {
                    fragment.profiles.dropped_row_counts[(tag >> RowClass::BITS) as usize] +=
                        rows.get_transaction_count(row_index, count_index);
                }
            }
            fragment.skipped_line_count += rows.skipped_line_count;
            fragment.batches.push(FragmentBatch {
                position: (part_index, batch_index),
                rows: rows.select_rows(&stored_indices),
                cells: cell_text::select_rows(&cells, stored_indices.iter().map(|index| first_row_index + index)),
            });
            first_row_index += rows.tags.len();
        }
        fragment
    }

    /// A fragment with no rows.
    pub fn from_profiles(profiles: ProfileSet) -> Self {
        Self { profiles, ..Self::default() }
    }

    /// The union of disjoint `fragments`, in input order.
    pub fn merge(fragments: impl IntoIterator<Item = Self>) -> Self {
        let mut merged = FragmentBuilder::default();
        for Self { profiles, batches, skipped_line_count } in fragments {
            let ids =
                Vec::from_iter(profiles.iter_ids().map(|id| merged.profiles.add_profile_with_counts(&profiles, id)));
            for mut batch in batches {
                batch.map_profiles(|profile| ids[profile as usize]);
                merged.batches.push(batch);
            }
            merged.skipped_line_count += skipped_line_count;
        }
        merged.batches.sort_by_key(|batch| batch.position);
        merged.finish()
    }

    /// At least one fragment, by key.
    pub fn split(self, partitioner: &RowPartitioner<'_>) -> BTreeMap<u32, Self> {
        let mut builders = BTreeMap::<u32, (FragmentBuilder, HashMap<u32, u32>)>::new();
        let mut has_rows_by_profile = vec![false; self.profiles.iter_ids().len()];
        for batch in self.batches {
            let mut row_indices_by_key = HashMap::<u32, Vec<usize>>::default();
            for row_index in 0..batch.rows.tags.len() {
                row_indices_by_key.entry(partitioner.get_row_key(&batch.rows, row_index)).or_default().push(row_index);
            }
            for (key, row_indices) in row_indices_by_key {
                let (builder, ids) = builders.entry(key).or_default();
                let mut selection = batch.select_rows(&row_indices);
                selection.map_profiles(|profile| {
                    has_rows_by_profile[profile as usize] = true;
                    *ids.entry(profile).or_insert_with(|| builder.profiles.add_profile(&self.profiles, profile))
                });
                builder.batches.push(selection);
            }
        }
        // What belongs to no row goes to the fragment of its profile, or else to the first.
        let first_key = builders.keys().next().copied().unwrap_or_default();
        builders.entry(first_key).or_default().0.skipped_line_count = self.skipped_line_count;
        for (profile, has_rows) in self.profiles.iter_ids().zip(has_rows_by_profile) {
            if !has_rows || self.profiles.dropped_row_counts[profile as usize] > 0 {
                let key =
                    if let RowPartitioner::Profiles(keys) = partitioner { keys[profile as usize] } else { first_key };
                builders.entry(key).or_default().0.profiles.add_profile_with_counts(&self.profiles, profile);
            }
        }
        builders.into_iter().map(|(key, (builder, _))| (key, builder.finish())).collect()
    }

    /// The times of some rows, each with the number of rows that it stands for.
    pub fn sample_times(&self) -> Vec<(Time, u64)> {
        let batch_times = self.batches.iter().map(|batch| &batch.rows.times);
        let groups = batch_times.flat_map(|times| times.chunks(times.len().div_ceil(TIME_SAMPLES_PER_BATCH).max(1)));
        groups.map(|times| (times[times.len() / 2], times.len() as u64)).collect()
    }
}

//! Compresses each key's recorded outcomes for a [failure chain](super::failure_chain).
//!
//! Only a call near an error can change the estimate of a failure's start or end, so a run of successes is divided into
//! groups that grow geometrically with their distance from either end of the run.

use std::ops::Range;

use rayon::prelude::*;
use stopsell_core::units::Time;
use stopsell_log::store::Log;

use crate::replay::key_groups::{KeyGroups, RowRef, TARGET_PARTITION_ROWS};
use crate::replay::keys::ProfileKeyMap;

/// The sizes of the groups at each end of a run. The remaining successes are one group.
const EDGE_GROUP_SIZES: [usize; 3] = [1, 3, 9];
/// A group that lasts this many times as long as usual may span a block, so it is divided.
const MAX_RELATIVE_DURATION: Time = 16;

/// One error, or consecutive successes that share a state.
pub struct Observation {
    pub start: Time,
    pub end: Time,
    pub call_count: u32,
    /// The error's index among the errors of the log. `None` for successes.
    pub error_index: Option<u32>,
}

/// The observations of consecutive keys. It is the unit of parallel work.
pub struct ObservationChunk {
    observations: Vec<Observation>,
    keys: Vec<(u32, Range<usize>)>,
}

impl ObservationChunk {
    pub fn iter_keys(&self) -> impl Iterator<Item = (u32, &[Observation])> {
        self.keys.iter().map(|(key, range)| (*key, &self.observations[range.clone()]))
    }
}

pub struct KeyObservations {
    pub groups: KeyGroups,
    /// The keys are in the order of their hashes, because their indices depend on how the log was read.
    pub chunks: Vec<ObservationChunk>,
    pub time_range: (Time, Time),
}

impl KeyObservations {
    /// There is a key for each combination of `labels`. `error_row_indices` lists the errors of the log, in order.
    pub fn from_log(log: &Log, labels: &[usize], error_row_indices: &[u32], time_range: (Time, Time)) -> Self {
        let groups = KeyGroups::new(log, log.rows.len(), ProfileKeyMap::from_labels(log, labels));
        let profile_hashes = log.hash_labels(labels);
        let mut keys: Vec<(u64, u32)> = (groups.keys.representative_profiles.iter().zip(0..))
            .filter(|(_, key)| !groups.get_key_rows(*key as usize).is_empty())
            .map(|(profile, key)| (profile_hashes[*profile as usize], key))
            .collect();
        keys.par_sort_unstable();
        let mut chunk_row_count = 0;
        let key_chunks = Vec::from_iter(keys.split_inclusive(|(_, key)| {
            chunk_row_count += groups.get_key_rows(*key as usize).len();
            let is_full = chunk_row_count >= TARGET_PARTITION_ROWS;
            chunk_row_count *= usize::from(!is_full);
            is_full
        }));
        let build_chunk = |keys: &[(u64, u32)]| {
            let mut builder = ObservationBuilder { log, error_row_indices, observations: Vec::new(), mean_gap: 0 };
            let add_key =
                |(_, key): &(u64, u32)| (*key, builder.add_key(groups.get_key_rows(*key as usize), time_range));
            let keys = keys.iter().map(add_key).collect();
            ObservationChunk { observations: builder.observations, keys }
        };
        Self { chunks: key_chunks.into_par_iter().with_max_len(1).map(build_chunk).collect(), groups, time_range }
    }

    /// At least 1.
    pub fn compute_rows_per_key(&self) -> f64 {
        let key_count: usize = self.chunks.iter().map(|chunk| chunk.keys.len()).sum();
        (self.groups.get_rows(0..self.groups.keys.len()).len() as f64 / key_count as f64).max(1.0)
    }
}

struct ObservationBuilder<'a> {
    log: &'a Log,
    error_row_indices: &'a [u32],
    observations: Vec<Observation>,
    /// The mean time between the calls of the current key.
    mean_gap: Time,
}

impl ObservationBuilder<'_> {
    /// Returns the range of the key's observations.
    fn add_key(&mut self, rows: &[RowRef], (first_time, last_time): (Time, Time)) -> Range<usize> {
        let start = self.observations.len();
        self.mean_gap = (last_time - first_time) / rows.len() as Time;
        if !rows.iter().any(|row| row.is_error()) {
            self.push_observation(rows, None);
            return start..start + 1;
        }
        for run in rows.split_inclusive(|row| row.is_error()) {
            let error = run.last().filter(|row| row.is_error());
            self.add_success_run(&run[..run.len() - usize::from(error.is_some())], &EDGE_GROUP_SIZES);
            if let Some(error) = error {
                let error_index = self.error_row_indices.partition_point(|index| (*index as usize) < error.index());
                self.push_observation(std::slice::from_ref(error), Some(error_index as u32));
            }
        }
        start..self.observations.len()
    }

    fn add_success_run(&mut self, rows: &[RowRef], edge_sizes: &[usize]) {
        match edge_sizes {
            [size, inner_sizes @ ..] if rows.len() >= 2 * size => {
                self.add_success_group(&rows[..*size]);
                self.add_success_run(&rows[*size..rows.len() - size], inner_sizes);
                self.add_success_group(&rows[rows.len() - size..]);
            }
            _ if rows.is_empty() => {}
            _ => self.add_success_group(rows),
        }
    }

    fn add_success_group(&mut self, rows: &[RowRef]) {
        self.push_observation(rows, None);
        let max_duration = (MAX_RELATIVE_DURATION * (rows.len() as Time - 1)).saturating_mul(self.mean_gap.max(1));
        if self.observations.pop_if(|group| group.end - group.start > max_duration).is_some() {
            let (earlier_rows, later_rows) = rows.split_at(rows.len() / 2);
            self.add_success_group(earlier_rows);
            self.add_success_group(later_rows);
        }
    }

    fn push_observation(&mut self, rows: &[RowRef], error_index: Option<u32>) {
        let [start, end] = [rows[0], rows[rows.len() - 1]].map(|row| self.log.rows[row.index()].time);
        self.observations.push(Observation { start, end, call_count: rows.len() as u32, error_index });
    }
}

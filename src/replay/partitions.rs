//! Divides a log into partitions that can be replayed independently, each with its rows in time order.
//!
//! A *group* is the rows with one combination of values of the partition columns. Invariant: all rows of any key of
//! any rule are in one group, and all rows of a group are in one partition.

use rayon::prelude::*;
use stopsell_core::error::Result;
use stopsell_core::rule::Wiring;
use stopsell_core::rule_set::RuleSet;
use stopsell_log::store::Log;

use super::key_groups::{KeyGroups, KeyGroupsPool, RowRef, TARGET_PARTITION_ROWS, par_iter_largest_first};
use super::keys::{NO_KEY, ProfileKeyMap};

/// The partition columns of a rule set.
pub fn get_partition_columns(log: &Log, rule_set: &RuleSet) -> Vec<String> {
    rule_set
        .compute_partition_columns(|left, right| log.find_label_index(left).ok() == log.find_label_index(right).ok())
        .unwrap_or_else(|| Wiring::provider().scope)
}

/// A partition is one large group or many small ones, so that its work outweighs the cost of scheduling it.
pub struct Partitions {
    /// The keys are partition indices.
    rows_by_partition: KeyGroups,
}

/// Key indices that start at 0 in each partition, so that a table by key has only that partition's keys.
pub struct PartitionKeyMap {
    pub key_by_profile: Vec<u32>,
    /// For each partition, one profile of each key.
    pub representative_profiles: Vec<Vec<u32>>,
}

impl Partitions {
    /// Partitions the first `row_count` rows by `columns`.
    pub fn new(log: &Log, columns: &[String], row_count: usize) -> Result<Self> {
        Self::from_pool(log, columns, row_count, KeyGroupsPool::default())
    }

    /// Like [`Self::new`], with an index from `pool` if that has the same partitions.
    pub fn from_pool(log: &Log, columns: &[String], row_count: usize, mut pool: KeyGroupsPool) -> Result<Self> {
        let groups = ProfileKeyMap::from_labels(log, &log.find_label_indices(columns)?);
        let keys = combine_groups(log, &groups, TARGET_PARTITION_ROWS);
        Ok(Self { rows_by_partition: pool.take_or_build(log, row_count, keys) })
    }

    /// Like [`Self::new`], with only the groups that contain a required profile, and about `target_row_count` rows in
    /// each partition.
    pub fn with_profile_filter(
        log: &Log,
        columns: &[String],
        row_count: usize,
        target_row_count: usize,
        is_required: impl Fn(u32) -> bool,
    ) -> Result<Self> {
        let mut groups = ProfileKeyMap::from_labels(log, &log.find_label_indices(columns)?);
        let mut is_group_required = vec![false; groups.len()];
        for group in
            log.iter_profile_ids().filter(|profile| is_required(*profile)).filter_map(|profile| groups.get_key(profile))
        {
            is_group_required[group] = true;
        }
        for group in
            groups.key_by_profile.iter_mut().filter(|group| **group != NO_KEY && !is_group_required[**group as usize])
        {
            *group = NO_KEY;
        }
        Ok(Self { rows_by_partition: KeyGroups::new(log, row_count, combine_groups(log, &groups, target_row_count)) })
    }

    pub fn into_pool(self) -> KeyGroupsPool {
        KeyGroupsPool(vec![self.rows_by_partition])
    }

    pub fn len(&self) -> usize {
        self.rows_by_partition.keys.len()
    }

    pub fn par_iter_indices(&self) -> impl ParallelIterator<Item = usize> {
        par_iter_largest_first((0..self.len()).collect(), |partition_index| self.get_rows(*partition_index).len())
    }

    pub fn get_rows(&self, partition_index: usize) -> &[RowRef] {
        self.rows_by_partition.get_rows(partition_index..partition_index + 1)
    }

    pub fn max_row_count(&self) -> usize {
        (0..self.len()).map(|partition_index| self.get_rows(partition_index).len()).max().unwrap_or(0)
    }

    /// Renumbers `keys` within each partition. All rows of a key must be in one group.
    pub fn localize_keys(&self, keys: &ProfileKeyMap) -> PartitionKeyMap {
        let mut representative_profiles = vec![Vec::new(); self.len()];
        let mut allocate_local_key = |profile: &u32| {
            let Some(partition_index) = self.rows_by_partition.keys.get_key(*profile) else { return NO_KEY };
            representative_profiles[partition_index].push(*profile);
            representative_profiles[partition_index].len() as u32 - 1
        };
        let local_keys: Vec<u32> = keys.representative_profiles.iter().map(&mut allocate_local_key).collect();
        let key_by_profile =
            keys.key_by_profile.iter().map(|key| local_keys.get(*key as usize).copied().unwrap_or(NO_KEY)).collect();
        PartitionKeyMap { key_by_profile, representative_profiles }
    }

    /// Like [`Self::localize_keys`], with one key for each profile.
    pub fn localize_profiles(&self, log: &Log) -> PartitionKeyMap {
        self.localize_keys(&ProfileKeyMap {
            key_by_profile: log.iter_profile_ids().collect(),
            representative_profiles: log.iter_profile_ids().collect(),
        })
    }
}

/// Combines consecutive groups into partitions of at least `target_row_count` rows. The last may have fewer.
fn combine_groups(log: &Log, groups: &ProfileKeyMap, target_row_count: usize) -> ProfileKeyMap {
    let row_count_by_group = groups.count_rows(log);
    let mut representative_profiles = Vec::new();
    let mut partition_by_group = Vec::with_capacity(groups.len());
    let mut last_partition_row_count = target_row_count;
    for (profile, group_row_count) in groups.representative_profiles.iter().zip(row_count_by_group) {
        if last_partition_row_count >= target_row_count {
            representative_profiles.push(*profile);
            last_partition_row_count = 0;
        }
        last_partition_row_count += group_row_count;
        partition_by_group.push(representative_profiles.len() as u32 - 1);
    }
    let get_partition = |profile: u32| groups.get_key(profile).map_or(NO_KEY, |group| partition_by_group[group]);
    ProfileKeyMap { key_by_profile: log.iter_profile_ids().map(get_partition).collect(), representative_profiles }
}

//! Assigns the keys of a log to as few shards as fit in memory.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use foldhash::HashMap;
use stopsell_core::column_role::ColumnRole;
use stopsell_core::error::{Result, bail};
use stopsell_core::format::{format_count, format_list, quote_text};
use stopsell_log::memory::ShardCapacity;
use stopsell_log::reader::{RowKey, RowSelection, ShardReader};

use super::partition::{ShardingStrategy, is_same_log_column};
use super::{ShardedJob, UNSHARDABLE};
use crate::scenario::Scenario;

/// The selections are created one at a time, because each has a flag for every profile.
type Shards = Box<dyn ExactSizeIterator<Item = RowSelection>>;

impl ShardedJob {
    /// At least one shard.
    pub(super) fn plan_passes(
        &self,
        scenario: &Scenario,
        reader: &ShardReader<'_>,
        capacity: ShardCapacity,
    ) -> Result<Shards> {
        let row_key = match self.strategy {
            ShardingStrategy::Keys | ShardingStrategy::Providers => {
                return self.plan_key_passes(scenario, reader, capacity);
            }
            ShardingStrategy::Sessions => RowKey::Session,
            // The whole log is one shard if it fits. If not, the job detects the split and does without it.
            ShardingStrategy::Timestamps | ShardingStrategy::WholeLog => RowKey::Timestamp,
        };
        Ok(Box::new(reader.split_by_key(row_key, capacity)?.into_iter()))
    }

    fn plan_key_passes(
        &self,
        scenario: &Scenario,
        reader: &ShardReader<'_>,
        capacity: ShardCapacity,
    ) -> Result<Shards> {
        let (log, profile_row_counts) = (reader.get_empty_log(), reader.get_profile_row_counts());
        let partition_labels = log.find_label_indices(&self.partition_columns)?;
        let provider_label_index = log.find_label_index(ColumnRole::Provider.name())?;
        let mut key_hashes = log.hash_labels(&partition_labels);
        if partition_labels.contains(&provider_label_index) {
            // Incident detection needs whole providers, so only one that does not fit is split by the other columns.
            let provider_hashes = log.hash_labels(&[provider_label_index]);
            let provider_row_counts = sum_row_counts(&provider_hashes, profile_row_counts);
            for (key_hash, provider_hash) in key_hashes.iter_mut().zip(provider_hashes) {
                if provider_row_counts[&provider_hash] <= capacity.max_row_count {
                    *key_hash = provider_hash;
                }
            }
        }
        // The hash breaks ties, so that the plan depends on neither the profile ids nor the row order.
        let mut keys = Vec::from_iter(sum_row_counts(&key_hashes, profile_row_counts));
        keys.sort_unstable_by_key(|(key_hash, row_count)| (Reverse(*row_count), *key_hash));
        if let Some((key_hash, row_count)) = keys.first().filter(|(_, row_count)| *row_count > capacity.max_row_count) {
            let profile = key_hashes.iter().position(|hash| hash == key_hash).unwrap_or_default() as u32;
            let values = self.partition_columns.iter().zip(log.iter_label_values(profile, &partition_labels));
            bail!(
                UNSHARDABLE,
                "the {} rows of {} must be in one shard, because {}, and the memory limit allows {} rows",
                format_count(*row_count),
                format_list(values.map(|(column, value)| format!("{column} {}", quote_text(value))), "and"),
                self.explain_partition(scenario),
                format_count(capacity.max_row_count)
            );
        }
        let (shard_indices, shard_row_counts) =
            pack_bins(keys.iter().map(|(_, row_count)| *row_count), capacity.target_row_count);
        let shard_by_key = HashMap::from_iter(keys.iter().map(|(key_hash, _)| *key_hash).zip(shard_indices));
        let shard_by_profile = Vec::from_iter(key_hashes.iter().map(|key_hash| shard_by_key[key_hash]));
        Ok(Box::new(shard_row_counts.into_iter().enumerate().map(move |(shard_index, row_count)| {
            RowSelection::from_profiles(shard_by_profile.iter().map(|index| *index == shard_index).collect(), row_count)
        })))
    }

    /// Names the setting that prevents a split by more columns than the partition columns.
    fn explain_partition(&self, scenario: &Scenario) -> String {
        let is_partition = |columns: &[String]| {
            let has_column = |column: &String| columns.iter().any(|name| is_same_log_column(scenario, name, column));
            columns.len() == self.partition_columns.len() && self.partition_columns.iter().all(has_column)
        };
        for rule_set in scenario.rule_sets.iter().chain(scenario.recorded_behind.as_ref().map(|live| &live.rule_set)) {
            if let Some(rule) = rule_set.rules.iter().find(|rule| rule.partition().is_some_and(is_partition)) {
                return format!("in {}, the rule that {} needs them all", quote_text(&rule_set.name), rule.describe());
            }
            if let Some(partition) =
                rule_set.guards.list_partitions().iter().find(|partition| is_partition(&partition.columns))
            {
                return partition.reason.to_owned();
            }
        }
        "the rules or the fallback share no other column to split by".to_owned()
    }
}

/// The row count of each distinct hash. Both arguments are indexed by profile.
fn sum_row_counts(hashes: &[u64], row_counts: &[u64]) -> HashMap<u64, u64> {
    let mut sums = HashMap::default();
    hashes.iter().zip(row_counts).for_each(|(hash, row_count)| *sums.entry(*hash).or_default() += row_count);
    sums
}

/// Best-fit bin packing. Returns the bin of each size, and the sum of each of at least one bins. A size that exceeds
/// `capacity` gets a bin of its own.
fn pack_bins(sizes: impl Iterator<Item = u64>, capacity: u64) -> (Vec<usize>, Vec<u64>) {
    let mut sums = vec![0];
    // The free capacity and the index of each bin.
    let mut bins = BTreeSet::from([(capacity, 0)]);
    let assign_bin = |size: u64| {
        let best_fit = bins.range((size.min(capacity), 0)..).next().copied();
        let (free_capacity, bin_index) = best_fit.unwrap_or((capacity, sums.len()));
        bins.remove(&(free_capacity, bin_index));
        bins.insert((free_capacity.saturating_sub(size), bin_index));
        sums.resize(sums.len().max(bin_index + 1), 0);
        sums[bin_index] += size;
        bin_index
    };
    (sizes.map(assign_bin).collect(), sums)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_keys_fill_the_shards_of_large_ones() {
        assert_eq!(pack_bins([12, 7, 6, 4, 3].into_iter(), 10), (vec![0, 1, 2, 2, 1], vec![12, 10, 10]));
        assert_eq!(pack_bins([].into_iter(), 10), (vec![], vec![0]));
    }
}

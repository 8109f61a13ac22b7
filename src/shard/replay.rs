//! Selects the rows of one shard, and replays them into a partial result.

use std::collections::BTreeSet;

use stopsell_core::column_role::ColumnRole;
use stopsell_core::error::Result;
use stopsell_log::store::{Log, Row};
use xxhash_rust::xxh3::xxh3_64;

use super::merge::PartialResult;
use super::partition::ShardingStrategy;
use super::{PresplitPart, Shard, ShardedJob};
use crate::metrics::stable_hash::LabelHashes;

/// A partial result lists only this many session or timestamp hashes, the lowest (a bottom-k sketch). If a split
/// divides sessions between shards, it almost certainly divides some of these.
const MAX_SESSION_HASHES: usize = 1000;

impl ShardedJob {
    /// Applies `replay` to the rows of `shard`. With `presplit_part`, `log` already has only those rows.
    pub fn replay_shard<Payload>(
        &self,
        mut log: Log,
        shard: Shard,
        presplit_part: Option<PresplitPart>,
        replay: impl FnOnce(&Log) -> Result<Payload>,
    ) -> Result<PartialResult<Payload>> {
        let is_presplit = presplit_part.is_some();
        let log_fingerprint = (!is_presplit).then_some(log.row_statistics.fingerprint);
        let is_in_shard = |hash: &u64| is_presplit || hash % shard.count == shard.number - 1;
        if !is_presplit && shard.number > 1 {
            // Every shard has read these lines, and the merge sums the counts.
            log.skipped_line_count = 0;
        }
        let key_hashes = match self.strategy {
            ShardingStrategy::Keys | ShardingStrategy::Providers => self.retain_keys(&mut log, is_in_shard)?,
            ShardingStrategy::Sessions | ShardingStrategy::Timestamps => self.retain_rows(&mut log, is_in_shard),
            ShardingStrategy::WholeLog => {
                log.retain_profiles(|_| is_in_shard(&0));
                BTreeSet::new()
            }
        };
        Ok(PartialResult {
            job_id: self.format_id(),
            shard,
            log_fingerprint,
            presplit_part,
            key_hashes,
            payload: replay(&log)?,
        })
    }

    /// Keeps the shard's profiles, and returns the hashes of their partition keys.
    fn retain_keys(&self, log: &mut Log, is_in_shard: impl Fn(&u64) -> bool + Sync) -> Result<BTreeSet<u64>> {
        let partition_labels = log.find_label_indices(&self.partition_columns)?;
        let provider_label_index = log.find_label_index(ColumnRole::Provider.name())?;
        let is_by_provider =
            matches!(self.strategy, ShardingStrategy::Providers) && partition_labels.contains(&provider_label_index);
        let key_hashes = log.hash_labels(&partition_labels);
        let shard_hashes = if is_by_provider { log.hash_labels(&[provider_label_index]) } else { key_hashes.clone() };
        log.retain_profiles(|profile| is_in_shard(&shard_hashes[profile as usize]));
        let hash_pairs = key_hashes.into_iter().zip(&shard_hashes);
        Ok(hash_pairs.filter_map(|(key_hash, shard_hash)| is_in_shard(shard_hash).then_some(key_hash)).collect())
    }

    /// Keeps the shard's sessions or timestamps, and returns their lowest hashes. A row with no session is a session.
    fn retain_rows(&self, log: &mut Log, is_in_shard: impl Fn(&u64) -> bool) -> BTreeSet<u64> {
        let label_hashes = LabelHashes::new(log);
        let hash_row = |(row_index, row): (usize, &Row)| match self.strategy {
            ShardingStrategy::Sessions => log.get_session_hash(row).unwrap_or_else(|| label_hashes.hash_row(row_index)),
            _ => xxh3_64(&row.time.to_le_bytes()),
        };
        let row_hashes: Vec<u64> = log.rows.iter().enumerate().map(hash_row).collect();
        let mut remaining_hashes = row_hashes.iter();
        log.rows.retain(|_| remaining_hashes.next().is_some_and(&is_in_shard));
        // This rebuilds the log's time index and row statistics.
        log.retain_profiles(|_| true);
        collect_lowest_hashes(row_hashes.into_iter().filter(is_in_shard))
    }
}

fn collect_lowest_hashes(hashes: impl Iterator<Item = u64>) -> BTreeSet<u64> {
    let mut lowest_hashes = BTreeSet::new();
    for hash in hashes {
        if lowest_hashes.len() < MAX_SESSION_HASHES || lowest_hashes.last().is_some_and(|highest| hash < *highest) {
            lowest_hashes.insert(hash);
        }
        if lowest_hashes.len() > MAX_SESSION_HASHES {
            lowest_hashes.pop_last();
        }
    }
    lowest_hashes
}

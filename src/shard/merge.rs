//! Merges the partial results of a job's shards, and checks that they cover the log exactly once.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use stopsell_core::error::{Result, bail};
use stopsell_core::format::{format_count, format_list, format_truncated_list, quote_text};

use super::presplit::MergedRound;
use super::{PresplitPart, SHARD_JOB_MISMATCH, Shard, ShardedJob, check_job_id, read_json};
use crate::score::log_summary::LogSummary;

stopsell_core::declare_codes! {
    /// A merge lacks the partial results of the shards that the message lists. Run those shards, and merge all the
    /// files.
    MISSING_SHARD = "missing_shard";
    /// A merge was given two partial results of one shard. Give each shard exactly once.
    DUPLICATE_SHARD = "duplicate_shard";
    /// Two shards each selected their rows from a different log. Give every shard the same log, or declare that the log
    /// is presplit if each shard reads only its own part.
    SHARD_LOG_MISMATCH = "shard_log_mismatch";
    /// A presplit log has rows with the same partition key in two shards. Split the log by the columns that the message
    /// names.
    OVERLAPPING_SHARDS = "overlapping_shards";
}

/// The output of replaying one shard. Merging those of all shards gives the output of replaying the whole log.
pub trait Mergeable: Serialize + DeserializeOwned {
    fn merge(&mut self, other: Self) -> Result<()>;

    /// Every log summary that the output contains.
    fn log_summaries_mut(&mut self) -> Vec<&mut LogSummary>;
}

/// The file that one shard writes.
#[derive(Serialize, Deserialize)]
pub struct PartialResult<Payload> {
    #[serde(rename = "job")]
    pub(super) job_id: String,
    pub(super) shard: Shard,
    /// The fingerprint of the whole log, or `None` if the log was presplit.
    #[serde(rename = "whole_log")]
    pub(super) log_fingerprint: Option<u64>,
    pub(super) presplit_part: Option<PresplitPart>,
    /// The hashes of the partition keys in this shard.
    #[serde(rename = "keys")]
    pub(super) key_hashes: BTreeSet<u64>,
    #[serde(rename = "findings")]
    pub(super) payload: Payload,
}

impl ShardedJob {
    /// `paths` must have exactly one partial result of each shard of this job, in any order.
    pub fn merge_partial_results<'a, Payload: Mergeable>(
        &self,
        paths: &'a [PathBuf],
    ) -> Result<MergedRound<'a, Payload>> {
        let Some((first_path, remaining_paths)) = paths.split_first() else {
            bail!(MISSING_SHARD, "there is no partial result to merge");
        };
        let mut merged: PartialResult<Payload> = self.read_partial_result(first_path)?;
        let shard_count = merged.shard.count;
        let mut parts_by_number =
            BTreeMap::from([(merged.shard.number, merged.presplit_part.map(|part| (first_path, part)))]);
        let mut payload = Ok(merged.payload);
        for path in remaining_paths {
            let partial: PartialResult<Payload> = self.read_partial_result(path)?;
            let Shard { number, count } = partial.shard;
            let part = partial.presplit_part.map(|part| (path, part));
            let (path, first_path) = (path.display(), first_path.display());
            if count != shard_count || partial.log_fingerprint.is_some() != merged.log_fingerprint.is_some() {
                bail!(SHARD_JOB_MISMATCH, "{path}: shard {number}/{count} is from a different split than {first_path}");
            } else if partial.log_fingerprint != merged.log_fingerprint {
                bail!(
                    SHARD_LOG_MISMATCH,
                    "{path}: this shard read a different log than {first_path}; give every shard the same log"
                );
            } else if parts_by_number.insert(number, part).is_some() {
                bail!(DUPLICATE_SHARD, "{path}: shard {number}/{count} is given twice");
            } else if !partial.key_hashes.into_iter().all(|hash| merged.key_hashes.insert(hash)) {
                let columns = format_list(self.partition_columns.iter().map(|column| quote_text(column)), "and");
                bail!(
                    OVERLAPPING_SHARDS,
                    "{path}: one value of {columns} has rows in this shard and in another; split the log by {columns}"
                );
            }
            payload = payload.and_then(|mut payload| {
                payload.merge(partial.payload).map(|()| payload).map_err(|error| error.with_location(path))
            });
        }
        if (parts_by_number.len() as u64) < shard_count {
            let missing_numbers = (1..=shard_count).filter(|number| !parts_by_number.contains_key(number));
            let missing_numbers = format_truncated_list(missing_numbers.map(|number| number.to_string()));
            bail!(MISSING_SHARD, "of {} shards, these are missing: {missing_numbers}", format_count(shard_count));
        }
        Ok(MergedRound { payload, presplit_parts: parts_by_number.into_values().flatten().collect() })
    }

    fn read_partial_result<Payload: Mergeable>(&self, path: &Path) -> Result<PartialResult<Payload>> {
        let partial: PartialResult<Payload> = read_json(path)?;
        check_job_id(&partial.job_id, &self.format_id(), path)?;
        Ok(partial)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shard::ShardingStrategy;

    impl Mergeable for u64 {
        fn merge(&mut self, other: Self) -> Result<()> {
            *self += other;
            Ok(())
        }

        fn log_summaries_mut(&mut self) -> Vec<&mut LogSummary> {
            Vec::new()
        }
    }

    /// Merges presplit shards, each given as `number/count` and a key hash, which is also its payload.
    fn merge_shards(shards: &[(&str, u64)]) -> Result<u64> {
        let directory = tempfile::tempdir().unwrap();
        let mut paths = Vec::new();
        for (index, &(shard, key_hash)) in shards.iter().enumerate() {
            let partial = PartialResult {
                job_id: String::new(),
                shard: shard.parse().unwrap(),
                log_fingerprint: None,
                presplit_part: None,
                key_hashes: [key_hash].into(),
                payload: key_hash,
            };
            paths.push(directory.path().join(index.to_string()));
            std::fs::write(&paths[index], serde_json::to_vec(&partial).unwrap()).unwrap();
        }
        let job = ShardedJob {
            id: String::new(),
            round_id: String::new(),
            command: String::new(),
            partition_columns: Vec::new(),
            strategy: ShardingStrategy::Keys,
        };
        job.merge_partial_results(&paths)?.payload
    }

    #[test]
    fn merge_requires_each_shard_once_with_disjoint_keys() {
        assert_eq!(merge_shards(&[("2/2", 10), ("1/2", 5)]).unwrap(), 15);
        assert_eq!(merge_shards(&[("1/2", 10)]).unwrap_err().code(), MISSING_SHARD);
        assert_eq!(merge_shards(&[("1/2", 10), ("1/2", 5)]).unwrap_err().code(), DUPLICATE_SHARD);
        assert_eq!(merge_shards(&[("1/2", 10), ("2/2", 10)]).unwrap_err().code(), OVERLAPPING_SHARDS);
        assert_eq!(merge_shards(&[("1/2", 10), ("2/3", 5)]).unwrap_err().code(), SHARD_JOB_MISMATCH);
    }
}

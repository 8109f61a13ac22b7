//! Distributes one job over many machines: each replays a shard of the log, and the partial results are merged.
//! On one machine, the same job runs in [passes] if the log does not fit in memory.

mod merge;
mod partition;
mod pass_plan;
mod passes;
mod presplit;
mod replay;
mod round_state;

use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use stopsell_core::error::{Context, Error, INVALID_ARGUMENT, Result, bail};
use stopsell_core::format::{format_count, quote_text};
use stopsell_core::rule_set::RuleSet;
use xxhash_rust::xxh3::xxh3_64;

pub use self::merge::Mergeable;
use self::partition::ShardingStrategy;
pub use self::partition::{ShardKey, UNSHARDABLE};
pub use self::passes::{LogAccess, RoundRunner, Workload, open_log};
pub use self::presplit::{PresplitPart, RoundOutcome, SHARD_FORMAT_MISMATCH, read_presplit_log};
pub use self::round_state::RoundStateFile;
use crate::scenario::Scenario;

stopsell_core::declare_codes! {
    /// A partial result, or the state file of a sharded job, is truncated or is some other kind of file. Write it
    /// again.
    CORRUPT_PARTIAL_RESULT = "corrupt_partial_result";
    /// A partial result or state file belongs to a different job. All shards of a round, and their merge, must have the
    /// same scenario, options, state file, number of shards and version of stopsell.
    pub SHARD_JOB_MISMATCH = "shard_job_mismatch";
}

pub const MAX_SHARD_COUNT: u64 = 1_000_000;

/// One shard of a log, written `number/count`.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Shard {
    /// From 1 to `count`.
    number: u64,
    #[serde(rename = "of")]
    count: u64,
}

impl std::str::FromStr for Shard {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.split_once('/').and_then(|(number, count)| Some((number.parse().ok()?, count.parse().ok()?))) {
            Some((number, count)) if (1..=count).contains(&number) && count <= MAX_SHARD_COUNT => {
                Ok(Self { number, count })
            }
            _ => bail!(
                INVALID_ARGUMENT,
                "a shard must be I/N with 1 <= I <= N <= {}, such as 3/7, got {}",
                format_count(MAX_SHARD_COUNT),
                quote_text(text)
            ),
        }
    }
}

/// The identity of a job, and how its log is split.
#[derive(Clone)]
pub struct ShardedJob {
    /// A hash of everything that the shards must agree on.
    id: String,
    /// A hash of the state that the round starts from, as a suffix of `id`. Empty if the job is not one round.
    round_id: String,
    /// The command, with those of its options that the shards must agree on.
    pub command: String,
    /// Rows with equal values in these columns are in the same shard. The names are those that rules use.
    pub partition_columns: Vec<String>,
    strategy: ShardingStrategy,
}

impl ShardedJob {
    /// The first bytes of a partial result or state file.
    pub const FILE_SIGNATURE: &str = "{\"job\":";

    /// `candidates` are replayed in addition to the scenario's rule sets.
    pub fn new(scenario: &Scenario, candidates: &[RuleSet], command: &str) -> Result<Self> {
        Self::with_scopes(scenario, candidates, &[], command)
    }

    /// [`Self::new`] for a job that also replays rules with any of `scopes`.
    pub fn with_scopes(
        scenario: &Scenario,
        candidates: &[RuleSet],
        scopes: &[Vec<String>],
        command: &str,
    ) -> Result<Self> {
        let live_set = scenario.recorded_behind.as_ref().map(|live| &live.rule_set);
        let rule_sets: Vec<&RuleSet> = scenario.rule_sets.iter().chain(candidates).chain(live_set).collect();
        let partition_columns = partition::compute_shared_partition(&rule_sets, scopes, |left, right| {
            partition::is_same_log_column(scenario, left, right)
        })?;
        let documents: Vec<_> = scenario.files.iter().map(|(_, document)| document.to_json()).collect();
        let set_names: Vec<_> = scenario.rule_sets.iter().map(|rule_set| &rule_set.name).collect();
        let settings = serde_json::json!([
            env!("CARGO_PKG_VERSION"),
            command,
            documents,
            set_names,
            scenario.breakdown_columns,
            scenario.split_time
        ]);
        let id = format!("{:016x}", xxh3_64(settings.to_string().as_bytes()));
        let (round_id, command) = (String::new(), command.to_owned());
        Ok(Self { id, round_id, command, partition_columns, strategy: ShardingStrategy::Keys })
    }

    fn format_id(&self) -> String {
        format!("{}{}", self.id, self.round_id)
    }
}

/// `job_id` was read from `path`.
fn check_job_id(job_id: &str, expected_id: &str, path: &Path) -> Result<()> {
    if job_id != expected_id {
        bail!(
            SHARD_JOB_MISMATCH,
            "{}: the file comes from a different scenario, options, round or version of stopsell",
            path.display()
        );
    }
    Ok(())
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    serde_json::from_slice(&std::fs::read(path).file_context(path)?)
        .context(CORRUPT_PARTIAL_RESULT, format_args!("{}: the file is not a complete partial result", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shard_number_must_be_between_one_and_the_count() {
        std::assert_matches!("7/7".parse(), Ok(Shard { number: 7, count: 7 }));
        for text in ["0/7", "8/7", "3", "1/1000001"] {
            assert_eq!(text.parse::<Shard>().unwrap_err().code(), INVALID_ARGUMENT, "{text}");
        }
    }
}

//! Orders the stages of a job on a cluster.
//!
//! 1. Each part is parsed, and parsed again if it assumed another format than the whole log has.
//! 2. The rows are shuffled into chunks, and each chunk is checked and repaired as one process does a whole log.
//! 3. For each partitioning that a round needs, the remaining rows are shuffled into shards, which are kept.

use std::cell::RefCell;
use std::collections::BTreeSet;

use serde::de::DeserializeOwned;
use stopsell_core::error::{Context, Error, INTERNAL_ERROR, INVALID_ARGUMENT, Result, bail};
use stopsell_core::units::Time;
use stopsell_log::input::{DISTRIBUTED_LOG, EMPTY_LOG, UNKNOWN_COLUMN};
use stopsell_log::progress::Progress;
use stopsell_log::reader::RowKey;
use stopsell_log::reader::parts::{LogFormat, PartReader, ProfileSet};
use stopsell_log::store::Finding;

use super::task::{PartSummary, Reply, SplitKey, Stage, TaskContext, VERSION};
use super::{CLUSTER_FAILURE, Dataset, DistributedLog, StageOutput};
use crate::input::{self, ReferencedColumns};
use crate::scenario::Scenario;
use crate::shard::{MAX_SHARD_COUNT, Mergeable, ShardKey, ShardedJob};

/// Times of rows, each with the number of rows that it represents.
type TimeSample = Vec<(Time, u64)>;

/// The memory of a task that checks a chunk, unless the scenario has a limit.
const DEFAULT_CHUNK_BYTES: u64 = 2 << 30;
/// A row is held encoded, parsed and in the log, and the checks allocate for it too.
const CHUNK_BYTES_PER_ROW: u64 = 256;
const CHUNK_BYTES_PER_CELL: u64 = 48;

/// A log that has passed the data checks, and whose rows are on a cluster.
pub struct ClusterRunner<'a> {
    driver: Driver<'a>,
    checked_rows: Box<dyn Dataset>,
    /// The first finding of each code. Every shard gets them all.
    findings: Vec<Finding>,
    shards_by_key: RefCell<Vec<(SplitKey, Box<dyn Dataset>)>>,
    /// Whether a shard must have whole providers even if the rules need less, as incident detection does.
    keeps_providers_whole: bool,
}

struct Driver<'a> {
    scenario: &'a Scenario,
    log: &'a DistributedLog,
    context: TaskContext,
    progress: &'a dyn Progress,
}

impl<'a> ClusterRunner<'a> {
    pub fn open(
        scenario: &'a Scenario,
        log: &'a DistributedLog,
        columns: &ReferencedColumns,
        keeps_providers_whole: bool,
        progress: &'a dyn Progress,
    ) -> Result<Self> {
        if !(1..=MAX_SHARD_COUNT).contains(&log.shard_count.into()) {
            bail!(
                INVALID_ARGUMENT,
                "the number of shards must be from 1 to {MAX_SHARD_COUNT}, got {}",
                log.shard_count
            );
        }
        input::check_settings(scenario.as_view(), columns)?;
        let required_columns = columns.to_required_columns(scenario.as_view());
        let context = TaskContext { scenario: scenario.to_portable(log)?, required_columns, format: None };
        let mut driver = Driver { scenario, log, context, progress };
        // Few logs make a check read other columns, so those are sent only on demand.
        let checked_rows = match driver.read_checked_rows(false) {
            Err(error) if error.code() == DISTRIBUTED_LOG => driver.read_checked_rows(true),
            result => result,
        };
        let (checked_rows, findings) = checked_rows.map_err(|error| input::locate_log_error(scenario, error))?;
        Ok(Self { driver, checked_rows, findings, shards_by_key: RefCell::default(), keeps_providers_whole })
    }

    /// Runs the round `job` from `state` on each shard, and merges the results.
    pub fn run_round<Payload: Mergeable>(&self, job: &ShardedJob, state: &Payload) -> Result<Payload> {
        let Driver { scenario, log, progress, .. } = self.driver;
        progress.stage("Replaying the shards", 0);
        let key = match job.get_shard_key(scenario, self.keeps_providers_whole) {
            ShardKey::Labels(columns) => SplitKey::Labels(columns, log.shard_count),
            ShardKey::Field(field) => SplitKey::Field(field, log.shard_count),
            ShardKey::WholeLog => SplitKey::Field(RowKey::Timestamp, 1),
        };
        let mut shards_by_key = self.shards_by_key.borrow_mut();
        let index = shards_by_key.iter().position(|(other_key, _)| *other_key == key).unwrap_or(shards_by_key.len());
        if index == shards_by_key.len() {
            shards_by_key.push((key.clone(), self.driver.shuffle(&*self.checked_rows, key)?));
        }
        let state = serde_json::value::to_raw_value(state).context(INTERNAL_ERROR, "cannot encode the state")?;
        let task = self.driver.encode_task(&Stage::Replay {
            command: job.command.clone(),
            state,
            findings: self.findings.clone(),
        })?;
        let (results, _) = decode_replies::<Payload>(shards_by_key[index].1.collect(&task)?)?;
        let mut partials = results.into_iter().map(|result| result.map_err(|error| scenario.locate_error(error)));
        let mut merged = partials.next().ok_or_else(|| Error::from_code(CLUSTER_FAILURE, "no shard replied"))??;
        partials.try_for_each(|partial| merged.merge(partial?))?;
        Ok(merged)
    }
}

impl Driver<'_> {
    fn read_checked_rows(&mut self, keeps_cells: bool) -> Result<(Box<dyn Dataset>, Vec<Finding>)> {
        self.progress.stage("Reading the log", 0);
        let (mut rows, time_sample) = self.read_parts(keeps_cells)?;
        self.progress.stage("Checking the log", 0);
        let column_count = self.context.format.as_ref().filter(|_| keeps_cells).map_or(0, LogFormat::get_column_count);
        let bytes_per_row = CHUNK_BYTES_PER_ROW + CHUNK_BYTES_PER_CELL * column_count as u64;
        let max_row_count = (self.scenario.max_memory.unwrap_or(DEFAULT_CHUNK_BYTES) / bytes_per_row).max(1);
        let start_times = plan_periods(time_sample, max_row_count);
        let mut profiles = ProfileSet::default();
        if start_times.is_empty() {
            rows.group_by_key(&[0])?;
        } else {
            // The copies of a row must be in one chunk. They have the same id, or else the same time.
            let key = match self.scenario.source.id {
                Some(_) => SplitKey::Field(RowKey::Id, start_times.len() as u32 + 1),
                None => SplitKey::Periods(start_times),
            };
            rows = self.shuffle(&*rows, key)?;
            let (profile_sets, _) = decode_replies(rows.collect(&self.encode_task(&Stage::SummarizeProfiles)?)?)?;
            profiles = ProfileSet::merge(profile_sets.into_iter().collect::<Result<Vec<_>>>()?);
        }
        let StageOutput { replies, dataset } = rows.transform(&self.encode_task(&Stage::Check(profiles))?)?;
        let mut findings = decode_replies::<Vec<Finding>>(replies)?.0.into_iter().collect::<Result<Vec<_>>>()?.concat();
        let mut seen_codes = BTreeSet::new();
        findings.retain(|finding| seen_codes.insert(finding.diagnostic.code.name()));
        Ok((dataset, findings))
    }

    /// Reads the parts until they agree on the format. Returns their rows, and a sample of their times.
    fn read_parts(&mut self, keeps_cells: bool) -> Result<(Box<dyn Dataset>, TimeSample)> {
        loop {
            let TaskContext { required_columns, format, .. } = &self.context;
            let reader = PartReader { source: &self.scenario.source, required_columns, format: None };
            let columns = reader.select_columns(&self.log.cluster.list_columns()).filter(|_| !keeps_cells);
            let task = self.encode_task(&Stage::Read { keeps_cells })?;
            let StageOutput { replies, dataset } = self.log.cluster.read_parts(&task, columns.as_deref())?;
            let (mut formats, mut time_sample, mut first_error) = (Vec::new(), Vec::new(), None);
            for result in decode_replies::<PartSummary>(replies)?.0 {
                match result {
                    Ok(summary) => {
                        formats.push(summary.format);
                        time_sample.extend(summary.time_sample);
                    }
                    Err(error) if error.code() == EMPTY_LOG => {}
                    Err(error) => _ = first_error.get_or_insert(error),
                }
            }
            let (settled_format, is_final) = match (reader.settle_format(&formats), first_error) {
                (Ok((settled_format, mismatch)), None) => (settled_format, mismatch.is_none()),
                // Another part may show that a column is optional, or that a listed pattern is a literal value.
                (Ok((settled_format, _)), Some(error))
                    if format.is_none() && (error.code() == UNKNOWN_COLUMN || settled_format.has_literal_values()) =>
                {
                    (settled_format, false)
                }
                (_, Some(error)) | (Err(error), None) => return Err(error),
            };
            self.context.format = Some(settled_format);
            if is_final {
                return Ok((dataset, time_sample));
            }
        }
    }

    /// Splits `rows` by `key`, into a partition for each value.
    fn shuffle(&self, rows: &dyn Dataset, key: SplitKey) -> Result<Box<dyn Dataset>> {
        let StageOutput { replies, mut dataset } = rows.transform(&self.encode_task(&Stage::Split(key))?)?;
        let (results, keys) = decode_replies::<()>(replies)?;
        results.into_iter().collect::<Result<()>>()?;
        dataset.group_by_key(&keys)?;
        Ok(dataset)
    }

    fn encode_task(&self, stage: &Stage) -> Result<Vec<u8>> {
        serde_json::to_vec(&(VERSION, &self.context, stage)).context(INTERNAL_ERROR, "cannot encode a task")
    }
}

/// The result of each task in input order, and the distinct keys of their messages.
fn decode_replies<Payload: DeserializeOwned>(replies: Vec<Vec<u8>>) -> Result<(Vec<Result<Payload>>, Vec<u32>)> {
    let decode = |reply: Vec<u8>| serde_json::from_slice(&reply).context(CLUSTER_FAILURE, "cannot decode a reply");
    let mut replies: Vec<Reply<Payload>> = replies.into_iter().map(decode).collect::<Result<_>>()?;
    replies.sort_by_key(|reply| reply.input_index);
    let keys = BTreeSet::from_iter(replies.iter().flat_map(|reply| &reply.output_keys).copied());
    Ok((replies.into_iter().map(|reply| reply.result.map_err(Error::from)).collect(), Vec::from_iter(keys)))
}

/// Divides the log into as few periods of equal size as have about `max_row_count` rows at most. Returns the start of
/// each but the first.
fn plan_periods(mut time_sample: Vec<(Time, u64)>, max_row_count: u64) -> Vec<Time> {
    time_sample.sort_unstable();
    let row_count: u64 = time_sample.iter().map(|(_, weight)| weight).sum();
    let target_row_count = row_count.div_ceil(row_count.div_ceil(max_row_count).max(1));
    let (mut start_times, mut earlier_row_count) = (Vec::new(), 0);
    for (time, weight) in time_sample {
        if earlier_row_count >= target_row_count * (start_times.len() as u64 + 1) {
            start_times.push(time);
        }
        earlier_row_count += weight;
    }
    start_times
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn periods_have_equal_sizes_within_the_limit() {
        let time_sample = Vec::from_iter((0..9).rev().map(|time| (time, 10)));
        assert_eq!(plan_periods(time_sample.clone(), 40), [3, 6]);
        assert!(plan_periods(time_sample, 90).is_empty());
        assert!(plan_periods(Vec::new(), 90).is_empty());
    }
}

//! Executes one task of a stage.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use stopsell_core::error::{Context, INTERNAL_ERROR, INVALID_ARGUMENT, Result, bail};
use stopsell_log::progress::Silent;
use stopsell_log::reader::parts::{FragmentReader, LogFragment, PartReader, RowPartitioner};
use stopsell_log::store::Log;
use xxhash_rust::xxh3::xxh3_64;

use super::task::{PartSummary, Reply, SplitKey, Stage, TaskContext, TaskError, VERSION};
use super::{CLUSTER_FAILURE, TaskInput, TaskOutput};
use crate::backtest::sharded::{BACKTEST_COMMAND, ShardedBacktestState};
use crate::input;
use crate::scenario::Scenario;
use crate::tune::ShardedTuner;

const CORRUPT_TASK: &str = "cannot decode a task or its input";

/// The payload of the reply, and the fragment for each key.
type StageResult = (Box<RawValue>, BTreeMap<u32, LogFragment>);

/// Executes a `task` that a [`Cluster`](super::Cluster) or [`Dataset`](super::Dataset) was given, on the current rayon
/// thread pool. It is an error only if `task` is not from this version of stopsell.
pub fn execute_task(task: &[u8], input: TaskInput) -> Result<TaskOutput> {
    let (version, context, stage): (String, &RawValue, &RawValue) =
        serde_json::from_slice(task).context(CLUSTER_FAILURE, CORRUPT_TASK)?;
    if version != VERSION {
        bail!(CLUSTER_FAILURE, "the driver has stopsell {version}, and an executor has {VERSION}");
    }
    let input_index = match input {
        TaskInput::Part(index, _) => index,
        TaskInput::Messages(key, _) => key.into(),
    };
    let (result, fragments) = match execute_stage(&parse_json(context)?, parse_json(stage)?, input) {
        Ok((payload, fragments)) => (Ok(payload), fragments),
        Err(error) => (Err(TaskError::from(error)), BTreeMap::new()),
    };
    let reply = Reply { input_index, output_keys: fragments.keys().copied().collect(), result };
    let encode =
        |(key, fragment)| Ok((key, postcard::to_vec(&fragment).context(INTERNAL_ERROR, "cannot encode rows")?));
    let messages = fragments.into_iter().map(encode).collect::<Result<_>>()?;
    Ok(TaskOutput { reply: to_json(&reply)?.get().into(), messages })
}

fn execute_stage(context: &TaskContext, stage: Stage, input: TaskInput) -> Result<StageResult> {
    let scenario = &context.scenario.build()?;
    let (source, required_columns) = (&scenario.source, &context.required_columns);
    let locate_error = |error| input::locate_log_error(scenario, error);
    match (stage, input, &context.format) {
        (Stage::Read { keeps_cells }, TaskInput::Part(index, part), format) => {
            let reader = PartReader { source, required_columns, format: format.as_ref() };
            let (fragment, format) = reader.read_fragment(part, index, keeps_cells).map_err(locate_error)?;
            let summary = PartSummary { format, time_sample: fragment.sample_times() };
            Ok((to_json(&summary)?, BTreeMap::from([(0, fragment)])))
        }
        (stage, TaskInput::Messages(_, messages), Some(format)) => {
            let decode = |message: Vec<u8>| postcard::from_bytes(&message).context(CLUSTER_FAILURE, CORRUPT_TASK);
            let fragment = LogFragment::merge(messages.into_iter().map(decode).collect::<Result<Vec<_>>>()?);
            process_fragment(scenario, &FragmentReader::new(source, required_columns, format)?, stage, fragment)
        }
        _ => bail!(INVALID_ARGUMENT, "only the task of `read_parts` takes a part of the log"),
    }
}

fn process_fragment(
    scenario: &Scenario,
    reader: &FragmentReader<'_>,
    stage: Stage,
    fragment: LogFragment,
) -> Result<StageResult> {
    match stage {
        Stage::Read { .. } => bail!(INVALID_ARGUMENT, "the task of `read_parts` takes a part of the log"),
        Stage::Split(key) => Ok((to_json(&())?, split_fragment(reader, fragment, &key)?)),
        Stage::SummarizeProfiles => Ok((to_json(&reader.summarize_profiles(&fragment))?, BTreeMap::new())),
        Stage::Check(profiles) => {
            let mut fragment = LogFragment::merge([fragment, LogFragment::from_profiles(profiles)]);
            let log = reader.check_fragment(&mut fragment).map_err(|error| input::locate_log_error(scenario, error))?;
            Ok((to_json(&log.findings)?, BTreeMap::from([(0, fragment)])))
        }
        Stage::Replay { command, state, findings } => {
            let mut log = reader.build_shard(fragment)?;
            log.findings = findings;
            input::order_ties(scenario, &mut log);
            Ok((replay_shard(scenario, &command, &state, &log)?, BTreeMap::new()))
        }
    }
}

fn split_fragment(
    reader: &FragmentReader<'_>,
    fragment: LogFragment,
    key: &SplitKey,
) -> Result<BTreeMap<u32, LogFragment>> {
    Ok(match key {
        SplitKey::Labels(columns, count) => {
            let log = reader.build_empty_log(&fragment)?;
            let label_indices = log.find_label_indices(columns)?;
            // Values that differ only in letter case stay together, since a second reading of the log may merge them.
            let compute_key = |profile| {
                let text = String::from_iter(log.iter_label_values(profile, &label_indices)).to_lowercase();
                (xxh3_64(text.as_bytes()) % u64::from(*count)) as u32
            };
            let keys = Vec::from_iter(log.iter_profile_ids().map(compute_key));
            fragment.split(&RowPartitioner::Profiles(&keys))
        }
        SplitKey::Field(field, count) => fragment.split(&RowPartitioner::Hash(*field, *count)),
        SplitKey::Periods(start_times) => fragment.split(&RowPartitioner::Periods(start_times)),
    })
}

fn replay_shard(scenario: &Scenario, command: &str, state: &RawValue, log: &Log) -> Result<Box<RawValue>> {
    if command == BACKTEST_COMMAND {
        return to_json(&parse_json::<ShardedBacktestState>(state)?.run_shard_round(scenario, log, &Silent)?);
    }
    // The command of a search is its options.
    let options = serde_json::from_str(command).context(CLUSTER_FAILURE, CORRUPT_TASK)?;
    to_json(&ShardedTuner::new(scenario, &options)?.run_shard_round(&parse_json(state)?, log, &Silent)?)
}

fn parse_json<T: serde::de::DeserializeOwned>(json: &RawValue) -> Result<T> {
    serde_json::from_str(json.get()).context(CLUSTER_FAILURE, CORRUPT_TASK)
}

fn to_json(payload: &impl Serialize) -> Result<Box<RawValue>> {
    to_raw_value(payload).context(INTERNAL_ERROR, "cannot encode a reply")
}

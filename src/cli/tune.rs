//! The `tune` command.

use stopsell_core::error::{INVALID_ARGUMENT, Result, bail};
use stopsell_log::progress::Progress;

use super::ExitStatus;
use super::args::TuneArgs;
use super::console::Console;
use super::outputs::check_output_paths;
use crate::report::{atomic_output, decisions};
use crate::scenario::Scenario;
use crate::shard::ShardedJob;
use crate::tune::{self, ShardedTuner, TuneOptions, TuneState, Tuning};

pub fn run_tune(args: &TuneArgs, console: &Console) -> Result<ExitStatus> {
    let mut scenario = args.common.load_scenario(&args.scenario)?;
    scenario.max_memory = args.sharding.max_memory;
    let report_directory = args.common.resolve_report_directory(&args.scenario, false);
    let options = TuneOptions {
        budget: args.budget,
        kinds: args.kinds.clone(),
        score: args.score.clone(),
        pins: args.pin.clone(),
        folds: args.folds.map_or(0, usize::from),
        candidates: Vec::new(),
    };
    let report_file = report_directory.as_ref().map(|directory| directory.join("tune.json"));
    check_output_paths(
        &scenario,
        [&args.candidates, &args.sharding.state, &args.sharding.partial, &report_file].into_iter().flatten(),
    )?;
    if let Some(path) = args.candidates.as_ref().filter(|path| {
        !matches!(decisions::DecisionFileFormat::from_path(path), Ok(decisions::DecisionFileFormat::Csv))
    }) {
        bail!(
            INVALID_ARGUMENT,
            "{}: candidates are written as plain CSV; give a name that ends in .csv",
            path.display()
        );
    }
    args.common.check_replaceable(args.candidates.as_ref(), ",train_blocks,")?;
    args.common.check_replaceable(args.sharding.partial.as_ref(), ShardedJob::FILE_SIGNATURE)?;
    let tuning = if args.sharding.is_enabled() {
        match execute_shard_round(args, &scenario, &options, console)? {
            Some(tuning) => tuning,
            None => return Ok(args.sharding.get_incomplete_exit_status()),
        }
    } else {
        tune::tune(&scenario, &options, report_directory.is_some(), console)?
    };
    console.print_result(&tuning, args.common.format)?;
    if let Some(path) = &args.candidates {
        atomic_output::write_bytes_atomically(path, &tuning.candidates().to_csv())?;
    }
    if let Some(directory) = report_directory {
        console.stage("Drawing the frontier", 0);
        console.print_written_files(&tuning.save(directory, args.common.get_overwrite_policy())?);
    }
    Ok(ExitStatus::Success)
}

/// Returns the result once the last round has been merged, and `None` before that.
fn execute_shard_round(
    args: &TuneArgs,
    scenario: &Scenario,
    options: &TuneOptions,
    console: &Console,
) -> Result<Option<Tuning>> {
    let tuner = ShardedTuner::new(scenario, options)?;
    let mut state: TuneState = match &args.sharding.state {
        Some(path) => tuner.job.load_state(path)?,
        None if args.sharding.plan => Default::default(),
        None => bail!(INVALID_ARGUMENT, "tuning in shards takes several rounds; pass --state FILE"),
    };
    let run_shard = |log: &_| tuner.run_shard_round(&state, log, console);
    let merged = args.sharding.run_shard_action(
        &tuner.build_next_job(&state),
        scenario,
        &tuner.collect_referenced_columns(),
        console,
        run_shard,
    )?;
    let Some(round_result) = merged else { return Ok(None) };
    if let Some(tuning) = tuner.finish_round(&mut state, round_result, console)? {
        return Ok(Some(tuning));
    }
    args.sharding.save_round_state(&tuner.job, &state, console).map(|()| None)
}

//! Runs the rounds of a sharded job in one process, for a log that does not fit in memory: each pass over the input
//! keeps the rows of one shard.

use stopsell_core::error::{Error, ErrorKind, INTERNAL_ERROR, Result};
use stopsell_log::memory::{MemoryBudget, MemoryLimit};
use stopsell_log::progress::Progress;
use stopsell_log::reader::{ReadOutcome, ShardReader};
use stopsell_log::store::Log;

use super::{Mergeable, ShardedJob};
use crate::cluster::ClusterRunner;
use crate::input::{self, ReadMode, ReferencedColumns};
use crate::scenario::Scenario;

/// What a command computes from the log.
#[derive(Debug, Clone, Copy)]
pub enum Workload {
    Metrics,
    /// A backtest with incidents or a report.
    Report,
    Search {
        has_report: bool,
    },
}

impl Workload {
    /// What the command allocates for each row, in addition to the log.
    fn estimate_bytes_per_row(self, scenario: &Scenario) -> usize {
        /// The index of sessions, and the alternatives of each blocked call.
        const FORECAST_BYTES: usize = 32;
        /// The completed log, which is a copy of the rows with the hidden ones added, and the model that imputes them.
        const RECONSTRUCTION_BYTES: usize = 72;
        let replay_bytes = match self {
            Self::Metrics => 32,
            Self::Report => 48,
            Self::Search { .. } => 96,
        };
        replay_bytes
            + usize::from(scenario.forecasts()) * FORECAST_BYTES
            + usize::from(scenario.declares_censoring()) * RECONSTRUCTION_BYTES
    }

    /// A shard keeps everything that a merge may need.
    fn to_shard_workload(self) -> Self {
        match self {
            Self::Metrics => Self::Report,
            workload => workload,
        }
    }
}

pub enum LogAccess<'a, Job> {
    InMemory(Box<Log>),
    InPasses(Job, Box<RoundRunner<'a>>),
}

/// Reads the log if `workload` on it fits in `limit`, and otherwise prepares to read it in passes or on its
/// cluster. Only then is `create_job` called, for the sharded form of the command or the reason that it has none.
pub fn open_log<'a, Job>(
    scenario: &'a Scenario,
    columns: &ReferencedColumns,
    limit: &'a MemoryLimit,
    workload: Workload,
    create_job: impl FnOnce() -> Result<Job>,
    progress: &'a dyn Progress,
) -> Result<LogAccess<'a, Job>> {
    if let Some(log) = &scenario.distributed_log {
        let job = create_job()?;
        let detects_incidents = matches!(workload, Workload::Report | Workload::Search { has_report: true });
        let runner = ClusterRunner::open(scenario, log, columns, detects_incidents, progress)?;
        return Ok(LogAccess::InPasses(job, Box::new(RoundRunner::Cluster(runner))));
    }
    let (view, mode) = (scenario.as_view(), ReadMode::Strict);
    let budget = MemoryBudget { limit, working_bytes_per_row: workload.estimate_bytes_per_row(scenario) };
    let oversized = match input::read_log_within(view, columns, mode, budget, progress)? {
        ReadOutcome::Complete(log) => return Ok(LogAccess::InMemory(log)),
        ReadOutcome::Oversized(oversized) => oversized,
    };
    let job = match create_job() {
        Ok(job) => job,
        Err(error) => {
            // The estimate is generous, so it alone does not reject a job on which the user set no limit.
            let outcome = match scenario.max_memory {
                None => input::finish_read(view, oversized.read_within(MemoryBudget::MACHINE, progress))?,
                Some(_) => ReadOutcome::Oversized(oversized),
            };
            return match outcome {
                ReadOutcome::Complete(log) => Ok(LogAccess::InMemory(log)),
                ReadOutcome::Oversized(oversized) => {
                    Err(error.with_location(&oversized.error).with_default_kind(ErrorKind::Log))
                }
            };
        }
    };
    let reader = (oversized.into_shard_reader(progress)).map_err(|error| input::locate_log_error(scenario, error))?;
    let working_bytes_per_row = workload.to_shard_workload().estimate_bytes_per_row(scenario);
    let runner = PassRunner { scenario, reader, working_bytes_per_row };
    Ok(LogAccess::InPasses(job, Box::new(RoundRunner::Passes(runner))))
}

#[expect(clippy::large_enum_variant, reason = "a job has one runner")]
pub enum RoundRunner<'a> {
    Passes(PassRunner<'a>),
    Cluster(ClusterRunner<'a>),
}

impl RoundRunner<'_> {
    /// Runs the round `job` from `state` on each shard, and merges the results. In this process, `replay` runs a shard.
    pub fn run_round<Payload: Mergeable>(
        &self,
        job: &ShardedJob,
        state: &Payload,
        replay: impl Fn(&Log, &dyn Progress) -> Result<Payload>,
    ) -> Result<Payload> {
        match self {
            Self::Passes(runner) => runner.run_round(job, replay),
            Self::Cluster(runner) => runner.run_round(job, state),
        }
    }
}

pub struct PassRunner<'a> {
    scenario: &'a Scenario,
    reader: ShardReader<'a>,
    working_bytes_per_row: usize,
}

impl PassRunner<'_> {
    /// Applies `replay` to each shard of the round `job`, and merges the results.
    fn run_round<Payload: Mergeable>(
        &self,
        job: &ShardedJob,
        replay: impl Fn(&Log, &dyn Progress) -> Result<Payload>,
    ) -> Result<Payload> {
        let Self { scenario, reader, .. } = self;
        let shards = (reader.compute_capacity(self.working_bytes_per_row))
            .and_then(|capacity| job.plan_passes(scenario, reader, capacity))
            .map_err(|error| error.with_default_kind(ErrorKind::Log))?;
        let _span = tracing::debug_span!("round", shard_count = shards.len()).entered();
        let mut merged: Option<Payload> = None;
        reader.visit_shards(shards, |mut log, progress| {
            input::order_ties(scenario, &mut log);
            let payload = replay(&log, progress)?;
            drop(log);
            match &mut merged {
                Some(merged) => merged.merge(payload)?,
                None => merged = Some(payload),
            }
            Ok(())
        })?;
        merged.ok_or_else(|| Error::from_code(INTERNAL_ERROR, "a round must have at least one shard"))
    }
}

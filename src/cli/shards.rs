//! Runs the step of a sharded job that the flags select: plan it, replay one shard, or merge partial results.

use serde::Serialize;
use serde_json::json;
use stopsell_core::error::{Context, Result, bail};
use stopsell_log::reader::list_projected_columns;
use stopsell_log::store::Log;

use super::ExitStatus;
use super::args::ShardArgs;
use super::console::Console;
use crate::input::{self, ReadMode, ReferencedColumns};
use crate::report::{atomic_output, format_pretty_json};
use crate::scenario::Scenario;
use crate::shard::{
    Mergeable, RoundOutcome, RoundStateFile, SHARD_FORMAT_MISMATCH, ShardedJob, UNSHARDABLE, read_presplit_log,
};

impl ShardArgs {
    pub fn is_enabled(&self) -> bool {
        self.plan || self.shard.is_some() || !self.merge.is_empty()
    }

    /// The exit status of a step that produces no final result.
    pub(super) fn get_incomplete_exit_status(&self) -> ExitStatus {
        if self.merge.is_empty() { ExitStatus::Success } else { ExitStatus::NeedsAnotherRound }
    }

    pub fn save_round_state(&self, job: &ShardedJob, state: &impl Serialize, console: &Console) -> Result<()> {
        if let Some(path) = &self.state {
            let mut file: RoundStateFile = job.load_state_file(path)?;
            file.set_state(state)?;
            atomic_output::write_bytes_atomically(path, &file.to_bytes()?)?;
        }
        console.print_info("This round is merged. Run the shards again with the new --state.");
        Ok(())
    }

    /// Runs `--shard`, `--plan` or `--merge`. Returns a payload only for a `--merge` that completes the round.
    pub fn run_shard_action<Payload: Mergeable>(
        &self,
        job: &ShardedJob,
        scenario: &Scenario,
        columns: &ReferencedColumns,
        console: &Console,
        replay: impl FnOnce(&Log) -> Result<Payload>,
    ) -> Result<Option<Payload>> {
        if (self.presplit || self.plan) && scenario.source.id.is_some() {
            bail!(
                UNSHARDABLE,
                "rows with the same `log.id` could be in different shards; remove the duplicates before splitting the \
                 log, and remove `log.id`"
            );
        }
        if let Some((shard, path)) = self.shard.zip(self.partial.as_ref()) {
            let (log, presplit_part) = if self.presplit {
                let file: Option<RoundStateFile> =
                    self.state.as_ref().map(|path| job.load_state_file(path)).transpose()?;
                let format = file.and_then(|file| file.log_format);
                read_presplit_log(scenario, columns, format.as_ref(), console).map(|(log, part)| (log, Some(part)))?
            } else {
                (input::read_log(scenario.as_view(), columns, ReadMode::Strict, console)?, None)
            };
            let partial = job.replay_shard(log, shard, presplit_part, replay)?;
            atomic_output::write_file_atomically(path, |writer| {
                serde_json::to_writer(writer, &partial).file_context(path)
            })?;
        } else if self.plan {
            let source = &scenario.source;
            let partition_columns: Vec<_> =
                job.partition_columns.iter().map(|column| source.resolve_column_name(column)).collect();
            console.write_stdout(format_pretty_json(&json!({
                "partition": partition_columns,
                "columns": list_projected_columns(source, &columns.to_required_columns(scenario.as_view())),
                "files": scenario.files.iter().map(|(path, _)| path.to_string_lossy()).collect::<Vec<_>>(),
            })))?;
        } else {
            let mut payload: Payload = match job.merge_partial_results(&self.merge)?.settle(scenario, columns)? {
                RoundOutcome::Complete(payload) => payload,
                RoundOutcome::FormatMismatch { log_format, reason } => {
                    let Some(path) = &self.state else { bail!(SHARD_FORMAT_MISMATCH, "{reason}") };
                    let mut file: RoundStateFile = job.load_state_file(path)?;
                    file.log_format = Some(*log_format);
                    atomic_output::write_bytes_atomically(path, &file.to_bytes()?)?;
                    console
                        .print_info("The shards disagreed on the log's format. Run them again with the new --state.");
                    return Ok(None);
                }
            };
            for log_summary in payload.log_summaries_mut() {
                log_summary.title = scenario.source.format_title();
            }
            return Ok(Some(payload));
        }
        Ok(None)
    }
}

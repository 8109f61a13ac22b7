//! Reads the shards of a log that the user has split, and settles at the merge what no shard can know alone.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use stopsell_core::error::{Error, Result};
use stopsell_log::progress::Progress;
use stopsell_log::reader::parts::{FragmentReader, LogFormat, LogFragment, PartReader, ProfileSet};
use stopsell_log::store::{Finding, Log};

use super::Mergeable;
use crate::input::{self, ReferencedColumns};
use crate::scenario::Scenario;

stopsell_core::declare_codes! {
    /// A presplit shard assumed a different decimal mark, date order or set of columns than the whole log has. State
    /// the format in the scenario, or give the job a state file, with which the merge asks for the round again.
    pub SHARD_FORMAT_MISMATCH = "shard_format_mismatch";
}

/// What the merge needs to know of one shard's part of the log.
#[derive(Serialize, Deserialize)]
pub struct PresplitPart {
    format: LogFormat,
    profiles: ProfileSet,
}

/// The merge of all shards of a round.
pub struct MergedRound<'a, Payload> {
    /// An error here may be due to `presplit_parts` that disagree on the format, so it is reported after those.
    pub(super) payload: Result<Payload>,
    /// In the order of the shards, each with the path of its partial result. Empty unless the log is presplit.
    pub(super) presplit_parts: Vec<(&'a PathBuf, PresplitPart)>,
}

pub enum RoundOutcome<Payload> {
    Complete(Payload),
    /// The round must be repeated with `log_format`.
    FormatMismatch {
        log_format: Box<LogFormat>,
        reason: String,
    },
}

/// `format` is that of the whole log, if a merge has settled it.
pub fn read_presplit_log(
    scenario: &Scenario,
    columns: &ReferencedColumns,
    format: Option<&LogFormat>,
    progress: &dyn Progress,
) -> Result<(Log, PresplitPart)> {
    let view = scenario.as_view();
    scenario.require_log()?;
    input::check_settings(view, columns)?;
    let reader = PartReader { source: &scenario.source, required_columns: &columns.to_required_columns(view), format };
    let (mut log, format, profiles) =
        reader.read_presplit_log(progress).map_err(|error| input::locate_log_error(scenario, error))?;
    input::order_ties(scenario, &mut log);
    Ok((log, PresplitPart { format, profiles }))
}

impl<Payload: Mergeable> MergedRound<'_, Payload> {
    /// Checks the formats and labels of all presplit parts together.
    pub fn settle(self, scenario: &Scenario, columns: &ReferencedColumns) -> Result<RoundOutcome<Payload>> {
        if self.presplit_parts.is_empty() {
            return self.payload.map(RoundOutcome::Complete);
        }
        let locate_error = |error| input::locate_log_error(scenario, error);
        let (source, required_columns) = (&scenario.source, &columns.to_required_columns(scenario.as_view()));
        let (paths, formats, profile_sets): (Vec<_>, Vec<_>, Vec<_>) =
            self.presplit_parts.into_iter().map(|(path, part)| (path, part.format, part.profiles)).collect();
        let reader = PartReader { source, required_columns, format: None };
        let (format, mismatch) = reader.settle_format(&formats).map_err(locate_error)?;
        if let Some(mismatch) = mismatch {
            let reason = format!("{}: {}", paths[mismatch.part_index].display(), mismatch.reason);
            return Ok(RoundOutcome::FormatMismatch { log_format: Box::new(format), reason });
        }
        let mut profiles = LogFragment::from_profiles(ProfileSet::merge(profile_sets));
        let reader = FragmentReader::new(source, required_columns, &format)?;
        let findings = reader.check_fragment(&mut profiles).map_err(locate_error)?.findings;
        let mut payload = self.payload?;
        for summary in payload.log_summaries_mut() {
            add_findings(&mut summary.findings, &findings).map_err(locate_error)?;
        }
        Ok(RoundOutcome::Complete(payload))
    }
}

/// Adds the findings that no shard had. No shard has replayed the second reading of such a one, so that is an error.
fn add_findings(shard_findings: &mut Vec<Finding>, whole_log_findings: &[Finding]) -> Result<()> {
    for finding @ Finding { diagnostic, reading } in whole_log_findings {
        if shard_findings.iter().all(|known| known.diagnostic.code != diagnostic.code) {
            if reading.is_some() {
                return Err(Error::from_code(diagnostic.code, &diagnostic.message));
            }
            shard_findings.push(finding.clone());
        }
    }
    Ok(())
}

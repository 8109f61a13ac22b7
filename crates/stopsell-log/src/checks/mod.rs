//! The data checks on rows, which find content that parses but would make the results wrong.
//!
//! A check is one file, with its codes and one function, `check`. In order of preference, it:
//!
//! 1. returns `Ok(None)` if a setting states the fact;
//! 2. returns an error if the [`evidence`] cannot be a coincidence;
//! 3. returns a [`Finding`] with a second reading, which the command evaluates beside the literal one.
//!
//! A check never modifies the log: that is the job of `repairs`. To add one, write the file and add it to `CHECKS`.

mod case_variants;
mod chunks;
mod cumulative_counts;
mod currency_column;
mod decision_values;
pub(crate) mod duplicate_rows;
mod empty_revenue_filter;
pub mod evidence;
mod hidden_retries;
mod missing_exchange_rate;
mod mixed_currencies;
mod multiple_providers;
mod negative_amounts;
mod non_unique_ids;
mod outcome_typos;
mod placeholder_sessions;
mod policy;
mod schema_drift;
mod sentinel_amount;
mod swapped_dates;
mod too_many_skipped_rows;
mod unused_columns;

use stopsell_core::diagnostic::Diagnostic;
use stopsell_core::error::Result;

pub(crate) use self::chunks::{ChunkVisitor, LogChunks, RowSummary, WholeLog};
pub use self::hidden_retries::HIDDEN_RETRIES;
pub use self::mixed_currencies::MIXED_CURRENCIES;
pub use self::multiple_providers::{MULTIPLE_PROVIDERS, find_provider_lists};
pub use self::policy::{CheckLevel, CheckPolicy};
use crate::source::{LogSource, ReadMode};
use crate::store::{Finding, Log, ScanMetadata};

type CheckResult = Result<Option<Finding>>;
type Check = fn(&CheckContext<'_>) -> CheckResult;

/// Every check, in order of precedence.
const CHECKS: &[(Stage, LenientAction, Check)] = &[
    (Stage::Scanned, LenientAction::Reject, too_many_skipped_rows::check),
    (Stage::Scanned, LenientAction::Reject, decision_values::check),
    (Stage::Scanned, LenientAction::Skip, empty_revenue_filter::check),
    (Stage::Scanned, LenientAction::Reject, currency_column::check),
    (Stage::Scanned, LenientAction::Skip, missing_exchange_rate::check),
    (Stage::Scanned, LenientAction::Skip, mixed_currencies::check),
    (Stage::SortedById, LenientAction::Skip, non_unique_ids::check),
    (Stage::Deduplicated, LenientAction::Skip, duplicate_rows::check),
    (Stage::Deduplicated, LenientAction::Skip, cumulative_counts::check),
    (Stage::Complete, LenientAction::Skip, swapped_dates::check),
    (Stage::Complete, LenientAction::Warn, hidden_retries::check),
    (Stage::Complete, LenientAction::Skip, multiple_providers::check),
    (Stage::Complete, LenientAction::Skip, outcome_typos::check),
    (Stage::Complete, LenientAction::Warn, schema_drift::check),
    (Stage::Complete, LenientAction::Skip, case_variants::check),
    (Stage::Complete, LenientAction::Skip, placeholder_sessions::check),
    (Stage::Complete, LenientAction::Skip, sentinel_amount::check),
    (Stage::Complete, LenientAction::Skip, negative_amounts::check),
];

/// The point in reading a log at which a check runs, which determines the state of [`Log::rows`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    /// The rows are in input order, and amounts are in their original currency. `log.revenue.only` has been applied.
    /// The log may be any subset of the rows, so a check must treat each row independently.
    Scanned,
    /// The rows are sorted by id and then by time, with duplicates. A log without `log.id` skips this stage.
    SortedById,
    /// The rows are sorted by time, without the duplicates that the settings drop. Aggregated rows are not expanded.
    Deduplicated,
    /// The log is final: one row for each transaction, with the time index and the row statistics.
    Complete,
}

/// What a check does in [`ReadMode::Lenient`], where an error would stop an unattended job.
#[derive(Clone, Copy, PartialEq, Eq)]
enum LenientAction {
    Reject,
    Warn,
    Skip,
}

/// The input of a check.
pub(crate) struct CheckContext<'a> {
    pub stage: Stage,
    /// The labels and profiles of the whole log. After [`Stage::Scanned`] it may have no rows: read them from `chunks`.
    pub log: &'a Log,
    pub chunks: &'a dyn LogChunks,
    pub source: &'a LogSource,
    pub scan: &'a ScanMetadata,
}

impl CheckContext<'_> {
    /// See [`LogChunks::visit_chunks`].
    fn visit_chunks(&self, mut visit: impl FnMut(&Log, &ScanMetadata)) -> Result<()> {
        self.chunks.visit_chunks(self.stage, &mut |log, scan| {
            visit(log, scan);
            Ok(())
        })
    }
}

/// Runs the checks of `context.stage`, and returns the findings that are not errors under `checks:`.
pub(crate) fn run_checks(context: &CheckContext<'_>, mode: ReadMode) -> Result<Vec<Finding>> {
    let _span = tracing::debug_span!("checks", stage = ?context.stage, row_count = context.log.rows.len()).entered();
    let policy = &context.source.check_policy;
    let mut findings = Vec::new();
    for (stage, lenient_action, check) in CHECKS {
        let action = if mode == ReadMode::Lenient { *lenient_action } else { LenientAction::Reject };
        if *stage != context.stage || action == LenientAction::Skip {
            continue;
        }
        let diagnostic = match check(context) {
            Ok(None) => None,
            Ok(Some(finding)) if policy.get_level(finding.diagnostic.code).is_none() => {
                findings.push(finding);
                None
            }
            Ok(Some(finding)) => policy.resolve_diagnostic(finding.diagnostic)?,
            Err(error) if action == LenientAction::Warn => {
                policy.resolve_diagnostic(Diagnostic::warning(error.code(), error.to_string()))?
            }
            Err(error) => policy.resolve_error(error)?,
        };
        findings.extend(diagnostic.map(|diagnostic| Finding { diagnostic, reading: None }));
    }
    Ok(findings)
}

//! Lists every finding of the data checks, where any other command stops at the first error.

use std::collections::HashSet;
use std::sync::Arc;

use stopsell_core::diagnostic::{Diagnostic, Severity};
use stopsell_core::error::Result;
use stopsell_core::lock::lock_ignoring_poison;
use stopsell_log::progress::Progress;

use super::RunOptions;
use crate::scenario::Scenario;
use crate::{checks, input};

/// The findings of [`Scenario::check`].
///
/// `Display` gives what the command line prints, and `Serialize` the JSON of `--format json`.
#[derive(Debug)]
pub struct CheckReport {
    pub(crate) name: String,
    diagnostics: Vec<Diagnostic>,
}

impl CheckReport {
    /// The errors, then the warnings, and then the notes.
    pub fn diagnostics(&self) -> &[Diagnostic] {
        &self.diagnostics
    }

    /// Whether no finding is an error.
    pub fn passed(&self) -> bool {
        self.diagnostics.iter().all(|diagnostic| diagnostic.severity != Severity::Error)
    }
}

/// An error after which nothing can be checked, such as an unreadable cell, is listed with the findings before it.
pub fn check_scenario(scenario: &Scenario, progress: &dyn Progress) -> CheckReport {
    let mut scenario = scenario.clone();
    scenario.source.check_policy.deny_by_default(checks::NO_ERRORS);
    let collector = Arc::clone(scenario.source.check_policy.collector.insert(Arc::default()));
    let fatal_error = run_checks(&scenario, progress).err();
    let mut diagnostics = std::mem::take(&mut *lock_ignoring_poison(&collector));
    diagnostics.extend(fatal_error.map(|error| error.diagnostic().clone()));
    // A log in passes repeats the checks of each shard.
    let mut seen_messages = HashSet::new();
    diagnostics.retain(|diagnostic| seen_messages.insert(diagnostic.message.clone()));
    diagnostics.sort_by_key(|diagnostic| std::cmp::Reverse(diagnostic.severity));
    CheckReport { name: scenario.name, diagnostics }
}

/// With no rule set there are no results to compare, so an ambiguous finding is a warning.
fn run_checks(scenario: &Scenario, progress: &dyn Progress) -> Result<()> {
    scenario.require_log()?;
    if !scenario.rule_sets.is_empty() {
        return scenario.run_with(RunOptions::METRICS_ONLY, progress).map(drop);
    }
    let (_, summary) = input::read_checked_log(scenario.as_view(), progress)?;
    scenario.source.check_policy.resolve_diagnostics(summary.iter_warnings()).map(drop)
}

//! Applies the `checks:` section: a check detects, and the severity of its code decides.

use std::sync::{Arc, Mutex};

use stopsell_core::diagnostic::{Code, Diagnostic, Severity};
use stopsell_core::error::{Error, Result};
use stopsell_core::keyword;
use stopsell_core::lock::lock_ignoring_poison;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CheckLevel {
    Allow,
    Warn,
    Deny,
}

keyword!(CheckLevel, "a check level", [("allow", Self::Allow), ("warn", Self::Warn), ("deny", Self::Deny)]);

#[derive(Debug, Clone, Default)]
pub struct CheckPolicy {
    /// The first entry of a code applies.
    pub levels: Vec<(Code, CheckLevel)>,
    /// If set, it receives every finding, and an error does not end the command.
    pub collector: Option<Arc<Mutex<Vec<Diagnostic>>>>,
}

impl CheckPolicy {
    pub fn get_level(&self, code: Code) -> Option<CheckLevel> {
        self.levels.iter().find(|(listed_code, _)| *listed_code == code).map(|(_, level)| *level)
    }

    /// Makes `code` an error, unless it has a level already.
    pub fn deny_by_default(&mut self, code: Code) {
        self.levels.push((code, CheckLevel::Deny));
    }

    /// The diagnostic with the severity of its code, or `None` if it is allowed. An error is returned as `Err`.
    pub fn resolve_diagnostic(&self, mut diagnostic: Diagnostic) -> Result<Option<Diagnostic>> {
        diagnostic.severity = match self.get_level(diagnostic.code) {
            Some(CheckLevel::Allow) => return Ok(None),
            Some(CheckLevel::Warn) => Severity::Warning,
            Some(CheckLevel::Deny) => Severity::Error,
            None => diagnostic.severity,
        };
        match &self.collector {
            Some(collector) => lock_ignoring_poison(collector).push(diagnostic.clone()),
            None if diagnostic.severity == Severity::Error => {
                return Err(Error::from_code(diagnostic.code, diagnostic.message));
            }
            None => {}
        }
        Ok(Some(diagnostic))
    }

    /// [`Self::resolve_diagnostic`] for each item.
    pub fn resolve_diagnostics(&self, diagnostics: impl IntoIterator<Item = Diagnostic>) -> Result<Vec<Diagnostic>> {
        diagnostics.into_iter().filter_map(|diagnostic| self.resolve_diagnostic(diagnostic).transpose()).collect()
    }

    /// [`Self::resolve_diagnostic`], which keeps the kind and the subject of an `error` that remains one.
    pub fn resolve_error(&self, error: Error) -> Result<Option<Diagnostic>> {
        self.resolve_diagnostic(error.diagnostic().clone()).map_err(|_| error)
    }
}

//! The outcome of the validity checks: for each rule set, why the log cannot evaluate it, if it cannot.

use stopsell_core::diagnostic::Diagnostic;

/// Which rule sets a log can evaluate.
pub struct Validity {
    /// One entry for each rule set, `None` if it is valid.
    pub issues: Vec<Option<ValidityIssue>>,
}

/// Why the log cannot evaluate one rule set.
#[derive(Debug, Clone, PartialEq)]
pub struct ValidityIssue {
    /// The warning with the full explanation.
    pub diagnostic: Diagnostic,
    /// A short clause, for a cell of the gate table.
    pub summary: String,
    pub(super) key: &'static str,
    pub(super) is_censored: bool,
}

impl ValidityIssue {
    /// The value of `doubt` in JSON and CSV results.
    pub fn as_key(&self) -> &'static str {
        self.key
    }

    /// Whether the log omits calls that the rule set's metrics depend on, so that no metric may be shown.
    pub fn is_censored(&self) -> bool {
        self.is_censored
    }
}

//! Reports a log with no failed transaction, on which no rule can gain anything.

use stopsell_core::declare_codes;
use stopsell_core::diagnostic::Diagnostic;
use stopsell_log::store::RowClass;

use super::ResultContext;

declare_codes! {
    /// Every transaction of the log is a success, so it cannot show what a rule gains. It is an error in the commands
    /// `run` and `check`. Check `log.outcome`, and that the export includes the failed calls.
    pub NO_ERRORS = "no_errors";
}

pub fn check(context: &ResultContext<'_>) -> Vec<Diagnostic> {
    let message =
        "The log has no errors to evaluate a rule on. Check `log.outcome`, and that the export has the failed calls.";
    let error_count = context.totals.log_summary.count_rows(RowClass::Error);
    Vec::from_iter((error_count == 0).then(|| Diagnostic::warning(NO_ERRORS, message)))
}

//! Rejects a rule that decides by a column whose values reveal the outcome (target leakage).

use stopsell_core::column_role::ColumnRole;
use stopsell_core::declare_codes;
use stopsell_core::diagnostic::Diagnostic;
use stopsell_core::error::{Error, Result};
use stopsell_core::format::{format_count, format_count_with_noun, quote_text};
use stopsell_log::store::RowClass;

use super::LogContext;
use crate::score::log_summary::LogSummary;
use crate::score::target_leakage::LeakingValue;

declare_codes! {
    /// A rule decides by a column that reveals the outcome: it is filled only on errors or only on successes, it
    /// separates the errors from the successes, or a status or a placeholder in it occurs almost only on errors. Such a
    /// column is written after the call, so production could not use it. Any other value that always fails, such as a
    /// payment method, is a warning. To select which outcomes a rule counts as evidence, use `learn_from`; if the
    /// column is known before the call, list it in `log.known_before`.
    TARGET_LEAKAGE = "target_leakage";
}

/// The columns by which a search may key the rules that it generates.
const SEARCHED_COLUMNS: [&str; 2] = [ColumnRole::Provider.name(), ColumnRole::Hotel.name()];

/// An error or a warning for each column that leaks.
pub fn check(context: &LogContext<'_>) -> Result<Vec<Diagnostic>> {
    let LogContext { view, log_summary, decision_columns, has_key_search } = *context;
    let scenario = view.scenario;
    let policy = &scenario.source.check_policy;
    let normalize_name = |column: &str| scenario.source.resolve_column_name(column).to_lowercase();
    let mut checked_names = Vec::from_iter(scenario.known_before_columns.iter().map(|column| normalize_name(column)));
    let mut diagnostics = Vec::new();
    for column in decision_columns.iter().chain(SEARCHED_COLUMNS.iter().filter(|_| has_key_search)) {
        let name = normalize_name(column);
        if checked_names.contains(&name) {
            continue;
        }
        let populated_class =
            find_only_populated_class(log_summary, &name).filter(|_| decision_columns.contains(column));
        let leakage = populated_class.map(|class| (format!("it is filled only on {class}"), true));
        let leakage = leakage.or_else(|| describe_leakage(log_summary, &name));
        checked_names.push(name);
        let Some((evidence, is_conclusive)) = leakage else { continue };
        let message = format!(
            "{} {} the outcome ({evidence}), and a rule cannot decide by a column that is written after the \
             transaction; to select which outcomes are evidence, use `learn_from`; if it is known beforehand, list it \
             in `log.known_before`",
            quote_text(column),
            if is_conclusive { "reveals" } else { "may reveal" }
        );
        diagnostics.extend(if is_conclusive {
            policy
                .resolve_error(scenario.locate_error(Error::from_code(TARGET_LEAKAGE, message).with_column(column)))?
        } else {
            policy.resolve_diagnostic(Diagnostic::warning(TARGET_LEAKAGE, message))?
        });
    }
    Ok(diagnostics)
}

/// "errors" or "successes", if the log has both classes and `column` is non-empty in only that one.
fn find_only_populated_class(summary: &LogSummary, column: &str) -> Option<&'static str> {
    match summary.non_empty_counts.get(column)? {
        [0, error_count] if *error_count > 0 && summary.count_rows(RowClass::Success) > 0 => Some("errors"),
        [success_count, 0] if *success_count > 0 && summary.count_rows(RowClass::Error) > 0 => Some("successes"),
        _ => None,
    }
}

/// The evidence, and whether it is conclusive.
fn describe_leakage(summary: &LogSummary, column: &str) -> Option<(String, bool)> {
    let total_error_count = summary.count_rows(RowClass::Error);
    if summary.score_ranges.get(column).is_some_and(|ranges| ranges.is_status_code(total_error_count)) {
        return Some(("it is higher on every error than on any success".to_owned(), true));
    }
    let LeakingValue { value, error_count, row_count, is_conclusive } =
        summary.contingency_tables.get(column)?.find_leaking_value()?;
    let rows = format_count_with_noun(row_count, "row");
    Some((format!("{} of the {rows} with {} are errors", format_count(error_count), quote_text(value)), is_conclusive))
}

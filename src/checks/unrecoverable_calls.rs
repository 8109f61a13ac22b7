//! Detects a rule set that lacks a live rule whose blocked calls cannot be reconstructed.

use std::sync::Arc;

use stopsell_core::declare_codes;
use stopsell_core::diagnostic::Diagnostic;
use stopsell_core::format::quote_text;

use super::{ResultContext, ValidityContext, ValidityIssue};

declare_codes! {
    /// A live rule, such as a fixed list, a score or a learned rule, blocks calls at times that a replay cannot find,
    /// and the log has neither those calls nor a sample of them. The metrics of a rule set that keeps the rule omit
    /// those calls. Any other rule set cannot be evaluated. Record `log.decision`, or add `let_through` to the live
    /// rule set.
    UNRECOVERABLE_CALLS = "unrecoverable_calls";
}

pub fn check(context: &ValidityContext<'_>) -> Option<ValidityIssue> {
    let (live_set, rule_set) = (&context.view.scenario.recorded_behind.as_ref()?.rule_set, context.rule_set);
    let is_kept = |live_index: usize| {
        (0..rule_set.rules.len()).any(|index| {
            Arc::ptr_eq(&rule_set.rules[index], &live_set.rules[live_index])
                || rule_set.get_spec(index).is_some_and(|spec| Some(spec) == live_set.get_spec(live_index))
        })
    };
    let live_index =
        context.totals.reconstruction.as_ref()?.unrecoverable_rules.iter().find(|index| !is_kept(**index))?;
    let summary =
        format!("the log has no trace of the calls that {} blocked", quote_text(&live_set.get_rule_name(*live_index)));
    let message = format!(
        "Cannot evaluate {}: {summary}, and it may allow them. Record `log.decision`, or give {} `let_through`.",
        rule_set.name, live_set.name
    );
    let diagnostic = Diagnostic::warning(UNRECOVERABLE_CALLS, message);
    Some(ValidityIssue { diagnostic, summary, key: "loosens_live_rule", is_censored: true })
}

/// Warns that the metrics of the other rule sets omit those calls.
pub fn check_omissions(context: &ResultContext<'_>) -> Vec<Diagnostic> {
    let (Some(live), Some(summary)) = (&context.view.scenario.recorded_behind, &context.totals.reconstruction) else {
        return Vec::new();
    };
    let to_warning = |index: &usize| {
        let name = quote_text(&live.rule_set.get_rule_name(*index));
        let message = format!("The log has no trace of the calls that {name} blocked, so all metrics omit them.");
        Diagnostic::warning(UNRECOVERABLE_CALLS, message)
    };
    summary.unrecoverable_rules.iter().map(to_warning).collect()
}

//! The checks of a blocklist job's rule set and restored state.

use stopsell_core::diagnostic::Diagnostic;
use stopsell_core::engine::RestoreOutcome;
use stopsell_core::error::{Result, bail};
use stopsell_core::format::{format_approximate_duration, quote_text};
use stopsell_core::rule_set::RuleSet;
use stopsell_core::units::Span;

stopsell_core::declare_codes! {
    /// The export omits the calls that the rule set blocks, and the job has no state file, no `log.decision` and no
    /// `let_through` sample, so the `budget` guard cannot estimate their cost. Add any of the three.
    BUDGET_WITHOUT_SAMPLE = "budget_without_sample";
    /// The job has no state file and no `log.decision`, so it does not know what its earlier blocklists blocked, and the
    /// `budget` guard can overspend. Add either. If no service enforces the blocklists, run the job in shadow mode.
    BUDGET_WITHOUT_STATE = "budget_without_state";
    /// The export ends earlier than the rules' `delay` implies, so the job added the difference to `delay`. Set `delay`
    /// to the real lag of the export, and backtest again.
    LATE_LOG = "late_log";
    /// The rules or guards differ from those that wrote the state file. There is one message for each rule, which says
    /// what it kept, and one if the guards changed. No action is needed if the change was intended.
    RULES_CHANGED = "rules_changed";
    /// A rule blocks calls that no list of known keys can express, because it has a score column, `instances` or
    /// `judge_new_keys`. To enforce the whole rule, run it in the service with `Live`.
    UNLISTABLE_RULE = "unlistable_rule";
}

/// Checks the budget of a job with no state and no `log.decision`, whose export may omit the calls that `rule_set`
/// blocks. `is_declared` is whether `log.recorded_behind` says that it does.
pub fn check_stateless_budget(rule_set: &RuleSet, is_declared: bool) -> Result<Option<Diagnostic>> {
    if rule_set.guards.budget.is_none() {
        return Ok(None);
    }
    let name = quote_text(&rule_set.name);
    let message = match rule_set.guards.let_through {
        Some(_) => format!(
            "with no state file and no `log.decision`, the budget guard of {name} estimates the blocked calls from \
             the `let_through` sample alone, and can overspend"
        ),
        None if is_declared => bail!(
            BUDGET_WITHOUT_SAMPLE,
            "the log omits the calls that {name} blocks, so its budget guard cannot estimate their cost; use a state \
             file, set `log.decision`, or add `let_through: 2%` to its guards"
        ),
        None => format!(
            "with no state file, no `log.decision` and no `let_through`, the budget guard of {name} cannot charge the \
             calls that an enforced blocklist removes from the log, and has no effect on them"
        ),
    };
    Ok(Some(Diagnostic::warning(BUDGET_WITHOUT_STATE, message)))
}

/// Warns if the job added to any rule's `delay`.
pub fn check_lateness(extra_delays: &[Span]) -> Option<Diagnostic> {
    let max_extra_delay = extra_delays.iter().copied().max().filter(|extra_delay| *extra_delay > 0)?;
    let message = format!(
        "the log is {} later than `delay` specifies, so its latest rows are treated as arriving now; backtest with \
         the real delay",
        format_approximate_duration(max_extra_delay)
    );
    Some(Diagnostic::warning(LATE_LOG, message))
}

/// If any rule changed, reports what happened to the state of every rule.
pub fn check_restored_state(outcomes: &[RestoreOutcome]) -> Vec<Diagnostic> {
    if outcomes.iter().all(|outcome| matches!(outcome, RestoreOutcome::Unchanged(_))) {
        return Vec::new();
    }
    outcomes.iter().map(|outcome| Diagnostic::warning(RULES_CHANGED, outcome.to_string())).collect()
}

/// Warns of each rule that blocks more than a list of known keys can express.
pub fn check_unlistable_rules(rule_set: &RuleSet) -> impl Iterator<Item = Diagnostic> {
    rule_set.rules.iter().enumerate().filter_map(|(index, rule)| {
        let message = match rule.score_column() {
            Some(column) => format!(
                "the rule on {} decides each call by its score, so a blocklist cannot express what it blocks",
                quote_text(column)
            ),
            None if rule.judges_new_keys() => format!(
                "with `judge_new_keys`, the rule {} also blocks keys that are in no export, which a blocklist omits",
                quote_text(&rule_set.get_rule_name(index))
            ),
            None if rule.wiring().has_several_instances() && rule.capabilities().learns_from_outcomes => format!(
                "with `instances`, the rule {} blocks a key in some processes, and a blocklist blocks it in all",
                quote_text(&rule_set.get_rule_name(index))
            ),
            None => return None,
        };
        Some(Diagnostic::warning(UNLISTABLE_RULE, message))
    })
}

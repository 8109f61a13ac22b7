//! Notes a budget guard that counts gross lost revenue, in a scenario whose forecast is net of a fallback.

use stopsell_core::declare_codes;
use stopsell_core::diagnostic::Diagnostic;
use stopsell_core::rule_set::RuleSet;
use stopsell_core::units::Fraction;

use super::ResultContext;

declare_codes! {
    /// The scenario states a `fallback.accept` above 0%, but a budget guard has no `fallback`. The guard reads only its
    /// own settings, so it counts all blocked revenue as lost, and blocks less than its budget allows. Copy `accept`
    /// and `same` to `guards.budget.fallback`.
    GROSS_BUDGET = "gross_budget";
}

pub fn check(context: &ResultContext<'_>) -> Vec<Diagnostic> {
    let Some(fallback) = &context.view.scenario.fallback else { return Vec::new() };
    let Some(accept_rate) = fallback.accept_rate.filter(|rate| *rate > Fraction::default()) else { return Vec::new() };
    let same_setting =
        fallback.match_columns.as_ref().map_or_default(|columns| format!(", same: [{}]", columns.join(", ")));
    let counts_gross_cost =
        |rule_set: &&RuleSet| rule_set.guards.budget.is_some() && rule_set.guards.budget_fallback.is_none();
    let build_note = |rule_set: &RuleSet| {
        let message = format!(
            "In {}, the budget guard counts all blocked revenue as lost, so it blocks less than its budget allows. \
             Add `fallback: {{ accept: {}{same_setting} }}` to `guards.budget`.",
            rule_set.name,
            accept_rate.format_percent()
        );
        Diagnostic::note(GROSS_BUDGET, message)
    };
    context.view.rule_sets.iter().filter(counts_gross_cost).map(build_note).collect()
}

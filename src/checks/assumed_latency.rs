//! Notes that rules learn each outcome with no delay, because the scenario gives no latency.

use stopsell_core::declare_codes;
use stopsell_core::diagnostic::Diagnostic;

use super::ResultContext;

declare_codes! {
    /// The scenario has no `log.latency`, so rules learn each outcome at the instant that its call starts. With slow
    /// errors, such as timeouts, that overestimates their benefit. Set `log.latency` to a column or a fixed duration.
    ASSUMED_LATENCY = "assumed_latency";
}

pub fn check(context: &ResultContext<'_>) -> Vec<Diagnostic> {
    let mut rules = context.view.rule_sets.iter().flat_map(|rule_set| &rule_set.rules);
    if !context.view.scenario.is_latency_missing() || !rules.any(|rule| rule.capabilities().learns_from_outcomes) {
        return Vec::new();
    }
    let message = "The scenario gives no `log.latency`, so each outcome is assumed to be known at the instant that its \
                   transaction starts. Where errors are slow, as timeouts are, rules react later in production.";
    vec![Diagnostic::note(ASSUMED_LATENCY, message)]
}

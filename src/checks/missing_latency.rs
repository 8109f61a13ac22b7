//! Rejects slow-call settings when the log has no latency: every call would take 0 s, and the settings would be inert.

use stopsell_core::declare_codes;
use stopsell_core::error::{Error, ErrorKind, Result};
use stopsell_core::format::quote_text;
use stopsell_core::rule_set::RuleSet;

use super::SettingsContext;

declare_codes! {
    /// A rule has settings for slow calls, such as `slower_than`, but the scenario does not say how long calls take.
    /// Name the column in `log.latency`.
    pub MISSING_LATENCY = "missing_latency";
}

pub fn check(context: &SettingsContext<'_>) -> Result<()> {
    let scenario = context.view.scenario;
    if scenario.is_latency_missing()
        && let Some(rule_set) = context.view.rule_sets.iter().find(|rule_set| requires_latency(rule_set))
    {
        let message = format!(
            "the rule set {} has settings for slow calls, but `log.latency` is not set; name the latency column there",
            quote_text(&rule_set.name)
        );
        let error = Error::from_code(MISSING_LATENCY, message).with_location(scenario.path().display());
        return Err(error.with_default_kind(ErrorKind::Settings));
    }
    Ok(())
}

fn requires_latency(rule_set: &RuleSet) -> bool {
    rule_set.rules.iter().any(|rule| rule.capabilities().requires_latency || rule.wiring().slower_than.is_some())
}

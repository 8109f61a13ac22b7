//! Notes a forecast whose `fallback.accept` is neither stated nor estimated.

use stopsell_core::declare_codes;
use stopsell_core::diagnostic::Diagnostic;

use super::ResultContext;

declare_codes! {
    /// The scenario has no `fallback.accept`, and it was not estimated: the log has too few parallel searches with a
    /// failed call, or `economics.recapture` is set. The forecast assumes that every displaced customer leaves, so lost
    /// revenue is an upper bound. Set `fallback.accept` to the share who continue with another provider, or to `0%` to
    /// state that they leave. `init` asks for it with this code, and takes it as the option `accept`.
    pub UNKNOWN_ACCEPT_RATE = "unknown_accept_rate";
}

pub fn check(context: &ResultContext<'_>) -> Vec<Diagnostic> {
    let scenario = context.view.scenario;
    let is_stated = scenario.fallback.as_ref().is_some_and(|fallback| fallback.accept_rate.is_some());
    if !scenario.forecasts() || is_stated || context.totals.accept_estimate.is_some() {
        return Vec::new();
    }
    let cause = if scenario.build_scoring_config().estimates_accept_rate() {
        "the log has too few parallel searches with a failed call to estimate it. Set it"
    } else {
        "`economics.recapture` applies to net value only. Remove `recapture`, and set `accept`"
    };
    let message = format!(
        "The loss is an upper bound, because `fallback.accept` is not set and {cause} to the share of customers who \
         continue with another provider when theirs is blocked, as in `fallback: {{ accept: 80% }}`, or to 0% if they \
         leave."
    );
    vec![Diagnostic::note(UNKNOWN_ACCEPT_RATE, message)]
}

//! Says that the metrics are estimates from a reconstructed log, and what would narrow their bounds.

use stopsell_core::declare_codes;
use stopsell_core::diagnostic::Diagnostic;
use stopsell_core::format::format_count_with_noun;

use super::ResultContext;

declare_codes! {
    /// A live rule set blocked some calls, so they are reconstructed, and each metric has `bounds`. To narrow them, give
    /// the live rule set `guards: { let_through: 5% }`, and record `log.decision`. `stopsell plan` shows how much to let
    /// through, and for how long.
    pub(crate) RECONSTRUCTED_LOG = "reconstructed_log";
}

pub fn check(context: &ResultContext<'_>) -> Vec<Diagnostic> {
    let totals = context.totals;
    let Some(summary) = totals.reconstruction.as_ref().filter(|_| !totals.imputations.is_empty()) else {
        return Vec::new();
    };
    let subject = if summary.has_blocked_rows { "The outcomes of the calls" } else { "The calls" };
    let name = context.view.scenario.recorded_behind.as_ref().map_or("production", |live| &live.rule_set.name);
    let source = match summary.sampled_count {
        0 => "with no sample, from the calls around each block. `let_through` would narrow the bounds".to_owned(),
        count => format!("from {} and the calls around each block", format_count_with_noun(count, "sampled call")),
    };
    let message = format!("{subject} that {name} blocked are estimated {source}. All metrics are relative to no rule.");
    vec![Diagnostic::note(RECONSTRUCTED_LOG, message)]
}

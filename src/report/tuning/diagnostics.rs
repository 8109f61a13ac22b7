//! The notes and warnings of `tune`.

use stopsell_core::declare_codes;
use stopsell_core::diagnostic::Diagnostic;
use stopsell_core::format::{format_count_with_noun, format_decimal, format_list, quote_text};
use stopsell_core::units::format_span;

use crate::tune::Tuning;
use crate::tune::top_candidates::ASSUMED_LATENCY;
use crate::tune::trial::Disqualification;

declare_codes! {
    /// The scenario has no `log.latency`, and `tune` excluded the candidates that lose most of their error reduction if
    /// outcomes arrive after a short delay. Set `log.latency` to a column or a duration to have them considered.
    LATENCY_SENSITIVE_CANDIDATES = "latency_sensitive_candidates";
    /// The best candidate used `consecutive_errors`, and its results depended on the order of tied timestamps, so `tune`
    /// searched again without such candidates. Export the log with finer timestamps to have them considered.
    AMBIGUOUS_STREAK_CANDIDATES = "ambiguous_streak_candidates";
    /// Reports the average precision of the score column on the holdout, which is the area under its precision-recall
    /// curve. A random score has the error rate as its average precision, so a useful score is well above that.
    SCORE_AVERAGE_PRECISION = "score_average_precision";
    /// `tune` ran in shards, which cannot replay a guard that depends on the whole log. The recommended rule set has the
    /// guard, but its metrics are without it. To measure the guard, run the rule set on a period that fits one machine.
    GUARD_NOT_REPLAYED = "guard_not_replayed";
}

/// For example, `the budget guard`. `None` if every guard of the recommended rule set was replayed.
pub fn format_omitted_guards(tuning: &Tuning) -> Option<String> {
    let names = format_list(tuning.omitted_guards.iter().map(ToString::to_string), "and");
    match tuning.omitted_guards.len() {
        0 => None,
        1 => Some(format!("the {names} guard")),
        _ => Some(format!("the {names} guards")),
    }
}

/// The diagnostics of the holdout backtest, and then those of the search.
pub fn collect_diagnostics(tuning: &Tuning) -> Vec<Diagnostic> {
    let mut diagnostics = match &tuning.holdout_backtest {
        Some(holdout) => holdout.diagnostics().to_vec(),
        None => tuning.log_summary.iter_warnings().collect(),
    };
    if let Some(guards) = format_omitted_guards(tuning) {
        let message =
            format!("the figures of the recommended rule set are without {guards}, which shards cannot replay");
        diagnostics.push(Diagnostic::note(GUARD_NOT_REPLAYED, message));
    }
    let format_excluded_count = |reason: Disqualification| {
        let trials = tuning.selection.iter_searched_trials();
        let count = trials.filter(|trial| trial.disqualification == Some(reason)).count();
        (count > 0).then(|| format_count_with_noun(count, "candidate"))
    };
    if let Some(candidates) = format_excluded_count(Disqualification::LatencySensitive) {
        let message = format!(
            "excluded {candidates} that would lose most of the error reduction at a latency of {}, because \
             `log.latency` is not set",
            format_span(ASSUMED_LATENCY)
        );
        diagnostics.push(Diagnostic::note(LATENCY_SENSITIVE_CANDIDATES, message));
    }
    if let Some(candidates) = format_excluded_count(Disqualification::AmbiguousStreaks) {
        let message =
            format!("excluded {candidates} with `consecutive_errors`: the timestamps are too coarse to order outcomes");
        diagnostics.push(Diagnostic::note(AMBIGUOUS_STREAK_CANDIDATES, message));
    }
    if let Some(curve) = &tuning.precision_recall_curve {
        let message = format!(
            "on the holdout, the area under the precision-recall curve of {} is {}; a random score gets {}",
            quote_text(&curve.column),
            format_decimal(curve.average_precision, 3),
            format_decimal(curve.base_rate, 3)
        );
        diagnostics.push(Diagnostic::note(SCORE_AVERAGE_PRECISION, message));
    }
    diagnostics
}

//! Detects a live rule set whose blocks, as production enforced them, differ from those of its file.

use stopsell_core::declare_codes;
use stopsell_core::diagnostic::Diagnostic;
use stopsell_core::format::{
    format_count, format_count_with_noun, format_exact_percent, format_percent, format_rfc3339,
};

use super::ResultContext;
use crate::counterfactual::live_rule_set::get_sample_rate;

declare_codes! {
    /// Production does not do what the live rule set's file says: its blocks let through over 3 times or under a third
    /// of the `let_through` share, some blocks had their usual traffic, or `log.decision` records another share
    /// as sampled, or blocked calls outside them. The reconstruction follows production. Correct the file or the deployment, or set the `from` and `to` of
    /// `log.recorded_behind` to the time in which the rule set was live.
    pub(crate) SAMPLE_MISMATCH = "sample_mismatch";
}

/// A few blocks can seem unenforced by chance, or be cut short by a restart.
const MIN_UNENFORCED_BLOCK_COUNT: u64 = 3;
/// The start of an export has blocks whose evidence is in no row, so a few blocked calls are always unexplained.
const MAX_UNEXPLAINED_SHARE: f64 = 0.25;

pub fn check(context: &ResultContext<'_>) -> Vec<Diagnostic> {
    let (Some(live), Some(summary)) = (&context.view.scenario.recorded_behind, &context.totals.reconstruction) else {
        return Vec::new();
    };
    let sample_rate = get_sample_rate(&live.rule_set);
    // `keep_open` and `budget` allow further calls by design.
    let allows_only_sample = !live.rule_set.guards.has_non_sampling_guard();
    let blocked_count = context.totals.log_summary.blocked_row_count;
    let difference = if summary.is_sample_too_small(sample_rate)
        || allows_only_sample && summary.is_sample_too_large(sample_rate)
    {
        format!(
            "should let {} of the calls through, but have {}, which is {} of the usual traffic",
            format_exact_percent(sample_rate),
            format_count(summary.recorded_count),
            format_percent(summary.compute_recorded_share())
        )
    } else if let Some(share) = summary.implausible_sample_share {
        format!(
            "should let {} of the calls through, but `log.decision` records {} as sampled; a call that another guard \
             allows is not part of the sample",
            format_exact_percent(sample_rate),
            format_percent(share)
        )
    } else if let Some(time) = summary.first_unenforced_time
        && allows_only_sample
        && summary.unenforced_block_count >= MIN_UNENFORCED_BLOCK_COUNT
    {
        let block_count = format_count_with_noun(summary.unenforced_block_count, "block");
        format!(
            "were not all enforced: {block_count} had about the usual traffic, the first from {}",
            format_rfc3339(time)
        )
    } else if summary.unexplained_blocked_count as f64 > MAX_UNEXPLAINED_SHARE * blocked_count as f64 {
        let counts = [summary.unexplained_blocked_count, blocked_count].map(format_count);
        format!("do not cover {} of the {} calls that `log.decision` records as blocked", counts[0], counts[1])
    } else {
        return Vec::new();
    };
    vec![Diagnostic::warning(SAMPLE_MISMATCH, format!("The blocks of {} {difference}.", live.rule_set.name))]
}

//! Notes a rule set whose benefit is concentrated in a few time buckets.

use std::cmp::Reverse;

use stopsell_core::declare_codes;
use stopsell_core::diagnostic::Diagnostic;
use stopsell_core::format::{format_duration, format_list, format_percent, quote_text, to_datetime};
use stopsell_core::units::{DAY, Span, Time};

use super::{ResultContext, format_shortened_list};
use crate::metrics::timeline::select_bucket_width;
use crate::metrics::{Impact, Metric};
use crate::score::totals::RuleSetTotals;

declare_codes! {
    /// More than half of the errors that a rule set avoids, or of the failed sessions if the headline counts those,
    /// fall in 3 of at least 12 time buckets (days, for most logs). Its benefit depends on a few incidents and may not
    /// recur. Backtest a longer period.
    pub FEW_INCIDENTS = "few_incidents";
}

/// The scored period is divided into at most this many buckets.
const MAX_BUCKET_COUNT: i64 = 200;
const MIN_BUCKET_COUNT: usize = 12;
/// The benefit is concentrated if the top `TOP_BUCKET_COUNT` buckets hold more than `MAX_TOP_SHARE` of it.
const TOP_BUCKET_COUNT: usize = 3;
const MAX_TOP_SHARE: f64 = 0.5;
/// Similar rule sets depend on the same incidents, so those after this many share one note.
const MAX_DETAILED_NOTES: usize = 3;

pub fn check(context: &ResultContext<'_>) -> Vec<Diagnostic> {
    let Some((first_time, last_time)) = context.totals.log_summary.time_range else { return Vec::new() };
    let bucket_width = select_bucket_width(first_time, last_time, MAX_BUCKET_COUNT);
    let benefit_metric = context.totals.log_summary.get_benefit_metric();
    let mut messages = Vec::new();
    let mut remaining_names = Vec::new();
    for (rule_set, totals) in context.iter_valid_rule_sets() {
        let Some(details) = describe_concentration(totals, benefit_metric, bucket_width) else { continue };
        let name = quote_text(&rule_set.name);
        if messages.len() < MAX_DETAILED_NOTES {
            messages.push(format!("Most of the benefit of {name} comes from a few incidents: {details}."));
        } else {
            remaining_names.push(name);
        }
    }
    if !remaining_names.is_empty() {
        let names = format_shortened_list(remaining_names);
        messages.push(format!("Most of the benefit also comes from a few incidents for {names}."));
    }
    messages.into_iter().map(|message| Diagnostic::note(FEW_INCIDENTS, message)).collect()
}

/// The share and the start times of the top buckets, if the benefit is concentrated in them.
fn describe_concentration(totals: &RuleSetTotals, benefit_metric: Metric, bucket_width: Span) -> Option<String> {
    let timeline = totals.breakdowns.impact.timeline.to_bucket_width(bucket_width);
    let bucket_count = timeline.buckets.len();
    // A bucket in which failed sessions increase has no benefit.
    let (noun, get_benefit): (_, fn(&Impact) -> u64) = match benefit_metric {
        Metric::FailedSessionReduction => {
            ("failed sessions", |impact| impact.avoided_failed_sessions.assumed.try_into().unwrap_or(0))
        }
        _ => ("errors", |impact| impact.blocked.error_count),
    };
    let top_buckets = select_top_buckets(timeline.iter().map(|(start, impact)| (start, get_benefit(&impact))));
    let top_benefit: u64 = top_buckets.iter().map(|(_, benefit)| benefit).sum();
    let top_share = top_benefit as f64 / timeline.buckets.iter().map(get_benefit).sum::<u64>() as f64;
    let has_benefit = get_benefit(&totals.compute_impact()) > 0;
    (has_benefit && bucket_count >= MIN_BUCKET_COUNT && top_share > MAX_TOP_SHARE).then(|| {
        let (unit, time_format) = match bucket_width {
            DAY => ("days".to_owned(), "%-d %b %Y"),
            _ => (format!("intervals of {}", format_duration(bucket_width)), "%-d %b %H:%M"),
        };
        let starts = top_buckets.iter().map(|(start, _)| to_datetime(*start).format(time_format).to_string());
        format!(
            "{} of the {noun} it avoids fall in {} of {bucket_count} {unit} ({})",
            format_percent(top_share),
            top_buckets.len(),
            format_list(starts, "and")
        )
    })
}

/// From each bucket's start time and benefit, the non-empty buckets with the most, in time order.
fn select_top_buckets(buckets: impl Iterator<Item = (Time, u64)>) -> Vec<(Time, u64)> {
    let mut buckets: Vec<_> = buckets.filter(|(_, benefit)| *benefit > 0).collect();
    buckets.sort_by_key(|(_, benefit)| Reverse(*benefit));
    buckets.truncate(TOP_BUCKET_COUNT);
    buckets.sort_unstable();
    buckets
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn top_buckets_are_non_empty_and_in_time_order() {
        assert_eq!(select_top_buckets((0..).zip([2, 0, 9, 2, 5])), [(0, 2), (2, 9), (4, 5)]);
        assert_eq!(select_top_buckets((0..).zip([0, 7, 0])), [(1, 7)]);
    }
}

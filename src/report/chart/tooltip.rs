//! The tooltip texts that several charts share.

use stopsell_core::format::{
    escape_unprintable, format_count, format_count_with_noun, format_datetime, format_optional_percent,
};
use stopsell_core::units::Time;

use crate::backtest::{Backtest, SetResult};
use crate::metrics::Metric;
use crate::replay::Counts;
use crate::report::labels;

/// The rule set's name, then one line for each labelled metric.
pub fn format_rule_set_tooltip(backtest: &Backtest, set: &SetResult, metrics: &[(&str, Metric)]) -> String {
    let mut tooltip = escape_unprintable(set.name());
    if set.validity_issue.is_some() {
        return tooltip + "\nThe log cannot evaluate it.";
    }
    for &(label, metric) in metrics {
        tooltip += &format!("\n{label}: {}", metric.format_value(set.get(metric)));
        let interval = labels::format_long_run_interval(backtest, set, metric);
        if let Some(bounds) = set.bounds(metric) {
            let long_run_clause = interval.map_or_default(|interval| format!("; long run {interval}"));
            tooltip += &format!(" (bounds {}{long_run_clause})", labels::format_bounds(metric, bounds));
        } else if let Some(interval) = interval {
            tooltip += &format!(" ({interval})");
        }
    }
    tooltip
}

/// The counts of one time bucket, of which `blocked` is a subset.
pub fn format_bucket_tooltip(start: Time, logged: Counts, blocked: Option<Counts>) -> String {
    let mut tooltip = format!(
        "From {}\n{}, {} ({})",
        format_datetime(start),
        format_count_with_noun(logged.row_count, "transaction"),
        format_count_with_noun(logged.error_count, "error"),
        format_optional_percent(logged.error_rate())
    );
    if let Some(blocked) = blocked.filter(|blocked| blocked.row_count > 0) {
        tooltip += &format!(
            "\n{} blocked, {} avoided\nError rate with the rule set: {}",
            format_count(blocked.row_count),
            format_count_with_noun(blocked.error_count, "error"),
            format_optional_percent((logged - blocked).error_rate())
        );
    }
    tooltip
}

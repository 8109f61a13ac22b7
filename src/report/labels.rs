//! The names of metrics and rule sets, and the format of intervals, that tables, sentences and charts share.

use stopsell_core::format::format_percentage_points;

use crate::backtest::{Backtest, SetResult};
use crate::metrics::{Interval, Metric, MetricUnit};

/// The first cell of a row of bounds. The indentation subordinates the row to the one above it.
pub const BOUNDS_ROW_LABEL: &str = "  bounds";

pub fn get_benefit_label(benefit_metric: Metric) -> &'static str {
    if benefit_metric == Metric::FailedSessionReduction { "Failed-session reduction" } else { "Error reduction" }
}

pub fn get_lost_share_label(has_revenue: bool) -> &'static str {
    if has_revenue { "Lost revenue share" } else { "Lost success share" }
}

/// A rule set's name for use in a sentence, where an unquoted name such as "both" would be ambiguous.
pub fn format_quoted_name(result: &SetResult) -> String {
    format!("“{}”", result.name())
}

/// A rule set's name for use in a list, with `(baseline)` if it is the baseline of several.
pub fn format_list_label(backtest: &Backtest, result: &SetResult) -> String {
    let suffix = if backtest.is_baseline(result) && backtest.set_results.len() > 1 { " (baseline)" } else { "" };
    format!("{}{suffix}", result.name())
}

/// `10.0% to 20.0%`
pub fn format_interval(metric: Metric, Interval { low, high }: Interval) -> String {
    format!("{} to {}", metric.format_value(Some(low)), metric.format_value(Some(high)))
}

/// The range of an estimate. Ends that are equal as text give `about 12`, since the estimate is still not exact.
pub fn format_estimate_range(Interval { low, high }: Interval, format_end: impl Fn(f64) -> String) -> String {
    match [low, high].map(format_end) {
        [low, high] if low == high => format!("about {low}"),
        [low, high] => format!("{low} to {high}"),
    }
}

pub fn format_bounds(metric: Metric, bounds: Interval) -> String {
    format_estimate_range(bounds, |value| format_bound(metric, value))
}

/// The ends of a prediction interval are fractional even for a count, so they are rounded.
fn format_bound(metric: Metric, value: f64) -> String {
    use Metric::{
        ErrorsBeforeBlock, HoursWithoutProvider, LongestHoursWithoutProvider, MinutesHeldAfter, MinutesToBlock,
    };
    let is_fractional = matches!(
        metric,
        HoursWithoutProvider | LongestHoursWithoutProvider | MinutesToBlock | MinutesHeldAfter | ErrorsBeforeBlock
    );
    let is_integer = metric.unit() == MetricUnit::Count && !is_fractional;
    metric.format_value(Some(if is_integer { value.round() } else { value }))
}

/// Empty if `metric` has no bounds.
pub fn format_bounds_cell(result: &SetResult, metric: Metric) -> String {
    result.bounds(metric).map_or_default(|bounds| format_bounds(metric, bounds))
}

/// The long-run confidence interval of `metric`, if it has one.
pub fn format_long_run_interval(backtest: &Backtest, result: &SetResult, metric: Metric) -> Option<String> {
    let format_range = if result.has_bounds() { format_bounds } else { format_interval };
    backtest.get_long_run_interval(result, metric).map(|interval| format_range(metric, interval))
}

/// `title`, marked if its values are estimates that are shown without their bounds.
pub fn mark_estimated(title: &str, is_estimated: bool) -> String {
    format!("{title}{}", if is_estimated { " (estimated)" } else { "" })
}

/// The interval of a difference, with signs. Shares are in percentage points.
pub fn format_change_interval(metric: Metric, Interval { low, high }: Interval) -> String {
    let format_bound = |change: f64| {
        if metric.unit() == MetricUnit::Share { format_percentage_points(change) } else { metric.format_change(change) }
    };
    format!("{} to {}", format_bound(low), format_bound(high))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bounds_with_equal_ends_are_not_shown_as_a_range() {
        let format_range = |low, high| format_bounds(Metric::Recall, Interval { low, high });
        assert_eq!([format_range(0.0, 0.0), format_range(0.1, 0.2)], ["about 0%", "10.0% to 20.0%"]);
    }
}

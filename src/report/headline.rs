//! The headline of a backtest: its result in sentences.

use stopsell_core::format::{
    format_count, format_count_with_noun, format_optional_percent, format_percent, format_percentage_points,
};

use super::labels::{
    format_bounds, format_estimate_range, format_long_run_interval, format_quoted_name, get_benefit_label,
};
use super::model::backtest::BacktestModel;
use super::model::forecast::is_loss_upper_bound;
use super::model::rule_set::RuleSetModel;
use super::{audit, customers, findings, summary};
use crate::backtest::{Backtest, SetResult};
use crate::metrics::bootstrap::InsufficientData;
use crate::metrics::{Interval, Metric, MetricInputs};
use crate::score::unobserved_cost::UnobservedCost;

const BOUNDS_DEFINITION: &str = "The ranges are 95% bounds on this period's true values. They rest on a model of the \
                                 blocked calls, whose outcomes the log lacks.";

/// What is known of the values in a sentence.
#[derive(Clone, Copy)]
pub enum Accuracy<'a> {
    Exact,
    /// They come from one completed log.
    Estimated,
    /// They are estimates, with the bounds of this result.
    Bounded(&'a SetResult),
}

/// The main sentence about the top-ranked rule set, and then the supporting ones.
pub fn describe_backtest(model: &BacktestModel<'_>) -> Vec<String> {
    let top_ranked = model.get_top_ranked();
    let mut lines = describe_main_result(model);
    if top_ranked.validity_issue.is_none() {
        lines.extend(build_detail_lines(model, top_ranked));
        lines.extend(describe_baseline_difference(model, top_ranked));
    }
    lines
}

/// The effect of the top-ranked rule set, and the findings of an audit.
pub fn describe_main_result(model: &BacktestModel<'_>) -> Vec<String> {
    let top_ranked = model.get_top_ranked();
    let role = match model.rule_sets.len() {
        _ if model.audit.is_some() => ", as it runs in production,",
        2.. if top_ranked.is_baseline() => ", the baseline,",
        _ => "",
    };
    let main_sentence = match top_ranked.validity_issue {
        Some(_) => describe_invalid_set(top_ranked),
        None => format!("{}{role} {}.", format_quoted_name(top_ranked.source), describe_effect(model, top_ranked)),
    };
    let audit_lines = model.audit.iter().flat_map(|audit| audit::describe_findings(audit, model.get_revenue_label()));
    [main_sentence].into_iter().chain(audit_lines).chain(findings::describe_findings(model)).collect()
}

pub fn describe_invalid_set(rule_set: &RuleSetModel<'_>) -> String {
    let reason = if rule_set.is_measured { ": its result depends on the order of tied timestamps" } else { "" };
    format!("{} cannot be evaluated on this log{reason}.", format_quoted_name(rule_set.source))
}

/// A clause that explains why `results`, or their difference, have no interval.
pub fn describe_missing_interval<'a>(results: impl IntoIterator<Item = &'a SetResult>) -> String {
    let cause = results.into_iter().find_map(|result| result.insufficient_data);
    cause.unwrap_or(InsufficientData::TooFewIncidents).describe_cause()
}

/// `cuts the error rate by X% for Y% of revenue`, with any qualifications.
pub fn describe_effect(model: &BacktestModel<'_>, rule_set: &RuleSetModel<'_>) -> String {
    let prefix = match rule_set.source.get_impact() {
        impact if impact.blocked.row_count > 0 || impact.lost_revenue.assumed != 0 => "",
        impact if impact.unscored.row_count > 0 => "blocks nothing that is scored, so it ",
        _ => {
            let errors = format_count_with_noun(model.source.scored_counts.error_count, "error");
            return format!("blocks nothing, in a period with {errors}");
        }
    };
    let is_upper_bound =
        is_loss_upper_bound(model.source, rule_set.source.get_impact(), model.source.traffic.compute_total());
    let accuracy = if rule_set.source.has_bounds() { Accuracy::Bounded(rule_set.source) } else { Accuracy::Exact };
    let tradeoff =
        describe_tradeoff(model.get_benefit_metric(), model.get_revenue_label(), is_upper_bound, accuracy, |metric| {
            rule_set.metrics.get(metric)
        });
    format!("{prefix}{tradeoff}")
}

/// `cuts the error rate by X% for Y% of {cost_label}`. The verbs follow the signs of the two values.
pub fn describe_tradeoff(
    benefit_metric: Metric,
    cost_label: &str,
    is_loss_upper_bound: bool,
    accuracy: Accuracy<'_>,
    get_value: impl Fn(Metric) -> Option<f64>,
) -> String {
    let [reduction, lost_share] = [benefit_metric, Metric::LostRevenueShare].map(get_value);
    let verb = if reduction.is_some_and(|reduction| reduction < 0.0) { "raises" } else { "cuts" };
    let object = if benefit_metric == Metric::FailedSessionReduction { "failed sessions" } else { "the error rate" };
    let connective = if lost_share.is_some_and(|share| share < 0.0) { "and gains" } else { "for" };
    let format_share = |metric: Metric, share: Option<f64>| {
        let magnitude = format_optional_percent(share.map(f64::abs));
        let Accuracy::Bounded(result) = accuracy else { return magnitude };
        let Some(Interval { low, high }) = result.bounds(metric) else { return magnitude };
        // The verb carries the sign of a negative value, so its bounds are negated too.
        let bounds = if share.is_some_and(|share| share < 0.0) {
            Interval { low: -high, high: -low }
        } else {
            Interval { low, high }
        };
        format!("{magnitude} ({})", format_bounds(metric, bounds))
    };
    let (reduction, lost_share) =
        (format_share(benefit_metric, reduction), format_share(Metric::LostRevenueShare, lost_share));
    let qualifier = if matches!(accuracy, Accuracy::Exact) { "" } else { "an estimated " };
    // The true value may be above an estimate.
    let is_loss_upper_bound = is_loss_upper_bound && matches!(accuracy, Accuracy::Exact);
    let lost_share =
        if is_loss_upper_bound { format!("at most {}", lost_share.trim_start_matches('<')) } else { lost_share };
    format!("{verb} {object} by {qualifier}{reduction} {connective} {lost_share} of {cost_label}")
}

/// The absolute impact, the confidence intervals, and the assumptions behind the lost revenue.
pub fn build_detail_lines(model: &BacktestModel<'_>, rule_set: &RuleSetModel<'_>) -> Vec<String> {
    let impact = rule_set.source.get_impact();
    let mut lines = Vec::new();
    lines.extend(rule_set.source.has_bounds().then(|| BOUNDS_DEFINITION.to_owned()));
    if impact.blocked.row_count > 0 {
        lines.push(describe_absolute_impact(model, rule_set));
        // An audit describes only the scored period.
        lines.extend(model.audit.is_none().then(|| describe_intervals(model, rule_set)));
    }
    if impact.blocked.row_count + impact.unscored.row_count > 0 {
        lines.extend(customers::describe_fallback_assumption(model, rule_set));
        lines.extend(customers::describe_peak_unavailability(model, rule_set));
    }
    lines.extend(describe_unobserved_cost(model, rule_set));
    lines
}

fn describe_absolute_impact(model: &BacktestModel<'_>, rule_set: &RuleSetModel<'_>) -> String {
    let Backtest { log_summary, economics, scored_counts, .. } = model.source;
    let lost_revenue = rule_set.metrics.get(Metric::LostRevenue).unwrap_or_default();
    let net_value_clause = rule_set.metrics.get(Metric::NetValue).map(|net_value| {
        format!(", for a net value of {}", summary::format_money(net_value, log_summary, economics.as_ref()))
    });
    format!(
        "{} {} of {} and {}{}.",
        if model.source.is_estimated() { "By that estimate, it avoids" } else { "It avoids" },
        format_count(rule_set.source.get_blocked_counts().error_count),
        format_count_with_noun(scored_counts.error_count, "error"),
        summary::describe_loss_or_gain(lost_revenue, log_summary, economics.as_ref()),
        net_value_clause.unwrap_or_default()
    )
}

fn describe_intervals(model: &BacktestModel<'_>, rule_set: &RuleSetModel<'_>) -> String {
    let benefit_metric = model.get_benefit_metric();
    let [Some(reduction), Some(lost_share)] = [benefit_metric, Metric::LostRevenueShare]
        .map(|metric| format_long_run_interval(model.source, rule_set.source, metric))
    else {
        return format!("There is no confidence interval: {}.", describe_missing_interval([rule_set.source]));
    };
    format!(
        "95% confidence intervals{}: {} {reduction}, lost {} {lost_share}.",
        if model.source.is_estimated() { ", for the long run" } else { "" },
        get_benefit_label(benefit_metric).to_lowercase(),
        model.get_revenue_label()
    )
}

/// A caveat if `rule_set` blocks many successes that earn nothing or are unscored, whose true cost the log omits.
pub fn describe_unobserved_cost(model: &BacktestModel<'_>, rule_set: &RuleSetModel<'_>) -> Option<String> {
    let traffic = model.source.traffic.compute_total();
    let cost = UnobservedCost::from_impact(rule_set.source.get_impact(), traffic, &model.source.log_summary)?;
    let worst_case = MetricInputs::from_impact(traffic, cost.worst_case_impact);
    Some(format!(
        "It blocks {} of {}. If those lead to sales, lost {} would be nearer {}; set `log.session` to measure it.",
        format_percent(cost.blocked_share),
        cost.population,
        model.get_revenue_label(),
        format_percent(worst_case.compute_metric(Metric::LostRevenueShare, None)?)
    ))
}

/// `None` for the baseline itself, or if the log cannot evaluate the baseline.
pub fn describe_baseline_difference(model: &BacktestModel<'_>, rule_set: &RuleSetModel<'_>) -> Option<String> {
    let baseline = model.get_baseline();
    let comparison = rule_set.versus_baseline.as_ref().filter(|_| baseline.validity_issue.is_none())?;
    let describe_change = |metric: Metric, label: &str| {
        let change = comparison.changes.get(metric)?;
        let magnitude = format_percent(change.abs()).replace('%', " points");
        let direction = if change < 0.0 { "lower" } else { "higher" };
        let bounds_clause = rule_set.source.change_bounds(metric).map_or_default(|bounds| {
            format!(" (bounds {} points)", format_estimate_range(bounds, format_percentage_points))
        });
        let comparison = match comparison.intervals.get(metric) {
            _ if change == 0.0 => format!("the same {label}"),
            Some(interval) if interval.contains(0.0) => format!("no significant difference in {label}"),
            _ => format!("{label} {magnitude} {direction}"),
        };
        Some(comparison + &bounds_clause)
    };
    let benefit_metric = model.get_benefit_metric();
    let benefit_change = describe_change(benefit_metric, &get_benefit_label(benefit_metric).to_lowercase())?;
    let cost_change = describe_change(Metric::LostRevenueShare, &format!("lost {}", model.get_revenue_label()))?;
    let caveat = comparison.intervals.get(benefit_metric).map_or(", with no interval to test significance", |_| "");
    let baseline_name = format_quoted_name(baseline.source);
    Some(format!("Against the baseline, {baseline_name}: {benefit_change}, and {cost_change}{caveat}."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn upper_bound_has_one_qualifier() {
        let describe =
            |share| describe_tradeoff(Metric::ErrorRateReduction, "revenue", true, Accuracy::Exact, |_| Some(share));
        assert!(describe(0.012).ends_with("for at most 1.20% of revenue"));
        assert!(describe(1e-6).ends_with("for at most 0.01% of revenue"));
    }

    #[test]
    fn tradeoff_verbs_follow_signs() {
        let describe = |benefit_metric: Metric, reduction: f64, lost_share: f64| {
            let get_value = |metric| Some(if metric == benefit_metric { reduction } else { lost_share });
            describe_tradeoff(benefit_metric, "revenue", false, Accuracy::Exact, get_value)
        };
        let positive = describe(Metric::ErrorRateReduction, 0.411, 0.0148);
        assert_eq!(positive, "cuts the error rate by 41.1% for 1.48% of revenue");
        let negative = describe(Metric::FailedSessionReduction, -0.411, -0.0148);
        assert_eq!(negative, "raises failed sessions by 41.1% and gains 1.48% of revenue");
    }
}

//! The three derived metrics under the headline, which the terminal, HTML and PNG reports share.

use stopsell_core::format::{
    format_amount, format_approximate_duration, format_count, format_count_with_noun, format_decimal,
    format_exact_percent, format_list, format_percent,
};
use stopsell_core::units::{DAY, HOUR, Span};

use super::labels::format_estimate_range;
use super::{customers, incidents, summary};
use crate::backtest::{Backtest, SetResult};
use crate::metrics::{Economics, Metric};

const MONTH: Span = 30 * DAY;

pub struct KeyMetric {
    pub name: &'static str,
    pub value: String,
    /// The range of the estimate in `value`, if the log hides some calls.
    pub bounds: Option<String>,
    /// The inputs and assumptions of `value`, in one or two sentences.
    pub explanation: String,
}

impl KeyMetric {
    /// `value`, with any bounds.
    pub fn format_value(&self) -> String {
        self.bounds.as_ref().map_or_else(|| self.value.clone(), |bounds| format!("{} ({bounds})", self.value))
    }
}

fn describe_bounds(result: &SetResult, metric: Metric, format_end: impl Fn(f64) -> String) -> Option<String> {
    result.bounds(metric).map(|bounds| format!("bounds {}", format_estimate_range(bounds, format_end)))
}

/// Empty for a rule set that the log cannot evaluate, or that blocks nothing.
pub fn compute_key_metrics(backtest: &Backtest, result: &SetResult) -> Vec<KeyMetric> {
    if result.validity_issue.is_some() || result.get_blocked_counts().row_count == 0 {
        return Vec::new();
    }
    let summarizers = [summarize_failure_rate, summarize_monthly_impact, summarize_caught_incidents];
    summarizers.into_iter().filter_map(|summarize| summarize(backtest, result)).collect()
}

/// A line of text for each key metric.
pub fn format_lines(backtest: &Backtest, result: &SetResult) -> Vec<String> {
    let format_line = |metric: KeyMetric| format!("{}: {}. {}", metric.name, metric.format_value(), metric.explanation);
    compute_key_metrics(backtest, result).into_iter().map(format_line).collect()
}

/// The rate whose reduction is the headline benefit.
fn summarize_failure_rate(backtest: &Backtest, result: &SetResult) -> Option<KeyMetric> {
    let (name, definition, rate_before, rate_after) = match backtest.log_summary.get_benefit_metric() {
        Metric::FailedSessionReduction => {
            let traffic = backtest.traffic.compute_total();
            let failed_share = traffic.failed_session_count as f64 / traffic.session_count as f64;
            let definition = if backtest.log_summary.has_sessions {
                "An error fails its session unless another provider answered the same search. "
            } else {
                "Each request is a session, which fails on an error or if it has no provider. "
            };
            let reduction = result.get(Metric::FailedSessionReduction)?;
            ("Failed sessions, before and after", definition, failed_share, failed_share * (1.0 - reduction))
        }
        _ => (
            "Error rate, before and after",
            "",
            backtest.scored_counts.error_rate()?,
            result.get(Metric::ErrorRateAfter)?,
        ),
    };
    let qualifier = if result.has_bounds() { "about " } else { "" };
    Some(KeyMetric {
        name,
        value: format!("{} to {}", format_percent(rate_before), format_percent(rate_after)),
        // The rate before is an estimate too, so the bounds are those of the reduction.
        bounds: result
            .bounds(backtest.log_summary.get_benefit_metric())
            .map(|bounds| format!("a reduction of {}", format_estimate_range(bounds, format_percent))),
        explanation: format!(
            "{definition}It blocks {qualifier}{}, of which {qualifier}{} would have failed (precision).",
            format_count_with_noun(result.get_blocked_counts().row_count, "transaction"),
            format_percent(result.get(Metric::Precision)?)
        ),
    })
}

/// The factor that extrapolates totals to 30 days. `None` for a log under one day, which does not cover the daily
/// traffic cycle.
pub fn compute_monthly_scale(backtest: &Backtest) -> Option<f64> {
    let log_duration = backtest.time_range.1 - backtest.time_range.0;
    (log_duration >= DAY).then(|| MONTH as f64 / log_duration as f64)
}

fn summarize_monthly_impact(backtest: &Backtest, result: &SetResult) -> Option<KeyMetric> {
    let scale = compute_monthly_scale(backtest)?;
    let log_duration = backtest.time_range.1 - backtest.time_range.0;
    let rounding_unit = if log_duration < 10 * DAY { HOUR } else { DAY };
    let rounded_duration = (log_duration + rounding_unit / 2) / rounding_unit * rounding_unit;
    let basis = format!("Scaled to 30 days from the log's {}", format_approximate_duration(rounded_duration));
    let log_summary = &backtest.log_summary;
    if let Some((economics, net_value)) = backtest.economics.as_ref().zip(result.get(Metric::NetValue)) {
        return Some(KeyMetric {
            name: "Net value per month, against no rule",
            value: summary::format_money(net_value * scale, log_summary, Some(economics)),
            bounds: describe_bounds(result, Metric::NetValue, |value| format_amount(value * scale)),
            explanation: format!("{basis}, assuming that {}.", describe_economic_assumptions(backtest, economics)),
        });
    }
    let lost_revenue = result.get(Metric::LostRevenue)? * scale;
    Some(KeyMetric {
        name: "Errors avoided per month, against no rule",
        value: summary::format_estimated_count(result.get(Metric::BlockedErrors)? * scale),
        bounds: describe_bounds(result, Metric::BlockedErrors, |count| summary::format_estimated_count(count * scale)),
        explanation: format!(
            "{basis}, it {}{}. Set `economics` to compute a net value.",
            summary::describe_loss_or_gain(lost_revenue, log_summary, backtest.economics.as_ref()),
            describe_accept_assumption(backtest).map_or_default(|clause| format!(" if {clause}"))
        ),
    })
}

/// The settings that net value depends on, as a list of clauses.
fn describe_economic_assumptions(backtest: &Backtest, economics: &Economics) -> String {
    let error_cost_clause = if backtest.pricing.error_costs.is_empty() {
        let cost = economics.error_cost;
        let amount = if cost.fract() == 0.0 { format_decimal(cost, 0) } else { cost.to_string() };
        match summary::get_currency(&backtest.log_summary, Some(economics)) {
            Some(currency) => format!("an error costs {amount} {currency}"),
            None => format!("an error costs {amount}"),
        }
    } else {
        format!("the error cost varies by {}", backtest.pricing.get_error_cost_column())
    };
    let margin_clause = match backtest.pricing.margin {
        Some(_) => "the margin varies by sale".to_owned(),
        None => format!("the margin is {}", format_exact_percent(economics.margin)),
    };
    let recapture_clause = (economics.recapture > 0.0)
        .then(|| format!("{} of blocked customers book something else", format_exact_percent(economics.recapture)));
    let fallback_clause = describe_accept_assumption(backtest).filter(|_| recapture_clause.is_none());
    format_list([error_cost_clause, margin_clause].into_iter().chain(recapture_clause).chain(fallback_clause), "and")
}

/// `None` if lost revenue is not a forecast.
fn describe_accept_assumption(backtest: &Backtest) -> Option<String> {
    backtest.has_forecast.then(|| match backtest.fallback_accept_rate {
        Some(rate) => format!(
            "{} switch to another provider{}",
            rate.format_percent(),
            customers::format_accept_estimate_suffix(backtest)
        ),
        None => "no customer switches to another provider".to_owned(),
    })
}

fn summarize_caught_incidents(backtest: &Backtest, result: &SetResult) -> Option<KeyMetric> {
    let incident_count = backtest.incidents.as_ref()?.list.len();
    let responses = result.totals.incidents.as_ref()?;
    if incident_count == 0 {
        let explanation = incidents::NO_INCIDENTS_TEXT.to_owned();
        return Some(KeyMetric { name: "Incidents", value: "none".to_owned(), bounds: None, explanation });
    }
    let time_to_block = result.get(Metric::MinutesToBlock).map(|minutes| {
        let duration = incidents::format_duration_cell(Some(incidents::convert_minutes_to_span(minutes)));
        format!("The median time to block is {duration}. ")
    });
    Some(KeyMetric {
        name: "Incidents caught",
        value: format!("{} of {}", format_count(responses.caught_count()), format_count(incident_count)),
        bounds: describe_bounds(result, Metric::IncidentsCaught, |count| format_amount(count.round())),
        explanation: format!(
            "{}Of the {} in incidents, {} are avoided.",
            time_to_block.unwrap_or_default(),
            format_count_with_noun(responses.error_count, "error"),
            Metric::IncidentRecall.format_value(result.get(Metric::IncidentRecall))
        ),
    })
}

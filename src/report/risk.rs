//! Selects the main risk of following a recommendation.

use stopsell_core::diagnostic::Severity;
use stopsell_core::format::{format_count_with_noun, format_percent, quote_text};

use super::labels::format_quoted_name;
use super::model::backtest::BacktestModel;
use super::model::rule_set::RuleSetModel;
use super::{customers, headline, summary};
use crate::backtest::recommendation::Recommendation;
use crate::backtest::verdict::LimitStatus;
use crate::checks::FEW_INCIDENTS;
use crate::metrics::Metric;

/// The first risk that applies to the recommended rule set: a doubt about the data, then a loss that may be larger than
/// stated, then a benefit that may not recur, and then the known costs of blocking.
pub fn describe_main_risk(model: &BacktestModel<'_>, recommendation: Recommendation) -> Option<String> {
    if let Some(warning) = model.diagnostics.iter().find(|diagnostic| diagnostic.severity == Severity::Warning) {
        return Some(warning.message.clone());
    }
    let Some(index) = recommendation.recommended_index else {
        return describe_negative_net_value(model, &model.rule_sets[recommendation.baseline_index?]);
    };
    let rule_set = Some(&model.rule_sets[index]).filter(|rule_set| rule_set.validity_issue.is_none())?;
    let name = format_quoted_name(rule_set.source);
    let is_kept_over_limit = Some(index) == recommendation.baseline_index
        && recommendation.criterion.has_gates
        && model.source.verdict.entries[index].limit_status == LimitStatus::Violated;
    (is_kept_over_limit.then(|| format!("{name} is not within the limits either.")))
        .or_else(|| headline::describe_unobserved_cost(model, rule_set))
        .or_else(|| describe_possible_overrun(model, rule_set, recommendation.criterion.budget?))
        .or_else(|| find_concentration_note(model, rule_set))
        .or_else(|| describe_reconstruction(model, rule_set))
        .or_else(|| customers::describe_accept_risk(model, rule_set))
        .or_else(|| Some(format!("{name} {}.", customers::describe_unavailable_hotels(model, rule_set)?)))
        .or_else(|| {
            let share = rule_set.metrics.get(Metric::FalseDiscoveryRate)?;
            Some(format!("Of the calls that {name} blocks, {} would have succeeded.", format_percent(share)))
        })
}

fn describe_negative_net_value(model: &BacktestModel<'_>, rule_set: &RuleSetModel<'_>) -> Option<String> {
    let net_value = rule_set.metrics.get(Metric::NetValue).filter(|value| *value < 0.0)?;
    Some(format!(
        "The baseline, {}, has a net value of {}: it costs more than it saves.",
        format_quoted_name(rule_set.source),
        summary::format_money(net_value, &model.source.log_summary, model.source.economics.as_ref())
    ))
}

/// `None` if the whole interval is within `budget`, or if a budget guard enforces a limit.
fn describe_possible_overrun(model: &BacktestModel<'_>, rule_set: &RuleSetModel<'_>, budget: f64) -> Option<String> {
    let interval = rule_set.intervals.get(Metric::LostRevenueShare)?;
    (interval.high > budget && rule_set.source.rule_set.guards.budget.is_none()).then(|| {
        format!(
            "{} may lose up to {} of {} (95% interval), which is over the budget.",
            format_quoted_name(rule_set.source),
            format_percent(interval.high),
            model.get_revenue_label()
        )
    })
}

fn find_concentration_note(model: &BacktestModel<'_>, rule_set: &RuleSetModel<'_>) -> Option<String> {
    let name = quote_text(rule_set.name);
    let mut notes = model.diagnostics.iter().filter(|diagnostic| diagnostic.code == FEW_INCIDENTS);
    notes.find(|note| note.message.contains(&name)).map(|note| note.message.clone())
}

fn describe_reconstruction(model: &BacktestModel<'_>, rule_set: &RuleSetModel<'_>) -> Option<String> {
    Some(format!(
        "The metrics rest on a model of about {} that the live rule blocked. {} may lose up to {} of {}.",
        format_count_with_noun(model.reconstruction.as_ref()?.hidden, "call"),
        format_quoted_name(rule_set.source),
        format_percent(rule_set.source.bounds(Metric::LostRevenueShare)?.high),
        model.get_revenue_label()
    ))
}

//! The sentences of a recommendation: its action, its reason and its gain.

use stopsell_core::format::{
    add_sign_prefix, capitalize_text, format_amount, format_approximate_duration, format_count_with_noun,
    format_exact_percent, format_list, format_percent,
};
use stopsell_core::rule::search::Objective;

use super::labels::{format_quoted_name, get_benefit_label};
use super::model::recommendation::Gain;
use super::{headline, key_metrics, summary};
use crate::backtest::Backtest;
use crate::backtest::recommendation::{Action, Reason, Recommendation};
use crate::backtest::verdict::Criterion;
use crate::metrics::Metric;

/// The quoted name of a rule set, or `no rule`.
pub fn format_name(backtest: &Backtest, index: Option<usize>) -> String {
    index.map_or("no rule".to_owned(), |index| format_quoted_name(&backtest.set_results[index]))
}

/// An imperative sentence, with no full stop.
pub fn describe_action(backtest: &Backtest, recommendation: Recommendation) -> String {
    let name = format_name(backtest, recommendation.recommended_index);
    match (recommendation.action, recommendation.baseline_index) {
        _ if recommendation.recommended_index.is_none() => "Adopt no rule set".to_owned(),
        _ if recommendation.reason == Reason::NoUsefulSetting => "Turn the breaker off".to_owned(),
        (Action::Adopt, None) => format!("Adopt {name}"),
        (Action::Adopt, baseline_index) => {
            format!("Adopt {name} in place of {}", format_name(backtest, baseline_index))
        }
        (Action::Keep, _) => format!("Keep {name}"),
        (Action::MeasureMore, _) if recommendation.is_candidate_current => {
            format!("Measure more before relying on {name}")
        }
        (Action::MeasureMore, _) => format!("Measure more before adopting {name}"),
    }
}

/// Why the action is recommended, and any step that would settle it.
pub fn describe_reason(backtest: &Backtest, recommendation: Recommendation) -> String {
    let Recommendation { criterion, candidate_index, baseline_index, .. } = recommendation;
    let set_indices = [Some(candidate_index), baseline_index];
    let results = || set_indices.into_iter().flatten().map(|index| &backtest.set_results[index]);
    let [candidate, baseline] = set_indices.map(|index| format_name(backtest, index));
    let alternative =
        if baseline_index.is_some() { format!("The best alternative, {candidate},") } else { candidate.clone() };
    let benefit = get_benefit_label(backtest.log_summary.get_benefit_metric()).to_lowercase();
    let objective = if criterion.objective == Metric::NetValue { "net value" } else { &benefit };
    let limits = format_limits(criterion, backtest.log_summary.get_revenue_label());
    let retune_step = if recommendation.is_candidate_current { " Tune a replacement on this log." } else { "" };
    match recommendation.reason {
        Reason::SignificantGain => {
            let limits_clause = if limits.is_empty() { limits } else { format!(", and it is within {limits}") };
            format!("Its gain in {objective} over {baseline} is statistically significant{limits_clause}.")
        }
        Reason::BaselineOverLimit => format!("It is within {limits}, and {baseline} is not."),
        Reason::NoUsefulSetting => {
            let budget_clause = if criterion.budget.is_some() { " within the budget" } else { "" };
            format!("In training, none of its settings has a significant {objective}{budget_clause}.")
        }
        Reason::NoCandidate => "The search found no other rule set.".to_owned(),
        Reason::NoBenefit => {
            let net_value = backtest.set_results[candidate_index].get(Metric::NetValue);
            let metric = if net_value.is_some_and(|value| value <= 0.0) { "net value" } else { objective };
            let name = if baseline_index.is_some() { format!("the best alternative, {candidate},") } else { candidate };
            let baseline_clause = match (baseline_index, recommendation.recommended_index) {
                (Some(_), None) => format!(" The baseline, {baseline}, has no benefit either."),
                _ => String::new(),
            };
            format!("The {metric} of {name} is not above 0.{baseline_clause}{retune_step}")
        }
        Reason::OverLimit if criterion.is_default => {
            format!("{alternative} is not within {limits}. To accept more, set `tune.budget` or `economics`.")
        }
        Reason::OverLimit => format!("{alternative} is not within {limits}.{retune_step}"),
        Reason::Dominated => format!(
            "{alternative} has a lower {benefit} than {baseline}, and loses more {}.",
            backtest.log_summary.get_revenue_label()
        ),
        Reason::NoGain => format!("{alternative} has no higher {objective} than {baseline}."),
        Reason::NotEvaluable => {
            let issue = results().find_map(|result| Some((result, result.validity_issue.as_ref()?)));
            issue.map_or_default(|(result, issue)| {
                format!("The log cannot evaluate {}: {}.", format_quoted_name(result), issue.summary)
            })
        }
        Reason::InconclusiveLimit if backtest.is_estimated() => format!(
            "The log hides too many calls to show that it is within {limits}. Record a larger `let_through` sample: \
             `stopsell plan` gives the days that it needs."
        ),
        Reason::InconclusiveLimit => format!("The log cannot show that it is within {limits}."),
        Reason::NoInterval => format!(
            "Its {objective} is higher than with {baseline}, but that may be chance: {}. Use a longer log.",
            headline::describe_missing_interval(results())
        ),
        Reason::NotSignificant => format!(
            "Its {objective} is higher than with {baseline}, but the difference is not significant. Use a longer log, \
             or an A/B test: `stopsell plan` gives the days that it needs."
        ),
        Reason::NotConfirmed if backtest.set_results[candidate_index].get_blocked_counts().row_count == 0 => format!(
            "It was the best in training, but blocks nothing on the holdout, which has {}. Use a longer log.",
            format_count_with_noun(backtest.scored_counts.error_count, "error")
        ),
        Reason::NotConfirmed => format!("It was within {limits} in training, but is not on the holdout."),
        Reason::ProductionDiffers => {
            "Production does not behave as the rule file specifies. Correct that, and audit again.".to_owned()
        }
        Reason::WorseThanExpected => format!("It does worse in production than in its backtest.{retune_step}"),
    }
}

/// `the scenario's limits and the budget of 2% of revenue`. Empty if there is no limit.
fn format_limits(criterion: Criterion, cost_label: &str) -> String {
    let budget = criterion.budget.map(|budget| match criterion.is_default {
        true if budget > Objective::DEFAULT_BUDGET.to_f64() => {
            format!("the current loss of {} of {cost_label}", format_percent(budget))
        }
        true => format!("the default budget of {} of {cost_label}", format_exact_percent(budget)),
        false => format!("the budget of {} of {cost_label}", format_exact_percent(budget)),
    });
    format_list(criterion.has_gates.then(|| "the scenario's limits".to_owned()).into_iter().chain(budget), "and")
}

/// `12 fewer errors`, or `12 more errors` if `decrease` is negative.
fn format_count_change(decrease: f64, noun: &str) -> String {
    match summary::format_estimated_count(decrease.abs()) {
        count if count == "0" => format!("as many {noun}"),
        count => format!("{count} {} {noun}", if decrease < 0.0 { "more" } else { "fewer" }),
    }
}

/// The candidate's gain over the baseline. The three parts form one sentence.
pub struct GainText {
    pub label: String,
    pub value: String,
    pub details: String,
}

impl GainText {
    /// `None` if the log cannot evaluate either rule set.
    pub fn new(backtest: &Backtest, recommendation: Recommendation) -> Option<Self> {
        let scale = key_metrics::compute_monthly_scale(backtest);
        let gain = Gain::new(backtest, recommendation, scale.unwrap_or(1.0))?;
        let (log_summary, economics) = (&backtest.log_summary, backtest.economics.as_ref());
        let (avoided_count, noun) = gain
            .failed_sessions_avoided
            .map_or((gain.errors_avoided.0, "errors"), |count| (count.0, "failed sessions"));
        let benefit = format_count_change(avoided_count, noun);
        let amount = summary::format_money(gain.lost_revenue.0.abs(), log_summary, economics);
        let cost = match gain.lost_revenue.0 {
            lost_count if !log_summary.has_revenue => format_count_change(lost_count, "successes"),
            0.0 => "the same revenue".to_owned(),
            ..0.0 => format!("revenue higher by {amount}"),
            _ => format!("revenue lower by {amount}"),
        };
        let (value, details) = match gain.net_value {
            Some(net_value) => {
                let interval = gain.net_value_interval.map_or_default(|range| {
                    let [low, high] = [range.0.low, range.0.high].map(|bound| add_sign_prefix(format_amount(bound)));
                    format!(" (95% interval {low} to {high})")
                });
                let amount = add_sign_prefix(summary::format_money(net_value.0, log_summary, economics));
                (amount, format!("in net value{interval}, from {benefit} and {cost}"))
            }
            None => (benefit, format!("and {cost}")),
        };
        let period = match scale {
            Some(_) => "per month".to_owned(),
            None => format!("in {}", format_approximate_duration(backtest.time_range.1 - backtest.time_range.0)),
        };
        let is_gain = gain.net_value.map_or(avoided_count, |net_value| net_value.0) >= 0.0;
        let label_noun = if is_gain { "gain" } else { "change" };
        let label = format!(
            "{} {period} of {} over {}",
            if backtest.is_estimated() { format!("Estimated {label_noun}") } else { capitalize_text(label_noun) },
            format_name(backtest, Some(recommendation.candidate_index)),
            recommendation.baseline_index.map_or("no rule".to_owned(), |index| {
                format!("the baseline, {}", format_name(backtest, Some(index)))
            })
        );
        Some(Self { label, value, details })
    }

    pub fn format_sentence(&self) -> String {
        format!("{}: {} {}.", self.label, self.value, self.details)
    }
}

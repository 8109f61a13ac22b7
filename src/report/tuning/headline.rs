//! The sentences that describe a search and its recommendation.

use stopsell_core::format::{format_count, format_count_with_noun, format_exact_percent};

use super::diagnostics::format_omitted_guards;
use crate::metrics::{Metric, TrafficTotals};
use crate::report::headline::Accuracy;
use crate::report::model::backtest::BacktestModel;
use crate::report::model::forecast::is_loss_upper_bound;
use crate::report::model::rule_set::RuleSetModel;
use crate::report::model::tuning::{TrialModel, TuningModel};
use crate::report::{customers, headline, labels};
use crate::score::ablation::ReplayTotals;
use crate::tune::trial::Trial;
use crate::tune::{CandidateSelection, Tuning};

/// A line for the objective, and one for the split between training and holdout.
pub fn describe_search(model: &TuningModel<'_>) -> [String; 2] {
    let tuning = model.source;
    let objective = match model.budget {
        Some(budget) => format!(
            "the largest {} within {} {} of {}",
            labels::get_benefit_label(model.get_benefit_metric()).to_lowercase(),
            if tuning.is_default_budget { "the default budget," } else { "a budget of" },
            format_exact_percent(budget),
            tuning.log_summary.get_revenue_label()
        ),
        None => "the highest net value".to_owned(),
    };
    let skipped_sentence = match model.skipped_count {
        0 => String::new(),
        count => format!(" Skipped {}.", format_count_with_noun(count, "invalid combination")),
    };
    let [training_count, holdout_count] = [CandidateSelection::TRAINING_INDEX, CandidateSelection::HOLDOUT_INDEX]
        .map(|split_index| tuning.selection.get_total_counts(split_index).row_count);
    let candidate_count = format_count_with_noun(model.candidate_count, "candidate");
    [
        format!("Evaluated {candidate_count} for {objective}.{skipped_sentence}"),
        format!(
            "Trained on the first {}; the holdout is the {} from {}.",
            format_count_with_noun(training_count, "transaction"),
            format_count(holdout_count),
            model.holdout_from
        ),
    ]
}

/// The effect of the selected rule set on the holdout. Empty if the search selected none.
pub fn describe_holdout_result(model: &TuningModel<'_>) -> Vec<String> {
    describe_selected_set(model, |holdout, result| {
        let name = labels::format_quoted_name(result.source);
        let effect = match result.is_measured {
            true => format!("On the holdout, {name} {}.", headline::describe_effect(holdout, result)),
            false => headline::describe_invalid_set(result),
        };
        let origin = model.source.selection.get_recommended_user_defined_trial().map(|trial| {
            let has_added_guards = model.source.selection.get_recommended().is_some_and(Trial::has_added_guards);
            format!("It is “{}”{}.", trial.rule_set.name, if has_added_guards { ", with guards added" } else { "" })
        });
        let sentences = [effect].into_iter().chain(origin).chain(describe_omitted_guards(model.source));
        vec![Vec::from_iter(sentences).join(" ")]
    })
}

/// The sentences that support [`describe_holdout_result`].
pub fn describe_holdout_details(model: &TuningModel<'_>) -> Vec<String> {
    if model.recommended.is_none() {
        return Vec::from_iter(model.source.holdout_backtest.as_ref().and_then(customers::describe_accept_estimate));
    }
    describe_selected_set(model, |holdout, result| {
        let mut lines = Vec::new();
        if result.is_measured {
            lines.extend(headline::build_detail_lines(holdout, result));
            lines.extend(headline::describe_baseline_difference(holdout, result));
        }
        lines
    })
}

/// Calls `describe` with the backtest of the holdout and the selected rule set, which is its last.
fn describe_selected_set(
    model: &TuningModel<'_>,
    describe: impl FnOnce(&BacktestModel<'_>, &RuleSetModel<'_>) -> Vec<String>,
) -> Vec<String> {
    let Some((backtest, _)) = model.source.get_recommended_holdout_result() else { return Vec::new() };
    let holdout = BacktestModel::new(backtest);
    holdout.rule_sets.last().map_or_default(|result| describe(&holdout, result))
}

pub fn describe_omitted_guards(tuning: &Tuning) -> Option<String> {
    Some(format!("These figures are without {}.", format_omitted_guards(tuning)?))
}

/// Why the search offers no alternative to the baseline.
pub fn explain_missing_candidate(model: &TuningModel<'_>) -> &'static str {
    let selection = &model.source.selection;
    if selection.recommended_index.is_some() {
        return "No candidate is significantly better than the baseline.";
    }
    let trial_indices = 0..selection.trials.len();
    let best_index =
        selection.build_selector().find_best_trial_index(&selection.trials, trial_indices, selection.objective);
    match (best_index, model.budget) {
        (Some(_), _) => "No candidate is significantly better than random blocking, given the size of the search.",
        (None, Some(_)) if model.get_benefit_metric() == Metric::FailedSessionReduction => {
            "No candidate reduces failed sessions within the budget."
        }
        (None, Some(_)) => "No candidate reduces the error rate within the budget.",
        (None, None) => "No candidate has a positive net value.",
    }
}

/// `cuts the error rate by X% for Y% of revenue`, in training and on the holdout.
pub fn describe_trial_tradeoffs(model: &TuningModel<'_>, trial: &TrialModel<'_>) -> [String; 2] {
    let selection = &model.source.selection;
    [CandidateSelection::TRAINING_INDEX, CandidateSelection::HOLDOUT_INDEX].map(|split_index| {
        let totals = selection.compute_trial_totals(trial.source, split_index);
        describe_totals(model, totals, selection.get_traffic(split_index))
    })
}

/// The trade-off of `totals`, which is `None` for a trial whose forecast was not run.
pub fn describe_totals(model: &TuningModel<'_>, totals: Option<ReplayTotals>, traffic: TrafficTotals) -> String {
    let is_upper_bound = (model.source.holdout_backtest.as_ref().zip(totals))
        .is_some_and(|(holdout, totals)| is_loss_upper_bound(holdout, totals.impact, traffic));
    let cost_label = model.source.log_summary.get_revenue_label();
    let accuracy = if model.is_estimated() { Accuracy::Estimated } else { Accuracy::Exact };
    headline::describe_tradeoff(model.get_benefit_metric(), cost_label, is_upper_bound, accuracy, |metric| {
        totals?.to_metric_inputs(traffic).compute_metric(metric, None)
    })
}

pub fn describe_budget_overruns(segments_over_budget: usize, segment_count: usize) -> String {
    format!("It exceeded the budget in {segments_over_budget} of the log's {segment_count} segments.")
}

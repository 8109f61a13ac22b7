//! The full page of `tune`: its verbose output, and the text of its report.

pub mod diagnostics;
pub mod headline;
pub mod rule_files;
pub mod sensitivity;

use std::collections::BTreeSet;
use std::sync::Arc;

use stopsell_core::config::emit;
use stopsell_core::format::{format_count_with_noun, format_exact_percent, format_percent, format_period};
use stopsell_core::rule::BlockingRule;

use super::model::tuning::{TrialModel, TuningModel};
use super::model::values::MetricValues;
use super::page::{Page, PageTable};
use super::{brief, labels, rules, summary};
use crate::metrics::{Metric, TrafficTotals};
use crate::score::ablation::ReplayTotals;
use crate::tune::trial::Trial;
use crate::tune::{CandidateSelection, Tuning};

/// The page omits a longer rule file.
const MAX_YAML_LINES_SHOWN: usize = 20;
const SEARCH_ESTIMATE_NOTE: &str =
    "The metrics below come from the one completed log that the search used, and have no bounds.";

pub fn build_page(model: &TuningModel<'_>) -> Page {
    let log = &model.header.log;
    let mut page = Page::from_title(model.header.scenario)
        .with_lines([log.describe()].into_iter().chain(headline::describe_search(model)))
        .with_headline(brief::describe_finding(&model.recommendation, model.source.holdout_backtest.as_ref(), [], &[]))
        .with_lines([headline::describe_holdout_result(model), headline::describe_holdout_details(model)].concat());
    if let Some(trial) = model.get_recommended_trial() {
        page = page.with_table(None, rules::build_table(&trial.source.rule_set));
    }
    let native_text = model.source.selection.native_config.as_ref().map(|config| config.text.clone());
    if let Some(trial) = model.get_recommended_trial()
        && !trial.source.has_code_rule()
        && let yaml = native_text.unwrap_or_else(|| emit::format_block(&trial.source.to_rule_file_json(), 0))
        && yaml.lines().count() <= MAX_YAML_LINES_SHOWN
    {
        page = page.with_yaml(yaml);
    }
    let unbudgeted_heading =
        format!("Largest {} at each budget", labels::get_benefit_label(model.get_benefit_metric()).to_lowercase());
    let budget_heading = match model.budget {
        None => &unbudgeted_heading,
        Some(_) if model.best_unguarded.is_some() => "Best unguarded rule set at each budget",
        Some(_) => "Best rule set at each budget",
    };
    let budget_rows = model.budgets.iter().map(|entry| (format_exact_percent(entry.budget), entry.best.as_ref()));
    let families = Some(model.best_of_family.entries()).filter(|families| families.len() > 1).unwrap_or_default();
    let family_rows = families.iter().map(|(family, trial)| (family.clone(), trial.as_ref()));
    let scenario_trials: Vec<TrialModel<'_>> = iter_measured_user_defined_sets(model.source)
        .map(|trial| TrialModel::new(&model.source.selection, trial))
        .collect();
    let scenario_rows = scenario_trials.iter().map(|trial| (trial.source.rule_set.name.clone(), Some(trial)));
    let fold_rows = model.folds.iter().map(|fold| (format_period(fold.from.0, fold.to.0), fold.best.as_ref()));
    let mark_heading = |heading: &str| labels::mark_estimated(heading, model.is_estimated());
    page.with_lines(describe_unguarded_alternative(model))
        .with_table(Some("Holdout bounds"), build_holdout_bounds_table(model))
        .with_lines(model.is_estimated().then(|| SEARCH_ESTIMATE_NOTE.to_owned()))
        .with_list(
            &mark_heading("Gain from each rule feature, among unguarded rule sets in training"),
            describe_gains(model),
        )
        .with_table(Some(&sensitivity::format_title(model)), build_sensitivity_table(model))
        .with_table(Some(&mark_heading(budget_heading)), build_trials_table(model, "Budget", budget_rows))
        .with_table(Some(&mark_heading("Best rule set of each kind")), build_trials_table(model, "Kind", family_rows))
        .with_table(
            Some(&mark_heading("The scenario's rule sets")),
            build_trials_table(model, "Rule set", scenario_rows),
        )
        .with_table(Some(&mark_heading("Walk-forward validation")), build_trials_table(model, "Holdout", fold_rows))
        .with_lines(describe_folds(model))
        .with_diagnostics(&model.diagnostics)
        .with_list("Rows", summary::describe_row_counts(log))
}

/// The scenario's rule sets, except those that the log cannot measure, which have a diagnostic.
pub fn iter_measured_user_defined_sets(tuning: &Tuning) -> impl Iterator<Item = &Trial> {
    let holdout_results = tuning.holdout_backtest.iter().flat_map(|holdout| &holdout.set_results);
    let trials = tuning.selection.iter_user_defined_trials();
    trials.zip(holdout_results).filter(|(_, result)| result.is_measured()).map(|(trial, _)| trial)
}

/// The scenario's rule sets and the recommended one. It has no rows if the log hides no call.
fn build_holdout_bounds_table(model: &TuningModel<'_>) -> PageTable {
    let metrics = [model.get_benefit_metric(), Metric::LostRevenueShare, Metric::Precision, Metric::Recall];
    let lost_label = labels::get_lost_share_label(model.header.log.has_revenue);
    let mut table = PageTable::new(["Rule set"]).with_numeric_columns([
        labels::get_benefit_label(metrics[0]),
        lost_label,
        "Precision",
        "Recall",
    ]);
    let results = model.source.holdout_backtest.iter().flat_map(|holdout| &holdout.set_results);
    for result in results.filter(|result| result.has_bounds() && result.is_measured()) {
        table.push_labeled_row(result.name(), metrics.map(|metric| metric.format_value(result.get(metric))));
        table.push_optional_row(
            labels::BOUNDS_ROW_LABEL,
            metrics.map(|metric| labels::format_bounds_cell(result, metric)),
        );
    }
    table
}

fn describe_unguarded_alternative(model: &TuningModel<'_>) -> Option<String> {
    let unguarded = model.best_unguarded.as_ref()?;
    let [_, tradeoff] = headline::describe_trial_tradeoffs(model, &unguarded.trial);
    let overruns = model.budget.map(|_| {
        format!(" {}", headline::describe_budget_overruns(unguarded.segments_over_budget, unguarded.segment_count))
    });
    Some(format!(
        "If you cannot run guards: on the holdout, the best unguarded rule set {tradeoff}.{}",
        overruns.unwrap_or_default()
    ))
}

fn describe_gains(model: &TuningModel<'_>) -> Vec<String> {
    let benefit = match model.get_benefit_metric() {
        Metric::FailedSessionReduction => "a failed-session reduction",
        _ => "an error reduction",
    };
    let gains = model.recommended.iter().flat_map(|recommended| &recommended.gains);
    gains
        .map(|gain| {
            let [with_feature, without_feature] = [gain.reduction_with, gain.reduction_without].map(format_percent);
            format!("{}: {benefit} of {with_feature}, against {without_feature} without.", gain.label)
        })
        .collect()
}

/// The metrics that the tables of rule sets give for training and for the holdout, with their labels.
fn list_metric_columns(model: &TuningModel<'_>) -> Vec<(Metric, String)> {
    let benefit_metric = model.get_benefit_metric();
    let mut columns = vec![
        (benefit_metric, labels::get_benefit_label(benefit_metric).to_lowercase()),
        (Metric::LostRevenueShare, format!("lost {}", model.source.log_summary.get_revenue_label())),
    ];
    columns.extend(model.source.selection.economics.is_some().then(|| (Metric::NetValue, "net value".to_owned())));
    columns
}

/// Only the first column of each split names the split, to keep the table narrow.
fn iter_metric_headings(columns: &[(Metric, String)]) -> impl Iterator<Item = String> {
    ["Training", "Holdout"].into_iter().flat_map(move |split| {
        (columns.iter().enumerate())
            .map(move |(index, (_, label))| if index == 0 { format!(">{split}: {label}") } else { format!(">{label}") })
    })
}

fn iter_metric_cells(columns: &[(Metric, String)], splits: [Option<&MetricValues>; 2]) -> impl Iterator<Item = String> {
    splits.into_iter().flat_map(move |values| {
        columns.iter().map(move |(metric, _)| metric.format_value(values.and_then(|values| values.get(*metric))))
    })
}

fn build_sensitivity_table(model: &TuningModel<'_>) -> PageTable {
    let columns = list_metric_columns(model);
    let mut table = PageTable::new(["Change".to_owned()].into_iter().chain(iter_metric_headings(&columns)));
    for (label, splits) in sensitivity::list_rows(model) {
        table.push_labeled_row(label, iter_metric_cells(&columns, splits));
    }
    table
}

/// `rows` has each row's label, and its trial if one can be recommended.
fn build_trials_table<'a>(
    model: &TuningModel<'_>,
    label_heading: &str,
    rows: impl Iterator<Item = (String, Option<&'a TrialModel<'a>>)>,
) -> PageTable {
    let columns = list_metric_columns(model);
    let headings = [label_heading.to_owned()].into_iter().chain(iter_metric_headings(&columns));
    let mut table = PageTable::new(headings.chain(["Rules".to_owned()]));
    for (label, trial) in rows {
        let Some(trial) = trial else {
            let empty_cells = std::iter::repeat_n(String::new(), 2 * columns.len());
            table.push_labeled_row(label, empty_cells.chain(["none recommended".to_owned()]));
            continue;
        };
        let metric_cells = iter_metric_cells(&columns, [trial.training.as_ref(), trial.holdout.as_ref()]);
        table.push_labeled_row(label, metric_cells.chain([format_trial_summary(trial.source)]));
    }
    table
}

/// A trial's settings on one line.
fn format_trial_summary(trial: &Trial) -> String {
    let format_rule = |rule: &Arc<dyn BlockingRule>| {
        let wiring = rule.wiring();
        let ignore_clause =
            if wiring.ignore.is_empty() { String::new() } else { format!(" +ignore {}", wiring.ignore.join(",")) };
        let scope_prefix =
            if wiring.scope.is_empty() { String::new() } else { format!("{}: ", wiring.scope.join("-")) };
        format!("{scope_prefix}{}{ignore_clause}", rule.summarize())
    };
    let budget_guard = trial.rule_set.guards.budget.map(|_| "budget guard".to_owned());
    trial.rule_set.rules.iter().map(format_rule).chain(budget_guard).collect::<Vec<_>>().join("; ")
}

/// The pooled holdout metrics of walk-forward validation, and whether its folds agree.
fn describe_folds(model: &TuningModel<'_>) -> Option<String> {
    let folds = Some(&model.source.folds).filter(|folds| !folds.is_empty())?;
    let trials: Vec<&Trial> = model.folds.iter().filter_map(|fold| Some(fold.best.as_ref()?.source)).collect();
    if trials.is_empty() {
        return Some("No fold recommends a rule set.".to_owned());
    }
    let count_distinct = |get_key: fn(&Trial) -> String| BTreeSet::from_iter(trials.iter().copied().map(get_key)).len();
    let is_unanimous = trials.len() == folds.len();
    let stability = match (count_distinct(Trial::get_frontier_label), count_distinct(format_trial_summary)) {
        (_, 1) if is_unanimous => "The selection is stable: every fold recommends the same rule set.".to_owned(),
        (1, variant_count) if is_unanimous => {
            format!("The kind is stable, but the folds recommend {variant_count} different settings of it.")
        }
        _ => "The selection is not stable: the folds differ on the kind of rule, or on whether to have one.".to_owned(),
    };
    // A fold with no recommendation adds its traffic, and blocks nothing.
    let mut traffic = TrafficTotals::default();
    let mut totals = ReplayTotals::default();
    for selection in folds.iter().map(|fold| &fold.selection) {
        traffic += selection.get_traffic(CandidateSelection::HOLDOUT_INDEX);
        if let Some(trial) = selection.get_recommended() {
            totals += selection.compute_trial_totals(trial, CandidateSelection::HOLDOUT_INDEX).unwrap_or_default();
        }
    }
    let tradeoff = headline::describe_totals(model, Some(totals), traffic);
    Some(format!("Over {}, tuning {tradeoff}. {stability}", format_count_with_noun(folds.len(), "fold")))
}

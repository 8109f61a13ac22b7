//! The CSV tables of `tune`: every candidate, and the best at each budget.

use stopsell_core::config::emit;

use super::csv_files::{ESTIMATED_HEADING, add_bounds_columns};
use super::model::tuning::{TrialModel, TuningModel};
use super::table::{Cells, Table};
use crate::metrics::{Metric, MetricInputs};
use crate::tune::CandidateSelection;
use crate::tune::trial::Trial;

/// A row for each searched trial, with the settings that differ between trials.
pub fn build_candidates_table(selection: &CandidateSelection) -> Table {
    let trials: Vec<&Trial> = selection.iter_searched_trials().collect();
    let settings_by_trial: Vec<_> = trials.iter().map(|trial| trial.list_settings()).collect();
    let mut setting_names: Vec<&str> = Vec::new();
    for (name, _) in settings_by_trial.iter().flatten() {
        if !setting_names.contains(&name.as_str()) {
            setting_names.push(name);
        }
    }
    let mut table = Table::default();
    for column_name in setting_names {
        let cells: Vec<Option<&String>> = settings_by_trial
            .iter()
            .map(|settings| settings.iter().find(|(name, _)| name == column_name).map(|(_, value)| value))
            .collect();
        if cells.array_windows().any(|[previous, next]| previous != next) {
            table.add_text_column(column_name, cells.into_iter());
        }
    }
    add_metric_columns(&mut table, selection, &trials);
    table
}

/// The recommended rule set, with `pick` as its budget, and then the best at each budget.
pub fn build_budget_table(model: &TuningModel<'_>) -> Table {
    let budget_rows = model.budgets.iter().map(|entry| (entry.budget.to_string(), entry.best.as_ref()));
    let rows = [("pick".to_owned(), model.get_recommended_trial())].into_iter().chain(budget_rows);
    let (budgets, trials): (Vec<String>, Vec<&TrialModel<'_>>) =
        rows.filter_map(|(budget, trial)| Some((budget, trial?))).unzip();
    let mut table = Table::default();
    table.add_text_column("budget", budgets.into_iter().map(Some));
    table.add_text_column("rules", trials.iter().map(|trial| Some(emit::format_flow(&trial.rules.clone().into()))));
    let guards =
        trials.iter().map(|trial| (!trial.source.rule_set.guards.is_empty()).then(|| emit::format_flow(&trial.guards)));
    table.add_text_column("guards", guards);
    add_metric_columns(&mut table, &model.source.selection, &Vec::from_iter(trials.iter().map(|trial| trial.source)));
    if model.is_estimated() {
        // Only the recommended rule set, which is the first row, is replayed on every completed log.
        let results = (0..trials.len()).map(|index| model.source.holdout_result().filter(|_| index == 0));
        let metrics = Metric::iter_displayed(model.source.selection.economics.as_ref());
        add_bounds_columns(&mut table, "holdout_", metrics, &Vec::from_iter(results));
        table.add_column(ESTIMATED_HEADING, Cells::Flags(vec![true; trials.len()]));
    }
    table
}

/// Adds the row-level metrics of the whole log, of training and of the holdout, and any forecast metrics.
fn add_metric_columns(table: &mut Table, selection: &CandidateSelection, trials: &[&Trial]) {
    let economics = selection.economics.as_ref();
    for (prefix, split_index) in [
        ("", None),
        ("train_", Some(CandidateSelection::TRAINING_INDEX)),
        ("holdout_", Some(CandidateSelection::HOLDOUT_INDEX)),
    ] {
        let compute_inputs = |trial: &&Trial| match split_index {
            Some(split_index) => selection.compute_row_level_inputs(trial, split_index),
            None => selection.compute_overall_row_level_inputs(trial),
        };
        let inputs_by_trial: Vec<MetricInputs> = trials.iter().map(compute_inputs).collect();
        for metric in Metric::iter_displayed(economics) {
            let cells = inputs_by_trial.iter().map(|inputs| inputs.compute_metric(metric, economics));
            table.add_number_column(&format!("{prefix}{}", metric.key()), cells);
        }
        if let Some(split_index) = split_index.filter(|_| selection.forecast_basis.is_some()) {
            for metric in [selection.get_benefit_metric(), Metric::LostRevenueShare] {
                let cells = trials.iter().map(|trial| selection.compute_metric(trial, split_index, metric));
                table.add_number_column(&format!("{prefix}forecast_{}", metric.key()), cells);
            }
        }
    }
}

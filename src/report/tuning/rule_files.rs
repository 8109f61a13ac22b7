//! The rule files that `tune` writes.

use stopsell_core::config::emit;
use stopsell_core::format::escape_unprintable;

use super::headline::{describe_budget_overruns, describe_omitted_guards, describe_trial_tradeoffs};
use crate::report::ReportFiles;
use crate::report::customers::describe_accept_estimate;
use crate::report::model::tuning::{TrialModel, TuningModel};

/// `best.yaml`; `best-plain.yaml` if that has a budget guard; `best-KIND.yaml` if several kinds were searched; and the
/// file of the program that runs the recommended rules, if another does.
pub fn render_rule_files(model: &TuningModel<'_>) -> ReportFiles {
    let mut trials = vec![
        ("best.yaml".to_owned(), model.get_recommended_trial()),
        ("best-plain.yaml".to_owned(), model.best_unguarded.as_ref().map(|unguarded| &unguarded.trial)),
    ];
    if let kinds @ [_, _, ..] = model.best_of_kind.entries() {
        trials.extend(kinds.iter().map(|(kind, trial)| (format!("best-{kind}.yaml"), trial.as_ref())));
    }
    trials.retain(|(_, trial)| trial.is_some_and(|trial| !trial.source.has_code_rule()));
    let native_file =
        model.source.selection.native_config.clone().map(|config| (config.file_name.into(), config.text.into()));
    let render_file = |(name, trial): (String, Option<_>)| Some((name, render_rule_file(model, trial?).into_bytes()));
    trials.into_iter().filter_map(render_file).chain(native_file).collect()
}

/// The rules and guards of `trial` as YAML, after comments with its metrics.
pub fn render_rule_file(model: &TuningModel<'_>, trial: &TrialModel<'_>) -> String {
    let [training_tradeoff, holdout_tradeoff] = describe_trial_tradeoffs(model, trial);
    let mut comments = vec![
        format!("Found by `stopsell tune`. {}", model.header.log.describe()),
        format!("In training, before {}, it {training_tradeoff}.", model.holdout_from),
        format!("On the holdout, it {holdout_tradeoff}."),
    ];
    comments.extend(describe_omitted_guards(model.source).filter(|_| trial.source.has_added_guards()));
    comments.extend(model.source.holdout_backtest.as_ref().and_then(describe_accept_estimate));
    if model.budget.is_some() && trial.source.rule_set.guards.budget.is_none() {
        let (segments_over_budget, segment_count) =
            model.source.selection.count_budget_overruns(trial.source, trial.budget);
        comments.push(describe_budget_overruns(segments_over_budget, segment_count));
    }
    let header: String = comments.iter().map(|comment| format!("# {}\n", escape_unprintable(comment))).collect();
    header + &emit::format_block(&trial.source.to_rule_file_json(), 0)
}

//! The default terminal output of `run`, `compare`, `audit` and `tune`: the finding and one table.

use stopsell_core::diagnostic::Diagnostic;

use super::model::backtest::BacktestModel;
use super::model::header::ResultHeader;
use super::model::recommendation::RecommendationModel;
use super::model::tuning::TuningModel;
use super::page::{Page, PageTable};
use super::recommendation::GainText;
use super::rules::list_rule_rows;
use super::{audit, backtest, gates, headline, summary, tuning};
use crate::backtest::Backtest;

/// A longer configuration is only written to its file.
const MAX_CONFIG_LINES_SHOWN: usize = 14;

pub fn build_backtest_page(model: &BacktestModel<'_>) -> Page {
    let mut page = build_header(&model.header, []);
    if model.gates.is_shown {
        page = page.with_headline(vec![gates::describe_gates(&model.gates)]);
    }
    let effect = headline::describe_main_result(model);
    let table = match &model.audit {
        _ if model.gates.is_shown && model.gates.passed != Some(true) && !model.gates.results.is_empty() => {
            gates::build_table(&model.gates, gates::GateOrder::MostSevereFirst)
        }
        Some(audit) if audit.expectation.is_some() => audit::build_table(audit),
        _ => build_metrics_table(model, &model.recommendation),
    };
    page.with_headline(describe_finding(&model.recommendation, Some(model.source), effect, model.diagnostics))
        .with_table(None, table)
        .append_page(build_footer(&model.header, model.diagnostics))
}

pub fn build_tuning_page(model: &TuningModel<'_>) -> Page {
    let holdout = model.source.holdout_backtest.as_ref();
    let effect = tuning::headline::describe_holdout_result(model);
    let rule_rows = model.get_recommended_trial().map_or_default(|trial| list_rule_rows(&trial.source.rule_set));
    let mut page = build_header(&model.header, tuning::headline::describe_search(model))
        .with_headline(describe_finding(&model.recommendation, holdout, effect, &model.diagnostics))
        .with_items(rule_rows.iter().map(|[name, sentence]| format!("{name}: {sentence}")).collect());
    if let Some(config) = &model.source.selection.native_config
        && config.text.lines().count() <= MAX_CONFIG_LINES_SHOWN
    {
        page = page.with_yaml(config.text.clone());
    }
    if let Some(holdout) = holdout {
        page = page.with_table(None, build_metrics_table(&BacktestModel::new(holdout), &model.recommendation));
    }
    page.append_page(build_footer(&model.header, &model.diagnostics))
}

fn build_header(header: &ResultHeader<'_>, lines: impl IntoIterator<Item = String>) -> Page {
    Page::from_title(header.scenario).with_lines([header.log.describe()].into_iter().chain(lines))
}

/// The recommendation, `effect`, the gain, and the main risk unless it is one of the `listed_diagnostics`.
pub fn describe_finding(
    recommendation: &RecommendationModel,
    backtest: Option<&Backtest>,
    effect: impl IntoIterator<Item = String>,
    listed_diagnostics: &[Diagnostic],
) -> Vec<String> {
    let gain = backtest.zip(recommendation.source).and_then(|(backtest, source)| GainText::new(backtest, source));
    let is_listed = |risk: &&String| listed_diagnostics.iter().any(|diagnostic| diagnostic.message == **risk);
    let risk = recommendation.risk.as_ref().filter(|risk| !is_listed(risk));
    [format!("{}.", recommendation.title), recommendation.explanation.clone()]
        .into_iter()
        .chain(effect)
        .chain(gain.map(|gain| gain.format_sentence()))
        .chain(risk.map(|risk| format!("Main risk: {risk}")))
        .collect()
}

/// The baseline, the candidate and then the rest by rank, so that truncation drops the least relevant rows.
fn build_metrics_table(model: &BacktestModel<'_>, recommendation: &RecommendationModel) -> PageTable {
    let candidate_index = recommendation.source.map(|source| source.candidate_index);
    let mut set_indices = model.source.verdict.ranking.clone();
    set_indices.sort_by_key(|index| (*index != model.source.baseline_index, Some(*index) != candidate_index));
    backtest::build_results_table(model, set_indices.iter().map(|index| &model.rule_sets[*index]), false)
}

/// The diagnostics, most severe first, and the rows that were dropped or lack a value.
fn build_footer(header: &ResultHeader<'_>, diagnostics: &[Diagnostic]) -> Page {
    let mut diagnostics = Vec::from_iter(diagnostics);
    diagnostics.sort_by_key(|diagnostic| std::cmp::Reverse(diagnostic.severity));
    let lines = diagnostics.iter().map(ToString::to_string).chain(summary::summarize_row_caveats(&header.log));
    Page::default().with_unbulleted_items(lines.collect())
}

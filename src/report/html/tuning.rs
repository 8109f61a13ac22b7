//! `tune.html`: the slide, the frontier, and a slider that shows the best rule set at each budget.

use maud::{Html, html};
use stopsell_core::error::Result;
use stopsell_core::format::format_exact_percent;

use super::charts::{render_charts, render_panel};
use super::text::MultilineText;
use super::{MAX_RULE_ROWS, SizeBudget, render_document};
use crate::report::chart::{self, FrontierChart};
use crate::report::model::tuning::{TrialModel, TuningModel};
use crate::report::page::Page;
use crate::report::rules;
use crate::report::tuning::headline::describe_trial_tradeoffs;
use crate::report::tuning::{self, rule_files};

/// A longer rule file, such as a static list of many keys, is omitted. A truncated one would be a different rule.
const MAX_RULE_FILE_BYTES: usize = 200_000;

struct SliderStep<'a> {
    budget: f64,
    best_trial: Option<&'a TrialModel<'a>>,
    /// False if `best_trial` lacks the guards that a search with this budget would add.
    is_deployable: bool,
}

pub fn render_tuning_report(model: &TuningModel<'_>) -> Result<Vec<u8>> {
    let steps = build_slider_steps(model);
    let frontier = FrontierChart::new(model.source);
    let frontier_figure = frontier.draw()?;
    let overlays = steps
        .iter()
        .map(|step| frontier.draw_budget_overlay(step.budget, step.best_trial.map(|trial| trial.source)))
        .collect::<Result<Vec<_>>>()?;
    let charts = chart::web::draw_tuning_charts(model)?;
    let (summary_page, details_page) = tuning::build_page(model).split_at_heading();
    let slide = chart::Slide::from_tuning(model).draw()?;
    render_document(model.header.scenario, |size_budget| {
        Ok(html! {
            (render_charts(std::slice::from_ref(&slide)))
            (summary_page.to_html(size_budget.get_row_limit()))
            section #budgets {
                (render_slider(&steps, model.source.selection.objective.get_budget()))
                @for panel in frontier_figure.panels() { (render_panel(panel, &overlays)) }
                @for step in &steps { (render_step_result(model, step, size_budget)) }
            }
            (render_charts(&charts))
            (details_page.to_html(size_budget.get_row_limit()))
        })
    })
}

/// Each step has the rule set that `tune` recommends for its budget or, on a large log, the best unguarded one.
fn build_slider_steps<'a>(model: &'a TuningModel<'a>) -> Vec<SliderStep<'a>> {
    let adds_guards = model.get_recommended_trial().is_some_and(|trial| trial.source.has_added_guards());
    let steps = model.budgets.iter().map(|entry| SliderStep {
        budget: entry.budget,
        best_trial: entry.recommended.as_ref().unwrap_or(&entry.best).as_ref(),
        is_deployable: entry.recommended.is_some() || !adds_guards,
    });
    steps.collect()
}

fn render_slider(steps: &[SliderStep<'_>], requested_budget: f64) -> Html {
    let initial_index = steps.iter().rposition(|step| step.budget <= requested_budget).unwrap_or(0);
    html! {
        h2 { label for="budget" { "Try another budget" } }
        input #budget type="range" max=(steps.len().saturating_sub(1)) value=(initial_index);
        div.ticks aria-hidden="true" { @for step in steps { span { (format_exact_percent(step.budget)) } } }
        p.aside { "The red ring marks the best rule set within that budget, in training. Its file is under the chart." }
    }
}

fn render_step_result(model: &TuningModel<'_>, step: &SliderStep<'_>, size_budget: SizeBudget) -> Html {
    let budget = format_exact_percent(step.budget);
    html! {
        div data-budget=(budget) {
            @if let Some(trial) = step.best_trial {
                @let [training_tradeoff, holdout_tradeoff] = describe_trial_tradeoffs(model, trial);
                p.finding {
                    "On the holdout, the best rule set within " (budget) " "
                    (holdout_tradeoff) "."
                }
                p { "In training, it " (training_tradeoff) "." }
                (Page::default().with_table(None, rules::build_table(&trial.source.rule_set)).to_html(MAX_RULE_ROWS))
                @let rule_file = rule_files::render_rule_file(model, trial);
                @if !step.is_deployable {
                    p.aside { "This rule set has no guards. To add them, tune with a budget of " (budget) "." }
                }
                @if trial.source.has_code_rule() {
                    p.aside { "Its rules are defined in code, so it has no file." }
                } @else if rule_file.len() > size_budget.scale_limit(MAX_RULE_FILE_BYTES) {
                    p.aside { "Its file is too long for this page. To write it, tune with a budget of " (budget) "." }
                } @else {
                    pre tabindex="0" { (MultilineText(&rule_file)) }
                    button.copy { "Copy the YAML" }
                }
            } @else {
                p.finding { "Within " (budget) ", no rule set is recommended." }
            }
        }
    }
}

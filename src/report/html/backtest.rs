//! `report.html`: the slide, the findings, and then the details of one selected rule set.

use maud::{Html, html};
use rayon::prelude::*;
use stopsell_core::error::Result;
use stopsell_core::format::{format_count, format_count_with_noun};

use super::charts::render_charts;
use super::text::{Sentence, Text};
use super::{MAX_RULE_ROWS, incidents, key_tables, render_document};
use crate::report::model::backtest::BacktestModel;
use crate::report::page::Page;
use crate::report::{backtest, chart, headline, key_metrics, labels, rules};

pub fn render_backtest_report(model: &BacktestModel<'_>) -> Result<Vec<u8>> {
    let (summary_page, details_page) = backtest::build_report_page(model).split_at_heading();
    let overview_charts = chart::web::draw_overview_charts(model.source)?;
    let slide = chart::Slide::from_backtest(model).draw()?;
    render_document(model.header.scenario, |size_budget| {
        let set_indices = chart::select_best_set_indices(model.source, size_budget.get_rule_set_limit());
        let rule_set_sections: Vec<Html> =
            set_indices.par_iter().map(|index| render_rule_set_section(model, *index)).collect::<Result<_>>()?;
        let incidents_section = incidents::render_section(model, &set_indices, size_budget)?;
        Ok(html! {
            (render_charts(std::slice::from_ref(&slide)))
            (summary_page.to_html(size_budget.get_row_limit()))
            (render_charts(&overview_charts))
            div.explorer {
                (render_rule_set_selector(model, &set_indices))
                @for section in &rule_set_sections { (section) }
                (incidents_section)
                (key_tables::render_tables(model, &set_indices, size_budget))
            }
            (details_page.to_html(size_budget.get_row_limit()))
        })
    })
}

fn render_rule_set_selector(model: &BacktestModel<'_>, set_indices: &[usize]) -> Html {
    let backtest = model.source;
    html! {
        nav {
            label for="set" { "Rule set" }
            select #set {
                @for &index in set_indices {
                    option value=(index) selected[index == backtest.verdict.top_ranked_index] {
                        (Text(&labels::format_list_label(backtest, model.rule_sets[index].source)))
                    }
                }
            }
        }
        @if set_indices.len() < model.rule_sets.len() {
            p.aside {
                "This page shows the best " (format_count(set_indices.len())) " of "
                (format_count_with_noun(model.rule_sets.len(), "rule set")) ". "
                "The CSV files in this directory have them all."
            }
        }
    }
}

/// The headline, description, key metrics and charts of one rule set.
fn render_rule_set_section(model: &BacktestModel<'_>, rule_set_index: usize) -> Result<Html> {
    let rule_set = &model.rule_sets[rule_set_index];
    let result = rule_set.source;
    let charts = chart::web::draw_rule_set_charts(model.source, rule_set_index)?;
    let main_sentence = result.doubt().unwrap_or_else(|| {
        format!("{} {}.", labels::format_quoted_name(result), headline::describe_effect(model, rule_set))
    });
    Ok(html! {
        section data-set=(rule_set_index) {
            p.finding { (Sentence(&main_sentence)) }
            (Page::default().with_table(None, rules::build_table(&result.rule_set)).to_html(MAX_RULE_ROWS))
            dl {
                @for key_metric in key_metrics::compute_key_metrics(model.source, result) {
                    div {
                        dt { (key_metric.name) }
                        dd.finding { (Text(&key_metric.format_value())) }
                        dd.aside { (Sentence(&key_metric.explanation)) }
                    }
                }
            }
            (render_charts(&charts))
        }
    })
}

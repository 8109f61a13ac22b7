//! The tables of providers and of provider-hotel pairs in `report.html`.

use std::cmp::Reverse;

use maud::{Html, html};
use rayon::prelude::*;
use stopsell_core::column_role::ColumnRole;
use stopsell_core::format::{format_count, format_count_with_noun};
use stopsell_core::units::to_currency_units;

use super::SizeBudget;
use super::sortable_table::{HtmlCell, RuleSetRows, render_sortable_table};
use crate::metrics::{Metric, MetricInputs};
use crate::report::model::backtest::BacktestModel;
use crate::report::model::rule_set::RuleSetModel;
use crate::report::{chart, headline, labels};
use crate::score::breakdowns::{MAX_LISTED_PAIRS, Tradeoff};

/// The row limit of each table, summed over the rule sets.
const MAX_TOTAL_ROWS: usize = 4000;

pub fn render_tables(model: &BacktestModel<'_>, set_indices: &[usize], size_budget: SizeBudget) -> Html {
    let max_rows = size_budget.scale_limit((MAX_TOTAL_ROWS / set_indices.len()).min(MAX_LISTED_PAIRS));
    html! {
        (render_providers_table(model, set_indices, max_rows))
        @if model.source.log_summary.has_hotel { (render_pairs_table(model, set_indices, max_rows)) }
    }
}

fn render_providers_table(model: &BacktestModel<'_>, set_indices: &[usize], max_rows: usize) -> Html {
    let column = ColumnRole::Provider.name();
    let providers = model.source.traffic.by_column.get(column).into_iter().flatten();
    let mut providers: Vec<_> = providers.filter(|(_, traffic)| traffic.counts.row_count > 0).collect();
    providers.sort_by_key(|(_, traffic)| Reverse(traffic.counts.error_count));
    let sections = build_sections(model, set_indices, |rule_set| {
        let impact_by_provider = rule_set.source.totals.breakdowns.impact.by_column.get(column);
        let entries = providers.iter().map(|&(name, traffic)| {
            let impact = impact_by_provider.and_then(|impacts| impacts.get(name)).copied().unwrap_or_default();
            ((name, traffic, impact), Tradeoff::from_impact(&impact))
        });
        let top_entries = chart::select_top_by_impact(entries.collect(), max_rows);
        let caption = format!(
            "{} in the log.{}",
            format_count_with_noun(providers.len(), "provider"),
            format_truncation_note(top_entries.len(), providers.len(), "by-provider.csv has them all")
        );
        let rows = top_entries.into_iter().map(|((name, traffic, impact), tradeoff)| {
            let inputs = MetricInputs::from_impact(*traffic, impact);
            let build_metric_cell = |metric| HtmlCell::from_metric(metric, inputs.compute_metric(metric, None));
            let mut row = vec![
                HtmlCell::from_name(name),
                HtmlCell::from_count(traffic.counts.row_count),
                HtmlCell::from_metric(Metric::ErrorRateAfter, traffic.counts.error_rate()),
                build_metric_cell(Metric::ErrorRateAfter),
            ];
            row.extend(build_impact_cells(tradeoff));
            row.push(build_metric_cell(Metric::LostRevenueShare));
            row
        });
        (rows.collect(), caption)
    });
    let headings = [
        "Provider",
        ">Transactions",
        ">Error rate before",
        ">Error rate after",
        ">Blocked",
        ">Errors avoided",
        ">Precision",
        &format_loss_heading(model),
        &format!(">{}", labels::get_lost_share_label(model.header.log.has_revenue)),
    ];
    render_sortable_table("providers", &headings, &sections)
}

fn render_pairs_table(model: &BacktestModel<'_>, set_indices: &[usize], max_rows: usize) -> Html {
    let sections = build_sections(model, set_indices, |rule_set| {
        let pairs = &rule_set.source.totals.breakdowns.by_pair;
        let pair_count = rule_set.source.totals.breakdowns.count_pairs();
        let entries = pairs.iter().map(|(pair, tradeoff)| (pair, *tradeoff));
        let top_entries = chart::select_top_by_impact(entries.collect(), max_rows);
        let caption = format!(
            "{} affects {}.{}",
            labels::format_quoted_name(rule_set.source),
            format_count_with_noun(pair_count, "pair"),
            format_truncation_note(top_entries.len(), pair_count, "stopsell explain reports any other")
        );
        let rows = top_entries.into_iter().map(|(pair, tradeoff)| {
            pair.0.iter().map(|name| HtmlCell::from_name(name)).chain(build_impact_cells(tradeoff)).collect()
        });
        (rows.collect(), caption)
    });
    let headings = ["Provider", "Hotel", ">Blocked", ">Errors avoided", ">Precision", &format_loss_heading(model)];
    render_sortable_table("pairs", &headings, &sections)
}

/// Calls `build_rows_and_caption` for each measured rule set. Any other rule set has no rows.
fn build_sections(
    model: &BacktestModel<'_>,
    set_indices: &[usize],
    build_rows_and_caption: impl Fn(&RuleSetModel<'_>) -> (Vec<Vec<HtmlCell>>, String) + Sync,
) -> Vec<RuleSetRows> {
    let build_section = |&rule_set_index: &usize| {
        let rule_set = &model.rule_sets[rule_set_index];
        let (rows, caption) = if rule_set.is_measured {
            let (rows, caption) = build_rows_and_caption(rule_set);
            (rows, if model.source.is_estimated() { caption + " The values are estimates." } else { caption })
        } else {
            (Vec::new(), headline::describe_invalid_set(rule_set))
        };
        RuleSetRows { rule_set_index, rows, caption }
    };
    set_indices.par_iter().map(build_section).collect()
}

fn build_impact_cells(Tradeoff { blocked, lost_revenue }: Tradeoff) -> [HtmlCell; 4] {
    [
        HtmlCell::from_count(blocked.row_count),
        HtmlCell::from_count(blocked.error_count),
        HtmlCell::from_metric(Metric::Precision, blocked.error_rate()),
        HtmlCell::from_metric(Metric::LostRevenue, Some(to_currency_units(lost_revenue))),
    ]
}

fn format_loss_heading(model: &BacktestModel<'_>) -> String {
    format!(">Lost {}{}", model.get_revenue_label(), if model.source.has_forecast { " (forecast)" } else { "" })
}

fn format_truncation_note(shown_count: usize, total_count: usize, where_to_find_the_rest: &str) -> String {
    if shown_count == total_count {
        return String::new();
    }
    let shown_count = format_count(shown_count);
    format!(
        " Only the {shown_count} with the most errors avoided or the most loss are shown; {where_to_find_the_rest}."
    )
}

//! The comparison of the periods before and after a split time: sentences, tables and `changes.csv`.

use stopsell_core::format::{
    capitalize_text, format_count, format_datetime, format_list, format_optional_percent, format_percent,
    format_percentage_points, quote_cell, quote_text,
};

use crate::backtest::Backtest;
use crate::metrics::Metric;
use crate::report::csv_files::ESTIMATED_HEADING;
use crate::report::labels;
use crate::report::model::backtest::BacktestModel;
use crate::report::model::changes::{ChangesModel, ContributionModel, ValueTrafficModel};
use crate::report::page::{Page, PageTable};
use crate::report::table::{Cells, Table};

/// A page sums the other values in one row. `changes.csv` has them all.
const MAX_LISTED_VALUES: usize = 10;

fn format_split_time(changes: &ChangesModel<'_>) -> String {
    format!("{} UTC", format_datetime(changes.split_at.0).trim_end_matches(" 00:00:00"))
}

/// The largest contribution in the direction of `change`. `None` if the error rate is unchanged.
fn find_main_contributor<'a>(
    contributions: &'a [ContributionModel<'a>],
    change: f64,
) -> Option<&'a ContributionModel<'a>> {
    contributions.iter().find(|part| part.contribution * change > 0.0)
}

/// The change in the error rate with its main provider, and then the main value of each other column.
pub(super) fn describe_changes(changes: &ChangesModel<'_>) -> Vec<String> {
    let change = changes.error_rate_change;
    let time = format_split_time(changes);
    let [before, after] = [&changes.before, &changes.after].map(|period| format_percent(period.error_rate));
    let Some(provider) = find_main_contributor(&changes.by_provider, change) else {
        return vec![format!("The error rate is {before} both before and after {time}.")];
    };
    let (cause, get_value): (_, fn(&ValueTrafficModel) -> Option<f64>) =
        if provider.rate_effect.abs() >= provider.share_effect.abs() {
            ("error rate", |traffic| traffic.error_rate)
        } else {
            ("share of traffic", |traffic| Some(traffic.traffic_share))
        };
    let format_name = |part: &ContributionModel<'_>| quote_cell(part.get_value().unwrap_or_default());
    let mut sentences = vec![format!(
        "The error rate {} from {before} before {time} to {after} after. {} contributes the most, {} of the {} \
         points: its {cause} went from {} to {}.",
        if change > 0.0 { "rose" } else { "fell" },
        format_name(provider),
        format_percentage_points(provider.contribution),
        format_percentage_points(change),
        format_optional_percent(get_value(&provider.before)),
        format_optional_percent(get_value(&provider.after)),
    )];
    let clauses = Vec::from_iter(changes.by_column.iter().filter_map(|(column, contributions)| {
        let part = find_main_contributor(contributions, change)?;
        let points = format_percentage_points(part.contribution);
        Some(format!("by {} it is {} ({points} points)", quote_text(column), format_name(part)))
    }));
    sentences.extend((!clauses.is_empty()).then(|| capitalize_text(&format_list(clauses, "and")) + "."));
    sentences
}

pub(super) fn build_page(model: &BacktestModel<'_>, changes: &ChangesModel<'_>) -> Page {
    let format_heading = |text: String| labels::mark_estimated(&text, model.source.is_estimated());
    let heading = format_heading(format!("Before and after {}", format_split_time(changes)));
    let page = Page::default().with_table(Some(&heading), build_metrics_table(model, changes));
    changes.iter_columns().fold(page, |page, (column, contributions)| {
        let heading = format_heading(format!("Change in the error rate by {column}, in points"));
        page.with_table(Some(&heading), build_contributions_table(column, contributions))
    })
}

fn build_metrics_table(model: &BacktestModel<'_>, changes: &ChangesModel<'_>) -> PageTable {
    let periods = [&changes.before, &changes.after];
    let mut table = PageTable::new(["Metric"]).with_numeric_columns(["Before", "After"]);
    table.push_labeled_row("Transactions", periods.map(|period| format_count(period.transactions)));
    table.push_labeled_row("Errors", periods.map(|period| format_count(period.errors)));
    table.push_labeled_row("Error rate", periods.map(|period| format_percent(period.error_rate)));
    let benefit_metric = model.get_benefit_metric();
    let metrics = [
        (benefit_metric, labels::get_benefit_label(benefit_metric)),
        (Metric::LostRevenueShare, labels::get_lost_share_label(model.header.log.has_revenue)),
    ];
    for (index, rule_set) in model.rule_sets.iter().enumerate().filter(|(_, rule_set)| rule_set.is_measured) {
        for (metric, label) in metrics {
            let cells = periods.map(|period| period.rule_sets[index].metrics.format_value(metric));
            table.push_labeled_row(format!("{}: {label}", rule_set.name), cells);
        }
    }
    table
}

fn build_contributions_table(column: &str, contributions: &[ContributionModel<'_>]) -> PageTable {
    let mut table = PageTable::new([capitalize_text(column)]).with_numeric_columns([
        "Contribution",
        "From rate",
        "From share",
        "Rate before",
        "Rate after",
        "Share before",
        "Share after",
    ]);
    let format_sums = |parts: &[ContributionModel<'_>]| {
        let effects = parts.iter().map(|part| [part.contribution, part.rate_effect, part.share_effect]);
        [0, 1, 2].map(|index| format_percentage_points(effects.clone().map(|effects| effects[index]).sum()))
    };
    let (listed, omitted) = contributions.split_at(contributions.len().min(MAX_LISTED_VALUES));
    for part in listed {
        let rates = [part.before.error_rate, part.after.error_rate].map(format_optional_percent);
        let shares = [part.before.traffic_share, part.after.traffic_share].map(format_percent);
        let cells = format_sums(std::slice::from_ref(part)).into_iter().chain(rates).chain(shares);
        table.push_labeled_row(part.get_value().unwrap_or("(empty)"), cells);
    }
    if !omitted.is_empty() {
        table.push_labeled_row(format!("{} more", format_count(omitted.len())), format_sums(omitted));
    }
    table.push_labeled_row("Total", format_sums(contributions));
    table
}

/// A row for each value of each column.
pub fn build_table(backtest: &Backtest) -> Table {
    let changes = ChangesModel::new(backtest);
    let columns = changes.iter().flat_map(ChangesModel::iter_columns);
    let rows = Vec::from_iter(columns.flat_map(|(column, parts)| parts.iter().map(move |part| (column, part))));
    let parts = || rows.iter().map(|(_, part)| part);
    let mut table = Table::default();
    table.add_text_column("column", rows.iter().map(|(column, _)| Some(*column)));
    table.add_text_column("value", parts().map(|part| part.get_value()));
    table.add_number_column("contribution", parts().map(|part| Some(part.contribution)));
    table.add_number_column("rate_effect", parts().map(|part| Some(part.rate_effect)));
    table.add_number_column("share_effect", parts().map(|part| Some(part.share_effect)));
    for (period_index, suffix) in ["before", "after"].into_iter().enumerate() {
        let mut add_column = |name: &str, get_value: fn(&ValueTrafficModel) -> Option<f64>| {
            let cells = parts().map(|part| get_value([&part.before, &part.after][period_index]));
            table.add_number_column(&format!("{name}_{suffix}"), cells);
        };
        add_column("transactions", |traffic| Some(traffic.transactions as f64));
        add_column("errors", |traffic| Some(traffic.errors as f64));
        add_column("error_rate", |traffic| traffic.error_rate);
        add_column("traffic_share", |traffic| Some(traffic.traffic_share));
    }
    if backtest.is_estimated() {
        table.add_column(ESTIMATED_HEADING, Cells::Flags(vec![true; rows.len()]));
    }
    table
}

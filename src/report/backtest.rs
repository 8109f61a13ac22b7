//! The full page of `run`, `compare` and `audit`: their verbose output, and the text of their report.

use stopsell_core::format::{
    UNDEFINED_TEXT, capitalize_text, format_amount, format_count, format_optional_percent, format_percentage_points,
};

use super::labels::{self, BOUNDS_ROW_LABEL, format_bounds_cell, format_change_interval, mark_estimated};
use super::model::backtest::BacktestModel;
use super::model::rule_set::RuleSetModel;
use super::page::{Page, PageTable};
use super::{audit, brief, customers, findings, gates, headline, incidents, key_metrics, rules, summary};
use crate::metrics::Metric::{
    BlockedErrors, Blocks, LostRevenue, LostRevenueShare, LostSuccessShare, NetValue, Precision, Recall,
};

/// The first cell of a row of intervals. The indentation subordinates the row to the one above it.
const INTERVAL_ROW_LABEL: &str = "  95% interval";

pub fn build_page(model: &BacktestModel<'_>) -> Page {
    let log = &model.header.log;
    let mut page = Page::from_title(model.header.scenario).with_lines([log.describe()]);
    if model.gates.is_shown {
        page = page
            .with_headline(vec![gates::describe_gates(&model.gates)])
            .with_table(None, gates::build_table(&model.gates, gates::GateOrder::Scenario))
            .with_lines(gates::describe_inconclusive_gates(&model.gates));
    }
    page = page
        .with_headline(brief::describe_finding(&model.recommendation, Some(model.source), [], &[]))
        .with_lines(headline::describe_backtest(model))
        .with_lines(key_metrics::format_lines(model.source, model.get_top_ranked().source))
        .with_table(None, build_results_table(model, &model.rule_sets, true));
    if let Some(audit) = &model.audit {
        page = page.with_table(Some("Expected and actual metrics"), audit::build_table(audit));
    }
    let forecast_heading =
        format!("Forecast sensitivity to fallback.accept{}", customers::format_accept_estimate_suffix(model.source));
    page = page
        .with_table(Some(&forecast_heading), customers::build_forecast_table(model))
        .with_table(Some("Incidents"), incidents::build_summary_table(model))
        .with_table(Some("Availability"), customers::build_availability_table(model));
    if model.gates.is_shown {
        let heading =
            mark_estimated(&format!("Changes from the baseline, {}", model.baseline), model.source.is_estimated());
        page = page.with_table(Some(&heading), build_changes_table(model));
    }
    let is_estimated = model.source.is_estimated();
    page.append_page(findings::build_page(model))
        .with_table(Some(&mark_estimated("Blocked outside score_only", is_estimated)), build_unscored_table(model))
        .with_table(Some(&mark_estimated("Contribution of each rule", is_estimated)), build_ablation_table(model))
        .with_diagnostics(model.diagnostics)
        .with_list("Rows", summary::describe_row_counts(log))
}

/// The page of `report.md` and `report.html`, which also describes each rule set.
pub fn build_report_page(model: &BacktestModel<'_>) -> Page {
    let rule_sets = model.rule_sets.iter().map(|rule_set| &rule_set.source.rule_set);
    build_page(model).with_table(Some("Rule sets"), rules::build_combined_table(rule_sets))
}

pub fn build_results_table<'a>(
    model: &BacktestModel<'_>,
    rule_sets: impl IntoIterator<Item = &'a RuleSetModel<'a>>,
    is_verbose: bool,
) -> PageTable {
    let has_revenue = model.header.log.has_revenue;
    let benefit_metric = model.get_benefit_metric();
    let mut columns = vec![
        (benefit_metric, labels::get_benefit_label(benefit_metric)),
        (LostRevenueShare, labels::get_lost_share_label(has_revenue)),
        (Precision, "Precision"),
        (Recall, "Recall"),
    ];
    if is_verbose {
        columns
            .extend([(LostRevenue, if has_revenue { "Lost revenue" } else { "Lost successes" }), (Blocks, "Blocks")]);
    }
    columns.extend(model.source.economics.is_some().then_some((NetValue, "Net value")));
    let metrics = || columns.iter().map(|(metric, _)| *metric);
    let mut table = PageTable::new(["Rule set"]).with_numeric_columns(columns.iter().map(|(_, heading)| heading));
    for rule_set in rule_sets {
        let label = labels::format_list_label(model.source, rule_set.source);
        if !rule_set.is_measured {
            table.push_row([label, "not measurable".to_owned()]);
            continue;
        }
        table.push_labeled_row(label, metrics().map(|metric| rule_set.metrics.format_value(metric)));
        table.push_optional_row(BOUNDS_ROW_LABEL, metrics().map(|metric| format_bounds_cell(rule_set.source, metric)));
        // An audit describes only the scored period.
        if model.audit.is_some() || !is_verbose {
            continue;
        }
        let interval_cells =
            metrics().map(|metric| match labels::format_long_run_interval(model.source, rule_set.source, metric) {
                Some(interval) => interval,
                None if metric != benefit_metric => String::new(),
                None if rule_set.validity_issue.is_some() => "timestamps too coarse".to_owned(),
                None => "too few days".to_owned(),
            });
        table.push_labeled_row(INTERVAL_ROW_LABEL, interval_cells);
    }
    table
}

fn build_changes_table(model: &BacktestModel<'_>) -> PageTable {
    let cost_label = model.get_revenue_label();
    // With a forecast, blocked revenue is not all lost.
    let participle = if model.source.has_forecast { "blocked" } else { "lost" };
    let metrics = [model.get_benefit_metric(), LostRevenueShare];
    let mut table = PageTable::new(["Rule set"]).with_numeric_columns([
        "Errors newly caught",
        "No longer caught",
        &format!("{} newly {participle}", capitalize_text(cost_label)),
        &format!("No longer {participle}"),
        &format!("{}, points", labels::get_benefit_label(metrics[0])),
        &format!("Lost {cost_label}, points"),
    ]);
    if model.get_baseline().validity_issue.is_some() {
        return table;
    }
    for rule_set in model.iter_measured_sets() {
        let Some(comparison) = &rule_set.versus_baseline else { continue };
        let count_cells = [
            format_count(comparison.errors_newly_caught),
            format_count(comparison.errors_no_longer_caught),
            format_amount(comparison.revenue_newly_lost.0),
            format_amount(comparison.revenue_no_longer_lost.0),
        ];
        let empty_cells = count_cells.each_ref().map(|_| String::new());
        let change_cells = metrics
            .map(|metric| comparison.changes.get(metric).map_or(UNDEFINED_TEXT.to_owned(), format_percentage_points));
        table.push_labeled_row(rule_set.name, count_cells.into_iter().chain(change_cells));
        let bounds_cells = metrics.map(|metric| {
            let bounds = rule_set.source.change_bounds(metric);
            bounds.map_or_default(|bounds| labels::format_estimate_range(bounds, format_percentage_points))
        });
        table.push_optional_row(BOUNDS_ROW_LABEL, empty_cells.clone().into_iter().chain(bounds_cells));
        let interval_cells = metrics
            .map(|metric| comparison.intervals.get(metric).map(|interval| format_change_interval(metric, interval)));
        if interval_cells[0].is_some() {
            let cells = empty_cells.into_iter().chain(interval_cells.map(Option::unwrap_or_default));
            table.push_labeled_row(INTERVAL_ROW_LABEL, cells);
        }
    }
    table
}

fn build_unscored_table(model: &BacktestModel<'_>) -> PageTable {
    let headings = ["Transactions", "Errors", "Unscored successes blocked", "Scored successes blocked"];
    let mut table = PageTable::new(["Rule set"]).with_numeric_columns(headings);
    for rule_set in model.iter_measured_sets() {
        let Some(unscored) = &rule_set.unscored else { continue };
        table.push_row([
            rule_set.name.to_owned(),
            format_count(unscored.blocked),
            format_count(unscored.blocked_errors),
            format_optional_percent(unscored.lost_success_share),
            rule_set.metrics.format_value(LostSuccessShare),
        ]);
    }
    table
}

fn build_ablation_table(model: &BacktestModel<'_>) -> PageTable {
    let benefit_metric = model.get_benefit_metric();
    let mut table = PageTable::new(["Rule set", "Without the rule"]).with_numeric_columns([
        labels::get_benefit_label(benefit_metric),
        labels::get_lost_share_label(model.header.log.has_revenue),
        "Errors no longer avoided",
    ]);
    for rule_set in model.rule_sets.iter().filter(|rule_set| rule_set.validity_issue.is_none()) {
        for ablation in &rule_set.ablations {
            let [errors_with_rule, errors_without_rule] =
                [&rule_set.metrics, &ablation.metrics].map(|metrics| metrics.get(BlockedErrors).unwrap_or_default());
            table.push_row([
                rule_set.name.to_owned(),
                ablation.rule.clone(),
                ablation.metrics.format_value(benefit_metric),
                ablation.metrics.format_value(LostRevenueShare),
                format_amount(errors_with_rule - errors_without_rule),
            ]);
        }
    }
    table
}

//! The sentences and the table that an audit adds to a backtest's page.

use super::labels::{format_bounds, format_interval};
use super::model::audit::AuditModel;
use super::page::PageTable;

/// The lines that follow the headline's first sentence.
pub fn describe_findings(audit: &AuditModel<'_>, cost_label: &str) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some(expectation) = &audit.expectation {
        let [benefit, cost, ..] = &expectation.metrics;
        let comparison = benefit.comparison.zip(cost.comparison).map(|(benefit_status, cost_status)| {
            let cost_name = cost.name.to_lowercase();
            format!(" {} is {}, and {cost_name} is {}.", benefit.name, benefit_status.as_str(), cost_status.as_str())
        });
        lines.push(format!(
            "The expected {} was {}, for {} of {cost_label}.{}{}",
            benefit.name.to_lowercase(),
            benefit.metric.format_value(benefit.expected),
            cost.metric.format_value(cost.expected),
            comparison.unwrap_or_default(),
            if expectation.same_rules { "" } else { " The rules have changed since that result." }
        ));
    }
    if !audit.differences.is_empty() {
        lines.push(format!("Production differs from the rule file. {}", audit.differences.join(" ")));
    }
    lines
}

pub fn build_table(audit: &AuditModel<'_>) -> PageTable {
    let mut table = PageTable::new(["Metric", ">Expected", ">95% interval", ">Actual", ">Bounds", "Result"]);
    for audited in audit.expectation.iter().flat_map(|expectation| &expectation.metrics) {
        let metric = audited.metric;
        table.push_row([
            audited.name.to_owned(),
            metric.format_value(audited.expected),
            audited.expected_interval.map_or_default(|interval| format_interval(metric, interval)),
            metric.format_value(audited.actual),
            audited.actual_bounds.map_or_default(|bounds| format_bounds(metric, bounds)),
            audited.comparison.map_or("", |status| status.as_str()).to_owned(),
        ]);
    }
    table
}

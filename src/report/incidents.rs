//! The tables of incidents: a summary for each rule set, and `incidents.csv`.

use stopsell_core::format::{UNDEFINED_TEXT, format_approximate_duration};
use stopsell_core::units::{MINUTE, SECOND, Span};

use super::csv_files::ESTIMATED_HEADING;
use super::labels::{BOUNDS_ROW_LABEL, format_bounds_cell, format_estimate_range};
use super::model::backtest::BacktestModel;
use super::model::incidents::IncidentModel;
use super::page::PageTable;
use super::table::{Cells, Table};
use crate::backtest::Backtest;
use crate::incident::IncidentResponse;
use crate::metrics::Metric;

pub const NO_INCIDENTS_TEXT: &str = "No provider or pair had an error rate far above its normal rate.";

/// A row for each incident, with five columns for each measured rule set.
pub fn build_table(backtest: &Backtest) -> Table {
    let incidents = backtest.incidents.as_ref().map_or(&[][..], |incidents| &incidents.list);
    let build_models = |all| incidents.iter().map(move |incident| IncidentModel::new(all, incident));
    let models = Vec::from_iter(backtest.incidents.iter().flat_map(build_models));
    let rows = || models.iter();
    let mut table = Table::default();
    table.add_text_column("provider", rows().map(|row| row.provider));
    table.add_text_column("hotel", rows().map(|row| row.hotel));
    table.add_text_column("start", rows().map(|row| Some(row.start.to_string())));
    table.add_text_column("end", rows().map(|row| Some(row.end.to_string())));
    table.add_number_column("errors", rows().map(|row| Some(row.errors as f64)));
    table.add_number_column("transactions", rows().map(|row| Some(row.transactions as f64)));
    table.add_number_column("usual_error_rate", incidents.iter().map(|incident| Some(incident.baseline_rate())));
    for result in backtest.set_results.iter().filter(|result| result.is_measured()) {
        let responses = incidents.iter().map(|incident| result.get_incident_response(incident));
        add_response_columns(&mut table, result.name(), &responses.collect::<Vec<_>>());
    }
    table.add_text_column("group_column", rows().map(|row| Some(&row.group.as_ref()?.shared_value.column)));
    table.add_text_column("group_value", rows().map(|row| Some(&row.group.as_ref()?.shared_value.value)));
    table.add_text_column("recurring", rows().map(|row| row.recurring.as_ref()));
    if backtest.is_estimated() {
        table.add_column(ESTIMATED_HEADING, Cells::Flags(vec![true; incidents.len()]));
    }
    table
}

fn add_response_columns(table: &mut Table, rule_set_name: &str, responses: &[Option<&IncidentResponse>]) {
    let format_heading = |prefix: &str| format!("{prefix}_by_{rule_set_name}");
    let all = || responses.iter().copied();
    let caught = || all().map(|response| response.filter(|response| response.time_to_block.is_some()));
    table.add_column(&format_heading("caught"), Cells::Flags(caught().map(|response| response.is_some()).collect()));
    let errors_avoided =
        all().map(|response| Some(response.map_or(0.0, |response| response.avoided_error_count as f64)));
    table.add_number_column(&format_heading("errors_avoided"), errors_avoided);
    let minutes_to_block = all().map(|response| response?.time_to_block.map(to_rounded_minutes));
    table.add_number_column(&format_heading("minutes_to_block"), minutes_to_block);
    let errors_before_block = caught().map(|response| Some(response?.errors_before_block as f64));
    table.add_number_column(&format_heading("errors_before_block"), errors_before_block);
    let over_block_minutes = all().map(|response| response?.over_block_time.map(to_rounded_minutes));
    table.add_number_column(&format_heading("minutes_held_after"), over_block_minutes);
}

/// Rounds to three decimal places.
fn to_rounded_minutes(duration: Span) -> f64 {
    (duration as f64 / MINUTE as f64 * 1000.0).round() / 1000.0
}

pub fn convert_minutes_to_span(minutes: f64) -> Span {
    (minutes * MINUTE as f64).round() as Span
}

/// Rounds to seconds below 10 minutes, and otherwise to minutes. The result is at least 1 second.
pub fn format_rounded_duration(duration: Span) -> String {
    let unit = if duration < 10 * MINUTE { SECOND } else { MINUTE };
    format_approximate_duration(((duration + unit / 2) / unit).max(1) * unit)
}

pub fn format_duration_cell(duration: Option<Span>) -> String {
    match duration {
        None => UNDEFINED_TEXT.to_owned(),
        Some(0) => "0".to_owned(),
        Some(duration) => format_rounded_duration(duration),
    }
}

/// A row for each measured rule set. It is empty if the log has no incident.
pub fn build_summary_table(model: &BacktestModel<'_>) -> PageTable {
    let columns = [
        (Metric::IncidentsCaught, "Caught"),
        (Metric::IncidentsMissed, "Missed"),
        (Metric::IncidentRecall, "Incident recall"),
        (Metric::MinutesToBlock, "Median time to block"),
        (Metric::ErrorsBeforeBlock, "Errors before block"),
        (Metric::MinutesHeldAfter, "Over-block time"),
        (Metric::BlocksWithoutIncident, "Blocks with no incident"),
    ];
    let mut table = PageTable::new(["Rule set"]).with_numeric_columns(columns.map(|(_, heading)| heading));
    if model.incidents.as_ref().is_none_or(|incidents| incidents.count == 0) {
        return table;
    }
    let format_cell = |metric: Metric, value: Option<f64>| match metric {
        Metric::MinutesToBlock | Metric::MinutesHeldAfter => format_duration_cell(value.map(convert_minutes_to_span)),
        _ => metric.format_value(value),
    };
    for rule_set in model.iter_measured_sets() {
        table.push_labeled_row(
            rule_set.name,
            columns.map(|(metric, _)| format_cell(metric, rule_set.metrics.get(metric))),
        );
        let bounds_cells = columns.map(|(metric, _)| match (metric, rule_set.source.bounds(metric)) {
            (Metric::MinutesToBlock | Metric::MinutesHeldAfter, Some(bounds)) => {
                format_estimate_range(bounds, |minutes| format_cell(metric, Some(minutes)))
            }
            _ => format_bounds_cell(rule_set.source, metric),
        });
        table.push_optional_row(BOUNDS_ROW_LABEL, bounds_cells);
    }
    table
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn duration_cell_distinguishes_undefined_zero_and_subsecond() {
        let durations = [None, Some(0), Some(1), Some(12 * MINUTE + 31 * SECOND)];
        assert_eq!(durations.map(format_duration_cell), ["n/a", "0", "1 second", "13 minutes"]);
    }
}

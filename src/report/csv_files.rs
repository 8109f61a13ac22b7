//! The CSV tables of a backtest: rule sets, blocks and breakdowns.

use rayon::prelude::*;
use stopsell_core::format::{format_rfc3339, to_datetime};
use stopsell_core::units::{DAY, to_currency_units};

use super::ReportFiles;
use super::csv_buffer::{CsvBuffer, format_number_cell};
use super::model::backtest::BacktestModel;
use super::model::explain::BlockModel;
use super::model::rule_set::RuleSetModel;
use super::table::{Cells, Table};
use crate::backtest::{Backtest, BlockResult, METRICS_WITH_INTERVALS, SetResult};
use crate::metrics::grouped_sums::SumsByValue;
use crate::metrics::timeline::Timeline;
use crate::metrics::{Additive, Impact, Metric, MetricInputs, TrafficTotals};

/// The leading columns of every list of blocks.
pub const BLOCK_HEADINGS: [&str; 11] = [
    "rule_set",
    "rule",
    "key",
    "start",
    "end",
    "cause",
    "window_errors",
    "window_outcomes",
    "blocked",
    "blocked_errors",
    "lost_revenue",
];
/// The column with the key of a rule set's validity issue.
pub const VALIDITY_HEADING: &str = "doubt";
/// The last column of a table whose values come from a completed log. Other tables omit it.
pub const ESTIMATED_HEADING: &str = "estimated";
const MAX_FILE_STEM_CHARS: usize = 40;

/// A row for each rule set of each backtest.
pub fn build_rule_sets_table<'a>(models: impl IntoIterator<Item = &'a BacktestModel<'a>>, with_gates: bool) -> Table {
    let rows: Vec<(&BacktestModel<'_>, usize)> =
        models.into_iter().flat_map(|model| (0..model.rule_sets.len()).map(move |index| (model, index))).collect();
    let rule_sets = || rows.iter().map(|(model, index)| &model.rule_sets[*index]);
    let measured_sets = || rule_sets().map(|rule_set| rule_set.is_measured.then_some(rule_set));
    let mut table = Table::default();
    table.add_text_column("name", rule_sets().map(|rule_set| Some(rule_set.name)));
    for &metric in Metric::ALL {
        table.add_number_column(metric.key(), measured_sets().map(|rule_set| rule_set?.metrics.get(metric)));
    }
    for metric in METRICS_WITH_INTERVALS {
        let intervals = || measured_sets().map(|rule_set| rule_set?.intervals.get(metric));
        table.add_number_column(&format!("{}_low", metric.key()), intervals().map(|interval| Some(interval?.low)));
        table.add_number_column(&format!("{}_high", metric.key()), intervals().map(|interval| Some(interval?.high)));
    }
    table.add_text_column("scenario", rows.iter().map(|(model, _)| Some(model.header.scenario)));
    table.add_column("simulated", Cells::Flags(rows.iter().map(|(model, _)| model.header.log.simulated).collect()));
    table.add_text_column(VALIDITY_HEADING, rule_sets().map(|rule_set| rule_set.validity_issue));
    if with_gates {
        let statuses = rows.iter().map(|(model, index)| model.gates.get_rule_set_status(*index).map(<&str>::from));
        table.add_text_column("gates", statuses);
    }
    if rows.iter().any(|(model, _)| model.source.is_estimated()) {
        let results = Vec::from_iter(measured_sets().map(|rule_set| Some(rule_set?.source)));
        add_bounds_columns(&mut table, "", Metric::ALL.iter().copied(), &results);
        let flags = rows.iter().map(|(model, _)| model.source.is_estimated());
        table.add_column(ESTIMATED_HEADING, Cells::Flags(flags.collect()));
    }
    table
}

/// Adds `METRIC_lower_bound` and `METRIC_upper_bound`, after `prefix`. `results` has an item for each row.
pub fn add_bounds_columns(
    table: &mut Table,
    prefix: &str,
    metrics: impl Iterator<Item = Metric>,
    results: &[Option<&SetResult>],
) {
    for metric in metrics {
        let bounds = || results.iter().map(|result| (*result)?.bounds(metric));
        let name = format!("{prefix}{}", metric.key());
        table.add_number_column(&format!("{name}_lower_bound"), bounds().map(|bounds| Some(bounds?.low)));
        table.add_number_column(&format!("{name}_upper_bound"), bounds().map(|bounds| Some(bounds?.high)));
    }
}

/// Ends a header with the columns that qualify a row's values.
fn push_caveat_headings(header: &mut CsvBuffer, model: &BacktestModel<'_>) {
    header.push_row([VALIDITY_HEADING].into_iter().chain(model.source.is_estimated().then_some(ESTIMATED_HEADING)));
}

/// Ends a row with the cells of [`push_caveat_headings`].
fn push_caveat_cells(csv: &mut CsvBuffer, model: &BacktestModel<'_>, rule_set: &RuleSetModel<'_>) {
    let estimated_cell = model.source.is_estimated().then_some("true");
    csv.push_row([rule_set.validity_issue.unwrap_or_default()].into_iter().chain(estimated_cell));
}

/// `blocks.csv`, `by-day.csv`, `incidents.csv`, and `by-COLUMN.csv` for each breakdown column.
pub fn build_files(model: &BacktestModel<'_>) -> ReportFiles {
    let backtest = model.source;
    let by_day = render_breakdown_csv(model, "day", &group_by_day(&backtest.traffic.timeline), |rule_set| {
        group_by_day(&rule_set.source.totals.breakdowns.impact.timeline)
    });
    let mut files = vec![("blocks.csv".to_owned(), render_blocks_csv(model)), ("by-day.csv".to_owned(), by_day)];
    files.extend(model.incidents.is_some().then(|| ("incidents.csv".to_owned(), backtest.incidents().to_csv())));
    files.extend(model.changes.is_some().then(|| ("changes.csv".to_owned(), backtest.changes().to_csv())));
    for (column, traffic_by_value) in &backtest.traffic.by_column {
        let content = render_breakdown_csv(model, column, traffic_by_value, |rule_set| {
            rule_set.source.totals.breakdowns.impact.by_column[column].clone()
        });
        files.push((choose_unique_file_name(column, &files), content));
    }
    files
}

fn group_by_day<Sums: Additive + PartialEq>(timeline: &Timeline<Sums>) -> SumsByValue<Sums> {
    let days = timeline.to_bucket_width(DAY);
    let non_empty_days = days.iter().filter(|(_, sums)| *sums != Sums::default());
    non_empty_days.map(|(start, sums)| (to_datetime(start).date_naive().to_string(), sums)).collect()
}

/// `by-COLUMN.csv`, restricted to `[a-z0-9_]`, with a numeric suffix if `files` already has that name.
fn choose_unique_file_name(column: &str, files: &ReportFiles) -> String {
    let sanitize =
        |character: char| if character.is_ascii_alphanumeric() { character.to_ascii_lowercase() } else { '_' };
    let stem: String = column.chars().take(MAX_FILE_STEM_CHARS).map(sanitize).collect();
    let mut names = [format!("by-{stem}.csv")].into_iter().chain((2..).map(|suffix| format!("by-{stem}-{suffix}.csv")));
    names.find(|name| files.iter().all(|(existing_name, _)| existing_name != name)).unwrap_or_default()
}

/// `header`, and then the rows of each rule set. Rule sets are formatted in parallel, in chunks that bound memory use.
fn render_rows_per_rule_set(
    model: &BacktestModel<'_>,
    header: CsvBuffer,
    push_rows: impl Fn(&RuleSetModel<'_>, &mut CsvBuffer) + Sync,
) -> Vec<u8> {
    let render_rows = |rule_set: &RuleSetModel<'_>| {
        let mut csv = CsvBuffer::default();
        push_rows(rule_set, &mut csv);
        csv.into_bytes()
    };
    let mut bytes = header.into_bytes();
    for chunk in model.rule_sets.chunks(4 * rayon::current_num_threads()) {
        for rows in chunk.par_iter().map(render_rows).collect::<Vec<_>>() {
            bytes.extend_from_slice(&rows);
        }
    }
    bytes
}

/// A row for each rule set and each value of `column`.
fn render_breakdown_csv(
    model: &BacktestModel<'_>,
    column: &str,
    traffic_by_value: &SumsByValue<TrafficTotals>,
    get_impact_by_value: impl Fn(&RuleSetModel<'_>) -> SumsByValue<Impact> + Sync,
) -> Vec<u8> {
    let economics = model.source.economics.as_ref();
    let metrics: Vec<Metric> = Metric::iter_displayed(economics).filter(|metric| *metric != Metric::Blocks).collect();
    let mut header = CsvBuffer::default();
    header.push_cells(["rule_set", column, "transactions", "errors", "revenue"]);
    header.push_cells(metrics.iter().map(|metric| metric.key()));
    push_caveat_headings(&mut header, model);
    render_rows_per_rule_set(model, header, |rule_set, csv| {
        let impact_by_value = get_impact_by_value(rule_set);
        for (value, traffic) in traffic_by_value.iter().filter(|(_, traffic)| traffic.counts.row_count > 0) {
            let inputs = MetricInputs::from_impact(*traffic, impact_by_value.get(value).copied().unwrap_or_default());
            csv.push_cells([rule_set.name, value]);
            csv.push_cells([
                traffic.counts.row_count.to_string(),
                traffic.counts.error_count.to_string(),
                to_currency_units(traffic.counts.revenue).to_string(),
            ]);
            let values = metrics.iter().map(|metric| inputs.compute_metric(*metric, economics));
            csv.push_cells(values.map(|value| format_number_cell(value.filter(|_| rule_set.is_measured))));
            push_caveat_cells(csv, model, rule_set);
        }
    })
}

/// Appends the cells of [`BLOCK_HEADINGS`]. The last three, the block's impact, are empty unless `is_measured`.
pub fn push_block_cells(csv: &mut CsvBuffer, rule_set_name: &str, block: &BlockModel<'_>, is_measured: bool) {
    let [start, end] = [block.start.0, block.end.0].map(format_rfc3339);
    csv.push_cells([rule_set_name, &block.rule, &block.key, &start, &end, block.cause]);
    csv.push_cells([block.window_errors.to_string(), block.window_outcomes.to_string()]);
    if is_measured {
        csv.push_cells([block.blocked.to_string(), block.blocked_errors.to_string(), block.lost_revenue.0.to_string()]);
    } else {
        csv.push_cells([""; 3]);
    }
}

impl Backtest {
    /// Each column of any rule's scope, with its heading in a list of blocks. These columns join the list to the log.
    pub(super) fn get_key_headings(&self) -> Vec<(&str, String)> {
        let format_heading = |column: &str| {
            let is_reserved = BLOCK_HEADINGS.contains(&column)
                || column == VALIDITY_HEADING
                || column == ESTIMATED_HEADING && self.is_estimated();
            if is_reserved { format!("key_{column}") } else { column.to_owned() }
        };
        let canonical_columns = self.key_columns.iter().filter(|(scope_name, column)| scope_name == column);
        canonical_columns.map(|(column, _)| (column.as_str(), format_heading(column))).collect()
    }

    /// The value of `block`'s key in a column of [`Self::get_key_headings`]. `None` if its scope lacks `column`.
    pub(super) fn get_key_value<'a>(&self, block: &BlockResult<'a>, column: &str) -> Option<&'a str> {
        let refers_to_column =
            |scope_name: &String| self.key_columns.iter().any(|(name, target)| name == scope_name && target == column);
        block.scope.iter().position(refers_to_column).map(|index| block.key[index].as_str())
    }
}

fn render_blocks_csv(model: &BacktestModel<'_>) -> Vec<u8> {
    let backtest = model.source;
    let key_headings = backtest.get_key_headings();
    let mut header = CsvBuffer::default();
    header.push_cells(BLOCK_HEADINGS);
    header.push_cells(key_headings.iter().map(|(_, heading)| heading));
    push_caveat_headings(&mut header, model);
    render_rows_per_rule_set(model, header, |rule_set, csv| {
        let mut key_cells = Vec::new();
        for block in rule_set.source.blocks() {
            key_cells.extend(key_headings.iter().map(|(column, _)| backtest.get_key_value(&block, column)));
            push_block_cells(csv, rule_set.name, &BlockModel::new(block), rule_set.is_measured);
            csv.push_cells(key_cells.drain(..).map(Option::unwrap_or_default));
            push_caveat_cells(csv, model, rule_set);
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn breakdown_file_name_is_sanitized_and_unique() {
        let files = vec![("by-day.csv".to_owned(), Vec::new())];
        assert_eq!(choose_unique_file_name("../Room Type", &files), "by-___room_type.csv");
        assert_eq!(choose_unique_file_name("Day", &files), "by-day-2.csv");
    }
}

//! Infers the `log.latency` section: the unit of the column, and the latency of the rows whose cell is empty.

use serde_json::{Value, json};
use stopsell_core::format::{format_count_with_noun, format_duration, quote_text};
use stopsell_core::parse::interval::parse_interval;
use stopsell_core::units::{MILLISECOND, SECOND, Span, format_span};

use super::codes::{AMBIGUOUS_LATENCY_UNIT, UNKNOWN_ERROR_LATENCY};
use super::column_names::infer_latency_unit;
use super::options::{InitOption, InitOptions};
use super::outcomes::OutcomeClassification;
use super::question::{Question, Questions};
use super::roles::{InitRole, NO_COLUMN, RoleAssignments};
use super::sample::InputSample;
use super::scan_counts::OutcomeCounts;

pub fn build_latency_section(
    roles: &RoleAssignments,
    sample: &InputSample,
    counts: &OutcomeCounts,
    outcomes: Option<&OutcomeClassification>,
    options: &InitOptions,
    questions: &mut Questions,
) -> Option<Value> {
    let get_column = |role| sample.get_column(roles.get_column_name(role)?);
    let column = get_column(InitRole::EndTime).or(get_column(InitRole::Latency))?;
    let column_name = quote_text(&column.name);
    let mut ask = |code, text, option, candidates| {
        let alternative = Some((InitOption::Column(InitRole::Latency), Some(NO_COLUMN)));
        questions.required.push(Question { alternative, ..Question::new(code, text, option, candidates) });
    };
    let mut section = json!({ "column": column.name });
    let mut latencies: Vec<Span> = Vec::new();
    if get_column(InitRole::EndTime).is_some() {
        section = json!({ "end": column.name });
        let start_times = get_column(InitRole::Time).into_iter().flat_map(|time| time.iter_head_times());
        latencies.extend(start_times.zip(column.iter_head_times()).filter_map(|(start, end)| Some(end? - start?)));
    } else {
        let header: Vec<String> = sample.0.iter().map(|column| column.name.clone()).collect();
        let stated_unit = options.get_log_override("latency.unit").and_then(Value::as_str);
        let parse_latencies = |unit: &str| {
            let parse_cell = |cell| parse_interval(cell).or_else(|| parse_interval(&format!("{cell}{unit}")));
            column.iter_head_cells().filter_map(parse_cell).collect()
        };
        match stated_unit.or(infer_latency_unit(&column.name, &header)) {
            // Cells of a duration type are formatted as seconds.
            _ if column.has_durations() => latencies = parse_latencies("s"),
            Some(unit) => {
                section["unit"] = unit.into();
                latencies = parse_latencies(unit);
            }
            None => {
                let units = ["ns", "us", "ms", "s"].map(str::to_owned).into();
                let text = format!("What is the unit of {column_name}?");
                ask(AMBIGUOUS_LATENCY_UNIT, text, InitOption::LatencyUnit, units);
            }
        }
    }
    latencies.sort_unstable();

    let missing_counts = &counts.missing_latencies_by_outcome;
    if missing_counts.is_empty() || options.get_log_override("latency.default").is_some() {
        return Some(section);
    }
    // An error with no latency is typically a timeout, whose duration the calls that returned do not indicate.
    let missing_error_count = match outcomes {
        Some(outcomes) => outcomes.count_possible_errors(missing_counts),
        None => missing_counts.values().sum(),
    };
    if missing_error_count > 0 {
        let rows = format_count_with_noun(missing_error_count, "row");
        let longest = latencies.last().map(|latency| format_duration(*latency));
        let evidence = longest.map(|longest| format!(" The longest sampled latency is {longest}.")).unwrap_or_default();
        let text = format!(
            "What is the latency of a call with no {column_name}, such as a timeout? The cell is empty in {rows} that \
             may have failed.{evidence}"
        );
        ask(UNKNOWN_ERROR_LATENCY, text, InitOption::LatencyDefault, Vec::new());
    } else {
        let median = latencies.get(latencies.len() / 2).map_or(0, |median| (*median).max(0));
        let rounding_step = if median < 10 * SECOND { MILLISECOND } else { SECOND };
        section["default"] = format_span(median - median % rounding_step).into();
    }
    Some(section)
}

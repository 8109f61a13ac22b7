//! A valid log, and generators of variants with anomalies.

use serde_json::{Value, json};

use crate::support::{PROVIDER_HOTEL_RULE, PROVIDER_RULE, START_SECONDS, TestDir, format_rule_sets, format_timestamp};

pub const HEADER: &str = "time,provider,hotel,status,revenue";
pub const ROW_COUNT: usize = 6_000;

/// The cells of the row at index `row`. Consecutive rows are ten minutes apart.
pub fn generate_cells(row: usize) -> [String; 5] {
    let has_failed = row % 200 > 170 || row.is_multiple_of(37);
    [
        format_timestamp((START_SECONDS + 600 * row as i64) * 1_000_000),
        ["acme", "globex"][row % 2].to_owned(),
        (100 + row % 7).to_string(),
        if has_failed { "timeout" } else { "ok" }.to_owned(),
        (50 + row % 300).to_string(),
    ]
}

pub fn format_rows(rows: std::ops::Range<usize>, format_line: impl Fn(usize, [String; 5]) -> String) -> String {
    rows.map(|row| format_line(row, generate_cells(row)) + "\n").collect()
}

pub fn generate_clean_log(rows: std::ops::Range<usize>) -> String {
    format!("{HEADER}\n{}", format_rows(rows, |_, cells| cells.join(",")))
}

/// The clean log, with `edit` applied to each cell of the column at `column_index`.
pub fn generate_edited_log(column_index: usize, edit: impl Fn(usize, &str) -> String) -> String {
    let format_line = |row, mut cells: [String; 5]| {
        cells[column_index] = edit(row, &cells[column_index]);
        cells.join(",")
    };
    format!("{HEADER}\n{}", format_rows(0..ROW_COUNT, format_line))
}

/// The clean log, with the comma-separated columns `names` appended.
pub fn generate_log_with_columns(names: &str, format_cells: impl Fn(usize, &[String; 5]) -> String) -> String {
    format!(
        "{HEADER},{names}\n{}",
        format_rows(0..ROW_COUNT, |row, cells| format!("{},{}", cells.join(","), format_cells(row, &cells)))
    )
}

pub fn create_scenario(settings: &str) -> TestDir {
    let outcome = if settings.contains("outcome") { "" } else { "outcome: { column: status, success: [ok] }," };
    TestDir::with_scenario(format!(
        "log: {{ path: log, {outcome} {settings} }}\n{}",
        format_rule_sets(&[("a", PROVIDER_RULE), ("b", PROVIDER_HOTEL_RULE)])
    ))
}

#[track_caller]
pub fn compute_metrics(directory: &TestDir) -> Value {
    let result = directory.run_cli_json("run s.yaml");
    let get_rule_set_metrics = |index: usize| {
        ["blocks", "blocked", "blocked_errors", "lost_revenue"].map(|key| &result["rule_sets"][index][key])
    };
    assert_ne!(*get_rule_set_metrics(1)[3], 0);
    let totals = ["transactions", "errors", "revenue"].map(|key| &result["log"][key]);
    json!([totals, get_rule_set_metrics(0), get_rule_set_metrics(1)])
}

#[track_caller]
pub fn compute_log_metrics(settings: &str, log: &str) -> Value {
    compute_metrics(create_scenario(settings).write_file("log", log))
}

pub fn compute_expected_metrics() -> Value {
    compute_log_metrics("", &generate_clean_log(0..ROW_COUNT))
}

/// Asserts that `run` fails with `code`, and that the message contains each of `values`.
#[track_caller]
pub fn assert_log_rejected(settings: &str, log: &str, code: &str, values: &[&str]) {
    create_scenario(settings)
        .write_file("log", log)
        .run_cli("run s.yaml")
        .assert_error_code(code)
        .assert_stderr_contains(values);
}

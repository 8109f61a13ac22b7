//! The data checks in both directions: a sound log is read as written, and a corrupt one gives no wrong result.

use serde_json::Value;

use crate::generated_log::{GeneratedLog, GeneratedRow, LogShape, create_directory};
use crate::support::{PROVIDER_RULE, TestDir, has_diagnostic, list_diagnostic_codes, parse_csv, to_f64};

const SECOND: i64 = 1_000;
const DAY: i64 = 86_400 * SECOND;
const COST_GATE: &str = "gates: [{ metric: lost_revenue_share, max: 2% }]";
const STREAK_RULE: &str = "{ scope: provider, when: { consecutive_errors: 5 }, block_for: 10s }";

fn generate_log() -> GeneratedLog {
    GeneratedLog::new(1, LogShape::default())
}

/// A gateway's calls at random times, about 8 in a second, with no hotel, no amount and a clock of seconds.
fn generate_gateway_log() -> GeneratedLog {
    let log = GeneratedLog::new(1, LogShape { duration: 750 * SECOND, ..LogShape::default() });
    log.edit_rows(|_, row| (row.time, row.hotel, row.revenue) = (row.time / SECOND * SECOND, String::new(), 1.0))
}

fn append_settings(directory: &TestDir, settings: &str) {
    directory.write_file("s.yaml", format!("{}\n{settings}\n", directory.read_file("s.yaml")));
}

fn remove_rule_sets(directory: &TestDir) {
    directory.write_file("s.yaml", directory.read_file("s.yaml").lines().next().unwrap());
}

fn create_directory_with_rule(log_settings: &str, rule: &str, log: &GeneratedLog) -> TestDir {
    let directory = create_directory(log_settings, [log]);
    remove_rule_sets(&directory);
    append_settings(&directory, &format!("rule_sets: [{{ name: it, rules: [{rule}] }}]"));
    directory
}

#[track_caller]
fn assert_read_as_written(log_settings: &str, files: &[&GeneratedLog]) -> Value {
    let result = create_directory(log_settings, files.iter().copied()).run_cli_json("run s.yaml");
    let rows = files.iter().flat_map(|file| &file.rows);
    assert_eq!(result["log"]["transactions"], rows.clone().count());
    let revenue: f64 = rows.filter(|row| !row.is_error()).map(|row| row.revenue).sum();
    assert!((to_f64(&result["log"]["revenue"]) - revenue).abs() < 0.1);
    result
}

/// Asserts that `files` are rejected, and that `log.overlap: drop` gives the metrics of `clean_log`.
#[track_caller]
fn assert_duplicates(clean_log: &GeneratedLog, files: &[&GeneratedLog]) {
    create_directory("", files.iter().copied()).run_cli("run s.yaml").assert_error_code("duplicate_rows");
    let actual = create_directory("overlap: drop", files.iter().copied()).run_cli_json("run s.yaml");
    let expected = create_directory("", [clean_log]).run_cli_json("run s.yaml");
    assert_eq!(actual["log"]["transactions"], expected["log"]["transactions"]);
    assert_eq!(actual["rule_sets"], expected["rule_sets"]);
}

#[test]
fn large_amounts_are_only_large() {
    let group_booking =
        generate_log().edit_rows(|index, row| row.revenue = if index == 1_234 { 85e3 } else { row.revenue });
    let get_price = |index: usize| if index.is_multiple_of(500) { 9_999.0 } else { [9.99, 19.99, 49.0][index % 3] };
    let price_tiers = generate_log().edit_rows(|index, row| row.revenue = get_price(index));
    for log in [group_booking, price_tiers] {
        let result = assert_read_as_written("", &[&log]);
        assert!(!has_diagnostic(&result, "sentinel_amount") && !has_diagnostic(&result, "dominant_amount"));
    }
}

#[test]
fn sentinel_on_many_rows_is_rejected() {
    let log =
        generate_log().edit_rows(|index, row| row.revenue = if index % 60 == 0 { 999_999_999.0 } else { row.revenue });
    create_directory("", [&log])
        .run_cli("run s.yaml")
        .assert_error_code("sentinel_amount")
        .assert_stderr_contains(&["999,999,999"]);
}

#[test]
fn amount_that_decides_the_cost_is_rejected_with_both_results() {
    let log =
        generate_log().edit_rows(|index, row| row.revenue = if index == 0 { 1_767_225_600.0 } else { row.revenue });
    let result = create_directory("revenue: { max: 100000 }", [&log]).run_cli_json("run s.yaml");
    let true_cost = format!("{:.2}%", 100.0 * to_f64(&result["rule_sets"][0]["lost_revenue_share"]));
    for command in ["run s.yaml", "tune s.yaml --pin scope=provider"] {
        create_directory("", [&log]).run_cli(command).assert_error_code("dominant_amount");
    }
    create_directory("", [&log]).run_cli("run s.yaml").assert_stderr_contains(&["log.revenue.max", &true_cost]);
}

#[test]
fn one_refund_is_a_note() {
    let log = generate_log().edit_rows(|index, row| {
        if [10, 5_000].contains(&index) {
            (row.provider, row.status, row.revenue) = ("retired".into(), "ok", if index == 10 { -80.0 } else { 90.0 });
        }
    });
    let result = assert_read_as_written("", &[&log]);
    let diagnostics = result["diagnostics"].as_array().unwrap();
    assert_eq!(diagnostics.iter().find(|item| item["code"] == "negative_amounts").unwrap()["severity"], "note");
}

/// Half of one provider's amounts are refunds of the other half, and the rule blocks that provider.
fn create_cancelling_refunds_directory() -> TestDir {
    let log = generate_log().edit_rows(|index, row| {
        row.revenue = if row.provider == "provider-1" && index % 2 == 0 { -100.0 } else { 100.0 };
    });
    create_directory_with_rule("", "{ scope: provider, always: [provider-1] }", &log)
}

#[test]
fn refunds_that_hide_the_cost_are_rejected_in_shards_too() {
    let directory = create_cancelling_refunds_directory();
    append_settings(&directory, COST_GATE);
    let expected = directory.run_cli("compare s.yaml").assert_error_code("negative_amounts").stderr;
    for shard in 1..=3 {
        directory.run_cli(&format!("compare s.yaml --shard {shard}/3 --partial {shard}.json")).assert_status(0);
    }
    assert_eq!(directory.run_cli("compare s.yaml --merge 1.json 2.json 3.json").assert_status(2).stderr, expected);
}

#[test]
fn checks_section_sets_the_severity_of_a_code() {
    let run_with_level = |code: &str, level: &str| {
        let directory = create_cancelling_refunds_directory();
        append_settings(&directory, &format!("checks: {{ {code}: {level} }}"));
        directory.run_cli("run s.yaml --no-report --format json")
    };
    assert!(!has_diagnostic(&run_with_level("negative_amounts", "allow").parse_json(), "negative_amounts"));
    assert_eq!(run_with_level("negative_amounts", "warn").parse_json()["diagnostics"][0]["severity"], "warning");
    run_with_level("negative_amount", "warn")
        .assert_error_code("invalid_value")
        .assert_stderr_contains(&["`negative_amounts`"]);

    let log = generate_log();
    let directory = create_directory("", [&log, &log]);
    append_settings(&directory, "checks: { duplicate_rows: warn, assumed_latency: allow, few_incidents: allow }");
    let result = directory.run_cli_json("run s.yaml");
    assert_eq!(result["log"]["transactions"], 2 * log.rows.len());
    assert_eq!(list_diagnostic_codes(&result), ["duplicate_rows"]);

    let directory = create_directory("", [&log]);
    append_settings(&directory, "checks: { assumed_latency: deny }");
    directory.run_cli("run s.yaml").assert_error_code("assumed_latency");
}

#[test]
fn check_lists_every_finding() {
    let log =
        generate_log().edit_rows(|index, row| row.revenue = [999_999_999.0, -5.0, row.revenue][(index % 60).min(2)]);
    let directory = create_directory("", [&log, &log.filter_rows(GeneratedRow::is_error)]);
    let result = directory.run_cli("check s.yaml --format json").assert_status(2).parse_json();
    assert_eq!(list_diagnostic_codes(&result)[..2], ["duplicate_rows", "sentinel_amount"]);
    assert!(has_diagnostic(&result, "negative_amounts") && result["passed"] == false);
    remove_rule_sets(&directory);
    let rows = parse_csv(&directory.run_cli("check s.yaml --format csv").assert_status(2).stdout);
    assert_eq!(Vec::from_iter(rows.iter().map(|row| &row["severity"])), ["error", "error", "warning"]);
    create_directory("", [&generate_log()]).run_cli("check s.yaml").assert_status(0);
}

#[test]
fn log_without_errors_is_rejected() {
    let log = generate_log().filter_rows(|row| !row.is_error());
    create_directory("", [&log]).run_cli("run s.yaml").assert_error_code("no_errors");
}

#[test]
fn duplicates_are_found_whatever_made_them() {
    let log = generate_log();
    let errors = log.filter_rows(GeneratedRow::is_error);
    let joined_rows = log.filter_rows(|row| row.hotel.ends_with('3'));
    let retried_writes = log.filter_rows(|row| row.time % 100 == 0);
    assert_duplicates(&log, &[&GeneratedLog::merge([&log, &errors])]);
    assert_duplicates(&log, &[&GeneratedLog::merge([&log, &joined_rows, &joined_rows])]);
    assert_duplicates(&log, &[&GeneratedLog::merge([&log, &retried_writes])]);
    for offset in [0, SECOND / 2] {
        let coarse_copy =
            log.slice_rows(2_000..4_000).edit_rows(|_, row| row.time = (row.time + offset) / SECOND * SECOND);
        assert_duplicates(&log, &[&log, &coarse_copy]);
    }
}

#[test]
fn duplicates_are_found_among_rows_that_are_often_identical() {
    let log = generate_gateway_log();
    assert_read_as_written("", &[&log]);
    let (start, end) = (log.rows[2_000].time, log.rows[4_000].time);
    let exports = [log.filter_rows(|row| row.time < end), log.filter_rows(|row| row.time >= start)];
    for directory in [create_directory("", &exports), create_directory("", [&GeneratedLog::merge(&exports)])] {
        directory.run_cli("run s.yaml").assert_error_code("duplicate_rows");
    }
    let errors_twice = GeneratedLog::merge([&log, &log.filter_rows(GeneratedRow::is_error)]);
    create_directory("", [&errors_twice]).run_cli("run s.yaml").assert_error_code("duplicate_rows");
    let result = create_directory("overlap: drop", &exports).run_cli_json("run s.yaml");
    assert!((to_f64(&result["log"]["transactions"]) - log.rows.len() as f64).abs() < 10.0);
}

#[test]
fn unused_column_tells_rows_apart() {
    let [europe, america] = ["eu", "us"].map(|region| generate_log().edit_rows(|_, row| row.extra = region.into()));
    for settings in ["", "overlap: drop"] {
        assert_read_as_written(settings, &[&europe, &america]);
    }
    create_directory("", [&europe, &america, &europe]).run_cli("run s.yaml").assert_error_code("duplicate_rows");
}

#[test]
fn bursts_of_identical_calls_are_not_duplicates() {
    let log = generate_log().edit_rows(|_, row| row.time = row.time / SECOND * SECOND);
    let batches = log.filter_rows(|row| row.hotel.ends_with('3'));
    let later_calls = batches.clone().edit_rows(|_, row| row.time += 2 * SECOND);
    assert_read_as_written("", &[&GeneratedLog::merge([&log, &batches, &later_calls])]);
}

#[test]
fn renamed_outcome_is_schema_drift() {
    let rename = |is_affected: fn(usize, &GeneratedRow) -> bool| {
        generate_log().edit_rows(|index, row| {
            row.status = if !row.is_error() && is_affected(index, row) { "confirmed" } else { row.status }
        })
    };
    let logs = [
        rename(|index, _| index > 3_000),
        rename(|index, _| index < 1_000),
        rename(|index, row| index > 3_000 && row.provider == "provider-0"),
    ];
    let by_file = rename(|_, row| row.time % 2 == 0);
    let files = [0, 1].map(|parity| by_file.filter_rows(|row| row.time % 2 == parity));
    for directory in logs.iter().map(|log| create_directory("", [log])).chain([create_directory("", &files)]) {
        directory
            .run_cli("run s.yaml")
            .assert_error_code("schema_drift")
            .assert_stderr_contains(&["`confirmed`", "`ok`"]);
    }
    let directory = create_directory("", [&logs[0]]);
    let blocklist =
        directory.run_cli("blocklist s.yaml --rule-set provider --at 2026-01-20").assert_status(0).parse_json();
    assert!(has_diagnostic(&blocklist, "schema_drift"));
    directory.write_file("s.yaml", directory.read_file("s.yaml").replace("[ok]", "[ok, confirmed]"));
    assert_eq!(
        directory.run_cli_json("run s.yaml")["rule_sets"],
        assert_read_as_written("", &[&generate_log()])["rule_sets"]
    );
}

#[test]
fn renamed_error_or_ignored_outcome_is_schema_drift() {
    for (old_name, lists) in
        [("timeout", "error: [timeout, sold_out]"), ("sold_out", "success: [ok], ignore: [sold_out]")]
    {
        let log = generate_log().edit_rows(|index, row| {
            row.status = if index > 3_000 && row.status == old_name { "failed" } else { row.status }
        });
        let directory = create_directory("", [&log]);
        directory.write_file("s.yaml", directory.read_file("s.yaml").replace("success: [ok]", lists));
        directory
            .run_cli("run s.yaml")
            .assert_error_code("schema_drift")
            .assert_stderr_contains(&[old_name, "`failed`"]);
    }
}

#[test]
fn outage_at_the_end_is_not_schema_drift() {
    let get_outage_status = |index: usize| ["ok", "sold_out", "timeout"][(index % 40).min(2)];
    let log = generate_log()
        .edit_rows(|index, row| row.status = if index > 4_500 { get_outage_status(index) } else { row.status });
    assert_read_as_written("", &[&log]);
}

#[test]
fn recovery_from_an_initial_outage_is_not_schema_drift() {
    let log = generate_log().edit_rows(|index, row| {
        row.status = if index % 30 == 0 { "sold_out" } else { ["timeout", "ok"][usize::from(index > 1_000)] };
    });
    let directory = create_directory("", [&log]);
    directory
        .write_file("s.yaml", directory.read_file("s.yaml").replace("success: [ok]", "error: [timeout, sold_out]"));
    assert_eq!(directory.run_cli_json("run s.yaml")["log"]["transactions"], log.rows.len());
}

#[test]
fn provider_that_shuts_down_is_not_schema_drift() {
    let log = generate_log().edit_rows(|index, row| {
        row.status = if index > 4_000 && row.provider == "provider-0" { "suspended" } else { row.status }
    });
    assert_read_as_written("", &[&log]);
}

#[test]
fn renamed_key_is_schema_drift() {
    let log = generate_log();
    for key in ["revenue", "hotel"] {
        let directory = create_directory("", []);
        let [first_part, second_part] =
            [0..3_000, 3_000..log.rows.len()].map(|range| log.slice_rows(range).to_json_lines());
        let renamed_part = second_part.replace(key, "renamed");
        directory.write_file("logs/1.jsonl", &first_part).write_file("logs/2.jsonl", &renamed_part);
        directory.run_cli("run s.yaml").assert_error_code("schema_drift").assert_stderr_contains(&[
            key,
            "`renamed`",
            "2.jsonl",
        ]);
        directory.write_file("all.jsonl", first_part + &renamed_part);
        directory.run_cli("run s.yaml --log all.jsonl").assert_error_code("schema_drift");
    }
}

#[test]
fn case_sensitive_ids_are_distinct() {
    let format_id = |number: usize| {
        String::from_iter([number / 16, number / 4, number].map(|digit| ['a', 'A', 'b', 'B'][digit % 4]))
    };
    let log = generate_log().edit_rows(|_, row| row.hotel = format!("x{}", format_id(row.hotel.parse().unwrap())));
    assert_read_as_written("", &[&log]);
}

#[test]
fn payment_method_that_always_fails_is_a_warning() {
    let log = generate_log().edit_rows(|index, row| match index % 50 {
        0 => (row.extra, row.status) = ("sofort".into(), "timeout"),
        _ => row.extra = ["visa", "amex"][index % 2].into(),
    });
    let directory = create_directory_with_rule("", &PROVIDER_RULE.replace("provider", "[provider, extra]"), &log);
    assert!(has_diagnostic(&directory.run_cli_json("run s.yaml"), "target_leakage"));
}

#[test]
fn agency_with_one_session_id_is_many_sessions() {
    let log = generate_log()
        .edit_rows(|index, row| row.extra = if index % 100 == 0 { "agency".into() } else { format!("s{index}") });
    assert!(!has_diagnostic(&assert_read_as_written("session: extra", &[&log]), "placeholder_session"));
}

#[test]
fn blocking_quotes_that_have_no_session_cannot_pass() {
    let log = generate_log().edit_rows(|index, row| match index % 3 {
        0 => (row.hotel, row.extra) = ("book".into(), format!("s{index}")),
        _ => row.hotel = "quote".into(),
    });
    let rule = "{ scope: provider, only: { hotel: [quote] }, when: { errors: 1 }, block_for: 365d }";
    let directory = create_directory_with_rule("session: extra, revenue: { only: { hotel: [book] } }", rule, &log);
    append_settings(&directory, COST_GATE);
    directory.run_cli("compare s.yaml --no-report").assert_error_code("gates_not_evaluated");
}

#[test]
fn distant_rows_do_not_change_the_recommendation() {
    let log = generate_log();
    let shift_row =
        |index: usize, days: i64| log.slice_rows(index..index + 1).edit_rows(|_, row| row.time += days * DAY);
    let (early_row, late_row) = (shift_row(0, -900), shift_row(log.rows.len() - 1, 60));
    let [expected, actual] =
        [create_directory("", [&log]), create_directory("", [&early_row, &log, &late_row])].map(|directory| {
            remove_rule_sets(&directory);
            directory.run_cli_json("tune s.yaml --pin scope=provider")["best"].take()
        });
    assert!(expected["guards"]["budget"].is_object());
    assert_eq!((&actual["rules"], &actual["guards"]), (&expected["rules"], &expected["guards"]));
}

#[test]
fn streak_rule_passes_a_gate_that_holds_in_both_orders() {
    let directory = create_directory_with_rule("", STREAK_RULE, &generate_gateway_log());
    append_settings(&directory, &COST_GATE.replace("2%", "50%"));
    directory.run_cli("compare s.yaml --no-report").assert_status(0);
}

#[test]
fn tune_offers_no_duration_below_the_clock_step() {
    let log = generate_log().edit_rows(|_, row| row.time -= row.time % (DAY / 24));
    let directory = create_directory_with_rule("", "{ scope: provider, when: { errors: 9 }, block_for: 1h }", &log);
    let result = directory.run_cli_json("tune s.yaml --pin scope=provider --candidates all.csv");
    assert!(result["best"]["holdout"]["doubt"].is_null());
    let candidates = parse_csv(&directory.read_file("all.csv"));
    let cells = candidates
        .iter()
        .flat_map(|row| row.iter().filter(|(key, _)| key.ends_with("within") || key.ends_with("block_for")));
    let durations = Vec::from_iter(cells.filter_map(|(_, cell)| stopsell::units::parse_span(cell).ok()));
    assert_eq!(durations.iter().min(), Some(&stopsell::units::HOUR));
}

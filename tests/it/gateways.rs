//! Logs of gateways and metrics stores, read with the settings in docs/gateways.md.

use serde_json::{Value, json};

use crate::support::{TestDir, format_rule_sets, get_repository_path};

const THRESHOLD_RULE: &str = "{ scope: provider, when: { errors: 3, within: 1m }, block_for: 10s }";

/// One of 40 calls, a second apart. The second upstream fails ten times in a row.
struct GatewayCall {
    second: usize,
    host: String,
    status: u16,
}

fn format_log_lines(format_line: impl Fn(&GatewayCall) -> String) -> String {
    let build_call = |second: usize| GatewayCall {
        second,
        host: format!("10.0.0.{}:80", 1 + second % 2),
        status: if second % 2 == 1 && (10..30).contains(&second) { 503 } else { 200 },
    };
    (0..40).map(|second| format_line(&build_call(second)) + "\n").collect()
}

fn format_call_time(call: &GatewayCall) -> String {
    format!("2026-03-02T09:00:{:02}", call.second)
}

fn create_scenario(section: &str) -> TestDir {
    TestDir::with_scenario(format!("{section}\n{}", format_rule_sets(&[("it", THRESHOLD_RULE)])))
}

/// A scenario with the `log` section of docs/gateways.md whose `path` is `file`.
fn create_documented_scenario(file: &str, content: &str) -> TestDir {
    let page = std::fs::read_to_string(get_repository_path("docs/gateways.md")).unwrap();
    let block = page.split("```").find(|block| block.contains(&format!("path: {file}"))).unwrap();
    let directory = create_scenario(block.trim_start_matches("yaml"));
    directory.write_file(file, content);
    directory
}

fn compute_metrics(directory: &TestDir) -> Value {
    let result = directory.run_cli_json("run s.yaml");
    let rule_set = &result["rule_sets"][0];
    json!([result["log"]["transactions"], result["log"]["errors"], rule_set["blocked"], rule_set["blocked_errors"]])
}

/// Each call takes 2.5 s, so one more fails before the third error is known. A latency of 0 would block five.
fn compute_expected_metrics() -> Value {
    let directory = create_scenario("log: { path: log, latency: 2500ms, outcome: { error: [503] } }");
    let rows = format_log_lines(|call| format!("{},{},{}", format_call_time(call), call.host, call.status));
    let metrics = compute_metrics(directory.write_file("log", format!("time,provider,outcome\n{rows}")));
    assert_eq!(metrics, json!([40, 10, 5, 5]));
    metrics
}

fn format_client_line(call: &GatewayCall) -> String {
    format!("{}Z called {}: {} in 2500 ms", format_call_time(call), call.host, call.status)
}

#[test]
fn text_log_needs_a_pattern() {
    let content = format_log_lines(format_client_line);
    assert_eq!(compute_metrics(&create_documented_scenario("client.log", &content)), compute_expected_metrics());
    create_scenario("log: { path: log, outcome: { error: [5xx] } }")
        .write_file("log", content)
        .run_cli("run s.yaml")
        .assert_error_code("missing_pattern")
        .assert_stderr_contains(&["log.pattern", "log.preset"]);
}

#[test]
fn unmatched_line_is_rejected_or_counted() {
    let directory =
        create_documented_scenario("client.log", &(format_log_lines(format_client_line) + "shutting down\n"));
    directory.run_cli("run s.yaml").assert_error_code("unmatched_line").assert_stderr_contains(&[
        "line 41",
        "`shutting down`",
        "log.unmatched",
    ]);
    directory.write_file("s.yaml", directory.read_file("s.yaml").replace("log:\n", "log:\n  unmatched: skip\n"));
    assert_eq!(compute_metrics(&directory), compute_expected_metrics());
    let output = directory.run_cli("run s.yaml --no-report -v").assert_status(0);
    let skipped_line_summary = output.stdout.lines().find(|line| line.contains("log.unmatched")).unwrap();
    insta::assert_snapshot!(skipped_line_summary);
}

#[test]
fn row_with_multiple_attempts_is_rejected() {
    let retry_log = format_log_lines(format_client_line).replacen(": 503", ": 503, 200", 1);
    create_documented_scenario("client.log", &retry_log)
        .run_cli("run s.yaml")
        .assert_error_code("multiple_attempts")
        .assert_stderr_contains(&["line 12"]);
    let directory = create_scenario("log: { path: log, outcome: { success: [ok] } }");
    let format_log = |provider: &str| {
        format!("time,provider,outcome\n2026-03-01,a,ok\n2026-03-02,b,down\n2026-03-03,\"{provider}\",ok\n")
    };
    directory
        .write_file("log", format_log("a, b"))
        .run_cli("run s.yaml")
        .assert_error_code("multiple_providers")
        .assert_stderr_contains(&["`a, b`"]);
    assert_eq!(compute_metrics(directory.write_file("log", format_log("Acme, Inc.")))[0], 3);
}

fn build_trace_span(call: &GatewayCall) -> Value {
    json!({
        "start_time": format_call_time(call) + "Z",
        "end_time": format!("2026-03-02T09:00:{:02}.5Z", call.second + 2),
        "events": [{ "status": { "status_code": "ERROR" } }],
        "status": { "status_code": if call.status == 200 { "UNSET" } else { "ERROR" } },
        "attributes": { "server.address": call.host },
    })
}

#[test]
fn nested_json_is_parsed_in_each_layout() {
    let json_lines = format_log_lines(|call| build_trace_span(call).to_string());
    let array = format!("[{}]", json_lines.trim_end().replace('\n', ","));
    let layouts = [
        format_log_lines(|call| format!("{}Z stdout F {}", format_call_time(call), build_trace_span(call))),
        format_log_lines(|call| format!("{:#}", build_trace_span(call))),
        format!("{:#}", serde_json::from_str::<Value>(&array).unwrap()),
        array.clone(),
        json_lines.clone(),
    ];
    layouts.iter().for_each(|layout| {
        assert_eq!(
            compute_metrics(&create_documented_scenario("spans.jsonl", layout)),
            compute_expected_metrics(),
            "{layout}"
        )
    });
    create_documented_scenario("spans.jsonl", array.trim_end_matches(']'))
        .run_cli("run s.yaml")
        .assert_error_code("corrupt_file");
    let directory = create_documented_scenario("spans.jsonl", &format!("the proxy has started\n{json_lines}"));
    directory
        .run_cli("run s.yaml")
        .assert_error_code("unmatched_line")
        .assert_stderr_contains(&["line 1", "log.unmatched"]);
    directory.write_file("s.yaml", directory.read_file("s.yaml").replace("log:\n", "log:\n  unmatched: skip\n"));
    assert_eq!(compute_metrics(&directory), compute_expected_metrics());
}

#[test]
fn latency_is_parsed_in_each_format() {
    let cases = [
        "2500000000, unit: ns",
        "00:00:02.5",
        "0 days 00:00:02.500000",
        "PT2.5S",
        "2.5s",
        "2500ms, unit: s",
        "None, default: 2500ms",
    ];
    for case in cases {
        let (cell, settings) = case.split_once(',').unwrap_or((case, ""));
        let directory = create_scenario(&format!(
            "log: {{ path: log, latency: {{ column: took, {settings} }}, outcome: {{ error: [5xx] }} }}"
        ));
        let rows = format_log_lines(|call| format!("{},{},{},{cell}", format_call_time(call), call.host, call.status));
        assert_eq!(
            compute_metrics(directory.write_file("log", format!("time,provider,outcome,took\n{rows}"))),
            compute_expected_metrics(),
            "{case}"
        );
    }
    let directory = create_scenario("log: { path: log, latency: { column: took }, outcome: { success: [ok] } }");
    directory
        .write_file("log", "time,provider,outcome,took\n2026-03-01,a,ok,25\n")
        .run_cli("run s.yaml")
        .assert_error_code("invalid_latency")
        .assert_stderr_contains(&["log.latency.unit"]);
}

#[test]
fn outcome_classes_group_messages() {
    let messages =
        ["Timeout after 30 s", "502", "Hotel 77 not found", "", "NULL", "card 4242 declined", "Hotel 78 not found"];
    let rows: String = messages.iter().map(|message| format!("2026-03-01,a,{message}\n")).collect();
    let directory = create_documented_scenario("calls.csv", &format!("time,provider,message\n{rows}"));
    let outcomes = json!({ "success": { "ok": 2 }, "error": { "down": 2, "gone": 2 }, "ignored": { "other": 1 } });
    assert_eq!(directory.run_cli_json("run s.yaml")["log"]["outcomes"], outcomes);
    directory.write_file("s.yaml", directory.read_file("s.yaml").replace("otherwise: ignore", ""));
    directory.run_cli("run s.yaml").assert_error_code("unlisted_outcome").assert_stderr_contains(&[
        "line 7",
        "`card 4242 declined`",
        "log.outcome.classes",
    ]);
}

#[test]
fn aggregated_counts_match_repeated_rows() {
    let get_counts = |call: &GatewayCall| [call.second % 7, if call.status == 200 { call.second % 2 } else { 4 }];
    let format_outcome_rows = |call: &GatewayCall, format_row: &dyn Fn(&str, usize) -> String| {
        let [successes, errors] = get_counts(call);
        format!("{}{}", format_row("ok", successes), format_row("error", errors)).trim_end().to_owned()
    };
    let format_row_prefix = |call: &GatewayCall| format!("{},{}", format_call_time(call), call.host);
    let repeated_rows = format_log_lines(|call| {
        format_outcome_rows(call, &|status, count| format!("{},{status},2.5\n", format_row_prefix(call)).repeat(count))
    });
    let long_format_rows = format_log_lines(|call| {
        format_outcome_rows(call, &|status, count| {
            format!("{},{status},{},{count}\n", format_row_prefix(call), 2.5 * count as f64)
        })
    });
    let wide_format_rows = format_log_lines(|call| {
        let [successes, errors] = get_counts(call);
        format!("{},{},{},{errors}", format_row_prefix(call), 2.5 * successes as f64, successes + errors)
    });
    let repeated_directory = create_scenario("log: { path: log, outcome: { column: status, success: [ok] } }");
    let expected = repeated_directory
        .write_file("log", format!("time,provider,status,revenue\n{repeated_rows}"))
        .run_cli_json("run s.yaml");
    assert_ne!(expected["rule_sets"][0]["lost_revenue"], 0);
    let by_status_result =
        create_documented_scenario("by-status.csv", &format!("time,provider,status,revenue,calls\n{long_format_rows}"))
            .run_cli_json("run s.yaml");
    assert_eq!(by_status_result["rule_sets"], expected["rule_sets"]);
    assert_eq!(by_status_result["log"]["fingerprint"], expected["log"]["fingerprint"]);
    let totals_directory = create_documented_scenario(
        "totals.csv",
        &format!("time,provider,revenue,requests,failures\n{wide_format_rows}"),
    );
    assert_eq!(totals_directory.run_cli_json("run s.yaml")["rule_sets"], expected["rule_sets"]);
}

#[test]
fn invalid_and_cumulative_counts_are_rejected() {
    let create_totals_scenario =
        |rows: &str| create_documented_scenario("totals.csv", &format!("time,provider,requests,failures\n{rows}"));
    let cumulative_directory = create_totals_scenario(&format_log_lines(|call| {
        format!("{},a,{},1", format_call_time(call), 10 + call.second)
    }));
    cumulative_directory
        .run_cli("run s.yaml")
        .assert_error_code("cumulative_counts")
        .assert_stderr_contains(&["`requests`"]);
    cumulative_directory.write_file(
        "s.yaml",
        cumulative_directory.read_file("s.yaml").replace("failures }", "failures, cumulative: false }"),
    );
    assert_eq!(compute_metrics(&cumulative_directory)[0], 1_180);
    create_totals_scenario("2026-03-01,a,2.5,1\n")
        .run_cli("run s.yaml")
        .assert_error_code("invalid_count")
        .assert_stderr_contains(&["line 2", "`2.5`"]);
    create_totals_scenario("2026-03-01,a,2,3\n")
        .run_cli("run s.yaml")
        .assert_error_code("invalid_count")
        .assert_stderr_contains(&["`failures`", "`3`"]);
    create_totals_scenario("2026-03-01,a,4000000000,3\n")
        .run_cli("run s.yaml")
        .assert_error_code("log_too_large")
        .assert_stderr_contains(&["4,000,000,000", "--max-memory"]);
}

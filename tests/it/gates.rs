//! Gates, and the exit status of `compare`.

use crate::log_fixtures::{ROW_COUNT, generate_cells, generate_edited_log};
use crate::support::{
    CSV_LOG_YAML, CommandOutput, PROVIDER_HOTEL_RULE, PROVIDER_RULE, SIMULATED_LOG_YAML, TestDir, format_rule_sets,
    parse_csv, to_f64,
};

fn create_scenario_with_gates(gates: &str) -> TestDir {
    TestDir::with_scenario(format!(
        "{SIMULATED_LOG_YAML}{}gates: [{gates}]",
        format_rule_sets(&[("provider", PROVIDER_RULE), ("pair", PROVIDER_HOTEL_RULE)])
    ))
}

/// The part of the output of `compare` that has the summary of the gates and their table.
fn extract_gate_section(output: &CommandOutput) -> String {
    output.stdout.split("\n\n").skip(1).take(2).collect::<Vec<_>>().join("\n\n")
}

#[test]
fn gate_prints_limit_value_and_result() {
    let output = create_scenario_with_gates("{ metric: lost_revenue_share, max: 50% }")
        .run_cli("compare s.yaml -v")
        .assert_status(0);
    insta::assert_snapshot!("passed_gate", extract_gate_section(&output));
    let failing = create_scenario_with_gates("{ metric: recall, min_change: 90% }");
    let output = failing.run_cli("compare s.yaml --junit junit.xml -v").assert_status(1);
    insta::assert_snapshot!("failed_gate", extract_gate_section(&output));
    assert!(
        failing.read_file("junit.xml").contains("<failure")
            && failing.read_file("reports/s/report.md").contains("Failed")
    );
    assert_eq!(failing.run_cli("compare s.yaml --format json").parse_json()["passed"], false);
}

#[test]
fn junit_failure_has_its_message_in_the_element_body() {
    let directory = create_scenario_with_gates("{ metric: recall, min_change: 90% }");
    directory.run_cli("compare s.yaml --no-report --junit junit.xml -v").assert_status(1);
    let xml = directory.read_file("junit.xml");
    let (message, rest) = xml.split_once("<failure message=\"").unwrap().1.split_once("\">").unwrap();
    assert!(!message.is_empty() && rest.starts_with(&format!("{message}</failure>")), "{xml}");
}

#[test]
fn each_applies_limit_to_every_provider() {
    let overall_share =
        to_f64(&create_scenario_with_gates("").run_cli_json("run s.yaml")["rule_sets"][1]["lost_revenue_share"]);
    let gate = format!("metric: lost_revenue_share, max: {}", overall_share + 1e-9);
    create_scenario_with_gates(&format!("{{ {gate} }}")).run_cli("compare s.yaml --no-report -v").assert_status(0);
    create_scenario_with_gates(&format!("{{ {gate}, each: provider }}"))
        .run_cli("compare s.yaml --no-report -v")
        .assert_status(1)
        .assert_stdout_contains(&["(provider-0"]);
}

#[test]
fn unevaluated_gate_never_passes() {
    let misspelled = create_scenario_with_gates("{ metric: recal, min: 0 }");
    misspelled
        .run_cli("compare s.yaml --junit junit.xml -v")
        .assert_error_code("invalid_setting")
        .assert_stderr_contains(&["`recal`", "`recall`"]);
    assert!(misspelled.read_file("junit.xml").contains("<error"));
    let no_gates = create_scenario_with_gates("").run_cli("compare s.yaml --no-report");
    let compare_single_rule = |rule: &str, gate: &str| {
        TestDir::with_scenario(format!("{SIMULATED_LOG_YAML}{}gates: [{gate}]", format_rule_sets(&[("it", rule)])))
            .run_cli("compare s.yaml --no-report -v")
    };
    let no_baseline = compare_single_rule(PROVIDER_RULE, "{ metric: recall, min_change: 0 }");
    let undefined_metric =
        compare_single_rule("{ scope: provider, always: [nobody] }", "{ metric: precision, min: 0 }");
    let [no_gates, no_baseline, undefined_metric] =
        [no_gates, no_baseline, undefined_metric].map(|output| output.assert_error_code("gates_not_evaluated"));
    insta::assert_snapshot!("no_gates", no_gates.stderr);
    insta::assert_snapshot!("no_baseline", extract_gate_section(&no_baseline));
    insta::assert_snapshot!("undefined_metric", extract_gate_section(&undefined_metric));
    compare_single_rule(PROVIDER_RULE, "{ metric: recall, min: 0 }").assert_status(0);
}

#[test]
fn rule_files_replace_rule_sets_and_changes_are_reported() {
    let directory = create_scenario_with_gates("{ metric: recall, min_change: -100% }");
    directory
        .write_file("main/live.yaml", format!("rules: [{PROVIDER_RULE}]"))
        .write_file("live.yaml", format!("rules: [{PROVIDER_HOTEL_RULE}]"));
    let result =
        directory.run_cli_json("compare s.yaml --baseline main/live.yaml --candidate live.yaml --decisions out.csv");
    assert_eq!(result["rule_sets"][1]["name"], "live (candidate)");
    let rows = parse_csv(&directory.read_file("out.csv"));
    let count_errors = |baseline: &str, candidate: &str| {
        rows.iter()
            .filter(|row| {
                row["status"] != "ok"
                    && row["blocked_by_live"] == baseline
                    && row["blocked_by_live (candidate)"] == candidate
            })
            .count()
    };
    let change = &result["rule_sets"][1]["versus_baseline"];
    assert_eq!(
        [&change["errors_newly_caught"], &change["errors_no_longer_caught"]],
        [count_errors("false", "true"), count_errors("true", "false")]
    );
    assert!(to_f64(&change["revenue_newly_lost"]) > 0.0);
}

#[test]
fn multiple_scenarios_produce_one_document_and_worst_status() {
    let directory = create_scenario_with_gates("{ metric: recall, min: 0 }");
    directory.write_file("t.yaml", directory.read_file("s.yaml").replace("min: 0", "min: 1"));
    let output = directory.run_cli("compare s.yaml t.yaml --format json --out out").assert_status(1);
    assert_eq!(
        [0, 1].map(|scenario| output.parse_json()["scenarios"][scenario]["passed"].as_bool()),
        [Some(true), Some(false)]
    );
    assert!(directory.join_path("out/s/report.png").exists() && directory.join_path("out/t/report.png").exists());
    assert_eq!(parse_csv(&directory.run_cli("compare s.yaml t.yaml --format csv --no-report").stdout).len(), 4);
    directory
        .run_cli("compare t.yaml missing.yaml s.yaml --no-report")
        .assert_stdout_contains(&["Failed", "Passed"])
        .assert_error_code("io_error")
        .assert_stderr_contains(&["missing.yaml"]);
}

#[test]
fn baseline_flag_keeps_sole_rule_set_as_candidate() {
    let directory = TestDir::with_scenario(format!(
        "{SIMULATED_LOG_YAML}{}gates: [{{ metric: blocked, max: 0 }}]",
        format_rule_sets(&[("mine", PROVIDER_HOTEL_RULE)])
    ));
    directory.write_file("idle.yaml", "rules: []");
    let output = directory.run_cli("compare s.yaml --baseline idle.yaml --no-report -v").assert_status(1);
    insta::assert_snapshot!(extract_gate_section(&output));
}

#[test]
fn empty_limit_or_log_without_errors_never_passes() {
    create_scenario_with_gates("{ metric: recall, min: 0, max: }")
        .run_cli("compare s.yaml -v")
        .assert_error_code("invalid_setting")
        .assert_stderr_contains(&["max"]);
    let directory = TestDir::with_scenario(format!(
        "{}{}gates: [{{ metric: blocked, max: 9 }}]",
        CSV_LOG_YAML,
        format_rule_sets(&[("it", PROVIDER_RULE)])
    ));
    directory.write_file("log.csv", "time,provider,status\n2026-01-01,a,ok\n");
    let output = directory.run_cli("compare s.yaml --no-report -v").assert_error_code("gates_not_evaluated");
    insta::assert_snapshot!(extract_gate_section(&output));
}

#[test]
fn each_skips_groups_with_undefined_metric() {
    let gate = "gates: [{ metric: lost_revenue_share, max: 50%, each: provider }]";
    let directory =
        TestDir::with_scenario(format!("{CSV_LOG_YAML}{}{gate}", format_rule_sets(&[("it", PROVIDER_RULE)])));
    directory.simulate_log(20_000).edit_log(|row_index, row| {
        if row_index == 0 {
            row.extend([("provider".into(), "new".into()), ("status".into(), "timeout".into())]);
        }
    });
    let output = directory.run_cli("compare s.yaml --no-report -v").assert_status(0);
    insta::assert_snapshot!(extract_gate_section(&output));
}

#[test]
fn unobserved_cost_outside_score_only_prevents_passing() {
    let create_scenario = |rule: &str| {
        let settings = "score_only: { stage: [book] }\ngates: [{ metric: lost_revenue_share, max: 2% }]";
        TestDir::with_scenario(format!("{SIMULATED_LOG_YAML}{}{settings}", format_rule_sets(&[("it", rule)])))
    };
    let quotes = create_scenario("{ scope: provider, only: { stage: [quote] }, when: { errors: 1 }, block_for: 365d }");
    let output = quotes.run_cli("compare s.yaml --no-report -v").assert_error_code("gates_not_evaluated");
    insta::assert_snapshot!(output.stdout);
    let unscored = &quotes.run_cli_json("run s.yaml")["rule_sets"][0]["unscored"];
    assert!(to_f64(&unscored["blocked"]) > 0.98 * to_f64(&unscored["transactions"]), "{unscored}");
    create_scenario(PROVIDER_RULE).run_cli("compare s.yaml --no-report -v").assert_status(0);
}

#[test]
fn summary_counts_skipped_gates() {
    let gates = "gates: [{ metric: recall, min: 0, min_change: 0 }]";
    let output =
        TestDir::with_scenario(format!("{SIMULATED_LOG_YAML}{}{gates}", format_rule_sets(&[("it", PROVIDER_RULE)])))
            .run_cli("compare s.yaml --no-report -v")
            .assert_status(0);
    insta::assert_snapshot!(extract_gate_section(&output));
}

#[test]
fn unobserved_cost_outside_score_only_prevents_winning() {
    let quotes = "{ scope: provider, only: { stage: [quote] }, when: { errors: 1 }, block_for: 365d }";
    let rule_sets = format_rule_sets(&[
        ("plain", PROVIDER_RULE),
        ("quotes", &format!("{PROVIDER_HOTEL_RULE}, {PROVIDER_RULE}, {quotes}")),
    ]);
    let scenario = format!("{SIMULATED_LOG_YAML}{rule_sets}score_only: {{ stage: [book] }}\n");
    let directory = TestDir::with_scenario(format!("{scenario}economics: {{ error_cost: 2000 }}"));
    let result = directory.run_cli_json("run s.yaml");
    assert!(to_f64(&result["rule_sets"][1]["net_value"]) > to_f64(&result["rule_sets"][0]["net_value"]));
    assert_ne!(result["winner"], "quotes");
    directory.write_file("s.yaml", format!("{scenario}gates: [{{ metric: blocked_revenue, max: 500000 }}]"));
    let output = directory.run_cli("compare s.yaml --no-report -v").assert_error_code("gates_not_evaluated");
    insta::assert_snapshot!(extract_gate_section(&output));
}

#[test]
fn blocked_quotes_without_revenue_are_unobserved_cost() {
    let log = CSV_LOG_YAML.replacen("path:", "revenue: { column: revenue, only: { stage: [book] } }, path:", 1);
    let compare_rule = |rule: &str| {
        let directory = TestDir::with_scenario(format!(
            "{log}{}gates: [{{ metric: lost_revenue_share, max: 2% }}]",
            format_rule_sets(&[("it", rule)])
        ));
        directory.simulate_log(60_000).run_cli("compare s.yaml --no-report -v")
    };
    let quotes = compare_rule("{ scope: provider, only: { stage: [quote] }, when: { errors: 1 }, block_for: 365d }");
    let output = quotes.assert_error_code("gates_not_evaluated");
    insta::assert_snapshot!(output.stdout.split("\n\n").skip(1).take(4).collect::<Vec<_>>().join("\n\n"));
    compare_rule(PROVIDER_RULE).assert_status(0);
}

#[test]
fn blocked_rows_with_missing_amounts_are_unobserved_cost() {
    // The rule blocks about the last 10% of the rows.
    let rule = format!(
        "{{ scope: provider, always: [acme, globex], active: {{ from: {} }} }}",
        generate_cells(ROW_COUNT * 9 / 10)[0]
    );
    let compare_rule = |limit: &str, is_missing: fn(usize) -> bool| {
        let log = "log: { path: log, outcome: { column: status, success: [ok] } }";
        let gate = format!("gates: [{{ metric: lost_revenue_share, max: {limit} }}]");
        let rows = generate_edited_log(4, |row, amount| if is_missing(row) { "" } else { amount }.to_owned());
        TestDir::with_scenario(format!("{log}\n{}{gate}", format_rule_sets(&[("it", &rule)])))
            .write_file("log", rows)
            .run_cli("compare s.yaml --no-report -v")
    };
    compare_rule("2%", |_| false).assert_status(1);
    let output = compare_rule("2%", |row| row >= ROW_COUNT * 9 / 10).assert_error_code("gates_not_evaluated");
    insta::assert_snapshot!(extract_gate_section(&output));
    compare_rule("12%", |row| row >= ROW_COUNT * 9 / 10).assert_status(0);
    compare_rule("11%", |row| row % 10 == 0).assert_status(0);
}

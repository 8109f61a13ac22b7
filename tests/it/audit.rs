//! Audits of logs that contain a sample of the calls that the live rule set blocked.

use serde_json::Value;

use crate::customer_simulation::CustomerSimulation;
use crate::sessions::{BROKEN_PAIR_RULE, OUTAGE_RULE};
use crate::support::{TestDir, has_diagnostic, parse_csv, to_f64};

const METRICS: [&str; 4] = ["error_rate_reduction", "lost_revenue_share", "precision", "recall"];

fn format_live_rule_set(share: &str) -> String {
    format!("{{ name: live, rules: [{OUTAGE_RULE}, {BROKEN_PAIR_RULE}], guards: {{ let_through: {share} }} }}")
}

fn format_scenario(recorded_behind: &str, rule_sets: &str) -> String {
    let log = format!("path: log.csv, revenue: price, {recorded_behind} outcome: {{ column: status, success: [ok] }}");
    format!("log: {{ {log} }}\nrule_sets: [{rule_sets}]\n")
}

/// Writes a `log.csv` without the calls that `production` blocks, and its result on the full log as `promise.json`.
fn create_censored_log(seed: u64, production: &str) -> (TestDir, Value) {
    let directory = TestDir::with_scenario(format_scenario("", production));
    directory.write_file("log.csv", CustomerSimulation::new(seed, 25_000, 0.0).run_with_rules("rules: []").csv);
    let true_result = directory.run_cli_json("run s.yaml --decisions out.csv");
    let decisions = directory.read_file("out.csv");
    let allowed_rows: String = decisions.split_inclusive('\n').filter(|line| !line.ends_with(",true\n")).collect();
    directory.write_file("log.csv", allowed_rows).write_file("promise.json", true_result.to_string());
    directory.write_file("s.yaml", format_scenario("recorded_behind: live,", &format_live_rule_set("10%")));
    (directory, true_result["rule_sets"][0].clone())
}

#[test]
fn intervals_cover_true_values_in_90_percent_of_simulations() {
    const SIMULATION_COUNT: u64 = 30;
    let mut covered_counts = [0; 4];
    for seed in 0..SIMULATION_COUNT {
        let (directory, true_result) = create_censored_log(seed, &format_live_rule_set("10%"));
        let audit_result = &directory.run_cli_json("audit s.yaml")["rule_sets"][0];
        for (metric, covered_count) in METRICS.iter().zip(&mut covered_counts) {
            let [low, high] = [0, 1].map(|bound_index| to_f64(&audit_result["intervals"][metric][bound_index]));
            *covered_count += u64::from((low..=high).contains(&to_f64(&true_result[metric])));
            assert!(high - low < 1.5 * to_f64(&true_result[metric]), "{metric} with seed {seed}: {low} to {high}");
        }
    }
    println!("{covered_counts:?} of {SIMULATION_COUNT}");
    assert!(covered_counts.iter().all(|count| 10 * count >= 9 * SIMULATION_COUNT), "{covered_counts:?}");
}

#[test]
fn audit_compares_with_promised_metrics_and_evaluates_gates() {
    let (directory, true_result) = create_censored_log(1, &format_live_rule_set("10%"));
    let list_comparisons = |result: &Value| {
        ["error_rate_reduction", "lost_revenue_share"]
            .map(|metric| result["audit"]["promised"]["metrics"][metric]["result"].clone())
    };
    directory.run_cli("audit s.yaml --promised promise.json").assert_status(0);
    assert!(directory.join_path("reports/s/audit/audit.png").exists());
    let result: Value = serde_json::from_str(&directory.read_file("reports/s/audit/result.json")).unwrap();
    assert_eq!(list_comparisons(&result), ["kept", "kept"]);
    insta::assert_snapshot!("headline_as_expected", result["headline"].as_str().unwrap());
    assert_eq!(result["audit"]["promised"]["metrics"]["recall"]["value"], true_result["recall"]);
    let by_provider = parse_csv(&directory.read_file("reports/s/audit/by-provider.csv"));
    let blocked_error_count: f64 = by_provider.iter().map(|row| row["blocked_errors"].parse::<f64>().unwrap()).sum();
    assert_eq!(blocked_error_count, to_f64(&result["rule_sets"][0]["blocked_errors"]));

    let mut optimistic_result: Value = serde_json::from_str(&directory.read_file("promise.json")).unwrap();
    optimistic_result["rule_sets"][0]["lost_revenue_share"] = 0.0001.into();
    optimistic_result["rule_sets"][0]["intervals"] = Value::Null;
    directory.write_file("promise.json", optimistic_result.to_string());
    let worse_result = directory.run_cli_json("audit s.yaml --promised promise.json");
    assert_eq!(list_comparisons(&worse_result), ["kept", "worse"]);
    insta::assert_snapshot!("headline_worse_than_expected", worse_result["headline"].as_str().unwrap());
    directory
        .run_cli("audit s.yaml --promised s.yaml")
        .assert_error_code("invalid_result_file")
        .assert_stderr_contains(&["s.yaml"]);
    directory
        .run_cli("audit s.yaml --promised reports/s/audit/result.json")
        .assert_error_code("invalid_argument")
        .assert_stderr_contains(&["result.json", "--out"]);

    let scenario = directory.read_file("s.yaml");
    for (max, status) in [("50%", 0), ("0.1%", 1)] {
        directory.write_file("s.yaml", format!("{scenario}gates: [{{ metric: lost_revenue_share, max: {max} }}]"));
        directory.run_cli("audit s.yaml --no-report").assert_status(status);
    }
    directory
        .write_file("s.yaml", scenario.replace("recorded_behind: live,", ""))
        .run_cli("audit s.yaml")
        .assert_error_code("unauditable_log")
        .assert_stderr_contains(&["log.recorded_behind"]);
}

#[test]
fn audit_starts_at_deployment_time() {
    let late_rule_set = format_live_rule_set("10%").replace("block_for:", "active: { from: 2026-01-15 }, block_for:");
    let (directory, true_result) = create_censored_log(3, &late_rule_set);
    let output = directory.run_cli("audit s.yaml --no-report --format json").assert_error_code("audit_failed");
    assert!(has_diagnostic(&output.parse_json(), "sample_mismatch"));
    insta::assert_snapshot!("undeclared_deployment_time", output.stderr);
    directory.write_file(
        "s.yaml",
        format_scenario("recorded_behind: { rule_set: live, from: 2026-01-15 },", &format_live_rule_set("10%")),
    );
    let audit_result = directory.run_cli_json("audit s.yaml");
    assert!(audit_result["log"]["from"].as_str().unwrap().starts_with("2026-01-15"));
    let share = to_f64(&audit_result["rule_sets"][0]["blocked_errors"]) / to_f64(&true_result["blocked_errors"]);
    assert!((0.75..1.25).contains(&share), "{share}");
}

#[test]
fn difference_between_production_and_rule_file_is_detected() {
    let extra_rule = "{ scope: provider, when: { errors: 1 }, block_for: 2h, only: { provider: [P1] } }";
    let sampled = format_live_rule_set("10%");
    let cases = [
        ("higher sample rate", format_live_rule_set("60%"), "sample_mismatch"),
        ("no rules", "{ name: live, rules: [] }".to_owned(), "sample_mismatch"),
        ("no sample", sampled.replace(", guards: { let_through: 10% }", ""), "sample_mismatch"),
        ("longer blocks", sampled.replace("block_for: 1h", "block_for: 3h"), "unexplained_gaps"),
        ("extra rule", sampled.replace("rules: [", &format!("rules: [{extra_rule}, ")), "unexplained_gaps"),
    ];
    let headlines = cases.map(|(label, production, code)| {
        let (directory, _) = create_censored_log(4, &production);
        let output = directory.run_cli("audit s.yaml --no-report --format json");
        let result = output.parse_json();
        assert!(has_diagnostic(&result, code), "{label}: {}", result["diagnostics"]);
        output.assert_error_code("audit_failed");
        format!("{label}: {}", result["headline"].as_str().unwrap())
    });
    insta::assert_snapshot!(headlines.join("\n\n"));
}

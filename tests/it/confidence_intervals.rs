//! Confidence intervals, winner selection, and logs that support neither.

use crate::support::{
    CSV_LOG_YAML, PROVIDER_HOTEL_RULE, PROVIDER_RULE, SIMULATED_LOG_YAML, START_SECONDS, TestDir, format_rule_sets,
    get_repository_path, has_diagnostic, to_f64,
};

const METRICS: [&str; 4] = ["error_rate_reduction", "lost_revenue_share", "precision", "recall"];

#[test]
fn intervals_of_example_scenarios_contain_point_estimates() {
    for scenario in ["scenarios/hotels.yaml", "scenarios/flights.yaml"] {
        let result = TestDir::new().run_cli_json(&format!("run {}", get_repository_path(scenario).display()));
        for (set, metric) in
            result["rule_sets"].as_array().unwrap().iter().flat_map(|set| METRICS.map(|metric| (set, metric)))
        {
            let [low, high] = [0, 1].map(|bound_index| to_f64(&set["intervals"][metric][bound_index]));
            assert!(low < to_f64(&set[metric]) && to_f64(&set[metric]) < high, "{scenario} {metric}");
        }
        assert!(result["rule_sets"][1]["versus_baseline"]["intervals"]["recall"].is_array());
    }
}

#[test]
fn single_outage_is_insufficient_for_intervals() {
    let format_row = |row_index: i64| {
        format!(
            "{},a,{}\n",
            START_SECONDS + 600 * row_index,
            if (2000..2030).contains(&row_index) { "down" } else { "ok" }
        )
    };
    let directory = TestDir::with_scenario(CSV_LOG_YAML.to_owned() + &format_rule_sets(&[("it", PROVIDER_RULE)]));
    directory
        .write_file("log.csv", "time,provider,status\n".to_owned() + &(0..6000).map(format_row).collect::<String>());
    let output = directory.run_cli("run s.yaml --no-report -v").assert_stdout_contains(&["note[few_incidents]: "]);
    insta::assert_snapshot!(output.stdout);
    assert!(directory.run_cli_json("run s.yaml")["rule_sets"][0]["intervals"]["recall"].is_null());
}

#[test]
fn winner_requires_criterion_and_significant_difference() {
    let run_backtest =
        |settings: &str| TestDir::with_scenario(format!("{SIMULATED_LOG_YAML}{settings}")).run_cli_json("run s.yaml");
    let distinct_sets = format_rule_sets(&[("none", ""), ("pair", PROVIDER_HOTEL_RULE)]);
    assert!(run_backtest(&distinct_sets)["winner"].is_null());
    assert_eq!(run_backtest(&format!("{distinct_sets}tune: {{ budget: 50% }}"))["winner"], "pair");
    let similar_sets = format_rule_sets(&[
        ("pair", PROVIDER_HOTEL_RULE),
        ("similar", &PROVIDER_HOTEL_RULE.replace("block_for: 6h", "block_for: 365m")),
    ]);
    let similar_result = run_backtest(&format!("{similar_sets}tune: {{ budget: 50% }}"));
    assert!(similar_result["winner"].is_null());
    insta::assert_snapshot!(similar_result["headline"].as_str().unwrap());
}

#[test]
fn streak_rule_whose_result_depends_on_the_order_of_ties_is_invalid() {
    let streak_rule = "{ scope: provider, when: { consecutive_errors: 2 }, block_for: 2h }";
    let directory = TestDir::with_scenario(format!(
        "{CSV_LOG_YAML}{}gates: [{{ metric: recall, min: 0 }}]",
        format_rule_sets(&[("rate", PROVIDER_RULE), ("streak", streak_rule)])
    ));
    directory.simulate_log(60_000).run_cli("compare s.yaml --no-report").assert_status(0);
    let truncate_to_hour = |line: &str| {
        if line.starts_with("2026") {
            format!("{}:00{}\n", &line[..13], &line[line.find(',').unwrap()..])
        } else {
            format!("{line}\n")
        }
    };
    directory.write_file("log.csv", directory.read_file("log.csv").lines().map(truncate_to_hour).collect::<String>());
    // The gate holds in both orders.
    let result = directory.run_cli_json("compare s.yaml");
    assert!(has_diagnostic(&result, "coarse_timestamps"));
    assert_eq!(result["rule_sets"][1]["doubt"], "coarse_clock");
    directory.write_file("s.yaml", directory.read_file("s.yaml") + "\nchecks: { coarse_timestamps: allow }");
    assert!(directory.run_cli_json("run s.yaml")["rule_sets"][1]["doubt"].is_null());
}

#[test]
fn block_shorter_than_timestamp_resolution_cannot_pass() {
    let directory = TestDir::with_scenario(format!(
        "{CSV_LOG_YAML}{}gates: [{{ metric: lost_revenue_share, max: 1% }}]",
        format_rule_sets(&[("it", PROVIDER_RULE)])
    ));
    directory.write_file(
        "log.csv",
        "time,provider,status\n".to_owned() + &"2026-01-01,a,down\n2026-01-01,a,ok\n2026-01-02,a,ok\n".repeat(5),
    );
    let output = directory.run_cli("compare s.yaml --no-report -v").assert_error_code("gates_not_evaluated");
    insta::assert_snapshot!(
        output.stdout.lines().find(|line| line.starts_with("warning[coarse_timestamps]: ")).unwrap()
    );
}

#[test]
fn short_log_is_reported_as_too_few_days() {
    let directory = TestDir::with_scenario(format!(
        "{SIMULATED_LOG_YAML}{}period: {{ from: 2026-01-30 }}",
        format_rule_sets(&[("it", PROVIDER_HOTEL_RULE)])
    ));
    insta::assert_snapshot!(directory.run_cli("run s.yaml --no-report -v").assert_status(0).stdout);
}

#[test]
fn missing_latency_is_reported_and_required_by_slow_call_settings() {
    let create_scenario = |rule: &str| {
        let directory = TestDir::with_scenario(CSV_LOG_YAML.to_owned() + &format_rule_sets(&[("it", rule)]));
        directory.simulate_log(2000);
        directory
    };
    let result = create_scenario(PROVIDER_RULE).run_cli_json("run s.yaml");
    assert_eq!(result["latency"]["assumed_seconds"], 0);
    assert!(has_diagnostic(&result, "assumed_latency"));

    let slow_call_scenario = create_scenario("{ scope: provider, resilience4j: { slowCallDurationThreshold: 5s } }");
    slow_call_scenario
        .run_cli("run s.yaml")
        .assert_error_code("missing_latency")
        .assert_stderr_contains(&["`it`", "`log.latency`"]);
    slow_call_scenario.write_file(
        "s.yaml",
        slow_call_scenario.read_file("s.yaml").replacen("path:", "latency: { column: latency_ms, unit: ms }, path:", 1),
    );
    assert!(!has_diagnostic(&slow_call_scenario.run_cli_json("run s.yaml"), "assumed_latency"));
    create_scenario("{ scope: provider, resilience4j: { slowCallDurationThreshold: 60s } }").run_cli_json("run s.yaml");
}

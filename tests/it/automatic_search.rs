//! `tune` without a grid: the budget guard, the scenario's rule sets, and optional rule features.

use serde_json::{Value, json};
use stopsell::rule::{Guards, RuleSet};

use crate::support::{CSV_LOG_YAML, SIMULATED_LOG_YAML, TestDir, format_timestamp, to_f64};
use crate::tune::get_headline;

const MINUTE: i64 = 60_000_000;
const START_MICROS: i64 = 1_767_225_600_000_000;

/// One call per minute, round-robin over four providers. `get_status` receives the minute and the provider's index.
fn generate_log(minute_count: i64, get_status: impl Fn(i64, i64) -> &'static str) -> String {
    let format_row = |minute: i64| {
        let provider = minute % 4;
        format!(
            "{},p{provider},d{},100,{}\n",
            format_timestamp(START_MICROS + minute * MINUTE),
            minute / 4 % 5,
            get_status(minute, provider)
        )
    };
    "time,provider,day,revenue,status\n".to_owned() + &(0..minute_count).map(format_row).collect::<String>()
}

fn create_scenario(log: String, extra_settings: &str) -> TestDir {
    let directory = TestDir::with_scenario(format!(
        "log: {{ path: log.csv, outcome: {{ column: status, success: [ok] }}, latency: 1s }}\n{extra_settings}"
    ));
    directory.write_file("log.csv", log);
    directory
}

/// A deterministic pseudorandom number in `0..100`.
fn hash_to_percent(minute: i64) -> u64 {
    xxhash_rust::xxh3::xxh3_64(&minute.to_le_bytes()) % 100
}

/// True for the first four hours of every two days.
fn is_in_outage(minute: i64) -> bool {
    minute % 2880 < 240
}

#[test]
fn recommendation_meets_budget_that_best_unguarded_rule_set_exceeds() {
    // In the holdout, errors are much more frequent, and independent of each other.
    let log = generate_log(40_000, |minute, provider| match minute {
        ..28_000 if is_in_outage(minute) && provider == 0 && hash_to_percent(minute) < 70 => "down",
        28_000.. if hash_to_percent(minute) < 35 => "down",
        _ => "ok",
    });
    let directory = create_scenario(log, "tune: { budget: 1% }");
    let result = directory.run_cli("tune s.yaml --format json").assert_status(0).parse_json();
    assert_eq!(result["best"]["guards"]["budget"]["max"], "1%");
    assert!(to_f64(&result["best"]["holdout"]["lost_revenue_share"]) < 0.015);
    assert!(to_f64(&result["best_plain"]["holdout"]["lost_revenue_share"]) > 0.05);
    assert_eq!([&result["best_plain"]["stretches_over_budget"], &result["best_plain"]["stretches"]], [1, 6]);
    let load_guards = |name: &str| RuleSet::load(directory.join_path(name)).unwrap().guards;
    assert!(load_guards("reports/s/best.yaml").budget.is_some());
    assert_eq!(load_guards("reports/s/best-plain.yaml"), Guards::default());
    assert!(directory.read_file("reports/s/best-plain.yaml").contains("1 of the log's 6 segments"));
}

#[test]
fn user_rule_set_is_recommended_when_no_candidate_is_better() {
    let initial_result = TestDir::with_scenario(SIMULATED_LOG_YAML).run_cli_json("tune s.yaml");
    let user_rule_sets = json!([{ "name": "ours", "rules": initial_result["best"]["rules"] }]);
    let directory = TestDir::with_scenario(format!("{SIMULATED_LOG_YAML}rule_sets: {user_rule_sets}"));
    let result = directory.run_cli_json("tune s.yaml --kinds always");
    assert_eq!(
        [&result["best"]["yours"], &result["best"]["rules"]],
        [&json!("ours"), &initial_result["best"]["rules"]]
    );
    let output = directory.run_cli("tune s.yaml --kinds always --no-report").assert_status(0);
    insta::assert_snapshot!("user_rule_set_headline", get_headline(&output.stdout));
    // The user's rule set lacks the pinned setting, so it is not eligible.
    assert_eq!(
        directory.run_cli_json("tune s.yaml --kinds always --pin update_every=5m")["best"]["yours"],
        Value::Null
    );
}

#[test]
fn user_rule_set_is_preferred_to_identical_candidate() {
    let scenario = format!("{SIMULATED_LOG_YAML}economics: {{ error_cost: 40, margin: 12% }}\n");
    let initial_result = TestDir::with_scenario(&scenario).run_cli_json("tune s.yaml");
    let user_rule_sets = json!([{ "name": "ours", "rules": initial_result["best"]["rules"] }]);
    let best =
        &TestDir::with_scenario(format!("{scenario}rule_sets: {user_rule_sets}")).run_cli_json("tune s.yaml")["best"];
    assert!(best["yours"] == "ours" || best["rules"] != initial_result["best"]["rules"], "{best}");
}

#[test]
fn previous_recommendation_is_replaced_only_by_better_candidate() {
    let initial_result = TestDir::with_scenario(SIMULATED_LOG_YAML).run_cli_json("tune s.yaml");
    let user_rule_sets = json!([{ "name": "ours", "rules": initial_result["best"]["rules"], "guards": initial_result["best"]["guards"] }]);
    let result = TestDir::with_scenario(format!("{SIMULATED_LOG_YAML}rule_sets: {user_rule_sets}"))
        .run_cli_json("tune s.yaml --kinds threshold");
    let get_error_reduction = |result: &Value| to_f64(&result["best"]["train"]["error_rate_reduction"]);
    assert!(
        result["best"]["yours"] == "ours" || get_error_reduction(&result) > get_error_reduction(&initial_result),
        "{}",
        result["best"]
    );
}

#[test]
fn budget_guard_keeps_blocking_during_long_outage() {
    // Blocking a quarter of the calls for weeks loses no revenue, which the guard must infer from the sampled calls.
    let log = generate_log(40_000, |minute, provider| if minute > 10_000 && provider == 0 { "down" } else { "ok" });
    let rule = "{ scope: provider, when: { errors: 2 }, block_for: 2h }";
    let guards = "{ let_through: 2%, budget: { max: 1%, over: 14d } }";
    let directory = create_scenario(log, &format!("rule_sets: [{{ name: it, rules: [{rule}], guards: {guards} }}]"));
    let recall = to_f64(&directory.run_cli_json("run s.yaml")["rule_sets"][0]["recall"]);
    assert!(recall > 0.88, "{recall}");
}

#[test]
fn uninformative_error_class_is_ignored() {
    let log = generate_log(40_000, |minute, provider| match hash_to_percent(minute) {
        ..25 => "sold_out",
        25..75 if minute % 2880 < 600 && provider == 0 => "down",
        _ => "ok",
    });
    let directory = create_scenario(log, "");
    let best = &directory.run_cli_json("tune s.yaml")["best"];
    assert_eq!(best["rules"][0]["ignore"], json!(["sold_out"]));
    assert!(best["gains"].as_array().unwrap().iter().any(|gain| gain["lever"] == "evidence"));
    directory.run_cli("tune s.yaml --no-report -v").assert_stdout_contains(&["+ignore sold_out"]);
    let learned = &directory.run_cli_json("tune s.yaml --kinds learned")["best"]["rules"][0]["learned"];
    assert!(to_f64(&learned["classes"]["down"]) > 2.0 && to_f64(&learned["classes"]["sold_out"]) < 0.5);
}

#[test]
fn additional_scope_is_searched_when_configured() {
    let log =
        generate_log(
            40_000,
            |minute, provider| if minute % 2880 < 900 && provider == 0 && minute / 4 % 5 == 2 { "down" } else { "ok" },
        );
    let best = &create_scenario(log, "tune: { scopes: [[provider, day]] }").run_cli_json("tune s.yaml")["best"];
    assert_eq!(best["rules"][0]["scope"], json!(["provider", "day"]));
    assert!(to_f64(&best["holdout"]["error_rate_reduction"]) > 0.7);
}

#[test]
fn zero_let_through_disables_sampling() {
    let result = TestDir::with_scenario(format!("{SIMULATED_LOG_YAML}tune: {{ guards: {{ let_through: 0% }} }}"))
        .run_cli_json("tune s.yaml");
    assert_eq!(Vec::from_iter(result["best"]["guards"].as_object().unwrap().keys()), ["budget"]);
}

#[test]
fn grid_search_uses_only_configured_guards() {
    let rules = "rules: [{ scope: provider, when: { errors: 3, within: 1h }, block_for: { try: [10m, 20m] } }]";
    let directory = TestDir::with_scenario(format!("{CSV_LOG_YAML}tune: {{ budget: 20%, {rules} }}"));
    assert_eq!(directory.simulate_log(20_000).run_cli_json("tune s.yaml")["best"]["guards"], json!({}));
    directory.write_file(
        "s.yaml",
        format!("{CSV_LOG_YAML}tune: {{ budget: 20%, {rules}, guards: {{ let_through: {{ try: [1%, 50%] }} }} }}"),
    );
    let result = directory.run_cli_json("tune s.yaml");
    assert_eq!([&result["candidates"], &result["best"]["guards"]["let_through"]], [&json!(4), &json!("1%")]);
}

#[test]
fn unguarded_budget_overruns_are_counted_from_forecast() {
    let directory =
        TestDir::with_scenario(format!("{SIMULATED_LOG_YAML}fallback: {{ accept: 100% }}\ntune: {{ budget: 0.5% }}"));
    let unguarded = &directory.run_cli("tune s.yaml --format json").assert_status(0).parse_json()["best_plain"];
    let overrun_count = usize::from(to_f64(&unguarded["holdout"]["lost_revenue_share"]) > 0.005);
    assert_eq!([&unguarded["stretches_over_budget"], &unguarded["stretches"]], [overrun_count, 2]);
    assert!(
        directory.read_file("reports/s/best-plain.yaml").contains(&format!("{overrun_count} of the log's 2 segments"))
    );
}

#[test]
fn budget_guard_detects_recovery_of_statically_listed_provider() {
    let log = generate_log(40_000, |minute, provider| {
        if provider == 0 && minute < 30_000 && hash_to_percent(minute) < 97 { "down" } else { "ok" }
    });
    let best = &create_scenario(log, "").run_cli_json("tune s.yaml --kinds always")["best"];
    assert_eq!(best["guards"]["let_through"], "10%");
    assert!(to_f64(&best["holdout"]["lost_revenue_share"]) < 0.03, "{best}");
}

#[test]
fn slow_call_search_requires_latency() {
    let directory = TestDir::with_scenario(CSV_LOG_YAML);
    directory
        .simulate_log(2_000)
        .run_cli("tune s.yaml --pin slower_than=5s")
        .assert_error_code("missing_latency")
        .assert_stderr_contains(&["`log.latency`"]);
    let grid =
        "tune: { rules: [{ scope: provider, when: { errors: 3 }, block_for: 1h, slower_than: { try: [5s, 9s] } }] }";
    directory
        .write_file("s.yaml", format!("{CSV_LOG_YAML}{grid}"))
        .run_cli("tune s.yaml")
        .assert_error_code("missing_latency")
        .assert_stderr_contains(&["`log.latency`"]);
}

#[test]
fn candidates_file_requires_csv_extension() {
    TestDir::with_scenario(SIMULATED_LOG_YAML)
        .run_cli("tune s.yaml --candidates all.parquet")
        .assert_error_code("invalid_argument")
        .assert_stderr_contains(&["all.parquet", ".csv"]);
}

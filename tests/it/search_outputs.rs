//! What the outputs say about the session model: the source of `accept`, upper bounds, and the prices of errors.

use serde_json::{Value, json};

use crate::support::{PROVIDER_HOTEL_RULE, TestDir, format_rule_sets, has_diagnostic, to_f64};

const SESSION_KEY: &str = "session: session,";
/// Blocking `a` avoids two errors and blocks one sale. Only hotel `shared` has another provider.
const LOG: &str = "time,session,stage,provider,hotel,status,revenue
2026-01-01 10:00,1,search,a,shared,timeout,0
2026-01-01 10:01,2,book,a,shared,by,0
2026-01-01 10:02,3,book,a,exclusive,ok,100
2026-01-01 10:03,4,book,b,shared,ok,100
";

fn create_scenario(log_settings: &str, settings: &str) -> TestDir {
    let directory = TestDir::with_scenario(format!(
        "log: {{ path: log.csv, {log_settings} outcome: {{ column: status, success: [ok] }} }}\n{}{settings}",
        format_rule_sets(&[("static", "{ scope: provider, always: [a] }")])
    ));
    directory.write_file("log.csv", LOG);
    directory
}

fn run_scenario(log_settings: &str, settings: &str) -> Value {
    create_scenario(log_settings, settings).run_cli_json("run s.yaml")
}

fn compute_net_value(error_cost: &str, settings: &str) -> f64 {
    let result = run_scenario("", &format!("economics: {{ error_cost: {error_cost}, margin: 0% }}\n{settings}"));
    to_f64(&result["rule_sets"][0]["net_value"])
}

fn has_upper_bound_headline(result: &Value) -> bool {
    result["headline"].as_str().unwrap().contains("for at most")
}

#[test]
fn error_cost_is_keyed_by_a_column_that_no_rule_references() {
    assert_eq!(compute_net_value("{ by: stage, search: 1, book: 40 }", ""), 41.0);
    assert_eq!(compute_net_value("{ book: 40, otherwise: 3, by: stage }", ""), 43.0);
}

#[test]
fn numeric_by_is_the_cost_of_an_outcome() {
    assert_eq!(compute_net_value("{ by: 7, timeout: 2 }", ""), 9.0);
}

#[test]
fn invalid_error_costs_are_rejected() {
    for (error_cost, code) in [
        ("{ by: stage, book: 40 }", "missing_error_cost"),
        ("{ by: stage }", "invalid_setting"),
        ("{ by: stage, book: high }", "invalid_setting"),
        ("{ by: stage, book: -1 }", "invalid_setting"),
    ] {
        let directory = create_scenario("", &format!("economics: {{ error_cost: {error_cost} }}"));
        directory.run_cli("run s.yaml --no-report").assert_error_code(code);
    }
}

#[test]
fn stranded_request_costs_an_error_on_its_row() {
    let fallback = "fallback: { accept: 100%, no_provider: error }";
    assert_eq!(compute_net_value("{ by: hotel, shared: 5, exclusive: 30 }", fallback), 10.0 - 30.0);
    assert_eq!(compute_net_value("5", fallback), 10.0 - 5.0);
}

#[test]
fn no_provider_error_makes_failed_sessions_the_benefit() {
    for (policy, expected) in [("error", true), ("leave", false)] {
        let result = run_scenario("", &format!("fallback: {{ accept: 100%, no_provider: {policy} }}"));
        assert_eq!(result["headline"].as_str().unwrap().contains("failed sessions"), expected);
    }
}

#[test]
fn unknown_accept_gives_an_upper_bound_and_a_note() {
    let result = run_scenario(SESSION_KEY, "");
    assert!(has_upper_bound_headline(&result) && has_diagnostic(&result, "unknown_accept_rate"));
    let expected = json!({ "accept": 0, "accept_source": null, "accept_interval": null });
    assert_eq!(result["rule_sets"][0]["forecast"], expected);
}

#[test]
fn accept_of_zero_gives_no_upper_bound_and_no_note() {
    let result = run_scenario(SESSION_KEY, "fallback: { accept: 0% }");
    assert!(!has_upper_bound_headline(&result) && !has_diagnostic(&result, "unknown_accept_rate"));
    let forecast = &result["rule_sets"][0]["forecast"];
    assert_eq!([&forecast["accept_source"], &forecast["accept_interval"]], [&json!("scenario"), &Value::Null]);
}

#[test]
fn upper_bound_without_sessions_requires_another_provider_and_no_recapture() {
    let directory = create_scenario("", "");
    let result = directory.run_cli_json("run s.yaml");
    assert!(has_upper_bound_headline(&result) && !has_diagnostic(&result, "unknown_accept_rate"));
    directory.write_file("log.csv", LOG.replace("b,shared", "b,other"));
    assert!(!has_upper_bound_headline(&directory.run_cli_json("run s.yaml")));
    assert!(!has_upper_bound_headline(&run_scenario("", "economics: { error_cost: 1, recapture: 20% }")));
}

#[test]
fn estimated_accept_is_reported_with_its_interval() {
    let directory = TestDir::with_scenario(format!(
        "log:
  simulate: {{ seed: 1, rows: 150000, days: 20, providers: 6, hotels: 30, sessions: {{ parallel: true }} }}
  session: session
  outcome: {{ column: status, success: [ok] }}
  revenue: {{ column: revenue, only: {{ stage: [book] }} }}
{}tune:
  budget: 5%
  rules: [{PROVIDER_HOTEL_RULE}]",
        format_rule_sets(&[("pair", PROVIDER_HOTEL_RULE)])
    ));
    let result = directory.run_cli_json("run s.yaml");
    assert!(!has_upper_bound_headline(&result) && !has_diagnostic(&result, "unknown_accept_rate"));
    assert!(result["headline"].as_str().unwrap().contains("estimated"));
    for forecast in [&result["rule_sets"][0]["forecast"], &directory.run_cli_json("tune s.yaml")["forecast"]] {
        assert_eq!(forecast["accept_source"], "estimated");
        let [low, high] = [0, 1].map(|index| to_f64(&forecast["accept_interval"][index]));
        assert!(low < high && (low..=high).contains(&to_f64(&forecast["accept"])), "{forecast}");
    }
}

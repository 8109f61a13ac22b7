//! What `tune` says about its recommendation survives a separate run, and it never recommends a worse rule set.

use std::sync::Arc;

use serde_json::{Value, json};
use stopsell::rule::RuleSet;
use stopsell::{Scenario, Silent, TuneOptions};

use crate::support::{PROVIDER_RULE, SIMULATED_LOG_YAML, TestDir, to_f64};

/// The metrics of `rules` and the recommended guards on the holdout, from `run`.
fn run_on_holdout(log_yaml: &str, tuning: &Value, rules: &Value) -> Value {
    let rule_sets = json!([{ "name": "a", "rules": rules, "guards": tuning["best"]["guards"] }]);
    let period = json!({ "from": tuning["holdout_from"] });
    let directory = TestDir::with_scenario(format!("{log_yaml}rule_sets: {rule_sets}\nperiod: {period}"));
    directory.run_cli_json("run s.yaml")["rule_sets"][0].take()
}

#[test]
fn each_sensitivity_step_matches_a_run() {
    let sessions_yaml = "log: { simulate: { rows: 8000, days: 10, providers: 4, hotels: 20, sessions: true } }\n";
    for log_yaml in [SIMULATED_LOG_YAML, sessions_yaml] {
        let tuning = TestDir::with_scenario(log_yaml).run_cli_json("tune s.yaml --budget 5% --kinds threshold");
        let steps = tuning["best"]["sensitivity"].as_array().unwrap();
        assert_eq!(steps.iter().filter(|step| step["rule"] == 0 && step["setting"] == "block_for").count(), 2);
        for step in steps {
            let mut rules = tuning["best"]["rules"].clone();
            let pointer = format!("/{}/{}", step["rule"], step["setting"].as_str().unwrap().replace('.', "/"));
            let setting = rules.pointer_mut(&pointer).unwrap();
            assert_eq!(std::mem::replace(setting, step["value"].clone()), step["recommended_value"]);
            let actual = run_on_holdout(log_yaml, &tuning, &rules);
            for metric in ["blocks", "recall", "lost_revenue"] {
                assert_eq!(actual[metric], step["holdout"][metric], "{metric} of {step}");
            }
        }
    }
}

#[test]
fn gain_of_evidence_filters_is_measured_against_a_search_without_them() {
    let directory = TestDir::with_scenario("log: { simulate: { rows: 40000, days: 30, providers: 6, hotels: 80 } }");
    let gains = directory.run_cli_json("tune s.yaml --kinds threshold")["best"]["gains"].take();
    let gain = gains.as_array().unwrap().iter().find(|gain| gain["lever"] == "evidence").unwrap();
    let restricted = directory.run_cli_json("tune s.yaml --kinds threshold --pin ignore=[]");
    let restricted_best = restricted["budgets"].as_array().unwrap().iter().find(|entry| entry["budget"] == 0.02);
    let expected = to_f64(&restricted_best.unwrap()["best"]["train"]["error_rate_reduction"]);
    assert!(to_f64(&gain["without"]) > 0.95 * expected, "{gain}, expected {expected}");
}

#[test]
fn baseline_is_kept_as_it_is_if_the_added_guards_would_remove_its_gain() {
    // One provider's calls earn little and fail for long spells, but the guard prices them at the other's revenue.
    let format_row = |minute: i64| {
        let is_down = minute % 2 == 0 && minute % 2000 < 600;
        let revenue = if minute % 2 == 0 && minute % 2000 == 1000 { 40_000 } else { 100 };
        let status = if is_down { "down" } else { "ok" };
        format!("{},p{},{revenue},{status}\n", 1_767_225_600 + 60 * minute, minute % 2)
    };
    let rule = "{ scope: provider, when: { errors: 1 }, block_for: 30m }";
    let directory = TestDir::with_scenario(format!(
        "log: {{ path: log.csv, outcome: {{ column: status, success: [ok] }}, latency: 1s }}\n\
         rule_sets: [{{ name: current, rules: [{rule}] }}]\ntune: {{ budget: 0.7% }}"
    ));
    directory.write_file(
        "log.csv",
        "time,provider,revenue,status\n".to_owned() + &(0..40_000).map(format_row).collect::<String>(),
    );
    let tuning = directory.run_cli_json("tune s.yaml --kinds always");
    assert_eq!(tuning["best"]["yours"], "current");
    assert!(to_f64(&tuning["best"]["train"]["error_rate_reduction"]) > 0.9, "{}", tuning["best"]);
}

#[test]
fn rule_set_with_a_negative_net_value_is_not_recommended_within_a_budget() {
    let grid = format!("tune: {{ budget: 50%, rules: [{PROVIDER_RULE}] }}");
    let tune = |error_cost: f64| {
        let economics = format!("economics: {{ error_cost: {error_cost}, margin: 10% }}");
        TestDir::with_scenario(format!("{SIMULATED_LOG_YAML}{grid}\n{economics}")).run_cli_json("tune s.yaml")["best"]
            .take()
    };
    assert!(to_f64(&tune(500.0)["train"]["net_value"]) > 0.0);
    assert_eq!(tune(0.01), Value::Null);
}

#[test]
fn pick_of_a_grid_seldom_exceeds_the_budget_on_the_holdout() {
    let grid = "tune: { budget: 1%, rules: [{ scope: { try: [provider, provider-hotel] }, \
        when: { errors: { try: [2, 3, 5] }, within: { try: [15m, 1h, 6h] } }, block_for: { try: [15m, 1h, 4h, 12h] } }] }";
    let compute_holdout_share = |seed: u64| {
        let log = format!("log: {{ simulate: {{ seed: {seed}, rows: 100000 }} }}");
        let tuning = TestDir::with_scenario(format!("{log}\n{grid}")).run_cli_json("tune s.yaml");
        to_f64(&tuning["best"]["holdout"]["lost_revenue_share"])
    };
    let shares = Vec::from_iter((1..=20).map(compute_holdout_share));
    assert!(shares.iter().filter(|share| **share > 0.01).count() <= 1, "{shares:?}");
}

#[test]
fn rules_written_in_code_are_tuned_like_the_same_rules_in_a_grid() {
    let rules = ["10m", "30m", "4h"].map(|duration| PROVIDER_RULE.replace("30m", duration));
    let grid = format!("tune: {{ budget: 3%, rules: {{ try: [[{}]] }} }}", rules.join("], ["));
    let directory = TestDir::with_scenario(format!("{SIMULATED_LOG_YAML}{grid}"));
    let expected = directory.run_cli_json("tune s.yaml");
    // A rule set that is built from a rule has no settings.
    let to_code_rule_set = |rule: &String| {
        let parsed = RuleSet::parse(&format!("rules: [{rule}]"), "rule").unwrap();
        RuleSet::from_rules("own", vec![Arc::clone(&parsed.rules[0])])
    };
    let options = TuneOptions { candidates: rules.iter().map(to_code_rule_set).collect(), ..TuneOptions::default() };
    let tuning = Scenario::load(directory.join_path("s.yaml")).unwrap().tune_with(&options, &Silent).unwrap();
    let actual = serde_json::to_value(&tuning).unwrap();
    assert!(expected["best"]["candidate"].is_u64());
    for key in ["candidate", "train", "holdout", "holdout_intervals"] {
        assert_eq!(actual["best"][key], expected["best"][key], "{key}");
    }
}

/// The log is just large enough for the search to rank its candidates on samples.
#[test]
fn large_log_gets_exact_metrics_for_its_finalists() {
    let log_yaml = "log: { simulate: { rows: 2200000, providers: 12, hotels: 3000 } }\n";
    let directory = TestDir::with_scenario(format!("{log_yaml}tune: {{ pin: {{ ignore: [sold_out] }} }}"));
    let tuning = directory.run_cli_json("tune s.yaml --kinds threshold");
    assert!(tuning["best"]["rules"].as_array().unwrap().len() > 1 && to_f64(&tuning["candidates"]) < 100.0);
    let actual = run_on_holdout(log_yaml, &tuning, &tuning["best"]["rules"]);
    assert_eq!(actual["lost_revenue"], tuning["best"]["holdout"]["lost_revenue"]);
}

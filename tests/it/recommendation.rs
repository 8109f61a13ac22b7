//! The recommendation that the terminal, the slide and the JSON share, and the size of the default output.

use serde_json::Value;

use crate::support::{PROVIDER_HOTEL_RULE, PROVIDER_RULE, SIMULATED_LOG_YAML, TestDir, format_rule_sets, to_f64};

const LONG_LOG_YAML: &str = "log: { simulate: { seed: 3, rows: 60000, days: 90, providers: 6, hotels: 60 } }\n";
const IDLE_RULE: &str = "{ scope: provider, when: { errors: 100000 }, block_for: 1m }";
const COSTLY_RULE: &str = "{ scope: provider, when: { errors: 1 }, block_for: 2d }";

fn recommend(rule_sets: &[(&str, &str)], settings: &str) -> Value {
    let directory = TestDir::with_scenario(format!("{LONG_LOG_YAML}{}{settings}", format_rule_sets(rule_sets)));
    directory.run_cli_json("run s.yaml")["recommendation"].clone()
}

fn list_decision(recommendation: &Value) -> [&str; 3] {
    ["action", "reason", "rule_set"].map(|key| recommendation[key].as_str().unwrap_or("none"))
}

#[test]
fn better_rule_set_is_adopted_and_better_baseline_is_kept() {
    let (weak, strong) = (("weak", PROVIDER_RULE), ("strong", PROVIDER_HOTEL_RULE));
    assert_eq!(list_decision(&recommend(&[weak, strong], "")), ["adopt", "significant_gain", "strong"]);
    assert_eq!(list_decision(&recommend(&[strong, weak], "")), ["keep", "no_gain", "strong"]);
    assert_eq!(list_decision(&recommend(&[strong], "")), ["adopt", "significant_gain", "strong"]);
    assert_eq!(list_decision(&recommend(&[("idle", IDLE_RULE)], "")), ["keep", "no_benefit", "none"]);
}

#[test]
fn rule_set_over_the_default_budget_or_with_negative_net_value_is_not_recommended() {
    let rule_sets = [("pair", PROVIDER_HOTEL_RULE), ("costly", COSTLY_RULE)];
    let recommendation = recommend(&rule_sets, "");
    assert_eq!([&recommendation["action"], &recommendation["rule_set"]], ["keep", "pair"]);
    let unprofitable = recommend(&rule_sets, "economics: { error_cost: 0.01, margin: 50% }");
    assert_eq!(list_decision(&unprofitable), ["keep", "no_benefit", "none"]);
}

#[test]
fn short_log_needs_more_measurement() {
    let log = "log: { simulate: { seed: 3, rows: 30000, days: 10, providers: 6, hotels: 60 } }\n";
    let directory = TestDir::with_scenario(log.to_owned() + &format_rule_sets(&[("pair", PROVIDER_HOTEL_RULE)]));
    let result = directory.run_cli_json("run s.yaml");
    assert_eq!(list_decision(&result["recommendation"]), ["measure_more", "no_interval", "pair"]);
}

#[test]
fn monthly_gain_is_the_difference_from_the_baseline() {
    let rule_sets = format_rule_sets(&[("provider", PROVIDER_RULE), ("pair", PROVIDER_HOTEL_RULE)]);
    let directory =
        TestDir::with_scenario(format!("{LONG_LOG_YAML}{rule_sets}economics: {{ error_cost: 100, margin: 10% }}"));
    let result = directory.run_cli_json("run s.yaml");
    for (key, metric) in [("net_value", "net_value"), ("errors_avoided", "blocked_errors")] {
        let [baseline, candidate] = [0, 1].map(|index| to_f64(&result["rule_sets"][index][metric]));
        let gain = to_f64(&result["recommendation"]["gain_per_month"][key]);
        assert!((gain * 3.0 / (candidate - baseline) - 1.0).abs() < 0.01, "{key}: {gain} in a log of 90 days");
    }
    let output = directory.run_cli("run s.yaml --no-report").assert_status(0);
    insta::assert_snapshot!(output.stdout);
}

#[test]
fn default_output_fits_a_screen_and_verbose_output_has_every_rule_set() {
    let names = Vec::from_iter((0..40).map(|index| format!("{}-{index}", "long".repeat(40))));
    let rule_sets = Vec::from_iter(names.iter().map(|name| (name.as_str(), PROVIDER_RULE)));
    let settings = "gates: [{ metric: recall, min: 99%, each: provider }]\n\
                    tune: { rules: [{ scope: provider-hotel, when: { errors: { try: [1, 2] } }, block_for: 6h }] }";
    let directory = TestDir::with_scenario(format!("{SIMULATED_LOG_YAML}{}{settings}", format_rule_sets(&rule_sets)));
    for command in ["run", "compare", "tune"] {
        let text = directory.run_cli(&format!("{command} s.yaml --no-report")).stdout;
        assert!((10..=30).contains(&text.lines().count()), "{text}");
        assert!(text.lines().all(|line| line.chars().count() <= 120), "{text}");
    }
    directory.run_cli("run s.yaml --no-report --verbose").assert_stdout_contains(&[&names[39]]);
}

#[test]
fn run_and_tune_replace_one_slide_of_16_by_9() {
    let grid = "tune: { rules: [{ scope: provider-hotel, when: { errors: { try: [1, 2] } }, block_for: 6h }] }";
    let directory =
        TestDir::with_scenario(format!("{SIMULATED_LOG_YAML}{}{grid}", format_rule_sets(&[("it", PROVIDER_RULE)])));
    let slides = ["run", "tune", "run"].map(|command| {
        directory.run_cli(&format!("{command} s.yaml")).assert_status(0);
        std::fs::read(directory.join_path("reports/s/summary.png")).unwrap()
    });
    assert!(slides[0] != slides[1] && slides[0] == slides[2]);
    for slide in slides {
        let (width, height) = png::Decoder::new(std::io::Cursor::new(slide)).read_info().unwrap().info().size();
        assert_eq!(9 * width, 16 * height);
    }
}

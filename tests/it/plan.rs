//! `plan`: its days against the bounds that `run` then gives, its costs, and its A/B test.
//!
//! Run with `--nocapture` to print the agreement.

use serde_json::Value;

use crate::reconstruction::{DECISIONS, LIVE_RULE, NO_SAMPLE, append_settings};
use crate::support::{
    CSV_LOG_YAML, PROVIDER_HOTEL_RULE, SIMULATED_LOG_YAML, START_SECONDS, TestDir, format_default_rule_sets,
    format_rule_sets, format_timestamp, to_f64,
};

const METRICS: [&str; 2] = ["error_rate_reduction", "lost_revenue_share"];

fn format_challenger() -> String {
    format!("{{ name: pair, rules: [{PROVIDER_HOTEL_RULE}] }}")
}

fn find_share(plan: &Value, let_through: f64) -> &Value {
    plan["shares"].as_array().unwrap().iter().find(|share| share["let_through"] == let_through).unwrap()
}

/// The plan sees a log with no sample. The same traffic is then recorded with a 5% sample, for the planned days.
/// The plan allows for a period with few incidents, so on the traffic that it saw, the bounds are narrower than planned.
#[test]
fn bounds_are_within_the_planned_width_after_the_planned_days() {
    const WIDTH: f64 = 0.3;
    const LOG_DAYS: i64 = 30;
    let mut width_ratios = Vec::new();
    for seed in 1..=4 {
        let (directory, _) = NO_SAMPLE.record_log(seed, LIVE_RULE, &format_challenger());
        let plan = directory.run_cli_json(&format!("plan s.yaml --rule-set live --width {WIDTH}"));
        let (directory, _) = DECISIONS.record_log(seed, LIVE_RULE, &format_challenger());
        for metric in METRICS {
            // The minimum of 7 days may be more than enough.
            let Some(days) = find_share(&plan, 0.05)["metric_days"][metric].as_i64().filter(|days| *days > 7) else {
                continue;
            };
            let scored_days = days.min(LOG_DAYS);
            let end = format_timestamp((START_SECONDS + scored_days * 86_400) * 1_000_000);
            append_settings(&directory, &format!("period: {{ to: {end} }}"));
            let live = &directory.run_cli_json("run with.yaml")["rule_sets"][0];
            let [low, high] = [0, 1].map(|side| to_f64(&live["bounds"][metric][side]));
            let expected_width = WIDTH * (days as f64 / scored_days as f64).sqrt();
            width_ratios.push((high - low) / to_f64(&live[metric]).abs() / expected_width);
        }
    }
    width_ratios.sort_by(f64::total_cmp);
    println!("actual width over planned width: {width_ratios:.2?}");
    assert!(width_ratios.len() >= 2 && (0.15..1.5).contains(&width_ratios[width_ratios.len() / 2]), "{width_ratios:?}");
}

#[test]
fn larger_share_costs_more_errors_and_needs_no_more_days() {
    let rule_sets = format_rule_sets(&[("live", LIVE_RULE)]);
    let gates = "gates: [{ metric: lost_revenue_share, max: 50% }, { metric: blocks, max: 5 }]";
    let directory = TestDir::with_scenario(format!("{SIMULATED_LOG_YAML}{rule_sets}{gates}"));
    let blocked_errors = to_f64(&directory.run_cli_json("run s.yaml")["rule_sets"][0]["blocked_errors"]);
    let plan = directory.run_cli_json("plan s.yaml --max-days 365");
    let shares = plan["shares"].as_array().unwrap();
    for share in shares {
        let expected = to_f64(&share["let_through"]) * blocked_errors / 40.0;
        assert!((to_f64(&share["extra_errors_per_day"]) / expected - 1.0).abs() < 0.01, "{share}");
        // The gate on a count is omitted, and the other is far from its limit.
        assert_eq!(share["gate_days"], serde_json::json!([7]));
    }
    assert!(shares.iter().map(|share| share["days"].as_u64().unwrap_or(u64::MAX)).rev().is_sorted());
    let first_sufficient = shares.iter().find(|share| share["days"].as_u64().is_some_and(|days| days <= 365));
    assert_eq!(Some(&plan["recommended"]), first_sufficient);
    assert_eq!(plan["ab_test"]["control"], Value::Null);
}

/// Repeating each call within its session adds no information, so it must not shorten the test.
#[test]
fn ab_test_randomizes_sessions() {
    let plan_days = |session_setting: &str| {
        let mut csv = "time,provider,status,session\n".to_owned();
        for (session, repeat) in (0..1000_i64).flat_map(|session| (0..4).map(move |repeat| (session, repeat))) {
            let time = format_timestamp((START_SECONDS + session * 864 + repeat) * 1_000_000);
            let provider = if session % 50 == 0 { "rare" } else { "usual" };
            let status = if session % 7 == 0 { "error" } else { "ok" };
            csv += &format!("{time},{provider},{status},s{session}\n");
        }
        let log = CSV_LOG_YAML.replace("path:", &format!("{session_setting}path:"));
        let rule_sets = format_rule_sets(&[("list", "{ scope: provider, always: [rare] }")]);
        let directory = TestDir::with_scenario(log + &rule_sets);
        to_f64(&directory.write_file("log.csv", csv).run_cli_json("plan s.yaml")["ab_test"]["metric_days"][METRICS[1]])
    };
    let ratio = plan_days("session: session, ") / plan_days("");
    assert!((3.0..5.0).contains(&ratio), "{ratio}");
}

#[test]
fn plan_rejects_an_ambiguous_or_idle_rule_set_and_a_zero_width() {
    let directory = TestDir::with_scenario(SIMULATED_LOG_YAML.to_owned() + &format_default_rule_sets());
    directory.run_cli("plan s.yaml").assert_error_code("ambiguous_rule_set");
    directory.run_cli("plan s.yaml --rule-set pair --width 0%").assert_error_code("invalid_argument");
    let idle_rule = "{ scope: provider, when: { errors: 9999, within: 1m }, block_for: 1m }";
    directory.write_file("s.yaml", SIMULATED_LOG_YAML.to_owned() + &format_rule_sets(&[("idle", idle_rule)]));
    directory.run_cli("plan s.yaml").assert_error_code("nothing_to_sample");
}

//! Boundary cases of the guards, and of the threshold rule's optional conditions.

use serde_json::Value;

use crate::support::{
    PROVIDER_HOTEL_RULE, SIMULATED_LOG_YAML, TestDir, assert_blocked_calls, assert_rule_set_blocked_calls, parse_csv,
    to_f64,
};

const SINGLE_ERROR_RULE: &str = "{ scope: provider, when: { errors: 1 }, block_for: 100s }";

fn format_provider_rule(when: &str, extra_settings: &str) -> String {
    format!("{{ scope: provider, when: {{ {when} }}, block_for: 100s, {extra_settings} }}")
}

#[test]
fn distinct_counts_values_of_errors_in_window() {
    let rule = format_provider_rule("errors: 2, distinct: { hotel: 2 }, within: 10s", "");
    assert_blocked_calls(&rule, "0x@a/1 1x@a/1 2.@a/2 3x@a/1 4. 5x@a/2 6.B");
    assert_blocked_calls(&rule, "0x@a/1 9x@a/2 10.B");
    assert_blocked_calls(&rule, "0x@a/1 10x@a/2 11x@a/2 12.");
    // An empty cell does not count as a distinct value.
    assert_blocked_calls(&rule, "0x@a/1 1x@a/ 2.");
}

#[test]
fn times_usual_compares_window_with_baseline() {
    let rule = format_provider_rule("errors: 1, last: 2, times_usual: { factor: 2, over: 50s }", "");
    // With no outcome before the window, there is no baseline rate.
    assert_blocked_calls(&rule, "0x 1x 2.");
    // The baseline rate is 25%, and exactly twice that satisfies the condition.
    assert_blocked_calls(&rule, "0x 1. 2. 3. 4. 5x 6.B");
    assert_blocked_calls(&rule, "0x 1. 2. 3. 4x 5.");
    // The first error expires from the baseline after `over`, which is 50 seconds.
    assert_blocked_calls(&rule, "0x 47. 48. 49x 49.5.");
    assert_blocked_calls(&rule, "0x 47. 48. 50x 51.B");
}

#[test]
fn block_does_not_reset_baseline_rate() {
    let rule = format_provider_rule("errors: 1, within: 5s, times_usual: { factor: 3, over: 1h }", "");
    assert_blocked_calls(&rule, "0. 10x 11.B 111x 112.");
}

#[test]
fn slow_success_is_error_evidence_but_is_scored_as_success() {
    let rule = format_provider_rule("errors: 1", "slower_than: 2s");
    let result = assert_blocked_calls(&rule, "0.+2 5.+3 8.+0 9.B+9");
    assert_eq!((&result["blocked_errors"], &result["blocked_successes"]), (&0.into(), &1.into()));
}

#[test]
fn max_blocked_frees_capacity_when_block_ends() {
    let rule = format_provider_rule("errors: 1", "max_blocked: 1");
    assert_blocked_calls(&rule, "0x@a/1 1x@b/1 2.B@a/1 3.@b/1 99x@b/1 99.5.@b/1 100x@b/1 101.B@b/1");
}

#[test]
fn max_blocked_share_is_relative_to_keys_seen_so_far() {
    let rule = format_provider_rule("errors: 1", "max_blocked: 50%");
    assert_blocked_calls(&rule, "0x@a/1 1x@b/1 2.@b/1 3.@c/1 4x@b/1 5.@b/1 6.@d/1 7x@b/1 8.B@b/1");
}

#[test]
fn max_blocked_breaks_ties_by_error_rate_then_key() {
    let rule = format_provider_rule("errors: 1", "max_blocked: 1");
    assert_blocked_calls(&rule, "0.@a/1 1x@a/1 1x@b/1 2.@a/1 2.B@b/1");
    assert_blocked_calls(&rule, "1x@b/1 1x@a/1 2.B@a/1 2.@b/1");
}

#[test]
fn rule_observes_and_blocks_only_during_active_period() {
    let active = "active: { from: 2026-01-01T00:00:10Z, to: 2026-01-01T00:00:20Z }";
    assert_blocked_calls(&format_provider_rule("errors: 1", active), "9x 10x 11.B 19.9.B 20.");
    assert_blocked_calls(&format!("{{ scope: provider, always: [a], {active} }}"), "9. 10.B 19.B 20.");
}

#[test]
fn keep_open_requires_previously_seen_unblocked_provider() {
    let guarded = format!("guards: {{ keep_open: [hotel] }}, rules: [{SINGLE_ERROR_RULE}]");
    assert_rule_set_blocked_calls(&guarded, "0x@a/1 1.@a/1 2.@b/1 2.@a/1 3.B@a/1 4.@a/2");
    assert_rule_set_blocked_calls(&guarded, "0.@b/1 1x@a/1 2.B@a/1 3x@b/1 4.@a/1 5.@b/1 102.B@b/1");
}

#[test]
fn let_through_samples_configured_share_and_is_not_rule_evidence() {
    let rules = format!("rules: [{}]", crate::support::PROVIDER_RULE);
    let rule_sets = format!(
        "rule_sets:\n  - {{ name: unguarded, {rules} }}\n  - {{ name: sampled, {rules}, guards: {{ let_through: 25% }} }}"
    );
    let directory = TestDir::with_scenario(format!("{SIMULATED_LOG_YAML}{rule_sets}"));
    let result = directory.run_cli_json("run s.yaml --decisions out.csv");
    let [unguarded, sampled] = [0, 1].map(|index| &result["rule_sets"][index]);
    assert_eq!(unguarded["blocks"], sampled["blocks"]);
    let share = to_f64(&sampled["blocked"]) / to_f64(&unguarded["blocked"]);
    assert!((0.7..0.8).contains(&share), "{share}");
    let rows = parse_csv(&directory.read_file("out.csv"));
    assert!(rows.iter().all(|row| row["blocked_by_sampled"] != "true" || row["blocked_by_unguarded"] == "true"));
}

fn run_with_budget(max: &str) -> (TestDir, Value) {
    let rules = "rules: [{ scope: provider, when: { errors: 2, within: 30m }, block_for: 1h }]";
    let guards = format!("guards: {{ budget: {{ max: {max}, over: 10d }}, let_through: 5% }}");
    let rule_sets =
        format!("rule_sets:\n  - {{ name: unguarded, {rules} }}\n  - {{ name: guarded, {rules}, {guards} }}");
    let directory = TestDir::with_scenario(format!("{SIMULATED_LOG_YAML}{rule_sets}"));
    let result = directory.run_cli_json("run s.yaml");
    (directory, result)
}

#[test]
fn budget_guard_limits_lost_revenue_and_raises_precision() {
    let (directory, result) = run_with_budget("1%");
    let [unguarded, guarded] = [0, 1].map(|index| &result["rule_sets"][index]);
    assert!(to_f64(&unguarded["lost_revenue_share"]) > 0.05, "{unguarded}");
    assert!((0.003..=0.01).contains(&to_f64(&guarded["lost_revenue_share"])), "{guarded}");
    assert!(to_f64(&guarded["precision"]) > 2.0 * to_f64(&unguarded["precision"]), "{guarded}");
    let command = "explain s.yaml --provider provider-01 --rule-set guarded";
    let intervention = &directory.run_cli_json(command)["rule_sets"][0]["guards"][0];
    assert_eq!(intervention["guard"], "budget");
    let interval = format!("{} to {}", intervention["from"].as_str().unwrap(), intervention["to"].as_str().unwrap());
    let output = directory.run_cli(command).assert_status(0);
    insta::assert_snapshot!(
        "budget_intervention",
        output.stdout.lines().rfind(|line| line.contains(&interval)).unwrap()
    );
}

#[test]
fn zero_budget_blocks_nothing() {
    assert_eq!(run_with_budget("0%").1["rule_sets"][1]["blocked"], 0);
}

#[test]
fn cross_provider_settings_are_unshardable() {
    let max_blocked_rule = format_provider_rule("errors: 1", "max_blocked: 2");
    let cases = [
        (format!("rules: [{max_blocked_rule}]"), "max_blocked"),
        (format!("rules: [{SINGLE_ERROR_RULE}], guards: {{ keep_open: [hotel] }}"), "keep_open"),
        (format!("rules: [{SINGLE_ERROR_RULE}], guards: {{ budget: {{ max: 2%, over: 7d }} }}"), "budget"),
    ];
    for (rule_set, setting) in cases {
        let directory = TestDir::with_scenario(format!("{SIMULATED_LOG_YAML}rule_sets: [{{ name: it, {rule_set} }}]"));
        directory
            .run_cli("run s.yaml --shard 1/2 --partial 1.json")
            .assert_error_code("unshardable")
            .assert_stderr_contains(&[setting]);
    }
}

#[test]
fn unsatisfiable_conditions_are_rejected() {
    let cases = [
        (
            "{ scope: provider-hotel, when: { errors: 2, distinct: { hotel: 2 } }, block_for: 1h }".to_owned(),
            "conflicting_settings",
            ["`distinct`", "`hotel`"],
        ),
        (
            format_provider_rule("errors: 2, within: 1d, times_usual: { factor: 2, over: 1h }", ""),
            "conflicting_settings",
            ["`times_usual.over`", "`within: 1d`"],
        ),
        (format_provider_rule("errors: 2", "max_blocked: 0%"), "invalid_setting", ["`max_blocked`", "0%"]),
    ];
    for (rule, expected_code, expected_values) in cases {
        let error = stopsell::rule::RuleSet::parse(&format!("rules: [{rule}]"), "r.yaml").err().unwrap();
        assert_eq!(error.code().name(), expected_code, "{error}");
        assert!(expected_values.iter().all(|value| error.to_string().contains(value)), "{error}");
    }
}

#[test]
fn report_has_budget_panel_for_rule_set_with_budget() {
    let measure_image_height = |guards: &str| {
        let directory = TestDir::with_scenario(format!(
            "{SIMULATED_LOG_YAML}rule_sets: [{{ name: pair, rules: [{PROVIDER_HOTEL_RULE}], guards: {guards} }}]"
        ));
        directory.run_cli("run s.yaml").assert_status(0);
        let image = &directory.read_directory("reports/s")["report.png"];
        // The height field of the PNG's IHDR chunk.
        u32::from_be_bytes(image[20..24].try_into().unwrap())
    };
    assert!(measure_image_height("{ budget: { max: 50%, over: 7d } }") > measure_image_height("{}") + 250);
}

//! An error in a scenario or rule file reports the file, the line and the closest valid name.

use crate::support::{CSV_LOG_YAML, PROVIDER_RULE, TestDir, format_rule_sets};

fn create_scenario(scenario: &str) -> TestDir {
    let directory = TestDir::with_scenario(scenario);
    directory.write_file(
        "log.csv",
        "time,provider,hotel,status,revenue,code\n2026-01-01,a,1,ok,5,\n2026-01-02,a,1,failed,,E1\n",
    );
    directory
}

#[test]
fn invalid_rule_is_rejected_with_line_number() {
    let cases = [
        ("block_for: 30m", "block_fro: 30m", "unknown_setting"),
        ("block_for: 30m", "block_for: 0s", "invalid_setting"),
        ("block_for: 30m", "block_for: 30", "invalid_setting"),
        ("block_for: 30m", "block_for: 30M", "invalid_setting"),
        ("block_for: 30m", "block_for: 1h, block_for: 2h", "invalid_setting"),
        ("block_for: 30m", "block_for: 1h, update_every: 2h", "conflicting_settings"),
        ("block_for: 30m", "block_for: 1h, backoff: { factor: 2 }", "missing_setting"),
        ("40%", "40", "invalid_setting"),
        ("within: 1h", "last: 2", "conflicting_settings"),
        ("scope: provider", "scope: provider_hotel", "invalid_setting"),
        ("scope: provider", "scope: [provider, hotell]", "unknown_column"),
    ];
    let messages = cases.map(|(original, replacement, code)| {
        let rule_sets = format_rule_sets(&[("it", &PROVIDER_RULE.replace(original, replacement))]);
        let output = create_scenario(&format!("{CSV_LOG_YAML}{rule_sets}")).run_cli("run s.yaml");
        output.assert_error_code(code).assert_stderr_contains(&["s.yaml, line 3"]).stderr
    });
    insta::assert_snapshot!(messages.concat());
}

#[test]
fn filter_on_post_outcome_column_is_rejected() {
    let cases = [
        ("only: { status: [failed] }", "post_outcome_column"),
        ("except: { outcome: [ok] }", "post_outcome_column"),
        ("only: { revenue: [5] }", "post_outcome_column"),
        ("only: { code: [E1] }", "target_leakage"),
    ];
    let messages = cases.map(|(filter, code)| {
        let rule = PROVIDER_RULE.replace("scope", &format!("{filter}, scope"));
        let output =
            create_scenario(&format!("{CSV_LOG_YAML}{}", format_rule_sets(&[("it", &rule)]))).run_cli("run s.yaml");
        output.assert_error_code(code).assert_stderr_contains(&["learn_from"]).stderr
    });
    insta::assert_snapshot!(messages.concat());
    let learn_from_rule = PROVIDER_RULE.replace("scope", "learn_from: { code: [E1] }, scope");
    create_scenario(&format!("{CSV_LOG_YAML}{}", format_rule_sets(&[("it", &learn_from_rule)])))
        .run_cli("run s.yaml --no-report")
        .assert_status(0);
}

#[test]
fn invalid_scenario_is_rejected() {
    let rule_sets = format_rule_sets(&[("it", PROVIDER_RULE)]);
    let cases = [
        (
            format!("{CSV_LOG_YAML}{}", format_rule_sets(&[("it", PROVIDER_RULE), ("it", PROVIDER_RULE)])),
            "duplicate_rule_set",
        ),
        (CSV_LOG_YAML.replace("[ok]", "[okay]") + &rule_sets, "unmatched_outcome_list"),
        (format!("{CSV_LOG_YAML}{rule_sets}baseline: its"), "unknown_rule_set"),
        (format!("{CSV_LOG_YAML}{rule_sets}period: {{ from: 2030-01-01 }}"), "empty_period"),
        (format!("{CSV_LOG_YAML}rule_sets: [rules.yaml]"), "io_error"),
        (format!("{CSV_LOG_YAML}rule_sets:\n\t- a"), "invalid_yaml"),
        (CSV_LOG_YAML.to_owned(), "missing_setting"),
        (String::new(), "invalid_setting"),
        ("[".repeat(100_000), "invalid_yaml"),
        (format!("# {}", "x".repeat(9 << 20)), "invalid_yaml"),
    ];
    let messages =
        cases.map(|(scenario, code)| create_scenario(&scenario).run_cli("run s.yaml").assert_error_code(code).stderr);
    insta::assert_snapshot!(messages.concat());
}

#[test]
fn error_in_rule_file_names_that_file() {
    let directory = create_scenario(&format!("{CSV_LOG_YAML}rule_sets: [rules/mine.yaml]"));
    directory.write_file("rules/mine.yaml", "rules:\n  - scope: provider\n    when: { erors: 3 }\n    block_for: 1h\n");
    let output = directory
        .run_cli("run s.yaml")
        .assert_error_code("unknown_setting")
        .assert_stderr_contains(&["mine.yaml, line 3"]);
    insta::assert_snapshot!(output.stderr.replace('\\', "/"));
}

#[test]
fn anchors_merge_keys_bom_and_crlf_are_supported() {
    let scenario = format!(
        "{CSV_LOG_YAML}{}",
        format_rule_sets(&[("first", &format!("&base {PROVIDER_RULE}")), ("second", "{ <<: *base, block_for: 2h }")])
    );
    let result = create_scenario(&format!("\u{feff}{}", scenario.replace('\n', "\r\n"))).run_cli_json("run s.yaml");
    let [first, second] = [0, 1].map(|index| &result["rule_sets"][index]["rules"][0]);
    assert_eq!((&second["when"], second["block_for"].as_str()), (&first["when"], Some("2h")));
}

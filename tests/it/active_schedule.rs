//! `active.daily`, `weekdays` and `zone`, in a backtest, a blocklist, an explanation and `Live`.

use stopsell::Live;
use stopsell::rule::RuleSet;
use stopsell::units::{DAY, HOUR, MINUTE, SECOND};

use crate::support::{
    CSV_LOG_YAML, START_SECONDS, TestDir, assert_blocked_calls, format_rule_sets, format_timestamp, parse_csv, to_f64,
};

const NIGHTLY_RULE: &str = "{ scope: provider, always: [a], active: { daily: '02:00-03:00', zone: Europe/Madrid } }";

/// A call to the provider `a` every 10 minutes for 10 days, in which every seventh fails. The log starts on a Thursday.
fn create_scenario(rules: &str) -> TestDir {
    let directory = TestDir::with_scenario(CSV_LOG_YAML.to_owned() + &format_rule_sets(&[("it", rules)]));
    let format_row = |index: i64| {
        let status = if index % 7 == 0 { "down" } else { "ok" };
        format!("{},a,h,{status}\n", format_timestamp((START_SECONDS + 600 * index) * SECOND))
    };
    let rows: String = (0..1440).map(format_row).collect();
    directory.write_file("log.csv", "time,provider,hotel,status\n".to_owned() + &rows);
    directory
}

#[test]
fn rule_observes_and_blocks_only_in_its_windows() {
    let active = "active: { daily: '00:01-00:02' }";
    assert_blocked_calls(&format!("{{ scope: provider, always: [a], {active} }}"), "59x 60.B 119.9.B 120. 86460.B");
    // The error before the window is no evidence, and the block resumes in the next window.
    for settings in [
        "when: { errors: 1 }, block_for: 25h",
        "resilience4j: { slidingWindowSize: 1, waitDurationInOpenState: 25h }",
        "gobreaker: { Timeout: 25h, ReadyToTrip: { consecutive_failures: 1 } }",
    ] {
        let calls = "59x 60x 61.B 120. 86459. 86460.B 86461.B 86520. 172860.";
        let result = assert_blocked_calls(&format!("{{ scope: provider, {settings}, {active} }}"), calls);
        assert_eq!(result["blocks"], 2, "{settings}");
    }
    // An outcome that arrives after the window trips the rule, but the block ends before the next one.
    let rule = format!("{{ scope: provider, when: {{ errors: 1 }}, block_for: 1h, {active} }}");
    assert_eq!(assert_blocked_calls(&rule, "119x+5 125. 86460.")["blocks"], 0);
}

#[test]
fn each_window_is_one_block_and_one_interval_with_no_provider() {
    let compute_metrics = |rules: &str| {
        let directory = create_scenario(rules);
        directory.run_cli("run s.yaml --out report").assert_status(0);
        let result: serde_json::Value = serde_json::from_str(&directory.read_file("report/result.json")).unwrap();
        assert_eq!(parse_csv(&directory.read_file("report/blocks.csv")).len(), result["rule_sets"][0]["blocks"]);
        ["blocked", "blocks", "hours_without_provider", "longest_hours_without_provider"]
            .map(|metric| (to_f64(&result["rule_sets"][0][metric]) * 1e3).round() / 1e3)
    };
    assert_eq!(compute_metrics(NIGHTLY_RULE), [60.0, 10.0, 10.0, 1.0]);
    let weekend_rule = "{ scope: provider, always: [a], active: { weekdays: [sat, sun], to: 2026-01-09 } }";
    assert_eq!(compute_metrics(weekend_rule), [288.0, 1.0, 48.0, 48.0]);
    // The first call fails, so the block covers the rest of the first window, and all of the next nine.
    let long_rule = "{ scope: provider, when: { errors: 1 }, block_for: 30d, active: { daily: '00:00-01:00' } }";
    assert_eq!(compute_metrics(long_rule), [59.0, 10.0, 10.0, 1.0]);
}

#[test]
fn blocklist_and_explanation_end_block_with_window() {
    let directory = create_scenario(NIGHTLY_RULE);
    let list_blocked = |time: &str| {
        let command = format!("blocklist s.yaml --state state.bin --at 2026-01-10T{time}Z");
        directory.run_cli(&command).assert_status(0).parse_json()["blocked"].clone()
    };
    assert_eq!(list_blocked("00:55"), serde_json::json!([]));
    assert_eq!(list_blocked("01:00")[0]["until"], "2026-01-10T01:59:59.999999Z");
    assert_eq!(list_blocked("02:00"), serde_json::json!([]));

    let count_blocks = |time: &str| {
        let result = directory.run_cli_json(&format!("explain s.yaml --provider a --at 2026-01-05T{time}Z"));
        result["rule_sets"][0]["blocks"].as_array().unwrap().len()
    };
    assert_eq!(["01:30", "12:00"].map(count_blocks), [1, 0]);
}

#[test]
fn live_keeps_block_across_windows_and_restarts() {
    let rule = "{ scope: provider, when: { errors: 1 }, block_for: 1d, active: { daily: '23:00-01:00' } }";
    let rule_set = RuleSet::parse(&format!("rules: [{rule}]"), "live").unwrap();
    let labels = &[("provider", "acme")];
    let mut live = Live::new(&rule_set);
    let permit = live.attempt(30 * MINUTE, labels).unwrap();
    live.report(permit, 30 * MINUTE, None, &[]);
    assert_eq!(live.take_started(31 * MINUTE)[0].end, Some(HOUR - 1));
    assert_eq!(live.blocked_keys(31 * MINUTE)[0].status.until, Some(HOUR - 1));
    assert!(live.attempt(HOUR, labels).is_some());

    let mut live = Live::restore(&rule_set, &live.save()).unwrap().0;
    assert!(live.attempt(23 * HOUR, labels).is_none());
    assert_eq!(live.blocked_keys(23 * HOUR)[0].status.until, Some(DAY + 30 * MINUTE));
}

#[test]
fn invalid_schedule_is_rejected() {
    for active in ["daily: '2-3'", "daily: '02:00-02:00'", "weekdays: []", "weekdays: [caturday]", "zone: Mars/Base"] {
        let yaml = format!("rules: [{{ scope: provider, always: [a], active: {{ {active} }} }}]");
        assert_eq!(RuleSet::parse(&yaml, "test").unwrap_err().code().name(), "invalid_setting", "{active}");
    }
}

//! Boundary cases of each numbered step of `docs/replay.md`.

use crate::support::{CSV_LOG_YAML, TestDir, assert_blocked_calls, format_rule_sets, to_f64};

fn format_rule(when: &str, extra_settings: &str) -> String {
    format!("{{ scope: provider, when: {{ {when} }}, block_for: 10s, {extra_settings} }}")
}

#[test]
fn step_1_each_key_has_independent_state() {
    assert_blocked_calls(&format_rule("errors: 1", ""), "0x@a/1 1.B@a/2 1.@b/1");
    assert_blocked_calls(
        "{ scope: provider-hotel, when: { errors: 1 }, block_for: 10s }",
        "0x@a/1 1.B@a/1 1.@a/2 1.@b/1",
    );
    assert_blocked_calls("{ scope: [hotel], when: { errors: 1 }, block_for: 10s }", "0x@a/1 1.B@b/1 1.@a/2");
}

#[test]
fn step_1_rows_with_empty_key_or_excluded_by_filter_are_not_observed_or_blocked() {
    assert_blocked_calls("{ scope: provider-hotel, when: { errors: 1 }, block_for: 10s }", "0x@a/ 1.@a/ 2x@b/1");
    assert_blocked_calls(&format_rule("errors: 1", "only: { hotel: [1] }"), "0x@a/2 1x@a/1 2.@a/2 3.B@a/1");
    assert_blocked_calls(&format_rule("errors: 1", "except: { hotel: [2] }"), "0x@a/2 1x@a/1 2.@a/2 3.B@a/1");
}

#[test]
fn step_2_block_excludes_start_and_includes_end() {
    assert_blocked_calls(&format_rule("errors: 1", ""), "0x 0. 0.000001.B 10.B 10.000001.");
}

#[test]
fn step_2_call_blocked_by_one_rule_is_not_evidence_for_another() {
    let pair_rule = "{ scope: provider-hotel, when: { errors: 1 }, block_for: 100s }";
    assert_blocked_calls(&format!("{pair_rule}, {}", format_rule("errors: 2", "")), "0x@a/1 1xB@a/1 2.@a/2");
    assert_blocked_calls(&format_rule("errors: 2", ""), "0x@a/1 1x@a/1 2.B@a/2");
}

#[test]
fn step_3_outcome_arrives_after_latency_and_delay() {
    assert_blocked_calls(&format_rule("errors: 1", ""), "0x+5 5. 5.000001.B 15.B 15.000001.");
    assert_blocked_calls(&format_rule("errors: 1", "delay: 3s"), "0x+2 5. 5.000001.B 15.B 15.000001.");
    assert_blocked_calls(&format_rule("errors: 1", "delay: 3s"), "0x 3. 3.000001.B 13.B 13.000001.");
}

#[test]
fn step_3_update_every_delivers_at_next_multiple() {
    assert_blocked_calls(&format_rule("errors: 1", "update_every: 5s"), "1x 5. 5.000001.B 15.B 15.000001.");
    assert_blocked_calls(&format_rule("errors: 1", "update_every: 5s"), "5x 5.000001.B");
}

#[test]
fn step_3_batch_pending_at_end_of_log_is_delivered() {
    assert_eq!(assert_blocked_calls(&format_rule("errors: 1", "delay: 1000d"), "0x")["blocks"], 1);
}

#[test]
fn step_4_block_clears_evidence_and_discards_outcomes_known_during_it() {
    assert_blocked_calls(&format_rule("errors: 2", ""), "0x 1x 12x 13. 14x 15.B");
    assert_blocked_calls(&format_rule("errors: 1", ""), "0x+0 0x+10 11. 12.");
    assert_blocked_calls(&format_rule("errors: 1", ""), "0x+0 0x+10.000001 11.B");
}

#[test]
fn step_4_ignored_outcomes_are_not_evidence_but_are_blocked_and_scored() {
    let result = assert_blocked_calls(&format_rule("errors: 1", "ignore: [y]"), "0y 1x 2yB");
    assert_eq!(result["blocked_errors"], 1);
    assert_blocked_calls(&format_rule("errors: 1", "learn_from: { hotel: [2] }"), "0x@a/1 1x@a/2 2.B@a/1");
}

#[test]
fn step_4_simultaneous_outcomes_are_interleaved_with_success_first() {
    assert_blocked_calls(&format_rule("consecutive_errors: 2", ""), "0x 0x 0. 0. 1.");
    assert_blocked_calls(&format_rule("consecutive_errors: 2", ""), "0x 0x 0. 1.");
    assert_blocked_calls(&format_rule("consecutive_errors: 2", ""), "0x 0. 1x 2.B");
}

#[test]
fn step_5_window_excludes_its_start() {
    assert_blocked_calls(&format_rule("errors: 2, within: 5s", ""), "0x 5x 6.");
    assert_blocked_calls(&format_rule("errors: 2, within: 5s", ""), "0.000001x 5x 6.B");
    assert_blocked_calls(&format_rule("errors: 2, last: 3", ""), "0x 1. 2. 3x 4. 5x 6.B");
}

#[test]
fn step_5_error_rate_is_compared_exactly_and_success_never_trips() {
    assert_blocked_calls(&format_rule("error_rate: 50%, transactions: 2", ""), "0. 1x 2.B");
    assert_blocked_calls(&format_rule("error_rate: 33.4%", ""), "0. 1. 2x 3.");
    assert_blocked_calls(&format_rule("error_rate: 50%, transactions: 2", ""), "0x 1. 2.");
}

#[test]
fn step_6_probation_counts_outcomes_and_has_no_time_limit() {
    assert_blocked_calls(&format_rule("errors: 2", "probation: 2"), "0x 1x 9000. 9001x 9002.B");
    assert_blocked_calls(&format_rule("errors: 2", "probation: 2"), "0x 1x 20. 21. 22x 23.");
    assert_blocked_calls(&format_rule("errors: 2", "probation: 2"), "0x 1.");
}

#[test]
fn step_7_backoff_is_capped_and_resets() {
    let backoff_rule = format_rule("errors: 1", "backoff: { factor: 2, max: 30s, reset_after: 5s }");
    assert_blocked_calls(&backoff_rule, "0x 15x 35.B 36x 66.B 66.000001.");
    assert_blocked_calls(&backoff_rule, "0x 15.000001x 25.000001.B 26.");
}

#[test]
fn metrics_match_their_definitions() {
    let rows = ["0,x,0", "1,x,70", "2,ok,30", "3,x,", "4,ok,10", "20,ok,160", "21,ok,200", "40,ok,0"];
    let log: String = rows
        .iter()
        .map(|row| format!("a,{}{row}\n", if row.as_bytes()[1] == b',' { "176722560" } else { "17672256" }))
        .collect();
    let economics = "economics: { error_cost: 40, margin: 50%, recapture: 25% }\n";
    let directory = TestDir::with_scenario(format!(
        "{CSV_LOG_YAML}{economics}{}",
        format_rule_sets(&[("it", &format_rule("errors: 1", "")), ("idle", &format_rule("errors: 9", ""))])
    ));
    let result =
        directory.write_file("log.csv", format!("provider,time,status,revenue\n{log}")).run_cli_json("run s.yaml");
    let expected = [
        ("blocks", 1.0),
        ("blocked", 4.0),
        ("blocked_errors", 2.0),
        ("blocked_successes", 2.0),
        ("precision", 0.5),
        ("recall", 2.0 / 3.0),
        ("f1", 4.0 / 7.0),
        ("false_discovery_rate", 0.5),
        ("lost_success_share", 0.4),
        ("lost_revenue", 40.0),
        ("lost_revenue_share", 0.1),
        ("error_rate_after", 0.25),
        ("error_rate_reduction", 1.0 / 3.0),
        ("lift", 4.0 / 3.0),
        ("net_value", 65.0),
        ("break_even_error_cost", 7.5),
    ];
    for (metric, value) in expected {
        assert!((to_f64(&result["rule_sets"][0][metric]) - value).abs() < 1e-12, "{metric}");
    }
    assert!(result["rule_sets"][1]["precision"].is_null());
    let output = directory.run_cli("run s.yaml --no-report -v").assert_status(0);
    insta::assert_snapshot!("metrics_summary", output.stdout);
}

#[test]
fn rows_outside_period_or_score_only_are_replayed_but_not_scored() {
    let scoring = "period: { from: 2026-01-01T00:00:01Z, to: 2026-01-01T00:00:03Z }\nscore_only: { stage: [book] }\n";
    let directory = TestDir::with_scenario(format!(
        "{CSV_LOG_YAML}{scoring}{}",
        format_rule_sets(&[("it", &format_rule("errors: 1", ""))])
    ));
    directory.write_file(
        "log.csv",
        "time,provider,status,stage\n1767225600,a,x,book\n1767225601,a,ok,book\n\
        1767225602,a,ok,quote\n1767225603,a,ok,book\n",
    );
    let result = directory.run_cli_json("run s.yaml");
    assert_eq!(
        [&result["log"]["transactions"], &result["rule_sets"][0]["blocked"], &result["rule_sets"][0]["blocks"]],
        [1, 1, 0]
    );
}

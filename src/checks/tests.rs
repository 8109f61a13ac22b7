//! Runs scenarios over small logs, and asserts the codes that the checks report.

use stopsell_core::error::Result;

use crate::backtest::Backtest;
use crate::scenario::Scenario;

const OUTCOME: &str = "outcome: { success: [ok] }";
const RULE: &str = "{ scope: provider, when: { errors: 2, within: 5m }, block_for: 2m }";

/// Runs a scenario over one provider's calls, a minute apart: 4 successes, 4 timeouts and 4 successes. With 12
/// time buckets and one incident, every valid rule set gets the note `few_incidents`.
fn run_scenario(log_settings: &str, scenario_settings: &str) -> Result<Backtest> {
    let directory = tempfile::tempdir().unwrap();
    let mut csv = "time,provider,outcome\n".to_owned();
    for minute in 0..12 {
        let outcome = if (4..8).contains(&minute) { "timeout" } else { "ok" };
        csv += &format!("2026-01-01T00:{minute:02}:00Z,acme,{outcome}\n");
    }
    std::fs::write(directory.path().join("log.csv"), csv).unwrap();
    let yaml = format!("log: {{ path: log.csv, {log_settings} }}\n{scenario_settings}");
    Scenario::parse(&yaml, directory.path().join("scenario.yaml"))?.run()
}

fn format_rule_sets(rules: &str) -> String {
    format!("rule_sets: [{{ name: candidate, rules: [{rules}] }}]\n")
}

fn get_error_code(log_settings: &str, scenario_settings: &str) -> &'static str {
    run_scenario(log_settings, scenario_settings).unwrap_err().code().name()
}

fn list_codes(backtest: &Backtest) -> Vec<&'static str> {
    backtest.diagnostics().iter().map(|diagnostic| diagnostic.code.name()).collect()
}

#[test]
fn settings_checks_reject_rules_that_need_unavailable_data() {
    let by_outcome = RULE.replace("provider", "[provider, outcome]");
    assert_eq!(get_error_code(OUTCOME, &format_rule_sets(&by_outcome)), "post_outcome_column");
    let with_slow_calls = RULE.replace("scope:", "slower_than: 2s, scope:");
    assert_eq!(get_error_code(OUTCOME, &format_rule_sets(&with_slow_calls)), "missing_latency");
}

#[test]
fn log_checks_reject_settings_that_match_no_row() {
    let rule_sets = format_rule_sets(RULE);
    assert_eq!(get_error_code("outcome: { success: [confirmed] }", &rule_sets), "unmatched_outcome_list");
    assert_eq!(get_error_code(&format!("{OUTCOME}, except: {{ provider: acme }}"), &rule_sets), "all_rows_excluded");
    assert_eq!(get_error_code(OUTCOME, &format!("{rule_sets}period: {{ from: 2026-02-01 }}")), "empty_period");
}

#[test]
fn unmatched_value_is_an_error_only_if_the_log_has_a_similar_one() {
    let exclude_provider =
        |name: &str| format_rule_sets(&RULE.replace("scope:", &format!("except: {{ provider: {name} }}, scope:")));
    assert_eq!(get_error_code(OUTCOME, &exclude_provider("Acme")), "filter_typo");
    let backtest = run_scenario(OUTCOME, &exclude_provider("globex")).unwrap();
    assert_eq!(list_codes(&backtest), ["assumed_latency", "few_incidents", "unmatched_value"]);
}

#[test]
fn duplicated_rule_is_reported_once_as_redundant() {
    let rule_sets = format_rule_sets(&format!("{RULE}, {RULE}"));
    let backtest = run_scenario(&format!("{OUTCOME}, latency: 1s"), &rule_sets).unwrap();
    assert_eq!(list_codes(&backtest), ["few_incidents", "redundant_rule"]);
    assert_eq!(backtest.notes()[1], backtest.diagnostics()[1].message);
}

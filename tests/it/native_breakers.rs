//! The rule kinds `nginx`, `envoy`, `polly`, `gobreaker` and `opossum`, and `instances`, in replays and in `Live`.

use std::collections::HashMap;
use std::io::Read;

use stopsell::rule::RuleSet;
use stopsell::units::{MILLISECOND, Time};
use stopsell::{Live, Permit, RestoreOutcome};

use crate::support::{TestDir, format_rule_sets, get_repository_path, parse_csv, to_f64};

pub const RECORDED_LOG_YAML: &str = "log: { path: log.csv, outcome: { column: status, success: [2xx], error: [5xx] }, \
                                     latency: { column: latency_ms, unit: ms } }\n";

type Row = HashMap<String, String>;

fn read_recorded_rows() -> Vec<Row> {
    let file = std::fs::File::open(get_repository_path("tests/breakers/recorded.csv.gz")).unwrap();
    let mut text = String::new();
    flate2::read::GzDecoder::new(file).read_to_string(&mut text).unwrap();
    parse_csv(&text)
}

/// The name and YAML of each recorded rule.
fn read_recorded_rules() -> Vec<(String, String)> {
    let text = std::fs::read_to_string(get_repository_path("tests/breakers/rules.yaml")).unwrap();
    text.lines().map(|line| line.split_once(": ").unwrap()).map(|(name, rule)| (name.into(), rule.into())).collect()
}

fn format_log<'a>(rows: impl Iterator<Item = &'a Row>) -> String {
    let format_row =
        |row: &Row| format!("{},{},{},{}\n", row["time"], row["provider"], row["status"], row["latency_ms"]);
    "time,provider,status,latency_ms\n".to_owned() + &String::from_iter(rows.map(format_row))
}

/// A directory with the recorded calls as `log.csv`, and `settings` after [`RECORDED_LOG_YAML`] in `s.yaml`.
pub fn create_recorded_scenario(settings: &str) -> TestDir {
    let directory = TestDir::with_scenario(format!("{RECORDED_LOG_YAML}{settings}"));
    directory.write_file("log.csv", format_log(read_recorded_rows().iter()));
    directory
}

/// For each of `rules`, whether a replay blocks each recorded call.
fn replay_rules(rules: &[(String, String)]) -> Vec<Vec<bool>> {
    let rule_sets = Vec::from_iter(rules.iter().map(|(name, rule)| (name.as_str(), rule.as_str())));
    let directory = create_recorded_scenario(&format_rule_sets(&rule_sets));
    directory.run_cli_json("run s.yaml --decisions out.csv");
    let decisions = parse_csv(&directory.read_file("out.csv"));
    let list_decisions =
        |name: &str| decisions.iter().map(|row| row[&format!("blocked_by_{name}")] == "true").collect();
    rules.iter().map(|(name, _)| list_decisions(name)).collect()
}

/// Whether `Live` blocks each of `rows`. It is saved and restored whenever no call is in flight.
fn decide_with_restarts(rule: &str, rows: &[Row]) -> Vec<bool> {
    let rule_set = RuleSet::parse(&format!("rules: [{rule}]"), "live").unwrap();
    let mut live = Live::new(&rule_set);
    let mut in_flight: Vec<(Time, Permit, &str)> = Vec::new();
    let mut decisions = Vec::new();
    for row in rows {
        let time = chrono::DateTime::parse_from_rfc3339(&row["time"]).unwrap().timestamp_micros();
        in_flight.sort_by_key(|(end_time, ..)| *end_time);
        for (end_time, permit, status) in in_flight.extract_if(.., |(end_time, ..)| *end_time < time) {
            live.report(permit, end_time, (status == "200").then_some(1.0), &[("outcome", status)]);
        }
        if in_flight.is_empty() {
            let outcomes;
            (live, outcomes) = Live::restore(&rule_set, &live.save()).unwrap();
            assert!(matches!(outcomes[..], [RestoreOutcome::Unchanged(_)]), "{rule}");
        }
        let permit = live.attempt(time, &[("provider", &row["provider"])]);
        decisions.push(permit.is_none());
        let end_time = time + row["latency_ms"].parse::<Time>().unwrap() * MILLISECOND;
        in_flight.extend(permit.map(|permit| (end_time, permit, row["status"].as_str())));
    }
    decisions
}

fn count_differences(left: &[bool], right: &[bool]) -> usize {
    assert_eq!(left.len(), right.len());
    left.iter().zip(right).filter(|(left, right)| left != right).count()
}

fn add_instances(rule: &str, count: u32) -> String {
    rule.replacen("scope: provider", &format!("scope: provider, instances: {count}"), 1)
}

#[test]
fn replay_and_live_match_the_real_programs_on_every_row() {
    let (rows, rules) = (read_recorded_rows(), read_recorded_rules());
    for ((name, rule), replayed) in rules.iter().zip(replay_rules(&rules)) {
        let recorded = Vec::from_iter(rows.iter().map(|row| row[name] == "1"));
        assert_eq!(count_differences(&replayed, &recorded), 0, "the replay of {name}");
        assert_eq!(count_differences(&decide_with_restarts(rule, &rows), &recorded), 0, "{name} in `Live`");
    }
}

#[test]
fn instances_decide_alike_in_a_replay_and_in_live() {
    let mut rules = read_recorded_rules();
    rules.retain(|(name, _)| {
        ["fails3", "failure_pct", "ratio50", "rolling", "timeout"].iter().any(|part| name.contains(part))
    });
    rules.push(("threshold".into(), "{ scope: provider, when: { errors: 2, within: 10s }, block_for: 10s }".into()));
    rules.iter_mut().for_each(|(_, rule)| *rule = add_instances(rule, 3));
    let rows = read_recorded_rows();
    for ((name, rule), replayed) in rules.iter().zip(replay_rules(&rules)) {
        assert!(replayed.contains(&true), "{name}");
        assert_eq!(count_differences(&decide_with_restarts(rule, &rows), &replayed), 0, "{name}");
    }
}

#[test]
fn more_instances_block_fewer_errors_whatever_the_row_order() {
    for rule in
        ["{ scope: provider, gobreaker: {} }", "{ scope: provider, when: { errors: 5, within: 20s }, block_for: 30s }"]
    {
        let [one, twelve] = [1, 12].map(|count| add_instances(rule, count));
        let directory =
            create_recorded_scenario(&format_rule_sets(&[("unset", rule), ("one", &one), ("twelve", &twelve)]));
        let count_blocked_errors = || {
            let result = directory.run_cli_json("run s.yaml");
            [0, 1, 2].map(|index| to_f64(&result["rule_sets"][index]["blocked_errors"]))
        };
        let counts = count_blocked_errors();
        assert!(counts[0] == counts[1] && counts[2] < counts[1] / 2.0, "{counts:?}");
        directory.write_file("log.csv", format_log(read_recorded_rows().iter().rev()));
        assert_eq!(count_blocked_errors(), counts);
    }
}

#[test]
fn explain_names_the_cap_that_stops_envoy_ejections() {
    let directory = create_recorded_scenario(&format_rule_sets(&[("defaults", "{ scope: provider, envoy: {} }")]));
    for time_option in ["", " --at 2026-01-01T00:09:00Z"] {
        let output = directory.run_cli(&format!("explain s.yaml --provider b --format csv{time_option}"));
        output.assert_status(0).assert_stdout_contains(&["`max_ejection_percent` 10", "5 hosts", "20%"]);
    }
}

#[test]
fn explain_gives_a_reason_for_each_block_of_each_kind() {
    let mut rules = read_recorded_rules();
    rules.retain(|(name, _)| {
        ["fails3", "consecutive", "ratio50", "fixed", "volume5"].iter().any(|part| name.contains(part))
    });
    let rule_sets = Vec::from_iter(rules.iter().map(|(name, rule)| (name.as_str(), rule.as_str())));
    let directory = create_recorded_scenario(&format_rule_sets(&rule_sets));
    let mut rows = parse_csv(&directory.run_cli("explain s.yaml --provider b --format csv").assert_status(0).stdout);
    rows.dedup_by_key(|row| row["rule_set"].clone());
    let reasons = Vec::from_iter(rows.iter().map(|row| format!("{}: {}", row["rule_set"], row["why"])));
    insta::assert_snapshot!("native_breaker_reasons", reasons.join("\n"));
}

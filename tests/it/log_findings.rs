//! What a backtest finds in the log: the change at a split time, and gradual, grouped and recurring incidents.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::support::{
    CSV_LOG_YAML, PROVIDER_HOTEL_RULE, PROVIDER_RULE, START_SECONDS, TestDir, format_rule_sets, format_timestamp,
    parse_csv, to_f64,
};

const DAY_COUNT: i64 = 20;
const BASELINE_RATE: f64 = 0.02;

struct Call {
    /// Since the start of the log, which is a Thursday.
    days: f64,
    provider: u32,
    hotel: u32,
}

impl Call {
    fn get_chain(&self) -> u32 {
        self.hotel % 6
    }

    fn get_hour(&self) -> u32 {
        (self.days.fract() * 24.0) as u32
    }
}

/// A call every 30 seconds, to one of 3 providers and 24 hotels. `get_failure_rate` adds to [`BASELINE_RATE`].
fn create_scenario(get_failure_rate: impl Fn(&Call) -> f64) -> TestDir {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
    let mut log = "time,provider,hotel,chain,status,revenue\n".to_owned();
    for seconds in (0..DAY_COUNT * 86_400).step_by(30) {
        let call =
            Call { days: seconds as f64 / 86_400.0, provider: rng.random_range(0..3), hotel: rng.random_range(0..24) };
        let status = if rng.random::<f64>() < BASELINE_RATE + get_failure_rate(&call) { "down" } else { "ok" };
        let time = format_timestamp((START_SECONDS + seconds) * 1_000_000);
        log += &format!(
            "{time},p{},h{},c{},{status},{}\n",
            call.provider,
            call.hotel,
            call.get_chain(),
            50 + seconds % 97
        );
    }
    let rule_sets = format_rule_sets(&[("provider", PROVIDER_RULE), ("pair", PROVIDER_HOTEL_RULE)]);
    // The gate makes a run with no report detect incidents.
    let directory =
        TestDir::with_scenario(format!("{CSV_LOG_YAML}{rule_sets}gates: [{{ metric: incidents_caught, min: 0 }}]\n"));
    directory.write_file("log.csv", log);
    directory
}

fn to_rate(is_failing: bool, rate: f64) -> f64 {
    if is_failing { rate } else { 0.0 }
}

/// Runs `command`, and asserts that three shards give the same JSON.
#[track_caller]
fn run_and_compare_shards(directory: &TestDir, command: &str) -> Value {
    for shard in 1..=3 {
        directory.run_cli(&format!("{command} --shard {shard}/3 --partial {shard}.json")).assert_status(0);
    }
    let result = directory.run_cli_json(command);
    assert_eq!(directory.run_cli_json(&format!("{command} --merge 1.json 2.json 3.json")), result);
    result
}

#[test]
fn change_is_attributed_to_providers_and_columns() {
    let directory =
        create_scenario(|call| to_rate(call.provider == 1 && call.get_chain() == 4 && call.days >= 10.0, 0.2));
    let command = "run s.yaml --split-at 2026-01-11 --by chain";
    let result = run_and_compare_shards(&directory, command);
    let changes = &result["changes"];
    assert_eq!([&changes["by_provider"][0]["provider"], &changes["by_column"]["chain"][0]["value"]], ["p1", "c4"]);
    let change = to_f64(&changes["after"]["error_rate"]) - to_f64(&changes["before"]["error_rate"]);
    for parts in [&changes["by_provider"], &changes["by_column"]["chain"]] {
        let sum_values = |key: &str| parts.as_array().unwrap().iter().map(|part| to_f64(&part[key])).sum::<f64>();
        assert!((sum_values("contribution") - change).abs() < 1e-12);
        assert!((sum_values("rate_effect") + sum_values("share_effect") - change).abs() < 1e-12);
    }
    directory.run_cli(&format!("{command} --out report")).assert_status(0).assert_stdout_contains(&["`p1`", "`c4`"]);
    assert_eq!(parse_csv(&directory.read_file("report/changes.csv")).len(), 3 + 6);

    let scenario = directory.read_file("s.yaml");
    for (period, bound) in [("before", "to"), ("after", "from")] {
        directory.write_file("s.yaml", format!("{scenario}period: {{ {bound}: 2026-01-11 }}"));
        let expected = directory.run_cli_json("run s.yaml");
        assert_eq!(changes[period]["errors"], expected["log"]["errors"]);
        for (key, value) in changes[period]["rule_sets"][1].as_object().unwrap() {
            assert_eq!(*value, expected["rule_sets"][1][key], "{key}");
        }
    }
    directory.run_cli("run s.yaml --split-at 2026-01-11").assert_error_code("empty_split_period");
    directory.run_cli("run s.yaml --split-at soon").assert_error_code("invalid_value");
}

#[test]
fn split_with_sessions_is_unchanged_in_passes() {
    let log = "log: { simulate: { seed: 3, rows: 40000, days: 40, providers: 12, hotels: 40, sessions: true } }\n";
    let directory = TestDir::with_scenario(log.to_owned() + &format_rule_sets(&[("it", PROVIDER_RULE)]));
    let command = "run s.yaml --split-at 2026-01-21T12:00 --by stage";
    let changes = &directory.run_cli_json(command)["changes"];
    assert!(to_f64(&changes["after"]["rule_sets"][0]["failed_session_reduction"]) > 0.0);
    assert_eq!(directory.run_cli_json(&format!("{command} --max-memory 3MB"))["changes"], *changes);
}

#[test]
fn gradual_failure_is_one_incident() {
    let profiles: [fn(f64) -> f64; 4] = [
        |days| to_rate(days > 10.0, (days - 10.0) * 0.03),
        |days| to_rate((5.0..15.0).contains(&days), (15.0 - days) * 0.04),
        |days| to_rate((8.0..12.0).contains(&days), 0.13),
        |days| days * 0.025,
    ];
    for (index, get_rate) in profiles.into_iter().enumerate() {
        let directory = create_scenario(|call| to_rate(call.provider == 1, get_rate(call.days)));
        let incidents = &directory.run_cli_json("run s.yaml")["incidents"];
        assert_eq!([&incidents["count"], &incidents["outages"]], [1, 1], "profile {index}: {incidents}");
        assert_eq!(incidents["recurring"], json!([]), "profile {index}");
    }
}

#[test]
fn abrupt_outages_stay_separate_while_rate_is_raised() {
    let is_outage = |days: f64| [16.0, 17.0, 19.0].iter().any(|start| (*start..start + 0.1).contains(&days));
    let directory = create_scenario(|call| {
        to_rate(call.provider == 1, to_rate(call.days > 15.0, 0.03) + to_rate(is_outage(call.days), 0.8))
    });
    assert_eq!(directory.run_cli_json("run s.yaml")["incidents"]["count"], 3);
}

#[test]
fn pairs_that_fail_together_and_share_a_value_are_one_incident() {
    let directory = create_scenario(|call| {
        let is_chain_down = call.get_chain() == 2 && (5.0..6.0).contains(&call.days);
        // One pair of another chain fails at the same time, and one of the same chain later.
        let is_pair_down = call.provider == 0 && [(3, 5), (8, 12)].contains(&(call.hotel, call.days as u32));
        to_rate(is_chain_down || is_pair_down, 1.0)
    });
    let ungrouped = directory.run_cli_json("run s.yaml");
    let grouped = run_and_compare_shards(&directory, "run s.yaml --by chain");
    assert_eq!([&ungrouped["incidents"]["count"], &grouped["incidents"]["count"]], [14, 3]);
    let largest = &grouped["incidents"]["largest"][0];
    assert_eq!([&largest["group"]["column"], &largest["group"]["value"]], ["chain", "c2"]);
    assert!(largest["provider"].is_null() && largest["group"]["keys"].as_array().unwrap().len() == 12);
    assert_eq!(grouped["rule_sets"][1]["incidents_caught"], 3);
    assert_eq!(grouped["rule_sets"][1]["error_split"], ungrouped["rule_sets"][1]["error_split"]);

    directory.run_cli("run s.yaml --by chain --out report").assert_status(0);
    let incidents = parse_csv(&directory.read_file("report/incidents.csv"));
    assert_eq!(incidents.iter().filter(|incident| incident["group_value"] == "c2").count(), 1);
}

#[test]
fn recurring_window_is_named_with_rule_that_covers_it() {
    let directory = create_scenario(|call| {
        let is_weekend = [2, 3].contains(&(call.days as u32 % 7));
        match call.provider {
            0 => to_rate([23, 0].contains(&call.get_hour()), 0.7),
            1 => to_rate(is_weekend && (10..13).contains(&call.get_hour()), 1.0),
            _ => to_rate(call.hotel == 5 && (2..8).contains(&call.get_hour()), 1.0),
        }
    });
    let scenario = directory.read_file("s.yaml").replace("path:", "time: { column: time, zone: Europe/Madrid }, path:");
    let result = run_and_compare_shards(directory.write_file("s.yaml", &scenario), "run s.yaml");
    let windows = result["incidents"]["recurring"].as_array().unwrap();
    let summaries = Vec::from_iter(windows.iter().map(|window| json!([window["rule"]["always"], window["window"]])));
    assert_eq!(
        summaries,
        [
            json!([["p0"], "daily 00:00-02:00 Europe/Madrid"]),
            json!([["p1"], "on sat and sun 11:00-14:00 Europe/Madrid"]),
            json!([[["p2", "h5"]], "daily 03:00-09:00 Europe/Madrid"]),
        ]
    );
    assert_eq!(result["incidents"]["largest"][0]["recurring"], windows[1]["window"]);
    directory.run_cli("run s.yaml").assert_status(0).assert_stdout_contains(&["00:00-02:00"]);

    for window in windows {
        directory
            .write_file("s.yaml", CSV_LOG_YAML.to_owned() + &format_rule_sets(&[("it", &window["rule"].to_string())]));
        let covered = &directory.run_cli_json("run s.yaml")["rule_sets"][0];
        assert_eq!([&covered["blocked"], &covered["blocked_errors"]], [&window["transactions"], &window["errors"]]);
    }
}

//! Incident detection from the log, and the response of each rule set to the incidents.

use std::collections::HashMap;

use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;
use serde_json::json;

use crate::support::{
    CSV_LOG_YAML, PROVIDER_HOTEL_RULE, PROVIDER_RULE, START_SECONDS, TestDir, format_default_rule_sets,
    format_rule_sets, format_timestamp, parse_csv, to_f64,
};

type IncidentCsvRow = HashMap<String, String>;

/// Blocks for ten minutes at the third error.
const THREE_ERROR_RULE: &str = "{ scope: provider, when: { errors: 3, within: 5m }, block_for: 10m }";

fn format_minute_timestamp(minute: i64) -> String {
    format_timestamp((START_SECONDS + 60 * minute) * 1_000_000)
}

/// One call per minute to the provider `=a`, round-robin over ten hotels, each in a separate session.
fn generate_constant_rate_log(is_error: impl Fn(i64, i64) -> bool) -> String {
    let format_call = |minute: i64| {
        let status = if is_error(minute, minute % 10) { "timeout" } else { "ok" };
        format!("{},=a,h{},{status},s{minute},{}\n", format_minute_timestamp(minute), minute % 10, 100 + minute)
    };
    "time,provider,hotel,status,visit,revenue\n".to_owned() + &(0..3000).map(format_call).collect::<String>()
}

fn detect_incidents(scenario: &str, log: &str) -> (TestDir, Vec<IncidentCsvRow>) {
    let directory = TestDir::with_scenario(scenario);
    directory.write_file("log.csv", log).run_cli("run s.yaml --out report").assert_status(0);
    let incidents = parse_csv(&directory.read_file("report/incidents.csv"));
    (directory, incidents)
}

#[test]
fn outage_and_broken_pair_are_separate_incidents() {
    let log = generate_constant_rate_log(|minute, hotel| {
        let is_background_error = minute == 100 || (2800..2803).contains(&minute);
        (1000..1060).contains(&minute) || hotel == 3 && (2000..2200).contains(&minute) || is_background_error
    });
    let (directory, incidents) =
        detect_incidents(&(CSV_LOG_YAML.to_owned() + &format_rule_sets(&[("it", THREE_ERROR_RULE)])), &log);
    let join_cells = |incident: &IncidentCsvRow, columns: &str| {
        columns.split(' ').map(|column| incident[column].clone()).collect::<Vec<_>>().join(" ")
    };
    let summaries: Vec<String> =
        incidents.iter().map(|incident| join_cells(incident, "provider hotel start end errors")).collect();
    assert_eq!(
        summaries,
        ["'=a  2026-01-01T16:40:00Z 2026-01-01T17:39:00Z 60", "'=a h3 2026-01-02T09:23:00Z 2026-01-02T12:33:00Z 20"]
    );
    // Blocks start at minutes 1002, 1015, 1028, 1041 and 1054, and the last ends five minutes after the last error.
    let response_columns = "caught_by_it errors_avoided_by_it minutes_to_block_by_it errors_before_block_by_it";
    assert_eq!(join_cells(&incidents[0], response_columns), "true 45 2 3");
    assert_eq!(incidents[0]["minutes_held_after_by_it"], "5");
    assert_eq!(join_cells(&incidents[1], response_columns), "false 0  ");

    let result: serde_json::Value = serde_json::from_str(&directory.read_file("report/result.json")).unwrap();
    let set = &result["rule_sets"][0];
    assert_eq!(set["error_split"], json!({ "avoided": 45, "got_through": 35, "background": 4 }));
    let metrics = ["incidents_caught", "incidents_missed", "minutes_to_block", "blocks_without_incident"];
    assert_eq!(metrics.map(|metric| to_f64(&set[metric])), [1.0, 1.0, 2.0, 1.0]);
    let ceiling = 1.0 - (4.0 / 2920.0) / (84.0 / 3000.0);
    assert!((to_f64(&result["incidents"]["ceiling"]) - ceiling).abs() < 1e-12);
    assert!(directory.read_directory("report").contains_key("incidents.png"));
}

#[test]
fn incidents_are_detected_without_report_only_for_gates() {
    let scenario = CSV_LOG_YAML.to_owned() + &format_rule_sets(&[("it", THREE_ERROR_RULE)]);
    let directory = TestDir::with_scenario(&scenario);
    directory.write_file("log.csv", generate_constant_rate_log(|minute, _| (1000..1060).contains(&minute)));
    assert!(directory.run_cli_json("run s.yaml")["incidents"].is_null());
    for (limit, status) in [(2, 0), (1, 1)] {
        directory.write_file("s.yaml", format!("{scenario}gates: [{{ metric: minutes_to_block, max: {limit} }}]"));
        directory.run_cli("compare s.yaml --no-report").assert_status(status);
    }
}

#[test]
fn retries_of_one_customer_are_not_an_incident() {
    let generate_log_with_retries = |session: fn(i64) -> i64, price: fn(i64) -> i64| {
        let format_retry = |retry_index: i64| {
            let time = format_timestamp((START_SECONDS + 60_001 + retry_index) * 1_000_000);
            format!("{time},=a,h1,timeout,r{},{}\n", session(retry_index), price(retry_index))
        };
        generate_constant_rate_log(|minute, _| minute % 97 == 0) + &(0..30).map(format_retry).collect::<String>()
    };
    let default_scenario = CSV_LOG_YAML.to_owned() + &format_default_rule_sets();
    let provider_scenario = CSV_LOG_YAML.to_owned() + &format_rule_sets(&[("it", PROVIDER_RULE)]);
    let session_scenario = default_scenario.replacen("path:", "session: visit, path:", 1);
    assert_eq!(
        detect_incidents(&session_scenario, &generate_log_with_retries(|_| 0, |retry_index| retry_index)).1.len(),
        0
    );
    assert_eq!(detect_incidents(&default_scenario, &generate_log_with_retries(|_| 0, |_| 250)).1.len(), 0);
    assert_eq!(
        detect_incidents(&provider_scenario, &generate_log_with_retries(|_| 0, |_| 250).replacen("hotel", "place", 1))
            .1
            .len(),
        0
    );
    assert_eq!(
        detect_incidents(&session_scenario, &generate_log_with_retries(|retry_index| retry_index, |_| 250)).1.len(),
        1
    );
}

#[test]
fn row_order_within_timestamp_creates_no_incident() {
    let format_hour_rows = |hour: i64| {
        let format_row = |status: &str| format!("{},a,{status}\n", format_minute_timestamp(60 * hour));
        let error_count = if hour == 30 { 150 } else { 10 };
        format_row("timeout").repeat(error_count) + &format_row("ok").repeat(200 - error_count)
    };
    let log = "time,provider,status\n".to_owned() + &(0..48).map(format_hour_rows).collect::<String>();
    let (_, incidents) =
        detect_incidents(&(CSV_LOG_YAML.to_owned() + &format_rule_sets(&[("it", PROVIDER_RULE)])), &log);
    assert_eq!(incidents.iter().map(|incident| &incident["errors"]).collect::<Vec<_>>(), ["150"]);
    assert_eq!(incidents[0]["usual_error_rate"], "0.05");
}

/// In a simulated log, the outcome identifies the cause: `timeout` is an outage, and `mapping_error` a broken pair.
#[test]
fn simulated_incidents_are_detected_and_shuffled_outcomes_have_none() {
    let directory = TestDir::with_scenario(CSV_LOG_YAML.to_owned() + &format_rule_sets(&[("it", PROVIDER_HOTEL_RULE)]));
    directory.simulate_log(100_000).run_cli("run s.yaml --out report").assert_status(0);
    let mut rows = parse_csv(&directory.read_file("log.csv"));
    let incidents = parse_csv(&directory.read_file("report/incidents.csv"));
    let parse_time = |text: &str| chrono::DateTime::parse_from_rfc3339(text).unwrap();
    let get_cause_status =
        |incident: &IncidentCsvRow| if incident["hotel"].is_empty() { "timeout" } else { "mapping_error" };
    let incident_errors: Vec<&IncidentCsvRow> =
        rows.iter().filter(|row| ["timeout", "mapping_error"].contains(&&*row["status"])).collect();
    let contains_error = |incident: &IncidentCsvRow, row: &IncidentCsvRow| {
        row["status"] == get_cause_status(incident)
            && row["provider"] == incident["provider"]
            && ["", &row["hotel"]].contains(&&*incident["hotel"])
            && (parse_time(&incident["start"])..=parse_time(&incident["end"])).contains(&parse_time(&row["time"]))
    };
    let is_true_positive = |incident: &&IncidentCsvRow| {
        2 * incident_errors.iter().filter(|row| contains_error(incident, row)).count()
            > incident["errors"].parse().unwrap()
    };
    assert!(incidents.len() > 30);
    assert!(incidents.iter().filter(is_true_positive).count() * 10 >= incidents.len() * 9);
    let detected_count =
        incident_errors.iter().filter(|row| incidents.iter().any(|incident| contains_error(incident, row))).count();
    assert!(detected_count * 10 >= incident_errors.len() * 9, "{detected_count} of {}", incident_errors.len());

    let mut outcomes: Vec<String> = rows.iter_mut().map(|row| row.remove("status").unwrap()).collect();
    outcomes.shuffle(&mut Xoshiro256PlusPlus::seed_from_u64(1));
    let format_row = |(row, status): (&IncidentCsvRow, String)| {
        format!("{},{},{},{status}\n", row["time"], row["provider"], row["hotel"])
    };
    let shuffled =
        "time,provider,hotel,status\n".to_owned() + &rows.iter().zip(outcomes).map(format_row).collect::<String>();
    assert_eq!(detect_incidents(&directory.read_file("s.yaml"), &shuffled).1.len(), 0);
}

#[test]
fn incidents_are_omitted_when_provider_spans_shards() {
    let directory = TestDir::with_scenario(CSV_LOG_YAML.to_owned() + &format_rule_sets(&[("it", PROVIDER_HOTEL_RULE)]));
    let log = generate_constant_rate_log(|minute, _| (1000..1060).contains(&minute));
    for shard in [1, 2] {
        let is_in_shard = |line: &&str| line.starts_with("time") || line.contains(",h3,") == (shard == 1);
        directory.write_file("log.csv", log.lines().filter(is_in_shard).collect::<Vec<_>>().join("\n"));
        directory.run_cli(&format!("run s.yaml --presplit --shard {shard}/2 --partial {shard}.json")).assert_status(0);
    }
    directory
        .run_cli("run s.yaml --merge 1.json 2.json --out report")
        .assert_status(0)
        .assert_stdout_contains(&["note[split_provider]: "]);
    assert!(!directory.read_directory("report").contains_key("incidents.csv"));
    assert_eq!(directory.run_cli("run s.yaml --plan").parse_json()["partition"], json!(["provider"]));
    assert_eq!(directory.run_cli_json("run s.yaml --plan")["partition"], json!(["provider", "hotel"]));
}

#[test]
fn report_has_error_rates_and_monthly_impact() {
    let scenario = CSV_LOG_YAML.to_owned() + &format_rule_sets(&[("it", THREE_ERROR_RULE)]);
    let log = generate_constant_rate_log(|minute, _| (1000..1060).contains(&minute));
    // 45 errors and 5 successes are blocked in 2,999 minutes.
    let directory = TestDir::with_scenario(&scenario);
    directory.write_file("log.csv", log.replacen("revenue", "other", 1));
    let format_summary = || {
        let output = directory.run_cli("run s.yaml --no-report -v").assert_status(0);
        output.stdout.split("\n\n").skip(1).take(3).collect::<Vec<_>>().join("\n\n")
    };
    insta::assert_snapshot!("summary_without_revenue", format_summary());
    directory.write_file("log.csv", log).write_file("s.yaml", scenario + "economics: { error_cost: 100, margin: 10% }");
    insta::assert_snapshot!("summary_with_economics", format_summary());
}

#[test]
fn incident_detail_counts_only_scored_errors() {
    // The block starts at the third error, and the first scored error is the sixth.
    let scenario =
        CSV_LOG_YAML.to_owned() + "score_only: { hotel: [h5] }\n" + &format_rule_sets(&[("it", THREE_ERROR_RULE)]);
    let (directory, _) =
        detect_incidents(&scenario, &generate_constant_rate_log(|minute, _| (1000..1060).contains(&minute)));
    let html = directory.read_file("report/report.html");
    let extract_text = |prefix: &str| {
        let start = html.find(prefix).unwrap();
        html[start..].split('<').next().unwrap()
    };
    insta::assert_snapshot!(["From 1 Jan 2026", "“it” blocked after"].map(extract_text).join("\n"));
}

#[test]
fn few_incidents_notes_are_merged_after_three_rule_sets() {
    let scenario =
        CSV_LOG_YAML.to_owned() + &format_rule_sets(&["a", "b", "c", "d", "e"].map(|name| (name, THREE_ERROR_RULE)));
    let directory = TestDir::with_scenario(scenario);
    directory.write_file("log.csv", generate_constant_rate_log(|minute, _| (1000..1030).contains(&minute)));
    let output = directory.run_cli("run s.yaml --no-report -v");
    let notes: Vec<_> = output.stdout.lines().filter(|line| line.starts_with("note[few_incidents]: ")).collect();
    assert_eq!(notes.len(), 4);
    insta::assert_snapshot!(notes.join("\n"));
}

#[test]
fn block_on_small_traffic_share_does_not_affect_response_times() {
    let narrow_rule = "{ scope: provider, only: { visit: [s5, s2500] }, always: ['=a'] }";
    let scenario =
        CSV_LOG_YAML.to_owned() + &format_rule_sets(&[("it", &format!("{THREE_ERROR_RULE}, {narrow_rule}"))]);
    let (_, incidents) =
        detect_incidents(&scenario, &generate_constant_rate_log(|minute, _| (1000..1060).contains(&minute)));
    assert_eq!([&incidents[0]["minutes_to_block_by_it"], &incidents[0]["minutes_held_after_by_it"]], ["2", "5"]);
}

#[test]
fn incident_ended_by_live_block_is_caught_without_sampled_errors() {
    let log = generate_constant_rate_log(|minute, _| (1000..1008).contains(&minute));
    let allowed_rows = log.lines().enumerate().filter(|(line_index, _)| !(1009..1039).contains(line_index));
    let log: String = allowed_rows.map(|(_, row)| format!("{row}\n")).collect();
    let live = "{ name: live, guards: { let_through: 2% }, \
                rules: [{ scope: provider, when: { errors: 8, within: 10m }, block_for: 30m }] }";
    let scenario = format!("{}rule_sets: [{live}]", CSV_LOG_YAML.replacen("path:", "recorded_behind: live, path:", 1));
    let (_, incidents) = detect_incidents(&scenario, &log);
    assert_eq!([&incidents[0]["caught_by_live"], &incidents[0]["minutes_to_block_by_live"]], ["true", "7"]);
}

#[test]
fn outage_until_log_end_has_no_over_block_time() {
    let (_, incidents) = detect_incidents(
        &(CSV_LOG_YAML.to_owned() + &format_rule_sets(&[("it", THREE_ERROR_RULE)])),
        &generate_constant_rate_log(|minute, _| minute >= 2940),
    );
    assert_eq!([&incidents[0]["caught_by_it"], &incidents[0]["minutes_held_after_by_it"]], ["true", ""]);
}

#[test]
fn block_of_next_incident_is_not_over_block_time() {
    let format_call = |second: i64| {
        let status = if (1000..1030).contains(&second) || (1150..1180).contains(&second) { "timeout" } else { "ok" };
        format!("{},a,{status}\n", format_timestamp((START_SECONDS + second) * 1_000_000))
    };
    let log = "time,provider,status\n".to_owned() + &(0..3000).map(format_call).collect::<String>();
    let rule = "{ scope: provider, when: { errors: 3, within: 5s }, block_for: 57s }";
    let (_, incidents) = detect_incidents(&(CSV_LOG_YAML.to_owned() + &format_rule_sets(&[("it", rule)])), &log);
    assert_eq!(Vec::from_iter(incidents.iter().map(|incident| &incident["minutes_held_after_by_it"])), ["0.5", "0.5"]);
}

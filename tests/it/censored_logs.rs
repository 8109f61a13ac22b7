//! Censored logs: logs that omit the calls that a live rule blocked.

use std::ops::Range;

use serde_json::Value;

use crate::support::{
    CSV_LOG_YAML, PROVIDER_HOTEL_RULE, PROVIDER_RULE, START_SECONDS, TestDir, format_rule_sets, format_timestamp,
    has_diagnostic, list_diagnostic_codes, parse_csv,
};

const LIVE_RULE: &str = "{ scope: provider, when: { errors: 2, error_rate: 30%, within: 1h }, block_for: 1h }";
const SIMULATION_FLAGS: &str = "--rows 60000 --days 40 --providers 6 --hotels 60";

/// Writes a `log.csv` without the calls that `rule` blocks at or after `deployment_date`.
fn create_censored_log(rule: &str, deployment_date: &str) -> TestDir {
    let directory = TestDir::new();
    remove_blocked_calls(directory.simulate_log(60_000), &format!("rules: [{rule}]"), deployment_date);
    directory
}

/// Removes from `log.csv` the calls that a rule set with `settings` blocks at or after `deployment_date`.
fn remove_blocked_calls(directory: &TestDir, settings: &str, deployment_date: &str) {
    directory.write_file("s.yaml", format!("{CSV_LOG_YAML}rule_sets: [{{ name: live, {settings} }}]"));
    assert_eq!(list_doubt_values(&directory.run_cli_json("run s.yaml --decisions out.csv --force")), ["none"]);
    let mut rows = parse_csv(&directory.read_file("out.csv"));
    rows.retain_mut(|row| row.remove("blocked_by_live").unwrap() == "false" || row["time"].as_str() < deployment_date);
    directory.write_rows("log.csv", &rows);
}

/// Whether `log.csv` is reported as censored, in a scenario with no rule.
fn is_reported_as_censored(directory: &TestDir) -> bool {
    directory.write_file("s.yaml", CSV_LOG_YAML.to_owned() + &format_rule_sets(&[("empty", "")]));
    has_diagnostic(&directory.run_cli_json("run s.yaml"), "censored_log")
}

/// The number of `seeds` for which a simulated log is reported as censored, behind a rule set with `settings` if given.
fn count_detections(simulation_flags: &str, seeds: Range<u32>, settings: Option<&str>) -> usize {
    let is_detected = |seed: &u32| {
        let directory = TestDir::new();
        directory.run_cli(&format!("simulate log.csv --seed {seed} {simulation_flags}")).assert_status(0);
        settings.inspect(|settings| remove_blocked_calls(&directory, settings, ""));
        is_reported_as_censored(&directory)
    };
    seeds.filter(is_detected).count()
}

fn format_recorded_behind_log(recorded_behind: &str) -> String {
    CSV_LOG_YAML.replacen("path:", &format!("recorded_behind: {recorded_behind}, path:"), 1)
}

fn list_doubt_values(result: &Value) -> Vec<&str> {
    result["rule_sets"].as_array().unwrap().iter().map(|set| set["doubt"].as_str().unwrap_or("none")).collect()
}

#[test]
fn undeclared_live_rule_is_detected_for_every_seed() {
    let live_rule_sets = [
        format!("rules: [{LIVE_RULE}]"),
        format!("rules: [{LIVE_RULE}], guards: {{ let_through: 10% }}"),
        format!("rules: [{PROVIDER_HOTEL_RULE}]"),
        format!("rules: [{PROVIDER_HOTEL_RULE}], guards: {{ let_through: 10% }}"),
    ];
    for (first_seed, settings) in (0..).step_by(3).zip(&live_rule_sets) {
        assert_eq!(count_detections(SIMULATION_FLAGS, first_seed..first_seed + 3, Some(settings)), 3, "{settings}");
    }
}

#[test]
fn complete_logs_raise_no_false_alarm() {
    for customer_flags in
        ["", " --sessions", " --sessions --retry 0% --switch 0% --book 100%", " --sessions --parallel"]
    {
        assert_eq!(count_detections(&format!("{SIMULATION_FLAGS}{customer_flags}"), 0..5, None), 0, "{customer_flags}");
    }
}

#[test]
fn censored_log_invalidates_every_rule_set_with_one_warning() {
    let directory = create_censored_log(LIVE_RULE, "");
    let rule_sets = format_rule_sets(&[("pair", PROVIDER_HOTEL_RULE), ("provider", PROVIDER_RULE)]);
    directory
        .write_file("s.yaml", format!("{CSV_LOG_YAML}{rule_sets}gates: [{{ metric: lost_revenue_share, max: 20% }}]"));
    let result = directory.run_cli_json("run s.yaml");
    assert_eq!(list_doubt_values(&result), ["recorded_behind"; 2]);
    assert_eq!(list_diagnostic_codes(&result), ["censored_log", "assumed_latency"]);
    directory.run_cli("compare s.yaml --no-report").assert_status(2);
    let explanation = directory.run_cli("explain s.yaml --provider provider-01 --format json").parse_json();
    assert_eq!(list_diagnostic_codes(&explanation), ["censored_log"]);
    let blocks = parse_csv(&directory.run_cli("explain s.yaml --provider provider-01 --format csv").stdout);
    assert_eq!(blocks[0]["blocked_errors"], "");

    for shard in 1..=2 {
        directory.run_cli(&format!("run s.yaml --shard {shard}/2 --partial {shard}.json")).assert_status(0);
    }
    assert_eq!(directory.run_cli_json("run s.yaml --merge 1.json 2.json")["diagnostics"], result["diagnostics"]);
}

#[test]
fn audit_reports_only_gaps_that_the_rule_file_does_not_explain() {
    let format_settings = |rules: &str| format!("rules: [{rules}], guards: {{ let_through: 10% }}");
    let both_rules = format!("{LIVE_RULE}, {PROVIDER_HOTEL_RULE}");
    let longer_rule = LIVE_RULE.replace("block_for: 1h", "block_for: 3h");
    for (production_rules, declared_rules, is_unexplained) in [
        (&both_rules[..], &both_rules[..], false),
        (PROVIDER_HOTEL_RULE, PROVIDER_HOTEL_RULE, false),
        (&both_rules, LIVE_RULE, true),
        (&longer_rule, LIVE_RULE, true),
    ] {
        let directory = TestDir::new();
        remove_blocked_calls(directory.simulate_log(60_000), &format_settings(production_rules), "");
        let rule_sets = format!("rule_sets: [{{ name: live, {} }}]", format_settings(declared_rules));
        directory.write_file("s.yaml", format_recorded_behind_log("live") + &rule_sets);
        let result = directory.run_cli("audit s.yaml --no-report --format json").parse_json();
        assert_eq!(has_diagnostic(&result, "unexplained_gaps"), is_unexplained, "{production_rules}");
    }
}

#[test]
fn init_warns_about_a_censored_log() {
    create_censored_log(LIVE_RULE, "")
        .run_cli("init log.csv --error card_declined")
        .assert_stdout_contains(&["warning[censored_log]: "]);
}

#[test]
fn censoring_is_detected_only_after_deployment_time() {
    let directory = create_censored_log(LIVE_RULE, "2026-01-21");
    let run_backtest = |source: &str, settings: &str| {
        directory
            .write_file("s.yaml", format!("{source}{}{settings}", format_rule_sets(&[("live", LIVE_RULE)])))
            .run_cli_json("run s.yaml")
    };
    let full_period_result = run_backtest(CSV_LOG_YAML, "");
    assert_eq!(list_doubt_values(&full_period_result), ["recorded_behind"]);
    assert_eq!(list_diagnostic_codes(&full_period_result)[0], "censored_log");
    insta::assert_snapshot!(full_period_result["notes"][0].as_str().unwrap());
    assert_eq!(list_doubt_values(&run_backtest(CSV_LOG_YAML, "period: { from: 2026-01-21 }")), ["recorded_behind"]);
    assert_eq!(list_doubt_values(&run_backtest(CSV_LOG_YAML, "period: { to: 2026-01-21 }")), ["none"]);
}

#[test]
fn scheduled_or_delayed_live_rule_is_detected() {
    for timing in ["update_every: 15m,", "delay: 20m,"] {
        let directory = create_censored_log(&LIVE_RULE.replacen("when:", &format!("{timing} when:"), 1), "");
        directory.write_file("s.yaml", CSV_LOG_YAML.to_owned() + &format_rule_sets(&[("live", LIVE_RULE)]));
        assert_eq!(list_doubt_values(&directory.run_cli_json("run s.yaml")), ["recorded_behind"], "{timing}");
    }
}

#[test]
fn log_end_and_log_gap_are_not_censoring() {
    let long_rule = "{ scope: provider-hotel, when: { errors: 1 }, block_for: 3d }";
    let directory = TestDir::with_scenario(
        CSV_LOG_YAML.to_owned() + &format_rule_sets(&[("long", long_rule), ("short", LIVE_RULE)]),
    );
    directory.run_cli("simulate log.csv --rows 150000 --days 30 --hotels 400").assert_status(0);
    let mut rows = parse_csv(&directory.read_file("log.csv"));
    rows.retain(|row| !("2026-01-12".."2026-01-15").contains(&row["time"].as_str()));
    assert_eq!(list_doubt_values(&directory.write_rows("log.csv", &rows).run_cli_json("run s.yaml")), ["none", "none"]);
}

#[test]
fn long_block_of_low_traffic_pair_is_not_censoring() {
    let directory = TestDir::with_scenario(
        "log: { simulate: { rows: 100000, hotels: 50000 } }
rule_sets: [{ name: it, rules: [{ scope: provider-hotel, when: { errors: 1 }, block_for: 1d }] }]",
    );
    let result = directory.run_cli_json("run s.yaml");
    assert!(result["rule_sets"][0]["recall"].is_number(), "{result}");
    assert!(!has_diagnostic(&result, "censored_log"));
}

#[test]
fn recently_deployed_rule_is_detected_from_twelve_empty_blocks() {
    let format_row = |minute: i64| {
        let minutes_since_outage = minute % 1440 - 60 * (minute / 1440 * 7 % 20);
        let is_blocked = minute >= 27 * 1440 && (11..=70).contains(&minutes_since_outage);
        let status = if (0..40).contains(&minutes_since_outage) { "timeout" } else { "ok" };
        (!is_blocked).then(|| format!("{},a,{status}\n", format_timestamp((START_SECONDS + 60 * minute) * 1_000_000)))
    };
    let log: String = (0..40 * 1440).step_by(10).filter_map(format_row).collect();
    let directory = TestDir::with_scenario(CSV_LOG_YAML.to_owned() + &format_rule_sets(&[("live", LIVE_RULE)]));
    assert_eq!(
        list_doubt_values(
            &directory.write_file("log.csv", format!("time,provider,status\n{log}")).run_cli_json("run s.yaml")
        ),
        ["recorded_behind"]
    );
}

#[test]
fn blocks_between_polls_are_not_censoring() {
    let format_poll_rows = |poll_index: i64| {
        let hash = xxhash_rust::xxh3::xxh3_64(&poll_index.to_le_bytes());
        let time = format_timestamp((START_SECONDS + 7_000 * poll_index + (hash % 1_800) as i64) * 1_000_000);
        (0..20).map(move |provider| {
            format!("{time},p{provider},{}\n", if hash >> provider & 0x300 == 0 { "down" } else { "ok" })
        })
    };
    let directory = TestDir::with_scenario(
        CSV_LOG_YAML.to_owned()
            + &format_rule_sets(&[("it", "{ scope: provider, when: { errors: 1 }, block_for: 1h }")]),
    );
    directory.write_file(
        "log.csv",
        format!("time,provider,status\n{}", (0..500).flat_map(format_poll_rows).collect::<String>()),
    );
    assert_eq!(list_doubt_values(&directory.run_cli_json("run s.yaml")), ["none"]);
}

#[test]
fn retired_provider_is_not_censoring() {
    let format_rows = |minute: i64| {
        let time = format_timestamp((START_SECONDS + 60 * minute) * 1_000_000);
        let retired_row = match minute {
            ..20_000 => format!("{time},old,ok\n"),
            20_000..20_019 => format!("{time},old,timeout\n"),
            _ => String::new(),
        };
        format!("{time},new,ok\n{retired_row}")
    };
    let directory = TestDir::with_scenario(CSV_LOG_YAML.to_owned() + &format_rule_sets(&[("it", LIVE_RULE)]));
    directory
        .write_file("log.csv", format!("time,provider,status\n{}", (0..40_000).map(format_rows).collect::<String>()));
    assert_eq!(list_doubt_values(&directory.run_cli_json("run s.yaml")), ["none"]);
}

#[test]
fn recorded_behind_none_disables_detection() {
    let directory = create_censored_log(LIVE_RULE, "");
    assert!(is_reported_as_censored(&directory));
    directory.write_file("s.yaml", format_recorded_behind_log("none") + &format_rule_sets(&[("live", LIVE_RULE)]));
    assert_eq!(list_doubt_values(&directory.run_cli_json("run s.yaml")), ["none"]);
}

#[test]
fn censoring_is_detected_with_coarse_timestamps() {
    let directory = TestDir::with_scenario(
        CSV_LOG_YAML.to_owned() + &format_rule_sets(&[("live", &LIVE_RULE.replace("block_for: 1h", "block_for: 2h"))]),
    );
    directory
        .simulate_log(60_000)
        .edit_log(|_, row| _ = row.insert("time".to_owned(), format!("{}:00:00Z", &row["time"][..13])));
    assert_eq!(list_doubt_values(&directory.run_cli_json("run s.yaml --decisions out.csv")), ["none"]);
    let mut rows = parse_csv(&directory.read_file("out.csv"));
    rows.retain(|row| row["blocked_by_live"] == "false");
    assert_eq!(
        list_doubt_values(&directory.write_rows("log.csv", &rows).run_cli_json("run s.yaml")),
        ["recorded_behind"]
    );
}

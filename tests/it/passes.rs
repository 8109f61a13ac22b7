//! A log that exceeds `--max-memory` is read in passes, with the results and the errors of a single pass.

use crate::support::{
    CSV_LOG_YAML, PROVIDER_HOTEL_RULE, PROVIDER_RULE, START_SECONDS, TestDir, format_default_rule_sets,
    format_rule_sets, format_timestamp, has_diagnostic, parse_csv, to_f64,
};

const SIMULATION: &str = "seed: 3, rows: 40000, days: 40, providers: 12, hotels: 40";
const ROW_COUNT: i64 = 6_000;
/// Allows about a quarter of [`ROW_COUNT`] rows in a shard, and a third in a chunk of the data checks.
const SMALL_LIMIT: &str = "--max-memory 180KB";
const HEADER: &str = "time,provider,hotel,status,revenue,id\n";

/// Asserts that `command` reads several shards within `limit`, and that its output and report are unchanged.
#[track_caller]
fn assert_same_report(directory: &TestDir, command: &str, limit: &str) {
    let expected = directory.run_cli(&format!("{command} --format json --out single")).assert_status(0);
    let actual = directory.run_cli(&format!("{command} --format json --out passes -vv {limit}")).assert_status(0);
    assert!(actual.stderr.contains("shard_count=") && !actual.stderr.contains("shard_count=1}"), "{}", actual.stderr);
    assert_eq!(actual.parse_json(), expected.parse_json());
    assert!(directory.read_directory("passes") == directory.read_directory("single"));
}

/// Row `index` of a log with 10 providers and one row per minute.
fn format_row(index: i64) -> String {
    let time = format_timestamp((START_SECONDS + 60 * index) * 1_000_000);
    let status = if index % 700 < 90 { "down" } else { "ok" };
    format!("{time},p{},h{},{status},{},r{index}\n", index % 10, index % 3, 100 + index % 97)
}

fn format_rows(indices: impl IntoIterator<Item = i64>) -> String {
    indices.into_iter().map(format_row).collect()
}

/// A directory whose scenario reads `files`, with the additional `log` settings in `settings`.
fn create_directory(settings: &str, files: &[String]) -> TestDir {
    let log_yaml = CSV_LOG_YAML.replace("path: log.csv,", &format!("path: logs, {settings}"));
    let directory = TestDir::with_scenario(log_yaml + &format_default_rule_sets());
    for (index, rows) in files.iter().enumerate() {
        directory.write_file(&format!("logs/{index}.csv"), format!("{HEADER}{rows}"));
    }
    directory
}

#[test]
fn report_matches_single_pass() {
    let gates = "gates: [{ metric: recall, min: 0% }]";
    let scenario = format!("log: {{ simulate: {{ {SIMULATION} }} }}\n{}{gates}", format_default_rule_sets());
    assert_same_report(&TestDir::with_scenario(scenario), "compare s.yaml --by stage", "--max-memory 2500KB");
}

#[test]
fn session_forecast_matches_single_pass() {
    let rule_sets = format_rule_sets(&[("both", &format!("{PROVIDER_RULE}, {PROVIDER_HOTEL_RULE}"))]);
    for (sessions, fallback) in [("true", "accept: 80%"), ("{ parallel: true }", ""), ("false", "accept: 80%")] {
        let log_yaml = format!("log: {{ simulate: {{ {SIMULATION}, sessions: {sessions} }} }}");
        let directory = TestDir::with_scenario(format!("{log_yaml}\n{rule_sets}fallback: {{ {fallback} }}"));
        assert_same_report(&directory, "run s.yaml", "--max-memory 4MB");
    }
}

#[test]
fn grid_search_matches_single_pass() {
    let grid = PROVIDER_HOTEL_RULE.replace("errors: 2", "errors: { try: [2, 3] }");
    let directory =
        TestDir::with_scenario(format!("log: {{ simulate: {{ {SIMULATION} }} }}\ntune: {{ rules: [{grid}] }}"));
    assert_same_report(&directory, "tune s.yaml", "--max-memory 4MB");
}

#[test]
fn duplicates_are_dropped_across_shards() {
    // A retry has the id of an earlier row and another provider, so the two are in different shards.
    let format_retry = |index: i64| format_row(index + 1).replace(&format!("r{}", index + 1), &format!("r{index}"));
    let retries = (0..ROW_COUNT).step_by(7).map(format_retry).collect();
    let paired_rows = format_rows((0..ROW_COUNT).flat_map(|index| vec![index; 1 + usize::from(index > 500)]));
    for (settings, files) in [
        ("id: id,", vec![format_rows(0..ROW_COUNT), retries]),
        ("overlap: drop,", vec![format_rows(0..4_000), format_rows(1_000..ROW_COUNT)]),
        ("overlap: drop,", vec![format_rows((0..4_000).chain(1_000..ROW_COUNT))]),
        ("overlap: drop, except: { hotel: [h1] },", vec![paired_rows]),
    ] {
        assert_same_report(&create_directory(settings, &files), "run s.yaml", SMALL_LIMIT);
    }
}

#[test]
fn data_checks_report_the_errors_of_a_single_pass() {
    let rows = format_rows(0..ROW_COUNT);
    let reuse_id = |index: i64| {
        format_row(ROW_COUNT + index).replace(&format!("r{}", ROW_COUNT + index), &format!("r{}", index + 1))
    };
    for (code, settings, files) in [
        ("duplicate_rows", "", vec![format_rows(0..4_000), format_rows(1_000..ROW_COUNT)]),
        ("duplicate_rows", "", vec![format_rows((0..ROW_COUNT).flat_map(|index| [index; 2]))]),
        ("non_unique_ids", "id: id,", vec![rows.clone(), (0..20).map(reuse_id).collect()]),
        ("timestamp_outliers", "", vec![rows.clone() + &format_row(-10_000_000)]),
        ("case_variants", "", vec![rows.replace(",p", ",provider-").replacen("provider-1", "Provider-1", 1)]),
        ("sentinel_amount", "", vec![rows.replace(",100,r97\n", ",999999999,r97\n")]),
        ("negative_amounts", "", vec![rows.replace(",100,r", ",-20000,r")]),
    ] {
        let directory = create_directory(settings, &files);
        let expected = directory.run_cli("run s.yaml").assert_error_code(code);
        assert_eq!(directory.run_cli(&format!("run s.yaml {SMALL_LIMIT}")).assert_status(2).stderr, expected.stderr);
    }
}

#[test]
fn findings_that_are_not_errors_match_single_pass() {
    let format_anonymous =
        |index: i64| format_row(index).replace(&format!("r{index}"), if index % 9 == 0 { "0" } else { "" });
    let sessions = (0..ROW_COUNT).map(|index| if index % 9 == 0 { format_anonymous(index) } else { format_row(index) });
    let rows = String::from_iter(sessions).replace(",100,r97\n", ",-5,r97\n");
    assert_same_report(&create_directory("session: id,", &[rows]), "run s.yaml", "--max-memory 350KB");
}

#[test]
fn data_checks_accept_what_only_a_shard_would_fail() {
    // The amount exceeds the rest of its provider's revenue, but not of the log's.
    let rows = format_rows(0..ROW_COUNT).replace(",100,r97\n", ",300000,r97\n");
    assert_same_report(&create_directory("", &[rows]), "run s.yaml", SMALL_LIMIT);
}

#[test]
fn formats_are_inferred_from_the_whole_log() {
    // Only the last row shows that the month comes first, and that the decimal mark is a comma.
    let format_row = |index: i64| {
        let (day, amount) = if index == ROW_COUNT - 1 { (13, "1,5") } else { (1 + index / 1_440, "1,250") };
        let (hour, minute, status) = (index / 60 % 24, index % 60, if index % 700 < 90 { "down" } else { "ok" });
        format!("01/{day:02}/2026 {hour:02}:{minute:02},p{},h,{status},\"{amount}\",\n", index % 10)
    };
    assert_same_report(&create_directory("", &[(0..ROW_COUNT).map(format_row).collect()]), "run s.yaml", SMALL_LIMIT);
}

#[test]
fn aggregated_rows_count_as_their_transactions() {
    let format_total = |index: i64| format_row(index).replace(&format!("r{index}"), &(5 + index % 7).to_string());
    let directory = create_directory("count: id,", &[(0..800).map(format_total).collect()]);
    assert_same_report(&directory, "run s.yaml", SMALL_LIMIT);
}

#[test]
fn fallback_without_hotels_matches_single_pass() {
    let rule_sets = format_rule_sets(&[("provider", PROVIDER_RULE)]);
    let directory = TestDir::with_scenario(format!("{CSV_LOG_YAML}{rule_sets}fallback: {{ accept: 80% }}"));
    directory.write_file("log.csv", HEADER.replace("hotel", "room") + &format_rows(0..ROW_COUNT));
    assert_same_report(&directory, "run s.yaml", SMALL_LIMIT);
}

#[test]
fn censored_log_is_reconstructed_in_each_shard() {
    let directory = create_directory("", &[format_rows(0..ROW_COUNT)]);
    let complete_result = directory.run_cli_json("run s.yaml --decisions out.csv");
    let decisions = parse_csv(&directory.read_file("out.csv"));
    let recorded_rows = (0..ROW_COUNT).map(|index| match decisions[index as usize]["blocked_by_provider"].as_str() {
        "true" => format_row(index).replace(&format!("r{index}"), "blocked").replace("down", "").replace(",ok", ","),
        _ => format_row(index).replace(&format!("r{index}"), "allowed"),
    });
    let directory = create_directory("decision: id, recorded_behind: provider,", &[recorded_rows.collect()]);
    let result = directory.run_cli_json("run s.yaml --max-memory 300KB");
    assert!(has_diagnostic(&result, "reconstructed_log"));
    assert_eq!(result["rule_sets"][0]["blocks"], complete_result["rule_sets"][0]["blocks"]);
    assert!(to_f64(&result["rule_sets"][0]["blocks"]) > 0.0);
}

#[test]
fn standard_input_is_read_in_passes() {
    let directory = create_directory("", &[format_rows(0..ROW_COUNT)]);
    let command = format!("run s.yaml --log - --no-report --format json {SMALL_LIMIT}");
    let output = directory.run_cli_with_stdin(&command, directory.read_file("logs/0.csv").as_bytes());
    assert_eq!(output.assert_status(0).parse_json()["rule_sets"], directory.run_cli_json("run s.yaml")["rule_sets"]);
}

#[test]
fn oversized_provider_is_split_only_if_its_rules_allow() {
    let rows = format_rows(0..ROW_COUNT).replace(",p1,", ",p0,").replace(",p2,", ",p0,").replace(",p3,", ",p0,");
    let directory = create_directory("", &[rows]);
    directory.run_cli(&format!("run s.yaml {SMALL_LIMIT}")).assert_error_code("unshardable").assert_stderr_contains(&[
        "2,400",
        "provider `p0`",
        "in `provider`",
    ]);

    directory.write_file(
        "s.yaml",
        CSV_LOG_YAML.replace("log.csv", "logs") + &format_rule_sets(&[("pair", PROVIDER_HOTEL_RULE)]),
    );
    assert_eq!(directory.run_cli_json(&format!("run s.yaml {SMALL_LIMIT}")), directory.run_cli_json("run s.yaml"));
    let output = directory.run_cli(&format!("run s.yaml --format json {SMALL_LIMIT}")).assert_status(0);
    assert!(has_diagnostic(&output.parse_json(), "split_provider"));
}

#[test]
fn unshardable_job_fails_only_if_the_log_does_not_fit() {
    let directory = create_directory("", &[format_rows(0..ROW_COUNT)]);
    let guarded_set =
        format!("{{ name: it, rules: [{PROVIDER_RULE}], guards: {{ budget: {{ max: 1%, over: 1d }} }} }}");
    directory
        .write_file("guarded.yaml", format!("{}rule_sets: [{guarded_set}]", CSV_LOG_YAML.replace("log.csv", "logs")));
    for (arguments, setting) in [("guarded.yaml", "budget"), ("s.yaml --decisions out.csv", "--decisions")] {
        directory
            .run_cli(&format!("run {arguments} --no-report {SMALL_LIMIT}"))
            .assert_error_code("unshardable")
            .assert_stderr_contains(&[setting, "180"]);
        directory.run_cli(&format!("run {arguments} --no-report --max-memory 1GB")).assert_status(0);
    }
}

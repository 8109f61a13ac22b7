//! `tune` in shards gives the result of one machine.

use serde_json::{Value, json};

use crate::customer_simulation::{CustomerSimulation, FUNNEL_LOG_YAML};
use crate::support::{
    CSV_LOG_YAML, PROVIDER_RULE, START_SECONDS, TestDir, format_rule_sets, format_timestamp, has_diagnostic, parse_csv,
};

const GRID_YAML: &str = "tune:
  budget: 10%
  rules: [{ scope: { try: [provider, provider-hotel] }, when: { errors: { try: [2, 3] }, within: 2h }, block_for: 2h }]
";

/// Runs rounds of two shards until the last merge, and returns its JSON result and the number of rounds.
/// `get_shard_flags` takes a shard number.
fn run_rounds(directory: &TestDir, flags: &str, get_shard_flags: impl Fn(usize) -> String) -> (Value, usize) {
    let command = format!("tune s.yaml --state state.json --format json {flags}");
    for round_count in 1..=100 {
        for shard in 1..=2 {
            let shard_flags = get_shard_flags(shard);
            directory
                .run_cli(&format!("{command} --shard {shard}/2 --partial {shard}.json{shard_flags}"))
                .assert_status(0);
        }
        let output = directory.run_cli(&format!("{command} --merge 1.json 2.json"));
        if output.status != 3 {
            std::fs::remove_file(directory.join_path("state.json")).unwrap();
            return (output.assert_status(0).parse_json(), round_count);
        }
    }
    panic!("the search did not finish in 100 rounds");
}

/// Compares the results, and the metrics of every candidate. Returns the result and the number of rounds.
#[track_caller]
fn assert_shards_match(directory: &TestDir, flags: &str) -> (Value, usize) {
    let flags = format!("--no-report {flags}");
    let flags = flags.trim_end();
    let expected = directory.run_cli(&format!("tune s.yaml --format json --candidates single.csv {flags}"));
    let mut expected = expected.assert_status(0).parse_json();
    // Shards do not repeat the search without each feature.
    if let Some(gains) = expected.pointer_mut("/best/gains") {
        *gains = json!([]);
    }
    let (result, round_count) = run_rounds(directory, &format!("--candidates merged.csv {flags}"), |_| String::new());
    assert_eq!(result, expected);
    assert!(directory.read_file("merged.csv") == directory.read_file("single.csv"));
    (result, round_count)
}

fn create_simulated_scenario(seed: u64, settings: &str) -> TestDir {
    let log = format!("log: {{ simulate: {{ seed: {seed}, rows: 8000, days: 10, providers: 4, hotels: 20 }} }}");
    TestDir::with_scenario(format!("{log}\n{settings}"))
}

fn create_customer_scenario(seed: u64, settings: &str) -> TestDir {
    let directory = TestDir::with_scenario(settings);
    directory.write_file("log.csv", CustomerSimulation::new(seed, 4_000, 0.7).run_with_rules("rules: []").csv);
    directory
}

#[test]
fn search_without_grid_matches_with_its_guards() {
    let user_defined_sets = format_rule_sets(&[("current", PROVIDER_RULE)]);
    for (seed, settings, flags) in [
        (1, &*user_defined_sets, "--budget 5%"),
        (3, "tune: { guards: { keep_open: [hotel] } }", "--budget 5% --kinds resilience4j"),
        (4, "", "--budget 5% --kinds resilience4j,always"),
    ] {
        let (result, _) = assert_shards_match(&create_simulated_scenario(seed, settings), flags);
        assert!(result["best"]["guards"]["budget"].is_object(), "seed {seed}: {result}");
    }
}

#[test]
fn grid_takes_five_rounds() {
    assert_eq!(assert_shards_match(&create_simulated_scenario(1, GRID_YAML), "").1, 5);
}

#[test]
fn score_search_matches() {
    let directory = TestDir::with_scenario(CSV_LOG_YAML);
    let (result, _) = assert_shards_match(directory.simulate_log(8_000), "--kinds score --score latency_ms");
    assert!(result["score_curve"].is_object());
}

#[test]
fn search_with_sessions_matches() {
    for (seed, fallback) in [(1, "fallback: { accept: 70% }"), (2, "")] {
        let directory = create_customer_scenario(seed, &format!("{FUNNEL_LOG_YAML}\n{fallback}\n"));
        let (result, _) = assert_shards_match(&directory, "--kinds resilience4j,always --budget 5%");
        assert!(result["best"]["train"]["failed_session_reduction"].is_number(), "seed {seed}: {result}");
    }
}

#[test]
fn estimated_accept_rate_matches() {
    // Each session searches both providers. `a` has regular outages, in which two of three customers book `b`.
    let mut log = "time,visit,stage,provider,hotel,status,price\n".to_owned();
    for index in 0..3_000 {
        let mut add_row = |offset_seconds: i64, stage: &str, provider: &str, is_error: bool| {
            let time = format_timestamp((START_SECONDS + 120 * index + offset_seconds) * 1_000_000);
            let status = if is_error { "timeout" } else { "ok" };
            log += &format!("{time},{index},{stage},{provider},h,{status},100\n");
        };
        let is_outage = index % 200 < 60;
        add_row(0, "search", "a", is_outage && index % 2 == 0);
        add_row(0, "search", "b", false);
        match (is_outage, index % 6) {
            (true, 0) => {}
            (true, 2 | 4) => add_row(30, "book", "b", false),
            _ => add_row(30, "book", "a", is_outage),
        }
    }
    let directory = TestDir::with_scenario(format!("{FUNNEL_LOG_YAML}\n{GRID_YAML}"));
    let (result, _) = assert_shards_match(directory.write_file("log.csv", log), "--budget 50%");
    assert_eq!(result["forecast"]["accept_source"], "estimated", "{result}");
}

#[test]
fn grid_with_fallback_or_costs_by_row_matches() {
    let log_yaml = FUNNEL_LOG_YAML.replace("session: visit, ", "");
    let economics = "economics: { error_cost: { by: stage, book: 40, otherwise: 5 }, margin: 12% }";
    for settings in ["fallback: { accept: 70% }", "fallback: { accept: 70%, same: [], no_provider: error }", economics]
    {
        let directory = create_customer_scenario(3, &format!("{log_yaml}\n{settings}\n{GRID_YAML}"));
        assert!(assert_shards_match(&directory, "").0["best"].is_object(), "{settings}");
    }
}

#[test]
fn budget_guard_is_kept_and_reported_if_no_shard_has_the_whole_log() {
    let directory = TestDir::with_scenario(CSV_LOG_YAML);
    let log = directory.simulate_log(10_000).read_file("log.csv");
    let (header, lines) = log.split_once('\n').unwrap();
    let mut parts = [format!("{header}\n"), format!("{header}\n")];
    for (line, row) in lines.lines().zip(parse_csv(&log)) {
        parts[row["provider"].bytes().map(usize::from).sum::<usize>() % 2] += &format!("{line}\n");
    }
    directory.write_file("part1.csv", &parts[0]).write_file("part2.csv", &parts[1]);

    let flags = "--kinds resilience4j --budget 3%";
    let expected = directory.run_cli_json(&format!("tune s.yaml {flags}"));
    let (result, _) =
        run_rounds(&directory, &format!("{flags} --out merged"), |shard| format!(" --presplit --log part{shard}.csv"));
    assert!(has_diagnostic(&result, "guard_not_replayed") && !has_diagnostic(&expected, "guard_not_replayed"));
    assert_eq!(result["best"]["guards"], expected["best"]["guards"]);
    assert_eq!(result["best"]["rules"], expected["best_plain"]["rules"]);
    assert_eq!(result["best_plain"], expected["best_plain"]);
    assert!(directory.read_file("merged/best.yaml").contains("budget:"));
    for name in ["best.yaml", "tune.md"] {
        assert!(directory.read_file(&format!("merged/{name}")).contains("without the budget guard"), "{name}");
    }
}

#[test]
fn search_in_passes_matches_apart_from_the_budget_guard() {
    let simulation = "seed: 3, rows: 20000, days: 10, providers: 12, hotels: 20, sessions: { parallel: true }";
    let directory = TestDir::with_scenario(format!("log: {{ simulate: {{ {simulation} }} }}\nfallback: {{}}"));
    let command = "tune s.yaml --kinds resilience4j --pin scope=provider-hotel --budget 3%";
    let expected = directory.run_cli_json(command);
    let result = directory.run_cli_json(&format!("{command} --max-memory 3MB"));
    assert!(has_diagnostic(&result, "guard_not_replayed"), "{result}");
    assert_eq!(result["best"]["guards"], expected["best"]["guards"]);
    for key in ["candidates", "best_plain", "best_of_kind", "budgets"] {
        assert_eq!(result[key], expected[key], "{key}");
    }
}

#[test]
fn partition_covers_every_searched_scope() {
    let directory = create_simulated_scenario(1, "");
    assert_eq!(directory.run_cli_json("tune s.yaml --plan")["partition"], json!(["provider"]));
    let pinned_plan = directory.run_cli_json("tune s.yaml --plan --pin scope=provider-hotel");
    assert_eq!(pinned_plan["partition"], json!(["provider", "hotel"]));
    directory
        .run_cli("tune s.yaml --plan --kinds threshold,learned")
        .assert_error_code("unshardable")
        .assert_stderr_contains(&["`learned`"]);
    create_simulated_scenario(1, "tune: { scopes: [[country]] }")
        .run_cli("tune s.yaml --plan")
        .assert_error_code("unshardable")
        .assert_stderr_contains(&["[country]"]);
}

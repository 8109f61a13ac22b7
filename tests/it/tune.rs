//! `tune`: candidate selection, isolation of the holdout, and reproducibility of the metrics.

use serde_json::Value;

use crate::support::{CSV_LOG_YAML, PROVIDER_RULE, SIMULATED_LOG_YAML, TestDir, has_diagnostic, parse_csv, to_f64};

const GRID_YAML: &str = "tune:\n  rules:\n    - scope: { try: [provider, provider-hotel] }\n      \
    when: { errors: { try: [2, 3, 5] }, error_rate: 40%, last: { try: [4, 8] } }\n      block_for: { \
    try: [30m, 4h] }\n";

/// The second paragraph of `tune`'s text output, which describes the recommendation.
pub fn get_headline(stdout: &str) -> &str {
    stdout.split("\n\n").nth(1).unwrap()
}

/// Replaces each outcome of a simulated log. `get_outcome` receives the row's 1-based number and its cells.
fn replace_outcomes(log: &str, mut get_outcome: impl FnMut(usize, &[&str]) -> String) -> String {
    let format_row = |(row_number, line): (usize, &str)| {
        let cells: Vec<&str> = line.split(',').collect();
        let status = if row_number == 0 { cells[5].to_owned() } else { get_outcome(row_number, &cells) };
        format!("{},{status},{}\n", cells[..5].join(","), cells[6..].join(","))
    };
    log.lines().enumerate().map(format_row).collect()
}

#[test]
fn grid_search_selects_best_candidate_within_budget_and_skips_invalid_combinations() {
    let directory = TestDir::with_scenario(format!("{SIMULATED_LOG_YAML}{GRID_YAML}"));
    let result = directory.run_cli_json("tune s.yaml --budget 1% --candidates out.csv");
    assert_eq!([&result["candidates"], &result["skipped"]], [20, 4]);
    let rows = parse_csv(&directory.read_file("out.csv"));
    assert!(
        ["scope", "errors", "last", "block_for"].iter().all(|setting| rows[0].contains_key(*setting))
            && !rows[0].contains_key("error_rate")
    );
    let parse_metric = |row: &std::collections::HashMap<String, String>, name: &str| row[name].parse::<f64>().unwrap();
    // The pick leaves a margin within the budget, and no candidate that costs as little is better.
    let lost_share = to_f64(&result["best"]["train"]["lost_revenue_share"]);
    let rows_within_budget = rows.iter().filter(|row| parse_metric(row, "train_lost_revenue_share") <= lost_share);
    let max_reduction =
        rows_within_budget.map(|row| parse_metric(row, "train_error_rate_reduction")).fold(0.0, f64::max);
    assert!(to_f64(&result["best"]["train"]["error_rate_reduction"]) > 0.97 * max_reduction);
    assert!(lost_share > 0.0 && lost_share <= 0.01);
}

#[test]
fn output_states_objective_and_split() {
    // These two lines follow the title and the summary of the log.
    let get_objective_and_split = |directory: &TestDir| {
        let output = directory.run_cli("tune s.yaml --no-report").assert_status(0);
        Vec::from_iter(output.stdout.lines().skip(2).take(2)).join("\n")
    };
    let without_economics = TestDir::with_scenario(format!("{SIMULATED_LOG_YAML}{GRID_YAML}"));
    insta::assert_snapshot!("default_budget_objective", get_objective_and_split(&without_economics));
    let with_economics =
        TestDir::with_scenario(format!("{SIMULATED_LOG_YAML}{GRID_YAML}economics: {{ error_cost: 100, margin: 10% }}"));
    assert!(to_f64(&with_economics.run_cli_json("tune s.yaml")["best"]["train"]["net_value"]) > 0.0);
    insta::assert_snapshot!("net_value_objective", get_objective_and_split(&with_economics));
}

#[test]
fn oversized_grid_is_rejected_before_log_is_read() {
    let hundred_values = format!("{{ try: {:?} }}", Vec::from_iter(1..=100));
    let rule = format!(
        "{{ scope: provider, block_for: 1h, probation: {hundred_values}, when: {{ errors: {hundred_values}, last: {hundred_values} }} }}"
    );
    TestDir::with_scenario(format!("{CSV_LOG_YAML}tune: {{ rules: [{rule}] }}"))
        .run_cli("tune s.yaml")
        .assert_error_code("invalid_setting")
        .assert_stderr_contains(&["1,000,000", "100,000"]);
}

#[test]
fn holdout_outcomes_do_not_affect_recommendation() {
    let directory = TestDir::with_scenario(CSV_LOG_YAML);
    let command = "tune s.yaml --kinds threshold,always,learned,resilience4j";
    let before = directory.simulate_log(20_000).run_cli_json(command);
    let log = directory.read_file("log.csv");
    directory.write_file(
        "log.csv",
        replace_outcomes(&log, |row_number, cells| {
            if row_number <= 14_000 { cells[5] } else { ["ok", "down"][row_number % 2] }.to_owned()
        }),
    );
    let after = directory.run_cli_json(command);
    for kind in ["threshold", "learned", "resilience4j"] {
        let [before, after] = [&before, &after].map(|result| &result["best_of_kind"][kind]);
        assert_eq!([&before["rules"], &before["train"]], [&after["rules"], &after["train"]]);
        assert_ne!(before["holdout"], after["holdout"], "{kind}");
    }
    assert_eq!([&before["best"]["rules"], &before["candidates"]], [&after["best"]["rules"], &after["candidates"]]);
}

#[test]
fn holdout_outcomes_do_not_affect_training_forecast() {
    let directory = TestDir::with_scenario(format!("{CSV_LOG_YAML}fallback: {{ accept: 80% }}"));
    let before = directory.simulate_log(12_000).run_cli_json("tune s.yaml");
    let fail_holdout_rows =
        |row_number: usize, cells: &[&str]| if row_number <= 9_000 { cells[5] } else { "down" }.to_owned();
    directory.write_file("log.csv", replace_outcomes(&directory.read_file("log.csv"), fail_holdout_rows));
    let after = directory.run_cli_json("tune s.yaml");
    assert!(before["best"]["train"].is_object());
    for field in ["rules", "guards", "train"] {
        assert_eq!(before["best"][field], after["best"][field], "{field}");
    }
}

#[test]
fn run_reproduces_tune_metrics_for_each_rule_file() {
    let directory = TestDir::with_scenario(SIMULATED_LOG_YAML);
    let tune_result = directory
        .run_cli("tune s.yaml --kinds threshold,learned,resilience4j --pin update_every=1m --format json")
        .assert_status(0)
        .parse_json();
    let files_by_kind =
        tune_result["best_of_kind"].as_object().unwrap().iter().map(|(kind, best)| (format!("best-{kind}"), best));
    for (file, best) in files_by_kind.chain([("best".to_owned(), &tune_result["best"])]) {
        assert_eq!(best["rules"][0]["update_every"], "1m");
        for (split, bound) in [("train", "to"), ("holdout", "from")] {
            directory.write_file(
                "t.yaml",
                format!(
                    "{SIMULATED_LOG_YAML}period: {{ {bound}: {} }}\nrule_sets: [reports/s/{file}.yaml]",
                    tune_result["holdout_from"]
                ),
            );
            let run_result = directory.run_cli_json("run t.yaml");
            best[split]
                .as_object()
                .unwrap()
                .iter()
                .for_each(|(metric, value)| assert_eq!(&run_result["rule_sets"][0][metric], value, "{file} {metric}"));
            assert_eq!(
                has_diagnostic(&run_result, "training_overlap"),
                best["rules"][0].get("learned").is_some() && split == "train"
            );
        }
    }
    assert!(directory.join_path("reports/s/frontier.png").exists());
}

#[test]
fn shuffled_outcomes_give_no_recommendation_and_remove_stale_rule_file() {
    let directory = TestDir::with_scenario(CSV_LOG_YAML);
    directory.simulate_log(20_000).run_cli("tune s.yaml").assert_status(0);
    assert!(directory.join_path("reports/s/best.yaml").exists());
    let log = directory.read_file("log.csv");
    let outcomes: Vec<&str> = log.lines().skip(1).map(|line| line.split(',').nth(5).unwrap()).collect();
    directory.write_file(
        "log.csv",
        replace_outcomes(&log, |row_number, _| outcomes[row_number * 7919 % outcomes.len()].to_owned()),
    );
    let output = directory.run_cli("tune s.yaml --kinds threshold,always,learned").assert_status(0);
    insta::assert_snapshot!("no_recommendation_headline", get_headline(&output.stdout));
    assert!(
        !directory.join_path("reports/s/best.yaml").exists() && directory.run_cli_json("tune s.yaml")["best"].is_null()
    );
}

#[test]
fn always_failing_provider_is_statically_listed() {
    let directory = TestDir::with_scenario(CSV_LOG_YAML);
    let log = directory.simulate_log(20_000).read_file("log.csv");
    directory.write_file(
        "log.csv",
        replace_outcomes(&log, |_, cells| if cells[1] == "provider-05" { "down" } else { "ok" }.to_owned()),
    );
    assert_eq!(
        directory.run_cli_json("tune s.yaml")["best"]["rules"],
        serde_json::json!([{ "scope": "provider", "always": ["provider-05"] }])
    );
}

#[test]
fn holdout_budget_overrun_is_reported() {
    let directory = TestDir::with_scenario(format!(
        "{CSV_LOG_YAML}tune: {{ budget: 3%, rules: [{}] }}",
        PROVIDER_RULE.replace("40%", "30%")
    ));
    let log = directory.simulate_log(40_000).read_file("log.csv");
    directory.write_file(
        "log.csv",
        replace_outcomes(&log, |row_number, cells| {
            if row_number > 30_000 && row_number % 3 == 0 { "down" } else { cells[5] }.to_owned()
        }),
    );
    let output = directory.run_cli("tune s.yaml --no-report").assert_status(0);
    insta::assert_snapshot!("budget_overrun_headline", get_headline(&output.stdout));
}

#[test]
fn walk_forward_folds_are_chronological() {
    let directory = TestDir::with_scenario(format!("{SIMULATED_LOG_YAML}{GRID_YAML}"));
    let result = directory.run_cli_json("tune s.yaml --folds 3");
    let boundaries: Vec<&str> = result["folds"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|fold| [&fold["from"], &fold["to"]])
        .filter_map(Value::as_str)
        .collect();
    assert!(boundaries.len() == 6 && boundaries.is_sorted());
    assert_eq!(result["best"], directory.run_cli_json("tune s.yaml")["best"]);
    let output = directory.run_cli("tune s.yaml --folds 3 --no-report -v").assert_status(0);
    let paragraphs = Vec::from_iter(output.stdout.split("\n\n"));
    let [table, summary] = paragraphs.array_windows().find(|[_, summary]| summary.contains("3 folds")).unwrap();
    insta::assert_snapshot!("walk_forward_validation", format!("{table}\n\n{summary}"));
}

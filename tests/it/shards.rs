//! Merged shards give exactly the result of an unsharded run.

use crate::awkward_logs::LOGS_SPLIT_BY_PROVIDER;
use crate::support::{
    CSV_LOG_YAML, CommandOutput, PROVIDER_HOTEL_RULE, PROVIDER_RULE, SIMULATED_LOG_YAML, TestDir,
    format_default_rule_sets, format_rule_sets, parse_csv,
};

/// Replays each shard, and returns the `--merge` arguments for their partial results.
fn replay_shards(directory: &TestDir, command: &str, shard_count: usize) -> String {
    (1..=shard_count).fold("--merge".to_owned(), |merge_arguments, shard| {
        directory.run_cli(&format!("{command} --shard {shard}/{shard_count} --partial {shard}.json")).assert_status(0);
        format!("{merge_arguments} {shard}.json")
    })
}

#[test]
fn merged_report_matches_unsharded_report() {
    let gates = "gates: [{ metric: recall, min: 1%, each: country }]\n";
    for rule_sets in [format_default_rule_sets(), format_rule_sets(&[("pair", PROVIDER_HOTEL_RULE)])] {
        let directory = TestDir::with_scenario(format!("{SIMULATED_LOG_YAML}{rule_sets}{gates}"));
        let unsharded = directory.run_cli("compare s.yaml --by stage --out single");
        let result: serde_json::Value = serde_json::from_str(&directory.read_file("single/result.json")).unwrap();
        assert!(
            result["rule_sets"]
                .as_array()
                .unwrap()
                .iter()
                .any(|set| set["intervals"]["error_rate_reduction"].is_array())
        );
        for shard_count in [1, 2, 7] {
            let merge_arguments = replay_shards(&directory, "compare s.yaml --by stage", shard_count);
            assert_eq!(
                directory
                    .run_cli(&format!("compare s.yaml --by stage --out merged {merge_arguments}"))
                    .assert_status(unsharded.status)
                    .stdout,
                unsharded.stdout
            );
            assert!(directory.read_directory("merged") == directory.read_directory("single"), "{shard_count} shards");
        }
    }
}

#[test]
fn sharded_grid_search_matches_unsharded_result() {
    let grid = PROVIDER_HOTEL_RULE
        .replace("errors: 2", "errors: { try: [2, 3] }")
        .replace("provider-hotel", "{ try: [provider, provider-hotel] }");
    let directory = TestDir::with_scenario(format!(
        "{SIMULATED_LOG_YAML}{}tune: {{ rules: [{grid}] }}",
        format_rule_sets(&[("own", PROVIDER_RULE)])
    ));
    let unsharded = directory.run_cli_json("tune s.yaml");
    assert!(unsharded["best"].is_object());
    for shard_count in [1, 2, 7] {
        let command = format!("tune s.yaml --state state-{shard_count}.json --no-report --format json");
        let mut rounds = (0..5)
            .map(|_| directory.run_cli(&format!("{command} {}", replay_shards(&directory, &command, shard_count))));
        assert_eq!(rounds.find(|merged| merged.status != 3).unwrap().assert_status(0).parse_json(), unsharded);
    }
}

#[test]
fn merge_rejects_missing_duplicate_mismatched_and_corrupt_shards() {
    let directory = TestDir::with_scenario(SIMULATED_LOG_YAML.to_owned() + &format_default_rule_sets());
    replay_shards(&directory, "run s.yaml", 3);
    directory
        .run_cli("run s.yaml --merge 1.json 3.json")
        .assert_error_code("missing_shard")
        .assert_stderr_contains(&["`2`"]);
    directory
        .run_cli("run s.yaml --merge 1.json 2.json 2.json 3.json")
        .assert_error_code("duplicate_shard")
        .assert_stderr_contains(&["2.json", "2/3"]);
    directory
        .write_file("t.yaml", directory.read_file("s.yaml").replace("30m", "31m"))
        .run_cli("run t.yaml --shard 2/3 --partial 2.json")
        .assert_status(0);
    directory
        .run_cli("run s.yaml --merge 1.json 2.json 3.json")
        .assert_error_code("shard_job_mismatch")
        .assert_stderr_contains(&["2.json"]);
    directory
        .write_file("2.json", "{")
        .run_cli("run s.yaml --merge 2.json")
        .assert_error_code("corrupt_partial_result")
        .assert_stderr_contains(&["2.json"]);
}

#[test]
fn merge_rejects_key_that_spans_shards() {
    let directory = TestDir::with_scenario(CSV_LOG_YAML.to_owned() + &format_default_rule_sets());
    let merge_arguments = replay_shards(directory.simulate_log(500), "run s.yaml --presplit", 2);
    directory
        .run_cli(&format!("run s.yaml {merge_arguments}"))
        .assert_error_code("overlapping_shards")
        .assert_stderr_contains(&["`provider`"]);
    assert_eq!(directory.run_cli_json("run s.yaml --plan")["partition"], serde_json::json!(["provider"]));
}

#[test]
fn unshardable_job_is_rejected_with_reason() {
    let disjoint_rules = format!("{PROVIDER_RULE}, {}", PROVIDER_RULE.replace("provider", "[country]"));
    let disjoint =
        TestDir::with_scenario(SIMULATED_LOG_YAML.to_owned() + &format_rule_sets(&[("it", &disjoint_rules)]));
    let pooled = TestDir::with_scenario(
        SIMULATED_LOG_YAML.to_owned() + &format_rule_sets(&[("it", crate::properties::LEARNED_RULE)]),
    );
    let outputs = [
        disjoint.run_cli("run s.yaml --plan"),
        pooled.run_cli("run s.yaml --plan"),
        pooled.run_cli("tune s.yaml --plan"),
    ];
    insta::assert_snapshot!(outputs.map(|output| output.assert_error_code("unshardable").stderr).concat());
}

#[test]
fn merge_rejects_shards_of_different_logs() {
    let directory = TestDir::with_scenario(CSV_LOG_YAML.to_owned() + &format_default_rule_sets());
    directory.simulate_log(500).run_cli("run s.yaml --shard 1/2 --partial 1.json").assert_status(0);
    directory.run_cli("simulate other.csv --rows 500").assert_status(0);
    directory.run_cli("run s.yaml --log other.csv --shard 2/2 --partial 2.json").assert_status(0);
    directory
        .run_cli("run s.yaml --merge 1.json 2.json")
        .assert_error_code("shard_log_mismatch")
        .assert_stderr_contains(&["2.json"]);
}

#[test]
fn column_aliases_resolve_to_one_partition_column() {
    let supplier_rule = PROVIDER_HOTEL_RULE.replace("provider-hotel", "[supplier, hotel]");
    let source = CSV_LOG_YAML.replacen("path:", "provider: supplier, path:", 1);
    let directory =
        TestDir::with_scenario(source + &format_rule_sets(&[("it", &format!("{PROVIDER_RULE}, {supplier_rule}"))]));
    directory
        .write_file("log.csv", directory.simulate_log(20_000).read_file("log.csv").replacen("provider", "supplier", 1));
    directory.run_cli("run s.yaml --out single").assert_status(0);
    directory
        .run_cli(&format!("run s.yaml --out merged {}", replay_shards(&directory, "run s.yaml", 3)))
        .assert_status(0);
    assert!(directory.read_directory("merged") == directory.read_directory("single"));
    let blocks = parse_csv(&directory.read_file("single/blocks.csv"));
    assert!(blocks.iter().all(|block| block["key"].starts_with(&block["provider"]) && !block["provider"].is_empty()));
    assert!(!blocks[0].contains_key("supplier"));
}

/// Runs one round on the files of an awkward log, and returns the first failure or else the merge.
fn run_presplit_round(directory: &TestDir, command: &str) -> CommandOutput {
    let run_shard =
        |n| directory.run_cli(&format!("{command} --log log/{n}.csv --shard {n}/3 --presplit --partial {n}.json"));
    let failure = (1..=3).map(run_shard).find(|output| output.status != 0);
    failure.unwrap_or_else(|| directory.run_cli(&format!("{command} --merge 3.json 1.json 2.json")))
}

#[test]
fn presplit_shards_settle_the_format_of_the_whole_log() {
    for log in LOGS_SPLIT_BY_PROVIDER {
        let directory = log.write_files();
        let command = "run s.yaml --state state.json --no-report --format json";
        let output = (0..3).map(|_| run_presplit_round(&directory, command)).find(|output| output.status != 3).unwrap();
        match log.error_code {
            Some(code) => _ = output.assert_error_code(code),
            None => {
                assert_eq!(output.assert_status(0).parse_json(), directory.run_cli_json("run s.yaml"), "{}", log.name)
            }
        }
    }
}

#[test]
fn presplit_shard_with_another_format_is_rejected_without_a_state_file() {
    let log = LOGS_SPLIT_BY_PROVIDER.iter().find(|log| log.name == "decimal mark").unwrap();
    run_presplit_round(&log.write_files(), "run s.yaml --no-report")
        .assert_error_code("shard_format_mismatch")
        .assert_stderr_contains(&["1.json", "`1.234`", "`log.csv.decimal`"]);
}

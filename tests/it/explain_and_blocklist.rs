//! The output of the `explain` and `blocklist` commands.

use crate::support::{
    CSV_LOG_YAML, PROVIDER_HOTEL_RULE, PROVIDER_RULE, START_SECONDS, TestDir, format_rule_sets, format_timestamp,
    parse_csv,
};

fn create_outage_scenario() -> TestDir {
    let rule = "{ scope: provider, when: { errors: 2, within: 1h }, block_for: 10m, probation: 1, \
        backoff: { factor: 2, max: 1h, reset_after: 1h } }";
    let directory = TestDir::with_scenario(
        CSV_LOG_YAML.to_owned()
            + &format_rule_sets(&[("it", &format!("{rule}, {{ scope: provider, always: [gone] }}"))]),
    );
    let rows =
        ["00,x,", "01,x,", "05,x,", "06,ok,80", "15,x,", "50,ok,5"].map(|row| format!("acme,H1,2026-01-01 10:{row}\n"));
    directory.write_file("log.csv", format!("provider,hotel,time,status,revenue\n{}", rows.concat()));
    directory
}

#[test]
fn explain_reports_evidence_duration_and_cost_of_each_block() {
    let output = create_outage_scenario().run_cli("explain s.yaml --provider acme --hotel H1").assert_status(0);
    insta::assert_snapshot!("blocks", output.stdout);
    assert_eq!(
        parse_csv(&create_outage_scenario().run_cli("explain s.yaml --provider acme --format csv").stdout).len(),
        2
    );
}

#[test]
fn explain_at_time_reports_unmet_condition() {
    let output =
        create_outage_scenario().run_cli("explain s.yaml --provider acme --at 2026-01-01T10:00:30").assert_status(0);
    insta::assert_snapshot!("unmet_condition", output.stdout);
    let during_block = create_outage_scenario().run_cli_json("explain s.yaml --provider acme --at 2026-01-01T10:20");
    assert_eq!(during_block["rule_sets"][0]["blocks"][0]["cause"], "probation");
    create_outage_scenario()
        .run_cli("explain s.yaml --provider acne")
        .assert_error_code("unknown_explain_key")
        .assert_stderr_contains(&["`acne`", "`acme`"]);
}

#[test]
fn blocklist_reports_blocked_keys_and_end_times() {
    let output = create_outage_scenario().run_cli("blocklist s.yaml --at 2026-01-01T10:20").assert_status(0);
    let blocked = &output.parse_json()["blocked"];
    assert_eq!(
        [&blocked[0]["key"]["provider"], &blocked[0]["until"], &blocked[1]["key"]["provider"]],
        ["acme", "2026-01-01T10:35:00Z", "gone"]
    );
    assert_eq!(output.stderr, "");
    let after_block =
        create_outage_scenario().run_cli("blocklist s.yaml --format csv --at 2026-01-01T12:00").assert_status(0);
    assert_eq!(parse_csv(&after_block.stdout).len(), 1);
}

/// Each run of the job reads only earlier rows, without those that it blocked.
fn assert_blocklist_matches_backtest(rules: &str, directory: &TestDir) {
    directory
        .write_file("s.yaml", CSV_LOG_YAML.to_owned() + &format_rule_sets(&[("it", rules)]))
        .run_cli_json("run s.yaml --decisions out.csv");
    let rows = parse_csv(&directory.read_file("out.csv"));
    let columns = ["time", "provider", "hotel", "status", "revenue"];
    let parse_row_time = |row: &std::collections::HashMap<String, String>| {
        chrono::DateTime::parse_from_rfc3339(&row["time"]).unwrap().timestamp_micros()
    };
    let mut exported_log = columns.join(",") + "\n";
    let mut blocked_count = 0;
    let step = 6 * 3_600_000_000;
    for list_time in (0..160).map(|step_index| START_SECONDS * 1_000_000 + step_index * step) {
        let entries = if list_time == START_SECONDS * 1_000_000 {
            serde_json::json!([])
        } else {
            let command = format!("blocklist s.yaml --log export.csv --at {}", format_timestamp(list_time));
            directory.write_file("export.csv", &exported_log).run_cli_json(&command)["blocked"].take()
        };
        for row in rows.iter().filter(|row| list_time < parse_row_time(row) && parse_row_time(row) <= list_time + step)
        {
            let matches_row = |entry: &serde_json::Value| {
                entry["key"].as_object().unwrap().iter().all(|(column, value)| *value == row[column])
            };
            let is_listed = entries.as_array().unwrap().iter().any(matches_row);
            assert_eq!(is_listed.to_string(), row["blocked_by_it"], "{row:?}");
            if is_listed {
                blocked_count += 1
            } else {
                exported_log += &(columns.map(|column| row[column].as_str()).join(",") + "\n")
            }
        }
    }
    assert!(blocked_count > 20, "{blocked_count}");
}

#[test]
fn scheduled_blocklist_matches_backtest_decisions() {
    let directory = TestDir::with_scenario(CSV_LOG_YAML);
    let to_scheduled_rule = |rule: &str| {
        rule.replace("30m", "6h")
            .replace("1h", "6h")
            .replace("40%", "15%")
            .replace("scope", "update_every: 6h, probation: 1, scope")
    };
    let backoff_rule = to_scheduled_rule(PROVIDER_HOTEL_RULE)
        .replace("scope", "backoff: { factor: 2, max: 1d, reset_after: 1d }, scope");
    assert_blocklist_matches_backtest(
        &format!("{}, {backoff_rule}", to_scheduled_rule(PROVIDER_RULE)),
        directory.simulate_log(8_000),
    );
    let learned_rule = directory.run_cli_json("tune s.yaml --kinds learned --budget 5% --pin update_every=6h")["best"]
        ["rules"][0]
        .to_string();
    assert_blocklist_matches_backtest(&learned_rule, &directory);
    // The explanation of a learned rule's block has the contribution of each level.
    let explanation = directory.run_cli_json("explain s.yaml --provider provider-01");
    insta::assert_snapshot!("learned_rule_block", explanation["rule_sets"][0]["blocks"][0]["why"].as_str().unwrap());
}

#[test]
fn blocklist_accepts_log_with_only_errors() {
    let directory = TestDir::with_scenario(
        CSV_LOG_YAML.replace("[ok]", "[ok], error: [down]") + &format_rule_sets(&[("it", PROVIDER_RULE)]),
    );
    directory.write_file("log.csv", "time,provider,status\n".to_owned() + &"2026-01-01 10:00,a,down\n".repeat(3));
    assert_eq!(directory.run_cli_json("blocklist s.yaml --at 2026-01-01T10:01")["blocked"][0]["key"]["provider"], "a");
}

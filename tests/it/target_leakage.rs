//! Target leakage: columns that reveal the outcome to a rule, and valid columns that resemble them.

use crate::log_editing::CsvRow;
use crate::support::{CSV_LOG_YAML, PROVIDER_HOTEL_RULE, PROVIDER_RULE, TestDir, format_rule_sets};

fn create_edited_scenario(rule: &str, edit: impl Fn(&mut CsvRow)) -> TestDir {
    let directory = TestDir::with_scenario(CSV_LOG_YAML.to_owned() + &format_rule_sets(&[("it", rule)]));
    directory.simulate_log(20_000).edit_log(|_, row| edit(row));
    directory
}

fn set_cell(row: &mut CsvRow, column: &str, value: &str) {
    row.insert(column.to_owned(), value.to_owned());
}

#[test]
fn status_column_is_rejected_even_if_it_reveals_only_some_errors() {
    let status_rule = "{ scope: [provider, http], when: { errors: 1 }, block_for: 7d }";
    let full_leakage = create_edited_scenario(status_rule, |row| {
        set_cell(row, "http", if row["status"] == "ok" { "200" } else { "503" })
    });
    full_leakage.run_cli("run s.yaml").assert_error_code("target_leakage").assert_stderr_contains(&[
        "s.yaml",
        "`http`",
        "`503`",
        "`learn_from`",
    ]);
    let partial_leakage = create_edited_scenario(status_rule, |row| {
        set_cell(row, "http", if row["status"] == "sold_out" { "409" } else { "200" })
    });
    partial_leakage
        .run_cli("run s.yaml")
        .assert_error_code("target_leakage")
        .assert_stderr_contains(&["`409`", "`log.known_before`"]);
    partial_leakage
        .write_file("s.yaml", partial_leakage.read_file("s.yaml").replacen("path:", "known_before: [http], path:", 1))
        .run_cli_json("run s.yaml");

    full_leakage.write_file(
        "s.yaml",
        CSV_LOG_YAML.to_owned() + &format_rule_sets(&[("it", "{ score: { column: http, above: 400 } }")]),
    );
    full_leakage.run_cli("run s.yaml").assert_error_code("target_leakage").assert_stderr_contains(&["`http`"]);
    let learn_from_rule = PROVIDER_RULE.replacen("when:", "learn_from: { http: [200, 503] }, when:", 1);
    full_leakage
        .write_file("s.yaml", CSV_LOG_YAML.to_owned() + &format_rule_sets(&[("it", &learn_from_rule)]))
        .run_cli_json("run s.yaml");
}

#[test]
fn hotel_placeholder_on_errors_is_rejected_by_tune_and_pair_rules() {
    for (placeholder, affected_statuses) in
        [("0", &["timeout"][..]), ("H77777", &["timeout", "mapping_error", "sold_out", "card_declined"])]
    {
        let directory = create_edited_scenario(PROVIDER_RULE, |row| {
            if affected_statuses.contains(&row["status"].as_str()) {
                set_cell(row, "hotel", placeholder);
            }
        });
        directory.run_cli_json("run s.yaml");
        directory
            .run_cli("tune s.yaml")
            .assert_error_code("target_leakage")
            .assert_stderr_contains(&["`hotel`", placeholder]);
        directory.write_file("s.yaml", CSV_LOG_YAML.to_owned() + &format_rule_sets(&[("it", PROVIDER_HOTEL_RULE)]));
        for shard in [1, 2] {
            directory.run_cli(&format!("run s.yaml --shard {shard}/2 --partial {shard}.json")).assert_status(0);
        }
        let single_run_error = directory.run_cli("run s.yaml").assert_error_code("target_leakage").stderr;
        assert_eq!(
            directory.run_cli("run s.yaml --merge 1.json 2.json").assert_error_code("target_leakage").stderr,
            single_run_error
        );
    }
}

#[test]
fn always_failing_provider_or_hotel_is_not_leakage() {
    let rules = format!("{PROVIDER_HOTEL_RULE}, {}", PROVIDER_RULE.replace("provider", "[connection]"));
    for (column, value) in [("provider", "provider-01"), ("hotel", "H00001")] {
        let directory = create_edited_scenario(&rules, |row| {
            set_cell(row, "connection", &format!("{}-eu", row["provider"]));
            if row[column] == value {
                set_cell(row, "status", "timeout");
            }
        });
        assert!(directory.run_cli_json("run s.yaml")["rule_sets"][0]["recall"].as_f64() > Some(0.5));
    }
}

#[test]
fn provider_placeholder_on_errors_is_rejected() {
    let directory = create_edited_scenario(PROVIDER_RULE, |row| {
        if row["status"] != "ok" {
            set_cell(row, "provider", "unknown");
        }
    });
    for command in ["run s.yaml", "tune s.yaml"] {
        directory
            .run_cli(command)
            .assert_error_code("target_leakage")
            .assert_stderr_contains(&["`provider`", "`unknown`"]);
    }
}

#[test]
fn leakage_is_detected_without_a_value_exclusive_to_errors() {
    let directory = create_edited_scenario(PROVIDER_RULE, |_| {});
    directory.edit_log(|row_index, row| {
        let has_failed = row["status"] != "ok";
        set_cell(row, "state", if has_failed || row_index % 400 == 0 { "cancelled" } else { "confirmed" });
        set_cell(row, "message", &if has_failed { format!("E{row_index}") } else { "OK".to_owned() });
        set_cell(row, "seconds", if has_failed { "30.1" } else { "1.2" });
    });
    for (rule, column) in [
        ("{ scope: [provider, state], when: { errors: 1 }, block_for: 7d }", "`state`"),
        ("{ scope: provider, except: { message: [OK] }, when: { errors: 1 }, block_for: 7d }", "`message`"),
        ("{ score: { column: seconds, above: 20 } }", "`seconds`"),
    ] {
        directory.write_file("s.yaml", CSV_LOG_YAML.to_owned() + &format_rule_sets(&[("it", rule)]));
        directory.run_cli("run s.yaml").assert_error_code("target_leakage").assert_stderr_contains(&[column]);
    }
}

#[test]
fn always_failing_country_is_not_leakage() {
    let country_rule = "{ scope: [provider, country], when: { errors: 3 }, block_for: 7d }";
    let directory = create_edited_scenario(country_rule, |_| {});
    directory.edit_log(|row_index, row| {
        if row_index % 30 == 0 {
            set_cell(row, "country", "XX");
            set_cell(row, "status", "timeout");
        }
    });
    assert_ne!(directory.run_cli_json("run s.yaml")["rule_sets"][0]["blocked_errors"], 0);
}

#[test]
fn rare_error_status_and_placeholder_shared_with_successes_are_rejected() {
    let directory = create_edited_scenario("{ scope: [provider, http], when: { errors: 1 }, block_for: 7d }", |_| {});
    directory.edit_log(|row_index, row| {
        let has_failed = row["status"] != "ok";
        set_cell(row, "http", if has_failed && row_index % 10 == 0 { "504" } else { "200" });
        if has_failed || row_index % 60 == 0 {
            set_cell(row, "hotel", "0");
        }
    });
    directory.run_cli("run s.yaml").assert_error_code("target_leakage").assert_stderr_contains(&["`http`"]);
    directory.write_file("s.yaml", CSV_LOG_YAML.to_owned() + &format_rule_sets(&[("it", PROVIDER_HOTEL_RULE)]));
    directory.run_cli("run s.yaml").assert_error_code("target_leakage").assert_stderr_contains(&["`hotel`"]);
}

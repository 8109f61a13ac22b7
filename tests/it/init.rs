//! `init`: inference of a scenario from a log, and the questions that it asks if a setting is ambiguous.

use serde_json::json;

use crate::support::{CommandOutput, START_SECONDS, TestDir, format_timestamp, get_repository_path, parse_csv};

impl CommandOutput {
    /// Asserts that `init` failed, and that one of its required questions has `code`.
    #[track_caller]
    pub fn assert_required_question(self, code: &str) -> Self {
        self.assert_error_code("unanswered_questions").assert_stderr_contains(&[&format!("[{code}]")])
    }
}

/// The lines of `output.stdout` that contain `keyword`.
fn filter_stdout_lines(output: &CommandOutput, keyword: &str) -> String {
    output.stdout.lines().filter(|line| line.contains(keyword)).collect::<Vec<_>>().join("\n")
}

/// A log in which 90% of the rows have `outcomes[0]`.
fn create_export(header: &str, outcomes: [&str; 2]) -> TestDir {
    let format_row = |index: usize| {
        format!(
            "2026-03-{:02} 10:{:02},s{},h{},{},{index}.50\n",
            1 + index / 10,
            index % 10,
            index % 2,
            index % 5,
            outcomes[usize::from(index % 10 == 9)]
        )
    };
    let directory = TestDir::new();
    directory
        .write_file("exports/bookings/part-0", format!("{header}\n{}", (0..200).map(format_row).collect::<String>()));
    directory
}

fn count_errors_after_init(outcome_column: &str, outcomes: [&str; 2], flags: &str) -> serde_json::Value {
    let directory =
        create_export(&format!("createdAt,supplier_code,property_id,{outcome_column},amount_usd"), outcomes);
    directory.run_cli(&format!("init exports/bookings/{flags}")).assert_status(0);
    directory.run_cli_json("run scenarios/bookings.yaml")["log"]["errors"].take()
}

#[test]
fn prints_summary_and_writes_runnable_scenario() {
    let directory = create_export("createdAt,supplier_code,property_id,status,amount_usd", ["CONFIRMED", "Timeout"]);
    let output = directory.run_cli("init exports/bookings/").assert_status(0);
    insta::assert_snapshot!(output.stdout.replace('\\', "/"));
    directory
        .run_cli("run scenarios/bookings.yaml")
        .assert_status(0)
        .assert_stdout_contains(&["provider-hotel", "20 errors"]);
    directory.write_file("scenarios/bookings.yaml", "mine");
    directory
        .run_cli("init exports/bookings")
        .assert_error_code("draft_file_exists")
        .assert_stderr_contains(&["bookings.yaml"]);
    assert_eq!(directory.read_file("scenarios/bookings.yaml"), "mine");
}

#[test]
fn boolean_outcome_polarity_follows_column_name() {
    assert_eq!(count_errors_after_init("success", ["1", "0"], ""), 20);
    assert_eq!(count_errors_after_init("is_error", ["true", "false"], ""), 180);
    assert_eq!(count_errors_after_init("http_status", ["200", "503"], ""), 20);
    assert_eq!(count_errors_after_init("status", ["0", "1"], " --success 0"), 20);
    assert_eq!(count_errors_after_init("error_code", ["", "E7"], " --success null"), 20);
}

#[test]
fn asks_about_ambiguous_outcome_polarity() {
    let ambiguous_cases = [
        ("status", ["0", "1"]),
        ("not_ok", ["1", "0"]),
        ("error_free", ["true", "false"]),
        ("result", ["no_error", "not_ok"]),
        ("status", ["confirmed", "cancelled"]),
        ("error", ["0", "2"]),
    ];
    for (column, outcomes) in ambiguous_cases {
        let directory = create_export(&format!("time,provider,hotel,{column},revenue"), outcomes);
        directory
            .run_cli("init exports/bookings")
            .assert_required_question("unclassified_outcome")
            .assert_stderr_contains(&["--success", "--error", "--ignore"]);
        assert!(!directory.join_path("scenarios").exists());
    }
}

#[test]
fn column_question_lists_candidates_and_flag() {
    let directory = create_export("time,source,place,status,paid", ["ok", "failed"]);
    let output = directory.run_cli("init exports/bookings").assert_required_question("ambiguous_column_role");
    insta::assert_snapshot!(output.stderr);
    directory
        .run_cli("init exports/bookings --provider sorce")
        .assert_error_code("unknown_column")
        .assert_stderr_contains(&["`sorce`", "`source`"]);
    directory
        .run_cli("init exports/bookings --provider source --hotel place --revenue paid --zone Asia/Tokyo")
        .assert_status(0);
    assert_eq!(directory.run_cli_json("run scenarios/bookings.yaml")["log"]["from"], "2026-03-01T01:00:00Z");
    create_export("", ["ok", "failed"])
        .run_cli("init exports/bookings")
        .assert_error_code("missing_header")
        .assert_stderr_contains(&["--header"]);
}

#[test]
fn flights_log_needs_only_requested_flags() {
    let directory = TestDir::new();
    let init_arguments = format!("init {}", get_repository_path("scenarios/data/flights.csv.gz").display());
    directory
        .run_cli(&init_arguments)
        .assert_required_question("unclassified_outcome")
        .assert_stderr_contains(&["`cancelled` (8,255)", "--success"]);
    directory.run_cli(&format!("{init_arguments} --success departed --error cancelled")).assert_status(0);
    let result = directory.run_cli_json("run scenarios/flights.yaml");
    assert_eq!([&result["log"]["transactions"], &result["log"]["errors"]], [336_776, 8_255]);
}

#[test]
fn combines_date_with_time_of_day_and_normalizes_ids() {
    let directory = TestDir::new();
    directory.write_file(
        "log.csv",
        "Date,Time,provider,hotel,status\n25/03/2026,9:05,a,NULL,ok\n\
        26/03/2026,14:00:30,a,1,failed\n26/03/2026,15:00,a,1.0,ok\n",
    );
    let output = directory.run_cli("init log.csv").assert_status(0);
    insta::assert_snapshot!(filter_stdout_lines(&output, "1 hotel") + "\n" + &filter_stdout_lines(&output, "1 row"));
    assert_eq!(directory.run_cli_json("run scenarios/log.yaml")["log"]["from"], "2026-03-25T09:05:00Z");
}

/// A log with `provider`, `hotel`, `status` and the comma-separated columns `names`. One row in ten fails.
pub fn create_log_with_columns(names: &str, format_cells: impl Fn(usize) -> String) -> TestDir {
    let format_row = |index: usize| {
        format!(
            "s{},h{},{},{}\n",
            index % 2,
            index % 5,
            if index % 10 == 9 { "failed" } else { "ok" },
            format_cells(index)
        )
    };
    let directory = TestDir::new();
    directory.write_file(
        "log.csv",
        format!("provider,hotel,status,{names}\n{}", (0..400).map(format_row).collect::<String>()),
    );
    directory
}

pub fn format_row_timestamp(index: usize) -> String {
    format_timestamp((START_SECONDS + 977 * index as i64) * 1_000_000)
}

#[track_caller]
pub fn generate_log_config(directory: &TestDir, flags: &str) -> serde_json::Value {
    directory.run_cli(&format!("init log.csv{flags}")).assert_status(0);
    serde_yaml::from_str::<serde_json::Value>(&directory.read_file("scenarios/log.yaml")).unwrap()["log"].take()
}

#[test]
fn stay_date_is_not_inferred_as_time() {
    let format_stay_date = |index: usize| format!("2026-04-{:02}", 1 + index * 7 % 28);
    let directory = create_log_with_columns("start_date,booking_date", |index| {
        format!("{},{}", format_stay_date(index), format_row_timestamp(index))
    });
    assert_eq!(generate_log_config(&directory, "")["time"], "booking_date");
    let directory = create_log_with_columns("start_time,made", |index| {
        format!("{} {:02}:30,{}", format_stay_date(index), 8 + index % 9, format_row_timestamp(index))
    });
    directory
        .run_cli("init log.csv")
        .assert_required_question("ambiguous_column_role")
        .assert_stderr_contains(&["--time COLUMN", "`start_time` and `made`"]);
}

#[test]
fn nightly_price_is_not_inferred_as_revenue() {
    let create_log_with_prices = |names: &str| {
        create_log_with_columns(names, |index| {
            format!(
                "{},{},{},{}",
                format_row_timestamp(index),
                80 + index,
                1 + index % 4,
                (80 + index) * (1 + index % 4)
            )
        })
    };
    assert_eq!(generate_log_config(&create_log_with_prices("time,price,nights,total"), "")["revenue"], "total");
    create_log_with_prices("time,price,nights,paid")
        .run_cli("init log.csv")
        .assert_required_question("ambiguous_column_role")
        .assert_stderr_contains(&["--revenue COLUMN", "`price` and `paid`"]);
    assert_eq!(
        generate_log_config(
            &create_log_with_columns("time,total_tokens", |index| format!("{},{index}", format_row_timestamp(index))),
            ""
        )
        .get("revenue"),
        None
    );
}

#[test]
fn infers_latency_in_each_format() {
    let directory = create_log_with_columns("time,duration", |index| format!("{},0.8", format_row_timestamp(index)));
    directory
        .run_cli("init log.csv")
        .assert_required_question("ambiguous_latency_unit")
        .assert_stderr_contains(&["`duration`"]);
    assert_eq!(
        generate_log_config(&directory, " --latency-unit s")["latency"],
        json!({ "column": "duration", "unit": "s" })
    );
    let directory =
        create_log_with_columns("time,elapsed", |index| format!("{},00:00:01.5", format_row_timestamp(index)));
    assert_eq!(generate_log_config(&directory, "")["latency"], json!({ "column": "elapsed" }));
    let directory = create_log_with_columns("startTime,endTime", |index| {
        format!("{},{}", format_row_timestamp(index), format_row_timestamp(index + 1))
    });
    assert_eq!(generate_log_config(&directory, "")["latency"]["end"], "endTime");
    assert_eq!(count_errors_after_init("response_code", ["200", "503"], ""), 20);
}

#[test]
fn infers_or_asks_about_count_column() {
    let count_transactions =
        |directory: &TestDir| directory.run_cli_json("run scenarios/log.yaml")["log"]["transactions"].take();
    let hourly_directory = create_log_with_columns("time,count", |index| {
        format!("{},{}", format_timestamp((START_SECONDS + index as i64 / 10 * 3_600) * 1_000_000), 1 + index % 4)
    });
    assert_eq!(generate_log_config(&hourly_directory, "")["count"], "count");
    assert_eq!(count_transactions(&hourly_directory), 1_000);
    let ambiguous_directory =
        create_log_with_columns("time,count", |index| format!("{},{}", format_row_timestamp(index), 1 + index % 4));
    ambiguous_directory
        .run_cli("init log.csv")
        .assert_required_question("ambiguous_column_role")
        .assert_stderr_contains(&["--count COLUMN", "`count`", "--count none"]);
    generate_log_config(&ambiguous_directory, " --count none");
    assert_eq!(count_transactions(&ambiguous_directory), 400);
}

#[test]
fn asks_which_stages_earn_revenue() {
    let get_stage = |index: usize| ["quote", "quote", "quote", "book"][index % 4];
    let directory = create_log_with_columns("time,session_id,step,amount", |index| {
        format!("{},v{},{},10", format_row_timestamp(index), index / 4, get_stage(index))
    });
    directory.run_cli("init log.csv").assert_required_question("ambiguous_revenue_stage").assert_stderr_contains(&[
        "`book` (100)",
        "`quote` (300)",
        "--earns",
        "`step=book`",
    ]);
    let output = directory.run_cli("init log.csv --earns step=book").assert_status(0);
    insta::assert_snapshot!(
        filter_stdout_lines(&output, "sessions") + "\n" + &filter_stdout_lines(&output, "second provider")
    );
    assert_eq!(directory.run_cli_json("run scenarios/log.yaml")["log"]["revenue"], 800);
}

#[test]
fn groups_messages_into_classes() {
    let format_message = |index: usize| match index % 4 {
        0 => format!("Timeout after {index} ms (request r{index})"),
        1 => format!(
            "Hotel {}{} not found",
            char::from(b'a' + (index % 26) as u8),
            char::from(b'a' + (index / 26) as u8)
        ),
        _ => format!("HTTP 200 in {index}ms"),
    };
    let directory = create_log_with_columns("time,message", |index| {
        format!("{},{}", format_row_timestamp(index), format_message(index))
    });
    let output = directory.run_cli("init log.csv --outcome message").assert_required_question("unclassified_outcome");
    insta::assert_snapshot!(output.stderr);
    let log = generate_log_config(&directory, " --outcome message --success http_200_in");
    assert_eq!(log["outcome"]["classes"]["hotel_not_found"], json!(["hotel * not found"]));
    assert_eq!(directory.run_cli_json("run scenarios/log.yaml")["log"]["errors"], 200);
}

#[test]
fn identical_rows_of_different_providers_are_not_duplicates() {
    let rows: String =
        (0..50).map(|index| format!("{},{}\n", format_row_timestamp(index), ["ok", "failed"][index % 2])).collect();
    let directory = TestDir::new();
    directory
        .write_file("log/a.csv", format!("time,status\n{rows}"))
        .write_file("log/b.csv", format!("time,status\n{rows}"));
    let output = directory.run_cli("init log --provider-from-file-name").assert_status(0);
    insta::assert_snapshot!(filter_stdout_lines(&output, "repeated"));
}

#[test]
fn set_flag_accepts_any_setting() {
    let directory = create_log_with_columns("time,amount", |index| {
        format!("{},{}", format_row_timestamp(index), if index % 3 == 0 { -9 } else { 9 })
    });
    directory
        .run_cli("init log.csv --name unset")
        .assert_stdout_contains(&["warning[negative_amounts]", "log.revenue.refunds"]);
    assert_eq!(
        generate_log_config(&directory, " --set log.revenue.refunds=ignore")["revenue"],
        json!({ "column": "amount", "refunds": "ignore" })
    );
}

#[test]
fn set_flag_preserves_value_text() {
    let directory = create_log_with_columns("time,version", |index| {
        format!("{},{}", format_row_timestamp(index), if index < 100 { "1.1" } else { "1.10" })
    });
    assert_eq!(generate_log_config(&directory, " --set log.only.version=1.10")["only"], json!({ "version": "1.10" }));
    assert_eq!(directory.run_cli_json("run scenarios/log.yaml")["log"]["transactions"], 300);
}

#[test]
fn simulated_sessions_follow_requested_behavior() {
    let directory = TestDir::new();
    directory.run_cli("simulate log.csv --rows 70000 --retry 100% --book 100% --offers 1").assert_status(0);
    let rows = parse_csv(&directory.read_file("log.csv"));
    assert_eq!(rows.len(), 70_000);
    let mut sessions = std::collections::BTreeMap::<&str, Vec<_>>::new();
    rows.iter().for_each(|row| sessions.entry(&row["session"]).or_default().push(row));
    let abandoned_sessions = sessions.values().filter(|rows| rows.len() < 8 && rows[rows.len() - 1]["stage"] != "book");
    // The last session of each of the two chunks may be truncated.
    assert!(abandoned_sessions.count() <= 2);
    let output = directory.run_cli("init log.csv --ignore card_declined --earns stage=book").assert_status(0);
    insta::assert_snapshot!(filter_stdout_lines(&output.assert_stdout_contains(&["`session`"]), "second provider"));
}

#[test]
fn asks_about_ambiguous_columns_with_common_names() {
    for name in ["qty", "events", "total", "f0_", "_col4"] {
        let format_hourly_cells = |index: usize| {
            format!("{},{}", format_timestamp((START_SECONDS + index as i64 / 10 * 3_600) * 1_000_000), 1 + index % 4)
        };
        create_log_with_columns(&format!("time,{name}"), format_hourly_cells)
            .run_cli("init log.csv")
            .assert_required_question("ambiguous_column_role")
            .assert_stderr_contains(&["--count COLUMN", name]);
    }
    let error_code_directory = create_log_with_columns("time,error_code", |index| {
        format!("{},{}", format_row_timestamp(index), if index % 7 == 0 { "E42" } else { "" })
    });
    error_code_directory
        .run_cli("init log.csv")
        .assert_required_question("ambiguous_column_role")
        .assert_stderr_contains(&["--outcome COLUMN", "`status` and `error_code`"]);
    let stay_date_directory =
        create_log_with_columns("check_in,made", |index| format!("2026-04-{:02},day {index}", 1 + index % 28));
    stay_date_directory
        .run_cli("init log.csv")
        .assert_required_question("ambiguous_column_role")
        .assert_stderr_contains(&["--time COLUMN"]);
    let nginx_directory =
        create_log_with_columns("time,request_time", |index| format!("{},0.8", format_row_timestamp(index)));
    nginx_directory
        .run_cli("init log.csv")
        .assert_required_question("ambiguous_latency_unit")
        .assert_stderr_contains(&["`request_time`"]);
}

#[test]
fn starter_rule_windows_exceed_polling_interval() {
    let format_poll_timestamp =
        |index: usize| format_timestamp((START_SECONDS + 7_211 * (index / 40) as i64) * 1_000_000);
    let directory = create_log_with_columns("time", format_poll_timestamp);
    generate_log_config(&directory, "");
    assert!(directory.run_cli_json("run scenarios/log.yaml")["rule_sets"][0]["doubt"].is_null());
}

/// Runs `init` with `flags`, and returns the scenario on one line. The last rows cycle through `decisions`, and the
/// others have the first. The outcome of a row with the last decision is `blocked_outcome`.
fn infer_log_with_decisions(column: &str, decisions: [&str; 3], blocked_outcome: &str, flags: &str) -> String {
    let format_row = |index: usize| {
        let decision_index = index.saturating_sub(170) % 3;
        let outcome = if index % 10 == 9 { "timeout" } else { "ok" };
        let outcome = if decision_index == 2 { blocked_outcome } else { outcome };
        format!("{},p{},{},{outcome}\n", format_row_timestamp(index), index % 2, decisions[decision_index])
    };
    let directory = TestDir::new();
    let rows: String = (0..200).map(format_row).collect();
    directory.write_file("log.csv", format!("time,provider,{column},status\n{rows}"));
    directory.run_cli(format!("init log.csv {flags}").trim_end()).assert_status(0);
    directory.read_file("scenarios/log.yaml").split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn decision_column_is_inferred_and_is_not_the_outcome() {
    let scenario = infer_log_with_decisions("result", ["allowed", "sampled", "blocked"], "", "");
    assert!(scenario.contains("outcome: { column: status, success: [ok], error: [timeout] }"), "{scenario}");
    assert!(scenario.contains("decision: { column: result, blocked: [blocked], sampled: [sampled] }"), "{scenario}");
    let scenario = infer_log_with_decisions("decision", ["kept", "let_through", "deny"], "", "");
    assert!(scenario.contains("[deny]") && scenario.contains("[let_through]"), "{scenario}");
    let flags = "--decision gate --set log.decision.blocked=[2] --set log.decision.sampled=[1]";
    assert!(infer_log_with_decisions("gate", ["0", "1", "2"], "", flags).contains("column: gate"));
}

#[test]
fn column_whose_blocked_rows_have_outcomes_is_not_the_decision() {
    let scenario = infer_log_with_decisions("fraud_decision", ["allow", "review", "block"], "ok", "");
    assert!(!scenario.contains("fraud_decision"), "{scenario}");
}

/// A log with the comma-separated columns `names`, after `time` and `provider`.
pub fn create_log_without_status(names: &str, row_count: usize, format_cells: impl Fn(usize) -> String) -> TestDir {
    let format_row = |index| format!("{},s{},{}\n", format_row_timestamp(index), index % 3, format_cells(index));
    let directory = TestDir::new();
    directory
        .write_file("log.csv", format!("time,provider,{names}\n{}", String::from_iter((0..row_count).map(format_row))));
    directory
}

#[test]
fn constant_column_is_not_the_outcome() {
    let get_outcome = |index: usize| if index % 10 == 9 { "failure" } else { "success" };
    let create_log = |names| create_log_without_status(names, 400, |index| format!("completed,{}", get_outcome(index)));
    let directory = create_log("status,conclusion");
    assert_eq!(generate_log_config(&directory, "")["outcome"]["column"], "conclusion");
    assert_eq!(directory.run_cli_json("run scenarios/log.yaml")["log"]["errors"], 40);
    let output = create_log("status,verdict").run_cli("init log.csv").assert_required_question("ambiguous_column_role");
    assert!(output.stderr.contains("`verdict`") && !output.stderr.contains("`status`"), "{}", output.stderr);

    let nearly_constant = create_log_without_status("status,verdict", 400, |index| {
        format!("{},{}", if index == 0 { "failed" } else { "completed" }, get_outcome(index))
    });
    nearly_constant.run_cli("init log.csv").assert_stderr_contains(&["`status` and `verdict`"]);
}

#[test]
fn outcome_that_varies_only_after_the_sample_is_not_constant() {
    let directory =
        create_log_without_status("status", 20_100, |index| if index < 20_050 { "ok" } else { "failed" }.to_owned());
    assert_eq!(generate_log_config(&directory, "")["outcome"]["error"], json!(["failed"]));
}

#[test]
fn time_of_another_event_is_not_preferred_to_the_transaction_date() {
    let format_later_time = |index: usize| format_row_timestamp(index + 100 + index * 37 % 500);
    let create_log = |names, date_length| {
        create_log_with_columns(names, |index| {
            format!("{},{}", format_later_time(index), &format_row_timestamp(index)[..date_length])
        })
    };
    for (names, date_length) in
        [("pickup_time,transaction_date", 10), ("pickup_time,transaction_date", 19), ("showTime,transaction_date", 19)]
    {
        assert_eq!(generate_log_config(&create_log(names, date_length), "")["time"], "transaction_date");
    }
    create_log("show_time,order_date", 10)
        .run_cli("init log.csv")
        .assert_required_question("ambiguous_column_role")
        .assert_stderr_contains(&["`show_time` and `order_date`"]);
    let time_of_day_directory = create_log_with_columns("pickup_time,transaction_date", |index| {
        format!("{},{}", &format_later_time(index)[11..16], &format_row_timestamp(index)[..10])
    });
    assert_eq!(generate_log_config(&time_of_day_directory, "")["time"], "transaction_date");
}

#[test]
fn asks_for_the_latency_of_errors_that_have_none() {
    let create_log = |empty_index| {
        create_log_with_columns("time,latency_ms", move |index| {
            format!("{},{}", format_row_timestamp(index), if index % 20 == empty_index { "" } else { "300" })
        })
    };
    let directory = create_log(9);
    directory
        .run_cli("init log.csv")
        .assert_required_question("unknown_error_latency")
        .assert_stderr_contains(&["20 rows", "--latency-default"]);
    assert_eq!(generate_log_config(&directory, " --latency-default 30s")["latency"]["default"], "30s");
    // These rows are successes.
    assert_eq!(generate_log_config(&create_log(0), "")["latency"]["default"], "300ms");
    let end_time_directory = create_log_with_columns("time,ended_at", |index| {
        let end_time = if index % 10 == 9 { String::new() } else { format_row_timestamp(index + 1) };
        format!("{},{end_time}", format_row_timestamp(index))
    });
    end_time_directory.run_cli("init log.csv").assert_required_question("unknown_error_latency");
}

#[test]
fn token_counts_are_not_http_statuses() {
    for column in ["response_tokens", "response"] {
        let directory =
            create_log_without_status(column, 500, |index| if index % 10 == 9 { 0 } else { 200 + index }.to_string());
        let log = generate_log_config(&directory, &format!(" --outcome {column} --error 0"));
        assert_eq!(log["outcome"].get("success"), None);
        assert_eq!(directory.run_cli_json("run scenarios/log.yaml")["log"]["errors"], 50);
    }
    let directory = create_log_without_status("message", 400, |index| {
        if index % 10 == 9 { "timeout".to_owned() } else { format!("returned {} tokens", 200 + index) }
    });
    let log = generate_log_config(&directory, " --success returned_tokens");
    assert_eq!(log["outcome"]["classes"]["returned_tokens"], json!(["returned * tokens"]));
}

#[test]
fn answer_for_one_of_two_outcomes_keeps_the_meaning_of_the_other() {
    let directory = create_export("time,provider,hotel,status,revenue", ["weird", "timeout"]);
    directory.run_cli("init exports/bookings --error weird").assert_required_question("no_success_outcome");
}

#[test]
fn detects_clustering_in_rows_of_counts() {
    let describe_clustering = |get_error_count: fn(usize) -> usize| {
        let directory = create_log_without_status("requests,errors", 600, |index| {
            format!("{},{}", 100 + index % 7, get_error_count(index))
        });
        filter_stdout_lines(&directory.run_cli("init log.csv").assert_status(0), "cluster")
    };
    let clustered = describe_clustering(|index| if index % 100 < 9 { 80 } else { 2 });
    insta::assert_snapshot!(clustered + "\n" + &describe_clustering(|index| 4 + index % 2));
}

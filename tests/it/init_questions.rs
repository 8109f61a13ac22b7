//! `init` lists all of its questions in one round, and prompts for the answers on a terminal.

use crate::init::{create_log_without_status, generate_log_config};
use crate::support::TestDir;

/// The outcome and the latency have two candidates each, and each candidate raises a further question.
fn create_ambiguous_log() -> TestDir {
    create_log_without_status("status,result,duration,elapsed,country", 400, |index| {
        let (status, result) = if index % 10 == 9 { ("held", "E1") } else { ("ok", "fine") };
        let duration = if index % 10 == 9 { String::new() } else { (index % 7).to_string() };
        format!("{status},{result},{duration},{},c{}", index % 5, index % 4)
    })
}

#[test]
fn questions_that_depend_on_an_answer_are_in_the_first_round() {
    let directory = create_ambiguous_log();
    insta::assert_snapshot!(directory.run_cli("init log.csv").assert_error_code("unanswered_questions").stderr);
    let flags = " --outcome status --error held --latency duration --latency-unit s --latency-default 9s";
    assert_eq!(generate_log_config(&directory, flags)["latency"]["default"], "9s");
}

/// It has an unclassified outcome, and dates whose day and month cannot be told apart.
fn create_log_with_ambiguous_dates() -> TestDir {
    let format_row = |index: usize| {
        let status = ["ok", "ok", "failed", "held"][index % 4];
        format!("0{}/0{}/2026 10:{:02},a,{status}\n", 1 + index / 60, 2 + index % 3, index % 60)
    };
    let directory = TestDir::new();
    directory.write_file("log.csv", format!("time,provider,status\n{}", String::from_iter((0..240).map(format_row))));
    directory
}

#[test]
fn errors_in_the_log_are_listed_with_the_questions() {
    create_log_with_ambiguous_dates()
        .run_cli("init log.csv")
        .assert_required_question("unclassified_outcome")
        .assert_required_question("ambiguous_date_order")
        .assert_stderr_contains(&["--time-format", "--set KEY=VALUE"]);
}

#[cfg(unix)]
mod terminal {
    use std::process::Command;

    use rexpect::session::{PtySession, spawn_command};
    use serde_json::{Value, json};

    use super::*;

    /// Starts `init` on a pseudo-terminal, and sends each answer once its prompt appears.
    fn answer_prompts(directory: &TestDir, flags: &[&str], answers: &[(&str, &str)]) -> PtySession {
        let mut command = Command::new(env!("CARGO_BIN_EXE_stopsell"));
        command.args(["init", "log.csv"]).args(flags).current_dir(directory.join_path(""));
        let mut session = spawn_command(command, Some(120_000)).unwrap();
        for (prompt, answer) in answers {
            session.exp_string(prompt).unwrap();
            session.exp_string("> ").unwrap();
            session.send_line(answer).unwrap();
        }
        session
    }

    fn read_log_config(directory: &TestDir, mut session: PtySession) -> Value {
        session.exp_string("scenarios/log.yaml").unwrap();
        serde_yaml::from_str::<Value>(&directory.read_file("scenarios/log.yaml")).unwrap()["log"].take()
    }

    #[test]
    fn answers_are_typed_by_number_or_value_and_retyped_if_invalid() {
        let directory = create_ambiguous_log();
        let answers = [
            ("--outcome COLUMN", "statsu"),
            ("--outcome COLUMN", "2"),
            ("`fine`: ", "s"),
            ("`e1`: ", "all error"),
            ("--latency COLUMN", "duration"),
            ("--latency-unit UNIT", "s"),
            ("--latency-default DURATION", "long"),
            ("--latency-default DURATION", "30s"),
            ("--hotel COLUMN", "country"),
            ("--revenue COLUMN", ""),
        ];
        let log = read_log_config(&directory, answer_prompts(&directory, &[], &answers));
        assert_eq!(log["outcome"], json!({ "column": "result", "success": ["fine"], "error": ["e1"] }));
        assert_eq!(log["latency"], json!({ "column": "duration", "unit": "s", "default": "30s" }));
        assert_eq!((&log["hotel"], log.get("revenue")), (&json!("country"), None));
    }

    #[test]
    fn error_in_the_log_prompts_for_a_setting() {
        let directory = create_log_with_ambiguous_dates();
        let answers = [("`held`: ", "ignore"), ("KEY=VALUE", "log.time.format=%d/%m/%Y %H:%M")];
        let log = read_log_config(&directory, answer_prompts(&directory, &[], &answers));
        assert_eq!((&log["time"]["format"], &log["outcome"]["ignore"]), (&json!("%d/%m/%Y %H:%M"), &json!(["held"])));
    }

    #[test]
    fn end_of_input_and_no_input_flag_list_the_questions() {
        let directory = create_ambiguous_log();
        let mut session = answer_prompts(&directory, &[], &[]);
        session.exp_string("> ").unwrap();
        session.send_control('d').unwrap();
        session.exp_string("error[unanswered_questions]").unwrap();
        answer_prompts(&directory, &["--no-input"], &[]).exp_string("error[unanswered_questions]").unwrap();
        assert!(!directory.join_path("scenarios").exists());
    }
}

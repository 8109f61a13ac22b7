//! `blocklist` as a scheduled job: closed-loop operation, late logs, and the integrity of the state file.

use std::collections::BTreeSet;
use std::process::{Command, Stdio};

use serde_json::Value;
use stopsell::units::{HOUR, MINUTE, SECOND, Time};

use crate::properties::LEARNED_RULE;
use crate::support::{
    PROVIDER_HOTEL_RULE, START_SECONDS, TestDir, format_rule_sets, format_timestamp, list_diagnostic_codes, parse_csv,
};

const EXPLICIT_OUTCOMES_LOG_YAML: &str =
    "log: { path: log.csv, outcome: { column: status, success: [ok], error: [bad] } }\n";
const SCHEDULED_RULE: &str = "{ name: outage, scope: provider, when: { errors: 5, error_rate: 30%, within: 15m }, \
                   block_for: 15m, update_every: 5m, delay: 10m }";
const NOON: Time = START_SECONDS * SECOND + 12 * HOUR;

pub fn get_blocked_keys(blocklist: &Value) -> Vec<String> {
    let format_key = |entry: &Value| {
        entry["key"].as_object().unwrap().values().map(|value| value.as_str().unwrap()).collect::<Vec<_>>().join("/")
    };
    blocklist["blocked"].as_array().unwrap().iter().map(format_key).collect()
}

/// A three-hour log that ends at `end_time`. Provider `a` fails in its last 12 minutes.
fn create_outage_scenario(end_time: Time) -> TestDir {
    let directory =
        TestDir::with_scenario(EXPLICIT_OUTCOMES_LOG_YAML.to_owned() + &format_rule_sets(&[("live", SCHEDULED_RULE)]));
    let mut log = "time,provider,status\n".to_owned();
    for steps_before_end in 0..1080 {
        let time = format_timestamp(end_time - steps_before_end * 10 * SECOND);
        log += &format!("{time},a,{}\n{time},b,ok\n", if steps_before_end < 72 { "bad" } else { "ok" });
    }
    directory.write_file("log.csv", log);
    directory
}

pub fn run_blocklist_at(directory: &TestDir, list_time: Time, flags: &str) -> Value {
    directory
        .run_cli(&format!("blocklist s.yaml --at {}{flags}", format_timestamp(list_time)))
        .assert_status(0)
        .parse_json()
}

#[test]
fn new_state_file_gives_same_blocklist_as_stateless_run() {
    let rules = format!("{PROVIDER_HOTEL_RULE}, {{ scope: provider-hotel, always: [[nobody, nowhere]] }}");
    let log = "log: { simulate: { rows: 200000, days: 20, hotels: 500 } }\n";
    let directory = TestDir::with_scenario(log.to_owned() + &format_rule_sets(&[("live", &rules)]));
    let list_time = START_SECONDS * SECOND + 400 * HOUR;
    let blocklist = run_blocklist_at(&directory, list_time, "");
    assert!(
        get_blocked_keys(&blocklist).len() > 3 && get_blocked_keys(&blocklist).contains(&"nobody/nowhere".to_owned()),
        "{blocklist}"
    );
    assert_eq!(blocklist, run_blocklist_at(&directory, list_time, " --state state"));
}

#[test]
fn late_log_gives_same_blocklist_with_warning() {
    let on_time = run_blocklist_at(&create_outage_scenario(NOON - 10 * MINUTE), NOON, "");
    assert_eq!((get_blocked_keys(&on_time), &on_time["warnings"]), (vec!["a".to_owned()], &Value::Array(Vec::new())));
    let late = run_blocklist_at(&create_outage_scenario(NOON - 40 * MINUTE), NOON, "");
    assert_eq!(late["blocked"], on_time["blocked"]);
    assert_eq!(list_diagnostic_codes(&late), ["late_log"]);
    let warning = late["warnings"][0].as_str().unwrap();
    assert!(warning.contains("30 minutes") && warning.contains("`delay`"), "{warning}");
}

#[test]
fn stale_future_and_empty_logs_are_rejected() {
    let command = format!("blocklist s.yaml --at {}", format_timestamp(NOON));
    create_outage_scenario(NOON - 36 * 24 * HOUR)
        .run_cli(&command)
        .assert_error_code("stale_log")
        .assert_stderr_contains(&["36 days"]);
    create_outage_scenario(NOON - 70 * MINUTE)
        .run_cli(&command)
        .assert_error_code("stale_log")
        .assert_stderr_contains(&["log.time.zone"]);
    let now = chrono::Utc::now().timestamp_micros();
    create_outage_scenario(now + 50 * MINUTE)
        .run_cli("blocklist s.yaml")
        .assert_error_code("future_rows")
        .assert_stderr_contains(&["log.time.zone"]);
    let directory = create_outage_scenario(NOON);
    directory.write_file("log.csv", "time,provider,status\n").run_cli(&command).assert_error_code("empty_log");
}

#[test]
fn overlapping_exports_are_deduplicated_and_late_rows_are_counted() {
    let directory = TestDir::with_scenario(
        EXPLICIT_OUTCOMES_LOG_YAML.to_owned()
            + &format_rule_sets(&[("live", "{ scope: provider, when: { errors: 4 }, block_for: 1h }")]),
    );
    let run_job = |error_minutes: &[i64]| {
        let rows = error_minutes.iter().map(|minute| format!("{},a,bad\n", format_timestamp(NOON + minute * MINUTE)));
        directory.write_file("log.csv", rows.fold("time,provider,status\n".to_owned(), |log, row| log + &row));
        get_blocked_keys(&run_blocklist_at(&directory, NOON + 10 * MINUTE, " --state state"))
    };
    assert!(run_job(&[5, 5]).is_empty());
    assert!(run_job(&[5, 5, 8]).is_empty());
    assert!(run_job(&[5, 5, 8]).is_empty());
    assert_eq!(run_job(&[2, 5, 5, 8]), ["a"]);
    assert_eq!(run_job(&[]), ["a"]);
}

#[test]
fn changed_rule_reports_migrated_state() {
    let directory = create_outage_scenario(NOON - 10 * MINUTE);
    run_blocklist_at(&directory, NOON, " --state state");
    directory.write_file(
        "s.yaml",
        EXPLICIT_OUTCOMES_LOG_YAML.to_owned()
            + &format_rule_sets(&[("live", &SCHEDULED_RULE.replace("errors: 5", "errors: 6"))]),
    );
    let changed = run_blocklist_at(&directory, NOON, " --state state");
    assert_eq!(get_blocked_keys(&changed), ["a"]);
    assert_eq!(list_diagnostic_codes(&changed), ["rules_changed"]);
    insta::assert_snapshot!("migrated_rule_warning", changed["warnings"][0].as_str().unwrap());
}

#[test]
fn concurrent_jobs_share_state_file() {
    let directory = create_outage_scenario(NOON - 10 * MINUTE);
    let command = format!("blocklist s.yaml --at {} --state state", format_timestamp(NOON));
    let blocklists: Vec<Value> = std::thread::scope(|scope| {
        let jobs: Vec<_> =
            (0..4).map(|_| scope.spawn(|| directory.run_cli(&command).assert_status(0).parse_json())).collect();
        jobs.into_iter().map(|job| job.join().unwrap()).collect()
    });
    let expected = run_blocklist_at(&directory, NOON, "");
    assert!(blocklists.iter().all(|blocklist| blocklist["blocked"] == expected["blocked"]));
    assert_eq!(blocklists.iter().filter(|blocklist| blocklist["started"] == expected["blocked"]).count(), 1);
}

#[cfg(unix)]
#[test]
fn failed_write_leaves_state_file_unchanged() {
    let directory = create_outage_scenario(NOON - 10 * MINUTE);
    run_blocklist_at(&directory, NOON, " --state state");
    let files_before = directory.read_directory("");
    // `ulimit -f 1` limits files to 512 or 1,024 bytes, depending on the shell. Unlike permissions, it applies to root.
    assert!(files_before["state"].len() > 1024);
    // With SIGXFSZ ignored, the write returns an error partway, as on a full disk.
    let script = format!(
        "trap '' XFSZ; ulimit -f 1; exec \"$0\" blocklist s.yaml --at {} --state state",
        format_timestamp(NOON)
    );
    directory
        .run_command(Command::new("sh").args(["-c", &script, env!("CARGO_BIN_EXE_stopsell")]), b"")
        .assert_error_code("io_error")
        .assert_stderr_contains(&["state"]);
    let files_after = directory.read_directory("");
    assert_eq!(files_after["state"], files_before["state"]);
    assert_eq!(Vec::from_iter(files_after.keys()), Vec::from_iter(files_before.keys()));
}

#[test]
fn unrelated_file_is_rejected_as_state_and_left_unchanged() {
    let directory = create_outage_scenario(NOON - 10 * MINUTE);
    directory
        .write_file("notes.txt", "mine")
        .run_cli(&format!("blocklist s.yaml --at {} --state notes.txt", format_timestamp(NOON)))
        .assert_error_code("corrupt_state")
        .assert_stderr_contains(&["notes.txt"]);
    assert_eq!(directory.read_file("notes.txt"), "mine");
}

#[test]
fn state_with_rows_after_list_time_is_rejected() {
    let directory = create_outage_scenario(NOON - 10 * MINUTE);
    run_blocklist_at(&directory, NOON, " --state state");
    directory
        .run_cli(&format!("blocklist s.yaml --at {} --state state", format_timestamp(NOON - HOUR)))
        .assert_error_code("state_after_list_time");
}

#[test]
fn blocklist_includes_guard_parameters() {
    let rule = "{ scope: provider-hotel, when: { errors: 1 }, block_for: 1h }";
    let rule_sets =
        format!("rule_sets: [{{ name: live, rules: [{rule}], guards: {{ keep_open: [hotel], let_through: 5% }} }}]");
    let directory = TestDir::with_scenario(format!("{EXPLICIT_OUTCOMES_LOG_YAML}{rule_sets}"));
    let time = format_timestamp(NOON);
    directory
        .write_file("log.csv", format!("time,provider,hotel,status\n{time},a,1,bad\n{time},b,1,ok\n{time},b,2,ok\n"));
    let guards = &run_blocklist_at(&directory, NOON, "")["guards"];
    assert_eq!(guards["let_through"], 0.05);
    assert_eq!(
        guards["keep_open"]["sellers"],
        serde_json::json!([{ "key": { "hotel": "1" }, "providers": ["a", "b"] }])
    );
}

#[test]
fn judge_new_keys_warns_that_rule_is_unlistable() {
    let run_blocklist = |rule: &str| {
        let directory =
            TestDir::with_scenario(EXPLICIT_OUTCOMES_LOG_YAML.to_owned() + &format_rule_sets(&[("live", rule)]));
        directory.write_file("log.csv", format!("time,provider,hotel,status\n{},a,1,bad\n", format_timestamp(NOON)));
        directory.run_cli(&format!("blocklist s.yaml --at {}", format_timestamp(NOON))).assert_status(0)
    };
    assert_eq!(run_blocklist(LEARNED_RULE).stderr, "");
    let output = run_blocklist(&LEARNED_RULE.replace("cut_off", "judge_new_keys: true, cut_off"))
        .assert_stderr_contains(&["warning[unlistable_rule]: ", "`judge_new_keys`", "`provider-hotel`"]);
    assert_eq!(output.stderr.lines().count(), 1);
    assert_eq!(list_diagnostic_codes(&output.parse_json()), ["unlistable_rule"]);
}

/// For a week, a service enforces each blocklist until the next. The job reads only the allowed calls, one hour late,
/// from overlapping exports. Each run is a new process, and one run is repeatedly killed.
#[test]
fn closed_loop_job_matches_backtest_decisions() {
    let timing = "update_every: 1h, delay: 1h";
    let rules = format!(
        "{{ scope: provider, when: {{ consecutive_errors: 3 }}, block_for: 1h, {timing} }}, \
         {{ scope: provider-hotel, when: {{ errors: 2, within: 2d }}, block_for: 2h, probation: 1, \
            backoff: {{ factor: 2, max: 1d, reset_after: 12h }}, {timing} }}"
    );
    let directory =
        TestDir::with_scenario(crate::support::CSV_LOG_YAML.to_owned() + &format_rule_sets(&[("live", &rules)]));
    directory.run_cli("simulate log.csv --seed 5 --rows 12000 --days 7 --providers 5 --hotels 60").assert_status(0);
    directory.run_cli_json("run s.yaml --decisions decisions.csv");
    let rows = parse_csv(&directory.read_file("decisions.csv"));
    assert!(rows.iter().filter(|row| row["blocked_by_live"] == "true").count() > 500);

    let mut allowed_rows: Vec<(Time, String)> = Vec::new();
    let mut listed_keys = BTreeSet::new();
    let mut next_run = START_SECONDS * SECOND + 2 * HOUR;
    for row in &rows {
        let time = chrono::DateTime::parse_from_rfc3339(&row["time"]).unwrap().timestamp_micros();
        while next_run < time {
            let exported =
                allowed_rows.iter().filter(|(time, _)| (next_run - 5 * HOUR..=next_run - HOUR).contains(time));
            directory.write_file(
                "recent.csv",
                exported.fold("time,provider,hotel,status\n".to_owned(), |log, (_, line)| log + line),
            );
            let flags = " --log recent.csv --state state";
            if next_run == START_SECONDS * SECOND + 80 * HOUR {
                kill_job_at_increasing_delays(
                    &directory,
                    &format!("blocklist s.yaml --at {}{flags}", format_timestamp(next_run)),
                );
            }
            listed_keys = get_blocked_keys(&run_blocklist_at(&directory, next_run, flags)).into_iter().collect();
            next_run += HOUR;
        }
        let is_blocked = listed_keys.contains(&row["provider"])
            || listed_keys.contains(&format!("{}/{}", row["provider"], row["hotel"]));
        assert_eq!(is_blocked.to_string(), row["blocked_by_live"], "{row:?}");
        if !is_blocked {
            allowed_rows
                .push((time, format!("{},{},{},{}\n", row["time"], row["provider"], row["hotel"], row["status"])));
        }
    }
}

/// Starts the job repeatedly, and kills it after 0 to 12 ms, to interrupt each phase of a run.
fn kill_job_at_increasing_delays(directory: &TestDir, arguments: &str) {
    for delay_micros in (0..12_000).step_by(400) {
        let mut command = Command::new(env!("CARGO_BIN_EXE_stopsell"));
        let mut job = command
            .args(arguments.split(' '))
            .current_dir(directory.join_path(""))
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        std::thread::sleep(std::time::Duration::from_micros(delay_micros));
        job.kill().unwrap();
        job.wait().unwrap();
    }
}

#[test]
fn out_flag_is_ignored_with_warning() {
    create_outage_scenario(NOON)
        .run_cli(&format!("blocklist s.yaml --at {} --out list.json", format_timestamp(NOON)))
        .assert_status(0)
        .assert_stderr_contains(&["warning[ignored_argument]: ", "list.json"]);
}

//! What an unattended job meets: amended rows, quiet hours, wrong clocks and invalid keys. Also what it reports.

use serde_json::{Value, json};
use stopsell::units::{DAY, HOUR, MINUTE, SECOND, Time};

use crate::blocklist_job::{get_blocked_keys, run_blocklist_at};
use crate::support::{START_SECONDS, TestDir, format_rule_sets, format_timestamp, list_diagnostic_codes};

const START: Time = START_SECONDS * SECOND;
const TWO_ERROR_RULE: &str = "{ name: twice, scope: provider, when: { errors: 2, within: 1h }, block_for: 2h }";
const STATE_FLAG: &str = " --state state";

fn write_scenario(directory: &TestDir, log_settings: &str, rules: &str) {
    let log = format!("log: {{ path: log.csv, {log_settings} outcome: {{ success: [ok], error: [bad] }} }}\n");
    directory.write_file("s.yaml", log + &format_rule_sets(&[("live", rules)]));
}

fn create_job(log_settings: &str, rules: &str) -> TestDir {
    let directory = TestDir::new();
    write_scenario(&directory, log_settings, rules);
    directory
}

/// Each row is its time after [`START`], and the cells of `provider`, `outcome` and `extra_columns`.
fn write_log<Cells: AsRef<str>>(
    directory: &TestDir,
    extra_columns: &str,
    rows: impl IntoIterator<Item = (Time, Cells)>,
) {
    let lines =
        rows.into_iter().map(|(time, cells)| format!("{},{}\n", format_timestamp(START + time), cells.as_ref()));
    directory.write_file("log.csv", format!("time,provider,outcome{extra_columns}\n{}", String::from_iter(lines)));
}

fn run_job(directory: &TestDir, time: Time) -> Value {
    run_blocklist_at(directory, START + time, STATE_FLAG)
}

#[test]
fn amended_row_counts_once() {
    let rule = "{ scope: provider, when: { errors: 2, error_rate: 50% }, block_for: 1h }";
    for (first_setting, second_setting, time_amendment) in
        [("", "", 0), ("", "id: id,", 0), ("id: id,", "", 0), ("id: id,", "id: id,", 1)]
    {
        let directory = create_job(first_setting, rule);
        write_log(&directory, ",revenue,id", [(0, "a,ok,100,1"), (SECOND, "a,ok,100,2")]);
        run_job(&directory, MINUTE);
        write_scenario(&directory, second_setting, rule);
        let rows = [(time_amendment, "a,ok,99,1"), (SECOND, "a,ok,,2"), (MINUTE, "a,bad,,3"), (MINUTE, "a,bad,,4")];
        write_log(&directory, ",revenue,id", rows);
        assert_eq!(get_blocked_keys(&run_job(&directory, 2 * MINUTE)), ["a"], "{first_setting} {second_setting}");
    }
}

#[test]
fn quiet_hours_are_learned_from_short_exports_and_a_stopped_export_is_still_rejected() {
    let directory = create_job("", TWO_ERROR_RULE);
    let export_hours = |start: Time, end: Time| {
        write_log(&directory, "", (start..end).step_by(10 * SECOND as usize).map(|time| (time, "a,ok")));
        run_job(&directory, end);
        write_log::<&str>(&directory, "", []);
    };
    export_hours(9 * HOUR, 18 * HOUR);
    export_hours(DAY + 9 * HOUR, DAY + 18 * HOUR);
    for time in [DAY + 19 * HOUR, 2 * DAY + 8 * HOUR] {
        assert_eq!(run_job(&directory, time)["warnings"], json!([]));
    }
    let command = format!("blocklist s.yaml --at {}{STATE_FLAG}", format_timestamp(START + 2 * DAY + 11 * HOUR));
    directory.run_cli(&command).assert_error_code("stale_log");
    directory.write_file("s.yaml", directory.read_file("s.yaml") + "checks: { stale_log: warn }");
    assert_eq!(list_diagnostic_codes(&run_job(&directory, 2 * DAY + 11 * HOUR)), ["stale_log"]);
}

#[test]
fn runs_with_a_clock_a_day_ahead_are_reverted() {
    let directory = create_job("", TWO_ERROR_RULE);
    write_log(&directory, "", [(0, "a,bad"), (SECOND, "a,bad"), (2 * SECOND, "b,bad")]);
    run_job(&directory, MINUTE);
    for time in [DAY, DAY + 5 * MINUTE] {
        write_log(&directory, "", [(time, "c,ok")]);
        assert!(get_blocked_keys(&run_job(&directory, time)).is_empty());
    }
    write_log(&directory, "", [(10 * MINUTE, "b,bad"), (DAY, "c,ok")]);
    let reverted = run_job(&directory, 11 * MINUTE);
    assert_eq!(get_blocked_keys(&reverted), ["a", "b"]);
    assert_eq!(list_diagnostic_codes(&reverted), ["state_reverted"]);
    assert_eq!(run_job(&directory, 12 * MINUTE)["warnings"], json!([]));
}

#[test]
fn run_with_a_clock_behind_loses_no_state() {
    let directory = create_job("", TWO_ERROR_RULE);
    write_log(&directory, "", [(0, "b,ok")]);
    run_job(&directory, MINUTE);
    write_log(&directory, "", [(DAY, "a,bad"), (DAY + SECOND, "a,bad")]);
    run_job(&directory, DAY + MINUTE);
    write_log::<&str>(&directory, "", []);
    assert!(get_blocked_keys(&run_job(&directory, 2 * MINUTE)).is_empty());
    assert_eq!(get_blocked_keys(&run_job(&directory, DAY + 2 * MINUTE)), ["a"]);
}

#[test]
fn rows_from_a_clock_a_day_ahead_are_ignored_with_a_warning() {
    let directory = create_job("", TWO_ERROR_RULE);
    let now = chrono::Utc::now().timestamp_micros() - START;
    let rows = (1..=60).map(|index| (now - index * SECOND, "a,bad"));
    write_log(&directory, "", rows.chain((0..20).map(|index| (now + DAY + index * SECOND, "b,bad"))));
    let blocklist = directory.run_cli("blocklist s.yaml --state state").assert_status(0).parse_json();
    assert_eq!(get_blocked_keys(&blocklist), ["a"]);
    assert_eq!(list_diagnostic_codes(&blocklist), ["future_rows"]);
}

#[test]
fn undecodable_key_is_not_listed_and_its_rows_count_for_other_keys() {
    let pair_rule = "{ scope: provider-hotel, when: { errors: 2 }, block_for: 1h }";
    let directory = create_job("", &format!("{TWO_ERROR_RULE}, {pair_rule}"));
    let log = b"time,provider,hotel,outcome\n1767225600,a,H\xf4tel,bad\n1767225601,a,H\xf4tel,bad\n";
    let blocklist = run_job(directory.write_file("log.csv", log), MINUTE);
    assert_eq!(get_blocked_keys(&blocklist), ["a"]);
    assert_eq!(list_diagnostic_codes(&blocklist), ["undecodable_key"]);
}

#[test]
fn cell_with_several_providers_is_skipped() {
    let directory = create_job("", TWO_ERROR_RULE);
    let providers = ["a", "b", "\"a, b\"", "\"a, b\"", "10.0.0.1:80 : 10.0.0.2:80", "10.0.0.1:80 : 10.0.0.2:80"];
    let providers = providers.into_iter().chain(["\"Smith, Jones\""; 2]);
    write_log(&directory, "", (0..).zip(providers.map(|provider| format!("{provider},bad"))));
    let blocklist = run_blocklist_at(&directory, START + MINUTE, " --metrics job.prom");
    assert_eq!(get_blocked_keys(&blocklist), ["Smith, Jones"]);
    assert_eq!(list_diagnostic_codes(&blocklist), ["skipped_rows"]);
    assert!(directory.read_file("job.prom").contains("stopsell_skipped_rows{rule_set=\"live\"} 4\n"));
}

#[test]
fn each_start_and_end_of_a_block_is_reported_once() {
    let directory = create_job("", TWO_ERROR_RULE);
    let list_changes = |time: Time, failing_providers: &[&str]| {
        let rows = failing_providers.iter().map(|provider| (time, format!("{provider},bad")));
        write_log(&directory, "", rows.clone().chain(rows).chain([(time, "z,ok".to_owned())]));
        let blocklist = run_job(&directory, time);
        ["started", "ended"].map(|field| get_blocked_keys(&json!({ "blocked": blocklist[field] })).concat())
    };
    assert_eq!(list_changes(0, &["a", "b"]), ["ab", ""]);
    assert_eq!(list_changes(HOUR, &["c"]), ["c", ""]);
    assert_eq!(list_changes(2 * HOUR + MINUTE, &["b"]), ["b", "ab"]);
    let static_rule = "{ scope: provider, always: [d] }";
    write_scenario(&directory, "", &format!("{static_rule}, {}", TWO_ERROR_RULE.replace("twice", "renamed")));
    assert_eq!(list_changes(2 * HOUR + 2 * MINUTE, &[]), ["d", ""]);
    write_scenario(&directory, "", static_rule);
    assert_eq!(list_changes(2 * HOUR + 3 * MINUTE, &[]), ["", "bc"]);
}

#[test]
fn metrics_escape_names_and_a_bad_path_leaves_the_state_unchanged() {
    let directory = TestDir::with_scenario(format!(
        "log: {{ path: log.csv, outcome: {{ success: [ok], error: [bad] }} }}\n\
         rule_sets: [{{ name: 'a\"}} 1 \\', rules: [{}], guards: {{ budget: {{ max: 100%, over: 1d }} }} }}]",
        TWO_ERROR_RULE.replace("twice", r#""line\nbreak""#)
    ));
    write_log(&directory, "", [(0, "a,ok"), (SECOND, "a,bad"), (2 * SECOND, "a,bad"), (3 * SECOND, "b,unlisted")]);
    let command = format!("blocklist s.yaml --at {}{STATE_FLAG} --metrics", format_timestamp(START + MINUTE));
    for (path, code) in
        [("log.csv", "output_overwrites_input"), ("state", "invalid_argument"), ("s.yaml/x", "io_error")]
    {
        directory.run_cli(&format!("{command} {path}")).assert_error_code(code);
    }
    assert!(!directory.join_path("state").exists());
    directory.run_cli(&format!("{command} job.prom")).assert_status(0);
    insta::assert_snapshot!("metrics", directory.read_file("job.prom"));
}

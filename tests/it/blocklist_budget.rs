//! The budget guard in a scheduled `blocklist` job, in a closed loop with a service that enforces its lists.

use std::collections::BTreeSet;

use serde_json::Value;
use stopsell::units::{DAY, HOUR, MINUTE, SECOND, Time};

use crate::blocklist_job::{get_blocked_keys, run_blocklist_at};
use crate::log_editing::CsvRow;
use crate::support::{START_SECONDS, TestDir, format_timestamp, list_diagnostic_codes, parse_csv, to_f64};

const JOB_INTERVAL: Time = 6 * HOUR;
const START_TIME: Time = START_SECONDS * SECOND;
const END_TIME: Time = START_TIME + 20 * DAY;
const BUDGET_SHARE: f64 = 0.02;
const BUDGET: &str = "budget: { max: 2%, over: 30d }";
const PAIR_RULE: &str = "{ scope: provider-hotel, when: { errors: 1, within: 6h }, block_for: 12h, update_every: 6h }";
const PROVIDER_RULE: &str = "{ scope: provider, when: { errors: 5, within: 6h }, block_for: 6h, update_every: 6h }";

fn format_scenario(log_settings: &str, rules: &str, guards: &str) -> String {
    format!(
        "log: {{ path: log.csv, {log_settings} outcome: {{ column: status, success: [ok], otherwise: error }} }}\n\
         rule_sets: [{{ name: live, guards: {{ {guards} }}, rules: [{rules}] }}]"
    )
}

fn create_scenario(log_settings: &str, rules: &str, guards: &str) -> TestDir {
    let directory = TestDir::with_scenario(format_scenario(log_settings, rules, guards));
    directory.run_cli("simulate log.csv --seed 5 --rows 8000 --days 20 --providers 4 --hotels 30").assert_status(0);
    directory
}

fn create_sampled_scenario(log_settings: &str) -> TestDir {
    create_scenario(log_settings, PAIR_RULE, &format!("let_through: 5%, {BUDGET}"))
}

fn parse_row_time(row: &CsvRow) -> Time {
    chrono::DateTime::parse_from_rfc3339(&row["time"]).unwrap().timestamp_micros()
}

#[derive(Clone, Copy, Default)]
struct Service {
    /// It allows one of every this many listed calls.
    sampling_period: Option<usize>,
    logs_decisions: bool,
    job_flags: &'static str,
}

/// Runs the job after each `JOB_INTERVAL`, on an export of the last two intervals. Returns the share of revenue that the
/// service blocked, and the last blocklist.
fn run_closed_loop(directory: &TestDir, service: Service) -> (f64, Value) {
    let rows = parse_csv(&directory.read_file("log.csv"));
    let is_sale = |row: &CsvRow| row["status"] == "ok" && (!row.contains_key("session") || row["stage"] == "book");
    let get_revenue = |row: &CsvRow| if is_sale(row) { row["revenue"].parse().unwrap() } else { 0.0 };
    let get_list_time = |row: &CsvRow| ((parse_row_time(row) - 1) / JOB_INTERVAL + 1) * JOB_INTERVAL;
    let (mut listed_keys, mut listed_call_count, mut lost_revenue) = (BTreeSet::new(), 0, 0.0);
    let (mut previous_rows, mut blocklist) = (Vec::new(), Value::Null);
    for interval_rows in rows.chunk_by(|left, right| get_list_time(left) == get_list_time(right)) {
        let mut logged_rows = Vec::new();
        for mut row in interval_rows.iter().cloned() {
            let is_listed = listed_keys.contains(&row["provider"])
                || listed_keys.contains(&format!("{}/{}", row["provider"], row["hotel"]));
            listed_call_count += usize::from(is_listed);
            let is_sampled = service.sampling_period.is_some_and(|period| listed_call_count % period == 0);
            let decision = match (is_listed, is_sampled) {
                (false, _) => "allowed",
                (true, true) => "sampled",
                (true, false) => "blocked",
            };
            if decision == "blocked" {
                lost_revenue += get_revenue(&row);
                row.insert("status".to_owned(), String::new());
            }
            if service.logs_decisions {
                row.insert("decision".to_owned(), decision.to_owned());
            }
            if service.logs_decisions || decision != "blocked" {
                logged_rows.push(row);
            }
        }
        previous_rows.extend(logged_rows.iter().cloned());
        directory.write_rows("recent.csv", &std::mem::replace(&mut previous_rows, logged_rows));
        let flags = format!(" --log recent.csv --state state{}", service.job_flags);
        blocklist = run_blocklist_at(directory, get_list_time(&interval_rows[0]), &flags);
        listed_keys = get_blocked_keys(&blocklist).into_iter().collect();
    }
    (lost_revenue / rows.iter().map(get_revenue).sum::<f64>(), blocklist)
}

/// Asserts that the true cost is a useful part of the budget, and that the guard's estimate is near it.
#[track_caller]
fn assert_budget_is_met(directory: &TestDir, service: Service) {
    let (lost_share, blocklist) = run_closed_loop(directory, service);
    let estimated_share = to_f64(&blocklist["guards"]["budget_spent"]) * BUDGET_SHARE;
    assert!((BUDGET_SHARE / 3.0..BUDGET_SHARE).contains(&lost_share), "{lost_share}");
    assert!((0.7..1.5).contains(&(estimated_share / lost_share)), "{estimated_share} for a true {lost_share}");
    assert!(list_diagnostic_codes(&blocklist).is_empty(), "{blocklist}");
}

#[test]
fn rules_overspend_without_the_guard() {
    for rule in [PAIR_RULE, PROVIDER_RULE] {
        let (lost_share, _) = run_closed_loop(&create_scenario("", rule, ""), Service::default());
        assert!(lost_share > 2.0 * BUDGET_SHARE, "{lost_share}");
    }
}

#[test]
fn budget_is_met_at_any_sample_rate() {
    for (percent, sampling_period) in [(0, None), (1, Some(100)), (10, Some(10)), (50, Some(2))] {
        let directory = create_scenario("", PAIR_RULE, &format!("let_through: {percent}%, {BUDGET}"));
        assert_budget_is_met(&directory, Service { sampling_period, ..Service::default() });
    }
}

#[test]
fn budget_is_met_if_the_service_ignores_let_through() {
    assert_budget_is_met(&create_sampled_scenario(""), Service::default());
}

#[test]
fn call_that_two_rules_list_is_charged_once() {
    let directory = create_scenario("", &format!("{PAIR_RULE}, {PROVIDER_RULE}"), BUDGET);
    assert_budget_is_met(&directory, Service::default());
}

#[test]
fn static_list_is_lifted_when_the_budget_is_spent() {
    let directory = create_scenario("", "{ scope: provider, always: [provider-03] }", BUDGET);
    assert_budget_is_met(&directory, Service::default());
}

#[test]
fn budget_is_met_with_recorded_decisions() {
    let service = Service { sampling_period: Some(20), logs_decisions: true, ..Service::default() };
    assert_budget_is_met(&create_sampled_scenario("decision: decision,"), service);
}

#[test]
fn session_is_charged_once_for_its_sale() {
    for (decision_setting, logs_decisions) in [("", false), ("decision: decision,", true)] {
        let log_settings = format!("{decision_setting} session: session, revenue: {{ only: {{ stage: [book] }} }},");
        let directory = TestDir::with_scenario(format_scenario(&log_settings, PAIR_RULE, BUDGET));
        directory
            .run_cli("simulate log.csv --sessions --rows 24000 --days 20 --providers 4 --hotels 100")
            .assert_status(0);
        assert_budget_is_met(&directory, Service { logs_decisions, ..Service::default() });
    }
}

#[test]
fn listed_key_is_not_charged_while_keep_open_allows_it() {
    let guards = format!("keep_open: [hotel], let_through: 5%, {BUDGET}");
    let directory = TestDir::with_scenario(format_scenario("", PAIR_RULE, &guards));
    directory.run_cli("simulate log.csv --rows 2000 --days 5 --providers 4 --hotels 30 --offers 1").assert_status(0);
    let (_, blocklist) = run_closed_loop(&directory, Service { sampling_period: Some(1), ..Service::default() });
    assert!(!get_blocked_keys(&blocklist).is_empty());
    assert_eq!(to_f64(&blocklist["guards"]["budget_spent"]), 0.0);
}

#[test]
fn shadow_job_matches_stateless_job() {
    let directory = create_sampled_scenario("");
    let service = Service { sampling_period: Some(1), job_flags: " --shadow", ..Service::default() };
    let (_, stateful) = run_closed_loop(&directory, service);
    let stateless = run_blocklist_at(&directory, END_TIME, "");
    assert_eq!(stateful["blocked"], stateless["blocked"]);
    assert_eq!(stateful["guards"], stateless["guards"]);
    assert!(to_f64(&stateless["guards"]["budget_spent"]) > 0.3);
}

#[test]
fn recorded_sample_is_no_evidence_and_recorded_blocked_row_is_charged_once() {
    let rule = "{ scope: provider, when: { errors: 1 }, block_for: 1h }";
    let directory =
        TestDir::with_scenario(format_scenario("decision: decision,", rule, "budget: { max: 50%, over: 1d }"));
    let rows = ["a,allowed,ok,1000", "a,sampled,bad,10", "b,allowed,bad,10", "c,blocked,,100"];
    let lines =
        (0..).zip(rows).map(|(minute, row)| format!("{},{row}\n", format_timestamp(START_TIME + minute * MINUTE)));
    directory.write_file("log.csv", "time,provider,decision,status,revenue\n".to_owned() + &lines.collect::<String>());
    let [stateless, first, repeated] = ["", " --state state", " --state state"]
        .map(|flags| run_blocklist_at(&directory, START_TIME + 5 * MINUTE, flags));
    assert_eq!(get_blocked_keys(&stateless), ["b"]);
    // At most 100 ÷ (50% × 1,100), if the blocked call was certain to succeed.
    assert!((0.1..0.182).contains(&to_f64(&stateless["guards"]["budget_spent"])), "{stateless}");
    assert_eq!(first, stateless);
    assert_eq!([&repeated["blocked"], &repeated["guards"]], [&first["blocked"], &first["guards"]]);
}

#[test]
fn rows_before_recorded_behind_period_are_not_treated_as_sample() {
    let log_settings = format!("recorded_behind: {{ rule_set: live, from: {} }},", format_timestamp(END_TIME));
    let [declared, undeclared] =
        [&log_settings, ""].map(|settings| run_blocklist_at(&create_sampled_scenario(settings), END_TIME, ""));
    assert_eq!([&declared["blocked"], &declared["guards"]], [&undeclared["blocked"], &undeclared["guards"]]);
}

#[test]
fn budget_needs_state_or_a_sample_on_censored_log() {
    let directory = create_scenario("recorded_behind: live,", PAIR_RULE, BUDGET);
    directory.run_cli("blocklist s.yaml --at 2026-01-20").assert_error_code("budget_without_sample");
    directory.run_cli("blocklist s.yaml --at 2026-01-20 --state state").assert_status(0);
}

#[test]
fn stateless_job_weights_its_sample_and_warns_unless_it_is_a_shadow() {
    let rule = "{ scope: provider, when: { errors: 1 }, block_for: 1h }";
    let directory = TestDir::with_scenario(format_scenario("", rule, &format!("let_through: 5%, {BUDGET}")));
    let now = chrono::Utc::now().timestamp_micros();
    let lines = [(4, "b,ok,100000"), (3, "a,ok,1"), (2, "a,bad,1"), (1, "a,ok,1")]
        .map(|(minutes_ago, row)| format!("{},{row}\n", format_timestamp(now - minutes_ago * MINUTE)));
    directory.write_file("log.csv", "time,provider,status,revenue\n".to_owned() + &lines.concat());
    let [enforced, shadow] =
        ["blocklist s.yaml", "blocklist s.yaml --shadow"].map(|command| directory.run_cli_json(command));
    assert_eq!(list_diagnostic_codes(&enforced), ["budget_without_state"]);
    assert!(list_diagnostic_codes(&shadow).is_empty());
    assert!(to_f64(&enforced["guards"]["budget_spent"]) > 2.0 * to_f64(&shadow["guards"]["budget_spent"]));
}

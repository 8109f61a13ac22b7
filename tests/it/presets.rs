//! `log.preset`: what the attempts of a proxy's log mean for the results, and for `init`.

use std::io::Write;

use serde_json::{Value, json};

use crate::support::{START_SECONDS, TestDir, format_timestamp, to_f64};

const REQUEST_COUNT: usize = 3_000;
/// With it every request fails, so its reduction in failed sessions gives the share that fail without it.
const BLOCK_ALL_RULE_SET: &str = "{ name: all, rules: [{ scope: [upstream], always: [default, pay] }] }";

/// The server and status of each attempt. The server `pay` means that none was left.
type Attempts = Vec<(String, u16)>;

fn format_server(index: usize) -> String {
    format!("10.0.0.{}:80", 1 + index % 3)
}

/// Request `index` starts at 100 ms times its index, and each attempt takes `seconds`.
fn format_nginx_line(index: usize, attempts: &Attempts, seconds: f64) -> String {
    let join = |format: &dyn Fn(&(String, u16)) -> String| attempts.iter().map(format).collect::<Vec<_>>().join(", ");
    let get_duration = |(server, _): &(String, u16)| if server == "pay" { 0.0 } else { seconds };
    let total: f64 = attempts.iter().map(get_duration).sum();
    format!(
        "192.0.2.1 {:.3} \"GET /{index} HTTP/1.1\" {} {total:.3} \"{}\" \"{}\" \"{}\"\n",
        START_SECONDS as f64 + index as f64 / 10.0 + total,
        attempts[attempts.len() - 1].1,
        join(&|(server, _)| server.clone()),
        join(&|(_, status)| status.to_string()),
        join(&|attempt| format!("{:.3}", get_duration(attempt))),
    )
}

/// Of each hundred requests, one fails, one succeeds at its retry, one is rate-limited and one is cancelled.
fn format_nginx_log(indices: std::ops::Range<usize>) -> String {
    let format_line = |index: usize| {
        let statuses: &[u16] = match index % 100 {
            10 => &[504, 200],
            20 => &[500],
            30 => &[429],
            40 => &[499],
            _ => &[200],
        };
        format_nginx_line(index, &(index..).map(format_server).zip(statuses.iter().copied()).collect(), 5.0)
    };
    indices.map(format_line).collect()
}

fn create_scenario(settings: &str, log: &str) -> TestDir {
    let directory =
        TestDir::with_scenario(format!("log: {{ path: logs, {settings} }}\nrule_sets: [{BLOCK_ALL_RULE_SET}]"));
    directory.write_file("logs/access.log", log);
    directory
}

fn compute_failed_share(block_all_result: &Value) -> f64 {
    block_all_result["failed_session_reduction"].as_f64().map_or(0.0, |reduction| 1.0 / (1.0 - reduction))
}

/// Asserts the counts of attempts, errors, requests and failed requests.
#[track_caller]
fn assert_counts(directory: &TestDir, [attempt_count, error_count, request_count, failed_count]: [u32; 4]) {
    let result = directory.run_cli_json("run s.yaml");
    assert_eq!([&result["log"]["transactions"], &result["log"]["errors"]], [attempt_count, error_count]);
    let failed_share = compute_failed_share(&result["rule_sets"][0]);
    assert!((failed_share * f64::from(request_count) - f64::from(failed_count)).abs() < 1e-6, "{failed_share}");
}

/// Runs `init` with `flags`, and returns the counts of attempts and errors under its scenario.
#[track_caller]
fn count_attempts_after_init(directory: &TestDir, flags: &str) -> Value {
    directory.run_cli(&format!("init logs{flags}")).assert_status(0);
    let result = directory.run_cli_json("run scenarios/logs.yaml");
    json!([result["log"]["transactions"], result["log"]["errors"]])
}

#[test]
fn retry_that_succeeds_is_no_failed_request_and_each_key_can_be_overridden() {
    let cases = [
        ("", [1_000, 20, 990, 10]),
        ("outcome: { error: [5xx, 429] }", [1_000, 30, 990, 20]),
        ("outcome: { ignore: [429] }", [990, 20, 980, 10]),
        ("outcome: { error: [5xx, 499] }", [1_010, 30, 1_000, 20]),
        ("outcome: { success: [2xx] }, latency: 1s", [1_000, 30, 990, 20]),
        ("latency: { default: 1s }, except: { request: [\"GET /20 HTTP/1.1\"] }", [999, 19, 989, 9]),
    ];
    for (settings, expected) in cases {
        let directory = create_scenario(&format!("preset: nginx, {settings}"), &format_nginx_log(0..1_000));
        assert_counts(&directory, expected);
    }
}

#[test]
fn server_that_recovers_is_not_schema_drift() {
    let format_line = |index: usize| {
        let usual_status = if index < 600 && index.is_multiple_of(3) { 503 } else { 200 };
        let status = if index.is_multiple_of(50) { 500 } else { usual_status };
        format_nginx_line(index, &vec![(format_server(index), status)], 0.02)
    };
    let directory = create_scenario("preset: nginx", &(0..REQUEST_COUNT).map(format_line).collect::<String>());
    assert_counts(&directory, [3_000, 256, 3_000, 256]);
}

#[test]
fn invalid_preset_settings_are_rejected() {
    let cases = [
        ("preset: ngnix", "invalid_setting"),
        ("preset: nginx, fields: { upstream_adr: x }", "invalid_setting"),
        ("preset: otlp, log_format: x", "invalid_setting"),
        ("log_format: x, outcome: { error: [5xx] }", "missing_setting"),
        ("preset: nginx, log_format: $msec $status", "missing_proxy_field"),
    ];
    for (settings, code) in cases {
        create_scenario(settings, &format_nginx_log(0..10)).run_cli("run s.yaml").assert_error_code(code);
    }
}

#[test]
fn init_recognizes_rotated_and_compressed_files() {
    let directory = create_scenario("preset: nginx", "");
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(format_nginx_log(0..600).as_bytes()).unwrap();
    directory.write_file("logs/access.log.1", format_nginx_log(600..1_000));
    directory.write_file("logs/access.log.2.gz", encoder.finish().unwrap());
    assert_eq!(count_attempts_after_init(&directory, " --error 5xx,429"), json!([1_000, 30]));
    directory.write_file("logs/access.log", format_nginx_log(800..1_000));
    directory.run_cli("run s.yaml").assert_error_code("duplicate_rows");
}

/// Every tenth request fails at its first server, and has a second line from `retry_offset` servers on, if that is set.
fn format_envoy_log(flags: &str, retry_offset: Option<usize>) -> String {
    let format_line = |index: usize, delay: i64, outcome: &str, server: usize| {
        let time = format_timestamp((START_SECONDS + index as i64) * 1_000_000 + delay);
        let server = format_server(server);
        format!("[{time}] \"GET / HTTP/2\" {outcome} 0 5 9 - \"-\" \"curl\" \"r{index}\" \"pay\" \"{server}\"\n")
    };
    let format_request = |index: usize| match index % 10 {
        0 => {
            let retry = retry_offset.map(|offset| format_line(index, 30_000, "200 -", index + offset));
            format_line(index, 0, &format!("503 {flags}"), index) + &retry.unwrap_or_default()
        }
        _ => format_line(index, 0, "200 -", index),
    };
    (0..200).map(format_request).collect()
}

#[test]
fn retry_at_the_same_host_hides_the_error() {
    let directory = create_scenario("preset: envoy", &format_envoy_log("-", Some(0)));
    assert_counts(&directory, [220, 20, 200, 0]);
}

#[test]
fn init_asks_whether_envoy_retries_unless_the_log_shows_it() {
    let directory = create_scenario("preset: envoy", &format_envoy_log("-", None));
    directory
        .run_cli("init logs")
        .assert_required_question("unknown_retries")
        .assert_stderr_contains(&["upstream_log"]);
    directory.run_cli("init logs --retries hidden").assert_error_code("hidden_retries");
    assert_eq!(count_attempts_after_init(&directory, " --retries none"), json!([200, 20]));
    create_scenario("preset: envoy", &format_envoy_log("-", Some(1))).run_cli("init logs").assert_status(0);
}

#[test]
fn log_that_hides_retries_is_rejected() {
    create_scenario("preset: istio", &format_envoy_log("URX", None))
        .run_cli("run s.yaml")
        .assert_error_code("hidden_retries")
        .assert_stderr_contains(&["20 requests", "upstream_log"]);
    let format_haproxy_log = |retries: &str| {
        let format_line = |second: usize| {
            let (status, retries) = if second.is_multiple_of(10) { (503, retries) } else { (200, "0") };
            format!(
                "192.0.2.1:{second} [02/Mar/2026:09:00:{second:02}.000] web pay/a 0/0/1/8/9 {status} 5 - - ---- 1/1/0/0/{retries} 0/0 \"GET / HTTP/2\"\n"
            )
        };
        (0..60).map(format_line).collect::<String>()
    };
    let directory = create_scenario("preset: haproxy", &format_haproxy_log("+1"));
    directory.run_cli("run s.yaml").assert_error_code("hidden_retries").assert_stderr_contains(&["6 requests"]);
    directory.write_file("logs/access.log", format_haproxy_log("0")).run_cli("init logs").assert_status(0);
    assert_counts(&directory, [60, 6, 60, 6]);
}

/// Simulates a round-robin proxy with no retries, which blocks a server for 10 s after two errors in a row if
/// `has_breaker`. Returns its log and the number of failed requests.
fn simulate_proxy(has_breaker: bool, is_failing: fn(usize, usize) -> bool) -> (String, usize) {
    let (mut log, mut failed_count) = (String::new(), 0);
    let (mut streaks, mut blocked_through, mut server) = ([0; 3], [None; 3], 0);
    for index in 0..REQUEST_COUNT {
        let next = (1..=3).map(|step| (server + step) % 3).find(|next| blocked_through[*next] < Some(index));
        let mut attempt = ("pay".to_owned(), 502);
        if let Some(next) = next {
            server = next;
            attempt = (format_server(server), if is_failing(server, index) { 500 } else { 200 });
            streaks[server] = if attempt.1 == 500 { streaks[server] + 1 } else { 0 };
            if has_breaker && streaks[server] == 2 {
                (streaks[server], blocked_through[server]) = (0, Some(index + 100));
            }
        }
        failed_count += usize::from(attempt.1 != 200);
        log += &format_nginx_line(index, &vec![attempt], 0.02);
    }
    (log, failed_count)
}

#[test]
fn requests_that_a_live_breaker_diverted_or_failed_are_reconstructed() {
    // One server has long outages, and all three share one.
    let is_failing = |server, index| server == 0 && index % 1_000 > 600 || (1_100..1_400).contains(&index);
    let (log, live_failed_count) = simulate_proxy(true, is_failing);
    let (_, unguarded_failed_count) = simulate_proxy(false, is_failing);
    let directory = TestDir::with_scenario(format!(
        "log: {{ path: log, preset: nginx, recorded_behind: live }}\nrule_sets: [{BLOCK_ALL_RULE_SET}, \
         {{ name: live, rules: [{{ scope: provider, when: {{ consecutive_errors: 2 }}, block_for: 10s }}] }}]"
    ));
    let result = directory.write_file("log", &log).run_cli_json("run s.yaml");
    assert_eq!(result["log"]["blocked"], log.matches("\"pay\"").count());
    let failed_count = compute_failed_share(&result["rule_sets"][0]) * REQUEST_COUNT as f64;
    let reduction = to_f64(&result["rule_sets"][1]["failed_session_reduction"]);
    for (estimate, actual) in
        [(failed_count, unguarded_failed_count), (failed_count * (1.0 - reduction), live_failed_count)]
    {
        assert!(
            (estimate / actual as f64 - 1.0).abs() < 0.25,
            "estimated {estimate} failed requests, and had {actual}"
        );
    }
}

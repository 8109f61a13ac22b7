//! `tune` on a log of parallel searches, where an error beside another provider's offer is invisible.

use std::fmt::Write;

use serde_json::{Value, json};

use crate::support::{START_SECONDS, TestDir, format_rule_sets, format_timestamp, to_f64};

const LOG_YAML: &str = "log:
  path: log.csv
  session: visit
  revenue: { column: price, only: { stage: [book] } }
  outcome: { column: status, success: [ok] }
fallback: { accept: 50% }
";
const BLOCK_BROKEN_RULE: &str = "{ scope: provider, always: [broken] }";

/// Each of 2,000 sessions searches three providers and books one. `noisy` fails 90% of its searches, which is 1,800
/// invisible errors, and sells in 10% of the sessions. `broken` is chosen in 20% of them, and fails 200 of those 400
/// bookings. At an `accept` of 50%, blocking either one loses about 100 of 1,800 sales, or 5.6%, before any gain.
fn create_scenario(settings: &str) -> TestDir {
    let mut log = "time,visit,stage,provider,hotel,status,price\n".to_owned();
    for session_index in 0..2_000 {
        let mut write_row = |offset_seconds: i64, stage: &str, provider: &str, is_error: bool| {
            let time = format_timestamp((START_SECONDS + 120 * session_index + offset_seconds) * 1_000_000);
            let status = if is_error { "timeout" } else { "ok" };
            writeln!(log, "{time},{session_index},{stage},{provider},h,{status},100").unwrap();
        };
        let remainder = session_index % 10;
        for provider in ["good", "noisy", "broken"] {
            write_row(0, "search", provider, provider == "noisy" && remainder != 0);
        }
        let chosen_provider = match remainder {
            0 => "noisy",
            3 | 7 => "broken",
            _ => "good",
        };
        write_row(30, "book", chosen_provider, remainder == 3);
    }
    let directory = TestDir::with_scenario(format!("{LOG_YAML}{settings}\n"));
    directory.write_file("log.csv", log);
    directory
}

fn find_best(settings: &str, arguments: &str) -> Value {
    create_scenario(settings).run_cli_json(format!("tune s.yaml {arguments}").trim_end())["best"].take()
}

#[test]
fn budget_is_not_spent_on_invisible_errors() {
    // The budget would allow both providers.
    let best = find_best("", "--kinds always --budget 15%");
    assert_eq!(best["rules"][0]["always"], json!(["broken"]));
    assert!(to_f64(&best["train"]["failed_session_reduction"]) > 0.8, "{best}");
    // Precision counts calls: of the 12 calls to `broken` in 10 sessions, 1 fails.
    assert!((to_f64(&best["train"]["precision"]) - 1.0 / 12.0).abs() < 0.01, "{best}");
}

#[test]
fn budget_is_compared_with_net_lost_revenue() {
    // `broken` has 11% of the revenue, and its failed bookings that move to `good` make up for the customers who leave.
    let best = find_best("", "--kinds always --budget 2%");
    assert_eq!(best["rules"][0]["always"], json!(["broken"]));
}

#[test]
fn rule_pinned_to_searches_is_credited_with_the_failed_bookings() {
    let best = find_best("tune: { pin: { only: { stage: [search] } } }", "--kinds always --budget 15%");
    assert_eq!(best["rules"][0]["always"], json!(["broken"]));
}

#[test]
fn net_value_uses_the_error_cost_of_each_row() {
    let economics = "economics: { error_cost: { by: stage, search: 0, book: 40 }, margin: 12% }";
    let best = find_best(economics, "--kinds always");
    assert_eq!(best["rules"][0]["always"], json!(["broken"]));
    assert!(to_f64(&best["train"]["net_value"]) > 0.0, "{best}");
}

#[test]
fn rule_set_with_negative_net_value_is_not_recommended() {
    // Blocking both providers avoids every failed session within the budget, and loses the sales of `noisy`.
    let grid = "tune: { budget: 15%, rules: [{ scope: provider, always: [broken, noisy] }] }";
    let find_best_at_cost = |error_cost: u32| {
        let costs = format!("{{ by: stage, search: 0, book: {error_cost} }}");
        find_best(&format!("{grid}\neconomics: {{ error_cost: {costs}, margin: 12% }}"), "")
    };
    assert!(find_best_at_cost(1).is_null());
    assert!(find_best_at_cost(40).is_object());
}

#[test]
fn user_defined_set_with_higher_net_value_is_recommended() {
    let settings = format!(
        "tune: {{ rules: [{{ scope: provider, always: [broken, noisy] }}] }}
economics: {{ error_cost: {{ by: stage, search: 0, book: 40 }}, margin: 12% }}\n{}",
        format_rule_sets(&[("current", BLOCK_BROKEN_RULE)])
    );
    assert_eq!(find_best(&settings, "")["yours"], "current");
}

//! Rule sets that are judged on a log recorded behind a live one: estimates, bounds, gates and tuning.
//!
//! The true values come from the same simulated traffic with no rule. Run with `--nocapture` to print the coverage.

use std::collections::HashMap;

use serde_json::Value;
use stopsell::units::MILLISECOND;

use crate::customer_simulation::FUNNEL_LOG_YAML;
use crate::log_editing::CsvRow;
use crate::parallel_seller::{ParallelSeller, SellerConfig};
use crate::support::{CSV_LOG_YAML, TestDir, has_diagnostic, parse_csv, to_f64};

pub const LIVE_RULE: &str = "{ scope: provider, when: { errors: 4, error_rate: 20%, within: 30m }, block_for: 1h }";
const CHALLENGERS: &str = "\
    { name: longer, rules: [{ scope: provider, when: { errors: 8, error_rate: 20%, within: 1h }, block_for: 8h }] }, \
    { name: shorter, rules: [{ scope: provider, when: { errors: 4, error_rate: 20%, within: 30m }, block_for: 15m }] }, \
    { name: pair, rules: [{ scope: provider-hotel, when: { errors: 2, error_rate: 50%, within: 6h }, block_for: 6h }] }";
const LOST_SHARE: &str = "lost_revenue_share";
const REDUCTION: &str = "error_rate_reduction";

/// What production does and logs.
#[derive(Debug, Clone, Copy)]
pub struct Production {
    let_through: &'static str,
    logs_decisions: bool,
}

pub const NO_SAMPLE: Production = Production { let_through: "0%", logs_decisions: false };
const SAMPLE: Production = Production { let_through: "5%", logs_decisions: false };
pub const DECISIONS: Production = Production { let_through: "5%", logs_decisions: true };

impl Production {
    fn format_live_settings(self, rules: &str) -> String {
        format!("rules: [{rules}], guards: {{ let_through: {} }}", self.let_through)
    }

    /// `log_yaml`, with the settings that declare this production.
    fn format_log(self, log_yaml: &str) -> String {
        let decision = if self.logs_decisions { "decision: decision, " } else { "" };
        log_yaml.replacen("path:", &format!("recorded_behind: live, {decision}path:"), 1)
    }

    /// Writes a simulated `log.csv` as production would log it behind `live_rules`, and an `s.yaml` with the live rule
    /// set and `challengers`. Also returns their result on the complete log.
    pub fn record_log(self, seed: u64, live_rules: &str, challengers: &str) -> (TestDir, Value) {
        let directory = TestDir::new();
        let flags = "--rows 60000 --days 30 --providers 4 --hotels 60";
        directory.run_cli(&format!("simulate log.csv --seed {seed} {flags}")).assert_status(0);
        let rule_sets = format!("{{ name: live, {} }}, {challengers}", self.format_live_settings(live_rules));
        directory.write_file(
            "s.yaml",
            format!("{CSV_LOG_YAML}rule_sets: [{rule_sets}, {{ name: all, rules: [{live_rules}] }}]"),
        );
        let true_result = directory.run_cli_json("run s.yaml --decisions out.csv");
        let mut rows = parse_csv(&directory.read_file("out.csv"));
        rows.retain_mut(|row| {
            let [is_blocked, is_in_block] = ["blocked_by_live", "blocked_by_all"].map(|column| row[column] == "true");
            row.retain(|column, _| !column.starts_with("blocked_by_"));
            if self.logs_decisions {
                let decision = if is_blocked {
                    "blocked"
                } else if is_in_block {
                    "sampled"
                } else {
                    "allowed"
                };
                row.insert("decision".to_owned(), decision.to_owned());
                row.extend(is_blocked.then(|| ("status".to_owned(), String::new())));
            }
            self.logs_decisions || !is_blocked
        });
        directory.write_rows("log.csv", &rows);
        directory.write_file("s.yaml", format!("{}rule_sets: [{rule_sets}]\n", self.format_log(CSV_LOG_YAML)));
        (directory, true_result)
    }
}

pub fn append_settings(directory: &TestDir, settings: &str) {
    directory.write_file("with.yaml", directory.read_file("s.yaml") + settings);
}

/// Compares estimates and bounds with true values.
#[derive(Default)]
struct Coverage {
    covered_count: usize,
    /// The widths of the bounds, and the errors of the estimates, relative to the true values.
    widths: Vec<f64>,
    errors: Vec<f64>,
}

impl Coverage {
    fn add_result(&mut self, result: &Value, true_result: &Value, metrics: &[&str]) {
        for (index, rule_set) in result["rule_sets"].as_array().unwrap().iter().enumerate() {
            for metric in metrics {
                let expected = to_f64(&true_result["rule_sets"][index][metric]);
                let [low, high] = [0, 1].map(|side| to_f64(&rule_set["bounds"][metric][side]));
                self.covered_count += usize::from((low..=high).contains(&expected));
                self.widths.push((high - low) / expected.abs());
                self.errors.push((to_f64(&rule_set[metric]) / expected - 1.0).abs());
            }
        }
    }

    #[track_caller]
    fn assert_at_least(mut self, label: impl std::fmt::Debug, min_coverage: f64, max_width: f64, max_error: f64) {
        let count = self.widths.len();
        let [width, error] = [&mut self.widths, &mut self.errors]
            .map(|values| *values.select_nth_unstable_by(count / 2, f64::total_cmp).1);
        let summary = format!(
            "{label:?}: {} of {count} covered, median width {width:.2} and error {error:.2}",
            self.covered_count
        );
        println!("{summary}");
        assert!(
            self.covered_count as f64 >= min_coverage * count as f64 && width <= max_width && error <= max_error,
            "{summary}"
        );
    }
}

#[test]
fn bounds_cover_the_true_values_of_the_live_set_and_of_challengers() {
    for (production, max_width) in [(NO_SAMPLE, 1.5), (SAMPLE, 1.2), (DECISIONS, 0.7)] {
        let mut coverage = Coverage::default();
        for seed in 1..=8 {
            let (directory, true_result) = production.record_log(seed, LIVE_RULE, CHALLENGERS);
            coverage.add_result(&directory.run_cli_json("run s.yaml"), &true_result, &[REDUCTION, LOST_SHARE]);
        }
        coverage.assert_at_least(production, 0.9, max_width, 0.15);
    }
}

#[test]
fn bounds_cover_the_true_values_behind_other_kinds_of_rule() {
    let live_rules = [
        "{ scope: provider-hotel, when: { errors: 2, error_rate: 50%, within: 12h }, block_for: 1d }",
        "{ scope: provider, resilience4j: { slidingWindowSize: 10, minimumNumberOfCalls: 10, waitDurationInOpenState: 30m } }",
    ];
    let mut coverage = Coverage::default();
    for (seed, (rules, production)) in
        (1..).zip(live_rules.iter().flat_map(|rules| [(rules, SAMPLE), (rules, NO_SAMPLE)]))
    {
        let (directory, true_result) = production.record_log(seed, rules, CHALLENGERS);
        coverage.add_result(&directory.run_cli_json("run s.yaml"), &true_result, &[REDUCTION, LOST_SHARE]);
    }
    coverage.assert_at_least("other kinds", 0.85, 1.2, 0.15);
}

/// The live rule set runs in the seller, so blocked customers take other offers, and that traffic reaches its rules.
#[test]
fn bounds_cover_the_true_values_in_a_closed_loop_with_parallel_search() {
    let productions = [NO_SAMPLE, SAMPLE, DECISIONS];
    let mut coverages = productions.map(|_| Coverage::default());
    for seed in 1..=3 {
        let seller = ParallelSeller::new(SellerConfig {
            seed,
            accept_rate: 0.8,
            prefers_cheapest: true,
            browse_rate: 0.0,
            call_spacing: 10 * MILLISECOND,
        });
        let complete_log = seller.run_with_rules("rules: []").csv;
        for (production, coverage) in productions.iter().zip(&mut coverages) {
            let live_settings = production.format_live_settings(LIVE_RULE);
            let settings =
                format!("fallback: {{ accept: 80% }}\nrule_sets: [{{ name: live, {live_settings} }}, {CHALLENGERS}]");
            let directory = TestDir::with_scenario(format!("{FUNNEL_LOG_YAML}{settings}"));
            let true_result = directory.write_file("log.csv", &complete_log).run_cli_json("run s.yaml");
            let output = seller.run_with_rules(&format!("{{ {live_settings} }}"));
            directory
                .write_file("log.csv", if production.logs_decisions { output.csv_with_decisions } else { output.csv });
            directory.write_file("s.yaml", production.format_log(FUNNEL_LOG_YAML) + &settings);
            coverage.add_result(
                &directory.run_cli_json("run s.yaml"),
                &true_result,
                &["failed_session_reduction", LOST_SHARE],
            );
        }
    }
    productions
        .iter()
        .zip(coverages)
        .for_each(|(production, coverage)| coverage.assert_at_least(production, 0.85, 2.0, 0.2));
}

#[test]
fn audit_measures_blocks_that_take_effect_late() {
    let (directory, _) = SAMPLE.record_log(8, LIVE_RULE, CHALLENGERS);
    let get_seconds = |row: &CsvRow| chrono::DateTime::parse_from_rfc3339(&row["time"]).unwrap().timestamp();
    let mut rows = parse_csv(&directory.read_file("out.csv"));
    rows.sort_by_key(|row| row["time"].clone());
    // A provider's calls are still made for 10 minutes after the call that trips the rule.
    let mut trip_times = HashMap::new();
    let mut blocked_error_count = 0.0;
    rows.retain(|row| {
        if row["blocked_by_all"] == "false" {
            trip_times.insert(row["provider"].clone(), get_seconds(row));
        }
        let is_blocked = row["blocked_by_live"] == "true" && get_seconds(row) > trip_times[&row["provider"]] + 600;
        blocked_error_count += f64::from(is_blocked && row["status"] != "ok");
        !is_blocked
    });
    let result = directory.write_rows("log.csv", &rows).run_cli_json("audit s.yaml");
    assert!(has_diagnostic(&result, "late_blocks"));
    assert!((500.0..650.0).contains(&to_f64(&result["reconstruction"]["lag_seconds"])), "{}", result["reconstruction"]);
    let bounds = &result["rule_sets"][0]["bounds"]["blocked_errors"];
    assert!((to_f64(&bounds[0])..to_f64(&bounds[1])).contains(&blocked_error_count), "{bounds}, {blocked_error_count}");
}

#[test]
fn result_depends_on_neither_row_order_nor_thread_count() {
    let (directory, _) = SAMPLE.record_log(1, LIVE_RULE, CHALLENGERS);
    // Whole minutes give many tied timestamps.
    directory.edit_log(|_, row| _ = row.insert("time".to_owned(), format!("{}:00Z", &row["time"][..16])));
    let expected = directory.run_cli_json("run s.yaml");
    let mut rows = parse_csv(&directory.read_file("log.csv"));
    rows.reverse();
    let actual = directory.write_rows("log.csv", &rows).run_cli_json("run s.yaml --threads 1");
    assert_eq!(actual["rule_sets"], expected["rule_sets"]);
}

#[test]
fn complete_log_has_no_bounds_and_a_report_has_them_for_every_metric() {
    let (directory, true_result) = SAMPLE.record_log(2, LIVE_RULE, CHALLENGERS);
    assert!(true_result["rule_sets"][0]["bounds"].is_null() && true_result["reconstruction"].is_null());
    let result = directory.run_cli("run s.yaml --format json").assert_status(0).parse_json();
    assert_eq!(result["reconstruction"]["sample_source"], "hash");
    let rule_set = &result["rule_sets"][1];
    for (metric, bounds) in rule_set["bounds"].as_object().unwrap() {
        assert_eq!(bounds.is_null(), rule_set[metric].is_null(), "{metric}");
        let is_within = |value: f64| to_f64(&bounds[0]) <= value && value <= to_f64(&bounds[1]);
        assert!(rule_set[metric].as_f64().is_none_or(is_within), "{metric}");
    }
    assert_eq!(rule_set[LOST_SHARE], directory.run_cli_json("run s.yaml")["rule_sets"][1][LOST_SHARE]);
}

#[test]
fn gate_passes_fails_or_is_inconclusive_by_its_bounds() {
    let longer = CHALLENGERS.split_inclusive("}] }").next().unwrap();
    let (directory, _) = NO_SAMPLE.record_log(3, LIVE_RULE, longer);
    let rule_set = &directory.run_cli_json("run s.yaml")["rule_sets"][1];
    let [low, high] = [0, 1].map(|side| to_f64(&rule_set["bounds"][LOST_SHARE][side]));
    let middle = low.midpoint(high);
    let cases = [
        (high + 1e-4, "", "pass", 0),
        (low - 1e-4, "", "fail", 1),
        (middle, "", "inconclusive", 2),
        (middle, "if_inconclusive: pass", "inconclusive", 0),
        (middle, "if_inconclusive: fail", "inconclusive", 1),
    ];
    for (limit, policy, expected, status) in cases {
        append_settings(&directory, &format!("gates: [{{ metric: {LOST_SHARE}, max: {limit:.6}, {policy} }}]"));
        let gate = &directory.run_cli("compare with.yaml --no-report --format json").assert_status(status).parse_json()
            ["gates"][0];
        assert_eq!(gate["result"], expected);
        assert_eq!(
            gate["why"].as_str().is_some_and(|remedy| remedy.contains("let_through")),
            expected == "inconclusive"
        );
    }
}

#[test]
fn gate_on_a_change_uses_the_paired_difference() {
    let challengers = format!(
        "{{ name: copy, rules: [{LIVE_RULE}] }}, {{ name: sampled, {} }}",
        SAMPLE.format_live_settings(LIVE_RULE)
    );
    let (directory, _) = NO_SAMPLE.record_log(4, LIVE_RULE, &challengers);
    append_settings(&directory, &format!("gates: [{{ metric: {LOST_SHARE}, max_change: 0.01% }}]"));
    let result = directory.run_cli_json("compare with.yaml");
    assert_eq!(result["gates"][0]["bounds"], serde_json::json!([0.0, 0.0]));
}

#[test]
fn tune_recommends_blocking_less_than_an_expensive_live_rule() {
    let (directory, true_result) =
        SAMPLE.record_log(5, &LIVE_RULE.replace("block_for: 1h", "block_for: 12h"), CHALLENGERS);
    assert!(to_f64(&true_result["rule_sets"][0][LOST_SHARE]) > 0.05);
    let best = &directory.run_cli_json("tune s.yaml --budget 2%")["best"];
    assert!(
        to_f64(&best["holdout_bounds"][LOST_SHARE][1]) < 0.04 && to_f64(&best["holdout"][REDUCTION]) > 0.1,
        "{best}"
    );
}

#[test]
fn fixed_list_is_reconstructed_from_a_sample_and_unrecoverable_without_one() {
    let directory = TestDir::new();
    directory.simulate_log(1000);
    let provider = &parse_csv(&directory.read_file("log.csv"))[0]["provider"];
    let rules = format!("{{ scope: provider, always: [{provider}], active: {{ from: 2026-01-10 }} }}");
    let (directory, true_result) = SAMPLE.record_log(3, &rules, CHALLENGERS);
    let mut coverage = Coverage::default();
    coverage.add_result(&directory.run_cli_json("run s.yaml"), &true_result, &[LOST_SHARE]);
    coverage.assert_at_least("fixed list", 0.75, 1.0, 0.2);

    let result = NO_SAMPLE.record_log(3, &rules, CHALLENGERS).0.run_cli_json("run s.yaml");
    assert!(has_diagnostic(&result, "unrecoverable_calls"));
    assert!(result["rule_sets"][0]["doubt"].is_null() && result["rule_sets"][1]["doubt"] == "loosens_live_rule");
}

#[test]
fn decisions_alone_give_bounds_and_an_unlisted_decision_is_rejected() {
    let (directory, true_result) = DECISIONS.record_log(6, LIVE_RULE, CHALLENGERS);
    let scenario = directory.read_file("s.yaml").replace("recorded_behind: live, ", "");
    let result = directory.write_file("s.yaml", &scenario).run_cli_json("run s.yaml --decisions out.csv --force");
    let true_blocked_count = &true_result["rule_sets"][0]["blocked"];
    assert_eq!([&result["log"]["blocked"], &result["rule_sets"][0]["blocked"]], [true_blocked_count; 2]);
    assert!(result["rule_sets"][1]["bounds"][LOST_SHARE].is_array());
    let rows = parse_csv(&directory.read_file("out.csv"));
    assert!(rows.iter().all(|row| (row["decision"] == "blocked") == (row["blocked_by_live"] == "true")));

    for blocked_value in ["blokced", "denied"] {
        let scenario = scenario.replace("decision: decision", &format!("decision: {{ blocked: [{blocked_value}] }}"));
        directory.write_file("s.yaml", &scenario);
        directory.run_cli("run s.yaml").assert_error_code("missing_outcome").assert_stderr_contains(&["log.decision"]);
        directory.write_file("s.yaml", scenario.replace("success: [ok]", "success: [ok], otherwise: error"));
        directory.run_cli("run s.yaml").assert_error_code("unlisted_decision").assert_stderr_contains(&["blocked"]);
    }
}

#[test]
fn merged_shards_have_bounds_that_cover_the_true_values() {
    let mut coverage = Coverage::default();
    for seed in 1..=8 {
        let (directory, true_result) = SAMPLE.record_log(seed, LIVE_RULE, CHALLENGERS);
        for shard in 1..=2 {
            directory.run_cli(&format!("run s.yaml --shard {shard}/2 --partial {shard}.json")).assert_status(0);
        }
        let result = directory.run_cli_json("run s.yaml --merge 1.json 2.json");
        coverage.add_result(&result, &true_result, &[REDUCTION, LOST_SHARE]);
    }
    coverage.assert_at_least("shards", 0.85, 1.2, 0.2);
}

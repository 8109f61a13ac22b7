//! Property tests: each replay path matches the reference model, and decisions are deterministic and causal.

use proptest::collection::vec;
use proptest::option::{of, weighted};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use stopsell::units::SECOND;
use stopsell::{Live, Scenario};

use crate::reference_model;
use crate::reference_model::{ModelCall, ModelOptionalSettings, ModelRule};
use crate::support::{START_SECONDS, TestDir, format_rule_sets, parse_csv, to_f64};

pub fn build_proptest_config(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 40,
        ..ProptestConfig::default()
    }
}

prop_compose! {
    fn generate_optional_settings()(
        has_evidence_filter in prop::bool::weighted(0.15),
        min_distinct_hotels in weighted(0.3, 2..4_usize),
        times_usual in weighted(0.2, (1..3_usize, 31..80_i64)),
        slower_than in weighted(0.15, 1..6_i64),
        max_blocked_percent in weighted(0.1, 20..70_usize),
        active_interval in weighted(0.1, (0..20_i64, 21..120_i64)),
    ) -> ModelOptionalSettings {
        ModelOptionalSettings {
            has_evidence_filter, min_distinct_hotels, times_usual, slower_than, max_blocked_percent, active_interval,
        }
    }
}

prop_compose! {
    fn generate_rule()(
        mut optional_settings in generate_optional_settings(),
        is_scoped_by_hotel in any::<bool>(),
        (ignores_second_error, skips_first_hotel) in (prop::bool::weighted(0.2), prop::bool::weighted(0.2)),
        (min_errors, min_error_percent, min_transactions) in
            (1..4_usize, prop::sample::select(vec![0, 25, 50, 100]), 1..4_usize),
        (min_consecutive_errors, window_duration, window_size) in
            (weighted(0.3, 1..4_usize), of(5..30_i64), weighted(0.3, 3..8_usize)),
        (block_for, backoff, probation) in (1..15_i64, of((15..40_i64, 1..20_i64)), 0..3_usize),
        (update_every, delay) in (weighted(0.3, 2..6_i64), prop_oneof![Just(0), 0..6_i64]),
    ) -> ModelRule {
        // If `last` splits simultaneous errors, it is unspecified which of their hotels are in the window.
        optional_settings.min_distinct_hotels.take_if(|_| is_scoped_by_hotel || window_size.is_some());
        optional_settings.times_usual.take_if(|_| window_duration.is_none() && window_size.is_none());
        ModelRule {
            is_scoped_by_hotel, min_errors, min_error_percent, min_transactions, min_consecutive_errors,
            window_duration, window_size, block_for, backoff, probation, update_every, delay, ignores_second_error,
            skips_first_hotel, optional_settings,
        }
    }
}

/// Biased toward a single rule, which has a separate replay path.
fn generate_rule_set() -> impl Strategy<Value = Vec<ModelRule>> {
    prop_oneof![vec(generate_rule(), 1), vec(generate_rule(), 1..4)]
}

/// Unsorted calls with many equal timestamps. The latency is either constant or drawn per call.
fn generate_calls() -> impl Strategy<Value = Vec<ModelCall>> {
    (prop::sample::select(vec![0..1_i64, 2..3, 0..8]), 10..200_i64).prop_flat_map(|(latencies, span)| {
        let fields = (
            0..span,
            0..3_u8,
            weighted(0.9, 0..3_u8),
            prop::sample::select(vec![0, 0, 1, 2]),
            0..10_000_i64,
            latencies,
        );
        let call = fields.prop_map(|(time, provider, hotel, error_code, revenue_cents, latency)| ModelCall {
            time,
            provider,
            hotel,
            error_code,
            revenue_cents,
            latency,
        });
        vec(call, 60..160)
    })
}

fn format_cells(call: &ModelCall) -> [String; 3] {
    let outcome = if call.error_code == 0 { "ok".to_owned() } else { format!("e{}", call.error_code) };
    [call.provider.to_string(), call.hotel.map(|hotel| hotel.to_string()).unwrap_or_default(), outcome]
}

fn create_scenario(calls: &[ModelCall], extra_settings: &str) -> TestDir {
    // `slower_than` is rejected if the scenario has no latency.
    let has_constant_latency = calls.iter().all(|call| call.latency == calls[0].latency)
        && (calls[0].latency > 0 || !extra_settings.contains("slower_than: "));
    let latency =
        if has_constant_latency { format!("{}s", calls[0].latency) } else { "{ column: took, unit: s }".to_owned() };
    let directory = TestDir::with_scenario(format!(
        "log: {{ path: log.csv, latency: {latency}, outcome: {{ success: [ok] }} }}\n{extra_settings}"
    ));
    let format_row = |call: &ModelCall| {
        format!(
            "{},{},{}.{:02},{}\n",
            START_SECONDS + call.time,
            format_cells(call).join(","),
            call.revenue_cents / 100,
            call.revenue_cents % 100,
            call.latency
        )
    };
    directory.write_file(
        "log.csv",
        "time,provider,hotel,outcome,revenue,took\n".to_owned() + &calls.iter().map(format_row).collect::<String>(),
    );
    directory
}

fn format_rules(rules: &[ModelRule]) -> String {
    rules.iter().map(ModelRule::to_yaml).collect::<Vec<_>>().join(", ")
}

fn replay_rules(rules: &str, calls: &[ModelCall], flags: &str) -> (Vec<bool>, serde_json::Value) {
    replay_rule_sets(&format_rule_sets(&[("it", rules)]), calls, flags)
}

fn replay_rule_sets(rule_sets: &str, calls: &[ModelCall], flags: &str) -> (Vec<bool>, serde_json::Value) {
    let directory = create_scenario(calls, rule_sets);
    let result = directory.run_cli_json(&format!("run s.yaml --decisions out.csv{flags}"));
    (parse_csv(&directory.read_file("out.csv")).iter().map(|row| row["blocked_by_it"] == "true").collect(), result)
}

pub const LEARNED_RULE: &str = "{ scope: provider-hotel, learned: { cut_off: 0.5, base_rate: 40%, \
    intercept: -0.4, half_lives: [2s, 8s, 30s, 2m], \
    weights: { key: &w { rate: [0.1, 0.2, 0.2, 0.1], outage: [0.3, 0.1, 0, 0] }, provider: *w, hotel: \
    *w, all: *w } } }";
const BREAKER_RULE: &str = "{ scope: provider, resilience4j: { slidingWindowSize: 3, \
    waitDurationInOpenState: 4s, permittedNumberOfCallsInHalfOpenState: 2 } }";

/// A `rule_sets:` setting with one rule set: threshold, learned or resilience4j rules, and up to two guards.
fn generate_rule_set_yaml() -> impl Strategy<Value = String> {
    let thresholds = vec(generate_rule(), 1..3).prop_map(|rules| format_rules(&rules));
    let rules = prop_oneof![thresholds, Just(LEARNED_RULE.to_owned()), Just(BREAKER_RULE.to_owned())];
    let guards = ["keep_open: [hotel]", "let_through: 30%", "budget: { max: 20%, over: 1m }"];
    (rules, prop::sample::subsequence(guards.to_vec(), 0..=2)).prop_map(|(rules, guards)| {
        format!("rule_sets: [{{ name: it, guards: {{ {} }}, rules: [{rules}] }}]", guards.join(", "))
    })
}

proptest! {
    #![proptest_config(build_proptest_config(150))]

    #[test]
    fn run_matches_reference_model(rules in generate_rule_set(), calls in generate_calls()) {
        let (expected, block_count) = reference_model::replay_calls(&rules, false, &calls);
        let (decisions, result) = replay_rules(&format_rules(&rules), &calls, "");
        prop_assert_eq!(decisions, expected);
        prop_assert_eq!(&result["rule_sets"][0]["blocks"], block_count);
    }

    #[test]
    fn engine_matches_reference_model(rules in generate_rule_set(), keep_open: bool, calls in generate_calls()) {
        // A static list disables the lazy replay path. This one matches no call.
        let guards = if keep_open { "keep_open: [hotel]" } else { "" };
        let static_list = "{ scope: provider, always: [nobody] }";
        let all_rules = format!("{static_list}, {}", format_rules(&rules));
        let rule_sets = format!("rule_sets: [{{ name: it, guards: {{ {guards} }}, rules: [{all_rules}] }}]");
        let (decisions, result) = replay_rule_sets(&rule_sets, &calls, "");
        let (expected, block_count) = reference_model::replay_calls(&rules, keep_open, &calls);
        prop_assert_eq!(decisions, expected);
        prop_assert_eq!(&result["rule_sets"][0]["blocks"], block_count);
    }

    #[test]
    fn guarded_lazy_path_matches_engine(
        rules in generate_rule_set(), budget_percent in 5..60, has_sample: bool, calls in generate_calls(),
    ) {
        let sample = if has_sample { ", let_through: 20%" } else { "" };
        let guards = format!("budget: {{ max: {budget_percent}%, over: 1m }}{sample}");
        let replay_with = |extra_rule: &str| {
            let rules = format_rules(&rules) + extra_rule;
            let rule_sets = format!("rule_sets: [{{ name: it, guards: {{ {guards} }}, rules: [{rules}] }}]");
            let (decisions, result) = replay_rule_sets(&rule_sets, &calls, "");
            (decisions, result["rule_sets"][0]["blocks"].clone())
        };
        // A static list disables the lazy replay path. This one matches no call.
        prop_assert_eq!(replay_with(""), replay_with(", { scope: provider, always: [nobody] }"));
    }

    #[test]
    fn sweep_counts_match_reference_model(candidates in vec(generate_rule_set(), 12), calls in generate_calls()) {
        let grid: Vec<String> = candidates.iter().map(|rules| format!("[{}]", format_rules(rules))).collect();
        let holdout_from = START_SECONDS + 6;
        let tune = format!("tune: {{ holdout: {{ from: {holdout_from} }}, rules: {{ try: [{}] }} }}", grid.join(", "));
        let directory = create_scenario(&calls, &tune);
        prop_assume!(calls.iter().any(|call| call.time < 6));
        directory.run_cli_json("tune s.yaml --candidates out.csv");
        let rows = parse_csv(&directory.read_file("out.csv"));
        prop_assert_eq!(rows.len(), candidates.len());
        for (rules, row) in candidates.iter().zip(rows) {
            let (decisions, block_count) = reference_model::replay_calls(rules, false, &calls);
            let iter_blocked_calls =
                || calls.iter().zip(&decisions).filter(|(_, blocked)| **blocked).map(|(call, _)| call);
            let lost_cents: i64 =
                iter_blocked_calls().filter(|call| call.error_code == 0).map(|call| call.revenue_cents).sum();
            let training_count = iter_blocked_calls().filter(|call| call.time < 6).count();
            let expected_counts = [block_count, iter_blocked_calls().count(), training_count, lost_cents as usize];
            let parse_cell = |name: &str, scale: f64| (row[name].parse::<f64>().unwrap() * scale).round() as usize;
            let [blocks, blocked, training_blocked] =
                ["blocks", "blocked", "train_blocked"].map(|name| parse_cell(name, 1.0));
            prop_assert_eq!([blocks, blocked, training_blocked, parse_cell("lost_revenue", 100.0)], expected_counts);
        }
    }

    #[test]
    fn live_matches_run_across_restart(
        rule_sets in generate_rule_set_yaml(), mut calls in generate_calls(), restart_index in 0..60_usize,
    ) {
        calls.sort_by_key(|call| call.time);
        let scenario = Scenario::load(create_scenario(&calls, &rule_sets).join_path("s.yaml")).unwrap();
        let mut live = Live::new(&scenario.rule_sets[0]);
        let mut is_blocked = |(index, call): (usize, &ModelCall)| {
            if index == restart_index {
                live = Live::restore(&scenario.rule_sets[0], &live.save()).unwrap().0;
            }
            let [provider, hotel, outcome] = format_cells(call);
            let time = (START_SECONDS + call.time) * SECOND;
            let Some(permit) = live.attempt(time, &[("provider", &provider), ("hotel", &hotel)]) else { return true };
            let revenue = (call.error_code == 0).then_some(call.revenue_cents as f64 / 100.0);
            live.report(permit, time + call.latency * SECOND, revenue, &[("outcome", &outcome)]);
            false
        };
        let decisions: Vec<bool> = calls.iter().enumerate().map(&mut is_blocked).collect();
        prop_assert_eq!(decisions, replay_rule_sets(&rule_sets, &calls, "").0);
    }

    #[test]
    fn result_is_independent_of_row_order_and_thread_count(
        rule_sets in generate_rule_set_yaml(), mut calls in generate_calls(), thread_count in 1..6,
    ) {
        let (_, expected) = replay_rule_sets(&rule_sets, &calls, " --threads 1");
        calls.sort_by_key(|call| call.revenue_cents);
        prop_assert_eq!(replay_rule_sets(&rule_sets, &calls, &format!(" --threads {thread_count}")).1, expected);
    }

    #[test]
    fn decisions_are_independent_of_future_and_blocked_outcomes(
        rule_sets in generate_rule_set_yaml(), mut calls in generate_calls(), now in 0..100_i64,
    ) {
        let (before, result) = replay_rule_sets(&rule_sets, &calls, "");
        prop_assert!(to_f64(&result["log"]["errors"]) > 0.0);
        for (call, _) in calls.iter_mut().zip(&before).filter(|(call, blocked)| **blocked || call.time >= now) {
            (call.error_code, call.revenue_cents) = (u8::from(call.error_code == 0), 9_999 - call.revenue_cents);
        }
        prop_assume!(calls.iter().any(|call| call.error_code == 0));
        let after = replay_rule_sets(&rule_sets, &calls, "").0;
        for (index, _) in calls.iter().enumerate().filter(|(_, call)| call.time <= now) {
            prop_assert_eq!(after[index], before[index]);
        }
    }
}

/// More calls are in flight than a batch of the engine has rows.
#[test]
fn long_latencies_give_the_same_result_on_each_replay_path() {
    let rule = "{ scope: provider, when: { errors: 20, error_rate: 33%, within: 1m }, block_for: 5m }";
    let create_call = |time: i64| {
        let hash = xxhash_rust::xxh3::xxh3_64(&time.to_le_bytes());
        let (error_code, latency) = (u8::from(hash % 10 < 3), (hash >> 32) as i64 % 12_000);
        ModelCall { time, provider: 0, hotel: None, error_code, revenue_cents: 100, latency }
    };
    let calls = Vec::from_iter((0..30_000).map(create_call));
    let (decisions, _) = replay_rules(rule, &calls, "");
    assert!(decisions.contains(&true));
    assert!(decisions == replay_rules(&format!("{rule}, {{ scope: provider, always: [nobody] }}"), &calls, "").0);
}

/// The log spans several batches, slices and partitions, unlike the generated logs above.
#[test]
fn large_log_result_is_independent_of_replay_path_and_row_order() {
    let unmatched_list = "{ scope: provider, always: [nobody] }";
    let (provider, pair) = (crate::support::PROVIDER_RULE, crate::support::PROVIDER_HOTEL_RULE);
    let rule_sets = [
        ("a", provider),
        ("b", &format!("{provider}, {unmatched_list}")),
        ("c", pair),
        ("d", &format!("{pair}, {unmatched_list}")),
    ];
    let directory = TestDir::with_scenario(crate::support::CSV_LOG_YAML.to_owned() + &format_rule_sets(&rule_sets));
    let sorted = directory.simulate_log(200_000).run_cli_json("run s.yaml --threads 3");
    for (lazy, row_by_row) in [(0, 1), (2, 3)] {
        for metric in ["blocks", "blocked", "blocked_errors", "lost_revenue"] {
            assert_eq!(sorted["rule_sets"][lazy][metric], sorted["rule_sets"][row_by_row][metric]);
        }
    }
    let log = directory.read_file("log.csv");
    let mut lines: Vec<&str> = log.lines().collect();
    lines[1..].sort_by_key(|line| line.bytes().rev().skip(2).take(9).collect::<Vec<_>>());
    assert_eq!(directory.write_file("log.csv", lines.join("\n")).run_cli_json("run s.yaml --threads 1"), sorted);
}

//! `guards.budget.fallback`, and the budget guard on a seller that searches its providers in parallel.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::{Value, json};
use stopsell::Live;
use stopsell::rule::{Budget, BudgetFallback, RuleSet};
use stopsell::units::{DAY, Fraction, HOUR, MINUTE, SECOND, Time};

use crate::support::{START_SECONDS, TestDir, format_timestamp, has_diagnostic, parse_csv, to_f64};

const LOG_YAML: &str = "log: { path: log.csv, session: session, outcome: { column: status, success: [ok] }, \
                        revenue: { column: revenue, only: { stage: [book] } } }\n";
const HEAVY_RULES: &str = "rules: [{ scope: provider, when: { errors: 2, within: 1h }, block_for: 6h }]";
const PROVIDERS: [&str; 4] = ["P0", "P1", "P2", "P3"];
const STAGES: [&str; 3] = ["search", "prebook", "book"];
const SESSION_INTERVAL: Time = 2 * MINUTE;
const ACCEPT_RATE: f64 = 0.8;

/// A uniform value in `0.0..1.0` that depends only on `seed`.
fn sample_uniform(seed: impl Hash) -> f64 {
    let mut hasher = DefaultHasher::new();
    seed.hash(&mut hasher);
    hasher.finish() as f64 / u64::MAX as f64
}

struct Call {
    time: Time,
    session: String,
    stage: &'static str,
    provider: &'static str,
    hotel: String,
    /// `None` for an error.
    revenue: Option<f64>,
}

impl Call {
    /// Returns whether `live` allows the call, and reports its result if so.
    fn attempt_call(&self, live: &mut Live) -> bool {
        let cells = [("provider", self.provider), ("hotel", &self.hotel), ("session", &self.session)];
        live.attempt(self.time, &cells).map(|permit| live.report(permit, self.time, self.revenue, &[])).is_some()
    }
}

/// Returns the calls that the seller makes behind `rule_set`. A session searches two providers, and may prebook and
/// book the cheapest offer. If the cheapest provider has no offer, it continues with probability [`ACCEPT_RATE`].
fn simulate_seller(session_count: usize, rule_set: &RuleSet, has_session_ids: bool) -> Vec<Call> {
    let mut live = Live::new(rule_set);
    let mut calls = Vec::new();
    for session_index in 0..session_count {
        let start_time = START_SECONDS * SECOND + session_index as Time * SESSION_INTERVAL;
        let hotel_index = (sample_uniform((session_index, "hotel")) * 12.0) as usize;
        let mut call_provider = |stage_index: usize, provider: &'static str| {
            let time = start_time + stage_index as Time * 20 * SECOND;
            let is_outage = sample_uniform((provider, time / (2 * HOUR))) < 0.04;
            let is_error = sample_uniform((session_index, stage_index, provider)) < if is_outage { 0.9 } else { 0.02 };
            let call = Call {
                time,
                session: if has_session_ids { format!("s{session_index}") } else { String::new() },
                stage: STAGES[stage_index],
                provider,
                hotel: format!("H{hotel_index}"),
                revenue: (!is_error).then_some(if STAGES[stage_index] == "book" { 100.0 } else { 0.0 }),
            };
            let is_allowed = call.attempt_call(&mut live);
            calls.extend(is_allowed.then_some(call));
            is_allowed && !is_error
        };
        let providers = [hotel_index, hotel_index + 1 + hotel_index / 4].map(|index| PROVIDERS[index % 4]);
        let accepts_alternative = sample_uniform((session_index, "accept")) < ACCEPT_RATE;
        let chosen_provider = match providers.map(|provider| call_provider(0, provider)) {
            [true, _] => providers[0],
            [false, true] if accepts_alternative => providers[1],
            _ => continue,
        };
        if sample_uniform((session_index, "checkout")) < 0.7 && call_provider(1, chosen_provider) {
            call_provider(2, chosen_provider);
        }
    }
    calls
}

fn simulate_unblocked_calls(session_count: usize) -> Vec<Call> {
    simulate_seller(session_count, &RuleSet::from_rules("none", Vec::new()), true)
}

/// [`simulate_unblocked_calls`], except that each provider fails every prebook call for two hours a day.
fn simulate_stale_inventory(session_count: usize) -> Vec<Call> {
    let is_stale = |call: &Call| {
        let period_index = (call.time % DAY / (2 * HOUR)) as usize;
        call.stage != "search" && period_index.is_multiple_of(3) && PROVIDERS[period_index / 3] == call.provider
    };
    let calls =
        simulate_unblocked_calls(session_count).into_iter().filter(|call| !is_stale(call) || call.stage != "book");
    calls.map(|call| if is_stale(&call) { Call { revenue: None, ..call } } else { call }).collect()
}

fn create_scenario(calls: &[Call], settings: &str) -> TestDir {
    let format_row = |Call { time, session, stage, provider, hotel, revenue }: &Call| {
        let (time, status) = (format_timestamp(*time), if revenue.is_some() { "ok" } else { "error" });
        format!("{time},{session},{stage},{provider},{hotel},{status},100\n")
    };
    let rows = String::from_iter(calls.iter().map(format_row));
    let directory = TestDir::with_scenario(format!("{LOG_YAML}{settings}"));
    directory.write_file("log.csv", format!("time,session,stage,provider,hotel,status,revenue\n{rows}"));
    directory
}

fn format_guarded_rules(fallback_setting: &str) -> String {
    format!("{HEAVY_RULES}, guards: {{ let_through: 2%, budget: {{ max: 2%, over: 7d, {fallback_setting} }} }}")
}

fn parse_guarded_set(fallback_setting: &str) -> RuleSet {
    RuleSet::parse(&format!("{{ {} }}", format_guarded_rules(fallback_setting)), "guarded").unwrap()
}

#[test]
fn rule_file_and_rust_api_give_the_same_guard() {
    let loaded_set = parse_guarded_set("fallback: { accept: 80%, same: [hotel] }");
    let mut built_set = parse_guarded_set("");
    built_set.guards.budget = Some(Budget { max: Fraction::percent(2), over: 7 * DAY });
    built_set.guards.budget_fallback =
        Some(BudgetFallback { accept: Fraction::percent(80), same: Some(vec!["hotel".to_owned()]) });
    assert_eq!(built_set.guards, loaded_set.guards);
    assert!(loaded_set.describe().contains("80%"), "{}", loaded_set.describe());
}

#[test]
fn guard_ignores_the_scenario_fallback_and_a_note_reports_that() {
    let calls = simulate_unblocked_calls(1_000);
    let run_backtest = |guard_fallback: &str, scenario_fallback: &str| {
        let settings =
            format!("rule_sets: [{{ name: a, {} }}]\n{scenario_fallback}", format_guarded_rules(guard_fallback));
        create_scenario(&calls, &settings).run_cli_json("run s.yaml")
    };
    let gross = run_backtest("", "fallback: { accept: 0% }");
    let mismatched = run_backtest("", "fallback: { accept: 80% }");
    let net = run_backtest("fallback: { accept: 80%, same: [hotel] }", "fallback: { accept: 80% }");
    assert_eq!([&gross, &mismatched, &net].map(|result| has_diagnostic(result, "gross_budget")), [false, true, false]);
    let count_blocked = |result: &Value| to_f64(&result["rule_sets"][0]["blocked"]);
    assert_eq!(count_blocked(&mismatched), count_blocked(&gross));
    assert!(count_blocked(&net) > count_blocked(&gross));
    assert_eq!(net["rule_sets"][0]["guards"]["budget"]["fallback"], json!({ "accept": "80%", "same": ["hotel"] }));
}

#[test]
fn fallback_applies_to_calls_with_no_hotel() {
    let count_blocked = |fallback_setting| {
        let mut live = Live::new(&parse_guarded_set(fallback_setting));
        let calls = simulate_unblocked_calls(2_000).into_iter().map(|call| Call { hotel: String::new(), ..call });
        calls.filter(|call| !call.attempt_call(&mut live)).count()
    };
    assert!(count_blocked("fallback: { accept: 100% }") > 2 * count_blocked(""));
}

#[test]
fn guard_keeps_and_uses_its_budget_in_the_forecast_and_in_a_service() {
    const SESSION_COUNT: usize = 15_000;
    let fallback = "fallback: { accept: 80% }";
    let calls = simulate_unblocked_calls(SESSION_COUNT);
    let sum_revenue = |calls: &[Call]| calls.iter().filter_map(|call| call.revenue).sum::<f64>();
    let measure_lost_share = |rule_set: &RuleSet, has_session_ids| {
        1.0 - sum_revenue(&simulate_seller(SESSION_COUNT, rule_set, has_session_ids)) / sum_revenue(&calls)
    };
    let unguarded_share = measure_lost_share(&RuleSet::parse(HEAVY_RULES, "heavy").unwrap(), true);
    let service_share = measure_lost_share(&parse_guarded_set(fallback), true);
    let per_call_share = measure_lost_share(&parse_guarded_set(fallback), false);
    let settings = format!("rule_sets: [{{ name: a, {} }}]\n{fallback}", format_guarded_rules(fallback));
    let result = create_scenario(&calls, &settings).run_cli_json("run s.yaml");
    let forecast_share = to_f64(&result["rule_sets"][0]["lost_revenue_share"]);
    let shares = [service_share, forecast_share];
    assert!(unguarded_share > 0.06, "{unguarded_share}");
    assert!(shares.iter().all(|share| (0.008..=0.02).contains(share)), "{shares:?}");
    // Without session ids, a blocked search is not charged for the checkout calls that are never attempted.
    assert!(per_call_share > service_share, "{per_call_share}");
}

#[test]
fn restored_state_continues_the_sessions_in_progress() {
    let rule_set = parse_guarded_set("fallback: { accept: 80% }");
    let [mut continuous, mut restarted] = [(); 2].map(|()| Live::new(&rule_set));
    for (index, call) in simulate_unblocked_calls(2_000).iter().enumerate() {
        if index % 7 == 0 {
            restarted = Live::restore(&rule_set, &restarted.save()).unwrap().0;
        }
        assert_eq!(call.attempt_call(&mut restarted), call.attempt_call(&mut continuous), "call {index}");
    }
}

#[test]
fn grid_guard_gets_the_estimated_accept_rate_unless_it_states_one() {
    let calls = simulate_stale_inventory(10_000);
    let tune_accept_percent = |fallback_setting: &str| {
        let rule =
            "{ scope: provider, when: { consecutive_errors: 1 }, learn_from: { stage: [prebook] }, block_for: 10m }";
        let guards = format!("{{ budget: {{ max: 5%, over: 7d, {fallback_setting} }} }}");
        let settings = format!("tune: {{ budget: 10%, rules: [{rule}], guards: {guards} }}");
        let best = &create_scenario(&calls, &settings).run_cli_json("tune s.yaml")["best"];
        let accept_rate = best["guards"]["budget"]["fallback"]["accept"].as_str().unwrap_or_else(|| panic!("{best}"));
        accept_rate.trim_end_matches('%').parse::<u32>().unwrap()
    };
    std::assert_matches!(tune_accept_percent(""), 65..=95);
    assert_eq!(tune_accept_percent("fallback: { accept: 25% }"), 25);
}

#[test]
fn backtest_and_live_decide_identically_from_the_tuned_rule_file() {
    let calls = simulate_stale_inventory(2_000);
    let settings = "fallback: { accept: 80%, same: [hotel] }\n\
                    tune: { budget: 2%, pin: { scope: provider }, guards: { budget: { max: 2%, over: 2d } } }";
    let directory = create_scenario(&calls, settings);
    let tuning = directory.run_cli("tune s.yaml --kinds threshold --format json").assert_status(0).parse_json();
    assert_eq!(
        tuning["best"]["guards"]["budget"]["fallback"],
        json!({ "accept": "80%", "same": ["hotel"] }),
        "{}",
        tuning["best"]
    );

    let rule_set = RuleSet::load(directory.join_path("reports/s/best.yaml")).unwrap();
    let list_blocked_rows = |rule_set: &RuleSet| {
        let mut live = Live::new(rule_set);
        BTreeSet::from_iter((0..calls.len()).filter(|index| !calls[*index].attempt_call(&mut live)))
    };
    directory.write_file("run.yaml", format!("{LOG_YAML}{settings}\nrule_sets: [reports/s/best.yaml]"));
    directory.run_cli_json("run run.yaml --decisions decisions.csv");
    let rows = parse_csv(&directory.read_file("decisions.csv"));
    let blocked_column = rows[0].keys().find(|column| column.starts_with("blocked_by")).unwrap();
    let backtest_rows = BTreeSet::from_iter((0..rows.len()).filter(|index| rows[*index][blocked_column] == "true"));
    assert_eq!(list_blocked_rows(&rule_set), backtest_rows);

    let mut gross_set = rule_set.clone();
    gross_set.guards.budget_fallback = None;
    assert_ne!(list_blocked_rows(&gross_set), backtest_rows);
}

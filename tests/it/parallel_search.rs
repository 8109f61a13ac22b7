//! The session forecast where one search queries several providers.

use serde_json::Value;
use stopsell::units::{MILLISECOND, SECOND};

use crate::customer_simulation::FUNNEL_LOG_YAML;
use crate::parallel_seller::{ParallelSeller, SellerConfig};
use crate::support::{START_SECONDS, TestDir, format_rule_sets, format_timestamp, to_f64};

const RULE_SETS: [(&str, &str); 3] = [
    ("provider", "{ scope: provider, when: { errors: 4, error_rate: 50%, within: 30m }, block_for: 1h }"),
    ("pair", "{ scope: provider-hotel, when: { errors: 2, within: 6h }, block_for: 8h }"),
    ("heavy", "{ scope: provider-hotel, when: { errors: 1 }, block_for: 1d }"),
];
const CHEAPEST_FIRST: SellerConfig = SellerConfig {
    seed: 1,
    accept_rate: 0.8,
    prefers_cheapest: true,
    browse_rate: 0.0,
    call_spacing: 10 * MILLISECOND,
};

fn format_log_settings(extra_settings: &str) -> String {
    FUNNEL_LOG_YAML.replace("session: visit,", &format!("session: visit, {extra_settings}"))
}

/// Asserts that each rule set's forecast is near its rerun, and returns the result.
fn assert_forecasts_match(config: SellerConfig, settings: &str) -> Value {
    let seller = ParallelSeller::new(config);
    let logged = seller.run_with_rules("rules: []");
    let directory = TestDir::with_scenario(format!("{settings}\n{}", format_rule_sets(&RULE_SETS)));
    let result = directory.write_file("log.csv", &logged.csv).run_cli_json("run s.yaml");
    for (forecast, (name, rules)) in result["rule_sets"].as_array().unwrap().iter().zip(RULE_SETS) {
        let rerun = seller.run_with_rules(&format!("rules: [{rules}]"));
        let lost_share = 1.0 - rerun.revenue / logged.revenue;
        let reduction = 1.0 - rerun.failed_customers.len() as f64 / logged.failed_customers.len() as f64;
        let revenue_error = to_f64(&forecast["lost_revenue_share"]) - lost_share;
        let reduction_error = to_f64(&forecast["failed_session_reduction"]) - reduction;
        println!(
            "seed {}, {name}: {lost_share:.4} {revenue_error:+.4}, {reduction:.3} {reduction_error:+.3}",
            config.seed
        );
        // `heavy` loses a third of the revenue, and displaced traffic then trips it at the alternatives, which a replay
        // cannot see.
        let (max_revenue_error, max_reduction_error) = if name == "heavy" { (0.03, 0.05) } else { (0.003, 0.005) };
        assert!(revenue_error.abs() < max_revenue_error && reduction_error.abs() < max_reduction_error, "{name}");
    }
    result
}

#[test]
fn forecasts_match_a_rerun_of_a_parallel_seller() {
    assert_forecasts_match(CHEAPEST_FIRST, &(format_log_settings("") + "fallback: { accept: 80% }"));
}

#[test]
fn forecasts_match_for_slow_searches_of_several_hotels_with_choice_unrelated_to_price() {
    let config =
        SellerConfig { seed: 2, accept_rate: 0.4, prefers_cheapest: false, browse_rate: 0.5, call_spacing: 2 * SECOND };
    assert_forecasts_match(config, &(format_log_settings("search: search,") + "fallback: { accept: 40% }"));
}

#[test]
fn forecasts_match_with_an_estimated_accept_rate() {
    let result = assert_forecasts_match(SellerConfig { seed: 3, accept_rate: 0.6, ..CHEAPEST_FIRST }, FUNNEL_LOG_YAML);
    let forecast = &result["rule_sets"][0]["forecast"];
    assert_eq!(forecast["accept_source"], "estimated");
    let [low, high] = [0, 1].map(|index| to_f64(&forecast["accept_interval"][index]));
    assert!(low < 0.6 && 0.6 < high, "{forecast}");
}

#[test]
fn shards_give_the_same_estimate_and_forecast() {
    let directory = TestDir::with_scenario(format_log_settings("search: search,") + &format_rule_sets(&RULE_SETS[..2]));
    directory.write_file("log.csv", ParallelSeller::new(CHEAPEST_FIRST).run_with_rules("rules: []").csv);
    let command = "run s.yaml --no-report --format json --state state.json";
    let run_round = |_| {
        for shard in 1..=2 {
            directory.run_cli(&format!("{command} --shard {shard}/2 --partial {shard}.json")).assert_status(0);
        }
        directory.run_cli(&format!("{command} --merge 1.json 2.json"))
    };
    let merged = (0..3).map(run_round).find(|output| output.status != 3).unwrap().assert_status(0).parse_json();
    assert_eq!(merged["rule_sets"][0]["forecast"]["accept_source"], "estimated");
    assert_eq!(merged, directory.run_cli_json("run s.yaml"));
}

/// Blocks the provider `a`, and returns the lost revenue and the reduction in failed sessions. Each row has its time in
/// seconds, stage, provider, hotel, status and price, and all have one session id. One other session always fails.
fn forecast_blocking_a(settings: &str, rows: &[&str]) -> [f64; 2] {
    let mut csv = "time,visit,stage,provider,hotel,status,price\n".to_owned();
    for row in rows {
        let (seconds, fields) = row.split_once(' ').unwrap();
        let time = format_timestamp(START_SECONDS * SECOND + (seconds.parse::<f64>().unwrap() * 1e6) as i64);
        csv += &format!("{time},x,{}\n", fields.replace(' ', ","));
    }
    csv += &format!("{},y,book,z,elsewhere,down,1\n", format_timestamp(START_SECONDS * SECOND));
    let rule_sets = format_rule_sets(&[("it", "{ scope: provider, always: [a] }")]);
    let directory = TestDir::with_scenario(format!("{FUNNEL_LOG_YAML}{settings}\n{rule_sets}"));
    let result = directory.write_file("log.csv", csv).run_cli_json("run s.yaml");
    ["lost_revenue", "failed_session_reduction"].map(|key| to_f64(&result["rule_sets"][0][key]))
}

#[test]
fn blocking_a_failed_or_unchosen_call_changes_nothing() {
    for status in ["down", "ok"] {
        let rows = [&format!("0 search a h {status} 90"), "0.02 search b h ok 100", "60 book b h ok 100"];
        assert_eq!(forecast_blocking_a("", &rows), [0.0, 0.0], "{status}");
    }
}

#[test]
fn blocking_the_only_offer_loses_the_booking_and_exposes_the_error() {
    let rows = ["0 search a h ok 100", "0.02 search b h down 110", "60 book a h ok 100"];
    assert_eq!(forecast_blocking_a("fallback: { accept: 100% }", &rows), [100.0, -1.0]);
}

#[test]
fn displaced_customer_pays_the_price_of_the_next_cheapest_offer() {
    for hotel in ["h", "NULL"] {
        let search = ["a", "b", "c"]
            .iter()
            .zip([100, 110, 150])
            .map(|(provider, price)| format!("0 search {provider} {hotel} ok {price}"));
        let rows = Vec::from_iter(search.chain(["60 book a h ok 100".to_owned()]));
        let rows = Vec::from_iter(rows.iter().map(String::as_str));
        assert_eq!(forecast_blocking_a("fallback: { accept: 50% }", &rows), [45.0, 0.0], "{hotel}");
    }
}

#[test]
fn blocked_search_does_not_affect_another_hotel() {
    assert_eq!(
        forecast_blocking_a("", &["0 search a g down 90", "60 search b h ok 100", "90 book b h ok 100"]),
        [0.0, 0.5]
    );
}

#[test]
fn session_ends_after_30_minutes_of_inactivity() {
    let forecast_with_gap = |booking: &str| forecast_blocking_a("", &["0 search a h down 90", booking])[0];
    assert_eq!(forecast_with_gap("1800 book b h ok 100"), 100.0);
    assert_eq!(forecast_with_gap("1801 book b h ok 100"), 0.0);
}

#[test]
fn request_with_no_provider_fails_at_a_gateway() {
    let rows = ["0 book a h down 90", "9000 book b g ok 100"];
    assert_eq!(forecast_blocking_a("fallback: { accept: 100% }", &rows)[1], 0.5);
    assert_eq!(forecast_blocking_a("fallback: { accept: 100%, no_provider: error }", &rows)[1], 0.0);
}

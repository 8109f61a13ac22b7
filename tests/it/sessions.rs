//! Session forecasts, and fallback to another provider.

use serde_json::Value;

use crate::customer_simulation::{CustomerSimulation, FUNNEL_LOG_YAML};
use crate::support::{START_SECONDS, TestDir, format_rule_sets, format_timestamp, parse_csv, to_f64};

pub const OUTAGE_RULE: &str = "{ scope: provider, when: { errors: 4, error_rate: 50%, within: 30m }, block_for: 1h }";
pub const BROKEN_PAIR_RULE: &str =
    "{ scope: provider-hotel, when: { errors: 2, error_rate: 50%, within: 6h }, block_for: 8h }";
const ALWAYS_BLOCK_A_RULE: &str = "{ scope: provider, always: [a] }";

/// Each of `rows` has the space-separated cells minute, visit, stage, provider, hotel, status and price.
fn create_session_scenario(rule: &str, settings: &str, rows: &[&str]) -> TestDir {
    let format_row = |row: &&str| {
        let (minutes, cells) = row.split_once(' ').unwrap();
        format!(
            "{},{}\n",
            format_timestamp(START_SECONDS * 1_000_000 + (minutes.parse::<f64>().unwrap() * 60e6) as i64),
            cells.replace(' ', ",")
        )
    };
    let directory =
        TestDir::with_scenario(format!("{FUNNEL_LOG_YAML}{settings}\n{}", format_rule_sets(&[("it", rule)])));
    directory.write_file(
        "log.csv",
        "time,visit,stage,provider,hotel,status,price\n".to_owned() + &rows.iter().map(format_row).collect::<String>(),
    );
    directory
}

fn compute_metrics<const N: usize>(directory: &TestDir, keys: [&str; N]) -> [f64; N] {
    let result = directory.run_cli_json("run s.yaml");
    keys.map(|key| (to_f64(&result["rule_sets"][0][key]) * 1e6).round() / 1e6)
}

#[test]
fn forecasts_match_rerun_of_simulated_customers() {
    for (seed, accept) in [(1, 1.0), (2, 0.6), (3, 0.0)] {
        let simulation = CustomerSimulation::new(seed, 60_000, accept);
        let logged = simulation.run_with_rules("rules: []");
        let both = format!("{OUTAGE_RULE}, {BROKEN_PAIR_RULE}");
        let rule_sets = [("outage", OUTAGE_RULE), ("broken", BROKEN_PAIR_RULE), ("both", &both)];
        let directory = TestDir::with_scenario(format!(
            "{FUNNEL_LOG_YAML}fallback: {{ accept: {accept} }}\n{}",
            format_rule_sets(&rule_sets)
        ));
        let result = directory.write_file("log.csv", &logged.csv).run_cli_json("run s.yaml");
        for (forecast, (name, rules)) in result["rule_sets"].as_array().unwrap().iter().zip(rule_sets) {
            let rerun = simulation.run_with_rules(&format!("rules: [{rules}]"));
            let lost_share = 1.0 - rerun.revenue / logged.revenue;
            let reduction = 1.0 - rerun.customers_with_errors.len() as f64 / logged.customers_with_errors.len() as f64;
            let deviations = [
                to_f64(&forecast["lost_revenue_share"]) - lost_share,
                to_f64(&forecast["failed_session_reduction"]) - reduction,
            ];
            assert!(
                deviations[0].abs() < 0.003 && deviations[1].abs() < 0.02,
                "{name} at {accept}: {deviations:?} from {lost_share}, {reduction}"
            );
            // The blocked revenue, which ignores fallback, overestimates the lost revenue.
            let blocked_share = to_f64(&forecast["blocked_revenue"]) / logged.revenue;
            assert!(accept < 1.0 || blocked_share > lost_share + 0.005, "{name}: {blocked_share} and {lost_share}");
        }
    }
}

#[test]
fn displaced_session_has_no_further_revenue_or_errors() {
    let rows = [
        "0 1 quote a h down 500",
        "2 1 book b h ok 500",
        "3 2 book b h down 70",
        "4 2 book a h down 70",
        "5 3 book a h down 90",
        "6 3 book b h down 90",
        "7 4 book b h ok 300",
        "8 NULL book a g down 10",
    ];
    let keys = ["lost_revenue", "blocked_revenue", "failed_session_reduction", "stranded_share"];
    // Of the four failed sessions that are blocked, session 2 had already failed. It has already tried `b`, and no
    // other provider sells `g`, so two sessions are stranded.
    assert_eq!(
        compute_metrics(&create_session_scenario(ALWAYS_BLOCK_A_RULE, "", &rows), keys),
        [500.0, 0.0, 0.75, 0.4]
    );
    let result = create_session_scenario(ALWAYS_BLOCK_A_RULE, "", &rows).run_cli_json("run s.yaml");
    insta::assert_snapshot!(result["headline"].as_str().unwrap());
}

/// At provider `b`, three of four booking attempts succeed, and one of five sessions fails.
const PROVIDER_B_ROWS: [&str; 8] = [
    "1 b1 quote b h ok 100",
    "2 b1 book b h ok 100",
    "3 b2 book b h ok 100",
    "4 b3 book b h ok 100",
    "5 b4 book b h down 100",
    "6 b5 quote b h ok 100",
    "7 other book c elsewhere down 100",
    "8 other book c elsewhere ok 100",
];

#[test]
fn fallback_uses_conversion_and_error_rates_of_alternative_provider() {
    let compute_forecast = |rows: &[&str], accept: &str| {
        let directory = create_session_scenario(
            ALWAYS_BLOCK_A_RULE,
            &format!("fallback: {{ accept: {accept} }}"),
            &[&PROVIDER_B_ROWS[..], rows].concat(),
        );
        compute_metrics(&directory, ["lost_revenue", "failed_session_reduction"])
    };
    assert_eq!(compute_forecast(&["9 x book a h ok 400"], "100%"), [100.0, -0.1]);
    assert_eq!(compute_forecast(&["9 x book a h ok 400"], "50%"), [250.0, -0.05]);
    assert_eq!(compute_forecast(&["9 x book a h down 400"], "100%"), [-300.0, 0.266667]);
    // Half of the sessions with a successful quote book, and the quote of this session failed.
    assert_eq!(compute_forecast(&["9 x quote a h down 400"], "100%")[0], -150.0);
    assert_eq!(compute_forecast(&["9 x quote a h ok 400"], "100%")[0], 0.0);
    assert_eq!(compute_forecast(&["9 x book a unsold ok 400"], "100%"), [400.0, 0.0]);
}

#[test]
fn alternative_provider_must_be_unblocked_and_recently_active() {
    let compute_lost_revenue = |rule: &str, settings: &str, row: &str| {
        compute_metrics(
            &create_session_scenario(rule, settings, &[&PROVIDER_B_ROWS[..], &[row]].concat()),
            ["lost_revenue"],
        )[0]
    };
    let full_acceptance = "fallback: { accept: 100% }";
    assert_eq!(compute_lost_revenue(ALWAYS_BLOCK_A_RULE, full_acceptance, "600 x book a h ok 400"), 100.0);
    assert_eq!(compute_lost_revenue(ALWAYS_BLOCK_A_RULE, full_acceptance, "60000 x book a h ok 400"), 400.0);
    let rules_blocking_b = format!(
        "{ALWAYS_BLOCK_A_RULE}, {{ scope: provider-hotel, when: {{ errors: 1 }}, block_for: 1h, only: {{ provider: [b] }} }}"
    );
    assert_eq!(compute_lost_revenue(&rules_blocking_b, full_acceptance, "30 x book a h ok 400"), 400.0);
    assert_eq!(compute_lost_revenue(&rules_blocking_b, full_acceptance, "70 x book a h ok 400"), 100.0);
    assert!(
        compute_lost_revenue(ALWAYS_BLOCK_A_RULE, "fallback: { accept: 100%, same: [] }", "9 x book a unsold ok 400")
            < 100.0
    );
}

#[test]
fn fallback_uses_logged_outcomes_of_multi_provider_search() {
    let compute_forecast = |rows: &[&str]| {
        let directory = create_session_scenario(
            ALWAYS_BLOCK_A_RULE,
            "fallback: { accept: 100% }",
            &[&PROVIDER_B_ROWS[..], rows].concat(),
        );
        let with_sessions = compute_metrics(&directory, ["lost_revenue"])[0];
        directory.write_file("s.yaml", directory.read_file("s.yaml").replace("session: visit,", ""));
        [with_sessions, compute_metrics(&directory, ["lost_revenue"])[0]]
    };
    assert_eq!(compute_forecast(&["9 x book a h ok 400", "9 x book b h down 400"]), [400.0, 400.0]);
    // The customer books with b either way.
    assert_eq!(
        compute_forecast(&["9 x quote a h ok 400", "9.001 x quote b h ok 380", "11 x book b h ok 380"]),
        [0.0, 0.0]
    );
    assert_eq!(compute_forecast(&["9 x book a h ok 400", "9 y book b h ok 400"])[1], 0.0);
}

fn create_simulated_scenario(settings: &str) -> TestDir {
    let rule_sets =
        format_rule_sets(&[("outage", OUTAGE_RULE), ("both", &format!("{OUTAGE_RULE}, {BROKEN_PAIR_RULE}"))]);
    let directory = TestDir::with_scenario(format!("{FUNNEL_LOG_YAML}{settings}\n{rule_sets}"));
    directory.write_file("log.csv", CustomerSimulation::new(4, 20_000, 0.8).run_with_rules("rules: []").csv);
    directory
}

#[test]
fn forecast_is_consistent_across_outputs() {
    let directory = create_simulated_scenario("fallback: { accept: 80% }\neconomics: { error_cost: 10, margin: 20% }");
    let result = directory.run_cli("run s.yaml --by stage --format json").assert_status(0).parse_json();
    let [outage, both] = [0, 1].map(|index| &result["rule_sets"][index]);
    let is_near = |expected: f64, actual: &Value| (expected - to_f64(actual)).abs() < 1e-3;
    for file in ["by-day", "by-provider", "by-stage", "blocks"] {
        let rows = parse_csv(&directory.read_file(&format!("reports/s/{file}.csv")));
        let lost_amounts = rows
            .iter()
            .filter(|row| row["rule_set"] == "outage")
            .map(|row| row["lost_revenue"].parse::<f64>().unwrap());
        assert!(is_near(lost_amounts.sum(), &outage["lost_revenue"]), "{file}");
    }
    assert!(is_near(10.0 * to_f64(&both["blocked_errors"]) - 0.2 * to_f64(&both["lost_revenue"]), &both["net_value"]));
    assert_eq!(both["without"][1]["lost_revenue"], outage["lost_revenue"]);
    let [low, high] = [0, 1].map(|bound_index| to_f64(&both["intervals"]["failed_session_reduction"][bound_index]));
    assert!(low < to_f64(&both["failed_session_reduction"]) && to_f64(&both["failed_session_reduction"]) < high);
    insta::assert_snapshot!(result["headline"].as_str().unwrap());

    let explanation = directory.run_cli_json("explain s.yaml --rule-set outage --provider P0");
    let blocks = explanation["rule_sets"][0]["blocks"].as_array().unwrap();
    let block_rows = parse_csv(&directory.read_file("reports/s/blocks.csv"));
    let block_rows = block_rows.iter().filter(|row| row["rule_set"] == "outage" && row["key"] == "P0");
    assert!(
        !blocks.is_empty()
            && blocks
                .iter()
                .zip(block_rows)
                .all(|(block, row)| to_f64(&block["lost_revenue"]) == row["lost_revenue"].parse::<f64>().unwrap())
    );

    for (accept, extreme) in [("0%", "if_none_accept"), ("100%", "if_all_accept")] {
        let extreme_result = directory
            .write_file("t.yaml", directory.read_file("s.yaml").replace("80%", accept))
            .run_cli_json("run t.yaml");
        for metric in ["lost_revenue", "failed_session_reduction"] {
            assert_eq!(extreme_result["rule_sets"][1][metric], both["forecast"][extreme][metric]);
        }
    }
    directory.write_file("t.yaml", directory.read_file("s.yaml").replace("margin:", "recapture: 5%, margin:"));
    directory
        .run_cli("run t.yaml")
        .assert_error_code("conflicting_settings")
        .assert_stderr_contains(&["`recapture`", "`fallback`"]);
}

#[test]
fn result_is_independent_of_row_order_threads_and_shards() {
    let with_no_sessions = ("fallback: { accept: 70% }", "session: visit,");
    for (settings, removed_setting) in [("", "~"), ("fallback: { accept: 70% }", "~"), with_no_sessions] {
        let directory = create_simulated_scenario(settings);
        directory.write_file("s.yaml", directory.read_file("s.yaml").replace(removed_setting, ""));
        // Truncate to the minute, so that timestamps tie.
        directory.edit_log(|_, row| row.get_mut("time").unwrap().replace_range(17.., "00Z"));
        directory.run_cli("run s.yaml --by stage --out single").assert_status(0);
        let mut rows = parse_csv(&directory.read_file("log.csv"));
        rows.reverse();
        directory
            .write_rows("log.csv", &rows)
            .run_cli("run s.yaml --by stage --out reversed --threads 5")
            .assert_status(0);
        assert!(directory.read_directory("reversed") == directory.read_directory("single"), "{settings}");

        let command = "run s.yaml --by stage --out merged --state state.json";
        let run_round = |_| {
            (1..=3).for_each(|shard| {
                _ = directory.run_cli(&format!("{command} --shard {shard}/3 --partial {shard}.json")).assert_status(0)
            });
            directory.run_cli(&format!("{command} --merge 1.json 2.json 3.json"))
        };
        (0..3).map(run_round).find(|merged| merged.status != 3).unwrap().assert_status(0);
        assert_eq!(directory.read_file("merged/result.json"), directory.read_file("single/result.json"), "{settings}");
        assert!(directory.read_directory("merged") == directory.read_directory("single"), "{settings}");
    }
    create_simulated_scenario("")
        .run_cli("run s.yaml --shard 1/2 --partial 1.json")
        .assert_error_code("invalid_argument")
        .assert_stderr_contains(&["--state"]);
}

//! Per-row margins and per-outcome error costs.

use crate::support::{CSV_LOG_YAML, TestDir, format_rule_sets, to_f64};

fn create_economics_scenario(economics: &str) -> TestDir {
    let directory = TestDir::with_scenario(format!(
        "{CSV_LOG_YAML}{}economics: {economics}",
        format_rule_sets(&[("it", "{ scope: provider, always: [a] }")])
    ));
    let rows = [
        "a,ok,100,0.1,10,10",
        "a,ok,200,0.25,25,50",
        "a,timeout,50,,,",
        "a,503,50,,,",
        "a,sold_out,50,,,",
        "b,ok,80,0.5,50,40",
    ];
    let rows: String = (0..).zip(rows).map(|(minute, row)| format!("2026-01-01 10:0{minute},{row}\n")).collect();
    directory.write_file("log.csv", "time,provider,status,revenue,share,percent,profit\n".to_owned() + &rows);
    directory
}

fn compute_net_value(directory: &TestDir) -> f64 {
    (to_f64(&directory.run_cli_json("run s.yaml")["rule_sets"][0]["net_value"]) * 1e6).round() / 1e6
}

#[test]
fn margin_column_accepts_shares_percentages_and_amounts() {
    for margin in
        ["share", "{ column: share }", "{ column: percent, unit: percent }", "{ column: profit, unit: amount }"]
    {
        assert_eq!(
            compute_net_value(&create_economics_scenario(&format!("{{ error_cost: 7, margin: {margin} }}"))),
            21.0 - 60.0,
            "{margin}"
        );
    }
    create_economics_scenario("{ error_cost: 7, margin: percent }")
        .run_cli("run s.yaml")
        .assert_error_code("invalid_margin")
        .assert_stderr_contains(&["`percent`", "`economics.margin.unit`"]);
    create_economics_scenario("{ error_cost: 7, margin: shar }")
        .run_cli("run s.yaml")
        .assert_error_code("unknown_column")
        .assert_stderr_contains(&["`shar`", "`share`"]);

    let missing_margin = create_economics_scenario("{ error_cost: 7, margin: { column: share } }");
    missing_margin
        .write_file("log.csv", missing_margin.read_file("log.csv").replace("0.25", ""))
        .run_cli("run s.yaml")
        .assert_error_code("missing_margin")
        .assert_stderr_contains(&["`economics.margin.default`"]);
    missing_margin.write_file(
        "s.yaml",
        missing_margin.read_file("s.yaml").replace("column: share", "column: share, default: 50%"),
    );
    assert_eq!(compute_net_value(&missing_margin), 21.0 - 110.0);
}

#[test]
fn error_cost_can_depend_on_outcome() {
    let create_scenario =
        |costs: &str| create_economics_scenario(&format!("{{ error_cost: {{ {costs} }}, margin: 10% }}"));
    assert_eq!(compute_net_value(&create_scenario("timeout: 40, 5xx: 15, sold_out: 2")), 57.0 - 30.0);
    assert_eq!(compute_net_value(&create_scenario("timeout: 40, otherwise: 3")), 46.0 - 30.0);
    create_scenario("timeout: 40, 5xx: 15")
        .run_cli("run s.yaml")
        .assert_error_code("missing_error_cost")
        .assert_stderr_contains(&["`sold_out`", "`otherwise`"]);
    create_scenario("timeout: -1")
        .run_cli("run s.yaml")
        .assert_error_code("invalid_setting")
        .assert_stderr_contains(&["-1"]);
}

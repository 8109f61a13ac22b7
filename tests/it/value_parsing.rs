//! Parsing of timestamps, amounts and durations.

use proptest::prelude::*;
use stopsell::units::{DAY, Fraction, MAX_SPAN, format_span, parse_span};
use stopsell::{Metric, Scenario};

use crate::properties::build_proptest_config;
use crate::support::{PROVIDER_RULE, TestDir, format_rule_sets};

/// A scenario whose log has one row for each of `cells`, with that value in `column`.
fn create_scenario(column: &str, settings: &str, cells: &[&str]) -> TestDir {
    let directory = TestDir::with_scenario(format!(
        "log: {{ path: log.tsv, outcome: {{ success: [ok] }}, {settings} }}\nchecks: {{ no_errors: allow }}\n{}",
        format_rule_sets(&[("it", PROVIDER_RULE)])
    ));
    let (constant_column, constant_cell) = if column == "time" { ("revenue", "1") } else { ("time", "2026-01-01") };
    let rows: String = cells.iter().map(|cell| format!("a\tok\t{constant_cell}\t{cell}\n")).collect();
    directory.write_file("log.tsv", format!("provider\toutcome\t{constant_column}\t{column}\n{rows}"));
    directory
}

fn read_first_timestamp(settings: &str, cells: &[&str]) -> String {
    create_scenario("time", settings, cells).run_cli_json("run s.yaml")["log"]["from"].as_str().unwrap().to_owned()
}

fn read_total_revenue(cells: &[&str]) -> f64 {
    create_scenario("revenue", "", cells).run_cli_json("run s.yaml")["log"]["revenue"].as_f64().unwrap()
}

#[test]
fn common_timestamp_formats_are_parsed() {
    let cells = "2026-03-25T14:07:00Z|2026-03-25 14:07|2026-03-25 14:07:00.000000000 UTC|2026-03-25 14:07:00+00|\
        2026-03-25 06:07:00.000 -0800|2026-03-25T19:37:00+05:30|1774447620|1774447620000|\
        1774447620000000000|25.03.2026 14:07|\
        3/25/2026 2:07 PM|25 Mar 2026 14:07|March 25, 2026 2:07:00 pm|Wed, 25 Mar 2026 14:07:00 GMT|\
        20260325T140700Z|Mar 25, 2026 @ 14:07:00.000|2026-03-25 15:07:00.000 Europe/Madrid";
    cells.split('|').for_each(|cell| assert_eq!(read_first_timestamp("", &[cell]), "2026-03-25T14:07:00Z", "{cell}"));
    assert_eq!(read_first_timestamp("time: { format: '%Hh%M %d/%m/%y' }", &["14h07 05/03/26"]), "2026-03-05T14:07:00Z");
}

#[test]
fn date_order_is_inferred_from_whole_column_or_rejected() {
    assert_eq!(read_first_timestamp("", &["05/03/2026", "25/12/2026"]), "2026-03-05T00:00:00Z");
    assert_eq!(read_first_timestamp("", &["05/03/2026", "12/25/2026"]), "2026-05-03T00:00:00Z");
    create_scenario("time", "", &["05/03/2026"])
        .run_cli("run s.yaml")
        .assert_error_code("ambiguous_date_order")
        .assert_stderr_contains(&["%d/%m/%Y", "log.time.format"]);
    create_scenario("time", "", &["25/03/2026", "03/25/2026"])
        .run_cli("run s.yaml")
        .assert_error_code("inconsistent_date_order")
        .assert_stderr_contains(&["line 2", "line 3"]);
}

#[test]
fn ambiguous_and_nonexistent_local_times_use_offset_before_transition() {
    let parse_in_madrid = |cell: &str| read_first_timestamp("time: { zone: Europe/Madrid }", &[cell]);
    assert_eq!(parse_in_madrid("2026-10-25 02:30:00"), "2026-10-25T00:30:00Z");
    assert_eq!(parse_in_madrid("2026-03-29 02:30:00"), "2026-03-29T01:30:00Z");
    assert_eq!(parse_in_madrid("2026-07-01 12:00:00Z"), "2026-07-01T12:00:00Z");
    // British Columbia has been on permanent daylight saving time since March 2026.
    assert_eq!(
        read_first_timestamp("time: { zone: america/vancouver }", &["2026-12-15 12:00:00"]),
        "2026-12-15T19:00:00Z"
    );
}

#[test]
fn common_amount_formats_are_parsed() {
    for cell in ["1234.5", "1.234,50", "$1,234.50", "1.2345e3", "1 234,50 €", "USD 1234.50"] {
        assert_eq!(read_total_revenue(&[cell]), 1234.5, "{cell}");
    }
    assert_eq!(read_total_revenue(&["10", "-2.5", "(1.5)", "$ -", "", "\\N"]), 6.0);
    assert_eq!(read_total_revenue(&["1.234", "2,5"]), 1236.5);
    assert_eq!(read_total_revenue(&["0.1"; 10]), 1.0);
}

#[test]
fn ambiguous_and_invalid_amounts_are_rejected() {
    let assert_rejected = |cells: &[&str], code: &str, value: &str| {
        create_scenario("revenue", "", cells)
            .run_cli("run s.yaml")
            .assert_error_code(code)
            .assert_stderr_contains(&["log.tsv, line", value]);
    };
    assert_rejected(&["$5", "5 €"], "mixed_currencies", "`5 €`");
    assert_rejected(&["1,234"], "ambiguous_decimal_mark", "log.csv.decimal");
    assert_rejected(&["1.5", "1,5"], "inconsistent_decimal_mark", "`1,5`");
    assert_rejected(&["1e40"], "invalid_number", "1,000,000,000,000");
    assert_rejected(&["free"], "invalid_number", "`free`");
}

fn run_backtest(directory: &TestDir) -> stopsell::Result<stopsell::Backtest> {
    Scenario::load(directory.join_path("s.yaml"))?.run()
}

proptest! {
    #![proptest_config(build_proptest_config(400))]

    #[test]
    fn duration_round_trips(span in prop_oneof![0..DAY, 0..=MAX_SPAN]) {
        prop_assert_eq!(parse_span(&format_span(span)).unwrap(), span);
    }

    #[test]
    fn parsed_duration_or_share_is_in_range(text in "[0-9]{0,22}[.]?[0-9]{0,14} ?(ms|s|m|h|d|y|%|é|)[0-9a-z]{0,3}") {
        prop_assert!(parse_span(&text).ok().is_none_or(|span| (0..=MAX_SPAN).contains(&span)));
        prop_assert!(Fraction::parse_share(&text).ok().is_none_or(|share| share <= Fraction::ONE));
    }

    #[test]
    fn time_or_amount_is_parsed_or_rejected_with_line_number(
        column in prop::sample::select(vec!["time", "revenue"]),
        cell in prop_oneof![
            "[0-9]{1,4}[-/. ][0-9a-zA-Z]{1,3}[-/. ][0-9]{1,4}[ T][0-9:]{0,8}[.,]?[0-9]{0,12} ?(Z|PM|[+-][0-9:]{0,5})?",
            "[-+$€( ]{0,2}[0-9.,' ]{1,40}([eE]-?[0-9]{1,6})?[-) €]{0,2}",
            "[^\"\t\r\n\\x00]{0,12}",
        ],
    ) {
        match run_backtest(&create_scenario(column, "", &[&cell])) {
            Ok(backtest) => prop_assert_eq!(backtest.rule_sets()[0].get(Metric::Blocked), Some(0.0)),
            Err(error) => prop_assert!(error.to_string().contains("line 2"), "{}", error),
        }
    }

    #[test]
    fn timestamp_is_exact_in_any_utc_offset(time in 631_152_000_000_000..4_000_000_000_000_000_i64, quarter_hours in -48..48_i32) {
        let zone = chrono::FixedOffset::east_opt(quarter_hours * 900).unwrap();
        let local_time = chrono::DateTime::from_timestamp_micros(time).unwrap().with_timezone(&zone);
        let cell = local_time.format("%F %T%.6f %z").to_string();
        let directory = create_scenario("time", "", &[&cell]);
        let mut scenario = Scenario::load(directory.join_path("s.yaml")).unwrap();
        scenario.period = stopsell::units::Period { from: time, to: time + 1 };
        prop_assert!(scenario.run().is_ok());
    }
}

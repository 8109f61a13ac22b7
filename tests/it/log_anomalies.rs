//! Logs with one anomaly each. The result is the clean log's metrics, or an error that names the setting that resolves
//! the anomaly.

use serde_json::{Value, json};

use crate::log_fixtures::{
    HEADER, ROW_COUNT, assert_log_rejected, compute_expected_metrics, compute_log_metrics, compute_metrics,
    create_scenario, format_rows, generate_cells, generate_clean_log, generate_edited_log, generate_log_with_columns,
};
use crate::support::{PROVIDER_RULE, TestDir, format_rule_sets, list_diagnostic_codes};

fn generate_log_with_notes(first: &str, second: &str) -> String {
    generate_log_with_columns("note", |row, _| {
        if row == 10 {
            first
        } else if row == 900 {
            second
        } else {
            "fine"
        }
        .to_owned()
    })
}

#[test]
fn unbalanced_and_escaped_quotes_drop_no_rows() {
    let note_pairs = [
        (r#""Twin" room has no 40" TV"#, "fine"),
        (r#""Upstream said: timed o"#, r#"Hotel "Sol" did not answer"#),
        (r#""never closed"#, "fine"),
        (r#""screen 12\"""#, r#""said \"no\", twice""#),
        (r"late\, as ever", "two\\\nlines"),
    ];
    note_pairs.iter().for_each(|(first, second)| {
        assert_eq!(
            compute_log_metrics("", &generate_log_with_notes(first, second)),
            compute_expected_metrics(),
            "{first}"
        )
    });
    let ambiguous_log = generate_log_with_notes(r#""Upstream said"#, r#"a screen of 12""#);
    assert_log_rejected("", &ambiguous_log, "ambiguous_quoting", &["line 12", "line 902", "log.csv.quotes: none"]);
    assert_eq!(compute_log_metrics("csv: { quotes: none }", &ambiguous_log), compute_expected_metrics());
}

#[test]
fn column_may_be_absent_from_first_json_rows() {
    let format_object = |row: usize, [time, provider, hotel, status, revenue]: [String; 5]| match row {
        ..5_000 => json!({ "time": time, "provider": provider, "hotel": hotel, "status": status }).to_string(),
        _ => json!({ "time": time, "provider": provider, "hotel": hotel, "status": status, "revenue": revenue })
            .to_string(),
    };
    let expected = compute_log_metrics(
        "",
        &generate_edited_log(4, |row, amount| if row < 5_000 { "" } else { amount }.to_owned()),
    );
    assert_eq!(compute_log_metrics("", &format_rows(0..ROW_COUNT, format_object)), expected);
    let directory = create_scenario("revenue: revenue");
    assert_eq!(
        compute_metrics(
            directory
                .write_file("log/1", format_rows(0..5_000, format_object))
                .write_file("log/2", format_rows(5_000..ROW_COUNT, format_object))
        ),
        expected
    );

    let log_without_revenue =
        format!("time,provider,hotel,status\n{}", format_rows(0..100, |_, cells| cells[..4].join(",")));
    create_scenario("")
        .write_file("log/1", log_without_revenue)
        .write_file("log/2", generate_clean_log(100..ROW_COUNT))
        .run_cli("run s.yaml")
        .assert_error_code("unknown_column")
        .assert_stderr_contains(&["1: ", "`revenue`"]);
    let log_with_currency = format!(
        "{HEADER},currency\n{}",
        format_rows(100..ROW_COUNT, |row, cells| cells.join(",") + [",EUR", ",JPY"][row % 2])
    );
    create_scenario("")
        .write_file("log/1", generate_clean_log(0..100))
        .write_file("log/2", log_with_currency)
        .run_cli("run s.yaml")
        .assert_error_code("mixed_currencies")
        .assert_stderr_contains(&["`EUR` and `JPY`"]);
}

#[test]
fn mixed_currencies_are_rejected_or_converted() {
    let converted_log =
        generate_edited_log(4, |row, amount| (amount.parse::<f64>().unwrap() / [1.0, 2.0][row % 2]).to_string());
    let log = generate_log_with_columns("base_currency,booking_currency,rate", |row, _| {
        ["EUR,EUR,1", "EUR,usd,0.5"][row % 2].to_owned()
    });
    assert_log_rejected("", &log, "mixed_currencies", &["`booking_currency`", "`EUR` and `USD`", "log.revenue.rates"]);
    assert_log_rejected(
        "revenue: { rates: { USD: 0.5 } }",
        &log,
        "unknown_currency_column",
        &["log.revenue.rates.column"],
    );
    assert_log_rejected(
        "revenue: { rates: { column: booking_currency, USD: 0.5 } }",
        &log,
        "missing_exchange_rate",
        &["`EUR`"],
    );
    for settings in ["currency: EUR, rates: { column: booking_currency, USD: 0.5 }", "rates: rate"] {
        assert_eq!(
            compute_log_metrics(&format!("revenue: {{ {settings} }}"), &log),
            compute_log_metrics("", &converted_log),
            "{settings}"
        );
    }
    assert_eq!(
        compute_log_metrics("revenue: base_amount", &log.replacen("revenue", "base_amount", 1)),
        compute_expected_metrics()
    );
}

#[test]
fn revenue_filter_selects_rows_with_revenue() {
    let log = generate_log_with_columns("stage", |row, _| ["book", "quote", "quote"][row % 3].to_owned());
    let bookings_only_log = generate_edited_log(4, |row, amount| if row % 3 == 0 { amount } else { "0" }.to_owned());
    assert_eq!(
        compute_log_metrics("revenue: { only: { stage: [book] } }", &log),
        compute_log_metrics("", &bookings_only_log)
    );
    assert_log_rejected(
        "revenue: { only: { stage: [booked] } }",
        &log,
        "empty_revenue_filter",
        &["`book` and `quote`"],
    );
}

#[test]
fn null_placeholders_are_missing_values_but_na_hotel_is_not() {
    let placeholders = ["NULL", "None", "#N/A", "-", "NaN", "\\N"];
    let generate_log_with_hotels = |missing: &[&str]| {
        generate_edited_log(2, |row, hotel| if row % 5 == 0 { missing[row % missing.len()] } else { hotel }.to_owned())
    };
    assert_eq!(
        compute_log_metrics("", &generate_log_with_hotels(&placeholders)),
        compute_log_metrics("", &generate_log_with_hotels(&[""]))
    );
    assert_eq!(
        create_scenario("").write_file("log", generate_log_with_hotels(&["NA"])).run_cli_json("run s.yaml")["log"]["no_hotel"],
        0
    );

    let generate_log_with_ids = |placeholder: &str| {
        generate_log_with_columns(
            "id",
            |row, cells| if cells[3] == "ok" { (row + 1).to_string() } else { placeholder.to_owned() },
        )
    };
    ["NULL", "NA"].iter().for_each(|placeholder| {
        assert_eq!(compute_log_metrics("id: id", &generate_log_with_ids(placeholder)), compute_expected_metrics())
    });
    assert_log_rejected("id: id", &generate_log_with_ids("0"), "non_unique_ids", &["log.missing"]);
    assert_eq!(compute_log_metrics("id: id, missing: [0]", &generate_log_with_ids("0")), compute_expected_metrics());
}

#[test]
fn hotel_listed_in_missing_is_treated_as_empty() {
    let apply_hotel_placeholder =
        |placeholder: &str| generate_edited_log(2, |row, hotel| if row % 3 == 0 { placeholder } else { hotel }.into());
    assert_eq!(
        compute_log_metrics("missing: [NA]", &apply_hotel_placeholder("NA")),
        compute_log_metrics("", &apply_hotel_placeholder(""))
    );
}

#[test]
fn id_variants_are_merged_or_rejected() {
    assert_eq!(
        compute_log_metrics("", &generate_edited_log(2, |row, hotel| hotel.to_owned() + ["", ".0", ".00"][row % 3])),
        compute_expected_metrics()
    );
    let mixed_case_log =
        generate_edited_log(
            1,
            |row, provider| if row % 3 == 0 { provider.to_uppercase() } else { provider.to_owned() },
        );
    assert_log_rejected("", &mixed_case_log, "case_variants", &["`ACME` and `acme`", "log.letter_case"]);
    assert_eq!(compute_log_metrics("letter_case: upper", &mixed_case_log), compute_expected_metrics());
    assert_eq!(
        compute_log_metrics("letter_case: exact", &mixed_case_log),
        compute_log_metrics("", &mixed_case_log.replace("ACME", "x").replace("GLOBEX", "y"))
    );
}

#[test]
fn unicode_variants_are_normalized_or_rejected() {
    let full_width_log =
        generate_edited_log(
            3,
            |row, status| if row % 2 == 0 { status.replace("ok", "ｏｋ") } else { status.to_owned() },
        );
    assert_eq!(compute_log_metrics("", &full_width_log), compute_expected_metrics());
    let mixed_normalization_log =
        generate_edited_log(1, |row, provider| provider.to_owned() + ["\u{e9}", "e\u{301}"][row % 3 / 2]);
    assert_log_rejected("", &mixed_normalization_log, "case_variants", &["Unicode", "log.letter_case"]);
    assert_eq!(compute_log_metrics("letter_case: lower", &mixed_normalization_log), compute_expected_metrics());
    let decomposed_log = generate_edited_log(1, |_, provider| provider.to_owned() + "e\u{301}");
    let composed_filter = "only: { provider: [acme\u{e9}, globex\u{e9}] }";
    assert_eq!(compute_log_metrics(composed_filter, &decomposed_log), compute_expected_metrics());
}

#[test]
fn lists_match_patterns_but_prefer_literal_values() {
    let status_code_log = generate_edited_log(3, |row, status| {
        if status == "ok" { ["200", "404"][row % 2] } else { ["503", "500.0", "429"][row % 3] }.to_owned()
    });
    for lists in ["error: [5xx, 429]", "error: [500-599, '42*']", "error: [4XX, 5xx], success: [2xx, 404]"] {
        assert_eq!(
            compute_log_metrics(&format!("outcome: {{ column: status, {lists} }}"), &status_code_log),
            compute_expected_metrics(),
            "{lists}"
        );
    }
    assert_log_rejected(
        "outcome: { column: status, error: ['>=500', 429] }",
        &status_code_log,
        "outcome_typo",
        &["`>=500`", "`500-599`"],
    );
    let literal_pattern_log = generate_edited_log(3, |_, status| if status == "ok" { "503" } else { "5xx" }.to_owned());
    assert_eq!(
        compute_log_metrics("outcome: { column: status, error: [5xx] }", &literal_pattern_log),
        compute_expected_metrics()
    );

    let count_rows = |settings: &str, log: &str| {
        create_scenario(settings).write_file("log", log).run_cli_json("run s.yaml")["log"]["transactions"].take()
    };
    assert_eq!(count_rows("only: { provider: ['a*'] }", &generate_clean_log(0..ROW_COUNT)), ROW_COUNT / 2);
    assert_eq!(count_rows("only: { hotel: [100-102] }", &generate_clean_log(0..70)), 30);
    assert_eq!(count_rows("only: { hotel: [100-102] }", &generate_clean_log(0..70).replace(",100,", ",100-102,")), 10);
}

#[test]
fn outcome_typo_is_rejected_but_absent_outcome_is_accepted() {
    let log = generate_edited_log(3, |row, status| {
        if status == "ok" { status } else { ["timeout", "sold_out"][row % 2] }.to_owned()
    });
    assert_log_rejected(
        "outcome: { column: status, error: [timeout, sold_uot] }",
        &log,
        "outcome_typo",
        &["`sold_uot`", "`sold_out`"],
    );
    assert_eq!(
        compute_log_metrics("outcome: { column: status, error: [timeout, sold_out, crashed, 502] }", &log),
        compute_expected_metrics()
    );
    assert_log_rejected(
        "",
        &generate_clean_log(0..ROW_COUNT).replacen("ok", "OK.", 1),
        "outcome_variant",
        &["`ok`", "`ok.`"],
    );
    let directory = create_scenario("outcome: { column: status, success: [ok], error: [timeout] }");
    assert_eq!(directory.write_file("log", generate_clean_log(0..1)).run_cli_json("run s.yaml")["log"]["errors"], 1);
}

#[test]
fn two_digit_year_may_come_first() {
    let log = generate_edited_log(0, |_, time| time[2..19].replace('T', " "));
    assert_log_rejected("", &log, "ambiguous_date_order", &["%y-%m-%d", "log.time.format"]);
    assert_eq!(compute_log_metrics("time: { format: '%y-%m-%d %H:%M:%S' }", &log), compute_expected_metrics());
    let year_last_log =
        generate_edited_log(0, |_, time| format!("{}-{}-{} {}", &time[8..10], &time[5..7], &time[2..4], &time[11..19]));
    assert_eq!(compute_log_metrics("", &year_last_log), compute_expected_metrics());
}

#[test]
fn uncalculated_formula_is_rejected_only_in_used_column() {
    let build_workbook = |formula_column: u16| {
        let mut workbook = rust_xlsxwriter::Workbook::new();
        let sheet = workbook.add_worksheet().write_row(0, 0, format!("{HEADER},extra").split(',')).unwrap();
        for row in 0..ROW_COUNT {
            sheet
                .write_row(row as u32 + 1, 0, generate_cells(row))
                .unwrap()
                .write_formula(row as u32 + 1, formula_column, "=2*3")
                .unwrap();
        }
        workbook.save_to_buffer().unwrap()
    };
    create_scenario("")
        .write_file("log", build_workbook(4))
        .run_cli("run s.yaml")
        .assert_error_code("uncalculated_formula")
        .assert_stderr_contains(&["`revenue`", "row 2"]);
    assert_eq!(compute_metrics(create_scenario("").write_file("log", build_workbook(5))), compute_expected_metrics());
}

#[test]
fn sentinel_amount_is_rejected_but_large_amount_is_accepted() {
    let generate_log_with_amount = |replacement: &str| {
        generate_edited_log(4, |row, amount| if row == 1 { replacement } else { amount }.to_owned())
    };
    assert_log_rejected(
        "",
        &generate_log_with_amount("999999999"),
        "sentinel_amount",
        &["1 row", "999,999,999", "log.revenue.max"],
    );
    assert_eq!(
        compute_log_metrics("revenue: { max: 5000 }", &generate_log_with_amount("999999999")),
        compute_log_metrics("", &generate_log_with_amount(""))
    );
    assert_eq!(compute_log_metrics("", &generate_log_with_amount("20000"))[0][0], ROW_COUNT);
}

#[test]
fn refunds_are_rejected_if_they_could_offset_lost_revenue() {
    let generate_log_with_refunds = |row_interval: usize, cell: &str| {
        generate_edited_log(4, |row, amount| if row % row_interval == 1 { cell } else { amount }.to_owned())
    };
    assert_log_rejected("", &generate_log_with_refunds(10, "-1000"), "negative_amounts", &["log.revenue.refunds"]);
    assert_eq!(
        compute_log_metrics("revenue: { refunds: ignore }", &generate_log_with_refunds(10, "-100")),
        compute_log_metrics("", &generate_log_with_refunds(10, "0"))
    );
    let compute_revenue = |settings: &str, log: &str| compute_log_metrics(settings, log)[0][2].as_f64().unwrap();
    assert!(
        compute_revenue("revenue: { refunds: subtract }", &generate_log_with_refunds(10, "-100"))
            < compute_revenue("", &generate_log_with_refunds(10, "0"))
    );
    assert_eq!(
        compute_revenue("", &generate_log_with_refunds(ROW_COUNT, "-100")),
        compute_revenue("", &generate_log_with_refunds(ROW_COUNT, "0")) - 100.0
    );
}

#[test]
fn timestamp_outlier_is_rejected_unless_period_excludes_it() {
    for year in ["1970", "2099"] {
        let directory = create_scenario("");
        directory
            .write_file("log", generate_clean_log(0..ROW_COUNT) + &format!("{year}-01-01T00:00:00Z,acme,100,ok,5\n"));
        directory.run_cli("tune s.yaml").assert_error_code("timestamp_outliers").assert_stderr_contains(&[
            "1 row",
            &format!("{year}-01-01"),
            "`period: {",
        ]);
        directory
            .write_file("s.yaml", directory.read_file("s.yaml") + "period: { from: 2026-01-01, to: 2026-03-01 }\n");
        assert_eq!(compute_metrics(&directory), compute_expected_metrics());
    }
}

#[test]
fn blocklist_job_skips_invalid_rows() {
    let outage_rows = format_rows(0..ROW_COUNT, |row, cells| {
        if row < ROW_COUNT - 6 { cells.join(",") } else { format!("{},acme,100,timeout,5", cells[0]) }
    });
    let last_timestamp = &generate_cells(ROW_COUNT - 1)[0];
    let mut log = format!(
        "{HEADER}\n{outage_rows}{last_timestamp},acme,100,meltdown,5\nsoon,acme,100,ok,5\n{last_timestamp},acme\n{last_timestamp},ACME,100,ok,999999999\n"
    )
    .into_bytes();
    log.extend(b"1970-01-01,caf\xe9,100,ok,-99999\n");
    let directory = create_scenario("outcome: { column: status, success: [ok], error: [timeout] }");
    let arguments = format!("blocklist s.yaml --rule-set a --at {last_timestamp} --format json");
    let expected = directory
        .write_file("log", format!("{HEADER}\n{outage_rows}"))
        .run_cli(&arguments)
        .assert_status(0)
        .parse_json();
    let result = directory.write_file("log", log).run_cli(&arguments).assert_status(0).parse_json();
    assert!(expected["blocked"].to_string().contains("acme"), "{expected}");
    assert_eq!(result["blocked"], expected["blocked"]);
    assert_eq!(list_diagnostic_codes(&result), ["undecodable_key", "skipped_rows", "skipped_rows", "skipped_rows"]);
    for value in ["`meltdown`", "`soon`", "2 cells"] {
        assert!(result["warnings"].to_string().contains(value), "no {value} in {result}");
    }
    directory
        .write_file("log", generate_edited_log(0, |_, _| "soon".to_owned()))
        .run_cli(&arguments)
        .assert_error_code("too_many_skipped_rows");
}

#[test]
fn too_many_columns_are_rejected() {
    let generate_names = || (0..50_000).map(|column| format!("c{column}"));
    assert_log_rejected(
        "",
        &format!("{}\n", Vec::from_iter(generate_names()).join(",")),
        "too_many_columns",
        &["10,000"],
    );
    let object: serde_json::Map<_, _> = generate_names().map(|name| (name, 1.into())).collect();
    assert_log_rejected("", &Value::from(object).to_string(), "too_many_columns", &["10,000"]);
}

#[cfg(target_os = "linux")]
#[test]
fn failed_allocation_is_a_coded_error() {
    let directory = TestDir::with_scenario(format!(
        "log: {{ simulate: {{ rows: 500000000 }} }}\n{}",
        format_rule_sets(&[("a", PROVIDER_RULE)])
    ));
    let shell_command =
        format!("ulimit -v 3000000 && exec {} explain s.yaml --provider a --threads 2", env!("CARGO_BIN_EXE_stopsell"));
    directory
        .run_command(std::process::Command::new("sh").args(["-c", &shell_command]), b"")
        .assert_error_code("log_too_large")
        .assert_stderr_contains(&["--max-memory"]);
}

#[test]
fn spreadsheet_and_database_null_markers_are_missing_hotels() {
    let apply_hotel_placeholder = |placeholder: &str| {
        compute_log_metrics(
            "",
            &generate_edited_log(2, |row, hotel| if row % 3 == 0 { placeholder } else { hotel }.into()),
        )
    };
    for placeholder in ["(blank)", "[NULL]", "<nil>", "#REF!"] {
        assert_eq!(apply_hotel_placeholder(placeholder), apply_hotel_placeholder(""), "{placeholder}");
    }
    assert_log_rejected(
        "",
        &generate_edited_log(4, |row, amount| if row == 7 { "#REF!" } else { amount }.into()),
        "invalid_number",
        &["`#REF!`"],
    );
}

#[test]
fn many_rows_with_default_date_are_timestamp_outliers() {
    let log = generate_edited_log(0, |row, time| if row % 23 == 0 { "1970-01-01T00:00:00Z" } else { time }.to_owned());
    assert_log_rejected("", &log, "timestamp_outliers", &["261 rows", "1970-01-01", "`period: { from: 2026-01-01"]);
}

#[test]
fn currency_column_is_detected_by_alternative_names() {
    let generate_mixed_currency_log =
        |name: &str| generate_log_with_columns(name, |row, _| ["EUR", "JPY"][row % 2].to_owned());
    for name in ["currency_cd", "CurrencyId", "curr_code", "Moneda"] {
        assert_log_rejected("", &generate_mixed_currency_log(name), "mixed_currencies", &["`EUR` and `JPY`"]);
    }
    for name in ["concur", "cur_status", "rooms_curr"] {
        assert_eq!(compute_log_metrics("", &generate_mixed_currency_log(name)), compute_expected_metrics());
    }
}

#[test]
fn comma_separated_outcomes_without_brackets_are_rejected() {
    let outcomes = "outcome: { column: status, success: [ok], ignore: 'timeout, declined' }";
    assert_log_rejected(
        outcomes,
        &generate_clean_log(0..ROW_COUNT),
        "outcome_typo",
        &["`timeout, declined`", "`[first, second]`"],
    );
}

#[test]
fn typo_in_any_list_is_rejected_but_absent_value_is_accepted() {
    let log = generate_log_with_columns("channel", |row, _| ["web", "test"][usize::from(row % 4 == 0)].to_owned());
    assert_log_rejected("except: { channel: [Test] }", &log, "filter_typo", &["channel", "`Test`", "`test`"]);
    assert_eq!(
        compute_log_metrics("except: { channel: [Test] }, letter_case: exact", &log),
        compute_expected_metrics()
    );
    assert_eq!(compute_log_metrics("except: { channel: [staging, 'test, old'] }", &log), compute_expected_metrics());

    let directory = create_scenario("");
    let scenario = directory.write_file("log", &log).read_file("s.yaml");
    for (scenario_with_typo, suggestion) in [
        (scenario.replacen("when:", "ignore: [time_out], when:", 1), "`timeout`"),
        (scenario.clone() + "economics: { error_cost: { timeot: 400, otherwise: 5 } }", "`timeout`"),
        (scenario.clone() + "  - { name: c, rules: [{ scope: provider, always: [ACME] }] }", "`acme`"),
    ] {
        directory
            .write_file("s.yaml", scenario_with_typo)
            .run_cli("run s.yaml")
            .assert_error_code("filter_typo")
            .assert_stderr_contains(&[suggestion]);
    }
}

#[test]
fn dates_with_partly_swapped_day_and_month_are_rejected() {
    let log = generate_edited_log(0, |_, time| {
        let (month, day, time_of_day) = (&time[5..7], &time[8..10], &time[11..19]);
        if day <= "12" {
            format!("2026-{day}-{month}T{time_of_day}")
        } else {
            format!("{day}/{month}/2026 {time_of_day}")
        }
    });
    assert_log_rejected("", &log, "swapped_dates", &["13/01/2026"]);
}

#[test]
fn midnight_date_is_combined_with_time_of_day() {
    let log = generate_log_with_columns("day,clock", |_, cells| {
        format!("{}T00:00:00.000Z,{}", &cells[0][..10], &cells[0][11..19])
    });
    let settings = "time: { column: day, time_of_day: clock }";
    assert_eq!(compute_log_metrics(settings, &log), compute_expected_metrics());
    assert_log_rejected(
        settings,
        &log.replacen(",00:10:00", ",25:61", 1),
        "invalid_time",
        &["line 3", "`time_of_day`"],
    );
}

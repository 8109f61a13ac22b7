//! Duplicate rows, non-unique ids and placeholder sessions.

use crate::log_fixtures::{
    HEADER, ROW_COUNT, assert_log_rejected, compute_expected_metrics, compute_log_metrics, compute_metrics,
    create_scenario, format_rows, generate_cells, generate_clean_log, generate_log_with_columns,
};

#[test]
fn lakehouse_table_is_rejected_with_its_format_name() {
    for (marker, format_name) in
        [("_delta_log/0.json", "Delta"), (".hoodie/x", "Hudi"), ("metadata/v1.metadata.json", "Iceberg")]
    {
        let directory = create_scenario("");
        directory
            .write_file(&format!("log/{marker}"), "{}")
            .write_file("log/data/day=1/part", generate_clean_log(0..ROW_COUNT));
        for path in ["log", "log/data/day=1", "log/data/*/part"] {
            directory
                .run_cli(&format!("run s.yaml --log {path}"))
                .assert_error_code("lakehouse_table")
                .assert_stderr_contains(&[format_name]);
        }
        assert_eq!(directory.run_cli_json("run s.yaml --log log/data/day=1/part")["log"]["transactions"], ROW_COUNT);
    }
}

#[test]
fn overlapping_exports_are_rejected_or_deduplicated() {
    let create_monthly_exports = |settings: &str| {
        let directory = create_scenario(settings);
        directory
            .write_file("log/january", generate_clean_log(0..4_000))
            .write_file("log/february", generate_clean_log(3_900..ROW_COUNT));
        directory
    };
    create_monthly_exports("").run_cli("run s.yaml").assert_error_code("duplicate_rows").assert_stderr_contains(&[
        "february",
        "january",
        "100 rows",
        "log.overlap",
    ]);
    assert_eq!(compute_metrics(&create_monthly_exports("overlap: drop")), compute_expected_metrics());
    assert_eq!(compute_metrics(&create_monthly_exports("overlap: keep"))[0][0], ROW_COUNT + 100);

    let concatenated_log = generate_clean_log(0..4_000) + &format_rows(3_900..ROW_COUNT, |_, cells| cells.join(","));
    assert_log_rejected("", &concatenated_log, "duplicate_rows", &["100 rows"]);
    assert_eq!(compute_log_metrics("overlap: drop", &concatenated_log), compute_expected_metrics());
}

#[test]
fn identical_rows_are_kept_if_rare_or_uniformly_distributed() {
    let small_overlap_directory = create_scenario("");
    small_overlap_directory
        .write_file("log/1", generate_clean_log(0..3_003))
        .write_file("log/2", generate_clean_log(3_000..ROW_COUNT));
    assert_eq!(compute_metrics(&small_overlap_directory)[0][0], ROW_COUNT + 3);

    let date_only_directory = create_scenario("");
    let format_line = |cells: [String; 5]| format!("{},{},{},{}\n", &cells[0][..10], cells[1], cells[2], cells[3]);
    for file_index in 0..2 {
        let rows = (0..ROW_COUNT)
            .filter(|row| (row * row / 13 + row / 5) % 2 == file_index)
            .map(generate_cells)
            .map(format_line);
        date_only_directory.write_file(
            &format!("log/{file_index}"),
            format!("time,provider,hotel,status\n{}", rows.collect::<String>()),
        );
    }
    assert_eq!(date_only_directory.run_cli_json("run s.yaml")["log"]["transactions"], ROW_COUNT);
}

#[test]
fn overlap_is_detected_in_concatenated_and_sorted_exports() {
    let format_with_duplicates =
        |row: usize, cells: [String; 5]| vec![cells.join(","); 1 + usize::from((2000..2300).contains(&row))].join("\n");
    let log = format!("{HEADER}\n{}", format_rows(0..ROW_COUNT, format_with_duplicates));
    assert_log_rejected("", &log, "duplicate_rows", &["300 rows"]);
    assert_eq!(compute_log_metrics("overlap: drop", &log), compute_expected_metrics());
    assert_eq!(
        compute_metrics(
            create_scenario("overlap: drop")
                .write_file("log/1.csv", &log)
                .write_file("log/2.csv", generate_clean_log(5000..ROW_COUNT))
        ),
        compute_expected_metrics()
    );

    let paired_probe_rows = format_rows(0..ROW_COUNT, |_, cells| format!("{0},1,eu\n{0},1,us", cells[..4].join(",")));
    assert_eq!(compute_log_metrics("", &format!("{HEADER},region\n{paired_probe_rows}"))[0][0], 2 * ROW_COUNT);
}

#[test]
fn ids_shared_by_different_transactions_are_rejected() {
    let per_provider_id_log =
        generate_log_with_columns("booking", |row, _| (1 + row / 2 + 500 * (row % 2)).to_string());
    assert_log_rejected("id: booking", &per_provider_id_log, "non_unique_ids", &["`booking`", "`log.id`"]);
    let placeholder_id_log =
        generate_log_with_columns("booking", |row, _| if row % 111 == 0 { 0 } else { row }.to_string());
    assert_log_rejected("id: booking", &placeholder_id_log, "non_unique_ids", &["`log.missing`"]);
    assert_eq!(compute_log_metrics("id: booking, missing: [0]", &placeholder_id_log), compute_expected_metrics());
}

#[test]
fn placeholder_session_is_read_as_missing() {
    let generate_log_with_sessions = |placeholder: &str| {
        generate_log_with_columns(
            "visit",
            |row, _| if row % 2 == 0 { placeholder.into() } else { format!("v{}", row / 3) },
        )
    };
    let [actual, expected] = ["guest", ""].map(|placeholder| {
        create_scenario("session: visit")
            .write_file("log", generate_log_with_sessions(placeholder))
            .run_cli_json("run s.yaml")
    });
    assert_eq!(actual["rule_sets"], expected["rule_sets"]);
    assert_eq!(actual["diagnostics"][0]["code"], "placeholder_session");
    let long_session_log = generate_log_with_columns("visit", |row, _| {
        format!("v{}", if row % 2 == 0 { ROW_COUNT / (1 + row) } else { ROW_COUNT + row })
    });
    compute_log_metrics("session: visit", &long_session_log);
    assert_eq!(
        compute_log_metrics("session: visit, missing: [guest]", &generate_log_with_sessions("guest")),
        compute_log_metrics("session: visit", &generate_log_with_sessions(""))
    );
}

#[test]
fn repeated_headers_separator_lines_and_footers_are_skipped() {
    let concatenated_log = generate_clean_log(0..3000) + "\u{feff}" + &generate_clean_log(3000..ROW_COUNT);
    assert_eq!(compute_log_metrics("", &concatenated_log), compute_expected_metrics());
    assert_eq!(compute_log_metrics("", &concatenated_log.replace('\n', "\r\n")), compute_expected_metrics());
    let sql_client_log = generate_clean_log(0..ROW_COUNT).replacen('\n', "\n----,--------,-----,------,-------\n", 1);
    assert_eq!(compute_log_metrics("", &(sql_client_log + "\n(6000 rows affected)\n")), compute_expected_metrics());
}

#[test]
fn lakehouse_table_is_rejected_from_any_subdirectory() {
    let directory = create_scenario("");
    directory
        .write_file("table/.hoodie/hoodie.properties", "")
        .write_file("table/2026/01/part.csv", generate_clean_log(0..ROW_COUNT));
    for path in ["table/2026", "table/*/*/*.csv"] {
        directory
            .run_cli(&format!("run s.yaml --log {path}"))
            .assert_error_code("lakehouse_table")
            .assert_stderr_contains(&["Hudi"]);
    }
}

#[test]
fn small_overlaps_between_many_exports_are_detected() {
    let create_daily_exports = |settings: &str| {
        let directory = create_scenario(settings);
        for start in (0..ROW_COUNT).step_by(150) {
            directory.write_file(&format!("log/{start:04}.csv"), generate_clean_log(start..ROW_COUNT.min(start + 152)));
        }
        directory
    };
    create_daily_exports("")
        .run_cli("run s.yaml")
        .assert_error_code("duplicate_rows")
        .assert_stderr_contains(&["`log.overlap`"]);
    assert_eq!(compute_metrics(&create_daily_exports("overlap: drop")), compute_expected_metrics());
}

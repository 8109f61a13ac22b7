//! The same log gives the same result in every supported file format.

use std::io::Write;

use serde_json::Value;

use crate::support::{PROVIDER_HOTEL_RULE, PROVIDER_RULE, TestDir, format_rule_sets, parse_csv};

const HEADER: &str = "time,provider,hotel,status,revenue";

fn generate_rows() -> Vec<String> {
    let format_row = |index: usize| {
        let provider = ["Café", "acme"][index / 30];
        let status = if index % 30 > 20 || index.is_multiple_of(7) { "timeout" } else { "ok" };
        format!("2026-03-01 10:{:02}:00,{provider},{},{status},{index}.5", index % 30, ["007", "7"][index % 2])
    };
    (0..60).map(format_row).collect()
}

fn generate_clean_csv() -> String {
    format!("{HEADER}\n{}\n", generate_rows().join("\n"))
}

fn create_scenario(settings: &str) -> TestDir {
    let outcome = "outcome: { column: status, success: [ok], error: [timeout], ignore: [declined] }";
    TestDir::with_scenario(format!(
        "log: {{ {outcome}, {settings} }}\n{}",
        format_rule_sets(&[
            ("provider", &PROVIDER_RULE.replace("40%", "20%")),
            ("pair", &PROVIDER_HOTEL_RULE.replace("50%", "20%"))
        ])
    ))
}

fn extract_comparable_fields(result: &Value) -> Value {
    assert_ne!(result["rule_sets"][1]["lost_revenue"], 0);
    serde_json::json!([result["rule_sets"], result["log"]["fingerprint"], result["log"]["revenue"]])
}

fn compute_expected_result() -> Value {
    extract_comparable_fields(
        &create_scenario("path: log").write_file("log", generate_clean_csv()).run_cli_json("run s.yaml"),
    )
}

#[track_caller]
fn assert_matches_clean_log(settings: &str, content: impl AsRef<[u8]>) {
    assert_eq!(
        extract_comparable_fields(
            &create_scenario(&format!("path: log, {settings}")).write_file("log", content).run_cli_json("run s.yaml")
        ),
        compute_expected_result()
    );
}

#[track_caller]
fn assert_log_rejected(content: impl AsRef<[u8]>, code: &str, values: &[&str]) {
    create_scenario("path: log")
        .write_file("log", content)
        .run_cli("run s.yaml")
        .assert_error_code(code)
        .assert_stderr_contains(values);
}

/// The last section of the terminal summary, which has the row counts.
fn render_rows_section(directory: &TestDir) -> String {
    let output = directory.run_cli("run s.yaml --no-report -v").assert_status(0);
    output.stdout.trim_end().rsplit_once("\n\n").unwrap().1.to_owned()
}

fn compress_gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn separators_line_endings_and_padding_do_not_change_result() {
    for separator in [";", "\t", "|", " , "] {
        assert_matches_clean_log("", generate_clean_csv().replace(',', separator));
    }
    assert_matches_clean_log("", generate_clean_csv().replace(',', ";").replace(".5", ",5"));
    assert_matches_clean_log("", generate_clean_csv().replace('\n', "\r\n"));
    assert_matches_clean_log("", generate_clean_csv().replace('\n', "\r"));
    assert_matches_clean_log("", generate_clean_csv().trim_end());
    assert_matches_clean_log("", generate_clean_csv().replacen("Café", "Café\0", 1));
    for note in [r#""said \"no\", sorry""#, r#""5\" screen""#, r#""C:\""#] {
        assert_matches_clean_log(
            "",
            generate_clean_csv().replace(".5\n", &format!(".5,{note}\n")).replacen('\n', ",note\n", 1),
        );
    }
    assert_matches_clean_log(
        "",
        format!(
            "Bookings, March\n\n{}\n\n",
            generate_clean_csv().replace("Café,7,ok,3.5\n", "Café,7,ok,3.5\n,,,,\n\n")
        ),
    );
    assert_matches_clean_log("", generate_clean_csv().replace(HEADER, &HEADER.to_uppercase()).replace("ok", " OK"));
    assert_matches_clean_log("", generate_clean_csv().replace('\n', ",\"two\n\"\"lines\"\", here\"\n"));
}

#[test]
fn encodings_and_compression_do_not_change_result() {
    assert_matches_clean_log("", format!("\u{feff}{}", generate_clean_csv()));
    assert_matches_clean_log(
        "",
        format!("\u{feff}{}", generate_clean_csv()).encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
    );
    let windows_1252_bytes: Vec<u8> = generate_clean_csv().chars().map(|character| character as u8).collect();
    assert_matches_clean_log("csv: { encoding: windows-1252 }", &windows_1252_bytes);
    assert_log_rejected(&windows_1252_bytes, "invalid_encoding", &["line 2", "log.csv.encoding"]);
    assert_matches_clean_log("", compress_gzip(&generate_clean_csv()));
    assert_matches_clean_log("", zstd::encode_all(generate_clean_csv().as_bytes(), 1).unwrap());
}

/// Compresses each half of the clean log as a separate member, as parallel compressors do.
fn compress_halves(compress: impl Fn(&[u8]) -> Vec<u8>) -> Vec<u8> {
    let text = generate_clean_csv();
    text.as_bytes().chunks(text.len() / 2 + 1).flat_map(compress).collect()
}

#[test]
fn zstd_may_have_skippable_frames_and_a_long_window() {
    let compress_frame = |bytes: &[u8]| {
        let mut encoder = zstd::Encoder::new(b"\x50\x2a\x4d\x18\x04\0\0\0size".to_vec(), 1).unwrap();
        encoder.window_log(28).unwrap();
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    };
    let compressed = compress_halves(compress_frame);
    assert_matches_clean_log("", &compressed);
    assert_log_rejected(&compressed[..compressed.len() - 5], "corrupt_file", &[]);
}

#[test]
fn unsupported_format_is_named() {
    assert_log_rejected(b"Obj\x01\x04\x14avro.codec\0", "unsupported_format", &["Avro"]);
    assert_log_rejected(b"\x04\x22\x4d\x18\x64\x40", "unsupported_format", &["LZ4"]);
    assert_log_rejected(compress_gzip(&format!("{:\0<257}ustar\0", "log.csv")), "unsupported_format", &["tar"]);
}

#[test]
fn closing_total_row_is_not_a_transaction() {
    for total in ["Total,,,,1800.0\n", ",,,,1800", "\"Grand total\",1800\r\n,,,,\r\n"] {
        assert_matches_clean_log("", generate_clean_csv() + total);
    }
    assert_log_rejected(generate_clean_csv() + ",acme,7,ok,1\n", "invalid_time", &["line 62"]);
    assert_log_rejected(generate_clean_csv().replacen('\n', "\nTotal,,,ok,1\n", 1), "invalid_time", &["line 2"]);
}

/// The rows of the clean log as JSON objects, separated by commas.
fn format_json_objects(row_range: std::ops::Range<usize>) -> String {
    let rows = parse_csv(&generate_clean_csv());
    Vec::from_iter(rows[row_range].iter().map(|row| serde_json::to_string(row).unwrap())).join(",\n")
}

#[test]
fn records_may_be_inside_a_json_object() {
    let records = format_json_objects(0..60);
    let envelope = format!(
        r#"{{"status": "ok", "meta": [{{"name": "time"}}], "note": "\"[{{", "data": {{"items": [{records}]}}, "next": [1]}}"#
    );
    assert_matches_clean_log("", &envelope);
    assert_matches_clean_log("", serde_json::to_string_pretty(&envelope.parse::<Value>().unwrap()).unwrap());
    assert_log_rejected(&envelope[..envelope.len() - 1], "malformed_row", &["truncated"]);
    assert_log_rejected(envelope.replace("2026-03-01 10:02:00", "soon"), "invalid_time", &["line 3"]);

    let [first_page, second_page] =
        [0..25, 25..60].map(|range| format!("{{\"items\": [{}]}}\n", format_json_objects(range)));
    assert_matches_clean_log("", format!("{first_page}{second_page}{{\"items\": []}}"));
    assert_log_rejected(format!("{first_page}{{\"error\": 429}}"), "missing_records", &["`items`"]);
    assert_log_rejected(format!("{first_page}{}", &second_page[..second_page.len() - 3]), "corrupt_file", &[]);

    let two_arrays = format!(r#"{{"previous": [{}], "current": [{records}]}}"#, format_json_objects(0..2));
    assert_log_rejected(&two_arrays, "ambiguous_records", &["`previous`", "`current`"]);
    assert_matches_clean_log("records: current", &two_arrays);
}

#[test]
fn record_with_a_nested_array_is_not_an_envelope() {
    let retries = format!(r#"{{"retries": [{}], "#, format_json_objects(0..1));
    assert_matches_clean_log("", format_json_objects(0..60).replace(",\n", "\n").replace('{', &retries));
}

#[test]
fn torn_json_lines_are_skipped_only_on_request() {
    let lines = format_json_objects(0..60).replace(",\n", "\n");
    let (head, tail) = lines.split_once('\n').unwrap();
    // The first torn line ends inside the two bytes of `é`.
    let torn_lines = b"\n{\"provider\":\"Caf\xc3\n{\"time\":\"20{\"hotel\":7}\n\"ok\"}\n";
    let log = [head.as_bytes(), torn_lines, tail.as_bytes(), b"\n{\"time\":"].concat();
    assert_matches_clean_log("unmatched: skip", &log);
    let result = create_scenario("path: log, unmatched: skip").write_file("log", &log).run_cli_json("run s.yaml");
    assert_eq!(result["log"]["skipped_lines"], 4);
    assert_log_rejected(log, "malformed_row", &["line 2"]);
}

#[test]
fn counts_of_successes_are_the_complement_of_errors() {
    let run_counts = |count: &str, last_row: &str| {
        let rule_sets = format_rule_sets(&[("it", PROVIDER_RULE)]);
        TestDir::with_scenario(format!("log: {{ path: log, count: {{ total: calls, {count} }} }}\n{rule_sets}"))
            .write_file(
                "log",
                format!("time,provider,calls,good,bad\n2026-03-01 10,a,9,2,7\n2026-03-01 11,a,{last_row}\n"),
            )
            .run_cli("run s.yaml --no-report --format json")
    };
    let result = run_counts("successes: good", "5,5,0").assert_status(0).parse_json();
    assert_eq!([&result["log"]["transactions"], &result["log"]["errors"]], [14, 7]);
    assert_eq!(result["rule_sets"], run_counts("errors: bad", "5,5,0").parse_json()["rule_sets"]);
    run_counts("successes: good", "5,6,0").assert_error_code("invalid_count");
    run_counts("successes: good, errors: bad", "5,5,0").assert_error_code("conflicting_settings");
}

/// The clean log as a workbook with unformatted serial dates, after `edit_sheet`.
fn build_workbook(edit_sheet: impl FnOnce(&mut rust_xlsxwriter::Worksheet)) -> Vec<u8> {
    let mut workbook = rust_xlsxwriter::Workbook::new();
    let sheet = workbook.add_worksheet().write_row(0, 0, HEADER.split(',')).unwrap();
    for (row_index, row) in (1..).zip(generate_rows()) {
        let cells: Vec<&str> = row.split(',').collect();
        sheet
            .write(row_index, 0, rust_xlsxwriter::ExcelDateTime::parse_from_str(cells[0]).unwrap().to_excel())
            .unwrap();
        sheet.write_row(row_index, 1, cells[1..].to_vec()).unwrap();
    }
    edit_sheet(sheet);
    workbook.save_to_buffer().unwrap()
}

#[test]
fn workbook_may_have_serial_dates_and_an_uncalculated_total() {
    let add_total = |sheet: &mut rust_xlsxwriter::Worksheet| {
        sheet.write(62, 0, "Total").unwrap().write_formula(62, 4, "=SUM(E2:E61)").unwrap();
    };
    assert_matches_clean_log("", build_workbook(add_total));
}

#[test]
fn init_reads_serial_dates_and_json_envelopes() {
    let envelope = format!(r#"{{"exported_at": "2026-04-01", "items": [{}]}}"#, format_json_objects(0..60));
    for content in [build_workbook(|_| {}), envelope.into_bytes()] {
        let directory = TestDir::new();
        directory.write_file("log", content).run_cli("init log").assert_status(0);
        let result = directory.run_cli_json("run scenarios/log.yaml");
        assert_eq!(result["log"]["fingerprint"], compute_expected_result()[1]);
    }
}

#[test]
fn typed_amounts_do_not_hide_uncalculated_formulas() {
    for first_formula_row in [2, 60] {
        let workbook = build_workbook(|sheet| {
            (first_formula_row..=60).for_each(|row_index| _ = sheet.write_formula(row_index, 4, "=2*3").unwrap());
        });
        assert_log_rejected(workbook, "uncalculated_formula", &[&format!("row {}", first_formula_row + 1)]);
    }
}

#[test]
fn expanded_size_of_a_workbook_is_limited() {
    let workbook = build_workbook(|sheet| {
        let long_text = "x".repeat(32_000);
        (1..5_000).for_each(|row_index| _ = sheet.write(row_index, 5, &long_text).unwrap());
    });
    assert_log_rejected(workbook, "workbook_too_large", &["128 MB"]);
}

#[test]
fn json_lines_excel_and_stdin_match_csv() {
    let objects: String =
        parse_csv(&generate_clean_csv()).iter().map(|row| serde_json::to_string(row).unwrap() + "\n").collect();
    assert_matches_clean_log("", &objects);
    assert_log_rejected(&objects[..objects.len() - 9], "malformed_row", &["line 60", "truncated"]);

    let mut workbook = rust_xlsxwriter::Workbook::new();
    workbook.add_worksheet().write(0, 0, "Read me").unwrap();
    let sheet = workbook.add_worksheet();
    let date_format = rust_xlsxwriter::Format::new().set_num_format("yyyy-mm-dd hh:mm");
    sheet.write(0, 0, "Bookings").unwrap().write_row(2, 0, HEADER.split(',')).unwrap();
    for (row_index, row) in (3..).zip(generate_rows()) {
        let cells: Vec<&str> = row.split(',').collect();
        let time = rust_xlsxwriter::ExcelDateTime::parse_from_str(cells[0]).unwrap();
        sheet
            .write_with_format(row_index, 0, &time, &date_format)
            .unwrap()
            .write_row(row_index, 1, cells[1..4].to_vec())
            .unwrap();
        sheet.write(row_index, 4, cells[4].parse::<f64>().unwrap()).unwrap();
    }
    assert_matches_clean_log("", workbook.save_to_buffer().unwrap());

    let output = create_scenario("path: nowhere")
        .run_cli_with_stdin("run s.yaml --log - --no-report --format json", &compress_gzip(&generate_clean_csv()));
    assert_eq!(extract_comparable_fields(&output.assert_status(0).parse_json()), compute_expected_result());
}

#[test]
fn parquet_matches_csv() {
    let directory =
        TestDir::with_scenario(crate::support::CSV_LOG_YAML.to_owned() + &crate::support::format_default_rule_sets());
    directory.run_cli("simulate log.csv --rows 70000").assert_status(0);
    directory.run_cli("simulate log.parquet --rows 70000").assert_status(0);
    assert_eq!(
        extract_comparable_fields(&directory.run_cli_json("run s.yaml --log log.parquet")),
        extract_comparable_fields(&directory.run_cli_json("run s.yaml"))
    );
    let parquet_bytes = std::fs::read(directory.join_path("log.parquet")).unwrap();
    directory
        .write_file("log.parquet", &parquet_bytes[..parquet_bytes.len() / 2])
        .run_cli("run s.yaml --log log.parquet")
        .assert_error_code("corrupt_file");
}

#[test]
fn directories_globs_and_partitions_match_single_file() {
    let format_partition = |provider: &str| {
        let rows = generate_rows()
            .into_iter()
            .filter(|row| row.contains(provider))
            .map(|row| row.replace(&format!(",{provider}"), ""));
        format!("time,hotel,status,revenue\n{}", rows.collect::<Vec<_>>().join("\n"))
    };
    let reversed_columns: Vec<String> =
        format_partition("acme").lines().map(|line| line.rsplit(',').collect::<Vec<_>>().join(",")).collect();
    for path in ["out", "'out/*/part*'", "[out/provider=acme, out/provider=Caf%C3%A9, out]"] {
        let directory = create_scenario(&format!("path: {path}"));
        directory
            .write_file("out/provider=Caf%C3%A9/part-0", format_partition("Café"))
            .write_file("out/provider=acme/part-0", reversed_columns.join("\n"));
        directory
            .write_file("out/provider=acme/part-1", "")
            .write_file("out/_SUCCESS", "done")
            .write_file("out/provider=acme/.part-0.crc", "\0");
        assert_eq!(extract_comparable_fields(&directory.run_cli_json("run s.yaml")), compute_expected_result());
    }
    let directory = create_scenario("path: out, provider: { from: file_name }");
    directory
        .write_file("out/Café.csv", format_partition("Café"))
        .write_file("out/acme.csv.gz", compress_gzip(&format_partition("acme")));
    assert_eq!(extract_comparable_fields(&directory.run_cli_json("run s.yaml")), compute_expected_result());
    assert_matches_clean_log(&format!("csv: {{ header: [{HEADER}] }}"), generate_rows().join("\n"));
    assert_log_rejected(generate_rows().join("\n"), "missing_header", &["log.csv.header"]);
}

#[test]
fn dropped_rows_are_counted() {
    let rows_with_ids: String =
        generate_rows().iter().enumerate().map(|(id, row)| format!("{row},{id},web\n")).collect();
    let dropped_rows =
        format!("{},0,web\nnever,acme,7,declined,1,60,web\nnever,acme,7,odd,x,61,test\n", generate_rows()[0]);
    let directory = create_scenario("path: log, id: id, except: { channel: [test] }");
    let result = directory
        .write_file("log", format!("{HEADER},id,channel\n{rows_with_ids}{dropped_rows}"))
        .run_cli_json("run s.yaml");
    assert_eq!(extract_comparable_fields(&result), compute_expected_result());
    assert_eq!(["repeats", "ignored", "excluded"].map(|key| &result["log"][key]), [1, 1, 1]);
    insta::assert_snapshot!(render_rows_section(&directory));
}

#[test]
fn ids_are_compared_as_text_and_missing_values_are_reported() {
    let directory = create_scenario("path: log, only: { hotel: [007] }");
    assert_eq!(directory.write_file("log", generate_clean_csv()).run_cli_json("run s.yaml")["log"]["transactions"], 30);
    let directory = create_scenario("path: log");
    directory.write_file("log", generate_clean_csv().replace("Café,7,ok,3.5", "Café,,ok,"));
    insta::assert_snapshot!(render_rows_section(&directory));
}

#[test]
fn malformed_log_error_has_location() {
    assert_log_rejected(
        generate_clean_csv().replace("2026-03-01 10:02:00,Café", "soon,Café"),
        "invalid_time",
        &["log, line 4, column `time`", "`soon`"],
    );
    assert_log_rejected(
        generate_clean_csv().replacen("ok", "okk", 1),
        "unlisted_outcome",
        &["line 3", "`okk`", "`ok`"],
    );
    assert_log_rejected(generate_clean_csv().replace("status", "statut"), "unknown_column", &["`status`", "`statut`"]);
    assert_log_rejected(
        &generate_clean_csv()[..generate_clean_csv().len() - 12],
        "malformed_row",
        &["line 61", "truncated"],
    );
    assert_log_rejected(generate_clean_csv().replace("3.5\n", "3,5\n"), "malformed_row", &["line 5", "6 cells"]);
    assert_log_rejected(&compress_gzip(&generate_clean_csv())[..200], "corrupt_file", &[]);
    assert_log_rejected(HEADER, "empty_log", &[]);
    assert_log_rejected("", "empty_log", &[]);
    assert_log_rejected(format!("{HEADER}\n{}", "x".repeat(40 << 20)), "row_too_large", &["16 MB"]);
    let mixed_currency_log = generate_clean_csv()
        .replace('\n', ",USD\n")
        .replacen("USD", "booking_currency", 1)
        .replacen("1.5,USD", "1.5,EUR", 1);
    assert_log_rejected(mixed_currency_log, "mixed_currencies", &["`EUR` and `USD`"]);
}

#[test]
fn empty_file_with_gzip_extension_is_overwritten() {
    let directory = create_scenario("path: log");
    directory.write_file("log", generate_clean_csv()).write_file("empty.csv.gz", "").write_file("notes.csv.gz", "mine");
    directory.run_cli_json("run s.yaml --decisions empty.csv.gz");
    assert!(std::fs::read(directory.join_path("empty.csv.gz")).unwrap().starts_with(&[0x1f, 0x8b]));
    directory.run_cli_json("run s.yaml --decisions empty.csv.gz");
    directory
        .run_cli("run s.yaml --decisions notes.csv.gz")
        .assert_error_code("output_conflict")
        .assert_stderr_contains(&["notes.csv.gz"]);
    assert_eq!(directory.read_file("notes.csv.gz"), "mine");
}

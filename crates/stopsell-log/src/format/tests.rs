//! Round-trip and fuzz tests of the text readers, which use chunks of 1 KB in unit tests.
//!
//! Each fuzzer runs 1,500 seeds by default, starting at `STOPSELL_FUZZ_SEED`. To run each for ten minutes:
//! `STOPSELL_FUZZ_SECONDS=600 cargo test --release -p stopsell-log fuzz`.

use std::time::{Duration, Instant};

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use stopsell_core::error::Result;

use super::codes::{
    AMBIGUOUS_QUOTING, CORRUPT_FILE, INVALID_ENCODING, MALFORMED_ROW, MISSING_PATTERN, UNMATCHED_LINE,
    UNSUPPORTED_FORMAT,
};
use crate::input::{InputBatch, LogInput};
use crate::progress::Silent;
use crate::source::{FormatOptions, LogOrigin, QuoteStyle};

type StringRows = Vec<Vec<String>>;

const HEADER: [&str; 4] = ["id", "note", "time", "message"];
const TEXT_FRAGMENTS: [&str; 22] = [
    "\"", "\"", "\"\"", "\\", "\\\"", ",", ";", "\t", "|", "\n", "\r\n", " ", "a", "room", "12", "é", "円", "{", "}",
    ":", "[", "]",
];

fn read_rows(bytes: &[u8], options: &FormatOptions) -> Result<StringRows> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let names = HEADER.map(str::to_owned);
    let input = LogInput::open(&LogOrigin::Paths(vec![file.path().to_owned()]), options, &names)?;
    let collect_rows = |(): &mut (), batch: &InputBatch<'_>| {
        let columns = (0..names.len()).map(|column| batch.get_text(column)).collect::<Result<Vec<_>>>()?;
        let get_row = |row_index| columns.iter().map(|column| column.value(row_index).to_owned()).collect();
        Ok((0..batch.row_count()).map(get_row).collect::<StringRows>())
    };
    let mut rows = Vec::new();
    input.scan(
        &names,
        &Silent,
        || (),
        collect_rows,
        |batch_rows| {
            rows.extend(batch_rows);
            Ok(())
        },
    )?;
    Ok(rows)
}

/// Generates rows whose second and last cells are random sequences of the fragments that `is_allowed` accepts.
fn generate_rows(rng: &mut Xoshiro256PlusPlus, is_allowed: impl Fn(&str) -> bool) -> StringRows {
    let fragments: Vec<&str> = TEXT_FRAGMENTS.into_iter().filter(|fragment| is_allowed(fragment)).collect();
    let text_probability = rng.random_range(0.02..1.0);
    let row_count = rng.random_range(1..120);
    let mut generate_text = || {
        let length = if rng.random_bool(text_probability) { rng.random_range(0..6) } else { 0 };
        (0..length).map(|_| *fragments.choose(rng).unwrap()).collect::<String>()
    };
    (0..row_count)
        .map(|index| {
            vec![format!("r{index}"), generate_text(), format!("2026-03-01 10:00:{:02}", index % 60), generate_text()]
        })
        .collect()
}

fn write_csv(rows: &StringRows, separator: u8, quotes: QuoteStyle, rng: &mut Xoshiro256PlusPlus) -> Vec<u8> {
    let style = match quotes {
        QuoteStyle::None => csv::QuoteStyle::Never,
        _ => *[csv::QuoteStyle::Necessary, csv::QuoteStyle::Always].choose(rng).unwrap(),
    };
    let mut writer = csv::WriterBuilder::new()
        .delimiter(separator)
        .quote_style(style)
        .double_quote(quotes == QuoteStyle::Doubled)
        .terminator(*[csv::Terminator::CRLF, csv::Terminator::Any(b'\n')].choose(rng).unwrap())
        .from_writer(Vec::new());
    writer.write_record(HEADER).unwrap();
    for row in rows {
        // The csv crate does not escape a backslash, whereas Spark and MySQL double it.
        let escape_cell =
            |cell: &String| if quotes == QuoteStyle::Backslash { cell.replace('\\', "\\\\") } else { cell.clone() };
        writer.write_record(row.iter().map(escape_cell)).unwrap();
    }
    writer.into_inner().unwrap()
}

fn generate_csv(rng: &mut Xoshiro256PlusPlus) -> (StringRows, Vec<u8>, FormatOptions) {
    let separator = *b",;\t|".choose(rng).unwrap();
    let quotes = *[QuoteStyle::Doubled, QuoteStyle::Backslash, QuoteStyle::None].choose(rng).unwrap();
    let rows =
        generate_rows(rng, |fragment| quotes != QuoteStyle::None || !fragment.contains([char::from(separator), '\n']));
    let bytes = write_csv(&rows, separator, quotes, rng);
    (rows, bytes, FormatOptions { quotes: Some(quotes), ..FormatOptions::default() })
}

fn extract_ids_and_times(rows: &StringRows) -> Vec<[&str; 2]> {
    rows.iter().map(|row| [&*row[0], &*row[2]]).collect()
}

#[test]
fn random_cells_round_trip_in_each_dialect() {
    let mut rejected_count = 0;
    for seed in 0..1_500 {
        let (rows, bytes, options) = generate_csv(&mut Xoshiro256PlusPlus::seed_from_u64(seed));
        let text = String::from_utf8_lossy(&bytes);
        assert_eq!(read_rows(&bytes, &options).unwrap(), rows, "seed {seed}:\n{text}");
        // Without `log.csv.quotes`, RFC 4180 round-trips exactly. Other styles keep every row, or are rejected.
        match read_rows(&bytes, &FormatOptions::default()) {
            Ok(actual_rows) if options.quotes == Some(QuoteStyle::Doubled) => {
                assert_eq!(actual_rows, rows, "seed {seed}:\n{text}")
            }
            Ok(actual_rows) => {
                assert_eq!(extract_ids_and_times(&actual_rows), extract_ids_and_times(&rows), "seed {seed}:\n{text}")
            }
            Err(error) => {
                assert!([AMBIGUOUS_QUOTING, MALFORMED_ROW].contains(&error.code()), "seed {seed}: {error}\n{text}");
                rejected_count += usize::from(options.quotes != Some(QuoteStyle::None));
            }
        }
    }
    // Literal quotes often pair up by chance, but escaped quotes are rarely ambiguous.
    assert!(rejected_count < 10, "{rejected_count} files with quoted cells were rejected");
}

/// Applies 1 to 4 random edits after `start_offset`. Returns the result, and each edit's offset in `bytes`.
fn mutate_bytes(bytes: &[u8], start_offset: usize, rng: &mut Xoshiro256PlusPlus) -> (Vec<u8>, Vec<usize>) {
    let mutation_count = rng.random_range(1..5);
    let mut mutation_offsets: Vec<usize> =
        (0..mutation_count).map(|_| rng.random_range(start_offset..bytes.len())).collect();
    mutation_offsets.sort_unstable();
    let mut corrupted = bytes.to_vec();
    for offset in mutation_offsets.iter().rev() {
        let removed = *offset..corrupted.len().min(offset + rng.random_range(0..2));
        let byte = [rng.random()];
        let added = [&[][..], &byte, TEXT_FRAGMENTS.choose(rng).unwrap().as_bytes()];
        corrupted.splice(removed, added.choose(rng).unwrap().iter().copied());
    }
    (corrupted, mutation_offsets)
}

/// Corrupts generated files. Each must be rejected, or still yield every row that no mutation could affect.
fn run_fuzzer(generate_file: impl Fn(&mut Xoshiro256PlusPlus) -> (StringRows, Vec<u8>)) {
    let read_env_number = |name| std::env::var(name).map_or(0, |value| value.parse().unwrap());
    let deadline = Instant::now() + Duration::from_secs(read_env_number("STOPSELL_FUZZ_SECONDS"));
    let first_seed = read_env_number("STOPSELL_FUZZ_SEED");
    let mut accepted_count = 0;
    let mut file_count = 0;
    for seed in (first_seed..).take_while(|seed| *seed < first_seed + 1_500 || Instant::now() < deadline) {
        let rng = &mut Xoshiro256PlusPlus::seed_from_u64(seed);
        let (rows, bytes) = generate_file(rng);
        let mut row_offsets = Vec::new();
        for row in &rows {
            let start_offset = row_offsets.last().copied().unwrap_or(0);
            row_offsets.push(start_offset + memchr::memmem::find(&bytes[start_offset..], row[0].as_bytes()).unwrap());
        }
        let (corrupted, mutation_offsets) = mutate_bytes(&bytes, row_offsets[0], rng);
        file_count += 1;
        let Ok(actual_rows) = read_rows(&corrupted, &FormatOptions::default()) else { continue };
        accepted_count += 1;
        let actual_ids: foldhash::HashSet<&str> = actual_rows.iter().map(|row| row[0].trim()).collect();
        for (index, row) in rows.iter().enumerate() {
            // A mutation in the previous row may join the two rows, or alter the start of this one.
            let affected_range =
                row_offsets[index.saturating_sub(1)]..row_offsets.get(index + 1).copied().unwrap_or(bytes.len());
            let is_kept =
                actual_ids.contains(&*row[0]) || mutation_offsets.iter().any(|offset| affected_range.contains(offset));
            assert!(is_kept, "seed {seed} lost {}:\n{}", row[0], String::from_utf8_lossy(&corrupted));
        }
        assert!(actual_rows.len() <= rows.len() + mutation_offsets.len(), "seed {seed} gained rows");
    }
    println!("{file_count} files, of which {accepted_count} were accepted");
    assert!(accepted_count * 20 > file_count, "only {accepted_count} of {file_count} were accepted");
}

#[test]
fn fuzz_csv() {
    run_fuzzer(|rng| {
        let (rows, bytes, _) = generate_csv(rng);
        (rows, bytes)
    });
}

#[test]
fn stray_quote_in_a_corrupt_line_does_not_absorb_the_next_row() {
    let valid_row = "r2,tall\",2026-03-01 10:00:02,\n";
    let two_rows_joined = "r0,\"wide,2026-03-01 10:00:00,r1,,2026-03-01 10:00:01,\n";
    let missing_separator = "r1,\"wide2026-03-01 10:00:01,\n";
    let broken_line = "r1,\"wi\nde,2026-03-01 10:00:01,\n";
    for corrupted in [two_rows_joined, missing_separator, broken_line] {
        let text = format!("id,note,time,message\n{corrupted}{valid_row}");
        let error = read_rows(text.as_bytes(), &FormatOptions::default()).unwrap_err();
        assert_eq!(error.code(), AMBIGUOUS_QUOTING, "{error}");
    }
    let above_quoted_cells = "id,note,time,message\n\" r1,,2026-03-01 10:00:01,\nr2,\",\",2026-03-01 10:00:02,\n";
    assert!(read_rows(above_quoted_cells.as_bytes(), &FormatOptions::default()).is_err());
    let above_two_lines =
        "id,note,time,message\nr0,,2026-03-01 10:00:00,\"r1,,2026-03-01 10:00:01,\nr2,\"\n,\",2026-03-01 10:00:02,\n";
    assert!(read_rows(above_two_lines.as_bytes(), &FormatOptions::default()).is_err());
    let note = "id,note,time,message\nr1,\"booking 1234567\nno answer, retry\",2026-03-01 10:00:01,\n";
    assert_eq!(
        read_rows(note.as_bytes(), &FormatOptions::default()).unwrap()[0][1],
        "booking 1234567\nno answer, retry"
    );
}

fn generate_json(rng: &mut Xoshiro256PlusPlus) -> (StringRows, Vec<u8>) {
    let rows = generate_rows(rng, |_| true);
    let to_object = |row: &Vec<String>| {
        let cells = HEADER.iter().zip(row).map(|(key, cell)| ((*key).to_owned(), cell.as_str().into()));
        serde_json::Value::Object(cells.collect())
    };
    let lines: String = rows.iter().map(|row| format!("{}\n", to_object(row))).collect();
    (rows, lines.into_bytes())
}

#[test]
fn random_cells_round_trip_in_json() {
    for seed in 0..300 {
        let (rows, bytes) = generate_json(&mut Xoshiro256PlusPlus::seed_from_u64(seed));
        assert_eq!(read_rows(&bytes, &FormatOptions::default()).unwrap(), rows, "seed {seed}");
    }
}

#[test]
fn fuzz_json() {
    run_fuzzer(generate_json);
}

#[test]
fn each_cause_of_rejection_has_its_code() {
    let cases: [(&[u8], _); 7] = [
        (b"// March\n[{\"id\":1}]\n", MALFORMED_ROW),
        (b"id,note,time,message\nr1,a\n", MALFORMED_ROW),
        (b"id,note,time,message\nr1,\xe9,,\n", INVALID_ENCODING),
        (b"{\"id\":1,\"note\":2,\"time\":3,\"message\":4}\nstarting\n", UNMATCHED_LINE),
        (b"Mar 1 10:00:00 gateway GET /book 200\n", MISSING_PATTERN),
        (b"PAR1 without a footer", CORRUPT_FILE),
        (b"\0\x01\x02\x03", UNSUPPORTED_FORMAT),
    ];
    for (bytes, expected_code) in cases {
        let error = read_rows(bytes, &FormatOptions::default()).unwrap_err();
        assert_eq!(error.code(), expected_code, "{error}");
    }
}

#[test]
fn total_row_is_dropped_wherever_the_last_chunk_starts() {
    for padding in 900..1_100 {
        let text = format!("id,note,time,message\nr1,{},2026-03-01 10:00:00,\nTotal,,,5\n\n", "x".repeat(padding));
        assert_eq!(read_rows(text.as_bytes(), &FormatOptions::default()).unwrap().len(), 1, "{padding}");
    }
}

#[test]
fn random_cells_round_trip_in_a_json_envelope() {
    for seed in 0..100 {
        let (rows, bytes) = generate_json(&mut Xoshiro256PlusPlus::seed_from_u64(seed));
        let records = String::from_utf8(bytes).unwrap().trim_end().replace('\n', ",");
        let text = format!("{{\"note\": {}, \"items\": [{records}]}}", serde_json::json!(rows[0][1]));
        assert_eq!(read_rows(text.as_bytes(), &FormatOptions::default()).unwrap(), rows, "seed {seed}");
    }
}

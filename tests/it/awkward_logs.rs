//! Logs in several files, of which no file or provider shows how the whole must be read.

use crate::support::{PROVIDER_HOTEL_RULE, PROVIDER_RULE, START_SECONDS, TestDir, format_rule_sets, format_timestamp};

const FILE_COUNT: usize = 3;
const ROWS_PER_FILE: usize = 600;
const PROVIDERS: [&str; FILE_COUNT] = ["acme", "bolt", "core"];

/// Edits the cells of one row, given the index of its file and its index in that file.
type RowEdit = fn(&mut Row, usize, usize);

pub struct AwkwardLog {
    pub name: &'static str,
    /// Keys of `log`, each followed by a comma.
    settings: &'static str,
    edit: RowEdit,
    /// The error of one process.
    pub error_code: Option<&'static str>,
}

struct Row(Vec<(&'static str, String)>);

impl Row {
    fn set(&mut self, column: &'static str, value: impl ToString) {
        match self.0.iter_mut().find(|(name, _)| *name == column) {
            Some((_, cell)) => *cell = value.to_string(),
            None => self.0.push((column, value.to_string())),
        }
    }

    /// The rows of all files are interleaved in time, and each file has one provider.
    fn new(file_index: usize, row_index: usize) -> Self {
        let is_error = row_index % 97 < 9 || row_index % 13 == file_index;
        let seconds = START_SECONDS + (row_index * 600 + file_index) as i64;
        Self(vec![
            ("time", format_timestamp(seconds * 1_000_000)),
            ("provider", PROVIDERS[file_index].to_owned()),
            ("hotel", format!("h{}", row_index * row_index % 11)),
            ("status", if is_error { "timeout" } else { "ok" }.to_owned()),
            ("revenue", format!("{}", 80 + (row_index * 7 + file_index * 13) % 90)),
        ])
    }
}

const fn accept(name: &'static str, settings: &'static str, edit: RowEdit) -> AwkwardLog {
    AwkwardLog { name, settings, edit, error_code: None }
}

const fn reject(error_code: &'static str, settings: &'static str, edit: RowEdit) -> AwkwardLog {
    AwkwardLog { name: error_code, settings, edit, error_code: Some(error_code) }
}

fn format_month_first_time(day: usize, row_index: usize) -> String {
    format!("01/{day:02}/2026 {:02}:{:02}", row_index / 60, row_index % 60)
}

/// Each file is valid as a presplit shard.
pub const LOGS_SPLIT_BY_PROVIDER: &[AwkwardLog] = &[
    accept("quotes", "", |row, _, index| row.set("hotel", ["the \"A\", Rome", "b\nc"][index % 2])),
    accept("leading zeros", "", |row, file, _| row.set("provider", ["007", "7", "07"][file])),
    accept("column order", "", |row, file, _| row.0.rotate_left(file)),
    accept("decimal mark", "", |row, file, _| row.set("revenue", ["1.234", "1.234,50", "12"][file])),
    accept("date order", "", |row, file, index| row.set("time", format_month_first_time(11 + file, index))),
    accept("optional column", "", |row, file, _| _ = (file == 1).then(|| row.set("currency", "EUR"))),
    accept("ignored rows", "except: { hotel: [h1] },", |_, _, _| {}),
    accept("literal pattern", "except: { hotel: ['h*'] },", |row, file, index| {
        _ = (file == 2 && index % 5 == 0).then(|| row.set("hotel", "h*"));
    }),
    reject("case_variants", "", |row, file, _| row.set("provider", ["acme", "ACME", "core"][file])),
    reject("mixed_currencies", "", |row, file, _| row.set("currency", ["EUR", "EUR", "USD"][file])),
    reject("unknown_column", "", |row, file, _| _ = (file == 1).then(|| row.0.pop())),
    reject("inconsistent_decimal_mark", "", |row, file, _| row.set("revenue", ["1.5", "12", "1,5"][file])),
    reject("ambiguous_date_order", "", |row, file, index| row.set("time", format_month_first_time(2 + file, index))),
];

pub const OTHER_LOGS: &[AwkwardLog] = &[
    accept("letter case", "letter_case: lower,", |row, file, _| row.set("provider", ["acme", "ACME", "core"][file])),
    accept("placeholders", "missing: [unknown],", |row, file, index| {
        row.set("provider", "acme");
        _ = (index % 3 == 0).then(|| row.set("hotel", ["<NA>", "(blank)", "unknown"][file]));
    }),
    accept("revenue of one provider", "revenue: { column: revenue, only: { provider: [bolt] } },", |_, _, _| {}),
    accept("ids", "id: id,", |row, file, index| {
        repeat_rows(row, file, index);
        row.set("id", index + file / 2 * ROWS_PER_FILE);
    }),
    accept("sessions", "session: visit,", |row, _, index| row.set("visit", index / 2)),
    accept("placeholder session", "session: visit,", |row, file, index| {
        // A chunk shows a placeholder only if it spans more than a day.
        row.set("time", format_timestamp((START_SECONDS + (index * 1500 + file) as i64) * 1_000_000));
        row.set("visit", if file == 0 { 0 } else { 1 + index / 2 });
    }),
    accept("counts", "count: calls,", |row, _, index| row.set("calls", index % 4)),
    accept("dropped overlap", "overlap: drop,", repeat_rows),
    accept("copies that an unused column tells apart", "", |row, file, index| {
        repeat_rows(row, file, index);
        row.set("region", ["eu", "us", "eu"][file]);
    }),
    accept("harmless refund", "", |row, file, index| _ = (file == 0 && index == 20).then(|| row.set("revenue", -1))),
    reject("duplicate_rows", "", repeat_rows),
    reject("sentinel_amount", "", |row, _, index| _ = (index == 20).then(|| row.set("revenue", 999_999_999))),
    reject("invalid_time", "", |row, file, index| _ = (file > 0 && index == 20).then(|| row.set("time", "soon"))),
];

/// Makes the second file a copy of the first.
fn repeat_rows(row: &mut Row, file_index: usize, row_index: usize) {
    if file_index == 1 {
        *row = Row::new(0, row_index);
    }
}

impl AwkwardLog {
    /// Writes `s.yaml`, and the log as `log/1.csv` and so on.
    pub fn write_files(&self) -> TestDir {
        let rule_sets = format_rule_sets(&[("provider", PROVIDER_RULE), ("pair", PROVIDER_HOTEL_RULE)]);
        let log = format!("log: {{ path: log, {} outcome: {{ column: status, success: [ok] }} }}", self.settings);
        let directory = TestDir::with_scenario(format!("{log}\n{rule_sets}"));
        for file_index in 0..FILE_COUNT {
            let mut writer = csv::Writer::from_writer(Vec::new());
            for row_index in 0..ROWS_PER_FILE {
                let mut row = Row::new(file_index, row_index);
                (self.edit)(&mut row, file_index, row_index);
                if row_index == 0 {
                    writer.write_record(row.0.iter().map(|(name, _)| name)).unwrap();
                }
                writer.write_record(row.0.iter().map(|(_, cell)| cell)).unwrap();
            }
            directory.write_file(&format!("log/{}.csv", file_index + 1), writer.into_inner().unwrap());
        }
        directory
    }
}

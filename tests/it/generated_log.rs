//! Seeded logs with outages and random amounts, which tests edit row by row.

use std::ops::Range;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use crate::support::{PROVIDER_HOTEL_RULE, PROVIDER_RULE, START_SECONDS, TestDir, format_rule_sets, format_timestamp};

const ROW_COUNT: usize = 6_000;
/// Each provider in turn has an outage of [`OUTAGE_ROW_COUNT`] rows of the log, once in this many.
const OUTAGE_INTERVAL: usize = 250;
const OUTAGE_ROW_COUNT: usize = 60;

#[derive(Clone)]
pub struct GeneratedRow {
    /// In milliseconds since the epoch.
    pub time: i64,
    pub provider: String,
    pub hotel: String,
    pub status: &'static str,
    pub revenue: f64,
    /// A column that a scenario uses only if it names it.
    pub extra: String,
}

impl GeneratedRow {
    pub fn is_error(&self) -> bool {
        self.status != "ok"
    }
}

#[derive(Debug, Clone, Copy)]
pub struct LogShape {
    /// In milliseconds.
    pub duration: i64,
    /// The index of the amounts' Pareto distribution. A lower one has a heavier tail.
    pub tail_index: f64,
}

impl Default for LogShape {
    fn default() -> Self {
        Self { duration: 20 * 86_400_000, tail_index: 3.0 }
    }
}

#[derive(Clone)]
pub struct GeneratedLog {
    pub rows: Vec<GeneratedRow>,
}

impl GeneratedLog {
    pub fn new(seed: u64, shape: LogShape) -> Self {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        let mut offsets = Vec::from_iter((0..ROW_COUNT).map(|_| random.random_range(0..shape.duration)));
        offsets.sort_unstable();
        let create_row = |(index, offset): (usize, i64)| {
            let provider_index = random.random_range(0..3);
            let is_down = index % OUTAGE_INTERVAL >= OUTAGE_INTERVAL - OUTAGE_ROW_COUNT
                && index / OUTAGE_INTERVAL % 3 == provider_index;
            let status = match random.random::<f64>() {
                ..0.9 if is_down => "timeout",
                ..0.03 => "sold_out",
                _ => "ok",
            };
            GeneratedRow {
                time: START_SECONDS * 1_000 + offset,
                provider: format!("provider-{provider_index}"),
                hotel: random.random_range(100..130).to_string(),
                status,
                revenue: (10_000.0 / (1.0 - random.random::<f64>()).powf(shape.tail_index.recip())).round() / 100.0,
                extra: String::new(),
            }
        };
        Self { rows: offsets.into_iter().enumerate().map(create_row).collect() }
    }

    /// The rows of all `logs`, in time order.
    pub fn merge<'a>(logs: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut rows = Vec::from_iter(logs.into_iter().flat_map(|log| log.rows.clone()));
        rows.sort_by_key(|row| row.time);
        Self { rows }
    }

    pub fn edit_rows(mut self, mut edit: impl FnMut(usize, &mut GeneratedRow)) -> Self {
        self.rows.iter_mut().enumerate().for_each(|(index, row)| edit(index, row));
        self
    }

    pub fn filter_rows(&self, is_kept: impl Fn(&GeneratedRow) -> bool) -> Self {
        Self { rows: self.rows.iter().filter(|row| is_kept(row)).cloned().collect() }
    }

    pub fn slice_rows(&self, range: Range<usize>) -> Self {
        Self { rows: self.rows[range].to_vec() }
    }

    pub fn to_csv(&self) -> String {
        let format_row = |GeneratedRow { time, provider, hotel, status, revenue, extra }: &GeneratedRow| {
            format!("{},{provider},{hotel},{status},{revenue},{extra}\n", format_timestamp(time * 1_000))
        };
        "time,provider,hotel,status,revenue,extra\n".to_owned() + &String::from_iter(self.rows.iter().map(format_row))
    }

    pub fn to_json_lines(&self) -> String {
        let format_row = |GeneratedRow { time, provider, hotel, status, revenue, .. }: &GeneratedRow| json!({ "time": time, "provider": provider, "hotel": hotel, "status": status, "revenue": revenue });
        self.rows.iter().map(|row| format!("{}\n", format_row(row))).collect()
    }
}

/// A directory with a CSV file for each of `files`, and a scenario with a provider rule and a pair rule.
pub fn create_directory<'a>(log_settings: &str, files: impl IntoIterator<Item = &'a GeneratedLog>) -> TestDir {
    let directory = TestDir::with_scenario(format!(
        "log: {{ path: logs, outcome: {{ column: status, success: [ok] }}, {log_settings} }}\n{}",
        format_rule_sets(&[("provider", PROVIDER_RULE), ("pair", PROVIDER_HOTEL_RULE)])
    ));
    for (index, file) in files.into_iter().enumerate() {
        directory.write_file(&format!("logs/{index}.csv"), file.to_csv());
    }
    directory
}

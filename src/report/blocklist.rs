//! The table and the CSV that `blocklist` prints.

use stopsell_core::format::format_count_with_noun;

use super::Printable;
use super::csv_buffer::CsvBuffer;
use super::model::blocklist::{BlockedKeyModel, BlocklistModel, FilterModel};
use super::page::{Page, PageTable};
use crate::blocklist::Blocklist;

impl Printable for Blocklist {
    fn to_page(&self) -> Page {
        let model = BlocklistModel::new(self);
        let mut table = PageTable::new(["Rule", "Key", "Until", "Reason"]);
        for entry in &model.blocked {
            let key_values: Vec<&str> = entry.key.entries().iter().map(|(_, value)| *value).collect();
            table.push_row([entry.rule.clone(), key_values.join(" / "), format_expiry(entry), entry.reason.to_owned()]);
        }
        let key_count = format_count_with_noun(model.blocked.len(), "key");
        let summary = format!("At {}, {} blocks {key_count}.{}", model.at, model.rule_set, self.set.guards.describe());
        Page::default().with_lines([summary]).with_table(None, table)
    }

    fn to_csv_buffer(&self) -> CsvBuffer {
        let mut key_columns: Vec<&str> = Vec::new();
        for column in self.set.rules.iter().flat_map(|rule| &rule.wiring().scope) {
            if !key_columns.contains(&column.as_str()) {
                key_columns.push(column);
            }
        }
        let mut csv = CsvBuffer::new(key_columns.iter().chain(&["until", "rule", "only", "except", "why"]));
        for entry in &BlocklistModel::new(self).blocked {
            csv.push_cells(key_columns.iter().map(|column| entry.key.get(column).copied().unwrap_or_default()));
            let [only, except] = [&entry.only, &entry.except].map(format_filter_cell);
            csv.push_row([&format_expiry(entry), &entry.rule, &only, &except, entry.reason]);
        }
        csv
    }
}

fn format_expiry(entry: &BlockedKeyModel<'_>) -> String {
    entry.until.map(|time| time.to_string()).unwrap_or_default()
}

/// Compact JSON, or an empty cell for an empty filter.
fn format_filter_cell(filter: &FilterModel<'_>) -> String {
    if filter.entries().is_empty() {
        return String::new();
    }
    serde_json::to_string(filter).expect("every key of a filter is a string")
}

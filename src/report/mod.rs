//! Renders results as terminal text, JSON, CSV, Markdown, HTML, JUnit and PNG.
//!
//! [`model`] converts a result to typed structs, the renderers convert those to bytes, and [`atomic_output`] writes
//! them.

pub(crate) mod atomic_output;
mod audit;
mod backtest;
mod blocklist;
mod brief;
mod candidates;
mod chart;
mod check;
pub(crate) mod csv_buffer;
mod csv_files;
mod customers;
pub(crate) mod decisions;
mod explain;
mod findings;
pub(crate) mod frames;
mod gates;
mod headline;
mod html;
mod incidents;
pub(crate) mod junit;
mod key_metrics;
mod labels;
mod model;
pub(crate) mod page;
mod plan;
pub(crate) mod prometheus;
mod recommendation;
mod results;
mod risk;
mod rules;
pub(crate) mod summary;
mod table;
mod tuning;

use serde::Serialize;
use stopsell_core::format::is_unprintable;

pub use self::atomic_output::Overwrite;
use self::csv_buffer::CsvBuffer;
pub(crate) use self::gates::format_gate_summary;
use self::page::Page;
pub(crate) use self::results::ScenarioComparisons;
pub use self::table::{Cells, Column, Table};

/// A result that can be printed in every output format. `Serialize` gives its JSON.
pub(crate) trait Printable: Serialize {
    /// The source of the verbose terminal text and of Markdown.
    fn to_page(&self) -> Page;

    /// The terminal text, if it is not verbose.
    fn to_brief_text(&self) -> String {
        self.to_page().to_text()
    }

    fn to_csv_buffer(&self) -> CsvBuffer;
}

/// The name and content of each file of a report.
pub(crate) type ReportFiles = Vec<(String, Vec<u8>)>;

/// Indented JSON with a final newline. It is safe to print to a terminal: the unprintable characters that JSON permits
/// in strings are escaped too.
pub(crate) fn format_pretty_json(value: &impl Serialize) -> String {
    let json = serde_json::to_string_pretty(value).expect("every map key of a result is a string") + "\n";
    let needs_escape = |character: char| !character.is_ascii_whitespace() && is_unprintable(character);
    if !json.contains(needs_escape) {
        return json;
    }
    let escape = |character: char| {
        if needs_escape(character) { format!("\\u{:04x}", u32::from(character)) } else { character.into() }
    };
    json.chars().map(escape).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_escapes_direction_overrides_and_c1_controls() {
        assert_eq!(format_pretty_json(&["é\u{202e}\u{9b}"]), "[\n  \"é\\u202e\\u009b\"\n]\n");
    }
}

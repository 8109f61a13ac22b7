//! The page, the JSON and the CSV that `check` prints.

use std::fmt;

use serde::{Serialize, Serializer};
use stopsell_core::diagnostic::{Diagnostic, Severity};
use stopsell_core::format::{format_count_with_noun, format_list};

use super::Printable;
use super::csv_buffer::CsvBuffer;
use super::model::header::SCHEMA_VERSION;
use super::page::Page;
use crate::backtest::CheckReport;

#[derive(Serialize)]
struct CheckModel<'a> {
    schema: u32,
    version: &'static str,
    scenario: &'a str,
    passed: bool,
    diagnostics: &'a [Diagnostic],
}

impl Serialize for CheckReport {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (version, diagnostics) = (env!("CARGO_PKG_VERSION"), self.diagnostics());
        CheckModel { schema: SCHEMA_VERSION, version, scenario: &self.name, passed: self.passed(), diagnostics }
            .serialize(serializer)
    }
}

impl Printable for CheckReport {
    fn to_page(&self) -> Page {
        let counts = [Severity::Error, Severity::Warning, Severity::Note].map(|severity| {
            let count = self.diagnostics().iter().filter(|diagnostic| diagnostic.severity == severity).count();
            format_count_with_noun(count, &severity.to_string())
        });
        let headline = format!("The checks found {}.", format_list(counts, "and"));
        Page::from_title(&self.name).with_headline(vec![headline]).with_diagnostics(self.diagnostics())
    }

    fn to_csv_buffer(&self) -> CsvBuffer {
        let mut csv = CsvBuffer::new(["severity", "code", "message"]);
        for Diagnostic { severity, code, message, .. } in self.diagnostics() {
            csv.push_row([severity.to_string(), code.to_string(), message.clone()]);
        }
        csv
    }
}

impl fmt::Display for CheckReport {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.to_page().to_text())
    }
}

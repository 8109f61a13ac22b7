//! Settles the columns, the date order, the decimal marks and the literal values once for all parts of a log.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use stopsell_core::error::{Result, bail};
use stopsell_core::format::format_truncated_list;
use stopsell_core::parse::is_same_column_name;

use super::PartReader;
use crate::input::{EMPTY_LOG, InputHeader, LogInput};
use crate::reader::assumptions::ParseAssumptions;
use crate::reader::cells::ParseEvidence;
use crate::reader::columns::ColumnProjection;
use crate::reader::scan::LogScanner;
use crate::source::ReadMode;

/// How a log, or one of its parts, is parsed.
#[derive(Clone, Serialize, Deserialize)]
pub struct LogFormat {
    pub(super) header: InputHeader,
    pub(super) assumptions: ParseAssumptions,
    pub(super) evidence: ParseEvidence,
}

/// A part that must be read again with the format of the whole log.
pub struct FormatMismatch {
    pub part_index: usize,
    /// What the part assumed, and how to avoid the assumption.
    pub reason: String,
}

impl LogFormat {
    pub(super) fn new(scanner: &LogScanner<'_>, input: &LogInput, evidence: ParseEvidence) -> Self {
        Self { header: input.copy_header(), assumptions: scanner.assumptions.clone(), evidence }
    }

    pub fn get_column_count(&self) -> usize {
        self.header.names.len()
    }

    /// Whether a listed pattern occurs as a value, which changes how every part is classified.
    pub fn has_literal_values(&self) -> bool {
        !self.assumptions.literal_values.is_empty()
    }

    /// The evidence, as a scan under `assumptions` would have found it.
    fn convert_evidence(&self, assumptions: &ParseAssumptions, columns: &ColumnProjection) -> ParseEvidence {
        let mut evidence = self.evidence.clone();
        for (column_index, examples) in evidence.format_evidence.iter_mut().enumerate() {
            if !self.assumptions.agrees_on_column(assumptions, column_index, columns) {
                std::mem::swap(&mut examples.confirming, &mut examples.contradicting);
            }
        }
        // A part with no rows has evidence on no column.
        evidence.format_evidence.resize_with(columns.names.len(), Default::default);
        evidence
    }
}

impl PartReader<'_> {
    /// Merges the formats of all `parts`, in input order. The result is final only if there is no mismatch.
    pub fn settle_format(&self, parts: &[LogFormat]) -> Result<(LogFormat, Option<FormatMismatch>)> {
        let Some(first_part) = parts.first() else {
            bail!(EMPTY_LOG, "{}: the log is empty", self.source.format_title())
        };
        let header = first_part.header.merge(parts.iter().map(|part| &part.header))?;
        let columns = ColumnProjection::new(self.source, self.required_columns, &header.names);
        let literal_values = BTreeSet::from_iter(parts.iter().flat_map(|part| &part.assumptions.literal_values));
        let assumptions = ParseAssumptions {
            literal_values: literal_values.iter().copied().cloned().collect(),
            ..ParseAssumptions::new(self.source, &columns)
        };
        let mut format = LogFormat { header, assumptions, evidence: ParseEvidence::default() };

        // Evidence is by column and depends on each row's class, so it can be merged only once those agree.
        let mismatch = find_mismatch(parts, |part| {
            let names = ColumnProjection::new(self.source, self.required_columns, &part.header.names).names;
            let is_same_name = |(left, right): (&String, &String)| is_same_column_name(left, right);
            if names.len() != columns.names.len() || !names.iter().zip(&columns.names).all(is_same_name) {
                let (actual, expected) = (format_truncated_list(&names), format_truncated_list(&columns.names));
                return Some(format!("it has the columns {actual}, and the whole log has {expected}"));
            }
            let value = literal_values.iter().find(|value| !part.assumptions.literal_values.contains(value))?;
            Some(format!("it matched {} as a pattern, and another part has that value", format_truncated_list([value])))
        });
        if mismatch.is_some() {
            return Ok((format, mismatch));
        }

        parts.iter().for_each(|part| format.evidence.append(part.convert_evidence(&format.assumptions, &columns)));
        let separator = format.header.separator;
        format.assumptions.update_from_evidence(
            &format.evidence,
            self.source,
            ReadMode::Strict,
            &columns,
            separator,
        )?;
        let mismatch = find_mismatch(parts, |part| {
            part.evidence.format_evidence.iter().enumerate().find_map(|(column_index, examples)| {
                let is_misread = !part.assumptions.agrees_on_column(&format.assumptions, column_index, &columns);
                let cell = examples.ambiguous.as_ref().filter(|_| is_misread)?;
                let (property, setting) = if column_index == columns.timestamp_index {
                    ("date order", "log.time.format")
                } else {
                    ("decimal mark", "log.csv.decimal")
                };
                Some(format!("{cell} was read with a different {property} than the whole log has; set `{setting}`"))
            })
        });
        Ok((format, mismatch))
    }
}

fn find_mismatch(parts: &[LogFormat], explain: impl Fn(&LogFormat) -> Option<String>) -> Option<FormatMismatch> {
    parts.iter().enumerate().find_map(|(part_index, part)| Some(FormatMismatch { part_index, reason: explain(part)? }))
}

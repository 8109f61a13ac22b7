//! The parsing choices that only a whole column can confirm: the order of day and month, the decimal mark, and whether
//! a listed value is a pattern. A wrong assumption costs another pass over the log, and never gives a wrong value.

use stopsell_core::declare_codes;
use stopsell_core::error::{Result, bail};
use stopsell_core::parse::FormatEvidenceExamples;
use stopsell_core::parse::number::DecimalSeparator;

use super::cells::ParseEvidence;
use super::columns::ColumnProjection;
use crate::source::{LogSource, ReadMode};

declare_codes! {
    /// No date in the time column shows the order of day, month and year, as with `01/02/2026` or `26-01-02`, or
    /// whether `2026030114` is an hour or a Unix time. Set `log.time.format`.
    AMBIGUOUS_DATE_ORDER = "ambiguous_date_order";
    /// Some dates have the day first and others the month. Export all dates in one format.
    INCONSISTENT_DATE_ORDER = "inconsistent_date_order";
    /// A number such as `1,234` could have a thousands separator or a decimal mark, and no other number in its column
    /// decides which. Set `log.csv.decimal`.
    AMBIGUOUS_DECIMAL_MARK = "ambiguous_decimal_mark";
    /// A number's decimal mark differs from that of another number in its column, or from `log.csv.decimal`. Correct
    /// the setting, or export all numbers in one format.
    INCONSISTENT_DECIMAL_MARK = "inconsistent_decimal_mark";
}

#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct ParseAssumptions {
    pub is_day_first: bool,
    /// One for each projected column.
    pub decimal_marks: Vec<DecimalSeparator>,
    /// Cell values that equal the text of a listed pattern, which is therefore matched literally.
    pub literal_values: Vec<String>,
}

impl ParseAssumptions {
    pub fn new(source: &LogSource, columns: &ColumnProjection) -> Self {
        let decimal_mark = source.format_options.decimal_mark.unwrap_or(DecimalSeparator::Point);
        Self { is_day_first: true, decimal_marks: vec![decimal_mark; columns.names.len()], literal_values: Vec::new() }
    }

    /// Whether both assume the same date order or decimal mark, whichever applies to the column.
    pub fn agrees_on_column(&self, other: &Self, column_index: usize, columns: &ColumnProjection) -> bool {
        if column_index == columns.timestamp_index {
            self.is_day_first == other.is_day_first
        } else {
            self.decimal_marks[column_index] == other.decimal_marks[column_index]
        }
    }

    /// Corrects the assumptions that the `evidence` of a pass contradicts, and returns whether any changed.
    pub fn update_from_evidence(
        &mut self,
        evidence: &ParseEvidence,
        source: &LogSource,
        mode: ReadMode,
        columns: &ColumnProjection,
        separator: Option<u8>,
    ) -> Result<bool> {
        if let Some(cell) = &evidence.short_date_example
            && evidence.short_dates.may_start_with_year()
        {
            bail!(
                AMBIGUOUS_DATE_ORDER,
                "{cell} could have the year first or last; set `log.time.format`, as in `%y-%m-%d %H:%M:%S` or \
                 `%d-%m-%y %H:%M:%S`"
            );
        }
        let has_decimal_comma = evidence.format_evidence.iter().enumerate().any(|(column_index, examples)| {
            let comma_example = match self.decimal_marks[column_index] {
                DecimalSeparator::Point => &examples.contradicting,
                DecimalSeparator::Comma => &examples.confirming,
            };
            column_index != columns.timestamp_index && comma_example.is_some()
        });
        // A semicolon-separated file suggests a decimal comma, and another column that has one does so too.
        let separator = if has_decimal_comma { Some(b';') } else { separator };
        let mut has_changed = false;
        for (column_index, examples) in evidence.format_evidence.iter().enumerate() {
            // A lenient read accepts mixed formats: an unambiguous cell is parsed in its only valid way.
            if mode == ReadMode::Lenient && examples.confirming.is_some() && examples.contradicting.is_some() {
                continue;
            }
            if column_index == columns.timestamp_index {
                if is_date_order_wrong(examples)? {
                    self.is_day_first = !self.is_day_first;
                    has_changed = true;
                }
            } else if is_decimal_mark_wrong(examples, source.format_options.decimal_mark.is_some(), separator)? {
                self.decimal_marks[column_index] = self.decimal_marks[column_index].opposite();
                has_changed = true;
            }
        }
        Ok(has_changed)
    }
}

/// Whether ambiguous dates were parsed in an order that another date contradicts.
fn is_date_order_wrong(examples: &FormatEvidenceExamples) -> Result<bool> {
    match (&examples.confirming, &examples.contradicting, &examples.ambiguous) {
        (Some(confirming), Some(contradicting), _) => {
            bail!(
                INCONSISTENT_DATE_ORDER,
                "{confirming} and {contradicting} have the day and month in different orders"
            )
        }
        (None, None, Some(cell)) => bail!(
            AMBIGUOUS_DATE_ORDER,
            "{cell} could be either of two dates, and no other value in the column decides which; set \
             `log.time.format`, as in `%d/%m/%Y %H:%M`, `%m/%d/%Y %H:%M` or `%Y%m%d%H`"
        ),
        (_, contradicting, ambiguous) => Ok(contradicting.is_some() && ambiguous.is_some()),
    }
}

/// Whether ambiguous numbers were parsed with a decimal mark that another number contradicts.
fn is_decimal_mark_wrong(
    examples: &FormatEvidenceExamples,
    is_configured: bool,
    separator: Option<u8>,
) -> Result<bool> {
    // Without other evidence, `1.234` is a fraction except in a semicolon-separated file, and `1,234` is an integer
    // only in a comma-separated file.
    let is_default_safe = |cell: &str| match separator {
        Some(b',') => true,
        Some(b';') => false,
        _ => cell.rfind('.') > cell.rfind(','),
    };
    match (&examples.confirming, &examples.contradicting, &examples.ambiguous) {
        (_, Some(cell), _) if is_configured => {
            bail!(INCONSISTENT_DECIMAL_MARK, "{cell} does not match `log.csv.decimal`")
        }
        (Some(confirming), Some(contradicting), _) => {
            bail!(INCONSISTENT_DECIMAL_MARK, "{confirming} and {contradicting} use different decimal marks")
        }
        (None, None, Some(cell)) if !is_configured && !is_default_safe(cell) => bail!(
            AMBIGUOUS_DECIMAL_MARK,
            "{cell} could have a thousands separator or a decimal mark, and no number in the column decides which; set \
             `log.csv.decimal` to \".\" or \",\""
        ),
        (_, contradicting, ambiguous) => Ok(contradicting.is_some() && ambiguous.is_some()),
    }
}

#[cfg(test)]
mod tests {
    use stopsell_core::units::DAY;

    use super::*;
    use crate::source::{LatencyFormat, LatencySource};
    use crate::test_support::TestLog;

    #[test]
    fn later_date_determines_the_order_of_an_ambiguous_one() {
        let create_log =
            |date| TestLog::from_csv(&format!("time,provider,status\n01/02/2026 10:00,a,ok\n{date} 10:00,a,ok\n"));
        assert_eq!(create_log("01/03/2026").get_error_code(), Some(AMBIGUOUS_DATE_ORDER));
        let rows = create_log("01/13/2026").read().unwrap().rows;
        assert_eq!(rows[1].time - rows[0].time, 11 * DAY);
    }

    #[test]
    fn decimal_comma_in_another_column_makes_a_point_ambiguous() {
        let get_error_code = |latency| {
            let mut log =
                TestLog::from_csv(&format!("time|provider|status|revenue|took\n2026-03-01|a|ok|1.234|{latency}\n"));
            log.source.latency =
                LatencySource::Column { name: "took".into(), format: LatencyFormat::Unit(1), default: None };
            log.get_error_code()
        };
        assert_eq!(get_error_code("2,5"), Some(AMBIGUOUS_DECIMAL_MARK));
        assert_eq!(get_error_code("2.5"), None);
    }
}

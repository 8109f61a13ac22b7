//! Parses columns of amounts, counts and scores.

use polars_arrow::array::{Float64Array, Int32Array, Int64Array, Int128Array};
use polars_arrow::datatypes::ArrowDataType;
use stopsell_core::declare_codes;
use stopsell_core::error::Result;
use stopsell_core::parse::number::{DecimalSeparator, ParsedDecimal};
use stopsell_core::parse::{FormatEvidenceExamples, is_missing, number, trim_non_empty};
use stopsell_core::units::MONEY_SCALE;

use super::{BatchParser, CellError, CellResult, NULL_VALUE, ParseEvidence};
use crate::attempt_list::{MULTIPLE_ATTEMPTS, MULTIPLE_ATTEMPTS_REASON, is_number_list};
use crate::format::column::downcast_array;
use crate::input::InputBatch;
use crate::source::PartialCountColumn;
use crate::store::{MAX_AMOUNT, RowClass};

declare_codes! {
    /// A cell of a numeric column is not a number, or is an amount above 1,000,000,000,000. Correct the cell, or
    /// exclude its row with `log.except`.
    INVALID_NUMBER = "invalid_number";
    /// A cell of a `log.count` column is not an integer from 0 to 4 billion, or a row has more errors or successes than
    /// its total. Export integer counts.
    INVALID_COUNT = "invalid_count";
}

/// Parses the text of one column as numbers.
struct NumberColumnParser<'a> {
    batch: &'a InputBatch<'a>,
    column_index: usize,
    decimal_mark: DecimalSeparator,
    /// Whether the file stores the column as text. Text that was cast from a numeric type is no evidence of a format.
    is_source_text: bool,
}

impl NumberColumnParser<'_> {
    fn parse_cell<'t>(
        &self,
        cell: &'t str,
        row_index: usize,
        evidence: &mut ParseEvidence,
    ) -> CellResult<Option<ParsedDecimal<'t>>> {
        let Some(text) = trim_non_empty(cell) else { return Ok(None) };
        let Some(number) = number::parse_decimal(text, self.decimal_mark) else {
            return match () {
                () if is_missing(text) => Ok(None),
                () if is_number_list(text) => {
                    Err(&CellError { code: MULTIPLE_ATTEMPTS, reason: MULTIPLE_ATTEMPTS_REASON })
                }
                () => Err(&CellError { code: INVALID_NUMBER, reason: "is not a number" }),
            };
        };
        if self.is_source_text {
            evidence.format_evidence[self.column_index]
                .record_evidence(number.format_evidence, || self.batch.describe_cell(self.column_index, row_index));
        }
        if !number.currency.is_empty() {
            evidence.record_currency(number.currency, || self.batch.describe_cell(self.column_index, row_index));
        }
        Ok(Some(number))
    }
}

impl<'a> BatchParser<'a> {
    /// Multiplies each number by `factor` and passes it to `validate`, which gets `None` for an empty cell. Text that
    /// is not a number is tried with `parse_fallback`.
    #[inline]
    pub(super) fn parse_scaled_numbers(
        &mut self,
        column_index: usize,
        factor: i64,
        parse_fallback: fn(&str) -> Option<i64>,
        validate: impl Fn(Option<i64>) -> CellResult<i64>,
    ) -> Result<Vec<i64>> {
        let Some(array) = self.batch.get_column(column_index).as_arrow() else {
            return self.parse_scaled_text(column_index, factor, parse_fallback, validate);
        };
        let scale_decimal =
            |digits: i128, exponent: i32| number::scale_decimal(digits, exponent, factor).unwrap_or(i64::MAX);
        match array.dtype() {
            ArrowDataType::Float64 if let Some(floats) = downcast_array::<Float64Array>(array) => self
                .parse_typed_column(column_index, floats, |float| {
                    validate(float.filter(|float| !float.is_nan()).map(|float| scale_float(float, factor)))
                }),
            ArrowDataType::Int64 if let Some(integers) = downcast_array::<Int64Array>(array) => self
                .parse_typed_column(column_index, integers, |integer| {
                    validate(integer.map(|integer| integer.saturating_mul(factor)))
                }),
            ArrowDataType::Int32 if let Some(integers) = downcast_array::<Int32Array>(array) => self
                .parse_typed_column(column_index, integers, |integer| {
                    validate(integer.map(|integer| i64::from(integer) * factor))
                }),
            ArrowDataType::Decimal(_, places) if let Some(decimals) = downcast_array::<Int128Array>(array) => self
                .parse_typed_column(column_index, decimals, |digits| {
                    validate(digits.map(|digits| scale_decimal(digits, -(*places as i32))))
                }),
            _ => self.parse_scaled_text(column_index, factor, parse_fallback, validate),
        }
    }

    #[inline]
    fn parse_scaled_text(
        &mut self,
        column_index: usize,
        factor: i64,
        parse_fallback: fn(&str) -> Option<i64>,
        validate: impl Fn(Option<i64>) -> CellResult<i64>,
    ) -> Result<Vec<i64>> {
        let cells = self.batch.get_text(column_index)?;
        let number_parser = self.create_number_parser(column_index);
        // For each number of decimal places, the factor for the digits, if that is an integer.
        let multipliers: [Option<i64>; 8] = std::array::from_fn(|places| {
            let power = 10_i64.pow(places as u32);
            (factor % power == 0 && (places == 0 || number_parser.decimal_mark == DecimalSeparator::Point))
                .then_some(factor / power)
        });
        self.parse_column(column_index, 0..cells.len(), |row_index, _, evidence| {
            if let Some((bytes, length)) = cells.get_packed_value(row_index)
                && let Some((digits, places)) = number::parse_short_swar(bytes as u64, length)
                && let Some(multiplier) = multipliers[places % 8]
                // A number with a point takes the slow path until the evidence that it would give is recorded.
                && (places == 0 || is_point_evidence_recorded(&evidence.format_evidence[column_index], places))
            {
                return validate(Some(digits * multiplier));
            }
            match number_parser.parse_cell(cells.value(row_index), row_index, evidence) {
                Ok(number) => validate(number.map(|number| number.to_scaled_integer(factor).unwrap_or(i64::MAX))),
                Err(error) => validate(Some(parse_fallback(cells.value(row_index)).ok_or(error)?)),
            }
        })
    }

    fn create_number_parser(&self, column_index: usize) -> NumberColumnParser<'a> {
        let is_source_text = self.batch.get_column(column_index).is_textual();
        let decimal_mark =
            if is_source_text { self.assumptions.decimal_marks[column_index] } else { DecimalSeparator::Point };
        NumberColumnParser { batch: self.batch, column_index, decimal_mark, is_source_text }
    }

    pub fn parse_amounts(&mut self, column_index: usize) -> Result<Vec<i64>> {
        self.parse_scaled_numbers(
            column_index,
            MONEY_SCALE,
            |_| None,
            |amount| match amount {
                None => Ok(NULL_VALUE),
                Some(amount) if (-MAX_AMOUNT..=MAX_AMOUNT).contains(&amount) => Ok(amount),
                Some(_) => Err(&CellError {
                    code: INVALID_NUMBER,
                    reason: "exceeds the limit of 1,000,000,000,000 for one amount",
                }),
            },
        )
    }

    /// `[success_count, error_count]` for each row. Without `partial_count_index`, both are the row's count.
    pub fn parse_counts(&mut self, total_index: usize, partial_count_index: Option<usize>) -> Result<Vec<[u32; 2]>> {
        let to_count = |count: i64| match (u32::try_from(count / MONEY_SCALE), count % MONEY_SCALE) {
            (Ok(count), 0) => Ok(i64::from(count)),
            _ => Err(&CellError { code: INVALID_COUNT, reason: "is not an integer from 0 to 4 billion" }),
        };
        // Ignored and excluded rows are counted in the output, so their counts are parsed too, but may be invalid.
        let tags = self.tags;
        let parse_count_column = |parser: &mut Self, column_index: usize, empty_cell_result: CellResult<i64>| {
            let number_parser = parser.create_number_parser(column_index);
            let text = parser.batch.get_text(column_index)?;
            let counts = text.iter().zip(tags).enumerate().map(|(row_index, (cell, tag))| {
                let number = number_parser.parse_cell(cell, row_index, &mut parser.evidence);
                let count = number.and_then(|number| {
                    number.map_or(empty_cell_result, |number| {
                        to_count(number.to_scaled_integer(MONEY_SCALE).unwrap_or(-1))
                    })
                });
                match count {
                    Err(error) if RowClass::from_tag(*tag).is_replayed() => {
                        parser.reject_cell(column_index, row_index, error).map(|()| 0)
                    }
                    count => Ok(count.unwrap_or(0) as u32),
                }
            });
            counts.collect::<Result<Vec<u32>>>()
        };
        let totals =
            parse_count_column(self, total_index, Err(&CellError { code: INVALID_COUNT, reason: "is not a count" }))?;
        let Some(column_index) = partial_count_index else {
            return Ok(totals.into_iter().map(|total| [total; 2]).collect());
        };
        // An empty count is 0: a metrics store has no series for an outcome before its first occurrence.
        let partial_counts = parse_count_column(self, column_index, Ok(0))?;
        let partial_column = self.source.count.as_ref().and_then(|count| count.partial.as_ref());
        let counts_successes = matches!(partial_column, Some(PartialCountColumn::Successes(_)));
        let split_total = |(row_index, (total, partial_count))| match u32::checked_sub(total, partial_count) {
            Some(error_count) if counts_successes => Ok([partial_count, error_count]),
            Some(success_count) => Ok([success_count, partial_count]),
            None => {
                let error = &CellError { code: INVALID_COUNT, reason: "exceeds the row's total count" };
                self.reject_cell(column_index, row_index, error).map(|()| [0, 0])
            }
        };
        totals.into_iter().zip(partial_counts).enumerate().map(split_total).collect()
    }

    /// An empty score is NaN, which exceeds no cutoff.
    pub fn parse_scores(&mut self, column_index: usize) -> Result<Vec<f64>> {
        match self.batch.get_column(column_index).as_arrow().and_then(downcast_array::<Float64Array>) {
            Some(floats) => Ok(floats.iter().map(|float| float.copied().unwrap_or(f64::NAN)).collect()),
            None => {
                let number_parser = self.create_number_parser(column_index);
                self.parse_column(
                    column_index,
                    self.batch.get_text(column_index)?.iter(),
                    |cell, row_index, evidence| {
                        Ok(number_parser.parse_cell(cell, row_index, evidence)?.map_or(f64::NAN, ParsedDecimal::to_f64))
                    },
                )
            }
        }
    }
}

/// Whether a number with `places` digits after a point would add nothing to `examples`. With 3 digits, the point could
/// be a thousands separator.
#[inline]
fn is_point_evidence_recorded(examples: &FormatEvidenceExamples, places: usize) -> bool {
    examples.confirming.is_some() && (places != 3 || examples.ambiguous.is_some())
}

/// `float * factor`, rounded half away from zero. A large product is computed from the shortest decimal form of
/// `float`, so that Parquet and CSV copies of a log agree.
#[inline]
fn scale_float(float: f64, factor: i64) -> i64 {
    let product = float * factor as f64;
    if product.abs() < 1e14 { (product + 0.5_f64.copysign(product)) as i64 } else { scale_large_float(float, factor) }
}

#[cold]
fn scale_large_float(float: f64, factor: i64) -> i64 {
    let digits = format!("{float:e}");
    number::parse_decimal(&digits, DecimalSeparator::Point)
        .and_then(|number| number.to_scaled_integer(factor))
        .unwrap_or(i64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_support::TestLog;

    #[test]
    fn float_is_scaled_like_its_decimal_text() {
        assert_eq!(scale_float(-2.5, 1), -3);
        assert_eq!(scale_float(123_456_789_012.34, MONEY_SCALE), 123_456_789_012_340_000);
    }

    #[test]
    fn invalid_amount_is_an_error_only_in_a_replayed_row() {
        let mut log = TestLog::new("provider,status,revenue", ["a,ok,1.5", "a,declined,unknown amount"]);
        assert_eq!(log.get_error_code(), Some(INVALID_NUMBER));
        log.source.outcome.ignore = vec!["declined".to_owned()];
        assert_eq!(log.read_amounts(), [1_500_000]);
    }
}

//! Parses columns of times and latencies.

use std::borrow::Cow;

use polars_arrow::array::Int64Array;
use polars_arrow::datatypes::ArrowDataType;
use stopsell_core::declare_codes;
use stopsell_core::error::Result;
use stopsell_core::parse::time::{TimeFormat, TimeParser, VALID_TIMES};
use stopsell_core::parse::{interval, is_missing, trim_non_empty};
use stopsell_core::units::{MAX_SPAN, Span, Time};

use super::{BatchParser, CellError, NULL_VALUE};
use crate::format::TextColumn;
use crate::format::column::{downcast_array, ticks_to_micros};
use crate::source::LatencyFormat;

declare_codes! {
    /// A cell of a time column cannot be parsed, or is outside the years 1970 to 2199. For a format that is not
    /// detected, set `log.time.format`.
    INVALID_TIME = "invalid_time";
    /// A latency is negative, exceeds 100 years, or is not an interval such as `00:00:01.5`. For a column of plain
    /// numbers, set `log.latency.unit`.
    INVALID_LATENCY = "invalid_latency";
    /// A cell of the latency column is empty. Set `log.latency.default` to the latency of such rows.
    MISSING_LATENCY_VALUE = "missing_latency_value";
}

impl BatchParser<'_> {
    /// The start time of each transaction.
    pub fn parse_start_times(&mut self, column_index: usize, time_of_day_index: Option<usize>) -> Result<Vec<Time>> {
        self.parse_times(column_index, time_of_day_index, column_index, false)
    }

    /// Evidence on the date order is recorded under `start_column_index`, because one order applies to the whole log.
    fn parse_times(
        &mut self,
        column_index: usize,
        time_of_day_index: Option<usize>,
        start_column_index: usize,
        may_be_empty: bool,
    ) -> Result<Vec<Time>> {
        let Self { source, batch, .. } = *self;
        let mut parser = TimeParser::new(&source.time_format, source.zone, self.assumptions.is_day_first)
            .with_excel_dates(batch.get_excel_epoch());
        let parse_error: &'static CellError = match source.time_format {
            _ if time_of_day_index.is_some() => &CellError {
                code: INVALID_TIME,
                reason: "and its row's `time_of_day` are not a time; check both, and `log.time.format`",
            },
            TimeFormat::Auto => {
                &CellError { code: INVALID_TIME, reason: "is not a time; for an unusual format, set `log.time.format`" }
            }
            _ => &CellError { code: INVALID_TIME, reason: "does not match `log.time.format`" },
        };
        let validate = |time: Option<Time>| match time {
            Some(time) if VALID_TIMES.contains(&time) => Ok(time),
            Some(_) => Err(&CellError { code: INVALID_TIME, reason: "is outside the years 1970 to 2199" }),
            None if may_be_empty => Ok(NULL_VALUE),
            None => Err(parse_error),
        };
        if let Some(array) = batch.get_column(column_index).as_arrow().filter(|_| time_of_day_index.is_none())
            && let ArrowDataType::Timestamp(unit, zone) = array.dtype()
            && let Some(ticks) = downcast_array::<Int64Array>(array)
        {
            let unit = *unit;
            if zone.is_some() || source.zone.is_none() {
                return self.parse_typed_column(column_index, ticks, |ticks| {
                    validate(ticks.map(|ticks| ticks_to_micros(ticks, unit)))
                });
            }
            return self.parse_typed_column(column_index, ticks, |ticks| {
                validate(ticks.map(|ticks| parser.convert_local_to_utc(ticks_to_micros(ticks, unit))))
            });
        }
        let mut cells = batch.get_text(column_index)?;
        if let Some(time_of_day_index) = time_of_day_index {
            cells = Cow::Owned(join_date_and_time(&cells, &*batch.get_text(time_of_day_index)?));
        }
        let times = self.parse_column(column_index, cells.iter(), |cell, row_index, evidence| {
            if let Some(time) = parser.parse_fast_path(cell) {
                return validate(Some(time));
            }
            let Some((time, order_evidence)) = trim_non_empty(cell).and_then(|text| parser.parse_time(text)) else {
                return if is_missing(cell) { validate(None) } else { Err(parse_error) };
            };
            evidence.format_evidence[start_column_index]
                .record_evidence(order_evidence, || batch.describe_cell(column_index, row_index));
            if evidence.short_date_example.is_none() && parser.short_dates.has_short_dates() {
                evidence.short_date_example = Some(batch.describe_cell(column_index, row_index));
            }
            validate(Some(time))
        });
        self.evidence.short_dates.append(parser.short_dates);
        times
    }

    /// `start_times` are the rows' times, from the column at `start_column_index`.
    pub fn parse_latencies(
        &mut self,
        column_index: usize,
        format: LatencyFormat,
        default_latency: Option<Span>,
        start_times: &[Time],
        start_column_index: usize,
    ) -> Result<Vec<Span>> {
        let validate = |latency: Option<Span>| match latency.or(default_latency) {
            Some(latency @ 0..=MAX_SPAN) => Ok(latency),
            Some(..0) if format == LatencyFormat::EndTime => {
                Err(&CellError { code: INVALID_LATENCY, reason: "is an end time before the row's start time" })
            }
            Some(..0) => Err(&CellError { code: INVALID_LATENCY, reason: "is a negative latency" }),
            Some(_) => {
                Err(&CellError { code: INVALID_LATENCY, reason: "exceeds the limit of 100 years for a latency" })
            }
            None => {
                Err(&CellError { code: MISSING_LATENCY_VALUE, reason: "is not a latency; set `log.latency.default`" })
            }
        };
        if let Some(array) = self.batch.get_column(column_index).as_arrow()
            && let ArrowDataType::Duration(unit) = array.dtype()
            && let Some(ticks) = downcast_array::<Int64Array>(array)
        {
            return self.parse_typed_column(column_index, ticks, |ticks| {
                validate(ticks.map(|ticks| ticks_to_micros(ticks, *unit)))
            });
        }
        match format {
            LatencyFormat::Unit(unit) => {
                self.parse_scaled_numbers(column_index, unit, interval::parse_interval, validate)
            }
            LatencyFormat::Nanoseconds => {
                let parse_nanoseconds = |cell: &str| interval::parse_interval(cell)?.checked_mul(1_000);
                self.parse_scaled_numbers(column_index, 1, parse_nanoseconds, |latency| {
                    validate(latency.map(|latency| latency.div_euclid(1_000)))
                })
            }
            LatencyFormat::Interval => {
                self.parse_column(column_index, self.batch.get_text(column_index)?.iter(), |cell, _, _| {
                    match interval::parse_interval(cell) {
                        None if !is_missing(cell) => Err(&CellError {
                            code: INVALID_LATENCY,
                            reason: "is not an interval of fixed length; for plain numbers, set `log.latency.unit`",
                        }),
                        latency => validate(latency),
                    }
                })
            }
            LatencyFormat::EndTime => {
                let end_times = self.parse_times(column_index, None, start_column_index, true)?;
                self.parse_column(
                    column_index,
                    end_times.into_iter().zip(start_times),
                    |(end_time, start_time), _, _| validate((end_time != NULL_VALUE).then(|| end_time - start_time)),
                )
            }
        }
    }
}

/// Joins a date column and a time column. Excel adds midnight to a date, and may add the date 1899-12-31 to a time.
fn join_date_and_time(dates: &TextColumn<'_>, times: &TextColumn<'_>) -> TextColumn<'static> {
    let mut joined = TextColumn::new("", dates.len());
    for (date, time) in dates.iter().zip(times.iter()) {
        joined.push_with(|buffer| {
            if let Some(time) = trim_non_empty(time) {
                buffer.extend([strip_midnight_suffix(date.trim()), " ", time.trim_start_matches("1899-12-31T")]);
            }
        });
    }
    joined
}

fn strip_midnight_suffix(date: &str) -> &str {
    let is_midnight = |time: &str| time.starts_with("00:00") && time.bytes().all(|byte| b"0:.+Z".contains(&byte));
    date.rsplit_once(['T', ' ']).filter(|(_, time)| is_midnight(time)).map_or(date, |(date, _)| date)
}

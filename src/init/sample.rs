//! Samples the first cells of each column, and infers the column's data type from them.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};

use stopsell_core::error::{Result, bail};
use stopsell_core::format::split_identifier;
use stopsell_core::parse::number::DecimalSeparator;
use stopsell_core::parse::time::{ExcelEpoch, TimeFormat, TimeParser, VALID_TIMES, parse_time};
use stopsell_core::parse::{interval, number, parse_label};
use stopsell_core::units::{DAY, Time};
use stopsell_log::format::SparseColumn;
use stopsell_log::input::{EMPTY_LOG, InputBatch, LogInput};
use stopsell_log::progress::Progress;

use super::column_names::has_any_word;

const MAX_SAMPLED_ROWS: usize = 20_000;

pub struct InputSample(pub Vec<ColumnSample>);

#[derive(Default)]
pub struct ColumnSample {
    pub name: String,
    /// The cells of the log's first rows, aligned across columns for row-by-row comparison.
    head_cells: SparseColumn<'static>,
    /// The row index and the value of each of `head_cells` that is a timestamp.
    head_times: Vec<(usize, Time)>,
    /// This field and the next three cover the first [`MAX_SAMPLED_ROWS`] non-empty cells, wherever they are in the
    /// log.
    pub distinct_values: BTreeSet<String>,
    pub non_empty_count: usize,
    pub numbers: Vec<f64>,
    times: Vec<Time>,
    /// Whether any cell of the log is empty. It is tracked only while the column has at most one distinct value.
    has_empty_cells: bool,
    /// Whether the column has an Arrow duration type.
    is_duration: bool,
}

/// The cells of one column in one batch.
struct BatchColumnCells {
    text: SparseColumn<'static>,
    is_duration: bool,
}

impl ColumnSample {
    /// Whether `cell_count` is at least 90% of the non-empty cells. The reader reports any invalid cells later.
    fn covers_nearly_all_cells(&self, cell_count: usize) -> bool {
        cell_count > 0 && cell_count * 10 >= self.non_empty_count * 9
    }

    /// Whether every row of the log has the same value.
    pub fn is_constant(&self) -> bool {
        !self.has_empty_cells && self.distinct_values.len() <= 1
    }

    pub fn has_timestamps(&self) -> bool {
        self.covers_nearly_all_cells(self.times.len())
    }

    pub fn has_numbers(&self) -> bool {
        self.covers_nearly_all_cells(self.numbers.len())
    }

    pub fn has_counts(&self) -> bool {
        self.has_numbers()
            && !self.has_timestamps()
            && self.numbers.iter().all(|count| *count >= 0.0 && count.fract() == 0.0)
    }

    pub fn has_durations(&self) -> bool {
        self.is_duration
            || self.non_empty_count > 0
                && self.distinct_values.iter().all(|cell| interval::parse_interval(cell).is_some())
    }

    /// Whether all timestamps have the same time of day, such as midnight or the check-in hour. With 10 or more
    /// distinct values, a second time of day is allowed for daylight saving time.
    pub fn has_only_dates(&self) -> bool {
        let times_of_day: BTreeSet<Time> = self.times.iter().map(|time| time % DAY).collect();
        times_of_day.len() <= if self.distinct_values.len() < 10 { 1 } else { 2 }
    }

    pub fn has_times_of_day(&self) -> bool {
        let is_time_of_day = |cell: &String| parse_time(&format!("2000-01-01 {cell}"), None).is_ok();
        self.non_empty_count > 0 && self.distinct_values.iter().all(|cell| cell.contains(':') && is_time_of_day(cell))
    }

    pub fn has_fractions(&self) -> bool {
        self.has_numbers() && self.numbers.iter().any(|number| number.fract() != 0.0)
    }

    /// Whether the column could be categorical: no timestamps, no fractions, and at most 90% distinct values once there
    /// are 100 cells.
    pub fn has_labels(&self) -> bool {
        let has_repeated_values =
            self.distinct_values.len() * 10 <= self.non_empty_count * 9 || self.non_empty_count < 100;
        self.non_empty_count > 0 && !self.has_timestamps() && !self.has_fractions() && has_repeated_values
    }

    /// Whether more than 90% of the changes between consecutive timestamps have the same direction, as in the column by
    /// which a log is ordered.
    pub fn is_nearly_monotonic(&self) -> bool {
        let increase_count = self.times.array_windows().filter(|[time, next_time]| time < next_time).count();
        let decrease_count = self.times.array_windows().filter(|[time, next_time]| time > next_time).count();
        10 * increase_count.min(decrease_count) < increase_count + decrease_count
    }

    pub fn iter_head_cells(&self) -> impl Iterator<Item = &str> {
        self.head_cells.iter()
    }

    /// The non-empty cells of [`Self::iter_head_cells`], with their row indices.
    pub fn iter_non_empty_head_cells(&self) -> impl Iterator<Item = (usize, &str)> {
        self.head_cells.iter_non_empty()
    }

    pub fn iter_head_times(&self) -> impl Iterator<Item = Option<Time>> {
        let mut times = self.head_times.iter().peekable();
        (0..self.head_cells.row_count())
            .map(move |row_index| times.next_if(|(time_index, _)| *time_index == row_index).map(|(_, time)| *time))
    }

    pub fn iter_head_numbers(&self) -> impl Iterator<Item = Option<f64>> {
        self.head_cells.iter().map(parse_number)
    }

    fn add_cells(&mut self, cells: &BatchColumnCells, time_parser: &mut TimeParser<'_>) {
        let mut parse_valid_time =
            |cell: &str| time_parser.parse_time(cell).map(|(time, _)| time).filter(|time| VALID_TIMES.contains(time));
        self.is_duration |= cells.is_duration;
        let row_offset = self.head_cells.row_count();
        let indexed_cells = cells.text.iter_non_empty().map(|(row_index, cell)| (row_offset + row_index, cell));
        for (row_index, cell) in indexed_cells.take_while(|(row_index, _)| *row_index < MAX_SAMPLED_ROWS) {
            self.head_cells.push_at(row_index, |head_cells| head_cells.push(cell));
            self.head_times.extend(parse_valid_time(cell.trim()).map(|time| (row_index, time)));
        }
        self.head_cells.pad_to_length(MAX_SAMPLED_ROWS.min(row_offset + cells.text.row_count()));
        let labelled_cells = cells.text.iter_non_empty().filter(|(_, cell)| parse_label(cell).is_some());
        for (_, cell) in labelled_cells.take(MAX_SAMPLED_ROWS - self.non_empty_count) {
            self.non_empty_count += 1;
            self.times.extend(parse_valid_time(cell.trim()));
            self.numbers.extend(parse_number(cell));
            self.distinct_values.insert(cell.trim().to_owned());
        }
        // The first rows of a log may all be successes, so a constant column is read until its value changes.
        if self.is_constant()
            && let Some(cell) = cells.text.iter().find(|cell| !self.distinct_values.contains(cell.trim()))
        {
            self.has_empty_cells = parse_label(cell).is_none();
            self.distinct_values.extend((!self.has_empty_cells).then(|| cell.trim().to_owned()));
        }
    }
}

fn parse_number(cell: &str) -> Option<f64> {
    number::parse_decimal(cell.trim(), DecimalSeparator::Point).map(number::ParsedDecimal::to_f64)
}

impl InputSample {
    /// Samples every column. The scan repeats while it discovers columns that the first file's header lacks.
    pub fn from_input(input: &mut LogInput, time_format: &TimeFormat, progress: &dyn Progress) -> Result<Self> {
        loop {
            let column_count = input.header.len();
            let sample = Self::from_known_columns(input, time_format, progress)?;
            input.add_late_columns();
            if input.header.len() == column_count {
                return Ok(sample);
            }
        }
    }

    fn from_known_columns(input: &LogInput, time_format: &TimeFormat, progress: &dyn Progress) -> Result<Self> {
        let column_names = input.list_addressable_columns();
        // Only a column's name tells Excel's serial dates from ids or amounts.
        let create_time_parser = |name: &String| {
            let parser = TimeParser::new(time_format, None, true);
            let is_named_like_time = has_any_word(&split_identifier(name), "time timestamp datetime date day at ts");
            if is_named_like_time { parser.with_excel_dates(ExcelEpoch::Year1900) } else { parser }
        };
        let mut time_parsers = Vec::from_iter(column_names.iter().map(create_time_parser));
        let mut columns: Vec<ColumnSample> =
            column_names.iter().map(|name| ColumnSample { name: name.clone(), ..ColumnSample::default() }).collect();
        // An optimization only: a full column ignores further cells, so a stale flag cannot change the sample.
        let is_full: Vec<AtomicBool> = column_names.iter().map(|_| AtomicBool::new(false)).collect();
        let copy_batch = |(): &mut (), batch: &InputBatch<'_>| {
            let copy_column = |column: usize| {
                let decoded = (!is_full[column].load(Ordering::Relaxed)).then(|| batch.get_column(column))?;
                let mut text = SparseColumn::default();
                decoded
                    .for_each_non_empty_cell(|row_index, cell| text.push_at(row_index, |cells| cells.push(cell)))
                    .ok()?;
                text.pad_to_length(batch.row_count());
                Some(BatchColumnCells { text, is_duration: decoded.is_duration() })
            };
            Ok((batch.row_count(), (0..column_names.len()).map(copy_column).collect::<Vec<_>>()))
        };
        let mut row_count = 0;
        let merge_batch = |(batch_row_count, cells): (usize, Vec<Option<BatchColumnCells>>)| {
            row_count += batch_row_count;
            for (((column, cells), is_full), time_parser) in
                columns.iter_mut().zip(&cells).zip(&is_full).zip(&mut time_parsers)
            {
                cells.iter().for_each(|cells| column.add_cells(cells, time_parser));
                is_full.store(column.non_empty_count == MAX_SAMPLED_ROWS && !column.is_constant(), Ordering::Relaxed);
            }
            Ok(())
        };
        input.scan(&column_names, progress, || (), copy_batch, merge_batch)?;
        if row_count == 0 {
            bail!(EMPTY_LOG, "the log has no rows");
        }
        Ok(Self(columns))
    }

    pub fn get_column(&self, name: &str) -> Option<&ColumnSample> {
        self.0.iter().find(|column| column.name == name)
    }
}

//! Totals grouped by time bucket and by the values of breakdown columns.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use stopsell_core::error::Result;
use stopsell_core::units::Time;
use stopsell_log::store::{Log, Row};

use super::Additive;
use super::sums::add_elementwise;
use super::timeline::Timeline;

/// The number of points in the timeline chart. Each rule set has a timeline, so more buckets would only use memory.
pub const MAX_BUCKETS: i64 = 400;

/// A total for each value of a column.
pub type SumsByValue<T> = BTreeMap<String, T>;

/// A total for each value of each column.
pub type SumsByColumn<T> = BTreeMap<String, SumsByValue<T>>;

pub fn merge_sums_by_column<T: Additive>(sums: &mut SumsByColumn<T>, addends: SumsByColumn<T>) {
    for (column, addends) in addends {
        let sums_by_value = sums.entry(column).or_default();
        for (value, addend) in addends {
            *sums_by_value.entry(value).or_default() += addend;
        }
    }
}

/// Keyed by time and by text, never by dictionary code, so that the results of shards can be merged.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct GroupedSums<T> {
    pub timeline: Timeline<T>,
    pub by_column: SumsByColumn<T>,
    /// The totals before the scenario's split time, and from it on. They are zero if it has none.
    pub by_split_period: [T; 2],
}

impl<T: Additive> GroupedSums<T> {
    pub fn compute_total(&self) -> T {
        self.timeline.compute_total()
    }

    /// The total of the rows with `value` in `column`, or zero if there are none.
    pub fn get_group(&self, column: &str, value: &str) -> T {
        self.by_column.get(column).and_then(|sums_by_value| sums_by_value.get(value)).copied().unwrap_or_default()
    }

    /// Adds the totals of another shard. `time_range` must cover both shards.
    pub fn merge(&mut self, other: Self, time_range: Option<(Time, Time)>) {
        self.timeline.merge(&other.timeline, time_range, MAX_BUCKETS);
        merge_sums_by_column(&mut self.by_column, other.by_column);
        add_elementwise(&mut self.by_split_period, other.by_split_period);
    }
}

/// A column by whose values the metrics are grouped.
pub struct BreakdownColumn {
    pub column: String,
    pub label_index: usize,
}

impl BreakdownColumn {
    pub fn resolve_columns(log: &Log, columns: &[String]) -> Result<Vec<Self>> {
        columns
            .iter()
            .map(|column| Ok(Self { column: column.clone(), label_index: log.find_label_index(column)? }))
            .collect()
    }
}

/// Accumulates [`GroupedSums`] by dictionary code. [`Self::build`] converts the codes to text.
pub struct GroupedSumsBuilder<'a, T> {
    log: &'a Log,
    breakdown_columns: &'a [BreakdownColumn],
    /// The times of the first and last scored transaction.
    time_range: Option<(Time, Time)>,
    timeline: Timeline<T>,
    /// Indexed by breakdown column, then by code.
    sums_by_code: Vec<Vec<T>>,
    pub by_split_period: [T; 2],
}

impl<'a, T: Additive + PartialEq> GroupedSumsBuilder<'a, T> {
    pub fn new(log: &'a Log, breakdown_columns: &'a [BreakdownColumn], time_range: Option<(Time, Time)>) -> Self {
        let allocate_sums = |column: &BreakdownColumn| vec![T::default(); log.labels[column.label_index].values.len()];
        Self {
            log,
            breakdown_columns,
            time_range,
            timeline: Timeline::from_time_range(time_range, MAX_BUCKETS),
            sums_by_code: breakdown_columns.iter().map(allocate_sums).collect(),
            by_split_period: [T::default(); 2],
        }
    }

    pub fn has_breakdown_columns(&self) -> bool {
        !self.breakdown_columns.is_empty()
    }

    /// Adds `addend` to the time bucket of `row`, and to the group of `row` in each breakdown column.
    #[inline]
    pub fn add_row(&mut self, row: &Row, addend: T) {
        self.add_to_timeline(row.time, addend);
        self.add_to_breakdowns(row.profile(), addend);
    }

    /// `time` is clamped to the builder's `time_range`.
    #[inline]
    pub fn add_to_timeline(&mut self, time: Time, addend: T) {
        if let Some((first_time, last_time)) = self.time_range {
            *self.timeline.get_bucket_mut(time.clamp(first_time, last_time)) += addend;
        }
    }

    #[inline]
    pub fn add_to_breakdowns(&mut self, profile: u32, addend: T) {
        for (column, sums) in self.breakdown_columns.iter().zip(&mut self.sums_by_code) {
            sums[self.log.get_label_code(profile, column.label_index) as usize] += addend;
        }
    }

    /// Omits the groups whose total is zero.
    pub fn build(self) -> GroupedSums<T> {
        let decode_groups = |(column, sums): (&BreakdownColumn, Vec<T>)| {
            let values = &self.log.labels[column.label_index].values;
            let groups = (0..).zip(sums).filter(|(_, sum)| *sum != T::default());
            (column.column.clone(), groups.map(|(code, sum)| (values.get_str(code).to_owned(), sum)).collect())
        };
        GroupedSums {
            timeline: self.timeline,
            by_split_period: self.by_split_period,
            by_column: self.breakdown_columns.iter().zip(self.sums_by_code).map(decode_groups).collect(),
        }
    }
}

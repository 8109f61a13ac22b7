//! The days on which a log has traffic, so that its length does not depend on a few distant rows.

use serde::{Deserialize, Serialize};
use stopsell_core::units::{DAY, Period, Span, Time};
use stopsell_log::checks::evidence::is_negligible;
use stopsell_log::store::Log;

/// One entry for each UTC day that has a row, in time order. It merges across shards.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ActiveDays(Vec<ActiveDay>);

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
struct ActiveDay {
    first_time: Time,
    last_time: Time,
    row_count: usize,
}

/// Two consecutive rows that are more than a day apart.
pub struct TrafficGap {
    pub previous_time: Time,
    pub next_time: Time,
    /// The number of rows before the gap, and the number after it.
    pub row_counts: [usize; 2],
}

impl ActiveDays {
    /// The cost depends on the number of days, and not of rows.
    pub fn from_log(log: &Log, period: Period) -> Self {
        let mut rows = &log.rows[log.find_row_range(period)];
        let mut days = Vec::new();
        while let Some(first_row) = rows.first() {
            let row_count = rows.partition_point(|row| row.time / DAY == first_row.time / DAY);
            days.push(ActiveDay { first_time: first_row.time, last_time: rows[row_count - 1].time, row_count });
            rows = &rows[row_count..];
        }
        Self(days)
    }

    pub fn merge(&mut self, other: Self) {
        self.0.extend(other.0);
        self.0.sort_by_key(|day| day.first_time);
        self.0.dedup_by(|day, merged| {
            let is_same_day = day.first_time / DAY == merged.first_time / DAY;
            if is_same_day {
                merged.last_time = merged.last_time.max(day.last_time);
                merged.row_count += day.row_count;
            }
            is_same_day
        });
    }

    pub fn list_gaps(&self) -> Vec<TrafficGap> {
        let total_count: usize = self.0.iter().map(|day| day.row_count).sum();
        let mut earlier_count = 0;
        let gaps = self.0.array_windows().map(|[day, next_day]| {
            earlier_count += day.row_count;
            let row_counts = [earlier_count, total_count - earlier_count];
            TrafficGap { previous_time: day.last_time, next_time: next_day.first_time, row_counts }
        });
        gaps.filter(|gap| gap.next_time - gap.previous_time > DAY).collect()
    }

    /// The times of the first and the last row of the regular traffic. It omits the rows beyond a gap at either end, if
    /// both their number and their rate are negligible.
    pub fn find_traffic_range(&self) -> Option<(Time, Time)> {
        let (first_time, last_time) = (self.0.first()?.first_time, self.0.last()?.last_time);
        let is_sparse = |[outer_count, inner_count]: [usize; 2], outer_duration: Span, inner_duration: Span| {
            let [outer_count, inner_count] = [outer_count as f64, inner_count as f64];
            is_negligible(outer_count, inner_count)
                && is_negligible(outer_count * inner_duration as f64, inner_count * outer_duration as f64)
        };
        let gaps = self.list_gaps();
        let leading_gap =
            gaps.iter().rfind(|gap| is_sparse(gap.row_counts, gap.next_time - first_time, last_time - gap.next_time));
        let start = leading_gap.map_or(first_time, |gap| gap.next_time);
        let trailing_gap = gaps.iter().find(|TrafficGap { previous_time, row_counts: [earlier, later], .. }| {
            is_sparse([*later, *earlier], last_time - previous_time, previous_time - start)
        });
        Some((start, trailing_gap.map_or(last_time, |gap| gap.previous_time)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find_day_range(days: impl Iterator<Item = (i64, usize)>) -> (i64, i64) {
        let create_day = |(day, row_count)| ActiveDay { first_time: day * DAY, last_time: day * DAY + 1, row_count };
        let (first_time, last_time) = ActiveDays(days.map(create_day).collect()).find_traffic_range().unwrap();
        (first_time / DAY, last_time / DAY)
    }

    #[test]
    fn traffic_range_omits_distant_rows_but_not_a_second_season() {
        let generate_season = |start: i64| (start..start + 30).map(|day| (day, 500));
        assert_eq!(find_day_range([(0, 1)].into_iter().chain(generate_season(900)).chain([(990, 3)])), (900, 929));
        assert_eq!(find_day_range(generate_season(0).chain(generate_season(365))), (0, 394));
    }
}

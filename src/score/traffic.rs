//! Totals of the scored traffic with no rule set, which are the denominators of the metrics.

use rayon::prelude::*;
use stopsell_core::units::{Period, Time};

use super::log_summary::LogSummary;
use super::scorer::Scorer;
use crate::metrics::grouped_sums::{BreakdownColumn, GroupedSums, GroupedSumsBuilder, SumsByColumn};
use crate::metrics::sums::add_elementwise;
use crate::metrics::{TrafficTotals, UnscoredCounts};
use crate::replay::Counts;
use crate::replay::keys::ProfileKeyMap;

impl Scorer<'_> {
    pub fn compute_total_traffic(&self) -> TrafficTotals {
        let period = self.evaluation_filter.period;
        let mut total = self.count_scored_rows(period);
        if let Some(session_model) = &self.session_model {
            total += session_model.count_sessions(self.log.find_row_range(period));
        }
        total
    }

    fn count_scored_rows(&self, period: Period) -> TrafficTotals {
        let rows = self.log.rows[self.log.find_row_range(period)].par_iter();
        self.counts_to_traffic(
            rows.filter(|row| self.evaluation_filter.includes(row)).map(Counts::from_row).sum(),
            true,
        )
    }

    /// The scored period before the split time, and from it on. Empty if there is no split time.
    fn iter_split_periods(&self) -> impl Iterator<Item = Period> {
        let period = self.evaluation_filter.period;
        let split_time = self.config.split_time.map(|time| time.max(period.from).min(period.to));
        split_time.into_iter().flat_map(move |time| [Period { to: time, ..period }, Period { from: time, ..period }])
    }

    /// The scored rows of each split period, by each of `columns`.
    pub(super) fn count_split_rows(&self, columns: &[BreakdownColumn]) -> [SumsByColumn<Counts>; 2] {
        let mut counts_by_period = <[SumsByColumn<Counts>; 2]>::default();
        for (counts_by_column, period) in counts_by_period.iter_mut().zip(self.iter_split_periods()) {
            let mut builder = GroupedSumsBuilder::new(self.log, columns, None);
            for (profile, counts) in self.count_rows_by_group(columns, period, true) {
                builder.add_to_breakdowns(profile, counts);
            }
            *counts_by_column = builder.build().by_column;
        }
        counts_by_period
    }

    /// The traffic by time bucket, and by each of `breakdown_columns`.
    pub(super) fn compute_grouped_traffic(
        &self,
        log_summary: &LogSummary,
        breakdown_columns: &[BreakdownColumn],
    ) -> GroupedSums<TrafficTotals> {
        let mut builder = GroupedSumsBuilder::new(self.log, breakdown_columns, log_summary.time_range);
        for (start, counts) in log_summary.timeline.iter() {
            builder.add_to_timeline(start, self.counts_to_traffic(counts, true));
        }
        let period = self.evaluation_filter.period;
        if !breakdown_columns.is_empty() {
            for (profile, counts) in self.count_rows_by_group(breakdown_columns, period, true) {
                builder.add_to_breakdowns(profile, self.counts_to_traffic(counts, true));
            }
        }
        if !self.evaluation_filter.includes_all_profiles() {
            for (profile, counts) in self.count_rows_by_group(breakdown_columns, period, false) {
                let traffic = self.counts_to_traffic(counts, false);
                builder.add_to_breakdowns(profile, traffic);
                // Only the total of the unscored counts is read, so they all go in the first bucket.
                builder.add_to_timeline(Time::MIN, traffic);
            }
        }
        add_elementwise(
            &mut builder.by_split_period,
            self.iter_split_periods().map(|period| self.count_scored_rows(period)),
        );
        self.add_session_counts(log_summary, &mut builder);
        builder.build()
    }

    pub(super) fn add_session_counts(
        &self,
        log_summary: &LogSummary,
        builder: &mut GroupedSumsBuilder<'_, TrafficTotals>,
    ) {
        let Some(session_model) = &self.session_model else { return };
        for (from, _) in log_summary.timeline.iter() {
            let row_range = self.log.find_row_range(Period { from, to: from + log_summary.timeline.bucket_width });
            builder.add_to_timeline(from, session_model.count_sessions(row_range));
        }
        let count_sessions = |period| session_model.count_sessions(self.log.find_row_range(period));
        add_elementwise(&mut builder.by_split_period, self.iter_split_periods().map(count_sessions));
        if builder.has_breakdown_columns() {
            for (profile, traffic) in (0..).zip(session_model.count_sessions_by_profile()) {
                builder.add_to_breakdowns(profile, traffic);
            }
        }
    }

    /// `is_scored` applies to all the rows in `counts`. With a session forecast, sessions are counted separately.
    fn counts_to_traffic(&self, counts: Counts, is_scored: bool) -> TrafficTotals {
        match (is_scored, self.uses_forecast()) {
            (true, false) => TrafficTotals::from_row_counts(counts),
            (true, true) => TrafficTotals { counts, ..TrafficTotals::default() },
            (false, _) => TrafficTotals { unscored: UnscoredCounts::from_counts(counts), ..TrafficTotals::default() },
        }
    }

    /// The scored or the unscored rows in `period`, for each combination of values in `columns`, with a profile that has
    /// it. One pass serves any number of columns.
    fn count_rows_by_group(
        &self,
        columns: &[BreakdownColumn],
        period: Period,
        is_scored: bool,
    ) -> impl Iterator<Item = (u32, Counts)> {
        let labels = Vec::from_iter(columns.iter().map(|column| column.label_index));
        let is_counted = |profile| self.evaluation_filter.includes_profile(profile) == is_scored;
        let groups = ProfileKeyMap::new(self.log, &labels, is_counted);
        let counts = groups.sum_rows(&self.log.rows[self.log.find_row_range(period)], |_| true);
        groups.representative_profiles.into_iter().zip(counts)
    }
}

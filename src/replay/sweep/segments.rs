//! Adds a candidate's blocks and blocked rows to the totals of their time segments.

use std::ops::Range;
use std::sync::Mutex;

use stopsell_core::engine::{BlockObserver, Decision, Engine, ResolvedKey, RunningRule};
use stopsell_core::lock::lock_ignoring_poison;
use stopsell_core::rule::Block;
use stopsell_core::rule::threshold::Trip;
use stopsell_core::units::{Period, Time};
use stopsell_log::store::Row;

use super::Sweep;
use super::prefix_sums::RowPrefixSums;
use crate::replay::driver::RowObserver;
use crate::replay::row_visitor::visit_rows;
use crate::replay::{BlockingTotals, Counts, SegmentTotals, TRAINING_SEGMENTS};

/// The exclusive end time of each training segment. The holdout segment starts at the last one.
#[derive(Clone, Copy)]
pub struct SegmentBoundaries(pub(super) [Time; TRAINING_SEGMENTS.end]);

impl SegmentBoundaries {
    /// Every time is in segment 0.
    pub const SINGLE_SEGMENT: Self = Self([Time::MAX; TRAINING_SEGMENTS.end]);

    pub fn from_training_period(training: Period) -> Self {
        let segment_duration = (training.to - training.from) / TRAINING_SEGMENTS.end as Time;
        Self(std::array::from_fn(|segment_index| {
            training.to - (TRAINING_SEGMENTS.end - 1 - segment_index) as Time * segment_duration
        }))
    }

    #[inline]
    pub(super) fn find_segment_index(&self, time: Time) -> usize {
        self.0.iter().filter(|boundary| time >= **boundary).count()
    }
}

/// One candidate's totals on one partition.
pub(super) struct SegmentAccumulator<'a> {
    pub sweep: &'a Sweep<'a>,
    pub segment_totals: SegmentTotals,
}

impl SegmentAccumulator<'_> {
    #[inline]
    fn get_segment_mut(&mut self, time: Time) -> &mut BlockingTotals {
        &mut self.segment_totals.0[self.sweep.boundaries.find_segment_index(time)]
    }

    #[inline]
    pub fn count_block(&mut self, start: Time) {
        self.get_segment_mut(start).blocks += u64::from(self.sweep.evaluation_filter.period.contains(start));
    }

    #[inline]
    fn add_row(&mut self, row_index: usize) {
        let row = &self.sweep.log.rows[row_index];
        if self.sweep.evaluation_filter.includes(row) {
            let sweep = self.sweep;
            let totals = self.get_segment_mut(row.time);
            totals.blocked += Counts::from_row(row);
            totals.repeat_error_count += u64::from(sweep.is_repeat_error(row_index));
            if let Some(effect) = sweep.get_marginal_effect(row_index) {
                totals.marginal_effect += effect;
            }
        }
    }

    pub fn add_rows(&mut self, row_indices: impl Iterator<Item = usize>) {
        visit_rows(self.sweep.log, row_indices, false, |row_index| self.add_row(row_index));
    }

    /// Counts a block and the partition rows that it covers, split at the segment boundaries. Only for a single
    /// rule, whose blocks never cover the same row.
    #[inline]
    pub fn add_block(&mut self, prefix_sums: &RowPrefixSums, trip: &Trip, mut rows: Range<u32>) {
        let boundaries = &self.sweep.boundaries;
        let mut segment_index = boundaries.find_segment_index(trip.get_start_time());
        self.segment_totals.0[segment_index].blocks +=
            u64::from(self.sweep.evaluation_filter.period.contains(trip.get_start_time()));
        while let Some(boundary) = boundaries.0.get(segment_index).filter(|boundary| trip.block.end >= **boundary) {
            let times = &prefix_sums.times[rows.start as usize..rows.end as usize];
            let segment_end = rows.start + times.partition_point(|time| time < boundary) as u32;
            prefix_sums.add_range(rows.start..segment_end, &mut self.segment_totals.0[segment_index]);
            rows.start = segment_end;
            segment_index += 1;
        }
        prefix_sums.add_range(rows, &mut self.segment_totals.0[segment_index]);
    }

    /// Adds ranges of partition rows, which must be disjoint and ascending. The partition must be in time order.
    pub fn add_row_runs(&mut self, prefix_sums: &RowPrefixSums, runs: impl Iterator<Item = Range<u32>>) {
        let find_segment_end = |boundary| prefix_sums.times.partition_point(|time| *time < boundary) as u32;
        let segment_ends = self.sweep.boundaries.0.map(find_segment_end);
        let mut segment_index = 0;
        for mut rows in runs {
            while let Some(&segment_end) = segment_ends.get(segment_index).filter(|end| **end < rows.end) {
                if rows.start < segment_end {
                    prefix_sums.add_range(rows.start..segment_end, &mut self.segment_totals.0[segment_index]);
                    rows.start = segment_end;
                }
                segment_index += 1;
            }
            prefix_sums.add_range(rows, &mut self.segment_totals.0[segment_index]);
        }
    }

    pub fn merge_into(self, shared_totals: &Mutex<SegmentTotals>) {
        *lock_ignoring_poison(shared_totals) += self.segment_totals;
    }
}

impl BlockObserver for SegmentAccumulator<'_> {
    fn on_block_started(&mut self, _rule: &RunningRule, block: Block) {
        self.count_block(block.start);
    }
}

impl RowObserver for SegmentAccumulator<'_> {
    #[inline]
    fn on_decision(
        &mut self,
        row_index: usize,
        _row: &Row,
        decision: Decision,
        _resolved_keys: &[ResolvedKey],
        _engine: &Engine,
    ) {
        if decision == Decision::Blocked {
            self.add_row(row_index);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn first_segment_takes_remainder_and_boundaries_are_exclusive() {
        let boundaries = SegmentBoundaries::from_training_period(Period { from: 0, to: 52 });
        assert_eq!(boundaries.0, [12, 22, 32, 42, 52]);
        assert_eq!([11, 12, 51, 52].map(|time| boundaries.find_segment_index(time)), [0, 1, 4, 5]);
    }
}

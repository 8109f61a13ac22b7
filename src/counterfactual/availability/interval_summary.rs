//! The total and maximum duration of the intervals in a time range, computed without visiting each interval.

use stopsell_core::units::Span;

use super::interval_set::{IntervalSet, LeftOpenInterval};

/// Summarizes a non-empty [`IntervalSet`]. It keeps the outermost intervals, which may continue in an adjacent range.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct IntervalSummary {
    pub total_duration: Span,
    pub max_duration: Span,
    first: LeftOpenInterval,
    last: LeftOpenInterval,
}

impl IntervalSummary {
    pub fn from_interval(interval: LeftOpenInterval) -> Self {
        let duration = interval.get_duration();
        Self { total_duration: duration, max_duration: duration, first: interval, last: interval }
    }

    /// The summary of the union. `next` must not start before `self` ends.
    pub fn concat_summary(self, next: Self) -> Self {
        let mut union = Self {
            total_duration: self.total_duration + next.total_duration,
            max_duration: self.max_duration.max(next.max_duration),
            first: self.first,
            last: next.last,
        };
        if self.last.end == next.first.start {
            let joined = LeftOpenInterval { start: self.last.start, end: next.first.end };
            union.max_duration = union.max_duration.max(joined.get_duration());
            for outermost in [&mut union.first, &mut union.last] {
                if outermost.overlaps(joined) {
                    *outermost = joined;
                }
            }
        }
        union
    }
}

/// Summarizes any time range of an [`IntervalSet`] in logarithmic time.
pub struct IntervalSummaryIndex {
    intervals: IntervalSet,
    /// The total duration of the intervals before each index.
    prefix_sums: Vec<Span>,
    /// A segment tree of maximum durations. Node `i` has children `2i` and `2i + 1`, and the second half is the leaves.
    max_tree: Vec<Span>,
}

impl IntervalSummaryIndex {
    pub fn new(intervals: IntervalSet) -> Self {
        let interval_count = intervals.as_slice().len();
        let mut prefix_sums = vec![0; interval_count + 1];
        let mut max_tree = vec![0; 2 * interval_count];
        for (index, interval) in intervals.as_slice().iter().enumerate() {
            prefix_sums[index + 1] = prefix_sums[index] + interval.get_duration();
            max_tree[interval_count + index] = interval.get_duration();
        }
        for node in (1..interval_count).rev() {
            max_tree[node] = max_tree[2 * node].max(max_tree[2 * node + 1]);
        }
        Self { intervals, prefix_sums, max_tree }
    }

    /// The summary of the intersection with the non-empty `range`. `None` if the intersection is empty.
    pub fn summarize_range(&self, range: LeftOpenInterval) -> Option<IntervalSummary> {
        let intervals = self.intervals.as_slice();
        let first_index = intervals.partition_point(|interval| interval.end <= range.start);
        let overlap_count = intervals[first_index..].partition_point(|interval| interval.start < range.end);
        let last_index = first_index + overlap_count.checked_sub(1)?;
        let [first, last] = [first_index, last_index].map(|index| intervals[index].clip_to_bounds(range));
        if first_index == last_index {
            return Some(IntervalSummary::from_interval(first));
        }
        let interior_duration = self.prefix_sums[last_index] - self.prefix_sums[first_index + 1];
        let max_interior_duration = self.find_max_duration(first_index + 1, last_index);
        Some(IntervalSummary {
            total_duration: first.get_duration() + interior_duration + last.get_duration(),
            max_duration: max_interior_duration.max(first.get_duration()).max(last.get_duration()),
            first,
            last,
        })
    }

    /// The maximum duration of the intervals `start_index..end_index`, or 0 if there are none.
    fn find_max_duration(&self, start_index: usize, end_index: usize) -> Span {
        let [mut left, mut right] = [start_index, end_index].map(|index| self.max_tree.len() / 2 + index);
        let mut max_duration = 0;
        while left < right {
            // Both outermost nodes are within the range, and a maximum is unchanged by including a node twice.
            max_duration = max_duration.max(self.max_tree[left]).max(self.max_tree[right - 1]);
            (left, right) = (left.div_ceil(2), right / 2);
        }
        max_duration
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn summary_of_adjacent_ranges_equals_summary_of_clipped_intervals() {
        let intervals = [(0, 2), (3, 8), (9, 10), (12, 15), (16, 23), (24, 26), (27, 28)]
            .map(|(start, end)| LeftOpenInterval { start, end });
        let index = IntervalSummaryIndex::new(intervals.into_iter().collect());
        for (start, end) in (0..30).flat_map(|start| (start + 1..30).map(move |end| (start, end))) {
            let range = LeftOpenInterval { start, end };
            let clipped: IntervalSet = intervals.iter().map(|interval| interval.clip_to_bounds(range)).collect();
            let expected =
                clipped.into_iter().map(IntervalSummary::from_interval).reduce(IntervalSummary::concat_summary);
            assert_eq!(index.summarize_range(range), expected);
            let unit_summaries =
                (start..end).filter_map(|start| index.summarize_range(LeftOpenInterval { start, end: start + 1 }));
            assert_eq!(unit_summaries.reduce(IntervalSummary::concat_summary), expected);
        }
    }
}

//! Time intervals, and their union and difference.

use serde::{Deserialize, Serialize};
use stopsell_core::units::{Span, Time};

/// The interval `(start, end]`, which is the form that a block covers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LeftOpenInterval {
    pub start: Time,
    pub end: Time,
}

impl LeftOpenInterval {
    #[inline]
    pub fn contains(self, time: Time) -> bool {
        self.start < time && time <= self.end
    }

    #[inline]
    pub fn overlaps(self, other: Self) -> bool {
        self.start < other.end && other.start < self.end
    }

    #[inline]
    pub fn get_duration(self) -> Span {
        self.end - self.start
    }

    /// The intersection with `bounds`, which may be empty.
    #[inline]
    pub fn clip_to_bounds(self, bounds: Self) -> Self {
        Self { start: self.start.max(bounds.start), end: self.end.min(bounds.end) }
    }

    /// Extends `self` over `next`, unless there is a gap between them. `next` must not start before `self`.
    pub fn try_extend(&mut self, next: Self) -> bool {
        let is_contiguous = next.start <= self.end;
        if is_contiguous {
            self.end = self.end.max(next.end);
        }
        is_contiguous
    }
}

/// Non-empty intervals in time order, with a gap between any two. Collecting intervals gives their union.
#[derive(Default)]
pub struct IntervalSet(Vec<LeftOpenInterval>);

impl FromIterator<LeftOpenInterval> for IntervalSet {
    fn from_iter<I: IntoIterator<Item = LeftOpenInterval>>(intervals: I) -> Self {
        let mut intervals: Vec<_> = intervals.into_iter().filter(|interval| interval.start < interval.end).collect();
        intervals.sort();
        intervals.dedup_by(|next, merged| merged.try_extend(*next));
        Self(intervals)
    }
}

impl IntoIterator for IntervalSet {
    type Item = LeftOpenInterval;
    type IntoIter = std::vec::IntoIter<LeftOpenInterval>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl IntervalSet {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn as_slice(&self) -> &[LeftOpenInterval] {
        &self.0
    }

    /// Calls `visit` with each interval of `range − self`, in time order.
    #[inline]
    pub fn for_each_gap(&self, range: LeftOpenInterval, mut visit: impl FnMut(LeftOpenInterval)) {
        let LeftOpenInterval { mut start, end } = range;
        let first_index = self.0.partition_point(|removed| removed.end <= start);
        for removed in self.0[first_index..].iter().take_while(|removed| removed.start < end) {
            if start < removed.start {
                visit(LeftOpenInterval { start, end: removed.start });
            }
            start = removed.end;
        }
        if start < end {
            visit(LeftOpenInterval { start, end });
        }
    }

    /// The set difference `self − other`.
    pub fn subtract_intervals(&self, other: &Self) -> Self {
        let mut difference = Vec::new();
        self.0.iter().for_each(|interval| other.for_each_gap(*interval, |gap| difference.push(gap)));
        Self(difference)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_set(intervals: &[(Time, Time)]) -> IntervalSet {
        intervals.iter().map(|&(start, end)| LeftOpenInterval { start, end }).collect()
    }

    fn to_tuples(set: IntervalSet) -> Vec<(Time, Time)> {
        set.into_iter().map(|interval| (interval.start, interval.end)).collect()
    }

    #[test]
    fn union_merges_adjacent_intervals_and_drops_empty_ones() {
        assert_eq!(to_tuples(build_set(&[(5, 8), (0, 5), (9, 9), (10, 20), (12, 15)])), [(0, 8), (10, 20)]);
    }

    #[test]
    fn difference_splits_and_trims_intervals() {
        let difference = build_set(&[(0, 10), (20, 30)]).subtract_intervals(&build_set(&[(2, 4), (8, 25)]));
        assert_eq!(to_tuples(difference), [(0, 2), (4, 8), (25, 30)]);
    }
}

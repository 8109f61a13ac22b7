//! Grids of values for a searched setting.

use crate::units::{DAY, HOUR, MINUTE, SECOND, Span};

/// The durations that a search may use, ascending.
#[rustfmt::skip]
pub const DURATION_GRID: [Span; 29] = [
    SECOND, 2 * SECOND, 5 * SECOND, 10 * SECOND, 15 * SECOND, 30 * SECOND,
    MINUTE, 2 * MINUTE, 3 * MINUTE, 5 * MINUTE, 10 * MINUTE, 15 * MINUTE, 20 * MINUTE, 30 * MINUTE, 45 * MINUTE,
    HOUR, 2 * HOUR, 3 * HOUR, 4 * HOUR, 6 * HOUR, 8 * HOUR, 12 * HOUR, 18 * HOUR,
    DAY, 2 * DAY, 4 * DAY, 7 * DAY, 14 * DAY, 30 * DAY,
];

/// The minimum numbers of calls in a breaker's window.
pub(in crate::rule) const CALL_COUNT_GRID: [u32; 9] = [2, 3, 4, 5, 10, 20, 50, 100, 200];
pub(in crate::rule) const FAILURE_COUNT_GRID: [u32; 11] = [1, 2, 3, 4, 5, 7, 10, 15, 20, 50, 100];
pub(in crate::rule) const FAILURE_RATIO_GRID: [f64; 9] = [0.1, 0.2, 0.25, 0.3, 0.4, 0.5, 0.6, 0.75, 1.0];
pub(in crate::rule) const PROBE_COUNT_GRID: [u32; 5] = [1, 2, 3, 5, 10];
/// The minimum call count and failure ratio of each seed of a breaker that opens at a failure rate.
pub(in crate::rule) const SEED_RATE_CONDITIONS: [(u32, f64); 6] =
    [(2, 0.5), (2, 1.0), (5, 0.3), (5, 0.6), (20, 0.2), (20, 0.5)];

/// The values of the ascending `grid` that are next below and next above `value`, which need not be in the grid.
pub fn find_adjacent_values<T: Copy + PartialOrd>(grid: &[T], value: T) -> impl Iterator<Item = T> + use<T> {
    let below = grid.iter().rfind(|grid_value| **grid_value < value).copied();
    let above = grid.iter().find(|grid_value| **grid_value > value).copied();
    below.into_iter().chain(above)
}

/// The nearest value of `grid` to each of `count` log-spaced points from `min` to `max`. Values may repeat.
pub fn select_log_spaced(grid: &[Span], min: Span, max: Span, count: usize) -> Vec<Span> {
    let log_min = (min.max(1) as f64).ln();
    let log_max = (max.max(min).max(1) as f64).ln();
    let find_nearest = |index: usize| {
        let log_target = log_min + (log_max - log_min) * index as f64 / (count - 1).max(1) as f64;
        let distance = |value: &Span| ((*value as f64).ln() - log_target).abs();
        grid.iter().copied().min_by(|left, right| distance(left).total_cmp(&distance(right)))
    };
    (0..count).filter_map(find_nearest).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn adjacent_values_exclude_the_value_itself() {
        let find = |value| Vec::from_iter(find_adjacent_values(&[1, 3, 5], value));
        assert_eq!([find(1), find(3), find(4)], [vec![3], vec![1, 5], vec![3, 5]]);
    }

    #[test]
    fn log_spaced_midpoint_is_the_geometric_mean() {
        assert_eq!(select_log_spaced(&DURATION_GRID, SECOND, HOUR, 3), [SECOND, MINUTE, HOUR]);
    }
}

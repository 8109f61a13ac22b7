//! Finds the extent of a gradual incident, which the CUSUM reports in fragments.
//!
//! The CUSUM knows two rates, `p₀` and `p₁`. At a rate between them, its sum is a random walk that crosses the
//! threshold by chance. So each burst is tested again, against the rates that are observed around it:
//!
//! 1. It extends over the adjacent rows if they are degraded, unless the rate changes abruptly at its edge.
//! 2. It joins the next burst, unless the rows between them show a recovery from the rate that the two have.
//!
//! An outage with abrupt edges and a normal rate on both sides is unchanged.

use super::cusum::{ErrorBurst, ErrorInstant};
use super::likelihood::{OutcomeTally, RateTest, scale_odds};

/// Rows are degraded if their odds of an error are closer to this multiple of the baseline odds than to the baseline.
/// It is halfway to an incident on the log-odds scale: the square root of `MIN_INCIDENT_ODDS_RATIO`.
const DEGRADED_ODDS_RATIO: f64 = 4.5;

/// The indices of a burst's first and last [`ErrorInstant`].
type InstantRange = (usize, usize);

pub(super) struct ExtentEstimator<'a> {
    instants: &'a [ErrorInstant],
    /// For each instant, the outcomes up to and including it.
    prefix_sums: Vec<OutcomeTally>,
    /// The log-likelihood ratio at which a test is significant.
    threshold: f64,
}

impl<'a> ExtentEstimator<'a> {
    pub fn new(instants: &'a [ErrorInstant], threshold: f64) -> Self {
        let prefix_sums = instants.iter().scan(OutcomeTally::default(), |sum, instant| {
            *sum = *sum + instant.to_tally();
            sum.row_count += instant.preceding_success_count;
            Some(*sum)
        });
        Self { instants, prefix_sums: prefix_sums.collect(), threshold }
    }

    fn count_outcomes(&self, (first, last): InstantRange) -> OutcomeTally {
        self.prefix_sums[last] - self.prefix_sums[first] + self.instants[first].to_tally()
    }

    /// `bursts` are in time order, and so is the result. Degradation is measured from `normal_rate`, and recovery is to
    /// `baseline_rate`.
    pub fn resolve_extents(&self, bursts: &[ErrorBurst], baseline_rate: f64, normal_rate: f64) -> Vec<ErrorBurst> {
        let find_index = |time| self.instants.partition_point(|instant| instant.time < time);
        let mut extents: Vec<InstantRange> = Vec::new();
        for (index, burst) in bursts.iter().enumerate() {
            let (first, last) = (find_index(burst.start), find_index(burst.end));
            let earlier_indices = (extents.last().map_or(0, |previous| previous.1 + 1)..first).rev();
            let later_indices =
                last + 1..bursts.get(index + 1).map_or(self.instants.len(), |next| find_index(next.start));
            extents.push((
                self.extend_edge(first, first..=last, earlier_indices, normal_rate),
                self.extend_edge(last, (first..=last).rev(), later_indices, normal_rate),
            ));
        }
        let to_burst = |joined_extents: &[InstantRange]| {
            let (first, last) = (joined_extents[0].0, joined_extents[joined_extents.len() - 1].1);
            let OutcomeTally { row_count, error_count } = self.count_outcomes((first, last));
            ErrorBurst { start: self.instants[first].time, end: self.instants[last].time, row_count, error_count }
        };
        extents.chunk_by(|earlier, later| !self.has_recovery(*earlier, *later, baseline_rate)).map(to_burst).collect()
    }

    /// The new index of the burst's `edge`. `inner_indices` lead from it into the burst, and `outer_indices` away.
    fn extend_edge(
        &self,
        edge: usize,
        inner_indices: impl Iterator<Item = usize>,
        outer_indices: impl Iterator<Item = usize> + Clone,
        normal_rate: f64,
    ) -> usize {
        let count_from_edge = |index: usize| self.count_outcomes((edge.min(index), edge.max(index)));
        let count_outside = |index: usize| count_from_edge(index) - count_from_edge(edge);
        // A CUSUM that runs outwards, until the rate is back to normal.
        let find_peak = |min_degraded_rate: f64| {
            let test = RateTest::new(normal_rate, |rate| scale_odds(rate, DEGRADED_ODDS_RATIO).max(min_degraded_rate));
            let (mut peak_sum, mut peak_index) = (0.0, edge);
            for index in outer_indices.clone() {
                match test.compute_log_ratio(count_outside(index)) {
                    sum if sum > peak_sum => (peak_sum, peak_index) = (sum, index),
                    sum if peak_sum - sum >= self.threshold => break,
                    _ => {}
                }
            }
            (peak_sum >= self.threshold).then_some(peak_index)
        };
        // The second run tests for the rate that the first observed, against which a shorter recovery is significant.
        let Some(peak_index) = find_peak(0.0).and_then(|index| find_peak(count_outside(index).error_rate())) else {
            return edge;
        };
        // The edge is abrupt if the burst's outermost errors are significant against the rate outside, at one nat each.
        let mut inside = OutcomeTally::default();
        for index in inner_indices {
            inside = count_from_edge(index);
            if inside.error_count as f64 >= self.threshold {
                break;
            }
        }
        let edge_test = RateTest::new(count_outside(peak_index).error_rate(), |rate| inside.error_rate().max(rate));
        let is_abrupt = edge_test.compute_log_ratio(inside) >= self.threshold.max(inside.error_count as f64);
        if is_abrupt { edge } else { peak_index }
    }

    /// Whether the rows between two bursts are significantly more likely at `baseline_rate` than at the lower of the
    /// bursts' rates.
    fn has_recovery(&self, earlier: InstantRange, later: InstantRange, baseline_rate: f64) -> bool {
        let [earlier_tally, later_tally] = [earlier, later].map(|range| self.count_outcomes(range));
        let gap = self.count_outcomes((earlier.0, later.1)) - earlier_tally - later_tally;
        let test = RateTest::new(baseline_rate, |_| earlier_tally.error_rate().min(later_tally.error_rate()));
        test.compute_log_ratio(gap) <= -self.threshold
    }
}

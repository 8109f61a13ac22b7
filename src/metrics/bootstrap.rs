//! Confidence intervals for the long-run value of a metric, by a Bayesian block bootstrap.
//!
//! Errors are autocorrelated, so the resampling unit is a segment of whole days. Segments do not overlap. Each
//! replicate gives every segment an independent Exp(1) weight, which after normalisation is a flat Dirichlet
//! distribution (Rubin, 1981). The interval is from the 2.5th to the 97.5th percentile of the replicates.
//!
//! That interval alone undercovers, because most logs contain no rare, long outage. So for each bound, a replicate also
//! has `max(2, 50 / √days) × Exp(1)` extra copies of the segment with the largest influence in that direction.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::Exp1;
use stopsell_core::units::{DAY, Span, Time};

use super::timeline::Timeline;
use super::{Economics, Impact, Metric, MetricInputs, TrafficTotals};

const REPLICATE_COUNT: usize = 1000;
/// The number of replicates in each 2.5% tail.
const TAIL_REPLICATE_COUNT: usize = REPLICATE_COUNT / 40;
const BOOTSTRAP_SEED: u64 = 95;
const MAX_SEGMENTS: i64 = 32;
/// The mean number of extra copies of the most influential segment is this factor divided by `√day_count`.
const UNOBSERVED_SEGMENT_FACTOR: f64 = 50.0;
const MIN_UNOBSERVED_SEGMENTS: f64 = 2.0;
/// Intervals undercover, and are not reported, if the segments weighted by their blocked errors have a smaller
/// effective sample size than this.
const MIN_EFFECTIVE_INCIDENTS: f64 = 4.0;
/// Intervals undercover, and are not reported, for a shorter log.
const MIN_DAYS: f64 = 20.0;

/// A 95% confidence interval.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Interval {
    /// The lower bound, inclusive.
    pub low: f64,
    /// The upper bound, inclusive.
    pub high: f64,
}

impl Interval {
    /// Whether `low <= value <= high`.
    pub fn contains(self, value: f64) -> bool {
        self.low <= value && value <= self.high
    }
}

/// The reason why a rule set has no bootstrap intervals.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum InsufficientData {
    TooFewDays,
    TooFewIncidents,
}

impl InsufficientData {
    /// A clause that explains why there is no interval.
    pub fn describe_cause(self) -> String {
        match self {
            Self::TooFewDays => format!("the scored period is under {MIN_DAYS} days"),
            Self::TooFewIncidents => "the avoided errors are concentrated in too few days".to_owned(),
        }
    }
}

/// The segments of a log and their random weights. All rule sets share the weights, so differences are paired.
pub struct BayesianBootstrap {
    segment_width: Span,
    day_count: f64,
    traffic_by_segment: Vec<TrafficTotals>,
    /// For each replicate: a weight for each segment, then one for the unobserved segments.
    weights: Vec<f64>,
}

/// The resampled totals of one rule set.
pub struct BootstrapReplicates {
    total: MetricInputs,
    segments: Vec<MetricInputs>,
    /// For each replicate, the weighted sum of `segments`.
    replicates: Vec<MetricInputs>,
}

impl BayesianBootstrap {
    pub fn new(traffic: &Timeline<TrafficTotals>, (first_time, last_time): (Time, Time)) -> Self {
        // Whole days, so that every segment has the same daily seasonality.
        let segment_width = ((last_time - first_time) / DAY / MAX_SEGMENTS + 1) * DAY;
        let traffic_by_segment = traffic.to_bucket_width(segment_width).buckets;
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(BOOTSTRAP_SEED);
        let weights = (0..REPLICATE_COUNT * (traffic_by_segment.len() + 1)).map(|_| rng.sample(Exp1)).collect();
        Self { segment_width, day_count: (last_time - first_time) as f64 / DAY as f64, traffic_by_segment, weights }
    }

    /// `None` if the rule set with this `impact` has enough data for intervals.
    pub fn find_insufficient_data(&self, impact: &Timeline<Impact>) -> Option<InsufficientData> {
        if self.day_count < MIN_DAYS {
            return Some(InsufficientData::TooFewDays);
        }
        let segments = impact.to_bucket_width(self.segment_width).buckets;
        let blocked_errors = segments.iter().map(|impact| impact.blocked.error_count as f64);
        (compute_effective_sample_size(blocked_errors) < MIN_EFFECTIVE_INCIDENTS)
            .then_some(InsufficientData::TooFewIncidents)
    }

    pub fn resample(&self, impact: &Timeline<Impact>) -> BootstrapReplicates {
        let _span = tracing::debug_span!("bootstrap", segments = self.traffic_by_segment.len()).entered();
        let segments: Vec<MetricInputs> = (self.traffic_by_segment.iter())
            .zip(impact.to_bucket_width(self.segment_width).buckets)
            .map(|(traffic, impact)| MetricInputs::from_impact(*traffic, impact))
            .collect();
        let compute_weighted_sum = |weights: &[f64]| {
            segments
                .iter()
                .zip(weights)
                .fold(MetricInputs::default(), |sum, (segment, weight)| sum + *segment * *weight)
        };
        BootstrapReplicates {
            total: compute_weighted_sum(&vec![1.0; segments.len()]),
            replicates: self.iter_replicate_weights().map(compute_weighted_sum).collect(),
            segments,
        }
    }

    fn iter_replicate_weights(&self) -> impl Iterator<Item = &[f64]> {
        self.weights.chunks(self.traffic_by_segment.len() + 1)
    }

    /// The interval for `metric` of `candidate`, or for its difference from that of `baseline`. `None` if the metric is
    /// undefined in any replicate.
    pub fn compute_interval(
        &self,
        metric: Metric,
        economics: Option<&Economics>,
        candidate: &BootstrapReplicates,
        baseline: Option<&BootstrapReplicates>,
    ) -> Option<Interval> {
        let compute_statistic = |get_inputs: &dyn Fn(&BootstrapReplicates) -> MetricInputs| {
            get_inputs(candidate).compute_difference(baseline.map(get_inputs), metric, economics)
        };
        let segment_count = self.traffic_by_segment.len() as f64;
        // The result is rescaled to a total weight of `segment_count`, so that sums such as the net value remain those
        // of a log of this length.
        let add_copies = |sum: MetricInputs, sum_weight: f64, segment: MetricInputs, copy_count: f64| {
            (sum + segment * copy_count) * (segment_count / (sum_weight + copy_count))
        };

        // The statistic with one more copy of each segment ranks the segments by influence.
        let compute_influence = |index: usize| {
            let statistic = compute_statistic(&|set| add_copies(set.total, segment_count, set.segments[index], 1.0))?;
            Some((statistic, index))
        };
        let mut influences: Vec<(f64, usize)> =
            (0..self.traffic_by_segment.len()).map(compute_influence).collect::<Option<_>>()?;
        influences.sort_by(|left, right| left.0.total_cmp(&right.0));

        let mean_copy_count = (UNOBSERVED_SEGMENT_FACTOR / self.day_count.sqrt()).max(MIN_UNOBSERVED_SEGMENTS);
        let compute_bound = |segment_index: usize, rank: usize| {
            let evaluate_replicate = |(replicate_index, weights): (usize, &[f64])| {
                let (unobserved_weight, observed_weights) = weights.split_last()?;
                let (sum_weight, copy_count) = (observed_weights.iter().sum(), mean_copy_count * unobserved_weight);
                compute_statistic(&|set| {
                    add_copies(set.replicates[replicate_index], sum_weight, set.segments[segment_index], copy_count)
                })
            };
            let mut statistics: Vec<f64> =
                self.iter_replicate_weights().enumerate().map(evaluate_replicate).collect::<Option<_>>()?;
            Some(*statistics.select_nth_unstable_by(rank, f64::total_cmp).1)
        };
        Some(Interval {
            low: compute_bound(influences.first()?.1, TAIL_REPLICATE_COUNT - 1)?,
            high: compute_bound(influences.last()?.1, REPLICATE_COUNT - TAIL_REPLICATE_COUNT)?,
        })
    }
}

/// Kish's effective sample size, `(Σw)² / Σw²`, for integer weights. It is 0 if all the weights are 0.
fn compute_effective_sample_size(weights: impl Iterator<Item = f64> + Clone) -> f64 {
    weights.clone().sum::<f64>().powi(2) / weights.map(|weight| weight * weight).sum::<f64>().max(1.0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::replay::Counts;

    /// A log of 100 rows and 10 errors a day, and a rule set that blocks the given number of errors on each day.
    fn build_bootstrap(blocked_errors_by_day: &[u64]) -> (BayesianBootstrap, Timeline<Impact>) {
        let time_range = (0, blocked_errors_by_day.len() as Time * DAY - 1);
        let mut traffic = Timeline::from_time_range(Some(time_range), 1);
        traffic.buckets.fill(TrafficTotals::from_row_counts(Counts { row_count: 100, error_count: 10, revenue: 0 }));
        let mut impact: Timeline<Impact> = Timeline::from_time_range(Some(time_range), 1);
        for (bucket, &error_count) in impact.buckets.iter_mut().zip(blocked_errors_by_day) {
            *bucket = Impact::from_blocked_counts(Counts { row_count: error_count, error_count, revenue: 0 });
        }
        (BayesianBootstrap::new(&traffic, time_range), impact)
    }

    #[test]
    fn intervals_require_enough_days_and_incidents() {
        let find_reason = |blocked_errors_by_day: &[u64]| {
            let (bootstrap, impact) = build_bootstrap(blocked_errors_by_day);
            bootstrap.find_insufficient_data(&impact)
        };
        assert_eq!(find_reason(&[5; 19]), Some(InsufficientData::TooFewDays));
        assert_eq!(find_reason(&[&[5; 3][..], &[0; 27]].concat()), Some(InsufficientData::TooFewIncidents));
        assert_eq!(find_reason(&[&[5; 4][..], &[0; 26]].concat()), None);
    }

    #[test]
    fn interval_contains_estimate_and_differences_are_paired() {
        let (bootstrap, impact) = build_bootstrap(&[2, 8].repeat(15));
        let replicates = bootstrap.resample(&impact);
        let recall = bootstrap.compute_interval(Metric::Recall, None, &replicates, None).unwrap();
        assert!(0.2 < recall.low && recall.contains(0.5) && recall.high < 0.8, "{recall:?}");
        let difference = bootstrap.compute_interval(Metric::Recall, None, &replicates, Some(&replicates));
        assert_eq!(difference, Some(Interval { low: 0.0, high: 0.0 }));
    }
}

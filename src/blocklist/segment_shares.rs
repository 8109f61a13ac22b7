//! Forecasts each segment's share of the calls, as a mixture of its shares over several timescales.
//!
//! Steady traffic is best forecast by its long-run share, and bursty traffic by its latest one. The mixture's weights are
//! fitted to the segments that were not listed, by online expectation-maximization.

use std::array::from_fn;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use stopsell_core::units::{DAY, HOUR, Span};

/// The time constants with which the counts decay, longest first.
const TIMESCALES: [Span; 3] = [30 * DAY, DAY, HOUR];
/// The time constant with which the evidence for the mixture's weights decays.
const WEIGHT_TIMESCALE: Span = DAY;
/// A segment is evicted when its longest-lived count has decayed below this, which bounds the size of the state.
const MIN_CALL_COUNT: f64 = 0.01;

type ByTimescale = [f64; TIMESCALES.len()];

/// A segment's value in each of the columns that define segments.
pub type Segment = Vec<String>;

#[derive(Default, Serialize, Deserialize)]
pub struct SegmentShares {
    call_counts: BTreeMap<Segment, ByTimescale>,
    /// The number of calls that each timescale has explained.
    responsibilities: ByTimescale,
    /// The duration that the longest-lived counts cover.
    exposure: f64,
}

/// One segment's share of all calls.
#[derive(Clone, Copy)]
pub struct SegmentShare {
    pub forecast: f64,
    pub long_run: f64,
}

/// The decay of a count over `duration`.
pub fn compute_decay(duration: Span, timescale: Span) -> f64 {
    libm::exp(-(duration as f64) / timescale as f64)
}

impl SegmentShare {
    pub fn scale(self, factor: f64) -> Self {
        Self { forecast: self.forecast * factor, long_run: self.long_run * factor }
    }
}

impl SegmentShares {
    fn sum_call_counts(&self) -> ByTimescale {
        from_fn(|index| self.call_counts.values().map(|counts| counts[index]).sum())
    }

    /// Returns a function from a segment's counts to the terms that sum to its share.
    fn build_mixture(&self) -> impl Fn(&ByTimescale) -> ByTimescale + use<> {
        // The pseudocount keeps every weight above 0, from which it could not recover.
        let weights = self.responsibilities.map(|responsibility| responsibility + 1.0);
        let (weight_sum, totals) = (weights.iter().sum::<f64>(), self.sum_call_counts());
        move |counts| {
            from_fn(|index| counts[index] / totals[index].max(f64::MIN_POSITIVE) * weights[index] / weight_sum)
        }
    }

    pub fn iter_shares(&self) -> impl Iterator<Item = (&Segment, SegmentShare)> {
        let (mixture, long_run_total) = (self.build_mixture(), self.sum_call_counts()[0]);
        self.call_counts.iter().map(move |(segment, counts)| {
            (segment, SegmentShare { forecast: mixture(counts).iter().sum(), long_run: counts[0] / long_run_total })
        })
    }

    /// The calls of all segments in `duration`, at their long-run rate. It never exceeds the calls counted so far.
    pub fn forecast_call_count(&self, duration: Span) -> f64 {
        self.sum_call_counts()[0] * (duration as f64 / self.exposure.max(1.0)).min(1.0)
    }

    /// Replaces each segment, and sums the counts of those that become equal.
    pub fn map_segments(&mut self, map: impl Fn(&Segment) -> Segment) {
        for (segment, counts) in std::mem::take(&mut self.call_counts) {
            let sums = self.call_counts.entry(map(&segment)).or_default();
            *sums = from_fn(|index| sums[index] + counts[index]);
        }
    }

    /// Adds the `call_counts` of the latest `duration`. Only a segment that `is_observed` in full fits the weights.
    pub fn update(
        &mut self,
        duration: Span,
        call_counts: BTreeMap<Segment, f64>,
        is_observed: impl Fn(&Segment) -> bool,
    ) {
        let mixture = self.build_mixture();
        self.responsibilities = self.responsibilities.map(|count| count * compute_decay(duration, WEIGHT_TIMESCALE));
        for (segment, call_count) in call_counts.iter().filter(|(segment, _)| is_observed(segment)) {
            let Some(terms) = self.call_counts.get(segment).map(&mixture) else { continue };
            let share: f64 = terms.iter().sum();
            self.responsibilities = from_fn(|index| self.responsibilities[index] + call_count * terms[index] / share);
        }

        let decays = TIMESCALES.map(|timescale| compute_decay(duration, timescale));
        self.call_counts.values_mut().for_each(|counts| *counts = from_fn(|index| counts[index] * decays[index]));
        for (segment, call_count) in call_counts {
            self.call_counts.entry(segment).or_default().iter_mut().for_each(|count| *count += call_count);
        }
        self.call_counts.retain(|_, counts| counts[0] >= MIN_CALL_COUNT);
        self.exposure = self.exposure * decays[0] + duration as f64;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Adds 40 exports of 6 hours, each with 100 calls in one of two segments. Returns the share of the last one's.
    fn forecast_last_segment(get_segment: fn(usize) -> usize) -> f64 {
        let mut shares = SegmentShares::default();
        for index in 0..40 {
            shares.update(6 * HOUR, BTreeMap::from([(vec![get_segment(index).to_string()], 100.0)]), |_| true);
        }
        assert!((shares.forecast_call_count(3 * HOUR) - 50.0).abs() < 1e-6);
        shares.iter_shares().nth(get_segment(39)).unwrap().1.forecast
    }

    #[test]
    fn latest_share_is_used_only_if_bursts_persist() {
        std::assert_matches!(forecast_last_segment(|index| index / 10 % 2), 0.9..1.0);
        std::assert_matches!(forecast_last_segment(|index| index % 2), 0.5..0.55);
    }
}

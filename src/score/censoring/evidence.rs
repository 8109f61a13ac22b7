//! Accumulates the likelihood ratios of one hypothesis by day, and finds the range of days that supports it most.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use stopsell_core::format::{format_count, format_count_with_noun, format_period, format_rfc3339, quote_text};
use stopsell_core::units::{DAY, Time, format_span};

use super::hypothesis::{Hypothesis, KeyScope};
use super::triggers::Trigger;
use crate::metrics::sums::add_elementwise;

/// The shares of the trigger events that start a block, each of which is tested. The lower one finds a rule that trips
/// for only some of the keys, such as the busiest.
const BLOCK_PROBABILITIES: [f64; 2] = [0.5, 0.125];
/// Log ratios are summed as multiples of the inverse of this, so that the sum does not depend on the order.
const LOG_RATIO_SCALE: f64 = 1000.0;

/// One for each of [`BLOCK_PROBABILITIES`].
type ScaledLogRatios = [i64; BLOCK_PROBABILITIES.len()];

/// A window with less traffic than usual.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Gap {
    pub observed_count: u64,
    pub expected_count: u64,
    /// The time of the trigger.
    pub start: Time,
    pub key: String,
}

/// The totals of one or more gaps.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct GapTotals {
    gap_count: u64,
    observed_count: u64,
    expected_count: u64,
    /// The first and the last start.
    time_range: (Time, Time),
    /// The largest scaled log ratio of a gap, by its start in multiples of the hypothesis's duration.
    max_log_ratio_by_slot: BTreeMap<i64, ScaledLogRatios>,
    /// The gap with the most missing calls.
    largest_gap: Gap,
}

impl GapTotals {
    fn merge(mut self, other: Self) -> Self {
        self.gap_count += other.gap_count;
        self.observed_count += other.observed_count;
        self.expected_count += other.expected_count;
        self.time_range = (self.time_range.0.min(other.time_range.0), self.time_range.1.max(other.time_range.1));
        for (slot, log_ratio) in other.max_log_ratio_by_slot {
            let max_log_ratio = self.max_log_ratio_by_slot.entry(slot).or_default();
            *max_log_ratio = log_ratio.max(*max_log_ratio);
        }
        let rank_gap = |gap: &Gap| (gap.expected_count.saturating_sub(gap.observed_count), Reverse(gap.start));
        self.largest_gap = std::cmp::max_by(self.largest_gap, other.largest_gap, |left, right| {
            (rank_gap(left), &left.key).cmp(&(rank_gap(right), &right.key))
        });
        self
    }
}

/// The sum of the scaled log ratios of the events in one day, and the gaps among them.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct DayEvidence(ScaledLogRatios, Option<Box<GapTotals>>);

impl DayEvidence {
    fn merge(&mut self, Self(log_ratio, gaps): Self) {
        add_elementwise(&mut self.0, log_ratio);
        self.1 = self.1.take().into_iter().chain(gaps).reduce(|left, right| Box::new(left.merge(*right)));
    }

    /// Simultaneous gaps of several keys can have one cause, such as a missed poll, so together they count
    /// for no more than the largest.
    fn compute_capped_log_ratio(&self, probability_index: usize) -> i64 {
        let slot_maxima = self.1.iter().flat_map(|gaps| gaps.max_log_ratio_by_slot.values());
        self.0[probability_index].min(slot_maxima.map(|log_ratios| log_ratios[probability_index]).sum())
    }
}

/// The scaled log ratios of an event whose window has `window_ratio`. Each of them increases with it.
fn to_scaled_log_ratios(window_ratio: f64) -> ScaledLogRatios {
    BLOCK_PROBABILITIES
        .map(|probability| ((probability * (window_ratio - 1.0)).ln_1p() * LOG_RATIO_SCALE).round() as i64)
}

/// The evidence for one hypothesis, by day since the epoch. A longer duration replaces the day as the unit.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct EvidenceSeries(BTreeMap<i64, DayEvidence>);

impl EvidenceSeries {
    /// `gap` is set if `window_ratio` exceeds 1.
    pub fn add_event(&mut self, hypothesis: Hypothesis, time: Time, window_ratio: f64, gap: Option<Gap>) {
        let log_ratio = to_scaled_log_ratios(window_ratio);
        let gaps = gap.map(|gap| GapTotals {
            gap_count: 1,
            observed_count: gap.observed_count,
            expected_count: gap.expected_count,
            time_range: (time, time),
            max_log_ratio_by_slot: [(time.div_euclid(hypothesis.duration), log_ratio)].into(),
            largest_gap: gap,
        });
        let day = self.0.entry(time.div_euclid(hypothesis.duration.max(DAY))).or_default();
        day.merge(DayEvidence(log_ratio, gaps.map(Box::new)));
    }

    pub fn merge(&mut self, other: Self) {
        other.0.into_iter().for_each(|(day, evidence)| self.0.entry(day).or_default().merge(evidence));
    }

    /// The range of days with the largest log ratio, by Kadane's algorithm. `None` if no day has a positive one.
    pub fn find_strongest_range(&self, hypothesis: Hypothesis) -> Option<GapEvidence> {
        let (mut best_sum, mut best_days) = (0, 0..0);
        for probability_index in 0..BLOCK_PROBABILITIES.len() {
            let (mut sum, mut first_day) = (0, 0);
            for (&day, evidence) in &self.0 {
                if sum <= 0 {
                    (sum, first_day) = (0, day);
                }
                sum += evidence.compute_capped_log_ratio(probability_index);
                if sum > best_sum {
                    (best_sum, best_days) = (sum, first_day..day + 1);
                }
            }
        }
        let gaps = self.0.range(best_days).filter_map(|(_, day)| day.1.as_deref().cloned()).reduce(GapTotals::merge)?;
        Some(GapEvidence { hypothesis, log_ratio: best_sum as f64 / LOG_RATIO_SCALE, gaps })
    }
}

/// The gaps that support a hypothesis.
#[derive(Debug, Clone)]
pub struct GapEvidence {
    pub(super) hypothesis: Hypothesis,
    pub(super) log_ratio: f64,
    gaps: GapTotals,
}

impl GapEvidence {
    /// Two sentences: the totals of the gaps, and the largest one.
    pub fn describe_gaps(&self) -> String {
        let Self { hypothesis, gaps, .. } = self;
        let keys = match hypothesis.scope {
            KeyScope::Provider => "providers",
            KeyScope::Pair => "provider-hotel pairs",
        };
        let trigger = match hypothesis.trigger {
            Trigger::Burst { .. } | Trigger::Rate { .. } => "their errors",
            Trigger::DeclaredBlockEnd => "their blocks should end",
        };
        format!(
            "Traffic to {keys} drops for about {} after {trigger}: {} ({}) have {}, where about {} are usual. The \
             largest is at {} from {}.",
            format_span(hypothesis.duration),
            format_count_with_noun(gaps.gap_count, "such gap"),
            format_period(gaps.time_range.0, gaps.time_range.1),
            format_count_with_noun(gaps.observed_count, "transaction"),
            format_count(gaps.expected_count),
            quote_text(&gaps.largest_gap.key),
            format_rfc3339(gaps.largest_gap.start)
        )
    }
}

#[cfg(test)]
mod tests {
    use super::super::likelihood::MAX_RATIO;
    use super::*;

    /// The log ratio and gap count of the strongest range, given the day and the window ratio of each event.
    fn find_strongest_range(events: &[(i64, f64)]) -> Option<(f64, u64)> {
        let hypothesis = Hypothesis::iter_all().next().unwrap();
        let mut series = EvidenceSeries::default();
        for &(day, ratio) in events {
            let gap = Gap { observed_count: 0, expected_count: 10, start: day * DAY, key: "acme".to_owned() };
            series.add_event(hypothesis, day * DAY, ratio, (ratio > 1.0).then_some(gap));
        }
        series.find_strongest_range(hypothesis).map(|evidence| (evidence.log_ratio, evidence.gaps.gap_count))
    }

    #[test]
    fn range_excludes_the_days_on_which_no_rule_was_live() {
        assert_eq!(find_strongest_range(&[(0, 0.0), (1, 0.0)]), None);
        assert_eq!(find_strongest_range(&[(0, 0.0), (1, MAX_RATIO), (2, MAX_RATIO), (3, 0.0)]), Some((10.602, 2)));
    }

    #[test]
    fn simultaneous_gaps_count_as_one() {
        assert_eq!(find_strongest_range(&[(0, MAX_RATIO); 20]), Some((5.301, 20)));
    }
}

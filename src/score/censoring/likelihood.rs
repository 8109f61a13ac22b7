//! The likelihood ratio of one window: blocked, against the key's usual traffic.
//!
//! The usual traffic comes from control windows of the same key at the same time on other days, which accounts for
//! quiet nights. Counts are modelled as quasi-Poisson, so calls that arrive together, as in a session or a poll, count
//! as one arrival. A ratio is then divided by that of the controls, and of the mirror window before the trigger,
//! wherever those are larger than 1: a gap is evidence only if it is specific to the time after the trigger.

use stopsell_core::units::{DAY, HOUR, MINUTE, Span, Time, round_up_to_step};

use super::hypothesis::Hypothesis;
use super::timeline::KeyTimeline;
use super::triggers::TriggerEvent;

/// The cap on one window's ratio, since a real log has occasional gaps that no model of its traffic predicts.
pub const MAX_RATIO: f64 = 400.0;
/// Under the hypothesis, a block is equally likely to be empty or to keep about this share of the traffic.
const SAMPLED_SHARE: f64 = 0.15;
/// With fewer expected independent arrivals, an empty window is too common to be evidence.
const MIN_EXPECTED_ARRIVALS: f64 = 2.0;
const MIN_CONTROL_COUNT: usize = 4;
const MAX_CONTROL_COUNT: usize = 16;

/// The numbers of calls in the window after a trigger, and in the windows that it is compared with.
pub struct WindowCounts {
    pub observed_count: f64,
    mirror_count: f64,
    control_counts: Vec<f64>,
}

/// Where a control window starts, once the trigger event is shifted to another day.
#[derive(Clone, Copy)]
pub enum ControlAlignment {
    /// At the same time of day.
    Clock,
    /// At the key's next call, as the tested window starts at a call. If calls are regular, as polls are, a window is
    /// more often empty just after one.
    NextCall,
}

/// The time that corresponds to the trigger for each control window, nearest first.
///
/// They are shifted by whole days or, if the key's lifetime has too few days, by whole hours or minutes.
fn iter_control_times(
    timeline: &KeyTimeline,
    hypothesis: Hypothesis,
    event: TriggerEvent,
    alignment: ControlAlignment,
) -> impl Iterator<Item = Time> {
    let has_enough_controls = |unit: &Span| timeline.compute_lifetime() >= (MIN_CONTROL_COUNT as Span + 2) * unit;
    let unit = [DAY, HOUR].into_iter().find(has_enough_controls).unwrap_or(MINUTE);
    let shift = round_up_to_step(hypothesis.duration, unit);
    let shift_event = move |offset: Span| {
        let onset = match alignment {
            ControlAlignment::Clock => event.onset + offset,
            ControlAlignment::NextCall => timeline.find_next_call(event.onset + offset)?,
        };
        Some(onset + event.time - event.onset)
    };
    (1..=MAX_CONTROL_COUNT as Span)
        .flat_map(move |multiple| [-multiple * shift, multiple * shift])
        .filter_map(shift_event)
}

/// Whether the window has calls, and at least half as many as its mirror and its nearest control. Most windows
/// do. Their ratio is close to 0, and taking it as 0 saves counting the other controls.
pub fn has_usual_traffic(timeline: &KeyTimeline, hypothesis: Hypothesis, event: TriggerEvent) -> bool {
    timeline.count_calls(hypothesis.get_window_after(event.time)).is_some_and(|observed_count| {
        let is_comparable = |count: usize| count <= 2 * observed_count;
        observed_count > 0
            && timeline.count_calls(hypothesis.get_window_before(event.onset)).is_some_and(is_comparable)
            && iter_control_times(timeline, hypothesis, event, ControlAlignment::Clock)
                .find_map(|time| timeline.count_calls(hypothesis.get_window_after(time)))
                .is_some_and(is_comparable)
    })
}

impl WindowCounts {
    /// `None` if the key's lifetime does not contain the window, its mirror and [`MIN_CONTROL_COUNT`] controls.
    pub fn from_timeline(
        timeline: &KeyTimeline,
        hypothesis: Hypothesis,
        event: TriggerEvent,
        alignment: ControlAlignment,
    ) -> Option<Self> {
        let counts = Self {
            observed_count: timeline.count_calls(hypothesis.get_window_after(event.time))? as f64,
            mirror_count: timeline.count_calls(hypothesis.get_window_before(event.onset))? as f64,
            // Under the hypothesis, a window near another trigger is blocked too, and does not show the usual traffic.
            // Windows without errors have less traffic on average, so this selection can only hide a gap.
            control_counts: iter_control_times(timeline, hypothesis, event, alignment)
                .filter(|time| {
                    !hypothesis
                        .trigger
                        .has_burst_within(timeline, (time - hypothesis.duration, time + hypothesis.duration))
                })
                .filter_map(|time| timeline.count_calls(hypothesis.get_window_after(time)))
                .take(MAX_CONTROL_COUNT)
                .map(|count| count as f64)
                .collect(),
        };
        (counts.control_counts.len() >= MIN_CONTROL_COUNT).then_some(counts)
    }

    /// Expects only `share` of the usual traffic in the window.
    pub fn scale_expected_traffic(&mut self, share: f64) {
        self.control_counts.iter_mut().chain([&mut self.mirror_count]).for_each(|count| *count *= share);
    }

    pub fn compute_control_mean(&self) -> f64 {
        self.control_counts.iter().sum::<f64>() / self.control_counts.len() as f64
    }

    /// `None` if the window expects fewer than [`MIN_EXPECTED_ARRIVALS`].
    pub fn compute_ratio(&self) -> Option<f64> {
        // The estimates include the tested window. From the controls alone, the windows that pass the minimum would be
        // those with an overestimated mean, and their ratios would be biased up.
        let iter_counts = || self.control_counts.iter().chain([&self.observed_count]);
        let control_count = self.control_counts.len() as f64;
        let mean = iter_counts().sum::<f64>() / (control_count + 1.0);
        let variance = iter_counts().map(|count| (count - mean).powi(2)).sum::<f64>() / control_count;
        let dispersion = if variance > mean { variance / mean } else { 1.0 };
        let expected_arrivals = mean / dispersion;
        if expected_arrivals < MIN_EXPECTED_ARRIVALS {
            return None;
        }
        let compute_count_ratio = |count: &f64| compute_poisson_ratio(count / dispersion, expected_arrivals);
        let control_ratio = self.control_counts.iter().map(compute_count_ratio).sum::<f64>() / control_count;
        let divisor = control_ratio.max(compute_count_ratio(&self.mirror_count)).max(1.0);
        Some(compute_count_ratio(&self.observed_count) / divisor)
    }
}

/// The likelihood of `count` in a block, over its likelihood under a Poisson distribution with `mean`.
fn compute_poisson_ratio(count: f64, mean: f64) -> f64 {
    let sampled_ratio = (mean * (1.0 - SAMPLED_SHARE) + count * SAMPLED_SHARE.ln()).exp();
    let empty_ratio = if count == 0.0 { mean.exp() } else { 0.0 };
    sampled_ratio.midpoint(empty_ratio).min(MAX_RATIO)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compute_ratio(observed_count: f64, mirror_count: f64, control_counts: [f64; 4]) -> Option<f64> {
        WindowCounts { observed_count, mirror_count, control_counts: control_counts.repeat(4) }.compute_ratio()
    }

    #[test]
    fn empty_or_sampled_window_is_evidence_and_usual_traffic_is_not() {
        let control_counts = [95.0, 100.0, 100.0, 105.0];
        assert_eq!(compute_ratio(0.0, 100.0, control_counts), Some(MAX_RATIO));
        assert_eq!(compute_ratio(10.0, 100.0, control_counts), Some(MAX_RATIO));
        assert!(compute_ratio(80.0, 100.0, control_counts).unwrap() < 0.01);
    }

    #[test]
    fn gap_that_also_precedes_the_trigger_is_no_evidence() {
        assert_eq!(compute_ratio(0.0, 0.0, [100.0; 4]), Some(1.0));
    }

    #[test]
    fn gap_between_batches_is_no_evidence() {
        assert_eq!(compute_ratio(0.0, 100.0, [0.0, 0.0, 100.0, 100.0]), None);
    }
}

//! Detects a censored log: one in which a key's traffic stops, or drops to a small sample, after its errors.
//!
//! The detector needs no rule. It tests a fixed grid of [`Hypothesis`] values, each of the form "after this trigger,
//! keys of this scope are blocked throughout this window". Each trigger gives a likelihood ratio, and the log is
//! censored if their product over some range of days is too large to be a coincidence.
//!
//! Invariant: a provider's ratios depend on that provider's rows only, and are summed as integers. Shards that split
//! the log by provider therefore merge to the result of a single run.

mod declared_blocks;
mod evidence;
mod hypothesis;
mod likelihood;
mod provider_calls;
mod timeline;
mod triggers;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use stopsell_core::column_role::ColumnRole;
use stopsell_core::units::{Period, Time};
use stopsell_log::store::Log;

pub use self::declared_blocks::DeclaredBlocks;
pub use self::evidence::GapEvidence;
use self::evidence::{EvidenceSeries, Gap};
use self::hypothesis::{Hypothesis, KeyScope};
use self::likelihood::{ControlAlignment, WindowCounts};
use self::provider_calls::ProviderCalls;
use self::timeline::KeyTimeline;
use self::triggers::TriggerEvent;

/// The log is censored if the natural logarithm of a likelihood ratio reaches this, which takes at least 4 gaps. With
/// no live rule, the probability that one hypothesis reaches it from one start day is at most `e^-16`, or about 1 in 9
/// million (Ville's inequality).
const MIN_LOG_RATIO: f64 = 16.0;
/// The most trigger events that one provider contributes to one hypothesis. Further events are subsampled evenly.
const MAX_EVENTS_PER_PROVIDER: usize = 64;

/// The evidence for each hypothesis. It is additive over shards.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct GapStatistics {
    /// In the order of [`Hypothesis::iter_all`]. Empty if the detector did not run.
    series: Vec<EvidenceSeries>,
}

impl GapStatistics {
    /// Tests the triggers in `period`, and disregards the gaps that `declared_blocks` explain. The whole log serves to
    /// estimate the usual traffic.
    pub fn from_log(log: &Log, period: Period, declared_blocks: Option<&DeclaredBlocks<'_>>) -> Self {
        let _span = tracing::debug_span!("traffic_gaps").entered();
        let provider_label_index = log.find_label_index(ColumnRole::Provider.name()).unwrap_or_default();
        let hotel_label_index = log.find_label_index(ColumnRole::Hotel.name()).ok();
        let detector = GapDetector { log, period, declared_blocks, provider_label_index, hotel_label_index };
        (provider_calls::group_calls_by_provider(log, hotel_label_index).into_par_iter())
            .filter_map(ProviderCalls::into_timelines)
            .fold(Self::default, |mut statistics, (provider, pairs)| {
                detector.test_provider(&provider, &pairs, &mut statistics);
                statistics
            })
            .reduce(Self::default, |mut statistics, other| {
                statistics.merge(other);
                statistics
            })
    }

    /// Adds the statistics of another shard.
    pub fn merge(&mut self, other: Self) {
        self.series.resize_with(self.series.len().max(other.series.len()), EvidenceSeries::default);
        self.series.iter_mut().zip(other.series).for_each(|(series, addend)| series.merge(addend));
    }

    /// The evidence for the best-supported hypothesis, if it shows that the log is censored.
    pub fn find_evidence(&self) -> Option<GapEvidence> {
        let evidence = (Hypothesis::iter_all().zip(&self.series))
            .filter_map(|(hypothesis, series)| series.find_strongest_range(hypothesis))
            .max_by(|left, right| left.log_ratio.total_cmp(&right.log_ratio))?;
        tracing::debug!(log_ratio = evidence.log_ratio, hypothesis = ?evidence.hypothesis, "traffic gaps");
        (evidence.log_ratio >= MIN_LOG_RATIO).then_some(evidence)
    }
}

struct GapDetector<'a> {
    log: &'a Log,
    period: Period,
    declared_blocks: Option<&'a DeclaredBlocks<'a>>,
    provider_label_index: usize,
    hotel_label_index: Option<usize>,
}

impl GapDetector<'_> {
    /// Adds the evidence of one provider and of its pairs.
    fn test_provider(&self, provider: &KeyTimeline, pairs: &[KeyTimeline], statistics: &mut GapStatistics) {
        let hypotheses: Vec<Hypothesis> = Hypothesis::iter_all().collect();
        statistics.series.resize_with(hypotheses.len(), EvidenceSeries::default);
        let hypothesis_groups = hypotheses.par_chunks(Hypothesis::DELAY_COUNT);
        hypothesis_groups.zip(statistics.series.par_chunks_mut(Hypothesis::DELAY_COUNT)).for_each(|(group, series)| {
            let timelines = match group[0].scope {
                KeyScope::Provider => std::slice::from_ref(provider),
                KeyScope::Pair => pairs,
            };
            let events = self.sample_events(group[0], timelines);
            for (hypothesis, series) in group.iter().zip(series) {
                self.test_events(*hypothesis, &events, series);
            }
        });
    }

    /// The trigger events to test, ordered by key and then by time. They do not depend on the hypothesis's delay.
    fn sample_events<'t>(
        &self,
        Hypothesis { scope, trigger, duration, .. }: Hypothesis,
        timelines: &'t [KeyTimeline],
    ) -> Vec<(&'t KeyTimeline, TriggerEvent)> {
        let mut events = Vec::new();
        for timeline in timelines.iter().filter(|timeline| timeline.can_resolve_window(duration)) {
            let block_ends = match self.declared_blocks {
                Some(blocks) => blocks.get_end_events(scope, timeline.get_profile()),
                None => &[],
            };
            trigger.for_each_event(timeline, block_ends, duration, self.period.from, |event| {
                events.extend((event.time < self.period.to).then_some((timeline, event)));
            });
        }
        let stride = events.len().div_ceil(MAX_EVENTS_PER_PROVIDER).max(1);
        events.into_iter().step_by(stride).collect()
    }

    fn test_events(
        &self,
        hypothesis: Hypothesis,
        events: &[(&KeyTimeline, TriggerEvent)],
        series: &mut EvidenceSeries,
    ) {
        for key_events in events.chunk_by(|left, right| std::ptr::eq(left.0, right.0)) {
            // Each gap counts once, however many events precede it.
            let mut gap_end = Time::MIN;
            for &(timeline, event) in key_events {
                if event.time < gap_end {
                    continue;
                }
                let Some((ratio, counts)) = self.test_event(hypothesis, timeline, event) else { continue };
                let gap = counts.map(|counts| {
                    gap_end = event.time + hypothesis.duration;
                    Gap {
                        observed_count: counts.observed_count as u64 * timeline.stride as u64,
                        expected_count: (counts.compute_control_mean() * timeline.stride as f64).round() as u64,
                        start: event.time,
                        key: self.format_key(hypothesis.scope, timeline.get_profile()),
                    }
                });
                series.add_event(hypothesis, event.time, ratio, gap);
            }
        }
    }

    /// The likelihood ratio of one event, and its counts if that exceeds 1. `None` if the event is no
    /// evidence either way.
    fn test_event(
        &self,
        hypothesis: Hypothesis,
        timeline: &KeyTimeline,
        event: TriggerEvent,
    ) -> Option<(f64, Option<WindowCounts>)> {
        if likelihood::has_usual_traffic(timeline, hypothesis, event) {
            return Some((0.0, None));
        }
        let mut counts = WindowCounts::from_timeline(timeline, hypothesis, event, ControlAlignment::Clock)?;
        let ratio = counts.compute_ratio()?;
        if ratio <= 1.0 {
            return Some((ratio, None));
        }
        // A gap must be unusual under both alignments, and among the calls that no declared block covers.
        let mut aligned_counts = WindowCounts::from_timeline(timeline, hypothesis, event, ControlAlignment::NextCall)?;
        if let Some(blocks) = self.declared_blocks {
            let (start, end) = hypothesis.get_window_after(event.time);
            let unblocked_share = blocks.compute_unblocked_share(&timeline.sampled_profiles, start, end);
            counts.scale_expected_traffic(unblocked_share);
            aligned_counts.scale_expected_traffic(unblocked_share);
        }
        let ratio = counts.compute_ratio()?.min(aligned_counts.compute_ratio()?);
        Some((ratio, (ratio > 1.0).then_some(counts)))
    }

    /// `provider`, or `provider / hotel`.
    fn format_key(&self, scope: KeyScope, profile: u32) -> String {
        let provider = self.log.get_label_value(profile, self.provider_label_index);
        match self.hotel_label_index.filter(|_| scope == KeyScope::Pair) {
            Some(label_index) => format!("{provider} / {}", self.log.get_label_value(profile, label_index)),
            None => provider.to_owned(),
        }
    }
}

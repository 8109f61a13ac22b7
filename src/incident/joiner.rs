//! Combines the incidents of a group, their timelines and a rule set's responses to them.

use foldhash::HashMap;
use stopsell_core::units::{Period, Span, Time};

use super::grouping::compute_median_range;
use super::{Incident, IncidentGroup, IncidentKey, IncidentResponse, IncidentTimeline, SharedValue};
use crate::replay::Counts;

pub(super) struct IncidentJoiner<'a> {
    members: &'a [Incident],
    /// An empty timeline at the members' longest step. It covers the members, and the median range of their timelines.
    timeline: IncidentTimeline,
    /// For each step of each member, its step in `timeline`. `None` if it has none, or an earlier member has the rows.
    step_indices: Vec<Vec<Option<usize>>>,
}

impl<'a> IncidentJoiner<'a> {
    pub fn new(members: &'a [Incident]) -> Self {
        let timelines = || members.iter().map(Self::get_timeline);
        let step = timelines().map(|timeline| timeline.step).max().unwrap_or(1);
        let median_range = compute_median_range(timelines().map(|timeline| (timeline.from, timeline.end_time() - 1)));
        let (start, end) =
            members.iter().fold(median_range, |(start, end), member| (start.min(member.start), end.max(member.end)));
        let from = start.div_euclid(step) * step;
        let step_count = ((end - from) / step + 1) as usize;
        let timeline = IncidentTimeline { from, step, rows: vec![0; step_count], errors: vec![0; step_count] };
        let mut covered_periods = HashMap::<IncidentKey, Vec<Period>>::default();
        let step_indices = members.iter().zip(timelines()).map(|(member, source)| {
            let covering_keys = [member.key.clone(), IncidentKey { hotel: None, ..member.key.clone() }];
            let periods =
                Vec::from_iter(covering_keys.iter().filter_map(|key| covered_periods.get(key)).flatten().copied());
            covered_periods
                .entry(member.key.clone())
                .or_default()
                .push(Period { from: source.from, to: source.end_time() });
            let times = (0..source.rows.len() as Span).map(|index| source.from + index * source.step);
            let is_new = |time| {
                (from..timeline.end_time()).contains(&time) && !periods.iter().any(|period| period.contains(time))
            };
            times.map(|time| is_new(time).then(|| timeline.get_step_index(time))).collect()
        });
        Self { members, step_indices: step_indices.collect(), timeline }
    }

    fn get_timeline(member: &Incident) -> &IncidentTimeline {
        member.timeline.as_ref().expect("every incident has a timeline until the groups are joined")
    }

    /// Sums a series of each member into the steps of the joined timeline.
    fn sum_series<'series>(&self, series_by_member: impl Iterator<Item = &'series Vec<u64>>) -> Vec<u64> {
        let mut sums = vec![0; self.timeline.rows.len()];
        for (series, step_indices) in series_by_member.zip(&self.step_indices) {
            for (count, step_index) in series.iter().zip(step_indices) {
                step_index.inspect(|index| sums[*index] += count);
            }
        }
        sums
    }

    pub fn join_incidents(&self, shared_value: SharedValue) -> Incident {
        let members = self.members;
        let mut keys = Vec::from_iter(members.iter().map(|member| member.key.clone()));
        keys.sort_unstable();
        keys.dedup();
        let counts: Counts = members.iter().map(|member| member.counts).sum();
        let weighted_rate_sum: u64 =
            members.iter().map(|member| u64::from(member.baseline_rate_ppm) * member.counts.row_count).sum();
        let timelines = || members.iter().map(Self::get_timeline);
        Incident {
            id: members[0].id,
            key: members[0].key.clone(),
            start: members.iter().map(|member| member.start).fold(Time::MAX, Time::min),
            end: members.iter().map(|member| member.end).fold(Time::MIN, Time::max),
            counts,
            baseline_rate_ppm: (weighted_rate_sum / counts.row_count) as u32,
            timeline: Some(IncidentTimeline {
                rows: self.sum_series(timelines().map(|timeline| &timeline.rows)),
                errors: self.sum_series(timelines().map(|timeline| &timeline.errors)),
                ..self.timeline
            }),
            shared_values: Vec::new(),
            group: Some(IncidentGroup { shared_value, keys }),
        }
    }

    /// `parts` has the response to each member.
    pub fn join_responses(&self, incident: &Incident, parts: &[IncidentResponse]) -> IncidentResponse {
        let iter_parts = || self.members.iter().zip(parts);
        let block_time = iter_parts().filter_map(|(member, part)| Some(member.start + part.time_to_block?)).min();
        // The times of the errors are not kept, so those of a member that is blocked later count as evenly spaced.
        let count_errors_before = |(member, part): (&Incident, &IncidentResponse)| {
            let elapsed = block_time? - member.start;
            let elapsed_share = (elapsed as f64 / (member.end - member.start + 1) as f64).clamp(0.0, 1.0);
            let estimate = (elapsed_share * member.counts.error_count as f64).round() as u64;
            Some(if part.time_to_block == Some(elapsed) { part.errors_before_block } else { estimate })
        };
        let block_ends = iter_parts().filter_map(|(member, part)| Some(member.end + part.over_block_time?));
        IncidentResponse {
            avoided_error_count: parts.iter().map(|part| part.avoided_error_count).sum(),
            time_to_block: block_time.map(|time| time - incident.start),
            errors_before_block: iter_parts().filter_map(count_errors_before).sum(),
            over_block_time: block_ends.max().map(|time| (time - incident.end).max(0)),
            avoided_by_step: self.sum_series(parts.iter().map(|part| &part.avoided_by_step)),
        }
    }
}

//! Joins the incidents that coincide and share a value of a breakdown column, such as those of one chain's hotels.
//!
//! Long incidents of a large group overlap by chance, so overlap is not enough. Under the null hypothesis, the
//! midpoints of a value's incidents are uniform over the log. A scan statistic finds the windows that have too many.
//!
//! A group may span providers, so it is formed after the shards are merged.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use stopsell_core::units::{Span, Time};

use super::joiner::IncidentJoiner;
use super::likelihood::{MIN_INCIDENT_ODDS_RATIO, OutcomeTally, RateTest, scale_odds};
use super::{Incident, IncidentKey, IncidentResponses, Incidents};

/// The probability that the independent incidents of one value are joined, by a union bound.
const SIGNIFICANCE_LEVEL: f64 = 0.05;
/// The scan's windows are centred on an incident, and have 1, 1/2, 1/4, … of its duration.
const WINDOW_SIZE_COUNT: u32 = 6;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SharedValue {
    pub column: String,
    pub value: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct IncidentGroup {
    pub shared_value: SharedValue,
    /// The keys of the joined incidents, sorted and distinct.
    pub keys: Vec<IncidentKey>,
}

/// `(midpoint, index in the list)` of some incidents, sorted.
type Midpoints = Vec<(Time, usize)>;

/// The entries of `midpoints` from `start` to `end`, inclusive.
fn slice_midpoints(midpoints: &Midpoints, start: Time, end: Time) -> &[(Time, usize)] {
    &midpoints
        [midpoints.partition_point(|(time, _)| *time < start)..midpoints.partition_point(|(time, _)| *time <= end)]
}

/// The median start and the median end of `ranges`, which must not be empty. Of two medians, the outer one is used.
pub(super) fn compute_median_range(ranges: impl Iterator<Item = (Time, Time)>) -> (Time, Time) {
    let (mut starts, mut ends): (Vec<Time>, Vec<Time>) = ranges.unzip();
    starts.sort_unstable();
    ends.sort_unstable();
    (starts[(starts.len() - 1) / 2], ends[ends.len() / 2])
}

/// The most significant window around `seed`, if any is: its log-likelihood ratio, and its entries of `midpoints`.
fn scan_around<'a>(
    seed: &Incident,
    midpoints: &'a Midpoints,
    log_duration: Span,
) -> Option<(f64, &'a [(Time, usize)])> {
    let other_count = midpoints.len() as u64 - 1;
    let test_window = |level: u32| {
        let radius = (seed.end - seed.start) >> (level + 1);
        let entries = slice_midpoints(midpoints, seed.get_midpoint() - radius, seed.get_midpoint() + radius);
        let tally = OutcomeTally { row_count: other_count, error_count: entries.len() as u64 - 1 };
        let expected_share = (2 * radius + 1) as f64 / (log_duration + 2) as f64;
        let log_ratio = RateTest::from_rates(expected_share, tally.error_rate()).compute_log_ratio(tally);
        // Busy hours have more incidents too, but not by this ratio.
        let is_concentrated = tally.error_rate() >= scale_odds(expected_share, MIN_INCIDENT_ODDS_RATIO);
        (is_concentrated && log_ratio >= libm::log(other_count as f64 / SIGNIFICANCE_LEVEL))
            .then_some((log_ratio, entries))
    };
    (0..WINDOW_SIZE_COUNT).filter_map(test_window).max_by(|left, right| left.0.total_cmp(&right.0))
}

/// Each group's value, and the indices of its incidents. The most significant groups are formed first.
fn find_groups(incidents: &[Incident], log_duration: Span) -> Vec<(SharedValue, Vec<usize>)> {
    let mut midpoints_by_value = BTreeMap::<&SharedValue, Midpoints>::new();
    for (index, incident) in incidents.iter().enumerate() {
        for value in &incident.shared_values {
            midpoints_by_value.entry(value).or_default().push((incident.get_midpoint(), index));
        }
    }
    let mut seeds = Vec::new();
    for (value, midpoints) in &mut midpoints_by_value {
        midpoints.sort_unstable();
        for &(_, index) in &*midpoints {
            seeds.extend(
                scan_around(&incidents[index], midpoints, log_duration)
                    .map(|(log_ratio, _)| (log_ratio, *value, index)),
            );
        }
    }
    seeds.sort_by(|left, right| right.0.total_cmp(&left.0));

    let mut is_joined = vec![false; incidents.len()];
    let mut groups = Vec::new();
    for (_, value, seed_index) in seeds {
        let midpoints = &midpoints_by_value[value];
        let scan = (!is_joined[seed_index]).then(|| scan_around(&incidents[seed_index], midpoints, log_duration));
        let Some((_, core)) = scan.flatten() else { continue };
        // A sparse pair's incident covers only part of the failure, so the group extends over the core's median period.
        let (start, end) =
            compute_median_range(core.iter().map(|(_, index)| (incidents[*index].start, incidents[*index].end)));
        let (start, end) = (start.min(core[0].0), end.max(core[core.len() - 1].0));
        let indices = Vec::from_iter(slice_midpoints(midpoints, start, end).iter().map(|(_, index)| *index));
        indices.iter().for_each(|index| is_joined[*index] = true);
        let mut affected_values = Vec::from_iter(indices.iter().flat_map(|index| &incidents[*index].shared_values));
        affected_values.sort_unstable();
        affected_values.dedup();
        for value in affected_values {
            midpoints_by_value.entry(value).or_default().retain(|(_, index)| !is_joined[*index]);
        }
        groups.push((value.clone(), indices));
    }
    groups
}

impl Incidents {
    /// Replaces each group by one incident, here and in each of `responses`. `log_duration` is that of the scored rows.
    pub fn join_groups<'a>(&mut self, responses: impl Iterator<Item = &'a mut IncidentResponses>, log_duration: Span) {
        if !std::mem::take(&mut self.has_pending_groups) {
            return;
        }
        let groups = find_groups(&self.list, log_duration);
        let mut responses = Vec::from_iter(responses);
        let mut incidents = Vec::from_iter(self.list.drain(..).map(Some));
        for (shared_value, indices) in groups {
            let mut members = Vec::from_iter(indices.into_iter().filter_map(|index| incidents[index].take()));
            // Outages come first, because their timelines include the rows of their provider's pairs.
            members.sort_by_key(|member| (member.key.hotel.is_some(), member.sort_key()));
            let joiner = IncidentJoiner::new(&members);
            let incident = joiner.join_incidents(shared_value);
            for responses in &mut responses {
                responses.replace_responses(&members, &incident, |parts| joiner.join_responses(&incident, parts));
            }
            self.list.push(incident);
        }
        self.list.extend(incidents.into_iter().flatten());
        self.truncate_timelines();
    }
}

//! Incidents: intervals in which the error rate of a provider, or of a provider-hotel pair, is far above its baseline.
//!
//! Detection reads only the log, and does not depend on any rule. An [`IncidentIndex`] detects the incidents and keeps
//! their rows, from which it computes the [`IncidentResponses`] of each rule set.

mod cusum;
mod detection;
mod extent;
mod grouping;
mod joiner;
mod likelihood;
mod recurrence;
mod response;
mod search;

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};
use stopsell_core::units::{Period, Span, Time};

pub use self::detection::{IncidentConfig, IncidentIndex};
pub use self::grouping::{IncidentGroup, SharedValue};
pub use self::recurrence::RecurringWindow;
pub use self::response::{IncidentResponse, IncidentResponses};
use crate::metrics::{Metric, MetricInputs};
use crate::replay::Counts;

/// Only this many incidents, those with the most errors, have an [`IncidentTimeline`].
pub const MAX_TIMELINES: usize = 48;

/// A hash of an incident's key and start time, which is equal in every shard.
pub type IncidentId = u64;

/// The incidents of a log that have at least one scored error.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Incidents {
    /// Sorted by start time.
    pub list: Vec<Incident>,
    /// In descending order of error count.
    pub recurring_windows: Vec<RecurringWindow>,
    /// Whether [`Self::join_groups`] has yet to run. Until then, every incident keeps its timeline.
    has_pending_groups: bool,
    /// Scored errors that are not retries: the number in incidents, and the total.
    incident_first_error_count: u64,
    first_error_count: u64,
    /// Every provider that was scanned, to detect a provider that is split between shards.
    providers: BTreeSet<String>,
}

/// A provider or a pair.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct IncidentKey {
    pub provider: String,
    /// `None` for a whole provider, whose incident is an outage.
    pub hotel: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Incident {
    pub id: IncidentId,
    /// For a group, one of its keys.
    key: IncidentKey,
    /// Set if this incident joins several.
    pub group: Option<IncidentGroup>,
    /// The values of the breakdown columns that the failure is confined to.
    shared_values: Vec<SharedValue>,
    /// The times of the first and last error in the scored period, including errors that `score_only` excludes.
    pub start: Time,
    pub end: Time,
    /// The scored transactions in the incident.
    pub counts: Counts,
    /// In parts per million: an integer is unchanged by serialization in a partial result.
    baseline_rate_ppm: u32,
    pub timeline: Option<IncidentTimeline>,
}

/// A histogram of the scored traffic of an incident's provider or pair, from before its start until after its end.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct IncidentTimeline {
    /// The start of the first step.
    pub from: Time,
    /// The duration of each step.
    pub step: Span,
    /// The number of transactions in each step.
    pub rows: Vec<u64>,
    /// The number of errors in each step.
    pub errors: Vec<u64>,
}

/// A partition of a log's errors under one rule set.
#[derive(Debug, Clone, Copy)]
pub struct ErrorBreakdown {
    /// Blocked, whether or not in an incident.
    pub avoided: u64,
    /// In an incident, and not blocked.
    pub unblocked_in_incidents: u64,
    /// In no incident, and not blocked.
    pub background: u64,
}

/// `acme` for a provider, or `acme / H12` for a pair.
impl fmt::Display for IncidentKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.provider)?;
        self.hotel.iter().try_for_each(|hotel| write!(formatter, " / {hotel}"))
    }
}

impl Incident {
    /// One key, or several for a group.
    pub fn get_keys(&self) -> &[IncidentKey] {
        self.group.as_ref().map_or(std::slice::from_ref(&self.key), |group| &group.keys)
    }

    /// `None` for a group that spans several providers.
    pub fn get_provider(&self) -> Option<&str> {
        self.get_keys().iter().all(|key| key.provider == self.key.provider).then_some(&self.key.provider)
    }

    /// `None` for an outage, and for a group that spans several hotels.
    pub fn get_hotel(&self) -> Option<&str> {
        self.key.hotel.as_deref().filter(|_| self.get_keys().iter().all(|key| key.hotel == self.key.hotel))
    }

    pub fn is_outage(&self) -> bool {
        self.group.is_none() && self.key.hotel.is_none()
    }

    /// The key, or for a group, `acme / chain Sol` or `chain Sol`.
    pub fn format_name(&self) -> String {
        let Some(IncidentGroup { shared_value: SharedValue { column, value }, .. }) = &self.group else {
            return self.key.to_string();
        };
        self.get_provider().map_or_default(|provider| format!("{provider} / ")) + &format!("{column} {value}")
    }

    fn get_midpoint(&self) -> Time {
        self.start.midpoint(self.end)
    }

    /// The error rate of the provider or pair outside incidents.
    pub fn baseline_rate(&self) -> f64 {
        f64::from(self.baseline_rate_ppm) / 1e6
    }

    /// Orders by descending error count. Ties are broken identically in every shard.
    fn sort_key(&self) -> (Reverse<u64>, Time, IncidentId) {
        (Reverse(self.counts.error_count), self.start, self.id)
    }
}

impl IncidentTimeline {
    /// The exclusive end of the last step.
    pub fn end_time(&self) -> Time {
        self.from + self.step * self.rows.len() as Span
    }

    fn get_step_index(&self, time: Time) -> usize {
        ((time - self.from) / self.step) as usize
    }
}

impl Incidents {
    /// In descending order.
    pub fn sorted_by_error_count(&self) -> Vec<&Incident> {
        let mut incidents: Vec<&Incident> = self.list.iter().collect();
        incidents.sort_by_key(|incident| incident.sort_key());
        incidents
    }

    /// The scored transactions in all the incidents.
    pub fn total_counts(&self) -> Counts {
        self.list.iter().map(|incident| incident.counts).sum()
    }

    /// The value of a benefit `metric` for an oracle that blocks exactly the incidents, each from its first error to
    /// its last. `None` if there are no incidents.
    pub fn compute_upper_bound(&self, metric: Metric, traffic: Counts) -> Option<f64> {
        match metric {
            _ if self.list.is_empty() => None,
            Metric::FailedSessionReduction => (self.first_error_count > 0)
                .then(|| self.incident_first_error_count as f64 / self.first_error_count as f64),
            _ => MetricInputs::from_counts(traffic, self.total_counts()).compute_metric(metric, None),
        }
    }

    /// Adds the incidents of another shard. `None` if both shards have rows of one provider, because detection needs
    /// all of a provider's rows.
    pub fn try_merge(mut self, other: Self) -> Option<Self> {
        if !other.providers.into_iter().all(|provider| self.providers.insert(provider)) {
            return None;
        }
        self.incident_first_error_count += other.incident_first_error_count;
        self.first_error_count += other.first_error_count;
        self.list.extend(other.list);
        self.recurring_windows.extend(other.recurring_windows);
        self.truncate_timelines();
        Some(self)
    }

    /// The window of which `incident` is an occurrence: that of its key, if the window has most of its duration.
    pub fn find_recurring_window(&self, incident: &Incident) -> Option<&RecurringWindow> {
        let period = Period { from: incident.start, to: incident.end + 1 };
        let windows = self.recurring_windows.iter();
        windows.filter(|window| incident.get_keys() == std::slice::from_ref(&window.key)).find(|window| {
            window.schedule.iter_windows(period).any(|part| 2 * (part.to - part.from) > period.to - period.from)
        })
    }

    fn get_max_timeline_count(&self) -> usize {
        if self.has_pending_groups { usize::MAX } else { MAX_TIMELINES }
    }

    /// Keeps the timelines of the largest incidents, and sorts the lists.
    fn truncate_timelines(&mut self) {
        let timeline_count = self.get_max_timeline_count();
        self.list.sort_by_key(Incident::sort_key);
        self.list.iter_mut().skip(timeline_count).for_each(|incident| incident.timeline = None);
        self.list.sort_by(|left, right| (left.start, &left.key).cmp(&(right.start, &right.key)));
        self.recurring_windows.sort_by_cached_key(|window| {
            (Reverse(window.counts.error_count), window.key.clone(), window.schedule.daily().start)
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merge_requires_disjoint_providers() {
        let build_shard = |provider: &str| Incidents { providers: [provider.into()].into(), ..Incidents::default() };
        assert!(build_shard("acme").try_merge(build_shard("globex")).is_some());
        assert!(build_shard("acme").try_merge(build_shard("acme")).is_none());
    }
}

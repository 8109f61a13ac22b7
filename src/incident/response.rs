//! Measures the response of a rule set to each incident: the time to block, the avoided errors and the over-block time.

use std::collections::BTreeMap;

use foldhash::HashMap;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use stopsell_core::error::Result;
use stopsell_core::rule::Wiring;
use stopsell_core::rule_set::RuleSet;
use stopsell_core::units::{MINUTE, Span, Time};

use super::detection::{IncidentIndex, IncidentRecord};
use super::{Incident, IncidentId};
use crate::metrics::Metric;
use crate::replay::{BlockRecord, Replay};

/// A block that starts up to this long after an incident's last error is attributed to the incident, because outcomes
/// arrive with a delay.
const MAX_OUTCOME_DELAY: Span = 5 * MINUTE;

/// The responses of one rule set to all the incidents.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct IncidentResponses {
    /// Omits each response that equals the default.
    by_incident: BTreeMap<IncidentId, IncidentResponse>,
    incident_count: u64,
    /// The scored errors in all the incidents.
    pub error_count: u64,
    /// The blocks that start in the scored period and are attributed to no incident.
    pub blocks_without_incident: u64,
}

/// The response of one rule set to one incident.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct IncidentResponse {
    /// The incident's errors that were blocked.
    pub avoided_error_count: u64,
    /// From the incident's start to its first block. `None` if the incident was missed.
    pub time_to_block: Option<Span>,
    /// The unblocked errors within `time_to_block`.
    pub errors_before_block: u64,
    /// From the incident's last error to the end of its last block. `None` if no block is attributed to the incident,
    /// or if its provider or pair has no later row.
    pub over_block_time: Option<Span>,
    /// The blocked errors in each step of the incident's timeline. Empty if the incident has no timeline.
    pub avoided_by_step: Vec<u64>,
}

impl IncidentResponses {
    /// `None` if the rule set had no effect on `incident`.
    pub fn get_response(&self, incident: &Incident) -> Option<&IncidentResponse> {
        self.by_incident.get(&incident.id)
    }

    fn iter_caught(&self) -> impl Iterator<Item = &IncidentResponse> {
        self.by_incident.values().filter(|response| response.time_to_block.is_some())
    }

    pub fn caught_count(&self) -> u64 {
        self.iter_caught().count() as u64
    }

    pub fn missed_count(&self) -> u64 {
        self.incident_count - self.caught_count()
    }

    pub fn avoided_error_count(&self) -> u64 {
        self.iter_caught().map(|response| response.avoided_error_count).sum()
    }

    /// The median of `get_value` over the caught incidents for which it is defined.
    fn compute_median(&self, get_value: impl Fn(&IncidentResponse) -> Option<i64>) -> Option<f64> {
        let mut values: Vec<i64> = self.iter_caught().filter_map(get_value).collect();
        values.sort_unstable();
        let upper_median = *values.get(values.len() / 2)?;
        Some((values[(values.len() - 1) / 2] as f64).midpoint(upper_median as f64))
    }

    /// `None` if `metric` is undefined, or is not an incident metric.
    pub fn get_metric(&self, metric: Metric) -> Option<f64> {
        let to_minutes = |duration: f64| duration / MINUTE as f64;
        match metric {
            Metric::IncidentsCaught => Some(self.caught_count() as f64),
            Metric::IncidentsMissed => Some(self.missed_count() as f64),
            Metric::IncidentRecall => {
                (self.error_count > 0).then(|| self.avoided_error_count() as f64 / self.error_count as f64)
            }
            Metric::MinutesToBlock => self.compute_median(|response| response.time_to_block).map(to_minutes),
            Metric::ErrorsBeforeBlock => self.compute_median(|response| Some(response.errors_before_block as i64)),
            Metric::MinutesHeldAfter => self.compute_median(|response| response.over_block_time).map(to_minutes),
            Metric::BlocksWithoutIncident => Some(self.blocks_without_incident as f64),
            _ => None,
        }
    }

    /// Replaces the responses to `members` by one to `incident`, which `join` computes from them.
    pub(super) fn replace_responses(
        &mut self,
        members: &[Incident],
        incident: &Incident,
        join: impl FnOnce(&[IncidentResponse]) -> IncidentResponse,
    ) {
        let parts =
            Vec::from_iter(members.iter().map(|member| self.by_incident.remove(&member.id).unwrap_or_default()));
        self.by_incident.insert(incident.id, join(&parts));
        self.incident_count -= members.len() as u64 - 1;
    }

    /// Adds the responses of another shard.
    pub fn merge(&mut self, other: Self) {
        self.by_incident.extend(other.by_incident);
        self.incident_count += other.incident_count;
        self.error_count += other.error_count;
        self.blocks_without_incident += other.blocks_without_incident;
    }
}

/// The codes of a provider and a hotel. `None` matches every value.
type ProviderHotelCodes = (Option<u32>, Option<u32>);

/// The earliest start and the latest end of some blocks. `None` if there are no blocks.
type BlockTimeRange = Option<(Time, Time)>;

/// The blocks that are attributed to one incident.
#[derive(Clone, Copy, Default)]
struct AttributedBlocks {
    /// Blocks that cover all of the incident's provider or pair.
    full_scope: BlockTimeRange,
    /// Blocks that cover a subset, such as one hotel or country, and that start during the incident. They determine the
    /// response times only if `full_scope` is `None`.
    partial_scope: BlockTimeRange,
}

impl IncidentIndex<'_> {
    pub fn compute_responses(&self, rule_set: &RuleSet, replay: &Replay) -> Result<IncidentResponses> {
        let (blocks_by_incident, blocks_without_incident) = self.attribute_blocks(rule_set, replay)?;
        let responses = self.records.par_iter().zip(blocks_by_incident).map(|(record, blocks)| {
            let block_range = blocks.full_scope.or(blocks.partial_scope);
            (record.incident.id, self.compute_response(record, block_range, replay))
        });
        Ok(IncidentResponses {
            by_incident: responses.filter(|(_, response)| *response != IncidentResponse::default()).collect(),
            incident_count: self.records.len() as u64,
            error_count: self.records.iter().map(|record| record.incident.counts.error_count).sum(),
            blocks_without_incident,
        })
    }

    /// Returns the blocks of each incident, and the number of blocks that are attributed to no incident.
    ///
    /// A block is attributed to an incident if they overlap in time and the incident's key contains the block's key. So
    /// a block of a whole provider is not attributed to an incident of one pair.
    fn attribute_blocks(&self, rule_set: &RuleSet, replay: &Replay) -> Result<(Vec<AttributedBlocks>, u64)> {
        let get_incident = |incident_index: &usize| &self.records[*incident_index].incident;
        let mut indices_by_start: Vec<usize> = (0..self.records.len()).collect();
        indices_by_start.sort_by_key(|index| get_incident(index).start);
        // The incidents of one key are disjoint, so each list is sorted by end time too.
        let mut indices_by_key: HashMap<ProviderHotelCodes, Vec<usize>> = HashMap::default();
        for index in indices_by_start {
            let IncidentRecord { provider_code, hotel_code, .. } = self.records[index];
            indices_by_key.entry((Some(provider_code), hotel_code)).or_default().push(index);
        }
        // A block whose scope has no provider matches the outages, and the incidents of its hotel, at every provider.
        let mut keys_by_hotel: HashMap<Option<u32>, Vec<ProviderHotelCodes>> = HashMap::default();
        indices_by_key.keys().for_each(|key| keys_by_hotel.entry(key.1).or_default().push(*key));

        let wirings = || rule_set.rules.iter().map(|rule| rule.wiring());
        let scopes = wirings().map(|wiring| self.log.find_label_indices(&wiring.scope)).collect::<Result<Vec<_>>>()?;
        let is_narrow_by_rule: Vec<bool> = wirings().map(|wiring| self.is_narrower_than_pair(wiring)).collect();
        let mut blocks_by_incident = vec![AttributedBlocks::default(); self.records.len()];
        let mut unattributed_count = 0;
        for record in &replay.blocks {
            let (start, end) = (record.block.start, record.end);
            let (provider, hotel) = self.get_block_codes(&scopes[record.rule_index], record);
            let hotels = [None].into_iter().chain(hotel.map(Some));
            let keys: Vec<ProviderHotelCodes> = match provider {
                Some(_) => hotels.map(|hotel| (provider, hotel)).collect(),
                None => hotels.filter_map(|hotel| keys_by_hotel.get(&hotel)).flatten().copied().collect(),
            };
            let mut is_attributed = false;
            for indices in keys.iter().filter_map(|key| indices_by_key.get(key)) {
                let ended_count = indices.partition_point(|index| get_incident(index).end + MAX_OUTCOME_DELAY < start);
                // A block that starts after a later incident of the key has begun is no response to an earlier one.
                let started_count = indices.partition_point(|index| get_incident(index).start <= start);
                let ended_count = ended_count.max(started_count.saturating_sub(1));
                for index in indices[ended_count..].iter().take_while(|index| get_incident(index).start <= end) {
                    let is_hotel_block_in_outage = hotel.is_some() && self.records[*index].hotel_code.is_none();
                    let is_partial = is_hotel_block_in_outage || is_narrow_by_rule[record.rule_index];
                    // A partial block that predates the incident has another cause.
                    if is_partial && start < get_incident(index).start {
                        continue;
                    }
                    let blocks = &mut blocks_by_incident[*index];
                    let block_range = if is_partial { &mut blocks.partial_scope } else { &mut blocks.full_scope };
                    let (earliest_start, latest_end) = block_range.unwrap_or((start, end));
                    *block_range = Some((earliest_start.min(start), latest_end.max(end)));
                    is_attributed = true;
                }
            }
            unattributed_count += u64::from(!is_attributed && self.evaluation_filter.period.contains(start));
        }
        Ok((blocks_by_incident, unattributed_count))
    }

    /// Whether a rule decides by a column other than the provider and hotel, and so blocks only a subset of a pair.
    fn is_narrower_than_pair(&self, wiring: &Wiring) -> bool {
        let mut labels = wiring.iter_decision_columns().map(|column| self.log.find_label_index(column).ok());
        labels.any(|label| label != Some(self.provider_label_index) && label != self.hotel_label_index)
    }

    fn get_block_codes(&self, scope: &[usize], record: &BlockRecord) -> ProviderHotelCodes {
        let get_code = |label: usize| scope.contains(&label).then(|| self.log.get_label_code(record.profile, label));
        (get_code(self.provider_label_index), self.hotel_label_index.and_then(get_code))
    }

    fn compute_response(
        &self,
        record: &IncidentRecord,
        block_range: BlockTimeRange,
        replay: &Replay,
    ) -> IncidentResponse {
        let Incident { start, end, ref timeline, .. } = record.incident;
        let get_time = |index: u32| self.log.rows[index as usize].time;
        let is_blocked = |index: &u32| replay.blocked_rows.contains(*index as usize);
        let error_indices = record.error_indices.iter().copied();
        let mut response = IncidentResponse {
            avoided_error_count: error_indices.clone().filter(is_blocked).count() as u64,
            over_block_time: (block_range.filter(|_| record.has_recovered))
                .map(|(_, block_end)| block_end.saturating_sub(end).max(0)),
            ..IncidentResponse::default()
        };
        let first_blocked_time = error_indices.clone().find(is_blocked).map(get_time);
        let block_time = match (first_blocked_time, block_range) {
            // An earlier blocked error of an outage may be due to one pair's block, which does not stop the outage.
            (Some(_), Some((block_start, _))) if block_start < end && record.hotel_code.is_none() => {
                Some(block_start.max(start))
            }
            // An earlier blocked error of a pair is due to a wider block, which does stop the pair's incident.
            (Some(first_blocked_time), Some((block_start, _))) if block_start < end => {
                Some(block_start.clamp(start, first_blocked_time))
            }
            _ => first_blocked_time,
        };
        if let Some(block_time) = block_time {
            response.time_to_block = Some(block_time - start);
            let earlier_errors = error_indices.take_while(|index| get_time(*index) <= block_time);
            response.errors_before_block = earlier_errors.filter(|index| !is_blocked(index)).count() as u64;
        }
        if let Some(timeline) = timeline {
            response.avoided_by_step = vec![0; timeline.rows.len()];
            for index in &record.timeline_error_indices {
                response.avoided_by_step[timeline.get_step_index(get_time(*index))] += u64::from(is_blocked(index));
            }
        }
        response
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn incident_metrics_count_only_caught_incidents() {
        let build_response = |minutes: Span| IncidentResponse {
            avoided_error_count: 10,
            time_to_block: Some(minutes * MINUTE),
            ..IncidentResponse::default()
        };
        let missed = IncidentResponse { over_block_time: Some(MINUTE), ..IncidentResponse::default() };
        let responses = IncidentResponses {
            by_incident: [(1, build_response(5)), (2, build_response(2)), (3, missed)].into(),
            incident_count: 5,
            error_count: 80,
            ..IncidentResponses::default()
        };
        assert_eq!(responses.get_metric(Metric::IncidentsMissed), Some(3.0));
        assert_eq!(responses.get_metric(Metric::IncidentRecall), Some(0.25));
        assert_eq!(responses.get_metric(Metric::MinutesToBlock), Some(3.5));
        assert_eq!(responses.get_metric(Metric::MinutesHeldAfter), None);
    }
}

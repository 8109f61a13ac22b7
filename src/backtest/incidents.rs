//! Relates a backtest's rule sets and blocks to the incidents in its log.

use std::collections::BTreeMap;

use stopsell_core::column_role::ColumnRole;
use stopsell_core::parse::is_same_column_name;

use super::{Backtest, BlockResult, SetResult};
use crate::incident::{ErrorBreakdown, Incident, IncidentResponse};
use crate::scenario::ScenarioView;
use crate::score::blocks::BlockListEntry;

impl SetResult {
    /// `None` if the rule set did not respond to `incident`.
    pub(crate) fn get_incident_response(&self, incident: &Incident) -> Option<&IncidentResponse> {
        self.totals.incidents.as_ref()?.get_response(incident)
    }
}

impl Backtest {
    /// Splits the scored errors into those avoided, those of incidents that were not blocked, and the rest.
    pub(crate) fn compute_error_breakdown(&self, result: &SetResult) -> Option<ErrorBreakdown> {
        let responses = result.totals.incidents.as_ref().filter(|_| result.is_measured())?;
        let avoided = result.get_blocked_counts().error_count;
        let unblocked_in_incidents = responses.error_count.saturating_sub(responses.avoided_error_count());
        let background = self.scored_counts.error_count.saturating_sub(avoided + unblocked_in_incidents);
        Some(ErrorBreakdown { avoided, unblocked_in_incidents, background })
    }

    /// The benefit of blocking every incident from its first error to its last, and nothing else.
    pub(crate) fn compute_benefit_upper_bound(&self) -> Option<f64> {
        self.incidents.as_ref()?.compute_upper_bound(self.log_summary.get_benefit_metric(), self.scored_counts)
    }

    /// The blocks of `result` that apply to the provider and hotel of `incident`, and overlap the time range of its
    /// detail chart, or the incident itself if it has no chart.
    pub(crate) fn find_overlapping_blocks<'a>(
        &self,
        result: &'a SetResult,
        incident: &Incident,
    ) -> Vec<BlockResult<'a>> {
        let (from, to) = incident
            .timeline
            .as_ref()
            .map_or((incident.start, incident.end), |detail| (detail.from, detail.end_time()));
        let roles_by_rule: Vec<Vec<Option<&ColumnRole>>> = (result.rule_set.rules.iter())
            .map(|rule| rule.wiring().scope.iter().map(|column| self.scope_roles.get(column)).collect())
            .collect();
        let has_matching_key = |entry: &&BlockListEntry| {
            incident.get_keys().iter().any(|key| {
                roles_by_rule[entry.rule_index].iter().zip(entry.key.0.iter()).all(|(role, value)| match role {
                    Some(ColumnRole::Provider) => key.provider == *value,
                    Some(ColumnRole::Hotel) => key.hotel.as_ref().is_none_or(|hotel| hotel == value),
                    _ => true,
                })
            })
        };
        let block_list = &result.totals.block_list;
        let min_start = from.saturating_sub(result.totals.max_block_duration);
        (block_list[block_list.partition_point(|entry| entry.start < min_start)..].iter())
            .take_while(|entry| entry.start <= to)
            .filter(|entry| entry.end >= from)
            .filter(has_matching_key)
            .map(|entry| result.build_block_result(entry, result.rule_set.get_rule_name(entry.rule_index)))
            .collect()
    }
}

/// The role of each scope column that is the provider or the hotel, by the name that the scope uses.
pub(super) fn map_scope_roles(view: ScenarioView<'_>) -> BTreeMap<String, ColumnRole> {
    let source = &view.scenario.source;
    let find_role = |column: &str| {
        [ColumnRole::Provider, ColumnRole::Hotel].into_iter().find(|role| {
            is_same_column_name(source.resolve_column_name(role.name()), source.resolve_column_name(column))
        })
    };
    view.iter_scope_columns().filter_map(|column| Some((column.clone(), find_role(column)?))).collect()
}

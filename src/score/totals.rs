//! The mergeable totals of a backtest. They contain no dictionary codes, so merged shards equal a single run.

use serde::{Deserialize, Serialize};
use stopsell_core::error::Result;
use stopsell_core::units::Span;

use super::ablation::ReplayTotals;
use super::blocks::BlockListEntry;
use super::breakdowns::Breakdowns;
use super::censoring::GapStatistics;
use super::imputations::find_central_imputation;
use super::log_summary::LogSummary;
use super::session_rounds::ReplayTrace;
use super::timestamp_ties::TieStatistics;
use super::unmatched::UnmatchedValues;
use crate::counterfactual::availability::{CoverageInputs, CoverageMetrics, ProviderActivity, ProviderAvailability};
use crate::counterfactual::customers::AcceptEstimate;
use crate::counterfactual::reconstruction::ReconstructionSummary;
use crate::incident::{IncidentResponses, Incidents};
use crate::metrics::grouped_sums::{GroupedSums, SumsByColumn, merge_sums_by_column};
use crate::metrics::sums::add_elementwise;
use crate::metrics::{Economics, Impact, Metric, TrafficTotals};
use crate::replay::Counts;

/// The totals of a log and of all the rule sets of a scenario. A shard's partial result contains one.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ScenarioTotals {
    pub log_summary: LogSummary,
    pub traffic: GroupedSums<TrafficTotals>,
    /// The scored rows before the scenario's split time, and from it on. Empty if it has none.
    pub split_counts: [SumsByColumn<Counts>; 2],
    /// The values that a rule lists and that no row has.
    pub unmatched_values: UnmatchedValues,
    /// The evidence of an undeclared live rule.
    pub gap_statistics: GapStatistics,
    pub rule_sets: Vec<RuleSetTotals>,
    /// `None` below [`DetailLevel::Incidents`], or if `has_split_provider`.
    pub incidents: Option<Incidents>,
    /// Whether incidents were requested but cannot be detected, because a provider's rows are in several shards.
    pub has_split_provider: bool,
    /// The estimate of `fallback.accept` that the forecasts use, if they use one.
    pub accept_estimate: Option<AcceptEstimate>,
    /// Set if the scenario declares a live rule set or `log.decision`.
    pub reconstruction: Option<ReconstructionSummary>,
    /// The totals of each completed log. Empty if no call is hidden. Otherwise `log_summary` describes the recorded
    /// log, and the other fields are those of the most central completed log.
    pub imputations: Vec<ScenarioTotals>,
    /// Only in a shard: the activity of providers by hotel.
    pub hotel_activity: Option<ProviderActivity>,
    /// Only in a shard: the activity of providers by `fallback.same`, if that is not the hotel.
    pub fallback_activity: Option<ProviderActivity>,
}

/// The totals of one rule set.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct RuleSetTotals {
    pub block_count: u64,
    pub breakdowns: Breakdowns,
    /// The rows that this rule set blocks and the baseline does not.
    pub newly_blocked: Counts,
    /// The rows that the baseline blocks and this rule set does not.
    pub no_longer_blocked: Counts,
    /// One for each rule.
    pub tie_statistics: Vec<TieStatistics>,
    pub coverage: CoverageMetrics,
    pub incidents: Option<IncidentResponses>,
    /// The totals without each rule. Empty below [`DetailLevel::Report`], and for a single rule.
    pub ablation_totals: Vec<ReplayTotals>,
    /// Empty below [`DetailLevel::Report`].
    pub block_list: Vec<BlockListEntry>,
    /// The longest duration in `block_list`, which bounds the search for the blocks that overlap a time.
    pub max_block_duration: Span,
    /// Only in a shard: the inputs from which `coverage` is computed after the merge.
    pub coverage_inputs: Option<CoverageInputs>,
    /// Only in a shard with a session forecast: the trace of the whole rule set, then one without each rule.
    pub traces: Vec<ReplayTrace>,
}

/// How much to compute. Each level includes the levels before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum DetailLevel {
    /// The metrics that need only the replay.
    Metrics,
    /// Adds hotel unavailability, which needs one more pass over the log.
    Coverage,
    /// Adds incidents, which need several more passes.
    Incidents,
    /// Adds the ablations, the block list and the breakdowns by pair and block.
    Report,
    /// Adds the inputs that a merge of shards may need.
    Shard,
}

/// Merges each item of `sources` into the corresponding item of `targets`, for two vectors or two options.
fn merge_pairwise<'a, T: 'a>(
    targets: impl IntoIterator<Item = &'a mut T>,
    sources: impl IntoIterator<Item = T>,
    mut merge: impl FnMut(&mut T, T),
) {
    targets.into_iter().zip(sources).for_each(|(target, source)| merge(target, source));
}

impl ScenarioTotals {
    /// Adds the totals of another shard.
    pub fn merge(&mut self, mut other: Self) -> Result<()> {
        // A shard that hides nothing has the same totals in every imputation.
        let imputation_count = self.imputations.len().max(other.imputations.len());
        for totals in [&mut *self, &mut other].into_iter().filter(|totals| totals.imputations.len() < imputation_count)
        {
            totals.imputations = vec![totals.clone(); imputation_count];
        }
        self.imputations.iter_mut().zip(other.imputations).try_for_each(|(left, right)| left.merge(right))?;
        match (&mut self.reconstruction, other.reconstruction) {
            (Some(left), Some(right)) => left.merge(right),
            (left, right) => *left = left.take().or(right),
        }
        self.log_summary.merge(other.log_summary)?;
        let time_range = self.log_summary.time_range;
        self.traffic.merge(other.traffic, time_range);
        merge_pairwise(&mut self.split_counts, other.split_counts, merge_sums_by_column);
        self.unmatched_values.merge(&other.unmatched_values);
        self.gap_statistics.merge(other.gap_statistics);
        merge_pairwise(&mut self.hotel_activity, other.hotel_activity, ProviderActivity::merge);
        merge_pairwise(&mut self.fallback_activity, other.fallback_activity, ProviderActivity::merge);
        self.incidents = self.incidents.take().zip(other.incidents).and_then(|(left, right)| left.try_merge(right));
        for (totals, addend) in self.rule_sets.iter_mut().zip(other.rule_sets) {
            totals.block_count += addend.block_count;
            totals.breakdowns.merge(addend.breakdowns, time_range);
            totals.newly_blocked += addend.newly_blocked;
            totals.no_longer_blocked += addend.no_longer_blocked;
            merge_pairwise(&mut totals.tie_statistics, addend.tie_statistics, TieStatistics::merge);
            merge_pairwise(&mut totals.incidents, addend.incidents, IncidentResponses::merge);
            add_elementwise(&mut totals.ablation_totals, addend.ablation_totals);
            totals.block_list.extend(addend.block_list);
            totals.block_list.sort();
            totals.max_block_duration = totals.max_block_duration.max(addend.max_block_duration);
            merge_pairwise(&mut totals.coverage_inputs, addend.coverage_inputs, CoverageInputs::merge);
            merge_pairwise(&mut totals.traces, addend.traces, ReplayTrace::merge);
        }
        Ok(())
    }

    /// Converts the merged totals of all shards to the totals of a single run at `detail_level`.
    pub fn finalize_merge(&mut self, detail_level: DetailLevel) {
        if !self.imputations.is_empty() {
            self.imputations.iter_mut().for_each(|totals| totals.finalize_merge(detail_level));
            let central_totals = self.imputations[find_central_imputation(&self.imputations)].clone();
            *self = std::mem::take(self).with_completed_totals(central_totals);
            return;
        }
        let hotel_activity = self.hotel_activity.take().filter(|_| detail_level >= DetailLevel::Coverage);
        let availability = hotel_activity.map(ProviderAvailability::new);
        self.has_split_provider = detail_level >= DetailLevel::Incidents && self.incidents.is_none();
        self.incidents.take_if(|_| detail_level < DetailLevel::Incidents);
        for totals in &mut self.rule_sets {
            totals.incidents.take_if(|_| self.incidents.is_none());
            if let Some(coverage_inputs) = totals.coverage_inputs.take() {
                totals.coverage =
                    coverage_inputs.compute_coverage(availability.as_ref(), None, self.log_summary.time_range);
            }
            if detail_level < DetailLevel::Report {
                totals.ablation_totals.clear();
            }
        }
    }
}

impl ScenarioTotals {
    /// Joins the incidents that share a value of a breakdown column. The totals must be those of the whole log.
    pub fn join_incident_groups(&mut self) {
        self.imputations.iter_mut().for_each(Self::join_incident_groups);
        if let Some((incidents, (first_time, last_time))) = self.incidents.as_mut().zip(self.log_summary.time_range) {
            let responses = self.rule_sets.iter_mut().filter_map(|totals| totals.incidents.as_mut());
            incidents.join_groups(responses, last_time - first_time);
        }
    }

    /// The value of `metric` for one rule set.
    pub fn compute_metric(&self, rule_set_index: usize, metric: Metric, economics: Option<&Economics>) -> Option<f64> {
        self.rule_sets[rule_set_index].compute_metric(metric, self.traffic.compute_total(), economics)
    }
}

impl RuleSetTotals {
    pub fn compute_impact(&self) -> Impact {
        self.breakdowns.impact.compute_total()
    }

    pub fn to_replay_totals(&self) -> ReplayTotals {
        ReplayTotals { block_count: self.block_count, impact: self.compute_impact() }
    }

    /// The value of `metric` over all the scored `traffic`.
    pub fn compute_metric(&self, metric: Metric, traffic: TrafficTotals, economics: Option<&Economics>) -> Option<f64> {
        match metric {
            // Without a session forecast no sessions are counted, so this is the share of rows that are stranded.
            Metric::StrandedShare if traffic.session_count == 0 && traffic.counts.row_count > 0 => {
                Some(self.coverage.hotels?.stranded_count as f64 / traffic.counts.row_count as f64)
            }
            _ if metric.is_incident_metric() => self.incidents.as_ref()?.get_metric(metric),
            _ if metric.is_coverage_metric() => self.coverage.get_metric(metric),
            _ => self.to_replay_totals().to_metric_inputs(traffic).compute_metric(metric, economics),
        }
    }
}

//! Replays each rule set of a scenario, and aggregates the replays into [`ScenarioTotals`].

use fixedbitset::FixedBitSet;
use rayon::prelude::*;
use stopsell_core::column_role::ColumnRole;
use stopsell_core::error::Result;
use stopsell_core::filter::Filter;
use stopsell_core::rule_set::RuleSet;
use stopsell_log::progress::Progress;
use tracing::debug_span;

use super::ablation::{self, ReplayTotals};
use super::blocks::{BlockListEntry, KeyValuesCache};
use super::breakdowns::{BreakdownsBuilder, PairSelection};
use super::log_summary::LogSummary;
use super::scorer::Scorer;
use super::session_rounds::ReplayTrace;
use super::timestamp_ties::TieStatistics;
use super::totals::{DetailLevel, RuleSetTotals, ScenarioTotals};
use crate::counterfactual::availability::{
    BlockIndex, CoverageInputs, PartialKeyResolver, ProviderActivity, ProviderAvailability, group_blocks_by_rule,
};
use crate::counterfactual::customers::FallbackConfig;
use crate::incident::{IncidentConfig, IncidentIndex};
use crate::metrics::grouped_sums::BreakdownColumn;
use crate::replay::{Counts, Replay, ReplayCache, Replayer, partitions};

/// The parameters of [`ScenarioTotals::compute_totals`].
pub struct AggregationRequest<'a> {
    pub rule_sets: &'a [RuleSet],
    pub baseline_index: usize,
    /// The columns to group the metrics by.
    pub breakdown_columns: &'a [String],
    pub detail_level: DetailLevel,
    pub incident_config: IncidentConfig<'a>,
    /// `log.revenue.only`, whose columns identify the stage of a request.
    pub revenue_filter: &'a Filter,
}

impl ScenarioTotals {
    /// `on_replay` is called with the index and the replay of each rule set.
    pub fn compute_totals(
        scorer: &Scorer<'_>,
        request: &AggregationRequest<'_>,
        replay_cache: ReplayCache,
        progress: &dyn Progress,
        on_replay: impl FnMut(usize, &Replay) + Send,
    ) -> Result<Self> {
        let Scorer { log, evaluation_filter, ref label_hashes, .. } = *scorer;
        let AggregationRequest { rule_sets, detail_level, .. } = *request;
        let is_shard = detail_level == DetailLevel::Shard;
        let breakdown_columns = BreakdownColumn::resolve_columns(log, request.breakdown_columns)?;
        let hotel_labels = Vec::from_iter(log.find_label_index(ColumnRole::Hotel.name()));
        let match_labels = FallbackConfig::resolve_match_labels(scorer.config.fallback, log)?;
        let has_coverage = detail_level >= DetailLevel::Coverage && !is_shard;
        let session_availability = (scorer.session_model.as_ref().map(|model| &model.availability))
            .filter(|_| has_coverage && match_labels == hotel_labels);
        let infer_availability = || ProviderAvailability::new(ProviderActivity::from_log(label_hashes, &hotel_labels));
        let summarize_traffic = || {
            let log_summary = LogSummary::from_log(log, evaluation_filter).with_fallback(scorer.config.fallback);
            (scorer.compute_grouped_traffic(&log_summary, &breakdown_columns), log_summary)
        };
        // Each has long serial parts.
        let (hotel_availability, (traffic, log_summary)) = rayon::join(
            || (has_coverage && session_availability.is_none()).then(infer_availability),
            summarize_traffic,
        );
        let availability = session_availability.or(hotel_availability.as_ref());
        let mut incident_index = (detail_level >= DetailLevel::Incidents)
            .then(|| IncidentIndex::build(log, evaluation_filter, request.incident_config));
        let mut replayer = Replayer::new(log, evaluation_filter);
        let ReplayCache { replay: cached_replay, key_groups_pool } = replay_cache;
        replayer.key_groups_pool =
            incident_index.as_mut().map_or(key_groups_pool, |index| std::mem::take(&mut index.key_groups_pool));

        let mut aggregator = ReplayAggregator {
            scorer,
            request,
            log_summary: &log_summary,
            breakdown_columns: &breakdown_columns,
            hotel_labels: &hotel_labels,
            availability,
            incident_index: incident_index.as_ref(),
            baseline_blocked_rows: None,
            key_cache: KeyValuesCache::default(),
            totals_by_set: vec![RuleSetTotals::default(); rule_sets.len()],
        };
        replayer.cached_replay = cached_replay;
        replayer.computes_ablations = detail_level >= DetailLevel::Report && scorer.is_row_by_row();
        aggregator.replay_rule_sets(&mut replayer, progress, on_replay)?;
        let ReplayAggregator { mut totals_by_set, .. } = aggregator;
        if detail_level >= DetailLevel::Report {
            let _span = debug_span!("ablation").entered();
            if scorer.is_row_by_row() {
                ablation::compute_remaining_ablations(scorer, replayer, rule_sets, &mut totals_by_set, progress)?;
            } else {
                ablation::replay_ablations(scorer, &mut replayer, request, &mut totals_by_set, progress)?;
            }
        }

        let mut totals = Self {
            rule_sets: totals_by_set,
            accept_estimate: scorer.session_model.as_ref().and_then(|model| model.accept_estimate),
            incidents: incident_index.map(IncidentIndex::into_incidents),
            traffic,
            split_counts: scorer.count_split_rows(&breakdown_columns),
            hotel_activity: is_shard.then(|| ProviderActivity::from_log(label_hashes, &hotel_labels)),
            fallback_activity: (is_shard && match_labels != hotel_labels)
                .then(|| ProviderActivity::from_log(label_hashes, &match_labels)),
            log_summary,
            ..Self::default()
        };
        rule_sets.iter().try_for_each(|rule_set| totals.unmatched_values.record_rule_set(log, rule_set))?;
        Ok(totals)
    }
}

/// Aggregates each replay as soon as it finishes, so that at most two replays are in memory.
struct ReplayAggregator<'a> {
    scorer: &'a Scorer<'a>,
    request: &'a AggregationRequest<'a>,
    log_summary: &'a LogSummary,
    breakdown_columns: &'a [BreakdownColumn],
    /// The label index of the hotel column. Empty if the log has none.
    hotel_labels: &'a [usize],
    /// `None` below [`DetailLevel::Coverage`], and in a shard, whose coverage is computed after the merge.
    availability: Option<&'a ProviderAvailability>,
    /// `None` below [`DetailLevel::Incidents`].
    incident_index: Option<&'a IncidentIndex<'a>>,
    /// `None` until the baseline, which is replayed first, has been aggregated.
    baseline_blocked_rows: Option<FixedBitSet>,
    key_cache: KeyValuesCache,
    totals_by_set: Vec<RuleSetTotals>,
}

impl ReplayAggregator<'_> {
    fn replay_rule_sets(
        &mut self,
        replayer: &mut Replayer<'_>,
        progress: &dyn Progress,
        mut on_replay: impl FnMut(usize, &Replay) + Send,
    ) -> Result<()> {
        let AggregationRequest { rule_sets, baseline_index, .. } = *self.request;
        let scorer = self.scorer;
        // The baseline is first, because the other sets are compared with it. Sets with the same partition columns are
        // adjacent, so that the replayer reuses its partitions.
        let mut replay_order: Vec<usize> = (0..rule_sets.len()).collect();
        replay_order.sort_by_cached_key(|&index| {
            let rule_set = &rule_sets[index];
            (index != baseline_index, partitions::get_partition_columns(scorer.log, rule_set), rule_set.rules.len())
        });
        progress.stage("Replaying", rule_sets.len() as u64);
        // A two-stage pipeline: each set is aggregated while the next is replayed.
        let mut previous: Option<(usize, Replay)> = None;
        for next_index in replay_order.into_iter().map(Some).chain([None]) {
            let aggregate_previous = || {
                let Some((set_index, replay)) = previous else { return Ok(()) };
                on_replay(set_index, &replay);
                progress.advance(1);
                self.add_replay(set_index, &replay)
            };
            let replay_next = || next_index.map(|index| replayer.replay_rule_set(&rule_sets[index])).transpose();
            let (aggregation_result, next_replay) = rayon::join(aggregate_previous, replay_next);
            aggregation_result?;
            previous = next_index.zip(next_replay?);
        }
        Ok(())
    }

    fn add_replay(&mut self, set_index: usize, replay: &Replay) -> Result<()> {
        let scorer = self.scorer;
        let rule_set = &self.request.rule_sets[set_index];
        let period = scorer.evaluation_filter.period;
        let compute_tie_statistics = || {
            (rule_set.rules.par_iter().zip(group_blocks_by_rule(rule_set, replay)))
                .map(|(rule, blocks)| TieStatistics::from_blocks(scorer.log, &**rule, &blocks, period))
                .collect::<Result<_>>()
        };
        let (totals, statistics) = rayon::join(|| self.score_replay(rule_set, replay), compute_tie_statistics);
        let mut totals = RuleSetTotals { tie_statistics: statistics?, ..totals? };
        if self.request.detail_level >= DetailLevel::Report {
            totals.block_list = self.build_block_list(rule_set, replay)?;
            totals.max_block_duration =
                totals.block_list.iter().map(|entry| entry.end.saturating_sub(entry.start)).max().unwrap_or(0);
            totals.ablation_totals =
                replay.ablation_totals.iter().copied().map(ReplayTotals::from_blocking_totals).collect();
        }
        self.totals_by_set[set_index] = totals;
        Ok(())
    }

    fn score_replay(&mut self, rule_set: &RuleSet, replay: &Replay) -> Result<RuleSetTotals> {
        let _span = debug_span!("score", rule_set = %rule_set.name).entered();
        let scorer = self.scorer;
        let detail_level = self.request.detail_level;
        let time_range = self.log_summary.time_range;
        let block_index = BlockIndex::from_replay(&scorer.label_hashes, rule_set, replay)?;
        let key_resolver = PartialKeyResolver::new(&scorer.label_hashes, rule_set)?;
        let block_lookup = (detail_level >= DetailLevel::Report).then_some((&block_index, &key_resolver));
        let mut breakdowns = BreakdownsBuilder::new(scorer, self.breakdown_columns, time_range, block_lookup);
        let mut blocked_rows = FixedBitSet::with_capacity(scorer.log.rows.len());
        scorer.for_each_contribution(rule_set, replay, |contribution| {
            breakdowns.add_contribution(&contribution);
            if contribution.impact.blocked.row_count > 0 {
                blocked_rows.insert(contribution.row_index);
            }
        })?;
        let pair_selection = if detail_level == DetailLevel::Shard { PairSelection::All } else { PairSelection::Top };
        let mut totals = RuleSetTotals {
            block_count: scorer.iter_scored_blocks(replay).count() as u64,
            breakdowns: breakdowns.build(&mut self.key_cache, pair_selection),
            incidents: (self.incident_index)
                .map(|incidents| incidents.compute_responses(rule_set, replay))
                .transpose()?,
            ..RuleSetTotals::default()
        };
        if let Some(baseline_rows) = &self.baseline_blocked_rows {
            totals.newly_blocked = self.count_row_difference(&blocked_rows, baseline_rows);
            totals.no_longer_blocked = self.count_row_difference(baseline_rows, &blocked_rows);
        }
        if detail_level == DetailLevel::Shard && scorer.uses_forecast() {
            totals.traces.push(ReplayTrace::from_replay(scorer, rule_set, replay)?);
        }

        let keep_open_labels =
            rule_set.guards.keep_open.as_ref().map(|columns| scorer.log.find_label_indices(columns)).transpose()?;
        let keeps_hotels_open = keep_open_labels.is_some_and(|labels| labels == self.hotel_labels);
        let mut coverage_inputs = CoverageInputs::new(block_index, keeps_hotels_open);
        let coverage_rows = (detail_level >= DetailLevel::Coverage)
            .then(|| {
                coverage_inputs.add_hotels(
                    &scorer.label_hashes,
                    &key_resolver,
                    rule_set,
                    self.hotel_labels,
                    self.request.revenue_filter,
                    &blocked_rows,
                )
            })
            .transpose()?
            // A session forecast counts stranded sessions, so it needs no stranded rows.
            .filter(|_| !scorer.uses_forecast());
        if detail_level == DetailLevel::Shard {
            coverage_rows.iter().for_each(|rows| coverage_inputs.store_blocked_rows(rows));
            totals.coverage_inputs = Some(coverage_inputs);
        } else {
            let _span = debug_span!("coverage").entered();
            totals.coverage = coverage_inputs.compute_coverage(self.availability, coverage_rows.as_ref(), time_range);
        }
        self.baseline_blocked_rows.get_or_insert(blocked_rows);
        Ok(totals)
    }

    /// The counts of the rows in `left` and not in `right`.
    fn count_row_difference(&self, left: &FixedBitSet, right: &FixedBitSet) -> Counts {
        left.difference(right).map(|index| Counts::from_row(&self.scorer.log.rows[index])).sum()
    }

    fn build_block_list(&mut self, rule_set: &RuleSet, replay: &Replay) -> Result<Vec<BlockListEntry>> {
        let Scorer { log, label_hashes, .. } = self.scorer;
        let scopes: Vec<Vec<usize>> =
            rule_set.rules.iter().map(|rule| log.find_label_indices(&rule.wiring().scope)).collect::<Result<_>>()?;
        let mut entries = Vec::with_capacity(replay.blocks.len());
        for record in self.scorer.iter_scored_blocks(replay) {
            let scope = &scopes[record.rule_index];
            let key = self.key_cache.get_or_insert(log, scope, record.profile);
            entries.push(BlockListEntry::new(label_hashes, scope, key, record));
        }
        entries.par_sort_unstable();
        Ok(entries)
    }
}

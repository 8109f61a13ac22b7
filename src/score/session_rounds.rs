//! The session forecast of a sharded backtest.
//!
//! The first round splits the log by the rules' keys, and saves a [`ReplayTrace`] of each replay. A session can span
//! several keys, so the later rounds split the log by session: one computes the [`SessionStatistics`], if the scenario
//! has a `fallback`, and one computes the forecast.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use stopsell_core::error::{INTERNAL_ERROR, Result, bail};
use stopsell_core::rule_set::RuleSet;
use stopsell_core::units::Time;

use super::blocks::KeyValuesCache;
use super::breakdowns::{Breakdowns, BreakdownsBuilder, PairSelection};
use super::scorer::Scorer;
use super::totals::ScenarioTotals;
use crate::counterfactual::availability::{BlockIndex, PartialKeyResolver, ProviderAvailability};
use crate::counterfactual::customers::{SessionForecast, SessionStatistics};
use crate::metrics::grouped_sums::{BreakdownColumn, GroupedSums, GroupedSumsBuilder};
use crate::metrics::stable_hash::StableHash;
use crate::metrics::sums::add_elementwise;
use crate::metrics::{Impact, TrafficTotals};
use crate::replay::Replay;

/// The decisions of a replay, identified by content hashes so that they apply to any split of the log.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ReplayTrace {
    blocked_row_hashes: Vec<StableHash>,
    block_index: BlockIndex,
}

impl ReplayTrace {
    pub fn from_replay(scorer: &Scorer<'_>, rule_set: &RuleSet, replay: &Replay) -> Result<Self> {
        let label_hashes = &scorer.label_hashes;
        Ok(Self {
            blocked_row_hashes: replay.blocked_rows.iter_indices().map(|index| label_hashes.hash_row(index)).collect(),
            block_index: BlockIndex::from_replay(label_hashes, rule_set, replay)?,
        })
    }

    pub fn merge(&mut self, other: Self) {
        self.blocked_row_hashes.extend(other.blocked_row_hashes);
        self.block_index.merge(other.block_index);
    }

    /// The statistics of one shard of whole sessions, for each of `rule_sets` and its trace.
    pub fn compute_session_statistics(
        scorer: &Scorer<'_>,
        rule_sets: &[&RuleSet],
        traces: &[Self],
    ) -> Result<Vec<SessionStatistics>> {
        let row_hashes = hash_rows(scorer);
        let compute_statistics = |(rule_set, trace): (&&RuleSet, &Self)| {
            let key_resolver = PartialKeyResolver::new(&scorer.label_hashes, rule_set)?;
            Ok(trace.build_forecast(scorer, &row_hashes)?.compute_session_statistics(&trace.block_index, &key_resolver))
        };
        rule_sets.iter().zip(traces).map(compute_statistics).collect()
    }

    /// The total forecast of one shard, for each of `rule_sets` and its trace. `statistics_by_trace` is the merged
    /// result of [`Self::compute_session_statistics`].
    pub fn compute_impacts(
        scorer: &Scorer<'_>,
        rule_sets: &[&RuleSet],
        traces: &[Self],
        statistics_by_trace: &[SessionStatistics],
    ) -> Result<Vec<Impact>> {
        let row_hashes = hash_rows(scorer);
        let mut impacts = Vec::new();
        for ((rule_set, trace), statistics) in rule_sets.iter().zip(traces).zip(statistics_by_trace) {
            let key_resolver = PartialKeyResolver::new(&scorer.label_hashes, rule_set)?;
            let forecast = trace.build_forecast(scorer, &row_hashes)?;
            let mut impact = Impact::default();
            forecast.for_each_contribution(statistics, &trace.block_index, &key_resolver, |contribution| {
                impact += scorer.apply_prices(contribution).impact;
            });
            impacts.push(impact);
        }
        Ok(impacts)
    }

    /// `row_hashes` is [`hash_rows`] for `scorer`.
    fn build_forecast<'a>(&self, scorer: &'a Scorer<'_>, row_hashes: &[StableHash]) -> Result<SessionForecast<'a>> {
        let Some(session_model) = &scorer.session_model else {
            bail!(INTERNAL_ERROR, "a session round requires a scorer with a session model");
        };
        let blocked_hashes: foldhash::HashSet<StableHash> = self.blocked_row_hashes.iter().copied().collect();
        let blocked_indices = (0..row_hashes.len()).filter(|index| blocked_hashes.contains(&row_hashes[*index]));
        Ok(SessionForecast::new(session_model, &scorer.label_hashes, blocked_indices))
    }
}

fn hash_rows(scorer: &Scorer<'_>) -> Vec<StableHash> {
    (0..scorer.log.rows.len()).map(|index| scorer.label_hashes.hash_row(index)).collect()
}

/// The result of the forecast round, which is added to the totals of the first round.
#[derive(Clone, Serialize, Deserialize)]
pub struct ForecastTotals {
    time_range: Option<(Time, Time)>,
    session_traffic: GroupedSums<TrafficTotals>,
    rule_sets: Vec<RuleSetForecast>,
}

#[derive(Clone, Serialize, Deserialize)]
struct RuleSetForecast {
    breakdowns: Breakdowns,
    /// The impact of the rule set without each of its rules.
    ablation_impacts: Vec<Impact>,
}

impl ForecastTotals {
    pub fn merge(&mut self, other: Self) {
        self.session_traffic.merge(other.session_traffic, self.time_range);
        for (forecast, addend) in self.rule_sets.iter_mut().zip(other.rule_sets) {
            forecast.breakdowns.merge(addend.breakdowns, self.time_range);
            add_elementwise(&mut forecast.ablation_impacts, addend.ablation_impacts);
        }
    }
}

/// One trace, applied to one shard of whole sessions.
struct TraceForecast<'a> {
    /// Whether the trace is of a scenario's rule set without one of its rules.
    is_ablation: bool,
    block_index: &'a BlockIndex,
    key_resolver: &'a PartialKeyResolver<'a>,
    forecast: &'a SessionForecast<'a>,
}

impl ScenarioTotals {
    /// The availability for the session rounds, from the merged totals of the first round.
    pub fn build_fallback_availability(&self) -> ProviderAvailability {
        let activity = self.fallback_activity.as_ref().or(self.hotel_activity.as_ref());
        ProviderAvailability::new(activity.cloned().unwrap_or_default())
    }

    /// Calls `visit` for each trace of each rule set, in order.
    fn for_each_forecast(
        &self,
        scorer: &Scorer<'_>,
        rule_sets: &[RuleSet],
        mut visit: impl FnMut(TraceForecast<'_>),
    ) -> Result<()> {
        let row_hashes = hash_rows(scorer);
        for (rule_set, set_totals) in rule_sets.iter().zip(&self.rule_sets) {
            let _span = tracing::debug_span!("forecast", rule_set = %rule_set.name).entered();
            for (trace_index, trace) in set_totals.traces.iter().enumerate() {
                // Trace 0 is of the whole rule set, and trace `i + 1` is of the set without rule `i`.
                let mut rule_set = Cow::Borrowed(rule_set);
                if let Some(rule_index) = trace_index.checked_sub(1) {
                    rule_set.to_mut().rules.remove(rule_index);
                }
                visit(TraceForecast {
                    is_ablation: trace_index > 0,
                    block_index: &trace.block_index,
                    key_resolver: &PartialKeyResolver::new(&scorer.label_hashes, &rule_set)?,
                    forecast: &trace.build_forecast(scorer, &row_hashes)?,
                });
            }
        }
        Ok(())
    }

    /// The statistics of one shard, for each trace of each rule set.
    pub fn compute_session_statistics(
        &self,
        scorer: &Scorer<'_>,
        rule_sets: &[RuleSet],
    ) -> Result<Vec<SessionStatistics>> {
        let mut statistics_by_trace = Vec::new();
        self.for_each_forecast(scorer, rule_sets, |trace| {
            statistics_by_trace.push(trace.forecast.compute_session_statistics(trace.block_index, trace.key_resolver));
        })?;
        Ok(statistics_by_trace)
    }

    /// `statistics_by_trace` is the merged result of [`Self::compute_session_statistics`].
    pub fn compute_forecasts(
        &self,
        scorer: &Scorer<'_>,
        rule_sets: &[RuleSet],
        statistics_by_trace: &[SessionStatistics],
    ) -> Result<ForecastTotals> {
        let time_range = self.log_summary.time_range;
        let column_names = Vec::from_iter(self.traffic.by_column.keys().cloned());
        let breakdown_columns = BreakdownColumn::resolve_columns(scorer.log, &column_names)?;
        let mut session_traffic = GroupedSumsBuilder::new(scorer.log, &breakdown_columns, time_range);
        scorer.add_session_counts(&self.log_summary, &mut session_traffic);

        let mut forecasts: Vec<RuleSetForecast> = Vec::new();
        let mut key_cache = KeyValuesCache::default();
        let mut statistics_by_trace = statistics_by_trace.iter();
        let empty_statistics = SessionStatistics::default();
        self.for_each_forecast(scorer, rule_sets, |trace| {
            let block_lookup = Some((trace.block_index, trace.key_resolver));
            let mut builder = BreakdownsBuilder::new(scorer, &breakdown_columns, time_range, block_lookup);
            let statistics = statistics_by_trace.next().unwrap_or(&empty_statistics);
            trace.forecast.for_each_contribution(statistics, trace.block_index, trace.key_resolver, |contribution| {
                builder.add_contribution(&scorer.apply_prices(contribution));
            });
            let breakdowns = builder.build(&mut key_cache, PairSelection::All);
            match forecasts.last_mut() {
                Some(forecast) if trace.is_ablation => {
                    forecast.ablation_impacts.push(breakdowns.impact.compute_total())
                }
                _ => forecasts.push(RuleSetForecast { breakdowns, ablation_impacts: Vec::new() }),
            }
        })?;
        Ok(ForecastTotals { time_range, session_traffic: session_traffic.build(), rule_sets: forecasts })
    }

    pub fn add_forecasts(&mut self, forecasts: ForecastTotals) {
        self.traffic.merge(forecasts.session_traffic, forecasts.time_range);
        for (set_totals, forecast) in self.rule_sets.iter_mut().zip(forecasts.rule_sets) {
            set_totals.breakdowns.merge(forecast.breakdowns, forecasts.time_range);
            for (totals, impact) in set_totals.ablation_totals.iter_mut().zip(forecast.ablation_impacts) {
                totals.impact += impact;
            }
        }
    }
}

//! The marginal effects and the forecasts of a sharded search. Rules are replayed in shards of whole keys, and customers
//! are modelled in shards of whole sessions. Row hashes carry results from one to the other.

use serde::{Deserialize, Serialize};
use stopsell_core::error::{ErrorKind, Result};
use stopsell_core::rule_set::RuleSet;
use stopsell_core::units::Fraction;

use super::guard::build_budget_fallback;
use super::ranking_model::RankingModel;
use super::round::{Partitioning, ShardRows};
use super::selector::ForecastBasis;
use super::sharded_log::ShardedLog;
use super::stages::split_filter;
use super::tuning_log::ForecastSettings;
use crate::counterfactual::availability::{ProviderActivity, ProviderAvailability};
use crate::counterfactual::customers::{AcceptEstimate, AcceptanceCounts, FallbackConfig, SessionStatistics};
use crate::metrics::stable_hash::{LabelHashes, StableHash};
use crate::metrics::sums::add_elementwise;
use crate::metrics::{Impact, TrafficTotals};
use crate::replay::Replayer;
use crate::score::ablation::ReplayTotals;
use crate::score::scorer::Scorer;
use crate::score::session_rounds::ReplayTrace;

/// The number of sides of the split. An index of a side is that of [`super::CandidateSelection`].
const SIDE_COUNT: usize = 2;

/// What the session model needs from the shards of whole keys.
#[derive(Clone, Serialize, Deserialize)]
pub struct ProviderActivities {
    /// The training side has only the rows before the split.
    by_side: [ProviderActivity; SIDE_COUNT],
    repeat_error_hashes: Vec<StableHash>,
}

impl ProviderActivities {
    pub fn merge(&mut self, other: Self) -> Result<()> {
        self.by_side.iter_mut().zip(other.by_side).for_each(|(left, right)| left.merge(right));
        self.repeat_error_hashes.extend(other.repeat_error_hashes);
        Ok(())
    }
}

/// The totals of the sessions as recorded.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SessionTotals {
    traffic: [TrafficTotals; SIDE_COUNT],
    acceptance_counts: [AcceptanceCounts; SIDE_COUNT],
    training_statistics: SessionStatistics,
}

impl SessionTotals {
    pub fn merge(&mut self, other: Self) -> Result<()> {
        add_elementwise(&mut self.traffic, other.traffic);
        self.acceptance_counts.iter_mut().zip(other.acceptance_counts).for_each(|(left, right)| left.merge(right));
        self.training_statistics.merge(other.training_statistics);
        Ok(())
    }
}

/// The replays of some rule sets.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ReplayResults {
    /// For each rule set, the totals of its blocked rows on each side, without the session forecast.
    totals: Vec<[ReplayTotals; SIDE_COUNT]>,
    /// One for each rule set. Empty without a session model, and once the forecast is complete.
    pub traces: Vec<ReplayTrace>,
}

impl ReplayResults {
    pub fn merge(&mut self, other: Self) -> Result<()> {
        self.totals.iter_mut().zip(other.totals).for_each(|(left, right)| add_elementwise(left, right));
        self.traces.iter_mut().zip(other.traces).for_each(|(left, right)| left.merge(right));
        Ok(())
    }
}

/// The parameters of the session model that depend on every shard.
#[derive(Clone, Copy)]
pub struct SessionInputs<'a> {
    activities: &'a ProviderActivities,
    accept_estimates: [Option<AcceptEstimate>; SIDE_COUNT],
}

impl ShardedLog<'_> {
    /// Queries what ranks and forecasts the candidates. `None` if the counts of the blocked rows are exact.
    pub fn load_forecast_inputs(&mut self) -> Result<Option<ForecastSettings>> {
        let scenario = self.tuner.scenario;
        let ranking_model = RankingModel::new(self.log_summary.has_sessions, scenario.fallback.as_ref());
        let (traffic, accept_rate) = if ranking_model.has_marginal_effects() {
            self.load_session_inputs()?
        } else if scenario.economics.is_some() && scenario.pricing.varies_by_row() {
            let traffic: &Vec<_> = self.query("traffic", Partitioning::Keys, |shard| {
                self.map_scorers(shard, None, |_, scorer| Ok(scorer.compute_total_traffic()))
            })?;
            ([traffic[0], traffic[1]], None)
        } else {
            return Ok(None);
        };
        let budget_fallback = build_budget_fallback(scenario, accept_rate);
        Ok(Some(ForecastSettings { ranking_model, basis: ForecastBasis { traffic }, budget_fallback }))
    }

    /// Returns the traffic of each side, and the `fallback.accept` of the training side.
    fn load_session_inputs(&mut self) -> Result<([TrafficTotals; SIDE_COUNT], Option<Fraction>)> {
        let activities = self.query("provider activity", Partitioning::Keys, |shard| self.collect_activities(shard))?;
        let mut inputs = SessionInputs { activities, accept_estimates: [None; SIDE_COUNT] };
        let partitioning = self.get_session_partitioning();
        let totals = self.query("session totals", partitioning, |shard| self.compute_session_totals(shard, inputs))?;
        inputs.accept_estimates = totals.acceptance_counts.each_ref().map(AcceptanceCounts::estimate_accept_rate);

        let effects = self.query("marginal effects", partitioning, |shard| {
            let [training_filter, _] = split_filter(shard.filter, self.training_period.to);
            let scorer = self.build_scorer(ShardRows { filter: &training_filter, ..shard }, 0, Some(inputs))?;
            let hash_row = |row_index: usize| scorer.label_hashes.hash_row(row_index);
            let repeat_error_hashes = foldhash::HashSet::from_iter(&activities.repeat_error_hashes);
            let is_repeat_error = |row_index: usize| {
                shard.log.rows[row_index].is_error() && repeat_error_hashes.contains(&hash_row(row_index))
            };
            let effects =
                self.tuner.collect_marginal_effects(&scorer, Some(&totals.training_statistics), &is_repeat_error)?;
            let mut effects_by_hash = Vec::new();
            if let Some(effects) = effects {
                let row_indices = 0..shard.log.rows.len();
                effects_by_hash.extend(
                    row_indices
                        .filter_map(|index| Some((effects.get(index)?, index)))
                        .map(|(effect, index)| (hash_row(index), effect)),
                );
            }
            effects_by_hash.sort_by_key(|(row_hash, _)| *row_hash);
            Ok(effects_by_hash)
        })?;
        self.marginal_effects = Some(effects);
        self.session_inputs = Some(inputs);
        let stated_accept_rate = self.tuner.scenario.fallback.as_ref().and_then(|fallback| fallback.accept_rate);
        Ok((totals.traffic, stated_accept_rate.or(inputs.accept_estimates[0].map(AcceptEstimate::to_fraction))))
    }

    fn collect_activities(&self, ShardRows { log, .. }: ShardRows<'_>) -> Result<ProviderActivities> {
        let label_hashes = LabelHashes::new(log);
        let match_labels = FallbackConfig::resolve_match_labels(self.tuner.scenario.fallback.as_ref(), log)?;
        let rows_before_split = &log.rows[..log.find_row_range(self.training_period).end];
        Ok(ProviderActivities {
            by_side: [rows_before_split, &log.rows[..]]
                .map(|rows| ProviderActivity::from_rows(rows, &label_hashes, &match_labels)),
            repeat_error_hashes: self
                .find_repeat_errors(log)
                .ones()
                .map(|index| label_hashes.hash_row(index))
                .collect(),
        })
    }

    fn compute_session_totals(&self, shard: ShardRows<'_>, inputs: SessionInputs<'_>) -> Result<SessionTotals> {
        let mut totals = SessionTotals::default();
        self.map_scorers(shard, Some(inputs), |side, scorer| {
            totals.traffic[side] = scorer.compute_total_traffic();
            if let Some(model) = &scorer.session_model {
                totals.acceptance_counts[side] = model.get_acceptance_counts().clone();
                if side == 0 {
                    totals.training_statistics = model.compute_undisplaced_statistics(&scorer.label_hashes);
                }
            }
            Ok(())
        })?;
        Ok(totals)
    }

    /// The scorer of `side`, whose filter `shard` has. With `inputs` it has a session model, so `shard` must have whole
    /// sessions.
    fn build_scorer<'shard>(
        &'shard self,
        ShardRows { log, filter, .. }: ShardRows<'shard>,
        side: usize,
        inputs: Option<SessionInputs<'_>>,
    ) -> Result<Scorer<'shard>> {
        let scenario = self.tuner.scenario;
        let config = scenario.build_scoring_config();
        let availability = inputs.map(|inputs| ProviderAvailability::new(inputs.activities.by_side[side].clone()));
        let scorer = match availability {
            Some(availability) => Scorer::from_session_shard(log, filter, config, availability),
            None => Scorer::without_sessions(log, filter, config),
        };
        let mut scorer = scorer.map_err(|error| scenario.locate_error(error).with_default_kind(ErrorKind::Log))?;
        if let Some((model, inputs)) = scorer.session_model.as_mut().zip(inputs) {
            model.accept_estimate = inputs.accept_estimates[side];
        }
        Ok(scorer)
    }

    /// Calls `compute` with the index and the scorer of each side, so that only one scorer is in memory at a time.
    fn map_scorers<T>(
        &self,
        shard: ShardRows<'_>,
        inputs: Option<SessionInputs<'_>>,
        mut compute: impl FnMut(usize, &Scorer<'_>) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut results = Vec::new();
        for (side, filter) in split_filter(shard.filter, self.training_period.to).iter().enumerate() {
            results.push(compute(side, &self.build_scorer(ShardRows { filter, ..shard }, side, inputs)?)?);
        }
        Ok(results)
    }

    /// The totals of each of `rule_sets` on each side. It takes one round, or three with a session model.
    pub fn forecast_rule_sets(&self, rule_sets: &[&RuleSet]) -> Result<Vec<[ReplayTotals; SIDE_COUNT]>> {
        if rule_sets.is_empty() {
            return Ok(Vec::new());
        }
        let (partitioning, rule_sets) = self.plan_replay(rule_sets)?;
        let rule_sets = Vec::from_iter(rule_sets.iter().map(|rule_set| &**rule_set));
        let key = self.round.allocate_key("replays");
        let results = self.query(&key, partitioning, |shard| self.replay_rule_sets(shard, &rule_sets))?;
        let mut totals = results.totals.clone();
        if self.session_inputs.is_none() {
            return Ok(totals);
        }
        // Both answers have the rule sets of the training side, followed by those of the holdout.
        let partitioning = self.get_session_partitioning();
        let statistics: &Vec<SessionStatistics> =
            self.query(&format!("statistics of {key}"), partitioning, |shard| {
                let by_side = self.map_scorers(shard, self.session_inputs, |_, scorer| {
                    ReplayTrace::compute_session_statistics(scorer, &rule_sets, &results.traces)
                });
                Ok(by_side?.concat())
            })?;
        let impacts: &Vec<Impact> = self.query(&format!("impacts of {key}"), partitioning, |shard| {
            let by_side = self.map_scorers(shard, self.session_inputs, |side, scorer| {
                ReplayTrace::compute_impacts(scorer, &rule_sets, &results.traces, &statistics[side * rule_sets.len()..])
            });
            Ok(by_side?.concat())
        })?;
        for (index, impact) in impacts.iter().enumerate() {
            totals[index % rule_sets.len()][index / rule_sets.len()].impact += *impact;
        }
        Ok(totals)
    }

    fn replay_rule_sets(&self, shard: ShardRows<'_>, rule_sets: &[&RuleSet]) -> Result<ReplayResults> {
        let [training_filter, holdout_filter] = split_filter(shard.filter, self.training_period.to);
        let training_scorer = self.build_scorer(ShardRows { filter: &training_filter, ..shard }, 0, None)?;
        let holdout_scorer = self.build_scorer(ShardRows { filter: &holdout_filter, ..shard }, 1, None)?;
        let mut replayer = Replayer::new(shard.log, &training_filter);
        let mut results = ReplayResults::default();
        for rule_set in rule_sets {
            let replay = replayer.replay_rule_set(rule_set)?;
            results.totals.push([
                training_scorer.compute_replay_totals(rule_set, &replay)?,
                holdout_scorer.compute_replay_totals(rule_set, &replay)?,
            ]);
            if self.session_inputs.is_some() {
                results.traces.push(ReplayTrace::from_replay(&training_scorer, rule_set, &replay)?);
            }
        }
        Ok(results)
    }
}

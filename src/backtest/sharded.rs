//! The rounds of a sharded backtest: one for the replay, and two more to
//! [forecast sessions](crate::score::session_rounds).

use serde::{Deserialize, Serialize};
use stopsell_core::error::{Error, INTERNAL_ERROR, Result, bail};
use stopsell_log::progress::Progress;
use stopsell_log::store::{Finding, Log};

use super::evaluator::evaluate_totals;
use super::intervals::IntervalTarget;
use super::readings::compare_readings;
use super::{Backtest, RunOptions, aggregate_totals, select_detail_level};
use crate::checks;
use crate::counterfactual::customers::{AcceptanceCounts, SessionStatistics};
use crate::input::{self, ReferencedColumns};
use crate::scenario::{Scenario, ScenarioView};
use crate::score::log_summary::LogSummary;
use crate::score::scorer::Scorer;
use crate::score::session_rounds::ForecastTotals;
use crate::score::totals::{DetailLevel, ScenarioTotals};
use crate::shard::{Mergeable, ShardedJob, UNSHARDABLE};

/// The [`ShardedJob::command`] of `run` and `compare`.
pub const BACKTEST_COMMAND: &str = "backtest";

/// The merged results of the rounds so far, or the result of one shard in one round. Each round fills one field.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ShardedBacktestState {
    totals: Option<ScenarioTotals>,
    /// The second round fills both of these.
    session_statistics: Option<Vec<SessionStatistics>>,
    acceptance_counts: AcceptanceCounts,
    forecasts: Option<ForecastTotals>,
    /// The same rounds in the second reading of each ambiguous finding.
    alternatives: Vec<(Finding, Self)>,
}

impl Mergeable for ShardedBacktestState {
    fn merge(&mut self, mut other: Self) -> Result<()> {
        let mut alternatives = std::mem::take(&mut self.alternatives);
        let mut addends = std::mem::take(&mut other.alternatives);
        // A finding may be in only some shards. In the others, both readings are the literal one.
        for (finding, _) in &addends {
            if find_alternative(&alternatives, finding).is_none() {
                alternatives.push((finding.clone(), self.clone()));
            }
        }
        for (finding, state) in &mut alternatives {
            let addend = find_alternative(&addends, finding).map(|index| addends.swap_remove(index).1);
            state.merge(addend.unwrap_or_else(|| other.clone()))?;
        }
        self.alternatives = alternatives;
        match (&mut self.totals, other.totals) {
            (Some(left), Some(right)) => left.merge(right)?,
            (left, right) => *left = left.take().or(right),
        }
        match (&mut self.session_statistics, other.session_statistics) {
            (Some(left), Some(right)) => left.iter_mut().zip(right).for_each(|(left, right)| left.merge(right)),
            (left, right) => *left = left.take().or(right),
        }
        self.acceptance_counts.merge(other.acceptance_counts);
        match (&mut self.forecasts, other.forecasts) {
            (Some(left), Some(right)) => left.merge(right),
            (left, right) => *left = left.take().or(right),
        }
        Ok(())
    }

    fn log_summaries_mut(&mut self) -> Vec<&mut LogSummary> {
        self.totals.iter_mut().map(|totals| &mut totals.log_summary).collect()
    }
}

fn find_alternative(alternatives: &[(Finding, ShardedBacktestState)], finding: &Finding) -> Option<usize> {
    alternatives.iter().position(|(known, _)| known.diagnostic.code == finding.diagnostic.code)
}

pub fn check_forecast_is_shardable(scenario: &Scenario) -> Result<()> {
    if scenario.forecasts() && scenario.declares_censoring() {
        bail!(
            UNSHARDABLE,
            "the log cannot be split into shards: with `log.session` or `fallback`, the calls that a live rule set \
                 blocked are reconstructed from the whole log"
        );
    }
    Ok(())
}

impl ShardedBacktestState {
    /// The job of the next round, which is sharded by provider for the replay and by session afterwards.
    pub fn build_next_job(&self, scenario: &Scenario, first_job: &ShardedJob) -> Result<ShardedJob> {
        check_forecast_is_shardable(scenario)?;
        let job = first_job.to_next_round(self);
        Ok(match &self.totals {
            None => job.with_provider_sharding(),
            Some(totals) => job.with_session_sharding(scenario, totals.log_summary.has_hotel),
        })
    }

    /// Runs the next round on `log`, which is one shard.
    pub fn run_shard_round(&self, scenario: &Scenario, log: &Log, progress: &dyn Progress) -> Result<Self> {
        self.run_round_for_view(scenario.as_view(), log, progress)
    }

    pub fn run_round_for_view(&self, view: ScenarioView<'_>, log: &Log, progress: &dyn Progress) -> Result<Self> {
        let mut result = self.run_round_for_reading(view, log, progress)?;
        let initial_state = Self::default();
        let list_findings = |totals: &ScenarioTotals| {
            checks::list_ambiguous_findings(view, &totals.log_summary, totals.rule_sets.iter())
        };
        // Only the first round has totals, and only the later ones have a state.
        let new_findings = result.totals.as_ref().map_or_default(list_findings);
        let known_alternatives = self.alternatives.iter().map(|(finding, state)| (finding, state));
        for (finding, state) in new_findings.iter().map(|finding| (finding, &initial_state)).chain(known_alternatives) {
            let Some(reading) = &finding.reading else { continue };
            let log = input::apply_reading(view.scenario, log, reading)?;
            result.alternatives.push((finding.clone(), state.run_round_for_reading(view, &log, progress)?));
        }
        Ok(result)
    }

    fn run_round_for_reading(&self, view: ScenarioView<'_>, log: &Log, progress: &dyn Progress) -> Result<Self> {
        let Some(totals) = &self.totals else {
            let totals = aggregate_totals(view, log, DetailLevel::Shard, None, progress)?;
            return Ok(Self { totals: Some(totals), ..Self::default() });
        };
        let evaluation_filter = view.build_evaluation_filter(log)?;
        let availability = totals.build_fallback_availability();
        let mut scorer =
            Scorer::from_session_shard(log, &evaluation_filter, view.scenario.build_scoring_config(), availability)?;
        if self.session_statistics.is_none() {
            let session_statistics = totals.compute_session_statistics(&scorer, view.rule_sets)?;
            let acceptance_counts =
                scorer.session_model.as_ref().map_or_default(|model| model.get_acceptance_counts().clone());
            return Ok(Self { session_statistics: Some(session_statistics), acceptance_counts, ..Self::default() });
        }
        if let Some(model) = &mut scorer.session_model {
            // The estimate from all shards replaces this shard's own.
            model.accept_estimate = self.acceptance_counts.estimate_accept_rate();
        }
        let session_statistics = self.session_statistics.as_deref().unwrap_or_default();
        let forecasts = totals.compute_forecasts(&scorer, view.rule_sets, session_statistics)?;
        Ok(Self { forecasts: Some(forecasts), ..Self::default() })
    }

    /// Whether the last round is merged. It also runs the log checks, so that an invalid log fails after one round.
    pub fn is_finished(&self, scenario: &Scenario) -> Result<bool> {
        self.is_finished_for_view(scenario.as_view())
    }

    pub fn is_finished_for_view(&self, view: ScenarioView<'_>) -> Result<bool> {
        let Some(totals) = &self.totals else { return Ok(false) };
        input::check_log(view, &ReferencedColumns::from_view(view), &totals.log_summary)?;
        Ok(!view.scenario.forecasts() || self.forecasts.is_some())
    }

    pub fn into_backtest(self, scenario: &Scenario, options: RunOptions) -> Result<Backtest> {
        let view = scenario.as_view();
        Ok(Backtest { options, ..self.evaluate_view(view, select_detail_level(view, options))? })
    }

    pub fn evaluate_view(mut self, view: ScenarioView<'_>, detail_level: DetailLevel) -> Result<Backtest> {
        let mut alternatives = std::mem::take(&mut self.alternatives);
        let mut backtest = evaluate_totals(view, self.into_totals(detail_level)?, IntervalTarget::LongRun)?;
        compare_readings(view, &mut backtest, |finding, _| {
            let state = find_alternative(&alternatives, finding).map(|index| alternatives.swap_remove(index).1);
            state.map(|state| state.into_totals(detail_level)).transpose()
        })?;
        Ok(backtest)
    }

    fn into_totals(self, detail_level: DetailLevel) -> Result<ScenarioTotals> {
        let mut totals = self.totals.ok_or_else(|| Error::from_code(INTERNAL_ERROR, "no round has been merged"))?;
        if let Some(forecasts) = self.forecasts {
            totals.add_forecasts(forecasts);
            totals.accept_estimate = self.acceptance_counts.estimate_accept_rate();
        }
        totals.finalize_merge(detail_level);
        Ok(totals)
    }
}

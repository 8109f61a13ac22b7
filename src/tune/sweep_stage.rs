//! The stage of tuning that replays the candidates and selects one.
//!
//! The *listed* rule sets are those that are known before the log is read: the scenario's, followed by the grid's.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Mutex;

use stopsell_core::error::Result;
use stopsell_core::rule_set::RuleSet;
use stopsell_core::units::{Period, Time};
use stopsell_log::progress::Progress;
use stopsell_log::store::Log;

use super::analysis::RecommendationAnalysis;
use super::finalists::confirm_finalists;
use super::guard::{GuardSearch, build_budget_fallback};
use super::native::{export_trial, find_native_kind, recommend_native_trial};
use super::precision_recall::PrecisionRecallCurve;
use super::ranking_model::RankingModel;
use super::runner::TrialRunner;
use super::selector::{ForecastBasis, RELATIVE_TIE_TOLERANCE, Selector};
use super::stages::split_filter;
use super::trial::{Disqualification, Trial, TrialOrigin};
use super::tuning_log::{ForecastSettings, SweepSummary, TuningLog, WholeLog};
use super::{CandidateSelection, Tuner, top_candidates};
use crate::backtest::build_scorer;
use crate::counterfactual::customers::{SessionStatistics, find_repeat_errors};
use crate::metrics::pricing::RowPrices;
use crate::replay::sweep::{MarginalEffects, SegmentBoundaries, Sweep};
use crate::replay::{EvaluationFilter, ReplayCache, SegmentTotals};
use crate::score::scorer::Scorer;

pub struct SweepResult {
    pub selection: CandidateSelection,
    pub precision_recall_curve: Option<PrecisionRecallCurve>,
    /// For the backtest of the holdout.
    pub replay_cache: ReplayCache,
}

impl Tuner<'_> {
    /// [`Self::run_sweep`] on a log that is in memory.
    pub(super) fn sweep_whole_log(
        &self,
        log: &Log,
        filter: &EvaluationFilter,
        training_period: Period,
        progress: &dyn Progress,
    ) -> Result<SweepResult> {
        let _span = tracing::debug_span!("sweep").entered();
        let split_time = training_period.to;
        // The training forecast uses only rows before the split, so that the holdout cannot leak into the selection.
        let [training_filter, holdout_filter] = split_filter(filter, split_time);
        let rows_before_split = &log.rows[..log.find_row_range(training_period).end];
        let scorers = [
            build_scorer(self.scenario, log, rows_before_split, &training_filter)?,
            build_scorer(self.scenario, log, &log.rows, &holdout_filter)?,
        ];
        let repeat_errors = find_repeat_errors(log, split_time);
        let is_repeat_error = |row_index: usize| repeat_errors.contains(row_index);
        let marginal_effects = self.collect_marginal_effects(&scorers[0], None, &is_repeat_error)?;
        let sweep = Sweep {
            log,
            evaluation_filter: filter,
            boundaries: SegmentBoundaries::from_training_period(training_period),
            repeat_errors: &repeat_errors,
            marginal_effects: marginal_effects.as_ref(),
            index_pool: &Mutex::default(),
            progress,
        };
        let forecast_settings = (!scorers.iter().all(Scorer::is_row_by_row)).then(|| {
            let accept_rate = scorers[0].session_model.as_ref().and_then(|model| model.get_accept_rate());
            ForecastSettings {
                ranking_model: RankingModel::new(log.has_sessions(), self.scenario.fallback.as_ref()),
                basis: ForecastBasis { traffic: scorers.each_ref().map(Scorer::compute_total_traffic) },
                budget_fallback: build_budget_fallback(self.scenario, accept_rate),
            }
        });
        let whole_log = WholeLog { sweep, scorers: &scorers, cached_replay: RefCell::default() };
        let result = self.run_sweep(TuningLog::Whole(&whole_log), forecast_settings.as_ref(), training_period)?;
        let replay_cache =
            ReplayCache { replay: whole_log.cached_replay.take(), key_groups_pool: sweep.take_index_pool() };
        Ok(SweepResult { replay_cache, ..result })
    }

    /// `forecast_settings` are set if the selection compares forecasts.
    pub(super) fn run_sweep(
        &self,
        log: TuningLog<'_>,
        forecast_settings: Option<&ForecastSettings>,
        training_period: Period,
    ) -> Result<SweepResult> {
        let split_time = training_period.to;
        let tuner = self.with_budget_fallback(forecast_settings);
        let stage = if self.grid.is_some() { "Trying the grid" } else { "Replaying the scenario's rule sets" };
        // In shards, these queries are one round.
        let summary = log.query("sweep summary", |sweep| Ok(SweepSummary::from_sweep(sweep)));
        let listed_totals = log.replay_candidates(stage, &Vec::from_iter(tuner.iter_listed_rule_sets()));
        let summary: SweepSummary = *summary?;
        let trials = tuner.build_listed_trials(&listed_totals?, split_time);

        let ranking_model = forecast_settings.map_or(RankingModel::Rows, |settings| settings.ranking_model);
        let mut selection = CandidateSelection {
            split_time,
            totals: summary.totals,
            trials,
            objective: self.objective,
            economics: self.scenario.economics.clone(),
            ranking_model,
            forecast_basis: forecast_settings.map(|settings| settings.basis),
            recommended_index: None,
            native_config: None,
            is_grid: self.grid.is_some(),
            analysis: RecommendationAnalysis::default(),
        };
        let mut precision_recall_curve = None;
        let selector = Selector::new(&summary.totals, self.scenario.economics.as_ref(), ranking_model)
            .with_budget_margin(selection.is_grid || self.is_native_search());
        let mut runner = TrialRunner::new(self, log, &summary, selector, training_period, selection.trials);
        if self.grid.is_none() {
            self.search_each_kind(&mut runner)?;
            if let Some(column) = &self.score_column {
                precision_recall_curve = PrecisionRecallCurve::from_holdout(&runner, column)?;
            }
        }
        selection.recommended_index = self.recommend_trial(&mut runner, forecast_settings)?;
        selection.analysis = self.analyze_recommendation(&runner, forecast_settings, selection.recommended_index)?;
        if let Some(index) = selection.recommended_index {
            selection.native_config = export_trial(&runner, &runner.trials[index])?;
        }
        selection.trials = runner.trials;
        Ok(SweepResult { selection, precision_recall_curve, replay_cache: ReplayCache::default() })
    }

    /// The effects of the training rows. No trial is ranked on the holdout, so its rows get none. `None` without a
    /// session model. In a shard, `merged_statistics` are those of all shards.
    pub(super) fn collect_marginal_effects(
        &self,
        training_scorer: &Scorer<'_>,
        merged_statistics: Option<&SessionStatistics>,
        is_repeat_error: &(impl Fn(usize) -> bool + Sync),
    ) -> Result<Option<MarginalEffects>> {
        let Scorer { log, session_model: Some(model), label_hashes, config, .. } = training_scorer else {
            return Ok(None);
        };
        let prices =
            config.economics.map(|economics| RowPrices::from_log(log, config.pricing, economics, model.no_provider));
        let prices = prices.transpose()?.unwrap_or_default();
        let is_profile_blockable = self.find_blockable_profiles(log)?;
        let is_blockable = |row_index: usize| {
            is_profile_blockable[log.rows[row_index].profile() as usize] && !is_repeat_error(row_index)
        };
        let mut effects = MarginalEffects::new(log.rows.len());
        let statistics =
            merged_statistics.cloned().unwrap_or_else(|| model.compute_undisplaced_statistics(label_hashes));
        model.collect_marginal_effects(label_hashes, &statistics, &prices, &is_blockable, &mut effects);
        Ok(Some(effects))
    }

    /// Whether each profile passes the `only` and `except` of a rule of the grid, or else those that are pinned.
    fn find_blockable_profiles(&self, log: &Log) -> Result<Vec<bool>> {
        let grid_rules = self.list_grid_candidates().iter().flat_map(|rule_set| &rule_set.rules);
        let wirings =
            grid_rules.map(|rule| rule.wiring()).chain(self.grid.is_none().then_some(&self.config.pinned_wiring));
        let mut is_blockable = vec![false; log.iter_profile_ids().len()];
        for (only, except) in BTreeSet::from_iter(wirings.map(|wiring| (&wiring.only, &wiring.except))) {
            for (is_blockable, is_selected) in is_blockable.iter_mut().zip(log.select_profiles(only, except)?) {
                *is_blockable |= is_selected;
            }
        }
        Ok(is_blockable)
    }

    pub(super) fn search_each_kind(&self, runner: &mut TrialRunner<'_>) -> Result<()> {
        runner.prefetch_key_statistics()?;
        runner.start_sampling();
        runner.settings.min_relative_gain = if runner.row_sampler.is_some() { RELATIVE_TIE_TOLERANCE } else { 0.0 };
        for kind in &self.kinds {
            let _span = tracing::debug_span!("search", kind = kind.name()).entered();
            kind.search(runner)?;
        }
        // On estimates first, so that the finalists are among the trials that pass.
        self.test_latency_sensitivity(runner)?;
        confirm_finalists(runner)?;
        self.test_latency_sensitivity(runner)
    }

    fn test_latency_sensitivity(&self, runner: &mut TrialRunner<'_>) -> Result<()> {
        if self.scenario.is_latency_missing() {
            top_candidates::disqualify_latency_sensitive(runner, runner.selector)?;
        }
        Ok(())
    }

    pub(super) fn recommend_trial(
        &self,
        runner: &mut TrialRunner<'_>,
        forecast_settings: Option<&ForecastSettings>,
    ) -> Result<Option<usize>> {
        let selector = runner.selector.with_forecast_basis(forecast_settings.map(|settings| settings.basis));
        if forecast_settings.is_some() {
            top_candidates::forecast_trials(runner, top_candidates::select_trials_to_forecast(runner))?;
            if self.grid.is_none() && self.scenario.is_latency_missing() {
                top_candidates::disqualify_latency_sensitive(runner, selector)?;
            }
        }
        if self.is_native_search() {
            return recommend_native_trial(runner, selector, forecast_settings.is_some());
        }
        let recommended_index = match self.grid {
            Some(_) => GuardSearch { runner, selector, forecast_settings }.recommend_listed_trial()?,
            None => GuardSearch { runner, selector, forecast_settings }.recommend_trial()?,
        };
        let recommended_index = self.confirm_recommendation(&runner.trials, selector, recommended_index);
        tracing::debug!(trial_count = runner.trials.len(), recommended_index, "finished the selection");
        Ok(recommended_index)
    }

    fn iter_listed_rule_sets(&self) -> impl Iterator<Item = &RuleSet> {
        self.scenario.rule_sets.iter().chain(self.list_grid_candidates())
    }

    fn build_listed_trials(&self, totals: &[SegmentTotals], split_time: Time) -> Vec<Trial> {
        let build_trial = |(index, (rule_set, &segment_totals)): (usize, (&RuleSet, &SegmentTotals))| {
            let is_user_defined = index < self.scenario.rule_sets.len();
            let disqualification = if is_user_defined && !self.is_eligible(rule_set, split_time) {
                Some(Disqualification::Ineligible)
            } else if self.has_excluded_streak(rule_set) {
                Some(Disqualification::AmbiguousStreaks)
            } else if self.scenario.is_latency_missing() && top_candidates::has_block_shorter_than_latency(rule_set) {
                Some(Disqualification::LatencySensitive)
            } else {
                None
            };
            let origin = if is_user_defined { TrialOrigin::UserDefined } else { TrialOrigin::Searched };
            Trial { origin, disqualification, segment_totals, ..Trial::new(rule_set.clone()) }
        };
        self.iter_listed_rule_sets().zip(totals).enumerate().map(build_trial).collect()
    }

    /// Whether a user-defined rule set may be recommended. See [`Disqualification::Ineligible`].
    fn is_eligible(&self, rule_set: &RuleSet, split_time: Time) -> bool {
        let pins = &self.config.pinned_wiring_spec;
        let has_pins = rule_set.iter_specs().all(|spec| pins.clone().with_defaults(&spec.wiring) == spec.wiring);
        let was_fitted_on_holdout =
            rule_set.rules.iter().filter_map(|rule| rule.fitted_on()).any(|period| period.to > split_time);
        let is_runnable =
            !self.is_native_search() || find_native_kind(rule_set).is_some_and(|kind| self.kinds.contains(&kind));
        (rule_set.serialize_rules().is_some() || *pins == Default::default())
            && is_runnable
            && has_pins
            && !was_fitted_on_holdout
    }
}

//! The log as a search reads it, which is either in memory or in shards.

use std::borrow::Cow;
use std::cell::RefCell;

use serde::{Deserialize, Serialize};
use stopsell_core::column_role::ColumnRole;
use stopsell_core::error::{Result, bail};
use stopsell_core::guard::BudgetFallback;
use stopsell_core::rule_set::RuleSet;
use stopsell_core::units::{Span, Time};
use stopsell_log::progress::Progress;
use stopsell_log::store::compute_gcd;

use super::answers::AnswerValue;
use super::ranking_model::RankingModel;
use super::round::Partitioning;
use super::selector::ForecastBasis;
use super::sharded_log::{MAX_WHOLE_LOG_ROW_COUNT, ShardedLog};
use crate::replay::sweep::Sweep;
use crate::replay::{CachedReplay, Replayer, SegmentTotals};
use crate::score::ablation::ReplayTotals;
use crate::score::scorer::Scorer;
use crate::shard::UNSHARDABLE;

/// In shards, any method that returns a `Result` may be [pending](super::round).
#[derive(Clone, Copy)]
pub enum TuningLog<'a> {
    Whole(&'a WholeLog<'a>),
    Sharded(&'a ShardedLog<'a>),
}

pub struct WholeLog<'a> {
    pub sweep: Sweep<'a>,
    /// The scorers of the training period and of the holdout.
    pub scorers: &'a [Scorer<'a>; 2],
    /// The full replay of the likely recommendation, which the backtest of the holdout reuses.
    pub cached_replay: RefCell<Option<CachedReplay>>,
}

/// The inputs of a selection that compares forecasts, and not the counts of the blocked rows.
pub struct ForecastSettings {
    pub ranking_model: RankingModel,
    pub basis: ForecastBasis,
    /// The default `fallback` of a budget guard.
    pub budget_fallback: Option<BudgetFallback>,
}

/// The properties of the log that do not depend on any candidate.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct SweepSummary {
    /// The totals of blocking every scored row.
    pub totals: SegmentTotals,
    pub row_count: usize,
    pub row_count_after_scored_period: usize,
    pub last_scored_time: Option<Time>,
    /// See [`Log::compute_clock_step`](stopsell_log::store::Log::compute_clock_step).
    pub clock_step: Span,
    /// The time of any row, from which the steps of two shards are aligned.
    clock_origin: Option<Time>,
    pub has_provider_column: bool,
    pub has_hotel_column: bool,
}

impl SweepSummary {
    pub fn from_sweep(sweep: Sweep<'_>) -> Self {
        let Sweep { log, evaluation_filter, .. } = sweep;
        Self {
            totals: sweep.compute_log_totals(),
            row_count: log.rows.len(),
            row_count_after_scored_period: log.rows.len() - log.find_row_range(evaluation_filter.period).end,
            last_scored_time: evaluation_filter.iter_rows(log).next_back().map(|row| row.time),
            clock_step: log.compute_clock_step(),
            clock_origin: log.rows.first().map(|row| row.time),
            has_provider_column: log.find_label_index(ColumnRole::Provider.name()).is_ok(),
            has_hotel_column: log.find_label_index(ColumnRole::Hotel.name()).is_ok(),
        }
    }

    /// Whether a sharded search would put the whole log in one shard, to replay a guard that needs it.
    pub fn fits_one_shard(&self) -> bool {
        self.row_count as u64 <= MAX_WHOLE_LOG_ROW_COUNT
    }

    pub fn merge(&mut self, other: Self) -> Result<()> {
        self.totals += other.totals;
        self.row_count += other.row_count;
        self.row_count_after_scored_period += other.row_count_after_scored_period;
        self.last_scored_time = self.last_scored_time.max(other.last_scored_time);
        let origin_offset = self.clock_origin.zip(other.clock_origin).map_or(0, |(left, right)| left - right);
        self.clock_step = compute_gcd(compute_gcd(self.clock_step, other.clock_step), origin_offset);
        self.clock_origin = self.clock_origin.or(other.clock_origin);
        self.has_provider_column |= other.has_provider_column;
        self.has_hotel_column |= other.has_hotel_column;
        Ok(())
    }
}

impl<'a> TuningLog<'a> {
    pub fn get_progress(self) -> &'a dyn Progress {
        match self {
            Self::Whole(log) => log.sweep.progress,
            Self::Sharded(log) => log.progress,
        }
    }

    /// The result of `compute` on the whole log, or its merge over shards of whole keys. `key` identifies the query.
    pub fn query<T: AnswerValue>(self, key: &str, compute: impl FnOnce(Sweep<'_>) -> Result<T>) -> Result<Cow<'a, T>> {
        match self {
            Self::Whole(log) => compute(log.sweep).map(Cow::Owned),
            Self::Sharded(log) => log.query_sweep(key, Partitioning::Keys, compute).map(Cow::Borrowed),
        }
    }

    /// For a statistic that cannot be merged.
    pub fn get_whole_sweep(self) -> Result<Sweep<'a>> {
        match self {
            Self::Whole(log) => Ok(log.sweep),
            Self::Sharded(_) => bail!(UNSHARDABLE, "cannot split the log into shards: a search fits a model to it"),
        }
    }

    /// If not, a replay omits the `budget` guard.
    pub fn can_replay_budget_guard(self) -> Result<bool> {
        match self {
            Self::Whole(_) => Ok(true),
            Self::Sharded(log) => log.can_replay_whole_log(),
        }
    }

    /// See [`Sweep::replay_candidates`].
    pub fn replay_candidates(self, stage: &str, rule_sets: &[&RuleSet]) -> Result<Vec<SegmentTotals>> {
        self.run_sweep(rule_sets, |sweep, rule_sets| sweep.replay_candidates(stage, rule_sets))
    }

    /// The result of `replay` on the whole log, or its elementwise sum over shards that can replay `rule_sets`.
    pub fn run_sweep(
        self,
        rule_sets: &[&RuleSet],
        replay: impl FnOnce(Sweep<'_>, &[&RuleSet]) -> Result<Vec<SegmentTotals>>,
    ) -> Result<Vec<SegmentTotals>> {
        match self {
            _ if rule_sets.is_empty() => Ok(Vec::new()),
            Self::Whole(log) => replay(log.sweep, rule_sets),
            Self::Sharded(log) => log.run_sweep(rule_sets, replay),
        }
    }

    /// [`Self::replay_candidates`] for one rule set that is likely to be recommended. A whole log caches its replay.
    pub fn replay_and_cache(self, stage: &str, rule_set: &RuleSet) -> Result<SegmentTotals> {
        let Self::Whole(WholeLog { sweep, scorers: [_, holdout_scorer], cached_replay }) = self else {
            return Ok(self.replay_candidates(stage, &[rule_set])?[0]);
        };
        sweep.progress.stage(stage, 0);
        let mut replayer = Replayer::new(sweep.log, holdout_scorer.evaluation_filter);
        replayer.key_groups_pool = sweep.take_index_pool();
        let replay = replayer.replay_rule_set(rule_set)?;
        let segment_totals = sweep.compute_replay_totals(&replay);
        cached_replay.replace(Some(CachedReplay { rule_set: rule_set.clone(), replay }));
        Ok(segment_totals)
    }

    /// The forecast totals of each of `rule_sets`, in the training period and in the holdout.
    pub fn forecast_rule_sets(self, rule_sets: &[&RuleSet]) -> Result<Vec<[ReplayTotals; 2]>> {
        let WholeLog { sweep, scorers: [training_scorer, holdout_scorer], cached_replay } = match self {
            Self::Whole(log) => log,
            Self::Sharded(log) => return log.forecast_rule_sets(rule_sets),
        };
        sweep.progress.stage("Forecasting the finalists", rule_sets.len() as u64);
        let cached_replay = cached_replay.borrow();
        let mut replayer = Replayer::new(sweep.log, training_scorer.evaluation_filter);
        replayer.key_groups_pool = sweep.take_index_pool();
        let mut totals = Vec::new();
        for rule_set in rule_sets {
            let replay = match &*cached_replay {
                Some(cached) if cached.rule_set.has_same_rules(rule_set) => &cached.replay,
                _ => &replayer.replay_rule_set(rule_set)?,
            };
            totals.push([
                training_scorer.compute_replay_totals(rule_set, replay)?,
                holdout_scorer.compute_replay_totals(rule_set, replay)?,
            ]);
            sweep.progress.advance(1);
        }
        Ok(totals)
    }
}

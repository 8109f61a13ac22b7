//! Aggregates the replays of a log that was recorded behind a live rule set, over several completed logs.

use fixedbitset::FixedBitSet;
use stopsell_core::error::Result;
use stopsell_log::progress::{Progress, Silent};
use stopsell_log::store::{Log, LogCompleter};

use super::run::{PriorResults, ReplayCallback, aggregate_log};
use crate::counterfactual::reconstruction::{Censoring, Reconstruction};
use crate::replay::{BlockedRowBitmap, CachedReplay, ReplayCache, Replayer};
use crate::scenario::{Scenario, ScenarioView};
use crate::score::imputations::find_central_imputation;
use crate::score::log_summary::LogSummary;
use crate::score::totals::{DetailLevel, ScenarioTotals};

/// The completed logs have about this many rows in all, within [`IMPUTATION_COUNT_RANGE`].
const IMPUTED_ROW_BUDGET: usize = 300_000;
/// Both are odd, so that one imputation is in the middle. Each imputation costs a replay of every rule set.
const IMPUTATION_COUNT_RANGE: (usize, usize) = (5, 15);

/// The number of completed logs for a log of `row_count` rows.
pub fn select_imputation_count(row_count: usize) -> usize {
    let (min_count, max_count) = IMPUTATION_COUNT_RANGE;
    (IMPUTED_ROW_BUDGET / row_count.max(1)).clamp(min_count, max_count) | 1
}

/// How the calls that the live rule set blocks are determined.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LiveDecisions {
    /// By a replay, as for any other rule set.
    Replayed,
    /// They are the hidden calls: what production did, including any late or missed block. The view must have only the
    /// live rule set.
    Production,
}

pub(super) struct ReconstructedRun<'a> {
    pub view: ScenarioView<'a>,
    pub log: &'a Log,
    pub detail_level: DetailLevel,
    pub live_decisions: LiveDecisions,
    pub progress: &'a dyn Progress,
}

impl ReconstructedRun<'_> {
    /// The metrics, blocks and breakdowns are all those of one completed log, so that they agree with each other.
    pub fn aggregate(
        &self,
        censoring: &Censoring<'_>,
        on_replay: Option<ReplayCallback<'_>>,
    ) -> Result<ScenarioTotals> {
        let Self { view, log, detail_level, progress, .. } = *self;
        let imputation_count = self.select_imputation_count();
        progress.stage("Reconstructing the blocked calls", imputation_count as u64);
        let summary = Some(censoring.summary.clone());
        let Some(reconstruction) = censoring.reconstruct(imputation_count)? else {
            let totals = aggregate_log(view, log, detail_level, None, progress, on_replay)?;
            return Ok(ScenarioTotals { reconstruction: summary, ..totals });
        };
        let mut completer = LogCompleter::new(log, &view.scenario.source.revenue_config.only);
        let imputation_level = if detail_level == DetailLevel::Report { DetailLevel::Incidents } else { detail_level };
        let mut imputations = Vec::new();
        for index in 0..imputation_count {
            imputations.push(self.aggregate_imputation(
                &reconstruction,
                &mut completer,
                index,
                imputation_level,
                None,
            )?);
            progress.advance(1);
        }
        let central_index = find_central_imputation(&imputations);
        let totals = if imputation_level == detail_level && on_replay.is_none() {
            imputations[central_index].clone()
        } else {
            progress.stage("Replaying", 0);
            self.aggregate_imputation(&reconstruction, &mut completer, central_index, detail_level, on_replay)?
        };
        let log_summary = LogSummary::from_log(log, &view.build_evaluation_filter(log)?)
            .with_fallback(view.scenario.fallback.as_ref());
        let recorded_totals =
            ScenarioTotals { log_summary, reconstruction: summary, imputations, ..ScenarioTotals::default() };
        Ok(recorded_totals.with_completed_totals(totals))
    }

    /// All shards must have the same count.
    fn select_imputation_count(&self) -> usize {
        match self.detail_level {
            DetailLevel::Shard => IMPUTATION_COUNT_RANGE.0,
            _ => select_imputation_count(self.log.rows.len()),
        }
    }

    fn aggregate_imputation(
        &self,
        reconstruction: &Reconstruction<'_>,
        completer: &mut LogCompleter<'_>,
        index: usize,
        detail_level: DetailLevel,
        on_replay: Option<ReplayCallback<'_>>,
    ) -> Result<ScenarioTotals> {
        let imputation = reconstruction.draw_imputation(index);
        let (log, blocked_indices) = completer.complete_log(&imputation.rows, &imputation.replaced_indices)?;
        drop(imputation);
        let production_replay = (self.live_decisions == LiveDecisions::Production)
            .then(|| self.replay_production(log, &blocked_indices))
            .transpose()?;
        let mut totals = aggregate_log(self.view, log, detail_level, production_replay, &Silent, on_replay)?;
        // An ablation is a replay, so it is not comparable with what production did.
        if self.live_decisions == LiveDecisions::Production {
            totals.rule_sets.iter_mut().for_each(|totals| totals.ablation_totals.clear());
        }
        Ok(totals)
    }

    /// A replay with the blocks of the live rule set, in which exactly the rows at `blocked_indices` are blocked.
    fn replay_production(&self, log: &Log, blocked_indices: &[u32]) -> Result<PriorResults> {
        let rule_set = self.view.rule_sets[0].clone();
        let live_set = self.view.scenario.recorded_behind.as_ref().map(|live| live.to_period_limited_set());
        let filter = self.view.build_evaluation_filter(log)?;
        let mut replay = Replayer::new(log, &filter).replay_rule_set(live_set.as_ref().unwrap_or(&rule_set))?;
        let mut blocked_rows = FixedBitSet::with_capacity(log.rows.len());
        blocked_rows.extend(blocked_indices.iter().map(|index| *index as usize));
        replay.blocked_rows = BlockedRowBitmap(blocked_rows);
        let replay_cache = ReplayCache { replay: Some(CachedReplay { rule_set, replay }), ..ReplayCache::default() };
        Ok(PriorResults { replay_cache, gap_statistics: None })
    }
}

/// One completed log, with the median of each shared uncertainty, for a search that is too slow to repeat on several.
/// `None` if `log` hides no call.
pub fn complete_log(scenario: &Scenario, log: &Log, progress: &dyn Progress) -> Result<Option<Log>> {
    let Some(censoring) = Censoring::from_log(log, scenario.recorded_behind.as_ref())? else { return Ok(None) };
    progress.stage("Reconstructing the blocked calls", 0);
    let Some(reconstruction) = censoring.reconstruct(1)? else { return Ok(None) };
    let imputation = reconstruction.draw_imputation(0);
    let mut completer = LogCompleter::new(log, &scenario.source.revenue_config.only);
    completer.complete_log(&imputation.rows, &imputation.replaced_indices)?;
    Ok(Some(completer.into_log()))
}

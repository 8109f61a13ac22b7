//! Converts the decisions of a replay to the impact of its rule set.

use std::collections::BTreeMap;

use stopsell_core::error::Result;
use stopsell_core::rule_set::RuleSet;
use stopsell_core::units::Time;
use stopsell_log::store::{Log, Row};

use super::ablation::ReplayTotals;
use super::blocks::KeyValuesCache;
use super::breakdowns::{BreakdownsBuilder, PairSelection, Tradeoff};
use crate::counterfactual::availability::{
    BlockId, BlockIndex, PartialKeyResolver, ProviderActivity, ProviderAvailability,
};
use crate::counterfactual::customers::{FallbackConfig, SessionForecast, SessionModel};
use crate::metrics::pricing::{PricingConfig, RowPrices};
use crate::metrics::stable_hash::LabelHashes;
use crate::metrics::{Economics, Impact, ImpactContribution, UnscoredCounts};
use crate::replay::row_visitor::visit_rows;
use crate::replay::{BlockRecord, Counts, EvaluationFilter, Replay, Replayer};

/// The settings of a scenario that affect scoring.
#[derive(Clone, Copy)]
pub struct ScoringConfig<'a> {
    pub fallback: Option<&'a FallbackConfig>,
    pub economics: Option<&'a Economics>,
    pub pricing: &'a PricingConfig,
    /// The totals before this time, and from it on, are also kept apart.
    pub split_time: Option<Time>,
}

impl ScoringConfig<'_> {
    /// `economics.recapture` states the same effect as `fallback.accept`, so either one rules out an estimate.
    pub fn estimates_accept_rate(&self) -> bool {
        self.fallback.is_none_or(|fallback| fallback.accept_rate.is_none())
            && self.economics.is_none_or(|economics| economics.recapture == 0.0)
    }
}

/// The log and the models against which every rule set of a scenario is scored.
pub struct Scorer<'a> {
    pub log: &'a Log,
    pub evaluation_filter: &'a EvaluationFilter,
    pub label_hashes: LabelHashes<'a>,
    pub config: ScoringConfig<'a>,
    prices: RowPrices<'a>,
    /// `None` without a [session forecast](Self::uses_forecast), and in a shard that is split by key.
    pub session_model: Option<SessionModel<'a>>,
}

impl<'a> Scorer<'a> {
    pub fn new(log: &'a Log, evaluation_filter: &'a EvaluationFilter, config: ScoringConfig<'a>) -> Result<Self> {
        Self::from_availability_rows(log, &log.rows, evaluation_filter, config)
    }

    /// A scorer that infers provider availability from `availability_rows` only.
    pub fn from_availability_rows(
        log: &'a Log,
        availability_rows: &[Row],
        evaluation_filter: &'a EvaluationFilter,
        config: ScoringConfig<'a>,
    ) -> Result<Self> {
        let mut scorer = Self::without_sessions(log, evaluation_filter, config)?;
        if scorer.uses_forecast() {
            let match_labels = FallbackConfig::resolve_match_labels(config.fallback, log)?;
            let activity = ProviderActivity::from_rows(availability_rows, &scorer.label_hashes, &match_labels);
            scorer = scorer.with_session_model(ProviderAvailability::new(activity))?;
        }
        Ok(scorer)
    }

    /// For a shard that is split by session. It replays nothing, and takes `availability` from the first round.
    pub fn from_session_shard(
        log: &'a Log,
        evaluation_filter: &'a EvaluationFilter,
        config: ScoringConfig<'a>,
        availability: ProviderAvailability,
    ) -> Result<Self> {
        Self::without_sessions(log, evaluation_filter, config)?.with_session_model(availability)
    }

    /// A scorer with no session model. It suits a shard that is split by the rules' keys: its sessions are incomplete,
    /// so later rounds score them.
    pub fn without_sessions(
        log: &'a Log,
        evaluation_filter: &'a EvaluationFilter,
        config: ScoringConfig<'a>,
    ) -> Result<Self> {
        let no_provider = config.fallback.map_or_default(|fallback| fallback.no_provider);
        let prices = match config.economics {
            Some(economics) => RowPrices::from_log(log, config.pricing, economics, no_provider)?,
            None => RowPrices::default(),
        };
        let label_hashes = LabelHashes::new(log);
        Ok(Self { log, evaluation_filter, label_hashes, config, prices, session_model: None })
    }

    fn with_session_model(self, availability: ProviderAvailability) -> Result<Self> {
        let model = SessionModel::from_log(
            &self.label_hashes,
            self.evaluation_filter,
            self.config.fallback,
            self.config.estimates_accept_rate(),
            availability,
        )?;
        Ok(Self { session_model: Some(model), ..self })
    }

    /// Whether lost revenue comes from the session forecast. Otherwise it is the revenue of the blocked rows.
    pub fn uses_forecast(&self) -> bool {
        self.log.has_sessions() || self.config.fallback.is_some()
    }

    /// Whether the counts of the blocked rows determine the impact, so that a [sweep](crate::replay::sweep) is exact.
    pub fn is_row_by_row(&self) -> bool {
        !self.uses_forecast() && self.prices.is_uniform()
    }

    /// The trade-off of each block of `rule_set`. `None` if that is just the counts of the rows that the block covers.
    pub fn compute_tradeoffs_by_block(&self, rule_set: &RuleSet) -> Result<Option<BTreeMap<BlockId, Tradeoff>>> {
        if !self.uses_forecast() {
            return Ok(None);
        }
        let replay = Replayer::new(self.log, self.evaluation_filter).replay_rule_set(rule_set)?;
        let block_index = BlockIndex::from_replay(&self.label_hashes, rule_set, &replay)?;
        let key_resolver = PartialKeyResolver::new(&self.label_hashes, rule_set)?;
        let mut breakdowns = BreakdownsBuilder::new(self, &[], None, Some((&block_index, &key_resolver)));
        self.for_each_contribution(rule_set, &replay, |contribution| breakdowns.add_contribution(&contribution))?;
        Ok(breakdowns.build(&mut KeyValuesCache::default(), PairSelection::Top).by_block)
    }

    /// Calls `visit` with each term of the impact of `replay`: first the blocked rows in order, then the forecast.
    pub fn for_each_contribution(
        &self,
        rule_set: &RuleSet,
        replay: &Replay,
        mut visit: impl FnMut(ImpactContribution),
    ) -> Result<()> {
        let uses_forecast = self.uses_forecast();
        visit_rows(self.log, replay.blocked_rows.iter_indices(), true, |row_index| {
            let row = &self.log.rows[row_index];
            let counts = Counts::from_row(row);
            let missing_revenue_count = u64::from(row.is_revenue_missing());
            let impact = match self.evaluation_filter.includes(row) {
                true if uses_forecast => Impact { blocked: counts, missing_revenue_count, ..Impact::default() },
                true => Impact { missing_revenue_count, ..Impact::from_blocked_counts(counts) },
                false if !self.evaluation_filter.period.contains(row.time) => return,
                false => Impact { unscored: UnscoredCounts::from_counts(counts), ..Impact::default() },
            };
            let contribution = ImpactContribution { row_index, blocked_row_index: row_index, impact };
            visit(self.apply_prices(contribution));
        });
        if let Some(session_model) = &self.session_model {
            let _span = tracing::debug_span!("forecast", rule_set = %rule_set.name).entered();
            let forecast = SessionForecast::new(session_model, &self.label_hashes, replay.blocked_rows.iter_indices());
            let block_index = BlockIndex::from_replay(&self.label_hashes, rule_set, replay)?;
            let key_resolver = PartialKeyResolver::new(&self.label_hashes, rule_set)?;
            let statistics = forecast.compute_session_statistics(&block_index, &key_resolver);
            forecast.for_each_contribution(&statistics, &block_index, &key_resolver, |contribution| {
                visit(self.apply_prices(contribution));
            });
        }
        Ok(())
    }

    /// Applies the prices of the row that `contribution` is attributed to.
    #[inline]
    pub(super) fn apply_prices(&self, mut contribution: ImpactContribution) -> ImpactContribution {
        self.prices.apply_to_impact(&self.log.rows[contribution.row_index], &mut contribution.impact);
        contribution
    }

    /// The blocks that start in the scored period.
    pub fn iter_scored_blocks<'replay>(
        &self,
        replay: &'replay Replay,
    ) -> impl Iterator<Item = &'replay BlockRecord> + use<'replay> {
        let period = self.evaluation_filter.period;
        replay.blocks.iter().filter(move |record| period.contains(record.block.start))
    }

    pub fn compute_replay_totals(&self, rule_set: &RuleSet, replay: &Replay) -> Result<ReplayTotals> {
        let mut impact = Impact::default();
        self.for_each_contribution(rule_set, replay, |contribution| impact += contribution.impact)?;
        Ok(ReplayTotals { block_count: self.iter_scored_blocks(replay).count() as u64, impact })
    }
}

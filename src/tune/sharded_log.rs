//! A log in shards, as a search reads it: sweeps whose totals are merged, and the guards that shards cannot replay.

use std::borrow::Cow;
use std::cell::OnceCell;

use fixedbitset::FixedBitSet;
use stopsell_core::error::{Result, bail};
use stopsell_core::rule::search::MarginalEffect;
use stopsell_core::rule_set::RuleSet;
use stopsell_core::units::{Period, Time};
use stopsell_log::progress::Progress;
use stopsell_log::store::Log;

use super::Tuner;
use super::answers::AnswerValue;
use super::round::{Partitioning, Round, ShardRows};
use super::sharded_forecast::SessionInputs;
use crate::counterfactual::customers::{RetrySample, list_repeat_errors};
use crate::metrics::stable_hash::{LabelHashes, StableHash};
use crate::replay::SegmentTotals;
use crate::replay::sweep::{MarginalEffects, SegmentBoundaries, Sweep};
use crate::score::log_summary::LogSummary;
use crate::shard::{ShardedJob, UNSHARDABLE};

/// A log of at most this many rows is put in one shard for the rounds that replay a guard which needs the whole log.
pub const MAX_WHOLE_LOG_ROW_COUNT: u64 = 4_000_000;

pub struct ShardedLog<'a> {
    pub tuner: &'a Tuner<'a>,
    job: &'a ShardedJob,
    pub round: &'a Round<'a>,
    pub log_summary: &'a LogSummary,
    /// The recorded rows of all shards.
    row_count: u64,
    pub training_period: Period,
    pub progress: &'a dyn Progress,
    /// See [`RetrySample::identifies_customers`].
    pub has_repeat_errors: bool,
    /// Set by [`Self::load_forecast_inputs`] if the scenario has a session model, as is `marginal_effects`.
    pub session_inputs: Option<SessionInputs<'a>>,
    /// Sorted by row hash.
    pub marginal_effects: Option<&'a [(StableHash, MarginalEffect)]>,
    /// The repeat errors and the marginal effects of this shard's rows, which the sweeps of one round share.
    row_annotations: OnceCell<(FixedBitSet, Option<MarginalEffects>)>,
}

/// `time_sketch` is the merged result of [`RetrySample::sketch_times`].
pub fn query_retry_sample<'a>(round: &Round<'a>, time_sketch: &[Time]) -> Result<&'a RetrySample> {
    round.query("retry sample", Partitioning::Keys, |shard| Ok(RetrySample::from_shard(shard.log, time_sketch)))
}

impl<'a> ShardedLog<'a> {
    pub fn new(
        tuner: &'a Tuner<'a>,
        job: &'a ShardedJob,
        round: &'a Round<'a>,
        log_summary: &'a LogSummary,
        row_count: u64,
        training_period: Period,
        progress: &'a dyn Progress,
    ) -> Self {
        Self {
            tuner,
            job,
            round,
            log_summary,
            row_count,
            training_period,
            progress,
            has_repeat_errors: false,
            session_inputs: None,
            marginal_effects: None,
            row_annotations: OnceCell::new(),
        }
    }

    pub fn get_session_partitioning(&self) -> Partitioning {
        Partitioning::Sessions { has_hotel: self.log_summary.has_hotel }
    }

    /// [`Round::query`], which also checks that a round for the whole log got it.
    pub fn query<T: AnswerValue>(
        &self,
        key: &str,
        partitioning: Partitioning,
        compute: impl FnOnce(ShardRows<'a>) -> Result<T>,
    ) -> Result<&'a T> {
        self.round.query(key, partitioning, |shard| {
            let row_count = shard.recorded_log.rows.len() as u64;
            if partitioning == Partitioning::WholeLog && row_count != 0 && row_count != self.row_count {
                bail!(UNSHARDABLE, "this round has no partition columns, so one shard must have all the rows");
            }
            compute(shard)
        })
    }

    pub fn query_sweep<T: AnswerValue>(
        &self,
        key: &str,
        partitioning: Partitioning,
        compute: impl FnOnce(Sweep<'_>) -> Result<T>,
    ) -> Result<&'a T> {
        self.query(key, partitioning, |ShardRows { log, filter, .. }| {
            let (repeat_errors, marginal_effects) = self.row_annotations.get_or_init(|| {
                (self.find_repeat_errors(log), self.marginal_effects.map(|effects| join_marginal_effects(log, effects)))
            });
            compute(Sweep {
                log,
                evaluation_filter: filter,
                boundaries: SegmentBoundaries::from_training_period(self.training_period),
                repeat_errors,
                marginal_effects: marginal_effects.as_ref(),
                index_pool: &Default::default(),
                progress: self.progress,
            })
        })
    }

    /// `log` is a shard of whole keys.
    pub fn find_repeat_errors(&self, log: &Log) -> FixedBitSet {
        if self.has_repeat_errors { list_repeat_errors(log) } else { FixedBitSet::new() }
    }

    /// See [`TuningLog::run_sweep`](super::tuning_log::TuningLog::run_sweep).
    pub fn run_sweep(
        &self,
        rule_sets: &[&RuleSet],
        replay: impl FnOnce(Sweep<'_>, &[&RuleSet]) -> Result<Vec<SegmentTotals>>,
    ) -> Result<Vec<SegmentTotals>> {
        let (partitioning, rule_sets) = self.plan_replay(rule_sets)?;
        let rule_sets = Vec::from_iter(rule_sets.iter().map(|rule_set| &**rule_set));
        let key = self.round.allocate_key("sweep");
        self.query_sweep(&key, partitioning, |sweep| replay(sweep, &rule_sets)).cloned()
    }

    /// Whether a round can have every row in one shard. A caller that splits the log itself may not allow that.
    pub fn can_replay_whole_log(&self) -> Result<bool> {
        if self.row_count > MAX_WHOLE_LOG_ROW_COUNT {
            return Ok(false);
        }
        let is_whole = |shard: ShardRows<'_>| Ok(u64::from(shard.recorded_log.rows.len() as u64 == self.row_count));
        Ok(*self.round.query("whole shard count", Partitioning::WholeLog, is_whole)? > 0)
    }

    /// The partitioning of a round that replays `rule_sets`, and the sets without the guards that it cannot replay.
    pub fn plan_replay<'set>(&self, rule_sets: &[&'set RuleSet]) -> Result<(Partitioning, Vec<Cow<'set, RuleSet>>)> {
        let can_replay = |rule_set: &RuleSet| self.job.can_replay(self.tuner.scenario, rule_set);
        let mut rule_sets = Vec::from_iter(rule_sets.iter().copied().map(Cow::Borrowed));
        if rule_sets.iter().all(|rule_set| can_replay(rule_set)) {
            return Ok((Partitioning::Keys, rule_sets));
        } else if self.can_replay_whole_log()? {
            return Ok((Partitioning::WholeLog, rule_sets));
        }
        for rule_set in rule_sets.iter_mut().filter(|rule_set| !can_replay(rule_set)) {
            let rule_set = rule_set.to_mut();
            (rule_set.guards.budget, rule_set.guards.budget_fallback) = (None, None);
            if !can_replay(rule_set) {
                rule_set.guards.keep_open = None;
            }
            if !can_replay(rule_set) {
                bail!(UNSHARDABLE, "cannot split the log into shards for this candidate: {}", rule_set.describe());
            }
        }
        Ok((Partitioning::Keys, rule_sets))
    }
}

/// Assigns each of `effects`, which are sorted by row hash, to one row of `log`. Rows with equal hashes get the same
/// decisions, so the totals do not depend on which of them has which effect.
fn join_marginal_effects(log: &Log, effects: &[(StableHash, MarginalEffect)]) -> MarginalEffects {
    let label_hashes = LabelHashes::new(log);
    let mut joined_effects = MarginalEffects::new(log.rows.len());
    let mut is_assigned = FixedBitSet::with_capacity(effects.len());
    for row_index in 0..log.rows.len() {
        let row_hash = label_hashes.hash_row(row_index);
        let first_index = effects.partition_point(|(hash, _)| *hash < row_hash);
        let mut indices = (first_index..effects.len()).take_while(|index| effects[*index].0 == row_hash);
        if let Some(index) = indices.find(|index| !is_assigned.contains(*index)) {
            is_assigned.insert(index);
            joined_effects.insert(row_index, effects[index].1);
        }
    }
    joined_effects
}

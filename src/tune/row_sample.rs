//! Estimates the training totals of candidates from a sample of a large log's rows.
//!
//! A rule reacts to the sequence of a key's calls, so the sample never thins a key. A key with few rows is in it with
//! all of them or with none, and a key with many has one unbroken window of the training period. Both choices depend
//! only on the hash of the key, so shards select the same rows as one machine.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Mutex;

use fixedbitset::FixedBitSet;
use rayon::prelude::*;
use stopsell_core::error::Result;
use stopsell_core::rule::search::{MarginalEffect, OutcomeCounts};
use stopsell_core::rule_set::RuleSet;
use stopsell_core::units::{Period, Span, Time};
use stopsell_log::store::Log;

use super::tuning_log::TuningLog;
use crate::metrics::stable_hash::LabelHashes;
use crate::replay::key_groups::KeyGroupsPool;
use crate::replay::keys::ProfileKeyMap;
use crate::replay::partitions::get_partition_columns;
use crate::replay::sweep::{MarginalEffects, Sweep};
use crate::replay::{BlockingTotals, Counts, EvaluationFilter, SegmentTotals, TRAINING_SEGMENTS};

/// A sample has at least this share of the training rows, so that a key's window can hold many blocks.
const MIN_SHARE: f64 = 0.1;
/// A larger sample saves too little time to pay for replaying the finalists again.
const MAX_SHARE: f64 = 0.5;
/// The expected numbers of rows and errors in a sample are at least these.
const MIN_ROW_COUNT: f64 = 700_000.0;
const MIN_ERROR_COUNT: f64 = 15_000.0;
/// A key with more rows is sampled by time.
const MAX_WHOLE_KEY_ROW_COUNT: usize = 10_000;

/// A copy of the sampled rows. Every stage of a search reads them again, and they are small enough for the CPU cache.
pub struct RowSample {
    log: Log,
    evaluation_filter: EvaluationFilter,
    repeat_errors: FixedBitSet,
    marginal_effects: Option<MarginalEffects>,
    index_pool: Mutex<KeyGroupsPool>,
    /// The totals of blocking all of them.
    totals: SegmentTotals,
}

/// The samples of one log or shard, one for each list of partition columns.
pub struct RowSampler {
    share: f64,
    training_period: Period,
    /// The totals of blocking every training row of the whole log.
    training_counts: Counts,
    samples: RefCell<BTreeMap<Vec<String>, Rc<RowSample>>>,
}

impl RowSampler {
    /// `None` if the training period is too small to sample. `totals` are those of blocking every scored row.
    pub fn from_totals(totals: &SegmentTotals, training_period: Period) -> Option<Self> {
        let training_counts = totals.sum_segments(TRAINING_SEGMENTS).blocked;
        let share = MIN_SHARE
            .max(MIN_ROW_COUNT / training_counts.row_count as f64)
            .max(MIN_ERROR_COUNT / training_counts.error_count as f64);
        (share <= MAX_SHARE).then(|| Self { share, training_period, training_counts, samples: RefCell::default() })
    }

    /// The sample for rule sets whose keys each have one combination of values in `columns`.
    pub fn get_or_build_sample(&self, sweep: Sweep<'_>, columns: &[String]) -> Result<Rc<RowSample>> {
        if let Some(sample) = self.samples.borrow().get(columns) {
            return Ok(sample.clone());
        }
        let sample = Rc::new(RowSample::from_rows(sweep, &self.select_rows(sweep.log, columns)?));
        self.samples.borrow_mut().insert(columns.to_vec(), sample.clone());
        Ok(sample)
    }

    fn select_rows(&self, log: &Log, columns: &[String]) -> Result<Vec<u32>> {
        let labels = log.find_label_indices(columns)?;
        let keys = ProfileKeyMap::from_labels(log, &labels);
        let label_hashes = LabelHashes::new(log);
        let Period { from, to } = self.training_period;
        let window_duration = ((to - from) as f64 * self.share) as Span;
        let select_period = |(profile, row_count): (&u32, usize)| {
            let uniform = label_hashes.hash_key(*profile, &labels).unwrap_or_default() as f64 / u64::MAX as f64;
            if row_count <= MAX_WHOLE_KEY_ROW_COUNT {
                return Period { from: if uniform < self.share { Time::MIN } else { to }, to };
            }
            let window_end = to - ((to - from - window_duration) as f64 * uniform) as Span;
            Period { from: window_end - window_duration, to: window_end }
        };
        let row_counts = keys.count_rows(log);
        let periods = Vec::from_iter(keys.representative_profiles.iter().zip(row_counts).map(select_period));
        let is_selected = |row_index: &u32| {
            let row = &log.rows[*row_index as usize];
            keys.get_key(row.profile()).is_some_and(|key| periods[key].contains(row.time))
        };
        Ok((0..log.find_row_range(self.training_period).end as u32).into_par_iter().filter(is_selected).collect())
    }

    /// The estimated totals of each of `rule_sets` in the whole training period, all in the first segment.
    pub fn estimate_totals(
        &self,
        log: TuningLog<'_>,
        stage: &str,
        rule_sets: &[&RuleSet],
    ) -> Result<Vec<SegmentTotals>> {
        let sample_totals =
            log.run_sweep(rule_sets, |sweep, rule_sets| self.replay_samples(sweep, stage, rule_sets))?;
        let extrapolate = |[blocked, sample]: &[SegmentTotals; 2]| {
            let [blocked, sample] = [blocked, sample].map(|totals| totals.sum_segments(TRAINING_SEGMENTS));
            let mut totals = SegmentTotals::default();
            totals.0[TRAINING_SEGMENTS.start] = scale_totals(blocked, sample.blocked, self.training_counts);
            totals
        };
        Ok(sample_totals.as_chunks().0.iter().map(extrapolate).collect())
    }

    /// Two totals for each rule set, both additive over shards: those of its blocks, and those of its sample.
    fn replay_samples(&self, sweep: Sweep<'_>, stage: &str, rule_sets: &[&RuleSet]) -> Result<Vec<SegmentTotals>> {
        let mut indices_by_columns = BTreeMap::<_, Vec<usize>>::new();
        for (index, rule_set) in rule_sets.iter().enumerate() {
            indices_by_columns.entry(get_partition_columns(sweep.log, rule_set)).or_default().push(index);
        }
        let mut totals = vec![[SegmentTotals::default(); 2]; rule_sets.len()];
        for (columns, indices) in indices_by_columns {
            let sample = self.get_or_build_sample(sweep, &columns)?;
            let group = Vec::from_iter(indices.iter().map(|index| rule_sets[*index]));
            let group_totals = sample.to_sweep(sweep).replay_candidates(stage, &group)?;
            indices.into_iter().zip(group_totals).for_each(|(index, blocked)| totals[index] = [blocked, sample.totals]);
        }
        Ok(totals.into_flattened())
    }
}

impl RowSample {
    /// `row_indices` must be ascending.
    fn from_rows(sweep: Sweep<'_>, row_indices: &[u32]) -> Self {
        let (log, original_profiles) = sweep.log.select_rows(row_indices);
        let is_included =
            original_profiles.into_iter().map(|profile| sweep.evaluation_filter.includes_profile(profile));
        let iter_indices = || row_indices.iter().map(|row_index| *row_index as usize).enumerate();
        let select_effects = |effects: &MarginalEffects| {
            let mut sampled_effects = MarginalEffects::new(row_indices.len());
            for (index, effect) in
                iter_indices().filter_map(|(index, row_index)| Some((index, effects.get(row_index)?)))
            {
                sampled_effects.insert(index, effect);
            }
            sampled_effects
        };
        let repeat_errors = iter_indices().filter(|(_, row_index)| sweep.is_repeat_error(*row_index));
        let mut sample = Self {
            log,
            evaluation_filter: EvaluationFilter::from_profiles(sweep.evaluation_filter.period, is_included.collect()),
            repeat_errors: repeat_errors.map(|(index, _)| index).collect(),
            marginal_effects: sweep.marginal_effects.map(select_effects),
            index_pool: Mutex::default(),
            totals: SegmentTotals::default(),
        };
        sample.totals = sample.to_sweep(sweep).compute_log_totals();
        sample
    }

    /// `sweep`, which is that of the whole log, on the sampled rows.
    pub fn to_sweep<'a>(&'a self, sweep: Sweep<'a>) -> Sweep<'a> {
        let Self { log, evaluation_filter, repeat_errors, marginal_effects, index_pool, .. } = self;
        Sweep {
            log,
            evaluation_filter,
            repeat_errors,
            marginal_effects: marginal_effects.as_ref(),
            index_pool,
            ..sweep
        }
    }

    pub fn count_outcomes(&self) -> OutcomeCounts {
        self.totals.sum_segments(TRAINING_SEGMENTS).exclude_repeat_errors()
    }
}

/// A ratio estimate: a rule set blocks the same shares of the errors, successes and revenue of `population` as of
/// `sample`.
fn scale_totals(totals: BlockingTotals, sample: Counts, population: Counts) -> BlockingTotals {
    let compute_ratio = |get_value: fn(Counts) -> f64| {
        if get_value(sample) == 0.0 { 0.0 } else { get_value(population) / get_value(sample) }
    };
    let error_ratio = compute_ratio(|counts| counts.error_count as f64);
    let success_ratio = compute_ratio(|counts| (counts.row_count - counts.error_count) as f64);
    let revenue_ratio = compute_ratio(|counts| counts.revenue as f64);
    let scale_errors = |error_count: u64| (error_count as f64 * error_ratio) as u64;
    let scale_rows = |row_count: u64, error_count: u64| {
        scale_errors(error_count) + (row_count.saturating_sub(error_count) as f64 * success_ratio) as u64
    };
    let scale_amount = |amount: i128, ratio: f64| (amount as f64 * ratio) as i128;
    let BlockingTotals { blocks, blocked, repeat_error_count, marginal_effect: effect } = totals;
    BlockingTotals {
        blocks: scale_errors(blocks),
        blocked: Counts {
            error_count: scale_errors(blocked.error_count),
            row_count: scale_rows(blocked.row_count, blocked.error_count),
            revenue: scale_amount(blocked.revenue, revenue_ratio),
        },
        repeat_error_count: scale_errors(repeat_error_count),
        marginal_effect: MarginalEffect {
            decisive_call_count: scale_rows(effect.decisive_call_count.into(), effect.failed_session_count.into())
                as u32,
            failed_session_count: scale_errors(effect.failed_session_count.into()) as u32,
            avoided_failed_sessions: scale_amount(effect.avoided_failed_sessions.into(), error_ratio) as i64,
            lost_revenue: scale_amount(effect.lost_revenue, revenue_ratio),
            extra_error_cost: scale_amount(effect.extra_error_cost, error_ratio),
            extra_lost_profit: scale_amount(effect.extra_lost_profit, revenue_ratio),
        },
    }
}

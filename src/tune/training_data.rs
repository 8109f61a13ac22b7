//! Computes the statistics of the training rows that searches request.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use stopsell_core::column_role::ColumnRole;
use stopsell_core::error::Result;
use stopsell_core::parse::value::canonicalize_outcome;
use stopsell_core::rule::search::{
    BlockingEffect, CountsByKey, LogisticFit, OutcomeCounts, TrainingData, TrainingSample,
};
use stopsell_core::rule::{BlockingRule, Wiring};
use stopsell_core::units::{Period, Span, Time};
use stopsell_log::store::Row;

use super::key_statistics::{
    accumulate_by_score, accumulate_score_counts, compute_interarrival_time, count_errors_by_row_count, count_row,
    list_score_counts,
};
use super::model_fit;
use super::round::Partitioning;
use super::runner::TrialRunner;
use super::tuning_log::TuningLog;
use crate::metrics::Metric;
use crate::replay::Counts;
use crate::replay::keys::ProfileKeyMap;
use crate::replay::sweep::Sweep;

/// An error class is common if it is among this many most frequent ones, and has at least this share of the errors.
const MAX_CLASS_COUNT: usize = 4;
const MIN_CLASS_SHARE: f64 = 0.02;
/// Shards find the time of a row from a histogram with this many buckets, and the times in one bucket.
const TIME_BUCKET_COUNT: Span = 4096;

/// The counts of the row at `row_index`, with its marginal effect.
#[inline]
fn count_training_row(sweep: &Sweep<'_>, row_index: usize) -> OutcomeCounts {
    let marginal_effect = sweep.get_marginal_effect(row_index).unwrap_or_default();
    OutcomeCounts { marginal_effect, ..count_row(&sweep.log.rows[row_index]) }
}

/// The scored rows of `period`, without repeat errors, each with its index.
fn iter_training_rows(sweep: Sweep<'_>, period: Period) -> impl Iterator<Item = (usize, &Row)> + Clone + Send {
    let is_training_row = move |index: &usize| {
        sweep.evaluation_filter.includes(&sweep.log.rows[*index]) && !sweep.is_repeat_error(*index)
    };
    sweep.log.find_row_range(period).filter(is_training_row).map(move |index| (index, &sweep.log.rows[index]))
}

fn count_errors_by_class(sweep: Sweep<'_>, period: Period) -> Result<BTreeMap<String, u64>> {
    let log = sweep.log;
    let outcome_label = log.find_label_index(ColumnRole::Outcome.name())?;
    let outcome_values = &log.labels[outcome_label].values;
    let mut errors_by_code = vec![0_u64; outcome_values.len()];
    for (_, row) in iter_training_rows(sweep, period).filter(|(_, row)| row.is_error()) {
        errors_by_code[log.get_label_code(row.profile(), outcome_label) as usize] += 1;
    }
    let mut errors_by_class = BTreeMap::new();
    for (code, error_count) in (0..).zip(errors_by_code).filter(|(_, error_count)| *error_count > 0) {
        *errors_by_class.entry(canonicalize_outcome(outcome_values.get_str(code))).or_default() += error_count;
    }
    Ok(errors_by_class)
}

fn count_outcomes_by_key<'a>(
    sweep: Sweep<'a>,
    period: Period,
    wiring: &Wiring,
    split_time: Time,
) -> Result<CountsByKey<'a>> {
    let log = sweep.log;
    let keys = ProfileKeyMap::from_wiring(log, wiring)?;
    let labels = log.find_label_indices(&wiring.scope)?;
    let count_period = |period: Period| {
        let row_range = log.find_row_range(period);
        let mut counts = keys.sum_rows(&log.rows[row_range.clone()], |row| sweep.evaluation_filter.includes(row));
        for row in sweep.repeat_errors.ones().filter(|index| row_range.contains(index)).map(|index| &log.rows[index]) {
            if let Some(key) = keys.get_key(row.profile()).filter(|_| sweep.evaluation_filter.includes(row)) {
                counts[key] = counts[key] - Counts::from_row(row);
            }
        }
        let mut counts = Vec::from_iter(counts.into_iter().map(OutcomeCounts::from));
        if let Some(effects) = sweep.marginal_effects {
            for (effect, key) in iter_training_rows(sweep, period)
                .filter_map(|(index, row)| Some((effects.get(index)?, keys.get_key(row.profile())?)))
            {
                counts[key].marginal_effect += effect;
            }
        }
        counts
    };
    let split_time = split_time.clamp(period.from, period.to);
    let (before_split, mut all_rows) = rayon::join(
        || count_period(Period { to: split_time, ..period }),
        || count_period(Period { from: split_time, ..period }),
    );
    all_rows.iter_mut().zip(&before_split).for_each(|(counts, addend)| *counts += *addend);
    let get_key_values = Box::new(move |key: usize| {
        labels.iter().map(|label| log.get_label_value(keys.representative_profiles[key], *label)).collect()
    });
    Ok(CountsByKey { all_rows, before_split, get_key_values })
}

/// The keys that have rows, by value, since key indices differ between shards.
fn list_key_counts(counts: &CountsByKey<'_>) -> Vec<(Vec<String>, [OutcomeCounts; 2])> {
    let build_entry = |key: usize| {
        let values = (counts.get_key_values)(key).into_iter().map(str::to_owned).collect();
        (values, [counts.all_rows[key], counts.before_split[key]])
    };
    (0..counts.all_rows.len()).filter(|key| counts.all_rows[*key].row_count > 0).map(build_entry).collect()
}

fn accumulate_outcomes_by_score<'a>(
    sweep: Sweep<'a>,
    period: Period,
    column: &str,
) -> Result<Box<dyn Iterator<Item = (f64, OutcomeCounts)> + 'a>> {
    let scores = sweep.log.get_scores(column)?;
    let rows = iter_training_rows(sweep, period).map(move |(index, row)| (scores[row.position as usize], index));
    Ok(Box::new(accumulate_by_score(rows, move |index| count_training_row(&sweep, index))))
}

impl TrialRunner<'_> {
    /// In shards, requests in one round the statistics that the searches would otherwise request in a round each.
    pub fn prefetch_key_statistics(&self) -> Result<()> {
        if matches!(self.log, TuningLog::Whole(_)) || !self.tuner.has_key_search() {
            return Ok(());
        }
        let mut results = vec![self.find_common_error_classes().map(drop), self.count_rows_by_time().map(drop)];
        for scope in &self.settings.scopes {
            let wiring = self.settings.build_wiring(scope);
            results.push(self.estimate_interarrival_time(&wiring).map(drop));
        }
        results.into_iter().collect()
    }

    /// The bucket width and the counts of a histogram of the training rows, from the start of the training period.
    fn count_rows_by_time(&self) -> Result<(Span, Vec<u64>)> {
        let period = self.settings.training_period;
        let bucket_width = (period.to - period.from) / TIME_BUCKET_COUNT + 1;
        let row_counts = self.log.query("rows by time", |sweep| {
            let mut row_counts = vec![0_u64; TIME_BUCKET_COUNT as usize];
            for (_, row) in iter_training_rows(sweep, period) {
                row_counts[((row.time - period.from) / bucket_width) as usize] += 1;
            }
            Ok(row_counts)
        })?;
        Ok((bucket_width, row_counts.into_owned()))
    }
}

impl TrainingData for TrialRunner<'_> {
    fn estimate_interarrival_time(&self, wiring: &Wiring) -> Result<Span> {
        let period = self.settings.training_period;
        let key = format!("traffic of {:?}", wiring.get_key_definition());
        let errors_by_row_count = self.log.query(&key, |sweep| count_errors_by_row_count(sweep.log, wiring, period))?;
        Ok(compute_interarrival_time(&errors_by_row_count, period))
    }

    fn find_common_error_classes(&self) -> Result<Vec<String>> {
        let period = self.settings.training_period;
        let errors_by_class =
            self.log.query("error classes", |sweep| count_errors_by_class(sweep, period))?.into_owned();
        let min_error_count = MIN_CLASS_SHARE * self.settings.training_counts.error_count as f64;
        let mut classes: Vec<(String, u64)> =
            errors_by_class.into_iter().filter(|(_, error_count)| *error_count as f64 >= min_error_count).collect();
        classes.sort_by_key(|(_, error_count)| Reverse(*error_count));
        classes.truncate(if classes.len() > 1 { MAX_CLASS_COUNT } else { 0 });
        Ok(classes.into_iter().map(|(class, _)| class).collect())
    }

    fn count_outcomes_after_errors(&self, wiring: &Wiring) -> Result<Vec<(String, OutcomeCounts)>> {
        let sweep = self.log.get_whole_sweep()?;
        let log = sweep.log;
        let outcome_label = log.find_label_index(ColumnRole::Outcome.name())?;
        let outcome_values = &log.labels[outcome_label].values;
        let keys = ProfileKeyMap::from_wiring(log, wiring)?;
        let mut previous_error_codes: Vec<Option<u32>> = vec![None; keys.len()];
        let mut counts_by_code = vec![OutcomeCounts::default(); outcome_values.len()];
        for (_, row) in iter_training_rows(sweep, self.settings.training_period) {
            let Some(key) = keys.get_key(row.profile()) else { continue };
            let error_code = row.is_error().then(|| log.get_label_code(row.profile(), outcome_label));
            if let Some(previous_code) = std::mem::replace(&mut previous_error_codes[key], error_code) {
                counts_by_code[previous_code as usize] += count_row(row);
            }
        }
        let classes = (0..outcome_values.len() as u32).map(|code| canonicalize_outcome(outcome_values.get_str(code)));
        Ok(classes.zip(counts_by_code).collect())
    }

    fn find_row_time(&self, index: usize) -> Result<Option<Time>> {
        let period = self.settings.training_period;
        if let TuningLog::Whole(log) = self.log {
            return Ok(iter_training_rows(log.sweep, period).nth(index).map(|(_, row)| row.time));
        }
        let (bucket_width, row_counts) = self.count_rows_by_time()?;
        let (mut from, mut index_in_bucket) = (period.from, index as u64);
        for row_count in row_counts {
            if index_in_bucket < row_count {
                let bucket = Period { from, to: period.to.min(from + bucket_width) };
                let times = self.log.query(&format!("times from {from}"), |sweep| {
                    Ok(Vec::from_iter(iter_training_rows(sweep, bucket).map(|(_, row)| row.time)))
                })?;
                return Ok(times.get(index_in_bucket as usize).copied());
            }
            from += bucket_width;
            index_in_bucket -= row_count;
        }
        Ok(None)
    }

    fn count_outcomes_before(&self, time: Time) -> Result<OutcomeCounts> {
        let counts = self.log.query(&format!("outcomes before {time}"), |sweep| {
            let rows = iter_training_rows(sweep, self.settings.training_period).take_while(|(_, row)| row.time < time);
            Ok(rows.map(|(index, _)| count_training_row(&sweep, index)).sum::<OutcomeCounts>())
        })?;
        Ok(*counts)
    }

    fn count_outcomes_by_key(&self, wiring: &Wiring, split_time: Time) -> Result<CountsByKey<'_>> {
        let period = self.settings.training_period;
        let log = match self.log {
            TuningLog::Whole(log) => return count_outcomes_by_key(log.sweep, period, wiring, split_time),
            TuningLog::Sharded(log) => log,
        };
        let key = format!("outcomes of {:?} before {split_time}", wiring.get_key_definition());
        let entries = log.query_sweep(&key, Partitioning::Keys, |sweep| {
            Ok(list_key_counts(&count_outcomes_by_key(sweep, period, wiring, split_time)?))
        })?;
        let (all_rows, before_split) = entries.iter().map(|(_, counts)| (counts[0], counts[1])).unzip();
        let get_key_values = Box::new(move |key: usize| entries[key].0.iter().map(String::as_str).collect());
        Ok(CountsByKey { all_rows, before_split, get_key_values })
    }

    fn accumulate_outcomes_by_score(
        &self,
        column: &str,
    ) -> Result<Box<dyn Iterator<Item = (f64, OutcomeCounts)> + '_>> {
        let period = self.settings.training_period;
        if let TuningLog::Whole(log) = self.log {
            return accumulate_outcomes_by_score(log.sweep, period, column);
        }
        let score_counts = self.log.query(&format!("scores of {column}"), |sweep| {
            accumulate_outcomes_by_score(sweep, period, column).map(list_score_counts)
        })?;
        Ok(Box::new(accumulate_score_counts(score_counts.into_owned())))
    }

    fn compute_effect(&self, total: OutcomeCounts, blocked: OutcomeCounts) -> BlockingEffect {
        let ranking_model = self.selector.ranking_model;
        let inputs = ranking_model.build_metric_inputs(total, blocked);
        let compute_metric = |metric| inputs.compute_metric(metric, self.selector.economics);
        BlockingEffect {
            error_reduction: compute_metric(ranking_model.get_benefit_metric()),
            lost_revenue_share: compute_metric(Metric::LostRevenueShare),
            net_value: compute_metric(Metric::NetValue),
        }
    }

    fn compute_efficiency(&self, total: OutcomeCounts, blocked: OutcomeCounts) -> f64 {
        self.selector.ranking_model.compute_efficiency(total, blocked)
    }

    fn compute_neg_log_p_value(&self, total: OutcomeCounts, subset: OutcomeCounts) -> f64 {
        self.selector.ranking_model.compute_neg_log_p_value(total, subset)
    }

    fn collect_samples(&self, rule: Arc<dyn BlockingRule>) -> Result<Vec<TrainingSample>> {
        model_fit::collect_samples(self, rule)
    }

    fn fit_logistic_regression(&self, samples: &mut [TrainingSample]) -> Option<LogisticFit> {
        model_fit::fit_logistic_regression(samples, model_fit::count_fitted_outcomes(self).ok()?)
    }
}

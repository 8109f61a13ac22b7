//! Samples a rule's features in a replay, and fits a ridge logistic regression on them.

use std::cmp::Ordering;
use std::rc::Rc;
use std::sync::Arc;

use stopsell_core::engine::{BlockObserver, Decision, Engine, ResolvedKey};
use stopsell_core::error::Result;
use stopsell_core::rule::search::{LogisticFit, OutcomeCounts, TrainingSample};
use stopsell_core::rule::{Attempt, BlockingRule};
use stopsell_core::rule_set::RuleSet;
use stopsell_log::store::Row;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::logistic_regression::fit_ridge_regression;
use super::row_sample::RowSample;
use super::runner::TrialRunner;
use crate::replay::EvaluationFilter;
use crate::replay::driver::{EngineDriver, RowObserver, replay_partition};
use crate::replay::partitions::Partitions;

/// Each replay samples about this many errors, and as many successes (case-control sampling).
const TARGET_SAMPLES_PER_CLASS: f64 = 25_000.0;
const RIDGE_PENALTY: f64 = 10.0;

fn compute_sampling_rate(training_counts: OutcomeCounts, is_error: bool) -> f64 {
    let OutcomeCounts { row_count, error_count, .. } = training_counts;
    let class_size = if is_error { error_count } else { row_count - error_count };
    (TARGET_SAMPLES_PER_CLASS / class_size as f64).min(1.0)
}

/// The rows to fit on, if they are not the whole training period.
fn find_row_sample(runner: &TrialRunner<'_>) -> Result<Option<Rc<RowSample>>> {
    let sweep = runner.log.get_whole_sweep()?;
    runner.row_sampler.as_ref().map(|row_sampler| row_sampler.get_or_build_sample(sweep, &[])).transpose()
}

/// The outcomes of the rows that [`collect_samples`] replays.
pub fn count_fitted_outcomes(runner: &TrialRunner<'_>) -> Result<OutcomeCounts> {
    Ok(find_row_sample(runner)?.map_or(runner.settings.training_counts, |row_sample| row_sample.count_outcomes()))
}

/// Replays the training period under `rule`. The outcome of a blocked row is hidden from the rule, but is sampled.
pub fn collect_samples(runner: &TrialRunner<'_>, rule: Arc<dyn BlockingRule>) -> Result<Vec<TrainingSample>> {
    let _span = tracing::debug_span!("collect_samples").entered();
    let sweep = runner.log.get_whole_sweep()?;
    let row_sample = find_row_sample(runner)?;
    let sweep = row_sample.as_ref().map_or(sweep, |row_sample| row_sample.to_sweep(sweep));
    let log = sweep.log;
    let sampler = TrainingSampler {
        evaluation_filter: sweep.evaluation_filter,
        training_counts: count_fitted_outcomes(runner)?,
        profile_hashes: log.hash_labels(&log.find_label_indices(&rule.wiring().scope)?),
        samples: Vec::new(),
    };
    let rule_set = RuleSet::from_rules("", vec![rule]);
    let partitions = Partitions::new(log, &[], log.find_row_range(runner.settings.training_period).end)?;
    let profiles = partitions.localize_profiles(log);
    let mut drivers = [(EngineDriver::for_partition(&rule_set, log, &profiles, 0)?, sampler)];
    replay_partition(log, &partitions, &profiles, 0, &mut drivers);
    let [(_, sampler)] = drivers;
    Ok(sampler.samples)
}

pub fn fit_logistic_regression(samples: &mut [TrainingSample], training_counts: OutcomeCounts) -> Option<LogisticFit> {
    let _span = tracing::debug_span!("fit_logistic_regression", sample_count = samples.len()).entered();
    // Floating-point sums depend on their order, which must not depend on the order of the log's rows.
    samples.sort_unstable_by(|left, right| left.partial_cmp(right).unwrap_or(Ordering::Equal));
    let fit = fit_ridge_regression(samples, RIDGE_PENALTY)?;
    // Prior correction: case-control sampling biases only the intercept, by the log ratio of the sampling rates.
    let bias = (compute_sampling_rate(training_counts, true) / compute_sampling_rate(training_counts, false)).ln();
    Some(LogisticFit { intercept: fit.intercept - bias, ..fit })
}

struct TrainingSampler<'a> {
    evaluation_filter: &'a EvaluationFilter,
    training_counts: OutcomeCounts,
    /// The hash of each profile's key. A row is sampled by its key and time, so the order of rows has no effect.
    profile_hashes: Vec<u64>,
    samples: Vec<TrainingSample>,
}

impl BlockObserver for TrainingSampler<'_> {}

impl RowObserver for TrainingSampler<'_> {
    fn on_decision(&mut self, _index: usize, row: &Row, _decision: Decision, keys: &[ResolvedKey], engine: &Engine) {
        let is_error = row.is_error();
        let hash = xxh3_64_with_seed(&row.time.to_le_bytes(), self.profile_hashes[row.profile() as usize]);
        if hash as f64 / u64::MAX as f64 <= compute_sampling_rate(self.training_counts, is_error)
            && self.evaluation_filter.includes(row)
            && let Some(key) = keys[0].key()
        {
            let rule = &engine.rules()[0];
            let attempt = Attempt { key: rule.get_state_key(key), time: row.time, score: f64::NAN };
            let features = rule.state().features(&attempt);
            self.samples.extend(features.map(|features| TrainingSample { is_error, features }));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn intercept_is_corrected_for_undersampled_successes() {
        // The sample is balanced, but has every error and a quarter of the successes: the true odds are 1/4.
        let training_counts = OutcomeCounts { row_count: 125_000, error_count: 25_000, ..OutcomeCounts::default() };
        let mut samples = [true, false].map(|is_error| TrainingSample { is_error, features: vec![0.0] });
        let fit = fit_logistic_regression(&mut samples, training_counts).unwrap();
        assert!((fit.intercept - 0.25_f64.ln()).abs() < 1e-6, "{fit:?}");
    }
}

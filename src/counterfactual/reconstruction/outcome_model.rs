//! The posterior of the outcomes of hidden calls.
//!
//! A call fails if any of several independent causes fails it (a noisy-OR): a constant base rate, and a
//! [failure chain](super::failure_chain) for its provider, for its provider and hotel, and for its key in each live
//! rule. A Gibbs sampler draws each cause given the others.

use foldhash::HashMap;
use rand::RngExt;
use rayon::prelude::*;
use stopsell_core::column_role::ColumnRole;
use stopsell_core::error::Result;
use stopsell_core::rule_set::RuleSet;
use stopsell_core::units::Time;
use stopsell_log::store::{Log, Row};

use super::base_rates::BaseRateStrata;
use super::calibration::scale_odds;
use super::failure_chain::{FailureChain, FailurePaths, SweepInputs};
use super::observations::KeyObservations;
use super::random::{Generator, Seed, draw_beta};
use crate::replay::key_groups::{KeyGroups, RowRef};

/// The sweeps that are discarded while the parameters converge.
const BURN_IN_SWEEP_COUNT: usize = 6;
/// The Jeffreys prior of a base rate has this many errors, and as many successes.
const PRIOR_CALL_COUNT: f64 = 0.5;
/// The prior standard deviation of the logarithm of a pair's odds ratio during its provider's failures.
const PAIR_EFFECT_DEVIATION: f64 = 0.5;
/// A search for a recorded row with some property gives up after this many random rows of one key.
const MAX_DONOR_ATTEMPTS: usize = 16;

/// One draw from the posterior.
pub struct FailureState {
    /// One for each chain.
    paths: Vec<FailurePaths>,
    base_rates: Vec<f32>,
    /// By provider-hotel pair. See [`OutcomeModel::estimate_pair_odds_ratios`].
    pair_odds_ratios: HashMap<u32, f64>,
}

pub struct OutcomeModel<'a> {
    log: &'a Log,
    /// The first is by provider. The second is by provider and hotel, if the log has hotels.
    chains: Vec<FailureChain>,
    has_hotel: bool,
    strata: BaseRateStrata<'a>,
    error_row_indices: Vec<u32>,
    stratum_by_error: Vec<u32>,
    base_rates: Vec<f32>,
}

impl<'a> OutcomeModel<'a> {
    /// `sampled_row_indices` are the recorded calls that `live_rule_set` would have blocked.
    pub fn fit(
        log: &'a Log,
        live_rule_set: Option<&RuleSet>,
        sampled_row_indices: &[u32],
        time_range: (Time, Time),
    ) -> Result<Self> {
        let _span = tracing::debug_span!("outcome_model").entered();
        let provider_label = log.find_label_index(ColumnRole::Provider.name())?;
        let hotel_label = log.find_label_index(ColumnRole::Hotel.name()).ok();
        let mut scopes = vec![vec![provider_label]];
        scopes.extend(hotel_label.map(|hotel_label| vec![provider_label, hotel_label]));
        let live_rules = live_rule_set.iter().flat_map(|rule_set| &rule_set.rules);
        for rule in live_rules.clone().filter(|rule| rule.capabilities().learns_from_outcomes) {
            let scope = log.find_label_indices(&rule.wiring().scope)?;
            let is_same =
                |other: &Vec<usize>| other.len() == scope.len() && other.iter().all(|label| scope.contains(label));
            if !scopes.iter().any(is_same) {
                scopes.push(scope);
            }
        }
        let error_row_indices: Vec<u32> =
            log.rows.par_iter().enumerate().filter(|(_, row)| row.is_error()).map(|(index, _)| index as u32).collect();
        let build_chain = |labels: &Vec<usize>| {
            FailureChain::new(
                KeyObservations::from_log(log, labels, &error_row_indices, time_range),
                error_row_indices.len(),
            )
        };
        let chains: Vec<FailureChain> = scopes.par_iter().map(build_chain).collect();
        let scores =
            live_rules.filter_map(|rule| rule.score_column()).next().map(|name| log.get_scores(name)).transpose()?;
        let strata = BaseRateStrata::new(log, provider_label, scores, sampled_row_indices);
        let stratum_by_error = error_row_indices.iter().map(|index| strata.find_recorded_stratum(*index)).collect();
        let base_rates = vec![1.0; strata.call_counts.len()];
        let mut model = Self {
            log,
            chains,
            has_hotel: hotel_label.is_some(),
            strata,
            error_row_indices,
            stratum_by_error,
            base_rates,
        };
        let seed = Seed::default().for_purpose("burn-in");
        model.draw_base_rates(seed);
        for sweep_index in 0..BURN_IN_SWEEP_COUNT {
            model.sweep(seed.for_index(sweep_index), 0.5);
        }
        Ok(model)
    }

    /// Advances the sampler by one sweep. See [`SweepInputs::recovery_quantile`].
    pub fn draw_state(&mut self, seed: Seed, recovery_quantile: f64) -> FailureState {
        let paths = self.sweep(seed, recovery_quantile);
        let state = FailureState { paths, base_rates: self.base_rates.clone(), pair_odds_ratios: HashMap::default() };
        FailureState { pair_odds_ratios: self.estimate_pair_odds_ratios(&state), ..state }
    }

    /// A provider's failure may affect some hotels more than others. For each pair, this is one Newton step towards the
    /// odds ratio of its recorded errors during such failures.
    fn estimate_pair_odds_ratios(&self, state: &FailureState) -> HashMap<u32, f64> {
        let mut sums_by_pair = HashMap::<u32, (f64, f64)>::default();
        for failure in state.paths[0].as_slice().iter().filter(|_| self.has_hotel) {
            let groups = &self.chains[0].observations.groups;
            for row in groups.get_rows_between(self.log, failure.key as usize, (failure.start - 1, failure.end)) {
                let row = &self.log.rows[row.index()];
                let (probability, _) = self.compute_error_probability(state, row, row.time);
                let (residual, information) = sums_by_pair.entry(self.get_key(1, row)).or_default();
                *residual += f64::from(row.is_error()) - probability;
                *information += probability * (1.0 - probability);
            }
        }
        let to_odds_ratio =
            |residual: f64, information: f64| libm::exp(residual / (information + PAIR_EFFECT_DEVIATION.powi(-2)));
        sums_by_pair
            .into_iter()
            .map(|(pair, (residual, information))| (pair, to_odds_ratio(residual, information)))
            .collect()
    }

    #[inline]
    fn get_key(&self, chain_index: usize, call: &Row) -> u32 {
        self.chains[chain_index].observations.groups.keys.key_by_profile[call.profile() as usize]
    }

    fn sweep(&mut self, seed: Seed, recovery_quantile: f64) -> Vec<FailurePaths> {
        let mut paths = Vec::new();
        for chain_index in 0..self.chains.len() {
            let survival_by_error = &self.compute_survival_by_error(Some(chain_index));
            let seed = seed.for_index(chain_index);
            paths.push(self.chains[chain_index].sweep(&SweepInputs { survival_by_error, recovery_quantile, seed }));
        }
        self.draw_base_rates(seed);
        paths
    }

    /// For each error, the probability that neither the base rate nor any chain but `excluded_index` fails the call.
    fn compute_survival_by_error(&self, excluded_index: Option<usize>) -> Vec<f32> {
        let mut survivals =
            Vec::from_iter(self.stratum_by_error.iter().map(|stratum| 1.0 - self.base_rates[*stratum as usize]));
        for (_, chain) in self.chains.iter().enumerate().filter(|(index, _)| Some(*index) != excluded_index) {
            survivals
                .iter_mut()
                .zip(&chain.severity_by_error)
                .for_each(|(survival, severity)| *survival *= 1.0 - severity);
        }
        survivals
    }

    fn draw_base_rates(&mut self, seed: Seed) {
        let mut caused_counts = vec![0.0; self.base_rates.len()];
        for (stratum, survival) in self.stratum_by_error.iter().zip(self.compute_survival_by_error(None)) {
            caused_counts[*stratum as usize] +=
                f64::from((self.base_rates[*stratum as usize] / (1.0 - survival)).min(1.0));
        }
        for (stratum, caused_count) in caused_counts.into_iter().enumerate() {
            let mut rng = seed.for_purpose("base rate").for_index(self.strata.hashes[stratum] as usize).to_generator();
            let other_count = self.strata.call_counts[stratum] as f64 - caused_count;
            let rate = draw_beta(&mut rng, caused_count + PRIOR_CALL_COUNT, other_count + PRIOR_CALL_COUNT);
            // Above the precision of `1 − rate`, so that an error is never impossible.
            self.base_rates[stratum] = (rate as f32).max(4.0 * f32::EPSILON);
        }
    }

    /// The probability that `call` would fail at `time`, and the index of the chain that is its likeliest cause.
    #[inline]
    pub fn compute_error_probability(&self, state: &FailureState, call: &Row, time: Time) -> (f64, usize) {
        let mut survival = 1.0 - state.base_rates[self.strata.find_hidden_stratum(call) as usize];
        let (mut max_severity, mut cause_index) = (0.0, 0);
        for (chain_index, paths) in state.paths.iter().enumerate() {
            let severity = paths.get_severity(self.get_key(chain_index, call), time);
            survival *= 1.0 - severity;
            if severity > max_severity {
                (max_severity, cause_index) = (severity, chain_index);
            }
        }
        let is_provider_failing = self.has_hotel && cause_index == 0 && max_severity > 0.0;
        let odds_ratio = is_provider_failing.then(|| state.pair_odds_ratios.get(&self.get_key(1, call))).flatten();
        (scale_odds(f64::from(1.0 - survival), odds_ratio.copied().unwrap_or(1.0)), cause_index)
    }

    /// Draws the outcome of `call`, had it been made at `time`, with the odds of an error multiplied by `odds_ratio`.
    /// Returns a recorded row with that outcome, near in time and of the key that caused it, so that the kind of error
    /// and the latency match.
    pub fn draw_outcome(
        &self,
        state: &FailureState,
        odds_ratio: f64,
        call: &Row,
        time: Time,
        rng: &mut Generator,
    ) -> Row {
        let (probability, cause_index) = self.compute_error_probability(state, call, time);
        let is_error = rng.random::<f64>() < scale_odds(probability, odds_ratio);
        let key_rows =
            get_rows_of_profile(&self.chains[if is_error { cause_index } else { 0 }].observations.groups, call);
        let row_index = self.log.count_rows_through(time);
        let find_at_provider = |rng: &mut Generator| {
            find_nearby_row(get_rows_of_profile(&self.chains[0].observations.groups, call), row_index, is_error, rng)
        };
        let find_in_log = || match is_error {
            true => self.error_row_indices.first().map(|index| *index as usize),
            false => self.log.rows.iter().position(|row| !row.is_error()),
        };
        self.log.rows[find_nearby_row(key_rows, row_index, is_error, rng)
            .or_else(|| find_at_provider(rng))
            .or_else(find_in_log)
            .unwrap_or(0)]
    }

    /// A random recorded row that satisfies `is_suitable`, at the provider and hotel of `call` or else at its provider.
    pub fn find_similar_row(
        &self,
        call: &Row,
        rng: &mut Generator,
        is_suitable: impl Fn(usize) -> bool,
    ) -> Option<usize> {
        self.chains[..=usize::from(self.has_hotel)].iter().rev().find_map(|chain| {
            let rows = get_rows_of_profile(&chain.observations.groups, call);
            let attempts = 0..MAX_DONOR_ATTEMPTS.min(4 * rows.len());
            attempts.map(|_| rows[rng.random_range(0..rows.len())].index()).find(|index| is_suitable(*index))
        })
    }
}

fn get_rows_of_profile<'a>(groups: &'a KeyGroups, row: &Row) -> &'a [RowRef] {
    groups.keys.get_key(row.profile()).map_or(&[], |key| groups.get_key_rows(key))
}

/// One of the rows with this outcome that are nearest to `row_index`, on a random side.
fn find_nearby_row(key_rows: &[RowRef], row_index: usize, is_error: bool, rng: &mut Generator) -> Option<usize> {
    // The offset varies the latency among the hidden calls of one block.
    const MAX_OFFSET: usize = 4;
    let middle = key_rows.partition_point(|row| row.index() < row_index);
    let (earlier_rows, later_rows) = key_rows
        .split_at((middle + rng.random_range(0..=2 * MAX_OFFSET)).saturating_sub(MAX_OFFSET).min(key_rows.len()));
    let mut nearest_rows = (0..key_rows.len()).flat_map(|distance| {
        [earlier_rows.len().checked_sub(distance + 1).map(|index| &earlier_rows[index]), later_rows.get(distance)]
    });
    nearest_rows.find_map(|row| row.filter(|row| row.is_error() == is_error)).map(|row| row.index())
}

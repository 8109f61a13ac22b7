//! A hidden Markov model of the failures of one kind of key, such as the provider.
//!
//! A key is healthy, or is failing a share of its calls, its severity. At the rate `1 / mean_duration`, the state is
//! redrawn from the stationary distribution. A live rule set decides from recorded rows only, so the hidden rows are
//! missing at random, and the posterior given the recorded rows is valid although a block always follows errors.

use rand::RngExt;
use rand_distr::Exp1;
use rayon::prelude::*;
use stopsell_core::units::Time;

use super::observations::{KeyObservations, Observation, ObservationChunk};
use super::random::{Generator, Seed, draw_beta, draw_gamma, draw_index};

const STATE_COUNT: usize = 5;
/// State 0 is healthy.
const SEVERITIES: [f32; STATE_COUNT] = [0.0, 0.15, 0.4, 0.7, 0.95];
/// A failure's severity is drawn from a posterior, in which its state's severity has the weight of this many calls.
const SEVERITY_PRIOR_WEIGHT: f64 = 10.0;
/// The stationary probability of each failing state, before the first sweep.
const INITIAL_PROBABILITY: f64 = 0.002;
/// Each failing state has this many pseudo-failures, so that it stays possible.
const PRIOR_FAILURE_COUNT: f64 = 0.25;

type StateWeights = [f32; STATE_COUNT];

/// A time in which a key fails the share `severity` of its calls.
#[derive(Debug, Clone, Copy)]
pub struct Failure {
    pub key: u32,
    pub start: Time,
    pub end: Time,
    pub severity: f32,
}

/// One draw of the failures of every key, sorted by key and time.
#[derive(Default)]
pub struct FailurePaths(Vec<Failure>);

impl FailurePaths {
    pub fn as_slice(&self) -> &[Failure] {
        &self.0
    }

    /// 0 if `key` is healthy at `time`.
    #[inline]
    pub fn get_severity(&self, key: u32, time: Time) -> f32 {
        let index = self.0.partition_point(|failure| (failure.key, failure.end) < (key, time));
        self.0
            .get(index)
            .filter(|failure| failure.key == key && failure.start <= time)
            .map_or(0.0, |failure| failure.severity)
    }
}

/// The state of a Gibbs sampler: the model's parameters, and the severity at each recorded error.
pub struct FailureChain {
    pub observations: KeyObservations,
    /// In microseconds.
    mean_duration: f64,
    stationary: StateWeights,
    /// Indexed like the errors of the log.
    pub severity_by_error: Vec<f32>,
}

/// The inputs of one sweep.
pub struct SweepInputs<'a> {
    /// For each error, the probability that no other cause would have failed the call.
    pub survival_by_error: &'a [f32],
    /// A failure that ends between two recorded calls ends at this quantile of its posterior. The log cannot verify
    /// that durations are exponential, so one quantile for all keys makes the draws differ as other shapes would.
    pub recovery_quantile: f64,
    pub seed: Seed,
}

/// The result of a sweep over one chunk, with the sufficient statistics of the parameters.
#[derive(Default)]
struct ChunkDraw {
    failures: Vec<Failure>,
    error_severities: Vec<(u32, f32)>,
    /// The recorded failures in each state.
    failure_counts: [f64; STATE_COUNT],
    /// The expected number of recorded calls whose state was redrawn since the previous one.
    redraw_count: f64,
    recovery_count: f64,
    failing_time: f64,
}

impl FailureChain {
    pub fn new(observations: KeyObservations, error_count: usize) -> Self {
        let (first_time, last_time) = observations.time_range;
        let mut stationary = [INITIAL_PROBABILITY as f32; STATE_COUNT];
        stationary[0] = 1.0 - stationary[1..].iter().sum::<f32>();
        Self {
            // The geometric mean of the log's duration and the time between a key's calls has no preferred scale.
            mean_duration: ((last_time - first_time) as f64 / observations.compute_rows_per_key().sqrt()).max(1.0),
            stationary,
            severity_by_error: vec![0.0; error_count],
            observations,
        }
    }

    /// Draws every key's path by forward filtering and backward sampling, and then the parameters given the paths.
    pub fn sweep(&mut self, inputs: &SweepInputs<'_>) -> FailurePaths {
        let draw_chunk = |(index, chunk)| ChunkSampler::new(self, inputs, index).draw_chunk(chunk);
        let draws: Vec<ChunkDraw> =
            self.observations.chunks.par_iter().enumerate().with_max_len(1).map(draw_chunk).collect();
        self.severity_by_error.fill(0.0);
        for (error_index, severity) in draws.iter().flat_map(|draw| &draw.error_severities) {
            self.severity_by_error[*error_index as usize] = *severity;
        }
        self.draw_parameters(&draws, &mut inputs.seed.for_purpose("parameters").to_generator());
        let mut failures: Vec<Failure> = draws.into_iter().flat_map(|draw| draw.failures).collect();
        failures.par_sort_unstable_by_key(|failure| (failure.key, failure.end, failure.start));
        FailurePaths(failures)
    }

    fn draw_parameters(&mut self, draws: &[ChunkDraw], rng: &mut Generator) {
        let sum = |get_term: &dyn Fn(&ChunkDraw) -> f64| draws.iter().map(get_term).sum::<f64>();
        let mut weights: [f64; STATE_COUNT] =
            std::array::from_fn(|state| sum(&|draw| draw.failure_counts[state]) + PRIOR_FAILURE_COUNT);
        let failure_count: f64 = weights[1..].iter().sum();
        // A key that fails most of the time has a high base rate instead, so the healthy state keeps the majority.
        weights[0] = (sum(&|draw| draw.redraw_count) - failure_count).max(failure_count);
        let weights = weights.map(|weight| draw_gamma(rng, weight).max(f64::from(f32::EPSILON)));
        let total_weight: f64 = weights.iter().sum();
        self.stationary = weights.map(|weight| (weight / total_weight) as f32);
        // The previous value has the weight of one recovery.
        let failing_time = sum(&|draw| draw.failing_time) + self.mean_duration;
        self.mean_duration = (failing_time / draw_gamma(rng, sum(&|draw| draw.recovery_count) + 2.0)).max(1.0);
    }
}

/// The filtered state at one observation.
#[derive(Clone, Copy)]
struct FilteredState {
    weights: StateWeights,
    /// The probability that the state was not redrawn since the previous observation.
    persistence: f32,
}

struct ChunkSampler<'a> {
    chain: &'a FailureChain,
    inputs: &'a SweepInputs<'a>,
    rng: Generator,
    filtered_states: Vec<FilteredState>,
    /// The unobserved healthy time that remains before the next failure that no recorded call may see.
    time_to_hidden_failure: f64,
    draw: ChunkDraw,
}

impl<'a> ChunkSampler<'a> {
    fn new(chain: &'a FailureChain, inputs: &'a SweepInputs<'a>, chunk_index: usize) -> Self {
        let rng = inputs.seed.for_index(chunk_index).to_generator();
        let (filtered_states, draw) = (Vec::new(), ChunkDraw::default());
        let mut sampler = Self { chain, inputs, rng, filtered_states, time_to_hidden_failure: 0.0, draw };
        sampler.time_to_hidden_failure = sampler.draw_healthy_time();
        sampler
    }

    fn draw_chunk(mut self, chunk: &ObservationChunk) -> ChunkDraw {
        for (key, observations) in chunk.iter_keys() {
            if observations.iter().any(|observation| observation.error_index.is_some()) {
                self.filter_forward(observations);
                self.sample_backward(key, observations);
            } else {
                let inner_redraw_count: f64 = observations.iter().map(|run| self.count_inner_redraws(run)).sum();
                self.draw.redraw_count += 1.0 + inner_redraw_count;
            }
            let (mut previous_end, last_time) = self.chain.observations.time_range;
            for observation in observations {
                self.add_hidden_failures(key, (previous_end, observation.start), 0);
                self.add_hidden_failures(key, (observation.start, observation.end), observation.call_count);
                previous_end = observation.end;
            }
            self.add_hidden_failures(key, (previous_end, last_time), 0);
        }
        self.draw
    }

    #[inline]
    fn compute_persistence(&self, duration: Time) -> f32 {
        libm::expf(-(duration as f64 / self.chain.mean_duration) as f32)
    }

    /// The expected number of redraws between the successes of one observation, which all found the key healthy.
    #[inline]
    fn count_inner_redraws(&self, observation: &Observation) -> f64 {
        // A harmonic mean of the two limits: one for each call, and one for each `mean_duration`.
        let gap_count = f64::from(observation.call_count - 1);
        let duration_count = (observation.end - observation.start) as f64 / self.chain.mean_duration;
        gap_count * duration_count / (gap_count + duration_count).max(f64::MIN_POSITIVE)
    }

    fn filter_forward(&mut self, observations: &[Observation]) {
        let stationary = self.chain.stationary;
        self.filtered_states.clear();
        let mut weights = stationary;
        let mut previous_end = None;
        for observation in observations {
            let persistence = previous_end.map_or(0.0, |end| self.compute_persistence(observation.start - end));
            previous_end = Some(observation.end);
            self.draw.redraw_count += f64::from(1.0 - persistence) + self.count_inner_redraws(observation);
            let likelihoods = self.compute_likelihoods(observation);
            weights = std::array::from_fn(|state| {
                // The floor keeps a state possible after tied timestamps, and keeps the arithmetic out of subnormals.
                ((persistence * weights[state] + (1.0 - persistence) * stationary[state]) * likelihoods[state])
                    .max(1e-25)
            });
            let scale = weights.iter().sum::<f32>().recip();
            weights = weights.map(|weight| weight * scale);
            self.filtered_states.push(FilteredState { weights, persistence });
        }
    }

    #[inline]
    fn compute_likelihoods(&self, observation: &Observation) -> StateWeights {
        if let Some(error_index) = observation.error_index {
            let survival = self.inputs.survival_by_error[error_index as usize];
            return SEVERITIES.map(|severity| 1.0 - (1.0 - severity) * survival);
        }
        // A failure must last through all the successes, so more than a few dozen rule it out.
        const MAX_SUCCESSES_IN_FAILURE: u32 = 64;
        let mut likelihoods = match observation.call_count {
            1 => SEVERITIES.map(|severity| 1.0 - severity),
            MAX_SUCCESSES_IN_FAILURE.. => [0.0; STATE_COUNT],
            call_count => {
                let persistence = self.compute_persistence(observation.end - observation.start);
                SEVERITIES.map(|severity| {
                    ((1.0 - f64::from(severity)).powi(call_count as i32).max(1e-12)) as f32 * persistence
                })
            }
        };
        likelihoods[0] = 1.0;
        likelihoods
    }

    /// Walks back over the runs of observations between two redraws.
    fn sample_backward(&mut self, key: u32, observations: &[Observation]) {
        let mut run_end = observations.len();
        let mut state = draw_index(&mut self.rng, &self.filtered_states[run_end - 1].weights);
        for index in (0..observations.len()).rev() {
            let previous = index.checked_sub(1);
            let previous_weights = previous.map_or([0.0; STATE_COUNT], |index| self.filtered_states[index].weights);
            let persistence = self.filtered_states[index].persistence;
            let kept_weight = persistence * previous_weights[state];
            let redrawn_weight = (1.0 - persistence) * self.chain.stationary[state];
            if self.rng.random::<f32>() * (kept_weight + redrawn_weight) < kept_weight {
                continue;
            }
            if state != 0 {
                let neighbors =
                    (previous.map(|index| observations[index].end), observations.get(run_end).map(|next| next.start));
                self.add_recorded_failure(key, state, &observations[index..run_end], neighbors);
            }
            run_end = index;
            state = draw_index(&mut self.rng, &previous_weights);
        }
    }

    /// `neighbors` are the times of the key's calls before and after `run`.
    fn add_recorded_failure(
        &mut self,
        key: u32,
        state: usize,
        run: &[Observation],
        neighbors: (Option<Time>, Option<Time>),
    ) {
        let (first_time, last_time) = (run[0].start, run[run.len() - 1].end);
        let state_severity = SEVERITIES[state];
        let error_indices = run.iter().filter_map(|observation| observation.error_index);
        // An error may have another cause, so it counts by the probability that this failure would have caused it.
        let compute_responsibility = |error_index: u32| {
            let survival = self.inputs.survival_by_error[error_index as usize];
            f64::from(state_severity / (1.0 - (1.0 - state_severity) * survival))
        };
        let caused_count: f64 = error_indices.clone().map(compute_responsibility).sum();
        let call_count: f64 = run.iter().map(|observation| f64::from(observation.call_count)).sum();
        let prior_count = SEVERITY_PRIOR_WEIGHT * f64::from(state_severity);
        let other_count = SEVERITY_PRIOR_WEIGHT - prior_count + (call_count - caused_count).max(0.0);
        let severity = draw_beta(&mut self.rng, prior_count + caused_count, other_count) as f32;
        self.draw.error_severities.extend(error_indices.map(|error_index| (error_index, severity)));

        let (gap_before, gap_after) =
            (neighbors.0.map(|time| first_time - time), neighbors.1.map(|time| time - last_time));
        let [onset_quantile, fitted_quantile] = self.rng.random::<[f64; 2]>();
        let start = first_time - self.compute_time_to_redraw(gap_before, onset_quantile) as Time;
        let end = last_time + self.compute_time_to_redraw(gap_after, self.inputs.recovery_quantile) as Time;
        self.draw.failures.push(Failure { key, start, end, severity });
        self.draw.failure_counts[state] += 1.0;
        self.draw.failing_time += (last_time - first_time) as f64;
        if gap_after.is_some() {
            self.draw.recovery_count += 1.0;
            self.draw.failing_time += self.compute_time_to_redraw(gap_after, fitted_quantile);
        }
    }

    /// A quantile of the time to the next redraw, given that there is one within `gap`.
    fn compute_time_to_redraw(&self, gap: Option<Time>, quantile: f64) -> f64 {
        let mean_duration = self.chain.mean_duration;
        let redraw_probability = gap.map_or(1.0, |gap| -libm::expm1(-gap as f64 / mean_duration));
        -mean_duration * libm::log1p(-quantile * redraw_probability)
    }

    /// Adds the failures within `(from, to)` that caused no recorded error, by thinning a Poisson process. The interval
    /// has `success_count` recorded calls, which are taken to be at random times.
    #[inline]
    fn add_hidden_failures(&mut self, key: u32, (from, to): (Time, Time), success_count: u32) {
        self.time_to_hidden_failure -= (to - from) as f64;
        while self.time_to_hidden_failure < 0.0 {
            let start = to + self.time_to_hidden_failure as Time;
            let duration = self.chain.mean_duration * self.rng.sample::<f64, _>(Exp1);
            let severity = SEVERITIES[1 + draw_index(&mut self.rng, &self.chain.stationary[1..])];
            let expected_error_count = f64::from(severity) * f64::from(success_count) * duration / (to - from) as f64;
            let end = start + duration as Time;
            if end < to && expected_error_count <= self.rng.sample(Exp1) {
                self.draw.failures.push(Failure { key, start, end, severity });
            }
            self.time_to_hidden_failure += self.draw_healthy_time();
        }
    }

    fn draw_healthy_time(&mut self) -> f64 {
        let failing_probability = f64::from(self.chain.stationary[1..].iter().sum::<f32>());
        self.chain.mean_duration / failing_probability * self.rng.sample::<f64, _>(Exp1)
    }
}

//! The posterior of the number of calls that each live block hid.
//!
//! A block's calls are Poisson. Their mean has a gamma prior from the block's [donors](super::block_windows) and from
//! the adjacent traffic. It is scaled by a factor that all blocks share, since failures cause retries. Production
//! enforces a share of each block: usually all, but less where a guard allowed calls or a job was down. The
//! distribution of that share is fitted by expectation-maximization. Of the enforced calls, the share `let_through` is
//! recorded and the rest is hidden.

use rand::seq::{IndexedRandom, index};
use rayon::prelude::*;
use stopsell_core::units::{Span, Time};

use super::activity_clock::ActivityClock;
use super::block_lag::BlockLag;
use super::block_windows::{BlockWindow, Donor};
use super::random::{Generator, Seed, draw_gamma, draw_index, draw_poisson};
use super::sample_marks::SampleSource;

const SHARE_COUNT: usize = 9;
/// The possible shares of a block that production enforced.
const ENFORCED_SHARES: [f64; SHARE_COUNT] = [1.0, 0.998, 0.99, 0.96, 0.88, 0.7, 0.5, 0.25, 0.0];
/// The pseudo-counts of blocks with each share.
const PRIOR_BLOCK_COUNTS: [f64; SHARE_COUNT] = [10.0, 0.1, 0.1, 0.1, 0.1, 0.1, 0.1, 0.1, 0.1];
/// An unmarked sample cannot be told from a few calls that a block missed, so only larger failures are modelled there.
const UNMARKED_PRIOR_BLOCK_COUNTS: [f64; SHARE_COUNT] = [10.0, 0.0, 0.0, 0.0, 0.0, 0.1, 0.1, 0.1, 0.1];
/// A sampled customer makes several calls. If neither a mark nor a session links them, this many count as one
/// observation. Otherwise one customer's retries would pass for a block that was not enforced.
const UNLINKED_CALLS_PER_OBSERVATION: f64 = 3.0;
const EM_ITERATION_COUNT: usize = 12;
/// The least standard deviation of the logarithm of the shared factor, before the sample is counted.
const MIN_FACTOR_DEVIATION: f64 = 0.1;
/// The prior of the shared factor treats the intervals next to the blocks as having this many more calls, as usual.
const PRIOR_ADJACENT_COUNT: f64 = 50.0;
/// A burst need not last through a block, so an adjacent call has this weight.
const ADJACENT_WEIGHT: f64 = 0.5;
/// A block that was not enforced throughout is divided into slices of at least this many usual calls.
const MIN_SLICE_CALL_COUNT: f64 = 6.0;
const MAX_SLICE_COUNT: f64 = 32.0;
/// The range of the squared coefficient of variation of a key's traffic between days.
const DISPERSION_RANGE: (f64, f64) = (0.01, 4.0);
/// The blocks of this many windows share one stream of random numbers.
const WINDOWS_PER_TASK: usize = 64;

/// One call that a block hid.
#[derive(Debug, Clone, Copy)]
pub struct HiddenCall {
    pub donor: Donor,
    /// See [`BlockWindow::block_id`]. `None` for a block with no scheduled end.
    pub block_id: Option<(usize, usize)>,
}

/// The evidence about one block, in units of the calls of its whole duration.
pub struct BlockTraffic {
    pub window: BlockWindow,
    /// The calls in `(window.start + lag, window.end + end_lag]` were hidden.
    lag: Span,
    end_lag: Span,
    /// The share of the block's duration in which calls are counted. It omits the time of any lag.
    counted_share: f64,
    pub recorded_count: f64,
    marked_count: f64,
    /// The posterior probability of each of [`ENFORCED_SHARES`].
    share_weights: [f32; SHARE_COUNT],
}

impl BlockTraffic {
    /// A guard or a stopped job enforces a block at some times and not at others, so a window with more calls than a
    /// sample explains gives one item for each slice of its time.
    pub fn from_window(window: BlockWindow, lag: BlockLag, sample_rate: f64) -> Vec<Self> {
        let block = Self::new(window, lag);
        let usual_count = block.compute_usual_count();
        let sample_size = sample_rate * usual_count;
        let has_excess_calls = block.recorded_count > 2.0 * sample_size + 3.0 * (sample_size + 1.0).sqrt();
        let slice_count = (usual_count / MIN_SLICE_CALL_COUNT).min(MAX_SLICE_COUNT) as Span;
        if !has_excess_calls || slice_count < 2 {
            return vec![block];
        }
        // The slices account for any lag themselves.
        block.window.split(slice_count).into_iter().map(|slice| Self::new(slice, BlockLag::default())).collect()
    }

    fn new(window: BlockWindow, lag: BlockLag) -> Self {
        let duration = window.end - window.start;
        let counted_calls = window.recorded_calls.iter().filter(|call| call.time > window.start + lag.max);
        Self {
            lag: lag.mean.min(duration),
            end_lag: if lag.delays_end { lag.mean.min(duration) } else { 0 },
            counted_share: (1.0 - lag.max as f64 / duration as f64).max(0.0),
            recorded_count: counted_calls.clone().count() as f64,
            marked_count: counted_calls.filter(|call| call.is_marked).count() as f64,
            share_weights: std::array::from_fn(|index| f32::from(index == 0)),
            window,
        }
    }

    /// The calls that are usual in the counted time.
    pub fn compute_usual_count(&self) -> f64 {
        self.counted_share * self.window.usual.compute_rate()
    }

    /// The recorded calls that are a random sample of the hidden ones, if no mark identifies those.
    pub fn iter_likely_sampled_rows(&self) -> impl Iterator<Item = u32> {
        let call_count = if self.share_weights[0] > 0.5 { self.recorded_count as usize } else { 0 };
        self.window.recorded_calls.iter().rev().take(call_count).map(|call| call.row_index)
    }

    /// The probability that production enforced at most a quarter of the block.
    pub fn compute_unenforced_probability(&self) -> f32 {
        self.share_weights[SHARE_COUNT - 2..].iter().sum()
    }
}

pub struct TrafficModel {
    pub blocks: Vec<BlockTraffic>,
    sample_source: SampleSource,
    sample_rate: f64,
    calls_per_observation: f64,
    dispersion: f64,
    /// The ratio of the traffic in blocks to the usual traffic, and the standard deviation of its logarithm.
    factor: f64,
    factor_deviation: f64,
}

impl TrafficModel {
    pub fn fit(blocks: Vec<BlockTraffic>, sample_source: SampleSource, sample_rate: f64, has_sessions: bool) -> Self {
        let has_unlinked_sample = sample_source == SampleSource::Unmarked && sample_rate > 0.0 && !has_sessions;
        let calls_per_observation = if has_unlinked_sample { UNLINKED_CALLS_PER_OBSERVATION } else { 1.0 };
        let dispersion = estimate_dispersion(&blocks);
        // If the traffic next to the blocks is unusual, then the traffic in them is that much less certain.
        let sum = |get_term: fn(&BlockWindow) -> f64| {
            let windows =
                blocks.iter().map(|block| &block.window).filter(|window| window.usual_adjacent.duration > 0.0);
            PRIOR_ADJACENT_COUNT + windows.map(get_term).sum::<f64>()
        };
        let adjacent_ratio = sum(|window| window.adjacent.call_count)
            / sum(|window| window.adjacent.duration * window.usual_adjacent.compute_rate());
        let (factor, factor_deviation) = (1.0, MIN_FACTOR_DEVIATION.hypot(libm::log(adjacent_ratio) / 2.0));
        let mut model =
            Self { blocks, sample_source, sample_rate, calls_per_observation, dispersion, factor, factor_deviation };
        model.fit_enforced_shares();
        model.update_factor();
        model.fit_enforced_shares();
        model
    }

    /// The shape and the rate of the gamma prior of a block's expected calls. With no unblocked interval, both are 0.
    fn compute_prior(&self, block: &BlockTraffic, factor: f64) -> (f64, f64) {
        let BlockWindow { usual, adjacent, usual_adjacent, .. } = block.window;
        let adjacent_count = ADJACENT_WEIGHT * adjacent.call_count;
        // The adjacent intervals are at other times of day. The smoothing treats those as alike for a rare key.
        let relative_rate = (usual_adjacent.compute_rate() + 1.0) / (usual.compute_rate() + 1.0);
        let adjacent_duration = ADJACENT_WEIGHT * adjacent.duration * relative_rate;
        // Days differ, so any number of donors is worth at most `1 / dispersion` calls. So are the adjacent calls.
        let donor_weight = (1.0 + (usual.call_count + adjacent_count) * self.dispersion).recip();
        let adjacent_weight =
            (1.0 + adjacent_count.max(adjacent_duration * usual.compute_rate()) * self.dispersion).recip();
        let shape = donor_weight * usual.call_count + adjacent_weight * adjacent_count;
        (shape, (donor_weight * usual.duration + adjacent_weight * adjacent_duration) / factor)
    }

    /// The share of a block's calls that the log has.
    fn compute_recorded_share(&self, enforced_share: f64) -> f64 {
        1.0 - enforced_share * (1.0 - self.sample_rate)
    }

    /// The likelihood of each of [`ENFORCED_SHARES`], up to a factor: negative binomial for the recorded calls, and
    /// binomial for the marked ones among them.
    fn compute_likelihoods(&self, block: &BlockTraffic) -> [f32; SHARE_COUNT] {
        let compute_term =
            |count: f64, value: f64| if count > 0.0 { count * libm::log(value.max(1e-300)) } else { 0.0 };
        let (shape, rate) = self.compute_prior(block, self.factor);
        let log_likelihoods = ENFORCED_SHARES.map(|enforced_share| {
            let recorded_share = self.compute_recorded_share(enforced_share);
            let marked_share = match self.sample_source {
                SampleSource::Unmarked => 0.0,
                SampleSource::Hash => self.sample_rate,
                SampleSource::Decision => self.sample_rate * enforced_share,
            };
            compute_term(block.marked_count, marked_share)
                + compute_term(block.recorded_count - block.marked_count, recorded_share - marked_share)
                - compute_term(shape + block.recorded_count, rate + block.counted_share * recorded_share)
        });
        let max = log_likelihoods.into_iter().fold(f64::MIN, f64::max);
        log_likelihoods
            .map(|log_likelihood| libm::expf(((log_likelihood - max) / self.calls_per_observation) as f32).max(1e-20))
    }

    fn fit_enforced_shares(&mut self) {
        let has_unmarked_sample = self.sample_source == SampleSource::Unmarked && self.sample_rate > 0.0;
        let prior_counts = if has_unmarked_sample { UNMARKED_PRIOR_BLOCK_COUNTS } else { PRIOR_BLOCK_COUNTS };
        let likelihoods: Vec<_> = self.blocks.par_iter().map(|block| self.compute_likelihoods(block)).collect();
        let mut block_counts = prior_counts;
        for _ in 0..EM_ITERATION_COUNT {
            let weights = std::mem::replace(&mut block_counts, prior_counts).map(|count| count as f32);
            for (block, likelihoods) in self.blocks.iter_mut().zip(&likelihoods) {
                let products: [f32; SHARE_COUNT] = std::array::from_fn(|index| weights[index] * likelihoods[index]);
                let scale = products.iter().sum::<f32>().recip();
                block.share_weights = products.map(|product| product * scale);
                block_counts
                    .iter_mut()
                    .zip(block.share_weights)
                    .for_each(|(count, weight)| *count += f64::from(weight));
            }
        }
    }

    /// Updates the shared factor with the sample of the blocks that were enforced, by gamma-Poisson conjugacy.
    fn update_factor(&mut self) {
        let mut call_count = self.factor_deviation.powi(-2);
        let mut usual_count = call_count / self.factor;
        for block in self.blocks.iter().filter(|_| self.sample_rate > 0.0) {
            let (_, rate) = self.compute_prior(block, self.factor);
            // A large block says little more about the factor than a small one, because of its own deviation.
            let weight = f64::from(block.share_weights[0]) * rate / (rate + self.sample_rate);
            call_count += weight * block.recorded_count;
            usual_count += weight * self.sample_rate * block.compute_usual_count();
        }
        (self.factor, self.factor_deviation) = (call_count / usual_count, call_count.sqrt().recip());
    }

    /// `factor_score` is the standard score of the shared factor in this draw.
    pub fn draw_calls(&self, clock: &ActivityClock, seed: Seed, factor_score: f64) -> Vec<HiddenCall> {
        let factor = self.factor * libm::exp(self.factor_deviation * factor_score);
        let draw_task = |(task_index, blocks): (usize, &[BlockTraffic])| {
            let mut rng = seed.for_index(task_index).to_generator();
            let mut calls = Vec::new();
            for block in blocks {
                let call_count = self.draw_call_count(block, factor, &mut rng);
                let block_id = Some(block.window.block_id);
                select_donors(block, clock, call_count, &mut rng, |donor| calls.push(HiddenCall { donor, block_id }));
            }
            calls
        };
        self.blocks.par_chunks(WINDOWS_PER_TASK).enumerate().flat_map_iter(draw_task).collect()
    }

    fn draw_call_count(&self, block: &BlockTraffic, factor: f64, rng: &mut Generator) -> usize {
        let enforced_share = ENFORCED_SHARES[draw_index(rng, &block.share_weights)];
        let (shape, rate) = self.compute_prior(block, factor);
        let rate = rate + block.counted_share * self.compute_recorded_share(enforced_share);
        let hidden_time = 1.0 - (block.lag - block.end_lag) as f64 / (block.window.end - block.window.start) as f64;
        let expected_count = if rate > 0.0 { draw_gamma(rng, shape + block.recorded_count) / rate } else { 0.0 };
        draw_poisson(rng, expected_count * hidden_time * enforced_share * (1.0 - self.sample_rate))
    }
}

/// Selects `call_count` donors without replacement. If there are too few, the calls in and before the block are donors
/// too, and the calls get uniform times, since copies of one donor would otherwise be simultaneous.
fn select_donors(
    block: &BlockTraffic,
    clock: &ActivityClock,
    call_count: usize,
    rng: &mut Generator,
    mut add_call: impl FnMut(Donor),
) {
    let BlockWindow { start, end, ref donors, ref recorded_calls, ref preceding_row_indices, .. } = block.window;
    let (from, to) = (start + block.lag, end + block.end_lag);
    if from >= to {
        return;
    }
    if call_count <= donors.len() {
        let scale = (to - from) as f64 / (end - start) as f64;
        for Donor { row_index, time } in index::sample(rng, donors.len(), call_count).iter().map(|index| donors[index])
        {
            let time = match clock {
                ActivityClock::Continuous => to - ((end - time) as f64 * scale) as Time,
                ActivityClock::Polls(_) => clock.draw_time((from, to), rng),
            };
            add_call(Donor { row_index, time });
        }
        return;
    }
    let mut row_indices = Vec::from_iter(donors.iter().map(|donor| donor.row_index));
    row_indices.extend(recorded_calls.iter().map(|call| call.row_index).chain(preceding_row_indices.iter().copied()));
    for _ in 0..call_count {
        if let Some(&row_index) = row_indices.choose(rng) {
            add_call(Donor { row_index, time: clock.draw_time((from, to), rng) });
        }
    }
}

/// The variance of a key's traffic between its donor intervals, beyond that of a Poisson count, over its squared mean.
fn estimate_dispersion(blocks: &[BlockTraffic]) -> f64 {
    let (mut excess_variance, mut squared_mean) = (0.0, f64::MIN_POSITIVE);
    for counts in blocks.iter().map(|block| &block.window.full_interval_counts).filter(|counts| counts.len() > 1) {
        let interval_count = counts.len() as f64;
        let mean = counts.iter().map(|count| f64::from(*count)).sum::<f64>() / interval_count;
        let variance =
            counts.iter().map(|count| (f64::from(*count) - mean).powi(2)).sum::<f64>() / (interval_count - 1.0);
        excess_variance += variance - mean;
        squared_mean += mean * mean;
    }
    (excess_variance / squared_mean).clamp(DISPERSION_RANGE.0, DISPERSION_RANGE.1)
}

//! The hidden calls of blocks that have no scheduled end, such as those of a fixed list, a score or a learned rule.
//!
//! A replay finds such a block only at a recorded call, so each sampled call stands for the calls around it.

use foldhash::HashMap;
use rand::RngExt;
use stopsell_core::units::Time;
use stopsell_log::store::Log;

use super::block_windows::Donor;
use super::random::{Seed, draw_gamma, draw_poisson};
use super::traffic_model::HiddenCall;
use crate::replay::keys::ProfileKeyMap;

pub struct UntimedSample {
    /// Each sampled row's index, and the times that are nearer to it than to any other recorded call of its key.
    calls: Vec<(u32, (Time, Time))>,
    /// The expected number of hidden calls for each sampled one.
    hidden_ratio: f64,
}

impl UntimedSample {
    /// `row_indices` are the sampled calls that no timed block covers, in order. `keys` are provider-hotel pairs.
    pub fn new(log: &Log, keys: &ProfileKeyMap, row_indices: &[u32], sample_rate: f64) -> Self {
        let get_time = |index: &u32| log.rows[*index as usize].time;
        let (first_time, last_time) = (row_indices.first().map_or(0, get_time), row_indices.last().map_or(0, get_time));
        let mut calls = Vec::from_iter(row_indices.iter().map(|index| (*index, (first_time, last_time))));
        // The time of each key's latest row, and its index in `calls` if it was sampled.
        let mut latest_rows = HashMap::<u32, (Time, Option<usize>)>::default();
        let mut sampled_rows = row_indices.iter().enumerate().peekable();
        for (row_index, row) in (0..).zip(&log.rows) {
            let call_index = sampled_rows.next_if(|(_, index)| **index == row_index).map(|(call_index, _)| call_index);
            let key = keys.key_by_profile[row.profile() as usize];
            if let Some((previous_time, previous_index)) = latest_rows.insert(key, (row.time, call_index)) {
                let midpoint = previous_time.midpoint(row.time).clamp(first_time, last_time);
                previous_index.inspect(|index| calls[*index].1.1 = midpoint);
                call_index.inspect(|index| calls[*index].1.0 = midpoint);
            }
        }
        Self { calls, hidden_ratio: (1.0 - sample_rate) / sample_rate }
    }

    /// Each sampled call has an exponential weight, as in a Bayesian bootstrap.
    pub fn draw_calls(&self, seed: Seed) -> Vec<HiddenCall> {
        let mut rng = seed.to_generator();
        let mut hidden_calls = Vec::new();
        for &(row_index, (from, to)) in &self.calls {
            let weight = draw_gamma(&mut rng, 1.0);
            for _ in 0..draw_poisson(&mut rng, weight * self.hidden_ratio) {
                hidden_calls
                    .push(HiddenCall { donor: Donor { row_index, time: rng.random_range(from..=to) }, block_id: None });
            }
        }
        hidden_calls
    }
}

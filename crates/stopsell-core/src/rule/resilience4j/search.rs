//! The search space of resilience4j breakers.

use super::Resilience4jSpec;
use super::config::DEFAULT_BACKOFF_MULTIPLIER;
use super::scalars::{Percentage, SpringDuration};
use crate::config::PositiveCount;
use crate::rule::search::{CALL_COUNT_GRID, DURATION_GRID, PROBE_COUNT_GRID, find_adjacent_values};
use crate::units::Span;

const FAILURE_PERCENT_GRID: [u32; 9] = [10, 20, 25, 30, 40, 50, 60, 75, 100];
/// The longest wait under backoff, as a multiple of the first wait.
const MAX_WAIT_MULTIPLIER: Span = 8;

pub(super) fn generate_seeds(wait: Span) -> Vec<Resilience4jSpec> {
    let mut seeds = Vec::new();
    for window_size in [2, 5, 20] {
        for failure_percent in [30, 50, 100] {
            let parameters =
                BreakerParameters { window_size, failure_percent, wait, probe_count: 2, has_backoff: false };
            seeds.push(parameters.to_spec());
        }
    }
    seeds
}

pub(super) fn generate_neighbors(spec: &Resilience4jSpec) -> Vec<Resilience4jSpec> {
    let Some(base) = BreakerParameters::from_spec(spec) else { return Vec::new() };
    let window_sizes = find_adjacent_values(&CALL_COUNT_GRID, base.window_size);
    let failure_percents = find_adjacent_values(&FAILURE_PERCENT_GRID, base.failure_percent);
    let waits = find_adjacent_values(&DURATION_GRID, base.wait);
    let probe_counts = find_adjacent_values(&PROBE_COUNT_GRID, base.probe_count);
    std::iter::once(BreakerParameters { has_backoff: !base.has_backoff, ..base })
        .chain(window_sizes.map(|window_size| BreakerParameters { window_size, ..base }))
        .chain(failure_percents.map(|failure_percent| BreakerParameters { failure_percent, ..base }))
        .chain(waits.map(|wait| BreakerParameters { wait, ..base }))
        .chain(probe_counts.map(|probe_count| BreakerParameters { probe_count, ..base }))
        .map(BreakerParameters::to_spec)
        .collect()
}

/// The independent dimensions of the search space.
#[derive(Clone, Copy)]
struct BreakerParameters {
    window_size: u32,
    failure_percent: u32,
    wait: Span,
    probe_count: u32,
    has_backoff: bool,
}

impl BreakerParameters {
    /// The inverse of [`Self::to_spec`].
    fn from_spec(spec: &Resilience4jSpec) -> Option<Self> {
        Some(Self {
            window_size: spec.sliding_window_size?.0,
            failure_percent: spec.failure_rate_threshold?.0 as u32,
            wait: spec.wait_duration_in_open_state?.0,
            probe_count: spec.permitted_number_of_calls_in_half_open_state?.0,
            has_backoff: spec.enable_exponential_backoff.is_some(),
        })
    }

    fn to_spec(self) -> Resilience4jSpec {
        let max_wait = SpringDuration(MAX_WAIT_MULTIPLIER * self.wait);
        Resilience4jSpec {
            sliding_window_size: Some(PositiveCount(self.window_size)),
            minimum_number_of_calls: Some(PositiveCount(self.window_size)),
            failure_rate_threshold: Some(Percentage(self.failure_percent as f32)),
            wait_duration_in_open_state: Some(SpringDuration(self.wait)),
            permitted_number_of_calls_in_half_open_state: Some(PositiveCount(self.probe_count)),
            enable_exponential_backoff: self.has_backoff.then_some(true),
            // Spring Boot applies the maximum wait only if the multiplier is set explicitly.
            exponential_backoff_multiplier: self.has_backoff.then_some(DEFAULT_BACKOFF_MULTIPLIER),
            exponential_max_wait_duration_in_open_state: self.has_backoff.then_some(max_wait),
            ..Resilience4jSpec::default()
        }
    }
}

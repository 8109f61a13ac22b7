//! The search space of Polly breakers.

use super::config::{MAX_THROUGHPUT, PollySpec, TimeSpan};
use crate::rule::Wiring;
use crate::rule::search::{
    CALL_COUNT_GRID, DURATION_GRID, FAILURE_RATIO_GRID, NativeSearchSpace, SEED_RATE_CONDITIONS, find_adjacent_values,
};
use crate::units::Span;

impl NativeSearchSpace for PollySpec {
    fn generate_seeds(&self, open_duration: Span) -> Vec<Self> {
        let build_seed = |(call_count, failure_ratio)| Self {
            failure_ratio: Some(failure_ratio),
            minimum_throughput: Some(call_count),
            sampling_duration: Some(TimeSpan(open_duration)),
            break_duration: Some(TimeSpan(open_duration)),
            ..self.clone()
        };
        SEED_RATE_CONDITIONS.map(build_seed).into()
    }

    fn generate_neighbors(&self) -> Vec<Self> {
        let rule = self.to_rule(Wiring::default());
        let ratios = find_adjacent_values(&FAILURE_RATIO_GRID, rule.failure_ratio);
        let throughputs = find_adjacent_values(&CALL_COUNT_GRID, rule.minimum_throughput);
        let [sampling_durations, break_durations] = [rule.sampling_duration, rule.break_duration]
            .map(|duration| find_adjacent_values(&DURATION_GRID, duration).map(|duration| Some(TimeSpan(duration))));
        (ratios.map(|ratio| Self { failure_ratio: Some(ratio), ..self.clone() }))
            .chain(throughputs.map(|count| Self { minimum_throughput: Some(count), ..self.clone() }))
            .chain(sampling_durations.map(|sampling_duration| Self { sampling_duration, ..self.clone() }))
            .chain(break_durations.map(|break_duration| Self { break_duration, ..self.clone() }))
            .collect()
    }

    fn to_disabled(&self) -> Self {
        Self { minimum_throughput: Some(MAX_THROUGHPUT), ..self.clone() }
    }
}

//! The search space of opossum breakers. `timeout` is not searched, because it also changes the outcomes of calls.

use super::config::{Milliseconds, OpossumSpec};
use crate::rule::Wiring;
use crate::rule::search::{CALL_COUNT_GRID, DURATION_GRID, NativeSearchSpace, find_adjacent_values};
use crate::units::Span;

/// The failure rate must exceed the threshold, so 100 would never open.
const PERCENTAGE_GRID: [f64; 8] = [10.0, 20.0, 30.0, 40.0, 50.0, 60.0, 75.0, 90.0];

impl NativeSearchSpace for OpossumSpec {
    fn generate_seeds(&self, open_duration: Span) -> Vec<Self> {
        let duration = Some(Milliseconds::from_span(open_duration));
        let build_seed = |(volume, percentage)| Self {
            reset_timeout: duration,
            rolling_count_timeout: duration,
            volume_threshold: Some(volume),
            error_threshold_percentage: Some(percentage),
            enabled: None,
            ..self.clone()
        };
        [2, 5, 20]
            .into_iter()
            .flat_map(|volume| [30.0, 50.0, 75.0].map(|percentage| (volume, percentage)))
            .map(build_seed)
            .collect()
    }

    fn generate_neighbors(&self) -> Vec<Self> {
        let rule = self.to_rule(Wiring::default());
        let percentages = find_adjacent_values(&PERCENTAGE_GRID, rule.error_threshold_percentage);
        let volumes = find_adjacent_values(&CALL_COUNT_GRID, rule.volume_threshold);
        let [reset_timeouts, windows] = [rule.reset_timeout, rule.window_duration].map(|duration| {
            find_adjacent_values(&DURATION_GRID, duration).map(|span| Some(Milliseconds::from_span(span)))
        });
        (percentages.map(|percentage| Self { error_threshold_percentage: Some(percentage), ..self.clone() }))
            .chain(volumes.map(|volume| Self { volume_threshold: Some(volume), ..self.clone() }))
            .chain(reset_timeouts.map(|reset_timeout| Self { reset_timeout, ..self.clone() }))
            .chain(windows.map(|rolling_count_timeout| Self { rolling_count_timeout, ..self.clone() }))
            .collect()
    }

    fn to_disabled(&self) -> Self {
        Self { enabled: Some(false), ..self.clone() }
    }
}

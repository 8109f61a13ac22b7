//! The search space of gobreaker breakers.

use super::config::GobreakerSpec;
use super::rule::TripCondition;
use crate::config::DurationOrZero;
use crate::rule::Wiring;
use crate::rule::search::{
    CALL_COUNT_GRID, DURATION_GRID, FAILURE_COUNT_GRID, FAILURE_RATIO_GRID, NativeSearchSpace, PROBE_COUNT_GRID,
    SEED_RATE_CONDITIONS, find_adjacent_values,
};
use crate::units::Span;

impl GobreakerSpec {
    fn with_condition(&self, condition: TripCondition) -> Self {
        Self { ready_to_trip: Some(condition.into()), ..self.clone() }
    }

    /// `BucketPeriod` is recent in the library, so a window rolls only if the present one does, in as many buckets.
    fn with_interval(&self, interval: Span) -> Self {
        let bucket_count = (self.interval.zip(self.bucket_period))
            .and_then(|(interval, bucket_period)| interval.0.checked_div(bucket_period.0))
            .filter(|count| *count > 1);
        let bucket_period = bucket_count.map(|count| DurationOrZero((interval + count - 1) / count));
        Self { interval: Some(DurationOrZero(interval)), bucket_period, ..self.clone() }
    }
}

impl NativeSearchSpace for GobreakerSpec {
    fn generate_seeds(&self, open_duration: Span) -> Vec<Self> {
        let base = Self { timeout: Some(DurationOrZero(open_duration)), ..self.clone() };
        let streak_seeds = [2, 3, 6].map(|count| base.with_condition(TripCondition::ConsecutiveFailures(count)));
        let ratio_seeds = SEED_RATE_CONDITIONS.map(|(request_count, ratio)| {
            base.with_interval(open_duration).with_condition(TripCondition::FailureRatio { request_count, ratio })
        });
        streak_seeds.into_iter().chain(ratio_seeds).collect()
    }

    fn generate_neighbors(&self) -> Vec<Self> {
        let rule = self.to_rule(Wiring::default());
        let conditions: Vec<_> = match rule.trip_condition {
            TripCondition::ConsecutiveFailures(count) => {
                find_adjacent_values(&FAILURE_COUNT_GRID, count).map(TripCondition::ConsecutiveFailures).collect()
            }
            TripCondition::FailureRatio { request_count, ratio } => {
                (find_adjacent_values(&CALL_COUNT_GRID, request_count).map(|request_count| (request_count, ratio)))
                    .chain(find_adjacent_values(&FAILURE_RATIO_GRID, ratio).map(|ratio| (request_count, ratio)))
                    .map(|(request_count, ratio)| TripCondition::FailureRatio { request_count, ratio })
                    .collect()
            }
        };
        let intervals =
            rule.window.get_interval().into_iter().flat_map(|interval| find_adjacent_values(&DURATION_GRID, interval));
        let timeouts = find_adjacent_values(&DURATION_GRID, rule.timeout);
        let probe_counts = find_adjacent_values(&PROBE_COUNT_GRID, rule.max_requests);
        (conditions.into_iter().map(|condition| self.with_condition(condition)))
            .chain(intervals.map(|interval| self.with_interval(interval)))
            .chain(timeouts.map(|timeout| Self { timeout: Some(DurationOrZero(timeout)), ..self.clone() }))
            .chain(probe_counts.map(|count| Self { max_requests: Some(count), ..self.clone() }))
            .collect()
    }

    fn to_disabled(&self) -> Self {
        self.with_condition(TripCondition::NEVER)
    }
}

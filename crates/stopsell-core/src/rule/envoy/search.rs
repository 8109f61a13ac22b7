//! The search space of Envoy's outlier detection. A candidate that Istio cannot express fails to build, and is dropped.

use super::config::EnvoySpec;
use crate::config::Duration;
use crate::rule::Wiring;
use crate::rule::search::{
    CALL_COUNT_GRID, DURATION_GRID, FAILURE_COUNT_GRID, NativeSearchSpace, find_adjacent_values,
};
use crate::units::{SECOND, Span};

const EJECTION_PERCENT_GRID: [u32; 6] = [10, 20, 34, 50, 67, 100];
const FAILURE_PERCENT_GRID: [u32; 7] = [10, 20, 30, 40, 50, 70, 85];
const PANIC_THRESHOLD_GRID: [f64; 3] = [0.0, 25.0, 50.0];
const STDEV_FACTOR_GRID: [u32; 3] = [1000, 1400, 1900];

impl NativeSearchSpace for EnvoySpec {
    fn generate_seeds(&self, open_duration: Span) -> Vec<Self> {
        let mut seeds = Vec::new();
        for max_ejection_percent in [50, 100] {
            let base = Self {
                // A host returns only at a sweep.
                interval: Some(Duration(open_duration.min(self.interval.map_or(10 * SECOND, |interval| interval.0)))),
                base_ejection_time: Some(Duration(open_duration)),
                max_ejection_time: self.max_ejection_time.filter(|duration| duration.0 >= open_duration),
                max_ejection_percent: Some(max_ejection_percent),
                ..self.clone()
            };
            seeds.extend([2, 5, 10].map(|count| Self {
                consecutive_5xx: Some(count),
                enforcing_consecutive_5xx: None,
                ..base.clone()
            }));
            seeds.push(Self {
                interval: Some(Duration(open_duration)),
                enforcing_failure_percentage: Some(100),
                failure_percentage_threshold: Some(50),
                failure_percentage_minimum_hosts: Some(1),
                failure_percentage_request_volume: Some(5),
                ..base.to_disabled()
            });
        }
        seeds
    }

    fn generate_neighbors(&self) -> Vec<Self> {
        let rule = self.to_rule(Wiring::default());
        let mut neighbors = Vec::new();
        // Adds a neighbor for each value of `$grid` that is adjacent to `$value`.
        macro_rules! vary_setting {
            ($field:ident, $grid:expr, $value:expr $(, $wrap:path)?) => {
                let values = find_adjacent_values(&$grid, $value)$(.map($wrap))?;
                neighbors.extend(values.map(|value| Self { $field: Some(value), ..self.clone() }));
            };
        }
        vary_setting!(interval, DURATION_GRID, rule.interval, Duration);
        vary_setting!(base_ejection_time, DURATION_GRID, rule.base_ejection_time, Duration);
        vary_setting!(max_ejection_percent, EJECTION_PERCENT_GRID, rule.max_ejection_percent);
        vary_setting!(healthy_panic_threshold, PANIC_THRESHOLD_GRID, rule.panic_threshold.into());
        if rule.consecutive_5xx.enforcing_percent > 0 {
            vary_setting!(consecutive_5xx, FAILURE_COUNT_GRID, rule.consecutive_5xx.limit);
        }
        if rule.consecutive_gateway_failure.enforcing_percent > 0 {
            vary_setting!(consecutive_gateway_failure, FAILURE_COUNT_GRID, rule.consecutive_gateway_failure.limit);
        }
        if rule.success_rate.enforcing_percent > 0 {
            vary_setting!(success_rate_stdev_factor, STDEV_FACTOR_GRID, rule.success_rate.threshold);
            vary_setting!(success_rate_request_volume, CALL_COUNT_GRID, rule.success_rate.min_call_count);
        }
        if rule.failure_percentage.enforcing_percent > 0 {
            vary_setting!(failure_percentage_threshold, FAILURE_PERCENT_GRID, rule.failure_percentage.threshold);
            vary_setting!(failure_percentage_request_volume, CALL_COUNT_GRID, rule.failure_percentage.min_call_count);
        }
        // Toggles the growth of repeated ejections.
        let max_ejection_time = self.max_ejection_time.is_none().then_some(Duration(rule.base_ejection_time));
        neighbors.push(Self { max_ejection_time, ..self.clone() });
        neighbors
    }

    fn to_disabled(&self) -> Self {
        Self {
            enforcing_consecutive_5xx: Some(0),
            enforcing_consecutive_gateway_failure: None,
            enforcing_success_rate: Some(0),
            enforcing_failure_percentage: None,
            ..self.clone()
        }
    }
}

//! The YAML settings of a resilience4j breaker, with Spring Boot's names and defaults.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::scalars::{Percentage, SpringDuration, WindowType};
use super::{Resilience4jRule, SlidingWindow, WaitGrowth};
use crate::config::{OrderedMap, PositiveCount};
use crate::error::{Error, Result};
use crate::rule::breaker::UNSUPPORTED_BREAKER_PROPERTY;
use crate::rule::{BlockingRule, Wiring};

const DEFAULT_WINDOW_SIZE: u32 = 100;
pub(super) const DEFAULT_BACKOFF_MULTIPLIER: f64 = 1.5;

/// A circuit breaker: its Spring Boot properties, or the whole `resilience4j` section of an `application.yml`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(rename = "Resilience4j")]
pub(in crate::rule) struct Resilience4jSpec {
    pub sliding_window_type: Option<WindowType>,
    pub sliding_window_size: Option<PositiveCount>,
    pub minimum_number_of_calls: Option<PositiveCount>,
    pub failure_rate_threshold: Option<Percentage>,
    pub slow_call_rate_threshold: Option<Percentage>,
    pub slow_call_duration_threshold: Option<SpringDuration>,
    pub wait_duration_in_open_state: Option<SpringDuration>,
    pub permitted_number_of_calls_in_half_open_state: Option<PositiveCount>,
    pub automatic_transition_from_open_to_half_open_enabled: Option<bool>,
    pub enable_exponential_backoff: Option<bool>,
    #[schemars(range(min = 1))]
    pub exponential_backoff_multiplier: Option<f64>,
    pub exponential_max_wait_duration_in_open_state: Option<SpringDuration>,

    // These can be replayed only at their defaults.
    pub max_wait_duration_in_half_open_state: Option<SpringDuration>,
    pub enable_randomized_wait: Option<bool>,
    pub initial_state: Option<String>,
    pub record_exceptions: Option<Vec<String>>,
    pub ignore_exceptions: Option<Vec<String>>,
    pub record_failure_predicate: Option<Value>,
    pub record_result_predicate: Option<Value>,
    pub ignore_exception_predicate: Option<Value>,

    // These change no decision.
    pub register_health_indicator: Option<Value>,
    pub allow_health_indicator_to_fail: Option<Value>,
    pub event_consumer_buffer_size: Option<Value>,
    pub writable_stack_trace_enabled: Option<Value>,
    pub randomized_wait_factor: Option<Value>,
    pub sliding_window_synchronization_strategy: Option<Value>,
    pub transition_to_state_after_wait_duration: Option<Value>,
    pub ignore_class_binding_exceptions: Option<Value>,
    pub circuit_breaker_aspect_order: Option<Value>,
    pub tags: Option<Value>,
    pub metrics: Option<Value>,

    /// The section of `application.yml` that holds `configs` and `instances`.
    #[serde(alias = "circuitBreaker")]
    pub circuitbreaker: Option<Box<Resilience4jSpec>>,
    /// Named sets of properties. An instance inherits from its `baseConfig`, or else from the config with its own name,
    /// or else from `default`.
    pub configs: Option<OrderedMap<String, Option<Resilience4jSpec>>>,
    /// The application's breakers.
    pub instances: Option<OrderedMap<String, Option<Resilience4jSpec>>>,
    /// The older name of `instances`.
    pub backends: Option<OrderedMap<String, Option<Resilience4jSpec>>>,
    /// The name of the instance to replay. It is required if the `instances` differ.
    pub instance: Option<String>,
    /// The name of the entry of `configs` to inherit from.
    pub base_config: Option<String>,

    // The library's other modules. Their effect on each call is already in the log.
    pub retry: Option<Value>,
    pub bulkhead: Option<Value>,
    pub thread_pool_bulkhead: Option<Value>,
    #[serde(alias = "rateLimiter")]
    pub ratelimiter: Option<Value>,
    #[serde(alias = "timeLimiter")]
    pub timelimiter: Option<Value>,
    pub micrometer: Option<Value>,
    pub scheduled: Option<Value>,
    pub thread: Option<Value>,
}

impl Resilience4jSpec {
    pub(super) fn to_rule(&self, wiring: Wiring) -> Result<Resilience4jRule> {
        let instance = self.select_instance()?;
        instance.check_replayable_properties()?;
        let defaults = Resilience4jRule::new(wiring);
        let window_size = instance.sliding_window_size.map_or(DEFAULT_WINDOW_SIZE, |size| size.0);
        // Spring Boot applies the cap only where the multiplier is given.
        let growth = WaitGrowth {
            multiplier: instance.exponential_backoff_multiplier.unwrap_or(DEFAULT_BACKOFF_MULTIPLIER),
            max: instance
                .exponential_backoff_multiplier
                .and(instance.exponential_max_wait_duration_in_open_state)
                .map(|max| max.0),
        };
        let rule = Resilience4jRule {
            window: match instance.sliding_window_type {
                Some(WindowType::Time) => SlidingWindow::Seconds(window_size),
                Some(WindowType::Count) | None => SlidingWindow::Calls(window_size),
            },
            minimum_calls: instance.minimum_number_of_calls.map_or(defaults.minimum_calls, |calls| calls.0),
            failure_rate: instance.failure_rate_threshold.map_or(defaults.failure_rate, |rate| rate.0),
            slow_rate: instance.slow_call_rate_threshold.map_or(defaults.slow_rate, |rate| rate.0),
            slow_after: instance.slow_call_duration_threshold.map_or(defaults.slow_after, |duration| duration.0),
            wait: instance.wait_duration_in_open_state.map_or(defaults.wait, |wait| wait.0),
            probes: instance.permitted_number_of_calls_in_half_open_state.map_or(defaults.probes, |calls| calls.0),
            growth: (instance.enable_exponential_backoff == Some(true)).then_some(growth),
            has_automatic_half_open: instance.automatic_transition_from_open_to_half_open_enabled.unwrap_or(false),
            ..defaults
        };
        rule.validate()?;
        Ok(rule)
    }

    fn check_replayable_properties(&self) -> Result<()> {
        let is_non_empty =
            |exceptions: &Option<Vec<String>>| exceptions.as_ref().is_some_and(|names| !names.is_empty());
        let exception_properties = [
            ("recordExceptions", is_non_empty(&self.record_exceptions)),
            ("ignoreExceptions", is_non_empty(&self.ignore_exceptions)),
            ("recordFailurePredicate", self.record_failure_predicate.is_some()),
            ("recordResultPredicate", self.record_result_predicate.is_some()),
            ("ignoreExceptionPredicate", self.ignore_exception_predicate.is_some()),
        ];
        if let Some((key, _)) = exception_properties.into_iter().find(|(_, is_set)| *is_set) {
            let message = format!(
                "a log has outcomes, not exceptions; remove `{key}`, and list the outcomes that don't count under the \
                 rule's `ignore`"
            );
            return Err(Error::from_code(UNSUPPORTED_BREAKER_PROPERTY, message).with_path(key));
        }
        let default_only_properties = [
            (
                "maxWaitDurationInHalfOpenState",
                "0",
                self.max_wait_duration_in_half_open_state.is_some_and(|wait| wait.0 > 0),
            ),
            ("enableRandomizedWait", "false", self.enable_randomized_wait == Some(true)),
            (
                "initialState",
                "CLOSED",
                self.initial_state.as_ref().is_some_and(|state| !state.eq_ignore_ascii_case("closed")),
            ),
        ];
        match default_only_properties.into_iter().find(|(.., is_overridden)| *is_overridden) {
            Some((key, default, _)) => {
                let message = format!("`{key}` can be replayed only at its default, {default}");
                Err(Error::from_code(UNSUPPORTED_BREAKER_PROPERTY, message).with_path(key))
            }
            None => Ok(()),
        }
    }
}

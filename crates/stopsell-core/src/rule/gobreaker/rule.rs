//! The [`BlockingRule`] of a gobreaker circuit breaker.

use serde::Serialize;
use serde_json::Value;

use super::state::Gobreaker;
use crate::config::serialize_spec;
use crate::format::{format_count_with_noun, format_duration, format_exact_percent};
use crate::rule::breaker::{DISABLED_DESCRIPTION, PerKeyState};
use crate::rule::{BlockingRule, Capabilities, RuleState, Wiring};
use crate::units::{Span, format_span};

/// The serialized fields identify the rule in saved state.
#[derive(Serialize)]
pub(super) struct GobreakerRule {
    #[serde(skip)]
    pub wiring: Wiring,
    pub max_requests: u32,
    pub window: WindowKind,
    pub timeout: Span,
    pub trip_condition: TripCondition,
}

/// When a closed breaker discards its counts.
#[derive(Clone, Copy, Serialize)]
pub(super) enum WindowKind {
    Unbounded,
    Tumbling { interval: Span },
    Rolling { interval: Span, bucket_period: Span },
}

impl WindowKind {
    pub fn get_interval(self) -> Option<Span> {
        match self {
            Self::Unbounded => None,
            Self::Tumbling { interval } | Self::Rolling { interval, .. } => Some(interval),
        }
    }
}

/// `ReadyToTrip`. Each number is a minimum.
#[derive(Clone, Copy, PartialEq, Serialize)]
pub(super) enum TripCondition {
    ConsecutiveFailures(u32),
    FailureRatio { request_count: u32, ratio: f64 },
}

impl TripCondition {
    /// The largest value of the library's counter, which turns the breaker off.
    pub const NEVER: Self = Self::ConsecutiveFailures(u32::MAX);
}

impl GobreakerRule {
    pub fn describe_trip_condition(&self) -> String {
        let window = self.window.get_interval().map_or_default(|interval| format!(" in {}", format_duration(interval)));
        match self.trip_condition {
            TripCondition::ConsecutiveFailures(count) => {
                format!("after {}{window}", format_count_with_noun(count, "consecutive failure"))
            }
            TripCondition::FailureRatio { request_count, ratio } => {
                let calls = format_count_with_noun(request_count.max(1), "call");
                format!("when {} of at least {calls}{window} fail", format_exact_percent(ratio))
            }
        }
    }
}

impl BlockingRule for GobreakerRule {
    fn wiring(&self) -> &Wiring {
        &self.wiring
    }

    fn describe(&self) -> String {
        if self.trip_condition == TripCondition::NEVER {
            return DISABLED_DESCRIPTION.to_owned();
        }
        format!(
            "blocks a {} with gobreaker for {} {}, then lets {} through",
            self.wiring.format_key_noun(),
            format_duration(self.timeout),
            self.describe_trip_condition(),
            format_count_with_noun(self.max_requests, "probe")
        )
    }

    fn summarize(&self) -> String {
        let condition = match self.trip_condition {
            TripCondition::NEVER => return "gobreaker, off".to_owned(),
            TripCondition::ConsecutiveFailures(count) => format!("{count} in a row"),
            TripCondition::FailureRatio { request_count, ratio } => {
                format!("≥{} of ≥{request_count}", format_exact_percent(ratio))
            }
        };
        let window = self.window.get_interval().map_or_default(|interval| format!(" in {}", format_span(interval)));
        let probes = format_count_with_noun(self.max_requests, "probe");
        format!("gobreaker, {condition}{window} → {} +{probes}", format_span(self.timeout))
    }

    fn start(&self) -> Box<dyn RuleState + '_> {
        Box::new(PerKeyState::<Gobreaker>::new(self))
    }

    fn config(&self) -> Option<Value> {
        Some(serialize_spec(self))
    }

    fn state_layout(&self) -> String {
        "gobreaker".to_owned()
    }

    fn capabilities(&self) -> Capabilities {
        let is_disabled = self.trip_condition == TripCondition::NEVER;
        Capabilities {
            depends_on_streaks: !is_disabled && matches!(self.trip_condition, TripCondition::ConsecutiveFailures(2..)),
            ..Capabilities::for_breaker(is_disabled)
        }
    }
}

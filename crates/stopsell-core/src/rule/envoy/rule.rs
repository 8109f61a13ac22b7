//! The [`BlockingRule`] of Envoy's outlier detection.

use serde::Serialize;
use serde_json::Value;

use super::state::EnvoyState;
use crate::config::serialize_spec;
use crate::format::{format_count_with_noun, format_duration, format_list};
use crate::rule::breaker::DISABLED_DESCRIPTION;
use crate::rule::{BlockingRule, Capabilities, Outcome, RuleState, Wiring};
use crate::units::{Span, format_span};

/// The first match is an outcome's class, and saved state holds its index. Envoy logs 0 for a call with no response,
/// which it counts as 503 or 504.
const STATUS_CLASSES: [&str; 4] = ["502-504", "0", "5xx", "4xx"];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ResponseClass {
    Success,
    ServerError,
    GatewayFailure,
}

impl ResponseClass {
    /// An outcome that is not an HTTP status is a 5xx if the log has it as an error.
    #[inline]
    pub fn from_outcome(outcome: &Outcome) -> Self {
        match (outcome.class, outcome.error) {
            (Some(0), _) | (Some(1), true) => Self::GatewayFailure,
            (Some(2), _) | (None, true) => Self::ServerError,
            _ => Self::Success,
        }
    }
}

#[derive(Clone, Copy, Serialize)]
pub(super) struct StreakDetector {
    /// A streak never equals 0.
    pub limit: u32,
    pub enforcing_percent: u32,
}

impl StreakDetector {
    /// The limit, or 0 if it is never enforced.
    pub fn get_enforced_limit(self) -> u32 {
        if self.enforcing_percent == 0 { 0 } else { self.limit }
    }
}

/// A detector that compares the hosts at each sweep.
#[derive(Clone, Copy, Serialize)]
pub(super) struct RateDetector {
    /// A failure percentage, or thousandths of a standard deviation.
    pub threshold: u32,
    pub min_host_count: u32,
    pub min_call_count: u32,
    pub enforcing_percent: u32,
}

/// The serialized fields identify the rule in saved state.
#[derive(Serialize)]
pub(super) struct EnvoyRule {
    #[serde(skip)]
    pub wiring: Wiring,
    /// The index of the provider in the scope.
    #[serde(skip)]
    pub host_column_index: Option<usize>,
    /// The scope columns whose values identify a cluster.
    #[serde(skip)]
    pub cluster_columns: Vec<String>,
    pub consecutive_5xx: StreakDetector,
    pub consecutive_gateway_failure: StreakDetector,
    pub success_rate: RateDetector,
    pub failure_percentage: RateDetector,
    pub interval: Span,
    pub base_ejection_time: Span,
    pub max_ejection_time: Span,
    pub max_ejection_percent: u32,
    pub always_ejects_one_host: bool,
    pub panic_threshold: u32,
    pub host_count: Option<u32>,
}

impl EnvoyRule {
    pub fn has_rate_detector(&self) -> bool {
        self.success_rate.enforcing_percent > 0 || self.failure_percentage.enforcing_percent > 0
    }

    /// A phrase for each detector that is enforced.
    fn list_conditions(&self) -> Vec<String> {
        let describe_streak = |detector: StreakDetector, noun: &str| {
            (detector.get_enforced_limit() > 0)
                .then(|| format!("{} in a row", format_count_with_noun(detector.limit, noun)))
        };
        let conditions = [
            describe_streak(self.consecutive_5xx, "error"),
            describe_streak(self.consecutive_gateway_failure, "gateway failure"),
            (self.success_rate.enforcing_percent > 0).then(|| "an outlying success rate".to_owned()),
            (self.failure_percentage.enforcing_percent > 0)
                .then(|| format!("{}% failures in {}", self.failure_percentage.threshold, format_span(self.interval))),
        ];
        conditions.into_iter().flatten().collect()
    }
}

impl BlockingRule for EnvoyRule {
    fn wiring(&self) -> &Wiring {
        &self.wiring
    }

    fn describe(&self) -> String {
        match &self.list_conditions()[..] {
            [] => DISABLED_DESCRIPTION.to_owned(),
            conditions => format!(
                "blocks a {} as Envoy does, for at least {} after {}, with at most {}% of the hosts ejected",
                self.wiring.format_key_noun(),
                format_duration(self.base_ejection_time),
                format_list(conditions, "or"),
                self.max_ejection_percent
            ),
        }
    }

    fn summarize(&self) -> String {
        match &self.list_conditions()[..] {
            [] => "envoy, off".to_owned(),
            conditions => {
                let duration = format_span(self.base_ejection_time);
                format!("envoy, {} → {duration}, ≤{}% of hosts", conditions.join(" or "), self.max_ejection_percent)
            }
        }
    }

    fn start(&self) -> Box<dyn RuleState + '_> {
        Box::new(EnvoyState::new(self))
    }

    fn partition(&self) -> Option<&[String]> {
        Some(&self.cluster_columns)
    }

    fn error_classes(&self) -> Vec<&str> {
        STATUS_CLASSES.into()
    }

    fn config(&self) -> Option<Value> {
        Some(serialize_spec(self))
    }

    fn state_layout(&self) -> String {
        "envoy".to_owned()
    }

    fn capabilities(&self) -> Capabilities {
        let streak_limits =
            [self.consecutive_5xx, self.consecutive_gateway_failure].map(StreakDetector::get_enforced_limit);
        Capabilities {
            has_timers: true,
            depends_on_streaks: streak_limits.iter().any(|limit| *limit > 1),
            cross_key_setting: Some("envoy"),
            ..Capabilities::for_breaker(streak_limits == [0, 0] && !self.has_rate_detector())
        }
    }
}

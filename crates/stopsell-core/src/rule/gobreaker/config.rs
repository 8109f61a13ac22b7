//! The YAML settings of a gobreaker breaker, with the names and defaults of its `Settings`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::rule::{GobreakerRule, TripCondition, WindowKind};
use crate::config::codes::CONFLICTING_SETTINGS;
use crate::config::{DurationOrZero, PositiveCount};
use crate::error::{Error, ErrorKind, Result, ResultExt};
use crate::rule::Wiring;
use crate::rule::breaker::{check_range, reject_unsupported_settings};
use crate::units::{SECOND, Span};

/// The library's default is more than five failures in a row.
const DEFAULT_CONSECUTIVE_FAILURES: u32 = 6;

/// The circuit breaker of sony/gobreaker, by the names of its `Settings`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "PascalCase")]
#[schemars(rename = "Gobreaker")]
pub(in crate::rule) struct GobreakerSpec {
    pub max_requests: Option<u32>,
    pub interval: Option<DurationOrZero>,
    pub bucket_period: Option<DurationOrZero>,
    pub timeout: Option<DurationOrZero>,
    pub ready_to_trip: Option<ReadyToTripSpec>,

    // These cannot be replayed.
    pub is_successful: Option<Value>,
    pub is_excluded: Option<Value>,

    // These change no decision.
    pub name: Option<Value>,
    pub on_state_change: Option<Value>,
}

/// Either `consecutive_failures`, or `failure_ratio` with `requests`. Each is a minimum.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "ReadyToTrip")]
pub(in crate::rule) struct ReadyToTripSpec {
    consecutive_failures: Option<PositiveCount>,
    requests: Option<u32>,
    #[schemars(range(min = 0, max = 1))]
    failure_ratio: Option<f64>,
}

impl From<TripCondition> for ReadyToTripSpec {
    fn from(condition: TripCondition) -> Self {
        match condition {
            TripCondition::ConsecutiveFailures(count) => {
                Self { consecutive_failures: Some(PositiveCount(count)), ..Self::default() }
            }
            TripCondition::FailureRatio { request_count, ratio } => {
                Self { consecutive_failures: None, requests: Some(request_count), failure_ratio: Some(ratio) }
            }
        }
    }
}

impl ReadyToTripSpec {
    fn to_condition(self) -> TripCondition {
        match self.failure_ratio {
            Some(ratio) => TripCondition::FailureRatio { request_count: self.requests.unwrap_or(0), ratio },
            None => TripCondition::ConsecutiveFailures(
                self.consecutive_failures.map_or(DEFAULT_CONSECUTIVE_FAILURES, |count| count.0),
            ),
        }
    }

    fn validate(self) -> Result<()> {
        match self {
            Self { failure_ratio: None, requests: None, .. } => Ok(()),
            Self { failure_ratio: Some(ratio), consecutive_failures: None, .. } => {
                check_range("failure_ratio", (0.0..=1.0).contains(&ratio), "from 0 to 1", ratio)
            }
            _ => {
                let message = "`ReadyToTrip` takes either `consecutive_failures`, or `failure_ratio` with `requests`";
                Err(Error::from_code(CONFLICTING_SETTINGS, message).with_default_kind(ErrorKind::Conflict))
            }
        }
    }
}

impl GobreakerSpec {
    /// Applies the defaults, which the library also substitutes for a zero. It checks nothing.
    pub(super) fn to_rule(&self, wiring: Wiring) -> GobreakerRule {
        let get_positive =
            |duration: Option<DurationOrZero>| -> Option<Span> { Some(duration?.0).filter(|span| *span > 0) };
        let window = match (get_positive(self.interval), get_positive(self.bucket_period)) {
            (None, _) => WindowKind::Unbounded,
            (Some(interval), Some(bucket_period)) if bucket_period < interval => {
                WindowKind::Rolling { interval, bucket_period }
            }
            // The library rounds the interval up to a whole number of buckets.
            (Some(interval), bucket_period) => WindowKind::Tumbling { interval: bucket_period.unwrap_or(interval) },
        };
        GobreakerRule {
            wiring,
            max_requests: self.max_requests.unwrap_or(0).max(1),
            window,
            timeout: get_positive(self.timeout).unwrap_or(60 * SECOND),
            trip_condition: self.ready_to_trip.unwrap_or_default().to_condition(),
        }
    }

    pub(super) fn build_rule(&self, wiring: Wiring) -> Result<GobreakerRule> {
        reject_unsupported_settings(&[
            (
                "IsSuccessful",
                self.is_successful.is_some(),
                "list the outcomes that it accepts in `log.outcome.success`",
            ),
            ("IsExcluded", self.is_excluded.is_some(), "list the outcomes that it excludes under the rule's `ignore`"),
        ])?;
        self.ready_to_trip.unwrap_or_default().validate().with_path("ReadyToTrip")?;
        Ok(self.to_rule(wiring))
    }
}

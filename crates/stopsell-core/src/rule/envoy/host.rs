//! The state of one host of an Envoy cluster.

use serde::{Deserialize, Serialize};

use super::rule::{EnvoyRule, ResponseClass};
use crate::format::{format_count, format_count_with_noun};
use crate::rule::breaker::CallCounts;
use crate::units::{Span, Time, round_up_to_step};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Detector {
    GatewayFailures,
    ServerErrors,
    SuccessRate,
    FailurePercentage,
}

impl Detector {
    /// The name in Envoy's settings.
    pub fn name(self) -> &'static str {
        match self {
            Self::GatewayFailures => "consecutive_gateway_failure",
            Self::ServerErrors => "consecutive_5xx",
            Self::SuccessRate => "success_rate",
            Self::FailurePercentage => "failure_percentage",
        }
    }

    pub fn get_enforcing_percent(self, rule: &EnvoyRule) -> u32 {
        match self {
            Self::GatewayFailures => rule.consecutive_gateway_failure.enforcing_percent,
            Self::ServerErrors => rule.consecutive_5xx.enforcing_percent,
            Self::SuccessRate => rule.success_rate.enforcing_percent,
            Self::FailurePercentage => rule.failure_percentage.enforcing_percent,
        }
    }
}

/// A detector's finding that a host is an outlier.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Detection {
    pub detector: Detector,
    pub counts: CallCounts,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Ejection {
    pub detection: Detection,
    /// The sweep at which the host returns.
    pub return_time: Time,
}

/// The ejections that `max_ejection_percent` has prevented.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct CappedEjections {
    pub count: u64,
    pub latest_time: Time,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Host {
    error_streak: u32,
    gateway_failure_streak: u32,
    /// The outcomes since the latest sweep, if the rule has a rate detector.
    pub interval_counts: CallCounts,
    pub ejection: Option<Ejection>,
    /// As of `last_return_time`. The later sweeps are subtracted at the next ejection, so that none visits idle hosts.
    multiplier: Span,
    last_return_time: Time,
    pub capped_ejections: CappedEjections,
}

impl Host {
    /// Updates the streaks, and calls `on_detection` for each that reaches its limit.
    #[inline]
    pub fn record_response(&mut self, rule: &EnvoyRule, class: ResponseClass, mut on_detection: impl FnMut(Detection)) {
        for (detector, streak, limit, is_match) in [
            (
                Detector::GatewayFailures,
                &mut self.gateway_failure_streak,
                rule.consecutive_gateway_failure.limit,
                class == ResponseClass::GatewayFailure,
            ),
            (
                Detector::ServerErrors,
                &mut self.error_streak,
                rule.consecutive_5xx.limit,
                class != ResponseClass::Success,
            ),
        ] {
            *streak = if is_match { streak.saturating_add(1) } else { 0 };
            // The streak restarts even if the ejection is then refused.
            if is_match && limit > 0 && *streak >= limit {
                on_detection(Detection { detector, counts: CallCounts::from_failures(std::mem::take(streak).into()) });
            }
        }
    }

    /// Returns the time of the sweep at which the host returns.
    pub fn start_ejection(&mut self, rule: &EnvoyRule, now: Time, detection: Detection) -> Time {
        // Each sweep after the return has taken 1 off. A sweep does that last, so one that ejects the host has not.
        let is_during_sweep = matches!(detection.detector, Detector::SuccessRate | Detector::FailurePercentage);
        let sweep_count = (now - Span::from(is_during_sweep) - self.last_return_time).max(0) / rule.interval;
        self.multiplier = (self.multiplier - sweep_count).max(0);
        if self.multiplier.saturating_mul(rule.base_ejection_time) < rule.max_ejection_time + rule.base_ejection_time {
            self.multiplier += 1;
        }
        let duration = self.multiplier.saturating_mul(rule.base_ejection_time).min(rule.max_ejection_time);
        let return_time = round_up_to_step(now + duration, rule.interval);
        self.ejection = Some(Ejection { detection, return_time });
        return_time
    }

    pub fn end_ejection(&mut self, now: Time) {
        self.ejection = None;
        self.last_return_time = now;
        self.error_streak = 0;
        self.gateway_failure_streak = 0;
    }

    pub fn describe_evidence(&self, rule: &EnvoyRule) -> String {
        match self.ejection {
            Some(Ejection { detection: Detection { detector, counts }, .. }) => {
                let backoff_clause = match self.multiplier {
                    ..=1 => String::new(),
                    multiplier => {
                        format!(" Earlier ejections multiply `base_ejection_time` by {}.", format_count(multiplier))
                    }
                };
                format!("Envoy ejected the host for `{}`: {counts}.{backoff_clause}", detector.name())
            }
            None => format!(
                "The host is not ejected. It has {}, and `consecutive_5xx` is {}.",
                format_count_with_noun(self.error_streak, "consecutive error"),
                rule.consecutive_5xx.limit
            ),
        }
    }
}

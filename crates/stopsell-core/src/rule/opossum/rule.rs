//! The [`BlockingRule`] of an opossum circuit breaker.

use serde::Serialize;
use serde_json::Value;

use super::state::OpossumBreaker;
use crate::config::serialize_spec;
use crate::format::{format_count_with_noun, format_duration};
use crate::rule::breaker::{DISABLED_DESCRIPTION, PerKeyState};
use crate::rule::{BlockingRule, Capabilities, RuleState, Wiring};
use crate::units::{MILLISECOND, Span, format_span};

/// The serialized fields identify the rule in saved state.
#[derive(Serialize)]
pub(super) struct OpossumRule {
    #[serde(skip)]
    pub wiring: Wiring,
    /// 0 if calls never time out.
    pub timeout: Span,
    pub reset_timeout: Span,
    pub error_threshold_percentage: f64,
    pub volume_threshold: u32,
    pub window_duration: Span,
    pub bucket_count: u32,
    pub is_enabled: bool,
}

impl OpossumRule {
    /// The library rounds it down to whole milliseconds.
    pub fn get_bucket_duration(&self) -> Span {
        self.window_duration / MILLISECOND / Span::from(self.bucket_count) * MILLISECOND
    }

    pub fn describe_trip_condition(&self) -> String {
        format!(
            "when over {}% of at least {} in {} fail",
            self.error_threshold_percentage,
            format_count_with_noun(self.volume_threshold.max(1), "call"),
            format_duration(self.window_duration)
        )
    }
}

impl BlockingRule for OpossumRule {
    fn wiring(&self) -> &Wiring {
        &self.wiring
    }

    fn describe(&self) -> String {
        if !self.is_enabled {
            return DISABLED_DESCRIPTION.to_owned();
        }
        format!(
            "blocks a {} with an opossum breaker for {} {}{}",
            self.wiring.format_key_noun(),
            format_duration(self.reset_timeout),
            self.describe_trip_condition(),
            self.call_timeout()
                .map_or_default(|timeout| format!(" or reach the timeout of {}", format_duration(timeout)))
        )
    }

    fn summarize(&self) -> String {
        if !self.is_enabled {
            return "opossum, off".to_owned();
        }
        let [window, duration] = [self.window_duration, self.reset_timeout].map(format_span);
        format!("opossum, >{}% of ≥{} in {window} → {duration}", self.error_threshold_percentage, self.volume_threshold)
    }

    fn start(&self) -> Box<dyn RuleState + '_> {
        Box::new(PerKeyState::<OpossumBreaker>::new(self))
    }

    fn call_timeout(&self) -> Option<Span> {
        (self.timeout > 0).then_some(self.timeout)
    }

    fn config(&self) -> Option<Value> {
        Some(serialize_spec(self))
    }

    fn state_layout(&self) -> String {
        "opossum".to_owned()
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities::for_breaker(!self.is_enabled)
    }
}

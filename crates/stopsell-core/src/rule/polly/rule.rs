//! The [`BlockingRule`] of a Polly circuit breaker.

use serde::Serialize;
use serde_json::Value;

use super::config::MAX_THROUGHPUT;
use super::state::PollyBreaker;
use crate::config::serialize_spec;
use crate::format::{format_count_with_noun, format_duration, format_exact_percent};
use crate::rule::breaker::{DISABLED_DESCRIPTION, PerKeyState};
use crate::rule::{BlockingRule, Capabilities, RuleState, Wiring};
use crate::units::{Span, format_span};

/// The serialized fields identify the rule in saved state.
#[derive(Serialize)]
pub(super) struct PollyRule {
    #[serde(skip)]
    pub wiring: Wiring,
    pub failure_ratio: f64,
    pub minimum_throughput: u32,
    pub sampling_duration: Span,
    pub break_duration: Span,
}

impl PollyRule {
    pub fn is_disabled(&self) -> bool {
        self.minimum_throughput == MAX_THROUGHPUT
    }

    pub fn describe_trip_condition(&self) -> String {
        format!(
            "when {} of at least {} in {} fail",
            format_exact_percent(self.failure_ratio),
            format_count_with_noun(self.minimum_throughput, "call"),
            format_duration(self.sampling_duration)
        )
    }
}

impl BlockingRule for PollyRule {
    fn wiring(&self) -> &Wiring {
        &self.wiring
    }

    fn describe(&self) -> String {
        if self.is_disabled() {
            return DISABLED_DESCRIPTION.to_owned();
        }
        let (key_noun, duration) = (self.wiring.format_key_noun(), format_duration(self.break_duration));
        format!("blocks a {key_noun} with a Polly breaker for {duration} {}", self.describe_trip_condition())
    }

    fn summarize(&self) -> String {
        if self.is_disabled() {
            return "polly, off".to_owned();
        }
        let [window, duration] = [self.sampling_duration, self.break_duration].map(format_span);
        let ratio = format_exact_percent(self.failure_ratio);
        format!("polly, ≥{ratio} of ≥{} in {window} → {duration}", self.minimum_throughput)
    }

    fn start(&self) -> Box<dyn RuleState + '_> {
        Box::new(PerKeyState::<PollyBreaker>::new(self))
    }

    fn config(&self) -> Option<Value> {
        Some(serialize_spec(self))
    }

    fn state_layout(&self) -> String {
        "polly".to_owned()
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities::for_breaker(self.is_disabled())
    }
}

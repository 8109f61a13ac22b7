//! The [`BlockingRule`] of a resilience4j circuit breaker.

use serde_json::{Value, json};

use super::state::CircuitBreaker;
use crate::error::Result;
use crate::format::{format_count_with_noun, format_duration};
use crate::rule::breaker::{PerKeyState, check_range};
use crate::rule::wiring::format_signed_span;
use crate::rule::{BlockingRule, Capabilities, RuleState, Wiring};
use crate::units::{MAX_SPAN, MILLISECOND, SECOND, Span, format_span};

/// A resilience4j circuit breaker for each key. The fields follow that library's properties.
#[derive(Debug, Clone)]
pub struct Resilience4jRule {
    /// The scope has one breaker for each key.
    pub wiring: Wiring,
    /// `slidingWindowType` and `slidingWindowSize`.
    pub window: SlidingWindow,
    /// `minimumNumberOfCalls`
    pub minimum_calls: u32,
    /// `failureRateThreshold`, in percent.
    pub failure_rate: f32,
    /// `slowCallRateThreshold`, in percent.
    pub slow_rate: f32,
    /// `slowCallDurationThreshold`
    pub slow_after: Span,
    /// `waitDurationInOpenState`
    pub wait: Span,
    /// `permittedNumberOfCallsInHalfOpenState`
    pub probes: u32,
    /// `enableExponentialBackoff` and its settings.
    pub growth: Option<WaitGrowth>,
    /// `automaticTransitionFromOpenToHalfOpenEnabled`
    pub has_automatic_half_open: bool,
}

/// The calls whose outcomes a closed breaker aggregates.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub enum SlidingWindow {
    /// `COUNT_BASED`: this number of the latest calls.
    Calls(u32),
    /// `TIME_BASED`: the calls of this number of epoch seconds, including the current second.
    Seconds(u32),
}

/// The exponential backoff of the wait, applied each time that a half-open breaker reopens.
#[derive(Debug, Clone, Copy)]
pub struct WaitGrowth {
    /// `exponentialBackoffMultiplier`
    pub multiplier: f64,
    /// `exponentialMaxWaitDurationInOpenState`
    pub max: Option<Span>,
}

impl Resilience4jRule {
    /// A breaker with the library's defaults.
    pub fn new(wiring: Wiring) -> Self {
        Self {
            wiring,
            window: SlidingWindow::Calls(100),
            minimum_calls: 100,
            failure_rate: 50.0,
            slow_rate: 100.0,
            slow_after: 60 * SECOND,
            wait: 60 * SECOND,
            probes: 10,
            growth: None,
            has_automatic_half_open: false,
        }
    }
}

impl BlockingRule for Resilience4jRule {
    fn wiring(&self) -> &Wiring {
        &self.wiring
    }

    fn describe(&self) -> String {
        let window = match self.window {
            SlidingWindow::Calls(size) => format_count_with_noun(size, "call"),
            SlidingWindow::Seconds(size) => format!("{} of calls", format_duration(Span::from(size) * SECOND)),
        };
        format!(
            "blocks a {} with a resilience4j breaker for {} once {}% of the last {window} fail, then lets {} through{}",
            self.wiring.format_key_noun(),
            format_duration(self.wait),
            self.failure_rate,
            format_count_with_noun(self.probes, "probe"),
            self.growth
                .map(|growth| format!(", waiting {}× longer each time they fail", growth.multiplier))
                .unwrap_or_default()
        )
    }

    fn start(&self) -> Box<dyn RuleState + '_> {
        Box::new(PerKeyState::<CircuitBreaker>::new(self))
    }

    fn config(&self) -> Option<Value> {
        let (window_type, window_size) = match self.window {
            SlidingWindow::Calls(size) => ("COUNT_BASED", size),
            SlidingWindow::Seconds(size) => ("TIME_BASED", size),
        };
        Some(json!({
            "slidingWindowType": window_type,
            "slidingWindowSize": window_size,
            "minimumNumberOfCalls": self.minimum_calls,
            "failureRateThreshold": self.failure_rate,
            "slowCallRateThreshold": self.slow_rate,
            "slowCallDurationThreshold": self.slow_after,
            "waitDurationInOpenState": self.wait,
            "permittedNumberOfCallsInHalfOpenState": self.probes,
            "exponentialBackoffMultiplier": self.growth.map(|growth| growth.multiplier),
            "exponentialMaxWaitDurationInOpenState": self.growth.and_then(|growth| growth.max),
            "automaticTransitionFromOpenToHalfOpenEnabled": self.has_automatic_half_open,
        }))
    }

    fn capabilities(&self) -> Capabilities {
        // Configurations often repeat the library's defaults, which do not indicate that slow calls matter.
        let defaults = Self::new(Wiring::default());
        Capabilities {
            requires_latency: self.slow_rate != defaults.slow_rate || self.slow_after != defaults.slow_after,
            ..Capabilities::for_breaker(false)
        }
    }

    fn summarize(&self) -> String {
        let window = match self.window {
            SlidingWindow::Calls(size) => size.to_string(),
            SlidingWindow::Seconds(size) => format_span(Span::from(size) * SECOND),
        };
        format!(
            "resilience4j, ≥{}% in the last {window} → {} +{}{}",
            self.failure_rate,
            format_span(self.wait),
            format_count_with_noun(self.probes, "probe"),
            self.growth.map(|growth| format!(" +backoff {}×", growth.multiplier)).unwrap_or_default()
        )
    }

    fn state_layout(&self) -> String {
        "resilience4j".to_owned()
    }

    fn validate(&self) -> Result<()> {
        let (SlidingWindow::Calls(window_size) | SlidingWindow::Seconds(window_size)) = self.window;
        check_at_least_one("slidingWindowSize", window_size.into())?;
        check_at_least_one("minimumNumberOfCalls", self.minimum_calls.into())?;
        check_at_least_one("permittedNumberOfCallsInHalfOpenState", self.probes.into())?;
        check_percentage("failureRateThreshold", self.failure_rate)?;
        check_percentage("slowCallRateThreshold", self.slow_rate)?;
        check_duration("slowCallDurationThreshold", self.slow_after)?;
        check_duration("waitDurationInOpenState", self.wait)?;
        let Some(WaitGrowth { multiplier, max }) = self.growth else { return Ok(()) };
        check_at_least_one("exponentialBackoffMultiplier", multiplier)?;
        max.map_or(Ok(()), |max| check_duration("exponentialMaxWaitDurationInOpenState", max))
    }
}

fn check_at_least_one(property: &str, value: f64) -> Result<()> {
    check_range(property, value >= 1.0, "at least 1", value)
}

fn check_percentage(property: &str, value: f32) -> Result<()> {
    check_range(property, (1.0..=100.0).contains(&value), "from 1 to 100", value)
}

fn check_duration(property: &str, value: Span) -> Result<()> {
    check_range(property, (MILLISECOND..=MAX_SPAN).contains(&value), "from 1ms to 100 years", format_signed_span(value))
}

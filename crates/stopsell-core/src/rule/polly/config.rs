//! The YAML settings of a Polly breaker, with the names and defaults of `CircuitBreakerStrategyOptions`.

use schemars::{JsonSchema, Schema, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::rule::PollyRule;
use crate::config::codes::INVALID_SETTING;
use crate::config::{Scalar, scalar};
use crate::error::{Result, bail};
use crate::format::quote_text;
use crate::rule::Wiring;
use crate::rule::breaker::{check_range, reject_unsupported_settings};
use crate::units::{DAY, HOUR, MILLISECOND, MINUTE, SECOND, Span, format_span, parse_span};

/// `int.MaxValue`. No window reaches it, so it turns the breaker off.
pub(super) const MAX_THROUGHPUT: u32 = i32::MAX as u32;

/// The circuit breaker of Polly v8, by the names of its options.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "PascalCase")]
#[schemars(rename = "Polly")]
pub(in crate::rule) struct PollySpec {
    #[schemars(range(min = 0, max = 1))]
    pub failure_ratio: Option<f64>,
    #[schemars(range(min = 2))]
    pub minimum_throughput: Option<u32>,
    pub sampling_duration: Option<TimeSpan>,
    pub break_duration: Option<TimeSpan>,
    /// The section of `appsettings.json` that `tune` writes the options in, such as `Payments:CircuitBreaker`.
    pub section: Option<String>,

    // These cannot be replayed.
    pub break_duration_generator: Option<Value>,
    pub should_handle: Option<Value>,
    pub manual_control: Option<Value>,

    // This changes no decision.
    pub name: Option<Value>,
}

impl PollySpec {
    /// Applies the defaults, and checks nothing.
    pub(super) fn to_rule(&self, wiring: Wiring) -> PollyRule {
        PollyRule {
            wiring,
            failure_ratio: self.failure_ratio.unwrap_or(0.1),
            minimum_throughput: self.minimum_throughput.unwrap_or(100),
            sampling_duration: self.sampling_duration.map_or(30 * SECOND, |duration| duration.0),
            break_duration: self.break_duration.map_or(5 * SECOND, |duration| duration.0),
        }
    }

    /// The ranges are those that Polly validates.
    pub(super) fn build_rule(&self, wiring: Wiring) -> Result<PollyRule> {
        reject_unsupported_settings(&[
            ("BreakDurationGenerator", self.break_duration_generator.is_some(), "it is code; set `BreakDuration`"),
            ("ShouldHandle", self.should_handle.is_some(), "list the outcomes that it skips under the rule's `ignore`"),
            ("ManualControl", self.manual_control.is_some(), "a log does not record its use"),
        ])?;
        let rule = self.to_rule(wiring);
        let PollyRule { failure_ratio, minimum_throughput: throughput, .. } = rule;
        check_range("FailureRatio", (0.0..=1.0).contains(&failure_ratio), "from 0 to 1", failure_ratio)?;
        check_range(
            "MinimumThroughput",
            (2..=MAX_THROUGHPUT).contains(&throughput),
            "from 2 to 2147483647",
            throughput,
        )?;
        for (key, duration) in [("SamplingDuration", rule.sampling_duration), ("BreakDuration", rule.break_duration)] {
            check_range(key, (500 * MILLISECOND..=DAY).contains(&duration), "from 500ms to 1d", format_span(duration))?;
        }
        Ok(rule)
    }
}

/// .NET's `[d.]hh:mm[:ss[.fffffff]]`, or a duration such as `30s`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(in crate::rule) struct TimeSpan(pub Span);

impl TimeSpan {
    pub(super) fn format_for_dotnet(self) -> String {
        let Self(span) = self;
        let days = if span < DAY { String::new() } else { format!("{}.", span / DAY) };
        let fraction = if span % SECOND == 0 { String::new() } else { format!(".{:06}", span % SECOND) };
        format!("{days}{:02}:{:02}:{:02}{fraction}", span % DAY / HOUR, span % HOUR / MINUTE, span % MINUTE / SECOND)
    }
}

impl Scalar for TimeSpan {
    const NAME: &str = "TimeSpan";

    fn parse(text: &str) -> Result<Self> {
        let (days_and_hours, minutes, seconds) = match Vec::from_iter(text.trim().split(':'))[..] {
            [duration] => return parse_span(duration).map(Self),
            [days_and_hours, minutes] => (days_and_hours, minutes, "0"),
            [days_and_hours, minutes, seconds] => (days_and_hours, minutes, seconds),
            _ => ("", "", ""),
        };
        let (days, hours) = days_and_hours.split_once('.').unwrap_or(("0", days_and_hours));
        let is_below = |number: &str, limit: f64| number.parse().is_ok_and(|number| (0.0..limit).contains(&number));
        match parse_span(&format!("{days}d {hours}h {minutes}m {seconds}s")) {
            Ok(span) if is_below(hours, 24.0) && is_below(minutes, 60.0) && is_below(seconds, 60.0) => Ok(Self(span)),
            _ => bail!(INVALID_SETTING, "{} is not a TimeSpan; write one such as 00:01:30 or 90s", quote_text(text)),
        }
    }

    fn build_schema() -> Schema {
        json_schema!({ "type": "string", "pattern": r"^\d.*[:a-zA-Z]", "examples": ["00:00:30", "30s"] })
    }
}
scalar!(TimeSpan, |duration| format_span(duration.0));

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_span_round_trips_in_dotnet_format() {
        for (text, span) in [("00:01:30", 90 * SECOND), ("1.00:00:00", DAY), ("00:00:00.500000", 500 * MILLISECOND)] {
            assert_eq!(TimeSpan::parse(text).unwrap(), TimeSpan(span));
            assert_eq!(TimeSpan(span).format_for_dotnet(), text);
        }
        assert!(["00:00:90", "30", "1:2:3:4", "-00:00:01"].iter().all(|text| TimeSpan::parse(text).is_err()));
    }
}

//! The YAML settings of an opossum breaker, with the names and defaults of its options.

use schemars::{JsonSchema, Schema, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::rule::OpossumRule;
use crate::config::codes::INVALID_SETTING;
use crate::config::{PositiveCount, Scalar, infer_json_value, scalar};
use crate::error::{Result, bail};
use crate::format::quote_text;
use crate::rule::Wiring;
use crate::rule::breaker::{check_range, reject_unsupported_settings};
use crate::rule::spec::NativeConfig;
use crate::units::{MILLISECOND, SECOND, Span, parse_span};

const DEFAULT_TIMEOUT: Span = 10 * SECOND;
/// Node.js fires a timer with a longer delay at once.
const MAX_TIMER_DELAY: Span = i32::MAX as Span * MILLISECOND;

/// The circuit breaker of opossum, by the names of its options. Times are in milliseconds.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(rename = "Opossum")]
pub(in crate::rule) struct OpossumSpec {
    /// `false` or 0 disables the timeout.
    pub timeout: Option<Milliseconds>,
    pub reset_timeout: Option<Milliseconds>,
    #[schemars(range(min = 0, max = 100))]
    pub error_threshold_percentage: Option<f64>,
    pub volume_threshold: Option<u32>,
    pub rolling_count_timeout: Option<Milliseconds>,
    pub rolling_count_buckets: Option<PositiveCount>,
    pub enabled: Option<bool>,

    // These can be replayed only at their defaults.
    pub allow_warm_up: Option<bool>,
    pub cache: Option<bool>,
    pub coalesce: Option<bool>,
    pub capacity: Option<Value>,
    pub error_filter: Option<Value>,

    // These change no decision.
    pub name: Option<Value>,
    pub group: Option<Value>,
    pub max_failures: Option<Value>,
    pub rolling_percentiles_enabled: Option<Value>,
    pub enable_snapshots: Option<Value>,
    pub auto_renew_abort_controller: Option<Value>,
}

impl OpossumSpec {
    /// Applies the defaults, and checks nothing.
    pub(super) fn to_rule(&self, wiring: Wiring) -> OpossumRule {
        OpossumRule {
            wiring,
            timeout: self.timeout.map_or(DEFAULT_TIMEOUT, |timeout| timeout.0),
            reset_timeout: self.reset_timeout.map_or(30 * SECOND, |timeout| timeout.0),
            error_threshold_percentage: self.error_threshold_percentage.unwrap_or(50.0),
            volume_threshold: self.volume_threshold.unwrap_or(0),
            window_duration: self.rolling_count_timeout.map_or(10 * SECOND, |duration| duration.0),
            bucket_count: self.rolling_count_buckets.map_or(10, |count| count.0),
            is_enabled: self.enabled.unwrap_or(true),
        }
    }

    pub(super) fn build_rule(&self, wiring: Wiring) -> Result<OpossumRule> {
        reject_unsupported_settings(&[
            ("allowWarmUp", self.allow_warm_up == Some(true), "a log does not record when each process started"),
            ("cache", self.cache == Some(true), "a log does not record cache hits"),
            ("coalesce", self.coalesce == Some(true), "a log does not record coalesced calls"),
            ("capacity", self.capacity.is_some(), "a limit on concurrent calls is not modelled"),
            ("errorFilter", self.error_filter.is_some(), "list the outcomes that it accepts in `log.outcome.success`"),
        ])?;
        let rule = self.to_rule(wiring);
        let percentage = rule.error_threshold_percentage;
        check_range("errorThresholdPercentage", (0.0..=100.0).contains(&percentage), "from 0 to 100", percentage)?;
        check_range("resetTimeout", rule.reset_timeout > 0, "above 0", 0)?;
        let has_buckets = rule.get_bucket_duration() > 0;
        check_range(
            "rollingCountTimeout",
            has_buckets,
            "at least `rollingCountBuckets`",
            rule.window_duration / MILLISECOND,
        )?;
        Ok(rule)
    }

    /// The options as JSON, which is also a JavaScript object literal.
    pub(super) fn export_options(&self) -> NativeConfig {
        let rule = self.to_rule(Wiring::default());
        let options = json!({
            "enabled": rule.is_enabled,
            "timeout": Milliseconds(rule.timeout),
            "resetTimeout": Milliseconds(rule.reset_timeout),
            "errorThresholdPercentage": infer_json_value(&rule.error_threshold_percentage.to_string()),
            "volumeThreshold": rule.volume_threshold,
            "rollingCountTimeout": Milliseconds(rule.window_duration),
            "rollingCountBuckets": rule.bucket_count,
        });
        NativeConfig { program: "opossum", file_name: "best.opossum.json", text: format!("{options:#}\n") }
    }
}

/// A number of milliseconds, a duration such as `10s`, or `false` for 0.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(in crate::rule) struct Milliseconds(pub Span);

impl Milliseconds {
    /// Limits `span` to what a timer supports.
    pub(super) fn from_span(span: Span) -> Self {
        Self(span.min(MAX_TIMER_DELAY))
    }
}

impl Scalar for Milliseconds {
    const NAME: &str = "Milliseconds";

    fn parse(text: &str) -> Result<Self> {
        let span = match text.trim().replace('_', "") {
            text if text == "false" => 0,
            text if text.ends_with(|last: char| last.is_ascii_digit()) => parse_span(&(text + "ms"))?,
            text => parse_span(&text)?,
        };
        if span % MILLISECOND != 0 || span > MAX_TIMER_DELAY {
            bail!(
                INVALID_SETTING,
                "expected a whole number of milliseconds up to 2147483647, got {}",
                quote_text(text)
            );
        }
        Ok(Self(span))
    }

    fn build_schema() -> Schema {
        json_schema!({ "anyOf": [{ "type": ["integer", "string"], "minimum": 0, "pattern": r"^\d" }, { "const": false }] })
    }
}
scalar!(Milliseconds, |duration| if duration.0 == 0 { json!(false) } else { json!(duration.0 / MILLISECOND) });

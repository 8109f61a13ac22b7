//! The YAML settings of a threshold rule, which are top-level keys of the rule's map.

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::MapAccess;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{Backoff, Distinct, MaxBlocked, Recovery, ThresholdRule, TimesUsual, Trigger};
use crate::config::codes::MISSING_SETTING;
use crate::config::schema::require_any_key;
use crate::config::{ColumnName, Duration, Factor, OrderedMap, PositiveCount, Scalar, Share, scalar, serialize_spec};
use crate::error::{Error, Result, ResultExt};
use crate::rule::Wiring;
use crate::rule::spec::{KindKeys, build_property_schemas};
use crate::units::Fraction;

#[derive(Debug, Clone, PartialEq, Serialize)]
pub(in crate::rule) struct ThresholdSpec {
    pub when: WhenSpec,
    pub block_for: Duration,
    pub probation: Option<u32>,
    pub backoff: Option<BackoffSpec>,
    pub max_blocked: Option<MaxBlocked>,
}

/// The fields of [`ThresholdSpec`], before the check that the required ones are set.
#[derive(Debug, Clone, Default, JsonSchema)]
pub(in crate::rule) struct ThresholdKeys {
    /// The conditions that start a block. All must hold.
    when: Option<WhenSpec>,
    /// The duration of a block.
    block_for: Option<Duration>,
    /// After a block, an error among this many first outcomes blocks the key again.
    probation: Option<u32>,
    /// Longer blocks for a key that keeps failing.
    backoff: Option<BackoffSpec>,
    /// The maximum number of keys that a threshold rule blocks at once: a count, or a share of the keys seen.
    max_blocked: Option<MaxBlocked>,
}

impl KindKeys for ThresholdKeys {
    type Config = ThresholdSpec;

    const NAMES: &[&str] = &["when", "block_for", "probation", "backoff", "max_blocked"];
    const REQUIRED_NAMES: &[&str] = &["when", "block_for"];

    fn read_value<'de, Access: MapAccess<'de>>(&mut self, key: &str, map: &mut Access) -> Result<bool, Access::Error> {
        match key {
            "when" => self.when = map.next_value()?,
            "block_for" => self.block_for = map.next_value()?,
            "probation" => self.probation = map.next_value()?,
            "backoff" => self.backoff = map.next_value()?,
            "max_blocked" => self.max_blocked = map.next_value()?,
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn into_config(self) -> Option<(&'static str, Result<ThresholdSpec>)> {
        let Self { when, block_for, probation, backoff, max_blocked } = self;
        let is_set =
            [when.is_some(), block_for.is_some(), probation.is_some(), backoff.is_some(), max_blocked.is_some()];
        let first_key = Self::NAMES[is_set.iter().position(|is_set| *is_set)?];
        let config = match (when, block_for) {
            (Some(when), Some(block_for)) => Ok(ThresholdSpec { when, block_for, probation, backoff, max_blocked }),
            (Some(_), None) => Err(Error::from_code(MISSING_SETTING, "`block_for` is missing; `when` requires it")),
            (None, _) => Err(Error::from_code(MISSING_SETTING, format!("a rule with `{first_key}` needs `when`"))),
        };
        Some((first_key, config))
    }

    fn serialize_config(config: &ThresholdSpec) -> Value {
        serialize_spec(config)
    }

    fn build_schemas(generator: &mut SchemaGenerator) -> Map<String, Value> {
        build_property_schemas::<Self>(generator)
    }
}

/// Conditions on a window of a key's outcomes.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "When", extend("anyOf" = require_any_key(&["errors", "error_rate", "consecutive_errors"])))]
pub(in crate::rule) struct WhenSpec {
    /// The minimum number of errors in the window.
    pub errors: Option<PositiveCount>,
    /// The minimum error rate of the window.
    pub error_rate: Option<Share>,
    /// The minimum number of outcomes in the window.
    pub transactions: Option<PositiveCount>,
    /// This many of the latest outcomes are all errors.
    pub consecutive_errors: Option<PositiveCount>,
    /// The window holds the outcomes that became known within this duration.
    pub within: Option<Duration>,
    /// The window holds this many of the latest outcomes.
    pub last: Option<PositiveCount>,
    /// The window's errors have at least this many distinct values in a column.
    pub distinct: Option<OrderedMap<ColumnName, PositiveCount>>,
    /// The window's error rate is a multiple of the key's baseline rate.
    pub times_usual: Option<TimesUsualSpec>,
}

/// A multiple of a key's baseline error rate.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "TimesUsual")]
pub(in crate::rule) struct TimesUsualSpec {
    /// The minimum multiple.
    pub factor: Factor,
    /// The baseline rate is that of the outcomes within this duration, excluding the window.
    pub over: Duration,
}

impl Scalar for MaxBlocked {
    const NAME: &str = "MaxBlocked";

    fn parse(text: &str) -> Result<Self> {
        // `1` is one key, and `0.5` a share.
        PositiveCount::parse(text)
            .map(|count| Self::Keys(count.0))
            .or_else(|_| Share::parse(text).map(|share| Self::Share(share.0)))
    }

    fn build_schema() -> Schema {
        json_schema!({ "anyOf": [PositiveCount::build_schema(), Share::build_schema()], "not": { "enum": [0, "0%"] } })
    }
}
scalar!(MaxBlocked, |limit| match limit {
    Self::Keys(key_count) => json!(key_count),
    Self::Share(share) => json!(share.format_percent()),
});

/// Longer blocks for a key that keeps failing.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Backoff")]
pub(in crate::rule) struct BackoffSpec {
    /// Each block lasts this many times as long as the previous one.
    pub factor: Factor,
    /// The maximum duration of a block.
    pub max: Duration,
    /// The duration resets to `block_for` once a key has been unblocked for longer than this.
    pub reset_after: Duration,
}

impl ThresholdSpec {
    pub(super) fn to_rule(&self, wiring: Wiring) -> Result<ThresholdRule> {
        let to_backoff =
            |spec: BackoffSpec| Backoff { factor: spec.factor.0, max: spec.max.0, reset_after: spec.reset_after.0 };
        let recovery = Recovery {
            block_for: self.block_for.0,
            backoff: self.backoff.map(to_backoff),
            probation: self.probation.unwrap_or(0),
        };
        let mut rule = ThresholdRule::new(wiring, self.when.to_trigger(), recovery)?;
        for (ColumnName(column), PositiveCount(values)) in
            self.when.distinct.iter().flat_map(|distinct| distinct.0.clone())
        {
            rule = rule.with_distinct(Distinct { column, values }).with_path("distinct").with_path("when")?;
        }
        if let Some(TimesUsualSpec { factor, over }) = self.when.times_usual {
            rule = rule
                .with_times_usual(TimesUsual { factor: factor.0, over: over.0 })
                .with_path("times_usual")
                .with_path("when")?;
        }
        match self.max_blocked {
            Some(limit) => rule.with_max_blocked(limit).with_path("max_blocked"),
            None => Ok(rule),
        }
    }
}

impl WhenSpec {
    fn to_trigger(&self) -> Trigger {
        let or_zero = |count: Option<PositiveCount>| count.map_or(0, |count| count.0);
        // `error_rate: 0%` is a valid condition, which is equivalent to `errors: 1`.
        let implied_error_count = (self.error_rate == Some(Share(Fraction::default()))).then_some(PositiveCount(1));
        Trigger {
            errors: or_zero(self.errors.or(implied_error_count)),
            error_rate: self.error_rate.map(|rate| rate.0).unwrap_or_default(),
            transactions: or_zero(self.transactions),
            consecutive_errors: or_zero(self.consecutive_errors),
            within: self.within.map(|within| within.0),
            last: self.last.map(|last| last.0),
        }
    }
}

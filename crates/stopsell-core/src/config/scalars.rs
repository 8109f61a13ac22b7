//! Typed scalar settings: durations, shares, counts, column names and times.

use std::fmt;
use std::marker::PhantomData;

use schemars::{JsonSchema, Schema, json_schema};
use serde::de::{self, Deserializer, Visitor};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::codes::{CONFLICTING_SETTINGS, INVALID_SETTING};
use super::node::infer_json_value;
use crate::error::{Result, ResultExt, bail};
use crate::format::{format_choices, format_rfc3339, quote_text};
use crate::parse::time::{TimeFormat, Zone, parse_time, parse_zone};
use crate::units::{Fraction, Period, Span, Time, format_span, parse_span};

/// A setting that is parsed from one YAML scalar. [`scalar!`] derives its serde and schema traits.
pub trait Scalar: Sized {
    /// The name of its definition in the JSON Schema.
    const NAME: &str;

    fn parse(text: &str) -> Result<Self>;

    fn build_schema() -> Schema;

    /// The value that `null` denotes, if it is accepted.
    fn from_null() -> Option<Self> {
        None
    }

    fn deserialize_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_newtype_struct(Self::NAME, TextVisitor(PhantomData))
    }
}

/// Implements `Deserialize` and `JsonSchema` for a [`Scalar`], and `Serialize` if given a conversion to a serializable
/// value.
#[macro_export]
macro_rules! scalar {
    ($type:ty) => {
        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
                <Self as $crate::config::Scalar>::deserialize_text(deserializer)
            }
        }

        impl schemars::JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                <Self as $crate::config::Scalar>::NAME.into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                <Self as $crate::config::Scalar>::build_schema()
            }
        }
    };
    ($type:ty, |$value:ident| $serialized:expr) => {
        $crate::scalar!($type);

        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
                let $value = self;
                serde::Serialize::serialize(&$serialized, serializer)
            }
        }
    };
}
pub use scalar;

impl Scalar for TimeFormat {
    const NAME: &str = "TimeFormat";

    fn parse(text: &str) -> Result<Self> {
        Self::parse(text.trim())
    }

    fn build_schema() -> Schema {
        json_schema!({ "type": "string", "pattern": "%|^unix_(s|ms|us|ns)$" })
    }
}
scalar!(TimeFormat);

struct TextVisitor<T>(PhantomData<T>);

impl<'de, T: Scalar> Visitor<'de> for TextVisitor<T> {
    type Value = T;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a single value")
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, deserializer: D) -> Result<T, D::Error> {
        deserializer.deserialize_any(self)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        T::parse(text).map_err(E::custom)
    }

    fn visit_unit<E: de::Error>(self) -> Result<T, E> {
        T::from_null().ok_or_else(|| E::invalid_type(de::Unexpected::Unit, &self))
    }
}

/// Returns the value of the keyword that equals `text`, ignoring letter case.
pub fn parse_choice<T: Copy>(text: &str, description: &str, choices: &[(&str, T)]) -> Result<T> {
    let is_match = |name: &str| name.eq_ignore_ascii_case(text) || name.eq_ignore_ascii_case(text.trim());
    match choices.iter().find(|(name, _)| is_match(name)) {
        Some((_, choice)) => Ok(*choice),
        None => {
            let names: Vec<&str> = choices.iter().map(|(name, _)| *name).collect();
            bail!(INVALID_SETTING, "{} is not {description}; {}", quote_text(text), format_choices(text, &names))
        }
    }
}

/// The schema of the keywords that [`parse_choice`] accepts.
pub fn build_choices_schema<T>(choices: &[(&str, T)]) -> Schema {
    json_schema!({ "enum": choices.iter().map(|(name, _)| *name).collect::<Vec<_>>() })
}

pub(super) fn parse_integer<Number: std::str::FromStr>(text: &str) -> Result<Number> {
    match text.strip_suffix(".0").unwrap_or(text).replace('_', "").parse() {
        Ok(number) => Ok(number),
        Err(_) => bail!(INVALID_SETTING, "{} is not an integer in range", quote_text(text)),
    }
}

pub fn parse_number(text: &str) -> Result<f64> {
    match text.replace('_', "").parse::<f64>() {
        Ok(number) if number.is_finite() => Ok(number),
        _ => bail!(INVALID_SETTING, "{} is not a number", quote_text(text)),
    }
}

/// One or more numbers, each with a unit of time.
const DURATION_PATTERN: &str = r"(\d+(\.\d+)? *(ns|us|µs|ms|m|[sShHdDwWyY]|(nano|micro|milli|[num]?sec|second|min|minute|hr|hour|day|week|month|year)s?) *)+";

/// A positive duration.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Duration(pub Span);

impl Scalar for Duration {
    const NAME: &str = "Duration";

    fn parse(text: &str) -> Result<Self> {
        match parse_span(text.trim())? {
            0 => bail!(INVALID_SETTING, "must be a duration above zero, got 0"),
            span => Ok(Self(span)),
        }
    }

    fn build_schema() -> Schema {
        json_schema!({ "type": "string", "pattern": format!("^(?=.*[1-9]){DURATION_PATTERN}$"), "examples": ["15m"] })
    }
}
scalar!(Duration, |duration| format_span(duration.0));

/// A non-negative duration.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DurationOrZero(pub Span);

impl Scalar for DurationOrZero {
    const NAME: &str = "DurationOrZero";

    fn parse(text: &str) -> Result<Self> {
        parse_span(text.trim()).map(Self)
    }

    fn build_schema() -> Schema {
        json_schema!({ "anyOf": [{ "type": "string", "pattern": format!("^{DURATION_PATTERN}$") }, { "const": 0 }] })
    }
}
scalar!(DurationOrZero, |duration| format_span(duration.0));

/// A proportion from 0 to 100%.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Share(pub Fraction);

impl Scalar for Share {
    const NAME: &str = "Share";

    fn parse(text: &str) -> Result<Self> {
        Fraction::parse_share(text.trim()).map(Self)
    }

    fn build_schema() -> Schema {
        let pattern = r"^((100(\.0*)?|\d?\d(\.\d*)?|\.\d+) *%|0?\.\d+|[01](\.0*)?)$";
        json_schema!({ "type": ["string", "number"], "pattern": pattern, "minimum": 0, "maximum": 1, "examples": ["2%"] })
    }
}
scalar!(Share, |share| share.0.format_percent());

/// A multiplier. The spec that holds it checks that it is at least 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Factor(pub Fraction);

impl Scalar for Factor {
    const NAME: &str = "Factor";

    fn parse(text: &str) -> Result<Self> {
        Fraction::parse(text).map(Self)
    }

    fn build_schema() -> Schema {
        json_schema!({ "type": "number", "minimum": 1 })
    }
}
scalar!(Factor, |factor| infer_json_value(&factor.0.to_f64().to_string()));

/// An integer of at least 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PositiveCount(pub u32);

impl Scalar for PositiveCount {
    const NAME: &str = "Count";

    fn parse(text: &str) -> Result<Self> {
        match parse_integer(text.trim())? {
            0 => bail!(INVALID_SETTING, "must be at least 1, got 0"),
            count => Ok(Self(count)),
        }
    }

    fn build_schema() -> Schema {
        json_schema!({ "type": "integer", "minimum": 1, "maximum": u32::MAX })
    }
}
scalar!(PositiveCount, |count| count.0);

/// The name of a column of the log.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ColumnName(pub String);

impl Scalar for ColumnName {
    const NAME: &str = "Column";

    fn parse(text: &str) -> Result<Self> {
        match text.trim() {
            "" => bail!(INVALID_SETTING, "a column name must not be empty"),
            name => Ok(Self(name.to_owned())),
        }
    }

    fn build_schema() -> Schema {
        json_schema!({ "type": ["string", "number"], "minLength": 1 })
    }
}
scalar!(ColumnName, |column| column.0);

/// A value to match against a column. `null` denotes an empty field, and is held as the empty string.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ListedValue(pub String);

impl ListedValue {
    pub fn to_strings(values: &[Self]) -> Vec<String> {
        values.iter().map(|value| value.0.clone()).collect()
    }
}

impl Scalar for ListedValue {
    const NAME: &str = "ListedValue";

    fn parse(text: &str) -> Result<Self> {
        Ok(Self(text.trim().to_owned()))
    }

    fn build_schema() -> Schema {
        json_schema!({ "type": ["string", "number", "boolean", "null"] })
    }

    fn from_null() -> Option<Self> {
        Some(Self(String::new()))
    }
}
scalar!(ListedValue, |value| if value.0.is_empty() { Value::Null } else { value.0.as_str().into() });

/// A time as text. It is parsed later, when the log's time zone is known.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Timestamp(String);

impl Timestamp {
    pub fn from_time(time: Time) -> Self {
        Self(format_rfc3339(time))
    }

    pub fn parse_in_zone(&self, zone: Option<Zone>) -> Result<Time> {
        parse_time(&self.0, zone)
    }
}

impl Scalar for Timestamp {
    const NAME: &str = "Time";

    fn parse(text: &str) -> Result<Self> {
        Ok(Self(text.trim().to_owned()))
    }

    fn build_schema() -> Schema {
        json_schema!({ "type": ["string", "number"], "pattern": r"\d{2}", "examples": ["2026-03-01"] })
    }
}
scalar!(Timestamp, |time| time.0);

/// An IANA time zone.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ZoneName(pub Zone);

impl Scalar for ZoneName {
    const NAME: &str = "Zone";

    fn parse(text: &str) -> Result<Self> {
        parse_zone(text.trim()).map(Self)
    }

    fn build_schema() -> Schema {
        json_schema!({ "type": "string", "pattern": "^[A-Za-z]" })
    }
}
scalar!(ZoneName, |zone| zone.0);

/// A half-open interval of time.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Period")]
pub struct PeriodSpec {
    /// The start, inclusive.
    pub from: Option<Timestamp>,
    /// The end, exclusive.
    pub to: Option<Timestamp>,
}

impl PeriodSpec {
    pub fn build(&self, zone: Option<Zone>) -> Result<Period> {
        let parse_bound = |time: &Option<Timestamp>| time.as_ref().map(|time| time.parse_in_zone(zone)).transpose();
        let from = parse_bound(&self.from).with_path("from")?.unwrap_or(Period::ALWAYS.from);
        let to = parse_bound(&self.to).with_path("to")?.unwrap_or(Period::ALWAYS.to);
        if from >= to {
            bail!(
                CONFLICTING_SETTINGS,
                "`from` ({}) must be before `to` ({})",
                format_rfc3339(from),
                format_rfc3339(to)
            );
        }
        Ok(Period { from, to })
    }
}

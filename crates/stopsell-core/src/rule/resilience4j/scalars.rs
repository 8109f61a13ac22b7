//! Spring Boot's formats for the values of resilience4j properties.

use schemars::{Schema, json_schema};

use crate::config::codes::INVALID_SETTING;
use crate::config::{self, Scalar, build_choices_schema, parse_choice, scalar};
use crate::error::{Result, bail};
use crate::format::quote_text;
use crate::units::{MILLISECOND, SECOND, Span, parse_span};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(in crate::rule) enum WindowType {
    Count,
    Time,
}

const WINDOW_TYPES: [(&str, WindowType); 2] = [("COUNT_BASED", WindowType::Count), ("TIME_BASED", WindowType::Time)];

impl Scalar for WindowType {
    const NAME: &str = "WindowType";

    fn parse(text: &str) -> Result<Self> {
        parse_choice(&text.replace('-', "_"), "a window type", &WINDOW_TYPES)
    }

    fn build_schema() -> Schema {
        let kebab_case = json_schema!({ "type": "string", "pattern": "^(count|time)[-_]based$" });
        json_schema!({ "anyOf": [build_choices_schema(&WINDOW_TYPES), kebab_case] })
    }
}
scalar!(WindowType, |window_type| WINDOW_TYPES[*window_type as usize].0);

/// From 1 to 100.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(in crate::rule) struct Percentage(pub f32);

impl Scalar for Percentage {
    const NAME: &str = "Percentage";

    fn parse(text: &str) -> Result<Self> {
        match text.trim().trim_end_matches('%').parse() {
            Ok(percent) if (1.0..=100.0).contains(&percent) => Ok(Self(percent)),
            _ => bail!(INVALID_SETTING, "expected a percentage from 1 to 100, such as 50, got {}", quote_text(text)),
        }
    }

    fn build_schema() -> Schema {
        let pattern = r"^(100|[1-9]\d?(\.\d+)?)%?$";
        json_schema!({ "type": ["number", "string"], "minimum": 1, "maximum": 100, "pattern": pattern })
    }
}
scalar!(Percentage, |percent| config::infer_json_value(&percent.0.to_string()));

/// Spring reads a bare number as milliseconds, and also takes ISO 8601's `PT30S`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(in crate::rule) struct SpringDuration(pub Span);

impl Scalar for SpringDuration {
    const NAME: &str = "SpringDuration";

    fn parse(text: &str) -> Result<Self> {
        let text = text.trim().to_lowercase();
        let has_no_unit = text.bytes().all(|byte| byte.is_ascii_digit());
        if has_no_unit { parse_span(&(text + "ms")) } else { parse_span(text.strip_prefix("pt").unwrap_or(&text)) }
            .map(Self)
    }

    fn build_schema() -> Schema {
        let pattern = r"^([Pp][Tt])?(\d+(\.\d+)? *[a-zA-Z]* *)+$";
        json_schema!({ "type": ["integer", "string"], "minimum": 0, "pattern": pattern })
    }
}

// Spring accepts only one unit in a duration, so `1m30s` is written as `90s`.
scalar!(SpringDuration, |duration| match duration.0 {
    span if span % SECOND == 0 => format!("{}s", span / SECOND),
    span if span % MILLISECOND == 0 => format!("{}ms", span / MILLISECOND),
    span => format!("{span}us"),
});

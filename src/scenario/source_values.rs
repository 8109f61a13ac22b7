//! The scalar types that occur only in the `log:` section.

use encoding_rs::Encoding;
use schemars::{Schema, json_schema};
use stopsell_core::config::codes::INVALID_SETTING;
use stopsell_core::config::{DurationOrZero, Scalar, build_choices_schema, parse_choice, scalar};
use stopsell_core::error::{Error, Result, bail};
use stopsell_core::format::quote_text;
use stopsell_core::parse::number;
use stopsell_core::parse::number::DecimalSeparator;
use stopsell_core::units::{HOUR, MILLISECOND, MINUTE, MONEY_SCALE, SECOND, Span, parse_span};
use stopsell_log::source::LatencyFormat;

#[derive(Clone, Copy)]
pub struct FromFileName;

impl Scalar for FromFileName {
    const NAME: &str = "FromFileName";

    fn parse(text: &str) -> Result<Self> {
        parse_choice(text, "a source of providers", &[("file_name", Self)])
    }

    fn build_schema() -> Schema {
        json_schema!({ "const": "file_name" })
    }
}
scalar!(FromFileName);

pub struct FixedLatency(pub Span);

impl Scalar for FixedLatency {
    const NAME: &str = "FixedLatency";

    fn parse(text: &str) -> Result<Self> {
        let message = "`latency` is a duration such as 5s, or a column as in `{ column: duration, unit: ms }`";
        parse_span(text.trim())
            .map(Self)
            .map_err(|source| Error::from_code(INVALID_SETTING, message).with_source(source))
    }

    fn build_schema() -> Schema {
        DurationOrZero::build_schema()
    }
}
scalar!(FixedLatency);

pub struct LatencyUnit(pub LatencyFormat);

const LATENCY_UNITS: [(&str, LatencyFormat); 6] = [
    ("ns", LatencyFormat::Nanoseconds),
    ("us", LatencyFormat::Unit(1)),
    ("ms", LatencyFormat::Unit(MILLISECOND)),
    ("s", LatencyFormat::Unit(SECOND)),
    ("m", LatencyFormat::Unit(MINUTE)),
    ("h", LatencyFormat::Unit(HOUR)),
];

impl Scalar for LatencyUnit {
    const NAME: &str = "LatencyUnit";

    fn parse(text: &str) -> Result<Self> {
        parse_choice(text, "a unit of time", &LATENCY_UNITS).map(Self)
    }

    fn build_schema() -> Schema {
        build_choices_schema(&LATENCY_UNITS)
    }
}
scalar!(LatencyUnit);

/// Not trimmed, since a workbook may have spaces around the name.
pub struct SheetName(pub String);

impl Scalar for SheetName {
    const NAME: &str = "Sheet";

    fn parse(text: &str) -> Result<Self> {
        Ok(Self(text.to_owned()))
    }

    fn build_schema() -> Schema {
        json_schema!({ "type": "string" })
    }
}
scalar!(SheetName);

pub struct Separator(pub u8);

impl Scalar for Separator {
    const NAME: &str = "Separator";

    fn parse(text: &str) -> Result<Self> {
        match text.as_bytes() {
            b"tab" | b"\\t" => Ok(Self(b'\t')),
            [byte] if !b"\"\r\n ".contains(byte) => Ok(Self(*byte)),
            _ => bail!(
                INVALID_SETTING,
                "a separator is one character, such as \";\", or `tab`; got {}",
                quote_text(text)
            ),
        }
    }

    fn build_schema() -> Schema {
        json_schema!({ "type": "string", "pattern": r#"^(tab|\\t|[^" \r\n])$"# })
    }
}
scalar!(Separator);

pub struct EncodingName(pub &'static Encoding);

impl Scalar for EncodingName {
    const NAME: &str = "Encoding";

    fn parse(text: &str) -> Result<Self> {
        match Encoding::for_label_no_replacement(text.as_bytes()) {
            Some(encoding) => Ok(Self(encoding)),
            None => bail!(
                INVALID_SETTING,
                "{} is not an encoding such as windows-1252, shift_jis or utf-16le",
                quote_text(text)
            ),
        }
    }

    fn build_schema() -> Schema {
        json_schema!({ "type": "string" })
    }
}
scalar!(EncodingName);

/// A positive amount, in millionths of a currency unit.
pub struct MoneyAmount(pub i64);

impl Scalar for MoneyAmount {
    const NAME: &str = "Amount";

    fn parse(text: &str) -> Result<Self> {
        match number::parse_decimal(text.trim(), DecimalSeparator::Point).filter(|number| number.mantissa > 0) {
            Some(number) => Ok(Self(number.to_scaled_integer(MONEY_SCALE).unwrap_or(i64::MAX))),
            None => bail!(INVALID_SETTING, "{} is not an amount above 0", quote_text(text)),
        }
    }

    fn build_schema() -> Schema {
        json_schema!({ "type": "number", "exclusiveMinimum": 0 })
    }
}
scalar!(MoneyAmount);

/// A value in `rates`: a column name under the key `column`, and otherwise an exchange rate.
pub struct RateOrColumn(pub String);

impl Scalar for RateOrColumn {
    const NAME: &str = "RateOrColumn";

    fn parse(text: &str) -> Result<Self> {
        Ok(Self(text.trim().to_owned()))
    }

    fn build_schema() -> Schema {
        json_schema!({ "type": ["number", "string"], "exclusiveMinimum": 0 })
    }
}
scalar!(RateOrColumn);

pub struct LinePattern(pub regex::Regex);

impl Scalar for LinePattern {
    const NAME: &str = "LinePattern";

    fn parse(text: &str) -> Result<Self> {
        // A YAML block scalar ends in a line break, which would match no line of the log.
        match regex::Regex::new(text.trim_end_matches('\n')) {
            Ok(pattern) if pattern.capture_names().flatten().next().is_some() => Ok(Self(pattern)),
            Ok(_) => bail!(INVALID_SETTING, "the pattern needs a named group for each column, as in `(?<status>\\d+)`"),
            Err(source) => {
                // The earlier lines of the library's message repeat the pattern.
                let details = source.to_string();
                let reason = details.lines().last().unwrap_or_default().trim_start_matches("error: ");
                let message = format!("`pattern` is not a regular expression: {reason}");
                Err(Error::from_code(INVALID_SETTING, message).with_source(source))
            }
        }
    }

    fn build_schema() -> Schema {
        json_schema!({ "type": "string", "pattern": r"\(\?P?<" })
    }
}
scalar!(LinePattern);

/// `true` or `false`, for a setting that also accepts a map.
pub struct BooleanFlag(pub bool);

impl Scalar for BooleanFlag {
    const NAME: &str = "Switch";

    fn parse(text: &str) -> Result<Self> {
        parse_choice(text, "a boolean", &[("true", true), ("false", false)]).map(Self)
    }

    fn build_schema() -> Schema {
        json_schema!({ "type": "boolean" })
    }
}
scalar!(BooleanFlag);

//! Typed settings, to and from YAML. No other module uses the YAML parser.
//!
//! Each section of a file is a *spec*: a struct that derives `Deserialize` and `JsonSchema`, and `Serialize` if
//! stopsell also writes it. The parser, the emitter and the schema all follow from that one struct. Deserializing
//! validates each value alone, and the spec's `build` method validates their combination.
//!
//! Parsing is lenient in three ways, which [`schema::LenientSchema`] also allows:
//! - A scalar keeps its source text, so `007` stays `007` where a string is expected.
//! - A single value is accepted for a list, and `null` for an absent key.
//! - A key in camel case, as Spring Boot has them, may also be written in kebab case.

pub mod codes;
mod composite;
mod deserializer;
pub mod emit;
mod flow_depth;
pub mod keyword;
mod node;
mod scalars;
pub mod schema;
pub mod yaml;

use serde::Serialize;
use serde_json::Value;

pub use self::composite::{OrColumn, OrderedMap, ValueOrList, ValueOrMap, deserialize_some};
pub use self::deserializer::{SpanIndex, deserialize_spec};
pub use self::node::{Node, NodeContent, infer_json_value};
pub use self::scalars::{
    ColumnName, Duration, DurationOrZero, Factor, ListedValue, PeriodSpec, PositiveCount, Scalar, Share, Timestamp,
    ZoneName, build_choices_schema, parse_choice, parse_number, scalar,
};

/// Converts a spec to the JSON form of its YAML, omitting unset keys.
pub fn serialize_spec(spec: &impl Serialize) -> Value {
    remove_null_entries(serde_json::to_value(spec).expect("every key of a spec is a string"))
}

/// A `null` in a list is kept, because there it denotes an empty field.
fn remove_null_entries(value: Value) -> Value {
    match value {
        Value::Object(map) => {
            let entries = map.into_iter().filter(|(_, value)| !value.is_null());
            entries.map(|(key, value)| (key, remove_null_entries(value))).collect()
        }
        Value::Array(items) => items.into_iter().map(remove_null_entries).collect(),
        scalar => scalar,
    }
}

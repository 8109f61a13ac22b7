//! Settings that may be written in more than one form, and maps whose keys the user chooses.

use std::borrow::Cow;
use std::fmt;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer, StrDeserializer};
use serde::de::{self, Deserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Serialize, Serializer};

use super::scalars::{ColumnName, ListedValue};
use crate::filter::Filter;

/// For `deserialize_with`, where `null` must be distinguished from an absent key.
pub fn deserialize_some<'de, T: Deserialize<'de>, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}

pub(super) const OR_COLUMN: &str = "OrColumn";

/// A spec with a `column` key, which may be abbreviated to the column name alone.
#[derive(Debug, Clone, Default, Deserialize)]
pub struct OrColumn<Spec>(pub Spec);

impl<Spec: JsonSchema> JsonSchema for OrColumn<Spec> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        format!("{OR_COLUMN}{}", Spec::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({ "anyOf": [generator.subschema_for::<ColumnName>(), generator.subschema_for::<Spec>()] })
    }
}

/// A short form or a map. Unlike an untagged enum, the node's type selects the variant, so errors come from that
/// variant.
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
#[serde(untagged)]
#[schemars(inline, description = "")]
pub enum ValueOrMap<Short, Long> {
    Value(Short),
    Map(Long),
}

/// A short form or a list, where the list is not several values of the short form.
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
#[serde(untagged)]
#[schemars(inline, description = "")]
pub enum ValueOrList<Short, Long> {
    Value(Short),
    List(Long),
}

impl<'de, Short: Deserialize<'de>, Long: Deserialize<'de>> Deserialize<'de> for ValueOrMap<Short, Long> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ShapeVisitor {
            from_value: Self::Value,
            from_list: Self::Value,
            from_map: Self::Map,
        })
    }
}

impl<'de, Short: Deserialize<'de>, Long: Deserialize<'de>> Deserialize<'de> for ValueOrList<Short, Long> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ShapeVisitor {
            from_value: Self::Value,
            from_list: Self::List,
            from_map: Self::Value,
        })
    }
}

/// Dispatches on the node's type, with a constructor of the setting for each.
struct ShapeVisitor<ScalarForm, ListForm, MapForm, Setting> {
    from_value: fn(ScalarForm) -> Setting,
    from_list: fn(ListForm) -> Setting,
    from_map: fn(MapForm) -> Setting,
}

impl<'de, ScalarForm: Deserialize<'de>, ListForm: Deserialize<'de>, MapForm: Deserialize<'de>, Setting> Visitor<'de>
    for ShapeVisitor<ScalarForm, ListForm, MapForm, Setting>
{
    type Value = Setting;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a value")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Setting, E> {
        ScalarForm::deserialize(StrDeserializer::new(text)).map(self.from_value)
    }

    fn visit_seq<List: SeqAccess<'de>>(self, list: List) -> Result<Setting, List::Error> {
        ListForm::deserialize(SeqAccessDeserializer::new(list)).map(self.from_list)
    }

    fn visit_map<Map: MapAccess<'de>>(self, map: Map) -> Result<Setting, Map::Error> {
        MapForm::deserialize(MapAccessDeserializer::new(map)).map(self.from_map)
    }
}

/// A map that preserves the order of its keys.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct OrderedMap<Key, Value>(pub Vec<(Key, Value)>);

impl<Key: Serialize, Value: Serialize> Serialize for OrderedMap<Key, Value> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(key, value)| (key, value)))
    }
}

impl<'de, Key: Deserialize<'de>, Value: Deserialize<'de>> Deserialize<'de> for OrderedMap<Key, Value> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de, Key: Deserialize<'de>, Value: Deserialize<'de>> Visitor<'de> for OrderedMap<Key, Value> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a map")
    }

    fn visit_map<Map: MapAccess<'de>>(mut self, mut map: Map) -> Result<Self, Map::Error> {
        while let Some(entry) = map.next_entry()? {
            self.0.push(entry);
        }
        Ok(self)
    }
}

impl<Key, Value: JsonSchema> JsonSchema for OrderedMap<Key, Value> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        format!("EntriesOf{}", Value::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "object", "additionalProperties": generator.subschema_for::<Value>() })
    }
}

/// The YAML form of a [`Filter`].
type ValuesByColumn = OrderedMap<ColumnName, Vec<ListedValue>>;

impl Serialize for Filter {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let to_listed_values = |values: &[String]| values.iter().cloned().map(ListedValue).collect::<Vec<_>>();
        serializer.collect_map(self.0.iter().map(|(column, values)| (column, to_listed_values(values))))
    }
}

impl<'de> Deserialize<'de> for Filter {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let OrderedMap(columns) = ValuesByColumn::deserialize(deserializer)?;
        Ok(Self(columns.into_iter().map(|(column, values)| (column.0, ListedValue::to_strings(&values))).collect()))
    }
}

impl JsonSchema for Filter {
    fn schema_name() -> Cow<'static, str> {
        "Filter".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        ValuesByColumn::json_schema(generator)
    }
}

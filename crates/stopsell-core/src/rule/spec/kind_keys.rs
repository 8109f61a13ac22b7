//! The mapping between a kind's config and its keys in a rule's YAML map.

use std::fmt::Debug;

use schemars::{JsonSchema, SchemaGenerator};
use serde::Serialize;
use serde::de::{DeserializeOwned, MapAccess};
use serde_json::{Map, Value, json};

use crate::config::serialize_spec;
use crate::error::Result;
use crate::rule::kind::{KindConfig, RuleKind};

/// The values read so far for the keys of one kind. Only a kind with several top-level keys needs its own
/// implementation; the others use [`SingleKey`].
pub(in crate::rule) trait KindKeys: Debug + Clone + Default {
    type Config: RuleKind;

    /// The keys, in the order in which they are written. The first identifies the kind in messages.
    const NAMES: &[&str];
    const REQUIRED_NAMES: &[&str];

    /// Reads the next value of `map`, if `key` is in [`Self::NAMES`]. Returns whether it is.
    fn read_value<'de, Access: MapAccess<'de>>(&mut self, key: &str, map: &mut Access) -> Result<bool, Access::Error>;

    /// The first key that is set, and the config. `None` if no key is set.
    fn into_config(self) -> Option<(&'static str, Result<Self::Config>)>;

    fn into_erased_config(self) -> Option<(&'static str, Result<KindConfig>)> {
        self.into_config().map(|(key, config)| (key, config.map(KindConfig::new)))
    }

    /// A JSON object with the keys that are set.
    fn serialize_config(config: &Self::Config) -> Value;

    /// The JSON Schema of each key.
    fn build_schemas(generator: &mut SchemaGenerator) -> Map<String, Value>;
}

/// The layout `NAME: config`. The doc comment of the config type is the key's description in the schema.
#[derive(Debug, Clone)]
pub(in crate::rule) struct SingleKey<Config>(Option<Config>);

impl<Config> Default for SingleKey<Config> {
    fn default() -> Self {
        Self(None)
    }
}

impl<Config: RuleKind + Clone + Serialize + DeserializeOwned + JsonSchema> KindKeys for SingleKey<Config> {
    type Config = Config;

    const NAMES: &[&str] = &[Config::NAME];
    const REQUIRED_NAMES: &[&str] = Self::NAMES;

    fn read_value<'de, Access: MapAccess<'de>>(&mut self, key: &str, map: &mut Access) -> Result<bool, Access::Error> {
        if key == Config::NAME {
            self.0 = map.next_value()?;
        }
        Ok(key == Config::NAME)
    }

    fn into_config(self) -> Option<(&'static str, Result<Config>)> {
        self.0.map(|config| (Config::NAME, Ok(config)))
    }

    fn serialize_config(config: &Config) -> Value {
        json!({ Config::NAME: serialize_spec(config) })
    }

    fn build_schemas(generator: &mut SchemaGenerator) -> Map<String, Value> {
        let mut schema = generator.subschema_for::<Option<Config>>();
        if let Some(description) = Config::json_schema(generator).remove("description") {
            schema.insert("description".to_owned(), description);
        }
        Map::from_iter([(Config::NAME.to_owned(), schema.into())])
    }
}

/// The JSON Schema of each field of a struct.
pub(in crate::rule) fn build_property_schemas<Spec: JsonSchema>(generator: &mut SchemaGenerator) -> Map<String, Value> {
    match Spec::json_schema(generator).remove("properties") {
        Some(Value::Object(properties)) => properties,
        _ => Map::new(),
    }
}

//! Reads, writes and describes a rule's YAML map, which holds the wiring keys beside the keys of one kind.
//!
//! `#[serde(flatten)]` would buffer the values, which loses their line numbers and the check for unknown keys.

use std::borrow::Cow;
use std::fmt;
use std::sync::LazyLock;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{self, Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::{Map, Value, json};

use super::{RuleSpec, WiringSpec, build_property_schemas};
use crate::config::codes::{CONFLICTING_SETTINGS, MISSING_SETTING};
use crate::config::schema::{require_all_keys, require_any_key};
use crate::config::serialize_spec;
use crate::error::{Error, ErrorKind, Result, bail};
use crate::format::format_list;
use crate::rule::{AllKindKeys, Kind};

/// Every key of a rule, in the order in which they are written: `name`, `scope`, the kinds' keys, then the rest.
static RULE_KEYS: LazyLock<Vec<&str>> = LazyLock::new(|| {
    let [scope_key, other_wiring_keys @ ..] = WiringSpec::KEYS;
    let kind_keys = Kind::iter_all().flat_map(|kind| kind.0.keys).copied();
    ["name", scope_key].into_iter().chain(kind_keys).chain(other_wiring_keys).collect()
});

/// A rule's YAML map, before the check that it has the keys of exactly one kind.
#[derive(Debug, Clone, Default)]
pub struct FlatRuleSpec {
    name: Option<String>,
    wiring: WiringSpec,
    kind_keys: AllKindKeys,
}

impl<'de> Deserialize<'de> for FlatRuleSpec {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_struct("Rule", &RULE_KEYS, Self::default())
    }
}

impl<'de> Visitor<'de> for FlatRuleSpec {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a rule")
    }

    fn visit_map<Access: MapAccess<'de>>(mut self, mut map: Access) -> Result<Self, Access::Error> {
        while let Some(RuleKey(key)) = map.next_key()? {
            if key == "name" {
                self.name = map.next_value()?;
            } else if !self.kind_keys.read_value(key, &mut map)? {
                self.wiring.read_value(key, &mut map)?;
            }
        }
        Ok(self)
    }
}

/// One of [`RULE_KEYS`]. An unknown key is rejected while it is read, so that the error has its line.
struct RuleKey(&'static str);

impl<'de> Deserialize<'de> for RuleKey {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        let key = RULE_KEYS.iter().find(|key| **key == text);
        key.map(|key| Self(key)).ok_or_else(|| de::Error::unknown_field(&text, &RULE_KEYS))
    }
}

impl TryFrom<FlatRuleSpec> for RuleSpec {
    type Error = Error;

    fn try_from(FlatRuleSpec { name, wiring, kind_keys }: FlatRuleSpec) -> Result<Self> {
        let mut configs = kind_keys.into_configs().into_iter();
        let Some((key, config)) = configs.next() else {
            bail!(MISSING_SETTING, "a rule needs one of {}", format_kind_keys());
        };
        if let Some((conflicting_key, _)) = configs.next() {
            let message = format!("a rule cannot have both `{key}` and `{conflicting_key}`; list two rules");
            return Err(Error::from_code(CONFLICTING_SETTINGS, message).with_default_kind(ErrorKind::Conflict));
        }
        Ok(Self { name, wiring, config: config? })
    }
}

impl RuleSpec {
    /// The rule's YAML map, with only the keys that are set.
    pub fn to_json(&self) -> Value {
        let mut parts = [json!({ "name": self.name }), serialize_spec(&self.wiring), self.config.0.serialize_keys()];
        let take_entry = |key: &&'static str| {
            let value = parts.iter_mut().find_map(|part| part.get_mut(key))?.take();
            (!value.is_null()).then_some((*key, value))
        };
        RULE_KEYS.iter().filter_map(take_entry).collect()
    }
}

impl JsonSchema for FlatRuleSpec {
    fn schema_name() -> Cow<'static, str> {
        "Rule".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut name_schema = generator.subschema_for::<Option<String>>();
        name_schema.insert("description".to_owned(), "The name of the rule in outputs.".into());
        let mut schemas = build_property_schemas::<WiringSpec>(generator);
        schemas.insert("name".to_owned(), name_schema.into());
        schemas.extend(Kind::iter_all().flat_map(|kind| (kind.0.build_key_schemas)(generator)));
        let properties: Map<_, _> = RULE_KEYS.iter().filter_map(|key| schemas.remove_entry(*key)).collect();

        let has_any_key = |kind: Kind| json!({ "anyOf": require_any_key(kind.0.keys) });
        let has_required_keys = |kind: Kind| {
            let scope_key: &[&str] = if kind.requires_scope() { &["scope"] } else { &[] };
            require_all_keys(&[scope_key, kind.0.required_keys].concat())
        };
        json_schema!({
            "description": format!("One rule. It has one of {}.", format_kind_keys()),
            "type": "object",
            "properties": properties,
            "additionalProperties": false,
            "allOf": [
                { "oneOf": Vec::from_iter(Kind::iter_all().map(has_any_key)) },
                { "anyOf": Vec::from_iter(Kind::iter_all().map(has_required_keys)) },
            ],
        })
    }
}

/// The key that identifies each kind, as a list for messages.
fn format_kind_keys() -> String {
    format_list(Kind::iter_all().map(|kind| format!("`{}`", kind.0.keys[0])), "or")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rule::testing::parse_spec;

    #[test]
    fn keys_are_written_in_canonical_order() {
        let spec = parse_spec("{ delay: 1m, block_for: 5m, when: { errors: 1 }, scope: provider, name: a }").unwrap();
        let expected = r#"{"name":"a","scope":"provider","when":{"errors":1},"block_for":"5m","delay":"1m"}"#;
        assert_eq!(spec.to_json().to_string(), expected);
    }

    #[test]
    fn rule_requires_exactly_one_kind() {
        let get_code = |text| parse_spec(text).unwrap_err().code();
        assert_eq!(get_code("{ scope: provider }"), MISSING_SETTING);
        assert_eq!(get_code("{ scope: provider, when: { errors: 1 } }"), MISSING_SETTING);
        assert_eq!(get_code("{ scope: provider, probation: 1, always: [a] }"), CONFLICTING_SETTINGS);
    }

    #[test]
    fn unknown_key_error_has_line_and_suggestion() {
        let message = parse_spec("scope: provider\nalwys:\n  - a\n").unwrap_err().to_string();
        assert!(message.contains("line 2") && message.contains("`always`?"), "{message}");
    }

    #[test]
    fn every_key_is_unique_and_has_a_schema() {
        let schemas = build_property_schemas::<FlatRuleSpec>(&mut SchemaGenerator::default());
        assert_eq!(Vec::from_iter(schemas.keys()), *RULE_KEYS);
        let wiring_schemas = build_property_schemas::<WiringSpec>(&mut SchemaGenerator::default());
        assert_eq!(Vec::from_iter(wiring_schemas.keys()), WiringSpec::KEYS);
    }
}

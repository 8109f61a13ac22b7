//! Deserializes a spec from a tree of nodes. Each error has the file, line and key path of its value.

use std::cell::RefCell;
use std::fmt;

use serde::de::{self, DeserializeOwned, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::codes::{INVALID_SETTING, MISSING_SETTING, UNKNOWN_SETTING};
use super::composite::OR_COLUMN;
use super::node::{Node, NodeContent};
use super::scalars::{ColumnName, ListedValue, Scalar, parse_choice};
use crate::diagnostic::Code;
use crate::error::{Error, ErrorSubject, Result};
use crate::format::{format_choices, quote_text};
use crate::parse::is_same_column_name;

/// The nodes that name a column or list a value, so that an error found later in the log can cite their line.
#[derive(Debug, Clone, Default)]
pub struct SpanIndex {
    column_nodes: Vec<Node>,
    value_nodes: Vec<Node>,
}

impl SpanIndex {
    /// Prepends the file and line of the first node that names the error's subject.
    pub fn locate_error(&self, error: Error) -> Error {
        let (nodes, name) = match error.subject() {
            Some(ErrorSubject::Column(column)) => (&self.column_nodes, column),
            Some(ErrorSubject::ListedValue(value)) => (&self.value_nodes, value),
            Some(ErrorSubject::Setting(_)) | None => return error,
        };
        match nodes.iter().find(|node| node.as_text().is_some_and(|text| is_same_column_name(text, name))) {
            Some(node) => node.locate_error(error),
            None => error,
        }
    }
}

/// Deserializes a spec, and records its column names and listed values in `span_index`.
pub fn deserialize_spec<Spec: DeserializeOwned>(node: &Node, span_index: &mut SpanIndex) -> Result<Spec> {
    let span_index = RefCell::new(span_index);
    let spec =
        NodeDeserializer { node, key_path: "", span_index: &span_index }.deserialize_located(std::marker::PhantomData);
    spec.map_err(|error| error.into_located_error(node, ""))
}

#[derive(Debug)]
enum DeError {
    /// From a `Deserialize` implementation, which has no access to the node.
    Unlocated(Code, String),
    Located(Error),
}

impl DeError {
    fn into_located_error(self, node: &Node, key_path: &str) -> Error {
        match self {
            Self::Unlocated(code, message) if key_path.is_empty() => node.locate_error(Error::from_code(code, message)),
            Self::Unlocated(code, message) => {
                node.locate_error(Error::from_code(code, message).with_location(quote_text(key_path)))
            }
            Self::Located(error) => error,
        }
    }
}

impl fmt::Display for DeError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unlocated(_, message) => message.fmt(formatter),
            Self::Located(error) => error.fmt(formatter),
        }
    }
}

impl std::error::Error for DeError {}

impl de::Error for DeError {
    fn custom<Message: fmt::Display>(message: Message) -> Self {
        Self::Unlocated(INVALID_SETTING, message.to_string())
    }

    fn invalid_type(actual: de::Unexpected<'_>, expected: &dyn de::Expected) -> Self {
        Self::custom(match actual {
            de::Unexpected::Unit => format!("expected {expected}, got no value"),
            de::Unexpected::Seq => format!("expected {expected}, got a list"),
            de::Unexpected::Map => format!("expected {expected}, got a map"),
            _ => format!("expected {expected}"),
        })
    }

    fn unknown_field(key: &str, known_keys: &'static [&'static str]) -> Self {
        let hint =
            if key.contains(':') { "put a space after the colon".to_owned() } else { format_choices(key, known_keys) };
        Self::Unlocated(UNKNOWN_SETTING, format!("{} is not a known key; {hint}", quote_text(key)))
    }

    fn duplicate_field(key: &'static str) -> Self {
        Self::custom(format_args!("duplicate key `{key}`"))
    }

    fn missing_field(key: &'static str) -> Self {
        Self::Unlocated(MISSING_SETTING, format!("the required key `{key}` is missing"))
    }
}

#[derive(Clone, Copy)]
struct NodeDeserializer<'a, 'm> {
    node: &'a Node,
    /// The dotted keys that lead to `node` from the nearest enclosing list item, such as `when.errors`.
    key_path: &'a str,
    span_index: &'a RefCell<&'m mut SpanIndex>,
}

impl<'a> NodeDeserializer<'a, '_> {
    fn with_node(self, node: &'a Node) -> Self {
        Self { node, ..self }
    }

    /// Every value is deserialized through this method, so an error gets the location of the innermost node.
    fn deserialize_located<'de, Seed: DeserializeSeed<'de>>(self, seed: Seed) -> Result<Seed::Value, DeError> {
        seed.deserialize(self).map_err(|error| DeError::Located(error.into_located_error(self.node, self.key_path)))
    }

    fn read_text(self) -> Result<&'a str, DeError> {
        match self.node.content() {
            NodeContent::Text(text) => Ok(text.trim()),
            NodeContent::Null => Err(de::Error::custom("expected a single value, got no value")),
            _ => Err(de::Error::custom("expected a single value, got a list or a map")),
        }
    }

    fn read_integer<Number: std::str::FromStr>(self) -> Result<Number, DeError> {
        super::scalars::parse_integer(self.read_text()?).map_err(de::Error::custom)
    }

    fn visit_entries<'de, V: Visitor<'de>>(self, entries: &[(Node, Node)], visitor: V) -> Result<V::Value, DeError> {
        visitor.visit_map(NodeMapAccess { deserializer: self, remaining_entries: entries })
    }
}

/// Returns the key in the spec's camel case, if it has one. Spring Boot also accepts `sliding-window-size` for
/// `slidingWindowSize`.
fn normalize_key(key: &Node, known_keys: &[&str]) -> Option<Node> {
    let key_without_separators = key.as_text()?.replace(['-', '_'], "");
    let name = known_keys
        .iter()
        .find(|name| name.contains(char::is_uppercase) && name.eq_ignore_ascii_case(&key_without_separators))?;
    Some(key.with_content(NodeContent::Text((*name).to_owned())))
}

impl<'de> Deserializer<'de> for NodeDeserializer<'_, '_> {
    type Error = DeError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DeError> {
        match self.node.content() {
            NodeContent::Null => visitor.visit_unit(),
            NodeContent::Text(text) => visitor.visit_str(text),
            NodeContent::List(_) => self.deserialize_seq(visitor),
            NodeContent::Map(_) => self.deserialize_map(visitor),
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DeError> {
        let value = parse_choice(self.read_text()?, "true or false", &[("true", true), ("false", false)]);
        visitor.visit_bool(value.map_err(de::Error::custom)?)
    }

    fn deserialize_u32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DeError> {
        visitor.visit_u32(self.read_integer()?)
    }

    fn deserialize_u64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DeError> {
        visitor.visit_u64(self.read_integer()?)
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DeError> {
        visitor.visit_f64(super::scalars::parse_number(self.read_text()?).map_err(de::Error::custom)?)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DeError> {
        match self.read_text()? {
            "" => Err(de::Error::custom("expected a non-empty string")),
            text => visitor.visit_str(text),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DeError> {
        if let NodeContent::Null = self.node.content() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, name: &'static str, visitor: V) -> Result<V::Value, DeError> {
        match name {
            ColumnName::NAME => self.span_index.borrow_mut().column_nodes.push(self.node.clone()),
            ListedValue::NAME => self.span_index.borrow_mut().value_nodes.push(self.node.clone()),
            OR_COLUMN if !self.node.is_map() => {
                self.read_text()?;
                return visitor
                    .visit_newtype_struct(NodeDeserializer { node: &self.node.wrap_in_map("column"), ..self });
            }
            _ => {}
        }
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DeError> {
        visitor.visit_seq(NodeSeqAccess { deserializer: self, items: self.node.as_list().iter() })
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DeError> {
        self.visit_entries(&self.node.resolve_entries().map_err(DeError::Located)?, visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        keys: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, DeError> {
        let mut entries = self.node.resolve_entries().map_err(DeError::Located)?;
        for (key, _) in &mut entries {
            if let Some(normalized_key) = normalize_key(key, keys) {
                *key = normalized_key;
            }
        }
        self.visit_entries(&entries, visitor)
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i32 i64 u8 u16 f32 char str bytes byte_buf unit unit_struct tuple tuple_struct enum identifier
        ignored_any
    }
}

struct NodeSeqAccess<'a, 'm> {
    deserializer: NodeDeserializer<'a, 'm>,
    items: std::slice::Iter<'a, Node>,
}

impl<'de> SeqAccess<'de> for NodeSeqAccess<'_, '_> {
    type Error = DeError;

    fn next_element_seed<Seed: DeserializeSeed<'de>>(&mut self, seed: Seed) -> Result<Option<Seed::Value>, DeError> {
        let Some(node) = self.items.next() else { return Ok(None) };
        let key_path = if node.is_map() { "" } else { self.deserializer.key_path };
        NodeDeserializer { node, key_path, ..self.deserializer }.deserialize_located(seed).map(Some)
    }
}

struct NodeMapAccess<'a, 'm> {
    deserializer: NodeDeserializer<'a, 'm>,
    /// The entries whose value has not been deserialized.
    remaining_entries: &'a [(Node, Node)],
}

impl<'de> MapAccess<'de> for NodeMapAccess<'_, '_> {
    type Error = DeError;

    fn next_key_seed<Seed: DeserializeSeed<'de>>(&mut self, seed: Seed) -> Result<Option<Seed::Value>, DeError> {
        self.remaining_entries
            .first()
            .map(|(key, _)| self.deserializer.with_node(key).deserialize_located(seed))
            .transpose()
    }

    fn next_value_seed<Seed: DeserializeSeed<'de>>(&mut self, seed: Seed) -> Result<Seed::Value, DeError> {
        let (key, node) = self.remaining_entries.split_off_first().expect("serde asks for a value only after its key");
        let separator = if self.deserializer.key_path.is_empty() { "" } else { "." };
        let key_path = &[self.deserializer.key_path, separator, key.as_text().unwrap_or_default()].concat();
        NodeDeserializer { node, key_path, ..self.deserializer }.deserialize_located(seed)
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use serde::Deserialize;

    use super::*;
    use crate::config::{PositiveCount, yaml};

    #[derive(Debug, Deserialize)]
    #[serde(deny_unknown_fields)]
    struct OuterSpec {
        items: Vec<ItemSpec>,
    }

    #[derive(Debug, Deserialize)]
    #[serde(deny_unknown_fields, rename_all = "camelCase")]
    struct ItemSpec {
        item_name: String,
        limits: Option<LimitsSpec>,
    }

    #[derive(Debug, Deserialize)]
    struct LimitsSpec {
        errors: PositiveCount,
    }

    fn parse_spec(text: &str) -> Result<OuterSpec> {
        deserialize_spec(&yaml::parse_document(Path::new("a.yaml"), text.to_owned())?, &mut SpanIndex::default())
    }

    #[test]
    fn single_item_kebab_case_key_and_leading_zeros_are_accepted() {
        let spec = parse_spec("items: { item-name: 007, limits: { errors: 2 } }").unwrap();
        assert_eq!(spec.items[0].item_name, "007");
        assert_eq!(spec.items[0].limits.as_ref().unwrap().errors, PositiveCount(2));
    }

    #[test]
    fn error_has_the_line_and_key_path_of_its_value() {
        let error = parse_spec("items:\n  - itemName: a\n    limits:\n      errors: 0").unwrap_err();
        let expected = "error[invalid_setting]: a.yaml, line 4: `limits.errors`: must be at least 1, got 0";
        assert_eq!(error.diagnostic().to_string(), expected);
    }

    #[test]
    fn unknown_and_missing_keys_have_their_own_codes() {
        assert_eq!(parse_spec("itemz: []").unwrap_err().code(), UNKNOWN_SETTING);
        assert_eq!(parse_spec("items: [{}]").unwrap_err().code(), MISSING_SETTING);
    }
}

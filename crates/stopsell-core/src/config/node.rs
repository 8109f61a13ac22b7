//! A tree of settings in which each scalar keeps its source text, and each node its source location.

use std::sync::Arc;

use serde_json::Value;

use super::codes::INVALID_SETTING;
use super::yaml::YamlDocument;
use crate::error::{Error, ErrorKind, ErrorSubject, Result};
use crate::format::quote_text;

/// A value in a YAML document or in JSON settings. Cloning shares the content.
#[derive(Debug, Clone)]
pub struct Node {
    content: Arc<NodeContent>,
    /// The document, and the node's pre-order index in it.
    origin: Option<(Arc<YamlDocument>, usize)>,
    /// The location of a node that has no document, such as `rule_sets[0].name`.
    key_path: Option<Arc<str>>,
}

#[derive(Debug)]
pub enum NodeContent {
    Null,
    Text(String),
    List(Vec<Node>),
    Map(Vec<(Node, Node)>),
}

impl NodeContent {
    pub fn as_items(&self) -> &[Node] {
        if let Self::List(items) = self { items } else { &[] }
    }

    pub fn as_entries(&self) -> &[(Node, Node)] {
        if let Self::Map(entries) = self { entries } else { &[] }
    }
}

impl Node {
    pub fn new(content: NodeContent, origin: Option<(Arc<YamlDocument>, usize)>) -> Self {
        Self { content: Arc::new(content), origin, key_path: None }
    }

    /// A node with other content and the same location.
    pub fn with_content(&self, content: NodeContent) -> Self {
        Self { content: Arc::new(content), ..self.clone() }
    }

    /// The map `{ key: self }`, with the same location.
    pub fn wrap_in_map(&self, key: &str) -> Self {
        self.with_content(NodeContent::Map(vec![(self.with_content(NodeContent::Text(key.to_owned())), self.clone())]))
    }

    pub fn content(&self) -> &NodeContent {
        &self.content
    }

    pub fn is_map(&self) -> bool {
        matches!(*self.content, NodeContent::Map(_))
    }

    pub fn as_text(&self) -> Option<&str> {
        if let NodeContent::Text(text) = self.content() { Some(text) } else { None }
    }

    /// The items of a list. Any other node is a list of one item.
    pub fn as_list(&self) -> &[Self] {
        if let NodeContent::List(items) = self.content() { items } else { std::slice::from_ref(self) }
    }

    /// The entries of a map, with merge keys applied.
    pub fn resolve_entries(&self) -> Result<Vec<(Self, Self)>> {
        let NodeContent::Map(source_entries) = self.content() else {
            return Err(self.create_error("expected a map, as in `{ key: value }`"));
        };
        let mut entries = Vec::new();
        let mut merged_entries = Vec::new();
        let mut seen_keys = foldhash::HashSet::default();
        for (key, value) in source_entries {
            match key.as_text() {
                None => return Err(key.create_error("a key must be a single value")),
                Some("<<") => {
                    for source in value.as_list() {
                        merged_entries.extend(source.resolve_entries()?);
                    }
                }
                Some(name) if seen_keys.insert(name.to_owned()) => entries.push((key.clone(), value.clone())),
                Some(name) => return Err(key.create_error(format!("duplicate key {}", quote_text(name)))),
            }
        }
        // Explicit keys take precedence over merged ones.
        entries.extend(
            merged_entries
                .into_iter()
                .filter(|(key, _)| key.as_text().is_some_and(|name| seen_keys.insert(name.to_owned()))),
        );
        Ok(entries)
    }

    /// The value under a key of a map, unless it is `null`.
    pub fn get_child(&self, key: &str) -> Option<Self> {
        let entries = self.is_map().then(|| self.resolve_entries())?.ok()?;
        let (_, value) = entries.into_iter().find(|(name, _)| name.as_text() == Some(key))?;
        (!matches!(value.content(), NodeContent::Null)).then_some(value)
    }

    /// An `invalid_setting` error at this node's location.
    pub fn create_error(&self, message: impl Into<String>) -> Error {
        self.locate_error(Error::from_code(INVALID_SETTING, message))
    }

    /// Prepends the location of the descendant that the error's setting path leads to, or else of this node. Finding a
    /// line parses the document again, so call this only for an error that will be shown.
    pub fn locate_error(&self, error: Error) -> Error {
        let mut node = self.clone();
        if let Some(ErrorSubject::Setting(path)) = error.subject() {
            for segment in path {
                let item = segment.parse().ok().and_then(|index: usize| node.as_list().get(index).cloned());
                let Some(next) = item.or_else(|| node.get_child(segment)) else { break };
                node = next;
            }
        }
        let error = error.with_default_kind(ErrorKind::Settings);
        match (&node.origin, &node.key_path) {
            (Some((document, node_index)), _) => error.with_location(document.format_location(*node_index)),
            (None, Some(key_path)) => error.with_location(key_path),
            (None, None) => error,
        }
    }

    /// Gives each node its key path from `name` as a location, for settings that come from no file.
    pub fn with_key_path(&self, name: &str) -> Self {
        let convert_item = |(index, item): (usize, &Self)| item.with_key_path(&format!("{name}[{index}]"));
        let convert_entry = |(key, value): &(Self, Self)| {
            (key.with_key_path(name), value.with_key_path(&format!("{name}.{}", key.as_text().unwrap_or_default())))
        };
        let node = match self.content() {
            NodeContent::List(items) => {
                self.with_content(NodeContent::List(items.iter().enumerate().map(convert_item).collect()))
            }
            NodeContent::Map(entries) => {
                self.with_content(NodeContent::Map(entries.iter().map(convert_entry).collect()))
            }
            _ => self.clone(),
        };
        Self { key_path: Some(name.into()), ..node }
    }

    pub fn from_json(value: &Value) -> Self {
        let to_text_node = |text: String| Self::new(NodeContent::Text(text), None);
        let content = match value {
            Value::Null => NodeContent::Null,
            Value::String(string) => NodeContent::Text(string.clone()),
            Value::Array(items) => NodeContent::List(items.iter().map(Self::from_json).collect()),
            Value::Object(map) => NodeContent::Map(
                map.iter().map(|(key, value)| (to_text_node(key.clone()), Self::from_json(value))).collect(),
            ),
            scalar => NodeContent::Text(scalar.to_string()),
        };
        Self::new(content, None)
    }

    pub fn to_json(&self) -> Value {
        match self.content() {
            NodeContent::Null => Value::Null,
            NodeContent::Text(text) => infer_json_value(text),
            NodeContent::List(items) => items.iter().map(Self::to_json).collect(),
            NodeContent::Map(source_entries) => {
                // A map that has not been validated may repeat a key. The last value is used.
                let entries = self.resolve_entries().unwrap_or_else(|_| source_entries.clone()).into_iter();
                entries.map(|(key, value)| (key.as_text().unwrap_or_default().to_owned(), value.to_json())).collect()
            }
        }
    }
}

/// Converts text to a JSON number or boolean only if it round-trips, so `007` and `1.10` stay strings.
pub fn infer_json_value(text: &str) -> Value {
    match serde_json::from_str(text) {
        Ok(value @ (Value::Number(_) | Value::Bool(_))) if text.len() < 16 && text == format!("{value}") => value,
        _ => text.into(),
    }
}

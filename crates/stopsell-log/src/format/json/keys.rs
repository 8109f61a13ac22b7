//! Parses JSON objects, and maps their keys to projected columns.
//!
//! Objects that do not match the [`ObjectTemplate`] still tend to keep their key order. Each node therefore predicts
//! the next key, and a correct prediction costs one comparison instead of a hash lookup.

use std::ops::Range;

use foldhash::HashMap;
use jiter::{Jiter, JiterError, Peek};

use super::object_template::{ObjectTemplate, TargetColumn};
use super::projection::JsonProjection;
use crate::format::MAX_COLUMNS;

pub const TOO_MANY_KEYS_MESSAGE: &str = "the objects exceed the limit of 10,000 different keys";
/// An object at this depth is treated as a value, and is not flattened.
pub const MAX_DEPTH: usize = 16;
/// The node of the row's top-level object.
const ROOT_INDEX: usize = 0;

pub enum JsonReadError {
    Syntax(JiterError),
    TooManyKeys,
}

impl From<JiterError> for JsonReadError {
    fn from(error: JiterError) -> Self {
        Self::Syntax(error)
    }
}

/// A tree of the keys seen so far, with a child node for each key of a nested object.
pub struct JsonKeyTree<'a> {
    /// `None` descends into every object, to discover the schema.
    projection: Option<&'a JsonProjection>,
    nodes: Vec<JsonKeyNode>,
    /// Maps a parent's index and a raw key to an index into `nodes`.
    node_indices: HashMap<(usize, Box<[u8]>), usize>,
    top_level_key_count: usize,
    template: ObjectTemplate,
}

#[derive(Default)]
struct JsonKeyNode {
    /// The key as written in the file, with its escapes.
    raw_bytes: Box<[u8]>,
    /// The unescaped keys from the root, joined with dots.
    name: String,
    depth: usize,
    /// `None` if the key is not projected.
    target: Option<TargetColumn>,
    /// Whether to parse the fields of the key's value, if that is an object.
    should_descend: bool,
    /// Whether the key has had a value that is not an object, or an object at [`MAX_DEPTH`].
    is_leaf: bool,
    /// The key that followed this one most recently, or [`ROOT_INDEX`] if there is no prediction.
    next_sibling_index: usize,
    /// The most recent first key of this key's object, or [`ROOT_INDEX`] if there is no prediction.
    first_child_index: usize,
}

impl<'a> JsonKeyTree<'a> {
    pub fn for_schema_discovery() -> Self {
        Self {
            projection: None,
            nodes: vec![JsonKeyNode::default()],
            node_indices: HashMap::default(),
            top_level_key_count: 0,
            template: ObjectTemplate::default(),
        }
    }

    pub fn with_projection(projection: &'a JsonProjection) -> Self {
        Self { projection: Some(projection), ..Self::for_schema_discovery() }
    }

    /// The dotted name of each leaf key in order of first occurrence, and whether the key is nested.
    pub fn iter_leaf_keys(&self) -> impl Iterator<Item = (&str, bool)> {
        self.nodes.iter().filter(|node| node.is_leaf).map(|node| (node.name.as_str(), node.depth > 1))
    }

    /// Parses the object at the start of `text[range]`, and returns its end offset. `values` receives the byte range of
    /// each projected column's value, or an empty range if the key is absent. It must be empty ranges on the first call,
    /// and unchanged between calls.
    #[inline]
    pub fn read_object(
        &mut self,
        text: &[u8],
        range: Range<usize>,
        values: &mut [Range<usize>],
    ) -> Result<usize, JsonReadError> {
        self.template.clear_values(values);
        if let Some(end) = self.template.match_object(&text[..range.end], range.start, values) {
            return Ok(end);
        }
        self.template.clear_values(values);
        self.template.start_object(range.start);
        let mut parser = Jiter::new(&text[range.clone()]).with_allow_inf_nan();
        self.read_fields(&mut parser, text, ROOT_INDEX, range.start, values)?;
        let end = range.start + parser.current_index();
        self.template.finish_object(text, end);
        Ok(end)
    }

    /// The indices of the projected columns that the last object has. An index repeats if its key does.
    #[inline]
    pub fn get_present_columns(&self) -> &[usize] {
        self.template.get_target_indices()
    }

    /// Parses one object, and records it in the template. `offset` is the position in `text` at which `parser` started.
    fn read_fields(
        &mut self,
        parser: &mut Jiter<'_>,
        text: &[u8],
        parent_index: usize,
        offset: usize,
        values: &mut [Range<usize>],
    ) -> Result<(), JsonReadError> {
        let Some(raw_key) = parser.next_object_bytes()? else { return Ok(()) };
        let mut node_index = self.resolve_key(parent_index, self.nodes[parent_index].first_child_index, raw_key)?;
        self.nodes[parent_index].first_child_index = node_index;
        loop {
            let peek = parser.peek()?;
            let node = &mut self.nodes[node_index];
            if node.should_descend && peek == Peek::Object {
                self.read_fields(parser, text, node_index, offset, values)?;
            } else {
                let start = offset + parser.current_index();
                match peek {
                    Peek::String => _ = parser.known_bytes()?,
                    _ if peek.into_inner().is_ascii_digit() => _ = parser.known_number_bytes(peek)?,
                    _ => parser.known_skip(peek)?,
                }
                node.is_leaf |= peek != Peek::Object || node.depth >= MAX_DEPTH;
                let value = start..offset + parser.current_index();
                self.template.record_value(text, value.clone(), node.target);
                if let Some(target) = node.target {
                    target.assign_value(values, value);
                }
            }
            let Some(raw_key) = parser.next_key_bytes()? else { return Ok(()) };
            let next_index = self.resolve_key(parent_index, self.nodes[node_index].next_sibling_index, raw_key)?;
            self.nodes[node_index].next_sibling_index = next_index;
            node_index = next_index;
        }
    }

    #[inline]
    fn resolve_key(
        &mut self,
        parent_index: usize,
        predicted_index: usize,
        raw_key: &[u8],
    ) -> Result<usize, JsonReadError> {
        if predicted_index != ROOT_INDEX && *self.nodes[predicted_index].raw_bytes == *raw_key {
            return Ok(predicted_index);
        }
        self.find_or_insert_key(parent_index, raw_key)
    }

    #[cold]
    fn find_or_insert_key(&mut self, parent_index: usize, raw_key: &[u8]) -> Result<usize, JsonReadError> {
        let new_index = self.nodes.len();
        let node_index = *self.node_indices.entry((parent_index, raw_key.into())).or_insert(new_index);
        if node_index != new_index {
            return Ok(node_index);
        }
        self.top_level_key_count += usize::from(parent_index == ROOT_INDEX);
        if self.top_level_key_count > MAX_COLUMNS {
            return Err(JsonReadError::TooManyKeys);
        }
        let quoted_key = [b"\"", raw_key, b"\""].concat();
        let key_name =
            Jiter::new(&quoted_key).next_str().map_or_else(|_| String::from_utf8_lossy(raw_key).into(), str::to_owned);
        let name =
            if parent_index == ROOT_INDEX { key_name } else { format!("{}.{key_name}", self.nodes[parent_index].name) };
        let depth = self.nodes[parent_index].depth + 1;
        self.nodes.push(JsonKeyNode {
            raw_bytes: raw_key.into(),
            depth,
            target: self.projection.and_then(|projection| projection.find_target(&name)),
            should_descend: depth < MAX_DEPTH
                && self.projection.is_none_or(|projection| projection.has_descendant(&name)),
            name,
            ..JsonKeyNode::default()
        });
        Ok(new_index)
    }
}

//! Parses YAML into a tree of [`Node`]s that keep each scalar's source text and can report their line.

use std::cell::Cell;
use std::fmt;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::flow_depth::measure_flow_depth;
use super::node::{Node, NodeContent};
use crate::error::{Context, Error, ErrorKind, Result, ResultExt, bail};

crate::declare_codes! {
    /// A scenario or rule file is not valid UTF-8 YAML, or exceeds a limit: 8 MB, 64 levels of nesting, or 2,000,000
    /// values or 16 MB of text after aliases are expanded.
    pub INVALID_YAML = "invalid_yaml";
}

const MAX_FILE_BYTES: u64 = 8 << 20;
const MAX_NESTING_DEPTH: usize = 64;
/// Counted after aliases are expanded.
const MAX_NODE_COUNT: usize = 2_000_000;
/// Each document is parsed with a blank line for every line before it, so the cost is quadratic in their number.
const MAX_DOCUMENT_COUNT: usize = 64;
/// The total length of the scalars, after aliases are expanded.
const MAX_TEXT_BYTES: usize = 16 << 20;
const NODE_FOUND_MESSAGE: &str = "reached the requested node";

#[derive(Debug)]
pub struct YamlDocument {
    path: PathBuf,
    text: String,
}

pub fn load_file(path: &Path) -> Result<Node> {
    parse_document(path, read_text(path)?)
}

pub fn read_text(path: &Path) -> Result<String> {
    decode_file(path).with_default_kind(ErrorKind::Settings)
}

fn decode_file(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .file_context(path)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        bail!(INVALID_YAML, "{}: the file is larger than the limit of 8 MB for YAML", path.display());
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        _ => bail!(INVALID_YAML, "{}: the file is not UTF-8 text; save it as UTF-8", path.display()),
    }
}

/// The documents of a YAML stream that contain any of `keywords`, each padded to keep the file's line numbers.
pub fn split_documents(path: &Path, text: &str, keywords: &[&str]) -> Result<Vec<String>> {
    let lines: Vec<&str> = text.lines().collect();
    let mut documents = Vec::new();
    let mut line_count = 0;
    for lines in lines.chunk_by(|_, next_line| !next_line.starts_with("---")) {
        if lines.iter().any(|line| keywords.iter().any(|keyword| line.contains(keyword))) {
            if documents.len() == MAX_DOCUMENT_COUNT {
                let message =
                    format!("{}: the file has more than the limit of {MAX_DOCUMENT_COUNT} documents", path.display());
                return Err(Error::from_code(INVALID_YAML, message).with_default_kind(ErrorKind::Settings));
            }
            documents.push("\n".repeat(line_count) + &lines.join("\n") + "\n");
        }
        line_count += lines.len();
    }
    Ok(documents)
}

pub fn parse_document(path: &Path, text: String) -> Result<Node> {
    if measure_flow_depth(&text) > MAX_NESTING_DEPTH {
        let message = format!("{}: brackets are nested deeper than the limit of {MAX_NESTING_DEPTH}", path.display());
        return Err(Error::from_code(INVALID_YAML, message).with_default_kind(ErrorKind::Settings));
    }
    let document = Arc::new(YamlDocument { path: path.to_owned(), text });
    // The parser returns a scalar's source text (`1.10`, not 1.1) only from `deserialize_str`. So the first pass finds
    // the shape of the tree, and the second requests a string wherever the first found a scalar.
    let shape = document.parse_tree(None, usize::MAX).map_err(|error| document.create_syntax_error(error))?;
    document.parse_tree(Some(&shape), usize::MAX).map_err(|error| document.create_syntax_error(error))
}

impl YamlDocument {
    fn parse_tree(self: &Arc<Self>, shape: Option<&Node>, stop_index: usize) -> Result<Node, serde_yaml::Error> {
        NodeBuilder { document: self, node_count: &Cell::new(0), text_bytes: &Cell::new(0), stop_index, shape }
            .deserialize(serde_yaml::Deserializer::from_str(&self.text))
    }

    /// Formats the file and line of a node. The parser exposes positions only in errors, so this parses the document
    /// again and fails at `node_index`.
    pub fn format_location(self: &Arc<Self>, node_index: usize) -> String {
        let line = self
            .parse_tree(None, node_index)
            .err()
            .and_then(|error| error.location())
            .map_or(1, |location| location.line());
        format!("{}, line {line}", self.path.display())
    }

    fn create_syntax_error(&self, error: serde_yaml::Error) -> Error {
        let line = error.location().map(|location| location.line());
        let text = line.and_then(|line| self.text.lines().nth(line - 1)).unwrap_or_default();
        let hint = if text.contains('\t') {
            "; indent with spaces, not tabs"
        } else if self.text.contains('\u{a0}') {
            "; the file has a no-break space, which YAML does not treat as a space"
        } else {
            ""
        };
        let line = line.map(|line| format!(", line {line}")).unwrap_or_default();
        Error::from_code(INVALID_YAML, format!("{}{line}: invalid YAML: {error}{hint}", self.path.display()))
            .with_source(error)
            .with_default_kind(ErrorKind::Settings)
    }
}

#[derive(Clone, Copy)]
struct NodeBuilder<'a> {
    document: &'a Arc<YamlDocument>,
    node_count: &'a Cell<usize>,
    text_bytes: &'a Cell<usize>,
    /// The pre-order index at which to fail, so that the error has that node's position.
    stop_index: usize,
    /// The same node from the first pass, during the second.
    shape: Option<&'a Node>,
}

impl<'a> NodeBuilder<'a> {
    fn build_node<E: de::Error>(self, content: impl FnOnce() -> Result<NodeContent, E>) -> Result<Node, E> {
        let node_index = self.node_count.replace(self.node_count.get() + 1);
        match node_index {
            MAX_NODE_COUNT => Err(E::custom("the document has more than the limit of 2,000,000 values")),
            _ if node_index == self.stop_index => Err(E::custom(NODE_FOUND_MESSAGE)),
            _ => Ok(Node::new(content()?, Some((self.document.clone(), node_index)))),
        }
    }

    fn build_scalar<E: de::Error>(self, text: String) -> Result<Node, E> {
        self.text_bytes.update(|byte_count| byte_count + text.len());
        if self.text_bytes.get() > MAX_TEXT_BYTES {
            return Err(E::custom("with its aliases expanded, the document has more than the limit of 16 MB of text"));
        }
        self.build_node(|| Ok(NodeContent::Text(text)))
    }

    fn to_child_builder(self, select_child: impl FnOnce(&'a NodeContent) -> Option<&'a Node>) -> Self {
        Self { shape: self.shape.map(Node::content).and_then(select_child), ..self }
    }
}

impl<'de> DeserializeSeed<'de> for NodeBuilder<'_> {
    type Value = Node;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<Node, D::Error> {
        match self.shape.map(Node::content) {
            Some(NodeContent::Text(_)) => parser.deserialize_str(self),
            _ => parser.deserialize_any(self),
        }
    }
}

macro_rules! visit_scalars {
    ($($method:ident: $type:ty),*) => {
        $(fn $method<E: de::Error>(self, value: $type) -> Result<Node, E> {
            self.build_scalar(value.to_string())
        })*
    };
}

impl<'de> Visitor<'de> for NodeBuilder<'_> {
    type Value = Node;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a value with no `!` tag")
    }

    visit_scalars!(visit_str: &str, visit_bool: bool, visit_f64: f64);
    visit_scalars!(visit_i64: i64, visit_u64: u64, visit_i128: i128, visit_u128: u128);

    fn visit_unit<E: de::Error>(self) -> Result<Node, E> {
        self.build_node(|| Ok(NodeContent::Null))
    }

    fn visit_none<E: de::Error>(self) -> Result<Node, E> {
        self.visit_unit()
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Node, A::Error> {
        self.build_node(|| {
            let mut items = Vec::new();
            while let Some(item) =
                list.next_element_seed(self.to_child_builder(|shape| shape.as_items().get(items.len())))?
            {
                items.push(item);
            }
            Ok(NodeContent::List(items))
        })
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Node, A::Error> {
        self.build_node(|| {
            let mut entries = Vec::new();
            while let Some(key) =
                map.next_key_seed(self.to_child_builder(|shape| Some(&shape.as_entries().get(entries.len())?.0)))?
            {
                let value = map
                    .next_value_seed(self.to_child_builder(|shape| Some(&shape.as_entries().get(entries.len())?.1)))?;
                entries.push((key, value));
            }
            Ok(NodeContent::Map(entries))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_text(text: String) -> Result<Node> {
        parse_document(Path::new("s.yaml"), text)
    }

    #[test]
    fn expanded_text_is_limited() {
        let repeat_alias = |count: usize| format!("a: &a {}\nb: [{}]", "x".repeat(1 << 20), "*a, ".repeat(count));
        assert_eq!(parse_text(repeat_alias(3)).unwrap().get_child("b").unwrap().as_list().len(), 3);
        assert_eq!(parse_text(repeat_alias(5_000)).unwrap_err().code(), INVALID_YAML);
    }

    #[test]
    fn depth_limit_ignores_comments() {
        assert!(parse_text(format!("a: 1\n{}", "# window [0, 5)\n".repeat(70))).unwrap().is_map());
        assert_eq!(parse_text("{a: ".repeat(500_000)).unwrap_err().code(), INVALID_YAML);
    }
}

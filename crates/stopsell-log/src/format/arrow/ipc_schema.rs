//! The columns of an Arrow IPC schema, and where a record batch stores them.
//!
//! polars rejects a whole file if one field has a type that it does not know. A record batch is a list of nodes, one
//! for each field in pre-order, and the number of buffers of a node follows from its type. So each column can be
//! located here, and then passed to polars alone.

use polars_arrow::datatypes::Field;
use polars_arrow::io::ipc::read::deserialize_schema;
use polars_arrow_format::ipc::planus::{Builder, ReadAsRoot};
use polars_arrow_format::ipc::{self, MessageHeader, MetadataVersion, Type};
use stopsell_core::error::{Context, Result, bail};

use super::CORRUPT_FILE_MESSAGE;
use crate::format::codes::{CORRUPT_FILE, UNSUPPORTED_COLUMN_TYPE};
use crate::format::column::create_nested_type_error;

#[derive(Default)]
pub struct IpcSchema {
    pub columns: Vec<IpcColumn>,
    pub node_layouts: Vec<NodeLayout>,
    pub is_little_endian: bool,
}

/// A non-struct field, which may be nested in structs.
pub struct IpcColumn {
    /// The field names from the root, joined with dots.
    pub name: String,
    pub field: ipc::Field,
    pub node_index: usize,
    /// The nodes of the enclosing structs.
    pub parent_node_indices: Vec<usize>,
}

#[derive(Clone, Copy)]
pub struct NodeLayout {
    pub buffer_count: usize,
    /// Whether each record batch gives a number of additional buffers.
    pub is_variadic: bool,
}

impl IpcSchema {
    pub fn new(schema: ipc::Schema, version: MetadataVersion) -> Self {
        let mut flattened = Self { is_little_endian: schema.endianness == ipc::Endianness::Little, ..Self::default() };
        flattened.add_columns(schema.fields.unwrap_or_default(), "", &[], version);
        flattened
    }

    fn add_columns(&mut self, fields: Vec<ipc::Field>, prefix: &str, parents: &[usize], version: MetadataVersion) {
        for field in fields {
            let name = format!("{prefix}{}", field.name.as_deref().unwrap_or_default());
            let node_index = self.node_layouts.len();
            if matches!(field.type_, Some(Type::Struct(_))) && field.dictionary.is_none() {
                self.node_layouts.push(NodeLayout::new(&field, version));
                let parents = [parents, &[node_index]].concat();
                self.add_columns(field.children.unwrap_or_default(), &(name + "."), &parents, version);
            } else {
                self.add_nodes(&field, version);
                self.columns.push(IpcColumn { name, field, node_index, parent_node_indices: parents.to_vec() });
            }
        }
    }

    fn add_nodes(&mut self, field: &ipc::Field, version: MetadataVersion) {
        self.node_layouts.push(NodeLayout::new(field, version));
        // The children of a dictionary's values are in its dictionary batches.
        if field.dictionary.is_none() {
            field.children.iter().flatten().for_each(|child| self.add_nodes(child, version));
        }
    }
}

impl NodeLayout {
    fn new(field: &ipc::Field, version: MetadataVersion) -> Self {
        // A dictionary-encoded field has the layout of its integer keys.
        let stored_type = field.type_.as_ref().filter(|_| field.dictionary.is_none());
        let buffer_count = match stored_type {
            Some(Type::Null(_) | Type::RunEndEncoded(_)) => 0,
            Some(Type::Struct(_) | Type::FixedSizeList(_)) => 1,
            // Type ids, offsets if it is dense, and a validity bitmap before version 5.
            Some(Type::Union(union)) => {
                1 + usize::from(union.mode == ipc::UnionMode::Dense) + usize::from(version < MetadataVersion::V5)
            }
            Some(Type::Binary(_) | Type::LargeBinary(_) | Type::Utf8(_) | Type::LargeUtf8(_)) => 3,
            Some(Type::ListView(_) | Type::LargeListView(_)) => 3,
            _ => 2,
        };
        Self { buffer_count, is_variadic: matches!(stored_type, Some(Type::BinaryView(_) | Type::Utf8View(_))) }
    }
}

/// Parses the flatbuffer of a message.
pub fn parse_message(bytes: &[u8]) -> Result<ipc::Message> {
    ipc::MessageRef::read_as_root(bytes).and_then(TryInto::try_into).context(CORRUPT_FILE, CORRUPT_FILE_MESSAGE)
}

/// Converts a field that has no children.
pub fn to_polars_field(field: &ipc::Field) -> Result<Field> {
    if field.children.iter().flatten().next().is_some() {
        return Err(create_nested_type_error());
    }
    let field = ipc::Field { name: Some(String::new()), ..field.clone() };
    let schema = ipc::Schema { fields: Some(vec![field]), ..ipc::Schema::default() };
    let message = ipc::Message { header: Some(MessageHeader::Schema(Box::new(schema))), ..ipc::Message::default() };
    match deserialize_schema(Builder::new().finish(&message, None)) {
        Ok((ref schema, ..)) if let Some(field) = schema.iter_values().next() => Ok(field.clone()),
        _ => bail!(UNSUPPORTED_COLUMN_TYPE, "the column has an Arrow type that is not supported; cast it to text"),
    }
}

//! Decodes the footer of a Parquet file, which describes its columns and row groups.

use std::cell::Cell;
use std::fs::File;
use std::io::Read;

use base64::prelude::{BASE64_STANDARD, Engine};
use foldhash::HashMap;
use polars_arrow::datatypes::Field;
use polars_arrow_format::ipc::{self, MessageHeader};
use polars_parquet::parquet::read::deserialize_metadata;
use polars_parquet::read::FileMetadata;
use polars_parquet_format::thrift;
use polars_parquet_format::thrift::protocol::{TCompactInputProtocol, TInputProtocol, TType};
use stopsell_core::error::{Context, Result, bail};

use super::CORRUPT_FILE_MESSAGE;
use crate::format::arrow::ipc_schema::{IpcSchema, parse_message, to_polars_field};
use crate::format::codes::CORRUPT_FILE;
use crate::format::footer::Footer;

// Field ids from parquet.thrift.
const SCHEMA_FIELD_ID: i16 = 2;
const LOGICAL_TYPE_FIELD_ID: i16 = 10;
const MAX_KNOWN_LOGICAL_TYPE_ID: i16 = 15;
const COLUMN_ORDERS_FIELD_ID: i16 = 7;
const ENCRYPTION_FIELD_ID: i16 = 8;
/// Far more than parquet.thrift needs. It bounds the recursion on a corrupt footer.
const MAX_THRIFT_DEPTH: usize = 32;

pub struct ParquetMetadata {
    pub footer: FileMetadata,
    /// Whether some columns are encrypted. The others can be read.
    pub has_encrypted_columns: bool,
}

impl ParquetMetadata {
    pub fn read(file: &File) -> Result<Self> {
        let mut footer = Footer::read(file, b"PAR1", CORRUPT_FILE_MESSAGE)?;
        let mut bytes = std::mem::take(&mut footer.bytes);
        // polars rejects the whole file if it has a logical type or a column order that it does not know, such as
        // variant or `INT96_TIMESTAMP_ORDER`. The physical type will do, and orders apply only to statistics.
        let mut unknown_field_offsets = Vec::new();
        let mut has_encrypted_columns = false;
        let mut logical_type_offset = 0;
        visit_fields(&bytes, |path, offset| match path {
            [SCHEMA_FIELD_ID, LOGICAL_TYPE_FIELD_ID] => logical_type_offset = offset,
            [SCHEMA_FIELD_ID, LOGICAL_TYPE_FIELD_ID, type_id] if *type_id > MAX_KNOWN_LOGICAL_TYPE_ID => {
                unknown_field_offsets.push(logical_type_offset);
            }
            [COLUMN_ORDERS_FIELD_ID] => unknown_field_offsets.push(offset),
            [ENCRYPTION_FIELD_ID] => has_encrypted_columns = true,
            _ => {}
        })
        .context(CORRUPT_FILE, CORRUPT_FILE_MESSAGE)?;
        // In Thrift's compact protocol, the high nibble of a field header is the delta from the previous field id. Both
        // fields are the last of their struct that polars reads, so it skips them if the delta is incremented.
        for offset in unknown_field_offsets {
            bytes[offset] = bytes[offset].wrapping_add(0x10);
        }
        let metadata = deserialize_metadata(bytes.into()).context(CORRUPT_FILE, CORRUPT_FILE_MESSAGE)?;
        if metadata.row_groups.iter().map(|group| group.num_rows()).sum::<usize>() != metadata.num_rows {
            bail!(CORRUPT_FILE, "{CORRUPT_FILE_MESSAGE}: the row counts of its row groups do not sum to the total");
        }
        let row_group_ends = metadata.row_groups.iter().map(|group| group.full_byte_range().end);
        footer.check_single_file(file, row_group_ends.max().unwrap_or(0))?;
        Ok(Self { footer: metadata, has_encrypted_columns })
    }

    /// The fields of the Arrow schema that the writer may have embedded, by dotted name. They are only hints, so an
    /// invalid schema gives none.
    pub fn parse_arrow_hints(&self) -> Option<HashMap<String, Field>> {
        let entry = self.footer.key_value_metadata().iter().flatten().find(|entry| entry.key == "ARROW:schema")?;
        let bytes = BASE64_STANDARD.decode(entry.value.as_ref()?).ok()?;
        let message = parse_message(bytes.get(if bytes.starts_with(&[0xff; 4]) { 8 } else { 4 }..)?).ok()?;
        let Some(MessageHeader::Schema(schema)) = message.header else { return None };
        let columns = IpcSchema::new(*schema, message.version).columns.into_iter();
        let hints = columns.filter_map(|column| {
            Some((column.name, to_polars_field(&ipc::Field { dictionary: None, ..column.field }).ok()?))
        });
        Some(hints.collect())
    }
}

/// Calls `visit` with the path of field ids and the offset of each field of the Thrift struct in `bytes`.
fn visit_fields(bytes: &[u8], mut visit: impl FnMut(&[i16], usize)) -> thrift::Result<()> {
    let position = Cell::new(0);
    let mut thrift = TCompactInputProtocol::new(PositionTrackingReader { bytes, position: &position }, usize::MAX);
    visit_value(&mut thrift, TType::Struct, &position, &mut Vec::new(), &mut visit)
}

fn visit_value(
    thrift: &mut impl TInputProtocol,
    value_type: TType,
    position: &Cell<usize>,
    path: &mut Vec<i16>,
    visit: &mut impl FnMut(&[i16], usize),
) -> thrift::Result<()> {
    match value_type {
        TType::Struct if path.len() < MAX_THRIFT_DEPTH => {
            thrift.read_struct_begin()?;
            loop {
                let offset = position.get();
                let field = thrift.read_field_begin()?;
                let Some(field_id) = field.id else { return thrift.read_struct_end() };
                path.push(field_id);
                visit(path, offset);
                visit_value(thrift, field.field_type, position, path, visit)?;
                path.pop();
            }
        }
        TType::List => {
            let list = thrift.read_list_begin()?;
            (0..list.size).try_for_each(|_| match list.element_type {
                TType::List => thrift.skip(TType::List),
                element_type => visit_value(thrift, element_type, position, path, visit),
            })
        }
        // `skip` fails on bytes that are not UTF-8, as statistics have them.
        TType::String => thrift.read_bytes().map(drop),
        _ => thrift.skip(value_type),
    }
}

/// A reader whose position stays observable while the Thrift decoder owns the reader.
struct PositionTrackingReader<'a> {
    bytes: &'a [u8],
    position: &'a Cell<usize>,
}

impl Read for PositionTrackingReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        self.bytes.read(buffer).inspect(|byte_count| self.position.update(|position| position + byte_count))
    }
}

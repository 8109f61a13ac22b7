//! Reads the messages of an Arrow IPC file, or of one or more concatenated streams.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};

use polars_arrow_format::ipc::planus::ReadAsRoot;
use polars_arrow_format::ipc::{self, MessageHeader};
use stopsell_core::error::{Context, Error, IO_ERROR, Result, bail};

use super::ipc_column::{BatchNodes, ColumnDecoder};
use super::ipc_schema::{IpcSchema, NodeLayout, parse_message};
use super::{CORRUPT_FILE_MESSAGE, ProjectedBatch};
use crate::format::codes::{CORRUPT_FILE, DUPLICATE_COLUMN, UNSUPPORTED_FORMAT};
use crate::format::footer::Footer;
use crate::input::UNKNOWN_COLUMN;

const FILE_MAGIC: &[u8] = b"ARROW1";
/// Precedes the length of a message, since Arrow 0.15.
const CONTINUATION_MARKER: u32 = u32::MAX;

pub struct IpcReader {
    file: File,
    file_size: u64,
    /// The offsets of a file's remaining messages, from its footer. `None` for streams, which are read in order.
    message_offsets: Option<std::vec::IntoIter<u64>>,
    /// The end of the last message that was read.
    offset: u64,
    /// Whether a stream's schema has been read, and its end-of-stream marker has not.
    is_in_stream: bool,
    schema: IpcSchema,
    /// The name and decoder of each selected column.
    decoders: Vec<(String, Result<ColumnDecoder>)>,
}

impl IpcReader {
    fn new(file: File) -> Result<Self> {
        Ok(Self {
            file_size: file.metadata().context(IO_ERROR, "cannot read the file")?.len(),
            file,
            message_offsets: None,
            offset: 0,
            is_in_stream: false,
            schema: IpcSchema::default(),
            decoders: Vec::new(),
        })
    }

    pub fn open_file(file: File) -> Result<Self> {
        let footer = Footer::read(&file, FILE_MAGIC, CORRUPT_FILE_MESSAGE)?;
        let metadata: ipc::Footer = ipc::FooterRef::read_as_root(&footer.bytes)
            .and_then(TryInto::try_into)
            .context(CORRUPT_FILE, CORRUPT_FILE_MESSAGE)?;
        let Some(schema) = metadata.schema else { bail!(CORRUPT_FILE, "{CORRUPT_FILE_MESSAGE}: it has no schema") };
        let blocks = metadata.dictionaries.iter().chain(&metadata.record_batches).flatten();
        let block_ends = blocks.clone().map(|block| block.offset.saturating_add(block.body_length) as u64);
        footer.check_single_file(&file, block_ends.max().unwrap_or(0))?;
        Ok(Self {
            message_offsets: Some(Vec::from_iter(blocks.map(|block| block.offset as u64)).into_iter()),
            schema: IpcSchema::new(*schema, metadata.version),
            ..Self::new(file)?
        })
    }

    pub fn open_stream(file: File) -> Result<Self> {
        let mut reader = Self::new(file)?;
        match reader.read_message()? {
            Some((ipc::Message { header: Some(MessageHeader::Schema(schema)), version, .. }, _)) => {
                Ok(Self { schema: IpcSchema::new(*schema, version), is_in_stream: true, ..reader })
            }
            _ => bail!(CORRUPT_FILE, "{CORRUPT_FILE_MESSAGE}: it has no schema"),
        }
    }

    pub fn list_column_names(&self) -> Vec<String> {
        self.schema.columns.iter().map(|column| column.name.clone()).collect()
    }

    pub fn select_columns(&mut self, column_indices: &[usize]) {
        let columns = column_indices.iter().map(|column_index| &self.schema.columns[*column_index]);
        self.decoders = columns.map(|column| (column.name.clone(), ColumnDecoder::new(column))).collect();
    }

    /// Reads messages up to the next record batch. `None` at the end of the file.
    pub fn read_batch(&mut self) -> Result<Option<ProjectedBatch>> {
        let start_offset = self.offset;
        while let Some((message, body_offset)) = self.read_message()? {
            let is_little_endian = self.schema.is_little_endian;
            match message.header {
                Some(MessageHeader::RecordBatch(batch)) => {
                    let row_count = usize::try_from(batch.length).context(CORRUPT_FILE, CORRUPT_FILE_MESSAGE)?;
                    let layouts = &self.schema.node_layouts;
                    let nodes = BatchNodes::new(&batch, layouts, &self.file, body_offset, is_little_endian);
                    let decoders = self.decoders.iter().map(|(_, decoder)| decoder.as_ref().map_err(Error::clone));
                    let arrays = decoders.map(|decoder| decoder?.decode_column(&nodes, row_count)).collect();
                    let progress_size = self.offset.saturating_sub(start_offset);
                    return Ok(Some(ProjectedBatch { arrays, row_count, progress_size }));
                }
                Some(MessageHeader::DictionaryBatch(ref dictionary)) if let Some(batch) = &dictionary.data => {
                    // Only dictionaries of non-nested values are read. Those have one node, with all the buffers.
                    let layout =
                        NodeLayout { buffer_count: batch.buffers.iter().flatten().count(), is_variadic: false };
                    let nodes = BatchNodes::new(batch, &[layout], &self.file, body_offset, is_little_endian);
                    for decoder in self.decoders.iter_mut().flat_map(|(_, decoder)| decoder) {
                        decoder.update_dictionary(dictionary, &nodes)?;
                    }
                }
                Some(MessageHeader::Schema(_)) if self.is_in_stream => return Err(create_unterminated_stream_error()),
                Some(MessageHeader::Schema(schema)) => self.start_stream(IpcSchema::new(*schema, message.version)),
                _ => bail!(UNSUPPORTED_FORMAT, "the file has an Arrow message that is not part of a table"),
            }
        }
        Ok(None)
    }

    /// Starts a later stream, whose columns may have another order and other types.
    fn start_stream(&mut self, schema: IpcSchema) {
        for (name, decoder) in &mut self.decoders {
            *decoder = match Vec::from_iter(schema.columns.iter().filter(|column| column.name == *name))[..] {
                [column] => ColumnDecoder::new(column),
                [] => Err(Error::from_code(UNKNOWN_COLUMN, "a later Arrow stream of the file lacks the column")),
                _ => Err(Error::from_code(DUPLICATE_COLUMN, "a later Arrow stream of the file has the column twice")),
            };
        }
        self.schema = schema;
        self.is_in_stream = true;
    }

    /// The next message, and the offset of its body. `None` at the end of the file.
    fn read_message(&mut self) -> Result<Option<(ipc::Message, u64)>> {
        loop {
            let offset = match &mut self.message_offsets {
                Some(offsets) => offsets.next(),
                None => Some(self.offset).filter(|offset| *offset < self.file_size),
            };
            let Some(offset) = offset else {
                return if self.is_in_stream { Err(create_unterminated_stream_error()) } else { Ok(None) };
            };
            let (metadata, body_offset) =
                read_metadata(&self.file, offset).context(CORRUPT_FILE, CORRUPT_FILE_MESSAGE)?;
            self.offset = body_offset;
            if metadata.is_empty() && self.message_offsets.is_none() {
                self.is_in_stream = false;
                continue;
            }
            let message = parse_message(&metadata)?;
            self.offset = body_offset.saturating_add(message.body_length as u64);
            if self.offset > self.file_size {
                bail!(CORRUPT_FILE, "{CORRUPT_FILE_MESSAGE}");
            }
            return Ok(Some((message, body_offset)));
        }
    }
}

/// A writer that fails between two batches leaves such a stream.
fn create_unterminated_stream_error() -> Error {
    Error::from_code(CORRUPT_FILE, format!("{CORRUPT_FILE_MESSAGE}: a stream has no end-of-stream marker"))
}

/// Reads the length-prefixed metadata at `offset`, and returns it with its end. It is empty at the end of a stream.
fn read_metadata(mut file: &File, offset: u64) -> std::io::Result<(Vec<u8>, u64)> {
    file.seek(SeekFrom::Start(offset))?;
    let mut length = [0; 4];
    file.read_exact(&mut length)?;
    if u32::from_le_bytes(length) == CONTINUATION_MARKER {
        file.read_exact(&mut length)?;
    }
    let mut metadata = Vec::new();
    let length = u64::from(u32::from_le_bytes(length));
    if file.take(length).read_to_end(&mut metadata)? as u64 != length {
        return Err(std::io::ErrorKind::UnexpectedEof.into());
    }
    Ok((metadata, file.stream_position()?))
}

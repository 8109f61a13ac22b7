//! Reads Parquet one row group at a time, with polars' decoder. Each leaf field of a struct is a separate column.

mod fixed_width;
mod metadata;
mod pages;

use std::fs::File;
use std::io::Cursor;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use polars_arrow::array::ArrayRef;
use polars_arrow::compute::concatenate::concatenate;
use polars_arrow::datatypes::{ArrowDataType as Type, DTYPE_CATEGORICAL_NEW, Field, IntegerType, TimeUnit};
use polars_buffer::Buffer;
use polars_parquet::parquet::schema::types::PrimitiveType;
use polars_parquet::read::schema::{SchemaInferenceOptions, parquet_to_arrow_schema_with_options};
use polars_parquet::read::{
    BasicDecompressor, ColumnChunkMetadata, Filter, PageReader, PhysicalType, PrimitiveLogicalType,
    column_iter_to_arrays, n_columns,
};
use stopsell_core::error::{Context, Result, bail};
use stopsell_core::format::format_count;

use self::metadata::ParquetMetadata;
use super::codes::{CORRUPT_FILE, DUPLICATE_COLUMN, UNSUPPORTED_FORMAT};
use super::column::{LeafField, collect_leaf_fields, create_nested_type_error, get_nested_field};
use super::footer::read_range;
use super::logical_type::LogicalType;
use super::{Chunk, ChunkIterator, DecodedChunk, DecodedColumn, FormatReader, catch_decoder_panic};

/// Larger row groups are decoded in slices, which bounds memory and spreads them over the threads.
const MAX_ROWS_PER_CHUNK: usize = 1 << 19;
const CORRUPT_FILE_MESSAGE: &str = "the Parquet file is truncated or corrupt";

pub struct ParquetReader {
    file: File,
    metadata: Arc<ParquetMetadata>,
    columns: Vec<ParquetColumn>,
    column_names: Vec<String>,
}

/// The location and type of one column in the file's schema.
#[derive(Clone)]
struct ParquetColumn {
    /// The enclosing structs, outermost first.
    parent_structs: Vec<Field>,
    field: Field,
    logical_type: LogicalType,
    /// The indices of its column chunks within a row group. Only a list or a map has more than one.
    column_chunk_range: Range<usize>,
}

/// One column of a row group.
struct EncodedColumn {
    column: ParquetColumn,
    bytes: Buffer<u8>,
    /// The result of [`pages::check_pages`], which the slices of the row group share.
    page_check: OnceLock<Result<()>>,
}

impl ParquetReader {
    pub fn open(file: File) -> Result<Self> {
        catch_decoder_panic(CORRUPT_FILE_MESSAGE, || {
            let metadata = ParquetMetadata::read(&file)?;
            // Use Parquet's own types. The writer's embedded Arrow schema (the hints) would add dictionary and view
            // types.
            let options = SchemaInferenceOptions { int96_coerce_to_timeunit: TimeUnit::Microsecond };
            let schema = parquet_to_arrow_schema_with_options(metadata.footer.schema().fields(), &Some(options));
            let hints = metadata.parse_arrow_hints().unwrap_or_default();
            let mut columns: Vec<ParquetColumn> = Vec::new();
            let mut column_names = Vec::new();
            for LeafField { name, path, field } in collect_leaf_fields(schema.iter_values()) {
                let root = schema.try_get_at_index(path[0]).context(CORRUPT_FILE, CORRUPT_FILE_MESSAGE)?.1;
                let first_chunk_index = columns.last().map_or(0, |previous| previous.column_chunk_range.end);
                let column_chunk_range = first_chunk_index..first_chunk_index + n_columns(&field.dtype);
                let primitive_type = &metadata.footer.schema().columns()[first_chunk_index].descriptor.primitive_type;
                let (dtype, logical_type) = resolve_data_type(&field.dtype, hints.get(&name), primitive_type);
                columns.push(ParquetColumn {
                    parent_structs: collect_parent_structs(root, &path[1..]),
                    field: Field { dtype, ..field },
                    logical_type,
                    column_chunk_range,
                });
                column_names.push(name);
            }
            if columns.last().map_or(0, |last| last.column_chunk_range.end) != metadata.footer.schema().columns().len()
            {
                bail!(DUPLICATE_COLUMN, "two columns of the file have the same name");
            }
            Ok(Self { file, metadata: Arc::new(metadata), columns, column_names })
        })
    }

    /// Reads the encoded bytes of `column_indices` in one row group. Lists and maps are unsupported, so they get no
    /// bytes.
    fn read_row_group(&self, row_group_index: usize, column_indices: &[usize]) -> Result<Vec<EncodedColumn>> {
        let file_size = self.file.metadata().context(CORRUPT_FILE, CORRUPT_FILE_MESSAGE)?.len();
        let column_chunks = self.metadata.footer.row_groups[row_group_index].parquet_columns();
        let read_column = |column: &ParquetColumn| {
            let is_nested = column.field.dtype.is_nested();
            let range = if is_nested { 0..0 } else { column_chunks[column.column_chunk_range.start].byte_range() };
            if range.end > file_size || range.start > range.end {
                bail!(CORRUPT_FILE, "{CORRUPT_FILE_MESSAGE}");
            }
            let bytes = read_range(&self.file, range)?.into();
            Ok(EncodedColumn { column: column.clone(), bytes, page_check: OnceLock::new() })
        };
        column_indices.iter().map(|index| read_column(&self.columns[*index])).collect()
    }
}

/// The structs from `field` to the parent of its descendant at `path`. Their types are replaced by `Null`, to avoid
/// cloning their children.
fn collect_parent_structs(field: &Field, path: &[usize]) -> Vec<Field> {
    let (Type::Struct(children), [index, remaining_path @ ..]) = (&field.dtype, path) else { return Vec::new() };
    let childless_struct = Field::new(field.name.clone(), Type::Null, field.is_nullable);
    [vec![childless_struct], collect_parent_structs(&children[*index], remaining_path)].concat()
}

/// The type with which to decode a column, and the conversion to apply afterwards.
fn resolve_data_type(dtype: &Type, hint: Option<&Field>, primitive_type: &PrimitiveType) -> (Type, LogicalType) {
    let dtype = match (dtype, hint.map(|hint| &hint.dtype), primitive_type.logical_type) {
        // polars assumes 128 bits for every decimal, which BigQuery's BIGNUMERIC exceeds.
        (Type::Decimal(precision @ 39.., scale), ..) => Type::Decimal256(*precision, *scale),
        // Only the writer's hint gives a duration's unit.
        (Type::Int64, Some(duration @ Type::Duration(_)), _) => duration.clone(),
        // Spark, Hive and Impala write UTC instants as INT96. Only an Arrow hint can mark one as a wall-clock time.
        (Type::Timestamp(unit, _), hint, _) if primitive_type.physical_type == PhysicalType::Int96 => {
            Type::Timestamp(*unit, (!matches!(hint, Some(Type::Timestamp(_, None)))).then(|| "UTC".into()))
        }
        (Type::FixedSizeBinary(2), _, Some(PrimitiveLogicalType::Float16)) => Type::Float16,
        (Type::FixedSizeBinary(16), _, Some(PrimitiveLogicalType::Uuid)) => return (dtype.clone(), LogicalType::Uuid),
        (Type::Interval(_), ..) => return (Type::FixedSizeBinary(12), LogicalType::Interval),
        _ => dtype.clone(),
    };
    (dtype, hint.map_or(LogicalType::Stored, LogicalType::from_metadata))
}

impl FormatReader for ParquetReader {
    fn column_names(&self) -> &[String] {
        &self.column_names
    }

    fn into_chunks(self: Box<Self>, column_indices: Vec<usize>) -> ChunkIterator {
        let mut next_row_group_offset = 0;
        Box::new((0..self.metadata.footer.row_groups.len()).flat_map(move |row_group_index| {
            let columns =
                catch_decoder_panic(CORRUPT_FILE_MESSAGE, || self.read_row_group(row_group_index, &column_indices))
                    .map(Arc::new);
            let metadata = self.metadata.clone();
            let row_count = metadata.footer.row_groups[row_group_index].num_rows();
            let row_group_offset = next_row_group_offset;
            next_row_group_offset += row_count;
            (0..row_count).step_by(MAX_ROWS_PER_CHUNK).map(move |start| {
                let row_range = start..row_count.min(start + MAX_ROWS_PER_CHUNK);
                let metadata = metadata.clone();
                Ok(Box::new(ParquetChunk {
                    columns: columns.clone()?,
                    metadata,
                    row_group_index,
                    row_group_offset,
                    row_range,
                }) as _)
            })
        }))
    }
}

struct ParquetChunk {
    columns: Arc<Vec<EncodedColumn>>,
    metadata: Arc<ParquetMetadata>,
    row_group_index: usize,
    row_group_offset: usize,
    row_range: Range<usize>,
}

impl ParquetChunk {
    fn decode_column(&self, EncodedColumn { column, bytes, page_check }: &EncodedColumn) -> Result<ArrayRef> {
        if column.field.dtype.is_nested() {
            return Err(create_nested_type_error());
        }
        let column_chunk =
            &self.metadata.footer.row_groups[self.row_group_index].parquet_columns()[column.column_chunk_range.start];
        match page_check.get_or_init(|| pages::check_pages(bytes, column_chunk)) {
            Ok(()) => {}
            Err(_) if self.metadata.has_encrypted_columns => {
                bail!(
                    UNSUPPORTED_FORMAT,
                    "the column is encrypted, which is not supported; export it without encryption"
                )
            }
            Err(error) => return Err(error.clone()),
        }
        let open_pages = || {
            BasicDecompressor::new(
                PageReader::new(Cursor::new(bytes.clone()), column_chunk, vec![], usize::MAX),
                vec![],
            )
        };
        let decode_as = |field: Field| {
            catch_decoder_panic(CORRUPT_FILE_MESSAGE, || {
                self.decode_as_field(column, field, column_chunk, open_pages())
            })
        };
        let decode_fixed_width = |width| {
            catch_decoder_panic(CORRUPT_FILE_MESSAGE, || {
                fixed_width::decode_column(open_pages(), width, &column.field.dtype, self.row_range.clone())
            })
        };
        match column_chunk.physical_type() {
            // Try the faster dictionary form first. It fails if any page is not dictionary-encoded, which the metadata
            // does not show.
            _ if column.field.dtype == Type::Utf8View => {
                decode_as(to_dictionary_field(&column.field)).or_else(|_| decode_as(column.field.clone()))
            }
            PhysicalType::Int96 => decode_as(column.field.clone()).or_else(|_| decode_fixed_width(12)),
            PhysicalType::FixedLenByteArray(width @ 3..) => {
                decode_as(column.field.clone()).or_else(|_| decode_fixed_width(width))
            }
            _ => decode_as(column.field.clone()),
        }
    }

    fn decode_as_field(
        &self,
        column: &ParquetColumn,
        field: Field,
        column_chunk: &ColumnChunkMetadata,
        pages: BasicDecompressor,
    ) -> Result<ArrayRef> {
        // Rebuild the enclosing structs with `field` as their only child, so that no sibling is decoded.
        let wrap_in_struct = |inner: Field, outer: &Field| Field { dtype: Type::Struct(vec![inner]), ..outer.clone() };
        let root = column.parent_structs.iter().rfold(field, wrap_in_struct);
        let types = vec![&column_chunk.descriptor().descriptor.primitive_type];
        let row_filter = Some(Filter::Range(self.row_range.clone()));
        let (mut arrays, _) =
            column_iter_to_arrays(vec![pages], types, root, row_filter).context(CORRUPT_FILE, CORRUPT_FILE_MESSAGE)?;
        let array = match arrays.len() {
            1 => arrays.remove(0),
            _ => concatenate(&arrays.iter().map(AsRef::as_ref).collect::<Vec<_>>())
                .context(CORRUPT_FILE, CORRUPT_FILE_MESSAGE)?,
        };
        if array.len() != self.row_range.len() {
            bail!(CORRUPT_FILE, "{CORRUPT_FILE_MESSAGE}");
        }
        Ok(get_nested_field(array, &vec![0; column.parent_structs.len()]))
    }
}

impl Chunk for ParquetChunk {
    fn decode(&self) -> Result<DecodedChunk<'_>> {
        let columns = self
            .columns
            .iter()
            .map(|encoded| self.decode_column(encoded).map(|array| encoded.column.logical_type.convert_array(array)));
        let columns = columns.map(|array| array.map_or_else(DecodedColumn::Unreadable, DecodedColumn::Arrow));
        Ok(DecodedChunk::new(self.row_range.len(), columns))
    }

    fn format_row_location(&self, row_index: usize) -> String {
        format!("row {}", format_count(self.row_group_offset + self.row_range.start + row_index + 1))
    }

    fn progress_size(&self) -> u64 {
        let group = &self.metadata.footer.row_groups[self.row_group_index];
        (group.compressed_size() as f64 * self.row_range.len() as f64 / group.num_rows() as f64) as u64
    }
}

/// The field with a dictionary type, so that the decoder keeps a text column dictionary-encoded.
fn to_dictionary_field(field: &Field) -> Field {
    let dictionary = Type::Dictionary(IntegerType::UInt32, Box::new(Type::Utf8View), false);
    Field { dtype: dictionary, ..field.clone() }.with_metadata([(DTYPE_CATEGORICAL_NEW.into(), "".into())].into())
}

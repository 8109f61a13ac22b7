//! A decoded column, which is either text or an Arrow array, and helpers for Arrow's nested and dictionary types.

use std::borrow::Cow;

use polars_arrow::array::{Array, ArrayRef, DictionaryArray, DictionaryKey, MutablePlString, StructArray};
use polars_arrow::compute::utils::combine_validities_and;
use polars_arrow::datatypes::{ArrowDataType as Type, Field, IntegerType, TimeUnit};
use stopsell_core::error::{Error, Result};
use stopsell_core::units::Time;

use super::cast_to_text::cast_array_to_lossless_text;
pub use super::cast_to_text::{cast_array_to_text, write_display};
use super::codes::UNSUPPORTED_COLUMN_TYPE;
use super::{SparseColumn, TextColumn};

#[derive(Clone)]
pub enum DecodedColumn<'a> {
    Text(TextColumn<'a>),
    Sparse(SparseColumn<'a>),
    Arrow(ArrayRef),
    /// Decoding failed. The error is deferred until the cells are read, so that an unused column cannot fail a scan.
    Unreadable(Error),
}

impl DecodedColumn<'_> {
    /// The cells as they would appear in CSV. A null becomes the empty string.
    pub fn to_text(&self) -> Result<Cow<'_, TextColumn<'_>>> {
        match self {
            Self::Text(text) => Ok(Cow::Borrowed(text)),
            Self::Sparse(sparse) => Ok(Cow::Owned(sparse.iter().collect())),
            Self::Arrow(array) => cast_array_to_text(array.as_ref()).map(Cow::Owned),
            Self::Unreadable(error) => Err(error.clone()),
        }
    }

    /// Like [`Self::to_text`], but binary cells that are not text become hexadecimal instead of an error.
    pub fn to_lossless_text(&self) -> Result<Cow<'_, TextColumn<'_>>> {
        self.as_arrow().map_or_else(|| self.to_text(), |array| cast_array_to_lossless_text(array).map(Cow::Owned))
    }

    /// Calls `visit` with the row index and the text of each non-empty cell, in order.
    pub fn for_each_non_empty_cell(&self, mut visit: impl FnMut(usize, &str)) -> Result<()> {
        let visit = |(row_index, cell): (usize, &str)| visit(row_index, cell);
        match self {
            Self::Sparse(sparse) => sparse.iter_non_empty().for_each(visit),
            _ => self.to_text()?.iter().enumerate().filter(|(_, cell)| !cell.is_empty()).for_each(visit),
        }
        Ok(())
    }

    pub fn as_arrow(&self) -> Option<&dyn Array> {
        if let Self::Arrow(array) = self { Some(array.as_ref()) } else { None }
    }

    /// The Arrow array. A text column becomes a string array with a null for each empty cell.
    pub fn to_arrow(&self) -> Result<ArrayRef> {
        if let Self::Arrow(array) = self {
            return Ok(array.clone());
        }
        let text = self.to_text()?;
        let cells = text.iter().map(|cell| Some(cell).filter(|cell| !cell.is_empty()));
        Ok(MutablePlString::from_iterator(cells).freeze().boxed())
    }

    /// Whether the column has an Arrow duration type.
    pub fn is_duration(&self) -> bool {
        self.as_arrow().is_some_and(|array| matches!(array.dtype(), Type::Duration(_)))
    }

    /// Whether the cells are stored as text, so that numbers may use a locale's separators.
    pub fn is_textual(&self) -> bool {
        self.as_arrow().is_none_or(|array| is_text_type(array.dtype()))
    }
}

fn is_text_type(dtype: &Type) -> bool {
    match dtype.to_storage() {
        Type::Dictionary(_, values, _) => is_text_type(values),
        Type::Utf8 | Type::LargeUtf8 | Type::Utf8View | Type::Binary | Type::LargeBinary | Type::BinaryView => true,
        _ => false,
    }
}

pub fn create_nested_type_error() -> Error {
    Error::from_code(
        UNSUPPORTED_COLUMN_TYPE,
        "the column holds lists, maps or unions, which are not text, a number or a time",
    )
}

pub fn downcast_array<T: 'static>(array: &dyn Array) -> Option<&T> {
    array.as_any().downcast_ref()
}

#[inline]
pub fn ticks_to_micros(ticks: i64, unit: TimeUnit) -> Time {
    match unit {
        TimeUnit::Second => ticks.saturating_mul(1_000_000),
        TimeUnit::Millisecond => ticks.saturating_mul(1_000),
        TimeUnit::Microsecond => ticks,
        TimeUnit::Nanosecond => ticks.div_euclid(1_000),
    }
}

/// A non-struct field, which may be nested in structs.
#[derive(Debug, Clone)]
pub struct LeafField {
    /// The field names from the root, joined with dots.
    pub name: String,
    /// The field's index at each level of nesting.
    pub path: Vec<usize>,
    pub field: Field,
}

/// Flattens the structs of a schema, depth first.
pub fn collect_leaf_fields<'a>(fields: impl IntoIterator<Item = &'a Field>) -> Vec<LeafField> {
    let mut leaves = Vec::new();
    for (index, field) in fields.into_iter().enumerate() {
        match field.dtype.to_storage() {
            Type::Struct(children) => leaves.extend(collect_leaf_fields(children).into_iter().map(|leaf| LeafField {
                name: format!("{}.{}", field.name, leaf.name),
                path: [vec![index], leaf.path].concat(),
                field: leaf.field,
            })),
            _ => leaves.push(LeafField { name: field.name.to_string(), path: vec![index], field: field.clone() }),
        }
    }
    leaves
}

/// The field at `path` inside a struct array. A row is null if it is null in any enclosing struct.
pub fn get_nested_field(array: ArrayRef, path: &[usize]) -> ArrayRef {
    match (path.split_first(), downcast_array::<StructArray>(array.as_ref())) {
        (Some((index, remaining_path)), Some(parent)) => {
            get_nested_field(apply_parent_validity(parent.values()[*index].clone(), parent), remaining_path)
        }
        _ => array,
    }
}

/// Makes `array` null in the rows where its enclosing struct, `parent`, is null.
pub fn apply_parent_validity(array: ArrayRef, parent: &dyn Array) -> ArrayRef {
    // These two types have no validity bitmap.
    if parent.null_count() == 0 || matches!(array.dtype().to_storage(), Type::Null | Type::Union(_)) {
        return array;
    }
    array.with_validity(combine_validities_and(parent.validity(), array.validity()))
}

/// A dictionary-encoded column: the distinct values, and an index into them for each row.
pub struct DictionaryView<'a> {
    pub values: &'a dyn Array,
    /// The index into `values` for each row. Unspecified for null rows.
    pub keys: Cow<'a, [u32]>,
}

pub fn as_dictionary_view(array: &dyn Array) -> Option<DictionaryView<'_>> {
    fn convert_keys_to_u32<Key: DictionaryKey + TryInto<u32>>(array: &dyn Array) -> Option<DictionaryView<'_>> {
        let dictionary = downcast_array::<DictionaryArray<Key>>(array)?;
        let keys = dictionary.keys().values().iter().map(|key| TryInto::<u32>::try_into(*key).unwrap_or(u32::MAX));
        Some(DictionaryView { values: dictionary.values().as_ref(), keys: keys.collect() })
    }
    let Type::Dictionary(key_type, ..) = array.dtype().to_storage() else { return None };
    match key_type {
        IntegerType::UInt32 => downcast_array::<DictionaryArray<u32>>(array).map(|dictionary| DictionaryView {
            values: dictionary.values().as_ref(),
            keys: Cow::Borrowed(dictionary.keys().values()),
        }),
        IntegerType::UInt8 => convert_keys_to_u32::<u8>(array),
        IntegerType::UInt16 => convert_keys_to_u32::<u16>(array),
        IntegerType::UInt64 => convert_keys_to_u32::<u64>(array),
        IntegerType::Int8 => convert_keys_to_u32::<i8>(array),
        IntegerType::Int16 => convert_keys_to_u32::<i16>(array),
        IntegerType::Int32 => convert_keys_to_u32::<i32>(array),
        IntegerType::Int64 => convert_keys_to_u32::<i64>(array),
        IntegerType::Int128 | IntegerType::UInt128 => None,
    }
}

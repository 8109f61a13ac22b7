//! Converts columns whose meaning polars does not take from their type: it is in metadata, or has no decoder.

use polars_arrow::array::{ArrayRef, FixedSizeBinaryArray, Int64Array, Int128Array, PrimitiveArray};
use polars_arrow::datatypes::{ArrowDataType as Type, ExtensionType, Field, IntervalUnit};
use polars_arrow::types::{NativeType, i256, months_days_ns};
use stopsell_core::error::{Result, bail};

use super::codes::UNSUPPORTED_COLUMN_TYPE;
use super::column::downcast_array;

pub const UUID_EXTENSION_NAME: &str = "arrow.uuid";
/// The keys under which versions of ADBC's driver give the PostgreSQL type of a field.
const POSTGRESQL_TYPE_KEYS: [&str; 2] = ["POSTGRESQL:type", "ADBC:postgresql:typname"];

#[derive(Clone, Copy)]
pub enum LogicalType {
    /// The array's own type.
    Stored,
    /// PostgreSQL's `money`, as an integer number of hundredths.
    Money,
    Uuid,
    /// 32 bytes, little-endian.
    Decimal256 {
        precision: usize,
        scale: usize,
    },
    /// Months (only in Parquet), days and milliseconds, each in 4 bytes, little-endian.
    Interval,
}

impl LogicalType {
    pub fn from_metadata(field: &Field) -> Self {
        let is_money = |key: &&str| {
            field.metadata.as_ref().and_then(|metadata| metadata.get(*key)).is_some_and(|name| name == "money")
        };
        if POSTGRESQL_TYPE_KEYS.iter().any(is_money) { Self::Money } else { Self::Stored }
    }

    /// The type with which to read `field` from an Arrow IPC file, and the conversion to apply afterwards.
    pub fn from_ipc_field(field: &Field, is_little_endian: bool) -> Result<(Type, Self)> {
        let (width, logical_type) = match *field.dtype.to_storage() {
            Type::Decimal256(precision, scale) => (32, Self::Decimal256 { precision, scale }),
            Type::Interval(IntervalUnit::DayTime) => (8, Self::Interval),
            _ => return Ok((field.dtype.clone(), Self::from_metadata(field))),
        };
        if !is_little_endian {
            bail!(UNSUPPORTED_COLUMN_TYPE, "the column's type is not supported in a big-endian file");
        }
        Ok((Type::FixedSizeBinary(width), logical_type))
    }

    pub fn convert_array(self, array: ArrayRef) -> ArrayRef {
        match (self, downcast_array::<FixedSizeBinaryArray>(array.as_ref())) {
            (Self::Money, _) if let Some(amounts) = downcast_array::<Int64Array>(array.as_ref()) => {
                let amounts = amounts.iter().map(|amount| amount.map(|amount| i128::from(*amount)));
                Int128Array::from_iter(amounts).to(Type::Decimal(19, 2)).boxed()
            }
            (Self::Uuid, Some(cells)) => {
                let extension =
                    ExtensionType { name: UUID_EXTENSION_NAME.into(), inner: array.dtype().clone(), metadata: None };
                let dtype = Type::Extension(Box::new(extension));
                FixedSizeBinaryArray::new(dtype, cells.values().clone(), array.validity().cloned()).boxed()
            }
            (Self::Decimal256 { precision, scale }, Some(cells)) => {
                let numbers = cells.iter().map(|cell| Some(<i256 as NativeType>::from_le_bytes(*cell?.first_chunk()?)));
                PrimitiveArray::from_iter(numbers).to(Type::Decimal256(precision, scale)).boxed()
            }
            (Self::Interval, Some(cells)) => {
                PrimitiveArray::from_iter(cells.iter().map(|cell| decode_interval(cell?))).boxed()
            }
            _ => array,
        }
    }
}

fn decode_interval(bytes: &[u8]) -> Option<months_days_ns> {
    let mut parts = bytes.as_chunks().0.iter().rev().map(|part| i32::from_le_bytes(*part));
    let (milliseconds, days) = (parts.next()?, parts.next()?);
    Some(months_days_ns::new(parts.next().unwrap_or(0), days, i64::from(milliseconds) * 1_000_000))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::column::cast_array_to_text;

    #[test]
    fn interval_keeps_its_months_only_if_it_has_any() {
        let format_interval = |parts: &[i32]| {
            let bytes = Vec::from_iter(parts.iter().flat_map(|part| part.to_le_bytes()));
            let array = LogicalType::Interval
                .convert_array(FixedSizeBinaryArray::from_iter([Some(&bytes)], bytes.len()).boxed());
            cast_array_to_text(array.as_ref()).unwrap().value(0).to_owned()
        };
        assert_eq!(format_interval(&[1, 1_500]), "PT86401.500000S");
        assert_eq!(format_interval(&[2, 0, 250]), "P2MT0.250000S");
    }
}

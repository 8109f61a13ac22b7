//! A fallback decoder for valid fixed-width Parquet columns that polars rejects: INT96 pages with padding, as
//! fastparquet writes them, and decimals or ids in the delta encoding of Parquet 2.

use std::ops::Range;

use polars_arrow::array::{ArrayRef, FixedSizeBinaryArray, Int64Array, Int128Array};
use polars_arrow::datatypes::ArrowDataType as Type;
use polars_parquet::parquet::encoding::hybrid_rle::HybridRleDecoder;
use polars_parquet::parquet::encoding::{Encoding, delta_byte_array};
use polars_parquet::parquet::page::{DataPage, split_buffer};
use polars_parquet::parquet::read::levels::get_bit_width;
use polars_parquet::read::BasicDecompressor;
use stopsell_core::error::{Context, Result, bail};
use stopsell_core::units::{DAY, Time};

use super::CORRUPT_FILE_MESSAGE;
use crate::format::codes::CORRUPT_FILE;

/// The Julian day number of 1970-01-01.
const JULIAN_DAY_OF_EPOCH: i64 = 2_440_588;

/// Decodes `row_range` of a non-repeated column whose values are `width` bytes long.
pub fn decode_column(
    mut pages: BasicDecompressor,
    width: usize,
    dtype: &Type,
    row_range: Range<usize>,
) -> Result<ArrayRef> {
    let dictionary = pages.read_dict_page().context(CORRUPT_FILE, CORRUPT_FILE_MESSAGE)?;
    let dictionary = dictionary.as_ref().map_or(&[][..], |page| &page.buffer);
    let mut values = Vec::new();
    let mut validity = Vec::new();
    let mut skipped_row_count = 0;
    while skipped_row_count + validity.len() < row_range.end {
        let Some(page) = pages.next() else { bail!(CORRUPT_FILE, "{CORRUPT_FILE_MESSAGE}") };
        let page = page.context(CORRUPT_FILE, CORRUPT_FILE_MESSAGE)?;
        if validity.is_empty() && skipped_row_count + page.num_values() <= row_range.start {
            skipped_row_count += page.num_values();
        } else {
            read_page(
                &page.decompress(&mut pages).context(CORRUPT_FILE, CORRUPT_FILE_MESSAGE)?,
                dictionary,
                width,
                &mut values,
                &mut validity,
            )?;
        }
    }
    let mut values = values.chunks_exact(width);
    let cells = validity.iter().map(|is_valid| is_valid.then(|| values.next()).flatten());
    let cells = cells.skip(row_range.start - skipped_row_count).take(row_range.len());
    Ok(match dtype {
        Type::Timestamp(..) => Int64Array::from_iter(cells.map(|cell| decode_int96(cell?))).to(dtype.clone()).boxed(),
        Type::Decimal(precision, scale) | Type::Decimal256(precision, scale) => {
            let numbers = Int128Array::from_iter(cells.map(|cell| cell.map(decode_big_endian)));
            numbers.to(Type::Decimal(*precision.min(&38), *scale)).boxed()
        }
        _ => FixedSizeBinaryArray::from_iter(cells, width).boxed(),
    })
}

/// Appends the page's non-null values to `values`, and one flag for each row to `validity`.
fn read_page(
    page: &DataPage,
    dictionary: &[u8],
    width: usize,
    values: &mut Vec<u8>,
    validity: &mut Vec<bool>,
) -> Result<()> {
    let buffers = split_buffer(page).context(CORRUPT_FILE, CORRUPT_FILE_MESSAGE)?;
    let max_definition_level = page.descriptor.max_def_level;
    let levels = match max_definition_level {
        0 => vec![0; page.num_values()],
        _ => HybridRleDecoder::new(buffers.def, get_bit_width(max_definition_level), page.num_values())
            .collect()
            .context(CORRUPT_FILE, CORRUPT_FILE_MESSAGE)?,
    };
    let valid_count = levels.iter().filter(|level| **level == max_definition_level as u32).count();
    validity.extend(levels.iter().map(|level| *level == max_definition_level as u32));
    let expected_length = values.len() + valid_count * width;
    match (page.encoding(), buffers.values) {
        _ if valid_count == 0 => {}
        (Encoding::Plain, bytes) => values.extend(bytes.iter().take(valid_count * width)),
        (Encoding::PlainDictionary | Encoding::RleDictionary, [bit_width, keys @ ..]) => {
            for key in HybridRleDecoder::new(keys, (*bit_width).into(), valid_count)
                .collect()
                .context(CORRUPT_FILE, CORRUPT_FILE_MESSAGE)?
            {
                values.extend_from_slice(dictionary.chunks_exact(width).nth(key as usize).unwrap_or_default());
            }
        }
        (Encoding::DeltaByteArray, bytes) => {
            for value in delta_byte_array::Decoder::try_new(bytes).context(CORRUPT_FILE, CORRUPT_FILE_MESSAGE)? {
                values.extend(value.context(CORRUPT_FILE, CORRUPT_FILE_MESSAGE)?);
            }
        }
        (Encoding::ByteStreamSplit, bytes) => {
            values.extend((0..valid_count).flat_map(|index| bytes.iter().skip(index).step_by(valid_count).take(width)));
        }
        (encoding, _) => bail!(CORRUPT_FILE, "{CORRUPT_FILE_MESSAGE}: a page has the encoding {encoding:?}"),
    }
    if values.len() != expected_length {
        bail!(CORRUPT_FILE, "{CORRUPT_FILE_MESSAGE}");
    }
    Ok(())
}

/// An INT96 is 8 bytes of nanoseconds since midnight and 4 bytes of Julian day, both little-endian.
fn decode_int96(bytes: &[u8]) -> Option<Time> {
    let nanoseconds = i64::from_le_bytes(*bytes.first_chunk()?);
    let day = i64::from(i32::from_le_bytes(*bytes.last_chunk()?)) - JULIAN_DAY_OF_EPOCH;
    Some(day.saturating_mul(DAY).saturating_add(nanoseconds.div_euclid(1_000)))
}

/// Decodes a big-endian two's complement integer of any width. Saturates on overflow.
fn decode_big_endian(bytes: &[u8]) -> i128 {
    let sign = -i128::from(bytes.first().is_some_and(|first| *first >= 0x80));
    bytes.iter().fold(sign, |number, byte| number.saturating_mul(256).saturating_add((*byte).into()))
}

#[cfg(test)]
mod tests {

    use super::*;

    #[test]
    fn int96_counts_from_the_julian_epoch() {
        let bytes = [&1_500_u64.to_le_bytes()[..], &2_440_589_u32.to_le_bytes()].concat();
        assert_eq!(decode_int96(&bytes), Some(DAY + 1));
    }

    #[test]
    fn big_endian_integers_are_sign_extended_and_saturate() {
        assert_eq!(decode_big_endian(&[0x01, 0x02]), 258);
        assert_eq!(decode_big_endian(&[0xff, 0xfe]), -2);
        assert_eq!(decode_big_endian(&[0x7f; 32]), i128::MAX);
    }
}

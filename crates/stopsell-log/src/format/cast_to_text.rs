//! Formats an Arrow array as the text that CSV would hold, so that results do not depend on the file format.

use std::fmt::Write;

use polars_arrow::array::{
    Array, BinaryArray, BinaryViewArray, BooleanArray, FixedSizeBinaryArray, Float16Array, PrimitiveArray, Utf8Array,
    Utf8ViewArray,
};
use polars_arrow::datatypes::{ArrowDataType as Type, IntervalUnit};
use polars_arrow::types::{NativeType, Offset, i256, months_days_ns};
use stopsell_core::error::{Context, Result, bail};
use stopsell_core::format::{format_rfc3339, to_datetime};
use stopsell_core::units::{DAY, MILLISECOND, MINUTE, SECOND, Time};
use uuid::Uuid;

use super::TextColumn;
use super::codes::{INVALID_ENCODING, ROW_TOO_LARGE};
use super::column::{DictionaryView, as_dictionary_view, create_nested_type_error, downcast_array, ticks_to_micros};
use super::logical_type::UUID_EXTENSION_NAME;

const NOT_TEXT_MESSAGE: &str = "the column is not UTF-8 text";

pub fn cast_array_to_text(array: &dyn Array) -> Result<TextColumn<'_>> {
    cast_array(array, false)
}

/// Writes a binary cell that is not UTF-8 in hexadecimal, where [`cast_array_to_text`] would fail.
pub fn cast_array_to_lossless_text(array: &dyn Array) -> Result<TextColumn<'_>> {
    cast_array(array, true)
}

fn cast_array(array: &dyn Array, allows_binary: bool) -> Result<TextColumn<'_>> {
    let text = match array.dtype().to_storage() {
        Type::Utf8View if let Some(cells) = downcast_array::<Utf8ViewArray>(array) => {
            cells.iter().map(Option::unwrap_or_default).collect()
        }
        Type::Utf8 if let Some(cells) = downcast_array::<Utf8Array<i32>>(array) => {
            borrow_contiguous_strings(array, cells.offsets(), cells.values())?
        }
        Type::LargeUtf8 if let Some(cells) = downcast_array::<Utf8Array<i64>>(array) => {
            borrow_contiguous_strings(array, cells.offsets(), cells.values())?
        }
        Type::BinaryView if let Some(cells) = downcast_array::<BinaryViewArray>(array) => {
            decode_utf8_cells(cells.iter(), allows_binary)?
        }
        Type::Binary if let Some(cells) = downcast_array::<BinaryArray<i32>>(array) => {
            decode_utf8_cells(cells.iter(), allows_binary)?
        }
        Type::LargeBinary if let Some(cells) = downcast_array::<BinaryArray<i64>>(array) => {
            decode_utf8_cells(cells.iter(), allows_binary)?
        }
        Type::Dictionary(..) if let Some(DictionaryView { values, keys }) = as_dictionary_view(array) => {
            let keys =
                keys.iter().enumerate().map(|(row_index, key)| array.is_valid(row_index).then_some(*key as usize));
            // A dictionary that a whole frame shares may be much longer than this slice. Then look up each key instead
            // of casting every value.
            match (
                downcast_array::<Utf8ViewArray>(values),
                downcast_array::<Utf8Array<i32>>(values),
                downcast_array::<Utf8Array<i64>>(values),
            ) {
                _ if values.len() <= array.len() => cast_array(values, allows_binary)?.take(keys),
                (Some(values), ..) => keys.map(|key| values.get(key?)).map(Option::unwrap_or_default).collect(),
                (_, Some(values), _) => keys.map(|key| values.get(key?)).map(Option::unwrap_or_default).collect(),
                (.., Some(values)) => keys.map(|key| values.get(key?)).map(Option::unwrap_or_default).collect(),
                _ => cast_array(values, allows_binary)?.take(keys),
            }
        }
        Type::Boolean if let Some(flags) = downcast_array::<BooleanArray>(array) => {
            format_cells(flags.iter(), write_display)
        }
        Type::Null => TextColumn::repeated("", array.len()),
        Type::Int8 => format_primitive_array::<i8>(array, write_integer),
        Type::Int16 => format_primitive_array::<i16>(array, write_integer),
        Type::Int32 => format_primitive_array::<i32>(array, write_integer),
        Type::Int64 => format_primitive_array::<i64>(array, write_integer),
        Type::Int128 => format_primitive_array::<i128>(array, write_integer),
        Type::UInt8 => format_primitive_array::<u8>(array, write_integer),
        Type::UInt16 => format_primitive_array::<u16>(array, write_integer),
        Type::UInt32 => format_primitive_array::<u32>(array, write_integer),
        Type::UInt64 => format_primitive_array::<u64>(array, write_integer),
        Type::Float16 if let Some(floats) = downcast_array::<Float16Array>(array) => {
            format_cells(floats.iter(), |float, output| write_float(f32::from(*float), output))
        }
        Type::Float32 => format_primitive_array::<f32>(array, write_float),
        Type::Float64 => format_primitive_array::<f64>(array, write_float),
        Type::Decimal32(_, scale) => {
            format_primitive_array(array, |mantissa: i32, output| write_decimal(mantissa, *scale, output))
        }
        Type::Decimal64(_, scale) => {
            format_primitive_array(array, |mantissa: i64, output| write_decimal(mantissa, *scale, output))
        }
        Type::Decimal(_, scale) => {
            format_primitive_array(array, |mantissa: i128, output| write_decimal(mantissa, *scale, output))
        }
        Type::Decimal256(_, scale) => {
            format_primitive_array(array, |mantissa: i256, output| write_decimal(mantissa, *scale, output))
        }
        Type::Duration(unit) => {
            format_primitive_array(array, |ticks: i64, output| write_decimal(ticks_to_micros(ticks, *unit), 6, output))
        }
        Type::Date32 => {
            format_primitive_array(array, |days: i32, output| write_date(Time::from(days).saturating_mul(DAY), output))
        }
        Type::Date64 => {
            format_primitive_array(array, |ticks: i64, output| write_date(ticks.saturating_mul(MILLISECOND), output))
        }
        Type::Time32(unit) => format_primitive_array(array, |ticks: i32, output| {
            write_time_of_day(ticks_to_micros(ticks.into(), *unit), output)
        }),
        Type::Time64(unit) => {
            format_primitive_array(array, |ticks: i64, output| write_time_of_day(ticks_to_micros(ticks, *unit), output))
        }
        Type::Timestamp(unit, zone) => {
            let mut formatter = TimestampFormatter::default();
            format_primitive_array(array, |ticks: i64, output| {
                formatter.write_timestamp(ticks_to_micros(ticks, *unit), output);
                output.extend(zone.is_some().then_some('Z'));
            })
        }
        Type::Interval(IntervalUnit::YearMonth) => format_primitive_array(array, |months: i32, output| {
            write_interval(months_days_ns::new(months, 0, 0), output)
        }),
        Type::Interval(IntervalUnit::MonthDayNano) => format_primitive_array(array, write_interval),
        Type::FixedSizeBinary(_) if let Some(cells) = downcast_array::<FixedSizeBinaryArray>(array) => {
            let is_uuid = matches!(array.dtype(), Type::Extension(extension) if extension.name == UUID_EXTENSION_NAME);
            format_cells(cells.iter(), |bytes, output| match Uuid::from_slice(bytes) {
                Ok(uuid) if is_uuid => output.push_str(uuid.hyphenated().encode_lower(&mut Uuid::encode_buffer())),
                _ => write_fixed_size_bytes(bytes, output),
            })
        }
        _ => return Err(create_nested_type_error()),
    };
    if text.has_offset_overflow() {
        bail!(ROW_TOO_LARGE, "one batch of the column exceeds the limit of 4 GB of text");
    }
    Ok(text)
}

/// Borrows the cells of a string array whose values are contiguous in `bytes`.
fn borrow_contiguous_strings<'a, OffsetType: Offset>(
    array: &dyn Array,
    offsets: &[OffsetType],
    bytes: &'a [u8],
) -> Result<TextColumn<'a>> {
    let base_offset = offsets[0].to_usize();
    let source = simdutf8::basic::from_utf8(&bytes[base_offset..offsets[array.len()].to_usize()])
        .context(INVALID_ENCODING, NOT_TEXT_MESSAGE)?;
    let mut text = TextColumn::new(source, array.len());
    offsets
        .array_windows()
        .for_each(|[start, end]| text.push_range(start.to_usize() - base_offset..end.to_usize() - base_offset));
    Ok(match array.validity().filter(|validity| validity.unset_bits() > 0) {
        Some(validity) => {
            text.take(validity.iter().enumerate().map(|(row_index, is_valid)| is_valid.then_some(row_index)))
        }
        None => text,
    })
}

fn decode_utf8_cells<'a>(
    cells: impl Iterator<Item = Option<&'a [u8]>>,
    allows_binary: bool,
) -> Result<TextColumn<'static>> {
    let mut text = TextColumn::new("", cells.size_hint().0);
    for bytes in cells.map(Option::unwrap_or_default) {
        match str::from_utf8(bytes) {
            Err(_) if allows_binary => text.push_with(|output| write_hexadecimal(bytes, output)),
            cell => text.push(cell.context(INVALID_ENCODING, NOT_TEXT_MESSAGE)?),
        }
    }
    Ok(text)
}

/// Writes text without the zero bytes that pad it, and any other value, such as a hash, in hexadecimal.
fn write_fixed_size_bytes(bytes: &[u8], output: &mut String) {
    match str::from_utf8(bytes).map(|text| text.trim_end_matches('\0')) {
        Ok(text) if !text.contains(char::is_control) => output.push_str(text),
        _ => write_hexadecimal(bytes, output),
    }
}

fn write_hexadecimal(bytes: &[u8], output: &mut String) {
    bytes.iter().for_each(|byte| write_display(format_args!("{byte:02x}"), output));
}

pub fn write_display(value: impl std::fmt::Display, output: &mut String) {
    // Writing to a `String` cannot fail.
    let _ = write!(output, "{value}");
}

fn write_integer(number: impl itoa::Integer, output: &mut String) {
    output.push_str(itoa::Buffer::new().format(number));
}

/// NaN becomes an empty cell, because pandas writes a missing number as NaN.
fn write_float(number: impl std::fmt::Display + Into<f64> + zmij::Float, output: &mut String) {
    let mut buffer = zmij::Buffer::new();
    match buffer.format(number) {
        "NaN" => {}
        // `Display` is several times slower, but writes no exponent.
        formatted if formatted.contains('e') => write_display(number, output),
        formatted => output.push_str(formatted.strip_suffix(".0").unwrap_or(formatted)),
    }
}

/// Formats timestamps like [`format_rfc3339`], without the `Z`. Adjacent rows usually share a minute, so the text
/// before the seconds is cached.
#[derive(Default)]
struct TimestampFormatter {
    minute_start: Option<Time>,
    /// Such as `2026-03-01T14:07:`.
    minute_prefix: String,
}

impl TimestampFormatter {
    fn write_timestamp(&mut self, time: Time, output: &mut String) {
        let offset_in_minute = time.rem_euclid(MINUTE);
        let start = time.saturating_sub(offset_in_minute);
        if self.minute_start != Some(start) {
            self.minute_start = Some(start);
            self.minute_prefix = format_rfc3339(start);
            self.minute_prefix.truncate(self.minute_prefix.len() - "00Z".len());
        }
        output.push_str(&self.minute_prefix);
        // Adding 100 seconds gives exactly 9 digits, so dropping the first leaves `SSffffff` with its leading zeros.
        let mut buffer = itoa::Buffer::new();
        let (seconds, fraction) = buffer.format(100 * SECOND + offset_in_minute)[1..].split_at(2);
        output.push_str(seconds);
        if fraction != "000000" {
            output.push('.');
            output.push_str(fraction.strip_suffix("000").unwrap_or(fraction));
        }
    }
}

fn write_date(time: Time, output: &mut String) {
    write_display(to_datetime(time).date_naive(), output);
}

fn write_time_of_day(time: Time, output: &mut String) {
    write_display(to_datetime(time).time(), output);
}

/// Writes ISO 8601, with days as 24 hours. Months have no fixed length, so they stay months.
fn write_interval(interval: months_days_ns, output: &mut String) {
    output.push('P');
    if interval.months() != 0 {
        write_display(format_args!("{}M", interval.months()), output);
    }
    output.push('T');
    write_decimal(i128::from(interval.days()) * i128::from(DAY) + i128::from(interval.ns() / 1_000), 6, output);
    output.push('S');
}

/// Writes `mantissa / 10^scale` exactly.
fn write_decimal(mantissa: impl std::fmt::Display, scale: usize, output: &mut String) {
    let mantissa = mantissa.to_string();
    let (sign, magnitude) = mantissa.split_at(usize::from(mantissa.starts_with('-')));
    write_display(format_args!("{sign}{magnitude:0>width$}", width = scale + 1), output);
    if scale > 0 {
        output.insert(output.len() - scale, '.');
    }
}

fn format_primitive_array<T: NativeType>(array: &dyn Array, write: impl FnMut(T, &mut String)) -> TextColumn<'static> {
    format_cells(downcast_array::<PrimitiveArray<T>>(array).into_iter().flatten().map(|number| number.copied()), write)
}

fn format_cells<T>(
    cells: impl Iterator<Item = Option<T>>,
    mut write: impl FnMut(T, &mut String),
) -> TextColumn<'static> {
    let mut text = TextColumn::new("", cells.size_hint().0);
    for cell in cells {
        match cell {
            Some(value) => text.push_with(|output| write(value, output)),
            None => text.push_range(0..0),
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use polars_arrow::datatypes::TimeUnit;

    use super::*;

    #[test]
    fn decimals_are_padded_to_their_scale() {
        let array = PrimitiveArray::from([Some(12_345_i128), Some(-5), None]).to(Type::Decimal(10, 2));
        assert_eq!(Vec::from_iter(cast_array_to_text(&array).unwrap().iter()), ["123.45", "-0.05", ""]);
    }

    #[test]
    fn fast_formatting_matches_rfc3339_and_display() {
        let times =
            [0, 1, 1_000, 59_999_999, 60_000_000, -1, -61_500_000, 1_772_374_025_120_000, 1_772_374_027_000_000];
        let array = PrimitiveArray::from_slice(times).to(Type::Timestamp(TimeUnit::Microsecond, Some("UTC".into())));
        assert_eq!(Vec::from_iter(cast_array_to_text(&array).unwrap().iter()), times.map(format_rfc3339));
        let floats = [0.0, -0.0, 101.0, 163.03, 0.1 + 0.2, 1e-7, 1e21, -2.5e15, f64::INFINITY];
        let array = PrimitiveArray::from_slice(floats);
        assert_eq!(Vec::from_iter(cast_array_to_text(&array).unwrap().iter()), floats.map(|float| float.to_string()));
    }

    #[test]
    fn fixed_size_bytes_are_text_only_if_printable() {
        let array = FixedSizeBinaryArray::from_iter([b"acme", b"ok\0\0", b"\0\0\0A", b"\xff\xfe\x01\x02"].map(Some), 4);
        assert_eq!(Vec::from_iter(cast_array_to_text(&array).unwrap().iter()), ["acme", "ok", "00000041", "fffe0102"]);
    }
}

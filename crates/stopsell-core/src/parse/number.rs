//! Parses decimal numbers, with the digit grouping, currency symbols and signs that warehouses and spreadsheets write.

use super::FormatEvidence;

/// The character between a number's integer part and its fraction.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
pub enum DecimalSeparator {
    /// `1,234.50`
    #[serde(rename = ".")]
    Point,
    /// `1.234,50`
    #[serde(rename = ",")]
    Comma,
}

/// An exact decimal: `mantissa × 10^exponent`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ParsedDecimal<'a> {
    pub mantissa: i64,
    pub exponent: i32,
    /// The adjacent currency symbol or code, or the empty string.
    pub currency: &'a str,
    pub format_evidence: FormatEvidence,
}

impl ParsedDecimal<'_> {
    /// The number times `factor`, to the nearest integer.
    #[inline]
    pub fn to_scaled_integer(self, factor: i64) -> Option<i64> {
        scale_decimal(self.mantissa.into(), self.exponent, factor)
    }

    pub fn to_f64(self) -> f64 {
        // `0.8` in a log must equal `0.8` in a rule, so the result must be correctly rounded. Clinger's fast path:
        // a mantissa below 2^53 and a power of ten up to 10^22 are exact floats, so their quotient is.
        match (self.mantissa.unsigned_abs() < 1 << 53, self.exponent) {
            (true, -22..=0) => self.mantissa as f64 / 10_f64.powi(-self.exponent),
            _ => format!("{}e{}", self.mantissa, self.exponent).parse().unwrap_or(f64::NAN),
        }
    }
}

/// `mantissa × 10^exponent × factor`, rounded half away from zero.
#[inline]
pub fn scale_decimal(mantissa: i128, exponent: i32, factor: i64) -> Option<i64> {
    const POWERS_OF_TEN: [i64; 7] = [1, 10, 100, 1_000, 10_000, 100_000, 1_000_000];
    if let (1_000_000, -6..=0, Ok(mantissa)) = (factor, exponent, i64::try_from(mantissa)) {
        return mantissa.checked_mul(POWERS_OF_TEN[(6 + exponent) as usize]);
    }
    let product = mantissa.checked_mul(factor.into())?;
    let scaled = match (10_i128.checked_pow(exponent.unsigned_abs()), exponent >= 0) {
        (Some(power), true) => product.checked_mul(power)?,
        (Some(power), false) => product.checked_add(product.signum() * power / 2)? / power,
        (None, true) => return None,
        (None, false) => 0,
    };
    scaled.try_into().ok()
}

/// Parses a number. `assumed_separator` decides an ambiguous one, such as `1,234`.
#[inline]
pub fn parse_decimal(text: &str, assumed_separator: DecimalSeparator) -> Option<ParsedDecimal<'_>> {
    parse_simple(text, assumed_separator).or_else(|| parse_formatted(text, assumed_separator))
}

/// Parses up to eight bytes of digits with an optional decimal point, given as one little-endian word, using SWAR (SIMD
/// within a register) and no branch on `length`. Returns the mantissa and the number of decimal places.
#[inline]
pub fn parse_short_swar(word: u64, length: usize) -> Option<(i64, usize)> {
    const BYTE_BROADCAST: u64 = 0x0101_0101_0101_0101;
    if !(1..=8).contains(&length) {
        return None;
    }
    // Left-pad with zeros, so that the last digit is in the top byte and each byte holds its digit's value.
    let bytes = (word ^ (BYTE_BROADCAST * u64::from(b'0'))) << (8 * (8 - length));
    let point_xor = bytes ^ (BYTE_BROADCAST * u64::from(b'0' ^ b'.'));
    // The zero-byte test: the lowest set bit of the mask is in the byte of the first point.
    let point_mask = point_xor.wrapping_sub(BYTE_BROADCAST) & !point_xor & (BYTE_BROADCAST * 0x80);
    let point_index = point_mask.trailing_zeros() / 8;
    // Shift the integer digits up by one byte, overwriting the point.
    let integer_mask = (1_u64 << (8 * (point_index % 8))) - 1;
    let without_point = (bytes & integer_mask) << 8 | bytes & (!integer_mask << 8);
    let digits = std::hint::select_unpredictable(point_mask == 0, bytes, without_point);
    // Adding 0x76 sets a byte's top bit if its value is above 9.
    if (digits.wrapping_add(BYTE_BROADCAST * 0x76) | digits) & (BYTE_BROADCAST * 0x80) != 0 || point_index == 7 {
        return None;
    }
    let pairs = digits.wrapping_mul(10).wrapping_add(digits >> 8) & 0x00ff_00ff_00ff_00ff;
    let quads = (pairs * 100 + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
    Some((((quads & 0xffff) * 10_000 + (quads >> 32)) as i64, 7_usize.saturating_sub(point_index as usize)))
}

/// Parses digits with at most one separator, which is the common case.
#[inline]
fn parse_simple(text: &str, assumed_separator: DecimalSeparator) -> Option<ParsedDecimal<'static>> {
    let bytes = text.as_bytes();
    let mut mantissa = 0;
    let mut separator_index = None;
    if bytes.len() > 18 {
        return None;
    }
    for (index, &byte) in bytes.iter().enumerate() {
        match byte {
            b'0'..=b'9' => mantissa = mantissa * 10 + i64::from(byte - b'0'),
            b'.' | b',' if separator_index.is_none() && bytes.len() > 1 => separator_index = Some(index),
            _ => return None,
        }
    }
    let Some(index) = separator_index else {
        return (!bytes.is_empty()).then_some(ParsedDecimal {
            mantissa,
            exponent: 0,
            currency: "",
            format_evidence: FormatEvidence::None,
        });
    };
    let decimal_places = bytes.len() - index - 1;
    let is_assumed = bytes[index] == assumed_separator.to_char() as u8;
    let (decimal_places, format_evidence) =
        match (decimal_places == 3 && (1..=3).contains(&index) && bytes[0] != b'0', is_assumed) {
            (true, true) => (decimal_places, FormatEvidence::Ambiguous),
            (true, false) => (0, FormatEvidence::Ambiguous),
            (false, true) => (decimal_places, FormatEvidence::Confirms),
            (false, false) => (decimal_places, FormatEvidence::Contradicts),
        };
    Some(ParsedDecimal { mantissa, exponent: -(decimal_places as i32), currency: "", format_evidence })
}

fn parse_formatted(text: &str, assumed_separator: DecimalSeparator) -> Option<ParsedDecimal<'_>> {
    let Some(start) = text.find(|character: char| character.is_ascii_digit()) else {
        // Excel's accounting format writes zero as `$ -`.
        let currency = text.strip_suffix('-').or(text.strip_prefix('-'))?.trim();
        return is_currency(currency).then_some(ParsedDecimal {
            mantissa: 0,
            exponent: 0,
            currency,
            format_evidence: FormatEvidence::None,
        });
    };
    let start = start - usize::from(text[..start].ends_with(['.', ',']));
    let end = text.rfind(|character: char| character.is_ascii_digit())? + 1;
    let prefix = &text[..start];
    let suffix = &text[end..];
    let minus_count = prefix.matches(['-', '−', '(']).count() + suffix.matches(['-', '−']).count();
    let is_decoration = |character: char| character.is_whitespace() || "+-−()".contains(character);
    let currency = match (prefix.trim_matches(is_decoration), suffix.trim_matches(is_decoration)) {
        (currency, "") | ("", currency) if currency.is_empty() || is_currency(currency) => currency,
        _ => return None,
    };
    if minus_count > 1 || prefix.contains('(') != suffix.contains(')') {
        return None;
    }
    let number = match text[start..end].split_once(['e', 'E']) {
        Some((mantissa, power)) => {
            let number = parse_with_separator(mantissa, mantissa.find(['.', ',']), assumed_separator)?;
            ParsedDecimal { exponent: number.exponent + i32::from(power.parse::<i16>().ok()?), ..number }
        }
        None => parse_simple(&text[start..end], assumed_separator)
            .or_else(|| parse_grouped(&text[start..end], assumed_separator))?,
    };
    Some(ParsedDecimal {
        mantissa: if minus_count == 1 { -number.mantissa } else { number.mantissa },
        currency,
        ..number
    })
}

fn is_currency(text: &str) -> bool {
    let is_sign = |character: char| matches!(character, '$' | '¢'..='¥' | '฿' | '\u{20a0}'..='\u{20c0}');
    let letters = text.trim_matches(is_sign);
    let is_code = letters.bytes().all(|character| character.is_ascii_uppercase());
    is_code && (letters.len() == 3 || letters.len() < 3 && letters.len() < text.len())
        || ["kr", "kr.", "zł", "Kč", "Ft", "Rp", "Rs", "Rs.", "Fr.", "lei", "円", "元"].contains(&text)
}

/// Parses a number with several separators or over 18 characters. The last separator is decimal unless it is repeated.
fn parse_grouped(text: &str, assumed_separator: DecimalSeparator) -> Option<ParsedDecimal<'static>> {
    let last = text.rfind(['.', ',']);
    let decimal_index = last.filter(|&index| !text[..index].contains(&text[index..=index]));
    let mut number = parse_with_separator(text, decimal_index, assumed_separator)?;
    if let (Some(index), None) = (last, decimal_index) {
        number.format_evidence = if text[index..].starts_with(assumed_separator.to_char()) {
            FormatEvidence::Contradicts
        } else {
            FormatEvidence::Confirms
        };
    }
    Some(number)
}

fn parse_with_separator(
    text: &str,
    decimal_index: Option<usize>,
    assumed_separator: DecimalSeparator,
) -> Option<ParsedDecimal<'static>> {
    let (integer_part, fraction) = decimal_index.map_or((text, ""), |index| (&text[..index], &text[index + 1..]));
    let groups: Vec<&str> = integer_part.split(['.', ',', ' ', '\u{a0}', '\u{202f}', '\'', '’']).collect();
    // Groups of two are the Indian style.
    if let [first, middle @ .., last] = &groups[..]
        && !((1..=3).contains(&first.len())
            && middle.iter().all(|group| (2..=3).contains(&group.len()))
            && last.len() == 3)
    {
        return None;
    }
    let mut mantissa = 0;
    let mut exponent = -i32::try_from(fraction.len()).ok()?;
    for character in groups.iter().flat_map(|group| group.chars()).chain(fraction.chars()) {
        let digit = i64::from(character.to_digit(10)?);
        if mantissa < 10_i64.pow(17) { mantissa = mantissa * 10 + digit } else { exponent += 1 }
    }
    let format_evidence = match decimal_index {
        Some(index) if text[index..].starts_with(assumed_separator.to_char()) => FormatEvidence::Confirms,
        Some(_) => FormatEvidence::Contradicts,
        None => FormatEvidence::None,
    };
    Some(ParsedDecimal { mantissa, exponent, currency: "", format_evidence })
}

impl DecimalSeparator {
    fn to_char(self) -> char {
        if self == Self::Point { '.' } else { ',' }
    }

    pub fn opposite(self) -> Self {
        if self == Self::Point { Self::Comma } else { Self::Point }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_cents(text: &str) -> Option<(i64, FormatEvidence)> {
        let number = parse_decimal(text, DecimalSeparator::Point)?;
        Some((number.to_scaled_integer(100)?, number.format_evidence))
    }

    #[test]
    fn separators_give_evidence_of_the_format() {
        assert_eq!(parse_cents("1,234.50"), Some((123_450, FormatEvidence::Confirms)));
        assert_eq!(parse_cents("1.234,50 €"), Some((123_450, FormatEvidence::Contradicts)));
        assert_eq!(parse_cents("1,234"), Some((123_400, FormatEvidence::Ambiguous)));
        assert_eq!(parse_cents("($12)"), Some((-1_200, FormatEvidence::None)));
        assert_eq!(parse_cents("1,2,3"), None);
    }

    #[test]
    fn swar_parser_returns_mantissa_and_decimal_places() {
        let parse = |padded: &[u8; 8], length| parse_short_swar(u64::from_le_bytes(*padded), length);
        assert_eq!(parse(b"543.11,x", 6), Some((54_311, 2)));
        assert_eq!(parse(b"12345678", 8), Some((12_345_678, 0)));
        assert_eq!(parse(b"1.2.3   ", 5), None);
    }
}

//! Fixed-point decimals, so that a threshold such as `33.3%` is compared exactly.

use crate::error::{INVALID_VALUE, Result, bail};
use crate::quote::quote_text;

/// A non-negative number with up to twelve decimal places.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Default, serde::Serialize, serde::Deserialize)]
pub struct Fraction(u64);

impl Fraction {
    const DECIMAL_PLACES: usize = 12;
    /// The number 1, or 100%.
    pub const ONE: Self = Self(10_u64.pow(Self::DECIMAL_PLACES as u32));

    /// Converts an integer percentage.
    pub const fn percent(percent: u32) -> Self {
        Self(percent as u64 * (Self::ONE.0 / 100))
    }

    /// Parses a decimal such as `1.5`.
    pub fn parse(text: &str) -> Result<Self> {
        match Self::parse_scaled(text, Self::DECIMAL_PLACES) {
            Some(fraction) => Ok(fraction),
            None => bail!(INVALID_VALUE, "{} is not a number such as 2 or 1.5", quote_text(text)),
        }
    }

    /// Parses a share from 0 to 100%, written `2%` or `0.02`.
    pub fn parse_share(text: &str) -> Result<Self> {
        let percent = text.trim().strip_suffix('%');
        match Self::parse_scaled(percent.unwrap_or(text), Self::DECIMAL_PLACES - if percent.is_some() { 2 } else { 0 })
        {
            Some(share) if share <= Self::ONE => Ok(share),
            Some(_) if percent.is_some() => bail!(INVALID_VALUE, "{} is more than 100%", quote_text(text)),
            Some(_) => {
                bail!(INVALID_VALUE, "{} is more than 1; for a percentage write `{}%`", quote_text(text), text.trim())
            }
            None => bail!(INVALID_VALUE, "{} is not a share; write one such as 2% or 0.02", quote_text(text)),
        }
    }

    fn parse_scaled(text: &str, decimal_places: usize) -> Option<Self> {
        let (integer_part, decimals) = text.trim().split_once('.').unwrap_or((text.trim(), ""));
        let digits = integer_part.bytes().chain(decimals.bytes());
        if digits.clone().next().is_none() || !digits.clone().all(|digit| digit.is_ascii_digit()) {
            return None;
        }
        format!("{integer_part}{decimals:0<decimal_places$.decimal_places$}").parse().ok().map(Self)
    }

    /// Whether `numerator / denominator ≥ self`, compared exactly.
    #[inline]
    pub fn is_reached_by(self, numerator: u64, denominator: u64) -> bool {
        u128::from(numerator) * u128::from(Self::ONE.0) >= u128::from(self.0) * u128::from(denominator)
    }

    /// `self × amount` for a non-negative `amount`, rounded down.
    pub fn times(self, amount: i64) -> i64 {
        let product = i128::from(amount) * i128::from(self.0) / i128::from(Self::ONE.0);
        product.try_into().unwrap_or(i64::MAX)
    }

    /// `1 − self`, or 0 if that is negative.
    pub fn to_complement(self) -> Self {
        Self(Self::ONE.0.saturating_sub(self.0))
    }

    /// The nearest float.
    pub fn to_f64(self) -> f64 {
        self.0 as f64 / Self::ONE.0 as f64
    }

    /// Formats a percentage with no rounding, such as `33.3%`.
    pub fn format_percent(self) -> String {
        format!("{}%", self.0 as f64 / (Self::ONE.0 / 100) as f64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comparison_with_a_ratio_is_exact() {
        let threshold = Fraction::parse_share("33.3%").unwrap();
        assert!(threshold.is_reached_by(333, 1_000));
        assert!(!threshold.is_reached_by(332_999_999, 1_000_000_000));
    }

    #[test]
    fn share_above_one_is_rejected() {
        assert_eq!(Fraction::parse_share("0.02").unwrap(), Fraction::percent(2));
        assert_eq!(Fraction::parse_share("2").unwrap_err().code(), INVALID_VALUE);
    }
}

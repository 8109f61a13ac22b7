//! Times, durations, shares and money, all held as integers so that results are exact.

mod byte_size;
mod fraction;
mod span;

pub use self::byte_size::{format_byte_size, parse_byte_size};
pub use self::fraction::Fraction;
pub use self::span::{format_span, parse_span};

/// Microseconds since the Unix epoch, in UTC.
pub type Time = i64;
/// A duration in microseconds.
pub type Span = i64;

/// One millisecond.
pub const MILLISECOND: Span = 1_000;
/// One second.
pub const SECOND: Span = 1_000 * MILLISECOND;
/// One minute.
pub const MINUTE: Span = 60 * SECOND;
/// One hour.
pub const HOUR: Span = 60 * MINUTE;
/// Twenty-four hours.
pub const DAY: Span = 24 * HOUR;
/// The longest duration accepted. It keeps every sum of times and durations far from overflow.
pub const MAX_SPAN: Span = 36_525 * DAY;
/// Money is counted in millionths of its currency.
pub const MONEY_SCALE: i64 = 1_000_000;

/// A half-open interval of time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Period {
    /// The start, inclusive.
    pub from: Time,
    /// The end, exclusive.
    pub to: Time,
}

impl Period {
    /// All of time.
    pub const ALWAYS: Self = Self { from: Time::MIN, to: Time::MAX };

    /// Whether `from ≤ time < to`.
    #[inline]
    pub fn contains(self, time: Time) -> bool {
        self.from <= time && time < self.to
    }
}

/// `sum as f64`. Converting from `i64` takes one instruction, whereas converting from `i128` is a library call.
#[inline]
pub fn convert_sum_to_f64(sum: i128) -> f64 {
    // Out of line, or the compiler would merge both branches into the library call.
    #[cold]
    #[inline(never)]
    fn convert_wide_sum(sum: i128) -> f64 {
        sum as f64
    }
    i64::try_from(sum).map_or_else(|_| convert_wide_sum(sum), |sum| sum as f64)
}

/// Converts millionths to units of the currency.
#[inline]
pub fn to_currency_units(millionths: i128) -> f64 {
    convert_sum_to_f64(millionths) / MONEY_SCALE as f64
}

/// The first multiple of `step` at or after `time`.
#[inline]
pub fn round_up_to_step(time: Time, step: Span) -> Time {
    if step == 1 { time } else { time + (-time).rem_euclid(step) }
}

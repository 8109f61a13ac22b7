//! Software prefetching in safe Rust.

/// Loads and discards each value. The loads are independent, so their cache misses overlap, whereas those of the loop
/// that uses the values would be serial.
#[inline]
pub fn prefetch_values<T>(values: impl Iterator<Item = T>) {
    values.for_each(|value| _ = std::hint::black_box(value));
}

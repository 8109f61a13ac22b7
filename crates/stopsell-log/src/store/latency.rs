//! The time from the start of each transaction until its outcome was known.

use stopsell_core::error::Result;
use stopsell_core::units::Span;

use super::Row;
use crate::memory;

#[derive(Clone)]
pub enum Latency {
    Fixed(Span),
    ByPosition(LatencyColumn),
}

/// Latencies in microseconds, indexed by position.
#[derive(Clone)]
pub enum LatencyColumn {
    /// Used while every latency fits, which is up to 71 minutes.
    Narrow(Vec<u32>),
    Wide(Vec<Span>),
}

impl Latency {
    #[inline]
    pub fn get_for_row(&self, row: &Row) -> Span {
        match self {
            Self::Fixed(latency) => *latency,
            Self::ByPosition(LatencyColumn::Narrow(latencies)) => latencies[row.position as usize].into(),
            Self::ByPosition(LatencyColumn::Wide(latencies)) => latencies[row.position as usize],
        }
    }
}

impl Default for LatencyColumn {
    fn default() -> Self {
        Self::Narrow(Vec::new())
    }
}

impl LatencyColumn {
    /// `latencies` must not be negative.
    pub(crate) fn extend(&mut self, latencies: &[Span]) {
        match self {
            Self::Narrow(values) if latencies.iter().fold(0, |bits, latency| bits | latency) <= u32::MAX.into() => {
                values.extend(latencies.iter().map(|latency| *latency as u32));
            }
            Self::Narrow(values) => {
                let mut wide_values = Vec::with_capacity(values.capacity());
                wide_values.extend(values.iter().map(|latency| Span::from(*latency)).chain(latencies.iter().copied()));
                *self = Self::Wide(wide_values);
            }
            Self::Wide(values) => values.extend_from_slice(latencies),
        }
    }

    /// Sets the latency at the position `target` to that at `source`. `target` may be the length of the column.
    pub(crate) fn copy_latency(&mut self, source: usize, target: usize) {
        fn copy_value<T: Copy>(values: &mut Vec<T>, source: usize, target: usize) {
            values.resize(values.len().max(target + 1), values[source]);
            values[target] = values[source];
        }
        match self {
            Self::Narrow(values) => copy_value(values, source, target),
            Self::Wide(values) => copy_value(values, source, target),
        }
    }

    pub(crate) fn reserve(&mut self, additional_count: usize) -> Result<()> {
        match self {
            Self::Narrow(values) => memory::try_reserve(values, additional_count),
            Self::Wide(values) => memory::try_reserve(values, additional_count),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn column_widens_when_a_latency_exceeds_32_bits() {
        let mut column = LatencyColumn::default();
        column.extend(&[5]);
        column.extend(&[1 << 32]);
        assert!(matches!(column, LatencyColumn::Wide(values) if values == [5, 1 << 32]));
    }
}

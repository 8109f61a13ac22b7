//! Prefix sums over a partition's scored rows, so that the totals of a single rule's block cost one subtraction:
//! `sum(start..end) = prefix[end - 1] - prefix[start - 1]`.

use std::ops::Range;

use rayon::prelude::*;
use stopsell_core::rule::search::MarginalEffect;
use stopsell_core::units::Time;
use stopsell_log::store::Row;

use super::{MIN_PARALLEL_ROWS, Sweep};
use crate::replay::key_groups::{FETCH_BATCH_ROWS, RowRef};
use crate::replay::{BlockingTotals, Counts};

/// A [`Counts`] of half the size. `revenue` is modulo 2^64, so a difference is exact if its true value fits an `i64`.
#[derive(Clone, Copy, Default)]
struct CompactCounts {
    revenue: i64,
    row_count: u32,
    error_count: u32,
}

/// Each thread reuses one across partitions, because page faults on new memory cost more than filling it.
#[derive(Default)]
pub struct RowPrefixSums {
    /// The time of each row, copied in the same pass over the log.
    pub times: Vec<Time>,
    /// The inclusive prefix sum at each row.
    cumulative_counts: Vec<CompactCounts>,
    /// The inclusive prefix count of repeat errors at each row. Empty if the log has none.
    cumulative_repeat_errors: Vec<u32>,
    /// Zero, followed by the inclusive prefix sum at each row that has a marginal effect.
    cumulative_effects: Vec<MarginalEffect>,
    /// For each row, the index of its inclusive prefix sum in `cumulative_effects`. Empty without a session model.
    effect_indices: Vec<u32>,
    /// `i64::MAX / max |revenue|`: the revenue of a range of at most this many rows fits an `i64`.
    max_rows_without_overflow: u32,
}

impl RowPrefixSums {
    pub fn rebuild_from_rows(&mut self, sweep: &Sweep<'_>, row_refs: &[RowRef]) {
        let Sweep { log, evaluation_filter, repeat_errors, marginal_effects, .. } = *sweep;
        self.times.resize(row_refs.len(), 0);
        self.cumulative_counts.resize(row_refs.len(), CompactCounts::default());
        let fetch_batch = |((row_refs, times), batch_counts): ((&[RowRef], &mut [Time]), &mut [CompactCounts])| {
            // The first loop does nothing else, so that many of its cache misses overlap.
            let mut rows = [Row::default(); FETCH_BATCH_ROWS];
            row_refs.iter().zip(&mut rows).for_each(|(row_ref, row)| *row = log.rows[row_ref.index()]);
            for ((row, time), counts) in rows.iter().zip(times).zip(batch_counts) {
                let row_counts =
                    CompactCounts { revenue: row.revenue(), row_count: 1, error_count: row.is_error().into() };
                *time = row.time;
                *counts = if evaluation_filter.includes(row) { row_counts } else { CompactCounts::default() };
            }
        };
        let batches = row_refs
            .par_chunks(FETCH_BATCH_ROWS)
            .zip(self.times.par_chunks_mut(FETCH_BATCH_ROWS))
            .zip(self.cumulative_counts.par_chunks_mut(FETCH_BATCH_ROWS));
        batches.with_min_len(MIN_PARALLEL_ROWS / FETCH_BATCH_ROWS).for_each(fetch_batch);

        self.cumulative_repeat_errors.clear();
        if !repeat_errors.is_empty() {
            let mut repeat_error_count = 0;
            self.cumulative_repeat_errors.extend(row_refs.iter().zip(&self.cumulative_counts).map(
                |(row_ref, row_counts)| {
                    repeat_error_count +=
                        u32::from(row_counts.error_count > 0 && repeat_errors.contains(row_ref.index()));
                    repeat_error_count
                },
            ));
        }

        self.effect_indices.clear();
        self.cumulative_effects.clear();
        if let Some(marginal_effects) = marginal_effects {
            let mut effect_sum = MarginalEffect::default();
            self.cumulative_effects.push(effect_sum);
            for row_ref in row_refs {
                if let Some(effect) = marginal_effects.get(row_ref.index()) {
                    effect_sum += effect;
                    self.cumulative_effects.push(effect_sum);
                }
                self.effect_indices.push(self.cumulative_effects.len() as u32 - 1);
            }
        }

        let mut sum = CompactCounts::default();
        let mut max_revenue = 1;
        for counts in &mut self.cumulative_counts {
            max_revenue = counts.revenue.abs().max(max_revenue);
            sum = CompactCounts {
                revenue: sum.revenue.wrapping_add(counts.revenue),
                row_count: sum.row_count + counts.row_count,
                error_count: sum.error_count + counts.error_count,
            };
            *counts = sum;
        }
        self.max_rows_without_overflow = u32::try_from(i64::MAX / max_revenue).unwrap_or(u32::MAX);
    }

    /// Adds the totals of `rows` to `totals`. Requires `rows.start > 0`, which holds for a block: the error that
    /// tripped it is an earlier row.
    #[inline]
    pub fn add_range(&self, rows: Range<u32>, totals: &mut BlockingTotals) {
        let count_repeats_before =
            |row_index: u32| self.cumulative_repeat_errors.get(row_index as usize - 1).copied().unwrap_or(0);
        totals.repeat_error_count += u64::from(count_repeats_before(rows.end) - count_repeats_before(rows.start));
        if !self.effect_indices.is_empty() {
            let sum_effects_before =
                |row_index: u32| self.cumulative_effects[self.effect_indices[row_index as usize - 1] as usize];
            totals.marginal_effect += sum_effects_before(rows.end) - sum_effects_before(rows.start);
        }
        totals.blocked += self.sum_counts(rows);
    }

    #[inline]
    fn sum_counts(&self, rows: Range<u32>) -> Counts {
        if rows.end - rows.start > self.max_rows_without_overflow {
            return self.sum_counts_by_halves(rows);
        }
        let start_sum = self.cumulative_counts[rows.start as usize - 1];
        let end_sum = self.cumulative_counts[rows.end as usize - 1];
        Counts {
            revenue: end_sum.revenue.wrapping_sub(start_sum.revenue).into(),
            row_count: (end_sum.row_count - start_sum.row_count).into(),
            error_count: (end_sum.error_count - start_sum.error_count).into(),
        }
    }

    #[cold]
    fn sum_counts_by_halves(&self, rows: Range<u32>) -> Counts {
        let middle = rows.start.midpoint(rows.end);
        self.sum_counts(rows.start..middle) + self.sum_counts(middle..rows.end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn range_sum_is_exact_when_prefix_revenue_wraps() {
        // Four rows with a revenue of `i64::MAX` each.
        let cumulative_counts = (1..=4)
            .map(|row_count| CompactCounts {
                revenue: i64::MAX.wrapping_mul(row_count.into()),
                row_count,
                error_count: 0,
            })
            .collect();
        let prefix_sums = RowPrefixSums { cumulative_counts, max_rows_without_overflow: 1, ..RowPrefixSums::default() };
        let expected = Counts { row_count: 3, error_count: 0, revenue: 3 * i128::from(i64::MAX) };
        assert_eq!(prefix_sums.sum_counts(1..4), expected);
    }
}

//! Statistics of a log's rows, computed in one parallel pass and shared by later stages.

use rayon::prelude::*;

use super::{Log, Row};

const MIN_SLICE_ROWS: usize = 1 << 16;
const LOOKUP_BATCH_ROWS: usize = 256;

#[derive(Clone, Default)]
pub struct RowStatistics {
    pub rows_per_slice: usize,
    /// For each slice of `rows_per_slice` rows, the row count of each profile.
    pub profile_counts_by_slice: Vec<Vec<u32>>,
    pub missing_revenue_count: u64,
    /// The successes whose revenue is 0, for any reason.
    pub zero_revenue_success_count: u64,
    /// A wrapping sum of the transactions' hashes, so it depends on neither the row order nor the file format.
    pub fingerprint: u64,
    /// Bit `floor(log2(|revenue|))` is set for each row with non-zero revenue.
    pub revenue_magnitude_mask: u64,
    pub max_absolute_revenue: u64,
    pub has_refunds: bool,
}

impl RowStatistics {
    pub(crate) fn from_log(log: &Log) -> Self {
        let profile_hashes = log.hash_profiles();
        // Each slice has a counter for every profile, so a slice has at least twice as many rows as there are profiles.
        let rows_per_slice =
            log.rows.len().div_ceil(rayon::current_num_threads()).max(2 * profile_hashes.len()).max(MIN_SLICE_ROWS);
        let summarize_slice = |rows: &[Row]| {
            // Cache misses dominate, so a profile's hash and count are packed together, in 12 bytes.
            let mut profiles: Vec<([u32; 2], u32)> =
                profile_hashes.iter().map(|hash| ([*hash as u32, (hash >> 32) as u32], 0)).collect();
            let mut slice_statistics = Self::default();
            let mut hashes = [0; LOOKUP_BATCH_ROWS];
            for batch in rows.chunks(LOOKUP_BATCH_ROWS) {
                // The lookups have a short loop of their own, so that many of their cache misses overlap.
                for (row, hash) in batch.iter().zip(&mut hashes) {
                    let ([low, high], count) = &mut profiles[row.profile() as usize];
                    *hash = u64::from(*low) | u64::from(*high) << 32;
                    *count += 1;
                }
                batch.iter().zip(hashes).for_each(|(row, hash)| slice_statistics.add_row(row, hash));
            }
            Self {
                profile_counts_by_slice: vec![profiles.iter().map(|(_, count)| *count).collect()],
                ..slice_statistics
            }
        };
        let mut total = Self { rows_per_slice, ..Self::default() };
        for slice_statistics in log.rows.par_chunks(rows_per_slice).map(summarize_slice).collect::<Vec<_>>() {
            total.profile_counts_by_slice.extend(slice_statistics.profile_counts_by_slice);
            total.fingerprint = total.fingerprint.wrapping_add(slice_statistics.fingerprint);
            total.missing_revenue_count += slice_statistics.missing_revenue_count;
            total.zero_revenue_success_count += slice_statistics.zero_revenue_success_count;
            total.revenue_magnitude_mask |= slice_statistics.revenue_magnitude_mask;
            total.max_absolute_revenue = total.max_absolute_revenue.max(slice_statistics.max_absolute_revenue);
            total.has_refunds |= slice_statistics.has_refunds;
        }
        total
    }

    #[inline(always)]
    fn add_row(&mut self, row: &Row, profile_hash: u64) {
        let revenue = row.revenue();
        let product =
            u128::from(row.time as u64 ^ profile_hash) * u128::from(revenue as u64 ^ profile_hash.rotate_left(29));
        self.fingerprint = self.fingerprint.wrapping_add(product as u64 ^ (product >> 64) as u64);
        self.missing_revenue_count += u64::from(row.is_revenue_missing());
        self.zero_revenue_success_count += u64::from((revenue == 0) & !row.is_error());
        self.revenue_magnitude_mask |= u64::from(revenue != 0) << (revenue.unsigned_abs() | 1).ilog2();
        self.max_absolute_revenue = self.max_absolute_revenue.max(revenue.unsigned_abs());
        self.has_refunds |= revenue < 0;
    }

    #[inline]
    pub fn count_profile_rows(&self, profile: u32) -> u64 {
        self.profile_counts_by_slice.iter().map(|counts| u64::from(counts[profile as usize])).sum()
    }
}

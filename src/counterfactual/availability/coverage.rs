//! Coverage metrics: how many keys a rule set blocks at once, and for how long hotels have no unblocked provider.

use std::collections::BTreeSet;

use fixedbitset::{Block, FixedBitSet};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use stopsell_core::error::Result;
use stopsell_core::filter::Filter;
use stopsell_core::rule_set::RuleSet;
use stopsell_core::units::{HOUR, Span, Time};
use stopsell_log::store::{NULL_LABEL_CODE, Row};

use super::block_index::RuleScopeKind;
use super::interval_set::LeftOpenInterval;
use super::segments::SegmentTraffic;
use super::stranded::{BlockedTransaction, count_stranded};
use super::unavailability::{RequestType, UnavailabilityCalculator};
use super::{BlockIndex, PartialKeyResolver, ProviderAvailability};
use crate::metrics::Metric;
use crate::metrics::stable_hash::{LabelHashes, StableHash};
use crate::replay::keys::{ProfileKeyMap, sort_by_key};
use crate::replay::row_visitor::visit_rows;

/// Blocked transactions are evaluated in chunks of at most this many, which bounds memory use.
const TRANSACTIONS_PER_CHUNK: usize = 1 << 15;
/// The blocked rows among this many are sorted together, so that those of a hotel share the lookup of its providers.
const SORTED_ROW_COUNT: usize = 1 << 22;

/// The mergeable data from which [`CoverageMetrics`] are computed.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct CoverageInputs {
    block_index: BlockIndex,
    /// A row-major table of the request types. Each entry is a hotel, a partial key for each rule, and a segment.
    request_types: Vec<StableHash>,
    segment_traffic: SegmentTraffic,
    /// Only in a shard. Empty with a session forecast, which counts stranded sessions instead.
    blocked_transactions: Vec<BlockedTransaction>,
    /// Whether `keep_open` allows a transaction if all the providers of its hotel are blocked.
    has_keep_open_guard: bool,
}

/// The blocked transactions of a log that is in memory.
pub struct BlockedRows<'a> {
    label_hashes: &'a LabelHashes<'a>,
    row_indices: &'a FixedBitSet,
    /// Its keys are indices into [`CoverageInputs::request_types`].
    request_types: ProfileKeyMap,
}

impl BlockedRows<'_> {
    /// The blocked transactions, in chunks that are sorted by request type and then by time.
    fn par_iter_chunks(&self) -> impl ParallelIterator<Item = Vec<BlockedTransaction>> {
        let log = self.label_hashes.log;
        let find_type = |row: &Row| self.request_types.get_key(row.profile()).map(|type_index| type_index as u32);
        let sort_by_type = move |first_index: usize| {
            const WORD_BITS: usize = Block::BITS as usize;
            let words = self.row_indices.as_slice()[first_index / WORD_BITS..].iter().copied();
            let bits = FixedBitSet::with_capacity_and_blocks(SORTED_ROW_COUNT.min(log.rows.len() - first_index), words);
            let row_indices = Vec::from_iter(bits.ones().map(|offset| (first_index + offset) as u32));
            // The rows with no type come first.
            let get_sort_key =
                |index: &u32| find_type(&log.rows[*index as usize]).map_or(0, |type_index| type_index + 1);
            let keys = row_indices.iter().map(get_sort_key).collect();
            let (sorted_indices, _) = sort_by_key(row_indices.into(), keys, self.request_types.len() + 1);
            sorted_indices.into_par_iter().chunks(TRANSACTIONS_PER_CHUNK)
        };
        let fetch_transactions = move |row_indices: Vec<u32>| {
            let mut transactions = Vec::with_capacity(row_indices.len());
            visit_rows(log, row_indices.into_iter().map(|index| index as usize), true, |row_index| {
                let row = &log.rows[row_index];
                let provider = self.label_hashes.get_provider_hash(row.profile());
                transactions.push(BlockedTransaction(find_type(row), provider, row.time, row.revenue()));
            });
            transactions
        };
        (0..log.rows.len()).into_par_iter().step_by(SORTED_ROW_COUNT).flat_map(sort_by_type).map(fetch_transactions)
    }
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct CoverageMetrics {
    pub max_blocked_providers: u64,
    pub max_blocked_pairs: u64,
    /// `None` below `DetailLevel::Coverage`, because it needs another pass over the log.
    pub hotels: Option<HotelUnavailability>,
}

/// The intervals in which hotels have no unblocked provider. A log with no hotel column counts as one hotel.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct HotelUnavailability {
    /// The hotels with at least one such interval.
    pub hotel_count: u64,
    pub total_duration: i128,
    pub max_duration: Span,
    /// The blocked transactions with no unblocked alternative provider.
    pub stranded_count: u64,
    /// The revenue of the blocked transactions that have one.
    pub revenue_with_alternative: i128,
}

impl HotelUnavailability {
    /// The totals of two disjoint sets of hotels, or of transactions.
    pub(super) fn merge(self, other: Self) -> Self {
        Self {
            hotel_count: self.hotel_count + other.hotel_count,
            total_duration: self.total_duration + other.total_duration,
            max_duration: self.max_duration.max(other.max_duration),
            stranded_count: self.stranded_count + other.stranded_count,
            revenue_with_alternative: self.revenue_with_alternative + other.revenue_with_alternative,
        }
    }
}

impl CoverageInputs {
    pub fn new(block_index: BlockIndex, has_keep_open_guard: bool) -> Self {
        Self { block_index, has_keep_open_guard, ..Self::default() }
    }

    /// Adds the request types that [`HotelUnavailability`] needs, and relates `blocked_row_indices` to them.
    pub fn add_hotels<'a>(
        &mut self,
        label_hashes: &'a LabelHashes<'a>,
        key_resolver: &PartialKeyResolver<'_>,
        rule_set: &RuleSet,
        hotel_labels: &[usize],
        revenue_filter: &Filter,
        blocked_row_indices: &'a FixedBitSet,
    ) -> Result<BlockedRows<'a>> {
        let log = label_hashes.log;
        let segments;
        (self.segment_traffic, segments) =
            SegmentTraffic::from_log(label_hashes, rule_set, hotel_labels, revenue_filter)?;
        // The hotel, the partial keys and the segment depend only on these labels.
        let labels = BTreeSet::from_iter(hotel_labels.iter().copied().chain(key_resolver.iter_labels()));
        let has_request_type = |profile: u32| {
            log.row_statistics.count_profile_rows(profile) > 0
                && hotel_labels.iter().all(|label| log.get_label_code(profile, *label) != NULL_LABEL_CODE)
        };
        let request_types = ProfileKeyMap::new(log, &Vec::from_iter(labels), has_request_type);
        for &profile in &request_types.representative_profiles {
            self.request_types.push(label_hashes.hash_key(profile, hotel_labels).unwrap_or_default());
            self.request_types.extend(key_resolver.iter_partial_keys(profile));
            self.request_types.push(segments.get(profile as usize).copied().unwrap_or_default());
        }
        Ok(BlockedRows { label_hashes, row_indices: blocked_row_indices, request_types })
    }

    /// Copies `blocked_rows`, so that they can be evaluated after a merge, without the log.
    pub fn store_blocked_rows(&mut self, blocked_rows: &BlockedRows<'_>) {
        self.blocked_transactions.par_extend(blocked_rows.par_iter_chunks().flatten_iter());
    }

    /// The length of an entry of `request_types`.
    fn get_stride(&self) -> usize {
        2 + self.block_index.rule_count()
    }

    /// Adds the inputs of another shard.
    pub fn merge(&mut self, other: Self) {
        self.block_index.merge(other.block_index);
        self.segment_traffic.merge(other.segment_traffic);
        let index_offset = (self.request_types.len() / self.get_stride()) as u32;
        self.request_types.extend(other.request_types);
        for mut transaction in other.blocked_transactions {
            transaction.0 = transaction.0.map(|type_index| index_offset + type_index);
            self.blocked_transactions.push(transaction);
        }
    }

    /// `time_range` has the times of the first and last scored transaction. `blocked_rows` are evaluated in addition to
    /// the stored ones.
    pub fn compute_coverage(
        &self,
        availability: Option<&ProviderAvailability>,
        blocked_rows: Option<&BlockedRows<'_>>,
        time_range: Option<(Time, Time)>,
    ) -> CoverageMetrics {
        let (start, end) = time_range.unwrap_or_default();
        let inclusive_range = LeftOpenInterval { start: start - 1, end };
        let count_max_concurrent = |scope_kind| self.block_index.count_max_concurrent(scope_kind, inclusive_range);
        CoverageMetrics {
            max_blocked_providers: count_max_concurrent(RuleScopeKind::Provider),
            max_blocked_pairs: count_max_concurrent(RuleScopeKind::ProviderHotelPair),
            hotels: availability.map(|availability| {
                let (durations, stranded) = rayon::join(
                    || self.measure_hotels(availability, LeftOpenInterval { start, end }),
                    || self.count_stranded(availability, blocked_rows),
                );
                durations.merge(stranded)
            }),
        }
    }

    fn get_request_type(&self, type_index: usize) -> RequestType<'_> {
        let entry = &self.request_types[type_index * self.get_stride()..][..self.get_stride()];
        (entry[0], &entry[1..])
    }

    fn measure_hotels(&self, availability: &ProviderAvailability, bounds: LeftOpenInterval) -> HotelUnavailability {
        let type_count = self.request_types.len() / self.get_stride();
        let mut request_types: Vec<_> = (0..type_count).map(|type_index| self.get_request_type(type_index)).collect();
        request_types.par_sort_unstable();
        request_types.dedup();
        let Self { ref block_index, has_keep_open_guard, .. } = *self;
        let segment_profiles = &self.segment_traffic.build_profiles();
        UnavailabilityCalculator { block_index, availability, segment_profiles, has_keep_open_guard, bounds }
            .measure_hotels(&request_types)
    }

    fn count_stranded(
        &self,
        availability: &ProviderAvailability,
        blocked_rows: Option<&BlockedRows<'_>>,
    ) -> HotelUnavailability {
        let get_request_type = |type_index: u32| self.get_request_type(type_index as usize);
        (self.blocked_transactions.par_chunks(TRANSACTIONS_PER_CHUNK).map(<[_]>::to_vec))
            .chain(blocked_rows.into_par_iter().flat_map(BlockedRows::par_iter_chunks))
            .map(|transactions| count_stranded(transactions, get_request_type, &self.block_index, availability))
            .reduce(HotelUnavailability::default, HotelUnavailability::merge)
    }
}

impl CoverageMetrics {
    /// `None` if `metric` was not computed, or is not a coverage metric.
    pub fn get_metric(&self, metric: Metric) -> Option<f64> {
        match metric {
            Metric::MostProvidersBlocked => Some(self.max_blocked_providers as f64),
            Metric::MostPairsBlocked => Some(self.max_blocked_pairs as f64),
            Metric::HotelsWithoutProvider => Some(self.hotels?.hotel_count as f64),
            Metric::HoursWithoutProvider => Some(self.hotels?.total_duration as f64 / HOUR as f64),
            Metric::LongestHoursWithoutProvider => Some(self.hotels?.max_duration as f64 / HOUR as f64),
            _ => None,
        }
    }
}

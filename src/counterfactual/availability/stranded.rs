//! Finds the blocked transactions that no other provider could have served.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

use serde::{Deserialize, Serialize};
use stopsell_core::units::Time;

use super::coverage::HotelUnavailability;
use super::unavailability::RequestType;
use super::{BlockIndex, ProviderAvailability};
use crate::metrics::stable_hash::StableHash;

/// A tuple, so that a partial result does not repeat field names.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct BlockedTransaction(
    /// The index of its request type. `None` if it has no hotel.
    pub Option<u32>,
    /// Its provider.
    pub StableHash,
    pub Time,
    /// Its revenue.
    pub i64,
);

/// Computes `stranded_count` and `revenue_with_alternative`.
///
/// The transactions of a request type are visited in time order, with a min-heap of the earliest time at which each
/// window can be unblocked. So each block is looked up at most once, however many transactions it covers.
pub(super) fn count_stranded<'a>(
    mut transactions: Vec<BlockedTransaction>,
    get_request_type: impl Fn(u32) -> RequestType<'a>,
    block_index: &BlockIndex,
    availability: &ProviderAvailability,
) -> HotelUnavailability {
    transactions.sort_unstable_by_key(|&BlockedTransaction(type_index, _, time, _)| (type_index, time));
    let mut totals = HotelUnavailability { stranded_count: transactions.len() as u64, ..Default::default() };
    let mut candidates = BinaryHeap::new();
    for type_transactions in transactions.chunk_by(|left, right| left.0 == right.0) {
        let Some((hotel, partial_keys)) = type_transactions[0].0.map(&get_request_type) else { continue };
        let windows = availability.get_windows(hotel);
        candidates.clear();
        candidates
            .extend(windows.iter().enumerate().map(|(index, window)| Reverse((window.interval.start + 1, index))));
        for &BlockedTransaction(_, provider, time, revenue) in type_transactions {
            // The windows of one provider are disjoint, so at most one contains `time`.
            let mut own_candidate = None;
            while let Some(mut candidate) = candidates.peek_mut().filter(|candidate| candidate.0.0 <= time) {
                let window = &windows[candidate.0.1];
                if window.interval.end < time {
                    PeekMut::pop(candidate);
                } else if window.provider == provider {
                    own_candidate = Some(PeekMut::pop(candidate));
                } else if let Some(block_end) = block_index.find_block_end(partial_keys, window.provider, time) {
                    candidate.0.0 = block_end.saturating_add(1);
                } else {
                    totals.stranded_count -= 1;
                    totals.revenue_with_alternative += i128::from(revenue);
                    break;
                }
            }
            candidates.extend(own_candidate);
        }
    }
    totals
}

//! Groups a log's calls by provider in one pass, and samples each provider's pairs.

use stopsell_core::units::Time;
use stopsell_log::store::{Log, Row};

use super::timeline::{KeyTimeline, TimelineBuilder};
use crate::metrics::stable_hash::LabelHashes;
use crate::replay::key_groups::FETCH_BATCH_ROWS;
use crate::replay::keys::{NO_KEY, ProfileKeyMap};

/// The pairs of a provider with more calls are subsampled, by the hash of the hotel, to about this many calls.
const MAX_PAIR_CALLS_PER_PROVIDER: u64 = 32_000;
const NO_HOTEL: u32 = u32::MAX;

/// What the pass reads for each row.
#[derive(Clone, Copy)]
struct ProfileKeys {
    provider: u32,
    /// The high bits of the hotel's hash, or [`NO_HOTEL`] if the profile is not in the sample of pairs.
    hotel_hash: u32,
}

struct PairCall {
    time: Time,
    hotel_hash: u32,
    profile: u32,
    is_error: bool,
}

pub struct ProviderCalls {
    timeline: TimelineBuilder,
    /// In time order.
    pair_calls: Vec<PairCall>,
}

/// The calls of each provider. Those that `log.decision` records as blocked are traffic too.
pub fn group_calls_by_provider(log: &Log, hotel_label_index: Option<usize>) -> Vec<ProviderCalls> {
    let label_hashes = LabelHashes::new(log);
    let provider_labels = [label_hashes.provider_label_index];
    let providers = ProfileKeyMap::from_labels(log, &provider_labels);
    let row_counts = providers.count_rows(log);
    let resolve_keys = |profile: u32| {
        let Some(provider) = label_hashes.hash_key(profile, &provider_labels).and(providers.get_key(profile)) else {
            return ProfileKeys { provider: NO_KEY, hotel_hash: NO_HOTEL };
        };
        let hash_limit = u64::from(NO_HOTEL) * MAX_PAIR_CALLS_PER_PROVIDER / row_counts[provider].max(1) as u64;
        let hotel_hash = hotel_label_index.and_then(|label| label_hashes.hash_key(profile, &[label]));
        let sampled_hash = hotel_hash.map(|hash| hash >> 32).filter(|hash| *hash < hash_limit);
        ProfileKeys { provider: provider as u32, hotel_hash: sampled_hash.map_or(NO_HOTEL, |hash| hash as u32) }
    };
    let keys_by_profile: Vec<ProfileKeys> = log.iter_profile_ids().map(resolve_keys).collect();

    let create_calls = |row_count| ProviderCalls { timeline: TimelineBuilder::new(row_count), pair_calls: Vec::new() };
    let mut calls_by_provider: Vec<ProviderCalls> = row_counts.into_iter().map(create_calls).collect();
    let mut batch_keys = Vec::with_capacity(FETCH_BATCH_ROWS);
    let mut pair_call_indices = [0; FETCH_BATCH_ROWS];
    let mut add_rows = |rows: &[Row]| {
        for batch in rows.chunks(FETCH_BATCH_ROWS) {
            // The lookups have a loop of their own, since each mispredicted branch below would stall them.
            batch_keys.clear();
            batch_keys.extend(batch.iter().map(|row| keys_by_profile[row.profile() as usize]));
            let mut pair_call_count = 0;
            for (index, (row, keys)) in batch.iter().zip(&batch_keys).enumerate() {
                let Some(calls) = calls_by_provider.get_mut(keys.provider as usize) else { continue };
                calls.timeline.add_call(row.time, row.profile(), row.is_error());
                // Branchless, because the sample of pairs is unpredictable.
                pair_call_indices[pair_call_count] = index;
                pair_call_count += usize::from(keys.hotel_hash != NO_HOTEL);
            }
            for &index in &pair_call_indices[..pair_call_count] {
                let (row, ProfileKeys { provider, hotel_hash }) = (&batch[index], batch_keys[index]);
                let call = PairCall { time: row.time, hotel_hash, profile: row.profile(), is_error: row.is_error() };
                calls_by_provider[provider as usize].pair_calls.push(call);
            }
        }
    };
    // Merges the two sorted lists.
    let mut added_count = 0;
    for blocked_row in &log.blocked_rows {
        let row_count = log.count_rows_through(blocked_row.time);
        add_rows(&log.rows[added_count..row_count]);
        add_rows(std::slice::from_ref(blocked_row));
        added_count = row_count;
    }
    add_rows(&log.rows[added_count..]);
    calls_by_provider
}

impl ProviderCalls {
    /// The timelines of the provider and of its sampled pairs. `None` if the provider cannot be tested.
    pub fn into_timelines(self) -> Option<(KeyTimeline, Vec<KeyTimeline>)> {
        let Self { timeline, mut pair_calls } = self;
        let error_rate = timeline.compute_error_rate();
        let provider = timeline.build(error_rate)?;
        // The sort is stable, so each pair's calls stay in time order.
        pair_calls.sort_by_key(|call| call.hotel_hash);
        let build_pair_timeline = |calls: &[PairCall]| {
            let mut timeline = TimelineBuilder::new(calls.len());
            calls.iter().for_each(|call| timeline.add_call(call.time, call.profile, call.is_error));
            timeline.build(error_rate)
        };
        let calls_by_pair = pair_calls.chunk_by(|left, right| left.hotel_hash == right.hotel_hash);
        Some((provider, calls_by_pair.filter_map(build_pair_timeline).collect()))
    }
}

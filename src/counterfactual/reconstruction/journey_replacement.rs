//! Finds the recorded rows that an imputed journey replaces.
//!
//! A customer whose call was blocked may still be in the log, with the other providers of a parallel search. The log
//! cannot show whether they would have chosen the blocked offer, so a complete journey from a donor replaces theirs.

use foldhash::{HashMap, HashSet};
use rand::seq::IndexedRandom;
use stopsell_log::store::{Log, Row, SESSION_TIMEOUT};

use super::live_blocks::RuleBlocks;
use super::random::Generator;
use super::sessions::SessionLinks;
use super::traffic_model::HiddenCall;
use crate::counterfactual::customers::SEARCH_WINDOW;

/// The first call of a journey that `log.decision` records as blocked.
pub struct BlockedJourney {
    pub call: Row,
    /// Whether the journey has no earlier call to that provider.
    pub is_first_at_provider: bool,
    /// The recorded rows of the journey, from the search of `call` on.
    pub replaced_indices: Vec<u32>,
}

/// One for each journey with a blocked call. A blocked call with no session is a journey.
pub fn list_blocked_journeys(log: &Log, sessions: &SessionLinks<'_>) -> Vec<BlockedJourney> {
    let mut journeys: Vec<BlockedJourney> = Vec::new();
    let mut indices_by_session = HashMap::<u64, Vec<usize>>::default();
    let is_near =
        |call: &Row, row: &Row| (row.time - call.time).abs() <= SESSION_TIMEOUT && sessions.is_same_journey(call, row);
    for call in &log.blocked_rows {
        if let Some(session_hash) = log.get_session_hash(call) {
            let indices = indices_by_session.entry(session_hash).or_default();
            let mut recent_journeys = indices.iter().rev().map(|index| &journeys[*index].call);
            if recent_journeys
                .by_ref()
                .take_while(|first| call.time - first.time <= SESSION_TIMEOUT)
                .any(|first| is_near(first, call))
            {
                continue;
            }
            indices.push(journeys.len());
        }
        journeys.push(BlockedJourney { call: *call, is_first_at_provider: true, replaced_indices: Vec::new() });
    }
    for (row_index, row) in (0..).zip(&log.rows) {
        let Some(indices) = log.get_session_hash(row).and_then(|hash| indices_by_session.get(&hash)) else { continue };
        let expired_count = indices.partition_point(|index| journeys[*index].call.time < row.time - SESSION_TIMEOUT);
        let mut candidates = indices[expired_count..]
            .iter()
            .take_while(|index| journeys[**index].call.time <= row.time + SESSION_TIMEOUT);
        let Some(&index) = candidates.find(|index| is_near(&journeys[**index].call, row)) else { continue };
        let journey = &mut journeys[index];
        if row.time >= journey.call.time - SEARCH_WINDOW {
            journey.replaced_indices.push(row_index);
        } else if sessions.get_provider(row) == sessions.get_provider(&journey.call) {
            journey.is_first_at_provider = false;
        }
    }
    journeys
}

/// For a log with no decisions: the sessions that each block may have deprived of an offer, by their first rows.
pub struct DeprivedSessions(HashMap<(usize, usize), Vec<u32>>);

impl DeprivedSessions {
    /// A session qualifies if it starts during a block of a key that sells its hotel, and has no call to that key.
    pub fn from_blocks(log: &Log, sessions: &SessionLinks<'_>, rules: &[RuleBlocks]) -> Self {
        let mut sellers = HashSet::default();
        for (rule_index, rule) in rules.iter().enumerate() {
            for profile in log.iter_profile_ids() {
                let key = rule.groups.keys.get_key(profile).filter(|key| !rule.get_key_intervals(*key).is_empty());
                sellers.extend(key.map(|key| (sessions.get_hotel(profile), rule_index, rule.key_hashes[key], key)));
            }
        }
        let mut sellers = Vec::from_iter(sellers);
        sellers.sort_unstable();
        let mut sessions_by_block = HashMap::<_, Vec<u32>>::default();
        for last_index in (0..log.rows.len()).filter(|index| sessions.index.is_last_row(*index)) {
            let iter_rows = || sessions.index.iter_session_rows(last_index);
            let first_index = iter_rows().next().unwrap_or(last_index);
            let (time, hotel) = (log.rows[first_index].time, sessions.get_hotel(log.rows[first_index].profile()));
            let hotel_sellers = sellers[sellers.partition_point(|seller| seller.0 < hotel)..].iter();
            let block_id = hotel_sellers.take_while(|seller| seller.0 == hotel).find_map(|&(_, rule_index, _, key)| {
                let rule = &rules[rule_index];
                let interval_index = rule.find_interval_index(key, time)?;
                let has_call =
                    iter_rows().any(|index| rule.groups.keys.get_key(log.rows[index].profile()) == Some(key));
                (!has_call).then_some((rule_index, interval_index))
            });
            block_id.inspect(|block_id| sessions_by_block.entry(*block_id).or_default().push(first_index as u32));
        }
        Self(sessions_by_block)
    }

    /// The rows of one random session for each of `calls` that is part of a parallel search. The calls of one block
    /// must be adjacent.
    pub fn select_replaced_rows(
        &self,
        sessions: &SessionLinks<'_>,
        calls: &[HiddenCall],
        rng: &mut Generator,
    ) -> Vec<u32> {
        let is_parallel =
            |call: &&HiddenCall| sessions.iter_search_rows(call.donor.row_index as usize).nth(1).is_some();
        let mut row_indices = Vec::new();
        for block_calls in calls.chunk_by(|left, right| left.block_id == right.block_id) {
            let Some(first_indices) = block_calls[0].block_id.and_then(|block_id| self.0.get(&block_id)) else {
                continue;
            };
            for first_index in first_indices.sample(rng, block_calls.iter().filter(is_parallel).count()) {
                row_indices.extend(sessions.iter_journey_rows(*first_index as usize).map(|index| index as u32));
            }
        }
        row_indices
    }
}

//! The replayed blocks of the declared live rule set, which explain some of a log's gaps.

use foldhash::HashMap;
use stopsell_core::column_role::ColumnRole;
use stopsell_core::error::Result;
use stopsell_core::rule_set::RuleSet;
use stopsell_core::units::Time;

use super::hypothesis::KeyScope;
use super::triggers::TriggerEvent;
use crate::counterfactual::availability::{BlockIndex, PartialKeyResolver};
use crate::metrics::stable_hash::{LabelHashes, StableHash};
use crate::replay::Replay;

pub struct DeclaredBlocks<'a> {
    label_hashes: &'a LabelHashes<'a>,
    hotel_label_index: Option<usize>,
    block_index: BlockIndex,
    key_resolver: PartialKeyResolver<'a>,
    /// For each provider or pair, the ends of its blocks in time order.
    end_events_by_key: HashMap<StableHash, Vec<TriggerEvent>>,
}

impl<'a> DeclaredBlocks<'a> {
    pub fn from_replay(label_hashes: &'a LabelHashes<'a>, rule_set: &'a RuleSet, replay: &Replay) -> Result<Self> {
        let log = label_hashes.log;
        let mut blocks = Self {
            label_hashes,
            hotel_label_index: log.find_label_index(ColumnRole::Hotel.name()).ok(),
            block_index: BlockIndex::from_replay(label_hashes, rule_set, replay)?,
            key_resolver: PartialKeyResolver::new(label_hashes, rule_set)?,
            end_events_by_key: HashMap::default(),
        };
        for (rule_index, rule) in rule_set.rules.iter().enumerate() {
            let scope_labels = log.find_label_indices(&rule.wiring().scope)?;
            let has_hotel = blocks.hotel_label_index.is_some_and(|label_index| scope_labels.contains(&label_index));
            let scope = if has_hotel { KeyScope::Pair } else { KeyScope::Provider };
            // A scheduled job lifts a block up to one update late.
            let update_delay = rule.wiring().update_every.unwrap_or(0);
            for record in &replay.blocks {
                if record.rule_index == rule_index && record.block.end.is_some() {
                    let event = TriggerEvent { time: record.end + update_delay, onset: record.block.start };
                    let key = blocks.hash_key(scope, record.profile);
                    blocks.end_events_by_key.entry(key).or_default().push(event);
                }
            }
        }
        blocks.end_events_by_key.values_mut().for_each(|events| events.sort_unstable());
        Ok(blocks)
    }

    fn hash_key(&self, scope: KeyScope, profile: u32) -> StableHash {
        let hotel_label_index = self.hotel_label_index.filter(|_| scope == KeyScope::Pair);
        let hotel_hash = hotel_label_index.map_or(0, |label| self.label_hashes.get_value_hash(profile, label));
        self.label_hashes.get_provider_hash(profile).wrapping_add(hotel_hash)
    }

    /// The ends of the blocks of the key of `scope` that `profile` belongs to.
    pub(super) fn get_end_events(&self, scope: KeyScope, profile: u32) -> &[TriggerEvent] {
        self.end_events_by_key.get(&self.hash_key(scope, profile)).map_or(&[], Vec::as_slice)
    }

    /// The share of `profiles` that no block covers at any time in `(start, end]`.
    pub(super) fn compute_unblocked_share(&self, profiles: &[u32], start: Time, end: Time) -> f64 {
        let is_unblocked = |profile: &&u32| {
            let partial_keys: Vec<_> = self.key_resolver.iter_partial_keys(**profile).collect();
            let provider_hash = self.label_hashes.get_provider_hash(**profile);
            !self.block_index.is_blocked_within(&partial_keys, provider_hash, start, end)
        };
        profiles.iter().filter(is_unblocked).count() as f64 / profiles.len() as f64
    }
}

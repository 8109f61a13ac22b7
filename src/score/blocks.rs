//! The block list of a report, with keys as text.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use stopsell_core::units::Time;
use stopsell_log::store::Log;

use super::breakdowns::Tradeoff;
use crate::counterfactual::availability::{BlockId, BlockIndex};
use crate::metrics::stable_hash::LabelHashes;
use crate::replay::{BlockRecord, Counts};

/// A key's value in each column of its scope. `Display` gives `acme / H12`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct KeyValues(pub Arc<[String]>);

impl KeyValues {
    pub fn from_profile(log: &Log, scope: &[usize], profile: u32) -> Self {
        Self(log.iter_label_values(profile, scope).map(str::to_owned).collect())
    }
}

impl fmt::Display for KeyValues {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0.join(" / "))
    }
}

/// Interns [`KeyValues`] by scope and profile, because the rule sets of a scenario mostly block the same keys.
#[derive(Default)]
pub struct KeyValuesCache(HashMap<Vec<usize>, HashMap<u32, KeyValues>>);

impl KeyValuesCache {
    pub fn get_or_insert(&mut self, log: &Log, scope: &[usize], profile: u32) -> KeyValues {
        if let Some(cached_key) = self.0.get(scope).and_then(|keys| keys.get(&profile)) {
            return cached_key.clone();
        }
        let key = KeyValues::from_profile(log, scope, profile);
        self.0.entry(scope.to_vec()).or_default().insert(profile, key.clone());
        key
    }
}

/// One block. The field order is the sort order of `blocks.csv`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BlockListEntry {
    pub start: Time,
    pub rule_index: usize,
    pub key: KeyValues,
    pub end: Time,
    pub cause: Cow<'static, str>,
    /// The errors, and all the outcomes, in the evidence that started the block.
    pub error_count: u64,
    pub outcome_count: u64,
    /// The scored rows that the block covers.
    pub blocked_counts: Counts,
    pub id: BlockId,
}

impl BlockListEntry {
    pub fn new(label_hashes: &LabelHashes<'_>, scope: &[usize], key: KeyValues, record: &BlockRecord) -> Self {
        Self {
            start: record.block.start,
            rule_index: record.rule_index,
            key,
            end: record.end,
            cause: record.block.cause.into(),
            error_count: record.block.errors,
            outcome_count: record.block.outcomes,
            blocked_counts: record.blocked_counts,
            id: BlockIndex::compute_record_id(label_hashes, scope, record),
        }
    }

    /// The block's entry in [`by_block`](super::breakdowns::Breakdowns::by_block), or else its `blocked_counts`.
    pub fn get_tradeoff(&self, by_block: Option<&BTreeMap<BlockId, Tradeoff>>) -> Tradeoff {
        match by_block {
            Some(by_block) => by_block.get(&self.id).copied().unwrap_or_default(),
            None => Tradeoff { blocked: self.blocked_counts, lost_revenue: self.blocked_counts.revenue },
        }
    }
}

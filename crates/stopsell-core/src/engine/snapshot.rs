//! The one stored format of an engine, which scheduled jobs and services share.
//!
//! The bytes are [`MAGIC`], a version byte, and the checksum and length of the body. The body is a [`SavedEngine`] and a
//! [`SavedContext`] in postcard's encoding, followed by any state of the driver. Version 3 has no length and no context.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::fingerprint::{compute_compatibility_key, compute_config_fingerprint};
use super::inherited_blocks::TimedBlock;
use super::running_rule::{PendingOutcome, RunningRule};
use super::{Engine, Predecessor, snapshot_v2};
use crate::error::{CORRUPT_STATE, Error, ErrorKind, Result, ResultExt, bail};
use crate::guard::SavedGuards;
use crate::rule::{deserialize_state_prefix, serialize_state};
use crate::rule_set::RuleSet;
use crate::units::{Span, Time};

crate::declare_codes! {
    /// Saved state has a format version that this release cannot read, usually because a later release wrote it.
    /// Upgrade stopsell, or remove the file to start without state.
    UNSUPPORTED_STATE_VERSION = "unsupported_state_version";
}

const MAGIC: &[u8] = b"stopsell state\n";
const VERSION: u8 = 4;

#[derive(Serialize, Deserialize)]
pub(super) struct SavedEngine<'a> {
    pub clock: Time,
    #[serde(borrow)]
    pub rules: Vec<SavedRule<'a>>,
    pub guards: SavedGuards<'a>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct SavedRule<'a> {
    pub name: String,
    /// See [`compute_compatibility_key`].
    pub compatibility_key: String,
    /// See [`compute_config_fingerprint`]. It is empty after a migration from version 2.
    pub config_fingerprint: String,
    key_count: u32,
    /// The values of all keys, concatenated.
    #[serde(borrow)]
    key_values: Vec<&'a str>,
    /// `None` if the rule does not support saving.
    pub state: Option<&'a [u8]>,
    pending_outcomes: Vec<(Time, PendingOutcome)>,
}

/// What an edited rule set needs to know of the saved one, besides its state.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct SavedContext {
    pub guard_settings: Option<String>,
    /// For each rule, its [maximum lag](RunningRule::get_max_lag) and its blocks.
    pub rules: Vec<(Span, Vec<TimedBlock>)>,
}

/// A serialized engine, to which a driver appends its state.
pub struct Snapshot {
    saved_engine: Vec<u8>,
    context: SavedContext,
}

impl Snapshot {
    /// Records the blocks in force just after `now`, which an edited rule inherits. `engine` may have advanced since the
    /// snapshot, so that the blocks are those that the driver published.
    pub fn record_blocks(&mut self, engine: &Engine, now: Time) {
        self.context.rules =
            engine.rules.iter().map(|rule| (rule.get_max_lag(), rule.list_timed_blocks(now))).collect();
    }

    /// The complete stored format, with its header.
    pub fn encode_with_driver_state(self, driver_state: &[u8]) -> Vec<u8> {
        let body = [&self.saved_engine, &serialize_state(&self.context), driver_state].concat();
        [MAGIC, &[VERSION], &xxh3_64(&body).to_le_bytes(), &(body.len() as u64).to_le_bytes(), &body].concat()
    }
}

/// Saved state, decoded to the current version's format.
pub struct StoredState<'a> {
    /// The whole encoded state.
    pub bytes: &'a [u8],
    pub(super) engine: SavedEngine<'a>,
    pub(super) context: SavedContext,
    pub driver_state: &'a [u8],
}

impl<'a> StoredState<'a> {
    /// Decodes the state at the start of `bytes`, and also returns the bytes that follow it.
    pub fn decode(bytes: &'a [u8]) -> Result<(Self, &'a [u8])> {
        let (version, body, remaining_bytes) = split_body(bytes).with_default_kind(ErrorKind::State)?;
        let ((engine, context), driver_state) = if version == VERSION {
            deserialize_state_prefix(body)?
        } else {
            let (engine, driver_state) = match version {
                snapshot_v2::VERSION => snapshot_v2::decode_and_migrate(body)?,
                _ => deserialize_state_prefix(body)?,
            };
            ((engine, SavedContext::default()), driver_state)
        };
        Ok((
            Self { bytes: &bytes[..bytes.len() - remaining_bytes.len()], engine, context, driver_state },
            remaining_bytes,
        ))
    }

    /// The time of the latest call.
    pub fn clock(&self) -> Time {
        self.engine.clock
    }
}

/// Which keys to save.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum KeyRetention {
    /// Every key, so that each keeps the index by which calls in flight refer to it.
    All,
    /// Only the keys whose state could affect a later decision.
    Active,
}

impl RunningRule {
    /// Returns key indices in ascending order.
    fn select_keys_to_save(&self, retention: KeyRetention, now: Time) -> Vec<usize> {
        let mut has_pending_outcome = vec![false; self.keys.len()];
        for (_, pending) in self.pending_outcomes.iter() {
            has_pending_outcome[pending.key as usize / self.instance_count] = true;
        }
        let is_idle = |key: usize| self.iter_state_keys(key).all(|state_key| self.state().is_idle(state_key, now));
        (0..self.keys.len())
            .filter(|key| retention == KeyRetention::All || has_pending_outcome[*key] || !is_idle(*key))
            .collect()
    }

    fn save_state(&self, keys: &[usize]) -> Option<Vec<u8>> {
        self.state().save(&Vec::from_iter(keys.iter().flat_map(|key| self.iter_state_keys(*key))))
    }

    fn to_saved<'a>(&'a self, name: String, keys: &[usize], state: Option<&'a [u8]>) -> SavedRule<'a> {
        let reindex_key = |(due, pending): (Time, &PendingOutcome)| {
            let mut pending = *pending;
            let (key, instance) = self.split_state_key(pending.key as usize);
            pending.key = (keys.binary_search(&key).ok()? * self.instance_count + instance) as u32;
            Some((due, pending))
        };
        SavedRule {
            name,
            compatibility_key: compute_compatibility_key(self.rule()),
            config_fingerprint: compute_config_fingerprint(self.rule()),
            key_count: keys.len() as u32,
            key_values: keys.iter().flat_map(|key| self.keys.get_values(*key)).collect(),
            state,
            pending_outcomes: self.pending_outcomes.iter().filter_map(reindex_key).collect(),
        }
    }

    /// Loads the state of `keys` from another copy of this rule. This one must have no keys.
    pub(super) fn copy_keys_from(&mut self, source: &Self, keys: &[usize]) -> Result<()> {
        self.restore(&source.to_saved(String::new(), keys, source.save_state(keys).as_deref()), None)
    }

    /// Without a `predecessor`, the saved keys are in the order of this rule's scope.
    pub(super) fn restore(&mut self, saved: &SavedRule<'_>, predecessor: Option<&Predecessor>) -> Result<()> {
        let column_count = self.wiring().scope.len();
        for key in 0..saved.key_count as usize {
            let values = &saved.key_values[key * column_count..(key + 1) * column_count];
            let reordered = predecessor.map(|predecessor| Vec::from_iter(predecessor.reorder_key(values).copied()));
            self.intern_key(reordered.as_deref().unwrap_or(values));
        }
        self.with_state(|state| state.restore(saved.state.unwrap_or_default()))?;
        saved.pending_outcomes.iter().for_each(|(due, pending)| self.pending_outcomes.push(*due, || *pending));
        Ok(())
    }
}

impl Engine {
    /// The stored format with no driver state. `rule_set` must be the set that the engine runs.
    pub(super) fn save(&self, rule_set: &RuleSet, retention: KeyRetention) -> Vec<u8> {
        let mut snapshot = self.take_snapshot(rule_set, retention);
        snapshot.record_blocks(self, self.clock.saturating_sub(1));
        snapshot.encode_with_driver_state(&[])
    }

    /// `rule_set` must be the set that the engine runs.
    pub fn take_snapshot(&self, rule_set: &RuleSet, retention: KeyRetention) -> Snapshot {
        let keys: Vec<_> = self.rules.iter().map(|rule| rule.select_keys_to_save(retention, self.clock)).collect();
        let states: Vec<_> = self.rules.iter().zip(&keys).map(|(rule, keys)| rule.save_state(keys)).collect();
        let rules = (self.rules.iter().enumerate())
            .map(|(index, rule)| rule.to_saved(rule_set.get_rule_name(index), &keys[index], states[index].as_deref()))
            .collect();
        Snapshot {
            saved_engine: serialize_state(&SavedEngine { clock: self.clock, rules, guards: self.guards.save() }),
            context: SavedContext { guard_settings: Some(rule_set.serialize_guards().to_string()), rules: Vec::new() },
        }
    }
}

/// Verifies the header. Returns the version, the body, and the bytes that follow it.
fn split_body(bytes: &[u8]) -> Result<(u8, &[u8], &[u8])> {
    let Some((&version, bytes)) = bytes.strip_prefix(MAGIC).and_then(<[u8]>::split_first) else {
        bail!(CORRUPT_STATE, "the data is not stopsell's saved state");
    };
    if !(snapshot_v2::VERSION..=VERSION).contains(&version) {
        bail!(
            UNSUPPORTED_STATE_VERSION,
            "the saved state has format version {version}, and this release reads versions {} to {VERSION}; \
             remove it to start without state",
            snapshot_v2::VERSION
        );
    }
    let split_verified_body = || {
        let (checksum, bytes) = bytes.split_first_chunk()?;
        let (body, remaining_bytes) = if version == VERSION {
            let (length, bytes) = bytes.split_first_chunk()?;
            bytes.split_at_checked(u64::from_le_bytes(*length).try_into().ok()?)?
        } else {
            (bytes, &[][..])
        };
        (u64::from_le_bytes(*checksum) == xxh3_64(body)).then_some((version, body, remaining_bytes))
    };
    split_verified_body().ok_or_else(|| {
        Error::from_code(CORRUPT_STATE, "the saved state is truncated or corrupt: its checksum does not match")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn invalid_header_or_checksum_is_rejected() {
        let rule_set = RuleSet::from_rules("empty", Vec::new());
        let saved = Engine::new(&rule_set, &()).save(&rule_set, KeyRetention::All);
        let get_error =
            |bytes: &[u8]| Engine::restore(&rule_set, &(), bytes).err().map(|error| (error.code(), error.kind()));
        assert_eq!(get_error(&saved), None);
        assert_eq!(get_error(b"time,provider\n"), Some((CORRUPT_STATE, ErrorKind::State)));
        assert_eq!(get_error(&saved[..saved.len() - 1]), Some((CORRUPT_STATE, ErrorKind::State)));
        assert_eq!(get_error(&[MAGIC, &[VERSION + 1]].concat()), Some((UNSUPPORTED_STATE_VERSION, ErrorKind::State)));
    }
}

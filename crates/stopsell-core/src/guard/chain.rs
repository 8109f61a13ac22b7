//! Runs the guards of one rule set in evaluation order.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::provider_index::{ProviderIndex, ProviderOverride, SavedProviderIndex};
use super::traits::{BlockedCall, BlockedKey, BlocklistView, CompletedCall, Guard, GuardContext, ScopedKey, Verdict};
use super::{CallAnnotations, Decision, GuardSummary, Guards};
use crate::call::{CallResult, ResolvedKey, SampleStatus};
use crate::columns::{CellAccessor, ColumnRegistry};
use crate::error::Result;
use crate::units::Time;

/// An ordered list of guards. Its methods take `keys`, which has one slot for each guard that keeps state by key.
pub(crate) struct GuardChain {
    guards: Vec<RunningGuard>,
    key_slot_count: usize,
    /// Shared by the guards that depend on a hotel's other providers.
    provider_index: Option<ProviderIndex>,
    /// Whether [`Self::restore`] found no state for `provider_index`.
    is_index_unrestored: bool,
}

struct RunningGuard {
    name: &'static str,
    key_slot: Option<usize>,
    state: Box<dyn Guard>,
    /// Whether [`GuardChain::restore`] found no state for a guard that has one.
    is_unrestored: bool,
}

impl RunningGuard {
    #[inline]
    fn get_key(&self, keys: &[ResolvedKey]) -> Option<usize> {
        keys[self.key_slot?].key()
    }
}

/// The stored format of a [`GuardChain`].
#[derive(Serialize, Deserialize)]
pub(crate) struct SavedGuards<'a> {
    #[serde(borrow)]
    pub provider_index: Option<SavedProviderIndex<'a>>,
    pub guards: Vec<SavedGuard<'a>>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SavedGuard<'a> {
    pub name: &'a str,
    #[serde(borrow)]
    pub state: Cow<'a, [u8]>,
}

impl GuardChain {
    pub fn new(guards: &Guards, context: &GuardContext<'_>, columns: &mut ColumnRegistry) -> Self {
        let mut configs: Vec<_> = guards.iter().collect();
        configs.sort_by_key(|config| config.is_sampler());
        let hotel_columns = configs.iter().find_map(|config| config.get_hotel_columns());
        let provider_index = hotel_columns.map(|(names, usage)| ProviderIndex::new(names, usage, columns));
        let mut chain = Self { guards: Vec::new(), key_slot_count: 0, is_index_unrestored: false, provider_index };
        for config in configs {
            let state = config.start(context, columns);
            let key_slot = state.key_count().map(|_| chain.key_slot_count);
            chain.key_slot_count += usize::from(key_slot.is_some());
            chain.guards.push(RunningGuard { name: config.name(), key_slot, state, is_unrestored: false });
        }
        chain
    }

    #[inline]
    pub fn key_slot_count(&self) -> usize {
        self.key_slot_count
    }

    #[inline]
    fn iter_keyed(&self) -> impl Iterator<Item = &RunningGuard> {
        self.guards.iter().filter(|guard| guard.key_slot.is_some())
    }

    #[inline]
    fn iter_keyed_mut(&mut self) -> impl Iterator<Item = &mut RunningGuard> {
        self.guards.iter_mut().filter(|guard| guard.key_slot.is_some())
    }

    /// For each key slot, the slot of the same guard in `previous`.
    pub fn match_key_slots(&self, previous: &Self) -> impl Iterator<Item = Option<usize>> {
        self.iter_keyed().map(|guard| previous.guards.iter().find(|candidate| candidate.name == guard.name)?.key_slot)
    }

    pub fn resolve_keys(&mut self, time: Time, cells: &impl CellAccessor, keys: &mut [ResolvedKey]) {
        for (guard, resolved_key) in self.iter_keyed_mut().zip(keys) {
            let key = guard.state.resolve_key(cells).unwrap_or(ResolvedKey::OUT_OF_SCOPE.key);
            *resolved_key = ResolvedKey { key, ..ResolvedKey::OUT_OF_SCOPE };
        }
        if let Some(provider_index) = &mut self.provider_index {
            provider_index.record_call(time, cells);
        }
    }

    /// For each key slot, the guard's number of keys and a function that prefetches some of them.
    pub fn iter_prefetchers(&self) -> impl Iterator<Item = (usize, impl Fn(&[u32]))> {
        self.iter_keyed()
            .map(|guard| (guard.state.key_count().unwrap_or(0), |keys: &[u32]| guard.state.prefetch_keys(keys)))
    }

    #[inline]
    pub fn advance_clock(&mut self, time: Time) {
        self.iter_keyed_mut().for_each(|guard| guard.state.advance_clock(time));
    }

    /// Computes [`BlockedCall::has_alternative_provider`]. `is_allowed` evaluates the rules at another provider.
    pub fn has_alternative_provider<Cells: CellAccessor>(
        &mut self,
        time: Time,
        cells: &Cells,
        is_allowed: impl FnMut(&ProviderOverride<'_, Cells>) -> bool,
    ) -> bool {
        self.provider_index.as_mut().is_some_and(|index| index.has_alternative_provider(time, cells, is_allowed))
    }

    /// Must precede [`Self::decide_call`], and must also receive the calls that no rule blocks.
    #[inline]
    pub fn observe_call(
        &mut self,
        time: Time,
        cells: &impl CellAccessor,
        keys: &[ResolvedKey],
        annotations: &mut CallAnnotations,
    ) {
        for guard in &mut self.guards {
            if let Some(key) = guard.get_key(keys) {
                guard.state.observe_call(time, cells, key, annotations);
            }
        }
    }

    #[inline]
    pub fn decide_call(
        &mut self,
        call: &BlockedCall<'_>,
        keys: &[ResolvedKey],
        annotations: &mut CallAnnotations,
    ) -> Decision {
        let mut first_verdict = None;
        for guard in &mut self.guards {
            let key = guard.get_key(keys);
            first_verdict = first_verdict.or(guard.state.decide_call(call, key, annotations));
        }
        let verdict = match (call.sample_status, first_verdict) {
            (SampleStatus::Sampled, _) => Verdict::allow(Decision::LetThrough),
            (SampleStatus::Blocked { .. }, _) => Verdict::BLOCKED,
            (_, Some(verdict)) => verdict,
            (SampleStatus::Listed { weight }, None) => {
                Verdict { decision: Decision::LetThrough, blocked_call_weight: weight }
            }
            (SampleStatus::Expected { count }, None) => {
                Verdict { decision: Decision::Blocked, blocked_call_weight: count }
            }
            (_, None) => Verdict::BLOCKED,
        };
        for guard in &mut self.guards {
            if let Some(key) = guard.get_key(keys) {
                guard.state.observe_verdict(call, key, annotations, verdict);
            }
        }
        verdict.decision
    }

    #[inline]
    pub fn observe_result(
        &mut self,
        start_time: Time,
        annotations: &CallAnnotations,
        result: &CallResult,
        keys: &[ResolvedKey],
        clock: Time,
    ) {
        for guard in &mut self.guards {
            if let Some(key) = guard.get_key(keys) {
                guard.state.observe_result(&CompletedCall { start_time, annotations, result }, key, clock);
            }
        }
    }

    pub fn is_kept_on_blocklist(&mut self, key: &BlockedKey<'_>) -> bool {
        self.guards.iter_mut().all(|guard| guard.state.is_kept_on_blocklist(key))
    }

    pub fn summarize_blocklist(&mut self, time: Time, keys: &[ScopedKey<'_>]) -> GuardSummary {
        let blocklist = BlocklistView { time, keys, provider_index: self.provider_index.as_ref() };
        let mut summary = GuardSummary::default();
        self.guards.iter_mut().for_each(|guard| guard.state.summarize_blocklist(&blocklist, &mut summary));
        summary
    }

    pub fn save(&self) -> SavedGuards<'_> {
        let save_guard =
            |guard: &RunningGuard| Some(SavedGuard { name: guard.name, state: guard.state.save()?.into() });
        SavedGuards {
            provider_index: self.provider_index.as_ref().map(ProviderIndex::save),
            guards: self.guards.iter().filter_map(save_guard).collect(),
        }
    }

    /// Loads saved state into a new chain. The state of a guard that is no longer set is dropped.
    pub fn restore(&mut self, saved: SavedGuards<'_>) -> Result<()> {
        if let Some(provider_index) = &mut self.provider_index {
            self.is_index_unrestored =
                !saved.provider_index.is_some_and(|saved_index| provider_index.restore(saved_index));
        }
        for guard in &mut self.guards {
            match saved.guards.iter().find(|saved_guard| saved_guard.name == guard.name) {
                Some(saved_guard) => guard.state.restore(&saved_guard.state)?,
                None => guard.is_unrestored = guard.state.save().is_some(),
            }
        }
        Ok(())
    }

    pub fn is_fully_restored(&self) -> bool {
        !self.is_index_unrestored && self.guards.iter().all(|guard| !guard.is_unrestored)
    }

    /// Takes the state that [`Self::restore`] did not find from `source`, a chain of the same guards.
    pub fn replace_unrestored(&mut self, source: Self) {
        if self.is_index_unrestored {
            self.provider_index = source.provider_index;
        }
        for (guard, source_guard) in self.guards.iter_mut().zip(source.guards).filter(|(guard, _)| guard.is_unrestored)
        {
            *guard = source_guard;
        }
    }
}

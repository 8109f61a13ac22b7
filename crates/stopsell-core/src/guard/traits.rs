//! The two traits that a guard implements, and their arguments.

use std::sync::Arc;

use super::provider_index::ProviderIndex;
use super::{CallAnnotations, Decision, GuardSummary};
use crate::call::{CallResult, SampleStatus};
use crate::columns::{CellAccessor, ColumnRegistry, ColumnUsage};
use crate::error::Result;
use crate::parse::is_same_column_name;
use crate::rule::BlockingRule;
use crate::units::Time;

/// The settings of one guard.
pub(super) trait GuardConfig {
    /// The guard's YAML key, which also identifies its saved state.
    fn name(&self) -> &'static str;

    /// Rejects settings that are out of range.
    fn validate(&self) -> Result<()>;

    /// What the guard does, as a phrase that completes "It …".
    fn describe(&self) -> String;

    /// The columns that the log must have, besides the provider.
    fn list_required_columns(&self) -> Vec<String> {
        Vec::new()
    }

    /// How a log may be split, if the guard's decision about one call depends on other calls.
    fn get_partition(&self) -> Option<GuardPartition> {
        None
    }

    /// Whether the guard allows a random sample of the blocked calls. It is then evaluated after all other guards, so
    /// that it samples only calls that would really be blocked.
    fn is_sampler(&self) -> bool {
        false
    }

    /// The columns that identify a hotel, if the guard reads [`BlockedCall::has_alternative_provider`]. All guards
    /// share one [`ProviderIndex`], which has the columns of the first guard that returns any.
    fn get_hotel_columns(&self) -> Option<(Vec<String>, ColumnUsage)> {
        None
    }

    /// Creates the guard's initial state, and registers the columns that it reads.
    fn start(&self, context: &GuardContext<'_>, columns: &mut ColumnRegistry) -> Box<dyn Guard>;
}

/// The runtime state of one guard. Calls arrive in time order, and their order within one timestamp must not affect any
/// decision.
pub(super) trait Guard: Send {
    /// Returns a verdict to allow a call that a rule blocked. Every guard is asked, and the first verdict applies.
    /// `key` is from [`Self::resolve_key`].
    fn decide_call(
        &mut self,
        call: &BlockedCall<'_>,
        key: Option<usize>,
        annotations: &mut CallAnnotations,
    ) -> Option<Verdict>;

    /// The number of keys, if the guard keeps state by key. Only a guard that returns `Some` receives the six calls
    /// below, so other guards add no cost to a call that no rule blocks.
    fn key_count(&self) -> Option<usize> {
        None
    }

    /// Returns the index of a call's key, adding the key if it is new.
    fn resolve_key(&mut self, _cells: &dyn CellAccessor) -> Option<u32> {
        None
    }

    /// Loads the state of `keys` into the CPU cache. It must change nothing.
    fn prefetch_keys(&self, _keys: &[u32]) {}

    /// Receives every call before it is decided, whether or not a rule blocks it.
    fn observe_call(
        &mut self,
        _time: Time,
        _cells: &dyn CellAccessor,
        _key: usize,
        _annotations: &mut CallAnnotations,
    ) {
    }

    /// Receives the verdict that applied to a call, after every guard's [`Self::decide_call`].
    fn observe_verdict(
        &mut self,
        _call: &BlockedCall<'_>,
        _key: usize,
        _annotations: &CallAnnotations,
        _verdict: Verdict,
    ) {
    }

    /// Receives the result of any call that was made. It must not take effect before `clock`.
    fn observe_result(&mut self, _call: &CompletedCall<'_>, _key: usize, _clock: Time) {}

    /// Applies the results that are due before `time`.
    fn advance_clock(&mut self, _time: Time) {}

    /// Whether a key that a rule blocks stays on a blocklist.
    fn is_kept_on_blocklist(&mut self, _key: &BlockedKey<'_>) -> bool {
        true
    }

    /// Fills in the guard's part of the summary of a blocklist.
    fn summarize_blocklist(&mut self, _blocklist: &BlocklistView<'_>, _summary: &mut GuardSummary) {}

    /// The guard's state, or `None` if it has none.
    fn save(&self) -> Option<Vec<u8>> {
        None
    }

    /// Loads the result of [`Self::save`] into a new guard. Every key must get the index that it had.
    fn restore(&mut self, _saved: &[u8]) -> Result<()> {
        Ok(())
    }
}

/// A guard's constraint on splitting a log.
#[derive(Debug)]
pub struct GuardPartition {
    /// Calls that differ in any of these columns are independent. With no columns, the log cannot be split.
    pub columns: Vec<String>,
    /// The explanation for users when this constraint leaves no column to shard by.
    pub reason: &'static str,
}

/// The parts of its rule set that a guard may depend on.
pub(crate) struct GuardContext<'a> {
    pub rules: &'a [Arc<dyn BlockingRule>],
}

/// A call that at least one rule blocks, or that was inside a block in production.
pub(crate) struct BlockedCall<'a> {
    pub time: Time,
    pub cells: &'a dyn CellAccessor,
    pub sample_status: SampleStatus,
    /// Whether the rules would allow the call at another provider of its hotel. It is false unless a guard implements
    /// [`GuardConfig::get_hotel_columns`].
    pub has_alternative_provider: bool,
    /// Returns the highest failure probability among the blocking rules that have a model.
    pub estimate_risk: &'a dyn Fn() -> Option<f64>,
}

/// The guards' answer for a [`BlockedCall`].
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Verdict {
    pub decision: Decision,
    /// The number of blocked calls that this call represents: usually 1 if it is blocked, and 0 if it is allowed.
    pub blocked_call_weight: f64,
}

impl Verdict {
    pub const BLOCKED: Self = Self { decision: Decision::Blocked, blocked_call_weight: 1.0 };

    /// Allows a call that represents no blocked call.
    pub fn allow(decision: Decision) -> Self {
        Self { decision, blocked_call_weight: 0.0 }
    }
}

/// A call that was made and has ended.
pub(super) struct CompletedCall<'a> {
    pub start_time: Time,
    pub annotations: &'a CallAnnotations,
    pub result: &'a CallResult,
}

/// A rule's key, with the columns of the rule's scope.
#[derive(Clone, Copy)]
pub(crate) struct ScopedKey<'a> {
    pub scope: &'a [String],
    pub values: &'a [String],
}

impl<'a> ScopedKey<'a> {
    /// The key's value in `column`, if the scope has that column.
    pub(super) fn find_value(self, column: &str) -> Option<&'a str> {
        let index = self.scope.iter().position(|scope_column| is_same_column_name(scope_column, column))?;
        Some(&self.values[index])
    }
}

/// A key that a rule blocks at `time`.
pub(crate) struct BlockedKey<'a> {
    pub time: Time,
    pub key: ScopedKey<'a>,
    /// Returns the key's failure probability, if the rule has a model.
    pub estimate_risk: &'a dyn Fn() -> Option<f64>,
}

/// The keys that are blocked at `time`.
pub(super) struct BlocklistView<'a> {
    pub time: Time,
    pub keys: &'a [ScopedKey<'a>],
    pub provider_index: Option<&'a ProviderIndex>,
}

//! The facts about one call that the engine, its drivers and the guards exchange.

use crate::rule::Fingerprints;
use crate::units::{Span, Time};

/// A call's key in one rule or guard. It depends only on the call's cells, so a driver may cache it.
#[derive(Debug, Clone, Copy)]
pub struct ResolvedKey {
    pub(crate) key: u32,
    /// Whether the call's outcome passes the rule's `learn_from` and `ignore` filters.
    pub is_evidence: bool,
    pub(crate) error_class: Option<u8>,
    pub(crate) fingerprints: Fingerprints,
}

impl ResolvedKey {
    /// For a call that a rule's filters exclude, or that has an empty cell in the rule's scope.
    pub const OUT_OF_SCOPE: Self =
        Self { key: u32::MAX, is_evidence: false, error_class: None, fingerprints: Fingerprints::NONE };

    /// The index of the key, or `None` if the call is out of scope.
    #[inline]
    pub fn key(self) -> Option<usize> {
        (self.key != Self::OUT_OF_SCOPE.key).then_some(self.key as usize)
    }
}

/// What production did with a call, as far as the driver knows. A known action overrides the engine's own decision.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum SampleStatus {
    /// The engine decides the call, which represents only itself.
    NotSampled,
    /// The log was recorded behind the rule set, so the call was sampled if the set blocks it.
    SampledIfBlocked,
    /// Production made the call outside its blocks, so the call cost no budget.
    Allowed,
    /// Production recorded the call as sampled. The calls that it blocked are recorded too.
    Sampled,
    /// Production recorded the call as blocked. `revenue` is what its success would have earned, if that is known.
    Blocked { revenue: Option<i64> },
    /// Production made the call while its key was on an enforced blocklist. Unless `keep_open` allowed it, the call was
    /// sampled, and represents `weight` blocked calls.
    Listed { weight: f64 },
    /// The expected number of such calls that a blocklist blocked, unless `keep_open` allowed them. They have no result.
    Expected { count: f64 },
}

impl SampleStatus {
    /// Whether production had a block on the call, whatever the rules' state in this engine.
    #[inline]
    pub fn is_inside_block(self) -> bool {
        !matches!(self, Self::NotSampled | Self::SampledIfBlocked | Self::Allowed)
    }
}

/// How a call ended.
#[derive(Debug, Clone, Copy)]
pub struct CallResult {
    /// When the outcome became known, before any rule's `delay`.
    pub end_time: Time,
    pub latency: Span,
    pub is_error: bool,
    /// In millionths of the currency.
    pub revenue: i64,
}

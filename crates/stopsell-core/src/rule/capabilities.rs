//! The properties that a rule declares, so that no other code needs to know its kind.

use crate::units::Span;

/// The properties of a rule that replays, data checks and jobs depend on. The default declares none of them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Capabilities {
    /// Whether outcomes affect the rule's decisions, so that latency and a late log matter.
    pub learns_from_outcomes: bool,
    /// Whether the rule blocks exactly its [listed keys](super::BlockingRule::listed_keys), so that no other row needs
    /// to be replayed.
    pub blocks_only_listed_keys: bool,
    /// Whether each block starts with an outcome and has a scheduled end. A replay then finds the rule's blocks even
    /// in a log that omits the calls that they covered.
    pub has_timed_blocks: bool,
    /// The duration of a key's first block, if every block is an interval that is fixed when it starts and covers all
    /// of the key's calls.
    pub base_block_duration: Option<Span>,
    /// Whether the rule counts consecutive errors, so that the order of outcomes with equal timestamps matters.
    pub depends_on_streaks: bool,
    /// Whether the rule has settings for slow calls, which need `log.latency`.
    pub requires_latency: bool,
    /// Whether the rule's state changes on a timer, with no call or outcome.
    pub has_timers: bool,
    /// Whether the rule's settings turn it off, so that it blocks nothing.
    pub is_disabled: bool,
    /// Whether each key's state can be saved and rebuilt alone, even though the rule's partition is wider than a key.
    pub has_separable_keys: bool,
    /// The setting that makes the rule's keys depend on each other, if one does. Errors about sharding name it.
    pub cross_key_setting: Option<&'static str>,
}

impl Capabilities {
    /// The properties that every circuit breaker has.
    pub(super) fn for_breaker(is_disabled: bool) -> Self {
        Self { learns_from_outcomes: !is_disabled, has_timed_blocks: true, is_disabled, ..Self::default() }
    }
}

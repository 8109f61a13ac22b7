//! The [`RuleState`] trait, and the values that it exchanges with the engine.

use serde::{Deserialize, Serialize};

use crate::error::{CORRUPT_STATE, Context, ErrorKind, Result, ResultExt};
use crate::units::{Span, Time};

/// The mutable state of a rule during one replay. Its methods are called in time order.
pub trait RuleState: Send {
    /// Adds a key, given as its value in each scope column. Keys are indexed from 0 in the order added, and that order
    /// must not affect any decision.
    fn add_key(&mut self, values: &[&str]);

    /// Whether this rule allows the attempt. Another rule of the set may still block it.
    fn allows(&mut self, attempt: &Attempt, started: &mut Vec<Block>) -> bool;

    /// The result of [`Self::allows`], with no side effects.
    fn would_allow(&self, attempt: &Attempt) -> bool {
        !self.status(attempt.key, attempt.time - 1).blocked
    }

    /// Called when every rule of the set has allowed the attempt.
    fn went(&mut self, _attempt: &Attempt) {}

    /// Called when outcomes become known.
    fn learn(&mut self, _batch: &Batch<'_>, _started: &mut Vec<Block>) {}

    /// Called after the last batch of the instant `now`. A rule that compares its keys with each other acts here.
    fn settle(&mut self, _now: Time, _started: &mut Vec<Block>) {}

    /// When to call [`Self::fire_timer`], or `Time::MAX` for never. It needs
    /// [`Capabilities::has_timers`](super::Capabilities::has_timers).
    #[doc(hidden)]
    fn next_timer(&self) -> Time {
        Time::MAX
    }

    /// Called at [`Self::next_timer`], before the attempts and batches of that instant. It must advance the timer.
    #[doc(hidden)]
    fn fire_timer(&mut self, _now: Time, _started: &mut Vec<Block>) {}

    /// The blocks of the key that a limit of the rule has prevented so far, as a sentence. `explain` prints it.
    fn describe_suppressed_blocks(&self, _key: usize) -> Option<String> {
        None
    }

    /// Whether the key is blocked just after `now`, with the reason.
    fn status(&self, key: usize, now: Time) -> Status;

    /// The estimated probability that the attempt fails, if the rule has a model. A budget guard keeps the blocks with
    /// the highest risk.
    fn risk(&self, _attempt: &Attempt) -> Option<f64> {
        None
    }

    /// The feature vector of the attempt, on which `tune` fits the rule's model.
    #[doc(hidden)]
    fn features(&self, _attempt: &Attempt) -> Option<Vec<f32>> {
        None
    }

    /// Loads the state of `keys` into the CPU cache before their attempts are decided, so that the cache misses
    /// overlap. It must have no side effects.
    #[doc(hidden)]
    fn prefetch(&self, _keys: &[u32]) {}

    /// Whether discarding the key's state at `now` would change no later decision. An idle key is not saved.
    fn is_idle(&self, _key: usize, _now: Time) -> bool {
        false
    }

    /// When the oldest outcome that still affects the key became known: `Time::MAX` if none does, and `None` if that is
    /// unknown. After an edit, a job rebuilds the key from its export if the export goes back that far.
    fn get_evidence_start(&self, _key: usize, _now: Time) -> Option<Time> {
        None
    }

    /// Serializes the state of `keys`, in that order. `None` if the rule does not support saving.
    fn save(&self, _keys: &[usize]) -> Option<Vec<u8>> {
        None
    }

    /// Loads the output of [`Self::save`]. Exactly the saved keys have been added, in the same order.
    fn restore(&mut self, _saved: &[u8]) -> Result<()> {
        Ok(())
    }

    /// Called after [`Self::restore`] if the state may have been saved with other settings, to repair what they make
    /// inconsistent.
    fn migrate(&mut self) {}
}

/// A transaction before it is made. It has no outcome, so no rule can use one by mistake.
#[derive(Debug, Clone, Copy)]
pub struct Attempt {
    /// The index of its key.
    pub key: usize,
    /// Its start time.
    pub time: Time,
    /// Its value in the rule's [score column](super::BlockingRule::score_column), or NaN.
    pub score: f64,
}

/// The outcomes of one key that are delivered to a rule at one instant.
#[derive(Debug, Clone, Copy)]
pub struct Batch<'a> {
    /// The index of the key.
    pub key: usize,
    /// The delivery time.
    pub now: Time,
    /// The evidence, in the order in which it became known.
    pub outcomes: &'a [Outcome],
    /// The number of other completed calls, whose outcomes are not evidence for this rule.
    pub skipped: u32,
}

/// The result of a transaction.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Outcome {
    /// The time at which it became known to this rule.
    pub known: Time,
    /// Whether the transaction failed.
    pub error: bool,
    /// The duration of the call.
    pub latency: Span,
    /// The revenue, in millionths of the currency. It is 0 for an error.
    pub revenue: i64,
    /// Its values in the rule's [fingerprinted columns](super::BlockingRule::fingerprinted_columns).
    pub fingerprints: Fingerprints,
    /// The index of its outcome value in the rule's [error classes](super::BlockingRule::error_classes).
    pub class: Option<u8>,
}

pub(super) const MAX_FINGERPRINTED_COLUMNS: usize = 2;

/// A hash of a transaction's value in each fingerprinted column. It is the same on every platform and in every run.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Fingerprints(pub [u32; MAX_FINGERPRINTED_COLUMNS]);

impl Fingerprints {
    /// The fingerprint of an empty cell. No value hashes to it.
    pub const EMPTY_CELL: u32 = 0;
    pub(crate) const NONE: Self = Self([Self::EMPTY_CELL; MAX_FINGERPRINTED_COLUMNS]);

    /// Hashes one value for each fingerprinted column.
    pub fn from_values<'a>(values: impl Iterator<Item = &'a str>) -> Self {
        let mut fingerprints = Self::NONE;
        for (fingerprint, value) in fingerprints.0.iter_mut().zip(values).filter(|(_, value)| !value.is_empty()) {
            *fingerprint = (xxhash_rust::xxh3::xxh3_64(value.as_bytes()) as u32).max(Self::EMPTY_CELL + 1);
        }
        fingerprints
    }
}

/// The start of a block, with its cause.
#[derive(Debug, Clone, Copy)]
pub struct Block {
    /// The index of the key.
    pub key: usize,
    /// The start time.
    pub start: Time,
    /// The end time, if it is known at the start.
    pub end: Option<Time>,
    /// A short label for the cause.
    pub cause: &'static str,
    /// The number of errors in the evidence that started the block.
    pub errors: u64,
    /// The number of outcomes in that evidence.
    pub outcomes: u64,
}

impl Block {
    /// A block that starts at a blocked attempt, and has no known end.
    pub fn from_attempt(attempt: &Attempt, cause: &'static str) -> Self {
        Self { key: attempt.key, start: attempt.time, end: None, cause, errors: 0, outcomes: 0 }
    }
}

/// Whether a key is blocked, and why.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Status {
    /// Whether an attempt would be blocked.
    pub blocked: bool,
    /// The end of the block if no more evidence arrives. `None` if time alone does not end it.
    pub until: Option<Time>,
    /// The reason, as a sentence.
    pub why: String,
}

impl Status {
    /// The status of a key that is not blocked.
    pub fn allowed(why: impl Into<String>) -> Self {
        Self { blocked: false, until: None, why: why.into() }
    }

    /// The status of a blocked key.
    pub fn blocked(until: Option<Time>, why: impl Into<String>) -> Self {
        Self { blocked: true, until, why: why.into() }
    }
}

/// Encodes state with postcard. The encoding follows the order of each struct's fields, which is therefore a stored
/// format.
pub fn serialize_state(state: &impl Serialize) -> Vec<u8> {
    postcard::to_vec(state).expect("state has no sequence of unknown length")
}

/// Decodes the output of [`serialize_state`].
pub fn deserialize_state<'a, State: Deserialize<'a>>(saved: &'a [u8]) -> Result<State> {
    Ok(deserialize_state_prefix(saved)?.0)
}

/// Decodes state from the start of `saved`, and also returns the remaining bytes.
#[doc(hidden)]
pub fn deserialize_state_prefix<'a, State: Deserialize<'a>>(saved: &'a [u8]) -> Result<(State, &'a [u8])> {
    postcard::take_from_bytes(saved)
        .context(CORRUPT_STATE, "the saved state is corrupt")
        .with_default_kind(ErrorKind::State)
}

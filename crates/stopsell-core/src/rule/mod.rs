//! Blocking rules: the [`BlockingRule`] trait, and the registry of rule kinds.
//!
//! A [`BlockingRule`] holds settings, and reads no file and no clock. It starts a [`RuleState`], which decides each
//! [`Attempt`] and receives each [`Batch`] of outcomes when they become known.
//!
//! A rule kind is a directory with its `config`, `rule`, `state` and `search`. It implements [`kind::RuleKind`], and
//! has one line in the registry below. No code outside its directory depends on which kind a rule is.

mod breaker;
mod capabilities;
pub mod kind;
mod period_limited;
mod schedule;
pub mod search;
pub mod spec;
mod state;
mod wiring;

mod always;
mod envoy;
mod gobreaker;
mod learned;
mod nginx;
mod opossum;
mod polly;
mod resilience4j;
mod score;
pub mod threshold;

// Messages list the kinds, and `tune` searches them, in this order.
kind::register_kinds! {
    threshold::ThresholdSpec,
    always::AlwaysSpec,
    learned::LearnedSpec,
    score::ScoreSpec,
    resilience4j::Resilience4jSpec,
    nginx::NginxSpec,
    envoy::EnvoySpec,
    polly::PollySpec,
    gobreaker::GobreakerSpec,
    opossum::OpossumSpec,
}

use serde_json::Value;

pub use self::always::AlwaysRule;
pub use self::capabilities::Capabilities;
pub use self::kind::Kind;
pub use self::learned::LearnedRule;
pub use self::period_limited::PeriodLimitedRule;
pub use self::resilience4j::{Resilience4jRule, SlidingWindow, WaitGrowth};
pub use self::schedule::{DailyWindow, Schedule, Weekday};
pub use self::score::ScoreRule;
use self::search::RuleFeature;
use self::state::MAX_FINGERPRINTED_COLUMNS;
pub use self::state::{
    Attempt, Batch, Block, Fingerprints, Outcome, RuleState, Status, deserialize_state, deserialize_state_prefix,
    serialize_state,
};
pub use self::threshold::{
    Backoff, Distinct, MaxBlocked, ProviderHotelRule, ProviderRule, Recovery, ThresholdRule, TimesUsual, Trigger,
};
pub use self::wiring::Wiring;
use crate::error::Result;
pub use crate::filter::Filter;
use crate::units::{Period, Span};

/// The settings of a rule that decides which transactions to block.
pub trait BlockingRule: Send + Sync {
    /// The rule's key columns and filters, and the schedule on which it receives outcomes.
    fn wiring(&self) -> &Wiring;

    /// The rule's behaviour, as a phrase that starts with "blocks".
    fn describe(&self) -> String;

    /// Creates a state with no keys and no evidence.
    fn start(&self) -> Box<dyn RuleState + '_>;

    /// Rejects settings that are out of range. The wiring is validated separately.
    fn validate(&self) -> Result<()> {
        Ok(())
    }

    /// The scope columns that split a log into independent partitions. A rule that pools evidence across keys returns a
    /// subset of its scope. A stateless rule returns `None`, which permits any partitioning.
    fn partition(&self) -> Option<&[String]> {
        Some(&self.wiring().scope)
    }

    /// The numeric column that supplies [`Attempt::score`].
    fn score_column(&self) -> Option<&str> {
        None
    }

    /// The columns, at most two, that supply [`Outcome::fingerprints`].
    fn fingerprinted_columns(&self) -> Vec<&str> {
        Vec::new()
    }

    /// The outcome values that [`Outcome::class`] indexes.
    fn error_classes(&self) -> Vec<&str> {
        Vec::new()
    }

    /// The latency at which a call times out. The rule then receives an error, and never the call's own outcome.
    fn call_timeout(&self) -> Option<Span> {
        None
    }

    /// The settings that determine the rule's decisions, apart from its wiring. Saved state identifies the rule by a
    /// fingerprint of them, so their keys and units must stay the same between releases. With `None`,
    /// [`Self::describe`] is used.
    fn config(&self) -> Option<Value> {
        None
    }

    /// The settings that determine the layout of the [saved state](RuleState::save). State is restored only to a rule
    /// that returns the same text. By default, a change to any setting resets the state.
    fn state_layout(&self) -> String {
        self.config().map_or_else(|| self.describe(), |config| config.to_string())
    }

    /// The keys that the rule may block even if they are absent from the log.
    fn listed_keys(&self) -> &[Vec<String>] {
        &[]
    }

    /// Whether the rule may block a key that has no history, which a blocklist cannot express.
    fn judges_new_keys(&self) -> bool {
        false
    }

    /// The period of the training data. Metrics on that period are in-sample, and therefore optimistic.
    fn fitted_on(&self) -> Option<Period> {
        None
    }

    /// The properties that replays, data checks and jobs depend on. By default a rule learns from outcomes, unless it
    /// has no [partition](Self::partition) or has [listed keys](Self::listed_keys).
    fn capabilities(&self) -> Capabilities {
        let learns_from_outcomes = self.partition().is_some() && self.listed_keys().is_empty();
        Capabilities { learns_from_outcomes, ..Capabilities::default() }
    }

    /// The rule's settings in a few words, for a table cell.
    fn summarize(&self) -> String {
        self.describe()
    }

    /// The optional features that the rule uses. `tune` reports the gain from each feature of its recommendation.
    #[doc(hidden)]
    fn list_search_features(&self) -> Vec<RuleFeature> {
        Vec::new()
    }

    /// A threshold rule that makes exactly the same decisions, if there is one. The lazy replay path runs it instead of
    /// this rule, and skips most rows. Nothing else may call this: other code reads [`Self::capabilities`].
    #[doc(hidden)]
    fn lazy_equivalent(&self) -> Option<&ThresholdRule> {
        None
    }
}

#[cfg(test)]
mod testing;

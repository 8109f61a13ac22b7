//! The lazy path for sets of threshold rules, which gives the engine's results while visiting few rows.
//!
//! It relies on three facts. Only an error can trip a threshold rule, and errors are rare. The rows that a block covers
//! are known when it starts. Blocked rows are rare, so most windows are the same as without any rule.
//!
//! The first phase runs once for each partition, and all candidates share it ([`plan`], [`prepare`]):
//!
//! 1. Sort each rule's *traffic*, the rows in its scope, by key and start time ([`order`]). A block covers one range.
//! 2. Sort its *evidence*, the outcomes that it learns from, by key and end time ([`evidence`]). A window is one range.
//! 3. List the *checkpoints*, the delivery batches that contain an error, and find the start of each one's window.
//!
//! In the second phase, each candidate scans the checkpoints. A blocked call has no outcome, so its position in the
//! evidence is marked as *hidden*, and ([`evaluate`]):
//!
//! ```text
//! counts(window) = cursor(window.end) - cursor(window.start) - hidden outcomes in the window
//! ```
//!
//! The keys of a single rule are independent, so [`single_rule`] scans one key at a time and skips to the next window
//! that trips. Several rules hide outcomes from each other, so [`multi_rule`] scans all checkpoints in time order.
//! A budget guard couples all partitions, so [`guarded`] scans them together.

pub mod arrivals;
mod blocked_range;
mod evaluate;
mod evidence;
pub mod guarded;
pub mod multi_rule;
mod order;
pub mod plan;
pub mod prepare;
pub mod single_rule;

use stopsell_core::rule::ThresholdRule;
use stopsell_core::rule_set::RuleSet;

/// Why a rule set takes the engine path.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum EngineReason {
    /// A rule is not equivalent to a threshold rule.
    NoLazyEquivalent,
    /// A rule is active only in the windows of a schedule.
    Schedule,
    /// A guard asks the rules about calls that are not in the log.
    Guards,
    /// `max_blocked` can suppress a block, depending on the blocks of other keys.
    MaxBlocked,
    /// `last` can divide outcomes with equal times, and `distinct` needs to know which errors are in the window.
    DistinctWithLast,
    /// The lazy path would need too much memory.
    PartitionTooLarge,
    /// The log was recorded behind the rule set.
    LiveRuleSet,
    /// The caller needs block reasons or key statuses.
    Explanation,
}

/// The scan with which the lazy path replays a rule set.
pub enum LazyStrategy<'a> {
    SingleRule(&'a ThresholdRule),
    MultiRule(Vec<&'a ThresholdRule>),
    Guarded(Vec<&'a ThresholdRule>),
}

impl<'a> LazyStrategy<'a> {
    /// Unless the result is `Guarded`, the caller must apply any `let_through` to the rows that the blocks cover. The
    /// outcome of a sampled call is no evidence, so that guard changes no block.
    pub fn from_rule_set(rule_set: &'a RuleSet) -> Result<Self, EngineReason> {
        let rules: Option<Vec<_>> = rule_set.rules.iter().map(|rule| rule.lazy_equivalent()).collect();
        let rules = rules.ok_or(EngineReason::NoLazyEquivalent)?;
        if rules.iter().any(|rule| rule.wiring.schedule.is_some()) {
            return Err(EngineReason::Schedule);
        }
        if rule_set.guards.depends_on_other_providers() {
            return Err(EngineReason::Guards);
        }
        if rules.iter().any(|rule| rule.max_blocked.is_some()) {
            return Err(EngineReason::MaxBlocked);
        }
        if rules.iter().any(|rule| !rule.distinct.is_empty() && rule.trigger.last.is_some()) {
            return Err(EngineReason::DistinctWithLast);
        }
        Ok(match rules[..] {
            _ if rule_set.guards.has_non_sampling_guard() => Self::Guarded(rules),
            // The single-rule scan marks no outcome before a block's end as hidden, but `times_usual` reads those.
            // It also has no filter for `active`.
            [rule] if rule.times_usual.is_none() && rule.wiring.active.is_none() => Self::SingleRule(rule),
            _ => Self::MultiRule(rules),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RULE: &str = "{ scope: provider, when: { errors: 3, within: 10m }, block_for: 5m }";

    /// Returns whether the rule set takes the single-rule scan.
    fn choose_scan(yaml: &str) -> Result<bool, EngineReason> {
        let rule_set = RuleSet::parse(yaml, "test").unwrap();
        LazyStrategy::from_rule_set(&rule_set).map(|strategy| matches!(strategy, LazyStrategy::SingleRule(_)))
    }

    #[test]
    fn scan_depends_on_rule_count() {
        assert_eq!(choose_scan(&format!("rules: [{RULE}]")), Ok(true));
        assert_eq!(choose_scan(&format!("rules: [{RULE}, {}]", RULE.replace("5m", "9m"))), Ok(false));
    }

    #[test]
    fn only_a_guard_that_reads_other_providers_requires_engine() {
        let choose_guarded_scan = |guards: &str| choose_scan(&format!("rules: [{RULE}]\nguards: {{ {guards} }}"));
        assert_eq!(choose_guarded_scan("let_through: 10%"), Ok(true));
        assert_eq!(choose_guarded_scan("budget: { max: 1%, over: 1d }"), Ok(false));
        assert_eq!(choose_guarded_scan("keep_open: [hotel]"), Err(EngineReason::Guards));
    }
}

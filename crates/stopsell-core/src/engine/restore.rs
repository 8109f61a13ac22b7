//! Starts an engine from saved state, which may be that of different rules.

use std::fmt;

use super::fingerprint::compute_config_fingerprint;
use super::inherited_blocks::TimedBlock;
use super::predecessor::{Predecessor, find_predecessors};
use super::{Engine, StoredState};
use crate::columns::MatcherFactory;
use crate::error::Result;
use crate::format::quote_text;
use crate::rule_set::RuleSet;
use crate::units::Span;

/// What happened to the state of the named rule when saved state was restored or the rules were replaced.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum RestoreOutcome {
    /// The rule is unchanged, and has all of its state.
    Unchanged(String),
    /// Only the rule's name changed.
    Renamed(String),
    /// The rule's thresholds, timing or filters changed. It keeps its blocks, and the evidence that its window held.
    Migrated(String),
    /// The rule's kind changed, or a setting that its evidence depends on. It keeps only the blocks that have an end.
    Replaced(String),
    /// The rule starts with no state: it is new, it applies to other keys or calls, or it does not support saving.
    Reset(String),
    /// No rule of the set continues this saved rule.
    Dropped(String),
    /// The guards changed. Each that remains keeps its state.
    GuardsChanged,
}

impl fmt::Display for RestoreOutcome {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, description) = match self {
            Self::Unchanged(name) => (name, "kept its state"),
            Self::Renamed(name) => (name, "has a new name, and kept its state"),
            Self::Migrated(name) => (name, "has changed, and kept its blocks and its evidence"),
            Self::Replaced(name) => (name, "has changed, and kept its timed blocks but not its saved evidence"),
            Self::Reset(name) => (name, "has no compatible saved state, and starts with none"),
            Self::Dropped(name) => (name, "was removed or changed incompatibly, and its state was dropped"),
            Self::GuardsChanged => return formatter.write_str("the guards have changed"),
        };
        write!(formatter, "the rule {} {description}", quote_text(name))
    }
}

/// The result of [`Engine::restore`].
pub struct RestoredEngine {
    pub engine: Engine,
    /// One for each rule of the set, then one for each saved rule that was dropped, and then any for the guards.
    pub outcomes: Vec<RestoreOutcome>,
    /// One for each rule of the set.
    pub predecessors: Vec<Option<Predecessor>>,
    pub(super) changed_rules: Vec<ChangedRule>,
}

/// A rule that is new or changed.
pub(super) struct ChangedRule {
    pub index: usize,
    /// The maximum lag of the evidence in its state.
    pub previous_lag: Span,
    /// The blocks of its predecessor.
    pub blocks: Vec<TimedBlock>,
}

impl RestoredEngine {
    /// For each rule, the index of the saved rule whose keys and state it has.
    pub(super) fn list_state_sources(&self) -> Vec<Option<usize>> {
        let with_state =
            self.predecessors.iter().map(|predecessor| predecessor.as_ref().filter(|found| found.has_compatible_state));
        with_state.map(|predecessor| Some(predecessor?.index)).collect()
    }
}

impl Engine {
    /// Creates an engine for `rule_set`, with all of the state in `bytes` that still applies to its rules and guards.
    pub fn restore(rule_set: &RuleSet, matcher_factory: &dyn MatcherFactory, bytes: &[u8]) -> Result<RestoredEngine> {
        let (StoredState { engine: saved, context, .. }, _) = StoredState::decode(bytes)?;
        let mut engine = Self::new(rule_set, matcher_factory);
        engine.clock = saved.clock;
        let predecessors = find_predecessors(&engine.rules, rule_set, &saved.rules, matcher_factory);
        let (mut outcomes, mut changed_rules) = (Vec::new(), Vec::new());
        for (rule, predecessor) in engine.rules.iter_mut().zip(&predecessors) {
            let name = rule_set.get_rule_name(rule.index);
            let Some(predecessor) = predecessor else {
                outcomes.push(RestoreOutcome::Reset(name));
                changed_rules.push(ChangedRule { index: rule.index, previous_lag: 0, blocks: Vec::new() });
                continue;
            };
            let saved_rule = &saved.rules[predecessor.index];
            let is_intact = predecessor.is_unchanged && predecessor.has_compatible_state;
            // An edit of the filters alone leaves the state's blocks as they are. Version 2 has no fingerprint.
            let has_same_logic = predecessor.has_compatible_state
                && saved_rule.config_fingerprint == compute_config_fingerprint(rule.rule());
            if predecessor.has_compatible_state {
                rule.restore(saved_rule, Some(predecessor))?;
                if !has_same_logic {
                    rule.with_state(|state| state.migrate());
                }
            }
            let reorder_key = |block: &TimedBlock| TimedBlock {
                key: predecessor.reorder_key(&block.key).cloned().collect(),
                ..*block
            };
            let (previous_lag, blocks) = match context.rules.get(predecessor.index) {
                Some((lag, blocks)) => (*lag, blocks.iter().map(reorder_key).collect()),
                None if is_intact => (0, Vec::new()),
                None => (rule.get_max_lag(), rule.list_timed_blocks(saved.clock)),
            };
            blocks
                .iter()
                .filter(|block| block.is_inherited || !has_same_logic)
                .for_each(|block| rule.inherit_block(block));
            if !is_intact {
                changed_rules.push(ChangedRule { index: rule.index, previous_lag, blocks });
            }
            outcomes.push(match (is_intact, predecessor.has_compatible_state) {
                (true, _) if saved_rule.name == name => RestoreOutcome::Unchanged(name),
                (true, _) => RestoreOutcome::Renamed(name),
                (_, true) => RestoreOutcome::Migrated(name),
                _ if saved_rule.state.is_some() => RestoreOutcome::Replaced(name),
                _ => RestoreOutcome::Reset(name),
            });
        }
        for (index, saved_rule) in saved.rules.into_iter().enumerate() {
            if !predecessors.iter().flatten().any(|predecessor| predecessor.index == index) {
                outcomes.push(RestoreOutcome::Dropped(saved_rule.name));
            }
        }
        let guard_settings = rule_set.serialize_guards().to_string();
        if context.guard_settings.is_some_and(|saved_settings| saved_settings != guard_settings) {
            outcomes.push(RestoreOutcome::GuardsChanged);
        }
        engine.guards.restore(saved.guards)?;
        Ok(RestoredEngine { engine, outcomes, predecessors, changed_rules })
    }
}

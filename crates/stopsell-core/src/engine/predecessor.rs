//! Finds the saved rule that each rule of an edited set continues.

use std::cmp::Reverse;

use super::fingerprint::{RuleIdentity, compute_compatibility_key, compute_config_fingerprint};
use super::running_rule::RunningRule;
use super::snapshot::SavedRule;
use crate::columns::MatcherFactory;
use crate::filter::Filter;
use crate::parse::is_same_column_name;
use crate::rule_set::RuleSet;

/// A saved rule that has the same scope columns as a current rule, and applied to some of the same calls.
#[derive(Debug, Clone)]
pub struct Predecessor {
    /// Its index in the saved set.
    pub index: usize,
    /// For each column of the current scope, its index in the saved scope.
    column_indices: Vec<usize>,
    /// Whether the current rule can continue from its state. Otherwise it inherits only its blocks.
    pub(super) has_compatible_state: bool,
    pub(super) is_unchanged: bool,
}

impl Predecessor {
    /// Puts the values of a saved key in the order of the current scope.
    pub fn reorder_key<'a, T>(&'a self, values: &'a [T]) -> impl Iterator<Item = &'a T> {
        self.column_indices.iter().map(|index| &values[*index])
    }
}

/// Pairs the rules with saved rules, the most similar first, so that two rules of one scope do not swap their state.
pub(super) fn find_predecessors(
    rules: &[RunningRule],
    rule_set: &RuleSet,
    saved_rules: &[SavedRule<'_>],
    matcher_factory: &dyn MatcherFactory,
) -> Vec<Option<Predecessor>> {
    let saved_identities =
        Vec::from_iter(saved_rules.iter().map(|saved| RuleIdentity::parse(&saved.compatibility_key)));
    let mut pairs = Vec::new();
    for rule in rules {
        let (key, fingerprint) = (compute_compatibility_key(rule.rule()), compute_config_fingerprint(rule.rule()));
        let (identity, name) =
            (RuleIdentity::parse(&key).expect("the key is well-formed"), rule_set.get_rule_name(rule.index));
        for (index, (saved, saved_identity)) in saved_rules.iter().zip(&saved_identities).enumerate() {
            let Some(saved_identity) = saved_identity else { continue };
            let has_same_key = saved.compatibility_key == key;
            let overlaps = |left, right| has_same_key || may_overlap(left, right, matcher_factory);
            let Some(column_indices) = match_columns(&identity.scope, &saved_identity.scope)
                .filter(|_| overlaps(&identity.scope_filters, &saved_identity.scope_filters))
            else {
                continue;
            };
            let has_compatible_state = saved.state.is_some()
                && identity.layout == saved_identity.layout
                && overlaps(&identity.evidence_filters, &saved_identity.evidence_filters)
                && (column_indices.is_sorted() || rule.has_separable_keys());
            let has_same_config = saved.config_fingerprint.is_empty() || saved.config_fingerprint == fingerprint;
            let (is_unchanged, has_same_name) = (has_same_key && has_same_config, saved.name == name);
            // A default name can come from the rule's position, so it says less than a name that the user gave.
            let has_same_given_name = has_same_name && rule.wiring().name.is_some();
            let similarity =
                [is_unchanged, has_same_given_name, has_compatible_state, has_same_key, has_same_config, has_same_name];
            pairs.push((
                similarity,
                rule.index,
                Predecessor { index, column_indices, has_compatible_state, is_unchanged },
            ));
        }
    }
    pairs.sort_by_key(|(similarity, ..)| Reverse(*similarity));
    let (mut predecessors, mut is_taken) = (vec![None; rules.len()], vec![false; saved_rules.len()]);
    for (_, rule_index, predecessor) in pairs {
        if predecessors[rule_index].is_none() && !std::mem::replace(&mut is_taken[predecessor.index], true) {
            predecessors[rule_index] = Some(predecessor);
        }
    }
    predecessors
}

/// The index in `saved_scope` of each column of `scope`, if they have the same columns.
fn match_columns(scope: &[String], saved_scope: &[String]) -> Option<Vec<usize>> {
    let find_column = |column: &String| saved_scope.iter().position(|saved| is_same_column_name(saved, column));
    scope.iter().map(find_column).collect::<Option<_>>().filter(|_| scope.len() == saved_scope.len())
}

/// Whether a call could pass both pairs of an including and an excluding filter. A pattern is compared as a value.
fn may_overlap(left: &[Filter; 2], right: &[Filter; 2], matcher_factory: &dyn MatcherFactory) -> bool {
    let count_matches = |column: &str, values: &[String], listed: &[String]| {
        let matcher = matcher_factory.create_matcher(column, listed);
        values.iter().filter(|value| matcher.matches(value)).count()
    };
    let is_rejected = |include: &Filter, [other_include, other_exclude]: &[Filter; 2]| {
        include.0.iter().any(|(column, values)| {
            let is_same_column = |entry: &&(String, Vec<String>)| is_same_column_name(&entry.0, column);
            let has_no_common_value =
                |listed: &[String]| count_matches(column, values, listed) + count_matches(column, listed, values) == 0;
            other_include.0.iter().filter(is_same_column).any(|(_, listed)| has_no_common_value(listed))
                || (other_exclude.0.iter().filter(is_same_column))
                    .any(|(_, listed)| count_matches(column, values, listed) == values.len())
        })
    };
    !is_rejected(&left[0], right) && !is_rejected(&right[0], left)
}

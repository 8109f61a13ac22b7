//! The blocks that started and ended between two blocklists.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use stopsell_core::engine::{KeyStatus, Predecessor};
use stopsell_core::rule_set::RuleSet;
use stopsell_core::units::Time;

/// A block that was on the previous blocklist, and has expired or been lifted.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct EndedBlock {
    /// The name that its rule had. The rule may have been removed since.
    pub rule: String,
    /// Each column of the rule's scope, with the key's value.
    pub key: Vec<(String, String)>,
    /// The end time on the previous blocklist.
    pub until: Option<Time>,
}

/// Each block of the latest blocklist with the index of its rule, as it will be reported when it ends.
#[derive(Default, Serialize, Deserialize)]
pub struct PublishedBlocks(Vec<(usize, EndedBlock)>);

impl PublishedBlocks {
    pub fn new(rule_set: &RuleSet, blocked_keys: &[KeyStatus]) -> Self {
        let rule_names = Vec::from_iter((0..rule_set.rules.len()).map(|index| rule_set.get_rule_name(index)));
        let to_block = |KeyStatus { rule, key, status, .. }: &KeyStatus| {
            let key = rule_set.rules[*rule].wiring().scope.iter().cloned().zip(key.iter().cloned()).collect();
            (*rule, EndedBlock { rule: rule_names[*rule].clone(), key, until: status.until })
        };
        Self(blocked_keys.iter().map(to_block).collect())
    }

    /// The blocks that started and those that ended, given the `blocked_keys` of the next blocklist. A key whose block
    /// expired by `list_time` and that is blocked again is in both.
    pub fn compare(
        self,
        predecessors: &[Option<Predecessor>],
        blocked_keys: &[KeyStatus],
        list_time: Time,
    ) -> (Vec<KeyStatus>, Vec<EndedBlock>) {
        let (mut continued_indices, mut ended) = (BTreeSet::new(), Vec::new());
        for (previous_index, block) in self.0 {
            let find_continuation = |(rule, predecessor): (usize, &Option<Predecessor>)| {
                let predecessor = predecessor.as_ref().filter(|predecessor| predecessor.index == previous_index)?;
                let key = Vec::from_iter(predecessor.reorder_key(&block.key).map(|(_, value)| value.clone()));
                blocked_keys.binary_search_by(|status| (status.rule, &status.key).cmp(&(rule, &key))).ok()
            };
            match predecessors.iter().enumerate().find_map(find_continuation) {
                Some(index) if block.until.is_none_or(|until| until > list_time) => _ = continued_indices.insert(index),
                _ => ended.push(block),
            }
        }
        let started = blocked_keys.iter().enumerate().filter(|(index, _)| !continued_indices.contains(index));
        (started.map(|(_, status)| status.clone()).collect(), ended)
    }
}

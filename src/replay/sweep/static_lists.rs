//! Finds the profiles that static lists can block, so that a sweep of such lists skips all other rows.

use std::collections::BTreeMap;

use foldhash::HashSet;
use stopsell_core::error::Result;
use stopsell_core::rule_set::RuleSet;
use stopsell_log::store::Log;

/// Whether each profile has a listed key. `None` if a rule set has a guard, or a rule that can block other keys.
pub fn find_listed_profiles<'a>(
    log: &Log,
    rule_sets: impl Iterator<Item = &'a RuleSet> + Clone,
) -> Result<Option<Vec<bool>>> {
    let has_only_lists = |rule_set: &RuleSet| {
        rule_set.guards.is_empty() && rule_set.rules.iter().all(|rule| rule.capabilities().blocks_only_listed_keys)
    };
    if !rule_sets.clone().all(has_only_lists) {
        return Ok(None);
    }
    let mut listed_keys_by_scope = BTreeMap::<Vec<usize>, HashSet<Vec<u32>>>::new();
    for rule in rule_sets.flat_map(|rule_set| &rule_set.rules) {
        let label_indices = log.find_label_indices(&rule.wiring().scope)?;
        let find_code =
            |(label_index, value): (&usize, &String)| log.labels[*label_index].values.find_code(value.as_bytes());
        let listed_keys =
            rule.listed_keys().iter().filter_map(|key| label_indices.iter().zip(key).map(find_code).collect());
        listed_keys_by_scope.entry(label_indices.clone()).or_default().extend(listed_keys);
    }
    let mut profile_codes = Vec::new();
    let is_listed = |profile: u32| {
        listed_keys_by_scope.iter().any(|(label_indices, listed_keys)| {
            profile_codes.clear();
            profile_codes.extend(label_indices.iter().map(|label_index| log.get_label_code(profile, *label_index)));
            listed_keys.contains(&profile_codes)
        })
    };
    Ok(Some(log.iter_profile_ids().map(is_listed).collect()))
}

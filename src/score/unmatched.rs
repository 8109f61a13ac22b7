//! Collects the values that a scenario lists and no row has, for the checks `filter_typo` and `unmatched_value`.

use std::cell::LazyCell;
use std::collections::BTreeMap;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use stopsell_core::column_role::ColumnRole;
use stopsell_core::error::Result;
use stopsell_core::filter::Filter;
use stopsell_core::parse::typo::{is_typo, split_unbracketed_list};
use stopsell_core::parse::value::canonicalize_outcome;
use stopsell_core::rule_set::RuleSet;
use stopsell_log::store::Log;

/// Only outcomes and flags match loosely, and their columns have at most this many distinct values.
const MAX_FUZZY_MATCH_CARDINALITY: usize = 1000;

/// Maps a column and an unmatched value to the value in the log that was probably intended, if any.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct UnmatchedValues(BTreeMap<String, BTreeMap<String, Option<String>>>);

impl UnmatchedValues {
    /// Records the listed keys and the filters of every rule.
    pub fn record_rule_set(&mut self, log: &Log, rule_set: &RuleSet) -> Result<()> {
        for rule in &rule_set.rules {
            let wiring = rule.wiring();
            let list_key_values = |(column_index, column): (usize, &String)| {
                (column.clone(), rule.listed_keys().iter().map(|key| key[column_index].clone()).collect())
            };
            let keys = Filter(wiring.scope.iter().enumerate().map(list_key_values).collect());
            for filter in [&keys, &wiring.only, &wiring.except, &wiring.learn_from, &wiring.build_ignore_filter()] {
                self.record_filter(log, filter)?;
            }
        }
        Ok(())
    }

    /// Records each value of `filter` that matches no row of `log`.
    pub fn record_filter(&mut self, log: &Log, filter: &Filter) -> Result<()> {
        for (column, values) in filter.0.iter().filter(|(_, values)| !values.is_empty()) {
            let label_index = log.find_label_index(column)?;
            let is_outcome = log.find_label_index(ColumnRole::Outcome.name()).is_ok_and(|index| index == label_index);
            let log_values = &log.labels[label_index].values;
            let is_in_log = |value: &str| log_values.find_code(value.as_bytes()).is_some();
            let allows_fuzzy_match = log_values.len() <= MAX_FUZZY_MATCH_CARDINALITY;
            let matcher = log.build_value_matcher(column, values)?;
            let unlisted_by_lowercase = LazyCell::new(|| {
                let cells = (0..log_values.len() as u32).map(|code| log_values.get_str(code));
                let cells = cells.filter(|cell| !cell.is_empty() && !matcher.matches(cell));
                cells.map(|cell| (cell.to_lowercase(), cell)).collect::<HashMap<_, _>>()
            });
            for value in values.iter().filter(|value| !is_in_log(value.trim())) {
                if allows_fuzzy_match && log.match_label_codes(column, std::slice::from_ref(value))?.1.contains(&true) {
                    continue;
                }
                // A name may contain a comma, so it counts as a list only if each of its parts is in the log.
                let is_list = is_outcome || split_unbracketed_list(value).all(is_in_log);
                let mut variants = [value.trim()].into_iter().chain(split_unbracketed_list(value).filter(|_| is_list));
                let mut suggestion = variants.find_map(|variant| unlisted_by_lowercase.get(&variant.to_lowercase()));
                // Edit distance applies only to outcomes: similar names, such as `acme` and `acne`, are often both
                // real.
                if suggestion.is_none() && is_outcome && allows_fuzzy_match {
                    suggestion = unlisted_by_lowercase
                        .values()
                        .filter(|cell| is_typo(&canonicalize_outcome(value), &canonicalize_outcome(cell)))
                        .min();
                }
                let suggestion = suggestion.map(|cell| (*cell).to_owned());
                self.0.entry(column.clone()).or_default().insert(value.clone(), suggestion);
            }
        }
        Ok(())
    }

    /// Intersects the values, since one is unmatched only if no shard has it.
    pub fn merge(&mut self, other: &Self) {
        for (column, values) in &mut self.0 {
            values.retain(|value, suggestion| {
                let other_entry = other.0.get(column).and_then(|values| values.get(value));
                *suggestion = suggestion.take().or(other_entry.cloned().flatten());
                other_entry.is_some()
            });
        }
    }

    /// The column, the listed value and the suggested correction of each unmatched value.
    pub fn iter_values(&self) -> impl Iterator<Item = (&str, &str, Option<&str>)> {
        self.0.iter().flat_map(|(column, values)| {
            values.iter().map(|(value, suggestion)| (column.as_str(), value.as_str(), suggestion.as_deref()))
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn merge_keeps_values_that_no_shard_has_with_any_suggestion() {
        let mut values: UnmatchedValues = from_value(json!({ "provider": { "Acme": null, "globex": null } })).unwrap();
        values.merge(&from_value(json!({ "provider": { "Acme": "acme" } })).unwrap());
        assert_eq!(Vec::from_iter(values.iter_values()), [("provider", "Acme", Some("acme"))]);
    }
}

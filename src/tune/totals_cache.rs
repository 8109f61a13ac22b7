//! Remembers the totals of rule sets, so that repeated searches on one log replay each set once.

use std::cell::RefCell;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use foldhash::HashMap;
use stopsell_core::error::Result;
use stopsell_core::guard::Guards;
use stopsell_core::rule::spec::RuleSpec;
use stopsell_core::rule_set::RuleSet;
use xxhash_rust::xxh3::xxh3_64;

/// Rule sets with equal keys make the same decisions.
#[derive(PartialEq)]
pub struct RuleSetKey {
    /// Of `specs`, which contain floats and so cannot derive `Hash`. It is stored, since a growing table asks again.
    specs_hash: u64,
    specs: Vec<RuleSpec>,
    /// The rules that were built in code, which have no spec. They outlive the search, so their addresses are unique.
    rule_addresses: Vec<usize>,
    guards: Guards,
}

impl RuleSetKey {
    pub fn new(rule_set: &RuleSet) -> Self {
        let code_rules = rule_set.rules.iter().enumerate().filter(|(index, _)| rule_set.get_spec(*index).is_none());
        let specs = Vec::from_iter(rule_set.iter_specs().cloned());
        Self {
            specs_hash: xxh3_64(format!("{specs:?}").as_bytes()),
            specs,
            rule_addresses: code_rules.map(|(_, rule)| Arc::as_ptr(rule).addr()).collect(),
            guards: rule_set.guards.clone(),
        }
    }
}

// Every float in a spec is finite.
impl Eq for RuleSetKey {}

impl Hash for RuleSetKey {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (self.specs_hash, &self.rule_addresses).hash(hasher);
    }
}

#[derive(Default)]
pub struct TotalsCache<Totals>(RefCell<HashMap<RuleSetKey, Totals>>);

impl<Totals: Copy> TotalsCache<Totals> {
    /// The totals of each of `rule_sets`. `compute` is called once, with those that are not in the cache.
    pub fn get_or_compute(
        &self,
        rule_sets: &[&RuleSet],
        compute: impl FnOnce(&[&RuleSet]) -> Result<Vec<Totals>>,
    ) -> Result<Vec<Totals>> {
        let mut totals_by_key = self.0.borrow_mut();
        let mut totals = Vec::new();
        let (mut missing_entries, mut missing_sets) = (Vec::new(), Vec::new());
        for (index, rule_set) in rule_sets.iter().enumerate() {
            let key = RuleSetKey::new(rule_set);
            totals.push(totals_by_key.get(&key).copied());
            if totals[index].is_none() {
                missing_entries.push((index, key));
                missing_sets.push(*rule_set);
            }
        }
        for ((index, key), computed) in missing_entries.into_iter().zip(compute(&missing_sets)?) {
            totals[index] = Some(computed);
            totals_by_key.insert(key, computed);
        }
        Ok(totals.into_iter().flatten().collect())
    }
}

//! Partial keys: the hash of a transaction's values in a rule's scope, without the provider.
//!
//! Adding a provider's hash to a partial key gives the key that the transaction would have at that provider.

use stopsell_core::error::Result;
use stopsell_core::filter::Filter;
use stopsell_core::rule::Wiring;
use stopsell_core::rule_set::RuleSet;

use crate::metrics::stable_hash::{LabelHashes, StableHash};

/// The partial key of a transaction that a rule does not apply to at any provider.
pub(super) const FILTERED_OUT_KEY: StableHash = StableHash::MAX;

/// Computes a transaction's partial key for each rule of a rule set.
pub struct PartialKeyResolver<'a> {
    label_hashes: &'a LabelHashes<'a>,
    rules: Vec<PartialScope>,
}

/// The scope and filters of one rule, without the provider column.
struct PartialScope {
    labels: Vec<usize>,
    filter_labels: Vec<usize>,
    is_profile_selected: Vec<bool>,
}

impl<'a> PartialKeyResolver<'a> {
    pub fn new(label_hashes: &'a LabelHashes<'a>, rule_set: &RuleSet) -> Result<Self> {
        let mut rules = Vec::new();
        for wiring in rule_set.rules.iter().map(|rule| rule.wiring()) {
            let (_, labels) = split_scope(label_hashes, wiring)?;
            let (_, only) = split_filter(label_hashes, &wiring.only);
            let (_, except) = split_filter(label_hashes, &wiring.except);
            let filter_columns = only.0.iter().chain(&except.0).map(|(column, _)| column);
            let filter_labels =
                filter_columns.map(|column| label_hashes.log.find_label_index(column)).collect::<Result<_>>()?;
            rules.push(PartialScope {
                labels,
                filter_labels,
                is_profile_selected: label_hashes.log.select_profiles(&only, &except)?,
            });
        }
        Ok(Self { label_hashes, rules })
    }

    /// The labels on which the partial keys depend.
    pub(super) fn iter_labels(&self) -> impl Iterator<Item = usize> {
        self.rules.iter().flat_map(|rule| rule.labels.iter().chain(&rule.filter_labels)).copied()
    }

    /// One partial key for each rule.
    pub fn iter_partial_keys(&self, profile: u32) -> impl Iterator<Item = StableHash> {
        self.rules.iter().map(move |rule| {
            let partial_key = self.label_hashes.hash_key(profile, &rule.labels);
            partial_key.filter(|_| rule.is_profile_selected[profile as usize]).unwrap_or(FILTERED_OUT_KEY)
        })
    }
}

/// Whether the scope of `wiring` contains the provider, and the labels of its remaining columns.
pub(super) fn split_scope(label_hashes: &LabelHashes<'_>, wiring: &Wiring) -> Result<(bool, Vec<usize>)> {
    let mut labels = label_hashes.log.find_label_indices(&wiring.scope)?;
    let has_provider = labels.contains(&label_hashes.provider_label_index);
    labels.retain(|label| *label != label_hashes.provider_label_index);
    Ok((has_provider, labels))
}

/// The conditions of `filter` on the provider, and its remaining conditions.
pub(super) fn split_filter(label_hashes: &LabelHashes<'_>, filter: &Filter) -> (Filter, Filter) {
    let is_on_provider = |(column, _): &(String, _)| {
        label_hashes.log.find_label_index(column).is_ok_and(|label| label == label_hashes.provider_label_index)
    };
    let (provider_conditions, remaining_conditions) = filter.0.iter().cloned().partition(is_on_provider);
    (Filter(provider_conditions), Filter(remaining_conditions))
}

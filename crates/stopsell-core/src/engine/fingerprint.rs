//! Identifies a rule in saved state by its typed settings, so that no rewording or renaming can lose the state.
//!
//! Both identifiers are part of the stored format: changing how either is computed needs a new format version.

use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_128;

use super::instances::count_instances;
use crate::filter::Filter;
use crate::rule::BlockingRule;

/// The settings that decide what a rule can take over from a saved one. [`RuleIdentity::parse`] reads them back.
pub(super) fn compute_compatibility_key(rule: &dyn BlockingRule) -> String {
    let wiring = rule.wiring();
    let ignore = wiring.build_ignore_filter();
    let filters = [&wiring.only, &wiring.except, &wiring.learn_from, &ignore].map(|filter| &filter.0);
    let key = json!([rule.state_layout(), wiring.scope, filters, wiring.slower_than]);
    match count_instances(rule) {
        1 => key.to_string(),
        instance_count => json!([key, instance_count]).to_string(),
    }
}

/// The parts of a compatibility key.
pub(super) struct RuleIdentity {
    /// The state layout, and the number of instances.
    pub layout: (String, usize),
    pub scope: Vec<String>,
    /// `only` and `except`.
    pub scope_filters: [Filter; 2],
    /// `learn_from` and `ignore`.
    pub evidence_filters: [Filter; 2],
}

impl RuleIdentity {
    pub fn parse(compatibility_key: &str) -> Option<Self> {
        type Fields = (String, Vec<String>, [Vec<(String, Vec<String>)>; 4], Value);
        let ((layout, scope, filters, _), instance_count): (Fields, usize) = serde_json::from_str(compatibility_key)
            .or_else(|_| serde_json::from_str(compatibility_key).map(|fields| (fields, 1)))
            .ok()?;
        let [only, except, learn_from, ignore] = filters.map(Filter);
        Some(Self {
            layout: (layout, instance_count),
            scope,
            scope_filters: [only, except],
            evidence_filters: [learn_from, ignore],
        })
    }
}

/// A hash of the settings that the compatibility key omits. Rules with equal keys and hashes decide identically.
pub(super) fn compute_config_fingerprint(rule: &dyn BlockingRule) -> String {
    let wiring = rule.wiring();
    let mut config = json!({
        "rule": rule.config().unwrap_or_else(|| rule.describe().into()),
        "delay": wiring.delay,
        "update_every": wiring.update_every,
        "active": wiring.active.map(|period| [period.from, period.to]),
        "schedule": wiring.schedule,
    });
    canonicalize(&mut config);
    format!("{:032x}", xxh3_128(config.to_string().as_bytes()))
}

/// Sorts keys and drops those that are `null`, so that adding an optional setting changes no existing fingerprint.
fn canonicalize(value: &mut Value) {
    match value {
        Value::Object(entries) => {
            entries.retain(|_, value| !value.is_null());
            entries.sort_keys();
            entries.values_mut().for_each(canonicalize);
        }
        Value::Array(items) => items.iter_mut().for_each(canonicalize),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use super::*;
    use crate::engine::{Live, RestoreOutcome};
    use crate::rule::{Attempt, Block, RuleState, Status, Wiring};
    use crate::rule_set::RuleSet;
    use crate::units::Time;

    /// A user-defined rule that never blocks.
    struct TestRule {
        wiring: Wiring,
        description: &'static str,
        config: Option<Value>,
    }

    impl BlockingRule for TestRule {
        fn wiring(&self) -> &Wiring {
            &self.wiring
        }

        fn describe(&self) -> String {
            self.description.to_owned()
        }

        fn config(&self) -> Option<Value> {
            self.config.clone()
        }

        fn start(&self) -> Box<dyn RuleState + '_> {
            Box::new(EmptyState)
        }
    }

    struct EmptyState;

    impl RuleState for EmptyState {
        fn add_key(&mut self, _values: &[&str]) {}

        fn allows(&mut self, _attempt: &Attempt, _started: &mut Vec<Block>) -> bool {
            true
        }

        fn status(&self, _key: usize, _now: Time) -> Status {
            Status::allowed("")
        }

        fn save(&self, _keys: &[usize]) -> Option<Vec<u8>> {
            Some(Vec::new())
        }
    }

    fn build_rule(description: &'static str, config: Option<Value>) -> TestRule {
        TestRule { wiring: Wiring::provider(), description, config }
    }

    fn parse_rule(settings: &str) -> RuleSet {
        RuleSet::parse(&format!("rules: [{{ name: rule, when: {{ consecutive_errors: 3 }}, {settings} }}]"), "test")
            .unwrap()
    }

    fn restore_state(old_set: &RuleSet, new_set: &RuleSet) -> Vec<RestoreOutcome> {
        Live::restore(new_set, &Live::new(old_set).save()).unwrap().1
    }

    #[test]
    fn changed_setting_migrates_state_and_changed_scope_resets_it() {
        let old_set = parse_rule("scope: provider, block_for: 1h");
        let restore_with = |settings| restore_state(&old_set, &parse_rule(settings));
        assert_matches!(restore_with("scope: provider, block_for: 60m")[..], [RestoreOutcome::Unchanged(_)]);
        assert_matches!(restore_with("scope: provider, block_for: 2h")[..], [RestoreOutcome::Migrated(_)]);
        assert_matches!(restore_with("scope: provider, block_for: 1h, delay: 1m")[..], [RestoreOutcome::Migrated(_)]);
        let nightly_settings = "scope: provider, block_for: 1h, active: { daily: '02:00-03:00' }";
        assert_matches!(restore_with(nightly_settings)[..], [RestoreOutcome::Migrated(_)]);
        assert_matches!(
            restore_with("scope: [provider, hotel], block_for: 1h")[..],
            [RestoreOutcome::Reset(_), RestoreOutcome::Dropped(_)]
        );
    }

    #[test]
    fn reworded_description_matters_only_without_a_config() {
        let restore_reworded = |config: Option<Value>| {
            let [old_set, new_set] = ["blocks nothing", "blocks no call"]
                .map(|description| RuleSet::new("test", build_rule(description, config.clone())));
            restore_state(&old_set, &new_set)
        };
        assert_matches!(restore_reworded(Some(json!({ "errors": 3 })))[..], [RestoreOutcome::Unchanged(_)]);
        assert_matches!(restore_reworded(None)[..], [RestoreOutcome::Replaced(_)]);
    }

    /// If this fails, state that users have saved no longer matches their rules.
    #[test]
    fn identifiers_are_pinned() {
        let rule = build_rule("", Some(json!({ "window": 60, "limit": null, "errors": 3 })));
        let canonical_config = r#"{"delay":0,"rule":{"errors":3,"window":60}}"#;
        assert_eq!(compute_config_fingerprint(&rule), format!("{:032x}", xxh3_128(canonical_config.as_bytes())));

        let rule = &*parse_rule("scope: provider, block_for: 1h").rules[0];
        assert_eq!(compute_config_fingerprint(rule), "cd36a05f54fcdd741befb0abc46a8cbf");
        assert_eq!(compute_compatibility_key(rule), r#"["threshold",["provider"],[[],[],[],[]],null]"#);
    }
}

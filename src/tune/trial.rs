//! A candidate rule set, with its results.

use serde_json::Value;
use stopsell_core::config::emit;
use stopsell_core::rule::Kind;
use stopsell_core::rule::spec::RuleSpec;
use stopsell_core::rule_set::RuleSet;

use crate::replay::SegmentTotals;
use crate::score::ablation::ReplayTotals;

const CODE_RULE_KIND_NAME: &str = "custom";

#[derive(Clone)]
pub struct Trial {
    pub rule_set: RuleSet,
    pub origin: TrialOrigin,
    /// The row-level totals.
    pub segment_totals: SegmentTotals,
    /// Whether `segment_totals` are estimated from a sample. No such trial remains after the searches.
    pub is_estimate: bool,
    /// Whether it has been tested with delayed outcomes.
    pub is_latency_tested: bool,
    /// The forecast totals of the training period and of the holdout. Only the top trials have them.
    pub forecast_totals: Option<Box<[ReplayTotals; 2]>>,
    pub disqualification: Option<Disqualification>,
    /// The share of the training benefit that is expected to hold out of sample.
    pub retained_benefit_share: f64,
    /// The number of parameters that were fitted to the training rows.
    pub fitted_parameter_count: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TrialOrigin {
    /// From the search or the grid.
    Searched,
    /// One of the scenario's rule sets, unchanged.
    UserDefined,
    /// The trial at this index, with guards added.
    Guarded(usize),
}

/// The reason that a trial cannot be recommended, regardless of its metrics.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Disqualification {
    /// It counts consecutive errors, and the best such trial's results depended on the order of tied timestamps.
    AmbiguousStreaks,
    /// The log has no latency column, and delayed outcomes remove most of the benefit.
    LatencySensitive,
    /// A user-defined rule set that lacks a pinned setting, was fitted on the holdout, or cannot run in the program
    /// whose settings are searched.
    Ineligible,
}

impl Trial {
    pub fn new(rule_set: RuleSet) -> Self {
        Self {
            rule_set,
            origin: TrialOrigin::Searched,
            segment_totals: SegmentTotals::default(),
            is_estimate: false,
            is_latency_tested: false,
            forecast_totals: None,
            disqualification: None,
            retained_benefit_share: 1.0,
            fitted_parameter_count: 0,
        }
    }

    pub fn is_user_defined(&self) -> bool {
        self.origin == TrialOrigin::UserDefined
    }

    pub fn has_added_guards(&self) -> bool {
        matches!(self.origin, TrialOrigin::Guarded(_))
    }

    pub fn serialize_rules(&self) -> Vec<Value> {
        self.rule_set.serialize_rules().unwrap_or_default()
    }

    /// Whether a rule is written in code, so that no rule file can have it.
    pub fn has_code_rule(&self) -> bool {
        self.rule_set.iter_specs().count() < self.rule_set.rules.len()
    }

    /// The contents of a rule file.
    pub fn to_rule_file_json(&self) -> Value {
        let mut file = serde_json::json!({ "rules": self.serialize_rules() });
        if !self.rule_set.guards.is_empty() {
            file["guards"] = self.rule_set.serialize_guards();
        }
        file
    }

    /// The kind of its most complex rule, or the simplest kind if no rule has a spec.
    pub fn get_kind(&self) -> Kind {
        let kind = self.rule_set.iter_specs().map(RuleSpec::kind).max();
        kind.or_else(|| Kind::iter_all().min()).expect("the registry is not empty")
    }

    /// The name of its kind in results.
    pub fn get_kind_name(&self) -> String {
        if self.has_code_rule() { CODE_RULE_KIND_NAME } else { self.get_kind().name() }.to_owned()
    }

    /// The label of the Pareto frontier that it belongs to.
    pub fn get_frontier_label(&self) -> String {
        if self.has_code_rule() {
            return self.get_kind_name();
        }
        let mut scopes: Vec<String> = self.rule_set.rules.iter().map(|rule| rule.wiring().scope.join("-")).collect();
        scopes.sort();
        scopes.dedup();
        self.get_kind().format_family_name(&scopes)
    }

    /// Each setting's name and value, with names such as `errors`, `backoff.max`, `rule2.block_for` and
    /// `guards.let_through`.
    pub fn list_settings(&self) -> Vec<(String, String)> {
        if self.has_code_rule() {
            return vec![
                ("name".to_owned(), self.rule_set.name.clone()),
                ("rules".to_owned(), self.rule_set.describe()),
            ];
        }
        let mut settings = Vec::new();
        for (index, rule) in self.serialize_rules().iter().enumerate() {
            let prefix = if index == 0 { String::new() } else { format!("rule{}.", index + 1) };
            flatten_settings(&prefix, "", rule, &mut settings);
        }
        if !self.rule_set.guards.is_empty() {
            flatten_settings("", "guards", &self.rule_set.serialize_guards(), &mut settings);
        }
        settings
    }
}

/// Appends each leaf of `value`, which is the value of `key`, to `settings`.
fn flatten_settings(prefix: &str, key: &str, value: &Value, settings: &mut Vec<(String, String)>) {
    match value {
        Value::Object(entries) => {
            let is_omitted = key.is_empty() || Kind::iter_all().any(|kind| kind.tuning().unprefixed_key == Some(key));
            let prefix = if is_omitted { prefix.to_owned() } else { format!("{prefix}{key}.") };
            entries.iter().for_each(|(key, value)| flatten_settings(&prefix, key, value, settings));
        }
        Value::String(text) => settings.push((format!("{prefix}{key}"), text.clone())),
        _ => settings.push((format!("{prefix}{key}"), emit::format_flow(value))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mixed_set_has_flattened_settings_and_its_most_complex_kind() {
        let text = "
            rules:
              - { scope: provider, when: { errors: 2 }, block_for: 5m }
              - { score: { column: risk, above: 1 } }
            guards: { let_through: 2% }";
        let trial = Trial::new(RuleSet::parse(text, "mixed").unwrap());
        let names = Vec::from_iter(trial.list_settings().into_iter().map(|(name, _)| name));
        let expected =
            ["scope", "errors", "block_for", "rule2.score.column", "rule2.score.above", "guards.let_through"];
        assert_eq!(names, expected);
        assert_eq!(trial.get_kind().name(), "score");
    }
}

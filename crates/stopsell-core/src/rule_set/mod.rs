//! A rule set: rules that run together, with their guards and the settings that they were built from.

pub mod spec;

use std::path::Path;
use std::sync::Arc;

use serde_json::Value;

use self::spec::RuleSetSpec;
use crate::config::{Node, SpanIndex, yaml};
use crate::error::{ErrorKind, Result, ResultExt};
use crate::format::{capitalize_text, quote_text};
use crate::guard::{Guards, GuardsSpec};
use crate::parse::time::Zone;
use crate::rule::BlockingRule;
use crate::rule::spec::RuleSpec;

/// Rules that run together. A call is blocked if any of them blocks it, and then no rule receives its outcome.
#[derive(Clone, derive_more::Debug)]
pub struct RuleSet {
    /// The name in tables and charts.
    pub name: String,
    /// A free-text description.
    pub description: Option<String>,
    /// The rules.
    #[debug("{:?}", Vec::from_iter(rules.iter().map(|rule| rule.describe())))]
    pub rules: Vec<Arc<dyn BlockingRule>>,
    /// Limits on the whole set, which override its rules.
    pub guards: Guards,
    /// Matched to `rules` by pointer and not by index, because a caller may edit `rules`.
    #[doc(hidden)]
    #[debug(skip)]
    pub sources: Vec<RuleSource>,
}

/// The settings that a rule was built from.
#[derive(Clone)]
pub struct RuleSource {
    rule: Arc<dyn BlockingRule>,
    spec: Arc<RuleSpec>,
    /// The settings as written, if they came from a file.
    source_node: Option<Node>,
}

impl RuleSet {
    /// A set of one rule.
    pub fn new(name: impl Into<String>, rule: impl BlockingRule + 'static) -> Self {
        Self::from_rules(name, vec![Arc::new(rule)])
    }

    /// A set of any number of rules.
    pub fn from_rules(name: impl Into<String>, rules: Vec<Arc<dyn BlockingRule>>) -> Self {
        Self { name: name.into(), description: None, rules, guards: Guards::default(), sources: Vec::new() }
    }

    /// Reads a rule file. A time with no offset is in UTC.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Ok(RuleSetSpec::load_rule_set(path.as_ref(), None, &mut SpanIndex::default())?.0)
    }

    /// Reads the text of a rule file, as YAML or JSON. `name` is the default name, and labels error messages.
    pub fn parse(text: &str, name: &str) -> Result<Self> {
        RuleSetSpec::read_rule_set(
            &yaml::parse_document(Path::new(name), text.to_owned())?,
            name,
            None,
            &mut SpanIndex::default(),
        )
    }

    /// Applies the checks of a rule file, such as that `delay` is not negative, to a set that was built in code.
    pub fn validate(&self) -> Result<()> {
        self.rules
            .iter()
            .try_for_each(|rule| rule.wiring().validate().and_then(|()| rule.validate()))
            .and_then(|()| self.guards.validate())
            .map_err(|error| error.with_location(format_args!("rule set {}", quote_text(&self.name))))
            .with_default_kind(ErrorKind::Settings)
    }

    /// Whether its rules are all breakers that are turned off.
    #[doc(hidden)]
    pub fn is_disabled(&self) -> bool {
        !self.rules.is_empty() && self.rules.iter().all(|rule| rule.capabilities().is_disabled)
    }

    /// What the set does, in one or two sentences.
    pub fn describe(&self) -> String {
        let rules: Vec<String> = self.rules.iter().map(|rule| rule.describe() + &rule.wiring().describe()).collect();
        if rules.is_empty() {
            "Blocks nothing.".to_owned()
        } else {
            capitalize_text(&rules.join("; also ")) + "." + &self.guards.describe()
        }
    }

    /// The name of a rule in results: its `name`, else its scope if that is unique in the set, else its position.
    pub fn get_rule_name(&self, index: usize) -> String {
        let wiring = self.rules[index].wiring();
        let same_scope_count = self.rules.iter().filter(|rule| rule.wiring().scope == wiring.scope).count();
        match &wiring.name {
            Some(name) => name.clone(),
            None if same_scope_count == 1 && !wiring.scope.is_empty() => wiring.scope.join("-"),
            None => format!("rule {}", index + 1),
        }
    }

    /// Builds a rule from `spec` and appends it.
    #[doc(hidden)]
    pub fn push_spec(&mut self, spec: RuleSpec, source_node: Option<Node>, zone: Option<Zone>) -> Result<()> {
        let rule = spec.build(zone)?;
        self.rules.push(rule.clone());
        self.sources.push(RuleSource { rule, spec: Arc::new(spec), source_node });
        Ok(())
    }

    fn find_source(&self, index: usize) -> Option<&RuleSource> {
        let is_source_of_rule = |source: &&RuleSource| Arc::ptr_eq(&source.rule, &self.rules[index]);
        self.sources.get(index).filter(is_source_of_rule).or_else(|| self.sources.iter().find(is_source_of_rule))
    }

    /// The settings of a rule, unless it was built in code.
    #[doc(hidden)]
    pub fn get_spec(&self, index: usize) -> Option<&RuleSpec> {
        self.find_source(index).map(|source| &*source.spec)
    }

    /// The settings of each rule that has them.
    #[doc(hidden)]
    pub fn iter_specs(&self) -> impl Iterator<Item = &RuleSpec> {
        (0..self.rules.len()).filter_map(|index| self.get_spec(index))
    }

    /// Whether both sets were built from equal settings, and so make the same decisions.
    #[doc(hidden)]
    pub fn has_same_rules(&self, other: &Self) -> bool {
        let is_same = |index: usize| self.get_spec(index).is_some() && self.get_spec(index) == other.get_spec(index);
        self.guards == other.guards && self.rules.len() == other.rules.len() && (0..self.rules.len()).all(is_same)
    }

    /// The columns that split a log into independent partitions, or `None` if every call is independent.
    /// `is_same_column` returns whether two names refer to one column.
    #[doc(hidden)]
    pub fn compute_partition_columns(&self, is_same_column: impl Fn(&str, &str) -> bool) -> Option<Vec<String>> {
        let guard_partitions = self.guards.list_partitions();
        let mut partitions = (self.rules.iter().filter_map(|rule| rule.partition()))
            .chain(guard_partitions.iter().map(|partition| &partition.columns[..]));
        let mut shared_columns = partitions.next()?.to_vec();
        for partition in partitions {
            shared_columns.retain(|shared| partition.iter().any(|column| is_same_column(column, shared)));
        }
        Some(shared_columns)
    }

    /// The guards in the format of a rule file.
    #[doc(hidden)]
    pub fn serialize_guards(&self) -> Value {
        crate::config::serialize_spec(&GuardsSpec::from_guards(&self.guards))
    }

    /// The rules in the format of a rule file, as written if they came from one. `None` if any was built in code.
    #[doc(hidden)]
    pub fn serialize_rules(&self) -> Option<Vec<Value>> {
        let serialize_rule = |source: &RuleSource| match &source.source_node {
            Some(node) => remove_unset_keys(node.to_json()),
            None => source.spec.to_json(),
        };
        (0..self.rules.len()).map(|index| self.find_source(index).map(serialize_rule)).collect()
    }
}

/// Removes the `null` settings of a rule and of its `when`. A deeper `null`, as in a filter, means an empty cell.
fn remove_unset_keys(mut rule: Value) -> Value {
    for path in ["", "/when"] {
        if let Some(Value::Object(settings)) = rule.pointer_mut(path) {
            settings.retain(|_, value| !value.is_null());
        }
    }
    rule
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn partition_is_the_intersection_over_rules_and_guards() {
        let compute_partition = |guards: &str| {
            let rule = "{ scope: [provider, hotel], when: { consecutive_errors: 3 }, block_for: 1h }";
            let rule_set = RuleSet::parse(&format!("{{ rules: [{rule}], guards: {{ {guards} }} }}"), "test").unwrap();
            rule_set.compute_partition_columns(|left, right| left == right).unwrap().join(",")
        };
        assert_eq!(compute_partition("let_through: 5%"), "provider,hotel");
        assert_eq!(compute_partition("keep_open: [hotel]"), "hotel");
        assert_eq!(compute_partition("keep_open: [hotel], budget: { max: 1%, over: 1d }"), "");
    }
}

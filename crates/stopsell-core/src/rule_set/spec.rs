//! The YAML form of a rule set, and the loading of rule files.

use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;

use super::RuleSet;
use crate::config;
use crate::config::{Node, SpanIndex};
use crate::error::{Result, ResultExt};
use crate::guard::GuardsSpec;
use crate::parse::time::Zone;
use crate::rule::spec::{FlatRuleSpec, RuleSpec, WiringSpec, load_rule_file};

/// Rules that run together. A call is blocked if any of them blocks it.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a rule set")]
#[schemars(rename = "RuleSet")]
pub struct RuleSetSpec {
    /// The name in tables and charts. In a rule file, the default is the file's stem.
    pub name: Option<String>,
    /// A free-text description.
    pub description: Option<String>,
    /// The rules.
    pub rules: Vec<FlatRuleSpec>,
    /// Limits on the whole set, which override its rules.
    pub guards: Option<GuardsSpec>,
}

impl RuleSetSpec {
    /// Reads a rule file. Also returns its parsed document.
    pub fn load_rule_set(path: &Path, zone: Option<Zone>, span_index: &mut SpanIndex) -> Result<(RuleSet, Node)> {
        let node = load_rule_file(path)?;
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        Ok((Self::read_rule_set(&node, &stem, zone, span_index)?, node))
    }

    pub fn read_rule_set(
        node: &Node,
        default_name: &str,
        zone: Option<Zone>,
        span_index: &mut SpanIndex,
    ) -> Result<RuleSet> {
        let mut spec: Self = config::deserialize_spec(node, span_index)?;
        spec.name.get_or_insert_with(|| default_name.to_owned());
        spec.build(node, &WiringSpec::default(), zone).map_err(|error| node.locate_error(error))
    }

    /// `node` is the source of the spec, which results echo verbatim. `pinned_wiring` has defaults for every rule.
    pub fn build(self, node: &Node, pinned_wiring: &WiringSpec, zone: Option<Zone>) -> Result<RuleSet> {
        let mut rule_set = RuleSet::from_rules(self.name.unwrap_or_default(), Vec::new());
        rule_set.description = self.description;
        rule_set.guards = self.guards.unwrap_or_default().build().with_path("guards")?;
        let rule_nodes = node.get_child("rules");
        let rule_nodes = rule_nodes.as_ref().map_or(&[][..], Node::as_list);
        for (index, (flat_spec, rule_node)) in self.rules.into_iter().zip(rule_nodes).enumerate() {
            let mut spec = RuleSpec::try_from(flat_spec).with_path(index).with_path("rules")?;
            let is_pinned = *pinned_wiring != WiringSpec::default();
            spec.wiring = spec.wiring.with_defaults(pinned_wiring);
            let source_node = (!is_pinned).then(|| rule_node.clone());
            rule_set.push_spec(spec, source_node, zone).with_path(index).with_path("rules")?;
        }
        Ok(rule_set)
    }
}

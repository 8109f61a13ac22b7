//! The `tune:` section.

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;
use stopsell_core::config;
use stopsell_core::config::codes::INVALID_SETTING;
use stopsell_core::config::{ColumnName, Node, NodeContent, Share, SpanIndex, Timestamp, ValueOrMap, yaml};
use stopsell_core::error::{ErrorKind, Result, ResultExt, bail};
use stopsell_core::format::format_count;
use stopsell_core::guard::{Guards, GuardsSpec};
use stopsell_core::parse::time::Zone;
use stopsell_core::rule::Wiring;
use stopsell_core::rule::spec::{RuleSpec, Scope, WiringSpec};
use stopsell_core::rule_set::RuleSet;
use stopsell_core::rule_set::spec::RuleSetSpec;
use stopsell_core::units::{Fraction, Time};

use super::grid::{build_guards_schema, build_rules_schema, count_combinations, expand_combinations};

const MAX_GRID_SIZE: u128 = 100_000;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Tune")]
pub struct TuneSpec {
    /// The maximum share of revenue to lose.
    budget: Option<Share>,
    /// The latest part of the log, which is scored but not used for selection. The default is 30%.
    holdout: Option<ValueOrMap<Share, HoldoutFrom>>,
    /// Settings that production dictates, which every candidate gets.
    pin: Option<WiringSpec>,
    /// The column for a search of the kind `score`.
    score: Option<ColumnName>,
    /// A grid, instead of the search: rules in which `{ try: [...] }` may stand for any setting.
    #[serde(default)]
    #[schemars(schema_with = "build_rules_schema")]
    rules: Option<IgnoredAny>,
    /// Guards for the recommended rule set. With a grid, `{ try: [...] }` may stand for any of their settings.
    #[serde(default)]
    #[schemars(schema_with = "build_guards_schema")]
    guards: Option<IgnoredAny>,
    /// Scopes to search besides `provider` and `[provider, hotel]`, such as `[provider, check_in]`.
    #[serde(default)]
    scopes: Vec<Scope>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct HoldoutFrom {
    from: Timestamp,
}

#[derive(Debug, Clone)]
pub struct TuneConfig {
    pub budget: Option<Fraction>,
    pub holdout: Option<Holdout>,
    /// The column that a `score` search sweeps.
    pub score_column: Option<String>,
    /// Settings that every searched rule gets, as written and as built.
    pub pinned_wiring_spec: WiringSpec,
    pub pinned_wiring: Wiring,
    pub scopes: Vec<Scope>,
    /// The guards for the rule set that a search recommends. The candidates of a grid have theirs in `grid_node`.
    pub guards: Guards,
    /// Whether `guards` has `let_through: 0%`, which turns off the default sample.
    pub is_let_through_disabled: bool,
    /// The unparsed `rules` and `guards` of a grid, which can be parsed only after each `try` is expanded.
    grid_node: Option<Node>,
    zone: Option<Zone>,
}

/// The latest part of a log, which is scored but not used for selection.
#[derive(Debug, Clone, Copy)]
pub enum Holdout {
    Share(Fraction),
    From(Time),
}

/// The combinations of a grid that are valid rule sets, and the number that are not.
#[derive(Clone)]
pub struct CandidateGrid {
    pub candidates: Vec<RuleSet>,
    pub skipped_count: usize,
}

impl TuneSpec {
    /// `node` is the source of the spec.
    pub fn build(self, node: Option<Node>, zone: Option<Zone>) -> Result<TuneConfig> {
        let build_holdout = |holdout| match holdout {
            ValueOrMap::Map(HoldoutFrom { from }) => from.parse_in_zone(zone).map(Holdout::From),
            ValueOrMap::Value(Share(share)) if share == Fraction::default() || share == Fraction::ONE => {
                bail!(
                    INVALID_SETTING,
                    "`tune.holdout` must be between 0 and 100%, exclusive, got {}",
                    share.format_percent()
                )
            }
            ValueOrMap::Value(Share(share)) => Ok(Holdout::Share(share)),
        };
        let pinned_wiring_spec = self.pin.unwrap_or_default();
        let mut guards = Guards::default();
        let mut is_let_through_disabled = false;
        let guards_node = self.guards.and(node.as_ref()).and_then(|node| node.get_child("guards"));
        if let Some(node) =
            guards_node.filter(|node| self.rules.is_none() || count_combinations(node).is_ok_and(|size| size == 1))
        {
            let spec: GuardsSpec = config::deserialize_spec(&node, &mut SpanIndex::default())?;
            is_let_through_disabled = spec.is_let_through_disabled();
            guards = spec.build().with_path("guards")?;
        }
        Ok(TuneConfig {
            budget: self.budget.map(|budget| budget.0),
            holdout: self.holdout.map(build_holdout).transpose().with_path("holdout")?,
            score_column: self.score.map(|column| column.0),
            pinned_wiring: pinned_wiring_spec.build(zone).with_path("pin")?,
            pinned_wiring_spec,
            scopes: self.scopes,
            guards,
            is_let_through_disabled,
            grid_node: self.rules.and(node).as_ref().map(extract_rule_set_node).transpose()?,
            zone,
        })
    }
}

/// A map with only the `rules` and `guards` of `section`, which has the form of a rule file.
fn extract_rule_set_node(section: &Node) -> Result<Node> {
    let entries =
        section.resolve_entries()?.into_iter().filter(|(key, _)| matches!(key.as_text(), Some("rules" | "guards")));
    Ok(section.with_content(NodeContent::Map(entries.collect())))
}

impl TuneConfig {
    /// Adds a setting to `tune.pin`. `value` is YAML, such as `5m` or `[sold_out]`.
    pub fn pin_setting(&mut self, key: &str, value: &str) -> Result<()> {
        let value = yaml::parse_document(std::path::Path::new(key), value.to_owned())?.to_json();
        let pin: WiringSpec =
            config::deserialize_spec(&Node::from_json(&json!({ key: value })), &mut SpanIndex::default())?;
        self.pinned_wiring_spec = pin.with_defaults(&self.pinned_wiring_spec);
        self.pinned_wiring = self.pinned_wiring_spec.build(self.zone)?;
        Ok(())
    }

    /// `None` if the section has no grid.
    pub fn expand_grid(&self) -> Result<Option<CandidateGrid>> {
        let Some(grid_node) = &self.grid_node else { return Ok(None) };
        let size = count_combinations(grid_node)?;
        if size > MAX_GRID_SIZE {
            let size = u64::try_from(size).map_or("over 18 quintillion".to_owned(), format_count);
            return Err(grid_node.get_child("rules").as_ref().unwrap_or(grid_node).create_error(format!(
                "the grid has {size} candidates, and the limit is {}",
                format_count(MAX_GRID_SIZE)
            )));
        }
        let mut grid = CandidateGrid { candidates: Vec::new(), skipped_count: 0 };
        let mut first_conflict = None;
        for node in expand_combinations(grid_node)? {
            let spec: RuleSetSpec = config::deserialize_spec(&node, &mut SpanIndex::default())?;
            match spec.build(&node, &self.pinned_wiring_spec, self.zone) {
                Ok(candidate) => grid.candidates.push(candidate),
                Err(error) if error.kind() == ErrorKind::Conflict => {
                    grid.skipped_count += 1;
                    first_conflict.get_or_insert_with(|| node.locate_error(error));
                }
                Err(error) => return Err(node.locate_error(error)),
            }
        }
        match first_conflict.filter(|_| grid.candidates.is_empty()) {
            Some(conflict) => Err(conflict.with_location("no combination in the grid is a valid rule set")),
            None => Ok(Some(grid)),
        }
    }

    /// A grid of the caller's rule sets, each with the pinned settings and, unless it has its own, the pinned guards.
    pub fn build_grid_from_candidates(&self, rule_sets: &[RuleSet]) -> Result<CandidateGrid> {
        let build_candidate = |rule_set: &RuleSet| {
            rule_set.validate()?;
            let mut candidate = rule_set.clone();
            if self.pinned_wiring_spec != WiringSpec::default() {
                let Some(rules) = rule_set.serialize_rules() else {
                    bail!(
                        INVALID_SETTING,
                        "`pin` cannot change a rule that is written in code; set it in the rule's wiring"
                    );
                };
                let RuleSet { rules, sources, .. } = self.parse_candidate(&json!({ "rules": rules }))?;
                (candidate.rules, candidate.sources) = (rules, sources);
            }
            if candidate.guards.is_empty() {
                candidate.guards = self.guards.clone();
            }
            Ok(candidate)
        };
        Ok(CandidateGrid {
            candidates: rule_sets.iter().map(build_candidate).collect::<Result<_>>()?,
            skipped_count: 0,
        })
    }

    /// Builds the contents of a rule file, with the pinned settings.
    pub fn parse_candidate(&self, rule_file: &serde_json::Value) -> Result<RuleSet> {
        let node = Node::from_json(rule_file);
        let spec: RuleSetSpec = config::deserialize_spec(&node, &mut SpanIndex::default())?;
        spec.build(&node, &self.pinned_wiring_spec, self.zone)
    }

    /// Builds a generated rule set with the pinned settings. `None` if its settings conflict.
    pub fn build_candidate(&self, rules: impl IntoIterator<Item = RuleSpec>) -> Option<RuleSet> {
        let mut rule_set = RuleSet::from_rules("", Vec::new());
        for rule in rules {
            rule_set
                .push_spec(
                    RuleSpec { wiring: rule.wiring.with_defaults(&self.pinned_wiring_spec), ..rule },
                    None,
                    self.zone,
                )
                .ok()?;
        }
        Some(rule_set)
    }
}

//! Adds, finds and replaces the rule sets of a scenario.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;
use stopsell_core::config::codes::MISSING_SETTING;
use stopsell_core::config::{self, Node, SpanIndex, ValueOrMap};
use stopsell_core::declare_codes;
use stopsell_core::error::{Error, IO_ERROR, Result};
use stopsell_core::format::{format_suggestion, quote_text};
use stopsell_core::rule::spec::{WiringSpec, load_rule_file};
use stopsell_core::rule::{BlockingRule, Wiring};
use stopsell_core::rule_set::RuleSet;
use stopsell_core::rule_set::spec::RuleSetSpec;

use super::{RuleSetEdit, Scenario};

declare_codes! {
    /// A setting or an argument names a rule set that the scenario does not have. The message lists the valid names.
    UNKNOWN_RULE_SET = "unknown_rule_set";
    /// Two rule sets of a scenario have the same name. Set a different `name` in one of them.
    DUPLICATE_RULE_SET = "duplicate_rule_set";
}

impl Scenario {
    /// Appends an entry to `rule_sets`: the settings of a rule set, or the path of a rule file.
    pub fn add_rule_set(&mut self, entry: &Value) -> Result<()> {
        self.add_rule_set_node(&Node::from_json(entry).with_key_path("rule_set"))?;
        self.edits.push(RuleSetEdit::Add(entry.clone()));
        Ok(())
    }

    pub(super) fn add_rule_set_node(&mut self, node: &Node) -> Result<()> {
        let entry = config::deserialize_spec(node, &mut self.span_index)?;
        self.add_rule_set_entry(entry, node)
    }

    /// Parses the settings that every kind of rule takes, such as `scope` and `delay`, for a user-defined rule.
    pub fn read_wiring(&self, settings: &Value) -> Result<Wiring> {
        let node = Node::from_json(settings).with_key_path("wiring");
        let spec: WiringSpec = config::deserialize_spec(&node, &mut SpanIndex::default())?;
        spec.build(self.source.zone).map_err(|error| node.locate_error(error))
    }

    /// Inserts a rule into a rule set. Unlike a direct edit of `rule_sets`, this also updates the live rule set if
    /// `log.recorded_behind` names that one.
    ///
    /// # Panics
    /// If `rule_set_index` is out of range, or `rule_index` exceeds the number of rules.
    pub fn insert_rule(&mut self, rule_set_index: usize, rule_index: usize, rule: Arc<dyn BlockingRule>) {
        let rule_set = &mut self.rule_sets[rule_set_index];
        rule_set.rules.insert(rule_index, rule);
        if let Some(live) = self.recorded_behind.as_mut().filter(|live| live.rule_set.name == rule_set.name) {
            live.rule_set = rule_set.clone();
        }
    }

    /// Replaces the baseline, the other rule sets, or both, with the rule files at these paths.
    pub fn replace_rule_sets(&mut self, baseline_path: Option<&Path>, candidate_paths: &[PathBuf]) -> Result<()> {
        if baseline_path.is_none() && candidate_paths.is_empty() {
            return Ok(());
        }
        let baseline_index = self.as_view().find_baseline_index();
        let mut candidates = std::mem::take(&mut self.rule_sets);
        let previous_baseline = (baseline_index < candidates.len()).then(|| candidates.remove(baseline_index));
        let live_name = self.recorded_behind.as_ref().map(|live| &live.rule_set.name);
        let was_baseline_live = previous_baseline.as_ref().is_some_and(|baseline| Some(&baseline.name) == live_name);
        // A scenario's only rule set is the one under test, so it becomes the candidate for a new baseline.
        if baseline_path.is_some() && candidates.is_empty() {
            candidates.extend(previous_baseline.clone());
        }
        let baseline = baseline_path.map(|path| self.load_rule_file(path)).transpose()?.or(previous_baseline);
        if !candidate_paths.is_empty() {
            candidates = candidate_paths.iter().map(|path| self.load_rule_file(path)).collect::<Result<_>>()?;
        }
        // Two versions of one rule file, as in a pull request, have the same name.
        for (index, mut rule_set) in baseline.into_iter().chain(candidates).enumerate() {
            if self.has_rule_set(&rule_set.name) {
                rule_set.name += &if index == 1 { " (candidate)".to_owned() } else { format!(" (candidate {index})") };
            }
            self.rule_sets.push(rule_set);
        }
        self.baseline = None;
        if let Some(live) = self.recorded_behind.as_mut().filter(|_| was_baseline_live) {
            live.rule_set = self.rule_sets[0].clone();
        }
        let (baseline_path, candidate_paths) = (baseline_path.map(Path::to_owned), candidate_paths.to_vec());
        self.edits.push(RuleSetEdit::Replace { baseline_path, candidate_paths });
        Ok(())
    }

    /// `node` is the source of `entry`, and locates errors.
    pub(super) fn add_rule_set_entry(&mut self, entry: ValueOrMap<String, RuleSetSpec>, node: &Node) -> Result<()> {
        let rule_set = match entry {
            ValueOrMap::Value(path) => {
                let path = self.path().parent().unwrap_or(Path::new("")).join(path.trim());
                if !self.received_rule_files.contains_key(&path) && !path.exists() {
                    let message = format!("there is no rule file {}", path.display());
                    return Err(node.locate_error(Error::from_code(IO_ERROR, message)));
                }
                self.load_rule_file(&path)?
            }
            ValueOrMap::Map(RuleSetSpec { name: None, .. }) => {
                return Err(node.locate_error(Error::from_code(MISSING_SETTING, "`name` is missing here")));
            }
            ValueOrMap::Map(spec) => {
                spec.build(node, &WiringSpec::default(), self.source.zone).map_err(|error| node.locate_error(error))?
            }
        };
        if self.has_rule_set(&rule_set.name) {
            let message = format!("two rule sets are called {}; give one another `name`", quote_text(&rule_set.name));
            return Err(node.locate_error(Error::from_code(DUPLICATE_RULE_SET, message)));
        }
        self.rule_sets.push(rule_set);
        Ok(())
    }

    pub(super) fn has_rule_set(&self, name: &str) -> bool {
        self.rule_sets.iter().any(|rule_set| rule_set.name == name)
    }

    fn load_rule_file(&mut self, path: &Path) -> Result<RuleSet> {
        let node = self.received_rule_files.get(path).cloned().map_or_else(|| load_rule_file(path), Ok)?;
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        let rule_set = RuleSetSpec::read_rule_set(&node, &stem, self.source.zone, &mut self.span_index)?;
        self.files.push((path.to_owned(), node));
        Ok(rule_set)
    }
}

pub fn find_rule_set<'a>(rule_sets: &'a [RuleSet], name: &str) -> Result<&'a RuleSet> {
    rule_sets.iter().find(|rule_set| rule_set.name == name).ok_or_else(|| {
        let suggestion = format_suggestion(name, rule_sets.iter().map(|rule_set| &rule_set.name));
        Error::from_code(UNKNOWN_RULE_SET, format!("there is no rule set {}; {suggestion}", quote_text(name)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const RULES: &str = "rules: [{ scope: provider, when: { errors: 5, within: 5m }, block_for: 10m }]";

    fn parse_scenario(names: &[&str], settings: &str) -> Result<Scenario> {
        let rule_sets = String::from_iter(names.iter().map(|name| format!("- {{ name: {name}, {RULES} }}\n")));
        Scenario::parse(&format!("log: {{ simulate: {{ seed: 1 }} }}\nrule_sets:\n{rule_sets}{settings}"), "a.yaml")
    }

    #[test]
    fn rule_set_names_must_be_unique_and_references_must_resolve() {
        assert_eq!(parse_scenario(&["live", "live"], "").unwrap_err().code(), DUPLICATE_RULE_SET);
        assert_eq!(parse_scenario(&["live"], "baseline: next").unwrap_err().code(), UNKNOWN_RULE_SET);
        assert_eq!(parse_scenario(&["live", "next"], "baseline: next").unwrap().as_view().find_baseline_index(), 1);
    }

    #[test]
    fn new_baseline_makes_the_only_rule_set_a_candidate() {
        let directory = tempfile::tempdir().unwrap();
        let baseline_path = directory.path().join("live.yaml");
        std::fs::write(&baseline_path, RULES).unwrap();
        let mut scenario = parse_scenario(&["live"], "").unwrap();
        scenario.replace_rule_sets(Some(&baseline_path), &[]).unwrap();
        assert_eq!(
            Vec::from_iter(scenario.rule_sets.iter().map(|rule_set| &rule_set.name)),
            ["live", "live (candidate)"]
        );
    }
}

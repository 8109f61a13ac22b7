//! A scenario in a form from which a process without its files can build it again.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use stopsell_core::config::Node;
use stopsell_core::error::{Result, bail};
use stopsell_core::units::{Period, Time};

use super::Scenario;
use crate::cluster::DistributedLog;
use crate::shard::UNSHARDABLE;

#[derive(Serialize, Deserialize)]
pub struct PortableScenario {
    path: PathBuf,
    settings: Value,
    rule_files: Vec<(PathBuf, Value)>,
    edits: Vec<RuleSetEdit>,
    period: Period,
    split_time: Option<Time>,
    breakdown_columns: Vec<String>,
    log_name: String,
}

/// A call that changed the rule sets after the scenario was parsed.
#[derive(Clone, Serialize, Deserialize)]
pub enum RuleSetEdit {
    Add(Value),
    Replace { baseline_path: Option<PathBuf>, candidate_paths: Vec<PathBuf> },
}

impl Scenario {
    pub(crate) fn to_portable(&self, log: &DistributedLog) -> Result<PortableScenario> {
        let mut settings = self.files[0].1.to_json();
        for (key, value) in &log.csv_settings {
            settings["log"]["csv"][key] = value.as_str().into();
        }
        let portable = PortableScenario {
            path: self.path().to_owned(),
            settings,
            rule_files: self.files[1..].iter().map(|(path, node)| (path.clone(), node.to_json())).collect(),
            edits: self.edits.clone(),
            period: self.period,
            split_time: self.split_time,
            breakdown_columns: self.breakdown_columns.clone(),
            log_name: log.name.clone(),
        };
        if portable.build()?.describe_public_fields() != self.describe_public_fields() {
            bail!(
                UNSHARDABLE,
                "a cluster receives only settings, and this scenario has rules or `economics` that were set in code"
            );
        }
        Ok(portable)
    }

    /// Covers the fields that a caller can edit without a [`RuleSetEdit`].
    fn describe_public_fields(&self) -> (Vec<String>, Vec<Option<Value>>, String) {
        let descriptions = self.rule_sets.iter().flat_map(|rule_set| [rule_set.name.clone(), rule_set.describe()]);
        let configs = self.rule_sets.iter().flat_map(|rule_set| &rule_set.rules).map(|rule| rule.config());
        (descriptions.collect(), configs.collect(), format!("{:?}", self.economics))
    }
}

impl PortableScenario {
    pub fn build(&self) -> Result<Scenario> {
        let rule_files = self.rule_files.iter().map(|(path, settings)| (path.clone(), Node::from_json(settings)));
        let mut scenario =
            Scenario::from_node_with(&self.path, &Node::from_json(&self.settings), rule_files.collect())?;
        for edit in &self.edits {
            match edit {
                RuleSetEdit::Add(entry) => scenario.add_rule_set_node(&Node::from_json(entry))?,
                RuleSetEdit::Replace { baseline_path, candidate_paths } => {
                    scenario.replace_rule_sets(baseline_path.as_deref(), candidate_paths)?;
                }
            }
        }
        scenario.period = self.period;
        scenario.split_time = self.split_time;
        scenario.break_down_by(&self.breakdown_columns);
        scenario.set_log(vec![self.log_name.clone().into()]);
        Ok(scenario)
    }
}

//! A borrowed scenario in which a command can override what is replayed and scored.

use stopsell_core::config::codes::MISSING_SETTING;
use stopsell_core::error::{Result, bail};
use stopsell_core::filter::Filter;
use stopsell_core::rule_set::RuleSet;
use stopsell_core::units::Period;
use stopsell_log::store::Log;

use super::Scenario;
use super::rule_sets::find_rule_set;
use crate::replay::EvaluationFilter;
use crate::score::gate::Gate;

/// The settings that a command runs with. Override some with struct update syntax, as in
/// `ScenarioView { gates: &[], ..scenario.as_view() }`.
#[derive(Clone, Copy)]
pub struct ScenarioView<'a> {
    /// The source of every setting that is not a field of the view.
    pub scenario: &'a Scenario,
    pub rule_sets: &'a [RuleSet],
    pub period: Period,
    pub score_only: &'a Filter,
    pub gates: &'a [Gate],
    /// Whether the command recommends a rule set from this backtest alone, so that two readings must agree on it.
    pub has_recommendation: bool,
}

impl Scenario {
    /// A view that overrides nothing.
    pub(crate) fn as_view(&self) -> ScenarioView<'_> {
        ScenarioView {
            scenario: self,
            rule_sets: &self.rule_sets,
            period: self.period,
            score_only: &self.score_only,
            gates: &self.gates,
            has_recommendation: true,
        }
    }
}

impl ScenarioView<'_> {
    /// Narrows the view to the rule set called `name`, if given, and validates the rule sets that remain.
    pub fn select_rule_set(mut self, name: Option<&str>) -> Result<Self> {
        self.require_rule_sets()?;
        if let Some(name) = name {
            self.rule_sets = std::slice::from_ref(find_rule_set(self.rule_sets, name)?);
        }
        self.rule_sets.iter().try_for_each(RuleSet::validate)?;
        Ok(self)
    }

    pub fn require_rule_sets(&self) -> Result<()> {
        if self.rule_sets.is_empty() {
            let path = self.scenario.path().display();
            bail!(
                MISSING_SETTING,
                "{path}: the scenario has no `rule_sets`; add one, or find one with `stopsell tune`"
            );
        }
        Ok(())
    }

    /// The index of the rule set that `baseline` names, or 0.
    pub fn find_baseline_index(&self) -> usize {
        let baseline_name = self.scenario.baseline.as_ref();
        self.rule_sets.iter().position(|rule_set| Some(&rule_set.name) == baseline_name).unwrap_or(0)
    }

    /// Selects the rows of `log` that are within `period` and match `score_only`.
    pub fn build_evaluation_filter(&self, log: &Log) -> Result<EvaluationFilter> {
        EvaluationFilter::new(log, self.period, self.score_only)
    }

    /// The columns in the scope of each rule. A column may repeat.
    pub fn iter_scope_columns(&self) -> impl Iterator<Item = &String> {
        self.rule_sets.iter().flat_map(|rule_set| &rule_set.rules).flat_map(|rule| &rule.wiring().scope)
    }

    /// The columns that gates and breakdowns group metrics by. A column may repeat.
    pub fn iter_breakdown_columns(&self) -> impl Iterator<Item = &String> {
        self.gates.iter().filter_map(|gate| gate.group_column.as_ref()).chain(&self.scenario.breakdown_columns)
    }
}

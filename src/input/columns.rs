//! The columns that rules reference, and from those the columns to read from the log.

use std::collections::BTreeSet;

use stopsell_core::rule::Wiring;
use stopsell_core::rule_set::RuleSet;
use stopsell_log::source::RequiredColumns;

use crate::scenario::ScenarioView;

/// The columns that some rules reference, by how the rules use them.
#[derive(Debug, Default)]
pub struct ReferencedColumns {
    /// Label columns that are read before the call: those of scopes, filters and guards.
    decision_labels: BTreeSet<String>,
    /// Numeric columns that are read before the call.
    score_columns: BTreeSet<String>,
    /// Label columns that are read after the call: those of `learn_from`.
    evidence_labels: BTreeSet<String>,
    /// Whether a search will also generate rules that are keyed by provider or hotel.
    pub(super) has_key_search: bool,
}

impl ReferencedColumns {
    /// The columns of the view's rule sets and of the live rule set.
    pub fn from_view(view: ScenarioView<'_>) -> Self {
        let live_rule_set = view.scenario.recorded_behind.iter().map(|live| &live.rule_set);
        Self::default().with_rule_sets(view.rule_sets).with_rule_sets(live_rule_set)
    }

    pub fn with_rule_sets<'a>(mut self, rule_sets: impl IntoIterator<Item = &'a RuleSet>) -> Self {
        for rule_set in rule_sets {
            for rule in &rule_set.rules {
                self = self.with_wiring(rule.wiring(), rule.score_column());
                self.decision_labels.extend(rule.fingerprinted_columns().into_iter().map(str::to_owned));
            }
            self.decision_labels.extend(rule_set.guards.list_required_columns());
        }
        self
    }

    pub fn with_key_search(self, has_key_search: bool) -> Self {
        Self { has_key_search, ..self }
    }

    pub fn with_wiring(mut self, wiring: &Wiring, score_column: Option<&str>) -> Self {
        self.decision_labels.extend(wiring.iter_decision_columns().cloned());
        self.evidence_labels.extend(wiring.learn_from.iter_columns().cloned());
        self.score_columns.extend(score_column.map(str::to_owned));
        self
    }

    /// Every column that a rule reads before the call.
    pub(super) fn list_decision_columns(&self) -> Vec<&str> {
        self.decision_labels.iter().chain(&self.score_columns).map(String::as_str).collect()
    }

    /// These columns, and those that the view's scoring settings reference.
    pub fn to_required_columns(&self, view: ScenarioView<'_>) -> RequiredColumns {
        let scenario = view.scenario;
        let fallback_columns = scenario.fallback.iter().flat_map(|fallback| fallback.match_columns.iter().flatten());
        let labels = (self.decision_labels.iter().chain(&self.evidence_labels))
            .chain(view.score_only.iter_columns())
            .chain(fallback_columns)
            .chain(&scenario.pricing.error_cost_column)
            .chain(BTreeSet::from_iter(view.iter_breakdown_columns()));
        let margin_column = (scenario.pricing.margin.iter().map(|margin| &margin.column))
            .filter(|column| !self.score_columns.contains(*column));
        RequiredColumns {
            labels: labels.cloned().collect(),
            scores: self.score_columns.iter().chain(margin_column).cloned().collect(),
        }
    }
}

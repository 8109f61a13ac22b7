//! The inputs of the data checks: one context type for each stage.

use stopsell_core::rule_set::RuleSet;

use super::validity::Validity;
use crate::scenario::ScenarioView;
use crate::score::log_summary::LogSummary;
use crate::score::totals::{RuleSetTotals, ScenarioTotals};

/// What is known before the log is read.
pub struct SettingsContext<'a> {
    pub view: ScenarioView<'a>,
    /// The columns that rules read before the call: those of scopes, filters, guards and scores.
    pub decision_columns: &'a [&'a str],
}

/// What is known once the log is read and summarized.
pub struct LogContext<'a> {
    pub view: ScenarioView<'a>,
    pub log_summary: &'a LogSummary,
    /// See [`SettingsContext::decision_columns`].
    pub decision_columns: &'a [&'a str],
    /// Whether a search will also generate rules that are keyed by provider or hotel.
    pub has_key_search: bool,
}

impl LogContext<'_> {
    pub(super) fn to_settings_context(&self) -> SettingsContext<'_> {
        SettingsContext { view: self.view, decision_columns: self.decision_columns }
    }
}

/// The aggregated replays, after any shards are merged.
pub struct TotalsContext<'a> {
    pub view: ScenarioView<'a>,
    pub totals: &'a ScenarioTotals,
}

/// One rule set whose validity is being decided.
pub struct ValidityContext<'a> {
    pub view: ScenarioView<'a>,
    pub totals: &'a ScenarioTotals,
    pub rule_set: &'a RuleSet,
}

/// The aggregated replays, and the validity of each rule set.
pub struct ResultContext<'a> {
    pub view: ScenarioView<'a>,
    pub totals: &'a ScenarioTotals,
    pub validity: &'a Validity,
}

impl ResultContext<'_> {
    /// The rule sets that have no validity issue, with their totals.
    pub(super) fn iter_valid_rule_sets(&self) -> impl Iterator<Item = (&RuleSet, &RuleSetTotals)> {
        let rule_sets = self.view.rule_sets.iter().zip(&self.totals.rule_sets);
        rule_sets.zip(&self.validity.issues).filter(|(_, issue)| issue.is_none()).map(|(entry, _)| entry)
    }
}

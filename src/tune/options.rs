//! The options of `tune`, which override the scenario's `tune` section.

use stopsell_core::error::{INVALID_ARGUMENT, Result, bail};
use stopsell_core::format::{format_suggestion, quote_text};
use stopsell_core::rule::Kind;
use stopsell_core::rule_set::RuleSet;
use stopsell_core::units::Fraction;

use super::native::find_native_kind;
use crate::scenario::tuning::TuneConfig;

const MAX_FOLD_COUNT: usize = 100;

/// The options of `stopsell tune`. Each one that is set overrides the scenario's setting.
#[derive(Debug, Clone, Default, serde::Serialize, serde::Deserialize)]
pub struct TuneOptions {
    /// The maximum share of revenue to lose.
    pub budget: Option<Fraction>,
    /// The rule kinds to search instead of any grid, such as `threshold` or `learned`.
    pub kinds: Vec<String>,
    /// The column for the kind `score`.
    pub score: Option<String>,
    /// Settings that every candidate gets, each a key and its value in YAML, such as `update_every` and `5m`.
    pub pins: Vec<(String, String)>,
    /// The number of folds of walk-forward validation, or 0 for none.
    pub folds: usize,
    /// The only rule sets to choose from, such as several settings of a rule that is written in code. They replace the
    /// search and the scenario's grid.
    #[serde(skip)]
    pub candidates: Vec<RuleSet>,
}

impl TuneOptions {
    /// The kinds that `kinds` names, in registry order, or the default kinds if it is empty. If other programs run all
    /// of `rule_sets`, the default is their kinds.
    pub(super) fn resolve_kinds(&self, rule_sets: &[RuleSet]) -> Result<Vec<Kind>> {
        let names = Kind::list_names();
        if let Some(name) = self.kinds.iter().find(|name| !names.contains(&name.as_str())) {
            let suggestion = format_suggestion(name, names);
            bail!(INVALID_ARGUMENT, "{} is not a kind of rule to search; {suggestion}", quote_text(name));
        }
        let native_kinds: Vec<Kind> = rule_sets.iter().map(find_native_kind).collect::<Option<_>>().unwrap_or_default();
        let is_selected = |kind: &Kind| match &self.kinds[..] {
            [] if !native_kinds.is_empty() => native_kinds.contains(kind),
            [] => kind.tuning().is_searched_by_default,
            names => names.iter().any(|name| name == kind.name()),
        };
        Ok(Kind::iter_all().filter(is_selected).collect())
    }

    /// Validates the options, and returns `config` with the overrides.
    pub(super) fn apply_to_config(&self, config: &TuneConfig) -> Result<TuneConfig> {
        if self.folds > MAX_FOLD_COUNT {
            bail!(INVALID_ARGUMENT, "the limit is {MAX_FOLD_COUNT} folds, got {}", self.folds);
        }
        let mut config = config.clone();
        config.budget = self.budget.or(config.budget);
        config.score_column = self.score.clone().or(config.score_column);
        for (key, value) in &self.pins {
            let location = format!("pin {}", quote_text(key));
            config.pin_setting(key, value).map_err(|error| error.with_location(location))?;
        }
        Ok(config)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolve_kind_names(names: &[&str]) -> Result<Vec<&'static str>> {
        let options = TuneOptions { kinds: names.iter().map(ToString::to_string).collect(), ..Default::default() };
        Ok(options.resolve_kinds(&[])?.into_iter().map(Kind::name).collect())
    }

    #[test]
    fn kinds_are_searched_once_in_registry_order() {
        assert_eq!(resolve_kind_names(&[]).unwrap(), ["threshold", "always"]);
        assert_eq!(resolve_kind_names(&["score", "learned", "score"]).unwrap(), ["learned", "score"]);
        assert_eq!(resolve_kind_names(&["treshold"]).unwrap_err().code(), INVALID_ARGUMENT);
    }
}

//! Classifies outcome values as successes, errors or ignored, according to `log.outcome`.

use stopsell_core::config::codes::CONFLICTING_SETTINGS;
use stopsell_core::declare_codes;
use stopsell_core::error::{Result, bail};
use stopsell_core::format::format_suggestion;
use stopsell_core::parse::parse_label;
use stopsell_core::parse::value::{OutcomeClasses, ValueMatcher};

use crate::attempt_list::{MULTIPLE_ATTEMPTS, MULTIPLE_ATTEMPTS_REASON, is_number_list};
use crate::source::{OutcomeConfig, UnlistedOutcomePolicy};
use crate::store::RowClass;

declare_codes! {
    /// A row's outcome is empty or null. List `null` under `success`, `error` or `ignore` in `log.outcome`.
    MISSING_OUTCOME = "missing_outcome";
    /// A row's outcome is in none of the lists or classes of `log.outcome`. Add it to one, or set
    /// `log.outcome.otherwise`.
    UNLISTED_OUTCOME = "unlisted_outcome";
}

/// The name of every outcome that is in no class and no list, if `log.outcome.otherwise` is set.
const UNCLASSIFIED_OUTCOME: &str = "other";

pub struct OutcomeClassifier<'a> {
    config: &'a OutcomeConfig,
    classes: OutcomeClasses,
    success: ValueMatcher,
    error: ValueMatcher,
    ignore: ValueMatcher,
}

impl<'a> OutcomeClassifier<'a> {
    /// `literal_values` occur in the log, so a listed value that equals one of them is not a pattern.
    pub fn new(config: &'a OutcomeConfig, literal_values: &[String]) -> Self {
        let add_literals =
            |matcher: ValueMatcher| matcher.with_literal_values(literal_values.iter().map(String::as_str));
        let create_matcher = |values: &[String]| add_literals(ValueMatcher::new(values, true));
        let classes = config.classes.0.iter().map(|(name, matcher)| (name.clone(), add_literals(matcher.clone())));
        Self {
            config,
            classes: OutcomeClasses(classes.collect()),
            success: create_matcher(config.success.as_deref().unwrap_or_default()),
            error: create_matcher(config.error.as_deref().unwrap_or_default()),
            ignore: create_matcher(&config.ignore),
        }
    }

    /// The name under which the outcome in `cell` is stored. Grouping by class keeps messages that contain ids from
    /// being one outcome each.
    pub fn resolve_outcome_name<'t>(&'t self, cell: &'t str) -> &'t str {
        let name = self.classes.get_class_name(cell);
        if self.config.otherwise.is_some() && self.is_unclassified(name) && !self.is_listed(name) {
            UNCLASSIFIED_OUTCOME
        } else {
            name
        }
    }

    /// Whether `cell` equals the text of a listed pattern.
    pub fn is_pattern_text(&self, cell: &str) -> bool {
        let class_matchers = self.classes.0.iter().map(|(_, matcher)| matcher);
        class_matchers.chain([&self.success, &self.error, &self.ignore]).any(|matcher| matcher.is_pattern_text(cell))
    }

    /// Whether `outcome` matches `success`, `error` or `ignore`.
    pub fn is_listed(&self, outcome: &str) -> bool {
        [&self.success, &self.error, &self.ignore].iter().any(|matcher| matcher.matches(outcome))
    }

    /// The most specific match decides, and `ignore` wins a tie. `describe_cell` starts the message of an error.
    pub fn classify_outcome(&self, outcome: &str, describe_cell: impl FnOnce() -> String) -> Result<RowClass> {
        let success_match = self.success.classify_match(outcome);
        let error_match = self.error.classify_match(outcome);
        let ignore_match = self.ignore.classify_match(outcome);
        let best_match = success_match.max(error_match).max(ignore_match);
        match best_match {
            None => self.classify_unlisted(outcome, describe_cell),
            _ if ignore_match == best_match => Ok(RowClass::Ignored),
            _ if success_match == error_match => {
                bail!(CONFLICTING_SETTINGS, "{} is listed as both a success and an error", describe_cell())
            }
            _ if success_match == best_match => Ok(RowClass::Success),
            _ => Ok(RowClass::Error),
        }
    }

    /// Whether `log.outcome.classes` is set and `outcome` is not the name of a class.
    fn is_unclassified(&self, outcome: &str) -> bool {
        !self.classes.0.is_empty() && self.classes.0.iter().all(|(name, _)| name != outcome)
    }

    fn classify_unlisted(&self, outcome: &str, describe_cell: impl FnOnce() -> String) -> Result<RowClass> {
        // In a column of error messages, `none` and `-` mean "no error" and are not missing values.
        let is_missing = parse_label(outcome).is_none() && !outcome.eq_ignore_ascii_case("none") && outcome != "-";
        match self.config.otherwise {
            Some(UnlistedOutcomePolicy::Success) => Ok(RowClass::Success),
            Some(UnlistedOutcomePolicy::Error) => Ok(RowClass::Error),
            Some(UnlistedOutcomePolicy::Ignore) => Ok(RowClass::Ignored),
            None if is_missing => bail!(
                MISSING_OUTCOME,
                "{} has no outcome; list `null` under `success`, `error` or `ignore` (`ignore` also drops a row of \
                 totals), or the decision of a blocked call under `log.decision.blocked`",
                describe_cell()
            ),
            None if is_number_list(outcome) => {
                bail!(MULTIPLE_ATTEMPTS, "{} {MULTIPLE_ATTEMPTS_REASON}", describe_cell())
            }
            None if self.is_unclassified(outcome) => bail!(
                UNLISTED_OUTCOME,
                "{} is in none of `log.outcome.classes`; add it to one, or set `log.outcome.otherwise`",
                describe_cell()
            ),
            None if self.config.success.is_none() => Ok(RowClass::Success),
            None if self.config.error.is_none() => Ok(RowClass::Error),
            None => bail!(
                UNLISTED_OUTCOME,
                "{} is not listed under `success`, `error` or `ignore`; {}",
                describe_cell(),
                format_suggestion(outcome, self.config.iter_listed_values())
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exact_value_overrides_pattern_and_unlisted_value_is_an_error() {
        let config = OutcomeConfig {
            success: Some(vec!["2xx".into(), "503".into()]),
            error: Some(vec!["5xx".into()]),
            ..OutcomeConfig::default()
        };
        let classifier = OutcomeClassifier::new(&config, &[]);
        let classify = |outcome| classifier.classify_outcome(outcome, String::new).map_err(|error| error.code());
        assert_eq!(classify("500"), Ok(RowClass::Error));
        assert_eq!(classify("503"), Ok(RowClass::Success));
        assert_eq!(classify("404"), Err(UNLISTED_OUTCOME));
        assert_eq!(classify(""), Err(MISSING_OUTCOME));
        assert_eq!(classify("502, 200"), Err(MULTIPLE_ATTEMPTS));
    }
}

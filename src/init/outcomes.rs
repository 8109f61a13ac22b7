//! Classifies outcome values as successes or errors. Only unambiguous words are classified without a question.

use std::collections::BTreeMap;

use stopsell_core::error::{INVALID_ARGUMENT, Result, bail};
use stopsell_core::format::{
    format_count, format_list, format_suggestion, format_truncated_list, quote_cell, quote_text, split_identifier,
};
use stopsell_core::parse::value::{ValueMatcher, matches_outcome};
use strum::{EnumIter, IntoEnumIterator, IntoStaticStr};

use super::codes::{NO_SUCCESS_OUTCOME, UNCLASSIFIED_OUTCOME};
use super::column_names::{has_any_word, is_word_in_list};
use super::http_status::is_http_status_column;
use super::message_templates;
use super::options::InitOption;
use super::question::{Question, Questions};
use super::roles::InitRole;
use super::scan_counts::OutcomeCounts;
use crate::report::page::PageTable;

const SUCCESS_WORDS: &str =
    "ok okay success succeed succeeded successful confirmed booked approved authorized authorised completed";
const ERROR_WORDS: &str =
    "error errors err errored fail failed failure timeout timedout unavailable unsuccessful soldout exception ko";
const ERROR_PHRASES: [&str; 4] = ["sold out", "timed out", "time out", "no availability"];
const NEGATION_WORDS: &str =
    "no not non without never zero recovered retry retried ignored expected predicted previous prev last";
/// Words of outcomes that the customer may have caused, or that may still have succeeded.
const AMBIGUOUS_WORDS: &str = "card payment customer user client cancelled canceled pending processing unknown test";

const MAX_VALUES_IN_QUESTION: usize = 30;
const MAX_TABLE_ROWS: usize = 20;

/// The list under `log.outcome` to which an outcome value belongs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, EnumIter, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum OutcomeCategory {
    /// The transaction succeeded.
    Success,
    /// The transaction failed.
    Error,
    /// The transaction is excluded from the replay.
    Ignore,
}

impl OutcomeCategory {
    pub(super) fn name(self) -> &'static str {
        self.into()
    }
}

pub struct OutcomeClassification {
    /// In descending order of row count.
    outcomes: Vec<ObservedOutcome>,
    /// The name and template of each class, if the column holds free-text messages.
    pub message_classes: Vec<(String, String)>,
    /// For a column of quantities, the category of every value that the user did not list. The scenario omits its list,
    /// since another period has other quantities.
    pub unlisted_category: Option<OutcomeCategory>,
}

struct ObservedOutcome {
    /// The canonical value, or a message template.
    value: String,
    /// The entry for the scenario's lists: the value, or the name of the message class.
    name: String,
    row_count: u64,
    category: Option<OutcomeCategory>,
}

impl ObservedOutcome {
    fn format_value(&self) -> String {
        quote_text(self.to_option_value())
    }

    /// The category whose list has the most specific match. `matchers` is indexed by [`OutcomeCategory`].
    fn find_listed_category(&self, matchers: &[ValueMatcher; 3]) -> Result<Option<OutcomeCategory>> {
        let matches = matchers
            .each_ref()
            .map(|matcher| matcher.classify_match(&self.value).max(matcher.classify_match(&self.name)));
        let best_match = matches.iter().max().copied().flatten();
        let mut categories = OutcomeCategory::iter()
            .filter(|category| best_match.is_some() && matches[*category as usize] == best_match);
        match (categories.next(), categories.next()) {
            (Some(first), Some(second)) => bail!(
                INVALID_ARGUMENT,
                "{} is listed in both {} and {}",
                self.format_value(),
                InitOption::OutcomeValues(first),
                InitOption::OutcomeValues(second)
            ),
            (category, _) => Ok(category),
        }
    }

    /// The option value that selects this outcome.
    fn to_option_value(&self) -> &str {
        if self.value.is_empty() { "null" } else { &self.value }
    }
}

impl OutcomeClassification {
    /// Classifies each value of `column`. `listed_values` holds the user's lists, indexed by [`OutcomeCategory`].
    pub fn classify(
        column: &str,
        counts: &OutcomeCounts,
        listed_values: &[Vec<String>; 3],
        questions: &mut Questions,
    ) -> Result<Self> {
        let mut classification = Self::from_counts(counts);
        let listed_values = classification.resolve_listed_values(column, listed_values)?;
        let matchers = listed_values.each_ref().map(|values| ValueMatcher::new(values, true));
        let is_binary = classification.outcomes.len() == 2;
        // As in a scenario, a list of only successes or only errors implies the opposite category for the rest.
        let implied_category = match &listed_values {
            [successes, errors, _] if successes.is_empty() == errors.is_empty() => None,
            [successes, ..] if successes.is_empty() => Some(OutcomeCategory::Success),
            _ => Some(OutcomeCategory::Error),
        };
        let values = || classification.outcomes.iter().map(|outcome| outcome.value.as_str());
        let has_http_statuses = is_http_status_column(column, values());
        let has_quantities = !has_http_statuses
            && values().filter(|value| value.parse::<f64>().is_ok()).count() > MAX_VALUES_IN_QUESTION
            && values().all(|value| value.is_empty() || value.parse::<f64>().is_ok());
        classification.unlisted_category = implied_category.filter(|_| has_quantities);
        for outcome in &mut classification.outcomes {
            outcome.category = outcome.find_listed_category(&matchers)?;
        }
        let infer = |outcome: &ObservedOutcome| infer_category(column, &outcome.value, has_http_statuses);
        // If the user reverses the meaning of one of two values, the name of the other is no evidence either.
        let is_reversed = is_binary
            && (classification.outcomes.iter()).any(|outcome| {
                outcome.category.zip(infer(outcome)).is_some_and(|(listed, inferred)| listed != inferred)
            });
        for outcome in classification.outcomes.iter_mut().filter(|outcome| outcome.category.is_none()) {
            // Among several codes, only an error is implied, and only for a value that is not ambiguous.
            let implied_category = implied_category.filter(|category| {
                is_binary
                    || has_quantities && !outcome.value.is_empty()
                    || *category == OutcomeCategory::Error && !is_ambiguous(&outcome.value)
            });
            outcome.category = if is_reversed || has_quantities {
                implied_category.or(infer(outcome).filter(|_| !has_quantities))
            } else {
                infer(outcome).or(implied_category)
            };
        }
        questions.required.extend(classification.build_question(column));
        Ok(classification)
    }

    fn from_counts(counts: &OutcomeCounts) -> Self {
        let has_messages = message_templates::is_message_column(counts.rows_by_outcome.len(), &counts.rows_by_template);
        let rows_by_value = if has_messages {
            message_templates::merge_templates(&counts.rows_by_template)
        } else {
            counts.rows_by_outcome.clone()
        };
        let message_classes =
            if has_messages { message_templates::assign_class_names(rows_by_value.keys()) } else { Vec::new() };
        let class_names: BTreeMap<&String, &String> =
            message_classes.iter().map(|(name, template)| (template, name)).collect();
        let build_outcome = |(value, &row_count): (&String, &u64)| {
            let name = class_names.get(value).copied().unwrap_or(value).clone();
            ObservedOutcome { value: value.clone(), name, row_count, category: None }
        };
        let mut outcomes: Vec<ObservedOutcome> = rows_by_value.iter().map(build_outcome).collect();
        outcomes.sort_by_key(|outcome| std::cmp::Reverse(outcome.row_count));
        Self { outcomes, message_classes, unlisted_category: None }
    }

    /// Maps `null` to the empty cell, and checks that each listed value occurs in the log.
    fn resolve_listed_values(&self, column: &str, listed_values: &[Vec<String>; 3]) -> Result<[Vec<String>; 3]> {
        let has_value = |value: &str| self.outcomes.iter().any(|outcome| outcome.value == value);
        let resolve_null = |value: &String| {
            if value == "null" && (has_value("") || !has_value("null")) { String::new() } else { value.clone() }
        };
        let listed_values = listed_values.each_ref().map(|values| values.iter().map(resolve_null).collect::<Vec<_>>());
        let occurs_in_log = |value: &String| {
            let matcher = ValueMatcher::new(std::slice::from_ref(value), true);
            self.outcomes.iter().any(|outcome| matcher.matches(&outcome.value) || matcher.matches(&outcome.name))
        };
        for (option, values) in OutcomeCategory::iter().map(InitOption::OutcomeValues).zip(&listed_values) {
            if let Some(value) = values.iter().find(|value| !occurs_in_log(value)) {
                let suggestion = format_suggestion(value, self.outcomes.iter().map(|outcome| &outcome.value));
                let (column, value) = (quote_text(column), quote_cell(value));
                bail!(INVALID_ARGUMENT, "{option}: no row of {column} is {value}; {suggestion}");
            }
        }
        Ok(listed_values)
    }

    fn build_question(&self, column: &str) -> Option<Question> {
        let unclassified: Vec<&ObservedOutcome> =
            self.outcomes.iter().filter(|outcome| outcome.category.is_none()).collect();
        if unclassified.is_empty() {
            return self.list_category_names(OutcomeCategory::Success).is_empty().then(|| {
                let text = format!("No value of {} is classified as a success.", quote_text(column));
                let candidates = self.outcomes.iter().map(|outcome| outcome.to_option_value().to_owned()).collect();
                let option = InitOption::OutcomeValues(OutcomeCategory::Success);
                Question {
                    alternative: Some((InitOption::Column(InitRole::Outcome), None)),
                    ..Question::new(NO_SUCCESS_OUTCOME, text, option, candidates)
                }
            });
        }
        let omitted_values = (unclassified.len() > MAX_VALUES_IN_QUESTION)
            .then(|| format!("{} more", format_count(unclassified.len() - MAX_VALUES_IN_QUESTION)));
        let shown_values = unclassified
            .iter()
            .take(MAX_VALUES_IN_QUESTION)
            .map(|outcome| format!("{} ({})", outcome.format_value(), format_count(outcome.row_count)));
        let values = format_list(shown_values.chain(omitted_values), "and");
        let mut text = format!("In {}, what is the category of {values}?", quote_text(column));
        for (category, names) in self.iter_category_lists() {
            text += &format!(" Classified as {}: {}.", category.name(), format_truncated_list(names));
        }
        Some(Question {
            code: UNCLASSIFIED_OUTCOME,
            text,
            options: OutcomeCategory::iter().map(InitOption::OutcomeValues).collect(),
            candidates: unclassified.iter().map(|outcome| outcome.to_option_value().to_owned()).collect(),
            alternative: None,
            condition: None,
        })
    }

    fn list_category_names(&self, category: OutcomeCategory) -> Vec<&str> {
        let outcomes = self.outcomes.iter().filter(|outcome| outcome.category == Some(category));
        let mut names: Vec<&str> = outcomes.map(|outcome| outcome.name.as_str()).collect();
        names.sort_unstable();
        names
    }

    /// Each non-empty category, with the sorted entries of its list in the scenario.
    pub fn iter_category_lists(&self) -> impl Iterator<Item = (OutcomeCategory, Vec<&str>)> {
        OutcomeCategory::iter()
            .map(|category| (category, self.list_category_names(category)))
            .filter(|(_, names)| !names.is_empty())
    }

    /// Sums the counts of the outcome values that are errors, or have no category yet.
    pub fn count_possible_errors(&self, counts_by_value: &BTreeMap<String, u64>) -> u64 {
        let is_possible_error =
            |outcome: &&ObservedOutcome| outcome.category.is_none_or(|category| category == OutcomeCategory::Error);
        let values: Vec<String> =
            self.outcomes.iter().filter(is_possible_error).map(|outcome| outcome.value.clone()).collect();
        let matcher = ValueMatcher::new(&values, true);
        counts_by_value.iter().filter(|(value, _)| matcher.matches(value)).map(|(_, count)| count).sum()
    }

    pub fn build_table(&self) -> PageTable {
        let mut table = PageTable::new(["Outcome", ">Rows", "Category"]);
        for ObservedOutcome { value, row_count, category, .. } in self.outcomes.iter().take(MAX_TABLE_ROWS) {
            let category = category.map_or("", OutcomeCategory::name).to_owned();
            table.push_row([quote_cell(value), format_count(*row_count), category]);
        }
        table
    }
}

fn is_ambiguous(value: &str) -> bool {
    value.is_empty() || has_any_word(&split_identifier(value), AMBIGUOUS_WORDS)
}

/// The category that `true` denotes in a boolean column whose name consists of `name_words`.
fn infer_true_category(name_words: &[String]) -> Option<OutcomeCategory> {
    // The keyword must end the name: `error_free` is not an error flag.
    let last_word = name_words.iter().rfind(|word| !is_word_in_list(word, "flag yn bool"))?;
    [(SUCCESS_WORDS, ERROR_WORDS, OutcomeCategory::Success), (ERROR_WORDS, SUCCESS_WORDS, OutcomeCategory::Error)]
        .into_iter()
        .find(|(keywords, opposites, _)| is_word_in_list(last_word, keywords) && !has_any_word(name_words, opposites))
        .filter(|_| !has_any_word(name_words, NEGATION_WORDS))
        .map(|(.., category)| category)
}

fn infer_category(column: &str, value: &str, has_http_statuses: bool) -> Option<OutcomeCategory> {
    use OutcomeCategory::{Error, Success};
    let true_category = infer_true_category(&split_identifier(column));
    match value.parse::<u16>() {
        _ if matches_outcome("true", value) => true_category,
        _ if matches_outcome("false", value) => {
            true_category.map(|category| if category == Success { Error } else { Success })
        }
        Ok(200..300) if has_http_statuses => Some(Success),
        Ok(500..600) if has_http_statuses => Some(Error),
        // In a column that is named after errors, `confirmed` may mean a confirmed error.
        _ => infer_word_category(value).filter(|category| *category == Error || true_category != Some(Error)),
    }
}

/// The category that the words of `value` denote in any column.
pub fn infer_word_category(value: &str) -> Option<OutcomeCategory> {
    let words = split_identifier(value);
    if ERROR_PHRASES.contains(&words.join(" ").as_str()) {
        Some(OutcomeCategory::Error)
    } else if has_any_word(&words, NEGATION_WORDS) || is_ambiguous(value) {
        None
    } else if has_any_word(&words, SUCCESS_WORDS) {
        (words.len() == 1).then_some(OutcomeCategory::Success)
    } else {
        has_any_word(&words, ERROR_WORDS).then_some(OutcomeCategory::Error)
    }
}

#[cfg(test)]
mod tests {
    use super::OutcomeCategory::{Error, Success};
    use super::*;

    #[test]
    fn boolean_category_follows_the_column_name() {
        assert_eq!(infer_category("is_success", "true", false), Some(Success));
        assert_eq!(infer_category("error_flag", "true", false), Some(Error));
        assert_eq!(infer_category("error_flag", "false", false), Some(Success));
        assert_eq!(infer_category("error_free", "true", false), None);
        assert_eq!(infer_category("no_error", "true", false), None);
    }

    #[test]
    fn only_unambiguous_values_are_classified() {
        let values = ["200", "404", "503", "sold_out", "payment_failed", "not_confirmed"];
        let expected = [Some(Success), None, Some(Error), Some(Error), None, None];
        assert_eq!(values.map(|value| infer_category("status", value, true)), expected);
    }
}

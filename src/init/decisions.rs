//! Recognizes the column in which production records whether its live rule set blocked or sampled each call.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use stopsell_core::format::split_identifier;
use stopsell_core::parse::parse_label;

use super::InitOptions;
use super::column_names::{has_any_word, is_word_in_list};
use super::sample::ColumnSample;

const BLOCKED_WORDS: &str = "blocked block denied deny skipped skip shortcircuited";
const SAMPLED_WORDS: &str = "sampled sample letthrough";
const ALLOWED_WORDS: &str = "allowed allow permitted";

/// Whether `value` is one of `words`, regardless of case and separators.
fn is_listed_value(value: &str, words: &str) -> bool {
    is_word_in_list(&split_identifier(value).concat(), words)
}

/// Whether `column` holds decisions, and one of `outcome_columns` is empty in all of its blocked rows. A blocked row
/// with an outcome is a call that was made, so a column such as a fraud check's is not the decision.
pub fn is_decision_column(column: &ColumnSample, outcome_columns: &[&ColumnSample]) -> bool {
    let has_value_in = |words| column.distinct_values.iter().any(|value| is_listed_value(value, words));
    let is_known_value = |value: &String| {
        [BLOCKED_WORDS, SAMPLED_WORDS, ALLOWED_WORDS].iter().any(|words| is_listed_value(value, words))
    };
    let has_matching_name = has_any_word(&split_identifier(&column.name), "decision");
    // The sample is the start of the log, which may have no blocked call.
    let has_decisions = if column.distinct_values.iter().all(is_known_value) {
        has_value_in(BLOCKED_WORDS) || has_value_in(SAMPLED_WORDS) || has_matching_name && has_value_in(ALLOWED_WORDS)
    } else {
        has_matching_name && has_value_in(BLOCKED_WORDS)
    };
    let is_empty_if_blocked = |outcomes: &&ColumnSample| {
        let mut rows = column.iter_head_cells().zip(outcomes.iter_head_cells());
        outcomes.name != column.name
            && rows
                .all(|(decision, outcome)| parse_label(outcome).is_none() || !is_listed_value(decision, BLOCKED_WORDS))
    };
    has_decisions && outcome_columns.iter().any(is_empty_if_blocked)
}

/// A decision column, and the user's list of its blocked values.
pub struct DecisionColumn<'a> {
    pub name: &'a str,
    blocked_override: Option<&'a Vec<Value>>,
}

impl<'a> DecisionColumn<'a> {
    pub fn new(name: &'a str, options: &'a InitOptions) -> Self {
        Self { name, blocked_override: options.get_log_override("decision.blocked").and_then(Value::as_array) }
    }

    pub fn is_blocked(&self, value: &str) -> bool {
        let is_equal = |listed: &Value| match listed {
            Value::String(text) => text.eq_ignore_ascii_case(value),
            scalar => scalar.to_string().eq_ignore_ascii_case(value),
        };
        self.blocked_override.map_or_else(|| is_listed_value(value, BLOCKED_WORDS), |list| list.iter().any(is_equal))
    }

    /// The `log.decision` section for a column with `values`. A list that none of them belongs to has its default.
    pub fn build_section(&self, values: &BTreeSet<String>) -> Value {
        let list_values = |words, default| {
            let listed: Vec<&String> = values.iter().filter(|value| is_listed_value(value, words)).collect();
            if listed.is_empty() { json!([default]) } else { json!(listed) }
        };
        json!({
            "column": self.name,
            "blocked": list_values(BLOCKED_WORDS, "blocked"),
            "sampled": list_values(SAMPLED_WORDS, "sampled"),
        })
    }
}

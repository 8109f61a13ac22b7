//! Rejects a mistyped value in the lists of `log.outcome`, which would silently put rows in the wrong class.

use stopsell_core::column_role::ColumnRole;
use stopsell_core::declare_codes;
use stopsell_core::error::Error;
use stopsell_core::format::quote_text;
use stopsell_core::parse::typo::{is_typo, is_unsupported_pattern, split_unbracketed_list};
use stopsell_core::parse::value::{ValueMatcher, canonicalize_outcome};

use super::{CheckContext, CheckResult};
use crate::outcome::OutcomeClassifier;
use crate::store::RowClass;

declare_codes! {
    /// A value under `log.outcome` matches no row, and looks like a typo of an unlisted outcome, a list without
    /// brackets, or an unsupported pattern. Correct the value, or list the unlisted outcomes too.
    OUTCOME_TYPO = "outcome_typo";
    /// An unlisted outcome differs from a listed one only in spaces, `_`, `-` or `.`, and would be classified
    /// differently. List it too, under `success`, `error` or `ignore`.
    OUTCOME_VARIANT = "outcome_variant";
}

/// The characters that are ignored when comparing variants of an outcome.
const PUNCTUATION: [char; 4] = [' ', '_', '-', '.'];

pub(super) fn check(context: &CheckContext<'_>) -> CheckResult {
    let CheckContext { log, source, scan, .. } = context;
    let classifier = OutcomeClassifier::new(&source.outcome, &scan.literal_values);
    let label_index = log.find_label_index(ColumnRole::Outcome.name())?;
    let observed: Vec<&str> = log
        .iter_values_by_class(label_index, |class| !matches!(class, RowClass::Excluded | RowClass::Blocked))
        .collect();
    let unlisted: Vec<String> = observed
        .iter()
        .filter(|outcome| !outcome.is_empty() && !classifier.is_listed(outcome))
        .map(|outcome| canonicalize_outcome(outcome))
        .collect();
    if unlisted.is_empty() {
        return Ok(None);
    }
    for listed_value in source.outcome.iter_listed_values() {
        let matcher = ValueMatcher::new(std::slice::from_ref(listed_value), true);
        let error = if observed.iter().any(|outcome| matcher.matches(outcome)) {
            find_punctuation_variant(&classifier, listed_value, &unlisted)
        } else {
            find_typo(listed_value, &unlisted)
        };
        if let Some(error) = error {
            return Err(error.with_listed_value(listed_value));
        }
    }
    Ok(None)
}

/// The error for a `listed_value` that matches no row, if it looks mistyped.
fn find_typo(listed_value: &str, unlisted: &[String]) -> Option<Error> {
    let canonical_value = canonicalize_outcome(listed_value);
    let advice = if let Some(intended) = unlisted.iter().filter(|outcome| is_typo(&canonical_value, outcome)).min() {
        format!(
            "did you mean {}, which is not listed? If not, list it too, under `success`, `error` or `ignore`",
            quote_text(intended)
        )
    } else if split_unbracketed_list(listed_value).any(|item| unlisted.contains(&canonicalize_outcome(item))) {
        "to list several values, write them in brackets, as in `[first, second]`".to_owned()
    } else if is_unsupported_pattern(listed_value) {
        "it is not a supported pattern, such as `5xx`, `500-599` or `timeout *`".to_owned()
    } else {
        return None;
    };
    Some(Error::from_code(OUTCOME_TYPO, format!("no row has the outcome {}; {advice}", quote_text(listed_value))))
}

/// The error for an unlisted outcome that equals `listed_value` without punctuation, but has a different class.
fn find_punctuation_variant(
    classifier: &OutcomeClassifier<'_>,
    listed_value: &str,
    unlisted: &[String],
) -> Option<Error> {
    let strip_punctuation = |outcome: &str| canonicalize_outcome(outcome).replace(PUNCTUATION, "");
    let classify = |outcome: &str| classifier.classify_outcome(outcome, String::new).ok();
    let stripped_value = strip_punctuation(listed_value);
    // In a number, punctuation is significant: `-1` is not a variant of `1`.
    if !stripped_value.contains(char::is_alphabetic) {
        return None;
    }
    let is_variant =
        |outcome: &&String| strip_punctuation(outcome) == stripped_value && classify(outcome) != classify(listed_value);
    let variant = unlisted.iter().filter(is_variant).min()?;
    let message = format!(
        "{} is listed and {} is not, so they would be classified differently; list both, under `success`, `error` or \
         `ignore`",
        quote_text(listed_value),
        quote_text(variant)
    );
    Some(Error::from_code(OUTCOME_VARIANT, message))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_support::TestLog;

    #[test]
    fn listed_value_must_not_resemble_an_unlisted_outcome() {
        let get_error_code = |listed_value: &str| {
            let mut log = TestLog::new("provider,status", ["a,ok", "a,timeout", "a,sold_out", "a,sold-out"]);
            log.source.outcome.error = Some(vec![listed_value.to_owned()]);
            log.get_error_code()
        };
        assert_eq!(get_error_code("timeuot"), Some(OUTCOME_TYPO));
        assert_eq!(get_error_code("sold_out"), Some(OUTCOME_VARIANT));
        assert_eq!(get_error_code("timeout"), None);
    }
}

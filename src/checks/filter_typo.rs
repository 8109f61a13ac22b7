//! Rejects a listed value that matches no row and is probably a typo for a value that does.

use stopsell_core::declare_codes;
use stopsell_core::error::{Error, ErrorKind, Result};
use stopsell_core::format::quote_text;
use stopsell_core::parse::typo::split_unbracketed_list;
use stopsell_log::source::LetterCase;

use super::TotalsContext;

declare_codes! {
    /// A filter or a list of keys has a value that no row has, and the log has a similar one: the same name in another
    /// letter case, an outcome that differs by a typo, or several values written without brackets. Correct or remove
    /// the value. If names that differ only in letter case are distinct, set `log.letter_case: exact`.
    FILTER_TYPO = "filter_typo";
}

pub fn check(context: &TotalsContext<'_>) -> Result<()> {
    let scenario = context.view.scenario;
    let is_case_exact = scenario.source.letter_case == Some(LetterCase::Exact);
    for (column, value, suggestion) in context.totals.unmatched_values.iter_values() {
        if let Some(advice) = suggestion.and_then(|suggestion| format_advice(value, suggestion, is_case_exact)) {
            let message = format!("no row has the {column} {}; {advice}", quote_text(value));
            let error = scenario.locate_error(Error::from_code(FILTER_TYPO, message).with_listed_value(value));
            return Err(error.with_default_kind(ErrorKind::Settings));
        }
    }
    Ok(())
}

/// `None` if `value` and `suggestion` differ only in letter case and `is_case_exact` declares them distinct.
fn format_advice(value: &str, suggestion: &str, is_case_exact: bool) -> Option<String> {
    if split_unbracketed_list(value).next().is_some() {
        Some("to list several values, write them in brackets, as in `[first, second]`".to_owned())
    } else if value.to_lowercase() != suggestion.to_lowercase() {
        Some(format!("did you mean {}? If not, remove it", quote_text(suggestion)))
    } else if is_case_exact {
        None
    } else {
        Some(format!("did you mean {}? If not, set `log.letter_case: exact`", quote_text(suggestion)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exact_letter_case_accepts_only_case_differences() {
        assert!(format_advice("Acme", "acme", false).is_some());
        assert!(format_advice("Acme", "acme", true).is_none());
        assert!(format_advice("timeuot", "timeout", true).is_some());
    }
}

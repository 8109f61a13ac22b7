//! Notes the values that a scenario lists and no row has.

use stopsell_core::declare_codes;
use stopsell_core::diagnostic::Diagnostic;
use stopsell_core::format::quote_text;

use super::{ResultContext, format_shortened_list};

declare_codes! {
    /// A filter, a list of keys or `economics.error_cost` has a value that no row of the log has, so that value has no
    /// effect. This is harmless if the value is merely absent from this log; otherwise correct it.
    UNMATCHED_VALUE = "unmatched_value";
}

pub fn check(context: &ResultContext<'_>) -> Vec<Diagnostic> {
    let values: Vec<String> = (context.totals.unmatched_values.iter_values())
        .map(|(column, value, _)| format!("{column} {}", quote_text(value)))
        .collect();
    if values.is_empty() {
        return Vec::new();
    }
    let message = format!("The scenario lists {}, which no row has.", format_shortened_list(values));
    vec![Diagnostic::note(UNMATCHED_VALUE, message)]
}

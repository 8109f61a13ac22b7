//! The times of day at which a provider or pair fails on most days, and the rules that would cover them.

use serde_json::json;
use stopsell_core::config::emit;
use stopsell_core::format::{format_count, format_count_with_noun, format_optional_percent, quote_text};

use crate::report::model::incidents::RecurringWindowModel;
use crate::report::page::{Page, PageTable};

/// The JSON has every window.
const MAX_LISTED_WINDOWS: usize = 20;

/// Names the window with the most errors, and its rule.
pub(super) fn describe(windows: &[RecurringWindowModel<'_>]) -> Vec<String> {
    let Some((window, other_windows)) = windows.split_first() else { return Vec::new() };
    let mut sentence = format!(
        "{} has a recurring failure, {} ({} of {}, {}).",
        quote_text(&window.key.to_string()),
        window.window,
        format_count(window.failing_days),
        format_count_with_noun(window.days, "day"),
        format_count_with_noun(window.errors, "error")
    );
    if !other_windows.is_empty() {
        sentence += &format!(" The report has {}.", format_count_with_noun(other_windows.len(), "other window"));
    }
    vec![sentence, format!("To cover it: {}", emit::format_flow(&window.rule))]
}

pub(super) fn build_page(windows: &[RecurringWindowModel<'_>]) -> Page {
    if windows.is_empty() {
        return Page::default();
    }
    let listed_windows = &windows[..windows.len().min(MAX_LISTED_WINDOWS)];
    let mut table = PageTable::new(["Key", "Window"]).with_numeric_columns(["Failing days", "Errors", "Error rate"]);
    for window in listed_windows {
        table.push_row([
            window.key.to_string(),
            window.window.clone(),
            format!("{} of {}", format_count(window.failing_days), format_count(window.days)),
            format_count(window.errors),
            format_optional_percent(window.error_rate),
        ]);
    }
    let omitted_count = windows.len() - listed_windows.len();
    let rules = Vec::from_iter(listed_windows.iter().map(|window| &window.rule));
    Page::default()
        .with_table(Some("Recurring failures"), table)
        .with_lines((omitted_count > 0).then(|| format!("result.json has {} more.", format_count(omitted_count))))
        .with_yaml(emit::format_block(&json!({ "rules": rules }), 0))
}

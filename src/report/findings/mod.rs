//! What a backtest shows about the log itself: what changed at a split time, and which failures recur.

pub mod changes;
mod recurring_windows;

use super::model::backtest::BacktestModel;
use super::page::Page;

/// The sentences that follow the headline.
pub fn describe_findings(model: &BacktestModel<'_>) -> Vec<String> {
    let mut sentences = model.changes.as_ref().map_or_default(changes::describe_changes);
    sentences
        .extend(model.incidents.as_ref().map_or_default(|incidents| recurring_windows::describe(&incidents.recurring)));
    sentences
}

/// The tables behind [`describe_findings`].
pub fn build_page(model: &BacktestModel<'_>) -> Page {
    let page = model.changes.as_ref().map_or_default(|changes| changes::build_page(model, changes));
    page.append_page(
        model.incidents.as_ref().map_or_default(|incidents| recurring_windows::build_page(&incidents.recurring)),
    )
}

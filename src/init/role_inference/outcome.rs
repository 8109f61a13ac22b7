//! Infers the outcome column.

use stopsell_core::format::split_identifier;
use stopsell_core::parse::parse_label;

use super::{RoleInference, infer_column_by_name};
use crate::init::column_names::{has_any_word, has_excluded_word};
use crate::init::outcomes::{OutcomeCategory, infer_word_category};
use crate::init::roles::InitRole;
use crate::init::sample::ColumnSample;

const MIN_CONTRADICTIONS: usize = 10;

/// Returns `Ambiguous` if another column contradicts the status column, as when a provider reports errors with HTTP 200.
pub fn infer_outcome_column(mut compatible: Vec<&ColumnSample>) -> RoleInference<'_> {
    // A constant column, such as a `status` that is always `completed`, cannot distinguish outcomes.
    compatible.retain(|column| !column.is_constant());
    compatible.sort_by_cached_key(|column| !has_outcome_words(column));
    let inference = infer_column_by_name(InitRole::Outcome, compatible.clone());
    let RoleInference::Unique(status, _) = inference else { return inference };
    let mut cells: Vec<&str> = status.iter_head_cells().collect();
    cells.sort_unstable();
    let modal_cells = cells.chunk_by(|left, right| left == right).max_by_key(|run| run.len()).unwrap_or_default();
    let is_modal_error = modal_cells.first().and_then(|cell| infer_word_category(cell)) == Some(OutcomeCategory::Error);
    let contradicts_status = |column: &&ColumnSample| {
        let has_error_name = has_any_word(&split_identifier(&column.name), "error failure");
        if column.name == status.name || !has_error_name && (is_modal_error || !has_outcome_words(column)) {
            return false;
        }
        let is_error = |cell: &str| {
            parse_label(cell).is_some() && (has_error_name || infer_word_category(cell) == Some(OutcomeCategory::Error))
        };
        let rows = status.iter_head_cells().zip(column.iter_head_cells());
        let contradictions = rows.filter(|(status, cell)| modal_cells.first() == Some(status) && is_error(cell));
        (MIN_CONTRADICTIONS..modal_cells.len() / 2).contains(&contradictions.count())
    };
    match compatible.into_iter().find(contradicts_status) {
        Some(column) => RoleInference::Ambiguous(vec![status, column]),
        None => inference,
    }
}

/// Whether `column` has both a value that denotes a success and one that denotes an error.
fn has_outcome_words(column: &ColumnSample) -> bool {
    let has_category = |category| column.distinct_values.iter().any(|cell| infer_word_category(cell) == Some(category));
    !has_excluded_word(InitRole::Outcome, &column.name)
        && has_category(OutcomeCategory::Success)
        && has_category(OutcomeCategory::Error)
}

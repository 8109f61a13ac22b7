//! Rejects a column or an outcome value that vanishes as another appears, between files or over time.
//!
//! The rows without the old name would have an empty cell, or an outcome of the wrong class. The check reads a sample.

use std::collections::{BTreeMap, BTreeSet};

use stopsell_core::column_role::ColumnRole;
use stopsell_core::declare_codes;
use stopsell_core::error::{Error, Result};
use stopsell_core::format::{format_rfc3339, quote_text};

use super::chunks::SampledRow;
use super::evidence::{MIN_OBSERVATION_COUNT, TOLERANCE, is_negligible};
use super::unused_columns::{CellHash, hash_cell, list_unused_columns, reduce_cells};
use super::{CheckContext, CheckResult};
use crate::outcome::OutcomeClassifier;
use crate::source::{DEFAULT_REVENUE_COLUMN, LatencySource};
use crate::store::{Log, NULL_LABEL_CODE, RowClass};

declare_codes! {
    /// A column in use, or a listed outcome, vanishes from some files or from part of the time, and an unknown one
    /// takes its place. It was probably renamed. List the other outcome under `log.outcome`, or give the column one
    /// name in the export.
    SCHEMA_DRIFT = "schema_drift";
}

/// A value is persistent if it occurs in half of this many equal parts of the rows. One incident is not.
const PART_COUNT: usize = 8;

const OUTCOME_REMEDY: &str = "list both under `log.outcome`, each in its own class";

/// For each of some rows in time order, whether it has a property.
type RowMask = Vec<bool>;

pub(super) fn check(context: &CheckContext<'_>) -> CheckResult {
    let rows = Vec::from_iter(&context.chunks.summarize_rows()?.sample);
    let provider_index = context.log.find_label_index(ColumnRole::Provider.name())?;
    let mut rows_by_provider = BTreeMap::<&str, Vec<&SampledRow>>::new();
    for sampled in &rows {
        let provider = context.log.get_label_value(sampled.row.profile(), provider_index);
        rows_by_provider.entry(provider).or_default().push(sampled);
    }
    // One provider can change its own vocabulary.
    rows_by_provider.retain(|_, rows| rows.len() >= 2 * MIN_OBSERVATION_COUNT);
    check_outcomes(context, &rows, false)?;
    rows_by_provider.values().try_for_each(|rows| check_outcomes(context, rows, true))?;
    check_ignored_outcomes(context, &rows)?;
    check_columns(context, &rows).map(|()| None)
}

fn check_outcomes(context: &CheckContext<'_>, rows: &[&SampledRow], is_one_provider: bool) -> Result<()> {
    let CheckContext { log, source, scan, .. } = *context;
    let outcome_index = log.find_label_index(ColumnRole::Outcome.name())?;
    let codes = Vec::from_iter(rows.iter().map(|sampled| log.get_label_code(sampled.row.profile(), outcome_index)));
    let get_text = |code: u32| log.labels[outcome_index].values.get_str(code);
    let frequent_codes = list_frequent_values(codes.iter().zip(rows).map(|(code, row)| (*code, row.row.is_error())));
    let classifier = OutcomeClassifier::new(&source.outcome, &scan.literal_values);
    let (listed, unlisted): (Vec<_>, Vec<_>) =
        frequent_codes.into_iter().partition(|(code, _)| classifier.is_listed(get_text(*code)));
    let select_code = |code: u32| RowMask::from_iter(codes.iter().map(|row_code| *row_code == code));
    for (old_code, is_old_error) in listed {
        let has_old = select_code(old_code);
        for is_absent in list_absences(rows, &has_old) {
            for (new_code, _) in unlisted.iter().filter(|(_, is_error)| *is_error != is_old_error) {
                let has_new = select_code(*new_code);
                // An outage or a recovery also replaces one outcome by another, but then the opposite class does not
                // go on as before.
                let has_other = RowMask::from_iter(
                    rows.iter()
                        .map(|sampled| sampled.row.is_error() != is_old_error)
                        .zip(&has_new)
                        .map(|(is_opposite, is_new)| is_opposite && !is_new),
                );
                // Among many providers, some have a few incidents of one kind and then a few of another.
                let is_steady = |has_value: &[bool], side| {
                    !is_one_provider || is_persistent(&select_rows(has_value, &is_absent, side))
                };
                let [other_with_old, other_with_new] =
                    [false, true].map(|side| select_rows(&has_other, &is_absent, side));
                if is_replaced(&is_absent, &has_old, &has_new)
                    && is_steady(&has_old, false)
                    && is_steady(&has_new, true)
                    && is_persistent(&other_with_new)
                    && (is_persistent(&other_with_old) || other_with_old.len() < other_with_new.len())
                {
                    let names = [old_code, *new_code].map(get_text);
                    return Err(build_error(context, "outcome", names, rows, &is_absent, OUTCOME_REMEDY));
                }
            }
        }
    }
    Ok(())
}

/// The log stores no ignored row, so this reads the outcome of the input row after each sampled one.
fn check_ignored_outcomes(context: &CheckContext<'_>, rows: &[&SampledRow]) -> Result<()> {
    let CheckContext { log, source, scan, .. } = *context;
    let outcome_index = log.find_label_index(ColumnRole::Outcome.name())?;
    let ignored = Vec::from_iter(log.iter_values_by_class(outcome_index, |class| class == RowClass::Ignored));
    let classifier = OutcomeClassifier::new(&source.outcome, &scan.literal_values);
    let outcomes = Vec::from_iter(rows.iter().map(|sampled| log.get_label_value(sampled.row.profile(), outcome_index)));
    let is_candidate = |name: &&str| !ignored.is_empty() && !classifier.is_listed(name);
    let mut next_cells = None;
    for new_name in list_frequent_values(outcomes.iter().copied()).into_iter().filter(is_candidate) {
        let has_new = RowMask::from_iter(outcomes.iter().map(|outcome| *outcome == new_name));
        for lacks_new in list_absences(rows, &has_new) {
            let cells = match &next_cells {
                Some(cells) => cells,
                None => next_cells.insert(read_cells(log, &mut vec![source.outcome.column.clone()], rows, 1)?),
            };
            let is_absent = RowMask::from_iter(lacks_new.iter().map(|lacks| !lacks));
            for old_name in &ignored {
                let has_old = RowMask::from_iter(cells.iter().map(|cells| *cells == [hash_cell(old_name)]));
                if is_replaced(&lacks_new, &has_new, &has_old) {
                    return Err(build_error(
                        context,
                        "outcome",
                        [old_name, new_name],
                        rows,
                        &is_absent,
                        OUTCOME_REMEDY,
                    ));
                }
            }
        }
    }
    Ok(())
}

fn list_frequent_values<T: Ord>(values: impl Iterator<Item = T>) -> Vec<T> {
    let mut counts = BTreeMap::<T, usize>::new();
    values.for_each(|value| *counts.entry(value).or_default() += 1);
    counts.into_iter().filter(|(_, count)| *count >= MIN_OBSERVATION_COUNT).map(|(value, _)| value).collect()
}

/// For each of `rows`, the cells of the input row that is `offset` later. There are none past the end of the input.
fn read_cells(log: &Log, columns: &mut Vec<String>, rows: &[&SampledRow], offset: u64) -> Result<Vec<Vec<CellHash>>> {
    let positions = BTreeSet::from_iter(rows.iter().map(|sampled| sampled.input_position + offset));
    let cells = reduce_cells(log, columns, positions.iter().copied(), <[CellHash]>::to_vec)?;
    let cells_by_position = BTreeMap::from_iter(positions.into_iter().zip(cells));
    Ok(rows
        .iter()
        .map(|row| cells_by_position.get(&(row.input_position + offset)).cloned().unwrap_or_default())
        .collect())
}

fn check_columns(context: &CheckContext<'_>, rows: &[&SampledRow]) -> Result<()> {
    let CheckContext { log, source, .. } = *context;
    let select = |has_cell: &dyn Fn(&SampledRow) -> bool| RowMask::from_iter(rows.iter().map(|row| has_cell(row)));
    let revenue_column = source.revenue.as_deref().unwrap_or(DEFAULT_REVENUE_COLUMN);
    let mut used_columns = vec![(revenue_column, select(&|sampled| sampled.row.has_amount()))];
    used_columns.extend(source.session.as_deref().map(|name| (name, select(&|row| row.session_hash.is_some()))));
    if let LatencySource::Column { name, default: Some(default), .. } = &source.latency {
        used_columns.push((name, select(&|sampled| sampled.latency != *default)));
    }
    for (index, label) in log.labels.iter().enumerate() {
        used_columns
            .push((&label.name, select(&|row| log.get_label_code(row.row.profile(), index) != NULL_LABEL_CODE)));
    }
    let absences = Vec::from_iter(used_columns.iter().flat_map(|(name, has_old)| {
        list_absences(rows, has_old).into_iter().map(move |is_absent| (*name, has_old, is_absent))
    }));
    let mut unused_columns = list_unused_columns(log, source);
    if absences.is_empty() || unused_columns.is_empty() {
        return Ok(());
    }
    let cells = read_cells(log, &mut unused_columns, rows, 0)?;
    for (column_index, new_name) in unused_columns.iter().enumerate() {
        let has_new =
            RowMask::from_iter(cells.iter().map(|cells| cells.get(column_index).is_some_and(Option::is_some)));
        for (old_name, has_old, is_absent) in &absences {
            if is_replaced(is_absent, has_old, &has_new) {
                let remedy = "if they are one column, give it one name in the export";
                return Err(build_error(context, "column", [old_name, new_name], rows, is_absent, remedy));
            }
        }
    }
    Ok(())
}

/// The parts of `rows` that lack a value which spans the rest: some files, a prefix or a suffix.
fn list_absences(rows: &[&SampledRow], has_value: &[bool]) -> Vec<RowMask> {
    let files = BTreeSet::from_iter(rows.iter().zip(has_value).filter(|(_, has)| **has).map(|(row, _)| row.file_index));
    // The cumulative sum rises while the value occurs, so its extremes are the change points.
    let half_share = compute_share(has_value) / 2.0;
    let mut sums = vec![0.0];
    has_value.iter().for_each(|has| sums.push(sums[sums.len() - 1] + f64::from(u8::from(*has)) - half_share));
    let compare_sums = |left: &usize, right: &usize| sums[*left].total_cmp(&sums[*right]);
    let start = (0..sums.len()).min_by(compare_sums).unwrap_or(0);
    let end = (0..sums.len()).max_by(compare_sums).unwrap_or(0);
    let mut absences = vec![
        RowMask::from_iter(rows.iter().map(|row| !files.contains(&row.file_index))),
        (0..rows.len()).map(|index| index >= end).collect(),
        (0..rows.len()).map(|index| index < start).collect(),
    ];
    absences.retain(|is_absent| {
        is_absent.iter().filter(|is_absent| **is_absent).count() >= MIN_OBSERVATION_COUNT
            && is_confined(has_value, is_absent, false)
    });
    absences
}

/// Whether the new value occurs only where the old one is absent, and in about the same share of the rows.
fn is_replaced(is_absent: &[bool], has_old: &[bool], has_new: &[bool]) -> bool {
    let old_share = compute_share(&select_rows(has_old, is_absent, false));
    is_confined(has_new, is_absent, true)
        && (compute_share(&select_rows(has_new, is_absent, true)) - old_share).abs() <= TOLERANCE
}

/// Whether a value is frequent and spans most of the rows for which `sides` is `side`, and is only stray in the others.
fn is_confined(has_value: &[bool], sides: &[bool], side: bool) -> bool {
    let [inside, outside] = [side, !side].map(|side| select_rows(has_value, sides, side));
    let indices = Vec::from_iter((0..inside.len()).filter(|index| inside[*index]));
    indices.len() >= MIN_OBSERVATION_COUNT
        && 2 * (indices[indices.len() - 1] - indices[0]) >= inside.len()
        && is_negligible(compute_share(&outside), compute_share(&inside))
        && !is_persistent(&outside)
}

fn is_persistent(has_value: &[bool]) -> bool {
    let parts = has_value.chunks(has_value.len().div_ceil(PART_COUNT).max(1));
    2 * parts.filter(|part| part.contains(&true)).count() >= PART_COUNT
}

fn select_rows(has_value: &[bool], sides: &[bool], side: bool) -> RowMask {
    has_value.iter().zip(sides).filter(|(_, row_side)| **row_side == side).map(|(has, _)| *has).collect()
}

fn compute_share(has_value: &[bool]) -> f64 {
    has_value.iter().filter(|has| **has).count() as f64 / has_value.len().max(1) as f64
}

fn build_error(
    context: &CheckContext<'_>,
    noun: &str,
    names: [&str; 2],
    rows: &[&SampledRow],
    is_absent: &[bool],
    remedy: &str,
) -> Error {
    let first_row = rows[is_absent.iter().position(|is_absent| *is_absent).unwrap_or(0)];
    let [old_name, new_name] = names.map(quote_text);
    let file_name = &context.scan.file_starts[first_row.file_index].name;
    let time = format_rfc3339(first_row.row.time);
    let message =
        format!("{file_name}: the {noun} {new_name} takes the place of {old_name} from about {time}; {remedy}");
    Error::from_code(SCHEMA_DRIFT, message)
}

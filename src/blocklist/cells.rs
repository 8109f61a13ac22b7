//! What an export's label cells mean for a blocklist: how a service must normalize them, and which cannot be listed.

use std::collections::{BTreeMap, BTreeSet};

use stopsell_core::column_role::ColumnRole;
use stopsell_core::columns::MatcherFactory;
use stopsell_core::diagnostic::Diagnostic;
use stopsell_core::engine::KeyStatus;
use stopsell_core::error::Result;
use stopsell_core::filter::Filter;
use stopsell_core::format::{quote_cell, quote_text};
use stopsell_core::normalization::Normalization;
use stopsell_core::parse::is_same_column_name;
use stopsell_core::rule_set::RuleSet;
use stopsell_log::checks::{CheckLevel, CheckPolicy, MULTIPLE_PROVIDERS, find_provider_lists};
use stopsell_log::source::LogSource;
use stopsell_log::store::Log;

stopsell_core::declare_codes! {
    /// A column that the rules read has text that is not valid UTF-8. No call has such a key, so the blocklist omits it.
    /// The rows still count for other keys. Set `log.encoding`, or export the log as UTF-8.
    UNDECODABLE_KEY = "undecodable_key";
}

/// See [`Normalization::literals`].
pub type Literals = BTreeMap<String, BTreeSet<String>>;

/// The columns that a service must pass to enforce the blocklists of `rule_set`.
pub fn list_client_columns(rule_set: &RuleSet) -> Vec<String> {
    let rule_columns = rule_set.rules.iter().flat_map(|rule| rule.wiring().iter_decision_columns()).cloned();
    let provider_column = rule_set.guards.keep_open.as_ref().map(|_| ColumnRole::Provider.name().to_owned());
    let mut columns: Vec<String> = Vec::new();
    for column in rule_columns.chain(provider_column).chain(rule_set.guards.list_required_columns()) {
        if !columns.iter().any(|known| is_same_column_name(known, &column)) {
            columns.push(column);
        }
    }
    columns
}

/// The settings of `source`, with what `log` shows. `literals` are those of earlier exports.
pub fn build_normalization(source: &LogSource, log: &Log, rule_set: &RuleSet, mut literals: Literals) -> Normalization {
    let mut normalization = source.to_normalization();
    for rule in &rule_set.rules {
        let wiring = rule.wiring();
        let classes = rule.error_classes().into_iter().map(str::to_owned).collect();
        let class_filter = Filter(vec![(ColumnRole::Outcome.name().to_owned(), classes)]);
        let filters = [&wiring.only, &wiring.except, &wiring.learn_from, &wiring.build_ignore_filter(), &class_filter];
        for (column, values) in filters.into_iter().flat_map(|filter| &filter.0) {
            let matcher = normalization.create_matcher(column, values);
            for cell in iter_column_values(log, column).filter(|cell| matcher.is_pattern_text(cell)) {
                literals.entry(column.clone()).or_default().insert(cell.to_owned());
            }
        }
    }
    normalization.literals = literals;
    normalization.roles.hotel.take_if(|_| log.find_label_index(ColumnRole::Hotel.name()).is_err());
    normalization
}

fn iter_column_values<'a>(log: &'a Log, column: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    log.find_label_index(column).into_iter().flat_map(|index| log.labels[index].iter_values())
}

/// Skips the rows whose provider cell lists several attempts, if a backtest would reject them.
pub fn skip_provider_lists(log: &mut Log, policy: &CheckPolicy) -> Result<()> {
    if matches!(policy.get_level(MULTIPLE_PROVIDERS), Some(CheckLevel::Allow | CheckLevel::Warn)) {
        return Ok(());
    }
    let (label_index, cells) = (log.find_label_index(ColumnRole::Provider.name())?, find_provider_lists(log)?);
    let Some(cell) = cells.first() else { return Ok(()) };
    let example = format!("a row with the provider {}, which lists several attempts", quote_cell(cell));
    let is_valid = Vec::from_iter(
        log.iter_profile_ids().map(|profile| !cells.contains(log.get_label_value(profile, label_index))),
    );
    let previous_row_count = log.rows.len();
    log.retain_profiles(|profile| is_valid[profile as usize]);
    log.skipped_rows.add("provider list", (previous_row_count - log.rows.len()) as u64, || example);
    Ok(())
}

/// A lenient read replaces the bytes that it cannot decode.
fn is_undecodable(value: &str) -> bool {
    value.contains(char::REPLACEMENT_CHARACTER)
}

pub fn has_undecodable_key(status: &KeyStatus) -> bool {
    status.key.iter().any(|value| is_undecodable(value))
}

/// Warns of each of `columns` that has an undecodable value.
pub fn check_decoding(log: &Log, columns: &[String]) -> impl Iterator<Item = Diagnostic> {
    columns.iter().filter_map(|column| {
        let value = iter_column_values(log, column).filter(|value| is_undecodable(value)).min()?;
        let message = format!(
            "{}: column {} has text that is not valid UTF-8, such as {}, and no such key is listed; set `log.encoding`",
            log.title,
            quote_text(column),
            quote_cell(value)
        );
        Some(Diagnostic::warning(UNDECODABLE_KEY, message))
    })
}

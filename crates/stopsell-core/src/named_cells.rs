//! Maps the `(column, value)` pairs that a service passes onto the columns that rules and guards read.

use std::borrow::Cow;

use crate::column_role::ColumnRole;
use crate::columns::{CellAccessor, ColumnUsage};
use crate::error::{Result, bail};
use crate::format::{format_truncated_list, quote_text};
use crate::normalization::Normalization;
use crate::parse::is_same_column_name;
use crate::units::Time;

crate::declare_codes! {
    /// A call to `Live` or `BlocklistClient` omits a column that the rules read, and has a column that they do not read,
    /// which suggests a misspelled name. Correct the name, or pass `""` for an empty cell.
    pub(crate) MISSING_CELL = "missing_cell";
}

pub(crate) struct NamedCells<'a> {
    /// In the order of the registered columns.
    values: Vec<Cow<'a, str>>,
    named_values: &'a [(&'a str, &'a str)],
    normalization: &'a Normalization,
    /// The time that the caller passed, which `let_through` hashes.
    pub logged_time: Option<Time>,
}

/// The value of `column`. An exact match of the name takes precedence. A standard column has two names: that of its
/// role, and that in the log.
pub(crate) fn find_cell<'a>(
    named_values: &[(&str, &'a str)],
    column: &str,
    normalization: &Normalization,
) -> Option<&'a str> {
    let find_by_name = |column: &str| {
        let exact_match = named_values.iter().find(|(name, _)| *name == column);
        let cell = exact_match.or_else(|| named_values.iter().find(|(name, _)| is_same_column_name(name, column)));
        cell.map(|(_, value)| *value)
    };
    match normalization.roles.find_role(column) {
        Some(role) => {
            let log_name = normalization.roles.get_column(role)?;
            find_by_name(role.name()).or_else(|| find_by_name(log_name))
        }
        None => find_by_name(column),
    }
}

impl<'a> NamedCells<'a> {
    /// An omitted column is empty. Omitting one with any of `required_usages` is an error if `named_values` also has an
    /// unknown name.
    pub fn new(
        named_values: &'a [(&'a str, &'a str)],
        columns: &[(String, ColumnUsage)],
        required_usages: &[ColumnUsage],
        normalization: &'a Normalization,
    ) -> Result<Self> {
        let is_known = |name: &str| {
            normalization.roles.find_role(name).is_some()
                || columns.iter().any(|(column, _)| is_same_column_name(column, name))
        };
        let mut values = Vec::with_capacity(columns.len());
        for (column, usage) in columns {
            let cell = find_cell(named_values, column, normalization);
            if cell.is_none() && required_usages.contains(usage) && !named_values.iter().all(|(name, _)| is_known(name))
            {
                bail!(
                    MISSING_CELL,
                    "the rules need the cell {}, and were given {}; pass \"\" for an empty cell",
                    quote_text(column),
                    format_truncated_list(named_values.iter().map(|(name, _)| name))
                );
            }
            values.push(normalization.normalize_cell(normalization.roles.find_role(column), cell.unwrap_or_default()));
        }
        Ok(Self { values, named_values, normalization, logged_time: None })
    }
}

impl CellAccessor for NamedCells<'_> {
    fn get_text(&self, column: usize) -> &str {
        &self.values[column]
    }

    fn get_score(&self, column: usize) -> f64 {
        self.values[column].parse().unwrap_or(f64::NAN)
    }

    fn get_session_hash(&self) -> Option<u64> {
        self.normalization.hash_session(find_cell(self.named_values, ColumnRole::Session.name(), self.normalization)?)
    }

    fn get_logged_time(&self) -> Option<Time> {
        self.logged_time
    }
}

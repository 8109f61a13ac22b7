//! The settings of a log that determine how a call's cells become keys.
//!
//! A service must apply them as the log reader does, or it looks up other keys than the backtest blocked.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Deserializer, Serialize};
use strum::IntoEnumIterator;

use crate::column_role::ColumnRole;
use crate::columns::MatcherFactory;
use crate::config::Scalar;
use crate::parse::value::ValueMatcher;
use crate::parse::{hash_session, is_same_column_name, normalize_nfc, parse_label, trim_non_empty};

/// How the letter case of providers, hotels and other labels is treated.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum LetterCase {
    /// Convert to lower case.
    Lower,
    /// Convert to upper case.
    Upper,
    /// `acme` and `ACME` are different values.
    #[default]
    Exact,
}

crate::keyword!(LetterCase, "a letter case", [("lower", Self::Lower), ("upper", Self::Upper), ("exact", Self::Exact)]);

impl LetterCase {
    /// Converts `name` to this case.
    pub fn apply(self, name: &str) -> Cow<'_, str> {
        match self {
            Self::Lower => normalize_nfc(name).to_lowercase().into(),
            Self::Upper => normalize_nfc(name).to_uppercase().into(),
            Self::Exact => name.into(),
        }
    }

    /// The value that rules see for a label's `cell`. It is empty for a null placeholder.
    pub fn normalize_label(self, cell: &str) -> Cow<'_, str> {
        self.apply(parse_label(cell).unwrap_or_default())
    }
}

/// How a call's cells become keys. The default is that of a log with no such settings.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Normalization {
    /// `log.letter_case`.
    #[serde(deserialize_with = "deserialize_letter_case")]
    pub letter_case: LetterCase,
    /// `log.missing`: the values that mean no hotel or no session.
    pub missing: Vec<String>,
    /// The log's name for each standard column.
    pub roles: RoleColumns,
    /// For each column, the values that a filter lists, that look like patterns, and that occur in the log verbatim.
    pub literals: BTreeMap<String, BTreeSet<String>>,
}

/// Reads a plain string. The `Deserialize` of a keyword is for the deserializer of settings.
fn deserialize_letter_case<'de, D: Deserializer<'de>>(deserializer: D) -> Result<LetterCase, D::Error> {
    LetterCase::parse(&String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
}

/// The log's name for each standard column. A cell may have either name.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RoleColumns {
    /// The provider column.
    pub provider: String,
    /// The hotel column. With `None`, a call's hotel is ignored.
    pub hotel: Option<String>,
    /// The outcome column.
    pub outcome: String,
    /// The session column. With `None`, a call's session is ignored.
    pub session: Option<String>,
}

impl Default for RoleColumns {
    fn default() -> Self {
        Self {
            provider: ColumnRole::Provider.name().to_owned(),
            hotel: Some(ColumnRole::Hotel.name().to_owned()),
            outcome: ColumnRole::Outcome.name().to_owned(),
            session: Some(ColumnRole::Session.name().to_owned()),
        }
    }
}

impl RoleColumns {
    pub(crate) fn get_column(&self, role: ColumnRole) -> Option<&str> {
        match role {
            ColumnRole::Provider => Some(&self.provider),
            ColumnRole::Hotel => self.hotel.as_deref(),
            ColumnRole::Outcome => Some(&self.outcome),
            ColumnRole::Session => self.session.as_deref(),
        }
    }

    /// The role that has the name `column` or, failing that, whose column in the log has.
    pub(crate) fn find_role(&self, column: &str) -> Option<ColumnRole> {
        let has_column =
            |role: &ColumnRole| self.get_column(*role).is_some_and(|name| is_same_column_name(name, column));
        ColumnRole::from_name(column).or_else(|| ColumnRole::iter().find(has_column))
    }
}

impl Normalization {
    /// The value that rules see for `cell`, in a column with `role`.
    pub(crate) fn normalize_cell<'a>(&self, role: Option<ColumnRole>, cell: &'a str) -> Cow<'a, str> {
        if role == Some(ColumnRole::Outcome) {
            return trim_non_empty(cell).unwrap_or_default().into();
        }
        let label = self.letter_case.normalize_label(cell);
        let is_missing = role == Some(ColumnRole::Hotel) && self.missing.iter().any(|value| *value == label);
        if is_missing { "".into() } else { label }
    }

    /// The hash of a session id, unless the id is null or missing.
    pub(crate) fn hash_session(&self, cell: &str) -> Option<u64> {
        hash_session(cell).filter(|hash| self.missing.iter().all(|value| hash_session(value) != Some(*hash)))
    }
}

impl MatcherFactory for Normalization {
    fn create_matcher(&self, column: &str, values: &[String]) -> ValueMatcher {
        let literals = self.literals.iter().filter(|(name, _)| is_same_column_name(name, column));
        ValueMatcher::new(values, self.roles.find_role(column) == Some(ColumnRole::Outcome))
            .with_literal_values(literals.flat_map(|(_, values)| values).map(String::as_str))
    }
}

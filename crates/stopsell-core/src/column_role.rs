//! The columns that have a meaning of their own, whatever a log calls them.

use strum::{EnumIter, IntoEnumIterator};

/// A standard column. Rules, filters and [`Live`](crate::engine::Live) refer to it by [`Self::name`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, EnumIter)]
pub enum ColumnRole {
    /// The upstream that serves the call.
    Provider,
    /// The item that is requested from the provider.
    Hotel,
    /// The status that tells a success from an error.
    Outcome,
    /// The customer visit that the call belongs to.
    Session,
}

impl ColumnRole {
    /// The name by which settings refer to the column.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Provider => "provider",
            Self::Hotel => "hotel",
            Self::Outcome => "outcome",
            Self::Session => "session",
        }
    }

    /// Whether a column name in a setting refers to this role.
    pub fn matches(self, column: &str) -> bool {
        crate::parse::is_same_column_name(column, self.name())
    }

    /// The role that a column name in a setting refers to, if any.
    pub fn from_name(column: &str) -> Option<Self> {
        Self::iter().find(|role| role.matches(column))
    }
}

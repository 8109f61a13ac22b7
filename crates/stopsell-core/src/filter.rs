//! Lists of values by column, as in `only: { country: [US, CA] }`.

use crate::format::format_list;

/// Selects transactions by the values of their columns. The empty string denotes an empty field.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Filter(pub Vec<(String, Vec<String>)>);

impl Filter {
    /// Whether the filter lists no column.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The names of the listed columns.
    pub fn iter_columns(&self) -> impl Iterator<Item = &String> {
        self.0.iter().map(|(column, _)| column)
    }

    /// `country is US or CA`, with `conjunction` between columns.
    pub fn describe(&self, conjunction: &str) -> String {
        let describe_column = |(name, values): &(String, Vec<String>)| match values.len() {
            ..=5 => format!(
                "{name} is {}",
                format_list(values.iter().map(|value| if value.is_empty() { "empty" } else { value }), "or")
            ),
            value_count => format!("{name} is one of {value_count} listed values"),
        };
        format_list(self.0.iter().map(describe_column), conjunction)
    }
}

//! The columns that a rule set reads, and the keys and predicates that it computes from their cells.

use crate::column_role::ColumnRole;
use crate::dictionary::Dictionary;
use crate::filter::Filter;
use crate::parse::is_same_column_name;
use crate::parse::value::ValueMatcher;
use crate::units::Time;

/// The cells of one call, by the column indices of [`Engine::columns`](crate::engine::Engine::columns).
pub trait CellAccessor {
    /// Returns `""` for an empty cell or an absent column.
    fn get_text(&self, column: usize) -> &str;

    /// Returns NaN for an empty cell.
    fn get_score(&self, column: usize) -> f64;

    /// A hash of the call's session, if it has one.
    fn get_session_hash(&self) -> Option<u64>;

    /// The time that the log has for the call, if the engine may decide the call at a different time.
    fn get_logged_time(&self) -> Option<Time> {
        None
    }
}

/// How and when the engine reads a column.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ColumnUsage {
    /// As text, before the call.
    Decision,
    /// As a number, before the call.
    Score,
    /// As text, after the call.
    Evidence,
    /// As text, before the call, if the column exists.
    Optional,
}

/// Creates the matcher for the values that a filter lists. A log implements this with what it knows of its columns.
pub trait MatcherFactory {
    fn create_matcher(&self, column: &str, values: &[String]) -> ValueMatcher;
}

/// The factory for a service, which knows only the name that the rules use for a column.
impl MatcherFactory for () {
    fn create_matcher(&self, column: &str, values: &[String]) -> ValueMatcher {
        ValueMatcher::new(values, ColumnRole::Outcome.matches(column))
    }
}

/// Assigns an index to each distinct combination of column name and usage.
#[derive(Default)]
pub(crate) struct ColumnRegistry {
    pub entries: Vec<(String, ColumnUsage)>,
}

impl ColumnRegistry {
    /// Returns the index of the column, adding the column if it is new.
    pub fn register_column(&mut self, name: &str, usage: ColumnUsage) -> usize {
        let index = self.entries.iter().position(|entry| is_same_column_name(&entry.0, name) && entry.1 == usage);
        index.unwrap_or_else(|| {
            self.entries.push((name.to_owned(), usage));
            self.entries.len() - 1
        })
    }
}

/// Selects the calls that match every column of an `include` filter and no column of an `exclude` filter.
pub(crate) struct RowPredicate(Vec<ColumnPredicate>);

struct ColumnPredicate {
    column: usize,
    matcher: ValueMatcher,
    must_match: bool,
}

impl RowPredicate {
    pub fn new(
        include: &Filter,
        exclude: &Filter,
        usage: ColumnUsage,
        columns: &mut ColumnRegistry,
        matcher_factory: &dyn MatcherFactory,
    ) -> Self {
        let mut predicates = Vec::new();
        for (filter, must_match) in [(include, true), (exclude, false)] {
            for (name, values) in &filter.0 {
                predicates.push(ColumnPredicate {
                    column: columns.register_column(name, usage),
                    matcher: matcher_factory.create_matcher(name, values),
                    must_match,
                });
            }
        }
        Self(predicates)
    }

    pub fn matches(&self, cells: &impl CellAccessor) -> bool {
        self.0
            .iter()
            .all(|predicate| predicate.matcher.matches(cells.get_text(predicate.column)) == predicate.must_match)
    }
}

/// Interns keys, which are tuples of text values. Indices are assigned from 0 in order of insertion.
#[derive(Default)]
pub struct KeyTable {
    /// The columns that [`Self::intern_cells`] reads.
    columns: Vec<usize>,
    /// The values of each key, with [`Self::VALUE_TERMINATOR`] after each value.
    dictionary: Dictionary<u8>,
    key_buffer: Vec<u8>,
}

impl KeyTable {
    /// This byte never occurs in UTF-8.
    const VALUE_TERMINATOR: u8 = 0xff;

    pub(crate) fn new(column_names: &[String], usage: ColumnUsage, columns: &mut ColumnRegistry) -> Self {
        Self {
            columns: column_names.iter().map(|name| columns.register_column(name, usage)).collect(),
            ..Self::default()
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.dictionary.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn get_values(&self, key: usize) -> impl Iterator<Item = &str> {
        let terminated_values = self.dictionary.get(key as u32).split_inclusive(|byte| *byte == Self::VALUE_TERMINATOR);
        terminated_values.map(|value| str::from_utf8(&value[..value.len() - 1]).unwrap_or_default())
    }

    /// A call's value in each column of the key.
    pub(crate) fn iter_cells<'a>(&'a self, cells: &'a impl CellAccessor) -> impl Iterator<Item = &'a str> {
        self.columns.iter().map(|column| cells.get_text(*column))
    }

    /// The index of a call's key, if the table has it and none of its cells is empty.
    pub(crate) fn find_cells(&self, cells: &impl CellAccessor) -> Option<usize> {
        let mut key = Vec::new();
        for value in self.iter_cells(cells) {
            key.extend(Some(value).filter(|value| !value.is_empty())?.bytes().chain([Self::VALUE_TERMINATOR]));
        }
        self.dictionary.find_code(&key).map(|code| code as usize)
    }

    /// Whether the values of `key` alone make `predicate` false.
    pub(crate) fn is_excluded_by(&self, key: usize, predicate: &RowPredicate) -> bool {
        self.columns.iter().zip(self.get_values(key)).any(|(column, value)| {
            let mut predicates = predicate.0.iter().filter(|predicate| predicate.column == *column);
            predicates.any(|predicate| predicate.matcher.matches(value) != predicate.must_match)
        })
    }

    /// Returns the index of a call's key, or `None` if any of its cells is empty. A new key is passed to `on_insert`.
    pub(crate) fn intern_cells(&mut self, cells: &impl CellAccessor, on_insert: impl FnOnce(&[&str])) -> Option<u32> {
        self.key_buffer.clear();
        for column in &self.columns {
            let value = Some(cells.get_text(*column)).filter(|value| !value.is_empty())?;
            self.key_buffer.extend(value.bytes().chain([Self::VALUE_TERMINATOR]));
        }
        let (key, is_new) = self.intern_key_buffer();
        if is_new {
            on_insert(&self.iter_cells(cells).collect::<Vec<_>>());
        }
        Some(key)
    }

    /// Returns the index of the key with these `values`, which may be empty. A new key is passed to `on_insert`.
    pub(crate) fn intern_values(&mut self, values: &[&str], on_insert: impl FnOnce(&[&str])) -> u32 {
        self.key_buffer.clear();
        for value in values {
            self.key_buffer.extend_from_slice(value.as_bytes());
            self.key_buffer.push(Self::VALUE_TERMINATOR);
        }
        let (key, is_new) = self.intern_key_buffer();
        if is_new {
            on_insert(values);
        }
        key
    }

    #[inline]
    fn intern_key_buffer(&mut self) -> (u32, bool) {
        let previous_length = self.len();
        (self.dictionary.intern_value(&self.key_buffer), self.len() > previous_length)
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub(crate) struct TestCells<'a> {
        pub values: &'a [&'a str],
        pub session_hash: Option<u64>,
    }

    impl<'a> TestCells<'a> {
        pub fn new(values: &'a [&'a str]) -> Self {
            Self { values, session_hash: None }
        }
    }

    impl CellAccessor for TestCells<'_> {
        fn get_text(&self, column: usize) -> &str {
            self.values[column]
        }

        fn get_score(&self, _column: usize) -> f64 {
            f64::NAN
        }

        fn get_session_hash(&self) -> Option<u64> {
            self.session_hash
        }
    }

    #[test]
    fn keys_preserve_value_boundaries_and_exclude_empty_cells() {
        let scope = ["provider", "hotel"].map(String::from);
        let mut table = KeyTable::new(&scope, ColumnUsage::Decision, &mut ColumnRegistry::default());
        let keys = [["ab", "c"], ["a", "bc"], ["ab", "c"], ["ab", ""]]
            .map(|values| table.intern_cells(&TestCells::new(&values), |_| {}));
        assert_eq!(keys, [Some(0), Some(1), Some(0), None]);
        assert!(table.get_values(1).eq(["a", "bc"]));
    }
}

//! The keys on a blocklist, indexed for lookup by a call's cells.

use std::collections::BTreeMap;

use super::document::{BlockDocument, FilterDocument};
use crate::columns::{CellAccessor, ColumnRegistry, ColumnUsage, KeyTable, MatcherFactory, RowPredicate};
use crate::filter::Filter;
use crate::units::Time;

/// A lookup costs one probe for each rule that has a listed key, however many keys there are.
pub(super) struct ListedKeys(Vec<KeyGroup>);

/// The keys that have the same scope and filters.
struct KeyGroup {
    scope_filter: RowPredicate,
    keys: KeyTable,
    /// The last blocked instant of each key.
    end_times: Vec<Time>,
}

impl ListedKeys {
    pub fn new(blocks: &[BlockDocument], columns: &mut ColumnRegistry, matcher_factory: &dyn MatcherFactory) -> Self {
        let to_filter = |filter: &FilterDocument| Filter(filter.clone().into_iter().collect());
        let mut groups = BTreeMap::new();
        for BlockDocument { key, until, only, except } in blocks {
            let group = groups.entry((Vec::from_iter(key.keys()), only, except)).or_insert_with(|| {
                let (only, except) = (&to_filter(only), &to_filter(except));
                KeyGroup {
                    scope_filter: RowPredicate::new(only, except, ColumnUsage::Decision, columns, matcher_factory),
                    keys: KeyTable::new(&Vec::from_iter(key.keys().cloned()), ColumnUsage::Decision, columns),
                    end_times: Vec::new(),
                }
            });
            let values = Vec::from_iter(key.values().map(String::as_str));
            let index = group.keys.intern_values(&values, |_| group.end_times.push(Time::MIN));
            let end_time = &mut group.end_times[index as usize];
            *end_time = until.as_ref().map_or(Time::MAX, |until| until.0).max(*end_time);
        }
        Self(groups.into_values().collect())
    }

    /// Whether any block covers a call with `cells` at `time`.
    pub fn is_listed(&self, time: Time, cells: &impl CellAccessor) -> bool {
        self.0.iter().any(|group| {
            group.keys.find_cells(cells).is_some_and(|key| time <= group.end_times[key])
                && group.scope_filter.matches(cells)
        })
    }
}

//! The YAML settings of a fixed list.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::AlwaysRule;
use crate::config::codes::{INVALID_SETTING, UNKNOWN_SETTING};
use crate::config::{ColumnName, ListedValue, OrderedMap, ValueOrList, ValueOrMap};
use crate::error::{ErrorKind, Result, ResultExt, bail};
use crate::format::{format_suggestion, quote_text};
use crate::rule::Wiring;

/// Keys to block at all times.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(inline)]
pub(in crate::rule) struct AlwaysSpec(pub(super) Vec<ListedKey>);

/// `acme`, `[acme, H1]` or `{ provider: acme, hotel: H1 }`.
type ListedKey = ValueOrMap<ValueOrList<ListedValue, Vec<ListedValue>>, OrderedMap<ColumnName, ListedValue>>;

impl AlwaysSpec {
    /// Lists each key in its shortest form.
    pub(super) fn from_keys(keys: &[Vec<&str>]) -> Self {
        let to_listed_value = |value: &&str| ListedValue((*value).to_owned());
        let to_listed_key = |values: &Vec<&str>| match &values[..] {
            [value] => ValueOrList::Value(to_listed_value(value)),
            values => ValueOrList::List(values.iter().map(to_listed_value).collect()),
        };
        Self(keys.iter().map(to_listed_key).map(ValueOrMap::Value).collect())
    }

    pub(super) fn to_rule(&self, wiring: Wiring) -> Result<AlwaysRule> {
        let resolve_key = |(index, key)| resolve_key_values(key, &wiring.scope).with_path(index);
        let keys = self.0.iter().enumerate().map(resolve_key).collect::<Result<_>>()?;
        AlwaysRule::new(wiring, keys).with_default_kind(ErrorKind::Conflict)
    }
}

/// The values of `key`, in the order of the columns of `scope`.
fn resolve_key_values(key: &ListedKey, scope: &[String]) -> Result<Vec<String>> {
    let values = match key {
        ValueOrMap::Value(ValueOrList::Value(value)) => vec![value.0.clone()],
        ValueOrMap::Value(ValueOrList::List(values)) => ListedValue::to_strings(values),
        ValueOrMap::Map(OrderedMap(entries)) => {
            if let Some((ColumnName(column), _)) = entries.iter().find(|(column, _)| !scope.contains(&column.0)) {
                let suggestion = format_suggestion(column, scope);
                bail!(UNKNOWN_SETTING, "{} is not a column of the scope; {suggestion}", quote_text(column));
            }
            let find_entry = |scope_column: &String| entries.iter().find(|(column, _)| column.0 == *scope_column);
            scope.iter().filter_map(find_entry).map(|(_, value)| value.0.clone()).collect()
        }
    };
    if values.iter().any(String::is_empty) {
        bail!(INVALID_SETTING, "a key in `always` has an empty value; no rule applies to a row with an empty key cell");
    }
    Ok(values)
}

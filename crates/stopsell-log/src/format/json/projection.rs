//! Looks up the projected column of a JSON key by name.

use foldhash::{HashMap, HashSet};

use super::object_template::TargetColumn;

/// The columns that a scan decodes. A nested key's name is its path, joined with dots.
#[derive(Default)]
pub struct JsonProjection {
    pub column_count: usize,
    indices_by_name: HashMap<String, usize>,
    indices_by_folded_name: HashMap<String, usize>,
    /// The folded name of each object that contains a column.
    ancestor_names: HashSet<String>,
}

/// Two names fold to the same string if and only if `is_same_column_name` holds for them.
fn fold_name(name: &str) -> String {
    name.trim().chars().flat_map(char::to_lowercase).collect()
}

impl JsonProjection {
    pub fn new<'a>(column_names: impl IntoIterator<Item = &'a str>) -> Self {
        let mut projection = Self::default();
        for (column_index, name) in column_names.into_iter().enumerate() {
            projection.column_count += 1;
            projection.indices_by_name.entry(name.to_owned()).or_insert(column_index);
            projection.indices_by_folded_name.entry(fold_name(name)).or_insert(column_index);
            projection.ancestor_names.extend(name.match_indices('.').map(|(offset, _)| fold_name(&name[..offset])));
        }
        projection
    }

    pub fn find_target(&self, name: &str) -> Option<TargetColumn> {
        let exact_index = self.indices_by_name.get(name);
        let column_index = *exact_index.or_else(|| self.indices_by_folded_name.get(&fold_name(name)))?;
        Some(TargetColumn { column_index, is_exact_match: exact_index.is_some() })
    }

    /// Whether any column is nested in the key `name`.
    pub fn has_descendant(&self, name: &str) -> bool {
        self.ancestor_names.contains(&fold_name(name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exact_name_takes_precedence_and_ancestors_ignore_case() {
        let projection = JsonProjection::new(["Status", "status", "Call.Result.code"]);
        let find_index = |name| projection.find_target(name).map(|target| target.column_index);
        assert_eq!(["status", "STATUS", "call"].map(find_index), [Some(1), Some(0), None]);
        assert_eq!(["call", "call.result", "status"].map(|name| projection.has_descendant(name)), [true, true, false]);
    }
}

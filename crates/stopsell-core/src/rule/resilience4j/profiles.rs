//! Decides which documents of a Spring Boot `application.yml` apply in production.

use crate::config::Node;

/// Spring reserves no profile name. These are the conventional ones.
const PRODUCTION_PROFILES: [&str; 2] = ["prod", "production"];
const DEVELOPMENT_PROFILES: [&str; 5] = ["dev", "development", "local", "test", "testing"];

/// The profiles that are active in production, or `None` if the file does not state them.
pub(super) struct ActiveProfiles(Option<Vec<String>>);

impl ActiveProfiles {
    /// `settings` is the merge of the documents that have no [`Condition`].
    pub fn from_settings(settings: &Node) -> Self {
        let list_names = |path: &[&str]| list_values(settings, &[&["spring", "profiles"], path].concat());
        let mut names = list_names(&["active"]);
        // A file that activates a development profile, or has a placeholder, leaves the choice to the deployment.
        let is_overridden =
            |name: &String| DEVELOPMENT_PROFILES.contains(&name.as_str()) || name.starts_with(['$', '@']);
        if names.is_empty() || names.iter().any(is_overridden) {
            return Self(None);
        }
        names.extend(list_names(&["include"]));
        let mut index = 0;
        while let Some(name) = names.get(index) {
            let members = list_names(&["group", name]);
            names.extend(Vec::from_iter(members.into_iter().filter(|member| !names.contains(member))));
            index += 1;
        }
        Self(Some(names))
    }

    /// Evaluates a profile name or its negation. `None` if the result is unknown.
    fn evaluate_term(&self, term: &str) -> Option<bool> {
        let name = term.trim().trim_start_matches('!').trim();
        let is_active = match &self.0 {
            Some(names) => names.iter().any(|active_name| active_name == name),
            None if PRODUCTION_PROFILES.contains(&name) => true,
            None if DEVELOPMENT_PROFILES.contains(&name) => false,
            None => return None,
        };
        Some(is_active != term.trim().starts_with('!'))
    }
}

/// When a document applies.
pub(super) struct Condition {
    /// Profile expressions such as `prod & !eu`, of which one must hold.
    pub expressions: Vec<String>,
    pub cloud_platforms: Vec<String>,
}

impl Condition {
    /// `None` for a document that always applies.
    pub fn from_document(document: &Node) -> Option<Self> {
        let list_activation = |key| list_values(document, &["spring", "config", "activate", key]);
        // Before Spring Boot 2.4, the key was `spring.profiles`.
        let expressions = [list_activation("on-profile"), list_values(document, &["spring", "profiles"])].concat();
        let cloud_platforms = list_activation("on-cloud-platform");
        (!expressions.is_empty() || !cloud_platforms.is_empty()).then_some(Self { expressions, cloud_platforms })
    }

    /// `None` if the result is unknown.
    pub fn evaluate(&self, profiles: &ActiveProfiles) -> Option<bool> {
        if self.expressions.iter().any(|expression| expression.contains('(')) {
            return None;
        }
        let alternatives = self.expressions.iter().flat_map(|expression| expression.split('|'));
        let evaluate_terms =
            |terms: &str| terms.split('&').try_fold(true, |result, term| Some(profiles.evaluate_term(term)? && result));
        let results = Vec::from_iter(alternatives.map(evaluate_terms));
        if !results.is_empty() && results.iter().all(|result| *result == Some(false)) {
            return Some(false);
        }
        (results.contains(&Some(true)) && self.cloud_platforms.is_empty()).then_some(true)
    }
}

/// Spring's relaxed binding ignores case, `-` and `_` in a key.
pub(super) fn normalize_key(key: &str) -> String {
    key.replace(['-', '_'], "").to_lowercase()
}

pub(super) fn find_property(root: &Node, path: &[&str]) -> Option<Node> {
    path.iter().try_fold(root.clone(), |node, key| {
        let mut entries = node.content().as_entries().iter();
        let (_, value) = entries.find(|(name, _)| name.as_text().map(normalize_key) == Some(normalize_key(key)))?;
        Some(value.clone())
    })
}

/// The items of a property that is a list or comma-separated text.
fn list_values(root: &Node, path: &[&str]) -> Vec<String> {
    let Some(node) = find_property(root, path) else { return Vec::new() };
    let values = node.as_list().iter().filter_map(Node::as_text).flat_map(|text| text.split(','));
    values.map(|value| value.trim().to_owned()).filter(|value| !value.is_empty()).collect()
}

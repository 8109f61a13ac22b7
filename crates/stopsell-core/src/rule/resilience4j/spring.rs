//! Imports a Spring Boot `application.yml` as a rule set with one breaker for each provider.

use std::path::Path;

use foldhash::HashMap;

use super::profiles::{ActiveProfiles, Condition, find_property, normalize_key};
use crate::config::{Node, NodeContent, yaml};
use crate::error::{Error, Result};
use crate::format::format_truncated_list;
use crate::rule::spec::build_provider_rule_set;

crate::declare_codes! {
    /// A Spring Boot `application.yml` has circuit breaker settings in a profile that may not be active in production.
    /// Name the production profiles in `spring.profiles.active`, or copy their settings to a separate file.
    AMBIGUOUS_SPRING_PROFILE = "ambiguous_spring_profile";
}

const SECTION_KEY: &str = "resilience4j";
const BREAKER_PATH: [&str; 2] = [SECTION_KEY, "circuitbreaker"];
/// Limits the recursion of [`expand_dotted_keys`]. No property is nested more deeply.
const MAX_PROPERTY_DOTS: usize = 8;

/// `None` for a file that has no `resilience4j` section.
pub(super) fn import_application_file(path: &Path, text: &str) -> Result<Option<Node>> {
    if !text.contains(SECTION_KEY) {
        return Ok(None);
    }
    let documents = parse_documents(path, text)?;
    let settings = merge_production_documents(&Vec::from_iter(documents.iter().map(expand_dotted_keys)))?;
    let Some(section) = settings.get_child(SECTION_KEY) else { return Ok(None) };
    Ok(Some(build_provider_rule_set(SECTION_KEY, &resolve_placeholders(&section))))
}

/// Parses the YAML documents that mention [`SECTION_KEY`] or profiles. Their nodes keep the file's line numbers.
fn parse_documents(path: &Path, text: &str) -> Result<Vec<Node>> {
    let mut documents = Vec::new();
    for document in yaml::split_documents(path, text, &[SECTION_KEY, "profiles"])? {
        let has_section = document.lines().any(|line| line.starts_with(SECTION_KEY));
        match yaml::parse_document(path, document) {
            Ok(document) => documents.push(document),
            Err(error) if has_section => return Err(error),
            // It may be a template for the build to fill in, or a file of another rule kind.
            Err(_) => {}
        }
    }
    Ok(documents)
}

/// Merges the documents that apply in production. A later one overrides an earlier one.
fn merge_production_documents(documents: &[Node]) -> Result<Node> {
    let empty_map = Node::new(NodeContent::Map(Vec::new()), None);
    let unconditional = documents.iter().filter(|document| Condition::from_document(document).is_none());
    let profiles = ActiveProfiles::from_settings(&unconditional.fold(empty_map.clone(), override_settings));
    let mut settings = empty_map;
    let mut inactive_breaker_error = None;
    for document in documents {
        let Some(condition) = Condition::from_document(document) else {
            settings = override_settings(settings, document);
            continue;
        };
        match (condition.evaluate(&profiles), find_property(document, &BREAKER_PATH)) {
            (Some(true), _) => settings = override_settings(settings, document),
            (Some(false), Some(breaker)) => inactive_breaker_error = Some(create_profile_error(&condition, &breaker)),
            (None, Some(breaker)) => return Err(create_profile_error(&condition, &breaker)),
            (_, None) => {}
        }
    }
    match inactive_breaker_error {
        Some(error) if find_property(&settings, &BREAKER_PATH).is_none() => Err(error),
        _ => Ok(settings),
    }
}

fn create_profile_error(condition: &Condition, breaker: &Node) -> Error {
    let message = format!(
        "these `circuitbreaker` settings apply only under the profile {}, which is not known to be active in \
         production; set `spring.profiles.active`, or copy the production settings to a new file",
        format_truncated_list(condition.expressions.iter().chain(&condition.cloud_platforms))
    );
    breaker.locate_error(Error::from_code(AMBIGUOUS_SPRING_PROFILE, message))
}

/// Merges two maps recursively. Any other value of `overrides` replaces that of `base`.
fn override_settings(base: Node, overrides: &Node) -> Node {
    if !base.is_map() || !overrides.is_map() {
        return overrides.clone();
    }
    let normalize = |key: &Node| normalize_key(key.as_text().unwrap_or_default());
    let mut entries = base.content().as_entries().to_vec();
    let index_by_key = HashMap::from_iter(entries.iter().enumerate().map(|(index, (key, _))| (normalize(key), index)));
    for (key, value) in overrides.content().as_entries() {
        match index_by_key.get(&normalize(key)) {
            Some(&index) => entries[index].1 = override_settings(entries[index].1.clone(), value),
            None => entries.push((key.clone(), value.clone())),
        }
    }
    overrides.with_content(NodeContent::Map(entries))
}

/// Rewrites `a.b: 1` as `a: { b: 1 }`, and merges the maps of keys with the same prefix, as Spring does.
fn expand_dotted_keys(node: &Node) -> Node {
    let Some(Ok(entries)) = node.is_map().then(|| node.resolve_entries()) else { return node.clone() };
    let mut merged_entries: Vec<(Node, Node)> = Vec::new();
    let mut index_by_prefix = HashMap::<String, usize>::default();
    for (key, value) in entries {
        let text = key.as_text().unwrap_or_default();
        let (prefix, value) = match text.split_once('.') {
            Some((prefix, rest)) if text.matches('.').count() <= MAX_PROPERTY_DOTS => (prefix, value.wrap_in_map(rest)),
            _ => (text, value),
        };
        if let Some((_, existing)) = index_by_prefix.get(prefix).map(|index| &mut merged_entries[*index])
            && existing.is_map()
            && value.is_map()
        {
            let entries = [existing.content().as_entries(), value.content().as_entries()].concat();
            *existing = existing.with_content(NodeContent::Map(entries));
        } else {
            index_by_prefix.insert(prefix.to_owned(), merged_entries.len());
            merged_entries.push((key.with_content(NodeContent::Text(prefix.to_owned())), value));
        }
    }
    let expanded_entries = merged_entries.into_iter().map(|(key, value)| (key, expand_dotted_keys(&value)));
    node.with_content(NodeContent::Map(expanded_entries.collect()))
}

/// Replaces each placeholder, `${NAME:default}`, with its default.
fn resolve_placeholders(node: &Node) -> Node {
    let parse_default =
        |text: &str| Some(text.trim().strip_prefix("${")?.strip_suffix('}')?.split_once(':')?.1.to_owned());
    match node.content() {
        NodeContent::Text(text) if let Some(default) = parse_default(text) => {
            node.with_content(NodeContent::Text(default))
        }
        NodeContent::Map(entries) => node.with_content(NodeContent::Map(
            entries.iter().map(|(key, value)| (key.clone(), resolve_placeholders(value))).collect(),
        )),
        _ => node.clone(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn import_selects_the_profile_and_expands_keys_and_placeholders() {
        let text = "server: {}\n---\nresilience4j.circuitbreaker.slidingWindowSize: ${SIZE:5}\n";
        let rule_set = import_application_file(Path::new("application.yml"), text).unwrap().unwrap();
        let rule = json!({ "scope": "provider", "resilience4j": { "circuitbreaker": { "slidingWindowSize": 5 } } });
        assert_eq!(rule_set.to_json(), json!({ "rules": rule }));
    }

    fn format_profile(expression: &str, window_size: u32) -> String {
        format!(
            "---\nspring.config.activate.on-profile: '{expression}'\n\
             resilience4j.circuitbreaker.sliding-window-size: {window_size}\n"
        )
    }

    fn import_breaker(text: &str) -> Result<serde_json::Value> {
        let rule_set = import_application_file(Path::new("application.yml"), text)?.unwrap();
        Ok(rule_set.to_json()["rules"]["resilience4j"]["circuitbreaker"].clone())
    }

    #[test]
    fn production_profiles_override_the_unconditional_settings() {
        let base = "resilience4j.circuitbreaker: { slidingWindowSize: 1, failureRateThreshold: 9 }\n";
        let group = "spring.profiles: { active: live, group: { live: [eu] } }";
        for (activation, expression, expected_size) in [
            ("", "test", 1),
            ("", "prod", 2),
            ("", "!test", 2),
            ("", "staging | production", 2),
            ("spring.profiles.active: dev", "dev, test", 1),
            ("spring.profiles.active: ${PROFILE:qa}", "prod", 2),
            ("spring.profiles.active: eu", "prod", 1),
            (group, "eu & !us", 2),
            (group, "eu & us", 1),
        ] {
            let breaker = import_breaker(&format!("{activation}\n{base}{}", format_profile(expression, 2))).unwrap();
            let expected = json!({ "slidingWindowSize": expected_size, "failureRateThreshold": 9 });
            assert_eq!(breaker, expected, "{activation}, {expression}");
        }
    }

    #[test]
    fn breaker_of_a_development_or_unknown_profile_is_rejected() {
        for text in [
            format_profile("test", 2),
            format!("resilience4j.retry: {{}}\n{}", format_profile("test", 2)),
            format!("resilience4j.circuitbreaker: {{}}\n{}", format_profile("eu", 2)),
            format!("spring.profiles.active: eu\n{}", format_profile("!(eu | us)", 2)),
            "spring: { profiles: test }\nresilience4j.circuitbreaker: {}".to_owned(),
        ] {
            assert_eq!(import_breaker(&text).unwrap_err().code(), AMBIGUOUS_SPRING_PROFILE, "{text}");
        }
    }
}

//! The configuration files of the programs that rule kinds model: conversion to and from rule sets.

use std::path::Path;

use serde::Serialize;
use serde_json::{Value, json};

use super::{RuleSpec, Scope};
use crate::config::{Node, NodeContent};
use crate::error::{Error, ErrorKind, Result};
use crate::format::format_truncated_list;
use crate::rule::kind::RuleKind;

crate::declare_codes! {
    /// A configuration file of Envoy, Istio or Polly defines several circuit breakers, and a log cannot show which one
    /// handled each call. The message lists them. Copy the one to replay to a separate file.
    AMBIGUOUS_BREAKER = "ambiguous_breaker";
}

/// Settings in the syntax of the program that runs them.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct NativeConfig {
    /// The name of the program.
    pub program: &'static str,
    /// The name of the file that `tune` writes `text` to.
    #[serde(rename = "file")]
    pub file_name: &'static str,
    pub text: String,
}

/// `None` unless one program can run all of `rules`. `providers` are those of the log.
pub fn export_native_config(rules: &[&RuleSpec], providers: &[String]) -> Option<NativeConfig> {
    (rules.first()?.kind().0.export_config)(rules, providers)
}

/// The config of the only rule, for a program that has one set of options for all providers.
pub(in crate::rule) fn get_sole_config<'a, Config: RuleKind>(rules: &[&'a RuleSpec]) -> Option<&'a Config> {
    if let [rule] = rules { rule.get_config() } else { None }
}

/// A map at the location of `source`, with `entries` and then those of the JSON object `constants`.
pub(in crate::rule) fn build_map(source: &Node, entries: Vec<(Node, Node)>, constants: &Value) -> Node {
    source.with_content(NodeContent::Map([&entries, Node::from_json(constants).content().as_entries()].concat()))
}

/// A rule set with one breaker for each provider, which has `settings` under the key `kind_name`.
pub(in crate::rule) fn build_provider_rule_set(kind_name: &str, settings: &Node) -> Node {
    let entries = settings.wrap_in_map(kind_name).content().as_entries().to_vec();
    build_map(settings, entries, &json!({ "scope": Scope::PROVIDER })).wrap_in_map("rules")
}

/// Each outermost map in `node` that satisfies `is_match`, with the keys that lead to it.
pub(in crate::rule) fn find_maps(node: &Node, is_match: &dyn Fn(&Node) -> bool) -> Vec<(Vec<String>, Node)> {
    if node.is_map() && is_match(node) {
        return vec![(Vec::new(), node.clone())];
    }
    let items = node.content().as_items().iter().enumerate().map(|(index, item)| (index.to_string(), item));
    let entries =
        node.content().as_entries().iter().map(|(key, value)| (key.as_text().unwrap_or_default().into(), value));
    let mut matches = Vec::new();
    for (key, child) in items.chain(entries) {
        for (mut keys, map) in find_maps(child, is_match) {
            keys.insert(0, key.clone());
            matches.push((keys, map));
        }
    }
    matches
}

/// The only one of `breakers`, each of which has its name. `None` if there is none.
pub(in crate::rule) fn select_sole_breaker<T>(
    path: &Path,
    mut breakers: Vec<(String, T)>,
) -> Result<Option<(String, T)>> {
    if breakers.len() <= 1 {
        return Ok(breakers.pop());
    }
    let names = format_truncated_list(breakers.iter().map(|(name, _)| name));
    let message = format!("the file defines several breakers ({names}); copy the one to replay to a separate file");
    Err(Error::from_code(AMBIGUOUS_BREAKER, message)
        .with_location(path.display())
        .with_default_kind(ErrorKind::Settings))
}

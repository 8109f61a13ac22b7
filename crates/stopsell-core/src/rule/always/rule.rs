//! The [`BlockingRule`] of a fixed list.

use serde_json::{Value, json};

use super::state::AlwaysState;
use crate::config::codes::CONFLICTING_SETTINGS;
use crate::error::{Result, bail};
use crate::format::{format_count, format_count_with_noun, format_list, pluralize_noun, quote_text};
use crate::parse::parse_label;
use crate::rule::{BlockingRule, Capabilities, RuleState, Wiring};

/// Blocks the listed keys at all times.
#[derive(Debug, Clone)]
pub struct AlwaysRule {
    wiring: Wiring,
    /// Sorted and distinct.
    keys: Vec<Vec<String>>,
}

impl AlwaysRule {
    /// Each of `keys` has a value for each column of the scope.
    pub fn new(wiring: Wiring, mut keys: Vec<Vec<String>>) -> Result<Self> {
        wiring.validate()?;
        if let Some(key) = keys.iter().find(|key| key.len() != wiring.scope.len()) {
            bail!(
                CONFLICTING_SETTINGS,
                "{} is not a key of this scope, which needs a value for each of [{}]",
                quote_text(&key.join(", ")),
                wiring.scope.join(", ")
            );
        }
        // Values are normalized like the log's cells, so that `101.0` matches `101`.
        for value in keys.iter_mut().flatten() {
            *value = parse_label(value).unwrap_or(value).to_owned();
        }
        keys.sort();
        keys.dedup();
        Ok(Self { wiring, keys })
    }
}

impl BlockingRule for AlwaysRule {
    fn wiring(&self) -> &Wiring {
        &self.wiring
    }

    fn describe(&self) -> String {
        let times = if self.wiring.schedule.is_some() { "" } else { " at all times" };
        match self.keys.len() {
            1..=4 => format!("blocks {}{times}", format_list(self.keys.iter().map(|key| key.join(" / ")), "and")),
            key_count => format!(
                "blocks a fixed list of {} {}{times}",
                format_count(key_count),
                pluralize_noun(&self.wiring.format_key_noun())
            ),
        }
    }

    fn start(&self) -> Box<dyn RuleState + '_> {
        Box::new(AlwaysState::new(&self.keys))
    }

    fn config(&self) -> Option<Value> {
        Some(json!({ "always": self.keys }))
    }

    fn state_layout(&self) -> String {
        "always".to_owned()
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities { blocks_only_listed_keys: true, ..Capabilities::default() }
    }

    fn summarize(&self) -> String {
        format_count_with_noun(self.keys.len(), "listed key")
    }

    fn listed_keys(&self) -> &[Vec<String>] {
        &self.keys
    }
}

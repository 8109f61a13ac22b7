//! Migrates saved state from format version 2.
//!
//! Version 2 differs from version 3 in three ways:
//! - It has a field for the state of the `budget` guard, where version 3 has a list of guards by name.
//! - In place of a rule's config fingerprint it has the rule's description, in the wording of that release. No
//!   fingerprint can be derived from that, so the rule is matched by compatibility key and name, and assumed unchanged.
//! - A learned rule's state layout is in Rust's `Debug` format, where version 3 has JSON.

use serde::Deserialize;
use serde_json::{Value, json};

use super::snapshot::{SavedEngine, SavedRule};
use crate::error::Result;
use crate::guard::{SavedGuard, SavedGuards, SavedProviderIndex};
use crate::rule::deserialize_state_prefix;
use crate::units::Time;

pub(super) const VERSION: u8 = 2;

#[derive(Deserialize)]
struct SavedEngineV2<'a> {
    clock: Time,
    #[serde(borrow)]
    rules: Vec<SavedRule<'a>>,
    provider_index: Option<SavedProviderIndex<'a>>,
    budget: Option<&'a [u8]>,
}

/// Returns the saved engine in the current format, and the driver's state.
pub(super) fn decode_and_migrate(body: &[u8]) -> Result<(SavedEngine<'_>, &[u8])> {
    let (SavedEngineV2 { clock, mut rules, provider_index, budget }, driver_state) = deserialize_state_prefix(body)?;
    rules.iter_mut().for_each(migrate_rule);
    let guards = Vec::from_iter(budget.map(|state| SavedGuard { name: "budget", state: state.into() }));
    Ok((SavedEngine { clock, rules, guards: SavedGuards { provider_index, guards } }, driver_state))
}

fn migrate_rule(rule: &mut SavedRule<'_>) {
    rule.config_fingerprint.clear();
    if let Some(compatibility_key) = migrate_learned_compatibility_key(&rule.compatibility_key) {
        rule.compatibility_key = compatibility_key;
    }
}

/// Returns `None` unless the layout is `learned [half-lives] [class names]`.
fn migrate_learned_compatibility_key(compatibility_key: &str) -> Option<String> {
    let mut key: Value = serde_json::from_str(compatibility_key).ok()?;
    let layout = key.get_mut(0)?;
    let (half_lives, class_names) = layout.as_str()?.strip_prefix("learned [")?.split_once("] ")?;
    let half_lives: Value = serde_json::from_str(&format!("[{half_lives}]")).ok()?;
    let class_names: Value = serde_json::from_str(&convert_debug_escapes_to_json(class_names)?).ok()?;
    *layout = json!(["learned", half_lives, class_names]).to_string().into();
    Some(key.to_string())
}

/// Rewrites `\0` and `\u{…}`, the two escapes of `Debug` that JSON lacks.
fn convert_debug_escapes_to_json(debug_text: &str) -> Option<String> {
    let mut json_text = String::new();
    let mut characters = debug_text.chars();
    while let Some(character) = characters.next() {
        let code_point = match (character == '\\').then(|| characters.next()).flatten() {
            Some('0') => 0,
            Some('u') => {
                let digits: String = characters.by_ref().skip(1).take_while(|digit| *digit != '}').collect();
                u32::from_str_radix(&digits, 16).ok()?
            }
            escaped => {
                json_text.extend([character].into_iter().chain(escaped));
                continue;
            }
        };
        for code_unit in char::from_u32(code_point)?.encode_utf16(&mut [0; 2]) {
            json_text += &format!("\\u{code_unit:04x}");
        }
    }
    Some(json_text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn debug_escapes_convert_to_the_same_text() {
        for text in ["ascii", "e\u{301}", "\0\t\n\u{7f}\u{e0001}", r#"a\u{62} "quoted" \0"#] {
            let json_text = convert_debug_escapes_to_json(&format!("{text:?}")).unwrap();
            assert_eq!(serde_json::from_str::<String>(&json_text).unwrap(), text);
        }
    }
}

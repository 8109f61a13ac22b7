//! Expands a grid: settings in which `{ try: [...] }` may stand for any value.

use schemars::{Schema, SchemaGenerator, json_schema};
use serde_json::{Map, Value, json};
use stopsell_core::config::{Node, NodeContent};
use stopsell_core::error::Result;
use stopsell_core::rule::Kind;

/// The options of `node`, if it is a `{ try: [...] }` map.
fn get_try_options(node: &Node) -> Result<Option<&[Node]>> {
    let entries = node.content().as_entries();
    let Some((_, options)) = entries.iter().find(|(key, _)| key.as_text() == Some("try")) else { return Ok(None) };
    if entries.len() > 1 {
        return Err(node.create_error("`try` replaces a whole value, so it must be the only key of its map"));
    }
    if options.as_list().is_empty() || matches!(options.content(), NodeContent::Null) {
        return Err(node.create_error("`try` needs at least one value"));
    }
    Ok(Some(options.as_list()))
}

/// The keys and values of a map, or no keys and the items of a list.
fn split_keys_and_values(node: &Node) -> Result<(Vec<Node>, Vec<Node>)> {
    Ok(if node.is_map() {
        node.resolve_entries()?.into_iter().unzip()
    } else {
        (Vec::new(), node.content().as_items().to_vec())
    })
}

/// The length of [`expand_combinations`], saturating, without building the combinations.
pub fn count_combinations(node: &Node) -> Result<u128> {
    if let Some(options) = get_try_options(node)? {
        return options.iter().try_fold(0_u128, |sum, option| Ok(sum.saturating_add(count_combinations(option)?)));
    }
    let (_, values) = split_keys_and_values(node)?;
    values.iter().try_fold(1_u128, |product, value| Ok(product.saturating_mul(count_combinations(value)?)))
}

/// The Cartesian product of every `try` at or below `node`. The last `try` varies fastest.
pub fn expand_combinations(node: &Node) -> Result<Vec<Node>> {
    if let Some(options) = get_try_options(node)? {
        return Ok(options.iter().map(expand_combinations).collect::<Result<Vec<_>>>()?.concat());
    }
    let (keys, values) = split_keys_and_values(node)?;
    if values.is_empty() {
        return Ok(vec![node.clone()]);
    }
    let options_by_value = values.iter().map(expand_combinations).collect::<Result<Vec<_>>>()?;
    let combination_count: usize = options_by_value.iter().map(Vec::len).product();
    // `index` is a mixed-radix number, with one digit for each value.
    let build_combination = |index: usize| {
        let selected_options = options_by_value.iter().scan(combination_count, |stride, options| {
            *stride /= options.len();
            Some(options[index / *stride % options.len()].clone())
        });
        node.with_content(if node.is_map() {
            NodeContent::Map(keys.iter().cloned().zip(selected_options).collect())
        } else {
            NodeContent::List(selected_options.collect())
        })
    };
    Ok((0..combination_count).map(build_combination).collect())
}

/// The JSON Schema of `tune.rules`.
pub fn build_rules_schema(_: &mut SchemaGenerator) -> Schema {
    let rule = json!({ "anyOf": [{ "$ref": "#/$defs/RuleInGrid" }, { "$ref": "#/$defs/Try" }] });
    json_schema!({ "type": ["array", "null"], "items": rule })
}

/// The JSON Schema of `tune.guards`.
pub fn build_guards_schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({ "anyOf": [{ "$ref": "#/$defs/GuardsInGrid" }, { "$ref": "#/$defs/Try" }, { "type": "null" }] })
}

/// Adds a copy named `…InGrid` of each rule and guard definition, in which every setting also accepts `try`.
pub fn add_grid_definitions(definitions: &mut Map<String, Value>) {
    let names = [&["Rule"][..], &Kind::list_grid_definitions(), &["Guards", "Budget", "BudgetFallback"]].concat();
    for name in &names {
        let mut text = definitions[*name].to_string();
        for referenced_name in &names {
            text = text.replace(&format!("/{referenced_name}\""), &format!("/{referenced_name}InGrid\""));
        }
        let mut definition: Value = serde_json::from_str(&text).unwrap_or_default();
        // `allOf` lists the required settings, which in a grid may come from `tune.pin` or from a `try`.
        definition.as_object_mut().map(|definition| definition.remove("allOf"));
        for setting in definition["properties"].as_object_mut().into_iter().flat_map(Map::values_mut) {
            *setting = json!({ "anyOf": [setting.take(), { "$ref": "#/$defs/Try" }] });
        }
        definitions.insert(format!("{name}InGrid"), definition);
    }
    let try_definition = json!({
        "type": "object",
        "required": ["try"],
        "maxProperties": 1,
        "properties": { "try": { "minItems": 1 } },
    });
    definitions.insert("Try".to_owned(), try_definition);
}

#[cfg(test)]
mod tests {
    use stopsell_core::config::codes::INVALID_SETTING;

    use super::*;

    #[test]
    fn last_try_varies_fastest() {
        let grid = Node::from_json(&json!({ "x": { "try": ["a", "b"] }, "y": [{ "try": ["c", "d"] }] }));
        let actual: Vec<Value> = expand_combinations(&grid).unwrap().iter().map(Node::to_json).collect();
        let expected = [("a", "c"), ("a", "d"), ("b", "c"), ("b", "d")].map(|(x, y)| json!({ "x": x, "y": [y] }));
        assert_eq!(actual, expected);
    }

    #[test]
    fn nested_tries_add_and_sibling_tries_multiply() {
        let grid = json!({ "x": { "try": [1, { "z": { "try": [2, 3] } }] }, "y": { "try": [4, 5] } });
        assert_eq!(count_combinations(&Node::from_json(&grid)).unwrap(), 6);
    }

    #[test]
    fn try_must_be_non_empty_and_the_only_key() {
        for grid in [json!({ "try": [] }), json!({ "try": [1], "x": 2 })] {
            assert_eq!(count_combinations(&Node::from_json(&grid)).unwrap_err().code(), INVALID_SETTING);
        }
    }
}

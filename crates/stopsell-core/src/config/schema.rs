//! Makes a generated JSON Schema accept everything that the deserializer accepts.

use schemars::Schema;
use schemars::transform::{Transform, transform_subschemas};
use serde_json::{Map, Value, json};

/// Applies the [lenient parsing rules](super) to a schema and its subschemas.
#[derive(Clone)]
pub struct LenientSchema;

impl Transform for LenientSchema {
    fn transform(&mut self, schema: &mut Schema) {
        transform_subschemas(self, schema);
        let Some(schema) = schema.as_object_mut() else { return };
        // Formats such as `uint32` are not standard JSON Schema.
        schema.remove("format");
        allow_single_item_for_list(schema);
        allow_numbers_for_text(schema);
        allow_kebab_case(schema);
    }
}

fn get_schema_types(schema: &Map<String, Value>) -> Vec<Value> {
    match schema.get("type") {
        Some(Value::Array(types)) => types.clone(),
        single_type => single_type.into_iter().cloned().collect(),
    }
}

fn allow_single_item_for_list(schema: &mut Map<String, Value>) {
    // A list of fixed length has no single-value form.
    if schema.contains_key("maxItems") {
        return;
    }
    if let Some(item) = schema.remove("items") {
        let list = json!({ "type": schema.remove("type"), "items": item });
        schema.insert("anyOf".to_owned(), json!([list, item]));
    }
}

fn allow_numbers_for_text(schema: &mut Map<String, Value>) {
    let mut types = get_schema_types(schema);
    if types.contains(&json!("string")) && !types.contains(&json!("number")) && !schema.contains_key("pattern") {
        types.extend([json!("number"), json!("boolean")]);
        schema.insert("type".to_owned(), types.into());
        schema.insert("minLength".to_owned(), 1.into());
    }
}

fn allow_kebab_case(schema: &mut Map<String, Value>) {
    let Some(Value::Object(properties)) = schema.get_mut("properties") else { return };
    for (key, mut property) in properties.clone().into_iter().filter(|(key, _)| key.contains(char::is_uppercase)) {
        let to_kebab_case =
            |character: char| character.is_uppercase().then_some('-').into_iter().chain(character.to_lowercase());
        property.as_object_mut().map(|property| property.remove("description"));
        properties
            .insert(String::from_iter(key.chars().flat_map(to_kebab_case)).trim_start_matches('-').into(), property);
    }
}

/// A schema that requires each of `keys` to be present and not `null`.
pub fn require_all_keys(keys: &[&str]) -> Value {
    let not_null: Map<_, _> =
        keys.iter().map(|key| ((*key).to_owned(), json!({ "not": { "type": "null" } }))).collect();
    json!({ "required": keys, "properties": not_null })
}

/// The alternatives of an `anyOf` that requires at least one of `keys`.
pub fn require_any_key(keys: &[&str]) -> Value {
    keys.iter().map(|key| require_all_keys(&[key])).collect()
}

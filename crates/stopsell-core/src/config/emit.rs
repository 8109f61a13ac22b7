//! Writes settings as YAML, in flow style where a map or list fits on one line.

use serde_json::Value;

const MAX_LINE_WIDTH: usize = 100;

/// Formats a map in block style, indented by `indent` spaces.
pub fn format_block(map: &Value, indent: usize) -> String {
    let padding = " ".repeat(indent);
    let format_entry = |(key, value): (&String, &Value)| {
        let key = format_scalar(key);
        let flow_text = format_flow(value);
        let fits_on_line = indent + key.len() + flow_text.len() < MAX_LINE_WIDTH;
        match value {
            Value::Array(items) if items.first().is_some_and(Value::is_object) => {
                let format_item =
                    |item: &Value| format!("{padding}  - {}", format_block(item, indent + 4).trim_start());
                format!("{padding}{key}:\n{}", items.iter().map(format_item).collect::<String>())
            }
            Value::Array(items) if !fits_on_line => format!(
                "{padding}{key}:\n{}",
                items.iter().map(|item| format!("{padding}  - {}\n", format_flow(item))).collect::<String>()
            ),
            Value::Object(_) if !fits_on_line => format!("{padding}{key}:\n{}", format_block(value, indent + 2)),
            _ => format!("{padding}{key}: {flow_text}\n"),
        }
    };
    map.as_object().into_iter().flatten().map(format_entry).collect()
}

/// Formats a value in flow style, on one line.
pub fn format_flow(value: &Value) -> String {
    match value {
        Value::String(text) => format_scalar(text),
        Value::Array(items) => format!("[{}]", items.iter().map(format_flow).collect::<Vec<_>>().join(", ")),
        Value::Object(map) => {
            format!(
                "{{ {} }}",
                map.iter()
                    .map(|(key, value)| format!("{}: {}", format_scalar(key), format_flow(value)))
                    .collect::<Vec<_>>()
                    .join(", ")
            )
        }
        scalar => scalar.to_string(),
    }
}

/// Formats a string as a plain scalar if YAML 1.1 and 1.2 both read that as the same string, and double-quoted
/// otherwise.
pub fn format_scalar(text: &str) -> String {
    let has_safe_characters = text.chars().all(|character| character.is_alphanumeric() || "_-./% ".contains(character));
    let is_word = text.starts_with(|first: char| first.is_alphabetic() || first == '_') || text.starts_with("../");
    let is_quantity = text.starts_with(|first: char| first.is_ascii_digit()) && text.ends_with(['%', 's', 'm', 'h'])
        || crate::units::parse_span(text).is_ok_and(|span| span > 0);
    let is_keyword = ["null", "true", "false", "yes", "no", "on", "off", "y", "n"]
        .iter()
        .any(|word| text.eq_ignore_ascii_case(word));
    if has_safe_characters && (is_word || is_quantity) && !is_keyword && text == text.trim() {
        return text.to_owned();
    }
    let escape_character = |character: char| match character {
        '"' | '\\' => format!("\\{character}"),
        _ if crate::format::is_unprintable(character) || character == '\u{feff}' => {
            format!("\\u{:04x}", character as u32)
        }
        _ => character.to_string(),
    };
    format!("\"{}\"", text.chars().map(escape_character).collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strings_that_yaml_could_misread_are_quoted() {
        let formatted = ["acme", "15m", "no", "007", "a: b", "x\ny"].map(format_scalar);
        assert_eq!(formatted, ["acme", "15m", r#""no""#, r#""007""#, r#""a: b""#, r#""x\u000ay""#]);
    }
}

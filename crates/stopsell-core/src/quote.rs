//! Quotes users' text for messages, so that it cannot alter the terminal or the surrounding text.

const MAX_QUOTED_CHARACTERS: usize = 80;

/// Whether `character` is a control code, a line separator, a bidirectional override or a noncharacter.
pub fn is_unprintable(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}'..='\u{ffff}')
}

/// Replaces each [unprintable](is_unprintable) character with its escape sequence.
pub fn escape_unprintable(text: &str) -> String {
    text.chars().fold(String::with_capacity(text.len()), |mut escaped, character| {
        if is_unprintable(character) {
            escaped.extend(character.escape_default())
        } else {
            escaped.push(character)
        }
        escaped
    })
}

/// Escapes `text`, truncates it to [`MAX_QUOTED_CHARACTERS`] and wraps it in backticks.
pub fn quote_text(text: &str) -> String {
    let prefix: String = text.chars().take(MAX_QUOTED_CHARACTERS).collect();
    format!("`{}{}`", escape_unprintable(&prefix), if prefix.len() < text.len() { "…" } else { "" })
}

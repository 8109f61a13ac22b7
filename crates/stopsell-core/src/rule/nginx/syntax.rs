//! The syntax of nginx's configuration files: directives, with arguments and an optional block.

use std::borrow::Cow;
use std::iter::Peekable;
use std::str::Chars;

use crate::error::{Error, Result};

crate::declare_codes! {
    /// An nginx configuration has a syntax error, has no `upstream` block, or nests over 64 blocks. `include` is not
    /// followed: give the file that has the `upstream` block, or the output of `nginx -T`.
    pub(super) INVALID_NGINX_CONFIG = "invalid_nginx_config";
}

const MAX_NESTING_DEPTH: usize = 64;

#[derive(Debug, Clone)]
pub(super) struct Directive {
    pub line: usize,
    pub name: String,
    pub arguments: Vec<String>,
    pub block: Option<Vec<Directive>>,
}

impl Directive {
    pub fn locate_error(&self, error: Error) -> Error {
        error.with_location(format_args!("line {}", self.line))
    }

    pub fn get_children(&self) -> &[Self] {
        self.block.as_deref().unwrap_or_default()
    }
}

pub(super) fn parse_directives(text: &str) -> Result<Vec<Directive>> {
    Parser { characters: text.chars().peekable(), line: 1 }.parse_block(0)
}

/// Quotes `word` unless nginx reads it back as the same single word.
pub(super) fn format_word(word: &str) -> Cow<'_, str> {
    if !word.is_empty()
        && !word.contains(|character: char| character.is_whitespace() || "\"'\\;{}#".contains(character))
    {
        return word.into();
    }
    format!("\"{}\"", word.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n")).into()
}

struct Parser<'a> {
    characters: Peekable<Chars<'a>>,
    line: usize,
}

impl Parser<'_> {
    fn create_error(&self, message: &str) -> Error {
        Error::from_code(INVALID_NGINX_CONFIG, format!("line {}: {message}", self.line))
    }

    fn read_character_if(&mut self, predicate: impl FnOnce(&char) -> bool) -> Option<char> {
        self.characters.next_if(predicate).inspect(|character| self.line += usize::from(*character == '\n'))
    }

    /// Reads up to and including the block's `}`, or at `depth` 0 to the end of the text.
    fn parse_block(&mut self, depth: usize) -> Result<Vec<Directive>> {
        let mut directives = Vec::new();
        let mut pending: Option<Directive> = None;
        loop {
            let character = self.read_character_if(|_| true);
            match (character, &mut pending) {
                (Some(character), _) if character.is_whitespace() => {}
                (Some('#'), _) => while self.read_character_if(|character| *character != '\n').is_some() {},
                (Some('{'), _) if depth == MAX_NESTING_DEPTH => {
                    return Err(self.create_error("blocks are nested too deeply"));
                }
                (Some('{'), Some(directive)) => {
                    // The body of a directive such as `content_by_lua_block` is in another language.
                    let is_foreign = directive.name.ends_with("_block");
                    directive.block = Some(if is_foreign { self.skip_block()? } else { self.parse_block(depth + 1)? });
                    directives.extend(pending.take());
                }
                (Some(';'), Some(_)) => directives.extend(pending.take()),
                (Some('}') | None, Some(_)) => return Err(self.create_error("expected `;`")),
                (Some('}'), None) if depth > 0 => return Ok(directives),
                (None, None) if depth == 0 => return Ok(directives),
                (None, None) => return Err(self.create_error("expected `}`")),
                (Some(character @ (';' | '{' | '}')), None) => {
                    return Err(self.create_error(&format!("unexpected `{character}`")));
                }
                (Some(first), Some(directive)) => directive.arguments.push(self.parse_word(first)?),
                (Some(first), None) => {
                    let line = self.line;
                    pending =
                        Some(Directive { line, name: self.parse_word(first)?, arguments: Vec::new(), block: None });
                }
            }
        }
    }

    fn skip_block(&mut self) -> Result<Vec<Directive>> {
        let mut depth = 1;
        while depth > 0 {
            let character = self.read_character_if(|_| true).ok_or_else(|| self.create_error("expected `}`"))?;
            depth += i32::from(character == '{') - i32::from(character == '}');
        }
        Ok(Vec::new())
    }

    fn parse_word(&mut self, first: char) -> Result<String> {
        let quote = Some(first).filter(|first| "\"'".contains(*first));
        let mut word = String::from_iter(quote.is_none().then_some(first));
        // `${name}` is a variable, and not the start of a block.
        while let Some(character) = self.read_character_if(|next| {
            quote.is_some() || !(next.is_whitespace() || *next == ';' || *next == '{' && !word.ends_with('$'))
        }) {
            match character {
                _ if Some(character) == quote => return Ok(word),
                '\\' => match self.read_character_if(|_| true) {
                    Some('n') => word.push('\n'),
                    Some(escaped @ ('"' | '\'' | '\\')) => word.push(escaped),
                    other => word.extend(['\\'].into_iter().chain(other)),
                },
                _ => word.push(character),
            }
        }
        if quote.is_some() { Err(self.create_error("a quoted string has no end")) } else { Ok(word) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formatted_word_is_parsed_back_as_one_argument() {
        for word in ["10.0.0.1:80", "a; } server b", "\"q\" \\ #", "a\nb", ""] {
            assert_eq!(parse_directives(&format!("server {};", format_word(word))).unwrap()[0].arguments, [word]);
        }
    }

    #[test]
    fn comments_variables_and_lua_are_not_structure() {
        let directives =
            parse_directives("# }\nset $a ${b}c; init_by_lua_block { t = {1} }\nhttp { a 'x;y'; }").unwrap();
        assert_eq!(Vec::from_iter(directives.iter().map(|directive| directive.line)), [2, 2, 3]);
        assert_eq!(directives[2].get_children()[0].arguments, ["x;y"]);
    }

    #[test]
    fn malformed_text_is_rejected() {
        for text in ["a { b; ", "a { b }", "a; }", "a 'b;", &"a {".repeat(100)] {
            assert_eq!(parse_directives(text).unwrap_err().code(), INVALID_NGINX_CONFIG, "{text}");
        }
    }
}

//! Wrappers for text that may come from a log or a scenario.
//!
//! `maud` escapes the HTML syntax of every string. These also escape unprintable characters, and limit the length.

use maud::{Output, ToHtml};
use stopsell_core::format::escape_unprintable;

use crate::report::page::convert_backticks_to_quotes;

const MAX_TEXT_CHARS: usize = 1500;

/// One line of text, truncated to [`MAX_TEXT_CHARS`].
pub struct Text<'a>(pub &'a str);

impl ToHtml for Text<'_> {
    fn append_html_to(&self, output: &mut Output) {
        output.push(escape_unprintable(&truncate_text(self.0, MAX_TEXT_CHARS)));
    }
}

/// [`Text`] in which pairs of backticks become quotes.
pub struct Sentence<'a>(pub &'a str);

impl ToHtml for Sentence<'_> {
    fn append_html_to(&self, output: &mut Output) {
        output.push(Text(&convert_backticks_to_quotes(self.0)));
    }
}

/// Text that keeps its line breaks and is not truncated.
pub struct MultilineText<'a>(pub &'a str);

impl ToHtml for MultilineText<'_> {
    fn append_html_to(&self, output: &mut Output) {
        for line in self.0.lines() {
            output.push(escape_unprintable(line));
            output.push("\n");
        }
    }
}

/// The first `max_chars` characters of `text`, with an ellipsis if there are more.
pub fn truncate_text(text: &str, max_chars: usize) -> String {
    match text.char_indices().nth(max_chars) {
        Some((end_offset, _)) => format!("{}…", &text[..end_offset]),
        None => text.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use maud::html;

    use super::*;

    #[test]
    fn text_cannot_close_an_attribute_or_open_a_tag() {
        let name = "\"><img>&\u{202e}";
        let escaped = r"&quot;&gt;&lt;img&gt;&amp;\u{202e}";
        let markup = html! { p title=(Text(name)) { (MultilineText(name)) } };
        assert_eq!(markup.into_string(), format!("<p title=\"{escaped}\">{escaped}\n</p>"));
    }

    #[test]
    fn truncation_counts_characters_and_not_bytes() {
        assert_eq!([truncate_text("äöü", 2), truncate_text("äöü", 3)], ["äö…", "äöü"]);
    }
}

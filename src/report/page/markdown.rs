//! Renders a page as GitHub-flavored Markdown, in which no text becomes markup.

use stopsell_core::format::escape_unprintable;

use super::terminal::prefix_lines;
use super::{Page, PageElement, PageTable, convert_backticks_to_quotes};

const ZERO_WIDTH_SPACE: &str = "&#8203;";

impl Page {
    pub fn to_markdown(&self) -> String {
        let escape_sentence = |text: &String| escape_markdown(&convert_backticks_to_quotes(text));
        let render_lines = |lines: &[String], prefix: &str| prefix_lines(lines.iter().map(escape_sentence), prefix);
        let render_element = |element: &PageElement| match element {
            PageElement::Title(text) => format!("## {}", escape_markdown(text)),
            PageElement::Heading(text) => format!("### {}", escape_markdown(text)),
            PageElement::Headline(lines) => {
                format!("**{}**\n{}", escape_sentence(&lines[0]), render_lines(&lines[1..], ""))
            }
            PageElement::Lines(lines) => render_lines(lines, ""),
            PageElement::List(items) | PageElement::Diagnostics(items) => render_lines(items, "- "),
            PageElement::Table(table) => render_table(table),
            // An indented code block, because a name in the YAML could close a fenced one.
            PageElement::Yaml(text) => prefix_lines(text.lines(), "    "),
            PageElement::Image { alt_text, file_name } => format!("![{alt_text}]({file_name})"),
        };
        let blocks: Vec<String> = self.0.iter().map(|element| render_element(element).trim_end().to_owned()).collect();
        blocks.join("\n\n") + "\n"
    }
}

fn render_table(table: &PageTable) -> String {
    let join_cells = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
    let header = table.columns.iter().map(|column| escape_markdown(&column.heading)).collect();
    let delimiter_row =
        table.columns.iter().map(|column| if column.is_numeric { "--:" } else { "---" }.to_owned()).collect();
    let rows = table.rows.iter().map(|row| row.iter().map(|cell| escape_markdown(cell)).collect());
    [header, delimiter_row].into_iter().chain(rows).map(join_cells).collect()
}

/// Escapes inline markup and list markers. A zero-width space prevents mentions, issue references and autolinks.
fn escape_markdown(text: &str) -> String {
    let characters: Vec<char> = escape_unprintable(text.trim()).chars().collect();
    let is_alphanumeric_at = |index: usize| characters.get(index).is_some_and(|character| character.is_alphanumeric());
    let leading_digit_count = characters.iter().take_while(|character| character.is_ascii_digit()).count();
    let escape_character = |(index, character): (usize, &char)| match character {
        // An underscore inside a word is not emphasis.
        '_' if index > 0 && is_alphanumeric_at(index - 1) && is_alphanumeric_at(index + 1) => "_".to_owned(),
        '<' => "&lt;".to_owned(),
        '>' => "&gt;".to_owned(),
        '&' => "&amp;".to_owned(),
        '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '$' => format!("\\{character}"),
        '@' | '#' => format!("\\{character}{ZERO_WIDTH_SPACE}"),
        // A list marker such as `- ` or `1. `, or a heading underline.
        '-' | '+' | '=' | '.' | ')' if index == leading_digit_count && !is_alphanumeric_at(index + 1) => {
            format!("\\{character}")
        }
        _ => character.to_string(),
    };
    let escaped: String = characters.iter().enumerate().map(escape_character).collect();
    escaped.replace("://", &format!(":{ZERO_WIDTH_SPACE}//")).replace("www.", &format!("www{ZERO_WIDTH_SPACE}."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markup_is_escaped_and_identifiers_and_numbers_are_not() {
        assert_eq!(escape_markdown("[a](http://b) @c <d>|"), r"\[a\](http:&#8203;//b) \@&#8203;c &lt;d&gt;\|");
        assert_eq!(escape_markdown("1. _score_only_"), r"1\. \_score_only\_");
        assert_eq!(escape_markdown("1.5%"), "1.5%");
    }
}

//! Renders a page as an HTML fragment.

use maud::{Html, html};
use stopsell_core::format::format_count;

use super::{Page, PageElement, PageTable};
use crate::report::html::text::{MultilineText, Sentence, Text};

impl Page {
    /// The elements before the first heading, and the remaining ones.
    pub fn split_at_heading(mut self) -> (Self, Self) {
        let heading_index = self.0.iter().position(|element| matches!(element, PageElement::Heading(_)));
        let remaining_elements = self.0.split_off(heading_index.unwrap_or(self.0.len()));
        (self, Self(remaining_elements))
    }

    /// Truncates each table and list to `max_rows`.
    pub fn to_html(&self, max_rows: usize) -> Html {
        html! {
            @for element in &self.0 {
                @match element {
                    PageElement::Title(text) => { h1 { (Text(text)) } }
                    PageElement::Heading(text) => { h2 { (Text(text)) } }
                    PageElement::Headline(lines) => {
                        p.lead { (Sentence(&lines[0])) }
                        @for line in lines[1..].iter().take(max_rows) { p { (Sentence(line)) } }
                    }
                    PageElement::Lines(lines) => {
                        @for line in lines.iter().take(max_rows) { p { (Sentence(line)) } }
                    }
                    PageElement::List(items) | PageElement::Diagnostics(items) => {
                        ul { @for item in items.iter().take(max_rows) { li { (Sentence(item)) } } }
                        (render_truncation_note(max_rows, items.len()))
                    }
                    PageElement::Table(table) => { (render_table(table, max_rows)) }
                    PageElement::Yaml(text) => { pre tabindex="0" { (MultilineText(text)) } }
                    PageElement::Image { .. } => {}
                }
            }
        }
    }
}

fn render_table(table: &PageTable, max_rows: usize) -> Html {
    html! {
        div.scrolls tabindex="0" {
            table {
                thead { tr {
                    @for column in &table.columns {
                        th class=[column.is_numeric.then_some("figure")] { (Text(&column.heading)) }
                    }
                } }
                tbody {
                    @for row in table.rows.iter().take(max_rows) {
                        // An indented first cell marks a row that annotates the one above it.
                        tr class=[row[0].starts_with(' ').then_some("aside")] {
                            @for (cell, column) in row.iter().zip(&table.columns) {
                                td class=[column.is_numeric.then_some("figure")] { (Text(cell)) }
                            }
                        }
                        "\n"
                    }
                }
            }
        }
        (render_truncation_note(max_rows, table.rows.len()))
    }
}

fn render_truncation_note(max_rows: usize, row_count: usize) -> Html {
    html! {
        @if row_count > max_rows {
            p.aside {
                "These are the first " (format_count(max_rows)) " of " (format_count(row_count)) " lines. "
                "The Markdown file in this directory has them all."
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn list_is_escaped_and_truncated_with_note() {
        let page = Page::default().with_list("Rows", vec!["<b>".to_owned(), "second".to_owned()]);
        let expected_start = r#"<h2>Rows</h2><ul><li>&lt;b&gt;</li></ul><p class="aside">These are the first 1 of 2 "#;
        assert!(page.to_html(1).into_string().starts_with(expected_start));
    }
}

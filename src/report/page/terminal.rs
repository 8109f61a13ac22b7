//! Renders a page as terminal text, with unprintable characters escaped.

use comfy_table::{CellAlignment, ContentArrangement, Row, presets};
use stopsell_core::format::{escape_unprintable, format_count};

use super::{Page, PageElement, PageTable};

const SCREEN_WIDTH: u16 = 120;
/// Of 30 lines, two are left for the message about the written files.
const MAX_SCREEN_LINES: usize = 28;

/// How much of each element is shown.
#[derive(Clone, Copy)]
struct ScreenLimits {
    /// The rows of a table, the items of a list, or the lines of one sentence of a headline.
    max_items: usize,
    /// The lines of any other sentence or item, after wrapping.
    max_wrapped_lines: usize,
}

impl Page {
    /// The whole page, with no wrapping.
    pub fn to_text(&self) -> String {
        self.render_text(None)
    }

    /// The page in 30 lines of 120 columns. Its longest texts, tables and lists are truncated until it fits.
    pub fn to_screen_text(&self) -> String {
        let mut text = String::new();
        for (max_items, max_wrapped_lines) in [(20, 8), (12, 4), (8, 3), (6, 2), (4, 2), (4, 1), (2, 1), (1, 1)] {
            text = self.render_text(Some(ScreenLimits { max_items, max_wrapped_lines }));
            if text.lines().count() <= MAX_SCREEN_LINES {
                break;
            }
        }
        text
    }

    fn render_text(&self, limits: Option<ScreenLimits>) -> String {
        let max_items = limits.map_or(usize::MAX, |limits| limits.max_items);
        let wrap_lines = |lines: &[String], prefix: &str, max_lines: Option<usize>| match max_lines {
            Some(max_lines) => lines.iter().map(|line| wrap_line(line, prefix, max_lines)).collect(),
            None => prefix_lines(lines, prefix),
        };
        let render_lines =
            |lines: &[String], prefix: &str| wrap_lines(lines, prefix, limits.map(|limits| limits.max_wrapped_lines));
        let render_items = |items: &[String], prefix: &str| {
            render_lines(&items[..items.len().min(max_items)], prefix) + &format_omission(items.len(), max_items)
        };
        let render_element = |element: &PageElement| match element {
            PageElement::Title(text) | PageElement::Heading(text) => render_lines(std::slice::from_ref(text), ""),
            // The finding is truncated last, so its limit is the larger one.
            PageElement::Headline(lines) => wrap_lines(lines, "", limits.map(|limits| limits.max_items)) + "\n",
            PageElement::Lines(lines) => render_lines(lines, "") + "\n",
            PageElement::Diagnostics(items) => render_items(items, "") + "\n",
            PageElement::List(items) => render_items(items, "- ") + "\n",
            PageElement::Table(table) => {
                render_table(table, limits) + "\n" + &format_omission(table.rows.len(), max_items) + "\n"
            }
            PageElement::Yaml(text) => render_items(&Vec::from_iter(text.lines().map(str::to_owned)), "  ") + "\n",
            PageElement::Image { .. } => String::new(),
        };
        self.0.iter().map(render_element).collect::<String>().trim_end().to_owned() + "\n"
    }
}

/// Each line after `prefix`, escaped and terminated.
pub(super) fn prefix_lines(lines: impl IntoIterator<Item = impl AsRef<str>>, prefix: &str) -> String {
    lines.into_iter().map(|line| format!("{prefix}{}\n", escape_unprintable(line.as_ref()))).collect()
}

/// Continuation lines are indented. An ellipsis replaces those after `max_lines`.
fn wrap_line(line: &str, prefix: &str, max_lines: usize) -> String {
    let line = escape_unprintable(line);
    let options = textwrap::Options::new(usize::from(SCREEN_WIDTH) - 1)
        .initial_indent(prefix)
        .subsequent_indent("  ")
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    let lines = textwrap::wrap(&line, options);
    lines[..lines.len().min(max_lines)].join("\n") + if lines.len() > max_lines { "…\n" } else { "\n" }
}

fn format_omission(item_count: usize, max_items: usize) -> String {
    if item_count > max_items {
        format!("… and {} more\n", format_count(item_count - max_items))
    } else {
        String::new()
    }
}

fn render_table(table: &PageTable, limits: Option<ScreenLimits>) -> String {
    let mut layout = comfy_table::Table::new();
    layout.load_style(presets::NOTHING);
    layout.set_header(table.columns.iter().map(|column| escape_unprintable(&column.heading)));
    for cells in table.rows.iter().take(limits.map_or(usize::MAX, |limits| limits.max_items)) {
        let mut row = Row::from(cells.iter().map(|cell| escape_unprintable(cell)));
        if let Some(limits) = limits {
            row.max_height(limits.max_wrapped_lines.div_ceil(2));
        }
        layout.add_row(row);
    }
    if limits.is_some() {
        layout.set_content_arrangement(ContentArrangement::Dynamic).set_width(SCREEN_WIDTH);
    }
    for (layout_column, column) in layout.column_iter_mut().zip(&table.columns) {
        layout_column.set_padding((0, 2));
        if column.is_numeric {
            layout_column.set_cell_alignment(CellAlignment::Right);
        }
    }
    layout.trim_fmt()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn oversized_page_is_truncated_to_one_screen() {
        let long_text = "語 word ".repeat(200);
        let mut table = PageTable::new(["Name", ">Value"]);
        (0..100).for_each(|index| table.push_row([long_text.clone(), format!("{index}.5%")]));
        let page = Page::from_title(&long_text)
            .with_headline(vec![long_text.clone(); 5])
            .with_table(None, table)
            .with_items(vec!["x".repeat(500); 50]);
        let text = page.to_screen_text();
        assert!(text.lines().count() <= MAX_SCREEN_LINES, "{text}");
        assert!(text.lines().all(|line| textwrap::core::display_width(line) <= 120), "{text}");
        assert!(text.contains("0.5%") && !text.contains("99.5%") && page.to_text().contains("99.5%"));
    }
}

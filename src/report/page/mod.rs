//! A format-independent document of text and tables. Its renderers for the terminal, Markdown and HTML escape all text.

mod html;
mod markdown;
mod terminal;

use stopsell_core::diagnostic::Diagnostic;

#[derive(Default)]
pub struct Page(Vec<PageElement>);

enum PageElement {
    Title(String),
    Heading(String),
    /// At least one line. The first is emphasized.
    Headline(Vec<String>),
    Lines(Vec<String>),
    List(Vec<String>),
    /// A list with no bullets on a terminal, where each line starts with `severity[code]:`.
    Diagnostics(Vec<String>),
    Table(PageTable),
    Yaml(String),
    /// Shown only in Markdown.
    Image {
        alt_text: &'static str,
        file_name: &'static str,
    },
}

pub struct PageTable {
    columns: Vec<TableColumn>,
    /// Each row has a cell for each column.
    rows: Vec<Vec<String>>,
}

pub struct TableColumn {
    pub heading: String,
    /// A numeric column is right-aligned.
    pub is_numeric: bool,
}

impl TableColumn {
    /// A leading `>` in `heading` marks a numeric column.
    pub fn parse(heading: &str) -> Self {
        Self { heading: heading.trim_start_matches('>').to_owned(), is_numeric: heading.starts_with('>') }
    }
}

impl PageTable {
    /// A leading `>` in a heading marks a numeric column.
    pub fn new(headings: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let columns = headings.into_iter().map(|heading| TableColumn::parse(heading.as_ref()));
        Self { columns: columns.collect(), rows: Vec::new() }
    }

    pub fn with_numeric_columns(mut self, headings: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let to_column = |heading: &str| TableColumn { heading: heading.to_owned(), is_numeric: true };
        self.columns.extend(headings.into_iter().map(|heading| to_column(heading.as_ref())));
        self
    }

    /// Pads a short row with empty cells.
    pub fn push_row(&mut self, cells: impl IntoIterator<Item = String>) {
        self.rows.push(cells.into_iter().chain(std::iter::repeat(String::new())).take(self.columns.len()).collect());
    }

    pub fn push_labeled_row(&mut self, label: impl Into<String>, cells: impl IntoIterator<Item = String>) {
        self.push_row([label.into()].into_iter().chain(cells));
    }

    /// Adds nothing if every cell is empty.
    pub fn push_optional_row(&mut self, label: &str, cells: impl IntoIterator<Item = String>) {
        let cells = Vec::from_iter(cells);
        if cells.iter().any(|cell| !cell.is_empty()) {
            self.push_labeled_row(label, cells);
        }
    }
}

impl Page {
    pub fn from_title(title: impl Into<String>) -> Self {
        Self(vec![PageElement::Title(title.into())])
    }

    fn with_element(mut self, element: PageElement) -> Self {
        self.0.push(element);
        self
    }

    pub fn append_page(mut self, next_page: Self) -> Self {
        self.0.extend(next_page.0);
        self
    }

    pub fn with_heading(self, text: impl Into<String>) -> Self {
        self.with_element(PageElement::Heading(text.into()))
    }

    /// `lines` must not be empty.
    pub fn with_headline(self, lines: Vec<String>) -> Self {
        self.with_element(PageElement::Headline(lines))
    }

    pub fn with_lines(self, lines: impl IntoIterator<Item = String>) -> Self {
        let lines = Vec::from_iter(lines);
        if lines.is_empty() { self } else { self.with_element(PageElement::Lines(lines)) }
    }

    /// Adds nothing if `items` is empty.
    pub fn with_list(self, heading: &str, items: Vec<String>) -> Self {
        if items.is_empty() { self } else { self.with_heading(heading).with_items(items) }
    }

    /// A list with no heading.
    pub fn with_items(self, items: Vec<String>) -> Self {
        if items.is_empty() { self } else { self.with_element(PageElement::List(items)) }
    }

    pub fn with_unbulleted_items(self, items: Vec<String>) -> Self {
        if items.is_empty() { self } else { self.with_element(PageElement::Diagnostics(items)) }
    }

    /// Adds nothing if `diagnostics` is empty.
    pub fn with_diagnostics(self, diagnostics: &[Diagnostic]) -> Self {
        if diagnostics.is_empty() {
            return self;
        }
        let lines = diagnostics.iter().map(Diagnostic::to_string).collect();
        self.with_heading("Notes").with_unbulleted_items(lines)
    }

    /// Adds nothing if `table` has no rows.
    pub fn with_table(mut self, heading: Option<&str>, table: PageTable) -> Self {
        if table.rows.is_empty() {
            return self;
        }
        self.0.extend(heading.map(|heading| PageElement::Heading(heading.to_owned())));
        self.with_element(PageElement::Table(table))
    }

    pub fn with_yaml(self, text: String) -> Self {
        self.with_element(PageElement::Yaml(text))
    }

    pub fn with_image(self, alt_text: &'static str, file_name: &'static str) -> Self {
        self.with_element(PageElement::Image { alt_text, file_name })
    }
}

/// Replaces each pair of backticks by typographic quotes, for documents and images. An unpaired last backtick stays.
pub fn convert_backticks_to_quotes(text: &str) -> String {
    let paired_count = text.matches('`').count() / 2 * 2;
    let mut quotes = ['“', '”'].into_iter().cycle().take(paired_count);
    text.chars().map(|character| if character == '`' { quotes.next().unwrap_or('`') } else { character }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_paired_backticks_become_quotes() {
        assert_eq!(convert_backticks_to_quotes("`a` and `b` or `c"), "“a” and “b” or `c");
    }
}

//! A table that `page.js` sorts and searches. It has a `<tbody>` for each rule set, and shows the selected one.

use maud::{Html, Output, ToHtml, html};
use stopsell_core::format::{capitalize_text, format_count, format_datetime};
use stopsell_core::units::Time;

use super::text::{Text, truncate_text};
use crate::metrics::Metric;
use crate::report::page::TableColumn;

const MAX_NAME_CHARS: usize = 200;

pub enum HtmlCell {
    Text(String),
    /// A button that opens a dialog with `content`.
    DialogButton {
        label: String,
        content: Html,
    },
    Time(Time),
    /// A `sort_key` of `None` sorts last.
    Number {
        text: String,
        sort_key: Option<f64>,
    },
}

pub fn format_name_cell(name: &str) -> String {
    if name.is_empty() { "(none)".to_owned() } else { truncate_text(name, MAX_NAME_CHARS) }
}

impl HtmlCell {
    pub fn from_name(name: &str) -> Self {
        Self::Text(format_name_cell(name))
    }

    pub fn from_count(count: u64) -> Self {
        Self::Number { text: format_count(count), sort_key: Some(count as f64) }
    }

    pub fn from_metric(metric: Metric, value: Option<f64>) -> Self {
        Self::Number { text: metric.format_value(value), sort_key: value }
    }
}

impl ToHtml for HtmlCell {
    fn append_html_to(&self, output: &mut Output) {
        output.push(match self {
            Self::Text(text) => html! { td { (Text(text)) } },
            Self::Time(time) => html! { td.time { (format_datetime(*time)) } },
            Self::DialogButton { label, content } => html! {
                td { button aria-haspopup="dialog" { (Text(label)) } template { (content) } }
            },
            Self::Number { text, sort_key } => html! { td data-value=(format_sort_key(*sort_key)) { (text) } },
        });
    }
}

/// Rounds to 12 significant digits, which preserves the order and keeps the file small.
fn format_sort_key(value: Option<f64>) -> String {
    let rounded = value.and_then(|value| format!("{value:.11e}").parse::<f64>().ok());
    rounded.map(|value| value.to_string()).unwrap_or_default()
}

/// One rule set's section of a table.
pub struct RuleSetRows {
    pub rule_set_index: usize,
    pub rows: Vec<Vec<HtmlCell>>,
    /// The row count, and which rows are omitted.
    pub caption: String,
}

/// `subject` is a lowercase plural noun, and the element's `id`. A leading `>` in a heading marks a numeric column.
pub fn render_sortable_table(subject: &'static str, headings: &[&str], sections: &[RuleSetRows]) -> Html {
    let search_label = format!("Search the {subject}");
    html! {
        section.listing id=(subject) {
            h2 { (capitalize_text(subject)) }
            @for section in sections { p.aside data-set=(section.rule_set_index) { (Text(&section.caption)) } }
            input type="search" placeholder=(search_label) aria-label=(search_label);
            output {}
            div.scrolls tabindex="0" {
                table {
                    thead { tr {
                        @for column in headings.iter().copied().map(TableColumn::parse) {
                            th class=[column.is_numeric.then_some("figure")] { button { (column.heading) } }
                        }
                    } }
                    @for section in sections {
                        tbody data-set=(section.rule_set_index) {
                            @for row in &section.rows { tr { @for cell in row { (cell) } } "\n" }
                        }
                    }
                }
            }
        }
        "\n"
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sort_key_has_twelve_significant_digits() {
        assert_eq!([Some(1.0 / 3.0), Some(1500.0), None].map(format_sort_key), ["0.333333333333", "1500", ""]);
    }
}

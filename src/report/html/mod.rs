//! `report.html` and `tune.html`: self-contained files that need no network or server.
//!
//! All content is rendered here. `page.js` only shows, hides and reorders elements.

mod backtest;
mod charts;
mod incidents;
mod key_tables;
mod sortable_table;
pub mod text;
mod tuning;

use maud::{DOCTYPE, Html, html};
use stopsell_core::error::Result;

pub use self::backtest::render_backtest_report;
use self::text::Text;
pub use self::tuning::render_tuning_report;
use crate::report::chart::MAX_SHOWN_ITEMS;

/// Small enough for an email attachment.
const MAX_FILE_BYTES: usize = 5_000_000;
/// In the table of one rule set's rules.
const MAX_RULE_ROWS: usize = 20;
/// Forbids every network request, whatever the page contains.
const CONTENT_SECURITY_POLICY: &str =
    "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:";
const STYLE_SHEET: Html = Html::from_already_escaped_const(include_str!("page.css"));
const SCRIPT: Html = Html::from_already_escaped_const(include_str!("page.js"));

/// Scales the limits on a page's rows and rule sets, to keep it under [`MAX_FILE_BYTES`].
#[derive(Clone, Copy)]
struct SizeBudget {
    /// The default limits are divided by 2 to this power.
    halving_count: u32,
}

impl SizeBudget {
    /// At this `halving_count`, every row limit is 1.
    const MAX_HALVINGS: u32 = 14;
    const DEFAULT_ROW_LIMIT: usize = 1000;

    fn scale_limit(self, default_limit: usize) -> usize {
        (default_limit >> self.halving_count).max(1)
    }

    /// Lags the row limits by two halvings, because an omitted rule set matters more than the end of a table.
    fn get_rule_set_limit(self) -> usize {
        (MAX_SHOWN_ITEMS >> self.halving_count.saturating_sub(2)).max(1)
    }

    /// The limit for each table or list of the [page](crate::report::page::Page).
    fn get_row_limit(self) -> usize {
        self.scale_limit(Self::DEFAULT_ROW_LIMIT)
    }
}

/// Calls `render_body` with smaller limits until the file is under [`MAX_FILE_BYTES`]. The default limits suffice
/// unless names are very long.
fn render_document(title: &str, render_body: impl Fn(SizeBudget) -> Result<Html>) -> Result<Vec<u8>> {
    let mut halving_count = 0;
    loop {
        let document = wrap_body(title, render_body(SizeBudget { halving_count })?).into_string();
        if document.len() < MAX_FILE_BYTES || halving_count == SizeBudget::MAX_HALVINGS {
            return Ok(document.into_bytes());
        }
        halving_count = (halving_count + (document.len() / MAX_FILE_BYTES).ilog2() + 1).min(SizeBudget::MAX_HALVINGS);
    }
}

fn wrap_body(title: &str, body: Html) -> Html {
    html! {
        (DOCTYPE) "\n"
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(CONTENT_SECURITY_POLICY);
                meta name="viewport" content="width=device-width, initial-scale=1";
                link rel="icon" href="data:,";
                title { (Text(title)) " · stopsell" }
                style { "\n" (STYLE_SHEET) }
            }
            body {
                main { (body) }
                div #hint role="status" {}
                script { "\n" (SCRIPT) }
            }
        }
        "\n"
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn oversized_document_is_rendered_again_with_smaller_limits() {
        // 1,000 rows of 12 kB are 2.4 times the limit, so two halvings leave 250 rows.
        let render_body = |budget: SizeBudget| Ok(html! { ("x".repeat(12_000 * budget.get_row_limit())) });
        let document = render_document("title", render_body).unwrap();
        assert_eq!(document.len() / 100_000, 30);
    }
}

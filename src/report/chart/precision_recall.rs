//! The precision and recall of each rule set, as bars.

use stopsell_core::error::Result;
use stopsell_core::format::format_optional_percent;

use super::bar_table::{Bar, BarColumn, BarTable};
use super::figure::Figure;
use super::style::get_palette_colour;
use super::tooltip::format_rule_set_tooltip;
use super::{HALF_PAGE_WIDTH, MAX_SHOWN_ITEMS, format_omission_note, format_range_note, select_shown_sets};
use crate::backtest::{Backtest, SetResult};
use crate::metrics::Metric::{self, Precision, Recall};

pub fn draw_chart(backtest: &Backtest, height: f64) -> Result<Figure> {
    let sets = select_shown_sets(backtest);
    let build_column = |heading: &str, caption: &str, metric: Metric| {
        let build_bar = |&(index, set): &(usize, &SetResult)| {
            let value = set.get(metric).filter(|_| set.validity_issue.is_none());
            let bar = Bar::new(value, metric.format_value(value), get_palette_colour(index));
            Bar { interval: backtest.get_long_run_interval(set, metric), bounds: set.bounds(metric), ..bar }
        };
        let bars = sets.iter().map(build_bar).collect();
        BarColumn { heading: heading.to_owned(), caption: caption.to_owned(), bars, reference: None }
    };
    let build_row = |&(_, set): &(usize, &SetResult)| {
        (set.name().to_owned(), format_rule_set_tooltip(backtest, set, &[("Precision", Precision), ("Recall", Recall)]))
    };
    // The expected precision of blocking random calls is the error rate.
    let error_rate = backtest.scored_counts.error_rate();
    let table = BarTable {
        title: "Precision and recall".to_owned(),
        subtitle: format!(
            "Dashed: random blocking, {}.{}{}",
            format_optional_percent(error_rate),
            format_range_note(backtest, Recall),
            format_omission_note(backtest, MAX_SHOWN_ITEMS)
        ),
        rows: sets.iter().map(build_row).collect(),
        columns: vec![
            BarColumn {
                reference: error_rate,
                ..build_column("Precision", "blocked calls that would fail", Precision)
            },
            build_column("Recall", "errors that are blocked", Recall),
        ],
    };
    let row_height = (height - BarTable::compute_height(1, 0.0)) / sets.len() as f64;
    table.draw(HALF_PAGE_WIDTH, height, row_height.min(64.0))
}

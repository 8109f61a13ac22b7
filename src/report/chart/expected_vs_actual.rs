//! An audit's expected and actual metrics of the live rule set, as bars.

use stopsell_core::error::Result;

use super::PAGE_WIDTH;
use super::bar_table::{Bar, BarColumn, BarTable};
use super::figure::Figure;
use super::plot::BOUNDS_NOTE;
use super::style::{GREY, get_palette_colour};
use crate::backtest::{AuditFindings, Backtest};
use crate::report::customers::describe_accept_estimate;
use crate::report::labels::format_bounds;
use crate::report::model::audit::{AuditMetric, compute_audit_metrics};

const ROW_HEIGHT: f64 = 52.0;

pub fn draw_chart(backtest: &Backtest, findings: &AuditFindings) -> Result<Figure> {
    let has_expected = findings.expected_metrics.is_some();
    let skipped_row_count = usize::from(!has_expected);
    let build_column = |audited: &AuditMetric| {
        let build_bar = |value, colour| Bar::new(value, audited.metric.format_value(value), colour);
        let expected = Bar { interval: audited.expected_interval, ..build_bar(audited.expected, GREY) };
        let actual = Bar { bounds: audited.actual_bounds, ..build_bar(audited.actual, get_palette_colour(0)) };
        BarColumn {
            heading: audited.name.to_owned()
                + &audited.comparison.map_or_default(|status| format!(": {}", status.as_str())),
            caption: (audited.actual_bounds)
                .map_or_default(|bounds| format!("actual bounds: {}", format_bounds(audited.metric, bounds))),
            bars: [expected, actual].into_iter().skip(skipped_row_count).collect(),
            reference: None,
        }
    };
    let rows = [("Expected", "From the earlier result"), ("Actual", "In production")];
    let table = BarTable {
        title: if has_expected { "Expected and actual metrics" } else { "Actual metrics" }.to_owned(),
        subtitle: format!(
            "Relative to no rule.{}{}{}",
            if backtest.is_estimated() { BOUNDS_NOTE } else { "" },
            if has_expected { " Lines are the expected values' long-run 95% intervals." } else { "" },
            describe_accept_estimate(backtest).map_or_default(|sentence| format!(" {sentence}"))
        ),
        rows: rows[skipped_row_count..].iter().map(|&(name, tooltip)| (name.into(), tooltip.into())).collect(),
        columns: compute_audit_metrics(backtest, findings).iter().map(build_column).collect(),
    };
    let height = BarTable::compute_height(table.rows.len(), ROW_HEIGHT);
    table.draw(PAGE_WIDTH, height, ROW_HEIGHT)
}

//! The benefit and the loss of the selected rule set with each setting a step down and a step up, as bars.

use stopsell_core::error::Result;
use stopsell_core::format::escape_unprintable;

use super::PAGE_WIDTH;
use super::bar_table::{Bar, BarColumn, BarTable};
use super::figure::Figure;
use super::style::{ALERT_COLOUR, GREY, get_palette_colour};
use crate::metrics::Metric::{self, LostRevenueShare};
use crate::report::labels::{get_benefit_label, get_lost_share_label};
use crate::report::model::tuning::TuningModel;
use crate::report::tuning::sensitivity::{SensitivityRow, format_title, list_rows};

const ROW_HEIGHT: f64 = 28.0;
const MAX_ROW_COUNT: usize = 60;

/// `None` if the selected rule set has no numeric setting.
pub fn draw_chart(model: &TuningModel<'_>) -> Result<Option<Figure>> {
    let mut rows = list_rows(model);
    rows.truncate(MAX_ROW_COUNT);
    let build_column = |split_index: usize, metric: Metric, heading: &str| {
        let build_bar = |(_, metrics): &SensitivityRow<'_>| {
            let value = metrics[split_index].and_then(|metrics| metrics.get(metric));
            let colour = match model.budget {
                Some(budget) if metric == LostRevenueShare && value > Some(budget) => ALERT_COLOUR,
                _ if metric == LostRevenueShare => GREY,
                _ => get_palette_colour(0),
            };
            Bar::new(value, metric.format_value(value), colour)
        };
        let bars = Vec::from_iter(rows.iter().map(build_bar));
        let caption = ["in training", "on the holdout"][split_index].to_owned();
        BarColumn { heading: heading.to_owned(), caption, reference: bars.first().and_then(|bar| bar.value), bars }
    };
    let benefit_metric = model.get_benefit_metric();
    let build_columns = |split_index| {
        [
            build_column(split_index, benefit_metric, get_benefit_label(benefit_metric)),
            build_column(split_index, LostRevenueShare, get_lost_share_label(model.header.log.has_revenue)),
        ]
    };
    let table = BarTable {
        title: format_title(model),
        subtitle: format!(
            "Each row changes one setting by a step. A bar far from the dashed line marks a sharp change.{}",
            if model.budget.is_some() { " A red bar is over the budget." } else { "" }
        ),
        rows: rows.iter().map(|(label, _)| (label.clone(), escape_unprintable(label))).collect(),
        columns: (0..2).flat_map(build_columns).collect(),
    };
    let height = BarTable::compute_height(rows.len(), ROW_HEIGHT);
    (!rows.is_empty()).then(|| table.draw(PAGE_WIDTH, height, ROW_HEIGHT)).transpose()
}

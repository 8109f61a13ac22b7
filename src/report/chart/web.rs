//! Selects the charts of the HTML reports.

use stopsell_core::error::Result;

use super::figure::Figure;
use super::top_keys::TopKeyCharts;
use super::{ComparisonCharts, budget_usage, error_breakdown, score_curve, sensitivity, timeline};
use crate::backtest::Backtest;
use crate::report::model::tuning::TuningModel;

/// A page has one timeline for each rule set. This limits the strips of other rule sets in all of them together.
const MAX_TOTAL_STRIPS: usize = 24;

/// The charts that compare the rule sets.
pub fn draw_overview_charts(backtest: &Backtest) -> Result<Vec<Figure>> {
    let comparison = ComparisonCharts::draw(backtest)?.compose_for_page(backtest);
    Ok(comparison.into_iter().chain(error_breakdown::draw_chart(backtest)?).collect())
}

pub fn draw_rule_set_charts(backtest: &Backtest, rule_set_index: usize) -> Result<Vec<Figure>> {
    let best_set_count = (MAX_TOTAL_STRIPS / backtest.set_results.len()).max(2);
    let mut figures = vec![timeline::draw_chart(backtest, rule_set_index, best_set_count)?];
    figures.extend(budget_usage::draw_chart(backtest, rule_set_index)?);
    figures.extend(TopKeyCharts::draw(backtest, rule_set_index)?.combined);
    Ok(figures)
}

/// The charts below the frontier, which only some searches have.
pub fn draw_tuning_charts(model: &TuningModel<'_>) -> Result<Vec<Figure>> {
    let curve = model.source.precision_recall_curve.as_ref().map(score_curve::draw_chart).transpose()?;
    Ok(sensitivity::draw_chart(model)?.into_iter().chain(curve).collect())
}

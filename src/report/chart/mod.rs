//! Draws the charts, and composes them into the PNG reports. No other module depends on plotters.
//!
//! To add a chart, call [`Figure::draw`], build a plotters chart on the canvas with a function of [`plot`], and add
//! the figure to [`render_backtest_pngs`] and to [`web`].

mod axis;
mod bar_table;
mod budget_usage;
mod canvas;
mod cumulative_gain;
mod error_breakdown;
mod expected_vs_actual;
mod figure;
mod font;
mod frontier;
pub mod incident_detail;
mod key_metrics;
mod legend;
mod plot;
mod precision_recall;
mod score_curve;
mod sensitivity;
mod slide;
mod style;
mod system_font;
mod text_block;
mod timeline;
mod tooltip;
mod top_keys;
mod tradeoff;
pub mod web;

use rayon::prelude::*;
use stopsell_core::error::Result;
use stopsell_core::format::{format_count, format_count_with_noun};

pub use self::figure::{Figure, Panel};
use self::font::Font;
pub use self::frontier::FrontierChart;
pub use self::slide::Slide;
use self::style::ALERT_COLOUR;
use self::text_block::TextBlock;
use self::top_keys::TopKeyCharts;
pub use self::top_keys::select_top_by_impact;
use super::model::backtest::BacktestModel;
use super::model::header::ResultHeader;
use super::model::tuning::TuningModel;
use super::tuning::headline::{describe_holdout_result, describe_search};
use super::{ReportFiles, brief, headline, labels, summary};
use crate::backtest::{Backtest, SetResult};
use crate::incident::Incident;
use crate::metrics::Metric;
use crate::score::log_summary::LogSummary;

const PAGE_WIDTH: f64 = 1800.0;
const HALF_PAGE_WIDTH: f64 = PAGE_WIDTH / 2.0;
/// The maximum number of rule sets, and of notes, in a figure. The tables list all of them.
pub const MAX_SHOWN_ITEMS: usize = 12;
/// In `incidents.png`.
const MAX_INCIDENT_CHARTS: usize = 8;

/// The rule sets that the charts show, each with its index.
fn select_shown_sets(backtest: &Backtest) -> Vec<(usize, &SetResult)> {
    select_best_set_indices(backtest, MAX_SHOWN_ITEMS)
        .into_iter()
        .map(|rule_set_index| (rule_set_index, &backtest.set_results[rule_set_index]))
        .collect()
}

/// The indices of the top-ranked rule set, the baseline and the next best, up to `max_count`, in ascending order.
pub fn select_best_set_indices(backtest: &Backtest, max_count: usize) -> Vec<usize> {
    let mut set_indices = backtest.verdict.ranking.clone();
    set_indices.sort_by_key(|index| (*index != backtest.verdict.top_ranked_index, *index != backtest.baseline_index));
    set_indices.truncate(max_count);
    set_indices.sort_unstable();
    set_indices
}

/// A sentence to append to a subtitle. Empty if `shown_count` is all the rule sets.
fn format_omission_note(backtest: &Backtest, shown_count: usize) -> String {
    match backtest.set_results.len() {
        total_count if total_count > shown_count => {
            format!(" {shown_count} of {} sets shown.", format_count(total_count))
        }
        _ => String::new(),
    }
}

/// Sentences to append to a subtitle, on the bounds and intervals of `metric` that are drawn.
fn format_range_note(backtest: &Backtest, metric: Metric) -> String {
    let has_intervals = backtest.set_results.iter().any(|set| backtest.get_long_run_interval(set, metric).is_some());
    let bounds_note = if backtest.is_estimated() { plot::BOUNDS_NOTE } else { "" };
    format!("{bounds_note}{}", if has_intervals { " Lines are long-run 95% intervals." } else { "" })
}

/// The charts that compare the rule sets.
struct ComparisonCharts {
    tradeoff: Figure,
    precision_recall: Figure,
    /// Only for an audit, in which it replaces the other two.
    audit: Option<Figure>,
}

impl ComparisonCharts {
    fn draw(backtest: &Backtest) -> Result<Self> {
        let height = if backtest.set_results.len() > 2 { 500.0 } else { 400.0 };
        Ok(Self {
            tradeoff: tradeoff::draw_chart(backtest, height)?,
            precision_recall: precision_recall::draw_chart(backtest, height)?,
            audit: backtest
                .audit
                .as_ref()
                .map(|findings| expected_vs_actual::draw_chart(backtest, findings))
                .transpose()?,
        })
    }

    /// The full-width figure. `None` if no rule set can be evaluated on the log.
    fn compose_for_page(&self, backtest: &Backtest) -> Option<Figure> {
        let has_valid_set = backtest.set_results.iter().any(|set| set.validity_issue.is_none());
        self.audit.clone().or_else(|| has_valid_set.then(|| self.tradeoff.concat_horizontally(&self.precision_recall)))
    }
}

/// `summary.png`, `report.png`, and a separate file for each main chart.
pub fn render_backtest_pngs(model: &BacktestModel<'_>) -> Result<ReportFiles> {
    let backtest = model.source;
    let top_ranked_index = backtest.verdict.top_ranked_index;
    let ((comparison, timeline), (top_keys, incident_figures)) = rayon::join(
        || {
            rayon::join(
                || ComparisonCharts::draw(backtest),
                || timeline::draw_chart(backtest, top_ranked_index, MAX_SHOWN_ITEMS),
            )
        },
        || rayon::join(|| TopKeyCharts::draw(backtest, top_ranked_index), || draw_largest_incidents(model)),
    );
    let comparison = comparison?;
    let timeline = timeline?;
    let top_keys = top_keys?;
    let incident_figures = incident_figures?;
    let header = draw_report_header(model)?;
    let page = [
        Some(header.clone()),
        key_metrics::draw_cards(backtest)?,
        comparison.compose_for_page(backtest),
        error_breakdown::draw_chart(backtest)?,
        Some(timeline.clone()),
        budget_usage::draw_first_with_budget(backtest, top_ranked_index)?,
        top_keys.combined.clone(),
        Some(draw_footer(backtest)?),
    ];
    let slide = Slide::from_backtest(model).draw()?;
    let narrow_caption = draw_source_caption(HALF_PAGE_WIDTH, &backtest.log_summary)?;
    let wide_caption = draw_source_caption(PAGE_WIDTH, &backtest.log_summary)?;
    let mut files = vec![
        ("summary.png", vec![&slide]),
        ("report.png", page.iter().flatten().collect()),
        ("tradeoff.png", vec![&comparison.tradeoff, &narrow_caption]),
        ("precision-recall.png", vec![&comparison.precision_recall, &narrow_caption]),
        ("timeline.png", vec![&timeline, &wide_caption]),
        ("providers.png", vec![&top_keys.providers, &narrow_caption]),
    ];
    files.extend(backtest.log_summary.has_hotel.then(|| ("pairs.png", vec![&top_keys.pairs, &narrow_caption])));
    files.extend(comparison.audit.as_ref().map(|audit_figure| ("audit.png", vec![&header, audit_figure])));
    files.extend((!incident_figures.is_empty()).then(|| ("incidents.png", incident_figures.iter().collect())));
    encode_pngs(files)
}

fn draw_report_header(model: &BacktestModel<'_>) -> Result<Figure> {
    let effect = headline::describe_main_result(model);
    let finding = brief::describe_finding(&model.recommendation, Some(model.source), effect, &[]);
    let mut block = lay_out_header(&model.header, &finding);
    if model.gates.is_shown {
        let font = Font::bold(20.0);
        let font = if model.gates.passed == Some(true) { font } else { font.with_colour(ALERT_COLOUR) };
        block.add_space(5.0).add_paragraph(&super::format_gate_summary(model.source), font, 4);
    }
    block.to_figure()
}

/// The figures of `incidents.png`, from top to bottom. Empty if the log has no incident.
fn draw_largest_incidents(model: &BacktestModel<'_>) -> Result<Vec<Figure>> {
    let backtest = model.source;
    let Some(incidents) = backtest.incidents.as_ref().filter(|incidents| !incidents.list.is_empty()) else {
        return Ok(Vec::new());
    };
    let top_ranked_index = backtest.verdict.top_ranked_index;
    let mut largest_incidents = incidents.sorted_by_error_count();
    largest_incidents.truncate(MAX_INCIDENT_CHARTS);
    let selection_label = match incidents.list.len() {
        1 => "The only incident".to_owned(),
        total_count if total_count == largest_incidents.len() => format!("The {total_count} incidents"),
        total_count => format!("The {} largest of {} incidents", largest_incidents.len(), format_count(total_count)),
    };
    let marker_note = if backtest.has_unscored_rows() {
        "The bars count only rows that match `score_only`. Dashed lines mark the first and last error, scored or not."
    } else {
        "Dashed lines mark the first and the last error."
    };
    let lines = [
        format!(
            "{selection_label}, and the {}response of {}.",
            if backtest.is_estimated() { "estimated " } else { "" },
            labels::format_quoted_name(backtest.get_top_ranked())
        ),
        format!("{marker_note} incidents.csv lists every incident and rule set."),
    ];
    let mut figures = vec![
        lay_out_header(&model.header, &lines).to_figure()?,
        incident_detail::draw_legend(PAGE_WIDTH, top_ranked_index)?,
    ];
    let draw = |incident: &&Incident| incident_detail::draw_chart(backtest, top_ranked_index, incident);
    for row in largest_incidents.par_iter().map(draw).collect::<Result<Vec<_>>>()?.chunks(2) {
        let draw_blank = || Figure::draw(HALF_PAGE_WIDTH, incident_detail::HEIGHT, |_| Ok(()));
        figures.push(row[0].concat_horizontally(&row.get(1).cloned().map_or_else(draw_blank, Ok)?));
    }
    Ok(figures)
}

/// `summary.png`, `frontier.png`, and the charts that only some searches have.
pub fn render_tuning_pngs(model: &TuningModel<'_>) -> Result<ReportFiles> {
    let tuning = model.source;
    let effect = describe_holdout_result(model);
    let finding = brief::describe_finding(&model.recommendation, tuning.holdout_backtest.as_ref(), effect, &[]);
    let header = lay_out_header(&model.header, &finding).to_figure()?;
    let (slide, frontier) = (Slide::from_tuning(model).draw()?, FrontierChart::new(tuning).draw()?);
    let method = TextBlock::from_width(PAGE_WIDTH, 0.0)
        .add_paragraph(&describe_search(model).join(" "), Font::MUTED, 3)
        .to_figure()?;
    let curve = tuning.precision_recall_curve.as_ref().map(score_curve::draw_chart).transpose()?;
    let caption = draw_source_caption(HALF_PAGE_WIDTH, &tuning.log_summary)?;
    let mut files = vec![("summary.png", vec![&slide]), ("frontier.png", vec![&header, &frontier, &method])];
    let sensitivity = sensitivity::draw_chart(model)?;
    let wide_caption = draw_source_caption(PAGE_WIDTH, &tuning.log_summary)?;
    files.extend(sensitivity.as_ref().map(|chart| ("sensitivity.png", vec![chart, &wide_caption])));
    files.extend(curve.as_ref().map(|curve| ("score-curve.png", vec![curve, &caption])));
    encode_pngs(files)
}

fn encode_pngs(files: Vec<(&str, Vec<&Figure>)>) -> Result<ReportFiles> {
    files
        .par_iter()
        .with_max_len(1)
        .map(|(name, figures)| Ok(((*name).to_owned(), Figure::concat_vertically(figures).encode_png()?)))
        .collect()
}

/// The scenario and its log, and then `lines`, the first of which is the headline.
fn lay_out_header(header: &ResultHeader<'_>, lines: &[String]) -> TextBlock {
    let mut block = TextBlock::from_width(PAGE_WIDTH, 30.0);
    block.add_paragraph(&format!("{}  ·  {}", header.scenario, header.log.describe()), Font::BODY.to_muted(), 2);
    for (index, line) in lines.iter().enumerate() {
        block.add_space(5.0).add_paragraph(line, if index == 0 { Font::bold(36.0) } else { Font::regular(20.0) }, 4);
    }
    block
}

/// The rules of each rule set, and the notes.
fn draw_footer(backtest: &Backtest) -> Result<Figure> {
    let mut block = TextBlock::from_width(PAGE_WIDTH, 14.0);
    let title = format!("Rule sets{}", format_omission_note(backtest, MAX_SHOWN_ITEMS).replacen(' ', ": ", 1));
    block.add_paragraph(&title, Font::TITLE, 1);
    for (_, set) in select_shown_sets(backtest) {
        block.add_space(6.0).add_paragraph(&labels::format_list_label(backtest, set), Font::bold(17.0), 1);
        block.add_rule_rows(&set.rule_set, Font::SMALL, 150.0);
    }
    let mut notes: Vec<String> = backtest.notes().iter().take(MAX_SHOWN_ITEMS).cloned().collect();
    if let omitted_count @ 1.. = backtest.notes().len() - notes.len() {
        notes.push(format!("report.md has {}.", format_count_with_noun(omitted_count, "more note")));
    }
    notes.extend((!backtest.log_summary.has_revenue).then(|| summary::NO_REVENUE_NOTE.to_owned()));
    for note in notes {
        block.add_space(8.0).add_paragraph(&note, Font::MUTED, 8);
    }
    block.to_figure()
}

/// The description of the log, for below a chart that is saved alone.
fn draw_source_caption(width: f64, log_summary: &LogSummary) -> Result<Figure> {
    let font = Font::regular(13.0).to_muted();
    TextBlock::from_width(width, 0.0).add_paragraph(&summary::describe_log(log_summary), font, 3).to_figure()
}

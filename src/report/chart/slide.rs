//! `summary.png`: the recommendation and its evidence, as one 16:9 slide.

use std::ops::Range;

use plotters::style::RGBColor;
use stopsell_core::error::Result;
use stopsell_core::format::{capitalize_text, format_period};

use super::canvas::{Align, Canvas, DrawResult, Rect};
use super::cumulative_gain::CumulativeChart;
use super::figure::Figure;
use super::font::Font;
use super::style::{CARD_COLOUR, LIGHT_GREY, blend_with_white, get_palette_colour, to_backend_point};
use super::text_block::TextBlock;
use crate::backtest::Backtest;
use crate::backtest::recommendation::{Action, Recommendation};
use crate::metrics::Metric;
use crate::report::model::backtest::BacktestModel;
use crate::report::model::header::ResultHeader;
use crate::report::model::recommendation::RecommendationModel;
use crate::report::model::tuning::TuningModel;
use crate::report::recommendation::GainText;
use crate::report::{gates, labels};
use crate::score::log_summary::LogSummary;

const WIDTH: f64 = 1600.0;
const HEIGHT: f64 = 900.0;
const LEFT_COLUMN: Range<f64> = 56.0..810.0;
const RIGHT_COLUMN: Range<f64> = 860.0..1544.0;
const GAIN_ROWS: Range<f64> = 206.0..356.0;
const RULE_ROWS: Range<f64> = 652.0..850.0;
const VALUE_WIDTH: f64 = 200.0;

pub struct Slide<'a> {
    header: &'a ResultHeader<'a>,
    log_summary: &'a LogSummary,
    recommendation: &'a RecommendationModel,
    /// The backtest of the whole log, or of the holdout.
    backtest: Option<&'a Backtest>,
    /// Sentences that follow the description of the log.
    footnote: String,
}

impl<'a> Slide<'a> {
    pub fn from_backtest(model: &'a BacktestModel<'a>) -> Self {
        Self {
            header: &model.header,
            log_summary: &model.source.log_summary,
            recommendation: &model.recommendation,
            backtest: Some(model.source),
            footnote: if model.gates.is_shown { gates::describe_gates(&model.gates) } else { String::new() },
        }
    }

    pub fn from_tuning(model: &'a TuningModel<'a>) -> Self {
        let backtest = model.source.holdout_backtest.as_ref();
        let footnote = backtest.map_or_default(|Backtest { time_range: (start, end), .. }| {
            format!("The figures are for {}, which the search did not use.", format_period(*start, *end))
        });
        let (header, recommendation) = (&model.header, &model.recommendation);
        Self { header, log_summary: &model.source.log_summary, recommendation, backtest, footnote }
    }

    pub fn draw(&self) -> Result<Figure> {
        let evidence = self.backtest.zip(self.recommendation.source);
        let chart = evidence.and_then(|(backtest, source)| CumulativeChart::from_recommendation(backtest, source));
        Figure::draw(WIDTH, HEIGHT, |canvas| {
            self.draw_heading(canvas)?;
            if let Some((backtest, recommendation)) = evidence {
                draw_gain(canvas, backtest, recommendation)?;
                draw_metrics(canvas, backtest, recommendation)?;
                draw_rules(canvas, backtest, recommendation)?;
            }
            let left = if evidence.is_some() { RIGHT_COLUMN.start } else { LEFT_COLUMN.start };
            let size = (RIGHT_COLUMN.end - left, self.draw_risk(canvas)? - GAIN_ROWS.start);
            let area = canvas.root.clone().shrink(to_backend_point((left, GAIN_ROWS.start)), to_backend_point(size));
            chart.unwrap_or_else(|| CumulativeChart::from_log(self.log_summary)).draw(canvas, &area)?;
            let footer = format!("{} {}", self.header.log.describe(), self.footnote);
            let mut block = TextBlock::new(LEFT_COLUMN.start..RIGHT_COLUMN.end, RULE_ROWS.end + 2.0);
            block.add_paragraph(&footer, Font::MUTED, 2).draw(canvas)
        })
    }

    fn draw_heading(&self, canvas: &Canvas<'_>) -> DrawResult {
        let mut block = TextBlock::new(LEFT_COLUMN.start..RIGHT_COLUMN.end, 26.0);
        let subject = format!("{}  ·  Rules that block failing providers", self.header.scenario);
        block.add_paragraph(&subject, Font::regular(19.0).to_muted(), 1);
        block.add_paragraph(&self.recommendation.title, Font::bold(46.0), 1).add_space(4.0);
        block.add_paragraph(&self.recommendation.explanation, Font::regular(23.0), 2).draw(canvas)?;
        let band = Rect { left: 0.0, top: 0.0, right: 20.0, bottom: HEIGHT };
        canvas.fill_rect(band, get_action_colour(self.recommendation.action))
    }

    /// Returns the top of the card, which grows upwards.
    fn draw_risk(&self, canvas: &Canvas<'_>) -> DrawResult<f64> {
        let bottom = RULE_ROWS.end - 16.0;
        let Some(risk) = &self.recommendation.risk else { return Ok(bottom) };
        let lay_out_card = |top: f64| {
            let mut card = TextBlock::from_card(RIGHT_COLUMN, top);
            card.add_paragraph("Main risk", Font::bold(20.0), 1).add_space(4.0);
            card.add_paragraph(&capitalize_text(risk), Font::regular(19.0), 7).add_space(14.0);
            card
        };
        let top = bottom - lay_out_card(0.0).bottom;
        let colour = blend_with_white(get_action_colour(Action::MeasureMore), 0.12);
        lay_out_card(top).draw_card(canvas, top..bottom, colour).map(|()| top)
    }
}

fn get_action_colour(action: Action) -> RGBColor {
    get_palette_colour(match action {
        Action::Keep => 0,
        Action::MeasureMore => 1,
        Action::Adopt => 2,
    })
}

fn draw_gain(canvas: &Canvas<'_>, backtest: &Backtest, recommendation: Recommendation) -> DrawResult {
    let mut card = TextBlock::from_card(LEFT_COLUMN, GAIN_ROWS.start);
    match GainText::new(backtest, recommendation) {
        Some(gain) => (card.add_paragraph(&gain.label, Font::regular(19.0), 1))
            .add_paragraph(&gain.value, Font::bold(38.0), 1)
            .add_paragraph(&gain.details, Font::BODY, 2),
        None => card.add_paragraph("This log cannot show the gain.", Font::regular(19.0), 1),
    };
    card.draw_card(canvas, GAIN_ROWS, CARD_COLOUR)
}

/// A column for the baseline, or for an audit's expected values, and one for the candidate.
fn draw_metrics(canvas: &Canvas<'_>, backtest: &Backtest, recommendation: Recommendation) -> DrawResult {
    let expected = backtest.audit.as_ref().and_then(|audit| audit.expected_metrics.as_ref());
    let set_indices = [recommendation.baseline_index, Some(recommendation.candidate_index)];
    let sets = set_indices.map(|index| Some(&backtest.set_results[index?]));
    let (cost_label, benefit_metric) =
        (backtest.log_summary.get_revenue_label(), backtest.log_summary.get_benefit_metric());
    let benefit = if benefit_metric == Metric::FailedSessionReduction { "sessions that fail" } else { "error rate" };
    let rows = [
        (labels::get_benefit_label(benefit_metric), format!("fall in the {benefit}"), benefit_metric),
        ("Precision", "blocked calls that would have failed".to_owned(), Metric::Precision),
        ("Recall", "errors that are blocked".to_owned(), Metric::Recall),
        (&format!("Lost {cost_label}"), format!("share of all {cost_label}"), Metric::LostRevenueShare),
    ];
    let Range { start, end } = LEFT_COLUMN;
    let extents =
        [start..end - 2.0 * VALUE_WIDTH, end - 2.0 * VALUE_WIDTH..end - VALUE_WIDTH, end - VALUE_WIDTH + 10.0..end];
    let mut table = TextBlock::new(LEFT_COLUMN, GAIN_ROWS.end + 12.0);
    let mut add_row = |label: &str, values: &[String; 2], [label_font, baseline_font, candidate_font]: [Font; 3]| {
        let fonts = [label_font, baseline_font.with_align(Align::Right), candidate_font.with_align(Align::Right)];
        let texts = [label, &values[0], &values[1]];
        table.add_row((0..3).map(|index| (texts[index], extents[index].clone(), fonts[index])), 1).add_space(3.0).bottom
    };
    let heading = if backtest.is_estimated() { "Estimates, above their 95% ranges" } else { "" };
    let reference_name = if expected.is_some() { "expected" } else { "no rule" };
    let names = sets.map(|set| set.map_or(reference_name, |set| set.name()).to_owned());
    let names = names.map(|name| Font::bold(17.0).truncate_to_width(&name, VALUE_WIDTH - 10.0));
    let mut bottom = add_row(heading, &names, [Font::BODY.to_muted(), Font::BODY.to_muted(), Font::bold(17.0)]);
    for (name, definition, metric) in rows {
        canvas.fill_rect(Rect { left: start, top: bottom - 2.0, right: end, bottom: bottom - 1.0 }, LIGHT_GREY)?;
        let no_rule_value = (metric != Metric::Precision).then_some(0.0);
        let values = sets.map(|set| match set {
            Some(set) => set.get(metric).filter(|_| set.validity_issue.is_none()),
            None => expected.map_or(no_rule_value, |expected| expected.get_metric(metric)),
        });
        let fonts = [Font::regular(23.0), Font::regular(23.0).to_muted(), Font::bold(23.0)];
        add_row(name, &values.map(|value| metric.format_value(value)), fonts);
        let expected_interval = expected.and_then(|expected| expected.get_interval(metric));
        let bounds = sets.map(|set| match set {
            Some(set) => labels::format_bounds_cell(set, metric),
            None => expected_interval.map_or_default(|interval| labels::format_interval(metric, interval)),
        });
        bottom = add_row(&definition, &bounds, [Font::regular(16.0).to_muted(); 3]);
    }
    table.draw(canvas)
}

fn draw_rules(canvas: &Canvas<'_>, backtest: &Backtest, recommendation: Recommendation) -> DrawResult {
    let set = &backtest.set_results[recommendation.recommended_index.unwrap_or(recommendation.candidate_index)];
    let mut block = TextBlock::new(LEFT_COLUMN, RULE_ROWS.start);
    block.add_paragraph(&format!("What {} does", labels::format_quoted_name(set)), Font::bold(20.0), 1).add_space(4.0);
    block.add_rule_rows(&set.rule_set, Font::SMALL, RULE_ROWS.end - block.bottom).draw(canvas)
}

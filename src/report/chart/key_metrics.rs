//! The row of metric cards under the headline.

use stopsell_core::error::Result;

use super::PAGE_WIDTH;
use super::canvas::MARGIN;
use super::figure::Figure;
use super::font::Font;
use super::style::CARD_COLOUR;
use super::text_block::TextBlock;
use crate::backtest::Backtest;
use crate::report::key_metrics::{KeyMetric, compute_key_metrics};

const CARD_GAP: f64 = 20.0;

/// `None` if the top-ranked rule set has no key metrics.
pub fn draw_cards(backtest: &Backtest) -> Result<Option<Figure>> {
    let metrics = compute_key_metrics(backtest, backtest.get_top_ranked());
    let step = (PAGE_WIDTH - 2.0 * MARGIN + CARD_GAP) / metrics.len() as f64;
    let lay_out_card = |(index, metric): (usize, &KeyMetric)| {
        let left = MARGIN + step * index as f64;
        let mut card = TextBlock::from_card(left..left + step - CARD_GAP, 0.0);
        card.add_paragraph(metric.name, Font::BODY, 1).add_paragraph(&metric.value, Font::bold(30.0), 1);
        card.add_paragraph(metric.bounds.as_deref().unwrap_or_default(), Font::SMALL, 1);
        card.add_paragraph(&metric.explanation, Font::MUTED, 6).add_space(12.0);
        card
    };
    let cards = Vec::from_iter(metrics.iter().enumerate().map(lay_out_card));
    let draw = |height: f64| {
        Figure::draw(PAGE_WIDTH, height + 16.0, |canvas| {
            cards.iter().try_for_each(|card| card.draw_card(canvas, 0.0..height, CARD_COLOUR))
        })
    };
    cards.iter().map(|card| card.bottom).reduce(f64::max).map(draw).transpose()
}

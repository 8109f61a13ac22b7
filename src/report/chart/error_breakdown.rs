//! Stacked bars that divide the errors, for each rule set, into avoided, unblocked in incidents, and background.

use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;
use stopsell_core::error::Result;
use stopsell_core::format::{format_count_with_noun, format_percent};

use super::axis::{get_bar_corners, get_row_centre};
use super::canvas::{Annotate, TITLE_HEIGHT};
use super::figure::Figure;
use super::font::Font;
use super::legend::{Shape, draw_legend_row};
use super::plot::{draw_row_chart, measure_label_width};
use super::style::{BACKGROUND_COLOUR, GREY, LIGHT_GREY, MUTED_TEXT_COLOUR, TEXT_COLOUR, to_backend_units};
use super::{MAX_SHOWN_ITEMS, PAGE_WIDTH, format_omission_note, select_shown_sets};
use crate::backtest::Backtest;
use crate::report::labels::mark_estimated;

const ROW_HEIGHT: f64 = 32.0;
const BOTTOM_PADDING: f64 = 18.0;
const LEGEND_WIDTH: f64 = 660.0;
/// The name, the fill and the text colour of each category.
const CATEGORIES: [(&str, RGBColor, RGBColor); 3] = [
    ("Avoided", MUTED_TEXT_COLOUR, BACKGROUND_COLOUR),
    ("Unblocked in incidents", GREY, TEXT_COLOUR),
    ("Background", LIGHT_GREY, TEXT_COLOUR),
];

/// `None` if the log has no incident, or no shown rule set has a valid breakdown.
pub fn draw_chart(backtest: &Backtest) -> Result<Option<Figure>> {
    let (names, breakdowns): (Vec<_>, Vec<_>) = (select_shown_sets(backtest).into_iter())
        .filter(|(_, set)| set.validity_issue.is_none())
        .filter_map(|(_, set)| Some((set.name().to_owned(), backtest.compute_error_breakdown(set)?)))
        .unzip();
    let incidents = backtest.incidents.as_ref().filter(|incidents| !incidents.list.is_empty() && !names.is_empty());
    let Some(incidents) = incidents else { return Ok(None) };
    let total_error_count = backtest.scored_counts.error_count as f64;
    let subtitle = format!(
        "{} of the errors occurred in {}. The rest are background: isolated, or within the provider's usual rate.{}",
        format_percent(incidents.total_counts().error_count as f64 / total_error_count),
        format_count_with_noun(incidents.list.len(), "incident"),
        format_omission_note(backtest, MAX_SHOWN_ITEMS)
    );
    let figure = Figure::draw(PAGE_WIDTH, TITLE_HEIGHT + ROW_HEIGHT * names.len() as f64 + BOTTOM_PADDING, |canvas| {
        let title = mark_estimated("Error breakdown", backtest.is_estimated());
        let entries = CATEGORIES.map(|(name, colour, _)| (name.to_owned(), Shape::Square, colour));
        draw_legend_row(&canvas.draw_title(&title, &subtitle, LEGEND_WIDTH)?, entries.into())?;
        let area = canvas.get_body().margin(0, to_backend_units(BOTTOM_PADDING), 0, 0);
        let chart = draw_row_chart(&area, &names, measure_label_width(&names, 380.0), RangedCoordf64::from(0.0..1.0))?;
        let plot = chart.plotting_area();
        for (row_index, breakdown) in breakdowns.iter().enumerate() {
            let error_counts = [breakdown.avoided, breakdown.unblocked_in_incidents, breakdown.background];
            let mut start = 0.0;
            for (error_count, (name, colour, text_colour)) in error_counts.into_iter().zip(CATEGORIES) {
                let share = error_count as f64 / total_error_count;
                let corners = get_bar_corners(row_index, start..start + share, 0.8);
                plot.draw(&Rectangle::new(corners, colour.filled()))?;
                let (percent, bounds) = (format_percent(share), plot.project_rect(corners));
                if Font::SMALL.measure_width(&percent) + 10.0 < bounds.width() {
                    let font = Font::SMALL.with_colour(text_colour);
                    plot.draw_label(&percent, (start, get_row_centre(row_index)), (6.0, 0.0), font)?;
                }
                let errors = format_count_with_noun(error_count, "error");
                canvas.add_tooltip(bounds, format!("{name}: {errors} ({percent})"));
                start += share;
            }
        }
        Ok(())
    });
    figure.map(Some)
}

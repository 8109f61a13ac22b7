//! A scatter chart of every tuning candidate, with the Pareto frontier of each rule family.

use std::collections::HashSet;
use std::ops::Range;

use plotters::prelude::*;
use stopsell_core::error::Result;
use stopsell_core::format::{escape_unprintable, format_exact_percent, format_percent};
use stopsell_core::rule::search::Objective;

use super::axis::{LogAxis, build_log_axis, fit_share_range};
use super::canvas::{Align, Annotate, Area, Canvas, DrawResult};
use super::figure::Figure;
use super::font::Font;
use super::legend::{LegendEntry, Shape, draw_legend};
use super::plot::{
    Chart, SCATTER_LABEL_SIZES, build_chart, describe_upper_bound, draw_bounds_box, draw_level, draw_scatter_mesh,
};
use super::style::{
    ALERT_COLOUR, MUTED_TEXT_COLOUR, TEXT_COLOUR, blend_with_white, build_line_style, build_reference_line,
    get_palette_colour, to_backend_units,
};
use super::{MAX_SHOWN_ITEMS, PAGE_WIDTH};
use crate::backtest::Backtest;
use crate::metrics::Metric::LostRevenueShare;
use crate::report::customers::format_accept_estimate_suffix;
use crate::report::labels::{get_benefit_label, mark_estimated};
use crate::report::tuning::iter_measured_user_defined_sets;
use crate::tune::trial::Trial;
use crate::tune::{CandidateSelection, Tuning};

const HEIGHT: f64 = 720.0;
const LEGEND_WIDTH: f64 = 330.0;
/// Candidates in one grid cell of this size share a dot, because a search can have tens of thousands.
const DOT_GRID_SIZE: f64 = 3.0;
const TRAINING: usize = CandidateSelection::TRAINING_INDEX;
const HOLDOUT: usize = CandidateSelection::HOLDOUT_INDEX;

/// `(lost revenue share, error reduction)`.
type TradeoffPoint = (f64, f64);
type ScatterChart<'a> = Chart<'a, LogAxis>;

pub struct FrontierChart<'a> {
    tuning: &'a Tuning,
    families: Vec<FamilySeries>,
    markers: Vec<(TradeoffPoint, LegendEntry)>,
    /// Opposite corners of the recommended rule set's bounds on the holdout.
    holdout_bounds: Option<[TradeoffPoint; 2]>,
    upper_bound: Option<f64>,
    x_range: Range<f64>,
    y_range: Range<f64>,
}

/// The candidates of one rule family, on the training period.
struct FamilySeries {
    name: String,
    points: Vec<TradeoffPoint>,
}

impl<'a> FrontierChart<'a> {
    pub fn new(tuning: &'a Tuning) -> Self {
        let selection = &tuning.selection;
        let build_family = |(name, _): (String, _)| {
            let points = selection
                .iter_searched_trials()
                .filter(|trial| trial.disqualification.is_none() && trial.get_frontier_label() == name)
                .filter_map(|trial| compute_tradeoff_point(selection, trial, TRAINING))
                .collect();
            FamilySeries { name, points }
        };
        let families: Vec<_> =
            selection.find_best_per_group(Trial::get_frontier_label).into_iter().map(build_family).collect();
        let mut markers = Vec::new();
        let mut add_marker = |trial: &Trial, period_index: usize, entry: LegendEntry| {
            markers.extend(compute_tradeoff_point(selection, trial, period_index).map(|point| (point, entry)));
        };
        for (index, trial) in iter_measured_user_defined_sets(tuning).take(MAX_SHOWN_ITEMS).enumerate() {
            let colour = [TEXT_COLOUR, MUTED_TEXT_COLOUR, get_palette_colour(6)][index / 4];
            add_marker(
                trial,
                TRAINING,
                (format!("scenario: {}", trial.rule_set.name), Shape::from_index(index), colour),
            );
        }
        if let Some(trial) = selection.get_recommended() {
            add_marker(trial, TRAINING, ("best.yaml, in training".to_owned(), Shape::Disc, ALERT_COLOUR));
            add_marker(trial, HOLDOUT, ("best.yaml, on the holdout".to_owned(), Shape::Diamond, ALERT_COLOUR));
        }
        let holdout_bounds = tuning.holdout_result().and_then(|result| {
            let (x, y) = result.bounds(LostRevenueShare).zip(result.bounds(selection.get_benefit_metric()))?;
            Some([(x.low, y.low), (x.high, y.high)])
        });

        let points = (families.iter().flat_map(|family| &family.points))
            .chain(markers.iter().map(|(point, _)| point))
            .chain(holdout_bounds.iter().flatten());
        let budget = selection.objective.get_budget().max(1e-5);
        let max_lost_share = points.clone().map(|(lost_share, _)| *lost_share).fold(3.0 * budget, f64::max);
        let upper_bound = tuning.benefit_upper_bound.filter(|bound| *bound > 0.0);
        let x_range = budget / 200.0..(max_lost_share * 1.2).min(1.0);
        let y_range = fit_share_range(points.map(|(_, reduction)| reduction.max(-0.05)).chain(upper_bound));
        Self { tuning, families, markers, holdout_bounds, upper_bound, x_range, y_range }
    }

    pub fn draw(&self) -> Result<Figure> {
        let selection = &self.tuning.selection;
        // With a session forecast, only the top candidates have one, so only they are plotted.
        let dot_noun = if selection.forecast_basis.is_some() { "top candidate" } else { "candidate" };
        let subtitle = format!(
            "One dot for each {dot_noun}, on the training period. Each line joins the Pareto-optimal candidates of \
             one kind: higher is better.{}",
            if self.holdout_bounds.is_some() { " The box is the bounds of best.yaml on the holdout." } else { "" }
        );
        let accept_clause = self.tuning.holdout_backtest.as_ref().and_then(|holdout| {
            let percent = holdout.accept_estimate?.percent;
            Some(format!(", at a fallback acceptance of {percent}%{}", format_accept_estimate_suffix(holdout)))
        });
        let title = format!("Pareto frontier of each rule kind{}", accept_clause.unwrap_or_default());
        let title = mark_estimated(&title, self.tuning.holdout_backtest.as_ref().is_some_and(Backtest::is_estimated));
        let has_gain = self.families.iter().flat_map(|family| &family.points).any(|(lost_share, _)| *lost_share < 0.0);
        let gain_note = if has_gain { "; a gain is drawn at the left edge" } else { "" };
        let x_label =
            format!("Share of {} lost (logarithmic scale{gain_note})", self.tuning.log_summary.get_revenue_label());
        Figure::draw(PAGE_WIDTH, HEIGHT, |canvas| {
            canvas.draw_title(&title, &subtitle, 0.0)?;
            let (mut chart, legend_area) = self.build_chart(canvas)?;
            let benefit_metric = selection.get_benefit_metric();
            draw_scatter_mesh(&mut chart, &x_label, get_benefit_label(benefit_metric))?;
            let legend_entries = self.draw_families(canvas, &mut chart)?;
            if let Some(corners) = self.holdout_bounds {
                draw_bounds_box(&mut chart, corners.map(|corner| self.clamp_point(corner)), ALERT_COLOUR)?;
            }
            if let Some(bound) = self.upper_bound {
                draw_level(&mut chart, bound, &describe_upper_bound(bound, benefit_metric))?;
            }
            if let Objective::Budget(budget) = selection.objective {
                let endpoints @ [top, _] = self.get_budget_line(budget);
                chart.draw_series(build_reference_line(endpoints, TEXT_COLOUR))?;
                let label = format!("budget: {}", format_exact_percent(budget));
                chart.plotting_area().draw_label(
                    &label,
                    top,
                    (0.0, -14.0),
                    Font::bold(15.0).with_align(Align::Center),
                )?;
            }
            for (point, (label, shape, colour)) in &self.markers {
                let position = self.clamp_point(*point);
                chart.draw_series([EmptyElement::at(position) + shape.to_polygon(*colour)])?;
                let target = chart.plotting_area().project_square(position, 22.0);
                canvas.add_tooltip(target, format_point_tooltip(label, *point));
            }
            let marker_entries = self.markers.iter().map(|(_, entry)| entry.clone());
            draw_legend(&legend_area, legend_entries.into_iter().chain(marker_entries))
        })
    }

    /// A transparent layer for the chart, with a line at `budget` and a ring around `best_trial`.
    pub fn draw_budget_overlay(&self, budget: f64, best_trial: Option<&Trial>) -> Result<Figure> {
        let best_point = best_trial.and_then(|trial| compute_tradeoff_point(&self.tuning.selection, trial, TRAINING));
        Figure::draw(PAGE_WIDTH, HEIGHT, |canvas| {
            let (mut chart, _) = self.build_chart(canvas)?;
            let endpoints @ [top, _] = self.get_budget_line(budget);
            chart.draw_series(LineSeries::new(endpoints, build_line_style(ALERT_COLOUR, 2.0)))?;
            let (radius, style) = (to_backend_units(17.0), build_line_style(ALERT_COLOUR, 3.0));
            chart.draw_series(best_point.map(|point| Circle::new(self.clamp_point(point), radius, style)))?;
            let font = Font::bold(15.0).with_colour(ALERT_COLOUR).with_align(Align::Right);
            chart.plotting_area().draw_label(
                &format!("within {}", format_exact_percent(budget)),
                top,
                (-8.0, 12.0),
                font,
            )
        })
    }

    /// Draws nothing, so that an overlay has the same coordinates as the chart. Also returns the legend's area.
    fn build_chart<'b>(&self, canvas: &Canvas<'b>) -> DrawResult<(ScatterChart<'b>, Area<'b>)> {
        let (area, legend_area) = canvas.split_off_legend(LEGEND_WIDTH);
        let x_axis = build_log_axis(self.x_range.clone());
        Ok((build_chart(&area, SCATTER_LABEL_SIZES, x_axis, self.y_range.clone())?, legend_area))
    }

    /// A logarithmic axis has no position for a lost share of 0 or less.
    fn clamp_point(&self, (lost_share, reduction): TradeoffPoint) -> TradeoffPoint {
        (lost_share.max(self.x_range.start), reduction.max(self.y_range.start))
    }

    /// The top and bottom of a vertical line at `budget`.
    fn get_budget_line(&self, budget: f64) -> [TradeoffPoint; 2] {
        [self.y_range.end, self.y_range.start].map(|y| self.clamp_point((budget, y)))
    }

    /// Draws every dot, and then every frontier.
    fn draw_families(&self, canvas: &Canvas<'_>, chart: &mut ScatterChart<'_>) -> DrawResult<Vec<LegendEntry>> {
        for (index, family) in self.families.iter().enumerate() {
            let mut points = Vec::from_iter(family.points.iter().map(|point| self.clamp_point(*point)));
            let radius = to_backend_units(if points.len() > 50 { 2.25 } else { 4.0 });
            let mut occupied_cells = HashSet::new();
            points.retain(|point| {
                let (x, y) = chart.plotting_area().project_point(*point);
                occupied_cells.insert(((x / DOT_GRID_SIZE) as i32, (y / DOT_GRID_SIZE) as i32))
            });
            let style = blend_with_white(get_palette_colour(index), 0.4).filled();
            chart.draw_series(points.into_iter().map(|point| Circle::new(point, radius, style)))?;
        }
        let mut entries = Vec::new();
        for (index, family) in self.families.iter().enumerate() {
            let (colour, frontier) = (get_palette_colour(index), compute_pareto_frontier(&family.points));
            let positions = frontier.iter().map(|point| self.clamp_point(*point));
            let line = LineSeries::new(positions.clone(), build_line_style(colour, 3.0).filled());
            chart.draw_series(line.point_size(to_backend_units(3.0) as u32))?;
            for (position, point) in positions.zip(&frontier) {
                let target = chart.plotting_area().project_square(position, 10.0);
                canvas.add_tooltip(target, format_point_tooltip(&family.name, *point));
            }
            entries.push((family.name.clone(), Shape::Line, colour));
        }
        Ok(entries)
    }
}

fn format_point_tooltip(name: &str, (lost_share, reduction): TradeoffPoint) -> String {
    format!(
        "{}\nReduction: {}\nShare lost: {}",
        escape_unprintable(name),
        format_percent(reduction),
        format_percent(lost_share)
    )
}

fn compute_tradeoff_point(selection: &CandidateSelection, trial: &Trial, period_index: usize) -> Option<TradeoffPoint> {
    let compute_metric = |metric| selection.compute_metric(trial, period_index, metric);
    compute_metric(LostRevenueShare).zip(compute_metric(selection.get_benefit_metric()))
}

/// The points with a positive reduction that no other point dominates, sorted by lost revenue share.
fn compute_pareto_frontier(points: &[TradeoffPoint]) -> Vec<TradeoffPoint> {
    let mut frontier = points.to_vec();
    frontier.sort_by(|left, right| left.0.total_cmp(&right.0).then(right.1.total_cmp(&left.1)));
    let mut max_reduction = 0.0;
    frontier.retain(|&(_, reduction)| {
        let is_improvement = reduction > max_reduction;
        max_reduction = reduction.max(max_reduction);
        is_improvement
    });
    frontier
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pareto_frontier_excludes_dominated_points_and_zero_reduction() {
        let points = [(0.3, 0.5), (0.1, 0.2), (0.2, 0.2), (0.1, 0.1), (0.0, 0.0)];
        assert_eq!(compute_pareto_frontier(&points), [(0.1, 0.2), (0.3, 0.5)]);
    }
}

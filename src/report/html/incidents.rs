//! The table of incidents in `report.html`. Each row opens a dialog with a detail chart and the blocks' evidence.

use std::cmp::Reverse;

use maud::{Html, html};
use rayon::prelude::*;
use stopsell_core::error::Result;
use stopsell_core::format::{format_count, format_count_with_noun, format_datetime};
use stopsell_core::units::{SECOND, Span, Time};

use super::SizeBudget;
use super::charts::render_charts;
use super::sortable_table::{HtmlCell, RuleSetRows, format_name_cell, render_sortable_table};
use super::text::Text;
use crate::backtest::{Backtest, BlockResult, SetResult};
use crate::incident::Incident;
use crate::metrics::Metric;
use crate::report::chart::incident_detail;
use crate::report::incidents::{NO_INCIDENTS_TEXT, format_duration_cell};
use crate::report::labels;
use crate::report::model::backtest::BacktestModel;

/// The row limit, summed over the rule sets.
const MAX_TOTAL_ROWS: usize = 900;
/// The limit on detail charts, summed over the rule sets.
const MAX_TOTAL_DETAIL_CHARTS: usize = 96;
/// A provider outage can overlap thousands of blocks of pairs.
const MAX_BLOCKS_PER_INCIDENT: usize = 3;

const DETAIL_CHART_LEGEND: &str = "Light bars are successes, dark bars are unblocked errors, and coloured bars are \
    avoided errors. The blocks are above them, and are paler if they cover only part of the traffic. The \
    triangle marks the time to block.";

const HEADINGS: [&str; 9] = [
    "Incident",
    "Start (UTC)",
    ">Duration",
    ">Errors",
    ">Error rate",
    "Result",
    ">Errors avoided",
    ">Time to block",
    ">Over-block time",
];

pub fn render_section(model: &BacktestModel<'_>, set_indices: &[usize], size_budget: SizeBudget) -> Result<Html> {
    let Some(incidents) = &model.source.incidents else { return Ok(Html::default()) };
    let mut shown_incidents = incidents.sorted_by_error_count();
    let incident_count = shown_incidents.len();
    if incident_count == 0 {
        return Ok(html! { h2 { "Incidents" } p { (NO_INCIDENTS_TEXT) } });
    }
    shown_incidents.truncate(size_budget.scale_limit(MAX_TOTAL_ROWS / set_indices.len()));
    let timeline_count = shown_incidents.iter().take_while(|incident| incident.timeline.is_some()).count();
    let chart_count = timeline_count.min(size_budget.scale_limit(MAX_TOTAL_DETAIL_CHARTS / set_indices.len()));
    let mut caption = format!(
        "{} in the log. Open one to see what tripped its blocks.",
        format_count_with_noun(incident_count, "incident")
    );
    if shown_incidents.len() < incident_count {
        let shown_count = format_count(shown_incidents.len());
        caption += &format!(" Only the {shown_count} largest are shown; incidents.csv has them all.");
    }
    if chart_count < shown_incidents.len() {
        caption += &format!(" The {} largest have a detail chart.", format_count(chart_count));
    }
    let build_section = |&rule_set_index: &usize| {
        let ranked_incidents = shown_incidents.par_iter().enumerate();
        let rows = ranked_incidents
            .map(|(rank, incident)| build_row(model.source, rule_set_index, incident, rank < chart_count));
        Ok(RuleSetRows { rule_set_index, rows: rows.collect::<Result<_>>()?, caption: caption.clone() })
    };
    let sections: Vec<RuleSetRows> = set_indices.iter().map(build_section).collect::<Result<_>>()?;
    Ok(html! {
        (render_sortable_table("incidents", &HEADINGS, &sections))
        dialog aria-label="Incident" {
            form method="dialog" { button { "Close" } }
            section {}
        }
    })
}

fn build_row(
    backtest: &Backtest,
    rule_set_index: usize,
    incident: &Incident,
    has_chart: bool,
) -> Result<Vec<HtmlCell>> {
    let result = &backtest.set_results[rule_set_index];
    let response = result.get_incident_response(incident).filter(|_| result.is_measured());
    let time_to_block = response.and_then(|response| response.time_to_block);
    let status = match time_to_block {
        _ if !result.is_measured() => "unknown",
        Some(_) => "caught",
        None => "missed",
    };
    let errors_avoided =
        result.is_measured().then(|| response.map_or(0, |response| response.avoided_error_count) as f64);
    let chart = has_chart.then(|| incident_detail::draw_chart(backtest, rule_set_index, incident)).transpose()?;
    let content = html! {
        @if let Some(chart) = chart {
            (render_charts(&[chart]))
            p.aside { (DETAIL_CHART_LEGEND) }
        } @else {
            h2 { (Text(&incident.format_name())) }
            p {
                (Text(&incident_detail::describe_incident(backtest, incident))) " "
                (Text(&incident_detail::describe_response(result, incident)))
            }
        }
        @if result.is_measured() { (render_block_evidence(backtest, result, incident)) }
    };
    Ok(vec![
        HtmlCell::DialogButton { label: format_name_cell(&incident.format_name()), content },
        HtmlCell::Time(incident.start),
        build_duration_cell(Some(incident.end - incident.start)),
        HtmlCell::from_count(incident.counts.error_count),
        HtmlCell::from_metric(Metric::ErrorRateAfter, incident.counts.error_rate()),
        HtmlCell::Text(status.to_owned()),
        HtmlCell::from_metric(Metric::BlockedErrors, errors_avoided),
        build_duration_cell(time_to_block),
        build_duration_cell(response.and_then(|response| response.over_block_time)),
    ])
}

fn build_duration_cell(duration: Option<Span>) -> HtmlCell {
    let sort_key = duration.map(|duration| duration as f64 / SECOND as f64);
    HtmlCell::Number { text: format_duration_cell(duration), sort_key }
}

/// Lists the block that gives the time to block, and the overlapping blocks that avoid the most errors.
fn render_block_evidence(backtest: &Backtest, result: &SetResult, incident: &Incident) -> Html {
    let mut blocks = backtest.find_overlapping_blocks(result, incident);
    blocks.retain(|block| block.start <= incident.end && incident.start <= block.end);
    let block_count = blocks.len();
    if block_count == 0 {
        return html! { p { (Text(&labels::format_quoted_name(result))) " had no block that overlaps this incident." } };
    }
    blocks.sort_by_key(|block| Reverse(block.blocked_errors));
    let time_to_block = result.get_incident_response(incident).and_then(|response| response.time_to_block);
    let timed_index = time_to_block.and_then(|duration| find_timed_block(&blocks, incident.start + duration));
    let timed_block = timed_index.map(|index| blocks.remove(index));
    blocks.splice(..0, timed_block.clone());
    blocks.truncate(MAX_BLOCKS_PER_INCIDENT);
    blocks.sort_by_key(|block| block.start);
    html! {
        h3 { "What tripped the blocks of " (Text(&labels::format_quoted_name(result))) }
        ul { @for block in &blocks {
            li {
                (Text(&describe_block(block)))
                @if Some(block) == timed_block.as_ref() { " " b { "This block gives the time to block." } }
            }
        } }
        @if blocks.len() < block_count {
            p.aside {
                "Of " (format_count_with_noun(block_count, "block")) ", the others shown avoided the most "
                "errors. blocks.csv has them all."
            }
        }
    }
}

/// The index of the block that starts at `block_time`, or else of the widest one that is in force then.
fn find_timed_block(blocks: &[BlockResult<'_>], block_time: Time) -> Option<usize> {
    let indices = (0..blocks.len()).filter(|index| (blocks[*index].start..=blocks[*index].end).contains(&block_time));
    indices.min_by_key(|index| (blocks[*index].start != block_time, blocks[*index].scope.len()))
}

fn describe_block(block: &BlockResult<'_>) -> String {
    let evidence = match block.window_outcomes {
        0 => String::new(),
        outcome_count => format!(
            " on {} in {}",
            format_count_with_noun(block.window_errors, "error"),
            format_count_with_noun(outcome_count, "outcome")
        ),
    };
    format!(
        "{} to {}: rule “{}” blocked {}{evidence} ({}). The block covered {}, of which {} would have failed.",
        format_datetime(block.start),
        format_datetime(block.end),
        block.rule,
        block.key.join(" / "),
        block.cause,
        format_count_with_noun(block.blocked, "transaction"),
        format_count(block.blocked_errors)
    )
}

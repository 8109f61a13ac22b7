//! The providers and provider-hotel pairs for which a rule set avoids the most errors or loses the most revenue.

use std::cmp::Reverse;

use foldhash::HashSet;
use stopsell_core::column_role::ColumnRole;
use stopsell_core::error::Result;
use stopsell_core::format::{escape_unprintable, format_count, format_count_with_noun};
use stopsell_core::units::to_currency_units;

use super::bar_table::{Bar, BarColumn, BarTable};
use super::figure::Figure;
use super::font::Font;
use super::style::{GREY, get_palette_colour};
use super::{HALF_PAGE_WIDTH, PAGE_WIDTH};
use crate::backtest::{Backtest, SetResult};
use crate::report::{labels, summary};
use crate::score::breakdowns::Tradeoff;

const MAX_ROW_COUNT: usize = 6;
const ROW_HEIGHT: f64 = 28.0;

pub struct TopKeyCharts {
    /// Half a page wide.
    pub providers: Figure,
    /// Half a page wide.
    pub pairs: Figure,
    /// The charts that are not empty, a whole page wide.
    pub combined: Option<Figure>,
}

impl TopKeyCharts {
    pub fn draw(backtest: &Backtest, rule_set_index: usize) -> Result<Self> {
        let set = &backtest.set_results[rule_set_index];
        let (mut provider_tradeoffs, mut pair_tradeoffs) = (Vec::new(), Vec::new());
        let mut pair_count = 0;
        if set.is_measured() {
            provider_tradeoffs.extend(iter_provider_tradeoffs(set));
            pair_tradeoffs.extend(set.totals.breakdowns.by_pair.iter().map(|(pair, tradeoff)| (&*pair.0, *tradeoff)));
            pair_count = set.totals.breakdowns.count_pairs();
        }
        let provider_count = provider_tradeoffs.len();
        // Both charts have the height of the longer one.
        let row_count = provider_count.max(pair_count).min(MAX_ROW_COUNT);
        let height = BarTable::compute_height(row_count, ROW_HEIGHT);
        let draw = |width, noun, key_count, tradeoffs| {
            draw_chart(backtest, rule_set_index, (width, height), noun, key_count, tradeoffs)
        };
        let providers = draw(HALF_PAGE_WIDTH, "provider", provider_count, provider_tradeoffs.clone())?;
        let pairs = draw(HALF_PAGE_WIDTH, "pair", pair_count, pair_tradeoffs)?;
        let combined = match (provider_count, pair_count) {
            (0, _) => None,
            (_, 0) => Some(draw(PAGE_WIDTH, "provider", provider_count, provider_tradeoffs)?),
            _ => Some(providers.concat_horizontally(&pairs)),
        };
        Ok(Self { providers, pairs, combined })
    }
}

fn iter_provider_tradeoffs(set: &SetResult) -> impl Iterator<Item = (&[String], Tradeoff)> {
    let impacts = set.totals.breakdowns.impact.by_column.get(ColumnRole::Provider.name()).into_iter().flatten();
    impacts
        .filter(|(_, impact)| impact.blocked.row_count > 0 || impact.lost_revenue.assumed != 0)
        .map(|(provider, impact)| (std::slice::from_ref(provider), Tradeoff::from_impact(impact)))
}

/// Selects up to `max_count` entries, alternating between the rankings by errors avoided and by lost revenue.
/// The result is sorted by errors avoided, descending. Ties keep their order.
pub fn select_top_by_impact<Key: Copy>(entries: Vec<(Key, Tradeoff)>, max_count: usize) -> Vec<(Key, Tradeoff)> {
    let rank_by = |get_value: fn(&Tradeoff) -> i128| {
        let mut ranking: Vec<_> =
            entries.iter().map(|(_, tradeoff)| Reverse(get_value(tradeoff))).zip(0_usize..).collect();
        if ranking.len() > max_count {
            ranking.select_nth_unstable(max_count);
            ranking.truncate(max_count);
        }
        ranking.sort_unstable();
        ranking
    };
    let by_errors = rank_by(|tradeoff| tradeoff.blocked.error_count.into());
    let by_revenue = rank_by(|tradeoff| tradeoff.lost_revenue);
    let mut interleaved: Vec<_> = by_errors.into_iter().zip(by_revenue).flat_map(<[_; 2]>::from).collect();
    // An entry whose value is not positive is selected only if there are too few others.
    interleaved.sort_by_key(|(Reverse(value), _)| *value <= 0);
    let mut seen_indices = HashSet::default();
    let mut indices: Vec<usize> = interleaved
        .into_iter()
        .map(|(_, index)| index)
        .filter(|index| seen_indices.insert(*index))
        .take(max_count)
        .collect();
    indices.sort_by_key(|index| (Reverse(entries[*index].1.blocked.error_count), *index));
    indices.into_iter().map(|index| entries[index]).collect()
}

fn draw_chart(
    backtest: &Backtest,
    rule_set_index: usize,
    (width, height): (f64, f64),
    noun: &str,
    key_count: usize,
    tradeoffs: Vec<(&[String], Tradeoff)>,
) -> Result<Figure> {
    let set = &backtest.set_results[rule_set_index];
    let set_name = Font::SMALL.truncate_to_width(&labels::format_quoted_name(set), 340.0);
    let subtitle = match key_count {
        _ if !set.is_measured() => format!("{set_name} cannot be evaluated on this log."),
        0 => format!("{set_name} blocks nothing."),
        _ => format!(
            "Where {set_name} avoids or loses the most, of {} blocked.",
            format_count_with_noun(key_count, noun)
        ),
    };
    let forecast_note = if backtest.has_forecast { "forecast" } else { "" };
    let mut avoided = BarColumn { heading: "Errors avoided".to_owned(), ..BarColumn::default() };
    let heading = format!("Lost {}", backtest.log_summary.get_revenue_label());
    let mut lost = BarColumn { heading, caption: forecast_note.to_owned(), ..BarColumn::default() };
    let mut rows = Vec::new();
    for (key, Tradeoff { blocked, lost_revenue }) in select_top_by_impact(tradeoffs, MAX_ROW_COUNT) {
        let name = Vec::from_iter(key.iter().map(|value| if value.is_empty() { "(none)" } else { value })).join(" / ");
        let revenue = to_currency_units(lost_revenue);
        let amount = summary::format_revenue_or_successes(revenue, &backtest.log_summary, backtest.economics.as_ref());
        let tooltip = format!(
            "{}\n{} blocked, {} avoided\nLost: {amount}",
            escape_unprintable(&name),
            format_count(blocked.row_count),
            format_count_with_noun(blocked.error_count, "error")
        );
        rows.push((name, tooltip));
        let colour = get_palette_colour(rule_set_index);
        avoided.bars.push(Bar::new(Some(blocked.error_count as f64), format_count(blocked.error_count), colour));
        lost.bars.push(Bar::new(Some(revenue), amount, GREY));
    }
    let title = labels::mark_estimated(&format!("Top {noun}s"), backtest.is_estimated());
    BarTable { title, subtitle, rows, columns: vec![avoided, lost] }.draw(width, height, ROW_HEIGHT)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::replay::Counts;

    #[test]
    fn selection_alternates_between_errors_avoided_and_lost_revenue() {
        let entries = [("a", 5, 0), ("b", 9, 1), ("c", 0, 70), ("d", 7, 2)].map(|(key, error_count, lost_revenue)| {
            (key, Tradeoff { blocked: Counts { error_count, ..Counts::default() }, lost_revenue })
        });
        let keys: Vec<_> = select_top_by_impact(entries.into(), 3).into_iter().map(|(key, _)| key).collect();
        assert_eq!(keys, ["b", "d", "c"]);
    }
}

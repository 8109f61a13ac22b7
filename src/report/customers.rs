//! The sentences and tables about the session forecast and about hotel availability.

use stopsell_core::format::{format_approximate_duration, format_count_with_noun, format_decimal, format_percent};
use stopsell_core::units::SECOND;

use super::labels::{self, BOUNDS_ROW_LABEL, format_bounds_cell};
use super::model::backtest::BacktestModel;
use super::model::forecast::AcceptSensitivity;
use super::model::rule_set::RuleSetModel;
use super::page::PageTable;
use crate::backtest::Backtest;
use crate::counterfactual::customers::AcceptEstimate;
use crate::metrics::Metric::{
    BlockedRevenue, FailedSessionReduction, HotelsWithoutProvider, HoursWithoutProvider, LongestHoursWithoutProvider,
    LostRevenue, LostRevenueShare, MostPairsBlocked, MostProvidersBlocked, StrandedShare,
};

/// ` (estimated from the log, 95% interval 74% to 87%)`. Empty if `accept` was not estimated.
pub fn format_accept_estimate_suffix(backtest: &Backtest) -> String {
    let interval = backtest.accept_estimate.map(format_accept_interval);
    interval.map_or_default(|interval| format!(" (estimated from the log, 95% interval {interval})"))
}

/// `74% to 87%`
pub fn format_accept_interval(estimate: AcceptEstimate) -> String {
    let [low, high] = estimate.interval.map(|bound| format_decimal(100.0 * bound, 0));
    format!("{low}% to {high}%")
}

/// A sentence for an output that is read without the headline. `None` if `accept` was not estimated.
pub fn describe_accept_estimate(backtest: &Backtest) -> Option<String> {
    let percent = backtest.accept_estimate?.percent;
    Some(format!("Forecast at a fallback acceptance of {percent}%{}.", format_accept_estimate_suffix(backtest)))
}

fn get_sensitivity<'a>(rule_set: &'a RuleSetModel<'_>) -> Option<&'a AcceptSensitivity> {
    rule_set.forecast.as_ref()?.sensitivity.as_ref()
}

/// What the lost revenue assumes about the customers whose chosen provider is blocked.
pub fn describe_fallback_assumption(model: &BacktestModel<'_>, rule_set: &RuleSetModel<'_>) -> Option<String> {
    let cost_label = model.get_revenue_label();
    if let Some(AcceptSensitivity { if_none_accept, if_all_accept }) = get_sensitivity(rule_set) {
        return Some(format!(
            "This forecast assumes that {} of customers whose chosen provider is blocked switch to another if one is \
             available{}. Lost {cost_label} would be {} if none did, and {} if all did.",
            model.source.fallback_accept_rate?.format_percent(),
            format_accept_estimate_suffix(model.source),
            if_none_accept.format_value(LostRevenueShare),
            if_all_accept.format_value(LostRevenueShare)
        ));
    }
    let assumption = rule_set
        .forecast
        .is_some()
        .then(|| "This forecast assumes that customers whose chosen provider is blocked leave.".to_owned());
    let alternatives = compute_share_with_alternative(rule_set).filter(|share| *share > 0.0).map(|share| {
        format!(
            "Of the lost {cost_label}, {} {} at hotels that another provider could serve; set `fallback` to forecast \
             the share that is retained.",
            format_percent(share),
            if model.header.log.has_revenue { "was" } else { "were" }
        )
    });
    join_sentences([assumption, alternatives])
}

fn compute_share_with_alternative(rule_set: &RuleSetModel<'_>) -> Option<f64> {
    let lost_revenue = rule_set.metrics.get(LostRevenue).filter(|amount| *amount > 0.0)?;
    Some(rule_set.lost_revenue_with_alternative?.0 / lost_revenue)
}

/// The most keys that are blocked at once, and the longest time for which a hotel has no provider.
pub fn describe_peak_unavailability(model: &BacktestModel<'_>, rule_set: &RuleSetModel<'_>) -> Option<String> {
    let coverage = rule_set.source.totals.coverage;
    let peaks: Vec<String> = [(coverage.max_blocked_providers, "provider"), (coverage.max_blocked_pairs, "pair")]
        .into_iter()
        .filter(|(key_count, _)| *key_count > 0)
        .map(|(key_count, noun)| format_count_with_noun(key_count, noun))
        .collect();
    let peak_sentence = (!peaks.is_empty()).then(|| format!("It blocks up to {} at once.", peaks.join(" and ")));
    let hotel_sentence = describe_unavailable_hotels(model, rule_set).map(|predicate| format!("It {predicate}."));
    join_sentences([peak_sentence, hotel_sentence])
}

/// `leaves 3 hotels with no provider, for up to 2 hours`. `None` if it leaves none.
pub fn describe_unavailable_hotels(model: &BacktestModel<'_>, rule_set: &RuleSetModel<'_>) -> Option<String> {
    let hotels = rule_set.source.totals.coverage.hotels.filter(|hotels| hotels.hotel_count > 0)?;
    let max_duration = format_approximate_duration((hotels.max_duration / SECOND).max(1) * SECOND);
    Some(if model.source.log_summary.has_hotel {
        let hotel_count = format_count_with_noun(hotels.hotel_count, "hotel");
        format!("leaves {hotel_count} with no provider, for up to {max_duration}")
    } else {
        format!("blocks every provider at once, for up to {max_duration}")
    })
}

/// The loss if no customer switches provider. `None` if the forecast already assumes that, or has no fallback.
pub fn describe_accept_risk(model: &BacktestModel<'_>, rule_set: &RuleSetModel<'_>) -> Option<String> {
    let max_loss = get_sensitivity(rule_set)?.if_none_accept.get(LostRevenueShare)?;
    // A gateway reroutes requests itself, so its `accept` of 100% is no assumption.
    let accept_rate = model.source.fallback_accept_rate.filter(|rate| rate.to_f64() < 1.0)?;
    (max_loss > rule_set.metrics.get(LostRevenueShare)?).then(|| {
        format!(
            "The forecast assumes that {} of blocked customers switch provider. If none did, {} would lose {} of {}.",
            accept_rate.format_percent(),
            labels::format_quoted_name(rule_set.source),
            format_percent(max_loss),
            model.get_revenue_label()
        )
    })
}

fn join_sentences(sentences: [Option<String>; 2]) -> Option<String> {
    sentences.into_iter().flatten().reduce(|first, second| format!("{first} {second}"))
}

/// Lost revenue and failed-session reduction at an accept rate of 0%, of `fallback.accept` and of 100%.
pub fn build_forecast_table(model: &BacktestModel<'_>) -> PageTable {
    let cost_label = model.get_revenue_label();
    let assumed_heading =
        model.source.fallback_accept_rate.map(|rate| format!("At {}", rate.format_percent())).unwrap_or_default();
    let mut table = PageTable::new(["Rule set"]).with_numeric_columns([
        &format!("Blocked {cost_label}"),
        &format!("Lost {cost_label} at 0%"),
        &assumed_heading,
        "At 100%",
        &format!("{} at 0%", labels::get_benefit_label(FailedSessionReduction)),
        &assumed_heading,
        "At 100%",
    ]);
    for rule_set in model.iter_measured_sets() {
        let Some(AcceptSensitivity { if_none_accept, if_all_accept }) = get_sensitivity(rule_set) else {
            continue;
        };
        let forecast_cells = [LostRevenueShare, FailedSessionReduction].into_iter().flat_map(|metric| {
            [if_none_accept, &rule_set.metrics, if_all_accept].map(|metrics| metrics.format_value(metric))
        });
        let blocked_cell = rule_set.metrics.format_value(BlockedRevenue);
        table.push_labeled_row(rule_set.name, [blocked_cell].into_iter().chain(forecast_cells));
        let metrics = [Some(BlockedRevenue), None, Some(LostRevenueShare), None, None, Some(FailedSessionReduction)];
        let bounds_cells =
            metrics.map(|metric| metric.map_or_default(|metric| format_bounds_cell(rule_set.source, metric)));
        table.push_optional_row(BOUNDS_ROW_LABEL, bounds_cells);
    }
    table
}

pub fn build_availability_table(model: &BacktestModel<'_>) -> PageTable {
    let has_hotel = model.source.log_summary.has_hotel;
    let mut columns = vec![
        (MostProvidersBlocked, "Peak blocked providers"),
        (MostPairsBlocked, "Peak blocked pairs"),
        (HotelsWithoutProvider, "Hotels unavailable"),
        (HoursWithoutProvider, if has_hotel { "Hotel-hours unavailable" } else { "Hours unavailable" }),
        (LongestHoursWithoutProvider, "Longest, hours"),
        (StrandedShare, "Sessions stranded"),
    ];
    columns.retain(|&(metric, _)| {
        (has_hotel || metric != HotelsWithoutProvider) && model.get_baseline().metrics.get(metric).is_some()
    });
    let mut table = PageTable::new(["Rule set"]).with_numeric_columns(columns.iter().map(|(_, heading)| heading));
    for rule_set in model.iter_measured_sets() {
        table.push_labeled_row(rule_set.name, columns.iter().map(|(metric, _)| rule_set.metrics.format_value(*metric)));
        let bounds_cells = columns.iter().map(|(metric, _)| format_bounds_cell(rule_set.source, *metric));
        table.push_optional_row(BOUNDS_ROW_LABEL, bounds_cells);
    }
    table
}

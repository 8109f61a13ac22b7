//! The keys `forecast` and `lost_revenue_with_alternative` of a rule set.

use serde::Serialize;
use stopsell_core::units::Fraction;

use super::values::{MetricValues, Number};
use crate::backtest::{Backtest, SetResult};
use crate::metrics::{Impact, Metric, MetricInputs, TrafficTotals};
use crate::score::unobserved_cost::UnobservedCost;

/// The share of displaced customers who continue with another provider, and where that share comes from.
#[derive(Serialize)]
pub struct AcceptModel {
    /// 0 if it is neither stated nor estimated.
    accept: Number,
    accept_source: Option<AcceptSource>,
    /// The 95% confidence interval of an estimate.
    accept_interval: Option<[f64; 2]>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum AcceptSource {
    Scenario,
    Estimated,
}

impl AcceptModel {
    /// `None` if lost revenue is a sum over blocked rows, and not a forecast.
    pub fn new(backtest: &Backtest) -> Option<Self> {
        let source = if backtest.accept_estimate.is_some() { AcceptSource::Estimated } else { AcceptSource::Scenario };
        backtest.has_forecast.then(|| Self {
            accept: Number(backtest.fallback_accept_rate.map_or(0.0, Fraction::to_f64)),
            accept_source: backtest.fallback_accept_rate.map(|_| source),
            accept_interval: backtest.accept_estimate.map(|estimate| estimate.interval),
        })
    }
}

/// The assumption under which lost revenue is forecast.
#[derive(Serialize)]
pub struct ForecastModel {
    #[serde(flatten)]
    accept: AcceptModel,
    /// `None` if `accept` is neither stated nor estimated.
    #[serde(flatten)]
    pub sensitivity: Option<AcceptSensitivity>,
}

/// The metrics at an `accept` of 0 and of 1.
#[derive(Serialize)]
pub struct AcceptSensitivity {
    pub if_none_accept: MetricValues,
    pub if_all_accept: MetricValues,
}

impl ForecastModel {
    /// `None` if lost revenue is a sum over blocked rows, and not a forecast.
    pub fn new(backtest: &Backtest, result: &SetResult) -> Option<Self> {
        let sensitivity = backtest.fallback_accept_rate.map(|_| AcceptSensitivity::new(backtest, result));
        Some(Self { accept: AcceptModel::new(backtest)?, sensitivity })
    }
}

impl AcceptSensitivity {
    fn new(backtest: &Backtest, result: &SetResult) -> Self {
        let traffic = backtest.traffic.compute_total();
        let [if_none_accept, if_all_accept] = result.get_impact().to_fallback_bounds().map(|impact| {
            let inputs = MetricInputs::from_impact(traffic, impact);
            let metrics = [Metric::LostRevenue, Metric::LostRevenueShare, Metric::FailedSessionReduction];
            MetricValues::from_fn(metrics, |metric| inputs.compute_metric(metric, None))
        });
        Self { if_none_accept, if_all_accept }
    }
}

/// Whether the lost revenue of `impact` is an upper bound: it assumes that every blocked customer leaves, which the
/// scenario does not state. An [`UnobservedCost`] can exceed it.
pub fn is_loss_upper_bound(backtest: &Backtest, impact: Impact, traffic: TrafficTotals) -> bool {
    let log_summary = &backtest.log_summary;
    let has_recapture = backtest.economics.as_ref().is_some_and(|economics| economics.recapture > 0.0);
    backtest.fallback_accept_rate.is_none()
        && (backtest.has_forecast || log_summary.has_alternative_providers() && !has_recapture)
        && impact.lost_revenue.assumed > 0
        && UnobservedCost::from_impact(impact, traffic, log_summary).is_none()
}

/// The part of the lost revenue at hotels that another unblocked provider sold.
pub fn get_lost_revenue_with_alternative(backtest: &Backtest, result: &SetResult) -> Option<Number> {
    if !backtest.log_summary.has_hotel || backtest.fallback_accept_rate.is_some() {
        return None;
    }
    Some(Number::from_micro_units(if backtest.has_forecast {
        result.get_impact().lost_revenue_with_alternative
    } else {
        result.totals.coverage.hotels?.revenue_with_alternative
    }))
}

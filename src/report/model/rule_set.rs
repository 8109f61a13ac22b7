//! One entry of `rule_sets` in `result.json`.

use serde::Serialize;
use serde_json::Value;

use super::forecast::{self, ForecastModel};
use super::values::{MetricIntervals, MetricValues, Number};
use crate::backtest::{Backtest, METRICS_WITH_INTERVALS, SetResult};
use crate::metrics::Metric;

#[derive(Serialize)]
pub struct RuleSetModel<'a> {
    pub name: &'a str,
    #[serde(flatten)]
    pub metrics: MetricValues,
    pub forecast: Option<ForecastModel>,
    /// The part of the lost revenue at hotels that another unblocked provider sold. `None` with a `fallback`.
    pub lost_revenue_with_alternative: Option<Number>,
    pub intervals: MetricIntervals,
    /// The range of each metric in this period, given what the log hides. `None` if it hides nothing.
    pub bounds: Option<MetricIntervals>,
    /// `None` for the baseline.
    pub versus_baseline: Option<BaselineComparison>,
    #[serde(rename = "without")]
    pub ablations: Vec<AblationModel>,
    /// The key of the reason why the log cannot evaluate this rule set. `diagnostics` has the message.
    #[serde(rename = "doubt")]
    pub validity_issue: Option<&'static str>,
    #[serde(rename = "error_split")]
    error_breakdown: Option<ErrorBreakdownModel>,
    /// `None` if `score_only` excludes no row.
    pub unscored: Option<UnscoredModel>,
    /// The user's text.
    pub description: Option<&'a str>,
    /// The generated description of the rules and guards.
    pub summary: String,
    /// `None` if a rule was built in code.
    rules: Option<Vec<Value>>,
    guards: Value,
    /// False if the log omits the rows that the metrics depend on. Only JSON then has the metrics.
    #[serde(skip)]
    pub is_measured: bool,
    /// The data that `result.json` omits.
    #[serde(skip)]
    pub source: &'a SetResult,
}

impl<'a> RuleSetModel<'a> {
    pub fn new(backtest: &Backtest, result: &'a SetResult) -> Self {
        let rule_set = &result.rule_set;
        let ablations = result.totals.ablation_totals.iter().enumerate().map(|(rule_index, totals)| AblationModel {
            rule: rule_set.get_rule_name(rule_index),
            metrics: MetricValues::from_fn(Metric::iter_sum_based(), |metric| backtest.compute_metric(*totals, metric)),
        });
        Self {
            name: result.name(),
            metrics: MetricValues::from_fn(Metric::ALL.iter().copied(), |metric| result.get(metric)),
            forecast: ForecastModel::new(backtest, result),
            lost_revenue_with_alternative: forecast::get_lost_revenue_with_alternative(backtest, result),
            intervals: MetricIntervals::from_fn(|metric| {
                result.interval(metric).filter(|_| result.validity_issue.is_none())
            }),
            bounds: result
                .has_bounds()
                .then(|| MetricIntervals::from_metrics(Metric::ALL, |metric| result.bounds(metric))),
            versus_baseline: (!backtest.is_baseline(result)).then(|| BaselineComparison::new(backtest, result)),
            ablations: ablations.collect(),
            validity_issue: result.validity_issue.as_ref().map(|issue| issue.as_key()),
            error_breakdown: backtest.compute_error_breakdown(result).map(|breakdown| ErrorBreakdownModel {
                avoided: breakdown.avoided,
                unblocked_in_incidents: breakdown.unblocked_in_incidents,
                background: breakdown.background,
            }),
            unscored: UnscoredModel::new(backtest, result),
            description: rule_set.description.as_deref(),
            summary: rule_set.describe(),
            rules: rule_set.serialize_rules(),
            guards: rule_set.serialize_guards(),
            is_measured: result.is_measured(),
            source: result,
        }
    }

    pub fn is_baseline(&self) -> bool {
        self.versus_baseline.is_none()
    }
}

/// How a rule set differs from the baseline.
#[derive(Serialize)]
pub struct BaselineComparison {
    pub errors_newly_caught: u64,
    pub errors_no_longer_caught: u64,
    pub revenue_newly_lost: Number,
    pub revenue_no_longer_lost: Number,
    /// Each metric minus the baseline's.
    pub changes: MetricValues,
    /// The intervals of `changes`.
    pub intervals: MetricIntervals,
    /// The bounds of `changes`.
    pub bounds: Option<MetricIntervals>,
}

impl BaselineComparison {
    fn new(backtest: &Backtest, result: &SetResult) -> Self {
        let totals = &result.totals;
        Self {
            errors_newly_caught: totals.newly_blocked.error_count,
            errors_no_longer_caught: totals.no_longer_blocked.error_count,
            revenue_newly_lost: Number::from_micro_units(totals.newly_blocked.revenue),
            revenue_no_longer_lost: Number::from_micro_units(totals.no_longer_blocked.revenue),
            changes: MetricValues::from_fn(METRICS_WITH_INTERVALS, |metric| {
                backtest.compute_change_from_baseline(result, metric)
            }),
            intervals: MetricIntervals::from_fn(|metric| result.change_interval(metric)),
            bounds: result.has_bounds().then(|| MetricIntervals::from_fn(|metric| result.change_bounds(metric))),
        }
    }
}

/// The metrics of a rule set with one rule removed.
#[derive(Serialize)]
pub struct AblationModel {
    pub rule: String,
    #[serde(flatten)]
    pub metrics: MetricValues,
}

/// A partition of the scored errors.
#[derive(Serialize)]
struct ErrorBreakdownModel {
    avoided: u64,
    #[serde(rename = "got_through")]
    unblocked_in_incidents: u64,
    background: u64,
}

/// The rows outside `score_only`, and those of them that a rule set blocks.
#[derive(Serialize)]
pub struct UnscoredModel {
    transactions: u64,
    pub blocked: u64,
    pub blocked_errors: u64,
    pub lost_success_share: Option<f64>,
}

impl UnscoredModel {
    fn new(backtest: &Backtest, result: &SetResult) -> Option<Self> {
        let total = backtest.traffic.compute_total().unscored;
        let blocked = result.get_impact().unscored;
        (total.row_count > 0).then(|| Self {
            transactions: total.row_count,
            blocked: blocked.row_count,
            blocked_errors: blocked.error_count,
            lost_success_share: blocked.compute_success_share(total),
        })
    }
}

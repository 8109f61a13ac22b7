//! The key `changes` of `result.json`: the periods before and after a split time.

use std::collections::BTreeMap;

use serde::Serialize;
use stopsell_core::column_role::ColumnRole;

use super::values::{MetricValues, Number, Timestamp};
use crate::backtest::{Backtest, SetResult};
use crate::metrics::decomposition::{ValueContribution, decompose_change};
use crate::metrics::{Metric, MetricInputs};

#[derive(Serialize)]
pub struct ChangesModel<'a> {
    pub split_at: Timestamp,
    pub before: PeriodModel<'a>,
    pub after: PeriodModel<'a>,
    /// The sum of the contributions of any one column's values.
    pub error_rate_change: f64,
    /// In descending order of magnitude, as is each list of `by_column`.
    pub by_provider: Vec<ContributionModel<'a>>,
    pub by_column: BTreeMap<&'a str, Vec<ContributionModel<'a>>>,
}

#[derive(Serialize)]
pub struct PeriodModel<'a> {
    pub transactions: u64,
    pub errors: u64,
    pub error_rate: f64,
    revenue: Number,
    /// In the scenario's order.
    pub rule_sets: Vec<PeriodMetricsModel<'a>>,
}

#[derive(Serialize)]
pub struct PeriodMetricsModel<'a> {
    name: &'a str,
    #[serde(flatten)]
    pub metrics: MetricValues,
}

#[derive(Serialize)]
pub struct ContributionModel<'a> {
    #[serde(flatten)]
    name: ContributorName<'a>,
    pub contribution: f64,
    pub rate_effect: f64,
    pub share_effect: f64,
    pub before: ValueTrafficModel,
    pub after: ValueTrafficModel,
}

/// `None` is an empty cell.
#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum ContributorName<'a> {
    Provider(Option<&'a str>),
    Value(Option<&'a str>),
}

/// The rows with one value in one period.
#[derive(Serialize)]
pub struct ValueTrafficModel {
    pub transactions: u64,
    pub errors: u64,
    pub error_rate: Option<f64>,
    pub traffic_share: f64,
}

impl<'a> ChangesModel<'a> {
    /// `None` if the scenario has no split time, or one period has no rows.
    pub fn new(backtest: &'a Backtest) -> Option<Self> {
        let (split_time, [counts_before, counts_after]) = backtest.split.as_ref()?;
        backtest.traffic.by_split_period.iter().all(|traffic| traffic.counts.row_count > 0).then_some(())?;
        let mut by_column = BTreeMap::new();
        for ((column, before), after) in counts_before.iter().zip(counts_after.values()) {
            let is_provider = column == ColumnRole::Provider.name();
            let contributions = decompose_change([before, after]).into_iter();
            by_column.insert(&**column, contributions.map(|part| ContributionModel::new(part, is_provider)).collect());
        }
        let [before, after] = [0, 1].map(|period_index| PeriodModel::new(backtest, period_index));
        Some(Self {
            split_at: Timestamp(*split_time),
            error_rate_change: after.error_rate - before.error_rate,
            before,
            after,
            by_provider: by_column.remove(ColumnRole::Provider.name())?,
            by_column,
        })
    }

    /// The provider, and then each of `by_column`.
    pub fn iter_columns(&self) -> impl Iterator<Item = (&'a str, &[ContributionModel<'a>])> + Clone {
        let other_columns = self.by_column.iter().map(|(column, contributions)| (*column, &contributions[..]));
        [(ColumnRole::Provider.name(), &self.by_provider[..])].into_iter().chain(other_columns)
    }
}

impl<'a> PeriodModel<'a> {
    fn new(backtest: &'a Backtest, period_index: usize) -> Self {
        let traffic = backtest.traffic.by_split_period[period_index];
        let compute_metrics = |result: &'a SetResult| {
            let inputs =
                MetricInputs::from_impact(traffic, result.totals.breakdowns.impact.by_split_period[period_index]);
            // These two are not sums over rows.
            let metrics =
                Metric::iter_sum_based().filter(|metric| ![Metric::Blocks, Metric::StrandedShare].contains(metric));
            let compute_metric = |metric| inputs.compute_metric(metric, backtest.economics.as_ref());
            PeriodMetricsModel { name: result.name(), metrics: MetricValues::from_fn(metrics, compute_metric) }
        };
        Self {
            transactions: traffic.counts.row_count,
            errors: traffic.counts.error_count,
            error_rate: traffic.counts.error_rate().unwrap_or_default(),
            revenue: Number::from_micro_units(traffic.counts.revenue),
            rule_sets: backtest.set_results.iter().map(compute_metrics).collect(),
        }
    }
}

impl<'a> ContributionModel<'a> {
    fn new(part: ValueContribution<'a>, is_provider: bool) -> Self {
        let value = Some(part.value).filter(|value| !value.is_empty());
        let [before, after] = [0, 1].map(|period_index| ValueTrafficModel {
            transactions: part.counts[period_index].row_count,
            errors: part.counts[period_index].error_count,
            error_rate: part.counts[period_index].error_rate(),
            traffic_share: part.traffic_shares[period_index],
        });
        Self {
            name: if is_provider { ContributorName::Provider(value) } else { ContributorName::Value(value) },
            contribution: part.compute_total(),
            rate_effect: part.rate_effect,
            share_effect: part.share_effect,
            before,
            after,
        }
    }

    /// `None` for an empty cell.
    pub fn get_value(&self) -> Option<&'a str> {
        let (ContributorName::Provider(value) | ContributorName::Value(value)) = self.name;
        value
    }
}

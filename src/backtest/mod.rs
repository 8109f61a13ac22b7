//! The commands `run`, `audit` and `check`, their aggregation and evaluation steps, and the result types.

mod audit;
mod check;
mod decisions;
mod evaluator;
mod expected_metrics;
mod incidents;
mod intervals;
pub(crate) mod passes;
mod readings;
pub(crate) mod recommendation;
mod reconstructed;
mod run;
pub(crate) mod sharded;
pub(crate) mod verdict;

use std::collections::BTreeMap;
use std::fmt;

use stopsell_core::column_role::ColumnRole;
use stopsell_core::diagnostic::Diagnostic;
use stopsell_core::rule_set::RuleSet;
use stopsell_core::units::{Fraction, Time, to_currency_units};
use stopsell_log::source::LatencySource;

pub(crate) use self::audit::{AuditFindings, audit};
pub use self::check::CheckReport;
pub(crate) use self::check::check_scenario;
pub use self::decisions::Decisions;
pub(crate) use self::expected_metrics::{ExpectationStatus, ExpectedMetrics};
use self::intervals::MetricRanges;
use self::recommendation::{Action, Recommendation};
pub(crate) use self::reconstructed::{complete_log, select_imputation_count};
pub use self::run::RunOptions;
pub(crate) use self::run::{
    PriorResults, aggregate_log, aggregate_totals, build_scorer, evaluate_log, run, select_detail_level,
};
use self::verdict::ComparisonVerdict;
use crate::checks::ValidityIssue;
use crate::counterfactual::customers::AcceptEstimate;
use crate::counterfactual::reconstruction::ReconstructionSummary;
use crate::incident::Incidents;
use crate::metrics::bootstrap::InsufficientData;
use crate::metrics::grouped_sums::{GroupedSums, SumsByColumn};
use crate::metrics::pricing::PricingConfig;
use crate::metrics::{Economics, Impact, Interval, Metric, TrafficTotals};
use crate::replay::Counts;
use crate::score::ablation::ReplayTotals;
use crate::score::blocks::BlockListEntry;
use crate::score::breakdowns::Tradeoff;
use crate::score::gate::{GateOutcome, GateResult};
use crate::score::log_summary::LogSummary;
use crate::score::totals::RuleSetTotals;

/// The metrics that get a confidence interval.
pub(crate) const METRICS_WITH_INTERVALS: [Metric; 6] = [
    Metric::ErrorRateReduction,
    Metric::LostRevenueShare,
    Metric::Precision,
    Metric::Recall,
    Metric::NetValue,
    Metric::FailedSessionReduction,
];

/// The results of a scenario.
///
/// `Display` gives the text that the command line prints, or with `{:#}` that of `--verbose`. `Serialize` gives the JSON
/// of `--format json`.
pub struct Backtest {
    pub(crate) name: String,
    pub(crate) options: RunOptions,
    pub(crate) log_summary: LogSummary,
    pub(crate) traffic: GroupedSums<TrafficTotals>,
    /// The scenario's split time, with the scored rows before it and from it on.
    pub(crate) split: Option<(Time, [SumsByColumn<Counts>; 2])>,
    pub(crate) scored_counts: Counts,
    pub(crate) time_range: (Time, Time),
    pub(crate) set_results: Vec<SetResult>,
    pub(crate) baseline_index: usize,
    pub(crate) economics: Option<Economics>,
    pub(crate) pricing: PricingConfig,
    pub(crate) gate_results: Vec<GateResult>,
    pub(crate) verdict: ComparisonVerdict,
    pub(crate) diagnostics: Vec<Diagnostic>,
    /// The messages of `diagnostics`, except the differences that an audit finds.
    pub(crate) notes: Vec<String>,
    /// The name of the rule set in `log.recorded_behind`.
    pub(crate) live_rule_set_name: Option<String>,
    /// The `let_through` of the live rule set, if it has one.
    pub(crate) live_sample_rate: Option<f64>,
    /// Set if the scenario declares a live rule set or `log.decision`.
    pub(crate) reconstruction: Option<ReconstructionSummary>,
    /// The number of completed logs. It is 0 if no call is hidden.
    pub(crate) imputation_count: usize,
    /// Whether lost revenue is a forecast of customer behavior.
    pub(crate) has_forecast: bool,
    /// The `fallback.accept` that the forecast assumes.
    pub(crate) fallback_accept_rate: Option<Fraction>,
    /// Set if `fallback_accept_rate` was estimated from the log.
    pub(crate) accept_estimate: Option<AcceptEstimate>,
    pub(crate) audit: Option<AuditFindings>,
    pub(crate) latency: LatencySource,
    /// Each column name that a scope uses, with its header in `blocks.csv`. Aliases of one column share a header.
    pub(crate) key_columns: Vec<(String, String)>,
    /// The role of each scope column that is the provider or the hotel.
    scope_roles: BTreeMap<String, ColumnRole>,
    pub(crate) incidents: Option<Incidents>,
    pub(crate) decisions: Option<Decisions>,
}

/// The results of one rule set.
pub struct SetResult {
    pub(crate) rule_set: RuleSet,
    pub(crate) totals: RuleSetTotals,
    pub(crate) validity_issue: Option<ValidityIssue>,
    /// Why the rule set has no long-run intervals.
    pub(crate) insufficient_data: Option<InsufficientData>,
    traffic: TrafficTotals,
    economics: Option<Economics>,
    intervals: BTreeMap<Metric, Interval>,
    /// For the differences from the baseline.
    change_intervals: BTreeMap<Metric, Interval>,
    /// `None` if no call is hidden.
    bounds: Option<MetricRanges>,
}

/// One block, as in a row of `blocks.csv`.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct BlockResult<'a> {
    /// The name of its rule set.
    pub rule_set: &'a str,
    /// The name of its rule.
    pub rule: String,
    /// The columns of its rule's scope.
    pub scope: &'a [String],
    /// Its key's value in each of those columns.
    pub key: &'a [String],
    /// The block applies to transactions after this time.
    pub start: Time,
    /// The block applies to transactions up to and including this time.
    pub end: Time,
    /// A short label for the cause of the block, such as `threshold`.
    pub cause: &'a str,
    /// The number of errors in the evidence that started the block.
    pub window_errors: u64,
    /// The number of outcomes in that evidence.
    pub window_outcomes: u64,
    /// The number of scored transactions that it blocked. Two rules of a set can block the same transaction.
    pub blocked: u64,
    /// The number of blocked transactions that would have failed.
    pub blocked_errors: u64,
    /// The revenue of the blocked transactions that would have succeeded.
    pub blocked_revenue: f64,
    /// Equal to `blocked_revenue`, or with sessions or a fallback, the forecast loss from the displaced customers.
    pub lost_revenue: f64,
}

impl fmt::Debug for Backtest {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        (formatter.debug_struct("Backtest"))
            .field("name", &self.name)
            .field("rule_sets", &self.set_results)
            .field("diagnostics", &self.diagnostics)
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for SetResult {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        (formatter.debug_struct("SetResult"))
            .field("name", &self.name())
            .field("blocked", &self.get_blocked_counts())
            .field("validity_issue", &self.validity_issue)
            .finish_non_exhaustive()
    }
}

impl SetResult {
    /// The rule set's name.
    pub fn name(&self) -> &str {
        &self.rule_set.name
    }

    /// The rule set itself.
    pub fn rule_set(&self) -> &RuleSet {
        &self.rule_set
    }

    /// `None` for a ratio with no denominator, and for money metrics without economics.
    pub fn get(&self, metric: Metric) -> Option<f64> {
        self.totals.compute_metric(metric, self.traffic, self.economics.as_ref())
    }

    /// The 95% confidence interval of the error-rate reduction, failed-session reduction, lost-revenue share,
    /// precision, recall or net value. `None` for other metrics, and if there are too few days or incidents.
    pub fn interval(&self, metric: Metric) -> Option<Interval> {
        self.intervals.get(&metric).copied()
    }

    /// [`Self::interval`] for this rule set's value minus the baseline's.
    pub fn change_interval(&self, metric: Metric) -> Option<Interval> {
        self.change_intervals.get(&metric).copied()
    }

    /// The range that holds the metric's true value in the scored period, with 95% probability, given the calls that a
    /// live rule set hid. `None` if no call is hidden, or the metric is undefined.
    pub fn bounds(&self, metric: Metric) -> Option<Interval> {
        self.bounds.as_ref()?.values.get(&metric).copied()
    }

    /// [`Self::bounds`] for this rule set's value minus the baseline's.
    pub fn change_bounds(&self, metric: Metric) -> Option<Interval> {
        self.bounds.as_ref()?.changes.get(&metric).copied()
    }

    /// Whether the metrics are estimates, because a live rule set hid some calls.
    pub(crate) fn has_bounds(&self) -> bool {
        self.bounds.is_some()
    }

    /// Why the log cannot evaluate this rule set, in which case its metrics are invalid. The text is also in
    /// [`Backtest::diagnostics`], with its code.
    pub fn doubt(&self) -> Option<String> {
        self.validity_issue.as_ref().map(|issue| issue.diagnostic.message.clone())
    }

    /// The blocks that start in the scored period, in time order. There are none without [`RunOptions::report`].
    pub fn blocks(&self) -> impl Iterator<Item = BlockResult<'_>> {
        let rule_names: Vec<String> =
            (0..self.rule_set.rules.len()).map(|index| self.rule_set.get_rule_name(index)).collect();
        let entries = self.totals.block_list.iter();
        entries.map(move |entry| self.build_block_result(entry, rule_names[entry.rule_index].clone()))
    }

    fn build_block_result<'a>(&'a self, entry: &'a BlockListEntry, rule_name: String) -> BlockResult<'a> {
        let tradeoff = entry.get_tradeoff(self.totals.breakdowns.by_block.as_ref());
        BlockResult::from_entry(&self.rule_set, rule_name, entry, tradeoff)
    }

    /// Whether metrics may be shown. They may not if the log omits transactions that they depend on.
    pub(crate) fn is_measured(&self) -> bool {
        !self.validity_issue.as_ref().is_some_and(ValidityIssue::is_censored)
    }

    pub(crate) fn get_impact(&self) -> Impact {
        self.totals.compute_impact()
    }

    pub(crate) fn get_blocked_counts(&self) -> Counts {
        self.get_impact().blocked
    }
}

impl<'a> BlockResult<'a> {
    pub(crate) fn from_entry(
        rule_set: &'a RuleSet,
        rule: String,
        entry: &'a BlockListEntry,
        tradeoff: Tradeoff,
    ) -> Self {
        Self {
            rule_set: &rule_set.name,
            rule,
            scope: &rule_set.rules[entry.rule_index].wiring().scope,
            key: &entry.key.0,
            start: entry.start,
            end: entry.end,
            cause: &entry.cause,
            window_errors: entry.error_count,
            window_outcomes: entry.outcome_count,
            blocked: tradeoff.blocked.row_count,
            blocked_errors: tradeoff.blocked.error_count,
            blocked_revenue: to_currency_units(tradeoff.blocked.revenue),
            lost_revenue: to_currency_units(tradeoff.lost_revenue),
        }
    }
}

impl Backtest {
    /// The results, in the scenario's order.
    pub fn rule_sets(&self) -> &[SetResult] {
        &self.set_results
    }

    /// The rule set that the others are compared with.
    pub fn baseline(&self) -> &SetResult {
        &self.set_results[self.baseline_index]
    }

    /// The best rule set, if the scenario gives a criterion and its difference from the baseline is significant.
    pub fn winner(&self) -> Option<&SetResult> {
        let ComparisonVerdict { top_ranked_index, criterion, entries, .. } = &self.verdict;
        let recommendation = Recommendation::from_backtest(self);
        let is_adopted = recommendation.action == Action::Adopt && recommendation.candidate_index == *top_ranked_index;
        let is_winner =
            is_adopted || *top_ranked_index == self.baseline_index && entries[*top_ranked_index].is_qualified();
        (is_winner && !criterion.is_default && entries.len() > 1).then(|| self.get_top_ranked())
    }

    /// Every warning and note of the data checks.
    pub fn diagnostics(&self) -> &[Diagnostic] {
        &self.diagnostics
    }

    /// The messages of [`Self::diagnostics`], except those that only [`Self::differences`] lists.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// Whether the gates pass. `None` if a gate cannot be evaluated, or none was evaluated.
    pub fn passed(&self) -> Option<bool> {
        GateOutcome::combine_outcomes(self.gate_results.iter().map(|result| &result.outcome))
    }

    /// After an [audit](crate::Scenario::audit), one message for each way in which production differs from the live
    /// rule set's file.
    pub fn differences(&self) -> &[String] {
        self.audit.as_ref().map_or(&[], |audit| &audit.differences)
    }

    /// Every rule set's blocks. There are none without [`RunOptions::report`].
    pub fn blocks(&self) -> impl Iterator<Item = BlockResult<'_>> {
        self.set_results.iter().flat_map(SetResult::blocks)
    }

    /// Whether each rule set blocked each row of the input. `None` without [`RunOptions::decisions`], or if the log was
    /// read [in passes](crate::Scenario::max_memory).
    pub fn decisions(&self) -> Option<&Decisions> {
        self.decisions.as_ref()
    }

    /// Whether the metrics are estimates, because a live rule set hid some calls.
    pub(crate) fn is_estimated(&self) -> bool {
        self.imputation_count > 0
    }

    /// [`SetResult::interval`], except in an audit, whose intervals only repeat its bounds.
    pub(crate) fn get_long_run_interval(&self, result: &SetResult, metric: Metric) -> Option<Interval> {
        result.interval(metric).filter(|_| self.audit.is_none())
    }

    /// The interval of a rule set's `metric` minus the baseline's, or minus 0 if `baseline_index` is `None`.
    pub(crate) fn get_gain_interval(
        &self,
        index: usize,
        baseline_index: Option<usize>,
        metric: Metric,
    ) -> Option<Interval> {
        let result = &self.set_results[index];
        if baseline_index.is_some() { result.change_interval(metric) } else { result.interval(metric) }
    }

    pub(crate) fn get_top_ranked(&self) -> &SetResult {
        &self.set_results[self.verdict.top_ranked_index]
    }

    pub(crate) fn compute_change_from_baseline(&self, result: &SetResult, metric: Metric) -> Option<f64> {
        Some(result.get(metric)? - self.baseline().get(metric)?)
    }

    /// Whether `score_only` excludes any transaction of the scored period.
    pub(crate) fn has_unscored_rows(&self) -> bool {
        self.traffic.compute_total().unscored.row_count > 0
    }

    pub(crate) fn is_baseline(&self, result: &SetResult) -> bool {
        std::ptr::eq(self.baseline(), result)
    }

    pub(crate) fn compute_metric(&self, totals: ReplayTotals, metric: Metric) -> Option<f64> {
        totals.to_metric_inputs(self.traffic.compute_total()).compute_metric(metric, self.economics.as_ref())
    }
}

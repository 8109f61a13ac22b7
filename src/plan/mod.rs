//! The command `plan`: how much to let through, for how long, and how long an A/B test would need.
//!
//! It assumes that future traffic is like the log's, and that production records `log.decision`.

mod ab_test;
mod daily_totals;
mod sample_simulation;
mod variance;

use std::ops::RangeInclusive;

use stopsell_core::declare_codes;
use stopsell_core::diagnostic::Diagnostic;
use stopsell_core::error::{Error, ErrorKind, INVALID_ARGUMENT, Result, bail};
use stopsell_core::format::{format_truncated_list, quote_text};
use stopsell_core::rule_set::RuleSet;
use stopsell_core::units::{DAY, Fraction};
use stopsell_log::progress::Progress;

use self::daily_totals::{DailyTotals, Estimand};
use self::sample_simulation::{IMPUTATION_COUNT, SimulatedSample};
use self::variance::{ImputationVariance, Projection};
use crate::backtest::{self, RunOptions};
use crate::blocklist::AMBIGUOUS_RULE_SET;
use crate::input;
use crate::metrics::{Metric, MetricUnit};
use crate::scenario::{Scenario, ScenarioView};
use crate::score::gate::Gate;
use crate::score::log_summary::LogSummary;
use crate::score::totals::ScenarioTotals;

declare_codes! {
    /// The rule set that would take the sample blocks no call of the log, so there is no sample to plan.
    NOTHING_TO_SAMPLE = "nothing_to_sample";
}

/// The `let_through` shares that a plan compares, in ascending order.
const SAMPLE_PERCENTS: [u32; 5] = [1, 2, 5, 10, 20];
/// A shorter period lacks the weekly cycle of traffic, and traffic cannot be assumed to stay the same for longer.
pub const PLANNED_DAYS: RangeInclusive<u32> = 7..=730;
/// The 80% quantile of the normal distribution, for a power of 80%.
const POWER_QUANTILE: f64 = 0.8416;

/// The options of `stopsell plan`.
#[derive(Debug, Clone)]
pub struct PlanOptions {
    /// The name of the rule set to measure, if the scenario has several.
    pub rule_set: Option<String>,
    /// The required width of a metric's bounds, from low to high, as a share of its value. The default is 50%.
    pub width: Fraction,
    /// The recommended share is the smallest that needs at most this many days. The default is 28.
    pub max_days: u32,
}

impl Default for PlanOptions {
    fn default() -> Self {
        Self { rule_set: None, width: Fraction::percent(50), max_days: 28 }
    }
}

/// The days that each `let_through` share needs, and the days that an A/B test needs.
///
/// `Display` gives the text that the command line prints, and `Serialize` the JSON of `--format json`.
#[derive(Debug)]
#[non_exhaustive]
pub struct Plan {
    /// One for each share, in ascending order.
    pub shares: Vec<SharePlan>,
    /// The test of the rule set against the baseline, or against no rule if it is the baseline.
    pub ab_test: AbTestPlan,
    pub(crate) name: String,
    pub(crate) options: PlanOptions,
    pub(crate) log_summary: LogSummary,
    pub(crate) rule_set_name: String,
    /// The rule set that gets `let_through`: the live one, or else the measured one.
    pub(crate) sampling_set_name: String,
    /// Whether the values below are estimates from a censored log.
    pub(crate) is_estimated: bool,
    /// The benefit and the lost revenue share of the rule set.
    pub(crate) values: [(Metric, Option<f64>); 2],
    /// Each planned gate, with the value that it tests.
    pub(crate) gates: Vec<(Gate, f64)>,
    pub(crate) diagnostics: Vec<Diagnostic>,
}

/// What one `let_through` share costs and needs. A number of days is `None` if it is more than two years.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct SharePlan {
    /// The share of the blocked calls that is let through.
    pub let_through: Fraction,
    /// The scored calls that the sample lets through in a day.
    pub sampled_calls_per_day: f64,
    /// Those of them that fail.
    pub extra_errors_per_day: f64,
    /// The days until the bounds of the error reduction, or the failed-session reduction, have the required width.
    pub benefit_days: Option<u32>,
    /// The same for the lost revenue share.
    pub lost_revenue_days: Option<u32>,
    /// For each gate on a share or a ratio, the days until it is conclusive with a probability of 80%.
    pub gate_days: Vec<Option<u32>>,
}

/// The days that a 50/50 A/B test needs, at 5% significance and 80% power. They are `None` if more than two years.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct AbTestPlan {
    /// The name of the control arm's rule set. `None` for no rule.
    pub control: Option<String>,
    /// The days to detect the difference in the error rate, or in failed sessions.
    pub benefit_days: Option<u32>,
    /// The days to detect the difference in revenue.
    pub lost_revenue_days: Option<u32>,
    /// The rule set's benefit and lost revenue share, minus the control's.
    pub(crate) effects: [Option<f64>; 2],
}

impl SharePlan {
    fn iter_days(&self) -> impl Iterator<Item = Option<u32>> {
        [self.benefit_days, self.lost_revenue_days].into_iter().chain(self.gate_days.iter().copied())
    }

    /// The days until every target is met.
    pub fn days(&self) -> Option<u32> {
        self.iter_days().try_fold(0, |max_days, days| Some(days?.max(max_days)))
    }
}

impl Plan {
    /// The smallest share that meets every target within [`PlanOptions::max_days`]. Failing that, the share that meets
    /// the most targets at all, in the fewest days.
    pub fn recommended(&self) -> &SharePlan {
        let rank_share = |share: &&SharePlan| {
            let unmet_count = share.iter_days().filter(Option::is_none).count();
            (unmet_count, share.iter_days().flatten().fold(self.options.max_days, u32::max))
        };
        self.shares.iter().min_by_key(rank_share).expect("a plan has a row for each of `SAMPLE_PERCENTS`")
    }

    /// Every warning and note of the data checks.
    pub fn diagnostics(&self) -> &[Diagnostic] {
        &self.diagnostics
    }
}

pub fn build_plan(scenario: &Scenario, options: &PlanOptions, progress: &dyn Progress) -> Result<Plan> {
    if options.width == Fraction::default() {
        return Err(
            Error::from_code(INVALID_ARGUMENT, "`width` must be above 0%").with_default_kind(ErrorKind::Request)
        );
    }
    let rule_sets = select_rule_sets(scenario, options).map_err(|error| error.with_default_kind(ErrorKind::Request))?;
    // The baseline is first, and the measured rule set is last. They may be the same.
    let subject_index = rule_sets.len() - 1;
    let subject = &rule_sets[subject_index];
    let gates = scenario.gates.iter().filter(|gate| is_plannable(gate, subject_index > 0));
    let gates = Vec::from_iter(gates.cloned());
    let view = ScenarioView { rule_sets: &rule_sets, gates: &gates, ..scenario.as_view() };
    let (log, _) = input::read_checked_log(view, progress)?;
    let detail_level = backtest::select_detail_level(view, RunOptions::METRICS_ONLY);
    let totals = backtest::aggregate_totals(view, &log, detail_level, None, progress)?;
    let backtest = backtest::evaluate_log(view, &log, totals.clone(), progress)?;
    if let Some(issue) = backtest.set_results.iter().find_map(|result| result.validity_issue.as_ref()) {
        let Diagnostic { code, message, .. } = issue.diagnostic.clone();
        return Err(Error::from_code(code, message).with_default_kind(ErrorKind::Log));
    }
    let log = backtest::complete_log(scenario, &log, progress)?.unwrap_or(log);
    let daily_totals = DailyTotals::from_totals(&totals);
    let (first_time, last_time) = backtest.log_summary.active_days.find_traffic_range().unwrap_or_default();
    let log_days = (last_time - first_time).max(1) as f64 / DAY as f64;
    let projection =
        Projection { log_days, rows_per_day: totals.traffic.compute_total().counts.row_count as f64 / log_days };

    let sampling_set = scenario.recorded_behind.as_ref().map_or(subject, |live| &live.rule_set);
    progress.stage("Simulating each sample", (SAMPLE_PERCENTS.len() * IMPUTATION_COUNT) as u64);
    let simulate_sample =
        |percent| SimulatedSample::simulate(view, &log, sampling_set, Fraction::percent(percent), progress);
    let samples = SAMPLE_PERCENTS.into_iter().map(simulate_sample).collect::<Result<Vec<_>>>()?;
    if samples.iter().all(|sample| sample.covered_counts.row_count == 0) {
        let message = format!("{} blocks no scored call, so it has nothing to sample", quote_text(&sampling_set.name));
        return Err(Error::from_code(NOTHING_TO_SAMPLE, message).with_default_kind(ErrorKind::Request));
    }

    let measure_variances = |compute_value: &dyn Fn(&ScenarioTotals) -> Option<f64>| {
        let list_values =
            |sample: &SimulatedSample| Vec::from_iter(sample.imputations.iter().filter_map(compute_value));
        let variances = samples.iter().map(|sample| ImputationVariance::from_values(&list_values(sample)));
        ImputationVariance::fit_decreasing(&Vec::from_iter(variances))
    };
    let values = [totals.log_summary.get_benefit_metric(), Metric::LostRevenueShare]
        .map(|metric| (metric, totals.compute_metric(subject_index, metric, None)));
    let [benefit_days, lost_revenue_days] = values.map(|(metric, value)| {
        let estimand = Estimand { metric, rule_set_index: subject_index, is_relative: false };
        let period_variance = daily_totals.compute_jackknife_variance(estimand);
        let find_days =
            |variance| projection.find_days_for_width(variance, period_variance, value?, options.width.to_f64());
        let variances = measure_variances(&|totals| totals.compute_metric(subject_index, metric, None));
        Vec::from_iter(variances.into_iter().map(find_days))
    });
    let compute_actual = |gate: &Gate, totals: &ScenarioTotals| {
        gate.evaluate_totals(totals, subject_index, 0, scenario.economics.as_ref()).get_actual()
    };
    let gates = Vec::from_iter(gates.iter().filter_map(|gate| Some((gate.clone(), compute_actual(gate, &totals)?))));
    let days_by_gate = Vec::from_iter(gates.iter().map(|(gate, actual)| {
        let estimand =
            Estimand { metric: gate.metric, rule_set_index: subject_index, is_relative: gate.bound.is_relative() };
        let period_variance = daily_totals.compute_jackknife_variance(estimand);
        let find_days =
            |variance| projection.find_days_for_gate(variance, period_variance, (actual - gate.limit).abs());
        Vec::from_iter(measure_variances(&|totals| compute_actual(gate, totals)).into_iter().map(find_days))
    }));
    let shares = samples.iter().enumerate().map(|(index, sample)| {
        let daily_share = sample.sample_rate.to_f64() / log_days;
        SharePlan {
            let_through: sample.sample_rate,
            sampled_calls_per_day: daily_share * sample.covered_counts.row_count as f64,
            extra_errors_per_day: daily_share * sample.covered_counts.error_count as f64,
            benefit_days: benefit_days[index],
            lost_revenue_days: lost_revenue_days[index],
            gate_days: days_by_gate.iter().map(|days| days[index]).collect(),
        }
    });
    Ok(Plan {
        shares: shares.collect(),
        ab_test: ab_test::plan_test(view, &log, &totals, &daily_totals, log_days)?,
        name: scenario.name.clone(),
        options: options.clone(),
        rule_set_name: subject.name.clone(),
        sampling_set_name: sampling_set.name.clone(),
        is_estimated: backtest.is_estimated(),
        log_summary: backtest.log_summary,
        values,
        gates,
        diagnostics: backtest.diagnostics,
    })
}

/// The baseline, and then the measured rule set unless it is the baseline.
fn select_rule_sets(scenario: &Scenario, options: &PlanOptions) -> Result<Vec<RuleSet>> {
    let view = scenario.as_view();
    let [subject] = view.select_rule_set(options.rule_set.as_deref())?.rule_sets else {
        let names = format_truncated_list(view.rule_sets.iter().map(|rule_set| &rule_set.name));
        bail!(AMBIGUOUS_RULE_SET, "a plan needs exactly one rule set; the choices are {names}");
    };
    let baseline = Some(&view.rule_sets[view.find_baseline_index()]).filter(|baseline| baseline.name != subject.name);
    Ok(baseline.into_iter().chain([subject]).cloned().collect())
}

/// A count or an amount grows with the length of the log, so no length settles a limit on it.
fn is_plannable(gate: &Gate, has_baseline: bool) -> bool {
    matches!(gate.metric.unit(), MetricUnit::Share | MetricUnit::Ratio)
        && Metric::iter_sum_based().any(|metric| metric == gate.metric)
        && (has_baseline || !gate.bound.is_relative())
}

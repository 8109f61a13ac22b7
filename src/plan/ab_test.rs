//! The length of a 50/50 A/B test that randomizes sessions, or calls if the log has no sessions.
//!
//! Both arms see the same incidents, so the test's standard error comes from the units alone. The effect still varies
//! with the incidents that occur during the test, which lowers its power.

use stopsell_core::error::Result;
use stopsell_log::store::Log;

use super::daily_totals::{DailyTotals, Estimand};
use super::{AbTestPlan, PLANNED_DAYS, POWER_QUANTILE};
use crate::counterfactual::customers::SessionIndex;
use crate::metrics::Metric;
use crate::replay::{Counts, EvaluationFilter, Replay, Replayer};
use crate::scenario::ScenarioView;
use crate::score::totals::ScenarioTotals;

/// The 97.5% quantile of the normal distribution, for a two-sided test at 5%.
const SIGNIFICANCE_QUANTILE: f64 = 1.96;

/// The sums over units from which the delta method gives the variance of `Σy / Σx`.
#[derive(Default)]
struct RatioMoments {
    x: f64,
    y: f64,
    xx: f64,
    xy: f64,
    yy: f64,
}

impl RatioMoments {
    fn add_unit(&mut self, x: f64, y: f64) {
        self.x += x;
        self.y += y;
        self.xx += x * x;
        self.xy += x * y;
        self.yy += y * y;
    }

    fn compute_ratio(&self) -> f64 {
        self.y / self.x
    }

    fn compute_variance(&self) -> f64 {
        let ratio = self.compute_ratio();
        (self.yy - 2.0 * ratio * self.xy + ratio * ratio * self.xx).max(0.0) / (self.x * self.x)
    }
}

/// The error rate and the revenue per unit, if every unit were in one arm.
fn measure_arm(
    log: &Log,
    filter: &EvaluationFilter,
    sessions: &SessionIndex,
    replay: Option<&Replay>,
) -> [RatioMoments; 2] {
    let [mut error_rate, mut revenue] = <[RatioMoments; 2]>::default();
    for last_index in (0..log.rows.len()).filter(|index| sessions.is_last_row(*index)) {
        let mut unit_counts = None::<Counts>;
        for index in sessions.iter_session_rows(last_index).filter(|index| filter.includes(&log.rows[*index])) {
            let counts = unit_counts.get_or_insert_default();
            if replay.is_none_or(|replay| !replay.blocked_rows.contains(index)) {
                *counts += Counts::from_row(&log.rows[index]);
            }
        }
        if let Some(counts) = unit_counts {
            error_rate.add_unit(counts.row_count as f64, counts.error_count as f64);
            revenue.add_unit(1.0, counts.revenue as f64);
        }
    }
    [error_rate, revenue]
}

/// The treatment is the last rule set of `view`. The control is the first, or no rule if there is only one.
pub fn plan_test(
    view: ScenarioView<'_>,
    log: &Log,
    totals: &ScenarioTotals,
    daily_totals: &DailyTotals,
    log_days: f64,
) -> Result<AbTestPlan> {
    let treatment_index = view.rule_sets.len() - 1;
    let control_index = (treatment_index > 0).then_some(0);
    let filter = view.build_evaluation_filter(log)?;
    let sessions = SessionIndex::from_log(log);
    let traffic = totals.traffic.compute_total();
    let benefit_metric = totals.log_summary.get_benefit_metric();
    let metrics = [benefit_metric, Metric::LostRevenueShare];
    let compute_value =
        |index: Option<usize>, metric| index.map_or(Some(0.0), |index| totals.compute_metric(index, metric, None));
    // Both metrics are relative to no rule, so their variances are too.
    let [base_error_rate, base_revenue] = measure_arm(log, &filter, &sessions, None).map(|arm| arm.compute_ratio());
    let mut test_variances = [0.0; 2];
    for index in [control_index, Some(treatment_index)] {
        let replay =
            index.map(|index| Replayer::new(log, &filter).replay_rule_set(&view.rule_sets[index])).transpose()?;
        let [error_rate, revenue] = measure_arm(log, &filter, &sessions, replay.as_ref());
        let benefit_variance = if benefit_metric == Metric::FailedSessionReduction {
            let base_share = traffic.failed_session_count as f64 / traffic.session_count as f64;
            let share = base_share * (1.0 - compute_value(index, benefit_metric).unwrap_or(0.0));
            share * (1.0 - share) / traffic.session_count as f64 / base_share.powi(2)
        } else {
            error_rate.compute_variance() / base_error_rate.powi(2)
        };
        // An arm has half of the units.
        test_variances[0] += 2.0 * benefit_variance;
        test_variances[1] += 2.0 * revenue.compute_variance() / base_revenue.powi(2);
    }
    let effects = metrics
        .map(|metric| Some(compute_value(Some(treatment_index), metric)? - compute_value(control_index, metric)?));
    let [benefit_days, lost_revenue_days] = [0, 1].map(|index| {
        let estimand =
            Estimand { metric: metrics[index], rule_set_index: treatment_index, is_relative: control_index.is_some() };
        compute_days(
            effects[index]?,
            test_variances[index],
            daily_totals.compute_jackknife_variance(estimand),
            log_days,
        )
    });
    let control = control_index.map(|index| view.rule_sets[index].name.clone());
    Ok(AbTestPlan { control, benefit_days, lost_revenue_days, effects })
}

/// Both variances are those of a period of `log_days`.
fn compute_days(effect: f64, test_variance: f64, effect_variance: f64, log_days: f64) -> Option<u32> {
    let detectable_effect =
        SIGNIFICANCE_QUANTILE * test_variance.sqrt() + POWER_QUANTILE * (test_variance + effect_variance).sqrt();
    let required_days = log_days * (detectable_effect / effect).powi(2);
    PLANNED_DAYS.into_iter().find(|days| f64::from(*days) >= required_days)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Detecting 10% against 8% takes 3,211 units in each arm.
    #[test]
    fn days_match_the_sample_size_of_two_proportions() {
        let compute_variance = |error_count: u32| {
            let mut moments = RatioMoments::default();
            (0..100).for_each(|index| moments.add_unit(1.0, f64::from(index < error_count)));
            moments.compute_variance()
        };
        let test_variance = 2.0 * (compute_variance(10) + compute_variance(8));
        assert_eq!(compute_days(0.02, test_variance, 0.0, 1.0), Some(65));
        assert_eq!(compute_days(0.0, test_variance, 0.0, 1.0), None);
    }
}

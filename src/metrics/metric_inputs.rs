//! The formulas of the metrics that are functions of additive totals.

use std::ops::Mul;

use derive_more::Add;
use stopsell_core::units::to_currency_units;

use super::sums::SESSION_SCALE;
use super::{Economics, Impact, Metric, TrafficTotals};
use crate::replay::{BlockingTotals, Counts};

/// The totals of some traffic and of a rule set's impact on it, as floats so that resampling can weight them. Amounts
/// are in currency units.
#[derive(Debug, Clone, Copy, Default, Add)]
pub struct MetricInputs {
    row_count: f64,
    error_count: f64,
    revenue: f64,
    session_count: f64,
    failed_session_count: f64,
    block_count: f64,
    blocked_count: f64,
    blocked_error_count: f64,
    blocked_revenue: f64,
    lost_revenue: f64,
    avoided_failed_sessions: f64,
    stranded_session_count: f64,
    extra_error_cost: f64,
    extra_lost_profit: f64,
}

impl Mul<f64> for MetricInputs {
    type Output = Self;

    #[inline]
    fn mul(self, weight: f64) -> Self {
        Self {
            row_count: self.row_count * weight,
            error_count: self.error_count * weight,
            revenue: self.revenue * weight,
            session_count: self.session_count * weight,
            failed_session_count: self.failed_session_count * weight,
            block_count: self.block_count * weight,
            blocked_count: self.blocked_count * weight,
            blocked_error_count: self.blocked_error_count * weight,
            blocked_revenue: self.blocked_revenue * weight,
            lost_revenue: self.lost_revenue * weight,
            avoided_failed_sessions: self.avoided_failed_sessions * weight,
            stranded_session_count: self.stranded_session_count * weight,
            extra_error_cost: self.extra_error_cost * weight,
            extra_lost_profit: self.extra_lost_profit * weight,
        }
    }
}

impl MetricInputs {
    /// A block does not belong to one group of rows, so the block count is 0 until [`Self::with_block_count`] sets it.
    #[inline]
    pub fn from_impact(traffic: TrafficTotals, impact: Impact) -> Self {
        Self {
            row_count: traffic.counts.row_count as f64,
            error_count: traffic.counts.error_count as f64,
            revenue: to_currency_units(traffic.counts.revenue),
            session_count: traffic.session_count as f64,
            failed_session_count: traffic.failed_session_count as f64,
            block_count: 0.0,
            blocked_count: impact.blocked.row_count as f64,
            blocked_error_count: impact.blocked.error_count as f64,
            blocked_revenue: to_currency_units(impact.blocked.revenue),
            lost_revenue: to_currency_units(impact.lost_revenue.assumed),
            avoided_failed_sessions: impact.avoided_failed_sessions.assumed as f64 / SESSION_SCALE as f64,
            stranded_session_count: impact.stranded_session_count as f64,
            extra_error_cost: to_currency_units(impact.extra_error_cost),
            extra_lost_profit: to_currency_units(impact.extra_lost_profit),
        }
    }

    pub fn with_block_count(self, block_count: u64) -> Self {
        Self { block_count: block_count as f64, ..self }
    }

    /// [`Self::from_counts`], with the block count.
    pub fn from_blocking_totals(traffic: Counts, blocking: BlockingTotals) -> Self {
        Self::from_counts(traffic, blocking.blocked).with_block_count(blocking.blocks)
    }

    /// The inputs for row-by-row scoring, where each blocked row is a customer who leaves.
    #[inline]
    pub fn from_counts(traffic: Counts, blocked: Counts) -> Self {
        Self::from_impact(TrafficTotals::from_row_counts(traffic), Impact::from_blocked_counts(blocked))
    }

    /// `None` if a denominator is 0, if `metric` requires `economics` and there is none, or if `metric` is not
    /// [sum-based](Metric::iter_sum_based).
    #[inline]
    pub fn compute_metric(&self, metric: Metric, economics: Option<&Economics>) -> Option<f64> {
        let Self { row_count, error_count, blocked_count, blocked_error_count, lost_revenue, .. } = *self;
        // Adding 0.0 normalises -0.0.
        let divide = |numerator: f64, denominator: f64| (denominator != 0.0).then(|| numerator / denominator + 0.0);
        let blocked_success_count = blocked_count - blocked_error_count;
        let precision = || divide(blocked_error_count, blocked_count);
        let error_rate = || divide(error_count, row_count);
        let error_rate_after = || divide(error_count - blocked_error_count, row_count - blocked_count);
        let lost_profit = || {
            let Economics { margin, recapture, .. } = economics?;
            Some((lost_revenue * margin + self.extra_lost_profit) * (1.0 - recapture))
        };
        match metric {
            Metric::Blocks => Some(self.block_count),
            Metric::Blocked => Some(blocked_count),
            Metric::BlockedErrors => Some(blocked_error_count),
            Metric::BlockedSuccesses => Some(blocked_success_count),
            Metric::Precision => precision(),
            Metric::Recall => divide(blocked_error_count, error_count),
            Metric::F1 => divide(2.0 * blocked_error_count, blocked_count + error_count),
            Metric::FalseDiscoveryRate => divide(blocked_success_count, blocked_count),
            Metric::LostSuccessShare => divide(blocked_success_count, row_count - error_count),
            Metric::LostRevenue => Some(lost_revenue),
            Metric::LostRevenueShare => divide(lost_revenue, self.revenue),
            Metric::ErrorRateAfter => error_rate_after(),
            Metric::ErrorRateReduction => Some(1.0 - divide(error_rate_after()?, error_rate()?)?),
            Metric::Lift => divide(precision()?, error_rate()?),
            Metric::NetValue => {
                Some(blocked_error_count * economics?.error_cost + self.extra_error_cost - lost_profit()?)
            }
            Metric::BreakEvenErrorCost => divide(lost_profit()?, blocked_error_count),
            Metric::BlockedRevenue => Some(self.blocked_revenue),
            Metric::FailedSessionReduction => divide(self.avoided_failed_sessions, self.failed_session_count),
            Metric::StrandedShare => divide(self.stranded_session_count, self.session_count),
            Metric::FailedSessionRateAfter => {
                divide(self.failed_session_count - self.avoided_failed_sessions, self.session_count)
            }
            Metric::MostProvidersBlocked
            | Metric::MostPairsBlocked
            | Metric::HotelsWithoutProvider
            | Metric::HoursWithoutProvider
            | Metric::LongestHoursWithoutProvider
            | Metric::IncidentsCaught
            | Metric::IncidentsMissed
            | Metric::IncidentRecall
            | Metric::MinutesToBlock
            | Metric::ErrorsBeforeBlock
            | Metric::MinutesHeldAfter
            | Metric::BlocksWithoutIncident => None,
        }
    }

    /// The value of `metric`, minus its value for `baseline` if there is one.
    pub fn compute_difference(
        &self,
        baseline: Option<Self>,
        metric: Metric,
        economics: Option<&Economics>,
    ) -> Option<f64> {
        let baseline_value = baseline.map_or(Some(0.0), |baseline| baseline.compute_metric(metric, economics))?;
        Some(self.compute_metric(metric, economics)? - baseline_value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TRAFFIC: Counts = Counts { row_count: 100, error_count: 25, revenue: 800_000_000 };

    #[test]
    fn metrics_match_hand_computed_values() {
        let blocked = Counts { row_count: 20, error_count: 15, revenue: 50_000_000 };
        let inputs = MetricInputs::from_counts(TRAFFIC, blocked);
        let economics = Economics { error_cost: 2.0, margin: 0.5, recapture: 0.25, currency: None };
        for (metric, expected) in [
            (Metric::Precision, 0.75),
            (Metric::Recall, 0.6),
            (Metric::LostRevenueShare, 0.0625),
            (Metric::ErrorRateReduction, 0.5),
            (Metric::Lift, 3.0),
            (Metric::NetValue, 11.25),
            (Metric::BreakEvenErrorCost, 1.25),
        ] {
            assert_eq!(inputs.compute_metric(metric, Some(&economics)), Some(expected), "{metric:?}");
        }
    }

    #[test]
    fn metric_is_undefined_without_denominator_or_economics() {
        let inputs = MetricInputs::from_counts(TRAFFIC, Counts::default());
        assert_eq!(inputs.compute_metric(Metric::Precision, None), None);
        assert_eq!(inputs.compute_metric(Metric::NetValue, None), None);
        assert_eq!(inputs.compute_metric(Metric::Recall, None), Some(0.0));
    }
}

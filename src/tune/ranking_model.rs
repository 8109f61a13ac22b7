//! Converts the additive totals of blocked rows to the quantities that rank candidates.

use stopsell_core::rule::search::OutcomeCounts;
use stopsell_core::units::to_currency_units;

use crate::counterfactual::customers::FallbackConfig;
use crate::metrics::significance::compute_kl_divergence;
use crate::metrics::sums::{FallbackEstimate, SESSION_SCALE};
use crate::metrics::{Impact, Metric, MetricInputs, TrafficTotals};
use crate::replay::Counts;
use crate::score::log_summary::select_benefit_metric;

/// The benefit and the cost of blocking a row.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RankingModel {
    /// Its error, and its revenue.
    Rows,
    /// Its error, and its net lost revenue. This is for a `fallback` with no `log.session`, unless a
    /// stranded request is an error.
    Fallback,
    /// The failed sessions that it avoids, and its net lost revenue.
    Sessions,
}

impl RankingModel {
    pub fn new(has_sessions: bool, fallback: Option<&FallbackConfig>) -> Self {
        match select_benefit_metric(has_sessions, fallback) {
            Metric::FailedSessionReduction => Self::Sessions,
            _ if fallback.is_some() => Self::Fallback,
            _ => Self::Rows,
        }
    }

    pub fn has_marginal_effects(self) -> bool {
        self != Self::Rows
    }

    /// The metric that a budget objective maximizes.
    pub fn get_benefit_metric(self) -> Metric {
        if self == Self::Sessions { Metric::FailedSessionReduction } else { Metric::ErrorRateReduction }
    }

    #[inline]
    pub fn build_metric_inputs(self, total: OutcomeCounts, blocked: OutcomeCounts) -> MetricInputs {
        if !self.has_marginal_effects() {
            return MetricInputs::from_counts(total.into(), blocked.into());
        }
        let traffic = TrafficTotals {
            counts: total.into(),
            failed_session_count: total.marginal_effect.failed_session_count.into(),
            ..TrafficTotals::default()
        };
        let effect = blocked.marginal_effect;
        let impact = Impact {
            blocked: blocked.into(),
            lost_revenue: FallbackEstimate::from_constant(effect.lost_revenue),
            avoided_failed_sessions: FallbackEstimate::from_constant(effect.avoided_failed_sessions),
            extra_error_cost: effect.extra_error_cost,
            extra_lost_profit: effect.extra_lost_profit,
            ..Impact::default()
        };
        MetricInputs::from_impact(traffic, impact)
    }

    /// The calls that can fail a customer, those that did, and the revenue that blocking them loses.
    pub fn count_customer_outcomes(self, counts: OutcomeCounts) -> Counts {
        let effect = counts.marginal_effect;
        match self {
            Self::Rows => counts.into(),
            Self::Fallback => Counts { revenue: effect.lost_revenue, ..counts.into() },
            Self::Sessions => Counts {
                row_count: effect.decisive_call_count.into(),
                error_count: effect.failed_session_count.into(),
                revenue: effect.lost_revenue,
            },
        }
    }

    /// The avoided failed sessions, or else the errors above the base rate, per unit of lost revenue.
    pub fn compute_efficiency(self, total: OutcomeCounts, blocked: OutcomeCounts) -> f64 {
        let benefit = match self {
            Self::Sessions => blocked.marginal_effect.avoided_failed_sessions as f64 / SESSION_SCALE as f64,
            Self::Rows | Self::Fallback => blocked.compute_excess_errors(total.error_rate().unwrap_or(0.0)),
        };
        benefit / to_currency_units(self.count_customer_outcomes(blocked).revenue).max(f64::MIN_POSITIVE)
    }

    /// `-ln` of the Chernoff bound on the probability that calls drawn at random from `total` fail as many customers as
    /// `blocked`. A rule never sees the outcome of a call before it decides, so if errors are independent, its blocked
    /// calls are such a draw.
    pub fn compute_neg_log_p_value(self, total: OutcomeCounts, blocked: OutcomeCounts) -> f64 {
        let [total, blocked] = [total, blocked].map(|counts| self.count_customer_outcomes(counts));
        match (blocked.error_rate(), total.error_rate()) {
            (Some(rate), Some(base_rate)) if rate > base_rate => {
                blocked.row_count as f64 * compute_kl_divergence(rate, base_rate)
            }
            _ => 0.0,
        }
    }
}

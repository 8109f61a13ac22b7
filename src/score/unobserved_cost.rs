//! Estimates the cost of a rule set that the log does not show.
//!
//! Blocking a quote loses the booking that would have followed, but the quote itself is unscored or has no revenue.
//! Blocking a booking appears to cost nothing if its amount is missing. Gates and the ranking use the worst case.

use stopsell_log::checks::evidence::TOLERANCE;

use super::log_summary::{LogSummary, is_zero_revenue_common};
use crate::metrics::{Impact, TrafficTotals};
use crate::replay::Counts;

/// Two blocked shares can differ by up to this factor by chance.
const MIN_SHARE_RATIO: f64 = 1.5;

/// A rule set blocks a much larger share of some successes than of the scored sales.
pub struct UnobservedCost {
    /// The share of `population` that the rule set blocks.
    pub blocked_share: f64,
    /// A noun phrase for those successes.
    pub population: &'static str,
    /// The impact if the rule set lost `blocked_share` of the sales.
    pub worst_case_impact: Impact,
}

impl UnobservedCost {
    /// `None` if the shares are similar, or sessions link nearly every quote to its booking.
    pub fn from_impact(impact: Impact, traffic: TrafficTotals, log_summary: &LogSummary) -> Option<Self> {
        let unlinked_share = log_summary.compute_unlinked_share();
        if unlinked_share <= TOLERANCE {
            return None;
        }
        let success_count = (traffic.counts.row_count - traffic.counts.error_count) as f64;
        let blocked_success_count = impact.blocked.row_count - impact.blocked.error_count;
        let success_share = blocked_success_count as f64 / success_count;
        let revenue_share = impact.blocked.revenue as f64 / traffic.counts.revenue as f64;
        // Even if few amounts are missing in the whole log, the blocks may be concentrated on those rows.
        let has_many_zero_amounts = log_summary.has_many_zero_revenue_successes()
            || is_zero_revenue_common(impact.missing_revenue_count, blocked_success_count);
        let add_blocked_shares = |extra_success_share: f64, extra_revenue_share: f64| {
            let row_count = (unlinked_share * extra_success_share * success_count).round() as u64;
            let revenue = (unlinked_share * extra_revenue_share * traffic.counts.revenue as f64) as i128;
            let mut worst_case = impact;
            worst_case += Impact::from_blocked_counts(Counts { error_count: 0, row_count, revenue });
            worst_case
        };
        match impact.unscored.compute_success_share(traffic.unscored) {
            Some(unscored_share) if unscored_share > MIN_SHARE_RATIO * success_share => Some(Self {
                blocked_share: unscored_share,
                population: "the successes outside `score_only`",
                worst_case_impact: add_blocked_shares(unscored_share - success_share, unscored_share - success_share),
            }),
            _ if has_many_zero_amounts && success_share > MIN_SHARE_RATIO * revenue_share => Some(Self {
                blocked_share: success_share,
                population: "the successes, many of which have no revenue",
                worst_case_impact: add_blocked_shares(0.0, success_share - revenue_share),
            }),
            _ => None,
        }
    }
}

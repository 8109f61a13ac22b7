//! The list of metrics, with the name, unit and data source of each.

use stopsell_core::format::{
    UNDEFINED_TEXT, add_sign_prefix, format_amount, format_decimal, format_percent, format_percentage_points,
};
use strum::{IntoStaticStr, VariantArray};

use super::Economics;

/// A measure of the effect of one rule set.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum Metric {
    /// The number of blocks started.
    Blocks,
    /// The number of blocked transactions.
    Blocked,
    /// The number of blocked transactions that would have failed.
    BlockedErrors,
    /// The number of blocked transactions that would have succeeded.
    BlockedSuccesses,
    /// Blocked errors divided by blocked transactions.
    Precision,
    /// Blocked errors divided by all errors.
    Recall,
    /// The harmonic mean of precision and recall.
    F1,
    /// Blocked successes divided by blocked transactions.
    FalseDiscoveryRate,
    /// Blocked successes divided by all successes.
    LostSuccessShare,
    /// The revenue without the rule set minus the revenue with it. It can be negative.
    LostRevenue,
    /// Lost revenue divided by the revenue of all successes.
    LostRevenueShare,
    /// The error rate of the transactions that are not blocked.
    ErrorRateAfter,
    /// The relative reduction in the error rate. Random blocking scores 0.
    ErrorRateReduction,
    /// Precision divided by the error rate. Random blocking scores 1.
    Lift,
    /// The cost of the avoided errors minus the lost profit. It requires [`Economics`].
    NetValue,
    /// The error cost at which the net value is 0. It requires [`Economics`].
    BreakEvenErrorCost,
    /// The revenue of the blocked successes.
    BlockedRevenue,
    /// The relative reduction in the number of sessions with an error.
    FailedSessionReduction,
    /// Displaced sessions with no unblocked provider, divided by all sessions.
    StrandedShare,
    /// The sessions that fail with the rule set, divided by all sessions. At a gateway, these are the failed requests.
    FailedSessionRateAfter,
    /// The maximum number of providers that are blocked at the same time.
    MostProvidersBlocked,
    /// The maximum number of provider-hotel pairs that are blocked at the same time.
    MostPairsBlocked,
    /// The number of hotels that have no unblocked provider at some time.
    HotelsWithoutProvider,
    /// The hours with no unblocked provider, summed over hotels.
    HoursWithoutProvider,
    /// The longest interval in which one hotel has no unblocked provider, in hours.
    LongestHoursWithoutProvider,
    /// The number of incidents with at least one blocked error.
    IncidentsCaught,
    /// The number of incidents with no blocked error.
    IncidentsMissed,
    /// Blocked errors in incidents divided by all errors in incidents.
    IncidentRecall,
    /// The median time from the first error of a caught incident to its first block, in minutes.
    MinutesToBlock,
    /// The median number of errors of a caught incident before its first block.
    ErrorsBeforeBlock,
    /// The median over-block time: from the last error of a caught incident to the end of its last block, in minutes.
    MinutesHeldAfter,
    /// The number of blocks that overlap no incident of the blocked key.
    BlocksWithoutIncident,
}

/// Determines how a metric's value is formatted and parsed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MetricUnit {
    Count,
    Share,
    Money,
    Ratio,
}

impl Metric {
    /// Every metric, in the order of the outputs.
    pub const ALL: &[Self] = Self::VARIANTS;

    /// The metric's name in JSON, CSV and gates.
    pub fn key(self) -> &'static str {
        self.into()
    }

    pub(crate) fn unit(self) -> MetricUnit {
        match self {
            Self::Precision
            | Self::Recall
            | Self::F1
            | Self::FalseDiscoveryRate
            | Self::LostSuccessShare
            | Self::LostRevenueShare
            | Self::ErrorRateAfter
            | Self::ErrorRateReduction
            | Self::FailedSessionReduction
            | Self::StrandedShare
            | Self::FailedSessionRateAfter
            | Self::IncidentRecall => MetricUnit::Share,
            Self::LostRevenue | Self::NetValue | Self::BreakEvenErrorCost | Self::BlockedRevenue => MetricUnit::Money,
            Self::Lift => MetricUnit::Ratio,
            Self::Blocks
            | Self::Blocked
            | Self::BlockedErrors
            | Self::BlockedSuccesses
            | Self::MostProvidersBlocked
            | Self::MostPairsBlocked
            | Self::HotelsWithoutProvider
            | Self::HoursWithoutProvider
            | Self::LongestHoursWithoutProvider
            | Self::IncidentsCaught
            | Self::IncidentsMissed
            | Self::MinutesToBlock
            | Self::ErrorsBeforeBlock
            | Self::MinutesHeldAfter
            | Self::BlocksWithoutIncident => MetricUnit::Count,
        }
    }

    pub(crate) fn needs_economics(self) -> bool {
        matches!(self, Self::NetValue | Self::BreakEvenErrorCost)
    }

    /// Whether the metric worsens with every additional blocked success.
    pub(crate) fn is_cost(self) -> bool {
        matches!(
            self,
            Self::BlockedSuccesses
                | Self::BlockedRevenue
                | Self::LostSuccessShare
                | Self::LostRevenue
                | Self::LostRevenueShare
                | Self::NetValue
                | Self::BreakEvenErrorCost
        )
    }

    /// Whether the metric is computed from block intervals, by `CoverageMetrics::get_metric`.
    pub(crate) fn is_coverage_metric(self) -> bool {
        matches!(self, Self::MostProvidersBlocked | Self::MostPairsBlocked) || self.is_hotel_metric()
    }

    /// Whether the metric is computed from incidents, by `IncidentResponses::get_metric`.
    pub(crate) fn is_incident_metric(self) -> bool {
        (Self::IncidentsCaught..=Self::BlocksWithoutIncident).contains(&self)
    }

    fn is_hotel_metric(self) -> bool {
        matches!(self, Self::HotelsWithoutProvider | Self::HoursWithoutProvider | Self::LongestHoursWithoutProvider)
    }

    /// Whether the metric depends on which providers sell each hotel.
    pub(crate) fn needs_availability(self) -> bool {
        self.is_hotel_metric() || self == Self::StrandedShare
    }

    /// The metrics that [`MetricInputs`](super::MetricInputs) computes.
    pub(crate) fn iter_sum_based() -> impl Iterator<Item = Self> + Clone {
        Self::ALL.iter().copied().filter(|metric| !metric.is_coverage_metric() && !metric.is_incident_metric())
    }

    /// The sum-based metrics that tables list: those that require `economics` are omitted without it.
    pub(crate) fn iter_displayed(economics: Option<&Economics>) -> impl Iterator<Item = Self> + Clone {
        Self::iter_sum_based().filter(move |metric| economics.is_some() || !metric.needs_economics())
    }

    pub(crate) fn format_value(self, value: Option<f64>) -> String {
        value.map_or(UNDEFINED_TEXT.to_owned(), |value| match self.unit() {
            MetricUnit::Count | MetricUnit::Money => format_amount(value),
            MetricUnit::Share => format_percent(value),
            MetricUnit::Ratio => format_decimal(value, 2),
        })
    }

    /// Formats a signed difference. A difference of shares is in percentage points.
    pub(crate) fn format_change(self, change: f64) -> String {
        if self.unit() == MetricUnit::Share {
            format_percentage_points(change) + " points"
        } else {
            add_sign_prefix(self.format_value(Some(change)))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_snake_case_variant_names() {
        let keys = [Metric::F1, Metric::BreakEvenErrorCost, Metric::MinutesHeldAfter].map(Metric::key);
        assert_eq!(keys, ["f1", "break_even_error_cost", "minutes_held_after"]);
    }
}

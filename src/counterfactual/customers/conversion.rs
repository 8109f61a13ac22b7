//! Estimates the completion rate and failure rate of a journey that moves to each provider.
//!
//! The demand of some journeys is the revenue that they would earn if nothing failed:
//! `revenue + failed purchase value + purchase attempt rate × unknown intent value`, with the mean price for a journey
//! that has no price. A provider's completion rate is the share of its demand that becomes revenue:
//!
//! `revenue(undisplaced) / (demand(undisplaced) + demand(stranded) + (1 − accept) × demand(rerouted))`
//!
//! The rerouted customers who accept are assumed to complete at this same rate, so they cancel out of the ratio.

use foldhash::HashMap;
use stopsell_core::units::Fraction;

use super::journey::{JourneySummary, MAX_FUNNEL_DEPTH, PurchaseIntent};
use super::session_statistics::{
    ByDepth, ByEntry, FunnelCounts, JourneyTotals, PriceTotal, ProviderJourneyTotals, SessionStatistics,
};
use crate::metrics::stable_hash::StableHash;
use crate::metrics::sums::FallbackEstimate;

#[derive(Debug, Clone, Copy, Default)]
pub struct JourneyRates {
    /// The share of demand that becomes revenue.
    pub completion_rate: FallbackEstimate<f64>,
    /// The probability of a visible error.
    pub failure_rate: f64,
}

/// The parameters of the session forecast for one rule set. The arrays are indexed like [`ByEntry`].
pub struct ConversionModel {
    pub accept_rate: FallbackEstimate<f64>,
    /// By funnel depth: the probability of a purchase attempt, had the next quote succeeded.
    attempt_rates: [[f64; MAX_FUNNEL_DEPTH]; 2],
    mean_price: f64,
    /// Pooled over all providers. They apply to a provider that has no journeys.
    overall_rates: [JourneyRates; 2],
    rates_by_provider: HashMap<StableHash, [JourneyRates; 2]>,
}

impl ConversionModel {
    /// With no `accept_rate`, every displaced customer leaves.
    pub fn new(statistics: &SessionStatistics, accept_rate: Option<Fraction>) -> Self {
        let mut pooled = ByEntry::<ProviderJourneyTotals>::default();
        statistics.by_provider.values().for_each(|totals| pooled += *totals);
        let sum_pooled =
            |term: fn(&JourneyTotals) -> f64| pooled.0.iter().map(|totals| term(&totals.undisplaced)).sum();
        let mean_price =
            divide(sum_pooled(|totals| totals.revenue as f64), sum_pooled(|totals| totals.purchased_count as f64));
        let to_estimate =
            |rate: Fraction| FallbackEstimate { assumed: rate.to_f64(), if_none_accept: 0.0, if_all_accept: 1.0 };
        let mut model = Self {
            accept_rate: accept_rate.map(to_estimate).unwrap_or_default(),
            attempt_rates: statistics.funnels.0.each_ref().map(estimate_attempt_rates),
            mean_price: mean_price.unwrap_or(0.0),
            overall_rates: [JourneyRates { completion_rate: FallbackEstimate::from_constant(1.0), failure_rate: 0.0 };
                2],
            rates_by_provider: HashMap::default(),
        };
        model.overall_rates = model.estimate_rates(&pooled);
        model.rates_by_provider =
            statistics.by_provider.iter().map(|(provider, totals)| (*provider, model.estimate_rates(totals))).collect();
        model
    }

    /// A rate with no denominator is taken from `overall_rates`.
    fn estimate_rates(&self, totals: &ByEntry<ProviderJourneyTotals>) -> [JourneyRates; 2] {
        std::array::from_fn(|entry| {
            let ProviderJourneyTotals { undisplaced, rerouted, stranded } = &totals.0[entry];
            let estimate_demand = |totals: &JourneyTotals| {
                let unknown_intents = totals.unknown_intents.0.iter().zip(self.attempt_rates[entry]);
                let unknown_value: f64 = unknown_intents.map(|(prices, rate)| rate * self.impute_prices(*prices)).sum();
                totals.revenue as f64 + self.impute_prices(totals.failed_purchases) + unknown_value
            };
            let estimate_completion_rate = |accept_rate: f64, default_rate: f64| {
                let demand = estimate_demand(undisplaced)
                    + estimate_demand(stranded)
                    + (1.0 - accept_rate) * estimate_demand(rerouted);
                divide(undisplaced.revenue as f64, demand).map_or(default_rate, |rate| rate.clamp(0.0, 1.0))
            };
            let default_rates = self.overall_rates[entry];
            JourneyRates {
                completion_rate: self.accept_rate.zip_with(default_rates.completion_rate, estimate_completion_rate),
                failure_rate: divide(undisplaced.failed_count as f64, undisplaced.journey_count as f64)
                    .unwrap_or(default_rates.failure_rate),
            }
        })
    }

    fn impute_prices(&self, prices: PriceTotal) -> f64 {
        prices.sum as f64 + prices.unpriced_count as f64 * self.mean_price
    }

    /// `has_offer` says whether the provider has already answered the journey's search.
    pub fn get_provider_rates(&self, provider: StableHash, has_offer: bool) -> JourneyRates {
        self.rates_by_provider.get(&provider).unwrap_or(&self.overall_rates)[usize::from(has_offer)]
    }

    /// The demand of a journey that did not become revenue in the log.
    pub fn estimate_unmet_demand(&self, summary: &JourneySummary<'_>) -> f64 {
        match summary.intent {
            PurchaseIntent::PurchaseFailed(price) => self.impute_prices(PriceTotal::from_price(price)),
            PurchaseIntent::Unknown(price) => {
                let attempt_rate = self.attempt_rates[usize::from(summary.has_parallel_search)][summary.funnel_depth];
                attempt_rate * self.impute_prices(PriceTotal::from_price(price))
            }
            PurchaseIntent::Purchased(_) | PurchaseIntent::NoPurchase => 0.0,
        }
    }
}

fn divide(numerator: f64, denominator: f64) -> Option<f64> {
    (denominator > 0.0).then(|| numerator / denominator)
}

/// For each depth, the purchase attempt rate of the journeys that went deeper.
///
/// This is the Kaplan–Meier estimate, computed from the deepest level up: a censored journey attempts at the rate of
/// the deeper ones. Where none went deeper, it attempts at the rate of the others at its own depth.
fn estimate_attempt_rates(funnel: &ByDepth<FunnelCounts>) -> [f64; MAX_FUNNEL_DEPTH] {
    let mut rates = [0.0; MAX_FUNNEL_DEPTH];
    // The journeys deeper than the current depth, and their expected attempts.
    let mut deeper_count = 0.0;
    let mut deeper_attempt_count = 0.0;
    for (depth, counts) in funnel.0.iter().enumerate().rev() {
        let [attempted, censored, left] =
            [counts.attempted_count, counts.censored_count, counts.left_count].map(|count| count as f64);
        let same_depth_rate = divide(attempted, attempted + left).filter(|_| depth > 0);
        rates[depth] = divide(deeper_attempt_count, deeper_count).or(same_depth_rate).unwrap_or(0.0);
        deeper_count += attempted + censored + left;
        deeper_attempt_count += attempted + censored * rates[depth];
    }
    rates
}

#[cfg(test)]
mod tests {
    use super::super::session_statistics::Elementwise;
    use super::*;

    #[test]
    fn censored_journeys_attempt_at_the_rate_of_deeper_ones() {
        // Of 100 searches with an offer, 60 leave and 10 fail at prebook. Half of the other 30 attempt to book.
        let mut funnel = ByDepth::<FunnelCounts>::default();
        funnel.0[1] = FunnelCounts { attempted_count: 0, censored_count: 10, left_count: 60 };
        funnel.0[2] = FunnelCounts { attempted_count: 15, censored_count: 0, left_count: 15 };
        assert_eq!(estimate_attempt_rates(&funnel)[..2], [0.2, 0.5]);
    }

    #[test]
    fn completion_rate_is_revenue_over_demand() {
        // The mean price is 100 and the purchase attempt rate is 0.5, so the demand is 300 + 100 + 0.5 × 200 = 500.
        let mut undisplaced = JourneyTotals {
            journey_count: 10,
            failed_count: 2,
            purchased_count: 3,
            revenue: 300,
            failed_purchases: PriceTotal::from_price(0),
            ..JourneyTotals::default()
        };
        undisplaced.unknown_intents.0[0] = PriceTotal::from_price(200);
        let rerouted = JourneyTotals { revenue: 200, ..JourneyTotals::default() };
        let totals = ProviderJourneyTotals { undisplaced, rerouted, stranded: JourneyTotals::default() };
        let mut statistics = SessionStatistics::default();
        statistics.by_provider.insert(1, Elementwise([totals, ProviderJourneyTotals::default()]));
        statistics.funnels.0[0].0[1] = FunnelCounts { attempted_count: 4, censored_count: 0, left_count: 4 };
        let rates = ConversionModel::new(&statistics, Some(Fraction::percent(50))).get_provider_rates(1, false);
        assert_eq!((rates.completion_rate.assumed, rates.completion_rate.if_all_accept), (0.5, 0.6));
        assert_eq!(rates.failure_rate, 0.2);
    }
}

//! Additive totals of journeys, from which the [conversion model](super::conversion) is estimated.

use std::collections::BTreeMap;
use std::ops::{AddAssign, SubAssign};

use derive_more::{AddAssign, SubAssign};
use serde::{Deserialize, Serialize};

use super::journey::{JourneySummary, MAX_FUNNEL_DEPTH, PurchaseIntent};
use crate::metrics::stable_hash::StableHash;
use crate::metrics::sums::add_elementwise;

/// An array that is added element by element.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(bound(serialize = "[T; N]: Serialize", deserialize = "[T; N]: Deserialize<'de>"))]
pub struct Elementwise<T, const N: usize>(pub [T; N]);

impl<T: Default, const N: usize> Default for Elementwise<T, N> {
    fn default() -> Self {
        Self(std::array::from_fn(|_| T::default()))
    }
}

impl<T: AddAssign, const N: usize> AddAssign for Elementwise<T, N> {
    fn add_assign(&mut self, other: Self) {
        add_elementwise(&mut self.0, other.0);
    }
}

impl<T: SubAssign, const N: usize> SubAssign for Elementwise<T, N> {
    fn sub_assign(&mut self, other: Self) {
        self.0.iter_mut().zip(other.0).for_each(|(left, right)| *left -= right);
    }
}

/// Indexed by [`JourneySummary::funnel_depth`].
pub type ByDepth<T> = Elementwise<T, MAX_FUNNEL_DEPTH>;
/// Indexed by [`JourneySummary::has_parallel_search`]. A journey that starts from an offer has one risky call fewer,
/// and its customer has already clicked.
pub type ByEntry<T> = Elementwise<T, 2>;

/// The prices of some journeys that bought nothing.
#[derive(Debug, Clone, Copy, Default, PartialEq, AddAssign, SubAssign, Serialize, Deserialize)]
pub struct PriceTotal {
    pub sum: i128,
    /// The number of journeys whose price the log does not give.
    pub unpriced_count: i64,
}

impl PriceTotal {
    #[inline]
    pub fn from_price(price: i64) -> Self {
        Self { sum: price.into(), unpriced_count: (price == 0).into() }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, AddAssign, SubAssign, Serialize, Deserialize)]
pub struct JourneyTotals {
    pub journey_count: i64,
    pub failed_count: i64,
    pub purchased_count: i64,
    pub revenue: i128,
    pub failed_purchases: PriceTotal,
    pub unknown_intents: ByDepth<PriceTotal>,
}

impl JourneyTotals {
    #[inline]
    pub fn add_journey(&mut self, summary: &JourneySummary<'_>) {
        self.add_journey_start(summary.first_error_step.is_some());
        match summary.intent {
            PurchaseIntent::Purchased(revenue) => {
                self.purchased_count += 1;
                self.revenue += revenue;
            }
            PurchaseIntent::PurchaseFailed(price) => self.failed_purchases += PriceTotal::from_price(price),
            PurchaseIntent::Unknown(price) => {
                self.unknown_intents.0[summary.funnel_depth] += PriceTotal::from_price(price);
            }
            PurchaseIntent::NoPurchase => {}
        }
    }

    /// Counts a journey without its purchase, which a block has made counterfactual.
    #[inline]
    pub fn add_journey_start(&mut self, has_failed: bool) {
        self.journey_count += 1;
        self.failed_count += i64::from(has_failed);
    }
}

/// The journeys whose first choice is one provider, and is not blocked.
#[derive(Debug, Clone, Copy, Default, PartialEq, AddAssign, Serialize, Deserialize)]
pub struct ProviderJourneyTotals {
    /// Those that are never displaced, and the starts of the others.
    pub undisplaced: JourneyTotals,
    /// Those that are displaced later, and have another provider. A customer who moves here runs that risk too.
    pub rerouted: JourneyTotals,
    /// Those that are displaced later, and have none.
    pub stranded: JourneyTotals,
}

/// How the journeys that reached one funnel depth, and no more, ended.
#[derive(Debug, Clone, Copy, Default, PartialEq, AddAssign, Serialize, Deserialize)]
pub struct FunnelCounts {
    pub attempted_count: i64,
    /// The next quote failed, so whether they would have attempted a purchase is right-censored.
    pub censored_count: i64,
    pub left_count: i64,
}

impl FunnelCounts {
    #[inline]
    pub fn add_journey(&mut self, summary: &JourneySummary<'_>) {
        match summary.intent {
            _ if summary.has_purchase_attempt => self.attempted_count += 1,
            PurchaseIntent::Unknown(_) => self.censored_count += 1,
            _ => self.left_count += 1,
        }
    }
}

/// The totals for one rule set. They are additive over shards.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct SessionStatistics {
    pub(super) by_provider: BTreeMap<StableHash, ByEntry<ProviderJourneyTotals>>,
    /// Of all journeys as logged, since blocks do not change what customers intend.
    pub(super) funnels: ByEntry<ByDepth<FunnelCounts>>,
}

impl SessionStatistics {
    pub fn merge(&mut self, other: Self) {
        self.funnels += other.funnels;
        for (provider, totals) in other.by_provider {
            *self.by_provider.entry(provider).or_default() += totals;
        }
    }
}

//! Estimates `fallback.accept` from failed search calls, which are a natural experiment: each removes one offer.
//!
//! Searches are stratified by hotel and set of providers. In a stratum, the *control* searches are those that every
//! provider answered, and the *treated* ones have both an error and an offer. A *click* is a call that acts on an
//! offer. If `c` is the control click rate and `c_p` the part of it that goes to provider `p`, a search in which `p`
//! failed has the click rate `c − (1 − accept) × c_p`. Summing over the treated searches gives the method-of-moments
//! estimate
//!
//! `1 − accept = Σ (c − clicked) / Σ Σ_failed c_p`

use std::collections::BTreeMap;

use derive_more::AddAssign;
use foldhash::HashMap;
use serde::{Deserialize, Serialize, Serializer};
use stopsell_core::units::Fraction;

use super::journey::Step;
use crate::metrics::stable_hash::StableHash;

/// The 97.5th percentile of the standard normal distribution.
const Z_95: f64 = 1.96;
/// An estimate whose 95% interval extends further than this on either side says too little to be used.
const MAX_MARGIN_OF_ERROR: f64 = 0.2;

/// The share of displaced customers who continue with another provider, if one is unblocked.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct AcceptEstimate {
    pub percent: u32,
    /// The 95% confidence interval, as shares.
    pub interval: [f64; 2],
}

impl AcceptEstimate {
    pub fn to_fraction(self) -> Fraction {
        Fraction::percent(self.percent)
    }
}

#[derive(Debug, Clone, Copy, Default, AddAssign, Serialize, Deserialize)]
struct StratumCounts {
    control_count: u32,
    control_click_count: u32,
    treated_count: u32,
    treated_click_count: u32,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
struct ProviderCounts {
    stratum: StableHash,
    control_click_count: u32,
    failure_count: u32,
}

/// The sufficient statistics of the estimate. They are additive over shards.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct AcceptanceCounts {
    #[serde(serialize_with = "serialize_sorted")]
    strata: HashMap<StableHash, StratumCounts>,
    /// By a hash of the stratum and the provider.
    #[serde(serialize_with = "serialize_sorted")]
    providers: HashMap<StableHash, ProviderCounts>,
}

/// A round of shards is identified by a hash of the serialized state, so the order must be deterministic.
fn serialize_sorted<S: Serializer>(
    map: &HashMap<StableHash, impl Serialize>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    BTreeMap::from_iter(map).serialize(serializer)
}

impl AcceptanceCounts {
    /// Counts `step` if it is a search of several providers that has an offer. The hashes are indexed by label code.
    #[inline]
    pub(super) fn add_step(&mut self, step: &Step<'_>, provider_hashes: &[StableHash], hotel_hashes: &[StableHash]) {
        let Step { search, next_search, .. } = *step;
        if search.get_sole_provider().is_some() || search.iter_offers().all(|offer| offer.is_purchase) {
            return;
        }
        // The call's own hotel: a search with none gets a journey's hotel only if it is clicked.
        let hotel_hash = hotel_hashes.get(search.0[0].hotel_code as usize).copied().unwrap_or_default();
        let stratum = search
            .0
            .iter()
            .fold(hotel_hash, |sum, call| sum.wrapping_add(provider_hashes[call.provider_code as usize]));
        let click = next_search.and_then(|next| search.find_offer(next.get_sole_provider()?));
        let mut count_provider = |provider_code: u32, control_click_count: u32, failure_count: u32| {
            let key = stratum ^ provider_hashes[provider_code as usize].rotate_left(32);
            add_provider_counts(
                &mut self.providers,
                key,
                ProviderCounts { stratum, control_click_count, failure_count },
            );
        };
        let counts = self.strata.entry(stratum).or_default();
        if search.0.iter().any(|call| call.is_error) {
            counts.treated_count += 1;
            counts.treated_click_count += u32::from(click.is_some());
            for call in search.0.iter().filter(|call| search.find_offer(call.provider_code).is_none()) {
                count_provider(call.provider_code, 0, 1);
            }
        } else {
            counts.control_count += 1;
            counts.control_click_count += u32::from(click.is_some());
            click.inspect(|offer| count_provider(offer.provider_code, 1, 0));
        }
    }

    pub fn merge(&mut self, other: Self) {
        other.strata.into_iter().for_each(|(stratum, counts)| *self.strata.entry(stratum).or_default() += counts);
        other.providers.into_iter().for_each(|(key, counts)| add_provider_counts(&mut self.providers, key, counts));
    }

    /// `None` if the log has too few searches to estimate from.
    pub fn estimate_accept_rate(&self) -> Option<AcceptEstimate> {
        let strata = || self.strata.values().filter(|counts| counts.control_count > 0 && counts.treated_count > 0);
        let sum_strata = |term: fn(&StratumCounts) -> f64| sum_exactly(strata().map(term));
        let lost_click_count = sum_strata(|counts| {
            f64::from(counts.treated_count) * f64::from(counts.control_click_count) / f64::from(counts.control_count)
                - f64::from(counts.treated_click_count)
        });
        let displaced_click_count = sum_exactly(self.providers.values().map(|counts| {
            let control_count = self.strata[&counts.stratum].control_count.max(1);
            f64::from(counts.failure_count) * f64::from(counts.control_click_count) / f64::from(control_count)
        }));

        // The binomial variance of the numerator, at the pooled click rates. Laplace smoothing keeps it above 0 where
        // every search is clicked.
        let compute_variance = |click_count: f64, search_count: f64| {
            let rate = (click_count + 1.0) / (search_count + 2.0);
            rate * (1.0 - rate)
        };
        let treated_count = sum_strata(|counts| counts.treated_count.into());
        let treated_variance = compute_variance(sum_strata(|counts| counts.treated_click_count.into()), treated_count);
        let control_variance = compute_variance(
            sum_strata(|counts| counts.control_click_count.into()),
            sum_strata(|counts| counts.control_count.into()),
        );
        let control_weight =
            sum_strata(|counts| f64::from(counts.treated_count).powi(2) / f64::from(counts.control_count));
        let variance = treated_count * treated_variance + control_weight * control_variance;

        let margin = Z_95 * variance.sqrt() / displaced_click_count;
        let accept_rate = (1.0 - lost_click_count / displaced_click_count).clamp(0.0, 1.0);
        let to_percent = |share: f64| (share.clamp(0.0, 1.0) * 100.0).round();
        (margin <= MAX_MARGIN_OF_ERROR).then(|| AcceptEstimate {
            percent: to_percent(accept_rate) as u32,
            interval: [accept_rate - margin, accept_rate + margin].map(|bound| to_percent(bound) / 100.0),
        })
    }
}

#[inline]
fn add_provider_counts(providers: &mut HashMap<StableHash, ProviderCounts>, key: StableHash, addend: ProviderCounts) {
    let counts = providers.entry(key).or_default();
    counts.stratum = addend.stratum;
    counts.control_click_count += addend.control_click_count;
    counts.failure_count += addend.failure_count;
}

/// Sums in fixed point, so that the result does not depend on the iteration order of a hash map.
fn sum_exactly(terms: impl Iterator<Item = f64>) -> f64 {
    const SCALE: f64 = 1e6;
    terms.map(|term| (term * SCALE).round() as i128).sum::<i128>() as f64 / SCALE
}

#[cfg(test)]
mod tests {
    use super::super::journey::Journey;
    use super::super::session::tests::parse_calls;
    use super::*;

    /// `a` gets 40% of the control searches and `b` 10%. Without `a`, `b` gets 40%, so 30 of those 40 points accept it.
    fn estimate(scale: usize) -> Option<AcceptEstimate> {
        let journeys = [("0:a 0:b 9:a", 4), ("0:a 0:b 9:b", 1), ("0:a 0:b", 5), ("0:a! 0:b 9:b", 4), ("0:a! 0:b", 6)];
        let provider_hashes = Vec::from_iter(0..128);
        let mut counts = AcceptanceCounts::default();
        for (text, count) in journeys {
            let calls = parse_calls(text, None);
            let step = Journey(&calls).iter_steps().next().unwrap();
            (0..count * scale).for_each(|_| counts.add_step(&step, &provider_hashes, &[]));
        }
        counts.estimate_accept_rate()
    }

    #[test]
    fn accept_rate_is_the_share_of_displaced_clicks_that_move() {
        // The margin is 1.96 × √(1,000 × (0.24 + 0.25)) / 400 = 0.108.
        assert_eq!(estimate(100), Some(AcceptEstimate { percent: 75, interval: [0.64, 0.86] }));
    }

    #[test]
    fn few_searches_give_no_estimate() {
        assert_eq!(estimate(10), None);
        assert_eq!(estimate(0), None);
    }
}

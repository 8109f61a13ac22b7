//! Finds the providers that a displaced journey can move to, and its completion and failure rates there.

use derive_more::{Add, Sub, Sum};
use foldhash::HashMap;
use stopsell_core::units::Time;

use super::SessionModel;
use super::conversion::{ConversionModel, JourneyRates};
use super::displacement::Displacement;
use super::journey::Search;
use super::session::Call;
use crate::counterfactual::availability::{
    AvailabilityQuery, AvailabilityWindow, AvailableTotals, BlockIndex, PartialKeyResolver,
};
use crate::metrics::stable_hash::{LabelHashes, StableHash};
use crate::metrics::sums::FallbackEstimate;

/// The unblocked purchase attempts of one provider, for one hotel and timestamp.
struct ProviderOutcomes {
    provider: StableHash,
    row_count: u64,
    error_count: u64,
}

/// Holds buffers that are reused from one journey to the next.
pub struct AlternativeFinder<'a> {
    pub model: &'a SessionModel<'a>,
    label_hashes: &'a LabelHashes<'a>,
    pub conversion_model: &'a ConversionModel,
    /// The rule set's blocks. With `None`, no other provider is blocked.
    blocks: Option<(&'a BlockIndex, &'a PartialKeyResolver<'a>)>,
    partial_keys: Vec<StableHash>,
    available_rates: AvailableTotals<'a, WeightedRates>,
    /// The timestamp of the rows in `outcomes_by_hotel`. Only a log with no sessions uses this cache.
    cached_time: Option<Time>,
    outcomes_by_hotel: HashMap<StableHash, Vec<ProviderOutcomes>>,
}

impl<'a> AlternativeFinder<'a> {
    pub fn new(
        model: &'a SessionModel<'a>,
        label_hashes: &'a LabelHashes<'a>,
        conversion_model: &'a ConversionModel,
        blocks: Option<(&'a BlockIndex, &'a PartialKeyResolver<'a>)>,
    ) -> Self {
        Self {
            model,
            label_hashes,
            conversion_model,
            blocks,
            partial_keys: Vec::new(),
            available_rates: AvailableTotals::new(blocks.map(|(block_index, _)| block_index)),
            cached_time: None,
            outcomes_by_hotel: HashMap::default(),
        }
    }

    /// The rates of a customer who accepts another provider. The completion rate includes the change in price. `None`
    /// if no other provider is available.
    pub fn predict_rates(
        &mut self,
        displacement: &Displacement<'_>,
        is_blocked: &impl Fn(usize) -> bool,
    ) -> Option<JourneyRates> {
        let Displacement { blocked_call, step, .. } = *displacement;
        self.partial_keys.clear();
        if let Some((_, key_resolver)) = self.blocks {
            self.partial_keys.extend(key_resolver.iter_partial_keys(self.get_profile(blocked_call.row_index)));
        }
        if let Some(source) = step.source {
            return self.predict_from_offers(displacement, source, is_blocked);
        }
        let hotel = self.hash_match_columns(blocked_call.row_index)?;
        let observed_rates = (!self.model.log.has_sessions())
            .then(|| self.predict_from_simultaneous_rows(blocked_call, hotel, is_blocked));
        observed_rates.flatten().or_else(|| self.predict_from_availability(displacement, hotel))
    }

    fn get_profile(&self, row_index: usize) -> u32 {
        self.model.log.rows[row_index].profile()
    }

    fn get_provider_hash(&self, row_index: usize) -> StableHash {
        self.label_hashes.get_provider_hash(self.get_profile(row_index))
    }

    /// The hash of a row's `fallback.same` columns. `None` if one is empty.
    fn hash_match_columns(&self, row_index: usize) -> Option<StableHash> {
        self.label_hashes.hash_key(self.get_profile(row_index), &self.model.match_labels)
    }

    /// Whether the rule set would block the displaced call at `provider`.
    fn is_provider_blocked(&self, provider: StableHash, time: Time) -> bool {
        self.blocks.is_some_and(|(block_index, _)| block_index.is_blocked(&self.partial_keys, provider, time))
    }

    /// After a search of several providers, the alternatives are its other offers. A customer who had the cheapest one
    /// takes the next cheapest. Any other customer does not choose by price, and takes each with equal probability.
    fn predict_from_offers(
        &self,
        displacement: &Displacement<'_>,
        source: Search<'_>,
        is_blocked: &impl Fn(usize) -> bool,
    ) -> Option<JourneyRates> {
        let blocked_call = displacement.blocked_call;
        let chosen_offer = source.find_offer(blocked_call.provider_code);
        let chosen_price = chosen_offer.map_or(0, |offer| offer.amount);
        let is_available = |offer: &&Call| {
            let is_same_product =
                |chosen: &Call| self.hash_match_columns(chosen.row_index) == self.hash_match_columns(offer.row_index);
            // At the search itself, the replay has decided the offer's own row.
            let is_blocked_later = !displacement.is_at_search
                && self.is_provider_blocked(self.get_provider_hash(offer.row_index), blocked_call.time);
            offer.provider_code != blocked_call.provider_code
                && !is_blocked(offer.row_index)
                && !is_blocked_later
                && chosen_offer.is_none_or(is_same_product)
                && !displacement
                    .iter_earlier_errors()
                    .any(|error| error.provider_code == offer.provider_code && error.sequence > offer.sequence)
        };
        let offers = source.iter_offers().filter(is_available);
        let min_price = offers.clone().map(|offer| offer.amount).min()?;
        let is_price_driven = 0 < chosen_price && chosen_price <= min_price;
        let weigh_offer = |offer: &Call| {
            let rates = self.conversion_model.get_provider_rates(self.get_provider_hash(offer.row_index), true);
            let is_priced = chosen_price > 0 && offer.amount > 0;
            let price_ratio = if is_priced { offer.amount as f64 / chosen_price as f64 } else { 1.0 };
            WeightedRates::new(
                JourneyRates { completion_rate: rates.completion_rate.map(|rate| rate * price_ratio), ..rates },
                1,
            )
        };
        offers
            .filter(|offer| !is_price_driven || offer.amount == min_price)
            .map(weigh_offer)
            .sum::<WeightedRates>()
            .compute_mean()
    }

    /// The providers that sell `hotel`, are unblocked, and have not failed in this journey, each weighted by its row
    /// count for the hotel.
    fn predict_from_availability(
        &mut self,
        displacement: &Displacement<'_>,
        hotel: StableHash,
    ) -> Option<JourneyRates> {
        let Call { row_index, time, .. } = *displacement.blocked_call;
        let failed_rows = displacement.iter_earlier_errors().map(|error| error.row_index);
        let mut excluded_providers =
            Vec::from_iter(failed_rows.chain([row_index]).map(|index| self.get_provider_hash(index)));
        excluded_providers.sort_unstable();
        excluded_providers.dedup();
        let windows = self.model.availability.get_windows(hotel);
        let query = AvailabilityQuery { hotel, windows, partial_keys: &self.partial_keys, time };
        let weigh_rates = |window: &AvailabilityWindow| {
            WeightedRates::new(self.conversion_model.get_provider_rates(window.provider, false), window.row_count)
        };
        self.available_rates.compute_sum(query, &excluded_providers, weigh_rates).compute_mean()
    }

    /// For a log with no sessions: the rates of the other providers' rows with the same hotel and timestamp. `None` if
    /// there are no such rows.
    fn predict_from_simultaneous_rows(
        &mut self,
        blocked_call: &Call,
        hotel: StableHash,
        is_blocked: &impl Fn(usize) -> bool,
    ) -> Option<JourneyRates> {
        if self.cached_time.replace(blocked_call.time) != Some(blocked_call.time) {
            // With no blocks, `is_blocked` differs for each call, so it must not affect the cache.
            let has_blocks = self.blocks.is_some();
            self.cache_simultaneous_rows(blocked_call.row_index, |index| has_blocks && is_blocked(index));
        }
        let blocked_provider = self.get_provider_hash(blocked_call.row_index);
        let mut row_count = 0;
        let mut error_count = 0;
        for outcomes in self.outcomes_by_hotel.get(&hotel)? {
            if outcomes.provider != blocked_provider {
                row_count += outcomes.row_count;
                error_count += outcomes.error_count;
            }
        }
        (row_count > 0).then(|| {
            let failure_rate = error_count as f64 / row_count as f64;
            JourneyRates { completion_rate: FallbackEstimate::from_constant(1.0 - failure_rate), failure_rate }
        })
    }

    /// Fills `outcomes_by_hotel` from the rows with the timestamp of `row_index`.
    fn cache_simultaneous_rows(&mut self, row_index: usize, is_blocked: impl Fn(usize) -> bool) {
        let rows = &self.model.log.rows;
        let time = rows[row_index].time;
        let first_index = row_index - rows[..row_index].iter().rev().take_while(|row| row.time == time).count();
        self.outcomes_by_hotel.clear();
        for (index, row) in (first_index..).zip(&rows[first_index..]).take_while(|(_, row)| row.time == time) {
            let is_evidence = !is_blocked(index) && self.model.is_purchase_by_profile[row.profile() as usize];
            let Some(hotel) = self.hash_match_columns(index).filter(|_| is_evidence) else { continue };
            let provider = self.get_provider_hash(index);
            let error_count = u64::from(row.is_error());
            let providers = self.outcomes_by_hotel.entry(hotel).or_default();
            match providers.iter_mut().find(|outcomes| outcomes.provider == provider) {
                Some(outcomes) => {
                    outcomes.row_count += 1;
                    outcomes.error_count += error_count;
                }
                None => providers.push(ProviderOutcomes { provider, row_count: 1, error_count }),
            }
        }
    }
}

/// A sum of weighted [`JourneyRates`] in fixed point, so that a term can be added and removed exactly, in any order.
#[derive(Clone, Copy, Default, Add, Sub, Sum)]
struct WeightedRates {
    weight: i128,
    assumed_completion: i128,
    completion_if_none_accept: i128,
    completion_if_all_accept: i128,
    failure: i128,
}

impl WeightedRates {
    const SCALE: f64 = (1_u64 << 48) as f64;

    fn new(JourneyRates { completion_rate, failure_rate }: JourneyRates, weight: u64) -> Self {
        let weigh_rate = |rate: f64| (rate * Self::SCALE).round() as i128 * i128::from(weight);
        Self {
            weight: weight.into(),
            assumed_completion: weigh_rate(completion_rate.assumed),
            completion_if_none_accept: weigh_rate(completion_rate.if_none_accept),
            completion_if_all_accept: weigh_rate(completion_rate.if_all_accept),
            failure: weigh_rate(failure_rate),
        }
    }

    /// `None` if the sum has no term.
    fn compute_mean(self) -> Option<JourneyRates> {
        let to_rate = |sum: i128| sum as f64 / self.weight as f64 / Self::SCALE;
        (self.weight > 0).then(|| JourneyRates {
            completion_rate: FallbackEstimate {
                assumed: to_rate(self.assumed_completion),
                if_none_accept: to_rate(self.completion_if_none_accept),
                if_all_accept: to_rate(self.completion_if_all_accept),
            },
            failure_rate: to_rate(self.failure),
        })
    }
}

//! Simulates a session that searches every provider of a hotel at once, and may then prebook and book one offer.

use rand::RngExt;
use stopsell_core::units::{MILLISECOND, SECOND, Span, Time};

use super::sessions::{SessionBehavior, sample_next_call_time};
use super::{Generator, MarketSimulator, SEARCH_STAGE, SimulatedTransaction, sample_log_normal};

/// The share of customers who prebook if the cheapest provider answers their search.
const PREBOOK_RATE: f64 = 0.4;
const MAX_SEARCHES_PER_SESSION: usize = 3;
const MAX_CHECKOUT_CALLS_PER_SESSION: usize = 8;
/// The calls of one search start within this many milliseconds.
const MAX_START_OFFSET_MS: Span = 40;
/// Each of a hotel's providers is typically more expensive than the previous one by this share.
const MARKUP_PER_RANK: f64 = 0.02;
/// The standard deviation of the logarithm of one provider's price, given the stay.
const PRICE_SIGMA: f64 = 0.03;

#[derive(Clone, Copy)]
struct Offer {
    provider: usize,
    amount_cents: i64,
}

impl MarketSimulator {
    /// Appends the calls of one session.
    ///
    /// Prices and the intent to prebook are drawn independently of failures. So if the cheapest provider fails and
    /// another answers, exactly `behavior.accept` of the prebook calls remain: the true `fallback.accept`.
    pub(super) fn generate_parallel_session(
        &self,
        session: u64,
        mut time: Time,
        behavior: SessionBehavior,
        rng: &mut Generator,
        transactions: &mut Vec<SimulatedTransaction>,
    ) {
        let hotel_index = self.sample_hotel(rng);
        let all_offers = self.sample_offers(hotel_index, rng);
        let mut offers = Vec::with_capacity(all_offers.len());
        for _ in 0..MAX_SEARCHES_PER_SESSION {
            let mut max_latency_ms = 0;
            for offer in &all_offers {
                let start_time = time + rng.random_range(0..MAX_START_OFFSET_MS) * MILLISECOND;
                let call = self.simulate_call(start_time, hotel_index, offer.provider, SEARCH_STAGE, rng);
                let is_answered = call.status == "ok";
                let amount_cents = if is_answered { offer.amount_cents } else { 0 };
                transactions.push(SimulatedTransaction { session, amount_cents, ..call });
                offers.extend(is_answered.then_some(*offer));
                max_latency_ms = max_latency_ms.max(call.latency_ms);
            }
            let median_delay = if offers.is_empty() { 10 * SECOND } else { 45 * SECOND };
            time = sample_next_call_time(time, MAX_START_OFFSET_MS + max_latency_ms, median_delay, rng);
            if !offers.is_empty() || !rng.random_bool(behavior.retry.to_f64()) {
                break;
            }
        }
        let Some(cheapest_offer) = offers.first() else { return };
        let accept_rate =
            if cheapest_offer.provider == all_offers[0].provider { 1.0 } else { behavior.accept.to_f64() };
        if !rng.random_bool(PREBOOK_RATE * accept_rate) {
            return;
        }

        let will_book = rng.random_bool(behavior.book.to_f64());
        let mut stage = "prebook";
        for _ in 0..MAX_CHECKOUT_CALLS_PER_SESSION {
            let Offer { provider, amount_cents } = offers[0];
            let call = self.simulate_call(time, hotel_index, provider, stage, rng);
            transactions.push(SimulatedTransaction { session, amount_cents, ..call });
            let median_delay = match call.status {
                "ok" if stage == "prebook" && will_book => {
                    stage = "book";
                    90 * SECOND
                }
                "ok" | "card_declined" => return,
                _ if rng.random_bool(behavior.retry.to_f64()) => 10 * SECOND,
                _ if offers.len() > 1 && rng.random_bool(behavior.switch.to_f64()) => {
                    offers.remove(0);
                    stage = "prebook";
                    20 * SECOND
                }
                _ => return,
            };
            time = sample_next_call_time(time, call.latency_ms, median_delay, rng);
        }
    }

    /// What each of the hotel's providers would offer for one stay, in ascending order of price.
    fn sample_offers(&self, hotel_index: usize, rng: &mut Generator) -> Vec<Offer> {
        let hotel = &self.hotels[hotel_index];
        let base_price_cents = sample_log_normal(100.0 * hotel.median_price, 0.5, rng);
        let mut offers: Vec<Offer> = Vec::with_capacity(hotel.providers.len());
        for &provider in &hotel.providers {
            if offers.iter().all(|offer| offer.provider != provider) {
                let median_cents = base_price_cents * (1.0 + MARKUP_PER_RANK * offers.len() as f64);
                offers.push(Offer { provider, amount_cents: sample_log_normal(median_cents, PRICE_SIGMA, rng) as i64 });
            }
        }
        offers.sort_by_key(|offer| offer.amount_cents);
        offers
    }
}

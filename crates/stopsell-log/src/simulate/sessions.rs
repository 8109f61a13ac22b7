//! Simulates customer sessions. A customer requests a quote from one provider, and may book. After an error, the
//! customer retries, switches to the hotel's next provider, or leaves.

use std::ops::Range;

use rand::RngExt;
use stopsell_core::units::{Fraction, MILLISECOND, SECOND, Span, Time};

use super::{Generator, MarketSimulator, SimulatedTransaction, sample_log_normal};

const MAX_CALLS_PER_SESSION: usize = 8;

/// The behavior of simulated customers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SessionBehavior {
    /// Whether a session searches every provider of its hotel at once, and may then prebook and book the cheapest
    /// offer. Otherwise, it requests a quote from one provider at a time.
    pub parallel: bool,
    /// With `parallel`, the share who continue with another offer if the cheapest provider fails their search.
    pub accept: Fraction,
    /// The share who book after a successful quote or prebook call.
    pub book: Fraction,
    /// The share who retry the same provider after an error.
    pub retry: Fraction,
    /// The share of the rest who switch to the hotel's next provider, if it has one.
    pub switch: Fraction,
}

impl Default for SessionBehavior {
    fn default() -> Self {
        Self {
            parallel: false,
            accept: Fraction::percent(80),
            book: Fraction::percent(30),
            retry: Fraction::percent(30),
            switch: Fraction::percent(50),
        }
    }
}

impl MarketSimulator {
    /// The transactions at `row_range`, in time order. The last session is truncated to fit.
    pub(super) fn generate_sessions(
        &self,
        row_range: Range<u64>,
        behavior: SessionBehavior,
        rng: &mut Generator,
    ) -> Vec<SimulatedTransaction> {
        let row_count = (row_range.end - row_range.start) as usize;
        let mut transactions = Vec::with_capacity(row_count + MAX_CALLS_PER_SESSION);
        while transactions.len() < row_count {
            // The 1-based number of the session's first row is a unique id.
            let session = row_range.start + transactions.len() as u64 + 1;
            let row_offset = rng.random_range(row_range.start as f64..row_range.end as f64);
            let time = self.compute_time_at_quantile(row_offset / self.config.rows as f64);
            if behavior.parallel {
                self.generate_parallel_session(session, time, behavior, rng, &mut transactions);
            } else {
                self.generate_sequential_session(session, time, behavior, rng, &mut transactions);
            }
        }
        transactions.truncate(row_count);
        transactions.sort_by_key(|transaction| transaction.time);
        transactions
    }

    fn generate_sequential_session(
        &self,
        session: u64,
        mut time: Time,
        behavior: SessionBehavior,
        rng: &mut Generator,
        transactions: &mut Vec<SimulatedTransaction>,
    ) {
        let hotel_index = self.sample_hotel(rng);
        let mut remaining_providers = vec![self.sample_provider(hotel_index, rng)];
        for provider in &self.hotels[hotel_index].providers {
            remaining_providers.extend((!remaining_providers.contains(provider)).then_some(*provider));
        }
        let amount_cents = sample_log_normal(100.0 * self.hotels[hotel_index].median_price, 0.5, rng) as i64;
        let will_book = rng.random_bool(behavior.book.to_f64());
        let mut stage = "quote";
        for _ in 0..MAX_CALLS_PER_SESSION {
            let call = self.simulate_call(time, hotel_index, remaining_providers[0], stage, rng);
            transactions.push(SimulatedTransaction { session, amount_cents, ..call });
            let median_delay = match call.status {
                "ok" if stage == "quote" && will_book => {
                    stage = "book";
                    90 * SECOND
                }
                "ok" | "card_declined" => return,
                _ if rng.random_bool(behavior.retry.to_f64()) => 10 * SECOND,
                _ if remaining_providers.len() > 1 && rng.random_bool(behavior.switch.to_f64()) => {
                    remaining_providers.remove(0);
                    stage = "quote";
                    20 * SECOND
                }
                _ => return,
            };
            time = sample_next_call_time(time, call.latency_ms, median_delay, rng);
        }
    }
}

/// When a customer acts on the response to a call that started at `time`.
pub(super) fn sample_next_call_time(time: Time, latency_ms: i64, median_delay: Span, rng: &mut Generator) -> Time {
    time + (latency_ms + sample_log_normal((median_delay / MILLISECOND) as f64, 0.5, rng) as Span) * MILLISECOND
}

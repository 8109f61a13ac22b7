//! Generates a seeded, synthetic hotel log.
//!
//! The market (each hotel's providers and price, and each provider's error rate) depends only on its size. The seed
//! determines the traffic and the incidents, so two seeds give two different periods of the same business.

mod parallel_search;
mod sessions;

use std::ops::Range;

use rand::rngs::Xoshiro256PlusPlus as Generator;
use rand::{RngExt, SeedableRng};
use rand_distr::weighted::WeightedAliasIndex;
use rand_distr::{Distribution, Exp1, StandardNormal};
use stopsell_core::config::codes::INVALID_SETTING;
use stopsell_core::error::{Result, bail};
use stopsell_core::format::format_count;
use stopsell_core::units::{DAY, MILLISECOND, MINUTE, Span, Time};

pub use self::sessions::SessionBehavior;

/// 2026-01-01T00:00:00Z
const START_TIME: Time = 20_454 * DAY;
const COUNTRIES: [&str; 8] = ["US", "ES", "FR", "GB", "DE", "IT", "JP", "MX"];
const SEARCH_STAGE: &str = "search";
/// With parallel search, the share of a pair's incidents that are stale inventory.
const STALE_INVENTORY_SHARE: f64 = 0.5;

/// The size of a simulated log, and its seed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Simulation {
    /// The same seed always gives the same log.
    pub seed: u64,
    /// The number of transactions.
    pub rows: u64,
    /// The duration in days, from 1 January 2026.
    pub days: u64,
    /// The number of providers. A few carry most of the traffic.
    pub providers: u64,
    /// The number of hotels.
    pub hotels: u64,
    /// The maximum number of providers that sell one hotel.
    pub offers: u64,
    /// If set, rows are the calls of customer sessions. Otherwise, rows are independent.
    pub sessions: Option<SessionBehavior>,
}

impl Default for Simulation {
    fn default() -> Self {
        Self { seed: 1, rows: 1_000_000, days: 90, providers: 20, hotels: 5_000, offers: 3, sessions: None }
    }
}

impl Simulation {
    /// Checks that every size is within its limits.
    #[doc(hidden)]
    pub fn validate(&self) -> Result<()> {
        let limits = [
            ("rows", self.rows, 2_000_000_000),
            ("days", self.days, 3_660),
            ("providers", self.providers, 10_000),
            ("hotels", self.hotels, 5_000_000),
            ("offers", self.offers, 20),
        ];
        for (name, value, max_value) in limits {
            if !(1..=max_value).contains(&value) {
                bail!(
                    INVALID_SETTING,
                    "`{name}` must be from 1 to {}, got {}",
                    format_count(max_value),
                    format_count(value)
                );
            }
        }
        Ok(())
    }
}

#[derive(Clone, Copy)]
pub(crate) struct SimulatedTransaction {
    /// 0 in a log without sessions.
    pub session: u64,
    pub time: Time,
    pub provider: usize,
    pub hotel: usize,
    pub country: &'static str,
    pub stage: &'static str,
    pub status: &'static str,
    pub amount_cents: i64,
    pub latency_ms: i64,
}

pub(crate) struct MarketSimulator {
    pub config: Simulation,
    hotel_distribution: WeightedAliasIndex<f64>,
    hotels: Vec<SimulatedHotel>,
    background_error_rates: Vec<f64>,
    outages_by_provider: Vec<Vec<SimulatedIncident>>,
}

struct SimulatedHotel {
    median_price: f64,
    country: &'static str,
    /// In descending order of traffic. A provider may occur twice.
    providers: Vec<usize>,
    pair_incidents: Vec<PairIncident>,
}

/// An incident of one provider at one hotel.
struct PairIncident {
    provider: usize,
    /// Stale inventory passes a search and fails at checkout. Otherwise, the mapping is broken at every stage.
    is_stale_inventory: bool,
    incident: SimulatedIncident,
}

struct SimulatedIncident {
    period: Range<Time>,
    error_rate: f64,
}

/// `sigma` is the standard deviation of the logarithm. `libm` gives the same bits on every platform.
fn sample_log_normal(median: f64, sigma: f64, rng: &mut Generator) -> f64 {
    median * libm::exp(sigma * rng.sample::<f64, _>(StandardNormal))
}

fn build_zipf_distribution(item_count: u64, exponent: f64) -> WeightedAliasIndex<f64> {
    let weights = (1..=item_count.max(1)).map(|rank| libm::pow(rank as f64, -exponent)).collect();
    WeightedAliasIndex::new(weights).expect("the weights are positive and there is at least one")
}

fn generate_incidents(
    end_time: Time,
    mean_interval: Span,
    median_duration: Span,
    error_rates: Range<f64>,
    rng: &mut Generator,
) -> Vec<SimulatedIncident> {
    // A Poisson process that starts before the log, so that incidents may already be in progress at its start.
    let mut start_time = START_TIME - 20 * median_duration;
    std::iter::from_fn(|| {
        start_time += (mean_interval as f64 * rng.sample::<f64, _>(Exp1)) as Span;
        let duration = sample_log_normal(median_duration as f64, 1.0, rng) as Span;
        (start_time < end_time).then(|| SimulatedIncident {
            period: start_time..start_time + duration,
            error_rate: rng.random_range(error_rates.clone()),
        })
    })
    .collect()
}

impl MarketSimulator {
    pub fn new(config: &Simulation) -> Self {
        let market_rng = &mut Generator::seed_from_u64(0);
        let rng = &mut Generator::seed_from_u64(!config.seed);
        let end_time = START_TIME + config.days as Span * DAY;
        let provider_distribution = build_zipf_distribution(config.providers, 1.0);
        let is_parallel = config.sessions.is_some_and(|behavior| behavior.parallel);
        let generate_hotel = |_| {
            let providers: Vec<usize> = (0..config.offers).map(|_| provider_distribution.sample(market_rng)).collect();
            let incidents = generate_incidents(end_time, 40 * DAY, 18 * 60 * MINUTE, 0.6..1.0, rng);
            let assign_provider = |incident| PairIncident {
                provider: providers[rng.random_range(0..providers.len())],
                is_stale_inventory: is_parallel && rng.random_bool(STALE_INVENTORY_SHARE),
                incident,
            };
            let pair_incidents = incidents.into_iter().map(assign_provider).collect();
            let country = COUNTRIES[market_rng.random_range(0..COUNTRIES.len())];
            SimulatedHotel {
                median_price: sample_log_normal(240.0, 0.5, market_rng),
                country,
                providers,
                pair_incidents,
            }
        };
        Self {
            config: config.clone(),
            hotel_distribution: build_zipf_distribution(config.hotels, 0.8),
            hotels: (0..config.hotels).map(generate_hotel).collect(),
            background_error_rates: (0..config.providers).map(|_| sample_log_normal(0.012, 0.5, market_rng)).collect(),
            outages_by_provider: (0..config.providers)
                .map(|_| generate_incidents(end_time, 8 * DAY, 35 * MINUTE, 0.3..1.0, rng))
                .collect(),
        }
    }

    /// The transactions at `row_range`, in time order.
    pub fn generate_transactions(&self, row_range: Range<u64>) -> Vec<SimulatedTransaction> {
        let mut rng = Generator::seed_from_u64(self.config.seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ row_range.start);
        if let Some(behavior) = self.config.sessions {
            return self.generate_sessions(row_range, behavior, &mut rng);
        }
        let mut row_offsets: Vec<f64> =
            row_range.clone().map(|_| rng.random_range(row_range.start as f64..row_range.end as f64)).collect();
        row_offsets.sort_unstable_by(f64::total_cmp);
        row_offsets
            .into_iter()
            .map(|row_offset| {
                self.generate_independent_transaction(
                    self.compute_time_at_quantile(row_offset / self.config.rows as f64),
                    &mut rng,
                )
            })
            .collect()
    }

    /// The time by which `quantile` of the traffic has occurred. A sine term gives the traffic a daily cycle.
    fn compute_time_at_quantile(&self, quantile: f64) -> Time {
        let uniform_days = quantile * self.config.days as f64;
        let days = uniform_days + 0.55 * libm::sin(std::f64::consts::TAU * uniform_days) / std::f64::consts::TAU;
        START_TIME + (days * (DAY / MILLISECOND) as f64) as Span * MILLISECOND
    }

    fn sample_hotel(&self, rng: &mut Generator) -> usize {
        self.hotel_distribution.sample(rng)
    }

    /// Weights decrease linearly: 3, 2 and 1 for three providers.
    fn sample_provider(&self, hotel_index: usize, rng: &mut Generator) -> usize {
        let providers = &self.hotels[hotel_index].providers;
        let mut weighted_providers = (1..=providers.len())
            .rev()
            .zip(providers)
            .flat_map(|(weight, provider)| std::iter::repeat_n(*provider, weight));
        weighted_providers.nth(rng.random_range(0..providers.len() * (providers.len() + 1) / 2)).unwrap_or_default()
    }

    /// A transaction outside any session.
    fn generate_independent_transaction(&self, time: Time, rng: &mut Generator) -> SimulatedTransaction {
        let hotel_index = self.sample_hotel(rng);
        let provider = self.sample_provider(hotel_index, rng);
        let stage = if rng.random_bool(0.3) { "book" } else { "quote" };
        self.simulate_call(time, hotel_index, provider, stage, rng)
    }

    /// Draws the status, latency and amount of one call.
    fn simulate_call(
        &self,
        time: Time,
        hotel_index: usize,
        provider: usize,
        stage: &'static str,
        rng: &mut Generator,
    ) -> SimulatedTransaction {
        let hotel = &self.hotels[hotel_index];
        let mut causes_error =
            |incident: &SimulatedIncident| incident.period.contains(&time) && rng.random_bool(incident.error_rate);
        let status = if self.outages_by_provider[provider].iter().any(&mut causes_error) {
            "timeout"
        } else if let Some(pair) = hotel.pair_incidents.iter().find(|pair| {
            pair.provider == provider
                && !(pair.is_stale_inventory && stage == SEARCH_STAGE)
                && causes_error(&pair.incident)
        }) {
            if pair.is_stale_inventory { "sold_out" } else { "mapping_error" }
        } else if rng.random_bool(self.background_error_rates[provider].min(1.0)) {
            "sold_out"
        } else if stage == "book" && rng.random_bool(0.03) {
            "card_declined"
        } else {
            "ok"
        };
        let latency_ms = sample_log_normal(2_000.0, 0.6, rng) as i64 + if status == "timeout" { 20_000 } else { 0 };
        let amount_cents = sample_log_normal(100.0 * hotel.median_price, 0.5, rng) as i64;
        SimulatedTransaction {
            session: 0,
            time,
            provider,
            hotel: hotel_index,
            country: hotel.country,
            stage,
            status,
            amount_cents,
            latency_ms,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn seed_determines_sorted_times_within_the_period() {
        let generate_times = |seed| {
            let simulation = Simulation { seed, rows: 500, days: 2, hotels: 10, ..Simulation::default() };
            Vec::from_iter(MarketSimulator::new(&simulation).generate_transactions(0..500).iter().map(|row| row.time))
        };
        let times = generate_times(1);
        assert!(times.is_sorted() && times[0] >= START_TIME && times[499] <= START_TIME + 2 * DAY);
        assert_eq!(times, generate_times(1));
        assert_ne!(times, generate_times(2));
    }
}

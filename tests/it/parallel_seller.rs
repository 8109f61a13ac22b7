//! A simulated seller that queries every provider of a hotel in parallel. Rerunning its customers behind a rule set
//! gives the ground truth for forecasts.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::fmt::Write;
use std::ops::Range;

use rand::rngs::Xoshiro256PlusPlus as Generator;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use stopsell::rule::RuleSet;
use stopsell::units::{DAY, HOUR, SECOND, Span, Time};
use stopsell::{Decision, Live};

use crate::support::{START_SECONDS, format_timestamp};

const PROVIDER_COUNT: usize = 5;
const HOTEL_COUNT: usize = 60;
const DAY_COUNT: i64 = 30;
const CUSTOMER_COUNT: usize = 60_000;

#[derive(Clone, Copy)]
pub struct SellerConfig {
    pub seed: u64,
    /// The share of customers who take another offer if their preferred one is absent.
    pub accept_rate: f64,
    /// Whether the preferred offer is the cheapest. Otherwise prices are unrelated to preference.
    pub prefers_cheapest: bool,
    /// The share of customers who first search for another hotel, and pass over all its offers.
    pub browse_rate: f64,
    /// The time between the logged starts of the calls of one search.
    pub call_spacing: Span,
}

struct Customer {
    arrival_time: Time,
    browsed_hotel: Option<usize>,
    hotel: usize,
    /// Providers and their prices, in order of preference.
    offers: Vec<(usize, f64)>,
    will_prebook: bool,
    will_book: bool,
    will_accept_another: bool,
}

struct Incident {
    provider: usize,
    /// `None` for an outage of the provider. An incident at one hotel is stale inventory, which only checkout reveals.
    hotel: Option<usize>,
    interval: Range<Time>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Browse,
    Search,
    Prebook,
    Book,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Step {
    time: Time,
    customer_index: usize,
    step_index: u64,
    stage: Stage,
    /// The indices into [`Customer::offers`] that are still open to the customer.
    offer_indices: Vec<usize>,
}

pub struct ParallelSeller {
    config: SellerConfig,
    customers: Vec<Customer>,
    incidents: Vec<Incident>,
}

#[derive(Default)]
pub struct SellerOutput {
    pub csv: String,
    /// The same log with a `decision` column, and with a row for each blocked call.
    pub csv_with_decisions: String,
    pub revenue: f64,
    pub failed_customers: BTreeSet<usize>,
}

fn list_providers(hotel: usize) -> impl Iterator<Item = usize> {
    (0..1 + hotel % 4).map(move |index| (hotel + 2 * index) % PROVIDER_COUNT)
}

impl ParallelSeller {
    pub fn new(config: SellerConfig) -> Self {
        let rng = &mut Generator::seed_from_u64(config.seed);
        let generate_incident = |index: usize| {
            let start = rng.random_range(0..DAY_COUNT * DAY);
            let hotel = rng.random_range(0..HOTEL_COUNT);
            let is_outage = index.is_multiple_of(3);
            let duration = rng.random_range(HOUR..if is_outage { 5 * HOUR } else { 40 * HOUR });
            Incident {
                provider: hotel % PROVIDER_COUNT,
                hotel: (!is_outage).then_some(hotel),
                interval: start..start + duration,
            }
        };
        let incidents = (0..100).map(generate_incident).collect();
        let generate_customer = |_| {
            let hotel = rng.random_range(0..HOTEL_COUNT);
            let mut providers = Vec::from_iter(list_providers(hotel));
            providers.shuffle(rng);
            let base_price = rng.random_range(50.0..500.0);
            let mut prices = Vec::from_iter((0..providers.len()).map(|rank| base_price * (1.0 + 0.03 * rank as f64)));
            if !config.prefers_cheapest {
                prices.shuffle(rng);
            }
            Customer {
                arrival_time: rng.random_range(0..DAY_COUNT * DAY),
                browsed_hotel: rng.random_bool(config.browse_rate).then_some((hotel + 1) % HOTEL_COUNT),
                hotel,
                offers: providers.into_iter().zip(prices).collect(),
                will_prebook: rng.random_bool(0.7),
                will_book: rng.random_bool(0.7),
                will_accept_another: rng.random_bool(config.accept_rate),
            }
        };
        Self { config, customers: (0..CUSTOMER_COUNT).map(generate_customer).collect(), incidents }
    }

    /// Simulates every customer with the rule file `rules` enforced.
    pub fn run_with_rules(&self, rules: &str) -> SellerOutput {
        let mut live = Live::new(&RuleSet::parse(rules, "live").unwrap());
        let csv = "time,visit,search,stage,provider,hotel,status,price\n".to_owned();
        let csv_with_decisions = csv.replace('\n', ",decision\n");
        let mut output = SellerOutput { csv, csv_with_decisions, ..SellerOutput::default() };
        let schedule_arrival = |(customer_index, customer): (usize, &Customer)| {
            let stage = if customer.browsed_hotel.is_some() { Stage::Browse } else { Stage::Search };
            let offer_indices = (0..customer.offers.len()).collect();
            Reverse(Step { time: customer.arrival_time, customer_index, step_index: 0, stage, offer_indices })
        };
        let mut steps: BinaryHeap<_> = self.customers.iter().enumerate().map(schedule_arrival).collect();
        while let Some(Reverse(step)) = steps.pop() {
            steps.extend(self.execute_step(step, &mut live, &mut output).map(Reverse));
        }
        output
    }

    /// Returns the customer's next step, if there is one.
    fn execute_step(&self, mut step: Step, live: &mut Live, output: &mut SellerOutput) -> Option<Step> {
        let customer = &self.customers[step.customer_index];
        let stage = match step.stage {
            Stage::Browse => {
                let hotel = customer.browsed_hotel?;
                self.execute_search(
                    &step,
                    hotel,
                    list_providers(hotel).map(|provider| (provider, 100.0)),
                    live,
                    output,
                );
                Stage::Search
            }
            Stage::Search => {
                step.offer_indices =
                    self.execute_search(&step, customer.hotel, customer.offers.iter().copied(), live, output);
                let is_satisfied = *step.offer_indices.first()? == 0 || customer.will_accept_another;
                (is_satisfied && customer.will_prebook).then_some(Stage::Prebook)?
            }
            Stage::Prebook | Stage::Book => {
                let offer = customer.offers[*step.offer_indices.first()?];
                match self.execute_call(&step, 0, customer.hotel, offer, live, output) {
                    Some(true) if step.stage == Stage::Book => {
                        output.revenue += offer.1;
                        return None;
                    }
                    Some(true) => customer.will_book.then_some(Stage::Book)?,
                    // After an error, every second customer moves on to the next offer.
                    Some(false) => {
                        output.failed_customers.insert(step.customer_index);
                        step.offer_indices.remove(0);
                        step.customer_index.is_multiple_of(2).then_some(Stage::Prebook)?
                    }
                    None => {
                        step.offer_indices.remove(0);
                        customer.will_accept_another.then_some(Stage::Prebook)?
                    }
                }
            }
        };
        Some(Step { time: step.time + 60 * SECOND, step_index: step.step_index + 1, stage, ..step })
    }

    /// Returns the indices of the offers that were unblocked and successful.
    fn execute_search(
        &self,
        step: &Step,
        hotel: usize,
        offers: impl Iterator<Item = (usize, f64)>,
        live: &mut Live,
        output: &mut SellerOutput,
    ) -> Vec<usize> {
        let execute_call = |(index, offer)| self.execute_call(step, index, hotel, offer, live, output);
        let results: Vec<Option<bool>> = offers.enumerate().map(execute_call).collect();
        if results.contains(&Some(false)) && !results.contains(&Some(true)) {
            output.failed_customers.insert(step.customer_index);
        }
        (0..results.len()).filter(|index| results[*index] == Some(true)).collect()
    }

    /// Returns whether the call succeeded, or `None` if it was blocked.
    fn execute_call(
        &self,
        step: &Step,
        call_index: usize,
        hotel: usize,
        (provider, price): (usize, f64),
        live: &mut Live,
        output: &mut SellerOutput,
    ) -> Option<bool> {
        let now = START_SECONDS * SECOND + step.time;
        let time = format_timestamp(now + call_index as Span * self.config.call_spacing);
        let (visit, provider_name, hotel_name) =
            (format!("v{}", step.customer_index), format!("P{provider}"), format!("H{hotel}"));
        // As in many real logs, checkout calls carry the id of their search.
        let search = format!("{}-{hotel}", step.customer_index);
        let stage = ["search", "search", "prebook", "book"][step.stage as usize];
        let call = format!("{time},{visit},{search},{stage},{provider_name},{hotel_name}");
        let Some(permit) =
            live.attempt(now, &[("provider", &provider_name), ("hotel", &hotel_name), ("session", &visit)])
        else {
            writeln!(output.csv_with_decisions, "{call},,,{}", Decision::Blocked.as_log_value()).unwrap();
            return None;
        };
        let decision = permit.decision().as_log_value();
        let is_checkout = step.stage > Stage::Search;
        let affects_call = |incident: &Incident| {
            incident.provider == provider
                && incident.hotel.is_none_or(|stale_hotel| is_checkout && stale_hotel == hotel)
                && incident.interval.contains(&step.time)
        };
        // Common random numbers: the seed depends on the customer, the step and the provider, and not on the rules.
        let seed = self.config.seed << 40 | (step.customer_index as u64) << 12 | step.step_index << 4 | provider as u64;
        let error_rate = if self.incidents.iter().any(affects_call) { 0.85 } else { 0.015 };
        let is_success = !Generator::seed_from_u64(seed).random_bool(error_rate);
        live.report(permit, now, is_success.then_some(price), &[]);

        let status = if is_success { "ok" } else { "down" };
        writeln!(output.csv, "{call},{status},{price:.2}").unwrap();
        writeln!(output.csv_with_decisions, "{call},{status},{price:.2},{decision}").unwrap();
        Some(is_success)
    }
}

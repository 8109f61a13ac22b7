//! A customer simulation that can be rerun with a rule set, which gives the ground truth for forecasts.
//!
//! Each customer requests a quote for one hotel, and may book. After an error they retry, switch provider, or leave.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::fmt::Write;
use std::ops::Range;

use rand::rngs::Xoshiro256PlusPlus as Generator;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use stopsell::Live;
use stopsell::rule::RuleSet;
use stopsell::units::{DAY, HOUR, SECOND, Time};

use crate::support::{START_SECONDS, format_timestamp};

pub const FUNNEL_LOG_YAML: &str = "log: { path: log.csv, session: visit, revenue: { column: price, only: { stage: [book] } }, \
                          outcome: { column: status, success: [ok] } }\n";
const PROVIDER_COUNT: usize = 5;
const HOTEL_COUNT: usize = 60;
const DAY_COUNT: i64 = 30;

pub struct CustomerSimulation {
    seed: u64,
    customers: Vec<SimulatedCustomer>,
    /// The provider index, the hotel index (`None` for all hotels) and the interval of each incident.
    incidents: Vec<(usize, Option<usize>, Range<Time>)>,
}

struct SimulatedCustomer {
    arrival_time: Time,
    hotel_index: usize,
    /// In order of preference.
    provider_indices: Vec<usize>,
    price: u32,
    will_book: bool,
    will_switch_provider: bool,
}

/// A customer's next call.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ScheduledCustomerCall {
    time: Time,
    customer_index: usize,
    previous_call_count: u64,
    /// An index into `SimulatedCustomer::provider_indices`.
    preference_index: usize,
    is_booking: bool,
}

#[derive(Default)]
pub struct CustomerSimulationOutput {
    pub csv: String,
    pub revenue: f64,
    pub customers_with_errors: BTreeSet<usize>,
}

impl CustomerSimulation {
    /// A customer whose provider is blocked tries the next one with `switch_probability`.
    pub fn new(seed: u64, customer_count: usize, switch_probability: f64) -> Self {
        let rng = &mut Generator::seed_from_u64(seed);
        let list_providers =
            |hotel: usize| (0..1 + hotel % 3).map(|index| (hotel + 2 * index) % PROVIDER_COUNT).collect::<Vec<_>>();
        let mut incidents = Vec::new();
        for index in 0..100 {
            let start = rng.random_range(0..DAY_COUNT * DAY);
            let hotel = rng.random_range(0..HOTEL_COUNT);
            let is_outage = index % 3 == 0;
            let duration = rng.random_range(HOUR..if is_outage { 5 * HOUR } else { 40 * HOUR });
            incidents.push((list_providers(hotel)[0], (!is_outage).then_some(hotel), start..start + duration));
        }
        let generate_customer = |_| {
            let hotel = rng.random_range(0..HOTEL_COUNT);
            let mut providers = list_providers(hotel);
            providers.shuffle(rng);
            SimulatedCustomer {
                arrival_time: rng.random_range(0..DAY_COUNT * DAY),
                hotel_index: hotel,
                provider_indices: providers,
                price: rng.random_range(50..500),
                will_book: rng.random_bool(0.5),
                will_switch_provider: rng.random_bool(switch_probability),
            }
        };
        Self { seed, customers: (0..customer_count).map(generate_customer).collect(), incidents }
    }

    /// Simulates every customer with the rule file `rules` enforced.
    pub fn run_with_rules(&self, rules: &str) -> CustomerSimulationOutput {
        let mut live = Live::new(&RuleSet::parse(rules, "live").unwrap());
        let mut output = CustomerSimulationOutput {
            csv: "time,visit,stage,provider,hotel,status,price\n".to_owned(),
            ..CustomerSimulationOutput::default()
        };
        let schedule_first_call = |(customer_index, customer): (usize, &SimulatedCustomer)| {
            Reverse(ScheduledCustomerCall {
                time: customer.arrival_time,
                customer_index,
                previous_call_count: 0,
                preference_index: 0,
                is_booking: false,
            })
        };
        let mut calls: BinaryHeap<_> = self.customers.iter().enumerate().map(schedule_first_call).collect();
        while let Some(Reverse(call)) = calls.pop() {
            calls.extend(self.execute_call(call, &mut live, &mut output).map(Reverse));
        }
        output
    }

    /// Returns the customer's next call, if there is one.
    fn execute_call(
        &self,
        call: ScheduledCustomerCall,
        live: &mut Live,
        output: &mut CustomerSimulationOutput,
    ) -> Option<ScheduledCustomerCall> {
        let customer = &self.customers[call.customer_index];
        let provider = *customer.provider_indices.get(call.preference_index)?;
        let now = START_SECONDS * SECOND + call.time;
        let [visit, provider_name, hotel] = [("v", call.customer_index), ("P", provider), ("H", customer.hotel_index)]
            .map(|(prefix, index)| format!("{prefix}{index}"));
        let cells = [("provider", &*provider_name), ("hotel", &hotel), ("session", &visit)];
        let Some(permit) = live.try_attempt(now, &cells).unwrap() else {
            return customer.will_switch_provider.then_some(ScheduledCustomerCall {
                preference_index: call.preference_index + 1,
                is_booking: false,
                ..call
            });
        };
        // Common random numbers: the seed depends on the customer and the call, and not on the rules.
        let call_rng = &mut Generator::seed_from_u64(
            self.seed << 40 | (call.customer_index as u64) << 8 | call.previous_call_count,
        );
        let affects_call = |(failing_provider, failing_hotel, interval): &(usize, Option<usize>, Range<Time>)| {
            *failing_provider == provider
                && failing_hotel.is_none_or(|hotel| hotel == customer.hotel_index)
                && interval.contains(&call.time)
        };
        let is_error = call_rng.random_bool(if self.incidents.iter().any(affects_call) { 0.85 } else { 0.015 });
        live.report(permit, now, (!is_error).then_some(customer.price.into()), &[]);
        let stage = if call.is_booking { "book" } else { "quote" };
        let status = if is_error { "down" } else { "ok" };
        writeln!(
            output.csv,
            "{},{visit},{stage},{provider_name},{hotel},{status},{}",
            format_timestamp(now),
            customer.price
        )
        .unwrap();

        let time = call.time + call_rng.random_range(5 * SECOND..90 * SECOND);
        let next_call = ScheduledCustomerCall { time, previous_call_count: call.previous_call_count + 1, ..call };
        if !is_error {
            output.revenue += if call.is_booking { customer.price.into() } else { 0.0 };
            return (customer.will_book && !call.is_booking)
                .then_some(ScheduledCustomerCall { is_booking: true, ..next_call });
        }
        output.customers_with_errors.insert(call.customer_index);
        match call_rng.random_range(0..10) {
            0..2 => Some(next_call),
            2..6 => Some(ScheduledCustomerCall {
                preference_index: call.preference_index + 1,
                is_booking: false,
                ..next_call
            }),
            _ => None,
        }
    }
}

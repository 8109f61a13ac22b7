//! The `log.simulate` section.

use schemars::JsonSchema;
use serde::Deserialize;
use stopsell_core::config::codes::CONFLICTING_SETTINGS;
use stopsell_core::config::{Share, ValueOrMap};
use stopsell_core::error::{Result, bail};
use stopsell_core::filter::Filter;
use stopsell_core::units::MILLISECOND;
use stopsell_log::simulate::{SessionBehavior, Simulation};
use stopsell_log::source::{LatencyFormat, LatencySource, LogOrigin, LogSource, OutcomeConfig, RevenueConfig};

use super::source_values::BooleanFlag;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Simulation")]
pub struct SimulationSpec {
    /// The same seed always gives the same log.
    seed: Option<u64>,
    /// The number of transactions.
    #[schemars(range(min = 1))]
    rows: Option<u64>,
    /// The number of days, from 1 January 2026.
    #[schemars(range(min = 1))]
    days: Option<u64>,
    /// The number of providers. A few carry most of the traffic.
    #[schemars(range(min = 1))]
    providers: Option<u64>,
    /// The number of hotels. A few get most of the traffic.
    #[schemars(range(min = 1))]
    hotels: Option<u64>,
    /// The maximum number of providers that sell one hotel. The default is 3.
    #[schemars(range(min = 1))]
    offers: Option<u64>,
    /// `true`, or a map of customer behavior, simulates sessions: the rows are quotes, retries and bookings.
    sessions: Option<ValueOrMap<BooleanFlag, SessionBehaviorSpec>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Habits")]
struct SessionBehaviorSpec {
    /// `true` makes each session search every provider of its hotel at once. The stages are then `search`, `prebook`
    /// and `book`.
    parallel: Option<BooleanFlag>,
    /// With `parallel`, the share of customers who continue with another offer if the cheapest provider fails their
    /// search. The default is 80%.
    accept: Option<Share>,
    /// The share of customers who book after a successful quote or prebook call. The default is 30%.
    book: Option<Share>,
    /// The share of customers who try the same provider again after an error. The default is 30%.
    retry: Option<Share>,
    /// The share of the rest who try the hotel's next provider. The default is 50%.
    switch: Option<Share>,
}

impl SessionBehaviorSpec {
    fn build(self) -> Result<SessionBehavior> {
        let parallel = self.parallel.is_some_and(|BooleanFlag(is_enabled)| is_enabled);
        if self.accept.is_some() && !parallel {
            bail!(CONFLICTING_SETTINGS, "`sessions.accept` requires `sessions.parallel: true`");
        }
        let defaults = SessionBehavior::default();
        let resolve_share = |setting: Option<Share>, default| setting.map_or(default, |share| share.0);
        Ok(SessionBehavior {
            parallel,
            accept: resolve_share(self.accept, defaults.accept),
            book: resolve_share(self.book, defaults.book),
            retry: resolve_share(self.retry, defaults.retry),
            switch: resolve_share(self.switch, defaults.switch),
        })
    }
}

impl SimulationSpec {
    pub fn build(self) -> Result<Simulation> {
        let defaults = Simulation::default();
        let simulation = Simulation {
            seed: self.seed.unwrap_or(defaults.seed),
            rows: self.rows.unwrap_or(defaults.rows),
            days: self.days.unwrap_or(defaults.days),
            providers: self.providers.unwrap_or(defaults.providers),
            hotels: self.hotels.unwrap_or(defaults.hotels),
            offers: self.offers.unwrap_or(defaults.offers),
            sessions: match self.sessions {
                None => None,
                Some(ValueOrMap::Value(BooleanFlag(is_enabled))) => is_enabled.then(SessionBehavior::default),
                Some(ValueOrMap::Map(behavior)) => Some(behavior.build()?),
            },
        };
        simulation.validate()?;
        Ok(simulation)
    }
}

/// The columns of the simulated log. `outcome_config` overrides its default outcomes.
pub fn build_simulated_source(simulation: Simulation, outcome_config: Option<OutcomeConfig>) -> LogSource {
    let to_list = |value: &str| vec![value.to_owned()];
    let default_outcomes = OutcomeConfig {
        column: "status".to_owned(),
        success: Some(to_list("ok")),
        ignore: to_list("card_declined"),
        ..OutcomeConfig::default()
    };
    let has_sessions = simulation.sessions.is_some();
    let booking_filter = Filter(Vec::from_iter(has_sessions.then(|| ("stage".to_owned(), to_list("book")))));
    LogSource {
        session: has_sessions.then(|| "session".to_owned()),
        revenue_config: RevenueConfig { only: booking_filter, ..RevenueConfig::default() },
        latency: LatencySource::Column {
            name: "latency_ms".to_owned(),
            format: LatencyFormat::Unit(MILLISECOND),
            default: None,
        },
        ..LogSource::new(LogOrigin::Simulated(simulation), outcome_config.unwrap_or(default_outcomes))
    }
}

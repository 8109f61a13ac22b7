//! The key `incidents` of `result.json`.

use serde::Serialize;
use serde_json::{Value, json};
use stopsell_core::config::serialize_spec;
use stopsell_core::rule::spec::ActiveSpec;

use super::values::{Number, Timestamp};
use crate::backtest::Backtest;
use crate::incident::{Incident, IncidentKey, Incidents, RecurringWindow, SharedValue};

/// The length limit of `largest`. `incidents.csv` has every incident.
const MAX_LISTED_INCIDENTS: usize = 10;

#[derive(Serialize)]
pub struct IncidentsModel<'a> {
    pub count: usize,
    /// The incidents that affect a whole provider.
    outages: usize,
    errors: u64,
    /// The error reduction of blocking exactly the incidents.
    #[serde(rename = "ceiling")]
    benefit_upper_bound: Option<Number>,
    largest: Vec<IncidentModel<'a>>,
    /// In descending order of errors.
    pub recurring: Vec<RecurringWindowModel<'a>>,
}

impl<'a> IncidentsModel<'a> {
    /// `None` if the backtest did not detect incidents.
    pub fn new(backtest: &'a Backtest) -> Option<Self> {
        let incidents = backtest.incidents.as_ref()?;
        let largest = incidents.sorted_by_error_count().into_iter().take(MAX_LISTED_INCIDENTS);
        Some(Self {
            count: incidents.list.len(),
            outages: incidents.list.iter().filter(|incident| incident.is_outage()).count(),
            errors: incidents.total_counts().error_count,
            benefit_upper_bound: backtest.compute_benefit_upper_bound().map(Number),
            largest: largest.map(|incident| IncidentModel::new(incidents, incident)).collect(),
            recurring: incidents.recurring_windows.iter().map(RecurringWindowModel::new).collect(),
        })
    }
}

#[derive(Serialize)]
pub struct IncidentModel<'a> {
    /// `None` for a group that spans several providers.
    pub provider: Option<&'a str>,
    pub hotel: Option<&'a str>,
    pub start: Timestamp,
    pub end: Timestamp,
    pub errors: u64,
    pub transactions: u64,
    pub group: Option<GroupModel<'a>>,
    /// The schedule of the recurring window of which this is an occurrence.
    pub recurring: Option<String>,
}

/// The value that several incidents share, and their keys.
#[derive(Serialize)]
pub struct GroupModel<'a> {
    #[serde(flatten)]
    pub shared_value: &'a SharedValue,
    keys: &'a [IncidentKey],
}

impl<'a> IncidentModel<'a> {
    pub fn new(incidents: &Incidents, incident: &'a Incident) -> Self {
        Self {
            provider: incident.get_provider(),
            hotel: incident.get_hotel(),
            start: Timestamp(incident.start),
            end: Timestamp(incident.end),
            errors: incident.counts.error_count,
            transactions: incident.counts.row_count,
            group: (incident.group.as_ref())
                .map(|group| GroupModel { shared_value: &group.shared_value, keys: &group.keys }),
            recurring: incidents.find_recurring_window(incident).map(|window| window.schedule.to_string()),
        }
    }
}

#[derive(Serialize)]
pub struct RecurringWindowModel<'a> {
    #[serde(flatten)]
    pub key: &'a IncidentKey,
    /// Such as `daily 02:00-03:00 UTC`.
    pub window: String,
    pub days: usize,
    pub failing_days: usize,
    pub errors: u64,
    pub transactions: u64,
    pub error_rate: Option<f64>,
    /// The revenue of the successes in the window, which `rule` blocks too.
    pub revenue: Number,
    /// A rule that blocks the key in the window.
    pub rule: Value,
}

impl<'a> RecurringWindowModel<'a> {
    fn new(window: &'a RecurringWindow) -> Self {
        let (scope, listed_key) = match &window.key {
            IncidentKey { provider, hotel: None } => ("provider", json!(provider)),
            IncidentKey { provider, hotel: Some(hotel) } => ("provider-hotel", json!([provider, hotel])),
        };
        let active = serialize_spec(&ActiveSpec::from_schedule(window.schedule));
        Self {
            key: &window.key,
            window: window.schedule.to_string(),
            days: window.day_count,
            failing_days: window.failing_day_count,
            errors: window.counts.error_count,
            transactions: window.counts.row_count,
            error_rate: window.counts.error_rate(),
            revenue: Number::from_micro_units(window.counts.revenue),
            rule: json!({ "scope": scope, "always": [listed_key], "active": active }),
        }
    }
}

//! The keys that `result.json` and `tune.json` start with.

use std::collections::BTreeMap;

use serde::Serialize;
use stopsell_log::store::RowClass;

use super::values::{Number, Timestamp};
use crate::score::log_summary::LogSummary;

/// The value of the key `schema` in every JSON result.
pub const SCHEMA_VERSION: u32 = 1;

#[derive(Serialize)]
pub struct ResultHeader<'a> {
    schema: u32,
    version: &'static str,
    pub scenario: &'a str,
    pub log: LogModel<'a>,
}

impl<'a> ResultHeader<'a> {
    pub fn new(scenario: &'a str, log_summary: &'a LogSummary) -> Self {
        Self { schema: SCHEMA_VERSION, version: env!("CARGO_PKG_VERSION"), scenario, log: LogModel::new(log_summary) }
    }
}

/// The size of the log, and the rows that were dropped or lack a value.
#[derive(Serialize)]
pub struct LogModel<'a> {
    /// The scored rows, which `errors` and `revenue` also refer to.
    pub transactions: u64,
    pub errors: u64,
    revenue: Number,
    ignored: u64,
    pub excluded: u64,
    #[serde(rename = "repeats")]
    pub duplicates: u64,
    pub skipped_lines: u64,
    /// The calls that `log.decision` records as blocked.
    pub blocked: u64,
    pub no_provider: u64,
    pub no_hotel: u64,
    pub no_revenue: u64,
    pub has_revenue: bool,
    currency: Option<&'a str>,
    pub name: &'a str,
    pub simulated: bool,
    pub from: Option<Timestamp>,
    pub to: Option<Timestamp>,
    fingerprint: String,
    /// Row counts by class, then by outcome value.
    pub outcomes: &'a BTreeMap<RowClass, BTreeMap<String, u64>>,
    #[serde(skip)]
    pub error_rate: Option<f64>,
    /// The successes and errors that were replayed but not scored.
    #[serde(skip)]
    pub unscored: u64,
}

impl<'a> LogModel<'a> {
    pub fn new(summary: &'a LogSummary) -> Self {
        let scored_counts = summary.timeline.compute_total();
        let replayed_count = summary.count_rows(RowClass::Success) + summary.count_rows(RowClass::Error);
        Self {
            transactions: scored_counts.row_count,
            errors: scored_counts.error_count,
            revenue: Number::from_micro_units(scored_counts.revenue),
            ignored: summary.count_rows(RowClass::Ignored),
            excluded: summary.count_rows(RowClass::Excluded),
            duplicates: summary.duplicate_count,
            skipped_lines: summary.skipped_line_count,
            blocked: summary.blocked_row_count,
            no_provider: summary.missing_provider_count,
            no_hotel: summary.missing_hotel_count,
            no_revenue: summary.missing_revenue_count,
            has_revenue: summary.has_revenue,
            currency: summary.currency.as_deref(),
            name: &summary.title,
            simulated: summary.is_simulated,
            from: summary.time_range.map(|(first_time, _)| Timestamp(first_time)),
            to: summary.time_range.map(|(_, last_time)| Timestamp(last_time)),
            fingerprint: format!("{:016x}", summary.fingerprint),
            outcomes: &summary.outcome_counts,
            error_rate: scored_counts.error_rate(),
            unscored: replayed_count.saturating_sub(scored_counts.row_count),
        }
    }
}

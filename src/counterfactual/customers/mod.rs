//! The session model: what customers would have done behind a rule set.
//!
//! A [session] has a [journey] for each hotel, and a journey is a sequence of searches. The replay does not depend on
//! any of that. Afterwards, a [`SessionForecast`] visits the sessions that have a blocked row, and finds each journey's
//! [displacement].

mod acceptance;
mod alternatives;
mod conversion;
mod displacement;
mod forecast;
mod journey;
mod marginal_effects;
mod retries;
mod session;
mod session_index;
mod session_statistics;
mod survey;

use std::ops::Range;

use fixedbitset::FixedBitSet;
use stopsell_core::column_role::ColumnRole;
use stopsell_core::error::Result;
use stopsell_core::units::Fraction;
use stopsell_log::store::Log;

pub use self::acceptance::{AcceptEstimate, AcceptanceCounts};
pub use self::forecast::SessionForecast;
use self::journey::Journey;
pub use self::retries::{RetrySample, find_repeat_errors, list_repeat_errors};
pub use self::session::SEARCH_WINDOW;
pub use self::session_index::SessionIndex;
pub use self::session_statistics::SessionStatistics;
use self::survey::SessionSurvey;
use super::availability::ProviderAvailability;
use crate::metrics::TrafficTotals;
use crate::metrics::stable_hash::LabelHashes;
use crate::replay::EvaluationFilter;

/// The `fallback` settings of a scenario.
#[derive(Debug, Clone, Default)]
pub struct FallbackConfig {
    /// The share of displaced customers who continue with another provider, if one is unblocked. With `None`, it is
    /// estimated from the log where that is possible.
    pub accept_rate: Option<Fraction>,
    /// The columns in which the other provider's offer must match. `None` means the hotel, if the log has one.
    pub match_columns: Option<Vec<String>>,
    pub no_provider: NoProviderPolicy,
}

/// What happens to a request for which every provider is blocked.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum NoProviderPolicy {
    /// The customer sees no offer and no error.
    #[default]
    Leave,
    /// The request fails, as at a gateway.
    Error,
}

impl FallbackConfig {
    /// The label indices of `match_columns`, or of its default.
    pub fn resolve_match_labels(fallback: Option<&Self>, log: &Log) -> Result<Vec<usize>> {
        match fallback.and_then(|fallback| fallback.match_columns.as_ref()) {
            Some(columns) => log.find_label_indices(columns),
            None => Ok(Vec::from_iter(log.find_label_index(ColumnRole::Hotel.name()))),
        }
    }
}

/// The sessions of a log as recorded. It is built once, and shared by the forecasts of all rule sets.
pub struct SessionModel<'a> {
    log: &'a Log,
    evaluation_filter: &'a EvaluationFilter,
    sessions: SessionIndex,
    /// For each profile, whether its rows are purchase attempts. Other rows are quotes.
    is_purchase_by_profile: Vec<bool>,
    hotel_label_index: Option<usize>,
    match_labels: Vec<usize>,
    stated_accept_rate: Option<Fraction>,
    estimates_accept_rate: bool,
    /// Set if `estimates_accept_rate` is, and the log has enough searches.
    pub accept_estimate: Option<AcceptEstimate>,
    pub no_provider: NoProviderPolicy,
    pub availability: ProviderAvailability,
    survey: SessionSurvey,
}

impl<'a> SessionModel<'a> {
    pub fn from_log(
        label_hashes: &LabelHashes<'a>,
        evaluation_filter: &'a EvaluationFilter,
        fallback: Option<&FallbackConfig>,
        estimates_accept_rate: bool,
        availability: ProviderAvailability,
    ) -> Result<Self> {
        let log = label_hashes.log;
        let _span = tracing::debug_span!("session_model", rows = log.rows.len()).entered();
        let is_purchase =
            |profile: u32| evaluation_filter.includes_profile(profile) && log.is_revenue_eligible(profile);
        let mut model = Self {
            log,
            evaluation_filter,
            sessions: SessionIndex::from_log(log),
            is_purchase_by_profile: log.iter_profile_ids().map(is_purchase).collect(),
            hotel_label_index: log.find_label_index(ColumnRole::Hotel.name()).ok(),
            match_labels: FallbackConfig::resolve_match_labels(fallback, log)?,
            stated_accept_rate: fallback.and_then(|fallback| fallback.accept_rate),
            estimates_accept_rate,
            accept_estimate: None,
            no_provider: fallback.map_or_default(|fallback| fallback.no_provider),
            availability,
            survey: SessionSurvey::default(),
        };
        model.survey = SessionSurvey::from_model(&model, label_hashes);
        model.accept_estimate = model.survey.acceptance_counts.estimate_accept_rate();
        Ok(model)
    }

    /// The stated `fallback.accept`, or else the estimate. With `None`, every displaced customer leaves.
    pub fn get_accept_rate(&self) -> Option<Fraction> {
        self.stated_accept_rate.or(self.accept_estimate.map(AcceptEstimate::to_fraction))
    }

    pub fn get_acceptance_counts(&self) -> &AcceptanceCounts {
        &self.survey.acceptance_counts
    }

    #[inline]
    fn is_journey_scored(&self, journey: Journey<'_>) -> bool {
        self.evaluation_filter.period.contains(journey.0[0].time)
    }

    pub fn sessions(&self) -> &SessionIndex {
        &self.sessions
    }

    /// The sessions whose first scored row is in `row_range`, and those whose first visible error is.
    pub fn count_sessions(&self, row_range: Range<usize>) -> TrafficTotals {
        TrafficTotals {
            session_count: self.survey.first_rows.count_ones(row_range.clone()) as u64,
            failed_session_count: self.survey.first_errors.count_ones(row_range) as u64,
            ..TrafficTotals::default()
        }
    }

    /// [`Self::count_sessions`] for the rows of each profile.
    pub fn count_sessions_by_profile(&self) -> impl Iterator<Item = TrafficTotals> {
        let count_by_profile = |rows: &FixedBitSet| {
            let mut counts = vec![0_u32; self.log.iter_profile_ids().len()];
            rows.ones().for_each(|index| counts[self.log.rows[index].profile() as usize] += 1);
            counts
        };
        let SessionSurvey { first_rows, first_errors, .. } = &self.survey;
        let (session_counts, failed_counts) =
            rayon::join(|| count_by_profile(first_rows), || count_by_profile(first_errors));
        session_counts.into_iter().zip(failed_counts).map(|(session_count, failed_count)| TrafficTotals {
            session_count: session_count.into(),
            failed_session_count: failed_count.into(),
            ..TrafficTotals::default()
        })
    }
}

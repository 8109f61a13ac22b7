//! Customer statistics of a log: the retry rate, the share of hotels that have a fallback provider, and the share of
//! customers who accept one.

use rayon::prelude::*;
use stopsell_core::column_role::ColumnRole;
use stopsell_core::error::Result;
use stopsell_core::filter::Filter;
use stopsell_core::format::{format_count_with_noun, format_percent};
use stopsell_core::units::Period;
use stopsell_log::store::{Log, NULL_LABEL_CODE, Row};

use super::options::InitOption;
use super::question::Question;
use crate::checks::UNKNOWN_ACCEPT_RATE;
use crate::counterfactual::availability::{ProviderActivity, ProviderAvailability};
use crate::counterfactual::customers::{AcceptEstimate, SessionModel};
use crate::metrics::stable_hash::LabelHashes;
use crate::replay::EvaluationFilter;
use crate::scenario::Scenario;

#[derive(Default)]
pub struct CustomerStatistics {
    session_count: u64,
    /// The sessions that have a visible error.
    failed_session_count: u64,
    retried_session_count: usize,
    /// The share of hotels that have more than one provider. `None` if the log has no hotels.
    multi_provider_hotel_share: Option<f64>,
    /// Set if the scenario leaves `fallback.accept` to be estimated, and the log has enough parallel searches.
    pub accept_estimate: Option<AcceptEstimate>,
    /// Whether the log has sessions and fallback providers, and `fallback.accept` is neither set nor estimated.
    pub needs_accept_rate: bool,
}

impl CustomerStatistics {
    pub fn from_log(log: &Log, scenario: &Scenario) -> Result<Self> {
        let label_hashes = LabelHashes::new(log);
        let hotel_label_index = log.find_label_index(ColumnRole::Hotel.name()).ok();
        let get_pair = |profile: u32| {
            let hotel_code = hotel_label_index.map_or(NULL_LABEL_CODE, |label| log.get_label_code(profile, label));
            (hotel_code, log.get_label_code(profile, label_hashes.provider_label_index))
        };
        // A log with no hotel column counts as one hotel, as it does in the forecast.
        let replayed_profiles =
            log.iter_profile_ids().filter(|profile| log.row_statistics.count_profile_rows(*profile) > 0);
        let mut pairs: Vec<(u32, u32)> = replayed_profiles.map(get_pair).collect();
        pairs.retain(|(hotel, provider)| {
            (*hotel != NULL_LABEL_CODE || hotel_label_index.is_none()) && *provider != NULL_LABEL_CODE
        });
        let multi_provider_share = compute_multi_provider_share(pairs);
        let multi_provider_hotel_share = hotel_label_index.and(multi_provider_share);
        if !log.has_sessions() {
            return Ok(Self { multi_provider_hotel_share, ..Self::default() });
        }

        let config = scenario.build_scoring_config();
        let estimates_accept_rate = config.estimates_accept_rate();
        let evaluation_filter = EvaluationFilter::new(log, Period::ALWAYS, &Filter::default())?;
        // The providers' availability affects only forecasts, and `init` makes none.
        let model = SessionModel::from_log(
            &label_hashes,
            &evaluation_filter,
            config.fallback,
            estimates_accept_rate,
            ProviderAvailability::new(ProviderActivity::default()),
        )?;
        // The other calls of a visible error's search all failed, and went to other providers, so none is a retry.
        let is_retried = |error_index: &usize| {
            let error = &log.rows[*error_index];
            let is_retry = |row: &Row| {
                row.time > error.time && (!row.is_error() || get_pair(row.profile()) == get_pair(error.profile()))
            };
            model.sessions().iter_session_rows(*error_index).any(|row_index| is_retry(&log.rows[row_index]))
        };
        let is_first_visible_error = |row_index: &usize| {
            log.rows[*row_index].is_error() && model.count_sessions(*row_index..row_index + 1).failed_session_count > 0
        };
        let totals = model.count_sessions(0..log.rows.len());
        Ok(Self {
            session_count: totals.session_count,
            failed_session_count: totals.failed_session_count,
            retried_session_count: (0..log.rows.len()).filter(is_first_visible_error).filter(is_retried).count(),
            multi_provider_hotel_share,
            accept_estimate: model.accept_estimate,
            needs_accept_rate: estimates_accept_rate
                && model.accept_estimate.is_none()
                && multi_provider_share.is_some_and(|share| share > 0.0),
        })
    }

    pub fn build_accept_question(&self) -> Option<Question> {
        let text = "What share of blocked customers continue with another provider? The log has too few parallel \
                    searches to estimate it, so they all count as lost.";
        self.needs_accept_rate
            .then(|| Question::new(UNKNOWN_ACCEPT_RATE, text.to_owned(), InitOption::Accept, Vec::new()))
    }

    pub fn format_summary_lines(&self) -> impl Iterator<Item = String> + use<> {
        let retries = (self.session_count > 0).then(|| {
            format!(
                "{}; {} of them retry after an error, which is {} of those with an error.",
                format_count_with_noun(self.session_count, "session"),
                format_percent(self.retried_session_count as f64 / self.session_count as f64),
                format_percent(self.retried_session_count as f64 / self.failed_session_count.max(1) as f64)
            )
        });
        let coverage = self
            .multi_provider_hotel_share
            .map(|share| format!("{} of the hotels have a second provider.", format_percent(share)));
        let acceptance = self.accept_estimate.map(|AcceptEstimate { percent, interval }| {
            let [low, high] = interval.map(|bound| 100.0 * bound);
            format!(
                "If their provider fails a search, an estimated {percent}% of customers accept another \
                 (95% interval: {low:.0}% to {high:.0}%)."
            )
        });
        [retries, coverage, acceptance].into_iter().flatten()
    }
}

/// The share of the hotels in `(hotel, provider)` pairs that have more than one provider, if there are any hotels.
fn compute_multi_provider_share(mut pairs: Vec<(u32, u32)>) -> Option<f64> {
    pairs.par_sort_unstable();
    pairs.dedup();
    let hotels = pairs.chunk_by(|left, right| left.0 == right.0);
    let multi_provider_hotel_count = hotels.clone().filter(|providers| providers.len() > 1).count();
    (!pairs.is_empty()).then(|| multi_provider_hotel_count as f64 / hotels.count() as f64)
}

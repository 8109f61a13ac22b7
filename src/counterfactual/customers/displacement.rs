//! The expected change in one session's revenue and visible failure, given which of its calls are blocked.
//!
//! A journey is *displaced* at its first step whose chosen provider is blocked, either in that step or in the search
//! that made the offer. Its earlier steps happen without their blocked calls. From that step on it loses its logged
//! revenue and errors, and with probability `accept` it continues at an [alternative](super::alternatives).

use super::NoProviderPolicy;
use super::alternatives::AlternativeFinder;
use super::journey::{Journey, Search, Step};
use super::session::{Call, Session};
use crate::metrics::sums::{FallbackEstimate, SESSION_SCALE};
use crate::metrics::{Impact, ImpactContribution};

#[derive(Clone, Copy)]
pub struct Displacement<'a> {
    journey: Journey<'a>,
    pub step: Step<'a>,
    pub blocked_call: &'a Call,
    /// Whether `blocked_call` is the chosen offer in `step.source`. Otherwise it is in `step` itself.
    pub is_at_search: bool,
}

impl<'a> Displacement<'a> {
    /// `is_blocked` takes a row index.
    pub fn find(journey: Journey<'a>, is_blocked: &impl Fn(usize) -> bool) -> Option<Self> {
        journey.iter_steps().find_map(|step| {
            let provider_code = step.chosen_provider?;
            let is_blocked_choice = |call: &&Call| call.provider_code == provider_code && is_blocked(call.row_index);
            let blocked_offer = step.source.and_then(|source| source.iter_offers().find(is_blocked_choice));
            let blocked_call = blocked_offer.or_else(|| step.search.0.iter().find(is_blocked_choice))?;
            Some(Self { journey, step, blocked_call, is_at_search: blocked_offer.is_some() })
        })
    }

    /// Whether the customer had already left another of the search's offers after an error, and never saw the blocked
    /// one. Such a customer has accepted another provider once, and goes on to the next offer.
    fn is_failover(&self) -> bool {
        let source_end = self.step.source.map_or(0, |source| source.0[source.0.len() - 1].sequence);
        self.is_at_search
            && self.journey.0[..self.step.start].iter().any(|call| call.is_error && call.sequence > source_end)
    }

    /// The journey's errors up to and including the displaced step.
    pub fn iter_earlier_errors(&self) -> impl Iterator<Item = &'a Call> {
        self.journey.0[..self.step.start + self.step.search.0.len()].iter().filter(|call| call.is_error)
    }
}

/// Calls `visit` with each term of the impact on `session`.
///
/// Lost revenue is attributed to the row that earned it, and an avoided failure to the row that failed, so that no
/// breakdown loses more than it has. Gains and new failures are attributed to the blocked row.
pub fn forecast_session(
    session: &Session,
    finder: &mut AlternativeFinder<'_>,
    is_blocked: &impl Fn(usize) -> bool,
    visit: &mut impl FnMut(ImpactContribution),
) {
    let Some(first_blocked_call) = session.find_first_call(|call| is_blocked(call.row_index)) else { return };
    let model = finder.model;
    let is_counted = session.find_first_call(|call| call.is_scored).is_some();
    // Without sessions, an unscored row is not a customer in the metrics.
    let is_attributable =
        |call: &Call| model.evaluation_filter.period.contains(call.time) && (is_counted || model.log.has_sessions());
    let mut add_impact = |call: &Call, blocked_call: &Call, impact: Impact| {
        visit(ImpactContribution { row_index: call.row_index, blocked_row_index: blocked_call.row_index, impact });
    };
    let mut first_displacing_call: Option<&Call> = None;
    let mut success_probability = FallbackEstimate::from_constant(1.0);
    let mut is_stranded = false;

    for journey in session.iter_journeys() {
        let displacement = Displacement::find(journey, is_blocked);
        let (earlier_calls, later_calls) =
            journey.0.split_at(displacement.map_or(journey.0.len(), |found| found.step.start));
        for search in Journey(earlier_calls).iter_searches() {
            if search.find_visible_error(|call| !is_blocked(call.row_index)).is_some() {
                success_probability = FallbackEstimate::default();
            }
            is_stranded |= is_emptied(search, is_blocked);
        }
        for call in iter_sales(earlier_calls).filter(|call| is_blocked(call.row_index)) {
            let lost_revenue = FallbackEstimate::from_constant(call.revenue.into());
            add_impact(call, call, Impact { lost_revenue, ..Impact::default() });
        }

        let Some(displacement @ Displacement { step, blocked_call, .. }) = displacement else { continue };
        first_displacing_call =
            first_displacing_call.into_iter().chain([blocked_call]).min_by_key(|call| call.sequence);
        let alternative = finder.predict_rates(&displacement, is_blocked);
        is_stranded |= alternative.is_none();
        let rates = alternative.unwrap_or_default();
        let mut move_probability = alternative.map_or_default(|_| finder.conversion_model.accept_rate);
        if displacement.is_failover() {
            // An `accept` of 0 states that every customer leaves.
            move_probability = move_probability.map(f64::ceil);
        }
        let recovered_share = move_probability.zip_with(rates.completion_rate, |moves, completes| moves * completes);
        // Each term is rounded to millionths, so that sums do not depend on their order.
        let estimate_recovered = |value: f64| recovered_share.map(|share| (share * value).round() as i128);
        for call in iter_sales(later_calls) {
            let revenue = i128::from(call.revenue);
            let impact = Impact {
                lost_revenue: estimate_recovered(revenue as f64).map(|recovered| revenue - recovered),
                lost_revenue_with_alternative: alternative.map_or(0, |_| revenue),
                ..Impact::default()
            };
            add_impact(call, blocked_call, impact);
        }
        let unmet_demand = finder.conversion_model.estimate_unmet_demand(&journey.summarize(step.start));
        if unmet_demand != 0.0 && is_attributable(blocked_call) {
            let lost_revenue = estimate_recovered(unmet_demand).map(|gain| -gain);
            add_impact(blocked_call, blocked_call, Impact { lost_revenue, ..Impact::default() });
        }

        // An error that remains in the displaced step is visible unless the alternative succeeds.
        let has_remaining_error =
            step.search.0.iter().any(|call| call.is_error && call.is_scored && !is_blocked(call.row_index));
        success_probability = success_probability.zip_with(move_probability, |probability, moves| {
            let stays_without_error = if has_remaining_error { 0.0 } else { 1.0 - moves };
            probability * (moves * (1.0 - rates.failure_rate) + stays_without_error)
        });
    }

    if is_stranded && is_counted && model.no_provider == NoProviderPolicy::Error {
        success_probability = FallbackEstimate::default();
    }
    let blocked_call = first_displacing_call.unwrap_or(first_blocked_call);
    let failure = success_probability.map(|probability| ((1.0 - probability) * SESSION_SCALE as f64).round() as i64);
    let mut impact = Impact { stranded_session_count: u64::from(is_counted && is_stranded), ..Impact::default() };
    match session.find_first_visible_error() {
        Some(error) => {
            let avoided_failed_sessions = failure.map(|failure| SESSION_SCALE - failure);
            add_impact(error, blocked_call, Impact { avoided_failed_sessions, ..Impact::default() });
        }
        None => impact.avoided_failed_sessions = failure.map(|failure| -failure),
    }
    if impact != Impact::default() && is_attributable(blocked_call) {
        add_impact(blocked_call, blocked_call, impact);
    }
}

fn iter_sales(calls: &[Call]) -> impl Iterator<Item = &Call> {
    calls.iter().filter(|call| call.is_scored && call.revenue != 0)
}

/// Whether blocks leave a search of several providers with no call to make, or with none of its offers.
fn is_emptied(search: Search<'_>, is_blocked: &impl Fn(usize) -> bool) -> bool {
    let has_offer = search.iter_offers().next().is_some();
    search.get_sole_provider().is_none()
        && search.0.iter().all(|call| is_blocked(call.row_index) || has_offer && call.is_error)
}

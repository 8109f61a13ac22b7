//! Turns hidden calls into imputed rows, by drawing their outcomes and, with sessions, the rest of their journeys.

use rand::RngExt;
use rand::seq::IndexedRandom;
use stopsell_core::units::{Span, Time};
use stopsell_log::store::{ImputedIdentity, ImputedRow, Log, Row};

use super::block_windows::Donor;
use super::journey_replacement::BlockedJourney;
use super::outcome_model::{FailureState, OutcomeModel};
use super::random::Generator;
use super::sample_marks::SampleMarks;
use super::sessions::SessionLinks;
use crate::counterfactual::customers::SEARCH_WINDOW;

/// An imputed customer makes one call at most this many times.
const MAX_ATTEMPT_COUNT: usize = 6;

/// Imputes the rows of one parallel task.
pub struct RowImputer<'a> {
    pub log: &'a Log,
    pub marks: &'a SampleMarks<'a>,
    pub outcome_model: &'a OutcomeModel<'a>,
    pub state: &'a FailureState,
    /// See [`calibration`](super::calibration). It applies to the blocked calls.
    pub odds_ratio: f64,
    pub sessions: Option<&'a SessionLinks<'a>>,
    /// See [`SessionLinks::sample_retry_delays`].
    pub retry_delays: &'a [Vec<Option<Span>>; 2],
    pub rng: Generator,
    pub rows: Vec<ImputedRow>,
    /// The recorded rows that the imputed ones replace.
    pub replaced_indices: Vec<u32>,
}

impl RowImputer<'_> {
    /// Adds one of [`Log::blocked_rows`].
    pub fn add_recorded_call(&mut self, call: &Row) {
        self.add_row(call, call.time, ImputedIdentity::Recorded, true);
    }

    /// Adds a copy of a donor, or with sessions, of its journey. The copy must not be one that production's hash
    /// samples, since the log would have it.
    pub fn add_hidden_call(&mut self, Donor { row_index, mut time }: Donor) {
        let call = &self.log.rows[row_index as usize];
        if let Some(sessions) = self.sessions.filter(|_| self.log.get_session_hash(call).is_some()) {
            let mut hashes = std::iter::repeat_with(|| self.rng.random::<u64>());
            let session_hash =
                hashes.find(|hash| !self.marks.is_selected_by_hash(call, time, Some(*hash))).unwrap_or(0);
            return self.add_journey(sessions, row_index as usize, time, session_hash);
        }
        while self.marks.is_selected_by_hash(call, time, None) {
            time += 1;
        }
        self.add_row(call, time, ImputedIdentity::New { session_hash: 0, search_hash: 0 }, true);
    }

    /// Replaces a journey that had a blocked call with a recorded one at the same provider. `is_deprived` selects the
    /// rows of such journeys, which are no donors.
    pub fn add_blocked_journey(
        &mut self,
        sessions: &SessionLinks<'_>,
        journey: &BlockedJourney,
        is_deprived: impl Fn(usize) -> bool,
    ) {
        let (log, call) = (self.log, &journey.call);
        let is_donor = |index: usize| {
            log.is_revenue_eligible(log.rows[index].profile()) == log.is_revenue_eligible(call.profile())
                && sessions.is_first_at_provider(index) == journey.is_first_at_provider
                && !is_deprived(index)
        };
        match log.get_session_hash(call).zip(self.outcome_model.find_similar_row(call, &mut self.rng, is_donor)) {
            Some((session_hash, donor_index)) => {
                self.add_journey(sessions, donor_index, call.time, session_hash);
                self.replaced_indices.extend(&journey.replaced_indices);
            }
            None => self.add_recorded_call(call),
        }
    }

    /// Repeats the donor's journey from the search of `donor_index` on, with new outcomes. After an error that is not
    /// retried, the customer makes no further call to that provider.
    fn add_journey(&mut self, sessions: &SessionLinks<'_>, donor_index: usize, time: Time, session_hash: u64) {
        let (log, donor) = (self.log, &self.log.rows[donor_index]);
        let mut shift = time - donor.time;
        let mut failed_providers = Vec::new();
        for index in sessions.iter_journey_rows(donor_index) {
            let call = &log.rows[index];
            let provider = sessions.get_provider(call);
            // The donor's own retries depend on its outcomes, so only the last attempt of each call is repeated.
            let was_retried = call.is_error() && sessions.find_next_call_delay(index).is_some();
            if call.time < donor.time - SEARCH_WINDOW || was_retried || failed_providers.contains(&provider) {
                continue;
            }
            let search_hash = log.get_search_hash(call).map_or(0, |hash| hash.rotate_left(1) ^ session_hash);
            let identity = ImputedIdentity::New { session_hash, search_hash };
            for attempt_count in 1.. {
                if !self.add_row(call, call.time + shift, identity, provider == sessions.get_provider(donor)) {
                    break;
                }
                let delays = &self.retry_delays[usize::from(sessions.is_first_at_provider(index))];
                match delays.choose(&mut self.rng) {
                    Some(Some(delay)) if attempt_count < MAX_ATTEMPT_COUNT => shift += delay,
                    _ => {
                        failed_providers.push(provider);
                        break;
                    }
                }
            }
        }
    }

    /// Returns whether the call fails.
    pub fn add_row(&mut self, call: &Row, time: Time, identity: ImputedIdentity, was_blocked: bool) -> bool {
        let log = self.log;
        let odds_ratio = if was_blocked { self.odds_ratio } else { 1.0 };
        let outcome = self.outcome_model.draw_outcome(self.state, odds_ratio, call, time, &mut self.rng);
        // Many logs have an amount only for a success, so a call that has none takes that of a similar success.
        let is_success = log.get_class(call.profile()).is_replayed() && !call.is_error();
        let is_similar_success = |index: usize| {
            let row = &log.rows[index];
            !row.is_error() && log.is_revenue_eligible(row.profile()) == log.is_revenue_eligible(call.profile())
        };
        let price_index = (call.amount() == 0 && !is_success && !outcome.is_error())
            .then(|| self.outcome_model.find_similar_row(call, &mut self.rng, is_similar_success));
        let price = price_index.flatten().map_or(*call, |index| log.rows[index]);
        self.rows.push(ImputedRow { time, call: *call, outcome, price, identity, was_blocked });
        outcome.is_error()
    }
}

//! Finds the calls that belong together in a log with sessions: a journey is a session's calls for one hotel.

use stopsell_core::column_role::ColumnRole;
use stopsell_core::units::Span;
use stopsell_log::store::{Log, NULL_LABEL_CODE, Row};

use crate::counterfactual::customers::{SEARCH_WINDOW, SessionIndex};

/// The retries after about this many recorded errors are the model of the retries after an imputed one.
const RETRY_SAMPLE_SIZE: usize = 4096;

pub struct SessionLinks<'a> {
    log: &'a Log,
    pub index: SessionIndex,
    provider_label: usize,
    hotel_label: Option<usize>,
}

impl<'a> SessionLinks<'a> {
    /// `None` if the log has no sessions.
    pub fn from_log(log: &'a Log, provider_label: usize) -> Option<Self> {
        let hotel_label = log.find_label_index(ColumnRole::Hotel.name()).ok();
        log.has_sessions().then(|| Self { log, index: SessionIndex::from_log(log), provider_label, hotel_label })
    }

    #[inline]
    pub fn get_provider(&self, row: &Row) -> u32 {
        self.log.get_label_code(row.profile(), self.provider_label)
    }

    #[inline]
    pub fn get_hotel(&self, profile: u32) -> u32 {
        self.hotel_label.map_or(NULL_LABEL_CODE, |label| self.log.get_label_code(profile, label))
    }

    /// Whether two calls of one session are in one journey. A call with no hotel is in every journey.
    #[inline]
    pub fn is_same_journey(&self, left: &Row, right: &Row) -> bool {
        let hotels = [left, right].map(|row| self.get_hotel(row.profile()));
        hotels[0] == hotels[1] || hotels.contains(&NULL_LABEL_CODE)
    }

    /// The indices of the rows of the journey that contains `row_index`, in order.
    pub fn iter_journey_rows(&self, row_index: usize) -> impl Iterator<Item = usize> {
        let rows = &self.log.rows;
        self.index
            .iter_session_rows(row_index)
            .filter(move |index| self.is_same_journey(&rows[*index], &rows[row_index]))
    }

    /// The rows of the same journey that were made together with `row_index`, including itself.
    pub fn iter_search_rows(&self, row_index: usize) -> impl Iterator<Item = usize> {
        let time = self.log.rows[row_index].time;
        self.iter_journey_rows(row_index)
            .filter(move |index| (self.log.rows[*index].time - time).abs() <= SEARCH_WINDOW)
    }

    /// Whether no earlier call of the journey satisfies `is_match`.
    pub fn is_first_call(&self, row_index: usize, is_match: impl Fn(&Row) -> bool) -> bool {
        !self
            .iter_journey_rows(row_index)
            .take_while(|index| *index < row_index)
            .any(|index| is_match(&self.log.rows[index]))
    }

    /// Whether the row is its journey's first call to its provider.
    pub fn is_first_at_provider(&self, row_index: usize) -> bool {
        let provider = self.get_provider(&self.log.rows[row_index]);
        self.is_first_call(row_index, |row| self.get_provider(row) == provider)
    }

    /// The time from a call to the next call of its journey at the same provider.
    pub fn find_next_call_delay(&self, row_index: usize) -> Option<Span> {
        let row = &self.log.rows[row_index];
        let mut later_rows =
            self.iter_journey_rows(row_index).filter(|index| *index > row_index).map(|index| &self.log.rows[index]);
        Some(later_rows.find(|later| self.get_provider(later) == self.get_provider(row))?.time - row.time)
    }

    /// The delay of the retry, if any, after a systematic sample of the errors. The first list is for the errors of
    /// later calls, such as a checkout, and the second for those of a journey's first call to a provider.
    pub fn sample_retry_delays(&self) -> [Vec<Option<Span>>; 2] {
        let error_indices = Vec::from_iter((0..self.log.rows.len()).filter(|index| self.log.rows[*index].is_error()));
        let mut delays = [Vec::new(), Vec::new()];
        for index in error_indices.iter().step_by(error_indices.len() / RETRY_SAMPLE_SIZE + 1) {
            delays[usize::from(self.is_first_at_provider(*index))].push(self.find_next_call_delay(*index));
        }
        delays
    }
}

//! Divides the rows of a session into journeys, one for each hotel, and each journey into searches.

use stopsell_core::units::{SECOND, Span, Time};
use stopsell_log::store::NULL_LABEL_CODE;

use super::SessionModel;
use super::journey::Journey;
use crate::metrics::stable_hash::LabelHashes;

/// Calls for one hotel that start within this time of the first are one search.
pub const SEARCH_WINDOW: Span = SECOND;

/// One row of a session.
#[derive(Debug, Clone, Copy, Default)]
pub struct Call {
    pub row_index: usize,
    pub time: Time,
    /// The price that was quoted or charged, or 0 if the row has none.
    pub amount: i64,
    pub revenue: i64,
    pub provider_code: u32,
    pub hotel_code: u32,
    /// The hotel of the call's journey. It differs from `hotel_code` only if that is missing.
    pub journey_code: u32,
    /// The call's index in the session, in time order.
    pub sequence: u32,
    pub is_error: bool,
    /// Whether the call is a purchase attempt. Any other call is a quote.
    pub is_purchase: bool,
    pub is_scored: bool,
    pub starts_search: bool,
    /// Whether a proxy made the call, so that the customer does not see its retries.
    pub is_proxied: bool,
}

/// One session at a time. The buffer is reused.
#[derive(Default)]
pub struct Session {
    /// Grouped by journey, and in time order within each.
    calls: Vec<Call>,
}

impl Session {
    /// Loads the session that contains `row_index`.
    #[inline]
    pub fn load(&mut self, model: &SessionModel<'_>, label_hashes: &LabelHashes<'_>, row_index: usize) {
        let log = model.log;
        let is_proxied = log.input.get_preset().is_some();
        self.calls.clear();
        self.calls.extend(model.sessions.iter_session_rows(row_index).map(|row_index| {
            let row = &log.rows[row_index];
            let hotel_code =
                model.hotel_label_index.map_or(NULL_LABEL_CODE, |label| log.get_label_code(row.profile(), label));
            Call {
                row_index,
                time: row.time,
                amount: row.amount(),
                revenue: row.revenue(),
                provider_code: log.get_label_code(row.profile(), label_hashes.provider_label_index),
                hotel_code,
                journey_code: hotel_code,
                sequence: 0,
                is_error: row.is_error(),
                is_purchase: model.is_purchase_by_profile[row.profile() as usize],
                is_scored: model.evaluation_filter.includes(row),
                starts_search: true,
                is_proxied,
            }
        }));
        if self.calls.len() == 1 {
            return;
        }
        self.order_tied_calls(label_hashes);
        if let Some(hotel_label_index) = model.hotel_label_index
            && self.calls.iter().any(|call| call.hotel_code != self.calls[0].hotel_code)
        {
            assign_journeys(&mut self.calls);
            // By hash, because label codes depend on the order of rows in the input.
            let hotel_hashes = label_hashes.get_label_hashes(hotel_label_index);
            self.calls.sort_by_key(|call| hotel_hashes[call.journey_code as usize]);
        }
        for journey in self.calls.chunk_by_mut(|left, right| left.journey_code == right.journey_code) {
            mark_searches(journey, |call| log.get_search_hash(&log.rows[call.row_index]));
        }
    }

    /// Loads one journey of another session, as a session of its own.
    pub fn load_journey(&mut self, journey: Journey<'_>) {
        self.calls.clear();
        self.calls.extend_from_slice(journey.0);
    }

    /// The log order of rows with equal timestamps is arbitrary, so ties are broken by content: quotes before
    /// purchases, then errors before successes (which may be their retries), then by hash.
    #[inline]
    fn order_tied_calls(&mut self, label_hashes: &LabelHashes<'_>) {
        let provider_hashes = label_hashes.get_label_hashes(label_hashes.provider_label_index);
        let get_key = |call: &Call| (call.is_purchase, !call.is_error, provider_hashes[call.provider_code as usize]);
        for tied_calls in self.calls.chunk_by_mut(|left, right| left.time == right.time) {
            tied_calls.sort_unstable_by(|left, right| {
                let compare_rows =
                    || label_hashes.hash_row(left.row_index).cmp(&label_hashes.hash_row(right.row_index));
                get_key(left).cmp(&get_key(right)).then_with(compare_rows)
            });
        }
        self.calls.iter_mut().zip(0..).for_each(|(call, sequence)| call.sequence = sequence);
    }

    #[inline]
    pub fn iter_journeys(&self) -> impl Iterator<Item = Journey<'_>> {
        self.calls.chunk_by(|left, right| left.journey_code == right.journey_code).map(Journey)
    }

    /// The earliest call that satisfies `predicate`.
    #[inline]
    pub fn find_first_call(&self, predicate: impl Fn(&Call) -> bool) -> Option<&Call> {
        self.calls.iter().filter(|call| predicate(call)).min_by_key(|call| call.sequence)
    }

    /// The earliest scored error that the customer saw. The session failed if there is one.
    #[inline]
    pub fn find_first_visible_error(&self) -> Option<&Call> {
        let searches = self.iter_journeys().flat_map(Journey::iter_searches);
        searches.filter_map(|search| search.find_visible_error(|_| true)).min_by_key(|call| call.sequence)
    }
}

/// Gives each call with no hotel a journey: a quote leads to the next hotel that the session names, and a purchase
/// follows from the previous one. Without such a hotel, it takes the nearest in the other direction.
fn assign_journeys(calls: &mut [Call]) {
    let mut next_hotel = NULL_LABEL_CODE;
    for call in calls.iter_mut().rev() {
        if call.hotel_code != NULL_LABEL_CODE {
            next_hotel = call.hotel_code;
        }
        call.journey_code = next_hotel;
    }
    let mut previous_hotel = NULL_LABEL_CODE;
    for call in calls {
        if call.hotel_code != NULL_LABEL_CODE {
            previous_hotel = call.hotel_code;
        } else if call.journey_code == NULL_LABEL_CODE || call.is_purchase && previous_hotel != NULL_LABEL_CODE {
            call.journey_code = previous_hotel;
        }
    }
}

/// Sets `starts_search` on the calls of one journey.
///
/// A call joins the current search if it starts within [`SEARCH_WINDOW`] or shares its search id, unless its provider
/// has already answered there: that call acts on the offer. Logs often carry the search id on through checkout, so an
/// id extends only the first search that has it.
#[inline]
pub(super) fn mark_searches(journey: &mut [Call], get_search_id: impl Fn(&Call) -> Option<u64>) {
    let mut start = 0;
    let mut open_id = get_search_id(&journey[0]);
    for index in 1..journey.len() {
        let call = journey[index];
        let id = get_search_id(&call);
        let is_concurrent = call.time - journey[start].time <= SEARCH_WINDOW || id.is_some() && id == open_id;
        let is_offer = |earlier: &Call| earlier.provider_code == call.provider_code && !earlier.is_error;
        if is_concurrent && !journey[start..index].iter().any(is_offer) {
            journey[index].starts_search = false;
        } else {
            open_id = id.filter(|_| id != get_search_id(&journey[start]));
            start = index;
        }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    /// Parses calls such as `0.5:a` or `60:A!`: a time in seconds and a provider, in upper case for a purchase, with
    /// `!` for an error.
    pub fn parse_calls(text: &str, search_id: Option<u64>) -> Vec<Call> {
        let parse_call = |(row_index, call): (usize, &str)| {
            let (seconds, provider) = call.split_once(':').unwrap();
            let letter = provider.as_bytes()[0];
            Call {
                row_index,
                time: (seconds.parse::<f64>().unwrap() * SECOND as f64) as Time,
                provider_code: letter.to_ascii_lowercase().into(),
                is_error: provider.ends_with('!'),
                is_purchase: letter.is_ascii_uppercase(),
                is_scored: true,
                starts_search: true,
                ..Call::default()
            }
        };
        let mut calls: Vec<Call> = text.split(' ').enumerate().map(parse_call).collect();
        mark_searches(&mut calls, |_| search_id);
        calls
    }

    fn list_search_sizes(text: &str, search_id: Option<u64>) -> Vec<usize> {
        Journey(&parse_calls(text, search_id)).iter_searches().map(|search| search.0.len()).collect()
    }

    #[test]
    fn search_ends_after_one_second_or_at_a_call_on_an_offer() {
        assert_eq!(list_search_sizes("0:a 0.5:b! 1:c 1.1:d", None), [3, 1]);
        assert_eq!(list_search_sizes("0:a 0.1:b 0.9:A", None), [2, 1]);
    }

    #[test]
    fn search_id_extends_the_search_but_not_the_checkout() {
        assert_eq!(list_search_sizes("0:a 4:b 60:a! 90:b 120:B", Some(7)), [2, 1, 1, 1]);
    }

    #[test]
    fn quote_with_no_hotel_joins_the_next_hotel_and_purchase_the_previous() {
        let mut calls = parse_calls("0:a 10:a 20:A 30:b 40:b 50:c", None);
        calls[1].hotel_code = 1;
        calls[4].hotel_code = 2;
        assign_journeys(&mut calls);
        assert_eq!(Vec::from_iter(calls.iter().map(|call| call.journey_code)), [1, 1, 1, 2, 2, 2]);
    }
}

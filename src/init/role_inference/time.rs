//! Infers the time column. A log often has the times of other events too, such as a pickup or a check-in, so the event
//! that a name denotes takes precedence over the precision of the values.

use stopsell_core::format::split_identifier;

use super::{CandidateColumns, NAME_MATCH_REASON, RoleInference};
use crate::init::column_names::{has_any_word, has_excluded_word, is_word_in_list, rank_column_name};
use crate::init::roles::InitRole;
use crate::init::sample::ColumnSample;

/// Words that give the type of a column, and not its event.
const TYPE_WORDS: &str =
    "time timestamp stamp datetime ts tmsp date dt day hour of at on utc gmt local unix epoch iso s ms us ns";
const TRANSACTION_WORDS: &str = "transaction txn trans tx created create creation requested request attempted attempt \
    event booked booking order ordered purchase purchased payment sale call log logged";

/// The event whose time a column holds, in descending order of confidence that it is the transaction.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum TimeEvent {
    /// As in `timestamp` or `created_at`.
    Transaction,
    /// As in `partner_created_at`.
    QualifiedTransaction,
    /// The start or date of the transaction, or of what it sold.
    Unspecified,
    Other,
}

fn list_event_words(column: &ColumnSample) -> Vec<String> {
    split_identifier(&column.name).into_iter().filter(|word| !is_word_in_list(word, TYPE_WORDS)).collect()
}

fn classify_event(column: &ColumnSample) -> TimeEvent {
    let words = list_event_words(column);
    if has_any_word(&words, "start started") || words.is_empty() && column.has_timestamps() && column.has_only_dates() {
        TimeEvent::Unspecified
    } else if words.iter().all(|word| is_word_in_list(word, TRANSACTION_WORDS)) {
        TimeEvent::Transaction
    } else if has_any_word(&words, TRANSACTION_WORDS) {
        TimeEvent::QualifiedTransaction
    } else {
        TimeEvent::Other
    }
}

/// Whether `time_of_day` is named after the same event as `date`, or after none.
fn is_same_event(date: &ColumnSample, time_of_day: &ColumnSample) -> bool {
    let words = list_event_words(time_of_day);
    words.is_empty()
        || words == list_event_words(date)
        || classify_event(time_of_day) == TimeEvent::Transaction && classify_event(date) != TimeEvent::Other
}

impl<'a> CandidateColumns<'a> {
    pub(super) fn infer_time_column(&self, compatible: Vec<&'a ColumnSample>) -> RoleInference<'a> {
        let mut eligible: Vec<&ColumnSample> =
            compatible.iter().copied().filter(|column| !has_excluded_word(InitRole::Time, &column.name)).collect();
        let is_precise = |column: &ColumnSample| {
            !column.has_only_dates()
                || self.unassigned.iter().any(|other| other.has_times_of_day() && is_same_event(column, other))
        };
        // A date is a candidate only if its name is a better match than that of every precise column.
        let best_precise_event =
            eligible.iter().filter(|column| is_precise(column)).map(|column| classify_event(column)).min();
        let is_better_match = |column: &ColumnSample| {
            best_precise_event.is_none_or(|event| classify_event(column) < event)
                && (best_precise_event.is_none() || !has_any_word(&list_event_words(column), "start started"))
        };
        eligible.retain(|column| is_precise(column) || is_better_match(column));
        match (&eligible[..], &compatible[..]) {
            // A stay date is not the transaction time, even if no other column holds timestamps.
            ([], [column]) if column.has_only_dates() => return RoleInference::Ambiguous(self.unassigned.clone()),
            ([column], [_]) | ([], [column]) => return RoleInference::Unique(column, "the only timestamp column"),
            ([column], _) => {
                let reason = "the other timestamp columns hold only dates, or have unrelated names";
                return RoleInference::Unique(column, reason);
            }
            ([], _) => return RoleInference::Ambiguous(compatible),
            _ => {}
        }
        let best_event = eligible.iter().map(|column| classify_event(column)).min();
        let best_matches: Vec<&ColumnSample> =
            eligible.iter().copied().filter(|column| Some(classify_event(column)) == best_event).collect();
        match best_matches[..] {
            [column]
                if classify_event(column) < TimeEvent::Unspecified
                    && (is_precise(column) || best_precise_event.is_none())
                    && (column.is_nearly_monotonic() || !eligible.iter().any(|other| other.is_nearly_monotonic())) =>
            {
                RoleInference::Unique(column, NAME_MATCH_REASON)
            }
            _ => RoleInference::Ambiguous(eligible),
        }
    }

    pub(super) fn infer_time_of_day_column(&self, mut compatible: Vec<&'a ColumnSample>) -> RoleInference<'a> {
        let Some(date) = self.time_column.filter(|column| column.has_only_dates()) else {
            return RoleInference::NoNameMatch(Vec::new());
        };
        let matches: Vec<&ColumnSample> =
            compatible.iter().copied().filter(|column| is_same_event(date, column)).collect();
        compatible.retain(|column| {
            !has_excluded_word(InitRole::Time, &column.name)
                && rank_column_name(InitRole::Latency, &column.name).is_none()
        });
        match matches[..] {
            [column] => RoleInference::Unique(column, "the time column has only dates"),
            [] if compatible.is_empty() => RoleInference::NoNameMatch(compatible),
            [] => RoleInference::Ambiguous(compatible),
            _ => RoleInference::Ambiguous(matches),
        }
    }
}

//! The events after which a live rule may have blocked a key.
//!
//! A real rule's condition is unknown. The test has most power with the trigger that fires on that rule's blocks and
//! little else, so the triggers range from any error to a long burst.

use stopsell_core::units::{Span, Time, round_up_to_step};

use super::timeline::KeyTimeline;
use crate::replay::exponential_search::gallop_partition_point;

const BURST_ERROR_COUNTS: [usize; 5] = [1, 2, 4, 8, 32];
/// The largest `calls_per_error` of a [`Trigger::Rate`].
const MAX_CALLS_PER_ERROR: usize = 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Trigger {
    /// The key's last `BURST_ERROR_COUNTS[size_index]` errors are dense among its calls: their rate is at least the
    /// geometric mean of the provider's error rate and 100%. Every error is a burst of 1.
    Burst { size_index: usize },
    /// In the hypothesis's duration, the key has at least 2 errors, and at most `calls_per_error` calls for each. With
    /// `is_scheduled`, that is evaluated as a scheduled job would: at the next multiple of a quarter of the duration.
    Rate { calls_per_error: usize, is_scheduled: bool },
    /// A block of the declared live rule set ends, so a gap means that production blocks for longer.
    DeclaredBlockEnd,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct TriggerEvent {
    /// The window that is tested follows this time.
    pub time: Time,
    /// The time of the last error, or the start of the declared block. The mirror window precedes it.
    pub onset: Time,
}

/// One key's errors, with the results that do not depend on a window's duration. None of them depends on the order of
/// calls with equal timestamps.
pub struct ErrorIndex {
    times: Vec<Time>,
    /// For each of [`BURST_ERROR_COUNTS`], the times at which a burst ends.
    burst_times: [Vec<Time>; BURST_ERROR_COUNTS.len()],
    /// The errors that end a run of 2 or more with at most [`MAX_CALLS_PER_ERROR`] calls for each. Only these can meet
    /// a [`Trigger::Rate`].
    dense_errors: Vec<DenseError>,
}

/// An error, and its rank among the key's calls.
pub struct RankedError {
    pub time: Time,
    /// The number of calls before `time`.
    pub earlier_call_count: usize,
    /// The number of calls at or before `time`. It is valid only for the last error with that time.
    pub call_count: usize,
}

struct DenseError {
    time: Time,
    /// The numbers of the key's errors and calls at or before `time`.
    error_count: usize,
    call_count: usize,
}

impl ErrorIndex {
    /// `errors` must be in time order.
    pub fn new(errors: &[RankedError], provider_error_rate: f64) -> Self {
        let times = errors.iter().map(|error| error.time).collect();
        let mut index = Self { times, burst_times: Default::default(), dense_errors: Vec::new() };
        let max_burst_call_counts =
            BURST_ERROR_COUNTS.map(|count| (count as f64 / provider_error_rate.sqrt()) as usize);
        let compute_balance = |error_count, call_count| (MAX_CALLS_PER_ERROR * error_count) as i64 - call_count as i64;
        // The minimum balance just before an earlier error. A run is dense if the balance does not fall over it.
        let mut min_balance = i64::MAX;
        for (error_count, &RankedError { time, earlier_call_count, call_count }) in (1..).zip(errors) {
            if errors.get(error_count).is_none_or(|next_error: &RankedError| next_error.time != time) {
                for (size_index, size) in BURST_ERROR_COUNTS.into_iter().enumerate() {
                    let is_dense = |first: usize| {
                        call_count - errors[first].earlier_call_count <= max_burst_call_counts[size_index]
                    };
                    if size == 1 || usize::checked_sub(error_count, size).is_some_and(is_dense) {
                        index.burst_times[size_index].push(time);
                    }
                }
                if compute_balance(error_count, call_count) >= min_balance {
                    index.dense_errors.push(DenseError { time, error_count, call_count });
                }
            }
            min_balance = min_balance.min(compute_balance(error_count - 1, earlier_call_count));
        }
        index
    }
}

impl Trigger {
    pub fn iter_all() -> impl Iterator<Item = Self> {
        let bursts = (0..BURST_ERROR_COUNTS.len()).map(|size_index| Self::Burst { size_index });
        let rates = [2, MAX_CALLS_PER_ERROR]
            .into_iter()
            .flat_map(|calls_per_error| [false, true].map(|is_scheduled| Self::Rate { calls_per_error, is_scheduled }));
        bursts.chain(rates).chain([Self::DeclaredBlockEnd])
    }

    /// Whether this is a [`Self::Burst`], and one of them ends in `(start, end]`.
    pub fn has_burst_within(self, timeline: &KeyTimeline, (start, end): (Time, Time)) -> bool {
        let Self::Burst { size_index } = self else { return false };
        let burst_times = &timeline.errors.burst_times[size_index];
        burst_times.get(burst_times.partition_point(|time| *time <= start)).is_some_and(|time| *time <= end)
    }

    /// Calls `on_event` for the events of `timeline` from `start` on, in time order. `block_ends` are the key's events
    /// of [`Self::DeclaredBlockEnd`].
    ///
    /// The errors of one incident would test nearly the same window, so events are at least a quarter of `duration`
    /// apart. That is less than a window's delay, so a delayed window is within a block that a skipped error starts.
    pub fn for_each_event(
        self,
        timeline: &KeyTimeline,
        block_ends: &[TriggerEvent],
        duration: Span,
        start: Time,
        on_event: impl FnMut(TriggerEvent),
    ) {
        let KeyTimeline { times, stride, errors, .. } = timeline;
        let spacing = duration / 4;
        match self {
            Self::Burst { size_index } => {
                let to_event = |&time: &Time| Some(TriggerEvent { time, onset: time });
                emit_spaced_events(&errors.burst_times[size_index], |time| *time, to_event, start, spacing, on_event);
            }
            Self::DeclaredBlockEnd => {
                emit_spaced_events(block_ends, |event| event.time, |event| Some(*event), start, spacing, on_event);
            }
            Self::Rate { calls_per_error, is_scheduled } => {
                let get_time =
                    |error: &DenseError| if is_scheduled { round_up_to_step(error.time, spacing) } else { error.time };
                let mut expired_error_count = 0;
                let to_event = |error: &DenseError| {
                    let time = get_time(error);
                    // A later error before the same evaluation decides instead.
                    if errors.times.get(error.error_count).is_some_and(|next_time| *next_time <= time) {
                        return None;
                    }
                    let window_start = time - duration;
                    expired_error_count +=
                        gallop_partition_point(&errors.times[expired_error_count..], |time| *time <= window_start)
                            as usize;
                    let error_count = error.error_count - expired_error_count;
                    // Whether the window has at most the permitted number of the key's first `call_count` calls.
                    let meets_rate = |call_count: usize| {
                        call_count
                            .checked_sub(calls_per_error * error_count + 1)
                            .is_none_or(|index| times[index / stride] <= window_start)
                    };
                    let count_calls_at_evaluation = || {
                        let kept_count = times.partition_point(|call_time| *call_time <= time);
                        error.call_count.max((kept_count - 1) * stride + 1)
                    };
                    (error_count >= 2
                        && meets_rate(error.call_count)
                        && (!is_scheduled || meets_rate(count_calls_at_evaluation())))
                    .then_some(TriggerEvent { time, onset: error.time })
                };
                emit_spaced_events(&errors.dense_errors, get_time, to_event, start, spacing, on_event);
            }
        }
    }
}

/// Converts the `candidates` from `start` on to events, and skips those within `spacing` after an event.
fn emit_spaced_events<T>(
    candidates: &[T],
    get_time: impl Fn(&T) -> Time,
    mut to_event: impl FnMut(&T) -> Option<TriggerEvent>,
    start: Time,
    spacing: Span,
    mut on_event: impl FnMut(TriggerEvent),
) {
    let count_before = |candidates: &[T], time: Time| {
        gallop_partition_point(candidates, |candidate| get_time(candidate) < time) as usize
    };
    let mut index = count_before(candidates, start);
    while let Some(candidate) = candidates.get(index) {
        index += 1;
        if let Some(event) = to_event(candidate) {
            on_event(event);
            index += count_before(&candidates[index..], event.time + spacing);
        }
    }
}

#[cfg(test)]
mod tests {
    use stopsell_core::units::MINUTE;

    use super::super::timeline::TimelineBuilder;
    use super::*;

    /// The minutes of the events, with a duration of 8 minutes, for one call a minute: `E` is an error.
    fn list_event_minutes(trigger: Trigger, outcomes: &str) -> Vec<Time> {
        let mut builder = TimelineBuilder::new(outcomes.len());
        (0..).zip(outcomes.chars()).for_each(|(minute, outcome)| builder.add_call(minute * MINUTE, 0, outcome == 'E'));
        let timeline = builder.build(0.25).unwrap();
        let mut minutes = Vec::new();
        trigger.for_each_event(&timeline, &[], 8 * MINUTE, Time::MIN, |event| minutes.push(event.time / MINUTE));
        minutes
    }

    #[test]
    fn burst_needs_dense_errors_and_events_are_spaced() {
        let outcomes = "E.....E..EE..........E";
        assert_eq!(list_event_minutes(Trigger::Burst { size_index: 0 }, outcomes), [0, 6, 9, 21]);
        assert_eq!(list_event_minutes(Trigger::Burst { size_index: 1 }, outcomes), [9]);
    }

    #[test]
    fn scheduled_rate_is_evaluated_at_the_next_update() {
        let list_minutes = |is_scheduled| {
            list_event_minutes(Trigger::Rate { calls_per_error: 2, is_scheduled }, "..........E.EE.E..........E")
        };
        assert_eq!(list_minutes(false), [15]);
        assert_eq!(list_minutes(true), [16]);
    }
}

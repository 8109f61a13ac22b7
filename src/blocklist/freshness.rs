//! Whether a log is recent enough for a blocklist, and how much later its rows arrive than a rule's `delay` specifies.

use stopsell_core::diagnostic::Diagnostic;
use stopsell_core::engine::MAX_CLOCK_SKEW;
use stopsell_core::error::{Result, bail};
use stopsell_core::format::{format_approximate_duration, format_count_with_noun, format_rfc3339};
use stopsell_core::rule::BlockingRule;
use stopsell_core::units::{DAY, HOUR, MINUTE, Span, Time};
use stopsell_log::input::EMPTY_LOG;
use stopsell_log::store::Log;

use super::activity::ActivityHistory;

stopsell_core::declare_codes! {
    /// Rows are more than a minute after the current time. It is an error if they are most of the rows, or if at least
    /// 10 continue the log with no gap. That usually means that local times were read as UTC: set `log.time.zone`.
    /// Other such rows come from a wrong clock, and the job ignores them until their time.
    FUTURE_ROWS = "future_rows";
    /// The log ends over 30 minutes earlier than the rules' `delay`, the normal gaps between rows and the quiet hours of
    /// earlier days can explain, so a blocklist would be out of date. Check the export and `log.time.zone`. If the export
    /// always lags this much, increase `delay`. The job learns quiet hours from its state file or from a longer export.
    /// Until it has, or for a holiday, set `checks: { stale_log: warn }`.
    STALE_LOG = "stale_log";
}

/// The log's normal gaps are estimated from this many of its latest rows.
const GAP_SAMPLE_ROWS: usize = 1000;
/// With fewer rows than this, any gap of up to a day is treated as normal.
const MIN_GAP_SAMPLE_ROWS: usize = 30;
/// A row that is further ahead is not a local time that was read as UTC.
const MAX_UTC_OFFSET: Span = 14 * HOUR;
/// Fewer future rows than this are treated as outliers, unless they outnumber the other rows.
const FUTURE_ROW_THRESHOLD: usize = 10;
/// Lateness of up to half a rule's block duration, and at most this, only shortens a block. It is not compensated, so
/// that the blocklist matches the backtest.
const MAX_UNCOMPENSATED_LATENESS: Span = 15 * MINUTE;
/// A log that exceeds the tolerated lateness by more than this is rejected. It is under an hour, so that local times
/// read as UTC are detected in any zone.
const MAX_EXCESS_LATENESS: Span = 30 * MINUTE;

const TIME_ZONE_HINT: &str = "if its times are local, set `log.time.zone`";

/// How recent a log is at the time of a blocklist.
pub struct LogFreshness<'a> {
    activity: &'a ActivityHistory,
    list_time: Time,
    /// The time of the latest row at or before `list_time`.
    pub last_row_time: Time,
    /// A gap between rows of up to this duration is normal for the log.
    max_expected_gap: Span,
    /// Whether the log continues past `list_time`, so that no earlier row is still to arrive.
    is_complete: bool,
    /// About rows from the future that are ignored.
    pub warning: Option<Diagnostic>,
}

impl<'a> LogFreshness<'a> {
    /// `times` has the times of the rows up to `list_time` in ascending order, from this export or an earlier one. They
    /// are added to `activity`.
    pub fn from_log(
        log: &Log,
        times: &[Time],
        activity: &'a mut ActivityHistory,
        list_time: Time,
        is_current_time: bool,
    ) -> Result<Self> {
        activity.add_times(times.iter().copied());
        let latest_times = &times[times.len().saturating_sub(GAP_SAMPLE_ROWS)..];
        let longest_gap = latest_times.array_windows().map(|[earlier, later]| later - earlier).max().unwrap_or(0);
        let max_expected_gap =
            (2 * longest_gap).max(if latest_times.len() < MIN_GAP_SAMPLE_ROWS { DAY } else { MAX_CLOCK_SKEW });
        let warning =
            if is_current_time { check_future_rows(log, times.len(), list_time, max_expected_gap)? } else { None };
        let future_row_count = log.rows.len() - log.count_rows_through(list_time + MAX_CLOCK_SKEW);
        let has_many_future_rows = future_row_count >= FUTURE_ROW_THRESHOLD || future_row_count > times.len();
        let last_row_time = match times.last() {
            Some(time) => *time,
            None if has_many_future_rows => list_time,
            None => bail!(EMPTY_LOG, "{}: cannot compute a blocklist: the log has no transaction", log.title),
        };
        let next_row = log.rows.get(log.count_rows_through(list_time));
        let is_complete = !is_current_time
            && (has_many_future_rows || next_row.is_some_and(|row| row.time - list_time <= max_expected_gap));
        Ok(Self { activity, list_time, last_row_time, max_expected_gap, is_complete, warning })
    }

    /// The duration to add to the rule's `delay`, so that the latest rows reach it at its latest update. If they
    /// arrived earlier, they could start blocks that end before the blocklist is published.
    pub fn compute_extra_delay(&self, rule: &dyn BlockingRule) -> Result<Span> {
        let (wiring, capabilities) = (rule.wiring(), rule.capabilities());
        let latest_update_time = self.list_time - self.list_time.rem_euclid(wiring.get_update_step());
        let lateness = latest_update_time - wiring.delay - self.last_row_time;
        let uncompensated_lateness =
            capabilities.base_block_duration.map_or(0, |duration| (duration / 2).min(MAX_UNCOMPENSATED_LATENESS));
        let tolerance = self.max_expected_gap.max(wiring.get_update_step()).max(uncompensated_lateness);
        if self.is_complete || !capabilities.learns_from_outcomes || lateness <= tolerance {
            return Ok(0);
        }
        // No row is missing from the hours that never have any.
        let active_duration = self.activity.estimate_active_duration(self.last_row_time, self.last_row_time + lateness);
        let unexplained_lateness = active_duration.unwrap_or(lateness).min(lateness);
        let max_lateness = tolerance + MAX_EXCESS_LATENESS;
        if unexplained_lateness > max_lateness {
            bail!(
                STALE_LOG,
                "cannot compute a blocklist: the log ends at {}, {} before {}; check the export, and {TIME_ZONE_HINT}. \
                 If the export is always this late, increase `delay`. If there is no traffic at these hours, use a state \
                 file, export the previous days too, or set `checks: {{ stale_log: warn }}`",
                format_rfc3339(self.last_row_time),
                format_approximate_duration(self.list_time - self.last_row_time),
                format_rfc3339(self.list_time)
            );
        }
        Ok(if unexplained_lateness <= tolerance { 0 } else { lateness.min(max_lateness) })
    }
}

/// Rejects a log whose times are ahead of `now`, and warns of rows that only a wrong clock put there.
/// `past_row_count` includes the rows of earlier exports.
fn check_future_rows(
    log: &Log,
    past_row_count: usize,
    now: Time,
    max_expected_gap: Span,
) -> Result<Option<Diagnostic>> {
    let (other_rows, future_rows) = log.rows.split_at(log.count_rows_through(now + MAX_CLOCK_SKEW));
    let Some(median_row) = future_rows.get(future_rows.len() / 2) else { return Ok(None) };
    let summary = format!(
        "{}: the log has {} from the future, by a median of {}",
        log.title,
        format_count_with_noun(future_rows.len(), "row"),
        format_approximate_duration(median_row.time - now)
    );
    let has_many_near_rows =
        future_rows.get(FUTURE_ROW_THRESHOLD - 1).is_some_and(|row| row.time - now <= MAX_UTC_OFFSET);
    let is_continuous = other_rows.last().is_none_or(|row| future_rows[0].time - row.time <= max_expected_gap);
    if future_rows.len() > past_row_count || has_many_near_rows && is_continuous {
        bail!(FUTURE_ROWS, "{summary}; {TIME_ZONE_HINT}. If a clock was wrong, end the export at the current time");
    }
    Ok(Some(Diagnostic::warning(FUTURE_ROWS, format!("{summary}; they are ignored until their time"))))
}

#[cfg(test)]
mod tests {
    use stopsell_core::rule_set::RuleSet;

    use super::*;

    #[test]
    fn lateness_is_tolerated_then_compensated_then_rejected() {
        let yaml = "rules: [{ scope: provider, when: { consecutive_errors: 3 }, block_for: 10m, delay: 2m }]";
        let rule_set = RuleSet::parse(yaml, "test").unwrap();
        let compute_extra_delay = |minutes: Span| {
            let freshness = LogFreshness {
                activity: &ActivityHistory::default(),
                list_time: minutes * MINUTE,
                last_row_time: 0,
                max_expected_gap: 0,
                is_complete: false,
                warning: None,
            };
            freshness.compute_extra_delay(rule_set.rules[0].as_ref()).map_err(|error| error.code())
        };
        // The tolerance is half of `block_for`, in addition to `delay`.
        assert_eq!([7, 8, 37, 38].map(compute_extra_delay), [Ok(0), Ok(6 * MINUTE), Ok(35 * MINUTE), Err(STALE_LOG)]);
    }
}

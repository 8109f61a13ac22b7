//! Traffic statistics of a log: call intervals, gaps, timestamp resolution and error clustering.

use stopsell_core::error::Result;
use stopsell_core::format::{
    format_approximate_duration, format_count_with_noun, format_duration, format_optional_percent, format_percent,
    format_rfc3339,
};
use stopsell_core::rule::Wiring;
use stopsell_core::units::{DAY, HOUR, MILLISECOND, MINUTE, Period, SECOND, Span, Time};
use stopsell_log::store::Log;

use crate::metrics::timeline::Timeline;
use crate::replay::Counts;
use crate::replay::keys::ProfileKeyMap;
use crate::score::log_summary::LogSummary;
use crate::score::timestamp_ties::count_timestamp_ties;
use crate::tune::key_statistics::estimate_interarrival_time;

/// Errors count as clustered if the error rate after an error exceeds the base rate by this factor.
const MIN_CLUSTERING_RATIO: f64 = 1.5;
/// A log is batched only if its non-empty time buckets have at least this many rows on average.
const MIN_BATCH_ROWS: u64 = 10;

pub struct TrafficStatistics {
    pub provider: ScopeTraffic,
    pub pair: Option<ScopeTraffic>,
    /// The start and duration of the longest interval without rows.
    longest_gap: (Time, Span),
    /// The largest of the standard steps that divides every difference between timestamps.
    timestamp_resolution: Span,
    /// The timestamp resolution, or the interval between batches if that is longer. No window or block should be
    /// shorter.
    pub effective_resolution: Span,
}

/// Traffic statistics for the keys of one scope: providers, or provider-hotel pairs.
pub struct ScopeTraffic {
    /// The typical interval between calls to one key.
    pub call_interval: Span,
    key_count: usize,
    /// The probability that the key's next call after an error fails. `None` if no call follows an error.
    error_rate_after_error: Option<f64>,
    outcome_and_tie_counts: (u64, u64),
}

/// The calls of one key at its latest timestamp.
#[derive(Clone, Default)]
struct TiedCalls {
    time: Time,
    counts: Counts,
    /// The probability that the key's last call at its previous timestamp was an error.
    previous_error_rate: f64,
}

/// The expected numbers of calls that directly follow an error of their key, and of errors among those.
#[derive(Default)]
struct ErrorTransitions {
    call_count: f64,
    error_count: f64,
}

impl ErrorTransitions {
    /// The order of tied calls is unknown, as in a row of counts, so every order is taken to be equally likely.
    fn add_calls(&mut self, calls: &TiedCalls) {
        let Some(error_rate) = calls.counts.error_rate() else { return };
        let error_count = calls.counts.error_count as f64;
        self.call_count += calls.previous_error_rate + error_count - error_rate;
        self.error_count += (calls.previous_error_rate + error_count - 1.0) * error_rate;
    }
}

impl ScopeTraffic {
    fn from_log(log: &Log, wiring: &Wiring, (first_time, last_time): (Time, Time)) -> Result<Self> {
        let keys = ProfileKeyMap::from_wiring(log, wiring)?;
        let mut latest_by_key = vec![TiedCalls::default(); keys.len()];
        let mut transitions = ErrorTransitions::default();
        for (row, key) in log.rows.iter().filter_map(|row| Some((row, keys.get_key(row.profile())?))) {
            let latest = &mut latest_by_key[key];
            if row.time != latest.time {
                transitions.add_calls(latest);
                let previous_error_rate = latest.counts.error_rate().unwrap_or(0.0);
                *latest = TiedCalls { time: row.time, counts: Counts::default(), previous_error_rate };
            }
            latest.counts += Counts::from_row(row);
        }
        latest_by_key.iter().for_each(|calls| transitions.add_calls(calls));
        let call_interval = estimate_interarrival_time(log, wiring, Period { from: first_time, to: last_time + 1 })?;
        Ok(Self {
            call_interval,
            key_count: keys.len(),
            error_rate_after_error: (transitions.call_count > 0.0)
                .then(|| transitions.error_count / transitions.call_count),
            outcome_and_tie_counts: count_timestamp_ties(log.rows.iter(), &keys),
        })
    }
}

impl TrafficStatistics {
    pub fn from_log(log: &Log, summary: &LogSummary) -> Result<Self> {
        let time_range = summary.time_range.unwrap_or_default();
        let gaps = log.rows.array_windows().map(|[row, next_row]| (row.time, next_row.time - row.time));
        let mut resolutions = [DAY, HOUR, 15 * MINUTE, 5 * MINUTE, MINUTE, SECOND, MILLISECOND].into_iter();
        let timestamp_resolution = resolutions
            .find(|resolution| log.rows.iter().all(|row| (row.time - time_range.0) % resolution == 0))
            .unwrap_or(1);
        Ok(Self {
            provider: ScopeTraffic::from_log(log, &Wiring::provider(), time_range)?,
            pair: summary
                .has_hotel
                .then(|| ScopeTraffic::from_log(log, &Wiring::provider_hotel(), time_range))
                .transpose()?,
            longest_gap: gaps.max_by_key(|gap| gap.1).unwrap_or((time_range.0, 0)),
            timestamp_resolution,
            effective_resolution: estimate_batch_gap(&summary.timeline).unwrap_or(0).max(timestamp_resolution),
        })
    }

    pub fn format_summary_lines(&self, summary: &LogSummary, hotel_count: Option<usize>) -> Vec<String> {
        let (outcome_count, tie_count) = self.provider.outcome_and_tie_counts;
        let pair_counts = hotel_count.zip(self.pair.as_ref()).map(|(hotel_count, pair)| {
            format!(
                ", {} and {}",
                format_count_with_noun(hotel_count, "hotel"),
                format_count_with_noun(pair.key_count, "pair")
            )
        });
        let mut lines = vec![
            format!(
                "{}{}.",
                format_count_with_noun(self.provider.key_count, "provider"),
                pair_counts.unwrap_or_default()
            ),
            format!(
                "The longest gap is {}, from {}.",
                format_approximate_duration(self.longest_gap.1),
                format_rfc3339(self.longest_gap.0)
            ),
            format!(
                "The timestamp resolution is {}; {} of a provider's rows have tied timestamps.",
                format_duration(self.timestamp_resolution),
                format_percent(tie_count as f64 / outcome_count.max(1) as f64)
            ),
            self.describe_error_clustering(summary.timeline.compute_total().error_rate().unwrap_or(0.0)),
        ];
        lines.extend(
            crate::report::summary::describe_row_caveats(summary)
                .into_iter()
                .map(|line| line.trim_end_matches('.').to_owned() + "."),
        );
        lines
    }

    fn describe_error_clustering(&self, base_error_rate: f64) -> String {
        let get_rate = |scope_traffic: &ScopeTraffic| scope_traffic.error_rate_after_error;
        let provider_rate = get_rate(&self.provider);
        let pair_rate = self.pair.as_ref().and_then(get_rate);
        if provider_rate.is_none() {
            return "There are too few errors to tell whether they cluster.".to_owned();
        }
        let exceeds =
            |rate: Option<f64>, base_rate: f64| rate.is_some_and(|rate| rate > MIN_CLUSTERING_RATIO * base_rate);
        let conclusion = match (
            exceeds(provider_rate, base_error_rate),
            exceeds(pair_rate, provider_rate.unwrap_or(0.0).max(base_error_rate)),
        ) {
            (true, true) => "Errors cluster by provider, and more by pair",
            (true, false) => "Errors cluster by provider",
            (false, true) => "Errors cluster by pair",
            (false, false) => "Errors cluster weakly, so blocking may avoid few of them",
        };
        let pair_clause =
            pair_rate.map(|pair_rate| format!(" and a pair's {}", format_percent(pair_rate))).unwrap_or_default();
        format!(
            "{conclusion}: after an error, a provider's next call fails {} of the time{pair_clause}, \
             against {} overall.",
            format_optional_percent(provider_rate),
            format_percent(base_error_rate)
        )
    }
}

/// The 90th percentile of the time between batches, if the rows arrive in batches, as when every key is polled.
fn estimate_batch_gap(timeline: &Timeline) -> Option<Span> {
    let batch_times: Vec<Time> =
        timeline.iter().filter(|(_, counts)| counts.row_count > 0).map(|(start, _)| start).collect();
    let mut gaps: Vec<Span> = batch_times.array_windows().map(|[previous, next]| next - previous).collect();
    gaps.sort_unstable();
    let has_batches = timeline.compute_total().row_count >= MIN_BATCH_ROWS * batch_times.len() as u64;
    let median_gap = gaps.get(gaps.len() / 2).filter(|gap| has_batches && **gap > timeline.bucket_width)?;
    // The cap excludes nights and weekends.
    Some(gaps[gaps.len() * 9 / 10].min(2 * median_gap))
}

//! Detects the incidents of one provider, and separates its outages from the failures of its pairs.
//!
//! Only the provider's rows are read, so shards that hold whole providers give the same result as a single run.

use std::ops::Range;

use foldhash::{HashMap, HashSet};
use stopsell_core::units::{HOUR, MINUTE, Period, Span};
use stopsell_log::store::Log;

use super::cusum::{CusumParameters, ErrorBurst, OutcomeSeries};
use super::likelihood::OutcomeTally;
use crate::replay::exponential_search::gallop_partition_point;
use crate::replay::key_groups::RowRef;

/// The minimum incident rate of the CUSUM for a provider.
pub const MIN_OUTAGE_ERROR_RATE: f64 = 0.2;
/// The minimum incident rate of the CUSUM for a pair, which has too few rows to show a smaller shift.
pub const MIN_PAIR_ERROR_RATE: f64 = 0.5;
/// A CUSUM with threshold `ln R` has fewer than one false alarm in `R` rows. `R` is this factor times the provider's
/// row count, which gives a false incident for about 1% of providers.
const LIKELIHOOD_RATIO_PER_ROW: f64 = 30.0;
/// The minimum row count in that threshold: a correction for multiple tests, as a log can have thousands of providers.
const MIN_THRESHOLD_ROWS: f64 = 50_000.0;
/// A pair's burst is part of an outage if the error rate of the provider's other rows is at least this share of the
/// pair's error rate.
const MIN_OUTAGE_RATE_RATIO: f64 = 1.0 / 3.0;
/// An error within this time of the previous error of the same session and provider is a retry.
const RETRY_WINDOW: Span = HOUR;
/// Without a session column, a burst that is no longer than this, and whose errors have one price, is one session.
const MAX_SESSION_DURATION: Span = 15 * MINUTE;
/// The size of the systematic sample of a provider's rows that tests whether a price is that of the majority.
const PRICE_SAMPLE_SIZE: usize = 100;

pub struct IncidentDetector<'a> {
    log: &'a Log,
    /// The provider's rows, in time order.
    rows: &'a [RowRef],
    /// The same rows, grouped by hotel. Empty if the provider has fewer than two hotels.
    rows_by_pair: &'a [&'a [RowRef]],
    /// The errors among `rows`.
    pub errors: Vec<RowRef>,
    /// The row indices of the errors that are retries.
    pub retry_indices: HashSet<usize>,
}

/// The rows of one incident. Incidents are disjoint: during an outage, the rows of every pair belong to the outage.
pub struct DetectedIncident {
    pub baseline_rate: f64,
    pub rows: Vec<RowRef>,
    /// An index into `rows_by_pair`. `None` for an outage.
    pub pair_index: Option<usize>,
}

impl<'a> IncidentDetector<'a> {
    pub fn new(log: &'a Log, rows: &'a [RowRef], rows_by_pair: &'a [&'a [RowRef]]) -> Self {
        // An incident of a provider's only hotel is reported as an outage.
        let rows_by_pair = if rows_by_pair.len() > 1 { rows_by_pair } else { &[] };
        let errors = Vec::from_iter(rows.iter().copied().filter(|row| row.is_error()));
        Self { log, rows, rows_by_pair, retry_indices: find_retries(log, &errors), errors }
    }

    /// A high-traffic pair that fails raises the provider's error rate, and an outage raises that of every pair. So
    /// there are three passes: exclude isolated pair failures, detect outages, and detect pair bursts outside outages.
    pub fn detect_incidents(&self) -> Vec<DetectedIncident> {
        let retry_count = self.retry_indices.len();
        let error_count = self.errors.len() - retry_count;
        let overall_rate = error_count as f64 / (self.rows.len() - retry_count).max(1) as f64;
        let series = self.build_outcome_series(&self.exclude_isolated_pair_failures(overall_rate));
        let (mut outages, provider_rate) = series.detect_bursts(CusumParameters {
            prior_rate: series.estimate_prior_rate(MIN_OUTAGE_ERROR_RATE),
            min_baseline_rate: 0.0,
            min_incident_rate: MIN_OUTAGE_ERROR_RATE,
            threshold: self.compute_cusum_threshold(),
        });
        outages.retain(|burst| !self.is_single_provider_session(burst));
        let baseline_rate = series.compute_rate_outside_bursts(&outages).unwrap_or(provider_rate);
        let to_incident = |outage: &ErrorBurst| DetectedIncident {
            baseline_rate,
            rows: slice_by_period(self.log, self.rows, outage.to_period()).to_vec(),
            pair_index: None,
        };
        let mut incidents: Vec<DetectedIncident> = outages.iter().map(to_incident).collect();

        let outage_ranges: Vec<_> = outages.iter().map(|outage| self.log.find_row_range(outage.to_period())).collect();
        for (pair_index, rows) in self.rows_by_pair.iter().enumerate().filter(|(_, rows)| has_min_error_count(rows)) {
            let rows = exclude_index_ranges(rows, &outage_ranges);
            let (bursts, baseline_rate) = self.detect_pair_bursts(&rows, provider_rate);
            for burst in bursts {
                let rows = slice_by_period(self.log, &rows, burst.to_period());
                if !self.is_single_session(&burst, rows) {
                    incidents.push(DetectedIncident {
                        baseline_rate,
                        rows: rows.to_vec(),
                        pair_index: Some(pair_index),
                    });
                }
            }
        }
        incidents
    }

    /// The provider's rows, without the pair bursts that fail the test of [`MIN_OUTAGE_RATE_RATIO`].
    fn exclude_isolated_pair_failures(&self, overall_rate: f64) -> Vec<RowRef> {
        let mut excluded_ranges = Vec::new();
        for pair_rows in self.rows_by_pair.iter().filter(|rows| has_min_error_count(rows)) {
            for period in self.detect_pair_bursts(pair_rows, overall_rate).0.into_iter().map(ErrorBurst::to_period) {
                let burst_rows = slice_by_period(self.log, pair_rows, period);
                let burst_error_count = burst_rows.iter().filter(|row| row.is_error()).count();
                let tally = OutcomeTally { row_count: burst_rows.len() as u64, error_count: burst_error_count as u64 };
                if is_isolated_failure(tally, count_outcomes(self.log, self.rows, &self.errors, period)) {
                    excluded_ranges.extend(burst_rows.iter().map(|row| row.index()..row.index() + 1));
                }
            }
        }
        excluded_ranges.sort_unstable_by_key(|range| range.start);
        exclude_index_ranges(self.rows, &excluded_ranges)
    }

    fn build_outcome_series(&self, rows: &[RowRef]) -> OutcomeSeries {
        OutcomeSeries::from_rows(self.log, rows, &self.retry_indices)
    }

    pub fn compute_cusum_threshold(&self) -> f64 {
        libm::log(LIKELIHOOD_RATIO_PER_ROW * MIN_THRESHOLD_ROWS.max(self.rows.len() as f64))
    }

    /// A pair's baseline is at least `provider_rate`, because a lower rate in so few rows is mostly sampling noise.
    fn detect_pair_bursts(&self, pair_rows: &[RowRef], provider_rate: f64) -> (Vec<ErrorBurst>, f64) {
        self.build_outcome_series(pair_rows).detect_bursts(CusumParameters {
            prior_rate: provider_rate,
            min_baseline_rate: provider_rate,
            min_incident_rate: MIN_PAIR_ERROR_RATE,
            threshold: self.compute_cusum_threshold(),
        })
    }

    /// Whether `burst` of a provider with no pairs is one session's retries. Only the price identifies the session, so
    /// it must differ from the price of most rows.
    fn is_single_provider_session(&self, burst: &ErrorBurst) -> bool {
        let burst_rows = slice_by_period(self.log, self.rows, burst.to_period());
        let get_price = |row: &RowRef| self.log.rows[row.index()].amount();
        let has_minority_price = |error: &RowRef| {
            let sample = self.rows.iter().step_by(self.rows.len().div_ceil(PRICE_SAMPLE_SIZE));
            2 * sample.clone().filter(|row| get_price(row) == get_price(error)).count() < sample.count()
        };
        self.rows_by_pair.is_empty()
            && self.is_single_session(burst, burst_rows)
            && burst_rows.iter().find(|row| row.is_error()).is_some_and(has_minority_price)
    }

    /// See [`MAX_SESSION_DURATION`].
    fn is_single_session(&self, burst: &ErrorBurst, burst_rows: &[RowRef]) -> bool {
        let mut prices = burst_rows.iter().filter(|row| row.is_error()).map(|row| self.log.rows[row.index()].amount());
        let has_single_price = prices.next().is_some_and(|first| first != 0 && prices.all(|price| price == first));
        !self.log.has_sessions() && burst.end - burst.start <= MAX_SESSION_DURATION && has_single_price
    }
}

/// Whether a `part` of the `total` rows fails while the others do not. See [`MIN_OUTAGE_RATE_RATIO`].
pub fn is_isolated_failure(part: OutcomeTally, total: OutcomeTally) -> bool {
    (total - part).error_rate() < MIN_OUTAGE_RATE_RATIO * part.error_rate()
}

/// The outcomes of `rows` within `period`. `errors` are the errors among `rows`.
pub fn count_outcomes(log: &Log, rows: &[RowRef], errors: &[RowRef], period: Period) -> OutcomeTally {
    let [row_count, error_count] = [rows, errors].map(|rows| slice_by_period(log, rows, period).len() as u64);
    OutcomeTally { row_count, error_count }
}

/// Whether `rows` have at least 3 errors. Fewer cannot reach the CUSUM threshold, so most pairs need no scan.
fn has_min_error_count(rows: &[RowRef]) -> bool {
    rows.iter().filter(|row| row.is_error()).nth(2).is_some()
}

/// The `rows` whose index is in none of `ranges`. Both must be ascending, and the ranges disjoint.
fn exclude_index_ranges(mut rows: &[RowRef], mut ranges: &[Range<usize>]) -> Vec<RowRef> {
    let mut kept_rows = Vec::with_capacity(rows.len());
    // Each list skips ahead to the other, so the searches depend on the shorter one.
    while let Some(first_row) = rows.first() {
        ranges = &ranges[gallop_partition_point(ranges, |range| range.end <= first_row.index()) as usize..];
        let Some(range) = ranges.first() else { break };
        let (earlier_rows, later_rows) =
            rows.split_at(gallop_partition_point(rows, |row| row.index() < range.start) as usize);
        kept_rows.extend_from_slice(earlier_rows);
        rows = &later_rows[gallop_partition_point(later_rows, |row| row.index() < range.end) as usize..];
    }
    kept_rows.extend_from_slice(rows);
    kept_rows
}

/// The subslice of `rows` within `period`. `rows` must be in time order.
pub fn slice_by_period<'a>(log: &Log, rows: &'a [RowRef], period: Period) -> &'a [RowRef] {
    let index_range = log.find_row_range(period);
    let count_before = |index: usize| rows.partition_point(|row| row.index() < index);
    &rows[count_before(index_range.start)..count_before(index_range.end)]
}

/// The row indices of the retries among one provider's `errors`. See [`RETRY_WINDOW`].
fn find_retries(log: &Log, errors: &[RowRef]) -> HashSet<usize> {
    if !log.has_sessions() {
        return HashSet::default();
    }
    let mut last_error_by_session = HashMap::default();
    let is_retry = |index: &usize| {
        let row = &log.rows[*index];
        let previous_time =
            log.get_session_hash(row).and_then(|session| last_error_by_session.insert(session, row.time));
        previous_time.is_some_and(|previous_time| row.time - previous_time <= RETRY_WINDOW)
    };
    errors.iter().map(|row| row.index()).filter(is_retry).collect()
}

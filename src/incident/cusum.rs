//! Detects bursts of errors in the outcomes of one key, with Page's Bernoulli CUSUM.
//!
//! With a baseline error rate `p₀` and an incident rate `p₁`, an error adds the log-likelihood ratio `ln(p₁ / p₀)` to
//! the sum, and a success adds `ln((1 − p₁) / (1 − p₀))`, which is negative. A run starts at an error. It ends when the
//! sum returns to 0, or falls `threshold` below its peak. If the peak reached `threshold`, the run up to the peak is a
//! burst. Only an error can start a run or set a peak, so the scan steps from error to error.

use std::ops::Range;

use foldhash::HashSet;
use stopsell_core::prefetch::prefetch_values;
use stopsell_core::units::{Period, Time};
use stopsell_log::store::Log;

use super::extent::ExtentEstimator;
use super::likelihood::{OutcomeTally, RateTest};
use crate::replay::key_groups::{FETCH_BATCH_ROWS, RowRef};

/// The weight of `prior_rate`, in rows: `p₀ = (errors + weight × prior_rate) / (rows + weight)`.
const PRIOR_ROW_COUNT: f64 = 100.0;
/// `p₀` excludes the bursts, and the bursts depend on `p₀`, so they are estimated alternately this many times.
const ITERATION_COUNT: usize = 3;
/// A series is divided into this many parts with equal row counts, to find a level that a long incident does not raise.
const PART_COUNT: usize = 4;

/// The rows of a key with one timestamp, of which at least one is an error.
///
/// They are one CUSUM step, because their order is arbitrary: a log of aggregated counts lists all its errors together.
pub(super) struct ErrorInstant {
    pub time: Time,
    error_count: u64,
    success_count: u64,
    /// The successes since the previous `ErrorInstant`.
    pub preceding_success_count: u64,
}

/// The run-length encoded outcomes of one key, without retries.
pub struct OutcomeSeries {
    instants: Vec<ErrorInstant>,
    row_count: u64,
    error_count: u64,
}

/// An interval from one error to another, inclusive, with the counts of its outcomes.
#[derive(Clone, Copy)]
pub struct ErrorBurst {
    pub start: Time,
    pub end: Time,
    pub row_count: u64,
    pub error_count: u64,
}

#[derive(Clone, Copy)]
pub struct CusumParameters {
    /// The prior mean of the baseline rate `p₀`.
    pub prior_rate: f64,
    /// The lower bound of the estimate of `p₀`.
    pub min_baseline_rate: f64,
    /// The lower bound of the incident rate `p₁`.
    pub min_incident_rate: f64,
    /// The log-likelihood ratio that a burst must reach.
    pub threshold: f64,
}

impl ErrorInstant {
    pub fn to_tally(&self) -> OutcomeTally {
        OutcomeTally { row_count: self.error_count + self.success_count, error_count: self.error_count }
    }
}

impl ErrorBurst {
    pub fn to_period(self) -> Period {
        Period { from: self.start, to: self.end + 1 }
    }
}

impl OutcomeSeries {
    /// `rows` must be in time order. The errors whose row index is in `retry_indices` are omitted.
    pub fn from_rows(log: &Log, rows: &[RowRef], retry_indices: &HashSet<usize>) -> Self {
        let mut series = Self { instants: Vec::new(), row_count: 0, error_count: 0 };
        let error_offsets = Vec::from_iter((0..rows.len()).filter(|offset| rows[*offset].is_error()));
        let mut remaining = rows;
        for (index, offset) in error_offsets.iter().enumerate() {
            if index % FETCH_BATCH_ROWS == 0 {
                let row_indices =
                    error_offsets[index..].iter().take(FETCH_BATCH_ROWS).map(|offset| rows[*offset].index());
                let neighbors = row_indices.flat_map(|index| [index.wrapping_sub(1), index + 1]);
                prefetch_values(neighbors.map(|index| log.rows.get(index).map(|row| row.time)));
            }
            // An error that is tied with an earlier one is already counted.
            let Some(error_offset) = offset.checked_sub(rows.len() - remaining.len()) else { continue };
            let error_index = remaining[error_offset].index();
            let tied_indices = find_simultaneous_rows(log, error_index);
            let is_tied = |row: &&RowRef| tied_indices.contains(&row.index());
            let tie_start = error_offset - remaining[..error_offset].iter().rev().take_while(is_tied).count();
            let tie_end = error_offset + remaining[error_offset..].iter().take_while(is_tied).count();
            let mut instant = ErrorInstant {
                time: log.rows[error_index].time,
                error_count: 0,
                success_count: 0,
                preceding_success_count: tie_start as u64,
            };
            for row in &remaining[tie_start..tie_end] {
                instant.success_count += u64::from(!row.is_error());
                instant.error_count += u64::from(row.is_error() && !retry_indices.contains(&row.index()));
            }
            series.error_count += instant.error_count;
            series.row_count += instant.error_count + instant.success_count + instant.preceding_success_count;
            series.instants.push(instant);
            remaining = &remaining[tie_end..];
        }
        series.row_count += remaining.len() as u64;
        series
    }

    fn error_rate(&self) -> f64 {
        self.error_count as f64 / self.row_count.max(1) as f64
    }

    /// The outcomes in each of the [`PART_COUNT`] parts, and their lowest rate, shrunk towards the overall rate.
    fn count_parts(&self) -> ([OutcomeTally; PART_COUNT], f64) {
        let mut parts = [OutcomeTally::default(); PART_COUNT];
        let part_size = self.row_count.div_ceil(PART_COUNT as u64).max(1);
        let mut row_offset = 0;
        for instant in &self.instants {
            row_offset += instant.preceding_success_count;
            parts[((row_offset / part_size) as usize).min(PART_COUNT - 1)].error_count += instant.error_count;
            row_offset += instant.to_tally().row_count;
        }
        parts.iter_mut().for_each(|part| part.row_count = part_size.max(part.error_count));
        let min_error_count = parts.iter().map(|part| part.error_count).min().unwrap_or(0) as f64;
        (parts, (min_error_count + PRIOR_ROW_COUNT * self.error_rate()) / (part_size as f64 + PRIOR_ROW_COUNT))
    }

    /// A first estimate of the baseline rate. It is the overall rate, unless an incident is long enough to hide itself
    /// in that: one part of the series is an incident against the best part, whose rate is then the estimate.
    pub fn estimate_prior_rate(&self, min_incident_rate: f64) -> f64 {
        let (parts, min_rate) = self.count_parts();
        let test = RateTest::for_incident(min_rate, min_incident_rate);
        if parts.iter().any(|part| test.compute_log_ratio(*part) > 0.0) { min_rate } else { self.error_rate() }
    }

    /// The number of errors, and of rows, that are in none of `bursts`.
    fn count_outside_bursts(&self, bursts: &[ErrorBurst]) -> (f64, f64) {
        let error_count = self.error_count - bursts.iter().map(|burst| burst.error_count).sum::<u64>();
        let row_count = self.row_count - bursts.iter().map(|burst| burst.row_count).sum::<u64>();
        (error_count as f64, row_count as f64)
    }

    /// The empirical error rate outside `bursts`. `None` if fewer than [`PRIOR_ROW_COUNT`] rows are outside them.
    pub fn compute_rate_outside_bursts(&self, bursts: &[ErrorBurst]) -> Option<f64> {
        let (error_count, row_count) = self.count_outside_bursts(bursts);
        (row_count >= PRIOR_ROW_COUNT).then(|| error_count / row_count)
    }

    /// The bursts in time order, and the estimate of the baseline rate.
    pub fn detect_bursts(&self, parameters: CusumParameters) -> (Vec<ErrorBurst>, f64) {
        let mut baseline_rate = parameters.prior_rate;
        let mut bursts = self.run_cusum(baseline_rate, parameters);
        for _ in 1..ITERATION_COUNT {
            let (error_count, row_count) = self.count_outside_bursts(&bursts);
            let posterior_rate =
                (error_count + PRIOR_ROW_COUNT * parameters.prior_rate) / (row_count + PRIOR_ROW_COUNT);
            baseline_rate = posterior_rate.max(parameters.min_baseline_rate);
            if bursts.is_empty() {
                break;
            }
            bursts = self.run_cusum(baseline_rate, parameters);
        }
        (bursts, baseline_rate)
    }

    fn run_cusum(&self, baseline_rate: f64, parameters: CusumParameters) -> Vec<ErrorBurst> {
        let CusumParameters { min_incident_rate, threshold, .. } = parameters;
        let test = RateTest::for_incident(baseline_rate, min_incident_rate);

        let has_ended = |run: &mut CusumRun| run.sum <= 0.0 || run.peak_sum - run.sum >= threshold;
        let to_burst = |run: CusumRun| (run.peak_sum >= threshold).then_some(run.burst_at_peak);
        let mut bursts = Vec::new();
        let mut current_run: Option<CusumRun> = None;
        for instant in &self.instants {
            if let Some(run) = &mut current_run {
                run.sum += instant.preceding_success_count as f64 * test.success_log_ratio;
                run.current_burst.row_count += instant.preceding_success_count;
            }
            bursts.extend(current_run.take_if(has_ended).and_then(to_burst));
            let log_ratio = test.compute_log_ratio(instant.to_tally());
            current_run.get_or_insert_with(|| CusumRun::new(instant.time)).add_instant(instant, log_ratio);
        }
        bursts.extend(current_run.and_then(to_burst));
        if bursts.is_empty() {
            return bursts;
        }
        // A key whose rate is always above `baseline_rate` is not degraded.
        let normal_rate = baseline_rate.max(self.count_parts().1);
        ExtentEstimator::new(&self.instants, threshold).resolve_extents(&bursts, baseline_rate, normal_rate)
    }
}

/// An interval over which the cumulative sum has stayed positive.
struct CusumRun {
    sum: f64,
    current_burst: ErrorBurst,
    /// The maximum of `sum` so far.
    peak_sum: f64,
    burst_at_peak: ErrorBurst,
}

impl CusumRun {
    fn new(start: Time) -> Self {
        let empty_burst = ErrorBurst { start, end: start, row_count: 0, error_count: 0 };
        Self { sum: 0.0, current_burst: empty_burst, peak_sum: 0.0, burst_at_peak: empty_burst }
    }

    fn add_instant(&mut self, instant: &ErrorInstant, log_ratio: f64) {
        self.sum += log_ratio;
        self.current_burst.end = instant.time;
        self.current_burst.row_count += instant.error_count + instant.success_count;
        self.current_burst.error_count += instant.error_count;
        // A retry adds 0 to the sum. `>=` extends the burst over the retries that follow its last error.
        if self.sum >= self.peak_sum {
            self.peak_sum = self.sum;
            self.burst_at_peak = self.current_burst;
        }
    }
}

/// The indices of the rows with the same timestamp as the row at `row_index`.
fn find_simultaneous_rows(log: &Log, row_index: usize) -> Range<usize> {
    let time = log.rows[row_index].time;
    let is_tied = |neighbor_index: usize| log.rows.get(neighbor_index).is_some_and(|row| row.time == time);
    // Most rows have no tie, and need no binary search.
    if is_tied(row_index.wrapping_sub(1)) || is_tied(row_index + 1) {
        log.find_row_range(Period { from: time, to: time + 1 })
    } else {
        row_index..row_index + 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An error adds `ln(0.5 / 0.01)` = 3.9 to the sum, and a success adds `ln(0.5 / 0.99)` = -0.68.
    const PARAMETERS: CusumParameters =
        CusumParameters { prior_rate: 0.01, min_baseline_rate: 0.01, min_incident_rate: 0.5, threshold: 10.0 };

    /// The start and end of each burst in 1,000 rows, one at each time, with errors at `error_times`.
    fn detect_burst_times(error_times: &[Time]) -> Vec<(Time, Time)> {
        let previous_times = [-1].iter().chain(error_times);
        let instants = error_times.iter().zip(previous_times).map(|(&time, previous_time)| ErrorInstant {
            time,
            error_count: 1,
            success_count: 0,
            preceding_success_count: (time - previous_time - 1) as u64,
        });
        let series =
            OutcomeSeries { instants: instants.collect(), row_count: 1000, error_count: error_times.len() as u64 };
        series.detect_bursts(PARAMETERS).0.iter().map(|burst| (burst.start, burst.end)).collect()
    }

    #[test]
    fn burst_requires_sum_to_reach_threshold() {
        assert_eq!(detect_burst_times(&[100, 101]), []);
        assert_eq!(detect_burst_times(&[10, 100, 101, 102, 500]), [(100, 102)]);
    }

    #[test]
    fn burst_ends_when_sum_falls_by_threshold() {
        // 2 successes subtract 1.4, and 16 successes subtract 10.9.
        assert_eq!(detect_burst_times(&[0, 1, 2, 5, 6, 7]), [(0, 7)]);
        assert_eq!(detect_burst_times(&[0, 1, 2, 19, 20, 21]), [(0, 2), (19, 21)]);
    }

    #[test]
    fn bursts_are_joined_unless_gap_is_unlikely_at_their_rate() {
        // At the bursts' rate of 1 in 3, a success is evidence of 0.4 for the baseline.
        let list_times = |gap: Time| [0, 31 + gap].map(|start| (start..start + 31).step_by(3)).into_iter().flatten();
        assert_eq!(detect_burst_times(&Vec::from_iter(list_times(20))), [(0, 81)]);
        assert_eq!(detect_burst_times(&Vec::from_iter(list_times(40))), [(0, 30), (71, 101)]);
    }
}

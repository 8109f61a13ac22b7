//! The precision-recall curve of a score column, on the holdout.

use stopsell_core::error::Result;
use stopsell_core::rule::search::OutcomeCounts;
use stopsell_core::units::Time;

use super::key_statistics::{accumulate_by_score, accumulate_score_counts, count_row, list_score_counts};
use super::runner::TrialRunner;
use super::tuning_log::TuningLog;
use crate::replay::HOLDOUT_SEGMENTS;
use crate::replay::sweep::Sweep;

/// The curve is thinned to about this many points, evenly spaced in recall.
const CURVE_POINT_COUNT: usize = 200;

#[derive(Debug, Clone)]
pub struct PrecisionRecallCurve {
    pub column: String,
    /// Recall and precision, by descending cut-off.
    pub points: Vec<(f64, f64)>,
    /// The area under the curve: the mean, over errors, of the precision at the highest cut-off that blocks the error.
    pub average_precision: f64,
    /// The error rate, which is the average precision of a random score.
    pub base_rate: f64,
}

impl PrecisionRecallCurve {
    /// `None` if the holdout has no errors.
    pub(super) fn from_holdout(runner: &TrialRunner<'_>, column: &str) -> Result<Option<Self>> {
        let split_time = runner.settings.training_period.to;
        let total = runner.summary.totals.sum_segments(HOLDOUT_SEGMENTS).blocked.into();
        Ok(match runner.log {
            TuningLog::Whole(log) => {
                Self::from_counts(column, total, accumulate_holdout(log.sweep, column, split_time)?)
            }
            log => {
                let score_counts = log.query("holdout scores", |sweep| {
                    accumulate_holdout(sweep, column, split_time).map(list_score_counts)
                })?;
                Self::from_counts(column, total, accumulate_score_counts(score_counts.into_owned()))
            }
        })
    }

    fn from_counts(
        column: &str,
        total: OutcomeCounts,
        cumulative_counts: impl IntoIterator<Item = (f64, OutcomeCounts)>,
    ) -> Option<Self> {
        let base_rate = total.error_rate().filter(|rate| *rate > 0.0)?;
        let mut points = Vec::new();
        let mut average_precision = 0.0;
        let mut previous_recall = 0.0;
        for (_, blocked) in cumulative_counts {
            let recall = blocked.error_count as f64 / total.error_count as f64;
            let precision = blocked.error_count as f64 / blocked.row_count as f64;
            average_precision += (recall - previous_recall) * precision;
            if recall > previous_recall && recall * CURVE_POINT_COUNT as f64 >= points.len() as f64 {
                points.push((recall, precision));
            }
            previous_recall = recall;
        }
        Some(Self { column: column.to_owned(), points, average_precision, base_rate })
    }
}

/// [`accumulate_by_score`] for the scored rows from `split_time` on.
fn accumulate_holdout(
    Sweep { log, evaluation_filter, .. }: Sweep<'_>,
    column: &str,
    split_time: Time,
) -> Result<impl Iterator<Item = (f64, OutcomeCounts)>> {
    let scores = log.get_scores(column)?;
    let rows = evaluation_filter.iter_rows(log).filter(move |row| row.time >= split_time);
    Ok(accumulate_by_score(rows.map(move |row| (scores[row.position as usize], row)), count_row))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn average_precision_weights_precision_by_recall_gain() {
        let counts = |row_count, error_count| OutcomeCounts { row_count, error_count, ..OutcomeCounts::default() };
        let cumulative_counts = [(0.9, counts(1, 1)), (0.8, counts(2, 1)), (0.7, counts(4, 2))];
        let curve = PrecisionRecallCurve::from_counts("risk", counts(8, 2), cumulative_counts).unwrap();
        assert_eq!(curve.points, [(0.5, 1.0), (1.0, 0.5)]);
        assert_eq!((curve.average_precision, curve.base_rate), (0.75, 0.25));
    }
}

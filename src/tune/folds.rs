//! Walk-forward validation: each fold selects on all earlier rows, and is evaluated on the next part of the log.

use stopsell_core::error::{INVALID_ARGUMENT, Result, bail};
use stopsell_core::units::{Period, Time};
use stopsell_log::progress::Progress;
use stopsell_log::store::Log;

use super::analysis::ResultUsage;
use super::trial::Trial;
use super::{CandidateSelection, Tuner};
use crate::backtest;

pub struct Fold {
    /// The times of the first and the last transaction of its holdout.
    pub time_range: (Time, Time),
    /// Its trials are only the recommended one and the best of each other kind.
    pub selection: CandidateSelection,
}

impl Tuner<'_> {
    /// Splits the scored rows into `fold_count + 1` parts with equal row counts. The first part is only trained on.
    pub(super) fn run_walk_forward(&self, log: &Log, fold_count: usize, progress: &dyn Progress) -> Result<Vec<Fold>> {
        if fold_count == 0 {
            return Ok(Vec::new());
        }
        let completed_log = backtest::complete_log(self.scenario, log, progress)?;
        let log = completed_log.as_ref().unwrap_or(log);
        let filter = self.scenario.as_view().build_evaluation_filter(log)?;
        let row_count = filter.iter_rows(log).count();
        let find_start_time = |part_index: usize| {
            let first_row = filter.iter_rows(log).nth(row_count * part_index / (fold_count + 1));
            first_row.map_or(filter.period.to, |row| row.time)
        };
        let boundaries: Vec<Time> = (0..=fold_count + 1).map(find_start_time).collect();
        if !boundaries.is_sorted_by(|earlier, later| earlier < later) {
            bail!(INVALID_ARGUMENT, "the log has too few distinct timestamps for {fold_count} folds");
        }
        let tuner = Tuner { result_usage: ResultUsage::Selection, ..self.clone() };
        let run_fold = |(index, &[split_time, end_time]): (usize, &[Time; 2])| {
            let _span = tracing::debug_span!("fold", index).entered();
            let filter = filter.with_period(Period { to: end_time, ..filter.period });
            let sweep_result =
                tuner.sweep_whole_log(log, &filter, Period { from: boundaries[0], to: split_time }, progress)?;
            let last_time = filter.iter_rows(log).next_back().map_or(split_time, |row| row.time);
            let selection = retain_best_of_each_kind(sweep_result.selection);
            Ok(Fold { time_range: (split_time, last_time), selection })
        };
        boundaries[1..].array_windows().enumerate().map(run_fold).collect()
    }
}

/// The recommended trial, if any, gets index 0.
fn retain_best_of_each_kind(selection: CandidateSelection) -> CandidateSelection {
    let recommended_kind = selection.get_recommended().map(Trial::get_kind);
    let best_of_other_kinds = selection
        .find_best_per_group(Trial::get_kind)
        .into_iter()
        .filter_map(|(kind, best_index)| best_index.filter(|_| Some(kind) != recommended_kind));
    let retained_indices = selection.recommended_index.into_iter().chain(best_of_other_kinds);
    CandidateSelection {
        trials: retained_indices.map(|index| selection.trials[index].clone()).collect(),
        recommended_index: selection.recommended_index.and(Some(0)),
        ..selection
    }
}

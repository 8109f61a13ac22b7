//! The one pass over all sessions, which gathers everything that does not depend on a rule set.

use std::ops::Range;

use fixedbitset::FixedBitSet;
use rayon::prelude::*;

use super::SessionModel;
use super::acceptance::AcceptanceCounts;
use super::session::Session;
use super::session_statistics::{ByDepth, ByEntry, FunnelCounts, JourneyTotals};
use crate::metrics::stable_hash::LabelHashes;
use crate::metrics::sums::add_elementwise;

#[derive(Default)]
pub(super) struct SessionSurvey {
    /// The first scored row of each session. A count of sessions over any range of rows is then a population count.
    pub first_rows: FixedBitSet,
    /// The first visible error of each failed session.
    pub first_errors: FixedBitSet,
    /// The journeys that start in the scored period, by the code of their first chosen provider.
    pub totals_by_provider: Vec<ByEntry<JourneyTotals>>,
    pub funnels: ByEntry<ByDepth<FunnelCounts>>,
    /// Empty unless `fallback.accept` is to be estimated.
    pub acceptance_counts: AcceptanceCounts,
}

impl SessionSurvey {
    pub fn from_model(model: &SessionModel<'_>, label_hashes: &LabelHashes<'_>) -> Self {
        let row_count = model.log.rows.len();
        // Each task has accumulators as large as the log's bit sets, so there is one task for each thread.
        let chunk_size = row_count.div_ceil(rayon::current_num_threads()).max(1);
        let chunk_starts = (0..row_count.max(1)).into_par_iter().step_by(chunk_size);
        let surveys =
            chunk_starts.map(|start| Self::from_rows(model, label_hashes, start..row_count.min(start + chunk_size)));
        surveys.reduce_with(Self::merge).unwrap_or_default()
    }

    /// Surveys the sessions whose last row is in `row_range`.
    fn from_rows(model: &SessionModel<'_>, label_hashes: &LabelHashes<'_>, row_range: Range<usize>) -> Self {
        let provider_hashes = label_hashes.get_label_hashes(label_hashes.provider_label_index);
        let hotel_hashes = model.hotel_label_index.map_or(&[][..], |label| label_hashes.get_label_hashes(label));
        let mut survey = Self {
            first_rows: FixedBitSet::with_capacity(model.log.rows.len()),
            first_errors: FixedBitSet::with_capacity(model.log.rows.len()),
            totals_by_provider: vec![ByEntry::default(); provider_hashes.len()],
            ..Self::default()
        };
        let mut session = Session::default();
        for last_index in row_range.filter(|index| model.sessions.is_last_row(*index)) {
            session.load(model, label_hashes, last_index);
            session.find_first_call(|call| call.is_scored).inspect(|call| survey.first_rows.insert(call.row_index));
            session.find_first_visible_error().inspect(|call| survey.first_errors.insert(call.row_index));
            for journey in session.iter_journeys() {
                // Warm-up rows count too, but no later ones, so that a hold-out cannot leak into a training period.
                // An imputed journey does not show how a customer responds to a failed offer.
                if model.estimates_accept_rate
                    && journey.0[0].time < model.evaluation_filter.period.to
                    && !model.log.is_imputed(&model.log.rows[journey.0[0].row_index])
                {
                    for step in journey.iter_steps() {
                        survey.acceptance_counts.add_step(&step, provider_hashes, hotel_hashes);
                    }
                }
                if model.is_journey_scored(journey) {
                    let summary = journey.summarize(0);
                    let entry = usize::from(summary.has_parallel_search);
                    survey.funnels.0[entry].0[summary.funnel_depth].add_journey(&summary);
                    if let Some(provider_code) = summary.first_choice.and_then(|step| step.chosen_provider) {
                        survey.totals_by_provider[provider_code as usize].0[entry].add_journey(&summary);
                    }
                }
            }
        }
        survey
    }

    fn merge(mut self, other: Self) -> Self {
        self.first_rows |= other.first_rows;
        self.first_errors |= other.first_errors;
        add_elementwise(&mut self.totals_by_provider, other.totals_by_provider);
        self.funnels += other.funnels;
        self.acceptance_counts.merge(other.acceptance_counts);
        self
    }
}

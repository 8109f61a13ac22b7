//! The session forecast for one rule set, in two passes over the sessions that have a blocked row.

use fixedbitset::FixedBitSet;

use super::SessionModel;
use super::alternatives::AlternativeFinder;
use super::conversion::ConversionModel;
use super::displacement::{Displacement, forecast_session};
use super::session::Session;
use super::session_statistics::{ByEntry, Elementwise, JourneyTotals, ProviderJourneyTotals, SessionStatistics};
use crate::counterfactual::availability::{BlockIndex, PartialKeyResolver};
use crate::metrics::ImpactContribution;
use crate::metrics::stable_hash::LabelHashes;

/// The sessions that one rule set affects.
pub struct SessionForecast<'a> {
    model: &'a SessionModel<'a>,
    label_hashes: &'a LabelHashes<'a>,
    blocked_rows: FixedBitSet,
    /// The lowest index of a blocked row in each affected session, in ascending order.
    session_rows: Vec<usize>,
}

impl<'a> SessionForecast<'a> {
    /// `blocked_indices` must be in ascending order.
    pub fn new(
        model: &'a SessionModel<'a>,
        label_hashes: &'a LabelHashes<'a>,
        blocked_indices: impl Iterator<Item = usize>,
    ) -> Self {
        let mut blocked_rows = FixedBitSet::with_capacity(model.log.rows.len());
        let mut visited_rows = FixedBitSet::with_capacity(model.log.rows.len());
        let mut session_rows = Vec::new();
        for index in blocked_indices {
            blocked_rows.insert(index);
            if !visited_rows.contains(index) {
                visited_rows.extend(model.sessions.iter_session_rows(index));
                session_rows.push(index);
            }
        }
        Self { model, label_hashes, blocked_rows, session_rows }
    }

    /// The first pass: the totals of the journeys whose first choice is not blocked. It starts from the totals of all
    /// journeys, and corrects them for each displaced one.
    pub fn compute_session_statistics(
        &self,
        block_index: &BlockIndex,
        key_resolver: &PartialKeyResolver<'_>,
    ) -> SessionStatistics {
        let Self { model, label_hashes, .. } = *self;
        let is_blocked = |row_index: usize| self.blocked_rows.contains(row_index);
        let mut totals_by_provider = model.list_undisplaced_totals();
        // This pass asks only whether an alternative exists, so the rates are placeholders.
        let conversion_model = ConversionModel::new(&SessionStatistics::default(), None);
        let mut finder =
            AlternativeFinder::new(model, label_hashes, &conversion_model, Some((block_index, key_resolver)));
        let mut session = Session::default();
        for row_index in &self.session_rows {
            session.load(model, label_hashes, *row_index);
            for journey in session.iter_journeys().filter(|journey| model.is_journey_scored(*journey)) {
                let Some(displacement) = Displacement::find(journey, &is_blocked) else { continue };
                let summary = journey.summarize(0);
                let first_choice = summary.first_choice.expect("a displaced step has a chosen provider");
                let provider_code = first_choice.chosen_provider.unwrap_or_default() as usize;
                let totals = &mut totals_by_provider[provider_code].0[usize::from(summary.has_parallel_search)];
                let mut logged_totals = JourneyTotals::default();
                logged_totals.add_journey(&summary);
                totals.undisplaced -= logged_totals;

                let displaced_start = displacement.step.start;
                let was_offered = summary.has_parallel_search && !displacement.is_at_search;
                if was_offered || displaced_start > first_choice.start {
                    let has_failed = summary.first_error_step.is_some_and(|start| start < displaced_start);
                    totals.undisplaced.add_journey_start(has_failed);
                    let has_alternative = finder.predict_rates(&displacement, &is_blocked).is_some();
                    let displaced_totals = if has_alternative { &mut totals.rerouted } else { &mut totals.stranded };
                    displaced_totals.add_journey(&journey.summarize(displaced_start));
                }
            }
        }
        model.build_statistics(label_hashes, totals_by_provider)
    }

    /// The second pass: calls `visit` with each term of the impact. `statistics` must cover the whole log, so with
    /// shards they are the merged result of the first pass.
    pub fn for_each_contribution(
        &self,
        statistics: &SessionStatistics,
        block_index: &BlockIndex,
        key_resolver: &PartialKeyResolver<'_>,
        mut visit: impl FnMut(ImpactContribution),
    ) {
        let Self { model, label_hashes, .. } = *self;
        let conversion_model = ConversionModel::new(statistics, model.get_accept_rate());
        let mut finder =
            AlternativeFinder::new(model, label_hashes, &conversion_model, Some((block_index, key_resolver)));
        let mut session = Session::default();
        for row_index in &self.session_rows {
            session.load(model, label_hashes, *row_index);
            forecast_session(&session, &mut finder, &|index| self.blocked_rows.contains(index), &mut visit);
        }
    }
}

impl SessionModel<'_> {
    /// By provider code, as if nothing were blocked.
    pub(super) fn list_undisplaced_totals(&self) -> Vec<ByEntry<ProviderJourneyTotals>> {
        let to_undisplaced = |undisplaced| ProviderJourneyTotals { undisplaced, ..ProviderJourneyTotals::default() };
        self.survey.totals_by_provider.iter().map(|totals| Elementwise(totals.0.map(to_undisplaced))).collect()
    }

    pub(super) fn build_statistics(
        &self,
        label_hashes: &LabelHashes<'_>,
        totals_by_provider: Vec<ByEntry<ProviderJourneyTotals>>,
    ) -> SessionStatistics {
        let totals =
            label_hashes.get_label_hashes(label_hashes.provider_label_index).iter().copied().zip(totals_by_provider);
        SessionStatistics {
            by_provider: totals.filter(|(_, totals)| *totals != ByEntry::default()).collect(),
            funnels: self.survey.funnels,
        }
    }
}

//! A linear approximation of the session forecast, with which a sweep ranks thousands of candidates.
//!
//! A journey's calls to one provider are a *run*. A call's effect is the forecast for blocking its run from that call
//! on, minus the forecast from the next call on. The sum over a block telescopes, so it is exact if the block lasts to
//! the end of the run and nothing else in the session is blocked. It understates the loss of a block that ends within a
//! run, and of a rule set that also blocks the alternatives.

use rayon::prelude::*;
use stopsell_core::rule::search::MarginalEffect;

use super::alternatives::AlternativeFinder;
use super::conversion::ConversionModel;
use super::displacement::forecast_session;
use super::journey::Journey;
use super::session::{Call, Session};
use super::{SessionModel, SessionStatistics};
use crate::metrics::pricing::RowPrices;
use crate::metrics::stable_hash::LabelHashes;
use crate::metrics::{Impact, ImpactContribution};
use crate::replay::Counts;
use crate::replay::sweep::MarginalEffects;

const CHUNK_ROW_COUNT: usize = 1 << 16;

impl SessionModel<'_> {
    /// The statistics of the journeys as recorded.
    pub fn compute_undisplaced_statistics(&self, label_hashes: &LabelHashes<'_>) -> SessionStatistics {
        self.build_statistics(label_hashes, self.list_undisplaced_totals())
    }

    /// Adds the effect of each scored row to `effects`. `is_blockable` takes a row index, and says whether a candidate
    /// can block that row. The effect of any other row goes to the previous blockable call of its run.
    /// `statistics` is [`Self::compute_undisplaced_statistics`] for the whole log.
    pub fn collect_marginal_effects(
        &self,
        label_hashes: &LabelHashes<'_>,
        statistics: &SessionStatistics,
        prices: &RowPrices<'_>,
        is_blockable: &(dyn Fn(usize) -> bool + Sync),
        effects: &mut MarginalEffects,
    ) {
        let _span = tracing::debug_span!("marginal_effects").entered();
        let conversion_model = ConversionModel::new(statistics, self.get_accept_rate());
        let row_range = self.log.find_row_range(self.evaluation_filter.period);
        let collect_chunk = |start: usize| {
            let finder = AlternativeFinder::new(self, label_hashes, &conversion_model, None);
            let mut collector = EffectCollector {
                finder,
                prices,
                is_blockable,
                journey_session: Session::default(),
                effects: Vec::new(),
            };
            let mut session = Session::default();
            let chunk = start..row_range.end.min(start + CHUNK_ROW_COUNT);
            for first_index in chunk.filter(|index| self.survey.first_rows.contains(*index)) {
                session.load(self, label_hashes, first_index);
                collector.add_session(&session);
            }
            collector.effects
        };
        let chunks: Vec<_> = row_range.clone().into_par_iter().step_by(CHUNK_ROW_COUNT).map(collect_chunk).collect();
        chunks.into_iter().flatten().for_each(|(row_index, effect)| effects.insert(row_index, effect));
    }
}

struct EffectCollector<'a> {
    finder: AlternativeFinder<'a>,
    prices: &'a RowPrices<'a>,
    is_blockable: &'a (dyn Fn(usize) -> bool + Sync),
    /// The current journey alone, so that the work is linear in the number of journeys of a session.
    journey_session: Session,
    /// The row index and the effect of each row whose effect is not zero.
    effects: Vec<(usize, MarginalEffect)>,
}

impl EffectCollector<'_> {
    fn add_session(&mut self, session: &Session) {
        let first_error_journey = session.find_first_visible_error().map(|error| error.journey_code);
        for journey in session.iter_journeys() {
            self.journey_session.load_journey(journey);
            // A session fails at most once, which is attributed to the journey of its first visible error.
            let decides_failure = first_error_journey.is_none_or(|code| code == journey.0[0].journey_code);
            // Blocking an offer that is not chosen has an effect only if it makes an error visible.
            let has_error = journey.0.iter().any(|call| call.is_error);
            let has_sale = |provider_code| iter_run(journey, provider_code).any(|call| call.revenue != 0);
            for (index, &Call { provider_code, .. }) in journey.0.iter().enumerate() {
                let starts_run = journey.0[..index].iter().rev().all(|call| call.provider_code != provider_code);
                if starts_run && (has_error || has_sale(provider_code) || is_chosen(journey, provider_code)) {
                    self.add_run(journey, provider_code, decides_failure);
                }
            }
        }
    }

    fn add_run(&mut self, journey: Journey<'_>, provider_code: u32, decides_failure: bool) {
        let model = self.finder.model;
        let chosen_steps = journey.iter_steps().filter(|step| step.chosen_provider == Some(provider_code));
        let chosen_sequences = Vec::from_iter(chosen_steps.flat_map(|step| step.search.0).map(|call| call.sequence));
        // The row indices of the calls from the current one on, sorted.
        let mut blocked_indices = Vec::new();
        let mut call_totals = MarginalEffect::default();
        let mut assigned_effect = MarginalEffect::default();
        for call in iter_run(journey, provider_code).rev() {
            let is_first_error = model.survey.first_errors.contains(call.row_index);
            let is_choice = call.is_scored && chosen_sequences.binary_search(&call.sequence).is_ok();
            call_totals.decisive_call_count += u32::from(is_choice || is_first_error);
            call_totals.failed_session_count += u32::from(is_first_error);
            if !(self.is_blockable)(call.row_index) {
                continue;
            }
            blocked_indices.insert(blocked_indices.partition_point(|index| *index < call.row_index), call.row_index);
            if !call.is_scored {
                continue;
            }
            let row = &model.log.rows[call.row_index];
            let mut impact = Impact { blocked: Counts::from_row(row), ..Impact::default() };
            self.prices.apply_to_impact(row, &mut impact);
            call_totals.extra_error_cost += impact.extra_error_cost;

            let mut suffix_effect = call_totals + self.forecast_effect(&blocked_indices);
            suffix_effect.avoided_failed_sessions *= i64::from(decides_failure);
            if suffix_effect != assigned_effect {
                self.effects.push((call.row_index, suffix_effect - assigned_effect));
                assigned_effect = suffix_effect;
            }
        }
    }

    /// `blocked_indices` must be sorted.
    fn forecast_effect(&mut self, blocked_indices: &[usize]) -> MarginalEffect {
        let rows = &self.finder.model.log.rows;
        let mut effect = MarginalEffect::default();
        let mut add_term = |ImpactContribution { row_index, mut impact, .. }| {
            self.prices.apply_to_impact(&rows[row_index], &mut impact);
            effect.avoided_failed_sessions += impact.avoided_failed_sessions.assumed;
            effect.lost_revenue += impact.lost_revenue.assumed;
            effect.extra_error_cost += impact.extra_error_cost;
            effect.extra_lost_profit += impact.extra_lost_profit;
        };
        let is_blocked = |row_index: usize| blocked_indices.binary_search(&row_index).is_ok();
        forecast_session(&self.journey_session, &mut self.finder, &is_blocked, &mut add_term);
        effect
    }
}

fn iter_run(journey: Journey<'_>, provider_code: u32) -> impl DoubleEndedIterator<Item = &Call> {
    journey.0.iter().filter(move |call| call.provider_code == provider_code)
}

fn is_chosen(journey: Journey<'_>, provider_code: u32) -> bool {
    journey.iter_steps().any(|step| step.chosen_provider == Some(provider_code))
}

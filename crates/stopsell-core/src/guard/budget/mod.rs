//! The `budget` guard: blocks fewer calls as the lost revenue nears a limit.
//!
//! The outcome of a blocked call is never observed, so the guard estimates its cost: the mean revenue that a success
//! [leads to](call_sequences) for its provider-hotel pair, times its probability of success. The pair's next outcome
//! then corrects that estimate. As the budget is spent, a block must avoid more errors per unit of cost, so the least
//! efficient blocks are lifted first.

mod call_sequences;
mod config;
mod key_statistics;
mod success_model;
mod tracker;

use serde::{Deserialize, Serialize};

use self::call_sequences::{SavedSequenceTracker, SequenceKey, SequencePosition, SequenceTracker};
pub use self::config::{Budget, BudgetFallback};
pub(super) use self::config::{BudgetConfig, BudgetSpec};
use self::key_statistics::{BudgetKeyStatistics, BudgetOutcome, PairHealth};
use self::success_model::{Features, SuccessModel, SuccessModelSample};
use self::tracker::{BudgetTracker, BudgetWindow};
use super::traits::{BlockedCall, BlockedKey, BlocklistView, CompletedCall, Guard, GuardContext, Verdict};
use super::{CallAnnotations, Decision, GuardSummary};
use crate::call::SampleStatus;
use crate::column_role::ColumnRole;
use crate::columns::{CellAccessor, ColumnRegistry, ColumnUsage, KeyTable};
use crate::delay_queue::DelayQueue;
use crate::error::Result;
use crate::rule::{deserialize_state, deserialize_state_prefix, serialize_state};
use crate::units::{Span, Time, round_up_to_step};

/// The guard's keys are provider-hotel pairs. The hotel is empty if the log has no such column.
struct BudgetGuard {
    /// The longest `delay` of any rule.
    delay: Span,
    /// The longest `update_every` of any rule.
    update_step: Span,
    /// The share of blocked customers who buy from an alternative provider, where there is one.
    fallback_accept_rate: f64,
    provider_column: usize,
    hotel_column: usize,
    providers: KeyTable,
    pairs: KeyTable,
    key_statistics: BudgetKeyStatistics,
    sequences: SequenceTracker,
    tracker: BudgetTracker,
    success_model: SuccessModel,
    pending_outcomes: DelayQueue<BudgetOutcome>,
    pending_samples: DelayQueue<SuccessModelSample>,
    outcome_buffer: Vec<BudgetOutcome>,
    sample_buffer: Vec<SuccessModelSample>,
}

/// What the guard attaches to a call.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct BudgetAnnotations {
    position: SequencePosition,
    /// Set if a rule blocks the call.
    cost_estimate: Option<BlockCostEstimate>,
}

impl BudgetAnnotations {
    #[inline]
    pub(super) fn is_follow_up_call(&self) -> bool {
        self.position.call_index > 0
    }
}

/// The estimated cost of blocking one call.
#[derive(Debug, Clone, Copy)]
struct BlockCostEstimate {
    features: Features,
    success_probability: f64,
    /// The revenue lost if the call would have succeeded, in millionths.
    revenue_at_risk: i64,
}

impl BlockCostEstimate {
    fn compute_expected_cost(&self) -> i64 {
        ((self.revenue_at_risk as f64 * self.success_probability) as i64).min(self.revenue_at_risk)
    }
}

/// The stored format of a [`BudgetGuard`].
#[derive(Serialize, Deserialize)]
struct SavedBudgetGuard<'a> {
    #[serde(borrow)]
    pairs: Vec<Vec<&'a str>>,
    key_statistics: BudgetKeyStatistics,
    window: BudgetWindow,
    pending_outcomes: Vec<(Time, BudgetOutcome)>,
    success_model: SuccessModel,
    pending_samples: Vec<(Time, SuccessModelSample)>,
}

/// Follows [`SavedBudgetGuard`], except in state that was saved before the guard tracked sequences.
#[derive(Serialize, Deserialize)]
struct SavedSequenceState {
    tracker: SavedSequenceTracker,
    /// Parallel to [`SavedBudgetGuard::pending_outcomes`].
    pending_positions: Vec<SequencePosition>,
}

fn build_sequence_key(cells: &dyn CellAccessor, pair: usize) -> Option<SequenceKey> {
    Some(SequenceKey { session_hash: cells.get_session_hash()?, pair_index: pair as u32 })
}

/// Applies all the `outcomes` that are due at `now`. It is always inlined, so that the loops vanish for one outcome.
#[inline(always)]
fn apply_outcomes(
    now: Time,
    outcomes: &mut [BudgetOutcome],
    key_statistics: &mut BudgetKeyStatistics,
    sequences: &mut SequenceTracker,
    tracker: &mut BudgetTracker,
) {
    let cost_correction = key_statistics.record_outcomes(now, outcomes);
    for outcome in outcomes.iter().filter(|outcome| !outcome.is_error) {
        sequences.record_success(outcome.position, outcome.revenue);
    }
    tracker.record_revenue(now, outcomes.iter().map(|outcome| i128::from(outcome.revenue)).sum(), cost_correction);
}

impl BudgetGuard {
    fn new(config: BudgetConfig<'_>, context: &GuardContext<'_>, columns: &mut ColumnRegistry) -> Self {
        let iter_wirings = || context.rules.iter().map(|rule| rule.wiring());
        Self {
            delay: iter_wirings().map(|wiring| wiring.delay).max().unwrap_or(0),
            update_step: iter_wirings().map(|wiring| wiring.get_update_step()).max().unwrap_or(1),
            fallback_accept_rate: config.fallback.map_or(0.0, |fallback| fallback.accept.to_f64()),
            provider_column: columns.register_column(ColumnRole::Provider.name(), ColumnUsage::Optional),
            hotel_column: columns.register_column(ColumnRole::Hotel.name(), ColumnUsage::Optional),
            providers: KeyTable::default(),
            pairs: KeyTable::default(),
            key_statistics: BudgetKeyStatistics::default(),
            sequences: SequenceTracker::default(),
            tracker: BudgetTracker::new(config.budget),
            success_model: SuccessModel::default(),
            pending_outcomes: DelayQueue::default(),
            pending_samples: DelayQueue::default(),
            outcome_buffer: Vec::new(),
            sample_buffer: Vec::new(),
        }
    }

    fn intern_pair(&mut self, provider: &str, hotel: &str) -> u32 {
        self.pairs.intern_values(&[provider, hotel], |_| {
            self.key_statistics.add_pair(self.providers.intern_values(&[provider], |_| {}));
        })
    }

    /// A sample is due with the outcome of its call, so none is pending unless an outcome is.
    #[inline(never)]
    fn deliver_outcomes_before(&mut self, time: Time) {
        let Self { key_statistics, sequences, tracker, pending_outcomes, outcome_buffer, .. } = self;
        while pending_outcomes.next_due() < time {
            let deliver_single = |now, outcome: &mut _| {
                apply_outcomes(now, std::slice::from_mut(outcome), key_statistics, sequences, tracker)
            };
            if !pending_outcomes.consume_single(deliver_single) {
                let now = pending_outcomes.next_due();
                outcome_buffer.clear();
                while let Some(outcome) = pending_outcomes.pop_due(now) {
                    outcome_buffer.push(outcome);
                }
                apply_outcomes(now, outcome_buffer, key_statistics, sequences, tracker);
            }
        }
        while self.pending_samples.next_due() < time {
            let now = self.pending_samples.next_due();
            self.sample_buffer.clear();
            self.sample_buffer.extend(std::iter::from_fn(|| self.pending_samples.pop_due(now)));
            self.success_model.update_batch(&mut self.sample_buffer);
        }
    }

    /// The uncharged revenue that a successful call leads to.
    fn estimate_revenue(&self, pair: usize, position: SequencePosition) -> f64 {
        self.sequences.estimate_revenue(position, self.key_statistics.estimate_revenue(pair))
    }

    /// `risk` is the failure probability from the blocking rules' model, if they have one. `recovered_share` is the
    /// share of the blocked revenue that another provider earns instead.
    fn estimate_cost(
        &self,
        revenue: f64,
        health: PairHealth,
        risk: Option<f64>,
        recovered_share: f64,
    ) -> BlockCostEstimate {
        let features = Features::new(risk, health);
        BlockCostEstimate {
            features,
            success_probability: self.success_model.predict_success(&features),
            revenue_at_risk: (revenue * (1.0 - recovered_share)) as i64,
        }
    }
}

impl Guard for BudgetGuard {
    fn decide_call(
        &mut self,
        call: &BlockedCall<'_>,
        key: Option<usize>,
        annotations: &mut CallAnnotations,
    ) -> Option<Verdict> {
        let pair = key?;
        let health = self.key_statistics.get_pair_health(pair, call.time);
        let recovered_share = if call.has_alternative_provider { self.fallback_accept_rate } else { 0.0 };
        let revenue = match call.sample_status {
            SampleStatus::Blocked { revenue: Some(revenue) } => revenue as f64,
            _ => self.estimate_revenue(pair, annotations.budget.position),
        };
        let estimate = self.estimate_cost(revenue, health, (call.estimate_risk)(), recovered_share);
        annotations.budget.cost_estimate = Some(estimate);
        let stays_blocked = match call.sample_status {
            SampleStatus::NotSampled | SampleStatus::SampledIfBlocked => {
                self.tracker.is_within_budget(call.time, &estimate)
            }
            // Production has decided the call, whatever the guard would decide.
            status => status.is_inside_block(),
        };
        (!stays_blocked).then(|| Verdict::allow(Decision::OverBudget))
    }

    fn key_count(&self) -> Option<usize> {
        Some(self.pairs.len())
    }

    fn resolve_key(&mut self, cells: &dyn CellAccessor) -> Option<u32> {
        Some(self.intern_pair(cells.get_text(self.provider_column), cells.get_text(self.hotel_column)))
    }

    fn prefetch_keys(&self, pairs: &[u32]) {
        self.key_statistics.prefetch_pairs(pairs);
    }

    fn observe_call(&mut self, time: Time, cells: &dyn CellAccessor, pair: usize, annotations: &mut CallAnnotations) {
        if let Some(key) = build_sequence_key(cells, pair) {
            annotations.budget.position = self.sequences.record_call(key, time);
        }
    }

    fn observe_verdict(
        &mut self,
        call: &BlockedCall<'_>,
        pair: usize,
        annotations: &CallAnnotations,
        verdict: Verdict,
    ) {
        let Some(estimate) = &annotations.budget.cost_estimate else { return };
        if let Some(key) = build_sequence_key(call.cells, pair) {
            self.sequences.record_verdict(key, verdict);
        }
        let call_count = verdict.blocked_call_weight;
        // Expected and sampled calls have Poisson counts, and each sampled call is multiplied by its weight.
        let count_variance = match (call.sample_status, verdict.decision) {
            (SampleStatus::Expected { .. }, _) => call_count,
            (_, Decision::LetThrough) => call_count * call_count,
            _ => 0.0,
        };
        self.tracker.record_blocked_calls(call.time, estimate, call_count, count_variance);
        if verdict.decision == Decision::Blocked {
            let [revenue, cost] = [estimate.revenue_at_risk, estimate.compute_expected_cost()]
                .map(|amount| (call_count * amount as f64) as i64);
            self.key_statistics.record_blocked_call(pair, call.time, revenue, cost);
        }
    }

    fn observe_result(&mut self, call: &CompletedCall<'_>, pair: usize, clock: Time) {
        let CompletedCall { start_time, annotations, result } = *call;
        let estimate = annotations.budget.cost_estimate.as_ref();
        let due = round_up_to_step((result.end_time + self.delay).max(clock), self.update_step);
        self.pending_outcomes.push(due, || BudgetOutcome {
            pair_index: pair as u32,
            is_error: result.is_error,
            revenue: if result.is_error { 0 } else { result.revenue },
            call_time: start_time,
            position: annotations.budget.position,
            success_probability: estimate
                .map(|estimate| (estimate.success_probability * f64::from(u8::MAX)).round() as u8),
        });
        if let Some(estimate) = estimate {
            self.pending_samples
                .push(due, || SuccessModelSample { features: estimate.features, is_error: result.is_error });
        }
    }

    fn advance_clock(&mut self, time: Time) {
        if self.pending_outcomes.next_due() < time {
            self.deliver_outcomes_before(time);
        }
    }

    /// A blocklist holds whole keys, so the guard evaluates a typical first call of a sequence.
    fn is_kept_on_blocklist(&mut self, blocked: &BlockedKey<'_>) -> bool {
        let [provider, hotel] =
            [ColumnRole::Provider, ColumnRole::Hotel].map(|role| blocked.key.find_value(role.name()).unwrap_or(""));
        let pair = self.intern_pair(provider, hotel) as usize;
        let is_whole_provider = hotel.is_empty() && !self.key_statistics.has_outcomes(pair);
        let health = if is_whole_provider {
            self.key_statistics.get_provider_health(pair)
        } else {
            self.key_statistics.get_pair_health(pair, blocked.time)
        };
        let risk = (blocked.estimate_risk)();
        let revenue = self.estimate_revenue(pair, SequencePosition::default());
        let estimate = self.estimate_cost(revenue, health, risk, self.fallback_accept_rate);
        self.tracker.is_within_budget(blocked.time, &estimate)
    }

    fn summarize_blocklist(&mut self, blocklist: &BlocklistView<'_>, summary: &mut GuardSummary) {
        summary.budget_utilization = Some(self.tracker.compute_utilization(blocklist.time));
    }

    fn save(&self) -> Option<Vec<u8>> {
        let saved = SavedBudgetGuard {
            pairs: (0..self.pairs.len()).map(|pair| self.pairs.get_values(pair).collect()).collect(),
            key_statistics: self.key_statistics.clone(),
            window: self.tracker.window.clone(),
            pending_outcomes: self.pending_outcomes.iter().map(|(due, outcome)| (due, *outcome)).collect(),
            success_model: self.success_model.clone(),
            pending_samples: self.pending_samples.iter().map(|(due, sample)| (due, *sample)).collect(),
        };
        let sequence_state = SavedSequenceState {
            tracker: self.sequences.save(),
            pending_positions: saved.pending_outcomes.iter().map(|(_, outcome)| outcome.position).collect(),
        };
        Some(serialize_state(&(saved, sequence_state)))
    }

    fn restore(&mut self, saved: &[u8]) -> Result<()> {
        let (mut saved, remaining_bytes): (SavedBudgetGuard<'_>, _) = deserialize_state_prefix(saved)?;
        if !remaining_bytes.is_empty() {
            let SavedSequenceState { tracker, pending_positions } = deserialize_state(remaining_bytes)?;
            self.sequences = SequenceTracker::from_saved(tracker);
            for ((_, outcome), position) in saved.pending_outcomes.iter_mut().zip(pending_positions) {
                outcome.position = position;
            }
        }
        for pair in saved.pairs {
            if let [provider, hotel] = pair[..] {
                self.intern_pair(provider, hotel);
            }
        }
        self.key_statistics = saved.key_statistics;
        self.tracker.window = saved.window;
        self.success_model = saved.success_model;
        saved.pending_outcomes.into_iter().for_each(|(due, outcome)| self.pending_outcomes.push(due, || outcome));
        saved.pending_samples.into_iter().for_each(|(due, sample)| self.pending_samples.push(due, || sample));
        Ok(())
    }
}

//! The [`RuleState`] of a learned rule: the evidence of every level, and each key's revenue.

use serde::{Deserialize, Serialize};
use wide::f32x4;

use super::LearnedRule;
use super::evidence::{Decay, ERROR_WEIGHT_SCALE, LevelEvidence, LevelFeatures};
use super::rule::{KEY_LEVEL, SYSTEM_LEVEL, format_odds_as_probability, list_level_names};
use crate::dictionary::Dictionary;
use crate::error::Result;
use crate::format::{add_sign_prefix, format_decimal, format_list};
use crate::prefetch::prefetch_values;
use crate::rule::{Attempt, Batch, Block, RuleState, Status, deserialize_state, serialize_state};
use crate::units::{MAX_SPAN, Time, convert_sum_to_f64, round_up_to_step};

/// The lower bound on a key's relative revenue, so that a key with no revenue is eventually retried.
const MIN_RELATIVE_REVENUE: f64 = 0.1;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct SuccessRevenueTotals {
    success_count: u64,
    revenue: i128,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct LearnedKeyState {
    has_history: bool,
    is_blocking: bool,
    revenue_totals: SuccessRevenueTotals,
}

pub(super) struct LearnedState<'a> {
    rule: &'a LearnedRule,
    decay: Decay,
    /// The limit on the log-odds at [`MIN_RELATIVE_REVENUE`]. Most attempts are below it, and skip the exact limit.
    min_blocking_log_odds: f64,
    weights: Vec<LevelFeatures>,
    key_states: Vec<LearnedKeyState>,
    /// For each key and level, an index into `evidence`.
    evidence_indices: Vec<u32>,
    /// Index 0 is the whole system.
    evidence: Vec<LevelEvidence>,
    /// For each single-column level: its values, and the index into `evidence` of each value.
    shared_levels: Vec<(Dictionary<u8>, Vec<u32>)>,
    revenue_totals: SuccessRevenueTotals,
}

impl<'a> LearnedState<'a> {
    pub(super) fn new(rule: &'a LearnedRule) -> Self {
        let decay = Decay::new(&rule.model);
        let weights = &rule.model.weights;
        Self {
            rule,
            weights: weights
                .iter()
                .map(|level| level.map(|row| f32x4::from(row.map(|weight| weight as f32))))
                .collect(),
            min_blocking_log_odds: libm::log(rule.model.compute_max_odds(MIN_RELATIVE_REVENUE)),
            key_states: Vec::new(),
            evidence_indices: Vec::new(),
            evidence: vec![decay.create_empty_evidence()],
            shared_levels: (2..weights.len()).map(|_| Default::default()).collect(),
            revenue_totals: SuccessRevenueTotals::default(),
            decay,
        }
    }

    fn get_level_range(&self, key: usize) -> std::ops::Range<usize> {
        key * self.weights.len()..(key + 1) * self.weights.len()
    }

    /// The latest scheduled update before `time`. A scheduled job does not decay its evidence between updates.
    #[inline]
    fn compute_last_update_time(&self, time: Time) -> Time {
        self.rule.wiring.update_every.map_or(time, |step| self.rule.wiring.compute_delivery_time(time) - step)
    }

    /// `None` for a key that is allowed because it has no history.
    #[inline]
    fn iter_level_features(&self, key: usize, time: Time) -> Option<impl Iterator<Item = LevelFeatures>> {
        let tick = self.decay.compute_tick(time);
        let compute_features = move |index: &u32| self.decay.compute_features(&self.evidence[*index as usize], tick);
        let is_scored = self.key_states[key].has_history || self.rule.model.judges_new_keys;
        is_scored.then(|| self.evidence_indices[self.get_level_range(key)].iter().map(compute_features))
    }

    /// Each level's term of the log-odds.
    #[inline]
    fn iter_log_odds_contributions(&self, key: usize, time: Time) -> Option<impl Iterator<Item = f64>> {
        let compute_contribution = |([rate, outage], weights): (LevelFeatures, &LevelFeatures)| {
            f64::from((rate * weights[0] + outage * weights[1]).reduce_add())
        };
        Some(self.iter_level_features(key, time)?.zip(&self.weights).map(compute_contribution))
    }

    /// The key's revenue per success divided by the overall mean, with a prior of one success at the mean.
    #[inline]
    fn compute_relative_revenue(&self, key: usize) -> f64 {
        let key_totals = self.key_states[key].revenue_totals;
        let overall_totals = self.revenue_totals;
        let mean_revenue = convert_sum_to_f64(overall_totals.revenue) / overall_totals.success_count as f64;
        if mean_revenue > 0.0 {
            ((convert_sum_to_f64(key_totals.revenue) / mean_revenue + 1.0) / (key_totals.success_count as f64 + 1.0))
                .max(MIN_RELATIVE_REVENUE)
        } else {
            1.0
        }
    }

    /// The key's log-odds of failing.
    #[inline]
    fn compute_log_odds(&self, key: usize, time: Time) -> Option<f64> {
        Some(self.rule.model.intercept + self.iter_log_odds_contributions(key, time)?.sum::<f64>())
    }

    #[inline]
    fn is_blocked(&self, key: usize, time: Time) -> bool {
        let log_odds = self
            .compute_log_odds(key, self.compute_last_update_time(time))
            .filter(|log_odds| *log_odds > self.min_blocking_log_odds);
        log_odds.is_some_and(|log_odds| {
            libm::exp(log_odds) > self.rule.model.compute_max_odds(self.compute_relative_revenue(key))
        })
    }

    /// The last instant at which the key is blocked if no more evidence arrives, to within 1/16 of the remaining time.
    fn estimate_block_end(&self, key: usize, now: Time) -> Option<Time> {
        let step = self.rule.wiring.update_every.unwrap_or(self.decay.tick_duration);
        let first_update_time = round_up_to_step(now + 1, step);
        let offsets = std::iter::successors(Some(0), |offset| Some(offset + (offset / 16 / step).max(1) * step));
        offsets
            .take_while(|offset| *offset < MAX_SPAN)
            .map(|offset| first_update_time + offset)
            .find(|time| !self.is_blocked(key, time + 1))
    }
}

impl RuleState for LearnedState<'_> {
    fn add_key(&mut self, values: &[&str]) {
        let mut allocate_evidence = || {
            self.evidence.push(self.decay.create_empty_evidence());
            self.evidence.len() as u32 - 1
        };
        self.key_states.push(LearnedKeyState::default());
        self.evidence_indices.push(allocate_evidence());
        for ((dictionary, indices), value) in self.shared_levels.iter_mut().zip(values) {
            let code = dictionary.intern_value(value.as_bytes()) as usize;
            if code == indices.len() {
                indices.push(allocate_evidence());
            }
            self.evidence_indices.push(indices[code]);
        }
        self.evidence_indices.push(0);
    }

    fn allows(&mut self, attempt: &Attempt, started: &mut Vec<Block>) -> bool {
        let is_blocked = self.is_blocked(attempt.key, attempt.time);
        if !std::mem::replace(&mut self.key_states[attempt.key].is_blocking, is_blocked) && is_blocked {
            started.push(Block::from_attempt(attempt, "likely to fail"));
        }
        !is_blocked
    }

    fn would_allow(&self, attempt: &Attempt) -> bool {
        !self.is_blocked(attempt.key, attempt.time)
    }

    fn risk(&self, attempt: &Attempt) -> Option<f64> {
        self.compute_log_odds(attempt.key, self.compute_last_update_time(attempt.time))
            .map(|log_odds| 1.0 / (1.0 + libm::exp(-log_odds)))
    }

    fn features(&self, attempt: &Attempt) -> Option<Vec<f32>> {
        let levels = self.iter_level_features(attempt.key, self.compute_last_update_time(attempt.time))?;
        Some(levels.flatten().flat_map(f32x4::to_array).collect())
    }

    fn prefetch(&self, keys: &[u32]) {
        let keys = || keys.iter().map(|key| *key as usize);
        prefetch_values(keys().map(|key| self.evidence_indices[self.get_level_range(key).start]));
        prefetch_values(
            keys().map(|key| (self.key_states[key].is_blocking, self.key_states[key].revenue_totals.success_count)),
        );
        let indices = keys().flat_map(|key| &self.evidence_indices[self.get_level_range(key)]);
        prefetch_values(indices.map(|index| self.evidence[*index as usize].tick));
    }

    // Revenue never decays, so no key is idle. Every key is therefore saved, and the evidence indices stay valid.
    fn save(&self, _keys: &[usize]) -> Option<Vec<u8>> {
        Some(serialize_state(&(&self.key_states, &self.evidence, self.revenue_totals)))
    }

    fn restore(&mut self, saved: &[u8]) -> Result<()> {
        (self.key_states, self.evidence, self.revenue_totals) = deserialize_state(saved)?;
        Ok(())
    }

    fn learn(&mut self, batch: &Batch<'_>, _started: &mut Vec<Block>) {
        if batch.outcomes.is_empty() {
            return;
        }
        let scale_class_weight = |class: u8| {
            (self.rule.model.class_weights[usize::from(class)].1 * f64::from(ERROR_WEIGHT_SCALE)).round() as u32
        };
        let iter_errors = || batch.outcomes.iter().filter(|outcome| outcome.error);
        let error_weight =
            iter_errors().map(|outcome| outcome.class.map_or(ERROR_WEIGHT_SCALE, scale_class_weight)).sum();
        let success_count = (batch.outcomes.len() - iter_errors().count()) as u32;
        let tick = self.decay.compute_tick(batch.now);
        for index in &self.evidence_indices[self.get_level_range(batch.key)] {
            self.decay.add_outcomes(&mut self.evidence[*index as usize], tick, error_weight, success_count);
        }
        let revenue: i128 = batch.outcomes.iter().map(|outcome| i128::from(outcome.revenue)).sum();
        let key_state = &mut self.key_states[batch.key];
        key_state.has_history = true;
        for totals in [&mut key_state.revenue_totals, &mut self.revenue_totals] {
            totals.success_count += u64::from(success_count);
            totals.revenue += revenue;
        }
    }

    fn status(&self, key: usize, now: Time) -> Status {
        let time = self.compute_last_update_time(now + 1);
        let (Some(log_odds), Some(contributions)) =
            (self.compute_log_odds(key, time), self.iter_log_odds_contributions(key, time))
        else {
            return Status::allowed("The key has no history, so it is allowed.");
        };
        let odds = libm::exp(log_odds);
        let limit = self.rule.model.compute_max_odds(self.compute_relative_revenue(key));
        let describe_level = |level: &str| match level {
            KEY_LEVEL => format!("this {}", self.rule.wiring.format_key_noun()),
            SYSTEM_LEVEL => "the whole system".to_owned(),
            column => format!("its {column}"),
        };
        let levels =
            list_level_names(&self.rule.wiring.scope).into_iter().zip(contributions).map(|(level, contribution)| {
                format!("{} {}", describe_level(level), add_sign_prefix(format_decimal(contribution, 2)))
            });
        let why = format!(
            "Its failure probability is {}, against a limit of {} for a key with {}× the average revenue. The log-odds \
             are an intercept of {} plus: {}.",
            format_odds_as_probability(odds),
            format_odds_as_probability(limit),
            format_decimal(self.compute_relative_revenue(key), 2),
            format_decimal(self.rule.model.intercept, 2),
            format_list(levels, "and")
        );
        if odds > limit { Status::blocked(self.estimate_block_end(key, now), why) } else { Status::allowed(why) }
    }
}

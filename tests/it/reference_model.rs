//! A naive implementation of the threshold rule and `keep_open`. It follows `docs/replay.md`, and shares no code with
//! the engine.

use std::collections::{BTreeMap, BTreeSet};

use crate::support::START_SECONDS;

/// Times are in seconds.
#[derive(Debug, Clone)]
pub struct ModelCall {
    pub time: i64,
    pub provider: u8,
    pub hotel: Option<u8>,
    /// 0 is a success.
    pub error_code: u8,
    pub revenue_cents: i64,
    pub latency: i64,
}

#[derive(Debug, Clone)]
pub struct ModelRule {
    pub is_scoped_by_hotel: bool,
    pub min_errors: usize,
    pub min_error_percent: usize,
    pub min_transactions: usize,
    pub min_consecutive_errors: Option<usize>,
    pub window_duration: Option<i64>,
    pub window_size: Option<usize>,
    pub block_for: i64,
    /// `backoff.max` and `backoff.reset_after`. The factor is 2.
    pub backoff: Option<(i64, i64)>,
    pub probation: usize,
    pub update_every: Option<i64>,
    pub delay: i64,
    pub ignores_second_error: bool,
    pub skips_first_hotel: bool,
    pub optional_settings: ModelOptionalSettings,
}

/// The settings that most generated rules omit.
#[derive(Debug, Clone, Default)]
pub struct ModelOptionalSettings {
    pub has_evidence_filter: bool,
    pub min_distinct_hotels: Option<usize>,
    /// `times_usual.factor` and `times_usual.over`.
    pub times_usual: Option<(usize, i64)>,
    pub slower_than: Option<i64>,
    pub max_blocked_percent: Option<usize>,
    pub active_interval: Option<(i64, i64)>,
}

#[derive(Clone, Copy)]
struct ModelOutcome {
    known_at: i64,
    is_error: bool,
    hotel: Option<u8>,
}

#[derive(Default)]
struct ModelKeyState {
    pending: Vec<ModelOutcome>,
    /// Every delivered outcome. The evidence is the suffix from `evidence_start_index`.
    delivered: Vec<ModelOutcome>,
    evidence_start_index: usize,
    block_interval: Option<(i64, i64)>,
}

type ModelKeyId = (u8, u8);

fn count_errors(outcomes: &[ModelOutcome]) -> usize {
    outcomes.iter().filter(|outcome| outcome.is_error).count()
}

/// Orders simultaneous outcomes so that the errors are evenly spaced.
fn interleave_errors(simultaneous: Vec<ModelOutcome>) -> Vec<ModelOutcome> {
    let (failures, successes): (Vec<ModelOutcome>, Vec<ModelOutcome>) =
        simultaneous.into_iter().partition(|outcome| outcome.is_error);
    let mut positioned: Vec<(usize, ModelOutcome)> = Vec::new();
    positioned.extend((1..).zip(&successes).map(|(rank, outcome)| (rank * failures.len(), *outcome)));
    positioned.extend((1..).zip(&failures).map(|(rank, outcome)| (rank * successes.len(), *outcome)));
    positioned.sort_by_key(|(position, outcome)| (*position, outcome.is_error));
    positioned.into_iter().map(|(_, outcome)| outcome).collect()
}

impl ModelRule {
    fn is_active(&self, time: i64) -> bool {
        self.optional_settings.active_interval.is_none_or(|(from, to)| from <= time && time < to)
    }

    fn get_key(&self, call: &ModelCall) -> Option<ModelKeyId> {
        let key = (call.provider, if self.is_scoped_by_hotel { call.hotel? } else { 0 });
        (self.is_active(call.time) && !(self.skips_first_hotel && call.hotel == Some(0))).then_some(key)
    }

    fn get_evidence(&self, call: &ModelCall) -> Option<ModelOutcome> {
        let is_ignored = self.ignores_second_error && call.error_code == 2;
        let is_filtered_out = self.optional_settings.has_evidence_filter && !matches!(call.hotel, Some(0 | 1));
        let is_error =
            call.error_code > 0 || self.optional_settings.slower_than.is_some_and(|limit| call.latency > limit);
        (!is_ignored && !is_filtered_out).then_some(ModelOutcome {
            known_at: call.time + call.latency + self.delay,
            is_error,
            hotel: call.hotel,
        })
    }

    fn compute_delivery_time(&self, known_at: i64) -> i64 {
        (known_at..).find(|time| time % self.update_every.unwrap_or(1) == 0).unwrap()
    }

    /// Returns the window, and the outcomes delivered before it.
    fn split_window<'a>(&self, key: &'a ModelKeyState, now: i64) -> (&'a [ModelOutcome], &'a [ModelOutcome]) {
        let recent = key.delivered[key.evidence_start_index..]
            .iter()
            .filter(|outcome| self.window_duration.is_none_or(|within| outcome.known_at > now - within));
        let size = recent.count().min(self.window_size.unwrap_or(usize::MAX));
        let (before, window) = key.delivered.split_at(key.delivered.len() - size);
        (window, before)
    }

    fn is_triggered(&self, key: &ModelKeyState, now: i64) -> bool {
        let (window, before) = self.split_window(key, now);
        let hotels: BTreeSet<u8> =
            window.iter().filter(|outcome| outcome.is_error).filter_map(|outcome| outcome.hotel).collect();
        let exceeds_baseline = |(factor, over): (usize, i64)| {
            let baseline: Vec<ModelOutcome> =
                before.iter().copied().filter(|outcome| outcome.known_at > now - over).collect();
            !baseline.is_empty()
                && count_errors(window) * baseline.len() >= factor * count_errors(&baseline) * window.len()
        };
        count_errors(window) >= self.min_errors
            && count_errors(window) * 100 >= self.min_error_percent * window.len()
            && window.len() >= self.min_transactions
            && window.iter().rev().take_while(|outcome| outcome.is_error).count()
                >= self.min_consecutive_errors.unwrap_or(0)
            && hotels.len() >= self.optional_settings.min_distinct_hotels.unwrap_or(0)
            && self.optional_settings.times_usual.is_none_or(exceeds_baseline)
    }

    /// Returns whether the key trips.
    fn deliver_outcomes(&self, key: &mut ModelKeyState, now: i64) -> bool {
        let batch: Vec<ModelOutcome> =
            key.pending.extract_if(.., |outcome| self.compute_delivery_time(outcome.known_at) == now).collect();
        let errors_before = count_errors(&key.delivered[key.evidence_start_index..]);
        for known_at in batch.iter().map(|outcome| outcome.known_at).collect::<BTreeSet<_>>() {
            key.delivered.extend(interleave_errors(
                batch.iter().copied().filter(|outcome| outcome.known_at == known_at).collect(),
            ));
            if key.block_interval.is_some_and(|(_, end)| known_at <= end) {
                key.evidence_start_index = key.delivered.len();
            }
        }
        let evidence = &key.delivered[key.evidence_start_index..];
        let has_failed_probation =
            key.block_interval.is_some() && evidence.iter().take(self.probation).any(|outcome| outcome.is_error);
        self.is_active(now)
            && count_errors(evidence) > errors_before
            && (has_failed_probation || self.is_triggered(key, now))
    }

    /// Returns the number of blocks that start.
    fn deliver_to_all_keys(&self, keys: &mut BTreeMap<ModelKeyId, ModelKeyState>, now: i64) -> usize {
        let mut tripped: Vec<ModelKeyId> =
            keys.iter_mut().filter_map(|(key_id, key)| self.deliver_outcomes(key, now).then_some(*key_id)).collect();
        if let Some(percent) = self.optional_settings.max_blocked_percent {
            let compute_error_rate = |key_id: &ModelKeyId| {
                let (window, _) = self.split_window(&keys[key_id], now);
                count_errors(window) as f64 / window.len() as f64
            };
            tripped.sort_by(|left, right| {
                compute_error_rate(right).total_cmp(&compute_error_rate(left)).then(left.cmp(right))
            });
            let blocked_count =
                keys.values().filter(|key| key.block_interval.is_some_and(|(_, end)| end > now)).count();
            tripped.truncate((keys.len() * percent / 100).max(1) - blocked_count);
        }
        for key_id in &tripped {
            let key = keys.get_mut(key_id).unwrap();
            let duration = match (self.backoff, key.block_interval) {
                (Some((max, reset_after)), Some((start, end))) if now - end <= reset_after => {
                    (2 * (end - start)).min(max)
                }
                _ => self.block_for,
            };
            key.block_interval = Some((now, now + duration));
            key.evidence_start_index = key.delivered.len();
        }
        tripped.len()
    }

    pub fn to_yaml(&self) -> String {
        let format_seconds = |span: i64| format!("{span}s");
        let optional = &self.optional_settings;
        let when = [
            ("errors", Some(self.min_errors.to_string())),
            ("error_rate", Some(format!("{}%", self.min_error_percent))),
            ("transactions", Some(self.min_transactions.to_string())),
            ("consecutive_errors", self.min_consecutive_errors.map(|streak| streak.to_string())),
            ("within", self.window_duration.map(format_seconds)),
            ("last", self.window_size.map(|last| last.to_string())),
            ("distinct", optional.min_distinct_hotels.map(|hotels| format!("{{ hotel: {hotels} }}"))),
            (
                "times_usual",
                optional.times_usual.map(|(factor, over)| format!("{{ factor: {factor}, over: {over}s }}")),
            ),
        ];
        format_flow_mapping(&[
            ("scope", Some(if self.is_scoped_by_hotel { "provider-hotel" } else { "provider" }.to_owned())),
            ("when", Some(format_flow_mapping(&when))),
            ("block_for", Some(format_seconds(self.block_for))),
            ("probation", Some(self.probation.to_string())),
            (
                "backoff",
                self.backoff.map(|(max, reset)| format!("{{ factor: 2, max: {max}s, reset_after: {reset}s }}")),
            ),
            ("delay", Some(format_seconds(self.delay))),
            ("update_every", self.update_every.map(format_seconds)),
            ("ignore", self.ignores_second_error.then(|| "[e2]".to_owned())),
            ("except", self.skips_first_hotel.then(|| "{ hotel: [0] }".to_owned())),
            ("learn_from", optional.has_evidence_filter.then(|| "{ hotel: [0, 1] }".to_owned())),
            ("slower_than", optional.slower_than.map(format_seconds)),
            ("max_blocked", optional.max_blocked_percent.map(|percent| format!("{percent}%"))),
            (
                "active",
                optional
                    .active_interval
                    .map(|(from, to)| format!("{{ from: {}, to: {} }}", START_SECONDS + from, START_SECONDS + to)),
            ),
        ])
    }
}

fn format_flow_mapping(settings: &[(&str, Option<String>)]) -> String {
    let format_entry = |(key, value): &(&str, Option<String>)| Some(format!("{key}: {}", value.as_deref()?));
    format!("{{ {} }}", settings.iter().filter_map(format_entry).collect::<Vec<_>>().join(", "))
}

/// Simulates each second in turn. Returns whether each call is blocked, and the number of blocks.
pub fn replay_calls(rules: &[ModelRule], keeps_hotels_open: bool, calls: &[ModelCall]) -> (Vec<bool>, usize) {
    let mut keys: Vec<BTreeMap<ModelKeyId, ModelKeyState>> = rules.iter().map(|_| BTreeMap::new()).collect();
    let mut blocked = vec![false; calls.len()];
    let mut block_count = 0;
    for now in 0..calls.iter().map(|call| call.time + 100).max().unwrap() {
        for (index, call) in calls.iter().enumerate().filter(|(_, call)| call.time == now) {
            let is_blocked_by_rules = |call: &ModelCall| {
                let mut blocks =
                    rules.iter().zip(&keys).filter_map(|(rule, keys)| keys.get(&rule.get_key(call)?)?.block_interval);
                blocks.any(|(start, end)| start < now && now <= end)
            };
            let is_available_alternative = |other: &ModelCall| {
                let is_known_provider = other.time < now && call.hotel.is_some() && other.hotel == call.hotel;
                is_known_provider
                    && other.provider != call.provider
                    && !is_blocked_by_rules(&ModelCall { provider: other.provider, ..call.clone() })
            };
            blocked[index] =
                is_blocked_by_rules(call) && (!keeps_hotels_open || calls.iter().any(is_available_alternative));
            for (rule, keys) in rules.iter().zip(&mut keys) {
                if let Some(key_id) = rule.get_key(call) {
                    keys.entry(key_id).or_default().pending.extend(rule.get_evidence(call).filter(|_| !blocked[index]));
                }
            }
        }
        block_count +=
            rules.iter().zip(&mut keys).map(|(rule, keys)| rule.deliver_to_all_keys(keys, now)).sum::<usize>();
    }
    (blocked, block_count)
}

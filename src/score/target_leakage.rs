//! The statistics for the check `target_leakage`: how the values of a column are associated with the outcome.
//!
//! A leaking column, such as an HTTP status or a hotel that is written as `0` on failures, has a value that occurs
//! almost only on errors. So does a payment method or a hotel that really fails always. The evidence is therefore
//! conclusive only if the column determines the outcome, or if its name or the value says what it is.

use serde::{Deserialize, Serialize};
use stopsell_core::column_role::ColumnRole;
use stopsell_core::format::split_identifier;
use stopsell_log::checks::evidence::{MIN_OBSERVATION_COUNT, SIGNIFICANCE_LEVEL, is_negligible};
use stopsell_log::store::{Log, NULL_LABEL_CODE, RowClass};
use xxhash_rust::xxh3::xxh3_64;

/// Words in the names of columns that describe a response.
const RESPONSE_COLUMN_WORDS: [&str; 6] = ["status", "http", "response", "result", "error", "reason"];
/// Values that systems write when the real value is unavailable.
const PLACEHOLDERS: [&str; 8] = ["unknown", "undefined", "unmapped", "missing", "error", "failed", "default", "?"];

/// The rows and errors of each value of one column. It merges across shards.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ContingencyTable {
    kind: LeakageColumnKind,
    values: Vec<ValueOutcomeCounts>,
    /// The providers that have a success. Each sets bit `hash % 64`, which is precise enough to tell few from most.
    successful_provider_mask: u64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum LeakageColumnKind {
    #[default]
    Other,
    /// Its name has one of `RESPONSE_COLUMN_WORDS`.
    Response,
    Hotel,
    Provider,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct ValueOutcomeCounts {
    hash: u64,
    row_count: u64,
    error_count: u64,
    /// The providers at which the value has errors, as in `successful_provider_mask`.
    failing_provider_mask: u64,
    /// Kept only for a non-empty value of which at least half of the rows are errors.
    text: Option<Box<str>>,
}

/// The value with the most errors among those that predict them.
pub struct LeakingValue<'a> {
    pub value: &'a str,
    pub error_count: u64,
    pub row_count: u64,
    /// False if the value may describe a request that really fails always.
    pub is_conclusive: bool,
}

impl ValueOutcomeCounts {
    fn add_counts(&mut self, other: &Self) {
        self.row_count += other.row_count;
        self.error_count += other.error_count;
        self.failing_provider_mask |= other.failing_provider_mask;
    }

    fn is_placeholder(&self) -> bool {
        let Some(text) = self.text.as_deref().map(str::to_lowercase) else { return false };
        let consists_of = |digit: u8| text.bytes().all(|byte| byte == digit);
        consists_of(b'0')
            || consists_of(b'9') && text.len() > 3
            || text == "-1"
            || PLACEHOLDERS.contains(&text.as_str())
    }
}

impl ContingencyTable {
    /// `label_index` and `provider_index` are indices in `log.labels`.
    pub fn from_column(log: &Log, label_index: usize, provider_index: usize) -> Self {
        let providers = &log.labels[provider_index].values;
        let provider_bits: Vec<u64> =
            (0..providers.len() as u32).map(|code| 1 << (xxh3_64(providers.get(code)) % 64)).collect();
        let dictionary = &log.labels[label_index].values;
        let mut values = vec![ValueOutcomeCounts::default(); dictionary.len()];
        let mut successful_provider_mask = 0;
        for profile in log.iter_profile_ids() {
            let row_count = log.row_statistics.count_profile_rows(profile);
            let provider_bit =
                if row_count > 0 { provider_bits[log.get_label_code(profile, provider_index) as usize] } else { 0 };
            let value = &mut values[log.get_label_code(profile, label_index) as usize];
            value.row_count += row_count;
            if log.get_class(profile) == RowClass::Error {
                value.error_count += row_count;
                value.failing_provider_mask |= provider_bit;
            } else {
                successful_provider_mask |= provider_bit;
            }
        }
        for (code, value) in (0..).zip(&mut values) {
            value.hash = xxh3_64(dictionary.get(code));
            // The empty value cannot leak, since rules skip a row whose key is empty.
            value.text = (code != NULL_LABEL_CODE && 2 * value.error_count >= value.row_count.max(1))
                .then(|| dictionary.get_str(code).into());
        }
        values.retain(|value| value.row_count > 0);
        let name_words = split_identifier(&log.labels[label_index].name);
        let kind = match log.find_label_index(ColumnRole::Hotel.name()) {
            _ if label_index == provider_index => LeakageColumnKind::Provider,
            Ok(hotel_index) if hotel_index == label_index => LeakageColumnKind::Hotel,
            _ if name_words.iter().any(|word| RESPONSE_COLUMN_WORDS.contains(&word.as_str())) => {
                LeakageColumnKind::Response
            }
            _ => LeakageColumnKind::Other,
        };
        Self { kind, values, successful_provider_mask }
    }

    pub fn merge(&mut self, other: Self) {
        self.kind = self.kind.max(other.kind);
        self.successful_provider_mask |= other.successful_provider_mask;
        self.values.extend(other.values);
        self.values.sort_by_key(|value| value.hash);
        self.values.dedup_by(|duplicate, merged| {
            let is_duplicate = duplicate.hash == merged.hash;
            if is_duplicate {
                merged.add_counts(duplicate);
                merged.text = merged.text.take().or(duplicate.text.take());
            }
            is_duplicate
        });
    }

    /// `None` if no value predicts errors, or if it is only a provider or hotel that fails.
    pub fn find_leaking_value(&self) -> Option<LeakingValue<'_>> {
        use LeakageColumnKind::{Hotel, Other, Provider, Response};

        let empty_hash = xxh3_64(b"");
        let total = sum_counts(self.values.iter().filter(|value| value.hash != empty_hash));
        let error_rate = self.values.iter().map(|value| value.error_count).sum::<u64>() as f64
            / self.values.iter().map(|value| value.row_count).sum::<u64>() as f64;
        // At a provider that always fails, every value predicts errors without leaking anything.
        let is_significant = |counts: &ValueOutcomeCounts| {
            counts.error_count >= MIN_OBSERVATION_COUNT as u64
                && error_rate.powf(counts.error_count as f64) <= SIGNIFICANCE_LEVEL
                && (self.kind == Provider || counts.failing_provider_mask & self.successful_provider_mask != 0)
        };
        let always_fails = |counts: &ValueOutcomeCounts| {
            is_significant(counts)
                && is_negligible((counts.row_count - counts.error_count) as f64, counts.row_count as f64)
        };
        let has_all_errors = |counts: &ValueOutcomeCounts| {
            is_significant(counts)
                && 2.0 * error_rate < counts.error_count as f64 / counts.row_count as f64
                && is_negligible((total.error_count - counts.error_count) as f64, total.error_count as f64)
        };
        // Providers fail independently, so no property of a request explains the errors of most of them.
        let determines_outcome = |counts: &ValueOutcomeCounts| {
            has_all_errors(counts)
                && counts.failing_provider_mask.count_ones() > 1.max(self.successful_provider_mask.count_ones() / 2)
        };
        let failing_values = self.values.iter().filter(|value| value.text.is_some());
        // Each error may have a message of its own, while the successes share one. In a column of ids, none is shared.
        let pooled = sum_counts(failing_values.clone());
        let has_common_value =
            self.values.iter().any(|value| !is_negligible(value.row_count as f64, total.row_count as f64));
        let is_column_conclusive = match self.kind {
            Response => has_all_errors(&pooled),
            Other => has_common_value && determines_outcome(&pooled),
            Hotel | Provider => false,
        };
        let is_conclusive = |value: &ValueOutcomeCounts| match self.kind {
            _ if is_column_conclusive => true,
            // Providers may be numbered from 0.
            Provider if value.text.as_deref() == Some("0") => has_all_errors(value),
            _ if self.kind == Response || value.is_placeholder() => always_fails(value) || has_all_errors(value),
            _ => self.kind == Hotel && determines_outcome(value),
        };
        let value = failing_values
            .filter(|value| is_conclusive(value) || self.kind == Other && always_fails(value))
            .max_by_key(|value| (is_conclusive(value), value.error_count, value.hash))?;
        let ValueOutcomeCounts { error_count, row_count, .. } = *value;
        Some(LeakingValue {
            value: value.text.as_deref()?,
            error_count,
            row_count,
            is_conclusive: is_conclusive(value),
        })
    }
}

fn sum_counts<'a>(values: impl Iterator<Item = &'a ValueOutcomeCounts>) -> ValueOutcomeCounts {
    let mut sum = ValueOutcomeCounts::default();
    values.for_each(|value| sum.add_counts(value));
    sum
}

/// The lowest and highest score, of the successes and then of the errors. It merges across shards.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct ScoreRanges([Option<(f64, f64)>; 2]);

impl ScoreRanges {
    #[inline]
    pub fn add_score(&mut self, is_error: bool, score: f64) {
        if score.is_finite() {
            let range = self.0[usize::from(is_error)].get_or_insert((score, score));
            *range = (range.0.min(score), range.1.max(score));
        }
    }

    pub fn merge(&mut self, other: Self) {
        for (is_error, range) in [false, true].into_iter().zip(other.0) {
            range.into_iter().flat_map(|(low, high)| [low, high]).for_each(|score| self.add_score(is_error, score));
        }
    }

    /// Whether the score is a status code, a flag or a latency and not a prediction: it is higher on every error than
    /// on any success, and is not a probability.
    pub fn is_status_code(self, error_count: u64) -> bool {
        let [Some((_, max_on_success)), Some((min_on_error, max_on_error))] = self.0 else { return false };
        let is_flag = max_on_success == 0.0 && min_on_error == 1.0;
        error_count >= MIN_OBSERVATION_COUNT as u64 && max_on_success < min_on_error && (max_on_error > 1.0 || is_flag)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One provider with 1,000 successes under one value, and 50 errors under `failing_value`.
    fn build_table(kind: LeakageColumnKind, failing_value: &str) -> ContingencyTable {
        let successes = ValueOutcomeCounts { hash: 1, row_count: 1000, ..ValueOutcomeCounts::default() };
        let text = Some(failing_value.into());
        let errors = ValueOutcomeCounts { hash: 2, row_count: 50, error_count: 50, failing_provider_mask: 1, text };
        ContingencyTable { kind, values: vec![successes, errors], successful_provider_mask: 1 }
    }

    #[test]
    fn failing_hotel_leaks_only_if_it_is_a_placeholder() {
        use LeakageColumnKind::{Hotel, Response};
        assert_eq!(build_table(Response, "500").find_leaking_value().unwrap().value, "500");
        assert!(build_table(Hotel, "H1").find_leaking_value().is_none());
        assert!(build_table(Hotel, "unknown").find_leaking_value().is_some());
    }

    #[test]
    fn separating_score_is_a_status_code_unless_it_is_a_probability() {
        let build_ranges = |on_success, on_error| ScoreRanges([Some(on_success), Some(on_error)]);
        assert!(build_ranges((200.0, 204.0), (500.0, 504.0)).is_status_code(30));
        assert!(!build_ranges((200.0, 204.0), (500.0, 504.0)).is_status_code(19));
        assert!(build_ranges((0.0, 0.0), (1.0, 1.0)).is_status_code(30));
        assert!(!build_ranges((0.0, 0.4), (0.6, 1.0)).is_status_code(30));
    }
}

//! The scalar and map types of the result models, with their JSON representations.

use serde::{Serialize, Serializer};
use stopsell_core::diagnostic::Diagnostic;
use stopsell_core::format::format_rfc3339;
use stopsell_core::units::{Time, to_currency_units};

use crate::backtest::METRICS_WITH_INTERVALS;
use crate::metrics::{Interval, Metric};

/// A float that serializes as an integer if it has no fraction, so that a count has no `.0`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Number(pub f64);

impl Number {
    /// Just below 2^53, up to which an `f64` represents every integer.
    const MAX_EXACT_INTEGER: f64 = 9e15;

    /// Converts an amount in millionths of a currency unit.
    pub fn from_micro_units(amount: i128) -> Self {
        Self(to_currency_units(amount))
    }
}

impl Serialize for Number {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.0.fract() == 0.0 && self.0.abs() < Self::MAX_EXACT_INTEGER {
            serializer.serialize_i64(self.0 as i64)
        } else {
            serializer.serialize_f64(self.0)
        }
    }
}

/// A time that displays and serializes as RFC 3339, in UTC.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Timestamp(pub Time);

impl std::fmt::Display for Timestamp {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&format_rfc3339(self.0))
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&format_rfc3339(self.0))
    }
}

/// A confidence interval that serializes as `[low, high]`.
#[derive(Debug, Clone, Copy)]
pub struct IntervalBounds(pub Interval);

impl Serialize for IntervalBounds {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        [self.0.low, self.0.high].serialize(serializer)
    }
}

/// The key of an [`OrderedMap`].
pub trait JsonKey: PartialEq {
    fn as_json_key(&self) -> &str;
}

impl JsonKey for Metric {
    fn as_json_key(&self) -> &str {
        self.key()
    }
}

impl JsonKey for &str {
    fn as_json_key(&self) -> &str {
        self
    }
}

impl JsonKey for String {
    fn as_json_key(&self) -> &str {
        self
    }
}

/// A small JSON object in insertion order. A repeated key keeps its first position and takes its last value.
#[derive(Debug, Clone)]
pub struct OrderedMap<Key, Value>(Vec<(Key, Value)>);

impl<Key: JsonKey, Value> OrderedMap<Key, Value> {
    pub fn get(&self, key: &Key) -> Option<&Value> {
        self.0.iter().find(|(entry_key, _)| entry_key == key).map(|(_, value)| value)
    }

    pub fn entries(&self) -> &[(Key, Value)] {
        &self.0
    }
}

impl<Key: JsonKey, Value> FromIterator<(Key, Value)> for OrderedMap<Key, Value> {
    fn from_iter<Entries: IntoIterator<Item = (Key, Value)>>(source: Entries) -> Self {
        let mut entries: Vec<(Key, Value)> = Vec::new();
        for (key, value) in source {
            match entries.iter_mut().find(|(entry_key, _)| *entry_key == key) {
                Some(entry) => entry.1 = value,
                None => entries.push((key, value)),
            }
        }
        Self(entries)
    }
}

impl<Key: JsonKey, Value: Serialize> Serialize for OrderedMap<Key, Value> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(key, value)| (key.as_json_key(), value)))
    }
}

/// The values of some metrics. An undefined value serializes as `null`.
#[derive(Debug, Clone, Serialize)]
pub struct MetricValues(OrderedMap<Metric, Option<Number>>);

impl MetricValues {
    pub fn from_fn(metrics: impl IntoIterator<Item = Metric>, compute_value: impl Fn(Metric) -> Option<f64>) -> Self {
        Self(metrics.into_iter().map(|metric| (metric, compute_value(metric).map(Number))).collect())
    }

    /// `None` if `metric` is undefined or absent.
    pub fn get(&self, metric: Metric) -> Option<f64> {
        self.0.get(&metric)?.map(|number| number.0)
    }

    /// The value of `metric` in its unit, or `n/a`.
    pub fn format_value(&self, metric: Metric) -> String {
        metric.format_value(self.get(metric))
    }
}

/// A range for each of some metrics.
#[derive(Debug, Clone, Serialize)]
pub struct MetricIntervals(OrderedMap<Metric, Option<IntervalBounds>>);

impl MetricIntervals {
    /// For each of [`METRICS_WITH_INTERVALS`].
    pub fn from_fn(get_interval: impl Fn(Metric) -> Option<Interval>) -> Self {
        Self::from_metrics(&METRICS_WITH_INTERVALS, get_interval)
    }

    pub fn from_metrics(metrics: &[Metric], get_interval: impl Fn(Metric) -> Option<Interval>) -> Self {
        Self(metrics.iter().map(|metric| (*metric, get_interval(*metric).map(IntervalBounds))).collect())
    }

    pub fn get(&self, metric: Metric) -> Option<Interval> {
        self.0.get(&metric)?.map(|bounds| bounds.0)
    }
}

/// The value of the keys `notes` and `warnings`, which predate `diagnostics`.
pub fn collect_messages(diagnostics: &[Diagnostic]) -> Vec<String> {
    diagnostics.iter().map(|diagnostic| diagnostic.message.clone()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn number_without_fraction_serializes_as_integer() {
        let numbers = [3.0, -0.0, 2.5, 1e16, f64::NAN].map(Number);
        assert_eq!(serde_json::to_string(&numbers).unwrap(), "[3,0,2.5,1e+16,null]");
    }

    #[test]
    fn repeated_key_keeps_first_position_and_last_value() {
        let map = OrderedMap::from_iter([("b", 1), ("a", 2), ("b", 3)]);
        assert_eq!(serde_json::to_string(&map).unwrap(), r#"{"b":3,"a":2}"#);
    }

    #[test]
    fn undefined_metric_serializes_as_null() {
        let metrics = [Metric::Recall, Metric::Precision];
        let values = MetricValues::from_fn(metrics, |metric| (metric == Metric::Recall).then_some(0.25));
        assert_eq!(serde_json::to_string(&values).unwrap(), r#"{"recall":0.25,"precision":null}"#);
        assert_eq!([Metric::Recall, Metric::Lift].map(|metric| values.get(metric)), [Some(0.25), None]);
    }
}

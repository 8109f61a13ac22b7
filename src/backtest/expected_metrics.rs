//! Loads a rule set's metrics from an earlier `result.json` or `tune.json`, for an audit to compare with.

use std::path::Path;

use serde::Deserialize;
use serde_json::Value;
use stopsell_core::declare_codes;
use stopsell_core::error::{Context, Error, Result, bail};
use stopsell_core::format::{format_truncated_list, quote_text};
use stopsell_core::rule_set::RuleSet;

use crate::metrics::{Interval, Metric};

declare_codes! {
    /// The file of promised metrics is not a `result.json` or `tune.json` that stopsell wrote.
    INVALID_RESULT_FILE = "invalid_result_file";
    /// The file of promised metrics has none for the live rule set: no rule set in it has the same name or rules, or
    /// its log could not evaluate that rule set. Pass the result on which the deployment was based.
    MISSING_PROMISED_METRICS = "missing_promised_metrics";
}

/// The value of `audit.promised.rule_set` in JSON results, for the rule set that a `tune.json` recommends.
const RECOMMENDED_RULE_SET_NAME: &str = "the recommended rule set";

/// The keys of a result file that an audit reads. Files from every release must deserialize, so others are ignored.
#[derive(Deserialize)]
struct SavedResult {
    /// In `tune.json`.
    best: Option<SavedRecommendation>,
    /// In `result.json`.
    rule_sets: Option<Vec<SavedRuleSet>>,
}

#[derive(Deserialize)]
struct SavedRecommendation {
    rules: Option<Vec<Value>>,
    holdout: Option<AuditedMetrics<f64>>,
    holdout_intervals: Option<AuditedMetrics<[f64; 2]>>,
}

#[derive(Deserialize)]
struct SavedRuleSet {
    name: String,
    rules: Option<Vec<Value>>,
    doubt: Option<String>,
    intervals: Option<AuditedMetrics<[f64; 2]>>,
    #[serde(flatten)]
    metrics: AuditedMetrics<f64>,
}

/// A value or an interval for each metric that an audit compares. All are shares, since the logs may differ in length.
#[derive(Debug, Clone, Copy, Default, Deserialize)]
struct AuditedMetrics<T> {
    error_rate_reduction: Option<T>,
    failed_session_reduction: Option<T>,
    lost_revenue_share: Option<T>,
    precision: Option<T>,
    recall: Option<T>,
}

impl<T> AuditedMetrics<T> {
    fn get(self, metric: Metric) -> Option<T> {
        match metric {
            Metric::ErrorRateReduction => self.error_rate_reduction,
            Metric::FailedSessionReduction => self.failed_session_reduction,
            Metric::LostRevenueShare => self.lost_revenue_share,
            Metric::Precision => self.precision,
            Metric::Recall => self.recall,
            _ => None,
        }
    }
}

/// The metrics that an earlier result gave for the live rule set.
#[derive(Debug)]
pub struct ExpectedMetrics {
    /// The name of the rule set in that result.
    pub rule_set_name: String,
    /// Whether its rules there equal the live rules.
    pub has_same_rules: bool,
    values: AuditedMetrics<f64>,
    intervals: AuditedMetrics<[f64; 2]>,
}

/// How an actual metric compares with the expected one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ExpectationStatus {
    /// Their intervals overlap.
    AsExpected,
    Better,
    Worse,
}

impl ExpectedMetrics {
    /// Reads the metrics of `live_set` from the file at `path`.
    pub fn load(path: &Path, live_set: &RuleSet) -> Result<Self> {
        let json = std::fs::read(path).file_context(path)?;
        Self::from_json(&json, live_set).map_err(|error| error.with_location(path.display()))
    }

    /// In a `result.json`, the rule set is identified by its rules, or else by its name.
    fn from_json(json: &[u8], live_set: &RuleSet) -> Result<Self> {
        const INVALID_FILE_MESSAGE: &str = "this is not a result.json or tune.json of stopsell";
        let result: SavedResult = serde_json::from_slice(json).context(INVALID_RESULT_FILE, INVALID_FILE_MESSAGE)?;
        let live_rules = live_set.serialize_rules();
        let has_live_rules = |rules: &Option<Vec<Value>>| rules.is_some() && *rules == live_rules;
        if let Some(best) = result.best {
            return Ok(Self {
                rule_set_name: RECOMMENDED_RULE_SET_NAME.to_owned(),
                has_same_rules: has_live_rules(&best.rules),
                values: best.holdout.unwrap_or_default(),
                intervals: best.holdout_intervals.unwrap_or_default(),
            });
        }
        let rule_sets = result.rule_sets.ok_or_else(|| Error::from_code(INVALID_RESULT_FILE, INVALID_FILE_MESSAGE))?;
        let rank_match = |saved: &&SavedRuleSet| (has_live_rules(&saved.rules), saved.name == live_set.name);
        let live_name = quote_text(&live_set.name);
        let Some(saved) =
            rule_sets.iter().rev().max_by_key(rank_match).filter(|saved| rank_match(saved) != (false, false))
        else {
            let names = format_truncated_list(rule_sets.iter().map(|saved| &saved.name));
            bail!(
                MISSING_PROMISED_METRICS,
                "no rule set has the name or the rules of {live_name}; the file has {names}"
            );
        };
        if saved.doubt.is_some() {
            bail!(MISSING_PROMISED_METRICS, "its log could not evaluate {live_name}, so it has no promised metrics");
        }
        Ok(Self {
            rule_set_name: saved.name.clone(),
            has_same_rules: has_live_rules(&saved.rules),
            values: saved.metrics,
            intervals: saved.intervals.unwrap_or_default(),
        })
    }

    pub fn get_metric(&self, metric: Metric) -> Option<f64> {
        self.values.get(metric)
    }

    pub fn get_interval(&self, metric: Metric) -> Option<Interval> {
        self.intervals.get(metric).map(|[low, high]| Interval { low, high })
    }

    /// Compares the two intervals. A value with no interval counts as an interval of width 0.
    pub fn compare_with_actual(
        &self,
        metric: Metric,
        actual_value: Option<f64>,
        actual_interval: Option<Interval>,
    ) -> Option<ExpectationStatus> {
        let to_point_interval = |value: f64| Interval { low: value, high: value };
        let expected = self.get_interval(metric).or(self.get_metric(metric).map(to_point_interval))?;
        let actual = actual_interval.or(actual_value.map(to_point_interval))?;
        if actual.low <= expected.high && expected.low <= actual.high {
            return Some(ExpectationStatus::AsExpected);
        }
        let is_higher = actual.low > expected.high;
        let is_higher_worse = metric == Metric::LostRevenueShare;
        Some(if is_higher == is_higher_worse { ExpectationStatus::Worse } else { ExpectationStatus::Better })
    }
}

impl ExpectationStatus {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::AsExpected => "as expected",
            Self::Better => "better than expected",
            Self::Worse => "worse than expected",
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn build_live_set() -> RuleSet {
        RuleSet::parse("rules: [{ scope: provider, when: { errors: 5, within: 5m }, block_for: 10m }]", "live").unwrap()
    }

    fn load_metrics(result: Value) -> Result<ExpectedMetrics> {
        ExpectedMetrics::from_json(result.to_string().as_bytes(), &build_live_set())
    }

    #[test]
    fn equal_rules_take_precedence_over_an_equal_name() {
        let renamed = json!({ "name": "renamed", "rules": build_live_set().serialize_rules(), "recall": 1 });
        let expected = load_metrics(json!({ "rule_sets": [{ "name": "live", "recall": 0.25 }, renamed] })).unwrap();
        assert_eq!((expected.rule_set_name.as_str(), expected.has_same_rules), ("renamed", true));
        assert_eq!(expected.get_metric(Metric::Recall), Some(1.0));
    }

    #[test]
    fn file_without_usable_metrics_is_rejected() {
        let get_code = |result| load_metrics(result).unwrap_err().code();
        assert_eq!(get_code(json!({ "best": null })), INVALID_RESULT_FILE);
        assert_eq!(get_code(json!({ "rule_sets": [{ "name": "unrelated" }] })), MISSING_PROMISED_METRICS);
        let invalid_set = json!({ "name": "live", "doubt": "coarse_clock" });
        assert_eq!(get_code(json!({ "rule_sets": [invalid_set] })), MISSING_PROMISED_METRICS);
    }

    #[test]
    fn higher_value_is_better_except_for_lost_revenue() {
        let holdout = json!({ "recall": 0.5, "lost_revenue_share": 0.01 });
        let intervals = json!({ "recall": [0.4, 0.6], "precision": null });
        let expected = load_metrics(json!({ "best": { "holdout": holdout, "holdout_intervals": intervals } })).unwrap();
        let compare = |metric, value| expected.compare_with_actual(metric, Some(value), None);
        assert_eq!(compare(Metric::Recall, 0.6), Some(ExpectationStatus::AsExpected));
        assert_eq!(compare(Metric::Recall, 0.7), Some(ExpectationStatus::Better));
        assert_eq!(compare(Metric::LostRevenueShare, 0.02), Some(ExpectationStatus::Worse));
        assert_eq!(compare(Metric::Precision, 0.5), None);
    }
}
